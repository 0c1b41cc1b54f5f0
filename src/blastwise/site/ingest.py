"""Adding files to a site, as one revision.

1. Read the files into rows (``batch``).
2. Merge those rows into the site's tables, in memory (``merge``).
3. Check the new readings against their limits and their issued forecasts.
4. Stop if this is a dry run, or if stored rows would change and the user has not accepted that.
5. Fit the models, and commit.

Nothing is written before the commit, so an error at any step leaves the site unchanged.
"""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import PurePosixPath
from typing import Any

import pandas as pd

from blastwise.diagnostics import Diagnostic, OptionHint
from blastwise.display import Displayable
from blastwise.errors import BlastwiseError, RecordsError
from blastwise.io.holes import HolesLike
from blastwise.limits import Compliance
from blastwise.limits.rule import STATUSES
from blastwise.progress import Progress
from blastwise.records import Records
from blastwise.site import SETTINGS_FILE
from blastwise.site.batch import IngestBatch, Source, read_ingest_batch
from blastwise.site.design_log import add_wall_forecasts
from blastwise.site.exceedances import describe_block, find_unused_exceedances
from blastwise.site.forecast_log import TrackRecord, compute_track_record
from blastwise.site.linking import localize_rows
from blastwise.site.merge import MergeResult, merge_rows, replace_blast_rows
from blastwise.site.planning import refit_models
from blastwise.site.positions import add_monitor_positions, require_same_location
from blastwise.site.returns import apply_plan_allowances
from blastwise.site.revisions import ChangeSet, Patch, TableChange, TableState, get_present_rows
from blastwise.site.schema import (
    BLASTS_FILE,
    HOLES_FILE,
    READINGS_FILE,
    Header,
    get_blast_key,
)
from blastwise.site.settings import (
    add_layout_defaults,
    get_common_defaults,
    get_layout_defaults,
    merge_options,
    read_headers,
)
from blastwise.site.store import SiteTransaction

MAX_LISTED_CHANGES = 20
MAX_LISTED_NOTES = 5


@dataclass(frozen=True, repr=False)
class IngestResult(Displayable):
    """The result of ``Site.add``.

    Attributes
    ----------
    added, repeated, corrected, removed
        The counts of new, already stored, changed and removed readings.
    excluded
        The count of new readings that were stored as excluded. They do not count as ``added``.
    logged
        The count of rows that were added to the blast log.
    summary
        Those counts on one line, as the revision stores them.
    verdict
        The worst status among the new and corrected readings, or None if there are none.
    readings
        Those readings, with the columns of ``Compliance.readings``.
    compliance
        The check of all the site's readings. Its ``counting`` has the remaining allowance.
    against_forecast
        The new readings and blast outcomes compared with the forecasts that were issued for them.
    changes
        Each correction and removal that had to be accepted, or that a dry run would make.
    dry_run, revision
        Whether nothing was written; and otherwise the id of the site's new revision.
    notes
        Each accepted change, and any input that was ignored or could not be used.
    """

    added: int
    repeated: int
    corrected: int
    removed: int
    excluded: int
    logged: int
    summary: str
    changes: list[Diagnostic]
    verdict: str | None = None
    readings: pd.DataFrame = field(default_factory=pd.DataFrame)
    compliance: Compliance | None = None
    against_forecast: TrackRecord = field(default_factory=TrackRecord)
    dry_run: bool = False
    revision: int | None = None
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class _Merges:
    """The merge of the incoming rows into each of the site's tables."""

    holes: MergeResult
    blasts: MergeResult
    readings: MergeResult

    @property
    def by_file(self) -> dict[str, MergeResult]:
        return {HOLES_FILE: self.holes, BLASTS_FILE: self.blasts, READINGS_FILE: self.readings}


