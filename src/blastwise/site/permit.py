"""A site's receptors, and the limits that apply to each of them and to each reading."""

from collections.abc import Container, Iterable
from copy import copy
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import chain, compress
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd

from blastwise.diagnostics import Message, OptionHint
from blastwise.errors import BlastwiseError
from blastwise.forecasting.columns import as_column
from blastwise.formatting import format_name_list
from blastwise.identity import normalize_name
from blastwise.io.parsers.cells import extract_alphanumerics
from blastwise.limits import Criterion, ShareOfBlasts, load_limit
from blastwise.limits.counting import ShareOfStatedBlasts
from blastwise.limits.evaluation import LimitEvaluator
from blastwise.limits.measurements import get_outcome_unit, has_readings
from blastwise.limits.resolution import (
    LimitAssignment,
    ListedReceptor,
    read_row_limits,
    resolve_limits,
)
from blastwise.limits.rule import PASSES, Limit
from blastwise.planning.receptors import get_receptor_names
from blastwise.quantities import AIRBLAST, LIMITED_OUTCOMES, PPV, Outcome
from blastwise.records import Problem, Records
from blastwise.records.blasts import find_blasts
from blastwise.site.settings import (
    NO_LIMIT,
    Settings,
    read_with_defaults,
    require_unambiguous_roles,
)

_GROUP_HEADERS = ("group", "grupo", "receptorgroup", "category", "class")
_RECEPTOR_READING_OPTIONS = {"units", "encoding", "decimal", "columns", "unit", "ignore"}


@dataclass(frozen=True, eq=False)
class ReceptorTable:
    """A list of receptors, which is empty if the site has none.

    ``table`` has the columns ``receptor``, ``monitor`` and ``group``. ``records`` has the same
    rows, with their positions and individual limits.
    """

    table: pd.DataFrame
    records: Records | None = None

    @classmethod
    def from_records(cls, records: Records) -> Self:
        """Derive the names and groups of a list of receptors."""
        names, monitors = get_receptor_names(records)
        header = _find_header(records, _GROUP_HEADERS)
        groups = as_column(records.raw[header].astype(object)) if header else ""
        table = pd.DataFrame({"receptor": names, "monitor": monitors, "group": groups})
        return cls(table.assign(group=table["group"].astype(str).str.strip()), records)

    def __len__(self) -> int:
        return len(self.table)


def load_receptors(directory: Path, settings: Settings) -> ReceptorTable:
    """Read the list that ``settings`` names. It is stored unconverted, in any supported format."""
    if settings.receptors is None:
        return ReceptorTable(pd.DataFrame(columns=["receptor", "monitor", "group"], dtype=object))
    path = directory / settings.receptors
    defaults = settings.reading.model_dump(include=_RECEPTOR_READING_OPTIONS)
    records = read_with_defaults(path, defaults, {})
    if "monitor" in records.doubts and (header := _find_header(records, ["monitor"])):
        records = read_with_defaults(path, defaults, {"columns": {"monitor": header}})
    records.require_fully_parsed()
    require_unambiguous_roles(records, ["monitor"])
    return ReceptorTable.from_records(records)


def _find_header(records: Records, aliases: Container[str]) -> str | None:
    return next((name for name in records.raw if extract_alphanumerics(name) in aliases), None)


