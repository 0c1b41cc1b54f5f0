"""Revisions that amend a site's history: undo, file removal, cancellation and resolution."""

from collections import Counter
from datetime import datetime
from difflib import SequenceMatcher

from blastwise.diagnostics import OptionHint
from blastwise.errors import BlastwiseError
from blastwise.formatting import format_name_list
from blastwise.identity import normalize_name
from blastwise.limits.rule import format_count
from blastwise.progress import Progress
from blastwise.site.archive import list_added_files
from blastwise.site.configuration import validate_documents
from blastwise.site.design_log import add_wall_forecasts
from blastwise.site.exceedances import find_unused_exceedances
from blastwise.site.forecast_log import TrackRecord, match_forecasts
from blastwise.site.merge import create_row_id, describe_row
from blastwise.site.planning import refit_models
from blastwise.site.revisions import ChangeSet, Patch, Revision, TableChange, get_present_rows
from blastwise.site.rows import list_exceeding_rows
from blastwise.site.schema import (
    BLASTS_FILE,
    CANCELLED,
    READINGS_FILE,
    Header,
    Row,
    get_blast_key,
    get_date,
    is_triggered,
)
from blastwise.site.snapshot import SiteSnapshot
from blastwise.site.store import SiteTransaction


def undo_revision(
    transaction: SiteTransaction, revision_id: int | str | None, progress: Progress
) -> Revision:
    """Commit a revision that reverts ``revision_id``, or the latest active change if it is None."""
    revisions = transaction.revisions
    target = (
        _find_latest_change(revisions)
        if revision_id is None
        else _find_revision(revisions, revision_id)
    )
    changes = ChangeSet()
    for name, (before, after) in transaction.get_change_set(target.id).documents.items():
        current = transaction.get_document(name)
        changes.documents[name] = (current, _revert_document(name, before, after, current))
    if changes.documents:
        validate_documents(
            transaction, {name: after for name, (_, after) in changes.documents.items()}
        )
    summary = f"Undid revision {target.id} ({target.action}): {target.summary}"
    earlier_site = transaction.snapshot
    revision = transaction.add_revision("undo", changes, target.files, summary, target.id)
    if note := _describe_removal(earlier_site, transaction):
        revision = transaction.extend_summary(note)
    if not changes.documents:
        refit_models(transaction, progress)
    transaction.commit()
    return revision


def remove_file(transaction: SiteTransaction, path: str, progress: Progress) -> Revision:
    """Commit a revision that takes out an added file, with any that were added together with it.

    ``path`` is the file's path in the site, or its name if no other active file has that name.
    """
    files = [file for file in list_added_files(transaction) if file.is_active]
    matches = [file for file in files if path in (file.path, file.name)]
    if len(matches) != 1:
        paths = format_name_list([file.path for file in matches or files]) or "none"
        raise BlastwiseError(
            "unknown-file",
            f"{path!r} names {len(matches)} of the files that the site uses. Those are: {paths}.",
            field="path",
        )
    (file,) = matches
    if file.revision:
        return undo_revision(transaction, file.revision.id, progress)
    changes = ChangeSet()
    for name in (READINGS_FILE, BLASTS_FILE):
        rows = get_present_rows(transaction.get_table(name)).items()
        row_ids = [row_id for row_id, row in rows if row.get(Header.SOURCE_FILE) == file.path]
        changes.tables[name] = TableChange(removals=row_ids)
    before = transaction.snapshot
    summary = f"Took out {file.name}, with {format_count(file.row_count, 'row')}."
    revision = transaction.add_revision("edit", changes, [file.name], summary)
    if note := _describe_removal(before, transaction):
        revision = transaction.extend_summary(note)
    refit_models(transaction, progress)
    transaction.commit()
    return revision


def _describe_removal(before: SiteSnapshot, transaction: SiteTransaction) -> str:
    """Return a sentence that names the exceedances that the latest revision removed, or ""."""
    if before.tables == transaction.snapshot.tables:
        return ""
    removed = Counter(map(describe_row, list_exceeding_rows(before)))
    if removed:
        removed -= Counter(map(describe_row, list_exceeding_rows(transaction.snapshot)))
    if not removed:
        return ""
    count = format_count(removed.total(), "exceedance")
    return f"This removes {count}: {format_name_list([f'({name})' for name in removed])}."


def _find_latest_change(revisions: list[Revision]) -> Revision:
    """Skip undos and what they reverted, so that successive undos step back."""
    active = [entry for entry in revisions if not entry.undone and entry.action != "undo"]
    if not active or active[-1].is_baseline:
        raise BlastwiseError("nothing-to-undo", "The site has no change to undo.", field="revision")
    return active[-1]


def _find_revision(revisions: list[Revision], revision_id: int | str) -> Revision:
    target = next((entry for entry in revisions if str(entry.id) == str(revision_id).strip()), None)
    if target is None:
        code = "invalid-revision"
        cause = f"does not exist; the site has {revisions[0].id} to {revisions[-1].id}"
    elif target.is_baseline:
        code = "baseline-revision"
        cause = "is where the site's history begins, and cannot be undone"
    elif target.undone:
        code = "revision-already-undone"
        cause = "has been undone already"
    else:
        return target
    raise BlastwiseError(code, f"Revision {revision_id} {cause}.", field="revision")


