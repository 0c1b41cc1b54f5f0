"""Maps of the forecast, and of the charge that the limits allow."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from contourpy import contour_generator

from blastwise.arrays import Flags, Floats, Integers
from blastwise.diagnostics import Diagnostic, OptionHint
from blastwise.display import Displayable
from blastwise.errors import BlastwiseError, RecordsError
from blastwise.forecasting.columns import get_grid_unit
from blastwise.forecasting.forecasts import Forecasts
from blastwise.forecasting.model import SiteModel
from blastwise.forecasting.planned_blast import Amount, PlannedBlast
from blastwise.formatting import format_amount, format_name_list
from blastwise.models.base import BLAST_POSITION, MONITOR_POSITION
from blastwise.planning.acceptance import (
    CHUNK_SIZE,
    build_cap_notes,
    find_governing_charges,
    find_max_charges,
    has_joint_risk,
    iter_chunks,
    reduce_for_joint_risk,
    round_charge_down,
)
from blastwise.planning.problem import MIN_DISTANCE, AppliedLimit, PlanningProblem
from blastwise.quantities import read_amount, to_records_unit

MIN_CELLS, MAX_CELLS = 10, 2000
MAX_RECEPTORS = 2000
MAX_CONTOUR_LEVELS = 11
_CONTOUR_MANTISSAS = ([1, 1.5, 2, 3, 5, 7], [1, 2, 5], [1, 3], [1])
_EXTENT_FACTOR = 1.2
_NEAR_FIELD_QUANTILE = 0.005
"""The fraction of the map, nearest the blast, that gets no contour of its own."""
_INITIAL_BLOCKS_PER_SIDE = 8
_MIN_RECEPTORS_PER_NODE = 1.5
"""At this many candidate receptors per node, smaller blocks would save less than they cost."""
_BLOCK_SLACK = 1.15
"""The factor by which a receptor's charge in a block may fall under its minimum at the corners."""
_COARSE_GRID_SOLUTIONS = 30_000
_COARSE_GRID_SIDES = (9, 65)
_JOINT_RISK_NODES = 16
_EXCEEDANCE_EXPONENT = 4
"""The probability of an exceedance grows roughly as this power of the charge."""


@dataclass(frozen=True)
class Layer:
    """Values as rows of northing by columns of easting, with NaN where the model cannot tell.

    ``outside`` marks the nodes that lie outside the data, and ``levels`` are the contour levels.
    """

    title: str
    unit: str | None
    values: Floats
    outside: Flags
    levels: list[float]


@dataclass(frozen=True, repr=False)
class SiteMap(Displayable):
    """Forecasts over a square grid.

    Attributes
    ----------
    x, y, unit
        The grid's axes in the mine's coordinates. Unless ``located``, the origin is the blast.
    layers
        "median" and "upper" for ``charge`` fired at ``blast``, and "allowed_charge" with a limit.
    limit_level
        The limit, if it is the same everywhere.
    points
        The ``kind``, ``name``, ``x`` and ``y`` of each past blast, monitor and receptor, and a
        receptor's ``limit``.
    """

    problem: PlanningProblem
    x: Floats
    y: Floats
    unit: str | None
    layers: dict[str, Layer]
    blast: tuple[float, float]
    charge: float
    located: bool
    limit_level: float | None
    points: pd.DataFrame
    notes: list[str]

    @property
    def model(self) -> SiteModel:
        """The main model."""
        return self.problem.model

    def compute_contours(self, name: str) -> dict[float, list[Floats]]:
        """Return a layer's lines at each level that occurs. A line has rows of x and y."""
        layer = self.layers[name]
        # Amplitudes and charges are power laws of distance, so logarithms interpolate best.
        generator = contour_generator(self.x, self.y, np.log(np.maximum(layer.values, 1e-12)))
        # A line is traced just under its level, since a rounded charge equals it over a band.
        contours: dict[float, Any] = {
            level: generator.lines(np.log(level) - 1e-9) for level in layer.levels
        }
        return {level: lines for level, lines in contours.items() if lines}

    def compute_data_boundary(self, name: str) -> list[Floats]:
        """Return the lines between a layer's nodes inside the data and those outside."""
        outside = self.layers[name].outside.astype(float)
        lines: Any = contour_generator(self.x, self.y, outside).lines(0.5)
        return list(lines)


