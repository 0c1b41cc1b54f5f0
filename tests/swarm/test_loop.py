import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from blastwise.swarm import METHODS, PAPER_METHODS, constants_of, minimize
from tests.assertions import raises_code

pytestmark = pytest.mark.filterwarnings("error")


def evaluate_sphere(points):
    return ((points - 0.3) ** 2).sum(axis=1)


@pytest.mark.parametrize("seed", range(3))
def test_outperforms_random_search_and_centre_on_shifted_sphere(seed):
    # Most of the rules drift to the centre, so an optimum there would prove nothing.
    shift = np.random.default_rng(100 + seed).uniform(1, 9, 30)

    def find_minimum(name):
        bounds = np.full(30, -3), np.full(30, 13)
        return minimize(lambda x: ((x - shift) ** 2).sum(axis=1), *bounds, name, 30, 300, seed).fun

    baseline = min(find_minimum("random"), ((5 - shift) ** 2).sum())
    assert [method for method in PAPER_METHODS if not find_minimum(method) < 0.6 * baseline] == []


@pytest.mark.parametrize("method", METHODS)
@settings(max_examples=15)
@given(
    seed=st.integers(0, 1000),
    population=st.integers(3, 12),
    budget=st.integers(12, 150),
    lower=st.lists(st.floats(-100, 100), min_size=1, max_size=4).map(np.array),
    width=st.floats(0, 50),
)
def test_result_matches_the_evaluated_points(method, seed, population, budget, lower, width):
    batches = []

    def evaluate_sines(points):
        return np.sin(7 * points).sum(axis=1)

    def record_and_evaluate(points):
        batches.append(points.copy())
        scores = evaluate_sines(points)
        points[:] = np.nan
        return scores

    upper = lower + width
    result = minimize(
        record_and_evaluate, lower, upper, method, population, 8, seed, max_evaluations=budget
    )
    points = np.vstack(batches)
    assert result.nfev == len(points) == population * min(9, budget // population)
    assert ((lower <= points) & (points <= upper)).all()
    assert result.fun == evaluate_sines(result.x[None])[0] == evaluate_sines(points).min()
    assert result.history.tolist() == [
        evaluate_sines(points[:count]).min() for count in result.evaluations
    ]


@pytest.mark.parametrize("method", METHODS)
def test_max_evaluations_compresses_schedule_and_seed_is_deterministic(method):
    def run_minimize(**options):
        return minimize(evaluate_sphere, [-1] * 4, [1] * 4, method, 10, **options).x.tolist()

    assert (
        run_minimize(max_evaluations=219)
        == run_minimize(iterations=20)
        != run_minimize(iterations=20, random_state=1)
    )


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("non_finite", [np.nan, np.inf, -np.inf])
def test_non_finite_score_is_never_the_best(method, non_finite):
    result = minimize(lambda x: np.where(x[:, 0] < 0.5, non_finite, x[:, 0]), -1, 1, method, 20, 40)
    assert 0.5 <= result.fun == result.x[0] <= 1
    all_non_finite = minimize(lambda x: np.full(len(x), non_finite), -1, 1, method, 5, 40)
    assert all_non_finite.fun == np.inf
    assert np.isfinite(all_non_finite.x).all()


def test_early_stopping_ends_run_and_completes_progress():
    reports = []
    result = minimize(
        lambda x: np.ones(len(x)),
        -1,
        1,
        patience=3,
        progress=lambda *report: reports.append(report),
    )
    assert result.nfev == 4 * 50
    assert [report[1:] for report in reports] == [(1, 500), (2, 500), (500, 500)]


@pytest.mark.parametrize(("method", "tolerance"), [("pso", 1e-6), ("woa", 0.05), ("soa", 1)])
def test_early_stopping_lets_annealed_methods_converge(method, tolerance):
    shift = np.linspace(-3, 3, 10)
    bounds = [-5] * 10, [5] * 10
    result = minimize(lambda x: ((x - shift) ** 2).sum(axis=1), *bounds, method, patience=50)
    assert result.fun < tolerance
    assert result.nfev < 501 * 50


@pytest.mark.parametrize(
    ("method", "name"), [(method, name) for method in METHODS for name in constants_of(method)]
)
def test_each_constant_changes_the_run_and_keeps_it_finite(method, name):
    def collect_points(**constants):
        batches = []

        def record_and_evaluate(points):
            batches.append(points)
            return evaluate_sphere(points)

        minimize(record_and_evaluate, [-1] * 4, [1] * 4, method, 20, 12, constants=constants)
        return np.vstack(batches)

    default = constants_of(method)[name]
    assert (collect_points(**{name: default}) == collect_points()).all()
    maximum = 1 if name.endswith(("share", "chance", "threshold")) else 10
    for value in (0, maximum):
        assert np.isfinite(points := collect_points(**{name: value})).all()
        assert (points != collect_points()).any()


def test_stall_count_resets_on_improvement():
    scores = iter([5, 5, 4, 4, 3, 3, 3, 1])
    result = minimize(lambda x: np.full(len(x), next(scores)), -1, 1, patience=2)
    assert result.history.tolist() == [5, 5, 4, 4, 3, 3, 3]


@pytest.mark.parametrize(
    ("settings", "code", "field", "value"),
    [
        ({"method": "ant"}, "unknown-optimizer", "method", "pso"),
        ({"population": 2}, "invalid-parameter", "population", "3"),
        ({"iterations": 2.5}, "invalid-parameter", "iterations", "2.5"),
        ({"patience": 0}, "invalid-parameter", "patience", "1"),
        ({"constants": {"c1": 1}}, "unknown-constant", "constants", "adult_share, step"),
        ({"constants": {"adult_share": 2}}, "invalid-parameter", "constants", "0 to 1;"),
        ({"constants": {"step": np.nan}}, "invalid-parameter", "constants", "0 to 10"),
        ({"max_evaluations": 49}, "invalid-parameter", "max_evaluations", "50"),
        ({"upper": [1, -2]}, "invalid-bounds", "lower", "upper"),
        ({"upper": [1, 1, 1]}, "invalid-bounds", "lower", "upper"),
        ({"upper": [1, np.inf]}, "invalid-bounds", "lower", "upper"),
        ({"lower": [], "upper": []}, "invalid-bounds", "lower", "upper"),
        ({"objective": np.sum}, "shape-mismatch", "objective", "50"),
    ],
)
def test_invalid_arguments_raise(settings, code, field, value):
    with raises_code(code, field) as error:
        minimize(**{"objective": evaluate_sphere, "lower": [-1, -1], "upper": [1, 1]} | settings)
    assert value in str(error.value)


def test_points_stay_within_subnormal_bounds():
    def assert_within_bounds(points):
        assert (points == 5e-324).all()
        return points[:, 0]

    minimize(assert_within_bounds, 5e-324, 5e-324, "foa", 3, 3)
