"""What a fit starts from: whether it relies on a prior law, and which models it compares."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from blastwise.compiled import MISSING_NUMBA_TEXT, has_numba
from blastwise.diagnostics import Diagnostic, OptionHint, Text
from blastwise.errors import BlastwiseError, NotEnoughDataError
from blastwise.forecasting.evidence import MIN_BLASTS
from blastwise.forecasting.findings import format_count
from blastwise.forecasting.sampling import PreparedSample, describe_excluded_rows
from blastwise.models.catalogue import (
    CATALOGUE,
    GAUSSIAN_PROCESS,
    PAPER_SUFFIX,
    SITE_EFFECTS,
    SVR_CANDIDATES,
    Candidate,
    find_candidate,
)
from blastwise.models.law_fitting import fit_law
from blastwise.models.laws import MIN_SLOPE, Law, Prior, build_prior
from blastwise.models.published import PAPER_CANDIDATES, PAPER_NEURONS, check_neuron_count
from blastwise.models.sample import Sample
from blastwise.models.site_effects.kernels import COMPONENTS, PRIOR_TOTAL_SD
from blastwise.quantities import Scale

RECOMMENDED_BLASTS = 10
MIN_PATTERN_BLASTS = 3
"""The fewest blasts for an outcome without a law, such as backbreak."""
MIN_SELECTION_BLASTS = 50
"""With fewer, held-out errors cannot rank pattern models, so the Gaussian process is kept."""
MAX_LEVEL_Z_SCORE = 3.29
"""A level this many standard deviations from the prior's, one site in 1,000, contradicts it."""
MAX_SLOPE_Z_SCORE = 2.33
"""So does a slope this many standard deviations under the prior's, one site in 100."""
MAX_FIXED_MONITORS = 3
MAX_FIXED_LOG_DISTANCE_SD = 0.4
"""Monitors whose ln distance varies by less than this are taken to be fixed."""


@dataclass(frozen=True)
class FitBasis:
    """A sample with the prior that is to be used, if any.

    Attributes
    ----------
    least_squares_law
        The textbook site law, if the records are enough for one.
    relies_on_prior
        Whether the site law must come from the prior and the records together.
    contradiction
        How the records contradict the prior.
    """

    sample: Sample
    least_squares_law: Law | None
    relies_on_prior: bool = False
    contradiction: Diagnostic | None = None


@dataclass(frozen=True)
class CandidateSet:
    """The models to compare, with the baseline first, and the one that must be kept, if any."""

    candidates: list[Candidate]
    required: str | None
    notes: list[Diagnostic]


def resolve_model_names(model: str | Sequence[str]) -> list[Candidate]:
    """Return the candidates that the option ``model`` names. There are none for ``"auto"``."""
    if not isinstance(model, str):
        return [find_candidate(name) for name in model]
    return [] if model.strip().lower() == "auto" else [find_candidate(model)]


def resolve_prior(
    prepared: PreparedSample, requested: list[Candidate], law: Sequence[float] | str | None
) -> Prior | None:
    """Return the prior law, or None if site effects, which alone use one, are not fitted."""
    fits_site_effects = len(requested) != 1 or requested[0].name == SITE_EFFECTS
    if prepared.sample.reference_law and fits_site_effects:
        return build_prior(prepared.target, prepared.units, law)
    if law is not None:
        raise BlastwiseError(
            "unused-prior-law",
            t"{OptionHint('law')} is where site-effects starts, for ppv or airblast from charge "
            t"and distance. This fit would not use it, so leave it out.",
            field="law",
        )
    return None


