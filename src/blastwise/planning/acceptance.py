"""Whether a charge is acceptable, and the search for the largest one that is.

No other module compares a forecast with a limit. A charge is acceptable if it passes two tests:

1. `is_within_limit`: each receptor meets its limit alone. `find_max_charges` inverts this test.
2. `is_joint_risk_acceptable`: the probability that a plan states for the whole shot is within the
   confidence, and every counting rule is kept. `reduce_for_joint_risk` inverts this test. It
   applies to one receptor as to many, and whichever line the first test uses.

Advised charges lie on steps: 0.1 to 9.9 in tenths, and then whole kg or lb.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cache

import numpy as np
from numpy.typing import ArrayLike

from blastwise.arrays import Flags, Floats, Integers
from blastwise.diagnostics import Diagnostic, OptionHint
from blastwise.errors import NotEnoughDataError
from blastwise.formatting import format_amount
from blastwise.models.base import Forecast
from blastwise.models.laws import CHARGE_POWER
from blastwise.planning.problem import AppliedLimit, PlanningProblem
from blastwise.planning.shot_risk import ShotDistribution

CHUNK_SIZE = 8192
"""The number of receptors that are solved at once, so that the arrays stay in the CPU cache."""
_MAX_CHARGE = 1e8
_MONOTONE_GRID_SIZE, _NON_MONOTONE_GRID_SIZE = 4, 400
_TYPICAL_RISK_EXPONENT = 3.5
"""A shot's risk rises with about this power of the charge, which gives a search its first step."""
_MAX_SECANT_STEPS, _MAX_LOG_EXCESS = 5, 5.0


def is_within_limit(limit: AppliedLimit, charges: Floats, *, per_shot: bool = False) -> Flags:
    """Return whether each receptor alone meets the limit at its charge.

    With ``per_shot``, only the bound must meet the limit, and a counting rule is ignored.
    """
    problem, model_charges = limit.problem, limit.to_model_charges(charges)
    breach_model = None if per_shot else limit.breach_model

    def compute_min_levels(forecast: Forecast) -> Floats:
        """Return the lowest limit that passes. One pass serves both tests, for speed."""
        levels = forecast.quantile(problem.confidence) if problem.bound == "prediction" else -np.inf
        if breach_model:
            counted = breach_model.compute_min_limits(forecast, problem.max_breach_risk)
            levels = np.maximum(levels, np.where(limit.is_repeat(charges), -np.inf, counted))
        return np.broadcast_to(levels, len(model_charges))

    min_levels = limit.forecasts.compute_statistic(model_charges, compute_min_levels)
    is_within = min_levels <= limit.working_levels
    if problem.bound != "prediction":
        is_within &= compute_log_ratios(limit, charges) <= 0
    return is_within


def compute_log_ratios(limit: AppliedLimit, charges: Floats | float) -> Floats:
    """Return ln(bound / limit) at each receptor. For airblast the ratio is of pressures."""
    problem, model_charges = limit.problem, limit.to_model_charges(charges)
    bounds = limit.forecasts.compute_upper(model_charges, problem.confidence, problem.bound)
    return bounds - limit.working_levels


def has_joint_risk(limits: list[AppliedLimit]) -> bool:
    """Return whether the joint test can lower a charge, so that a map cannot omit it for speed."""
    return count_pairs(limits) > 1 or limits[0].problem.bound != "prediction"


def count_pairs(limits: list[AppliedLimit]) -> int:
    """Return the number of pairs of a limit and a receptor."""
    return sum(len(limit.receptors) for limit in limits)


