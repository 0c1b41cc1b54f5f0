"""What the figures share: readings as points or bounds, legends and axes."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import dates
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.path import Path
from numpy.typing import ArrayLike

from blastwise.report.figures.style import BLUE, COLOURS, MARKERS, MUTED, set_decimal_log_ticks
from blastwise.report.figures.tooltips import label_marks

LegendEntry = tuple[str, Any]
"""A legend's words and the mark that they explain."""

MAX_VECTOR_POINTS = 400
"""Beyond this many points a panel holds one picture of them, which keeps the file small."""
MAX_LABEL_LENGTH = 30


def _build_arrow_marker(direction: int) -> Path:
    """A bar at the bound, and an arrow towards the true value."""
    corners = [(-0.4, 0), (0.4, 0), (0, 0), (0, 1), (-0.3, 0.6), (0, 1), (0.3, 0.6)]
    move, line = Path.MOVETO, Path.LINETO
    return Path(np.array(corners) * [1, direction], [move, line, move, line, move, line, line])


_BOUNDS = {
    -1: ("Below trigger", _build_arrow_marker(-1)),
    1: ("Over range", _build_arrow_marker(1)),
}


def truncate_label(name: str) -> str:
    """A user's name, cut only where it would crowd the plot out."""
    return name if len(name) <= MAX_LABEL_LENGTH else f"{name[: MAX_LABEL_LENGTH - 1]}…"


def get_monitor_series(readings: pd.DataFrame) -> pd.Series | None:
    """Each reading's monitor, if there are few enough for each to have its own mark."""
    if "monitor" not in readings:
        return None
    names = readings["monitor"].fillna("").astype(str).replace("", "No monitor named")
    return names if 1 < names.nunique() <= len(MARKERS) else None


def describe_readings(readings: pd.DataFrame) -> pd.Series:
    """Return each reading's blast id, monitor and quantity, where it has them as text."""
    rows = readings.filter(["blast", "monitor", "quantity"]).to_numpy(object)
    labels = [", ".join(cell for cell in row if isinstance(cell, str) and cell) for row in rows]
    return pd.Series(labels, readings.index, object)


def draw_readings(
    axes: Axes,
    x: ArrayLike,
    y: ArrayLike,
    censoring: ArrayLike,
    series: pd.Series | None = None,
    *,
    size: float = 4.2,
    readings: pd.DataFrame | None = None,
) -> list[LegendEntry]:
    """Draw measured readings as points, and censored ones as arrows from their bound.

    Each name in ``series`` has its own colour and marker. A point's tooltip has its blast and
    monitor from ``readings``.
    """
    x, y, censoring = np.asarray(x), np.asarray(y), np.asarray(censoring)
    codes, names = (
        (np.zeros(len(x)), ["Reading"]) if series is None else pd.factorize(series, sort=True)
    )
    labels = np.full(len(x), "") if readings is None else describe_readings(readings).to_numpy()
    crowded = len(x) > 4 * MAX_VECTOR_POINTS
    size *= 0.65 if crowded else 1
    style: dict[str, Any] = {"linestyle": "", "rasterized": len(x) > MAX_VECTOR_POINTS}
    entries: list[LegendEntry] = []
    for index, name in enumerate(names):
        colour = BLUE if series is None else COLOURS[index]
        mark: dict[str, Any] = {"marker": MARKERS[index], "color": colour, "markeredgewidth": 0}
        # Crosses and stars have less ink than a disc of their size.
        scale = {"P": 1.25, "X": 1.25, "*": 1.7, "^": 1.15, "s": 0.9, "D": 0.85}.get(
            MARKERS[index], 1
        )
        rows = (codes == index) & (censoring == 0)
        alpha = 0.5 if crowded else 0.8
        (line,) = axes.plot(x[rows], y[rows], ms=size * scale, alpha=alpha, **mark, **style)
        label_marks(line, labels[rows])
        entries.append((name, Line2D([], [], linestyle="", markersize=5.5 * scale, **mark)))
        for side, (kind, arrow) in _BOUNDS.items():
            if (rows := (codes == index) & (censoring == side)).any():
                bound: dict[str, Any] = {"marker": arrow, "fillstyle": "none", "color": colour}
                (line,) = axes.plot(x[rows], y[rows], ms=3.2 * size, mew=0.8, **bound, **style)
                label_marks(line, (f"{label}\n{kind}" for label in labels[rows]))
    return entries + [
        (label, Line2D([], [], ls="", marker=arrow, fillstyle="none", color=MUTED, markersize=13))
        for side, (label, arrow) in _BOUNDS.items()
        if (censoring == side).any()
    ]


def add_legend_below(figure: Figure, entries: Iterable[LegendEntry]) -> None:
    """Put one legend under all panels. Labels are given outright, so "_shed" is not hidden."""
    names, handles = zip(*entries, strict=True)
    for name, handle in zip(names, handles, strict=True):
        label_marks(handle, name)
    labels = [truncate_label(name) for name in names]
    widths = sorted((len(label) + 8 for label in labels), reverse=True)
    # About sixteen characters fit an inch, and the longest labels may each fall in a column.
    column_count = int((np.cumsum(widths) <= 16 * figure.get_figwidth()).sum())
    figure.legend(
        handles,
        labels,
        loc="outside lower center",
        ncols=max(column_count, 1),
        columnspacing=1.3,
        handletextpad=0.5,
    )


def set_log_axes(axes: Axes, *, x: bool = False, y: bool = False) -> None:
    """Make axes logarithmic with plain numbers. Call it once the data is drawn."""
    for enabled, set_scale, axis in (
        (x, axes.set_xscale, axes.xaxis),
        (y, axes.set_yscale, axes.yaxis),
    ):
        if enabled:
            set_scale("log")
            set_decimal_log_ticks(axis)


def set_date_axis(axes: Axes, days: ArrayLike) -> None:
    """Label as dates an x axis that holds days since 1970."""
    first, last = np.nanmin(np.asarray(days)), np.nanmax(np.asarray(days))
    margin = max(0.04 * (last - first), 2)
    axes.set_xlim(first - margin, last + margin)
    locator = dates.AutoDateLocator(minticks=3, maxticks=7)
    axes.xaxis.set_major_locator(locator)
    axes.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator))
    axes.set_xlabel("Date")
