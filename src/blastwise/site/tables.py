"""Parsing and formatting a site's CSV files, which the user may edit.

Columns are identified by the schema alone. Only the spelling of cells may vary, because a
spreadsheet program changes separators, decimal marks and dates when it saves a file.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import date, datetime

import numpy as np
import pandas as pd

from blastwise.diagnostics import Message, OptionHint
from blastwise.errors import RecordsError
from blastwise.io import encode_table
from blastwise.io.amounts import convert_to_column_unit
from blastwise.io.formats.text import decode_text, parse_text_grid
from blastwise.io.headers import parse_header
from blastwise.io.keywords import NO_TERMS, YES_TERMS
from blastwise.io.parsers.cells import (
    extract_alphanumerics,
    get_cell_text,
    is_missing,
    quote_cell,
    sample_cells,
)
from blastwise.io.parsers.dates import read_dates
from blastwise.io.parsers.numbers import DecimalMarks, is_number, read_numbers
from blastwise.io.parsers.remarks import find_unit_outcomes
from blastwise.records.table import BELOW_TRIGGER, Cells, Field
from blastwise.site.schema import (
    CANCELLED,
    COLUMNS,
    FIRED,
    FIRST_ROW_NUMBER,
    PLANNED,
    READINGS_FILE,
    Cell,
    CensoredValue,
    Header,
    Row,
    StoredColumn,
    get_column,
    get_role,
    list_headers,
)

_STATUS_ALIASES = {
    **{status: status for status in (FIRED, PLANNED, CANCELLED)},
    **dict.fromkeys(("canceled", "postponed", "notfired"), CANCELLED),
}
_FLAG_HEADERS_BY_OPTION = {"exclude_rows": Header.EXCLUDED, "keep_rows": Header.CONFIRMED}


@dataclass(frozen=True)
class StoredTable:
    """The rows of one file, and their spreadsheet row numbers."""

    rows: list[Row]
    row_numbers: list[int]

    @classmethod
    def from_rows(cls, rows: list[Row]) -> StoredTable:
        """Number ``rows`` as they will be once they are written."""
        return cls(rows, list(range(FIRST_ROW_NUMBER, FIRST_ROW_NUMBER + len(rows))))

    def select_rows(self, indices: list[int]) -> StoredTable:
        """Return the rows at ``indices``, with their numbers."""
        return StoredTable([self.rows[i] for i in indices], [self.row_numbers[i] for i in indices])


def parse_table(
    content: bytes,
    file_name: str,
    date_order: str | None,
    list_stored_days: Callable[[], Iterable[date]] = list,
) -> StoredTable:
    """Parse one of a site's tables. Rows above the header, and empty rows, are skipped.

    An ambiguous order of day and month is resolved to the one that reproduces more of the table's
    days before the edit (``list_stored_days``), and on a tie to ``date_order``.

    Raises
    ------
    RecordsError
        If a header or a cell is ambiguous, or if a column outside the schema could hold readings.
    """
    text = decode_text(content, file_name, None)[0] if content else ""
    if not text.strip(" ,;\t\n"):
        return StoredTable([], [])
    grid = parse_text_grid(text, file_name)
    header_index = _find_header_row(grid.cells, file_name)
    body = grid.cells[header_index + 1 :]
    first_number = header_index + FIRST_ROW_NUMBER
    columns = [get_column(get_cell_text(header)) for header in grid.cells[header_index]]
    samples = [
        sample_cells(cells)
        for column, cells in zip(columns, body.T, strict=True)
        if column.cell_type == "number"
    ]
    decimal_marks = DecimalMarks(None, grid.delimiter != ";", samples)
    parser = _ColumnParser(file_name, first_number, decimal_marks, date_order, list_stored_days)
    rows: list[Row] = [{} for _ in body]
    for column, cells in zip(columns, body.T, strict=True):
        if (cells != "").any():
            parser.validate_header(column, columns, cells)
            header = column.header
            for row, cell in zip(rows, parser.parse_cells(column, cells), strict=True):
                if cell is not None:
                    row[header] = cell
    table = StoredTable(rows, list(range(first_number, first_number + len(rows))))
    return table.select_rows([index for index, row in enumerate(rows) if row])


def _find_header_row(cells: Cells, file_name: str) -> int:
    for index, row in enumerate(cells):
        if any(get_column(get_cell_text(cell)).name for cell in row):
            return index
        if sum(map(is_number, row)) > 1:
            break
    raise RecordsError(
        "missing-header",
        f"The site's {file_name} has no header above its rows. Restore the row that names the "
        f"columns, such as {Header.BLAST} and {Header.DATE}.",
        field="site",
    )


@dataclass(frozen=True)
class _ColumnParser:
    """Parses the columns of one file, whose first record is in row ``first_number``."""

    file_name: str
    first_number: int
    decimal_marks: DecimalMarks
    date_order: str | None
    list_stored_days: Callable[[], Iterable[date]]

    def validate_header(
        self, column: StoredColumn, columns: list[StoredColumn], cells: Cells
    ) -> None:
        """Raise if a non-empty column has no header, a duplicate one, or unparsed records."""
        index = int((cells != "").argmax())
        if not column.header:
            reason = "the row has more cells than the header. Remove the extra separator."
            raise self._build_error(column, index, reason, "extra-cell")
        if columns.count(column) > 1:
            reason = "two columns have this header. Merge them."
            raise self._build_error(column, index, reason, "duplicate-header")
        if column.name or not any(map(is_number, cells)):
            return
        roles = [role for role in parse_header(column.header).roles if role in COLUMNS]
        if roles or find_unit_outcomes(column.header):
            example = COLUMNS[roles[0] if roles else "ppv"].label
            reason = (
                "the site does not read this header, and it could hold records. Use a standard "
                f"header, such as {example!r} with any unit in brackets, or an unrelated name."
            )
            raise self._build_error(column, index, reason, "nonstandard-header")

    def parse_cells(self, column: StoredColumn, cells: Cells) -> list[Cell | None]:
        """Return a column's typed cells, with None where it is empty."""
        if column.cell_type == "number":
            return self._parse_numbers(column, cells)
        if column.cell_type == "date":
            return self._parse_dates(column, cells)
        codes, texts = pd.factorize(cells)
        parsed: list[Cell | None] = []
        for code, text in enumerate(map(get_cell_text, texts)):
            try:
                parsed.append(_parse_text(column, text))
            except ValueError as error:
                raise self._build_error(
                    column, int((codes == code).argmax()), str(error)
                ) from error
        return [parsed[code] for code in codes.tolist()]

    def _parse_numbers(self, column: StoredColumn, cells: Cells) -> list[Cell | None]:
        numbers = read_numbers(cells, column.header, self.decimal_marks)
        if (index := numbers.ambiguous_index) is not None:
            reason = f"{quote_cell(cells[index])} may have a decimal mark or a thousands mark."
            raise self._build_error(column, index, f"{reason} Write it as 1250 or as 1.25.")
        field = convert_to_column_unit(numbers, get_role(column.name), column.unit, None)
        if field.unit != column.unit:
            raise self._build_error(column, 0, f"write the unit {field.unit} in the header.")
        return convert_field_to_cells(field, cells)

    def _parse_dates(self, column: StoredColumn, cells: Cells) -> list[Cell | None]:
        dates = read_dates(cells, column.header, None)
        if dates.month_first is not None:
            dates = read_dates(cells, column.header, self._infer_date_order(column, cells))
        if dates.order_conflict:
            reason = "the order of day and month differs from other rows'. Write dates year first."
            raise self._build_error(column, dates.order_conflict[0], reason)
        if (has_offset := ~np.isnan(dates.utc_offsets)).any():
            reason = (
                f"write the local time, or put the offset in a column headed {Header.UTC_OFFSET}."
            )
            raise self._build_error(column, int(has_offset.argmax()), reason)
        if dates.month_first is not None:
            raise RecordsError(
                "ambiguous-date-order",
                f"The dates in the site's {self.file_name} may have the day or the month first, "
                "as a spreadsheet program saves them. Write them year first, as in 2025-03-31; or "
                'put date_order = "dmy" or "mdy" under [reading] in the site\'s settings.',
                field="site",
            )
        return convert_field_to_cells(dates.parsed, cells)

    def _infer_date_order(self, column: StoredColumn, cells: Cells) -> str | None:
        """Prefer the stored days to ``date_order``, which a spreadsheet need not follow."""
        stored_days = np.array(list(self.list_stored_days()), "datetime64[D]")
        dmy_count, mdy_count = (
            np.isin(dates.parsed.values.astype("datetime64[D]"), stored_days).sum()
            for dates in (read_dates(cells, column.header, order) for order in ("dmy", "mdy"))
        )
        if dmy_count == mdy_count:
            return self.date_order
        return "dmy" if dmy_count > mdy_count else "mdy"

    def _build_error(
        self, column: StoredColumn, index: int, reason: str, code: str = "unreadable-cell"
    ) -> RecordsError:
        location = f"{self.file_name}, row {self.first_number + index}, column {column.header!r}"
        return RecordsError(code, f"In the site's {location}: {reason}", field="site")


