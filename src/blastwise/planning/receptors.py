"""Reads a list of receptors, locates them, and checks that their positions are plausible.

No receptor is ever dropped: a cell that cannot be used raises an error.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from blastwise.arrays import Flags, Floats
from blastwise.diagnostics import Diagnostic, OptionHint
from blastwise.errors import BlastwiseError, RecordsError
from blastwise.files import PathLike
from blastwise.forecasting.columns import as_column, get_grid_unit
from blastwise.forecasting.model import SiteModel
from blastwise.forecasting.planned_blast import Position, build_constant_columns
from blastwise.formatting import format_amount, format_name_list
from blastwise.io import read_records
from blastwise.io.headers import parse_header
from blastwise.io.parsers.cells import extract_alphanumerics, get_cell_text
from blastwise.io.parsers.degrees import read_angles, to_utm
from blastwise.io.parsers.remarks import find_level_outcomes
from blastwise.limits import Limit, load_limit
from blastwise.limits.resolution import read_row_limits
from blastwise.models.base import (
    BLAST_POSITION,
    MONITOR_POSITION,
    Columns,
    count_rows,
    stack_columns,
)
from blastwise.planning.problem import PlanningProblem, Receptors
from blastwise.quantities import (
    LIMITED_OUTCOMES,
    PPV,
    QUANTITIES,
    ROCK_ROLES,
    Outcome,
    to_records_unit,
)
from blastwise.records import Records, format_first_problems
from blastwise.records.contradictions import MAX_GRID_DISTANCE
from blastwise.units import convert_units

type ReceptorList = Records | pd.DataFrame | PathLike
type _Points = NDArray[np.complex128]

MAX_MONITOR_OFFSET = 100.0
"""The distance in m up to which a receptor shares the ground of the monitor of the same name."""
_MAX_DISTANCE_FACTOR, _SWAPPED_AXES_FACTOR = 3, 5
_COORDINATES = [*BLAST_POSITION, *MONITOR_POSITION]
_DEGREES = ["monitor_latitude", "monitor_longitude"]
_FALLBACK_NAME_HEADERS = ("property", "owner", "resident", "address", "description", "label", "id")
_find_name_limits = lru_cache(maxsize=4096)(find_level_outcomes)
"""Cached, because a list is located again for each position of the blast."""


def locate_single_receptor(problem: PlanningProblem, default_distance: float) -> Receptors:
    """Return ``problem.receptor``, with its distance from the blast."""
    receptor_inputs = problem.receptor.to_inputs(problem.units)
    inputs = build_constant_columns(
        {"distance": np.nan} | problem.blast_inputs | receptor_inputs, 1
    )
    columns = _fill_distances(problem.model, inputs, default_distance)
    if np.isnan(columns["distance"]):
        raise BlastwiseError(
            "missing-receptor",
            t"Give either {OptionHint('distance')} or {OptionHint('receptors')}.",
            field="distance",
        )
    distance = f"{columns['distance'][0]:,.6g} {problem.units['distance'] or ''}".strip()
    names = np.array([receptor_inputs.get("monitor") or f"Receptor at {distance}"], dtype=object)
    notes = check_receptor_positions(problem.model, names, inputs, columns["distance"])
    return Receptors(names, columns, np.full(1, problem.frequency), notes=notes)


def locate_listed_receptors(
    problem: PlanningProblem,
    source: ReceptorList,
    limit_quantity: str | None,
    default_distance: float,
) -> Receptors:
    """Return the receptors of a list, each with its distance from the blast and its limits."""
    model, records = problem.model, _read_list(source)
    table = records.table[records.active]
    if not records.columns:
        _require_distance_column(records)
    if table.empty:
        raise RecordsError(
            "all-rows-excluded", "Every receptor is excluded; keep at least one.", field="receptors"
        )
    _reject_limits_as_readings(records, table)
    records.require_fully_parsed()
    labels = get_receptor_names(records)
    _reject_ambiguous_cells(records, table, labels[0])

    inputs = _read_model_inputs(problem, records, table)
    projected, notes = _project_receptors(records, table, inputs, get_grid_unit(problem.units))
    inputs |= projected
    names, monitors = (values[records.active.to_numpy()] for values in labels)
    # A distant monitor that serves a house says nothing of the ground under the house.
    is_remote = (names != monitors) & is_far_from_monitor(model, inputs | {"monitor": monitors})
    inputs["monitor"] = np.where(is_remote, "", monitors)
    columns = _fill_distances(model, inputs, default_distance)
    _require_distances(records, table, columns)

    frequencies = table.get("frequency", pd.Series(np.nan, table.index)).fillna(problem.frequency)
    limits = _read_listed_limits(records, model.outcome, limit_quantity)
    notes += check_receptor_positions(model, names, inputs, columns["distance"])
    # A house that is listed twice is one receptor in the shot's risk.
    keys = pd.DataFrame(stack_columns(columns, [*MONITOR_POSITION, "distance"])).assign(name=names)
    hashes = pd.util.hash_pandas_object(keys, index=False)
    _, first_rows, inverse = np.unique(hashes, return_index=True, return_inverse=True)
    return Receptors(
        names, columns, frequencies.to_numpy(float), limits, notes, source_rows=first_rows[inverse]
    )


def _fill_distances(
    model: SiteModel, inputs: Columns, default_distance: float
) -> dict[str, NDArray[Any]]:
    columns = model.fill_distances(inputs)
    return columns | {"distance": np.nan_to_num(columns["distance"], nan=default_distance)}


def get_receptor_names(records: Records) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return each receptor's name and its monitor's. A list may give one name for both."""
    monitor_header = records.columns["monitor"].header if "monitor" in records.columns else None
    name_headers = [
        header
        for header in records.raw
        if header != monitor_header and "monitor" in parse_header(header).roles
    ]
    if not (monitor_header or name_headers):
        name_headers = [
            header
            for fallback in _FALLBACK_NAME_HEADERS
            for header in records.raw
            if extract_alphanumerics(header) == fallback
        ]
    names = monitors = pd.Series("", records.raw.index, object)
    if monitor_header:
        monitors = records.table["monitor"].astype(object).fillna("")
    if name_headers:
        cells = records.raw[name_headers[0]].astype(object).fillna("")
        names = cells.map(get_cell_text).str.strip()
    names, monitors = names.mask(names == "", monitors), monitors.mask(monitors == "", names)
    names = names.mask(names == "", "Receptor in row " + records.row_numbers.astype(str))
    return names.to_numpy(object), monitors.to_numpy(object)


