"""Resolves which limits apply: to a table's rows, to a check's readings, and at a site.

The common limit holds wherever no other is given. An override, which is a limit of a row, a monitor
or a receptor, replaces it on that outcome. A limit that a title or a note states is additional.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from blastwise.arrays import Flags
from blastwise.diagnostics import OptionHint
from blastwise.errors import BlastwiseError, RecordsError
from blastwise.identity import normalize_name
from blastwise.io.headers import is_vector_sum, parse_header
from blastwise.limits.load import LimitLike, load_limit
from blastwise.limits.measurements import format_row_numbers, get_outcome_unit, has_readings
from blastwise.limits.rule import Criterion, Limit, build_constant_curve
from blastwise.quantities import AIRBLAST, LIMITED_OUTCOMES, PPV, QUANTITIES, Outcome, split_amount
from blastwise.records import Records
from blastwise.records.table import VELOCITIES

type LimitSet = tuple[Limit, ...]
"""Limits that must all be met."""
type ReceptorLimits = Mapping[str, Iterable[LimitLike]]
"""The overrides at each monitor, by its name."""

CONVERSION_TOLERANCE = 1 + 1e-9
"""Two levels within this factor are equal: they differ only by a unit conversion."""


def fill_limit_unit(limit: Limit, units: Mapping[str, str | None]) -> Limit:
    """Return ``limit`` with a bare number given the unit that ``units`` has for its outcome's role.

    >>> fill_limit_unit(load_limit(5), {"ppv": "mm/s"}).name
    '5 mm/s'
    """
    for criterion in filter(None, (limit.ppv, limit.airblast)):
        unit = units.get(criterion.role)
        if unit and criterion.unit is None and limit.name == criterion.curve.description:
            curve = build_constant_curve(criterion.curve.values[0], unit)
            limit = replace(limit, name=curve.description, title=curve.description)
            limit = limit.with_criterion(replace(criterion, unit=unit, curve=curve))
    return limit


# The limit columns of a table


def read_row_limits(
    records: Records, outcome: Outcome, *, quantity: str | None = None
) -> list[Limit | None]:
    """Return each row's override on ``outcome``: None if it has none, or is excluded.

    A cell holds a value, a rule's name, or a permit file in the table's directory. A rule in the
    PPV limit column also supplies its airblast criterion, where the airblast cell is empty. Equal
    cells share one object. ``quantity`` is "vector" or "component", for a PPV limit whose header
    does not state it.

    >>> from blastwise.io import read_records
    >>> houses = pd.DataFrame({"Name": ["Church", "Farm"], "PVS limit (mm/s)": [2, None]})
    >>> church, farm = read_row_limits(read_records(houses), PPV)
    >>> church.describe(), farm
    ('PPV (vector sum) at most 2 mm/s.', None)
    """
    row_limits: list[Limit | None] = [None] * len(records)
    for column_outcome in dict.fromkeys((outcome, PPV)):
        if any(column := _read_limit_column(records, column_outcome, quantity)):
            row_limits = [
                existing or (limit if limit and limit.get_criterion(outcome) else None)
                for existing, limit in zip(row_limits, column, strict=True)
            ]
    return row_limits


def _read_limit_column(
    records: Records, outcome: Outcome, quantity: str | None
) -> list[Limit | None]:
    role = outcome.limit_role
    if role not in records.columns and role not in records.doubts:
        return [None] * len(records)
    role = records.resolve(role)
    header = records.columns[role].header
    cells = records.table[role][records.active]
    # In a log with a column for each monitor, a bad cell is reported under that column's header.
    rejected = {problem for problem in records.select([role]).set_aside if problem.column}
    for problem in records.problems:
        if (problem.column == header or problem in rejected) and problem.key in cells.index:
            raise RecordsError(
                "unreadable-limit", t"Cannot read a limit: {problem.note}.", field="receptors"
            )
    limits = {
        cell: _load_cell_limit(records, outcome, row, quantity)
        for row, cell in cells.dropna().drop_duplicates().items()
    }
    return [limits.get(cell) for cell in cells.reindex(records.table.index)]


def _load_cell_limit(
    records: Records, outcome: Outcome, row: Any, quantity: str | None
) -> Limit | None:
    role = outcome.limit_role
    header = records.columns[role].header
    spec = _complete_limit_spec(records, role, str(records.table.at[row, role]))
    if spec[:1].isdigit() and is_vector_sum(parse_header(header).words):
        quantity = "vector"
    try:
        return load_limit(spec, quantity=quantity, outcome=outcome) if spec else None
    except BlastwiseError as error:
        name = records.table["monitor"].get(row) if "monitor" in records.columns else None
        location = f"row {records.row_numbers[row]}, column {header!r}"
        subject = f"of {name} ({location})" if isinstance(name, str) else f"in {location}"
        raise BlastwiseError(
            "invalid-row-limit", t"The limit {subject}: {error.diagnostic}", field="receptors"
        ) from error


def _complete_limit_spec(records: Records, role: str, cell: str) -> str:
    """Add the header's unit to a bare number, and the table's directory to a permit's file name."""
    if cell.lower().endswith(".toml"):
        candidates = [path.parent / cell for path in records.paths] or [Path(cell)]
        return str(next((path for path in candidates if path.is_file()), candidates[0]))
    try:
        is_unitless = split_amount(cell, role)[1] is None
    except BlastwiseError:
        return cell
    return f"{cell} {records.unit(role) or ''}".strip() if is_unitless else cell


