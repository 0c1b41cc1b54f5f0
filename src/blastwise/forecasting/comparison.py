"""Model selection: cross-validation by blast, the one-standard-error rule, and the final fit."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy.special import stdtrit

from blastwise.arrays import Flags, Floats, Integers
from blastwise.compiled.threads import run_in_threads
from blastwise.diagnostics import Diagnostic, OptionHint
from blastwise.errors import NotEnoughDataError
from blastwise.forecasting.evidence import FOLD_COUNT, Score, ValidationScore
from blastwise.forecasting.validation import HeldOutForecasts, Validator, group_locations
from blastwise.models.base import Forecaster
from blastwise.models.catalogue import (
    AVERAGE,
    CATALOGUE,
    GAUSSIAN_PROCESS,
    SITE_EFFECTS,
    Calibration,
    Candidate,
)
from blastwise.models.folds import assign_folds
from blastwise.models.laws import LAWS
from blastwise.models.learners import Average
from blastwise.models.sample import Sample
from blastwise.models.site_effects.fitting import SiteFit
from blastwise.progress import Progress

MAX_LAW_WIDENING = 1.2
"""A law's bound has failed if the latest blasts need this factor on its spread."""
MAX_FEW_LOCATIONS = 10
"""With more monitored locations, a law's scatter includes most of the ground's variance."""
MAX_NEGLIGIBLE_GROUND_FRACTION = 0.15
"""Omitting this fraction of the variance lowers the coverage of a 95% bound to 93.5%."""
SIGNIFICANCE = 0.15
"""The level at which a model is worse than the best one: about one standard error."""
FULL_SIGNIFICANCE_READINGS = 75
"""With fewer readings the level shrinks in proportion, since one of many models wins by chance."""
_CHUNK_ROWS = 20_000

type ForecastsByModel = Mapping[str, HeldOutForecasts]


@dataclass(frozen=True)
class Comparison:
    """The candidates' ``scores``, best first, and the chosen model with its held-out forecasts.

    ``expected`` is that model's score, corrected for selection bias.
    """

    scores: list[Score]
    chosen: str
    forecaster: Forecaster
    held_out: HeldOutForecasts
    expected: Score
    trials: list[ValidationScore]
    notes: list[Diagnostic]


@dataclass(frozen=True)
class _Entry:
    """A model's calibrated held-out forecasts, and the factor on its final spread.

    ``members`` is the model itself, or the models of an average.
    """

    held_out: HeldOutForecasts
    widening: float
    complexity: int
    members: list[str]


def assign_blast_folds(sample: Sample, random_state: int) -> Integers:
    """Return each row's fold. A blast's rows, and duplicate rows, are in one fold."""
    return assign_folds(sample.groups, FOLD_COUNT, np.random.default_rng(random_state))


