"""Presents a charge limit and a charge table, and describes what any planning result assumes."""

from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd

from blastwise.diagnostics import Message, OptionHint
from blastwise.forecasting.columns import get_grid_unit
from blastwise.formatting import format_amount, format_name_list, format_number, format_probability
from blastwise.letterhead import Letterhead
from blastwise.limits import Limit
from blastwise.models.base import BLAST_POSITION, MONITOR_POSITION
from blastwise.models.laws import TOLERANCE_CONFIDENCE, Law
from blastwise.planning.charge import ChargeLimit, ChargeTable
from blastwise.planning.problem import PlanningProblem
from blastwise.quantities import AIRBLAST, format_role_label
from blastwise.report.basis import describe_evidence, describe_method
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

    from blastwise.planning.maps import SiteMap
    from blastwise.planning.plan import Plan
    from blastwise.planning.question import Question
    from blastwise.planning.retiming.search import Retiming

MAX_PRINTED_RECEPTORS = 40
CSV_HINT = OptionHint("output", "FILE.csv")
_TABLE_HEADERS = {
    "distance": "Distance",
    "max_charge": "Largest charge per delay",
    "per_shot_charge": "Ignoring the permit’s count",
    "without_monitoring": "Without monitoring",
    "charge": "Charge per delay",
    "min_distance": "Least distance",
}


def describe_bound(problem: PlanningProblem | Question) -> str:
    """Return the bound's name and constants, since "95%" alone can mean several lines."""
    percentage, model = f"{100 * problem.confidence:g}%", problem.model
    method = describe_method(model)
    if problem.bound == "prediction":
        return f"{percentage} upper bound, from {method}"
    line = {
        "two-se": "median plus two standard errors",
        "normal": f"one-sided {percentage} normal line",
        "tolerance": f"{percentage} tolerance bound at {TOLERANCE_CONFIDENCE:.0%} confidence",
    }.get(problem.bound, problem.bound)
    if isinstance(model.forecaster, Law):
        return f"{line}, from {method}"
    return f"{line} of the site law, or if higher the {percentage} upper bound from {method}"


def describe_assumptions(problem: PlanningProblem) -> dict[str, str]:
    """Return each input that a result rests on, by label, for the person who signs it."""
    inputs, units, model = problem.blast_inputs, problem.units, problem.model
    assumptions = dict.fromkeys(("Blast position", "Blast date", "Frequency"), "not given")
    if position := [f"{inputs[axis]:.10g}" for axis in BLAST_POSITION if axis in inputs]:
        assumptions["Blast position"] = ", ".join(position)
    if problem.time:
        assumptions["Blast date"] = f"{problem.time:%Y-%m-%d %H:%M}".removesuffix(" 00:00")
    if not np.isnan(problem.frequency):
        assumptions["Frequency"] = format_amount(problem.frequency, "Hz")
    if not problem.has_receptor_list:
        monitor = problem.receptor.monitor or ""
        is_known = monitor.casefold() in map(str.casefold, model.evidence.monitors)
        assumptions["Ground"] = f"at monitor {monitor}" if is_known else "not monitored"
    for role in (*problem.blast.pattern, *problem.blast.categories):
        value = inputs.get(role)
        text = value if isinstance(value, str) else format_amount(value, units.get(role))
        assumptions[format_role_label(role)] = text
    roles = ("charge", "distance", model.target)
    assumptions["Units"] = ", ".join(units[role] or f"{role} as recorded" for role in roles)
    return assumptions


