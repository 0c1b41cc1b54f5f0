"""Editing, excluding and including a site's rows. Each call is validated, and is one revision.

An edit *amends* an exceedance if the reading no longer exceeds, or if a value that the fit or the
permit's count uses has changed. That needs a reason and an explicit acceptance. The original is
then kept in the row, from which later plans and returns report it.
"""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime

import pandas as pd

from blastwise.diagnostics import Diagnostic, OptionHint
from blastwise.errors import BlastwiseError, RecordsError
from blastwise.formatting import format_amount
from blastwise.io import encode_table
from blastwise.limits.rule import format_count
from blastwise.progress import Progress
from blastwise.quantities import LIMITED_OUTCOMES, QUANTITIES
from blastwise.records.contradictions import find_contradictions
from blastwise.records.derivation import reject_impossible
from blastwise.records.table import Field
from blastwise.site.exceedances import describe_block, find_unused_exceedances
from blastwise.site.merge import describe_row
from blastwise.site.planning import refit_models
from blastwise.site.revisions import ChangeSet, Patch, Revision, TableChange, get_present_rows
from blastwise.site.rows import AMENDMENT_HEADER, REASON_HEADER, SiteRow, get_row
from blastwise.site.schema import (
    BLAST_ATTRIBUTES,
    BLASTS_FILE,
    COLUMNS,
    PEAK_VELOCITIES,
    READINGS_FILE,
    Cell,
    CensoredValue,
    Header,
    Row,
    get_column,
    get_header,
    get_role,
    has_measurement,
    list_headers,
)
from blastwise.site.snapshot import SiteSnapshot
from blastwise.site.store import SiteTransaction
from blastwise.site.tables import StoredTable, format_cell, parse_table, rewrite_hints

type RowPatches = dict[str, dict[int, Patch]]
"""The patch of each stored row, by table file and row index."""
type Exceedances = dict[int, dict[tuple[str, str], str]]
"""A description of each exceeded outcome, by reading index and then by (role, status)."""

_READ_ONLY_HEADERS = (
    *(Header.EXCLUDED, Header.RESOLVED, Header.SOURCE_FILE, Header.SOURCE_ROW),
    *(Header.WAVEFORM_FILE, REASON_HEADER, AMENDMENT_HEADER),
)
_EXPECTED_VALUES = {
    "number": "one number, such as 1250 or 1.25",
    "date": "a local date with the year first, such as 2025-03-31 13:00",
    "flag": "yes, no or empty",
    "status": "fired, planned, cancelled or empty",
}
_COMPLETING_COLUMNS = ("charge", "distance", "confirmed", "remark")
"""Filling an empty cell of these columns completes an exceedance, and does not amend it."""
_ANNOTATION_HEADERS = {Header.CAUSE, Header.ACTION, Header.CALIBRATION}
"""No verdict or fit uses these columns, so changing them never amends an exceedance."""


@dataclass(frozen=True)
class EditRequest:
    """The row to edit and the terms of the edit. See ``Site.edit_row``."""

    table: str
    row: int
    reason: str = ""
    accept: bool = False
    version: str | None = None


@dataclass(frozen=True)
class EditResult:
    """An edit's ``revision``, with ``notes`` on new exceedances, suspect values and the refit."""

    revision: Revision
    notes: list[str]


def list_editable_headers(site: SiteSnapshot, table: str, row: SiteRow) -> list[str]:
    """Return the headers of the row and of its file, and the inputs that a forecast needs."""
    is_reading = table == "readings"
    stored = site.tables[READINGS_FILE if is_reading else BLASTS_FILE].rows
    headers = list_headers([*stored, row.cells, (Header.REMARK, Header.CONFIRMED)])
    if not is_reading and row.log_index is None:
        headers = [header for header in headers if get_column(header).name in BLAST_ATTRIBUTES]
    headers += [Header.BLAST, Header.DATE, *([Header.CAUSE, Header.ACTION] if is_reading else [])]
    site_headers = list_headers([*site.tables[READINGS_FILE].rows, *site.tables[BLASTS_FILE].rows])
    for role in ("monitor", "charge", "distance") if is_reading else ("charge",):
        unit = getattr(QUANTITIES[role], site.unit_system)
        existing = (header for header in site_headers if get_column(header).name == role)
        headers.append(next(existing, get_header(role, unit)))
    return [header for header in list_headers([headers]) if header not in _READ_ONLY_HEADERS]


