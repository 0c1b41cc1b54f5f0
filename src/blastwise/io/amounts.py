"""Parsing a column of amounts into one unit, with the marks that qualify a reading."""

import re
from collections import Counter
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from blastwise.arrays import Flags, Integers
from blastwise.diagnostics import Diagnostic, Message, OptionHint
from blastwise.io.headers import RATE, is_unit_compatible, parse_header, parse_unit_cell
from blastwise.io.keywords import (
    INEXACT,
    NEUTRAL,
    OTHER_UNIT_TERMS,
    READING_TERMS,
    REMARKS,
    tokenize_text,
)
from blastwise.io.parsers.cells import get_cell_text, get_text_mask, group_by_shape
from blastwise.io.parsers.numbers import (
    QUALIFIED,
    Numbers,
    describe_decimal_ambiguity,
    read_numbers,
)
from blastwise.io.parsers.remarks import find_clauses, find_faulty_outcomes
from blastwise.io.roles import LIMITS
from blastwise.io.stages import ParsedTable, RawColumn
from blastwise.io.table_options import TableOptions
from blastwise.quantities import AIRBLAST, PPV, QUANTITIES, get_outcome
from blastwise.records.derivation import reject_impossible
from blastwise.records.table import COMPONENTS, VELOCITIES, Cells, Field, is_convertible
from blastwise.units import UNITS, convert_units

_MISSING_SENTINELS = (-1, -9, -99, -999, -9999, -99.9, -999.9, -9.99, -99.99)
"""What programs write for a missing number."""
_WEIGHTED = re.compile(
    r"\b[ac][- _]?weight|weight(?:ing|ed)?\W{1,3}[ac]\b|\bdb[_-]?\(?[ac]\b|\bdb \(?[ac]\b(?! \w)"
    r"|\bl[ac][fs]?_?(?:max|eq|peak|pk)\b",
    re.IGNORECASE,
)
_LINEAR = re.compile(r"db ?\(?[lz]|\blin(?:ear)?\b|unweighted", re.IGNORECASE)
_WEIGHTING_TOKENS = frozenset(
    ["weighting", "weighted", "ponderacion", "ponderacao", "bewertung", "scaled", "filter"]
)
_CONTEXT_TOKENS = REMARKS | {"unit", "mic", "microphone", "mode"}
_WEIGHTED_FAULT = Diagnostic(
    "weighted-airblast", "is A- or C-weighted, and cannot be compared with a linear level"
)
_FOOTNOTE_FAULT = Diagnostic("footnote-warning", "has a footnote with a warning")
UNRELIABLE_FAULT_CODES = (_WEIGHTED_FAULT.code, _FOOTNOTE_FAULT.code)
"""The codes of the faults of cells that would be valid readings without their context."""


@dataclass(frozen=True)
class AmountContext:
    """What surrounds a column of amounts: the other columns, titles, notes and options."""

    columns: list[RawColumn]
    lines: list[str]
    options: TableOptions


def add_amount_field(
    table: ParsedTable, role: str, column: RawColumn, context: AmountContext
) -> ParsedTable:
    """Return ``table`` with ``column`` parsed as ``role``, or with its decimal mark's ambiguity."""
    numbers = read_numbers(column.cells, column.header, table.marks)
    if role in (*VELOCITIES, AIRBLAST.role):
        numbers, table = _parse_qualified_cells(numbers, table, role, column, context.lines)
    if role in COMPONENTS:
        _drop_signs(numbers.parsed)
    for indices in numbers.percentages:
        if is_unit_compatible(role, "%"):
            numbers.units.append(("%", indices))
        elif QUANTITIES[role].metric:
            numbers.parsed.reject(indices, "is a percentage")
    if QUANTITIES[role].metric and not (column.meaning.unit or numbers.units):
        numbers.units += _read_unit_column(role, column, numbers.parsed, context.columns)
    if numbers.ambiguous_index is not None:
        reason = describe_decimal_ambiguity(column.cells[numbers.ambiguous_index])
        return table.with_ambiguity(role, column.header, reason, numbers.ambiguous_index)
    unit, fallback_unit, table = _resolve_units(table, role, column, context.options)
    if role in LIMITS:
        if role == PPV.limit_role and not unit:
            unit, table = _find_velocity_unit(table, context)
        cells = _format_limit_cells(numbers, column.cells)
        return table.with_field(role, Field.of(column.header, unit or fallback_unit, cells))
    field = convert_to_column_unit(numbers, role, unit, fallback_unit)
    reject_impossible(role, field)
    if role == AIRBLAST.role:
        field.reject(_find_weighted_rows(column, context) & ~field.absent, _WEIGHTED_FAULT)
    return table.with_field(role, field)


