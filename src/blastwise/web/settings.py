"""The form for a site's names, permit and receptors.

An edit takes effect as soon as the whole form is valid. Until then its values are only saved as
state, and the site's other pages warn that they are not in force.
"""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from starlette.responses import Response

from blastwise.errors import BlastwiseError
from blastwise.quantities import PPV, split_amount
from blastwise.site.queries import list_monitor_names
from blastwise.site.settings import NO_LIMIT
from blastwise.site.snapshot import SiteSnapshot
from blastwise.site.store import list_permit_files
from blastwise.web.context import (
    RequestContext,
    build_redirect,
    build_site_context,
    render_template,
)
from blastwise.web.forms import Form, list_rules, resolve_limit_text
from blastwise.web.receptors import ReceptorGrid
from blastwise.web.sites import render_refit_page
from blastwise.web.workspace import Workspace, sanitize_file_name

_NAME_FIELDS = ("name", "client", "author")
_REFERENCE_FIELDS = ("permit_reference", "revision")
_PERMIT_TEXT_FIELDS = ("airblast_limit", "limit_quantity", "year_start")
_PERMIT_NUMBER_FIELDS = ("rolling_months", "blasts", "frequency")


class _LimitResolver:
    """Converts limit text to a site's settings, and collects the permits to copy into the site."""

    def __init__(self, workspace: Workspace, site: SiteSnapshot) -> None:
        self.site_permits = {path.name: path for path in list_permit_files(site.directory)}
        self.permits = dict(self.site_permits)
        for name, path in workspace.list_permits().items():
            self.permits.setdefault(name, path)
        self.new_files: dict[str, bytes | None] = {}

    def resolve_limit(self, text: str, field: str = "receptors") -> str:
        """Return an amount, a rule's name or a permit's file name."""
        limit = resolve_limit_text(text, self.permits, field)
        if not isinstance(limit, Path):
            return limit
        if limit.name not in self.site_permits:
            self.new_files[limit.name] = limit.read_bytes()
        return limit.name

    def resolve_field(self, form: Form, field: str, unit: str | None) -> str | None:
        """Return a field's limit. A number gets the label's ``unit``, as later files may differ."""
        if (text := form.get_text(field)) is None:
            return None
        limit = self.resolve_limit(text, field)
        is_amount = limit not in self.permits and not limit[0].isalpha()
        if is_amount and unit and split_amount(limit, field)[1] is None:
            return f"{limit} {unit}"
        return limit


def show_page(request: RequestContext) -> Response:
    """Show the form, with any edits that are not yet in force."""
    workspace = request.workspace
    key = request.path["site"]
    if refit_page := render_refit_page(request, key):
        return refit_page
    context = build_site_context(workspace, key)
    site = context["site"]
    saved_values = _build_form_values(site)
    edits, has_conflict = _rebase_draft(workspace.load_unsaved_settings(key), saved_values)
    values = saved_values | edits
    resolver = _LimitResolver(workspace, site)
    return request.render_page(
        "site/settings",
        **context,
        form=values,
        has_conflict=has_conflict,
        settings_version=_compute_version(saved_values),
        grid=ReceptorGrid.from_json(values["table"]),
        rules=list_rules(),
        permits=list(resolver.permits),
        site_permits=list(resolver.site_permits),
        unit=site.models.get_model(PPV.role).unit,
    )


def _build_form_values(site: SiteSnapshot) -> dict[str, str]:
    """Return the form's values for the settings that are in force."""
    permit = site.settings.permit
    values = {name: getattr(site.settings, name) for name in _NAME_FIELDS}
    values["time_zone"] = site.settings.time_zone or ""
    for name in _PERMIT_TEXT_FIELDS:
        values[name] = str(getattr(permit, name) or "")
    for name in _PERMIT_NUMBER_FIELDS:
        number = getattr(permit, name)
        values[name] = f"{number:g}" if number else ""
    limit = str(permit.limit or "")
    is_rule = limit.lower() in list_rules() or limit.lower().endswith(".toml")
    values |= {"rule": limit, "limit": ""} if is_rule else {"rule": "", "limit": limit}
    if receptors := site.receptors.records:
        grid = ReceptorGrid.from_records(receptors, list_monitor_names(site))
    else:
        grid = ReceptorGrid.from_monitors(site.models.get_model(PPV.role))
    values |= {"confidence": f"{100 * permit.confidence:g}", "table": grid.to_json()}
    # A stored draft's version is positional, so further fields come last.
    return values | {name: getattr(site.settings, name) for name in _REFERENCE_FIELDS}