def fill_from_latest_blast(
    blast: PlannedBlast, model: SiteModel, *, needs_position: bool
) -> tuple[PlannedBlast, list[Diagnostic]]:
    """Return ``blast`` with a missing charge or position from the latest record, and notes."""
    charge_hint, position_hint = OptionHint("charge"), OptionHint("blast", "X,Y")
    notes = []
    if blast.charge is None:
        if model.history.last_charge is None:
            raise BlastwiseError(
                "missing-charge", t"A map needs a charge. Add {charge_hint}.", field="charge"
            )
        blast = replace(blast, charge=model.history.last_charge)
        text = t"The charge is the latest blast's. Change it with {charge_hint}."
        notes.append(Diagnostic("latest-charge-assumed", text))
    if blast.position is not None:
        return blast, notes
    if model.history.last_position:
        text = t"The position is the latest blast's. Change it with {position_hint}."
        notes.append(Diagnostic("latest-position-assumed", text))
        return replace(blast, position=model.history.last_position), notes
    if needs_position:
        raise BlastwiseError(
            "missing-position",
            t"The records have no blast coordinates to place the receptors by. Add "
            t"{position_hint}.",
            field="blast",
        )
    text = t"Coordinates are measured from the blast. Add {position_hint} for the mine's grid."
    return blast, [*notes, Diagnostic("relative-coordinates", text)]


def build_site_map(
    problem: PlanningProblem, cells: int, radius: Amount | None, blast_notes: list[Diagnostic]
) -> SiteMap:
    """Return a map of ``cells`` by ``cells`` nodes for a blast that has a charge."""
    if not MIN_CELLS <= cells <= MAX_CELLS:
        raise BlastwiseError(
            "invalid-option",
            t"{OptionHint('cells')} must be from {MIN_CELLS} to {MAX_CELLS}; got {cells}.",
            field="cells",
        )
    model, inputs = problem.model, problem.blast.to_inputs(problem.units)
    position = (inputs.get("blast_x", 0.0), inputs.get("blast_y", 0.0))
    is_located = problem.blast.position is not None
    limits = _select_limits(problem)
    main_limits = [limit for limit in limits if limit.model is model]
    points = _build_point_table(model, main_limits if problem.has_receptor_list else [])
    if not is_located:
        points = points.iloc[:0]
    x, y = _build_grid_axes(model, position, points, radius, cells)

    node_limits = [] if problem.has_receptor_list else limits
    layers = _build_forecast_layers(
        problem, inputs["charge"], x - position[0], y - position[1], node_limits
    )
    charge_notes: list[Diagnostic] = []
    if problem.has_receptor_list:
        layers["allowed_charge"], charge_notes = _build_blast_position_layer(problem, x, y)
    limit_level = _find_uniform_level(main_limits)
    if limit_level is not None:
        levels = [level for level in layers["upper"].levels if abs(level / limit_level - 1) > 1e-3]
        layers["upper"] = replace(layers["upper"], levels=sorted([*levels, limit_level]))
    return SiteMap(
        problem=problem,
        x=x,
        y=y,
        unit=get_grid_unit(model.units),
        layers=layers,
        blast=position,
        charge=inputs["charge"],
        located=is_located,
        limit_level=limit_level,
        points=points,
        notes=[*charge_notes, *blast_notes, *_build_map_notes(problem, limits, layers)],
    )


