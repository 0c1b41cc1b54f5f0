"""Lays out a pattern in an outline, as a drill plan that is within the charge limit.

outline, rows -> collars -> decks -> firing times -> `DrillPlanEvaluator` -> Holes

Production rows are parallel to the free face, from one burden behind it. The wall is the edges that
face away from the free face. A presplit row lies on it, and a buffer row follows it at a stand-off.
Holes are vertical. Lengths here are in m, diameters in mm, charges in kg and times in ms.

>>> from blastwise.records.outline import build_outline
>>> outline = build_outline([(0, 0), (20, 0), (20, 9), (0, 9)])
>>> row = RowSpec(burden=4, spacing=5, diameter=115, bench_height=10, stemming=3, charge=60)
>>> holes = build_layout(outline, row)
>>> len(holes), holes.charge_per_delay
(8, 60.0)
"""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from blastwise.arrays import Flags, Floats, Integers
from blastwise.diagnostics import Diagnostic, OptionHint
from blastwise.errors import BlastwiseError
from blastwise.formatting import format_amount, format_name_list
from blastwise.planning.holes import DrillPlanEvaluator
from blastwise.records.drill_plan import ELECTRONIC, Holes
from blastwise.records.outline import Outline
from blastwise.units import convert_units

if TYPE_CHECKING:
    from blastwise.planning.problem import PlanningProblem

PRODUCTION, BUFFER, PRESPLIT = "production", "buffer", "presplit"
MAX_HOLES = 20_000
MAX_DECKS = 4
MAX_DURATION = 20_000
"""In ms: a round figure for the longest delay that an electronic detonator takes."""
DECK_STEMMING_DIAMETERS = 12
"""The length of the stemming between two decks, and the shortest deck, in hole diameters."""

_DELAYS = (17, 25, 42, 12, 9)
"""The intervals between successive charges, in ms and in order of preference."""
_HOLE_RELIEF, _ROW_RELIEF = 4, 15
"""The shortest intervals: ms per m of spacing along a row, and per m of burden between rows."""
_PRESPLIT_LEAD = 100
_MIN_FACING_COSINE = 0.5
_TOLERANCE = 0.002
_SAMPLES_PER_SPACING = 20
_MAX_ATTEMPTS = 12


@dataclass(frozen=True, kw_only=True)
class RowSpec:
    """The holes of one kind of row, in m, mm (``diameter``) and kg.

    Attributes
    ----------
    burden
        The distance to the row in front, or to the free face. A presplit row does not use it.
    stand_off
        The distance from the wall: of a buffer row, or the minimum for production rows. The row in
        front of a presplit stands off by half its burden unless this is given.
    bench_height, subdrill
        Their sum is the hole's length.
    charge, decks
        The charge of the whole hole, and the number of equal, separately fired decks that share it.
    """

    spacing: float
    diameter: float
    bench_height: float
    stemming: float
    charge: float
    burden: float = 0.0
    stand_off: float = 0.0
    subdrill: float = 0.0
    decks: int = 1

    @property
    def length(self) -> float:
        """The length of a hole."""
        return self.bench_height + self.subdrill

    @property
    def deck_stemming(self) -> float:
        """The length of the stemming between two decks."""
        return math.ceil(DECK_STEMMING_DIAMETERS * self.diameter / 100) / 10

    def compute_deck_length(self, deck_count: int) -> float:
        """Return the length of each of ``deck_count`` decks."""
        return (self.length - self.stemming - (deck_count - 1) * self.deck_stemming) / deck_count


