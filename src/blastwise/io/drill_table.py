"""The tabular format of a drill plan: a text file, a workbook or a DataFrame with a row a deck.

This is the only drill-plan module that uses the table reader.
"""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from blastwise.arrays import Flags, Floats
from blastwise.diagnostics import Diagnostic, OptionHint, select_ignored_input_notes
from blastwise.errors import BlastwiseError, RecordsError
from blastwise.files import PathLike
from blastwise.formatting import format_amount, format_name_list
from blastwise.io.decks import CHARGE, DeckTable
from blastwise.io.headers import match_headers, split_unit
from blastwise.io.hole_columns import HoleColumns, choose_columns, find_embedded_units
from blastwise.io.parsers.cells import get_cell_text, is_missing
from blastwise.io.reader import read_records
from blastwise.quantities import QUANTITIES, to_records_unit
from blastwise.records import Column, Records
from blastwise.records.drill_plan import POSITION, TOE
from blastwise.records.table import format_rows
from blastwise.units import convert_units, find_unit

_RECORD_ROLES = {"hole_x": "monitor_x", "hole_y": "monitor_y"}
"""The roles under which the reader returns the coordinates that it projected from degrees."""
_EMPTY_CHARGE = re.compile(r"empty|vac[ií]o|vazio", re.IGNORECASE)
"""A charge cell that declares a deck empty. In a status column it may mean "not loaded yet"."""
_EMPTY_REMARK = re.compile(r"leave empty\b.*|(abandoned|relief)( hole)?", re.IGNORECASE)
"""Any other cell that declares an uncharged deck empty. Our own plans write "leave empty"."""


@dataclass(frozen=True)
class _Rows:
    """The rows of ``records`` that are not excluded, indexed from 0."""

    records: Records

    @cached_property
    def is_active(self) -> Flags:
        return self.records.active.to_numpy()

    @cached_property
    def raw(self) -> pd.DataFrame:
        return self.records.raw[self.is_active].reset_index(drop=True)

    @cached_property
    def row_numbers(self) -> np.ndarray:
        return self.records.row_numbers.to_numpy()[self.is_active]

    @cached_property
    def columns(self) -> dict[str, Column]:
        hole_roles = {record_role: role for role, record_role in _RECORD_ROLES.items()}
        return {
            hole_roles.get(role, role): column
            for role, column in self.records.columns.items()
            if role not in ("monitor_latitude", "monitor_longitude")
        }

    @cached_property
    def is_continuation(self) -> Flags:
        """A mask of the decks whose hole is written only on a row above, as in merged cells."""
        mask = self.find_blank_cells("hole") & self.find_blank_cells("hole_x")
        mask[0] = False
        return mask & ("hole" in self.columns)

    def get_header(self, role: str) -> str | None:
        header = self.columns[role].header if role in self.columns else None
        return header if header in self.raw else None

    def get_unit(self, role: str) -> str | None:
        return self.columns[role].unit if role in self.columns else None

    def get_labels(self, role: str) -> np.ndarray:
        if role not in self.columns:
            return np.full(len(self.raw), "", object)
        return self.records.table[role][self.is_active].fillna("").to_numpy(object, copy=True)

    def get_numbers(self, role: str) -> Floats:
        for name in (role, _RECORD_ROLES.get(role)):
            if name in self.records.table:
                return self.records.table[name].to_numpy(float)[self.is_active]
        return np.full(len(self.raw), np.nan)

    def parse_column(self, header: str) -> Floats:
        return self.records.values(header).to_numpy()[self.is_active]

    def find_blank_cells(self, role: str) -> Flags:
        if (header := self.get_header(role)) is None:
            return np.ones(len(self.raw), bool)
        return np.array([not get_cell_text(cell) for cell in self.raw[header]])

    def find_missing_cells(self, header: str) -> Flags:
        """Return a mask of the cells that are blank, or hold a placeholder such as "-"."""
        return np.array([is_missing(get_cell_text(cell)) for cell in self.raw[header]])

    def match_cells(self, pattern: re.Pattern[str], headers: Iterable[str]) -> Flags:
        """Return a mask of the rows in which ``pattern`` matches a whole cell under ``headers``."""
        mask = np.zeros(len(self.raw), bool)
        for header in headers:
            codes, cells = pd.factorize(self.raw[header], use_na_sentinel=False)
            matches = [
                isinstance(cell, str) and pattern.fullmatch(get_cell_text(cell)) for cell in cells
            ]
            mask |= np.array(matches, bool)[codes]
        return mask

    def fill_continuations(self, role: str, values: np.ndarray) -> np.ndarray:
        """Return ``values`` with each blank cell of a continuation filled from the row above."""
        has_value = ~(self.is_continuation & self.find_blank_cells(role))
        return values[np.maximum.accumulate(np.where(has_value, np.arange(len(values)), 0))]


