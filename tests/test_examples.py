from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import cross_val_predict

from blastwise import examples


def rename_to_roles(table):
    return table.rename(
        columns={header: role for role, header in examples.BACKBREAK_HEADERS.items()}
    )


def test_committed_files_match_generator(tmp_path):
    for path in examples.write_examples(tmp_path).values():
        text = path.read_text(encoding="utf-8")
        assert text.startswith("# Synthetic")
        assert text == (Path(__file__).parents[1] / "examples" / path.name).read_text("utf-8")


def test_example_command_is_idempotent(cli, tmp_path):
    assert cli("example", tmp_path / "new").status == 0
    second_result = cli("example", tmp_path / "new")
    assert second_result.status == 0
    assert "backbreak.csv" in second_result.out


def test_example_command_does_not_overwrite_other_content(cli, tmp_path):
    (tmp_path / "backbreak.csv").write_bytes(b"mine \xff")
    result = cli("example", tmp_path)
    assert (result.status, result.codes) == (2, ["output-exists"])
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"mine \xff"]


def test_vibration_records_are_consistent():
    table = examples.vibration_records()
    assert table["Blast ID"].nunique() == 50
    assert 230 <= len(table) <= 270
    assert not table.duplicated(["Blast ID", "Monitor"]).any()
    assert table["Charge per delay (kg)"].between(20, 200).all()
    east = table["Blast easting (m)"] - table["Monitor easting (m)"]
    north = table["Blast northing (m)"] - table["Monitor northing (m)"]
    np.testing.assert_allclose(table["Distance (m)"], np.hypot(east, north), atol=0.05)
    assert 0.03 < (table["Peak vector sum (mm/s)"] == "<0.5").mean() < 0.2
    assert not table.equals(examples.vibration_records(seed=1))


def test_school_ground_factor_is_recovered():
    school = examples.vibration_records(blasts=600).query("Monitor == 'School'")
    scaled = school["Distance (m)"] / np.sqrt(school["Charge per delay (kg)"])
    ppv = school["Peak vector sum (mm/s)"].map(lambda cell: 0.0 if cell == "<0.5" else cell)
    ratio = ppv / (examples.SITE_K * scaled**-examples.SITE_SLOPE)
    assert ratio.median() == pytest.approx(1.6, rel=0.06)


def test_bench_height_and_loading_density_are_recoverable():
    table = rename_to_roles(examples.backbreak_records())
    assert table.shape == (234, 8)
    rock_volume = table.hole_length / table.specific_drilling
    np.testing.assert_allclose(rock_volume / (table.burden * table.spacing), 12, rtol=1e-3)
    loading = table.powder_factor * rock_volume / (table.hole_length - table.stemming)
    np.testing.assert_allclose(loading, 10.7675, rtol=1e-3)  # kg/m: 127 mm at 850 kg/m³


def test_backbreak_is_nonlinear_with_declared_noise():
    table = rename_to_roles(examples.backbreak_records())
    inputs, measured = table[list(examples.BACKBREAK_HEADERS)], table["Backbreak (m)"]
    assert np.std(measured - examples.compute_true_backbreak(table)) == pytest.approx(
        0.25, abs=0.03
    )
    errors = measured - cross_val_predict(LinearRegression(), inputs, measured, cv=10)
    assert 0.45 < np.sqrt(np.mean(errors**2)) < 0.55
    assert measured.between(0.5, 8.5).all()
    assert pd.Series(measured).corr(table.specific_drilling) < -0.7
