"""Choosing which of a file's tables are the records, and accounting for the others."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np

from blastwise.arrays import Floats
from blastwise.diagnostics import Diagnostic, Message, OptionHint, join_messages
from blastwise.errors import RecordsError
from blastwise.io.headers import format_column_letter
from blastwise.io.keywords import (
    CALIBRATION,
    LIMIT_TERMS,
    OTHER_NUMBERS,
    STATISTICS,
    TITLE_TERMS,
    tokenize_text,
)
from blastwise.io.layout import (
    MAX_SEARCH_ROWS,
    build_raw_table,
    get_distinct_texts,
    split_grid,
    transpose_grid,
)
from blastwise.io.parsers.cells import get_cell_text, sample_cells
from blastwise.io.parsers.numbers import DecimalMarks, is_number, read_numbers
from blastwise.io.parsers.remarks import LEVEL, find_level_outcomes, find_levels, find_unit_outcomes
from blastwise.io.roles import LIMITS, is_numeric
from blastwise.io.rows import drop_non_data_rows
from blastwise.io.stages import (
    MAX_COLUMNS,
    READINGS,
    Grid,
    RawColumn,
    RawTable,
    Schema,
    is_measured,
    is_value,
)
from blastwise.io.table_options import OptionUsage, TableOptions, describe_ignored
from blastwise.io.unparsed import has_readings_or_limits, is_setting
from blastwise.io.wide import unpivot_table
from blastwise.quantities import AIRBLAST, PPV, QUANTITIES, Outcome, get_outcome
from blastwise.records.table import Annotation, UnparsedRegion

_KEY_ROLES = {"blast", "date", "monitor"}
_LOCATION_ROLES = {"distance", "monitor_x", "monitor_latitude"}
_MAX_TEXT_ROWS = 5000
_CALIBRATION_TOKENS = {"reference", "certificate", "lab", "laboratory", "tolerance"}
_REFERENCE_SHEETS = {"spec", "specs", "specification", "specifications", "equipment", "instruments"}
_SUMMARY_TITLES = {"summary", "overview", "statistics", "stats", "resumen", "resumo", "resume"}


@dataclass(frozen=True, eq=False)
class _Block:
    """A block of a sheet, with its table if it has a header.

    ``location`` describes it in a message, and ``name`` is what ``ignore`` calls it.
    """

    grid: Grid
    table: RawTable | None
    location: str
    name: str

    @property
    def subject(self) -> str:
        """The location at the start of a sentence."""
        return self.location[0].upper() + self.location[1:]

    def get_text_rows(self, max_rows: int) -> list[list[str]]:
        """Return the distinct texts of each non-empty row among the first ``max_rows``."""
        return list(filter(None, map(get_distinct_texts, self.grid.cells[:max_rows])))


def select_tables(
    grids: list[Grid],
    file_name: str,
    options: TableOptions,
    schema: Schema,
    *,
    joined_schemas: Collection[Schema] = (),
    file_label: str = "",
) -> tuple[list[RawTable], OptionUsage]:
    """Return the tables of a file that match ``schema``, and what ``options`` matched.

    The first table carries the notes on every block that is skipped. ``joined_schemas`` are the
    lists that are read from this same file, for which it is opened again. ``file_label`` is its
    name if other files are read with it.
    """
    blocks, notes, usage = _find_oriented_blocks(grids, options, file_label)
    blocks = _merge_airblast_tables(blocks)
    candidates = _list_visible_tables(blocks)
    if not candidates:
        raise _build_empty_error(file_name, blocks)
    auxiliary = _find_auxiliary_tables(candidates) if schema is READINGS else []
    candidates = [table for table in candidates if table not in auxiliary]
    candidates = _filter_by_schema(candidates, schema, has_lists=bool(joined_schemas))
    lead, selected = _select_same_kind(candidates, file_name, schema)
    skipped = [
        block
        for block in blocks
        if block.table not in selected and not _is_read_elsewhere(block, schema, joined_schemas)
    ]
    texts, regions = _account_for_skipped_blocks(skipped, lead, auxiliary)
    notes += [
        Diagnostic("unread-region", f"{block.subject} is not read.", is_ignored_input=True)
        for block in skipped
    ]
    selected = [replace(table, other_texts=table.other_texts + texts) for table in selected]
    selected[0] = selected[0].with_notes(*notes).with_unparsed(*regions)
    if "monitor" not in options.columns:
        selected = _add_monitors_from_titles(selected)
    return _propagate_limits(selected), usage


def _get_measured_outcomes(table: RawTable) -> set[Outcome]:
    return {get_outcome(role) for role in table.roles if is_measured(role)}


def _get_row_keys(table: RawTable, roles: Sequence[str]) -> list[tuple[str, ...]]:
    columns = [
        [get_cell_text(cell).casefold() for cell in column.cells]
        for role in roles
        for column in table.columns
        if column.role == role
    ]
    return list(zip(*columns, strict=True))


def _get_monitor_keys(table: RawTable) -> set[tuple[str, ...]]:
    return set(_get_row_keys(table, ["monitor"]))


def _has_numbers(column: RawColumn) -> bool:
    return any(map(is_number, sample_cells(column.cells, 30)))


# Finding the blocks.


def _build_block(
    grid: Grid, options: TableOptions, file_label: str, *, is_whole_sheet: bool
) -> tuple[_Block, OptionUsage]:
    location = f"hidden sheet {grid.sheet!r}" if grid.is_hidden else f"sheet {grid.sheet!r}"
    name = grid.sheet or ""
    corner = "" if is_whole_sheet else f"{format_column_letter(grid.left)}{grid.top + 1}"
    if corner:
        location = f"the table at {corner}" + (f" of {location}" if grid.sheet else "")
        name = f"{grid.sheet}!{corner}" if grid.sheet else corner
    usage = OptionUsage()
    if table := build_raw_table(grid, options.columns):
        table = drop_non_data_rows(replace(table, corner=corner), options)
        table, usage = unpivot_table(table, options, file_label)
    return _Block(grid, table, location, name), usage


def _find_blocks(
    grids: list[Grid], options: TableOptions, file_label: str
) -> tuple[list[_Block], list[str], OptionUsage]:
    """Return the non-empty blocks that are not ignored, and a note on each that is."""
    blocks = []
    notes: list[str] = []
    usage = OptionUsage()
    for grid in grids:
        if grid.sheet and (patterns := options.match_ignore_patterns([grid.sheet])):
            notes.append(describe_ignored(f"Sheet {grid.sheet!r}"))
            usage |= OptionUsage(patterns)
            continue
        parts = split_grid(grid)
        for part in parts:
            block, block_usage = _build_block(
                part, options, file_label, is_whole_sheet=len(parts) == 1
            )
            usage |= block_usage
            if block.name and (patterns := options.match_ignore_patterns([block.name])):
                notes.append(describe_ignored(block.subject))
                usage |= OptionUsage(patterns)
            elif block.table or (part.cells[:MAX_SEARCH_ROWS] != "").any():
                blocks.append(block)
    return blocks, notes, usage


def _find_oriented_blocks(
    grids: list[Grid], options: TableOptions, file_label: str
) -> tuple[list[_Block], list[str], OptionUsage]:
    """Return `_find_blocks` of the grids, transposed if they have no known column of numbers."""
    blocks, notes, usage = _find_blocks(grids, options, file_label)
    if any(block.table and _count_numeric_columns(block.table)[0] for block in blocks):
        return blocks, notes, usage
    transposed = [transpose_grid(grid) for grid in grids]
    if not any(transposed):
        return blocks, notes, usage
    grids = [new or old for new, old in zip(transposed, grids, strict=True)]
    blocks, notes, transposed_usage = _find_blocks(grids, options, file_label)
    return blocks, notes, usage | transposed_usage


def _list_visible_tables(blocks: list[_Block]) -> list[RawTable]:
    return [
        block.table
        for block in blocks
        if block.table and len(block.table.rows) and not block.grid.is_hidden
    ]


def _build_empty_error(file_name: str, blocks: list[_Block]) -> RecordsError:
    if all(block.grid.is_hidden for block in blocks):
        return RecordsError(
            "empty-file", f"{file_name} is empty. Give a file with a header and rows of records."
        )
    if any(block.table for block in blocks):
        return RecordsError(
            "no-data-rows",
            f"{file_name} has a header but no rows of data. Add the records under it.",
        )
    return RecordsError(
        "missing-header",
        f"{file_name} has no header. Add a row above the records that names each column, such as "
        "'Charge (kg)'.",
    )


# A table of airblast beside a table of PPV.


def _are_joinable(vibration: RawTable, airblast: RawTable) -> bool:
    """Return whether two tables measure only PPV and only airblast, and share keys but no limit."""
    if (_get_measured_outcomes(vibration), _get_measured_outcomes(airblast)) != ({PPV}, {AIRBLAST}):
        return False
    if airblast.unparsed or airblast.malformed_rows or "limit" in airblast.roles:
        return False
    shared_roles = vibration.roles & airblast.roles
    return (
        bool(shared_roles & {"blast", "date"})
        and shared_roles.isdisjoint(LIMITS)
        and (vibration.roles ^ airblast.roles).isdisjoint(("monitor", "serial"))
    )


def _join_airblast(vibration: RawTable, airblast: RawTable) -> RawTable | None:
    """Return both tables as one, or None unless each row of ``airblast`` matches exactly one."""
    if not _are_joinable(vibration, airblast):
        return None
    shared_roles = vibration.roles & airblast.roles
    key_roles = sorted(shared_roles & {*_KEY_ROLES, "time", "serial"})
    keys, airblast_keys = _get_row_keys(vibration, key_roles), _get_row_keys(airblast, key_roles)
    if len(set(keys)) < len(keys) or len(set(airblast_keys) & set(keys)) < len(airblast_keys):
        return None
    added = [column for column in airblast.columns if column.role not in shared_roles]
    if {column.header for column in added} & {column.header for column in vibration.columns}:
        return None
    index_by_key = {key: index for index, key in enumerate(airblast_keys)}
    indices = [index_by_key.get(key, -1) for key in keys]
    columns = list(vibration.columns)
    for column in added:
        cells = np.append(column.cells.astype(object), np.array([""], object))[indices]
        columns.append(replace(column, position=MAX_COLUMNS + len(columns), cells=cells, own=None))
    texts = [Annotation("a note by the airblast", text) for text in airblast.lines.values()]
    note = Diagnostic(
        "joined-airblast", f"The table of airblast is joined by {', '.join(key_roles)}."
    )
    joined = replace(vibration, columns=columns, other_texts=vibration.other_texts + texts)
    return joined.with_notes(*airblast.notes, note)


def _merge_airblast_tables(blocks: list[_Block]) -> list[_Block]:
    """Return ``blocks`` with each table of airblast joined to the first table of PPV it fits."""
    for airblast in _list_visible_tables(blocks):
        if _get_measured_outcomes(airblast) != {AIRBLAST}:
            continue
        for vibration in _list_visible_tables(blocks):
            if joined := _join_airblast(vibration, airblast):
                blocks = [
                    replace(block, table=joined) if block.table is vibration else block
                    for block in blocks
                    if block.table is not airblast
                ]
                break
    return blocks


# Auxiliary tables, which have levels but add no readings.


def _is_calibration(table: RawTable) -> bool:
    """Return whether ``table`` lists no blasts, on a sheet that is named for instruments.

    A sheet of calibrations must list instruments, and any other must have no dates and no monitors.
    """
    sheet_tokens = set(tokenize_text(table.sheet or ""))
    roles = {column.role for column in table.columns if not column.is_implied}
    if "blast" in sheet_tokens or roles & {"blast", "charge", "distance"}:
        return False
    if sheet_tokens & CALIBRATION:
        tokens = {token for column in table.columns for token in tokenize_text(column.title)}
        return "serial" in roles or not tokens.isdisjoint(_CALIBRATION_TOKENS)
    if sheet_tokens.isdisjoint(_REFERENCE_SHEETS) or roles & {"date", "monitor"}:
        return False
    return all(
        "max" in tokenize_text(column.title) for column in table.columns if is_measured(column.role)
    )


def _read_finite_values(column: RawColumn) -> Floats:
    values = read_numbers(column.cells, "", DecimalMarks(None, point_is_usual=True)).parsed.values
    return values[np.isfinite(values)]


def _is_statistic_column(column: RawColumn, logs: list[RawTable], has_summary_title: bool) -> bool:
    """Return whether ``column`` has maxima that are readings of ``logs``, or lower averages."""
    tokens = set(tokenize_text(column.title))
    is_statistic = has_summary_title or tokens & STATISTICS or "highest" in tokens
    if not is_statistic or tokens & LIMIT_TERMS:
        return False
    values = _read_finite_values(column)
    log_values = [
        _read_finite_values(other)
        for log in logs
        for other in log.columns
        if other.meaning.unit == column.meaning.unit and any(map(is_measured, other.meaning.roles))
    ]
    readings = np.unique(np.concatenate([np.zeros(0), *log_values]))
    if not (len(values) and len(readings)):
        return False
    if tokens & {"average", "median", "percentile"}:
        return bool(values.max() <= readings.max())
    # A summary may round a reading to one or two decimals.
    return bool(np.isin(values, [readings, readings.round(1), readings.round(2)]).all())


def _is_summary(table: RawTable, logs: list[RawTable]) -> bool:
    """Return whether ``table`` only repeats statistics of the monitors and readings in ``logs``."""
    unknown_monitors = _get_monitor_keys(table).difference(*map(_get_monitor_keys, logs))
    if table.unparsed or table.roles & set(LIMITS) or unknown_monitors:
        return False
    has_title = not _SUMMARY_TITLES.isdisjoint(tokenize_text(f"{table.sheet} {table.title}"))
    columns = list(filter(has_readings_or_limits, table.columns))
    return bool(columns) and all(
        _is_statistic_column(column, logs, has_title) for column in columns
    )


def _find_auxiliary_tables(tables: list[RawTable]) -> list[RawTable]:
    """Return the calibration tables and the summaries that accompany a log of readings."""
    calibrations = list(filter(_is_calibration, tables))
    others = [table for table in tables if table not in calibrations]
    undated = [table for table in others if not table.roles & {"blast", "date"}]
    logs = [table for table in others if _get_measured_outcomes(table) and table not in undated]
    if not logs:
        return []
    return calibrations + [table for table in undated if _is_summary(table, logs)]


# The lead table, and the others of its kind.


def _count_numeric_columns(table: RawTable) -> tuple[int, int]:
    """Return how many columns of numbers have a numeric role, and how many there are."""
    columns = list(filter(_has_numbers, table.columns))
    return sum(any(map(is_numeric, column.meaning.roles)) for column in columns), len(columns)


def _rank_table(table: RawTable, schema: Schema) -> tuple[bool, int, int]:
    """Return a sort key. Records have known columns of numbers, which notes and covers lack."""
    has_marker = any(
        schema.marker_roles.intersection(column.meaning.roles) for column in table.columns
    )
    known_count, numeric_count = _count_numeric_columns(table)
    return has_marker, min(known_count, 2), min(numeric_count, 2)


def _is_same_kind(lead: RawTable, other: RawTable) -> bool:
    """Return whether ``other`` continues ``lead``, and is not of another kind or site."""
    shared_roles = lead.roles & other.roles
    if lead.roles & _KEY_ROLES and not shared_roles & _KEY_ROLES:
        return False
    lead_outcomes, other_outcomes = _get_measured_outcomes(lead), _get_measured_outcomes(other)
    if lead_outcomes or other_outcomes:
        design_differences = sum(
            QUANTITIES[role].kind == "design" for role in lead.roles ^ other.roles
        )
        is_same_site = lead.sheet == other.sheet or design_differences < 3
        return bool(lead_outcomes & other_outcomes) and is_same_site
    if "charge" in lead.roles | other.roles:
        return "charge" in shared_roles
    have_locations = lead.roles & _LOCATION_ROLES and other.roles & _LOCATION_ROLES
    return bool(have_locations or (lead.roles and lead.roles == other.roles))


def _filter_by_schema(tables: list[RawTable], schema: Schema, has_lists: bool) -> list[RawTable]:
    """Return the tables with readings, or those without, where the file is known to have both."""
    readings = list(filter(_get_measured_outcomes, tables))
    if schema is READINGS and (has_lists or len({table.sheet for table in tables}) == 1):
        return readings or tables
    if has_lists:
        return [table for table in tables if table not in readings] or tables
    return tables


def _select_same_kind(
    tables: list[RawTable], file_name: str, schema: Schema
) -> tuple[RawTable, list[RawTable]]:
    """Return the best-ranked table, and all the tables of its kind in the file's order.

    Raise ``RecordsError`` if another sheet has as good a table of another kind.
    """
    ranks = {table: _rank_table(table, schema) for table in tables}
    lead = max(tables, key=ranks.__getitem__)
    selected = [table for table in tables if table is lead or _is_same_kind(lead, table)]
    competitors = [table for table in tables if ranks[table] == ranks[lead]]
    if schema is READINGS and not _get_measured_outcomes(lead):
        competitors += filter(_get_measured_outcomes, tables)
    if conflicts := [
        table for table in competitors if table not in selected and table.sheet != lead.sheet
    ]:
        raise _build_sheet_conflict_error([lead, *conflicts], file_name, schema)
    return lead, selected


def _build_sheet_conflict_error(
    tables: list[RawTable], file_name: str, schema: Schema
) -> RecordsError:
    row_counts: dict[str, int] = {}
    for table in tables:
        row_counts.setdefault(table.sheet or "", len(table.rows))
    sheets = ", ".join(f"{sheet!r} ({count} rows)" for sheet, count in row_counts.items())
    advice = "Save the one to join as a file of its own"
    if schema is READINGS:
        hints = join_messages(" or ", (OptionHint("sheet", sheet) for sheet in row_counts))
        advice = Message(t"Add {hints}")
    return RecordsError(
        "ambiguous-sheet",
        t"{file_name} has records of different kinds on several sheets: {sheets}. {advice}.",
        field="sheet",
    )


# The blocks that are skipped.


def _is_read_elsewhere(block: _Block, schema: Schema, joined_schemas: Collection[Schema]) -> bool:
    """Return whether another pass over the same file reads ``block``, or accounts for it."""
    if schema is not READINGS:
        return bool(joined_schemas)
    table = block.table
    if not table or block.grid.is_hidden or _get_measured_outcomes(table):
        return False
    return any(joined.marker_roles & table.roles for joined in joined_schemas)


def _format_limit_table(table: RawTable) -> list[str]:
    """Return a text for each limit in a table of limits only, or [] for any other table."""
    if table.unparsed or not table.roles & set(LIMITS) or table.roles - {*LIMITS, "monitor"}:
        return []
    names = [name for (name,) in _get_row_keys(table, ["monitor"])] or [""] * len(table.rows)
    texts = list(table.lines.values())
    for column in filter(has_readings_or_limits, table.columns):
        levels = list(map(get_cell_text, column.cells))
        unit = column.meaning.unit
        if not (unit and column.role in LIMITS and all(map(is_number, filter(None, levels)))):
            return []
        pairs = zip(names, levels, strict=True)
        texts += [f"{name} limit {level} {unit}".strip() for name, level in pairs if level]
    return texts


def _is_unknown_number_column(column: RawColumn) -> bool:
    meaning = column.meaning
    is_known = meaning.roles or meaning.unit or meaning.words & OTHER_NUMBERS
    return not is_known and _has_numbers(column)


def _can_extend_readings(table: RawTable) -> bool:
    """Return whether a skipped table could hold readings or limits, beside a log of readings."""
    # The levels in its titles and notes become annotations, and its settings are harmless.
    if any(not region.is_title_or_note for region in table.unparsed):
        return True
    return any(has_readings_or_limits(column) for column in table.columns if not is_setting(column))


def _can_extend_list(table: RawTable, lead: RawTable) -> bool:
    """Return whether a skipped table could hold limits or receptors, beside the list ``lead``."""
    if table.unparsed or any(map(has_readings_or_limits, table.columns)):
        return True
    return bool(table.roles & _LOCATION_ROLES) and "charge" not in lead.roles


def _can_hold_records(block: _Block, lead: RawTable) -> bool:
    rows = block.get_text_rows(MAX_SEARCH_ROWS)
    has_readings = bool(_get_measured_outcomes(lead))
    if not has_readings and any(find_level_outcomes(" ".join(row)) for row in rows):
        return True
    if (table := block.table) is None:
        return any(len(row) > 1 and any(map(is_number, row)) for row in rows)
    if _can_extend_readings(table) if has_readings else _can_extend_list(table, lead):
        return True
    # Beside a list of receptors, a target may be their limit.
    columns = [column for column in table.columns if not (has_readings and is_setting(column))]
    shares_key = bool(table.roles & lead.roles & _KEY_ROLES)
    return shares_key and any(map(_is_unknown_number_column, columns))


def _is_cover_row(row: list[str], monitor_keys: set[tuple[str, ...]]) -> bool:
    """Return whether a row is not a heading for levels, a monitor's value or a bare level."""
    text = " ".join(row)
    level_kinds = {level.kind for level in find_levels(text)}
    if is_value(row[0]) or (row[0].casefold(),) in monitor_keys or "unlabelled" in level_kinds:
        return False
    tokens = set(tokenize_text(text))
    return bool(level_kinds) or not (find_unit_outcomes(text) or tokens & {"limit", "ppv", "pvs"})


