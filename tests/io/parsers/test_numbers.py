"""Decimal marks, invalid cells and censored readings."""

import re

import numpy as np
import pytest

from blastwise.diagnostics import OptionHint
from tests.assertions import raises_code
from tests.io.csv_files import read_csv_text


@pytest.mark.parametrize(
    "text",
    ['Charge,PPV\n"1,250",2\n900,3\n', "Charge;PPV\n1,250;2\n900;3\n", "Charge;PPV\n1.250;2\n"],
)
def test_ambiguous_decimal_mark_leaves_column_unread(text):
    records = read_csv_text(text)
    assert records.select(["ppv"], optional=["charge"]).table.columns.tolist() == ["ppv"]
    with raises_code("missing-column", "charge") as error:
        records.select(["charge"])
    assert re.search(r"row 2, column 'Charge': '1.250'", str(error.value))
    assert OptionHint("decimal", "point") in error.value.diagnostic.hints
    values = {read_csv_text(text, decimal=mark).values("charge")[2] for mark in ("point", "comma")}
    assert values == {1.25, 1250}


def test_other_columns_decide_decimal_mark():
    assert read_csv_text("Charge;PPV\n1,250;0,500\n").values("charge")[2] == 1.25
    assert read_csv_text("Charge;PPV\n1,250;0.5\n").values("charge")[2] == 1250
    assert read_csv_text("Charge,PPV\n1.250,2\n").values("charge")[2] == 1.25


def test_thousands_mark_among_small_values_is_ambiguous():
    with raises_code("missing-column", "ppv") as error:
        read_csv_text('PPV,Distance\n2.5,1\n3.1,2\n"1,250",3\n0.9,4\n').select(["ppv"])
    assert OptionHint("decimal", "comma") in error.value.diagnostic.hints


@pytest.mark.parametrize(
    "cell",
    [
        "NIL",
        "285/75",
        '"12,13,15"',
        '"13,14"',
        "inf",
        "1e999",
        "#DIV/0!",
        "5 kg",
        "1_0",
        "<5",
        "0",
        "-3",
        "",
    ],
)
def test_invalid_cell_drops_row_only_if_role_is_required(cell):
    records = read_csv_text(f"Distance (m),PPV\n100.5,2.5\n{cell},3.5\n300,1.5\n")
    (problem,) = records.select(["distance", "ppv"]).set_aside
    assert (problem.row, problem.column) == (3, "Distance (m)")
    assert records.problems == [problem]
    selection = records.select(["ppv"], optional=["distance", "frequency"])
    np.testing.assert_array_equal(selection.table, [[2.5, 100.5], [3.5, np.nan], [1.5, 300]])


def test_censored_and_missing_readings_are_distinguished():
    text = "Blast,PPV (mm/s),Trigger (in/s)\nA,<0.5,\nB,N/T,0.05\nC,no trigger,\nD,>254,\nE,-,1\n"
    records = read_csv_text(text)
    assert records.censoring("ppv").tolist() == [-1, -1, -1, 1, 0]
    np.testing.assert_allclose(records.table["ppv"], [0.5, 1.27, np.nan, 254, np.nan])
    assert "trigger=" in records.select(["ppv"]).set_aside[0].reason
    np.testing.assert_allclose(
        read_csv_text(text, trigger="0.1in/s").table["ppv"], [0.5, 1.27, 2.54, 254, np.nan]
    )
