"""The figures of the backbreak study."""

from itertools import pairwise, product
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from blastwise.formatting import format_number
from blastwise.metrics import HIGHER_IS_BETTER
from blastwise.quantities import format_role_label
from blastwise.report.figures.marks import truncate_label
from blastwise.report.figures.panels import (
    add_legend_above,
    create_panels,
    draw_points,
    draw_verdict_intervals,
    format_log_label,
    get_figure_width,
    is_narrow,
    set_category_ticks,
    wrap_label,
)
from blastwise.report.figures.sensitivity import MAX_BARS, draw_pawn_figure
from blastwise.report.figures.study import draw_clipped_points, select_uncensored_rows
from blastwise.report.figures.style import (
    BLUE,
    COLOURS,
    DASHES,
    FAINT,
    INK,
    MARKERS,
    MUTED,
    VERMILION,
    apply_style,
    set_decimal_log_ticks,
)
from blastwise.report.study.findings import FLAT_FRACTION
from blastwise.report.study.tables import format_heading
from blastwise.studies.driver import Study
from blastwise.studies.names import (
    BASIC_ELM,
    CONSTANT,
    DERIVED,
    HYBRIDS,
    NOT_SIGNIFICANT,
    SIGNIFICANT,
    get_model_title,
)

_MAX_ANNOTATED_COLUMNS = 14
_MAX_DRAWN_NODES = 10
_RING_STYLE: dict[str, Any] = {
    "ls": "",
    "marker": "o",
    "ms": 9,
    "mfc": "none",
    "mec": INK,
    "mew": 0.9,
}
_VERDICT_STYLES = {
    SIGNIFICANT: (BLUE, "s"),
    NOT_SIGNIFICANT: (MUTED, "o"),
    DERIVED: (VERMILION, "D"),
    CONSTANT: (INK, "X"),
}
_MAX_EFFECTS = 12
_HATCHES = ("", "////", "", "....", "", "\\\\\\\\")


@apply_style
def draw_box_plots(study: Study) -> Figure:
    """Draw a box plot of each numeric column, and a bar chart of each category."""
    table = study.data.table
    figure, grid = create_panels(
        [study.data.format_label(name) for name in table], columns=2, height=0.85
    )
    for axes, (name, values) in zip(grid, table.items(), strict=True):
        axes.set_yticks([])
        axes.spines["left"].set_visible(False)
        if name in study.data.categories:
            counts = values.value_counts().sort_index()
            bars = axes.bar(set_category_ticks(axes, counts.index), counts, 0.6, color=MUTED)
            axes.bar_label(bars, size=7, padding=1)
            axes.set_ylim(0, 1.6 * counts.max())
            axes.grid(False)
            continue
        axes.boxplot(
            values,
            orientation="horizontal",
            widths=0.6,
            patch_artist=True,
            boxprops={"facecolor": FAINT, "edgecolor": INK},
            medianprops={"color": BLUE, "linewidth": 2},
            flierprops={"markersize": 3, "markeredgecolor": MUTED},
        )
        axes.set_yticks([])
    marks = [
        ("Middle half", Patch(facecolor=FAINT, edgecolor=INK)),
        ("Median", Line2D([], [], color=BLUE, linewidth=2)),
    ]
    if any(np.size(axes.lines[-1].get_xdata()) for axes in grid if axes.lines):
        marks.append(("Outlier", Line2D([], [], ls="", marker="o", ms=3, mec=MUTED, mfc="none")))
    add_legend_above(figure, [], extra_entries=marks)
    return figure


