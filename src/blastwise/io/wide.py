"""Unpivoting a wide log, which has columns for each monitor, to one reading a row."""

import re
from collections import Counter, defaultdict
from dataclasses import replace

import numpy as np
import pandas as pd

from blastwise.arrays import Integers
from blastwise.diagnostics import Diagnostic
from blastwise.io.headers import RATE, is_vector_sum, parse_header, parse_unit_cell, split_unit
from blastwise.io.hole_columns import unpivot_decks
from blastwise.io.keywords import (
    AXES,
    LOCATION_TERMS,
    NAME_PREFIX_TERMS,
    READING_TERMS,
    tokenize_text,
)
from blastwise.io.parsers.cells import get_cell_text
from blastwise.io.parsers.dates import SECONDS_PER_DAY, combine_date_time, read_dates, read_times
from blastwise.io.parsers.numbers import is_number
from blastwise.io.parsers.remarks import find_unit_outcomes
from blastwise.io.roles import find_source
from blastwise.io.stages import RawColumn, RawTable
from blastwise.io.table_options import OptionUsage, TableOptions, describe_ignored
from blastwise.io.unparsed import find_ignored_columns, is_non_measurement
from blastwise.quantities import LIMITED_OUTCOMES, PPV, QUANTITIES, format_role_label, get_outcome
from blastwise.records.blast_grouping import find_primary_triggers
from blastwise.records.table import Cells
from blastwise.units import UNITS

type MonitorColumns = dict[str, dict[str, RawColumn]]
"""Each monitor's columns by kind. A kind is a role, or ``_VECTOR_SUM``."""

_VECTOR_SUM = "vector sum"
_PER_MONITOR_ROLE_PREFIXES = (
    *("monitor", "serial", "sensor_check", "distance", "scaled_distance"),
    *("ppv", "frequency", "airblast", "trigger", "limit"),
)
_COORDINATE_TERMS = {"easting", "northing", "elevation", "x", "y", "latitude", "longitude"}
_POSITION_TERMS = READING_TERMS | _COORDINATE_TERMS
_HEADER_WORD = re.compile(r"\([^()]*\)|\[[^][]*\]|[^\s_,:()[\]]+")
_AXIS_VELOCITY = re.compile(r"(v|v[ _]|velocity |vitesse |geschwindigkeit )([xyzlrtv])")
_LIMIT_IN_HEADER = re.compile(
    r"(?P<name>.+?)[\s,(\[-]+(?:l[ií]mite?|max\.?|allowed)[\s:=]*"
    r"(?P<level>\d+(?:[.,]\d+)?) ?(?P<unit>[^\s)\]]*)[)\]]?",
    re.IGNORECASE,
)


def unpivot_table(
    table: RawTable, options: TableOptions, file_label: str = ""
) -> tuple[RawTable, OptionUsage]:
    """Return ``table`` with one reading or one deck in each row, and what ``options`` matched.

    A blast with no id and no date is named by ``file_label``, its sheet and its row.
    """
    if decks := unpivot_decks(table, options):
        return decks, OptionUsage()
    if components := _find_axis_components(table.columns):
        columns = [components.get(column, column) for column in table.columns]
        return replace(table, columns=columns), OptionUsage()
    return _unpivot_monitors(_extract_header_limits(table), options, file_label)


def _unpivot_monitors(
    table: RawTable, options: TableOptions, file_label: str
) -> tuple[RawTable, OptionUsage]:
    ignored, usage = find_ignored_columns(table.columns, options)
    monitors, unassigned = _group_by_monitor(
        [column for column in table.columns if column not in ignored]
    )
    consumed = [column for group in monitors.values() for column in group.values()] + unassigned
    if not monitors or not len(table.rows) or _is_overridden(table, consumed, options):
        return table, usage
    table = table.with_notes(*(describe_ignored(f"Column {column.title!r}") for column in ignored))
    for column in unassigned:
        text = f"{column.header!r} names no monitor, so it is not read."
        table = table.with_notes(Diagnostic("unread-column", text, is_ignored_input=True))
    monitors = _resolve_vector_sums(monitors)
    merged = {}
    for kind in dict.fromkeys(kind for group in monitors.values() for kind in group):
        merged[kind], unit_usage = _merge_monitor_columns(kind, monitors, len(table.rows), options)
        usage |= unit_usage
    shared = [column for column in table.columns if column not in consumed + ignored]
    table = _build_long_table(
        replace(table, columns=shared), merged, list(monitors), options, file_label
    )
    return _drop_unused_monitors(table, merged, list(monitors)), usage


