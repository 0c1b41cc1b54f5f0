"""Helpers that the tests of the reader share."""

import openpyxl

import blastwise as bw
from blastwise.diagnostics import get_codes
from tests.assertions import raises_code

PASSES = "passes"
EXCEEDS = "exceeds"
CANNOT_COMPARE = "cannot_compare"


def get_statuses(records, limit="5mm/s"):
    """Return the status of each reading under ``limit``, in row order."""
    return bw.check(records, limit).readings.sort_index()["status"].tolist()


def assert_check_refused(records, code, pattern=""):
    """Assert that an unparsed region with ``code`` stops a check, whose error has ``pattern``."""
    assert code in get_codes(records.unaccounted())
    with raises_code("unparsed-content") as raised:
        bw.check(records, "5mm/s")
    assert not pattern or raised.match(pattern)


def expand_lines(text):
    """Return ``text`` with a line break for each bar."""
    return text.replace("|", "\n")


def split_rows(text):
    """Return the cells of ``text``, in which bars separate rows and commas separate cells."""
    return [[cell or None for cell in line.split(",")] for line in text.split("|")]


def save_workbook(path, sheets, *, merged_ranges=(), hidden=()):
    """Save ``sheets``, each a list of rows or a text for `split_rows`, and return ``path``."""
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        sheet.sheet_state = "hidden" if name in hidden else "visible"
        for row in split_rows(rows) if isinstance(rows, str) else rows:
            sheet.append(row)
        for cell_range in merged_ranges:
            sheet.merge_cells(cell_range)
    book.save(path)
    return path
