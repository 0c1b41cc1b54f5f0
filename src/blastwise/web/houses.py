"""Places, moves, renames and removes one receptor, in the grid that the settings screen edits."""

import hashlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from blastwise.errors import BlastwiseError
from blastwise.identity import normalize_name
from blastwise.io.headers import parse_header
from blastwise.models.base import MONITOR_POSITION
from blastwise.quantities import PPV
from blastwise.site.api import Site
from blastwise.site.coordinates import (
    DEGREE_ROLES,
    find_receptor_grid,
    get_site_grid_unit,
    locate_receptors,
)
from blastwise.site.queries import list_monitor_names
from blastwise.site.snapshot import SiteSnapshot
from blastwise.units import convert_units
from blastwise.web.receptors import ReceptorGrid


class HouseEditor:
    """A site's receptors. Without a list they are its monitors, as they are for the planner."""

    def __init__(self, site: Site) -> None:
        self._site = site
        self._snapshot: SiteSnapshot = site.load_snapshot()
        snapshot = self._snapshot
        if records := snapshot.receptors.records:
            self._grid = ReceptorGrid.from_records(records, list_monitor_names(snapshot))
            self._names = list(snapshot.receptors.table["receptor"])
            self._points = locate_receptors(snapshot)
        else:
            model = snapshot.models.get_model(PPV.role)
            self._grid = ReceptorGrid.from_monitors(model)
            self._names = list(model.history.monitors)
            self._points = np.array(list(model.history.monitors.values()))

    @property
    def version(self) -> str:
        """A hash of the list, with which a request detects an edit from elsewhere."""
        return hashlib.sha256(self._grid.to_json().encode()).hexdigest()[:16]

    def list_houses(self) -> list[dict[str, Any]]:
        """Return each receptor's ``name`` and ``point``, which is None without coordinates."""
        return [
            {"name": name, "point": point.tolist() if np.isfinite(point).all() else None}
            for name, point in zip(self._names, self._points, strict=True)
        ]

    def save_house(self, index: int, name: str, point: Sequence[float] | None) -> None:
        """Change the receptor at ``index``, or add one if that is the number of receptors."""
        other_names = self._names[:index] + self._names[index + 1 :]
        is_renamed = self._names[index : index + 1] != [name]
        if is_renamed and normalize_name(name) in ["", *map(normalize_name, other_names)]:
            text = f"Give the house a name of its own; got {name!r}."
            raise BlastwiseError("duplicate-receptor-name", text)
        cells = self._format_position(point) if point else {}
        if is_renamed:
            cells[self._find_name_column()] = name
        rows = [*self._grid.rows, [""] * len(self._grid.headers)]
        rows[index] = [cells.get(column, text) for column, text in enumerate(rows[index])]
        self._save_rows([row for row in rows if any(row)])

    def remove_house(self, index: int) -> None:
        """Remove the receptor at ``index``."""
        self._save_rows(self._grid.rows[:index] + self._grid.rows[index + 1 :])

    def _save_rows(self, rows: list[list[str]]) -> None:
        # The limits are the site's own text and not the request's, so they need no resolving.
        table = ReceptorGrid(self._grid.headers, rows).to_frame(str) if rows else None
        self._site.update_settings({"receptors": table})

    def _format_position(self, point: Sequence[float]) -> dict[int, str]:
        """Return the cells of a position by column index, in the list's own unit or in degrees."""
        if grid := find_receptor_grid(self._snapshot):
            angles = zip(DEGREE_ROLES, grid.find_degrees(point), strict=True)
            return {self._find_column(role): f"{angle:.7f}" for role, angle in angles}
        cells, grid_unit = {}, get_site_grid_unit(self._snapshot)
        for role, value in zip(MONITOR_POSITION, point, strict=True):
            column = self._find_column(role)
            if grid_unit and (unit := parse_header(self._grid.headers[column]).unit):
                value = convert_units(value, grid_unit, unit)
            cells[column] = f"{value:.1f}"
        return cells

    def _find_column(self, role: str) -> int:
        """Return the index of the list's column of ``role``, or else of the grid's default one."""
        records, headers = self._snapshot.receptors.records, self._grid.headers
        if records and role in records.columns:
            header = records.columns[role].header
            matches = [text == header or text.startswith(f"{header} (") for text in headers]
        else:
            matches = [role in parse_header(text).roles for text in headers]
        return matches.index(True)

    def _find_name_column(self) -> int:
        """Return the first column that holds the names, other than that of the monitors."""

        def rank_column(index: int) -> tuple[bool, int]:
            pairs = zip(self._grid.rows, self._names, strict=True)
            match_count = sum(row[index].strip() == name for row, name in pairs)
            return normalize_name(self._grid.headers[index]) != "monitor", match_count

        return max(range(len(self._grid.headers)), key=rank_column)
