"""Reading the files of one ``add`` into rows of the site's tables."""

import datetime
import hashlib
import os
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from blastwise.diagnostics import Diagnostic, OptionHint, select_ignored_input_notes
from blastwise.errors import RecordsError
from blastwise.files import PathLike
from blastwise.identity import normalize_name
from blastwise.io import encode_table
from blastwise.io.holes import HolesLike, read_holes
from blastwise.quantities import BLAST_OUTCOMES, QUANTITIES
from blastwise.records import Records
from blastwise.records.contradictions import check_contradictions
from blastwise.records.drill_plan import Holes
from blastwise.site.conversion import (
    SiteUnits,
    convert_holes,
    convert_records,
    move_coordinates_to_blast,
)
from blastwise.site.schema import (
    BLASTS_FILE,
    HOLES_FILE,
    MEASUREMENTS,
    READINGS_FILE,
    RECORDS_DIRECTORY,
    TABLE_FILES,
    Header,
    Row,
    get_column_names,
    get_date,
    has_measurement,
    is_fired,
)
from blastwise.site.settings import has_hint, read_with_defaults, require_unambiguous_roles
from blastwise.site.snapshot import SiteSnapshot
from blastwise.waveforms.waveform import Event

type Source = PathLike | Iterable[PathLike] | pd.DataFrame
_DRILL_PLAN_OPTIONS = ("units", "encoding", "decimal")
_DRILL_PLAN_ROLES = {"hole", "hole_x", "firing_time"}


@dataclass(frozen=True)
class IngestBatch:
    """The content of the files that are added together.

    ``rows`` is keyed by table file. ``originals`` has each file's bytes, and ``events`` each
    seismograph export, keyed by its path in the site. ``source_name`` names the files in messages.
    """

    source_name: str
    rows: dict[str, list[Row]]
    originals: dict[str, bytes]
    events: dict[str, Event]
    notes: list[str]


def read_ingest_batch(
    site: SiteSnapshot,
    source: Source,
    holes: HolesLike | None,
    defaults: Mapping[str, Any],
    options: Mapping[str, Any],
) -> IngestBatch:
    """Read readings, blast logs and drill plans. ``defaults`` are the site's reading options."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        if isinstance(log_frame := options.get("blast_log"), pd.DataFrame):
            log_path = _to_files(log_frame, Path(temporary_directory, "log.csv"))
            options = {**options, "blast_log": log_path}
        records = read_with_defaults(
            _to_files(source, Path(temporary_directory, "table.csv")), defaults, options
        )
        plans = _read_drill_plans(
            holes, {**defaults, **options}, Path(temporary_directory, "plan.csv")
        )
        stored_paths = _assign_stored_paths([*records.paths, *(plans.paths if plans else ())])
        originals = {name: path.read_bytes() for path, name in stored_paths.items()}
    stored_rows = [row for name in TABLE_FILES for row in site.tables[name].rows]
    units = SiteUnits.from_rows(stored_rows, site.settings.reading.units)
    suspected_errors = _validate_records(records)
    rows = convert_records(records, units)
    events = _assign_source_files(rows, records, stored_paths)
    readings, log = _split_rows(rows)
    _require_storable_rows(records, readings, log)
    if (joined_log := records.blast_log) is not None:
        _require_unambiguous(joined_log)
        log_file = stored_paths.get(Path(str(options.get("blast_log"))).resolve())
        log_rows = convert_records(
            joined_log, SiteUnits.from_rows([*stored_rows, *rows], units.system)
        )
        log += [row | ({Header.SOURCE_FILE: log_file} if log_file else {}) for row in log_rows]
    tables = {
        HOLES_FILE: convert_holes(_assign_plan_blast_id(plans, rows), units) if plans else [],
        BLASTS_FILE: move_coordinates_to_blast(log),
        READINGS_FILE: readings,
    }
    _align_with_site(site, [*tables[BLASTS_FILE], *readings], stored_rows)
    notes = [*suspected_errors, *select_ignored_input_notes(records.notes), *records.annotations]
    notes += [
        Diagnostic("column-not-stored", t"{role} is not stored: {ambiguity.note}")
        for role, ambiguity in records.doubts.items()
    ]
    return IngestBatch(records.source, tables, originals, events, notes)


def _to_files(source: Source, frame_path: Path) -> PathLike | list[PathLike]:
    """Return ``source`` as paths. A DataFrame is saved as ``frame_path``, to be archived too."""
    if isinstance(source, pd.DataFrame):
        frame_path.write_bytes(encode_table(source, "csv"))
        return frame_path
    return source if isinstance(source, str | os.PathLike) else list(source)


def _read_drill_plans(
    source: HolesLike | None, options: Mapping[str, Any], frame_path: Path
) -> Holes | None:
    if source is None:
        return None
    if not isinstance(source, Holes):
        shared = {name: options[name] for name in _DRILL_PLAN_OPTIONS if options.get(name)}
        source = read_holes(_to_files(source, frame_path), **shared)
    source.require_timed()
    return source


def _assign_plan_blast_id(plans: Holes, rows: list[Row]) -> Holes:
    """Give a drill plan without a blast id that of the only blast in ``rows``."""
    if plans.blasts != [""]:
        return plans
    names = {str(row[Header.BLAST]) for row in rows if Header.BLAST in row}
    if len(names) != 1:
        raise RecordsError(
            "missing-blast-id",
            t"{plans.source} does not say which blast it is. Give it a Blast column, or give it "
            t"with {OptionHint('holes')} beside the readings of that one blast, with its id.",
            field="holes",
        )
    return plans.named(names.pop())


def _assign_stored_paths(files: list[Path]) -> dict[Path, str]:
    """Map each file to its path in the site: a directory named by date and content hash."""
    paths = list(dict.fromkeys(path.resolve() for path in files))
    names = [path.name for path in paths]
    if len(set(names)) < len(names):
        names = [f"{number}/{name}" for number, name in enumerate(names, start=1)]
    digest = hashlib.sha256()
    for name, path in zip(names, paths, strict=True):
        digest.update(name.encode(errors="replace") + path.read_bytes())
    directory = f"{RECORDS_DIRECTORY}/{datetime.date.today()}-{digest.hexdigest()[:8]}"
    return {path: f"{directory}/{name}" for name, path in zip(names, paths, strict=True)}


def _validate_records(records: Records) -> Sequence[str]:
    """Raise if the site cannot store ``records``. Return a note on each suspected error."""
    has_measurements = not records.columns.keys().isdisjoint(MEASUREMENTS)
    # A log's rows must be told apart by an id or a date, unless they carry their own outcomes.
    is_log = not records.columns.keys().isdisjoint(("blast", "date", *BLAST_OUTCOMES))
    lists_holes = records.columns.keys() & _DRILL_PLAN_ROLES or (
        "charge" in records.columns and not is_log and not records.doubts
    )
    if not has_measurements and lists_holes:
        raise RecordsError(
            "unexpected-drill-plan",
            t"{records.source} has no readings and lists holes or charges, so it seems to be a "
            t"drill plan. Give it with {OptionHint('holes')}, beside its blast's readings.",
            field="holes",
        )
    records.require_fully_parsed()
    _require_unambiguous(records)
    if records.swap_errors:
        message = next(iter(records.swap_errors.values()))
        raise RecordsError("unusable-delivery", message, field="exclude_rows")
    return check_contradictions(records, list(records.columns))


def _require_storable_rows(records: Records, readings: list[Row], log: list[Row]) -> None:
    """Raise the reader's error for a missing PPV, if no row is a reading or describes a blast."""
    has_blasts = any(
        get_column_names(row) & {"charge", *BLAST_OUTCOMES} or not is_fired(row) for row in log
    )
    if not readings and not has_blasts:
        records.resolve("ppv")