# The limits of a check


@dataclass(frozen=True)
class LimitScope:
    """One criterion of ``limit``, with a mask of the rows of the records to which it applies."""

    limit: Limit
    criterion: Criterion
    rows: Flags
    is_override: bool


def find_limit_scopes(
    records: Records, common: Limit | None, receptor_limits: ReceptorLimits, quantity: str | None
) -> list[LimitScope]:
    """Return a scope for each distinct criterion that applies to an active row.

    A row may be in several scopes on one outcome. Raises if a row is in none.
    """
    codes, names = pd.factorize(records.table.reindex(columns=["monitor"])["monitor"])
    monitor_keys = np.array([*map(normalize_name, names), None], dtype=object)[codes]
    listed = [
        (load_limit(spec, quantity=quantity), monitor_keys == normalize_name(name))
        for name, specs in receptor_limits.items()
        for spec in specs
    ]
    scopes: list[LimitScope] = []
    for outcome in LIMITED_OUTCOMES:
        written = _group_rows_by_limit(read_row_limits(records, outcome, quantity=quantity))
        outcome_scopes = _assign_overrides(records, outcome, [*written, *listed], common)
        additional = [
            *_propagate_monitor_limits(written, monitor_keys),
            *_find_annotated_limits(records, outcome, outcome_scopes.values()),
        ]
        for scope in _build_scopes(records, outcome, additional):
            existing = outcome_scopes.get(scope.criterion, scope)
            outcome_scopes[scope.criterion] = replace(existing, rows=existing.rows | scope.rows)
        scopes += sorted(outcome_scopes.values(), key=lambda scope: scope.is_override)
    _require_limits(records, scopes, common)
    return scopes


def combine_scope_rows(records: Records, scopes: Iterable[LimitScope]) -> Flags:
    """Return a mask of the rows that are in any of ``scopes``."""
    return np.logical_or.reduce([np.zeros(len(records), bool), *(scope.rows for scope in scopes)])


def _group_rows_by_limit(row_limits: list[Limit | None]) -> list[tuple[Limit | None, Flags]]:
    # Equal cells share one object, and comparing identities is faster than hashing each limit.
    object_ids = np.array(list(map(id, row_limits)))
    first_indices = np.sort(np.unique(object_ids, return_index=True)[1])
    return [(row_limits[index], object_ids == object_ids[index]) for index in first_indices]


def _build_scopes(
    records: Records, outcome: Outcome, limit_rows: Iterable[tuple[Limit | None, Flags]]
) -> Iterator[LimitScope]:
    """Yield the scope of each limit that has a criterion on ``outcome`` and an active row."""
    for limit, rows in limit_rows:
        active_rows = rows & records.active.to_numpy()
        if limit and (criterion := limit.get_criterion(outcome)) and active_rows.any():
            yield LimitScope(limit, criterion, active_rows, is_override=True)


def _assign_overrides(
    records: Records,
    outcome: Outcome,
    overrides: list[tuple[Limit | None, Flags]],
    common: Limit | None,
) -> dict[Criterion, LimitScope]:
    """Return the scopes of ``overrides``, and that of ``common`` on the remaining rows."""
    scopes = list(_build_scopes(records, outcome, overrides))
    scopes += _build_scopes(records, outcome, [(common, ~combine_scope_rows(records, scopes))])
    common_criterion = common.get_criterion(outcome) if common else None
    merged: dict[Criterion, LimitScope] = {}
    for scope in scopes:
        merged[scope.criterion] = replace(
            scope,
            rows=scope.rows | merged.get(scope.criterion, scope).rows,
            is_override=scope.criterion != common_criterion,
        )
    return merged


