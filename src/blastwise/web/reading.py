"""The page that shows how a sheet was read, and changes its reading options one at a time."""

import threading
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from starlette.responses import Response

from blastwise.diagnostics import Diagnostic, OptionHint, join_messages
from blastwise.errors import BlastwiseError
from blastwise.forecasting.candidates import find_fit_basis
from blastwise.forecasting.sampling import prepare_sample
from blastwise.formatting import format_number
from blastwise.io import encode_table
from blastwise.io.formats.workbook import is_workbook, load_workbook_grids
from blastwise.io.headers import is_unit_compatible, parse_header
from blastwise.io.holes import read_holes
from blastwise.models.laws import build_prior
from blastwise.quantities import QUANTITIES, format_role_label
from blastwise.records import Records
from blastwise.records.contradictions import find_contradictions
from blastwise.records.drill_plan import Holes
from blastwise.site.settings import get_layout_defaults
from blastwise.units import UNITS
from blastwise.web.context import (
    RequestContext,
    build_download,
    build_redirect,
    build_site_context,
    render_template,
    strip_workspace_paths,
)
from blastwise.web.forms import drop_empty_options, parse_pairs
from blastwise.web.workspace import (
    JOIN_OPTIONS,
    Correction,
    EntryNotFoundError,
    ReadConfig,
    Sheet,
    Workspace,
)

type RoleOptions = dict[str, dict[str, str]]
"""The ``columns`` and ``unit`` options, each of which maps a role to its value."""

DRILL_PLAN_FIELDS = ("holes", "holes_columns", "holes_unit", "holes_exclude_rows")
"""The fields for the drill plans that are added to a site together with a sheet's readings."""
_TEXT_OPTIONS = (
    *("units", "quantity", "encoding", "decimal", "date_order", "time_zone", "trigger"),
    *("exclude_rows", "keep_rows", "window", *JOIN_OPTIONS),
)
_ROWS_PER_PAGE = 100
_update_lock = threading.Lock()


@dataclass(frozen=True)
class ColumnSummary:
    """A row of the page's table of columns. A derived column is not in the file."""

    header: str
    role: str
    unit: str
    preview: str
    is_used: bool = True
    is_derived: bool = False
    unit_choices: list[str] = field(default_factory=list)


def show_page(request: RequestContext) -> Response:
    """Show a sheet's latest options, and the records or the error that they give."""
    workspace = request.workspace
    sheet = request.load_sheet()
    upload, options = sheet.config.upload, sheet.config.options
    name = workspace.load_entry("uploads", upload)["name"]
    try:
        context = _build_records_context(workspace, sheet.config_key) | {"error": None}
    except BlastwiseError as error:
        context = {"records": None, "error": strip_workspace_paths(workspace, error)}
    if site_key := workspace.find_upload_site(upload):
        context |= build_site_context(workspace, site_key)
    return request.render_page(
        "read",
        **context,
        sheet_key=sheet.key,
        job=request.find_unfinished_job(f"/read/{sheet.key}", sheet.config_key),
        name=name,
        form=options,
        constants="; ".join(map("=".join, options.get("constant", {}).items())),
        sheets=_list_sheet_names(workspace.get_upload_paths(upload)[0]),
        lists=workspace.list_upload_names("list"),
        plans=workspace.list_upload_names("holes"),
        plan=load_drill_plan_fields(workspace, sheet.key),
        sites=workspace.list_site_names(),
    )


def show_rows(request: RequestContext) -> Response:
    """Show one page of the file's rows."""
    sheet = request.load_sheet()
    return render_template(
        "read_rows",
        records=request.workspace.load_records(sheet.config_key),
        sheet_key=sheet.key,
        first=request.get_integer("first", 0),
        rows_per_page=_ROWS_PER_PAGE,
    )


def download_cleaned_records(request: RequestContext) -> Response:
    """Return a workbook of the file's columns, the parsed values and each row's problems."""
    records = request.workspace.load_records(request.load_sheet().config_key)
    content = encode_table(records.cleaned(), "xlsx")
    return build_download(content, f"{records.paths[0].stem}-cleaned.xlsx")