def compare_candidates(
    sample: Sample,
    candidates: Sequence[Candidate],
    required: str | None,
    site: SiteFit | None,
    *,
    random_state: int,
    n_jobs: int | None,
    progress: Progress,
) -> Comparison:
    """Cross-validate ``candidates``, and fit ``required`` or else the one that is selected.

    The first candidate is the baseline, which counts as the simplest. For a pattern's outcome the
    Gaussian process does, since it includes a plane, and choosing among near ties adds error.
    ``site`` is the fit of site effects to the whole sample, if they are a candidate.
    """
    folds = assign_blast_folds(sample, random_state)
    baseline = candidates[0].name
    preferred = GAUSSIAN_PROCESS if sample.scale == "linear" else baseline
    forecasts, notes = _cross_validate(
        sample, candidates, site, folds, random_state, n_jobs, progress
    )
    # Site effects with a prior can stand in for a baseline that cannot be fitted.
    for name in (required, None if site and sample.prior else baseline):
        if name in notes:
            raise NotEnoughDataError(
                "no-model-fitted",
                t"{notes[name]} Add records, or choose another {OptionHint('model')}.",
            )
    fitter = _FinalFitter(sample, site, random_state)
    entries = {
        name: _Entry(
            *held_out.calibrate_bounds(folds, CATALOGUE[name].calibration),
            complexity=0 if name == preferred else CATALOGUE[name].complexity,
            members=[name],
        )
        for name, held_out in forecasts.items()
    }
    eligible = {name: entry for name, entry in entries.items() if fitter.is_eligible(name)}
    if not required and len(eligible) > 1:
        entries[AVERAGE] = eligible[AVERAGE] = _build_average_entry(eligible, folds)

    validator = Validator(sample, site, random_state)
    chosen = required or _select_simplest_model(eligible, folds >= 0)
    if not required and (rejection := _find_rejection(chosen, site, validator)):
        notes[chosen] = rejection
        chosen = SITE_EFFECTS
    entry = entries[chosen]
    expected = entry.held_out.compute_score(chosen, eligible=chosen in eligible)
    return Comparison(
        scores=_rank_scores(entries, eligible),
        chosen=chosen,
        forecaster=fitter.build_forecaster(chosen, entries, validator),
        held_out=entry.held_out,
        expected=expected if required else _correct_selection_bias(expected, eligible, folds),
        trials=validator.compute_scores(chosen, _list_testable_members(entry)),
        notes=[*notes.values(), *_describe_subsampling(sample, forecasts)],
    )


def _find_rejection(name: str, site: SiteFit | None, validator: Validator) -> Diagnostic | None:
    """Return the reason to keep site effects in place of the selected model ``name``, if any."""
    if name in LAWS and validator.estimate_recent_widening([name]) > MAX_LAW_WIDENING:
        return Diagnostic(
            "law-bound-failed",
            f"The bound of {name} failed too often for the latest blasts, so {SITE_EFFECTS} is "
            "kept: its bound learns from them.",
        )
    if name != SITE_EFFECTS and site and needs_ground_variance(site):
        return Diagnostic(
            "law-lacks-ground",
            f"The monitors are too few for {name} to allow for other ground at a house, so "
            f"{SITE_EFFECTS} is kept.",
        )
    return None


def needs_ground_variance(site: SiteFit) -> bool:
    """Return whether a law's bound may be too narrow at an unmonitored location.

    A law absorbs the ground of a few monitors into its constants. Folds by blast cannot show that,
    because they test the same monitors.
    """
    locations = group_locations(site.sample)
    if locations is None or locations.max() >= MAX_FEW_LOCATIONS:
        return False
    components = site.model.posterior.components
    ground = sum(component.variance for component in components if component.is_ground)
    total = site.model.noise_variance + sum(component.variance for component in components)
    return ground > MAX_NEGLIGIBLE_GROUND_FRACTION * total


class _FinalFitter:
    """Fits candidates to the whole sample, each at most once."""

    def __init__(self, sample: Sample, site: SiteFit | None, random_state: int) -> None:
        self._sample = sample
        self._random_state = random_state
        self._fits: dict[str, Forecaster] = {SITE_EFFECTS: site.model} if site else {}

    def _fit(self, name: str) -> Forecaster:
        if name not in self._fits:
            candidate, seed = CATALOGUE[name], self._random_state
            training = self._sample.sample_rows(candidate.max_rows, seed)
            self._fits[name] = candidate.fit(training, seed)
        return self._fits[name]

    def is_eligible(self, name: str) -> bool:
        """Return whether a model may be selected. For vibration it must be monotone."""
        if self._sample.reference_law is None:
            return True
        return CATALOGUE[name].vibration_only and self._fit(name).monotone

    def build_forecaster(
        self, name: str, entries: Mapping[str, _Entry], validator: Validator
    ) -> Forecaster:
        """Return the calibrated model. Unless it is a law, the latest blasts may widen it."""
        entry = entries[name]
        if name in LAWS:
            return self._fit(name)
        recent_widening = validator.estimate_recent_widening(_list_testable_members(entry))
        widening = max(entry.widening, recent_widening)
        if name != AVERAGE:
            return _apply_widening(self._fit(name), widening)
        members: list[Any] = [
            _apply_widening(self._fit(member), entries[member].widening) for member in entry.members
        ]
        freedom = float(np.mean([member.degrees_of_freedom for member in members]))
        return Average(
            names=entry.members, members=members, degrees_of_freedom=freedom, widening=widening
        )


