"""The rules that decide whether a column without a role could hold readings or limits."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from blastwise.arrays import Floats
from blastwise.diagnostics import Diagnostic, Message, OptionHint
from blastwise.io.headers import format_column_letter, match_headers, parse_unit_cell, split_unit
from blastwise.io.keywords import (
    AIRBLAST_TERMS,
    INSTRUMENT_SETTINGS,
    LIMIT_TERMS,
    MONTHS,
    NOT_READINGS,
    OTHER_NUMBERS,
    READING_TERMS,
    REMARKS,
    SETTING_QUALIFIERS,
    TARGETS,
    VIBRATION_TERMS,
    normalize_text,
    tokenize_text,
)
from blastwise.io.parsers.cells import (
    extract_alphanumerics,
    get_cell_text,
    is_missing,
    quote_cell,
    sample_cells,
)
from blastwise.io.parsers.numbers import DecimalMarks, is_number, parse_censoring_text, read_numbers
from blastwise.io.parsers.remarks import find_levels, find_unit_outcomes
from blastwise.io.roles import LIMITS, RULE, is_permit_id_column
from blastwise.io.stages import ParsedTable, RawColumn
from blastwise.io.table_options import OptionUsage, TableOptions
from blastwise.quantities import AIRBLAST, BLAST_ROLES, LIMITED_OUTCOMES, PPV, Outcome, get_outcome
from blastwise.records.readings import PARSED_PREFIX, PROBLEMS_HEADER
from blastwise.records.table import (
    VELOCITIES,
    Table,
    UnparsedRegion,
    get_limited_outcome,
    is_convertible,
)
from blastwise.units import UNITS, convert_units

type Outcomes = tuple[Outcome, ...]

_MULTIPLIER = re.compile(r"(?<![a-z\d])[x×*] ?(?:10|0[.,]0*1)|\b10\^", re.IGNORECASE)
_OTHER_LIMIT = re.compile(r"\b(?:speed|load|axle|height|width|age|time)[ _]limits?\b")
_WEIGHTED_DECIBELS = re.compile(r"db\s*\(\s*[ac]\s*\)", re.IGNORECASE)
_LOCATION_WORDS = frozenset(
    ["farm", "cabin", "cottage", "house", "lane", "road", "street", "hill", "mill", "creek"]
)
_AMBIGUOUS_LOCATION_WORDS = frozenset(["wind", "log", "ln", "trigger", "bound"])
_MEASUREMENT_WORDS = frozenset(
    ["geo", "peak", "reading", "measured", "result", "velocity", "ch", "channel"]
)
_FILE_HEADER_WORDS = frozenset(["file", "name", "source", "waveform", "event"])
_LOCATION_ROLES = {"monitor", "serial", "distance", "monitor_x", "monitor_latitude"}
_MAX_TEXTS = 2000
_MAX_AIRBLAST = {"Pa": 5000.0, "kPa": 5.0, "psi": 1.0, "mbar": 50.0}
"""A larger pressure is atmospheric, or a strength of the rock."""
_MIN_AIRBLAST_DECIBELS = 80


def find_ignored_columns(
    columns: Sequence[RawColumn], options: TableOptions
) -> tuple[list[RawColumn], OptionUsage]:
    """Return the columns that ``ignore`` names by header or as ``@C``, and the entries used."""
    headers = [column.header for column in columns]
    ignored = []
    patterns = set()
    for pattern in options.ignore:
        matched_headers = match_headers(pattern, headers)
        for column in columns:
            letter = f"@{format_column_letter(column.position)}"
            if column.header in matched_headers or pattern.upper() == letter:
                ignored.append(column)
                patterns.add(pattern)
    return list(dict.fromkeys(ignored)), OptionUsage(ignore_patterns=frozenset(patterns))


def is_non_measurement(column: RawColumn) -> bool:
    """Return whether the header names a forecast, a setting or the like, whatever its unit."""
    title = column.title
    tokens = frozenset(tokenize_text(title))
    if ("file" in tokens and tokens <= _FILE_HEADER_WORDS) or is_permit_id_column(column):
        return True
    if "(%)" in title or _WEIGHTED_DECIBELS.search(title):
        return True
    if _OTHER_LIMIT.search(normalize_text(title)) and not find_unit_outcomes(title):
        return True
    if tokens & _LOCATION_WORDS:
        # "Wind Farm" and "Log Cabin" are monitors.
        tokens -= _AMBIGUOUS_LOCATION_WORDS
    if tokens & NOT_READINGS or ("range" in tokens and tokens & {"geo", "mic"}):
        return True
    return bool(column.role) and not any(map(get_limited_outcome, column.meaning.roles))


def is_setting(column: RawColumn) -> bool:
    """Return whether the header names only an instrument's setting or an internal target."""
    tokens = set(tokenize_text(split_unit(column.title)[0])) - SETTING_QUALIFIERS
    if tokens & TARGETS:
        tokens -= READING_TERMS - LIMIT_TERMS
    return bool(tokens) and tokens <= INSTRUMENT_SETTINGS | TARGETS


