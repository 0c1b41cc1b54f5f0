"""Conversion between a site's stored rows and the typed tables `Records` and `Holes`.

`convert_records` and `convert_holes` run once, when a file is added, and store every result of the
reader's heuristics in a column. `build_records` and `build_holes` run on loading, without any.
"""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial, reduce
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd

from blastwise.diagnostics import OptionHint
from blastwise.errors import RecordsError, UnitError
from blastwise.forecasting.blast_outcomes import read_size_percentiles
from blastwise.io import ColumnParser, read_descriptions
from blastwise.io.headers import is_vector_sum, parse_header
from blastwise.io.parsers.cells import get_cell_text, quote_cell, read_categories
from blastwise.io.parsers.remarks import find_faulty_outcomes, group_rows
from blastwise.limits.measurements import get_outcome_unit
from blastwise.quantities import (
    AIRBLAST,
    LIMITED_OUTCOMES,
    PPV,
    QUANTITIES,
    get_outcome,
    require_unit,
)
from blastwise.records import Problem, Records
from blastwise.records.blasts import find_blasts
from blastwise.records.contradictions import get_confirmed_mask
from blastwise.records.derivation import add_peak_component, compute_distances, reject_impossible
from blastwise.records.drill_plan import MEASURED, HoleProblem, Holes
from blastwise.records.table import COMPONENTS, Cells, Column, Field, Table, convert_field_values
from blastwise.site.schema import (
    BLASTS_FILE,
    CANCELLED,
    COLUMNS,
    FIRED,
    HOLES_FILE,
    PEAK_VELOCITIES,
    READINGS_FILE,
    Cell,
    CensoredValue,
    Header,
    Row,
    StoredColumn,
    get_column,
    get_header,
    get_role,
    list_headers,
)
from blastwise.site.tables import StoredTable, convert_field_to_cells
from blastwise.units import convert_units

type CellColumns = dict[str, list[Cell | None]]
_PPV_COLUMNS = {"vector": "ppv_vector", "component": "ppv_component", None: "ppv"}
_SIGNIFICANT_DIGITS = 10
_MAX_DISTANCE_MISMATCH = 0.08
"""A relative difference that is less than that between a yard and a metre."""
_HOLE_DETAILS = ["hole_row", "parent", "connector_delay", "downhole_delay"]


@dataclass(frozen=True)
class SiteUnits:
    """The units in which a site stores values: ``by_role``, or else those of ``system``."""

    by_role: Mapping[str, str]
    system: str | None = None

    @classmethod
    def from_rows(cls, rows: Iterable[Iterable[str]], system: str | None) -> Self:
        """Collect the first unit of each quantity in ``rows``."""
        columns = map(get_column, reversed(list_headers(rows)))
        by_role = {_get_unit_role(column.name): column.unit for column in columns if column.unit}
        return cls(by_role, system)

    def convert_field(self, name: str, field: Field) -> Field:
        """Return ``field`` in the site's unit for the column ``name``, if it is convertible.

        Values without a unit are assumed to be in the site's unit.
        """
        role = _get_unit_role(name)
        unit = self.by_role.get(role)
        if field.unit and not unit and self.system:
            unit = getattr(QUANTITIES.get(role), self.system, None)
        if field.unit and unit:
            with suppress(UnitError):
                values = convert_units(field.values, field.unit, unit)
                field = replace(field, values=values, unit=unit)
        # Rounding makes a value survive the round trip through the CSV file exactly.
        distinct, inverse = np.unique(field.values, return_inverse=True)
        rounded = np.array([float(f"{value:.{_SIGNIFICANT_DIGITS}g}") for value in distinct])
        return replace(field, values=rounded[inverse], unit=field.unit or unit)


def _get_unit_role(name: str) -> str:
    """Return the role that determines a column's unit. All velocities share that of PPV."""
    return get_outcome(get_role(name)).role


