"""The bounds that each row of records gives for the quantity that a limit is on.

A cell gives an interval rather than a number: it may be below trigger, over range or empty, and a
vector sum and a component each bound the other. A row passes only if its bounds prove it.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from blastwise.arrays import Flags, Floats
from blastwise.diagnostics import Message, OptionHint
from blastwise.quantities import (
    AIRBLAST,
    PPV,
    QUANTITIES,
    Outcome,
    require_unit,
    to_records_unit,
)
from blastwise.records import Records
from blastwise.records.table import BELOW_TRIGGER, COMPONENTS, OVER_RANGE, VELOCITIES, format_rows

READING_ROLES: dict[Outcome, tuple[str, ...]] = {PPV: VELOCITIES, AIRBLAST: (AIRBLAST.role,)}
"""The roles that may hold each outcome's readings."""
VECTOR_SUM_LABEL = "Vector sum"
_ROUNDING_TOLERANCE = 1.05
"""Two columns that state the same peak may differ by this factor through rounding."""


@dataclass(frozen=True)
class Interval:
    """A column's values (NaN where there is none), and bounds such that low ≤ true value ≤ high."""

    value: Floats
    low: Floats
    high: Floats

    @classmethod
    def create_unknown(cls, row_count: int) -> Interval:
        """Return the interval from 0 to infinity, with no value, for every row."""
        return cls(np.full(row_count, np.nan), np.zeros(row_count), np.full(row_count, np.inf))

    @property
    def has_value(self) -> Flags:
        """A mask of the rows that have a value."""
        return ~np.isnan(self.value)

    def fill_missing_from(self, other: Interval, where: Flags | bool = True) -> Interval:
        """Return a copy in which the rows of ``where`` that have no value come from ``other``."""
        mask = ~self.has_value & where
        return Interval(
            np.where(mask, other.value, self.value),
            np.where(mask, other.low, self.low),
            np.where(mask, other.high, self.high),
        )

    def restrict_to(self, rows: Flags) -> Interval:
        """Return a copy that is unknown outside the mask ``rows``."""
        return Interval.create_unknown(len(rows)).fill_missing_from(self, rows)


@dataclass(frozen=True)
class Measurement:
    """One measured quantity, for every row.

    Any measurement can prove an exceedance, but a row passes only if all that are ``is_required``
    there pass. ``caveat`` explains why a value of this kind may prove neither. ``is_inconsistent``
    marks a vector sum that is under one of its components.
    """

    role: str
    label: str
    level: Interval
    frequency: Interval
    is_required: Flags
    caveat: str = ""
    is_inconsistent: Flags | bool = False

    def restrict_to(self, rows: Flags) -> Measurement:
        """Return a copy that is unknown, and not required, outside the mask ``rows``."""
        level = self.level.restrict_to(rows)
        return replace(self, level=level, is_required=self.is_required & rows)


class _PpvMeasurements(NamedTuple):
    """The three components, the stated peak component and the vector sum."""

    components: list[Measurement]
    peak: Measurement
    vector: Measurement


def list_reading_roles(records: Records, outcome: Outcome) -> list[str]:
    """Return the roles of ``records`` that hold readings of ``outcome``."""
    return [role for role in READING_ROLES[outcome] if role in records.columns]


def get_outcome_unit(records: Records, outcome: Outcome) -> str | None:
    """Return the unit in which an outcome's readings are compared, if the records state one."""
    return next(filter(None, map(records.unit, list_reading_roles(records, outcome))), None)


def has_readings(records: Records, outcome: Outcome) -> bool:
    """Return whether ``outcome`` has any non-empty cell, even one that could not be parsed."""
    for role in list_reading_roles(records, outcome):
        if records.table[role].notna().any():
            return True
        cells = records.raw.get(records.columns[role].header)
        if cells is not None and cells.dropna().astype(str).str.strip().ne("").any():
            return True
    return False


def format_row_numbers(records: Records, rows: Flags | pd.Series | pd.Index) -> str:
    """Return the spreadsheet rows of a mask or an index of readings, such as "rows 2-4"."""
    return format_rows(np.unique(records.row_numbers[rows]))


def read_interval(records: Records, role: str, unit: str | None = None) -> Interval:
    """Return a role's bounds, in ``unit`` if it is given. Zero or an absent column is unknown."""
    if role not in records.columns:
        return Interval.create_unknown(len(records))
    values, censoring = records.values(role).to_numpy(), records.censoring(role).to_numpy()
    values = np.where(values > 0, values, np.nan)
    if unit and records.unit(role) != unit:
        source_unit = require_unit(role, records.unit(role))
        values = np.round(to_records_unit(values, source_unit, role, unit), 12)
    is_missing = np.isnan(values)
    low = np.where(censoring == OVER_RANGE, np.nextafter(values, np.inf), values)
    return Interval(
        values,
        np.where(is_missing | (censoring == BELOW_TRIGGER), 0, low),
        np.where(is_missing | (censoring == OVER_RANGE), np.inf, values),
    )