def _require_unambiguous(records: Records) -> None:
    """Raise at an ambiguity that a single check tolerates, but that must not be stored."""
    identity_roles = [
        role for role in records.doubts if QUANTITIES[role].kind in ("label", "time", "position")
    ]
    require_unambiguous_roles(records, [*identity_roles, "charge", *BLAST_OUTCOMES])
    if has_hint(records.notes, "date_order"):
        raise RecordsError(
            "ambiguous-date-order",
            t"The dates in {records.source} may have the day or the month first. Add "
            t"{OptionHint('date_order', 'dmy')} or {OptionHint('date_order', 'mdy')}. The site "
            t"can remember it, under [reading] in its settings.",
            field="date_order",
        )


def _assign_source_files(
    rows: list[Row], records: Records, stored_paths: Mapping[Path, str]
) -> dict[str, Event]:
    """Give each row its file's path in the site, and return the exports that have waveforms."""
    files = pd.Series(next(iter(stored_paths.values())), records.raw.index, object)
    if len(stored_paths) > 1 and "File" in records.raw:
        for name, index in records.raw.groupby("File", sort=False).groups.items():
            candidates = [
                stored
                for path, stored in stored_paths.items()
                if path.as_posix().endswith(f"/{name}")
            ]
            # Seismographs give many exports one name, and those are read in the order given.
            if candidates:
                files[index] = candidates if len(candidates) == len(index) else candidates[0]
    events = {}
    for row, (key, file) in zip(rows, files.items(), strict=True):
        row[Header.SOURCE_FILE] = file
        if (event := records.exports.get(key)) and (event.waveform or event.doubts):
            row[Header.WAVEFORM_FILE] = file
            events[file] = event
    return events


def _split_rows(rows: list[Row]) -> tuple[list[Row], list[Row]]:
    """Return the readings and the logged blasts. A file without any measurement is a log."""
    measured = [Header.WAVEFORM_FILE in row or has_measurement(row) for row in rows]
    reading_files = {
        row[Header.SOURCE_FILE] for row, flag in zip(rows, measured, strict=True) if flag
    }
    readings: list[Row] = []
    log: list[Row] = []
    for row, is_measured in zip(rows, measured, strict=True):
        is_reading = is_measured or (row[Header.SOURCE_FILE] in reading_files and is_fired(row))
        (readings if is_reading else log).append(row)
    return readings, log


def _align_with_site(site: SiteSnapshot, rows: list[Row], stored_rows: list[Row]) -> None:
    """Spell ids as the site does, name monitors by serial number, and use the site's UTC offset."""
    blast_ids = {
        normalize_name(row[Header.BLAST]): row[Header.BLAST]
        for row in stored_rows[::-1]
        if Header.BLAST in row
    }
    offset = next((row[Header.UTC_OFFSET] for row in stored_rows if Header.UTC_OFFSET in row), None)
    monitors = {}
    if (listed := site.receptors.records) and "serial" in listed.columns:
        serials = listed.table["serial"].map(normalize_name, na_action="ignore")
        monitors = dict(zip(serials, site.receptors.table["monitor"], strict=True))
    for row in rows:
        if Header.BLAST in row:
            row[Header.BLAST] = blast_ids.get(normalize_name(row[Header.BLAST]), row[Header.BLAST])
        if Header.SERIAL in row and (monitor := monitors.get(normalize_name(row[Header.SERIAL]))):
            row[Header.MONITOR] = monitor
        row_offset = row.get(Header.UTC_OFFSET)
        date = get_date(row)
        if isinstance(offset, float) and isinstance(row_offset, float) and date:
            row[Header.DATE] = date + datetime.timedelta(hours=offset - row_offset)
            row[Header.UTC_OFFSET] = offset