def _parse_text(column: StoredColumn, text: str) -> Cell | None:
    if not text:
        return None
    if column.cell_type == "flag":
        if is_missing(text) or text.casefold() in NO_TERMS:
            return None
        if text.casefold() not in YES_TERMS:
            raise ValueError(f"{quote_cell(text)} must be yes, no or empty.")
        return True
    if column.cell_type == "status":
        if extract_alphanumerics(text) not in _STATUS_ALIASES:
            raise ValueError(
                f"{quote_cell(text)} must be {FIRED}, {PLANNED}, {CANCELLED} or empty."
            )
        return _STATUS_ALIASES[extract_alphanumerics(text)]
    return text


def convert_field_to_cells(field: Field, raw_cells: Cells | None = None) -> list[Cell | None]:
    """Return a parsed column as cells, with None where it is empty.

    A rejected cell keeps its text from ``raw_cells``, so that its reading cannot pass. Text that
    would parse as a number is prefixed with a question mark.
    """
    is_date = field.values.dtype.kind == "M"
    values = field.values.astype("datetime64[s]") if is_date else field.values
    objects = values.astype(object)
    objects[field.absent] = None
    cells: list[Cell | None] = objects.tolist()
    for index in np.flatnonzero(field.censoring).tolist():
        level = None if np.isnan(values[index]) else float(values[index])
        cells[index] = CensoredValue(int(field.censoring[index]), level)
    if raw_cells is not None:
        for index in np.flatnonzero(field.absent & pd.notna(field.faults)).tolist():
            if not is_missing(text := get_cell_text(raw_cells[index])):
                cells[index] = f"? {text}" if is_number(text) else text
    return cells


