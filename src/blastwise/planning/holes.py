"""A drill plan under a problem's limits: whether it passes, and each deck's allowed charge.

`WindowEvaluator` and `TimingEvaluator` assess one limit, and `DrillPlanEvaluator` combines them.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from blastwise.arrays import Flags, Floats, Integers
from blastwise.diagnostics import Diagnostic, select_ignored_input_notes
from blastwise.forecasting.columns import convert_column_units
from blastwise.forecasting.drill_plans import LengthScales
from blastwise.forecasting.evidence import Timing
from blastwise.forecasting.forecasts import Forecasts
from blastwise.formatting import format_amount, format_name_list
from blastwise.models.base import BLAST_POSITION, MONITOR_POSITION, Forecast
from blastwise.models.timing import CHARGE_POWER, DISTANCE_POWER, TIMING_INPUTS, TIMING_LEVEL, Shot
from blastwise.planning.acceptance import (
    ShotRisk,
    compute_log_ratios,
    find_largest_acceptable,
    is_joint_risk_acceptable,
    iter_chunks,
    require_max_charges,
    round_charge_down,
)
from blastwise.planning.problem import AppliedLimit, PlanningProblem
from blastwise.records.delays import build_delay_windows
from blastwise.records.drill_plan import Holes

type LimitGroups = list[tuple[Integers, AppliedLimit]]
"""Groups of a limit's receptors: their rows, and the limit at those rows."""

CLEAR_INTERVAL = 17.0
"""The interval, in ms, from which two decks do not add to each other's effective charge."""
_CROWDING_TOLERANCE = 1.001
_BISECTION_STEPS = 10
_ROUNDING = 1e-9
_OFFSET = "uncredited gain"
_MAX_DECKS = 4
_MAX_LISTED_PROBLEMS = 5


@dataclass(frozen=True)
class DeckLoad:
    """The charge and the firing time of each charged deck, and the delay window. Times are ms.

    ``site_crowding`` is the `crowding` of the recorded blasts, which a fitted model includes.
    """

    charges: Floats
    times: Floats
    window: float
    site_crowding: float = 1.0

    @classmethod
    def from_holes(cls, holes: Holes) -> DeckLoad:
        """Return the load of a plan of one blast."""
        charges, times = holes.charged[["charge_per_hole", "firing_time"]].to_numpy().T
        return cls(charges, times, holes.window)

    @cached_property
    def window_charges(self) -> Floats:
        """For each deck, the charge of the heaviest window that it fires in."""
        is_fired = self.charges > 0
        totals = np.zeros(len(self.charges))
        if is_fired.any():
            windows = build_delay_windows(self.times[is_fired], self.window)
            totals[is_fired] = -windows.compute_deck_minima(-windows.sums(self.charges[is_fired]))
        return totals

    @property
    def charge_per_delay(self) -> float:
        """The charge of the heaviest window."""
        return float(self.window_charges.max())

    @cached_property
    def energy_charges(self) -> Floats:
        """For each deck, the single charge whose wave has the energy of the waves around it.

        It is (Σ w_j^1.4 max(0, 1 − |t_j − t| / 17 ms))^(1/1.4) / ``site_crowding``: a wave's
        amplitude is w^0.7, and waves of unknown phase add in energy. The ground's motion outlasts
        the delay window, so equal decks 8 ms apart count as 1.74 of one.
        """
        order, power = np.argsort(self.times), 2 * CHARGE_POWER
        knots = np.append(self.times[order], self.times.max() + CLEAR_INTERVAL)
        # A sum of triangular kernels is the second difference of the twice-integrated energy.
        integral = np.append(0, np.cumsum(np.diff(knots) * np.cumsum(self.charges[order] ** power)))
        samples = np.interp(self.times + CLEAR_INTERVAL * np.c_[[-1, 0, 1]], knots, integral)
        energies = np.maximum(np.diff(samples, 2, axis=0)[0] / CLEAR_INTERVAL, 0)
        return energies ** (1 / power) / self.site_crowding

    @cached_property
    def effective_charges(self) -> Floats:
        """The charge that each deck is forecast at: its window's, or its energy's if larger."""
        is_crowded = self.energy_charges > _CROWDING_TOLERANCE * self.window_charges
        return np.where(is_crowded & (self.charges > 0), self.energy_charges, self.window_charges)

    @property
    def crowding(self) -> float:
        """The largest effective charge over the charge per delay."""
        return float(self.effective_charges.max()) / self.charge_per_delay


