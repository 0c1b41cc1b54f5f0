"""A site's wall design tool: from the form and its outline to the options, holes and verdict."""

import datetime
import json
from collections.abc import Hashable
from dataclasses import dataclass, fields, replace
from functools import lru_cache
from typing import Any

import numpy as np

from blastwise.errors import BlastwiseError
from blastwise.planning.design import Bench, Designs, Floors, Prices, Rock, Trim
from blastwise.planning.plan import Plan
from blastwise.quantities import read_amount
from blastwise.records.outline import Outline, build_outline
from blastwise.report.plan_view import (
    annotate_edited_design,
    build_deck_overlay,
    build_plan_overlay,
)
from blastwise.site.coordinates import get_site_grid_unit
from blastwise.web.firing_times import apply_plan_edits, compute_layout_key
from blastwise.web.forms import ToolForm
from blastwise.web.workspace import Workspace

DESIGN_GROUPS = {"bench": Bench, "floors": Floors, "prices": Prices}
_SITE_DESIGN_GROUPS = DESIGN_GROUPS | {"rock": Rock, "trim": Trim}
_UNITLESS_FIELDS = {
    *("holes_per_delay", "drilling_cost", "explosive_cost"),
    *("rock_factor", "weight_strength", "flyrock_constant"),
}
_EDITS_FIELD = "wall_edits"


@dataclass(frozen=True)
class WallDesign:
    """``designs`` with the user's edits in its holes, and their ``plan`` if limits apply."""

    designs: Designs
    plan: Plan | None = None
    layout_key: str = ""
    is_edited: bool = False


def parse_design_groups(form: ToolForm, groups: dict[str, Any]) -> dict[str, Any]:
    """Return an instance of each class in ``groups``. An empty field keeps its default."""

    def parse_field(name: str) -> float | str | bool | None:
        if name in ("buffer", "presplit"):
            return form.get_text("trim") == name
        return form.get_number(name) if name in _UNITLESS_FIELDS else form.get_text(name)

    instances = {}
    for name, group in groups.items():
        values = {field.name: parse_field(field.name) for field in fields(group)}
        instances[name] = group(
            **{key: value for key, value in values.items() if value is not None}
        )
    return instances


def _parse_outline(form: ToolForm) -> Outline | None:
    """Return the drawn outline, whose field is a JSON list of corners."""
    if (text := form.get_text("outline")) is None:
        return None
    try:
        corners = np.array(json.loads(text), float)
    except (ValueError, TypeError) as error:
        raise BlastwiseError("invalid-outline", "Draw the outline again.", "outline") from error
    return build_outline(corners, get_site_grid_unit(form.snapshot))


def _run_design(form: ToolForm, issue: str | None = None) -> Designs:
    return form.site.design(
        form.get_text("max_backbreak"),
        outline=_parse_outline(form),
        issue=issue,
        date=form.get_text("set:date"),
        max_flyrock=form.get_text("max_flyrock"),
        max_fragmentation=form.get_text("max_fragmentation"),
        units=form.get_text("units"),
        settings=form.get_prefixed_values("lock:"),
        **parse_design_groups(form, _SITE_DESIGN_GROUPS),
    )


@lru_cache(maxsize=1)
def _load_designs(
    workspace: Workspace, key: str, values: tuple[tuple[str, str], ...], cache_key: Hashable
) -> Designs:
    """Return the unedited design, so that editing a hole does not repeat the search."""
    return _run_design(ToolForm(dict(values), workspace, "sites", key))


def design_wall(form: ToolForm) -> WallDesign:
    """Return the form's design, and the planner's verdict on its holes."""
    form.progress("Searching the patterns", 0, 1)
    values = tuple(item for item in form.values.items() if item[0] not in (_EDITS_FIELD, "issue"))
    cache_key = (form.workspace.get_site_state(form.key), datetime.date.today())
    designs = _load_designs(form.workspace, form.key, values, cache_key)
    if designs.holes is None:
        return WallDesign(designs)
    holes, site = apply_plan_edits(form, _EDITS_FIELD, designs.holes), form.snapshot
    plan = None
    if site.has_limits and (site.receptors or form.model.history.monitors):
        plan = form.site.plan(holes=holes, date=form.get_text("set:date"))
    layout_key = compute_layout_key(designs.holes)
    if holes is designs.holes:
        return WallDesign(designs, plan, layout_key)
    return WallDesign(
        annotate_edited_design(designs, holes, plan), plan, layout_key, is_edited=True
    )


def issue_wall_design(form: ToolForm, blast_id: str) -> Designs:
    """Keep the first option in the site. Edited holes then revise its vibration forecast."""
    wall = design_wall(form)
    if not wall.designs.feasible:
        raise BlastwiseError("not-issued", "Nothing was issued, because no pattern is feasible.")
    designs = _run_design(form, blast_id)
    if not (wall.is_edited and wall.designs.holes):
        return designs
    holes = wall.designs.holes.named(blast_id)
    if wall.plan:
        form.site.plan(holes=holes, date=form.get_text("set:date"), issue=blast_id)
    return replace(wall.designs, holes=holes, issued=designs.issued)


def build_wall_overlay(form: ToolForm, wall: WallDesign) -> dict[str, Any]:
    """Return the verdict, the holes and the clearance for the plan view."""
    designs, unit = wall.designs, get_site_grid_unit(form.snapshot)
    if designs.holes is None:
        return {} if designs.feasible else {"verdict": "no-go", "headline": "No feasible pattern"}
    clearance = designs.options["clearance_distance"].iloc[0]
    if unit and (clearance_unit := designs.units["clearance_distance"]):
        clearance = read_amount(f"{clearance} {clearance_unit}", "distance", unit)
    return {
        **(build_plan_overlay(wall.plan) if wall.plan else {"headline": "Vibration not assessed"}),
        **build_deck_overlay(designs.holes, wall.plan, unit),
        "layout": wall.layout_key,
        "clearance": clearance,
    }
