"""Conditioning the site-effects Gaussian process on a sample, and its held-out predictions."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
import pandas as pd
from scipy.linalg import block_diag, cho_solve, cholesky, solve_triangular
from scipy.special import log_ndtr

from blastwise.arrays import Flags, Floats, Integers
from blastwise.models.base import Columns, compute_quadratic_form
from blastwise.models.law_fitting import fit_law
from blastwise.models.laws import Law, Prior
from blastwise.models.sample import Sample
from blastwise.models.site_effects.inference import (
    Batch,
    EPApproximation,
    estimate_variance_components,
    factorise_covariance,
    invert_factor,
    select_inducing_points,
)
from blastwise.models.site_effects.kernels import (
    COMPONENTS,
    FIRING_ORDER,
    MONITOR,
    NOISE_PRIOR,
    PATTERN_MATRIX,
    POSITION,
    PRIOR_TOTAL_SD,
    GammaPrior,
    KernelCache,
    VarianceComponent,
    build_components,
    compute_prior_variance,
    compute_product_diagonal,
    fit_kernels,
    iter_row_chunks,
    select_rows,
)
from blastwise.models.site_effects.mean import MeanFunction
from blastwise.models.site_effects.model import SiteEffects
from blastwise.models.site_effects.posterior import Posterior, parse_blast_numbers
from blastwise.models.site_effects.safety import MIN_EXPONENT_FRACTION, compute_unconfirmed_offsets
from blastwise.models.site_effects.subset import select_training_rows

BATCH_ROWS, BATCH_BLASTS, MAX_BATCHES = 600, 60, 5
"""The variance components are estimated on batches of this many readings and, ideally, blasts."""
MAX_INDUCING_POINTS = 300
RESIDUAL_VARIANCE_FRACTION = 0.03
"""Inducing points are added until the unexplained variance is this fraction of one shot's."""
EP_ITERATIONS = 4


@dataclass(frozen=True)
class _Hyperparameters:
    """The estimated variances.

    ``coefficient_deviations`` are the prior standard deviations of β. ``log_covariance`` is the
    covariance of the estimates of ln σ, for the noise and then each component.
    """

    noise_variance: float
    components: list[VarianceComponent]
    coefficient_deviations: Floats
    log_covariance: Floats

    @property
    def variances(self) -> Floats:
        return np.array([self.noise_variance, *(item.variance for item in self.components)])

    @property
    def persistent(self) -> list[VarianceComponent]:
        return [component for component in self.components if not component.per_blast]

    @property
    def per_blast(self) -> list[VarianceComponent]:
        return [component for component in self.components if component.per_blast]

    @property
    def blast_variance(self) -> float:
        return sum(component.variance for component in self.per_blast)


@dataclass(frozen=True)
class _ConstrainedPosterior:
    """The monotone β, α given that β, and the matrix over β and the inducing points' features."""

    coefficients: Floats
    alpha: Floats
    covariance: Floats


