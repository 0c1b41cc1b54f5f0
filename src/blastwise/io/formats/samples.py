"""Finds a delimited table of samples in a text, and parses it or reports its damaged line."""

import csv
import io
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise, zip_longest
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from blastwise.arrays import Floats, Integers
from blastwise.errors import RecordsError
from blastwise.io.headers import parse_unit_cell
from blastwise.io.parsers.cells import group_by_shape, quote_cell
from blastwise.io.parsers.numbers import DecimalMarks, is_number, read_numbers
from blastwise.io.stages import check_byte_count, check_shape
from blastwise.records.table import Cells

HEAD_LINES = 400
_CLOCK = re.compile(r"(?:(\S+)[ T])?((\d\d?):(\d\d?):(\d\d?(?:[.,]\d+)?))Z?")
"""Groups: date, time, hours, minutes, seconds. Vibracord writes 13:05:02 as ``13:05:2``."""
_UNPADDED_FIELD = re.compile(r":\d(?!\d)")
_NAME_GAP = re.compile(r"(?<!hannel)(?<!ector)\s+(?![\s(\[])")
"""The space between two cells, but not that inside "Channel 1", "Vector sum" or "Time (s)"."""
_EXTRA_CELLS = "has more cells than there are channels"


def read_file_bytes(path: Path) -> bytes:
    """Return a file's content, or raise ``RecordsError`` if it is unreadable or too large."""
    try:
        check_byte_count(path.name, path.stat().st_size)
        with path.open("rb") as stream:
            # A pipe reports no size, so the read itself is bounded too.
            content = b""
            while chunk := stream.read(max(path.stat().st_size, len(content), 1 << 16)):
                content += chunk
                check_byte_count(path.name, len(content))
    except OSError as error:
        raise RecordsError(
            "read-failed",
            f"Cannot open {path}: {error.strerror}. Check the name, and close the file if it is "
            "open elsewhere.",
        ) from error
    return content


def _split_cells(line: str, delimiter: str) -> list[str]:
    if delimiter == " ":
        return _NAME_GAP.split(line.replace('"', "").strip())
    cells = next(csv.reader([line[:20_000]], delimiter=delimiter, skipinitialspace=True), [])
    return [cell.strip() for cell in cells]


def _detect_delimiter(row: str, line_above: str) -> str:
    """Return the delimiter of ``row``. A comma is a decimal mark unless the line above has one."""
    candidates = "\t;|," if "," in line_above else "\t;|"
    return next((delimiter for delimiter in candidates if delimiter in row), " ")


def _is_sample_row(cells: list[str]) -> bool:
    filled = [cell for cell in cells if cell]
    value_count = sum(is_number(cell) or bool(_CLOCK.fullmatch(cell)) for cell in filled)
    return 2 * value_count > len(filled)


def _parse_clock_times(texts: Cells) -> Floats:
    """Return each clock time in seconds since midnight, or NaN for a cell that holds none."""
    seconds = np.full(len(texts), np.nan)
    for indices, group in group_by_shape(texts, np.ones(len(texts), bool)):
        clock = _CLOCK.fullmatch(group[0].rstrip())
        if not clock:
            continue
        # Texts of one shape have their digits at the same offsets.
        digits = group.astype(str).view(np.uint32).reshape(len(group), -1) - float(ord("0"))
        seconds[indices] = 0
        for field_index, field_seconds in ((3, 3600), (4, 60), (5, 1)):
            offsets = [i for i in range(*clock.span(field_index)) if group[0][i].isdigit()]
            integer_length = len(re.split("[.,]", clock[field_index])[0])
            weights = 10.0 ** (integer_length - 1 - np.arange(len(offsets)))
            seconds[indices] += field_seconds * (digits[:, offsets] @ weights)
    return seconds


def _unwrap_midnight(seconds: Floats) -> Floats:
    """Add a day to the clock times that follow midnight."""
    return np.asarray(seconds + 86_400 * (seconds < seconds[0] - 43_200))