def _apply_widening(model: Forecaster, widening: float) -> Forecaster:
    return model if widening == 1 else model.model_copy(update={"widening": widening})


def _list_testable_members(entry: _Entry) -> list[str]:
    """Return the members that `Validator` can test, which are the laws and site effects."""
    return [name for name in entry.members if CATALOGUE[name].vibration_only]


def _rank_scores(entries: Mapping[str, _Entry], eligible: Mapping[str, _Entry]) -> list[Score]:
    scores = [
        entry.held_out.compute_score(name, eligible=name in eligible)
        for name, entry in entries.items()
    ]
    return sorted(scores, key=lambda score: score.error)


def _describe_subsampling(sample: Sample, forecasts: ForecastsByModel) -> list[Diagnostic]:
    return [
        Diagnostic("subsampled", f"{name} was trained on a random {max_rows:,} of the rows.")
        for name in forecasts
        if len(sample) > (max_rows := CATALOGUE[name].max_rows)
    ]


def _cross_validate(
    sample: Sample,
    candidates: Sequence[Candidate],
    site: SiteFit | None,
    folds: Integers,
    random_state: int,
    n_jobs: int | None,
    progress: Progress,
) -> tuple[ForecastsByModel, dict[str, Diagnostic]]:
    """Return the candidates' held-out forecasts, and the reason for each one that has none."""

    def forecast_fold(task: tuple[Candidate, int]) -> Floats | Diagnostic:
        candidate, fold = task
        training = sample.take(folds != fold).sample_rows(candidate.max_rows, random_state)
        try:
            model = candidate.fit(training, random_state)
        except NotEnoughDataError as error:
            return Diagnostic(
                "candidate-not-fitted",
                t"{candidate.name} was left out. With one fold of blasts held out: "
                t"{error.diagnostic}",
            )
        return _compute_moments(model, sample, np.flatnonzero(folds == fold))

    refitted = [candidate for candidate in candidates if candidate.name != SITE_EFFECTS]
    tasks = [(candidate, fold) for candidate in refitted for fold in range(folds.max() + 1)]
    report_progress = partial(progress, "Comparing models on held-out blasts")
    # A law's fit holds the global interpreter lock, so threads would only contend for it.
    has_only_laws = all(candidate.name in LAWS for candidate in refitted)
    results = run_in_threads(forecast_fold, tasks, 1 if has_only_laws else n_jobs, report_progress)
    moments = {candidate.name: np.empty((3, len(sample))) for candidate in refitted}
    failures = {}
    for (candidate, fold), result in zip(tasks, results, strict=True):
        if isinstance(result, Diagnostic):
            failures[candidate.name] = result
        else:
            moments[candidate.name][:, folds == fold] = result
    floor = 0 if sample.never_negative else -np.inf
    forecasts = {
        name: HeldOutForecasts(sample, np.maximum(centre, floor), spread, freedom)
        for name, (centre, spread, freedom) in moments.items()
        if name not in failures
    }
    if site:
        centre, spread = site.predict_folds(sample, folds)
        freedom = np.full(len(sample), site.degrees_of_freedom)
        forecasts[SITE_EFFECTS] = HeldOutForecasts(sample, centre, spread, freedom)
    return forecasts, failures


