"""The searchable, sortable and paged tables of a site's readings, blasts, files and forecasts."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property, lru_cache
from typing import Any, Self
from urllib.parse import urlencode

import pandas as pd

from blastwise.formatting import format_amount
from blastwise.limits import Compliance
from blastwise.quantities import format_role_label
from blastwise.report.compliance import STATUS_LABELS
from blastwise.site.api import Site
from blastwise.site.archive import build_forecast_frame
from blastwise.site.rows import (
    AMENDMENT_HEADER,
    VERDICT_HEADER,
    build_row_frame,
    check_all_readings,
)
from blastwise.site.schema import CensoredValue, Header, get_column
from blastwise.site.snapshot import SiteSnapshot
from blastwise.site.store import REVISIONS_DIRECTORY
from blastwise.site.tables import format_cell
from blastwise.web.context import RequestContext

PAGE_SIZE = 50
TABLE_TITLES = {
    "readings": "Readings",
    "blasts": "Blasts",
    "files": "Files",
    "forecasts": "Issued forecasts",
}
_LEADING_HEADERS = (VERDICT_HEADER, Header.BLAST, Header.DATE, Header.MONITOR)
_CENSORING_SIGNS = {-1: "<", 1: ">"}


@dataclass(frozen=True)
class TableQuery:
    """The search, the order and the page of a table, as its URL states them."""

    search: str = ""
    sort: str = ""
    order: str = ""
    page: int = 1

    @classmethod
    def from_request(cls, request: RequestContext) -> Self:
        """Return the query in a request's fields."""
        search, sort, order = map(request.get_text, ("search", "sort", "order"))
        return cls(search, sort, order, request.get_integer("page", 1))

    def encode(self, **changes: Any) -> str:
        """Return the query string of this query with ``changes``, without its defaults."""
        defaults = vars(TableQuery())
        fields = vars(replace(self, **changes)).items()
        return urlencode({name: value for name, value in fields if value != defaults[name]})


@dataclass(frozen=True)
class TablePage:
    """One page of the matching rows. Each row is its index, its texts by header and its item."""

    query: TableQuery
    rows: list[tuple[Any, dict[str, str], Any]]
    match_count: int
    page_count: int


@dataclass(frozen=True, eq=False)
class DataTable:
    """A table's ``texts``, in the default order, and the ``sort_keys`` of its numeric columns.

    ``items`` has the object that each row's buttons act on, by index.
    """

    texts: pd.DataFrame
    sort_keys: pd.DataFrame
    items: dict[Any, Any]

    @cached_property
    def _search_texts(self) -> pd.Series:
        lines = [" ".join(row).casefold() for row in self.texts.to_numpy()]
        return pd.Series(lines, self.texts.index, object)

    def select_page(self, query: TableQuery) -> TablePage:
        """Return a page of the rows that contain every searched word. Empty cells sort last."""
        lines = self._search_texts
        for word in query.search.casefold().split():
            lines = lines[lines.str.contains(word, regex=False)]
        index = lines.index
        if query.sort in self.texts:
            keys = self._get_sort_keys(query.sort)[index]
            index = keys.sort_values(ascending=query.order != "descending", kind="stable").index
        page_count = max(math.ceil(len(index) / PAGE_SIZE), 1)
        query = replace(query, page=min(max(query.page, 1), page_count))
        shown = self.texts.loc[index[(query.page - 1) * PAGE_SIZE :][:PAGE_SIZE]]
        rows = [(key, texts, self.items.get(key)) for key, texts in shown.to_dict("index").items()]
        return TablePage(query, rows, len(index), page_count)

    def _get_sort_keys(self, header: str) -> pd.Series:
        """Return numbers, or else text in which digits compare by value, so B9 precedes B10."""
        if header in self.sort_keys:
            return self.sort_keys[header]
        texts = self.texts[header].str.casefold()
        return texts.str.replace(r"\d+", lambda match: match[0].zfill(12), regex=True).mask(
            texts == ""
        )


load_compliance: Callable[[SiteSnapshot], Compliance | None] = lru_cache(maxsize=2)(
    check_all_readings
)


