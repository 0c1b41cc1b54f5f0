"""The presenters of a site's results: a return, an addition, a review and an estimate."""

from collections.abc import Sequence
from dataclasses import replace
from html import escape
from typing import TYPE_CHECKING, Any

import pandas as pd

from blastwise.diagnostics import Message, OptionHint
from blastwise.forecasting.evidence import MIN_BLASTS
from blastwise.formatting import format_amount, format_number
from blastwise.letterhead import Letterhead
from blastwise.limits import Compliance
from blastwise.quantities import format_role_label
from blastwise.report.compliance import STATUS_LABELS, CompliancePresenter, list_filled_columns
from blastwise.report.counting import TallyPresenter
from blastwise.report.presenter import (
    REPORT_SUFFIXES,
    TABLE_SUFFIXES,
    Presenter,
    SiteLayout,
    TextBlock,
    TextTable,
)
from blastwise.report.track_record import TrackRecordPresenter
from blastwise.report.wall import build_outcome_text

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from blastwise.site.complaint import Estimate  # noqa: F401
    from blastwise.site.ingest import IngestResult  # noqa: F401
    from blastwise.site.review import Review  # noqa: F401

MAX_PRINTED_ROWS = 20
MAX_ESTIMATE_MONITORS = 12
_RELATION_VERBS = {"under": "was under", "over": "was over", "across": "may have been over"}


class ReturnPresenter(CompliancePresenter):
    """Presents a `Return`: its compliance, with the site's receptors and track record."""

    report_template = "return.html"
    missing_text = "Not recorded"

    @property
    def letterhead(self) -> Letterhead | None:
        return self.result.letterhead

    def list_alerts(self) -> list[str]:
        return TrackRecordPresenter(self.result.track_record).describe_departures()

    def build_site_layout(self) -> SiteLayout:
        result, layout = self.result, super().build_site_layout()
        points = pd.concat([layout.points, result.receptor_positions])
        return replace(layout, points=points, unit=result.grid_unit)

    def build_text(self) -> list[TextBlock]:
        blocks = super().build_text()
        track_record = self.result.track_record
        if len(track_record.readings):
            blocks += [track_record.statement, *track_record.notes]
            blocks += build_outcome_text(track_record)
        blocks += filter(None, [TrackRecordPresenter(track_record).describe_issue_times()])
        blocks += [
            f"{format_role_label(role)}: {check.detail}"
            for role, check in track_record.check_coverage().items()
            if not check.passed
        ]
        if stopped := track_record.count_stopped_shots():
            headers = ["Planned blasts", "Fired", "The plan would stop", "The USBM law would stop"]
            rows = [[STATUS_LABELS[status], *counts.values()] for status, counts in stopped.items()]
            blocks += ["", TextTable(headers, rows)]
        return blocks

    def to_dict(self) -> dict[str, Any]:
        result = self.result
        dates = pd.to_datetime(result.forecasts["date"]).dt.strftime("%Y-%m-%d").astype(object)
        forecasts = result.forecasts.assign(date=dates.where(dates.notna(), None))
        return {
            "site": result.letterhead.site,
            **super().to_dict(),
            "receptors": result.receptors.to_dict("records"),
            "forecasts": forecasts.to_dict("records"),
            "track_record": result.track_record.to_dict(),
        }


class IngestResultPresenter(Presenter["IngestResult"]):
    """Presents an `IngestResult`."""

    @property
    def headline(self) -> str:
        return self.result.summary

    def format_repr(self) -> str:
        return f"<{self.headline} Verdict: {self.result.verdict}>"

    def render_notebook_view(self) -> str:
        return f"<pre>{escape(self.format_repr())}</pre>"

    def build_text(self) -> list[TextBlock]:
        result = self.result
        blocks: list[TextBlock] = ["Dry run: nothing was written."] if result.dry_run else []
        blocks.append(self.headline)
        if result.compliance and result.verdict:
            blocks += [
                f"Verdict on the new readings: {STATUS_LABELS[result.verdict]}.",
                "",
                _build_reading_table(replace(result.compliance, readings=result.readings)),
                "",
                *(tally.words for tally in result.compliance.counting.values()),
            ]
        blocks += TrackRecordPresenter(result.against_forecast).describe_departures()
        if len(result.against_forecast.readings):
            blocks += [
                result.against_forecast.statement,
                *build_outcome_text(result.against_forecast),
            ]
        blocks += [*result.notes, *result.against_forecast.notes]
        if result.dry_run and result.changes:
            hint = OptionHint("accept", "True")
            blocks.append(Message(t"These changes to the site's rows need {hint}."))
        return blocks

    def to_dict(self) -> dict[str, Any]:
        result = self.result
        names = ["added", "repeated", "corrected", "removed", "excluded", "logged", "verdict"]
        names += ["notes", "changes", "dry_run", "revision"]
        readings = result.readings
        if "date" in readings:
            readings = readings.astype({"date": str})
        counting = result.compliance.counting if result.compliance else {}
        return {name: getattr(result, name) for name in names} | {
            "readings": readings.to_dict("records"),
            "counting": {key: TallyPresenter(tally).to_dict() for key, tally in counting.items()},
            "against_forecast": result.against_forecast.to_dict(),
        }


