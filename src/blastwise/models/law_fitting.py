"""Estimation of an empirical law: least squares, censored (Tobit) regression, and blast effects.

Throughout, ``censoring`` is -1 for a reading below the trigger level, +1 for one over the range,
and 0 for a measured one.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import erfcx, fdtrc, log_ndtr

from blastwise.arrays import Floats, Integers
from blastwise.errors import NotEnoughDataError
from blastwise.models.laws import LAWS, Law
from blastwise.models.sample import Sample

BLAST_EFFECT_SIGNIFICANCE = 0.05
MIN_SCATTER = 1e-9
"""Prevents a bound of zero width for records that lie exactly on a law."""
MAX_NEWTON_STEPS = 60


def _compute_inverse_mills_ratio(z: Floats) -> Floats:
    """Return φ(z) / Φ(z), in a form that is stable far into both tails."""
    return np.sqrt(2 / np.pi) / erfcx(-np.minimum(z, 30) / np.sqrt(2))


def compute_truncated_moments(
    level: Floats, censoring: Integers, centre: Floats, spread: Floats | float
) -> tuple[Floats, Floats]:
    """Return the mean of N(centre, spread²) truncated at ``level``, and its variance / spread².

    For a measured reading these are its level and zero.
    """
    z = censoring * (centre - level) / spread
    hazard = _compute_inverse_mills_ratio(z)
    mean = np.where(censoring == 0, level, centre + censoring * spread * hazard)
    variance_ratio = np.where(censoring == 0, 0, 1 - hazard * (hazard + z))
    return mean, np.clip(variance_ratio, 0, 1)


def compute_censored_residuals(level: Floats, censoring: Integers, centre: Floats) -> Floats:
    """Return ``level`` − ``centre``, or zero where ``centre`` satisfies a censored reading."""
    residuals = level - centre
    return np.where(censoring * residuals < 0, 0, residuals)


def impute_censored_target(sample: Sample) -> Floats:
    """Return the target with each censored reading at its expected value under the site law."""
    if sample.reference_law is None or not sample.censoring.any():
        return sample.target
    law = fit_law(sample.reference_law, sample)
    centre = law.forecast(sample.inputs).centre
    return compute_truncated_moments(sample.target, sample.censoring, centre, law.scatter)[0]


@dataclass(frozen=True)
class _Regression:
    """A linear fit. ``residuals`` and ``scatter`` are of ln amplitude, whatever was regressed."""

    coefficients: Floats
    covariance: Floats
    scatter: float
    residuals: Floats
    residual_sum_of_squares: float


@dataclass(frozen=True)
class _BlastEffect:
    """A random blast effect: the intraclass correlation, and its consequences for the bound.

    ``inflation`` is the total variance over the least-squares estimate of it.
    """

    correlation: float
    degrees_of_freedom: float
    inflation: float


def fit_law(name: str, sample: Sample) -> Law:
    """Fit the law ``name`` to the sample's charge, distance and logarithmic target.

    Raises
    ------
    NotEnoughDataError
        If the measured readings do not determine the coefficients and the scatter.
    """
    form = LAWS[name]
    raw_design = form.build_design(sample.inputs)
    # Some laws have the distance itself as a column, which would dwarf the logarithms.
    column_scales = np.maximum(np.abs(raw_design).max(axis=0), 1e-12)
    design = raw_design / column_scales
    is_measured = sample.censoring == 0
    parameter_count = design.shape[1]
    freedom = float(is_measured.sum() - parameter_count)
    if freedom < 1 or np.linalg.matrix_rank(design[is_measured], rtol=1e-9) < parameter_count:
        raise NotEnoughDataError(
            "too-few-readings",
            f"The {name} law needs more measured readings, at different charges and distances; "
            f"these records have {is_measured.sum()}.",
        )
    pseudoinverse = np.linalg.pinv(design)
    floor = float(np.exp(sample.target.min()) / 2)
    target = sample.target if form.logarithmic else np.exp(impute_censored_target(sample))
    regression = _fit_least_squares(design, pseudoinverse, target, freedom)
    if not form.logarithmic:
        residuals = np.log(target) - np.log(np.maximum(design @ regression.coefficients, floor))
        scatter = _compute_scatter(residuals, freedom)
        regression = replace(regression, residuals=residuals, scatter=scatter)
    elif not is_measured.all() and regression.scatter > MIN_SCATTER:
        regression = _fit_tobit(design, sample, regression)

    # Guessed blasts do not justify a departure from the bound that a regulator computes.
    effect = None
    if not sample.blasts_guessed:
        effect = _estimate_blast_effect(design, regression.residuals, sample.blasts, freedom)
    covariance = regression.covariance
    variance = regression.scatter**2
    if effect:
        freedom = effect.degrees_of_freedom
        variance *= effect.inflation
        if form.logarithmic:
            by_blast = _sum_by_blast(pseudoinverse.T, sample.blasts)
            covariance = (1 - effect.correlation) * effect.inflation * covariance
            covariance += effect.correlation * variance * by_blast.T @ by_blast
    elif sample.repeated.any():
        # The coefficients stay those of a spreadsheet, but duplicates must not narrow the bound.
        distinct_freedom = max(float((is_measured & ~sample.repeated).sum() - parameter_count), 1)
        copies_per_row = 1 / (1 - sample.repeated.mean())
        inflation = max(freedom / distinct_freedom / copies_per_row, 1)
        freedom = distinct_freedom
        variance *= inflation
        covariance = covariance * inflation * copies_per_row
    explained = np.var(design @ regression.coefficients) * len(target)
    return Law(
        name=name,
        coefficients=regression.coefficients / column_scales,
        covariance=covariance / np.outer(column_scales, column_scales),
        scatter=regression.scatter,
        blast_scatter=float(np.sqrt(effect.correlation * variance)) if effect else 0.0,
        variance=variance,
        degrees_of_freedom=freedom,
        r2=float(explained / max(explained + regression.residual_sum_of_squares, 1e-300)),
        floor=floor,
    )


def _compute_scatter(residuals: Floats, freedom: float) -> float:
    return max(float(np.sqrt(residuals @ residuals / freedom)), MIN_SCATTER)


def _fit_least_squares(
    design: Floats, pseudoinverse: Floats, target: Floats, freedom: float
) -> _Regression:
    coefficients = pseudoinverse @ target
    residuals = target - design @ coefficients
    scatter = _compute_scatter(residuals, freedom)
    covariance = scatter**2 * pseudoinverse @ pseudoinverse.T
    return _Regression(coefficients, covariance, scatter, residuals, float(residuals @ residuals))


def _fit_tobit(design: Floats, sample: Sample, start: _Regression) -> _Regression:
    """Return the maximum-likelihood fit to censored readings, with a bias-corrected scatter."""
    initial = np.append(start.coefficients, 1.0) / start.scatter
    parameters, parameter_covariance = _maximize_tobit_likelihood(design, sample, initial)
    scatter = float(1 / parameters[-1])
    coefficients = parameters[:-1] * scatter
    jacobian = scatter * np.column_stack([np.eye(len(coefficients)), -coefficients])
    centre = design @ coefficients
    expected, variance_ratio = compute_truncated_moments(
        sample.target, sample.censoring, centre, scatter
    )
    # Maximum likelihood understates the variance by (n - p) / n, with n the effective count.
    effective_count = len(sample) - variance_ratio.sum()
    correction = effective_count / (effective_count - design.shape[1])
    return _Regression(
        coefficients=coefficients,
        covariance=jacobian @ parameter_covariance @ jacobian.T * correction,
        scatter=scatter * np.sqrt(correction),
        residuals=expected - centre,
        residual_sum_of_squares=len(sample) * scatter**2,
    )


def _maximize_tobit_likelihood(
    design: Floats, sample: Sample, parameters: Floats
) -> tuple[Floats, Floats]:
    """Return the estimate of (β/σ, 1/σ) and its covariance, by Newton's method.

    The log-likelihood is concave in these parameters (Olsen, 1978).
    """
    is_measured = sample.censoring == 0
    measured_count = is_measured.sum()
    signs = np.where(is_measured, 1, sample.censoring)
    rows = np.column_stack([design, -sample.target]) * signs[:, None]

    def compute_log_likelihood(candidate: Floats) -> float:
        if candidate[-1] <= 0:
            return -np.inf
        z = rows @ candidate
        return float(np.where(is_measured, np.log(candidate[-1]) - z**2 / 2, log_ndtr(z)).sum())

    for _ in range(MAX_NEWTON_STEPS):
        z = rows @ parameters
        hazard = _compute_inverse_mills_ratio(z)
        gradient = rows.T @ np.where(is_measured, -z, hazard)
        gradient[-1] += measured_count / parameters[-1]
        information = rows.T @ (rows * np.where(is_measured, 1, hazard * (hazard + z))[:, None])
        information[-1, -1] += measured_count / parameters[-1] ** 2
        covariance = np.linalg.pinv(information, hermitian=True)
        step = covariance @ gradient
        if step @ gradient < 1e-14:
            break
        log_likelihood = compute_log_likelihood(parameters)
        while compute_log_likelihood(parameters + step) < log_likelihood - 1e-9:
            step /= 2
        parameters = parameters + step
    return parameters, covariance


def _sum_by_blast(matrix: Floats, blasts: Integers) -> Floats:
    indices = np.unique(blasts, return_inverse=True)[1]
    return np.column_stack([np.bincount(indices, weights=column) for column in matrix.T])


def _estimate_blast_effect(
    design: Floats, residuals: Floats, blasts: Integers, freedom: float
) -> _BlastEffect | None:
    """Return the random blast effect, or None unless an F test finds it significant.

    The variance components are those of Henderson's method III, and the degrees of freedom are
    Satterthwaite's. Without the effect the bound is the textbook prediction bound.
    """
    _, blasts, counts = np.unique(blasts, return_inverse=True, return_counts=True)
    row_count, parameter_count = design.shape
    if len(counts) > row_count - parameter_count - 1:
        return None
    augmented = np.column_stack([design, residuals])
    sums = _sum_by_blast(augmented, blasts)
    within = augmented - (sums / counts[:, None])[blasts]
    basis, singular_values, _ = np.linalg.svd(within[:, :-1], full_matrices=False)
    basis = basis[:, singular_values > 1e-9]
    within_sum = within[:, -1] @ within[:, -1] - ((basis.T @ within[:, -1]) ** 2).sum()
    within_freedom = row_count - len(counts) - basis.shape[1]
    between_freedom = row_count - parameter_count - within_freedom
    total_sum = residuals @ residuals
    if between_freedom < 1 or total_sum < MIN_SCATTER:
        return None
    within_square = max(within_sum / within_freedom, 1e-12 * total_sum)
    between_square = (total_sum - within_sum) / between_freedom
    f_ratio = max(between_square / within_square, 0)
    if fdtrc(between_freedom, within_freedom, f_ratio) > BLAST_EFFECT_SIGNIFICANCE:
        return None
    absorbed = np.trace(np.linalg.solve(design.T @ design, sums[:, :-1].T @ sums[:, :-1]))
    readings_per_blast = max((row_count - absorbed) / between_freedom, 1)
    between_part = between_square / readings_per_blast
    within_part = within_square * (1 - 1 / readings_per_blast)
    total = between_part + within_part
    pooled = total**2 / (between_part**2 / between_freedom + within_part**2 / within_freedom)
    return _BlastEffect(
        correlation=float(1 - within_square / total),
        degrees_of_freedom=float(min(pooled, freedom)),
        inflation=float(max(total * (row_count - parameter_count) / total_sum, 1)),
    )
