"""The ASGI application: its routes, request limits, error responses and same-origin policy."""

import base64
import hashlib
import logging
import shutil
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import Headers, ImmutableMultiDict, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from blastwise.errors import BlastwiseError
from blastwise.report.html import render_template as render_report_template
from blastwise.site.api import Site
from blastwise.web import (
    models,
    permits,
    plan_view,
    reading,
    settings,
    sites,
    studies,
    tool_pages,
    uploads,
)
from blastwise.web.context import (
    MAX_UPLOAD_BYTES,
    RequestContext,
    render_template,
    strip_workspace_paths,
    wait_for_job,
)
from blastwise.web.jobs import JobManager
from blastwise.web.migration import migrate_workspace
from blastwise.web.workspace import Workspace

type Handler = Callable[[RequestContext], Response]

MAX_FORM_BYTES = 2_000_000
MAX_FILE_COUNT = 2000
MAX_FIELD_COUNT = 50_000
_STATIC_FILES = {path.name: path for path in (Path(__file__).parent / "static").iterdir()}
# The mimetypes module is not used, because some Windows registries map .js to text/plain.
_MEDIA_TYPES = {".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
# Matplotlib's SVG has style attributes, and one style element with this content.
_FIGURE_STYLE = b"*{stroke-linejoin: round; stroke-linecap: butt}"
_FIGURE_STYLE_HASH = base64.b64encode(hashlib.sha256(_FIGURE_STYLE).digest()).decode()
_SECURITY_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; connect-src 'self'; img-src 'self' data:; "
        f"style-src 'self' 'sha256-{_FIGURE_STYLE_HASH}'; style-src-attr 'unsafe-inline'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
}


def _serve_static_file(request: RequestContext) -> Response:
    if (path := _STATIC_FILES.get(request.path["name"])) is None:
        return Response(status_code=404)
    return Response(path.read_bytes(), media_type=_MEDIA_TYPES.get(path.suffix, "text/plain"))


def _serve_report_styles(request: RequestContext) -> Response:
    return Response(render_report_template("report.css"), media_type="text/css")


def _show_job(request: RequestContext) -> Response:
    return wait_for_job(request.jobs.get_job(request.path["job"]))


def _cancel_job(request: RequestContext) -> Response:
    request.jobs.cancel_job(request.path["job"])
    return Response(status_code=204)


_ROUTES: list[tuple[str, str, Handler]] = [
    ("GET", "/", sites.show_home_page),
    ("GET", "/static/{name}", _serve_static_file),
    ("GET", "/report.css", _serve_report_styles),
    ("GET", "/jobs/{job}", _show_job),
    ("POST", "/jobs/{job}/cancel", _cancel_job),
    ("GET", "/files", uploads.show_page),
    ("POST", "/upload", uploads.handle_upload),
    ("POST", "/example/{name}", uploads.open_example),
    ("POST", "/attach/{role}", uploads.attach_file),
    ("POST", "/remove/{kind}/{key}", uploads.remove_entry),
    ("POST", "/receptors", uploads.load_receptor_list),
    ("POST", "/permits", permits.attach_permit),
    ("POST", "/permits/values", permits.get_dialog_values),
    ("GET", "/read/{sheet}", reading.show_page),
    ("POST", "/read/{sheet}", reading.update_option),
    ("GET", "/read/{sheet}/rows", reading.show_rows),
    ("GET", "/read/{sheet}/cleaned.xlsx", reading.download_cleaned_records),
    ("POST", "/read/{sheet}/add", sites.start_ingest),
    ("POST", "/read/{sheet}/for/{site}", sites.copy_sheet_to_site),
    ("GET", "/fit/{sheet}", models.show_fit_form),
    ("POST", "/fit/{sheet}", models.start_fit),
    ("POST", "/fit/{sheet}/keep", models.save_fit_form),
    ("GET", "/models/{model}", models.show_model),
    ("GET", "/models/{model}/files/{name}", models.download_file),
    ("POST", "/models/{model}/again", models.restore_fit_form),
    ("POST", "/sites", sites.create_site),
    ("GET", "/sites/{site}", sites.show_overview),
    ("GET", "/sites/{site}/add", sites.show_ingest_page),
    ("POST", "/sites/{site}/upload", uploads.handle_upload),
    ("POST", "/sites/{site}/logo", settings.save_logo),
    ("POST", "/sites/{site}/permits", permits.attach_permit),
    ("POST", "/sites/{site}/permits/values", permits.get_dialog_values),
    ("POST", "/sites/{site}/permits/remove", permits.remove_permit),
    ("POST", "/sites/{site}/models/{target}", models.start_site_model_copy),
    ("GET", "/sites/{site}/history", sites.show_history),
    ("POST", "/sites/{site}/undo/{revision:int}", sites.start_undo),
    ("POST", "/sites/{site}/resolve/{row:int}", sites.resolve_exceedance),
    ("POST", "/sites/{site}/cancel", sites.start_cancellation),
    ("GET", "/sites/{site}/settings", settings.show_page),
    ("POST", "/sites/{site}/settings", settings.save_settings),
    ("POST", "/sites/{site}/settings/keep", settings.save_form),
    ("POST", "/sites/{site}/settings/discard", settings.discard_form),
    *plan_view.ROUTES,
    *studies.ROUTES,
    ("GET", "/{kind}/{key}/{tool}", tool_pages.show_page),
    ("POST", "/{kind}/{key}/{tool}", tool_pages.show_result),
    ("POST", "/{kind}/{key}/{tool}/keep", tool_pages.save_form),
    ("POST", "/{kind}/{key}/{tool}/issue", tool_pages.issue_forecast),
    ("POST", "/{kind}/{key}/{tool}/option/{option:int}", tool_pages.open_design_forecast),
    ("POST", "/{kind}/{key}/{tool}/files/{extension}", tool_pages.show_result),
]


