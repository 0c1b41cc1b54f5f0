"""One look for every figure: colours for the colour-blind, and marks that survive grey print."""

import io
import re
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial, wraps
from typing import Any, ParamSpec

import matplotlib as mpl
from matplotlib import ticker
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler

from blastwise.formatting import format_number
from blastwise.report.figures.tooltips import build_tooltip_layer

Arguments = ParamSpec("Arguments")

INK, MUTED, FAINT = "#1c2430", "#5b6675", "#dde2e8"
BLUE, VERMILION, GREEN, ORANGE = "#0072b2", "#d55e00", "#009e73", "#e69f00"
COLOURS = (BLUE, VERMILION, GREEN, ORANGE, "#cc79a7", "#56b4e9", INK, "#8c8c8c")
"""Okabe and Ito's palette. A series always has its own marker or dash as well."""
MARKERS = ("o", "s", "^", "D", "P", "X", "*", "h")
DASHES: tuple[Any, ...] = ("-", "--", "-.", ":", (0, (6, 2, 1, 2, 1, 2)), (0, (8, 3)), (0, (2, 3)))
WIDTH = 7.0
"""In inches: the text width of an A4 or Letter page."""

_STYLE: Any = {
    "figure.figsize": (WIDTH, 4.2),
    "figure.constrained_layout.use": True,
    "font.family": "sans-serif",
    "font.size": 9,
    "text.color": INK,
    # A monitor may be named "$x_{$".
    "text.parse_math": False,
    "axes.prop_cycle": cycler(color=COLOURS),
    "axes.edgecolor": MUTED,
    "axes.labelcolor": INK,
    "axes.linewidth": 0.7,
    "axes.titlesize": 9.5,
    "axes.titleweight": "bold",
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": FAINT,
    "grid.linewidth": 0.6,
    "xtick.color": MUTED,
    "ytick.color": MUTED,
    "lines.linewidth": 1.5,
    "lines.markersize": 4,
    "legend.frameon": False,
    "legend.fontsize": 8.5,
    # Text stays text, so it can be searched and the browser's fonts supply any script.
    "svg.fonttype": "none",
    "svg.hashsalt": "blastwise",
}
_LOCK = threading.RLock()
_SHAPE_OPACITY = re.compile(rb'(<(?:path|use) [^<>]*[ "])(opacity: [\d.]+)')
"""The PDF renderer rasterises the page around this property, but not around ``fill-opacity``."""


@contextmanager
def _apply_plot_style() -> Iterator[None]:
    # Matplotlib's settings are global, and the web page draws from several threads.
    with _LOCK, mpl.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        yield


def apply_style[**Arguments](draw: Callable[Arguments, Figure]) -> Callable[Arguments, Figure]:
    """Make a function draw its ``Figure`` in the house style, leaving the user's settings alone."""

    @wraps(draw)
    def draw_with_style(*arguments: Arguments.args, **options: Arguments.kwargs) -> Figure:
        with _apply_plot_style():
            figure = draw(*arguments, **options)
        # Until pyplot is imported, Jupyter does not know how to show a Figure.
        vars(figure)["_repr_png_"] = partial(encode_figure, figure, "png", 110)
        return figure

    return draw_with_style


def encode_figure(figure: Figure, form: str = "svg", dpi: int = 200) -> bytes:
    """Return a figure as "svg", with tooltips, or as "png". The bytes are reproducible."""
    stream = io.BytesIO()
    blank = dict.fromkeys(("Date", "Creator", "Format", "Type")) if form == "svg" else None
    with _apply_plot_style():
        figure.savefig(stream, format=form, dpi=dpi, metadata=blank)
        if form != "svg":
            return stream.getvalue()
        content = _SHAPE_OPACITY.sub(rb"\1fill-\2; stroke-\2", stream.getvalue())
        return content.replace(b"</svg>", f"{build_tooltip_layer(figure)}</svg>".encode())


def set_decimal_log_ticks(axis: Axis) -> None:
    """Label a log axis 1, 2, 5, 10, not with powers of ten. Call it once the data is drawn."""
    low, high = sorted(axis.get_view_interval())
    span = high / low
    choices = ((3e3, (1,)), (500, (1, 3)), (12, (1, 2, 5)), (0, (1, 1.5, 2, 3, 5, 7)))
    steps = next(steps for min_span, steps in choices if span > min_span)
    axis.set_major_locator(ticker.LogLocator(subs=steps) if span > 3 else ticker.MaxNLocator(6))
    axis.set_major_formatter(ticker.FuncFormatter(lambda value, _: format_number(value)))
    axis.set_minor_locator(ticker.NullLocator())
