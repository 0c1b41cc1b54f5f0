"""An immutable view of a site: its typed tables, limits, models and compliance."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from datetime import timedelta
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from blastwise.diagnostics import Diagnostic
from blastwise.errors import NotEnoughDataError, RecordsError
from blastwise.formatting import format_name_list
from blastwise.identity import normalize_name
from blastwise.io import load_file
from blastwise.io.options import DEFAULT_WINDOW
from blastwise.io.table_options import TableOptions, parse_window_seconds
from blastwise.letterhead import Letterhead
from blastwise.limits import Compliance, check
from blastwise.limits.measurements import has_readings
from blastwise.limits.period import Day, parse_period
from blastwise.limits.resolution import LimitAssignment
from blastwise.models.base import MONITOR_POSITION
from blastwise.quantities import LIMITED_OUTCOMES, PPV, Outcome
from blastwise.records import Problem, Records
from blastwise.records.blasts import find_blasts
from blastwise.records.drill_plan import Holes
from blastwise.records.table import BELOW_TRIGGER, OVER_RANGE
from blastwise.site.conversion import build_holes, build_records
from blastwise.site.linking import LinkedRows, join_readings_to_log, localize_rows
from blastwise.site.models import ModelCache
from blastwise.site.permit import (
    ReceptorTable,
    SitePermit,
    assign_fallback_limits,
    flag_unlisted_readings,
    is_permit_file,
    load_receptors,
)
from blastwise.site.schema import (
    BLASTS_FILE,
    HOLES_FILE,
    READINGS_FILE,
    Cell,
    Header,
    Row,
    get_column,
    list_headers,
)
from blastwise.site.settings import Settings
from blastwise.site.tables import StoredTable, rewrite_hints
from blastwise.waveforms.waveform import Event

_NO_LOGGED_BLAST = "it has no blast id, and no logged blast was fired at its time"


@dataclass(frozen=True, eq=False)
class SiteSnapshot:
    """The stored rows and settings. Everything else is derived from them lazily, and cached.

    ``pending_events`` holds the seismograph exports that are not yet in ``directory``, by path.
    """

    directory: Path
    settings: Settings
    tables: Mapping[str, StoredTable]
    pending_events: dict[str, Event] = field(default_factory=dict)

    @property
    def letterhead(self) -> Letterhead:
        """The letterhead of the site's reports."""
        return self.settings.build_letterhead(self.directory, self.directory.resolve().name)

    @cached_property
    def receptors(self) -> ReceptorTable:
        """The list of receptors, which is empty if the site has none."""
        return load_receptors(self.directory, self.settings)

    @cached_property
    def linked_rows(self) -> LinkedRows:
        """The rows of the readings, each joined to its logged blast, in the site's time zone."""
        readings, log = (
            localize_rows(self.tables[name].rows, self.settings.time_zone)
            for name in (READINGS_FILE, BLASTS_FILE)
        )
        seconds = parse_window_seconds(self.settings.reading.window or DEFAULT_WINDOW)
        return join_readings_to_log(readings, log, timedelta(seconds=seconds))

    @cached_property
    def readings(self) -> Records | None:
        """The readings, completed from the log; None if every row is excluded or there is none."""
        stored = self.tables[READINGS_FILE]
        if all(Header.EXCLUDED in row for row in stored.rows):
            return None
        linked = self.linked_rows
        rows = _normalize_monitor_names(linked.readings, self.receptors.table["monitor"])
        return build_records(
            StoredTable(_fill_monitor_positions(rows), stored.row_numbers),
            self.directory / READINGS_FILE,
            self.settings.reading.quantity,
            [
                Problem(stored.row_numbers[index], None, _NO_LOGGED_BLAST)
                for index in linked.unmatched
            ],
            linked.list_unmonitored_blasts(),
        )

    @cached_property
    def blasts(self) -> Records | None:
        """A row per logged or monitored blast, with its pattern and outcomes; or None."""
        groups = []
        if self.readings is not None:
            numbers = find_blasts(self.readings).numbers
            indices = self.readings.table.index.get_indexer(numbers.index)
            groups = [indices[rows].tolist() for rows in numbers.groupby(numbers).indices.values()]
        table = self.linked_rows.build_blast_table(self.tables[BLASTS_FILE].row_numbers, groups)
        if all(Header.EXCLUDED in row for row in table.rows):
            return None
        return build_records(table, self.directory / BLASTS_FILE)

    @cached_property
    def monitors(self) -> pd.DataFrame:
        """A row for each named monitor, with the easting and northing of its latest reading."""
        columns = ["monitor", *MONITOR_POSITION]
        if self.readings is None:
            return pd.DataFrame(columns=columns)
        table = self.readings.table[self.readings.active].reindex(columns=columns)
        return table.groupby("monitor", sort=False).last().reset_index()

    @cached_property
    def holes(self) -> Holes | None:
        """The drill plans of past blasts."""
        stored = self.tables[HOLES_FILE]
        return build_holes(stored, self.directory / HOLES_FILE) if stored.rows else None

    @cached_property
    def permit(self) -> SitePermit:
        """The limits in the settings."""
        return SitePermit(self.directory, self.settings)

    @cached_property
    def limits(self) -> LimitAssignment:
        """The applicable limits at each receptor and monitor."""
        return self.permit.assign_limits(self.receptors, self.readings)

    @cached_property
    def models(self) -> ModelCache:
        """The fitted models."""
        return ModelCache(self)

    @property
    def has_limits(self) -> bool:
        """Whether any limit applies to any reading or receptor."""
        return any(self.limits.list_limits(outcome) for outcome in LIMITED_OUTCOMES)

    @cached_property
    def unit_system(self) -> str:
        """The unit system of the settings, or else of the records, receptors or permit."""
        tables = filter(None, (self.readings, self.receptors.records))
        units = {column.unit for records in tables for column in records.columns.values()} - {None}
        if not units and self.permit.common and self.permit.common.ppv:
            units = {self.permit.common.ppv.unit}
        return self.settings.reading.units or ("us" if units & {"ft", "in/s"} else "metric")

    @cached_property
    def compliance(self) -> Compliance | None:
        """The check of all readings, for the permit's counts; None without readings or limits."""
        return self.check_readings(rows=[]) if self.readings and self.has_limits else None

    @cached_property
    def exceedances(self) -> dict[Outcome, pd.Index]:
        """The rows of the unresolved exceedances, for each outcome that has any."""
        if self.readings is None or self.compliance is None:
            return {}
        return {
            outcome: rows
            for outcome in LIMITED_OUTCOMES
            if len(rows := _find_exceedances(self.readings, self.compliance, outcome))
        }

    def has_readings(self, outcome: Outcome) -> bool:
        """Return whether the site has any reading of ``outcome``."""
        return self.readings is not None and has_readings(self.readings, outcome)

    def replace_contents(self, settings: Settings, tables: Mapping[str, StoredTable]) -> Self:
        """Return the site with other contents, reusing its receptors if they cannot differ."""
        updated = replace(self, settings=settings, tables=tables)
        is_same_list = (
            settings.receptors == self.settings.receptors
            and settings.reading == self.settings.reading
        )
        if is_same_list and "receptors" in vars(self):
            vars(updated)["receptors"] = self.receptors
        return updated

    def override_permit(self, **permit: Any) -> Self:
        """Return the site with those keys of `PermitSettings` replaced that are not None."""
        overrides = {
            name: str(Path(spec).resolve()) if is_permit_file(spec) else spec
            for name, spec in permit.items()
            if spec is not None
        }
        if not overrides:
            return self
        updated = self.settings.permit.model_copy(update=overrides)
        return self.replace_contents(
            self.settings.model_copy(update={"permit": updated}), self.tables
        )

    def drop_readings(self, row_numbers: Collection[int]) -> Self:
        """Return the site without some readings, and without the blasts that only they link to."""
        stored, log = self.tables[READINGS_FILE], self.tables[BLASTS_FILE]
        is_dropped = np.isin(stored.row_numbers, list(row_numbers))
        links = np.array(self.linked_rows.log_indices, object)
        dropped_links = set(links[is_dropped]) - set(links[~is_dropped])
        log_indices = [index for index in range(len(log.rows)) if index not in dropped_links]
        tables = {
            READINGS_FILE: stored.select_rows(np.flatnonzero(~is_dropped).tolist()),
            BLASTS_FILE: log.select_rows(log_indices),
        }
        selection = self.replace_contents(self.settings, {**self.tables, **tables})
        vars(selection)["unit_system"] = self.unit_system
        selection.models.pending_files = self.models.pending_files
        return selection

    def check_readings(
        self, start: Day = None, end: Day = None, rows: Iterable[int] | None = None
    ) -> Compliance:
        """Check the readings between two days, each against its receptor's limits.

        With ``rows``, the caller needs only those readings' statuses and the permit's counts, so
        other waveforms are not read.
        """
        if (records := self.readings) is None:
            raise NotEnoughDataError(
                "no-records", "The site has no readings to check yet. Add some.", field="site"
            )
        names = records.metadata["waveform_file"]
        is_needed = names.index.isin(list(self._select_waveform_rows(records, start, end, rows)))
        names = names[(names != "") & records.active & is_needed]
        key = (start, end, *names.index)
        if key not in self._checks:
            self._checks[key] = self._run_check(self._attach_waveforms(records, names), start, end)
        return self._checks[key]

    @cached_property
    def _checks(self) -> dict[tuple[object, ...], Compliance]:
        """The results of `check_readings`, by period and the rows whose waveforms were read."""
        return {}

    def _run_check(self, records: Records, start: Day, end: Day) -> Compliance:
        fallback_limits = assign_fallback_limits(records, self.limits)
        compliance = check(
            flag_unlisted_readings(records, self.limits),
            self.permit.common,
            limit_quantity=self.settings.permit.limit_quantity,
            start=start,
            end=end,
            receptor_limits=self.limits.receptor_limits | fallback_limits,
        )
        if fallback_limits:
            text = (
                "These monitors have no limit, so they are judged against every receptor's: "
                f"{format_name_list(list(fallback_limits))}. Give them one in the list of "
                "receptors."
            )
            compliance.notes.append(Diagnostic("monitors-without-limit", text))
        return _rewrite_compliance_hints(compliance)

    def _select_waveform_rows(
        self, records: Records, start: Day, end: Day, rows: Iterable[int] | None
    ) -> Iterable[int]:
        """Return the rows whose waveforms can affect a check: none, unless a limit is a curve."""
        curves = [
            criterion for criterion in self.limits.list_criteria(PPV) if criterion.by_frequency
        ]
        if not curves:
            return []
        if any(criterion.counting for criterion in curves):
            return records.table.index
        if rows is not None:
            return rows
        dates = records.table.reindex(columns=["date"])["date"]
        return dates.index[is_in_period(dates, start, end)]

    def _attach_waveforms(self, records: Records, names: pd.Series) -> Records:
        """Return ``records`` with the seismograph exports whose paths are ``names``, by row."""
        if names.empty:
            return records
        options = TableOptions(units=self.unit_system, encoding=self.settings.reading.encoding)
        events = {
            row: self.pending_events.get(name) or read_export(self.directory, name, row, options)
            for row, name in names.items()
        }
        return records.attach_exports(events)