def convert_records(records: Records, units: SiteUnits) -> list[Row]:
    """Return every row of ``records`` as a stored row, including the excluded ones.

    Each row gets its blast's id and date, so that it needs no neighbouring row. Values that can be
    derived on loading, such as a distance from coordinates, are omitted.
    """
    columns: CellColumns = {}
    for role in records.columns:
        if role in COLUMNS and not _is_derived(records, role):
            columns |= _convert_role(records, role, units)
    if "fragmentation" in records.columns:
        # The canonical header does not say whether a size is X50 or P80.
        percentiles = Field.of("size_percentile", None, read_size_percentiles(records).to_numpy())
        columns[get_header("size_percentile")] = convert_field_to_cells(percentiles)
    blasts = find_blasts(records.include_all_rows())
    blast_dates = Field.of(Header.DATE, None, blasts.numbers.map(blasts.times).to_numpy())
    row_dates = columns.get(Header.DATE, [None] * len(records))
    columns[Header.BLAST] = [name or None for name in blasts.numbers.map(blasts.names)]
    columns[Header.DATE] = [
        row_date or blast_date
        for row_date, blast_date in zip(row_dates, convert_field_to_cells(blast_dates), strict=True)
    ]
    columns[Header.STATUS] = [CANCELLED if unfired else FIRED for unfired in records.unfired]
    columns[Header.FIRING_STATED] = _to_flags(records.firing_evidence > 0)
    columns[Header.FIRING_DOUBTED] = _to_flags(records.firing_evidence < 0)
    columns[Header.EXCLUDED] = _to_flags(~records.active)
    columns[Header.CONFIRMED] = _to_flags(get_confirmed_mask(records, records.raw.index))
    columns[Header.SOURCE_ROW] = records.row_numbers.astype(float).tolist()
    for name, texts in read_descriptions(records).items():
        columns[get_header(str(name))] = [text or None for text in texts]
    return _to_rows(columns | _convert_findings(records, units))


def convert_holes(holes: Holes, units: SiteUnits) -> list[Row]:
    """Return a row for each deck of ``holes``."""
    columns: CellColumns = {}
    for role, values in holes.table.items():
        if COLUMNS[role].cell_type == "number":
            unit = "ms" if role == "firing_time" else holes.units.get(role)
            field = units.convert_field(role, Field.of(role, unit, values.to_numpy(float)))
            columns[get_header(role, field.unit)] = convert_field_to_cells(field)
        else:
            columns[get_header(role)] = [get_cell_text(value) or None for value in values]
    return _to_rows(columns)


def move_coordinates_to_blast(rows: list[Row]) -> list[Row]:
    """Return a blast log's rows with the monitor coordinates renamed to blast coordinates.

    The reader assigns unqualified coordinates to the monitor, but in a log they are the blast's.
    """
    columns = [get_column(header) for header in list_headers(rows)]
    if any(column.name == "blast_x" for column in columns):
        return rows
    renamed = {
        column.header: get_header(column.name.replace("monitor_", "blast_"), column.unit)
        for column in columns
        if column.name.startswith("monitor_")
    }
    return [{renamed.get(header, header): cell for header, cell in row.items()} for row in rows]


def _is_derived(records: Records, role: str) -> bool:
    if role in records.log_roles - {"date", "utc_offset"}:
        return True
    if any(header in records.raw for header in records.list_headers(role)):
        return False
    sources = {"ppv": {*COMPONENTS}, "distance": {"blast_x", "monitor_x"}}.get(role)
    return sources is not None and sources <= records.columns.keys()


def _convert_role(records: Records, role: str, units: SiteUnits) -> CellColumns:
    if role in (PPV.limit_role, AIRBLAST.limit_role):
        return _convert_limits(records, role)
    values = records.table[role]
    if COLUMNS[role].cell_type not in ("number", "date"):
        return {get_header(role): [get_cell_text(value) or None for value in values]}
    column = records.columns[role]
    censoring = records.censoring(role).to_numpy()
    cell_errors = np.empty(len(values), object)
    cell_errors[values.isna().to_numpy() & (censoring == 0)] = "rejected"
    field = Field(column.header, column.unit, values.to_numpy(), censoring, cell_errors)
    name = _PPV_COLUMNS[records.ppv_quantity] if role == "ppv" else role
    if role != "date":
        if values.notna().any() and (role in ("charge", "distance") or QUANTITIES[role].outcome):
            require_unit(role, column.unit)
        field = units.convert_field(name, field)
    cells = convert_field_to_cells(field, _get_raw_cells(records, role))
    return {get_header(name, field.unit): cells}


