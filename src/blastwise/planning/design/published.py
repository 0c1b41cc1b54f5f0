"""The published formulas applied to patterns, and their calibration to a site's records."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.spatial.distance import cdist

from blastwise import formulas
from blastwise.arrays import Floats
from blastwise.planning.design.bench import LINEAR_CHARGE, Patterns, get_hole_diameter
from blastwise.planning.design.options import Rock, parse_bounded_option
from blastwise.units import convert_units

CURVE_FRACTIONS = (0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)
MAX_CALIBRATION_BLASTS = 200
"""Only the latest blasts calibrate a formula."""
_MAX_MEDIAN_FRACTION, _MIN_UNIFORMITY = 0.9, 0.5
_SIGNAL_SCALES, _NOISE_SCALES = (
    grid.ravel() for grid in np.meshgrid(np.geomspace(0.25, 4, 5), np.geomspace(0.06, 0.8, 8))
)
_LOG_PRIOR = -(np.log(_SIGNAL_SCALES) ** 2 + (np.log(_NOISE_SCALES / 0.2) / 0.7) ** 2) / 2
_LEVEL_VARIANCE, _CURVATURE_SCALE, _CURVATURE_LENGTH = 100.0, 0.15, 0.25
_FORMULA_INPUT_WEIGHT = 0.3


@dataclass(frozen=True)
class PublishedFormulas:
    """The formulas of `blastwise.formulas` with a `Rock`'s constants. Lengths are in m."""

    rock_factor: float
    weight_strength: float
    block_size: float
    oversize: float
    size_fraction: float
    flyrock_constant: float
    critical_ppv: float

    @classmethod
    def from_options(cls, rock: Rock, length_unit: str, size_percentile: float) -> Self:
        """Validate ``rock``, whose bare lengths are in ``length_unit``.

        ``size_percentile`` is what the recorded sizes measure: 50 for X50, or 80 for P80.
        """

        def parse_size(option: str, value: float | str) -> float:
            low, high = (convert_units(end, "m", length_unit) for end in (0.01, 10.0))
            size = parse_bounded_option(option, value, low, high, length_unit)
            return convert_units(size, length_unit, "m")

        return cls(
            parse_bounded_option("rock_factor", rock.rock_factor, 0.8, 22),
            parse_bounded_option("weight_strength", rock.weight_strength, 30, 200),
            np.inf if rock.block_size is None else parse_size("block_size", rock.block_size),
            parse_size("oversize", rock.oversize),
            size_percentile / 100,
            parse_bounded_option("flyrock_constant", rock.flyrock_constant, 5, 50),
            parse_bounded_option("critical_ppv", rock.critical_ppv, 100, 10_000, "mm/s"),
        )

    def compute_outcome(self, role: str, patterns: Patterns) -> Floats:
        """Return the damage radius for backbreak, the flyrock range, or the measured size."""
        charge, length = patterns[LINEAR_CHARGE], patterns["charge_length"]
        if role == "backbreak":
            # Thousands of patterns share a few dozen charges.
            columns, inverse = np.unique(np.round(charge + 1j * length, 9), return_inverse=True)
            radii = formulas.compute_damage_radius(columns.real, columns.imag, self.critical_ppv)
            return radii[inverse]
        if role == "fragmentation":
            return formulas.compute_passing_size(self.size_fraction, *self.fit_size_curve(patterns))
        diameter = 1000 * get_hole_diameter(patterns)
        density = charge / formulas.compute_linear_charge(diameter, 1)
        return np.maximum(
            formulas.compute_flyrock_range(diameter, density, patterns["stemming"], length),
            formulas.compute_face_burst_range(charge, patterns["burden"], self.flyrock_constant),
        )

    def fit_size_curve(
        self, patterns: Patterns, sizes: Floats | None = None
    ) -> tuple[Floats, Floats, Floats]:
        """Return the Swebrec x50, xmax and b: by Kuz-Ram, or through the measured ``sizes``."""
        burden, spacing, height = (patterns[role] for role in ("burden", "spacing", "bench_height"))
        length_above_floor = np.maximum(patterns["charge_length"] - patterns["subdrill"], 0.1)
        uniformity = formulas.compute_uniformity_index(
            burden, spacing, 1000 * get_hole_diameter(patterns), length_above_floor, height
        )
        uniformity = np.maximum(uniformity, _MIN_UNIFORMITY)
        max_size = np.minimum(np.minimum(burden, spacing), self.block_size)
        median = formulas.compute_median_size(
            self.rock_factor,
            patterns["powder_factor"],
            patterns["charge_per_hole"],
            self.weight_strength,
        )
        for _ in range(1 if sizes is None else 20):
            median = np.minimum(median, _MAX_MEDIAN_FRACTION * max_size)
            exponent = formulas.compute_swebrec_exponent(uniformity, median, max_size)
            curve = median, max_size, exponent
            if sizes is not None:
                median = median * sizes / formulas.compute_passing_size(self.size_fraction, *curve)
        return curve