def find_fit_basis(prepared: PreparedSample, prior: Prior | None) -> FitBasis:
    """Return how far a fit relies on ``prior``, or raise if the records are too few without one."""
    sample = prepared.sample
    if prior is None:
        min_blasts = MIN_PATTERN_BLASTS if sample.scale == "linear" else MIN_BLASTS
        require_enough_blasts(prepared, min_blasts, could_use_prior=bool(sample.reference_law))
        return FitBasis(sample, fit_law(sample.law_name, sample) if sample.reference_law else None)
    law = _try_least_squares(prepared)
    has_clear_trend = law is not None and law.has_clear_trend
    departure, level_conflict = _check_level(sample, prior)
    slope_conflict = None if has_clear_trend else _check_flat_slope(sample, prior)
    conflict = level_conflict or slope_conflict
    if law and conflict:
        # The records suffice without the prior, so their own trend decides.
        return FitBasis(sample, law, contradiction=level_conflict)
    # A few sites lie far from every published law, and must not be shrunk towards one.
    prior = replace(
        prior,
        level_sd=max(prior.level_sd, departure),
        slope_sd=3 * prior.slope_sd if slope_conflict else prior.slope_sd,
    )
    return FitBasis(replace(sample, prior=prior), law, not has_clear_trend, conflict)


def _try_least_squares(prepared: PreparedSample) -> Law | None:
    sample = prepared.sample
    if sample.take(sample.censoring == 0).group_count < MIN_BLASTS:
        return None
    require_enough_blasts(prepared)
    try:
        return fit_law(sample.law_name, sample)
    except NotEnoughDataError:
        return None


def require_enough_blasts(
    prepared: PreparedSample, min_blasts: int = MIN_BLASTS, *, could_use_prior: bool = False
) -> None:
    """Raise unless the records have ``min_blasts`` measured blasts, and a target that varies."""
    sample, target = prepared.sample, prepared.target
    measured = sample.take(sample.censoring == 0)
    if measured.group_count < min_blasts:
        advice: Text = "Add records."
        if could_use_prior and all(prepared.units[name] for name in (target, "charge", "distance")):
            advice = t"Add records, or use {OptionHint('model', 'auto')}, which needs only one."
        elif could_use_prior:
            advice = (
                t"Add records; or state the units, as with {OptionHint('units', 'metric')}, so "
                t"that the fit can start from a published law."
            )
        raise NotEnoughDataError(
            "too-few-blasts",
            t"Too few blasts: a fit with an upper bound needs at least {min_blasts} different "
            t"blasts with a measured {target}, and these records have {measured.group_count} "
            t"({len(sample)} usable rows; duplicates, and readings that share a blast id or else "
            t"a date and a charge, are one blast). "
            t"{advice}{describe_excluded_rows(prepared.set_aside)}",
        )
    if np.ptp(measured.target) == 0:
        raise NotEnoughDataError(
            "constant-target",
            t"{target} is constant: it has the same value in every row, so there is nothing to "
            t"learn. Check the column, or choose another with {OptionHint('target')}.",
            field="target",
        )


def _check_level(sample: Sample, prior: Prior) -> tuple[float, Diagnostic | None]:
    """Return the size of the site's departure from the prior's median, and any conflict."""
    log_scaled = np.log(sample.scaled_distances)
    errors = sample.target - prior.compute_log_median(log_scaled)
    # A censored reading is informative only if the prior's median violates it.
    is_informative = sample.censoring * errors >= 0
    if not is_informative.any():
        return 0.0, None
    mean_error = errors[is_informative].mean()
    pivot_offset = log_scaled[is_informative].mean() - np.log(prior.pivot)
    sampling_variance = PRIOR_TOTAL_SD**2 / min(int(is_informative.sum()), 4)
    variance = prior.level_sd**2 + (prior.slope_sd * pivot_offset) ** 2 + sampling_variance
    departure = float(np.sqrt(max(mean_error**2 - sampling_variance, 0)))
    if mean_error**2 < MAX_LEVEL_Z_SCORE**2 * variance:
        return departure, None
    direction = "higher" if mean_error > 0 else "lower"
    return departure, Diagnostic(
        "level-contradicts-prior",
        t"The readings are about {np.exp(abs(mean_error)):,.0f} times {direction} than "
        t"{prior.source} gives, which points to a wrong unit or column. Check them; if they are "
        t"right, give this site's law with {OptionHint('law')}.",
    )


