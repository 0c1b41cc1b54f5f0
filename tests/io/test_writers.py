import csv
import datetime

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from blastwise.io import encode_table, read_records, write_table
from tests.assertions import raises_code

TEXT = st.text(' ,;"\n\rab1é').map("x{}".format)
NAMES = ["=1+1", "+A1", "-A1", "@SUM(A1)", "{=A1}", "Peña"]


@given(st.lists(st.tuples(st.floats(), st.none() | TEXT), max_size=4), TEXT, st.integers(1, 9))
def test_csv_equals_pandas_output(rows, header, width):
    def cycle_cells(*cells):
        return [cells[row % len(cells)] for row in range(len(rows))]

    frame = pd.DataFrame(rows, columns=["number", header]).assign(
        day=pd.to_datetime(cycle_cells("2026-03-14", None)),
        moment=pd.to_datetime(cycle_cells("2026-03-14 13:05", "2026-03-15 00:00")),
        mixed=pd.Series(cycle_cells(1, True, np.float64(1), datetime.time(9)), dtype=object),
        whole=pd.array(cycle_cells(-3, None), "Int64"),
        flag=cycle_cells(True, False),
    )
    frame = frame.iloc[:, :width]
    assert encode_table(frame, "csv") == frame.to_csv(index=False, lineterminator="\r\n").encode(
        "utf-8-sig"
    )


@pytest.fixture
def formula_frame():
    return pd.DataFrame({"Monitor": NAMES, "=B1": "-5", "PPV": 1.5})


def test_formulas_stay_text_in_xlsx(formula_frame, tmp_path):
    sheet = openpyxl.load_workbook(write_table(formula_frame, tmp_path / "out.xlsx")).active
    assert [cell.value for cell in sheet["A"]][1:] == NAMES
    assert {cell.data_type for cell in (*sheet["A"], *sheet[1])} == {"s"}
    assert sheet["B2"].value == -5


def test_formulas_stay_text_in_csv(formula_frame, tmp_path):
    path = write_table(formula_frame, tmp_path / "out.csv")
    rows = list(csv.reader(path.read_text(encoding="utf-8-sig").splitlines()))
    assert rows[:2] == [["Monitor", "'=B1", "PPV"], ["'=1+1", "-5", "1.5"]]
    assert not any(row[0].startswith(tuple("=+-@")) for row in rows)
    assert read_records(path).table["monitor"].tolist() == NAMES


def test_unsupported_format_is_refused(formula_frame, tmp_path):
    with raises_code("unsupported-format"):
        write_table(formula_frame, tmp_path / "out.xls")
    assert not list(tmp_path.iterdir())
