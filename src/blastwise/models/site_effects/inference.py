"""Inference for a Gaussian process: censored readings, variance components and inducing points."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import blas, cholesky, lapack, solve_triangular

from blastwise.arrays import Floats, Integers
from blastwise.models.law_fitting import compute_truncated_moments
from blastwise.models.site_effects.kernels import GammaPrior

EP_DAMPING = 0.7
"""The step size of an update. All sites move in parallel, so a full step would overshoot."""
EP_TOLERANCE = 0.1
"""Expectation propagation has converged when no posterior mean moves by this many deviations."""
MAX_NEWTON_STEPS = 25
CONVERGENCE_TOLERANCE = 0.05
"""Newton's method stops when the predicted gain in log posterior density is less than this."""
MIN_STANDARD_DEVIATION = 0.002
"""Prevents a bound of zero width for records that lie exactly on a law."""
_BLOCK_ROWS = 64


@dataclass(frozen=True)
class EPApproximation:
    """Expectation propagation (EP) for censored readings.

    The likelihood of a censored reading is a step at its level. EP replaces it with a Gaussian
    site (the term is EP's, not a mine): a pseudo-observation ``site_means`` with the extra noise
    ``site_variances``, chosen so that the posterior has the moments of the truncated cavity
    distribution. A measured reading is its own site, with no extra noise.
    """

    levels: Floats
    censoring: Integers
    site_means: Floats
    site_variances: Floats

    @classmethod
    def initialize(cls, levels: Floats, censoring: Integers, centre: float) -> EPApproximation:
        """Return the sites for a rough cavity distribution, N(``centre``, 0.5²)."""
        count = len(levels)
        exact = cls(levels, censoring, levels, np.zeros(count))
        return exact._match_moments(np.full(count, centre), np.full(count, 0.25), damping=1.0)

    def take(self, rows: Integers) -> EPApproximation:
        """Return the sites of ``rows``."""
        return EPApproximation(*(array[rows] for array in vars(self).values()))

    def replace_sites(self, rows: Integers, means: Floats, variances: Floats) -> EPApproximation:
        """Return a copy with other sites at ``rows``."""
        site_means, site_variances = self.site_means.copy(), self.site_variances.copy()
        site_means[rows] = means
        site_variances[rows] = variances
        return replace(self, site_means=site_means, site_variances=site_variances)

    def update_sites(self, precision: Floats) -> tuple[EPApproximation, float]:
        """Return the sites after one parallel update, and the largest standardised change.

        ``precision`` is the inverse of the readings' covariance plus the ``site_variances``.
        """
        if not self.censoring.any():
            return self, 0.0
        diagonal = np.diag(precision)
        alpha = precision @ self.site_means
        cavity_means = self.site_means - alpha / diagonal
        cavity_variances = np.maximum(1 / diagonal - self.site_variances, 1e-9)
        updated = self._match_moments(cavity_means, cavity_variances, EP_DAMPING)
        changes = (precision @ updated.site_means - alpha) / np.sqrt(diagonal)
        return updated, float(np.abs(changes).max())

    def refine_sites(self, covariance: Floats, max_iterations: int) -> EPApproximation:
        """Return the sites after EP has converged, or after ``max_iterations``.

        The measured readings never change, so the iterations run on the censored ones' conditional
        distribution.
        """
        censored, measured = np.flatnonzero(self.censoring), np.flatnonzero(self.censoring == 0)
        if not len(censored):
            return self
        measured_covariance = covariance[measured].take(measured, axis=1).T
        factor = cholesky(measured_covariance, lower=True, overwrite_a=True, check_finite=False)
        right_sides = [self.site_means[measured], covariance[np.ix_(measured, censored)]]
        solved = solve_triangular(
            factor, np.column_stack(right_sides), lower=True, check_finite=False
        )
        cross = solved[:, 1:]
        mean = solved[:, 0] @ cross
        conditional = covariance[np.ix_(censored, censored)] - cross.T @ cross
        sites = self.take(censored)
        sites = replace(sites, levels=sites.levels - mean, site_means=sites.site_means - mean)
        for _ in range(max_iterations):
            _, precision = factorise_covariance(conditional.copy(), sites.site_variances)
            sites, change = sites.update_sites(precision)
            if change < EP_TOLERANCE:
                break
        return self.replace_sites(censored, sites.site_means + mean, sites.site_variances)

    def _match_moments(
        self, cavity_means: Floats, cavity_variances: Floats, damping: float
    ) -> EPApproximation:
        rows = np.flatnonzero(self.censoring)
        centre, variance = cavity_means[rows], cavity_variances[rows]
        tilted_mean, variance_ratio = compute_truncated_moments(
            self.levels[rows], self.censoring[rows], centre, np.sqrt(variance)
        )
        variance_ratio = np.clip(variance_ratio, 1e-3, 1 - 1e-3)
        new_mean = centre + (tilted_mean - centre) / (1 - variance_ratio)
        # Damping interpolates the natural parameters.
        new_precision = damping * (1 - variance_ratio) / (variance * variance_ratio)
        old_precision = (1 - damping) / np.maximum(self.site_variances[rows], 1e-12)
        precision = new_precision + old_precision
        means = (new_precision * new_mean + old_precision * self.site_means[rows]) / precision
        return self.replace_sites(rows, means, 1 / precision)


