"""From a `Grid` to raw tables: splitting it into blocks, and finding the header of each."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pandas as pd

from blastwise.diagnostics import Diagnostic
from blastwise.io.headers import (
    HeaderMatch,
    format_column_letter,
    parse_grouped_header,
    parse_header,
    parse_unit_cell,
)
from blastwise.io.keywords import OTHER_UNITS, STATISTICS, normalize_text, tokenize_text
from blastwise.io.parsers.cells import get_cell_text, is_missing, sample_cells
from blastwise.io.parsers.numbers import is_number, parse_censoring_text
from blastwise.io.parsers.remarks import find_level_outcomes, find_unit_outcomes
from blastwise.io.roles import is_numeric
from blastwise.io.stages import (
    MAX_COLUMNS,
    Grid,
    RawColumn,
    RawTable,
    compute_value_mask,
    count_header_roles,
    is_measured,
    is_value,
)
from blastwise.quantities import LIMITED_OUTCOMES, QUANTITIES, get_outcome
from blastwise.records.table import Cells, UnparsedRegion, format_rows

MAX_SEARCH_ROWS = 200
"""How many first rows of a block are searched for its header."""

_MAX_HEADER_ROWS = 3
_NON_RECORD_TOKENS = STATISTICS | {"transverse", "vertical", "longitudinal", "radial"}


def _get_texts(row: Cells) -> list[str]:
    return [get_cell_text(cell) for cell in row]


def _get_filled_texts(row: Cells) -> list[str]:
    return [text for cell in row if (text := get_cell_text(cell))]


def get_distinct_texts(row: Cells) -> list[str]:
    """Return the different non-empty texts of ``row``. A merged cell repeats its text."""
    return list(dict.fromkeys(_get_filled_texts(row)))


def _get_roles(row: Cells) -> list[str]:
    return [role for text in _get_filled_texts(row) for role in parse_header(text).roles[:1]]


def _has_value(row: Cells) -> bool:
    return any(map(is_value, row))


# Blocks: the tables of one sheet, which may be stacked or side by side.


def _is_header_row(row: Cells) -> bool:
    """Return whether a row without numbers names columns."""
    texts = [
        text for text in get_distinct_texts(row) if len(text) > 1 and not parse_unit_cell(text)
    ]
    if len(texts) < 2 or texts[0].startswith("# "):
        return False
    if any(parse_censoring_text(text) or text.endswith(":") for text in texts):
        return False
    if any(
        parse_header(text).unit and find_unit_outcomes(text, r"(?<![\d\s<>])\s*") for text in texts
    ):
        return True
    # "Shot 1" and "House 2" may be a row of data that has no reading.
    has_quantity = any(QUANTITIES[role].kind != "label" for role in _get_roles(row))
    return has_quantity and count_header_roles(texts) >= max(2, len(texts) / 2)


def _find_first_header(cells: Cells) -> int | None:
    rows = enumerate(cells[:MAX_SEARCH_ROWS])
    return next((index for index, row in rows if not _has_value(row) and _is_header_row(row)), None)


def _is_title_row(row: Cells) -> bool:
    texts = get_distinct_texts(row)
    return len(texts) == 1 or (len(texts) > 1 and texts[0].endswith(":"))


def _belongs_to_table_below(cells: Cells, index: int, header_index: int) -> bool:
    """Return whether the row at ``index`` is a title, a group row or a gap above the header."""
    row = cells[index]
    texts = _get_filled_texts(row)
    is_adjacent = index == header_index - 1
    if not texts:
        # Above a gap, only a title that has a gap above it too belongs to the table.
        above = cells[index - 1]
        return is_adjacent and _is_title_row(above) and not _get_filled_texts(cells[index - 2])
    if _has_value(row):
        has_gap_above = not _get_filled_texts(cells[index - 1])
        return _is_title_row(row) and (has_gap_above or texts[0].endswith(":"))
    is_group_row = is_adjacent and not get_cell_text(row[0])
    return not any(map(parse_censoring_text, texts)) and (_is_title_row(row) or is_group_row)


def _find_header_rows(cells: Cells) -> list[int]:
    # Starting with the most numeric columns leaves few rows to test in the others.
    columns = sorted(cells.T, key=lambda column: -sum(map(is_value, sample_cells(column, 10))))
    indices = np.arange(len(cells))
    for column in columns:
        indices = indices[~compute_value_mask(column[indices])]
    indices = indices[(cells[indices] != "").sum(axis=1) > 1]
    return [index for index in indices.tolist() if _is_header_row(cells[index])]


def _find_row_splits(cells: Cells) -> list[int]:
    """Return the index of the first row of each stacked table but the first."""
    headers = _find_header_rows(cells)
    splits = []
    current_header = headers[0] if headers else 0
    for previous, header in pairwise(headers):
        if not any(map(_has_value, cells[previous + 1 : header])):
            continue
        top = header
        while top > previous + 2 and _belongs_to_table_below(cells, top - 1, header):
            top -= 1
        # A header that is only repeated, as on each printed page, starts no table.
        is_repeated = _get_filled_texts(cells[header]) == _get_filled_texts(cells[current_header])
        if top < header or not is_repeated:
            splits.append(top)
            current_header = header
    return splits


def _is_leading_role(role: str) -> bool:
    """Return whether a table can start with ``role``. A monitor's group of columns cannot."""
    return QUANTITIES[role].kind in ("label", "time", "design")