def create_app(
    workspace_directory: Path, port: int, site_directory: Path | None = None
) -> Starlette:
    """Return the application for a workspace, and for one more site outside it.

    It accepts only requests whose ``Host`` header names the loopback address and ``port``.
    """
    workspace = Workspace(workspace_directory, site_directory and Site(site_directory).folder)
    migrate_workspace(workspace)
    jobs = JobManager()

    @asynccontextmanager
    async def run_workers(_: Starlette) -> AsyncIterator[None]:
        jobs.prepare_worker()
        try:
            yield
        finally:
            jobs.stop_workers()

    app = Starlette(
        routes=[
            Route(path, _create_endpoint(handler), methods=[method])
            for method, path, handler in _ROUTES
        ],
        middleware=[Middleware(SameOriginMiddleware, port=port)],
        lifespan=run_workers,
    )
    app.state.workspace = workspace
    app.state.jobs = jobs
    return app


def _create_endpoint(handler: Handler) -> Callable[[Request], Awaitable[Response]]:
    """Return an endpoint that parses the request and runs ``handler`` on a thread."""

    async def handle_request(request: Request) -> Response:
        state = request.app.state
        try:
            fields = await _parse_fields(request)
            context = RequestContext(state.workspace, state.jobs, request.path_params, fields)
            return await run_in_threadpool(handler, context)
        except BlastwiseError as error:
            # Invalid input is routine while the user types, so it is not an HTTP error.
            return _render_error(request, error, 200)
        except ClientDisconnect:
            return Response()
        except Exception as error:
            logging.getLogger(__name__).exception("Failed to handle %s", request.url.path)
            internal_error = BlastwiseError(
                "internal-error",
                f"blastwise failed here ({type(error).__name__}). Your files are unchanged. "
                "The window that runs blastwise has the details for a bug report.",
            )
            return _render_error(request, internal_error, 500)
        finally:
            await request.close()

    return handle_request


def _render_error(request: Request, error: BlastwiseError, status_code: int) -> Response:
    """Return an HTML fragment for the page's script, or a whole page for a navigation."""
    state = request.app.state
    error = strip_workspace_paths(state.workspace, error)
    if "hx-request" in request.headers:
        response = render_template("error", error=error)
    else:
        context = RequestContext(state.workspace, state.jobs, {}, ImmutableMultiDict())
        response = context.render_page("error_page", error=error)
    response.status_code = status_code
    response.headers["X-Error-Code"] = error.code
    return response


async def _parse_fields(request: Request) -> ImmutableMultiDict[str, Any]:
    """Return the query or the form. The server reads no more than ``Content-Length`` bytes."""
    if request.method != "POST":
        return request.query_params
    is_upload = request.headers.get("content-type", "").startswith("multipart/")
    max_bytes = MAX_UPLOAD_BYTES if is_upload else MAX_FORM_BYTES
    size = request.headers.get("content-length")
    if size is None or "transfer-encoding" in request.headers or int(size) > max_bytes:
        raise BlastwiseError(
            "upload-too-large",
            f"The page takes at most {max_bytes // 10**6} MB at once, with its size stated. Send "
            "only the sheet, rows and columns that you need.",
        )
    if is_upload:
        directories = (request.app.state.workspace.root, tempfile.gettempdir())
        free_bytes = min(shutil.disk_usage(directory).free for directory in directories)
        if free_bytes < 2 * int(size) + MAX_UPLOAD_BYTES:
            raise BlastwiseError(
                "disk-full", "The disk is nearly full. Free some space, then try again."
            )
    try:
        return await request.form(max_files=MAX_FILE_COUNT, max_fields=MAX_FIELD_COUNT)
    except HTTPException as error:
        raise BlastwiseError(
            "malformed-request", f"Cannot parse the request. {error.detail}"
        ) from error


class SameOriginMiddleware:
    """Rejects requests for another host or from another origin, and adds security headers.

    The page has no login, so this is what stops another web site from reading or driving it.
    """

    def __init__(self, app: ASGIApp, port: int) -> None:
        self.app = app
        port_suffix = "" if port == 80 else f":{port}"
        self.hosts = {f"127.0.0.1{port_suffix}", f"localhost{port_suffix}"}

    def _is_allowed(self, scope: Scope) -> bool:
        headers = Headers(scope=scope)
        host = headers.get("host", "").lower()
        origin = headers.get("origin")
        if host not in self.hosts or origin not in (None, f"http://{host}"):
            return False
        if scope["method"] not in ("GET", "HEAD"):
            return origin is not None
        # A link on another site may open the home page, which has no side effects.
        is_same_origin = headers.get("sec-fetch-site", "none") in ("none", "same-origin")
        return is_same_origin or scope["path"] == "/"

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(_SECURITY_HEADERS)
                # A cached page would show an out-of-date model as current after Back.
                headers["Cache-Control"] = "no-cache" if "etag" in headers else "no-store"
            await send(message)

        app = self.app
        if scope["type"] == "http" and not self._is_allowed(scope):
            app = PlainTextResponse(
                "blastwise accepts requests only from its own page. Open the URL that it printed.",
                403,
            )
        await app(scope, receive, send_with_headers)
