"""Values in the records that cannot all be true, and the conservative version of each.

Each rule takes the records and ``table``: their fired, active rows, with two more columns.
``blast_number`` is the row's blast, and ``is_unconfirmed`` is False if ``keep_rows`` confirms it.
Confirmed rows serve as evidence, but are never reported.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from blastwise.arrays import Flags
from blastwise.diagnostics import Diagnostic, Message, OptionHint, Text, join_messages
from blastwise.errors import RecordsError
from blastwise.records.blasts import Blasts, find_blasts
from blastwise.records.level_shifts import find_level_shift
from blastwise.records.ppv_quantities import (
    MAX_RATIO,
    compute_ppv_levels,
    compute_vector_sum_bounds,
)
from blastwise.records.readings import Records
from blastwise.records.table import COMPONENTS, VELOCITIES, format_rows, mask_rows_in_spans
from blastwise.units import convert_units

MAX_CHARGE_RATIO = 1.25
"""If a blast's rows usually share one charge, the ratio beyond which two charges disagree."""
MAX_MONITOR_CHARGE_RATIO = 6
"""The same if each monitor is given the charge of the holes nearest to it."""
MAX_DISTANCE_RATIO = 1.5
"""The ratio beyond which a recorded distance disagrees with the coordinates."""
PATTERN_WIDTH = 30.0
"""In m. A distance may run to the nearest hole, and the coordinates to the pattern's centre."""
MAX_GRID_DISTANCE = 30_000.0
"""In m. No blast is measured from farther away."""
MIN_HOLE_COUNT = 8
"""An occasional blast with fewer holes than this may fire them all on one delay."""
UNIT_RATIOS = (10, 25.4, 100, 1000)
"""The ratios between the units in which a level may be recorded."""

_BLAST_POSITION = ("blast_x", "blast_y")
_MONITOR_POSITION = ("monitor_x", "monitor_y")
_MAX_HINT_SPANS = 40


@dataclass(frozen=True)
class Contradiction:
    """Values that cannot all be true.

    Attributes
    ----------
    code
        The rule that found it: ``"charges-differ"``, ``"total-charge"``, ``"sum-under-component"``,
        ``"off-grid"``, ``"distance-denied"`` or ``"level-step"``. Model files store these.
    roles
        The roles whose values may be wrong.
    rows
        The rows, as the index of ``Records.table`` has them.
    description
        The cells, the conflict, and the options that resolve it.
    resolution
        A sentence that says how a fit uses the rows.
    strict_values
        The values, by row and role, that attribute the most vibration to the least charge. NaN
        marks a cell that has no such value.
    corrected_values
        The other plausible values, by row and role. A forecast must allow for both versions.
    is_slight
        True for an isolated error that is too small to move a site's law.
    is_too_low
        True if the rows read too low to be used as recorded.
    has_strict_reading
        False if so many rows have no strict value that nothing can be fitted.
    """

    code: str
    roles: tuple[str, ...]
    rows: tuple[int, ...]
    description: Message
    resolution: str
    strict_values: pd.DataFrame = field(compare=False, repr=False)
    corrected_values: pd.DataFrame = field(compare=False, repr=False)
    is_slight: bool = False
    is_too_low: bool = False
    has_strict_reading: bool = True

    @property
    def note(self) -> Diagnostic:
        """The description, with the code."""
        return Diagnostic(self.code, self.description)


def find_contradictions(records: Records, blasts: Blasts | None = None) -> list[Contradiction]:
    """Return the values in ``records`` that contradict each other.

    Parameters
    ----------
    records
        Rows that are excluded, unfired, or confirmed with ``keep_rows``, are never reported.
    blasts
        The result of ``find_blasts``, if the caller has it already.

    Returns
    -------
    list of Contradiction

    Examples
    --------
    >>> from blastwise.io import read_records
    >>> log = pd.DataFrame({"Blast": "B1", "MIC (kg)": [168, 1680, 168], "Monitor": list("ABC")})
    >>> [contradiction] = find_contradictions(read_records(log))
    >>> contradiction.code, contradiction.roles, contradiction.rows
    ('charges-differ', ('charge',), (3,))
    """
    if records.cached_contradictions is None:
        records.cached_contradictions = _build_contradictions(records, blasts)
    return list(records.cached_contradictions)


