"""``read_records``: the stages of reading, in order. `blastwise.io.stages` has their types."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from blastwise.diagnostics import Diagnostic, Message, OptionHint
from blastwise.errors import RecordsError
from blastwise.files import PathLike
from blastwise.io import timestamps
from blastwise.io.fields import (
    add_constants,
    detect_scaled_distance,
    fill_trigger_levels,
    parse_table,
)
from blastwise.io.findings import ColumnParser, TextFindings, reject_malformed_rows
from blastwise.io.headers import match_headers
from blastwise.io.joins import BlastLogJoin, fill_missing_values, join_blast_log, join_monitors
from blastwise.io.layout import convert_frame_to_table
from blastwise.io.options import ReadingOptions
from blastwise.io.parsers.degrees import project_coordinates
from blastwise.io.rows import drop_non_data_rows
from blastwise.io.sheets import select_tables
from blastwise.io.sources import FileListing, find_files, load_file, trace_option_usage
from blastwise.io.stacking import Part, convert_any_values, stack_tables
from blastwise.io.stages import (
    BLAST_LOG,
    MONITOR_LIST,
    READINGS,
    ParsedTable,
    Schema,
    check_shape,
)
from blastwise.io.table_options import (
    OptionUsage,
    TableOptions,
    parse_row_spans,
    parse_table_options,
    parse_window_seconds,
)
from blastwise.io.waveform import build_waveform_event, read_frame_event
from blastwise.io.wide import unpivot_table
from blastwise.keywords import forward_keywords
from blastwise.quantities import PPV, QUANTITIES
from blastwise.records.derivation import compute_distances
from blastwise.records.readings import Records
from blastwise.records.table import VELOCITIES, Field, Problem, Section, Spans, format_rows
from blastwise.waveforms.waveform import Event, QualityFlag, Waveform, build_events_frame

type RecordsSource = PathLike | Iterable[PathLike] | pd.DataFrame | Waveform

_MAX_TITLE_FILES = 3
_MAX_DISTANCE_MISMATCH = 0.1


@dataclass(frozen=True)
class _Request:
    """The validated arguments of one call of `read_records`."""

    source: pd.DataFrame | Waveform | FileListing
    sheet: str | int | None
    lists: dict[Schema, Path | pd.DataFrame]
    """The tables to join to the source."""
    window_seconds: float

    @property
    def title(self) -> str:
        """The source's name for a report."""
        if isinstance(self.source, pd.DataFrame):
            return "DataFrame"
        if isinstance(self.source, Waveform):
            return self.source.source
        names = list(self.source.names.values())
        title = ", ".join(names[:_MAX_TITLE_FILES])
        omitted = names[_MAX_TITLE_FILES:]
        return f"{title} and {len(omitted)} more" if omitted else title

    @property
    def source_paths(self) -> list[Path]:
        """The files of the source."""
        return list(self.source.names) if isinstance(self.source, FileListing) else []

    def get_joined_schemas(self, path: Path) -> list[Schema]:
        """Return the lists that are in the file ``path``, if it is a file of the source too."""
        schemas = [
            schema
            for schema, location in self.lists.items()
            if isinstance(location, Path) and location.resolve() == path.resolve()
        ]
        return schemas if schemas and path.resolve() in map(Path.resolve, self.source_paths) else []


@dataclass(frozen=True)
class _JoinedTable:
    """The source's table after its joins."""

    table: ParsedTable
    unmatched: list[Problem] = field(default_factory=list)
    log_join: BlastLogJoin | None = None


@forward_keywords(ReadingOptions)
def read_records(source: RecordsSource, **options: Any) -> Records:
    """Read blast records, planned blasts, receptors or seismograph readings.

    Parameters
    ----------
    source
        A file, a folder with its subfolders, several of either, a DataFrame or a waveform. Every
        table of the same kind in them is read.

    Returns
    -------
    Records
        The values by role, the user's own cells, and every problem in them.

    Raises
    ------
    RecordsError
        If the source cannot be read, or an option names something that is not in it.

    Examples
    --------
    >>> records = read_records(pd.DataFrame({"MIC (kg)": [50, 80], "Dist.": [300, "far"]}))
    >>> records.columns["charge"]
    Column(header='MIC (kg)', unit='kg')
    >>> print(*records.select(["charge", "distance"]).set_aside)
    row 3, column 'Dist.': 'far' is not a number
    """
    user_options = ReadingOptions(**options)
    table_options = parse_table_options(user_options)
    excluded_rows = parse_row_spans(user_options.exclude_rows, "exclude_rows")
    if isinstance(source, Waveform):
        # Its columns were chosen when it was read.
        table_options = replace(table_options, columns={}, unit={}, ignore=())
    request = _build_request(source, user_options, table_options)
    joined, table_options = _read_with_consistent_units(request, table_options)
    table = add_constants(joined.table, user_options.constant or {}, table_options)
    _check_option_names(table, table_options)
    _check_row_spans(table, "exclude_rows", excluded_rows)
    _check_row_spans(table, "keep_rows", table_options.keep_rows)
    list_paths = [location for location in request.lists.values() if isinstance(location, Path)]
    is_one_table = len(request.source_paths) == len(table.sections) == 1
    records = replace(
        _build_records(table, table_options, request.title, excluded_rows),
        sheet=table.sections[0].name if is_one_table else None,
        paths=(*request.source_paths, *list_paths),
        confirmed_rows=table_options.keep_rows,
        unmatched=joined.unmatched,
    )
    if (log_join := joined.log_join) is None:
        return records
    log = _project_coordinates(replace(log_join.log, utm_zone=table.utm_zone))
    return replace(
        records,
        blast_log=_build_records(
            timestamps.resolve_date_order(log), table_options, "the blast log"
        ),
        log_roles=log_join.log_roles,
        logged_without_reading=log_join.logged_without_reading,
    )


