"""Detection of cells that are probably wrong by a factor of ten.

Each candidate cell is tested against the scaled-distance law of the other readings. The law has
weak priors on its slope and scatter, so that the test also works on a site's first blasts.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from blastwise.arrays import Flags, Floats, Integers
from blastwise.models.sample import to_working
from blastwise.quantities import Scale

MIN_OTHER_READINGS = 2
MIN_RESIDUAL = np.log(3)
"""A reading within a factor of 3 of the law is not an outlier."""
LOW_ODDS_PER_READING, HIGH_ODDS_PER_READING = 0.5, 3
"""The Bayes factor of a correction must exceed this multiple of the reading count.

The threshold is lower for a quiet reading, which is the more likely to raise the charge.
"""
MIN_ODDS = 3
"""The least threshold. It applies to the largest charge, which alone sets the step-up cap."""
LARGE_SAMPLE_SIZE = 500
"""From this many readings, an outlier within the range of the inputs has negligible influence."""
RANGE_MARGIN = np.log(1.2)
"""An input is out of range if it is this far beyond all the others, on the log scale."""
MAX_ERROR_COUNT = 10

_CHARGE, _DISTANCE, _LEVEL = range(3)
_CANDIDATE_COUNT = 5
_MAX_CORRECTED_SCORE = 5
_PRIOR_SLOPE, _PRIOR_SLOPE_SD = -1.5, 0.5
_PRIOR_SCATTER, _PRIOR_DEGREES_OF_FREEDOM = 0.3, 3
_BLAST_CORRELATION = 0.4
_MIN_INPUT_SD, _INPUT_DEGREES_OF_FREEDOM = 0.4, 4
_EXTREME_INPUT_MARGIN, _EXTREME_INPUT_LOG_ODDS = np.log(4), np.log(100)
_ADJACENT_CHARGE_LOG_ODDS = np.log(100)


@dataclass(frozen=True)
class TenfoldError:
    """A suspected error in the column ``role`` of ``rows``; ``factor`` (10 or 0.1) corrects it.

    ``rows`` has several labels only for a charge that the readings of one blast share. ``is_quiet``
    is true if the readings lie below the law, and ``is_out_of_range`` if one of their inputs lies
    beyond all other values of its column, where it has high leverage.
    """

    role: str
    rows: pd.Index
    factor: float
    is_quiet: bool
    is_out_of_range: bool
    log_odds: float


@dataclass(frozen=True)
class Observations:
    """Readings to test. ``table`` has the charge, the distance and the level, in that order.

    ``charge_power`` is the exponent of the charge in the scaled distance. A row that is
    ``confirmed`` is never reported.
    """

    table: pd.DataFrame
    censoring: Integers
    blasts: Integers
    confirmed: Flags
    scale: Scale
    charge_power: float

    def compute_logs(self, values: Floats) -> Floats:
        """Return rows of charge, distance and level on the log scale."""
        return np.column_stack([np.log(values[:, :_LEVEL]), to_working(values[:, -1], self.scale)])


@dataclass(frozen=True)
class _Regression:
    """The posterior of ln level = intercept + slope × ln scaled distance."""

    charge_power: float
    mean_x: float
    mean_y: float
    slope: float
    slope_precision: float
    scatter: float
    row_count: int

    @classmethod
    def fit(cls, logs: Floats, charge_power: float) -> _Regression:
        x, y = logs[:, _DISTANCE] - charge_power * logs[:, _CHARGE], logs[:, _LEVEL]
        dx, dy = x - x.mean(), y - y.mean()
        prior_weight = (_PRIOR_SCATTER / _PRIOR_SLOPE_SD) ** 2
        precision = float(dx @ dx) + prior_weight
        slope = (float(dx @ dy) + prior_weight * _PRIOR_SLOPE) / precision
        squares = np.sum((dy - slope * dx) ** 2) + _PRIOR_DEGREES_OF_FREEDOM * _PRIOR_SCATTER**2
        scatter = np.sqrt(squares / (len(x) - 1 + _PRIOR_DEGREES_OF_FREEDOM))
        return cls(
            charge_power, float(x.mean()), float(y.mean()), slope, precision, scatter, len(x)
        )

    def compute_residuals(self, logs: Floats, censoring: Integers) -> tuple[Floats, Floats]:
        """Return each row's residual and its centred ln scaled distance.

        A censored reading has a residual of 0 unless the law is on the wrong side of its level.
        """
        dx = logs[:, _DISTANCE] - self.charge_power * logs[:, _CHARGE] - self.mean_x
        residuals = logs[:, _LEVEL] - self.mean_y - self.slope * dx
        return np.where(censoring * residuals >= 0, residuals, 0), dx

    def score_mean(self, logs: Floats, censoring: Integers) -> tuple[float, float, float]:
        """Return the mean residual of held-out rows of one blast, its t score and log density."""
        residuals, dx = self.compute_residuals(logs, censoring)
        variance = _BLAST_CORRELATION + (1 - _BLAST_CORRELATION) / len(logs)
        variance += 1 / self.row_count + float(dx.mean()) ** 2 / self.slope_precision
        standard_error = self.scatter * np.sqrt(variance)
        score = residuals.mean() / standard_error
        density = _compute_t_log_density(score, self.row_count - 1 + _PRIOR_DEGREES_OF_FREEDOM)
        return float(residuals.mean()), score, density - np.log(standard_error)


def find_tenfold_errors(observations: Observations) -> list[TenfoldError]:
    """Return the suspected errors, most probable first, with at most one for each row.

    Each error is corrected before the next search, so that it does not mask a smaller one.
    """
    values = observations.table.to_numpy(float, copy=True)
    is_testable = ~observations.confirmed
    errors: list[TenfoldError] = []
    while len(errors) < MAX_ERROR_COUNT:
        logs = observations.compute_logs(values)
        candidates = [
            error
            for indices, column in _select_candidates(observations, logs, is_testable)
            for error in _find_cell_errors(observations, values[indices], logs, indices, column)
        ]
        if not candidates:
            break
        error = max(candidates, key=lambda candidate: candidate.log_odds)
        indices = observations.table.index.get_indexer(error.rows)
        values[indices, observations.table.columns.get_loc(error.role)] *= error.factor
        is_testable[indices] = False
        errors.append(error)
    return errors


def _compute_t_log_density(score: float, degrees_of_freedom: float) -> float:
    """Return the log density of Student's t, without its normalising constant."""
    return float(-(degrees_of_freedom + 1) / 2 * np.log1p(score**2 / degrees_of_freedom))


