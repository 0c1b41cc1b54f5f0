"""The presenters of a site model and of its predictions.

A report uses only what the model stores, so a reloaded model gives the same report.
"""

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, get_args

import numpy as np
import pandas as pd

from blastwise.forecasting.blast_outcomes import format_size_name
from blastwise.forecasting.columns import get_grid_unit
from blastwise.forecasting.effects import EffectCurve, compute_effect_curves
from blastwise.forecasting.evidence import CONFIDENCE, FOLD_COUNT, MIN_BLASTS, SUSPECT_KINDS, Score
from blastwise.forecasting.findings import format_count
from blastwise.forecasting.model import SiteModel
from blastwise.forecasting.model_file import serialize_model
from blastwise.formatting import format_amount, format_number, format_probability
from blastwise.models.laws import CHARGE_POWER, Law, UpperLine
from blastwise.models.learners import Learner
from blastwise.models.sample import from_working
from blastwise.quantities import format_role_label
from blastwise.records import Records
from blastwise.records.table import format_rows
from blastwise.report.basis import describe_method
from blastwise.report.presenter import (
    REPORT_SUFFIXES,
    TABLE_SUFFIXES,
    Presenter,
    SiteLayout,
    TextBlock,
    TextTable,
)

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from blastwise.planning.charge import ChargeLimit

MAX_COMPARISON_ROWS = 8
MAX_DRIVERS = 3
MIN_DRIVER_FRACTION = 0.2
"""An input is named as a driver if its effect is at least this fraction of the largest one."""
MAX_SIMILAR_ERROR_RATIO = 1.05
MAX_PRINTED_PREDICTIONS = 200
_SCHEME_TITLES = {"next blasts": "The next blasts", "new place": "A place never monitored"}
_SCHEME_PHRASES = {"next blasts": "for the next blasts", "new place": "at a place never monitored"}


def fit_report(model: SiteModel, charge: ChargeLimit | None = None) -> str:
    """Return a model's report as one self-contained HTML page, led by any ``charge`` limit."""
    return SiteModelPresenter(model, charge).render_report()


def format_target_label(model: SiteModel) -> str:
    """Return the target with its unit, for an axis."""
    if percentile := model.evidence.size_percentile:
        return format_role_label(f"Fragment size {format_size_name(percentile)}", model.unit)
    if model.target != "ppv":
        return format_role_label(model.target, model.unit)
    # Avoid the two pairs of brackets in "PPV (vector sum) (mm/s)".
    return format_role_label(model.label.replace(" (", ", ").removesuffix(")"), model.unit)


def format_scaled_distance_label(model: SiteModel) -> str:
    """Return the label of scaled distance, with its root and any units."""
    root = "√" if CHARGE_POWER[model.require_vibration().name] == 1 / 2 else "∛"
    distance, charge = model.units["distance"], model.units["charge"]
    unit = f"{distance}/{root}{charge}" if distance and charge else None
    return format_role_label(f"Scaled distance R/{root}W", unit)


def build_held_out_readings(model: SiteModel) -> pd.DataFrame:
    """Return the stored readings with ``measured``, ``median`` and ``upper``, as in a review."""
    readings = model.evidence.readings.to_frame()
    return readings.assign(
        measured=readings[model.target],
        median=readings["held_out_median"],
        upper=readings["held_out_upper"],
    )