class ShotRisk:
    """The risks of one blast under ``limits``. Each distribution is built once.

    Vibration and airblast are taken as independent, which overstates every risk slightly.
    """

    def __init__(self, limits: list[AppliedLimit], charge: float) -> None:
        self._limits, self._charge = limits, charge
        self._get_distribution = cache(lambda group: _build_distribution(group, charge))

    def compute_probability(self) -> float:
        """Return the probability that any limit is exceeded at any receptor."""
        groups = _group_limits(self._limits, lambda limit: limit.model.outcome)
        return _combine_risks([self._get_distribution(group).probability for group in groups])

    def compute_cap_probability(self) -> float:
        """Return the probability of exceeding a level that no blast may exceed."""
        groups = _group_limits(self._limits, lambda limit: limit.model.outcome)
        shots = (_build_distribution(group, self._charge, at_caps=True) for group in groups)
        return _combine_risks([shot.probability for shot in shots])

    def compute_breach_risk(self) -> float:
        """Return the risk of breaching any counting rule, scaled to a whole period."""
        risks = []
        for group in _group_limits(self._limits, lambda limit: (limit.model.outcome, limit.limit)):
            breach_model = group[0].breach_model
            if not breach_model or all(limit.is_repeat(self._charge).all() for limit in group):
                continue
            shot = self._get_distribution(group)
            risk = breach_model.compute_shot_breach_risk(
                shot.probability,
                _build_distribution(group, self._charge, at_caps=True).probability,
                shot.compute_persistent_fraction(),
            )
            risks.append(min(risk / breach_model.risk_fraction, 1))
        return _combine_risks(risks)

    def compute_log_excess(self, *, per_shot: bool = False) -> float:
        """Return the highest ln(risk / accepted risk). ``per_shot`` ignores counting rules."""
        problem = self._limits[0].problem
        breach_ratio = 0 if per_shot else self.compute_breach_risk() / problem.max_breach_risk
        shot_ratio = self.compute_probability() / (1 - problem.confidence)
        return float(np.log(max(shot_ratio, breach_ratio, 1e-12)))


def _group_limits(
    limits: list[AppliedLimit], get_key: Callable[[AppliedLimit], object]
) -> list[tuple[AppliedLimit, ...]]:
    groups = defaultdict(list)
    for limit in limits:
        groups[get_key(limit)].append(limit)
    return [tuple(group) for group in groups.values()]


def _combine_risks(probabilities: list[float]) -> float:
    """Return the probability of any of some independent events."""
    return float(1 - np.prod(np.subtract(1, probabilities)))


def compute_shot_probability(limits: list[AppliedLimit], charge: float) -> float:
    """Return the probability that a blast exceeds any of ``limits`` at any receptor."""
    return ShotRisk(limits, charge).compute_probability() if charge else 0.0


def _build_distribution(
    limits: Sequence[AppliedLimit], charge: float, *, at_caps: bool = False
) -> ShotDistribution:
    """Return the exceedances of one outcome's ``limits``. A limit with no count is its own cap."""
    rows = np.concatenate([limit.receptors.indices for limit in limits])
    caps = [limit.working_cap if at_caps and limit.breach_model else None for limit in limits]
    probabilities, fractions = np.hstack(
        [compute_marginals(limit, charge, cap) for limit, cap in zip(limits, caps, strict=True)]
    )
    # A receptor under several limits counts once, under the strictest.
    order = np.argsort(-probabilities, kind="stable")
    strictest = order[np.unique(rows[order], return_index=True)[1]]
    samples = limits[0].problem.error_samples[limits[0].model.outcome]
    return ShotDistribution(
        samples, rows[strictest], probabilities[strictest], fractions[strictest]
    )


def compute_marginals(limit: AppliedLimit, charge: float, level: Floats | float | None) -> Floats:
    """Return each receptor's exceedance probability, and the persistent part of its variance."""
    charges = limit.to_model_charges(charge)
    levels = limit.working_levels if level is None else level
    probabilities = limit.forecasts.compute_statistic(
        charges, lambda forecast: forecast.compute_exceedance_probability(levels)
    )
    fractions = limit.forecasts.compute_distribution(charges).persistent_fractions
    return np.array([probabilities, fractions])


def is_joint_risk_acceptable(limits: list[AppliedLimit], charge: float) -> bool:
    """Return whether the whole shot meets ``limits``."""
    return not charge or ShotRisk(limits, charge).compute_log_excess() <= 0


