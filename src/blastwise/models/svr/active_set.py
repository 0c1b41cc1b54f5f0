"""An exact active-set method for the SVR's dual problem.

It converges at any C, and needs few pivots from a warm start. It takes Newton steps on the free
rows, with a Cholesky factor of K + 11ᵀ plus a tiny ridge that is updated as rows enter and leave.
The 11ᵀ has no effect where Σβ = 0, and the ridge turns a null direction of a low-rank kernel into a
long step that ends on a bound.
"""

from typing import NamedTuple

import numpy as np

from blastwise.arrays import Floats, Integers
from blastwise.compiled.jit import subroutine
from blastwise.compiled.matrices import (
    allocate_workspace,
    factorise_cholesky,
    solve_transposed,
    solve_upper,
)
from blastwise.compiled.vectors import (
    LANES,
    load,
    load_scalar,
    maximum,
    minimum,
    multiply_add,
    select_greater,
    square_root,
    store,
)
from blastwise.models.svr.dual import (
    BETA,
    COST,
    DIAGONAL,
    DOWN,
    EPSILON,
    INFINITE,
    RESIDUAL,
    UP,
    find_max_violation,
    set_beta,
)
from blastwise.models.svr.kernel_cache import KernelCache, get_kernel_row, update_residuals

MAX_FREE_ROWS = 2500
"""The maximum order of the Cholesky factor. With more free rows, SMO finishes the solve."""
_RIDGE = 1e-13
_KKT_TOLERANCE = 1e-9
_MAX_PIVOTS_PER_ROW = 40
_FREE_ROWS_PER_ADDITION = 12


class FreeSet(NamedTuple):
    """The free rows, their Cholesky ``factor`` R, and ``work``, with one column for each."""

    rows: Integers
    factor: Floats
    work: Floats


# The rows of `work`: β, its sign, R⁻ᵀ1, R⁻ᵀ(the negative gradient), and the Newton step.
_VALUE, _SIGN, _ONES, _SLOPES, _STEP = range(5)


def allocate_free_set(row_count: int) -> FreeSet:
    """Return the workspace for a problem with ``row_count`` training rows."""
    capacity = min(row_count, MAX_FREE_ROWS)
    return FreeSet(
        np.empty(capacity, dtype=np.int64),
        allocate_workspace(capacity + 4, capacity),
        allocate_workspace(_STEP + 1, capacity),
    )


@subroutine
def _is_free(row: int, rows: Integers, count: int) -> bool:
    is_member = False
    for index in range(count):
        is_member |= rows[index] == row
    return is_member


@subroutine
def _drop_free_row(free: FreeSet, count: int, index: int) -> None:
    """Remove the free row at ``index``, and restore the factor with Givens rotations."""
    rows, factor, work = free
    stride = factor.shape[1]
    for row in range(index + 1):
        for offset in range(row * stride + index, row * stride + count - 1, LANES):
            store(factor, offset, load(factor, offset + 1))
    for row in range(index, count - 1):
        rows[row] = rows[row + 1]
        work[_VALUE, row], work[_SIGN, row] = work[_VALUE, row + 1], work[_SIGN, row + 1]
        above, below = factor[row, row], factor[row + 1, row + 1]
        inverse = 1 / square_root(above * above + below * below)
        cosine, sine = above * inverse, below * inverse
        for offset in range(row * stride + row, row * stride + count - 1, LANES):
            upper, lower = load(factor, offset), load(factor, offset + stride + 1)
            store(factor, offset, multiply_add(cosine, upper, sine * lower))
            store(factor, offset + stride, multiply_add(-sine, upper, cosine * lower))
        for side in range(_ONES, _SLOPES + 1):
            first, second = work[side, row], work[side, row + 1]
            work[side, row] = cosine * first + sine * second
            work[side, row + 1] = cosine * second - sine * first


@subroutine
def _collect_free_rows(state: Floats, row_count: int, cost: float, free: FreeSet) -> int:
    """List the free rows in ``free``; return their count, or -1 on overflow."""
    rows, _, work = free
    count = 0
    for row in range(row_count):
        beta = state[BETA, row]
        if (beta != 0) & (abs(beta) < cost):
            if count == len(rows):
                return -1
            rows[count], work[_VALUE, count], work[_ONES, count] = row, beta, 1.0
            work[_SIGN, count] = select_greater(beta, 0.0, 1.0, -1.0)
            count += 1
    return count


@subroutine
def _factorise_free_rows(cache: KernelCache, free: FreeSet, count: int) -> float:
    """Factorise the free rows' K + 11ᵀ; return the relative ridge that this needed."""
    rows, factor, work = free
    ridge = _RIDGE
    for _ in range(8):
        for index in range(count):
            start = get_kernel_row(cache, rows[index])
            for other in range(index, count):
                factor[index, other] = load_scalar(cache.values, start + rows[other]) + 1
            factor[index, index] *= 1 + ridge
        if factorise_cholesky(factor, count, count):
            break
        ridge *= 30
    solve_transposed(factor, count, work[_ONES])
    return ridge