def ingest_source(
    transaction: SiteTransaction,
    source: Source,
    *,
    holes: HolesLike | None,
    options: Mapping[str, Any],
    accept: bool,
    keep_old: bool,
    dry_run: bool,
    remember: bool,
    progress: Progress,
) -> IngestResult:
    """Commit ``source`` as one revision, unless it is a dry run. See ``Site.add``."""
    old_site = transaction.snapshot
    if isinstance(source, Iterator):
        # The files are opened twice: for their headers, and then for their rows.
        source = list(source)
    changes = ChangeSet()
    defaults = get_common_defaults(old_site.directory, old_site.settings)
    if remember:
        changes.documents = _build_settings_change(transaction, source, options)
    else:
        sheet = options.get("sheet")
        layout = get_layout_defaults(old_site.directory, old_site.settings, source, sheet)
        defaults = merge_options(defaults, layout)
    batch = read_ingest_batch(old_site, source, holes, defaults, options)
    require_same_location(old_site, batch)

    merges = _merge_batch(transaction, batch, keep_old)
    changes.tables = {name: merge.change for name, merge in merges.by_file.items()}
    result = _summarize_merges(merges)
    file_names = [PurePosixPath(name).name for name in batch.originals]
    revision = transaction.add_revision("add", changes, file_names, result.summary)
    new_site = transaction.snapshot
    new_site.pending_events.update(batch.events)

    notes = [*result.changes, *_list_merge_notes(merges), *batch.notes]
    result = _check_new_readings(transaction, merges.readings, replace(result, notes=notes))
    blast_keys = set(map(get_blast_key, [*batch.rows[BLASTS_FILE], *batch.rows[READINGS_FILE]]))
    track_record = add_wall_forecasts(result.against_forecast, new_site, blast_keys)
    result = replace(result, against_forecast=track_record)

    if dry_run:
        return replace(result, dry_run=True)
    if result.changes and not accept:
        raise _build_conflict_error(batch, result)

    result = _fit_models(transaction, result, progress, describe_timing=holes is not None)
    transaction.attachments |= batch.originals
    transaction.commit()
    return replace(result, revision=revision.id)


def _build_settings_change(
    transaction: SiteTransaction, source: Source, options: Mapping[str, Any]
) -> dict[str, tuple[bytes | None, bytes | None]]:
    """Return the settings before and after storing ``options`` for files with these headers."""
    site = transaction.snapshot
    headers = read_headers(site.directory, site.settings, source, options.get("sheet"))
    settings = add_layout_defaults(site.settings, headers, options)
    if settings == site.settings:
        return {}
    content = settings.format_text().encode()
    return {SETTINGS_FILE: (transaction.get_document(SETTINGS_FILE), content)}


def _merge_batch(transaction: SiteTransaction, batch: IngestBatch, keep_old: bool) -> _Merges:
    """Return the operations that add the batch's rows to each table."""
    site = transaction.snapshot

    def merge_table(name: str) -> MergeResult:
        table = transaction.get_table(name)
        # Rows are matched by date, so the stored dates must first be in the incoming rows' zone.
        localization = _localize_stored_dates(table, site.settings.time_zone)
        localization.apply_to(table)
        merge = merge_rows(table, batch.rows[name], keep_old=keep_old)
        merge.change.edits = localization.edits | merge.change.edits
        return merge

    holes = replace_blast_rows(transaction.get_table(HOLES_FILE), batch.rows[HOLES_FILE])
    blasts, readings = merge_table(BLASTS_FILE), merge_table(READINGS_FILE)
    add_monitor_positions(site, transaction.get_table(READINGS_FILE), readings.change.deliveries)
    return _Merges(holes, blasts, readings)


def _localize_stored_dates(table: TableState, time_zone: str | None) -> TableChange:
    """Convert the dates that were stored before the site had a time zone, as incoming ones are."""
    rows = get_present_rows(table)
    localized = zip(rows.items(), localize_rows(list(rows.values()), time_zone), strict=True)
    change = TableChange()
    for (row_id, row), local_row in localized:
        if local_row is not row:
            patch: Patch = {Header.DATE: local_row[Header.DATE], Header.UTC_OFFSET: None}
            change.edits[row_id] = (dict(row), patch)
    return change


def _summarize_merges(merges: _Merges) -> IngestResult:
    """Return a result with the counts, the summary and the changes, and no verdict yet."""
    readings = merges.readings
    new_rows = [readings.change.deliveries[row_id] for row_id in readings.added]
    excluded_count = sum(Header.EXCLUDED in row for row in new_rows)
    added_count = len(new_rows) - excluded_count
    logged_count = len(merges.blasts.added)
    other_counts = {
        "already in the site": readings.repeated_count,
        "corrected": len(readings.corrected),
        "removed": len(readings.removed),
        "excluded": excluded_count,
    }
    others = "".join(f", {count:,} {label}" for label, count in other_counts.items() if count)
    logged = f" Blasts logged: {logged_count:,}." if logged_count else ""
    return IngestResult(
        added=added_count,
        repeated=readings.repeated_count,
        corrected=len(readings.corrected),
        removed=len(readings.removed),
        excluded=excluded_count,
        logged=logged_count,
        summary=f"Readings: {added_count:,} added{others}.{logged}",
        changes=[conflict for merge in merges.by_file.values() for conflict in merge.conflicts],
    )


