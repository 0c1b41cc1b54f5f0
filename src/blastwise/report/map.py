"""Presents a site map, also as DXF in the mine's grid and as GeoJSON in WGS 84."""

import io
import json
from collections.abc import Callable, Iterator
from dataclasses import replace
from importlib import import_module
from itertools import pairwise
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

from blastwise.arrays import Floats
from blastwise.diagnostics import Diagnostic, Message, OptionHint, format_plain_text, join_messages
from blastwise.errors import BlastwiseError
from blastwise.formatting import format_amount, format_number
from blastwise.planning.maps import SiteMap
from blastwise.report.charge import PlanningPresenter
from blastwise.report.presenter import IMAGE_SUFFIXES, TextBlock
from blastwise.units import UNITS

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_DXF_COLOURS = {"median": 30, "upper": 1, "allowed_charge": 5}
_DXF_WHITE, _DXF_GREY = 7, 8
_MIN_CONTOUR_GAP = 0.1
"""A round contour within this fraction of the blast's charge is omitted: labels would overlap."""
_AREA_TOLERANCE_DEGREES = 3
"""Mines near the edge of a zone often keep one grid beyond it."""


class SiteMapPresenter(PlanningPresenter[SiteMap]):
    """Presents a `SiteMap`. ``crs`` names the mine's grid for GeoJSON, such as "EPSG:32756"."""

    suffixes = (*IMAGE_SUFFIXES, ".dxf", ".geojson")

    def __init__(self, result: SiteMap, crs: str | int | None = None) -> None:
        super().__init__(_add_charge_contour(result))
        self.crs = crs

    @property
    def headline(self) -> str:
        site_map = self.result
        headline = f"{site_map.model.label} from {self.format_charge(site_map.charge)} per delay"
        x, y = site_map.blast
        return f"{headline} at {x:.10g}, {y:.10g}" if site_map.located else headline

    @property
    def notes(self) -> list[str]:
        """The name of the bound, followed by the map's notes."""
        return [Diagnostic("mapped-bound", f"The bound is the {self.bound}."), *self.result.notes]

    def format_repr(self) -> str:
        return f"<SiteMap: {self.headline}; layers {', '.join(self.result.layers)}>"

    def build_text(self) -> list[TextBlock]:
        lines = [
            f"{layer.title}: {layer.outside.mean():.0%} of the map is outside the data"
            for layer in self.result.layers.values()
        ]
        if "allowed_charge" not in self.result.layers:
            hints = t"{OptionHint('limit')} or {OptionHint('receptors')}"
            lines.append(Message(t"Add {hints} to map the allowed charge."))
        return [self.headline, *lines, "", *self.notes]

    def to_dict(self) -> dict[str, Any]:
        """Return the map's description. The values themselves stay in the result's ``layers``."""
        site_map, x, y = self.result, self.result.x, self.result.y
        return {
            "quantity": site_map.model.label,
            "blast": {"x": site_map.blast[0], "y": site_map.blast[1]},
            "charge": site_map.charge,
            "charge_unit": site_map.model.units["charge"],
            "located": site_map.located,
            "extent": [float(value) for value in (x[0], y[0], x[-1], y[-1])],
            "grid_unit": site_map.unit,
            "cells": len(x),
            "layers": {
                name: {
                    "title": layer.title,
                    "unit": layer.unit,
                    "levels": layer.levels,
                    "share_outside_data": float(layer.outside.mean()),
                }
                for name, layer in site_map.layers.items()
            },
            "points": site_map.points.to_dict("records"),
            "notes": self.notes,
        }

    def draw_figure(self) -> Figure:
        from blastwise.report.figures.map import draw_map_figure

        footer = format_plain_text(join_messages(" ", self.notes))
        return draw_map_figure(self.result, self.headline, footer)

    def encode_file(self, suffix: str) -> bytes:
        if suffix == ".dxf":
            return _encode_dxf(self.result, self.headline, self.notes)
        if suffix == ".geojson":
            description = join_messages(" ", [f"{self.headline}.", *self.notes])
            return _encode_geojson(self.result, format_plain_text(description), self.crs)
        return super().encode_file(suffix)


def _add_charge_contour(site_map: SiteMap) -> SiteMap:
    """Return the map with a contour of the allowed charge at the blast's own charge."""
    if (layer := site_map.layers.get("allowed_charge")) is None or not layer.levels:
        return site_map
    charge = float(site_map.charge)
    levels = [level for level in layer.levels if abs(level / charge - 1) > _MIN_CONTOUR_GAP]
    layer = replace(layer, levels=sorted([*levels, charge]))
    return replace(site_map, layers=site_map.layers | {"allowed_charge": layer})


