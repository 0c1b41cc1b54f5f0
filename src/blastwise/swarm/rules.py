"""The state of a swarm, and the update rules that move it by one iteration.

The six rules are those that Li and others (2022, doi:10.1007/s11053-022-10082-3) compare, and each
docstring states where it departs from that paper. The equations use these symbols:

    x     an agent's position, in [-1, 1] on every coordinate
    p, g  the agent's personal best position, and the global best
    t, T  the number of completed iterations, and their total
    U, Z  a uniform variate on (0, 1), and a standard normal one

A rule's keyword arguments are its constants, and its equations show their defaults. Array
operations are in place, because they can cost as much as a fast objective.
"""

import math
from collections.abc import Callable, Mapping
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
from numpy.random import Generator

from blastwise.arrays import Floats, Integers
from blastwise.errors import BlastwiseError

DOMAIN_WIDTH = 2.0
"""Positions are normalised to [-1, 1], whatever the caller's bounds."""


class Swarm:
    """A scored population, with each agent's personal best and the global best.

    ``score`` returns a finite number or +∞ for each position. It is also passed the personal best
    scores, and needs to be exact only below them. ``rule_state`` belongs to the update rule, for
    example its velocities.
    """

    def __init__(
        self, score: Callable[[Floats, Floats], Floats], start: Floats, iterations: int
    ) -> None:
        self._score = score
        self.iteration = 0
        self.iterations = iterations
        self.rule_state: dict[str, Any] = {}
        self.evaluations = 0
        self.positions = start.copy()
        self.personal_bests = start.copy()
        self.personal_best_scores = np.full(len(start), np.inf)
        self.global_best = start[0].copy()
        self.global_best_score = np.inf
        self.move_agents(start)

    @property
    def elapsed_fraction(self) -> float:
        """t/T."""
        return self.iteration / self.iterations

    def move_agents(self, targets: Floats, first: int = 0) -> Floats:
        """Move the agents from index ``first`` to ``targets``, clipped; return their scores."""
        agents = slice(first, first + len(targets))
        moved = np.clip(targets, -1.0, 1.0, out=self.positions[agents])
        scores = self._score(moved, self.personal_best_scores[agents].copy())
        self.evaluations += len(moved)
        improved = np.flatnonzero(scores < self.personal_best_scores[agents])
        self.personal_bests[first + improved] = moved[improved]
        self.personal_best_scores[first + improved] = scores[improved]
        best_index = scores.argmin()
        if scores[best_index] < self.global_best_score:
            self.global_best, self.global_best_score = (
                moved[best_index].copy(),
                float(scores[best_index]),
            )
        return scores

    def sort_agents(self) -> None:
        """Sort the agents by personal best score, in ascending order."""
        order = np.argsort(self.personal_best_scores, kind="stable")
        self.positions = self.positions[order]
        self.personal_bests = self.personal_bests[order]
        self.personal_best_scores = self.personal_best_scores[order]


type UpdateRule = Callable[[Swarm, Generator], None]

MIN_POPULATION = 3
"""LSO needs one king and two lionesses."""


def update_particle_swarm(
    swarm: Swarm,
    rng: Generator,
    *,
    c1: float = 2.0,
    c2: float = 2.0,
    first_inertia: float = 0.9,
    last_inertia: float = 0.4,
    speed_limit: float = 0.2,
) -> None:
    """Apply one iteration of particle swarm optimisation (Kennedy and Eberhart, 1995).

        v ← w v + 2U(p − x) + 2U(g − x)
        x ← x + v

    The paper gives no inertia w. Here it falls linearly from 0.9 to 0.4, and |v| is limited to 0.2
    of the domain's width.
    """
    if not swarm.rule_state:
        swarm.rule_state["velocity"] = np.zeros_like(swarm.positions)
    velocity = swarm.rule_state["velocity"]
    velocity *= first_inertia - (first_inertia - last_inertia) * swarm.elapsed_fraction
    for attractor, coefficient in ((swarm.personal_bests, c1), (swarm.global_best, c2)):
        acceleration = attractor - swarm.positions
        acceleration *= rng.random(acceleration.shape)
        acceleration *= coefficient
        velocity += acceleration
    np.clip(velocity, -speed_limit * DOMAIN_WIDTH, speed_limit * DOMAIN_WIDTH, out=velocity)
    swarm.move_agents(np.add(swarm.positions, velocity, out=acceleration))


