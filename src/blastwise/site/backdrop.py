"""The drawing that a site keeps behind its plan. It affects no forecast, and is not versioned."""

import hashlib
import json
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import BaseModel, Field

from blastwise.arrays import Floats
from blastwise.errors import BlastwiseError
from blastwise.files import write_atomically, write_files_atomically
from blastwise.io.backdrop import Drawing
from blastwise.site.coordinates import UtmGrid, find_receptor_grid, get_site_grid_unit
from blastwise.site.snapshot import SiteSnapshot
from blastwise.units import convert_units

BACKDROP_DIRECTORY = "backdrop"
_PLACEMENT_FILE, _CONTENT_FILE = "placement.json", "content"
_MAX_DEGREES_PER_PIXEL = 1e-3
"""A world file with a smaller pixel, and an origin within ±180, is in degrees."""

type _Row = tuple[float, float, float]


class Backdrop(BaseModel, frozen=True, allow_inf_nan=False):
    """A `Drawing`'s placement. ``transform`` gives coordinates in ``unit``.

    ``is_scaled`` is False for an image without a world file until `align_backdrop` is called.
    ``is_unit_assumed`` is True while the scale rests on a file that states no unit.
    """

    format: int = 1
    media_type: Literal["image/png", "image/jpeg", "application/json"]
    checksum: str
    extent: list[float] = Field(min_length=4, max_length=4)
    transform: tuple[_Row, _Row]
    unit: str | None
    is_scaled: bool
    is_unit_assumed: bool


def get_content_path(site: SiteSnapshot) -> Path:
    """Return the path of the image, or of the polylines as JSON."""
    return site.directory / BACKDROP_DIRECTORY / _CONTENT_FILE


def load_backdrop(site: SiteSnapshot) -> Backdrop | None:
    """Return the backdrop in the site's grid unit, or None if it is absent or unreadable."""
    unit = get_site_grid_unit(site)
    try:
        content = get_content_path(site).with_name(_PLACEMENT_FILE).read_bytes()
        backdrop = Backdrop.model_validate_json(content)
        factor = convert_units(1.0, backdrop.unit, unit) if backdrop.unit and unit else 1
    except OSError, ValueError, KeyError:
        return None
    return _update_backdrop(backdrop, factor * np.array(backdrop.transform), unit=unit)


def _update_backdrop(backdrop: Backdrop, transform: Floats, **fields: object) -> Backdrop:
    return Backdrop.model_validate(dict(backdrop) | fields | {"transform": transform.tolist()})


def save_backdrop(site: SiteSnapshot, drawing: Drawing, view: Sequence[float]) -> None:
    """Replace the backdrop. An image without a world file fits ``view``: centre x, y and size."""
    transform, unit = drawing.transform, drawing.unit
    size = np.array(drawing.extent[2:])
    if transform is None:
        scale = view[2] / size.max() * np.array([1, -1])
        transform = np.column_stack([np.diag(scale), view[:2] - scale * size / 2])
    elif np.abs(transform[:, :2]).max() < _MAX_DEGREES_PER_PIXEL and _is_in_degrees(transform):
        transform, unit = _project_transform(site, transform, size / 2), "m"
    content = drawing.image or json.dumps(drawing.lines).encode()
    is_png = content.startswith(b"\x89PNG")
    backdrop = Backdrop(
        media_type=("image/png" if is_png else "image/jpeg")
        if drawing.image
        else "application/json",
        checksum=hashlib.sha256(content).hexdigest(),
        extent=drawing.extent,
        transform=transform.tolist(),
        unit=unit or get_site_grid_unit(site),
        is_scaled=drawing.transform is not None,
        is_unit_assumed=unit is None,
    )
    path = get_content_path(site)
    placement = backdrop.model_dump_json(indent=1)
    write_files_atomically({path: content, path.with_name(_PLACEMENT_FILE): placement})


def _is_in_degrees(transform: Floats) -> bool:
    return bool((np.abs(transform[:, 2]) <= (180, 84)).all())


def _project_transform(site: SiteSnapshot, transform: Floats, centre: Floats) -> Floats:
    """Return a transform to degrees as one to UTM in m, linearised at the pixel ``centre``."""
    degrees = transform @ [*centre, 1]
    if listed := find_receptor_grid(site):
        grid = UtmGrid(listed.zone, listed.is_south, "m")
    else:
        grid = UtmGrid(int((degrees[0] + 180) // 6) % 60 + 1, degrees[1] < 0, "m")
    linear = grid.compute_jacobian(degrees) @ transform[:, :2]
    return np.column_stack([linear, grid.project_degrees(degrees) - linear @ centre])


def align_backdrop(
    site: SiteSnapshot, sources: Sequence[complex], targets: Sequence[complex]
) -> None:
    """Scale, rotate and move the backdrop, so that its two ``sources`` lie at ``targets``.

    Each point is easting + i northing, and z maps to t₀ + (z − s₀)(t₁ − t₀)/(s₁ − s₀).
    """
    if (backdrop := load_backdrop(site)) is None:
        raise BlastwiseError("missing-backdrop", "The site has no drawing. Add one.")
    if sources[0] == sources[1] or targets[0] == targets[1]:
        raise BlastwiseError("coincident-points", "The two points must be some distance apart.")
    factor = (targets[1] - targets[0]) / (sources[1] - sources[0])
    columns = np.array([1, 1j]) @ np.array(backdrop.transform) * factor
    columns[2] += targets[0] - factor * sources[0]
    transform = np.array([columns.real, columns.imag])
    backdrop = _update_backdrop(backdrop, transform, is_scaled=True, is_unit_assumed=False)
    path = get_content_path(site).with_name(_PLACEMENT_FILE)
    write_atomically(path, backdrop.model_dump_json(indent=1))


def remove_backdrop(site: SiteSnapshot) -> None:
    """Delete the backdrop's files."""
    shutil.rmtree(site.directory / BACKDROP_DIRECTORY, ignore_errors=True)
