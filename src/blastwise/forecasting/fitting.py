"""``fit``: from records to a site model.

The stages are sampling, the choice of a prior and of candidates, their comparison, and the assembly
of the model with its evidence.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, cast

import numpy as np
import pandas as pd

from blastwise.arrays import Integers
from blastwise.compiled.threads import resolve_thread_count, set_single_threaded_blas
from blastwise.diagnostics import Diagnostic, OptionHint
from blastwise.errors import BlastwiseError
from blastwise.files import PathLike
from blastwise.forecasting.candidates import (
    find_fit_basis,
    resolve_model_names,
    resolve_prior,
    select_candidates,
)
from blastwise.forecasting.checklist import build_checklist
from blastwise.forecasting.columns import as_column
from blastwise.forecasting.comparison import Comparison, compare_candidates, needs_ground_variance
from blastwise.forecasting.evidence import (
    MOST_KEPT,
    Evidence,
    ExcludedRow,
    History,
    Readings,
    Timing,
    build_history,
)
from blastwise.forecasting.findings import assign_worst_levels, describe_findings, describe_timing
from blastwise.forecasting.model import CorrectedFit, SiteModel
from blastwise.forecasting.sampling import (
    LAW_INPUTS,
    PreparedSample,
    describe_unused_columns,
    list_unused_headers,
    prepare_sample,
)
from blastwise.forecasting.timing_fit import fit_timing
from blastwise.forecasting.validation import HeldOutForecasts
from blastwise.io import read_records
from blastwise.io.holes import HolesLike, as_holes
from blastwise.models.base import Forecaster
from blastwise.models.catalogue import CATALOGUE, SITE_EFFECTS
from blastwise.models.categories import decode_column_names
from blastwise.models.laws import Law
from blastwise.models.learners import AnyForecaster, Learner
from blastwise.models.sample import Sample, from_working
from blastwise.models.site_effects.fitting import SiteFit
from blastwise.progress import Progress, ignore_progress, show_notebook_progress
from blastwise.quantities import PPV, QUANTITIES, get_outcome
from blastwise.records import Records
from blastwise.records.blasts import find_blasts
from blastwise.records.drill_plan import Holes
from blastwise.records.ppv_quantities import PPVQuantity
from blastwise.version import __version__


@dataclass(frozen=True)
class FitSettings:
    """The options of `fit` that govern the models.

    ``compare`` may also be ``"minimal"``, for a caller that shows no comparison. It keeps the same
    model as ``"auto"``, but scores only the site law beside site effects if they are sure to win.
    """

    model: str | Sequence[str] = "auto"
    law: Sequence[float] | str | None = None
    holes: Holes | None = None
    compare: Literal["minimal", "auto", "all"] = "auto"
    random_state: int = 0
    n_jobs: int | None = -1
    progress: Progress = ignore_progress


@dataclass(frozen=True)
class _Fit:
    """The fit of one version of the readings.

    ``contradiction`` is set if the records contradict a prior on which ``site_law`` relies.
    """

    comparison: Comparison
    site_law: Law | None
    contradiction: Diagnostic | None
    timing: Timing | None
    candidate_notes: list[Diagnostic]
    plan_warnings: list[Diagnostic]

    @property
    def forecaster(self) -> AnyForecaster:
        return cast(AnyForecaster, self.comparison.forecaster)

    @property
    def supports_charge_limit(self) -> bool:
        return (
            not self.contradiction and self.site_law is not None and self.site_law.has_clear_trend
        )


def fit(
    records: Records | pd.DataFrame | PathLike,
    target: str | None = None,
    inputs: Sequence[str] | None = None,
    model: str | Sequence[str] = "auto",
    random_state: int = 0,
    *,
    holes: HolesLike | None = None,
    law: Sequence[float] | str | None = None,
    quantity: PPVQuantity | None = None,
    compare: Literal["auto", "all"] = "auto",
    n_jobs: int | None = -1,
    progress: Progress = show_notebook_progress,
) -> SiteModel:
    """Compare models on held-out blasts, and fit the one to keep.

    For PPV and airblast in stated units the fit starts from a published law, so one reading is
    enough. Any other fit, and a law asked for by name, needs five blasts, or three for an
    outcome such as backbreak.

    A suspected error is listed in the warnings, and is used only where it lowers the charge.

    Parameters
    ----------
    records
        The site's records: a file, a DataFrame, or what ``read_records`` gives.
    target
        A role or a header. By default PPV, or the only outcome in the records.
    inputs
        Roles or headers. By default, the recognised design and position columns. A column of text
        becomes a category.
    model
        ``"auto"``, the name of the model to keep, or a list of names to choose among.
    random_state
        The seed of the folds and of every search.
    holes
        The drill plans of some or all of the recorded blasts, named as the readings name them: a
        file, a DataFrame, or what ``read_holes`` gives. Site effects then learn how timing acts,
        and keep it if it does better on held-out blasts. See ``SiteModel.timing``.
    law
        Your own ``(K, slope)`` to start from, in place of the published law. It is the median
        K (R/√W)^−slope in the records' units, or K (R/∛W)^−slope for airblast, in pascals if the
        records are in dB.
    quantity
        The PPV quantity to forecast: ``"vector"`` or ``"component"``. A row that has only the other
        quantity enters with an upper bound. By default it is the vector sum, unless most rows
        have only a component. It has no effect on any other target.
    compare
        With ``"auto"``, only the models that could be kept are fitted. ``"all"`` adds the other
        models to the comparison, and keeps the same one.
    n_jobs
        The number of cores to use; -1 is all of them.
    progress
        Called with a stage's name, the steps done and their total.

    Returns
    -------
    SiteModel
        The model kept, with the comparison, the checklist and its readings.

    Examples
    --------
    >>> trial = {"Charge (kg)": [20], "Distance (m)": [250], "PPV (mm/s)": [1.2]}
    >>> model = fit(pd.DataFrame(trial))
    >>> model.chosen, model.most_charge
    ('site-effects', 40.0)
    """
    resolve_thread_count(n_jobs)
    _validate_options(compare, quantity, random_state)
    if not isinstance(records, Records):
        records = read_records(records)
    plans = None if holes is None else as_holes(holes)
    settings = FitSettings(model, law, plans, compare, int(random_state), n_jobs, progress)
    return fit_records(records, target, settings, inputs=inputs, quantity=quantity)


def fit_records(
    records: Records,
    target: str | None,
    settings: FitSettings,
    *,
    inputs: Sequence[str] | None = None,
    quantity: PPVQuantity | None = None,
) -> SiteModel:
    """Return the model that `fit` describes, from typed and validated arguments."""
    with set_single_threaded_blas():
        prepared = _attach_blast_ids(prepare_sample(records, target, inputs, quantity), records)
        return _fit_prepared_sample(records, prepared, settings, inputs is None)


def _fit_prepared_sample(
    records: Records, prepared: PreparedSample, settings: FitSettings, has_default_inputs: bool
) -> SiteModel:
    strict, corrected = _fit_both_versions(prepared, settings)
    warnings: list[str] = []
    if corrected and _is_reversed_law(strict.forecaster, corrected.forecaster):
        warnings.append(
            Diagnostic(
                "law-reversed-by-suspect",
                f"A suspected error reverses the trend of {strict.comparison.chosen}, so "
                f"{SITE_EFFECTS}, which is always monotone, is kept instead.",
            )
        )
        strict, corrected = _fit_both_versions(prepared, replace(settings, model=SITE_EFFECTS))
    if corrected and not strict.supports_charge_limit and not prepared.is_law_doubtful:
        # An isolated suspect value must not be the cause of a refused charge limit.
        strict = replace(strict, site_law=corrected.site_law, contradiction=corrected.contradiction)

    warnings += _collect_warnings(records, prepared, strict)
    notes = [*records.notes, *_describe_censoring(prepared.sample)]
    if unused := list_unused_headers(records, list(prepared.units)):
        # A time of day or another outcome is no loss to a fit, so it is only noted.
        is_loss = has_default_inputs and _has_potential_inputs(records, unused)
        (warnings if is_loss else notes).append(describe_unused_columns(unused))
    evidence = _build_evidence(records, prepared, strict, corrected, settings, notes, warnings)
    return _build_model(records, prepared, strict, corrected, evidence)


def _validate_options(compare: str, quantity: str | None, random_state: int) -> None:
    if compare not in ("auto", "all"):
        raise BlastwiseError(
            "invalid-option",
            t"{OptionHint('compare')} is auto or all; got {compare!r}.",
            field="compare",
        )
    if quantity not in (None, "vector", "component"):
        raise BlastwiseError(
            "invalid-option",
            t"{OptionHint('quantity')} must be vector or component; got {quantity!r}.",
            field="quantity",
        )
    if not isinstance(random_state, int | np.integer) or random_state < 0:
        raise BlastwiseError(
            "invalid-option",
            t"{OptionHint('random_state')} must be a whole number, zero or more; got "
            t"{random_state!r}.",
            field="seed",
        )


def _attach_blast_ids(prepared: PreparedSample, records: Records) -> PreparedSample:
    if prepared.corrected:
        prepared = replace(prepared, corrected=_attach_blast_ids(prepared.corrected, records))
    if prepared.sample.blasts_guessed:
        return prepared
    blasts = find_blasts(records)
    ids = blasts.names.to_numpy(object)[blasts.numbers[prepared.table.index]]
    return replace(prepared, sample=replace(prepared.sample, blast_ids=ids))


def _fit_both_versions(prepared: PreparedSample, settings: FitSettings) -> tuple[_Fit, _Fit | None]:
    """Return the fit of the strict readings, and that of the corrected ones if they differ."""
    strict = _fit_sample(prepared, settings)
    if prepared.corrected is None:
        return strict, None
    settings.progress("Fitting with the suspected errors corrected", 0, 1)
    minimal = replace(settings, holes=None, compare="minimal", progress=ignore_progress)
    return strict, _fit_sample(prepared.corrected, minimal)


def _fit_sample(prepared: PreparedSample, settings: FitSettings) -> _Fit:
    requested = resolve_model_names(settings.model)
    basis = find_fit_basis(prepared, resolve_prior(prepared, requested, settings.law))
    selection = select_candidates(basis, requested, compare_all=settings.compare == "all")
    site = None
    if CATALOGUE[SITE_EFFECTS] in selection.candidates:
        settings.progress("Fitting site effects", 0, 1)
        site = SiteFit(basis.sample)
    can_keep_site = selection.required in (None, SITE_EFFECTS)
    timing, plan_warnings = _fit_plans(
        prepared, basis.sample, site if can_keep_site else None, settings
    )
    candidates = selection.candidates
    required = SITE_EFFECTS if timing and timing.forecaster else selection.required
    if site and settings.compare == "minimal":
        if not required and needs_ground_variance(site):
            required = SITE_EFFECTS
        if required == SITE_EFFECTS:
            candidates = list(dict.fromkeys([candidates[0], CATALOGUE[SITE_EFFECTS]]))
    comparison = compare_candidates(
        basis.sample,
        candidates,
        required,
        site,
        random_state=settings.random_state,
        n_jobs=settings.n_jobs,
        progress=settings.progress,
    )
    notes = [*selection.notes, basis.contradiction] if basis.contradiction else selection.notes
    result = _Fit(comparison, basis.least_squares_law, None, timing, notes, plan_warnings)
    if site and basis.relies_on_prior and comparison.chosen == SITE_EFFECTS:
        return replace(result, site_law=site.build_site_law(), contradiction=basis.contradiction)
    return result


def _fit_plans(
    prepared: PreparedSample, sample: Sample, site: SiteFit | None, settings: FitSettings
) -> tuple[Timing | None, list[Diagnostic]]:
    if settings.holes is None:
        return None, []
    if site is None or get_outcome(prepared.target) is not PPV:
        text = "The drill plans were not used: only site-effects learns timing, and only for ppv."
        return None, [Diagnostic("drill-plans-unused", text)]
    return fit_timing(
        sample, site, settings.holes, prepared.units, settings.random_state, settings.progress
    )


def _is_reversed_law(forecaster: Forecaster, corrected: Forecaster) -> bool:
    """Return whether ``forecaster`` is a law that is monotone only once it is ``corrected``."""
    return isinstance(forecaster, Law) and not forecaster.monotone and corrected.monotone


def _collect_warnings(records: Records, prepared: PreparedSample, strict: _Fit) -> list[str]:
    warnings = [*prepared.notes, *strict.candidate_notes, *strict.comparison.notes]
    if excluded := prepared.set_aside:
        warnings.append(
            Diagnostic(
                "rows-set-aside",
                t"{len(excluded):,} of {len(records):,} rows were set aside, the first being "
                t"{excluded[0].note}.",
            )
        )
    if prepared.sample.reference_law and not strict.forecaster.monotone:
        warnings.append(
            Diagnostic(
                "not-monotone",
                f"{strict.comparison.chosen} need not rise with charge and fall with distance, so "
                "it gives a charge only inside the data.",
            )
        )
    return [*warnings, *strict.plan_warnings]


def _describe_censoring(sample: Sample) -> list[Diagnostic]:
    if not sample.censoring.any():
        return []
    treatment = "They are fitted at that level."
    if sample.reference_law:
        treatment = (
            "The laws and site effects take them as bounds; the other models take their expected "
            "value under the site law."
        )
    text = (
        f"{(sample.censoring < 0).sum()} readings are below the trigger level and "
        f"{(sample.censoring > 0).sum()} over range. {treatment} In the scores, each counts only "
        "by how far a forecast is on the wrong side of its level."
    )
    return [Diagnostic("censored-readings", text)]


def _has_potential_inputs(records: Records, headers: list[str]) -> bool:
    roles = {column.header: role for role, column in records.columns.items()}
    return any(
        header not in roles or QUANTITIES[roles[header]].kind == "design" for header in headers
    )


def _build_evidence(
    records: Records,
    prepared: PreparedSample,
    strict: _Fit,
    corrected: _Fit | None,
    settings: FitSettings,
    notes: list[str],
    warnings: list[str],
) -> Evidence:
    sample, comparison = prepared.sample, strict.comparison
    rows = records.row_numbers[prepared.table.index].to_numpy()
    checks = build_checklist(comparison, strict.site_law, rows)
    failures = [
        Diagnostic("check-failed", f"{check.name}: {check.detail}")
        for check in checks
        if not check.passed
    ]
    findings = describe_findings(
        strict.forecaster,
        strict.site_law,
        sample.sample_rows(MOST_KEPT, settings.random_state),
        prepared.categories,
        prepared.units[prepared.target],
    )
    if strict.timing:
        findings.append(describe_timing(strict.timing))
    corrected_monitors = corrected.forecaster.monitors if corrected else ()
    return Evidence(
        software=f"blastwise {__version__}",
        source=records.origin,
        records_hash=prepared.digest,
        seed=settings.random_state,
        rows_used=len(sample),
        rows_set_aside=len(prepared.set_aside),
        blasts=sample.group_count,
        monitors=sorted({*strict.forecaster.monitors, *corrected_monitors}),
        expected=comparison.expected,
        trials=comparison.trials,
        contradiction=strict.contradiction,
        comparison=comparison.scores,
        checklist=checks,
        findings=findings,
        notes=notes,
        warnings=[*warnings, *failures],
        about_plans=list(strict.plan_warnings),
        set_aside=[
            ExcludedRow(row=item.row, column=item.column, reason=item.reason, sheet=item.sheet)
            for item in prepared.set_aside
        ],
        suspects=prepared.suspects[:MOST_KEPT],
        readings=_build_readings(prepared, comparison.held_out, rows),
    )


def _build_readings(
    prepared: PreparedSample, held_out: HeldOutForecasts, rows: Integers
) -> Readings:
    """Return the readings to store: all, or else the latest, loudest and most underpredicted."""
    sample = prepared.sample
    indices = np.arange(len(sample))
    first_complete_blast = 0
    if len(sample) > MOST_KEPT:
        count = MOST_KEPT // 50
        extremes = [np.argsort(values)[-count:] for values in (sample.target, held_out.errors)]
        latest = np.argsort(sample.blasts, kind="stable")[2 * count - MOST_KEPT :]
        indices = np.unique(np.concatenate([latest, *extremes]))
        first_complete_blast = int(sample.blasts[latest[0]]) + 1
    columns = {name: as_column(values) for name, values in prepared.table.iloc[indices].items()}
    if sample.blast_ids is not None and sample.blast_ids.any():
        columns["blast"] = sample.blast_ids[indices]
    return Readings(
        rows=rows[indices].tolist(),
        labels={name: list(column) for name, column in columns.items() if column.dtype != float},
        values={name: column for name, column in columns.items() if column.dtype == float},
        censoring=sample.censoring[indices].tolist(),
        held_out_median=from_working(held_out.centre[indices], sample.scale),
        held_out_upper=from_working(held_out.upper[indices], sample.scale),
        blasts=sample.blasts[indices].tolist(),
        whole_from=first_complete_blast,
    )


def _build_model(
    records: Records,
    prepared: PreparedSample,
    strict: _Fit,
    corrected: _Fit | None,
    evidence: Evidence,
) -> SiteModel:
    sample = prepared.sample
    inputs = _list_used_inputs(strict.forecaster, prepared)
    corrected_fit = None
    if corrected and corrected.site_law:
        corrected_fit = CorrectedFit(forecaster=corrected.forecaster, site_law=corrected.site_law)
        inputs = list(dict.fromkeys(inputs + _list_used_inputs(corrected.forecaster, prepared)))
    history = _build_fit_history(records, prepared)
    return SiteModel(
        target=prepared.target,
        scale=sample.scale,
        never_negative=sample.never_negative,
        quantity=prepared.quantity if strict.site_law or prepared.target == "ppv" else None,
        units=prepared.units,
        inputs=inputs,
        ranges=_compute_ranges(prepared, inputs, history),
        chosen=strict.comparison.chosen,
        forecaster=strict.forecaster,
        site_law=strict.site_law,
        history=history,
        evidence=evidence,
        categories=assign_worst_levels(prepared.categories, strict.forecaster, sample),
        left_out=list_unused_headers(records, list(prepared.units)),
        timing=strict.timing,
        corrected=corrected_fit,
    )


def _list_used_inputs(forecaster: Forecaster, prepared: PreparedSample) -> list[str]:
    if isinstance(forecaster, Learner):
        names = forecaster.names
    elif prepared.sample.reference_law:
        names = [*LAW_INPUTS, *forecaster.optional_inputs]
    else:
        names = list(prepared.sample.inputs)
    return decode_column_names(names, prepared.categories)


def _build_fit_history(records: Records, prepared: PreparedSample) -> History:
    """Return the history, for which the dates are used even if they are not an input."""
    dates = records.table.loc[prepared.table.index].filter(["date"])
    columns = {
        name: as_column(values) for name, values in (*dates.items(), *prepared.table.items())
    }
    if prepared.corrected:
        # A suspect charge never raises the step-up cap.
        charges = prepared.corrected.table["charge"].reindex(prepared.table.index)
        columns["charge"] = np.fmin(columns["charge"], charges.to_numpy())
        # The error in a suspect row may be in its charge, whichever cell is the most probable.
        rows = [suspect.row for suspect in prepared.suspects if suspect.kind == "tenfold"]
        is_suspect = records.row_numbers[prepared.table.index].isin(rows).to_numpy()
        if not is_suspect.all():
            columns["charge"] = np.minimum(columns["charge"], columns["charge"][~is_suspect].max())
    return build_history(pd.DataFrame(columns), prepared.sample.blasts)


def _compute_ranges(
    prepared: PreparedSample, inputs: list[str], history: History
) -> dict[str, tuple[float, float]]:
    """Return the range of each of ``inputs``. A suspect value does not extend a range."""
    ranges = _compute_sample_ranges(prepared.sample, inputs, history)
    if prepared.corrected:
        corrected = _compute_sample_ranges(prepared.corrected.sample, inputs, history)
        for name in ranges.keys() & corrected.keys():
            low = max(corrected[name][0], ranges[name][0])
            high = min(corrected[name][1], ranges[name][1])
            if low <= high:
                ranges[name] = low, high
    return ranges


def _compute_sample_ranges(
    sample: Sample, inputs: list[str], history: History
) -> dict[str, tuple[float, float]]:
    # A planned blast is always later than the records, so the date has no range.
    names = [name for name in inputs if name in sample.inputs and name not in ("monitor", "date")]
    columns = {name: sample.inputs[name] for name in names}
    if sample.reference_law:
        columns["scaled_distance"] = sample.scaled_distances
        columns["charge"] = np.minimum(columns["charge"], history.largest_charge or np.inf)
    return {name: (np.nanmin(values), np.nanmax(values)) for name, values in columns.items()}
