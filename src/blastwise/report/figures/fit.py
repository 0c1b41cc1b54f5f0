"""The figures of a site model: its law, and its forecasts against what was measured."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from numpy.typing import ArrayLike

from blastwise.arrays import Floats
from blastwise.forecasting.columns import slice_columns
from blastwise.forecasting.effects import EffectCurve
from blastwise.forecasting.model import SiteModel
from blastwise.forecasting.planned_blast import build_constant_columns
from blastwise.formatting import format_amount
from blastwise.models.laws import CHARGE_POWER, compute_scaled_distance
from blastwise.models.sample import from_working
from blastwise.planning.charge import ChargeLimit
from blastwise.planning.question import Question
from blastwise.quantities import format_role_label
from blastwise.report.figures.marks import (
    LegendEntry,
    add_legend_below,
    draw_readings,
    get_monitor_series,
    set_date_axis,
    set_log_axes,
    truncate_label,
)
from blastwise.report.figures.style import BLUE, INK, MUTED, VERMILION, WIDTH, apply_style
from blastwise.report.fit import (
    build_held_out_readings,
    format_scaled_distance_label,
    format_target_label,
)

MIN_SPAN_RATIO = 2
MAX_EFFECT_PANELS = 9
_AGREEMENT_LABEL = "Measured = predicted"
MAX_RINGS = 60
"""More rings than this would hide the readings that they mark."""
MAX_MONITORS = 12
"""The residuals by monitor show the monitors with the most significant mean error."""


def draw_model_figure(model: SiteModel, charge: ChargeLimit | None = None) -> Figure:
    """Draw the main figure: the site law if there is one, or else the held-out forecasts."""
    return draw_law_figure(model, charge) if model.site_law else draw_held_out_figure(model)


@apply_style
def draw_law_figure(model: SiteModel, charge: ChargeLimit | None = None) -> Figure:
    """Draw the readings against scaled distance, with the site law, the bound and any limit."""
    law, readings = model.require_vibration(), model.evidence.readings.to_frame()
    figure = Figure(figsize=(WIDTH, 4.3))
    axes = figure.add_subplot(
        xlabel=format_scaled_distance_label(model), ylabel=format_target_label(model)
    )
    scaled = compute_scaled_distance(readings["charge"], readings["distance"], law.name)
    reading_entries = _draw_by_monitor(axes, readings, scaled, readings[model.target], size=4.2)
    low, high = model.ranges["scaled_distance"]
    # The first few readings may all lie at one scaled distance.
    margin = max(MIN_SPAN_RATIO * low / high, 1) ** 0.5
    grid = np.geomspace(low / margin, high * margin, 40)
    centre = law.forecast({"charge": np.ones_like(grid), "distance": grid}).centre
    (median_line,) = axes.plot(grid, from_working(centre, model.scale), color=INK)
    label = "Site law (median)" if len(readings) else "Published law (median)"
    entries = [(label, median_line), _draw_bound(axes, model, charge, readings, grid)]
    if charge:
        entries += _draw_charge_limit(axes, model, charge)
    set_log_axes(axes, x=True, y=model.scale == "log")
    add_legend_below(figure, entries + (reading_entries if len(readings) else []))
    return figure


def _draw_by_monitor(
    axes: Axes, readings: pd.DataFrame, x: ArrayLike, y: ArrayLike, size: float = 3.6
) -> list[LegendEntry]:
    series = get_monitor_series(readings)
    return draw_readings(axes, x, y, readings["censoring"], series, size=size, readings=readings)


def _draw_bound(
    axes: Axes, model: SiteModel, charge: ChargeLimit | None, readings: pd.DataFrame, grid: Floats
) -> LegendEntry:
    """Draw the bound that forecasts use, at one charge. It need not be the site law's."""
    if charge and charge.max_charge:
        mass = charge.max_charge
    elif len(readings):
        mass = float(readings["charge"].median())
    else:
        mass = float(np.prod(model.ranges["charge"]) ** 0.5)
    if charge and charge.governing.model is model:
        columns = slice_columns(charge.governing.receptors.columns, [0] * len(grid))
    else:
        medians = {name: readings[name].median() for name in model.required_inputs}
        columns = build_constant_columns(medians, len(grid))
    columns["charge"] = np.full(len(grid), mass)
    columns["distance"] = grid * mass ** CHARGE_POWER[model.require_vibration().name]
    question = charge.problem if charge else Question(model)
    upper = model.forecast(columns, question.confidence, line=question.bound)["upper"]
    label = f"{question.confidence:.0%} bound at {format_amount(mass, model.units['charge'])}"
    return label, axes.plot(grid, upper, "--", color=INK)[0]


