"""Native SVG tooltips: an invisible circle with a ``<title>`` over each mark of a figure.

The circles are a layer of their own, so they also serve marks that are rasterised. A mark's text
is its label, if `label_marks` gave it one, and its value on each axis.
"""

import re
from collections.abc import Iterable, Iterator
from html import escape
from typing import Any

import numpy as np
from matplotlib import dates, ticker
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.category import StrCategoryLocator
from matplotlib.collections import PathCollection
from matplotlib.container import BarContainer
from matplotlib.figure import Figure

from blastwise.arrays import Floats
from blastwise.formatting import format_number

MAX_TOOLTIPS = 550
"""For each figure. Marks in one cell of a grid share a tooltip, and the cells grow to hold this."""
_MAX_CURVE_TOOLTIPS = 20
_LABELS = "tooltip_labels"
_INVALID_CHARACTERS = re.compile("[\x00-\x09\x0b-\x1f\ud800-\udfff\ufffe\uffff]")


def label_marks(artist: Artist, labels: str | Iterable[str]) -> None:
    """Start the tooltips of ``artist`` with one label for all its marks, or with one for each."""
    vars(artist).setdefault(_LABELS, labels if isinstance(labels, str) else list(labels))


def build_tooltip_layer(figure: Figure) -> str:
    """Return the SVG group of the tooltips. The figure must have been drawn, to fix its layout."""
    width, height = 72 * figure.get_size_inches()
    marks = [(axes, *mark) for axes in figure.axes for mark in _iter_marks(axes)]
    # The first mark of a cell is kept, so one with a label hides a ring that is drawn around it.
    marks.sort(key=lambda mark: not mark[1])
    pixels = np.reshape([mark[3] for mark in marks], (-1, 2))
    positions = figure.transFigure.inverted().transform(pixels) * (width, -height) + (0, height)
    indices, cell_size = np.arange(len(marks)), 0.5
    while cell_size == 0.5 or len(indices) > MAX_TOOLTIPS:
        cells = (positions[indices] // cell_size) @ (1, 1j)
        indices = np.sort(indices[np.unique(cells, return_index=True)[1]])
        cell_size *= 1.3
    circles = ""
    for index in indices[::-1]:
        (axes, label, (x, y), _), (left, top) = marks[index], positions[index]
        lines = [label, _format_value(axes.xaxis, x), _format_value(axes.yaxis, y)]
        text = _INVALID_CHARACTERS.sub(" ", escape("\n".join(lines).strip()))
        circles += f'<circle cx="{left:.0f}" cy="{top:.0f}" r="4"><title>{text}</title></circle>'
    return f'<g class="tooltips" fill="none" pointer-events="all">{circles}</g>'


def _iter_marks(axes: Axes) -> Iterator[tuple[str, Floats, Floats]]:
    """Yield the label, data point and pixel of each visible marker, bar end and curve sample."""
    series: list[tuple[Any, Any]] = []
    for line in axes.lines:
        if line.get_transform() is axes.transData:
            points = np.asarray(line.get_xydata())
            is_curve = line.get_marker() in ("", "None")
            series.append(
                (line, points[:: len(points) // _MAX_CURVE_TOOLTIPS + 1] if is_curve else points)
            )
    series += [
        (item, item.get_offsets()) for item in axes.collections if isinstance(item, PathCollection)
    ]
    for bars in axes.containers:
        if isinstance(bars, BarContainer):
            end = (0.5, 1) if bars.orientation == "vertical" else (1, 0.5)
            series.append((bars, [bar.get_patch_transform().transform(end) for bar in bars]))
    box = axes.bbox.padded(1)
    for artist, points in series:
        points, name = np.asarray(points, float).reshape(-1, 2), artist.get_label() or ""
        labels = vars(artist).get(_LABELS, "" if name.startswith("_") else name)
        pixels = axes.transData.transform(points)
        for index in np.flatnonzero(((pixels >= box.min) & (pixels <= box.max)).all(axis=1)):
            yield labels if isinstance(labels, str) else labels[index], points[index], pixels[index]


def _has_category_ticks(axis: Axis) -> bool:
    is_fixed = isinstance(axis.get_major_locator(), ticker.FixedLocator | StrCategoryLocator)
    return is_fixed and not isinstance(axis.get_major_formatter(), ticker.ScalarFormatter)


def _format_value(axis: Axis, value: float) -> str:
    """Return the axis's label and ``value``, as a date, a category or a number."""
    formatter, text = axis.get_major_formatter(), format_number(value, 4)
    if isinstance(formatter, dates.ConciseDateFormatter):
        text = f"{dates.num2date(value):%Y-%m-%d}"
    elif isinstance(formatter, ticker.PercentFormatter):
        text = formatter(value)
    elif _has_category_ticks(axis) and len(ticks := axis.get_majorticklocs()):
        text = formatter.format_ticks(list(ticks))[np.abs(ticks - value).argmin()]
    # Panels that share an axis have one label between them.
    axes, name = axis.axes, "x" if axis is axis.axes.xaxis else "y"
    siblings = getattr(axes, f"get_shared_{name}_axes")().get_siblings(axes)
    labels = [getattr(panel, f"get_{name}label")() for panel in (axes, *siblings)]
    label = next(filter(None, labels), getattr(axes.figure, f"get_sup{name}label")())
    return " ".join(f"{label}: {text}".removeprefix(": ").split())
