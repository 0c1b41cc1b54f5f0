"""The figure of an estimate for a complaint."""

import numpy as np
from matplotlib.figure import Figure

from blastwise.quantities import format_role_label
from blastwise.report.figures.marks import (
    LegendEntry,
    add_legend_below,
    draw_readings,
    set_log_axes,
    truncate_label,
)
from blastwise.report.figures.style import INK, VERMILION, WIDTH, apply_style
from blastwise.report.figures.tooltips import label_marks
from blastwise.site.complaint import Estimate


@apply_style
def draw_estimate_figure(estimate: Estimate) -> Figure:
    """Draw each outcome against distance: the readings, the estimated range and the limits."""
    figure = Figure(figsize=(WIDTH, 2.5))
    entries: dict[str, LegendEntry] = {}
    panels = figure.subplots(1, len(estimate.estimates), squeeze=False)[0]
    for axes, row in zip(panels, estimate.estimates.itertuples(), strict=True):
        readings = estimate.readings.dropna(subset=["distance", row.outcome])
        marks = draw_readings(
            axes,
            readings["distance"],
            readings[row.outcome],
            readings[f"{row.outcome}_censoring"],
            size=5.5,
            readings=readings,
        )
        # A reading below trigger or over range may have only its level.
        median = next(value for value in (row.median, row.lower, row.upper) if np.isfinite(value))
        error_bars = np.nan_to_num([[median - row.lower], [row.upper - median]], posinf=0)
        estimated = axes.errorbar(
            estimate.distance, median, error_bars, fmt="D", color=INK, capsize=4
        )
        for line in estimated.get_children():
            label_marks(line, estimate.location)
        marks.append((truncate_label(estimate.location), estimated))
        levels = estimate.comparisons.query("outcome == @row.outcome and kind == 'permit'")
        marks += [
            ("Permit", axes.axhline(level, color=VERMILION, linestyle=":"))
            for level in levels["level"]
        ]
        entries |= {entry[0]: entry for entry in marks}
        axes.set(
            xlabel=format_role_label("distance", estimate.units.get("distance")),
            ylabel=format_role_label(row.outcome, row.unit),
        )
        axes.margins(0.15)
        set_log_axes(axes, y=row.unit != "dB")
    add_legend_below(figure, entries.values())
    return figure
