"""Rows that state that no blast was fired."""

import pandas as pd
import pytest

from blastwise.io import read_records
from blastwise.io.parsers.row_status import find_unfired_rows
from tests.io.csv_files import read_csv_text

UNFIRED_REMARKS = """
Cancelled|CANCELED|Blast cancelled - high wind|High wind - cancelled|Postponed due to fog
Postponed to 14/03/2026|Postponed until Friday|Shot aborted|Called off (lightning)|Not fired
Did not fire|No blast|No blast today|Planned|Scheduled|Shot 12 was postponed|Cancelled, no reading
Voladura cancelada por lluvia|Aplazada|No disparada|Desmonte adiado|Não realizado|Sprengung abgesagt
Verschoben wegen Nebel|Nicht gesprengt|Tir annulé|Reporté|Truck|Passing truck|Truck passing at 13:05
Triggered by traffic|Heavy vehicle on haul road|False trigger|False trigger (wind)|Test trigger
Not a blast|Non-blast event|Not blast related|Dog, false trigger|Camión|Caminhão|LKW|Fehlauslösung
Faux déclenchement|Monthly average|Excavator working nearby|Blast postponed; monitor left in place
"""
OTHER_REMARKS = """
Fired|postponed from Tuesday|Postponed from 3/2|truck passed earlier|delayed by wind|Misfire
Postponed 2 hours|Postponed until 15:00|Postponed, then fired|Postponed due to wind, fired at 3
Fired as planned|As scheduled|Not cancelled|Monitoring cancelled|Download: aborted|No blast data
Next blast cancelled|Traffic stopped for the shot|Road closed to traffic|No traffic|Test blast
Traffic control in place|No false trigger|Average|Pending|Aplazada desde el martes|No blast damage
Rescheduled from Monday|Not a blast complaint|Blast and truck|Cancelled monitoring
"""


def split_remarks(text):
    return text.strip().replace("\n", "|").split("|")


def find_unfired(header, cells, levels=2.0):
    log = pd.DataFrame({header: cells, "PPV (mm/s)": levels})
    return read_records(log.assign(Date=pd.date_range("2026-01-01", periods=len(log)))).unfired


@pytest.mark.parametrize(("text", "expected"), [(UNFIRED_REMARKS, True), (OTHER_REMARKS, False)])
def test_remark_marks_row_only_with_whole_phrase(text, expected):
    remarks = pd.Series(split_remarks(text))
    assert remarks[find_unfired("Comments", remarks).to_numpy() != expected].tolist() == []


@pytest.mark.parametrize(
    ("header", "cells", "expected"),
    [
        ("Fired", ["Yes", "No", ""], [False, True, False]),
        ("Fired (Y/N)", [True, False], [False, True]),
        ("Cancelled?", ["no", "yes"], [False, True]),
        ("Event type", ["Blast", "Traffic", "Scheduled"], [False, True, False]),
        ("Estado", ["Disparada", "Suspendida"], [False, True]),
        ("Blast", ["B1", "B2 (cancelled)"], [False, True]),
        ("Monitor", ["Train", "Average", "No blast"], [False, True, True]),
        ("Calibration status", ["OK", "Scheduled"], [False, False]),
        ("Open day", ["Held", "Cancelled"], [False, False]),
    ],
)
def test_status_is_read_from_columns_about_the_blast(header, cells, expected):
    assert find_unfired(header, cells).tolist() == expected


def test_status_in_place_of_level():
    records = read_csv_text("Blast,Date,PPV (mm/s)\nB1,2026-01-13,2\nB2,2026-01-20,Cancelled\n")
    assert records.unfired.tolist() == [False, True]


def test_false_trigger_does_not_excuse_missing_reading_of_named_blast():
    records = read_csv_text("Blast,PPV (mm/s),Notes\nB1,2,\nB2,,False trigger\n")
    assert records.unfired.tolist() == [False, False]


def test_status_on_first_row_covers_other_monitors_of_the_blast():
    rows = ["B1,2026-01-13,A,<0.5,Postponed", ",,B,<0.5,", "B1,2026-01-14,A,2,", ",,B,<0.5,"]
    records = read_csv_text("\n".join(["Blast,Date,Monitor,PPV (mm/s),Status", *rows]))
    assert records.unfired.tolist() == [True, True, False, False]


def test_monitor_list_status_is_not_blast_status():
    monitors = pd.DataFrame({"Monitor": ["A"], "Distance (m)": [300], "Notes": ["Traffic"]})
    assert not read_csv_text("Blast,Monitor,PPV (mm/s)\nB1,A,2\n", monitors=monitors).unfired.any()


def test_ignored_column_states_no_status():
    table = read_csv_text("Blast,PPV (mm/s),Status\nB1,2,Planned\n").parsed
    assert find_unfired_rows(table).tolist() == [True]
    assert find_unfired_rows(table, ignored=["Status"]).tolist() == [False]
