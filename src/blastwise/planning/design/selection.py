"""Filters the candidate patterns, and selects the few that are offered."""

import numpy as np
import pandas as pd

from blastwise.arrays import Floats, Integers
from blastwise.forecasting.columns import slice_columns
from blastwise.planning.design.bench import DESIGN_VARIABLES, Patterns
from blastwise.planning.design.candidates import ROUNDING, get_reference_burden
from blastwise.planning.design.constraints import Constraint
from blastwise.planning.design.outcomes import CALIBRATED, PUBLISHED, ModelTarget
from blastwise.planning.design.terms import MAX_EARLY_BLASTS, DesignTerms

MAX_OPTIONS = 4
_FIRST_BURDENS = (1.0, 1.1, 1.2, 1.3)
"""The burdens of a first design's options, as multiples of the reference burden."""
_EARLY_CHANCE_TOLERANCE, _CHANCE_TOLERANCE = 0.1, 0.02
"""How much likelier than the best pattern a trial may be to exceed the target."""
_COST_TOLERANCE = 0.05


def select_options(
    terms: DesignTerms, patterns: Patterns, limits: list[Constraint], blocker: Constraint | None
) -> tuple[Patterns, Constraint | None, bool]:
    """Return the options or the closest miss, any blocker, and whether the bounds hold."""
    backbreak = terms.backbreak
    feasible, last_blocker = filter_patterns(patterns, limits, blocker)
    if not last_blocker and backbreak.basis == PUBLISHED:
        return _select_first_patterns(terms, feasible), None, False
    if not last_blocker and terms.is_exploring:
        return _select_informative_pattern(feasible), None, True
    if not last_blocker:
        indices = _select_frontier_options(feasible, backbreak.rmse)
        # A more expensive pattern is worth offering only if it is known to break back less.
        indices = indices if backbreak.is_pattern_sensitive() else indices[:1]
        return slice_columns(feasible, indices), None, True
    if blocker or not (
        backbreak.basis == CALIBRATED or (backbreak.blast_count and terms.trial_steps)
    ):
        return feasible, last_blocker, False
    return *_select_trial(terms, patterns, limits[0], limits[1:]), False


def _select_trial(
    terms: DesignTerms, patterns: Patterns, blocker: Constraint, other_limits: list[Constraint]
) -> tuple[Patterns, Constraint | None]:
    """Return a pattern that is likely to meet the backbreak target, though no bound does.

    No bound can narrow until something is fired. If success is unlikely, ``blocker`` remains.
    """
    backbreak = terms.backbreak
    is_early = backbreak.blast_count < MAX_EARLY_BLASTS
    trials, other_blocker = filter_patterns(patterns, other_limits)
    if other_blocker:
        return trials, other_blocker
    if isinstance(backbreak, ModelTarget):
        trial = slice_columns(trials, [np.argmin(trials["backbreak_upper"])])
        is_likely = trial["backbreak_median"][0] <= backbreak.max_level
        return trial, None if is_likely else blocker
    chances = trials["backbreak_chance"]
    if chances.min() > 0.5 and not is_early:
        return slice_columns(trials, [np.argmin(chances)]), blocker
    tolerance = _EARLY_CHANCE_TOLERANCE if is_early else _CHANCE_TOLERANCE
    is_likely = chances <= chances.min() + tolerance
    # With no bound to rely on, a lighter charge than any fired is the last choice.
    is_cautious = is_likely & (trials["powder_factor"] >= terms.tested["powder_factor"].min())
    eligible = slice_columns(trials, is_cautious if is_cautious.any() else is_likely)
    return _select_informative_pattern(eligible), None


def _select_first_patterns(terms: DesignTerms, patterns: Patterns) -> Patterns:
    """Return the patterns nearest to a few by rule of thumb, the least damage radius first."""
    reference = get_reference_burden(terms.fixed_bench)
    candidates = np.column_stack([patterns[role] for role in DESIGN_VARIABLES])
    indices = []
    for burden in reference * np.array(_FIRST_BURDENS):
        usual = np.array([burden, 1.2 * burden, reference, 0.25 * burden])
        indices.append(int(((candidates - usual) ** 2).sum(axis=1).argmin()))
    selected = slice_columns(patterns, list(dict.fromkeys(indices)))
    radii = terms.formulas.compute_outcome("backbreak", selected)
    return slice_columns(selected, np.argsort(radii, kind="stable"))


def filter_patterns(
    patterns: Patterns, constraints: list[Constraint], blocker: Constraint | None = None
) -> tuple[Patterns, Constraint | None]:
    """Return the patterns that pass, or the closest miss of the first constraint that none do.

    After an earlier ``blocker``, the patterns are already its closest miss and are not filtered.
    """
    if blocker:
        return patterns, blocker
    for constraint in constraints:
        excess = constraint.compute_excess(patterns)
        if not (excess <= ROUNDING).any():
            return slice_columns(patterns, [np.argmin(excess)]), constraint
        patterns = slice_columns(patterns, excess <= ROUNDING)
    return patterns, None


def _select_informative_pattern(patterns: Patterns) -> Patterns:
    """Return the least certain of the nearly cheapest patterns: firing it teaches the most."""
    is_cheap = patterns["cost"] <= (1 + _COST_TOLERANCE) * patterns["cost"].min()
    return slice_columns(patterns, [np.argmax(patterns["backbreak_deviation"] * is_cheap)])


def _find_pareto_frontier(patterns: Patterns) -> Integers:
    """Return the indices of the patterns that none beats on cost and bound, the cheapest first."""
    order = np.lexsort((patterns["backbreak_upper"], patterns["cost"]))
    running_minima = np.minimum.accumulate(patterns["backbreak_upper"][order])
    return order[np.diff(running_minima, prepend=np.inf) < 0]


def _select_frontier_options(patterns: Patterns, rmse: float) -> Integers:
    """Return the indices of options along the frontier, about ``rmse / 2`` or more apart."""
    frontier = _find_pareto_frontier(patterns)
    bounds: Floats = patterns["backbreak_upper"][frontier]
    # The last of the gain is within the model's error, and costs the most.
    min_bound = bounds[np.argmax(bounds <= bounds[-1] + rmse)]
    step_count = int(min(MAX_OPTIONS - 1, 2 * (bounds[0] - min_bound) / max(rmse, ROUNDING)))
    levels = np.linspace(bounds[0], min_bound, step_count + 1)
    return frontier[np.unique(np.abs(bounds - levels[:, None]).argmin(axis=1))]


def build_frontier_table(patterns: Patterns) -> pd.DataFrame:
    indices = _find_pareto_frontier(patterns)
    keys = {"median": "backbreak_median", "upper": "backbreak_upper", "cost": "cost"}
    return pd.DataFrame({name: patterns[key][indices] for name, key in keys.items()})