def _get_role(kind: str) -> str:
    return "ppv" if kind == _VECTOR_SUM else kind


def _is_reading(kind: str) -> bool:
    return get_outcome(_get_role(kind)) in LIMITED_OUTCOMES


def _is_overridden(table: RawTable, consumed: list[RawColumn], options: TableOptions) -> bool:
    """Return whether the user mapped the monitor, or a role to a column that unpivoting takes."""
    for role, name in options.columns.items():
        column = find_source(role, name.strip(), table.columns) if name.strip() else None
        if column and (role == "monitor" or column in consumed):
            return True
    return False


# Headers: the monitor that each one names, and the kind of value that it holds.


def _tokenize_word(words: list[str], index: int) -> list[str]:
    """Return the terms of a word, with those of the next if the two could be a name.

    "Long Lane" and "Peak Hill" are names, although each starts with a role's term.
    """
    word, next_word = words[index], "".join(words[index + 1 : index + 2])
    starts_phrase = index == 0 or words[index - 1] in ("-", "–", "@", "at")
    if starts_phrase and word.lower() in NAME_PREFIX_TERMS and next_word.isalpha():
        return tokenize_text(word) + tokenize_text(next_word)
    return tokenize_text(word)


def _partition_header_words(column: RawColumn, unit: str | None) -> tuple[list[str], list[str]]:
    """Return the words of a header that name a monitor, and those that name a role."""
    is_position = unit in ("m", "ft") or column.role.startswith("monitor_")
    role_terms = _POSITION_TERMS if is_position else READING_TERMS
    text = split_unit(column.title)[0] if unit and "_" in column.title else column.title
    words = _HEADER_WORD.findall(text)
    name_words: list[str] = []
    role_words = []
    for index, word in enumerate(words):
        if unit and parse_unit_cell(word) == unit:
            continue
        terms = _tokenize_word(words, index)
        if terms and role_terms.issuperset(terms):
            role_words.append(word)
        elif word.strip("-–/@") and (name_words or word.lower() not in ("at", "to", "en", "em")):
            name_words.append(word.strip("()[]"))
    return name_words, role_words


def _parse_monitor_header(column: RawColumn) -> tuple[str, str] | None:
    """Return the monitor's name and the kind in a header, or None if no monitor has such a column.

    The name is "" if the header has only a role.
    """
    if column.role and not column.role.startswith(_PER_MONITOR_ROLE_PREFIXES):
        return None
    is_average = "average" in tokenize_text(column.title)
    if is_average or is_non_measurement(replace(column, meaning=parse_header(""))):
        return None
    unit = column.meaning.unit or parse_header(column.title).unit
    name_words, role_words = _partition_header_words(column, unit)
    name = " ".join(name_words)
    if column.meaning.roles == ("monitor",) and not role_words:
        return name, "monitor"
    kind = _parse_kind(" ".join(role_words), unit)
    return (name, kind) if kind else None


def _parse_kind(text: str, unit: str | None) -> str | None:
    """Return the kind of column that the role words of a header name, if it is per monitor."""
    meaning = parse_header(f"{text} ({unit})" if unit else text)
    roles = [role for role in meaning.roles if role.startswith(_PER_MONITOR_ROLE_PREFIXES)]
    if not roles or (len(roles) < len(meaning.roles) and not unit):
        return None
    role = next((role for role in roles if role != "ppv"), "ppv")
    return _VECTOR_SUM if role == "ppv" and is_vector_sum(meaning.words) else role


