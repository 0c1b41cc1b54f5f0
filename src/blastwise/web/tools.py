"""The tools of a site, a model or a sheet. Each one turns its form into a call of the library."""

import datetime
import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from functools import lru_cache
from importlib.util import find_spec
from typing import Any, Literal

from blastwise.diagnostics import OptionHint
from blastwise.errors import BlastwiseError, NotEnoughDataError
from blastwise.forecasting.model import SiteModel
from blastwise.io.waveform import read_waveform
from blastwise.limits import Compliance, check, load_limit
from blastwise.limits.rule import Limit
from blastwise.planning.charge import ChargeLimit, ChargeTable
from blastwise.planning.design import Designs, design
from blastwise.planning.design.bench import derive_pattern_inputs, list_derived_inputs
from blastwise.planning.maps import SiteMap
from blastwise.planning.plan import Plan, replace_charge
from blastwise.planning.retiming.search import Retiming
from blastwise.records import Records
from blastwise.report.charge import describe_bound
from blastwise.report.figures.shot_overlay import PlotBackground, compute_overlay, draw_background
from blastwise.report.plan_view import build_deck_overlay, build_plan_overlay
from blastwise.site.complaint import Estimate, estimate_blast
from blastwise.site.coordinates import get_site_grid_unit
from blastwise.site.design_log import read_designs
from blastwise.site.queries import resolve_receptor_limit
from blastwise.site.returns import Return
from blastwise.site.review import review
from blastwise.site.snapshot import SiteSnapshot
from blastwise.waveforms.waveform import Waveform
from blastwise.web.firing_times import apply_entered_times, apply_plan_edits, compute_layout_key
from blastwise.web.forms import ToolForm, drop_empty_options, parse_field_amount
from blastwise.web.wall import (
    DESIGN_GROUPS,
    build_wall_overlay,
    design_wall,
    issue_wall_design,
    parse_design_groups,
)
from blastwise.web.workspace import Workspace


@dataclass(frozen=True)
class Tool:
    """A form in ``tools/NAME.html`` and its result in ``results/NAME.html``.

    Attributes
    ----------
    compute
        Returns the result to show and to export.
    downloads
        The label of each download button, by file extension.
    trigger
        When the result is computed: at each "input" event, at each "change" event, or at each
        change and as a "job" that can be cancelled.
    group
        The navigation tab of a site under which the tool is listed.
    embeds_report
        Whether the result's report is shown, in place of a template.
    is_applicable
        Whether a model has this tool.
    build_presenter_options
        Returns the options of the result's presenter, from the form and the result.
    compute_export
        Returns the result to export, if it is not that of ``compute``.
    select_export
        Returns the part of the result that has a presenter.
    build_overlay
        Returns what the plan view draws of the result, if the tool has a plan view.
    issue
        Keeps the result in the site under a blast id, and returns it.
    """

    title: str
    compute: Callable[[ToolForm], Any]
    downloads: dict[str, str] = field(
        default_factory=lambda: {"html": "Report", "pdf": "PDF", "xlsx": "Spreadsheet"}
    )
    trigger: Literal["input", "change", "job"] = "input"
    group: Literal["plan", "report"] = "plan"
    embeds_report: bool = False
    is_applicable: Callable[[SiteModel], bool] = lambda model: model.site_law is not None
    build_presenter_options: Callable[[ToolForm, Any], dict[str, Any]] = lambda form, result: {}
    compute_export: Callable[[ToolForm], Any] | None = None
    select_export: Callable[[Any], Any] = lambda result: result
    build_overlay: Callable[[ToolForm, Any], dict[str, Any]] | None = None
    issue: Callable[[ToolForm, str], Any] | None = None


# A site's tools


def _require_site_limits(form: ToolForm) -> None:
    if not form.snapshot.has_limits:
        raise BlastwiseError(
            "missing-limit",
            t"The site has no limit yet. Start with its {OptionHint('limit')}, under “Receptors "
            t"and permit”.",
        )


def _build_plan_arguments(form: ToolForm) -> dict[str, Any]:
    """Return the arguments of ``Site.plan`` for the form's shot or drill plan."""
    _require_site_limits(form)
    has_receptors = form.snapshot.receptors or form.model.history.monitors
    if not (has_receptors or form.get_text("set:distance")):
        alternative = ", or give a distance here" if "set:distance" in form.values else ""
        raise BlastwiseError(
            "no-receptors",
            t"The site has no receptors yet. Place its houses on the plan, or list its "
            t"{OptionHint('receptors')}{alternative}.",
            field="distance",
        )
    if "holes" not in form.values:
        return {"settings": form.settings}
    holes = apply_plan_edits(form, "edits", apply_entered_times(form))
    return {"settings": form.settings, "holes": holes}