def _select_limits(problem: PlanningProblem) -> list[AppliedLimit]:
    """Return the listed receptors' limits, or else the common limits at one recorded distance."""
    if not problem.has_receptor_list:
        if problem.main_limit is None:
            return []
        distances = np.array(problem.model.ranges["distance"][:1])
        return problem.apply_common_limits({"distance": distances})
    receptors = problem.receptors
    if len(receptors) > MAX_RECEPTORS:
        raise RecordsError(
            "too-many-receptors",
            f"A map takes at most {MAX_RECEPTORS:,} receptors; got {len(receptors):,}. Keep those "
            "nearest the pit.",
            field="receptors",
        )
    lacks_coordinates = np.isnan(receptors.coordinates).any(axis=1)
    if lacks_coordinates.any():
        raise RecordsError(
            "missing-coordinates",
            f"The receptor {receptors.names[lacks_coordinates.argmax()]!r} has no coordinates, and "
            "a map needs them. Give it an Easting and a Northing: no receptor is left out.",
            field="receptors",
        )
    return problem.applied_limits


def _find_uniform_level(limits: list[AppliedLimit]) -> float | None:
    """Return the level of ``limits`` if it is the same at every position."""
    levels = {float(level) for limit in limits for level in limit.levels}
    if len(levels) != 1 or any(limit.criterion.by_distance for limit in limits):
        return None
    return levels.pop()


def _build_map_notes(
    problem: PlanningProblem, limits: list[AppliedLimit], layers: dict[str, Layer]
) -> list[str]:
    notes: list[str] = []
    if problem.model.evidence.monitors:
        text = (
            "Median and bound are for unmonitored ground; a monitor's own may differ, and counts "
            "where a receptor bears its name."
        )
        notes.append(Diagnostic("unmonitored-ground", text))
    if any(np.isnan(layer.values).any() for layer in layers.values()):
        text = "The model is not monotone, so it gives no charge outside the data."
        notes.append(Diagnostic("non-monotone-model", text))
    if not limits:
        return notes + problem.build_notes(limits)
    titles = (_format_limit_name(applied, applied.limit.title) for applied in limits)
    names = format_name_list(list(dict.fromkeys(titles)), 4)
    return [
        *notes,
        Diagnostic("mapped-limits", f"Limit: {names}."),
        *problem.build_notes(limits),
        *build_cap_notes(problem, layers["allowed_charge"].values),
    ]


def _format_limit_name(applied: AppliedLimit, name: str) -> str:
    """Return a limit's ``name`` or title, with the records' unit if it is a bare number."""
    unit = applied.model.unit
    return f"{name} {unit}" if applied.criterion.unit is None and unit else name


def _build_point_table(model: SiteModel, limits: list[AppliedLimit]) -> pd.DataFrame:
    readings = model.evidence.readings.to_frame()
    rows = []
    for kind, axes in (("blast", BLAST_POSITION), ("monitor", MONITOR_POSITION)):
        table = readings.reindex(columns=[kind, *axes]).dropna(subset=axes).drop_duplicates(axes)
        if kind not in readings:
            table[kind] = ""
        rows += [(kind, *row, "") for row in table.itertuples(index=False)]
    for limit in limits:
        limit_name = _format_limit_name(limit, limit.limit.name)
        receptors = zip(limit.receptors.names, limit.receptors.coordinates, strict=True)
        rows += [("receptor", name, x, y, limit_name) for name, (x, y) in receptors]
    table = pd.DataFrame(rows, columns=["kind", "name", "x", "y", "limit"])
    return table.astype({"x": float, "y": float})


