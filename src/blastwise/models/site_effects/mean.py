"""The parametric mean h(x)ᵀβ of the site-effects model: the law, the pattern and the bends.

The coefficients are, in order: ln amplitude at the prior's pivot; the slope on ln scaled distance;
the departure of the charge exponent from that of scaled distance; one for each pattern input; and
those of up to three bends, in ln R, ln W and ln scaled distance.
"""

from dataclasses import dataclass
from itertools import pairwise, product

import numpy as np
from scipy.linalg import block_diag

from blastwise.arrays import Floats
from blastwise.models.base import Columns, stack_columns
from blastwise.models.laws import CHARGE_POWER, Prior
from blastwise.models.sample import Sample
from blastwise.models.site_effects.kernels import KERNELS, GammaPrior
from blastwise.models.site_effects.model import Bend, Pattern

MIN_SLOPE_FRACTION = 0.3
"""The least local slope, in charge and in distance, as a fraction of the law's."""
TYPICAL_SLOPE = 1.5
EXPONENT_RELATIVE_SD = 0.25
"""The prior relative departure of the charge exponent from that of scaled distance."""
PATTERN_PRIOR = GammaPrior(0.05)
BEND_PRIOR = GammaPrior(0.1)
BEND_KNOT_COUNT = 9
BEND_LENGTH_SCALE = 0.3
"""As a fraction of the recorded range."""


@dataclass(frozen=True)
class CoefficientBlock:
    """Columns of the design matrix whose coefficients share one prior standard deviation."""

    design: Floats
    prior: GammaPrior


@dataclass(frozen=True)
class _BendBasis:
    """Basis functions of ``axis`` · (ln W, ln R), evaluated at the knots and at the readings."""

    axis: Floats
    knots: Floats
    knot_values: Floats
    design: Floats


class MeanFunction:
    """The design matrix of a sample, and the Gaussian prior of its coefficients.

    Attributes
    ----------
    pattern, pattern_matrix
        The standardisation of the pattern inputs, and their values with the gaps imputed.
    blocks
        The columns after the first two. Their prior standard deviations are estimated.
    law_deviations
        The fixed prior standard deviations of the first two coefficients.
    linear_transform
        The matrix that maps the coefficients, less the bends', to ``SiteEffects.coefficients``.
    """

    def __init__(self, sample: Sample, prior: Prior) -> None:
        self.charge_power = power = CHARGE_POWER[sample.law_name]
        logs = np.log(stack_columns(sample.inputs, ["charge", "distance"]))
        self.centre = logs.mean(axis=0)
        offsets = logs - self.centre
        self.charge_variance = float(offsets[:, 0].var())
        self.pattern, self.pattern_matrix = _fit_pattern(sample.inputs, offsets[:, 0])

        pivot_offset = self.centre @ (power, -1) + np.log(prior.pivot)
        law_transform = np.array([[1, pivot_offset, 0], [0, power, 1], [0, -1, 0]])
        self.linear_transform = block_diag(law_transform, np.eye(len(self.pattern.names)))
        law_design = np.column_stack([np.ones(len(sample)), offsets]) @ law_transform
        axes = np.array([(0.0, 1.0), (1.0, 0.0), (-power, 1.0)])
        self._bends = [basis for axis in axes if (basis := _build_bend_basis(axis, logs))]
        widths = [bend.design.shape[1] for bend in self._bends]
        edges = len(self.linear_transform) + np.cumsum([0, *widths])
        self._bend_slices = [slice(start, stop) for start, stop in pairwise(edges)]

        exponent_prior = GammaPrior(EXPONENT_RELATIVE_SD * power * TYPICAL_SLOPE, 1)
        self.blocks = [CoefficientBlock(law_design[:, 2:], exponent_prior)]
        if self.pattern.names:
            self.blocks.append(CoefficientBlock(self.pattern_matrix, PATTERN_PRIOR))
        for bend in self._bends:
            # A bend in the charge alone is smaller in proportion to the charge's exponent.
            bend_prior = BEND_PRIOR if bend.axis[1] else GammaPrior(power * BEND_PRIOR.mean)
            self.blocks.append(CoefficientBlock(bend.design, bend_prior))
        self.design = np.column_stack([law_design[:, :2], *(block.design for block in self.blocks)])
        self.prior_mean = np.zeros(self.design.shape[1])
        self.prior_mean[:2] = prior.compute_log_median(np.log(prior.pivot)), prior.slope
        self.law_deviations = np.array([prior.level_sd, prior.slope_sd])

    def expand_deviations(self, block_deviations: Floats) -> Floats:
        """Return each coefficient's prior standard deviation, given each block's."""
        widths = [block.design.shape[1] for block in self.blocks]
        return np.append(self.law_deviations, np.repeat(block_deviations, widths))

    def build_bends(self, coefficients: Floats) -> list[Bend]:
        """Return the bends that ``coefficients`` define."""
        return [
            Bend(
                charge_weight=bend.axis[0],
                distance_weight=bend.axis[1],
                knots=bend.knots,
                values=bend.knot_values @ coefficients[columns],
            )
            for bend, columns in zip(self._bends, self._bend_slices, strict=True)
        ]

    def project_to_monotone(self, mean: Floats, covariance_root: Floats) -> Floats:
        """Return the posterior mode, given that every segment rises with W and falls with R."""
        bend_slopes = []
        for bend, columns in zip(self._bends, self._bend_slices, strict=True):
            # The last row stays zero, for the segments beyond the records.
            slopes = np.zeros((len(bend.knots), len(mean)))
            slopes[:-1, columns] = np.diff(bend.knot_values, axis=0) / np.diff(bend.knots)[:, None]
            bend_slopes.append(slopes)
        padding = len(mean) - len(self.linear_transform)
        law_slopes = np.pad(self.linear_transform[1:3], ((0, 0), (0, padding)))
        min_slope = max(MIN_SLOPE_FRACTION * mean[1], 0.05)
        constraints, limits = [], []
        for variable, sign, limit in ((0, 1, self.charge_power * min_slope), (1, -1, min_slope)):
            segment_slopes = [
                bend.axis[variable] * slopes
                for bend, slopes in zip(self._bends, bend_slopes, strict=True)
                if bend.axis[variable]
            ]
            for combination in product(*segment_slopes):
                constraints.append(sign * (law_slopes[variable] + sum(combination)))
                limits.append(limit)
        return _solve_least_distance(mean, covariance_root, np.array(constraints), np.array(limits))


