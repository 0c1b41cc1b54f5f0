"""Conversion between the two PPV quantities: the vector sum and the peak component.

The vector sum is 1 to √3 times the peak component, so each quantity has an upper bound in terms of
the other. Every conversion here returns that upper bound.
"""

from dataclasses import dataclass
from typing import Literal, cast

import numpy as np
import pandas as pd

from blastwise.diagnostics import Diagnostic
from blastwise.records.readings import Records
from blastwise.records.table import BELOW_TRIGGER, COMPONENTS, OVER_RANGE, format_rows
from blastwise.units import convert_units

type PPVQuantity = Literal["vector", "component"]

MAX_RATIO = float(np.sqrt(3))
"""The largest possible ratio of the vector sum to the peak component."""
MIN_RATIO_COUNT = 10
"""The number of rows with both quantities from which their measured ratio replaces √3."""
RATIO_QUANTILE = 0.95
"""The quantile of the measured ratios that is then used."""


@dataclass(frozen=True)
class PPVLevels:
    """One PPV for each row, in the unit of the ``ppv`` column; NaN where a row has none.

    ``quantity`` is None if the records do not state it. ``converted_rows`` have an upper bound
    in place of a measurement, and ``note`` describes them.
    """

    values: pd.Series
    censoring: pd.Series
    quantity: PPVQuantity | None
    converted_rows: tuple[int, ...] = ()
    note: Diagnostic | None = None


def compute_ppv_levels(
    records: Records, quantity: PPVQuantity | None = None, table: pd.DataFrame | None = None
) -> PPVLevels:
    """Return the PPV of each row in one quantity, with an upper bound where it has only the other.

    Parameters
    ----------
    records
        Records with a ``ppv`` column.
    quantity
        The quantity to return. By default it is that of ``ppv``, unless most rows have only a
        component.
    table
        Values to use instead of ``records.table``, with the same index and columns.

    Examples
    --------
    >>> from blastwise.io import read_records
    >>> log = pd.DataFrame({"PVS (mm/s)": [3, 4, None], "Peak component (mm/s)": [None, None, 1]})
    >>> compute_ppv_levels(read_records(log)).values.round(2).tolist()
    [3.0, 4.0, 1.73]
    """
    table = records.table if table is None else table
    recorded_quantity = cast(PPVQuantity | None, records.ppv_quantity)
    primary = pd.DataFrame({"value": table["ppv"], "censoring": records.censoring("ppv")})
    peaks, axis_norms = _get_peak_components(records, table)
    is_fired = records.active & ~records.unfired
    if recorded_quantity == "component" or (recorded_quantity is None and quantity == "vector"):
        # A PPV of unstated quantity may be a component, so it does not bound the vector sum.
        peaks = _fill_missing(primary, peaks)
        primary = primary.assign(value=np.nan)
    has_primary, has_peak = primary["value"].notna(), peaks["value"].notna()
    if quantity is None:
        is_majority = (is_fired & has_peak & ~has_primary).sum() > (is_fired & has_primary).sum()
        quantity = "component" if is_majority else recorded_quantity
    if quantity == "component":
        levels = _fill_missing(peaks, primary)
        is_converted = has_primary & ~has_peak
        conversion = "no peak component, so the recorded PPV, which is no smaller, is used"
    else:
        ratio = _estimate_upper_ratio(primary[is_fired], peaks[is_fired])
        bounds = _compute_upper_bounds(peaks["value"], axis_norms, ratio)
        levels = _fill_missing(primary, peaks.assign(value=bounds))
        is_converted = has_peak & ~has_primary
        conversion = (
            f"no stated vector sum, so an upper bound is used: at most {ratio:.2f} times the peak "
            "component"
        )
    rows = records.row_numbers[is_converted & is_fired]
    note = None
    if len(rows):
        location = format_rows(rows.unique().tolist())
        note = Diagnostic("converted-ppv", f"In {location}, there is {conversion}.")
    return PPVLevels(levels["value"], levels["censoring"], quantity, tuple(rows.index), note)


def compute_vector_sum_bounds(records: Records) -> pd.Series:
    """Return the largest vector sum that each row's components allow; NaN where it has none."""
    peaks, axis_norms = _get_peak_components(records, records.table)
    return _compute_upper_bounds(peaks["value"], axis_norms, MAX_RATIO)


def _compute_upper_bounds(peaks: pd.Series, axis_norms: pd.Series, ratio: float) -> pd.Series:
    """Return the smaller of two bounds on the vector sum: ``ratio * peaks`` and ``axis_norms``."""
    return pd.Series(np.fmin(ratio * peaks, np.maximum(axis_norms, peaks)))


def _fill_missing(levels: pd.DataFrame, fallback: pd.DataFrame) -> pd.DataFrame:
    """Return ``levels``, with the value and censoring of ``fallback`` where it has no value."""
    is_missing = levels["value"].isna() & fallback["value"].notna()
    return levels.mask(is_missing, fallback, axis=0) if is_missing.any() else levels


def _get_levels(records: Records, table: pd.DataFrame, role: str) -> pd.DataFrame:
    """Return the value of ``role`` in the unit of ``ppv``, and its censoring.

    The value is NaN if the column is absent, or if only one of the two units is stated.
    """
    if role not in table or (records.unit(role) is None) != (records.unit("ppv") is None):
        return pd.DataFrame({"value": np.nan, "censoring": 0}, table.index)
    values = table[role].to_numpy()
    unit, ppv_unit = records.unit(role), records.unit("ppv")
    if unit and ppv_unit:
        values = convert_units(values, unit, ppv_unit)
    return pd.DataFrame({"value": values, "censoring": records.censoring(role)}, table.index)


def _get_peak_components(records: Records, table: pd.DataFrame) -> tuple[pd.DataFrame, pd.Series]:
    """Return each row's peak component with its censoring, and the norm of its three axis peaks."""
    axes = [_get_levels(records, table, role) for role in COMPONENTS]
    values = np.array([axis["value"] for axis in axes])
    censoring = np.array([axis["censoring"] for axis in axes])
    largest = values.max(axis=0)
    is_measured = ((values == largest) & (censoring == 0)).any(axis=0)
    is_over_range = (censoring == OVER_RANGE).any(axis=0)
    from_axes = pd.DataFrame(
        {
            "value": np.where(largest > 0, largest, np.nan),
            "censoring": np.select([is_over_range, is_measured], [OVER_RANGE, 0], BELOW_TRIGGER),
        },
        table.index,
    )
    peaks = _fill_missing(_get_levels(records, table, "ppv_component"), from_axes)
    return peaks, pd.Series(np.linalg.norm(values, axis=0), table.index)


def _estimate_upper_ratio(sums: pd.DataFrame, peaks: pd.DataFrame) -> float:
    """Return the upper quantile of vector sum over peak component, or √3 with too few pairs."""
    is_measured = (sums["censoring"] == 0) & (peaks["censoring"] == 0)
    ratios = (sums["value"] / peaks["value"])[is_measured]
    ratios = ratios[ratios >= 1]
    if len(ratios) < MIN_RATIO_COUNT:
        return MAX_RATIO
    return min(float(ratios.quantile(RATIO_QUANTILE, interpolation="higher")), MAX_RATIO)
