"""Joining readings to a blast log by id or time, and to a monitor list by serial number or name."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from blastwise.arrays import Integers
from blastwise.diagnostics import Diagnostic, Message, OptionHint, add_prefix
from blastwise.errors import RecordsError
from blastwise.identity import normalize_name
from blastwise.io.annotations import find_joined_annotations
from blastwise.io.headers import is_event_number
from blastwise.io.parsers.row_status import find_unfired_rows, is_status_header
from blastwise.io.roles import LIMITS
from blastwise.io.stacking import convert_any_values
from blastwise.io.stages import BLAST_LOG, MONITOR_LIST, ParsedTable, Schema
from blastwise.io.timestamps import (
    describe_date_ambiguity,
    get_timestamps,
    get_utc_offsets,
    replace_utc_offsets,
)
from blastwise.quantities import QUANTITIES
from blastwise.records.table import (
    Cells,
    Field,
    Problem,
    Table,
    UnparsedRegion,
    format_rows,
    get_limited_outcome,
)

_NO_MATCH = -1
_READINGS_NAME = "the readings"
_MONITOR_KEY_ROLES = ("serial", "monitor")
_MONITOR_LIST_ROLES = (
    *("monitor", "distance", "monitor_x", "monitor_y", "monitor_z", "trigger"),
    *("monitor_latitude", "monitor_longitude", "airblast_trigger", *LIMITS),
)
_PER_BLAST_ROLES = ("distance", "backbreak", "flyrock", "fragmentation")
"""What a blast log gives to its readings, besides the design and the blast's own roles."""


class _Matches(NamedTuple):
    """For each reading, the index of its row in the other table, or ``_NO_MATCH`` and why."""

    indices: Integers
    reasons: Cells


@dataclass(frozen=True)
class BlastLogJoin:
    """The readings with their blasts' columns, and what the join left over."""

    table: ParsedTable
    unmatched: list[Problem]
    log: ParsedTable
    log_roles: set[str]
    """The roles that the readings did not have before."""
    logged_without_reading: pd.DataFrame


def fill_missing_values(table: ParsedTable, role: str, other: Field) -> ParsedTable:
    """Return ``table`` with the cells of ``other`` where ``role`` has none of its own."""
    existing = table.fields.get(role)
    if existing is None:
        return table.with_field(role, other)
    if (values := convert_any_values(other, existing.unit)) is None:
        return table
    # An invalid cell keeps its own fault, unless there is a value to replace it.
    is_replaceable = pd.isna(existing.faults) | ~other.absent
    is_missing = existing.absent & (existing.censoring == 0) & is_replaceable
    filled = existing.copy()
    filled.values[is_missing] = values[is_missing]
    filled.faults[is_missing] = other.faults[is_missing]
    return table.with_field(role, filled)


def _require_any_role(table: Table, roles: tuple[str, ...], name: str, schema: Schema) -> None:
    """Raise ``RecordsError`` unless the table ``name`` has one of the key ``roles``."""
    if table.fields.keys() & roles:
        return
    if role := next((role for role in roles if role in table.ambiguities), None):
        problem = table.ambiguities[role]
        field = "date_order" if problem.has_hint("date_order") else role
        raise RecordsError("unreadable-join-column", t"{name}, {problem.note}", field=field)
    headers = ", ".join(map(repr, table.raw.columns))
    raise RecordsError(
        "missing-join-key",
        t"{OptionHint(schema.option)} needs a {' or '.join(roles)} column in {name}, which has "
        t"{headers}. Add {OptionHint('columns', 'HEADER', roles[0])}.",
        field=schema.option,
    )


def _get_monitor_keys(
    table: Table, index: int, roles: tuple[str, ...] = _MONITOR_KEY_ROLES
) -> set[str]:
    names = (table.fields[role].values[index] for role in roles if role in table.fields)
    return {normalize_name(name) for name in names if isinstance(name, str)} - {""}


# Copying the matched rows.


