"""Parsing numbers: decimal and thousands marks, units in cells, and censored readings.

A library parser would guess whether ``1,250`` is 1.25 or 1250. This one decides from the rest of
the column and of the file, and reports the cell if they do not show it.
"""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cached_property
from numbers import Real
from typing import NamedTuple

import numpy as np

from blastwise.arrays import Flags, Floats, Integers
from blastwise.diagnostics import Diagnostic, OptionHint
from blastwise.io.keywords import get_terms
from blastwise.io.parsers.cells import (
    extract_alphanumerics,
    get_cell_text,
    get_text_mask,
    group_by_shape,
    is_missing,
    quote_cell,
    sample_cells,
)
from blastwise.records.table import BELOW_TRIGGER, OVER_RANGE, Cells, Field
from blastwise.units import find_unit

QUALIFIED = re.compile(
    r"(?P<level>[-+<>]?\s*[\d.,]+(?: ?(?:mm/s|in/s|dBL?))?)\s*"
    r"(?:(?:@|at |[(/])\s*(?P<hertz>[<>]?\s*[\d.,]+)\s*Hz\)?|[*†]+)",
    re.IGNORECASE,
)
"""A reading followed by its frequency, or by a footnote mark."""

_MAX_CELL_LENGTH = 80
_NUMBER_CELL = re.compile(
    r"\s*['`]?(?P<bound>[<>]?)=?\s*"
    r"(?P<number>[-+]?(?P<digits>[.,]?[0-9](?:[0-9.,' ]*[0-9])?\.?)(?P<exponent>[eE][-+]?[0-9]+)?)"
    r"\s*(?P<unit>.*?)\s*",
    re.DOTALL,
)
_DIGITS_BY_MARK = {
    ".": re.compile(r"(\d*|[1-9]\d{0,2}([, ']\d{3})+|[1-9]\d?(,\d\d)+,\d{3})(\.\d*)?"),
    ",": re.compile(r"(\d*|[1-9]\d{0,2}([. ']\d{3})+)(,\d+)?"),
}
"""The valid digit groupings under each decimal mark, including India's 1,25,000."""
_MARK_NAMES = {".": "point", ",": "comma"}
_CENSORING_BY_SIGN = {"": 0, "<": BELOW_TRIGGER, ">": OVER_RANGE}
_MIN_FILE_VOTE_FRACTION = 0.9
"""The fraction of a file's unambiguous cells that must agree to decide an ambiguous column."""
_MAX_THOUSANDS_RATIO = 30
"""A value with a thousands mark that exceeds all others by this factor may be a typing error."""


class _NumberFormat(NamedTuple):
    """The notation that the cells of one shape share."""

    span: slice
    valid_marks: str
    """The decimal marks under which the digits are a number."""
    written_marks: str
    censoring: int
    unit: str | None
    is_percentage: bool

    @property
    def is_ambiguous(self) -> bool:
        """Whether the value depends on the decimal mark, as that of ``1,250`` does."""
        return len(self.valid_marks) == 2 and bool(self.written_marks)


class _CellGroup(NamedTuple):
    notation: _NumberFormat
    indices: Integers
    texts: Cells


def _parse_number_format(text: str) -> _NumberFormat | None:
    match = _NUMBER_CELL.fullmatch(text) if len(text) <= _MAX_CELL_LENGTH else None
    if not match:
        return None
    digits = match["digits"]
    valid_marks = "".join(
        mark for mark, pattern in _DIGITS_BY_MARK.items() if pattern.fullmatch(digits)
    )
    # A percent sign is not treated as a unit, because a unitless role such as RQD accepts it.
    has_unit = match["unit"] not in ("", "%")
    unit = find_unit(match["unit"]) if has_unit else None
    if not valid_marks or (has_unit and not unit):
        return None
    written_marks = "".join(mark for mark in ".," if mark in digits)
    # A mantissa has no thousands mark.
    if match["exponent"] and len(written_marks) == 1 and written_marks in valid_marks:
        valid_marks = written_marks
    span = slice(*match.span("number"))
    censoring = _CENSORING_BY_SIGN[match["bound"]]
    return _NumberFormat(span, valid_marks, written_marks, censoring, unit, match["unit"] == "%")


def _is_real(cell: object) -> bool:
    return type(cell) is float or (isinstance(cell, Real | Decimal) and not isinstance(cell, bool))