def factorise_covariance(covariance: Floats, extra_variances: Floats) -> tuple[Floats, Floats]:
    """Return the Cholesky factor and the inverse of ``covariance`` + diag(``extra_variances``).

    ``covariance`` is overwritten.
    """
    covariance[np.diag_indices_from(covariance)] += extra_variances
    factor = cholesky(covariance.T, lower=True, overwrite_a=True, check_finite=False)
    precision = lapack.dlauum(invert_factor(factor), lower=True, overwrite_c=True)[0].T
    # LAPACK fills one triangle. It is mirrored in strips, which stay in the processor's cache.
    for start in range(0, len(precision), _BLOCK_ROWS):
        strip = slice(start, start + _BLOCK_ROWS)
        precision[strip, :start] = precision[:start, strip].T
        precision[strip, strip] += np.triu(precision[strip, strip], 1).T
    return factor, precision


def invert_factor(factor: Floats) -> Floats:
    """Return the inverse of a lower triangular matrix, in column-major order.

    [[A, 0], [B, C]]⁻¹ = [[A⁻¹, 0], [−C⁻¹ B A⁻¹, C⁻¹]]. These products are up to three times as
    fast as OpenBLAS's own routine, which is used for the small blocks.
    """
    if len(factor) <= _BLOCK_ROWS:
        return lapack.dtrtri(factor, lower=True)[0]
    half = len(factor) // 2
    first, last = invert_factor(factor[:half, :half]), invert_factor(factor[half:, half:])
    inverse = np.zeros(factor.shape, order="F")
    inverse[:half, :half], inverse[half:, half:] = first, last
    cross = blas.dtrmm(-1, first, factor[half:, :half], side=1, lower=True)
    inverse[half:, :half] = blas.dtrmm(1, last, cross, lower=True, overwrite_b=True)
    return inverse


@dataclass(frozen=True)
class Batch:
    """Readings with the covariance F Fᵀ + Σ σ_i² K_i, where F is ``fixed_design``.

    Each K_i is stored in the form that is cheapest to multiply. In the order of the σ_i:

    sparse_values
        For each K_i that is zero between blasts, its entries at the index ``pairs``.
    dense_matrices
        Each K_i without such structure.
    designs
        For each K_i of low rank, the matrix H with K_i = H Hᵀ.
    """

    fixed_design: Floats
    pairs: tuple[Integers, Integers]
    sparse_values: Floats
    dense_matrices: Floats
    designs: list[Floats]
    sites: EPApproximation

    def compute_derivatives(self, variances: Floats) -> tuple[Floats, Floats, Floats]:
        """Return the score and the average information in ln σ, and the readings' precision P.

        With α = P y and u_i = σ_i² K_i α, the score (the gradient of the log marginal likelihood)
        is u_iᵀα − σ_i² tr(P K_i), and the information is 2 u_iᵀ P u_j.
        """
        covariance = self._build_covariance(variances)
        _, precision = factorise_covariance(covariance, self.sites.site_variances)
        alpha = precision @ self.sites.site_means
        rows, columns = self.pairs
        products = [np.bincount(rows, values * alpha[columns]) for values in self.sparse_values]
        traces = list(self.sparse_values @ precision[self.pairs])
        for matrix in self.dense_matrices:
            products.append(matrix @ alpha)
            traces.append(np.vdot(matrix, precision))
        for design in self.designs:
            products.append(design @ (alpha @ design))
            traces.append(np.vdot(design, precision @ design))
        projections = variances[:, None] * products
        score = projections @ alpha - variances * traces
        return score, 2 * projections @ precision @ projections.T, precision

    def _build_covariance(self, variances: Floats) -> Floats:
        counts = np.cumsum([len(self.sparse_values), len(self.dense_matrices)])
        sparse, dense, low_rank = np.split(variances, counts)
        scaled_designs = map(np.multiply, self.designs, np.sqrt(low_rank), strict=True)
        root = np.hstack([self.fixed_design, *scaled_designs])
        covariance = np.tensordot(dense, self.dense_matrices, 1)
        # The copy avoids NumPy's symmetric product, which is slower for so few columns.
        covariance += root @ root.T.copy()
        covariance[self.pairs] += sparse @ self.sparse_values
        return covariance