def _solve_least_distance(
    mean: Floats, covariance_root: Floats, constraints: Floats, limits: Floats
) -> Floats:
    """Return the β with ``constraints`` β ≥ ``limits`` at the least Mahalanobis distance.

    This is Lawson and Hanson's least-distance programming, by non-negative least squares.
    """
    shortfall = limits - constraints @ mean
    if shortfall.max() <= 0:
        return mean
    # Few fits get here, and the import takes longer than a small site's whole fit.
    from scipy.optimize import nnls

    system = np.column_stack([constraints @ covariance_root, shortfall])
    system /= np.linalg.norm(system[:, :-1], axis=1, keepdims=True)
    # The solution is proportional to the shortfall, and a huge one would lose precision.
    scale = system[:, -1].max()
    system[:, -1] /= scale
    target = np.append(np.zeros(covariance_root.shape[1]), 1.0)
    residual = system.T @ nnls(system.T, target, maxiter=50 * len(system))[0] - target
    return mean - scale * covariance_root @ residual[:-1] / residual[-1]


def _build_bend_basis(axis: Floats, logs: Floats) -> _BendBasis | None:
    """Return the basis of a Matérn 3/2 process on the knots, or None for under four values.

    It is orthogonal to a straight line over the readings, so the law keeps the overall slope and
    extrapolates with it.
    """
    values = logs @ axis
    if len(np.unique(values.round(6))) < 4:
        return None
    grid = np.linspace(0, 1, BEND_KNOT_COUNT)
    knots = values.min() + grid * np.ptp(values)
    distances = np.abs(grid[:, None] - grid) / BEND_LENGTH_SCALE * np.sqrt(3)
    knot_values = np.linalg.cholesky((1 + distances) * np.exp(-distances))
    design = np.column_stack([np.interp(values, knots, column) for column in knot_values.T])
    line = np.column_stack([np.ones(len(values)), values])
    trend = np.linalg.lstsq(line, design)[0]
    knot_values -= np.column_stack([np.ones(BEND_KNOT_COUNT), knots]) @ trend
    return _BendBasis(axis, knots, knot_values, design - line @ trend)


def _fit_pattern(columns: Columns, charge_offsets: Floats) -> tuple[Pattern, Floats]:
    """Return the pattern and its standardised values, with gaps imputed by regression on ln W."""
    reserved = {name for specs in KERNELS.values() for spec in specs for name in spec.inputs}
    reserved.add("charge")
    names = [name for name in columns if name not in reserved and _has_variation(columns[name])]
    values = stack_columns(columns, names)
    low, high = np.nanmin(values, axis=0), np.nanmax(values, axis=0)
    is_logarithmic = low > 0
    values[:, is_logarithmic] = np.log(values[:, is_logarithmic])
    centre, scale = np.nanmean(values, axis=0), np.nanstd(values, axis=0)
    standardised = (values - centre) / scale
    is_observed = ~np.isnan(standardised)
    slopes = charge_offsets @ np.nan_to_num(standardised) / (charge_offsets**2 @ is_observed + 1e-9)
    imputed = np.where(is_observed, standardised, np.outer(charge_offsets, slopes))
    pattern = Pattern(
        names=names,
        is_logarithmic=is_logarithmic.tolist(),
        centre=centre,
        scale=scale,
        low=low,
        high=high,
        charge_slopes=slopes,
        covariance=imputed.T @ imputed / len(imputed),
    )
    return pattern, imputed


def _has_variation(values: Floats) -> bool:
    observed = values[~np.isnan(values)]
    return len(observed) >= 3 and bool(np.ptp(observed) > 1e-9 * np.abs(observed).max())
