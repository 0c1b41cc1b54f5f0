"""A site's readings and blasts as rows with verdicts, for display and for editing."""

import hashlib
import re
from collections.abc import Iterable
from dataclasses import dataclass

import pandas as pd

from blastwise.diagnostics import Diagnostic
from blastwise.errors import BlastwiseError
from blastwise.limits import Compliance
from blastwise.limits.period import Day
from blastwise.limits.rule import STATUSES, format_count
from blastwise.records.blasts import find_blasts
from blastwise.site.schema import BLASTS_FILE, READINGS_FILE, Header, Row, list_headers
from blastwise.site.snapshot import SiteSnapshot, is_in_period

VERDICT_HEADER = "Verdict"
REASON_HEADER = "Edit reason"
AMENDMENT_HEADER = "Amended exceedance"
"""The column that describes an exceedance as it was before an edit, with the edit and its reason.

It is stored with the row, so that it is undone with the edit and travels with a copy of the table.
"""
MAX_LISTED_AMENDMENTS = 5


@dataclass(frozen=True)
class SiteRow:
    """A reading or a blast. ``number`` is its spreadsheet row.

    ``reading_indices`` are the indices of the stored readings that it consists of. ``log_index`` is
    a blast's index in the log, and is None for a reading or a blast that only readings describe.
    """

    number: int
    cells: Row
    reading_indices: list[int]
    log_index: int | None = None

    @property
    def version(self) -> str:
        """A hash of the cells, with which an edit detects that the row has changed."""
        return hashlib.sha256(repr(sorted(self.cells.items())).encode()).hexdigest()[:16]


def list_rows(site: SiteSnapshot, table: str) -> list[SiteRow]:
    """Return the rows of ``"readings"`` or of ``"blasts"``, including the excluded ones."""
    if table == "blasts":
        return _list_blast_rows(site)
    if table != "readings":
        raise BlastwiseError(
            "unknown-table", f'table must be "readings" or "blasts"; got {table!r}.', field="table"
        )
    stored = site.tables[READINGS_FILE]
    return [
        SiteRow(number, cells, [index])
        for index, (number, cells) in enumerate(zip(stored.row_numbers, stored.rows, strict=True))
    ]


def _list_blast_rows(site: SiteSnapshot) -> list[SiteRow]:
    log, linked = site.tables[BLASTS_FILE], site.linked_rows
    groups: list[list[int]] = []
    if site.readings is not None:
        numbers = find_blasts(site.readings).numbers
        indices = site.readings.table.index.get_indexer(numbers.index)
        groups = [indices[rows].tolist() for rows in numbers.groupby(numbers).indices.values()]
    members: list[list[int]] = [[] for _ in log.rows]
    for group in groups:
        links = [link for index in group if (link := linked.log_indices[index]) is not None]
        if links:
            members[links[0]] += group
        else:
            members.append(group)
    blasts = linked.build_blast_table(log.row_numbers, groups)
    rows = []
    for index, (number, cells) in enumerate(zip(blasts.row_numbers, blasts.rows, strict=True)):
        if index < len(log.rows):
            rows.append(SiteRow(number, log.rows[index] | cells, members[index], index))
        else:
            rows.append(SiteRow(number, cells, members[index]))
    return rows


def get_row(site: SiteSnapshot, table: str, number: int, version: str | None = None) -> SiteRow:
    """Return a row by its number. Raise if it is absent, or if its version is not ``version``."""
    row = next((row for row in list_rows(site, table) if row.number == number), None)
    if version is not None and (row is None or row.version != version):
        raise BlastwiseError(
            "concurrent-edit",
            f"Row {number} of the {table} was changed elsewhere since it was shown, so nothing was "
            "saved. Load it again.",
        )
    if row is None:
        raise BlastwiseError("unknown-row", f"The {table} have no row {number!r}.", field="row")
    return row


def check_all_readings(site: SiteSnapshot) -> Compliance | None:
    """Return the check of every reading as a return makes it, with waveforms; or None."""
    has_waveforms = any(Header.WAVEFORM_FILE in row for row in site.tables[READINGS_FILE].rows)
    return site.check_readings() if site.compliance and has_waveforms else site.compliance


def list_exceeding_rows(site: SiteSnapshot) -> list[Row]:
    """Return the stored readings that exceed a limit; none if the site cannot be checked."""
    stored = site.tables[READINGS_FILE]
    try:
        statuses = site.compliance.readings["status"].to_dict() if site.compliance else {}
    except BlastwiseError:
        # The file that prevents the check must still be listed, so that it can be taken out.
        return []
    pairs = zip(stored.row_numbers, stored.rows, strict=True)
    return [row for number, row in pairs if statuses.get(number) == "exceeds"]


def build_row_frame(site: SiteSnapshot, table: str, compliance: Compliance | None) -> pd.DataFrame:
    """Return a table's cells by row number, and the worst status of each row's readings."""
    rows = list_rows(site, table)
    cells = [row.cells for row in rows]
    index = pd.Index([row.number for row in rows], name="row")
    frame = pd.DataFrame(cells, index, list_headers(cells), dtype=object)
    statuses = compliance.readings["status"].to_dict() if compliance else {}
    numbers = site.tables[READINGS_FILE].row_numbers

    def find_verdict(row: SiteRow) -> str | None:
        judged = filter(None, (statuses.get(numbers[index]) for index in row.reading_indices))
        return max(judged, key=STATUSES.index, default=None)

    # A user's own column may have this header.
    frame = frame.rename(columns={VERDICT_HEADER: f"{VERDICT_HEADER} (as recorded)"})
    frame[VERDICT_HEADER] = pd.Series([find_verdict(row) for row in rows], index, object)
    return frame


def describe_amended_exceedances(
    site: SiteSnapshot, start: Day = None, end: Day = None
) -> list[Diagnostic]:
    """Return a note on the exceedances that were edited or excluded, newest first.

    One is in the period if it has no date, or if its date before or after any edit is in it.
    """
    texts = [
        str(row[AMENDMENT_HEADER])
        for row in reversed(site.tables[READINGS_FILE].rows)
        if AMENDMENT_HEADER in row
    ]
    texts = [text for text in texts if is_in_period(_extract_dates(text), start, end).any()]
    if not texts:
        return []
    listed = texts[:MAX_LISTED_AMENDMENTS]
    if omitted_count := len(texts) - len(listed):
        listed.append(f"The site's readings have {omitted_count:,} more.")
    text = f"This site has amended {format_count(len(texts), 'exceedance')}. {' '.join(listed)}"
    return [Diagnostic("amended-exceedances", text)]


def _extract_dates(text: str) -> pd.Series:
    days: Iterable[str] = re.findall(r"\d{4}-\d\d-\d\d", text) or [""]
    return pd.to_datetime(pd.Series(days), format="%Y-%m-%d", errors="coerce")