def _build_contradictions(records: Records, blasts: Blasts | None) -> list[Contradiction]:
    table = records.table[records.active & ~records.unfired]
    if not len(table):
        return []
    blasts = blasts or find_blasts(records)
    table = table.assign(
        blast_number=blasts.numbers[table.index],
        is_unconfirmed=~get_confirmed_mask(records, table.index),
    )
    off_grid = list(_find_off_grid_positions(records, table))
    on_grid_table = table.drop([row for contradiction in off_grid for row in contradiction.rows])
    return [
        *_find_charge_conflicts(records, table),
        *_find_total_as_charge(records, table),
        *_find_sum_under_component(records, table),
        *off_grid,
        *_find_distance_conflicts(records, on_grid_table),
        *_find_level_shifts(records, on_grid_table, blasts),
    ]


def select_contradictions(
    records: Records, roles: Iterable[str], blasts: Blasts | None = None
) -> list[Contradiction]:
    """Return the contradictions that concern ``roles``, all of which have a strict reading.

    Raises
    ------
    RecordsError
        If one has none. The message names the cells, and how to exclude or confirm their rows.
    """
    role_set = set(roles)
    selected = [
        contradiction
        for contradiction in find_contradictions(records, blasts)
        if role_set.intersection(contradiction.roles)
    ]
    if notes := [item.note for item in selected if not item.has_strict_reading]:
        raise RecordsError("contradictory-records", join_messages(" ", notes), field="exclude_rows")
    return selected


def check_contradictions(
    records: Records, roles: Iterable[str], blasts: Blasts | None = None
) -> list[Message]:
    """Return the note of each result of ``select_contradictions``, which may raise."""
    return [contradiction.note for contradiction in select_contradictions(records, roles, blasts)]


def get_confirmed_mask(records: Records, rows: pd.Index) -> Flags:
    """Return a mask of the ``rows`` that ``keep_rows`` confirms as recorded."""
    return mask_rows_in_spans(records.row_numbers[rows].to_numpy(), records.confirmed_rows)


def describe_cells(records: Records, role: str, rows: Sequence[int], predicate: Text) -> Message:
    """Return the location of some cells, then ``predicate``, then the options that resolve it."""
    header = records.columns[role].header
    first, last = records.problem(rows[0], header, ""), records.problem(rows[-1], header, "")
    # A wide log has several readings on a row, each under its own header.
    column = first.column if first.column == last.column else header
    has_one_sheet = first.sheet and first.sheet == last.sheet and records.parts.nunique() > 1
    sheet = f"{first.sheet}, " if has_one_sheet else ""
    row_numbers = np.unique(records.row_numbers[list(rows)]).tolist()
    advice = _describe_row_options(row_numbers, records.row_numbers[records.active].nunique())
    return Message(t"In {sheet}{format_rows(row_numbers)}, column {column!r} {predicate} {advice}")


def _describe_row_options(row_numbers: list[int], active_row_count: int) -> Text:
    """Return a sentence on how to exclude or confirm the rows, given in ascending order."""
    is_plural = len(row_numbers) > 1
    condition = "if the values are right" if is_plural else "if the value is right"
    runs = np.split(row_numbers, np.flatnonzero(np.diff(row_numbers) != 1) + 1)
    # Rows that are too scattered to type can only be confirmed, as one span.
    is_scattered = len(runs) > _MAX_HINT_SPANS
    spans = ",".join(
        f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0])
        for run in ([row_numbers] if is_scattered else runs)
    )
    keep_hint, exclude_hint = OptionHint("keep_rows", spans), OptionHint("exclude_rows", spans)
    if is_scattered or len(row_numbers) >= active_row_count:
        return t"Correct the file, or add {keep_hint} {condition}."
    pronoun = "them" if is_plural else "it"
    return (
        t"Correct the file, or add {exclude_hint} to leave {pronoun} out, or {keep_hint} "
        t"{condition}."
    )