def _check_flat_slope(sample: Sample, prior: Prior) -> Diagnostic | None:
    """Return a conflict if the least-squares slope is significantly flatter than the prior's."""
    measured = sample.take((sample.censoring == 0) & ~sample.repeated)
    log_scaled = np.log(measured.scaled_distances)
    if len(measured) < 2 or np.ptp(log_scaled) < 1e-6:
        return None
    log_scaled -= log_scaled.mean()
    weights = -log_scaled / (log_scaled @ log_scaled)
    slope = weights @ measured.target
    residuals = measured.target - measured.target.mean() + slope * log_scaled
    # The readings of one blast, or of one monitor, share an error that the residuals may not show.
    monitors = measured.inputs.get("monitor", np.arange(len(measured)))
    shared_effects = [
        (COMPONENTS["blast"].prior.mean ** 2, measured.blasts),
        (COMPONENTS["monitor"].prior.mean ** 2, pd.factorize(monitors)[0]),
    ]
    prior_noise = PRIOR_TOTAL_SD**2 - sum(variance for variance, _ in shared_effects)
    noise = max(prior_noise, residuals @ residuals / max(len(measured) - 2, 1))
    slope_variance = noise * weights @ weights
    for variance, groups in shared_effects:
        slope_variance += variance * (np.bincount(groups, weights) ** 2).sum()
    error = np.sqrt(slope_variance)
    is_too_flat = prior.slope - slope > MAX_SLOPE_Z_SCORE * np.hypot(error, prior.slope_sd)
    if not is_too_flat or slope - 1.645 * error >= MIN_SLOPE:
        return None
    return Diagnostic(
        "slope-contradicts-prior",
        f"The readings show no clear trend with scaled distance: their slope is {slope:.2f} ± "
        f"{error:.2f}, where {prior.source} has {prior.slope:g}. Check the distances, and record "
        "more blasts, with monitors both near and far.",
    )


def select_candidates(
    basis: FitBasis, requested: list[Candidate], *, compare_all: bool
) -> CandidateSet:
    """Return the models to compare. A single ``requested`` one is required."""
    sample = basis.sample
    _validate_requested(sample, requested)
    notes = _describe_prior_reliance(basis)
    for candidate in requested:
        notes += _describe_protocol(candidate, sample)
    if sample.reference_law and not basis.least_squares_law:
        return CandidateSet([CATALOGUE[SITE_EFFECTS]], SITE_EFFECTS, notes)
    candidates = [CATALOGUE[sample.reference_law or "linear"], *requested]
    required = requested[0].name if len(requested) == 1 else None
    if not requested and is_small_pattern_sample(sample.scale, sample.group_count):
        required = GAUSSIAN_PROCESS
        candidates.append(CATALOGUE[required])
    if compare_all or not (requested or required):
        defaults, omission_notes = _select_default_candidates(sample, compare_all, required)
        candidates += defaults
        notes += omission_notes
    if sample.reference_law and not required:
        # Site effects are monotone for any records, so there is always an eligible model.
        candidates.append(CATALOGUE[SITE_EFFECTS])
        if _needs_prior(basis):
            required = SITE_EFFECTS
        elif note := _check_few_fixed_monitors(sample):
            required = SITE_EFFECTS
            notes.append(note)
    return CandidateSet(list(dict.fromkeys(candidates)), required, notes)


def _needs_prior(basis: FitBasis) -> bool:
    """Return whether there is a prior, and the blasts cannot show that a law does without it."""
    has_few_blasts = basis.sample.group_count < RECOMMENDED_BLASTS
    return basis.sample.prior is not None and (basis.relies_on_prior or has_few_blasts)


def is_small_pattern_sample(scale: Scale, blast_count: int) -> bool:
    """Return whether ``auto`` keeps the Gaussian process without comparing other models."""
    return scale == "linear" and blast_count < MIN_SELECTION_BLASTS


