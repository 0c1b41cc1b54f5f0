"""Held-out forecasts: their scores and calibration, and temporal and spatial validation."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product

import numpy as np
import pandas as pd
from scipy.special import ndtri, stdtrit

from blastwise.arrays import Flags, Floats, Integers
from blastwise.errors import NotEnoughDataError
from blastwise.forecasting.evidence import (
    CONFIDENCE,
    MIN_BLASTS,
    Score,
    ValidationScheme,
    ValidationScore,
)
from blastwise.models.base import MONITOR_POSITION, stack_columns
from blastwise.models.catalogue import SITE_EFFECTS, Calibration
from blastwise.models.folds import assign_folds
from blastwise.models.law_fitting import (
    compute_censored_residuals,
    compute_truncated_moments,
    fit_law,
)
from blastwise.models.sample import Sample, from_working
from blastwise.models.site_effects.fitting import SiteFit

WIDENING_PRIOR_BLASTS, NARROWING_PRIOR_BLASTS, RECENT_PRIOR_BLASTS = 10, 200, 4
"""The blast counts at which half of an estimated change of spread is applied."""
INTRA_BLAST_CORRELATION = 0.3
"""The typical correlation between the errors of one blast's readings."""
QUANTILE_PRIOR_COUNT = 50
"""The effective sample size at which the empirical and the normal quantile have equal weight."""
MIN_VALIDATION_BLASTS = 10
"""With fewer, neither the temporal nor the spatial scheme has enough blasts on both sides."""
REFIT_COUNT = 10
RECENT_BLASTS, RECENT_READINGS = 12, 60
"""The recent blasts are the fewest latest ones that reach both counts."""
LOUD_FRACTION = 0.25
"""This fraction of a blast's readings, with the highest bounds, stands for its worst receptor."""
SPATIAL_FOLD_COUNT = 4
SPATIAL_TEST_READINGS = 500
"""Each location fold is paired with only as many blast folds as it takes to test this many."""
LOCATION_RADIUS_FRACTION = 0.07
"""Monitors within this fraction of the median distance of one another are at one location."""

type Split = tuple[Flags, Flags]
"""The rows that are held out, and those among them that are tested."""


def compute_rms(values: Floats) -> float:
    """Return the root mean square."""
    return float(np.sqrt(np.mean(values**2)))


@dataclass(frozen=True)
class HeldOutForecasts:
    """For each reading, the forecast of a fit without its blast, on the working scale."""

    sample: Sample
    centre: Floats
    spread: Floats
    degrees_of_freedom: Floats

    @property
    def errors(self) -> Floats:
        """Measured less predicted, or zero where the median satisfies a censored reading."""
        return compute_censored_residuals(self.sample.target, self.sample.censoring, self.centre)

    @cached_property
    def upper(self) -> Floats:
        """The one-sided 95% bound."""
        freedoms, inverse = np.unique(self.degrees_of_freedom, return_inverse=True)
        return self.centre + stdtrit(freedoms, CONFIDENCE)[inverse] * self.spread

    def compute_score(self, model: str, *, eligible: bool = True) -> Score:
        """Return the score of these forecasts, under the name ``model``."""
        sample = self.sample
        level, centre = (from_working(part, sample.scale) for part in (sample.target, self.centre))
        errors = compute_censored_residuals(level, sample.censoring, centre)
        is_covered = sample.target <= self.upper
        # A trigger level above the bound, or a range's end below it, is inconclusive.
        is_conclusive = (sample.censoring == 0) | (is_covered == (sample.censoring < 0))
        return Score(
            model=model,
            rmse=compute_rms(np.clip(errors, -1e100, 1e100)),
            rmse_log=None if sample.scale == "linear" else compute_rms(self.errors),
            coverage=float(1 - (is_conclusive & ~is_covered).sum() / max(is_conclusive.sum(), 1)),
            eligible=eligible,
        )

    def calibrate_bounds(
        self,
        folds: Integers,
        calibration: Calibration,
    ) -> tuple[HeldOutForecasts, float]:
        """Return the forecasts with each fold's spread calibrated on the other folds.

        The second value is the factor from all the folds, which is for the final model.
        """
        fold_count = folds.max() + 1
        if calibration == Calibration.FORMULA or fold_count < MIN_BLASTS:
            return self, 1.0
        factors = [self.estimate_widening(folds != fold, calibration) for fold in range(fold_count)]
        calibrated = replace(self, spread=self.spread * np.array(factors)[folds])
        return calibrated, self.estimate_widening(folds >= 0, calibration)

    def estimate_widening(
        self,
        rows: Flags,
        calibration: Calibration,
        widening_prior_blasts: int = WIDENING_PRIOR_BLASTS,
    ) -> float:
        """Return the factor on the spread that gives the nominal coverage on ``rows``.

        It is shrunk towards a default, much more so if it would narrow the bound.
        """
        sample, centre, spread = self.sample, self.centre[rows], self.spread[rows]
        default = 1.0
        if calibration == Calibration.HELD_OUT:
            default = max(compute_rms(self.errors[rows] / spread), 1e-9)
        readings, _ = compute_truncated_moments(
            sample.target[rows], sample.censoring[rows], centre, default * spread
        )
        error_ratios = (readings - centre) / (self.upper[rows] - centre)
        estimate = float(np.quantile(error_ratios, CONFIDENCE, method="weibull"))
        blast_count = len(np.unique(sample.groups[rows]))
        if calibration == Calibration.CHECKED:
            estimate = _regularize_widening(estimate, error_ratios, blast_count)
        prior_count = widening_prior_blasts if estimate > default else NARROWING_PRIOR_BLASTS
        shrunk = default + (estimate - default) * blast_count / (blast_count + prior_count)
        return max(shrunk, default / 2)


