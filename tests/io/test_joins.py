import io

import pandas as pd
import pytest

from blastwise.io import read_records
from tests.io.helpers import EXCEEDS, PASSES, expand_lines, get_statuses, save_workbook


@pytest.mark.parametrize(("title", "last"), [("Limit 5", PASSES), ("Church: limit 2", EXCEEDS)])
def test_blast_log_title_limit_applies_to_joined_readings(read, write, title, last):
    log = write(f"{title} mm/s\nBlast,MIC (kg)\n1,50\n2,60\n", "blasts.csv")
    records = read("Blast,Monitor,PPV (mm/s)\n1,Farm,3\n2,Church,3\n", blast_log=log)
    assert get_statuses(records) == [PASSES, last]


def test_join_by_id_leaves_conflicting_reading_unmatched_with_its_value(read):
    log = (
        "Blast,Date,Time,MIC (kg)|A,2025-01-14,12:00,20|B,2025-01-14,15:00,35|C,2025-01-21,12:00,9"
    )
    text = (
        "Blast,Date,Time,PPV (mm/s)|a,2025-01-14,12:30,1|A,2025-01-14,15:01,2|,2025-01-14,15:00,3"
    )
    records = read(expand_lines(text), blast_log=pd.read_csv(io.StringIO(expand_lines(log))))
    assert records.table["charge"].fillna(0).tolist() == [20, 0, 35]
    assert records.table["ppv"].tolist() == [1, 2, 3]
    (conflict,) = records.unmatched
    assert (conflict.row, "disagree with row 3" in conflict.reason) == (3, True)
    assert records.logged_without_reading["blast"].to_dict() == {4: "C"}


def test_blast_log_on_another_sheet_is_joined(tmp_path):
    sheets = {"Log": "Blast,MIC (kg),Holes|B1,10,3", "Readings": "Blast,PPV (mm/s)|B1,9"}
    path = save_workbook(tmp_path / "a.xlsx", sheets)
    records = read_records(path, blast_log=path)
    assert records.table[["charge", "ppv"]].to_numpy().tolist() == [[10, 9]]
    assert records.unaccounted() == []


def test_join_by_id_accepts_ambiguous_dates_in_both_files(read, write):
    log = write("Blast,Date,MIC (kg)\nA,01/02/2025,50\nB,03/02/2025,60\n", "blasts.csv")
    records = read("Blast,Date,PPV (mm/s)\nA,13/02/2025,1\nB,02/14/2025,2\n", blast_log=log)
    assert records.table["charge"].tolist() == [50, 60]
    assert "date" in records.doubts
