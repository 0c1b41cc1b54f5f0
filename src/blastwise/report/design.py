"""Presents the result of a design search: its tables and files. `design_text` has its sentences."""

import math
from collections.abc import Sequence
from dataclasses import asdict
from itertools import batched
from typing import TYPE_CHECKING, Any

import pandas as pd

from blastwise.diagnostics import OptionHint, get_codes
from blastwise.errors import BlastwiseError
from blastwise.forecasting.blast_outcomes import format_size_name
from blastwise.formatting import format_amount, format_number, format_probability
from blastwise.letterhead import Letterhead
from blastwise.planning.design.bench import LINEAR_CHARGE, PATTERN_UNITS
from blastwise.planning.design.result import Designs
from blastwise.planning.design.trim import ROW_UNITS
from blastwise.quantities import format_role_label
from blastwise.report.charge import ChargeLimitPresenter
from blastwise.report.design_text import (
    describe_decision,
    describe_evidence,
    get_volume_unit,
    list_assumptions,
)
from blastwise.report.holes import HolesPresenter
from blastwise.report.presenter import (
    IMAGE_SUFFIXES,
    REPORT_SUFFIXES,
    TABLE_SUFFIXES,
    Presenter,
    SiteLayout,
    TextBlock,
    TextTable,
)

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_LABELS = {
    LINEAR_CHARGE: "Charge per length of hole",
    "holes_per_delay": "Holes per delay",
    "decks": "Decks",
    "chance": "Chance over the target",
    "x50": "X50",
    "x80": "X80",
    "oversize_fraction": "Oversize",
    "flyrock_range": "Flyrock range",
    "clearance_distance": "Clearance for people",
    "plant_clearance": "Clearance for plant",
    "damage_radius": "Damage radius",
    "charge_diameter": "Charge diameter",
    "stand_off": "Distance from the wall",
    "wall_damage": "Damage behind the wall",
}
_DRAWING_SUFFIXES = (".xml", ".dxf")
PLAN_SUFFIXES = (*TABLE_SUFFIXES, *_DRAWING_SUFFIXES)
"""With an outline, these files hold the drill plan."""
_MAX_INPUT_COLUMNS = 4
_PRICE_NAMES = ("drilling", "explosive", "presplit", "blast")
_NOTE_CODES = {"counting-permit", "remaining-allowance", "joint-risk-reduction", "per-shot-charge"}


