"""Joining a site's readings to its blast log, and deriving one row per blast from both.

The join is computed on loading and is not stored, so the order in which files arrive is irrelevant.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date, datetime, timedelta

import numpy as np

from blastwise.identity import normalize_name
from blastwise.io.parsers.dates import localize_dates
from blastwise.site.schema import (
    BLAST_ATTRIBUTES,
    CANCELLED,
    FIRED,
    FIRST_ROW_NUMBER,
    Cell,
    Header,
    Row,
    find_cell,
    get_blast_key,
    get_column,
    get_column_names,
    get_date,
    get_monitor_key,
    has_time_of_day,
    is_fired,
    is_triggered,
    list_headers,
)
from blastwise.site.tables import StoredTable

MAX_POSTPONEMENT = timedelta(days=31)
"""A logged blast without readings is the same blast as readings of its id within this time."""


@dataclass(frozen=True)
class LinkedRows:
    """The ``readings``, completed from the ``log``.

    ``log_indices`` has each reading's index in the log, or None. ``unmatched`` has the indices of
    the readings with no blast id, charge or logged blast, if the log has firing times.
    """

    readings: list[Row]
    log: list[Row]
    log_indices: list[int | None]
    unmatched: list[int]

    def list_unmonitored_blasts(self) -> list[Row]:
        """Return the log's rows of fired blasts that should have a reading, and have none."""
        pairs = zip(self.readings, self.log_indices, strict=True)
        links = {link for row, link in pairs if link is not None and Header.EXCLUDED not in row}
        # A log may have a row for each monitor of a blast.
        monitored = {_get_blast_identity(self.log[link]) for link in links} - {(None, None)}
        return [
            row
            for index, row in enumerate(self.log)
            if index not in links and _get_blast_identity(row) not in monitored
            if _requires_reading(row)
        ]

    def build_blast_table(self, log_numbers: list[int], groups: list[list[int]]) -> StoredTable:
        """Return a row per blast. ``groups`` has the reading indices of each monitored blast.

        A logged blast keeps its row number from ``log_numbers``, and the others are appended.
        """
        rows, row_numbers = list(self.log), list(log_numbers)
        for indices in groups:
            readings = [self.readings[index] for index in indices]
            links = (self.log_indices[index] for index in indices)
            link = next((link for link in links if link is not None), len(rows))
            if link == len(rows):
                rows.append(_select_cells(readings[0], (Header.BLAST, Header.DATE)))
                row_numbers.append(row_numbers[-1] + 1 if row_numbers else FIRST_ROW_NUMBER)
            rows[link] = _fill_blast_from_readings(rows[link], readings)
        headers = set(filter(_is_blast_header, list_headers(rows)))
        rows = [{header: row[header] for header in row if header in headers} for row in rows]
        return StoredTable(rows, row_numbers)


def localize_rows(rows: list[Row], time_zone: str | None) -> list[Row]:
    """Return ``rows`` with each date that has a UTC offset as a clock time in ``time_zone``."""
    indices = [
        index
        for index, row in enumerate(rows)
        if isinstance(row.get(Header.UTC_OFFSET), float) and get_date(row)
    ]
    if not (time_zone and indices):
        return rows
    dates = np.array([rows[index][Header.DATE] for index in indices], "datetime64[s]")
    offsets = np.array([rows[index][Header.UTC_OFFSET] for index in indices], float)
    localized = list(rows)
    for index, local in zip(
        indices, localize_dates(dates, offsets, time_zone).tolist(), strict=True
    ):
        localized[index] = {
            name: cell for name, cell in rows[index].items() if name != Header.UTC_OFFSET
        }
        localized[index][Header.DATE] = local
    return localized


def join_readings_to_log(readings: list[Row], log: list[Row], window: timedelta) -> LinkedRows:
    """Join each reading to a logged blast: by id and day, else by id, else by time.

    A reading keeps its own values, but takes the log's id, and its status if that is not fired.
    ``window`` is the maximum time difference of a join by time.
    """
    log_lookup = _LogIndex(log, window)
    if not log_lookup.rows:
        return LinkedRows(readings, log, [None] * len(readings), [])
    links = log_lookup.find_links(readings)
    pairs = list(zip(readings, links, strict=True))
    # A triggered reading with a blast's id overrules its planned or cancelled status.
    fired_links = {
        link
        for row, link in pairs
        if link is not None
        and not is_fired(log[link])
        and Header.BLAST in row
        and get_blast_key(row) == get_blast_key(log[link])
        and is_triggered(row)
    }
    completed = [
        row if link is None else _fill_reading_from_log(row, log[link], link in fired_links)
        for row, link in pairs
    ]
    unmatched = [
        index
        for index, (row, link) in enumerate(pairs)
        if link is None and log_lookup.has_times and _lacks_blast_id_and_charge(row)
    ]
    return LinkedRows(completed, log, links, unmatched)