def validate_receptor_list(records: Records) -> None:
    """Raise unless a list can be read as receptors, as far as is known without a blast."""
    table = records.table[records.active]
    _reject_limits_as_readings(records, table)
    _reject_ambiguous_cells(records, table, get_receptor_names(records)[0])
    if records.columns.keys().isdisjoint({"monitor", "distance", "monitor_x"}):
        _require_distance_column(records)


def _read_list(source: ReceptorList) -> Records:
    return source if isinstance(source, Records) else read_records(source)


def _read_model_inputs(
    problem: PlanningProblem, records: Records, table: pd.DataFrame
) -> dict[str, NDArray[Any]]:
    """Return the list's inputs in the problem's units, with the blast's in its blank cells."""
    units = problem.units
    # In a list of houses, a rock property is that under the house and not that of the blast.
    ignored = {"charge", "monitor", *ROCK_ROLES}
    ignored |= {model.target for model in problem.models.values()}
    columns = build_constant_columns(problem.blast_inputs, len(table))
    for role in ({*units, *_COORDINATES} - ignored) & set(table):
        unit = get_grid_unit(units) if role in _COORDINATES else units[role]
        values = to_records_unit(as_column(table[role]), records.unit(role), role, unit)
        columns[role] = np.where(pd.isna(values), columns.get(role, np.nan), values)
    return columns


def _read_listed_limits(
    records: Records, model_outcome: Outcome, quantity: str | None
) -> dict[Outcome, list[Limit | None]]:
    """Return each active row's limit on each outcome, or None."""
    limits = {
        outcome: read_row_limits(records, outcome, quantity=quantity)
        for outcome in LIMITED_OUTCOMES
    }
    if model_outcome is not PPV:
        # A bare number under "Limit" is read as a PPV, but it limits the model's outcome.
        for row, limit in enumerate(limits[PPV]):
            if limit and limit.ppv and limit.ppv.unit is None:
                unitless = load_limit(limit.ppv.curve.values[0], outcome=model_outcome)
                limits[model_outcome][row] = limits[model_outcome][row] or unitless
                limits[PPV][row] = None
    active_rows = np.flatnonzero(records.active)
    return {outcome: [cells[row] for row in active_rows] for outcome, cells in limits.items()}


def _require_distance_column(records: Records) -> None:
    """Raise the reader's error, which lists the headers, if no column holds distances."""
    records.resolve("distance")