def _reject_malformed_matches(matches: _Matches, other: Table, name: str) -> _Matches:
    indices, reasons = matches.indices.copy(), matches.reasons.copy()
    for other_index in np.flatnonzero(other.raw.index.isin(list(other.malformed_rows))):
        row = other.raw.index[other_index]
        is_affected = indices == other_index
        reasons[is_affected] = f"row {row} of {name} {other.malformed_rows[row]}"
        indices[is_affected] = _NO_MATCH
    return _Matches(indices, reasons)


def _list_unmatched(table: Table, matches: _Matches) -> list[Problem]:
    return [
        table.create_problem(table.raw.index[index], None, matches.reasons[index])
        for index in np.flatnonzero(matches.indices == _NO_MATCH)
    ]


def _has_conflict(existing: Field, other: Field) -> bool:
    is_different = (existing.values != other.values) & ~existing.absent
    return bool((~other.absent & (is_different | (existing.unit != other.unit))).any())


def _find_unused_level_columns(
    table: Table, other: Table, name: str, indices: Integers, roles: Mapping[str, str]
) -> list[UnparsedRegion]:
    """Return the readings and limits of ``other`` that are not copied, or contradict ``table``."""
    regions = []
    for role, field in other.fields.items():
        outcome = get_limited_outcome(role)
        if outcome is None or field.header not in other.raw:
            continue
        is_shared_limit = role in LIMITS and role in table.fields
        is_disputed = is_shared_limit and _has_conflict(table.fields[role], field.take(indices))
        if role not in roles or is_disputed:
            reason = Message(
                t"column {field.header!r} of {name} is not used, and holds readings or limits. Put "
                t"it with the readings, or add {OptionHint('ignore', field.header)} to leave it "
                t"out."
            )
            regions.append(UnparsedRegion("unused-joined-column", reason, (outcome,)))
    return regions


def _copy_fields(
    table: ParsedTable,
    other: Table,
    name: str,
    matches: _Matches,
    roles: Mapping[str, str],
    headers: Mapping[str, str],
) -> ParsedTable:
    is_unmatched = matches.indices == _NO_MATCH
    for source_role, role in roles.items():
        if source_role in other.ambiguities and role not in table.fields:
            original = other.ambiguities[source_role]
            problem = Problem(original.row, original.column, original.reason, name)
            table = replace(table, ambiguities=table.ambiguities | {role: problem})
        elif source_role in other.fields and role not in table.ambiguities:
            field = other.fields[source_role].take(matches.indices)
            field.header = headers.get(field.header, field.header)
            field.faults[is_unmatched] = matches.reasons[is_unmatched]
            table = fill_missing_values(table, role, field)
    return table


def _attach_matched_rows(
    table: ParsedTable,
    other: ParsedTable,
    name: str,
    matches: _Matches,
    roles: Mapping[str, str],
    renamed_headers: Mapping[str, str],
) -> ParsedTable:
    """Return ``table`` with the cells, fields and diagnostics of its matched rows in ``other``.

    ``roles`` maps the roles of ``other`` that are copied to those of ``table``.
    """
    headers = {header: renamed_headers.get(header, header) for header in other.raw.columns}
    headers |= {old: f"{new} ({name})" for old, new in headers.items() if new in table.raw.columns}
    cells = other.raw.reset_index(drop=True).reindex(matches.indices).set_axis(table.raw.index)
    # The rows of the other file are not rows that ``exclude_rows`` can name.
    regions = [replace(region.relocate(name), rows=()) for region in other.unparsed]
    regions += _find_unused_level_columns(table, other, name, matches.indices, roles)
    annotations = [
        replace(annotation, location=f"{name}, {annotation.location}", rows=(), limit=None)
        for annotation in other.annotations
    ]
    notes: list[str] = [add_prefix(f"{name}: ", note) for note in other.notes]
    matched_indices = np.unique(matches.indices[matches.indices != _NO_MATCH])
    if len(unused_rows := other.raw.index.delete(matched_indices)):
        text = f"{name}: no reading matches {format_rows(unused_rows)}."
        notes.append(Diagnostic("unmatched-list-rows", text))
    header_units = {headers[header]: unit for header, unit in other.header_units.items()}
    return replace(
        _copy_fields(table, other, name, matches, roles, headers),
        raw=pd.concat([table.raw, cells.rename(columns=headers)], axis=1),
        notes=table.notes + notes,
        unparsed=table.unparsed + regions,
        annotations=table.annotations + annotations,
        header_units=table.header_units | header_units,
        usage=table.usage | other.usage,
    )