class _LogIndex:
    """The log's rows that are not excluded, indexed by blast id and by day."""

    def __init__(self, log: list[Row], window: timedelta) -> None:
        self.rows = {index: row for index, row in enumerate(log) if Header.EXCLUDED not in row}
        self.window = window
        self.has_times = any(has_time_of_day(get_date(row)) for row in self.rows.values())
        self._by_id: dict[str, list[int]] = defaultdict(list)
        self._by_day: dict[date, list[int]] = defaultdict(list)
        for index, row in self.rows.items():
            if Header.BLAST in row:
                self._by_id[normalize_name(row[Header.BLAST])].append(index)
            if logged_date := get_date(row):
                self._by_day[logged_date.date()].append(index)

    def find_links(self, readings: list[Row]) -> list[int | None]:
        """Return each reading's index in the log, or None."""
        links = [self._find_by_id(row) for row in readings]
        same_day_links = {link for link in links if link is not None}
        for index, row in enumerate(readings):
            if links[index] is None:
                links[index] = self._find_by_id(row, same_day_links)
            if links[index] is None and (
                Header.BLAST not in row or find_cell(row, "charge") is None
            ):
                links[index] = self._find_by_time(row)
        return links

    def _find_by_id(self, reading: Row, used_links: set[int] | None = None) -> int | None:
        """Find the row with the reading's id and day.

        With ``used_links``, a row outside them also matches within `MAX_POSTPONEMENT`.
        """
        candidates = []
        for index in self._by_id.get(get_blast_key(reading), ()):
            gap = _compute_firing_time_gap(
                get_date(reading), get_date(self.rows[index]), self.window
            )
            is_free = (
                used_links is not None and index not in used_links and is_fired(self.rows[index])
            )
            if not gap or (is_free and gap <= MAX_POSTPONEMENT):
                candidates.append(index)
        return self._choose_candidate(reading, candidates)

    def _find_by_time(self, reading: Row) -> int | None:
        """Find the only blast within the window, or on the day if either has no time."""
        if (reading_time := get_date(reading)) is None:
            return None
        days = {(reading_time + sign * self.window).date() for sign in (-1, 0, 1)}
        candidates = []
        for index in (index for day in days for index in self._by_day.get(day, ())):
            firing_time = get_date(self.rows[index]) or reading_time
            if has_time_of_day(reading_time) and has_time_of_day(firing_time):
                is_near = abs(reading_time - firing_time) <= self.window
            else:
                is_near = Header.BLAST not in reading and reading_time.date() == firing_time.date()
            if is_near:
                candidates.append(index)
        return self._choose_candidate(reading, candidates)

    def _choose_candidate(self, reading: Row, candidates: list[int]) -> int | None:
        """Prefer a fired blast, then the reading's monitor, then the nearest time.

        A tie is no match unless the rows are of one blast, as in a log with a row per monitor.
        """
        if len(candidates) < 2:
            return next(iter(candidates), None)
        monitor = get_monitor_key(reading)
        reading_time = get_date(reading) if Header.BLAST in reading else None

        def rank_candidate(index: int) -> tuple[bool, bool, timedelta]:
            row = self.rows[index]
            firing_time = get_date(row)
            gap = abs(reading_time - firing_time) if reading_time and firing_time else timedelta.max
            is_other_monitor = normalize_name(row.get(Header.MONITOR, monitor)) != monitor
            return not is_fired(row), is_other_monitor, gap

        best_rank = min(map(rank_candidate, candidates))
        best = [index for index in candidates if rank_candidate(index) == best_rank]
        blasts = {_get_blast_identity(self.rows[index]) for index in best}
        return best[0] if len(blasts) == 1 else None


def _compute_firing_time_gap(
    first: datetime | None, second: datetime | None, window: timedelta
) -> timedelta:
    """Return zero if the dates may be of one firing, and otherwise the time between them."""
    if not (first and second) or first.date() == second.date() or abs(first - second) <= window:
        return timedelta(0)
    return abs(first - second)


def _fill_reading_from_log(reading: Row, logged: Row, is_proven_fired: bool) -> Row:
    if not (is_fired(logged) or is_proven_fired):
        return reading | {Header.STATUS: logged[Header.STATUS]}
    shared_names = BLAST_ATTRIBUTES
    if get_monitor_key(logged) in ("", get_monitor_key(reading)):
        shared_names |= {"distance"}
    completed = _fill_missing_cells(reading, logged, shared_names)
    if Header.DATE not in reading:
        completed |= _select_cells(logged, (Header.DATE, Header.UTC_OFFSET))
    return completed | _select_cells(logged, (Header.BLAST,))


def _fill_blast_from_readings(blast: Row, readings: list[Row]) -> Row:
    # If each monitor has the charge of its nearest holes, the blast's charge is the largest.
    for reading in sorted(readings, key=_get_charge, reverse=True):
        blast = _fill_missing_cells(blast, reading, BLAST_ATTRIBUTES)
    return blast | {Header.STATUS: FIRED if any(map(is_fired, readings)) else CANCELLED}


def _fill_missing_cells(row: Row, other: Row, names: frozenset[str]) -> Row:
    """Return ``row`` with the cells of ``other`` in those columns of ``names`` that it lacks."""
    missing = names - get_column_names(row)
    return row | {
        header: cell for header, cell in other.items() if get_column(header).name in missing
    }


def _select_cells(row: Row, headers: Iterable[str]) -> Row:
    return {header: row[header] for header in headers if header in row}


def _get_blast_identity(row: Row) -> tuple[Cell | None, Cell | None]:
    return row.get(Header.BLAST), row.get(Header.DATE)


def _lacks_blast_id_and_charge(reading: Row) -> bool:
    return Header.BLAST not in reading and find_cell(reading, "charge") is None


def _requires_reading(logged: Row) -> bool:
    """Return False also for a row with no date or charge, such as a record of backbreak."""
    is_active = Header.EXCLUDED not in logged and is_fired(logged)
    return is_active and bool(get_date(logged) or find_cell(logged, "charge"))


def _get_charge(row: Row) -> float:
    charge = find_cell(row, "charge")
    return charge if isinstance(charge, float) else 0.0


def _is_blast_header(header: str) -> bool:
    return (
        header in (Header.BLAST, Header.DATE, Header.STATUS, Header.EXCLUDED)
        or get_column(header).name in BLAST_ATTRIBUTES
    )