def _propagate_monitor_limits(
    written: list[tuple[Limit | None, Flags]], monitor_keys: np.ndarray
) -> list[tuple[Limit, Flags]]:
    """Extend a limit that is written on some rows of a monitor to its rows with an empty cell."""
    empty_rows = next((rows for limit, rows in written if limit is None), None)
    if empty_rows is None:
        return []
    monitors = pd.Series(monitor_keys).ffill()
    empty_rows = empty_rows & monitors.notna().to_numpy()
    return [
        (limit, empty_rows & monitors.isin(monitors[rows]).to_numpy())
        for limit, rows in written
        if limit
    ]


def _find_annotated_limits(
    records: Records, outcome: Outcome, scopes: Iterable[LimitScope]
) -> Iterator[tuple[Limit, Flags]]:
    """Yield each limit that a text states, with the rows for which it may be the strictest.

    A limit equal to the one in force is omitted, so that a counting rule keeps its allowance.
    """
    levels = records.get_explicit_limits(outcome).to_numpy(float)
    if np.isnan(levels).all() or not has_readings(records, outcome):
        return
    unit = get_outcome_unit(records, outcome)
    in_force = np.full(len(records), np.inf)
    for scope in scopes:
        in_force[scope.rows] = np.fmin(in_force[scope.rows], scope.criterion.span(unit)[1])
    is_stricter = levels * CONVERSION_TOLERANCE < in_force
    for level in np.unique(levels[is_stricter]):
        limit = load_limit(f"{level:.12g} {unit or ''}", outcome=outcome)
        yield limit, is_stricter & (levels == level)


def _require_limits(records: Records, scopes: list[LimitScope], common: Limit | None) -> None:
    is_uncovered = ~combine_scope_rows(records, scopes)
    ppv_scopes = [scope for scope in scopes if scope.criterion.outcome is PPV]
    if common is None and ppv_scopes:
        has_velocity = records.table.reindex(columns=list(VELOCITIES)).notna().any(axis=1)
        is_uncovered |= has_velocity.to_numpy() & ~combine_scope_rows(records, ppv_scopes)
    is_uncovered &= records.active.to_numpy()
    if is_uncovered.any():
        # The limit may be in a column that was not recognised, which is the better error.
        records.require_fully_parsed(ignoring=[AIRBLAST])
        rows = f" for {format_row_numbers(records, is_uncovered)}" if scopes else ""
        raise BlastwiseError(
            "missing-limit",
            t"There is no limit{rows}. Add {OptionHint('limit')}, or give each reading its own in "
            t"a Limit column.",
            field="limit",
        )


# The limits of a site


@dataclass(frozen=True)
class ListedReceptor:
    """A row of a list of receptors. ``own_limits`` has its overrides, or else its group's."""

    name: str
    monitor: str
    own_limits: Mapping[Outcome, Limit]


@dataclass(frozen=True)
class MonitorLimits:
    """The limits on one outcome that are stated with a monitor's readings.

    ``written`` are the entries of their limit column, with None if any reading has no entry.
    ``noted`` are the limits from titles and notes, which never replace another.
    """

    written: tuple[Limit | None, ...] = (None,)
    noted: LimitSet = ()


@dataclass(frozen=True)
class LimitAssignment:
    """The limits in force at a site, as `resolve_limits` returns them."""

    common_limits: Mapping[Outcome, Limit]
    receptors: Sequence[ListedReceptor]
    monitor_limits: Mapping[tuple[str, Outcome], MonitorLimits]

    def get_limits(self, outcome: Outcome, receptor: ListedReceptor) -> LimitSet:
        """Return the limits that a plan must meet at ``receptor``, which need not be listed.

        A receptor without an override has those of the listed receptors of its name, or else of its
        monitor, or else the common limit. The limits stated with its monitor's readings hold as
        well, so that no added reading can remove a limit.
        """
        monitor_key = normalize_name(receptor.monitor)
        logged = self.monitor_limits.get((monitor_key, outcome), MonitorLimits())
        same_name = self._receptors_by_name[normalize_name(receptor.name)]
        if outcome in receptor.own_limits or receptor in same_name:
            matches = [receptor]
        else:
            matches = same_name or self._receptors_by_monitor[monitor_key]
        overrides = [match.own_limits.get(outcome) for match in matches] or logged.written
        limits = [override or self.common_limits.get(outcome) for override in overrides]
        limits += [*logged.written, *logged.noted]
        return _drop_redundant_limits(outcome, _select_limits_on(outcome, limits))

    @cached_property
    def receptor_limits(self) -> dict[str, list[Limit]]:
        """The overrides for each listed monitor's readings, in the form that ``check`` takes."""
        limits: dict[str, list[Limit]] = defaultdict(list)
        for outcome in LIMITED_OUTCOMES:
            other_outcomes: dict[str, Any] = {
                other.role: None for other in LIMITED_OUTCOMES if other is not outcome
            }
            common = self.common_limits.get(outcome)
            for receptors in self._receptors_by_monitor.values():
                overrides = [receptor.own_limits.get(outcome) for receptor in receptors]
                if any(overrides):
                    in_force = dict.fromkeys(override or common for override in overrides)
                    limits[receptors[0].monitor] += [
                        replace(limit, **other_outcomes) for limit in in_force if limit
                    ]
        return dict(limits)

    def list_limits(self, outcome: Outcome) -> LimitSet:
        """Return every limit on ``outcome`` that is in force anywhere."""
        limits = [self.common_limits.get(outcome)]
        limits += [receptor.own_limits.get(outcome) for receptor in self.receptors]
        for (_, logged_outcome), logged in self.monitor_limits.items():
            if logged_outcome is outcome:
                limits += [*logged.written, *logged.noted]
        return _select_limits_on(outcome, limits)

    def list_criteria(self, outcome: Outcome) -> list[Criterion]:
        """Return the criterion on ``outcome`` of each limit that is in force anywhere."""
        criteria = (limit.get_criterion(outcome) for limit in self.list_limits(outcome))
        return list(filter(None, criteria))

    @cached_property
    def _receptors_by_name(self) -> dict[str, list[ListedReceptor]]:
        return _group_receptors(self.receptors, "name")

    @cached_property
    def _receptors_by_monitor(self) -> dict[str, list[ListedReceptor]]:
        return _group_receptors(self.receptors, "monitor")