class _ColumnContents:
    """The header's tokens and the distinct cells of a column, as numbers and as other texts."""

    def __init__(self, column: RawColumn, marks: DecimalMarks) -> None:
        cells = pd.unique(column.cells)
        if header_numbers := [line for line in column.lines if is_number(line)]:
            # The first row of an adjacent table may have been taken for a header.
            cells = np.concatenate([np.array(header_numbers, object), cells])
        if len(cells) > _MAX_TEXTS and not any(map(is_number, sample_cells(cells, _MAX_TEXTS))):
            cells = sample_cells(cells, _MAX_TEXTS)
        numbers = read_numbers(cells, "", marks)
        is_finite = np.isfinite(numbers.parsed.values)
        texts = map(get_cell_text, cells[~is_finite][:_MAX_TEXTS])
        self.tokens = frozenset(tokenize_text(column.title))
        self.values: Floats = numbers.parsed.values[is_finite]
        self.units = list(filter(None, [column.meaning.unit, *(unit for unit, _ in numbers.units)]))
        self.texts = [text for text in texts if not is_missing(text)]
        self.is_numeric = (
            len(self.values) >= max(len(self.texts), 1) or numbers.ambiguous_index is not None
        )

    @property
    def has_levels(self) -> bool:
        """Whether some cell has a digit, or is a censored reading."""
        if self.is_numeric or len(self.values):
            return True
        return any(
            parse_censoring_text(text) or text[0] in "<>" or re.search(r"\d", text)
            for text in self.texts
        )


def _find_outcomes_by_unit(column: RawColumn, contents: _ColumnContents) -> list[Outcome]:
    """Return the outcomes of the column's roles, and of the units in its header or its cells."""
    outcomes = [
        *filter(None, map(get_limited_outcome, column.meaning.roles)),
        *find_unit_outcomes(column.title),
    ]
    for unit in contents.units:
        if UNITS[unit].dimension == PPV.dimension and unit != "m/s":
            outcomes.append(PPV)
        elif unit == "dB" or contents.values.max(initial=0) < _MAX_AIRBLAST.get(unit, 0):
            outcomes.append(AIRBLAST)
    return outcomes


def _find_outcomes_by_keyword(contents: _ColumnContents) -> list[Outcome]:
    """Return the outcomes that the header of a unitless column mentions."""
    tokens = contents.tokens
    if contents.units or "%" in tokens:
        return []
    terms = {PPV: VIBRATION_TERMS, AIRBLAST: AIRBLAST_TERMS}
    outcomes = [outcome for outcome in terms if tokens & terms[outcome]]
    if not outcomes and tokens & LIMIT_TERMS:
        return list(LIMITED_OUTCOMES)
    may_be_airblast = tokens & {"air", "op"} and len(contents.values)
    if may_be_airblast and _MIN_AIRBLAST_DECIBELS < np.median(contents.values) < 160:
        outcomes.append(AIRBLAST)
    return outcomes


def _find_outcomes_in_texts(contents: _ColumnContents) -> list[Outcome]:
    """Return the outcomes of the rules, units and unexplained levels in a column's texts."""
    if contents.tokens & REMARKS:
        return []
    if any(map(RULE.search, contents.texts)):
        return list(LIMITED_OUTCOMES)
    texts = contents.texts[:200]
    if contents.is_numeric:
        # Among numbers, a unit or a header is the top of another table.
        return [outcome for text in texts for outcome in find_unit_outcomes(text)]
    levels = (level for text in texts for level in find_levels(text))
    return [level.outcome for level in levels if level.kind == "unlabelled"]


def _find_stated_outcomes(column: RawColumn, contents: _ColumnContents) -> Outcomes:
    """Return the outcomes that the column's own header or cells show it to be about."""
    max_airblast = _MAX_AIRBLAST.get(column.meaning.unit or "", np.inf)
    if len(contents.values) and contents.values.min() > 10 * max_airblast:
        # Every value is far above any airblast, as an atmospheric pressure is.
        return ()
    outcomes = []
    if contents.has_levels:
        outcomes = _find_outcomes_by_unit(column, contents) or _find_outcomes_by_keyword(contents)
    return tuple(dict.fromkeys(outcomes or _find_outcomes_in_texts(contents)))


