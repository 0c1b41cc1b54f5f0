"""The handlers that all tools share: the form, the result and the downloads.

A result or a download is computed from the form in its request, so it always matches the screen.
The form's values are also saved as state, from which the next page is filled in.
"""

import datetime
import re
from collections.abc import Hashable
from contextlib import suppress
from dataclasses import fields, replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from markupsafe import Markup
from starlette.responses import RedirectResponse, Response

from blastwise.errors import BlastwiseError
from blastwise.forecasting.planned_blast import read_date
from blastwise.formatting import format_number
from blastwise.models.base import BLAST_POSITION
from blastwise.planning.design.bench import list_derived_inputs
from blastwise.progress import Progress
from blastwise.report.presenter import Presenter, create_presenter
from blastwise.site.queries import find_latest_blast_time, list_recorded_blasts
from blastwise.web.context import (
    RequestContext,
    build_download,
    build_redirect,
    build_site_context,
    render_template,
    wait_for_job,
)
from blastwise.web.firing_times import TIME_PREFIX, list_time_fields
from blastwise.web.forms import ToolForm, get_model_state_name, list_rules
from blastwise.web.models import build_model_context
from blastwise.web.reading import list_units
from blastwise.web.receptors import ReceptorGrid
from blastwise.web.sites import render_refit_page, start_refit
from blastwise.web.tools import (
    TOOLS,
    Tool,
    derive_inputs,
    find_issued_clearance,
    get_plot_background,
)
from blastwise.web.wall import DESIGN_GROUPS
from blastwise.web.workspace import EntryNotFoundError, Workspace


class ToolCall(NamedTuple):
    """A hashable request for a tool's result. ``cache_key`` covers the files that it reads."""

    kind: str
    key: str
    name: str
    values: tuple[tuple[str, str], ...]
    cache_key: Hashable


def _list_tools(workspace: Workspace, kind: str, key: str) -> dict[str, Tool]:
    tools = TOOLS.get(kind, {})
    if kind != "models":
        return tools
    model = workspace.load_model(key)
    return {name: tool for name, tool in tools.items() if tool.is_applicable(model)}


def _parse_request(request: RequestContext) -> tuple[str, Tool, ToolForm]:
    """Return the name of the tool in the URL, the tool, and the submitted form."""
    kind, key, name = (request.path[part] for part in ("kind", "key", "tool"))
    if (tool := _list_tools(request.workspace, kind, key).get(name)) is None:
        raise EntryNotFoundError
    return name, tool, ToolForm(request.get_form_values(), request.workspace, kind, key)


# The form's saved values


def _locate_state(form: ToolForm, name: str) -> tuple[str, str]:
    """Return the key and the name of a tool's state. Related tools share one state."""
    workspace = form.workspace
    if form.kind == "sites":
        is_report = TOOLS["sites"][name].group == "report"
        return form.key, name if is_report or name == "wall" else "plan"
    if form.kind == "records":
        return workspace.get_sheet_key(form.key), "check"
    # A fitted model's state belongs to its sheet, so that it survives a refit.
    config_key = workspace.load_entry("models", form.key)["reading"]
    state_key = workspace.get_sheet_key(config_key) if config_key else form.key
    return state_key, get_model_state_name(workspace.load_model(form.key))


def _build_default_values(form: ToolForm) -> dict[str, str]:
    """Return the latest blast's position and, for a model, the median of each required input."""
    if form.kind == "records":
        return {}
    model = form.model
    coordinates = zip(BLAST_POSITION, model.history.last_position or (), strict=False)
    position = {f"set:{role}": f"{value:.10g}" for role, value in coordinates}
    if form.kind == "sites":
        return position | {"mapped": "receptors" if form.snapshot.receptors else ""}
    medians = model.evidence.readings.to_frame().reindex(columns=model.required_inputs).median()
    inputs = {
        f"set:{role}": format_number(value).replace(",", "")
        for role, value in medians.dropna().items()
    }
    grid = ReceptorGrid.from_monitors(model)
    return {"confidence": "95", "table": grid.to_json()} | inputs | position


def _load_values(form: ToolForm, name: str) -> dict[str, str]:
    """Return a tool's saved values over its defaults, whatever ``form`` holds."""
    saved_values = form.workspace.load_state(*_locate_state(form, name)) or {}
    if form.kind == "sites":
        # A past date would plan against the allowance of that day, without later exceedances.
        saved_form = replace(form, values=saved_values)
        date = _parse_date(saved_form)
        if date and (date < datetime.date.today() or _is_backdated(saved_form)):
            del saved_values["set:date"]
    return _build_default_values(replace(form, values={})) | saved_values