def _convert_limits(records: Records, role: str) -> CellColumns:
    """Store each limit as text with its unit, since the readings beside it may be converted."""
    column = records.columns[role]
    outcome = PPV if role == PPV.limit_role else AIRBLAST
    unit = column.unit or get_outcome_unit(records, outcome)
    limits: list[Cell | None] = []
    for text in map(get_cell_text, records.table[role]):
        needs_unit = unit and text.replace(".", "", 1).isdecimal()
        limits.append(f"{text} {unit}" if needs_unit else text or None)
    is_vector = outcome is PPV and is_vector_sum(parse_header(column.header).words)
    return {get_header("vector_limit" if is_vector else role): limits}


def _get_raw_cells(records: Records, role: str) -> Cells | None:
    """Return the unparsed cells of a role, which may be under several headers."""
    headers = [header for header in records.list_headers(role) if header in records.raw]
    if not headers:
        return None
    cells = records.raw[headers[0]].astype(object)
    for header in headers[1:]:
        cells = cells.fillna(records.raw[header])
    return cells.to_numpy()


def _convert_findings(records: Records, units: SiteUnits) -> CellColumns:
    """Return the columns parsed from the file's titles, remarks, verdicts and self-tests."""
    columns: CellColumns = {}
    remarks = records.remarks.astype(object).copy()
    for outcome in LIMITED_OUTCOMES:
        is_faulty = records.failed_sensors(outcome).copy()
        for row, reason in records.get_export_faults(outcome).items():
            is_faulty[row] = True
            remarks[row] = "; ".join(dict.fromkeys(filter(None, (remarks[row], str(reason)))))
        columns[get_header(f"{outcome.role}_fault")] = _to_flags(is_faulty)
        for kind, levels in (
            ("explicit", records.get_explicit_limits(outcome)),
            ("suspected", records.get_suspected_limits(outcome)),
        ):
            name = f"{outcome.role}_{kind}_limit"
            field = Field.of(name, get_outcome_unit(records, outcome), levels.to_numpy(float))
            field = units.convert_field(name, field)
            columns[get_header(name, field.unit)] = convert_field_to_cells(field)
    exceeded: dict[str, np.ndarray] = {}
    for _, outcomes, rows in records.logged_exceedances():
        header = get_header(f"{outcomes[0].role}_exceeded" if len(outcomes) == 1 else "exceeded")
        exceeded[header] = exceeded.get(header, False) | rows
    columns |= {header: _to_flags(rows) for header, rows in exceeded.items()}
    return columns | {Header.REMARK: [get_cell_text(remark) or None for remark in remarks]}


def _to_flags(mask: pd.Series | np.ndarray) -> list[Cell | None]:
    return [True if flag else None for flag in mask.tolist()]


def _to_rows(columns: CellColumns) -> list[Row]:
    filled = {name: cells for name, cells in columns.items() if cells.count(None) < len(cells)}
    return [
        {header: cell for header, cell in zip(filled, cells, strict=True) if cell is not None}
        for cells in zip(*filled.values(), strict=True)
    ]


def build_records(
    table: StoredTable,
    path: Path,
    quantity: str | None = None,
    unmatched: Iterable[Problem] = (),
    unmonitored_blasts: Sequence[Row] = (),
) -> Records:
    """Return the rows of the file ``path`` as records.

    ``quantity`` is what an unqualified PPV column measures. ``unmatched`` are the readings without
    a blast, and ``unmonitored_blasts`` the logged blasts without a reading.
    """
    fields, cells = _build_fields(table, path.name)
    ppv_fields, ppv_quantity = _combine_ppv_fields(fields, cells, quantity)
    fields = {name: fields[name] for name in fields if name not in PEAK_VELOCITIES} | ppv_fields
    if limit := _coalesce_fields(path.name, fields.pop("vector_limit", None), fields.get("limit")):
        fields["limit"] = limit
    derived = compute_distances(Table(cells, fields=fields))[0]
    if derived and not derived.unit and (stated := fields.get("distance")):
        derived = _infer_grid_unit(derived, stated)
    if distance := _coalesce_fields(path.name, fields.get("distance"), derived):
        fields["distance"] = distance
    metadata = _build_metadata(fields, cells.index)
    roles = {name: field for name, field in fields.items() if name in QUANTITIES}
    cells = cells.filter([field.header for field in roles.values()])
    if "waveform_file" in fields:
        cells["File"] = [name.rpartition("/")[2] for name in metadata["waveform_file"]]
    logged = _build_log_frame(list(unmonitored_blasts), roles.get("charge"))
    parsed = Table(cells, fields=dict(roles), ppv_quantity=ppv_quantity)
    return Records.from_stored(
        parsed,
        metadata,
        ColumnParser(parsed),
        path,
        unmatched=list(unmatched),
        logged_without_reading=logged,
    )