@dataclass(frozen=True)
class SampleTable:
    """A table of samples that has been located but not yet parsed.

    ``headers`` has the name of each column by its index. ``text`` starts at the first sample, which
    is on line ``first_line`` of the file. Lines are numbered from 1.
    """

    file_name: str
    headers: dict[int, str]
    header_line: int
    first_line: int
    delimiter: str
    text: str
    decimal: str | None

    def build_line_error(self, line: int, fault: str) -> RecordsError:
        """Return the error for a line that cannot be read."""
        return RecordsError(
            "damaged-waveform",
            f"The waveform in {self.file_name} is damaged: line {line} {fault}. Export the event "
            "again, one event to a file.",
        )

    def preview_column(self, column: int, max_lines: int) -> Floats:
        """Return a column's first values, with NaN for what is not a number or a clock time."""
        lines = self.text[: 200 * max_lines].split("\n", max_lines)[:max_lines]
        rows = [_split_cells(line, self.delimiter) for line in lines]
        cells = [row[column] if column < len(row) else "" for row in rows if any(row)]
        return self._parse_cells(pd.Series(cells, dtype=object))

    def is_empty(self, column: int) -> bool:
        """Return whether a column has no cell under its header."""
        return not self._get_first_cell(column) and bool(self._read_frame()[column].isna().all())

    def match_clock_time(self, column: int) -> re.Match[str] | None:
        """Return the date (group 1) and the time (group 2) in a column's first cell, if any."""
        return _CLOCK.fullmatch(self._get_first_cell(column))

    def read_columns(self, columns: list[int]) -> tuple[dict[int, Floats], Integers]:
        """Return the samples by column, and each sample's line. Raises for any invalid cell."""
        clock = self.match_clock_time(columns[0])
        # Without its colons a zero-padded time is the number HHMMSS, which parses faster than text.
        is_packed = (
            bool(clock and not clock[1])
            and self.text.count(":") == 2 * self.text.count("\n")
            and not _UNPADDED_FIELD.search(self.text)
        )
        table = replace(self, text=self.text.replace(":", "")) if is_packed else self
        frame = table._read_frame()
        has_cell = frame.notna().to_numpy()
        if not (is_used := has_cell.any(axis=1)).all():
            frame, has_cell = frame[is_used], has_cell[is_used]
        lines = frame.index.to_numpy() + self.first_line
        values = {column: self._parse_cells(frame[column]) for column in columns}
        if is_packed:
            digits = values[columns[0]]
            seconds = digits - 40 * (digits // 100) - 2400 * (digits // 10_000)
            values[columns[0]] = _unwrap_midnight(seconds)

        is_invalid = ~np.isfinite(list(values.values()))
        has_extra_cells = has_cell[:, max(self.headers) + 1 :].any(axis=1)
        if len(invalid_rows := np.flatnonzero(is_invalid.any(axis=0) | has_extra_cells)):
            index = invalid_rows[0]
            column = columns[is_invalid[:, index].argmax()]
            fault = _describe_invalid_cell(
                frame[column].iloc[index], self.headers[column], is_last=index == len(lines) - 1
            )
            raise self.build_line_error(
                lines[index], _EXTRA_CELLS if has_extra_cells[index] else fault
            )
        return values, lines

    def _split_first_row(self) -> list[str]:
        return _split_cells(self.text[: self.text.find("\n")], self.delimiter)

    def _get_first_cell(self, column: int) -> str:
        row = self._split_first_row()
        return row[column] if column < len(row) else ""

    def _parse_cells(self, cells: pd.Series) -> Floats:
        if cells.dtype.kind in "fiu":
            return cells.to_numpy(float)
        texts = cells.to_numpy(object, na_value="")
        if len(texts) and _CLOCK.fullmatch(str(texts[0]).strip()):
            return _unwrap_midnight(_parse_clock_times(texts))
        parsed = read_numbers(texts, "", DecimalMarks(self._detect_decimal_mark(), False)).parsed
        return np.where(parsed.censoring == 0, parsed.values, np.nan)

    def _detect_decimal_mark(self) -> str:
        pattern = r'"\s*-?\d+,\d+\s*"' if self.delimiter == "," else r"\d,\d+(?![\d.])"
        return self.decimal or ("," if re.search(pattern, self.text[:20_000]) else ".")

    def _read_frame(self) -> pd.DataFrame:
        # Closing lines without a digit are remarks.
        text = self.text
        while (end := text.rstrip().rfind("\n")) > 0 and not re.search(r"\d", text[end:]):
            text = text[:end]
        # The spare column catches a line with too many cells.
        column_count = max(len(self._split_first_row()), max(self.headers) + 1) + 1
        check_shape(self.file_name, text.count("\n"), column_count)
        try:
            return pd.read_csv(
                io.BytesIO(text.encode(errors="replace")),
                sep=r"\s+" if self.delimiter == " " else self.delimiter,
                decimal=self._detect_decimal_mark(),
                names=range(column_count),
                skip_blank_lines=False,
                skipinitialspace=True,
                keep_default_na=False,
                na_values=[""],
                low_memory=False,
            )
        except pd.errors.ParserError as error:
            # pandas gives the position only in its message: a "line" from 1, or a "row" from 0.
            line = self.first_line
            if position := re.search(r"(line|row) (\d+)", str(error)):
                line += int(position[2]) - (1 if position[1] == "line" else 0)
            fault = "is cut off" if "EOF" in str(error) else _EXTRA_CELLS
            raise self.build_line_error(line, fault) from error


def _describe_invalid_cell(cell: Any, header: str, *, is_last: bool) -> str:
    if not pd.isna(cell):
        return f"has {quote_cell(cell)} for {header!r}, which is not a sample"
    fault = f"has no sample for {header!r}"
    return f"is cut off, and {fault}" if is_last else fault


def find_samples(
    text: str, file_name: str, is_channel: Callable[[str], bool], decimal: str | None
) -> SampleTable | None:
    """Return the table that starts at the first row of numbers, if channel names stand above it."""
    text = text.replace("−", "-")
    lines = text[:200_000].split("\n", HEAD_LINES)[:HEAD_LINES]
    indices = [index for index, line in enumerate(lines) if line.strip(' \t,;|"')]
    for position, (previous, index) in enumerate(pairwise(indices), start=1):
        if not re.match(r'[\s",;|]*[-+]?[.,]?\d', lines[index]):
            continue
        delimiter = _detect_delimiter(lines[index], lines[previous])
        if not _is_sample_row(row := _split_cells(lines[index], delimiter)):
            continue
        candidates = indices[max(position - 4, 0) : position + 1]
        if (header := _find_header(lines, candidates, row, delimiter, is_channel)) is None:
            return None
        headers, header_index, first_index = header
        body = text[sum(map(len, lines[:first_index])) + first_index :]
        return SampleTable(
            file_name, headers, header_index + 1, first_index + 1, delimiter, body, decimal
        )
    return None


def _find_header(
    lines: list[str],
    indices: list[int],
    row: list[str],
    delimiter: str,
    is_channel: Callable[[str], bool],
) -> tuple[dict[int, str], int, int] | None:
    """Return the headers, the index of their line, and the index of the first line of samples.

    ``indices`` are those of the last non-blank lines, up to and including that of ``row``.
    """
    for position in reversed(range(len(indices) - 1)):
        line = lines[indices[position]]
        header_delimiter = delimiter if delimiter in line or len(row) == 1 else " "
        names = _split_cells(line.lstrip("# "), "\t" if len(row) == 1 else header_delimiter)
        if all(map(parse_unit_cell, filter(None, names))) or not any(map(is_channel, names)):
            continue
        # A line between the names and ``row`` has their units, or else is a damaged sample.
        following = indices[position + 1 :]
        units = _split_cells(lines[following[0]], header_delimiter) if len(following) > 1 else []
        first_index = following[1] if any(map(parse_unit_cell, units)) else following[0]
        return _build_headers(names, units, row), indices[position], first_index
    return None


def _build_headers(names: list[str], units: list[str], row: list[str]) -> dict[int, str]:
    """Return the names, each with its unit, by the index of its column in ``row``."""
    headers = []
    for name, unit in zip_longest(names, units[: len(names)], fillvalue=""):
        has_unit = unit and parse_unit_cell(unit) and not name.endswith((")", "]"))
        headers.append(f"{name} ({unit.strip('()[]')})" if has_unit else name)
    header_columns = [index for index, header in enumerate(headers) if header]
    sample_columns = [index for index, cell in enumerate(row) if cell]
    # Some exports start the line of names with a tab, but not the lines of samples.
    columns = sample_columns if len(sample_columns) == len(header_columns) else header_columns
    return dict(zip(columns, filter(None, headers), strict=True))