# The blast log: matching by time.


def _select_among_candidates(
    table: Table, index: int, log: Table, candidates: Integers, is_unfired: Cells
) -> int:
    """Return the one of several logged rows that the reading at ``index`` belongs to, if any."""
    if len(fired := candidates[~is_unfired[candidates]]) == 1:
        return int(fired[0])
    if "monitor" not in log.fields or "monitor" not in table.fields:
        return _NO_MATCH
    # Some logs have a row for each monitor of a blast.
    keys = _get_monitor_keys(table, index)
    same_monitor = [row for row in candidates[:100] if keys & _get_monitor_keys(log, row)]
    return int(same_monitor[0]) if len(same_monitor) == 1 else _NO_MATCH


def _match_times(table: Table, log: Table, window: float, *, month_first: bool) -> _Matches:
    """Match each reading to the only blast within ``window`` seconds of it."""
    reading_times = get_timestamps(table, month_first=month_first)
    blast_times = get_timestamps(log, month_first=month_first)
    order = np.argsort(blast_times)[: (~np.isnat(blast_times)).sum()]
    span = np.timedelta64(round(window), "s")
    starts = np.searchsorted(blast_times[order], reading_times - span)
    ends = np.searchsorted(blast_times[order], reading_times + span, "right")
    indices = np.where(ends - starts == 1, np.append(order, _NO_MATCH)[starts], _NO_MATCH)
    within = f"within {window / 60:g} min" if window % 60 == 0 else f"within {window:g} s"
    text = t"no blast in the log is {within} ({OptionHint('window')})"
    if ("utc_offset" in table.fields) != ("utc_offset" in log.fields):
        text += t"; only one file states a UTC offset, so add {OptionHint('time_zone')}"
    reasons = np.empty(len(indices), object)
    reasons.fill(Message(text))
    reasons[np.isnat(reading_times)] = "has no date and time to match with the blast log"
    if ambiguous_indices := np.flatnonzero(ends - starts > 1).tolist():
        is_unfired = find_unfired_rows(log)
        for index in ambiguous_indices:
            candidates = np.sort(order[starts[index] : ends[index]])
            indices[index] = _select_among_candidates(table, index, log, candidates, is_unfired)
            rows = format_rows(log.raw.index[candidates])
            reasons[index] = Message(
                t"{rows} of the blast log are all {within}; give a smaller {OptionHint('window')}"
            )
    return _Matches(indices, reasons)


def _has_timestamps(table: Table) -> bool:
    return "date" in table.fields and not np.isnat(get_timestamps(table)).all()


def _match_by_time(table: Table, log: Table, name: str, window: float) -> _Matches:
    """Match by time alone. Raise if there are no times, or if the order of dates matters."""
    named_tables = ((table, _READINGS_NAME), (log, name))
    for source, source_name in named_tables:
        _require_any_role(source, ("date",), source_name, BLAST_LOG)
        if not _has_timestamps(source):
            raise RecordsError(
                "no-common-key",
                t"The readings and the log share no blast id, and no row of {source_name} has a "
                t"date with a time of day. Add a time column, or name it with "
                t"{OptionHint('columns', 'HEADER', 'time')}.",
                field="blast_log",
            )
    matches = _match_times(table, log, window, month_first=False)
    for source, source_name in named_tables:
        if source.fields["date"].month_first is None:
            continue
        if (matches.indices != _match_times(table, log, window, month_first=True).indices).any():
            reason, _ = describe_date_ambiguity(source)
            raise RecordsError(
                "ambiguous-date-order", t"In {source_name}, {reason}", field="date_order"
            )
    return matches


