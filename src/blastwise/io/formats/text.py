"""Delimited text (CSV, TSV and columns that spaces separate) to a `Grid`."""

import csv
import io
import re
from collections import Counter
from dataclasses import replace

import numpy as np
import pandas as pd

from blastwise.diagnostics import Diagnostic, OptionHint
from blastwise.errors import RecordsError
from blastwise.files import detect_text_encoding
from blastwise.io.stages import Grid, check_shape, count_header_roles

_DELIMITERS = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars"}
_SEP_LINE = re.compile(r'"?sep=([,;\t|])"?[,;\t]*\n', re.IGNORECASE)
_SPACE_SEPARATORS = (re.compile(r" {2,}"), re.compile(r" +(?![ (\[])"))
_ANY_DELIMITER = re.compile(r"[,;\t|]")
_QUOTED = re.compile(r'(?<![^,;\t|\n ])"(?:[^"]|"")*"')
_HEAD_LINES = 300


def decode_text(content: bytes, name: str, encoding: str | None) -> tuple[str, str]:
    """Return a file's text with LF line endings, and its encoding, which is detected if None."""
    encoding = encoding or detect_text_encoding(content)
    if encoding is None:
        raise RecordsError(
            "unsupported-file",
            t"{name} is neither text nor a workbook. Save it as CSV or xlsx, or add "
            t"{OptionHint('encoding', 'NAME')}.",
            field="encoding",
        )
    try:
        text = content.decode(encoding)
    except (LookupError, ValueError) as error:
        raise RecordsError(
            "wrong-encoding",
            t"Cannot read {name} as {encoding}: {error}. Give another, such as "
            t"{OptionHint('encoding', 'utf-8')} or {OptionHint('encoding', 'cp1252')}.",
            field="encoding",
        ) from error
    text = text.lstrip("\ufeff").replace("\0", "").replace("\r\n", "\n").replace("\r", "\n")
    return text, encoding


def _score_header_line(line: str) -> int:
    if line.startswith("# "):
        return 0
    names = [cell.strip('" ') for cell in _ANY_DELIMITER.split(line) if re.search(r"[^\W\d]", cell)]
    return 3 * count_header_roles(names) + len(names) + (len(names) > 1)


def detect_delimiter(lines: list[str]) -> str:
    """Return the delimiter of a file's first ``lines``, or a tab if they have none.

    Only the line most like a header is sniffed, because titles, ragged rows and decimal commas
    mislead ``csv.Sniffer``.
    """
    text = "\n".join(line[:2000] for line in lines)
    lines = _QUOTED.sub(lambda cell: re.sub(r"[,;\t|\n]", " ", cell[0]), text).split("\n")
    header = max(lines, key=_score_header_line).replace('"', "").replace("'", "")
    sniffer = csv.Sniffer()
    sniffer.preferred = sorted("\t;,|", key=lambda delimiter: delimiter not in "".join(lines[-3:]))
    try:
        return sniffer.sniff(header, "".join(_DELIMITERS)).delimiter
    except csv.Error:
        # One column, or columns that spaces separate.
        return "\t"


def _reject_unclosed_quotes(grid: Grid, name: str, delimiter: str) -> None:
    """Raise ``RecordsError`` if a stray quotation mark has merged several rows into one cell."""
    min_delimiters = max(int(np.median(grid.widths)) - 1, 1)
    for (row, _), cell in np.ndenumerate(grid.cells):
        if "\n" in cell and any(
            line.count(delimiter) >= min_delimiters
            and re.search(rf"\d\s*{re.escape(delimiter)}", line)
            for line in cell.split("\n")
        ):
            raise RecordsError(
                "unclosed-quote",
                f"In {name}, a quotation mark in row {row + 1} is not closed, and hides the rows "
                "after it. Remove or close it.",
            )


def _parse_spaced_grid(lines: list[str]) -> Grid | None:
    """Return the grid of space-separated columns, or None if no header is as wide as most rows."""
    for separator in _SPACE_SEPARATORS:
        head = [separator.split(line.strip()) for line in lines[:_HEAD_LINES] if line.strip()]
        width = Counter(map(len, head[1:])).most_common(1)[0][0] if head[1:] else 0
        if any(len(row) == width and count_header_roles(row) > 1 for row in head):
            rows = [separator.split(line.strip(), width) for line in lines]
            cells = np.array([row + [""] * (width + 1 - len(row)) for row in rows], object)
            reason = (
                "does not have one value for each header, and spaces cannot show which is which"
            )
            malformed_rows = {
                number: reason for number, row in enumerate(rows, start=1) if len(row) != width
            }
            note = Diagnostic("delimiter", "Cells are separated by spaces.")
            return Grid(cells, delimiter=" ", malformed_rows=malformed_rows, notes=[note])
    return None


def parse_text_grid(text: str, name: str) -> Grid:
    """Return the cells of ``text``. As in a spreadsheet, a ``sep=`` line is not a row."""
    if sep_line := _SEP_LINE.match(text):
        text = text[sep_line.end() :]
    text = text.rstrip()
    if not text:
        raise RecordsError(
            "empty-file", f"{name} is empty. Give a file with a header and rows of records."
        )
    check_shape(name, text.count("\n") + 1, 1)
    lines = text.split("\n")
    head = lines[:_HEAD_LINES]
    delimiter = sep_line[1] if sep_line else detect_delimiter(head)
    if delimiter not in "".join(head[-3:]) and (spaced := _parse_spaced_grid(lines)):
        return spaced
    try:
        rows = csv.reader(head, delimiter=delimiter, skipinitialspace=True)
        widths = [len(row) for row in rows]
        widest = max(lines, key=lambda line: line.count(delimiter))
        unquoted_width = re.sub(r'"[^"]*"', "", widest).count(delimiter) + 1
        check_shape(name, len(lines), max(*widths, unquoted_width))
        cells = pd.read_csv(
            io.BytesIO(text.encode(errors="replace")),
            sep=delimiter,
            header=None,
            names=range(max(*widths, widest.count(delimiter) + 1)),
            dtype=object,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
        ).to_numpy()
    except (csv.Error, pd.errors.ParserError) as error:
        row = re.search(r"starting at row (\d+)", str(error))
        cause = f"a quotation mark in row {int(row[1]) + 1} is not closed" if row else error
        raise RecordsError(
            "malformed-csv",
            f"Cannot split {name} into cells: {str(cause).strip()}. Correct it, or save the table "
            "again as CSV or xlsx.",
        ) from error
    grid = Grid(cells, delimiter=delimiter, widths=widths)
    if len(cells) < len(lines):
        _reject_unclosed_quotes(grid, name, delimiter)
    if delimiter != "," and cells.shape[1] > 1:
        note = Diagnostic("delimiter", f"Cells are separated by {_DELIMITERS[delimiter]}.")
        return replace(grid, notes=[note])
    return grid
