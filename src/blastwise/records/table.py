"""The typed table under `Records`: its parsed columns, row numbers, problems and unparsed parts."""

from bisect import bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from blastwise.arrays import Flags, Floats, Integers
from blastwise.diagnostics import Message, join_messages
from blastwise.quantities import LIMITED_OUTCOMES, Outcome, get_outcome
from blastwise.units import UNITS, convert_units

if TYPE_CHECKING:
    from blastwise.waveforms.waveform import Event

type Cells = NDArray[Any]
type Spans = tuple[tuple[int, int], ...]
"""Ranges of row numbers, each as its first and its last row."""

BELOW_TRIGGER = -1
OVER_RANGE = 1
COMPONENTS = ("ppv_transverse", "ppv_vertical", "ppv_longitudinal")
VELOCITIES = ("ppv", "ppv_component", *COMPONENTS)
MIN_UTC_OFFSET = -12
MAX_UTC_OFFSET = 14
"""The range of the world's UTC offsets, in hours."""


def get_limited_outcome(role: str) -> Outcome | None:
    """Return the outcome with a regulatory limit that ``role`` measures or limits, or None."""
    if get_outcome(role) in LIMITED_OUTCOMES:
        return get_outcome(role)
    return next((outcome for outcome in LIMITED_OUTCOMES if role == outcome.limit_role), None)


def is_convertible(source_unit: str, target_unit: str) -> bool:
    """Return whether two units have the same dimension."""
    return UNITS[source_unit].dimension == UNITS[target_unit].dimension


def convert_level(value: float, unit: str | None, target_unit: str | None) -> float:
    """Return ``value`` in ``target_unit``, or unchanged if either unit is not stated."""
    return float(convert_units(value, unit, target_unit)) if unit and target_unit else value


def truncate_text(text: str, max_length: int = 200) -> str:
    """Return ``text``, cut to ``max_length`` characters with an ellipsis if it is longer."""
    return text if len(text) <= max_length else f"{text[: max_length - 3]}..."


def mask_rows_in_spans(rows: Integers, spans: Spans) -> Flags:
    """Return a mask of the row numbers in ``rows`` that lie in one of the ``spans``."""
    mask = np.zeros(len(rows), bool)
    order = np.argsort(rows, kind="stable")
    rows = rows[order]
    for first, last in spans:
        mask[order[np.searchsorted(rows, first) : np.searchsorted(rows, last, "right")]] = True
    return mask


def format_rows(rows: Iterable[int], most: int = 12) -> str:
    """Return ascending row numbers as text, with at most ``most`` runs written out.

    >>> format_rows([3, 4, 5, 9])
    'rows 3-5, 9'
    """
    numbers = np.fromiter(rows, int)
    runs = np.split(numbers, np.flatnonzero(np.diff(numbers) != 1)[:most] + 1)
    ranges = [f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs[:most]]
    remainder = f" and {len(runs[most])} more" if len(runs) > most else ""
    noun = "rows" if len(numbers) > 1 else "row"
    return f"{noun} {', '.join(ranges)}{remainder}"


@dataclass(frozen=True)
class Column:
    """Where a role was found: the user's header, and the standard name of its unit."""

    header: str
    unit: str | None


@dataclass(frozen=True)
class Problem:
    """An invalid or suspect cell or row. ``sheet`` names the file when several were read."""

    row: int
    column: str | None
    reason: str
    sheet: str | None = None

    def __str__(self) -> str:
        return str(self.note)

    @property
    def key(self) -> int:
        """The row's label in the index of ``Records.table``."""
        return self.row

    def _format_row(self) -> str:
        return f"row {self.row}"

    @property
    def note(self) -> Message:
        """The location and the reason, with its option hints."""
        parts = (self.sheet, self._format_row(), self.column and f"column {self.column!r}")
        location = ", ".join(filter(None, parts))
        return Message(t"{location}: {self.reason}")

    def has_hint(self, option: str) -> bool:
        """Return whether the reason suggests ``option``."""
        return any(hint.option == option for hint in Message(self.reason).hints)