@dataclass(frozen=True, eq=False)
class SitePermit:
    """Loads limits with the site's counting settings. Permit files are in ``directory``."""

    directory: Path
    settings: Settings

    def load_limit(self, spec: Limit | str | float | None, outcome: Outcome = PPV) -> Limit | None:
        """Load a value, a rule's name or a permit file. Return None if ``spec`` is None."""
        if spec is None:
            return None
        if is_permit_file(spec):
            spec = str(self.directory / str(spec))
        limit = load_limit(spec, quantity=self.settings.permit.limit_quantity, outcome=outcome)
        return self._apply_counting_settings(limit)

    def _apply_counting_settings(self, limit: Limit) -> Limit:
        permit = self.settings.permit
        rules = [part.counting for part in (limit.ppv, limit.airblast) if part and part.counting]
        keys = {"count_below_trigger"} if rules else set()
        if any(isinstance(rule, ShareOfBlasts) for rule in rules):
            keys |= {"year_start", "rolling_months"}
        limit = load_limit(limit, **permit.model_dump(include=keys))
        for criterion in (limit.ppv, limit.airblast):
            if permit.blasts and criterion and isinstance(criterion.counting, ShareOfBlasts):
                rule = replace(
                    ShareOfStatedBlasts(**vars(criterion.counting)), blasts=permit.blasts
                )
                limit = limit.with_criterion(replace(criterion, counting=rule))
        return limit

    @cached_property
    def configured_limits(self) -> tuple[Limit | None, Limit | None]:
        """The settings' ``limit``, and the ``airblast_limit`` that replaces that part of it."""
        permit = self.settings.permit
        limit = self.load_limit(permit.limit)
        if permit.airblast_limit is None:
            return limit, None
        ppv_limit = replace(limit, airblast=None) if limit and limit.ppv else None
        if str(permit.airblast_limit).strip().lower() == NO_LIMIT:
            return ppv_limit, None
        airblast = self.load_limit(permit.airblast_limit, AIRBLAST)
        return ppv_limit, airblast and replace(airblast, ppv=None)

    @cached_property
    def common(self) -> Limit | None:
        """The limits of a receptor that has no individual or group limit."""
        limit, airblast = self.configured_limits
        if not (limit and airblast):
            return limit or airblast
        name = f"{limit.name} for PPV and {airblast.name} for airblast"
        title = name if limit.title == limit.name else limit.title
        return replace(
            limit, name=name, title=title, airblast=airblast.airblast, airblast_origin=airblast
        )

    def list_receptors(self, receptors: ReceptorTable) -> list[ListedReceptor]:
        """Return a list's active rows, each with its individual limits or else its group's."""
        if (records := receptors.records) is None:
            return []
        load = cache(self.load_limit)
        groups = {normalize_name(name): load(spec) for name, spec in self.settings.groups.items()}
        cells = {outcome: read_row_limits(records, outcome) for outcome in LIMITED_OUTCOMES}
        listed = []
        for index, (name, monitor, group) in enumerate(receptors.table.itertuples(index=False)):
            limits = {}
            for outcome in LIMITED_OUTCOMES:
                limit = load(cells[outcome][index]) or groups.get(normalize_name(group))
                if limit and limit.get_criterion(outcome):
                    limits[outcome] = limit
            listed.append(ListedReceptor(name, monitor, limits))
        return list(compress(listed, records.active))

    def assign_limits(self, receptors: ReceptorTable, readings: Records | None) -> LimitAssignment:
        """Resolve the applicable limits, from the settings, ``receptors`` and ``readings``."""
        listed_groups = set(map(normalize_name, receptors.table["group"]))
        for name in self.settings.groups:
            if receptors and normalize_name(name) not in listed_groups:
                raise BlastwiseError(
                    "empty-group",
                    f"The site's settings give a limit for the group {name!r}, but no receptor is "
                    "in it. Correct the name there, or in the receptors' Group column.",
                    field="groups",
                )
        column_limits: dict[Outcome, list[tuple[str, Limit | None]]] = {}
        annotated_limits: dict[Outcome, list[tuple[str, Limit]]] = {}
        if readings is not None:
            for outcome in LIMITED_OUTCOMES:
                column_limits[outcome], annotated_limits[outcome] = self._list_reading_limits(
                    readings, outcome
                )
        ppv_limit, airblast = self.configured_limits
        configured = {PPV: ppv_limit, AIRBLAST: airblast or ppv_limit}
        common = {
            outcome: limit
            for outcome, limit in configured.items()
            if limit and limit.get_criterion(outcome)
        }
        return resolve_limits(
            common, self.list_receptors(receptors), column_limits, annotated_limits
        )

    def _list_reading_limits(
        self, readings: Records, outcome: Outcome
    ) -> tuple[list[tuple[str, Limit | None]], list[tuple[str, Limit]]]:
        """Return the (monitor, limit) pairs from the limit column, and from titles and notes."""
        active = readings.active.to_numpy()
        monitors = as_column(readings.table.reindex(columns=["monitor"])["monitor"].astype(object))
        # Equal cells share one object, which is far cheaper to compare than a limit's value.
        cells = compress(zip(monitors, read_row_limits(readings, outcome), strict=True), active)
        distinct = {(monitor, id(limit)): (monitor, limit) for monitor, limit in cells}
        levels = readings.get_explicit_limits(outcome)[active].groupby(monitors[active]).min()
        unit = get_outcome_unit(readings, outcome) or ""
        return (
            [(monitor, self.load_limit(limit)) for monitor, limit in distinct.values()],
            [
                (str(monitor), load_limit(f"{level:.10g} {unit}", outcome=outcome))
                for monitor, level in levels.dropna().items()
            ],
        )