def _convert_role(records: Records, table: pd.DataFrame, role: str, target_role: str) -> pd.Series:
    """Return the values of ``role`` in the unit of ``target_role``, if both units are stated."""
    unit, target_unit = records.unit(role), records.unit(target_role)
    if not (unit and target_unit):
        return table[role]
    return pd.Series(convert_units(table[role].to_numpy(), unit, target_unit), table.index)


def _find_charge_conflicts(records: Records, table: pd.DataFrame) -> Iterator[Contradiction]:
    """Yield the rows whose charge differs from the other readings of their blast."""
    # A drill plan, or a backbreak survey, has its own charge on each row.
    if "charge" not in table or not {"distance", "monitor", "ppv", "airblast"} & set(table):
        return
    table = table[table["charge"].notna()]
    charges, blast_numbers = table["charge"], table["blast_number"]
    is_outlier = _find_charge_outliers(charges, blast_numbers) & table["is_unconfirmed"]
    rows = tuple(table.index[is_outlier].tolist())
    if not rows:
        return
    other_charges = charges[
        (blast_numbers == blast_numbers[rows[0]]) & (charges != charges[rows[0]])
    ]
    other_row = other_charges.eq(other_charges.mode()[0]).idxmax()
    predicate = (
        f"disagrees with the rest of the blast: row {records.row_numbers[rows[0]]} says "
        f"{charges[rows[0]]:g}, and row {records.row_numbers[other_row]} says "
        f"{charges[other_row]:g}."
    )
    low_median, high_median = (
        blast_numbers[is_outlier].map(charges.groupby(blast_numbers).quantile(0.5, side))
        for side in ("lower", "higher")
    )
    yield Contradiction(
        code="charges-differ",
        roles=("charge",),
        rows=rows,
        description=describe_cells(records, "charge", rows, predicate),
        resolution="The lower charge is used.",
        strict_values=charges[is_outlier].clip(upper=low_median).to_frame("charge"),
        corrected_values=high_median.to_frame("charge"),
    )


def _find_charge_outliers(charges: pd.Series, blast_numbers: pd.Series) -> pd.Series:
    """Return a mask of the charges that are too far from their blast's median, in log units."""
    log_charges = np.log(charges)
    by_blast = log_charges.groupby(blast_numbers)
    spreads = (by_blast.max() - by_blast.min())[by_blast.size() > 1]
    if not spreads.any():
        return pd.Series(False, charges.index)
    varied_count = (spreads > 0.01).sum()
    is_per_monitor = varied_count > max(2, 0.2 * len(spreads)) or varied_count == len(spreads)
    threshold = np.log(MAX_MONITOR_CHARGE_RATIO if is_per_monitor else MAX_CHARGE_RATIO)
    # Of two rows, either may be the wrong one, and each is only half their spread from the median.
    weights = np.where(by_blast.transform("size") < 3, 2, 1)
    deviations = weights * (log_charges - by_blast.transform("median")).abs()
    if is_per_monitor and varied_count > 2:
        return deviations > max(threshold, 1.5 * spreads.quantile(0.9))
    is_outlier = deviations > threshold
    # If a blast's charges spread too far and none stands out, all of them are reported.
    has_outlier = is_outlier.groupby(blast_numbers).transform("any")
    return is_outlier | (blast_numbers.map(spreads).gt(threshold) & ~has_outlier)


