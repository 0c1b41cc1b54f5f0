"""The charts of a compliance check: velocity against frequency, and a timeline."""

import numpy as np
import pandas as pd
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from blastwise.forecasting.columns import as_column
from blastwise.limits.result import AppliedCriterion, Compliance
from blastwise.limits.rule import Criterion
from blastwise.quantities import PPV, format_role_label
from blastwise.report.figures.marks import (
    MAX_VECTOR_POINTS,
    LegendEntry,
    add_legend_below,
    describe_readings,
    draw_readings,
    set_date_axis,
    set_log_axes,
)
from blastwise.report.figures.style import BLUE, INK, ORANGE, VERMILION, WIDTH, apply_style
from blastwise.report.figures.tooltips import label_marks

_STATUS_STYLES = {
    "passes": ("Passes", "o", BLUE),
    "cannot_compare": ("Cannot compare", "D", ORANGE),
    "exceeds": ("Exceeds", "^", VERMILION),
}


def find_charted_criterion(compliance: Compliance) -> AppliedCriterion | None:
    """Return the PPV criterion with the most points that have a frequency, if any has one."""
    rows = compliance.points.dropna(subset="frequency").index
    candidates = [
        applied
        for applied in compliance.applied
        if applied.criterion.outcome is PPV and rows.isin(applied.rows).any()
    ]
    return max(candidates, key=lambda applied: rows.isin(applied.rows).sum(), default=None)


def draw_compliance_figure(compliance: Compliance) -> Figure:
    """Draw velocity against frequency if the readings have frequencies, or else the timeline."""
    if find_charted_criterion(compliance):
        return draw_frequency_figure(compliance)
    return draw_timeline_figure(compliance)


@apply_style
def draw_frequency_figure(compliance: Compliance) -> Figure:
    """Draw each component's peak velocity at its own frequency, with the limit."""
    points = compliance.points.dropna(subset="frequency")
    omitted_counts = {"without a frequency": len(compliance.points) - len(points)}
    if charted := find_charted_criterion(compliance):
        omitted_counts["with a different limit"] = int((~points.index.isin(charted.rows)).sum())
        points = points[points.index.isin(charted.rows)]
    figure = Figure(figsize=(WIDTH, 3.5))
    axes = figure.add_subplot(
        xlabel="Frequency (Hz)", ylabel=format_role_label("Peak particle velocity", compliance.unit)
    )
    frequencies, velocities = points["frequency"], points["velocity"]
    size = 7 if len(points) < 20 else 4.2
    entries = draw_readings(
        axes,
        frequencies,
        velocities,
        points["censoring"],
        points["quantity"],
        size=size,
        readings=points,
    )
    if charted:
        bounds = np.min([1, *frequencies]), np.max([100, *frequencies])
        entries += _draw_limit_lines(axes, charted.criterion, compliance.unit, *bounds)
    _label_omitted_points(axes, omitted_counts)
    axes.margins(y=0.1)
    set_log_axes(axes, x=True, y=True)
    add_legend_below(figure, entries)
    return figure


def _draw_limit_lines(
    axes: Axes, criterion: Criterion, unit: str | None, min_frequency: float, max_frequency: float
) -> list[LegendEntry]:
    """Draw the limit, or its range if it depends on distance or time, and any cap."""
    corners = [x for x in criterion.curve.breakpoints if min_frequency < x < max_frequency]
    frequencies = np.union1d(np.geomspace(min_frequency, max_frequency, 80), corners)
    unit = unit or criterion.unit
    lowest, highest = criterion.span(unit, frequency=(frequencies, frequencies))
    lines = {"Limit": lowest}
    if criterion.by_distance:
        lines = {"Lowest limit by distance": lowest, "Highest": highest}
    elif criterion.by_time:
        lines = {"Lowest limit of the day": lowest, "Highest": highest}
    if cap := criterion.cap_in(unit):
        lines["Lowest cap" if criterion.by_time else "Cap"] = np.full(len(frequencies), cap)
    return [
        (label, axes.plot(frequencies, levels, style, color=INK, zorder=1.8)[0])
        for (label, levels), style in zip(lines.items(), ("-", "--", ":"), strict=False)
    ]


@apply_style
def draw_timeline_figure(compliance: Compliance) -> Figure:
    """Draw each reading as a percentage of its limit: by date if all have one, or else by row."""
    readings = compliance.readings
    has_dates = len(readings) and readings["date"].notna().all()
    x = pd.Series(as_column(readings["date"]) if has_dates else readings.index, readings.index)
    percentages = 100 * readings["ratio"].astype(float)
    is_drawn = np.isfinite(percentages)
    figure = Figure(figsize=(WIDTH, 2.5))
    axes = figure.add_subplot(xlabel="Row", ylabel="Share of its limit (%)")
    entries: list[LegendEntry] = []
    for status, (label, marker, colour) in _STATUS_STYLES.items():
        if (rows := is_drawn & (readings["status"] == status)).any():
            (line,) = axes.plot(
                x[rows],
                percentages[rows],
                marker,
                color=colour,
                markersize=6.5 if len(readings) < 20 or status == "exceeds" else 4,
                markeredgewidth=0,
                alpha=0.8,
                rasterized=rows.sum() > MAX_VECTOR_POINTS,
            )
            label_marks(line, describe_readings(readings[rows]) + f"\n{label}")
            entries.append((label, line))
    entries.append(("Limit", axes.axhline(100, color=INK)))
    if (largest := percentages[is_drawn].to_numpy().max(initial=100)) > 400:
        set_log_axes(axes, y=True)
    else:
        axes.set_ylim(0, 1.12 * largest)
    if has_dates:
        set_date_axis(axes, x)
    else:
        axes.xaxis.set_major_locator(ticker.MaxNLocator(integer=True, min_n_ticks=1))
    _label_omitted_points(axes, {"without a value or a limit": (~is_drawn).sum()})
    add_legend_below(figure, entries)
    return figure


def _label_omitted_points(axes: Axes, counts_by_cause: dict[str, int]) -> None:
    if phrases := [f"{count:,} {cause}" for cause, count in counts_by_cause.items() if count]:
        axes.set_title(f"Not drawn: {', '.join(phrases)}", weight="normal", size=8.5)