def _check_new_readings(
    transaction: SiteTransaction, merge: MergeResult, result: IngestResult
) -> IngestResult:
    """Return ``result`` with the verdict on the new and the changed readings, and their notes."""
    site = transaction.snapshot
    if site.readings is None:
        return result
    _require_no_swapped_columns(site.readings)
    # A merge identifies a row by its id, and a check by its row number in the file.
    row_ids = list(get_present_rows(transaction.get_table(READINGS_FILE)))
    row_numbers = pd.Series(site.tables[READINGS_FILE].row_numbers, row_ids)
    row_numbers = row_numbers[site.readings.active.to_numpy()]
    new_ids = [*merge.added, *merge.corrected, *merge.extended]
    new_rows = pd.Index(row_numbers[row_numbers.index.isin(new_ids)])
    incoming_rows = pd.Index(row_numbers[row_numbers.index.isin(merge.row_ids)])

    notes = list(result.notes)
    if site.has_limits:
        compliance = site.check_readings(rows=new_rows)
        readings = compliance.readings[compliance.readings.index.isin(new_rows)].sort_values("rank")
        verdict = max(readings["status"], key=STATUSES.index, default=None)
        result = replace(result, compliance=compliance, readings=readings, verdict=verdict)
        notes += _describe_repeated_exceedances(compliance, incoming_rows.difference(new_rows))
    elif len(new_rows):
        result = replace(result, verdict="cannot_compare")
        text = "The site has no limit, so the readings were not judged. Give one in its settings."
        notes.append(Diagnostic("site-without-limit", text))
    notes += _describe_missing_inputs(site.readings, new_rows)
    return replace(result, notes=notes, against_forecast=compute_track_record(site, new_rows))


def _describe_repeated_exceedances(compliance: Compliance, rows: pd.Index) -> list[Diagnostic]:
    count = compliance.readings["status"].reindex(rows).eq("exceeds").sum()
    text = f"Over their limit, of the readings that the site had already: {count:,}."
    return [Diagnostic("repeated-exceedances", text)] if count else []


def _describe_missing_inputs(readings: Records, rows: pd.Index) -> list[Diagnostic]:
    inputs = readings.table.reindex(index=rows, columns=["charge", "distance"])
    count = inputs.isna().any(axis=1).sum()
    text = (
        f"{count:,} of the new readings have no charge or distance, so the forecasts do not "
        "learn from them. Add the blast log."
    )
    return [Diagnostic("readings-without-inputs", text)] if count else []


def _fit_models(
    transaction: SiteTransaction, result: IngestResult, progress: Progress, describe_timing: bool
) -> IngestResult:
    """Fit the site's models, and return ``result`` with the notes and allowances that need them."""
    site = transaction.snapshot
    notes = [*result.notes, *refit_models(transaction, progress, describe_timing)]
    compliance = result.compliance and apply_plan_allowances(site, result.compliance)
    # A model that cannot be fitted has its note already.
    with suppress(BlastwiseError):
        if blocking_rows := find_unused_exceedances(site).rows:
            notes.append(describe_block(blocking_rows))
    return replace(result, notes=notes, compliance=compliance)


def _require_no_swapped_columns(readings: Records) -> None:
    """Raise at swapped columns, which a short file shows only among stored readings."""
    if readings.swap_errors:
        roles = next(iter(readings.swap_errors))
        first, second = (readings.columns[role].header for role in roles)
        raise RecordsError(
            "swapped-columns",
            t"Nothing was added: beside the site's readings, {first!r} and {second!r} seem to be "
            t"exchanged. Correct the file; or, if its values are right, confirm its rows with "
            t"{OptionHint('keep_rows')}.",
            field="keep_rows",
        )


def _list_merge_notes(merges: _Merges) -> list[Diagnostic]:
    """Return the first ``MAX_LISTED_NOTES`` notes of the merges, and a count of the others."""
    notes = [note for merge in merges.by_file.values() for note in merge.notes]
    if len(notes) > MAX_LISTED_NOTES:
        text = f"{len(notes) - MAX_LISTED_NOTES:,} more rows have similar notes."
        notes[MAX_LISTED_NOTES:] = [Diagnostic("notes-truncated", text)]
    return notes


def _build_conflict_error(batch: IngestBatch, result: IngestResult) -> RecordsError:
    lines: list[str] = [*result.changes[:MAX_LISTED_CHANGES]]
    if len(result.changes) > len(lines):
        lines.append(f"And {len(result.changes) - len(lines):,} more.")
    if result.verdict == "exceeds":
        over_count = result.readings["status"].eq("exceeds").sum()
        lines.append(f"Of the file's new and changed readings, {over_count:,} exceed their limit.")
    listing = "\n  ".join(lines)
    return RecordsError(
        "unconfirmed-changes",
        t"Nothing was added, since {batch.source_name} changes what the site has:\n  "
        t"{listing}\nIf these changes are right, add {OptionHint('accept', 'True')}. "
        t"If the site's rows should stay, and these are other readings, add "
        t"{OptionHint('keep_old', 'True')}.",
        field="accept",
    )
