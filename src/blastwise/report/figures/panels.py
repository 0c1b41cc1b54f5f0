"""Grids of lettered panels at a journal's column width, and the marks that they share."""

import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from string import ascii_lowercase
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from blastwise.arrays import Floats
from blastwise.report.figures.marks import LegendEntry, truncate_label
from blastwise.report.figures.style import BLUE, INK, VERMILION, WIDTH

LABEL_SIZE = 9
LOG_SCALE_RATIO = 50
"""Values that span more than this factor are drawn on a log scale."""
BEST_POINT_STYLE: dict[str, Any] = {"marker": "*", "markersize": 13, "alpha": 1, "color": VERMILION}
_MAX_VECTOR_POINTS = 1500
_CHARACTERS_PER_INCH = 14
_PAGE_HEIGHT = 9
_figure_width = ContextVar("width", default=WIDTH)


@contextmanager
def set_figure_width(inches: float) -> Iterator[None]:
    """Set the width of the figures drawn in this context. Font sizes do not scale with it."""
    token = _figure_width.set(inches)
    try:
        yield
    finally:
        _figure_width.reset(token)


def get_figure_width() -> float:
    """Return the current figure width, in inches."""
    return _figure_width.get()


def is_narrow() -> bool:
    """Return whether figures are for one column of a two-column page."""
    return get_figure_width() < 0.7 * WIDTH


def count_fitting_columns(columns: int) -> int:
    """Return how many panel columns fit, given the number for a full-width figure."""
    return min(columns, max(1, round(columns * get_figure_width() / WIDTH + 0.1)))


def wrap_to_figure_width(text: str, fraction: float = 1) -> str:
    """Return ``text`` wrapped to a fraction of the figure width."""
    return textwrap.fill(text, int(fraction * get_figure_width() * _CHARACTERS_PER_INCH))


def format_log_label(label: str, logarithmic: bool = True) -> str:
    """Return an axis label, marked as a log scale if ``logarithmic``."""
    return f"{label}, log scale" if logarithmic else label


def create_panels(
    titles: Sequence[str],
    columns: int,
    height: float,
    x: str = "",
    y: str = "",
    *,
    sharex: bool = False,
    sharey: bool = False,
) -> tuple[Figure, list[Axes]]:
    """Return a figure and one panel per title, with shared axis labels ``x`` and ``y``.

    ``height`` is in inches per row of panels.
    """
    columns = min(count_fitting_columns(columns), len(titles))
    rows = -(-len(titles) // columns)
    # Shrink several rows to fit one page, down to a minimum. A single row keeps its height.
    if rows > 1:
        height = min(height, max(_PAGE_HEIGHT / rows - 0.1, 0.85))
    figure = Figure(figsize=(get_figure_width(), rows * height + 0.4))
    grid = list(figure.subplots(rows, columns, squeeze=False, sharex=sharex, sharey=sharey).flat)
    for unused_axes in grid[len(titles) :]:
        unused_axes.remove()
    max_characters = int(13 * (get_figure_width() - 0.8)) // columns
    for index, (axes, title) in enumerate(zip(grid, titles, strict=False)):
        lettered = 1 < len(titles) <= len(ascii_lowercase)
        text = f"({ascii_lowercase[index]}) {title}" if lettered else title
        # An explicit y skips Matplotlib's slow automatic title positioning.
        axes.set_title(wrap_label(text, max_characters), y=1, size=8 if is_narrow() else 9.5)
        axes.tick_params(labelsize=7 if is_narrow() else 9)
    if x:
        figure.supxlabel(wrap_to_figure_width(x), size=LABEL_SIZE)
    if y:
        figure.supylabel(y, size=LABEL_SIZE)
    return figure, grid[: len(titles)]


def wrap_label(text: str, width: int) -> str:
    """Return ``text`` wrapped and truncated to two lines of ``width`` characters."""
    return textwrap.fill(text, width, max_lines=2, placeholder="…")


def add_legend_above(
    figure: Figure,
    grid: Sequence[Axes],
    title: str | None = None,
    extra_entries: Sequence[LegendEntry] = (),
) -> None:
    """Add one legend for all panels, at the top since the shared x label is at the bottom."""
    entries = {
        label: handle
        for axes in grid
        for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)
    } | dict(extra_entries)
    labels = list(entries)

    def measure_width(columns: int) -> int:
        parts = np.array_split([len(label) + 8 for label in labels], columns)
        return sum(part.max() for part in parts)

    max_width = 16 * figure.get_figwidth()
    columns = max(
        [1, *(count for count in range(1, len(labels) + 1) if measure_width(count) <= max_width)]
    )
    rows = -(-len(labels) // columns)
    figure.set_figheight(figure.get_figheight() + 0.18 * (rows - 1))
    figure.legend(
        list(entries.values()),
        labels,
        loc="outside upper center",
        ncols=-(-len(labels) // rows),
        columnspacing=1.2,
        handletextpad=0.5,
        title=title,
    )


def draw_points(axes: Axes, x: Any, y: Any, **style: Any) -> None:
    """Draw a scatter plot, rasterised if it has many points to keep vector files small."""
    defaults: dict[str, Any] = {
        "marker": "o",
        "markersize": 3.5,
        "markeredgewidth": 0,
        "alpha": 0.75,
    }
    axes.plot(x, y, linestyle="", rasterized=len(x) > _MAX_VECTOR_POINTS, **defaults | style)


def set_category_ticks(axes: Axes, levels: Iterable[str]) -> list[int]:
    """Label the x axis with ``levels``, and return their positions."""
    names = [truncate_label(level) for level in levels]
    positions = list(range(len(names)))
    if sum(map(len, names)) > 24:
        axes.set_xticks(positions, names, rotation=30, ha="right", rotation_mode="anchor", size=7)
    else:
        axes.set_xticks(positions, names)
    axes.set_xlim(-0.5, len(names) - 0.5)
    return positions


def draw_parity_plot(
    axes: Axes, measured: Floats, predicted: Floats, centre: float, label: str
) -> None:
    """Draw predicted against measured, with the line y = x through ``centre``."""
    axes.axline((centre, centre), slope=1, color=INK, linewidth=0.8, label="Perfect")
    draw_points(axes, measured, predicted, color=BLUE, label=label)


def draw_verdict_intervals(
    axes: Axes,
    table: pd.DataFrame,
    column: str,
    styles: Mapping[str, tuple[str, str]],
    null_value: float,
) -> None:
    """Draw a forest plot of ``column``, from ``low`` to ``high``, with one line per table row.

    ``styles`` gives each ``verdict`` a colour and a marker, in the legend's order.
    """
    for verdict, (colour, marker) in styles.items():
        rows = table[table["verdict"] == verdict]
        if len(rows):
            axes.hlines(rows.index, rows["low"], rows["high"], color=colour)
            style = {"color": colour, "marker": marker, "markersize": 6, "alpha": 1}
            draw_points(axes, rows[column], rows.index, label=verdict.capitalize(), **style)
    axes.axvline(null_value, color=INK, linewidth=0.8)
    axes.set_ylim(len(table) - 0.5, -0.5)
    axes.grid(False, axis="y")
