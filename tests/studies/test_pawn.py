import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from SALib.analyze import pawn as salib_pawn
from SALib.test_functions import Ishigami
from scipy.stats import ks_2samp

import blastwise as bw
from blastwise import pawn
from tests.assertions import raises_code


def test_dominant_binary_input():
    switch = np.tile([0, 0, 0, 0, 0, 1], 39)
    noise = np.random.default_rng(0).random(234)
    actual = pawn(pd.DataFrame({"switch": switch, "constant": 7.0}), 10 * switch + noise)
    assert list(actual.columns) == ["score", "low", "high", "noise_floor"]
    assert actual.loc["switch", "score"] == pytest.approx(5 / 6)
    # The score is one minus a binomial share, whose 95% interval is ± 1.96 √(pq/n).
    assert actual.loc["switch", ["low", "high"]].tolist() == pytest.approx(
        [0.786, 0.881], abs=0.015
    )
    assert actual.loc["constant"].tolist() == [0, 0, 0, 0]


def test_each_category_level_is_an_interval():
    names = ["a", "b", "c"] * 20
    # The third of the rows that are "b" lie wholly above the other two thirds.
    actual = bw.pawn(pd.DataFrame({"name": names}), [float(item == "b") for item in names])
    assert actual["score"]["name"] == pytest.approx(2 / 3)


@settings(max_examples=20)
@given(st.integers(0, 1000), st.integers(2, 60), st.sampled_from(["max", "mean", "median"]))
def test_scores_match_scipy_on_tied_values(seed, rows, statistic):
    rng = np.random.default_rng(seed)
    x = np.append(rng.integers(0, 21, rows), [0, 20])
    y = x // 5 + rng.integers(0, 4, len(x))
    labels = np.minimum(x // 2, 9)
    distances = [ks_2samp(y[labels == k], y, method="asymp").statistic for k in set(labels)]
    # The second column is the first in other units, with many values on the intervals' edges.
    actual = pawn(np.c_[x, 3 + x * 0.03048], y, statistic=statistic, least_rows=1, resamples=20)
    assert actual.score.tolist() == pytest.approx([getattr(np, statistic)(distances)] * 2)
    assert actual.eval("0 <= low <= score <= high <= 1").all()


@pytest.mark.parametrize(("statistic", "salib_key"), [("max", "maximum"), ("median", "median")])
def test_ishigami_inputs_rank_as_in_salib(statistic, salib_key):
    X = np.random.default_rng(0).uniform(-np.pi, np.pi, (6000, 3))
    y = Ishigami.evaluate(X)
    problem = {"num_vars": 3, "names": ["a", "b", "c"], "bounds": [[-np.pi, np.pi]] * 3}
    expected = salib_pawn.analyze(problem, X, y, S=10)[salib_key]
    actual = pawn(X, y, statistic=statistic, resamples=2)
    assert np.argsort(actual.score).tolist() == np.argsort(expected).tolist()
    np.testing.assert_allclose(actual.score, expected, atol=0.03)


def test_noise_floor_has_five_percent_false_positive_rate():
    rng = np.random.default_rng(0)
    actual = pawn(rng.random((234, 300)), rng.random(234), resamples=100)
    assert 0.02 < (actual.score > actual.noise_floor).mean() < 0.1


def test_scores_are_robust_to_one_outlier():
    rng = np.random.default_rng(0)
    cause, idle, rare = rng.random(200), rng.random(200), np.zeros(200)
    y = cause.copy()
    cause[y.argmax()] = idle[y.argmax()] = rare[y.argmax()] = 50
    X = pd.DataFrame({"cause": cause, "idle": idle, "rare": rare})
    assert pawn(X, y, least_rows=1).score.tolist() == pytest.approx([199 / 200] * 3)
    actual = pawn(X, y)
    assert actual.score["cause"] > 0.8
    assert actual.score["idle"] < actual.noise_floor["idle"] < 0.5
    assert actual.score["rare"] == pytest.approx(0)


def test_intervals_are_deterministic_for_a_seed():
    X = np.random.default_rng(0).random((50, 2))
    assert pawn(X, X[:, 0]).equals(pawn(X, X[:, 0]))
    assert not pawn(X, X[:, 0]).equals(pawn(X, X[:, 0], random_state=1))


@pytest.mark.parametrize(
    ("settings", "code", "value"),
    [
        ({"X": pd.DataFrame({"burden": [1, np.nan, 3]})}, "non-finite-input", "'burden'"),
        ({"y": [1, 2]}, "length-mismatch", "3 rows"),
        ({"X": [[1]], "y": [1]}, "too-few-rows", "two rows"),
        ({"intervals": 1}, "invalid-parameter", "intervals"),
        ({"least_rows": 0}, "invalid-parameter", "least_rows"),
        ({"statistic": "mode"}, "invalid-parameter", "max, mean, median"),
    ],
)
def test_invalid_arguments_raise(settings, code, value):
    with raises_code(code) as error:
        pawn(**{"X": [[1], [2], [3]], "y": [1, 2, 3]} | settings)
    assert value in str(error.value)
