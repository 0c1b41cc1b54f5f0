"""The findings of a fit: sentences on what the model learned, which its file stores.

They are written at fitting time because they need the whole sample, which the file does not keep.
"""

from collections.abc import Iterator

import numpy as np

from blastwise.arrays import Floats
from blastwise.forecasting.evidence import CONFIDENCE, MIN_BLASTS, Timing
from blastwise.formatting import format_amount
from blastwise.models.base import Columns, Forecaster
from blastwise.models.categories import SITE_HEADER, Categories, Category
from blastwise.models.laws import CHARGE_POWER, Law
from blastwise.models.learners import Average, list_members
from blastwise.models.sample import Sample
from blastwise.models.site_effects.kernels import FIRING_ORDER, BearingKernel, VarianceComponent
from blastwise.models.site_effects.model import SiteEffects
from blastwise.models.site_effects.posterior import Posterior
from blastwise.models.site_effects.safety import is_drift
from blastwise.quantities import AIRBLAST, format_role_label

MIN_SD_FRACTION = 0.6
"""A component is reported if its posterior mean varies by this fraction of its deviation."""
MIN_REPORTED_EFFECT = np.log(1.12)
MAX_LISTED_MONITORS = 8
UNSEEN_LEVEL_SD = 0.3
"""The standard deviation of the effect of an unseen level on ln amplitude."""
PARTIAL_DEPENDENCE_ROWS = 300
_COMPASS_POINTS = (
    "north",
    "north-east",
    "east",
    "south-east",
    "south",
    "south-west",
    "west",
    "north-west",
)
_COMPONENT_SUBJECTS = {
    "position": "Monitor position",
    "source": "Blast position",
    "path": "The path from blast to monitor",
    "pattern": "The drill pattern as a whole",
}


def format_count(count: int, noun: str) -> str:
    """Return a count with its noun, such as ``1 blast`` or ``1,200 blasts``."""
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def describe_findings(
    forecaster: Forecaster,
    law: Law | None,
    sample: Sample,
    categories: Categories,
    unit: str | None,
) -> list[str]:
    """Return the departures from the site law, and then the effect of each category."""
    lines = []
    if isinstance(forecaster, Average):
        lines.append(f"The forecast is the average of {', '.join(forecaster.names)}.")
    for member in list_members(forecaster):
        if isinstance(member, SiteEffects) and law:
            lines += _describe_site_effects(member, law, sample, categories)
    for category in categories.values():
        lines += _describe_category(category, forecaster, sample, unit)
    return lines


def describe_timing(timing: Timing) -> str:
    """Return what the firing times gained on held-out blasts."""
    plans = f"Drill plans of {format_count(timing.blasts, 'blast')}"
    if timing.error is None or timing.error_without is None:
        return f"{plans} are too few to show how timing acts here, so it is not used yet."
    errors = (
        f"on held-out blasts the RMSE of ln PPV is {timing.error:.3f} with firing times and "
        f"{timing.error_without:.3f} without"
    )
    if timing.forecaster is None:
        return f"{plans} show no clear gain, so timing is not used: {errors}."
    return (
        f"{plans} lower the error by {1 - timing.error / timing.error_without:.0%}: {errors}. They "
        f"confirm at least {timing.supported_share:.0%} of a forecast change from timing. Give "
        "a planned blast's holes to use this."
    )


def _describe_site_effects(
    model: SiteEffects, law: Law, sample: Sample, categories: Categories
) -> list[str]:
    if sample.group_count < MIN_BLASTS:
        return ["These blasts are too few to show how the site departs from its law."]
    columns = sample.inputs | {FIRING_ORDER: sample.blasts.astype(float)}
    means = model.predict_effects(columns, model.pattern.standardise_inputs(columns)).means
    reported = [
        component
        for component in model.posterior.persistent_components
        if means[component.name].std()
        > max(MIN_SD_FRACTION * component.variance**0.5, MIN_REPORTED_EFFECT / 3)
    ]
    lines: list[str] = []
    if "monitor" in columns and any(component.is_ground for component in reported):
        lines += _describe_monitors(model, law, columns)
    lines += _describe_mean_function(model, law)
    for component in reported:
        lines += _describe_component(model.posterior, component, means[component.name], sample)
    lines += _describe_pattern(model, categories)
    if (blast_sd := model.blast_variance**0.5) > MIN_REPORTED_EFFECT:
        name = "air pressure" if sample.reference_law == AIRBLAST.reference_law else "PPV"
        lines.append(f"Blast-to-blast {name} scatter: {np.expm1(blast_sd):.0%}.")
    return lines or ["The records show no clear departure from the site law."]


def _describe_monitors(model: SiteEffects, law: Law, columns: Columns) -> Iterator[str]:
    excess = model.forecast(columns).centre - law.forecast(columns).centre
    names, inverse = np.unique(columns["monitor"], return_inverse=True)
    means = np.bincount(inverse, weights=excess) / np.bincount(inverse)
    largest = np.argsort(-np.abs(means))[:MAX_LISTED_MONITORS]
    for index in sorted(largest, key=lambda index: -means[index]):
        if names[index] and abs(means[index]) > MIN_REPORTED_EFFECT:
            yield f"{names[index]} reads {np.exp(means[index]):.2g} times the site law."