def _plan_blast(form: ToolForm) -> Plan:
    arguments = _build_plan_arguments(form)
    if "holes" in arguments:
        return form.build_question(**arguments).plan()
    settings = arguments["settings"]
    if not settings.keys() & {"blast_x", "blast_y", "distance"} and _needs_position(form):
        raise BlastwiseError("missing-position", "Click on the plan to place the shot.")
    charge = settings.pop("charge", None)
    cache_key = (form.workspace.get_site_state(form.key), datetime.date.today())
    plan = _compute_max_charge_plan(form.workspace, form.key, tuple(settings.items()), cache_key)
    return plan if charge is None else replace_charge(plan, charge)


def _needs_position(form: ToolForm) -> bool:
    records = form.snapshot.receptors.records
    return records is not None and "distance" not in records.columns


def _issue_plan(form: ToolForm, blast_id: str) -> Plan:
    return form.site.plan(issue=blast_id, **_build_plan_arguments(form))


def find_issued_clearance(site: SiteSnapshot) -> str | None:
    """Return the clearance for people of the latest issued design, with its unit."""
    designs = read_designs(site)[0].values()
    if (latest := max(designs, key=lambda design: design["revision"], default=None)) is None:
        return None
    distance = math.ceil(latest["option"]["clearance_distance"])
    return f"{distance} {latest['units']['clearance_distance'] or ''}".strip()


def _build_blast_overlay(form: ToolForm, plan: Plan) -> dict[str, Any]:
    """Return the verdict, the clearance and any holes, for the plan view."""
    overlay, unit = build_plan_overlay(plan), get_site_grid_unit(form.snapshot)
    if text := form.get_text("clearance") or find_issued_clearance(form.snapshot):
        overlay["clearance"] = parse_field_amount(text, "clearance", "clearance", unit)
    if "holes" in form.values:
        holes = apply_entered_times(form)
        overlay["layout"] = compute_layout_key(holes)
        overlay |= build_deck_overlay(apply_plan_edits(form, "edits", holes), plan, unit)
    return overlay


@lru_cache(maxsize=8)
def _compute_max_charge_plan(
    workspace: Workspace, key: str, settings: tuple[tuple[str, str], ...], cache_key: Hashable
) -> Plan:
    """Return the plan without a charge. Its search is slow, and is the same for every charge."""
    return workspace.open_site(key).plan(settings=dict(settings))


def _retime_blast(form: ToolForm) -> Retiming:
    return form.build_question(**_build_plan_arguments(form)).retime(
        hole_interval=form.get_text("hole_interval"),
        row_interval=form.get_text("row_interval"),
        signature=form.get_upload_paths("signature")[0] if form.get_text("signature") else None,
        progress=form.progress,
    )


def _build_site_charge_table(form: ToolForm) -> ChargeTable:
    """Return the charge table that holds for all the site's receptors."""
    _require_site_limits(form)
    return form.build_question(listed=bool(form.site.load_snapshot().receptors)).charge_table()


def _build_site_map(form: ToolForm) -> SiteMap:
    uses_receptors = form.get_text("mapped") == "receptors"
    if form.kind == "sites":
        question = form.build_question(listed=uses_receptors)
    else:
        question = form.build_question(receptors=form.read_receptors() if uses_receptors else None)
    form.progress("Drawing the map", 0, 1)
    return question.site_map(radius=form.get_text("radius"))


def _check_period(form: ToolForm) -> Return:
    _require_site_limits(form)
    return form.site.check(form.get_text("start"), form.get_text("end"))


def _estimate_complaint(form: ToolForm) -> Estimate:
    blast = form.require_text(
        "blast_id", "no-recorded-blast", "The site has no blast with an id or a date yet."
    )
    date, _, blast_id = blast.partition("|")
    location: Any = form.get_text("at")
    if location is None and (distance := form.get_text("distance")):
        name = form.get_text("house") or "the house"
        return estimate_blast(
            form.snapshot, blast_id or None, date or None, name, distance=distance
        )
    if location is None:
        location = (form.get_text("at_x"), form.get_text("at_y"))
        if None in location:
            raise BlastwiseError(
                "missing-position",
                "Give the house's easting and northing, or its distance from the blast.",
                field="at_x",
            )
    return form.site.estimate(blast_id or None, date or None, at=location)