def _revert_document(
    name: str, before: bytes | None, after: bytes | None, current: bytes | None
) -> bytes | None:
    """Revert the change from ``before`` to ``after`` in ``current``, by a three-way merge."""
    if current in (before, after):
        return before
    conflict = BlastwiseError(
        "undo-conflict",
        t"A later change to {name} overlaps this one. Undo that one first, with "
        t"{OptionHint('revision')}, or edit the file.",
        field="revision",
    )
    if before is None or after is None or current is None or b"\0" in after:
        raise conflict
    base = after.splitlines(keepends=True)
    edits = sorted(
        (start, end, lines[other_start:other_end])
        for lines in (before.splitlines(keepends=True), current.splitlines(keepends=True))
        for tag, start, end, other_start, other_end in SequenceMatcher(
            None, base, lines
        ).get_opcodes()
        if tag != "equal"
    )
    merged = []
    position = 0
    for start, end, lines in edits:
        if start < position:
            raise conflict
        merged += base[position:start] + lines
        position = end
    return b"".join(merged + base[position:])


def cancel_blast(transaction: SiteTransaction, blast_id: str, progress: Progress) -> Revision:
    """Commit a revision that marks a logged, issued or untriggered blast as cancelled."""
    key = normalize_name(blast_id)
    table = transaction.get_table(BLASTS_FILE)
    log = get_present_rows(table)
    log_ids = list(log)
    linked = transaction.snapshot.linked_rows
    logged = {row_id: row for row_id, row in log.items() if _is_row_of_blast(row, key)}
    links = [
        (row, link)
        for row, link in zip(linked.readings, linked.log_indices, strict=True)
        if _is_row_of_blast(row, key)
    ]
    fired_ids = {log_ids[link] for row, link in links if link is not None and is_triggered(row)}
    if edits := _build_cancellations(logged, fired_ids):
        change = TableChange(edits=edits)
    else:
        readings = [row for row, _ in links]
        _require_cancellable(transaction.snapshot, blast_id, readings, list(logged.values()))
        row: Row = {Header.BLAST: blast_id.strip(), Header.STATUS: CANCELLED}
        change = TableChange(deliveries={create_row_id(row, table): dict(row)})
    summary = f"Blast {blast_id} was not fired."
    revision = transaction.add_revision("cancel", ChangeSet({BLASTS_FILE: change}), [], summary)
    refit_models(transaction, progress)
    transaction.commit()
    return revision


def _is_row_of_blast(row: Row, key: str) -> bool:
    return bool(key) and get_blast_key(row) == key and Header.EXCLUDED not in row


def _build_cancellations(
    logged: dict[str, Row], fired_ids: set[str]
) -> dict[str, tuple[Row, Patch]]:
    """Return the edits that cancel the latest unfired use of an id, which may have been reused."""
    dates = {
        row_id: get_date(row) or datetime.max
        for row_id, row in logged.items()
        if row_id not in fired_ids and row.get(Header.STATUS) != CANCELLED
    }
    latest = max(dates.values(), default=None)
    return {
        row_id: (dict(logged[row_id]), {Header.STATUS: CANCELLED})
        for row_id, date in dates.items()
        if date == latest
    }


def _require_cancellable(
    site: SiteSnapshot, blast_id: str, readings: list[Row], logged: list[Row]
) -> None:
    """Raise unless a blast without a pending log row awaits firing, or triggered no monitor."""
    has_triggered = any(map(is_triggered, readings))
    if not any(row.get(Header.STATUS) == CANCELLED for row in logged):
        waiting = {normalize_name(forecast.blast) for forecast in match_forecasts(site).waiting}
        if not has_triggered:
            waiting |= set(map(normalize_name, add_wall_forecasts(TrackRecord(), site).waiting))
        if normalize_name(blast_id) in waiting or (readings and not has_triggered):
            return
    if has_triggered:
        code = "blast-already-fired"
        cause = "has readings, so it was fired. If they are wrong, undo or exclude them first"
    elif logged:
        code = "blast-already-cancelled"
        cause = "is cancelled already"
    else:
        code = "cannot-cancel"
        cause = "is neither issued nor logged at this site. Check the id"
    raise BlastwiseError(code, f"Blast {blast_id} {cause}.", field="blast_id")


def resolve_exceedance(transaction: SiteTransaction, row_number: int) -> Revision:
    """Commit a revision that marks the blocking exceedance in ``row_number`` as resolved."""
    site = transaction.snapshot
    if row_number not in find_unused_exceedances(site).rows:
        raise BlastwiseError(
            "not-an-exceedance",
            f"Row {row_number} of {READINGS_FILE} is not an exceedance that blocks a go.",
            field="row",
        )
    rows = list(get_present_rows(transaction.get_table(READINGS_FILE)).items())
    row_id, row = rows[site.tables[READINGS_FILE].row_numbers.index(row_number)]
    changes = ChangeSet(
        {READINGS_FILE: TableChange(edits={row_id: (dict(row), {Header.RESOLVED: True})})}
    )
    summary = f"{describe_row(row)}: the exceedance is resolved."
    revision = transaction.add_revision("resolve", changes, [], summary)
    transaction.commit()
    return revision
