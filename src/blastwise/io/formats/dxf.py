"""DXF drawings of holes and of outlines. ezdxf is slow to import, so it is imported on use."""

import codecs
import io
import logging
import re
from collections import Counter
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, urlencode

import numpy as np

from blastwise.diagnostics import Diagnostic
from blastwise.errors import RecordsError
from blastwise.formatting import format_name_list
from blastwise.io.formats.hole_traces import (
    Point,
    Trace,
    TraceFile,
    describe_other_lines,
    iter_traces,
    select_holes,
)
from blastwise.io.formats.samples import read_file_bytes
from blastwise.records.drill_plan import Holes

DXF_UNITS = {"in": 1, "ft": 2, "mm": 4, "cm": 5, "m": 6, "km": 7, "yd": 10}
_TRUSTED_UNITS = {2: "ft", 6: "m", 21: "ft"}
"""CAD templates state inches or mm whatever is drawn, so those count as not stated."""
_APPLICATION = "BLASTWISE"
_OUTLINE_LAYER = "OUTLINE"
_LAYER_COLOURS = {"PRODUCTION": 5, "BUFFER": 3, "PRESPLIT": 6, "FREE_FACE": 1}
_STRING_CODE, _SEPARATOR = 1000, (1070, 0)
_MAX_TEXT_LENGTH = 250
_TEXT_CODES = re.compile(r"%(?=[%<])|\\(?=[UuMm]\+)|\^")
"""The start of a control code, a field, an encoded letter or a caret code in DXF text."""


def escape_dxf_text(text: str) -> str:
    """Return ``text`` with a space in each control code, since escapes are not portable."""
    printable = "".join(character if character.isprintable() else " " for character in text)
    return _TEXT_CODES.sub(r"\g<0> ", printable)[:_MAX_TEXT_LENGTH]


def _parse_drawing(path: Path, content: bytes) -> Any:
    """Parse a file without the padding of its lines.

    `ezdxf.recover` would accept the padding too, but it also guesses at damaged numbers.
    """
    from ezdxf.filemanagement import dxf_stream_info, read, readfile

    if content.startswith(b"AutoCAD Binary DXF"):
        return readfile(path)
    lines = content.removeprefix(codecs.BOM_UTF8).splitlines()
    content = b"\n".join(map(bytes.rstrip, lines))
    encoding = dxf_stream_info(io.StringIO(content.decode(errors="ignore"))).encoding
    return read(io.StringIO(content.decode(encoding, "surrogateescape")))


def load_dxf_entities(path: Path) -> tuple[list[Any], str | None]:
    """Return the entities of a drawing's model space, and its unit of length if it states one."""
    content = read_file_bytes(path)
    # Mine planning tools repeat entity handles, and ezdxf would print a warning for each.
    if not (logger := logging.getLogger("ezdxf")).handlers:
        logger.addHandler(logging.NullHandler())
    try:
        drawing = _parse_drawing(path, content)
        entities = list(drawing.modelspace())
    except Exception as error:
        # On a damaged file ezdxf raises many built-in exceptions beside its own.
        raise RecordsError(
            "invalid-dxf", f"Cannot read {path.name} as DXF: {str(error) or 'it is incomplete'}"
        ) from error
    return entities, _TRUSTED_UNITS.get(drawing.units) if b"$INSUNITS" in content else None


def _list_vertices(entity: Any) -> list[Point]:
    """Return the vertices of a line or a polyline in world coordinates, or none for any other."""
    match entity.dxftype():
        case "LINE":
            vertices = [entity.dxf.start, entity.dxf.end]
        case "LWPOLYLINE":
            vertices = entity.vertices_in_wcs()
        case "POLYLINE" if entity.is_2d_polyline or entity.is_3d_polyline:
            vertices = entity.points_in_wcs()
        case _:
            vertices = []
    return [vertex.xyz for vertex in vertices]


def _build_trace(entity: Any, vertices: list[Point]) -> Trace:
    if entity.has_xdata(_APPLICATION):
        tags = entity.get_xdata(_APPLICATION)
        text = "".join(value if code == _STRING_CODE else "\n" for code, value in tags)
        if decks := [dict(parse_qsl(line)) for line in text.split()]:
            return Trace(decks[0].get("hole", ""), vertices, decks)
    tags = entity.get_xdata("MAPTEK_VULCAN") if entity.has_xdata("MAPTEK_VULCAN") else []
    fields = dict(str(value).partition("=")[::2] for _, value in tags)
    return Trace(fields.get("VulcanName", ""), vertices)