def _are_separate_tables(left: Cells, right: Cells) -> bool:
    """Return whether two blocks are tables, and not the halves of one with an empty column."""
    left_header, right_header = _find_first_header(left), _find_first_header(right)
    if left_header is None or right_header is None:
        return False
    # A header may take two rows, but it has no number beside it.
    beside_lower_header = right[left_header] if left_header > right_header else left[right_header]
    if abs(left_header - right_header) > 1 or _has_value(beside_lower_header):
        return True
    left_roles, right_roles = _get_roles(left[left_header]), _get_roles(right[right_header])
    if left_roles and left_roles[0] in right_roles and _is_leading_role(left_roles[0]):
        return True
    have_monitors = "monitor" in left_roles and "monitor" in right_roles
    return have_monitors and not any(map(is_measured, right_roles))


def _find_repeated_header_splits(header: Cells) -> list[int]:
    """Return where a header row starts again with the same roles, without an empty column."""
    names = [normalize_text(text) for text in _get_texts(header)]
    first_name = next(filter(None, names))
    if not any(map(_is_leading_role, parse_header(first_name).roles[:1])):
        return []
    starts = [index for index, name in enumerate(names) if name == first_name]
    groups = {tuple(_get_roles(header[start:end])) for start, end in pairwise([*starts, None])}
    return starts[1:] if len(groups) == 1 else []


def _find_column_splits(cells: Cells) -> list[int]:
    """Return the index of the first column of each side-by-side table but the first."""
    header = _find_first_header(cells)
    if header is None:
        return []
    is_empty = (cells[header : header + MAX_SEARCH_ROWS] == "").all(axis=0)
    starts = (np.flatnonzero(is_empty[:-1] & ~is_empty[1:]) + 1).tolist()
    splits = [0]
    for start, end in pairwise([*starts, len(is_empty)]):
        if _are_separate_tables(cells[:, splits[-1] : start], cells[:, start:end]):
            splits.append(start)
    return splits[1:] or _find_repeated_header_splits(cells[header])


def split_grid(grid: Grid) -> list[Grid]:
    """Return one block for each table of ``grid``, in reading order."""
    cells = grid.cells
    if not cells.size:
        return [grid]
    blocks = []
    if splits := _find_column_splits(cells):
        for start, end in pairwise([0, *splits, cells.shape[1]]):
            side = replace(grid, cells=cells[:, start:end], left=grid.left + start, widths=[])
            blocks += split_grid(side)
    elif splits := _find_row_splits(cells):
        for start, end in pairwise([0, *splits, len(cells)]):
            widths = grid.widths[start:end]
            band = replace(grid, cells=cells[start:end], top=grid.top + start, widths=widths)
            blocks += split_grid(band) if _find_column_splits(band.cells) else [band]
    return blocks or [grid]