def _build_grid_axes(
    model: SiteModel,
    position: tuple[float, float],
    points: pd.DataFrame,
    radius: Amount | None,
    cells: int,
) -> tuple[Floats, Floats]:
    """Return the axes of a square around the blast's ``position``, or around all ``points``."""
    centre, grid_unit = np.array(position), get_grid_unit(model.units)
    if radius is not None:
        half_width = read_amount(radius, "radius", grid_unit)
        if not 0 < half_width < 1e7:
            raise BlastwiseError(
                "invalid-option",
                t"{OptionHint('radius')} must be above zero, such as 800m; got {radius}.",
                field="radius",
            )
    else:
        distances = np.array(model.ranges["distance"])
        if unit := model.units["distance"]:
            distances = to_records_unit(distances, unit, "distance", grid_unit)
        min_distance, max_distance = distances
        half_width = _EXTENT_FACTOR * max_distance
        if (points["kind"] != "blast").any():
            coordinates = np.vstack([points[["x", "y"]].to_numpy(), centre])
            centre = (coordinates.min(axis=0) + coordinates.max(axis=0)) / 2
            half_width = _EXTENT_FACTOR * max(np.ptp(coordinates, axis=0).max() / 2, min_distance)
    offsets = np.linspace(-half_width, half_width, cells)
    return centre[0] + offsets, centre[1] + offsets


def _build_forecast_layers(
    problem: PlanningProblem,
    charge: float,
    x_offsets: Floats,
    y_offsets: Floats,
    limits: list[AppliedLimit],
) -> dict[str, Layer]:
    """Return the layers in which the blast is fixed and each node is a receptor."""
    model, blast = problem.model, problem.blast_inputs
    east, north = (axis.ravel() for axis in np.meshgrid(x_offsets, y_offsets))
    origin = np.zeros(len(east))
    distances = problem.compute_distances(
        {"blast_x": origin, "blast_y": origin, "monitor_x": east, "monitor_y": north}
    )
    shape = (len(y_offsets), len(x_offsets))
    medians, bounds, allowed = np.empty((3, len(east)))
    outside, allowed_outside = np.empty((2, len(east)), dtype=bool)
    for chunk in iter_chunks(len(east)):
        columns = {"distance": distances[chunk]}
        if "blast_x" in blast:
            columns["monitor_x"] = blast["blast_x"] + east[chunk]
            columns["monitor_y"] = blast["blast_y"] + north[chunk]
        nodes = problem.build_unnamed_receptors(columns)
        if node_limits := [replace(limit, receptors=nodes) for limit in limits]:
            allowed[chunk], is_extrapolated = find_governing_charges(node_limits)
            allowed_outside[chunk] = is_extrapolated | np.isnan(allowed[chunk])
        forecasts = node_limits[0].forecasts if node_limits else Forecasts(model, nodes.columns)
        summary = forecasts.summarize(
            np.full(len(nodes), charge), problem.confidence, problem.bound
        )
        medians[chunk], bounds[chunk] = summary["median"], summary["upper"]
        outside[chunk] = summary["outside_data"]

    # Amplitudes diverge at the blast itself, where contours would be of no use.
    is_far_field = distances >= np.quantile(distances, _NEAR_FIELD_QUANTILE)
    levels = choose_contour_levels(medians.min(), bounds[is_far_field].max(), model.unit)
    title = "Bound" if problem.bound == "two-se" else f"{100 * problem.confidence:g}% bound"
    outside = outside.reshape(shape)
    layers = {
        "median": Layer("Median", model.unit, medians.reshape(shape), outside, levels),
        "upper": Layer(title, model.unit, bounds.reshape(shape), outside, levels),
    }
    if limits:
        title = "Charge per delay that a receptor at each place would allow"
        layers["allowed_charge"] = _build_charge_layer(
            model, title, allowed.reshape(shape), allowed_outside.reshape(shape)
        )
    return layers