def build_layout(
    outline: Outline,
    production: RowSpec,
    *,
    buffer: RowSpec | None = None,
    presplit: RowSpec | None = None,
    is_staggered: bool = False,
    length_unit: str = "m",
    charge_unit: str = "kg",
    blast: str = "",
    build_problem: Callable[[Holes], PlanningProblem] | None = None,
) -> Holes:
    """Return the drill plan of a pattern in ``outline``. `export` writes it in every format.

    The presplit fires first. The other charges fire one at a time, away from the free face, unless
    the blast would then last over ``MAX_DURATION``. A hole that is over the limit gets more decks,
    whose stemming displaces some of its charge. The plan's ``notes`` report each such change.

    Parameters
    ----------
    outline
        What ``blastwise.io.read_outline`` returns.
    production, buffer, presplit
        The rows. Production rows fill the outline, and there is one row of each other kind.
    is_staggered
        Whether every second production row is shifted by half a spacing.
    length_unit, charge_unit
        The units of the plan: the site's grid and charge. An outline with no unit is in the first.
    blast
        The blast's id.
    build_problem
        Returns the problem that assesses a plan, such as
        ``lambda holes: site.question(holes=holes).problem``. Without it no limit is checked.

    Raises
    ------
    BlastwiseError
        With the code ``invalid-row``, ``too-many-holes``, ``outline-too-small`` or
        ``layout-over-limit``.
    """
    given = {PRESPLIT: presplit, PRODUCTION: production, BUFFER: buffer}
    specs = {kind: _validate_row(kind, spec) for kind, spec in given.items() if spec}
    back_kind = BUFFER if buffer else PRODUCTION
    if presplit and (back := specs[back_kind]).stand_off <= presplit.stand_off:
        specs[back_kind] = replace(back, stand_off=presplit.stand_off + back.burden / 2)
    outline = outline.convert_unit(length_unit)
    block = _Block(outline.convert_unit("m"))
    collars = _locate_collars(block, specs, is_staggered, length_unit)
    loader = _Loader(collars, specs, outline, charge_unit, blast)
    holes, notes = _fit_to_limit(loader, build_problem)
    return replace(holes, notes=[*notes, *_describe_geometry(block, collars, specs, length_unit)])


def _validate_row(kind: str, spec: RowSpec) -> RowSpec:
    def build_error(reason: str) -> BlastwiseError:
        return BlastwiseError("invalid-row", f"In the {kind} row, {reason}.")

    optional = ["stand_off", "subdrill", "stemming", *(["burden"] if kind == PRESPLIT else [])]
    for name, value in vars(spec).items():
        minimum = 0 if name in optional else 0.1
        if not minimum <= value < math.inf:
            raise build_error(f"{name} must be {minimum:g} or more; got {value:g}")
    max_decks = 1 if kind == PRESPLIT else MAX_DECKS
    if spec.decks not in range(1, max_decks + 1):
        raise build_error(f"decks must be a whole number up to {max_decks}; got {spec.decks:g}")
    if spec.compute_deck_length(spec.decks) <= 0:
        raise build_error(
            f"the stemming of {spec.decks:g} deck(s), {spec.stemming:g} m at the collar, leaves "
            f"no room for a charge in a hole of {spec.length:g} m"
        )
    return replace(spec, decks=int(spec.decks))


# Collars


class _Block:
    """An outline in m, in coordinates ``u`` along the free face and ``v`` into the rock."""

    def __init__(self, outline: Outline) -> None:
        self.outline = outline
        points = outline.corners[:, :2] - outline.corners[0, :2]
        east, north = points[1] / np.hypot(*points[1])
        side = np.sign(outline.signed_area)
        self.axes = np.array([[east, north], [-side * north, side * east]])
        # In these coordinates the corners run anticlockwise.
        self.starts = points @ self.axes.T
        self.ends = np.roll(self.starts, -1, axis=0)
        self.lengths = np.hypot(*(self.ends - self.starts).T)
        self.directions = (self.ends - self.starts) / self.lengths[:, None]
        cosines = -self.directions[:, 0]
        self.is_front = cosines <= -_MIN_FACING_COSINE
        # A pointed outline may have no edge that is nearly parallel to the free face.
        self.is_wall = cosines >= min(_MIN_FACING_COSINE, cosines.max() / 2)

    def to_grid(self, points: Floats) -> Floats:
        """Return each point's easting, northing and elevation, on the corners' best-fit plane."""
        corners = self.outline.corners
        is_known = np.isfinite(corners[:, 2])
        elevations = np.zeros(len(points))
        if is_known.any():
            centre, mean = self.starts[is_known].mean(axis=0), corners[is_known, 2].mean()
            slopes = np.linalg.lstsq(self.starts[is_known] - centre, corners[is_known, 2] - mean)[0]
            elevations = mean + (points - centre) @ slopes
        return np.column_stack([corners[0, :2] + points @ self.axes, elevations])

    def compute_distances(self, points: Floats, edge_mask: Flags) -> Floats:
        """Return each point's distance to the nearest of the edges in ``edge_mask``."""
        distances = np.full(len(points), np.inf)
        for edge in np.flatnonzero(edge_mask):
            offsets, direction = points - self.starts[edge], self.directions[edge]
            along = np.clip(offsets @ direction, 0, self.lengths[edge])
            distances = np.minimum(distances, np.hypot(*(offsets - along[:, None] * direction).T))
        return distances

    def select_clear_points(self, points: Floats, burden: float, stand_off: float) -> Floats:
        """Return the points at least ``burden`` from the front and ``stand_off`` from the wall."""
        is_clear = self.compute_distances(points, self.is_front) >= burden - _TOLERANCE
        is_clear &= self.compute_distances(points, self.is_wall) >= stand_off - _TOLERANCE
        return points[is_clear]

    def find_crossings(self, v: float) -> Floats:
        """Return, in order, each ``u`` at which the line at ``v`` crosses the outline."""
        is_crossed = (self.starts[:, 1] > v) != (self.ends[:, 1] > v)
        starts, directions = self.starts[is_crossed], self.directions[is_crossed]
        return np.sort(starts[:, 0] + (v - starts[:, 1]) * directions[:, 0] / directions[:, 1])

    def sample_wall(self, stand_off: float, step: float) -> Floats:
        """Return points ``step`` apart on each edge of the wall, moved in by ``stand_off``."""
        samples = []
        for edge in np.flatnonzero(self.is_wall)[::-1]:
            direction = self.directions[edge]
            start = self.ends[edge] + stand_off * np.array([-direction[1], direction[0]])
            distances = np.arange(0, self.lengths[edge] + _TOLERANCE, step)
            samples.append(start - distances[:, None] * direction)
        return np.concatenate(samples)