def update_fruit_fly(swarm: Swarm, rng: Generator, *, flight: float = 1.0) -> None:
    """Apply one iteration of fruit fly optimisation (Pan, 2012). For each coordinate:

        (X, Y) = centre + (2U − 1, 2U − 1)
        x ← sign(XY)/√(X² + Y²)

    The centre moves to an agent's (X, Y) when that agent improves g. The paper's form never
    evaluates the objective, and lacks the sign, without which no coordinate could be negative.
    """
    if not swarm.rule_state:
        # Start at g, but within a few steps of the axes, so that a sign can change.
        offset = math.sqrt(0.5) / np.maximum(np.abs(swarm.global_best), 0.25)
        swarm.rule_state["centre"] = np.stack([np.copysign(offset, swarm.global_best), offset])
    locations = rng.random((2, *swarm.positions.shape))
    locations *= 2 * flight
    locations += swarm.rule_state["centre"][:, None] - flight
    targets = np.einsum("kij,kij->ij", locations, locations)
    np.sqrt(targets, out=targets)
    np.reciprocal(targets, out=targets)
    np.copysign(targets, locations[0] * locations[1], out=targets)
    previous_best = swarm.global_best_score
    scores = swarm.move_agents(targets)
    if swarm.global_best_score < previous_best:
        swarm.rule_state["centre"] = locations[:, scores.argmin()].copy()


def update_whale(
    swarm: Swarm,
    rng: Generator,
    *,
    control: float = 2.0,
    spiral_shape: float = 1.0,
    spiral_chance: float = 0.5,
) -> None:
    """Apply one iteration of whale optimisation (Mirjalili and Lewis, 2016).

    For each agent, A = 2(1 − t/T)(2U − 1), C = 2U and l = 2U − 1. With equal probability:

        x ← g + |g − x| e^l cos 2πl
        x ← r − A|C r − x|

    r is g if |A| < 1, and otherwise a random agent: a branch that the paper omits. That agent is
    drawn per coordinate; with one for all, the error on a shifted sphere was five times higher.
    """
    population, dimensions = swarm.positions.shape
    choice, step_size, weight, turn = rng.random((4, population))
    step_size = control * (1 - swarm.elapsed_fraction) * (2 * step_size - 1)
    is_spiral = choice < spiral_chance
    explorers = np.flatnonzero(~is_spiral & (np.abs(step_size) >= 1))
    reference = np.tile(swarm.global_best, (population, 1))
    others = rng.integers(population, size=(len(explorers), dimensions))
    reference[explorers] = swarm.positions[others, np.arange(dimensions)]
    targets = reference * np.where(is_spiral, 1, 2 * weight)[:, None]
    targets -= swarm.positions
    np.abs(targets, out=targets)
    targets *= np.where(is_spiral, _compute_spiral(2 * turn - 1, spiral_shape), -step_size)[:, None]
    targets += reference
    swarm.move_agents(targets)


def update_lion_swarm(
    swarm: Swarm, rng: Generator, *, adult_share: float = 0.2, step: float = 0.1
) -> None:
    """Apply one iteration of lion swarm optimisation (Liu and others, 2018).

    Every ten iterations, the best 20% become one king and the lionesses, and the others cubs:

        king      x ← g (1 + γ‖p − g‖)
        lioness   x ← (p + p of another lioness)/2 · (1 + 0.1 width exp(−30 (t/T)^10) γ)
        cub       x ← (p + m)/2 · (1 + (1 − t/T) γ)

    m is g, a lioness's p or −g, with equal probability. γ is Z per coordinate; the paper's U could
    only move an agent away from the centre of the domain.
    """
    if swarm.iteration % 10 == 0:
        swarm.sort_agents()
    personal_bests, global_best = swarm.personal_bests, swarm.global_best
    adults = max(MIN_POPULATION, round(adult_share * len(personal_bests)))
    lionesses, cubs = adults - 1, len(personal_bests) - adults
    partners = (np.arange(lionesses) + rng.integers(1, lionesses, size=lionesses)) % lionesses
    # The candidates for m: the lionesses, then g and −g.
    guides = np.vstack([personal_bests[1:adults], global_best, -global_best])
    guide_kind, mother = np.divmod(rng.integers(3 * lionesses, size=cubs), lionesses)
    guide_indices = np.choose(guide_kind, [lionesses, mother, lionesses + 1])
    targets = guides[np.concatenate([[lionesses], partners, guide_indices])]
    targets[1:] += personal_bests[1:]
    targets[0] *= 2

    # Halving the factor 1 + αγ turns those sums into midpoints.
    factor = rng.standard_normal(personal_bests.shape)
    factor[0] *= np.linalg.norm(personal_bests[0] - global_best) / 2
    factor[1:adults] *= step * DOMAIN_WIDTH * math.exp(-30 * swarm.elapsed_fraction**10) / 2
    factor[adults:] *= (1 - swarm.elapsed_fraction) / 2
    factor += 0.5
    targets *= factor
    swarm.move_agents(targets)