class WindowEvaluator:
    """Assesses one limit by forecasting each deck's effective charge at that deck.

    The worst deck counts, which is the nearest unless the model has a ground or path effect.
    Matrices have a row for each receptor and a column for each deck.
    """

    def __init__(self, limit: AppliedLimit, coordinates: Floats) -> None:
        self.limit = limit
        self.coordinates = coordinates
        self.distances = _compute_deck_distances(limit, coordinates)

    @cached_property
    def max_charges(self) -> Floats:
        """The matrix of the largest charge per delay."""
        charges = [require_max_charges(limit) for _, limit in self._pair_chunks]
        return np.concatenate(charges).reshape(self.distances.shape)

    def compute_ratio_matrix(self, charges: Floats) -> Floats:
        """Return the matrix of ln(bound / limit), for windows of ``charges`` at the decks."""
        ratios = [compute_log_ratios(limit, charges[decks]) for decks, limit in self._pair_chunks]
        return np.concatenate(ratios).reshape(self.distances.shape)

    def compute_log_ratios(self, load: DeckLoad) -> Floats:
        """Return ln(bound / limit) at each receptor, in its worst window."""
        return self.compute_ratio_matrix(load.effective_charges).max(axis=1)

    def compute_max_scales(self, load: DeckLoad) -> Floats:
        """Return the largest factor on all charges that each receptor allows."""
        is_fired = load.charges > 0
        return (self.max_charges[:, is_fired] / load.effective_charges[is_fired]).min(axis=1)

    def compute_deck_scales(self, load: DeckLoad) -> Floats:
        """Return a factor on each deck's charge, such that all may be applied together."""
        max_charges = self.max_charges.min(axis=0)
        windows = build_delay_windows(load.times, load.window)
        neighbours = build_delay_windows(load.times, CLEAR_INTERVAL)
        # The rounding keeps a lone deck's scale at that of its window.
        energy_scales = max_charges / load.energy_charges.round(4)
        return np.minimum(
            windows.compute_deck_minima(windows.least(max_charges) / windows.sums(load.charges)),
            neighbours.compute_deck_minima(neighbours.least(energy_scales)),
        )

    def compute_isolated_charges(self) -> Floats:
        """Return the charge that each deck could take if no other fired near it in time."""
        return self.max_charges.min(axis=0)

    def select_worst_cases(self, load: DeckLoad) -> LimitGroups:
        """Return the limit with each receptor at its worst deck and window."""
        decks = self.compute_ratio_matrix(load.effective_charges).argmax(axis=1)
        rows = np.arange(len(decks))
        fractions = load.effective_charges[decks] / load.charge_per_delay
        return [(rows, replace(self._select_pairs(rows, decks), charge_fractions=fractions))]

    @cached_property
    def _pair_chunks(self) -> LimitGroups:
        """Every pair of a receptor and a deck, in chunks, each with its decks' indices."""
        rows, decks = np.indices(self.distances.shape).reshape(2, -1)
        return [
            (decks[chunk], self._select_pairs(rows[chunk], decks[chunk]))
            for chunk in iter_chunks(len(decks))
        ]

    def _select_pairs(self, rows: Integers, decks: Integers) -> AppliedLimit:
        columns = dict(zip(BLAST_POSITION, self.coordinates[decks].T, strict=True))
        return self.limit.select_rows(rows, columns | {"distance": self.distances[rows, decks]})


def _compute_deck_distances(limit: AppliedLimit, coordinates: Floats) -> Floats:
    """Return the distance from each receptor to each deck, in the problem's unit.

    A listed distance that does not come from the receptor's coordinates is an upper bound.
    """
    problem, receptors = limit.problem, limit.receptors
    deck_xy = np.tile(coordinates, (len(receptors), 1))
    receptor_xy = receptors.coordinates.repeat(len(coordinates), axis=0)
    pairs = dict(zip(BLAST_POSITION, deck_xy.T, strict=True))
    pairs |= dict(zip(MONITOR_POSITION, receptor_xy.T, strict=True))
    listed = receptors.columns["distance"]
    is_computed = np.isclose(listed, problem.model.compute_distances(receptors.columns), rtol=0.01)
    distances = problem.compute_distances(pairs).reshape(len(receptors), -1)
    return np.fmin(distances, np.where(is_computed, np.nan, listed)[:, None])