def has_readings_or_limits(column: RawColumn) -> bool:
    """Return whether a column of a table that is not read states readings or limits."""
    if is_non_measurement(column):
        return False
    contents = _ColumnContents(column, DecimalMarks(None, point_is_usual=True))
    return bool(_find_stated_outcomes(column, contents))


def _get_measured_outcomes(table: Table) -> set[Outcome]:
    return {get_outcome(role) for role in table.fields} & set(LIMITED_OUTCOMES)


def _list_monitor_names(table: Table) -> list[str]:
    if "monitor" not in table.fields:
        return []
    return [name for name in pd.unique(table.fields["monitor"].values) if name]


def _can_be_bare_levels(contents: _ColumnContents) -> bool:
    """Return whether a column has unitless numbers of the size of readings, and is no counter."""
    values = contents.values
    if not contents.is_numeric or contents.units or not len(values):
        return False
    is_counter = len(values) > 2 and bool((np.diff(values) == 1).all())
    if is_counter or contents.tokens & OTHER_NUMBERS:
        return False
    return bool(0 < np.median(values) < 200)


def _is_named_as_readings(column: RawColumn, contents: _ColumnContents, table: Table) -> bool:
    """Return whether the header is a word for a measurement, a month, a peak or a monitor."""
    if contents.tokens & _MEASUREMENT_WORDS and (contents.values % 1).any():
        return True
    words = {token for token in contents.tokens if not token.isdigit()} - {"value", "level"}
    if words and words <= MONTHS | {"max", "highest", "peak"}:
        return True
    monitor_keys = map(extract_alphanumerics, _list_monitor_names(table))
    return extract_alphanumerics(column.header) in monitor_keys


def _infer_outcomes_from_context(
    column: RawColumn, contents: _ColumnContents, table: Table, has_implied_monitors: bool
) -> Outcomes:
    """Return what bare numbers under an unknown header could be, given the table's roles."""
    if not _can_be_bare_levels(contents):
        return ()
    measured = _get_measured_outcomes(table)
    has_location = not _LOCATION_ROLES.isdisjoint(table.fields)
    if not measured:
        is_receptor_list = has_location and BLAST_ROLES.isdisjoint(table.fields)
        return LIMITED_OUTCOMES if is_receptor_list else ()
    # Where headers or titles name the monitors, any unknown column may be one more.
    needs_evidence = has_location and column.title and not has_implied_monitors
    if needs_evidence and not _is_named_as_readings(column, contents, table):
        return ()
    if AIRBLAST in measured and np.median(contents.values) > _MIN_AIRBLAST_DECIBELS:
        return (AIRBLAST,)
    return (PPV,) if PPV in measured else ()


def _find_outcomes_in_remarks(contents: _ColumnContents, table: Table) -> Outcomes:
    """Return the outcomes of the levels in the remarks of a list, which may be limits."""
    if _get_measured_outcomes(table):
        return ()
    # In a list of receptors, even a target may be the limit.
    harmless_kinds = ("setting", "other") if "charge" in table.fields else ("setting",)
    levels = (level for text in contents.texts for level in find_levels(text))
    return tuple(level.outcome for level in levels if level.kind not in harmless_kinds)


def _is_duplicate_column(column: RawColumn, table: ParsedTable) -> bool:
    """Return whether ``column`` only repeats readings that are used, perhaps in another unit."""
    if set(column.meaning.roles) & set(LIMITS):
        return False
    values = read_numbers(column.cells, "", table.marks).parsed.values
    is_finite = np.isfinite(values)
    unit = column.meaning.unit
    for role, field in table.fields.items():
        if get_outcome(role) not in LIMITED_OUTCOMES or not is_finite.any():
            continue
        converted = values[is_finite]
        if unit and field.unit and is_convertible(unit, field.unit):
            converted = convert_units(converted, unit, field.unit)
        # A copy in another unit is rounded.
        rounding_tolerance = 0.01 if field.unit == "dB" else 0.05
        tolerance = 0 if unit == field.unit else rounding_tolerance
        if np.allclose(converted, field.values[is_finite], rtol=tolerance):
            return True
    return False


def _is_average_column(column: RawColumn, table: Table, outcome: Outcome) -> bool:
    """Return whether ``column`` is only an average, beside the peaks of the same monitors."""
    tokens = set(tokenize_text(split_unit(column.title)[0]))
    if "average" not in tokens or outcome not in _get_measured_outcomes(table):
        return False
    tokens = tokens.difference(*map(tokenize_text, _list_monitor_names(table)))
    return tokens - {"average"} <= READING_TERMS - LIMIT_TERMS