def transpose_grid(grid: Grid) -> Grid | None:
    """Return the transpose of a table whose headers run down its first column, or else None."""
    filled_columns = np.flatnonzero((grid.cells[:MAX_SEARCH_ROWS] != "").any(axis=0))
    if len(filled_columns) < 2 or len(grid.cells) > MAX_COLUMNS:
        return None
    labels = grid.cells[:, filled_columns[0]]
    headers = [text.rstrip(": ") for text in _get_texts(labels)]
    has_numbers = any(
        (is_measured(role) or role == "charge") and any(map(is_number, row))
        for header, row in zip(headers, grid.cells, strict=True)
        for role in parse_header(header).roles[:1]
    )
    cells = grid.cells.T.copy()
    # Columns of channels or of statistics are not readings of their own.
    tokens = {
        token
        for cell in cells[filled_columns[1] :, :20].flat
        for token in tokenize_text(get_cell_text(cell))
    }
    if not has_numbers or count_header_roles(headers) < 2 or len(tokens & _NON_RECORD_TOKENS) > 1:
        return None
    # A merged title has its text in every cell.
    cells[cells == labels] = ""
    cells[filled_columns[0]] = headers
    note = Diagnostic(
        "transposed-table",
        "Each column is read as one row: column B is row 2, C is row 3, and so on.",
    )
    return replace(grid, cells=cells, widths=[], malformed_rows={}, notes=[*grid.notes, note])


# Headers: the rows that name the columns of one block.


def _find_main_header_row(head: Cells, user_headers: set[str]) -> int | None:
    """Return the index of the row that scores highest as a header, or None.

    A known role scores 3, any text 1, and a value -2. The search stops 15 data rows below a header
    that scores 8 or more.
    """
    best_index = None
    best_score = 0.0
    data_row_count = 0
    for index, row in enumerate(head):
        value_count = sum(map(is_value, row))
        texts = {get_cell_text(cell) for cell in row if not is_value(cell)} - {""}
        texts = {text for text in texts if not is_missing(text) or text.lower() == "sd"}
        # An export's details come as "Name:" and a value.
        is_detail = 0 < sum(text.endswith(":") for text in texts) < len(texts)
        if value_count >= len(texts) or is_detail:
            data_row_count += value_count > 0
        else:
            role_count = count_header_roles(list(texts))
            role_count += sum(normalize_text(text) in user_headers for text in texts)
            comment_penalty = 0.5 if get_cell_text(row[0]).startswith("#") else 0
            score = 3 * role_count + len(texts) - 2 * value_count - comment_penalty
            data_row_count += value_count > 1
            if score > best_score:
                best_index, best_score = index, score
                data_row_count = 0
        if data_row_count >= 15 and best_score >= 8:
            break
    return best_index


def _is_unit_row(texts: list[str]) -> bool:
    if any(parse_header(text).unit or parse_unit_cell(text) for text in texts):
        return True
    words = {text.strip("()[]").lower() for text in texts} - {"", "-"}
    return bool(words) and words <= OTHER_UNITS


def _is_monitor_name_row(upper: list[str], lower: list[str]) -> bool:
    """Return whether ``lower`` has several names under one merged header of readings."""
    return not lower[0] and any(
        get_outcome(role) in LIMITED_OUTCOMES
        for index in range(len(upper) - 1)
        if all(lower[index : index + 2]) and not upper[index + 1]
        for role in parse_header(upper[index]).roles[:1]
    )


def _is_header_continuation(upper: list[str], row: Cells) -> bool:
    """Return whether ``row`` continues the header ``upper``, and is not the first row of data."""
    lower = _get_texts(row)
    if _has_value(row) or any(map(parse_censoring_text, lower)):
        return False
    if len({*lower, ""}) == 2 and find_level_outcomes(lower[0]):
        return False
    if _is_unit_row(lower) or _is_monitor_name_row(upper, lower):
        return True
    pairs = list(zip(upper, lower, strict=True))
    joined = [f"{above} {below}".strip() for above, below in pairs]
    if count_header_roles(joined) > count_header_roles(upper):
        return True
    # A vertically merged cell repeats its text, and a subdivided header leaves a gap above.
    is_merged = any(below and above in ("", below) for above, below in pairs)
    return is_merged and count_header_roles(lower) > 0


