"""Sequential minimal optimisation (SMO) of the SVR's dual problem.

Its steps are cheap, and converge fast on a well-conditioned kernel.
"""

from blastwise.arrays import Floats, Integers
from blastwise.compiled.jit import subroutine
from blastwise.compiled.vectors import (
    LANES,
    estimate_reciprocal,
    load,
    load_scalar,
    maximum,
    minimum,
    multiply_add,
    reduce_max,
    select_greater,
    splat,
    store,
)
from blastwise.models.svr.dual import (
    BETA,
    COST,
    DIAGONAL,
    DOWN,
    EPSILON,
    INDEX,
    INFINITE,
    RESIDUAL,
    UP,
    find_best_lane,
    find_max_violation,
    set_beta,
)
from blastwise.models.svr.kernel_cache import KernelCache, get_kernel_row, update_residuals

_MIN_CURVATURE = 1e-12
_RELAXATION = 1.4
"""The factor on each step. Any value under 2 lowers the objective, and over 1 it zigzags less."""


@subroutine
def run_smo(
    state: Floats, cache: KernelCache, cancel_flag: Integers, row_count: int, tolerance: float
) -> bool:
    """Take up to ``row_count`` SMO steps; return whether it converged or was cancelled.

    Each step raises the β with the largest g + up, and lowers the β that gives about the largest
    second-order decrease of the objective (Fan, Chen and Lin, 2005).
    """
    _, settings, values, cached_rows = cache
    width, cost, epsilon = state.shape[1], settings[COST], settings[EPSILON]
    up_row, max_slope = find_max_violation(state, 0.0, -INFINITE)
    for _ in range(row_count):
        start = get_kernel_row(cache, up_row)
        diagonal = state[DIAGONAL, up_row]
        best = rows = violation = splat(0.0)
        for column in range(0, width, LANES):
            slope = load(state, RESIDUAL * width + column) + load(state, DOWN * width + column)
            slope_gap = maximum(max_slope - slope, 0.0)
            diagonal_sum = diagonal + load(state, DIAGONAL * width + column)
            curvatures = multiply_add(-2.0, load(values, start + column), diagonal_sum)
            merits = (
                slope_gap * slope_gap * estimate_reciprocal(maximum(curvatures, _MIN_CURVATURE))
            )
            rows = select_greater(merits, best, load(state, INDEX * width + column), rows)
            best, violation = maximum(merits, best), maximum(slope_gap, violation)
        if reduce_max(violation) < tolerance or cancel_flag[0]:
            return True
        down_row = find_best_lane(best, rows)[0]
        curvature = diagonal + state[DIAGONAL, down_row] - 2 * load_scalar(values, start + down_row)
        step = max_slope - state[RESIDUAL, down_row] - state[DOWN, down_row]
        up_beta, down_beta = state[BETA, up_row], state[BETA, down_row]
        # The slope of ε|β| changes at zero, so a step does not cross it.
        upper = select_greater(0.0, up_beta, 0.0, cost)
        lower = select_greater(down_beta, 0.0, 0.0, -cost)
        up_slack, down_slack = upper - up_beta, down_beta - lower
        step *= _RELAXATION / maximum(curvature, _MIN_CURVATURE)
        step = minimum(step, minimum(up_slack, down_slack))
        up_beta = select_greater(up_slack, step, up_beta + step, upper)
        down_beta = select_greater(down_slack, step, down_beta - step, lower)
        set_beta(state, up_row, up_beta, cost, epsilon)
        set_beta(state, down_row, down_beta, cost, epsilon)

        # One pass updates the residuals for both rows, and selects the next up_row.
        pending_step = step
        if len(cached_rows) < row_count and not (down_row - up_row) % len(cached_rows):
            # The second kernel row is about to evict the first.
            update_residuals(state, cache, up_row, step)
            pending_step = 0.0
        down_start = get_kernel_row(cache, down_row)
        best = splat(-INFINITE)
        for column in range(0, width, LANES):
            offset = RESIDUAL * width + column
            residual = multiply_add(
                -pending_step, load(values, start + column), load(state, offset)
            )
            residual = multiply_add(step, load(values, down_start + column), residual)
            store(state, offset, residual)
            slope = residual + load(state, UP * width + column)
            rows = select_greater(slope, best, load(state, INDEX * width + column), rows)
            best = maximum(slope, best)
        up_row, max_slope = find_best_lane(best, rows)
    return False
