"""Estimating the vibration and airblast of a recorded blast at a house, to answer a complaint."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from difflib import get_close_matches
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from blastwise.diagnostics import Diagnostic, OptionHint, join_messages
from blastwise.display import Displayable
from blastwise.errors import BlastwiseError, NotEnoughDataError
from blastwise.forecasting.columns import get_grid_unit
from blastwise.forecasting.model import SiteModel
from blastwise.forecasting.planned_blast import (
    Amount,
    Position,
    Receptor,
    build_constant_columns,
    read_date,
)
from blastwise.formatting import format_amount, format_name_list
from blastwise.identity import normalize_name
from blastwise.letterhead import Letterhead
from blastwise.limits import Criterion, load_limit
from blastwise.limits.resolution import ListedReceptor
from blastwise.limits.rule import Limit
from blastwise.models.base import BLAST_POSITION, MONITOR_POSITION
from blastwise.planning.receptors import (
    check_receptor_positions,
    is_far_from_monitor,
    project_blast_position,
)
from blastwise.quantities import AIRBLAST, LIMITED_OUTCOMES, PPV, Outcome, read_amount
from blastwise.records import Records
from blastwise.records.blasts import find_blasts
from blastwise.site.permit import ReceptorTable
from blastwise.site.queries import list_monitor_names
from blastwise.site.snapshot import SiteSnapshot

DAMAGE_RULES = {PPV: ("usbm-plaster", "bs7385-residential"), AIRBLAST: ("usbm-airblast",)}
"""The built-in rules whose levels are published thresholds of cosmetic damage to houses."""
DAMAGE_FREQUENCY_RANGE = (4.0, 100.0)
"""The range, in Hz, over which those rules are quoted if no frequency was recorded. Below it they
limit displacement, which gives velocities far under the levels that they are known by."""
NEIGHBOURING_READINGS = 1500
"""A blast older than the model's stored readings gets a fit to this many readings around it."""
RECEPTOR_MATCH_RADIUS = 25.0
"""Coordinates within this distance of a listed receptor, in the grid's unit, take its limits."""


@dataclass(frozen=True, repr=False)
class Estimate(Displayable):
    """The levels of one recorded blast at one location, in the records' units.

    Attributes
    ----------
    estimates
        A row per outcome: its ``median``, and the range from ``lower`` to ``upper`` that contains
        the true value with probability ``confidence``. ``measured`` is true if a monitor at the
        location read it. ``censoring`` is -1 if that monitor was below trigger, 1 if over range.
    comparisons
        A row per permit limit and per published level for cosmetic damage: the ``level``, and in
        ``stands`` whether the range is "under" it, "over" it or "across" it. A level by
        frequency, with none recorded, is the rule's lowest from 1 Hz up. For damage, ``range_low``,
        ``range_high`` and ``range_stands`` are then the same over `DAMAGE_FREQUENCY_RANGE`.
    blast, time, charge, position
        The blast's id, firing time, charge per delay and coordinates.
    location, distance
        The location's name, and its distance from the blast.
    readings
        Each monitor's reading of the blast.
    frequency
        The lowest recorded frequency in Hz, at which the limits are evaluated; or NaN.
    notes
        The readings that could not be used, and any extrapolation.
    extrapolated
        The outcomes that are estimated at a distance outside that of their readings.
    points
        The names and coordinates of the blast, its monitors and the location.
    """

    estimates: pd.DataFrame
    comparisons: pd.DataFrame
    blast: str
    time: pd.Timestamp | None
    charge: float
    position: tuple[float, ...] | None
    location: str
    distance: float
    readings: pd.DataFrame
    frequency: float
    confidence: float
    units: dict[str, str | None]
    letterhead: Letterhead
    notes: list[Diagnostic]
    extrapolated: tuple[str, ...] = ()
    points: pd.DataFrame = field(default_factory=pd.DataFrame)

    @property
    def estimated(self) -> bool:
        """Whether any outcome has no reading at the location itself."""
        return not (self.estimates["measured"] | (self.estimates["censoring"] != 0)).all()


