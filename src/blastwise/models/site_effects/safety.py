"""Conservative adjustments to the posterior of the site-effects model.

A forecast that is too low can damage a house, while one that is too high only costs production. So
each adjustment raises the median or keeps variance that the posterior would remove:

- A negative ground effect is weighted by the number of readings that support it.
- A quiet monitor with few readings cannot lower the forecast through its neighbours' effects.
- A positive drift persists into the future.

At a known monitor the first two are a margin, which raises the 95% bound by the same amount but
leaves the median: a faulty reading is possible, but is not the most probable explanation.

The one exception is `compute_low_charge_correction`. The site law's bound, which also applies
outside the recorded charges, is added in ``forecasting.forecasts``.
"""

from dataclasses import replace

import numpy as np

from blastwise.arrays import Floats, Integers
from blastwise.models.base import Columns, count_rows
from blastwise.models.site_effects.kernels import (
    MONITOR,
    KernelCache,
    PointsByKernel,
    TimeKernel,
    VarianceComponent,
)
from blastwise.models.site_effects.posterior import EffectPrediction, Posterior

ZERO_WEIGHT_READINGS, FULL_WEIGHT_READINGS = 1.5, 4.0
MAX_UNCONFIRMED_MONITORS = 60
MIN_EXPONENT_FRACTION = 0.75
"""Below the recorded charges, the least charge exponent as a fraction of the site law's."""


def predict_adjusted_effects(posterior: Posterior, columns: Columns) -> EffectPrediction:
    """Return the posterior of the persistent effects with the conservative adjustments applied."""
    points = posterior.locate_rows(columns, posterior.training_coordinates)
    effects = posterior.predict_effects(points, count_rows(columns), _compute_ground_weight)
    raises = {
        name: np.maximum((effects.weights[name] - 1) * mean, 0)
        for name, mean in effects.means.items()
    }
    if posterior.unconfirmed_offsets is not None:
        # No forecast is lower than it would be without any one unconfirmed monitor.
        offsets = effects.features @ posterior.unconfirmed_offsets.T
        raises[MONITOR] += np.maximum(offsets.max(axis=1), 0)
    is_margin = np.zeros(count_rows(columns), dtype=bool)
    if posterior.has_monitor_margins and MONITOR in points and posterior.kernels[MONITOR].levels:
        is_margin = ~np.isnan(points[MONITOR].distinct[points[MONITOR].index, 0])
    means = {
        name: mean + np.where(is_margin, 0, raises[name]) for name, mean in effects.means.items()
    }
    for component in posterior.persistent_components:
        if is_drift(posterior, component):
            name = component.name
            means[name] = _extend_positive_drift(posterior, component, points, means[name])
    return replace(effects, means=means, margins=np.where(is_margin, sum(raises.values()), 0))


def compute_negative_effect_weight(reading_counts: Floats) -> Floats:
    """Return the weight, from 0 to 1, of a ground effect that lowers the forecast.

    The weight rises linearly from 0 at 1.5 readings to 1 at 4, because one low reading may come
    from a poorly coupled geophone.
    """
    span = FULL_WEIGHT_READINGS - ZERO_WEIGHT_READINGS
    return np.clip((reading_counts - ZERO_WEIGHT_READINGS) / span, 0, 1)


def _compute_ground_weight(component: VarianceComponent, cache: KernelCache) -> Floats | float:
    """Return the weight at each row, counting each reading by its correlation with the location."""
    if not component.is_ground:
        return 1.0
    location = component.kernels[0]
    reading_counts = cache.apply_product((location,), np.ones(len(cache.right[location].index)))
    return compute_negative_effect_weight(reading_counts)


def is_drift(posterior: Posterior, component: VarianceComponent) -> bool:
    """Return whether ``component`` is a function of time alone."""
    return [type(posterior.kernels[name]) for name in component.kernels] == [TimeKernel]


def _extend_positive_drift(
    posterior: Posterior, drift: VarianceComponent, points: PointsByKernel, mean: Floats
) -> Floats:
    """Return ``mean`` with the drift at the latest reading held for later rows, if it is positive.

    The posterior mean would revert to zero, though a site that has become louder may stay so.
    """
    (name,) = drift.kernels
    training = posterior.training_points[name]
    latest = training.take(np.array([np.nanargmax(training.distinct[training.index, 0])]))
    cache = KernelCache(posterior.kernels, {name: latest}, posterior.training_points)
    latest_drift = drift.variance * cache.apply_product(drift.kernels, posterior.alpha)[0]
    if latest_drift <= 0:
        return mean
    is_past = points[name].distinct[points[name].index, 0] <= latest.distinct[0, 0]
    return np.where(is_past, mean, latest_drift)


def compute_unconfirmed_offsets(
    monitors: Integers, precision: Floats, alpha: Floats, features: Floats
) -> Floats | None:
    """Return a row v for each quiet monitor with few readings, or None if there is none.

    φ(x)ᵀv is the rise in the posterior mean if that monitor is left out, times the complement of
    its weight. Near monitors with many readings the ground weight is 1, so without this one quiet
    reading would still cause a local minimum. The arguments describe the training readings.
    """
    shrinkage = 1 - compute_negative_effect_weight(np.bincount(monitors).astype(float))
    offsets = []
    for monitor in np.flatnonzero(shrinkage):
        rows = np.flatnonzero(monitors == monitor)
        held_out_errors = np.linalg.solve(precision[np.ix_(rows, rows)], alpha[rows])
        if held_out_errors.sum() < 0:
            offsets.append(-shrinkage[monitor] * held_out_errors @ precision[rows] @ features)
    offsets.sort(key=lambda offset: -offset @ offset)
    return np.round(offsets[:MAX_UNCONFIRMED_MONITORS], 5) if offsets else None


def compute_low_charge_correction(
    log_charge: Floats, exponent: Floats, min_log_charge: float, min_exponent: float
) -> Floats:
    """Return the change in ln median from using at least ``min_exponent`` below the records.

    An exponent that is fitted to a narrow range of charges can be near zero by chance, and no
    charge would then be small enough to meet a limit.
    """
    return np.maximum(min_exponent - exponent, 0) * np.minimum(log_charge - min_log_charge, 0)
