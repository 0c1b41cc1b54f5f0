import pytest

from blastwise.diagnostics import get_codes
from tests.assertions import raises_code
from tests.io.helpers import expand_lines, get_statuses

WIDE_ROWS = "2025-03-01,1,3\n2025-03-02,1,1\n"


@pytest.mark.parametrize(
    "header", ["Church (limit 2 mm/s)", "Church PPV (mm/s) max 2 mm/s", "Church - Limit: 2.0mm/s"]
)
def test_header_limit_applies_to_its_monitor(read, header):
    records = read(f"Date,Farm (mm/s),{header}\n{WIDE_ROWS}")
    assert get_statuses(records) == ["passes", "exceeds", "passes", "passes"]


@pytest.mark.parametrize("name", ["Wind Farm", "Log Cabin", "Trigger Lane"])
def test_monitor_named_like_setting_is_read(read, name):
    records = read(f"Date,Shop (mm/s),School (mm/s),{name} (mm/s)\n2025-03-01,1,2,12\n")
    assert get_statuses(records) == ["passes", "passes", "exceeds"]


@pytest.mark.parametrize("axes", ["vx vy vz", "v_x v_y v_z", "Vitesse~L Vitesse~T Vitesse~V"])
def test_axis_columns_are_components_of_one_reading(read, axes):
    headers = ";".join(f"{axis.replace('~', ' ')} [mm/s]" for axis in axes.split())
    records = read(f"Datum;{headers}\n21.03.2025;1,2;2,1;12,4\n")
    assert records.table["ppv"].tolist() == [12.4]
    assert records.ppv_quantity == "component"


def test_blast_names_are_stable_under_row_insertion(read):
    header = "Date,Farm (mm/s),Church (mm/s)\n"
    before = read(header + WIDE_ROWS).table["blast"]
    after = read(f"{header}2025-02-01,1,1\n{WIDE_ROWS}2025-03-02,2,2\n").table["blast"]
    assert after.tolist()[2:6] == before.tolist()
    assert after.nunique() == 4
    reformatted = read(header + "1 Mar 2025,1,3\n02-Mar-25,1,1\nsoon,1,1\n").table["blast"]
    assert reformatted.tolist() == [*before, *["row 4"] * 2]
    assert read(header + "soon,1,1\nlater,1,1\n").table["blast"].nunique() == 2


def test_wide_log_keeps_spreadsheet_rows_and_headers(read):
    text = expand_lines(
        "Date,A PPV (mm/s),B PPV (mm/s)|2025-01-14,1,2|2025-01-14,3,x|2025-01-15,,6"
    )
    records = read(text)
    assert records.row_numbers.tolist() == [2, 2, 3, 3, 4]
    assert records.table["blast"].nunique() == 3
    assert list(map(str, records.problems)) == ["row 3, column 'B PPV (mm/s)': 'x' is not a number"]
    assert read(text, exclude_rows=3).select(["ppv"]).table["ppv"].tolist() == [1, 2, 6]
    assert records.cleaned()["spreadsheet row"].tolist() == [2, 2, 3, 3, 4]


def test_column_option_applies_to_wide_log(read):
    text = expand_lines("Blast,A PPV (mm/s),B PPV (mm/s),Cap|B1,1,9,4")
    records = read(text, columns={"limit": "Cap"})
    assert records.table[["ppv", "limit"]].to_numpy().tolist() == [[1, "4"], [9, "4"]]
    assert "detected-encoding" not in get_codes(records.notes)
    with raises_code("unparsed-content") as raised:
        read(text, columns={"ppv": "A PPV"}).require_fully_parsed()
    raised.match("'B PPV")


def test_ignoring_column_by_letter_drops_its_readings_with_its_header_limit(read):
    header = "Date,Farm (mm/s),Shop (mm/s),Church (limit 2 mm/s)"
    records = read(f"{header}\n2025-03-01,1,1,3\n", ignore="@D")
    assert records.table["monitor"].tolist() == ["Farm", "Shop"]
