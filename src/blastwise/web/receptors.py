"""The editable grid of receptors. It keeps all the columns of a list, so that none is lost."""

import json
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import asdict, dataclass
from itertools import batched

import pandas as pd

from blastwise.errors import BlastwiseError
from blastwise.forecasting.columns import Units, get_grid_unit
from blastwise.forecasting.model import SiteModel
from blastwise.formatting import format_amount
from blastwise.identity import normalize_name
from blastwise.io import read_records
from blastwise.io.headers import parse_header
from blastwise.io.parsers.cells import extract_alphanumerics, get_cell_text
from blastwise.models.base import MONITOR_POSITION
from blastwise.planning.receptors import get_receptor_names
from blastwise.quantities import format_role_label, read_amount
from blastwise.records import Records

MAX_RECEPTORS = 1000
_DEFAULT_LABELS = {
    "name": "Name",
    "monitor": "Monitor",
    "distance": "Distance",
    "monitor_x": "Easting",
    "monitor_y": "Northing",
    "limit": "Limit",
    "frequency": "Frequency",
    "airblast_limit": "Airblast limit",
}
_LIMIT_ROLES = ("limit", "airblast_limit")
_NUMERIC_ROLES = ("distance", *MONITOR_POSITION, "frequency")


@dataclass(frozen=True)
class ReceptorGrid:
    """Receptors as the text that the user edits."""

    headers: list[str]
    rows: list[list[str]]

    @classmethod
    def from_json(cls, text: str | None) -> ReceptorGrid:
        """Return the grid that `to_json` encoded, or an empty one for no text."""
        return cls(**json.loads(text)) if text else cls([], [])

    @classmethod
    def from_cells(cls, headers: list[str], cells: Sequence[str]) -> ReceptorGrid:
        """Return the grid of ``cells`` in row-major order, without empty or incomplete rows."""
        rows = batched(map(str.strip, cells), len(headers) or 1, strict=False)
        return cls(headers, [list(row) for row in rows if any(row) and len(row) == len(headers)])

    @classmethod
    def from_roles(cls, rows: Sequence[Mapping[str, str]], units: Units) -> ReceptorGrid:
        """Return a grid with the default columns in a model's units, from cells keyed by role."""
        headers = _build_default_headers(units)
        cells = [[row.get(role, "") for role in headers] for row in rows]
        return cls(list(headers.values()), cells)

    @classmethod
    def from_monitors(cls, model: SiteModel) -> ReceptorGrid:
        """Return a grid of the monitors whose positions a model's records give."""
        rows = [
            {"name": name, "monitor": name, "monitor_x": f"{x:.10g}", "monitor_y": f"{y:.10g}"}
            for name, (x, y) in model.history.monitors.items()
        ]
        return cls.from_roles(rows, model.units)

    @classmethod
    def from_records(cls, records: Records, monitor_names: Collection[str] = ()) -> ReceptorGrid:
        """Return a list's columns with their units, and the default columns that it lacks.

        A receptor that is named as one of ``monitor_names`` gets that name as its monitor too, so
        that it keeps its readings when it is renamed.
        """
        if len(records) > MAX_RECEPTORS:
            raise BlastwiseError(
                "too-many-receptors",
                f"The page edits up to {MAX_RECEPTORS:,} receptors; got {len(records):,}. Keep "
                "those nearest the pit.",
                field="receptors",
            )
        cells = _format_cells(records)
        _add_name_columns(cells, records, monitor_names)
        length_roles = [role for role in ("distance", *MONITOR_POSITION) if role in records.columns]
        length_unit = records.columns[length_roles[0]].unit if length_roles else None
        for role, header in _build_default_headers({"distance": length_unit}).items():
            if role not in ("name", "monitor", *records.columns) and header not in cells:
                cells[header] = ""
        return cls(list(cells.columns), cells.to_numpy().tolist())

    def to_json(self) -> str:
        """Return the grid as the value of one form field."""
        return json.dumps(asdict(self))

    def to_frame(self, resolve_limit: Callable[[str], str]) -> pd.DataFrame:
        """Return the validated cells, with ``resolve_limit`` applied to each limit.

        An error names the receptor whose row is invalid.
        """
        if not self.rows:
            raise BlastwiseError(
                "no-receptors", "Add a receptor, or load a list.", field="receptors"
            )
        cells = pd.DataFrame(self.rows, columns=self.headers, dtype=object)
        _normalize_commas(cells)
        cells = cells.loc[:, (cells != "").any()].copy()
        records = read_receptor_cells(cells)
        headers = {
            role: column.header
            for role, column in records.columns.items()
            if column.header in cells
        }
        for index, name in enumerate(get_receptor_names(records)[0]):
            row = cells.iloc[index]
            texts = {role: row[header] for role, header in headers.items() if row[header]}
            try:
                for role in filter(texts.get, _LIMIT_ROLES):
                    cells.loc[index, headers[role]] = resolve_limit(texts[role])
                _validate_numbers(records, index, texts)
            except BlastwiseError as error:
                raise BlastwiseError(
                    error.code, t"{name}: {error.diagnostic}", field="receptors"
                ) from error
        return cells