@apply_style
def draw_correlations(study: Study) -> Figure:
    """Draw the matrix of Pearson's correlations."""
    table = study.tables["correlations"]
    labels = [wrap_label(label, 22) for label in table.iloc[:, 0]]
    values = table.iloc[:, 1:].to_numpy(float)
    figure = Figure(figsize=(get_figure_width(), 0.8 + 0.6 * get_figure_width()))
    axes = figure.subplots()
    positions = np.arange(len(labels))
    mesh = axes.pcolormesh(positions, positions, values, cmap="RdBu_r", vmin=-1, vmax=1, ec="white")
    size = 9 if len(labels) < 10 else max(90 / len(labels), 2)
    narrow = is_narrow()
    size *= 0.7 if narrow else 1
    if len(labels) <= _MAX_ANNOTATED_COLUMNS:
        for (row, column), value in np.ndenumerate(values):
            text = "-" if np.isnan(value) else f"{value:.2f}"
            colour = "white" if abs(value) > 0.6 else INK
            axes.text(column, row, text, ha="center", va="center", color=colour, size=size)
    axes.set_xticks(positions, labels, rotation=40, ha="right", rotation_mode="anchor", size=size)
    axes.set_yticks(positions, labels, size=size)
    axes.invert_yaxis()
    axes.grid(False)
    axes.spines[:].set_visible(False)
    location = "top" if narrow else "right"
    figure.colorbar(mesh, label="Pearson correlation", shrink=0.8, location=location)
    return figure


@apply_style
def draw_neuron_sweep(study: Study) -> Figure:
    """Draw the basic ELM's errors against its neuron count."""
    table = study.tables["neurons"].set_index("neurons")
    figure, [axes] = create_panels([""], 1, 2.9)
    for (name, errors), marker, dash in zip(table.items(), MARKERS, DASHES, strict=False):
        axes.plot(errors, marker=marker, linestyle=dash, label=format_heading(name))
    axes.axvline(study.results["neurons"], color=INK, linewidth=0.8, label="Used")
    best = table["cross_validated_rmse"].min()
    label = format_log_label(format_role_label("RMSE", study.data.unit), best > 0)
    axes.set(xlabel="Hidden neurons", ylabel=label)
    if best > 0:
        axes.set_yscale("log")
        # With more neurons than rows the training error is near zero, and would dominate the axis.
        axes.set_ylim(bottom=max(axes.get_ylim()[0], best / 100))
        set_decimal_log_ticks(axes.yaxis)
    add_legend_above(figure, [axes])
    return figure


@apply_style
def draw_convergence(study: Study) -> Figure:
    """Draw each optimiser's best fitness by iteration, for each population."""
    hybrids = list(study.results["populations"])
    figure, grid = create_panels(
        [get_model_title(model) for model in hybrids],
        columns=3,
        height=2.1,
        x="Iteration",
        y=format_role_label("Training RMSE", study.data.unit),
        sharex=True,
        sharey=True,
    )
    table = study.tables["convergence"]
    sizes = sorted(set(table["population"]))
    lines, marks = {}, {}
    for axes, model in zip(grid, hybrids, strict=True):
        curves = dict(list(table[table["model"] == model].groupby("population")))
        for size, curve in curves.items():
            index = sizes.index(size)
            style = {"ls": DASHES[index % len(DASHES)], "color": COLOURS[index % len(COLOURS)]}
            errors = curve["training_rmse"].round(9)
            [lines[size]] = axes.plot(curve["iteration"], errors, linewidth=1.1, **style)
        iteration = study.results["flat_from"][model]
        selected_errors = curves[study.results["populations"][model]]["training_rmse"].round(9)
        if iteration <= FLAT_FRACTION * study.settings["iterations"]:
            label, mark = "Flat from here", _RING_STYLE
        else:
            label, mark = "Still falling", _RING_STYLE | {"marker": "v", "ms": 7}
            iteration = len(selected_errors) - 1
        [marks[label]] = axes.plot(iteration, selected_errors.iloc[iteration], **mark)
    entries = [*((str(size), lines[size]) for size in sizes), *marks.items()]
    add_legend_above(figure, [], "Population", entries)
    return figure


@apply_style
def draw_population_sweep(study: Study) -> Figure:
    """Draw the final fitness and the CPU time against the population."""
    figure, (fitness, time) = create_panels(
        ["Final fitness", "Processor time"], 2, 2.8, x="Population"
    )
    table = study.tables["populations"].round({"training_rmse": 9})
    for model, marker, dash in zip(study.results["populations"], MARKERS, DASHES, strict=False):
        rows = table[table["model"] == model].set_index("population")
        style = {
            "marker": marker,
            "linestyle": dash,
            "linewidth": 1.1,
            "label": get_model_title(model),
        }
        fitness.plot(rows["training_rmse"], **style)
        time.plot(1000 * rows["seconds_per_iteration"], **style)
    chosen = table[table["chosen"]].set_index("population")["training_rmse"]
    fitness.plot(chosen, label="Used", **_RING_STYLE)
    fitness.set_ylabel(format_role_label("Training RMSE", study.data.unit))
    time.set(ylabel="Milliseconds an iteration", ylim=(0, None))
    add_legend_above(figure, [fitness])
    return figure