class SiteModelPresenter(Presenter[SiteModel]):
    """Presents a `SiteModel`. A ``charge`` limit is shown in its report and its figure."""

    suffixes = (*REPORT_SUFFIXES, ".json", *TABLE_SUFFIXES)
    notebook_template = "notebook/model.html"

    def __init__(self, result: SiteModel, charge: ChargeLimit | None = None) -> None:
        super().__init__(result)
        self.charge = charge

    @property
    def headline(self) -> str:
        model = self.result
        return f"{model.target} by {model.chosen}, from {model.evidence.rows_used} rows"

    @property
    def is_tested(self) -> bool:
        """Whether there were enough blasts for the held-out scores to mean anything."""
        return self.result.evidence.blasts >= MIN_BLASTS

    def format_repr(self) -> str:
        return f"<SiteModel: {self.headline}>"

    def describe_law(self, law: Law | None = None) -> str:
        """Return the equation of ``law``, by default the site law, with its constants and units."""
        model = self.result
        law = law or model.site_law
        if law is None:
            return ""
        constants = ", ".join(
            f"{letter} = {format_number(value, 4)}" for letter, value in law.constants.items()
        )
        amplitude = model.outcome.amplitude
        units = {
            amplitude: "Pa" if model.scale == "decibel" else model.unit,
            "R": model.units["distance"],
            "W": model.units["charge"],
        }
        unit_text = ", ".join(
            f"{name} in {unit or 'the records’ unit'}" for name, unit in units.items()
        )
        if not law.prior_source:
            basis = f"r² = {law.r2:.4f}"
        elif model.evidence.rows_used:
            basis = f"from {law.prior_source} and these records"
        else:
            basis = f"from {law.prior_source}"
        return f"{amplitude} = {law.form.equation} with {constants}, {basis} ({unit_text})"

    def describe_error(self) -> str:
        """Return the chosen model's held-out error and coverage, in sentences."""
        evidence = self.result.evidence
        if evidence.expected is None or not self.is_tested:
            amount = "too few" if evidence.blasts else "no"
            return f"There are {amount} blasts to test it on, so its bound is a cautious one."
        sentences = [
            f"On held-out blasts its typical error is {self.format_error(evidence.expected)}, and "
            f"its 95% bound held for {evidence.expected.coverage:.0%} of readings."
        ]
        if evidence.trials:
            errors = ", and ".join(
                f"{self.format_error(trial.score)} {_SCHEME_PHRASES[trial.name]}"
                for trial in evidence.trials
            )
            sentences.append(f"The error is {errors}.")
        if evidence.lacks_skill:
            ratio = max(check.error_ratio or 0 for check in evidence.checklist)
            sentences.append(
                f"It is worse than always forecasting the average, with {ratio:.0%} of that error."
                if ratio > MAX_SIMILAR_ERROR_RATIO
                else "It has no clear skill: it may be no better than forecasting the average."
            )
        return " ".join(sentences)

    def describe_method(self) -> str:
        """Return what gives the forecasts, as a sentence."""
        return f"Forecasts are from {describe_method(self.result)}."

    def describe_checklist(self) -> str:
        """Return how many checks passed, and the names of the others."""
        checklist = self.result.evidence.checklist
        failed = [check.name.lower() for check in checklist if not check.passed]
        text = f"Checklist: {len(checklist) - len(failed)} of {len(checklist)} checks passed."
        return f"{text} To review: {', '.join(failed)}." if failed else text

    def describe_size(self) -> str:
        """Return which fragment size is forecast, or "" for any other target."""
        if percentile := self.result.evidence.size_percentile:
            name = format_size_name(percentile)
            return f"The size is {name}: {percentile:g}% of the rock, by mass, is smaller."
        if self.result.target == "fragmentation":
            return "The records do not all say whether the size is X50 or P80."
        return ""

    @cached_property
    def effect_curves(self) -> list[EffectCurve]:
        """A pattern model's effect curves, if there were enough blasts to test it."""
        return compute_effect_curves(self.result) if self.is_tested else []

    def describe_drivers(self) -> str:
        """Return the numeric inputs that move the forecast most. The findings cover categories."""
        model = self.result
        curves = [curve for curve in self.effect_curves if curve.name not in model.categories]
        clauses = []
        for curve in curves[:MAX_DRIVERS]:
            if curve.span > MIN_DRIVER_FRACTION * self.effect_curves[0].span:
                low, high = (
                    format_amount(float(curve.values[index]), model.units[curve.name])
                    for index in (curve.medians.argmin(), curve.medians.argmax())
                )
                change = format_amount(float(f"{curve.span:.2g}"), model.unit)
                label = format_role_label(curve.name)
                clauses.append(f"{label} from {low} to {high} adds {change}")
        caveat = " (tentative)" if model.evidence.lacks_skill else ""
        return f"Main numeric drivers{caveat}: {'; '.join(clauses)}." if clauses else ""

    def format_error(self, score: Score) -> str:
        """Return a score's error as a factor, in decibels, or in the records' unit."""
        match self.result.scale:
            case "log":
                return f"a factor of {math.exp(score.error):.2f}"
            case "decibel":
                return f"{score.rmse:.1f} dB"
        return format_amount(score.rmse, self.result.unit)

    def describe_sample_size(self, noun: str) -> str:
        """Return a phrase such as ``120 readings of 20 blasts``."""
        evidence = self.result.evidence
        rows = format_count(evidence.rows_used, noun)
        return f"{rows} of {format_count(evidence.blasts, 'blast')}"

    def build_text(self) -> list[TextBlock]:
        model, evidence = self.result, self.result.evidence
        blocks: list[TextBlock] = [
            f"{model.label}: {self.describe_sample_size('row')} used, "
            f"{evidence.rows_set_aside:,} set aside."
        ]
        if model.site_law:
            blocks.append(f"Site law: {self.describe_law()}")
        blocks.append(f"{self.describe_method()} {self.describe_error()}")
        blocks += [*filter(None, (self.describe_size(), self.describe_drivers())), ""]
        blocks += [*evidence.findings, self.describe_checklist()]
        blocks += ["", f"Appendix. Model: {model.chosen}."]
        return [*blocks, self._build_comparison_table()] if self.is_tested else blocks

    def _build_comparison_table(self) -> TextTable:
        """Return the best scores, with the chosen model's and the baseline's."""
        model = self.result
        scores = [
            score
            for rank, score in enumerate(model.evidence.comparison)
            if rank < MAX_COMPARISON_ROWS or score.model in (model.chosen, "usbm", "linear")
        ]
        columns = {"Model": [score.model for score in scores]}
        if model.scale != "linear":
            columns["RMSE of ln"] = [f"{score.error:.3f}" for score in scores]
        columns[f"RMSE {model.unit or ''}"] = [format_number(score.rmse) for score in scores]
        columns["95% bound held"] = [f"{score.coverage:.0%}" for score in scores]
        columns[""] = [self._format_status(score) for score in scores]
        return TextTable(list(columns), list(zip(*columns.values(), strict=True)))

    def _format_status(self, score: Score) -> str:
        if score.model == self.result.chosen:
            return "chosen"
        return "" if score.eligible else "not monotone"

    def to_dict(self) -> dict[str, Any]:
        model, evidence = self.result, self.result.evidence
        content = {
            "target": model.target,
            "quantity": model.quantity,
            "units": model.units,
            "inputs": model.inputs,
            "categories": {name: list(item.levels) for name, item in model.categories.items()},
            "left_out": model.left_out,
            "rows_used": evidence.rows_used,
            "rows_set_aside": evidence.rows_set_aside,
            "blasts": evidence.blasts,
            "chosen": model.chosen,
            **evidence.model_dump(
                include={"expected", "trials", "comparison", "checklist", "findings"}
            ),
            "warnings": evidence.warnings,
        }
        if model.target == "fragmentation":
            content["size_percentile"] = evidence.size_percentile
        if self.effect_curves:
            content["effects"] = [
                {
                    "input": curve.name,
                    "values": np.array(curve.values).tolist(),
                    "medians": curve.medians.tolist(),
                }
                for curve in self.effect_curves
            ]
        if model.timing:
            scores = model.timing.model_dump(exclude={"inputs", "forecaster"})
            content["timing"] = {"used": model.uses_holes, **scores}
        if law := model.site_law:
            content["site_law"] = {
                "k": law.constants["K"],
                "slope": law.constants["b"],
                "r2": law.r2,
                "s": law.log10_scatter,
                "slope_error": law.standard_errors["b"],
            }
        return content

    def to_frame(self) -> pd.DataFrame:
        return self.result.comparison

    def encode_file(self, suffix: str) -> bytes:
        if suffix == ".json":
            return serialize_model(self.result).encode()
        return super().encode_file(suffix)

    def build_site_layout(self) -> SiteLayout:
        model = self.result
        return SiteLayout(model.evidence.readings.to_frame(), get_grid_unit(model.units))

    def draw_figure(self) -> Figure:
        from blastwise.report.figures.fit import draw_model_figure

        return draw_model_figure(self.result, self.charge)

    def render_report(self) -> str:
        from blastwise.forecasting.candidates import is_small_pattern_sample
        from blastwise.models.catalogue import CATALOGUE, GAUSSIAN_PROCESS, Calibration
        from blastwise.report.figures.fit import draw_effects_figure, draw_errors_figure
        from blastwise.report.figures.sensitivity import draw_sensitivity_figure

        model = self.result
        context = {"charge": self.charge, "main_figure": self.draw_figure()}
        if not model.evidence.rows_used:
            return self.render_template("published.html", **context)
        readings = build_held_out_readings(model)
        law = model.forecaster if isinstance(model.forecaster, Law) else model.site_law
        is_additive = law is not None and not isinstance(model.forecaster, Learner)
        candidate = CATALOGUE.get(model.chosen)
        return self.render_template(
            "fit.html",
            **context,
            errors_figure=draw_errors_figure(model, readings, agreement=law is not None),
            sensitivity_figure=draw_sensitivity_figure(model, is_additive=is_additive),
            effects_figure=self.effect_curves and draw_effects_figure(model, self.effect_curves),
            is_additive=is_additive,
            scheme_titles=_SCHEME_TITLES,
            ranges=self._list_ranges(readings),
            dates=_format_date_range(readings),
            law=law,
            laws={item.name: item for item in (law, model.site_law) if item}.values(),
            lines=self._compute_upper_lines(law, readings),
            fold_count=min(FOLD_COUNT, model.evidence.blasts),
            is_small_sample=model.chosen == GAUSSIAN_PROCESS
            and is_small_pattern_sample(model.scale, model.evidence.blasts),
            is_calibrated=candidate is None or candidate.calibration is not Calibration.FORMULA,
        )

    def list_timing_scores(self) -> list[tuple[str, Score | None, Score | None]]:
        """Return each held-out test's title, and its score without holes and with them."""
        evidence, timing = self.result.evidence, self.result.timing
        if timing is None:
            return []
        pairs = zip(evidence.trials, timing.trials, strict=False)
        return [
            ("Held-out blasts", evidence.expected, timing.expected),
            *((_SCHEME_TITLES[timed.name], untimed.score, timed.score) for untimed, timed in pairs),
        ]

    def group_excluded_rows(self) -> list[tuple[str | None, str | None, str, int, str]]:
        """Return the sheet, column, reason, count and rows of each cause of exclusion."""
        groups = defaultdict(list)
        for excluded in self.result.evidence.set_aside:
            groups[excluded.sheet, excluded.column, excluded.reason].append(excluded.row)
        # Every row is named, since a signed report accounts for them all.
        return [
            (*key, len(rows), format_rows(rows, most=len(rows))) for key, rows in groups.items()
        ]

    def group_suspects(self) -> list[tuple[str | None, str, str, str]]:
        """Return the sheet, column, description and rows of each kind of suspected error."""
        groups = defaultdict(set)
        for suspect in self.result.evidence.suspects:
            groups[suspect.sheet, suspect.column, SUSPECT_KINDS[suspect.kind]].add(suspect.row)
        return [(*key, format_rows(sorted(rows), most=len(rows))) for key, rows in groups.items()]

    def _list_ranges(self, readings: pd.DataFrame) -> list[tuple[str, float, float]]:
        """Return the label, minimum and maximum of each input and of the target."""
        model = self.result
        labels = {name: format_role_label(name, unit) for name, unit in model.units.items()}
        if model.site_law:
            labels["scaled_distance"] = format_scaled_distance_label(model)
        target_label = format_target_label(model)
        if len(readings) < model.evidence.rows_used:
            target_label += ", of the readings drawn"
        measured = readings["measured"][readings["censoring"] == 0]
        return [
            *((labels[name], *limits) for name, limits in model.ranges.items()),
            (target_label, measured.min(), measured.max()),
        ]

    def _compute_upper_lines(self, law: Law | None, readings: pd.DataFrame) -> dict[str, Any]:
        """Return a least-squares law's median and upper lines at the median charge and distance."""
        if law is None or law.prior_source:
            return {}
        model = self.result
        columns = {name: np.array([readings[name].median()]) for name in model.required_inputs}
        centre = law.forecast(columns).centre
        levels = {"median": centre}
        for line in get_args(UpperLine):
            levels[line] = law.compute_upper_line(columns, line, CONFIDENCE)
        lines: dict[str, Any] = {name: values[0] for name, values in columns.items()}
        lines["used"] = model.forecast(columns)["upper"][0]
        for name, level in levels.items():
            # Only a line that is parallel to the median is the same law with another K.
            is_parallel = law.form.logarithmic and name in ("median", "two-se", "normal")
            lines[name] = {
                "value": from_working(level, model.scale)[0],
                "k": law.constants["K"] * np.exp(level - centre)[0] if is_parallel else None,
            }
        return lines


