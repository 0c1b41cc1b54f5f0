"""The values that the stages of reading return, and the limits on their size.

    file -> Grid -> RawTable -> ColumnMapping -> ParsedTable -> Records

No stage changes its argument. Each value carries the diagnostics of the stages before it.
"""

import datetime as dt
import re
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from blastwise.arrays import Flags, Integers
from blastwise.diagnostics import Diagnostic
from blastwise.errors import RecordsError
from blastwise.io.headers import HeaderMatch, parse_header
from blastwise.io.parsers.cells import get_text_mask, group_by_shape
from blastwise.io.parsers.numbers import QUALIFIED, DecimalMarks, is_number
from blastwise.quantities import QUANTITIES
from blastwise.records.table import Annotation, Cells, Table, UnparsedRegion

if TYPE_CHECKING:
    from blastwise.io.table_options import OptionUsage

MAX_ROWS = 1_048_576
MAX_COLUMNS = 1_024
MAX_CELLS = 100_000_000
MAX_SHEET_CELLS = 20_000_000
"""More than fit in a workbook of ``MAX_BYTES``, whose loader also allocates the empty cells."""
MAX_BYTES = 256_000_000


@dataclass(frozen=True)
class Schema:
    """A kind of table to look for in a file.

    ``option`` is the reading option that names such a file. A table with one of the
    ``marker_roles`` is preferred to the file's other tables.
    """

    option: str
    marker_roles: frozenset[str] = frozenset()


READINGS = Schema("source")
"""The main input: readings, or else planned blasts or receptors."""
BLAST_LOG = Schema("blast_log", frozenset(["charge"]))
MONITOR_LIST = Schema(
    "monitors",
    frozenset(["serial", "monitor_x", "monitor_latitude", "distance", "limit", "airblast_limit"]),
)


