"""Matching drill plans to the rows that name their blasts, and forecasting from those plans."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from blastwise.arrays import Flags, Floats, Integers
from blastwise.diagnostics import OptionHint
from blastwise.errors import RecordsError
from blastwise.forecasting.columns import Units, as_column, fill_nan, get_grid_unit, slice_columns
from blastwise.formatting import format_name_list
from blastwise.identity import normalize_name
from blastwise.io.holes import HolesLike, as_holes
from blastwise.models.base import (
    BLAST_POSITION,
    COORDINATES,
    MONITOR_POSITION,
    Columns,
    count_rows,
    stack_columns,
)
from blastwise.models.timing import TIMING_INPUTS, TIMING_LEVEL, Shot, TimingInputs
from blastwise.records import Records
from blastwise.records.drill_plan import Holes
from blastwise.units import convert_units

if TYPE_CHECKING:
    from blastwise.forecasting.model import SiteModel

GRID_TOLERANCE_FACTOR = 1.5
"""On one grid, a row's distance is within this factor of the distance to one of the holes."""


@dataclass(frozen=True)
class LengthScales:
    """The metres in one unit of a model's coordinates, and in one unit of its distances."""

    grid: float
    distance: float

    @classmethod
    def from_units(cls, units: Units) -> LengthScales:
        """Return the scales of ``units``. A length without a unit is in m."""
        grid_unit = get_grid_unit(units) or "m"
        return cls(
            grid=float(convert_units(1.0, grid_unit, "m")),
            distance=float(convert_units(1.0, units["distance"] or grid_unit, "m")),
        )

    def get_receptor_positions(self, columns: Columns) -> Floats:
        """Return each row's monitor or receptor position, in m."""
        return stack_columns(columns, MONITOR_POSITION) * self.grid

    def is_on_grid(self, shot: Shot, columns: Columns) -> Flags:
        """Return whether each row's distance agrees with its coordinates and the holes'."""
        to_holes = shot.compute_distances(self.get_receptor_positions(columns)) / self.distance
        low = to_holes.min(axis=1) / GRID_TOLERANCE_FACTOR
        high = to_holes.max(axis=1) * GRID_TOLERANCE_FACTOR
        return (low <= columns["distance"]) & (columns["distance"] <= high)


class DrillPlans:
    """Drill plans by blast, in a model's units."""

    def __init__(self, holes: Holes, units: Units) -> None:
        self._grid_unit = get_grid_unit(units) or "m"
        self.holes = holes.in_units(units["charge"] or holes.unit, self._grid_unit)
        self.lengths = LengthScales.from_units(units)
        decks = self.holes.charged
        keys = decks["blast"].map({name: normalize_name(name) for name in holes.blasts})
        self._decks = dict(iter(decks.groupby(keys, sort=False)))
        self._first_faults = {
            None if problem.blast is None else normalize_name(problem.blast): problem
            for problem in holes.stops[::-1]
        }

    def find_fault(self, blast: str) -> str | None:
        """Return the first problem that prevents a forecast from the plan of ``blast``."""
        problem = self._first_faults.get(None) or self._first_faults.get(normalize_name(blast))
        return problem.note if problem else None

    def build_shot(self, blast: str) -> Shot:
        """Return the charged decks of ``blast``."""
        return Shot.from_decks(self._decks[normalize_name(blast)], self._grid_unit)

    def match_blast_ids(self, ids: NDArray[Any]) -> Iterator[tuple[str, Integers]]:
        """Yield each blast that has a plan, with its rows. One plan and one blast need no names."""
        rows = pd.Series(ids).groupby(ids, sort=False).indices
        if len(rows) == len(self._decks) == 1 and ("" in rows or "" in self._decks):
            yield self.holes.charged["blast"].iloc[0], np.arange(len(ids))
            return
        for name, indices in rows.items():
            if name and normalize_name(name) in self._decks:
                yield name, indices


