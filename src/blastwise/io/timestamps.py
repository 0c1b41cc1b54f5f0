"""Dates and times: their columns, the order of day and month, and their UTC offsets.

The ``utc_offset`` field of a table holds, in hours, the offset at which each row's date and time
are expressed. It is NaN for a local clock time, and the field is absent if every time is local.
"""

import datetime as dt
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from blastwise.arrays import Flags, Floats, Integers
from blastwise.diagnostics import Diagnostic, Message, OptionHint
from blastwise.io.headers import match_headers, parse_header
from blastwise.io.parsers.cells import (
    extract_alphanumerics,
    get_cell_text,
    quote_cell,
    sample_cells,
)
from blastwise.io.parsers.dates import (
    combine_date_time,
    find_declared_offset,
    has_same_order,
    localize_dates,
    parse_utc_offset,
    read_dates,
    read_times_with_offsets,
    split_header_offset,
)
from blastwise.io.stages import ParsedTable, RawColumn, RawTable
from blastwise.quantities import format_role_label
from blastwise.records.table import Cells, Field, Table, format_rows

_TIME_ZONE_HEADER = re.compile(r"(?i)time[ _]?zone|tz|zona horaria|fuso hor.rio|zeitzone|fuseau.*")
_ONE_HOUR = np.timedelta64(1, "h")
_MIN_LATE_PEAK_SECONDS = 10
"""A triggered recording has its peak sooner than this after its start."""


class StatedOffsets(NamedTuple):
    """The UTC offsets, in hours or NaN, that a column of dates or of times states."""

    of_cells: Floats
    of_header: float
    has_time: Flags
    """A mask of the cells that have a time of day."""

    def take(self, indices: Integers) -> StatedOffsets:
        """Return the offsets of the cells at ``indices``."""
        return StatedOffsets(self.of_cells[indices], self.of_header, self.has_time[indices])


def assign_time_zone_roles(columns: list[RawColumn]) -> list[RawColumn]:
    """Return copies of ``columns``, with a free role for "Timestamp UTC", "Time zone" and such."""
    columns = [replace(column) for column in columns]
    for index, column in enumerate(columns):
        if column.role:
            continue
        name, header_offset = split_header_offset(column.header)
        if _TIME_ZONE_HEADER.fullmatch(column.header):
            texts = map(get_cell_text, sample_cells(column.cells))
            if np.isnan([parse_utc_offset(text) for text in texts]).all():
                continue
            name = format_role_label("utc_offset")
        elif np.isnan(header_offset):
            continue
        meaning = parse_header(name or "Time")
        is_free = all(other.meaning.roles != meaning.roles for other in columns)
        if is_free and meaning.roles in (("date",), ("time",), ("utc_offset",)):
            columns[index] = replace(column, meaning=meaning)
    return columns


def add_frame_utc_offsets(
    table: RawTable, frame: pd.DataFrame, user_columns: Mapping[str, str]
) -> RawTable:
    """Return ``table`` with a column for the UTC offsets of the tz-aware dates of ``frame``."""
    user_headers = [user_columns[role] for role in ("date", "time") if user_columns.get(role)]
    for column in table.columns:
        series = frame.iloc[:, column.position]
        if not isinstance(series.dtype, pd.DatetimeTZDtype):
            continue
        roles = parse_header(split_header_offset(column.header)[0] or "Time").roles
        is_selected = any(match_headers(name, [column.header]) for name in user_headers)
        if is_selected or roles in (("date",), ("time",), ("firing_time",)):
            offsets = series.dt.tz_localize(None) - series.dt.tz_convert(None)
            hours = offsets.dt.total_seconds().to_numpy() / 3600
            header = format_role_label("utc_offset")
            columns = [other for other in table.columns if other.header != header]
            columns.append(RawColumn(header, frame.shape[1], parse_header(header), hours))
            return replace(table, columns=columns)
    return table


def add_timestamp_field(
    table: ParsedTable, role: str, column: RawColumn, date_order: str | None
) -> tuple[ParsedTable, StatedOffsets]:
    """Return ``table`` with ``column`` parsed as its "date" or its "time", and their offsets."""
    header_offset = split_header_offset(column.title)[1]
    if role == "time":
        times, offsets = read_times_with_offsets(column.cells, column.header)
        return table.with_field(role, times), StatedOffsets(offsets, header_offset, ~times.absent)
    dates = read_dates(column.cells, column.header, date_order)
    if dates.order_conflict:
        index, reason = dates.order_conflict
        table = table.with_ambiguity(role, column.header, reason, index)
    else:
        table = table.with_field(role, replace(dates.parsed, month_first=dates.month_first))
    return table, StatedOffsets(dates.utc_offsets, header_offset, dates.has_time)