class TimingEvaluator:
    """Assesses one limit with a learned timing model: one forecast per receptor, from all holes.

    The ``windows`` also assess each untested receptor: one that has no coordinates, or at which
    the timing is worse than any that was recorded. The methods are those of `WindowEvaluator`.
    """

    def __init__(self, windows: WindowEvaluator, timing: Timing, shot: Shot) -> None:
        self.windows = windows
        self.timing = timing
        self.shot = shot
        self.limit = windows.limit
        self.distances = windows.distances
        self.timing_model = self.limit.model.with_timing
        metres_per_unit = LengthScales.from_units(self.limit.problem.units).grid
        self.receptor_coordinates = metres_per_unit * self.limit.receptors.coordinates
        self._latest: _TimingForecast | None = None

    def forecast_load(self, load: DeckLoad) -> _TimingForecast:
        """Return the forecast of ``load``. The latest one is cached."""
        if self._latest is None or self._latest.load is not load:
            self._latest = _TimingForecast(self, load)
        return self._latest

    def compute_log_ratios(self, load: DeckLoad) -> Floats:
        forecast = self.forecast_load(load)
        if not forecast.is_untested.any():
            return forecast.log_ratios
        by_window = np.where(forecast.is_untested, self.windows.compute_log_ratios(load), -np.inf)
        return np.maximum(forecast.log_ratios, by_window)

    def compute_max_scales(self, load: DeckLoad) -> Floats:
        forecast = self.forecast_load(load)
        if not forecast.is_untested.any():
            return forecast.max_scales
        by_window = np.where(forecast.is_untested, self.windows.compute_max_scales(load), np.inf)
        return np.minimum(forecast.max_scales, by_window)

    def compute_deck_scales(self, load: DeckLoad) -> Floats:
        # Charge is taken first from the decks that contribute most at a receptor.
        intensities = load.window_charges * self.distances ** (-DISTANCE_POWER / CHARGE_POWER)
        ratios = intensities.max(axis=1, keepdims=True) / intensities
        return (self.compute_max_scales(load)[:, None] * ratios).min(axis=0)

    def compute_isolated_charges(self) -> Floats:
        # A deck is not assessed by its own window, so isolating it allows nothing.
        return np.zeros(self.distances.shape[1])

    def select_worst_cases(self, load: DeckLoad) -> LimitGroups:
        forecast = self.forecast_load(load)
        is_timing_worse = forecast.log_ratios >= self.compute_log_ratios(load)
        groups = []
        if len(rows := np.flatnonzero(is_timing_worse)):
            groups.append((rows, forecast.limit.select_rows(rows)))
        if len(rows := np.flatnonzero(~is_timing_worse)):
            ((_, limit),) = self.windows.select_worst_cases(load)
            groups.append((rows, limit.select_rows(rows)))
        return groups


class _OffsetForecasts(Forecasts):
    """Forecasts that are raised, on the working scale, by the column ``_OFFSET``."""

    def compute_distribution(self, charge: Floats | None) -> Forecast:
        forecast = super().compute_distribution(charge)
        return replace(forecast, centre=forecast.centre + self.columns.get(_OFFSET, 0))


class _TimedLimit(AppliedLimit):
    """A limit whose model takes the timing inputs, which have no unit to convert."""

    @cached_property
    def forecasts(self) -> Forecasts:
        inputs = self.receptors.columns
        columns = convert_column_units(inputs, self.problem.units, self.model.units)
        columns |= {name: inputs[name] for name in inputs.keys() & {*TIMING_INPUTS, _OFFSET}}
        return _OffsetForecasts(self.model, columns)


