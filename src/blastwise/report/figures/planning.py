"""The figures of a charge limit, a charge table, a plan and a retiming."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from blastwise.formatting import format_amount
from blastwise.models.laws import compute_scaled_distance
from blastwise.models.sample import from_working
from blastwise.quantities import format_role_label
from blastwise.report.figures.holes import (
    compute_plan_height,
    draw_charge_in_time,
    draw_holes,
    fill_holes,
    mark_holes,
)
from blastwise.report.figures.marks import (
    LegendEntry,
    add_legend_below,
    draw_readings,
    set_log_axes,
    truncate_label,
)
from blastwise.report.figures.style import (
    BLUE,
    FAINT,
    INK,
    MUTED,
    ORANGE,
    VERMILION,
    WIDTH,
    apply_style,
)
from blastwise.report.fit import format_scaled_distance_label, format_target_label

if TYPE_CHECKING:
    from blastwise.planning.charge import ChargeLimit, ChargeTable
    from blastwise.planning.explanation import Explanation
    from blastwise.planning.plan import Plan
    from blastwise.planning.retiming.search import Retiming


@apply_style
def draw_charge_figure(result: ChargeLimit) -> Figure:
    """Draw the median and the bound against charge, at the governing receptor and limit."""
    governing, receptor = result.governing, result.receptors.iloc[0]
    model, charge_unit = governing.model, result.model.units["charge"]
    low, high = np.array(model.ranges["charge"]) / governing.charge_unit_factor
    max_charge = result.max_charge
    charge_range = (low, high)
    if model.forecaster.monotone:
        charge_range = (min(low, max_charge or 0.1) / 1.3, max(high, max_charge) * 1.3)
    charges = np.geomspace(*charge_range, 80)
    curves = governing.select_rows([0] * len(charges)).summarize_forecasts(charges)

    figure = Figure(figsize=(WIDTH, 3.7))
    axes = figure.add_subplot(
        xlabel=format_role_label("charge", charge_unit), ylabel=format_target_label(model)
    )
    axes.set_title(truncate_label(receptor["receptor"]))
    limit = axes.axhline(receptor["allowed"], color=VERMILION, linestyle=":")
    entries: list[LegendEntry] = [
        ("Upper bound", axes.plot(charges, curves["upper"], "--", color=INK)[0]),
        ("Median", axes.plot(charges, curves["median"], color=BLUE)[0]),
        (f"Limit, {format_amount(receptor['allowed'], model.unit)}", limit),
        ("Recorded charges", axes.axvspan(low, high, color=FAINT, alpha=0.5, lw=0, zorder=0)),
    ]
    if max_charge:
        axes.axvline(max_charge, color=MUTED, linewidth=0.7)
        (mark,) = axes.plot(max_charge, receptor["upper"], "o", color=INK, mfc="white", mew=2, ms=8)
        entries.append((f"Answer, {format_amount(max_charge, charge_unit, exact=True)}", mark))
    set_log_axes(axes, x=True, y=model.scale == "log")
    add_legend_below(figure, entries)
    return figure


@apply_style
def draw_explanation_figure(explanation: Explanation) -> Figure:
    """Draw the readings, the site law, both bounds and the shot against scaled distance."""
    governing, law = explanation.limit.governing, explanation.law
    model, confidence = governing.model, governing.problem.confidence
    figure = Figure(figsize=(WIDTH, 3.8))
    axes = figure.add_subplot(
        xlabel=format_scaled_distance_label(model), ylabel=format_target_label(model)
    )
    entries = _draw_site_readings(axes, explanation)

    # With a drill plan, the governing window holds only a fraction of the charge per delay.
    fraction, shot_charge = float(np.max(governing.charge_fractions)), explanation.planned_charge
    marked = np.array([explanation.law_charge / fraction, shot_charge or 0.1])
    charges = np.geomspace(marked.min() / 2, marked.max() * 1.5, 60)
    scaled = explanation.compute_scaled_distance(charges * fraction)
    span = [*model.ranges["scaled_distance"], scaled[0], scaled[-1]]
    grid = np.geomspace(min(span), max(span), 40)
    by_law = law.forecast({"charge": np.ones_like(grid), "distance": grid})
    median, law_bound = from_working(
        np.array([by_law.centre, by_law.quantile(confidence)]), model.scale
    )
    bound = governing.select_rows([0] * len(charges)).summarize_forecasts(charges)["upper"]
    limit = axes.axhline(governing.levels[0], color=VERMILION, linestyle=":")
    entries += [
        ("Site law (median)", axes.plot(grid, median, color=INK)[0]),
        (
            f"Site law’s {100 * confidence:g}% bound",
            axes.plot(grid, law_bound, "--", color=MUTED)[0],
        ),
        ("This plan’s bound", axes.plot(scaled, bound, color=ORANGE, linewidth=2)[0]),
        (f"Limit, {format_amount(governing.levels[0], model.unit)}", limit),
    ]
    if shot_charge:
        shot = governing.summarize_forecasts(shot_charge)
        (mark,) = axes.plot(
            np.full(2, explanation.compute_scaled_distance(shot_charge * fraction)),
            [shot["median"][0], shot["upper"][0]],
            "o-",
            color=INK,
            mfc="white",
            mew=1.6,
            ms=7,
        )
        entries.append(("This shot: median and bound", mark))
    axes.set_title(truncate_label(explanation.limit.governed_by))
    set_log_axes(axes, x=True, y=model.scale == "log")
    add_legend_below(figure, entries)
    return figure


def _draw_site_readings(axes: Axes, explanation: Explanation) -> list[LegendEntry]:
    """Draw the model's readings, with the governing receptor's monitor as a separate series."""
    governing = explanation.limit.governing
    readings = governing.model.evidence.readings.to_frame()
    if readings.empty:
        return []
    series = None
    if "monitor" in readings and (monitor := str(governing.receptors.monitors[0])):
        is_own = readings["monitor"].str.casefold() == monitor.casefold()
        if is_own.any():
            series = is_own.map({False: "Other monitors", True: f"Readings at {monitor}"})
    scaled = compute_scaled_distance(readings["charge"], readings["distance"], explanation.law.name)
    levels = readings[governing.model.target]
    return draw_readings(axes, scaled, levels, readings["censoring"], series, readings=readings)


@apply_style
def draw_charge_table_figure(table: ChargeTable, height: float) -> Figure:
    """Draw the largest charge against distance. ``height`` is in inches."""
    figure = Figure(figsize=(WIDTH, height))
    axes = figure.add_subplot(
        xlabel=format_role_label("Distance", table.model.units["distance"]),
        ylabel=format_role_label("Charge", table.model.units["charge"]),
    )
    rows = table.by_distance[table.by_distance["max_charge"] > 0]
    distance, charge, outside = rows["distance"], rows["max_charge"], rows["outside_data"]
    entries: list[LegendEntry] = [
        ("Largest charge per delay", axes.plot(distance, charge, "o-", color=BLUE)[0])
    ]
    if outside.any():
        (marks,) = axes.plot(distance[outside], charge[outside], "o", color=VERMILION, mfc="white")
        entries.append(("Outside the data", marks))
    for name, label, dash in (
        ("per_shot_charge", "Ignoring the permit’s count", "--"),
        ("without_monitoring", "Without monitoring", ":"),
    ):
        if name in rows:
            values = rows[name].where(rows[name] > 0)
            entries.append((label, axes.plot(distance, values, dash, color=MUTED)[0]))
    ranges = table.model.ranges
    recorded = axes.fill_between(
        ranges["distance"], *ranges["charge"], color=FAINT, alpha=0.6, lw=0, zorder=0
    )
    set_log_axes(axes, x=True, y=True)
    add_legend_below(figure, [*entries, ("Recorded range", recorded)])
    return figure


@apply_style
def draw_plan_figure(plan: Plan, decks: pd.DataFrame) -> Figure:
    """Draw the holes from above, coloured by allowed charge, and mark the overcharged ones."""
    holes = plan.problem.require_drill_plan()
    figure = Figure(figsize=(WIDTH, min(compute_plan_height(decks), 4.0) + 0.3))
    axes = figure.add_subplot()
    keys = draw_holes(axes, holes, decks.rename(columns={"charge": "charge_per_hole"}))
    charged = decks[decks["charge"] > 0]
    allowed = charged.groupby("hole")["allowed_charge"].transform("sum").to_numpy()
    fill_holes(axes, decks, charged, allowed, format_role_label("Allowed charge", holes.unit))
    entries = _draw_receptor_arrow(axes, plan, charged)
    if len(plan.overcharged_decks):
        entries.append(mark_holes(axes, decks, plan.overcharged_decks, "Deck or reduce"))
    add_legend_below(figure, [*keys, *entries])
    return figure


def _draw_receptor_arrow(axes: Axes, plan: Plan, decks: pd.DataFrame) -> list[LegendEntry]:
    """Draw an arrow at the edge towards the governing receptor, which is outside the axes."""
    coordinates = plan.limit.governing.receptors.coordinates[0]
    direction = coordinates - decks[["hole_x", "hole_y"]].mean().to_numpy()
    if not np.hypot(*direction) > 0:
        return []
    direction /= np.hypot(*direction)
    tip = 0.5 + 0.49 * direction / np.abs(direction).max()
    arrow = {"arrowstyle": "-|>", "color": INK}
    axes.annotate("", tuple(tip), tuple(-26 * direction), "axes fraction", "offset points", arrow)
    angle = int(np.degrees(np.arctan2(-direction[0], direction[1])))
    mark = Line2D([], [], ls="", marker=(3, 0, angle), color=INK, ms=7)
    return [(f"To {plan.governed_by}", mark)]


@apply_style
def draw_retiming_figure(result: Retiming) -> Figure:
    """Draw the charge against time, below the bound against any intervals that were tried."""
    has_trials = result.trials["hole_interval"].nunique() > 1
    plans = [("As planned", result.original, ORANGE)]
    if result.changed:
        plans.append(("Retimed", result.holes, BLUE))
    heights = [1.5] * len(plans)
    if has_trials:
        heights.insert(0, 2.6)
    figure = Figure(figsize=(WIDTH, sum(heights) + 0.7))
    panels = figure.subplots(len(heights), height_ratios=heights, squeeze=False)[:, 0].tolist()
    entries = _draw_trials(panels.pop(0), result) if has_trials else []
    for axes, (label, holes, colour) in zip(panels, plans, strict=True):
        entries.append((f"{label}: charge", draw_charge_in_time(axes, holes, colour)))
        axes.set_title(f"{label}: charge in {holes.window:g} ms")
    lefts, rights = zip(*(axes.get_xlim() for axes in panels), strict=True)
    top = max(axes.get_ylim()[1] for axes in panels)
    for axes in panels:
        axes.set(xlim=(min(lefts), max(rights)), ylim=(0, top))
    add_legend_below(figure, entries)
    return figure


def _draw_trials(axes: Axes, result: Retiming) -> list[LegendEntry]:
    best = 100 * result.trials.groupby("hole_interval")["bound"].min()
    before, after = result.comparison.loc["hole_interval"]
    quantity_label = "Simulated peak" if result.simulated else "Forecast bound"
    axes.set(xlabel="Hole interval (ms)", ylabel="Share of the limit (%)")
    axes.set_title(f"{quantity_label} against the interval")
    entries: list[LegendEntry] = [
        ("Timings tried", axes.plot(best.index, best, ".-", color=INK, lw=0.8)[0]),
        ("As planned", axes.plot(before, 100 * result.before, "s", color=ORANGE, ms=7)[0]),
    ]
    if result.changed:
        mark = axes.plot(after, 100 * result.after, "o", color=BLUE, ms=8)[0]
        entries.append(("Retimed, as stated", mark))
    if best.max() > 60:
        entries.append(("Limit", axes.axhline(100, color=VERMILION, linestyle=":")))
    axes.set_ylim(0, 1.08 * axes.get_ylim()[1])
    return entries
