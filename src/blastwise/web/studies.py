"""The pages that run a paper's study, and show a finished one.

A study is the workspace entry ``studies/KEY``, with its rendered reports. Its key is a hash of the
request, so a cancelled study resumes from its checkpoints.
"""

import hashlib
import json
import shutil
from collections.abc import Callable
from dataclasses import replace
from datetime import datetime
from typing import Any, NamedTuple

from markupsafe import Markup
from starlette.responses import Response

import blastwise as bw
from blastwise.errors import BlastwiseError
from blastwise.examples import backbreak_records, vibration_records
from blastwise.files import write_atomically
from blastwise.progress import Progress
from blastwise.quantities import QUANTITIES, format_role_label
from blastwise.records import Records
from blastwise.report.study import StudyPresenter
from blastwise.studies.names import PAPER_HYBRID, PAPER_SVR
from blastwise.web.context import (
    RequestContext,
    build_download,
    build_redirect,
    render_template,
    strip_workspace_paths,
)
from blastwise.web.workspace import EntryNotFoundError, Workspace

type Form = dict[str, Any]


class Paper(NamedTuple):
    """A study as the page offers it. ``targets`` are its default outcomes, in order."""

    title: str
    best_model: str
    targets: tuple[str, ...]
    make_example: Callable[[], Any]


PAPERS = {
    "backbreak": Paper(
        "Backbreak: neural networks tuned by six swarms (Li and others, 2022)",
        PAPER_HYBRID,
        ("backbreak",),
        backbreak_records,
    ),
    "vibration": Paper(
        "Vibration: support vector regression against the site law (Nguyen, 2019)",
        PAPER_SVR,
        ("ppv", "airblast"),
        vibration_records,
    ),
}
CHOICES = {
    "study": {name: paper.title for name, paper in PAPERS.items()},
    "protocol": {"paper": "As the paper", "ours": "With blastwise’s changes"},
    "size": {
        "best": "The paper’s best model alone, in full",
        "quick": "Every model, quick",
        "full": "Every model, in full",
    },
}
EXAMPLE_NAME = "Synthetic example records"
DOWNLOADS = {"report.html": "Download report", "report.pdf": "PDF", "tables.xlsx": "Tables"}
_CONTENT_NAME = "content.html"
_STATE_KEY = "f" * 16
"""The key of the form's saved values, which belong to no entry."""


def _parse_form(request: RequestContext) -> Form:
    """Return the form's values. An absent or unknown choice is the first one."""
    form: Form = {name: request.get_text(name) for name in (*CHOICES, "source", "target")}
    for name, choices in CHOICES.items():
        if form[name] not in choices:
            form[name] = next(iter(choices))
    return form | {"inputs": request.get_texts("inputs")}


def _list_sources(workspace: Workspace) -> dict[str, str]:
    """Return the names of the example and of each upload, with its selected sheet."""
    sources = {"": EXAMPLE_NAME}
    for upload, name in workspace.list_upload_names("records").items():
        options = workspace.load_config(workspace.get_latest_config_key(upload)).options
        sources[upload] = f"{name}, sheet {options['sheet']}" if "sheet" in options else name
    return sources


def _find_config_key(workspace: Workspace, form: Form) -> str:
    """Return the key of the source's latest reading options, or an empty one for the example."""
    if not form["source"]:
        return ""
    workspace.load_entry("uploads", form["source"])
    return workspace.get_latest_config_key(form["source"])


def _load_records(workspace: Workspace, config_key: str, study: str) -> Records:
    if config_key:
        return workspace.load_records(config_key)
    return bw.read_records(PAPERS[study].make_example())


def _build_columns_context(workspace: Workspace, form: Form) -> dict[str, Any]:
    """Return the outcomes and the inputs that the form's records offer, or why they have none."""
    context: dict[str, Any] = {"form": form, "config_key": "", "error": None}
    try:
        context["config_key"] = _find_config_key(workspace, form)
        records = _load_records(workspace, context["config_key"], form["study"])
    except BlastwiseError as error:
        return context | {"error": strip_workspace_paths(workspace, error)}
    mapped = {header for role in records.columns for header in records.list_headers(role)}
    unmapped = {header: header for header in records.raw.columns if header not in mapped}

    def list_roles(*kinds: str) -> dict[str, str]:
        roles = (role for role in records.columns if QUANTITIES[role].kind in kinds)
        return {role: format_role_label(role) for role in roles}

    outcomes = list_roles("outcome")
    targets = {role: outcomes[role] for role in PAPERS[form["study"]].targets if role in outcomes}
    if form["study"] == "backbreak":
        targets |= outcomes | unmapped
    inputs = list_roles("design", "position", "derived") | unmapped
    return context | {"targets": targets, "inputs": inputs}


