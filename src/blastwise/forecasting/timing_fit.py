"""Fitting timing components to past drill plans, which are kept only if they lower the error."""

from dataclasses import replace

import numpy as np
from scipy.special import stdtrit

from blastwise.arrays import Floats, Integers
from blastwise.diagnostics import Diagnostic, Message, OptionHint, Text, join_messages
from blastwise.errors import RecordsError
from blastwise.forecasting.columns import Units, slice_columns
from blastwise.forecasting.comparison import assign_blast_folds, compare_candidates
from blastwise.forecasting.drill_plans import DrillPlans
from blastwise.forecasting.evidence import Timing
from blastwise.forecasting.validation import compute_rms
from blastwise.formatting import format_name_list
from blastwise.models.catalogue import CATALOGUE, SITE_EFFECTS
from blastwise.models.law_fitting import compute_truncated_moments
from blastwise.models.sample import Sample
from blastwise.models.site_effects.fitting import SiteFit
from blastwise.models.timing import TIMING_INPUTS, Shot, TimingInputs
from blastwise.progress import Progress, ignore_progress
from blastwise.records.drill_plan import Holes

MIN_PLANS = 8
"""With fewer blasts, a gain cannot be distinguished from chance."""
MIN_LOG_BAYES_FACTOR = 5.0
"""The least rise in the log marginal likelihood from the timing components.

The held-out test alone is optimistic, since the variance components are estimated on every blast.
"""
CHARGE_TOLERANCE = 0.15
"""The plans' charges are the recorded ones if their mean absolute log ratio is within this."""

type MatchedShots = list[tuple[Shot, Integers]]
"""Each recorded blast that has a usable plan, with its rows of the sample."""


class UnusablePlansError(RecordsError):
    """No drill plan is usable for fitting. ``cause`` is the message without the advice."""

    def __init__(self, cause: Text, advice: Text = "") -> None:
        super().__init__("unusable-drill-plans", t"{cause}{advice}", field="holes")
        self.cause = Diagnostic(self.code, cause)
        self._advice = Message(advice)

    def __reduce__(self) -> tuple[type[UnusablePlansError], tuple[str, str]]:
        return type(self), (self.cause, self._advice)


def fit_timing(
    sample: Sample, site: SiteFit, holes: Holes, units: Units, seed: int, progress: Progress
) -> tuple[Timing, list[Diagnostic]]:
    """Return the refit of ``site`` with timing components, and warnings on the plans."""
    plans = DrillPlans(holes, units)
    shots, plan_warnings = _select_usable_plans(sample, plans)
    encoding, values, encoding_warnings = _encode_shots(sample, plans, shots)
    warnings = plan_warnings + encoding_warnings
    rows = ~np.isnan(values[0]) & ~sample.repeated
    timing = Timing(inputs=encoding, blasts=len(np.unique(sample.groups[rows])))
    if timing.blasts < MIN_PLANS:
        return timing, warnings

    progress("Learning from firing times", 0, 1)
    timed = replace(sample, inputs=sample.inputs | dict(zip(TIMING_INPUTS, values, strict=True)))
    timed_site = SiteFit(timed)
    folds = assign_blast_folds(sample, seed)
    untimed_centre, spread = site.predict_folds(sample, folds)
    timed_centre, _ = timed_site.predict_folds(timed, folds)
    readings, _ = compute_truncated_moments(
        sample.target, sample.censoring, (untimed_centre + timed_centre) / 2, spread
    )
    errors = (readings - untimed_centre)[rows]
    changes = (timed_centre - untimed_centre)[rows]
    error, error_without = compute_rms(errors - changes), compute_rms(errors)
    timing = timing.model_copy(update={"error": error, "error_without": error_without})
    log_bayes_factor = timed_site.log_marginal_likelihood - site.log_marginal_likelihood
    fraction = estimate_supported_fraction(errors, changes, sample.groups[rows])
    if not (log_bayes_factor > MIN_LOG_BAYES_FACTOR and error < error_without and fraction):
        return timing, warnings

    comparison = compare_candidates(
        timed,
        [CATALOGUE[sample.law_name], CATALOGUE[SITE_EFFECTS]],
        SITE_EFFECTS,
        timed_site,
        random_state=seed,
        n_jobs=1,
        progress=ignore_progress,
    )
    results = {
        "supported_share": fraction,
        "forecaster": comparison.forecaster,
        "expected": comparison.expected,
        "trials": comparison.trials,
    }
    return timing.model_copy(update=results), warnings


def estimate_supported_fraction(errors: Floats, changes: Floats, blasts: Integers) -> float:
    """Return the lower 95% limit of the slope of ``errors`` on ``changes``, clipped to [0, 1].

    Its standard error is the jackknife's over blasts, since one blast's errors are correlated.
    """
    inverse = np.unique(blasts, return_inverse=True)[1]
    products, squares = np.bincount(inverse, errors * changes), np.bincount(inverse, changes**2)
    slopes = (products.sum() - products) / np.maximum(squares.sum() - squares, 1e-12)
    freedom = len(slopes) - 1
    slope = products.sum() / max(squares.sum(), 1e-12)
    return float(np.clip(slope - stdtrit(freedom, 0.95) * np.sqrt(freedom * slopes.var()), 0, 1))


