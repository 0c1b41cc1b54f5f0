"""Conversion between the vector sum and the peak component."""

import numpy as np
import pandas as pd
import pytest

import blastwise as bw
from blastwise.records.ppv_quantities import compute_ppv_levels
from tests.assertions import raises_code

SUM, PEAK = "Peak vector sum (mm/s)", "Peak component (mm/s)"
AXES = ["Tran PPV (mm/s)", "Vert PPV (mm/s)", "Long PPV (mm/s)"]


def simulate_readings(seed, blast_count):
    """Return readings of 1140 (R/√W)^-1.6 at six monitors, with a scatter of 0.3 in ln PPV."""
    rng = np.random.default_rng(seed)
    blast, monitor = np.divmod(np.arange(6 * blast_count), 6)
    charge = rng.uniform(20, 200, blast_count)[blast]
    distance = np.array([150, 220, 330, 480, 700, 950])[monitor] * rng.uniform(0.6, 1.5, len(blast))
    scatter = rng.normal(0, 0, blast_count)[blast] + rng.normal(0, 0.3, len(blast))
    return pd.DataFrame(
        {
            "blast": blast,
            "monitor": np.array(["Gate", "Farm", "School", "Church", "Mill", "Tower"])[monitor],
            "charge": charge,
            "distance": distance,
            "ppv": 1140 * (distance / charge**0.5) ** -1.6 * np.exp(scatter),
        }
    )


def build_records(table, is_sum):
    """Return records in which a row has a vector sum, or a component 1.2 times smaller."""
    levels = {SUM: table["ppv"].where(is_sum), PEAK: table["ppv"].mask(is_sum) / 1.2}
    return bw.read_records(table.drop(columns="ppv").assign(**levels), units="metric")


def compute_charge(model, limit=5):
    return bw.charge_limit(model, distance=300, limit=limit).max_charge


@pytest.mark.parametrize("majority", ["vector", "component"])
@pytest.mark.parametrize("other_count", [1, 3])
def test_few_rows_of_other_quantity_barely_move_charge(majority, other_count):
    table = simulate_readings(other_count, blast_count=13)[: 72 + other_count].assign(
        date="2026-01-05"
    )
    is_sum = pd.Series((table.index < 72) == (majority == "vector"))
    before = bw.fit(build_records(table[:72], is_sum[:72]), n_jobs=1)
    after = bw.fit(build_records(table, is_sum), n_jobs=1)
    assert (after.quantity, after.evidence.rows_used) == (majority, len(table))
    assert 0.85 * compute_charge(before) <= compute_charge(after) <= compute_charge(before)


def test_component_model_serves_vector_limit_only_if_refitted():
    table = simulate_readings(0, blast_count=12)
    records = build_records(table, pd.Series(table.index == 0))
    with raises_code("quantity-mismatch"):
        compute_charge(bw.fit(records, model="usbm"), "np2074-ordinary")
    model = bw.fit(records, model="usbm", quantity="vector")
    expected = table["ppv"].mask(table.index > 0, table["ppv"] / 1.2 * 3**0.5)
    np.testing.assert_allclose(model.evidence.readings.values["ppv"], expected)
    assert compute_charge(model, "np2074-ordinary") > 0
    with raises_code("invalid-option") as error:
        bw.fit(records, quantity="sum")
    assert "'sum'" in str(error.value)


def test_vector_bound_uses_measured_ratio_and_axis_norm():
    rows = [[1.5, 1.0, *[None] * 3]] * 10 + [[None, 2.0, *[None] * 3], [None, None, 3, 4, 12]]
    records = bw.read_records(pd.DataFrame(rows, columns=[SUM, PEAK, *AXES]))
    assert compute_ppv_levels(records).values.tolist()[-2:] == pytest.approx([3, 13])
    assert compute_ppv_levels(records, "component").values.tolist()[-3:] == [1, 2, 12]


def test_unstated_quantity_is_bounded_as_component():
    records = bw.read_records(pd.DataFrame({"PPV (mm/s)": [2.0]}))
    assert compute_ppv_levels(records).quantity is None
    assert compute_ppv_levels(records, "vector").values.tolist() == pytest.approx([12**0.5])


def test_files_of_different_quantities_pool_with_units_and_censoring(tmp_path):
    (tmp_path / "a.csv").write_text(f"Distance (m),{SUM}\n100,3\n")
    (tmp_path / "b.csv").write_text("Distance (m),Peak component (in/s)\n200,0.1\n300,<0.02\n")
    records = bw.read_records(tmp_path)
    levels = compute_ppv_levels(records)
    assert (records.ppv_quantity, levels.quantity) == ("vector", "component")
    assert levels.values.tolist() == pytest.approx([3, 2.54, 0.508])
    assert levels.note.code == "converted-ppv"
    assert levels.censoring.tolist() == [0, 0, -1]
