import pandas as pd
import pytest

import blastwise as bw
from blastwise.io import read_records
from tests.assertions import raises_code
from tests.io.helpers import assert_check_refused, get_statuses

WIDE_ROWS = "2025-03-01,1,3\n2025-03-02,1,1\n"
PLAN = "Blast,Charge (kg),Distance (m)\nA,10,100\nB,20,200\nC,30,300\n"
LOG_HEADER = "Date,Monitor,PPV (mm/s)\n"
NAMED_LOG = f"{LOG_HEADER}2025-03-01,Farm,2.6\n2025-03-08,Church,3.1\n2025-03-15,Farm,1.2\n"


@pytest.mark.parametrize("row", ["Limit,5,2\n", "Distance,300,200\n"])
@pytest.mark.parametrize("layout", ["{row}{days}", "{days}{row}"])
def test_setting_row_in_wide_log_stops_check(read, row, layout):
    records = read("Date,Farm (mm/s),Church (mm/s)\n" + layout.format(row=row, days=WIDE_ROWS))
    assert_check_refused(records, "unparsed-setting-row")


@pytest.mark.parametrize(
    "layout",
    ["All values in in/s\n{}", "Vibration (ips)\n\n{}", "{}\nPPV is in inches per second.\n"],
)
def test_title_unit_overrides_unit_system(read, layout):
    table = "Date,Monitor,PPV\n2025-03-01,Farm,0.4\n2025-03-02,Farm,0.1\n"
    assert get_statuses(read(layout.format(table), units="metric")) == ["exceeds", "passes"]


def test_title_sets_distance_and_charge_units(read):
    text = "Distances in ft and charges in lb\nCharge,Distance,PPV (in/s)\n100,900,0.2\n"
    records = read(text, units="metric")
    assert (records.unit("distance"), records.unit("charge")) == ("ft", "lb")


@pytest.mark.parametrize(
    "tail",
    ["Total,60,\n", "Total,60,600\nMean,20,200\nMax,30,300\n", "\nPrepared by the site office\n"],
)
def test_valid_summaries_under_list_are_dropped(read, tail):
    assert read(PLAN + tail).table["charge"].tolist() == [10, 20, 30]


def test_frame_of_planned_blasts_keeps_every_row():
    names = ["Total", "b", "The one by the old gate: next week", "Average"]
    frame = pd.DataFrame({"blast": names, "charge": [10, 30, None, 20]})
    assert read_records(frame).table["blast"].tolist() == names


def test_data_only_keeps_summary_rows(read):
    text = "Blast,Distance,PPV\nA,100,1\nB,300,3\nC,200,2\n,300,3\nTotal,900,9\n"
    assert (len(read(text)), len(read(text, data_only=True))) == (3, 5)


def list_non_passing_values(records, limit="5mm/s"):
    """Return the values that do not pass ``limit``, in row order."""
    readings = bw.check(records, limit).readings.sort_index()
    return readings.loc[readings["status"] != "passes", "value"].tolist()


def test_note_with_conflicting_unit_stops_check(read):
    with raises_code("unparsed-content") as raised:
        list_non_passing_values(read(f"{NAMED_LOG}\nFrom here on readings are in in/s\n"))
    raised.match("row 6 ")
