"""From users' files to records, and from tables back to files.

Names are imported on first use, so that `ReadingOptions` is available without loading pandas.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

# The imports are for type checkers only.
# ruff: noqa: F401
if TYPE_CHECKING:
    from blastwise.io.amounts import convert_to_column_unit
    from blastwise.io.descriptions import read_descriptions
    from blastwise.io.findings import ColumnParser
    from blastwise.io.formats.dxf import DXF_UNITS, encode_dxf, escape_dxf_text
    from blastwise.io.formats.iredes import encode_iredes
    from blastwise.io.formats.text import decode_text, parse_text_grid
    from blastwise.io.formats.workbook import is_workbook, load_workbook_grids
    from blastwise.io.options import DEFAULT_WINDOW, ReadingOptions
    from blastwise.io.outline import OutlineLike, read_outline
    from blastwise.io.reader import read_records
    from blastwise.io.sources import SKIPPED_SUFFIXES, load_file
    from blastwise.io.table_options import (
        TableOptions,
        parse_row_spans,
        parse_unit_option,
        parse_window_seconds,
    )
    from blastwise.io.writers import encode_table, encode_workbook, write_table

_MODULES = {
    "convert_to_column_unit": "amounts",
    "read_descriptions": "descriptions",
    "ColumnParser": "findings",
    "DXF_UNITS": "formats.dxf",
    "encode_dxf": "formats.dxf",
    "escape_dxf_text": "formats.dxf",
    "encode_iredes": "formats.iredes",
    "decode_text": "formats.text",
    "parse_text_grid": "formats.text",
    "is_workbook": "formats.workbook",
    "load_workbook_grids": "formats.workbook",
    "DEFAULT_WINDOW": "options",
    "ReadingOptions": "options",
    "OutlineLike": "outline",
    "read_outline": "outline",
    "read_records": "reader",
    "SKIPPED_SUFFIXES": "sources",
    "load_file": "sources",
    "TableOptions": "table_options",
    "parse_row_spans": "table_options",
    "parse_unit_option": "table_options",
    "parse_window_seconds": "table_options",
    "encode_table": "writers",
    "encode_workbook": "writers",
    "write_table": "writers",
}

__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
