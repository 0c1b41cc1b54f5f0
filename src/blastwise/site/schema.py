"""The fixed schema of a site's stored tables: files, columns, cell types and row accessors."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cache
from typing import Literal

from blastwise.identity import normalize_name
from blastwise.io.keywords import normalize_text
from blastwise.quantities import AIRBLAST, BLAST_OUTCOMES, PPV, QUANTITIES, format_role_label
from blastwise.records.table import BELOW_TRIGGER, COMPONENTS
from blastwise.units import find_unit

READINGS_FILE = "readings.csv"
BLASTS_FILE = "blasts.csv"
HOLES_FILE = "holes.csv"
TABLE_FILES = (HOLES_FILE, BLASTS_FILE, READINGS_FILE)
RECORDS_DIRECTORY = "records"
FIRST_ROW_NUMBER = 2
"""The spreadsheet row of a table's first record, under the header."""
FIRED, PLANNED, CANCELLED = "fired", "planned", "cancelled"


@dataclass(frozen=True, slots=True)
class CensoredValue:
    """A reading below trigger (``side`` -1) or over range (+1). ``level`` is None if unstated."""

    side: int
    level: float | None


type Cell = str | float | bool | datetime | CensoredValue
"""In a number or date column, a ``str`` is a cell that could not be parsed."""
type Row = dict[str, Cell]
"""A record's non-empty cells, by canonical header."""
type CellType = Literal["name", "text", "number", "date", "flag", "status"]


@dataclass(frozen=True)
class StoredColumn:
    """A stored column. ``name`` is a role or a site-only name, or "" for a user-defined column."""

    name: str
    label: str
    cell_type: CellType
    unit: str | None = None

    @property
    def header(self) -> str:
        """The canonical header, which is also the column's key in a `Row`."""
        return format_role_label(self.label, self.unit) if self.name else self.label


def _define_role_column(role: str) -> StoredColumn:
    quantity = QUANTITIES[role]
    if quantity.kind == "label":
        return StoredColumn(role, quantity.label, "name")
    is_text = quantity.category or role in (PPV.limit_role, AIRBLAST.limit_role)
    return StoredColumn(role, quantity.label, "text" if is_text else "number")


_IDENTITY_ROLES = ("monitor", "serial", "hole", "hole_x", "hole_y", "hole_z")
_MEASURED_ROLES = [
    role
    for role, quantity in QUANTITIES.items()
    if quantity.kind in ("design", "position", "outcome")
]
_SETUP_ROLES = (
    "firing_time",
    "detonator",
    "trigger",
    "airblast_trigger",
    "limit",
    "airblast_limit",
)
COLUMNS = {
    column.name: column
    for column in (
        _define_role_column("blast"),
        StoredColumn("date", QUANTITIES["date"].label, "date"),
        _define_role_column("utc_offset"),
        StoredColumn("status", "Status", "status"),
        *map(_define_role_column, (*_IDENTITY_ROLES, "charge", "distance")),
        StoredColumn("ppv_vector", "Peak vector sum", "number"),
        *map(_define_role_column, (*_MEASURED_ROLES, *_SETUP_ROLES)),
        StoredColumn("vector_limit", "PVS limit", "text"),
        StoredColumn("ppv_explicit_limit", "Noted PPV limit", "number"),
        StoredColumn("airblast_explicit_limit", "Noted airblast limit", "number"),
        StoredColumn("ppv_suspected_limit", "Possible PPV limit", "number"),
        StoredColumn("airblast_suspected_limit", "Possible airblast limit", "number"),
        StoredColumn("ppv_fault", "Geophone fault", "flag"),
        StoredColumn("airblast_fault", "Microphone fault", "flag"),
        StoredColumn("ppv_exceeded", "PPV exceeded", "flag"),
        StoredColumn("airblast_exceeded", "Airblast exceeded", "flag"),
        StoredColumn("exceeded", "Exceeded", "flag"),
        StoredColumn("firing_stated", "Stated as fired", "flag"),
        StoredColumn("firing_doubted", "Possibly not fired", "flag"),
        StoredColumn("remark", "Remark", "text"),
        StoredColumn("calibration", "Calibration date", "text"),
        StoredColumn("cause", "Cause", "text"),
        StoredColumn("action", "Action", "text"),
        StoredColumn("excluded", "Excluded", "flag"),
        StoredColumn("confirmed", "Confirmed", "flag"),
        StoredColumn("resolved", "Resolved", "flag"),
        StoredColumn("waveform_file", "Waveform file", "text"),
        StoredColumn("source_file", "Source file", "text"),
        StoredColumn("source_row", "Source row", "number"),
    )
}
"""Every stored column without its unit, by name, in the order of the files."""


def get_header(name: str, unit: str | None = None) -> str:
    """Return the canonical header of the column ``name`` in ``unit``."""
    return replace(COLUMNS[name], unit=unit).header


