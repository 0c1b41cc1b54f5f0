"""Presents a start-up programme."""

import math
from typing import Any

import pandas as pd

from blastwise.formatting import format_amount, format_probability
from blastwise.letterhead import Letterhead
from blastwise.planning.startup import StartupProgramme
from blastwise.quantities import format_role_label
from blastwise.report.plan import PlanPresenter
from blastwise.report.presenter import (
    REPORT_SUFFIXES,
    TABLE_SUFFIXES,
    Presenter,
    SiteLayout,
    TextBlock,
    TextTable,
)

_PROCEDURE = (
    "Add the readings after every trial, and ask for the programme again. The new one replaces "
    "this one. Do not step up before that. Set each trigger well under its hold level.",
    "A hold level is the highest reading after which the next trial is a go, and that trial's "
    "chances are the plan's after such readings. The hold levels of a later trial assume that the "
    "earlier trials were no louder for their charge.",
)
_NO_STEP = (
    "No readings of the last trial would make the next step a go. Use more monitors, or move the "
    "trials further from the receptors."
)


class StartupProgrammePresenter(Presenter[StartupProgramme]):
    """Presents a `StartupProgramme`."""

    suffixes = REPORT_SUFFIXES + TABLE_SUFFIXES

    def __init__(self, result: StartupProgramme) -> None:
        super().__init__(result)
        self.first_plan = PlanPresenter(result.plan)

    @property
    def letterhead(self) -> Letterhead | None:
        return self.first_plan.letterhead

    def build_site_layout(self) -> SiteLayout:
        return self.first_plan.build_site_layout()

    @property
    def headline(self) -> str:
        """The first trial's verdict and its risk."""
        plan = self.result.plan
        return (
            f"The first trial, {self._format_charge(plan.charge)} per delay, is a {plan.verdict}: "
            f"the chance that it exceeds a limit is {format_probability(plan.shot_probability)}"
        )

    @property
    def procedure(self) -> list[str]:
        """How to run the trials, after a warning if the first one is not a go."""
        result, steps = self.result, list(_PROCEDURE)
        if result.hold_levels["trial"].nunique() < len(result.trials):
            steps.append(_NO_STEP)
        if result.plan.verdict == "go":
            return steps
        remedy = "No nearby position would be a go. Start from a similar site's records"
        if result.go_distance:
            unit = result.plan.problem.units["distance"]
            distance = format_amount(10 * math.ceil(result.go_distance / 10), unit)
            remedy = f"Move it to about {distance} from the nearest receptor"
        warning = (
            f"The first trial’s risk is too high for a go. {remedy}, or agree its risk with the "
            "regulator before firing."
        )
        return [warning, *steps]

    def build_tables(self) -> dict[str, TextTable]:
        """Return the trials, the monitors and the hold levels, by title."""
        result, units = self.result, self.result.plan.problem.units
        trials = [
            (trial, self._format_charge(charge), *map(format_probability, probabilities))
            for trial, charge, *probabilities in result.trials.itertuples(index=False)
        ]
        trials[0] = (*trials[0][:2], "-", *trials[0][3:])
        monitors = [
            (
                name,
                format_amount(distance, units["distance"]),
                ", ".join(f"{axis:.10g}" for axis in position if pd.notna(axis)),
            )
            for name, distance, *position in result.monitors.itertuples(index=False)
        ]
        levels = result.hold_levels
        cells = levels.assign(
            text=list(map(format_amount, levels["level"], levels["unit"], strict=True))
        )
        grid = cells.groupby(["trial", "receptor"])["text"].agg(", ".join).unstack()
        grid = grid.reindex(columns=result.monitors["receptor"].unique())
        chances = ["Chance of reaching it", "Risk of exceeding a limit", "Risk of exceeding a cap"]
        return {
            "Trials": TextTable(["Trial", "Charge per delay", *chances], trials),
            "Where to put the monitors": TextTable(["Receptor", "Distance", "Position"], monitors),
            "Hold levels": TextTable(["Trial", *grid.columns], list(grid.itertuples())),
        }

    def _format_charge(self, charge: float) -> str:
        return self.first_plan.format_charge(round(charge, 3))

    def build_text(self) -> list[TextBlock]:
        blocks: list[TextBlock] = [self.headline]
        for title, table in self.build_tables().items():
            blocks += ["", f"{title}:", table]
        limits = self.result.plan.limit.limits
        blocks += ["", *(f"Limit: {limit.describe()}" for limit in limits), *self.procedure]
        return blocks + self.first_plan.build_assumption_text(limits)

    def to_dict(self) -> dict[str, Any]:
        result = self.result
        return {
            "verdict": result.plan.verdict,
            "message": self.headline,
            "unit": result.plan.problem.units["charge"],
            "trials": result.trials.to_dict("records"),
            "monitors": result.monitors.to_dict("records"),
            "hold_levels": result.hold_levels.to_dict("records"),
            "go_distance": result.go_distance,
            "procedure": self.procedure,
            "plan": self.first_plan.to_dict(),
        }

    def to_frame(self) -> pd.DataFrame:
        """Return each hold level beside its trial."""
        charge_header = format_role_label("charge", self.result.plan.problem.units["charge"])
        table = self.result.trials.merge(self.result.hold_levels, how="left", on="trial")
        return table.rename(columns={"charge": charge_header, "level": "hold_level"})

    def render_notebook_view(self) -> str:
        return self.render_template("notebook/startup.html", image="")

    def render_report(self) -> str:
        return self.render_template("startup.html")