def _build_blast_position_layer(
    problem: PlanningProblem, x: Floats, y: Floats
) -> tuple[Layer, list[Diagnostic]]:
    """Return the layer in which the receptors are fixed and each node is a blast, and notes."""
    solver = _GridSolver(problem, x, y)
    charges, outside = solver.find_node_charges()
    notes = []

    names = np.concatenate([limit.receptors.names for limit in problem.applied_limits])
    position = (np.full(len(names), problem.blast_inputs[axis]) for axis in BLAST_POSITION)
    receptor_charges, is_extrapolated = solver.find_pair_charges(np.arange(len(names)), *position)
    if not np.isnan(receptor_charges).any():
        index = receptor_charges.argmin()
        max_charge = reduce_for_joint_risk(problem.applied_limits, float(receptor_charges[index]))
        amount = format_amount(max_charge, problem.model.units["charge"], exact=True)
        caveat = " (outside the data)" if is_extrapolated[index] else ""
        text = (
            f"At this blast's position the map allows {amount}{caveat}, governed by {names[index]}."
        )
        notes.append(Diagnostic("charge-at-blast", text))
    if has_joint_risk(problem.applied_limits):
        reduced = round_charge_down(np.nan_to_num(charges) * solver.compute_joint_factors())
        charges = np.where(np.isnan(charges), np.nan, reduced)
        text = (
            "The charges are for the whole shot: every limit at every receptor. They are "
            "interpolated between positions, so a plan may differ by a few percent."
        )
        notes.append(Diagnostic("joint-risk-reduction", text))
    title = "Largest charge per delay for a blast at each place"
    return _build_charge_layer(problem.model, title, charges, outside), notes


def _build_charge_layer(model: SiteModel, title: str, charges: Floats, outside: Flags) -> Layer:
    """Return a layer whose contours cover the charges near the recorded range."""
    min_recorded, max_recorded = model.ranges["charge"]
    positive = charges[charges > 0]
    levels = []
    if len(positive):
        high = min(float(positive.max()), max(5 * max_recorded, float(np.quantile(positive, 0.25))))
        low = max(float(positive.min()), min(min_recorded / 2, high / 20))
        levels = choose_contour_levels(low, high, None)
    return Layer(title, model.units["charge"], charges, outside, levels)


def choose_contour_levels(low: float, high: float, unit: str | None) -> list[float]:
    """Return round numbers between two values: 1, 2, 5 and so on, or steps of 5 dB.

    >>> choose_contour_levels(0.4, 60, "mm/s"), choose_contour_levels(101, 118, "dB")
    ([0.5, 1.0, 2.0, 5.0, 10.0, 20.0, 50.0], [105.0, 110.0, 115.0])
    """
    if not 0 < low <= high < np.inf:
        return []
    if unit == "dB":
        return (5 * np.arange(np.ceil(low / 5), np.floor(high / 5) + 1)).tolist()
    decades = 10 ** np.arange(np.floor(np.log10(low)), np.ceil(np.log10(high)) + 1)
    for mantissas in _CONTOUR_MANTISSAS:
        levels = [float(f"{level:.2g}") for level in np.outer(decades, mantissas).ravel()]
        levels = [level for level in levels if low <= level <= high]
        if len(levels) <= MAX_CONTOUR_LEVELS:
            break
    return levels


