"""Parsing dates, times of day and UTC offsets. Values are clock times, as written.

A library parser would guess whether ``01/02/2026`` has the day or the month first. This one parses
both orders, decides from the whole column, and reports ambiguous and contradictory cells.

Internally a time is in serial seconds: seconds from a spreadsheet's day zero, or NaN.
"""

import datetime as dt
import re
import zoneinfo
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from blastwise.arrays import Flags, Floats
from blastwise.diagnostics import Diagnostic, Message, OptionHint
from blastwise.errors import RecordsError
from blastwise.io.parsers.cells import (
    extract_alphanumerics,
    get_cell_text,
    get_text_mask,
    group_by_shape,
    is_missing,
    quote_cell,
)
from blastwise.records.table import Cells, Field, Problem

type _OrderConflict = tuple[int, Diagnostic]

SECONDS_PER_DAY = 86400

_MAX_TEXT_LENGTH = 60
_MAX_TIME_RANGE_HOURS = 2
_SERIAL_EPOCH = np.datetime64("1899-12-30", "s")
_MONTH_PREFIXES = (
    *("jan ene gen oca", "feb fev sub", "mar mae mrz", "apr abr avr nis", "may mai mag"),
    *("jun juin giu haz", "jul juil lug tem", "aug ago aou agu", "sep set eyl"),
    *("oct out okt ott eki", "nov kas", "dec dic dez ara"),
)
_MONTH_BY_PREFIX = {
    prefix: month for month, text in enumerate(_MONTH_PREFIXES, start=1) for prefix in text.split()
}

_FLAGS = re.ASCII | re.IGNORECASE
_CLOCK = (
    r"(?P<hour>\d\d?)(?:[{separators}](?P<minute>\d\d)(?:[:.](?P<second>\d\d)(?:[.,]\d+)?)?"
    r"|(?=\s*[ap]\.?\s?m))\s*(?:(?P<meridiem>[ap])\.?\s?m\b\.?|h(?:rs?)?\b)?"
)
_CLOCK_IN_DATE = re.compile(rf"(?<![\d:]){_CLOCK.format(separators=':h')}", _FLAGS)
_CLOCK_ONLY = re.compile(
    rf"\s*{_CLOCK.format(separators=':h.')}(?=\s*(?:$|\(?(?:z|utc|gmt|[-+]\d)))", _FLAGS
)
_COMPACT_CLOCK = re.compile(
    r"(?P<hour>\d\d?)(?P<minute>\d\d)(?P<second>)(?P<meridiem>)(?=\s*(?:$|z$|utc|gmt))", _FLAGS
)
_OFFSET = r"(?P<sign>[-+])(?P<hours>\d\d?)(?::?(?P<minutes>\d\d))?"
_ZONE = rf"\s*\(?(?=[zug+-])(?P<name>(?:z|utc|gmt)(?![a-z]))?(?:\s*{_OFFSET})?\)?"
_ZONE_ONLY = re.compile(rf"{_ZONE}\s*", _FLAGS)
_ZONE_AFTER_CLOCK = re.compile(rf"{_ZONE}(?(name)|(?=\s*(?:[(\[][^()]*[)\]]|[a-z]+)?\s*$))", _FLAGS)
_ZONE_IN_HEADER = re.compile(
    r"(?<![a-z])(?P<name>utc|gmt|zulu|(?<=[(\[])z(?=[)\]])|(?<=[(\[])(?=[-+]\d))(?![a-z])"
    rf"(?:\s*{_OFFSET})?",
    _FLAGS,
)
_ZONE_STATEMENT = re.compile(
    r"\b(?:times?|timestamps?|time ?zone|horas?|horarios?|zeit(?:en|zone)?|heures?)"
    r"(?:\W+(?:are|is|in|as|shown|given|recorded|stated|en|em|sind))*\W+(?:utc|gmt|zulu)\b",
    re.IGNORECASE,
)
_SERIAL_DATE = re.compile(r"\s*\d{5}([.,]\d+)?\s*", re.ASCII)
_SERIAL_TIME = re.compile(r"0[.,][0-9]+")