def find_below_trigger_rows(records: Records, outcome: Outcome) -> pd.Series:
    """Return a mask of the rows in which every value of ``outcome`` is below the trigger level."""
    roles = list_reading_roles(records, outcome)
    is_below = pd.DataFrame({role: records.censoring(role) == BELOW_TRIGGER for role in roles})
    is_below = is_below.reindex(records.table.index)
    return is_below.any(axis=1) & (is_below | records.table[roles].isna()).all(axis=1)


def find_inconsistent_sums(records: Records) -> Flags:
    """Return a mask of the rows whose vector sum is under a component by more than rounding."""
    return np.asarray(_read_ppv_measurements(records).vector.is_inconsistent)


def describe_missing_values(records: Records, role: str) -> pd.Series:
    """Return, for each row, the predicate that explains why ``role`` would have no value there."""
    reasons = {}
    if role in records.columns:
        is_unreadable = records.unreadable(role)
        for problem in records.select([role], positive=[role]).set_aside:
            reason = problem.reason
            # The reason for an unreadable cell has its own subject.
            if is_unreadable[problem.key]:
                reason = Message(t"is not usable: {reason}")
            reasons[problem.key] = reason
    return pd.Series(reasons, dtype=object).reindex(records.table.index).fillna("has no value")


def list_measurements(
    records: Records, outcome: Outcome, limit_quantity: str | None
) -> list[Measurement]:
    """Return the measurements to compare with a limit on ``limit_quantity`` of ``outcome``.

    If ``limit_quantity`` is None, a row is judged on its vector sum, or else on its components.
    """
    if outcome is not PPV:
        level, frequency = (
            read_interval(records, outcome.role),
            Interval.create_unknown(len(records)),
        )
        is_required = np.ones(len(records), bool)
        return [Measurement(outcome.role, outcome.name, level, frequency, is_required)]
    ppv = _read_ppv_measurements(records)
    has_quantity = records.ppv_quantity is not None
    if limit_quantity == "vector":
        return _bound_vector_sum(ppv, has_quantity)
    if limit_quantity == "component" or records.ppv_quantity != "vector":
        return _bound_components(ppv, has_quantity)
    # An unreadable sum is not an absent one, so it does not fall back on the components.
    has_sum = ppv.vector.level.has_value | records.unreadable("ppv").to_numpy()
    uses_components = _has_any_value([ppv.peak, *ppv.components]) & ~has_sum
    by_sum = _bound_vector_sum(ppv, has_quantity)
    if not uses_components.any():
        return by_sum
    by_component = _bound_components(ppv, has_quantity)
    return [
        *(measurement.restrict_to(~uses_components) for measurement in by_sum),
        *(measurement.restrict_to(uses_components) for measurement in by_component),
    ]


def list_velocity_points(records: Records) -> pd.DataFrame:
    """Return a chart point for each component; for a row with none, its peak or else its sum."""
    components, peak, vector = _read_ppv_measurements(records)
    is_active = records.active.to_numpy()
    has_no_component = is_active & ~_has_any_value(components)
    selections = [(component, is_active) for component in components]
    selections += [(peak, has_no_component), (vector, has_no_component & ~peak.level.has_value)]
    tables = []
    for measurement, rows in selections:
        level = measurement.level
        columns = {
            "quantity": measurement.label,
            "velocity": level.value,
            "frequency": measurement.frequency.value,
            "censoring": np.select(
                [level.low == 0, np.isinf(level.high)], [BELOW_TRIGGER, OVER_RANGE]
            ),
        }
        tables.append(pd.DataFrame(columns, records.table.index)[level.has_value & rows])
    return pd.concat(tables).sort_index(kind="stable")


def _has_any_value(measurements: list[Measurement]) -> Flags:
    return np.logical_or.reduce([measurement.level.has_value for measurement in measurements])