def _compute_version(values: dict[str, str]) -> str:
    """Return a hash of each value, with which a form detects an edit from elsewhere."""
    return ".".join(map(_hash_text, values.values()))


def _hash_text(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:10]


def _rebase_draft(
    draft: Mapping[str, str], saved_values: dict[str, str]
) -> tuple[dict[str, str], bool]:
    """Return the fields that a draft changed since its version, and whether any was dropped.

    A field that was also changed elsewhere is dropped, so that a stale draft cannot revert it.
    """
    version = draft.get("version") or _compute_version(saved_values)
    edits, has_conflict = {}, False
    for (name, saved_text), base_hash in zip(
        saved_values.items(), version.split("."), strict=False
    ):
        text = draft.get(name, saved_text)
        if text == saved_text or _hash_text(text) == base_hash:
            continue
        if _hash_text(saved_text) == base_hash:
            edits[name] = text
        else:
            has_conflict = True
    return edits, has_conflict


def save_form(request: RequestContext) -> Response:
    """Save the form's values as state, without validating them or changing the site."""
    key = request.path["site"]
    request.workspace.require_site(key)
    request.workspace.merge_state(key, "draft", request.get_form_values(), request.timestamp)
    return Response(status_code=204)


def discard_form(request: RequestContext) -> Response:
    """Discard the edits that are not in force."""
    request.workspace.save_state(request.path["site"], "draft", {})
    return build_redirect(f"/sites/{request.path['site']}/settings")


def save_settings(request: RequestContext) -> Response:
    """Update the site's settings whose fields have changed, and no others."""
    workspace = request.workspace
    key = request.path["site"]
    site = workspace.load_snapshot(key)
    saved_values = _build_form_values(site)
    if _compute_version(saved_values) != request.get_text("version"):
        raise BlastwiseError(
            "concurrent-edit",
            "The site was changed elsewhere since this page was opened, so nothing was saved. "
            "Reload the page.",
        )
    form = Form(request.get_form_values())
    changed = {name for name, text in form.values.items() if saved_values.get(name, text) != text}
    if changed:
        resolver = _LimitResolver(workspace, site)
        permit = _parse_permit_changes(form, changed, resolver, site)
        settings = _parse_site_changes(form, changed, resolver) | {"permit": permit}
        workspace.open_site(key).update_settings(settings, resolver.new_files)
    workspace.save_state(key, "saved", form.values)
    site = workspace.load_snapshot(key)
    version = _compute_version(_build_form_values(site))
    return render_template("site/saved", site=site, settings_version=version)


def save_logo(request: RequestContext) -> Response:
    """Store the uploaded logo in the site, or remove the logo if nothing is uploaded."""
    key = request.path["site"]
    uploads = request.get_files()[:1] if "files" in request.fields else []
    files = {sanitize_file_name(name): stream.read() for name, stream in uploads}
    request.workspace.open_site(key).update_settings({"logo": next(iter(files), "")}, files)
    return build_redirect(f"/sites/{key}/settings")


def _parse_permit_changes(
    form: Form, changed: set[str], resolver: _LimitResolver, site: SiteSnapshot
) -> dict[str, Any]:
    permit: dict[str, Any] = {
        **{name: form.get_text(name) for name in changed.intersection(_PERMIT_TEXT_FIELDS)},
        **{name: form.get_number(name) for name in changed.intersection(_PERMIT_NUMBER_FIELDS)},
    }
    if changed & {"rule", "limit"}:
        if rule := form.get_text("rule"):
            permit["limit"] = resolver.resolve_limit(rule, "rule")
        else:
            unit = site.models.get_model(PPV.role).unit
            permit["limit"] = resolver.resolve_field(form, "limit", unit)
    if "airblast_limit" in changed:
        if form.values["airblast_limit"].lower() == NO_LIMIT:
            permit["airblast_limit"] = NO_LIMIT
        else:
            permit["airblast_limit"] = resolver.resolve_field(form, "airblast_limit", "dB")
    if "confidence" in changed:
        permit["confidence"] = form.confidence
    return permit


def _parse_site_changes(form: Form, changed: set[str], resolver: _LimitResolver) -> dict[str, Any]:
    settings: dict[str, Any] = {
        name: form.values[name] for name in changed & {*_NAME_FIELDS, *_REFERENCE_FIELDS}
    }
    if "time_zone" in changed:
        settings["time_zone"] = form.get_text("time_zone")
    if "table" in changed:
        grid = ReceptorGrid.from_json(form.values["table"])
        settings["receptors"] = grid.to_frame(resolver.resolve_limit) if grid.rows else None
    return settings