def _list_collars(markers: list[Any]) -> list[Trace]:
    """Return a hole for each distinct position of a point or a circle."""
    centres = (
        marker.dxf.location
        if marker.dxftype() == "POINT"
        else marker.ocs().to_wcs(marker.dxf.center)
        for marker in markers
    )
    return [Trace("", [centre]) for centre in dict.fromkeys(point.xyz for point in centres)]


def read_dxf_holes(path: Path) -> TraceFile:
    """Return each steep line or polyline as a hole; with none, each point, or else each circle."""
    entities, unit = load_dxf_entities(path)
    lines = [(entity, _list_vertices(entity)) for entity in entities]
    holes, other_count = select_holes([_build_trace(*line) for line in lines if line[1]])
    notes = describe_other_lines(other_count)
    unread = Counter(entity.dxftype() for entity, vertices in lines if not vertices)
    if not holes and (kind := next((kind for kind in ("POINT", "CIRCLE") if unread[kind]), None)):
        holes = _list_collars([entity for entity in entities if entity.dxftype() == kind])
        text = f"The drawing has no steep line, so each {kind} is taken as a collar."
        notes.append(Diagnostic("collars-only", text))
        del unread[kind]
    if unread:
        counts = format_name_list([f"{count:,} {kind}" for kind, count in unread.items()])
        notes.append(Diagnostic("ignored-entities", f"Not read: {counts}.", is_ignored_input=True))
    return TraceFile(holes, unit, notes)


def read_dxf_corners(path: Path) -> tuple[np.ndarray, str | None]:
    """Return the vertices and the unit of the only closed polyline, or of that on layer OUTLINE."""
    entities, unit = load_dxf_entities(path)
    closed = [
        entity
        for entity in entities
        if len(vertices := _list_vertices(entity)) > 2
        and (entity.is_closed or vertices[0][:2] == vertices[-1][:2])
    ]
    closed = [entity for entity in closed if entity.dxf.layer.upper() == _OUTLINE_LAYER] or closed
    if len(closed) != 1 or closed[0].has_arc:
        reason = "one with arcs" if len(closed) == 1 else f"{len(closed)}"
        raise RecordsError(
            "invalid-outline",
            f"An outline is one closed polyline of straight edges, and {path.name} has {reason}. "
            f"Among several, put it alone on the layer {_OUTLINE_LAYER}.",
            field="outline",
        )
    corners = np.array(_list_vertices(closed[0]))
    # A flat drawing has 0 for every elevation.
    return corners if corners[:, 2].any() else corners[:, :2], unit


def encode_dxf(holes: Holes) -> bytes:
    """Return a drawing with a line, a circle and a label for each hole, and the plan's outline.

    Each line has its decks as extended data, one URL-encoded mapping for each.
    """
    import ezdxf

    traces = list(iter_traces(holes, "DXF"))
    drawing = ezdxf.new("R2010", units=DXF_UNITS.get(holes.units["hole_x"] or "", 0))
    drawing.appids.add(_APPLICATION)
    space, size = drawing.modelspace(), 0.8 if holes.units["hole_x"] == "ft" else 0.25

    def ensure_layer(layer: str) -> dict[str, Any]:
        if layer not in drawing.layers:
            drawing.layers.add(layer, color=_LAYER_COLOURS.get(layer, 7))
        return {"layer": layer}

    for hole in traces:
        kind = hole.decks[0].get("hole_type", "").upper()
        layer = ensure_layer(kind if kind in _LAYER_COLOURS else "HOLES")
        tags: list[tuple[int, Any]] = []
        for deck in hole.decks:
            text = urlencode({"hole": hole.name, **deck})
            starts = range(0, len(text), _MAX_TEXT_LENGTH)
            tags += [(_STRING_CODE, text[start : start + _MAX_TEXT_LENGTH]) for start in starts]
            tags.append(_SEPARATOR)
        x, y, z = collar = hole.points[0]
        space.add_line(collar, hole.points[-1], layer).set_xdata(_APPLICATION, tags)
        space.add_circle(collar, size / 2, layer)
        label = ensure_layer("HOLE_NAMES") | {"insert": (x + size, y + size, z)}
        space.add_text(escape_dxf_text(hole.name), height=size, dxfattribs=label)
    if holes.outline:
        corners = np.nan_to_num(holes.outline.corners, nan=traces[0].points[0][2]).tolist()
        space.add_polyline3d(corners, close=True, dxfattribs=ensure_layer(_OUTLINE_LAYER))
        space.add_line(corners[0], corners[1], ensure_layer("FREE_FACE"))
    collars = np.array([hole.points[0][:2] for hole in traces])
    height = 1.5 * np.ptp(collars, axis=0).max() + 40 * size
    drawing.set_modelspace_vport(height, center=tuple(collars.mean(axis=0)))
    stream = io.StringIO()
    drawing.write(stream)
    return bytes(drawing.encode(stream.getvalue()))
