"""Regression metrics."""

import math

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from blastwise.arrays import Floats
from blastwise.errors import BlastwiseError

HIGHER_IS_BETTER = {"rmse": False, "mae": False, "sse": False, "r": True, "r2": True, "vaf": True}
"""The six metrics, and whether a higher value is better."""


def compute_rmse(measured: ArrayLike, predicted: ArrayLike) -> float:
    """Return the root mean squared error, in the measurements' unit."""
    return math.sqrt(np.mean(np.subtract(*_to_paired_arrays(measured, predicted)) ** 2))


def compute_scores(measured: ArrayLike, predicted: ArrayLike) -> dict[str, float]:
    """Return the six metrics. One that is undefined for a constant series is NaN.

    ``r`` is Pearson's, ``r2`` is 1 − SSE/SST, and ``vaf`` is the variance accounted for, in
    percent: 100 (1 − var(error)/var(measured)).

    >>> compute_scores([1, 2, 3], [2, 3, 4])
    {'rmse': 1.0, 'mae': 1.0, 'sse': 3.0, 'r': 1.0, 'r2': -0.5, 'vaf': 100.0}
    """
    measured, predicted = _to_paired_arrays(measured, predicted)
    errors = measured - predicted
    variance = _compute_variance(measured)
    covariance = np.mean((measured - measured.mean()) * (predicted - predicted.mean()))
    return {
        "rmse": compute_rmse(measured, predicted),
        "mae": float(np.mean(np.abs(errors))),
        "sse": float(np.sum(errors**2)),
        "r": float(np.clip(covariance / math.sqrt(variance * _compute_variance(predicted)), -1, 1)),
        "r2": float(1 - np.mean(errors**2) / variance),
        "vaf": float(100 * (1 - errors.var() / variance)),
    }


def compute_ranking_scores(table: pd.DataFrame) -> pd.DataFrame:
    """Return rank points, with their ``total``, for a table of models (rows) by metrics.

    On each score the best of m models gets m points and the worst 1. Ties share their points,
    and an undefined score comes last. Other columns are ignored.
    """
    points = pd.DataFrame(
        {
            name: table[name].rank(ascending=HIGHER_IS_BETTER[name], na_option="top")
            for name in table.columns
            if name in HIGHER_IS_BETTER
        }
    )
    if points.columns.empty:
        raise BlastwiseError(
            "missing-metric", f"Ranking needs a column named one of {', '.join(HIGHER_IS_BETTER)}."
        )
    return points.assign(total=points.sum(axis=1))


def compute_pinball_loss(measured: ArrayLike, upper: ArrayLike, confidence: float) -> float:
    """Return the mean pinball loss of ``upper``, which the ``confidence`` quantile minimises."""
    if not 0 < confidence < 1:
        raise BlastwiseError(
            "invalid-option",
            f"confidence must be between 0 and 1, such as 0.95; got {confidence}.",
            field="confidence",
        )
    excess = np.subtract(*_to_paired_arrays(measured, upper))
    return float(np.mean(np.maximum(confidence * excess, (confidence - 1) * excess)))


def _to_paired_arrays(measured: ArrayLike, predicted: ArrayLike) -> tuple[Floats, Floats]:
    first, second = (np.asarray(values, dtype=float).ravel() for values in (measured, predicted))
    if len(first) != len(second) or not len(first):
        raise BlastwiseError(
            "length-mismatch",
            f"Cannot score {len(second)} predictions against {len(first)} measurements. "
            "Give one prediction for each measurement, and at least one.",
        )
    return first, second


def _compute_variance(values: Floats) -> float:
    # Rounding error gives a constant series a tiny non-zero variance.
    return float(values.var()) if values.max() > values.min() else math.nan