# The blast log: matching by id.


def _get_blast_keys(table: Table) -> Cells:
    """Return each row's normalised id, or "". A row with no id and no date continues the last."""
    keys = pd.Series(table.fields["blast"].values, dtype=object)
    keys = keys.map(normalize_name, na_action="ignore")
    if "date" in table.fields:
        keys = keys.mask(keys.isna() & ~table.fields["date"].absent, "")
    return np.asarray(keys.ffill().fillna(""), object)


def _has_common_ids(table: Table, log: Table) -> bool:
    if "blast" not in table.fields or "blast" not in log.fields:
        return False
    # An instrument's own event numbers may equal the log's ids by chance.
    has_event_numbers = is_event_number(table.fields["blast"].header)
    if has_event_numbers and _has_timestamps(table) and _has_timestamps(log):
        return False
    return bool(set(_get_blast_keys(table)) & set(_get_blast_keys(log)) - {""})


def _list_possible_days(table: Table) -> list[set[object]]:
    """Return the days that each row's date could mean."""
    if "date" not in table.fields:
        return [set()] * len(table.raw)
    dates = table.fields["date"]
    candidates = [dates.values]
    if dates.month_first is not None:
        candidates.append(dates.month_first)
    if "utc_offset" in table.fields:
        # The local day of a time with a UTC offset may be the one before or after.
        margins = np.where(table.fields["utc_offset"].absent, 0, 12).astype("timedelta64[h]")
        candidates += [dates.values - margins, dates.values + margins]
    return [set(days) - {None} for days in np.array(candidates, "datetime64[D]").T.tolist()]


class _IdMatcher:
    """Matches readings to a log by id, and by time where the id gives no answer."""

    def __init__(self, table: Table, log: Table, name: str, window: float) -> None:
        self.table = table
        self.log = log
        self.name = name
        self.log_keys = _get_blast_keys(log)
        self.log_indices_by_key = defaultdict(list)
        for index, key in enumerate(self.log_keys):
            self.log_indices_by_key[key].append(index)
        self.days = _list_possible_days(table)
        self.log_days = _list_possible_days(log)
        self.is_unfired = find_unfired_rows(log)
        self.time_matches = np.full(len(table.raw), _NO_MATCH)
        if "date" in table.fields and "date" in log.fields:
            day_first = _match_times(table, log, window, month_first=False).indices
            month_first = _match_times(table, log, window, month_first=True).indices
            self.time_matches = np.where(day_first == month_first, day_first, _NO_MATCH)

    def match_readings(self) -> _Matches:
        """Return the matches. A reading whose id and time disagree has none."""
        indices = self.time_matches.copy()
        reasons = np.full(len(indices), "has no blast id", object)
        for index, key in enumerate(_get_blast_keys(self.table)):
            if key:
                indices[index], reasons[index] = self._match_reading(index, key)
        return _Matches(indices, reasons)

    def _filter_by_day(self, index: int, log_indices: list[int]) -> list[int]:
        """Return the log's rows on the reading's day: the fired ones, if there are any."""
        days = self.days[index]
        same_day = [
            row
            for row in log_indices
            if not (days and self.log_days[row]) or days & self.log_days[row]
        ]
        return [row for row in same_day if not self.is_unfired[row]] or same_day

    def _describe_disagreement(self, log_index: int) -> str:
        row = self.log.row_numbers[log_index]
        return f"its blast id and its time disagree with row {row} of {self.name}; correct one"

    def _match_reading(self, index: int, key: str) -> tuple[int, str]:
        by_time = self.time_matches[index]
        is_fired_match = by_time != _NO_MATCH and not self.is_unfired[by_time]
        if is_fired_match and self.log_keys[by_time] not in (key, ""):
            return _NO_MATCH, self._describe_disagreement(by_time)
        if not (by_id := self.log_indices_by_key.get(key)):
            return by_time, f"its blast id is not in {self.name}"
        if not (candidates := self._filter_by_day(index, by_id)):
            return _NO_MATCH, self._describe_disagreement(by_id[0])
        if len(candidates) == 1:
            return candidates[0], ""
        rows = format_rows(self.log.row_numbers[candidates])
        keys = _get_monitor_keys(self.table, index)
        candidates = [
            row for row in candidates if row == by_time or keys & _get_monitor_keys(self.log, row)
        ]
        log_index = candidates[0] if len(candidates) == 1 else _NO_MATCH
        return log_index, f"its blast id is in {rows} of {self.name}"