def _describe_prior_reliance(basis: FitBasis) -> list[Diagnostic]:
    if not (basis.relies_on_prior and basis.sample.prior):
        return []
    text = (
        "These records are too few, or too alike, to give a law of their own, so the forecast "
        f"leans on {basis.sample.prior.source}. Each monitored blast narrows its bound."
    )
    return [Diagnostic("relies-on-prior", text)]


def _describe_protocol(candidate: Candidate, sample: Sample) -> list[Diagnostic]:
    """Return how a paper's model departs from the paper, or else the published protocol's risk."""
    family, _, variant = candidate.name.partition("-")
    if family == "elm" and candidate.name.endswith(PAPER_SUFFIX):
        return check_neuron_count(PAPER_NEURONS, len(sample))
    if (paper_name := candidate.name + PAPER_SUFFIX) not in CATALOGUE:
        return []
    departure = "it averages ten short swarms that minimise held-out error, with a ridge"
    if family == "svr":
        departure = f"it tries {SVR_CANDIDATES[variant]} settings, not {PAPER_CANDIDATES:,}"
    if sample.scale != "linear":
        departure += ", and it learns logarithms"
    text = (
        t"{candidate.description} does not follow the paper here: {departure}. For the published "
        t"protocol, use {OptionHint('model', paper_name)}."
    )
    return [Diagnostic("not-paper-protocol", text)]


def _validate_requested(sample: Sample, requested: list[Candidate]) -> None:
    for candidate in requested:
        if candidate.needs_numba and not has_numba():
            raise BlastwiseError(
                "missing-dependency", f"{candidate.name} needs {MISSING_NUMBA_TEXT}", field="model"
            )
        if candidate.vibration_only and not sample.reference_law:
            raise BlastwiseError(
                "incompatible-model",
                t"{candidate.name} models ppv or airblast from charge and distance. For this "
                t"target and these inputs use {OptionHint('model', 'auto')}, or a model such as "
                t"linear.",
                field="model",
            )


def _select_default_candidates(
    sample: Sample, compare_all: bool, required: str | None
) -> tuple[list[Candidate], list[Diagnostic]]:
    """Return the models that ``auto`` tries, and notes on those that it has to omit."""

    def is_applicable(candidate: Candidate) -> bool:
        if sample.reference_law:
            return compare_all or candidate.can_be_monotone
        return not candidate.vibration_only

    selected, without_numba, without_rows = [], [], []
    for candidate in filter(is_applicable, CATALOGUE.values()):
        if not candidate.in_auto or candidate.name == required:
            continue
        if candidate.needs_numba and not has_numba():
            without_numba.append(candidate.name)
        elif len(sample) < candidate.min_rows:
            without_rows.append(candidate.name)
        else:
            selected.append(candidate)
    notes = []
    if without_numba:
        text = f"Left out: {', '.join(without_numba)}. They need {MISSING_NUMBA_TEXT}"
        notes.append(Diagnostic("candidates-need-numba", text))
    if without_rows:
        min_rows = CATALOGUE[without_rows[0]].min_rows
        text = f"Left out, since they need {min_rows} rows: {', '.join(without_rows)}."
        notes.append(Diagnostic("candidates-need-rows", text))
    return selected, notes


def _check_few_fixed_monitors(sample: Sample) -> Diagnostic | None:
    """Return a note if a few fixed monitors confound their ground with their distance."""
    if "monitor" not in sample.inputs or not sample.inputs["monitor"].all():
        return None
    log_distances = pd.Series(np.log(sample.inputs["distance"])).groupby(sample.inputs["monitor"])
    count = log_distances.ngroups
    are_fixed = log_distances.std().mean() < MAX_FIXED_LOG_DISTANCE_SD
    if count > MAX_FIXED_MONITORS or not are_fixed:
        return None
    return Diagnostic(
        "few-fixed-monitors",
        f"All the readings come from {format_count(count, 'fixed monitor')}. A law cannot tell "
        "their ground from their distance, so site-effects is kept: its bound allows for other "
        "ground at a house.",
    )