def _parse_date(form: ToolForm) -> datetime.date | None:
    """Return the planned blast's date, or None if the field is empty or invalid."""
    with suppress(BlastwiseError):
        if text := form.get_text("set:date"):
            return read_date(text).date()
    return None


def _is_backdated(form: ToolForm) -> bool:
    """Return whether a site has readings from after the planned blast's date."""
    if form.kind != "sites" or (date := _parse_date(form)) is None:
        return False
    latest_time = find_latest_blast_time(form.snapshot)
    return latest_time is not None and date < latest_time.date()


def save_form(request: RequestContext) -> Response:
    """Save the form's values, without validating them."""
    name, _, form = _parse_request(request)
    request.workspace.merge_state(*_locate_state(form, name), form.values, request.timestamp)
    return Response(status_code=204)


# The form's page


def show_page(request: RequestContext) -> Response:
    """Show a tool's form with its saved values. A model's ``plan`` URL opens its first tool."""
    workspace = request.workspace
    kind, key = request.path["kind"], request.path["key"]
    tools = _list_tools(workspace, kind, key)
    if (kind, request.path["tool"]) == ("models", "plan"):
        return RedirectResponse(f"/models/{key}/{next(iter(tools))}")
    name, tool, form = _parse_request(request)
    if kind == "sites" and (refit_page := render_refit_page(request, key)):
        return refit_page
    values = _load_values(form, name)
    context = _build_subject_context(replace(form, values={}), name)
    if name == "check":
        selected_key = key if kind == "records" else values.get("records") or context["sheet_key"]
        context["sheet_choices"] = choices = _list_sheet_choices(workspace, selected_key)
        values["records"] = selected_key or next(iter(choices), "")
    return request.render_page(
        f"tools/{name}",
        **context,
        tool_name=name,
        tool=tool,
        base=f"/{kind}/{key}",
        form=values,
        tools={other: tools[other].title for other in tools if tools[other].group == tool.group},
        grid=ReceptorGrid.from_json(values.get("table")),
        rules=list_rules(),
        permits=list(workspace.list_permits()),
        models=workspace.list_entries("models"),
        list_upload_names=workspace.list_upload_names,
        design_fields=[field.name for group in DESIGN_GROUPS.values() for field in fields(group)],
    )


def _build_subject_context(form: ToolForm, name: str) -> dict[str, Any]:
    """Return the template context for the tool's site, model or sheet."""
    workspace = form.workspace
    if form.kind == "models":
        context = build_model_context(workspace, form.key)
        context["unit_choices"] = {
            role: list_units(role) for role, unit in form.model.units.items() if unit is None
        }
        if name == "shot":
            context["plot"] = get_plot_background(workspace, form.key)
        elif name == "forecast":
            context["derived_roles"] = list_derived_inputs(form.model)
        return context
    context = {"out_of_date": False, "origin_site": None}
    if form.kind == "records":
        return context | {"model": None, "sheet_key": form.key}
    if TOOLS["sites"][name].build_overlay:
        context["issued_clearance"] = find_issued_clearance(form.snapshot)
        shot_values = _load_values(form, "plan")
        context["shot_position"] = [shot_values.get(f"set:{role}") for role in BLAST_POSITION]
    if name == "complaint":
        context["blasts"] = {
            f"{time}|{blast_id}": ", ".join(filter(None, (blast_id, time)))
            for time, blast_id in list_recorded_blasts(form.snapshot)
        }
    return context | build_site_context(workspace, form.key) | {"model": form.model}


def _list_sheet_choices(workspace: Workspace, selected_key: str | None) -> dict[str, str]:
    """Return a label for the last-read sheet of each upload, and for the selected sheet."""
    names = workspace.list_upload_names("records")
    choices = {
        workspace.get_sheet_key(workspace.get_latest_config_key(upload)): name
        for upload, name in names.items()
    }
    if selected_key and selected_key not in choices:
        config = workspace.load_config(selected_key)
        if config.upload in names:
            sheet_name = config.options.get("sheet", "all sheets")
            choices[selected_key] = f"{names[config.upload]}, {sheet_name}"
    return choices


# The result


