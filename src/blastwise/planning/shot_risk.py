"""The joint distribution of one blast's readings at many receptors.

Receptors share the blast, the uncertainty of the law and, if they are neighbours, the ground. A
Gaussian copula joins their forecasts: receptor i exceeds if Z_i > Φ⁻¹(1 − p_i), where p_i is its
own exceedance probability, with every conservative adjustment, and

    Z_i = √s_i U_i + √(1 − s_i) E_i.

U is the persistent error and E the error of one blast. Both are standard normal, with the
correlations of the model's posterior, and s_i is the persistent fraction of the variance.
"""

from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
from scipy.special import ndtr, ndtri

from blastwise.arrays import Floats, Integers
from blastwise.models.base import MONITOR_POSITION, Columns, Forecaster, count_rows, stack_columns

_MIN_DRAWS, _MAX_DRAWS, _MAX_SAMPLE_CELLS = 1024, 4096, 1 << 18
_LANDMARK_COUNT, _BLOCK_SIZE = 128, 256
_SHRINKAGES = (1e-6, 1e-3, 0.03, 0.3)
_NEGLIGIBLE_PROBABILITY, _NEGLIGIBLE_FRACTION = 1e-6, 0.02
"""Receptors are added by the union bound if their probabilities sum to less than this probability,
or to less than this fraction of the highest."""
_MIN_LOADING = 1e-3


class ErrorSamples:
    """Seeded draws of U and E at the receptors of ``columns``, which include a typical charge.

    Receptors are sampled in blocks, on first use. Each block has its exact correlations within
    itself and with some landmark receptors, and blocks depend on one another only through those.
    The cost is then linear in the receptors, and the approximation errs towards independence, which
    overstates the risk. The draws do not depend on the order of the receptors.
    """

    def __init__(self, forecaster: Forecaster, columns: Columns) -> None:
        self._forecaster, self._columns = forecaster, columns
        count = count_rows(columns)
        self._order = np.lexsort(stack_columns(columns, [*MONITOR_POSITION, "distance"]).T)
        self._blocks = np.argsort(self._order) // _BLOCK_SIZE
        self._landmarks = self._order[:0]
        if count > _BLOCK_SIZE:
            self._landmarks = self._order[np.linspace(0, count - 1, _LANDMARK_COUNT).astype(int)]
        self._draw_count = int(np.clip(_MAX_SAMPLE_CELLS // count, _MIN_DRAWS, _MAX_DRAWS))
        self._samples = np.empty((2, count, self._draw_count), np.float32)
        self._sampled_blocks: set[int] = set()

    def get_draws(self, rows: Integers) -> Floats:
        """Return a copy of U and E, with a row for each of ``rows`` and a column for each draw."""
        for block in set(np.unique(self._blocks[rows]).tolist()) - self._sampled_blocks:
            self._sample_block(block)
            self._sampled_blocks.add(block)
        return self._samples.take(rows, axis=1)

    def _sample_block(self, block: int) -> None:
        rows = self._order[block * _BLOCK_SIZE : (block + 1) * _BLOCK_SIZE]
        selected = np.concatenate([self._landmarks, rows])
        columns = {name: values[selected] for name, values in self._columns.items()}
        landmark_normals = _draw_normals(0, len(self._landmarks), self._draw_count)
        block_normals = _draw_normals(block + 1, len(rows), self._draw_count)
        normals = np.hstack([landmark_normals, block_normals])
        for part, covariance in enumerate(self._forecaster.compute_covariances(columns)):
            factor = _factorize_correlation(covariance)[len(self._landmarks) :]
            draws = factor.astype(np.float32) @ normals[part]
            draws -= draws.mean(axis=1, keepdims=True)
            self._samples[part, rows] = draws / draws.std(axis=1, keepdims=True)


@lru_cache(maxsize=10)
def _draw_normals(seed: int, row_count: int, draw_count: int) -> Floats:
    return np.random.default_rng(seed).standard_normal((2, row_count, draw_count), np.float32)


def _factorize_correlation(covariance: Floats) -> Floats:
    """Return the Cholesky factor of the correlations, shrunk until they are positive definite."""
    scale = np.sqrt(np.maximum(covariance.diagonal(), 1e-12))
    correlation = covariance / np.outer(scale, scale)
    np.fill_diagonal(correlation, 1)
    identity = np.eye(len(scale))
    for shrinkage in _SHRINKAGES:
        try:
            return np.linalg.cholesky((1 - shrinkage) * correlation + shrinkage * identity)
        except np.linalg.LinAlgError:
            continue
    return identity


@dataclass(frozen=True)
class ShotDistribution:
    """The exceedances of one outcome in one blast.

    ``rows`` are distinct rows of the ``samples``. Each has its exceedance probability p, and the
    fraction s of its variance that persists from blast to blast.
    """

    samples: ErrorSamples
    rows: Integers
    probabilities: Floats
    persistent_fractions: Floats

    @cached_property
    def probability(self) -> float:
        """The probability that any receptor exceeds.

        This is conditional Monte Carlo. With F the standardised sum of the p_i Z_i, and
        Z_i = b_i F + r_i, a draw of the residuals r is exceeded if F > min (t_i − r_i) / b_i. That
        has a normal probability, so the estimate is smooth in the charge and has little variance.
        """
        probabilities = self.probabilities[self._relevant]
        highest, total = float(self.probabilities.max()), float(self.probabilities.sum())
        if len(probabilities) <= 1:
            return min(total, 1)
        persistent, per_blast = self._errors
        errors = persistent + per_blast
        factor = probabilities.astype(np.float32) @ errors
        factor /= factor.std()
        loadings = np.maximum(errors @ factor / len(factor), _MIN_LOADING)
        errors -= self._thresholds
        errors /= loadings[:, None]
        margins = factor - errors.max(axis=0)
        estimate = ndtr(-margins).mean() + total - probabilities.sum()
        return float(np.clip(estimate, highest, min(total, 1)))

    def compute_persistent_fraction(self) -> float:
        """Return the correlation between two blasts of the worst margin, max (Z_i − t_i)."""
        if len(self._relevant) <= 1:
            return float(self.persistent_fractions[self.probabilities.argmax()])
        persistent, per_blast = self._errors
        offsets = persistent - self._thresholds
        first = (offsets + per_blast).max(axis=0)
        second = (offsets + np.roll(per_blast, 1, axis=1)).max(axis=0)
        return float(np.clip(np.corrcoef(first, second)[0, 1], 0, 0.999))

    @cached_property
    def _relevant(self) -> Integers:
        order = np.argsort(self.probabilities)
        highest = float(self.probabilities.max())
        negligible = max(_NEGLIGIBLE_PROBABILITY, _NEGLIGIBLE_FRACTION * highest)
        return order[np.cumsum(self.probabilities[order]) > negligible]

    @cached_property
    def _thresholds(self) -> Floats:
        probabilities = np.minimum(self.probabilities[self._relevant], 1 - 1e-12)
        return -ndtri(probabilities).astype(np.float32)[:, None]

    @cached_property
    def _errors(self) -> Floats:
        """The two terms of Z."""
        fractions = self.persistent_fractions[self._relevant]
        weights = np.sqrt([fractions, 1 - fractions], dtype=np.float32)
        draws = self.samples.get_draws(self.rows[self._relevant])
        return np.multiply(draws, weights[:, :, None], out=draws)