@dataclass
class Dates:
    """A parsed column of dates.

    Attributes
    ----------
    parsed
        The dates, with their times of day.
    month_first
        The dates with day and month exchanged, if the column does not show their order.
    utc_offsets
        The UTC offset that each cell states, in hours; NaN if it states none.
    has_time
        True for the cells that have a time of day.
    order_conflict
        The index of a cell that disproves the order of day and month, and the reason.
    """

    parsed: Field
    month_first: Cells | None
    utc_offsets: Floats
    has_time: Flags
    order_conflict: _OrderConflict | None = None


class _ParsedShape(NamedTuple):
    """Texts of one shape, in serial seconds under each order of day and month."""

    day_first: Floats
    month_first: Floats
    is_year_last: bool = False
    """True for three numbers with the year last, the only form whose order can be mistaken."""
    utc_offsets: Floats | float = np.nan
    has_time: Flags | bool = False


def read_dates(cells: Cells, header: str, order: str | None) -> Dates:
    """Parse dates, with their times of day. ``order`` is "dmy", "mdy", or None to infer it."""
    utc_offsets = np.full(len(cells), np.nan)
    if cells.dtype.kind == "M":
        dates = cells.astype("datetime64[s]")
        has_time = ~np.isnat(dates) & (dates > dates.astype("datetime64[D]")).any()
        return Dates(Field.of(header, None, dates), None, utc_offsets, has_time)

    texts, is_typed = _convert_to_text(cells)
    seconds = np.full((2, len(texts)), np.nan)
    has_time, is_year_last = np.zeros((2, len(texts)), bool)
    for indices, group in group_by_shape(texts, np.ones(len(texts), bool)):
        if shape := _parse_date_shape(group):
            seconds[:, indices] = shape.day_first, shape.month_first
            is_year_last[indices] = shape.is_year_last
            utc_offsets[indices] = shape.utc_offsets
            has_time[indices] = shape.has_time
    # Among typed timestamps, midnight is a time of day too.
    has_time |= is_typed & has_time[is_typed].any()

    day_first, month_first = _convert_to_dates(seconds)
    needs_dmy = np.isnat(month_first) & ~np.isnat(day_first)
    needs_mdy = np.isnat(day_first) & ~np.isnat(month_first)
    dmy_margin = needs_dmy.sum() - needs_mdy.sum()
    is_month_first = order == "mdy" if order else dmy_margin < 0
    dates = month_first if is_month_first else day_first
    conflict = _find_order_conflict(texts, {"dmy": needs_dmy, "mdy": needs_mdy}, order)
    conflict = conflict or _find_swapped_dates(
        texts, dates, needs_dmy | needs_mdy, is_year_last, is_typed
    )
    depends_on_order = not np.array_equal(seconds[0], seconds[1], equal_nan=True)
    is_ambiguous = depends_on_order and not order and dmy_margin == 0
    parsed = _build_field(header, dates, texts, "date")
    return Dates(parsed, month_first if is_ambiguous else None, utc_offsets, has_time, conflict)


def _convert_to_text(cells: Cells) -> tuple[Cells, Flags]:
    """Return the text of each cell, and a mask of the cells that were not text."""
    is_typed = ~get_text_mask(cells)
    texts = cells.astype(object)
    texts[is_typed] = [get_cell_text(cell) for cell in texts[is_typed]]
    return texts, is_typed


def _build_field(header: str, values: Cells, texts: Cells, value_name: str) -> Field:
    """Return ``values`` as a field, with a fault for each filled cell that has no value."""
    parsed = Field.of(header, None, values)
    for index in np.flatnonzero(parsed.absent & (texts != "")):
        if not is_missing(texts[index]):
            parsed.faults[index] = f"{quote_cell(texts[index])} is not a {value_name}"
    return parsed