def _is_group_row(row: Cells, header: list[str]) -> bool:
    """Return whether ``row`` has group names or units, and is no title or export detail."""
    texts = _get_texts(row)
    if _has_value(row) or any(text.endswith(":") for text in texts):
        return False
    first_text = next(text for text, name in zip(texts, header, strict=True) if name)
    is_title = set(texts) <= {"", first_text} and not parse_unit_cell(first_text)
    return any(texts) and not is_title and not texts[0].startswith("# ")


def _is_unit_text(text: str) -> bool:
    # In a header, "T" is the transverse axis and not tonnes.
    return parse_unit_cell(text) is not None and text != "T"


def _join_header_cells(parts: list[str]) -> str:
    """Return a column's header cells as one text, from top to bottom, with a unit in brackets."""
    text = ""
    for part in dict.fromkeys(parts):
        unit = parse_header(text).unit
        repeats_unit = unit and (parse_unit_cell(part) == unit or part in OTHER_UNITS)
        if part.strip("-–()[] ") and not repeats_unit:
            needs_brackets = text and part[0] not in "([" and _is_unit_text(part)
            text = f"{text} ({part})" if needs_brackets else f"{text} {part}".strip()
    return text


def _find_merged_name(header_rows: list[list[str]], position: int) -> str:
    """Return the nearest name left of ``position`` in the first row, if it heads a group, or "".

    A merged group name is saved in its first column only.
    """
    row, *lower_rows = header_rows
    left = max((index for index in range(position) if row[index]), default=None)
    return row[left] if left is not None and any(lower[left] for lower in lower_rows) else ""


def _find_group_name(header_rows: list[list[str]], main_index: int, position: int) -> str:
    """Return the text above the main header row that applies to the column at ``position``."""
    parts = [row[position] for row in header_rows]
    names = parts[:main_index]
    for depth, row in enumerate(header_rows[:-1]):
        has_name_below = any(text and not _is_unit_text(text) for text in parts[depth:])
        if row[position] or not (has_name_below or (depth < main_index and parts[main_index])):
            continue
        names.append(_find_merged_name(header_rows[depth:], position))
    names = [text for text in dict.fromkeys(names) if text and text not in parts[main_index:]]
    return _join_header_cells(sorted(names, key=_is_unit_text))


def _build_column(
    header_rows: list[list[str]], main_index: int, position: int, cells: Cells
) -> RawColumn:
    parts = [row[position] for row in header_rows]
    lines = tuple(filter(None, parts))
    name = _join_header_cells(parts[main_index:])
    group = _find_group_name(header_rows, main_index, position)
    meaning = parse_grouped_header(group, name)
    if not meaning.roles and not meaning.unit and len(lines) > 1:
        # A second line may describe the first, or translate it.
        line_meanings = map(parse_header, lines[main_index:])
        meaning = next((match for match in line_meanings if match.roles), meaning)
    ungrouped = parse_header(name)
    if group and parse_unit_cell(group):
        header = _join_header_cells([name, group])
    elif not name or (meaning.roles, meaning.unit) != (ungrouped.roles, ungrouped.unit):
        header = f"{group} {name}".strip()
    else:
        header = name
    return RawColumn(header, position, meaning, cells, lines, group)


def _deduplicate_headers(columns: list[RawColumn]) -> list[RawColumn]:
    """Append the column's letter, as in "PPV @C", to each empty or repeated header."""
    counts = Counter(column.header for column in columns)
    return [
        column
        if column.header and counts[column.header] == 1
        else replace(
            column, header=f"{column.header} @{format_column_letter(column.position)}".strip()
        )
        for column in columns
    ]