def _build_default_headers(units: Units) -> dict[str, str]:
    role_units = {"distance": units.get("distance"), "frequency": "Hz"}
    role_units |= dict.fromkeys(MONITOR_POSITION, get_grid_unit(units))
    return {
        role: format_role_label(label, role_units.get(role))
        for role, label in _DEFAULT_LABELS.items()
    }


def _add_name_columns(
    cells: pd.DataFrame, records: Records, monitor_names: Collection[str]
) -> None:
    """Give ``cells`` separate columns for the names of the receptors and of their monitors."""
    names, monitors = get_receptor_names(records)
    headers = [header for header in cells if "monitor" in parse_header(header).roles]
    if len(headers) > 1 and "monitor" in records.columns:
        monitor_header = records.columns["monitor"].header
    else:
        monitor_header = _find_monitor_header(cells) or "Monitor"
    if not set(headers) - {monitor_header}:
        cells.insert(0, "Name", names)
    if monitor_header not in cells:
        cells.insert(1, monitor_header, "")
    measured_keys = set(map(normalize_name, monitor_names))
    cells[monitor_header] = [
        text or (monitor if normalize_name(monitor) in measured_keys else "")
        for text, monitor in zip(cells[monitor_header], monitors, strict=True)
    ]


def _find_monitor_header(cells: pd.DataFrame) -> str | None:
    return next((header for header in cells if extract_alphanumerics(header) == "monitor"), None)


def _normalize_commas(cells: pd.DataFrame) -> None:
    """Rewrite each number that has commas on its own, so that no cell affects another row's.

    An ambiguous one raises, with ``cell-INDEX`` in row-major order as the error's field.
    """
    for column_index, header in enumerate(cells):
        if set(parse_header(header).roles).isdisjoint(_NUMERIC_ROLES):
            continue
        for row_index, text in enumerate(cells.iloc[:, column_index]):
            if re.fullmatch(r"-?[1-9]\d{0,2},\d{3}[^\d,.]*", text):
                raise BlastwiseError(
                    "ambiguous-number",
                    f"{cells.iloc[row_index, 0]}: {text!r} is ambiguous. Write "
                    f"{text.replace(',', '')} or {text.replace(',', '.')}.",
                    field=f"cell-{row_index * cells.shape[1] + column_index}",
                )
            if re.fullmatch(r"-?[1-9]\d{0,2}(,\d{3})+(\.\d*)?[^\d,.]*", text):
                cells.iloc[row_index, column_index] = text.replace(",", "")
            elif re.fullmatch(r"-?\d+,\d+[^\d,.]*", text):
                cells.iloc[row_index, column_index] = text.replace(",", ".")


def _format_cells(records: Records) -> pd.DataFrame:
    """Return the cells as text that needs no reading option: plain numbers, units in headers."""
    cells = records.raw.astype(object).fillna("").map(get_cell_text)
    for role, column in records.columns.items():
        # Coordinates that were projected from degrees have the degrees' headers.
        is_projected = role in MONITOR_POSITION and records.utm_zone is not None
        if column.header not in cells or is_projected:
            continue
        if role in _NUMERIC_ROLES:
            values = records.table[role]
            formatted = values.map("{:.10g}".format)
            cells[column.header] = formatted.where(values.notna(), cells[column.header])
        if column.unit and parse_header(column.header).unit is None:
            cells = cells.rename(columns={column.header: f"{column.header} ({column.unit})"})
    return cells


def _validate_numbers(records: Records, index: int, texts: Mapping[str, str]) -> None:
    """Raise if a row has an invalid number, or has neither a distance nor coordinates."""
    parsed_roles = set(records.table.iloc[index].dropna().index)
    for role in filter(texts.get, _NUMERIC_ROLES):
        if role not in parsed_roles:
            label = _DEFAULT_LABELS[role].lower()
            # A syntax or unit error raises here. What remains is a value that is out of range.
            value = read_amount(texts[role], label, records.unit(role))
            amount = format_amount(value, records.unit(role), exact=True)
            raise BlastwiseError("invalid-number", f"{amount} cannot be its {label}.")
    if "distance" not in parsed_roles and not parsed_roles.issuperset(MONITOR_POSITION):
        raise BlastwiseError(
            "missing-distance", "give its distance, or its easting and its northing."
        )


def read_receptor_cells(cells: pd.DataFrame) -> Records:
    """Return a grid's cells as records. Every row is a receptor, even one named "Total"."""
    monitor_header = _find_monitor_header(cells)
    records = read_records(
        cells,
        keep_rows=f"2-{len(cells) + 1}",
        columns={"monitor": monitor_header} if monitor_header else None,
    )
    records.source = "the receptors"
    if len(records) != len(cells):
        raise BlastwiseError(
            "ambiguous-receptor-name",
            "A row was read as a header. Give each receptor a distance or coordinates.",
            field="receptors",
        )
    return records
