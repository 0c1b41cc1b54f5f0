"""The page that lists the workspace's entries, and the handlers that add and remove them."""

import io
import shutil
import tempfile
from contextlib import suppress
from dataclasses import replace
from pathlib import PurePosixPath

from starlette.responses import Response

from blastwise.diagnostics import Message, join_messages
from blastwise.errors import BlastwiseError
from blastwise.examples import write_examples
from blastwise.files import write_files_atomically
from blastwise.forecasting.model_file import load_model_file
from blastwise.io import read_records
from blastwise.io.sources import SKIPPED_SUFFIXES
from blastwise.progress import Progress
from blastwise.quantities import LIMITED_OUTCOMES
from blastwise.records.readings import PROBLEMS_HEADER
from blastwise.site import SETTINGS_FILE
from blastwise.site.api import Site
from blastwise.site.configuration import validate_untrusted_site
from blastwise.site.example import write_example_site
from blastwise.web.context import RequestContext, build_redirect, render_template
from blastwise.web.permits import store_permit
from blastwise.web.reading import select_config
from blastwise.web.receptors import ReceptorGrid
from blastwise.web.workspace import (
    JOIN_OPTIONS,
    UPLOAD_ROLES,
    EntryNotFoundError,
    NamedStream,
    Workspace,
    sanitize_relative_path,
)

_NON_RECORD_SUFFIXES = (*SKIPPED_SUFFIXES, ".pdf", ".doc", ".docx", ".zip", ".webp", ".exe")
_MAX_FILES_WITH_LOG = 20
"""Larger drops are not searched for a blast log, because that reads each file once more."""


def show_page(request: RequestContext) -> Response:
    """Show the drop zone, and the workspace's sites, models and uploads."""
    workspace = request.workspace
    site_names = workspace.list_site_names()
    sites = {
        key: (site_names.get(key, "A site that cannot be opened"), directory)
        for key, directory in workspace.get_site_directories().items()
    }
    current_permits = set(workspace.list_permits().values())
    uploads = {
        key: entry
        for key, entry in workspace.list_entries("uploads").items()
        if entry["role"] != "permit" or workspace.get_upload_paths(key)[0] in current_permits
    }
    config_keys = {
        key: workspace.get_latest_config_key(key) for key in workspace.list_uploads("records")
    }
    models = workspace.list_entries("models")
    return request.render_page(
        "files",
        sites=sites,
        opened_site=workspace.opened_site,
        uploads=uploads,
        roles=UPLOAD_ROLES,
        config_keys=config_keys,
        models=models,
        out_of_date={key for key, entry in models.items() if workspace.is_out_of_date(entry)},
    )


def handle_upload(request: RequestContext) -> Response:
    """Store the dropped files as a site, a model, a permit or records, according to their names."""
    workspace = request.workspace
    # A dropped directory includes its hidden files, such as a site's lock file.
    files = [
        (name, stream)
        for name, stream in request.get_files()
        if not PurePosixPath(name).name.startswith((".", "~$"))
    ]
    if not files:
        raise BlastwiseError("no-files", "These are only hidden files. Choose your records.")
    paths = [PurePosixPath(sanitize_relative_path(name)) for name, _ in files]
    if any(path.name == SETTINGS_FILE for path in paths):
        return _import_site(workspace, paths, files)
    suffix = paths[0].suffix.lower() if len(files) == 1 else None
    _, first_stream = files[0]
    if suffix == ".json":
        with workspace.create_temporary_upload((paths[0].name, first_stream)) as model_path:
            model = load_model_file(model_path)
        return build_redirect(f"/models/{workspace.add_model(model, model.evidence.source)}")
    if suffix == ".toml":
        store_permit(workspace, paths[0].name, first_stream.read())
        return build_redirect("/files")
    return _import_records(request, files)


def _import_site(
    workspace: Workspace, paths: list[PurePosixPath], files: list[NamedStream]
) -> Response:
    """Store the directory of the outermost settings file as a site."""
    roots = [path.parent for path in paths if path.name == SETTINGS_FILE]
    root = min(roots, key=lambda path: len(path.parts))
    with workspace.create_site_entry() as (key, directory):
        contents = {
            directory / path.relative_to(root): stream.read()
            for path, (_, stream) in zip(paths, files, strict=True)
            if path.is_relative_to(root)
        }
        write_files_atomically(contents)
        validate_untrusted_site(Site(directory).folder)
    return build_redirect(f"/sites/{key}")


def _import_records(request: RequestContext, files: list[NamedStream]) -> Response:
    """Store records, and show how they are read."""
    sheet_key = _store_records(request.workspace, files, request.path.get("site"))
    return build_redirect(f"/read/{sheet_key}")


def _store_records(workspace: Workspace, files: list[NamedStream], site_key: str | None) -> str:
    """Store records even if they need options to be read, and return their sheet's key.

    A blast log among ``files`` is joined, and rows that a cleaned file marks stay excluded.
    """
    options = {}
    if log := _find_blast_log(workspace, files):
        files = [file for file in files if file is not log]
        options["blast_log"] = workspace.add_upload([(PurePosixPath(log[0]).name, log[1])], "list")
    upload = workspace.add_upload(_prepare_record_files(files), "records", site=site_key)
    sheet_key = workspace.make_sheet_key(upload)
    select_config(workspace, sheet_key)
    config = workspace.load_sheet(sheet_key).config
    config = replace(config, options=config.options | options)
    with suppress(BlastwiseError):
        records = workspace.load_records(workspace.save_config(config))
        problems = records.raw.filter([PROBLEMS_HEADER]).astype(str).fillna("")
        is_excluded = problems.map(lambda text: "excluded by " in text).any(axis=1)
        if rows := ", ".join(map(str, records.row_numbers[is_excluded].unique())):
            config = replace(config, options=config.options | {"exclude_rows": rows})
    workspace.set_latest_config(workspace.save_config(config))
    return sheet_key


