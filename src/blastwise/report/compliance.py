"""The presenter of a compliance check."""

import datetime
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import pandas as pd

from blastwise.diagnostics import Message, OptionHint, format_plain_text, select_ignored_input_notes
from blastwise.formatting import format_amount, format_name_list, format_number
from blastwise.limits.evaluation import HALF_CYCLE_REASONS
from blastwise.limits.measurements import READING_ROLES
from blastwise.limits.result import Compliance
from blastwise.limits.rule import EXCEEDS, STATUSES, Limit, format_count
from blastwise.quantities import LIMITED_OUTCOMES, PPV, Outcome, format_role_label, get_outcome
from blastwise.records.table import BELOW_TRIGGER, OVER_RANGE
from blastwise.report.counting import TallyPresenter
from blastwise.report.presenter import (
    REPORT_SUFFIXES,
    TABLE_SUFFIXES,
    Presenter,
    SiteLayout,
    TextBlock,
    TextTable,
    create_presenter,
)

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from blastwise.site.review import Review

type TextRow = dict[str, str]
"""A row of a display table: its formatted cells, by header."""

STATUS_LABELS = {"passes": "Passes", "exceeds": "Exceeds", "cannot_compare": "Cannot compare"}
MAX_REPORT_ROWS = 500
MAX_LISTED_READINGS = 5000
"""The length of a report's list of every blast."""
MAX_PRINTED_ROWS = 20
_NUMBER_WORDS = ("no", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
_MAX_LISTED_NAMES = 8


def list_filled_columns(rows: list[TextRow]) -> list[str]:
    """Return the headers that have a non-empty cell."""
    return [header for header in rows[0] if any(row[header] for row in rows)] if rows else []


def build_text_table(rows: list[TextRow]) -> TextTable:
    """Return ``rows`` as a table without its empty columns."""
    headers = list_filled_columns(rows)
    return TextTable(headers, [[row[header] for header in headers] for row in rows])


class CompliancePresenter(Presenter[Any]):
    """Presents a `Compliance`, followed by any ``review`` of a model on the same readings."""

    suffixes = REPORT_SUFFIXES + TABLE_SUFFIXES
    notebook_template = "notebook/compliance.html"
    report_template: ClassVar[str] = "compliance.html"
    missing_text: ClassVar[str] = ""
    """Stands for a cause or an action that is not recorded."""

    def __init__(self, result: Compliance, review: Review | None = None) -> None:
        super().__init__(result)
        self.review = review

    @property
    def headline(self) -> str:
        result = self.result
        if not result.blasts and result.readings.empty:
            if result.verdict == "passes":
                return "No blast is recorded in this period"
            return "Cannot compare: the records do not cover this period"
        findings = self._describe_exceedances()
        # An undecided count is led by its exceedances, and `describe_counts` has the verdict.
        is_undecided = findings and result.verdict == "cannot_compare"
        sentences = findings if is_undecided else [self.describe_verdict(), *findings]
        tallies = result.counting.values()
        if result.verdict == "passes" and any(tally.worst > tally.allowed for tally in tallies):
            sentences.append("Earlier blasts have more exceedances than the count allows so far")
        if result.not_judged:
            sentences.append("Airblast was not judged: it has no readings")
        return ". ".join(sentences)

    @property
    def subject(self) -> Sequence[object]:
        result = self.result
        days = result.readings["date"].dropna().dt.date
        if len(days) or (result.start and result.end):
            return [result.start or days.min(), "to", result.end or days.max()]
        return super().subject

    def format_repr(self) -> str:
        result = self.result
        counts = ", ".join(f"{status}={getattr(result, status)}" for status in STATUSES)
        return f"<Compliance with {result.limit.name}: {result.verdict} ({counts})>"

    def build_text(self) -> list[TextBlock]:
        result = self.result
        blocks: list[TextBlock] = [self.headline, self.describe_counts(), *self.list_alerts()]
        if result.start or result.end:
            blocks.append(f"Period: {self.describe_period()}. Blasts: {result.blasts:,}.")
        blocks += self.describe_limits()
        blocks += [tally.words for tally in result.counting.values()]
        blocks += self._build_record_text()
        if rows := self.build_reading_rows(MAX_PRINTED_ROWS):
            blocks += ["", build_text_table(rows)]
        if (omitted_count := len(result.readings) - MAX_PRINTED_ROWS) > 0:
            blocks.append(
                Message(
                    t"The worst come first. {omitted_count:,} more rows: add "
                    t"{OptionHint('output', 'FILE.csv')} for them all."
                )
            )
        # Ignored input has already been printed as warnings.
        warnings = select_ignored_input_notes(result.notes)
        blocks += [note for note in result.notes if note not in warnings]
        if self.review:
            blocks += create_presenter(self.review).build_text()
        return blocks

    def to_dict(self) -> dict[str, Any]:
        result = self.result
        overrides = [
            applied.limit.to_dict()
            | {"outcome": applied.criterion.role, "monitors": applied.monitors}
            for applied in result.applied
            if applied.is_override
        ]
        data = {
            **{status: getattr(result, status) for status in STATUSES},
            "verdict": result.verdict,
            "fourier_verdict": result.fourier_verdict,
            "limit": result.limit.to_dict(),
            "own_limits": overrides,
            "unit": result.unit,
            "units": result.units,
            "from": result.start and result.start.isoformat(),
            "to": result.end and result.end.isoformat(),
            "blasts": result.blasts,
            "without_reading": _to_json_records(result.without_reading),
            "not_judged": [outcome.role for outcome in result.not_judged],
            "counting": {
                key: TallyPresenter(tally).to_dict() for key, tally in result.counting.items()
            },
            "notes": result.notes,
            "exceedances": _to_json_records(result.list_exceedances().drop(columns="blast_number")),
            "instruments": _to_json_records(result.list_instruments()),
            "monitors": _to_json_records(result.by_monitor()),
            "readings": _to_json_records(pd.concat([result.row_numbers, result.readings], axis=1)),
            "half_cycles": _to_json_records(result.half_cycles.join(result.row_numbers)),
        }
        if self.review:
            data["review"] = self.review.to_dict()
        return data

    def to_frame(self) -> pd.DataFrame:
        """Return a row for each reading, by its index, and then for each blast with no reading."""
        result, details = self.result, self.result.reading_details
        table = pd.concat([details["row"], result.readings, details["distance"]], axis=1)
        table = table.drop(columns=table.filter(regex="_reason$").columns).rename_axis(None)
        table["charge"] = result.blast_table["charge"].reindex(details["blast_number"]).to_numpy()
        table["reason"] = table["reason"].map(format_plain_text)
        if len(blasts := result.without_reading.rename(columns={"time": "date"})):
            blasts = blasts.assign(status="cannot_compare", reason="The blast has no reading")
            table = table.astype({"row": "Int64", "rank": "Int64"})
            table = pd.concat([table, blasts.set_axis(-1 - blasts.index)])
        for outcome in LIMITED_OUTCOMES:
            name = f"{outcome.role}_censoring"
            table[name] = table[name].map(
                {BELOW_TRIGGER: "below trigger", OVER_RANGE: "over range"}
            )
        headers = _build_frame_headers(result.units)
        empty = [name for name in headers if name != "frequency" and table[name].isna().all()]
        table = table.drop(columns=empty).rename(columns=headers)
        return table.join(_select_forecast_columns(self.review)) if self.review else table

    def build_site_layout(self) -> SiteLayout:
        readings, column = self.result.readings, self.result.columns.get("monitor_x")
        points = self.result.reading_details.join(readings["monitor"])
        marked = readings["monitor"][readings["status"] == "exceeds"].dropna().tolist()
        return SiteLayout(points, column and column.unit, marked, "Exceedance")

    def draw_figure(self) -> Figure:
        from blastwise.report.figures.compliance import draw_compliance_figure

        return draw_compliance_figure(self.result)

    def render_report(self) -> str:
        from blastwise.report.figures import compliance as figures

        result = self.result
        charted = figures.find_charted_criterion(result)
        return self.render_template(
            self.report_template,
            review=self.review,
            max_rows=MAX_REPORT_ROWS,
            max_listed_readings=MAX_LISTED_READINGS,
            charted=charted,
            frequency_figure=figures.draw_frequency_figure(result) if charted else None,
            timeline_figure=figures.draw_timeline_figure(result) if len(result.readings) else None,
        )

    def describe_counts(self) -> str:
        """Return how many readings have each status, and which blasts have no reading."""
        result = self.result
        text = (
            f"Readings: {result.passes:,} within the limit, {result.exceeds:,} over it, "
            f"{result.cannot_compare:,} that cannot be compared."
        )
        blasts = result.without_reading.itertuples()
        if names := [str(blast.blast) or _format_time(blast.time) for blast in blasts]:
            count = format_count(len(names), "logged blast")
            text += f" No reading for {count}: {format_name_list(names, _MAX_LISTED_NAMES)}."
        if result.verdict == "cannot_compare" and result.exceeds:
            text += f" Compliance with {self._format_limit_name()} is not yet established."
        return text

    def list_alerts(self) -> list[str]:
        """Return any further findings that belong beside the verdict."""
        return []

    def describe_evidence(self) -> str:
        """Return the numbers of readings, blasts and monitors, as a sentence."""
        result = self.result
        readings = format_count(len(result.readings), "reading")
        text = f"{readings} of {format_count(result.blasts, 'blast')}"
        if monitor_count := result.readings["monitor"].nunique():
            text += f", at {format_count(monitor_count, 'monitor')}"
        limited_outcomes = [applied.criterion.outcome for applied in result.applied]
        for outcome in result.outcomes:
            if outcome not in limited_outcomes:
                text += f". {outcome.name} is listed for information: no limit was applied to it"
        return f"{text}."

    def build_exceedance_rows(self, max_rows: int) -> list[TextRow]:
        """Return the exceedances in firing order, each with its cause and action."""
        rows = []
        for exceedance in self.result.list_exceedances().head(max_rows).itertuples():
            fields = self.result.readings.loc[exceedance.Index].dropna()
            cells = self._build_reading_row(
                exceedance.Index, fields, get_outcome(exceedance.outcome)
            )
            names = ("Row", "Blast", "Date", "Monitor", "Value", "Limit")
            rows.append(
                {name: cells[name] for name in names}
                | {
                    "Cause": exceedance.cause or self.missing_text,
                    "Action": exceedance.action or self.missing_text,
                }
            )
        return rows

    def build_instrument_rows(self, max_rows: int) -> list[TextRow]:
        """Return each monitor's instruments; none if no serial number or calibration is known."""
        instruments = self.result.list_instruments()
        if instruments[["serial", "calibration"]].eq("").all(axis=None):
            return []
        return [
            {
                "Monitor": row.monitor,
                "Serial number": row.serial or "Not recorded",
                "Calibration date": row.calibration or "Not recorded",
                "Readings": format_number(row.readings),
                "In use": _format_days(row.first, row.last),
            }
            for row in instruments.head(max_rows).itertuples()
        ]

    def _build_record_text(self) -> list[TextBlock]:
        """Return the tables of causes and of instruments, where they add to that of readings."""
        exceedances = self.build_exceedance_rows(MAX_PRINTED_ROWS)
        if not any(row["Cause"] or row["Action"] for row in exceedances):
            exceedances = []
        blocks: list[TextBlock] = []
        for rows in filter(None, (exceedances, self.build_instrument_rows(MAX_PRINTED_ROWS))):
            blocks += ["", build_text_table(rows)]
        return blocks

    def describe_period(self) -> str:
        """Return the dates that were requested, or else those of the readings."""
        start, end, dates = self.result.start, self.result.end, self.result.readings["date"]
        bounds = (start or dates.min(), end or dates.max())
        if any(map(pd.isna, bounds)) and (start or end):
            return f"from {start}" if start else f"up to {end}"
        return _format_days(*bounds)

    def list_overrides(self) -> list[tuple[str, Limit]]:
        """Return where each override applies, and its limit with only the applied criterion."""
        overrides = []
        for applied in self.result.applied:
            if applied.is_override:
                monitors = format_name_list(applied.monitors, _MAX_LISTED_NAMES)
                owner = monitors or format_count(len(applied.rows), "reading")
                overrides.append((owner, applied.limit.isolate_criterion(applied.criterion)))
        return overrides

    def describe_limits(self) -> list[str]:
        """Return a line for each limit, with its conditions."""
        limits = [(f"Limit at {owner}", limit) for owner, limit in self.list_overrides()]
        if self.result.limit.describe():
            limits.insert(0, ("Common limit" if limits else "Limit", self.result.limit))
        return [f"{title}: {limit.describe()} {limit.note}".strip() for title, limit in limits]

    def list_source_facts(self) -> dict[str, str]:
        """Return the report's period and date, and the source column and unit of each quantity."""
        result = self.result
        facts = {
            "Period": self.describe_period() or "The records have no dates",
            "Blasts": f"{result.blasts:,}, with {format_count(len(result.readings), 'reading')}",
        }
        roles = {"charge", "distance"}
        roles.update(*(READING_ROLES[applied.criterion.outcome] for applied in result.applied))
        for role, column in result.columns.items():
            if role in roles or role.startswith("frequency"):
                unit = f"in {column.unit}" if column.unit else "with no unit stated"
                facts[format_role_label(role)] = f"From “{column.header}”, {unit}"
        return facts | {"Report made on": datetime.date.today().isoformat()}

    def build_reading_rows(
        self, max_readings: int, outcomes: Collection[Outcome] = LIMITED_OUTCOMES
    ) -> list[TextRow]:
        """Return the worst readings, with a row for each of the judged ``outcomes``."""
        rows = []
        for key, reading in self.result.readings.nsmallest(max_readings, "rank").iterrows():
            fields = reading.dropna()
            judged = [outcome for outcome in outcomes if f"{outcome.role}_status" in fields]
            judged.sort(key=lambda outcome: -STATUSES.index(fields[f"{outcome.role}_status"]))
            for outcome in judged:
                rows.append(self._build_reading_row(key, fields, outcome))
                if outcome is PPV and key in self.result.half_cycles.index:
                    rows += self._build_other_channel_rows(key, rows[-1])
        return rows

    def build_monitor_rows(self, max_rows: int) -> list[TextRow]:
        """Return the summary by monitor, the worst first."""
        rows, outcomes = [], self.result.outcomes
        for _, monitor in self.result.by_monitor().head(max_rows).iterrows():
            fields = monitor.dropna()
            row = {
                "Monitor": fields["monitor"] or "Not named",
                "Readings": format_number(fields["readings"]),
            }
            for outcome in outcomes:
                row |= self._build_monitor_cells(fields, outcome)
            rows.append(row | {"Cannot compare": format_number(fields["cannot_compare"])})
        return rows

    def build_blast_rows(self, max_rows: int) -> list[TextRow]:
        """Return every blast with its readings. Each row names its blast, for a page break."""
        table, units = self.result.by_blast().head(max_rows), self.result.units
        rows, outcomes = [], self.result.outcomes
        for _, cells in table.iterrows():
            fields = cells.dropna()
            default_name = "" if "time" in fields else f"No. {fields['number']}"
            row = {
                "Blast": str(fields.get("blast") or default_name),
                "Fired": _format_time(fields.get("time")),
                format_role_label("charge", units["charge"]): _format_cell(fields.get("charge")),
            }
            default_monitor = f"Row {fields['row']}" if "row" in fields else ""
            row["Monitor"] = str(fields.get("monitor", default_monitor))
            row[format_role_label("distance", units["distance"])] = _format_cell(
                fields.get("distance")
            )
            for outcome in outcomes:
                value, _ = _format_value_and_limit(fields, outcome)
                row[format_role_label(outcome.role, units[outcome.role])] = value
            rows.append(row | {"Status": _format_blast_status(fields, outcomes)})
        return rows

    def describe_verdict(self) -> str:
        """Return the verdict and the limit, without the exceedances' figures."""
        result, name = self.result, self._format_limit_name()
        text = f"{STATUS_LABELS[result.verdict]} {name}"
        if result.verdict == "cannot_compare":
            text = f"Cannot compare with {name}"
        if result.not_judged:
            text += f" for ground vibration{' only' if result.verdict == 'passes' else ''}"
        if result.verdict == "cannot_compare" and (gaps := self._describe_gaps()):
            text += f": {gaps}"
        return text

    def _format_limit_name(self) -> str:
        overrides = [applied.is_override for applied in self.result.applied]
        if not any(overrides) and not self.result.limit.airblast_origin:
            return self.result.limit.label
        return "the monitors' own limits" if overrides and all(overrides) else "the limits"

    def _describe_gaps(self) -> str:
        """Return how many readings are inconclusive, and how many blasts have none."""
        result = self.result
        gaps = (
            (result.cannot_compare, "inconclusive reading", ""),
            (len(result.without_reading), "blast", " with no reading"),
        )
        return " and ".join(_spell_count(count, noun) + tail for count, noun, tail in gaps if count)

    def _describe_exceedances(self) -> list[str]:
        """Return each outcome's exceedances, its worst one, and the allowance that they use."""
        result, sentences = self.result, []
        for role, exceedances in result.list_exceedances().groupby("outcome", sort=False):
            outcome = get_outcome(role)
            text = _spell_count(len(exceedances), f"{_format_outcome_name(outcome)} exceedance")
            if (blast_count := exceedances["blast_number"].nunique()) < len(exceedances):
                text += f" in {_spell_count(blast_count, 'blast')}"
            worst = "the worst " if len(exceedances) > 1 else ""
            sentences.append(
                f"{text[0].upper()}{text[1:]}, {worst}{self._describe_worst(exceedances)}"
            )
            tallies = [
                tally for tally in result.counting.values() if tally.subject.outcome is outcome
            ]
            for presenter in map(TallyPresenter, tallies):
                if usage := presenter.describe_usage():
                    sentences.append(f"{presenter.label}: {usage}" if tallies[1:] else usage)
        return sentences

    def _describe_worst(self, exceedances: pd.DataFrame) -> str:
        """Return the level and the day of the exceedance that is furthest over its limit."""
        ratios = (exceedances["value"] / exceedances["limit"]).fillna(0)
        worst = exceedances.iloc[ratios.argmax()]
        fields = self.result.readings.loc[worst.name].dropna()
        text = self._build_reading_row(worst.name, fields, get_outcome(worst["outcome"]))["Value"]
        text = text or "over range"
        if pd.isna(day := worst["date"]):
            return text
        has_several_years = self.result.readings["date"].dt.year.nunique() > 1
        return f"{text} on {day.day} {day:%B}{f' {day.year}' if has_several_years else ''}"

    def _build_reading_row(self, key: Any, fields: pd.Series, outcome: Outcome) -> TextRow:
        role, unit = outcome.role, self.result.units[outcome.role] or ""
        value, limit = _format_value_and_limit(fields, outcome)
        frequency = fields.get(f"{role}_frequency")
        return {
            "Row": str(self.result.row_numbers[key]),
            "Blast": str(fields.get("blast", "")),
            "Monitor": str(fields.get("monitor", "")),
            "Date": f"{fields['date']:%Y-%m-%d}" if "date" in fields else "",
            "Value": value and f"{value} {unit}".strip(),
            "Frequency": format_amount(frequency, "Hz") if frequency else "",
            "Limit": limit and f"{limit} {unit}".strip(),
            "Status": STATUS_LABELS[fields[f"{role}_status"]],
            "Reason": fields[f"{role}_reason"],
        }

    def _build_other_channel_rows(self, key: Any, governing_row: TextRow) -> list[TextRow]:
        """Return a row for each further channel of a waveform with a half cycle over the limit."""
        channels, unit = self.result.half_cycles.loc[[key]], self.result.unit or ""
        is_governing = channels["quantity"] == self.result.reading_details.at[key, "ppv_quantity"]
        channels = channels[(channels["status"] == "exceeds") & ~is_governing]
        return [
            {
                **governing_row,
                "Value": f"{_format_cell(channel.value)} {unit}",
                "Frequency": format_amount(channel.frequency, "Hz"),
                "Limit": f"{_format_cell(channel.limit)} {unit}",
                "Reason": f"{channel.quantity} {HALF_CYCLE_REASONS[EXCEEDS]}",
            }
            for channel in channels.sort_values("ratio", ascending=False).itertuples()
        ]

    def _build_monitor_cells(self, fields: pd.Series, outcome: Outcome) -> TextRow:
        name, unit = _format_outcome_name(outcome), self.result.units[outcome.role]
        highest, limit = _format_value_and_limit(fields, outcome, "highest")
        criteria = [applied.criterion for applied in self.result.applied]
        is_variable = any(
            criterion.outcome is outcome
            and (criterion.by_time or len(set(criterion.curve.values)) > 1)
            for criterion in criteria
        )
        limit_label = f"Lowest {name} limit" if is_variable else f"{outcome.name} limit"
        return {
            format_role_label(f"Highest {name}", unit): highest,
            format_role_label(limit_label, unit): limit,
            f"Over the {name} limit": limit and format_number(fields[f"{outcome.role}_exceeds"]),
        }


def _build_frame_headers(units: dict[str, str | None]) -> dict[str, str]:
    headers = {
        "frequency": "frequency (Hz)",
        "rank": "rank (1 is the worst)",
        "ppv_frequency": "PPV frequency (Hz)",
        "charge": format_role_label("charge", units["charge"]),
        "distance": format_role_label("distance", units["distance"]),
    }
    for outcome in LIMITED_OUTCOMES:
        role = outcome.role
        headers[f"{role}_value"] = format_role_label(role, units[role])
        headers[f"{role}_limit"] = format_role_label(f"{outcome.name} limit", units[role])
        headers[f"{role}_status"] = f"{outcome.name} status"
        headers[f"{role}_censoring"] = f"{outcome.name} below trigger or over range"
    return headers


def _select_forecast_columns(review: Review) -> pd.DataFrame:
    labels = {"measured": "measured", "median": "median", "upper": "95% bound on"}
    headers = {
        name: format_role_label(f"{label} {review.model.target}", review.model.unit)
        for name, label in labels.items()
    }
    return review.readings[[*labels, "outside_data"]].rename(columns=headers)


def _to_json_records(table: pd.DataFrame) -> Any:
    times = table.select_dtypes("datetime")
    table = table.assign(**{name: times[name].dt.strftime("%Y-%m-%dT%H:%M:%S") for name in times})
    return table.astype(object).where(table.notna(), None).to_dict("records")


def _format_value_and_limit(
    fields: pd.Series, outcome: Outcome, column: str = "value"
) -> tuple[str, str]:
    """Return a value and its limit, with enough significant figures to tell them apart."""
    value, limit = fields.get(f"{outcome.role}_{column}"), fields.get(f"{outcome.role}_limit")
    distinct = (n for n in range(4, 10) if format_number(value, n) != format_number(limit, n))
    figures = next(distinct, 4)
    sign = {BELOW_TRIGGER: "<", OVER_RANGE: ">"}.get(fields.get(f"{outcome.role}_censoring", 0), "")
    value_text = "" if value is None else sign + format_number(value, figures)
    return value_text, _format_cell(limit, figures)


def _format_blast_status(fields: pd.Series, outcomes: list[Outcome]) -> str:
    if "row" not in fields:
        return "No reading"
    label = STATUS_LABELS[fields["status"]]
    exceeded = [
        outcome for outcome in outcomes if fields.get(f"{outcome.role}_status") == "exceeds"
    ]
    if exceeded and len(outcomes) > 1:
        return f"{label} ({', '.join(map(_format_outcome_name, exceeded))})"
    return label


def _format_cell(value: Any, figures: int = 4) -> str:
    return "" if value is None else format_number(value, figures)


def _format_days(*days: Any) -> str:
    return " to ".join(dict.fromkeys(f"{day:%Y-%m-%d}" for day in days if pd.notna(day)))


def _spell_count(count: int, noun: str) -> str:
    number = _NUMBER_WORDS[count] if count < len(_NUMBER_WORDS) else f"{count:,}"
    return f"{number} {noun}" if count == 1 else f"{number} {noun}s"


def _format_time(time: Any) -> str:
    return "" if pd.isna(time) else f"{time:%Y-%m-%d %H:%M}".removesuffix(" 00:00")


def _format_outcome_name(outcome: Outcome) -> str:
    return outcome.name if outcome.name.isupper() else outcome.name.lower()
