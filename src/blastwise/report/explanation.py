"""Presents the steps from the site law to a charge, and the change since an issued plan."""

from typing import TYPE_CHECKING, Any

import pandas as pd

from blastwise.formatting import format_amount, format_number
from blastwise.models.laws import CHARGE_POWER
from blastwise.planning.explanation import Explanation, PlanChange
from blastwise.quantities import format_role_label
from blastwise.report.presenter import (
    IMAGE_SUFFIXES,
    TABLE_SUFFIXES,
    Presenter,
    TextBlock,
    TextTable,
)

if TYPE_CHECKING:
    from matplotlib.figure import Figure

STEP_LABELS = {
    "distance": "Distance",
    "limit": "Limit",
    "law": "Site law",
    "ground": "Ground at this receptor",
    "path": "Path from the blast",
    "drift": "Drift with time",
    "design": "Blast design",
    "timing": "Firing times",
    "model": "Model’s trend against the law’s",
    "scatter": "Scatter between blasts",
    "uncertainty": "Uncertainty of the law and the ground",
    "extrapolation": "Outside the recorded charges",
    "window": "Heaviest window against the governing one",
    "rounding": "Rounding down",
    "data_range": "Edge of the data, and rounding",
    "cap": "Cap: twice the largest charge fired",
    "ceiling": "Ceiling at this receptor (see the notes)",
    "drill_plan": "Other holes, and unconfirmed timing gain",
    "other_receptors": "Other receptors and limits",
    "count": "Permit’s count of exceedances",
}
MIN_LISTED_CHANGE = 0.005
"""A cause that changes the charge by less than this fraction is only in the JSON output."""


class ExplanationPresenter(Presenter[Explanation]):
    """Presents an `Explanation`."""

    suffixes = TABLE_SUFFIXES + IMAGE_SUFFIXES

    @property
    def headline(self) -> str:
        result = self.result
        return (
            f"From the site law’s {self.format_charge(result.law_charge)} to "
            f"{self.format_charge(result.limit.max_charge, exact=True)} at "
            f"{result.limit.governed_by}"
        )

    def format_charge(self, charge: float, *, exact: bool = False) -> str:
        """Return a charge with its unit."""
        return format_amount(charge, self.result.limit.problem.units["charge"], exact=exact)

    def describe_law(self) -> str:
        """Return the site law with its constants, and the scaled distances that it is used at."""
        result = self.result
        model, law, basis = result.limit.governing.model, result.law, result.basis
        root = "√" if CHARGE_POWER[law.name] == 1 / 2 else "∛"
        distance_unit, charge_unit = model.units["distance"], model.units["charge"]
        unit = distance_unit and charge_unit and f"{distance_unit}/{root}{charge_unit}"
        amplitude = format_role_label(
            model.outcome.amplitude, "Pa" if model.scale == "decibel" else model.unit
        )
        sources = [law.prior_source, basis["readings"] and f"{basis['readings']:,} readings"]
        text = (
            f"Site law: {amplitude} = K (R/{root}W)^−b, with K = {format_number(basis['k'], 4)} "
            f"and slope b = {format_number(basis['slope'], 4)}, from "
            f"{' and '.join(filter(None, sources))}. {result.limit.governed_by} is "
            f"{format_amount(basis['distance'], basis['distance_unit'])} away. The law’s median "
            f"meets its {format_amount(basis['allowed'], model.unit)} at a scaled distance of "
            f"{format_amount(self._get_scaled_distance(result.law_charge), unit)}"
        )
        if not result.planned_charge:
            return f"{text}."
        shot = format_amount(self._get_scaled_distance(result.planned_charge), unit)
        return f"{text}; this shot’s is {shot}."

    def _get_scaled_distance(self, charge: float) -> float | None:
        return float(self.result.compute_scaled_distance(charge)) if charge else None

    def list_steps(self) -> list[dict[str, Any]]:
        """Return each step's key, label and factor, with the charge that remains after it."""
        steps, charge = [], self.result.law_charge
        for step, factor in self.result.factors.items():
            charge *= factor
            steps.append(
                {"step": step, "label": STEP_LABELS[step], "factor": factor, "charge": charge}
            )
        return steps

    def build_step_table(self) -> TextTable:
        """Return the formatted steps, between the law's charge and the advised one."""
        result = self.result
        rows = [
            ("Site law’s median at the limit", "", self.format_charge(result.law_charge)),
            *(
                (step["label"], f"× {step['factor']:.3f}", self.format_charge(step["charge"]))
                for step in self.list_steps()
            ),
            ("Largest charge", "", self.format_charge(result.limit.max_charge, exact=True)),
        ]
        return TextTable(("Step", "Factor", "Charge per delay"), rows)

    def describe_change(self, change: PlanChange) -> str:
        """Return how the largest charge differs from an issued plan's, and the causes."""
        limit = self.result.limit
        before = self.format_charge(round(change.previous_charge, 1), exact=True)
        text = (
            f"The last issued plan (blast {change.blast}, issued {change.issued_at[:10]}) allowed "
            f"{before}, set by {change.previous_governed_by}; this one allows "
            f"{self.format_charge(limit.max_charge, exact=True)}, set by {limit.governed_by}."
        )
        if change.previous_basis is None:
            return f"{text} That plan stores no steps to compare."
        details = self._describe_basis_changes(change.previous_basis)
        causes = [
            f"{STEP_LABELS.get(step, step)}{details.get(step, '')} × {factor:.2f}"
            for step, factor in sorted(
                change.factors.items(), key=lambda item: min(item[1], 1 / item[1])
            )
            if abs(factor - 1) >= MIN_LISTED_CHANGE
        ]
        return f"{text} Charge factors, largest first: {'; '.join(causes)}." if causes else text

    def _describe_basis_changes(self, previous: dict[str, Any]) -> dict[str, str]:
        basis = self.result.basis

        def format_change(name: str, unit: str = "") -> str:
            return " to ".join(
                format_amount(item[name], item.get(unit)) for item in (previous, basis)
            )

        law = (
            f"K {format_change('k')}, slope {format_change('slope')}, readings "
            f"{format_change('readings')}"
        )
        if previous["outcome"] != basis["outcome"]:
            law = f"{format_role_label(basis['outcome'])} now governs"
        return {
            "distance": f" ({format_change('distance', 'distance_unit')})",
            "limit": f" ({format_change('allowed', 'unit')})",
            "law": f" ({law})",
        }

    def build_text(self) -> list[TextBlock]:
        return [self.describe_law(), "", self.build_step_table()]

    def to_dict(self) -> dict[str, Any]:
        result = self.result
        return result.basis | {
            "law_scaled_distance": self._get_scaled_distance(result.law_charge),
            "scaled_distance": self._get_scaled_distance(result.planned_charge),
            "steps": self.list_steps(),
        }

    def to_frame(self) -> pd.DataFrame:
        first = {"step": "law", "label": STEP_LABELS["law"], "charge": self.result.law_charge}
        return pd.DataFrame(
            [first, *self.list_steps()], columns=["step", "label", "factor", "charge"]
        )

    def draw_figure(self) -> Figure:
        from blastwise.report.figures.planning import draw_explanation_figure

        return draw_explanation_figure(self.result)
