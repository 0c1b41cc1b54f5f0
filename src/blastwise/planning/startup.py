"""A start-up programme: trial blasts of rising charge, their risks, and where to monitor them.

The programme has no forecast of its own. It assumes readings for the trials so far, has the site
fit and plan again as it will after real ones, and searches for the highest readings after which
the next charge is a go. Those are the hold levels. docs/risk.md defines the assumed readings.
"""

from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np
import pandas as pd

from blastwise.arrays import Flags, Integers
from blastwise.diagnostics import OptionHint
from blastwise.display import Displayable
from blastwise.errors import BlastwiseError, NotEnoughDataError
from blastwise.forecasting.evidence import STEP_UP_FACTOR
from blastwise.forecasting.planned_blast import Amount
from blastwise.models.sample import from_working
from blastwise.planning.acceptance import (
    ShotRisk,
    compute_marginals,
    find_joint_charge,
    find_largest_acceptable,
    round_charge_down,
)
from blastwise.planning.plan import Plan, replace_charge
from blastwise.planning.problem import AppliedLimit, PlanningProblem
from blastwise.quantities import read_amount

type Refit = Callable[[pd.DataFrame], PlanningProblem]
"""Returns the next blast's problem after more readings. Each has its ``trial``, ``charge``,
``outcome``, ``level``, and the ``row`` of its receptor."""

MIN_TRIALS, MAX_TRIALS = 3, 10
MIN_REACH_PROBABILITY = 0.05
"""Without a final charge, the series ends before a trial that is less likely to be reached."""
MONITOR_SEPARATION = 1 / 3
"""Receptors within this fraction of their distance from the blast share much of their ground."""
MAX_ASSUMED_DEVIATIONS = 2
"""No assumed reading is more standard deviations over its forecast, since a fit would doubt it."""
_HOLD_SCALE = 5.0
"""The limit's value in the search for hold levels, whose steps of 0.1 are then 2% of the limit."""
_DISTANCE_FACTORS = 1.05 ** np.arange(1, 32)
"""The distances that are tried for a first trial, over that of its nearest receptor."""


@dataclass(frozen=True, repr=False)
class StartupProgramme(Displayable):
    """Trial blasts at one position, in the records' units.

    Attributes
    ----------
    plan
        The ordinary plan of the first trial, with its verdict and each receptor's forecast.
    trials
        A row for each ``trial``: its ``charge``, and the ``reach_probability`` that all earlier
        trials stay within their hold levels. ``shot_probability`` is that of exceeding any limit,
        and ``cap_probability`` a level which no blast may exceed, as a plan gives them after
        readings at the hold levels.
    monitors
        The ``receptor``, ``distance``, ``x`` and ``y`` of each monitor, the most important first.
    hold_levels
        A row for each ``trial``, monitored ``receptor`` and ``outcome``: the highest reading,
        ``level``, after which the next step is a go. An unreachable step has no rows.
    go_distance
        If the first trial is a no-go, about how far from the nearest receptor it would be a go;
        None if that is over 4.5 times the present distance.
    """

    plan: Plan
    trials: pd.DataFrame
    monitors: pd.DataFrame
    hold_levels: pd.DataFrame
    go_distance: float | None = None


