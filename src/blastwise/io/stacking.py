"""Concatenating the tables of several files, sheets or blocks."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from blastwise.diagnostics import Diagnostic, Message, OptionHint, add_prefix
from blastwise.io.parsers.cells import read_categories, read_labels
from blastwise.io.parsers.numbers import DecimalMarks
from blastwise.io.roles import LIMITS
from blastwise.io.stages import ParsedTable, check_shape
from blastwise.io.table_options import OptionUsage
from blastwise.quantities import QUANTITIES
from blastwise.records.table import (
    Annotation,
    Cells,
    Field,
    Section,
    UnparsedRegion,
    convert_field_values,
)


@dataclass(frozen=True)
class Part:
    """One of the tables to stack. ``sheet`` is None if its file has no other table."""

    file: str
    sheet: str | None
    name: str
    table: ParsedTable


@dataclass(frozen=True)
class _Offsets:
    """What to add to a part's index labels, to its row numbers and to its zero-based indices."""

    label: int = 0
    row: int = 0
    index: int = 0


def convert_any_values(field: Field, unit: str | None) -> Cells | None:
    """Return a field's values in ``unit``, or None. Text must have that unit already."""
    if field.values.dtype != float:
        return field.values if field.unit == unit else None
    return field.values if field.absent.all() else convert_field_values(field, unit)


def stack_tables(parts: list[Part]) -> ParsedTable:
    """Return one table in the first part's units, with row numbers that run on across sheets."""
    if len(parts) == 1:
        return parts[0].table
    headers = {header for part in parts for header in part.table.raw.columns}
    check_shape("The input", sum(len(part.table.raw) for part in parts), len(headers))
    stacked = _concatenate_tables(_relocate_parts(parts))
    stacked, parts = _reconcile_ppv_quantities(stacked, parts)
    for role in dict.fromkeys(role for part in parts for role in part.table.fields):
        if role not in stacked.ambiguities:
            stacked = _add_stacked_field(stacked, role, parts)
    return stacked


# Rows: their labels, their numbers, and the diagnostics that refer to them.


def _get_last_row_number(table: ParsedTable) -> int:
    """Return the highest row number of ``table``, including the notes below it."""
    texts: list[UnparsedRegion | Annotation] = [*table.unparsed, *table.annotations]
    return max([int(table.row_numbers.max()), *(row for text in texts for row in text.rows)])


def _relocate_parts(parts: list[Part]) -> list[ParsedTable]:
    """Return the parts' tables, renumbered so that each follows the last.

    The tables of one sheet keep its row numbers, and so share a row offset.
    """
    file_count = len({part.file for part in parts})
    sheet_count = len({(part.file, part.sheet) for part in parts})
    tables = []
    offsets = _Offsets()
    last_label = last_row = 0
    previous_sheet = None
    for part in parts:
        file_name = part.file if file_count > 1 else ""
        sheet_name = ", ".join(filter(None, (file_name, part.sheet))) or None
        notes = []
        if (part.file, part.sheet) != previous_sheet:
            offsets = replace(offsets, label=max(last_label, last_row), row=last_row)
            if last_row:
                text = f"{sheet_name}: its row numbers are raised by {last_row}."
                notes.append(Diagnostic("renumbered-rows", text))
        elif part.table.raw.index[0] + offsets.label <= last_label:
            # A table beside the last one has the same row numbers.
            offsets = replace(offsets, label=last_label)
        table = _relocate_part(part, offsets, file_name, sheet_name)
        if sheet_count > file_count and "Sheet" not in table.raw.columns:
            table.raw.insert(0, "Sheet", part.sheet or "")
        if file_name and "File" not in table.raw.columns:
            table.raw.insert(0, "File", file_name)
        tables.append(replace(table, notes=[*notes, *table.notes]))
        previous_sheet = (part.file, part.sheet)
        last_label = int(table.raw.index[-1])
        last_row = max(last_row, _get_last_row_number(table))
        offsets = replace(offsets, index=offsets.index + len(table.raw))
    return tables


def _relocate_annotation(
    annotation: Annotation, offsets: _Offsets, part_name: str, file_name: str
) -> Annotation:
    limit = annotation.limit
    # A text with no position in the part is from a skipped sheet of its file.
    prefix = part_name if annotation.column or annotation.rows or limit else file_name
    return replace(
        annotation,
        location=", ".join(filter(None, (prefix, annotation.location))),
        rows=tuple(row + offsets.row for row in annotation.rows),
        limit=limit and replace(limit, indices=limit.indices + offsets.index),
    )


def _relocate_part(
    part: Part, offsets: _Offsets, file_name: str, sheet_name: str | None
) -> ParsedTable:
    """Return the part's table with ``offsets`` added, and its diagnostics naming their origin."""
    table = part.table
    regions = []
    for region in table.unparsed:
        prefix = part.name if region.column or region.rows else file_name
        regions.append(region.relocate(prefix, offsets.row) if prefix else region)
    sections = tuple(
        Section(
            max(section.first_row, int(table.raw.index[0])) + offsets.label,
            section.name if len(table.sections) > 1 else sheet_name,
            offsets.row,
        )
        for section in table.sections
    )
    return replace(
        table,
        raw=table.raw.set_axis(table.raw.index + offsets.label),
        sheet_rows=table.row_numbers + offsets.row,
        sections=sections,
        ambiguities={
            role: replace(problem, row=problem.row + offsets.row, sheet=sheet_name)
            for role, problem in table.ambiguities.items()
        },
        malformed_rows=_shift_keys(table.malformed_rows, offsets.label),
        events=_shift_keys(table.events, offsets.label),
        notes=[add_prefix(f"{part.name}: ", note) for note in table.notes],
        unparsed=regions,
        annotations=[
            _relocate_annotation(annotation, offsets, part.name, file_name)
            for annotation in table.annotations
        ],
    )