@dataclass(frozen=True)
class _RenumberedProblem(Problem):
    """A problem in a row that holds several readings, or that follows another sheet's rows.

    ``reading`` is its index label, and ``own_row`` its number in its own sheet. Both are JSON keys.
    """

    reading: int = 0
    own_row: int = 0

    @property
    def key(self) -> int:
        return self.reading

    def _format_row(self) -> str:
        if self.own_row == self.row:
            return f"row {self.row}"
        return f"row {self.row} (its own row {self.own_row})"


def format_first_problems(problems: Sequence[Problem]) -> Message:
    """Return the first three problems as one message."""
    return join_messages("; ", (problem.note for problem in problems[:3]))


@dataclass(frozen=True)
class UnparsedRegion:
    """A file, sheet, column or rows that were not read, and could matter to ``outcomes``.

    ``is_title_or_note`` marks a line of text that a later join may still apply as an annotation.
    """

    code: str
    reason: str
    outcomes: tuple[Outcome, ...] = LIMITED_OUTCOMES
    column: str | None = None
    rows: tuple[int, ...] = ()
    is_title_or_note: bool = False

    def relocate(self, location: str, row_offset: int = 0) -> Self:
        """Return a copy that names its file or sheet, with ``row_offset`` added to its rows."""
        rows = tuple(row + row_offset for row in self.rows)
        return replace(self, reason=Message(t"{location}, {self.reason}"), rows=rows)


@dataclass(frozen=True, eq=False)
class AnnotatedLimit:
    """A limit that a text gives, or may give, for the readings at ``indices``.

    If ``is_explicit`` it applies. Otherwise it blocks the pass of a reading over ``value``, which
    is 0 if the text gives a reading that the table lacks.
    """

    outcome: Outcome
    value: float
    unit: str | None
    indices: Integers
    is_explicit: bool


@dataclass(frozen=True)
class Annotation:
    """A title, note or remark beside the readings. It stops no command."""

    location: str
    text: str = ""
    column: str | None = None
    rows: tuple[int, ...] = ()
    limit: AnnotatedLimit | None = None

    def is_excluded(self, excluded_rows: Spans) -> bool:
        """Return whether the text is in one of the ``excluded_rows``."""
        return bool(mask_rows_in_spans(np.array(self.rows, int), excluded_rows).any())


@dataclass
class Field:
    """One parsed column.

    ``censoring`` holds ``BELOW_TRIGGER``, ``OVER_RANGE`` or 0 for each cell, and ``faults`` holds
    None or why the cell is invalid. Dates whose order of day and month is not known are read day
    first, and have the other interpretation in ``month_first``.
    """

    header: str
    unit: str | None
    values: Cells
    censoring: Integers
    faults: Cells
    month_first: Cells | None = None

    @classmethod
    def of(cls, header: str, unit: str | None, values: Cells) -> Field:
        """Return a field of ``values`` with no censoring and no faults."""
        size = len(values)
        return cls(header, unit, values, np.zeros(size, np.int8), np.empty(size, object))

    @property
    def absent(self) -> Flags:
        """A mask of the cells that have no value."""
        return np.asarray(pd.isna(self.values))

    def copy(self) -> Field:
        """Return a copy whose arrays can be changed."""
        return replace(
            self,
            values=self.values.copy(),
            censoring=self.censoring.copy(),
            faults=self.faults.copy(),
        )

    def take(self, indices: Integers) -> Field:
        """Return the cells at ``indices``. An index of -1 gives an empty cell."""

        def take_cells(cells: Cells, fill_value: object = None) -> Cells:
            return pd.api.extensions.take(cells, indices, allow_fill=True, fill_value=fill_value)

        return replace(
            self,
            values=take_cells(self.values),
            censoring=take_cells(self.censoring, 0),
            faults=np.append(self.faults, np.empty(1, object))[indices],
            month_first=None if self.month_first is None else take_cells(self.month_first),
        )

    def reject(self, where: Flags | Integers, reason: str | list[str]) -> None:
        """Empty the numeric cells at ``where`` in place, and record ``reason`` as their fault."""
        self.values[where] = np.nan
        self.censoring[where] = 0
        self.faults[where] = reason