@apply_style
def draw_ranking(study: Study) -> Figure:
    """Draw each hybrid's rank points on the six metrics."""
    figure, grid = create_panels(["Training", "Test"], 2, 2.4, x="Ranking points", sharey=True)
    subsets = study.tables["ranking"].groupby("set", sort=False)
    for axes, (_, points) in zip(grid, subsets, strict=True):
        names = points["model"].map(get_model_title)
        left = np.zeros(len(points))
        for score, colour, hatch in zip(HIGHER_IS_BETTER, COLOURS, _HATCHES, strict=False):
            bars = axes.barh(names, points[score], 0.7, left, color=colour, hatch=hatch, ec="white")
            bars.set_label(format_heading(score))
            left = left + points[score].to_numpy()
        axes.bar_label(bars, points["total"].map(format_number), padding=3)
        axes.set_xlim(0, 1.12 * len(HYBRIDS) * len(HIGHER_IS_BETTER))
        axes.grid(False, axis="y")
    grid[0].invert_yaxis()
    add_legend_above(figure, grid)
    return figure


@apply_style
def draw_ratios(study: Study) -> Figure:
    """Draw predicted/measured for the basic ELM and the subject, omitting measured zeros."""
    cases = {}
    for model in (BASIC_ELM, study.results["subject"]):
        for subset in ("training", "test"):
            rows = select_uncensored_rows(study, subset).query("measured != 0")
            cases[f"{get_model_title(model)}, {subset}"] = rows[model] / rows["measured"]
    figure, grid = create_panels(
        list(cases),
        2,
        1.9,
        x="Rows, in the order of the file",
        y="Predicted / measured",
        sharey=True,
    )
    deviations = (pd.concat(cases) - 1).abs()
    half_range = float(np.clip(1.1 * deviations.max(), 0.15, 1.5))
    for axes, ratio in zip(grid, cases.values(), strict=True):
        # With `alpha` the SVG has a group opacity, and the PDF renderer rasterises the whole page.
        axes.axhspan(0.9, 1.1, color=(MUTED, 0.2), linewidth=0, label="±10%")
        axes.axhline(1, color=INK, linewidth=0.8, label="Perfect")
        order = pd.Series(np.arange(len(ratio)) + 1, ratio.index)
        draw_clipped_points(axes, order, ratio, (1 - half_range, 1 + half_range))
    add_legend_above(figure, grid)
    return figure