def read_drill_table(
    source: PathLike | pd.DataFrame, options: Mapping[str, Any], *, requires_charge: bool = True
) -> DeckTable:
    """Return the decks of a table. ``options`` are keywords of ``read_records``."""
    records, mapping = _read_mapped_records(source, options, requires_charge)
    rows = _Rows(records)
    blasts, blast_notes = _read_blast_names(rows, mapping)
    holes, hole_notes = _read_hole_names(rows, blasts)
    charges, charge_column, charge_notes = _read_charges(rows, mapping, options, holes)
    length_unit = next(filter(None, map(rows.get_unit, POSITION)), None)
    values = {
        "blast": blasts,
        "hole": holes,
        "hole_row": rows.get_labels("hole_row"),
        "parent": rows.get_labels("parent"),
        "detonator": rows.fill_continuations("detonator", rows.get_labels("detonator")),
        CHARGE: charges,
    }
    for role in POSITION:
        values[role] = rows.fill_continuations(role, rows.get_numbers(role))
        if length_unit and (unit := rows.get_unit(role)):
            values[role] = convert_units(values[role], unit, length_unit)
    for role in ("firing_time", "connector_delay", "downhole_delay"):
        times = rows.fill_continuations(role, rows.get_numbers(role))
        values[role] = convert_units(times, rows.get_unit(role) or "ms", "ms").round(9)
    return DeckTable(
        values=pd.DataFrame(values | _read_geometry(rows, mapping, length_unit)),
        columns=rows.columns | ({CHARGE: charge_column} if charge_column else {}),
        charge_unit=charge_column.unit if charge_column else None,
        length_unit=length_unit,
        raw=_normalize_decimal_commas(rows),
        row_numbers=rows.row_numbers,
        is_declared_empty=_find_declared_empty_decks(rows, mapping, charges),
        is_malformed=_find_malformed_rows(rows, charges),
        source=records.source,
        paths=records.paths,
        notes=[*_list_reader_notes(records, mapping), *blast_notes, *hole_notes, *charge_notes],
        confirmed_roles=mapping.confirmed_roles,
        confirmed_units=frozenset(options["unit"]),
        are_delays_absolute=mapping.are_delays_absolute,
        may_lack_downhole=mapping.may_lack_downhole,
    )


def _read_geometry(
    rows: _Rows, mapping: HoleColumns, length_unit: str | None
) -> dict[str, np.ndarray]:
    """Return the optional columns. No forecast needs them, so an unusable one is left out."""
    values = {}
    for role, header in mapping.geometry.items():
        with suppress(BlastwiseError):
            if role == "hole_type":
                values[role] = rows.raw[header].map(get_cell_text).to_numpy(object)
                continue
            numbers, unit = rows.parse_column(header), split_unit(header)[1]
            if role != "hole_diameter":
                values[role] = to_records_unit(numbers, unit, role, length_unit)
            elif unit:
                # Design tools write a bare diameter in mm, m or inches.
                values[role] = convert_units(numbers, unit, "mm").round(3)
    return values


