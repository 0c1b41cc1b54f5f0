"""Comparing a model's forecasts with later readings, to decide whether it should be refitted."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd
from scipy import special

from blastwise.diagnostics import Diagnostic, OptionHint
from blastwise.display import Displayable
from blastwise.errors import NotEnoughDataError, RecordsError
from blastwise.files import PathLike
from blastwise.forecasting.columns import as_column
from blastwise.forecasting.evidence import CONFIDENCE, MIN_BLASTS, Check
from blastwise.forecasting.model import SiteModel
from blastwise.forecasting.sampling import require_readings_parsed, select_usable_readings
from blastwise.formatting import format_amount
from blastwise.io import read_records
from blastwise.models.law_fitting import compute_truncated_moments
from blastwise.models.sample import from_working, to_working
from blastwise.quantities import require_unit, to_records_unit
from blastwise.records import Records, format_first_problems
from blastwise.records.blasts import find_blasts
from blastwise.records.contradictions import check_contradictions
from blastwise.records.ppv_quantities import PPVLevels, compute_ppv_levels

SIGNIFICANCE = 0.01
"""The significance level of each test. It is low because there are four tests."""
MIN_RELATIVE_SHIFT = 0.25
"""A shift under this fraction of the model's scatter is ignored, even if it is significant."""
_MIN_SAMPLE_SIZE = 3
_MAX_LISTED_MONITORS = 4


@dataclass(frozen=True, eq=False, repr=False)
class Review(Displayable):
    """The result of ``review``, in the model's units.

    ``readings`` has the columns blast (a number), monitor, date (days since 1970), any distance,
    measured, censoring, median, upper, outside_data, ``new`` (false if the model was fitted to it),
    ``held`` (1 if the 95% bound held, 0 if not, NaN if a censored reading is inconclusive) and
    ``shift`` (measured less predicted, on the model's scale). The ``checks`` use new blasts only.
    """

    model: SiteModel
    readings: pd.DataFrame
    checks: list[Check]
    notes: list[str]

    @property
    def new_blasts(self) -> int:
        """The number of blasts that the model was not fitted to."""
        return int(self.readings["blast"][self.readings["new"]].nunique())

    @property
    def verdict(self) -> Literal["refit", "keep", "cannot_tell"]:
        """Whether to refit. A few blasts can reject a model, but cannot confirm it."""
        if not all(check.passed for check in self.checks):
            return "refit"
        return "keep" if self.checks and self.new_blasts >= MIN_BLASTS else "cannot_tell"

    def by_monitor(self) -> pd.DataFrame:
        """Return each monitor's counts and mean shift, in descending order of the shift."""
        table = self.readings.assign(over=self.readings["held"] == 0).groupby("monitor")
        summary = table.agg(
            readings=("blast", "size"), blasts=("blast", "nunique"), over_bound=("over", "sum")
        )
        shifts = table["shift"].mean().sort_values(ascending=False)
        shift_labels = [_format_shift(self.model, shift) for shift in shifts]
        return summary.loc[shifts.index].assign(reads=shift_labels).reset_index()


def review(model: SiteModel, records: Records | pd.DataFrame | PathLike) -> Review:
    """Compare a model's forecasts with later readings, to decide whether it should be refitted.

    The bound, the level, the drift with date and each monitor are tested, with one value per blast.

    Parameters
    ----------
    model
        As ``fit`` or ``load`` returns it.
    records
        Records, a file or a DataFrame, with the model's inputs and its outcome in any stated
        units. Rows that the model was fitted to are shown, but are not counted in the tests.

    Returns
    -------
    Review
        Its ``verdict`` is ``"refit"``, ``"keep"`` or ``"cannot_tell"``, and its ``headline`` says
        why. Its ``readings`` are in the model's units.

    Raises
    ------
    RecordsError
        If readings are left unread, or the records contradict themselves.

    Examples
    --------
    >>> import blastwise as bw
    >>> log = pd.DataFrame({"Charge (kg)": [20, 35, 50, 28, 64, 42]})
    >>> log["Distance (m)"] = [150, 260, 210, 340, 420, 180]
    >>> log["PPV (mm/s)"] = [4.6, 3.1, 5.5, 1.7, 2.4, 6.0]
    >>> model = bw.fit(log, model="usbm", n_jobs=1)
    >>> review(model, log.assign(**{"PPV (mm/s)": 3 * log["PPV (mm/s)"]})).verdict
    'refit'
    """
    if not isinstance(records, Records):
        records = read_records(records)
    target = records.resolve(model.target)
    levels, notes = _get_levels(model, records, target)
    require_readings_parsed(records, target, model.inputs)
    selection = select_usable_readings(
        records,
        target,
        model.required_inputs,
        [*model.inputs, "monitor", "date"],
        model.scale != "linear",
        levels=levels,
    )
    table, rejected = selection.table, selection.set_aside
    if not len(table):
        raise NotEnoughDataError(
            "no-usable-rows",
            t"No reading can be set against the model: {format_first_problems(rejected)}. Correct "
            t"the values, or leave out {OptionHint('model')}.",
            field="model",
        )
    if rejected:
        text = t"Rows not reviewed: {len(rejected):,}, the first being {rejected[0].note}."
        notes.append(Diagnostic("rows-not-reviewed", text))
    unit = records.unit(target)
    if model.unit:
        # A reading in an unknown unit could be wrong by a factor of 25.4.
        require_unit(model.target, unit)
    blasts = find_blasts(records)
    notes += [*blasts.notes, *check_contradictions(records, [*model.inputs, target], blasts)]
    columns = model.extract_columns(records, table)
    forecast = model.forecast(columns, CONFIDENCE).set_axis(table.index)
    readings = forecast[["median", "upper", "outside_data"]].assign(
        blast=blasts.renumber_rows(table.index),
        monitor=as_column(table["monitor"]) if "monitor" in table else "",
        date=as_column(table["date"]) if "date" in table else np.nan,
        measured=to_records_unit(table[target].to_numpy(float), unit, model.target, model.unit),
        censoring=levels.censoring.loc[table.index],
    )
    if "distance" in columns:
        readings["distance"] = columns["distance"]
    readings = _score_readings(model, _apply_held_out_forecasts(model, readings, columns))
    is_ungrouped = "distance" in columns and blasts.guessed and not blasts.notes
    notes += _describe_limitations(model, readings, is_ungrouped)
    checks = list(_run_checks(model, readings[readings["new"]]))
    return Review(model, readings.drop(columns="spread"), checks, notes)