def resolve_limits(
    common_limits: Mapping[Outcome, Limit],
    receptors: Sequence[ListedReceptor],
    written: Mapping[Outcome, Iterable[tuple[str, Limit | None]]],
    noted: Mapping[Outcome, Iterable[tuple[str, Limit]]],
) -> LimitAssignment:
    """Combine a site's sources of limits.

    Parameters
    ----------
    common_limits
        The permit's limit on each outcome, which holds where no other is given.
    receptors
        The site's list.
    written, noted
        Pairs of a reading's monitor and its limit: from the limit column, with None for an empty
        cell, and from the titles and notes of its file.

    Examples
    --------
    >>> house, strict = ListedReceptor("House 1.1", "House 1.1", {}), load_limit("2mm/s")
    >>> written = {PPV: [("house 1.1", strict), ("House 11", load_limit("10mm/s"))]}
    >>> limits = resolve_limits({PPV: load_limit("5mm/s")}, [house], written, {})
    >>> [limit.name for limit in limits.get_limits(PPV, house)]
    ['2 mm/s']
    """
    monitor_limits: dict[tuple[str, Outcome], MonitorLimits] = {}
    for outcome, pairs in written.items():
        for monitor, limit in dict.fromkeys(pairs):
            key = normalize_name(monitor), outcome
            existing = monitor_limits.get(key, MonitorLimits(written=()))
            monitor_limits[key] = replace(existing, written=(*existing.written, limit))
    for outcome, noted_pairs in noted.items():
        for monitor, noted_limit in dict.fromkeys(noted_pairs):
            key = normalize_name(monitor), outcome
            existing = monitor_limits.get(key, MonitorLimits())
            monitor_limits[key] = replace(existing, noted=(*existing.noted, noted_limit))
    return LimitAssignment(common_limits, receptors, monitor_limits)


def _group_receptors(
    receptors: Sequence[ListedReceptor], attribute: str
) -> dict[str, list[ListedReceptor]]:
    groups = defaultdict(list)
    for receptor in receptors:
        groups[normalize_name(getattr(receptor, attribute))].append(receptor)
    return groups


def _select_limits_on(outcome: Outcome, limits: Iterable[Limit | None]) -> LimitSet:
    """Return the distinct limits that have a criterion on ``outcome``."""
    return tuple(limit for limit in dict.fromkeys(limits) if limit and limit.get_criterion(outcome))


def _drop_redundant_limits(outcome: Outcome, limits: LimitSet) -> LimitSet:
    """Drop each limit that has no counting rule and that another one implies."""
    remaining = list(limits)
    for limit in reversed(limits):
        others = (other.get_criterion(outcome) for other in remaining if other is not limit)
        if any(_is_at_least_as_strict(other, limit.get_criterion(outcome)) for other in others):
            remaining.remove(limit)
    return tuple(remaining)


def _is_at_least_as_strict(stricter: Criterion | None, laxer: Criterion | None) -> bool:
    if stricter is None or laxer is None or laxer.counting:
        return False
    if laxer.quantity == "vector" and stricter.quantity != "vector":
        return False
    if (stricter.unit is None) != (laxer.unit is None):
        return False
    unit = laxer.unit and QUANTITIES[laxer.role].metric
    return bool(np.all(stricter.span(unit)[1] <= laxer.span(unit)[0]))
