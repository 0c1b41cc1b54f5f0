"""Reads the outline of a blast: a table of corners, or a closed polyline in a DXF drawing."""

import os
from pathlib import Path
from typing import Any

import pandas as pd
from numpy.typing import ArrayLike

from blastwise.errors import RecordsError
from blastwise.files import PathLike
from blastwise.io.drill_table import read_drill_table
from blastwise.io.holes import normalize_options
from blastwise.records.drill_plan import POSITION
from blastwise.records.outline import Outline, build_outline

type OutlineLike = Outline | PathLike | pd.DataFrame | ArrayLike


def read_outline(source: OutlineLike, free_face: int = 1, **options: Any) -> Outline:
    """Read the outline of a blast, or raise ``RecordsError`` if it is not a simple polygon.

    Parameters
    ----------
    source
        A table with each corner's easting, northing and optionally elevation, in order; a DXF file
        with one closed polyline; or the corners themselves.
    free_face
        The number of the edge that is the free face. Edge 1 joins the first two corners.
    **options
        Those of `read_holes`, for a table.

    Examples
    --------
    >>> read_outline(pd.DataFrame({"Easting (ft)": [0, 90, 90], "Northing (ft)": [0, 0, 40]})).unit
    'ft'
    """
    if isinstance(source, Outline):
        return build_outline(source.corners, source.unit, source.source, free_face)
    if not isinstance(source, str | os.PathLike | pd.DataFrame):
        return build_outline(source, free_face=free_face)
    if not isinstance(source, pd.DataFrame) and Path(source).suffix.lower() == ".dxf":
        from blastwise.io.formats.dxf import read_dxf_corners

        return build_outline(*read_dxf_corners(Path(source)), Path(source).name, free_face)
    table = read_drill_table(source, normalize_options(options), requires_charge=False)
    if not table.columns.keys() >= {"hole_x", "hole_y"}:
        raise RecordsError(
            "invalid-outline",
            f"An outline needs the columns Easting and Northing, and {table.source} has "
            f"{', '.join(map(repr, table.raw.columns))}.",
            field="outline",
        )
    return build_outline(table.values[POSITION], table.length_unit, table.source, free_face)