def is_in_period(dates: pd.Series, start: Day, end: Day) -> pd.Series:
    """Return whether each date is from the day ``start`` to the day ``end``, or is missing."""
    days = pd.to_datetime(dates).dt.normalize()
    first_day, last_day = parse_period(start, end)
    return ~((days < (first_day or pd.NaT)) | (days > (last_day or pd.NaT)))


def read_export(directory: Path, name: str, row: int, options: TableOptions) -> Event:
    """Read the seismograph export that ``row`` names by its path in the site's ``directory``."""
    path = (directory / name).resolve()
    is_stored = path.is_relative_to(directory.resolve()) and path.is_file()
    event = load_file(path, options) if is_stored else None
    if not isinstance(event, Event):
        raise RecordsError(
            "missing-waveform",
            f"The waveform of row {row} of {READINGS_FILE} should be in {name}, and is not. Put "
            "that file back; or, to judge the reading by its peaks alone, empty its cell under "
            f"{Header.WAVEFORM_FILE}.",
            field="site",
        )
    return event


def _normalize_monitor_names(rows: list[Row], listed_names: Iterable[str]) -> list[Row]:
    """Give each monitor one spelling: that in ``listed_names``, or else the first."""
    names = dict.fromkeys(
        [*listed_names, *(row[Header.MONITOR] for row in rows if Header.MONITOR in row)]
    )
    spellings = {normalize_name(name): name for name in reversed(names)}
    renamed = {
        name: spelling for name in names if (spelling := spellings[normalize_name(name)]) != name
    }
    return [
        row | {Header.MONITOR: renamed[row[Header.MONITOR]]}
        if row.get(Header.MONITOR) in renamed
        else row
        for row in rows
    ]