def _find_total_as_charge(records: Records, table: pd.DataFrame) -> Iterator[Contradiction]:
    """Yield the rows whose charge per delay is, within 3%, the whole blast's charge."""
    if "charge" not in table:
        return
    charges = table["charge"]
    hole_counts = table.get("holes", pd.Series(np.nan, table.index))
    hole_charges = charges / hole_counts
    totals_by_name = {}
    if "charge_per_hole" in table:
        recorded_hole_charges = _convert_role(records, table, "charge_per_hole", "charge")
        totals_by_name["holes × charge per hole"] = hole_counts * recorded_hole_charges
        hole_charges = hole_charges.fillna(recorded_hole_charges)
    if "total_charge" in table:
        header = records.columns["total_charge"].header
        totals_by_name[repr(header)] = _convert_role(records, table, "total_charge", "charge")

    for name, totals in totals_by_name.items():
        is_total = ((charges / totals - 1).abs() < 0.03) & (hole_counts != 1)
        if 2 * is_total.sum() <= (charges * totals).count():
            is_total &= hole_counts >= MIN_HOLE_COUNT
        is_total &= table["is_unconfirmed"]
        if not is_total.any():
            continue
        rows = tuple(table.index[is_total].tolist())
        hint = OptionHint("columns", "HEADER", "charge")
        predicate = (
            t"equals {name}, so it is the whole blast's charge. It must be the largest charge that "
            t"fires on one delay; if another column holds that, add {hint}."
        )
        # One hole's charge is the least that can fire on one delay.
        min_charges = hole_charges.where(hole_charges > 0).clip(upper=charges)[is_total]
        yield Contradiction(
            code="total-charge",
            roles=("charge",),
            rows=rows,
            description=describe_cells(records, "charge", rows, predicate),
            resolution="One hole's charge is used; a row that does not give it is set aside.",
            strict_values=min_charges.to_frame("charge"),
            corrected_values=min_charges.to_frame("charge"),
            has_strict_reading=2 * min_charges.isna().sum() <= charges.count(),
        )
        return


def _find_sum_under_component(records: Records, table: pd.DataFrame) -> Iterator[Contradiction]:
    """Yield the rows whose vector sum is below a component by more than rounding explains."""
    roles = [role for role in ("ppv_component", *COMPONENTS) if role in table]
    if "ppv" not in table or not roles or records.ppv_quantity != "vector":
        return
    components = [
        _convert_role(records, table, role, "ppv").where(records.censoring(role) >= 0)
        for role in roles
    ]
    peaks = pd.concat(components, axis=1).max(axis=1)
    sums = table["ppv"].where(records.censoring("ppv") <= 0)
    # Either value may be rounded to the last digit that the sum shows.
    has_decimals = [np.isclose(sums, sums.round(decimals)) for decimals in range(3)]
    tolerances = np.select(has_decimals, [0.5, 0.1, 0.01], 0.001)
    is_invalid = (sums + tolerances < 0.95 * peaks) & table["is_unconfirmed"]
    rows = tuple(table.index[is_invalid].tolist())
    if not rows:
        return
    predicate = (
        "is under one of its components, which a vector sum cannot be: row "
        f"{records.row_numbers[rows[0]]} has {sums[rows[0]]:g} against {peaks[rows[0]]:g}."
    )
    ratios = (peaks / sums)[is_invalid]
    is_slight = bool(ratios.max() < 3 and np.log(ratios).sum() < 0.01 * sums.count())
    bounds = compute_vector_sum_bounds(records)[ratios.index].fillna(MAX_RATIO * peaks)
    # A slight error stays as recorded in the first fit, whose law is then the textbook one.
    strict, corrected = (sums[is_invalid], bounds) if is_slight else (bounds, sums[is_invalid])
    yield Contradiction(
        code="sum-under-component",
        roles=("ppv",),
        rows=rows,
        description=describe_cells(records, "ppv", rows, predicate),
        resolution="Forecasts allow for the largest vector sum that the components permit.",
        strict_values=strict.to_frame("ppv"),
        corrected_values=corrected.to_frame("ppv"),
        is_slight=is_slight,
    )


