"""The headers of seismograph exports, and the exports' joins."""

import numpy as np
import pandas as pd
import pytest

import blastwise as bw
from blastwise import read_records
from blastwise.diagnostics import get_codes
from tests.assertions import raises_code
from tests.waveforms.exports import (
    build_components,
    format_instantel,
    write_file,
)

DIN = "din4150-dwelling"
LOG = "Blast,Date,Time,MIC (kg),Easting (m),Northing (m)\n"
LOG += "A,2024-03-21,14:00,50,1000,1000\nB,2024-03-22,14:00,80,1000,1400\nC,2024-03-29,9:00,9,0,0\n"
MONITORS = "Name,Serial No,X (m),Y (m)\nChurch,UM1,1300,1400\nMill Farm,,1000,2000\n"


def format_ascii_export(serial, day, time, vertical="2.500 mm/s"):
    entries = {
        "Event Type": "Full Waveform",
        "Serial Number": serial,
        "Event Time": time,
        "Event Date": f"March {day}, 2024",
        "Location:": "",
        "Geo Range": "254.0 mm/s",
        "Tran PPV": "1.000 mm/s",
        "Vert PPV": vertical,
        "Long PPV": "2.000 mm/s",
        "Tran ZC Freq": ">100 Hz",
        "Vert ZC Freq": "25.6 Hz",
        "Peak Vector Sum": "2.750 mm/s",
        "Peak Vector Sum Time": "0.054 sec",
    }
    return (
        "".join(f'"{key} : {value}"\n' for key, value in entries.items()) + "\nTran\tVert\n0\t0\n"
    )


@pytest.fixture
def events(tmp_path):
    write_file(tmp_path, format_ascii_export("UM1", 21, "14:01:30"), "events/1.TXT")
    write_file(tmp_path, format_ascii_export("UM1", 21, "18:00:00", "OORANGE mm/s"), "events/2.txt")
    write_file(tmp_path, format_ascii_export("UM9", 22, "13:59:00"), "events/3.txt")
    text = '"EventTime","14:00:10"\n"EventDate","2024-03-22"\n"TitleString1","mill farm"\n'
    text += '"SerialNumber","UM2"\n"PeakVectorSum","0.5 in/s"\n"MicPSPL","114.6 dB(L)"\n'
    return write_file(tmp_path, text + '"Tran","Vert"\n"0.0","0.0"\n', "events/4.csv").parent


def test_directory_of_exports(events):
    records = read_records(events)
    assert records.table["ppv"].tolist() == [2.75, 2.75, 2.75, 12.7]
    assert records.table["monitor"].tolist() == ["UM1", "UM1", "UM9", "mill farm"]
    assert records.table.loc[1, "date"] == pd.Timestamp("2024-03-21 14:01:30")
    assert records.table.loc[2, "ppv_vertical"] == 254
    assert records.censoring("ppv_vertical").tolist() == [0, 1, 0, 0]
    assert (records.ppv_quantity, records.unit("airblast")) == ("vector", "dB")


def test_joins_report_unmatched_rows(events, tmp_path):
    log, monitors = (
        write_file(tmp_path, LOG, "events/log.csv"),
        write_file(tmp_path, MONITORS, "monitors.csv"),
    )
    records = read_records(events, blast_log=log, monitors=monitors)
    selection = records.select(["blast", "monitor", "charge", "distance"])
    assert selection.table.to_numpy().tolist() == [
        ["A", "Church", 50, 500],
        ["B", "Mill Farm", 80, 600],
    ]
    late, unknown = selection.set_aside
    assert (late.sheet, unknown.sheet) == ("2.txt", "3.txt")
    assert "within 5 min" in late.reason
    assert "not in monitors.csv" in unknown.reason
    assert "log.csv: no reading matches row 4." in records.notes
    assert {log, monitors} < set(records.paths)


def test_join_window(events, tmp_path):
    log = write_file(tmp_path, LOG, "log.csv")
    narrow = read_records(events, blast_log=log, window="60s")
    np.testing.assert_array_equal(narrow.table["charge"], [np.nan, np.nan, 80, 80])
    wide = read_records(events, blast_log=log, window="30h")
    assert "rows 2-3 of the blast log" in wide.select(["charge"]).set_aside[0].reason


