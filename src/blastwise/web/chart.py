"""The geometry of the overview's charts of readings against limits over time.

Coordinates are percentages of the plot area, so that marks and text keep their size at any width.
"""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd

from blastwise.formatting import format_number
from blastwise.limits import Compliance
from blastwise.limits.rule import STATUSES

MAX_LIMIT_LINES = 4
"""With more distinct limits than this, each reading has a mark at its own limit."""
MAX_PASSING_MARKS = 600
"""Above this count, passing readings that would overlap are drawn once."""
_GRID_STEP = {"x": 1.0, "y": 4.0}
"""The width and the height, in percent, within which marks overlap."""
_TIME_TICK_COUNT = 4
_MARGIN = 0.06

type Tick = tuple[float, str]


@dataclass(frozen=True)
class Chart:
    """One outcome's chart. ``marks`` has a reading's fields and its ``x``, ``y`` and ``limit_y``.

    ``limit_lines`` is empty if the limits are marked by reading. ``omitted_statuses`` are those of
    the readings with no value or date to plot. ``merged_count`` are hidden behind other marks.
    """

    role: str
    unit: str | None
    is_dated: bool
    marks: pd.DataFrame
    limit_lines: list[Tick]
    x_ticks: list[Tick]
    y_ticks: list[Tick]
    omitted_statuses: list[str]
    merged_count: int


def build_charts(compliance: Compliance, monitor: str = "") -> list[Chart]:
    """Return a chart for each outcome that has a value, at ``monitor`` or at every monitor."""
    readings = compliance.by_blast().dropna(subset="row")
    if monitor:
        readings = readings[readings["monitor"] == monitor]
    roles = [outcome.role for outcome in compliance.outcomes]
    charts = (_build_chart(readings, role, compliance.units[role]) for role in roles)
    return [chart for chart in charts if chart]


def _build_chart(readings: pd.DataFrame, role: str, unit: str | None) -> Chart | None:
    names = {f"{role}_{name}": name for name in ("value", "limit", "status", "censoring")}
    table = readings[["number", "blast", "time", "row", "monitor", *names]].rename(columns=names)
    table = table.dropna(subset=["value", "status"], how="all")
    is_dated = 2 * table["time"].count() > len(table)
    marks = table[table["value"].gt(0) & (table["time"].notna() | (not is_dated))]
    if marks.empty:
        return None
    omitted_statuses = table["status"].drop(marks.index).fillna("").tolist()

    levels = pd.concat([marks["value"], marks["limit"]]).dropna().astype(float)
    levels = levels[np.isfinite(levels) & (levels > 0)]
    # Decibels are logarithmic already.
    transform = np.positive if unit == "dB" else np.log10
    low, high = transform(levels.min()), transform(levels.max())

    def compute_y(values: pd.Series) -> pd.Series:
        return 100 - _scale(transform(values.astype(float)), low, high)

    times = marks["time"].astype("datetime64[s]").astype("int64") if is_dated else marks["number"]
    marks = marks.assign(
        x=_scale(times, times.min(), times.max()),
        y=compute_y(marks["value"]),
        limit_y=compute_y(marks["limit"].where(marks["limit"].isin(levels))),
        status=marks["status"].astype(object).fillna(""),
    )
    limits = marks.dropna(subset="limit_y").drop_duplicates("limit")
    limit_lines = list(zip(limits["limit_y"], limits["limit"].map(format_number), strict=True))
    tick_levels = pd.Series(_choose_levels(levels.min(), levels.max(), unit == "dB"))
    drawn = _merge_overlapping_marks(marks)
    return Chart(
        role,
        unit,
        is_dated,
        drawn,
        limit_lines if len(limit_lines) <= MAX_LIMIT_LINES else [],
        _choose_time_ticks(times, is_dated),
        list(zip(compute_y(tick_levels), tick_levels.map(format_number), strict=True)),
        omitted_statuses,
        len(marks) - len(drawn),
    )


def _scale(values: pd.Series, low: float, high: float) -> pd.Series:
    """Map ``low`` and ``high`` to the margins of 0 to 100, or to 50 if they are equal."""
    fractions = (values - (low + high) / 2) / ((high - low) or 1)
    return (50 + 100 * (1 - 2 * _MARGIN) * fractions).round(2)


def _choose_levels(low: float, high: float, is_linear: bool) -> list[float]:
    """Return round levels from ``low`` to ``high``, or those two if no round level lies between."""
    if is_linear:
        step = 5 * math.ceil((high - low + 1) / 30)
        levels = [float(step * index) for index in range(int(low // step), int(high // step) + 1)]
    else:
        exponents = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
        factors = (1,) if high > 300 * low else (1, 2, 5)
        levels = [factor * 10.0**exponent for exponent in exponents for factor in factors]
    return [level for level in levels if low <= level <= high] or sorted({low, high})


def _choose_time_ticks(times: pd.Series, is_dated: bool) -> list[Tick]:
    values = pd.Series(np.linspace(times.min(), times.max(), _TIME_TICK_COUNT).round())
    if is_dated:
        labels = pd.to_datetime(values, unit="s").dt.strftime("%Y-%m-%d")
    else:
        labels = values.map("{:.0f}".format)
    positions = _scale(values, times.min(), times.max())[~labels.duplicated()]
    return list(zip(positions, labels.drop_duplicates(), strict=True))


def _merge_overlapping_marks(marks: pd.DataFrame) -> pd.DataFrame:
    """Return every exceedance, and the highest other reading of each status in each grid cell."""
    is_exceedance = marks["status"].eq("exceeds")
    if (~is_exceedance).sum() > MAX_PASSING_MARKS:
        ranked = marks.sort_values("value", ascending=False)
        cells = (ranked[["x", "y"]] // pd.Series(_GRID_STEP)).assign(status=ranked["status"])
        marks = marks[is_exceedance | ~cells.duplicated().reindex(marks.index)]
    # Later marks are drawn on top, so the worst status comes last.
    ranks = marks["status"].map({status: rank for rank, status in enumerate(STATUSES)}).fillna(-1)
    return marks.loc[ranks.sort_values(kind="stable").index]