def _shift_keys[V](values: dict[int, V], offset: int) -> dict[int, V]:
    return {key + offset: value for key, value in values.items()}


def _concatenate_tables(tables: list[ParsedTable]) -> ParsedTable:
    """Return the cells and the diagnostics of relocated ``tables``, without fields."""
    raw = pd.concat([table.raw for table in tables])
    row_numbers = np.concatenate([table.row_numbers for table in tables])
    marks = DecimalMarks(
        tables[0].marks.stated,
        all(table.marks.point_is_usual for table in tables),
        [cells for table in tables for cells in table.marks.samples],
    )
    sheet_rows = row_numbers if (row_numbers != raw.index).any() else None
    stacked = ParsedTable(
        raw, sheet_rows=sheet_rows, sections=(), marks=marks, header_units={}, usage=OptionUsage()
    )
    for table in tables:
        for role, problem in table.ambiguities.items():
            stacked.ambiguities.setdefault(role, problem)
        stacked.sections += table.sections
        stacked.malformed_rows |= table.malformed_rows
        stacked.events |= table.events
        stacked.notes += table.notes
        stacked.unparsed += table.unparsed
        stacked.annotations += table.annotations
        stacked.header_units |= table.header_units
        stacked.usage |= table.usage
        stacked.pending_lines += table.pending_lines
    return stacked


# Fields: one column, in one unit, for each role.


def _reconcile_ppv_quantities(
    stacked: ParsedTable, parts: list[Part]
) -> tuple[ParsedTable, list[Part]]:
    """Return ``stacked`` with its ``ppv_quantity``, and the parts with one quantity in each role.

    If the parts have both quantities, ``ppv`` keeps the vector sums and ``ppv_component`` takes the
    other values, including those of unstated quantity, which may be components.
    """
    with_ppv = [part for part in parts if "ppv" in part.table.fields]
    names = {part.table.ppv_quantity: part.name for part in with_ppv}
    if len(names) < 2:
        return replace(stacked, ppv_quantity=next(iter(names), None)), parts
    if not names.keys() >= {"vector", "component"}:
        text = f"{names[None]} does not say what its PPV is, so none is sure."
        return stacked.with_notes(Diagnostic("unstated-ppv-quantity", text)), parts
    fields = [part.table.fields["ppv"] for part in with_ppv]
    if len({field.unit is None for field in fields if not field.absent.all()}) > 1:
        # Stacking these as one role reports the missing unit.
        return stacked, parts
    note = Diagnostic(
        "mixed-ppv-quantities",
        f"PPV is the vector sum in {names['vector']} and the peak component in "
        f"{names['component']}. Each reading keeps its own quantity.",
    )
    stacked = replace(stacked, ppv_quantity="vector").with_notes(note)
    return stacked, list(map(_move_ppv_to_component, parts))


def _move_ppv_to_component(part: Part) -> Part:
    table = part.table
    if "ppv" not in table.fields or table.ppv_quantity == "vector":
        return part
    return replace(
        part, table=table.without_field("ppv").with_field("ppv_component", table.fields["ppv"])
    )


def _convert_segment(role: str, field: Field, unit: str | None) -> Field | None:
    """Return one part's ``field`` for a stacked column in ``unit``, or None if it cannot be."""
    if role in LIMITS and field.unit and field.unit != unit:
        # A limit is text, so each bare number can carry its own unit.
        texts = pd.Series(field.values).str.replace(r"^([\d.]+)$", rf"\1 {field.unit}", regex=True)
        return replace(field, values=np.where(field.absent, field.values, texts))
    values = convert_any_values(field, unit)
    return None if values is None else replace(field, values=values)


def _concatenate_segments(role: str, first: Field, segments: list[Field]) -> Field:
    values = np.concatenate([segment.values for segment in segments])
    if QUANTITIES[role].kind == "label":
        values = read_labels(values)
    elif QUANTITIES[role].category:
        values = read_categories(values)
    month_first = None
    if any(segment.month_first is not None for segment in segments):
        month_first = np.concatenate(
            [field.values if field.month_first is None else field.month_first for field in segments]
        )
    censoring = np.concatenate([segment.censoring for segment in segments])
    faults = np.concatenate([segment.faults for segment in segments])
    return Field(first.header, first.unit, values, censoring, faults, month_first)


def _add_stacked_field(stacked: ParsedTable, role: str, parts: list[Part]) -> ParsedTable:
    """Add the field of ``role``, with the header and unit of the first part that has values."""
    with_role = [part for part in parts if role in part.table.fields]
    first_part = min(with_role, key=lambda part: part.table.fields[role].absent.all())
    first = first_part.table.fields[role]
    segments = []
    own_headers = []
    for part in parts:
        row_count = len(part.table.raw)
        field = part.table.fields.get(role) or first.take(np.full(row_count, -1))
        if (segment := _convert_segment(role, field, first.unit)) is None:
            reason = Message(
                t"{first_part.name} gives {role} in {first.unit or 'no stated unit'} and "
                t"{part.name} in {field.unit or 'no stated unit'}. Add "
                t"{OptionHint('units', 'metric')} or {OptionHint('units', 'us')}, or write the "
                t"unit in each header."
            )
            return stacked.with_ambiguity(role, field.header, reason)
        segments.append(segment)
        uniform_headers = np.full(row_count, field.header, object)
        own_headers.append(part.table.own_headers.get(field.header, uniform_headers))
    if ((headers := np.concatenate(own_headers)) != first.header).any():
        stacked = replace(stacked, own_headers=stacked.own_headers | {first.header: headers})
    return stacked.with_field(role, _concatenate_segments(role, first, segments))
