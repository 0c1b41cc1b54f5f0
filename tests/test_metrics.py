import math

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn import metrics as oracle

from blastwise.metrics import (
    compute_pinball_loss,
    compute_ranking_scores,
    compute_rmse,
    compute_scores,
)
from tests.assertions import raises_code


@given(st.integers(0, 1000), st.integers(3, 50), st.floats(0.01, 0.99))
def test_scores_match_scikit_learn_and_scipy(seed, rows, confidence):
    measured, noise = np.random.default_rng(seed).normal(2, 1, (2, rows))
    predicted = 0.7 * measured + noise
    actual = compute_scores(measured, predicted)
    assert actual == pytest.approx(
        {
            "rmse": oracle.root_mean_squared_error(measured, predicted),
            "mae": oracle.mean_absolute_error(measured, predicted),
            "sse": rows * oracle.mean_squared_error(measured, predicted),
            "r": stats.pearsonr(measured, predicted).statistic,
            "r2": oracle.r2_score(measured, predicted),
            "vaf": 100 * oracle.explained_variance_score(measured, predicted),
        }
    )
    assert actual["r2"] <= actual["vaf"] / 100 <= actual["r"] ** 2
    assert compute_pinball_loss(measured, predicted, confidence) == pytest.approx(
        oracle.mean_pinball_loss(measured, predicted, alpha=confidence)
    )


@pytest.mark.filterwarnings("error")
def test_constant_series_gives_nan_scores():
    def list_undefined(measured, predicted):
        return [
            name for name, value in compute_scores(measured, predicted).items() if math.isnan(value)
        ]

    assert list_undefined([0.1, 0.1, 0.1], [1, 2, 3]) == ["r", "r2", "vaf"]
    assert list_undefined([1, 2, 3], [0.1, 0.1, 0.1]) == ["r"]


def test_column_vector_is_not_broadcast():
    assert compute_rmse([1, 2], [[1], [2]]) == 0


def test_ranking_averages_ties_and_ranks_nan_last():
    table = pd.DataFrame(
        {"rmse": [1, 2, 2], "r": [0.9, np.nan, 0.8], "seconds": [9, 1, 5]}, index=["a", "b", "c"]
    )
    assert compute_ranking_scores(table).to_dict("list") == {
        "rmse": [3, 1.5, 1.5],
        "r": [3, 1, 2],
        "total": [6, 2.5, 3.5],
    }


def test_best_of_six_models_gets_36_points():
    measured = np.arange(8.0)
    table = pd.DataFrame(
        compute_scores(measured, measured + k * (-1) ** measured) for k in range(6)
    )
    assert compute_ranking_scores(table)["total"].tolist() == [36, 30, 24, 18, 12, 6]


def test_invalid_arguments_raise():
    with raises_code("length-mismatch"):
        compute_rmse([1, 2], [1])
    with raises_code("invalid-option", "confidence"):
        compute_pinball_loss([1], [1], 95)
    with raises_code("missing-metric"):
        compute_ranking_scores(pd.DataFrame({"RMSE": [1]}))