def _describe_mean_function(model: SiteEffects, law: Law) -> Iterator[str]:
    exponent = model.charge_exponent
    expected = -CHARGE_POWER[law.name] * model.distance_exponent
    if abs(exponent - expected) > 0.1:
        yield f"The charge's exponent is {exponent:.2f}, where scaled distance has {expected:.2f}."
    for bend in model.bends:
        if np.abs(bend.values).max() <= MIN_REPORTED_EFFECT:
            continue
        variable = "distance"
        if bend.charge_weight:
            variable = "scaled distance" if bend.distance_weight else "charge"
        peak, trough = np.exp(bend.knots[[bend.values.argmax(), bend.values.argmin()]])
        yield (
            f"The curve bends with {variable}: up to {np.expm1(bend.values.max()):.0%} above a "
            f"straight line near {peak:,.0f}, and {-np.expm1(bend.values.min()):.0%} below it near "
            f"{trough:,.0f}."
        )


def _describe_component(
    posterior: Posterior, component: VarianceComponent, means: Floats, sample: Sample
) -> Iterator[str]:
    inputs, factor = sample.inputs, f"{np.exp(np.ptp(means)):.2g}"
    if is_drift(posterior, component):
        change = means[sample.blasts.argmax()] - means[sample.blasts.argmin()]
        if abs(change) < np.ptp(means) / 2:
            yield f"The site drifts up and down with time, by a factor of up to {factor}."
        else:
            ratio = np.exp(change)
            yield f"The site drifts with time: the latest blasts read {ratio:.2g} times the first."
    elif isinstance(posterior.kernels[component.kernels[0]], BearingKernel):
        row = np.where(np.isnan(inputs["blast_x"] + inputs["blast_y"]), -np.inf, means).argmax()
        east, north = (inputs[f"monitor_{axis}"] - inputs[f"blast_{axis}"] for axis in "xy")
        azimuth = np.nan_to_num(np.arctan2(east[row], north[row]))
        direction = _COMPASS_POINTS[round(azimuth / (np.pi / 4)) % 8]
        yield f"Readings are highest to the {direction} of a blast, by up to {factor} times."
    elif subject := _COMPONENT_SUBJECTS.get(component.name):
        yield f"{subject} changes the reading by a factor of up to {factor}."


def _describe_pattern(model: SiteEffects, categories: Categories) -> Iterator[str]:
    """Yield the effect of each numeric input. A category is described by its levels instead."""
    indicators = {name for category in categories.values() for name in category.indicators}
    for name, coefficient in zip(model.pattern.names, model.pattern_coefficients, strict=True):
        if name not in indicators and 2 * abs(coefficient) > MIN_REPORTED_EFFECT:
            yield (
                f"Blasts with a high {format_role_label(name).lower()} read "
                f"{np.exp(2 * coefficient):.2f} times those with a low one (one standard deviation "
                "either side of usual)."
            )


def _describe_category(
    category: Category, forecaster: Forecaster, sample: Sample, unit: str | None
) -> Iterator[str]:
    """Yield the difference between the forecasts of the highest and the lowest level."""
    centres, _ = _compute_partial_dependence(category, forecaster, sample)
    difference = float(np.ptp(centres))
    if not difference:
        return
    label = format_role_label(category.name)
    extremes = int(centres.argmax()), int(centres.argmin())
    shot_spread = forecaster.forecast(sample.sample_rows(1, 0).inputs).shot_spread
    counts = [_count_blasts_at_level(category, index, sample) for index in extremes]
    if difference < 2 * shot_spread * (1 / counts[0] + 1 / counts[1]) ** 0.5:
        yield f"{label}: these records show no clear effect."
        return
    if sample.scale == "linear":
        rounded = float(f"{difference:.2g}")
        relation = f"{format_amount(rounded, unit)} more than"
    else:
        relation = f"{np.exp(difference):.2f} times that"
    high, low = (category.levels[index] for index in extremes)
    yield (
        f"{label}: with the other inputs the same, the forecast for “{high}” is {relation} for "
        f"“{low}”."
    )


def _count_blasts_at_level(category: Category, level_index: int, sample: Sample) -> int:
    indicators = category.encode_levels(np.array([level_index]))
    rows = np.all([sample.inputs[name] == value for name, value in indicators.items()], axis=0)
    return max(len(np.unique(sample.groups[rows])), 1)


def _compute_partial_dependence(
    category: Category, forecaster: Forecaster, sample: Sample
) -> tuple[Floats, Floats]:
    """Return the mean median and the mean bound of the readings, with each level in turn."""
    subsample = sample.sample_rows(PARTIAL_DEPENDENCE_ROWS, 0)
    centres, bounds = np.empty((2, len(category.levels)))
    for index in range(len(category.levels)):
        indicators = category.encode_levels(np.full(len(subsample), index))
        forecast = forecaster.forecast(subsample.inputs | indicators)
        centres[index] = forecast.centre.mean()
        bounds[index] = forecast.quantile(CONFIDENCE).mean()
    return centres, bounds


def assign_worst_levels(
    categories: Categories, forecaster: Forecaster, sample: Sample
) -> dict[str, Category]:
    """Return ``categories`` with each one's worst level, and the spread of an unseen level.

    A few levels say little of how far another may lie, so that spread has a minimum. For a size
    such as backbreak it is what an input one standard deviation beyond the records adds. Another
    site is forecast as the average one, and adds the target's whole variance: the effects of the
    inputs need not carry over to it.
    """
    min_spread = sample.target.std() / 2 if sample.scale == "linear" else UNSEEN_LEVEL_SD
    updated = {}
    for name, category in categories.items():
        centres, bounds = _compute_partial_dependence(category, forecaster, sample)
        is_site = sample.scale == "linear" and bool(SITE_HEADER.fullmatch(name))
        spread = float(np.hypot(sample.target.std() if is_site else min_spread, centres.std()))
        updated[name] = category.model_copy(
            update={
                "worst_index": int(bounds.argmax()),
                "unseen_spread": spread,
                "unseen_is_average": is_site,
            }
        )
    return updated