def _fill_monitor_positions(rows: list[Row]) -> list[Row]:
    """Give a reading without a position that of its monitor, if the monitor has only one."""
    headers = [name for name in list_headers(rows) if get_column(name).name in MONITOR_POSITION]
    positions: dict[Cell | None, set[tuple[tuple[str, Cell], ...]]] = defaultdict(set)
    for row in rows:
        if position := tuple((header, row[header]) for header in headers if header in row):
            positions[row.get(Header.MONITOR)].add(position)
    fixed = {
        name: dict(distinct.pop())
        for name, distinct in positions.items()
        if name and len(distinct) == 1
    }
    return [fixed.get(row.get(Header.MONITOR, ""), {}) | row for row in rows] if fixed else rows


def _find_exceedances(readings: Records, compliance: Compliance, outcome: Outcome) -> pd.Index:
    """Return the unresolved rows that exceed, or cannot be compared and may exceed.

    A row may exceed if it is over the level that a plan must meet, is over the instrument's range,
    or has no level and is reported as an exceedance by its file.
    """
    judged = compliance.readings
    status, value, limit, censoring = (
        judged[f"{outcome.role}_{name}"] for name in ("status", "value", "limit", "censoring")
    )
    is_over = ((value > limit) & (censoring != BELOW_TRIGGER)) | (censoring == OVER_RANGE)
    metadata = readings.metadata.loc[judged.index]
    is_reported = metadata[f"{outcome.role}_exceeded"]
    if outcome is PPV:
        is_reported |= metadata["exceeded"] & judged["airblast_status"].ne("exceeds")
    is_over |= is_reported & value.isna()
    is_exceedance = status.eq("exceeds") | (status.eq("cannot_compare") & is_over)
    return judged.index[is_exceedance & ~metadata["resolved"]]


def _rewrite_compliance_hints(compliance: Compliance) -> Compliance:
    """Apply `rewrite_hints` to a check's notes and reasons."""
    readings = compliance.readings.copy()
    for name in readings.filter(like="reason"):
        rewritten = {reason: rewrite_hints(reason) for reason in readings[name].dropna().unique()}
        readings[name] = [rewritten.get(reason, reason) for reason in readings[name]]
    return replace(compliance, readings=readings, notes=list(map(rewrite_hints, compliance.notes)))