def _locate_collars(
    block: _Block, specs: Mapping[str, RowSpec], is_staggered: bool, length_unit: str
) -> pd.DataFrame:
    """Return each hole's ``hole_type``, ``hole_row``, ``hole``, ``u``, ``v`` and position."""
    production = specs[PRODUCTION]
    _require_plausible_count(block, specs, length_unit)
    rows = [
        (kind, name, _locate_wall_row(block, specs[kind]))
        for kind, name in ((BUFFER, "B"), (PRESPLIT, "PS"))
        if kind in specs
    ]
    points = _locate_production_holes(block, production, is_staggered)
    points = block.select_clear_points(points, production.burden, _compute_wall_clearance(specs))
    if not len(points):
        depth = production.burden + _compute_wall_clearance(specs)
        raise BlastwiseError(
            "outline-too-small",
            t"No production hole fits in {block.outline.source}. One row needs "
            t"{_format_length(depth, length_unit)} from the free face to the wall, and "
            t"{_format_length(production.spacing, length_unit)} along the face. Check the corners, "
            t"their unit and {OptionHint('free_face')}.",
            field="outline",
        )
    parts = np.split(points, np.flatnonzero(np.diff(points[:, 1])) + 1)
    rows[:0] = [(PRODUCTION, f"R{number}", part) for number, part in enumerate(parts, start=1)]
    labels = [
        (kind, name, f"{name}-{index + 1}") for kind, name, row in rows for index in range(len(row))
    ]
    points = np.concatenate([row for _, _, row in rows])
    collars = pd.DataFrame(labels, columns=["hole_type", "hole_row", "hole"])
    collars[["u", "v", "x", "y", "z"]] = np.column_stack([points, block.to_grid(points)])
    return collars


def _require_plausible_count(block: _Block, specs: Mapping[str, RowSpec], length_unit: str) -> None:
    production, depth = specs[PRODUCTION], np.ptp(block.starts[:, 1])
    fill_count = max(abs(block.outline.signed_area) / production.spacing, depth) / production.burden
    wall_length = block.lengths[block.is_wall].sum()
    wall_count = sum(wall_length / spec.spacing for spec in specs.values())
    if fill_count + wall_count > MAX_HOLES:
        size = " by ".join(_format_length(span, length_unit) for span in np.ptp(block.starts, 0))
        raise BlastwiseError(
            "too-many-holes",
            f"There would be about {fill_count + wall_count:,.0f} holes in {block.outline.source}, "
            f"which is {size}; the maximum is {MAX_HOLES:,}. Check its corners and their unit.",
            field="outline",
        )


def _compute_wall_clearance(specs: Mapping[str, RowSpec]) -> float:
    """Return the minimum distance from a production hole to the wall."""
    clearance = specs[PRODUCTION].stand_off
    if BUFFER in specs:
        return max(clearance, specs[BUFFER].stand_off + specs[BUFFER].burden)
    return clearance