class _TimingForecast:
    """One load's forecast at the receptors, with the inputs that `SiteModel.predict` takes.

    ``limit`` takes the load's charge per delay. Where the timing lowers the bound, only the
    ``supported_share`` of that fall is credited: times that the model chose exploit its errors.
    """

    def __init__(self, evaluator: TimingEvaluator, load: DeckLoad) -> None:
        self.load = load
        timing, receptor_count = evaluator.timing, len(evaluator.limit.receptors)
        is_fired = load.charges > 0
        shot = replace(
            evaluator.shot,
            places=evaluator.shot.places[is_fired],
            charges=load.charges[is_fired],
            times=load.times[is_fired],
        )
        centroid = np.average(evaluator.windows.coordinates[is_fired], axis=0, weights=shot.charges)
        columns = dict(zip(BLAST_POSITION, np.tile(centroid, (receptor_count, 1)).T, strict=True))
        columns["distance"] = evaluator.distances[:, is_fired].min(axis=1)
        columns |= timing.inputs.build_columns(shot, evaluator.receptor_coordinates)

        rows = np.arange(receptor_count)
        untimed = evaluator.limit.select_rows(rows, columns)
        timed = _TimedLimit(
            untimed.problem, evaluator.timing_model, untimed.limit, untimed.receptors
        )
        # Both are compared at one recorded charge, so the offset does not depend on the load's.
        reference = np.sqrt(np.prod(timed.model.ranges["charge"])) / timed.charge_unit_factor
        gains = compute_log_ratios(untimed, reference) - compute_log_ratios(timed, reference)
        self.limit = replace(
            timed.select_rows(rows, {_OFFSET: (1 - timing.supported_share) * np.fmax(gains, 0)}),
            charge_fractions=timing.inputs.compute_charge(shot) / load.charge_per_delay,
        )
        self.is_untested: Flags = ~(
            columns[TIMING_LEVEL] <= evaluator.timing_model.ranges[TIMING_LEVEL][1]
        )
        self._has_inputs = ~np.isnan(columns[TIMING_LEVEL])

    @cached_property
    def log_ratios(self) -> Floats:
        log_ratios = compute_log_ratios(self.limit, self.load.charge_per_delay)
        return np.where(self._has_inputs, log_ratios, -np.inf)

    @cached_property
    def max_scales(self) -> Floats:
        scales = require_max_charges(self.limit) / self.load.charge_per_delay
        return np.where(self._has_inputs, scales, np.inf)