def _read_waveform(form: ToolForm) -> Waveform:
    path = form.get_upload_paths("waveform")[0]
    return read_waveform(path, rate=form.get_number("rate"), **form.get_reading_options())


def _check_waveform(form: ToolForm, waveform: Waveform) -> dict[str, Any]:
    """Return the presenter's ``limit``: the check against a rule or one of the site's limits."""
    site = form.snapshot
    receptor = form.get_text("receptor")
    limit: Limit | None
    if rule := form.get_text("rule"):
        limit = load_limit(
            form.resolve_limit(rule, "rule"), quantity=form.get_text("limit_quantity")
        )
    else:
        limit = resolve_receptor_limit(site, receptor) if receptor else site.permit.common
    quantity = form.get_text("limit_quantity")
    if limit and limit.ppv and not (quantity or limit.ppv.quantity):
        # A limit that states no quantity is on that of the site's readings, as in its returns.
        recorded_quantity = site.readings.ppv_quantity if site.readings else None
        quantity = site.settings.permit.limit_quantity or recorded_quantity
    return {"limit": check(waveform, limit, limit_quantity=quantity) if limit else None}


# A model's tools


@lru_cache(maxsize=16)
def get_plot_background(workspace: Workspace, model_key: str) -> PlotBackground:
    """Return the plot of a model's readings, which is drawn only once."""
    return draw_background(workspace.load_model(model_key))


def _forecast_shot(form: ToolForm) -> dict[str, Any]:
    """Return the shot's forecast and, if there is a limit, the largest charge at its distance."""
    inputs = form.model.parse_row(form.settings)
    other_settings = {role: text for role, text in form.settings.items() if role != "charge"}
    question = form.build_question(settings=other_settings)
    charge_limit = level = error_message = None
    if question.limit:
        try:
            charge_limit = question.charge_limit()
            level = charge_limit.receptors["allowed"][0]
        except NotEnoughDataError as error:
            error_message = error.diagnostic
    background = get_plot_background(form.workspace, form.key)
    return {
        "overlay": compute_overlay(background, form.model, inputs, question, level),
        "charge_limit": charge_limit,
        "level": level,
        "error_message": error_message,
        "bound": describe_bound(question),
    }


def _plan_shot(form: ToolForm) -> Plan:
    return form.build_question(limit=form.require_limit()).plan()


def derive_inputs(form: ToolForm) -> tuple[dict[str, float], list[str]]:
    """Return the inputs that the pattern determines and any warnings, unless they are entered."""
    if form.get_text("derived") or not list_derived_inputs(form.model):
        return {}, []
    return derive_pattern_inputs(form.model, form.settings)


def _forecast_outcome(form: ToolForm) -> dict[str, Any]:
    """Return the forecast of an outcome without a site law, such as backbreak."""
    derived, warnings = derive_inputs(form)
    inputs = {**form.settings, **derived}
    rows = form.model.predict(inputs, form.confidence, form.get_text("level"))
    return {
        "forecast": rows.iloc[0].to_dict(),
        "confidence": form.confidence,
        "derived": derived,
        "warnings": warnings,
    }


def _compute_charge_limit(form: ToolForm) -> ChargeLimit:
    airblast_limit = form.get_text("airblast_limit")
    return form.build_question(
        receptors=form.read_receptors(),
        airblast_model=form.load_selected_model("airblast_model"),
        airblast_limit=airblast_limit and form.resolve_limit(airblast_limit, "airblast_limit"),
    ).charge_limit()


def _find_designs(form: ToolForm) -> Designs:
    max_backbreak = form.require_text(
        "max_backbreak", "missing-target", "Give the most backbreak that you accept."
    )
    options = parse_design_groups(form, DESIGN_GROUPS)
    for role in ("flyrock", "fragmentation"):
        options[role] = form.load_selected_model(f"{role}_model"), form.get_text(f"max_{role}")
    # The prefix is not "set:", because the forecast tool shares this form's saved state.
    options["settings"] = form.get_prefixed_values("lock:")
    if vibration_model := form.load_selected_model("vibration_model"):
        distance = form.get_text("distance")
        question = form.build_question(vibration_model, distance=distance, settings={})
        return question.design(form.model, max_backbreak, **options)
    if any(map(form.get_text, ("limit", "rule", "distance"))):
        raise BlastwiseError(
            "missing-vibration-model",
            t"A vibration limit cannot be met without a model of vibration. Choose a "
            t"{OptionHint('vibration_model')}, or empty the limit and the distance.",
            field="vibration_model",
        )
    return design(form.model, max_backbreak, confidence=form.confidence, **options)


