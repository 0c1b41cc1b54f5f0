"""The figures of a design search."""

from typing import TYPE_CHECKING

from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from blastwise.formatting import format_amount
from blastwise.quantities import format_role_label
from blastwise.report.figures.style import BLUE, INK, MUTED, VERMILION, WIDTH, apply_style
from blastwise.report.figures.tooltips import label_marks
from blastwise.units import convert_units

if TYPE_CHECKING:
    from blastwise.planning.design import Designs


@apply_style
def draw_design_figure(designs: Designs, volume_unit: str) -> Figure:
    """Draw the lowest backbreak at each cost, with the target and the options."""
    figure = Figure(figsize=(WIDTH, 3.4))
    axes = figure.subplots()
    frontier, plotted, unit = designs.frontier, designs.best_patterns, designs.units["backbreak"]
    bound = f"{100 * designs.confidence:g}% bound"
    if len(frontier) > 1:
        cost = frontier["cost"]
        axes.fill_between(cost, frontier["median"], frontier["upper"], color=BLUE, alpha=0.1, lw=0)
        axes.plot(cost, frontier["upper"], color=BLUE, label=f"Lowest {bound} at each cost")
        axes.plot(cost, frontier["median"], color=MUTED, ls=":", lw=1.2, label="Median")
    target = designs.max_backbreak or 0.0
    axes.axhline(target, color=VERMILION, ls="--", label=f"Target, {format_amount(target, unit)}")
    if designs.allowance:
        threshold = target - designs.allowance
        axes.axhspan(
            threshold, target, color=VERMILION, alpha=0.15, lw=0, label="Margin for the search"
        )
    if designs.feasible:
        (marks,) = axes.plot(
            plotted["cost"], plotted["upper"], "o", color=INK, ms=12, label="Numbered option"
        )
        label_marks(marks, (f"Option {option}" for option in plotted.index))
    else:
        axes.plot(plotted["cost"], plotted["upper"], "X", color=INK, ms=9, label="Closest miss")
    for option, row in designs.options.iterrows():
        coordinates = (row["cost"], row["upper"])
        axes.text(
            *coordinates, str(option), color="white", ha="center", va="center_baseline", size=8
        )
    axes.set_ylim(0, 1.06 * axes.get_ylim()[1])
    axes.set(
        title="Backbreak against cost" + ("" if designs.feasible else ": no pattern is feasible"),
        xlabel=f"Cost per {volume_unit} of rock",
        ylabel=format_role_label("backbreak", unit),
    )
    figure.legend(loc="outside lower center", ncols=3, markerscale=0.7)
    return figure


@apply_style
def draw_size_figure(designs: Designs) -> Figure:
    """Draw each option's size curve, with the size that counts as oversize."""
    figure = Figure(figsize=(WIDTH, 3.4))
    axes = figure.subplots()
    unit, curves = designs.units["x50"] or "m", designs.size_curves
    for (option, sizes), style in zip(curves.iterrows(), ("-", "--", "-.", ":"), strict=False):
        label = f"Option {option}" if designs.feasible else "Closest miss"
        axes.plot(sizes, sizes.index, style, color=BLUE if option == 1 else MUTED, label=label)
    oversize = convert_units(designs.formulas.oversize, "m", unit)
    axes.axvline(
        oversize, color=VERMILION, lw=1, label=f"Oversize, {format_amount(oversize, unit)}"
    )
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.set(
        title="Fragment size",
        xlabel=format_role_label("fragmentation", unit),
        ylabel="Passing",
        xlim=(0, None),
        ylim=(0, 1),
    )
    figure.legend(loc="outside lower center", ncols=5)
    return figure