def _parse_date_shape(texts: Cells) -> _ParsedShape | None:
    """Parse ``texts``, which have one shape; return None if that is not the shape of a date."""
    template = texts[0]
    if len(template) > _MAX_TEXT_LENGTH:
        return None
    if _SERIAL_DATE.fullmatch(template):
        seconds = _parse_serial_days(texts)
        return _ParsedShape(seconds, seconds, has_time=seconds % SECONDS_PER_DAY > 0)
    texts = texts.astype(str)
    clock = _CLOCK_IN_DATE.search(template)
    if not clock:
        return _parse_calendar_dates(texts, template)
    seconds, utc_offsets, end = _parse_clock(texts, clock)
    days = _parse_calendar_dates(texts, template[: clock.start()].ljust(end) + template[end:])
    if days is None:
        return None
    return _ParsedShape(
        days.day_first + seconds, days.month_first + seconds, days.is_year_last, utc_offsets, True
    )


def _parse_calendar_dates(texts: Cells, template: str) -> _ParsedShape | None:
    """Parse the year, month and day of ``texts``. ``template`` is one with its time blanked out."""
    spans = [match.span() for match in re.finditer(r"[0-9]+", template)]
    if len(spans) == 1 and spans[0][1] - (start := spans[0][0]) == 8:
        spans = [(start, start + 4), (start + 4, start + 6), (start + 6, start + 8)]
    lengths = [end - start for start, end in spans]
    if not set(lengths) <= {1, 2, 4} or len(spans) not in (2, 3):
        return None
    numbers = [_parse_digits(texts, span) for span in spans]
    is_year_first = lengths[0] == 4
    match numbers if is_year_first else numbers[::-1], _find_month_name(template):
        case [year, day], int(month_number):
            seconds = _to_serial_seconds(year, np.full(len(texts), month_number), day)
            return _ParsedShape(seconds, seconds)
        case [year, month, day], None:
            seconds = _to_serial_seconds(year, month, day)
            # No locale that puts the month first separates the numbers with points.
            if is_year_first or template[spans[0][1]] == ".":
                return _ParsedShape(seconds, seconds, is_year_last=not is_year_first)
            return _ParsedShape(seconds, _to_serial_seconds(year, day, month), is_year_last=True)
    return None


def _find_month_name(text: str) -> int | None:
    """Return the number of the last month named, since a weekday such as "martes" comes first."""
    for word in reversed(re.findall(r"[^\W\d_]+", text)):
        word = extract_alphanumerics(word).replace("ı", "i")
        if month := _MONTH_BY_PREFIX.get(word[:3]) or _MONTH_BY_PREFIX.get(word[:4]):
            return month
    return None


def _parse_serial_days(texts: Cells) -> Floats:
    """Return a spreadsheet's numbers of days, with either decimal mark, in seconds."""
    return np.array([float(text.replace(",", ".")) for text in texts]) * SECONDS_PER_DAY


def _parse_digits(texts: Cells, span: tuple[int, int]) -> Floats:
    """Return the integer at ``span`` in each string of a Unicode array; 0 for an empty span."""
    start, end = span
    code_points = texts.view(np.uint32).reshape(len(texts), -1)[:, start:end]
    return (code_points - float(ord("0"))) @ 10.0 ** np.arange(end - start)[::-1]


def _parse_clock(texts: Cells, clock: re.Match[str]) -> tuple[Floats, Floats | float, int]:
    """Return the seconds since midnight, the UTC offsets and the end index of a matched time."""
    hour, minute, second = (
        _parse_digits(texts, clock.span(name)) for name in ("hour", "minute", "second")
    )
    is_valid = (hour < 24) & (minute < 60) & (second < 60)
    if clock["meridiem"]:
        first_hour = 12 if clock["meridiem"].lower() == "p" else 0
        hour = np.where(hour > 12, hour, first_hour + hour % 12)
    seconds = np.where(is_valid, hour * 3600 + minute * 60 + second, np.nan)

    zone = _ZONE_AFTER_CLOCK.match(clock.string, clock.end())
    if not zone or not (zone["name"] or zone["sign"]):
        return seconds, np.nan, clock.end()
    offsets = _parse_offsets(texts, zone)
    is_iso = clock.string[: clock.start()].endswith("T")
    if zone["sign"] == "-" and not (zone["name"] or clock["second"] or is_iso):
        # "10:00-10:30" is a time range.
        duration = -offsets - seconds / 3600
        offsets[(duration >= 0) & (duration <= _MAX_TIME_RANGE_HOURS)] = np.nan
    return seconds, offsets, zone.end()