@dataclass(frozen=True)
class _RecordedBlast:
    """One blast, whose readings are the ``rows`` of ``records``."""

    records: Records
    rows: pd.Index
    name: str
    time: pd.Timestamp | None

    @cached_property
    def table(self) -> pd.DataFrame:
        """Each reading's monitor, charge, distance and blast coordinates."""
        columns = ["monitor", "charge", "distance", *BLAST_POSITION]
        table = self.records.table.reindex(index=self.rows, columns=columns)
        return table.assign(monitor=table["monitor"].astype(object).fillna(""))

    @property
    def position(self) -> pd.Series:
        """The mean easting and northing, or NaN."""
        return self.table[BLAST_POSITION].dropna().mean()

    @cached_property
    def frequency_range(self) -> tuple[float, float]:
        """The lowest and highest recorded frequency in Hz, or NaN."""
        frequencies = self.records.table.loc[self.rows].filter(like="frequency").to_numpy(float)
        recorded = frequencies[frequencies > 0]
        return (recorded.min(), recorded.max()) if recorded.size else (np.nan, np.nan)


@dataclass(frozen=True)
class _Location:
    """Where to estimate. ``receptor_indices`` are the listed receptors whose limits apply there."""

    name: str
    receptor_indices: list[int]
    receptor: Receptor


@dataclass(frozen=True)
class _Measurements:
    """One outcome's levels for a blast, by row. ``quantity`` is the kind of PPV that they are."""

    outcome: Outcome
    levels: pd.Series
    censoring: pd.Series
    quantity: str | None


@dataclass(frozen=True)
class _LevelRange:
    """An outcome's level at the location. ``unused_levels`` are others' readings that it omits."""

    median: float
    lower: float
    upper: float
    censoring: int
    quantity: str | None
    unused_levels: pd.Series

    @property
    def conservative_upper(self) -> float:
        """The bound to compare with a limit, which no unused or over-range reading exceeds."""
        return np.inf if self.censoring > 0 else np.fmax(self.upper, self.unused_levels.max())


def estimate_blast(
    site: SiteSnapshot,
    blast_id: str | None,
    date: Any,
    at: str | Position,
    confidence: float = 0.9,
    *,
    distance: Amount | None = None,
) -> Estimate:
    """Return the estimate for one blast at the location ``at``; see ``Site.estimate``.

    With a ``distance`` from the blast, ``at`` is the house's name, which need not be listed.
    """
    if (records := site.readings) is None:
        raise NotEnoughDataError(
            "no-recorded-blast", "The site has no recorded blast to estimate yet.", field="site"
        )
    blast = _find_blast(records, blast_id, date)
    location = _resolve_location(site, at, distance)
    readings = records.table.loc[blast.rows].filter(["monitor", "frequency"])
    estimates, comparisons, notes = [], [], []
    extrapolated = {}
    house_distance = np.nan
    for measurements in _iter_measurements(blast):
        role = measurements.outcome.role
        readings = readings.assign(
            **{role: measurements.levels, f"{role}_censoring": measurements.censoring}
        )
        model = site.models.get_model(role)
        inputs, house_distance, is_local = _build_location_inputs(
            model, blast, location, measurements
        )
        level = _estimate_level(site, blast, measurements, inputs, is_local, confidence)
        if level is None:
            text = f"No {role} reading has a charge and a distance to estimate from."
            notes.append(Diagnostic("outcome-not-estimated", text))
            continue
        if len(level.unused_levels):
            monitors = blast.table["monitor"][level.unused_levels.index].replace("", "a monitor")
            names = format_name_list(monitors.tolist())
            text = f"The {role} reading at {names} could not be used for the estimate."
            notes.append(Diagnostic("reading-not-used", text))
        estimates.append(_build_estimate_row(model, level, records.unit(role)))
        if measurements.levels[is_local].isna().all() and (
            note := _describe_extrapolation(model, house_distance)
        ):
            extrapolated[role] = note
        comparisons += [
            {"kind": kind, "title": limit.source or limit.title}
            | _compare_with_limit(criterion, blast, level, house_distance)
            | (_compare_with_range(criterion, blast, level) if kind == "damage" else {})
            for kind, limit in _list_limits(site, measurements.outcome, location)
            if (criterion := limit.get_criterion(measurements.outcome))
        ]
    if not estimates:
        raise NotEnoughDataError(
            "blast-without-readings",
            "That blast has no reading with a charge and a distance to estimate from. Add its "
            "readings, or the blast log.",
            field="blast_id",
        )
    return Estimate(
        estimates=pd.DataFrame(estimates),
        comparisons=pd.DataFrame(comparisons),
        blast=blast.name,
        time=blast.time,
        charge=float(blast.table["charge"].max()),
        position=tuple(blast.position) if blast.position.notna().all() else None,
        location=location.name,
        distance=float(house_distance),
        readings=readings.assign(distance=blast.table["distance"]).sort_values("distance"),
        frequency=float(blast.frequency_range[0]),
        confidence=confidence,
        units={role: column.unit for role, column in records.columns.items() if column.unit},
        letterhead=site.letterhead,
        notes=[*dict.fromkeys(extrapolated.values()), *notes],
        extrapolated=tuple(extrapolated),
        points=_list_points(blast, location, inputs),
    )