def _build_reading_table(compliance: Compliance) -> TextTable:
    rows = CompliancePresenter(compliance).build_reading_rows(MAX_PRINTED_ROWS)
    headers = [header for header in list_filled_columns(rows) if header != "Row"]
    return TextTable(headers, [[row[header] for header in headers] for row in rows])


class ReviewPresenter(Presenter["Review"]):
    """Presents a `Review`."""

    notebook_template = "notebook/review.html"

    @property
    def headline(self) -> str:
        result = self.result
        if result.verdict == "refit":
            causes = " ".join(check.detail for check in result.checks if not check.passed)
            return f"Refit the model with these readings. {causes}"
        if result.verdict == "keep":
            return f"The {result.new_blasts:,} new blasts give no clear reason to refit the model."
        return (
            f"Too early to say whether to refit: that takes {MIN_BLASTS} blasts that the model "
            f"has not seen, with a measured reading. New blasts here: {result.new_blasts}."
        )

    def describe_coverage(self) -> str:
        """Return how often the upper bound held."""
        held = self.result.readings["held"]
        text = f"The 95% bound held for {held.sum():,.0f} of {held.count():,} readings."
        if inconclusive_count := held.isna().sum():
            text += f" {inconclusive_count:,} more, below trigger or over range, cannot tell."
        return text

    def format_repr(self) -> str:
        return f"<Review: {self.headline}>"

    def build_text(self) -> list[TextBlock]:
        result = self.result
        monitors = result.by_monitor()
        rows = [
            [row.monitor or "-", format_number(row.readings), row.over_bound, row.reads]
            for row in monitors.head(MAX_PRINTED_ROWS).itertuples()
        ]
        blocks: list[TextBlock] = [
            "",
            f"Against the forecasts of {result.model.label}:",
            self.headline,
            self.describe_coverage(),
            *result.notes,
            "",
            TextTable(["Monitor", "Readings", "Over the bound", "On average"], rows),
        ]
        if (count := len(monitors)) > MAX_PRINTED_ROWS:
            hint = OptionHint("json", "True")
            text = t"These read the highest of {count:,} monitors; {hint} has them all."
            blocks.append(Message(text))
        return blocks

    def to_dict(self) -> dict[str, Any]:
        result = self.result
        readings = result.readings.drop(columns=["blast", "date", "shift"]).reset_index()
        return {
            "verdict": result.verdict,
            "statement": self.headline,
            "unit": result.model.unit,
            "new_blasts": result.new_blasts,
            "checks": [check.model_dump() for check in result.checks],
            "by_monitor": result.by_monitor().to_dict("records"),
            "readings": readings.to_dict("records"),
            "notes": result.notes,
        }

    def draw_figure(self) -> Figure:
        from blastwise.report.figures.fit import draw_errors_figure

        return draw_errors_figure(self.result.model, self.result.readings)