def _draw_charge_limit(axes: Axes, model: SiteModel, charge: ChargeLimit) -> list[LegendEntry]:
    """Draw the limit and the largest charge at the receptor that governs the model's outcome."""
    receptors = charge.receptors[charge.receptors["quantity"] == charge.model.label]
    if not charge.max_charge or receptors.empty:
        return []
    receptor = receptors.iloc[0]
    scaled = compute_scaled_distance(
        np.array(charge.max_charge), receptor["distance"], model.require_vibration().name
    )
    (marker,) = axes.plot(scaled, receptor["upper"], "o", color=INK, mfc="white", mew=2, ms=9)
    limit_line = axes.axhline(receptor["allowed"], color=VERMILION, linestyle=":", zorder=1.5)
    mass = format_amount(charge.max_charge, model.units["charge"], exact=True)
    return [
        (f"Limit, {format_amount(receptor['allowed'], model.unit)}", limit_line),
        (f"Largest charge, {mass}", marker),
    ]


@apply_style
def draw_held_out_figure(model: SiteModel) -> Figure:
    """Draw each reading against its held-out forecast."""
    figure = Figure(figsize=(WIDTH, 4.0))
    entries = _draw_agreement(figure.add_subplot(), model, build_held_out_readings(model))
    add_legend_below(figure, entries)
    return figure