@lru_cache(maxsize=32)
def _list_sheet_names(path: Path) -> list[str]:
    try:
        content = path.read_bytes()
        grids = load_workbook_grids(content, path.name, None) if is_workbook(content) else []
    except BlastwiseError, OSError:
        # Reading the records raises the same error, and the page shows that one.
        return []
    return [grid.sheet for grid in grids if grid.sheet]


def _build_records_context(workspace: Workspace, config_key: str) -> dict[str, Any]:
    records = workspace.load_records(config_key)
    quantities = sorted(QUANTITIES.values(), key=lambda quantity: quantity.label)
    return {
        "records": records,
        "columns": _summarize_columns(records, workspace.load_config(config_key).corrections),
        "unaccounted": records.unaccounted(),
        "contradictions": [contradiction.note for contradiction in find_contradictions(records)],
        "unit_warning": _describe_missing_units(records),
        "fit_error": _find_fit_error(records),
        "roles": {"": "No role"} | {quantity.role: quantity.label for quantity in quantities},
        "first": 0,
        "rows_per_page": _ROWS_PER_PAGE,
    }


def _map_headers_to_roles(records: Records) -> dict[str, str]:
    """Return each header's role. Stacked files can each have their own header for a role."""
    roles: dict[str, str] = {}
    for role in records.columns:
        for header in records.list_headers(role):
            roles.setdefault(header, role)
    return roles


def _summarize_columns(records: Records, corrections: list[Correction]) -> list[ColumnSummary]:
    """Return a summary of each column of the file, then of each derived column."""
    roles = _map_headers_to_roles(records)
    choices = {correction.header: (correction.role, correction.unit) for correction in corrections}
    summaries = []
    for header in records.raw.columns:
        role, unit = choices.get(header, (roles.get(header, ""), ""))
        is_used = bool(role) and roles.get(header) == role
        if is_used:
            unit = unit or _get_column_unit(records, role, header)
            preview = _format_range(records, role)
        else:
            preview = ", ".join(map(str, records.raw[header].dropna().head(3)))
        summaries.append(
            ColumnSummary(header, role, unit, preview, is_used, unit_choices=list_units(role))
        )
    used_roles = {summary.role for summary in summaries if summary.is_used}
    return summaries + [
        ColumnSummary(
            column.header, role, column.unit or "", _format_range(records, role), is_derived=True
        )
        for role, column in records.columns.items()
        if role not in used_roles
    ]


def list_units(role: str) -> list[str]:
    """Return the units that a role can have, or none for a name that is not a role."""
    return [unit for unit in UNITS if role in QUANTITIES and is_unit_compatible(role, unit)]


def _get_column_unit(records: Records, role: str, header: str) -> str:
    """Return a column's unit in its file. ``records`` has only that of the first stacked file."""
    column = records.columns[role]
    unit = column.unit if column.header == header else parse_header(header).unit
    return unit or ""


def _format_range(records: Records, role: str) -> str:
    return records.format_range(role, lambda value: format_number(value, 4))


def _describe_missing_units(records: Records) -> Diagnostic | None:
    roles = [role for role in ("charge", "distance", "ppv") if role in records.columns]
    labels = ", ".join(format_role_label(role) for role in roles if not records.columns[role].unit)
    if not labels:
        return None
    metric, us = OptionHint("units", "metric"), OptionHint("units", "us")
    return Diagnostic("missing-unit", t"No unit is stated for: {labels}. Choose {metric} or {us}.")


def _find_fit_error(records: Records) -> Diagnostic | None:
    """Return why a default fit would reject the records, without running one."""
    try:
        prepared = prepare_sample(records, None, None)
        has_law = prepared.sample.reference_law
        prior = build_prior(prepared.target, prepared.units, None) if has_law else None
        find_fit_basis(prepared, prior)
    except BlastwiseError as error:
        hints = error.diagnostic.hints
        is_missing_column = bool(hints) and all(
            hint.option == "columns" and not hint.literal_value for hint in hints
        )
        if records.doubts or not is_missing_column:
            return error.diagnostic
        # The library's message lists every column, which this page already shows in a table.
        roles = " or ".join(hint.role for hint in hints)
        advice = join_messages(", and ", hints)
        return Diagnostic("missing-column", t"No column for {roles} was found. Give {advice}.")
    return None