@dataclass(frozen=True)
class Grid:
    """The cells of a sheet, a text file or a block of either, with "" in the empty ones."""

    cells: Cells
    sheet: str | None = None
    delimiter: str | None = None
    widths: list[int] = field(default_factory=list)
    """The number of cells on each of a text file's first lines."""
    top: int = 0
    left: int = 0
    """The number of rows above a block, and of columns before it."""
    is_hidden: bool = False
    malformed_rows: dict[int, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


@dataclass(eq=False)
class RawColumn:
    """One unparsed column, at the zero-based ``position`` in its sheet."""

    header: str
    position: int
    meaning: HeaderMatch
    cells: Cells
    lines: tuple[str, ...] = ()
    """The parts of a header that takes several rows."""
    group: str = ""
    """The name above a group of columns."""
    own: Cells | None = None
    """If the column was merged from several, the header of each cell's own column."""

    @property
    def title(self) -> str:
        """The header after its group name, without the column letter that makes it unique."""
        header = re.sub(r" ?@[A-Z]+$", "", self.header)
        return header if self.group in header else f"{self.group} {header}"

    @property
    def role(self) -> str:
        """The likeliest role of the header, or "" if it has none."""
        return self.meaning.roles[0] if self.meaning.roles else ""

    @property
    def is_implied(self) -> bool:
        """Whether the reader added the column, for example from a title."""
        return self.position >= MAX_COLUMNS


@dataclass(eq=False)
class RawTable:
    """The unparsed columns under one header, and the text around them."""

    columns: list[RawColumn]
    rows: Integers
    """Each row's index label, which is its row number unless ``sheet_rows`` is set."""
    sheet: str | None = None
    delimiter: str | None = None
    corner: str = ""
    """The top left cell, such as "A4", if the sheet has several tables."""
    sheet_rows: Integers | None = None
    """Each row's number, if a row of the sheet was split into several readings."""
    malformed_rows: dict[int, str] = field(default_factory=dict)
    titles: dict[int, str] = field(default_factory=dict)
    """The text of each row above the header."""
    footnotes: dict[int, str] = field(default_factory=dict)
    """The text of each row below the header that is a note or states a limit."""
    inherited_limits: list[Annotation] = field(default_factory=list)
    """If the table states no limit, those stated by other tables of the same monitors."""
    other_texts: list[Annotation] = field(default_factory=list)
    """The texts of the file's tables that are not read."""
    notes: list[str] = field(default_factory=list)
    unparsed: list[UnparsedRegion] = field(default_factory=list)

    @property
    def lines(self) -> dict[int, str]:
        """The titles and the footnotes, by row number."""
        return self.titles | self.footnotes

    @property
    def title(self) -> str:
        """The title nearest to the header, or ""."""
        return next(reversed(self.titles.values()), "")

    @property
    def roles(self) -> set[str]:
        """The likeliest role of each column that has one."""
        return {column.role for column in self.columns} - {""}

    def with_notes(self, *notes: str) -> RawTable:
        """Return a copy with ``notes`` appended."""
        return replace(self, notes=[*self.notes, *notes])

    def with_unparsed(self, *regions: UnparsedRegion) -> RawTable:
        """Return a copy with ``regions`` appended to ``unparsed``."""
        return replace(self, unparsed=[*self.unparsed, *regions])

    def with_implied_column(self, header: str, cells: Cells) -> RawTable:
        """Return a copy whose first column is one that the sheet only implies."""
        column = RawColumn(header, MAX_COLUMNS + len(self.columns), parse_header(header), cells)
        return replace(self, columns=[column, *self.columns])

    def repeat_rows(self, count: int) -> RawTable:
        """Return a copy that has each row ``count`` times, with consecutive index labels."""
        sheet_rows = self.rows.repeat(count)
        rows = np.arange(len(sheet_rows)) + sheet_rows[0]
        indices = np.flatnonzero(np.isin(sheet_rows, list(self.malformed_rows)))
        return replace(
            self,
            columns=[replace(column, cells=column.cells.repeat(count)) for column in self.columns],
            rows=rows,
            sheet_rows=sheet_rows,
            malformed_rows={
                int(rows[index]): self.malformed_rows[sheet_rows[index]] for index in indices
            },
        )

    def take_rows(self, indices: Integers) -> RawTable:
        """Return a copy that has only the rows at the ascending ``indices``."""
        if len(indices) == len(self.rows):
            return self

        def take_cells(cells: Cells | None) -> Cells | None:
            return None if cells is None else cells[indices]

        rows = self.rows[indices]
        remaining_rows = set(rows.tolist()) if self.malformed_rows else set()
        return replace(
            self,
            columns=[
                replace(column, cells=column.cells[indices], own=take_cells(column.own))
                for column in self.columns
            ],
            rows=rows,
            sheet_rows=take_cells(self.sheet_rows),
            malformed_rows={
                row: reason for row, reason in self.malformed_rows.items() if row in remaining_rows
            },
        )


@dataclass(frozen=True)
class ColumnMapping:
    """The role of each column of a `RawTable`."""

    columns: list[RawColumn]
    """Every column that the user did not ignore."""
    by_role: dict[str, RawColumn]
    ambiguities: dict[str, tuple[str, Diagnostic]]
    """For each role with several candidates, one header and the reason."""
    unmapped: list[RawColumn]
    """The columns that have no role, and are no candidate for an ambiguous one."""
    marks: DecimalMarks
    notes: list[str]
    usage: OptionUsage


@dataclass(kw_only=True)
class ParsedTable(Table):
    """A `Table` with what only the reader's later stages need."""

    marks: DecimalMarks
    header_units: dict[str, str | None]
    """The unit that each header states, for a column that is parsed on demand."""
    usage: OptionUsage
    pending_lines: list[str] = field(default_factory=list)
    """The titles and notes of a table without readings, which apply to readings that join it."""


def is_measured(role: str) -> bool:
    """Return whether only a fired blast has ``role``. A receptor may have a frequency too."""
    return bool(role) and QUANTITIES[role].kind == "outcome" and not role.startswith("frequency")


def is_value(cell: object) -> bool:
    """Return whether ``cell`` holds a number or a date, which a header does not."""
    if isinstance(cell, str):
        return is_number(cell) or bool(QUALIFIED.fullmatch(cell[:80]))
    return is_number(cell) or isinstance(cell, dt.date | dt.time)


def compute_value_mask(cells: Cells) -> Flags:
    """Return `is_value` of each cell, parsing one text of each shape."""
    if cells.dtype != object:
        return np.asarray(pd.notna(cells))
    is_text = get_text_mask(cells)
    mask = np.zeros(len(cells), bool)
    mask[~is_text] = [is_value(cell) for cell in cells[~is_text]]
    for indices, texts in group_by_shape(cells, is_text):
        mask[indices] = is_value(texts[0])
    return mask


def count_header_roles(texts: list[str]) -> int:
    """Return the number of different roles that ``texts`` would have as headers."""
    return len({parse_header(text).roles for text in texts if text} - {()})


def check_shape(name: str, row_count: int, column_count: int, max_cells: int = MAX_CELLS) -> None:
    """Raise ``RecordsError`` if the table ``name`` has too many rows, columns or cells."""
    for size, limit, dimension in (
        (row_count, MAX_ROWS, "rows"),
        (column_count, MAX_COLUMNS, "columns"),
        (row_count * column_count, max_cells, "cells"),
    ):
        if size > limit:
            raise RecordsError(
                "table-too-large",
                f"{name} spans {size:,} {dimension}; the limit is {limit:,}. "
                "Delete what lies outside the table, or read a part of it.",
            )


def check_byte_count(name: str, byte_count: int) -> None:
    """Raise ``RecordsError`` if the input ``name`` is larger than ``MAX_BYTES``."""
    if byte_count > MAX_BYTES:
        raise RecordsError(
            "file-too-large",
            f"{name} takes {byte_count / 1e6:,.0f} MB; the limit is {MAX_BYTES / 1e6:.0f} MB. "
            "Save only the sheet, rows and columns that you need.",
        )