def reduce_for_joint_risk(
    limits: list[AppliedLimit], charge: float, *, per_shot: bool = False
) -> float:
    """Return the largest charge up to ``charge`` whose joint risk is acceptable."""
    return find_largest_acceptable(
        lambda value: ShotRisk(limits, value).compute_log_excess(per_shot=per_shot), charge
    )


def find_largest_acceptable(compute_log_excess: Callable[[float], float], value: float) -> float:
    """Return ``value``, or else the largest step under it, whose log excess is at most zero.

    ln(risk) is nearly linear in ln(charge), so the secant method needs about four evaluations.
    Bisection takes over if it does not. The result is 0 if no step is acceptable.
    """
    passing, failing, exponent = 0.0, value, _TYPICAL_RISK_EXPONENT
    evaluations: list[tuple[float, float]] = []
    while value > passing:
        excess = min(compute_log_excess(value), _MAX_LOG_EXCESS)
        if excess <= 0 and not evaluations:
            return value
        passing, failing = (value, failing) if excess <= 0 else (passing, value)
        if evaluations:
            last_value, last_excess = evaluations[-1]
            exponent = max((excess - last_excess) / np.log(value / last_value), excess, 1)
        evaluations.append((value, excess))
        estimate = value * np.exp(-excess / exponent)
        if len(evaluations) > _MAX_SECANT_STEPS:
            estimate = (passing + failing) / 2
        step = np.clip(_to_step(estimate), _to_step(passing) + 1, _to_step(failing * (1 - 1e-9)))
        value = float(_to_charge(step))
    return passing


def find_joint_charge(limits: list[AppliedLimit], *, per_shot: bool = False) -> float:
    """Return the largest charge for a whole shot under ``limits``, or NaN if it is unknown."""
    charge = np.min([find_max_charges(limit, per_shot=per_shot).min() for limit in limits])
    if np.isnan(charge):
        return np.nan
    return reduce_for_joint_risk(limits, float(charge), per_shot=per_shot)


def find_max_charges(
    limit: AppliedLimit, *, per_shot: bool = False, cap: float | None = None
) -> Floats:
    """Return the largest charge that each receptor allows alone, or NaN if the model cannot tell.

    ``cap`` replaces the problem's ``charge_cap``. See `is_within_limit` for ``per_shot``.
    """
    model = limit.model
    low, high = np.array(model.ranges["charge"]) / limit.charge_unit_factor

    def find_steps(grid_steps: Integers) -> Integers:
        return _find_last_acceptable_steps(
            lambda charges: is_within_limit(limit, charges, per_shot=per_shot),
            np.unique(grid_steps),
            len(limit.receptors),
        )

    if model.forecaster.monotone:
        max_step = _to_step(cap or limit.problem.charge_cap)
        grid = [0.1, *np.geomspace(low, high, _MONOTONE_GRID_SIZE), 8 * high, _MAX_CHARGE]
        steps = find_steps(np.maximum(np.minimum(_to_step(grid), max_step), 1))
        charges = _to_charge(np.minimum(steps, max_step))
    else:
        # Such a model answers only inside the data, up to the first charge that breaks the limit.
        grid_steps = _to_step(np.geomspace(low, high, _NON_MONOTONE_GRID_SIZE))
        steps = find_steps(np.maximum(grid_steps, _to_step(low * (1 - 1e-9)) + 1))
        power = CHARGE_POWER[model.require_vibration().name]
        relative_distances = (
            limit.forecasts.columns["distance"] / model.ranges["scaled_distance"][0]
        )
        max_in_range = relative_distances ** (1 / power) / limit.charge_unit_factor
        charges = _to_charge(np.minimum(steps, _to_step(max_in_range)))
        charges = np.where(limit.is_outside_data(charges), np.nan, charges)
    return np.minimum(charges, limit.receptors.charge_ceilings)


def require_max_charges(limit: AppliedLimit) -> Floats:
    """Return `find_max_charges`, or raise if the model cannot tell at some receptor."""
    charges = find_max_charges(limit)
    if np.isnan(charges).any():
        name = limit.receptors.names[np.isnan(charges).argmax()]
        raise NotEnoughDataError(
            "outside-data",
            t"{limit.model.chosen} is not monotone, so it answers only inside the data, and no "
            t"recorded charge is both inside the data and within the limit at {name}. Fit with "
            t"{OptionHint('model', 'auto')}.",
            field="model",
        )
    return charges


