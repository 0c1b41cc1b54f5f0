"""The dual problem of ε-SVR: its state, its KKT conditions and its duality gap.

    minimise ½ βᵀKβ − yᵀβ + ε Σ|βᵢ|   subject to   Σβᵢ = 0 and |βᵢ| ≤ C.

With the residual g = y − Kβ, raising βᵢ lowers the objective at the rate gᵢ + upᵢ, and lowering βᵢ
raises it at the rate gᵢ + downᵢ. The offsets are ±ε, or infinite at a bound. The KKT conditions
hold when an intercept b satisfies gᵢ + upᵢ ≤ b ≤ gᵢ + downᵢ for every i. Row i is *free* if
0 < |βᵢ| < C.

``state`` has one column per training row, and ``settings`` is one candidate's hyperparameters.
"""

from typing import Any

from blastwise.arrays import Floats
from blastwise.compiled.jit import inlined, subroutine
from blastwise.compiled.vectors import (
    LANES,
    load,
    maximum,
    minimum,
    reduce_max,
    select_greater,
    splat,
)

# The elements of `settings`. A degree of 0 selects the RBF kernel exp(−rate ‖x − z‖²), and any
# other the polynomial kernel (rate x·z + offset)^degree.
DEGREE, RATE, OFFSET, COST, EPSILON = range(5)
# The rows of `state`. SEGMENT is β's last known status: 0 at zero, ±1 if free, ±2 at a bound.
TARGET, BETA, RESIDUAL, UP, DOWN, DIAGONAL, INDEX, SEGMENT = range(8)
INFINITE = 1e150
"""Stands for infinity in the offsets, where ∞ − ∞ would give NaN."""


@subroutine
def set_beta(state: Floats, row: int, beta: float, cost: float, epsilon: float) -> None:
    """Set one β, and its offsets ``UP`` and ``DOWN``."""
    up = select_greater(0.0, beta, epsilon, -epsilon)
    down = select_greater(beta, 0.0, -epsilon, epsilon)
    state[BETA, row] = beta
    state[UP, row] = select_greater(cost, beta, up, -INFINITE)
    state[DOWN, row] = select_greater(beta, -cost, down, INFINITE)


@inlined
def find_best_lane(merits: Any, rows: Any) -> tuple[int, float]:
    """Return the row with the largest merit, and that merit, given each lane's maximum."""
    merit = reduce_max(merits)
    return int(reduce_max(select_greater(merit, merits, 0.0, rows))), merit


@subroutine
def find_max_violation(state: Floats, floor: float, ceiling: float) -> tuple[int, float]:
    """Return the argmax and the maximum of max(g + up − ``floor``, ``ceiling`` − g − down)."""
    width = state.shape[1]
    best, rows = splat(-INFINITE), splat(0.0)
    for column in range(0, width, LANES):
        residual = load(state, RESIDUAL * width + column)
        over = residual + load(state, UP * width + column) - floor
        under = ceiling - residual - load(state, DOWN * width + column)
        merit = maximum(over, under)
        rows = select_greater(merit, best, load(state, INDEX * width + column), rows)
        best = maximum(merit, best)
    return find_best_lane(best, rows)


@subroutine
def compute_intercept_and_gap(
    state: Floats, rows: int, cost: float, epsilon: float
) -> tuple[float, float]:
    """Return b, the midpoint of its KKT interval as in libsvm, and the relative duality gap."""
    # A β within rounding error of a bound must not fix the intercept as a free one would.
    tolerance = 0.0
    for row in range(rows):
        tolerance = maximum(1e-9 * abs(state[BETA, row]), tolerance)
    low, high = -INFINITE, INFINITE
    for row in range(rows):
        beta, residual = state[BETA, row], state[RESIDUAL, row]
        up = residual + select_greater(-tolerance, beta, epsilon, -epsilon)
        down = residual + select_greater(beta, tolerance, -epsilon, epsilon)
        low = maximum(select_greater(cost - tolerance, beta, up, -INFINITE), low)
        high = minimum(select_greater(beta, tolerance - cost, down, INFINITE), high)
    intercept = (low + high) / 2
    gap = primal = 0.0
    for row in range(rows):
        beta, residual = state[BETA, row], state[RESIDUAL, row]
        loss = cost * maximum(abs(residual - intercept) - epsilon, 0.0)
        gap += loss + epsilon * abs(beta) - beta * (residual - intercept)
        primal += loss + beta * (state[TARGET, row] - residual) / 2
    return intercept, abs(gap) / maximum(primal, 1e-300)