def _select_candidates(
    observations: Observations, logs: Floats, is_testable: Flags
) -> Iterator[tuple[Integers, int]]:
    """Yield the row indices and the column of each cell to test.

    These are the cells of the rows with the largest residuals, and with the extreme inputs: a row
    with high leverage attracts the regression line, and so has a small residual.
    """
    is_measured = observations.censoring == 0
    if is_measured.sum() <= MIN_OTHER_READINGS:
        return
    regression = _Regression.fit(logs[is_measured], observations.charge_power)
    residuals, _ = regression.compute_residuals(logs, observations.censoring)
    largest = np.argsort(-np.abs(residuals) * is_testable)[:_CANDIDATE_COUNT]
    inputs = logs[:, :_LEVEL]
    for index in np.unique([*largest, *inputs.argmax(axis=0), *inputs.argmin(axis=0)]):
        if not is_testable[index]:
            continue
        yield np.array([index]), _LEVEL
        yield np.array([index]), _DISTANCE
        has_same_charge = (observations.blasts == observations.blasts[index]) & (
            logs[:, _CHARGE] == logs[index, _CHARGE]
        )
        if is_testable[has_same_charge].all():
            yield np.flatnonzero(has_same_charge), _CHARGE


def _find_cell_errors(
    observations: Observations, values: Floats, logs: Floats, indices: Integers, column: int
) -> Iterator[TenfoldError]:
    """Yield each tenfold correction of ``column`` in the rows ``indices`` that is significant."""
    is_other = np.ones(len(logs), bool)
    is_other[indices] = False
    training = logs[is_other & (observations.censoring == 0)]
    if len(training) < MIN_OTHER_READINGS:
        return
    regression = _Regression.fit(training, observations.charge_power)
    censoring = observations.censoring[indices]
    residual, _, density = regression.score_mean(logs[indices], censoring)
    inputs, other_inputs = logs[indices, :_LEVEL], logs[is_other, :_LEVEL]
    is_above = inputs > other_inputs.max(axis=0) + RANGE_MARGIN
    is_out_of_range = (is_above | (inputs < other_inputs.min(axis=0) - RANGE_MARGIN)).any()
    odds_per_reading = LOW_ODDS_PER_READING if residual < 0 else HIGH_ODDS_PER_READING
    if len(training) >= LARGE_SAMPLE_SIZE and not is_out_of_range:
        return
    for factor in (0.1, 10.0):
        corrected = observations.compute_logs(values * np.where(np.arange(3) == column, factor, 1))
        _, score, corrected_density = regression.score_mean(corrected, censoring)
        log_odds = corrected_density - density
        sets_cap = column == _CHARGE and is_above[0, _CHARGE] and factor < 1
        is_outlier = log_odds > 0 and abs(residual) >= MIN_RESIDUAL
        if abs(score) > _MAX_CORRECTED_SCORE or not (is_outlier or sets_cap):
            continue
        log_odds += _compute_input_log_odds(logs, indices, column, factor)
        threshold = MIN_ODDS if sets_cap else max(MIN_ODDS, odds_per_reading * len(logs))
        if log_odds > np.log(threshold):
            yield TenfoldError(
                role=observations.table.columns[column],
                rows=observations.table.index[indices],
                factor=factor,
                is_quiet=bool(residual < 0),
                is_out_of_range=bool(is_out_of_range),
                log_odds=float(log_odds),
            )


def _compute_input_log_odds(logs: Floats, indices: Integers, column: int, factor: float) -> float:
    """Return the log odds of a corrected input over the recorded one, given its column alone."""
    if column == _LEVEL:
        return 0.0
    recorded, others = logs[indices[0], column], np.delete(logs[:, column], indices)
    corrected, deviation = recorded + np.log(factor), max(others.std(), _MIN_INPUT_SD)
    before, after = (
        _compute_t_log_density((value - others.mean()) / deviation, _INPUT_DEGREES_OF_FREEDOM)
        for value in (recorded, corrected)
    )
    log_odds = after - before
    # The regression extrapolates poorly, so it cannot attribute an error in an extreme input.
    excess, corrected_excess = (
        max(value - others.max(), others.min() - value) for value in (recorded, corrected)
    )
    if excess > _EXTREME_INPUT_MARGIN and corrected_excess < _EXTREME_INPUT_MARGIN / 2:
        log_odds += _EXTREME_INPUT_LOG_ODDS
    # Without blast ids, an adjacent row with the corrected charge is probably of the same blast.
    adjacent = logs[max(indices[0] - 1, 0) : indices[-1] + 2, column]
    if column == _CHARGE and np.isclose(adjacent, corrected, rtol=0, atol=1e-3).any():
        log_odds += _ADJACENT_CHARGE_LOG_ODDS
    return float(log_odds)