def _parse_offsets(texts: Cells, zone: re.Match[str]) -> Floats:
    """Return the UTC offset in hours at the span of ``zone``; NaN if no time zone has it."""
    hours, minutes = (_parse_digits(texts, zone.span(name)) for name in ("hours", "minutes"))
    offsets = hours + minutes / 60
    if zone["sign"] == "-":
        offsets = -offsets
    return np.where((minutes < 60) & (minutes % 15 == 0) & (abs(offsets) <= 14), offsets, np.nan)


def _to_serial_seconds(year: Floats, month: Floats, day: Floats) -> Floats:
    """Return dates in serial seconds; NaN for one that does not exist. Year 70 is 1970."""
    year = np.where(year < 100, year + np.where(year < 70, 2000, 1900), year)
    months = ((year - 1970) * 12 + month - 1).astype(int).astype("datetime64[M]")
    days = months.astype("datetime64[D]") + (day - 1).astype(int).astype("timedelta64[D]")
    is_valid = (days.astype("datetime64[M]") == months) & (month >= 1) & (month <= 12)
    return np.where(is_valid, (days - _SERIAL_EPOCH).astype(float), np.nan)


def _convert_to_dates(seconds: Floats) -> Cells:
    """Return serial seconds as dates. Outside 1927 to 2173, a number is not a blast's date."""
    is_plausible = (seconds >= 1e4 * SECONDS_PER_DAY) & (seconds < 1e5 * SECONDS_PER_DAY)
    return _SERIAL_EPOCH + np.where(is_plausible, seconds, np.nan).round().astype("timedelta64[s]")


def _find_order_conflict(
    texts: Cells, masks_by_order: dict[str, Flags], order: str | None
) -> _OrderConflict | None:
    """Return a cell that disproves ``order``, or the order of the other cells, with the reason.

    ``masks_by_order`` marks, for each order, the cells that are a date in that order only.
    """
    indices = {name: int(mask.argmax()) for name, mask in masks_by_order.items() if mask.any()}
    if len(indices) == 2:
        rarer_order = min(masks_by_order, key=lambda name: masks_by_order[name].sum())
        dmy_cell, mdy_cell = quote_cell(texts[indices["dmy"]]), quote_cell(texts[indices["mdy"]])
        return indices[rarer_order], Diagnostic(
            "mixed-date-order",
            t"{dmy_cell} has the day first and {mdy_cell} the month first, so no "
            t"{OptionHint('date_order')} fits the column. Write every date in one order.",
        )
    if not order or not indices or order in indices:
        return None
    [(required_order, index)] = indices.items()
    return index, Diagnostic(
        "wrong-date-order",
        t"{quote_cell(texts[index])} is not a date in the order {order}. Use "
        t"{OptionHint('date_order', required_order)}, or correct the cell.",
    )


def _find_swapped_dates(
    texts: Cells, dates: Cells, has_one_order: Flags, is_year_last: Flags, is_typed: Flags
) -> _OrderConflict | None:
    """Return a cell whose day and month a spreadsheet program exchanged, with the reason.

    A program set to the other order converts 09/03 to 3 September, and leaves 16/03 as text. So
    each date still in text ``has_one_order``, no converted date has a day above 12, and the rows
    are in better order with the exchange undone.
    """
    is_valid = ~np.isnat(dates)
    if not has_one_order.any() or (is_year_last & is_valid & ~has_one_order).any():
        return None
    parts = pd.DatetimeIndex(dates[is_valid])
    year, month, day = (part.to_numpy(float) for part in (parts.year, parts.month, parts.day))
    is_converted = ~has_one_order[is_valid]
    is_suspect = is_converted & (day != month)
    if not is_suspect.any() or (day[is_converted] > 12).any():
        return None
    recorded = _to_serial_seconds(year, month, day)
    restored_steps = np.diff(np.where(is_converted, _to_serial_seconds(year, day, month), recorded))
    index = int(np.flatnonzero(is_valid)[is_suspect.argmax()])
    is_smoother = np.abs(restored_steps).sum() < np.abs(np.diff(recorded)).sum()
    if not (is_smoother or (is_typed[index] and (restored_steps >= 0).all())):
        return None
    unconverted_cell = quote_cell(texts[has_one_order.argmax()])
    return index, Diagnostic(
        "swapped-day-and-month",
        t"{quote_cell(texts[index])} seems to have its day and month exchanged by a spreadsheet "
        t"program, which left {unconverted_cell} as text, so no {OptionHint('date_order')} fits "
        t"the column. Enter the dates again, with the year first.",
    )