def _is_cover(block: _Block, lead: RawTable) -> bool:
    """Return whether a visible block beside readings has only lines of text and labelled values."""
    rows = block.get_text_rows(_MAX_TEXT_ROWS)
    if block.grid.is_hidden or not _get_measured_outcomes(lead):
        return False
    if all(len(row) == 1 and not is_value(row[0]) for row in rows):
        return True
    monitor_keys = _get_monitor_keys(lead)
    return all(len(row) <= 2 and _is_cover_row(row, monitor_keys) for row in rows)


def _extract_block_texts(
    block: _Block, lead: RawTable, auxiliary: list[RawTable]
) -> list[str] | None:
    """Return the texts of a skipped block that may concern the readings, or None if it is data."""
    if table := block.table:
        if table in auxiliary:
            return list(table.lines.values())
        if _get_measured_outcomes(lead) and (limits := _format_limit_table(table)):
            return limits
    if _can_hold_records(block, lead) and not _is_cover(block, lead):
        return None
    rows = block.get_text_rows(_MAX_TEXT_ROWS)
    return [" ".join(row) for row in rows if len(row) <= 2 or LEVEL.search(" ".join(row))]


def _account_for_skipped_blocks(
    blocks: list[_Block], lead: RawTable, auxiliary: list[RawTable]
) -> tuple[list[Annotation], list[UnparsedRegion]]:
    """Return the texts of the harmless ``blocks``, and an unparsed region for each other one."""
    annotations = []
    regions = []
    for block in blocks:
        if (texts := _extract_block_texts(block, lead, auxiliary)) is not None:
            annotations += [Annotation(block.location, text) for text in texts]
            continue
        is_hidden = block.grid.is_hidden
        advice = "show it in the workbook" if is_hidden else "give it the others' headers"
        reason = Message(
            t"{block.location} is not read, and could hold readings, receptors or limits. To read "
            t"it too, {advice}. To leave it out, add {OptionHint('ignore', block.name)}."
        )
        regions.append(UnparsedRegion("unparsed-table", reason))
    return annotations, regions


