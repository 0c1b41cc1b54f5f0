import numpy as np
import pytest

from blastwise.diagnostics import get_codes, select_ignored_input_notes
from blastwise.io import read_records
from tests.assertions import raises_code
from tests.io.helpers import expand_lines, save_workbook

FARM_LOG = "Date,Monitor,PPV (mm/s)\n2025-03-01,Farm,1.2\n2025-03-08,Farm,2.2\n"
EXPECTED_READINGS = [("B1", "Church", 1), ("B1", "Farm", 9), ("B2", "Church", 2), ("B2", "Farm", 3)]
LAYOUTS = {
    "stacked": "Church|Blast,PPV (mm/s)|B1,1|B2,2|Farm|Blast,PPV (mm/s),Remarks|B1,9,wet|B2,3,",
    "stacked with gaps": "Log||Monitor: Church||Blast,PPV (mm/s)|B1,1|B2,2|Max,2||"
    "Monitor: Farm||PPV (mm/s),Shot|9,B1|3,B2",
    "side by side": "Church,,,Farm,|Blast,PPV (mm/s),,Blast,PPV (mm/s)|B1,1,,B1,9|B2,2,,B2,3",
    "with no gap": "Church,,Farm,|Blast,PPV (mm/s),Blast,PPV (mm/s)|B1,1,B1,9|B2,2,B2,3",
    "wide": "Blast,Church PPV (mm/s),PVS at Farm (mm/s)|B1,1,9|B2,2,3",
    "bare names": "Blast,Church,Farm|,mm/s,mm/s|B1,1,9|B2,2,3",
    "names under a header": "Blast,PPV (mm/s),|,Church,Farm|B1,1,9|B2,2,3",
    "groups": ",Church,,Farm,|Blast,PPV (mm/s),dBL,PPV (mm/s),dBL|B1,1,99,9,99|B2,2,99,3,99",
    "components": ",Church,,,Farm,,|Blast,Tran,Vert,Long,Tran,Vert,Long|"
    ",mm/s,mm/s,mm/s,mm/s,mm/s,mm/s|B1,1,1,1,4,9,5|B2,2,1,1,1,1,3",
    "two units": "Blast,Church PPV (mm/s),Farm PPV (cm·s-1)|B1,1,0.9|B2,2,0.3",
    "repeated": "Blast,Location,PPV (mm/s),Location,PPV (mm/s)|B1,Church,1,Farm,9|"
    "B2,Farm,3,Church,2",
    "dittos": "Blast,Monitor,PPV (mm/s)|B1,Church,1|'',Farm,9|B2,idem,3|〃,Church,2",
    "spaces": "Blast Monitor PPV (mm/s)|B1 Church 1|B1 Farm 9|B2 Church 2|B2 Farm 3",
}


def test_airblast_table_joins_only_if_every_row_matches(read):
    both = f"{FARM_LOG}\nDate,Monitor,Airblast (dB)\n2025-03-08,farm,131\n"
    records = read(both)
    records.require_fully_parsed()
    np.testing.assert_array_equal(records.table["airblast"], [np.nan, 131])
    for other in ("2025-03-09,Farm,140\n", "2025-03-08,Farm,140\n"):
        records = read(both + other)
        assert get_codes(records.unaccounted()) == ["unparsed-table"]
        with raises_code("unparsed-content"):
            records.require_fully_parsed()


def list_readings(records):
    records.require_fully_parsed()
    return sorted(map(tuple, records.table[["blast", "monitor", "ppv"]].to_numpy()))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts_give_same_readings(read, layout):
    assert list_readings(read(expand_lines(LAYOUTS[layout]))) == EXPECTED_READINGS


def test_sheets_by_monitor_and_by_month_are_stacked(tmp_path):
    sheets = {"Church": "Blast,PPV (mm/s)|B1,1|B2,2", "Farm 2025": "Blast,PPV (mm/s)|B1,9|B2,3"}
    records = read_records(save_workbook(tmp_path / "a.xlsx", sheets))
    assert list_readings(records) == EXPECTED_READINGS
    assert records.parts.tolist() == [0, 0, 1, 1]
    months = {"Jan": "Blast,PPV (mm/s)|B1,1", "Feb 25": "Blast,PPV (mm/s)|B2,9|B3,x"}
    records = read_records(save_workbook(tmp_path / "b.xlsx", months))
    assert list(records.columns) == ["blast", "ppv"]
    assert str(records.problems[0]).startswith("Feb 25, row 5 (its own row 3), column 'PPV")


def test_hidden_sheet_is_unparsed_until_ignored(tmp_path):
    sheets = {"Now": "Blast,PPV (mm/s)|B1,1", "Old": "Blast,PPV (mm/s)|B0,14", "Cover": "A quarry"}
    path = save_workbook(tmp_path / "a.xlsx", sheets, hidden=["Old"])
    with raises_code("unparsed-content") as raised:
        read_records(path).require_fully_parsed()
    raised.match(r"hidden sheet 'Old'.*ignore=.Old")
    for options in ({"ignore": "old"}, {"sheet": "Now"}):
        records = read_records(path, **options)
        assert records.unaccounted() == []
        assert any("'Old'" in note for note in select_ignored_input_notes(records.notes))
