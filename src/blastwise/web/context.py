"""The request that every handler receives, and the responses that handlers return."""

import os
import re
import time
from dataclasses import dataclass
from functools import cache
from typing import Any
from urllib.parse import quote

from jinja2 import ChoiceLoader, Environment, PackageLoader
from starlette.datastructures import ImmutableMultiDict, UploadFile
from starlette.responses import HTMLResponse, Response

from blastwise.diagnostics import Message, OptionHint
from blastwise.errors import BlastwiseError
from blastwise.report.html import get_template_environment
from blastwise.web.controls import (
    CONTROLS,
    format_file_title,
    format_model_title,
    list_periods,
    rename_tables,
    render_message,
)
from blastwise.web.jobs import Job, JobManager, Task
from blastwise.web.migration import replace_legacy_flags
from blastwise.web.receptors import ReceptorGrid
from blastwise.web.workspace import (
    NamedStream,
    Sheet,
    Workspace,
    format_creation_time,
    sanitize_file_name,
)

MAX_UPLOAD_BYTES = 100_000_000
"""The limit for all the files of one request."""
STATIC_VERSION = f"{time.time_ns():x}"
"""The query of the scripts' and styles' URLs. It changes at each start, and so after an upgrade."""
JOB_WAIT_SECONDS = 0.4
"""How long a request waits for a job to finish before it responds with the job's progress."""


@dataclass
class RequestContext:
    """One request. ``fields`` is its form or its query, and ``path`` its path parameters."""

    workspace: Workspace
    jobs: JobManager
    path: dict[str, str]
    fields: ImmutableMultiDict[str, Any]

    def get_text(self, name: str) -> str:
        """Return a field's stripped text, which is empty if the field is absent."""
        return next(iter(self.get_texts(name)), "").strip()

    def get_texts(self, name: str) -> list[str]:
        """Return the text of every field with this name."""
        return [value for value in self.fields.getlist(name) if isinstance(value, str)]

    def get_integer(self, name: str, default: int) -> int:
        """Return a field's non-negative integer, or ``default`` if the field is empty."""
        if not re.fullmatch(r"[0-9]{0,9}", text := self.get_text(name)):
            raise BlastwiseError(
                "invalid-number",
                f"Give a whole number, such as {default}; got {text!r}.",
                field=name,
            )
        return int(text or default)

    def get_files(self) -> list[NamedStream]:
        """Return the uploaded files. Raise if there are none."""
        uploads = [value for value in self.fields.getlist("files") if isinstance(value, UploadFile)]
        if not (files := [(upload.filename, upload.file) for upload in uploads if upload.filename]):
            raise BlastwiseError("missing-file", "Choose a file.")
        return files

    def get_form_values(self) -> dict[str, str]:
        """Return the form's text by name, with the cells of a receptor grid as one ``table``."""
        excluded = ("cell", "header", "timestamp", "table")
        values = {name: self.get_text(name) for name in self.fields if name not in excluded}
        if "header" in self.fields:
            grid = ReceptorGrid.from_cells(self.get_texts("header"), self.get_texts("cell"))
            values["table"] = grid.to_json()
        return values

    @property
    def timestamp(self) -> float:
        """The time in ms at which the browser sent the form. Requests can arrive out of order."""
        text = self.get_text("timestamp")
        return float(text) if re.fullmatch(r"[0-9]{1,15}(\.[0-9]+)?", text) else time.time() * 1000

    def load_sheet(self) -> Sheet:
        """Return the sheet that the URL names."""
        return self.workspace.load_sheet(self.path["sheet"])

    def render_page(self, template: str, **context: Any) -> HTMLResponse:
        """Render a template that extends ``base.html``, with the context of the navigation bar."""
        defaults = dict.fromkeys(("site", "site_key", "unsaved", "sheet_key", "model_key", "job"))
        return render_template(
            template,
            **defaults | context,
            has_sites=bool(self.workspace.get_site_directories()),
            running_jobs=self.jobs.list_running_jobs(),
        )

    def start_job(self, url: str, title: str, task: Task, *arguments: Any) -> Response:
        """Run ``task(workspace, *arguments)`` for the page at ``url``, and wait briefly for it."""
        return wait_for_job(self.jobs.start_job(url, title, task, self.workspace, *arguments))

    def find_unfinished_job(self, url: str, config_key: str) -> Job | None:
        """Return a page's latest job if it is running, or if it failed for this configuration."""
        job = self.jobs.get_latest_job(url)
        if job and (job.is_running or (job.error and config_key in job.arguments)):
            return job
        return None


def wait_for_job(job: Job) -> Response:
    """Return a job's response, or its progress with the URL to poll in the ``X-Job`` header."""
    if not job.finished.wait(JOB_WAIT_SECONDS):
        response = render_template("progress", job=job)
        response.headers["X-Job"] = f"/jobs/{job.key}"
        return response
    # Several requests can wait for one job, so each gets a copy of its outcome.
    if job.error:
        raise BlastwiseError(job.error.code, job.error.diagnostic, field=job.error.field)
    if job.response is None:
        return render_template("cancelled")
    return Response(job.response.body, headers=job.response.headers)


def build_site_context(workspace: Workspace, key: str) -> dict[str, Any]:
    """Return the template context that all pages of a site share."""
    is_unsaved = bool(workspace.load_unsaved_settings(key))
    return {"site": workspace.load_snapshot(key), "site_key": key, "unsaved": is_unsaved}


def _render_value(value: Any) -> Any:
    if isinstance(value, Message):
        return render_message(value)
    return rename_tables(replace_legacy_flags(value)) if type(value) is str else value


@cache
def _get_page_environment() -> Environment:
    """Return the report's template environment, extended with the page's templates."""
    loaders = [PackageLoader("blastwise.web"), PackageLoader("blastwise.report")]
    environment = get_template_environment().overlay(
        loader=ChoiceLoader(loaders), auto_reload=False, finalize=_render_value
    )
    environment.globals = environment.globals | {
        "controls": CONTROLS,
        "list_periods": list_periods,
        "max_upload_bytes": MAX_UPLOAD_BYTES,
        "static_version": STATIC_VERSION,
    }
    environment.filters = environment.filters | {
        "creation_time": format_creation_time,
        "file_title": format_file_title,
        "model_title": format_model_title,
    }
    return environment


def render_template(template: str, **context: Any) -> HTMLResponse:
    """Render ``pages/TEMPLATE.html``."""
    page = _get_page_environment().get_template(f"pages/{template}.html")
    return HTMLResponse(page.render(context))


def build_redirect(url: str) -> Response:
    """Return a response that makes the page's script navigate to ``url``."""
    return Response(headers={"HX-Redirect": url})


def build_download(content: bytes | str, name: str) -> Response:
    """Return a file download. ``name`` can come from the user, so it is sanitised and encoded."""
    disposition = f"attachment; filename*=UTF-8''{quote(sanitize_file_name(name), safe='')}"
    return Response(content, 200, {"Content-Disposition": disposition}, "application/octet-stream")


def strip_workspace_paths(workspace: Workspace, error: BlastwiseError) -> BlastwiseError:
    """Return ``error`` with each stored file's name in place of its path in the workspace."""
    directory_pattern = re.escape(f"{workspace.root}{os.sep}") + r"\w+.[0-9a-f]{16}.(\d+.|site.)?"

    def strip_directory(part: str | OptionHint) -> str | OptionHint:
        return re.sub(directory_pattern, "", part) if isinstance(part, str) else part

    return BlastwiseError(error.code, error.diagnostic.replace_parts(strip_directory), error.field)