def _is_cleaned_copy(column: RawColumn, table: Table) -> bool:
    """Return whether ``column`` is in a cleaned file, which has its parsed values beside it."""
    parsed_headers = [header for header in table.raw.columns if header.startswith(PARSED_PREFIX)]
    if column.role:
        return any(header.startswith(PARSED_PREFIX + column.role) for header in parsed_headers)
    return bool(parsed_headers) and column.header.startswith(PROBLEMS_HEADER)


def _find_unit_conflict(column: RawColumn, table: ParsedTable) -> UnparsedRegion | None:
    """Return a region for a column of units that contradicts the unit in the PPV's header."""
    header_units = {
        table.header_units.get(field.header)
        for role, field in table.fields.items()
        if role in VELOCITIES
    }
    if "unit" not in tokenize_text(column.title) or not header_units or None in header_units:
        return None
    header = column.header
    for text in map(get_cell_text, pd.unique(column.cells)[:_MAX_TEXTS]):
        unit = parse_unit_cell(text) if find_unit_outcomes(text) == (PPV,) else None
        if unit and unit not in header_units:
            reason = Message(
                t"column {header!r} says {quote_cell(text)}, where the PPV's header has another "
                t"unit. Correct one. To leave the column out, add {OptionHint('ignore', header)}."
            )
            return UnparsedRegion("conflicting-unit-column", reason, (PPV,), column=header)
    return None


def _build_column_region(header: str, outcomes: Outcomes, table: Table) -> UnparsedRegion:
    outcome = outcomes[0]
    tokens = set(tokenize_text(header))
    is_list = not (_get_measured_outcomes(table) or table.fields.keys() & {"date", "blast"})
    if (is_list and "average" not in tokens) or LIMIT_TERMS & tokens:
        role = outcome.limit_role
        content = "limits"
        advice = "Keep one limit for each row"
    else:
        role = outcome.role
        content = "readings"
        advice = f"If these are monitors, name one in each header, as in 'School {outcome.name}'"
    if role in table.fields:
        advice = f"{table.fields[role].header!r} is read in its place. {advice}"
    else:
        advice = Message(t"If it does, add {OptionHint('columns', header, role)}")
    reason = Message(
        t"column {header!r} is not read, and could hold {content}. {advice}. To leave it out, add "
        t"{OptionHint('ignore', header)}."
    )
    return UnparsedRegion(f"unparsed-column-of-{content}", reason, outcomes, column=header)


def _inspect_unmapped_column(
    column: RawColumn, table: ParsedTable, has_implied_monitors: bool
) -> UnparsedRegion | None:
    """Return a region for ``column`` if it could hold readings or limits, or else None."""
    if _is_cleaned_copy(column, table) or is_non_measurement(column):
        return None
    has_blasts = _get_measured_outcomes(table) or "charge" in table.fields
    if has_blasts and is_setting(column):
        return None
    if conflict := _find_unit_conflict(column, table):
        return conflict
    contents = _ColumnContents(column, table.marks)
    outcomes = (
        _find_stated_outcomes(column, contents)
        or _infer_outcomes_from_context(column, contents, table, has_implied_monitors)
        or _find_outcomes_in_remarks(contents, table)
    )
    if not outcomes or _is_duplicate_column(column, table):
        return None
    if _is_average_column(column, table, outcomes[0]):
        return None
    return _build_column_region(column.header, outcomes, table)


def add_unparsed_columns(
    table: ParsedTable,
    unmapped: Sequence[RawColumn],
    options: TableOptions,
    *,
    has_implied_monitors: bool,
) -> ParsedTable:
    """Return ``table`` with an unparsed region for each column that may hide a reading or a limit.

    ``has_implied_monitors`` is true if headers or titles name the monitors, and no column does.
    """
    regions = []
    for role, field in table.fields.items():
        if (outcome := get_limited_outcome(role)) and _MULTIPLIER.search(field.header):
            text = f"column {field.header!r} has a multiplier. Write its values in the plain unit."
            regions.append(UnparsedRegion("header-multiplier", text, (outcome,)))
    disabled_roles = {role for role, header in options.columns.items() if not header.strip()}
    for column in unmapped:
        if roles := [role for role in column.meaning.roles if role in disabled_roles]:
            hint = OptionHint("columns", "", roles[0])
            template = t"Column {column.header!r} is set aside by {hint}."
            table = table.with_notes(Diagnostic("unread-region", template, is_ignored_input=True))
        elif region := _inspect_unmapped_column(column, table, has_implied_monitors):
            regions.append(region)
    return replace(table, unparsed=table.unparsed + regions)