# The blast log: the join.


def _map_log_roles(log: Table) -> dict[str, str]:
    """Return the role in the readings of each role of ``log`` that describes a blast."""
    log_roles = [*log.fields, *log.ambiguities]
    roles = {
        role: role
        for role in log_roles
        if role.startswith("blast") or role in _PER_BLAST_ROLES or QUANTITIES[role].kind == "design"
    }
    # In a blast log, bare coordinates are the blast's.
    prefix = "monitor" if {"blast_x", "blast_latitude"}.intersection(log_roles) else "blast"
    return roles | {
        role: role.replace("monitor", prefix) for role in log_roles if role.startswith("monitor_")
    }


def _copy_utc_offsets(table: ParsedTable, log: Table, log_indices: Integers) -> ParsedTable:
    """Give the log's UTC offset to each reading that takes its date from the log."""
    if "utc_offset" not in log.fields:
        return table
    offsets = get_utc_offsets(table)
    is_copied = np.isnan(offsets)
    if "date" in table.fields:
        is_copied &= table.fields["date"].absent
    log_offsets = log.fields["utc_offset"].take(log_indices).values
    return replace_utc_offsets(table, np.where(is_copied, log_offsets, offsets))


def _list_blasts_without_reading(log: Table, log_indices: Integers) -> pd.DataFrame:
    """Return the fired blasts of ``log`` that no reading matched, by role."""
    blasts = pd.DataFrame({role: field.values for role, field in log.fields.items()}, log.raw.index)
    matched_ids = blasts["blast"].iloc[log_indices[log_indices != _NO_MATCH]]
    is_missed = ~blasts.index.isin(matched_ids.index)
    if "monitor" in blasts:
        is_missed &= ~blasts["blast"].isin(matched_ids.dropna())
    return blasts[is_missed]


def join_blast_log(table: ParsedTable, log: ParsedTable, name: str, window: float) -> BlastLogJoin:
    """Join each reading to its blast in the log ``name``, by id or within ``window`` seconds."""
    is_by_id = _has_common_ids(table, log)
    if is_by_id:
        matches = _IdMatcher(table, log, name, window).match_readings()
    else:
        matches = _match_by_time(table, log, name, window)
    matches = _reject_malformed_matches(matches, log, name)
    unfired_rows = log.raw.index[find_unfired_rows(log)]
    if "blast" not in log.fields:
        times = np.datetime_as_string(log.fields["date"].values).astype(object)
        log = log.with_field("blast", Field.of(f"time in {name}", None, times))
    roles = _map_log_roles(log)
    if is_by_id:
        roles["date"] = "date"
        table = _copy_utc_offsets(table, log, matches.indices)
    log_roles = set(roles.values()) - table.fields.keys()
    location = f"a title or a note of {name}"
    if annotations := find_joined_annotations(table, log.pending_lines, location):
        table = replace(table, annotations=table.annotations + annotations)
        regions = [region for region in log.unparsed if not region.is_title_or_note]
        log = replace(log, unparsed=regions)
    joined = _attach_matched_rows(table.without_field("blast"), log, name, matches, roles, {})
    # An instrument's event number is not a blast, but an id that the log lacks is.
    if is_by_id:
        own_ids = table.fields["blast"]
        ids = fill_missing_values(joined, "blast", own_ids).fields["blast"]
        joined = joined.with_field("blast", replace(ids, header=own_ids.header))
    unmatched = _list_unmatched(joined, matches)
    method = "by id" if is_by_id else f"within {window:g} s"
    row_count = len(table.raw)
    note = Diagnostic(
        "joined-blast-log",
        f"{row_count - len(unmatched)} of {row_count} readings match a blast in {name} {method}.",
    )
    missed = _list_blasts_without_reading(log, matches.indices)
    missed = missed.drop(unfired_rows, errors="ignore")
    return BlastLogJoin(joined.with_notes(note), unmatched, log, log_roles, missed)


