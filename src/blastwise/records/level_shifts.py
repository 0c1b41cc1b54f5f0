"""Detecting a segment of readings about ten times off the rest, as a change of unit causes.

The model is ``log10(level) = a + b log10(distance) + shift``, where the shift is non-zero on one
contiguous segment of the rows. A maximum-sum subarray of the residuals locates the segment, and
robust statistics of its blasts decide whether the shift is significant.

The functions take ``readings``, a frame with these columns:

- ``log_level``: log10 of the reading.
- ``log_distance``: log10 of the scaled distance if ``is_scaled``, else of the distance, else 0.
- ``blast`` and ``time``: the blast's number in firing order, and its time.
- ``monitor``: a code, or -1. ``part``: the index of the file, sheet or block.

``sign`` is -1 to search for a segment that is too low, and 1 for one that is too high.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from blastwise.arrays import Flags, Floats

MIN_SHIFT = 0.8
"""In log10. A tenfold shift is seldom estimated as less, and no ground changes by so much."""
MIN_SHIFT_UNSCALED = 0.9
"""The same without a scaled distance, when a smaller or farther blast may explain a shift."""
MIN_SHIFT_LOWER_BOUND = 0.5
"""The shift must exceed this by ``STANDARD_ERROR_COUNT`` standard errors, computed by blast."""
STANDARD_ERROR_COUNT = 3
MIN_BLASTS = 3
MIN_BLASTS_UNSCALED = 4
PRIOR_SLOPE = -1.5
PRIOR_WEIGHT = 0.1
"""The ridge weight of ``PRIOR_SLOPE``, so that a few rows at one distance cannot set the slope."""

_MAD_TO_STANDARD_DEVIATION = 1.4826
_INITIAL_SHIFT = 0.6
"""The shift in log10 above which a row counts towards the first guess at a segment."""


@dataclass(frozen=True)
class LevelShift:
    """The rows of a segment, and the ratio by which they are lower, or higher, than the rest.

    ``support`` is the count of its rows that are nearer to the shifted level, less the others.
    """

    rows: pd.Index
    ratio: float
    is_lower: bool
    support: int


def find_level_shift(readings: pd.DataFrame, is_scaled: bool) -> LevelShift | None:
    """Return a shift along the rows, along the firing order, or between monitors, if any."""
    if len(readings) < 2 * MIN_BLASTS:
        return None
    orderings = [readings]
    if not readings["blast"].is_monotonic_increasing:
        orderings.append(readings.sort_values("blast", kind="stable"))
    shifts = []
    for sign in (-1, 1):
        candidates = [_detect_shift(ordering, sign, is_scaled) for ordering in orderings]
        if sign < 0 and is_scaled:
            candidates.append(_detect_monitor_shift(readings))
        if any(candidates):
            shifts.append(max(filter(None, candidates), key=lambda shift: shift.support))
    # Low rows can hide an exceedance, so the high segment is reported only if it has under a
    # quarter as many rows.
    return min(shifts, key=lambda item: len(item.rows) * (1 if item.is_lower else 4), default=None)


def _detect_monitor_shift(readings: pd.DataFrame) -> LevelShift | None:
    """Return a shift of the lowest monitors, whatever their order in the file.

    Sorting by level makes them one segment. Monitors with few readings go last, since sorting them
    would make a segment of the lower tail of the scatter.
    """
    if readings["monitor"].nunique() < 2:
        return None
    levels = readings["log_level"] - PRIOR_SLOPE * readings["log_distance"]
    by_monitor = levels.groupby(readings["monitor"])
    medians = by_monitor.transform("median").where(by_monitor.transform("size") >= MIN_BLASTS)
    order = np.lexsort((levels, readings["blast"], medians))
    shift = _detect_shift(readings.iloc[order], -1, is_scaled=True)
    # Ground effects differ between monitors, so a shift between them must be larger.
    return shift if shift and shift.ratio >= 10**MIN_SHIFT_UNSCALED else None


def _detect_shift(readings: pd.DataFrame, sign: int, is_scaled: bool) -> LevelShift | None:
    """Return a significant shift of a segment that is contiguous in the order of ``readings``."""
    residuals = sign * _compute_residuals(readings, np.zeros(len(readings), bool), is_scaled)
    # The segment may hold most of the rows, so the baseline is a low quantile and not the median.
    for quantile in (0.25, 0.05):
        in_segment = _find_max_sum_segment(
            residuals - np.quantile(residuals, quantile) - _INITIAL_SHIFT
        )
        if shift := _refine_shift(readings, in_segment, sign, is_scaled):
            return shift
    return None


def _refine_shift(
    readings: pd.DataFrame, in_segment: Flags, sign: int, is_scaled: bool
) -> LevelShift | None:
    """Locate the segment again from the size of its shift, and return it if it is significant."""
    if not (estimate := _estimate_shift(readings, in_segment, sign, is_scaled)):
        return None
    size, residuals = estimate
    # A row without a residual gets a tiny positive gain, so that the segment includes it.
    in_segment = _find_max_sum_segment(np.where(np.isfinite(residuals), residuals - size / 2, 1e-9))
    if not (estimate := _estimate_shift(readings, in_segment, sign, is_scaled)):
        return None
    size, residuals = estimate
    if not _is_significant(readings.assign(residual=residuals), in_segment, size, sign, is_scaled):
        return None
    if _is_monitor_effect(readings, in_segment, sign, is_scaled):
        return None
    support = in_segment.sum() - 2 * (residuals[in_segment] < size / 2).sum()
    return LevelShift(readings.index[in_segment].sort_values(), 10**size, sign < 0, int(support))


def _find_max_sum_segment(gains: Floats) -> Flags:
    """Return a mask of the contiguous ``gains`` that have the largest sum."""
    sums = np.append(0, np.cumsum(gains))
    end = int(np.argmax(sums - np.minimum.accumulate(sums)))
    in_segment = np.zeros(len(gains), bool)
    in_segment[int(np.argmin(sums[: end + 1])) : end] = True
    return in_segment


def _compute_residuals(readings: pd.DataFrame, in_segment: Flags, is_scaled: bool) -> Floats:
    """Return the log levels less the distance term and the median outside the segment.

    Without a scaled distance each monitor has its own median, which is NaN if all its rows are in
    the segment.
    """
    log_level, log_distance = readings["log_level"].to_numpy(), readings["log_distance"].to_numpy()
    strata = np.zeros(len(readings), np.int64) if is_scaled else readings["monitor"].to_numpy() + 1
    groups = 2 * strata + in_segment
    group_sizes = np.maximum(np.bincount(groups), 1)
    x = log_distance - (np.bincount(groups, log_distance) / group_sizes)[groups]
    y = log_level - (np.bincount(groups, log_level) / group_sizes)[groups]
    slope = (x @ y + PRIOR_WEIGHT * PRIOR_SLOPE) / (x @ x + PRIOR_WEIGHT)
    residuals = log_level - slope * log_distance
    if is_scaled:
        return residuals - np.median(residuals[~in_segment])
    baseline = pd.Series(residuals).where(~in_segment).groupby(strata).transform("median")
    return residuals - baseline.to_numpy()


def _estimate_shift(
    readings: pd.DataFrame, in_segment: Flags, sign: int, is_scaled: bool
) -> tuple[float, Floats] | None:
    """Return the size of a segment's shift and the signed residuals, or None if it is small."""
    if in_segment.all() or not in_segment.any():
        return None
    residuals = sign * _compute_residuals(readings, in_segment, is_scaled)
    segment_residuals = residuals[in_segment & np.isfinite(residuals)]
    size = float(np.median(segment_residuals)) if len(segment_residuals) else 0
    return (size, residuals) if size >= MIN_SHIFT_LOWER_BOUND else None


