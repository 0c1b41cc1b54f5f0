"""Segments of readings whose unit has changed."""

import pytest

from blastwise.io import read_records
from blastwise.records.contradictions import check_contradictions
from tests.io.csv_files import write_csv_text
from tests.records.synthetic_site import LAW_ROLES, find_conflicts, scale_cells, simulate_site


@pytest.mark.parametrize("factor", [1 / 25.4, 0.1])
@pytest.mark.parametrize(("first", "last"), [(75, 150), (20, 150), (130, 150), (0, 60), (50, 90)])
@pytest.mark.parametrize("columns", [["blast", "monitor", *LAW_ROLES], LAW_ROLES])
def test_unit_change_is_detected_at_any_position(factor, first, last, columns):
    table = scale_cells(simulate_site()[columns], range(first, last), "ppv", factor)
    [(code, role, rows)] = find_conflicts(table)
    changed = set(range(first + 2, last + 2))
    assert (code, role) == ("level-step", "ppv")
    assert min(len(changed ^ set(rows)), 150 - len(changed ^ set(rows))) <= 1
    assert find_conflicts(table, keep_rows=rows) == []


def test_unit_change_is_detected_by_date_by_file_and_without_charge(tmp_path):
    table = scale_cells(simulate_site(), range(90, 150), "ppv", 1 / 25.4)
    assert len(find_conflicts(table.sort_values("monitor"))[0][2]) == 60
    assert find_conflicts(table[["date", "monitor", "ppv"]]) == [
        ("level-step", "ppv", list(range(92, 152)))
    ]
    assert find_conflicts(table[table["monitor"] == "M1"][["date", "ppv"]]) == [
        ("level-step", "ppv", list(range(20, 32)))
    ]
    paths = [
        write_csv_text(tmp_path / name, part.to_csv(index=False))
        for part, name in ((table[:90], "april.csv"), (table[90:95], "may.csv"))
    ]
    assert "may.csv, rows 93-97" in check_contradictions(read_records(paths), ["ppv"])[0]


@pytest.mark.parametrize("is_sorted_by_monitor", [False, True])
@pytest.mark.parametrize("order", ["13024", "10243", "01234", "43210"])
def test_monitors_in_another_unit_are_detected_in_any_order(order, is_sorted_by_monitor):
    table = simulate_site()
    table = scale_cells(table, table["monitor"].isin(["M1", "M3"]), "ppv", 1 / 25.4)
    table["rank"] = table["monitor"].str[1].map(order.index)
    keys = ["rank", "blast"] if is_sorted_by_monitor else ["blast", "rank"]
    table = table.sort_values(keys, ignore_index=True).drop(columns="rank")
    expected_rows = list(table.index[table["monitor"].isin(["M1", "M3"])] + 2)
    assert find_conflicts(table) == [("level-step", "ppv", expected_rows)]


def test_isolated_low_readings_at_different_monitors_are_not_unit_change():
    table = simulate_site().assign(monitor=[f"House {index}" for index in range(150)])
    assert find_conflicts(scale_cells(table, [10, 50, 90, 130], "ppv", 0.1)) == []


def test_two_high_blasts_are_not_unit_change():
    table = scale_cells(simulate_site(), range(140, 150), "ppv", 10)
    assert find_conflicts(table) == find_conflicts(table[["date", "monitor", "ppv"]]) == []
