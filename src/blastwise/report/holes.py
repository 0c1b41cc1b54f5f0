"""The presenter of a drill plan."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from blastwise import io
from blastwise.diagnostics import Diagnostic
from blastwise.formatting import format_amount, format_number
from blastwise.letterhead import Letterhead
from blastwise.limits.rule import format_count
from blastwise.quantities import format_role_label
from blastwise.records.drill_plan import POSITION, TOE, HoleProblem, Holes, build_deck_headers
from blastwise.report.presenter import (
    IMAGE_SUFFIXES,
    REPORT_SUFFIXES,
    TABLE_SUFFIXES,
    Presenter,
    TextBlock,
    TextTable,
)

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MAX_PRINTED_ROWS = 30
_DRILLING_ROLES = ["hole", "hole_type", *POSITION, "hole_diameter", "hole_length", *TOE]
_LOADING_ROLES = ["hole", "charge_top", "charge_length", "charge_per_hole", "firing_time"]


class HolesPresenter(Presenter[Holes]):
    """Presents a `Holes`."""

    suffixes = (*REPORT_SUFFIXES, *TABLE_SUFFIXES, *IMAGE_SUFFIXES, ".xml", ".dxf")

    def __init__(self, result: Holes, letterhead: Letterhead | None = None) -> None:
        super().__init__(result)
        self._letterhead = letterhead

    @property
    def letterhead(self) -> Letterhead | None:
        return self._letterhead

    @property
    def headline(self) -> str:
        holes = self.result
        if holes.charged.empty:
            return "The charge per delay is not known: no hole has a charge"
        if np.isnan(holes.charge_per_delay):
            return "The charge per delay is not known: no charged hole has a time"
        charge = self._format_charge(holes.charge_per_delay, decimals=2)
        headline = f"Charge per delay: {charge} in {holes.window:g} ms"
        if holes.stops or holes.unloaded_decks:
            return f"{headline}, NOT TO BE RELIED ON until the plan is corrected"
        return headline

    def format_repr(self) -> str:
        return f"<Holes from {self.result.source}: {len(self.result)} holes. {self.headline}>"

    def describe_totals(self) -> str:
        """Return the number of holes and their charge, and how much of it has a firing time."""
        holes = self.result
        text = format_count(len(holes), "hole")
        if len(holes.blasts) > 1:
            text += f" in {len(holes.blasts)} blasts"
        if len(holes.charged) > len(holes):
            text += f" with {len(holes.charged):,} charged decks"
        if holes.charged.empty:
            return f"{text}."
        text += f", {self._format_charge(holes.total_charge, decimals=1)} in all."
        if holes.untimed:
            timed_charge = self._format_charge(holes.timed_charge, decimals=1)
            text += f" Without a time: {len(holes.untimed)}. The timed holes hold {timed_charge}."
        return text

    def describe_columns(self) -> str:
        """Return the header of each role, as a phrase."""
        columns = self.result.columns
        return ", ".join(
            f"{column.header!r} as {format_role_label(role).lower()}"
            for role, column in columns.items()
        )

    def build_text(self) -> list[TextBlock]:
        blocks: list[TextBlock] = [self.headline, self.describe_totals(), ""]
        if len(self.result.blasts) > 1:
            blocks += [self._build_blast_table(), ""]
        blocks += self._build_window_text()
        blocks += [f"Columns read: {self.describe_columns()}.", *self.result.notes]
        return blocks + self._build_problem_text()

    def to_dict(self) -> dict[str, Any]:
        holes = self.result
        heaviest = holes.heaviest_window[["blast", "hole", "firing_time", "charge_per_hole"]]
        return {
            "holes": len(holes),
            "decks": len(holes.table),
            "untimed": len(holes.untimed),
            "total_charge": holes.total_charge,
            "timed_charge": holes.timed_charge,
            "charge_per_delay": holes.charge_per_delay,
            "unit": holes.unit,
            "window": holes.window,
            "heaviest_window": heaviest.to_dict("records"),
            "blasts": holes.by_blast().to_dict("records"),
            "columns": {role: vars(column) for role, column in holes.columns.items()},
            "problems": list(map(_convert_problem, holes.problems)),
            "notes": holes.notes,
        }

    def to_frame(self) -> pd.DataFrame:
        """Return the decks as a table that `read_holes` reads back."""
        holes = self.result
        headers = build_deck_headers(holes.units["hole_x"], holes.unit)
        table = holes.written_decks.rename(columns=headers)
        header = format_role_label(f"Fired in the same {holes.window:g} ms", holes.unit)
        return table.assign(**{header: holes.window_charges})

    def draw_figure(self) -> Figure:
        from blastwise.report.figures.holes import draw_holes_figure

        return draw_holes_figure(self.result)

    def render_report(self) -> str:
        return self.render_template("holes.html")

    def encode_file(self, suffix: str) -> bytes:
        if suffix == ".xml":
            return io.encode_iredes(self.result)
        return io.encode_dxf(self.result) if suffix == ".dxf" else super().encode_file(suffix)

    def build_sheets(self) -> dict[str, TextTable]:
        """Return the driller's and the shotfirer's tables by title, if the holes have toes."""
        holes, decks = self.result, self.result.written_decks
        if "hole_length" not in decks:
            return {}
        is_first_deck = ~holes.table.duplicated(["blast", "hole"])
        sheets = {"Drilling sheet": (decks[is_first_deck], _DRILLING_ROLES, "Drilled length")}
        if not holes.charged.empty:
            sheets["Loading and firing sheet"] = (decks, _LOADING_ROLES, "Loaded")
        headers = build_deck_headers(holes.units["hole_x"], holes.unit)
        headers["charge_per_hole"] = format_role_label("Charge in this deck", holes.unit)
        tables = {}
        for title, (rows, roles, blank_header) in sheets.items():
            rows = rows.filter(["blast", *roles] if len(holes.blasts) > 1 else roles)
            if (
                "toe_x" in rows
                and rows[TOE[:2]].to_numpy().tolist() == rows[POSITION[:2]].to_numpy().tolist()
            ):
                rows = rows.drop(columns=TOE)
            cells = pd.DataFrame({role: _format_sheet_column(rows[role]) for role in rows})
            tables[title] = TextTable(
                [*(headers[role] for role in rows), blank_header],
                cells.assign(blank="").to_numpy().tolist(),
            )
        return tables

    def _format_charge(self, charge: float, decimals: int) -> str:
        return format_amount(round(charge, decimals), self.result.unit, exact=True)

    def _build_blast_table(self) -> TextTable:
        rows = [
            (
                blast.blast,
                blast.holes,
                format_amount(blast.total_charge, self.result.unit),
                self._format_charge(blast.charge_per_delay, decimals=2),
                format_amount(blast.duration, "ms"),
            )
            for blast in self.result.by_blast().itertuples()
        ]
        return TextTable(("Blast", "Holes", "Total charge", "Charge per delay", "Duration"), rows)

    def _build_window_text(self) -> list[TextBlock]:
        decks, unit = self.result.heaviest_window, self.result.unit
        if decks.empty:
            return []
        title = "Holes in the heaviest delay window"
        if len(self.result.blasts) > 1:
            title += f", in blast {decks['blast'].iloc[0]}"
        rows = [
            (
                deck.hole,
                format_number(deck.firing_time, 6),
                format_amount(deck.charge_per_hole, unit),
            )
            for deck in decks.head(_MAX_PRINTED_ROWS).itertuples()
        ]
        blocks: list[TextBlock] = [f"{title}:", TextTable(("Hole", "Time (ms)", "Charge"), rows)]
        if len(decks) > _MAX_PRINTED_ROWS:
            blocks.append(f"... and {len(decks) - _MAX_PRINTED_ROWS} more.")
        return [*blocks, ""]

    def _build_problem_text(self) -> list[TextBlock]:
        problems = sorted(self.result.problems, key=_is_blocking, reverse=True)
        if not problems:
            return []
        blocks: list[TextBlock] = ["", f"{format_count(len(problems), 'problem')}."]
        for problem in problems[:_MAX_PRINTED_ROWS]:
            blocks.append(Diagnostic(problem.code, t"  {problem.note}."))
        if (omitted_count := len(problems) - _MAX_PRINTED_ROWS) > 0:
            blocks.append(f"  ... and {omitted_count} more, which the JSON output lists.")
        return blocks


def _format_sheet_column(values: pd.Series) -> pd.Series:
    """Return a column as text, with the fewest decimals, up to 2, that its numbers need."""
    if values.dtype.kind != "f":
        return values.fillna("")
    decimals = next((count for count in (0, 1) if values.round(count).equals(values.round(2))), 2)
    return values.map(lambda value: f"{value:z.{decimals}f}", na_action="ignore").fillna("")


def _is_blocking(problem: HoleProblem) -> bool:
    return problem.stops or problem.is_unloaded


def _convert_problem(problem: HoleProblem) -> dict[str, Any]:
    data = {
        name: getattr(problem.row_problem, name) for name in ("row", "column", "reason", "sheet")
    }
    return data | {"blast": problem.blast, "hole": problem.hole, "stops": _is_blocking(problem)}
