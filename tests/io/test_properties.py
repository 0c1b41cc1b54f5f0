"""Properties of the reader on generated input."""

import contextlib
import csv
import io

import numpy as np
import pandas as pd
from hypothesis import example, given, settings
from hypothesis import strategies as st

from blastwise.errors import BlastwiseError
from blastwise.io import encode_table, keywords, read_records
from blastwise.io.headers import parse_header
from blastwise.quantities import QUANTITIES

HEADERS = {"charge": "Carga máxima (kg)", "distance": "Dist. [m]", "ppv": "PPV mm/s"}
FRAGMENTS = [
    *"0123456789.,;:-/<> \"'#()\t\n\0e²٣",
    *("N/T", "kg", "mm/s", "dB", "Total", "Max", "2024-03-01", "1/2/24", "14:05", "1,250", "1e308"),
]
ALIASES = [alias for aliases in keywords.ALIASES.values() for alias in aliases]
COMMON_HEADERS = [
    *("Date", "Time", "Blast", "Charge", "Distance", "PPV", "Tran", "Vert", "Long", "Limit")
]
UNREADABLE_FILE_CODES = {
    *("empty-file", "missing-header", "no-data-rows", "malformed-csv", "unclosed-quote"),
    *("unsupported-file", "wrong-encoding", "damaged-workbook"),
}
"""The only errors that reading arbitrary content without options may raise."""

CELLS = st.lists(st.sampled_from(FRAGMENTS), max_size=4).map("".join) | st.text(max_size=6)
UNIT_SUFFIXES = st.sampled_from(["", " (m)", " kg", " (dB)"])
HEADER_CELLS = st.one_of(
    st.sampled_from(COMMON_HEADERS),
    st.tuples(st.sampled_from(ALIASES), UNIT_SUFFIXES).map("".join),
    CELLS,
)


@settings(max_examples=35)
@given(
    rows=st.lists(st.tuples(*[st.integers(1, 9_999_999)] * 3), min_size=1, max_size=8),
    order=st.permutations(list(HEADERS)),
    delimiter=st.sampled_from(",;\t|"),
    marks=st.sampled_from([("", "."), ("", ","), (",", "."), (".", ","), ("\u00a0", ",")]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    titles=st.sampled_from([[], [["Synthetic site, 2024; north"], []], [["Exported:", "1.5"]]]),
)
def test_values_round_trip_in_any_dialect(
    tmp_path_factory, rows, order, delimiter, marks, encoding, quoting, titles
):
    values = np.array(rows) / 100
    to_dialect = str.maketrans({",": marks[0], ".": marks[1]})
    stream = io.StringIO()
    writer = csv.writer(stream, delimiter=delimiter, quoting=quoting)
    writer.writerows([*titles, [HEADERS[role] for role in order]])
    writer.writerows([f"{value:,.2f}".translate(to_dialect) for value in row] for row in values)
    path = tmp_path_factory.getbasetemp() / "dialect.csv"
    path.write_bytes(stream.getvalue().encode(encoding))
    np.testing.assert_array_equal(read_records(path).table[order], values)


def assert_rows_accounted_for(records):
    """Assert that selecting any column either keeps each row or gives a problem for it."""
    assert {problem.row for problem in records.problems} <= set(records.table.index)
    encode_table(records.cleaned(), ".csv")
    for name in (*records.columns, *records.raw.columns):
        # A role that was read must be selectable. Another column may be ambiguous.
        allowed_errors = () if name in records.columns else (BlastwiseError,)
        with contextlib.suppress(*allowed_errors):
            selection = records.select([name])
            rows = [*selection.table.index, *(problem.row for problem in selection.set_aside)]
            assert sorted(rows) == records.table.index.tolist()
            assert not selection.table.isna().any(axis=None)


def read_or_refuse(source):
    """Return whether ``source`` is read. Assert that its rows are accounted for if it is."""
    try:
        records = read_records(source)
    except BlastwiseError as error:
        assert error.code in UNREADABLE_FILE_CODES
        return False
    assert_rows_accounted_for(records)
    return True


@settings(max_examples=35)
@given(garbage=CELLS, row_index=st.integers(0, 3), role=st.sampled_from(list(HEADERS)))
def test_one_corrupt_cell_leaves_other_rows_readable(tmp_path_factory, garbage, row_index, role):
    expected = pd.DataFrame(
        [[50.5, 300, 2.5], [80, 450.5, 1.25], [35, 120, 9.5], [61, 700, 0.75]], columns=[*HEADERS]
    )
    frame = expected.astype(object)
    frame.loc[row_index, role] = garbage.replace("\0", "")
    frame.insert(0, "Blast", ["B1", "B2", "B3", "B4"])
    path = tmp_path_factory.getbasetemp() / "corrupt.csv"
    frame.rename(columns=HEADERS).to_csv(path, index=False, quoting=csv.QUOTE_ALL)
    records = read_records(path, decimal="point")
    assert records.table["blast"].tolist() == ["B1", "B2", "B3", "B4"]
    actual = records.table[list(HEADERS)].to_numpy()
    np.testing.assert_array_equal(np.delete(actual, row_index, 0), expected.drop(index=row_index))
    assert_rows_accounted_for(records)


def test_fuzzed_files_are_mostly_read(tmp_path):
    outcomes = []

    @settings(max_examples=35)
    @given(
        st.lists(HEADER_CELLS, min_size=1, max_size=5),
        st.lists(st.lists(CELLS, max_size=5), max_size=6),
    )
    def read_fuzzed_file(header, rows):
        path = tmp_path / "fuzz.csv"
        path.write_bytes("\n".join(";".join(row) for row in (header, *rows)).encode())
        outcomes.append(read_or_refuse(path))

    read_fuzzed_file()
    assert np.mean(outcomes) > 1 / 3


@settings(max_examples=30)
@given(
    st.lists(HEADER_CELLS, min_size=3, max_size=3),
    st.lists(
        st.tuples(*[st.one_of(CELLS, st.floats(), st.none(), st.booleans(), st.dates())] * 3),
        max_size=5,
    ),
)
def test_fuzzed_frame_is_read_if_it_has_a_number(header, rows):
    has_number = any(type(cell) is float and np.isfinite(cell) for row in rows for cell in row)
    assert read_or_refuse(pd.DataFrame(rows, columns=header)) or not has_number


@given(st.binary(max_size=60), st.sampled_from([b"", b"PK\x03\x04", b"\xd0\xcf\x11\xe0"]))
@example(b"PPV (mm/s)\n2.5\n", b"")
def test_fuzzed_bytes_are_read_or_refused(tmp_path_factory, content, signature):
    path = tmp_path_factory.getbasetemp() / "fuzz.xlsx"
    path.write_bytes(signature + content)
    is_read = read_or_refuse(path)
    if signature or content.startswith(b"PPV (mm/s)"):
        assert is_read == (not signature)


@settings(max_examples=35)
@given(st.lists(HEADER_CELLS, max_size=3).map(" ".join))
def test_fuzzed_header_has_only_known_roles(header):
    assert set(parse_header(header).roles) <= set(QUANTITIES)