def _load_selected_records(form: ToolForm) -> Records:
    """Return the selected sheet's records. The form's units apply where the sheet has none."""
    workspace = form.workspace
    key = form.require_text("records", "missing-file", "Add the readings to check.")
    config = workspace.load_sheet(key).config
    defaults = drop_empty_options({name: form.get_text(name) for name in ("units", "quantity")})
    config = replace(config, options=defaults | config.options)
    return workspace.load_records(workspace.save_config(config))


def _check_compliance(form: ToolForm) -> Compliance:
    records = _load_selected_records(form)
    return check(records, form.require_limit(), limit_quantity=form.get_text("limit_quantity"))


def _compute_review(form: ToolForm, compliance: Compliance) -> dict[str, Any]:
    """Return the presenter's ``review``, which compares the model with the checked readings."""
    if not form.get_text("review"):
        return {"review": None}
    return {"review": review(form.model, _load_selected_records(form))}


_TABLE_DOWNLOADS = {"html": "Sheet to print", "pdf": "PDF", "xlsx": "Spreadsheet"}
_MAP_TOOL = Tool(
    "Map",
    _build_site_map,
    downloads={"png": "Picture", "dxf": "DXF"}
    | ({"geojson": "GeoJSON"} if find_spec("pyproj") else {}),
    trigger="job",
    build_presenter_options=lambda form, result: {"crs": form.get_text("crs")},
)
_CHECK_TOOL = Tool(
    "Check a permit", _check_compliance, trigger="change", build_presenter_options=_compute_review
)
TOOLS = {
    "sites": {
        "plan": Tool(
            "Next shot", _plan_blast, build_overlay=_build_blast_overlay, issue=_issue_plan
        ),
        "wall": Tool(
            "Wall design",
            design_wall,
            downloads={"pdf": "PDF sheet", "csv": "CSV", "xml": "IREDES", "dxf": "DXF"},
            trigger="job",
            select_export=lambda wall: wall.designs,
            build_overlay=build_wall_overlay,
            issue=issue_wall_design,
        ),
        "holes": Tool(
            "Drill plan",
            _plan_blast,
            trigger="job",
            embeds_report=True,
            build_overlay=_build_blast_overlay,
            issue=_issue_plan,
        ),
        "retime": Tool(
            "Firing times",
            _retime_blast,
            downloads={"html": "Report", "pdf": "PDF", "xlsx": "Retimed plan", "csv": "As CSV"},
            trigger="job",
            embeds_report=True,
        ),
        "table": Tool("Charge table", _build_site_charge_table, downloads=_TABLE_DOWNLOADS),
        "map": _MAP_TOOL,
        "return": Tool("Return", _check_period, trigger="change", group="report"),
        "complaint": Tool("Complaint", _estimate_complaint, trigger="change", group="report"),
        "waveform": Tool(
            "Waveform",
            _read_waveform,
            trigger="change",
            group="report",
            embeds_report=True,
            build_presenter_options=_check_waveform,
        ),
    },
    "models": {
        "shot": Tool("Next shot", _forecast_shot, compute_export=_plan_shot),
        "receptors": Tool("Receptors", _compute_charge_limit, trigger="change"),
        "table": Tool(
            "Charge table",
            lambda form: form.build_question().charge_table(),
            downloads=_TABLE_DOWNLOADS,
        ),
        "map": _MAP_TOOL,
        "design": Tool(
            "Design a pattern",
            _find_designs,
            trigger="change",
            is_applicable=lambda model: model.target == "backbreak",
        ),
        "forecast": Tool(
            "Forecast a blast",
            _forecast_outcome,
            downloads={},
            is_applicable=lambda model: model.site_law is None,
        ),
        "check": _CHECK_TOOL,
    },
    "records": {"check": _CHECK_TOOL},
}
"""The tools by the kind of their subject and by name, which are both parts of the URL."""
