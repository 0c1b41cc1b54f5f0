"""The checklist of a fit: sample size, input ranges, skill, residuals, coverage and influence."""

from collections.abc import Iterator

import numpy as np
from scipy import special

from blastwise.arrays import Floats, Integers
from blastwise.forecasting.candidates import RECOMMENDED_BLASTS
from blastwise.forecasting.comparison import Comparison
from blastwise.forecasting.evidence import CONFIDENCE, MIN_BLASTS, SKILL_CHECK, Check
from blastwise.forecasting.findings import format_count
from blastwise.forecasting.validation import HeldOutForecasts, compute_rms
from blastwise.models.base import stack_columns
from blastwise.models.law_fitting import compute_censored_residuals, impute_censored_target
from blastwise.models.laws import LAWS, Law
from blastwise.models.sample import Sample

RECOMMENDED_READINGS = 30
SIGNIFICANCE = 0.01
"""The level of each residual test. It is low because there are three of them."""
MAX_LISTED = 12
MIN_GAIN = 0.03
"""The least relative reduction of the mean's error that counts as skill."""
MAX_MISS_RATIO = 1.5
"""A bound that is exceeded more than this multiple of its nominal rate needs a look."""


def build_checklist(comparison: Comparison, law: Law | None, rows: Integers) -> list[Check]:
    """Return the checks of a fit. ``rows`` are its readings' spreadsheet row numbers."""
    held_out = comparison.held_out
    sample = held_out.sample
    blast_count = sample.group_count
    checks = [
        Check(
            name="Readings",
            passed=len(sample) >= RECOMMENDED_READINGS,
            detail=f"{format_count(len(sample), 'reading')}; {RECOMMENDED_READINGS} is the usual "
            "minimum.",
        ),
        Check(
            name="Blasts",
            passed=blast_count >= RECOMMENDED_BLASTS,
            detail=f"{format_count(blast_count, 'independent blast')}; {RECOMMENDED_BLASTS} or "
            "more are recommended.",
        ),
    ]
    if law:
        checks.append(_check_span("Scaled distance", sample.scaled_distances, min_ratio=4))
        checks.append(_check_span("Charge", sample.inputs["charge"], min_ratio=2))
        checks.append(_check_slope(law))
    if blast_count < MIN_BLASTS:
        # The other tests have no power with so few blasts.
        return checks
    return [
        *checks,
        _check_skill(held_out, comparison.expected.error),
        *_check_residual_trends(held_out),
        *_check_monitor_residuals(held_out),
        _check_coverage(comparison, blast_count),
        _check_influential_rows(sample, rows, can_impute=not (law and law.prior_source)),
    ]


def _check_span(name: str, values: Floats, min_ratio: int) -> Check:
    ratio = float(values.max() / values.min())
    return Check(
        name=f"{name} span",
        passed=ratio >= min_ratio,
        detail=f"{name} runs from {values.min():.4g} to {values.max():.4g}, a factor of "
        f"{ratio:.1f}; {min_ratio} or more is recommended.",
    )


def _check_slope(law: Law) -> Check:
    if law.prior_source:
        detail = f"The records give no clear slope of their own; it leans on {law.prior_source}."
        return Check(name="Slope", passed=False, detail=detail)
    slope = law.constants["b"]
    detail = f"The slope is {slope:.2f} ± {law.standard_errors['b']:.2f}; about 1 to 2 is usual."
    if not law.has_clear_trend:
        detail += " These records show no clear trend, and cannot support a charge limit."
    return Check(name="Slope", passed=law.has_clear_trend and 0.8 <= slope <= 2.4, detail=detail)


def _is_significantly_low(coverage: float, count: int, confidence: float = CONFIDENCE) -> bool:
    """Return whether the coverage of ``count`` independent trials is under ``confidence``."""
    return bool(coverage < confidence - 1.645 * np.sqrt(confidence * (1 - confidence) / count))


def _check_coverage(comparison: Comparison, blast_count: int) -> Check:
    """Test the coverage of held-out blasts, and that of each temporal or spatial validation."""
    coverage = comparison.expected.coverage
    passed = coverage >= 0.94 or not _is_significantly_low(coverage, blast_count)
    detail = f"The 95% bound held for {coverage:.1%} of held-out readings."
    for trial in comparison.trials:
        coverage = trial.score.coverage
        is_low = 1 - coverage > MAX_MISS_RATIO * (1 - CONFIDENCE)
        if is_low and _is_significantly_low(coverage, trial.readings):
            passed = False
            detail += f" In the {trial.name} test it held for only {coverage:.1%}."
    return Check(name="Held-out coverage", passed=passed, detail=detail)


def check_issued_forecasts(held: Floats, confidence: float, blast_count: int) -> Check:
    """Test how often issued bounds held, against their mean ``confidence``.

    ``held`` is 1 or 0 for each conclusive reading. A shortfall fails even if it is not significant,
    since these bounds decided real charges; the detail says whether chance can explain it.
    """
    coverage = float(held.mean())
    passed = 1 - coverage <= MAX_MISS_RATIO * (1 - confidence)
    detail = (
        f"The issued bound held for {held.sum():,.0f} of {len(held):,} readings ({coverage:.0%}), "
        f"where {confidence:.0%} is expected."
    )
    if not passed and _is_significantly_low(coverage, blast_count, confidence):
        detail += " Check the charges fired and the monitors, and plan at a higher confidence."
    elif not passed:
        detail += f" With {format_count(blast_count, 'blast')}, that may be chance."
    return Check(name="Issued forecasts", passed=passed, detail=detail)