def _build_request(
    source: RecordsSource, user_options: ReadingOptions, options: TableOptions
) -> _Request:
    window_seconds = parse_window_seconds(user_options.window)
    lists: dict[Schema, Path | pd.DataFrame] = {}
    for schema in (BLAST_LOG, MONITOR_LIST):
        if (location := getattr(user_options, schema.option)) is not None:
            lists[schema] = location if isinstance(location, pd.DataFrame) else Path(location)
    if isinstance(source, pd.DataFrame | Waveform):
        return _Request(source, user_options.sheet, lists, window_seconds)
    list_paths = [location for location in lists.values() if isinstance(location, Path)]
    listing = find_files(source, options, excluded=list_paths)
    return _Request(listing, user_options.sheet, lists, window_seconds)


def _read_with_consistent_units(
    request: _Request, options: TableOptions
) -> tuple[_JoinedTable, TableOptions]:
    """Return the joined table, and the options that it was read with.

    A role's ``unit`` may replace a stated unit only if all the role's columns state the same. That
    is known only after a whole pass, so the input is read again if they differ.
    """
    while True:
        joined = _join_lists(_read_source(request, options), request, options)
        mixed_roles = joined.table.usage.find_mixed_unit_roles() & options.unit.keys()
        if mixed_roles <= options.fallback_unit_roles:
            return joined, options
        options = replace(options, fallback_unit_roles=options.fallback_unit_roles | mixed_roles)


def _build_records(
    table: ParsedTable, options: TableOptions, title: str, excluded_rows: Spans = ()
) -> Records:
    fields = {role: reject_malformed_rows(table, column) for role, column in table.fields.items()}
    table = replace(table, fields=fields)
    return Records(
        table,
        TextFindings(table, options.ignore),
        ColumnParser(table, table.marks, table.header_units, options),
        title,
        excluded_rows=excluded_rows,
    )


# One source to one table.


def _add_usage(table: ParsedTable, usage: OptionUsage) -> ParsedTable:
    return replace(table, usage=table.usage | usage)


def _read_source(request: _Request, options: TableOptions) -> ParsedTable:
    source = request.source
    if isinstance(source, Waveform):
        return _parse_events({request.title: build_waveform_event(source)}, options)
    if isinstance(source, pd.DataFrame):
        event, usage = trace_option_usage(partial(read_frame_event, source), options)
        if event:
            return _add_usage(_parse_events({request.title: event}, options), usage)
        return _add_usage(_parse_frame(source, options), usage)
    table = _add_usage(_read_files(source.names, request, options), source.usage)
    return replace(table, unparsed=table.unparsed + source.unparsed).with_notes(*source.notes)


def _parse_frame(frame: pd.DataFrame, options: TableOptions) -> ParsedTable:
    check_shape("The DataFrame", *frame.shape)
    raw = timestamps.add_frame_utc_offsets(convert_frame_to_table(frame), frame, options.columns)
    # A frame of text may be a sheet that was loaded whole, with its units and totals.
    if any(column.cells.dtype == object for column in raw.columns):
        raw = drop_non_data_rows(raw, options, is_frame=True)
    raw, usage = unpivot_table(raw, options)
    if not len(raw.rows) or not raw.columns:
        raise RecordsError(
            "empty-file", "The DataFrame is empty. Give one with at least one row of records."
        )
    return _add_usage(parse_table(raw, options, is_from_file=False), usage)


def _flag_missing_unit(event: Event) -> Event:
    if not (event.waveform and event.waveform.ground and not event.waveform.unit):
        return event
    reason = Message(t"its unit is not stated; add {OptionHint('unit', 'UNIT', 'ppv')}")
    return replace(event, doubts=(*event.doubts, QualityFlag("unread", reason, (PPV,))))