class PlanningPresenter[Result: ChargeLimit | ChargeTable | Plan | SiteMap | Retiming](
    Presenter[Result]
):
    """The base class of the presenters whose result solves a `PlanningProblem`."""

    suffixes: ClassVar[tuple[str, ...]] = REPORT_SUFFIXES + TABLE_SUFFIXES

    @property
    def problem(self) -> PlanningProblem:
        """The problem that the result solves."""
        return self.result.problem

    @property
    def letterhead(self) -> Letterhead | None:
        return self.problem.letterhead

    @property
    def bound(self) -> str:
        """The bound's full name."""
        return describe_bound(self.problem)

    def describe_bounds(self) -> str:
        """Return `bound`, followed by the constants of any airblast model beside the main one."""
        if len(models := self.problem.models) == 1:
            return self.bound
        return f"{self.bound}; for airblast, from {describe_method(models[AIRBLAST])}"

    @property
    def assumptions(self) -> dict[str, str]:
        """Each input that the result rests on, by label."""
        return describe_assumptions(self.problem)

    def describe_evidence(self) -> str:
        """Return the records behind each model, and what the bound is."""
        sentences = list(map(describe_evidence, self.problem.models.values()))
        if self.problem.bound == "prediction":
            percentage = f"{100 * self.problem.confidence:g}%"
            sentences.append(f"{percentage} of new readings should be under the prediction bound.")
        return " ".join(sentences)

    def build_receptor_layout(self, governed_by: str) -> SiteLayout:
        """Return the blast and the receptors, with the one named ``governed_by`` marked."""
        problem = self.problem
        columns = problem.receptors.columns
        points = pd.DataFrame(
            {"monitor": problem.receptors.names}
            | {axis: columns[axis] for axis in MONITOR_POSITION if axis in columns}
            | {axis: problem.blast_inputs.get(axis, np.nan) for axis in BLAST_POSITION}
        )
        return SiteLayout(points, get_grid_unit(problem.units), [governed_by], "Governing receptor")

    def format_charge(self, charge: float) -> str:
        """Return a charge with its unit, without rounding it again."""
        return format_amount(charge, self.problem.units["charge"], exact=True)

    def describe_block(self) -> str:
        """Return a clause that names the receptors with an unresolved exceedance."""
        names = format_name_list(self.problem.blocked_receptors, 3)
        return f"an exceedance at {names} is unresolved"

    def build_receptor_frame(self, receptors: pd.DataFrame, charge: float) -> pd.DataFrame:
        """Return the forecasts at ``charge``, with headers for a spreadsheet."""
        units = self.problem.units
        headers = {
            "distance": format_role_label("distance", units["distance"]),
            "max_charge": format_role_label("largest charge for this receptor", units["charge"]),
        }
        charge_header = format_role_label("forecast at charge", units["charge"])
        return receptors.rename(columns=headers).assign(**{charge_header: charge})

    def build_receptor_text(self, receptors: pd.DataFrame) -> list[TextBlock]:
        """Return the terminal table of each receptor's forecast and the charge that it allows."""
        has_charge = self.problem.blast.charge is not None or receptors["max_charge"].min() > 0

        def format_row(row: Any) -> list[str]:
            forecast = ["-", "-", "-"]
            if has_charge:
                forecast = [
                    format_amount(row.median, row.unit),
                    format_amount(row.upper, row.unit),
                    format_probability(row.chance),
                ]
            return [
                row.receptor,
                format_amount(row.distance, self.problem.units["distance"]),
                format_amount(row.allowed, row.unit),
                *forecast,
                self.format_charge(row.max_charge),
                "outside the data" if row.outside_data else "",
            ]

        headers = ["Receptor", "Distance", "Limit", "Median", "Upper bound"]
        headers += ["Exceedance risk", "Largest charge", ""]
        rows = list(map(format_row, receptors.head(MAX_PRINTED_RECEPTORS).itertuples()))
        blocks: list[TextBlock] = [TextTable(headers, rows)]
        if omitted_count := len(receptors) - len(rows):
            blocks.append(Message(t"{omitted_count:,} more rows: add {CSV_HINT} for them all."))
        return blocks

    def build_assumption_text(self, limits: list[Limit]) -> list[TextBlock]:
        """Return the closing lines: the assumptions, the conditions of ``limits`` and the notes."""
        assumptions = (f"{label}: {value}." for label, value in self.assumptions.items())
        rules = [limit for limit in limits if limit.note or limit.title != limit.name]
        conditions = (f"Rule: {rule.title} ({rule.name}). {rule.note}".strip() for rule in rules)
        evidence = f"Evidence. {self.describe_evidence()}"
        return ["", evidence, " ".join(["Assumed.", *assumptions]), *conditions, *self.result.notes]