def _compute_moments(model: Forecaster, sample: Sample, rows: Integers) -> Floats:
    """Return the centre, spread and degrees of freedom of the forecasts of ``rows``."""
    chunks = np.array_split(rows, len(rows) // _CHUNK_ROWS + 1)
    forecasts = [model.forecast(sample.take(chunk).inputs) for chunk in chunks]
    centre = np.concatenate([forecast.centre for forecast in forecasts])
    spread = np.concatenate([forecast.spread for forecast in forecasts])
    return np.array([centre, spread, np.full(len(rows), model.degrees_of_freedom)])


def _select_simplest_model(entries: Mapping[str, _Entry], rows: Flags) -> str:
    """Return the simplest model whose squared error on ``rows`` is not significantly higher.

    The test is a paired t test against the best model, with errors clustered by blast.
    """
    losses = {name: entry.held_out.errors[rows] ** 2 for name, entry in entries.items()}
    best = min(losses, key=lambda name: losses[name].sum())
    groups = np.unique(entries[best].held_out.sample.groups[rows], return_inverse=True)[1]
    count = groups.max() + 1
    significance = SIGNIFICANCE * min(len(groups) / FULL_SIGNIFICANCE_READINGS, 1)
    if entries[best].held_out.sample.scale == "linear":
        # A Bonferroni correction: one of several flexible learners is often the best by chance.
        significance /= max(len(entries) - 1, 1)
    critical_value = stdtrit(count - 1, 1 - significance)

    def is_within_noise(name: str) -> bool:
        differences = losses[name] - losses[best]
        by_blast = np.bincount(groups, weights=differences - differences.mean())
        standard_error = np.sqrt(by_blast @ by_blast * count / (count - 1))
        return bool(differences.sum() <= critical_value * standard_error + 1e-12)

    return min(
        filter(is_within_noise, losses),
        key=lambda name: (entries[name].complexity, losses[name].sum()),
    )


def _select_average_members(entries: Mapping[str, _Entry], rows: Flags) -> list[str]:
    """Return the best two or three models, whichever average has the lower error on ``rows``."""
    errors = {name: entry.held_out.errors[rows] for name, entry in entries.items()}
    ranked = sorted(errors, key=lambda name: (errors[name] ** 2).sum())
    return min(
        (ranked[:2], ranked[:3]),
        key=lambda names: (np.mean([errors[name] for name in names], axis=0) ** 2).sum(),
    )


def _build_average_entry(entries: Mapping[str, _Entry], folds: Integers) -> _Entry:
    """Return the average of the best models. Each fold's members are selected without it."""
    members = [_select_average_members(entries, folds != fold) for fold in np.unique(folds)]
    held_out = _combine_fold_forecasts(entries, folds, members)
    return _Entry(
        *held_out.calibrate_bounds(folds, Calibration.CHECKED),
        complexity=max(entry.complexity for entry in entries.values()) + 1,
        members=_select_average_members(entries, folds >= 0),
    )


def _correct_selection_bias(score: Score, entries: Mapping[str, _Entry], folds: Integers) -> Score:
    """Return the worse of ``score`` and that of repeating the selection without each fold."""
    choices = [[_select_simplest_model(entries, folds != fold)] for fold in np.unique(folds)]
    nested_score = _combine_fold_forecasts(entries, folds, choices).compute_score(score.model)
    return nested_score if nested_score.error > score.error else score


def _combine_fold_forecasts(
    entries: Mapping[str, _Entry], folds: Integers, names_by_fold: list[list[str]]
) -> HeldOutForecasts:
    """Return the forecasts in which each fold has the mean of the models named for it."""
    moments = np.empty((3, len(folds)))
    for fold, names in enumerate(names_by_fold):
        rows = folds == fold
        members = [entries[name].held_out for name in names]
        moments[:, rows] = np.mean(
            [
                [member.centre[rows], member.spread[rows], member.degrees_of_freedom[rows]]
                for member in members
            ],
            axis=0,
        )
    return HeldOutForecasts(members[0].sample, *moments)
