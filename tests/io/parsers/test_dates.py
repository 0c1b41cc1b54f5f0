"""Dates, times of day, the order of day and month, UTC offsets and time zones."""

import datetime as dt
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest

from blastwise.diagnostics import OptionHint
from blastwise.errors import RecordsError
from blastwise.io import read_records
from blastwise.io.parsers.dates import localize_dates, parse_time_zone, read_dates
from blastwise.limits import check
from tests.assertions import raises_code
from tests.io.csv_files import read_csv_text, write_csv_text

NIGHT_PERMIT = """
title = "Night"
[ppv]
unit = "mm/s"
quantity = "vector"
limit = 5
by_time = [{ from = "22:00", to = "07:00", limit = 1 }]
"""


def read_date_cells(cells, **options):
    return read_records(pd.DataFrame({"Date": cells, "PPV (mm/s)": 2.0}), **options)


@pytest.mark.parametrize(
    "cell",
    [
        *("2024-03-21 14:05", "2024-03-21T14:05:00Z", "21/03/2024 14:05", "3/21/24 2:05 PM"),
        *("21.03.2024 14:05:00", "21-Mar-24 14:05", '"March 21, 2024 2:05pm"', "45372.586806"),
        *("21 de marzo de 2024 14h05", "20240321 14:05", "2024-03-21 14:05:00.000-03:00"),
    ],
)
def test_date_formats_parse_to_one_timestamp(cell):
    assert read_csv_text(f"Date,PPV\n{cell},1\n").table.loc[2, "date"] == pd.Timestamp(
        2024, 3, 21, 14, 5
    )


@pytest.mark.parametrize("cell", ["14:05", "2.05PM", "1405", "0.586806", "14h05"])
def test_time_column_is_combined_with_date(cell):
    records = read_csv_text(f"Date,Time,PPV\n2024-03-21,{cell},1\n2024-02-30,25:00,2\n")
    assert records.table.loc[2, "date"] == pd.Timestamp(2024, 3, 21, 14, 5)
    assert [problem.column for problem in records.problems] == ["Date", "Time"]


def test_ambiguous_order_raises_only_if_it_changes_row_order():
    ordered = read_csv_text("Date,PPV\n01/02/2024,1\n01/03/2024,2\n")
    assert len(ordered.select(["date"]).table) == 2
    text = "Date,PPV\n01/02/2024,1\n02/01/2024,2\n"
    with raises_code("missing-column", "date_order") as error:
        read_csv_text(text).select(["date"])
    assert OptionHint("date_order", "dmy") in error.value.diagnostic.hints
    assert read_csv_text(text, date_order="mdy").table["date"].dt.month.tolist() == [1, 2]
    assert read_csv_text(text + "13/01/2024,3\n").table["date"].dt.month.tolist() == [2, 1, 1]


@pytest.mark.parametrize(
    ("cells", "date_order", "expected_index", "expected_code"),
    [
        (["09/03/2026", "16/03/2026"], "mdy", 1, "wrong-date-order"),
        (["16/03/2026", "03/23/2026", "30/03/2026"], None, 1, "mixed-date-order"),
        (["2026-02-03", "2026-09-03", "16/03/2026"], None, 0, "swapped-day-and-month"),
    ],
)
def test_order_conflict_has_index_and_code(cells, date_order, expected_index, expected_code):
    index, diagnostic = read_dates(np.array(cells, object), "Date", date_order).order_conflict
    assert (index, diagnostic.code) == (expected_index, expected_code)


@pytest.mark.parametrize(
    ("cells", "date_order", "expected_hint"),
    [
        (["09/03/2026", "16/03/2026"], "mdy", "dmy"),
        (["03/09/2026", "03/16/2026"], "dmy", "mdy"),
        (["16/03/2026", "03/23/2026", "30/03/2026"], None, ""),
        (["16/03/2026", "03/23/2026"], "dmy", ""),
        ([dt.date(2026, 2, 3), dt.date(2026, 9, 3), "16/03/2026", "23/03/2026"], None, ""),
        ([dt.date(2026, 9, 3), "03/16/2026", dt.date(2026, 2, 4)], "mdy", ""),
        (["2026-02-03", "2026-09-03", "16/03/2026"], None, ""),
    ],
)
def test_disproved_order_stops_only_check_that_needs_dates(cells, date_order, expected_hint):
    records = read_date_cells(cells, date_order=date_order)
    assert "date" in records.doubts
    assert check(records, "5mm/s").verdict == "passes"
    with pytest.raises(RecordsError) as error:
        check(records, "5mm/s", start="2026-03-01")
    assert error.value.field == "date_order"
    assert [hint.value for hint in error.value.diagnostic.hints] == [expected_hint]