def _read_mapped_records(
    source: PathLike | pd.DataFrame, options: Mapping[str, Any], requires_charge: bool
) -> tuple[Records, HoleColumns]:
    """Read the table once for its headers, and again with each role's column named."""
    no_roles = dict.fromkeys(QUANTITIES, "")
    preview_options = {**options, "columns": no_roles | options["columns"], "constant": None}
    preview = read_records(source, **preview_options)
    headers = list(preview.raw.columns)
    ignored = [header for name in options["ignore"] for header in match_headers(name, headers)]
    overrides = options["columns"] | {
        role: column.header for role, column in preview.columns.items()
    }
    mapping = choose_columns(preview.raw.drop(columns=ignored), overrides)
    has_charge = mapping.headers.get(CHARGE) or mapping.partial_charges or options["constant"]
    # A table of collars and toes is a driller's plan, which needs no charges.
    if requires_charge and not (has_charge or mapping.geometry.keys() >= set(TOE)):
        raise RecordsError(
            "missing-column",
            t"No column of charges was found in {preview.source}. Its columns are "
            t"{', '.join(map(repr, headers))}. Add {OptionHint('columns', 'HEADER', CHARGE)} or, "
            t"if the holes are all alike, {OptionHint('constant', 'VALUE', CHARGE)}.",
            field=CHARGE,
        )
    mapped_options = {
        **options,
        "columns": no_roles | mapping.headers,
        "unit": find_embedded_units(mapping.headers) | options["unit"],
    }
    records = read_records(source, **mapped_options)
    _require_usable(records)
    return records, mapping


def _require_usable(records: Records) -> None:
    """Raise the reader's error for an ambiguous column, or an error if every row is excluded."""
    for role in records.doubts:
        records.resolve(role)
    if not records.active.any():
        raise RecordsError(
            "all-rows-excluded", "Every hole is excluded; keep at least one.", field="exclude_rows"
        )


def _list_reader_notes(records: Records, mapping: HoleColumns) -> list[str]:
    # The roles of readings are disabled for a drill plan, so the notes that say so are dropped.
    dropped = [
        note
        for note in select_ignored_input_notes(records.notes)
        if any(hint.option == "columns" and hint.role and not hint.value for hint in note.hints)
    ]
    notes = [*(note for note in records.notes if note not in dropped), *mapping.notes]
    if not records.active.all():
        rows = format_rows(records.row_numbers[~records.active])
        if CHARGE in records.columns:
            charge = records.table.loc[~records.active, CHARGE].sum()
            rows += f", with a charge of {format_amount(charge, records.unit(CHARGE), exact=True)},"
        text = t"The holes in {rows} are left out, by {OptionHint('exclude_rows')}."
        notes.append(Diagnostic("ignored-rows", text, is_ignored_input=True))
    return notes


def _read_blast_names(rows: _Rows, mapping: HoleColumns) -> tuple[np.ndarray, list[Diagnostic]]:
    """Return each deck's blast, which may be named on its first row only, or by its sheet."""
    labels = rows.get_labels("blast")
    if "blast" in rows.columns:
        return pd.Series(labels).mask(labels == "").ffill().bfill().fillna("").to_numpy(object), []
    if "Sheet" in rows.raw and rows.records.parts.any() and "blast" not in mapping.headers:
        hint = OptionHint("columns", "", "blast")
        text = t"Each sheet is taken to be a blast. If they are fired as one, add {hint}."
        return rows.raw["Sheet"].to_numpy(object), [Diagnostic("blasts-from-sheets", text)]
    return labels, []


def _read_hole_names(rows: _Rows, blasts: np.ndarray) -> tuple[np.ndarray, list[Diagnostic]]:
    names = rows.fill_continuations("hole", rows.get_labels("hole"))
    hole_rows = rows.fill_continuations("hole_row", rows.get_labels("hole_row"))
    is_unnamed = names == ""
    names[is_unnamed] = [f"row {number}" for number in rows.row_numbers[is_unnamed]]
    row_counts = pd.Series(hole_rows).groupby([blasts, names]).transform("nunique")
    if (row_counts > 1).any() and "parent" not in rows.columns:
        text = "Hole numbers repeat between rows, so each hole is named by its row and number."
        return hole_rows + "-" + names, [Diagnostic("holes-numbered-by-row", text)]
    return names, []


