"""What `Records` reads from the user's text on demand: per-row findings and unmapped columns."""

import re
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd

from blastwise.arrays import Flags
from blastwise.diagnostics import get_codes
from blastwise.io.amounts import UNRELIABLE_FAULT_CODES, convert_to_column_unit
from blastwise.io.annotations import get_outcome_unit
from blastwise.io.headers import is_event_number, match_headers
from blastwise.io.parsers.cells import extract_alphanumerics, get_cell_text
from blastwise.io.parsers.dates import find_alternative_dates
from blastwise.io.parsers.numbers import DecimalMarks, describe_decimal_ambiguity, read_numbers
from blastwise.io.parsers.remarks import (
    find_faulty_outcomes,
    find_logged_exceedances,
    group_rows,
    join_remarks,
)
from blastwise.io.parsers.row_status import compute_firing_evidence, find_unfired_rows
from blastwise.io.table_options import TableOptions
from blastwise.quantities import AIRBLAST, PPV, Outcome, get_outcome
from blastwise.records.findings import LoggedExceedance
from blastwise.records.table import Field, Problem, Spans, Table, convert_level

_SENSOR = "sensor|self|auto|geo|channel|tran|vert|long|mic"
_TEST_HEADER = re.compile(
    rf"({_SENSOR})[a-z]*(test|check|status|ok|fail|fault)|testresult|(teste?|prueba)[a-z]*sensor"
)
# Instantel writes "Check" for a channel that did not pass.
_FAILED = re.compile(r"(?<!no)(fail|fault|error)|^check$|check$|bad|fall[ao]|falh|reprov|notok|nok")
_NO = ("no", "n", "false", "0", "nao", "notpassed")
_YES = ("yes", "y", "true", "1", "si", "sim", "x")
_CHANNELS = {PPV: re.compile("geo|tran|vert|long|radial"), AIRBLAST: re.compile("mic|air")}


def _is_test_of_outcome(text: str, outcome: Outcome) -> bool:
    """Return whether ``text`` names a channel of ``outcome``, or no channel, which means all."""
    outcomes = [candidate for candidate, channel in _CHANNELS.items() if channel.search(text)]
    return not outcomes or outcome in outcomes


def is_test_failure(result: str) -> bool:
    """Return whether the ``result`` of a sensor's self-test is a failure."""
    result = extract_alphanumerics(result)
    return result in _NO or _FAILED.search(result) is not None


def find_tested_outcomes(header: str, result: str) -> tuple[Outcome, ...]:
    """Return the outcomes whose sensor a self-test's ``header`` and ``result`` are about."""
    texts = (extract_alphanumerics(header), extract_alphanumerics(result))
    return tuple(
        outcome
        for outcome in _CHANNELS
        if all(_is_test_of_outcome(text, outcome) for text in texts)
    )


def _find_failed_tests(table: Table, outcome: Outcome) -> Flags:
    """Return a mask of the rows in which a column of self-tests fails the sensor of ``outcome``."""
    mask = np.zeros(len(table.raw), bool)
    check_header = table.fields["sensor_check"].header if "sensor_check" in table.fields else None
    for header, cells in table.raw.items():
        name = extract_alphanumerics(header)
        is_test = header == check_header or _TEST_HEADER.search(name)
        if is_test and _is_test_of_outcome(name, outcome):
            failure_values = _YES if re.search("fail|fault", name) else _NO
            codes, distinct = pd.factorize(cells)
            results = [extract_alphanumerics(get_cell_text(cell)) for cell in distinct]
            is_failure = [
                result in failure_values
                or bool(_FAILED.search(result) and _is_test_of_outcome(result, outcome))
                for result in results
            ]
            mask |= np.array([*is_failure, False])[codes]
    return mask


def _find_unreliable_cells(table: Table, outcome: Outcome) -> Flags:
    """Return a mask of the readings of ``outcome`` that a footnote or a weighting disqualifies.

    They count as sensor failures, so that a stored copy of the cell keeps the finding.
    """
    mask = np.zeros(len(table.raw), bool)
    for role, column in table.fields.items():
        if get_outcome(role) is outcome:
            for index in np.flatnonzero(pd.notna(column.faults)).tolist():
                codes = get_codes([column.faults[index]])
                mask[index] |= any(code in UNRELIABLE_FAULT_CODES for code in codes)
    return mask