def _reject_limits_as_readings(records: Records, table: pd.DataFrame) -> None:
    for outcome in LIMITED_OUTCOMES:
        if outcome.role in table and outcome.limit_role not in table:
            header = records.columns[outcome.role].header
            raise RecordsError(
                "unread-limit-column",
                t"{header!r} in {records.source} may hold the receptors' limits. If so, add "
                t"{OptionHint('columns', header, outcome.limit_role)}; if not, add "
                t"{OptionHint('columns', '', outcome.role)}.",
                field="receptors",
            )


def _reject_ambiguous_cells(records: Records, table: pd.DataFrame, names: NDArray[Any]) -> None:
    """Raise for a cell whose content would be lost. A blank may be filled in from elsewhere."""
    for row, name in zip(table.index, names[records.active.to_numpy()], strict=True):
        for outcome in _find_name_limits(name):
            if outcome.limit_role not in table or pd.isna(table[outcome.limit_role][row]):
                raise RecordsError(
                    "limit-in-name",
                    f"In row {records.row_numbers[row]} of {records.source}, the name {name!r} "
                    "holds a limit. Put it in a column of limits.",
                    field="receptors",
                )
    for role in ("monitor", "distance", "frequency", *_COORDINATES):
        if role in records.doubts:
            records.resolve(role)
        if role != "monitor" and role in table:
            _reject_unreadable_numbers(records, table, role)


def _reject_unreadable_numbers(records: Records, table: pd.DataFrame, role: str) -> None:
    header = records.columns[role].header
    if header not in records.raw:
        return
    is_unread = table[role].isna() | (records.censoring(role)[table.index] != 0)
    for row, cell in records.raw.loc[table.index[is_unread], header].items():
        if pd.notna(cell) and str(cell).strip() not in ("", "-"):
            raise RecordsError(
                "unreadable-cell",
                f"In row {records.row_numbers[row]} of {records.source}, {header!r} is "
                f"{str(cell)!r}, which is not one usable number. Correct it: no receptor is left "
                "out.",
                field="receptors",
            )


def _require_distances(records: Records, table: pd.DataFrame, columns: Columns) -> None:
    has_distance = columns["distance"] > 0
    if has_distance.all():
        return
    index = int(np.argmin(has_distance))
    blast_x, blast_y, x, y = stack_columns(columns, _COORDINATES)[index]
    # The records give a monitor's position, but in a list of distances the fault is the blank.
    is_distance_list = "distance" in table and "monitor_x" not in table
    if np.isnan(blast_x + blast_y) and not (np.isnan(x + y) or is_distance_list):
        raise BlastwiseError(
            "missing-position",
            t"The receptors have coordinates, so the blast's are needed too. Add "
            t"{OptionHint('blast', 'X,Y')}.",
            field="blast",
        )
    if "distance" not in table and "monitor_x" not in table:
        _require_distance_column(records)
    row = table.index[index]
    problems = [problem for problem in records.problems if problem.key == row]
    cause = t": {format_first_problems(problems)}" if problems else ""
    raise RecordsError(
        "missing-distance",
        t"The receptor in row {records.row_numbers[row]} of {records.source} has no distance "
        t"above zero{cause}. Correct it: no receptor is left out.",
        field="receptors",
    )


def check_receptor_positions(
    model: SiteModel, names: Sequence[str] | NDArray[Any], inputs: Columns, distances: Floats
) -> list[Diagnostic]:
    """Raise for an implausible position, and return a note on any that is nearer than stated.

    ``inputs`` has the receptors as they were given, and ``distances`` those that will be used.
    """
    unit, completed = model.units["distance"], model.complete_columns(inputs)
    metre = convert_units(1.0, "m", unit or "m")

    def reject_rows(is_invalid: Flags, lengths: Floats, template: str) -> None:
        if is_invalid.any():
            row = int(is_invalid.argmax())
            text = template.format(name=names[row], length=format_amount(lengths[row], unit))
            raise RecordsError("implausible-position", text, field="receptors")

    computed = model.compute_distances(completed)
    x, y = stack_columns(completed, MONITOR_POSITION).T
    swapped = model.compute_distances({**completed, "monitor_x": y, "monitor_y": x})
    min_plausible, max_plausible = QUANTITIES["distance"].plausible
    is_beyond_records = computed > _MAX_DISTANCE_FACTOR * model.ranges["distance"][1]
    is_too_far = computed > max_plausible * metre
    is_swapped = swapped < computed / _SWAPPED_AXES_FACTOR
    reject_rows(
        is_beyond_records & (is_too_far | is_swapped) | (computed < min_plausible * metre),
        computed,
        "{name} is {length} from the blast by their coordinates, which is not believable. Check "
        "both for a dropped digit, an exchanged easting and northing, or another grid such as "
        "degrees.",
    )
    reject_rows(
        is_far_from_monitor(model, inputs),
        _compute_monitor_offsets(model, inputs),
        "{name} is given {length} from where the monitor of that name stood, so it cannot take "
        "that monitor's ground. Correct its coordinates, or give it a name of its own.",
    )
    nearer_rows = np.flatnonzero(distances < stack_columns(inputs, ["distance"])[:, 0]).tolist()
    if not nearer_rows:
        return []
    nearer = format_name_list(
        [f"{names[row]} ({format_amount(distances[row], unit)})" for row in nearer_rows]
    )
    text = f"The coordinates are nearer than the given distance, and count: {nearer}."
    return [Diagnostic("coordinates-nearer", text)]


