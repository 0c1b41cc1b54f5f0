"""The period of a check, and the blasts that lie in it."""

import datetime
from typing import NamedTuple

import pandas as pd

from blastwise.diagnostics import OptionHint
from blastwise.errors import BlastwiseError, RecordsError
from blastwise.records import Records
from blastwise.records.blasts import Blasts
from blastwise.records.table import MAX_UTC_OFFSET, MIN_UTC_OFFSET

type Day = datetime.date | str | None


class Period(NamedTuple):
    """The first and the last day to judge, inclusive. None is an open end."""

    first_day: pd.Timestamp | None
    last_day: pd.Timestamp | None

    @property
    def is_bounded(self) -> bool:
        """Whether either end is given."""
        return any(self)

    def may_overlap(self, earliest: pd.Series, latest: pd.Series) -> pd.Series:
        """Return a mask of the intervals of time that reach the period or are unknown (NaT)."""
        is_before = latest.dt.normalize() < (self.first_day or pd.NaT)
        is_after = earliest.dt.normalize() > (self.last_day or pd.NaT)
        return ~(is_before | is_after)


def parse_period(start: Day, end: Day) -> Period:
    """Return the period between two dates or ISO 8601 strings. Either may be None."""
    first_day, last_day = _parse_day(start, "start"), _parse_day(end, "end")
    if first_day and last_day and first_day > last_day:
        raise BlastwiseError(
            "invalid-period",
            f"The period starts on {first_day:%Y-%m-%d}, after it ends. Exchange the two dates.",
            field="start",
        )
    return Period(first_day, last_day)


def _parse_day(day: Day, field: str) -> pd.Timestamp | None:
    try:
        day = datetime.date.fromisoformat(day.strip()) if isinstance(day, str) else day
        return None if day is None else pd.Timestamp(day.year, day.month, day.day)
    except (ValueError, AttributeError) as error:
        raise BlastwiseError(
            "invalid-date",
            f"Cannot read the date {day!r}. Write the year, the month and the day, such as "
            "2025-03-31.",
            field=field,
        ) from error


def build_blast_table(
    records: Records, blasts: Blasts, period: Period, failing_rows: pd.Index
) -> pd.DataFrame:
    """Return every blast in firing order, by its number, including logged ones with no reading.

    The columns are blast, time, charge, has_reading, day (a neighbour's if it has no date), judged
    (whether it is in ``period``), and counted and unfired as in ``Blasts``. A blast with no date is
    judged in every period. A blast with one of ``failing_rows`` is judged in every period that its
    true date could lie in.
    """
    table = _list_blasts(records, blasts)
    if period.is_bounded and table["time"].isna().all():
        raise RecordsError(
            "missing-dates",
            t"The records have no dates, so a period cannot be picked from them. Add "
            t"{OptionHint('columns', 'HEADER', 'date')}, or leave the period out.",
            field="date",
        )
    table["judged"] = period.may_overlap(table["time"], table["time"])
    table["counted"] = blasts.counted.reindex(table.index, fill_value=True)
    table["unfired"] = blasts.unfired.reindex(table.index, fill_value=False)
    table.loc[blasts.numbers[find_misdated_rows(records, period, failing_rows)], "judged"] = True
    if period.is_bounded and "utc_offset" in records.columns:
        candidates = _find_blasts_in_any_time_zone(records, blasts, period)
        table.loc[candidates.intersection(blasts.numbers[failing_rows]), "judged"] = True
    return table


def find_misdated_rows(records: Records, period: Period, rows: pd.Index) -> pd.Index:
    """Return those of ``rows`` whose date is outside ``period`` and alternative date inside."""
    if not period.is_bounded or "date" not in records.columns:
        return rows[:0]
    bounds = period.first_day or pd.Timestamp.min, period.last_day or pd.Timestamp.max
    is_inside = records.table["date"].dt.normalize().between(*bounds)
    is_misdated = records.alternative_dates.between(*bounds) & ~is_inside
    return rows[is_misdated[rows].to_numpy()]


def _list_blasts(records: Records, blasts: Blasts) -> pd.DataFrame:
    charges = records.table.reindex(columns=["charge"])["charge"].groupby(blasts.numbers).max()
    table = pd.DataFrame({"blast": blasts.names, "time": blasts.times, "charge": charges})
    table["has_reading"] = True
    if len(logged := records.logged_without_reading):
        logged = logged.reindex(columns=["blast", "date", "charge"])
        logged = logged.rename(columns={"date": "time"}).drop_duplicates(["blast", "time"])
        logged = logged.assign(time=pd.to_datetime(logged["time"]), has_reading=False)
        table = pd.concat([table, logged.fillna({"blast": ""})], ignore_index=True)
    times = table["time"].ffill().bfill()
    return table.assign(day=times.dt.normalize()).loc[times.sort_values(kind="stable").index]


def _find_blasts_in_any_time_zone(records: Records, blasts: Blasts, period: Period) -> pd.Index:
    """Return the numbers of the blasts with a UTC offset whose local day could be in ``period``."""
    table = records.table.reindex(index=blasts.numbers.index, columns=["date", "utc_offset"])
    utc_times = pd.to_datetime(table["date"]) - pd.to_timedelta(table["utc_offset"], unit="h")
    utc_times = utc_times.groupby(blasts.numbers).min().dropna()
    earliest = utc_times + pd.Timedelta(hours=MIN_UTC_OFFSET)
    latest = utc_times + pd.Timedelta(hours=MAX_UTC_OFFSET)
    return utc_times.index[period.may_overlap(earliest, latest)]
