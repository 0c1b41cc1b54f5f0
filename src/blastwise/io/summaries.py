"""Arithmetic tests of whether a row is a statistic of the rows above it."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from blastwise.arrays import Floats
from blastwise.diagnostics import Diagnostic, OptionHint
from blastwise.io.keywords import STATISTICS, tokenize_text
from blastwise.io.parsers.cells import get_cell_text
from blastwise.io.parsers.numbers import is_number
from blastwise.io.stages import ParsedTable, is_measured
from blastwise.records.table import Spans, Table, format_rows, mask_rows_in_spans

TAIL_ROW_COUNT = 20
"""How many last rows of a table may be statistics or a footer."""

type Statistics = tuple[Callable[[Floats], Any], ...]

_COMMON_STATISTICS: Statistics = (np.sum, np.mean, np.min, np.max)
_OTHER_STATISTICS: Statistics = (np.median, np.std, partial(np.std, ddof=1), len)
_ALL_STATISTICS = _COMMON_STATISTICS + _OTHER_STATISTICS
_STATISTICS_BY_LABEL: dict[str, Statistics] = {
    "average": (np.mean,),
    "max": (np.max,),
    **dict.fromkeys(("min", "minimum", "minimo", "minima"), (np.min,)),
}
_SPREAD_LABELS = {"std", "stdev", "sd", "dev", "deviation", "variance", "cv", "kurtosis"}
_MIN_LONG_TABLE_ROWS = 10
"""In a shorter table, a reading equals the mean or the sum of the others too often by chance."""


def _is_close(value: float, statistic: float) -> bool:
    """Return whether ``value`` is within 1% of ``statistic``, or is it to 0-2 decimals."""
    rounded = (round(statistic, decimals) for decimals in range(3))
    return abs(value - statistic) <= 0.01 * abs(statistic) or value in rounded


def _pair_with_columns(row: Floats, rows_above: Floats) -> list[tuple[float, Floats]]:
    """Return each finite value of ``row`` with the finite values above it."""
    return [
        (value, column[np.isfinite(column)])
        for value, column in zip(row, rows_above.T, strict=True)
        if np.isfinite(value)
    ]


def is_labelled_statistic(labels: frozenset[str], row: Floats, rows_above: Floats) -> bool:
    """Return whether the numbers in ``row`` are the statistic that one of its ``labels`` names."""
    pairs = _pair_with_columns(row, rows_above)
    if not pairs:
        return True
    if any(label.startswith(("tota", "subtota", "sum")) for label in labels):
        # A subtotal covers only the last rows, and some columns cannot be added up.
        return any(
            np.isclose(np.cumsum(column[::-1])[1:], value, rtol=1e-3).any()
            for value, column in pairs
        )
    return any(
        all(len(column) > 2 and _is_close(value, statistic(column)) for value, column in pairs)
        for label in labels
        for statistic in _STATISTICS_BY_LABEL.get(label, _OTHER_STATISTICS)
    )


def can_be_reading(
    labels: frozenset[str], value: float, readings: Floats, *, is_row_complete: bool
) -> bool:
    """Return whether a ``value`` labelled as a summary may be a reading at a place of that name."""
    readings = readings[np.isfinite(readings)]
    if not np.isfinite(value):
        return False
    if not len(readings):
        return True
    statistics: Statistics = (len, np.ptp, *_COMMON_STATISTICS, np.median, np.std)
    if any(_is_close(value, statistic(readings)) for statistic in statistics):
        return False
    # A subtotal, or a period's mean, covers only the last rows.
    sums = np.cumsum(readings[::-1])
    means = sums / np.arange(1, len(readings) + 1)
    if np.isclose([sums, means], value, rtol=0.01).any() or labels & _SPREAD_LABELS:
        return False
    return bool(value > readings.max()) or (is_row_complete and "range" in labels)


class _SummaryHypothesis(NamedTuple):
    """That every row from the index ``start`` on is one of the ``statistics`` of those above."""

    start: int
    statistics: Statistics
    is_exact: bool

    def matches(self, row: Floats, rows_above: Floats) -> bool:
        """Return whether all of ``row`` matches to 0.1% if ``is_exact``, or else 75% roughly."""
        pairs = [pair for pair in _pair_with_columns(row, rows_above) if len(pair[1]) > 2]
        # One matching cell is chance, and so is a match with a constant column.
        if sum(np.ptp(column) > 0 for _, column in pairs) < 2:
            return False
        for statistic in self.statistics:
            results = [(value, statistic(column)) for value, column in pairs]
            if self.is_exact:
                if all(abs(value - result) <= 1e-3 * abs(result) for value, result in results):
                    return True
            elif np.mean([_is_close(value, result) for value, result in results]) >= 0.75:
                return True
        return False


def _is_reading_row(table: Table, index: int, start: int) -> bool:
    """Return whether a row names a monitor, or has an outcome that is no statistic of those above.

    Its charge and its coordinates are no evidence, since they often equal a maximum or a median.
    """
    if (monitors := table.fields.get("monitor")) and not monitors.absent[index]:
        name = monitors.values[index]
        if (monitors.values[:start] == name).any() or STATISTICS.isdisjoint(tokenize_text(name)):
            return True
    for role, field in table.fields.items():
        if is_measured(role) and np.isfinite(value := field.values[index]):
            above = field.values[:start][~field.absent[:start]]
            if len(above) < 2:
                return True
            if not any(_is_close(value, statistic(above)) for statistic in _ALL_STATISTICS):
                return True
    return False


def _list_hypotheses(table: Table) -> list[_SummaryHypothesis]:
    """Return where unlabelled statistics could start, and which ones they could be.

    A reading can equal a minimum or a median, so those count only in rows that follow a gap or
    lack their first cell. A planned blast or a receptor can equal any statistic.
    """
    rows = table.raw.index.to_numpy()
    last_index = len(rows) - 1
    is_long = len(rows) >= _MIN_LONG_TABLE_ROWS
    outcomes = [field.values for role, field in table.fields.items() if is_measured(role)]
    if any(np.isfinite(values[-1]) for values in outcomes):
        first = max(len(rows) - TAIL_ROW_COUNT, 3)
        is_unnamed = np.array([not get_cell_text(cell) for cell in table.raw.iloc[first - 1 :, 0]])
        is_start = (np.diff(rows[first - 1 :]) > 1) | (is_unnamed[1:] & ~is_unnamed[:-1])
        starts = (first + np.flatnonzero(is_start)).tolist()
        return [
            *(_SummaryHypothesis(start, _ALL_STATISTICS, is_exact=False) for start in starts),
            _SummaryHypothesis(last_index, (np.sum, np.mean) if is_long else (np.sum,), True),
        ]
    parsed_headers = [field.header for field in table.fields.values()]
    if is_long and any(map(is_number, table.raw.iloc[-1].drop(parsed_headers, errors="ignore"))):
        # An unknown column may be the measurement, and no blast is the sum of nine others.
        return [_SummaryHypothesis(last_index, (np.sum,), is_exact=True)]
    return []


def drop_unlabelled_summaries(table: ParsedTable, keep_rows: Spans) -> ParsedTable:
    """Return ``table`` without last rows that are sums, means or the like of the rows above."""
    numbers = [field.values for field in table.fields.values() if field.values.dtype == float]
    rows = table.raw.index.to_numpy()
    if len(numbers) < 2 or len(rows) < 4 or table.sheet_rows is not None:
        return table
    values = np.column_stack(numbers)
    for hypothesis in _list_hypotheses(table):
        start = hypothesis.start
        with np.errstate(all="ignore"):
            is_summary = not mask_rows_in_spans(rows[start:], keep_rows).any() and all(
                hypothesis.matches(values[index], values[:start])
                and not _is_reading_row(table, index, start)
                for index in range(start, len(rows))
            )
        if is_summary:
            note = Diagnostic(
                "summary-rows",
                t"Not data (statistics of the rows above): {format_rows(rows[start:])}. "
                t"{OptionHint('keep_rows')} reads them as data.",
                is_ignored_input=True,
            )
            indices = np.arange(start)
            fields = {role: field.take(indices) for role, field in table.fields.items()}
            return replace(table, raw=table.raw.iloc[indices], fields=fields).with_notes(note)
    return table
