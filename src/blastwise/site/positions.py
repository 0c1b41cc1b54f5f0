"""The coordinates of incoming rows: filling in a monitor's, and rejecting another site's blasts."""

import numpy as np
import pandas as pd

from blastwise.diagnostics import OptionHint
from blastwise.errors import RecordsError
from blastwise.identity import normalize_name
from blastwise.models.base import BLAST_POSITION, MONITOR_POSITION
from blastwise.records import Records
from blastwise.records.contradictions import MAX_GRID_DISTANCE
from blastwise.records.table import Field
from blastwise.site.batch import IngestBatch
from blastwise.site.conversion import SiteUnits
from blastwise.site.revisions import Patch, TableState
from blastwise.site.schema import (
    BLASTS_FILE,
    READINGS_FILE,
    Header,
    Row,
    get_column,
    get_column_names,
    get_header,
    get_monitor_key,
    list_headers,
)
from blastwise.site.snapshot import SiteSnapshot
from blastwise.units import convert_units


def add_monitor_positions(site: SiteSnapshot, table: TableState, patches: dict[str, Patch]) -> None:
    """Give each incoming reading without a position its stored one, or else its receptor's.

    ``patches`` are the incoming readings by their id in ``table``, and are changed in place. The
    position is stored with the reading, so that a later change to the list does not move it.
    """
    listed = site.receptors.records
    if listed is None or not listed.columns.keys() >= {*MONITOR_POSITION}:
        return
    keys = site.receptors.table["monitor"].map(normalize_name)
    # A monitor that serves a house of another name, or several houses, need not stand at one.
    is_colocated = keys.eq(site.receptors.table["receptor"].map(normalize_name))
    is_colocated &= ~keys.duplicated(keep=False)
    rows: list[Row | Patch] = [*site.tables[READINGS_FILE].rows, *patches.values()]
    units = SiteUnits.from_rows(rows, site.settings.reading.units)
    for role in MONITOR_POSITION:
        unit = listed.unit(role) or units.by_role.get("blast_x")
        field = units.convert_field(role, Field.of(role, unit, listed.table[role].to_numpy()))
        values = pd.Series(field.values, keys.to_numpy())
        listed_values = values[is_colocated.to_numpy()].dropna().to_dict()
        header = get_header(role, field.unit)
        for row_id, patch in patches.items():
            if role in get_column_names(patch):
                continue
            if row_id in table and header in table[row_id].cells:
                patch[header] = table[row_id].cells[header]
            elif get_monitor_key(patch) in listed_values:
                patch[header] = listed_values[get_monitor_key(patch)]


def require_same_location(site: SiteSnapshot, batch: IngestBatch) -> None:
    """Raise if all the batch's blasts are far from the site's blasts and receptors."""
    incoming_rows = [*batch.rows[BLASTS_FILE], *batch.rows[READINGS_FILE]]
    stored_rows = [*site.tables[BLASTS_FILE].rows, *site.tables[READINGS_FILE].rows]
    incoming = _get_blast_positions([row for row in incoming_rows if Header.CONFIRMED not in row])
    existing = _get_blast_positions(stored_rows)
    if not len(existing):
        existing = _get_receptor_positions(site.receptors.records)
    if not (len(incoming) and len(existing)):
        return
    distance = min(float(np.abs(existing - position).min()) for position in incoming)
    if distance > MAX_GRID_DISTANCE:
        raise RecordsError(
            "distant-blasts",
            t"Nothing was added: the blasts in {batch.source_name} are {distance / 1000:,.0f} km "
            t"from this site, so they seem to be another site's, or on another grid. If their "
            t"coordinates are right, confirm the rows with {OptionHint('keep_rows')}.",
            field="keep_rows",
        )


def _get_blast_positions(rows: list[Row]) -> np.ndarray:
    """Return the distinct positions of the rows that are not excluded, as easting + i northing.

    They are in m if their unit is stated.
    """
    coordinates = {role: np.full(len(rows), np.nan) for role in BLAST_POSITION}
    for column in map(get_column, list_headers(rows)):
        if column.name in coordinates:
            header, scale = column.header, convert_units(1.0, column.unit or "m", "m")
            for index, row in enumerate(rows):
                if isinstance(cell := row.get(header), float) and Header.EXCLUDED not in row:
                    coordinates[column.name][index] = scale * cell
    positions = coordinates["blast_x"] + 1j * coordinates["blast_y"]
    return np.unique(positions[np.isfinite(positions)])


def _get_receptor_positions(records: Records | None) -> np.ndarray:
    # Receptors in degrees are on a UTM grid, which need not be the mine's.
    if records is None or records.utm_zone or not records.columns.keys() >= {*MONITOR_POSITION}:
        return np.array([])
    east, north = (
        convert_units(records.table[role].to_numpy(), records.unit(role) or "m", "m")
        for role in MONITOR_POSITION
    )
    positions = east + 1j * north
    return positions[np.isfinite(positions)]