def _read_ppv_measurements(records: Records) -> _PpvMeasurements:
    unit, no_rows = get_outcome_unit(records, PPV), np.zeros(len(records), bool)
    levels = [read_interval(records, role, unit) for role in COMPONENTS]
    frequencies = [read_interval(records, role.replace("ppv", "frequency")) for role in COMPONENTS]
    # A row's single frequency belongs to its peak, and says nothing of the smaller components.
    dominant = read_interval(records, "frequency")
    largest = np.fmax.reduce([level.value for level in levels])
    components = [
        Measurement(
            role,
            QUANTITIES[role].label,
            level,
            frequency.fill_missing_from(dominant, level.value == largest),
            no_rows,
        )
        for role, level, frequency in zip(COMPONENTS, levels, frequencies, strict=True)
    ]
    frequency_range = Interval(
        np.full(len(records), np.nan),
        np.stack([frequency.low for frequency in frequencies]).min(axis=0),
        np.stack([frequency.high for frequency in frequencies]).max(axis=0),
    )
    frequency = dominant.fill_missing_from(frequency_range)

    if records.ppv_quantity == "vector":
        peak_role, vector = "ppv_component", read_interval(records, "ppv", unit)
    else:
        peak_role, vector = "ppv", Interval.create_unknown(len(records))
    peak = read_interval(records, peak_role, unit)
    peak_label = "Peak component" if records.ppv_quantity else "PPV"
    vector, is_inconsistent = _correct_vector_sum(vector, peak, levels)
    return _PpvMeasurements(
        components,
        Measurement(peak_role, peak_label, peak, frequency, no_rows),
        Measurement(
            "ppv", VECTOR_SUM_LABEL, vector, frequency, no_rows, is_inconsistent=is_inconsistent
        ),
    )


def _correct_vector_sum(
    vector: Interval, peak: Interval, components: list[Interval]
) -> tuple[Interval, Flags]:
    """Replace each sum that is under a component by the components' bounds, and mark those rows."""
    min_sum = np.max([level.low for level in (*components, peak)], axis=0)
    max_sum = np.hypot.reduce(
        [np.fmin(level.high, np.fmax(peak.high, level.low)) for level in components]
    )
    is_inconsistent = vector.high * _ROUNDING_TOLERANCE < min_sum
    corrected = Interval(
        np.where(is_inconsistent, np.where(np.isinf(max_sum), min_sum, max_sum), vector.value),
        np.where(is_inconsistent, min_sum, vector.low),
        np.where(is_inconsistent, max_sum, vector.high),
    )
    return corrected, is_inconsistent


def _bound_vector_sum(ppv: _PpvMeasurements, has_quantity: bool) -> list[Measurement]:
    """Return the measurements for a vector-sum limit, where a component is only a lower bound."""
    caveat = "is under a vector-sum limit, but the vector sum is larger and was not recorded"
    if not has_quantity:
        hint = OptionHint("quantity", "vector")
        caveat = Message(t"is not stated to be a vector sum; if it is one, add {hint}")
    vector, components = ppv.vector, [ppv.peak, *ppv.components]
    has_sum = vector.level.has_value
    lower_bounds = [
        replace(
            component,
            level=replace(component.level, high=np.full(len(has_sum), np.inf)),
            # The limit is on the sum, so it applies at the sum's frequency.
            frequency=vector.frequency,
            is_required=component.level.has_value & ~has_sum,
            caveat=caveat,
        )
        for component in components
    ]
    return [replace(vector, is_required=has_sum | ~_has_any_value(components)), *lower_bounds]


def _bound_components(ppv: _PpvMeasurements, has_quantity: bool) -> list[Measurement]:
    """Return the measurements for a limit on the peak component."""
    components, peak, vector = ppv
    values = np.array([component.level.value for component in components])
    has_any, has_all = ~np.isnan(values).all(axis=0), ~np.isnan(values).any(axis=0)
    # No component is larger than the row's peak or vector sum, so these bound a missing one.
    upper_bound = np.minimum(peak.level.high, vector.level.high)
    measurements = []
    for component in components:
        high = np.where(component.level.has_value, component.level.high, upper_bound)
        level = replace(component.level, high=high)
        measurements.append(replace(component, level=level, is_required=has_any))

    # Beside all three components, a PPV of unstated quantity may be their vector sum.
    is_peak = peak.level.has_value & (has_quantity | ~has_all)
    is_informative = is_peak & ~(peak.level.value <= _ROUNDING_TOLERANCE * np.fmax.reduce(values))
    level = peak.level.restrict_to(is_informative)
    measurements.append(replace(peak, level=level, is_required=is_informative))

    total = vector.level.fill_missing_from(peak.level, ~is_peak)
    label = VECTOR_SUM_LABEL if total.has_value.any() and has_quantity else "PPV"
    is_sum_only = ~has_any & ~is_peak
    is_too_large = total.value > _ROUNDING_TOLERANCE * np.hypot.reduce(values)
    # The largest of three components is at least their vector sum over √3.
    min_component = np.where(is_sum_only, total.low / np.sqrt(3), 0)
    for is_required, caveat in (
        (is_sum_only, "is over a component limit, and the components were not recorded"),
        (is_too_large, "is over the limit, and too large for the components beside it"),
    ):
        level = replace(total, low=np.where(is_required, min_component, 0))
        measurements.append(
            replace(vector, label=label, level=level, is_required=is_required, caveat=caveat)
        )
    return measurements