def is_far_from_monitor(model: SiteModel, inputs: Columns) -> Flags:
    """Return whether each receptor is over ``MAX_MONITOR_OFFSET`` from the monitor it names."""
    max_offset = convert_units(MAX_MONITOR_OFFSET, "m", model.units["distance"] or "m")
    return _compute_monitor_offsets(model, inputs) > max_offset


def _compute_monitor_offsets(model: SiteModel, inputs: Columns) -> Floats:
    names = inputs.get("monitor", np.full(count_rows(inputs), "", dtype=object))
    monitor_xy = stack_columns(model.complete_columns({"monitor": names}), MONITOR_POSITION).T
    return model.compute_distances({**inputs, **dict(zip(BLAST_POSITION, monitor_xy, strict=True))})


def project_blast_position(receptors: ReceptorList, position: Position) -> Position:
    """Return a latitude and a longitude, in either order, on the receptors' UTM grid.

    Any other position is returned as it is. So are degrees beside receptors on a mine's grid,
    because that grid's datum is unknown and can be 200 m off.
    """
    angles = read_angles(np.array(position, object), "").values
    if not (np.abs(angles) <= 180).all():
        return position
    records = _read_list(receptors)
    if records.utm_zone is None or "monitor_latitude" not in records.columns:
        return position
    zone = int(records.utm_zone[:-1])
    receptor_points = _project_to_zone(records, zone, *records.table[_DEGREES].to_numpy(float).T)
    for point in _project_to_zone(records, zone, angles, angles[::-1]):
        if _compute_min_distance(receptor_points, point) < MAX_GRID_DISTANCE:
            return f"{point.real:.1f}m", f"{point.imag:.1f}m"
    return position


def _project_receptors(
    records: Records, table: pd.DataFrame, inputs: Columns, unit: str | None
) -> tuple[dict[str, Floats], list[Diagnostic]]:
    """Return the coordinates in the blast's UTM zone of receptors in degrees, and a note."""
    if records.utm_zone is None or not {"monitor_latitude", *BLAST_POSITION} <= {*table, *inputs}:
        return {}, []
    listed_zone = int(records.utm_zone[:-1])
    metre = convert_units(1.0, "m", unit or "m")
    # A mine at the edge of a zone keeps one grid, though its neighbours lie in the next zone.
    points = {
        zone: metre * _project_to_zone(records, zone, *table[_DEGREES].to_numpy(float).T)
        for zone in (listed_zone, listed_zone % 60 + 1, (listed_zone - 2) % 60 + 1)
    }
    blast = complex(*(inputs[name][0] for name in BLAST_POSITION))
    zone = min(points, key=lambda zone: _compute_min_distance(points[zone], blast))
    note = Diagnostic(
        "utm-datum-assumed",
        f"Degrees are put on UTM zone {zone}{records.utm_zone[-1]} of WGS 84. A blast's easting "
        "and northing must be on that grid too: an older datum can be 200 m off.",
    )
    return {"monitor_x": points[zone].real, "monitor_y": points[zone].imag}, [note]


def _project_to_zone(records: Records, zone: int, latitudes: Floats, longitudes: Floats) -> _Points:
    with np.errstate(all="ignore"):
        x, y = to_utm(latitudes, longitudes, zone, str(records.utm_zone).endswith("S"))
    return np.asarray(x + 1j * y)


def _compute_min_distance(points: _Points, blast: complex) -> float:
    return float(np.nan_to_num(np.abs(points - blast), nan=np.inf).min())