def update_seagull(
    swarm: Swarm, rng: Generator, *, control: float = 2.0, spiral_shape: float = 1.0
) -> None:
    """Apply one iteration of seagull optimisation (Dhiman and Kumar, 2019), as usually coded.

    With A = 2(1 − t/T), and l = 1 + (A − 1)U for each coordinate:

        x ← g + (A x + A(2U − 1)(g − x)) e^l cos 2πl
    """
    control *= 1 - swarm.elapsed_fraction
    # Single precision is ample for a random factor, and its exp and cos are much faster.
    weight, turn = rng.random((2, *swarm.positions.shape), dtype=np.float32)
    weight *= 2
    weight -= 1
    turn *= control - 1
    turn += 1
    spiral = _compute_spiral(turn, spiral_shape)
    spiral *= control
    targets = swarm.global_best - swarm.positions
    targets *= weight
    targets += swarm.positions
    targets *= spiral
    targets += swarm.global_best
    swarm.move_agents(targets)


def update_seagull_as_printed(
    swarm: Swarm,
    rng: Generator,
    *,
    control: float = 2.0,
    spiral_shape: float = 1.0,
    spiral_size: float = 1.0,
) -> None:
    """Apply one iteration of seagull optimisation as the paper prints it.

    With A = 2(1 − t/T), and k = 2πU for each coordinate:

        x ← g + |A x + 2A²U(g − x)| k e^(3k) sin k cos k

    This moves most coordinates out of bounds, where they are clipped.
    """
    control *= 1 - swarm.elapsed_fraction
    weight, angle = rng.random((2, *swarm.positions.shape), dtype=np.float32)
    angle *= 2 * math.pi
    targets = swarm.global_best - swarm.positions
    targets *= 2 * control * weight
    targets += swarm.positions
    np.abs(targets, out=targets)
    # The cubed radius overflows single precision if spiral_shape exceeds 4.
    cube = spiral_size**3 * np.exp(3 * spiral_shape * angle, dtype=float)
    targets *= control / 2 * angle * cube * np.sin(2 * angle)
    targets += swarm.global_best
    swarm.move_agents(targets)