def _regularize_widening(quantile: float, error_ratios: Floats, blast_count: int) -> float:
    """Return a less noisy estimate of the 95% ``quantile`` of ``error_ratios``.

    It is averaged with the quantile of a fitted normal distribution, and then soft-thresholded
    towards 1, the model's own bound, by about half its standard error.
    """
    design_effect = 1 + INTRA_BLAST_CORRELATION * (len(error_ratios) / blast_count - 1)
    effective_count = len(error_ratios) / design_effect
    normal = float(error_ratios.mean() + ndtri(CONFIDENCE) * error_ratios.std())
    normal_weight = QUANTILE_PRIOR_COUNT / (QUANTILE_PRIOR_COUNT + effective_count)
    estimate = quantile + (normal - quantile) * normal_weight
    threshold = 0.5 / effective_count**0.5
    return estimate - float(np.clip(estimate - 1, -threshold, threshold))


class Validator:
    """Temporal and spatial validation of laws and site effects, which random folds flatter.

    A law is refitted for each split. Site effects are conditioned on each split, but keep their
    variance components. If ``site`` is given, all models are tested on its training rows. Each
    method takes the ``members`` whose forecasts are averaged.
    """

    def __init__(self, sample: Sample, site: SiteFit | None, random_state: int) -> None:
        self._sample = site.sample if site else sample
        self._site = site
        self._splits: dict[ValidationScheme, list[Split]] = {}
        if sample.reference_law and self._sample.group_count >= MIN_VALIDATION_BLASTS:
            self._splits = {
                "next blasts": _build_temporal_splits(self._sample),
                "new place": list(_iter_spatial_splits(self._sample, random_state)),
            }

    def compute_scores(self, name: str, members: list[str]) -> list[ValidationScore]:
        """Return the scores of a model and of the site law, in each scheme that is possible."""
        law = self._sample.law_name
        scores = []
        for scheme in self._splits:
            if forecasts := self._forecast(scheme, members):
                law_forecasts = self._forecast(scheme, [law])
                scores.append(
                    ValidationScore(
                        name=scheme,
                        readings=len(forecasts.sample),
                        score=forecasts.compute_score(name),
                        law=law_forecasts.compute_score(law) if law_forecasts else None,
                    )
                )
        return scores

    def estimate_recent_widening(self, members: list[str]) -> float:
        """Return the factor on a model's spread that the latest blasts need; 0 if untestable.

        The bound must hold for all their readings, and also for the loud ones alone, because those
        decide the charge and can scatter more.
        """
        forecasts = self._forecast("next blasts", members)
        if forecasts is None:
            return 0.0
        blasts = forecasts.sample.blasts
        ranks = pd.Series(forecasts.upper).groupby(blasts).rank(method="max", pct=True).to_numpy()
        return max(
            forecasts.estimate_widening(
                _select_recent_rows(blasts, rows), Calibration.CHECKED, RECENT_PRIOR_BLASTS
            )
            for rows in (ranks > 0, ranks > 1 - LOUD_FRACTION)
        )

    def _forecast(self, scheme: ValidationScheme, members: list[str]) -> HeldOutForecasts | None:
        splits = self._splits.get(scheme)
        if not splits or not members:
            return None
        try:
            moments = np.mean([self._forecast_member(scheme, name) for name in members], axis=0)
        except NotEnoughDataError:
            return None
        is_tested = np.logical_or.reduce([tested for _, tested in splits])
        return HeldOutForecasts(self._sample.take(is_tested), *moments[:, is_tested])

    def _forecast_member(self, scheme: ValidationScheme, name: str) -> Floats:
        """Return each tested row's centre, spread and degrees of freedom."""
        moments = np.zeros((3, len(self._sample)))
        if name != SITE_EFFECTS or self._site is None:
            for held_out, tested in self._splits[scheme]:
                law = fit_law(name, self._sample.take(~held_out))
                forecast = law.forecast(self._sample.take(tested).inputs)
                moments[:2, tested] = forecast.centre, forecast.spread
                moments[2, tested] = law.degrees_of_freedom
            return moments
        moments[2] = self._site.degrees_of_freedom
        if scheme == "next blasts":
            moments[:2] = self._site.predict_sequentially()
        else:
            for held_out, tested in self._splits[scheme]:
                moments[:2, tested] = self._site.predict_held_out(held_out, tested)
        return moments