def _parse_events(events_by_name: dict[str, Event], options: TableOptions) -> ParsedTable:
    """Return a table with one row for each seismograph export, numbered from 1."""
    events = list(events_by_name.values())
    raw = convert_frame_to_table(build_events_frame(list(events_by_name.items())))
    raw = replace(raw, rows=np.arange(1, len(events) + 1))
    raw = raw.with_notes(Diagnostic("seismograph-exports", "Each seismograph export is one row."))
    # A role that the user gave to a waveform's channel was applied when the samples were read.
    channels = [header for event in events if event.waveform for header in event.waveform.headers]
    channel_roles = {
        role for role, header in options.columns.items() if match_headers(header, channels)
    }
    columns = {role: name for role, name in options.columns.items() if role not in channel_roles}
    table = parse_table(raw, replace(options, decimal=".", columns=columns), is_from_file=False)
    if any(column.unit for role, column in table.fields.items() if role in VELOCITIES):
        events = list(map(_flag_missing_unit, events))
    # The generated headers state no units of the user's.
    usage = OptionUsage(table.usage.ignore_patterns, table.usage.mapped_roles | channel_roles)
    table = replace(table, events=dict(enumerate(events, start=1)), usage=usage)
    return timestamps.shift_times_to_peaks(table)


def _read_file(
    path: Path, name: str, request: _Request, options: TableOptions, schema: Schema
) -> tuple[list[Part] | Event, OptionUsage]:
    """Return the tables of ``schema`` in the file called ``name``, or its one event."""
    sheet = request.sheet if schema is READINGS else None
    content, usage = trace_option_usage(partial(load_file, path, sheet=sheet), options)
    if isinstance(content, Event):
        return content, usage
    file_label = name if schema is READINGS and len(request.source_paths) > 1 else ""
    tables, table_usage = select_tables(
        content,
        path.name,
        options,
        schema,
        joined_schemas=request.get_joined_schemas(path),
        file_label=file_label,
    )
    parts = []
    for raw in tables:
        sheet_name = raw.sheet if len(tables) > 1 else None
        labels = (file_label, sheet_name, raw.corner and f"table at {raw.corner}")
        part_name = ", ".join(filter(None, labels)) or name
        parts.append(
            Part(name, sheet_name, part_name, parse_table(raw, options, is_from_file=True))
        )
    return parts, usage | table_usage


def _read_files(names: dict[Path, str], request: _Request, options: TableOptions) -> ParsedTable:
    # ``keep_rows`` numbers the rows across all the files, which one file alone cannot resolve.
    file_options = options if len(names) == 1 else replace(options, keep_rows=())
    parts = []
    events = {}
    usage = OptionUsage()
    for path, name in names.items():
        content, file_usage = _read_file(path, name, request, file_options, READINGS)
        usage |= file_usage
        if isinstance(content, Event):
            events[name] = content
        else:
            parts += content
    if events:
        table = _parse_events(events, options)
        if len(names) > 1:
            sections = tuple(Section(row, name) for row, name in enumerate(events, start=1))
            table = replace(table, sections=sections)
        name = next(iter(events)) if len(events) == 1 else "exports"
        parts.insert(0, Part(name, None, name, table))
    return _add_usage(stack_tables(parts), usage)


def _read_list(request: _Request, options: TableOptions, schema: Schema) -> tuple[ParsedTable, str]:
    """Return the table to join that has ``schema``, and its name for messages."""
    location = request.lists[schema]
    options = replace(options, keep_rows=(), quantity=None)
    if isinstance(location, pd.DataFrame):
        return _parse_frame(location, options), "the " + schema.option.replace("_", " ")
    content, usage = _read_file(location, location.name, request, options, schema)
    if isinstance(content, Event):
        raise RecordsError(
            "not-a-table",
            t"{OptionHint(schema.option)} takes a table, but {location.name} is one event.",
            field=schema.option,
        )
    return _add_usage(stack_tables(content), usage), location.name


# Joins, and the fields that need the joined table.


def _join_lists(table: ParsedTable, request: _Request, options: TableOptions) -> _JoinedTable:
    own_distances = table.fields.get("distance")
    unmatched: list[Problem] = []
    log_join = None
    if MONITOR_LIST in request.lists:
        table, unmatched = join_monitors(table, *_read_list(request, options, MONITOR_LIST))
        table = fill_trigger_levels(table, options.trigger)
    if BLAST_LOG in request.lists:
        log, name = _read_list(request, options, BLAST_LOG)
        table, log = timestamps.align_utc_offsets([table, log])
        log_join = join_blast_log(table, log, name, request.window_seconds)
        table = log_join.table
        unmatched += log_join.unmatched
    else:
        (table,) = timestamps.align_utc_offsets([table])
    table = _project_coordinates(table)
    is_incomplete = own_distances is None or (request.lists and own_distances.absent.any())
    if is_incomplete and "distance" not in table.ambiguities:
        table = _complete_distances(table, own_distances, options)
    elif own_distances and request.lists and table.events:
        table = table.with_notes(*_describe_distance_mismatches(table, own_distances, options))
    table = detect_scaled_distance(timestamps.resolve_date_order(table))
    return _JoinedTable(table, unmatched, log_join)