@apply_style
def draw_network(study: Study) -> Figure:
    """Draw the subject's network. A large layer shows only its first nodes and its last."""
    model = study.models[study.results["subject"]]
    fitted = model.fitted
    names = study.data.feature_names
    inputs, hidden = _compute_node_heights(len(names)), _compute_node_heights(len(fitted.weights))
    figure, [axes] = create_panels([""], 1, 3.4)
    axes.set_axis_off()
    layers = [inputs, hidden, {0: 0.5}]
    weights = [fitted.hidden_weights, fitted.weights[:, None]]
    for x, ((left, right), matrix) in enumerate(zip(pairwise(layers), weights, strict=True)):
        links = list(product(left, right))
        values = np.array([matrix[link] for link in links])
        lines = LineCollection(
            [[(x, left[start]), (x + 1, right[end])] for start, end in links],
            colors=np.where(values > 0, BLUE, VERMILION).tolist(),
            linestyles=["-" if value > 0 else "--" for value in values],
            linewidths=0.15 + 1.2 * np.abs(values) / (np.abs(values).max() or 1),
            alpha=0.7,
        )
        axes.add_collection(lines)
    for x, layer in enumerate(layers):
        node = {"markersize": 15, "alpha": 1, "color": FAINT, "markeredgewidth": 0.8}
        draw_points(axes, [x] * len(layer), list(layer.values()), markeredgecolor=INK, **node)
        for (index, y), (next_index, next_y) in pairwise(layer.items()):
            if next_index > index + 1:
                axes.text(x, (y + next_y) / 2, "⋮", ha="center", va="center", size=12)
    for index, y in hidden.items():
        axes.text(1, y, str(index + 1), ha="center", va="center", size=6.5)
    wide = not is_narrow()
    label_style: dict[str, Any] = {
        "textcoords": "offset points",
        "va": "center",
        "size": 9 if wide else 7,
    }
    for index, y in inputs.items():
        label = wrap_label(format_role_label(names[index]), 24 if wide else 11)
        axes.annotate(label, (0, y), (-11, 0), ha="right", **label_style)
    axes.annotate(
        wrap_label(format_role_label(study.data.target), 14), (2, 0.5), (11, 0), **label_style
    )
    caption = f"{get_model_title(model.name)}: {len(fitted.weights)} {fitted.activation} neurons"
    axes.text(1, 1.04, caption, ha="center", weight="bold")
    axes.set(xlim=(-0.15, 2.15), ylim=(0, 1.1))
    signs = [("Positive weight", BLUE, "-"), ("Negative weight", VERMILION, "--")]
    add_legend_above(
        figure, [], extra_entries=[(text, Line2D([], [], c=c, ls=ls)) for text, c, ls in signs]
    )
    return figure


def _compute_node_heights(count: int) -> dict[int, float]:
    """Return the y coordinate of each drawn node, by index, with a gap for omitted nodes."""
    slot_count = min(count, _MAX_DRAWN_NODES)
    heights = 1 - (np.arange(slot_count) + 0.5) / slot_count
    drawn = slot_count if count == slot_count else slot_count - 2
    return dict(enumerate(heights[:drawn])) | {count - 1: heights[-1]}


@apply_style
def draw_importance(study: Study) -> Figure:
    """Draw the held-out R² that is lost without each input."""
    all_inputs = study.tables["importance"]
    table = all_inputs.head(MAX_BARS)
    heading = (
        f"The highest {len(table)} of {len(all_inputs)} inputs"
        if len(all_inputs) > MAX_BARS
        else ""
    )
    x_label = "Held-out R² lost without the input"
    figure, [axes] = create_panels([heading], 1, 0.7 + 0.25 * len(table), x=x_label)
    draw_verdict_intervals(axes, table, "importance", _VERDICT_STYLES, null_value=0)
    axes.set_yticks(
        table.index, [truncate_label(format_role_label(name)) for name in table["input"]], color=INK
    )
    add_legend_above(figure, [axes])
    return figure


@apply_style
def draw_effects(study: Study) -> Figure:
    """Draw the accumulated local effect of each independent input, the most important first."""
    data = study.data
    curves = dict(list(study.tables["effects"].groupby("input")))
    names = [name for name in study.tables["importance"]["input"] if name in curves][:_MAX_EFFECTS]
    figure, grid = create_panels(
        [data.format_label(name) for name in names],
        columns=2 if len(names) == 4 else 3,
        height=1.9,
        y=format_role_label("Effect on the forecast", data.unit),
        sharey=True,
    )
    for axes, name in zip(grid, names, strict=True):
        curve = curves[name]
        axes.axhline(0, color=INK, linewidth=0.8)
        if name in data.categories:
            positions = set_category_ticks(axes, curve["value"])
            axes.vlines(positions, curve["lowest"], curve["highest"], color=BLUE, alpha=0.25, lw=10)
            axes.plot(positions, curve["effect"], "o", ms=4, color=BLUE)
            continue
        band = curve["value"].astype(float), curve["lowest"], curve["highest"]
        axes.plot(band[0], curve["effect"], marker="o", ms=3, label="Effect, at deciles")
        axes.fill_between(*band, color=BLUE, alpha=0.25, lw=0, label="Range over the folds")
        axes.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
    add_legend_above(figure, grid)
    return figure


def draw_pawn(study: Study) -> Figure:
    """Draw the PAWN scores at the current figure width."""
    return draw_pawn_figure(study.tables["pawn"].set_index("input"), width=get_figure_width())