def build_holes(table: StoredTable, path: Path) -> Holes:
    """Return the stored drill plans. A deck without a charge or a time invalidates its blast."""
    fields, cells = _build_fields(table, HOLES_FILE)
    decks = pd.DataFrame({name: field.values for name, field in fields.items()}, range(len(cells)))
    decks = decks.reindex(columns=["blast", "hole", *MEASURED, "firing_time", "detonator"])
    names = ["blast", "hole", "detonator"]
    decks[names] = decks[names].astype(object).fillna("")
    charges = decks["charge_per_hole"]
    incomplete = decks[charges.isna() | (charges.gt(0) & decks["firing_time"].isna())]
    problems = [
        HoleProblem(Problem(cells.index[index], None, "has no charge or no firing time"), *labels)
        for index, *labels in incomplete[["blast", "hole"]].itertuples()
    ]
    return Holes(
        table=decks,
        units={role: fields[role].unit if role in fields else None for role in MEASURED}
        | {"firing_time": "ms"},
        details=decks.reindex(columns=_HOLE_DETAILS),
        raw=cells.reset_index(drop=True),
        columns={name: Column(field.header, field.unit) for name, field in fields.items()},
        problems=problems,
        source=HOLES_FILE,
        paths=(path,),
    )


def _build_fields(table: StoredTable, file_name: str) -> tuple[dict[str, Field], pd.DataFrame]:
    """Return a field for each column name, in one unit, and the stored cells by header."""
    fields: dict[str, Field] = {}
    stored: dict[str, Cells] = {}
    for header in list_headers(table.rows):
        column = get_column(header)
        if column.name:
            stored[header] = np.array([row.get(header) for row in table.rows], object)
            field = _build_field(column, stored[header])
            if column.name in fields:
                field = _fill_field(file_name, fields[column.name], field)
            fields[column.name] = field
    return fields, pd.DataFrame(stored, pd.Index(table.row_numbers, name="row"), dtype=object)


def _build_field(column: StoredColumn, cells: Cells) -> Field:
    if column.cell_type not in ("number", "date"):
        if column.name in QUANTITIES and QUANTITIES[column.name].category:
            texts = np.where(pd.isna(cells), "", cells)
            cells = read_categories(texts, yes_or_no=column.name == "presplit")
        return Field.of(column.header, None, cells.copy())
    special_indices = [
        index for index, cell in enumerate(cells) if type(cell) in (str, CensoredValue)
    ]
    regular_cells = cells.copy()
    regular_cells[special_indices] = None
    is_date = column.cell_type == "date"
    values = (
        pd.to_datetime(regular_cells).to_numpy("datetime64[s]")
        if is_date
        else regular_cells.astype(float)
    )
    field = Field.of(column.header, column.unit, values)
    for index in special_indices:
        if isinstance(cell := cells[index], CensoredValue):
            field.censoring[index] = cell.side
            field.values[index] = np.nan if cell.level is None else cell.level
        else:
            field.faults[index] = f"{quote_cell(cell)} is not a {column.cell_type}"
    role = "ppv" if column.name == "ppv_vector" else column.name
    if role in QUANTITIES and not is_date:
        reject_impossible(role, field)
    return field


def _infer_grid_unit(derived: Field, stated: Field) -> Field:
    """Give distances from unitless coordinates the unit of the ``stated`` ones, if they agree."""
    ratio = pd.Series(derived.values / stated.values).dropna().median()
    if stated.unit and not abs(ratio - 1) < _MAX_DISTANCE_MISMATCH:
        raise RecordsError(
            "incompatible-unit",
            t"The coordinates state no unit, and do not match {stated.header!r}. Add "
            t"{OptionHint('units', 'metric')} or {OptionHint('units', 'us')} for them.",
            field="units",
        )
    return replace(derived, unit=stated.unit)