@apply_style
def draw_effects_figure(model: SiteModel, curves: list[EffectCurve]) -> Figure:
    """Draw the first ``curves`` on one scale, with a tick at each recorded value of the input."""
    curves = curves[:MAX_EFFECT_PANELS]
    column_count = min(len(curves), 3)
    row_count = -(-len(curves) // column_count)
    figure = Figure(figsize=(WIDTH, 0.7 + 1.9 * row_count))
    panels = figure.subplots(row_count, column_count, sharey=True, squeeze=False).ravel()
    entries = {}
    for axes, curve in zip(panels, curves, strict=False):
        if isinstance(curve.values, tuple):
            entries["Median of a category"] = axes.plot(curve.medians, "o", color=BLUE)[0]
            labels = [truncate_label(level) for level in curve.values]
            axes.set_xticks(range(len(labels)), labels, rotation=90 if len(labels) > 2 else 0)
            axes.set_xlim(-0.5, len(labels) - 0.5)
        else:
            entries["Median"] = axes.plot(curve.values, curve.medians, color=BLUE)[0]
            recorded = np.unique(model.evidence.readings.values[curve.name])
            axes.vlines(
                recorded, 0, 0.05, color=MUTED, lw=0.5, transform=axes.get_xaxis_transform()
            )
            entries["Recorded values"] = Line2D([], [], ls="", marker="|", color=MUTED, ms=7)
        axes.set_xlabel(truncate_label(format_role_label(curve.name, model.units[curve.name])))
    for axes in panels[len(curves) :]:
        axes.remove()
    figure.supylabel(format_target_label(model), fontsize="medium")
    add_legend_below(figure, entries.items())
    return figure


@apply_style
def draw_errors_figure(
    model: SiteModel, readings: pd.DataFrame, *, agreement: bool = True
) -> Figure:
    """Draw the residuals by distance, date and monitor; with ``agreement``, also the forecasts.

    ``readings`` is from ``build_held_out_readings``, or a review's.
    """
    panels: list[Callable[[Axes], list[LegendEntry]]] = []
    if agreement:
        panels.append(partial(_draw_agreement, model=model, readings=readings))
    x_columns = [
        name for name in ("distance", "date") if name in readings and readings[name].notna().any()
    ]
    if "distance" not in x_columns:
        x_columns.insert(0, "median")
    for name in x_columns:
        panels.append(partial(_draw_residuals_by_column, model=model, readings=readings, name=name))
    if "monitor" in readings and (readings["monitor"] != "").any():
        panels.append(partial(_draw_residuals_by_monitor, model=model, readings=readings))
    pairs = [panels[start : start + 2] for start in range(0, len(panels), 2)]
    figure = Figure(figsize=(WIDTH, 0.5 + 2.6 * len(pairs)))
    handles: dict[str, object] = {}
    # Each row has its own layout, so that long monitor names shrink no other row.
    for row, pair in zip(figure.subfigures(len(pairs), squeeze=False).flat, pairs, strict=True):
        for axes, draw in zip(row.subplots(1, len(pair), squeeze=False).flat, pair, strict=True):
            handles |= draw(axes)
    add_legend_below(figure, handles.items())
    return figure


def _draw_agreement(axes: Axes, model: SiteModel, readings: pd.DataFrame) -> list[LegendEntry]:
    measured, median = readings["measured"], readings["median"]
    entries = _draw_by_monitor(axes, readings, median, measured)
    ends = [min(measured.min(), median.min()), max(measured.max(), median.max())]
    entries.append((_AGREEMENT_LABEL, axes.plot(ends, ends, color=INK, linewidth=1)[0]))
    is_over = (measured > readings["upper"]) & (readings["censoring"] >= 0)
    if 0 < is_over.sum() <= MAX_RINGS:
        (rings,) = axes.plot(
            median[is_over], measured[is_over], "o", color=INK, mfc="none", ms=7, mew=0.6
        )
        entries.append(("Over its 95% bound", rings))
    axes.set(
        title="Measured against predicted",
        xlabel=format_role_label("Predicted median", model.unit),
        ylabel=format_role_label("Measured", model.unit),
    )
    set_log_axes(axes, x=model.scale == "log", y=model.scale == "log")
    return entries


def _compute_residuals(model: SiteModel, readings: pd.DataFrame) -> tuple[pd.Series, float, str]:
    """Return the residuals, their value for a perfect forecast, and their label."""
    if model.scale == "log":
        return readings["measured"] / readings["median"], 1, "Measured / predicted"
    label = format_role_label("Measured − predicted", model.unit)
    return readings["measured"] - readings["median"], 0, label


def _draw_residuals_by_column(
    axes: Axes, model: SiteModel, readings: pd.DataFrame, name: str
) -> list[LegendEntry]:
    residuals, baseline, label = _compute_residuals(model, readings)
    entries = _draw_by_monitor(axes, readings, readings[name], residuals)
    entries.append((_AGREEMENT_LABEL, axes.axhline(baseline, color=INK, linewidth=1)))
    subject = "Predicted median" if name == "median" else format_role_label(name)
    unit = model.unit if name == "median" else model.units.get(name)
    axes.set(
        title=f"Residuals by {subject.lower()}",
        xlabel=format_role_label(subject, unit),
        ylabel=label,
    )
    set_log_axes(axes, x=name == "distance", y=model.scale == "log")
    if name == "date":
        set_date_axis(axes, readings[name])
    return entries


def _draw_residuals_by_monitor(
    axes: Axes, model: SiteModel, readings: pd.DataFrame
) -> list[LegendEntry]:
    residuals, baseline, label = _compute_residuals(model, readings)
    errors = residuals.map(np.log) if model.scale == "log" else residuals
    monitors = errors.groupby(readings["monitor"].replace("", None))
    names = sorted((monitors.sum().abs() / monitors.size() ** 0.5).nlargest(MAX_MONITORS).index)
    # A censored reading has no residual, and would bias a box towards the trigger level.
    measured = residuals[readings["censoring"] == 0]
    boxes = axes.boxplot(
        [measured[readings["monitor"] == name] for name in names],
        orientation="horizontal",
        widths=0.55,
        whis=(0, 100),
        medianprops={"color": VERMILION, "linewidth": 1.8},
        **{part: {"color": MUTED} for part in ("boxprops", "whiskerprops", "capprops")},  # type: ignore[arg-type]
    )
    axes.set_yticks(range(1, len(names) + 1), [truncate_label(name) for name in names], fontsize=8)
    axes.axvline(baseline, color=INK, linewidth=1)
    title_suffix = f": the furthest off of {len(monitors)}" if len(monitors) > len(names) else ""
    axes.set(title=f"By monitor{title_suffix}", xlabel=label, ylim=(len(names) + 0.6, 0.4))
    axes.grid(False, axis="y")
    set_log_axes(axes, x=model.scale == "log")
    return [("Median, quartiles and range", boxes["medians"][0])]