class ChargeLimitPresenter(PlanningPresenter[ChargeLimit]):
    """Presents a `ChargeLimit`."""

    notebook_template = "notebook/charge.html"

    @property
    def headline(self) -> str:
        result = self.result
        if self.problem.blocked_receptors:
            return f"No charge is advised: {self.describe_block()}"
        headline = "No charge meets the limits"
        if result.max_charge:
            headline = f"Largest charge per delay: {self.format_charge(result.max_charge)}"
        if result.stepped_up:
            headline += ", twice the largest fired"
        if result.outside_data:
            headline += " (OUTSIDE THE DATA: an extrapolation)"
        return headline

    def describe_governing_limit(self) -> str:
        """Return the governing outcome and level, such as ``limit 5 mm/s (PPV)``."""
        governing = self.result.governing
        level = format_amount(governing.levels[0], governing.model.unit)
        return f"limit {level} ({governing.model.outcome.name})"

    def format_repr(self) -> str:
        return f"<{self.headline}, governed by {self.result.governed_by}>"

    def build_text(self) -> list[TextBlock]:
        result = self.result
        label = "Nearest its limit" if result.stepped_up else "Governed by"
        return [
            self.headline,
            f"{label}: {result.governed_by}, {self.describe_governing_limit()}",
            f"Quantity: {result.model.label}",
            f"Bound: {self.describe_bounds()}",
            f"Chance that any limit is exceeded: {format_probability(result.shot_probability)}",
            "",
            *self.build_receptor_text(result.receptors),
            *self.build_assumption_text(result.limits),
        ]

    def to_dict(self) -> dict[str, Any]:
        result = self.result
        return {
            "max_charge": result.max_charge,
            "unit": result.model.units["charge"],
            "governed_by": result.governed_by,
            "governing_limit": result.governing_limit,
            "outside_data": result.outside_data,
            "per_shot_charge": result.per_shot_charge,
            "shot_probability": result.shot_probability,
            "stepped_up": result.stepped_up,
            "assumptions": self.assumptions,
            "quantity": result.model.label,
            "bound": self.bound,
            "confidence": self.problem.confidence,
            "receptors": result.receptors.to_dict("records"),
            "limits": [limit.to_dict() for limit in result.limits],
            "notes": result.notes,
        }

    def to_frame(self) -> pd.DataFrame:
        return self.build_receptor_frame(self.result.receptors, self.result.max_charge)

    def build_site_layout(self) -> SiteLayout:
        return self.build_receptor_layout(self.result.governed_by)

    def draw_figure(self) -> Figure:
        from blastwise.report.figures.planning import draw_charge_figure

        return draw_charge_figure(self.result)

    def render_report(self) -> str:
        return self.render_template("charge.html", figure=self.draw_figure())


class ChargeTablePresenter(PlanningPresenter[ChargeTable]):
    """Presents a `ChargeTable`. Its report prints on a single sheet."""

    notebook_template = "notebook/table.html"

    def format_header(self, column: str) -> str:
        """Return a column's header, with its unit."""
        role = "distance" if "distance" in column else "charge"
        return format_role_label(_TABLE_HEADERS[column], self.problem.units[role])

    def format_repr(self) -> str:
        frames = (self.result.by_distance, self.result.by_charge)
        return "\n\n".join(frame.to_string(index=False) for frame in frames)

    def build_text(self) -> list[TextBlock]:
        result = self.result
        blocks: list[TextBlock] = [
            f"Limit: {result.limit.describe()}",
            f"Quantity: {result.model.label}",
            f"Bound: {self.describe_bounds()}",
        ]
        for frame in (result.by_distance, result.by_charge):
            values = frame.drop(columns="outside_data")
            flags = np.where(frame["outside_data"], "outside the data", "")
            rows = [
                [*(format_number(value, 10) for value in row), flag]
                for row, flag in zip(values.to_numpy(), flags, strict=True)
            ]
            blocks += ["", TextTable([*map(self.format_header, values), ""], rows)]
        return blocks + self.build_assumption_text([result.limit])

    def to_dict(self) -> dict[str, Any]:
        result = self.result
        return {
            "max_charge": None,
            "governed_by": result.limit.name,
            "outside_data": bool(result.by_distance["outside_data"].any()),
            "units": {role: result.model.units[role] for role in ("charge", "distance")},
            "quantity": result.model.label,
            "bound": self.bound,
            "table": result.by_distance.to_dict("records"),
            "inverse": result.by_charge.to_dict("records"),
            "limits": [result.limit.to_dict()],
            "assumptions": self.assumptions,
            "notes": result.notes,
        }

    def to_frame(self) -> pd.DataFrame:
        """Return the table and its inverse side by side."""
        headers = {column: self.format_header(column) for column in _TABLE_HEADERS}
        frames = [
            frame.reset_index(drop=True).rename(columns=headers | {"outside_data": flag_header})
            for frame, flag_header in (
                (self.result.by_distance, "Outside the data"),
                (self.result.by_charge, "Outside the data (inverse)"),
            )
        ]
        return pd.concat(frames, axis=1)

    def draw_figure(self, height: float = 3.7) -> Figure:
        from blastwise.report.figures.planning import draw_charge_table_figure

        return draw_charge_table_figure(self.result, height)

    def render_report(self) -> str:
        return self.render_template("charge_table.html", figure=self.draw_figure(height=2.5))