def _describe_limitations(
    model: SiteModel, readings: pd.DataFrame, is_ungrouped: bool
) -> list[Diagnostic]:
    notes = []
    if fitted_count := (~readings["new"]).sum():
        notes.append(
            Diagnostic(
                "fitted-readings",
                f"The model was fitted to {fitted_count:,} of these readings. They are shown with "
                "their held-out forecasts, and do not count in the tests.",
            )
        )
    if len(model.evidence.readings.rows) < model.evidence.rows_used:
        notes.append(
            Diagnostic(
                "partial-model-readings",
                "The model file lists only some of its readings, so it cannot recognise them all. "
                "Review only blasts fired since the fit.",
            )
        )
    if is_ungrouped:
        hint = OptionHint("columns", "HEADER", "blast")
        text = t"Each reading counts as a blast. If some share one, add {hint}."
        notes.append(Diagnostic("ungrouped-readings", text))
    if count := readings["outside_data"].sum():
        text = t"Readings outside the model's data: {count:,}. A refit would extend it."
        notes.append(Diagnostic("readings-outside-data", text))
    return notes


def _get_levels(model: SiteModel, records: Records, target: str) -> tuple[PPVLevels, list[str]]:
    """Return the readings in the model's quantity, and notes on any that are not stated in it."""
    recorded = PPVLevels(records.values(target), records.censoring(target), None)
    if model.target != "ppv":
        return recorded, []
    if bool(model.quantity) != bool(records.ppv_quantity):
        text = (
            "The records' PPV is taken to be the model's quantity; one of them does not state it."
        )
        return recorded, [Diagnostic("assumed-quantity", text)]
    levels = compute_ppv_levels(records, model.quantity)
    if 0 < len(levels.converted_rows) == levels.values[records.active].count():
        raise RecordsError(
            "quantity-mismatch",
            t"The model forecasts {model.label}, and these records hold the other quantity. "
            t"Choose the matching column with {OptionHint('columns', 'HEADER', 'ppv')}, or leave "
            t"out {OptionHint('model')}.",
            field="model",
        )
    return levels, [levels.note] if levels.note else []


def _apply_held_out_forecasts(
    model: SiteModel, readings: pd.DataFrame, columns: dict[str, Any]
) -> pd.DataFrame:
    """Mark the training rows and use their held-out forecasts, as in-sample ones are optimistic."""
    fitted = model.evidence.readings.to_frame()
    current = pd.DataFrame({name: columns[name] for name in model.required_inputs}, readings.index)
    current[model.target] = readings["measured"]
    if "date" in fitted and readings["date"].notna().any():
        current["date"] = readings["date"]
    keys = list(current)
    training_rows = fitted.round(dict.fromkeys(keys, 6)).drop_duplicates(keys)
    matches = current.round(6).merge(training_rows, how="left", on=keys).set_axis(readings.index)
    return readings.assign(
        new=matches["held_out_median"].isna(),
        median=matches["held_out_median"].fillna(readings["median"]),
        upper=matches["held_out_upper"].fillna(readings["upper"]),
    )