def _list_points(
    blast: _RecordedBlast, location: _Location, inputs: dict[str, Any]
) -> pd.DataFrame:
    """Return the coordinates of the blast's readings, and then of the location's ``inputs``."""
    columns = ["monitor", *MONITOR_POSITION, *BLAST_POSITION]
    house = {axis: inputs.get(axis, np.nan) for axis in MONITOR_POSITION}
    readings = blast.records.table.reindex(index=blast.rows, columns=columns)
    return pd.concat([readings, pd.DataFrame([house | {"monitor": location.name}])])


def _describe_extrapolation(model: SiteModel, distance: float) -> Diagnostic | None:
    """Return a note if ``distance`` is outside the range of the model's readings."""
    low, high = model.ranges["distance"]
    if np.isnan(distance) or low <= distance <= high:
        return None
    amounts = [format_amount(value, model.units["distance"]) for value in (distance, low, high)]
    text = (
        "This is an extrapolation: the house was {} from the blast, and the site's readings are "
        "from {} to {}. The true level may lie outside the estimated range."
    )
    return Diagnostic("extrapolated-estimate", text.format(*amounts))


def _find_blast(records: Records, blast_id: str | None, date: Any) -> _RecordedBlast:
    """Return the only blast that matches the id and the day; a time of day breaks a tie."""
    if blast_id is None and date is None:
        hints = join_messages(" or ", (OptionHint("blast_id"), OptionHint("date")))
        raise BlastwiseError(
            "missing-blast-id", t"Say which blast, with {hints}.", field="blast_id"
        )
    blasts = find_blasts(records)
    matches = table = pd.DataFrame({"name": blasts.names, "time": blasts.times})
    nearest = table.iloc[::-1]
    if blast_id is not None:
        matches = table[table["name"].map(normalize_name) == normalize_name(str(blast_id))]
        exact_matches = matches[matches["name"].str.casefold() == str(blast_id).strip().casefold()]
        matches = exact_matches if len(exact_matches) else matches
    if date is not None:
        requested_time = read_date(date)
        nearest = table.loc[(table["time"] - requested_time).abs().sort_values().index]
        matches = matches[matches["time"].dt.normalize() == requested_time.normalize()]
        near = matches[(matches["time"] - requested_time).abs() <= pd.Timedelta(minutes=15)]
        matches = near if len(near) == 1 else matches
    if len(matches) != 1:
        others = (matches if len(matches) else nearest).head(5)
        times = others["time"].dt.strftime(" %Y-%m-%d %H:%M").fillna("").astype(str)
        names = (others["name"] + times.str.removesuffix(" 00:00")).str.strip().tolist()
        cause = (
            f"{len(matches)} recorded blasts match. Give the id, the date or the time of one"
            if len(matches)
            else "No recorded blast matches. The nearest are"
        )
        raise BlastwiseError(
            "unknown-blast",
            f"{cause}: {format_name_list(names)}.",
            field="blast_id" if date is None else "date",
        )
    name, time = matches.iloc[0]
    rows = blasts.numbers.index[blasts.numbers == matches.index[0]]
    return _RecordedBlast(records, rows, name, time if pd.notna(time) else None)