def is_number(cell: object) -> bool:
    """Return whether a cell holds a number under either decimal mark. NaN is not one."""
    if isinstance(cell, str):
        return cell.replace(".", "", 1).isdecimal() or _parse_number_format(cell) is not None
    return _is_real(cell) and cell == cell


def is_text_column(cells: Cells) -> bool:
    """Return whether most of a column's filled cells are words, and not numbers."""
    texts = [text for text in map(get_cell_text, sample_cells(cells)) if not is_missing(text)]
    return 2 * sum(map(is_number, texts)) < len(texts)


def parse_censoring_text(text: str) -> int:
    """Return ``BELOW_TRIGGER`` or ``OVER_RANGE`` for text such as "no trigger", else 0."""
    key = extract_alphanumerics(text)
    if key in get_terms("not_triggered") or text.strip().lower().startswith("<trig"):
        return BELOW_TRIGGER
    return OVER_RANGE if key in get_terms("out_of_range") else 0


@dataclass
class DecimalMarks:
    """The evidence on a file's decimal mark from outside any one column.

    Attributes
    ----------
    stated
        The mark that the user gave, if any.
    point_is_usual
        False for a file delimited by semicolons, which usually has decimal commas.
    samples
        Cells from each of the file's numeric columns.
    """

    stated: str | None
    point_is_usual: bool
    samples: Sequence[Cells] = ()

    @cached_property
    def _file_votes(self) -> Counter[str]:
        """The number of sampled cells that are valid under only one mark, by that mark."""
        votes: Counter[str] = Counter()
        for cells in self.samples:
            if cells.dtype == object:
                for indices, texts in group_by_shape(cells, get_text_mask(cells)):
                    notation = _parse_number_format(texts[0])
                    if notation and len(notation.valid_marks) == 1:
                        votes[notation.valid_marks] += len(indices)
        return votes

    def choose_mark(self, groups: Sequence[_CellGroup]) -> str | None:
        """Return the decimal mark of a column, or None if it is ambiguous."""
        if self.stated:
            return self.stated
        votes: Counter[str] = Counter()
        ambiguous_counts: Counter[str] = Counter()
        for notation, indices, _ in groups:
            if notation.is_ambiguous:
                ambiguous_counts[notation.written_marks] += len(indices)
            elif len(notation.valid_marks) == 1:
                votes[notation.valid_marks] += len(indices)
        if votes:
            cell_count = sum(len(group.indices) for group in groups)
            return self._choose_by_column(votes, ambiguous_counts, cell_count)
        return self._choose_by_file(ambiguous_counts) if ambiguous_counts else "."

    def _choose_by_column(
        self, votes: Counter[str], ambiguous_counts: Counter[str], cell_count: int
    ) -> str | None:
        """Return the column's leading mark if its evidence is strong, or the file supports it."""
        [(mark, vote_count)] = votes.most_common(1)
        # In a file with decimal points, "13,14" is a list and not a number.
        is_plausible = mark == "." or not self.point_is_usual
        if len(votes) == 1 and not ambiguous_counts and is_plausible:
            return mark
        is_majority = 2 * (vote_count + ambiguous_counts[mark]) > cell_count
        is_default = mark == "." and self.point_is_usual
        if is_majority and (vote_count >= ambiguous_counts[mark] or is_default):
            return mark
        [(file_mark, _)] = (self._file_votes + votes).most_common(1)
        return None if ambiguous_counts and file_mark != mark else file_mark

    def _choose_by_file(self, ambiguous_counts: Counter[str]) -> str | None:
        for mark, vote_count in self._file_votes.items():
            if vote_count >= _MIN_FILE_VOTE_FRACTION * self._file_votes.total():
                return mark
        return "." if self.point_is_usual and not ambiguous_counts[","] else None


@dataclass
class Numbers:
    """A parsed column, before any conversion of units.

    Attributes
    ----------
    parsed
        The values, their censoring, and the reason for each rejected cell.
    units
        Each unit that is written in cells, with the indices of those cells.
    ambiguous_index
        The index of a cell whose decimal mark is ambiguous. If there is one, no value may be used.
    percentages
        The indices of each group of cells with a percent sign.
    """

    parsed: Field
    units: list[tuple[str, Integers]] = field(default_factory=list)
    ambiguous_index: int | None = None
    percentages: list[Integers] = field(default_factory=list)