def _locate_production_holes(block: _Block, spec: RowSpec, is_staggered: bool) -> Floats:
    """Return the nodes in the outline of a lattice that is centred on the free face, row by row."""
    hole_count = max(round(block.lengths[0] / spec.spacing), 1)
    margin = (block.lengths[0] - (hole_count - 1) * spec.spacing) / 2
    depths = block.starts[:, 1] / spec.burden
    points = [np.empty((0, 2))]
    for row in range(math.floor(depths.min()), math.ceil(depths.max()) + 1):
        offset = margin + (spec.spacing / 2 if is_staggered and row % 2 == 0 else 0)
        # A row that lies on the wall counts as inside.
        crossings = block.find_crossings(row * spec.burden - _TOLERANCE)
        for start, end in (crossings.reshape(-1, 2) - offset) / spec.spacing:
            u = offset + spec.spacing * np.arange(math.ceil(start), math.floor(end) + 1)
            points.append(np.column_stack([u, np.full(len(u), row * spec.burden)]))
    return np.concatenate(points)


def _locate_wall_row(block: _Block, spec: RowSpec) -> Floats:
    """Return holes that follow the wall, each the first sample a spacing from all before it."""
    from scipy.spatial import KDTree

    samples = block.sample_wall(spec.stand_off, spec.spacing / _SAMPLES_PER_SPACING)
    samples = block.select_clear_points(samples, spec.burden, spec.stand_off)
    is_on_edge = block.compute_distances(samples, block.lengths > 0) < _TOLERANCE
    tree, is_free, selected = KDTree(samples), np.ones(len(samples), bool), []
    for index, (u, v) in enumerate(samples):
        if is_free[index] and (is_on_edge[index] or (block.find_crossings(v) < u).sum() % 2):
            selected.append(index)
            is_free[tree.query_ball_point((u, v), spec.spacing - _TOLERANCE)] = False
    return samples[selected]


def _describe_geometry(
    block: _Block, collars: pd.DataFrame, specs: Mapping[str, RowSpec], length_unit: str
) -> Iterator[Diagnostic]:
    burden, production = specs[PRODUCTION].burden, collars[collars["hole_type"] == PRODUCTION]
    depths = np.concatenate([block.starts[block.is_wall, 1], block.ends[block.is_wall, 1]])
    depths -= _compute_wall_clearance(specs)
    last_row_depth = (depths.min() + _TOLERANCE) // burden * burden
    if (excess := min(depths.max() - last_row_depth, burden)) > burden / 4:
        yield Diagnostic(
            "uneven-back-row",
            f"The outline is not a whole number of burdens deep, so up to "
            f"{_format_length(excess, length_unit)} more rock than designed lies behind the last "
            "production row. Move the outline's back edge, or add easer holes.",
        )
    if names := list(production["hole"][production["v"] < burden / 2]):
        yield Diagnostic(
            "holes-ahead-of-face",
            "These holes are not behind the line of the free face. They fire first, and need a "
            f"face of their own: {format_name_list(names)}.",
        )
    for kind in specs.keys() - set(collars["hole_type"]):
        yield Diagnostic("row-omitted", f"The outline has no room for the {kind} row.")
    text = "The collars lie on a plane through the outline's corners. Survey them before drilling."
    if np.isnan(block.outline.corners[:, 2]).all():
        text = "The outline has no elevations, so every collar is at 0. A rig needs the real ones."
    yield Diagnostic("collar-elevations", text)


def _format_length(metres: float, unit: str) -> str:
    return format_amount(convert_units(float(metres), "m", unit), unit)


# Charges and firing times


