"""Permit files: uploading one, building one from the permit dialog, and removing one."""

import hashlib
import io
import re
import tomllib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import tomli_w
from starlette.datastructures import ImmutableMultiDict
from starlette.responses import JSONResponse, Response

from blastwise.errors import BlastwiseError
from blastwise.files import sanitize_file_stem
from blastwise.limits import load_limit
from blastwise.limits.permit import parse_permit
from blastwise.site.store import list_permit_files
from blastwise.web.context import RequestContext, build_redirect, render_template
from blastwise.web.forms import parse_field_amount
from blastwise.web.workspace import Workspace, sanitize_file_name

_MAX_BANDS = 2
"""The number of frequency bands that the dialog has rows for."""
_FIELDS_BY_KEY_PATTERN = {
    r"(\w+)\.(limit|cap)": r"\1_\2",
    r"(\w+)\.by_time\[1\]\.(limit|cap)": r"\1_night_\2",
    r"\w+\.by_time\[1\]\.(from|to)": r"\1",
    r"\w+\.by_time\[1\]": "to",
    r"ppv\.by_frequency.*": "ppv_under",
    r"\w+\.counting\.(\w+)": r"\1",
    r"\w+\.counting": "within",
    "year_start": "year_start",
}


def store_permit(workspace: Workspace, name: str, content: bytes) -> str:
    """Validate and store a permit, which supersedes any of its name. Return the stored name."""
    if not name.lower().endswith(".toml"):
        raise BlastwiseError(
            "unsupported-file", "A permit is a .toml file. Without one, choose “Make a permit”."
        )
    name = sanitize_file_name(name)
    key = workspace.add_upload([(name, io.BytesIO(content))], "permit")
    try:
        load_limit(workspace.get_upload_paths(key)[0])
    except BlastwiseError:
        workspace.remove_entry("uploads", key)
        raise
    return name


def attach_permit(request: RequestContext) -> Response:
    """Store a permit from an upload or from the dialog, and make the form select it."""
    if "title" in request.fields:
        name, content = _build_permit_file(request)
    else:
        name, stream = request.get_files()[0]
        content = stream.read()
    name = store_permit(request.workspace, name, content)
    if site_key := request.path.get("site"):
        request.workspace.open_site(site_key).update_settings({}, {name: content})
    return render_template("attached", key=name, name=name)


def remove_permit(request: RequestContext) -> Response:
    """Delete a permit file from a site, unless the site uses it."""
    site = request.workspace.open_site(request.path["site"])
    name = request.get_text("permit")
    if name in (path.name for path in list_permit_files(site.folder)):
        try:
            site.update_settings({}, {name: None})
        except BlastwiseError as error:
            raise BlastwiseError(
                "permit-in-use", f"{name} is in use. Choose another limit first."
            ) from error
    return build_redirect(f"/sites/{request.path['site']}/settings")


def get_dialog_values(request: RequestContext) -> Response:
    """Return the dialog's fields as JSON pairs, for the permit that ``title`` names, if any."""
    path = _find_permit(request)
    return JSONResponse(_load_dialog_fields(request, path) if path else [])


def _find_permit(request: RequestContext) -> Path | None:
    """Return the permit whose file name or title is the dialog's ``title``. A site's is first."""
    paths = list(request.workspace.list_permits().values())
    if site_key := request.path.get("site"):
        paths = [*list_permit_files(request.workspace.open_site(site_key).folder), *paths]
    title = request.get_text("title").casefold()
    for path in paths:
        if path.stem.casefold() in (title, sanitize_file_stem(title)):
            return path
    for path in paths:
        with suppress(BlastwiseError):
            if load_limit(path).title.casefold() == title:
                return path
    return None


