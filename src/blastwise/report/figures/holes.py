"""The figure of a drill plan: a plan view of the holes, and the charge against time."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps, ticker
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from blastwise.arrays import Floats
from blastwise.formatting import format_amount
from blastwise.quantities import format_role_label
from blastwise.records.delays import TOLERANCE
from blastwise.records.drill_plan import Holes
from blastwise.report.figures.marks import LegendEntry, add_legend_below, truncate_label
from blastwise.report.figures.style import BLUE, INK, MUTED, VERMILION, WIDTH, apply_style
from blastwise.report.figures.tooltips import label_marks

MAX_LABELLED_HOLES = 14
_MAX_VECTOR_MARKERS = 1500
_TIME_COLORMAP = ListedColormap(colormaps["viridis"](np.linspace(0, 0.92, 256)))


@apply_style
def draw_holes_figure(holes: Holes) -> Figure:
    """Draw the plan view and the charge against time. Of several blasts, the heaviest is drawn."""
    if len(holes.blasts) > 1:
        holes = holes.of_blast([*holes.heaviest_window["blast"], *holes.blasts][0])
    decks, heaviest = holes.table, holes.heaviest_window
    height = compute_plan_height(decks)
    figure = Figure(figsize=(WIDTH, height + 2.5))
    entries: list[LegendEntry] = []
    if height:
        # Subfigures give each panel the whole width for itself and its labels.
        grid = figure.add_gridspec(2, height_ratios=(height, 2.1))
        plan, time_axes = (figure.add_subfigure(grid[row]).add_subplot() for row in (0, 1))
        blast = holes.blasts[0]
        plan.set_title(truncate_label(f"Blast {blast}") if blast else "The holes")
        entries += draw_holes(plan, holes, decks)
        timed = holes.charged.dropna(subset="firing_time")
        fill_holes(plan, decks, timed, timed["firing_time"].to_numpy(), "Firing time (ms)")
        if holes.outline:
            entries.append(_draw_outline(plan, holes.outline.corners, decks))
        elif len(heaviest):
            entries.append(mark_holes(plan, decks, heaviest, "Make the charge per delay"))
        if holes.untimed:
            untimed = holes.charged[holes.charged["firing_time"].isna()]
            entries.append(mark_holes(plan, decks, untimed, "Charged, with no time", "X", INK))
    else:
        time_axes = figure.add_subplot()
    time_axes.set_title("Charge against time")
    entries.append((f"Charge in {holes.window:g} ms", draw_charge_in_time(time_axes, holes, BLUE)))
    if len(heaviest):
        peak = (heaviest["firing_time"].max(), holes.charge_per_delay)
        (mark,) = time_axes.plot(*peak, "v", color=INK, ms=6, clip_on=False)
        entries.append(("Charge per delay", mark))
    add_legend_below(figure, entries)
    return figure


def _draw_outline(axes: Axes, corners: Floats, decks: pd.DataFrame) -> LegendEntry:
    """Draw the outline and its free face, and label the first hole of each row."""
    axes.fill(*corners[:, :2].T, fill=False, ec=MUTED, lw=0.7, zorder=0)
    first_holes = decks[decks["hole"].str.endswith("-1")]
    _label_holes(axes, decks, first_holes, INK, offset=0.55 * _compute_marker_size(decks))
    return "Free face", axes.plot(*corners[:2, :2].T, color=VERMILION, lw=2.5)[0]


def compute_plan_height(decks: pd.DataFrame) -> float:
    """Return the height of the plan view in inches, or 0 if the holes have no coordinates."""
    coordinates = decks[["hole_x", "hole_y"]].dropna()
    if coordinates.empty:
        return 0.0
    x_span, y_span = np.ptp(coordinates.to_numpy(), axis=0)
    return float(np.clip(5.4 * (y_span + 1) / (x_span + 1) + 0.8, 2.6, 4.8))


def _compute_marker_size(decks: pd.DataFrame) -> float:
    """Return a hole's diameter in points, such that neighbours do not touch."""
    return float(np.clip(130 / np.sqrt(len(decks)), 1.6, 8))


def _describe_holes(decks: pd.DataFrame, unit: str | None) -> pd.Series:
    """Return, for each deck, its hole's name and a line on each of that hole's charges."""
    lines: dict[str, str] = {}
    for deck in decks.to_dict("records"):
        text = lines.get(deck["hole"], f"Hole {deck['hole']}")
        if (charge := deck["charge_per_hole"]) > 0:
            text += f"\n{format_amount(charge, unit)} at {format_amount(deck['firing_time'], 'ms')}"
            if "allowed_charge" in deck:
                text += f", {format_amount(deck['allowed_charge'], unit)} allowed"
        lines[deck["hole"]] = text
    return decks["hole"].map(lines)