def _resolve_location(
    site: SiteSnapshot, location: str | Position, distance: Amount | None
) -> _Location:
    """Interpret ``location`` as a receptor's name, else a monitor's name, else coordinates."""
    if not isinstance(location, str):
        return _locate_position(site, location)
    key = normalize_name(location)
    receptor_indices, monitor_indices = (
        np.flatnonzero(site.receptors.table[column].map(normalize_name) == key).tolist()
        for column in ("receptor", "monitor")
    )
    if distance is not None:
        return _Location(location, receptor_indices or monitor_indices, Receptor(distance=distance))
    if receptor_indices:
        return _locate_receptor(site.receptors, location, receptor_indices)
    monitors = list_monitor_names(site)
    for name in monitors:
        if normalize_name(name) == key:
            return _Location(name, monitor_indices, Receptor(name))
    if len(parts := location.split(",")) == 2 and any(map(str.isdigit, parts[0])):
        return _locate_position(site, (parts[0].strip(), parts[1].strip()))
    valid_names = [*site.receptors.table["receptor"], *monitors]
    suggestions = get_close_matches(location, valid_names, 1) or list(dict.fromkeys(valid_names))
    raise BlastwiseError(
        "unknown-receptor",
        f"No receptor or monitor is named {location!r}. Give its easting and northing, or one of: "
        f"{format_name_list(suggestions, 12)}.",
        field="at",
    )


def _locate_position(site: SiteSnapshot, coordinates: Position) -> _Location:
    name = f"{coordinates[0]}, {coordinates[1]}"
    if not (records := site.receptors.records):
        return _Location(name, [], Receptor(position=coordinates))
    position = project_blast_position(records, coordinates)
    unit = records.unit("monitor_x") if "monitor_x" in records.columns else None
    unit = unit or get_grid_unit(site.models.get_model(PPV.role).units)
    x, y = (read_amount(coordinate, "monitor_x", unit) for coordinate in position)
    listed = records.table.reindex(columns=MONITOR_POSITION)
    is_near = np.hypot(listed["monitor_x"] - x, listed["monitor_y"] - y) <= RECEPTOR_MATCH_RADIUS
    return _Location(name, np.flatnonzero(is_near).tolist(), Receptor(position=position))


def _locate_receptor(receptors: ReceptorTable, name: str, indices: list[int]) -> _Location:
    records = receptors.records
    assert records is not None
    positions = records.table.reindex(columns=[*MONITOR_POSITION, "distance"]).iloc[indices]
    if len(positions.drop_duplicates()) > 1:
        raise BlastwiseError(
            "ambiguous-receptor",
            f"{len(indices)} receptors are named {name!r}. Give each a unique name in the list, "
            "or give the easting and northing of the one that is meant.",
            field="at",
        )
    east, north, distance = (
        None if pd.isna(value) else f"{value:.12g}{records.unit(role) or ''}"
        for role, value in positions.iloc[0].items()
    )
    listed_name, monitor = receptors.table.loc[indices[0], ["receptor", "monitor"]]
    position = (east, north) if east and north else None
    return _Location(listed_name, indices, Receptor(monitor, distance, position))