class DrillPlanEvaluator:
    """Assesses a problem's drill plan under all its limits, with any charges and times.

    ``planned`` is the plan's own load, and ``evaluators`` has one evaluator for each limit.
    """

    def __init__(self, problem: PlanningProblem) -> None:
        self.problem = problem
        self.holes = problem.require_drill_plan()
        self.decks = self.holes.charged
        self.planned = self.adjust_for_site(DeckLoad.from_holes(self.holes))
        self.evaluators = [self._build_evaluator(limit) for limit in problem.applied_limits]
        self.timing_evaluators = [
            evaluator for evaluator in self.evaluators if isinstance(evaluator, TimingEvaluator)
        ]

    @cached_property
    def past_plans(self) -> list[Holes]:
        """The drill plan of each of the site's past blasts that has no fault."""
        holes = self.problem.load_past_holes() if self.problem.load_past_holes else None
        plans = map(holes.of_blast, holes.blasts) if holes else ()
        return [plan for plan in plans if len(plan.charged) and not plan.stops]

    def adjust_for_site(self, load: DeckLoad) -> DeckLoad:
        """Return ``load`` with the site's crowding. Only a crowded load reads the past plans."""
        is_crowded = (load.effective_charges > load.window_charges).any()
        return replace(load, site_crowding=self._site_crowding) if is_crowded else load

    @cached_property
    def _site_crowding(self) -> float:
        crowdings = [DeckLoad.from_holes(plan).crowding for plan in self.past_plans]
        return float(np.quantile(crowdings or [1], 0.75))

    def _build_evaluator(self, limit: AppliedLimit) -> WindowEvaluator | TimingEvaluator:
        windows = WindowEvaluator(limit, self.decks[["hole_x", "hole_y"]].to_numpy())
        if limit.model.timing and limit.model.uses_holes:
            return TimingEvaluator(windows, limit.model.timing, Shot.from_holes(self.holes))
        return windows

    def find_receptor_charges(self) -> dict[AppliedLimit, Floats]:
        """Return each limit at its receptors' worst cases, with the charge that each allows."""
        planned_charge = self.planned.charge_per_delay
        receptor_charges = {}
        for evaluator in self.evaluators:
            scales = evaluator.compute_max_scales(self.planned)
            # Rounding down must not put a planned charge that passes over its own limit.
            minima = np.where(scales >= 1 - _ROUNDING, planned_charge, 0)
            charges = np.maximum(round_charge_down(scales * planned_charge), minima)
            for rows, limit in evaluator.select_worst_cases(self.planned):
                receptor_charges[limit] = charges[rows]
        return receptor_charges

    def compute_log_ratio(self, load: DeckLoad) -> float:
        """Return ln(bound / limit) at the governing receptor."""
        return max(float(evaluator.compute_log_ratios(load).max()) for evaluator in self.evaluators)

    def compute_max_scale(self, load: DeckLoad) -> float:
        """Return the largest factor on all charges that every receptor allows alone."""
        return min(float(evaluator.compute_max_scales(load).min()) for evaluator in self.evaluators)

    def is_acceptable(self, load: DeckLoad) -> bool:
        """Return whether ``load`` meets each receptor's limit and the joint risk."""
        if not load.charges.any():
            return True
        if self.compute_max_scale(load) < 1 - _ROUNDING:
            return False
        return is_joint_risk_acceptable(self._select_worst_cases(load), load.charge_per_delay)

    def find_max_charge(self, load: DeckLoad) -> float:
        """Return the largest charge per delay, with the decks in the proportions of ``load``."""

        def compute_log_excess(charge: float) -> float:
            scaled = replace(load, charges=load.charges * charge / load.charge_per_delay)
            return ShotRisk(self._select_worst_cases(scaled), charge).compute_log_excess()

        separate_charge = round_charge_down(self.compute_max_scale(load) * load.charge_per_delay)
        max_charge = find_largest_acceptable(compute_log_excess, float(separate_charge))
        if self.is_acceptable(load):
            return max(max_charge, load.charge_per_delay)
        return min(max_charge, float(round_charge_down(load.charge_per_delay * (1 - _ROUNDING))))

    def _select_worst_cases(self, load: DeckLoad) -> list[AppliedLimit]:
        return [limit for item in self.evaluators for _, limit in item.select_worst_cases(load)]

    def find_allowed_charges(self) -> Floats:
        """Return a charge for each deck, such that the blast is acceptable with them all.

        A window's surplus or excess is shared among its decks in proportion to their planned
        charges. No deck of an acceptable plan is allowed less than it has.
        """
        load, is_acceptable = self.planned, self.is_acceptable(self.planned)
        # With a timing model one wave may cancel another, so no deck gains unless all gain alike.
        if self.timing_evaluators and is_acceptable:
            scales = np.full(len(load.charges), self.compute_max_scale(load))
        else:
            scales = np.min([item.compute_deck_scales(load) for item in self.evaluators], axis=0)

        def scale_charges(fraction: float) -> Floats:
            charges = round_charge_down(fraction * scales * load.charges)
            if self.timing_evaluators and not is_acceptable:
                charges = np.minimum(charges, load.charges)
            keeps_planned = is_acceptable | (fraction * scales >= 1 - _ROUNDING)
            return np.where(keeps_planned, np.maximum(charges, load.charges), charges)

        return scale_charges(self._find_max_fraction(load, scale_charges))

    def _find_max_fraction(self, load: DeckLoad, scale_charges: Callable[[float], Floats]) -> float:
        """Return the largest fraction, from 0 to 1, whose ``scale_charges`` are acceptable."""
        # Charges are rounded, so the last bisection steps repeat loads that were already tested.
        verdicts: dict[bytes, bool] = {}

        def is_acceptable(fraction: float) -> bool:
            charges = scale_charges(fraction)
            if (key := charges.tobytes()) not in verdicts:
                verdicts[key] = self.is_acceptable(replace(load, charges=charges))
            return verdicts[key]

        if is_acceptable(1):
            return 1.0
        low, high = 0.0, 1.0
        for _ in range(_BISECTION_STEPS):
            middle = (low + high) / 2
            low, high = (middle, high) if is_acceptable(middle) else (low, middle)
        return low


def build_deck_table(evaluator: DrillPlanEvaluator) -> pd.DataFrame:
    """Return the plan's table, with ``window_charge``, ``allowed_charge`` and ``advice``."""
    load, holes = evaluator.planned, evaluator.holes
    allowed = evaluator.find_allowed_charges()
    isolated = np.min([item.compute_isolated_charges() for item in evaluator.evaluators], axis=0)
    advice = [
        _build_deck_advice(holes.unit, *deck)
        for deck in zip(load.charges, load.effective_charges, allowed, isolated, strict=True)
    ]
    columns = {"window_charge": load.window_charges, "allowed_charge": allowed, "advice": advice}
    table = holes.table.join(pd.DataFrame(columns, evaluator.decks.index))
    table = table.rename(columns={"charge_per_hole": "charge"})
    return table.fillna({"allowed_charge": 0.0, "advice": ""})