def test_blast_log_with_row_per_monitor(events):
    log = pd.DataFrame(
        {"date": "2024-03-22 14:00", "monitor": ["UM9", "Mill Farm"], "distance": [7, 9]}
    )
    records = read_records(events, blast_log=log)
    assert records.table["distance"].tolist()[2:] == [7, 9]
    assert records.table.loc[3, "blast"] == records.table.loc[4, "blast"]


def test_join_requires_time_and_date_order(tmp_path):
    event = write_file(tmp_path, format_ascii_export("UM1", 4, "14:00:00"), "event.txt")
    with raises_code("no-common-key"):
        read_records(
            event, blast_log=write_file(tmp_path, "Date,Charge\n2024-03-04,50\n", "log.csv")
        )
    log = write_file(tmp_path, "Date,Load\n03/04/2024 14:00,50\n", "log.csv")
    with raises_code("ambiguous-date-order") as error:
        read_records(event, blast_log=log)
    assert "date_order=" in str(error.value)
    records = read_records(event, blast_log=log, date_order="mdy", columns={"charge": "Load"})
    assert records.values("charge").tolist() == [50]


@pytest.mark.parametrize("decimal", [None, "comma"])
def test_decimal_mark_is_detected_per_export(tmp_path, decimal):
    write_file(tmp_path, format_ascii_export("UM1", 21, "14:00:00"), "events/1.TXT")
    last = write_file(
        tmp_path, format_ascii_export("UM2", 21, "14:00:01").replace(".", ","), "events/2.TXT"
    )
    table = read_records(last.parent, decimal=decimal).table
    assert table["ppv_vertical"].tolist() == [2.5, 2.5]
    assert table["frequency_vertical"].tolist() == [25.6, 25.6]


def test_higher_sample_peak_replaces_header_peak(tmp_path):
    path = write_file(
        tmp_path,
        format_instantel(build_components(), Vert_PPV="1.0 mm/s", Peak_Vector_Sum="3.7 mm/s"),
    )
    assert bw.check(path, "5mm/s").verdict == "exceeds"


def test_old_calibration_is_noted_and_passes(tmp_path):
    for day, noted in (("March 1, 2023", True), ("April 1, 2023", False)):
        compliance = bw.check(
            write_file(tmp_path, format_instantel(build_components(), Calibration=f"{day} by A")),
            DIN,
        )
        assert compliance.verdict == "passes"
        assert ("old-calibration" in get_codes(compliance.notes)) == noted


def test_manual_recording_is_joined_at_peak_time(tmp_path):
    header = {"Peak_Vector_Sum_Time": "1203.4 sec", "Scaled_Distance": "948.7 (300.0 m, 0.1 kg)"}
    path = write_file(tmp_path, format_instantel(build_components(), **header))
    assert "charge" not in bw.read_records(path).columns
    log = pd.DataFrame({"Date": ["2024-03-21 14:00", "2024-03-21 14:20"], "MIC (kg)": [10, 36]})
    table = bw.read_records(path, blast_log=log).table
    assert table[["charge", "distance"]].to_numpy().tolist() == [[36, 300]]
    assert table.loc[1, "date"] == pd.Timestamp("2024-03-21 14:20:08")


def test_distance_contradicted_by_coordinates_is_noted(tmp_path):
    path = write_file(
        tmp_path, format_instantel(build_components(), Scaled_Distance="948.7 (300.0 m, 0.1 kg)")
    )
    lists = {
        "blast_log": pd.DataFrame({"Date": ["2024-03-21 14:00"], "X (m)": 1000, "Y (m)": 1000}),
        "monitors": pd.DataFrame({"Serial No": ["UM1"], "X (m)": 1000, "Y (m)": 1500}),
    }
    assert any("10%" in note for note in bw.read_records(path, **lists).notes)
    assert bw.read_records(path, ignore="Distance", **lists).table["distance"].tolist() == [500]
