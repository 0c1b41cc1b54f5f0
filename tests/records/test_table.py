import numpy as np
import pandas as pd

from blastwise.records.table import Field, Section, Table, mask_rows_in_spans


def build_table(**attributes):
    fields = {"ppv": Field.of("PPV", "mm/s", np.array([1.0, 2.0]))}
    return Table(pd.DataFrame({"PPV": [1, 2]}, [2, 7]), fields=fields, **attributes)


def test_with_ambiguity_leaves_original_unchanged():
    table = build_table()
    changed = table.with_ambiguity("ppv", "PPV", "is ambiguous", 1)
    assert (list(changed.fields), changed.ambiguities["ppv"].row) == ([], 7)
    assert (list(table.fields), table.ambiguities) == (["ppv"], {})


def test_problem_has_section_name_and_own_row():
    table = build_table(sections=(Section(2, "Jan"), Section(7, "Feb", row_offset=4)))
    assert str(table.create_problem(2, None, "x")) == "Jan, row 2: x"
    assert str(table.create_problem(7, None, "x")) == "Feb, row 7 (its own row 3): x"


def test_take_keeps_both_date_orders_aligned():
    dates = Field.of("Date", None, np.array(["2025-02-01", "2025-04-03"], "datetime64[s]"))
    dates.month_first = np.array(["2025-01-02", "2025-03-04"], "datetime64[s]")
    taken = dates.take(np.array([1, -1]))
    assert np.datetime_as_string(taken.values, "D").tolist() == ["2025-04-03", "NaT"]
    assert np.datetime_as_string(taken.month_first, "D").tolist() == ["2025-03-04", "NaT"]


def test_mask_rows_in_spans_accepts_unsorted_rows():
    mask = mask_rows_in_spans(np.array([9, 2, 5, 3]), ((3, 5), (9, 9)))
    assert mask.tolist() == [True, False, True, True]
