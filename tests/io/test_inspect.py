import pandas as pd
import pytest

from blastwise.io import read_records

MIXED_LOG = "Blast;Date;Time;Dist (m);Tran;Vert;Long;Crew\n"
MIXED_LOG += "1.1;21/03/2024;14:05;1.250,5;<0,5;<0,5;<0,5;x\n1.10;22/03/2024;;far;1,5;2,5;2;y\n"


@pytest.mark.parametrize("name", ["clean.csv", "clean.xlsx"])
def test_cleaned_records_round_trip(cli, write, tmp_path, name):
    path = write(MIXED_LOG)
    assert cli("inspect", path, "--units", "metric", "-o", tmp_path / name).status == 0
    before, after = read_records(path, units="metric"), read_records(tmp_path / name)
    pd.testing.assert_frame_equal(after.table, before.table, check_like=True)
    assert after.censoring("ppv").tolist() == [-1, 0]
    assert (after.ppv_quantity, after.unit("ppv")) == ("component", "mm/s")
    assert after.raw["Crew"].tolist() == ["x", "y"]
    assert after.raw.loc[3, "problems found"] == "Dist (m): 'far' is not a number"


def test_inspect_reports_columns_and_problems(cli, write):
    path = write(MIXED_LOG)
    answer = cli(
        "inspect", path, "--json", "--unit", "distance=ft", "--column", "monitor=Crew"
    ).answer
    assert answer["rows"] == 2
    assert answer["columns"]["distance"] == {"header": "Dist (m)", "unit": "ft"}
    assert answer["columns"]["monitor"]["header"] == "Crew"
    assert [(problem["row"], problem["column"]) for problem in answer["problems"]] == [
        (3, "Dist (m)")
    ]
    assert "row 3, column 'Dist (m)': 'far' is not a number" in cli("inspect", path).out


def test_inspect_refuses_invalid_arguments(cli, write, tmp_path):
    path = write(MIXED_LOG)
    for arguments, code in (
        ((path, "-o", path), "output-overwrites-input"),
        ((tmp_path, "-o", path), "output-overwrites-input"),
        ((path, "--column", "charge"), "invalid-option"),
        ((tmp_path / "absent.csv",), "read-failed"),
    ):
        result = cli("inspect", *arguments)
        assert result.status == 2
        assert result.codes == [code]
    assert path.read_text(encoding="utf-8") == MIXED_LOG
