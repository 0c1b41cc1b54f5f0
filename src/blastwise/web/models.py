"""The pages that fit a model to a sheet and show a stored model."""

from functools import lru_cache
from typing import Any

from markupsafe import Markup
from starlette.responses import Response

from blastwise.forecasting.fitting import fit
from blastwise.models.catalogue import CATALOGUE
from blastwise.progress import Progress
from blastwise.quantities import QUANTITIES, format_role_label
from blastwise.records import Records
from blastwise.report.export import render_file_content
from blastwise.report.html import render_inline_svg
from blastwise.site.forecast_log import add_track_record_check
from blastwise.web.context import RequestContext, build_download, build_redirect
from blastwise.web.workspace import EntryNotFoundError, ReadConfig, Workspace


def show_fit_form(request: RequestContext) -> Response:
    """Show the fit form, the sheet's models, and any fit that is running or has failed."""
    workspace = request.workspace
    sheet = request.load_sheet()
    records = workspace.load_records(sheet.config_key)
    targets, inputs = _list_column_choices(records)
    models = {
        key: entry
        for key, entry in workspace.list_entries("models").items()
        if entry["upload"] == sheet.config.upload
        and workspace.get_sheet_key(entry["reading"]) == sheet.key
    }
    form = workspace.load_state(sheet.key, "fit") or {}
    if target := request.get_text("target"):
        form["target"] = target
    request.jobs.prepare_worker()
    return request.render_page(
        "fit",
        sheet_key=sheet.key,
        name=_format_sheet_name(workspace, sheet.config),
        records=records,
        targets=targets,
        inputs=inputs,
        catalogue=CATALOGUE.values(),
        form=form,
        job=request.find_unfinished_job(f"/fit/{sheet.key}", sheet.config_key),
        models=models,
    )


def _list_column_choices(records: Records) -> tuple[dict[str, str], dict[str, str]]:
    """Return the labels of the possible targets and of the possible inputs, by role or header."""
    mapped_headers = {column.header for column in records.columns.values()}
    unmapped = {header: header for header in records.raw.columns if header not in mapped_headers}
    targets, inputs = {}, {}
    for role in records.columns:
        kind = QUANTITIES[role].kind
        if kind == "outcome":
            targets[role] = format_role_label(role)
        if kind in ("design", "position", "derived", "outcome") or role in ("monitor", "date"):
            inputs[role] = format_role_label(role)
    # The first choice is preselected, so it must be the library's default target.
    if len(targets) == 1:
        inputs.pop(next(iter(targets)))
    elif "ppv" in targets:
        targets = {"ppv": targets["ppv"]} | targets
    else:
        targets = {"": "Choose for me"} | targets
    return targets | unmapped, inputs | unmapped


def _format_sheet_name(workspace: Workspace, config: ReadConfig) -> str:
    name = workspace.load_entry("uploads", config.upload)["name"]
    sheet_name = config.options.get("sheet")
    return f"{name}, sheet {sheet_name}" if sheet_name else name


def save_fit_form(request: RequestContext) -> Response:
    """Save the fit form's choices."""
    request.workspace.save_state(request.load_sheet().key, "fit", _parse_fit_form(request))
    return Response(status_code=204)


def _parse_fit_form(request: RequestContext) -> dict[str, Any]:
    return {
        "target": request.get_text("target"),
        "inputs": request.get_texts("inputs"),
        "model": request.get_text("model") or "auto",
        "seed": request.get_integer("seed", 0),
    }


def start_fit(request: RequestContext) -> Response:
    """Save the fit form, and start a fit of the sheet with its latest reading options."""
    sheet, form = request.load_sheet(), _parse_fit_form(request)
    save_fit_form(request)
    title = f"Fitting {_format_sheet_name(request.workspace, sheet.config)}"
    return request.start_job(f"/fit/{sheet.key}", title, run_fit, sheet.config_key, form)


def run_fit(
    workspace: Workspace, config_key: str, form: dict[str, Any], progress: Progress
) -> Response:
    """Fit and store a model."""
    progress("Reading the records", 0, 1)
    model = fit(
        workspace.load_records(config_key),
        target=form["target"] or None,
        inputs=form["inputs"] or None,
        model=form["model"],
        random_state=form["seed"],
        progress=progress,
    )
    config = workspace.load_config(config_key)
    name = _format_sheet_name(workspace, config)
    key = workspace.add_model(model, name, upload=config.upload, reading=config_key, form=form)
    return build_redirect(f"/models/{key}")


def restore_fit_form(request: RequestContext) -> Response:
    """Open the fit form of a model's sheet, with the values that the model was fitted with."""
    workspace = request.workspace
    entry = workspace.load_entry("models", request.path["model"])
    if not workspace.has_records(entry):
        raise EntryNotFoundError
    target = workspace.load_model(request.path["model"]).target
    sheet_key = workspace.get_sheet_key(entry["reading"])
    workspace.save_state(sheet_key, "fit", entry.get("form", {}) | {"target": target})
    return build_redirect(f"/fit/{sheet_key}")


def build_model_context(workspace: Workspace, key: str) -> dict[str, Any]:
    """Return the template context that all pages of a model share."""
    entry = workspace.load_entry("models", key)
    site_key = entry["site"][0] if "site" in entry else None
    has_records = workspace.has_records(entry)
    return {
        "origin_site": site_key if site_key in workspace.get_site_directories() else None,
        "model": workspace.load_model(key),
        "model_key": key,
        "name": entry["name"],
        "sheet_key": workspace.get_sheet_key(entry["reading"]) if has_records else None,
        "out_of_date": workspace.is_out_of_date(entry),
    }


def show_model(request: RequestContext) -> Response:
    """Show a model's result and its evidence."""
    context = build_model_context(request.workspace, request.path["model"])
    figure = _render_figure(request.workspace, request.path["model"])
    return request.render_page("model", **context, figure=figure)


@lru_cache(maxsize=8)
def _render_figure(workspace: Workspace, key: str) -> Markup:
    return render_inline_svg(workspace.load_model(key).plot())


def download_file(request: RequestContext) -> Response:
    """Return a model's report, its model file or its comparison table."""
    name = request.path["name"]
    if name not in ("report.html", "report.pdf", "model.json", "comparison.xlsx"):
        raise EntryNotFoundError
    context = build_model_context(request.workspace, request.path["model"])
    site_key = context["origin_site"]
    letterhead = request.workspace.load_snapshot(site_key).letterhead if site_key else None
    return build_download(render_file_content(context["model"], name, letterhead=letterhead), name)


def start_site_model_copy(request: RequestContext) -> Response:
    """Open one of a site's models. This is a job, because the model may need a fit."""
    site_key, target = request.path["site"], request.path["target"]
    if target not in QUANTITIES:
        raise EntryNotFoundError
    title = "Opening the site’s model"
    return request.start_job(f"/sites/{site_key}", title, run_site_model_copy, site_key, target)


def run_site_model_copy(
    workspace: Workspace, site_key: str, target: str, progress: Progress
) -> Response:
    """Store a site's current model as a model entry, unless an entry already has that fit."""
    site = workspace.load_snapshot(site_key)
    origin = [site_key, target, site.models.compute_fingerprint(target)]
    for key, entry in workspace.list_entries("models").items():
        if entry.get("site") == origin:
            return build_redirect(f"/models/{key}")
    model = add_track_record_check(site, site.models.get_model(target, progress))
    key = workspace.add_model(model, site.letterhead.site, site=origin)
    return build_redirect(f"/models/{key}")