# Units.


def _infer_unit_from_cells(numbers: Numbers, unit_counts: Counter[str]) -> str | None:
    """Return the commonest unit in the cells, if all have one, or 80% have the same one."""
    if not unit_counts:
        return None
    unit, count = unit_counts.most_common(1)[0]
    bare_count = np.isfinite(numbers.parsed.values).sum()
    bare_count -= sum(len(indices) for _, indices in numbers.units)
    return unit if bare_count == 0 or (len(unit_counts) == 1 and count >= 4 * bare_count) else None


def convert_to_column_unit(
    numbers: Numbers, name: str, unit: str | None, fallback_unit: str | None
) -> Field:
    """Return the field of ``numbers``, with the cells that state a unit converted in place.

    ``name`` is the column's role or header, and ``unit`` is its own unit. ``fallback_unit`` applies
    if neither the column nor its cells have one.
    """
    field = numbers.parsed
    unit_counts: Counter[str] = Counter()
    for cell_unit, indices in numbers.units:
        if name not in QUANTITIES or is_unit_compatible(name, cell_unit):
            unit_counts[cell_unit] += len(indices)
    field.unit = unit or _infer_unit_from_cells(numbers, unit_counts) or fallback_unit
    for cell_unit, indices in numbers.units:
        if field.unit and is_convertible(cell_unit, field.unit):
            field.values[indices] = convert_units(field.values[indices], cell_unit, field.unit)
        elif field.unit or cell_unit not in unit_counts:
            field.reject(indices, f"{cell_unit} is not a unit of {name}")
        else:
            hint = OptionHint("unit", "UNIT", name)
            reason = Message(t"is in {cell_unit}, but its column has no unit; add {hint}")
            field.reject(indices, reason)
    if numbers.units:
        field.reject(np.isinf(field.values), "has no finite value in the column's unit")
    return field


def _read_unit_column(
    role: str, column: RawColumn, field: Field, columns: list[RawColumn]
) -> list[tuple[str, Integers]]:
    """Return each unit in a column of units, with the indices of the values that it applies to.

    Such a column applies to the column on its left, and to every velocity.
    """
    for other in columns:
        is_adjacent = other.position == column.position + 1
        if "unit" not in other.meaning.words or not (is_adjacent or role in VELOCITIES):
            continue
        codes, spellings = pd.factorize(other.cells)
        units = (parse_unit_cell(get_cell_text(spelling)) for spelling in spellings)
        if unit_indices := [
            (unit, np.flatnonzero((codes == code) & np.isfinite(field.values)))
            for code, unit in enumerate(units)
            if unit and is_unit_compatible(role, unit)
        ]:
            return unit_indices
    return []


def _find_unknown_unit(column: RawColumn) -> str:
    """Return what is written like a unit in the header, so that no default replaces it."""
    if text := column.meaning.unparsed_text or column.meaning.unit:
        return text
    harmless_terms = NEUTRAL.union(READING_TERMS, ("per", "delay"))
    for text in re.findall(r"[(\[]([^()\[\]]+)[)\]]", column.header):
        if not harmless_terms.issuperset(tokenize_text(text)):
            return str(text)
    if rate := RATE.search(column.header):
        return rate[0]
    return " ".join(OTHER_UNIT_TERMS.intersection(tokenize_text(column.header)))


