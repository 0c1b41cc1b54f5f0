"""Migration of a format 1 site on loading. No other module handles an old format.

Format 1 stored its tables as free-form text for the heuristic reader, and had no revisions.
"""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from blastwise.errors import RecordsError
from blastwise.files import detect_text_encoding
from blastwise.io.parsers.cells import get_cell_text
from blastwise.io.table_options import TableOptions
from blastwise.records import Records
from blastwise.site.conversion import (
    SiteUnits,
    convert_holes,
    convert_records,
    move_coordinates_to_blast,
)
from blastwise.site.schema import BLASTS_FILE, HOLES_FILE, Header, Row, get_column
from blastwise.site.settings import (
    FORMAT_VERSION,
    Settings,
    has_hint,
    read_with_defaults,
    require_unambiguous_roles,
)
from blastwise.site.snapshot import read_export
from blastwise.site.tables import StoredTable

_BACKUP_DIRECTORY = "earlier/format-1"
_QUALITY_HEADER = "Doubt"
_FLAG_HEADERS = ("Geophone self-test", "Microphone self-test", _QUALITY_HEADER)


def migrate_tables(
    directory: Path, settings: Settings, contents: Mapping[str, bytes]
) -> dict[str, StoredTable]:
    """Return the tables of a format 1 site in the current schema. Nothing is written."""
    from blastwise.io.holes import read_holes

    tables = {}
    for name, content in contents.items():
        # A user who deletes every row leaves the header.
        if not b"".join(content.splitlines()[1:]).strip(b",;\t \0"):
            tables[name] = StoredTable([], [])
        elif name == HOLES_FILE:
            rows = convert_holes(read_holes(directory / name), SiteUnits({}))
            tables[name] = StoredTable.from_rows(rows)
        else:
            tables[name] = _migrate_records(directory, name, settings)
    return tables


def migrate_settings_file(content: bytes) -> bytes:
    """Return a settings file with the current format version, and the user's comments intact."""
    text = content.decode(detect_text_encoding(content) or "utf-8").lstrip("\ufeff")
    return re.sub(r"(?m)^(\s*format\s*=\s*)1\b", rf"\g<1>{FORMAT_VERSION}", text, count=1).encode()


def migrate_forecast(content: dict[str, Any]) -> dict[str, Any]:
    """Return a forecast file's fields. A format 1 forecast sorts before every revision."""
    return {"revision": 0} | content


def build_backup_files(contents: Mapping[str, bytes]) -> dict[str, bytes]:
    """Return the backup of a format 1 site's files, by path in the site."""
    return {f"{_BACKUP_DIRECTORY}/{name}": content for name, content in contents.items()}


def _migrate_records(directory: Path, name: str, settings: Settings) -> StoredTable:
    defaults = settings.reading.model_dump(include={"quantity", "date_order"})
    records = read_with_defaults(directory / name, defaults, {"data_only": True})
    if has_hint(records.notes, "date_order"):
        raise RecordsError(
            "ambiguous-date-order",
            f"The dates in the site's {name} may have the day or the month first. Write them year "
            'first, or put date_order = "dmy" or "mdy" under [reading] in the site\'s settings.',
            field="site",
        )
    require_unambiguous_roles(records, records.doubts)
    records.require_fully_parsed()
    other_cells = _get_other_cells(records)
    for row, cells in zip(records.raw.index, other_cells, strict=True):
        if _QUALITY_HEADER in cells and Header.WAVEFORM_FILE in cells:
            options = TableOptions(units=settings.reading.units, encoding=settings.reading.encoding)
            records.exports[row] = read_export(
                directory, str(cells[Header.WAVEFORM_FILE]), row, options
            )
    rows = convert_records(records, SiteUnits({}))
    for row_cells, cells in zip(rows, other_cells, strict=True):
        del row_cells[Header.SOURCE_ROW]
        if str(cells.pop(Header.CONFIRMED, "")).lower() == "yes":
            row_cells[Header.CONFIRMED] = True
        row_cells |= {header: cell for header, cell in cells.items() if header not in _FLAG_HEADERS}
    if name == BLASTS_FILE:
        rows = move_coordinates_to_blast(rows)
    return StoredTable(rows, records.row_numbers.tolist())


def _get_other_cells(records: Records) -> list[Row]:
    """Return each row's text in the columns without a role: provenance and user-defined ones."""
    used_headers = {column.header for column in records.columns.values()}
    renamed = {}
    for header in records.raw.columns.difference(list(used_headers), sort=False):
        column = get_column(header)
        if not column.name or header in (
            Header.SOURCE_FILE,
            Header.WAVEFORM_FILE,
            Header.CONFIRMED,
        ):
            renamed[header] = header
        elif not column.name.endswith("exceeded") and column.name != "remark":
            # This user-defined header is now reserved by the schema.
            renamed[header] = f"{header} note"
    return [
        {renamed[header]: text for header in renamed if (text := get_cell_text(cells[header]))}
        for cells in records.raw.to_dict("records")
    ]
