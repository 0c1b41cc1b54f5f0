"""Presents the plan of one blast."""

import datetime
from collections.abc import Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import pandas as pd

from blastwise.diagnostics import Message, format_plain_text, get_codes, select_ignored_input_notes
from blastwise.formatting import format_amount, format_number, format_probability
from blastwise.planning.plan import Plan
from blastwise.quantities import AIRBLAST, LIMITED_OUTCOMES, format_role_label
from blastwise.report.charge import CSV_HINT, ChargeLimitPresenter, PlanningPresenter
from blastwise.report.explanation import ExplanationPresenter
from blastwise.report.presenter import SiteLayout, TextBlock, TextTable

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_PRINTED_DECKS = 20
_DECK_COLUMNS = ["hole", "hole_x", "hole_y", "firing_time", "charge", "allowed_charge"]


class PlanPresenter(PlanningPresenter[Plan]):
    """Presents a `Plan`."""

    notebook_template = "notebook/plan.html"

    @property
    def subject(self) -> Sequence[object]:
        charge = f"{self.result.charge:g}{self.problem.units['charge'] or ''}"
        date = self.problem.time or datetime.date.today()
        return [self.result.issued or charge, date.strftime("%Y-%m-%d")]

    @property
    def headline(self) -> str:
        """The verdict on one line. A go names what it does not cover."""
        plan, problem = self.result, self.problem
        charge = self.format_charge(round(plan.charge, 6))
        max_charge = self.format_charge(round(plan.max_charge, 6))
        if problem.blocked_receptors:
            return f"No-go: {self.describe_block()}"
        if plan.decks is not None and plan.verdict != "go":
            overcharged_count = plan.overcharged_decks["hole"].nunique()
            hole_count = plan.decks["hole"].nunique()
            noun = "hole" if hole_count == 1 else "holes"
            return f"No-go: deck or reduce {overcharged_count:,} of {hole_count:,} {noun}"
        if not plan.max_charge:
            return "No-go: no charge meets the limits"
        if plan.verdict != "go":
            return f"No-go: {charge} per delay is over the largest charge, {max_charge}"
        if plan.decks is not None:
            headline = f"Go: every hole is within its allowed charge, at {charge} per delay"
        elif problem.blast.charge is None:
            headline = f"Go, with at most {max_charge} per delay"
        else:
            headline = f"Go: {charge} per delay is within the largest charge, {max_charge}"
        cautions = self.list_cautions()
        return f"{headline} ({'; '.join(cautions)})" if cautions else headline

    def list_cautions(self) -> list[str]:
        cautions = [
            f"{outcome.name.lower()} was not assessed"
            for outcome in LIMITED_OUTCOMES
            if outcome not in self.problem.models and any(self.problem.limit_sets[outcome])
        ]
        if self.result.limit.outside_data:
            cautions.append("outside the data")
        if "ignored-rows" in get_codes(self.result.notes):
            cautions.append("some holes are left out")
        return cautions

    def describe_risk(self) -> str:
        """Return the probability that the planned charge exceeds any limit, or "" without one."""
        if not self.result.charge:
            return ""
        probability = format_probability(self.result.shot_probability)
        return f"Chance that any limit is exceeded anywhere: {probability}."

    def list_comparisons(self) -> list[str]:
        """Return the largest charge beside the USBM law's, and beside the last issued plan's."""
        plan = self.result
        law = "The USBM law"
        if AIRBLAST in self.problem.models:
            law += " (cube-root for airblast)"
        sentences = [
            f"{law} allows {self.format_charge(plan.usbm_charge)}, against this plan’s "
            f"{self.format_charge(round(plan.max_charge, 6))}. That is its one-sided "
            f"{100 * self.problem.confidence:g}% prediction bound at each receptor alone, without "
            "the permit’s count of exceedances or any ceiling on the charge."
        ]
        if change := plan.change:
            sentences.append(ExplanationPresenter(plan.explanation).describe_change(change))
        return sentences

    def format_repr(self) -> str:
        return f"<{self.headline}; governed by {self.result.governed_by}>"

    def build_text(self) -> list[TextBlock]:
        plan = self.result
        blocks = [
            self.headline,
            f"Governed by: {plan.governed_by}, "
            f"{ChargeLimitPresenter(plan.limit).describe_governing_limit()}",
            f"Forecasts at {self.format_charge(plan.charge)} per delay. "
            f"Bound: {self.describe_bounds()}.",
            *filter(None, [self.describe_risk()]),
            "",
            *self.build_receptor_text(plan.receptors),
            *self._build_advice_text(),
            "",
            *ExplanationPresenter(plan.explanation).build_text(),
            *self.list_comparisons(),
            *self.build_assumption_text(plan.limit.limits),
        ]
        if plan.issued:
            blocks.append(f"The forecast for blast {plan.issued} is kept in the site.")
        return blocks

    def _build_advice_text(self) -> list[TextBlock]:
        decks, unit = self.result.overcharged_decks, self.problem.units["charge"]
        if decks.empty:
            return []
        rows = [
            (
                deck.hole,
                format_number(deck.firing_time, 6),
                format_amount(deck.charge, unit),
                deck.advice,
            )
            for deck in decks.head(MAX_PRINTED_DECKS).itertuples()
        ]
        blocks: list[TextBlock] = ["", TextTable(("Hole", "Time (ms)", "Planned", "Advice"), rows)]
        if omitted_count := len(decks) - len(rows):
            blocks.append(
                Message(t"{omitted_count:,} more: add {CSV_HINT} for the shotfirer's whole table.")
            )
        return blocks

    def to_dict(self) -> dict[str, Any]:
        plan = self.result
        content = {
            "verdict": plan.verdict,
            "message": self.headline,
            "charge": plan.charge,
            **ChargeLimitPresenter(plan.limit).to_dict(),
            "receptors": plan.receptors.to_dict("records"),
            "issued": plan.issued,
            "shot_probability": plan.shot_probability,
            "usbm_charge": plan.usbm_charge,
            "explanation": ExplanationPresenter(plan.explanation).to_dict(),
            "change": asdict(change) if (change := plan.change) else None,
        }
        if plan.decks is not None and (holes := plan.holes) is not None:
            content["charge_per_delay"] = plan.charge
            content["holes"] = holes.to_dict("records")
            content["decks"] = plan.decks[_DECK_COLUMNS].to_dict("records")
        return content

    def to_frame(self) -> pd.DataFrame:
        """Return the receptors' forecasts, or a drill plan's decks for the shotfirer."""
        plan = self.result
        if plan.decks is None:
            frame = self.build_receptor_frame(plan.receptors, plan.charge)
            return frame.assign(verdict=plan.verdict)
        holes = self.problem.require_drill_plan()
        headers = {
            "hole": "Hole",
            **{
                role: format_role_label(role, holes.units[role])
                for role in ("hole_x", "hole_y", "firing_time")
            },
            "charge": format_role_label("Planned charge", holes.unit),
            "allowed_charge": format_role_label("Allowed charge", holes.unit),
            "advice": "Advice",
        }
        frame = plan.decks[list(headers)].rename(columns=headers).assign(Verdict=plan.verdict)
        if notes := select_ignored_input_notes(holes.notes):
            frame["Note"] = [" ".join(map(format_plain_text, notes)), *[""] * (len(frame) - 1)]
        return frame

    def encode_file(self, suffix: str) -> bytes:
        """Return a file's content. A drill plan's workbook has the receptors on a second sheet."""
        plan = self.result
        if suffix != ".xlsx" or plan.decks is None:
            return super().encode_file(suffix)
        from blastwise.io import encode_workbook

        receptors = self.build_receptor_frame(plan.receptors, plan.charge)
        return encode_workbook({"Holes": self.to_frame(), "Receptors": receptors})

    def build_site_layout(self) -> SiteLayout:
        return self.build_receptor_layout(self.result.governed_by)

    def draw_figure(self) -> Figure:
        from blastwise.report.figures.planning import draw_charge_figure, draw_plan_figure

        if self.result.decks is None:
            return draw_charge_figure(self.result.limit)
        return draw_plan_figure(self.result, self.result.decks)

    def render_report(self) -> str:
        figure = None if self.result.decks is None else self.draw_figure()
        return self.render_template("plan.html", figure=figure)
