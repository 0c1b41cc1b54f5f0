"""Workbooks (xlsx, xlsm, xls, ods) to one `Grid` a sheet."""

import io
import re
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from blastwise.diagnostics import Diagnostic, OptionHint
from blastwise.errors import RecordsError
from blastwise.io.keywords import normalize_text
from blastwise.io.parsers.numbers import is_number
from blastwise.io.stages import MAX_SHEET_CELLS, Grid, check_byte_count, check_shape

if TYPE_CHECKING:
    from python_calamine import CalamineWorkbook

_ZIP = b"PK\x03\x04"
_FILLED_CELL = re.compile(rb"""[<:]c\s[^<>]*?\br=["']([A-Z]{1,4})(\d{1,9})["'][^<>]*(?<!/)>""")
_ODS_TAG = re.compile(rb"<table:(?:covered-)?table(-row|-cell)?([\s/][^<>]*)?>")
_ODS_REPEAT = re.compile(rb"""-repeated=["'](\d{1,18})""")
_ODS_ROW_SPAN = re.compile(rb"""number-rows-spanned=["'](\d{1,18})""")
_ODS_COLUMN_SPAN = re.compile(rb"""number-columns-spanned=["'](\d{1,18})""")

type CellRange = tuple[tuple[int, int], tuple[int, int]]
"""The zero-based (row, column) of a range's first cell and of its last."""


def is_workbook(content: bytes) -> bool:
    """Return whether ``content`` starts like a workbook. Exports often have the wrong suffix."""
    return content.startswith((_ZIP, b"\xd0\xcf\x11\xe0"))


def _iter_xml_chunks(archive: zipfile.ZipFile, part: str) -> Iterator[bytes]:
    """Yield the unzipped XML of ``part`` in chunks that end at the end of a tag."""
    with archive.open(part) as stream:
        rest = b""
        while chunk := stream.read(1 << 22):
            complete, end, rest = (rest[-4096:] + chunk).rpartition(b">")
            yield complete + end


def _check_xlsx_size(chunks: Iterator[bytes], name: str) -> None:
    row_count = column_count = 0
    for chunk in chunks:
        if references := _FILLED_CELL.findall(chunk):
            letters, numbers = zip(*references, strict=True)
            row_count = max(row_count, *map(int, set(numbers)))
            column_count = max(column_count, *map(_parse_column_letters, set(letters)))
            check_shape(name, row_count, column_count, MAX_SHEET_CELLS)


def _get_count(pattern: re.Pattern[bytes], attributes: bytes) -> int:
    """Return the value of an ODS repeat or span attribute, whose default is 1."""
    match = pattern.search(attributes)
    return int(match[1]) if match else 1


def _scan_ods(chunks: Iterator[bytes], name: str) -> list[list[CellRange]]:
    """Check the size of each ODS sheet, and return each sheet's merged ranges that hold a value."""
    merged_ranges: list[list[CellRange]] = []
    sheet_ranges: list[CellRange] = []
    top = row_count = column_index = column_count = 0
    for chunk in chunks:
        for kind, attributes in _ODS_TAG.findall(chunk):
            repeat_count = _get_count(_ODS_REPEAT, attributes)
            if not kind:
                row_count = column_count = 0
                sheet_ranges = []
                merged_ranges.append(sheet_ranges)
                continue
            if kind == b"-row":
                top = row_count
                row_count += repeat_count
                column_index = 0
                continue
            column_index += repeat_count
            if b"value-type" not in attributes:
                continue
            column_count = max(column_count, column_index)
            check_shape(name, row_count, column_count, MAX_SHEET_CELLS)
            if b"-spanned" in attributes:
                bottom = row_count + _get_count(_ODS_ROW_SPAN, attributes) - 2
                width = _get_count(_ODS_COLUMN_SPAN, attributes)
                for left in range(column_index - repeat_count, column_index):
                    sheet_ranges.append(((top, left), (bottom, left + width - 1)))
    return merged_ranges


