"""Values that contradict each other, and their conservative versions."""

import numpy as np
import pandas as pd
import pytest

import blastwise as bw
from blastwise.diagnostics import OptionHint
from blastwise.forecasting.sampling import prepare_sample
from blastwise.io import read_records
from blastwise.records.contradictions import check_contradictions, find_contradictions
from tests.assertions import raises_code
from tests.io.csv_files import read_csv_text
from tests.records.synthetic_site import LAW_ROLES, find_conflicts, scale_cells, simulate_site


@pytest.mark.parametrize("seed", range(3))
def test_consistent_records_have_no_contradiction_in_any_order(seed):
    table = simulate_site(seed)
    for order in ("blast", "monitor", "ppv"):
        assert find_conflicts(table.sort_values(order)) == []
        assert find_conflicts(table.sort_values(order)[["date", "monitor", "ppv"]]) == []
    assert find_conflicts(table.sort_values("monitor")[["date", "ppv"]]) == []


@pytest.mark.parametrize("factor", [10, 0.1, 1.5])
def test_charge_that_differs_within_blast_is_reported(factor):
    table = scale_cells(simulate_site(), 12, "charge", factor)
    assert find_conflicts(table) == [("charges-differ", "charge", [14])]
    assert find_conflicts(table, keep_rows=[14]) == find_conflicts(table, exclude_rows=[14]) == []
    assert find_conflicts(table[table["monitor"].isin(["M1", "M2"])]) == [
        ("charges-differ", "charge", [6, 7])
    ]


def test_charge_per_monitor_raises_threshold():
    table = simulate_site()
    table["charge"] *= np.random.default_rng(0).uniform(0.6, 1.4, len(table))
    assert find_conflicts(table) == []
    assert find_conflicts(scale_cells(table, 12, "charge", 10)) == [
        ("charges-differ", "charge", [14])
    ]


def test_total_as_charge_per_delay_is_reported():
    table = simulate_site().assign(holes=30, charge_per_hole=lambda table: table["charge"])
    assert find_conflicts(table) == find_conflicts(table.assign(holes=1)) == []
    assert find_conflicts(scale_cells(table, table.index, "charge", 30)) == [
        ("total-charge", "charge", list(range(2, 152)))
    ]
    assert find_conflicts(scale_cells(table, range(5), "charge", 30))[0] == (
        "total-charge",
        "charge",
        [2, 3, 4, 5, 6],
    )
    assert find_conflicts(simulate_site().assign(total_charge=table["charge"]))[0][:2] == (
        "total-charge",
        "charge",
    )


def test_vector_sum_under_component_is_reported_unless_rounding_explains_it():
    table = simulate_site().rename(columns={"ppv": "PVS (mm/s)"})
    table["Vertical (in/s)"] = table["PVS (mm/s)"] / 25.4
    assert find_conflicts(table.round({"PVS (mm/s)": 1})) == []
    slight = read_records(scale_cells(table, 10, "PVS (mm/s)", 0.5))
    assert "row 12" in check_contradictions(slight, ["ppv"])[0]
    severe = read_records(scale_cells(table, 10, "PVS (mm/s)", 0.1))
    assert check_contradictions(severe, ["airblast"]) == []
    [note] = check_contradictions(severe, ["ppv"])
    assert note.code == "sum-under-component"
    assert "row 12, column 'PVS (mm/s)'" in note
    assert [hint.option for hint in note.hints] == ["exclude_rows", "keep_rows"]
    # The vertical component is the original sum, and a sum is at most √3 times a component.
    used = prepare_sample(severe, None, None).table.loc[12, "ppv"]
    assert used == pytest.approx(3**0.5 * table.loc[10, "PVS (mm/s)"])


def test_distance_that_differs_from_coordinates_is_reported():
    assert find_conflicts(scale_cells(simulate_site(), 7, "distance", 2)) == [
        ("distance-denied", "distance", [9])
    ]
    assert find_conflicts(simulate_site().assign(distance=simulate_site()["distance"] - 40)) == []
    feet = simulate_site().assign(distance=simulate_site()["distance"] / 0.3048)
    assert find_contradictions(read_records(feet)) == []
    assert find_conflicts(feet, unit={"distance": "ft"}) == []
    assert len(find_conflicts(feet)[0][2]) == 150


@pytest.mark.parametrize("column", ["blast_x", "blast_y", "monitor_x", "monitor_y"])
def test_off_grid_coordinate_is_reported_and_unused(column):
    table = scale_cells(simulate_site(), 7, column, 0.1)
    assert find_conflicts(table) == [("off-grid", column, [9])]
    prepared = prepare_sample(read_records(table, units="metric"), None, None)
    assert (len(prepared.table), np.isnan(prepared.table.loc[9, column])) == (150, True)
    prepared = prepare_sample(
        read_records(table.drop(columns="distance"), units="metric"), None, None
    )
    assert [problem.row for problem in prepared.set_aside] == [9]
    assert f"row 9, column '{column}'" in prepared.notes[0]


