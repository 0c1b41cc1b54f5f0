"""The requests of a site's plan view: its scene, its houses, its backdrop and the allowed area."""

import datetime
import math
import tempfile
from collections.abc import Callable, Hashable
from functools import lru_cache
from pathlib import Path

import numpy as np
from starlette.responses import JSONResponse, Response

from blastwise.errors import BlastwiseError
from blastwise.io.backdrop import read_drawing
from blastwise.progress import Progress
from blastwise.report.plan_view import list_monitors, list_past_blasts
from blastwise.site import backdrop
from blastwise.site.coordinates import find_receptor_grid, get_site_grid_unit
from blastwise.site.snapshot import SiteSnapshot
from blastwise.units import convert_units
from blastwise.web.context import RequestContext
from blastwise.web.forms import Form, parse_field_amount
from blastwise.web.houses import HouseEditor
from blastwise.web.workspace import EntryNotFoundError, Workspace, sanitize_file_name

_AREA_CELLS = 65
_AREA_RADIUS_FACTOR = 1.5
"""The half-width of the allowed area's grid, over the distance to the farthest receptor."""
_MAX_COORDINATE = 1e9


def _load_site(request: RequestContext) -> SiteSnapshot:
    return request.workspace.load_snapshot(request.path["site"])


def _parse_numbers(request: RequestContext, name: str, count: int) -> list[float]:
    """Return the ``count`` comma-separated coordinates in a field."""
    text = request.get_text(name)
    try:
        numbers = [float(part) for part in text.split(",")]
    except ValueError:
        numbers = []
    if len(numbers) != count or not all(abs(number) < _MAX_COORDINATE for number in numbers):
        raise BlastwiseError("invalid-number", f"{name} must be {count} numbers; got {text!r}.")
    return numbers


def show_scene(request: RequestContext) -> Response:
    """Return what the plan view draws apart from a result, on the site's grid."""
    site = _load_site(request)
    editor = HouseEditor(request.workspace.open_site(request.path["site"]))
    unit, placement = get_site_grid_unit(site), backdrop.load_backdrop(site)
    scene = {
        "unit": unit or "",
        "metresPerUnit": convert_units(1.0, unit, "m") if unit else None,
        "isInDegrees": find_receptor_grid(site) is not None,
        "version": editor.version,
        "houses": editor.list_houses(),
        "monitors": list_monitors(site, unit),
        "blasts": list_past_blasts(site, unit),
        "backdrop": placement and placement.model_dump(),
    }
    return JSONResponse(scene)


def update_house(request: RequestContext) -> Response:
    """Add, change or remove one receptor, unless the list has changed since ``version``."""
    editor = HouseEditor(request.workspace.open_site(request.path["site"]))
    house_count = len(editor.list_houses())
    index = request.get_integer("index", house_count)
    if request.get_text("version") != editor.version or index > house_count:
        text = "The receptors were changed elsewhere, so nothing was saved. Try again."
        raise BlastwiseError("concurrent-edit", text)
    if request.get_text("remove"):
        editor.remove_house(index)
        return show_scene(request)
    point = None
    if request.get_text("point") or index == house_count:
        point = _parse_numbers(request, "point", 2)
        if (placement := backdrop.load_backdrop(_load_site(request))) and not placement.is_scaled:
            raise BlastwiseError("unscaled-backdrop", "Set the drawing’s scale first.")
    editor.save_house(index, request.get_text("name"), point)
    return show_scene(request)


def show_backdrop(request: RequestContext) -> Response:
    """Return the backdrop's image, or its polylines."""
    site = _load_site(request)
    placement, path = backdrop.load_backdrop(site), backdrop.get_content_path(site)
    if not (placement and path.is_file()):
        raise EntryNotFoundError
    return Response(path.read_bytes(), media_type=placement.media_type)


def upload_backdrop(request: RequestContext) -> Response:
    """Replace the backdrop with the uploaded drawing."""
    site, view = _load_site(request), _parse_numbers(request, "view", 3)
    with tempfile.TemporaryDirectory() as directory:
        paths = []
        for name, stream in request.get_files():
            paths.append(Path(directory, sanitize_file_name(name)))
            paths[-1].write_bytes(stream.read())
        backdrop.save_backdrop(site, read_drawing(paths), view)
    return show_scene(request)


def align_backdrop(request: RequestContext) -> Response:
    """Place the backdrop by two of its points, and their ``distance`` or their ``targets``."""

    def parse_points(name: str) -> list[complex]:
        x0, y0, x1, y1 = _parse_numbers(request, name, 4)
        return [complex(x0, y0), complex(x1, y1)]

    site, sources = _load_site(request), parse_points("sources")
    if request.get_text("targets"):
        targets = parse_points("targets")
    else:
        text, unit = request.get_text("distance"), get_site_grid_unit(site)
        distance = parse_field_amount(text, "scale_distance", "distance", unit)
        offset = sources[1] - sources[0]
        targets = [sources[0], sources[0] + offset * distance / (abs(offset) or 1)]
    backdrop.align_backdrop(site, sources, targets)
    return show_scene(request)


def remove_backdrop(request: RequestContext) -> Response:
    """Delete the backdrop."""
    backdrop.remove_backdrop(_load_site(request))
    return show_scene(request)


def start_area(request: RequestContext) -> Response:
    """Start mapping the largest charge around the form's shot. This is a job, as it is slow."""
    key = request.path["site"]
    # The map is the same for every charge.
    settings = Form(request.get_form_values()).get_prefixed_values("set:") | {"charge": "1"}
    cache_key = (request.workspace.get_site_state(key), datetime.date.today())
    arguments = (key, tuple(settings.items()), cache_key)
    return request.start_job(f"/sites/{key}/plan", "Mapping the charge", run_area, *arguments)


@lru_cache(maxsize=4)
def _compute_area(
    workspace: Workspace, key: str, settings: tuple[tuple[str, str], ...], cache_key: Hashable
) -> dict[str, object]:
    question = workspace.open_site(key).question(settings=dict(settings))
    problem = question.problem
    position = [problem.blast_inputs.get(role, math.nan) for role in ("blast_x", "blast_y")]
    offsets = np.abs(problem.receptors.coordinates - position)
    radius = _AREA_RADIUS_FACTOR * float(np.nan_to_num(offsets, nan=1).max())
    site_map = question.site_map(cells=_AREA_CELLS, radius=radius)
    layer = site_map.layers["allowed_charge"]
    return {
        "origin": [site_map.x[0], site_map.y[0]],
        "step": site_map.x[1] - site_map.x[0],
        "charges": np.nan_to_num(layer.values).tolist(),
        "unit": layer.unit or "",
    }


def run_area(
    workspace: Workspace,
    key: str,
    settings: tuple[tuple[str, str], ...],
    cache_key: Hashable,
    progress: Progress,
) -> Response:
    """Return the largest charge at each node of a grid, in rows of northing; 0 if it is unknown."""
    return JSONResponse(_compute_area(workspace, key, settings, cache_key))


ROUTES: list[tuple[str, str, Callable[[RequestContext], Response]]] = [
    ("GET", "/sites/{site}/view/scene", show_scene),
    ("POST", "/sites/{site}/view/house", update_house),
    ("POST", "/sites/{site}/view/area", start_area),
    ("GET", "/sites/{site}/view/backdrop", show_backdrop),
    ("POST", "/sites/{site}/view/backdrop", upload_backdrop),
    ("POST", "/sites/{site}/view/align", align_backdrop),
    ("POST", "/sites/{site}/view/clear", remove_backdrop),
]