def _iter_measurements(blast: _RecordedBlast) -> Iterator[_Measurements]:
    """Yield each outcome that a working sensor measured. Components replace absent vector sums."""
    records, rows = blast.records, blast.rows
    for outcome in LIMITED_OUTCOMES:
        if (column := outcome.role) not in records.columns:
            continue
        quantity = records.ppv_quantity
        if (
            f"{column}_component" in records.columns
            and records.table.loc[rows, column].isna().all()
        ):
            column = "ppv_component"
            quantity = "component"
        levels = records.table.loc[rows, column].mask(records.failed_sensors(outcome)[rows])
        if levels.notna().any():
            yield _Measurements(outcome, levels, records.censoring(column)[rows], quantity)


def _build_location_inputs(
    model: SiteModel, blast: _RecordedBlast, location: _Location, measurements: _Measurements
) -> tuple[dict[str, Any], float, pd.Series]:
    """Return the model's inputs, the distance, and whether each reading is at the location."""
    inputs = location.receptor.to_inputs(model.units)
    columns = build_constant_columns(blast.position.to_dict() | inputs, 1)
    if is_far_from_monitor(model, columns)[0]:
        del inputs["monitor"], columns["monitor"]
    check_receptor_positions(model, [location.name], columns, np.array([np.inf]))
    monitor_key = normalize_name(inputs.get("monitor", "")) or None
    is_local = blast.table["monitor"].map(normalize_name) == monitor_key
    # A recorded distance is preferred to one from coordinates, and that to a listed one, which is
    # from no particular blast.
    listed_distance = inputs.pop("distance", np.nan)
    distance = blast.table["distance"][is_local].min()
    if np.isnan(distance):
        distance = float(model.compute_distances(model.complete_columns(columns))[0])
    is_listed = np.isnan(distance) and not np.isnan(listed_distance)
    if is_listed:
        distance = listed_distance
    if is_listed or (distance > 0 and measurements.levels[is_local].isna().all()):
        inputs["distance"] = distance
    return inputs, distance, is_local


def _estimate_level(
    site: SiteSnapshot,
    blast: _RecordedBlast,
    measurements: _Measurements,
    inputs: dict[str, Any],
    is_local: pd.Series,
    confidence: float,
) -> _LevelRange | None:
    """Return the measured level, or else the model's. Return None if the model used no reading."""
    model = site.models.get_model(measurements.outcome.role)
    levels = measurements.levels.dropna()
    unused = levels
    if model.evidence.blasts:
        rejected_rows = [problem.row for problem in model.evidence.set_aside]
        unused = levels[blast.records.row_numbers[levels.index].isin(rejected_rows)]
    censoring = 0
    if len(local_levels := levels[is_local]):
        row = local_levels.idxmax()
        censoring = int(measurements.censoring[row])
        # A reading at the location holds even if the model rejected it.
        if not censoring or row in unused.index:
            return _build_measured_range(levels[row], censoring, measurements.quantity)
    if len(unused) == len(levels):
        return None
    identity = {"blast": blast.name, "date": blast.time}
    inputs = {name: value for name, value in identity.items() if value} | inputs
    period_model = _select_period_model(site, model, blast)
    holes = site.holes if period_model.uses_holes else None
    estimate = period_model.estimate(inputs, confidence, holes=holes).iloc[0]
    return _LevelRange(
        median=estimate["median"],
        lower=estimate["lower"],
        upper=estimate["upper"],
        censoring=censoring,
        quantity=model.quantity or measurements.quantity,
        unused_levels=unused[:0] if len(local_levels) else unused,
    )


def _build_measured_range(level: float, censoring: int, quantity: str | None) -> _LevelRange:
    return _LevelRange(
        median=np.nan if censoring else level,
        lower=np.nan if censoring < 0 else level,
        upper=np.inf if censoring > 0 else level,
        censoring=censoring,
        quantity=quantity,
        unused_levels=pd.Series(dtype=float),
    )