def _scan_archive(content: bytes, name: str) -> list[list[CellRange]] | None:
    """Check the size of a zipped workbook. Return its merged ranges if it is ODS, otherwise None.

    The size is checked before loading, because calamine allocates every cell up to the last filled
    one. Calamine reads the merged ranges of every format but ODS.
    """
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        check_byte_count(f"Unpacked, {name}", sum(part.file_size for part in archive.infolist()))
        for part in archive.namelist():
            if "worksheets/" in part:
                _check_xlsx_size(_iter_xml_chunks(archive, part), name)
        if "content.xml" in archive.namelist():
            return _scan_ods(_iter_xml_chunks(archive, "content.xml"), name)
    return None


def _parse_column_letters(letters: bytes) -> int:
    return sum((letter - 64) * 26**exponent for exponent, letter in enumerate(reversed(letters)))


def _load_grid(
    workbook: CalamineWorkbook, sheet_name: str, name: str, ods_ranges: list[list[CellRange]] | None
) -> Grid:
    """Load one sheet, and copy each merged range's value to the cells that it covers."""
    from python_calamine import CellError

    sheet = workbook.get_sheet_by_name(sheet_name, load_merged_cells=ods_ranges is None)
    if sheet.end is None:
        return Grid(np.empty((0, 0), object), sheet_name)
    check_shape(name, sheet.end[0] + 1, sheet.end[1] + 1, MAX_SHEET_CELLS)
    rows = sheet.to_python(skip_empty_area=False, preserve_errors=True)
    cells = np.array(
        [[cell.value if type(cell) is CellError else cell for cell in row] for row in rows], object
    )
    if ods_ranges is None:
        merged = sheet.merged_cell_ranges
    else:
        merged = dict(zip(workbook.sheet_names, ods_ranges, strict=False)).get(sheet_name, [])
    for (top, left), (bottom, right) in merged:
        block = cells[top : bottom + 1, left : right + 1]
        if block.size:
            # One number cannot be the value of two different columns.
            block[:, : 1 if is_number(block[0, 0]) else None] = block[0, 0]
    note = Diagnostic("merged-cells", "A merged cell gives its value to every row it covers.")
    return Grid(cells, sheet_name, notes=[note] if merged else [])


def _resolve_sheet_name(names: list[str], sheet: str | int, name: str) -> str:
    requested = str(sheet)
    matches = [candidate for candidate in names if candidate == requested] or [
        candidate for candidate in names if normalize_text(candidate) == normalize_text(requested)
    ]
    if matches:
        return matches[0]
    if requested in map(str, range(1, len(names) + 1)):
        return names[int(requested) - 1]
    raise RecordsError(
        "unknown-sheet",
        t"{name} has no sheet {requested!r}. Its sheets are {', '.join(map(repr, names))}. Name "
        t"one, as in {OptionHint('sheet', names[0])}.",
        field="sheet",
    )


def load_workbook_grids(content: bytes, name: str, sheet: str | int | None) -> list[Grid]:
    """Return the grid of ``sheet``, a name or a number from 1, or of every sheet if it is None."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    try:
        ods_ranges = _scan_archive(content, name) if content.startswith(_ZIP) else None
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(content))
        sheets = [
            entry for entry in workbook.sheets_metadata if entry.typ == SheetTypeEnum.WorkSheet
        ]
        if sheet is None or not sheets:
            return [
                replace(
                    _load_grid(workbook, entry.name, name, ods_ranges),
                    is_hidden=entry.visible != SheetVisibleEnum.Visible,
                )
                for entry in sheets
            ]
        sheet_name = _resolve_sheet_name([entry.name for entry in sheets], sheet, name)
        grid = _load_grid(workbook, sheet_name, name, ods_ranges)
        if others := ", ".join(repr(entry.name) for entry in sheets if entry.name != grid.sheet):
            note = Diagnostic(
                "ignored-sheets",
                t"Set aside by {OptionHint('sheet')}: {others}.",
                is_ignored_input=True,
            )
            grid = replace(grid, notes=[*grid.notes, note])
        return [grid]
    except (
        CalamineError,
        zipfile.BadZipFile,
        zlib.error,
        RuntimeError,
        EOFError,
        OSError,
    ) as error:
        raise RecordsError(
            "damaged-workbook",
            f"Cannot open the workbook {name} ({error}). If it is damaged or has a password, "
            "save it again as a plain xlsx or CSV file.",
        ) from error
