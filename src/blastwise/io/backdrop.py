"""Reads the drawing behind a plan view: a DXF file, or an image with an optional world file."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from blastwise.arrays import Floats
from blastwise.errors import RecordsError
from blastwise.io.formats.dxf import _load_entities

MAX_VERTICES = 1_000_000
_WORLD_SUFFIXES = (".pgw", ".pngw", ".jgw", ".jpgw", ".jpegw", ".wld")
_CURVE_TOLERANCE = 0.05
"""The greatest distance, in drawing units, between a curve and the segments that replace it."""


@dataclass(frozen=True)
class Drawing:
    """Polylines, or an encoded ``image``, with the ``extent`` (left, top, right, bottom) of either.

    ``transform`` is the 2 × 3 affine matrix from the drawing's own coordinates to the grid, or None
    if it is unknown. An image's own coordinates are pixels from its top left corner.
    """

    extent: list[float]
    transform: Floats | None
    unit: str | None = None
    lines: list[list[list[float]]] = field(default_factory=list)
    image: bytes = b""


def read_drawing(paths: Sequence[Path]) -> Drawing:
    """Read one DXF, PNG or JPEG file. An image's world file may be among ``paths``."""
    world_paths = [path for path in paths if path.suffix.lower() in _WORLD_SUFFIXES]
    drawing_paths = [path for path in paths if path not in world_paths]
    if len(drawing_paths) != 1 or len(world_paths) > 1:
        names = ", ".join(path.name for path in paths)
        raise _build_error(f"Choose one drawing, with its world file if it has one; got {names}.")
    (path,) = drawing_paths
    if path.suffix.lower() == ".dxf":
        return _read_dxf(path)
    transform = _read_world_file(world_paths[0]) if world_paths else None
    return Drawing([0, 0, *_read_image_size(path)], transform, image=path.read_bytes())


def _build_error(text: str) -> RecordsError:
    return RecordsError("invalid-backdrop", text, field="backdrop")


def _read_dxf(path: Path) -> Drawing:
    """Return the lines and curves, including those in blocks. Text and fills are omitted."""
    from ezdxf import disassemble

    entities, unit = _load_entities(path)
    lines: list[Floats] = []
    try:
        for entity in disassemble.recursive_decompose(entities):
            if entity.dxftype() in ("TEXT", "MTEXT", "ATTRIB", "ATTDEF", "HATCH", "IMAGE"):
                continue
            primitive = disassemble.make_primitive(entity, _CURVE_TOLERANCE)
            if mesh := primitive.mesh:
                parts = [[*face, face[0]] for face in mesh.faces_as_vertices()]
            else:
                parts = [list(primitive.vertices())]
            lines += [np.array([(v.x, v.y) for v in part]) for part in parts if len(part) > 1]
    except Exception as error:
        # On a damaged entity ezdxf raises many built-in exceptions beside its own.
        raise _build_error(f"Cannot draw {path.name}: {error}") from error
    lines = [line for line in lines if np.isfinite(line).all()]
    if not 0 < (vertex_count := sum(map(len, lines))) <= MAX_VERTICES:
        raise _build_error(
            f"A drawing must have lines, with at most {MAX_VERTICES:,} vertices; {path.name} has "
            f"{vertex_count:,}."
        )
    vertices = np.vstack(lines)
    extent = [*vertices.min(axis=0).tolist(), *vertices.max(axis=0).tolist()]
    return Drawing(extent, np.eye(2, 3), unit, [line.round(3).tolist() for line in lines])


def _read_image_size(path: Path) -> tuple[int, int]:
    from PIL import Image

    try:
        with Image.open(path, formats=["PNG", "JPEG"]) as image:
            image.load()
            return image.size
    except Image.DecompressionBombError as error:
        raise _build_error(f"{path.name} has too many pixels. Save it smaller.") from error
    except (OSError, SyntaxError, ValueError) as error:
        raise _build_error(f"{path.name} is not a complete DXF, PNG or JPEG file.") from error


def _read_world_file(path: Path) -> Floats:
    """Return the matrix of a world file, whose six lines are A, D, B, E, C and F.

    The centre of the pixel in column i and row j is at x = A i + B j + C, y = D i + E j + F.
    """
    try:
        words = path.read_text("utf-8-sig").replace(",", ".").split()
        matrix = np.array(words, float).reshape(3, 2).T
    except ValueError:
        matrix = np.zeros((2, 3))
    if not (np.isfinite(matrix).all() and np.linalg.det(matrix[:, :2])):
        raise _build_error(f"{path.name} must hold six numbers, with a pixel size other than 0.")
    matrix[:, 2] -= matrix[:, :2].sum(axis=1) / 2
    return matrix