@dataclass(frozen=True, eq=False)
class TextFindings:
    """The `Findings` of a table, computed from the columns that ``ignore`` does not name."""

    table: Table
    ignore: tuple[str, ...]

    @cached_property
    def _ignored_headers(self) -> list[str]:
        headers = list(self.table.raw.columns)
        return [header for name in self.ignore for header in match_headers(name, headers)]

    def _select_text_columns(self) -> pd.DataFrame:
        """Return the user's columns that are not ignored and have no role other than limit."""
        omitted = {column.header for role, column in self.table.fields.items() if role != "limit"}
        return self.table.raw.drop(columns=[*omitted, *self._ignored_headers], errors="ignore")

    @cached_property
    def _remarks(self) -> pd.Series:
        return join_remarks(self._select_text_columns())

    @cached_property
    def _remark_warnings(self) -> dict[tuple[Outcome, ...], Flags]:
        return group_rows(self._remarks, find_faulty_outcomes)

    def get_part_numbers(self) -> pd.Series:
        index = self.table.raw.index
        first_rows = [section.first_row for section in self.table.sections[1:]]
        return pd.Series(np.searchsorted(first_rows, index.to_numpy(), "right"), index)

    def get_source_row_keys(self) -> pd.Series:
        return pd.Series(self.table.row_numbers, self.table.raw.index, name="row", copy=True)

    def get_unfired_mask(self) -> pd.Series:
        return pd.Series(find_unfired_rows(self.table, self._ignored_headers), self.table.raw.index)

    def get_firing_evidence(self) -> pd.Series:
        columns = self.table.raw.drop(columns=self._ignored_headers)
        return pd.Series(compute_firing_evidence(self.table, columns), columns.index)

    def get_remarks(self) -> pd.Series:
        return self._remarks

    def get_alternative_dates(self) -> pd.Series:
        index = self.table.raw.index
        if (dates := self.table.fields.get("date")) is None:
            return pd.Series(pd.NaT, index, "datetime64[s]")
        return find_alternative_dates(pd.Series(dates.values, index), dates.month_first is not None)

    def get_sensor_failures(self, outcome: Outcome) -> pd.Series:
        mask = _find_failed_tests(self.table, outcome) | _find_unreliable_cells(self.table, outcome)
        for outcomes, has_warning in self._remark_warnings.items():
            if outcome in outcomes:
                mask |= has_warning
        return pd.Series(mask, self.table.raw.index)

    def get_logged_exceedances(self) -> list[LoggedExceedance]:
        return list(find_logged_exceedances(self._select_text_columns()))

    def get_limits(self, outcome: Outcome, excluded_rows: Spans, *, is_explicit: bool) -> pd.Series:
        lowest = np.full(len(self.table.raw), np.nan)
        for annotation in self.table.annotations:
            limit = annotation.limit
            if limit is None or annotation.is_excluded(excluded_rows):
                continue
            if limit.outcome is outcome and limit.is_explicit == is_explicit:
                # The value 0 blocks every pass, and is 0 in any unit.
                unit = get_outcome_unit(self.table, outcome)
                value = limit.value and convert_level(limit.value, limit.unit, unit)
                lowest[limit.indices] = np.fmin(lowest[limit.indices], value)
        return pd.Series(lowest, self.table.raw.index)

    def has_event_numbers(self) -> bool:
        ids = self.table.fields.get("blast")
        return ids is not None and is_event_number(ids.header)


def reject_malformed_rows(table: Table, column: Field) -> Field:
    """Return ``column`` without numbers in the malformed rows of ``table``."""
    if column.values.dtype != float or not table.malformed_rows:
        return column
    labels = table.raw.index.to_numpy()
    is_malformed = np.isin(labels, list(table.malformed_rows))
    column = column.copy()
    column.reject(is_malformed, [table.malformed_rows[label] for label in labels[is_malformed]])
    return column


@dataclass(frozen=True, eq=False)
class ColumnParser:
    """The `ColumnLookup` of a table. The defaults suit one that blastwise wrote itself."""

    table: Table
    marks: DecimalMarks = field(default_factory=lambda: DecimalMarks(".", point_is_usual=True))
    header_units: dict[str, str | None] = field(default_factory=dict)
    options: TableOptions = field(default_factory=TableOptions)
    _cache: dict[str, Field | Problem] = field(default_factory=dict, init=False)

    def match_headers(self, name: str) -> list[str]:
        """Return the headers that equal ``name`` as written, in any case, or without a unit."""
        return match_headers(name, list(self.table.raw.columns))

    def parse_column(self, header: str) -> Field | Problem:
        """Return the numbers of a column that has no role, or why they are ambiguous."""
        if header not in self._cache:
            self._cache[header] = self._parse_uncached(header)
        return self._cache[header]

    def _parse_uncached(self, header: str) -> Field | Problem:
        cells = self.table.raw[header]
        numbers = read_numbers(cells.to_numpy(), header, self.marks)
        if (index := numbers.ambiguous_index) is not None:
            reason = describe_decimal_ambiguity(cells.iloc[index])
            return self.table.create_problem(cells.index[index], header, reason)
        user_units = self.options.list_header_units(header)
        unit = user_units[0][1] if user_units else self.header_units.get(header)
        column = convert_to_column_unit(numbers, header, unit, None)
        column.reject(column.censoring != 0, "is a bound, not a value")
        return reject_malformed_rows(self.table, column)