def find_governing_charges(
    limits: list[AppliedLimit], *, per_shot: bool = False
) -> tuple[Floats, Flags]:
    """Return each receptor's largest charge under all ``limits``, and whether it is extrapolated.

    The limits must have the same receptors, which are alternatives and share no risk.
    """
    charges = np.array([find_max_charges(limit, per_shot=per_shot) for limit in limits])
    outside = np.array(list(map(AppliedLimit.is_outside_data, limits, charges, strict=True)))
    governing = charges.argmin(axis=0), np.arange(charges.shape[1])
    return charges[governing], outside[governing]


def is_capped(problem: PlanningProblem, charges: Floats | float) -> bool:
    """Return whether any of ``charges`` has reached the problem's ``charge_cap``."""
    return bool(np.any(charges >= round_charge_down(problem.charge_cap)))


def build_cap_notes(problem: PlanningProblem, charges: Floats | float) -> list[Diagnostic]:
    """Return a note if any of ``charges`` has reached the problem's ``charge_cap``."""
    if not is_capped(problem, charges):
        return []
    cap = float(round_charge_down(problem.charge_cap))
    text = (
        f"No advice is over {format_amount(cap, problem.units['charge'], exact=True)}, twice the "
        "largest charge that the records support. Step up by trial, and add the readings."
    )
    return [Diagnostic("charge-capped", text)]


def round_charge_down(charges: ArrayLike) -> Floats:
    """Return each charge rounded down to a step.

    >>> round_charge_down([0.04, 2.3, 9.99, 400.9])
    array([  0. ,   2.3,   9.9, 400. ])
    """
    return _to_charge(_to_step(charges))


def iter_chunks(row_count: int) -> Iterator[slice]:
    """Yield slices of ``CHUNK_SIZE`` that cover ``row_count`` rows."""
    for start in range(0, row_count, CHUNK_SIZE):
        yield slice(start, start + CHUNK_SIZE)


def _to_charge(steps: ArrayLike) -> Floats:
    steps = np.asarray(steps)
    return np.where(steps < 100, steps / 10, steps - 90.0)


def _to_step(charges: ArrayLike) -> Integers:
    """Return the index of the step at or below each charge. Step 0 is no charge."""
    charges = np.minimum(charges, _MAX_CHARGE) * (1 + 1e-12)
    return np.floor(np.where(charges < 10, charges * 10, charges + 90)).astype(np.int64)


def _find_last_acceptable_steps(
    is_acceptable: Callable[[Floats], Flags], grid_steps: Integers, count: int
) -> Integers:
    """Return, for each of ``count`` receptors, the step before its first unacceptable one.

    The rising ``grid_steps`` are tried in turn, and a geometric bisection follows between two of
    them. A receptor that fails the first gets step 0, and one that passes them all gets the last.
    """
    passing = np.zeros(count, dtype=np.int64)
    failing = np.full(count, -1)
    for step in grid_steps:
        unresolved = failing < 0
        if not unresolved.any():
            break
        passed = is_acceptable(np.full(count, _to_charge(step)))
        passing[unresolved & passed] = step
        failing[unresolved & ~passed] = step
    failing = np.where((failing < 0) | (passing == 0), passing + 1, failing)
    return _bisect_steps(is_acceptable, passing, failing)


def _bisect_steps(
    is_acceptable: Callable[[Floats], Flags], passing: Integers, failing: Integers
) -> Integers:
    """Return the last acceptable step between each ``passing`` step and its ``failing`` one."""
    while (unresolved := failing - passing > 1).any():
        middle = np.sqrt(passing * failing).astype(np.int64)
        middle = np.clip(middle, passing + 1, np.maximum(failing - 1, 1))
        passed = is_acceptable(_to_charge(middle))
        passing = np.where(unresolved & passed, middle, passing)
        failing = np.where(unresolved & ~passed, middle, failing)
    return passing