def _map_dates(dates: Field, transform: Callable[[Cells], Cells]) -> Field:
    """Return ``dates`` with ``transform`` applied under both orders of day and month."""
    month_first = None if dates.month_first is None else transform(dates.month_first)
    return replace(dates, values=transform(dates.values), month_first=month_first)


def _shift_timestamps(table: ParsedTable, shifts: Cells) -> ParsedTable:
    """Return ``table`` with the timedeltas ``shifts`` added to each row's date and time of day."""
    if dates := table.fields.get("date"):
        table = table.with_field("date", _map_dates(dates, lambda values: values + shifts))
    if times := table.fields.get("time"):
        values = times.values.copy()
        has_time = ~times.absent
        values[has_time] = (values[has_time] + shifts[has_time]) % (24 * _ONE_HOUR)
        table = table.with_field("time", replace(times, values=values))
    return table


def _convert_hours_to_shifts(hours: Floats) -> Cells:
    return np.round(np.nan_to_num(hours) * 3600).astype("timedelta64[s]")


def _apply_meridiem(times: Field, unmapped: Iterable[RawColumn]) -> Field:
    """Return ``times`` on the 24-hour clock, if one of the ``unmapped`` columns says AM or PM."""

    def normalize_cells(cells: Cells) -> list[str]:
        return [extract_alphanumerics(get_cell_text(cell)) for cell in cells]

    for column in unmapped:
        sample = set(normalize_cells(sample_cells(column.cells, 50))) - {""}
        if sample and sample <= {"am", "pm"}:
            meridiems = np.array(normalize_cells(column.cells))
            values = times.values.copy()
            is_morning = values < 12 * _ONE_HOUR
            is_noon_hour = ~is_morning & (values < 13 * _ONE_HOUR)
            values[is_morning & (meridiems == "pm")] += 12 * _ONE_HOUR
            values[is_noon_hour & (meridiems == "am")] -= 12 * _ONE_HOUR
            return replace(times, values=values)
    return times


def combine_dates_with_times(table: ParsedTable, unmapped: Iterable[RawColumn]) -> ParsedTable:
    """Return ``table`` with each row's time of day, on the 24-hour clock, added to its date."""
    if "time" not in table.fields:
        return table
    times = _apply_meridiem(table.fields["time"], unmapped)
    table = table.with_field("time", times)
    if dates := table.fields.get("date"):
        dates = _map_dates(dates, lambda values: combine_date_time(values, times.values))
        table = table.with_field("date", dates)
    return table


def get_timestamps(table: Table, *, month_first: bool = False) -> Cells:
    """Return the dates that have a time of day, and NaT for the others."""
    field = table.fields["date"]
    dates = field.month_first if month_first and field.month_first is not None else field.values
    has_time = dates != dates.astype("datetime64[D]")
    if "time" in table.fields:
        has_time |= ~table.fields["time"].absent
    return np.where(has_time, dates, np.datetime64("NaT", "s"))


def shift_times_to_peaks(table: ParsedTable) -> ParsedTable:
    """Date each export by its peak if that comes long after its start, as in a manual recording."""
    if "date" not in table.fields:
        return table
    delays = np.array([event.delay for event in table.events.values()])
    is_late = (delays >= _MIN_LATE_PEAK_SECONDS) & ~np.isnat(get_timestamps(table))
    if not is_late.any():
        return table
    rows = format_rows(table.raw.index[is_late])
    note = Diagnostic(
        "time-of-peak", f"In {rows}, the time is that of the peak, not of the recording's start."
    )
    shifts = np.where(is_late, delays, 0).astype("timedelta64[s]")
    return _shift_timestamps(table, shifts).with_notes(note)


def describe_date_ambiguity(table: Table) -> tuple[Message, int]:
    """Return the message that day and month may be exchanged, and the index of the cell quoted."""
    dates = table.fields["date"]
    index = int((~dates.absent & (dates.values != dates.month_first)).argmax())
    cell = quote_cell(table.raw[dates.header].iloc[index])
    message = Message(
        t"{cell} may have the day or the month first. Add {OptionHint('date_order', 'dmy')} or "
        t"{OptionHint('date_order', 'mdy')}."
    )
    return message, index