class _GridSolver:
    """Finds the charge that a problem's receptors allow for a blast at each node of a grid.

    A receptor id indexes the receptors of all applied limits in turn. ``blocks`` is an array of
    three rows: a receptor id, and the row and the column of a square block's first node.
    """

    def __init__(self, problem: PlanningProblem, x: Floats, y: Floats) -> None:
        self._problem = problem
        self._x, self._y = x, y
        self._limits = problem.applied_limits
        counts = [len(limit.receptors) for limit in self._limits]
        self._first_ids = np.cumsum([0, *counts])
        self._limit_indices = np.repeat(np.arange(len(counts)), counts)
        self._coordinates = np.vstack([limit.receptors.coordinates for limit in self._limits])
        self._cap = float(round_charge_down(problem.charge_cap))

    def find_pair_charges(
        self, receptor_ids: Integers, x: Floats, y: Floats, *, cap: float | None = None
    ) -> tuple[Floats, Flags]:
        """Return each receptor's largest charge for a blast at its x and y, and ``outside``."""
        charges = np.empty(len(receptor_ids))
        outside = np.empty(len(receptor_ids), dtype=bool)
        for rows, limit in self._iter_pair_limits(receptor_ids, x, y):
            charges[rows] = find_max_charges(limit, cap=cap)
            outside[rows] = limit.is_outside_data(charges[rows])
        return charges, outside

    def find_node_charges(self) -> tuple[Floats, Flags]:
        """Return the minimum of the receptors' charges at each node, and ``outside``.

        Each node is solved exactly, but only for the receptors that could govern its block.
        """
        x, y = self._x, self._y
        blocks, size = self._find_candidate_blocks()
        minima = np.full(len(y) * len(x), self._cap)
        outside = np.ones(len(y) * len(x), dtype=bool)
        step = max(CHUNK_SIZE // size**2, 1)
        for start in range(0, blocks.shape[1], step):
            chunk = blocks[:, start : start + step]
            receptor_ids, rows, columns = self._expand_blocks(chunk, np.arange(size))
            charges, is_extrapolated = self.find_pair_charges(receptor_ids, x[columns], y[rows])
            nodes = rows * len(x) + columns
            with np.errstate(invalid="ignore"):
                np.minimum.at(minima, nodes, charges)
            governs = charges == minima[nodes]
            outside[nodes[governs]] = is_extrapolated[governs]
        outside |= np.isnan(minima)
        return minima.reshape(len(y), -1), outside.reshape(len(y), -1)

    def compute_joint_factors(self) -> Floats:
        """Return the factor on each node's charge that makes the whole shot's risk acceptable.

        The factor falls with the crowding: the number of receptors that nearly govern. It is
        solved exactly at a few nodes of a coarse grid that span the crowding, and the lower
        envelope of those solutions is interpolated.
        """
        count = len(self._limit_indices)
        side = int(np.clip(np.sqrt(_COARSE_GRID_SOLUTIONS / count), *_COARSE_GRID_SIDES))
        side = min(side, len(self._x))
        x, y = (np.linspace(axis[0], axis[-1], side) for axis in (self._x, self._y))
        receptor_ids, rows, columns = np.indices((count, side, side)).reshape(3, -1)
        charges, _ = self.find_pair_charges(receptor_ids, x[columns], y[rows], cap=8 * self._cap)
        charges = np.nan_to_num(charges.reshape(count, -1))
        minima = np.minimum(charges.min(axis=0), self._cap)
        crowding = ((minima / np.fmax(charges, 1e-3)) ** _EXCEEDANCE_EXPONENT).sum(axis=0)
        # A small charge's steps are too coarse to measure a factor.
        nodes = np.flatnonzero(minima >= np.median(minima) / 2)
        nodes = nodes[np.argsort(crowding[nodes])]
        low, high = np.maximum(crowding[nodes[[0, -1]]], 0.5)
        targets = np.geomspace(low, high, _JOINT_RISK_NODES)
        nodes = nodes[np.unique(np.searchsorted(crowding[nodes], targets).clip(max=len(nodes) - 1))]
        factors = [
            self.reduce_node_charge(x[node % side], y[node // side], minima[node])
            / max(minima[node], 1e-3)
            for node in nodes
        ]
        coarse = np.interp(crowding, crowding[nodes], np.minimum.accumulate(factors))
        weights = np.array([np.interp(self._x, x, column) for column in np.eye(side)])
        return weights.T @ coarse.reshape(side, side) @ weights

    def reduce_node_charge(self, x: float, y: float, charge: float) -> float:
        """Return the largest charge up to ``charge`` for the whole shot at one position."""
        ids = np.arange(len(self._limit_indices))
        pairs = self._iter_pair_limits(ids, np.full(len(ids), x), np.full(len(ids), y))
        return reduce_for_joint_risk([limit for _, limit in pairs], float(charge))

    def _iter_pair_limits(
        self, receptor_ids: Integers, x: Floats, y: Floats
    ) -> Iterator[tuple[Integers, AppliedLimit]]:
        """Yield chunks of pairs of a receptor and a blast position: their rows and their limit."""
        limit_indices = self._limit_indices[receptor_ids]
        for index in np.unique(limit_indices):
            limit, limit_rows = self._limits[index], np.flatnonzero(limit_indices == index)
            for chunk in iter_chunks(len(limit_rows)):
                rows = limit_rows[chunk]
                receptors = limit.receptors.select_rows(receptor_ids[rows] - self._first_ids[index])
                columns = receptors.columns | {"blast_x": x[rows], "blast_y": y[rows]}
                # A listed distance that is under the coordinates' stays that much shorter.
                computed = self._problem.compute_distances(receptors.columns)
                shortfall = computed - receptors.columns["distance"]
                distances = self._problem.compute_distances(columns) - shortfall
                columns["distance"] = np.maximum(distances, MIN_DISTANCE)
                yield rows, replace(limit, receptors=replace(receptors, columns=columns))

    def _find_candidate_blocks(self) -> tuple[Integers, int]:
        """Return the blocks that a receptor could govern, and their size, by quadtree pruning."""
        width, height = len(self._x), len(self._y)
        size = 1 << ((max(width, height) - 1) // _INITIAL_BLOCKS_PER_SIDE).bit_length()
        shape = (len(self._limit_indices), math.ceil(height / size), math.ceil(width / size))
        blocks = np.indices(shape).reshape(3, -1) * np.array([[1], [size], [size]])
        while size > 1:
            blocks = blocks[:, self._can_govern_blocks(blocks, size)]
            if size == 2 or blocks.shape[1] * size**2 < _MIN_RECEPTORS_PER_NODE * width * height:
                break
            size //= 2
            blocks = self._expand_blocks(blocks, np.array([0, size]))
        return blocks, size

    def _can_govern_blocks(self, blocks: Integers, size: int) -> Flags:
        """Return whether each receptor could govern a node of its block, from the corners."""
        x, y = self._x, self._y
        receptor_ids, first_rows, first_columns = blocks
        rows = np.minimum(first_rows + size * np.array([[0], [0], [1], [1]]), len(y) - 1)
        columns = np.minimum(first_columns + size * np.array([[0], [1], [0], [1]]), len(x) - 1)
        shape = (len(self._limit_indices), len(y), len(x))
        corner_keys = np.ravel_multi_index((receptor_ids, rows, columns), shape).ravel()
        unique_keys, inverse = np.unique(corner_keys, return_inverse=True)
        ids, y_indices, x_indices = np.unravel_index(unique_keys, shape)
        # Under the usual cap, all distant receptors would tie for the minimum.
        charges, _ = self.find_pair_charges(ids, x[x_indices], y[y_indices], cap=2 * self._cap + 2)
        corner_charges = charges[inverse].reshape(4, -1)

        _, block_indices = np.unique(first_rows * len(x) + first_columns, return_inverse=True)
        ceilings = np.full(len(block_indices), self._cap)
        with np.errstate(invalid="ignore"):
            np.minimum.at(ceilings, block_indices, corner_charges.max(axis=0))
        # Charges are rounded down, so a true one may be a whole step higher.
        ceilings = (_BLOCK_SLACK * ceilings + np.where(ceilings < 10, 0.1, 1))[block_indices]
        # The corners say little of a block that the receptor is in or beside.
        centres = np.column_stack([x[columns].mean(axis=0), y[rows].mean(axis=0)])
        distances = np.hypot(*(self._coordinates[receptor_ids] - centres).T)
        is_adjacent = distances < 2 * size * (x[1] - x[0])
        return is_adjacent | ~(corner_charges.min(axis=0) > ceilings)

    def _expand_blocks(self, blocks: Integers, steps: Integers) -> Integers:
        """Return the nodes of the grid that lie ``steps`` up and across from each block's first."""
        offsets = np.stack(np.meshgrid([0], steps, steps)).reshape(3, 1, -1)
        nodes = (blocks[:, :, None] + offsets).reshape(3, -1)
        return nodes[:, (nodes[1] < len(self._y)) & (nodes[2] < len(self._x))]