def show_form(request: RequestContext) -> Response:
    """Show the form, any study that is running or has failed, and the finished ones."""
    workspace = request.workspace
    form = workspace.load_state(_STATE_KEY, "study") or _parse_form(request)
    if (study := request.get_text("study")) in PAPERS:
        form["study"] = study
    context = _build_columns_context(workspace, form)
    request.jobs.prepare_worker()
    return request.render_page(
        "studies/form",
        **context,
        choices=CHOICES,
        sources=_list_sources(workspace),
        studies=workspace.list_entries("studies"),
        job=request.find_unfinished_job("/studies", _compute_key(context["config_key"], form)),
    )


def save_form(request: RequestContext) -> Response:
    """Save the form's choices."""
    request.workspace.save_state(_STATE_KEY, "study", _parse_form(request))
    return Response(status_code=204)


def show_columns(request: RequestContext) -> Response:
    """Return the fields that depend on the study and the records."""
    context = _build_columns_context(request.workspace, _parse_form(request))
    return render_template("studies/columns", **context)


def _compute_key(config_key: str, form: Form) -> str:
    return hashlib.sha256(json.dumps([config_key, form], sort_keys=True).encode()).hexdigest()[:16]


def start_study(request: RequestContext) -> Response:
    """Save the form, and start its study."""
    form = _parse_form(request)
    save_form(request)
    config_key = _find_config_key(request.workspace, form)
    key = _compute_key(config_key, form)
    title = f"The {form['study']} study"
    return request.start_job("/studies", title, run_study, key, config_key, form)


def run_study(
    workspace: Workspace, key: str, config_key: str, form: Form, progress: Progress
) -> Response:
    """Run a study, and store its reports."""
    progress("Reading the records", 0, 1)
    directory = workspace.get_directory("studies", key)
    name = _list_sources(workspace).get(form["source"], "Deleted records")
    study_function = bw.backbreak_study if form["study"] == "backbreak" else bw.vibration_study
    study = study_function(
        _load_records(workspace, config_key, form["study"]),
        form["target"] or None,
        form["inputs"] or None,
        paper=form["protocol"] == "paper",
        only=PAPERS[form["study"]].best_model if form["size"] == "best" else None,
        quick=form["size"] == "quick",
        folder=directory,
        progress=progress,
    )
    presenter = StudyPresenter(replace(study, data=replace(study.data, source=name)))
    presenter.render_figures(progress)
    progress("Writing the reports", 0, 1)
    write_atomically(directory / _CONTENT_NAME, presenter.render_report("parts/study.html"))
    for path in map(directory.joinpath, DOWNLOADS):
        write_atomically(path, presenter.encode_file(path.suffix))
    entry = {
        "title": presenter.outline.title,
        "subtitle": presenter.describe_records(),
        "name": name,
        "outcome": study.data.format_label(study.data.target),
        "form": form,
        "made": datetime.now().isoformat(),
    }
    workspace.save_entry("studies", key, entry)
    shutil.rmtree(directory / "pieces", ignore_errors=True)
    return build_redirect(f"/studies/{key}")


def _load_file(request: RequestContext, name: str) -> tuple[dict[str, Any], bytes]:
    """Return the entry of the study that the URL names, and the content of one of its files."""
    workspace, key = request.workspace, request.path["study"]
    entry = workspace.load_entry("studies", key)
    try:
        return entry, (workspace.get_directory("studies", key) / name).read_bytes()
    except OSError as error:
        raise EntryNotFoundError from error


def show_study(request: RequestContext) -> Response:
    """Show a finished study's report."""
    entry, content = _load_file(request, _CONTENT_NAME)
    return request.render_page(
        "studies/report",
        entry=entry,
        key=request.path["study"],
        # The report's template has escaped the user's text.
        content=Markup(content.decode()),
        choices=CHOICES,
        downloads=DOWNLOADS,
    )


def download_file(request: RequestContext) -> Response:
    """Return a study's report or its tables."""
    if (name := request.path["name"]) not in DOWNLOADS:
        raise EntryNotFoundError
    entry, content = _load_file(request, name)
    return build_download(content, f"{entry['form']['study']}-study-{entry['made'][:10]}-{name}")


def remove_study(request: RequestContext) -> Response:
    """Delete a study. The page has asked the user to confirm."""
    request.workspace.remove_entry("studies", request.path["study"])
    return build_redirect("/studies")


ROUTES: list[tuple[str, str, Callable[[RequestContext], Response]]] = [
    ("GET", "/studies", show_form),
    ("POST", "/studies", start_study),
    ("POST", "/studies/keep", save_form),
    ("POST", "/studies/columns", show_columns),
    ("GET", "/studies/{study}", show_study),
    ("GET", "/studies/{study}/files/{name}", download_file),
    ("POST", "/studies/{study}/remove", remove_study),
]