def describe_extrapolation(site_map: SiteMap, name: str) -> str:
    """Return the caption of a layer that is mostly or wholly outside the data."""
    model = site_map.model
    if not site_map.layers[name].outside.all():
        return "An extrapolation, except within the dotted line"
    low, high = model.ranges["charge"]
    if name == "allowed_charge" or not model.evidence.blasts or low <= site_map.charge <= high:
        return "All an extrapolation: outside the data"
    charges = f"{format_number(low)} to {format_amount(high, model.units['charge'])}"
    return f"All an extrapolation: the records have {charges}"


def replace_unprintable(text: str) -> str:
    """Return ``text`` with a space for each control character, which would corrupt SVG or DXF."""
    return "".join(character if character.isprintable() else " " for character in text)


def _list_points(site_map: SiteMap) -> list[tuple[str, str, float, float]]:
    points = site_map.points[["kind", "name", "x", "y"]].itertuples(index=False, name=None)
    return [("planned_blast", "This blast", *site_map.blast), *points]


def _encode_dxf(site_map: SiteMap, headline: str, notes: list[str]) -> bytes:
    """Return a drawing with contours as polylines on a layer each, the points and the notes."""
    import ezdxf

    from blastwise.io import DXF_UNITS, escape_dxf_text

    drawing = ezdxf.new("R2010", units=DXF_UNITS.get(site_map.unit or "", 0))
    space = drawing.modelspace()
    side = float(np.ptp(site_map.x))
    text_height = side / 120

    def ensure_layer(layer: str, colour: int = _DXF_WHITE) -> dict[str, str]:
        if layer not in drawing.layers:
            drawing.layers.add(layer, color=colour)
        return {"layer": layer}

    def add_text(text: str, x: float, y: float, layer: str) -> None:
        attributes = {**ensure_layer(layer), "insert": (x, y)}
        space.add_text(escape_dxf_text(text), height=text_height, dxfattribs=attributes)

    def add_polyline(line: Floats, layer: str, colour: int) -> None:
        is_closed = bool((line[0] == line[-1]).all())
        vertices = (line[:-1] if is_closed else line).tolist()
        attributes = ensure_layer(layer, colour)
        space.add_lwpolyline(vertices, format="xy", close=is_closed, dxfattribs=attributes)

    legend = [headline]
    for name, layer in site_map.layers.items():
        for level, lines in site_map.compute_contours(name).items():
            for line in lines:
                add_polyline(line, name.upper(), _DXF_COLOURS[name])
                x, y = line[len(line) // 2]
                add_text(f"{level:g} {layer.unit or ''}".strip(), x, y, name.upper())
        for line in site_map.compute_data_boundary(name):
            add_polyline(line, f"{name.upper()}_DATA_EDGE", _DXF_GREY)
        legend.append(
            f"{name.upper()}: {layer.title}; {layer.outside.mean():.0%} of it is outside the data."
        )
    for kind, name, x, y in _list_points(site_map):
        space.add_point((x, y), dxfattribs=ensure_layer(kind.upper()))
        if name:
            add_text(name, x + text_height, y + text_height, f"{kind.upper()}_NAMES")
    legend.append("Each DATA_EDGE layer outlines the part that is inside the data.")
    for index, text in enumerate([*legend, *map(format_plain_text, notes)], start=2):
        add_text(text, site_map.x[0], site_map.y[0] - 1.6 * text_height * index, "NOTES")
    # Point style 34 is a circled cross.
    drawing.header["$PDMODE"] = 34
    drawing.header["$PDSIZE"] = text_height / 2
    drawing.set_modelspace_vport(1.3 * side, center=(site_map.x.mean(), site_map.y.mean()))
    stream = io.StringIO()
    drawing.write(stream)
    return bytes(drawing.encode(stream.getvalue()))


def _encode_geojson(site_map: SiteMap, description: str, crs: str | int | None) -> bytes:
    """Return the contours and the points as features in longitude and latitude."""
    to_degrees = _build_wgs84_transform(site_map, crs)
    features = []

    def add_feature(kind: str, coordinates: Any, **properties: Any) -> None:
        geometry = {"type": kind, "coordinates": coordinates}
        features.append({"type": "Feature", "geometry": geometry, "properties": properties})

    for name, layer in site_map.layers.items():
        metadata = {"layer": name, "title": layer.title, "unit": layer.unit}
        for level, lines in site_map.compute_contours(name).items():
            for line in lines:
                for part, is_outside in _split_by_extrapolation(site_map, name, line):
                    properties = {"level": level, "outside_data": is_outside, **metadata}
                    add_feature("LineString", to_degrees(part), **properties)
    for kind, name, x, y in _list_points(site_map):
        add_feature("Point", to_degrees(np.array([[x, y]]))[0], layer=kind, name=name)
    collection = {"type": "FeatureCollection", "description": description, "features": features}
    return json.dumps(collection, allow_nan=False).encode()


def _split_by_extrapolation(
    site_map: SiteMap, name: str, line: Floats
) -> Iterator[tuple[Floats, bool]]:
    """Yield the parts of a line between its crossings of the data's boundary, and ``outside``."""
    origin = (site_map.x[0], site_map.y[0])
    step = site_map.x[1] - site_map.x[0]
    columns, rows = np.rint(((line[1:] + line[:-1]) / 2 - origin) / step).astype(int).T
    outside = site_map.layers[name].outside[rows, columns]
    for start, end in pairwise([0, *np.flatnonzero(np.diff(outside)) + 1, len(outside)]):
        yield line[start : end + 1], bool(outside[start])


def _build_wgs84_transform(
    site_map: SiteMap, crs: str | int | None
) -> Callable[[Floats], list[list[float]]]:
    """Return a function from the map's coordinates to longitudes and latitudes."""
    pyproj = _import_optional("pyproj", "GeoJSON")
    if crs is None:
        raise BlastwiseError(
            "missing-crs",
            t"GeoJSON is in longitude and latitude, so the mine's grid must be named. Add "
            t"{OptionHint('crs')}, such as {OptionHint('crs', 'EPSG:32756')}. For a local grid, "
            t"write a .dxf.",
            field="crs",
        )
    if not site_map.located:
        raise BlastwiseError(
            "missing-position",
            t"GeoJSON needs the blast's position. Add {OptionHint('blast', 'X,Y')}.",
            field="blast",
        )
    try:
        grid = pyproj.CRS.from_user_input(crs)
        # Many grids list the northing first, and EPSG:4326 the latitude.
        transformer = pyproj.Transformer.from_crs(grid, "EPSG:4326", always_xy=True)
    except pyproj.exceptions.ProjError as error:
        raise BlastwiseError(
            "unknown-crs",
            t"{OptionHint('crs', str(crs))} is not a known grid on the Earth. Give its code, such "
            t"as EPSG:32756.",
            field="crs",
        ) from error
    if not grid.is_projected:
        raise BlastwiseError(
            "unprojected-crs",
            t"{grid.name} is not a grid of eastings and northings. For {OptionHint('crs')}, give "
            t"the grid that the records' coordinates are in, such as EPSG:32756.",
            field="crs",
        )
    scale = 1.0
    if site_map.unit:
        ratio = UNITS[site_map.unit].size / grid.axis_info[0].unit_conversion_factor
        # Records in "ft" on a grid in US survey feet are in survey feet.
        scale = 1.0 if abs(ratio - 1) < 1e-4 else ratio

    def to_degrees(points: Floats) -> list[list[float]]:
        degrees = np.column_stack(transformer.transform(*(points * scale).T))
        if not np.isfinite(degrees).all() or not _is_in_area(grid.area_of_use, *degrees[0]):
            raise BlastwiseError(
                "outside-crs",
                t"The map's coordinates, such as {points[0, 0]:.0f}, {points[0, 1]:.0f}, lie "
                t"outside the area of {grid.name}. Check {OptionHint('crs')}, the coordinates' "
                t"unit, and that the easting comes first. For a local grid, write a .dxf.",
                field="crs",
            )
        return degrees.round(7).tolist()

    return to_degrees


def _is_in_area(area: Any, longitude: float, latitude: float) -> bool:
    if area is None:
        return True
    # Measured eastwards from the western edge, since an area may straddle the 180th meridian.
    width = (area.east - area.west) % 360 or 360
    return bool(
        (longitude - area.west + _AREA_TOLERANCE_DEGREES) % 360
        <= width + 2 * _AREA_TOLERANCE_DEGREES
        and area.south - _AREA_TOLERANCE_DEGREES <= latitude <= area.north + _AREA_TOLERANCE_DEGREES
    )


def _import_optional(package: str, format_name: str) -> ModuleType:
    try:
        return import_module(package)
    except ImportError as error:
        raise BlastwiseError(
            "missing-dependency",
            f"Writing {format_name} needs {package}, from the maps extra. Install it with: "
            'pip install ".[maps]" in the blastwise folder. SVG, PNG and DXF need nothing more.',
            field="output",
        ) from error