def _normalize_monitor_name(name: str) -> str:
    return " ".join(word for word in tokenize_text(name) if word not in LOCATION_TERMS)


def _name_columns(columns: list[RawColumn]) -> list[tuple[str, str, RawColumn]]:
    """Return the (monitor, kind, column) of each per-monitor column, with "" for no monitor.

    The spellings of one name become its first. Headers that repeat without a name are numbered, if
    each repetition has a monitor or a distance.
    """
    parsed = [(*parts, column) for column in columns if (parts := _parse_monitor_header(column))]
    unnamed_counts = Counter(kind for name, kind, _ in parsed if not _normalize_monitor_name(name))
    repeat_count = max(unnamed_counts["monitor"], unnamed_counts["distance"])
    occurrences: Counter[str] = Counter()
    spellings = {"": ""}
    named = []
    for name, kind, column in parsed:
        key = _normalize_monitor_name(name)
        if not key and unnamed_counts[kind] == repeat_count > 1:
            occurrences[kind] += 1
            key = name = str(occurrences[kind])
        name = spellings.setdefault(key, f"Monitor {name}" if name.isdigit() else name)
        named.append((name, kind, column))
    return named


def _group_by_monitor(columns: list[RawColumn]) -> tuple[MonitorColumns, list[RawColumn]]:
    """Return each monitor's columns, and the positions that name no monitor.

    Both are empty unless the table is a wide log: two monitors that measure one outcome.
    """
    groups: MonitorColumns = defaultdict(dict)
    unassigned = []
    for name, kind, column in _name_columns(columns):
        if name:
            if groups[name].setdefault(kind, column) is not column:
                return {}, []
        elif kind == "monitor" or _is_reading(kind):
            return {}, []
        elif kind in ("distance", "scaled_distance") or kind.startswith("monitor_"):
            unassigned.append(column)
    monitors = {name: group for name, group in groups.items() if any(map(_is_reading, group))}
    return (monitors, unassigned) if _is_wide_log(monitors) else ({}, [])


def _is_wide_log(monitors: MonitorColumns) -> bool:
    if any(AXES.intersection(tokenize_text(name)) for name in monitors):
        return False
    monitor_counts: Counter[object] = Counter()
    for group in monitors.values():
        monitor_counts.update({get_outcome(_get_role(kind)) for kind in filter(_is_reading, group)})
    return max(monitor_counts.values(), default=0) > 1


def _resolve_vector_sums(monitors: MonitorColumns) -> MonitorColumns:
    """Return the columns with consistent kinds of PPV.

    Beside a vector sum, a monitor's PPV is a component. If only some monitors state a vector sum,
    the merged column cannot.
    """
    monitors = {name: dict(group) for name, group in monitors.items()}
    for group in monitors.values():
        if group.keys() >= {_VECTOR_SUM, "ppv"} and "ppv_component" not in group:
            group["ppv_component"] = group.pop("ppv")
    if any("ppv" in group for group in monitors.values()):
        for group in monitors.values():
            if _VECTOR_SUM in group and "ppv" not in group:
                group["ppv"] = group.pop(_VECTOR_SUM)
    return monitors


def _find_axis_components(columns: list[RawColumn]) -> dict[RawColumn, RawColumn]:
    """Map velocities that differ only by an axis, such as vx, vy and vz, to component columns."""
    axes_by_prefix: dict[str, dict[str, RawColumn]] = defaultdict(dict)
    for column in columns:
        match = _AXIS_VELOCITY.fullmatch(split_unit(column.title)[0].strip(" ()").lower())
        has_no_other_role = set(column.meaning.roles) <= {PPV.role}
        if match and has_no_other_role and find_unit_outcomes(column.title) == (PPV,):
            axes_by_prefix[match[1]][match[2]] = column
    components = {}
    for axes in axes_by_prefix.values():
        order = next((order for order in ("xyz", "ltv", "rtv") if set(order) == set(axes)), "")
        for axis, name in zip(order, ("Longitudinal", "Transverse", "Vertical"), strict=False):
            column = axes[axis]
            unit = parse_header(column.title).unit
            components[column] = replace(column, meaning=parse_header(f"{name} PPV ({unit})"))
    return components