def _select_usable_plans(
    sample: Sample, plans: DrillPlans
) -> tuple[MatchedShots, list[Diagnostic]]:
    """Return the plans that match one blast and have no fault. Other blasts count as unplanned."""
    ids = np.full(len(sample), "", object) if sample.blast_ids is None else sample.blast_ids
    matches = list(plans.match_blast_ids(ids))
    if not matches:
        reading_ids, plan_ids = (
            format_name_list([repr(name) for name in dict.fromkeys(names) if name], 3)
            or "not named"
            for names in (ids, plans.holes.blasts)
        )
        raise UnusablePlansError(
            f"No drill plan can be used. No blast in {plans.holes.source} has a reading. Its "
            f"blasts are {plan_ids}, and those of the readings are {reading_ids}.",
            t" Give both the same names, in a column for the blast, or leave out "
            t"{OptionHint('holes')}.",
        )
    shots = []
    causes: list[Text] = []
    for name, rows in matches:
        if fault := plans.find_fault(name):
            causes.append(t"blast {name!r}, in {fault}")
        elif len(np.unique(sample.blasts[rows])) > 1:
            causes.append(f"blast {name!r}: several recorded blasts have that name")
        else:
            shots.append((plans.build_shot(name), rows))
    if not causes:
        return shots, []
    if not shots:
        raise UnusablePlansError(t"No drill plan can be used. See that of {causes[0]}.")
    warning = Diagnostic(
        "drill-plans-skipped",
        t"{len(causes):,} of {len(matches):,} drill plans were not used, the first being that of "
        t"{causes[0]}. Their readings still count.",
    )
    return shots, [warning]


def _encode_shots(
    sample: Sample, plans: DrillPlans, shots: MatchedShots
) -> tuple[TimingInputs, Floats, list[Diagnostic]]:
    """Return the encoding, every reading's timing inputs (NaN without a plan), and warnings."""
    has_plan, is_on_grid = np.zeros((2, len(sample)), bool)
    for shot, rows in shots:
        has_plan[rows] = True
        is_on_grid[rows] = plans.lengths.is_on_grid(shot, slice_columns(sample.inputs, rows))
    uses_positions = bool(is_on_grid.sum() > has_plan.sum() / 2)
    positions = plans.lengths.get_receptor_positions(sample.inputs)
    warnings = []
    if off_grid_count := int((has_plan & ~is_on_grid & np.isfinite(positions).all(axis=1)).sum()):
        warnings.append(_describe_off_grid_rows(plans.holes, off_grid_count, uses_positions))
    encoding = _select_charge_definition(sample, shots, plans.holes.window, uses_positions)
    if encoding.charge_definition is None:
        warnings.append(
            Diagnostic(
                "plan-charges-differ",
                "The recorded charges are neither the plans' charges per delay nor their largest "
                "holes. The recorded ones are used. Check the units of both.",
            )
        )
    values = np.full((len(TIMING_INPUTS), len(sample)), np.nan)
    for shot, rows in shots:
        located = rows[is_on_grid[rows]] if uses_positions else rows
        values[:, located] = list(encoding.build_columns(shot, positions[located]).values())
    # The margin prevents rounding from putting a recorded timing outside the range.
    limits = {"low": np.nanmin(values, axis=1), "high": np.nanmax(values, axis=1) + 1e-3}
    # Further digits would only lengthen the model's file.
    return encoding.model_copy(update=limits), values.round(4), warnings


def _describe_off_grid_rows(holes: Holes, count: int, uses_positions: bool) -> Diagnostic:
    if "hole_x" not in holes.columns:
        hints = (OptionHint("columns", "HEADER", role) for role in ("hole_x", "hole_y"))
        return Diagnostic(
            "holes-without-coordinates",
            t"No coordinates were found in {holes.source}, so timing is taken to act alike in all "
            t"directions. If it has them, add {join_messages(' ', hints)}.",
        )
    unused = "their plans" if uses_positions else "the positions of holes"
    return Diagnostic(
        "holes-off-grid",
        f"For {count:,} readings, the holes' coordinates are missing or do not agree with the "
        f"recorded distance, so {unused} are not used. Check that holes and monitors are on one "
        "grid.",
    )


def _select_charge_definition(
    sample: Sample, shots: MatchedShots, window: float, uses_positions: bool
) -> TimingInputs:
    """Return the encoding whose definition of the charge agrees with the recorded charges."""

    def compute_mismatch(encoding: TimingInputs) -> float:
        recorded = sample.inputs["charge"]
        ratios = [encoding.compute_charge(shot) / recorded[rows].max() for shot, rows in shots]
        return float(np.abs(np.log(ratios)).mean())

    by_window = TimingInputs(
        charge_definition="window", window=window, uses_positions=uses_positions
    )
    by_deck = by_window.model_copy(update={"charge_definition": "deck"})
    # If no decks ever shared a window the two agree, and the window is the conservative choice.
    is_by_deck = compute_mismatch(by_deck) < compute_mismatch(by_window) - 0.01
    encoding = by_deck if is_by_deck else by_window
    if compute_mismatch(encoding) > CHARGE_TOLERANCE:
        return encoding.model_copy(update={"charge_definition": None})
    return encoding