@dataclass(frozen=True)
class VarianceEstimate:
    """The components' standard deviations, the covariance of their logarithms, and the EP sites."""

    deviations: Floats
    log_covariance: Floats
    sites: list[EPApproximation]


def estimate_variance_components(
    batches: list[Batch], priors: list[GammaPrior]
) -> VarianceEstimate:
    """Return the mode of the marginal likelihood times the priors, with the batches independent.

    The steps are Newton's, with the average information matrix, and each also updates the EP sites.
    The mode is taken in ln σ, where it is never at σ = 0. A component that the records cannot rule
    out thus keeps some variance, which widens the bound at a house where no monitor has stood.
    """
    prior_mean, prior_shape = np.array([(prior.mean, prior.shape) for prior in priors]).T
    deviations = prior_mean.copy()
    max_step = np.ones(len(priors))
    last_step = np.zeros(len(priors))
    for _ in range(MAX_NEWTON_STEPS):
        score, information, ep_change, batches = _evaluate_batches(batches, deviations**2)
        gradient = score + prior_shape * (1 - deviations / prior_mean)
        information += np.diag(prior_shape * deviations / prior_mean)
        curvature = information + np.diag(np.maximum(-2 * score, 0))
        gradient[(deviations <= MIN_STANDARD_DEVIATION) & (gradient < 0)] = 0
        step = np.linalg.solve(curvature, gradient)
        if step @ gradient < 2 * CONVERGENCE_TOLERANCE and ep_change < EP_TOLERANCE * len(batches):
            break
        # A component that oscillates takes shorter steps.
        max_step[step * last_step < 0] *= 0.7
        last_step = np.clip(step, -max_step, max_step)
        deviations = np.maximum(deviations * np.exp(last_step), MIN_STANDARD_DEVIATION)
    # The batches share their blasts, so the information is their mean and not their sum.
    log_covariance = len(batches) * np.linalg.inv(curvature)
    return VarianceEstimate(deviations, log_covariance, [batch.sites for batch in batches])


def _evaluate_batches(
    batches: list[Batch], variances: Floats
) -> tuple[Floats, Floats, float, list[Batch]]:
    """Return the total score, information and EP change, and the batches with updated sites."""
    total_score = np.zeros(len(variances))
    total_information = np.zeros((len(variances), len(variances)))
    total_change = 0.0
    updated = []
    for batch in batches:
        score, information, precision = batch.compute_derivatives(variances)
        sites, change = batch.sites.update_sites(precision)
        total_score += score
        total_information += information
        total_change += change
        updated.append(replace(batch, sites=sites))
    return total_score, total_information, total_change, updated


def select_inducing_points(
    covariance: Floats, tolerance: float, max_count: int
) -> tuple[list[int], Floats]:
    """Return the pivots of a pivoted Cholesky factorisation, and the factor: every row's features.

    Each pivot is the row with the largest residual variance, until that is under ``tolerance``.
    """
    residual = np.diag(covariance).copy()
    factor = np.zeros((min(len(residual), max_count), len(residual)))
    pivots: list[int] = []
    while len(pivots) < len(factor) and residual.max() > tolerance:
        # Rounding breaks ties in the same way on every machine.
        pivot = int(np.argmax(residual.round(10)))
        rank = len(pivots)
        conditional = covariance[pivot] - factor[:rank, pivot] @ factor[:rank]
        factor[rank] = conditional / np.sqrt(residual[pivot])
        residual -= factor[rank] ** 2
        pivots.append(pivot)
    return pivots, factor[: len(pivots)].T
