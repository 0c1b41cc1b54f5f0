"""The grid on which a site's plan is drawn, and its conversion to and from degrees."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from blastwise.arrays import Floats
from blastwise.forecasting.columns import get_grid_unit
from blastwise.io.parsers.degrees import to_utm
from blastwise.models.base import MONITOR_POSITION
from blastwise.quantities import PPV, to_records_unit
from blastwise.records import Records
from blastwise.site.snapshot import SiteSnapshot
from blastwise.units import convert_units

DEGREE_ROLES = ["monitor_longitude", "monitor_latitude"]
_DIFFERENCE_STEP = 1e-4


@dataclass(frozen=True)
class UtmGrid:
    """A UTM zone of WGS 84, with eastings and northings in ``unit``."""

    zone: int
    is_south: bool
    unit: str | None

    def project_degrees(self, degrees: ArrayLike) -> Floats:
        """Return the easting and northing of each pair of a longitude and a latitude."""
        longitudes, latitudes = np.asarray(degrees, float).T
        metres = np.array(to_utm(latitudes, longitudes, self.zone, self.is_south)).T
        return convert_units(metres, "m", self.unit or "m")

    def compute_jacobian(self, degrees: Floats) -> Floats:
        """Return the derivatives of the easting and northing (rows) by longitude and latitude."""
        offsets = _DIFFERENCE_STEP * np.eye(2)
        differences = self.project_degrees(degrees + offsets) - self.project_degrees(degrees)
        return differences.T / _DIFFERENCE_STEP

    def find_degrees(self, point: ArrayLike) -> Floats:
        """Return the longitude and latitude of a point, by Newton's method."""
        degrees = np.array([6.0 * self.zone - 183, 0])
        for _ in range(12):
            residual = np.subtract(point, self.project_degrees(degrees))
            degrees += np.linalg.solve(self.compute_jacobian(degrees), residual)
        return degrees


def get_site_grid_unit(site: SiteSnapshot) -> str | None:
    """Return the unit in which the planner takes a blast's position."""
    return get_grid_unit(site.models.get_model(PPV.role).units)


def find_receptor_grid(site: SiteSnapshot) -> UtmGrid | None:
    """Return the grid of receptors that are listed in degrees, or None for any other list.

    At the edge of a zone it is the neighbouring one if the latest blast is on that, as in a plan.
    """
    records = site.receptors.records
    if not (records and records.utm_zone and "monitor_latitude" in records.columns):
        return None
    zone, is_south = int(records.utm_zone[:-1]), records.utm_zone.endswith("S")
    unit = get_site_grid_unit(site)
    grids = [UtmGrid((zone + step - 1) % 60 + 1, is_south, unit) for step in (0, 1, -1)]
    if (blast := site.models.get_model(PPV.role).history.last_position) is None:
        return grids[0]
    centre = records.table[DEGREE_ROLES].median()
    return min(grids, key=lambda grid: np.hypot(*(grid.project_degrees(centre) - blast)))


def get_positions(records: Records, roles: list[str], unit: str | None) -> Floats:
    """Return the columns of an easting's and a northing's role in ``unit``, or NaN."""
    positions = records.table.reindex(columns=roles).to_numpy(float)
    if roles[0] not in records.columns or unit is None:
        return positions
    return to_records_unit(positions, records.unit(roles[0]), "distance", unit)


def locate_receptors(site: SiteSnapshot) -> Floats:
    """Return each listed receptor's position on the grid; its monitor's if it has none; or NaN."""
    if (records := site.receptors.records) is None:
        return np.empty((0, 2))
    if grid := find_receptor_grid(site):
        positions = grid.project_degrees(records.table[DEGREE_ROLES])
    else:
        positions = get_positions(records, list(MONITOR_POSITION), get_site_grid_unit(site))
    monitors = site.models.get_model(PPV.role).history.monitors
    fallback = [monitors.get(name, (np.nan, np.nan)) for name in site.receptors.table["monitor"]]
    return np.where(np.isnan(positions), fallback, positions)