def _score_readings(model: SiteModel, readings: pd.DataFrame) -> pd.DataFrame:
    level, centre, upper = (
        to_working(readings[name].to_numpy(), model.scale)
        for name in ("measured", "median", "upper")
    )
    censoring = readings["censoring"].to_numpy()
    quantile = special.stdtrit(model.forecaster.degrees_of_freedom, CONFIDENCE)
    spread = np.maximum((upper - centre) / quantile, 1e-9)
    held = level <= upper
    # A trigger level above the bound, or a maximum range below it, is inconclusive.
    is_conclusive = (censoring == 0) | (held == (censoring < 0))
    return readings.assign(
        held=np.where(is_conclusive, held, np.nan),
        shift=compute_truncated_moments(level, censoring, centre, spread)[0] - centre,
        spread=spread,
    )


def _format_shift(model: SiteModel, shift: float) -> str:
    if model.scale == "log":
        return f"{np.exp(shift):.2f} times the forecast"
    if model.scale == "decibel":
        shift = round(float(np.diff(from_working(np.array([0, shift]), model.scale))[0]), 1)
    return (
        f"{format_amount(abs(shift), model.unit)} {'above' if shift > 0 else 'below'} the forecast"
    )


def _compute_mean_p_value(values: pd.Series) -> float:
    """Return the two-sided p-value of Student's t-test that the mean is zero."""
    if len(values) < _MIN_SAMPLE_SIZE:
        return 1.0
    return float(2 * special.stdtr(len(values) - 1, -abs(values.mean()) / max(values.sem(), 1e-12)))


def _run_checks(model: SiteModel, new: pd.DataFrame) -> Iterator[Check]:
    """Yield the tests, each on one value per blast, because a blast's readings are correlated."""
    blasts = new.groupby("blast")[["held", "shift", "date"]].mean()
    if blasts["held"].isna().all():
        return
    yield _check_bound(1 - blasts["held"].dropna())
    if len(blasts) < _MIN_SAMPLE_SIZE:
        return
    min_shift = MIN_RELATIVE_SHIFT * new["spread"].mean()
    detail = f"New blasts read {_format_shift(model, blasts['shift'].mean())}."
    yield Check(name="Level", passed=not _is_shifted(blasts["shift"], min_shift), detail=detail)
    dated = blasts.dropna(subset="date")
    if len(dated) >= MIN_BLASTS and dated["date"].nunique() >= _MIN_SAMPLE_SIZE:
        yield _check_drift(dated["date"], dated["shift"], min_shift)
    shifts = new[new["monitor"] != ""].groupby(["monitor", "blast"])["shift"].mean()
    samples = {
        name: group for name, group in shifts.groupby("monitor") if len(group) >= _MIN_SAMPLE_SIZE
    }
    if samples:
        yield _check_monitors(model, samples, min_shift)


def _is_shifted(shifts: pd.Series, min_shift: float, test_count: int = 1) -> bool:
    """Return whether the mean is large and significant, with a Bonferroni correction."""
    is_large = abs(shifts.mean()) > min_shift
    return bool(is_large and test_count * _compute_mean_p_value(shifts) < SIGNIFICANCE)


def _check_bound(over_fractions: pd.Series) -> Check:
    """Run a binomial test in which each blast counts by its fraction of readings over the bound."""
    count = over_fractions.sum()
    p_value = (
        special.betainc(count, len(over_fractions) - count + 1, 1 - CONFIDENCE) if count else 1.0
    )
    mean = over_fractions.mean()
    detail = f"In the average new blast, {mean:.0%} of readings went over the 95% bound."
    return Check(name="Bound", passed=bool(p_value >= SIGNIFICANCE), detail=detail)


def _check_monitors(model: SiteModel, samples: dict[Any, pd.Series], min_shift: float) -> Check:
    outliers = [
        f"{name} reads {_format_shift(model, shifts.mean())}."
        for name, shifts in samples.items()
        if _is_shifted(shifts, min_shift, len(samples))
    ]
    detail = " ".join(outliers[:_MAX_LISTED_MONITORS]) or "No single monitor clearly departs."
    if len(outliers) > _MAX_LISTED_MONITORS:
        detail += f" {len(outliers)} monitors stand out in all."
    return Check(name="Monitors", passed=not outliers, detail=detail)


def _check_drift(days: pd.Series, shifts: pd.Series, min_shift: float) -> Check:
    """Run a t-test on the least-squares slope of the blasts' errors against date."""
    time = days - days.mean()
    error = shifts - shifts.mean()
    slope = (time @ error) / (time @ time)
    degrees_of_freedom = len(time) - 2
    standard_error = max(
        np.sqrt(((error - slope * time) ** 2).sum() / degrees_of_freedom / (time @ time)), 1e-15
    )
    is_significant = (
        2 * special.stdtr(degrees_of_freedom, -abs(slope) / standard_error) < SIGNIFICANCE
    )
    if is_significant and abs(slope) * np.ptp(days) > min_shift:
        detail = f"Against the model, readings {'rise' if slope > 0 else 'fall'} with date."
        return Check(name="Drift", passed=False, detail=detail)
    return Check(name="Drift", passed=True, detail="The errors show no clear trend with date.")