def convert_field_values(column: Field, unit: str | None) -> Floats | None:
    """Return the values in ``unit``, or None if the units differ and cannot be converted."""
    if column.unit == unit:
        return column.values
    if column.unit and unit and is_convertible(column.unit, unit):
        return convert_units(column.values, column.unit, unit)
    return None


class Section(NamedTuple):
    """The rows that came from one file, sheet or block.

    They start at the index label ``first_row``. Their row numbers are ``row_offset`` higher than in
    their own sheet, so that a number identifies one row of all the input.
    """

    first_row: int = 0
    name: str | None = None
    row_offset: int = 0


@dataclass
class Table:
    """The data rows of one or more files, as the user's cells and as parsed fields by role.

    Each stage of reading returns a new table and leaves its argument unchanged.
    """

    raw: pd.DataFrame
    _: KW_ONLY
    fields: dict[str, Field] = field(default_factory=dict)
    ambiguities: dict[str, Problem] = field(default_factory=dict)
    """The roles that are left unread because the file is ambiguous."""
    malformed_rows: dict[int, str] = field(default_factory=dict)
    """The index labels of the rows in which no cell can be trusted, with the reason."""
    sections: tuple[Section, ...] = (Section(),)
    sheet_rows: Integers | None = None
    """Each row's number in the spreadsheet, if that differs from its index label."""
    own_headers: dict[str, Cells] = field(default_factory=dict)
    """For a field that was merged from several columns, the header of each cell's own column."""
    events: dict[int, Event] = field(default_factory=dict)
    """The rows that are seismograph exports, by index label."""
    ppv_quantity: str | None = None
    utm_zone: str | None = None
    notes: list[str] = field(default_factory=list)
    unparsed: list[UnparsedRegion] = field(default_factory=list)
    annotations: list[Annotation] = field(default_factory=list)

    @property
    def row_numbers(self) -> Integers:
        """Each row's number in the spreadsheet."""
        return self.raw.index.to_numpy() if self.sheet_rows is None else self.sheet_rows

    def create_problem(self, label: int, column: str | None, reason: str) -> Problem:
        """Return a problem at the index ``label``, located by the user's sheet, row and header."""
        section_index = bisect_right(self.sections, label, key=lambda section: section.first_row)
        section = self.sections[max(section_index - 1, 0)]
        row = int(label)
        if self.sheet_rows is not None or column in self.own_headers:
            index = self.raw.index.get_loc(label)
            row = int(self.row_numbers[index])
            if column in self.own_headers:
                column = self.own_headers[column][index] or column
        if row == label and not section.row_offset:
            return Problem(row, column, reason, section.name)
        own_row = row - section.row_offset
        return _RenumberedProblem(row, column, reason, section.name, int(label), own_row)

    def with_field(self, role: str, column: Field) -> Self:
        """Return a copy in which ``role`` has the field ``column``."""
        return replace(self, fields=self.fields | {role: column})

    def without_field(self, role: str) -> Self:
        """Return a copy that has no field for ``role``."""
        return replace(self, fields={key: self.fields[key] for key in self.fields if key != role})

    def with_notes(self, *notes: str) -> Self:
        """Return a copy with ``notes`` appended."""
        return replace(self, notes=[*self.notes, *notes])

    def with_ambiguity(self, role: str, column: str | None, reason: str, index: int = 0) -> Self:
        """Return a copy that leaves ``role`` unread. A step that needs it stops with ``reason``."""
        problem = self.create_problem(self.raw.index[index], column, reason)
        return replace(self.without_field(role), ambiguities=self.ambiguities | {role: problem})