def update_option(request: RequestContext) -> Response:
    """Apply one changed field or one hint, and show the records as they are now read.

    A change that makes readable records unreadable is rejected. If they were unreadable before,
    it is saved, because a file can need two options before it can be read at all.
    """
    workspace = request.workspace
    name, value = request.get_text("name"), request.get_text("value")
    with _update_lock:
        sheet = request.load_sheet()
        if name == "sheet":
            selected = workspace.load_sheet(workspace.make_sheet_key(sheet.config.upload, value))
            select_config(workspace, selected.config_key)
            return build_redirect(f"/read/{selected.key}")
        config_key = sheet.config_key
        if name in DRILL_PLAN_FIELDS:
            workspace.save_state(sheet.key, name, value)
        elif name:
            config_key = workspace.save_config(_apply_change(request, sheet))
        try:
            context = _build_records_context(workspace, config_key)
        except BlastwiseError as error:
            if _is_readable(workspace, sheet.config_key):
                raise
            workspace.set_latest_config(config_key)
            response = render_template("error", error=strip_workspace_paths(workspace, error))
            response.headers.update({"X-Error-Code": error.code, "X-Saved": "true"})
            return response
        workspace.set_latest_config(config_key)
    site_key = workspace.find_upload_site(sheet.config.upload)
    return render_template("read_update", **context, sheet_key=sheet.key, site=site_key)


def _is_readable(workspace: Workspace, config_key: str) -> bool:
    try:
        workspace.load_records(config_key)
    except BlastwiseError:
        return False
    return True


def _apply_change(request: RequestContext, sheet: Sheet) -> ReadConfig:
    """Return the sheet's configuration with the request's change."""
    name, value = request.get_text("name"), request.get_text("value")
    # A header's surrounding spaces are significant, so the name is not stripped here.
    attribute, _, header = request.get_texts("name")[0].partition(":")
    if header and attribute in ("role", "unit"):
        return _correct_column(request.workspace, sheet, header, {attribute: value})
    options = dict(sheet.config.options)
    if name in ("column", "unit") and (role := request.get_text("role")):
        option = "columns" if name == "column" else name
        options[option] = options.get(option, {}) | {role: value}
        # The hint could contradict the corrections, so they become plain options.
        return ReadConfig(sheet.config.upload, options)
    # A hint adds to a list of rows or names, whereas a field holds the whole list.
    existing = options.get(name) if request.get_text("append") else None
    if name == "ignore":
        options[name] = [*(existing or []), *filter(None, map(str.strip, value.split(";")))]
    elif name == "constant":
        options[name] = parse_pairs(value)
    elif name in _TEXT_OPTIONS:
        options[name] = f"{existing}, {value}" if existing and name.endswith("_rows") else value
    else:
        raise EntryNotFoundError
    return replace(sheet.config, options=drop_empty_options(options))


def _correct_column(
    workspace: Workspace, sheet: Sheet, header: str, changes: Mapping[str, str]
) -> ReadConfig:
    """Return the sheet's configuration with a new ``role`` or ``unit`` for one column.

    The options are rebuilt from all the corrections, so reverting one restores the earlier state.
    """
    config = sheet.config
    base_options = _load_uncorrected_options(workspace, sheet)
    uncorrected = ReadConfig(config.upload, drop_empty_options(config.options | base_options))
    records = workspace.load_records(workspace.save_config(uncorrected))
    original_role = _map_headers_to_roles(records).get(header, "")

    by_header = {correction.header: correction for correction in config.corrections}
    previous = by_header.pop(header, Correction(header, original_role, original_role, ""))
    updated = previous._replace(original_role=original_role, **changes)
    corrections = list(by_header.values())
    if updated.role != original_role or updated.unit:
        corrections.append(updated)

    joined_file_names = [
        workspace.get_upload_paths(config.options[name])[0].name
        for name in JOIN_OPTIONS
        if name in config.options
    ]
    role_options = _apply_corrections(base_options, corrections, joined_file_names)
    config = ReadConfig(
        config.upload, drop_empty_options(config.options | role_options), corrections
    )
    for correction in corrections:
        if correction.unit:
            _require_one_unit(workspace.load_records(workspace.save_config(config)), correction)
    return config