def is_permit_file(spec: object) -> bool:
    """Return whether a limit is the path of a permit file, and not a value or a rule's name."""
    return isinstance(spec, str | Path) and str(spec).lower().endswith(".toml")


def get_listed_keys(limits: LimitAssignment) -> set[str]:
    """Return the normalized monitor names of the listed receptors."""
    return {normalize_name(receptor.monitor) for receptor in limits.receptors}


def get_monitor_keys(records: Records) -> pd.Series:
    """Return each reading's normalized monitor name, or an empty string."""
    names = records.table.reindex(columns=["monitor"])["monitor"].astype(object).fillna("")
    return names.map({name: normalize_name(name) for name in names.unique()})


def assign_fallback_limits(records: Records, limits: LimitAssignment) -> dict[str, list[Limit]]:
    """Return the listed receptors' limits for each named monitor that would have none at all."""
    if limits.common_limits:
        return {}
    table = records.table[records.active].reindex(columns=["monitor", "limit"])
    limited_keys = set(map(normalize_name, limits.receptor_limits))
    names = table["monitor"][table["limit"].isna()].dropna().unique()
    fallback = list(dict.fromkeys(chain.from_iterable(limits.receptor_limits.values())))
    return {
        name: fallback for name in names if fallback and normalize_name(name) not in limited_keys
    }


def flag_unlisted_readings(records: Records, limits: LimitAssignment) -> Records:
    """Return ``records`` with a problem at each reading that may be a receptor's, misspelt.

    That is a reading at an unlisted monitor which would not pass the individual limit of a receptor
    that has no reading of the same blast. The problem prevents a pass.
    """
    keys = get_monitor_keys(records)
    is_unlisted = (~keys.isin(get_listed_keys(limits)) & records.active).to_numpy()
    if not (limits.receptor_limits and is_unlisted.any()):
        return records
    blasts = find_blasts(records)
    blast_numbers = blasts.numbers.reindex(keys.index)
    evaluator = LimitEvaluator(records, pd.to_datetime(blasts.numbers.map(blasts.times)))

    @cache
    def find_failures(criterion: Criterion) -> np.ndarray:
        findings = evaluator.evaluate(criterion, is_unlisted)
        return keys.index.isin(findings.index[findings["status"] != PASSES])

    monitors_by_row: dict[int, list[str]] = {}
    for monitor, monitor_limits in limits.receptor_limits.items():
        criteria = _list_measured_criteria(records, monitor_limits)
        is_failing = np.logical_or.reduce([find_failures(criterion) for criterion in criteria])
        if is_failing.any():
            is_unmonitored = ~blast_numbers.isin(blast_numbers[keys == normalize_name(monitor)])
            for row in keys.index[is_failing & is_unmonitored]:
                monitors_by_row.setdefault(row, []).append(monitor)
    flagged = copy(records)
    flagged.unmatched = records.unmatched + [
        Problem(row, None, _describe_unlisted_reading(keys[row], monitors))
        for row, monitors in monitors_by_row.items()
    ]
    return flagged


def _list_measured_criteria(records: Records, limits: Iterable[Limit]) -> list[Criterion]:
    criteria = (criterion for limit in limits for criterion in (limit.ppv, limit.airblast))
    return [entry for entry in criteria if entry and has_readings(records, entry.outcome)]


def _describe_unlisted_reading(key: str, monitors: list[str]) -> str:
    reason = (
        "its monitor is not in the list of receptors, and it would not pass the limit at "
        f"{format_name_list(monitors)}. Correct the monitor's name, or add it to the list"
    )
    if "".join([key, *monitors]).isascii():
        return reason
    return Message(
        t"{reason}. If a name looks garbled, add its file again with "
        t"{OptionHint('encoding', 'NAME')}"
    )