@pytest.mark.parametrize(
    "cells",
    [
        [dt.date(2026, 3, 2), dt.date(2026, 3, 9), "16/03/2026"],
        [dt.date(2026, 9, 3), dt.date(2026, 2, 13), "16/03/2026"],
        [dt.date(2026, 9, 3), "10/03/2026", "16/03/2026"],
        [dt.date(2026, 3, 3), "16/03/2026"],
        ["16/03/2026", "31/02/2026"],
    ],
)
def test_mixed_cell_types_without_evidence_of_exchange_are_read(cells):
    assert not read_date_cells(cells).doubts


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("Timestamp", "2026-03-14T15:05:00Z"),
        ("Timestamp", "2026-03-14 15:05:00.250 UTC"),
        ("Timestamp", "2026-03-14T10:05-05:00"),
        ("Timestamp", "2026-03-14T20:35:00+0530"),
        ("Timestamp", "2026-03-14 17:05:00+02"),
        ("Timestamp", "14 Mar 2026 12:05 (GMT-3)"),
        ("Timestamp", "Sat Mar 14 15:05:00 UTC 2026"),
        ("Timestamp UTC", "2026-03-14 15:05"),
        ("timestamp_utc", "2026-03-14 15:05"),
        ("Date,Time", "2026-03-14,15:05Z"),
        ("Date,Time", "2026-03-14,1505Z"),
        ("Date,Time", "2026-03-14,4:05 PM +01:00"),
        ("Date,Time (UTC)", "2026-03-14,15:05"),
        ("Date (UTC),Time", "2026-03-14,15:05"),
        ("Date,Time UTC+8", "2026-03-14,23:05"),
        ("Date,Time,UTC offset", "2026-03-14,11:35,-3.5"),
        ("Date,Time,Time zone", "2026-03-14,16:05,+01:00"),
        ("Date,Time", "2026-03-15,01:05"),
    ],
)
def test_stated_offset_becomes_local_clock_time(header, row):
    table = read_csv_text(f"{header},PPV (mm/s)\n{row},2\n", time_zone="Australia/Brisbane").table
    assert table["date"].tolist() == [pd.Timestamp("2026-03-15 01:05")]
    assert "utc_offset" not in table
    if "time" in table:
        assert table["time"].tolist() == [pd.Timedelta(hours=1, minutes=5)]


@pytest.mark.parametrize(
    ("header", "row", "expected"),
    [
        ("Date,Time", "2026-03-14,10:00-10:30", "2026-03-14 10:00"),
        ("Date (UTC)", "2026-03-14", "2026-03-14"),
        ("Date", "2026-03-14 13:05 AEST", "2026-03-14 13:05"),
        ("Date", "13:05 14-03-2026", "2026-03-14 13:05"),
    ],
)
def test_cell_without_instant_is_not_shifted(header, row, expected):
    table = read_csv_text(f"{header},PPV (mm/s)\n{row},2\n", time_zone="-05:00").table
    assert table["date"].tolist() == [pd.Timestamp(expected)]


def test_tz_aware_column_matches_zoneinfo_across_daylight_saving():
    seconds = np.random.default_rng(0).integers(1_767_225_600, 1_798_761_600, 50).tolist()
    instants = pd.to_datetime(seconds, unit="s", utc=True).tz_convert("America/Denver")
    zone = ZoneInfo("Australia/Sydney")
    expected = [dt.datetime.fromtimestamp(second, zone).replace(tzinfo=None) for second in seconds]
    assert read_date_cells(instants, time_zone=zone.key).table["date"].tolist() == expected
    table = read_date_cells(instants).table
    local = localize_dates(table["date"].to_numpy(), table["utc_offset"].to_numpy(), zone.key)
    assert local.tolist() == expected


def test_without_zone_instants_share_commonest_non_zero_offset(tmp_path):
    first = write_csv_text(
        tmp_path / "a.csv", "Date,PPV (mm/s)\n2026-01-12T23:05Z,1\n2026-01-12T23:05Z,2\n"
    )
    second = write_csv_text(
        tmp_path / "b.csv", "Date,PPV (mm/s)\n2026-01-13T09:05+10:00,3\n2026-01-13 09:05,4\n"
    )
    table = read_records([first, second]).table
    assert set(table["date"]) == {pd.Timestamp("2026-01-13 09:05")}
    assert table["utc_offset"].fillna(-99).tolist() == [10, 10, 10, -99]


def test_readings_join_log_with_another_offset():
    log = pd.DataFrame({"Date": ["2026-01-13T09:05+10:00"], "MIC (kg)": [40]})
    records = read_csv_text("Date,PPV (mm/s)\n2026-01-12T23:06Z,2\n", blast_log=log)
    assert records.table["charge"].tolist() == [40]


@pytest.mark.parametrize(
    ("text", "hours"),
    [("+10:00", 10), ("UTC-3", -3), ("+0545", 5.75), ("Z", 0), ("australia/darwin", 9.5)],
)
def test_parse_time_zone(text, hours):
    assert parse_time_zone(text).utcoffset(dt.datetime(2026, 1, 1)) == dt.timedelta(hours=hours)


@pytest.mark.parametrize("text", ["Mars/Olympus", "Australia", "", "+25:00", "+10:99", "()"])
def test_invalid_time_zone_names_its_field(text):
    with raises_code("invalid-time-zone", "time_zone"):
        read_date_cells(["2026-01-13"], time_zone=text)


@pytest.mark.parametrize(
    ("time_zone", "expected"), [(None, "cannot_compare"), ("+10:00", "exceeds"), ("UTC", "passes")]
)
def test_night_limit_needs_local_time(tmp_path, time_zone, expected):
    records = read_csv_text("Timestamp,PVS (mm/s)\n2026-03-14T13:05:00Z,3.2\n", time_zone=time_zone)
    compliance = check(records, write_csv_text(tmp_path / "night.toml", NIGHT_PERMIT))
    assert compliance.verdict == expected
    assert any("time_zone" in note for note in compliance.notes) == (time_zone is None)


@pytest.mark.parametrize(
    ("timestamp", "time_zone", "expected"),
    [
        ("2026-02-28T23:05Z", None, "exceeds"),
        ("2026-04-01T03:00Z", None, "exceeds"),
        ("2026-02-28T09:00Z", None, "passes"),
        ("2026-02-28T23:05Z", "-05:00", "passes"),
    ],
)
def test_period_includes_exceedance_whose_local_day_may_be_inside(timestamp, time_zone, expected):
    text = f"Timestamp,PVS (mm/s)\n{timestamp},7\n2026-03-14T03:00Z,2\n"
    compliance = check(
        read_csv_text(text, time_zone=time_zone), "5", start="2026-03-01", end="2026-03-31"
    )
    assert compliance.verdict == expected