def draw_holes(axes: Axes, holes: Holes, decks: pd.DataFrame) -> list[LegendEntry]:
    """Set up a plan view with a grey ring for each hole of ``decks``, and return its legend."""
    unit = holes.units["hole_x"]
    axes.set(xlabel=format_role_label("Easting", unit), ylabel=format_role_label("Northing", unit))
    axes.set_aspect("equal", adjustable="datalim")
    axes.margins(0.08)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(ticker.MaxNLocator(5))
        axis.set_major_formatter(ticker.StrMethodFormatter("{x:.10g}"))
    (rings,) = axes.plot(
        decks["hole_x"],
        decks["hole_y"],
        "o",
        ms=0.9 * _compute_marker_size(decks),
        mfc="white",
        mec=MUTED,
        mew=0.6,
        zorder=1,
        rasterized=len(decks) > _MAX_VECTOR_MARKERS,
    )
    label_marks(rings, _describe_holes(decks, holes.unit))
    is_charged = decks.groupby("hole")["charge_per_hole"].sum() > 0
    return [
        (label, Line2D([], [], ls="", marker="o", mfc=colour, mec=MUTED, mew=0.6, ms=6))
        for label, colour, mask in (
            ("Charged", BLUE, is_charged),
            ("No charge", "white", ~is_charged),
        )
        if mask.any()
    ]


def fill_holes(
    axes: Axes, decks: pd.DataFrame, selected: pd.DataFrame, values: Floats, label: str
) -> None:
    """Fill the ``selected`` holes with the colour of their ``values``."""
    if selected.empty:
        return
    is_varied = np.ptp(values) > TOLERANCE
    points = axes.scatter(
        selected["hole_x"],
        selected["hole_y"],
        _compute_marker_size(decks) ** 2,
        values if is_varied else BLUE,
        cmap=_TIME_COLORMAP if is_varied else None,
        linewidths=0,
        rasterized=len(decks) > _MAX_VECTOR_MARKERS,
    )
    if is_varied:
        axes.figure.colorbar(points, ax=axes, label=label, aspect=30, pad=0.02)


def mark_holes(
    axes: Axes,
    decks: pd.DataFrame,
    selected: pd.DataFrame,
    label: str,
    marker: str = "o",
    colour: str = VERMILION,
) -> LegendEntry:
    """Mark the ``selected`` holes with a ring or an "X", and label them if they are few."""
    selected = selected.drop_duplicates("hole").dropna(subset=["hole_x", "hole_y"])
    is_labelled = len(selected) <= MAX_LABELLED_HOLES
    size = _compute_marker_size(decks)
    style: dict[str, Any] = {"ls": "", "marker": marker, "mec": colour, "mfc": colour, "mew": 0}
    if marker != "X":
        style |= {"mfc": "none", "mew": 1.4}
        size += 4 if is_labelled else 2
    plot_style = style.copy()
    if not is_labelled:
        plot_style["mew"] = min(style["mew"], 0.9)
    axes.plot(
        selected["hole_x"],
        selected["hole_y"],
        ms=size,
        rasterized=len(selected) > _MAX_VECTOR_MARKERS,
        **plot_style,
    )
    if is_labelled:
        _label_holes(axes, decks, selected, colour, offset=0.55 * size)
    return label, Line2D([], [], ms=8, **style)


def _label_holes(
    axes: Axes, decks: pd.DataFrame, selected: pd.DataFrame, colour: str, offset: float
) -> None:
    span = np.ptp(decks[["hole_x", "hole_y"]].dropna().to_numpy(), axis=0).max()
    for deck in selected.itertuples():
        point = (deck.hole_x, deck.hole_y)
        # A label that would overlap another is left to the table.
        gaps = (np.subtract(text.xy, point) for text in axes.texts)  # type: ignore[attr-defined]
        if any(abs(dx) < 0.08 * span and abs(dy) < 0.03 * span for dx, dy in gaps):
            continue
        axes.annotate(
            truncate_label(deck.hole),
            point,
            (offset, offset),
            textcoords="offset points",
            color=colour,
            size=7.5,
            weight="bold",
            bbox={"fc": "white", "ec": "none", "alpha": 0.75, "pad": 0.4},
        )


def draw_charge_in_time(axes: Axes, holes: Holes, colour: str) -> Line2D:
    """Draw, at each moment, the charge that has fired within the last window."""
    decks = holes.charged.dropna(subset="firing_time")
    times, charges = decks["firing_time"].to_numpy(), decks["charge_per_hole"].to_numpy()
    event_times = np.concatenate([times + holes.window - TOLERANCE, times])
    order = np.argsort(event_times, kind="stable")
    sums = np.cumsum(np.concatenate([-charges, charges])[order])
    x, y = event_times[order], sums
    if len(sums):
        # The line rises from zero at the first firing time.
        x, y = np.append(x[0], x), np.append(0, y)
    rasterize = len(decks) > _MAX_VECTOR_MARKERS
    (line,) = axes.step(x, y, where="post", color=colour, lw=0.7, rasterized=rasterize)
    axes.set(xlabel="Time (ms)", ylabel=format_role_label("Charge", holes.unit))
    axes.set_ylim(0, max(axes.get_ylim()[1], 1.12 * sums.max(initial=0)))
    return line