def forecast_from_holes(
    model: SiteModel,
    records: Records,
    table: pd.DataFrame,
    plans: HolesLike,
    confidence: float,
    level: float | None,
) -> pd.DataFrame:
    """Return ``SiteModel.forecast`` of ``table``, whose rows name a ``blast`` of ``plans``."""
    model.require_vibration()
    holes = as_holes(plans)
    # A law does not use positions, but they give the distance from the holes.
    location_units = {"monitor": None, **dict.fromkeys(COORDINATES, get_grid_unit(model.units))}
    located_model = model.model_copy(
        update={"inputs": [*model.inputs, *location_units], "units": location_units | model.units}
    )
    columns = located_model.extract_columns(records, table)
    blast_ids = records.table.loc[table.index].reindex(columns=["blast"])["blast"]
    columns["blast"] = as_column(blast_ids.astype(object))
    columns, has_plan = merge_drill_plans(model, columns, holes)
    _require_inputs(model, columns, has_plan, holes)

    untimed = {name: values for name, values in columns.items() if name not in TIMING_INPUTS}
    result = model.forecast(untimed, confidence, level)
    is_timed = ~np.isnan(columns[TIMING_LEVEL])
    if is_timed.any():
        timed_model, timed_columns = model.with_timing, slice_columns(columns, is_timed)
        timed = timed_model.forecast(timed_columns, confidence, level)
        timed.index = result.index[is_timed]
        # A timing that is worse than any recorded one is forecast no lower than an unknown one.
        is_worse = timed_columns[TIMING_LEVEL] > timed_model.ranges[TIMING_LEVEL][1]
        for name in timed.columns.intersection(["median", "upper", "chance"]):
            timed[name] = np.maximum(timed[name], result[name][is_timed].where(is_worse, 0))
        result.loc[is_timed] = timed
    notes = {"no drill plan for this blast": ~has_plan}
    if model.uses_holes:
        notes["timing not used: the place is not on the holes' grid"] = has_plan & ~is_timed
    for note, rows in notes.items():
        result.loc[rows, "note"] = (f"{note}; " + result["note"][rows]).str.removesuffix("; ")
    return result


def _require_inputs(model: SiteModel, columns: Columns, has_plan: Flags, holes: Holes) -> None:
    for name in model.required_inputs:
        is_missing = np.isnan(stack_columns(columns, [name])[:, 0])
        if not is_missing.any():
            continue
        row = is_missing.argmax()
        blast = columns["blast"][row]
        subject = f"A row of blast {blast!r}" if blast else "A row"
        cause = "" if has_plan[row] else f", and {holes.source} has no such blast"
        message = f"{subject} has no {name}{cause}. Give it."
        if name == "distance":
            message += " Or give the coordinates of both its place and its holes."
        raise RecordsError("missing-drill-plan", message, field=name)


def merge_drill_plans(
    model: SiteModel, columns: Columns, holes: Holes
) -> tuple[dict[str, NDArray[Any]], Flags]:
    """Return ``columns`` with the inputs that the rows' plans give, and which rows have a plan."""
    row_count = count_rows(columns)
    plans = DrillPlans(holes, model.units)
    merged = {name: np.array(values) for name, values in model.complete_columns(columns).items()}
    for name in ("charge", "distance", *BLAST_POSITION, *TIMING_INPUTS):
        merged.setdefault(name, np.full(row_count, np.nan))
    has_plan = np.zeros(row_count, bool)
    for blast, rows in plans.match_blast_ids(merged["blast"]):
        if plans.find_fault(blast):
            holes.of_blast(blast).require_timed()
        has_plan[rows] = True
        plan_inputs = _compute_plan_inputs(model, plans, blast, slice_columns(merged, rows))
        for name, values in plan_inputs.items():
            merged[name][rows] = values
    if not has_plan.any():
        holes.require_timed()
        names = format_name_list([repr(blast) for blast in holes.blasts if blast], 5) or "not named"
        raise RecordsError(
            "unmatched-drill-plans",
            t"No row names a blast of {holes.source}, whose blasts are {names}. Give both the same "
            t"names, in a column for the blast, or leave out {OptionHint('holes')}.",
            field="holes",
        )
    return merged, has_plan


def _compute_plan_inputs(
    model: SiteModel, plans: DrillPlans, blast: str, columns: Columns
) -> dict[str, Floats]:
    """Return the charge, position, distance and timing inputs of the rows of one blast."""
    shot, lengths = plans.build_shot(blast), plans.lengths
    if model.timing:
        encoding = model.timing.inputs
    else:
        window = plans.holes.window
        encoding = TimingInputs(charge_definition="window", window=window, uses_positions=True)
    plan_charge = encoding.compute_charge(shot)
    charge = fill_nan(columns["charge"], plan_charge)
    inputs = {"charge": np.maximum(charge, plan_charge) if encoding.charge_definition else charge}
    centroid = np.average(shot.places[:, :2], axis=0, weights=shot.charges) / lengths.grid
    for name, coordinate in zip(BLAST_POSITION, centroid, strict=True):
        inputs[name] = fill_nan(columns[name], coordinate)

    positions = lengths.get_receptor_positions(columns)
    nearest = shot.compute_distances(positions).min(axis=1) / lengths.distance
    distance = fill_nan(columns["distance"], nearest)
    is_on_grid = lengths.is_on_grid(shot, {**columns, "distance": distance})
    # A row's distance may be from an earlier blast, so that of much nearer holes replaces it.
    is_nearer = ~is_on_grid & (nearest * GRID_TOLERANCE_FACTOR < distance)
    inputs["distance"] = np.where(is_nearer, nearest, distance)
    if model.uses_holes:
        is_located = is_on_grid | is_nearer | (not encoding.uses_positions)
        for name, values in encoding.build_columns(shot, positions[is_located]).items():
            inputs[name] = columns[name].copy()
            inputs[name][is_located] = values
    return inputs