def _find_malformed_rows(grid: Grid, header_rows: slice) -> dict[int, str]:
    """Return the malformed data rows, such as one that an unquoted decimal comma made too long."""
    first_row = grid.top + header_rows.stop + 1
    malformed_rows = {}
    if header_widths := grid.widths[header_rows]:
        extra_cells = grid.cells[header_rows.stop :, max(header_widths) :]
        reason = "has more cells than the header, so its values may be in the wrong columns"
        for index in np.flatnonzero((extra_cells != "").any(axis=1)).tolist():
            if any(map(is_number, extra_cells[index])):
                malformed_rows[first_row + index] = reason
    last_row = grid.top + len(grid.cells)
    return malformed_rows | {
        row: reason for row, reason in grid.malformed_rows.items() if first_row <= row <= last_row
    }


def _is_labelled_detail(texts: list[str], columns: list[RawColumn]) -> bool:
    """Return whether a row is a label and its value, and not a monitor and its reading."""
    filled = list(filter(None, texts))
    if len(filled) != 2 or re.search(r"\d", filled[0]):
        return False
    has_monitor = any(
        column.meaning.roles == ("monitor",) and texts[column.position] for column in columns
    )
    return not has_monitor or len(columns) > 3 or bool(parse_header(filled[0]).roles)


def _is_record_row(texts: list[str], columns: list[RawColumn]) -> bool:
    """Return whether a row above the header is a record, and no title or labelled detail."""
    filled = list(filter(None, texts))
    if len(filled) < 2 or filled[0].startswith("#") or any(text.endswith(":") for text in filled):
        return False
    id_shapes = [re.sub(r"\d+", "9", text) for text in _get_texts(columns[0].cells[:1])]
    has_id = re.search(r"\d", texts[0]) and re.sub(r"\d+", "9", texts[0]) in id_shapes
    if has_id and any(map(is_number, filled[1:])):
        return True
    if _is_labelled_detail(texts, columns):
        return False
    return any(
        column.role.startswith(("ppv", "air", "distance", "monitor_"))
        and is_number(texts[column.position])
        for column in columns
    )


def _expand_header(head: Cells, main_index: int) -> tuple[slice, list[str]]:
    """Return the range of the header's rows, and each column's text from ``main_index`` down."""
    names = _get_texts(head[main_index])
    end = main_index + 1
    max_end = min(len(head), main_index + _MAX_HEADER_ROWS)
    while end < max_end and _is_header_continuation(names, head[end]):
        pairs = zip(names, _get_texts(head[end]), strict=True)
        names = [_join_header_cells(list(pair)) for pair in pairs]
        end += 1
    start = main_index
    min_start = max(main_index - _MAX_HEADER_ROWS + 1, 0)
    while start > min_start and _is_group_row(head[start - 1], names):
        start -= 1
    return slice(start, end), names


def _build_headed_table(grid: Grid, user_columns: Mapping[str, str]) -> RawTable | None:
    head = grid.cells[:MAX_SEARCH_ROWS]
    main_index = _find_main_header_row(head, set(map(normalize_text, user_columns.values())))
    if main_index is None:
        return None
    span, names = _expand_header(head, main_index)
    header_rows = [_get_texts(row) for row in head[span]]
    columns = [
        _build_column(header_rows, main_index - span.start, position, cells)
        for position, cells in enumerate(grid.cells[span.stop :].T)
        if names[position] or (cells != "").any()
    ]
    rows_above = dict(enumerate(head[: span.start], start=grid.top + 1))
    titles = {number: " ".join(get_distinct_texts(row)) for number, row in rows_above.items()}
    row_numbers = np.arange(len(grid.cells)) + grid.top + 1
    table = RawTable(
        _deduplicate_headers(
            [replace(column, position=column.position + grid.left) for column in columns]
        ),
        row_numbers[span.stop :],
        grid.sheet,
        grid.delimiter,
        malformed_rows=_find_malformed_rows(grid, span),
        titles={number: title for number, title in titles.items() if title},
        notes=grid.notes,
    )
    if record_rows := tuple(
        number for number, row in rows_above.items() if _is_record_row(_get_texts(row), columns)
    ):
        reason = f"{format_rows(record_rows)}, above the header, could hold records."
        region = UnparsedRegion(
            "rows-above-header", f"{reason} Move the header up.", rows=record_rows
        )
        table = table.with_unparsed(region)
    if grid.top + span.stop > 1:
        note = Diagnostic("header-rows", f"The header is in {format_rows(row_numbers[span])}.")
        table = table.with_notes(note)
    return table