class Header:
    """The headers of the unitless columns that code addresses directly, as keys of a `Row`."""

    BLAST = get_header("blast")
    DATE = get_header("date")
    UTC_OFFSET = get_header("utc_offset")
    STATUS = get_header("status")
    MONITOR = get_header("monitor")
    SERIAL = get_header("serial")
    REMARK = get_header("remark")
    CALIBRATION = get_header("calibration")
    CAUSE = get_header("cause")
    ACTION = get_header("action")
    EXCLUDED = get_header("excluded")
    CONFIRMED = get_header("confirmed")
    RESOLVED = get_header("resolved")
    FIRING_STATED = get_header("firing_stated")
    FIRING_DOUBTED = get_header("firing_doubted")
    WAVEFORM_FILE = get_header("waveform_file")
    SOURCE_FILE = get_header("source_file")
    SOURCE_ROW = get_header("source_row")


PEAK_VELOCITIES = ("ppv_vector", "ppv_component", "ppv")
MEASUREMENTS = (*PEAK_VELOCITIES, *COMPONENTS, AIRBLAST.role)
FINDINGS = frozenset(
    name
    for name in COLUMNS
    if name.endswith(("explicit_limit", "suspected_limit", "fault", "exceeded"))
)
"""The names of the columns that are parsed from a file's titles, remarks and self-tests."""
BLAST_ATTRIBUTES = frozenset(
    {role for role, quantity in QUANTITIES.items() if quantity.kind == "design"}
    | {"blast_x", "blast_y", "blast_z", "size_percentile", *BLAST_OUTCOMES}
)
"""The names of the columns that describe a whole blast."""

_COLUMNS_BY_LABEL = {normalize_text(column.label): column for column in COLUMNS.values()}
_UNIT_SUFFIX = re.compile(r"(?P<label>.*?)\s*[(\[](?P<unit>[^\[\]]+)[)\]]")


@cache
def get_column(header: str) -> StoredColumn:
    """Return the column that ``header`` denotes. A header outside the schema is user-defined.

    >>> get_column("distance [ft]").header, get_column("Weather").name
    ('Distance (ft)', '')
    """
    if column := _COLUMNS_BY_LABEL.get(normalize_text(header)):
        return column
    if match := _UNIT_SUFFIX.fullmatch(header):
        column = _COLUMNS_BY_LABEL.get(normalize_text(match["label"]))
        unit = find_unit(match["unit"])
        if column and unit and column.cell_type == "number":
            return replace(column, unit=unit)
    return StoredColumn("", header, "text")


def get_role(name: str) -> str:
    """Return the role whose units the column ``name`` takes."""
    if name in QUANTITIES:
        return name
    role = name.partition("_")[0]
    return role if role in (PPV.role, AIRBLAST.role) else name


def list_headers(rows: Iterable[Iterable[str]]) -> list[str]:
    """Return the headers that ``rows`` use, in schema order, user-defined ones last."""
    order = {name: index for index, name in enumerate(COLUMNS)}
    headers = {header: None for row in rows for header in row}
    return sorted(headers, key=lambda header: order.get(get_column(header).name, len(order)))


def get_column_names(headers: Iterable[str]) -> set[str]:
    """Return the column names of ``headers``, or of a row's cells."""
    return {get_column(header).name for header in headers}


def has_measurement(headers: Iterable[str]) -> bool:
    """Return whether ``headers``, or a row's cells, include a velocity or airblast column."""
    return any(get_column(header).name in MEASUREMENTS for header in headers)


def find_cell(row: Row, name: str) -> Cell | None:
    """Return the cell of the column ``name`` in ``row``, whatever its unit, or None."""
    return next((cell for header, cell in row.items() if get_column(header).name == name), None)


def get_blast_key(row: Mapping[str, Cell | None]) -> str:
    """Return the row's normalized blast id, or an empty string."""
    return normalize_name(row.get(Header.BLAST, ""))


def get_monitor_key(row: Mapping[str, Cell | None]) -> str:
    """Return the row's normalized monitor name, or an empty string."""
    return normalize_name(row.get(Header.MONITOR, ""))


def get_date(row: Row) -> datetime | None:
    """Return the row's date, or None if it is absent or unparsed. Midnight means no time."""
    date = row.get(Header.DATE)
    return date if isinstance(date, datetime) else None


def has_time_of_day(date: datetime | None) -> bool:
    """Return whether ``date`` states a time as well as a day."""
    return date is not None and bool(date.hour or date.minute or date.second)


def is_fired(row: Row) -> bool:
    """Return whether the row's status is fired. An empty status means fired."""
    return row.get(Header.STATUS, FIRED) == FIRED


def is_triggered(row: Row) -> bool:
    """Return whether the row has a measurement that is not below the trigger level."""
    return any(
        get_column(header).name in MEASUREMENTS
        and not (isinstance(cell, CensoredValue) and cell.side == BELOW_TRIGGER)
        for header, cell in row.items()
    )