class EstimatePresenter(Presenter["Estimate"]):
    """Presents an `Estimate`."""

    suffixes = REPORT_SUFFIXES + TABLE_SUFFIXES
    notebook_template = "notebook/estimate.html"

    @property
    def headline(self) -> str:
        return " ".join(self.describe_estimates())

    @property
    def subject(self) -> Sequence[object]:
        result = self.result
        return [result.blast or (result.time and result.time.date()), result.location]

    @property
    def letterhead(self) -> Letterhead | None:
        return self.result.letterhead

    def describe_blast(self) -> str:
        """Return a sentence with the blast's id, time, charge and distance, where recorded."""
        result = self.result
        text = f"Blast {result.blast} was fired" if result.blast else "The blast was fired"
        if result.time:
            text += f" on {result.time:%Y-%m-%d at %H:%M}".removesuffix(" at 00:00")
        if result.charge > 0:
            text += f", with {format_amount(result.charge, result.units.get('charge'))} per delay"
        if result.distance > 0:
            distance = format_amount(result.distance, result.units.get("distance"))
            text += f", {distance} from {result.location}"
        return f"{text}."

    def describe_estimates(self) -> list[str]:
        """Return a sentence with each outcome's level at the location."""
        return [
            f"{row.name} at {self.result.location} {self._describe_level(row)}."
            for row in self.result.estimates.itertuples()
        ]

    def _describe_level(self, row: Any) -> str:
        median, lower, upper = (
            format_amount(value, row.unit) for value in (row.median, row.lower, row.upper)
        )
        if row.measured:
            return f"was measured: {median}"
        if row.censoring < 0:
            return f"was under {upper}: the monitor there did not trigger"
        if row.censoring > 0:
            return f"was over {lower}, the range of the monitor there"
        return (
            f"is estimated at {median}, and lay between {lower} and {upper} with "
            f"{self.result.confidence:.0%} confidence"
        )

    def describe_comparisons(self, kind: str | None = None) -> list[str]:
        """Return a sentence for each comparison, or for those of ``kind``: "permit" or "damage"."""
        result = self.result
        comparisons = result.comparisons.reindex(
            columns=result.comparisons.columns.union(["range_stands"])
        )
        comparisons = comparisons[comparisons["kind"] == kind] if kind else comparisons
        sentences = [
            f"{format_role_label(row.outcome)} {self._describe_comparison(row)}"
            + (", by extrapolation." if row.outcome in result.extrapolated else ".")
            for row in comparisons.itertuples()
        ]
        if len(ranged := comparisons.dropna(subset="range_stands")):
            from blastwise.site.complaint import DAMAGE_FREQUENCY_RANGE

            low, high = DAMAGE_FREQUENCY_RANGE
            text = f"The frequency is unknown, so these ranges are for {low:g} to {high:g} Hz."
            if ranged["stands"].ne(ranged["range_stands"]).any():
                text += f" Below {low:g} Hz a standard’s level is lower, and may have been reached."
            sentences.append(text)
        return sentences

    def _describe_comparison(self, row: Any) -> str:
        if pd.notna(row.range_stands):
            verb = _RELATION_VERBS[row.range_stands].replace("been over", "reached")
            levels = f"{format_number(row.range_low)} to {format_amount(row.range_high, row.unit)}"
            return f"{verb} {levels}, the range of levels for cosmetic damage ({row.title})"
        level, verb = format_amount(row.level, row.unit), _RELATION_VERBS[row.stands]
        if row.by_frequency and self.result.frequency > 0:
            level += f" at {format_amount(self.result.frequency, 'Hz')}"
        elif row.by_frequency:
            level += " at its strictest frequency"
        if row.kind == "permit":
            return f"{verb} the permit's limit of {level}"
        return f"{verb} {level}, a published level for cosmetic damage ({row.title})"

    def build_text(self) -> list[TextBlock]:
        blocks: list[TextBlock] = [
            self.describe_blast(),
            *self.describe_estimates(),
            "",
            *self.describe_comparisons(),
            *self.result.notes,
        ]
        if self.result.estimated:
            blocks += ["", "This is an estimate from the monitors' readings, not a measurement."]
        return blocks

    def to_dict(self) -> dict[str, Any]:
        result = self.result
        return {
            "estimates": result.estimates.to_dict("records"),
            "comparisons": result.comparisons.to_dict("records"),
            "readings": result.readings.to_dict("records"),
            "blast": result.blast,
            "charge": result.charge,
            "position": result.position,
            "place": result.location,
            "distance": result.distance,
            "confidence": result.confidence,
            "units": result.units,
            "notes": result.notes,
            "time": result.time and result.time.isoformat(),
        }

    def to_frame(self) -> pd.DataFrame:
        result = self.result
        return result.estimates.assign(
            blast=result.blast, place=result.location, confidence=result.confidence
        )

    def build_site_layout(self) -> SiteLayout:
        result = self.result
        unit = result.units.get("monitor_x") or result.units.get("distance")
        return SiteLayout(result.points, unit, [result.location], "Location of the complaint")

    def draw_figure(self) -> Figure:
        from blastwise.report.figures.site import draw_estimate_figure

        return draw_estimate_figure(self.result)

    def render_report(self) -> str:
        return self.render_template(
            "estimate.html", figure=self.draw_figure(), max_rows=MAX_ESTIMATE_MONITORS
        )