def _describe_unit_override(
    role: str, header: str, header_unit: str | None, unit: str | None, options: TableOptions
) -> list[Diagnostic]:
    """Return a note if the option ``unit`` and the header disagree, whichever of them holds."""
    if header_unit and unit != header_unit:
        text = t"{header!r} is read in {unit}, as {OptionHint('unit')} says."
        return [Diagnostic("unit-from-option", text)]
    if header_unit == unit != options.unit.get(role, unit):
        hint = OptionHint("unit", options.unit[role], header)
        text = t"{header!r} is read in its own unit. If that is wrong, add {hint}."
        return [Diagnostic("unread-column", text, is_ignored_input=True)]
    return []


def _resolve_units(
    table: ParsedTable, role: str, column: RawColumn, options: TableOptions
) -> tuple[str | None, str | None, ParsedTable]:
    """Return the column's own unit, the unit that ``units`` gives it, and ``table`` with notes."""
    metric_unit = QUANTITIES[role].metric
    if metric_unit == "Hz":
        if column.meaning.unparsed_text in UNITS:
            text = f"{column.header!r} is a frequency, so it is read in Hz."
            table = table.with_notes(Diagnostic("assumed-hertz", text))
        return "Hz", None, table
    is_valid = metric_unit and is_unit_compatible(role, column.meaning.unit)
    header_unit = column.meaning.unit if is_valid else None
    user_units = [
        unit
        for key, unit in options.list_header_units(column.header)
        if key != role and is_unit_compatible(role, unit)
    ]
    unit: str | None
    if header_unit and column.own is not None:
        # Unpivoting has already resolved the unit of each monitor's column.
        unit = header_unit
    elif user_units:
        unit = user_units[0]
    else:
        unit = options.resolve_column_unit(role, header_unit)
        table = replace(table, usage=table.usage.with_stated_unit(role, header_unit))
    notes = _describe_unit_override(role, column.header, header_unit, unit, options)
    table = table.with_notes(*notes)
    if unit is None and metric_unit and (unknown := _find_unknown_unit(column)):
        note = Diagnostic(
            "unknown-header-unit",
            t"{unknown!r} in {column.header!r} is not a known unit of {role}. State one with "
            t"{OptionHint('unit', 'UNIT', role)}.",
        )
        return None, None, table.with_notes(note)
    return unit, options.get_system_unit(role), table


def _find_velocity_unit(
    table: ParsedTable, context: AmountContext
) -> tuple[str | None, ParsedTable]:
    """Return the unit of the velocities, which a bare limit beside them shares."""
    unit = None
    for column in context.columns:
        if column.role in VELOCITIES and (header_unit := column.meaning.unit):
            unit = context.options.resolve_column_unit(PPV.role, header_unit)
            table = replace(table, usage=table.usage.with_stated_unit(PPV.role, header_unit))
    return unit, table


def _format_limit_cells(numbers: Numbers, cells: Cells) -> Cells:
    """Return limits as normalised text, since a limit may be a rule or a file as well."""
    texts = np.array([get_cell_text(cell) or None for cell in cells], object)
    field = numbers.parsed
    is_number = np.isfinite(field.values) & (field.censoring <= 0)
    texts[is_number] = [f"{value:.15g}" for value in field.values[is_number]]
    for unit, indices in numbers.units:
        texts[indices[is_number[indices]]] += f" {unit}"
    texts[field.absent & pd.isna(field.faults) & (field.censoring == 0)] = None
    return texts


# Qualifiers: a sign, a frequency, a footnote mark or a frequency weighting.


def _drop_signs(component: Field) -> None:
    """Make the signed peaks of a new field positive, in place."""
    values = component.values
    values[(values < 0) & ~np.isin(values, _MISSING_SENTINELS) & (component.censoring == 0)] *= -1


def _has_footnote_warning(role: str, lines: list[str]) -> bool:
    return any(
        get_outcome(role) in find_faulty_outcomes(line) or any(find_clauses(line, INEXACT))
        for line in lines
        if re.search("[*†]", line)
    )