def edit_cells(
    transaction: SiteTransaction,
    request: EditRequest,
    cells: Mapping[str, object],
    progress: Progress,
) -> EditResult:
    """Commit a revision that replaces ``cells``, which are keyed by header or by role."""
    site = transaction.snapshot
    row = get_row(site, request.table, request.row, request.version)
    headers = list_editable_headers(site, request.table, row)
    patch: Patch = {}
    for key, value in cells.items():
        header = _resolve_header(key, headers)
        if (cell := parse_cell(header, value)) != row.cells.get(header):
            patch[header] = cell
    if not patch:
        raise BlastwiseError("no-change", f"No value of row {request.row} was changed.")
    changes = "; ".join(
        f"{header} was {format_cell(row.cells.get(header, 'empty'))}, now "
        f"{'empty' if cell is None else format_cell(cell)}"
        for header, cell in patch.items()
    )
    patches = _distribute_patch(site, request.table, row, patch)
    return _commit_patches(transaction, request, row, patches, changes, progress)


def set_exclusion(
    transaction: SiteTransaction, request: EditRequest, is_excluded: bool, progress: Progress
) -> EditResult:
    """Commit a revision that excludes a row from every verdict and fit, or includes it again."""
    row = get_row(transaction.snapshot, request.table, request.row, request.version)
    action = "excluded" if is_excluded else "included"
    if (Header.EXCLUDED in row.cells) == is_excluded:
        raise BlastwiseError("no-change", f"Row {request.row} is {action} already.")
    if is_excluded:
        _require_reason(request, "Give the reason for excluding this row.")
    patch: Patch = {Header.EXCLUDED: True if is_excluded else None}
    if request.table == "readings":
        patches = {READINGS_FILE: {row.reading_indices[0]: patch}}
    elif row.log_index is not None:
        patches = {BLASTS_FILE: {row.log_index: patch}}
    else:
        raise BlastwiseError(
            "blast-not-logged", "This blast is known only from its readings. Exclude those."
        )
    return _commit_patches(transaction, request, row, patches, action, progress)


def _require_reason(request: EditRequest, message: str) -> None:
    if not request.reason.strip():
        raise BlastwiseError("missing-reason", message, field="reason")


def _resolve_header(key: str, headers: list[str]) -> str:
    """Return the header that ``key`` names: as it is, by its role, or a new standard column."""
    column = get_column(key)
    if column.header in headers:
        return column.header
    name = key if key in COLUMNS else column.name
    names = PEAK_VELOCITIES if name == "ppv" else {name} - {""}
    matches = [header for header in headers if get_column(header).name in names]
    if len(matches) == 1 and not column.unit:
        return matches[0]
    is_complete = column.name and (column.unit or column.cell_type != "number")
    if is_complete and not matches and column.header not in _READ_ONLY_HEADERS:
        return column.header
    raise BlastwiseError(
        "unknown-column",
        f"{key!r} is not a column that can be edited. Use one of: {', '.join(headers)}.",
        field="cells",
    )


def parse_cell(header: str, value: object) -> Cell | None:
    """Return ``value`` as the stored table would give it back, or raise if it is invalid.

    >>> parse_cell("Distance (m)", "1000 ft"), parse_cell("Confirmed", False)
    (304.8, None)
    """
    column = get_column(header)
    if value is None or value is False or (isinstance(value, float) and pd.isna(value)):
        return None
    text = " ".join(format_cell(value).split())  # type: ignore[arg-type]
    if not text:
        return None
    cell: Cell | None = None
    with suppress(RecordsError):
        # The second pass rounds a converted amount as the file will.
        cell = _parse_stored_text(header, text)
        cell = cell and _parse_stored_text(header, format_cell(cell))
        if column.cell_type not in ("number", "date"):
            return cell
    if not isinstance(cell, float | datetime | CensoredValue):
        expected = _EXPECTED_VALUES.get(column.cell_type, "text")
        raise BlastwiseError(
            "unreadable-cell", f"{header} must be {expected}; got {text!r}.", field=header
        )
    _require_possible(header, cell)
    return cell


def _parse_stored_text(header: str, text: str) -> Cell | None:
    frame = pd.DataFrame({Header.SOURCE_FILE: "edit", header: [text]}, dtype=object)
    return parse_table(encode_table(frame, "csv"), READINGS_FILE, None).rows[0].get(header)


