"""One step of each rule, against arithmetic with fixed draws."""

from math import cos, e, exp, hypot, pi, sin, sqrt

import numpy as np
from numpy.testing import assert_allclose

from blastwise.swarm import METHODS
from blastwise.swarm.rules import Swarm


class FakeGenerator:
    """Returns the given values in order, for any distribution."""

    def __init__(self, *values):
        self.remaining = list(values)

    def random(self, size=(), dtype=float):
        return np.broadcast_to(self.remaining.pop(0), size).astype(dtype)

    standard_normal = random

    def integers(self, *bounds, size, dtype=int):
        return self.random(size, dtype)

    def permutation(self, count):
        return np.array(self.remaining.pop(0))


def make_swarm(personal_bests, positions=None, iteration=5):
    """Return a swarm in a run of ten iterations, scored by its first coordinate."""
    swarm = Swarm(lambda points, _: points[:, 0].copy(), np.array(personal_bests), iterations=10)
    swarm.iteration = iteration
    if positions is not None:
        swarm.positions[:] = positions
    return swarm


def apply_rule(method, swarm, *values):
    draws = FakeGenerator(*values)
    METHODS[method](swarm, draws)
    assert not draws.remaining
    return swarm.positions


THREE_BESTS = [[0.1, -0.2], [0.3, 0.4], [0.5, -0.6]]
POSITIONS = [[0.2, -0.1], [0.4, 0.2], [0.6, -0.9]]


def test_pso():
    swarm = make_swarm(THREE_BESTS, POSITIONS)
    swarm.rule_state["velocity"] = np.array([[0.1, 0.1], [0, 0], [-0.2, 0]])
    # w = 0.65; the pulls are 0.5(p - x) and 1.0(g - x); a speed is at most 0.4.
    assert_allclose(
        apply_rule("pso", swarm, 0.25, 0.5),
        [
            [0.2 + 0.065 - 0.05 - 0.1, -0.1 + 0.065 - 0.05 - 0.1],
            [0.4 - 0.05 - 0.3, 0.2 + 0.1 - 0.4],
            [0.6 - 0.4, -0.9 + 0.4],
        ],
    )


def test_foa_moves_its_centre_only_on_improvement():
    swarm = make_swarm([[0.1], [0.3], [0.5]])
    swarm.rule_state["centre"] = np.array([[0.5], [4.0]])
    assert_allclose(apply_rule("foa", swarm, 0.75), [[1 / hypot(1, 4.5)]] * 3)
    assert_allclose(swarm.rule_state["centre"], [[0.5], [4]])
    draws = [[[0.75], [0.0], [0.5]], [[0.5], [0.25], [0.5]]]
    expected = [[1 / hypot(1, 4)], [-1 / hypot(0.5, 3.5)], [1 / hypot(0.5, 4)]]
    assert_allclose(apply_rule("foa", swarm, draws), expected)
    assert_allclose(swarm.rule_state["centre"], [[-0.5], [3.5]])


def test_foa_starts_at_the_global_best():
    assert_allclose(
        apply_rule("foa", make_swarm([[-0.5, 0.8], [0, 0], [0, 0]]), 0.5), [[-0.5, 0.8]] * 3
    )


def test_woa():
    # a = 1.6. The first spirals with l = 0.5; the others have (A, C) = (0.8, 0.5) and (-1.2, 1.5).
    draws = [[0.2, 0.7, 0.7], [0.99, 0.75, 0.125], [0.9, 0.25, 0.75], [0.75, 0.1, 0.1]]
    assert_allclose(
        apply_rule("woa", make_swarm(THREE_BESTS, POSITIONS, iteration=2), draws, [[1, 0]]),
        [
            [0.1 - 0.1 * sqrt(e), -0.2 - 0.1 * sqrt(e)],
            [0.1 - 0.8 * 0.35, -0.2 - 0.8 * 0.3],
            [0.4 + 1.2 * 0, -0.1 + 1.2 * 0.75],
        ],
    )