def load_table(site: Site, name: str) -> DataTable:
    """Return one of the `TABLE_TITLES`, which is built again only when the site has changed."""
    history = site.folder / REVISIONS_DIRECTORY
    # Issuing a forecast changes none of the files that the snapshot's cache depends on.
    revision_count = len(list(history.glob("*")))
    return _build_table(site.load_snapshot(), name, revision_count)


@lru_cache(maxsize=len(TABLE_TITLES))
def _build_table(snapshot: SiteSnapshot, name: str, cache_key: int) -> DataTable:
    if name == "files":
        return _build_file_table(Site(snapshot.directory))
    if name == "forecasts":
        return _build_forecast_table(build_forecast_frame(snapshot))
    return _build_row_table(build_row_frame(snapshot, name, load_compliance(snapshot)))


def _build_row_table(frame: pd.DataFrame) -> DataTable:
    frame = frame.iloc[::-1].drop(columns=Header.WAVEFORM_FILE, errors="ignore")
    texts = frame.map(format_cell, na_action="ignore").astype(object).fillna("")
    texts[VERDICT_HEADER] = frame[VERDICT_HEADER].map(STATUS_LABELS).astype(object).fillna("")
    if Header.EXCLUDED in texts:
        texts.loc[texts.pop(Header.EXCLUDED) != "", VERDICT_HEADER] = "Excluded"
    if Header.SOURCE_FILE in texts:
        texts[Header.SOURCE_FILE] = texts[Header.SOURCE_FILE].str.rpartition("/")[2]
    if AMENDMENT_HEADER in texts:
        # The row's own page has the whole text.
        texts[AMENDMENT_HEADER] = texts[AMENDMENT_HEADER].map(lambda text: text and "amended")
    numeric = [header for header in texts if get_column(header).cell_type == "number"]
    leading = [header for header in _LEADING_HEADERS if header in texts]
    texts = texts[[*leading, *texts.columns.drop(leading)]]
    return DataTable(texts, frame[numeric].map(_to_number).astype(float), {})


def _to_number(cell: object) -> float:
    level = cell.level if isinstance(cell, CensoredValue) else cell
    return level if isinstance(level, float) else math.nan


def _build_file_table(site: Site) -> DataTable:
    files = sorted(site.list_added_files(), key=lambda file: getattr(file.revision, "id", 0))[::-1]
    rows = [
        (
            file.name,
            file.revision.local_time if file.revision else "",
            "In use" if file.is_active else "Taken out",
            file.row_count,
            file.exceedance_count,
        )
        for file in files
    ]
    frame = pd.DataFrame(rows, columns=["File", "Added", "State", "Rows", "Exceedances"])
    texts = frame.astype(str).astype(object)
    return DataTable(texts, frame[["Rows", "Exceedances"]], dict(enumerate(files)))


def _build_forecast_table(frame: pd.DataFrame) -> DataTable:
    levels = {"Median": "median", "Bound": "upper", "Measured": "measured"}
    sort_keys = pd.DataFrame({header: frame[name].astype(float) for header, name in levels.items()})
    rows = []
    for row, values in zip(frame.to_dict("records"), sort_keys.to_numpy(), strict=True):
        median, bound, measured = (
            "" if math.isnan(value) else format_amount(value, row["unit"] or None)
            for value in values
        )
        issued = f"{datetime.fromisoformat(row['issued_at']):%Y-%m-%d %H:%M}"
        measured = _CENSORING_SIGNS.get(row["censoring"], "") + measured
        names = (row["blast"], issued, row["receptor"], format_role_label(row["outcome"]))
        rows.append((*names, median, bound, measured, _describe_comparison(row, bool(measured))))
    headers = ["Blast", "Issued", "Receptor", "Outcome", *levels, "Result"]
    return DataTable(pd.DataFrame(rows, None, headers, object), sort_keys, frame["file"].to_dict())


def _describe_comparison(row: dict[Any, Any], is_measured: bool) -> str:
    if not row["is_current"]:
        return "Replaced or not fired"
    if not is_measured:
        return "Not measured"
    if pd.isna(row["upper"]):
        return "No bound was issued"
    return {1: "Bound held", 0: "Over the bound"}.get(row["held"], "Inconclusive")
