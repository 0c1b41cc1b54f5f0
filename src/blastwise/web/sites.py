"""A site's pages: its overview, adding readings, its history, and the wait for a refit."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from markupsafe import Markup
from starlette.responses import Response

from blastwise.errors import BlastwiseError
from blastwise.progress import Progress
from blastwise.site import queries
from blastwise.site.api import Site
from blastwise.site.design_log import add_wall_forecasts
from blastwise.site.forecast_log import compute_track_record, match_forecasts
from blastwise.site.rows import describe_amended_exceedances
from blastwise.web import uploads
from blastwise.web.context import (
    RequestContext,
    build_redirect,
    build_site_context,
    render_template,
    strip_workspace_paths,
)
from blastwise.web.jobs import Job
from blastwise.web.reading import (
    DRILL_PLAN_FIELDS,
    load_drill_plan_fields,
    read_drill_plans,
    select_config,
)
from blastwise.web.workspace import OPENED_SITE_KEY, Workspace


def create_site(request: RequestContext) -> Response:
    """Create a site without records, and open its settings or, for backbreak, its wall design."""
    with request.workspace.create_site_entry() as (key, directory):
        Site.create(directory, name="New site", units=request.get_text("units") or None)
    page = "wall" if request.get_text("purpose") == "backbreak" else "settings"
    return build_redirect(f"/sites/{key}/{page}")


def show_home_page(request: RequestContext) -> Response:
    """Show the site named at startup, the site used last or the newest one, or else the files."""
    site_keys = request.workspace.get_site_directories()
    last_key = request.workspace.load_state(OPENED_SITE_KEY, "site")
    for key in (OPENED_SITE_KEY, last_key, *site_keys):
        if key in site_keys:
            return _render_overview(request, key)
    return uploads.show_page(request)


def show_overview(request: RequestContext) -> Response:
    """Show a site's recent blasts, allowance and track record, and make it the home page."""
    response = _render_overview(request, request.path["site"])
    request.workspace.save_state(OPENED_SITE_KEY, "site", request.path["site"])
    return response


def _render_overview(request: RequestContext, key: str) -> Response:
    if refit_page := render_refit_page(request, key):
        return refit_page
    context = build_site_context(request.workspace, key)
    site = context["site"]
    try:
        context |= {
            "allowances": queries.list_allowances(site),
            "blasts": queries.list_recent_blasts(site, max_count=6),
            "record": add_wall_forecasts(compute_track_record(site), site),
            "outcomes": queries.list_recorded_outcomes(site),
            "monitors": queries.list_monitor_names(site),
            "amendments": describe_amended_exceedances(site),
            "error": None,
        }
    except BlastwiseError as error:
        context["error"] = strip_workspace_paths(request.workspace, error)
    return request.render_page("site/overview", **context)


# Refitting after the site's files were edited by another program


def start_refit(request: RequestContext, key: str) -> Job | None:
    """Return the refit that a site's pages must wait for, starting it if necessary."""
    site = request.workspace.load_snapshot(key)
    try:
        roles = queries.list_unfitted_outcomes(site)
    except BlastwiseError:
        # The requested page raises the same error for an invalid table, and shows it.
        return None
    if not roles:
        return None
    url = f"/sites/{key}"
    fingerprints = {role: site.models.compute_fingerprint(role) for role in roles}
    arguments = (request.workspace, key, fingerprints)
    # A fit that failed, or that a read-only disk could not store, must not be retried forever.
    previous = request.jobs.get_latest_job(url)
    if (
        previous
        and previous.is_call(run_refit, arguments)
        and (previous.response or previous.error)
    ):
        return None
    return request.jobs.start_job(url, "Fitting the site again", run_refit, *arguments)


def run_refit(
    workspace: Workspace, key: str, fingerprints: dict[str, str], progress: Progress
) -> Response:
    """Fit the model of each role in ``fingerprints``, whose values identify this job's input."""
    site = workspace.load_snapshot(key)
    for role in fingerprints:
        site.models.get_model(role, progress)
    return Response(headers={"HX-Refresh": "true"})


def render_refit_page(request: RequestContext, key: str) -> Response | None:
    """Return the progress page if the site needs a refit, or None if its models are current."""
    if (job := start_refit(request, key)) is None:
        return None
    site = request.workspace.load_snapshot(key)
    return request.render_page("site/refitting", site=site, site_key=key, job=job)


# Adding readings


def show_ingest_page(request: RequestContext) -> Response:
    """Show the drop zone, the uploads that are not added yet, and the last ingest's summary."""
    workspace = request.workspace
    key = request.path["site"]
    last_ingest = workspace.load_state(key, "added") or {"uploads": [], "summary": ""}
    pending_uploads = {
        workspace.get_latest_config_key(upload): entry
        for upload, entry in workspace.list_uploads("records").items()
        if entry.get("site") == key and upload not in last_ingest["uploads"]
    }
    request.jobs.prepare_worker()
    # The summary's verdict no longer holds once the site's limits or readings have changed.
    is_current = last_ingest.get("state") == repr(workspace.get_site_state(key))
    return request.render_page(
        "site/add",
        **build_site_context(workspace, key),
        pending_uploads=pending_uploads,
        summary=Markup(last_ingest["summary"] if is_current else ""),
    )