def _format_date_range(readings: pd.DataFrame) -> str:
    if "date" not in readings or readings["date"].isna().all():
        return ""
    days = np.floor([readings["date"].min(), readings["date"].max()]).astype("datetime64[D]")
    return " to ".join(dict.fromkeys(map(str, days)))


@dataclass(frozen=True)
class Predictions:
    """The ``table`` that ``SiteModel.predict`` returned, with the arguments of that call."""

    model: SiteModel
    planned: Records | Mapping[str, Any]
    confidence: float
    limit: str | None
    table: pd.DataFrame


class PredictionsPresenter(Presenter[Predictions]):
    """Presents `Predictions`."""

    @property
    def headline(self) -> str:
        model, percentage = self.result.model, 100 * self.result.confidence
        return (
            f"{model.label}: median and one-sided {percentage:g}% upper bound for a new blast, "
            f"from {describe_method(model)}"
        )

    def build_text(self) -> list[TextBlock]:
        result, unit = self.result, self.result.model.unit
        table = result.table.head(MAX_PRINTED_PREDICTIONS)
        columns = {}
        if isinstance(result.planned, Records):
            columns["Row"] = result.planned.row_numbers[table.index].tolist()
        columns["Median"] = [format_amount(value, unit) for value in table["median"]]
        columns["Upper bound"] = [format_amount(value, unit) for value in table["upper"]]
        if result.limit:
            columns[f"Over {result.limit}"] = list(map(format_probability, table["chance"]))
        columns[""] = table["note"].tolist()
        return [self.headline, TextTable(list(columns), list(zip(*columns.values(), strict=True)))]

    def to_dict(self) -> dict[str, Any]:
        result, table = self.result, self.result.table
        if isinstance(result.planned, Records):
            table = table.assign(row=result.planned.row_numbers)
        return {
            "target": result.model.target,
            "unit": result.model.unit,
            "confidence": result.confidence,
            "predictions": table.to_dict("records"),
        }

    def to_frame(self) -> pd.DataFrame:
        """Return the user's table with the forecasts appended."""
        model, planned = self.result.model, self.result.planned
        inputs = planned.raw if isinstance(planned, Records) else pd.DataFrame([planned])
        headers = {
            name: format_role_label(f"{name} {model.target}", model.unit)
            for name in ("median", "upper")
        }
        added = self.result.table.rename(columns=headers)
        added.columns = [f"{name} (new)" if name in inputs else name for name in added]
        return inputs.join(added)
