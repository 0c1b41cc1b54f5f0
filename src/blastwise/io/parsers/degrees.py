"""Parsing latitude and longitude, and projecting them on to the UTM grid of WGS 84."""

import re

import numpy as np

from blastwise.arrays import Floats
from blastwise.diagnostics import Diagnostic
from blastwise.io.parsers.cells import get_cell_text
from blastwise.records.table import Cells, Field, Table

_SEMI_MAJOR_AXIS = 6_378_137.0
_FLATTENING = 1 / 298.257223563
_SCALE_FACTOR = 0.9996
_FALSE_EASTING = 500_000
_SOUTHERN_FALSE_NORTHING = 10_000_000
_ANGLE = re.compile(
    r"(?P<prefix>[-NSEWO]?) ?(?P<degrees>\d+(?:\.\d+)?)[°º ]*"
    r"(?:(?<=[°º ])(?P<minutes>\d+(?:\.\d+)?)['′’ ]*)?"
    r"(?:(?<=['′’ ])(?P<seconds>\d+(?:\.\d+)?)[\"″”' ]*)?(?P<suffix>[NSEWO]?)"
)
_NEGATIVE_SIGNS = frozenset("-SWO")
"""O is west in Spanish, Portuguese and French."""
_NEGATIVE_HEADER = re.compile(r"(?:[°º(\[]|\bdeg[a-z]*) ?[SWO]\b|\b(?:south|west)\b", re.IGNORECASE)


def read_angles(cells: Cells, header: str) -> Field:
    """Parse decimal degrees, or degrees, minutes and seconds. South and west are negative.

    A cell without a sign or a hemisphere takes that of ``header``, such as "Latitude (°S)".

    >>> read_angles(np.array(["-31,25", "31°15'00\\"S", "147.3 E"], object), "").values.tolist()
    [-31.25, -31.25, 147.3]
    """
    field = Field.of(header, None, np.full(len(cells), np.nan))
    default_sign = "-" if _NEGATIVE_HEADER.search(header) else ""
    for index, text in enumerate(map(get_cell_text, cells)):
        if match := _ANGLE.fullmatch(text.upper().replace(",", ".").replace("−", "-").lstrip("+")):
            parts = match.group("degrees", "minutes", "seconds")
            angle = sum(float(part or 0) / 60**power for power, part in enumerate(parts))
            signs = match["prefix"] + match["suffix"] or default_sign
            is_negative = _NEGATIVE_SIGNS.intersection(signs)
            field.values[index] = -angle if is_negative else angle
        elif text:
            field.faults[index] = f"{text[:40]!r} is not an angle in degrees"
    return field


def format_angle(angle: float, header: str, positive_hemisphere: str) -> str:
    """Return the text that `read_angles` reads as ``angle`` under ``header``.

    >>> format_angle(0.5, "Longitude", "E"), format_angle(0.5, "Longitude (°W)", "E")
    ('0.5000000', '0.5000000 E')
    """
    is_ambiguous = angle > 0 and _NEGATIVE_HEADER.search(header)
    return f"{angle:.7f} {positive_hemisphere}" if is_ambiguous else f"{angle:.7f}"


def to_utm(latitude: Floats, longitude: Floats, zone: int, south: bool) -> tuple[Floats, Floats]:
    """Return the eastings and northings, in m, of positions in degrees.

    This is Krüger's series to the third order, which is accurate to a millimetre. With ζ′ the
    spherical transverse Mercator point of the conformal latitude, and A the rectifying radius,

        northing + i easting = k₀ A (ζ′ + Σ αⱼ sin 2jζ′) + the false origin.

    The source is Karney (2011), doi:10.1007/s00190-011-0445-3.
    """
    n = _FLATTENING / (2 - _FLATTENING)
    eccentricity = 2 * np.sqrt(n) / (1 + n)
    sine = np.sin(np.radians(latitude))
    meridian_offset = np.radians(longitude - (6 * zone - 183))
    conformal_tangent = np.sinh(np.arctanh(sine) - eccentricity * np.arctanh(eccentricity * sine))
    xi = np.arctan2(conformal_tangent, np.cos(meridian_offset))
    eta = np.arctanh(np.sin(meridian_offset) / np.hypot(1, conformal_tangent))
    zeta = xi + 1j * eta
    alphas = (n / 2 - 2 * n**2 / 3 + 5 * n**3 / 16, 13 * n**2 / 48 - 3 * n**3 / 5, 61 * n**3 / 240)
    point = zeta + sum(alpha * np.sin(2 * j * zeta) for j, alpha in enumerate(alphas, 1))
    point *= _SCALE_FACTOR * _SEMI_MAJOR_AXIS / (1 + n) * (1 + n**2 / 4)
    false_northing = _SOUTHERN_FALSE_NORTHING if south else 0
    return _FALSE_EASTING + point.imag, false_northing + point.real


def _choose_utm_zone(latitude: Floats, longitude: Floats) -> str:
    """Return the zone of the median position, such as "55S"."""
    zone_number = int((np.median(longitude) + 180) // 6) % 60 + 1
    return f"{zone_number}{'S' if np.median(latitude) < 0 else 'N'}"


def project_coordinates(table: Table) -> None:
    """Add eastings and northings to ``table`` for its positions in degrees, all in one zone."""
    fields = table.fields
    for prefix in ("monitor", "blast"):
        latitude, longitude = fields.get(f"{prefix}_latitude"), fields.get(f"{prefix}_longitude")
        if latitude is None or longitude is None or f"{prefix}_x" in fields:
            continue
        latitude.reject(np.abs(latitude.values) > 84, "is not a latitude between 84° S and 84° N")
        longitude.reject(np.abs(longitude.values) > 180, "is not a longitude")
        is_valid = ~(latitude.absent | longitude.absent)
        if not is_valid.any():
            continue
        if table.utm_zone is None:
            table.utm_zone = _choose_utm_zone(latitude.values[is_valid], longitude.values[is_valid])
            note = f"Degrees are put on the grid of UTM zone {table.utm_zone}, in m."
            table.notes.append(Diagnostic("projected-coordinates", note))
        zone_number, hemisphere = int(table.utm_zone[:-1]), table.utm_zone[-1]
        with np.errstate(all="ignore"):
            projected = to_utm(latitude.values, longitude.values, zone_number, hemisphere == "S")
        for axis, values, angle in zip("xy", projected, (longitude, latitude), strict=True):
            fields[f"{prefix}_{axis}"] = Field.of(angle.header, "m", values)
            fields[f"{prefix}_{axis}"].faults = angle.faults.copy()
