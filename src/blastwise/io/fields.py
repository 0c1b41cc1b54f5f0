"""From a `RawTable` to a `ParsedTable`: mapping columns to roles, and parsing each role's field."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from blastwise.arrays import Flags, Integers
from blastwise.diagnostics import Diagnostic, OptionHint
from blastwise.errors import RecordsError
from blastwise.io import timestamps
from blastwise.io.amounts import AmountContext, add_amount_field
from blastwise.io.annotations import add_annotations
from blastwise.io.headers import is_unit_compatible, is_vector_sum
from blastwise.io.parsers.cells import (
    NO,
    YES,
    get_cell_text,
    read_categories,
    read_labels,
    sample_cells,
)
from blastwise.io.parsers.dates import read_utc_offsets
from blastwise.io.parsers.degrees import read_angles
from blastwise.io.parsers.numbers import DecimalMarks, read_numbers
from blastwise.io.roles import assign_roles, is_numeric
from blastwise.io.stages import ColumnMapping, ParsedTable, RawColumn, RawTable
from blastwise.io.summaries import drop_unlabelled_summaries
from blastwise.io.table_options import OptionUsage, TableOptions, describe_ignored
from blastwise.io.unparsed import add_unparsed_columns, find_ignored_columns
from blastwise.quantities import AIRBLAST, QUANTITIES, format_role_label, read_amount, split_amount
from blastwise.records.derivation import add_peak_component, reject_impossible
from blastwise.records.table import (
    BELOW_TRIGGER,
    COMPONENTS,
    VELOCITIES,
    Field,
    Section,
    Table,
    convert_field_values,
)


def parse_table(raw: RawTable, options: TableOptions, *, is_from_file: bool) -> ParsedTable:
    """Return ``raw`` with a field for each role, and the annotations of the text around it."""
    mapping = map_columns(raw, options)
    table = _parse_fields(raw, mapping, options)
    if is_from_file and not options.data_only:
        table = drop_unlabelled_summaries(table, options.keep_rows)
    table = _select_ppv(fill_trigger_levels(table, options.trigger), options)
    return add_annotations(table, raw, mapping.columns)


def map_columns(raw: RawTable, options: TableOptions) -> ColumnMapping:
    """Return the role of each column, from its header, the other columns and ``options``."""
    samples = [
        sample_cells(column.cells)
        for column in raw.columns
        if all(map(is_numeric, column.meaning.roles))
    ]
    marks = DecimalMarks(options.decimal, raw.delimiter != ";", samples)
    ignored, usage = find_ignored_columns(raw.columns, options)
    columns = [column for column in raw.columns if column not in ignored]
    columns = timestamps.assign_time_zone_roles(columns)
    assignment = assign_roles(columns, options.columns, marks)
    mapped_headers = {column.header for column in assignment.sources.values()}
    unmapped = [
        column
        for column in columns
        if column.header not in mapped_headers
        and assignment.ambiguities.keys().isdisjoint(column.meaning.roles)
    ]
    notes = [describe_ignored(f"Column {column.header!r}") for column in ignored]
    return ColumnMapping(
        columns,
        by_role=assignment.sources,
        ambiguities=assignment.ambiguities,
        unmapped=unmapped,
        marks=marks,
        notes=[*notes, *assignment.notes],
        usage=usage | OptionUsage(mapped_roles=frozenset(assignment.explicit_roles)),
    )


def _create_empty_table(raw: RawTable, mapping: ColumnMapping) -> ParsedTable:
    """Return a table that has the user's cells and the mapping's findings, but no fields yet."""
    index = pd.Index(raw.rows, name="row")
    cells = {
        column.header: pd.Series(column.cells, index, column.cells.dtype) for column in raw.columns
    }
    table = ParsedTable(
        pd.DataFrame(cells, index, copy=False),
        malformed_rows=raw.malformed_rows,
        sections=(Section(name=raw.sheet),),
        sheet_rows=raw.sheet_rows,
        own_headers={column.header: column.own for column in raw.columns if column.own is not None},
        notes=raw.notes + mapping.notes,
        unparsed=raw.unparsed,
        marks=mapping.marks,
        header_units={column.header: column.meaning.unit for column in raw.columns},
        usage=mapping.usage,
    )
    for role, (header, reason) in mapping.ambiguities.items():
        table = table.with_ambiguity(role, header, reason)
    return table


def _parse_unitless_column(role: str, column: RawColumn) -> Field | None:
    """Return the field of a role that is not an amount, or None for an amount."""
    if role == "utc_offset":
        return read_utc_offsets(column.cells, column.header)
    if role.endswith(("_latitude", "_longitude")):
        return read_angles(column.cells, column.header)
    if QUANTITIES[role].category:
        categories = read_categories(column.cells, yes_or_no=role == "presplit")
        return Field.of(column.header, None, categories)
    if QUANTITIES[role].kind == "label":
        return Field.of(column.header, None, read_labels(column.cells))
    return None


def _parse_fields(raw: RawTable, mapping: ColumnMapping, options: TableOptions) -> ParsedTable:
    table = _create_empty_table(raw, mapping)
    context = AmountContext(mapping.columns, list(raw.lines.values()), options)
    offsets = {}
    for role, column in sorted(mapping.by_role.items(), key=lambda item: item[1].position):
        if role in ("date", "time"):
            table, offsets[role] = timestamps.add_timestamp_field(
                table, role, column, options.date_order
            )
        elif field := _parse_unitless_column(role, column):
            table = table.with_field(role, field)
        else:
            table = add_amount_field(table, role, column, context)
    if column_of_ppv := mapping.by_role.get("ppv"):
        table = replace(table, ppv_quantity=_resolve_ppv_quantity(column_of_ppv, options.quantity))
    has_implied_monitors = raw.sheet_rows is not None or raw.columns[0].is_implied
    table = add_unparsed_columns(
        table, mapping.unmapped, options, has_implied_monitors=has_implied_monitors
    )
    table, source_indices = _fill_merged_cells(table)
    for role in offsets.keys() & source_indices.keys():
        offsets[role] = offsets[role].take(source_indices[role])
    table = timestamps.combine_dates_with_times(_fill_presplit_blanks(table), mapping.unmapped)
    table = timestamps.resolve_utc_offsets(table, offsets, context.lines)
    if options.time_zone:
        table = timestamps.convert_to_local_time(table, options.time_zone)
    return table


# Empty cells that have an implied value.


def _get_blank_mask(table: Table, field: Field) -> Flags:
    is_blank = field.absent
    cells = table.raw[field.header].to_numpy()[is_blank]
    is_blank[is_blank] = [not get_cell_text(cell) for cell in cells]
    return is_blank


def _fill_merged_cells(table: ParsedTable) -> tuple[ParsedTable, dict[str, Integers]]:
    """Fill in a blast's own values where only its first row has them, as merged cells leave it.

    The second result has, for each filled role, the index of the row that each value came from.
    """
    key = table.fields.get("blast") or table.fields.get("date")
    charge = table.fields.get("charge")
    if key is None or charge is None or not charge.absent.any():
        return table, {}
    is_continuation = _get_blank_mask(table, key)
    if "blast" in table.fields:
        is_continuation[1:] |= key.values[1:] == key.values[:-1]
    is_continuation[0] = False
    # An occasional gap is a missing value. Merging leaves one in every continuation row.
    if is_continuation.sum() < 2 or not _get_blank_mask(table, charge)[is_continuation].all():
        return table, {}
    indices = np.maximum.accumulate(np.where(is_continuation, 0, np.arange(len(table.raw))))
    filled = {
        role: field.take(indices)
        for role, field in table.fields.items()
        if QUANTITIES[role].kind in ("design", "time") or role.startswith("blast")
        if _get_blank_mask(table, field)[is_continuation].all()
    }
    headers = ", ".join(repr(field.header) for field in filled.values())
    note = Diagnostic(
        "filled-blast-rows", f"Each blast's first row gives its other rows their {headers}."
    )
    table = replace(table, fields=table.fields | filled).with_notes(note)
    return table, dict.fromkeys(filled, indices)


def _fill_presplit_blanks(table: ParsedTable) -> ParsedTable:
    """Read a blank or a dash as no, if only the presplit blasts are marked."""
    field = table.fields.get("presplit")
    if not field or set(field.values[~field.absent]) != {YES}:
        return table
    is_blank = np.array([not get_cell_text(cell).strip("-–—") for cell in table.raw[field.header]])
    if not (is_unmarked := is_blank & field.absent).any():
        return table
    field = field.copy()
    field.values[is_unmarked] = NO
    text = f"{field.header!r} never says no, so its blanks are read as no."
    return table.with_field("presplit", field).with_notes(Diagnostic("blank-presplit", text))


def fill_trigger_levels(table: ParsedTable, trigger: float | str | None) -> ParsedTable:
    """Give readings such as ``N/T`` their level, from a column or else from ``trigger``."""
    for role in (*VELOCITIES, AIRBLAST.role):
        field = table.fields.get(role)
        if field is None or not (field.censoring == BELOW_TRIGGER).any():
            continue
        is_airblast = role == AIRBLAST.role
        candidates = []
        if column := table.fields.get("airblast_trigger" if is_airblast else "trigger"):
            converted = convert_field_values(column, field.unit) if column.unit else column.values
            if converted is not None:
                candidates.append(converted)
        if trigger is not None and not is_airblast:
            candidates.append(np.full(len(table.raw), read_amount(trigger, role, field.unit)))
        for levels in candidates:
            is_unknown = (field.censoring == BELOW_TRIGGER) & field.absent & (levels > 0)
            field = replace(field, values=np.where(is_unknown, levels, field.values))
        table = table.with_field(role, field)
    return table


# The PPV, and whether it is a vector sum or a peak component.


def _resolve_ppv_quantity(column: RawColumn, requested: str | None) -> str | None:
    roles = set(column.meaning.roles)
    if is_vector_sum(column.meaning.words):
        stated = "vector"
    elif "ppv" not in roles and roles & {"ppv_component", *COMPONENTS}:
        stated = "component"
    else:
        return requested
    if requested and requested != stated:
        raise RecordsError(
            "quantity-mismatch",
            t"{OptionHint('quantity', requested)} contradicts the header {column.header!r}. Leave "
            t"it out, or choose another column with {OptionHint('columns', 'HEADER', 'ppv')}.",
            field="quantity",
        )
    return stated


def _infer_ppv_quantity(table: ParsedTable) -> ParsedTable:
    """Mark an unspecified PPV as a component if it equals the largest of the three, to 0.5%."""
    if table.ppv_quantity or not table.fields.keys() >= set(COMPONENTS):
        return table
    ppv = table.fields["ppv"]
    largest = np.max([table.fields[role].values for role in COMPONENTS], axis=0)
    is_known = np.isfinite(largest + ppv.values)
    if not is_known.any() or not np.allclose(largest[is_known], ppv.values[is_known], rtol=0.005):
        return table
    note = Diagnostic("inferred-ppv-quantity", f"{ppv.header!r} equals the largest component.")
    return replace(table, ppv_quantity="component").with_notes(note)


def _select_ppv(table: ParsedTable, options: TableOptions) -> ParsedTable:
    """Give the role ``ppv`` to the peak component or the largest axis, if no column has it."""
    if "ppv" in table.ambiguities or options.columns.get("ppv") == "":
        return table
    if "ppv" in table.fields:
        return _infer_ppv_quantity(table)
    if component := table.fields.get("ppv_component"):
        table = table.without_field("ppv_component").with_field("ppv", component)
        table = replace(table, ppv_quantity="component")
    elif problem := table.ambiguities.get("ppv_component"):
        table = replace(table, ambiguities=table.ambiguities | {"ppv": problem})
    else:
        table = add_peak_component(table)
    if "ppv" in table.fields and options.quantity == "vector":
        raise RecordsError(
            "quantity-mismatch",
            t"These records hold peak components, and a vector sum cannot be made from them. "
            t"Leave out {OptionHint('quantity', 'vector')}.",
            field="quantity",
        )
    return table


# Inputs that no header names.


def _parse_constant(role: str, amount: float | str, options: TableOptions) -> Field:
    """Return a field with the one value ``amount``."""
    header = f"constant {role}"
    unit = None
    if QUANTITIES[role].category:
        categories = read_categories(np.array([amount], object), yes_or_no=role == "presplit")
        field = Field.of(header, None, categories)
    else:
        value, unit = split_amount(amount, role)
        default_unit = options.unit.get(role) or options.get_system_unit(role)
        field = Field.of(header, unit or default_unit, np.full(1, value))
        reject_impossible(role, field)
    if field.absent.any() or not is_unit_compatible(role, unit):
        raise RecordsError("invalid-input", f"{amount!r} cannot be the {role}.", field="constant")
    return field


def add_constants(
    table: ParsedTable, constants: Mapping[str, float | str], options: TableOptions
) -> ParsedTable:
    """Give every row the inputs that the records leave out because they never changed."""
    for name, amount in constants.items():
        role = name.strip().lower()
        if role not in QUANTITIES or QUANTITIES[role].kind not in ("design", "position"):
            raise RecordsError(
                "unknown-input",
                t"{OptionHint('constant')} takes an input such as charge or distance, not "
                t"{name!r}.",
                field="constant",
            )
        if role in table.fields and not table.fields[role].absent.all():
            raise RecordsError(
                "constant-conflicts-with-column",
                t"The records give {role} in {table.fields[role].header!r}. Leave out "
                t"{OptionHint('constant', str(amount), role)}, or set that column aside with "
                t"{OptionHint('columns', '', role)}.",
                field="constant",
            )
        field = _parse_constant(role, amount, options).take(np.zeros(len(table.raw), int))
        ambiguities = {key: problem for key, problem in table.ambiguities.items() if key != role}
        label = format_role_label(role).lower()
        note = Diagnostic("constant-input", f"Every row is given a {label} of {amount}.")
        table = replace(table, ambiguities=ambiguities).with_field(role, field).with_notes(note)
    return table


def detect_scaled_distance(table: ParsedTable) -> ParsedTable:
    """Give the role ``scaled_distance`` to an unmapped column within 2% of D/√Q or D/∛Q."""
    fields = table.fields
    if "scaled_distance" in fields or not fields.keys() >= {"charge", "distance"}:
        return table
    charge, distance = (sample_cells(fields[role].values, 20) for role in ("charge", "distance"))
    mapped_headers = {field.header for field in fields.values()}
    for header in table.raw.columns:
        if header in mapped_headers:
            continue
        cells = table.raw[header].to_numpy()
        values = read_numbers(sample_cells(cells, 20), header, table.marks).parsed.values
        is_known = np.isfinite(values) & np.isfinite(charge) & np.isfinite(distance)
        if is_known.sum() > 2 and any(
            np.allclose(values[is_known], (distance / charge**exponent)[is_known], rtol=0.02)
            for exponent in (1 / 2, 1 / 3)
        ):
            field = read_numbers(cells, header, table.marks).parsed
            note = Diagnostic("detected-scaled-distance", f"{header!r} holds the scaled distance.")
            return table.with_field("scaled_distance", field).with_notes(note)
    return table
