"""The handlers of a site's data screens: tables, the row editor, downloads and file removal."""

from datetime import datetime
from pathlib import PurePosixPath
from typing import Any

from starlette.responses import Response

from blastwise.progress import Progress
from blastwise.site.archive import read_issued_files
from blastwise.site.editing import list_editable_headers
from blastwise.site.revisions import Revision
from blastwise.site.rows import AMENDMENT_HEADER, REASON_HEADER, get_row
from blastwise.site.schema import Header, get_column
from blastwise.site.tables import format_cell
from blastwise.web.chart import build_charts
from blastwise.web.context import (
    RequestContext,
    build_download,
    build_redirect,
    build_site_context,
    render_template,
)
from blastwise.web.data_tables import TABLE_TITLES, TableQuery, load_compliance, load_table
from blastwise.web.workspace import EntryNotFoundError, Workspace

CELL_PREFIX = "cell:"
"""The prefix of the editor's field names, which keeps a header apart from the other fields."""


def _get_table_url(key: str, table: str) -> str:
    if table not in TABLE_TITLES:
        raise EntryNotFoundError
    return f"/sites/{key}/data/{table}"


def show_table(request: RequestContext) -> Response:
    """Show a page of a table, and the result of the change that led here."""
    workspace, key, name = request.workspace, request.path["site"], request.path["table"]
    url = _get_table_url(key, name)
    table = load_table(workspace.open_site(key), name)
    change = workspace.load_state(key, "changed")
    return request.render_page(
        "site/table",
        **build_site_context(workspace, key),
        name=name,
        table_titles=TABLE_TITLES,
        table_url=url,
        table=table,
        page=table.select_page(TableQuery.from_request(request)),
        change=change if change and str(change["id"]) == request.get_text("revision") else None,
    )


def show_chart(request: RequestContext) -> Response:
    """Return the charts of all the readings against their limits, or of one monitor's."""
    key = request.path["site"]
    compliance = load_compliance(request.workspace.load_snapshot(key))
    charts = build_charts(compliance, request.get_text("monitor")) if compliance else []
    return render_template("site/chart", charts=charts, site_key=key)


def show_row(request: RequestContext) -> Response:
    """Show the form that edits, excludes or includes a reading or a blast."""
    key, name = request.path["site"], request.path["table"]
    context = build_site_context(request.workspace, key)
    row = get_row(context["site"], name, int(request.path["row"]))
    texts = {header: format_cell(cell) for header, cell in row.cells.items()}
    headers = list_editable_headers(context["site"], name, row)
    return request.render_page(
        "site/row",
        **context,
        name=name,
        table_titles=TABLE_TITLES,
        table_url=_get_table_url(key, name),
        query=TableQuery.from_request(request),
        row=row,
        texts=texts,
        columns=list(map(get_column, headers)),
        prefix=CELL_PREFIX,
        is_excluded=Header.EXCLUDED in texts,
        source=PurePosixPath(texts.get(Header.SOURCE_FILE, "")).name,
        source_row=texts.get(Header.SOURCE_ROW),
        last_reason=texts.get(REASON_HEADER),
        amendment=texts.get(AMENDMENT_HEADER),
    )


def start_row_change(request: RequestContext) -> Response:
    """Start an edit, an exclusion or an inclusion. This is a job, because it refits the site."""
    key, name, action = (request.path[part] for part in ("site", "table", "action"))
    if action not in ("edit", "exclude", "include"):
        raise EntryNotFoundError
    url, version = _get_table_url(key, name), request.get_text("version")
    row = get_row(request.workspace.load_snapshot(key), name, int(request.path["row"]), version)
    arguments: dict[str, Any] = {"row": row.number, "table": name, "version": version}
    arguments |= {"reason": request.get_text("reason"), "accept": bool(request.get_text("accept"))}
    if action == "edit":
        texts = {
            field.removeprefix(CELL_PREFIX): request.get_text(field)
            for field in request.fields
            if field.startswith(CELL_PREFIX)
        }
        # An unchanged cell is not parsed, so one that is unreadable does not block the others.
        arguments["cells"] = {
            header: text
            for header, text in texts.items()
            if text.split() != format_cell(row.cells.get(header, "")).split()
        }
    table_url = f"{url}?{TableQuery.from_request(request).encode()}"
    return request.start_job(
        f"{url}/{row.number}",
        "Saving the change",
        run_row_change,
        key,
        action,
        arguments,
        table_url,
    )


def run_row_change(
    workspace: Workspace,
    key: str,
    action: str,
    arguments: dict[str, Any],
    table_url: str,
    progress: Progress,
) -> Response:
    """Edit, exclude or include a row."""
    site = workspace.open_site(key)
    change: Any = {"edit": site.edit_row, "exclude": site.exclude_row, "include": site.include_row}
    result = change[action](**arguments, progress=progress)
    return _redirect_to_table(workspace, key, table_url, result.revision, result.notes)


def _redirect_to_table(
    workspace: Workspace, key: str, table_url: str, revision: Revision, notes: list[str]
) -> Response:
    summary = render_template("site/changed", revision=revision, notes=notes, site_key=key)
    workspace.save_state(key, "changed", {"id": revision.id, "html": bytes(summary.body).decode()})
    return build_redirect(f"{table_url}&revision={revision.id}")


def start_file_removal(request: RequestContext) -> Response:
    """Start taking an added file out of a site."""
    key, path = request.path["site"], request.get_text("path")
    url = f"{_get_table_url(key, 'files')}?{TableQuery(search=PurePosixPath(path).name).encode()}"
    return request.start_job(url, "Taking out the file", run_file_removal, key, path)


def run_file_removal(workspace: Workspace, key: str, path: str, progress: Progress) -> Response:
    """Take an added file out of a site."""
    revision = workspace.open_site(key).remove_file(path, progress=progress)
    return _redirect_to_table(workspace, key, f"{_get_table_url(key, 'files')}?", revision, [])


def download_original(request: RequestContext) -> Response:
    """Return an added file as it was given."""
    site = request.workspace.open_site(request.path["site"])
    for file in load_table(site, "files").items.values():
        if file.path == request.get_text("path") and (site.folder / file.path).is_file():
            return build_download((site.folder / file.path).read_bytes(), file.name)
    raise EntryNotFoundError


def download_forecast(request: RequestContext) -> Response:
    """Return an issued forecast's stored file, or a report of what that file holds."""
    site = request.workspace.load_snapshot(request.path["site"])
    path = PurePosixPath(request.get_text("path"))
    if (content := read_issued_files(site.directory).get(str(path))) is None:
        raise EntryNotFoundError
    stem = f"issued-{'plan' if 'plan' in content else 'design'}-{path.stem}"
    if request.get_text("format") == "json":
        return build_download((site.directory / path).read_bytes(), f"{stem}.json")
    issued_at = datetime.fromisoformat(content["issued_at"])
    report = render_template("site/issued", issued=content, issued_at=issued_at, site=site)
    return build_download(bytes(report.body), f"{stem}.html")