# The monitor list.


def _describe_unlisted(table: Table, index: int, name: str, is_list_ascii: bool) -> str:
    """Return why the reading at ``index`` matches no monitor in the list ``name``."""
    reason = f"its serial number and name are not in {name}"
    monitor = table.fields["monitor"].values[index] if "monitor" in table.fields else None
    if not isinstance(monitor, str) or (is_list_ascii and monitor.isascii()):
        return reason
    hint = OptionHint("encoding", "NAME")
    return Message(t"{reason}; if non-ASCII letters look wrong in either file, add {hint}")


def _match_monitors(table: Table, monitors: Table, name: str) -> _Matches:
    indices_by_key = defaultdict(set)
    for index in range(len(monitors.raw)):
        for key in _get_monitor_keys(monitors, index):
            indices_by_key[key].add(index)

    def find_listed(index: int, role: str) -> set[int]:
        keys = _get_monitor_keys(table, index, (role,))
        return set().union(*(indices_by_key[key] for key in keys))

    listed_names = monitors.fields["monitor"].values if "monitor" in monitors.fields else ()
    is_list_ascii = all(str(listed_name).isascii() for listed_name in listed_names)
    indices = np.full(len(table.raw), _NO_MATCH)
    reasons = np.empty(len(table.raw), object)
    for index in range(len(table.raw)):
        by_serial, by_name = find_listed(index, "serial"), find_listed(index, "monitor")
        # An instrument that moved is listed twice, and the name tells its locations apart.
        candidates = sorted(by_serial & by_name or by_serial or by_name)
        if len(candidates) == 1:
            indices[index] = candidates[0]
        elif candidates:
            rows = format_rows(monitors.raw.index[candidates])
            reasons[index] = f"its serial number or name is in {rows} of {name}"
        else:
            reasons[index] = _describe_unlisted(table, index, name, is_list_ascii)
    return _Matches(indices, reasons)


def join_monitors(
    table: ParsedTable, monitors: ParsedTable, name: str
) -> tuple[ParsedTable, list[Problem]]:
    """Return the readings with their monitors' names, positions and limits, and the unmatched."""
    _require_any_role(table, ("monitor", "serial"), _READINGS_NAME, MONITOR_LIST)
    _require_any_role(monitors, ("monitor", "serial"), name, MONITOR_LIST)
    matches = _match_monitors(table, monitors, name)
    if "monitor" in monitors.fields and "monitor" in table.fields:
        listed = monitors.fields["monitor"].take(matches.indices)
        names = np.where(listed.absent, table.fields["monitor"].values, listed.values)
        table = table.with_field("monitor", replace(table.fields["monitor"], values=names))
    matches = _reject_malformed_matches(matches, monitors, name)
    roles = {role: role for role in _MONITOR_LIST_ROLES}
    # A monitor's status or remark, such as "Planned" or "Traffic", says nothing about a blast.
    renamed = {header: f"Monitor {header}" for header in filter(is_status_header, monitors.raw)}
    joined = _attach_matched_rows(table, monitors, name, matches, roles, renamed)
    return joined, _list_unmatched(joined, matches)