def _is_significant(
    readings: pd.DataFrame, in_segment: Flags, size: float, sign: int, is_scaled: bool
) -> bool:
    """Return whether enough blasts support a shift of ``size``, given each row's ``residual``."""
    is_finite = np.isfinite(readings["residual"].to_numpy())
    inside, outside = (
        readings[is_finite & mask].groupby("blast")["residual"].mean()
        for mask in (in_segment, ~in_segment)
    )
    min_blasts = MIN_BLASTS if is_scaled else MIN_BLASTS_UNSCALED
    is_well_supported = in_segment.sum() >= MIN_BLASTS and len(outside) >= 2 * MIN_BLASTS
    is_appended = in_segment[-1] or _is_entire_part(readings, in_segment)
    if is_scaled and sign < 0 and is_well_supported and is_appended:
        # The latest file or sheet may hold only one blast.
        min_blasts = 1
    if min(len(inside), len(outside)) < min_blasts:
        return False

    blast_deviations = pd.concat([inside - inside.median(), outside - outside.median()]).abs()
    blast_scatter = _MAD_TO_STANDARD_DEVIATION * blast_deviations.median()
    standard_error = blast_scatter * np.sqrt(1 / len(inside) + 1 / len(outside))
    row_deviations = (readings["residual"] - size * in_segment)[is_finite].abs()
    row_scatter = _MAD_TO_STANDARD_DEVIATION * row_deviations.median()
    # A shift within the scatter of single readings is no evidence of another unit.
    min_size = max(MIN_SHIFT if is_scaled else MIN_SHIFT_UNSCALED, 2 * row_scatter)
    lower_bound = size - STANDARD_ERROR_COUNT * standard_error
    return size >= min_size and lower_bound >= MIN_SHIFT_LOWER_BOUND


def _is_entire_part(readings: pd.DataFrame, in_segment: Flags) -> bool:
    return set(readings["part"][in_segment]).isdisjoint(readings["part"][~in_segment])


def _is_monitor_effect(
    readings: pd.DataFrame, in_segment: Flags, sign: int, is_scaled: bool
) -> bool:
    """Return whether the segment may be a monitor that is nearer, or on softer ground."""
    monitors, times = readings["monitor"], readings["time"]
    if is_scaled:
        has_separate_monitors = set(monitors[in_segment]).isdisjoint(monitors[~in_segment])
        return sign > 0 and has_separate_monitors and not _is_entire_part(readings, in_segment)
    if (monitors >= 0).all() or readings["log_distance"].any():
        return False
    # Without names or distances, only the dates can show that one segment follows the other.
    is_concurrent = times[~in_segment].between(times[in_segment].min(), times[in_segment].max())
    return bool(times.isna().any() or is_concurrent.any())
