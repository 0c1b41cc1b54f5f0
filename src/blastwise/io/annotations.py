"""Applying the limits in titles, notes, headers, names and remarks to the readings.

docs/records.md states the rules. No text stops a command here: each is recorded as an
``Annotation``, with the limit that it gives or may give.
"""

import re
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from blastwise.arrays import Floats, Integers
from blastwise.io.keywords import (
    CONDITION,
    LIMIT_TERMS,
    OTHER_MONITORS,
    READING_TERMS,
    fold_text,
    tokenize_text,
)
from blastwise.io.parsers.cells import get_cell_text, group_by_shape, quote_cell
from blastwise.io.parsers.remarks import LEVEL, ParsedLevel, find_levels, is_remark_header
from blastwise.io.stages import ParsedTable, RawColumn, RawTable
from blastwise.quantities import AIRBLAST, PPV, Outcome
from blastwise.records.table import (
    VELOCITIES,
    AnnotatedLimit,
    Annotation,
    Table,
    UnparsedRegion,
    convert_level,
)
from blastwise.units import convert_units

OUTCOME_ROLES = {PPV: VELOCITIES, AIRBLAST: (AIRBLAST.role,)}
"""The roles that hold the readings of each limited outcome."""

_MIN_UNLISTED_READING = {PPV: (5.0, "mm/s"), AIRBLAST: (115.0, "dB")}
"""A measured level outside the table blocks a pass only above these common residential limits."""
_EXPLICIT_TOKENS = (READING_TERMS | {"criterion", "site", "is", "per", "monitor", "db"}) - {
    "vector",
    "sum",
    "pvs",
    "component",
    "resultant",
    "vsum",
    "measured",
}
"""The only words of an explicit limit, besides levels and monitors' names."""
_MONITOR_PREFIX = re.compile(r"^(?:(?!limit|\d ?[mid])[^:;(])*?(?::| [-–] |\((?=limit))")
_SAMPLE_SIZE = 200
"""How many distinct cells decide whether a column that is not of remarks gives levels."""
_MAX_REMARK_LENGTH = 2000
_DECIMAL = r"\d{1,3}[.,]\d+"
_DATA_ROW = re.compile(
    rf"(?:^\d{{1,4}}[-/.]\d\d?[-/.]\d{{2,4}}\W.{{0,40}}?[;| ]|[;|].*[;|] ?){_DECIMAL} ?(?:[;|]|$)"
)
"""A row of readings that was taken for a note, because it has another separator."""


def get_outcome_unit(table: Table, outcome: Outcome) -> str | None:
    """Return the first stated unit among the readings of ``outcome``."""
    units = (table.fields[role].unit for role in OUTCOME_ROLES[outcome] if role in table.fields)
    return next(filter(None, units), None)


def _compute_peaks(table: Table, outcome: Outcome) -> Floats:
    """Return each row's highest reading of ``outcome``, in the unit of `get_outcome_unit`."""
    unit = get_outcome_unit(table, outcome)
    fields = [table.fields[role] for role in OUTCOME_ROLES[outcome] if role in table.fields]
    values = [
        convert_units(field.values, field.unit, unit) if field.unit and unit else field.values
        for field in fields
    ]
    return np.fmax.reduce(values)


def _label_stray_number(remark: str) -> str:
    """Return ``remark``, labelled as a reading if it is only a number that a separator moved."""
    return f"read {remark}" if re.fullmatch(_DECIMAL, remark) else remark


def _is_explicit_limit(text: str, levels: list[ParsedLevel], *, may_name_monitor: bool) -> bool:
    """Return whether each part of ``text`` has only a limit keyword, levels and monitors' names.

    With ``may_name_monitor``, the text before a colon or a dash is taken for the table's monitor.
    """
    text = fold_text(text)
    for name in {name for level in levels for name in level.monitors}:
        text = text.replace(fold_text(name), " ")
    if may_name_monitor and not CONDITION.search(text):
        text = _MONITOR_PREFIX.sub("", text)
    for part in text.split(";"):
        outcomes = [level.outcome for level in find_levels(part) if level.unit]
        tokens = set(tokenize_text(LEVEL.sub(" ", part)))
        is_limit_only = tokens <= _EXPLICIT_TOKENS and tokens & LIMIT_TERMS
        if not (is_limit_only and outcomes and len(set(outcomes)) == len(outcomes)):
            return False
    return True


