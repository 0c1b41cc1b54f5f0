"""The public records, against the answers published with them."""

import numpy as np
import pytest
from scipy.stats import linregress

from blastwise.errors import RecordsError
from blastwise.io import read_records
from blastwise.quantities import QUANTITIES

LAW_ROLES = ["charge", "distance", "ppv"]


def fit_site_law(records):
    table = records.select(LAW_ROLES).table
    line = linregress(np.log10(table["distance"] / table["charge"] ** 0.5), np.log10(table["ppv"]))
    return len(table), 10**line.intercept, -line.slope, line.rvalue**2


@pytest.mark.parametrize(
    ("name", "sheet", "expected"),
    [
        ("osmre-bivdep.csv", None, (184, 37.184, 1.1591, 0.8328)),
        ("istanbul-and-brazil.xlsx", "hudaverdi_2012", (88, 792.83, 1.7186, 0.7749)),
        ("istanbul-and-brazil.xlsx", "lopes_2018", (158, 106.24, 1.5134, 0.8541)),
    ],
)
def test_site_laws_match_published_values(real_data, name, sheet, expected):
    assert fit_site_law(read_records(real_data / name, sheet=sheet)) == pytest.approx(
        expected, rel=1e-4
    )


def test_swapped_columns_are_detected(real_data, cli):
    path = real_data / "india-log.csv"
    with pytest.raises(RecordsError, check=lambda error: error.field == "exclude_rows") as raised:
        read_records(path).select(LAW_ROLES)
    raised.match(r"61 rows.*exclude_rows=.929-994")
    result = cli("inspect", path, "--json")
    assert (result.status, result.answer["rows"]) == (0, 993)
    assert sum("exchanged" in problem["reason"] for problem in result.answer["problems"]) == 61
    rows, _, slope, r2 = fit_site_law(read_records(path, exclude_rows="929-994"))
    assert (rows, round(slope, 3), round(r2, 2)) == (830, 0.857, 0.17)


def test_units_in_last_row_are_applied(real_data):
    columns = {"distance": "( mtr )", "charge": "/delay"}
    records = read_records(real_data / "indonesia.csv", columns=columns)
    rows, _, slope, _ = fit_site_law(records)
    assert (rows, round(slope, 3)) == (128, 0.084)
    assert [records.unit(role) for role in LAW_ROLES] == ["kg", "m", "mm/s"]
    assert records.table.loc[2, "frequency_vertical"] == 15


@pytest.mark.parametrize(
    ("target", "rows", "inputs"), [("flyrock", 262, 6), ("fragmentation", 97, 7)]
)
def test_pattern_files_are_read_completely(real_data, target, rows, inputs):
    records = read_records(real_data / f"{target}.csv")
    design = [role for role in records.columns if QUANTITIES[role].kind in ("design", "position")]
    assert records.select([*design, target]).table.shape == (rows, inputs + 1)
    assert len(records) == rows


def test_computed_distances_match_surveyed_distances(real_data):
    records = read_records(real_data / "istanbul-and-brazil.xlsx", sheet="lopes_2018")
    computed = read_records(records.raw.drop(columns=records.columns["distance"].header))
    assert np.median(np.abs(computed.values("distance") - records.values("distance"))) < 1


def test_instantel_exports(real_data):
    table = read_records(real_data / "instantel").table
    axes = ["transverse", "vertical", "longitudinal"]
    roles = [f"{kind}_{axis}" for kind in ("ppv", "frequency") for axis in axes]
    assert table.loc[1, [*roles, "ppv"]].tolist() == [6.164, 13.36, 7.07, 28.8, 25.6, 20.5, 13.7]
    assert table.loc[3, ["ppv", "airblast", "distance"]].tolist() == [0.668, 114.6, 1450.5]
