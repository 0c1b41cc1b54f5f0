"""The outline of a blast: a simple polygon, one of whose edges is the free face."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from blastwise.arrays import Floats
from blastwise.diagnostics import OptionHint
from blastwise.errors import RecordsError
from blastwise.quantities import to_records_unit

MAX_CORNERS = 1000
_MAX_COORDINATE = 1e9


@dataclass(frozen=True, eq=False)
class Outline:
    """A simple polygon, as `build_outline` returns it.

    ``corners`` has a row of easting, northing and elevation (or NaN) for each corner, and the first
    edge is the free face. ``unit`` is None if the source does not state it.
    """

    corners: Floats
    unit: str | None = None
    source: str = "the outline"

    def convert_unit(self, unit: str | None) -> Outline:
        """Return the outline in ``unit``. With no stated unit, it is taken to be in that one."""
        corners = to_records_unit(self.corners, self.unit, "distance", unit)
        return replace(self, corners=corners, unit=unit)

    @property
    def signed_area(self) -> float:
        """The area, which is negative if the corners run clockwise."""
        points = self.corners[:, :2] - self.corners[0, :2]
        return float(_compute_cross_products(points, np.roll(points, -1, axis=0)).sum() / 2)


def build_outline(
    corners: ArrayLike, unit: str | None = None, source: str = "the outline", free_face: int = 1
) -> Outline:
    """Return the polygon through ``corners``, or raise ``RecordsError`` if it is not simple.

    Each corner is an easting, a northing and optionally an elevation. Edge number ``free_face``
    runs from that corner, counted from 1, to the next. A repeated corner counts once.

    >>> build_outline([(0, 0), (30, 0), (30, 10), (0, 0)], free_face=2).corners[:, :2].tolist()
    [[30.0, 0.0], [30.0, 10.0], [0.0, 0.0]]
    """

    def build_error(reason: str) -> RecordsError:
        return RecordsError("invalid-outline", f"Cannot use {source}: {reason}.", field="outline")

    points = np.array(corners, float, ndmin=2)
    if points.ndim != 2 or points.shape[1] not in (2, 3):
        raise build_error(f"each corner must have 2 or 3 coordinates; got shape {points.shape}")
    points = np.column_stack([points, np.full(len(points), np.nan)])[:, :3]
    if (is_invalid := ~(np.abs(points[:, :2]) < _MAX_COORDINATE).all(axis=1)).any():
        raise build_error(f"corner {is_invalid.argmax() + 1} has no usable easting and northing")
    points = points[(points != np.roll(points, -1, axis=0))[:, :2].any(axis=1)]
    if not 3 <= len(points) <= MAX_CORNERS:
        raise build_error(f"it must have 3 to {MAX_CORNERS:,} corners; got {len(points):,}")
    if len(crossings := _find_crossing_edges(points[:, :2])):
        first, second = crossings[0] + 1
        raise build_error(f"edges {first} and {second} cross. List the corners in order around it")
    if free_face not in range(1, len(points) + 1):
        raise RecordsError(
            "invalid-option",
            t"{OptionHint('free_face')} must be the number of an edge of {source}, from 1 to "
            t"{len(points)}; got {free_face}.",
            field="free_face",
        )
    outline = Outline(np.roll(points, 1 - int(free_face), axis=0), unit, source)
    if not outline.signed_area:
        raise build_error("its corners lie on one line")
    return outline


def _compute_cross_products(first: Floats, second: Floats) -> Floats:
    return first[..., 0] * second[..., 1] - first[..., 1] * second[..., 0]


def _find_crossing_edges(points: Floats) -> np.ndarray:
    """Return the pairs of indices of the edges that cross or touch, other than adjacent ones."""
    starts, ends = points, np.roll(points, -1, axis=0)
    start_sides, end_sides = (
        _compute_cross_products((ends - starts)[:, None], vertices - starts[:, None])
        for vertices in (starts, ends)
    )
    # The bounding boxes separate edges that lie on one line.
    reaches = (np.maximum(starts, ends)[:, None] >= np.minimum(starts, ends)).all(axis=2)
    straddles = (start_sides * end_sides <= 0) & reaches
    is_crossing = np.triu(straddles & straddles.T, 2)
    is_crossing[0, -1] = False
    return np.argwhere(is_crossing)