def test_lso():
    # Roles are not reassigned at t = 5, so the king does not hold g = (0.1, -0.2).
    swarm = make_swarm([[0.4, 0.2], [0.1, -0.2], [0.3, 0.4], [0.5, 0.6], [0.7, 0.8], [0.9, -0.4]])
    lioness, cub = 1 + 0.2 * exp(-30 / 1024) * np.array([0.4, -1]), np.array([1.2, 0.5])
    assert_allclose(
        apply_rule("lso", swarm, 1, [0, 3, 4], [0.4, -1]),
        [
            [0.1 * (1 + 0.4 * 0.5), -0.2 * (1 - 0.5)],
            [0.2, 0.1] * lioness,
            [0.2, 0.1] * lioness,
            [0.3, 0.2] * cub,  # with g
            [0.5, 0.6] * cub,  # with the second lioness
            [0.4, -0.1] * cub,  # with the mirror point
        ],
    )


def test_lso_reassigns_roles_every_ten_iterations():
    swarm = make_swarm([[0.6], [0.2], [0.4]], iteration=0)
    assert_allclose(apply_rule("lso", swarm, 1, 0, 0), [[0.2], [0.5], [0.5]])


def test_soa():
    # A = 0.4, 2U - 1 = 0.5 and l = 1 - 0.6 * 0.25.
    x, g = np.array(POSITIONS), np.array(THREE_BESTS[0])
    assert_allclose(
        apply_rule("soa", make_swarm(THREE_BESTS, POSITIONS, iteration=8), [[[0.75]], [[0.25]]]),
        g + (0.4 * x + 0.2 * (g - x)) * exp(0.85) * cos(2 * pi * 0.85),
        rtol=1e-5,
    )


def test_soa_as_printed():
    x, g, k = np.array(POSITIONS), np.array(THREE_BESTS[0]), 0.2 * pi
    assert_allclose(
        apply_rule(
            "soa-printed", make_swarm(THREE_BESTS, POSITIONS, iteration=8), [[[0.75]], [[0.1]]]
        ),
        g + abs(0.4 * x + 2 * 0.16 * 0.75 * (g - x)) * k * exp(3 * k) * sin(k) * cos(k),
        rtol=1e-5,
    )


SIX_BESTS = [[0.6, 0.1], [0.1, -0.2], [0.2, 0.4], [0.3, 0.0], [0.4, -0.6], [0.5, 0.8]]


def test_ssa_below_the_safety_threshold():
    # The fifth in rank scouts. The producer improves, and the next two follow its new position.
    moved = apply_rule("ssa", make_swarm(SIX_BESTS), [4], 0.5, 0.3, 0.5, [[1, 0], [1, 1]], 0.25)
    x, y = 0.1 * exp(-1 / 5), -0.2 * exp(-1 / 5)
    second, third = ((0.2 - x) - (0.4 - y)) / 2, ((0.3 - x) + (0 - y)) / 2
    assert_allclose(
        moved,
        [
            [x, y],
            [x + second, y + second],
            [x + third, y + third],
            [0.25 * exp(0.2 / 16), 0.25 * exp(0.7 / 16)],
            [0.1 + 0.5 * 0.4, -0.2 + 0.5 * 1.0],
            [0.25, 0.25],
        ],
    )


def test_ssa_above_the_safety_threshold_keeps_only_improvements():
    swarm = make_swarm(SIX_BESTS)
    assert_allclose(apply_rule("ssa", swarm, [4], 0.5, 0.9, 0.3, 1, 0.25)[0], [0.4, 0.1])
    assert_allclose(swarm.personal_bests[[0, 5]], [[0.1, -0.2], [0.25, 0.25]])


def test_ssa_with_the_best_agent_as_scout():
    moved = apply_rule("ssa", make_swarm(SIX_BESTS), [0], 0.5, 0.75, 0.9, 0.3, 1, 0.25)
    assert_allclose(moved[0], [0.1 + 0.5 * 0.5 / -0.5, -0.2 + 0.5 * 0.3 / -0.5])