def _build_deck_advice(
    unit: str | None, charge: float, effective_charge: float, allowed: float, isolated: float
) -> str:
    """Return how to fix an overcharged deck. ``isolated`` is what it may take when fired alone."""
    if charge <= allowed:
        return ""
    advice = f"reduce to {format_amount(allowed, unit, exact=True)}" if allowed else "leave empty"
    if not 0 < isolated < effective_charge:
        return advice
    if charge <= isolated:
        return f"{advice}, or fire it {CLEAR_INTERVAL:g} ms from any other charge"
    deck_count = int(np.ceil(charge / isolated))
    if deck_count <= _MAX_DECKS:
        return f"{advice}, or fire it as {deck_count} decks, {CLEAR_INTERVAL:g} ms from any other"
    return advice


def build_plan_notes(evaluator: DrillPlanEvaluator) -> list[str]:
    """Return notes on what a forecast from the drill plan assumes, and the plan's own problems."""
    problem, holes = evaluator.problem, evaluator.holes
    notes = [*_build_method_notes(evaluator), *problem.model.evidence.about_plans]
    lacks_coordinates = np.isnan(problem.receptors.coordinates[:, 0])
    if names := list(dict.fromkeys(problem.receptors.names[lacks_coordinates])):
        text = (
            "Without coordinates, the given distance is taken to be that of the nearest hole: "
            f"{format_name_list(names)}."
        )
        notes.append(Diagnostic("distance-to-nearest-hole", text))
    if holes.unit and not holes.columns["charge_per_hole"].unit:
        text = f"The plan states no unit of charge, so it is taken to be in {holes.unit}."
        notes.append(Diagnostic("charge-unit-assumed", text))
    columns = (holes.columns.get(role) for role in ("charge_per_hole", "firing_time"))
    charges, times = (repr(column.header) if column else "the tie-up" for column in columns)
    text = f"The charges are from {charges}, and the times from {times}."
    notes += [Diagnostic("drill-plan-columns", text), *select_ignored_input_notes(holes.notes)]
    notes += [fault.note for fault in holes.problems[:_MAX_LISTED_PROBLEMS]]
    if (omitted_count := len(holes.problems) - _MAX_LISTED_PROBLEMS) > 0:
        text = f"The plan has {omitted_count} more such problems."
        notes.append(Diagnostic("more-drill-plan-problems", text))
    return notes


def _build_method_notes(evaluator: DrillPlanEvaluator) -> list[Diagnostic]:
    window_rule = (
        f"charge of each {evaluator.holes.window:g} ms window is taken at its nearest hole, and "
        "the worst window counts."
    )
    if (load := evaluator.planned).crowding > 1:
        amount = format_amount(load.crowding * load.charge_per_delay, evaluator.holes.unit)
        window_rule += (
            f" Charges under {CLEAR_INTERVAL:g} ms apart still add up in the ground, so this "
            f"timing is forecast as {amount} per delay. Past drill plans that were timed as "
            "closely would lower that."
        )
    if not evaluator.timing_evaluators:
        code = "crowded-timing" if load.crowding > 1 else "window-forecast"
        return [Diagnostic(code, f"The {window_rule}")]
    timing = evaluator.timing_evaluators[0].timing
    text = (
        f"PPV is forecast from the holes and their times, as {timing.blasts:,} past drill plans "
        f"have shown. Of the charge that a good timing would add, {timing.supported_share:.0%} is "
        "allowed: the share that held-out blasts confirm."
    )
    notes = [Diagnostic("timing-forecast", text)]
    untested = [
        name
        for timed in evaluator.timing_evaluators
        for name in timed.limit.receptors.names[timed.forecast_load(evaluator.planned).is_untested]
    ]
    if untested:
        text = (
            f"For {format_name_list(untested)}, the timing is worse than any recorded or the "
            f"position is not known. There the {window_rule}"
        )
        notes.append(Diagnostic("untested-timing", text))
    if len(evaluator.timing_evaluators) < len(evaluator.evaluators):
        notes.append(Diagnostic("window-forecast", f"For airblast, the {window_rule}"))
    return notes