def build_startup_programme(
    plan: Plan, refit: Refit, smallest_charge: Amount, monitor_count: int = 4
) -> StartupProgramme:
    """Return trials that double from ``smallest_charge``, or from the plan's limit if it is higher.

    They end at the plan's own charge, if it was given one.
    """
    charges = _list_charges(plan, smallest_charge)
    limits, receptors = list(plan.limit.receptor_charges), plan.problem.receptors
    monitors = _choose_monitors(limits, charges[0], monitor_count)
    forecasts = pd.concat(
        _forecast_readings(limits, monitors, charge).assign(trial=trial, charge=charge)
        for trial, charge in enumerate(charges, start=1)
    )
    trials, hold_levels, is_reached, fraction = [], [], np.ones((1, 1), bool), 1.0
    next_limits, is_open_ended = limits, plan.problem.blast.charge is None
    for trial, charge in enumerate(charges[:MAX_TRIALS], start=1):
        reach_probability = float(np.prod(is_reached.mean(axis=1)))
        if is_open_ended and trial > MIN_TRIALS and reach_probability < MIN_REACH_PROBABILITY:
            break
        risk = ShotRisk(next_limits, charge)
        probabilities = risk.compute_probability(), risk.compute_cap_probability()
        trials.append((trial, charge, reach_probability, *probabilities))
        # The final charge's hold levels are those for firing it again.
        next_charge = charges[min(trial, len(charges) - 1)]
        step = _find_step(forecasts[forecasts["trial"] <= trial], refit, next_charge, fraction)
        if step is None:
            break
        fraction, readings, next_limits = step
        hold_levels.append(readings[readings["trial"] == trial])
        is_reached = is_reached & _draw_hold_passes(plan.problem, hold_levels[-1])

    levels = pd.concat([forecasts[:0].assign(level=np.nan), *hold_levels], ignore_index=True)
    levels["receptor"] = receptors.names[levels["row"]]
    x, y = receptors.coordinates[monitors].T
    distances = receptors.columns["distance"][monitors]
    return StartupProgramme(
        replace_charge(plan, charges[0]),
        pd.DataFrame(
            trials,
            columns=["trial", "charge", "reach_probability", "shot_probability", "cap_probability"],
        ),
        pd.DataFrame(
            {"receptor": receptors.names[monitors], "distance": distances, "x": x, "y": y}
        ),
        levels[["trial", "receptor", "outcome", "level", "unit"]],
        _find_go_distance(limits, charges[0]) if charges[0] > plan.max_charge else None,
    )


def _forecast_readings(
    limits: list[AppliedLimit], monitors: Integers, charge: float
) -> pd.DataFrame:
    """Return each monitor's forecast of each outcome, and its ``margin`` to its strictest limit."""
    frames = []
    for limit in limits:
        forecast = limit.forecasts.compute_distribution(limit.to_model_charges(charge))
        columns = {
            "row": limit.receptors.indices,
            "outcome": limit.model.outcome.role,
            "unit": limit.model.unit,
            "scale": limit.model.scale,
            "centre": forecast.centre,
            "spread": forecast.spread,
            "persistent_fraction": forecast.persistent_fractions,
            "margin": limit.working_levels - forecast.centre,
        }
        frames.append(pd.DataFrame(columns))
    table = pd.concat(frames).sort_values("margin").drop_duplicates(["outcome", "row"])
    return table[table["row"].isin(monitors)]


def _assume_readings(forecasts: pd.DataFrame, fraction: float) -> pd.DataFrame:
    """Return ``forecasts`` with a ``level`` that is each median times its outcome's one factor.

    The factor puts the last trial's worst reading at ``fraction`` of its limit.
    """
    last_trial = forecasts[forecasts["trial"] == forecasts["trial"].max()].groupby("outcome")
    offsets = np.minimum(
        last_trial["margin"].min() + np.log(fraction),
        MAX_ASSUMED_DEVIATIONS * last_trial["spread"].min(),
    )
    readings = forecasts.assign(offset=forecasts["outcome"].map(offsets))
    working_levels = readings["centre"] + readings["offset"]
    levels = map(from_working, working_levels, readings["scale"], strict=True)
    return readings.assign(level=list(map(float, levels)))


def _find_step(
    forecasts: pd.DataFrame, refit: Refit, next_charge: float, last_fraction: float
) -> tuple[float, pd.DataFrame, list[AppliedLimit]] | None:
    """Return the highest readings after which ``next_charge`` is a go, or None if there are none.

    The result has their fraction of the limit, the readings, and the limits as refitted to them.
    """

    @cache
    def refit_limits(value: float) -> list[AppliedLimit]:
        return refit(_assume_readings(forecasts, value / _HOLD_SCALE)).applied_limits

    def compute_log_excess(value: float) -> float:
        try:
            limits = refit_limits(value)
        except NotEnoughDataError:
            return np.inf
        excess = ShotRisk(limits, next_charge).compute_log_excess()
        # A receptor's own test or a ceiling can still reject a charge whose risk is acceptable.
        return excess if excess > 0 or find_joint_charge(limits) >= next_charge else 0.1

    # A reading exactly at its limit could be rounded into an exceedance.
    start = round_charge_down(min(1.5 * last_fraction, 0.98) * _HOLD_SCALE)
    if not (value := find_largest_acceptable(compute_log_excess, float(start))):
        return None
    fraction = value / _HOLD_SCALE
    return fraction, _assume_readings(forecasts, fraction), refit_limits(value)


