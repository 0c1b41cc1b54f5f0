"""The ``check`` command."""

from functools import partial

import pandas as pd
import pytest

import blastwise as bw
from blastwise.examples import vibration_records


@pytest.fixture
def write_readings(tmp_path):
    def write(*values):
        path = tmp_path / "write_readings.csv"
        lines = [f"=1+{index},{value}" for index, value in enumerate(values)]
        path.write_text("\n".join(["Monitor,PPV (mm/s)", *lines]), encoding="utf-8")
        return path

    return write


@pytest.mark.parametrize(
    ("values", "status", "counts", "verdict", "headline"),
    [
        ((1, 5, "<0.5"), 0, [3, 0, 0], "passes", "Passes 5 mm/s"),
        ((1, 5.1, "-"), 1, [1, 1, 1], "exceeds", "Exceeds 5 mm/s"),
        ((1, "-", ">2"), 3, [1, 0, 2], "cannot_compare", "Cannot compare"),
    ],
)
def test_counts_verdict_and_status(cli, write_readings, values, status, counts, verdict, headline):
    result = cli("check", write_readings(*values), "--limit", "5mm/s", "--json")
    assert (result.status, result.answer["verdict"]) == (status, verdict)
    assert [result.answer[key] for key in ("passes", "exceeds", "cannot_compare")] == counts
    assert cli("check", write_readings(*values), "--limit", "5mm/s").out.startswith(headline)


def test_seismograph_export(cli, real_data):
    export = real_data / "instantel" / "10m.TXT"
    strict = cli("check", export, "--limit", "din4150-dwelling")
    assert strict.status == 1
    assert "13.36 mm/s" in strict.out and "8.9 mm/s" in strict.out
    assert cli("check", export, "--limit", "usbm-drywall").status == 0


def test_limit_quantity_is_required_and_accepted(cli, write_readings):
    arguments = ("check", write_readings(1, 2), "--limit", "dgms-residential")
    result = cli(*arguments)
    assert result.status == 2 and "--limit-quantity" in result.err
    assert cli(*arguments, "--limit-quantity", "component").status == 0


@pytest.mark.parametrize(
    ("name", "read"),
    [("out.csv", pd.read_csv), ("out.xlsx", partial(pd.read_excel, engine="openpyxl"))],
)
def test_table_has_every_row_and_no_formula(cli, write_readings, tmp_path, name, read):
    assert cli("check", write_readings(1, 9), "--limit", "5", "-o", tmp_path / name).status == 1
    table = read(tmp_path / name)
    assert table[["row", "status"]].to_numpy().tolist() == [[2, "passes"], [3, "exceeds"]]
    assert table["monitor"][0] == ("'=1+0" if name == "out.csv" else "=1+0")


def test_no_input_is_overwritten(cli, write_readings, tmp_path):
    path, permit = write_readings(1, 2), tmp_path / "permit.csv"
    permit.write_text('[ppv]\nunit = "mm/s"\nquantity = "component"\nlimit = 6\n', encoding="utf-8")
    for target in (path, permit):
        before = target.read_bytes()
        result = cli("check", path, "--limit", permit, "-o", target)
        assert (result.status, target.read_bytes()) == (2, before)
        assert result.codes == ["output-overwrites-input"]
    assert cli("check", path, "--limit", 5, "-o", tmp_path / "a.doc").codes == [
        "unsupported-format"
    ]


def test_model_is_reviewed_without_changing_the_verdict(cli, tmp_path):
    model = bw.fit(vibration_records(), model="usbm", n_jobs=1).save(tmp_path / "model.json")
    later = vibration_records(seed=1, blasts=12)
    # With the same write_readings, an eighth of the charge means that the site has become louder.
    later["Charge per delay (kg)"] /= 8
    later.to_csv(path := tmp_path / "later.csv", index=False)
    arguments = ("check", path, "--limit", "100mm/s", "--model", model)
    result = cli(*arguments, "--json", "-o", tmp_path / "check.html")
    assert (result.status, result.answer["review"]["verdict"]) == (0, "refit")
    assert "Refit the model" in (tmp_path / "check.html").read_text(encoding="utf-8")
    assert "Refit the model" in cli(*arguments, "-o", tmp_path / "check.csv").out
    assert pd.read_csv(tmp_path / "check.csv")["median ppv (mm/s)"].gt(0).all()


def test_period_with_row_limits(cli, tmp_path):
    (path := tmp_path / "log.csv").write_text(
        "Blast,Date,Monitor,PPV (mm/s),Limit\nB1,2025-02-28,Church,9,din4150-sensitive\n"
        "B2,2025-03-01,Church,1,din4150-sensitive\nB3,2025-03-31,Farm,4,5\nB4,2025-04-01,Farm,9,5\n"
    )
    march = ("check", path, "--from", "2025-03-01", "--to", "2025-03-31")
    result = cli(*march, "--json")
    assert (result.status, result.answer["blasts"], result.answer["passes"]) == (0, 2, 2)
    assert "For readings at the foundation." in cli(*march).out
    assert cli("check", path).status == 1
    assert cli("check", path, "--from", "2026-01-01", "-o", tmp_path / "none.xlsx").status == 3
    assert cli("check", path, "--from", "March").status == 2


def test_missing_limit_is_error(cli, write_readings):
    result = cli("check", write_readings(1))
    assert result.status == 2 and "--limit" in result.err