class DesignsPresenter(Presenter[Designs]):
    """Presents a `Designs`."""

    suffixes = (*REPORT_SUFFIXES, *TABLE_SUFFIXES, *IMAGE_SUFFIXES, *_DRAWING_SUFFIXES)
    notebook_template = "notebook/design.html"

    @property
    def letterhead(self) -> Letterhead | None:
        return self.result.letterhead

    @property
    def subject(self) -> Sequence[object]:
        return [self.result.issued or "", *super().subject]

    @property
    def headline(self) -> str:
        return describe_decision(self.result)

    def format_repr(self) -> str:
        table = self.result.best_patterns.drop(columns="note").round(3)
        return f"{self.headline}\n{table.to_string()}"

    def format_header(self, column: str) -> str:
        """Return a column's header, with its unit."""
        units = self.result.units
        role, _, statistic = column.rpartition("_")
        if statistic in ("median", "upper"):
            role = role or "backbreak"
            name = "median" if statistic == "median" else f"{100 * self.result.confidence:g}% bound"
            return format_role_label(f"{format_role_label(role)}, {name}", units[role])
        if column in _LABELS:
            return format_role_label(_LABELS[column], units.get(column))
        headers = {
            "cost": f"Cost per {get_volume_unit(self.result)}",
            "outside_data": "Outside the data",
        }
        return headers.get(column) or format_role_label(column, units.get(column))

    def build_forecast_table(self) -> TextTable:
        """Return the first pattern's forecast of each outcome, with its limit and its evidence."""
        designs, rows = self.result, []
        for role, outcome in designs.outcomes.items():
            label = format_role_label(role)
            if role == "fragmentation":
                label += f", {format_size_name(round(100 * designs.formulas.size_fraction, 6))}"
            median, upper = (designs.pattern[f"{role}_{name}"] for name in ("median", "upper"))
            amounts = [
                format_amount(level, outcome.unit) if pd.notna(level) else "-"
                for level in (median, upper, outcome.max_level)
            ]
            evidence = describe_evidence(outcome)
            rows.append([label, *amounts, evidence[0].upper() + evidence[1:]])
        bound = f"{100 * designs.confidence:g}% bound"
        return TextTable(["Outcome", "Forecast", bound, "Target", "Evidence"], rows)

    def describe_clearance(self) -> str:
        """Return the first pattern's clearance distances, rounded up."""
        option, unit = self.result.best_patterns.iloc[0], self.result.units["clearance_distance"]
        people, plant = (
            format_amount(math.ceil(option[name]), unit)
            for name in ("clearance_distance", "plant_clearance")
        )
        return (
            f"Clear people to {people} and plant to {plant}, or further if the mine's rules say so."
        )

    def build_options_table(self) -> TextTable:
        """Return a table with a column for each option and a row for each quantity."""
        patterns = self.result.best_patterns
        omitted = {"outside_data", "note", *(fixed.name for fixed in self.result.fixed)}
        omitted |= {"flyrock_median"} | ({"decks"} if patterns["decks"].max() == 1 else set())
        rows = [
            [self.format_header(name), *(_format_cell(value, name) for value in values)]
            for name, values in patterns.dropna(axis=1, how="all").items()
            if name not in omitted
        ]
        if patterns["outside_data"].any():
            flags = patterns["outside_data"].map({True: "yes", False: "no"})
            rows.append(["Outside the data", *flags])
        headers = [f"Option {option}" for option in patterns.index]
        return TextTable(["", *(headers if self.result.feasible else ["Closest miss"])], rows)

    def build_row_table(self) -> TextTable:
        """Return a table with a column for each kind of row of the first option."""
        designs = self.result
        rows = [
            [
                format_role_label(
                    _LABELS.get(name, name), designs.units.get(ROW_UNITS.get(name, ""))
                ),
                *(_format_cell(value, name) for value in values),
            ]
            for name, values in designs.rows.items()
        ]
        return TextTable(["", *designs.rows.index.str.title()], rows)

    def build_nearest_tables(self) -> list[TextTable]:
        """Return the nearest recorded blasts, in as many tables as fit across a page."""
        table = self.result.nearest
        ranges = self.result.model.ranges if self.result.model else {}
        omitted = [name for name, (low, high) in ranges.items() if low == high]
        if not self.result.feasible:
            omitted.append("option")
        table = table.drop(columns=omitted, errors="ignore")
        leading = table.columns.intersection(["option", "row", "blast", "backbreak"])
        tables = []
        for inputs in batched(table.columns.drop(leading), _MAX_INPUT_COLUMNS, strict=False):
            part = table[[*leading, *inputs]]
            headers = [
                name.title() if name in ("option", "row") else self.format_header(name)
                for name in part
            ]
            rows = [list(map(_format_cell, row)) for row in part.itertuples(index=False)]
            tables.append(TextTable(headers, rows))
        return tables

    def list_fixed_inputs(self) -> list[str]:
        """Return a line for each input that is held fixed, with its source."""
        lines = []
        for fixed in self.result.fixed:
            label, value = _LABELS.get(fixed.name) or format_role_label(fixed.name), fixed.value
            text = value if isinstance(value, str) else format_amount(value, fixed.unit)
            lines.append(f"{label}: {text} ({fixed.source})")
        return lines

    def list_cautions(self) -> list[str]:
        """Return a sentence on each way in which an option is outside the records."""
        designs = self.result
        notes, sentences = designs.best_patterns["note"], []
        for note in filter(None, notes.unique()):
            numbers = " and ".join(map(str, notes.index[notes == note]))
            subject = f"Options {numbers}" if " " in numbers else f"Option {numbers}"
            sentences.append(f"{subject if designs.feasible else 'Closest miss'}, {note}.")
        return sentences

    def list_warnings(self) -> list[str]:
        """Return the result's warnings, without the notes that only explain its charge limit."""
        return [note for note in self.result.warnings if not _NOTE_CODES & {*get_codes([note])}]

    def list_vibration_notes(self) -> list[str]:
        """Return the evidence for the charge limit and its informative notes; none without one."""
        notes = [note for note in self.result.warnings if _NOTE_CODES & {*get_codes([note])}]
        vibration = self.result.vibration
        return [ChargeLimitPresenter(vibration).describe_evidence(), *notes] if vibration else []

    def list_remarks(self) -> list[str]:
        """Return the evidence for each forecast, the requirements and the assumptions."""
        designs = self.result
        return [
            *(
                f"{format_role_label(role)}: {describe_evidence(outcome)}."
                for role, outcome in designs.outcomes.items()
            ),
            f"Required: {'; '.join(designs.requirements)}.",
            *self.list_vibration_notes(),
            *list_assumptions(designs),
        ]

    def build_text(self) -> list[TextBlock]:
        designs = self.result
        blocks: list[TextBlock] = [self.headline, *self.list_cautions()]
        blocks += ["", self.build_options_table(), ""]
        if len(designs.rows) > 1:
            blocks += ["The rows of option 1:", self.build_row_table(), ""]
        blocks += ["Held fixed:", *(f"  {line}" for line in self.list_fixed_inputs()), ""]
        if len(designs.nearest):
            blocks += ["The nearest recorded blasts:", *self.build_nearest_tables(), ""]
        blocks += self.list_remarks()
        if designs.holes:
            plan = HolesPresenter(designs.holes)
            blocks += [
                "",
                f"Drill plan: {plan.describe_totals()} {plan.headline}.",
                *designs.holes.notes,
            ]
        if designs.issued:
            blocks.append(f"Option 1 and its forecasts are kept as blast {designs.issued}.")
        return blocks

    def to_dict(self) -> dict[str, Any]:
        designs = self.result
        nearest, curves = designs.nearest.set_index("option"), designs.size_curves
        patterns = [
            row
            | {
                "size_curve": {"passing": list(curves), "size": curves.loc[option].tolist()},
                "nearest_blasts": nearest[nearest.index == option].to_dict("records"),
            }
            for option, row in designs.best_patterns.to_dict("index").items()
        ]
        return {
            "options": patterns if designs.feasible else [],
            "feasible": designs.feasible,
            "tells_apart": designs.tells_apart,
            "meets_target": designs.meets_target,
            "untested": designs.untested,
            "basis": {
                role: {"source": outcome.basis, "blasts": outcome.blast_count}
                for role, outcome in designs.outcomes.items()
            },
            "rows": designs.rows.reset_index().to_dict("records"),
            "layout": designs.holes and designs.holes.to_dict(),
            "issued": designs.issued,
            "message": self.headline,
            "blocked_by": designs.blocked_by and designs.blocked_by.name,
            "closest_miss": None if designs.feasible else patterns[0],
            "max_backbreak": designs.max_backbreak,
            "allowance": designs.allowance,
            "confidence": designs.confidence,
            "units": designs.units,
            "fixed": {fixed.name: asdict(fixed) for fixed in designs.fixed},
            "requirements": designs.requirements,
            "costs": {name: getattr(designs.costs, name) for name in _PRICE_NAMES},
            "searched": designs.searched,
            "notes": designs.notes,
            "warnings": designs.warnings,
        }

    def to_frame(self) -> pd.DataFrame:
        """Return the options, with headers that ``predict`` can read back."""
        return self.result.options.rename(columns=self.format_header).reset_index()

    def draw_figure(self) -> Figure:
        from blastwise.report.figures.design import draw_design_figure

        if not self.result.outcomes["backbreak"].blast_count:
            return self.draw_size_figure()
        return draw_design_figure(self.result, get_volume_unit(self.result))

    def build_site_layout(self) -> SiteLayout | None:
        vibration = self.result.vibration
        return ChargeLimitPresenter(vibration).build_site_layout() if vibration else None

    def draw_size_figure(self) -> Figure:
        """Draw the options' size curves."""
        from blastwise.report.figures.design import draw_size_figure

        return draw_size_figure(self.result)

    def encode_file(self, suffix: str) -> bytes:
        """Return the file. With an outline, a table or a drawing holds the first option's holes."""
        designs = self.result
        if designs.holes and suffix in PLAN_SUFFIXES:
            return HolesPresenter(designs.holes).encode_file(suffix)
        require_outline(suffix, has_outline=False)
        return super().encode_file(suffix)

    def render_report(self) -> str:
        return self.render_template("design.html", assumptions=list_assumptions(self.result))


def require_outline(suffix: str, *, has_outline: bool) -> None:
    """Raise if a file with ``suffix`` can only hold a drill plan, and there is none."""
    if suffix in _DRAWING_SUFFIXES and not has_outline:
        raise BlastwiseError(
            "missing-outline",
            t"A {suffix} file holds a drill plan, which needs {OptionHint('outline')} and a "
            t"feasible pattern.",
            field="outline",
        )


def _format_cell(value: object, name: str = "") -> str:
    if not isinstance(value, float):
        return str(value)
    if name in ("chance", "oversize_fraction"):
        return format_probability(value)
    if "clearance" in name:
        return format_number(math.ceil(value), 10)
    return format_number(value, 4 if PATTERN_UNITS.get(name) == "m" else 3)