@dataclass(frozen=True)
class _Loader:
    """Turns the ``collars`` into decks and firing times. ``outline`` has the unit of length."""

    collars: pd.DataFrame
    specs: Mapping[str, RowSpec]
    outline: Outline
    charge_unit: str
    blast: str

    def get_hole_values(self, get_value: Callable[[RowSpec], float]) -> np.ndarray:
        """Return a value of each hole's specification."""
        values = {kind: get_value(spec) for kind, spec in self.specs.items()}
        return self.collars["hole_type"].map(values).to_numpy()

    def build_decks(self, deck_counts: Integers) -> pd.DataFrame:
        """Return a row for each deck, top first, with its hole's row of ``collars`` as index."""
        length_unit, rows = self.outline.unit or "m", []
        for kind, count in zip(self.collars["hole_type"], deck_counts.tolist(), strict=True):
            spec = self.specs[kind]
            length = spec.compute_deck_length(count)
            charge = spec.charge / spec.decks * (length / spec.compute_deck_length(spec.decks))
            tops = (spec.stemming + deck * (length + spec.deck_stemming) for deck in range(count))
            rows += [(spec.length, spec.diameter, charge, top, length) for top in tops]
        hole_lengths, diameters, charges, tops, lengths = np.array(rows).T
        decks = self.collars.loc[self.collars.index.repeat(deck_counts)]
        x, y, z = decks[["x", "y", "z"]].to_numpy().T
        metres = {"hole_x": x, "hole_y": y, "hole_z": z, "toe_x": x, "toe_y": y}
        metres |= {"toe_z": z - hole_lengths, "charge_top": tops, "charge_length": lengths}
        return decks.assign(
            **{name: convert_units(metres[name], "m", length_unit).round(3) + 0 for name in metres},
            blast=self.blast,
            hole_diameter=diameters.round(3),
            charge_per_hole=np.floor(convert_units(charges, "kg", self.charge_unit) * 10 + 1e-6)
            / 10,
            detonator=ELECTRONIC,
        )

    def compute_times(self, decks: pd.DataFrame, delay: int, group_size: int) -> Floats:
        """Return each deck's time, in multiples of ``delay``, with as few in each as is possible.

        The presplit fires in groups of ``group_size``. The other decks fire in the order of an
        echelon, and none before its time in that echelon.
        """
        spec = self.specs[PRODUCTION]
        hole_interval = _HOLE_RELIEF * spec.spacing
        row_interval = max(_ROW_RELIEF * spec.burden, 2 * hole_interval)
        is_presplit = (decks["hole_type"] == PRESPLIT).to_numpy()
        slots = np.zeros(len(decks))
        slots[is_presplit] = np.arange(is_presplit.sum()) // group_size
        first_slot = slots.max() + math.ceil(_PRESPLIT_LEAD / delay) if is_presplit.any() else 0

        # A buffer hole counts as a whole row behind the production row in front of it.
        rows = np.ceil((decks["v"].to_numpy() - _TOLERANCE) / spec.burden)
        echelon = decks["u"].to_numpy() / spec.spacing * hole_interval + rows * row_interval
        order = np.flatnonzero(~is_presplit)[np.argsort(echelon[~is_presplit], kind="stable")]
        earliest = ((echelon[order] - echelon[order[0]]) / delay).round()
        free_slot_count = max(MAX_DURATION / delay - first_slot - earliest[-1], 1)
        decks_per_slot = math.ceil(len(order) / free_slot_count)
        ranks = np.arange(len(order))
        # A queue: each deck takes the first free position at or after its earliest slot.
        positions = ranks + np.maximum.accumulate(earliest * decks_per_slot - ranks)
        slots[order] = first_slot + positions // decks_per_slot
        return delay * slots

    def build_holes(self, decks: pd.DataFrame, times: Floats) -> Holes:
        """Return the drill plan of ``decks``."""
        source = f"the layout of {self.outline.source}"
        holes = Holes.from_decks(
            decks.assign(firing_time=times), self.outline.unit, self.charge_unit, source
        )
        return replace(holes, outline=self.outline)


def _fit_to_limit(
    loader: _Loader, build_problem: Callable[[Holes], PlanningProblem] | None
) -> tuple[Holes, list[Diagnostic]]:
    """Return the first acceptable plan and its notes, adding decks to the holes that need them."""
    deck_counts = initial_counts = loader.get_hole_values(lambda spec: spec.decks)
    max_counts = loader.get_hole_values(_count_max_decks)
    is_presplit = (loader.collars["hole_type"] == PRESPLIT).to_numpy()
    production, presplit = loader.specs[PRODUCTION], loader.specs.get(PRESPLIT)
    group_size = max(int(production.charge / production.decks / (presplit or production).charge), 1)
    for _ in range(_MAX_ATTEMPTS):
        decks = loader.build_decks(deck_counts)
        timings = _list_timings(loader, decks, group_size)
        holes = loader.build_holes(decks, timings[0])
        if build_problem is None:
            text = "These charges and firing times are not checked against any vibration limit."
            return holes, [Diagnostic("limit-not-checked", text), _describe_timing(holes)]
        evaluator = DrillPlanEvaluator(build_problem(holes))
        for times in timings:
            if evaluator.is_acceptable(replace(evaluator.planned, times=times)):
                holes = loader.build_holes(decks, times)
                names = list(loader.collars["hole"][deck_counts > initial_counts])
                titles = dict.fromkeys(item.limit.limit.title for item in evaluator.evaluators)
                text = f"This plan's forecast is within every limit: {'; '.join(titles)}."
                notes = [Diagnostic("layout-within-limit", text), _describe_timing(holes)]
                return holes, notes + _describe_decking(loader, holes, names)
        allowed = evaluator.find_allowed_charges()
        fractions = pd.Series(allowed / evaluator.planned.charges, decks.index)
        fractions = fractions.groupby(level=0).min().to_numpy()
        new_counts = np.minimum(deck_counts + ((fractions < 1) & ~is_presplit), max_counts)
        new_size = max(int(group_size * fractions[is_presplit].min(initial=1)), 1)
        # Where decks already share a time, more of them would only share it further.
        is_exhausted = (new_counts == deck_counts).all() or _count_simultaneous_decks(holes) > 1
        if is_exhausted and new_size == group_size:
            break
        deck_counts, group_size = deck_counts if is_exhausted else new_counts, new_size
    raise _build_limit_error(evaluator, allowed)