def get_error_field(role: str, problem: Problem) -> str:
    """Return the ``field`` of the error for a ``role`` that ``problem`` left unread."""
    options = {hint.option for hint in Message(problem.reason).hints}
    return "date_order" if "date_order" in options else role


def has_same_order(first: Cells, second: Cells) -> bool:
    """Return whether two interpretations of a date column sort its rows identically."""
    return np.array_equal(np.argsort(first, kind="stable"), np.argsort(second, kind="stable"))


def find_alternative_dates(dates: pd.Series, is_order_assumed: bool) -> pd.Series:
    """Return another day that each of ``dates``, in row order, may mean, or NaT.

    With ``is_order_assumed``, it has the day and month exchanged. Otherwise a date out of sequence
    has one if that exchange, or the preceding date's year, puts it between its neighbours.
    """
    days = dates.dropna().dt.normalize()
    runs = days.ne(days.shift()).cumsum()
    distinct = days.groupby(runs).first()

    def build_dates(year: pd.Series, month: pd.Series, day: pd.Series) -> pd.Series:
        parts = (part.to_numpy(float) for part in (year, month, day))
        return pd.Series(_convert_to_dates(_to_serial_seconds(*parts)), distinct.index)

    year, month, day = distinct.dt.year, distinct.dt.month, distinct.dt.day
    alternatives = build_dates(year, day, month)
    if not is_order_assumed:
        neighbours = pd.concat([distinct.shift(), distinct.shift(-1)], axis=1)
        low, high = neighbours.min(axis=1, skipna=False), neighbours.max(axis=1, skipna=False)
        in_previous_year = build_dates(year.shift().fillna(year), month, day)
        alternatives = alternatives.where(alternatives.between(low, high), in_previous_year)
        is_plausible = alternatives.between(low, high) & ~distinct.between(low, high)
        alternatives = alternatives.where(is_plausible)
    return alternatives.reindex(runs).set_axis(days.index).reindex(dates.index)


def read_times(cells: Cells, header: str) -> Field:
    """Parse times of day: ``15:41``, ``3.41PM``, ``1541`` or a spreadsheet's fraction of a day."""
    return read_times_with_offsets(cells, header)[0]


def read_times_with_offsets(cells: Cells, header: str) -> tuple[Field, Floats]:
    """Return the result of ``read_times``, and each cell's UTC offset in hours or NaN."""
    texts = pd.Series(cells).astype(object).to_numpy(copy=True)
    is_typed = ~get_text_mask(texts)
    texts[is_typed] = [_format_time_cell(cell) for cell in texts[is_typed]]
    seconds, utc_offsets = np.full((2, len(texts)), np.nan)
    for indices, group in group_by_shape(texts, np.ones(len(texts), bool)):
        template = group[0]
        if len(template) > _MAX_TEXT_LENGTH:
            continue
        if _SERIAL_TIME.fullmatch(template):
            seconds[indices] = _parse_serial_days(group)
        elif clock := _match_clock(template):
            seconds[indices], utc_offsets[indices], _ = _parse_clock(group.astype(str), clock)
    times = np.round(seconds).astype("timedelta64[s]")
    return _build_field(header, times, texts, "time"), utc_offsets


def _format_time_cell(cell: object) -> str:
    """Return a typed cell as text. A duration is a fraction of a day, and 14.3 means 14:30."""
    if isinstance(cell, dt.timedelta):
        return get_cell_text(cell.total_seconds() / SECONDS_PER_DAY)
    if isinstance(cell, float) and 1 <= cell < 24:
        return f"{cell:.2f}"
    return get_cell_text(cell)


def _match_clock(text: str) -> re.Match[str] | None:
    return _COMPACT_CLOCK.match(text) or _CLOCK_ONLY.match(text) or _CLOCK_IN_DATE.search(text)