def _select_recent_rows(blasts: Integers, rows: Flags) -> Flags:
    """Return those of ``rows`` that belong to the recent blasts."""
    numbers = np.sort(blasts[rows])
    first = min(np.unique(numbers)[-RECENT_BLASTS:][0], numbers[-RECENT_READINGS:][0])
    return rows & (blasts >= first)


def _build_temporal_splits(sample: Sample) -> list[Split]:
    """Return expanding-window splits that test the later half of the blasts."""
    numbers = np.unique(sample.blasts)
    runs = np.array_split(numbers[len(numbers) // 2 :], REFIT_COUNT)
    return [(sample.blasts >= run[0], np.isin(sample.blasts, run)) for run in runs if len(run)]


def _iter_spatial_splits(sample: Sample, random_state: int) -> Iterator[Split]:
    """Yield splits that hold out both the location and the blast of each tested row."""
    locations = group_locations(sample)
    if locations is None or locations.max() + 1 < SPATIAL_FOLD_COUNT:
        return
    rng = np.random.default_rng(random_state)
    location_folds = assign_folds(locations, SPATIAL_FOLD_COUNT, rng)
    blast_folds = assign_folds(sample.groups, SPATIAL_FOLD_COUNT, rng)
    pairing_count = SPATIAL_FOLD_COUNT * SPATIAL_TEST_READINGS / len(sample)
    for location, blast in product(range(SPATIAL_FOLD_COUNT), repeat=2):
        in_location, in_blast = location_folds == location, blast_folds == blast
        is_paired = (blast - location) % SPATIAL_FOLD_COUNT < pairing_count
        if is_paired and (in_location & in_blast).any():
            yield in_location | in_blast, in_location & in_blast


def group_locations(sample: Sample) -> Integers | None:
    """Return each row's location number, by its position or else by its monitor's name."""
    inputs = sample.inputs
    positions = stack_columns(inputs, MONITOR_POSITION)
    if np.isnan(positions).any():
        return pd.factorize(inputs["monitor"])[0] if "monitor" in inputs else None
    radius = LOCATION_RADIUS_FRACTION * np.median(inputs["distance"])
    locations = np.full(len(sample), -1)
    while (unassigned := np.flatnonzero(locations < 0)).size:
        is_near = np.hypot(*(positions[unassigned] - positions[unassigned[0]]).T) <= radius
        locations[unassigned[is_near]] = locations.max() + 1
    return locations
