"""The optimisation loop that all the update rules share."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from numbers import Integral

import numpy as np
from numpy.typing import ArrayLike

from blastwise.arrays import Floats, Integers
from blastwise.display import Displayable
from blastwise.errors import BlastwiseError
from blastwise.progress import Progress, show_notebook_progress
from blastwise.swarm.rules import ANNEALED_METHODS, MIN_POPULATION, Swarm, build_update_rule


@dataclass(frozen=True, eq=False, repr=False)
class SwarmResult(Displayable):
    """The result of ``minimize``. ``plot()`` draws its history.

    Attributes
    ----------
    x
        The best point.
    fun
        Its score.
    nfev
        The number of objective evaluations.
    history
        The best score so far, at the start and after each iteration.
    evaluations
        The cumulative number of evaluations at each entry of ``history``.
    """

    x: Floats
    fun: float
    nfev: int
    history: Floats
    evaluations: Integers


def minimize(
    objective: Callable[..., ArrayLike],
    lower: ArrayLike,
    upper: ArrayLike,
    method: str = "lso",
    population: int = 50,
    iterations: int = 500,
    random_state: int | np.random.Generator | None = 0,
    *,
    max_evaluations: int | None = None,
    patience: int | None = None,
    constants: Mapping[str, float] | None = None,
    ceilings: bool = False,
    progress: Progress = show_notebook_progress,
) -> SwarmResult:
    """Minimise ``objective`` within the bounds ``lower`` and ``upper``.

    Parameters
    ----------
    objective
        Takes an (agents, dimensions) array and returns one score per agent. A score that is
        not finite counts as +∞.
    lower, upper
        The bounds of each dimension.
    method
        ``"pso"``, ``"foa"``, ``"woa"``, ``"lso"``, ``"soa"``, ``"ssa"``, ``"soa-printed"`` or
        ``"random"``.
    population
        The number of points that are scored at the start and in each iteration.
    iterations
        The number of iterations.
    random_state
        The same seed gives the same run.
    max_evaluations
        Reduces ``iterations`` to fit this budget, which also compresses the method's schedule.
    patience
        The number of consecutive iterations without improvement before early stopping. PSO, WOA,
        LSO and SOA converge only late in their schedule, so they skip half of the remaining
        iterations instead, unless all agents have the same score.
    constants
        Overrides of the method's constants, which ``constants_of(method)`` lists.
    ceilings
        Also pass ``objective`` each agent's personal best score. Any score above that gives the
        same run, so a costly objective may return early.
    progress
        Called with the stage, the iterations done and their total. By default a notebook shows a
        bar.

    Returns
    -------
    SwarmResult
        The best point ``x``, its score ``fun``, the count ``nfev`` and the ``history``.

    Examples
    --------
    >>> result = minimize(lambda x: ((x - [1, -2]) ** 2).sum(axis=1), [-5, -5], [5, 5], "pso")
    >>> result.x.round(3).tolist(), result.nfev
    ([1.0, -2.0], 25050)
    """
    rule = build_update_rule(method, constants)
    _require_count("population", population, MIN_POPULATION)
    _require_count("iterations", iterations, 0)
    if patience is not None:
        _require_count("patience", patience, 1)
    if max_evaluations is not None:
        _require_count("max_evaluations", max_evaluations, population)
        iterations = min(iterations, max_evaluations // population - 1)
    centre, half_width = _parse_bounds(lower, upper)
    is_normalised = not centre.any() and (half_width == 1).all()

    def scale_to_bounds(positions: Floats) -> Floats:
        # A new array, so an objective may keep or change its argument.
        if is_normalised:
            return positions.copy()
        points = positions * half_width
        points += centre
        return points

    def score_positions(positions: Floats, personal_best_scores: Floats) -> Floats:
        points = scale_to_bounds(positions)
        scores = np.asarray(
            objective(points, personal_best_scores) if ceilings else objective(points), float
        )
        if scores.shape != (len(positions),):
            raise BlastwiseError(
                "shape-mismatch",
                f"The objective gave shape {scores.shape} for {len(positions)} agents. It must "
                "give one score for each row of its argument.",
                field="objective",
            )
        return np.where(np.isfinite(scores), scores, np.inf)

    rng = np.random.default_rng(random_state)
    swarm = Swarm(score_positions, rng.uniform(-1, 1, (population, len(centre))), iterations)
    history, evaluations = [swarm.global_best_score], [swarm.evaluations]
    stage = f"Searching with {method.upper()}"
    stall_count = 0
    while swarm.iteration < iterations:
        rule(swarm, rng)
        swarm.iteration += 1
        history.append(swarm.global_best_score)
        evaluations.append(swarm.evaluations)
        stall_count = stall_count + 1 if history[-1] == history[-2] else 0
        if stall_count == patience:
            is_exploring = (
                method in ANNEALED_METHODS
                and swarm.personal_best_scores.max() > swarm.global_best_score
            )
            swarm.iteration = (swarm.iteration + iterations) // 2 if is_exploring else iterations
            stall_count = 0
        progress(stage, swarm.iteration, iterations)
    return SwarmResult(
        x=scale_to_bounds(swarm.global_best),
        fun=swarm.global_best_score,
        nfev=swarm.evaluations,
        history=np.array(history),
        evaluations=np.array(evaluations),
    )


def _require_count(name: str, value: object, minimum: int) -> None:
    if not isinstance(value, Integral) or int(value) < minimum:
        raise BlastwiseError(
            "invalid-parameter",
            f"{name} must be a whole number of at least {minimum}; got {value!r}.",
            field=name,
        )


def _parse_bounds(lower: ArrayLike, upper: ArrayLike) -> tuple[Floats, Floats]:
    """Return the centre and the half-widths of the bounds."""
    low, high = (np.atleast_1d(np.asarray(bound, dtype=float)) for bound in (lower, upper))
    if not (
        low.ndim == high.ndim == 1
        and min(low.size, high.size) in {1, max(low.size, high.size, 1)}
        and np.all(np.isfinite(low) & np.isfinite(high) & (low <= high))
    ):
        raise BlastwiseError(
            "invalid-bounds",
            "lower and upper must have one finite number per dimension, with lower ≤ upper.",
            field="lower",
        )
    # Halving first avoids overflow, but can round a subnormal centre out of bounds.
    centre = np.clip(low / 2 + high / 2, low, high)
    half_width = np.minimum(high - centre, centre - low)
    # Rounding must not move a point on the boundary out of bounds.
    overshoots = (centre + half_width > high) | (centre - half_width < low)
    return centre, np.where(overshoots, np.nextafter(half_width, 0), half_width)
