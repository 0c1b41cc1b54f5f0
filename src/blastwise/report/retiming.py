"""Presents the result of a search for firing times."""

from typing import TYPE_CHECKING, Any

import pandas as pd

from blastwise.formatting import format_amount
from blastwise.limits.rule import format_count
from blastwise.planning.retiming.search import Retiming
from blastwise.report.charge import PlanningPresenter
from blastwise.report.presenter import (
    IMAGE_SUFFIXES,
    REPORT_SUFFIXES,
    TABLE_SUFFIXES,
    SiteLayout,
    TextBlock,
    TextTable,
)

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_COMPARISON_LABELS = {
    "charge_per_delay": "Charge per delay",
    "max_charge": "Largest charge per delay",
    "hole_interval": "Usual hole interval",
    "row_interval": "Usual row interval",
    "duration": "Duration",
}


class RetimingPresenter(PlanningPresenter[Retiming]):
    """Presents a `Retiming`."""

    suffixes = REPORT_SUFFIXES + TABLE_SUFFIXES + IMAGE_SUFFIXES

    @property
    def headline(self) -> str:
        result = self.result
        if not result.changed:
            return f"Keep the timing: the governing bound is {result.after:.0%} of its limit"
        return (
            f"Retime {format_count(result.changed, 'hole')}: expect at least {result.gain:.0%} "
            f"less vibration{' (simulated)' if result.simulated else ''}"
        )

    def describe_verdict(self) -> str:
        """Return what a plan with the advised times says."""
        result = self.result
        text = f"With these times the whole shot is a {result.verdict}"
        if result.changed:
            text += f", and the governing bound is {result.after:.0%} of its limit"
        share = f"{result.before:.0%} of its limit ({result.governing_outcome.name})"
        return f"{text}. As planned, {result.governed_by} governs, with a bound at {share}."

    def format_comparison(self) -> list[tuple[str, str, str]]:
        """Return the rows of the result's ``comparison``: a label, and amounts before and after."""
        rows = []
        for name, values in self.result.comparison.iterrows():
            unit = self.result.original.unit if "charge" in name else "ms"
            before, after = (format_amount(round(value, 2), unit, exact=True) for value in values)
            rows.append((_COMPARISON_LABELS[name], before, after))
        return rows

    def build_text(self) -> list[TextBlock]:
        return [
            self.headline,
            self.describe_verdict(),
            "",
            TextTable(("", "As planned", "Retimed"), self.format_comparison()),
            "",
            *self.result.notes,
        ]

    def to_dict(self) -> dict[str, Any]:
        result = self.result
        return {
            "before": result.before,
            "after": result.after,
            "gain": result.gain,
            "verdict": result.verdict,
            "changed": result.changed,
            "message": self.headline,
            "method": result.method,
            "simulated": result.simulated,
            "governed_by": result.governed_by,
            "unit": result.original.unit,
            "comparison": result.comparison.to_dict("index"),
            "holes": result.holes.table[["hole", "firing_time"]].to_dict("records"),
            "trials": result.trials.to_dict("records"),
            "notes": result.notes,
        }

    def to_frame(self) -> pd.DataFrame:
        """Return the plan in its own columns and units, with the new times and connectors."""
        return self.result.holes.raw.copy()

    def build_site_layout(self) -> SiteLayout:
        return self.build_receptor_layout(self.result.governed_by)

    def draw_figure(self) -> Figure:
        from blastwise.report.figures.planning import draw_retiming_figure

        return draw_retiming_figure(self.result)

    def render_report(self) -> str:
        return self.render_template("retiming.html", figure=self.draw_figure())