class Calibration:
    """A Gaussian process for ln(measured / formula), whose variance grows away from the records.

    The features x are ln B, ln S, ln T and J/B, and 0.3 of the logs of the linear charge and the
    bench height, which the formula covers. The covariance is
    s² (100 + x·x′ + 0.15² exp(−|x − x′|² / (2 · 0.25²))) + σ² δ: a level, slopes of either sign,
    curvature and noise. s and σ are averaged over a grid, with log-normal priors about 1 and 0.2,
    so one blast is enough. ``held_out_residuals`` leave out one blast at a time.
    """

    def __init__(self, patterns: Patterns, log_ratios: Floats) -> None:
        features = _build_features(patterns)
        self._centre, self._level = features.mean(axis=0), log_ratios.mean()
        self._features = features - self._centre
        # One eigendecomposition serves the whole grid.
        eigenvalues, self._vectors = np.linalg.eigh(self._compute_kernel(self._features))
        self._precisions = 1 / (np.outer(eigenvalues, _SIGNAL_SCALES**2) + _NOISE_SCALES**2)
        projected = (self._vectors.T @ (log_ratios - self._level))[:, None]
        self._coefficients = self._precisions * projected
        log_weights = (np.log(self._precisions) - self._coefficients * projected).sum(axis=0) / 2
        # The level is meant to be free, so its variance must not count against a large s.
        log_weights += _LOG_PRIOR + np.log(_SIGNAL_SCALES)
        weights = np.exp(log_weights - log_weights.max())
        self._weights = weights / weights.sum()
        residuals = self._vectors @ self._coefficients / (self._vectors**2 @ self._precisions)
        self.held_out_residuals: Floats = residuals @ self._weights
        self.noise = float(np.sqrt(_NOISE_SCALES**2 @ self._weights))

    def predict(self, patterns: Patterns) -> tuple[Floats, Floats]:
        """Return the mean and the standard deviation of a new blast's log ratio."""
        features = _build_features(patterns) - self._centre
        projected = self._compute_kernel(features) @ self._vectors
        signal = _SIGNAL_SCALES**2
        means = projected @ (self._coefficients * signal)
        prior = _LEVEL_VARIANCE + (features**2).sum(axis=1) + _CURVATURE_SCALE**2
        explained = projected**2 @ (self._precisions @ (signal**2 * self._weights))
        mean = means @ self._weights
        variance = prior * (signal @ self._weights) - explained + means**2 @ self._weights - mean**2
        return self._level + mean, np.sqrt(np.maximum(variance, 0) + self.noise**2)

    def _compute_kernel(self, features: Floats) -> Floats:
        distances = cdist(features, self._features, "sqeuclidean") / _CURVATURE_LENGTH**2
        curvature = _CURVATURE_SCALE**2 * np.exp(-distances / 2)
        return _LEVEL_VARIANCE + features @ self._features.T + curvature


def _build_features(patterns: Patterns) -> Floats:
    lengths = [
        np.log(np.maximum(patterns[role], 0.1)) for role in ("burden", "spacing", "stemming")
    ]
    covered = [
        _FORMULA_INPUT_WEIGHT * np.log(patterns[role]) for role in (LINEAR_CHARGE, "bench_height")
    ]
    return np.column_stack([*lengths, patterns["subdrill"] / patterns["burden"], *covered])
