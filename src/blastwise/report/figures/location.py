"""The location plan of a report: blasts and receptors on the site's grid."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from blastwise.models.base import BLAST_POSITION, MONITOR_POSITION
from blastwise.quantities import format_role_label
from blastwise.report.figures.marks import add_legend_below, truncate_label
from blastwise.report.figures.style import BLUE, INK, VERMILION, WIDTH, apply_style
from blastwise.report.figures.tooltips import label_marks
from blastwise.report.presenter import SiteLayout

MAX_LABELS = 20
_HEIGHT = 3.4
_LABEL_CELL = (0.04, 0.08)
"""The width of a label's character and the height of its line, as fractions of the plan's span."""


@apply_style
def draw_location_figure(layout: SiteLayout) -> Figure:
    """Draw the blasts, and each named receptor at its last position, to scale with north up."""
    points = layout.points.reindex(columns=["monitor", *MONITOR_POSITION, *BLAST_POSITION])
    blasts = points[BLAST_POSITION].dropna().drop_duplicates()
    receptors = points.dropna(subset=MONITOR_POSITION).astype({"monitor": object})
    receptors = receptors.fillna({"monitor": ""}).drop_duplicates(["monitor", *MONITOR_POSITION])
    receptors = receptors[
        ~receptors.duplicated("monitor", keep="last") | receptors["monitor"].eq("")
    ]
    is_marked = receptors["monitor"].isin(layout.marked)
    figure = Figure(figsize=(WIDTH, _HEIGHT))
    axes = figure.subplots()
    entries = []
    for label, table, position, marker, colour, size in (
        ("Blast", blasts, BLAST_POSITION, "*", INK, 11 if len(blasts) == 1 else 5),
        ("Receptor or monitor", receptors[~is_marked], MONITOR_POSITION, "s", BLUE, 5),
        (layout.mark_label, receptors[is_marked], MONITOR_POSITION, "^", VERMILION, 8),
    ):
        if len(table):
            (line,) = axes.plot(*table[position].to_numpy(float).T, marker, color=colour, ms=size)
            label_marks(line, table["monitor"].astype(str) if "monitor" in table else label)
            entries.append((label, line))
    axes.set(
        xlabel=format_role_label("Easting", layout.unit),
        ylabel=format_role_label("Northing", layout.unit),
    )
    # With an equal aspect, Matplotlib applies no margin to the axis that it does not widen.
    axes.update_datalim(axes.dataLim.padded(0.1 * max(axes.dataLim.size) or 1).get_points())
    axes.set_aspect("equal", adjustable="datalim")
    axes.ticklabel_format(style="plain", useOffset=False)
    axes.locator_params(nbins=6)
    axes.text(0.99, 0.98, "↑ Grid north", transform=axes.transAxes, ha="right", va="top")
    _label_receptors(axes, pd.concat([receptors[is_marked], receptors[~is_marked]]))
    add_legend_below(figure, entries)
    return figure


def _label_receptors(axes: Axes, receptors: pd.DataFrame) -> None:
    """Name the receptors in order, above the mark or else below, unless both would overlap."""
    span = max(axes.dataLim.height, axes.dataLim.width * _HEIGHT / WIDTH)
    character_width, line_height = np.multiply(_LABEL_CELL, span)
    labels: list[tuple[float, float, float]] = []
    for name, x, y in receptors[["monitor", *MONITOR_POSITION]].to_numpy():
        text = truncate_label(str(name))
        half_width = len(text) * character_width / 2
        for offset, label_y in ((6, y), (-12, y - 1.2 * line_height)):
            if text and all(
                abs(x - other_x) > half_width + other_width or abs(label_y - other_y) > line_height
                for other_x, other_y, other_width in labels
            ):
                label = axes.annotate(text, (x, y), (0, offset), textcoords="offset points")
                label.set(fontsize=8, in_layout=False, ha="center")
                labels.append((x, label_y, half_width))
                break
        if len(labels) == MAX_LABELS:
            return