def _require_possible(header: str, cell: Cell) -> None:
    column = get_column(header)
    if isinstance(cell, datetime) or (role := get_role(column.name)) not in QUANTITIES:
        return
    level = cell.level if isinstance(cell, CensoredValue) else cell
    field = Field.of(header, column.unit, pd.Series([level], dtype=float).to_numpy(copy=True))
    field.censoring[0] = cell.side if isinstance(cell, CensoredValue) else 0
    reject_impossible(role, field)
    if pd.notna(fault := field.faults[0]):
        raise BlastwiseError(
            "impossible-value", f"{format_cell(cell)!r} is refused: {fault}.", field=header
        )


def _distribute_patch(site: SiteSnapshot, table: str, row: SiteRow, patch: Patch) -> RowPatches:
    """Return the stored rows' patches. A blast's edit reaches the readings that repeat its value.

    Otherwise the edit would have no effect, because a reading's own value overrides the log's.
    """
    if table == "readings":
        # As in an added file, a new level is a new exceedance, which nobody has resolved.
        reset: Patch = {Header.RESOLVED: None} if has_measurement(patch) else {}
        return {READINGS_FILE: {row.reading_indices[0]: patch | reset}}
    if has_measurement(patch):
        raise BlastwiseError(
            "unknown-column", "A level belongs to a reading, not to a blast.", field="cells"
        )
    patches: RowPatches = {READINGS_FILE: {}}
    if row.log_index is not None:
        patches[BLASTS_FILE] = {row.log_index: patch}
    for index in row.reading_indices:
        reading = site.tables[READINGS_FILE].rows[index]
        shared = {
            header: cell
            for header, cell in patch.items()
            if reading.get(header) == row.cells.get(header)
            if header in reading or row.log_index is None or header == Header.CONFIRMED
        }
        if shared:
            patches[READINGS_FILE][index] = shared
    return patches


def _commit_patches(
    transaction: SiteTransaction,
    request: EditRequest,
    row: SiteRow,
    patches: RowPatches,
    changes: str,
    progress: Progress,
) -> EditResult:
    """Validate the patched site, then commit. ``changes`` describes the edit."""
    before = transaction.snapshot
    reason = parse_cell(REASON_HEADER, request.reason)
    description = f"{changes} (reason: {reason})." if reason else f"{changes}."
    row_patches = [patch for table in patches.values() for patch in table.values()]
    is_annotation = all(patch.keys() <= _ANNOTATION_HEADERS for patch in row_patches)
    if not is_annotation:
        for patch in row_patches:
            patch[REASON_HEADER] = reason
    after = _apply_patches(before, patches)
    notes: list[str] = [*_validate_rows(before, after)]

    existing, remaining = (_find_exceedances(site, row.reading_indices) for site in (before, after))
    amended = {
        index: f"{describe_row(before.linked_rows.readings[index])} ({', '.join(levels.values())})"
        for index, levels in existing.items()
        if levels.keys() - remaining.get(index, {}).keys() or _is_altered(before, after, index)
    }
    _require_acceptance(request, list(amended.values()))
    if not is_annotation:
        _add_amendments(before, patches.setdefault(READINGS_FILE, {}), amended, description)
    for index in remaining.keys() - existing.keys():
        name = describe_row(after.linked_rows.readings[index])
        text = f"{name} is now an exceedance: {', '.join(remaining[index].values())}."
        notes.append(Diagnostic("new-exceedance", text))

    summary = f"{describe_row(row.cells)}: {description}"
    if amended:
        summary += f" This amends {format_count(len(amended), 'exceedance')}."
    revision = transaction.add_revision(
        "edit", _build_change_set(transaction, patches), [], summary
    )
    notes += refit_models(transaction, progress)
    # A model that cannot be fitted has its note already.
    with suppress(BlastwiseError):
        if blocking_rows := find_unused_exceedances(transaction.snapshot).rows:
            notes.append(describe_block(blocking_rows))
    transaction.commit()
    return EditResult(revision, notes)


def _add_amendments(
    site: SiteSnapshot, patches: dict[int, Patch], amended: dict[int, str], description: str
) -> None:
    """Add ``description`` to the patch of each reading that is amended now, or was before."""
    for index in amended.keys() | patches.keys():
        earlier = site.tables[READINGS_FILE].rows[index].get(AMENDMENT_HEADER)
        if prefix := f"{earlier} Then" if earlier else amended.get(index):
            amendment = parse_cell(AMENDMENT_HEADER, f"{prefix}: {description}")
            patches.setdefault(index, {})[AMENDMENT_HEADER] = amendment


