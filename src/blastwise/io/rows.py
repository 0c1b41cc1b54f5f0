"""Dropping the rows that are not data, after taking their units, limits and notes."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import compress

import numpy as np
import pandas as pd

from blastwise.arrays import Flags
from blastwise.diagnostics import Diagnostic, Message, OptionHint
from blastwise.io.headers import parse_header, parse_unit_cell
from blastwise.io.keywords import DITTO, LIMIT_TERMS, tokenize_text
from blastwise.io.parsers.cells import is_missing, quote_cell
from blastwise.io.parsers.numbers import DecimalMarks, is_number, read_numbers
from blastwise.io.parsers.remarks import find_level_outcomes, find_vibration_units
from blastwise.io.parsers.row_status import (
    find_statistics,
    has_limit_keyword,
    has_period,
    parse_statistic_label,
)
from blastwise.io.row_kinds import RowClassifier, RowKind, find_column_outcomes
from blastwise.io.stages import RawColumn, RawTable
from blastwise.io.summaries import can_be_reading, is_labelled_statistic
from blastwise.io.table_options import TableOptions
from blastwise.quantities import PPV, Outcome
from blastwise.records.table import VELOCITIES, UnparsedRegion, format_rows, mask_rows_in_spans

_UNIT_PHRASE = re.compile(r"(?=(?:\b(?:in|en|em|units?:?) +|\()([^\s,;()]+))", re.IGNORECASE)
_TITLE_UNITS = {
    **dict.fromkeys(VELOCITIES, ("mm/s", "cm/s", "in/s")),
    "distance": ("m", "ft"),
    "charge": ("kg", "lb"),
}
"""The units that a title can give to the columns of each role."""
_DISTANCE_PHRASE = re.compile(
    r"\bat \d[\d.,]* ?(?:m|ft)\b|\d ?(?:m|ft) (?:away|from)\b", re.IGNORECASE
)
_GENERAL_STATEMENT = re.compile(r"\b(?:within|all|no|none)\b", re.IGNORECASE)
_NUMERIC_KINDS = {RowKind.SUMMARY, RowKind.SETTING, RowKind.LIMIT}
"""The kinds that a table which a program wrote does not have."""
_KEEPABLE_KINDS = _NUMERIC_KINDS | {RowKind.NOTE, RowKind.NUMBERING}
"""The kinds that ``keep_rows`` turns back into data."""


def drop_non_data_rows(
    table: RawTable, options: TableOptions, *, is_frame: bool = False
) -> RawTable:
    """Return ``table`` with only its data rows.

    The other rows are named in its notes. Their units go to the columns, their text to the
    footnotes, and any that could hold a reading or a limit to the unparsed regions.
    """
    table = _fill_ditto_marks(table)
    classifier = RowClassifier(table, options)
    marks = DecimalMarks(options.decimal, table.delimiter != ";")
    dropped = _select_dropped_rows(classifier, options, marks, is_frame)
    table = _apply_header_rows(table, classifier, dropped)
    table = table.with_notes(*_describe_dropped_rows(table, dropped))
    footnotes = {
        int(table.rows[index]): " ".join(filter(None, dict.fromkeys(classifier.get_texts(index))))
        for index in _select_kind(dropped, RowKind.NOTE)
    }
    table = _apply_title_units(replace(table, footnotes=footnotes))
    limits = {
        index: text
        for index in _select_kind(dropped, RowKind.LIMIT)
        if (text := _format_limit_row(table, classifier, index, options, marks))
    }
    limit_texts = {int(table.rows[index]): text for index, text in limits.items()}
    table = replace(table, footnotes=footnotes | limit_texts)
    if classifier.is_list:
        table = table.with_unparsed(*_find_unparsed_list_lines(table))
    for index, kind in dropped.items():
        if kind in (RowKind.SETTING, RowKind.LIMIT) and index not in limits:
            row = int(table.rows[index])
            label = quote_cell(classifier.get_texts(index)[0])
            reason = f"row {row}, {label}, is not read. Give these values in columns."
            table = table.with_unparsed(UnparsedRegion("unparsed-setting-row", reason, rows=(row,)))
    is_data = np.ones(len(table.rows), bool)
    is_data[list(dropped)] = False
    if (summaries := _select_kind(dropped, RowKind.SUMMARY)) and is_data.any():
        regions = _find_unsupported_summaries(table, classifier, summaries, is_data, marks)
        table = table.with_unparsed(*regions)
    return table.take_rows(np.flatnonzero(is_data))


def _select_kind(kinds: dict[int, RowKind], kind: RowKind) -> list[int]:
    return [index for index in kinds if kinds[index] is kind]


def _fill_ditto_marks(table: RawTable) -> RawTable:
    columns = []
    notes = []
    for column in table.columns:
        if column.cells.dtype == object:
            is_ditto = pd.Series(column.cells, dtype=object).isin(DITTO).to_numpy()
            if is_ditto.any():
                indices = np.maximum.accumulate(np.where(is_ditto, 0, np.arange(len(is_ditto))))
                column = replace(column, cells=column.cells[indices])
                text = f"In {column.header!r}, a ditto mark repeats the cell above."
                notes.append(Diagnostic("ditto-marks", text))
        columns.append(column)
    return replace(table, columns=columns).with_notes(*notes)


def _select_dropped_rows(
    classifier: RowClassifier, options: TableOptions, marks: DecimalMarks, is_frame: bool
) -> dict[int, RowKind]:
    """Return the kind of each row to drop, by index: the non-data rows that nothing keeps."""
    kinds = classifier.classify_rows(is_frame=is_frame)
    is_kept = mask_rows_in_spans(classifier.table.rows, options.keep_rows)
    if classifier.is_list and is_frame:
        # The answers for a frame must line up with its index.
        is_kept[:] = True
    elif classifier.is_list:
        summaries = _select_kind(kinds, RowKind.SUMMARY)
        is_kept[_find_false_summaries(classifier, summaries, marks)] = True
    return {
        index: kind
        for index, kind in kinds.items()
        if not (is_kept[index] and kind in _KEEPABLE_KINDS)
        and not (is_frame and kind is RowKind.BLANK)
        and not (options.data_only and kind in _NUMERIC_KINDS)
    }


def _find_false_summaries(
    classifier: RowClassifier, indices: list[int], marks: DecimalMarks
) -> list[int]:
    """Return the rows, such as a receptor called Range, whose numbers contradict their label."""
    numeric_cells = list(compress(classifier.cells, classifier.is_numeric))
    if not indices or not numeric_cells:
        return indices
    values = np.column_stack(
        [read_numbers(cells, "", marks).parsed.values for cells in numeric_cells]
    )
    data = values.copy()
    data[indices] = np.nan
    false_summaries = []
    for index in indices:
        texts = classifier.get_texts(index)
        if any(map(parse_statistic_label, compress(texts, classifier.is_numeric))):
            continue
        if not is_labelled_statistic(find_statistics(" ".join(texts)), values[index], data[:index]):
            false_summaries.append(index)
    return false_summaries


def _describe_dropped_rows(table: RawTable, dropped: dict[int, RowKind]) -> list[Diagnostic]:
    rows_by_kind = defaultdict(list)
    for index, kind in sorted(dropped.items()):
        if kind is not RowKind.BLANK:
            rows_by_kind[kind].append(table.rows[index])
    return [
        Diagnostic(
            "non-data-rows", f"Not data ({kind}): {format_rows(rows)}.", is_ignored_input=True
        )
        for kind, rows in rows_by_kind.items()
    ]


def _apply_unit(column: RawColumn, unit: str | None) -> RawColumn:
    """Return ``column`` with ``unit``, which may change its role, unless it already has one."""
    if not unit or column.meaning.unit:
        return column
    name = column.header.rsplit(" @", 1)[0]
    meaning = parse_header(f"{name} ({unit})")
    return replace(column, meaning=meaning if meaning.unit else replace(column.meaning, unit=unit))


def _apply_header_rows(
    table: RawTable, classifier: RowClassifier, dropped: dict[int, RowKind]
) -> RawTable:
    """Apply rows of units. Below other units or another header, every row is malformed."""
    columns = table.columns
    malformed_rows = dict(table.malformed_rows)
    for index, kind in sorted(dropped.items()):
        is_conflict = kind is RowKind.OTHER_HEADER
        if kind is RowKind.UNITS:
            units = list(map(parse_unit_cell, classifier.get_texts(index)))
            columns = list(map(_apply_unit, columns, units, strict=True))
            pairs = zip(columns, units, strict=True)
            is_conflict = any(column.meaning.unit != unit for column, unit in pairs if unit)
        if is_conflict:
            reason = f"lies under other headers or units, in row {table.rows[index]}; read it apart"
            malformed_rows |= dict.fromkeys(table.rows[index + 1 :].tolist(), reason)
    return replace(table, columns=columns, malformed_rows=malformed_rows)


def _find_title_units(lines: dict[int, str]) -> dict[str | None, int]:
    """Return the row of each unit that a line states. A limit's unit is not the readings'."""
    rows_by_unit: dict[str | None, int] = {}
    for row, text in lines.items():
        if LIMIT_TERMS.isdisjoint(tokenize_text(text)):
            units = [parse_unit_cell(word.rstrip(".")) for word in _UNIT_PHRASE.findall(text[:500])]
            rows_by_unit |= dict.fromkeys([*units, *find_vibration_units(text)], row)
    return rows_by_unit


def _apply_title_units(table: RawTable) -> RawTable:
    """Give the columns without a unit the one that a line states, as in "PPV in in/s"."""
    if any("unit" in tokenize_text(column.title) for column in table.columns):
        return table
    rows_by_unit = _find_title_units(table.lines)
    header_units = {column.meaning.unit for column in table.columns}
    columns = list(table.columns)
    for index, column in enumerate(table.columns):
        units = [unit for unit in _TITLE_UNITS.get(column.role, ()) if unit in rows_by_unit]
        if len(units) != 1:
            continue
        (unit,) = units
        if not (column.meaning.unit or column.meaning.unparsed_text):
            columns[index] = _apply_unit(column, unit)
            text = f"{column.header!r} is read in {unit}, as a title or a note says."
            table = table.with_notes(Diagnostic("unit-from-title", text))
        elif column.role in VELOCITIES and column.meaning.unit and unit not in header_units:
            row = rows_by_unit[unit]
            reason = f"row {row} says {unit}, and the PPV's header has another unit. Correct one."
            table = table.with_unparsed(
                UnparsedRegion("conflicting-title-unit", reason, (PPV,), rows=(row,))
            )
    return replace(table, columns=columns)


def _format_limit_cell(
    text: str, role: str, column: RawColumn, options: TableOptions, marks: DecimalMarks
) -> str | None:
    """Return a cell as "limit 5 mm/s", or None if it has no level or no known unit."""
    numbers = read_numbers(np.array([text], object), "", marks)
    unit = next((unit for unit, _ in numbers.units), None) or options.unit.get(role)
    unit = unit or column.meaning.unit or options.get_system_unit(role)
    value = numbers.parsed.values[0]
    return None if unit is None or np.isnan(value) else f"limit {value:g} {unit}"


def _format_limit_row(
    table: RawTable,
    classifier: RowClassifier,
    index: int,
    options: TableOptions,
    marks: DecimalMarks,
) -> str | None:
    """Return the row of limits at ``index`` as the text of a note.

    Return None if a level or its unit is unknown, or if the columns of one outcome differ.
    """
    texts = classifier.get_texts(index)
    clauses: dict[Outcome, str] = {}
    for column, role, outcomes, text in zip(
        table.columns, classifier.roles, classifier.outcomes, texts, strict=True
    ):
        if not outcomes or is_missing(text) or has_limit_keyword(text):
            continue
        clause = _format_limit_cell(text, role or outcomes[0].role, column, options, marks)
        if clause is None or clauses.setdefault(outcomes[0], clause) != clause:
            return None
    label = " ".join(text for text in texts if text and not is_number(text))
    if clauses:
        return f"{label}: " + "; ".join(clauses.values())
    return label if classifier.has_only_levels(index) else None


def _find_unparsed_list_lines(table: RawTable) -> Iterator[UnparsedRegion]:
    """Yield the lines around a list that could place a receptor or give a level."""
    if "charge" not in table.roles:
        for row, text in table.footnotes.items():
            if _DISTANCE_PHRASE.search(text) and not _GENERAL_STATEMENT.search(text):
                reason = f"row {row} is not read, and could place a receptor: {quote_cell(text)}."
                yield UnparsedRegion(
                    "unparsed-receptor-line", f"{reason} Put it in the table.", rows=(row,)
                )
    for row, text in table.lines.items():
        if outcomes := find_level_outcomes(text):
            reason = f"row {row} is not read, and gives a level: {quote_cell(text)}."
            yield UnparsedRegion(
                "unparsed-level-line",
                f"{reason} Put it in the table.",
                outcomes,
                rows=(row,),
                is_title_or_note=True,
            )


def _find_unsupported_summaries(
    table: RawTable,
    classifier: RowClassifier,
    summaries: list[int],
    is_data: Flags,
    marks: DecimalMarks,
) -> Iterator[UnparsedRegion]:
    """Yield the rows labelled as summaries that have a level which the data rows do not give."""
    for column in table.columns:
        if not (outcomes := find_column_outcomes(column, column.role)):
            continue
        values = read_numbers(column.cells, "", marks).parsed.values
        data = np.where(is_data, values, np.nan)
        for index in summaries:
            texts = classifier.get_texts(index)
            line = " ".join(texts)
            # A period's statistics may be above its readings.
            readings = data if has_period(line) else data[:index]
            labels = find_statistics(line)
            if can_be_reading(labels, values[index], readings, is_row_complete=all(texts)):
                row = int(table.rows[index])
                reason = Message(
                    t"row {row} is labelled as a summary, but its {column.header!r} does not "
                    t"follow from the rows above. If it is a reading, add "
                    t"{OptionHint('keep_rows', str(row))}."
                )
                yield UnparsedRegion("unsupported-summary", reason, outcomes, rows=(row,))