def _find_off_grid_positions(records: Records, table: pd.DataFrame) -> Iterator[Contradiction]:
    """Yield the monitors, and the blasts, that are beyond ``MAX_GRID_DISTANCE``.

    The distance is from a row's other position or, without one, from the site's centre. Of two
    positions that are too far apart, the one farther from the centre is reported.
    """
    positions = [
        roles for roles in (_MONITOR_POSITION, _BLAST_POSITION) if set(roles) <= set(table)
    ]
    if not positions:
        return
    unit_role = positions[0][0]
    points = [
        _convert_role(records, table, x_role, unit_role).to_numpy()
        + 1j * _convert_role(records, table, y_role, unit_role).to_numpy()
        for x_role, y_role in positions
    ]
    centre = _find_site_centre(points)
    offsets = [point - centre for point in points]
    separations = np.abs(points[0] - points[1]) if len(points) == 2 else np.full(len(table), np.nan)
    # If no unit is stated, feet give the larger threshold.
    unit = records.unit(unit_role)
    max_distance = convert_units(MAX_GRID_DISTANCE, "m", unit or "ft")
    for roles, offset, other_offset in zip(positions, offsets, reversed(offsets), strict=True):
        distances = np.where(np.isnan(separations), np.abs(offset), separations)
        is_nearer = np.abs(offset) < np.abs(other_offset)
        is_off_grid = (distances > max_distance) & ~is_nearer & table["is_unconfirmed"].to_numpy()
        if not is_off_grid.any():
            continue
        index = int(is_off_grid.argmax())
        predicate = (
            f"is far off the site's grid: row {records.row_numbers[table.index[index]]} lies "
            f"{distances[index]:,.0f} {unit or 'units'} away. Look for a lost digit, an easting "
            "and a northing exchanged, or degrees."
        )
        # The note names the first role, so that is the axis with the larger offset.
        is_easting = abs(offset[index].real) >= abs(offset[index].imag)
        ordered_roles = roles if is_easting else roles[::-1]
        yield _build_off_grid_contradiction(records, table, ordered_roles, is_off_grid, predicate)


def _find_site_centre(points: list[np.ndarray]) -> complex:
    """Return the median of the last array of complex ``points`` that has any; NaN if none has."""
    for candidates in reversed(points):
        if len(finite := candidates[np.isfinite(candidates)]):
            return complex(np.median(finite.real), np.median(finite.imag))
    return complex(np.nan, np.nan)


def _build_off_grid_contradiction(
    records: Records,
    table: pd.DataFrame,
    roles: tuple[str, ...],
    is_off_grid: Flags,
    predicate: str,
) -> Contradiction:
    has_strict_reading = True
    if "distance" in table and records.columns["distance"].header not in records.raw:
        # The distance was computed from the coordinates, so it is lost with them.
        roles += ("distance",)
        has_strict_reading = 2 * is_off_grid.sum() <= table["distance"].count()
    missing_values = pd.DataFrame(np.nan, table.index[is_off_grid], list(roles))
    rows = tuple(missing_values.index.tolist())
    return Contradiction(
        code="off-grid",
        roles=roles,
        rows=rows,
        description=describe_cells(records, roles[0], rows, predicate),
        resolution="The position is not used; a row that needs it is set aside.",
        strict_values=missing_values,
        corrected_values=missing_values,
        has_strict_reading=has_strict_reading,
    )


def _find_distance_conflicts(records: Records, table: pd.DataFrame) -> Iterator[Contradiction]:
    """Yield the rows whose distance is far under the plan distance, or over the slope distance."""
    roles = ("distance", *_BLAST_POSITION, *_MONITOR_POSITION)
    if not set(roles) <= set(table):
        return
    x_offsets, y_offsets, z_offsets = (_compute_offsets(records, table, axis) for axis in "xyz")
    plan_distances = np.hypot(x_offsets, y_offsets)
    if not (plan_distances >= 1).any():
        return
    recorded = table["distance"]
    slope_distances = np.hypot(plan_distances, z_offsets.fillna(0))
    if not all(map(records.unit, roles)):
        # The distances or the coordinates may be in feet or in kilometres.
        ratio = (recorded / plan_distances).median()
        factor = min((1, 0.3048, 1 / 0.3048, 1000, 0.001), key=lambda scale: abs(ratio / scale - 1))
        plan_distances, slope_distances = plan_distances * factor, slope_distances * factor
    width = convert_units(PATTERN_WIDTH, "m", records.unit("distance") or "m")
    is_too_long = recorded > MAX_DISTANCE_RATIO * slope_distances + width
    is_too_short = MAX_DISTANCE_RATIO * recorded + width < plan_distances
    is_conflict = (is_too_long | is_too_short) & table["is_unconfirmed"]
    rows = tuple(table.index[is_conflict].tolist())
    if not rows:
        return
    predicate = (
        f"disagrees with the coordinates: row {records.row_numbers[rows[0]]} says "
        f"{recorded[rows[0]]:g}, and its coordinates give {slope_distances[rows[0]]:,.0f}."
    )
    distances = pd.concat([recorded, slope_distances], axis=1)[is_conflict]
    min_distances = distances.min(axis=1)
    yield Contradiction(
        code="distance-denied",
        roles=roles,
        rows=rows,
        description=describe_cells(records, "distance", rows, predicate),
        resolution="The larger distance is used.",
        strict_values=distances.max(axis=1).to_frame("distance"),
        corrected_values=min_distances.where(min_distances > 0, recorded).to_frame("distance"),
    )