def _apply_patches(site: SiteSnapshot, patches: RowPatches) -> SiteSnapshot:
    tables = dict(site.tables)
    for name, table_patches in patches.items():
        rows = list(tables[name].rows)
        for index, patch in table_patches.items():
            patched = rows[index] | patch
            rows[index] = {header: cell for header, cell in patched.items() if cell is not None}
            if not rows[index].keys() - {REASON_HEADER}:
                raise BlastwiseError("empty-row", "A row cannot be emptied. Exclude it instead.")
        tables[name] = StoredTable(rows, tables[name].row_numbers)
    return site.replace_contents(site.settings, tables)


def _build_change_set(transaction: SiteTransaction, patches: RowPatches) -> ChangeSet:
    changes = ChangeSet()
    for name, table_patches in patches.items():
        rows = list(get_present_rows(transaction.get_table(name)).items())
        changes.tables[name] = TableChange(
            edits={
                rows[index][0]: (dict(rows[index][1]), patch)
                for index, patch in table_patches.items()
            }
        )
    return changes


def _validate_rows(before: SiteSnapshot, after: SiteSnapshot) -> list[Diagnostic]:
    """Raise at a new contradiction that an added file may not have. Return the others' notes."""
    notes = []
    # The blasts of a site with readings repeat the readings' contradictions.
    existing, records = before.readings or before.blasts, after.readings or after.blasts
    if records is None:
        return []
    known = {(item.code, item.rows) for item in find_contradictions(existing)} if existing else ()
    for contradiction in find_contradictions(records):
        if (contradiction.code, contradiction.rows) in known:
            continue
        note = rewrite_hints(contradiction.note)
        if not contradiction.has_strict_reading:
            raise RecordsError("contradictory-records", t"Nothing was saved. {note}")
        notes.append(Diagnostic(contradiction.code, note))
    if records.swap_errors and not (existing and existing.swap_errors):
        note = rewrite_hints(next(iter(records.swap_errors.values())))
        raise RecordsError("swapped-columns", t"Nothing was saved. {note}")
    return notes


def _find_exceedances(site: SiteSnapshot, waveform_indices: list[int]) -> Exceedances:
    """Return the readings that exceed or may exceed. Other readings' waveforms are not read."""
    if site.compliance is None:
        return {}
    numbers = site.tables[READINGS_FILE].row_numbers
    indices = {number: index for index, number in enumerate(numbers)}
    rows = site.tables[READINGS_FILE].rows
    waveform_rows = [numbers[i] for i in waveform_indices if Header.WAVEFORM_FILE in rows[i]]
    compliance = site.check_readings(rows=waveform_rows) if waveform_rows else site.compliance
    exceedances: Exceedances = {}
    for outcome in LIMITED_OUTCOMES:
        role, unit = outcome.role, compliance.units[outcome.role]
        judged = compliance.readings[[f"{role}_{name}" for name in ("status", "value", "limit")]]
        is_over = judged[f"{role}_status"].eq("exceeds")
        is_over |= judged.index.isin(site.exceedances.get(outcome, []))
        for number, status, value, limit in judged[is_over].itertuples():
            exceedances.setdefault(indices[number], {})[role, status] = (
                f"{outcome.name} {format_amount(value, unit)} against {format_amount(limit, unit)}"
            )
    return exceedances


def _is_altered(before: SiteSnapshot, after: SiteSnapshot, index: int) -> bool:
    """Return whether a reading, with what the log gives it, changed in a standard column."""
    old: Row = before.linked_rows.readings[index]
    new: Row = after.linked_rows.readings[index]
    return any(
        (name := get_column(header).name) and (header in old or name not in _COMPLETING_COLUMNS)
        for header in (old.keys() | new.keys()) - _ANNOTATION_HEADERS
        if old.get(header) != new.get(header)
    )


def _require_acceptance(request: EditRequest, amended: list[str]) -> None:
    if not amended:
        return
    cause = f"Nothing was saved, since this changes an exceedance: {'; '.join(amended)}."
    _require_reason(request, f"{cause} Give the reason.")
    if not request.accept:
        raise BlastwiseError(
            "unconfirmed-exceedance",
            t"{cause} That may raise the largest charge, and plans and returns will report the "
            t"original with your reason. If the change is right, add "
            t"{OptionHint('accept', 'True')}.",
            field="accept",
        )