# What the selected tables take from their titles and from each other.


def extract_title_name(title: str) -> str:
    """Return the name in ``title``, without periods, limits and generic words.

    >>> titles = "Monitor: St Mary's, March 2025", "Readings Q1 2025", "Sheet2"
    >>> tuple(map(extract_title_name, titles))
    ("St Mary's", '', '')
    """
    if LEVEL.search(title):
        title = re.split(r"(?i)\W*\b(?:ppv |vibration )?l[ií]mit|\W+\d[\d.,]* ?[mi]", title)[0]
    name_words: list[str] = []
    for word in re.findall(r"[^\s,_()]+", title.rpartition(": ")[2]):
        terms = [token for token in tokenize_text(word) if not token.isdigit()]
        is_name_number = bool(name_words) and word.isdigit() and len(word) < 4
        if is_name_number or not TITLE_TERMS.issuperset(terms):
            name_words.append(word)
    return " ".join(name_words)


def _add_monitor_column(table: RawTable, name: str) -> RawTable:
    if not name or not _get_measured_outcomes(table) or "monitor" in table.roles:
        return table
    note = Diagnostic("monitor-from-title", f"The monitor is taken to be {name!r}.")
    cells = np.full(len(table.rows), name, object)
    return table.with_implied_column("Monitor", cells).with_notes(note)