def _load_uncorrected_options(workspace: Workspace, sheet: Sheet) -> RoleOptions:
    """Return the options from before the first correction, which a hint or a site may have set."""
    corrections = sheet.config.corrections
    corrected_roles = {
        role for correction in corrections for role in (correction.original_role, correction.role)
    }
    options = {}
    for name in ("columns", "unit"):
        values = sheet.config.options.get(name, {})
        options[name] = {role: values[role] for role in values if role not in corrected_roles}
    if not corrections:
        workspace.save_state(sheet.key, "named", options)
    return workspace.load_state(sheet.key, "named") or options


def _apply_corrections(
    options: RoleOptions, corrections: list[Correction], joined_file_names: list[str]
) -> RoleOptions:
    """Return ``options`` with the corrections applied in order. An empty header removes a role."""
    columns, units = dict(options["columns"]), dict(options["unit"])
    for correction in corrections:
        if correction.original_role not in ("", correction.role):
            columns[correction.original_role] = ""
    for header, original_role, role, unit in corrections:
        if role not in ("", original_role):
            # A joined column is shown with its file's name if the readings have its header too.
            for file_name in joined_file_names:
                header = header.removesuffix(f" ({file_name})")
            columns[role] = header
            units.pop(role, None)
        if role and unit and is_unit_compatible(role, unit):
            units[role] = unit
    return {"columns": columns, "unit": units}


def _require_one_unit(records: Records, correction: Correction) -> None:
    """Raise if a corrected unit, which applies to a role, would override a stacked file's unit."""
    roles = _map_headers_to_roles(records)
    for header, role in roles.items():
        if header == correction.header or role != roles.get(correction.header):
            continue
        if (unit := parse_header(header).unit) not in (None, correction.unit):
            raise BlastwiseError(
                "conflicting-units",
                t"{header!r} has the same role and is in {unit}, so {correction.header!r} cannot "
                t"be given its own unit here. Write the unit in its header, or choose "
                t"{OptionHint('units')}.",
            )


def select_config(workspace: Workspace, config_key: str) -> None:
    """Make a configuration the latest. One without options gets its site's for these headers."""
    config = workspace.load_config(config_key)
    site_key = workspace.find_upload_site(config.upload)
    if site_key and config.options.keys() <= {"sheet"}:
        site = workspace.open_site(site_key)
        paths = workspace.get_upload_paths(config.upload)
        options = get_layout_defaults(
            site.folder, site.settings, paths, config.options.get("sheet")
        )
        config_key = workspace.save_config(replace(config, options=options | config.options))
    workspace.set_latest_config(config_key)


def load_drill_plan_fields(workspace: Workspace, sheet_key: str) -> dict[str, str]:
    """Return the saved values of a sheet's ``DRILL_PLAN_FIELDS``."""
    return {name: workspace.load_state(sheet_key, name) or "" for name in DRILL_PLAN_FIELDS}


def read_drill_plans(
    workspace: Workspace, fields: Mapping[str, str], reading_options: Mapping[str, Any]
) -> Holes | None:
    """Return the drill plans that ``fields`` select, in the readings' units and locale."""
    if not fields["holes"]:
        return None
    shared_options: dict[str, Any] = {
        name: reading_options.get(name) for name in ("units", "decimal", "encoding")
    }
    try:
        holes = read_holes(
            workspace.get_upload_paths(fields["holes"]),
            columns=parse_pairs(fields["holes_columns"]),
            unit=parse_pairs(fields["holes_unit"]),
            exclude_rows=fields["holes_exclude_rows"] or None,
            **shared_options,
        )
        holes.require_timed()
    except BlastwiseError as error:
        message = error.diagnostic.replace_parts(_add_drill_plan_prefix)
        raise BlastwiseError(error.code, message, field="holes") from error
    return holes


def _add_drill_plan_prefix(part: str | OptionHint) -> str | OptionHint:
    """Point a hint at the drill plan's field. It would otherwise change the readings' option."""
    if isinstance(part, OptionHint) and f"holes_{part.option}" in DRILL_PLAN_FIELDS:
        return replace(part, option=f"holes_{part.option}")
    return part