def _parse_qualified_cells(
    numbers: Numbers, table: ParsedTable, role: str, column: RawColumn, lines: list[str]
) -> tuple[Numbers, ParsedTable]:
    """Parse again the invalid cells of ``numbers`` that are like ``12.4 @ 20 Hz`` or ``12.4*``.

    The frequencies go to the returned table. A marked reading keeps its value, and gets a fault if
    one of the footnotes among ``lines`` has a warning keyword.
    """
    invalid_indices = np.flatnonzero(pd.notna(numbers.parsed.faults))
    if not len(invalid_indices):
        return numbers, table
    if column.own is not None:
        # Where monitors have different units, only their plain numbers were given theirs.
        own_headers = filter(None, set(column.own[invalid_indices]))
        if any(parse_header(header).unit != column.meaning.unit for header in own_headers):
            return numbers, table
    cells = column.cells.copy()
    frequencies = np.full(len(cells), "", object)
    is_marked = np.zeros(len(cells), bool)
    for index in invalid_indices.tolist():
        if match := QUALIFIED.fullmatch(get_cell_text(cells[index])[:80]):
            cells[index] = match["level"]
            frequencies[index] = match["hertz"] or ""
            is_marked[index] = not match["hertz"]
    numbers = read_numbers(cells, column.header, table.marks)
    if _has_footnote_warning(role, lines):
        numbers.parsed.faults[is_marked] = _FOOTNOTE_FAULT
    if role in VELOCITIES and any(frequencies):
        table = _add_inline_frequencies(table, role, column.header, frequencies)
    return numbers, table


def _add_inline_frequencies(
    table: ParsedTable, velocity_role: str, header: str, cells: Cells
) -> ParsedTable:
    role = velocity_role.replace("ppv", "frequency") if velocity_role in COMPONENTS else "frequency"
    numbers = read_numbers(cells, f"frequency in {header}", table.marks)
    if numbers.ambiguous_index is not None or role in table.ambiguities or role in table.fields:
        return table
    field = replace(numbers.parsed, unit="Hz")
    field.reject(field.values <= 0, "Frequency must be above zero")
    return table.with_field(role, field)


def _has_weighting_marker(text: str) -> bool:
    """Return whether ``text`` calls the readings weighted. A quoted level in dBA does not."""
    if not _WEIGHTED.search(text) or _LINEAR.search(text):
        return False
    return not re.search(r"(?i)\d ?db|limit|\bnot\b", text)


def _find_weighting_cells(other: RawColumn, is_adjacent: bool) -> Flags:
    """Return a mask of the cells of ``other`` that call their row's airblast weighted."""
    mask = np.zeros(len(other.cells), bool)
    tokens = set(tokenize_text(other.title))
    is_weighting_column = bool(tokens & _WEIGHTING_TOKENS)
    if other.cells.dtype == object and (
        is_weighting_column or is_adjacent or tokens & _CONTEXT_TOKENS
    ):
        pattern = r"y(es)?|true" if _WEIGHTED.search(other.title) else r"\(?[ac]\)?"
        for indices, texts in group_by_shape(other.cells, get_text_mask(other.cells)):
            text = texts[0].strip()
            is_flag = is_weighting_column and re.fullmatch(pattern, text, re.IGNORECASE)
            mask[indices] = bool(is_flag) or _has_weighting_marker(text)
    return mask


def _find_weighted_rows(column: RawColumn, context: AmountContext) -> Flags:
    """Return a mask of the airblast that a header, a title or another column says is not linear.

    A-weighting removes the low frequencies that hold most of a blast's energy.
    """
    has_weighted_title = any(map(_has_weighting_marker, context.lines))

    def is_weighted(header: str) -> bool:
        return bool(_WEIGHTED.search(header) or (has_weighted_title and not _LINEAR.search(header)))

    mask = np.full(len(column.cells), "(A)" in column.title)
    if column.own is None:
        mask |= is_weighted(column.title)
    else:
        codes, headers = pd.factorize(column.own)
        mask |= np.array([*map(is_weighted, headers), False])[codes]
    for other in context.columns:
        if other is not column:
            mask |= _find_weighting_cells(other, other.position == column.position + 1)
    return mask