def _draw_hold_passes(problem: PlanningProblem, hold_levels: pd.DataFrame) -> Flags:
    """Return, for each outcome and draw of its error, whether a trial keeps its hold levels."""
    passes = []
    for outcome, samples in problem.error_samples.items():
        rows = hold_levels[hold_levels["outcome"] == outcome.role]
        persistent, per_blast = samples.get_draws(rows["row"].to_numpy())
        fractions, spreads, offsets = (
            rows[[name]].to_numpy() for name in ("persistent_fraction", "spread", "offset")
        )
        # Every trial has the same persistent error, and another draw of the per-blast one.
        per_blast = np.roll(per_blast, hold_levels["trial"].iloc[0], axis=1)
        errors = np.sqrt(fractions) * persistent + np.sqrt(1 - fractions) * per_blast
        passes.append((spreads * errors <= offsets).all(axis=0))
    return np.array(passes)


def _find_go_distance(limits: list[AppliedLimit], charge: float) -> float | None:
    """Return the nearest receptor's distance at which ``charge`` is a go, if all recede alike."""
    nearest = min(limit.receptors.columns["distance"].min() for limit in limits)

    def move_limit(limit: AppliedLimit, factor: float) -> AppliedLimit:
        distances = limit.receptors.columns["distance"] + (factor - 1) * nearest
        return limit.select_rows(np.arange(len(distances)), {"distance": distances})

    def is_go(factor: float) -> bool:
        return find_joint_charge([move_limit(limit, factor) for limit in limits]) >= charge

    index = bisect_left(_DISTANCE_FACTORS, True, key=is_go)
    return float(nearest * _DISTANCE_FACTORS[index]) if index < len(_DISTANCE_FACTORS) else None


def _list_charges(plan: Plan, smallest_charge: Amount) -> list[float]:
    """Return the charges of the trials, and of one further step if no final charge is given."""
    problem = plan.problem
    if problem.drill_plan is not None:
        raise BlastwiseError("inapplicable-option", "A start-up programme takes no drill plan.")
    if blocks := [ceiling.reason for ceiling in problem.ceilings if ceiling and ceiling.is_block]:
        raise BlastwiseError("inapplicable-option", blocks[0])
    smallest = read_amount(smallest_charge, "charge", problem.units["charge"])
    final = np.inf if problem.blast.charge is None else plan.charge
    if not 0 < smallest <= final:
        raise BlastwiseError(
            "invalid-option",
            t"{OptionHint('smallest_charge')} must be above zero, and at most any "
            t"{OptionHint('charge')}; got {smallest_charge}.",
            field="smallest_charge",
        )
    ceiling = final
    if np.isinf(final) and np.isinf(problem.charge_cap):
        # Without records nothing caps the advice, so the trials end at the published law's range.
        ceiling = max(float(round_charge_down(problem.model.ranges["charge"][1])), smallest)
    charges = [min(max(smallest, plan.max_charge), ceiling)]
    while charges[-1] < ceiling and len(charges) <= MAX_TRIALS:
        doubled = STEP_UP_FACTOR * charges[-1]
        charges.append(min(float(round_charge_down(doubled)) or doubled, ceiling))
    return charges


def _choose_monitors(limits: list[AppliedLimit], charge: float, count: int) -> Integers:
    """Return the receptors to monitor: the likeliest to exceed, preferring those far apart.

    Each outcome's likeliest receptor comes first.
    """
    receptors = limits[0].problem.receptors
    table = pd.concat(
        pd.DataFrame(
            {
                "row": limit.receptors.indices,
                "outcome": limit.model.outcome.role,
                "probability": compute_marginals(limit, charge, None)[0],
            }
        )
        for limit in limits
    ).sort_values("probability", ascending=False, kind="stable")
    chosen = table.drop_duplicates("outcome")["row"].unique().tolist()
    measured = table.loc[table["row"].isin(chosen[: max(count, 0)]), "outcome"]
    if measured.nunique() < table["outcome"].nunique():
        raise BlastwiseError(
            "invalid-option",
            t"{OptionHint('monitor_count')} must be enough to measure each outcome; got {count}.",
            field="monitor_count",
        )
    candidates = table["row"].unique()
    while len(chosen) < min(count, len(candidates)):
        remaining = candidates[~np.isin(candidates, chosen)]
        offsets = receptors.coordinates[remaining, None] - receptors.coordinates[chosen]
        separations = np.linalg.norm(offsets, axis=2).min(axis=1)
        is_neighbour = separations < MONITOR_SEPARATION * receptors.columns["distance"][remaining]
        chosen.append(remaining[is_neighbour.argmin()])
    return np.array(chosen[:count])