def _select_period_model(site: SiteSnapshot, model: SiteModel, blast: _RecordedBlast) -> SiteModel:
    """Return ``model`` if it stores the blast's readings, or else a fit to the blasts around it."""
    fitted = model.evidence.readings
    if not (fitted.whole_from and fitted.blasts):
        return model
    complete_rows = np.array(fitted.rows)[np.array(fitted.blasts) >= fitted.whole_from]
    if blast.records.row_numbers[blast.rows].isin(complete_rows).any():
        return model
    numbers = find_blasts(blast.records).numbers
    offsets = (numbers - numbers[blast.rows[0]]).abs()
    distant_rows = offsets.index[offsets > offsets.nsmallest(NEIGHBOURING_READINGS).max()]
    return site.drop_readings(distant_rows).models.get_model(model.target)


def _build_estimate_row(model: SiteModel, level: _LevelRange, unit: str | None) -> dict[str, Any]:
    quantity = level.quantity if model.target == PPV.role else None
    return {
        "outcome": model.target,
        "name": model.model_copy(update={"quantity": quantity}).label,
        "unit": unit,
        "median": level.median,
        "lower": level.lower,
        "upper": level.upper,
        "measured": level.lower == level.upper and not level.censoring,
        "censoring": level.censoring,
    }


def _list_limits(
    site: SiteSnapshot, outcome: Outcome, location: _Location
) -> list[tuple[str, Limit]]:
    """Return (kind, limit) for the location's receptors, or else its monitor, and for damage."""
    receptors = [site.limits.receptors[index] for index in location.receptor_indices]
    receptors = receptors or [ListedReceptor("", location.receptor.monitor or "?", {})]
    limits = (limit for entry in receptors for limit in site.limits.get_limits(outcome, entry))
    return [
        *(("permit", limit) for limit in dict.fromkeys(limits) if limit),
        *(("damage", load_limit(rule)) for rule in DAMAGE_RULES[outcome]),
    ]


def _compare_with_range(
    criterion: Criterion, blast: _RecordedBlast, level: _LevelRange
) -> dict[str, Any]:
    """Return the comparison over `DAMAGE_FREQUENCY_RANGE`, if a frequency is needed and missing."""
    if not criterion.by_frequency or blast.frequency_range[0] > 0:
        return {}
    low, high = (
        _compare_with_limit(criterion, blast, level, np.nan, (frequency, frequency))
        for frequency in DAMAGE_FREQUENCY_RANGE
    )
    stands = low["stands"] if low["stands"] == high["stands"] else "across"
    return {"range_low": low["level"], "range_high": high["level"], "range_stands": stands}


def _compare_with_limit(
    criterion: Criterion,
    blast: _RecordedBlast,
    level: _LevelRange,
    distance: float,
    frequency_range: tuple[float, float] | None = None,
) -> dict[str, Any]:
    """Return "under" or "over" only if that holds for the whole range, at every frequency."""
    records, frequency_range = blast.records, frequency_range or blast.frequency_range
    unit = records.unit(criterion.role)
    conditions: dict[str, Any] = {
        "distance": distance,
        "distance_unit": records.unit("distance") if "distance" in records.columns else None,
        "time": blast.time,
    }
    allowed, max_allowed = (
        float(criterion.allowed(unit, frequency=frequency, **conditions))
        for frequency in frequency_range
    )
    if criterion.by_frequency and np.isnan(frequency_range[1]):
        max_allowed = np.inf
    if criterion.quantity == "component" and level.quantity == "vector":
        # The largest of three components may be smaller than their vector sum by this factor.
        max_allowed *= np.sqrt(3)
    if level.conservative_upper <= allowed:
        # A component under a limit on the vector sum does not show that the sum is under it.
        is_understated = criterion.quantity == "vector" and level.quantity != "vector"
        relation = "across" if is_understated else "under"
    else:
        relation = "over" if level.lower > max(allowed, max_allowed) else "across"
    return {
        "outcome": criterion.role,
        "level": allowed,
        "unit": unit,
        "stands": relation,
        "by_frequency": criterion.by_frequency,
    }
