"""The names, times, firing order and notes of the blasts."""

import pandas as pd
import pytest

from blastwise.diagnostics import get_codes
from blastwise.forecasting.sampling import prepare_sample
from blastwise.io import read_records
from blastwise.records.blasts import find_blasts
from tests.io.csv_files import read_csv_text


def test_names_and_times_follow_numbers_and_excluded_rows_have_no_blast():
    text = "Blast,Date,Monitor,PPV\nB2,2025-03-20,A,1\n,,B,2\nB1,2025-03-13,A,3\nB3,,A,4\n"
    blasts = find_blasts(read_csv_text(text, exclude_rows="2"))
    assert blasts.numbers.to_dict() == {3: 1, 4: 0, 5: 2}
    assert blasts.names.tolist() == ["B1", "B2", "B3"]
    assert blasts.times.tolist() == [pd.Timestamp("2025-03-13"), pd.Timestamp("2025-03-20"), pd.NaT]
    assert len(find_blasts(read_csv_text(text, exclude_rows="2-5"))) == 0


def test_sample_keeps_firing_order_when_rows_are_dropped():
    table = pd.DataFrame({"blast": [4, 3, 2, 1], "charge": 20, "distance": [100, 200, None, 400]})
    sample = prepare_sample(read_records(table.assign(ppv=[4, 3, 2, 1])), None, None).sample
    assert sample.blasts.tolist() == [2, 1, 0]


@pytest.mark.parametrize(
    ("header", "rows", "expected_codes"),
    [
        ("Blast,Date", "1,2025-03-13 1,2025-03-20", ["reused-blast-id"]),
        ("Blast,Date", "1,2025-03-13 2,", ["undated-blasts"]),
        ("Date,Time", "2025-03-13,12:00 2025-03-13,12:07", ["second-trigger"]),
        ("Date,Time", "2025-03-13,12:00 2025-03-13,13:00", ["ambiguous-blast"]),
        (
            "Event,Date,Monitor",
            "5,2025-03-13,A 71,2025-03-13,B",
            ["event-numbers", "grouped-by-date"],
        ),
    ],
)
def test_each_assumption_has_diagnostic(header, rows, expected_codes):
    lines = [f"{row},{index + 1}" for index, row in enumerate(rows.split())]
    blasts = find_blasts(read_csv_text("\n".join([f"{header},PPV (mm/s)", *lines])))
    assert get_codes(blasts.notes) == expected_codes


def test_real_records_have_published_blast_counts(real_data):
    workbook = real_data / "istanbul-and-brazil.xlsx"
    assert len(find_blasts(read_records(workbook, sheet="hudaverdi_2012"))) == 88
    assert len(find_blasts(read_records(workbook, sheet="lopes_2018"))) == 10
    assert len(find_blasts(read_records(real_data / "erzberg" / "readings.csv"))) == 42
    assert find_blasts(read_records(real_data / "osmre-bivdep.csv")).guessed