def read_numbers(cells: Cells, header: str, marks: DecimalMarks) -> Numbers:
    """Parse a column. A cell that is not a number becomes NaN, with a reason unless it is blank."""
    if cells.dtype.kind in "fiu":
        numbers = Numbers(Field.of(header, None, cells.astype(float)))
    else:
        numbers = _parse_object_cells(cells.astype(object, copy=False), header, marks)
    numbers.parsed.reject(np.isinf(numbers.parsed.values), "infinity is not a measurement")
    return numbers


def _parse_object_cells(cells: Cells, header: str, marks: DecimalMarks) -> Numbers:
    parsed, groups = _classify_cells(cells, header)
    mark = marks.choose_mark(groups)
    numbers = Numbers(parsed)
    may_have_thousands = np.zeros(len(cells), bool)
    for notation, indices, texts in groups:
        may_have_thousands[indices] = notation.is_ambiguous and notation.written_marks != mark
        if mark is None:
            continue
        if mark not in notation.valid_marks:
            reason = f"is not a number with a decimal {_MARK_NAMES[mark]}"
            parsed.reject(indices, [f"{quote_cell(text)} {reason}" for text in texts])
            continue
        parsed.values[indices] = _parse_values(texts, notation.span, mark)
        parsed.censoring[indices] = notation.censoring
        if notation.unit:
            numbers.units.append((notation.unit, indices))
        if notation.is_percentage:
            numbers.percentages.append(indices)
    is_inferred = may_have_thousands.any() and not marks.stated
    if is_inferred and (mark is None or _is_outlying(parsed.values, may_have_thousands)):
        numbers.ambiguous_index = int(may_have_thousands.argmax())
    return numbers


def _classify_cells(cells: Cells, header: str) -> tuple[Field, list[_CellGroup]]:
    """Return a field of the cells that need no decimal mark, and the groups of numbers in text."""
    parsed = Field.of(header, None, np.full(len(cells), np.nan))
    is_text = get_text_mask(cells)
    typed_indices = np.flatnonzero(~is_text)
    is_real = np.fromiter(map(_is_real, cells[typed_indices]), bool, len(typed_indices))
    parsed.values[typed_indices[is_real]] = cells[typed_indices[is_real]].astype(float)
    for index in typed_indices[~is_real]:
        if get_cell_text(cells[index]):
            parsed.faults[index] = f"{quote_cell(cells[index])} is not a number"
    groups = []
    for indices, texts in group_by_shape(cells, is_text):
        if notation := _parse_number_format(texts[0]):
            groups.append(_CellGroup(notation, indices, texts))
        elif censoring := parse_censoring_text(texts[0]):
            parsed.censoring[indices] = censoring
        elif not is_missing(texts[0]):
            parsed.reject(indices, [f"{quote_cell(text)} is not a number" for text in texts])
    return parsed, groups


def _parse_values(texts: Cells, span: slice, mark: str) -> Floats:
    """Return the number at ``span`` in each of ``texts``, which have one shape."""
    number = texts[0][span]
    separators = [sign for sign in ".,' " if sign != mark and sign in number]
    if number == texts[0] and not separators and "," not in number:
        return texts.astype(float)
    joined = "\n".join(texts if number == texts[0] else [text[span] for text in texts])
    for separator in separators:
        joined = joined.replace(separator, "")
    return np.array(joined.replace(",", ".").split("\n"), object).astype(float)


def _is_outlying(values: Floats, has_thousands: Flags) -> bool:
    """Return whether values with a thousands mark dwarf the others, as 1,250 does beside 2.5."""
    other_values = np.abs(values[~has_thousands & np.isfinite(values)])
    if len(other_values) < 3:
        return False
    return np.abs(values[has_thousands]).min() / _MAX_THOUSANDS_RATIO > other_values.max()


def describe_decimal_ambiguity(cell: object) -> Diagnostic:
    """Return the reason that an ambiguous cell is not read, with the options that resolve it."""
    point_hint, comma_hint = OptionHint("decimal", "point"), OptionHint("decimal", "comma")
    return Diagnostic(
        "ambiguous-decimal-mark",
        t"{quote_cell(cell)} may have a decimal mark or a thousands mark. Add {point_hint} if the "
        t"file writes one and a half as 1.5, or {comma_hint} if as 1,5.",
    )