def _check_skill(held_out: HeldOutForecasts, expected_error: float) -> Check:
    """Test that the model is more accurate than the mean of all the other blasts."""
    sample = held_out.sample
    groups = np.unique(sample.groups, return_inverse=True)[1]
    sums, counts = np.bincount(groups, sample.target), np.bincount(groups)
    average = ((sums.sum() - sums) / (len(sample) - counts))[groups]
    baseline_errors = compute_censored_residuals(sample.target, sample.censoring, average)
    gains = baseline_errors**2 - held_out.errors**2
    by_blast = np.bincount(groups, gains - gains.mean())
    is_significant = gains.sum() > 1.645 * np.sqrt(by_blast @ by_blast)
    error_ratio = expected_error / max(compute_rms(baseline_errors), 1e-12)
    passed = bool(is_significant and error_ratio < 1 - MIN_GAIN)
    detail = f"Its held-out error is {error_ratio:.0%} of that of always forecasting the average."
    if not passed:
        detail += " The model has no clear skill: do not rely on it to tell one blast from another."
    return Check(name=SKILL_CHECK, passed=passed, detail=detail, error_ratio=error_ratio)


def _check_residual_trends(held_out: HeldOutForecasts) -> Iterator[Check]:
    sample, errors = held_out.sample, held_out.errors
    for name in ("distance", "date"):
        values = sample.inputs.get(name, np.empty(0))
        rows = ~np.isnan(values)
        distinct, ranks = np.unique(values[rows], return_inverse=True)
        if len(distinct) < 3:
            continue
        linear = 2 * ranks / ranks.max() - 1
        # A fitted law leaves no linear trend in distance, so a quadratic one is tested too.
        p_values = [
            _compute_trend_p_value(regressor, errors[rows], sample.groups[rows])
            for regressor in (linear, linear**2)
        ]
        passed = 2 * min(p_values) >= SIGNIFICANCE
        detail = f"Held-out errors {'show no trend' if passed else 'change'} with {name}."
        yield Check(name=f"Residuals by {name}", passed=passed, detail=detail)


def _compute_trend_p_value(regressor: Floats, errors: Floats, groups: Integers) -> float:
    """Return the two-sided p-value of a covariance, with its standard error clustered by blast."""
    products = (regressor - regressor.mean()) * (errors - errors.mean())
    by_blast = np.bincount(np.unique(groups, return_inverse=True)[1], products)
    error = max(by_blast.std() * np.sqrt(len(by_blast)), 1e-6)
    return float(2 * special.stdtr(max(len(by_blast) - 2, 1), -abs(by_blast.sum()) / error))


def _check_monitor_residuals(held_out: HeldOutForecasts) -> Iterator[Check]:
    """Test each monitor's mean error, with Bonferroni's correction."""
    monitors, errors = held_out.sample.inputs.get("monitor"), held_out.errors
    if monitors is None:
        return
    names, inverse, counts = np.unique(monitors, return_inverse=True, return_counts=True)
    means = np.bincount(inverse, weights=errors) / counts
    z_scores = np.abs(means) * np.sqrt(counts) / max(errors.std(), 1e-6)
    is_outlier = (2 * len(names) * special.ndtr(-z_scores) < SIGNIFICANCE) & (names != "")
    clauses = [
        f"{name} reads {'above' if mean > 0 else 'below'} the model"
        for name, mean in zip(names[is_outlier][:MAX_LISTED], means[is_outlier], strict=False)
    ]
    detail = "; ".join(clauses) + "." if clauses else "No monitor stands out from the model."
    yield Check(name="Residuals by monitor", passed=not clauses, detail=detail)


def _check_influential_rows(sample: Sample, rows: Integers, *, can_impute: bool) -> Check:
    """Find rows with a large Cook's distance or studentised residual in the law or a linear fit."""
    if sample.reference_law:
        design = LAWS[sample.reference_law].build_design(sample.inputs)
    else:
        inputs = stack_columns(sample.inputs, list(sample.inputs))
        design = np.column_stack([np.ones(len(sample)), inputs - inputs.mean(axis=0)])
    basis, singular, _ = np.linalg.svd(design, full_matrices=False)
    basis = basis[:, singular > 1e-10 * singular[0]]
    target = impute_censored_target(sample) if can_impute else sample.target
    residuals = target - basis @ (basis.T @ target)
    leverage = np.minimum((basis**2).sum(axis=1), 1 - 1e-9)
    variance = max(residuals @ residuals / max(len(target) - basis.shape[1], 1), 1e-12)
    squares = residuals**2 / (variance * (1 - leverage))
    cook = squares * leverage / (1 - leverage) / basis.shape[1]
    is_outlier = squares > special.ndtri(0.025 / len(target)) ** 2
    indices = np.flatnonzero(is_outlier | (cook > max(0.2, 8 / len(target))))
    if not len(indices):
        return Check(name="Influential rows", passed=True, detail="No single row sways the fit.")
    listed = ", ".join(map(str, np.sort(rows[indices[np.argsort(-cook[indices])][:MAX_LISTED]])))
    more = f" and {len(indices) - MAX_LISTED} more" if len(indices) > MAX_LISTED else ""
    return Check(
        name="Influential rows",
        passed=False,
        detail=f"Check {'rows' if len(indices) > 1 else 'row'} {listed}{more}: far from the rest, "
        "or swaying the fit. Every row is kept unless you exclude it.",
    )