def show_result(request: RequestContext) -> Response:
    """Return the form's result as HTML, or as a download if the URL has a file extension."""
    workspace = request.workspace
    name, tool, form = _parse_request(request)
    extension = request.path.get("extension")
    if extension and extension not in tool.downloads:
        raise EntryNotFoundError
    if form.kind == "sites" and (job := start_refit(request, form.key)):
        return wait_for_job(job)
    if tool.trigger != "job":
        compute = tool.compute_export if extension and tool.compute_export else tool.compute
        return _render_result(form, name, compute(form), extension)

    if "holes" in form.values:
        # The page submits the form again once it has a field for each missing firing time.
        time_fields = list_time_fields(form.get_text("holes"), form.holes)
        if time_fields.keys() != {field for field in form.values if field.startswith(TIME_PREFIX)}:
            saved_values = _load_values(form, name)
            return render_template("firing_times", time_fields=time_fields, form=saved_values)
    # The blast id does not affect the result, so it must not restart the job.
    values = {field: text for field, text in form.values.items() if field != "issue"}
    if (form.kind, name) == ("models", "map"):
        # The map has no grid of its own, and uses that of the receptors tool.
        values["table"] = _load_values(form, name)["table"]
    site_state = workspace.get_site_state(form.key) if form.kind == "sites" else ()
    cache_key = (site_state, *workspace.list_permits().values())
    call = ToolCall(form.kind, form.key, name, tuple(values.items()), cache_key)
    title = f"Working out: {tool.title.lower()}"
    return request.start_job(f"/{form.kind}/{form.key}/{name}", title, run_tool, call, extension)


def run_tool(
    workspace: Workspace, call: ToolCall, extension: str | None, progress: Progress
) -> Response:
    """Compute and render a tool's result."""
    form, result = _compute_result(workspace, call, progress)
    return _render_result(form, call.name, result, extension)


@lru_cache(maxsize=1)
def _compute_result(
    workspace: Workspace, call: ToolCall, progress: Progress
) -> tuple[ToolForm, Any]:
    """Return the form and its result. The last is cached, because its download often follows."""
    form = ToolForm(dict(call.values), workspace, call.kind, call.key, progress)
    return form, TOOLS[call.kind][call.name].compute(form)


def _render_result(form: ToolForm, name: str, result: Any, extension: str | None) -> Response:
    tool = TOOLS[form.kind][name]
    options = tool.build_presenter_options(form, result)
    if form.kind == "sites":
        options = {"letterhead": form.snapshot.letterhead, **options}
    if extension:
        presenter = create_presenter(tool.select_export(result), **options)
        return _build_file_response(presenter, f".{extension}")
    if tool.embeds_report:
        options = {"report": _extract_report_body(create_presenter(result, **options))}
    return render_template(
        "result",
        **options,
        result_name="report" if tool.embeds_report else name,
        is_backdated=_is_backdated(form),
        overlay=tool.build_overlay and tool.build_overlay(form, result) | {"inputs": form.values},
        result=result,
        model=None if form.kind == "records" else form.model,
        form=form.values,
        url=f"/{form.kind}/{form.key}/{name}",
    )


def _extract_report_body(presenter: Presenter[Any]) -> Markup:
    """Return a report's content, without its letterhead and its print styles."""
    body = presenter.render_report().partition("</header>")[2].rpartition("</main>")[0]
    return Markup(re.sub(r"<style>[^<]*@media print[^<]*</style>", "", body))


def _build_file_response(presenter: Presenter[Any], suffix: str) -> Response:
    return build_download(presenter.encode_file(suffix), presenter.build_file_name(suffix))


def issue_forecast(request: RequestContext) -> Response:
    """Record a plan or a design in its site under a blast id, and return its report."""
    _, tool, form = _parse_request(request)
    if tool.issue is None:
        raise EntryNotFoundError
    if job := start_refit(request, form.key):
        return wait_for_job(job)
    blast_id = form.require_text(
        "issue", "missing-blast-id", "Give the blast's id, as your log will have it."
    )
    return _build_file_response(create_presenter(tool.issue(form, blast_id)), ".html")


def open_design_forecast(request: RequestContext) -> Response:
    """Open the forecast tool with the inputs of one of the design's options."""
    name, tool, form = _parse_request(request)
    options = tool.compute(form).options if name == "design" else None
    if options is None or request.path["option"] not in options.index:
        raise EntryNotFoundError
    option = options.loc[request.path["option"]]
    inputs = {
        f"set:{role}": value if isinstance(value, str) else f"{value:.6g}"
        for role, value in option.filter(form.model.inputs).dropna().items()
    }
    # The forecast derives inputs for the records' bench. For another bench the design's apply.
    derived, _ = derive_inputs(replace(form, values=inputs))
    is_consistent = all(np.isclose(value, option[role], 1e-4) for role, value in derived.items())
    values = form.values | inputs | {"derived": "" if is_consistent else "typed"}
    request.workspace.merge_state(*_locate_state(form, name), values, request.timestamp)
    return build_redirect(f"/models/{form.key}/forecast")