def combine_date_time(dates: Cells, times: Cells) -> Cells:
    """Return ``dates`` with the time of day from ``times``, where that is not NaT."""
    return np.where(np.isnat(times), dates, dates.astype("datetime64[D]") + times)


def parse_utc_offset(text: str) -> float:
    """Return the hours of an offset such as ``+10:00``, ``UTC-3``, ``Z`` or ``9.5``, else NaN."""
    text = text.replace("−", "-").strip()
    if re.fullmatch(r"[-+]?\d\d?(?:[.,]\d+)?", text, re.ASCII):
        hours = float(text.replace(",", "."))
        return hours if abs(hours) <= 14 and hours % 0.25 == 0 else np.nan
    if text[:1].isdigit():
        text = f"+{text}"
    zone = _ZONE_ONLY.fullmatch(text)
    return float(_parse_offsets(np.array([text]), zone)[0]) if zone else np.nan


def read_utc_offsets(cells: Cells, header: str) -> Field:
    """Parse a column of UTC offsets, in hours."""
    codes, distinct = pd.factorize(cells)
    texts = np.array([*map(get_cell_text, distinct), ""], object)
    offsets = np.array([parse_utc_offset(text) for text in texts])
    return _build_field(header, offsets, texts, "UTC offset").take(codes)


def split_header_offset(header: str) -> tuple[str, float]:
    """Return ``header`` without the UTC offset that it states, and that offset in hours or NaN.

    >>> split_header_offset("Time (UTC+9:30)")
    ('Time', 9.5)
    """
    header = header.replace("−", "-")
    zone = _ZONE_IN_HEADER.search(header)
    if not zone:
        return header, np.nan
    prefix, suffix = header[: zone.start()].rstrip(" _(["), header[zone.end() :].lstrip(" _)]")
    return f"{prefix} {suffix}".strip(), float(_parse_offsets(np.array([header]), zone)[0])


def find_declared_offset(lines: Iterable[str]) -> float:
    """Return the hours of the UTC offset that ``lines`` give the log's times, else NaN.

    >>> find_declared_offset(["North pit", "All times are UTC+10"])
    10.0
    """
    for line in lines:
        if statement := _ZONE_STATEMENT.search(line[:500]):
            return split_header_offset(line[statement.start() :])[1]
    return np.nan


def parse_time_zone(text: str) -> dt.tzinfo:
    """Return the time zone with an IANA name, or with a fixed offset such as ``+10:00``.

    Raises
    ------
    RecordsError
        With the field ``time_zone``, if ``text`` is neither.
    """
    name = str(text).strip()
    if not np.isnan(hours := parse_utc_offset(name)):
        return dt.timezone(dt.timedelta(hours=hours))
    try:
        return zoneinfo.ZoneInfo(name)
    except zoneinfo.ZoneInfoNotFoundError, ValueError, OSError:
        keys = {key.casefold(): key for key in zoneinfo.available_timezones()}
    if key := keys.get(name.casefold().replace(" ", "_")):
        return zoneinfo.ZoneInfo(key)
    raise RecordsError(
        "invalid-time-zone",
        t"{OptionHint('time_zone')} must be an IANA name such as Australia/Brisbane, or a UTC "
        t"offset such as +10:00; got {text!r}.",
        field="time_zone",
    )


def localize_dates(dates: Cells, utc_offsets: Floats, time_zone: str | dt.tzinfo) -> Cells:
    """Return ``dates`` as clock times in ``time_zone``, given as for ``parse_time_zone``.

    ``utc_offsets`` has each date's offset in hours. A date with a NaN offset is local already.
    """
    if isinstance(time_zone, str):
        time_zone = parse_time_zone(time_zone)
    offsets = np.round(np.nan_to_num(np.asarray(utc_offsets)) * 3600).astype("timedelta64[s]")
    instants = pd.DatetimeIndex(np.asarray(dates) - offsets)
    local = instants.tz_localize("UTC").tz_convert(time_zone).tz_localize(None)
    return np.where(np.isnan(utc_offsets), dates, local.to_numpy("datetime64[s]"))