def _coalesce_fields(file_name: str, *candidates: Field | None) -> Field | None:
    """Return each row's first non-empty cell among ``candidates``, or None if all are None."""
    fields = [field for field in candidates if field is not None]
    return reduce(partial(_fill_field, file_name), fields) if fields else None


def _fill_field(file_name: str, first: Field, second: Field) -> Field:
    """Return ``first`` with its empty cells filled from ``second``, in the unit of ``first``."""
    has_unit = first.unit or second.unit
    values = convert_field_values(second, first.unit) if has_unit else second.values
    if values is None:
        raise RecordsError(
            "incompatible-unit",
            f"In the site's {file_name}, {first.header!r} and {second.header!r} hold one quantity "
            "in units that cannot be converted. State one unit for both.",
            field="site",
        )
    is_missing = first.absent & (first.censoring == 0) & (pd.isna(first.faults) | ~second.absent)
    return replace(
        first,
        values=np.where(is_missing, values, first.values),
        censoring=np.where(is_missing, second.censoring, first.censoring),
        faults=np.where(is_missing, second.faults, first.faults),
    )


def _combine_ppv_fields(
    fields: dict[str, Field], cells: pd.DataFrame, quantity: str | None
) -> tuple[dict[str, Field], str | None]:
    """Return the fields ``ppv`` and ``ppv_component``, if any, and the quantity of ``ppv``.

    Beside explicit quantities, an unqualified PPV counts as a peak component. That is conservative:
    it cannot pass a limit on the vector sum, and it can exceed a limit on a component.
    """
    components = {role: fields[role] for role in COMPONENTS if role in fields}
    axes = add_peak_component(Table(cells, fields=components))
    vector, component, unqualified = map(fields.get, PEAK_VELOCITIES)
    if quantity == "vector":
        vector = _coalesce_fields(READINGS_FILE, vector, unqualified)
        unqualified = None
    peak = _coalesce_fields(READINGS_FILE, component, unqualified)
    if vector is not None:
        return ({"ppv": vector, "ppv_component": peak} if peak else {"ppv": vector}), "vector"
    peak = _coalesce_fields(READINGS_FILE, peak, axes.fields.get("ppv"))
    is_unknown = unqualified and not component and quantity is None
    return ({"ppv": peak} if peak else {}), (None if is_unknown else "component")


def _build_metadata(fields: dict[str, Field], index: pd.Index) -> pd.DataFrame:
    """Return the columns that are not roles, with limits in the unit of their readings."""
    columns = {
        name: _build_metadata_column(column, fields.get(name), index)
        for name, column in COLUMNS.items()
        if name not in QUANTITIES and name not in PEAK_VELOCITIES
    }
    for outcomes, rows in group_rows(columns["remark"], find_faulty_outcomes).items():
        for outcome in outcomes:
            columns[f"{outcome.role}_fault"] |= rows
    for outcome in LIMITED_OUTCOMES:
        roles = (outcome.role, *COMPONENTS) if outcome is PPV else (outcome.role,)
        unit = next((fields[role].unit for role in roles if role in fields), None)
        for name in (f"{outcome.role}_explicit_limit", f"{outcome.role}_suspected_limit"):
            if name in fields and (levels := convert_field_values(fields[name], unit)) is not None:
                columns[name] = pd.Series(levels, index)
    columns["unfired"] = ~columns["status"].isin(["", FIRED])
    return pd.DataFrame(columns, index)


def _build_metadata_column(column: StoredColumn, field: Field | None, index: pd.Index) -> pd.Series:
    values = pd.Series(None if field is None else field.values, index, object)
    if column.cell_type == "flag":
        return values.notna()
    return values.astype(float) if column.cell_type == "number" else values.fillna("")


def _build_log_frame(rows: list[Row], charge: Field | None) -> pd.DataFrame:
    """Return logged blasts by role, with their charges in the unit of the readings' ``charge``."""
    if not rows:
        return pd.DataFrame()
    fields, cells = _build_fields(StoredTable.from_rows(rows), BLASTS_FILE)
    columns = {role: fields[role].values for role in ("blast", "date", "charge") if role in fields}
    if charge is not None and "charge" in fields:
        empty_charge = charge.take(np.full(len(rows), -1))
        columns["charge"] = _fill_field(BLASTS_FILE, empty_charge, fields["charge"]).values
    return pd.DataFrame(columns, cells.index)