def update_sparrow(
    swarm: Swarm,
    rng: Generator,
    *,
    producer_share: float = 0.2,
    scout_share: float = 0.1,
    safety_threshold: float = 0.8,
) -> None:
    """Apply one iteration of sparrow search (Xue and Shen, 2020).

    Agents are ranked i = 1, 2, ... by personal best score f, and w is the worst one's p:

        producers (best 20%)   x ← p exp(−i/(U T)), or p + Z in 20% of iterations
        followers              x ← P + mean(±|p − P|)
        worse half             x ← Z exp((w − p)/i²)
        scouts (random 10%)    x ← g + Z|p − g|, or for i = 1, p + (2U − 1)|p − w|/(f − f_w)

    P is the best producer after its move, so the other agents are scored in a second call.
    """
    swarm.sort_agents()
    personal_bests = swarm.personal_bests
    population = len(personal_bests)
    producers = min(max(1, round(producer_share * population)), population - 1)
    follower_end = max(population // 2, producers)
    ranks = np.arange(1, population + 1)[:, None]
    scouts = rng.permutation(population)[: max(1, round(scout_share * population))]
    scout_targets = _compute_scout_targets(swarm, scouts, rng)

    targets = np.empty_like(personal_bests)
    if rng.random() < safety_threshold:
        decay = ranks[:producers] / ((1 - rng.random((producers, 1))) * swarm.iterations)
        # The cap keeps coordinates clear of subnormal numbers, which are slow to compute with.
        targets[:producers] = personal_bests[:producers] * np.exp(-np.minimum(decay, 50))
    else:
        targets[:producers] = personal_bests[:producers] + rng.standard_normal((producers, 1))
    targets[scouts] = scout_targets
    swarm.move_agents(targets[:producers])

    offsets = np.abs(personal_bests[producers:follower_end] - swarm.global_best)
    offsets *= 2 * rng.integers(2, size=offsets.shape, dtype=np.int8) - 1
    np.add(
        swarm.global_best, offsets.mean(axis=1, keepdims=True), out=targets[producers:follower_end]
    )
    worse_half = np.subtract(
        personal_bests[-1], personal_bests[follower_end:], out=targets[follower_end:]
    )
    worse_half /= ranks[follower_end:] ** 2.0
    np.exp(worse_half, out=worse_half)
    worse_half *= rng.standard_normal((len(worse_half), 1))
    targets[scouts] = scout_targets
    swarm.move_agents(targets[producers:], first=producers)


def update_random_search(swarm: Swarm, rng: Generator) -> None:
    """Draw every position uniformly. This is the baseline for the other rules."""
    swarm.move_agents(rng.uniform(-1, 1, swarm.positions.shape))


def _compute_spiral(turn: Floats, shape: float) -> Floats:
    spiral = np.cos(2 * math.pi * turn)
    spiral *= np.exp(shape * turn)
    return spiral


def _compute_scout_targets(swarm: Swarm, scouts: Integers, rng: Generator) -> Floats:
    """Return the scouts' new positions. The swarm must be sorted."""
    targets = np.abs(swarm.personal_bests[scouts] - swarm.global_best)
    targets *= rng.standard_normal(targets.shape)
    targets += swarm.global_best
    if 0 in scouts:
        best, worst = float(swarm.personal_best_scores[0]), float(swarm.personal_best_scores[-1])
        # Avoid division by zero or NaN when the scores are equal or both infinite.
        gap = min(best - worst, -1e-50) if best < worst else -1e-50
        step = (
            (2 * rng.random() - 1)
            * np.abs(swarm.personal_bests[0] - swarm.personal_bests[-1])
            / gap
        )
        targets[scouts == 0] = swarm.personal_bests[0] + step
    return targets


METHODS: dict[str, UpdateRule] = {
    "pso": update_particle_swarm,
    "foa": update_fruit_fly,
    "woa": update_whale,
    "lso": update_lion_swarm,
    "soa": update_seagull,
    "ssa": update_sparrow,
    "soa-printed": update_seagull_as_printed,
    "random": update_random_search,
}
PAPER_METHODS = ("pso", "foa", "woa", "lso", "soa", "ssa")
ANNEALED_METHODS = ("pso", "woa", "lso", "soa", "soa-printed")
"""The methods that explore at first, and converge only as t approaches T."""
MAX_CONSTANT = 10
_FRACTION_SUFFIXES = ("_share", "_chance", "_threshold")


def constants_of(method: str, changes: Mapping[str, float] | None = None) -> dict[str, float]:
    """Return an optimiser's constants.

    Parameters
    ----------
    method
        A key of ``METHODS``.
    changes
        Overrides of the defaults: from 0 to 1 for a share, a chance or a
        threshold, and from 0 to 10 for the others.

    Returns
    -------
    dict
        Every constant, by name.

    Examples
    --------
    >>> constants_of("lso", {"step": 0.05})
    {'adult_share': 0.2, 'step': 0.05}
    """
    if method not in METHODS:
        raise BlastwiseError(
            "unknown-optimizer",
            f"There is no optimiser {method!r}. Choose one of {', '.join(METHODS)}.",
            field="method",
        )
    constants = dict(METHODS[method].__kwdefaults__ or {})
    for name, value in (changes or {}).items():
        if name not in constants:
            raise BlastwiseError(
                "unknown-constant",
                f"There is no constant {name!r}: {method} has {', '.join(constants) or 'none'}.",
                field="constants",
            )
        maximum = 1 if name.endswith(_FRACTION_SUFFIXES) else MAX_CONSTANT
        if not isinstance(value, Real) or not 0 <= float(value) <= maximum:
            raise BlastwiseError(
                "invalid-parameter",
                f"{name} of {method} must be a number from 0 to {maximum}; got {value!r}.",
                field="constants",
            )
        constants[name] = float(value)
    return constants


def build_update_rule(method: str, constants: Mapping[str, float] | None = None) -> UpdateRule:
    """Return a method's update rule, with ``constants`` overriding its defaults."""
    chosen = constants_of(method, constants)
    return partial(METHODS[method], **chosen)