def resolve_date_order(table: ParsedTable) -> ParsedTable:
    """Leave the dates unread if the unknown order of day and month changes the order of rows."""
    dates = table.fields.get("date")
    if dates is None or dates.month_first is None:
        return table
    reason, index = describe_date_ambiguity(table)
    if not has_same_order(dates.values, dates.month_first):
        return table.with_ambiguity("date", dates.header, reason, index)
    text = t"Dates are read day first, which keeps the rows in order, but {reason}"
    return table.with_notes(Diagnostic("assumed-date-order", text))


def get_utc_offsets(table: Table) -> Floats:
    """Return each row's UTC offset in hours, or NaN where its time is local."""
    if "utc_offset" in table.fields:
        return table.fields["utc_offset"].values
    return np.full(len(table.raw), np.nan)


def replace_utc_offsets(table: ParsedTable, offsets: Floats) -> ParsedTable:
    """Return ``table`` with ``offsets`` as its ``utc_offset``, or without one if all are NaN."""
    if np.isnan(offsets).all():
        return table.without_field("utc_offset")
    if field := table.fields.get("utc_offset"):
        return table.with_field("utc_offset", replace(field, values=offsets))
    return table.with_field("utc_offset", Field.of(format_role_label("utc_offset"), None, offsets))


def resolve_utc_offsets(
    table: ParsedTable, stated_by_role: Mapping[str, StatedOffsets], lines: Iterable[str]
) -> ParsedTable:
    """Set ``utc_offset`` from the time cell, the date cell, an offset column, a header or a line.

    The first that states an offset holds. A date without a time of day gets none.
    """
    stated = [stated_by_role[role] for role in ("time", "date") if role in stated_by_role]
    candidates: list[Floats | float] = [
        *(column.of_cells for column in stated),
        get_utc_offsets(table),
        *(column.of_header for column in stated),
        find_declared_offset(lines),
    ]
    offsets = np.full(len(table.raw), np.nan)
    for candidate in candidates:
        offsets = np.where(np.isnan(offsets), candidate, offsets)
    has_time = np.any([column.has_time for column in stated], axis=0)
    return replace_utc_offsets(table, np.where(has_time, offsets, np.nan))


def convert_to_local_time(table: ParsedTable, time_zone: dt.tzinfo) -> ParsedTable:
    """Convert the dates and times that state a UTC offset to clock times in ``time_zone``.

    A time without a date takes the zone's offset on the nearest date above it. If there is none,
    it keeps its ``utc_offset``, because daylight saving time is then unknown.
    """
    if not table.fields.keys() >= {"utc_offset", "date"}:
        return table
    offsets = get_utc_offsets(table)
    dates, month_first = table.fields["date"].values, table.fields["date"].month_first
    if "time" in table.fields:
        dates = combine_date_time(pd.Series(dates).ffill().to_numpy(), table.fields["time"].values)
    hours = (localize_dates(dates, offsets, time_zone) - dates) / _ONE_HOUR
    table = _shift_timestamps(table, _convert_hours_to_shifts(hours))
    if month_first is not None:
        # The other month may have another daylight saving offset.
        month_first = localize_dates(month_first, offsets, time_zone)
        table = table.with_field("date", replace(table.fields["date"], month_first=month_first))
    return replace_utc_offsets(table, np.where(np.isnat(dates), offsets, np.nan))


def align_utc_offsets(tables: Sequence[ParsedTable]) -> list[ParsedTable]:
    """Return ``tables`` with every stated instant at their commonest non-zero UTC offset.

    One instant then has one date and time, whichever offset its monitor wrote.
    """
    if not any("utc_offset" in table.fields for table in tables):
        return list(tables)
    all_offsets = pd.Series(np.concatenate([get_utc_offsets(table) for table in tables])).dropna()
    non_zero = all_offsets[all_offsets != 0]
    common_offset = float(non_zero.mode().iloc[0]) if len(non_zero) else 0.0
    aligned = []
    for table in tables:
        offsets = get_utc_offsets(table)
        shifted = _shift_timestamps(table, _convert_hours_to_shifts(common_offset - offsets))
        new_offsets = np.where(np.isnan(offsets), np.nan, common_offset)
        aligned.append(replace_utc_offsets(shifted, new_offsets))
    return aligned