def _project_coordinates(table: ParsedTable) -> ParsedTable:
    """Return ``table`` with eastings and northings for its positions in degrees."""
    # ``project_coordinates`` changes the table and its angles in place.
    angles = {
        role: column.copy()
        for role, column in table.fields.items()
        if role.endswith(("_latitude", "_longitude"))
    }
    table = replace(table, fields=table.fields | angles, notes=list(table.notes))
    project_coordinates(table)
    return table


def _compute_distances(
    table: ParsedTable, options: TableOptions
) -> tuple[Field | None, ParsedTable]:
    if options.columns.get("distance") == "":
        return None, table
    return compute_distances(table, options.unit.get("distance"))


def _complete_distances(
    table: ParsedTable, own_distances: Field | None, options: TableOptions
) -> ParsedTable:
    """Take each reading's own distance, else that of the coordinates, else that of a list."""
    listed_distances = table.fields.get("distance")
    computed_distances, table = _compute_distances(table.without_field("distance"), options)
    if "distance" not in table.ambiguities:
        for distances in filter(None, (own_distances, computed_distances, listed_distances)):
            table = fill_missing_values(table, "distance", distances)
    return table


def _describe_distance_mismatches(
    table: ParsedTable, own_distances: Field, options: TableOptions
) -> list[Diagnostic]:
    """Return a note on the exports whose own distance the coordinates contradict."""
    computed, _ = _compute_distances(table, options)
    values = None if computed is None else convert_any_values(computed, own_distances.unit)
    if values is None:
        return []
    is_mismatch = np.abs(values - own_distances.values) > _MAX_DISTANCE_MISMATCH * values
    is_mismatch &= table.raw.index.isin(table.events)
    if not is_mismatch.any():
        return []
    text = (
        t"In {format_rows(table.row_numbers[is_mismatch])}, the export's own distance is used, and "
        t"is over {_MAX_DISTANCE_MISMATCH:.0%} from that of the coordinates. To use those, add "
        t"{OptionHint('ignore', own_distances.header)}."
    )
    return [Diagnostic("distance-mismatch", text, is_ignored_input=True)]


# Options that match nothing, and so are probably misspelt.


def _check_option_names(table: ParsedTable, options: TableOptions) -> None:
    """Raise ``RecordsError`` if ``columns``, ``ignore`` or ``unit`` names nothing in the input."""
    headers = list(table.raw.columns)
    listing = f"The columns are {', '.join(map(repr, headers))}."
    for role, header in options.columns.items():
        if header.strip() and role not in table.usage.mapped_roles:
            raise RecordsError(
                "unknown-column",
                t"There is no column {header!r} for {role}. {listing} Name one with "
                t'{OptionHint("columns", "HEADER", role)}, or by its letter, as in "{role}=@C".',
                field=role,
            )
    for pattern in options.ignore:
        if pattern not in table.usage.ignore_patterns:
            raise RecordsError(
                "unknown-ignored-name",
                t"{OptionHint('ignore', pattern)} names no column, sheet or file. {listing}",
                field="ignore",
            )
    for name, unit in options.unit.items():
        if name in QUANTITIES:
            continue
        own_headers = filter(None, set().union(*table.own_headers.values()))
        if not match_headers(name, [*headers, *own_headers]):
            raise RecordsError(
                "unknown-unit-target",
                t"{OptionHint('unit', unit, name)} names neither a role nor a column. {listing}",
                field="unit",
            )


def _check_row_spans(table: ParsedTable, option: str, spans: Spans) -> None:
    """Raise ``RecordsError`` if one of the ``spans`` has no record, title or note in it."""
    text_rows = [row for region in table.unparsed for row in region.rows]
    text_rows += [row for annotation in table.annotations for row in annotation.rows]
    min_row, max_row = table.row_numbers.min(), table.row_numbers.max()
    for first, last in spans:
        is_outside = first > max_row or last < min_row
        if is_outside and not any(first <= row <= last for row in text_rows):
            raise RecordsError(
                "unknown-rows",
                t"{OptionHint(option)} names row {first}, but the records are in rows "
                t"{min_row}-{max_row}. Use the spreadsheet's row numbers.",
                field=option,
            )