def _split_header_limit(column: RawColumn) -> tuple[RawColumn, RawColumn] | None:
    """Return the readings and the limit of a column such as "Church (limit 2 mm/s)", or None."""
    if not (match := _LIMIT_IN_HEADER.fullmatch(column.title[:200])):
        return None
    name_unit = parse_header(match["name"]).unit
    unit = parse_unit_cell(match["unit"] or name_unit or "")
    if not (unit and find_unit_outcomes(unit)):
        return None
    header = match["name"] if name_unit else f"{match['name']} ({unit})"
    readings = replace(column, header=header, group="", meaning=parse_header(header))
    parts = _parse_monitor_header(readings)
    if not (parts and _is_reading(parts[1])):
        return None
    limit_header = f"{parts[0]} limit ({unit})".strip()
    cells = np.full(len(column.cells), match["level"].replace(",", "."), object)
    return readings, RawColumn(limit_header, column.position, parse_header(limit_header), cells)


def _extract_header_limits(table: RawTable) -> RawTable:
    columns = list(table.columns)
    for index, column in enumerate(table.columns):
        if pair := _split_header_limit(column):
            columns[index] = pair[0]
            columns.append(pair[1])
    return replace(table, columns=columns)


# Cells: the monitors' columns of one kind, interleaved row by row.


def _append_unit(cells: Cells, unit: str) -> Cells:
    """Return ``cells`` with ``unit`` written after each bare number."""
    cells = cells.astype(object)
    for index, cell in enumerate(cells):
        if is_number(cell) and (text := get_cell_text(cell))[-1].isdigit():
            cells[index] = f"{text} {unit}"
    return cells


def _resolve_monitor_units(
    columns: list[RawColumn], role: str, options: TableOptions
) -> tuple[dict[RawColumn, str | None], OptionUsage]:
    """Return each column's unit. An unknown unit is kept as written, so that its cells fail."""
    has_stated_unit = any(column.meaning.unit for column in columns)
    system_unit = options.get_system_unit(role) if has_stated_unit else None
    units: dict[RawColumn, str | None] = {}
    usage = OptionUsage()
    for column in columns:
        if header_units := options.list_header_units(column.title):
            units[column] = header_units[0][1]
            continue
        usage = usage.with_stated_unit(role, column.meaning.unit)
        rate = RATE.search(column.title)
        fallback_unit = rate[0] if rate else system_unit
        units[column] = options.resolve_column_unit(role, column.meaning.unit) or fallback_unit
    return units, usage


def _merge_monitor_columns(
    kind: str, monitors: MonitorColumns, row_count: int, options: TableOptions
) -> tuple[RawColumn, OptionUsage]:
    role = _get_role(kind)
    columns = [group[kind] for group in monitors.values() if kind in group]
    units, usage = _resolve_monitor_units(columns, role, options)
    unit = None
    if any(column.meaning.unit for column in columns):
        unit = options.unit.get(role) or next(filter(UNITS.__contains__, units.values()), None)
    cells = np.full((row_count, len(monitors)), "", object)
    own_headers = np.full(len(monitors), None, object)
    for index, group in enumerate(monitors.values()):
        if column := group.get(kind):
            own_headers[index] = column.title
            if (own_unit := units[column]) and own_unit != unit:
                cells[:, index] = _append_unit(column.cells, own_unit)
            else:
                cells[:, index] = column.cells
    label = {_VECTOR_SUM: "Vector sum", "limit": "Limit"}.get(kind) or format_role_label(role)
    header = f"{label} ({unit})" if unit else label
    meaning = replace(parse_header(header), roles=(role,))
    own = np.tile(own_headers, row_count)
    return RawColumn(header, columns[0].position, meaning, cells.ravel(), own=own), usage