def _count_simultaneous_decks(holes: Holes, *, is_presplit: bool = False) -> int:
    """Return the most decks that fire at one time, in the presplit or else in the other rows."""
    mask = (holes.details["hole_type"] == PRESPLIT) == is_presplit
    return int(holes.table["firing_time"][mask].value_counts().to_numpy().max(initial=0))


def _count_max_decks(spec: RowSpec) -> int:
    counts = range(1, MAX_DECKS + 1)
    fitting = [count for count in counts if spec.compute_deck_length(count) >= spec.deck_stemming]
    return max([spec.decks, *fitting])


def _list_timings(loader: _Loader, decks: pd.DataFrame, group_size: int) -> list[Floats]:
    """Return the decks' times for each delay with which the blast is short enough."""
    timings = [loader.compute_times(decks, delay, group_size) for delay in _DELAYS]
    if not (usable := [times for times in timings if times.max() <= MAX_DURATION]):
        raise BlastwiseError(
            "too-many-holes",
            f"The blast would last {min(map(np.max, timings)) / 1000:,.0f} s; the maximum is "
            f"{MAX_DURATION / 1000:g} s. Divide {loader.outline.source} into several blasts.",
            field="outline",
        )
    return usable


def _describe_timing(holes: Holes) -> Diagnostic:
    times, max_count = holes.table["firing_time"], _count_simultaneous_decks(holes)
    delay = np.gcd.reduce(times.to_numpy(int)) or _DELAYS[0]
    text = (
        f"The charges fire {'one' if max_count == 1 else f'up to {max_count}'} at a time, away "
        f"from the free face and at least {delay} ms apart, with electronic detonators. The blast "
        f"lasts {times.max():,.0f} ms."
    )
    if group_size := _count_simultaneous_decks(holes, is_presplit=True):
        text += f" The presplit fires first, {group_size} at a time."
    return Diagnostic("layout-timing", text)


def _describe_decking(loader: _Loader, holes: Holes, names: list[str]) -> list[Diagnostic]:
    if not names:
        return []
    designed = loader.build_decks(loader.get_hole_values(lambda spec: spec.decks))
    loss = 1 - holes.total_charge / designed["charge_per_hole"].sum()
    text = (
        f"To meet the limit, {len(names):,} of the holes have more decks than the pattern: "
        f"{format_name_list(names)}. The stemming between the decks displaces {loss:.0%} of the "
        "blast's charge, so expect coarser rock there."
    )
    return [Diagnostic("holes-decked", text)]


def _build_limit_error(evaluator: DrillPlanEvaluator, allowed: Floats) -> BlastwiseError:
    load, holes = evaluator.planned, evaluator.holes
    fractions = allowed / load.charges
    worst = int(fractions.argmin())
    receptor = min(
        (scale, name)
        for item in evaluator.evaluators
        for scale, name in zip(
            item.compute_max_scales(load), item.limit.receptors.names, strict=True
        )
    )[1]
    names = evaluator.decks["hole"]
    charge, maximum = (
        format_amount(values[worst], holes.unit) for values in (load.charges, allowed)
    )
    advice = "Use a smaller hole or a lower bench, or move the outline away from it."
    if _count_simultaneous_decks(holes) > 1:
        advice = "The blast is too large to fire one charge at a time: divide the outline."
    if receptor in evaluator.problem.blocked_receptors:
        advice = "An unresolved exceedance there blocks every charge."
    return BlastwiseError(
        "layout-over-limit",
        f"No layout of this pattern is within the limit at {receptor or 'the receptor'}. At best "
        f"{names[fractions < 1].nunique():,} of {len(holes):,} holes are over "
        f"it: hole {names.iloc[worst]} has {charge} in a deck, and may have {maximum}. {advice}",
        field="outline",
    )
