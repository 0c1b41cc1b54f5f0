"""The grouping of readings into blasts."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from blastwise.diagnostics import get_codes
from blastwise.io import read_records
from blastwise.records.blasts import find_blasts
from tests.io.csv_files import read_csv_text, write_csv_text

LOGS = {
    "a shot number that restarts each day": (
        "Date,Shot,Monitor",
        "2025-03-13,1,A 2025-03-13,1,B 2025-03-13,2,A 2025-03-14,1,A 2025-03-14,1,B",
        [0, 0, 1, 2, 2],
    ),
    "a number that restarts each day, with a monitor that moves": (
        "Date,Shot,Monitor",
        "2025-03-13,1,A 2025-03-14,1,B 2025-03-15,1,C",
        [0, 1, 2],
    ),
    "a number that restarts each year": (
        "Date,Blast,Monitor",
        "2024-11-20,1,A 2024-12-20,2,A 2025-01-20,1,A 2025-01-20,1,B",
        [0, 1, 2, 2],
    ),
    "a number that restarts, with no dates": (
        "Blast,Monitor,Charge (kg)",
        "1,A,20 1,B,20 2,A,30 3,A,35 1,A,40 1,B,40 2,B,50",
        [0, 0, 1, 2, 3, 3, 4],
    ),
    "a log sorted by monitor": (
        "Blast,Monitor",
        "1,A 2,A 3,A 1,B 2,B 3,B",
        [0, 1, 2, 0, 1, 2],
    ),
    "one id for two firings of a day": (
        "Blast,Date,Time,Monitor",
        "P7,2025-03-13,10:00,A P7,2025-03-13,10:01,B P7,2025-03-13,15:00,A",
        [0, 0, 1],
    ),
    "one id, and a clock left on summer time": (
        "Blast,Date,Time,Monitor",
        "P7,2025-03-13,10:00,A P7,2025-03-13,11:00,B",
        [0, 0],
    ),
    "instruments that number their own events": (
        "Event,Date,Time,Monitor",
        "5,2025-03-13,12:00,A 71,2025-03-13,12:04,B 6,2025-03-20,12:00,A 5,2025-03-20,11:58,B",
        [0, 0, 1, 1],
    ),
    "event numbers with dates alone": (
        "Event,Date,Monitor",
        "5,2025-03-13,A 71,2025-03-13,B 6,2025-03-20,A 72,2025-03-20,B",
        [0, 0, 1, 1],
    ),
    "an event column that does name the blasts": (
        "Event,Date,Monitor",
        "5,2025-03-13,A 5,2025-03-13,B 6,2025-03-13,C 6,2025-03-13,D",
        [0, 0, 1, 1],
    ),
    "two shots minutes apart with their own charges, and a slow clock": (
        "Date,Time,Monitor,Charge (kg)",
        "2025-03-13,12:00,A,20 2025-03-13,12:03,A,35 2025-03-13,12:04,B,20 2025-03-13,12:07,B,35 "
        "2025-03-13,12:03,C,35",
        [0, 1, 0, 1, 1],
    ),
    "two shots minutes apart with their own ids": (
        "Blast,Date,Time,Monitor",
        "B1,2025-03-13,12:00,A B2,2025-03-13,12:03,A",
        [0, 1],
    ),
    "a second trigger minutes later": (
        "Date,Time,Monitor",
        "2025-03-13,12:00,A 2025-03-13,12:00,B 2025-03-13,12:20,A 2025-03-13,12:40,A",
        [0, 0, 0, 1],
    ),
    "triggers without an id or a charge around a blast that has both": (
        "Blast,Date,Time,Monitor,Charge (kg)",
        ",2025-03-13,11:55,A, B1,2025-03-13,12:00,A,20 ,2025-03-13,12:07,A,",
        [0, 0, 0],
    ),
    "a second trigger that repeats the id": (
        "Blast,Date,Time,Monitor",
        "B1,2025-03-13,12:00,A B1,2025-03-13,12:07,A B2,2025-03-20,12:00,A",
        [0, 0, 1],
    ),
    "a second trigger under a merged id and date": (
        "Blast,Date,Time,Monitor",
        "B1,2025-03-13,12:00,A ,,12:07,A ,,12:00,B B2,2025-03-20,12:00,A ,,12:00,B",
        [0, 0, 0, 1, 1],
    ),
    "a second trigger with its own event number": (
        "Event,Date,Time,Monitor",
        "5,2025-03-13,12:00,A 6,2025-03-13,12:07,A 7,2025-03-20,12:00,A",
        [0, 0, 1],
    ),
    "a morning and an afternoon shot at different monitors": (
        "Date,Time,Monitor",
        "2025-03-13,10:00,A 2025-03-13,10:00,B 2025-03-13,15:00,C",
        [0, 0, 1],
    ),
    "a monitor that triggers twice on one shot": (
        "Date,Time,Monitor",
        "2025-03-13,10:00:01,A 2025-03-13,10:00:07,A",
        [0, 0],
    ),
    "clocks that always disagree": (
        "Date,Time,Monitor",
        "2025-03-13,10:00,A 2025-03-13,11:00,B 2025-03-20,12:00,A 2025-03-20,13:00,B",
        [0, 0, 1, 1],
    ),
    "clocks on either side of midnight": (
        "Date,Time,Monitor",
        "2025-03-13,23:59,A 2025-03-14,00:01,B 2025-03-14,23:58,A 2025-03-14,23:59,B",
        [0, 0, 1, 1],
    ),
    "an id on either side of midnight": (
        "Blast,Date,Time,Monitor",
        "1,2025-03-13,23:59,A 1,2025-03-14,00:00,B 1,2025-03-15,12:00,A",
        [0, 0, 1],
    ),
    "an id on two days, with no times": (
        "Blast,Date,Monitor",
        "B1,2025-03-13,A B1,2025-03-14,B B2,2025-03-20,A B3,2025-03-27,A",
        [0, 0, 1, 2],
    ),
    "an id on the first row only": (
        "Blast,Date,Monitor",
        "B1,2025-03-13,A ,,B ,,C B2,2025-03-20,B ,,A",
        [0, 0, 0, 1, 1],
    ),
    "a date on the first row only": (
        "Date,Monitor",
        "2025-03-13,A ,B 2025-03-20,A ,B",
        [0, 0, 1, 1],
    ),
    "a blast that was given no id": (
        "Blast,Date,Monitor",
        "B1,2025-03-13,A B1,2025-03-13,B ,2025-03-20,C ,2025-03-20,A",
        [0, 0, 1, 1],
    ),
    "ids spelt in several ways": (
        "Blast,Monitor",
        "b7,A B7,B 8,A 8.0,B",
        [0, 0, 1, 1],
    ),
    "the newest blast first": ("Blast,Monitor", "B10,A B9,A B9,B B8,A", [2, 1, 1, 0]),
    "dates out of order": (
        "Blast,Date",
        "1,2025-03-20 2,2025-03-13 3,2025-03-27",
        [1, 0, 2],
    ),
    "two charges on one day": (
        "Date,Charge (kg),Distance (m)",
        "2025-03-13,20,100 2025-03-13,20,200 2025-03-13,35,300",
        [0, 0, 1],
    ),
    "the blast's position": (
        "Blast easting,Blast northing,Charge (kg),Distance (m)",
        "1000,2000,20,100 1500,2000,20,200 1000,2000,20,300",
        [0, 1, 0],
    ),
}


@pytest.mark.parametrize(("header", "rows", "expected"), LOGS.values(), ids=LOGS)
def test_rows_are_grouped_and_put_in_firing_order(header, rows, expected):
    lines = [f"{row},{1 + number / 7:.2f}" for number, row in enumerate(rows.split())]
    blasts = find_blasts(read_csv_text("\n".join([f"{header},PPV (mm/s)", *lines])))
    assert blasts.numbers.tolist() == expected
    assert blasts.certain
    assert len(blasts) == max(expected) + 1


def test_id_in_two_files_is_one_blast_only_at_different_monitors(tmp_path):
    def find_numbers(second_monitor):
        texts = [
            f"Blast,Monitor,PPV (mm/s)\n1,{name},2.5\n2,{name},3.5\n"
            for name in ("A", second_monitor)
        ]
        paths = [
            write_csv_text(tmp_path / f"{number}.csv", text) for number, text in enumerate(texts)
        ]
        return find_blasts(read_records(paths)).numbers.tolist()

    assert find_numbers("B") == [0, 1, 0, 1]
    assert find_numbers("A") == [0, 1, 2, 3]


def test_ids_match_without_leading_zeros():
    log = {"Blast": ["007", "7", "B 8", "b8", "B08", "B80"], "Monitor": list("abcdef")}
    assert find_blasts(read_records(pd.DataFrame(log))).numbers.nunique() == 3


def test_short_run_of_one_charge_is_one_blast_and_long_run_is_many():
    def group_rows(row_count):
        distance = np.linspace(50, 600, row_count)
        table = pd.DataFrame({"charge": 30, "distance": distance, "ppv": 1000 / distance})
        return find_blasts(read_records(table))

    assert (len(group_rows(6)), group_rows(6).certain, group_rows(6).guessed) == (1, False, True)
    assert len(group_rows(40)) == 40
    assert get_codes(group_rows(40).notes) == ["grouped-by-row-order"]


@pytest.mark.parametrize("header", ["Monitor,PPV,Remark", "Monitor,PPV,Event"])
def test_several_monitors_without_id_or_date_are_uncertain(header):
    assert not find_blasts(read_csv_text(f"{header}\nA,1,1\nB,2,70\nA,3,2\nB,4,71\n")).certain
    assert find_blasts(read_csv_text(f"{header}\nA,1,1\nA,2,2\n")).certain


def test_charge_per_monitor_makes_dated_blasts_uncertain():
    rows = [f"2025-03-{day},M{index},{day + index},1" for day in (13, 20) for index in range(3)]
    blasts = find_blasts(read_csv_text("\n".join(["Date,Monitor,Charge (kg),PPV", *rows])))
    assert not blasts.certain
    assert "charge-per-monitor" in get_codes(blasts.notes)


def test_table_without_readings_has_one_blast_per_row():
    table = pd.DataFrame({"date": "2025-03-13", "burden": 3.0, "backbreak": [1, 2, 2.5]})
    blasts = find_blasts(read_records(table))
    assert (blasts.numbers.tolist(), blasts.certain, blasts.notes) == ([0, 1, 2], True, [])


@given(st.integers(0, 10_000), st.sampled_from(["none", "unique", "daily", "events"]))
def test_timed_grouping_is_independent_of_ids_and_row_order(seed, ids):
    random = np.random.default_rng(seed)
    day, shot = np.divmod(np.sort(random.choice(60, 12, replace=False)), 3)
    blast, monitor = np.divmod(np.arange(36), 3)
    minutes = 1440 * day[blast] + 600 + 40 * shot[blast] + random.integers(-4, 5, 3)[monitor]
    table = pd.DataFrame(
        {
            "Date": pd.Timestamp("2025-01-01") + pd.to_timedelta(minutes, "min"),
            "Monitor": [f"M{index}" for index in monitor],
            "PPV (mm/s)": random.uniform(1, 4, 36),
        }
    )
    if ids != "none":
        id_columns = {"unique": 100 - blast, "daily": shot[blast], "events": blast + 5 * monitor}
        table["Blast"] = id_columns[ids]
    order = random.permutation(36)
    blasts = find_blasts(read_records(table.iloc[order]))
    assert blasts.numbers.tolist() == blast[order].tolist()