def format_cell(cell: Cell) -> str:
    """Return the text under which ``cell`` is stored and shown."""
    match cell:
        case bool():
            return "yes"
        case float():
            return f"{cell:.15g}"
        case datetime():
            return cell.isoformat(" ").removesuffix(" 00:00:00")
        case CensoredValue(side, None):
            return "no trigger" if side == BELOW_TRIGGER else "over range"
        case CensoredValue(side, level):
            return f"{'<' if side == BELOW_TRIGGER else '>'}{level:.15g}"
    return str(cell)


def format_table(rows: list[Row], fixed_headers: tuple[str, ...] = ()) -> bytes:
    """Return the CSV file of ``rows``. ``fixed_headers`` are written even if they are empty."""
    headers = list_headers([*rows, dict.fromkeys(fixed_headers, "")])
    columns = {}
    for header in headers:
        cells = [row.get(header, "") for row in rows]
        texts = {cell: format_cell(cell) for cell in set(cells)}
        columns[header] = [texts[cell] for cell in cells]
    return encode_table(pd.DataFrame(columns, dtype=object), "csv")


def rewrite_hints(note: str) -> str:
    """Replace each option hint that names rows or a column by the equivalent edit of the table.

    A site's stored rows are not read with options, so ``keep_rows`` would have no effect on them.

    >>> rewrite_hints(Message(t"Add {OptionHint('keep_rows', '7')}."))
    "Add “yes” under Confirmed in row 7 of the site's readings.csv."
    """
    return note.replace_parts(_rewrite_hint) if isinstance(note, Message) else note


def _rewrite_hint(part: str | OptionHint) -> str | OptionHint:
    if not isinstance(part, OptionHint):
        return part
    if header := _FLAG_HEADERS_BY_OPTION.get(part.option):
        rows = f"row {part.value} of " if part.value else ""
        return f"“yes” under {header} in {rows}the site's {READINGS_FILE}"
    if part.option == "ignore" and part.value:
        return f"an empty cell under {part.value} in the site's {READINGS_FILE}"
    return part