def _find_primary_rows(timestamps: Cells, charges: Cells | None) -> Integers:
    """Return, for each row, the index of the row whose blast it repeats, or its own index."""
    seconds = (timestamps - np.datetime64(0, "s")) / np.timedelta64(1, "s")
    features = pd.DataFrame(
        {"seconds": seconds, "id": -1, "monitor": 0, "distance": -1, "charge": -1}
    )
    features["clock"] = np.where(seconds % SECONDS_PER_DAY > 0, seconds % SECONDS_PER_DAY, np.nan)
    if charges is not None:
        series = pd.Series(charges)
        features["charge"] = pd.factorize(series.mask(series.eq("")))[0]
    return find_primary_triggers(features)


def _build_blast_names(table: RawTable, date_order: str | None, file_label: str) -> Cells:
    """Return a name for each row's blast: its date, which sorting or inserting rows keeps."""
    cells = {column.role: column.cells for column in reversed(table.columns)}
    prefix = " ".join(filter(None, (file_label, table.sheet, "row")))
    row_names = pd.Series([f"{prefix} {row}" for row in table.rows.tolist()], dtype=object)
    if "date" not in cells:
        return row_names.to_numpy()
    timestamps = read_dates(cells["date"], "", date_order).parsed.values
    if "time" in cells:
        timestamps = combine_date_time(timestamps, read_times(cells["time"], "").values)
    names = pd.Series(timestamps).dt.strftime("%Y-%m-%d %H:%M").str.removesuffix(" 00:00")
    occurrence = names.groupby(names.fillna("")).cumcount() + 1
    names = names.where(occurrence == 1, names + " (" + occurrence.astype(str) + ")")
    primary_rows = _find_primary_rows(timestamps, cells.get("charge"))
    return names.astype(object).fillna(row_names).to_numpy()[primary_rows]


def _build_long_table(
    shared: RawTable,
    merged: dict[str, RawColumn],
    monitor_names: list[str],
    options: TableOptions,
    file_label: str,
) -> RawTable:
    """Return the ``shared`` columns repeated for each monitor, beside the ``merged`` columns."""
    table = shared.repeat_rows(len(monitor_names))
    has_id = options.columns.get("blast") or any(
        column.meaning.roles == ("blast",) and "event" not in column.meaning.words
        for column in shared.columns
    )
    if not has_id:
        blast_names = _build_blast_names(shared, options.date_order, file_label)
        table = table.with_implied_column("Blast", blast_names.repeat(len(monitor_names)))
    if "monitor" not in merged:
        names = np.tile(np.array(monitor_names, object), len(shared.rows))
        table = table.with_implied_column("Monitor", names)
    return replace(table, columns=[*table.columns, *merged.values()])


def _drop_unused_monitors(
    table: RawTable, merged: dict[str, RawColumn], monitor_names: list[str]
) -> RawTable:
    """Drop the rows of monitors that were not set up. A blast with no reading keeps one row."""
    filled_masks = [
        (column.cells != "") & pd.notna(column.cells)
        for column in merged.values()
        if QUANTITIES[column.role].kind == "outcome"
    ]
    is_used = np.any(filled_masks, axis=0).reshape(-1, len(monitor_names))
    is_used[~is_used.any(axis=1), 0] = True
    text = f"Each row holds readings at {len(monitor_names)} monitors: {', '.join(monitor_names)}."
    table = table.with_notes(Diagnostic("wide-log", text))
    if unused_count := (~is_used).sum():
        text = f"{unused_count} monitors' cells are empty, and are not counted as readings."
        table = table.with_notes(Diagnostic("unread-column", text, is_ignored_input=True))
    return table.take_rows(np.flatnonzero(is_used))