class _LimitFinder:
    """Compares the levels in texts with the readings of one table."""

    def __init__(self, table: Table) -> None:
        monitors = table.fields.get("monitor")
        self.all_indices = np.arange(len(table.raw))
        self.names = pd.Series(monitors.values if monitors else [None] * len(table.raw)).ffill()
        self.indices_by_monitor: dict[str, Integers] = self.names.groupby(self.names).indices
        self.peaks = {
            outcome: _compute_peaks(table, outcome)
            for outcome, roles in OUTCOME_ROLES.items()
            if table.fields.keys() & roles
        }
        self.units = {outcome: get_outcome_unit(table, outcome) for outcome in self.peaks}

    def _find_named_monitors(self, level: ParsedLevel, levels: list[ParsedLevel]) -> list[str]:
        """Return the monitors that ``level`` is restricted to, or an empty list.

        "Church" may mean "Church tower" too, so names that contain a named one are included.
        """
        peer_count = sum(
            other.clause == level.clause and other.outcome is level.outcome for other in levels
        )
        if not level.monitors or peer_count > 1 or OTHER_MONITORS.search(level.clause):
            return []
        pattern = "|".join(rf"(?<!\w){re.escape(name)}(?!\w)" for name in level.monitors)
        return [name for name in self.indices_by_monitor if re.search(pattern, name, re.IGNORECASE)]

    def _find_limit(self, level: ParsedLevel, indices: Integers) -> AnnotatedLimit | None:
        """Return the limit that ``level`` may be for the readings at ``indices``, or None.

        Its value is 0 if ``level`` is a high reading that the table lacks.
        """
        unit = self.units[level.outcome]
        value = convert_level(level.value, level.unit, unit)
        highest = np.fmax.reduce(self.peaks[level.outcome][indices])
        is_name_only = level.monitors and not re.search("[a-z]", LEVEL.sub("", level.clause))
        kind = "name" if level.kind == "unlabelled" and is_name_only else level.kind
        # A text that repeats the highest reading may round it.
        if kind != "limit" and abs(value - highest) <= (0.05 if unit == "dB" else 0.02 * highest):
            return None
        if kind in ("measured", "name") and not value < highest:
            if not value > convert_level(*_MIN_UNLISTED_READING[level.outcome], unit):
                return None
            value = 0.0
        elif kind not in ("limit", "maximum", "name"):
            return None
        return AnnotatedLimit(level.outcome, value, unit, indices, is_explicit=False)

    def annotate_text(
        self,
        annotation: Annotation,
        *,
        indices: Integers | None = None,
        may_be_explicit: bool = True,
        is_title: bool = False,
    ) -> Iterator[Annotation]:
        """Yield ``annotation``, then a copy for each limit in its text.

        A limit applies to the monitors that it names, or else to the rows at ``indices``.
        """
        yield annotation
        text = annotation.text
        if not re.search(r"\d", text):
            return
        # If the text is a monitor's name, masking that name would hide the level in it.
        is_monitor_name = text in self.indices_by_monitor
        levels = list(find_levels(text, (name for name in self.indices_by_monitor if name != text)))
        may_name_monitor = indices is not None or (is_title and len(self.indices_by_monitor) < 2)
        is_explicit = may_be_explicit and _is_explicit_limit(
            text, levels, may_name_monitor=may_name_monitor
        )
        scope = self.all_indices if indices is None else indices
        for limit, is_scope_exact in self._find_text_limits(levels, scope, is_monitor_name):
            is_certain = is_explicit and is_scope_exact and limit.value > 0
            yield replace(annotation, limit=replace(limit, is_explicit=is_certain))

    def _find_text_limits(
        self, levels: list[ParsedLevel], default_scope: Integers, is_monitor_name: bool
    ) -> Iterator[tuple[AnnotatedLimit, bool]]:
        """Yield each limit, and whether it covers exactly the monitors that its text names."""
        for level in levels:
            if level.outcome not in self.peaks:
                continue
            names = self._find_named_monitors(level, levels)
            scope = default_scope
            if names and not is_monitor_name:
                scope = np.concatenate([self.indices_by_monitor[name] for name in names])
            if is_monitor_name and level.kind == "unlabelled":
                level = level._replace(kind="limit")
            if limit := self._find_limit(level, scope):
                yield limit, set(names) == set(level.monitors)

    def annotate_remarks(self, column: RawColumn) -> Iterator[Annotation]:
        """Yield an annotation for each distinct limit in a column of text."""
        codes, cells = pd.factorize(column.cells)
        is_remark = is_remark_header(column.title)
        samples = (str(cell)[:_MAX_REMARK_LENGTH] for cell in cells[:_SAMPLE_SIZE])
        if not (is_remark or any(map(LEVEL.search, samples))):
            return
        texts = np.array([*map(str, cells.tolist())], object)
        # The extra last element is for the code -1 of a missing cell.
        has_level = np.zeros(len(texts) + 1, bool)
        for indices, similar_texts in group_by_shape(texts, np.ones(len(texts), bool)):
            if LEVEL.search(text := _label_stray_number(similar_texts[0][:_MAX_REMARK_LENGTH])):
                kinds = {level.kind for level in find_levels(text)}
                has_level[indices] = bool(kinds - {"setting", "other"})
        rows = np.flatnonzero(has_level[codes])
        seen = set()
        for code, indices in pd.Series(rows).groupby(codes[rows]).indices.items():
            for limit in self._find_remark_limits(texts[code], rows[indices]):
                key = (limit.outcome, limit.value, limit.indices[0], len(limit.indices))
                if key not in seen:
                    seen.add(key)
                    # ``Records.remarks`` already has the text of a remark column.
                    text = "" if is_remark else texts[code]
                    yield Annotation(f"column {column.header!r}", text, column.header, limit=limit)

    def _find_remark_limits(self, text: str, indices: Integers) -> Iterator[AnnotatedLimit]:
        """Yield the limits in a remark. A measured level concerns only the remark's own rows."""
        if indices[-1] >= len(self.all_indices):
            # The remark is on a last row of statistics that was dropped, so it may concern any row.
            indices = self.all_indices
        levels = list(find_levels(_label_stray_number(text), self.indices_by_monitor))
        for level in levels:
            if level.outcome not in self.peaks:
                continue
            scopes = [indices]
            if level.kind != "measured":
                names = (
                    self._find_named_monitors(level, levels) or self.names.iloc[indices].unique()
                )
                scopes = [self.indices_by_monitor.get(name, self.all_indices) for name in names]
            yield from filter(None, (self._find_limit(level, scope) for scope in scopes))