@subroutine
def _take_newton_step(factor: Floats, work: Floats, count: int, cost: float) -> tuple[float, int]:
    """Move the free β along the Newton direction within Σβ = 0, up to the first bound.

    Return the change of the intercept, and the index of the blocking row, or -1 for a full step.
    """
    if not count:
        return 0.0, -1
    step = work[_STEP]
    projection = square = drift = 0.0
    for index in range(count):
        ones = work[_ONES, index]
        projection += ones * work[_SLOPES, index]
        square += ones * ones
    shift = projection / square
    for index in range(count):
        work[_SLOPES, index] = step[index] = work[_SLOPES, index] - shift * work[_ONES, index]
    solve_upper(factor, count, step)
    for index in range(count):
        drift += step[index]
    length, blocking = 1.0, -1
    for index in range(count):
        step[index] -= drift / count
        outward, size = step[index] * work[_SIGN, index], abs(work[_VALUE, index])
        slack = select_greater(outward, 0.0, cost - size, size)
        if slack < length * abs(outward):
            length, blocking = maximum(slack / abs(outward), 0.0), index
    for index in range(count):
        work[_VALUE, index] += length * step[index]
        work[_SLOPES, index] *= 1 - length
    return shift, blocking


@subroutine
def _commit_beta(state: Floats, cache: KernelCache, row: int, beta: float, sign: float) -> None:
    """Set a β of the given ``sign`` in ``state``, and update the residuals."""
    cost = cache.settings[COST]
    update_residuals(state, cache, row, beta - state[BETA, row])
    # Snap a β within rounding error of a bound, so that it is neither free nor infeasible.
    beta = select_greater(abs(beta), cost * (1 - 1e-13), cost * sign, beta)
    beta = select_greater(1e-15 * minimum(cost, 1.0), beta * sign, 0.0, beta)
    set_beta(state, row, beta, cost, cache.settings[EPSILON])


@subroutine
def _add_violating_rows(
    state: Floats, cache: KernelCache, free: FreeSet, count: int, ridge: float, intercept: float
) -> int:
    """Add the worst KKT violators to the factor; return the new free count.

    With many free rows, updating the residuals costs more than a pivot, so several rows enter at
    once. One that then moves in the wrong direction leaves again after a step of length zero.
    """
    rows, factor, work = free
    column = work[_STEP]
    max_violation = 0.0
    for _ in range(1 + count // _FREE_ROWS_PER_ADDITION):
        row, violation = find_max_violation(state, intercept, intercept)
        max_violation = maximum(violation, max_violation)
        if violation < max_violation / 4 or count == len(rows) or _is_free(row, rows, count):
            break
        beta, residual = state[BETA, row], state[RESIDUAL, row]
        direction = beta if beta else residual + state[UP, row] - intercept
        sign = select_greater(direction, 0.0, 1.0, -1.0)
        start = get_kernel_row(cache, row)
        for index in range(count):
            column[index] = load_scalar(cache.values, start + rows[index]) + 1
        solve_transposed(factor, count, column)
        schur = diagonal = state[DIAGONAL, row] + 1
        ones = 1.0
        slope = residual - cache.settings[EPSILON] * sign - intercept
        for index in range(count):
            value = factor[index, count] = column[index]
            schur -= value * value
            ones -= value * work[_ONES, index]
            slope -= value * work[_SLOPES, index]
        pivot = factor[count, count] = square_root(maximum(schur, 0.0) + ridge * diagonal)
        rows[count], work[_VALUE, count], work[_SIGN, count] = row, beta, sign
        work[_ONES, count], work[_SLOPES, count] = ones / pivot, slope / pivot
        count += 1
        # Exclude the row from the search until its β is next set.
        state[UP, row], state[DOWN, row] = -INFINITE, INFINITE
    return count


@subroutine
def solve_active_set(
    state: Floats, cache: KernelCache, free: FreeSet, cancel_flag: Integers, row_count: int
) -> bool:
    """Solve from the current β; return False if the free rows do not fit in ``free``."""
    rows, factor, work = free
    cost, epsilon = cache.settings[COST], cache.settings[EPSILON]
    count = _collect_free_rows(state, row_count, cost, free)
    if count < 0:
        return False
    ridge = _factorise_free_rows(cache, free, count)
    intercept, is_stale, refinement_count = 0.0, True, 0
    for _ in range(_MAX_PIVOTS_PER_ROW * row_count + 200):
        if cancel_flag[0] or refinement_count > 4:
            break
        if is_stale:
            for index in range(count):
                slope = state[RESIDUAL, rows[index]] - epsilon * work[_SIGN, index]
                work[_SLOPES, index] = slope - intercept
            solve_transposed(factor, count, work[_SLOPES])
            is_stale = False

        shift, blocking = _take_newton_step(factor, work, count, cost)
        intercept += shift
        if blocking >= 0:
            sign = work[_SIGN, blocking]
            beta = select_greater(work[_STEP, blocking] * sign, 0.0, cost * sign, 0.0)
            _commit_beta(state, cache, rows[blocking], beta, sign)
            _drop_free_row(free, count, blocking)
            count -= 1
            continue

        for index in range(count):
            _commit_beta(state, cache, rows[index], work[_VALUE, index], work[_SIGN, index])
        row, violation = find_max_violation(state, intercept, intercept)
        if not violation * square_root(maximum(cost, 1.0)) > _KKT_TOLERANCE:
            break
        # A free row can violate the conditions only through rounding, so refine the solution.
        is_stale = _is_free(row, rows, count)
        if is_stale:
            refinement_count += 1
        elif count == len(rows):
            return False
        else:
            count = _add_violating_rows(state, cache, free, count, ridge, intercept)
    return True