class SiteFit:
    """The Gaussian process conditioned on a sample.

    Attributes
    ----------
    rows, sample
        The indices of the training readings in the full sample, in firing order, and those rows.
    prior_centre
        The prior mean m at each training reading.
    sites
        The readings less ``prior_centre``, with a Gaussian site for each censored one.
    factor, precision, alpha
        The Cholesky factor of the readings' covariance K, its inverse, and K⁻¹(y − m).
    """

    def __init__(self, full_sample: Sample) -> None:
        self.rows = select_training_rows(full_sample)
        self.sample = sample = full_sample.take(self.rows)
        self.prior = sample.prior or _build_vague_prior(full_sample)
        self.mean = MeanFunction(sample, self.prior)
        self.prior_centre = self.mean.design @ self.mean.prior_mean

        columns = _build_kernel_inputs(sample, self.mean)
        self.kernels = fit_kernels(columns)
        self._coordinates = {
            name: kernel.extract_coordinates(columns) for name, kernel in self.kernels.items()
        }
        self._points = {
            name: kernel.scale_coordinates(self._coordinates[name])
            for name, kernel in self.kernels.items()
        }
        self._hyperparameters, sites = self._estimate_hyperparameters()

        covariance, self._inducing_points, self._features = self._build_covariance()
        self.sites = sites.refine_sites(covariance, EP_ITERATIONS)
        self.factor, self.precision = factorise_covariance(covariance, self.sites.site_variances)
        self.alpha = self.precision @ self.sites.site_means

    def _estimate_hyperparameters(self) -> tuple[_Hyperparameters, EPApproximation]:
        """Return the variances, and the EP sites as their estimation left them."""
        levels = self.sample.target - self.prior_centre
        sites = EPApproximation.initialize(levels, self.sample.censoring, float(np.median(levels)))
        # A batch takes its sparse matrices first, which are those of the per-blast components.
        components = sorted(build_components(self.kernels), key=lambda item: not item.per_blast)
        # The noise absorbs the variance of the components whose inputs the records lack.
        unexplained = PRIOR_TOTAL_SD**2 - sum(component.variance for component in components)
        batch_rows = _split_batches(self.sample)
        priors = [
            GammaPrior(max(NOISE_PRIOR.mean**2, unexplained) ** 0.5, NOISE_PRIOR.shape),
            *_build_component_priors(components, [self.sample.blasts[rows] for rows in batch_rows]),
            *(block.prior for block in self.mean.blocks),
        ]
        batches = [self._build_batch(rows, components, sites) for rows in batch_rows]
        estimate = estimate_variance_components(batches, priors)
        for rows, updated in zip(batch_rows, estimate.sites, strict=True):
            sites = sites.replace_sites(rows, updated.site_means, updated.site_variances)
        count = 1 + len(components)
        noise_variance, *variances = (estimate.deviations[:count] ** 2).tolist()
        hyperparameters = _Hyperparameters(
            noise_variance,
            [
                component.model_copy(update={"variance": variance})
                for component, variance in zip(components, variances, strict=True)
            ],
            self.mean.expand_deviations(estimate.deviations[count:]),
            estimate.log_covariance[:count, :count],
        )
        return hyperparameters, sites

    def _build_batch(
        self, rows: Integers, components: list[VarianceComponent], sites: EPApproximation
    ) -> Batch:
        """Return the unit-variance matrices of the noise, the components and the mean's blocks."""
        points = select_rows(self._points, rows)
        cache = KernelCache(self.kernels, points, points)
        blasts = self.sample.blasts[rows]
        first, second = np.nonzero(blasts[:, None] == blasts)
        sparse_count = 1 + sum(component.per_blast for component in components)
        sparse_values = np.zeros((sparse_count, len(first)))
        sparse_values[0, first == second] = 1
        dense_matrices = np.empty((1 + len(components) - sparse_count, len(rows), len(rows)))
        for component, output in zip(
            components, [*sparse_values[1:], *dense_matrices], strict=True
        ):
            diagonal = compute_product_diagonal(component.kernels, self.kernels, points)
            if component.per_blast:
                output[:] = cache.compute_pairs(component.kernels, (first, second))
                output[first == second] = diagonal
            else:
                output[:] = cache.compute_product(component.kernels)
                np.fill_diagonal(output, diagonal)
        return Batch(
            self.mean.design[rows, :2] * self.mean.law_deviations,
            (first, second),
            sparse_values,
            dense_matrices,
            [block.design[rows] for block in self.mean.blocks],
            sites.take(rows),
        )

    def _build_covariance(self) -> tuple[Floats, list[int], Floats]:
        """Return K, the inducing points, and the readings' features φ."""
        parameters = self._hyperparameters
        count = len(self.sample)
        covariance = np.zeros((count, count))
        for rows in iter_row_chunks(count, count):
            # The lower triangle is computed, and mirrored.
            earlier = select_rows(self._points, slice(rows.stop))
            cache = KernelCache(self.kernels, select_rows(self._points, rows), earlier)
            strip = covariance[rows, : rows.stop]
            for component in parameters.persistent:
                strip += component.variance * cache.compute_product(component.kernels)
            covariance[: rows.start, rows] = strip[:, : rows.start].T
        variance = compute_prior_variance(parameters.persistent, self.kernels, self._points)
        np.fill_diagonal(covariance, variance)
        shot_variance = parameters.noise_variance + parameters.blast_variance
        inducing_points, features = select_inducing_points(
            covariance, RESIDUAL_VARIANCE_FRACTION * shot_variance, MAX_INDUCING_POINTS
        )

        # The per-blast part is block diagonal. Blocks of about 100 rows are faster than single
        # blasts.
        starts = _find_blast_starts(self.sample)
        starts = starts[np.unique(starts // 100, return_index=True)[1]]
        for start, stop in pairwise([*starts, count]):
            rows = slice(start, stop)
            points = select_rows(self._points, rows)
            cache = KernelCache(self.kernels, points, points)
            is_same_blast = self.sample.blasts[rows, None] == self.sample.blasts[rows]
            for component in parameters.per_blast:
                block = component.variance * cache.compute_product(component.kernels)
                covariance[rows, rows] += block * is_same_blast
        variance = compute_prior_variance(parameters.components, self.kernels, self._points)
        np.fill_diagonal(covariance, variance + parameters.noise_variance)
        scaled_design = self.mean.design * parameters.coefficient_deviations
        for rows in iter_row_chunks(count, count):
            covariance[rows] += scaled_design[rows] @ scaled_design.T
        return covariance, inducing_points, features

    @property
    def log_marginal_likelihood(self) -> float:
        """The EP approximation of ln p(y), given the variances, up to a constant."""
        sites = self.sites
        gaussian_part = -self.alpha @ sites.site_means / 2 - np.log(np.diag(self.factor)).sum()
        # For a censored reading, the probability of its bound replaces the density of its site.
        rows = np.flatnonzero(sites.censoring)
        diagonal, alpha = np.diag(self.precision)[rows], self.alpha[rows]
        margins = (sites.site_means - sites.levels)[rows] - alpha / diagonal
        cavity_deviations = np.sqrt(np.maximum(1 / diagonal - sites.site_variances[rows], 1e-9))
        log_probabilities = log_ndtr(sites.censoring[rows] * margins / cavity_deviations)
        corrections = log_probabilities + (alpha**2 / diagonal - np.log(diagonal)) / 2
        return float(gaussian_part + corrections.sum())

    @cached_property
    def _posterior(self) -> _ConstrainedPosterior:
        # The algebra is in whitened coefficients, β / deviations, whose prior is N(0, I).
        deviations = self._hyperparameters.coefficient_deviations
        count = len(deviations)
        design = self.mean.design * deviations
        basis = np.hstack([design, self._features])
        solved = self.precision @ basis
        reduction = basis.T @ solved
        reduction = (reduction + reduction.T) / 2
        eigenvalues, eigenvectors = np.linalg.eigh(np.eye(count) - reduction[:count, :count])
        eigenvalues = np.maximum(eigenvalues, 1e-12)
        root = deviations[:, None] * eigenvectors * np.sqrt(eigenvalues)
        unconstrained = self.mean.prior_mean + deviations * (design.T @ self.alpha)
        coefficients = self.mean.project_to_monotone(unconstrained, root)
        # Conditioning on the constrained β moves the difference into the random effects.
        change = (coefficients - unconstrained) / deviations
        shift = eigenvectors @ (eigenvectors.T @ change / eigenvalues)
        scales = np.append(deviations, np.ones(len(self._inducing_points)))
        covariance = -reduction * scales * scales[:, None]
        covariance[:count, :count] = root @ root.T
        alpha = self.alpha - solved[:, :count] @ shift
        return _ConstrainedPosterior(coefficients, alpha, covariance)

    @cached_property
    def degrees_of_freedom(self) -> float:
        """Satterthwaite's degrees of freedom of a new reading's variance v: 2v² / Var(v)."""
        variances = self._hyperparameters.variances
        sampling_variance = 4 * variances @ self._hyperparameters.log_covariance @ variances
        total = variances.sum() + self._compute_mean_variance(slice(0, 2))
        return float(np.clip(2 * total**2 / sampling_variance, 3, 1000))

    def _compute_mean_variance(self, columns: slice) -> float:
        """Return the posterior variance of part of h(x)ᵀβ, averaged over the readings."""
        covariance = self._posterior.covariance[columns, columns]
        return float(compute_quadratic_form(self.mean.design[:, columns], covariance).mean())

    @cached_property
    def model(self) -> SiteEffects:
        """The fitted model, as plain data."""
        mean, posterior, parameters = self.mean, self._posterior, self._hyperparameters
        linear_count = len(mean.linear_transform)
        coefficient_count = len(posterior.coefficients)
        indices = np.r_[:linear_count, coefficient_count : len(posterior.covariance)]
        transform = block_diag(mean.linear_transform, np.eye(len(self._inducing_points)))
        covariance = transform @ posterior.covariance[np.ix_(indices, indices)] @ transform.T
        # These entries lie between -1 and 1, and are most of the model's file.
        covariance[linear_count:, linear_count:] = covariance[linear_count:, linear_count:].round(5)
        # The bends' variance enters as its average: a bound that followed it would not be monotone.
        bend_variance = self._compute_mean_variance(slice(linear_count, coefficient_count))
        return SiteEffects(
            degrees_of_freedom=self.degrees_of_freedom,
            centre=mean.centre,
            charge_variance=mean.charge_variance,
            bends=mean.build_bends(posterior.coefficients),
            pattern=mean.pattern,
            posterior=self._build_stored_posterior(),
            coefficients=mean.linear_transform @ posterior.coefficients[:linear_count],
            covariance=covariance,
            noise_variance=parameters.noise_variance + bend_variance,
            blast_variance=parameters.blast_variance,
            low_charge_limits=(
                float(np.log(self.sample.inputs["charge"].min())),
                float(MIN_EXPONENT_FRACTION * mean.charge_power * posterior.coefficients[1]),
            ),
        )

    def _build_stored_posterior(self) -> Posterior:
        persistent = self._hyperparameters.persistent
        names = [name for component in persistent for name in component.kernels]
        offsets = None
        if POSITION in self.kernels and self._inducing_points:
            monitors = self._points[MONITOR].index
            offsets = compute_unconfirmed_offsets(
                monitors, self.precision, self.alpha, self._features
            )
        return Posterior(
            kernels=self.kernels,
            components=self._hyperparameters.components,
            training_coordinates={name: self._coordinates[name] for name in names},
            alpha=self._posterior.alpha if persistent else np.empty(0),
            inducing_points=self._inducing_points,
            unconfirmed_offsets=offsets,
            blast_numbers=self._map_blast_numbers(),
            has_monitor_margins=True,
        )

    def _map_blast_numbers(self) -> Floats | None:
        uses_order = any(FIRING_ORDER in kernel.inputs for kernel in self.kernels.values())
        if not uses_order or self.sample.blast_ids is None:
            return None
        order, first_rows = np.unique(self.sample.blasts, return_index=True)
        numbers = parse_blast_numbers(self.sample.blast_ids[first_rows])
        is_increasing = (np.diff(numbers, prepend=-1) > 0).all()
        return np.column_stack([numbers, order]) if is_increasing else None

    def build_site_law(self) -> Law:
        """Return the posterior of the law alone, with the variance of an unmonitored location."""
        sample, transform = self.sample, self.prior.coefficient_transform
        coefficients = self._posterior.coefficients[:2]
        residuals = sample.target - self.mean.design[:, :2] @ coefficients
        variance = float(self._hyperparameters.variances.sum())
        return Law(
            name=sample.law_name,
            coefficients=transform @ coefficients,
            covariance=transform @ self._posterior.covariance[:2, :2] @ transform.T,
            scatter=variance**0.5,
            blast_scatter=self._hyperparameters.blast_variance**0.5,
            variance=variance,
            degrees_of_freedom=self.degrees_of_freedom,
            r2=max(float(1 - np.mean(residuals**2) / max(float(sample.target.var()), 1e-12)), 0),
            floor=float(np.exp(sample.target.min()) / 2),
            prior_source=self.prior.source,
        )

    def predict_folds(self, full_sample: Sample, folds: Integers) -> tuple[Floats, Floats]:
        """Return the median and spread of each row of the full sample, given the other folds."""
        moments = np.full((2, len(full_sample)), np.nan)
        for fold in np.unique(folds[self.rows]):
            in_fold = folds[self.rows] == fold
            moments[:, self.rows[in_fold]] = self.predict_held_out(in_fold, in_fold)
        # A duplicate takes the prediction of its original.
        inputs = full_sample.inputs
        keys = [full_sample.groups, full_sample.target, inputs["charge"], inputs["distance"]]
        originals = pd.DataFrame(moments.T).groupby(keys).transform("first").to_numpy().T
        moments = np.where(np.isnan(moments), originals, moments)
        # The remaining rows are not training readings, so the model itself holds them out.
        if (is_unused := np.isnan(moments[0])).any():
            unused = full_sample.take(is_unused)
            order = {FIRING_ORDER: unused.blasts.astype(float)}
            forecast = self.model.forecast(unused.inputs | order)
            moments[:, is_unused] = forecast.centre, forecast.spread
        return moments[0], moments[1]

    def predict_held_out(self, is_held_out: Flags, is_tested: Flags) -> tuple[Floats, Floats]:
        """Return the median and spread of the tested rows, given the rows that are not held out.

        The tested rows are among the held-out ones, H. Their errors are (K⁻¹)_HH⁻¹ α_H, so nothing
        is refitted, and the variance components are those that all the rows gave.
        """
        # With the tested rows last, the factor's last block is that of their own precision.
        rows = np.concatenate([np.flatnonzero(is_held_out & ~is_tested), np.flatnonzero(is_tested)])
        block = self.precision[rows].take(rows, axis=1)
        factor = cholesky(block.T, lower=True, overwrite_a=True, check_finite=False)
        tested = slice(len(rows) - is_tested.sum(), None)
        errors = cho_solve((factor, True), self.alpha[rows], check_finite=False)[tested]
        inverse = invert_factor(factor[tested, tested])
        return self._to_moments(is_tested, errors, (inverse**2).sum(axis=0))

    def predict_sequentially(self) -> tuple[Floats, Floats]:
        """Return each row's median and spread, given only the blasts before its own."""
        innovations = solve_triangular(self.factor, self.sites.site_means, lower=True)
        errors, variances = np.empty((2, len(innovations)))
        for start, stop in pairwise([*_find_blast_starts(self.sample), len(innovations)]):
            block = self.factor[start:stop, start:stop]
            errors[start:stop] = block @ innovations[start:stop]
            variances[start:stop] = (block**2).sum(axis=1)
        return self._to_moments(slice(None), errors, variances)

    def _to_moments(
        self, rows: Flags | slice, errors: Floats, variances: Floats
    ) -> tuple[Floats, Floats]:
        """Return the readings' median and spread, from the errors and variances of their sites."""
        centre = (self.prior_centre + self.sites.site_means)[rows] - errors
        variances = variances - self.sites.site_variances[rows]
        return centre, np.sqrt(np.maximum(variances, self._hyperparameters.noise_variance))


def _build_vague_prior(sample: Sample) -> Prior:
    """Return an uninformative prior that is centred on the sample's least-squares law."""
    log_k, slope = fit_law(sample.law_name, sample).coefficients
    log_pivot = np.log(sample.scaled_distances).mean()
    clipped_slope = float(np.clip(slope, 0.1, 4))
    return Prior(
        source="the records alone",
        k=float(np.exp(log_k + (clipped_slope - slope) * log_pivot)),
        slope=clipped_slope,
        pivot=float(np.exp(log_pivot)),
        level_sd=3.0,
        slope_sd=3.0,
    )


def _build_component_priors(
    components: list[VarianceComponent], batch_blasts: list[Integers]
) -> list[GammaPrior]:
    """Return the components' priors, given the blast of each reading in each batch.

    A blast that is in n batches is counted n times as evidence of a blast-level component, which
    would overfit it. Its prior is raised to the power n, which multiplies the shape by n.
    """
    distinct_count = len(np.unique(np.concatenate(batch_blasts)))
    multiplicity = sum(len(np.unique(blasts)) for blasts in batch_blasts) / distinct_count
    priors = []
    for component in components:
        prior = COMPONENTS[component.name].prior
        power = multiplicity if component.is_blast_level else 1
        priors.append(GammaPrior(prior.mean, power * prior.shape))
    return priors


def _build_kernel_inputs(sample: Sample, mean: MeanFunction) -> Columns:
    columns = sample.inputs | {PATTERN_MATRIX: mean.pattern_matrix}
    # A table with one row for each blast may be sorted by anything, so its order is not time.
    if sample.blast_ids is not None and len(sample) >= 2 * sample.group_count:
        columns[FIRING_ORDER] = sample.blasts.astype(float)
    return columns


def _find_blast_starts(sample: Sample) -> Integers:
    return np.flatnonzero(np.diff(sample.blasts, prepend=-1))


def _split_batches(sample: Sample) -> list[Integers]:
    """Return the latest rows in batches: by runs of blasts, and within a run by monitor."""
    names = sample.inputs.get("monitor", sample.inputs.get("monitor_x", np.arange(len(sample))))
    monitors = pd.factorize(names, use_na_sentinel=False)[0]
    monitor_ranks = np.random.default_rng(0).permutation(monitors.max() + 1)[monitors]
    blasts = np.unique(sample.blasts, return_inverse=True)[1]
    run_length = max(BATCH_BLASTS, BATCH_ROWS * (int(blasts.max()) + 1) // len(sample))
    runs = (blasts.max() - blasts) // run_length
    rows = np.lexsort((monitor_ranks, runs))[: MAX_BATCHES * BATCH_ROWS]
    return np.array_split(rows, -(-len(rows) // BATCH_ROWS))