def _add_monitors_from_titles(tables: list[RawTable]) -> list[RawTable]:
    """Give each table without monitors the one that its title, or else its sheet, names."""
    for titles in ([table.title for table in tables], [table.sheet or "" for table in tables]):
        names = list(map(extract_title_name, titles))
        # A name that they all share is the site's.
        if len(set(names) - {""}) > 1:
            tables = list(map(_add_monitor_column, tables, names, strict=True))
    return tables


def _list_stated_limits(table: RawTable) -> list[Annotation]:
    return [
        Annotation("a note by another table", text)
        for text in table.lines.values()
        if any(level.kind in ("limit", "maximum") for level in find_levels(text))
    ]


def _propagate_limits(tables: list[RawTable]) -> list[RawTable]:
    """Give each table that states no limit those of the tables with which it shares a monitor.

    A limit that is written over January's table holds for February's too.
    """
    limits = {table: _list_stated_limits(table) for table in tables}
    if len(tables) == 1 or not any(limits.values()):
        return tables
    monitors = {table: _get_monitor_keys(table) or {()} for table in tables}

    def inherit_limits(table: RawTable) -> RawTable:
        related = [other for other in tables if monitors[other] & monitors[table]]
        inherited = dict.fromkeys(limit for other in related for limit in limits[other])
        return replace(table, inherited_limits=list(inherited))

    return [table if limits[table] else inherit_limits(table) for table in tables]
