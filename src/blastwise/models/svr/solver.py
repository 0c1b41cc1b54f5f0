"""Solves a sequence of ε-SVR candidates, each warm-started from the one before.

Each solve runs SMO while that is the cheaper method, and then the exact active-set method.
``cancel_flag`` is one integer, which another thread sets to abandon the solve.
"""

from dataclasses import dataclass

import numpy as np

from blastwise.arrays import Floats, Integers
from blastwise.compiled.jit import kernel, subroutine
from blastwise.compiled.matrices import allocate_aligned, pad_to_block
from blastwise.compiled.vectors import BLOCK, load_block, multiply_add, select_greater, store
from blastwise.models.svr.active_set import FreeSet, allocate_free_set, solve_active_set
from blastwise.models.svr.dual import (
    BETA,
    COST,
    DOWN,
    EPSILON,
    INDEX,
    INFINITE,
    RESIDUAL,
    SEGMENT,
    TARGET,
    UP,
    compute_intercept_and_gap,
    set_beta,
)
from blastwise.models.svr.kernel_cache import (
    KernelCache,
    allocate_kernel_cache,
    apply_settings,
    get_kernel_row,
    update_residuals,
)
from blastwise.models.svr.smo import run_smo

CONVERGED_GAP = 1e-5
"""A fit has converged when its relative duality gap is below this."""
_MAX_SMO_ROUNDS = 400
_MAX_SHRINK_FACTOR = 0.6
"""Shrinking β frees the rows at a bound, which pays only if it shrinks by this much or more."""


@dataclass(frozen=True)
class SolverResult:
    """Each candidate's predictions and relative duality gap, and the last one's β and b."""

    predictions: Floats
    gaps: Floats
    beta: Floats
    intercept: float


def solve_candidates(
    inputs: Floats, target: Floats, candidates: Floats, extra_inputs: Floats, cancel_flag: Integers
) -> SolverResult:
    """Solve for each row of ``candidates`` in turn, warm-started, and predict ``extra_inputs``.

    The inputs and the target must be standardised.
    """
    row_count, extra_count = len(target), len(extra_inputs)
    state = allocate_aligned(SEGMENT + 1, pad_to_block(row_count))
    state[TARGET, :row_count] = target
    state[UP], state[DOWN], state[INDEX] = -INFINITE, INFINITE, np.arange(state.shape[1])
    predictions = allocate_aligned(len(candidates), pad_to_block(extra_count))
    intercepts, gaps = np.ones((2, len(candidates)))
    _solve_path(
        state,
        allocate_kernel_cache(inputs, extra_inputs),
        allocate_free_set(row_count),
        cancel_flag,
        row_count,
        np.array(candidates, dtype=float, order="C"),
        predictions,
        intercepts,
        gaps,
    )
    predictions = predictions[:, :extra_count] + intercepts[:, None]
    return SolverResult(predictions, gaps, state[BETA, :row_count].copy(), float(intercepts[-1]))


@subroutine
def _count_free_and_moved(state: Floats, row_count: int, cost: float) -> tuple[int, int]:
    """Return how many rows are free, and how many have changed segment since the last call."""
    free_count = moved_count = 0
    for row in range(row_count):
        beta = state[BETA, row]
        segment = (beta > 0) + (beta >= cost) - (beta < 0) - (beta <= -cost)
        free_count += segment & 1
        moved_count += segment != state[SEGMENT, row]
        state[SEGMENT, row] = segment
    return free_count, moved_count


@subroutine
def _rescale_solution(
    state: Floats, cache: KernelCache, cancel_flag: Integers, row_count: int, previous_cost: float
) -> None:
    """Scale β by C/``previous_cost``, which keeps it feasible, and recompute the residuals.

    If few rows were at a bound, that overshoots. β is then shrunk to the optimum along its ray.
    """
    cost, epsilon = cache.settings[COST], cache.settings[EPSILON]
    for column in range(row_count):
        state[RESIDUAL, column] = state[TARGET, column]
    for row in range(row_count):
        beta = state[BETA, row]
        bound = select_greater(beta, 0.0, cost, -cost)
        beta = select_greater(previous_cost, abs(beta), beta * cost / previous_cost, bound)
        set_beta(state, row, beta, cost, epsilon)
        if beta and not cancel_flag[0]:
            update_residuals(state, cache, row, beta)
    slope = curvature = 0.0
    free_count = bound_count = 0
    for row in range(row_count):
        beta, target = state[BETA, row], state[TARGET, row]
        slope += beta * target - epsilon * abs(beta)
        curvature += beta * (target - state[RESIDUAL, row])
        free_count += (beta != 0) & (abs(beta) < cost)
        bound_count += abs(beta) == cost
    if free_count > bound_count and 0 < slope < _MAX_SHRINK_FACTOR * curvature:
        for row in range(row_count):
            set_beta(state, row, state[BETA, row] * (slope / curvature), cost, epsilon)
            target = state[TARGET, row]
            state[RESIDUAL, row] = target - (target - state[RESIDUAL, row]) * (slope / curvature)


@subroutine
def _solve_candidate(
    state: Floats,
    cache: KernelCache,
    free: FreeSet,
    cancel_flag: Integers,
    row_count: int,
    is_warm: bool,
) -> None:
    """Run SMO while it is cheaper than pivoting, then the active-set method.

    A round of SMO costs O(rows²), and a pivot O(free²) for each row that changes segment.
    """
    cost, epsilon = cache.settings[COST], cache.settings[EPSILON]
    for round_index in range(_MAX_SMO_ROUNDS):
        free_count, moved_count = _count_free_and_moved(state, row_count, cost)
        pivot_cost = free_count * free_count
        if round_index and moved_count * pivot_cost < 6 * row_count * row_count:
            break
        if is_warm and not round_index and pivot_cost < 40 * row_count:
            break
        if run_smo(state, cache, cancel_flag, row_count, 1e-3):
            break
    if cancel_flag[0] or solve_active_set(state, cache, free, cancel_flag, row_count):
        return
    for _ in range(_MAX_SMO_ROUNDS):
        is_done = run_smo(state, cache, cancel_flag, row_count, 1e-9)
        gap = compute_intercept_and_gap(state, row_count, cost, epsilon)[1]
        if is_done or gap < CONVERGED_GAP / 10:
            return


@kernel
def _solve_path(
    state: Floats,
    cache: KernelCache,
    free: FreeSet,
    cancel_flag: Integers,
    row_count: int,
    candidates: Floats,
    predictions: Floats,
    intercepts: Floats,
    gaps: Floats,
) -> None:
    """Fill each candidate's ``intercepts``, ``gaps`` and ``predictions`` less the intercept."""
    cost, width = 1.0, predictions.shape[1]
    for index in range(len(candidates)):
        settings = candidates[index]
        apply_settings(cache, state, settings)
        _rescale_solution(state, cache, cancel_flag, row_count, cost)
        cost = settings[COST]
        _solve_candidate(state, cache, free, cancel_flag, row_count, index > 0)
        if cancel_flag[0]:
            break
        intercepts[index], gaps[index] = compute_intercept_and_gap(
            state, row_count, cost, settings[EPSILON]
        )
        for row in range(row_count if width else 0):
            beta = state[BETA, row]
            if beta and not cancel_flag[0]:
                start = get_kernel_row(cache, row) + row_count
                for column in range(0, width, BLOCK):
                    values, offset = (
                        load_block(cache.values, start + column),
                        index * width + column,
                    )
                    store(
                        predictions,
                        offset,
                        multiply_add(beta, values, load_block(predictions, offset)),
                    )