def _has_inner_header(column: RawColumn) -> bool:
    """Return whether a cell with no digits names a role, directly above a cell with digits."""
    return any(
        not re.search(r"\d", upper) and re.search(r"\d", lower) and parse_header(upper).roles
        for upper, lower in pairwise(_get_texts(column.cells[:50]))
    )


def _build_headerless_table(grid: Grid, user_columns: Mapping[str, str]) -> RawTable | None:
    """Return a table in which every row is a record, or None if ``grid`` may have a header.

    ``user_columns`` must all be letters or numbers (``@C``, ``@3``). Each column's header becomes
    its letter. The first filled row must have a number in one of the numeric roles' columns.
    """
    references = {role: name.strip().upper() for role, name in user_columns.items() if name.strip()}
    if not references or not all(name.startswith("@") for name in references.values()):
        return None
    is_filled = grid.cells != ""
    if not is_filled.any():
        return None
    start = int(is_filled.any(axis=1).argmax())
    columns = [
        RawColumn(f"@{format_column_letter(position)}", position, HeaderMatch(), cells)
        for position, cells in enumerate(grid.cells[start:].T, start=grid.left)
    ]
    numeric_references = {name for role, name in references.items() if is_numeric(role)}
    starts_with_number = any(
        is_number(column.cells[0])
        for column in columns
        if numeric_references & {column.header, f"@{column.position + 1}"}
    )
    if not starts_with_number or any(map(_has_inner_header, columns)):
        return None
    rows = np.arange(start, len(grid.cells)) + grid.top + 1
    malformed_rows: dict[int, str] = {}
    if grid.widths:
        modal_width = Counter(filter(None, grid.widths)).most_common(1)[0][0]
        reason = "has more cells than the other rows, so its values may be in the wrong columns"
        is_too_wide = is_filled[start:, modal_width:].any(axis=1)
        malformed_rows = dict.fromkeys(rows[is_too_wide].tolist(), reason)
    table = RawTable(
        columns, rows, grid.sheet, grid.delimiter, malformed_rows=malformed_rows, notes=grid.notes
    )
    note = Diagnostic("headerless-table", f"There is no header: row {rows[0]} is the first record.")
    return table.with_notes(note)


def build_raw_table(block: Grid, user_columns: Mapping[str, str]) -> RawTable | None:
    """Return the columns under the header of ``block``, or None if it has no header.

    ``user_columns`` is the option ``columns``. If it names columns by letter, no header is needed.
    """
    return _build_headerless_table(block, user_columns) or _build_headed_table(block, user_columns)


def _convert_series_to_cells(series: pd.Series) -> Cells:
    if isinstance(series.dtype, pd.DatetimeTZDtype):
        series = series.dt.tz_localize(None)
    if isinstance(series.dtype, np.dtype):
        return series.to_numpy()
    if series.dtype.kind in "fiu":
        return series.to_numpy(float, na_value=np.nan)
    return series.astype(object).to_numpy(na_value="")


def convert_frame_to_table(frame: pd.DataFrame) -> RawTable:
    """Return a DataFrame's columns as they are. Its first row is row 2, as if it were saved."""
    columns = []
    for position, (label, series) in enumerate(frame.items()):
        lines = map(get_cell_text, label if isinstance(label, tuple) else [label])
        header = _join_header_cells([line for line in lines if not line.startswith("Unnamed: ")])
        cells = _convert_series_to_cells(series)
        columns.append(RawColumn(header, position, parse_header(header), cells))
    return RawTable(_deduplicate_headers(columns), np.arange(2, len(frame) + 2))
