"""Tables to CSV or xlsx, in which text that begins like a formula stays text."""

import datetime as dt
import io
import math
import re
from collections.abc import Mapping
from functools import cache
from numbers import Real
from pathlib import Path

import numpy as np
import pandas as pd

from blastwise.diagnostics import OptionHint
from blastwise.errors import RecordsError
from blastwise.files import PathLike, write_atomically
from blastwise.io.headers import parse_header
from blastwise.io.stages import MAX_ROWS
from blastwise.quantities import QUANTITIES

_FORMULA = re.compile(r"\s*[=+\-@＝＋－＠]|[\t\r]")
_NEEDS_QUOTES = re.compile(r'[",\r\n]')
_NOT_A_FORMULA = re.compile(r"\s*(-+|[-+]?[\d.,]+([eE][-+]?\d+)?)\s*")
# This excludes 007, a long id, and 1.250, which its author may have meant as 1250.
_UNAMBIGUOUS_NUMBER = re.compile(r"(?!-?[1-9]\d{0,2}\.\d{3}$)-?(0|[1-9]\d{0,11})(\.\d+)?", re.ASCII)
_MAX_TEXT_LENGTH = 32_767


def _escape_csv_field(text: str) -> str:
    if _FORMULA.match(text) and not _NOT_A_FORMULA.fullmatch(text):
        text = f"'{text}"
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text


def _format_csv_column(column: pd.Series) -> list[str]:
    if column.dtype == float:
        return ["" if math.isnan(value) else repr(value) for value in column.tolist()]
    cells = column.astype(str) if column.dtype.kind in "Mf" else column
    texts = map(str, np.where(column.notna(), cells.to_numpy(object), "").tolist())
    return list(map(cache(_escape_csv_field), texts))


def _encode_csv(frame: pd.DataFrame) -> bytes:
    """Return what ``to_csv`` writes in half its time, by quoting each distinct text only once."""
    columns = [
        [_escape_csv_field(str(header)), *_format_csv_column(column)]
        for header, column in frame.items()
    ]
    lines = (",".join(row) or '""' for row in zip(*columns, strict=True))
    # Without a byte order mark, Excel reads UTF-8 as the local code page.
    return "\r\n".join([*lines, ""]).encode("utf-8-sig", errors="replace")


def encode_workbook(frames: Mapping[str, pd.DataFrame]) -> bytes:
    """Return the content of an ``.xlsx`` file with a sheet for each table, by name."""
    from xlsxwriter import Workbook

    if max(map(len, frames.values())) >= MAX_ROWS:
        raise RecordsError(
            "too-many-rows", "The table has too many rows for xlsx. Write a .csv.", field="output"
        )
    stream = io.BytesIO()
    with Workbook(stream, {"in_memory": True, "remove_timezone": True}) as workbook:
        bold = workbook.add_format({"bold": True})
        styles = {
            kind: workbook.add_format({"num_format": pattern})
            for kind, pattern in (
                (dt.datetime, "yyyy-mm-dd hh:mm:ss"),
                (dt.date, "yyyy-mm-dd"),
                (dt.time, "hh:mm:ss"),
            )
        }
        for name, frame in frames.items():
            sheet = workbook.add_worksheet(name)
            sheet.freeze_panes(1, 0)
            for column_index, (header, column) in enumerate(frame.items()):
                sheet.write_string(0, column_index, str(header), bold)
                sheet.set_column(column_index, column_index, min(max(len(str(header)) + 2, 19), 40))
                present = column.notna().to_numpy()
                for row, cell in zip(np.flatnonzero(present) + 1, column[present], strict=True):
                    if isinstance(cell, bool | np.bool_):
                        sheet.write_boolean(row, column_index, bool(cell))
                    elif isinstance(cell, Real) and math.isfinite(cell):
                        sheet.write_number(row, column_index, float(cell))
                    elif isinstance(cell, dt.date | dt.time):
                        style = next(styles[kind] for kind in styles if isinstance(cell, kind))
                        sheet.write_datetime(row, column_index, cell, style)
                    elif _UNAMBIGUOUS_NUMBER.fullmatch(text := str(cell)) and not _is_label(header):
                        sheet.write_number(row, column_index, float(text))
                    elif text:
                        sheet.write_string(row, column_index, text[:_MAX_TEXT_LENGTH])
    return stream.getvalue()


def _encode_xlsx(frame: pd.DataFrame) -> bytes:
    return encode_workbook({"Sheet1": frame})


def _is_label(header: object) -> bool:
    """Return whether ``header`` names ids, which stay text: blasts 1.1 and 1.10 are different."""
    return any(QUANTITIES[role].kind == "label" for role in parse_header(str(header)).roles)


def encode_table(frame: pd.DataFrame, suffix: str) -> bytes:
    """Return a table, without its index, as the content of a ``.csv`` or ``.xlsx`` file."""
    writer = {"csv": _encode_csv, "xlsx": _encode_xlsx}.get(suffix.lower().lstrip("."))
    if writer is None:
        raise RecordsError(
            "unsupported-format",
            t"A table is written as .csv or .xlsx, not {suffix!r}. Change the name after "
            t"{OptionHint('output')}.",
            field="output",
        )
    return writer(frame)


def write_table(frame: pd.DataFrame, path: PathLike) -> Path:
    """Write a table, without its index, as CSV or xlsx by the suffix of ``path``, atomically.

    Parameters
    ----------
    frame
        The table. Text that begins like a formula stays text.
    path
        A name that ends in ``.csv`` or ``.xlsx``. An earlier file is replaced.

    Returns
    -------
    pathlib.Path
        The file that was written.

    Examples
    --------
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     path = write_table(pd.DataFrame({"PPV (mm/s)": [2.5]}), f"{directory}/readings.csv")
    ...     path.read_text(encoding="utf-8-sig").splitlines()
    ['PPV (mm/s)', '2.5']
    """
    return write_atomically(path, encode_table(frame, Path(path).suffix))