def _find_blast_log(workspace: Workspace, files: list[NamedStream]) -> NamedStream | None:
    """Return the only file that has blasts with charges and no readings, if another has some."""
    logs, has_readings = [], False
    if not 1 < len(files) <= _MAX_FILES_WITH_LOG:
        return None
    for file in files:
        with suppress(BlastwiseError), workspace.create_temporary_upload(file) as path:
            records = read_records(path)
            roles = {*records.columns, *records.doubts}
            if any(role.startswith(outcome.role) for role in roles for outcome in LIMITED_OUTCOMES):
                has_readings = True
            elif "charge" in roles and roles & {"blast", "date"} and not records.unaccounted():
                logs.append(file)
        file[1].seek(0)
    return logs[0] if has_readings and len(logs) == 1 else None


def _prepare_record_files(files: list[NamedStream]) -> list[NamedStream]:
    """Return ``files``, in a directory if some are not records, so that the reader skips those."""
    non_records = [name for name, _ in files if name.lower().endswith(_NON_RECORD_SUFFIXES)]
    if len(non_records) == len(files):
        raise BlastwiseError(
            "unsupported-file",
            f"{non_records[0]} is not records. Give a spreadsheet (xlsx, xls or ods), a CSV file, "
            "or a seismograph's text export.",
        )
    if non_records and not any("/" in name for name, _ in files):
        return [(f"Dropped files/{name}", stream) for name, stream in files]
    return files


def open_example(request: RequestContext) -> Response:
    """Add the synthetic site, or one of the synthetic files of records."""
    if request.path["name"] == "site":
        return request.start_job("/files", "Making the example site", create_example_site)
    with tempfile.TemporaryDirectory() as directory:
        if (path := write_examples(directory).get(request.path["name"])) is None:
            raise EntryNotFoundError
        stream = io.BytesIO(path.read_bytes())
    return _import_records(request, [(f"synthetic-{path.name}", stream)])


def create_example_site(workspace: Workspace, progress: Progress) -> Response:
    """Create the example site, with its next week's readings as a pending upload."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        paths = write_example_site(temporary_directory)
        with workspace.create_site_entry() as (key, directory):
            shutil.copytree(paths["site"], directory)
        stream = io.BytesIO(paths["week"].read_bytes())
    workspace.add_upload([(f"synthetic-{paths['week'].name}", stream)], "records", site=key)
    return build_redirect(f"/sites/{key}")


def attach_file(request: RequestContext) -> Response:
    """Store a file, and make the select beside the upload button choose it."""
    workspace = request.workspace
    role = request.path["role"]
    if role not in UPLOAD_ROLES or role == "permit":
        raise EntryNotFoundError
    if role == "records":
        choice = _store_records(workspace, request.get_files(), None)
        key = workspace.load_config(choice).upload
    else:
        files = _prepare_record_files(request.get_files())
        choice = key = workspace.add_upload(files if role == "holes" else files[:1], role)
    return render_template("attached", key=choice, name=workspace.list_upload_names(role)[key])


def load_receptor_list(request: RequestContext) -> Response:
    """Return the receptor grid for an uploaded list."""
    with request.workspace.create_temporary_upload(request.get_files()[0]) as path:
        records = read_records([path])
    try:
        records.require_fully_parsed()
    except BlastwiseError as error:
        # The grid has no reading options, so a hint cannot be applied here.
        cause = error.diagnostic.render_text(lambda _: "a clearer header")
        raise _build_receptor_list_error(error.code, cause) from error
    if not records.columns.keys() & {"distance", "monitor_x"}:
        causes = join_messages("", (Message(t"{flag.note}. ") for flag in records.doubts.values()))
        cause = causes.render_text(lambda _: "a clearer header")
        raise _build_receptor_list_error("unreadable-column", cause)
    grid = ReceptorGrid.from_records(records)
    return render_template("receptors_loaded", grid=grid, notes=records.notes)


def _build_receptor_list_error(code: str, cause: str) -> BlastwiseError:
    return BlastwiseError(
        code,
        f"Cannot read this as receptors. {cause} Name its columns Name, Distance (or Easting and "
        "Northing), Limit and Frequency.",
    )


def remove_entry(request: RequestContext) -> Response:
    """Delete a site, an upload or a model. The page has asked the user to confirm."""
    workspace = request.workspace
    kind, key = request.path["kind"], request.path["key"]
    if kind not in ("sites", "uploads", "models"):
        raise EntryNotFoundError
    entry = workspace.load_entry(kind, key)
    for upload, records_entry in workspace.list_uploads("records").items():
        options = workspace.load_config(workspace.get_latest_config_key(upload)).options
        if key in map(options.get, JOIN_OPTIONS):
            raise BlastwiseError(
                "upload-in-use",
                f"{entry['name']} is joined to {records_entry['name']}. Remove it from their "
                "reading options, or delete those records first.",
            )
    if entry.get("role") == "permit":
        # Older permits of the same name would otherwise become current again.
        for other_key, other in workspace.list_uploads("permit").items():
            if other["name"].casefold() == entry["name"].casefold():
                workspace.remove_entry(kind, other_key)
    workspace.remove_entry(kind, key)
    return build_redirect("/files")