def copy_sheet_to_site(request: RequestContext) -> Response:
    """Copy a sheet for a site, and show it as that site reads it, before it is added."""
    workspace = request.workspace
    workspace.require_site(request.path["site"])
    sheet = request.load_sheet()
    upload = workspace.copy_upload(sheet.config.upload, site=request.path["site"])
    config_key = workspace.save_config(replace(sheet.config, upload=upload))
    select_config(workspace, config_key)
    new_sheet_key = workspace.get_sheet_key(config_key)
    for name in DRILL_PLAN_FIELDS:
        workspace.save_state(new_sheet_key, name, workspace.load_state(sheet.key, name))
    return build_redirect(f"/read/{config_key}")


def start_ingest(request: RequestContext) -> Response:
    """Start adding a sheet to the site that it was uploaded for, or else to a new site."""
    workspace = request.workspace
    sheet = request.load_sheet()
    name = workspace.load_entry("uploads", sheet.config.upload)["name"]
    return request.start_job(
        f"/read/{sheet.key}",
        f"Adding {name}",
        run_ingest,
        sheet.config_key,
        workspace.find_upload_site(sheet.config.upload),
        {option: bool(request.get_text(option)) for option in ("accept", "keep_old")},
        load_drill_plan_fields(workspace, sheet.key),
    )


def run_ingest(
    workspace: Workspace,
    config_key: str,
    site_key: str | None,
    merge_options: dict[str, bool],
    drill_plan_fields: dict[str, str],
    progress: Progress,
) -> Response:
    """Add readings to a site, or to a new one if ``site_key`` is None, and save the summary."""
    progress("Reading the records", 0, 1)
    records = workspace.load_records(config_key)
    options = workspace.build_read_arguments(config_key)
    defaults = workspace.open_site(site_key).settings.reading.model_dump() if site_key else {}
    holes = read_drill_plans(workspace, drill_plan_fields, defaults | options)
    arguments: dict[str, Any] = options | merge_options | {"holes": holes, "remember": True}
    if site_key:
        result = workspace.open_site(site_key).add(**arguments, progress=progress)
        next_page = "add"
    else:
        name = records.sheet if "sheet" in options else Path(records.source).stem
        with workspace.create_site_entry() as (site_key, directory):
            result = Site.create(directory, name=name or "").add(**arguments, progress=progress)
        next_page = "settings"

    new_compliance = result.compliance and replace(result.compliance, readings=result.readings)
    summary = render_template(
        "site/added", result=result, new_compliance=new_compliance, source=records.source
    )
    added_uploads = (workspace.load_state(site_key, "added") or {}).get("uploads", [])
    last_ingest = {
        "uploads": [*added_uploads, workspace.load_config(config_key).upload],
        "state": repr(workspace.get_site_state(site_key)),
        "summary": bytes(summary.body).decode(),
    }
    workspace.save_state(site_key, "added", last_ingest)
    return build_redirect(f"/sites/{site_key}/{next_page}")


# History


def show_history(request: RequestContext) -> Response:
    """Show the revisions, the issued blasts without readings, and the blocking exceedances."""
    key = request.path["site"]
    context = build_site_context(request.workspace, key)
    try:
        exceedances = queries.describe_blocking_exceedances(context["site"])
    except BlastwiseError:
        # The history must stay available after a failed fit, so that its cause can be undone.
        exceedances = {}
    return request.render_page(
        "site/history",
        **context,
        revisions=request.workspace.open_site(key).list_revisions()[::-1],
        pending_forecasts=match_forecasts(context["site"]).waiting,
        exceedances=exceedances,
    )


def resolve_exceedance(request: RequestContext) -> Response:
    """Mark the exceedance in one row of the readings as resolved."""
    key = request.path["site"]
    request.workspace.open_site(key).resolve_exceedance(int(request.path["row"]))
    return build_redirect(f"/sites/{key}/history")


def start_undo(request: RequestContext) -> Response:
    """Start undoing a revision. This is a job, because it refits the site."""
    key, revision_id = request.path["site"], request.path["revision"]
    url = f"/sites/{key}/history"
    return request.start_job(url, "Undoing the change", run_undo, key, revision_id)


def run_undo(workspace: Workspace, key: str, revision_id: int, progress: Progress) -> Response:
    """Undo a revision."""
    workspace.open_site(key).undo(revision_id, progress=progress)
    return build_redirect(f"/sites/{key}/history")


def start_cancellation(request: RequestContext) -> Response:
    """Start marking a blast as not fired. This is a job, because it refits the site."""
    key = request.path["site"]
    blast_id = request.get_text("blast")
    url = f"/sites/{key}/history"
    return request.start_job(url, "Cancelling the blast", run_cancellation, key, blast_id)


def run_cancellation(workspace: Workspace, key: str, blast_id: str, progress: Progress) -> Response:
    """Mark a blast as not fired."""
    workspace.open_site(key).cancel(blast_id, progress=progress)
    return build_redirect(f"/sites/{key}/history")
