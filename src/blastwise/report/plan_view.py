"""What the page's plan view draws, as plain data: points on the site's grid, with hover text."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from blastwise.diagnostics import Diagnostic
from blastwise.formatting import format_amount
from blastwise.limits.rule import format_count
from blastwise.models.base import BLAST_POSITION, MONITOR_POSITION
from blastwise.planning.design import Designs
from blastwise.planning.plan import Plan
from blastwise.quantities import format_role_label
from blastwise.records import Records
from blastwise.records.blasts import find_blasts
from blastwise.records.drill_plan import Holes
from blastwise.report.plan import PlanPresenter
from blastwise.site.coordinates import get_positions
from blastwise.site.snapshot import SiteSnapshot


def list_past_blasts(site: SiteSnapshot, unit: str | None) -> list[dict[str, Any]]:
    """Return the ``point`` and the hover ``lines`` of each blast that has a position."""
    if site.blasts is None:
        return []
    rows = _select_located_rows(site.blasts, list(BLAST_POSITION), unit)
    points = []
    for _, row in rows[~site.blasts.unfired[rows.index]].iterrows():
        row = row.dropna()
        lines = [f"Blast {row.get('blast', '')}".strip()]
        if "date" in row:
            lines.append(f"{row['date']:%Y-%m-%d}")
        for role in row.index.intersection(["charge", "backbreak"]):
            amount = format_amount(row[role], site.blasts.unit(role))
            lines.append(f"{format_role_label(role)}: {amount}")
        points.append({"point": [row["x"], row["y"]], "lines": lines})
    return points


def list_monitors(site: SiteSnapshot, unit: str | None) -> list[dict[str, Any]]:
    """Return the ``point`` and the hover ``lines`` of each position of a monitor."""
    if site.readings is None:
        return []
    rows = _select_located_rows(site.readings, list(MONITOR_POSITION), unit)
    rows = rows.reindex(columns=["monitor", "x", "y", "ppv"]).astype({"monitor": object})
    rows["blast"] = find_blasts(site.readings).numbers
    points = []
    for (name, x, y), group in rows.fillna({"monitor": ""}).groupby(["monitor", "x", "y"]):
        lines = [f"Monitor {name}".strip(), format_count(group["blast"].nunique(), "blast")]
        if group["ppv"].count():
            highest = format_amount(group["ppv"].max(), site.readings.unit("ppv"))
            lines.append(f"Highest PPV: {highest}")
        points.append({"point": [x, y], "lines": lines})
    return points


def _select_located_rows(records: Records, roles: list[str], unit: str | None) -> pd.DataFrame:
    x, y = get_positions(records, roles, unit).T
    return records.table.assign(x=x, y=y)[records.active].dropna(subset=["x", "y"])


def build_plan_overlay(plan: Plan) -> dict[str, Any]:
    """Return a plan's verdict, its blast's position, and the hover text of each receptor."""
    units, inputs = plan.problem.units, plan.problem.blast_inputs
    receptors: dict[str, Any] = {}
    for row in plan.receptors.itertuples():
        distance = format_amount(row.distance, units["distance"])
        entry = receptors.setdefault(row.receptor, {"lines": [f"{distance} from the blast"]})
        is_over = row.max_charge < plan.charge or row.max_charge == 0
        entry["isOver"] = entry.get("isOver") or bool(is_over)
        text = f"{format_role_label(row.outcome)}: limit {format_amount(row.allowed, row.unit)}"
        if plan.charge:
            text += f", bound {format_amount(row.upper, row.unit)}"
        allowed_charge = format_amount(row.max_charge, units["charge"], exact=True)
        entry["lines"].append(f"{text}; allows {allowed_charge}")
    return {
        "verdict": plan.verdict,
        "headline": PlanPresenter(plan).headline,
        "charge": plan.charge,
        "chargeText": format_amount(plan.charge, units["charge"], exact=True),
        "position": [inputs[role] for role in BLAST_POSITION] if "blast_x" in inputs else None,
        "receptors": receptors,
    }


def annotate_edited_design(designs: Designs, holes: Holes, plan: Plan | None) -> Designs:
    """Return ``designs`` with edited ``holes``, and their verdict in place of the layout's own."""
    outdated_codes = ("layout-within-limit", "layout-timing")
    notes = [note for note in holes.notes if getattr(note, "code", "") not in outdated_codes]
    text = "Holes were edited. Backbreak, flyrock and clearance are for the pattern without edits."
    warnings: list[str] = [Diagnostic("edited-layout", text)]
    if plan:
        verdict = Diagnostic("edited-layout-verdict", f"{PlanPresenter(plan).headline}.")
        notes.insert(0, verdict)
        warnings.append(verdict)
    return replace(
        designs, holes=replace(holes, notes=notes), warnings=[*warnings, *designs.warnings]
    )


def build_deck_overlay(holes: Holes, plan: Plan | None, unit: str | None) -> dict[str, Any]:
    """Return a row for each deck: its hole, position, charge, time, kind of row and advice."""
    holes = holes.in_units(holes.unit, unit or holes.units["hole_x"])
    decks = holes.table[["hole", "hole_x", "hole_y", "charge_per_hole", "firing_time"]].assign(
        kind=holes.details.get("hole_type", ""),
        advice=plan.decks["advice"].to_numpy() if plan and plan.decks is not None else "",
    )
    rows = decks.round(3).astype(object).replace({np.nan: None}).to_numpy().tolist()
    return {"decks": rows, "chargeUnit": holes.unit or ""}