def _extract_header_annotation(column: RawColumn) -> Annotation | None:
    """Return the text of a header that has a limit, or of a title that was taken for a header."""
    is_empty = not any(map(get_cell_text, column.cells))
    if any(level.unit and level.kind == "limit" for level in find_levels(column.title)):
        text = column.title
    elif LEVEL.search(column.group) or (is_empty and LEVEL.search(column.title)):
        # A title with a separator in it is taken for the names of column groups.
        text = column.group or column.title
    else:
        return None
    return Annotation("a header", text, column.header if is_empty or not column.role else None)


def _generate_annotations(
    finder: _LimitFinder, raw: RawTable, columns: list[RawColumn]
) -> Iterator[Annotation]:
    for row, text in raw.lines.items():
        annotation = Annotation(f"row {row}", text, rows=(row,))
        yield from finder.annotate_text(annotation, is_title=row in raw.titles)
    for annotation in raw.inherited_limits:
        yield from finder.annotate_text(annotation)
    for annotation in raw.other_texts:
        yield from finder.annotate_text(annotation, may_be_explicit=False)
    if raw.sheet and LEVEL.search(raw.sheet):
        yield from finder.annotate_text(Annotation("the sheet's name", raw.sheet), is_title=True)
    for name, indices in finder.indices_by_monitor.items():
        if LEVEL.search(name):
            yield from finder.annotate_text(Annotation("a monitor's name", name), indices=indices)
    for column in columns:
        if header := _extract_header_annotation(column):
            yield from finder.annotate_text(header, is_title=True)
        if column.cells.dtype == object and not column.role:
            yield from finder.annotate_remarks(column)


def add_annotations(table: ParsedTable, raw: RawTable, columns: list[RawColumn]) -> ParsedTable:
    """Return ``table`` with the texts around ``raw`` and in ``columns``, and their limits."""
    finder = _LimitFinder(table)
    if not finder.peaks:
        return replace(table, pending_lines=list(raw.lines.values()))
    regions = [
        UnparsedRegion(
            "unparsed-reading-line",
            f"row {row} is not read, and could be a reading: {quote_cell(text)}. Put it in the "
            "table.",
            rows=(row,),
        )
        for row, text in raw.lines.items()
        if _DATA_ROW.search(text[:200])
    ]
    annotations = list(_generate_annotations(finder, raw, columns))
    return replace(table, annotations=annotations, unparsed=table.unparsed + regions)


def find_joined_annotations(table: Table, lines: list[str], location: str) -> list[Annotation]:
    """Return a joined file's ``lines`` as annotations of ``table``, or [] if it has no readings."""
    if not lines or not (finder := _LimitFinder(table)).peaks:
        return []
    return [
        annotation
        for text in lines
        for annotation in finder.annotate_text(Annotation(location, text))
    ]