@pytest.mark.parametrize(
    ("column", "factor", "expected_factor"),
    [("charge", 10, 1), ("charge", 0.1, 0.1), ("distance", 3, 3), ("distance", 0.1, 1)],
)
def test_strict_reading_has_lower_charge_and_larger_distance(column, factor, expected_factor):
    table = simulate_site()
    model = bw.fit(
        read_records(scale_cells(table, 12, column, factor), units="metric"), model="usbm"
    )
    [suspect] = model.evidence.suspects
    assert (suspect.row, suspect.role, model.evidence.rows_used) == (14, column, 150)
    assert suspect.recorded == pytest.approx(factor * table.loc[12, column])
    assert suspect.used == pytest.approx(expected_factor * table.loc[12, column])
    assert model.most_charge == 2 * table["charge"].max()


def test_total_charge_resolves_to_hole_charge_or_raises():
    table = simulate_site()[["blast", "monitor", *LAW_ROLES]]
    totals = table.assign(charge=30 * table["charge"], total_charge=30 * table["charge"])
    prepared = prepare_sample(read_records(totals.assign(holes=30)), None, None)
    assert prepared.table["charge"].tolist() == table["charge"].tolist()
    assert [item.code for item in find_contradictions(read_records(totals))] == ["total-charge"]
    with raises_code("contradictory-records", "exclude_rows"):
        prepare_sample(read_records(totals), None, None)


def test_monitors_all_off_the_grid_raise_only_without_distances():
    table = simulate_site().assign(monitor_x=lambda table: table["monitor_x"] / 10)
    model = bw.fit(read_records(table, units="metric"), model="usbm")
    assert (model.evidence.rows_used, "monitor_x" in model.units) == (150, False)
    assert find_conflicts(table.drop(columns="distance"))[0][0] == "off-grid"
    with raises_code("contradictory-records", "exclude_rows"):
        prepare_sample(read_records(table.drop(columns="distance"), units="metric"), None, None)


def test_scattered_rows_get_one_confirmation_span():
    table = scale_cells(simulate_site(), range(0, 150, 3), "distance", 3)
    [note] = check_contradictions(read_records(table, units="metric"), ["distance"])
    assert note.hints == [OptionHint("keep_rows", "2-149")]


def test_sample_drops_failed_sensor_and_raises_on_unread_column():
    table = simulate_site().assign(**{"Sensor check": ["Passed"] * 149 + ["Failed"]})
    [problem] = prepare_sample(read_records(table), None, None).set_aside
    assert problem.row == 151
    assert "sensor" in problem.reason
    with raises_code("unparsed-content") as error:
        prepare_sample(read_records(simulate_site().assign(**{"Chapel (mm/s)": 2.5})), None, None)
    assert "Chapel" in str(error.value)


def test_high_outlier_stays_in_sample():
    table = scale_cells(simulate_site()[LAW_ROLES], 72, "ppv", 10)
    assert len(prepare_sample(read_records(table), None, None).sample) == 150


def test_real_records_have_no_blocking_contradiction(real_data):
    brazil = read_records(real_data / "istanbul-and-brazil.xlsx", sheet="lopes_2018")
    assert [(item.rows, item.is_slight) for item in find_contradictions(brazil)] == [((39,), True)]
    india = read_records(real_data / "india-log.csv", exclude_rows="929-994")
    erzberg = read_records(real_data / "erzberg" / "readings.csv")
    sizes = [
        len(prepare_sample(records, None, None).sample) for records in (brazil, india, erzberg)
    ]
    assert sizes == [158, 830, 3287]


def test_wide_log_is_reported_by_source_row_and_header():
    def format_wide_csv(table):
        columns = {"Blast": table["blast"].unique(), "Charge (kg)": table["charge"][::5].to_numpy()}
        for index, name in enumerate(["Gate", "Farm", "Mill", "Barn", "Pond"]):
            columns[f"{name} distance (m)"] = table["distance"][index::5].to_numpy()
            columns[f"{name} PPV (mm/s)"] = table["ppv"][index::5].to_numpy()
        return pd.DataFrame(columns).to_csv(index=False)

    mistyped = format_wide_csv(scale_cells(simulate_site(), 51, "distance", 0.1))
    [suspect] = prepare_sample(read_csv_text(mistyped), None, None).suspects
    assert (suspect.row, suspect.column) == (12, "Farm distance (m)")
    assert prepare_sample(read_csv_text(mistyped, keep_rows="12"), None, None).suspects == []
    inches = format_wide_csv(scale_cells(simulate_site(), range(2, 150, 5), "ppv", 1 / 25.4))
    [note] = prepare_sample(read_csv_text(inches), None, None).notes
    assert "rows 2-31, column 'Mill PPV (mm/s)'" in note