def _compute_version(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()[:16]


def _load_dialog_fields(request: RequestContext, path: Path) -> list[tuple[str, str]]:
    """Return the fields that state a permit. Raise if saving them would lose any of its terms."""
    with suppress(BlastwiseError, ValueError, LookupError, TypeError, AttributeError):
        permit = {"title": path.stem} | tomllib.loads(path.read_text("utf-8-sig"))
        fields = [(name, str(value)) for name, value in _iter_dialog_fields(permit)]
        if _build_permit(replace(request, fields=ImmutableMultiDict(fields))) == permit:
            return [*fields, ("version", _compute_version(path))]
    raise BlastwiseError(
        "permit-not-editable",
        f"{path.name} has terms that this form cannot show. Choose another name, or edit that "
        "file and add it again.",
        field="title",
    )


def _iter_dialog_fields(permit: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """Yield the name and the value of each field; the inverse of `_build_permit`."""
    yield from ((name, permit[name]) for name in ("title", "year_start") if name in permit)
    if "ppv" in permit:
        yield from ((name, permit["ppv"][name]) for name in ("quantity", "unit"))
    shared: dict[str, Any] = {}
    for outcome in filter(permit.get, ("ppv", "airblast")):
        *bands, last_band = permit[outcome].get("by_frequency", [{}])
        day, night = permit[outcome] | last_band, permit[outcome].get("by_time", [{}])[0]
        for name in ("limit", "cap"):
            yield f"{outcome}_{name}", day.get(name, "")
            yield f"{outcome}_night_{name}", night.get(name, "")
        for band in bands[:_MAX_BANDS]:
            yield from ((f"{outcome}_under", band["under"]), (f"{outcome}_band", band["limit"]))
        shared |= {name: night[name] for name in ("from", "to") if name in night}
        if counting := day.get("counting"):
            shared |= counting | {"counting": "percent" if "percent" in counting else "run"}
    yield from shared.items()


def _build_permit_file(request: RequestContext) -> tuple[str, bytes]:
    """Return the name and the TOML of the dialog's permit.

    It replaces a permit of that name only if the dialog was filled from its current ``version``.
    """
    if not (stem := sanitize_file_stem(request.get_text("title"))):
        raise BlastwiseError("missing-name", "Give the permit a name.", field="title")
    path = _find_permit(request)
    if path and request.get_text("version") != _compute_version(path):
        _load_dialog_fields(request, path)
        raise BlastwiseError(
            "permit-exists",
            "A permit has this name already, so nothing was saved. Here are its values, to edit.",
        )
    text = tomli_w.dumps(_build_permit(request))
    try:
        parse_permit(text, stem, "the permit")
    except BlastwiseError as error:
        raise _locate_schema_error(error) from error
    return path.name if path else f"{stem}.toml", text.encode()


def _locate_schema_error(error: BlastwiseError) -> BlastwiseError:
    """Return ``error`` with the dialog's field in place of its key in the permit's file."""
    key, _, reason = error.diagnostic.removeprefix("In the permit, ").partition(" ")
    for pattern, field in _FIELDS_BY_KEY_PATTERN.items():
        if match := re.fullmatch(pattern, key):
            return BlastwiseError(error.code, f"This {reason}", field=match.expand(field))
    return error


def _build_permit(request: RequestContext) -> dict[str, Any]:
    permit: dict[str, Any] = {"title": request.get_text("title")}
    if section := _parse_section(request, "ppv", request.get_text("unit")):
        if not (quantity := request.get_text("quantity")):
            raise BlastwiseError(
                "missing-limit-quantity",
                "Say whether the limit is on the vector sum or a component.",
                field="quantity",
            )
        permit["ppv"] = section | {"quantity": quantity}
    if section := _parse_section(request, "airblast", "dB"):
        permit["airblast"] = section
    if permit.keys() == {"title"}:
        message = "Give a limit on vibration, on airblast or on both."
        raise BlastwiseError("missing-limit", message, field="ppv_limit")
    has_night_limit = request.get_text("ppv_night_limit") or request.get_text(
        "airblast_night_limit"
    )
    if not has_night_limit and (request.get_text("from") or request.get_text("to")):
        message = "Give the limit in those hours, or empty the hours."
        raise BlastwiseError("missing-value", message, field="ppv_night_limit")
    if year_start := request.get_text("year_start"):
        permit["year_start"] = year_start
    return permit


def _parse_section(request: RequestContext, outcome: str, unit: str) -> dict[str, Any]:
    """Return the permit's table for one outcome, which is empty if the dialog has no limit."""
    levels = _parse_levels(request, outcome, unit)
    bands = _parse_frequency_bands(request, outcome, unit)
    night_levels = _parse_levels(request, f"{outcome}_night", unit)
    if "limit" not in levels:
        if levels or bands or night_levels:
            message = "Give the main limit too, on the first line."
            raise BlastwiseError("missing-limit", message, field=f"{outcome}_limit")
        return {}
    section: dict[str, Any] = {"unit": unit, **levels}
    if bands:
        section["by_frequency"] = [*bands, {"limit": section.pop("limit")}]
    if night_levels:
        hours = {name: request.get_text(name) for name in ("from", "to")}
        section["by_time"] = [{**hours, **night_levels}]
    if counting := request.get_text("counting"):
        section["counting"] = {
            name: parse_field_amount(request.get_text(name).removesuffix("%"), name, "number", None)
            for name in (["percent"] if counting == "percent" else ["within", "of"])
        }
        if night_levels and "cap" not in night_levels:
            message = (
                "Give this level. If no blast may exceed in those hours, give the limit again."
            )
            raise BlastwiseError("missing-value", message, field=f"{outcome}_night_cap")
    return section


def _parse_levels(request: RequestContext, prefix: str, unit: str) -> dict[str, float]:
    return {
        name: parse_field_amount(text, f"{prefix}_{name}", "level", unit)
        for name in ("limit", "cap")
        if (text := request.get_text(f"{prefix}_{name}"))
    }


def _parse_frequency_bands(
    request: RequestContext, outcome: str, unit: str
) -> list[dict[str, float]]:
    """Return the bands. An error's field ends with the index among the inputs of its name."""
    pairs = zip(
        request.get_texts(f"{outcome}_under"), request.get_texts(f"{outcome}_band"), strict=False
    )
    return [
        {
            "under": parse_field_amount(frequency, f"{outcome}_under-{index}", "frequency", "Hz"),
            "limit": parse_field_amount(limit, f"{outcome}_band-{index}", "limit", unit),
        }
        for index, (frequency, limit) in enumerate(pairs)
        if frequency.strip() or limit.strip()
    ]