def _compute_offsets(records: Records, table: pd.DataFrame, axis: str) -> pd.Series:
    """Return each blast's offset from its monitor, in the unit of distance; 0 without the axis."""
    roles = (f"blast_{axis}", f"monitor_{axis}")
    if not set(roles) <= set(table):
        return pd.Series(0.0, table.index)
    blast, monitor = (_convert_role(records, table, role, "distance") for role in roles)
    return blast - monitor


def _find_level_shifts(
    records: Records, table: pd.DataFrame, blasts: Blasts
) -> Iterator[Contradiction]:
    """Yield a segment of the velocities, and one of the pressures, whose unit may have changed."""
    is_scaled = "distance" in table and "charge" in table
    log_distances = np.log10(table["distance"]) if "distance" in table else 0.0
    if is_scaled:
        log_distances -= np.log10(table["charge"]) / 2
    readings = pd.DataFrame(
        {
            "blast": table["blast_number"],
            "time": blasts.times.to_numpy()[table["blast_number"]],
            "monitor": pd.factorize(table["monitor"])[0] if "monitor" in table else -1,
            "log_distance": log_distances,
            "part": records.parts[table.index],
        }
    )
    if velocity_roles := tuple(role for role in VELOCITIES if role in table):
        yield from _find_role_shift(records, table, velocity_roles, readings, is_scaled)
    # Decibels have no other unit, and the weather alone can move them by 20.
    if "airblast" in table and records.unit("airblast") != "dB":
        yield from _find_role_shift(records, table, ("airblast",), readings, is_scaled)


def _find_role_shift(
    records: Records,
    table: pd.DataFrame,
    roles: tuple[str, ...],
    readings: pd.DataFrame,
    is_scaled: bool,
) -> Iterator[Contradiction]:
    """Yield a shift in the first of ``roles``, all of which are taken to share its unit."""
    levels, censoring = table[roles[0]], records.censoring(roles[0])
    if roles[0] == "ppv":
        ppv_levels = compute_ppv_levels(records)
        levels, censoring = ppv_levels.values[table.index], ppv_levels.censoring
    log_levels = np.log10(levels.where((censoring == 0) & (levels > 0)))
    readings = readings.assign(log_level=log_levels).dropna(subset=["log_level", "log_distance"])
    shift = find_level_shift(readings, is_scaled)
    is_unconfirmed = table["is_unconfirmed"]
    if shift is None or not is_unconfirmed[shift.rows].any():
        return
    # A row without a level, such as one below trigger, is in the segment if its neighbours are.
    membership = pd.Series(readings.index.isin(shift.rows), readings.index, float)
    membership = membership.reindex(table.index)
    in_segment = (membership.ffill() != 0) & (membership.bfill() != 0)
    rows = tuple(table.index[in_segment & is_unconfirmed].tolist())
    direction = "lower" if shift.is_lower else "higher"
    condition = ", at the same scaled distance" if is_scaled else ""
    predicate = (
        f"reads about {shift.ratio:.0f} times {direction} than in the other rows{condition}. Its "
        "unit may have changed, or the unit of another column."
    )
    unit_ratio = min(UNIT_RATIOS, key=lambda ratio: abs(np.log(ratio / shift.ratio)))
    is_lower = in_segment if shift.is_lower else ~in_segment
    yield Contradiction(
        code="level-step",
        roles=roles,
        rows=rows,
        description=describe_cells(records, roles[0], rows, predicate),
        resolution=f"Forecasts allow for the lower readings being {unit_ratio:g} times too low.",
        strict_values=pd.DataFrame(),
        corrected_values=unit_ratio * table.loc[is_lower & is_unconfirmed, list(roles)],
        is_too_low=shift.is_lower,
    )