def _read_charges(
    rows: _Rows, mapping: HoleColumns, options: Mapping[str, Any], holes: np.ndarray
) -> tuple[Floats, Column | None, list[Diagnostic]]:
    """Return each deck's charge: the loaded one, else the planned one, or the sum of its parts."""
    charges, column, notes = rows.get_numbers(CHARGE), rows.columns.get(CHARGE), []
    unit = rows.get_unit(CHARGE)
    if column is None and mapping.partial_charges:
        charges = np.zeros(len(charges))
        for header in mapping.partial_charges:
            values, unit = _read_charge_column(rows, header, unit, options)
            is_blank = rows.find_missing_cells(header) | rows.match_cells(_EMPTY_CHARGE, [header])
            charges += np.where(is_blank, 0, np.where(values < 0, np.nan, values))
        column = Column(" + ".join(mapping.partial_charges), unit)
    if column and mapping.planned_charge:
        planned, _ = _read_charge_column(rows, mapping.planned_charge, unit, options)
        uses_planned = (rows.find_missing_cells(column.header) | (charges == 0)) & (planned > 0)
        if uses_planned.any():
            charges = np.where(uses_planned, planned, charges)
            names = format_name_list(list(holes[uses_planned]))
            text = f"With no loaded charge, these holes take {mapping.planned_charge!r}: {names}."
            notes.append(Diagnostic("planned-charge-used", text))
    if column and unit is None:
        advice = t"Add {OptionHint('units', 'metric')} or {OptionHint('units', 'us')}."
        notes.append(
            Diagnostic("missing-charge-unit", t"The plan states no unit of charge. {advice}")
        )
    return charges, column, notes


def _read_charge_column(
    rows: _Rows, header: str, unit: str | None, options: Mapping[str, Any]
) -> tuple[Floats, str | None]:
    """Return a further column of charges and its unit, which is ``unit`` unless that is None."""
    unit_system = (options.get("units") or "").strip().lower()
    values = rows.parse_column(header)
    source_unit = (
        find_unit(options["unit"].get(CHARGE, ""))
        or rows.records.unit(header)
        or getattr(QUANTITIES[CHARGE], unit_system, None)
    )
    if source_unit and unit:
        return convert_units(values, source_unit, unit), unit
    return values, unit or source_unit


def _find_declared_empty_decks(rows: _Rows, mapping: HoleColumns, charges: Floats) -> Flags:
    is_uncharged = ~(charges > 0)
    if not is_uncharged.any():
        return is_uncharged
    header = rows.get_header(CHARGE)
    is_empty = rows.match_cells(_EMPTY_CHARGE, [header] if header else mapping.partial_charges)
    # A remark does not excuse a charge that cannot be parsed.
    has_no_charge = charges == 0
    if header:
        has_no_charge |= rows.find_missing_cells(header)
    is_empty |= rows.match_cells(_EMPTY_REMARK, rows.raw.columns) & has_no_charge
    return is_empty & is_uncharged


def _find_malformed_rows(rows: _Rows, charges: Floats) -> Flags:
    """Return a mask of the uncharged decks in a row that is invalid as a whole."""
    is_uncharged = ~(charges > 0)
    if not is_uncharged.any():
        return is_uncharged
    row_numbers = [problem.row for problem in rows.records.problems if not problem.column]
    return is_uncharged & np.isin(rows.row_numbers, row_numbers)


def _normalize_decimal_commas(rows: _Rows) -> pd.DataFrame:
    """Return the cells with those such as "40,5" as numbers, so that they can be written as CSV."""
    raw = rows.raw.copy()
    for header, cells in rows.raw.items():
        if cells.astype(str).str.fullmatch(r"\s*[-+]?[\d. ]*,[\d.,]+\s*").any():
            with suppress(RecordsError):
                values = rows.parse_column(str(header))
                raw[header] = cells.astype(object).mask(np.isfinite(values), values)
    return raw
