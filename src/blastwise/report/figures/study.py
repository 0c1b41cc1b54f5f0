"""The figures that both studies share, and those of the vibration study."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator, ScalarFormatter

from blastwise.formatting import format_number
from blastwise.models.laws import CHARGE_POWER, compute_scaled_distance
from blastwise.quantities import format_role_label
from blastwise.report.figures.marks import (
    add_legend_below,
    draw_readings,
    set_log_axes,
    truncate_label,
)
from blastwise.report.figures.panels import (
    BEST_POINT_STYLE,
    LOG_SCALE_RATIO,
    add_legend_above,
    count_fitting_columns,
    create_panels,
    draw_parity_plot,
    draw_points,
    draw_verdict_intervals,
    format_log_label,
    get_figure_width,
    is_narrow,
    set_category_ticks,
    wrap_to_figure_width,
)
from blastwise.report.figures.style import (
    BLUE,
    GREEN,
    INK,
    MUTED,
    VERMILION,
    apply_style,
)
from blastwise.report.study.tables import choose_decimals, format_heading
from blastwise.studies.driver import Study, pivot_by_split
from blastwise.studies.names import BETTER, KERNELS, SVR, UNDECIDED, WORSE, get_model_title
from blastwise.studies.trained import TrainedModel

_ERROR_BANDS = ((0.1, 0.22), (0.3, 0.12))
"""Each band's relative half-width and opacity."""
_VERDICT_STYLES = {BETTER: (GREEN, "s"), UNDECIDED: (MUTED, "o"), WORSE: (VERMILION, "D")}
_MAX_TUNING_ERROR_RATIO = 3
"""Tuning plots omit candidates above this multiple of the best error, which would hide the rest."""


def select_uncensored_rows(study: Study, subset: str) -> pd.DataFrame:
    """Return the uncensored ``"training"`` or ``"test"`` rows of the ``predictions`` table."""
    table = study.tables["predictions"]
    return table[(table["set"] == subset) & (table["bound"] == "")]


def draw_clipped_points(
    axes: Axes, x: pd.Series, y: pd.Series, limits: tuple[float, float]
) -> None:
    """Draw points within the y ``limits``, and an arrow at the edge for each one outside."""
    low, high = limits
    draw_points(
        axes, x[y.between(low, high)], y[y.between(low, high)], color=BLUE, label="Predicted"
    )
    for is_clipped, edge, marker, direction in (
        (y > high, high, "^", "Above"),
        (y < low, low, "v", "Below"),
    ):
        if is_clipped.any():
            edges = np.full(is_clipped.sum(), edge)
            draw_points(
                axes,
                x[is_clipped],
                edges,
                marker=marker,
                markersize=6,
                color=VERMILION,
                clip_on=False,
                label=f"{direction} the scale",
            )
    axes.set_ylim(low, high)


def _should_use_log_scale(study: Study) -> bool:
    """Return whether the target spans too wide a range for linear axes."""
    measured = study.data.measured
    return study.data.sample.scale == "log" and bool(
        measured.max() > LOG_SCALE_RATIO * measured.min()
    )


def _compute_target_limits(
    study: Study, rows: pd.DataFrame, models: Sequence[str]
) -> tuple[float, float]:
    """Return axis limits for the measurements of ``rows``, and for the predictions near them."""
    is_log = _should_use_log_scale(study)
    measured = rows["measured"].to_numpy() if len(rows) else study.data.measured
    predicted = rows[list(models)].to_numpy().ravel()
    if is_log:
        measured, predicted = np.log(measured), np.log(predicted[predicted > 0])
    span = np.ptp(measured) or 1
    is_near = np.abs(predicted - np.clip(predicted, measured.min(), measured.max())) < span / 4
    shown = np.append(measured, predicted[is_near])
    limits = np.array([shown.min() - span / 20, shown.max() + span / 20])
    low, high = np.exp(limits) if is_log else limits
    return float(low), float(high)


@apply_style
def draw_regression_diagrams(study: Study, models: Sequence[str], subset: str) -> Figure:
    """Draw predicted against measured for each model, with ±10% and ±30% bands."""
    label = study.data.format_label(study.data.target)
    rows = select_uncensored_rows(study, subset)
    is_log = _should_use_log_scale(study)
    scores = study.tables["scores"].set_index(["set", "model"]).loc[subset].loc[list(models)]
    decimals = choose_decimals(scores["rmse"])
    columns = 3 if is_narrow() else max(len(models) // 2, 2)
    figure, grid = create_panels(
        [get_model_title(model) for model in models],
        columns=columns,
        height=0.97 * get_figure_width() / count_fitting_columns(columns),
        x=format_log_label(f"{label}, measured on {subset} rows", is_log),
        y=format_log_label(f"{label}, predicted", is_log),
        sharex=True,
        sharey=True,
    )
    limits = _compute_target_limits(study, rows, models)
    unit = (study.data.unit or "").replace("3", "³")
    # A percentage of a level in decibels is meaningless.
    bands = () if study.data.sample.scale == "decibel" else _ERROR_BANDS
    line = np.array([limits[0], np.clip(0, *limits), limits[1]])
    for axes, model in zip(grid, models, strict=True):
        axes.plot(line, line, color=INK, linewidth=0.8, label="Perfect")
        for fraction, alpha in bands:
            band = line * (1 - fraction), line * (1 + fraction)
            axes.fill_between(line, *band, color=MUTED, alpha=alpha, lw=0, label=f"±{fraction:.0%}")
        draw_clipped_points(axes, rows["measured"], rows[model], limits)
        error, r2 = scores.loc[model, ["rmse", "r2"]]
        text = f"RMSE {error:,.{decimals}f} {unit}\nR² " + ("-" if np.isnan(r2) else f"{r2:,.3f}")
        axes.text(
            0.04, 0.96, text, transform=axes.transAxes, va="top", size=7 if is_narrow() else 8
        )
        axes.set_xlim(limits)
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    set_log_axes(grid[0], x=is_log, y=is_log)
    add_legend_above(figure, grid)
    return figure


@apply_style
def draw_trained_model(model: TrainedModel) -> Figure:
    """Draw predicted against measured, on the training rows and on the test rows."""
    data = model.data
    label = data.format_label(data.target)
    titles = [f"{get_model_title(model.name)}, {subset} rows" for subset in ("training", "test")]
    x, y = f"{label}, measured", f"{label}, predicted"
    figure, grid = create_panels(titles, 2, 3, x, y, sharex=True, sharey=True)
    measured, predicted = data.measured, model.predict(data.table)
    for axes, subset in zip(grid, (model.training, ~model.training), strict=True):
        rows = subset & (data.sample.censoring == 0)
        draw_parity_plot(axes, measured[rows], predicted[rows], float(measured.mean()), "Predicted")
    add_legend_above(figure, grid)
    return figure


@apply_style
def draw_by_sample(study: Study, models: Sequence[str]) -> Figure:
    """Draw measured and predicted for each test row, in file order."""
    rows = select_uncensored_rows(study, "test")
    order = pd.Series(np.arange(len(rows)) + 1, rows.index)
    figure, grid = create_panels(
        [get_model_title(model) for model in models],
        columns=2,
        height=1.7,
        x="Test rows, in the order of the file",
        y=format_log_label(
            study.data.format_label(study.data.target), _should_use_log_scale(study)
        ),
        sharex=True,
        sharey=True,
    )
    for axes, model in zip(grid, models, strict=True):
        axes.plot(order, rows["measured"], color=INK, linewidth=0.7, label="Measured")
        draw_clipped_points(axes, order, rows[model], _compute_target_limits(study, rows, models))
        axes.xaxis.set_major_locator(MaxNLocator(8, steps=[1, 2, 5, 10], integer=True))
    set_log_axes(grid[0], y=_should_use_log_scale(study))
    add_legend_above(figure, grid)
    return figure


@apply_style
def draw_repeated_errors(study: Study) -> Figure:
    """Draw each model's test error on every split, with its geometric mean and interval."""
    measures = dict(list(study.tables["intervals"].groupby("measure")))
    models = list(measures["rmse"].sort_values("typical")["model"])
    figure, grid = create_panels(
        ["As recorded", "On logarithms"] if len(measures) > 1 else [""],
        columns=2,
        height=0.7 + 0.25 * len(models),
        sharey=True,
    )
    positions = np.arange(len(models))
    for axes, (measure, intervals) in zip(grid, measures.items(), strict=True):
        errors = pivot_by_split(study.tables["repeats"], measure)[models].to_numpy()
        typical = intervals.set_index("model").loc[models]
        point_positions = np.tile(positions + 0.24, len(errors))
        draw_points(
            axes, errors.ravel(), point_positions, color=MUTED, markersize=2.5, label="One split"
        )
        axes.hlines(positions, typical["low"], typical["high"], color=BLUE, label="95% interval")
        draw_points(
            axes, typical["typical"], positions, color=BLUE, markersize=6, alpha=1, label="Typical"
        )
        set_log_axes(axes, x=errors.min() > 0)
        low, high = axes.get_xlim()
        if errors.min() > 0 and high > LOG_SCALE_RATIO**2 * low:
            # Two or three splits can give intervals of many orders of magnitude, so clip them.
            axes.set_xlim(errors.min() / 10, errors.max() * 10)
            set_log_axes(axes, x=True)
        unit = study.data.unit if measure == "rmse" else None
        label = format_log_label(
            format_role_label(f"Test {format_heading(measure)}", unit), errors.min() > 0
        )
        axes.set_xlabel(label, size=7.5 if is_narrow() else 9)
        _reduce_ticks(axes, len(grid))
        axes.grid(False, axis="y")
    grid[0].set_yticks(positions, [truncate_label(get_model_title(model)) for model in models])
    grid[0].set_ylim(len(models) - 0.4, -0.6)
    add_legend_above(figure, grid)
    return figure


def _reduce_ticks(axes: Axes, panel_count: int) -> None:
    """Set round ticks on a log x axis, as many as fit in one of ``panel_count`` panels."""
    low, high = axes.get_xlim()
    if 0 < high < 3 * low:
        axes.xaxis.set_major_locator(MaxNLocator(8, steps=[1, 2, 5, 10]))
        axes.xaxis.set_major_formatter(ScalarFormatter(useOffset=False))
    ticks = [tick for tick in axes.get_xticks() if low <= tick <= high]
    max_ticks = max(2, int((get_figure_width() - 1.9) / count_fitting_columns(panel_count) / 0.36))
    step = max(1, -(-len(ticks) // max_ticks))
    # On an axis of ratios, 1 must keep its tick.
    first = int(np.argmin(np.abs(np.array(ticks or [1]) - 1))) % step
    axes.set_xticks(ticks[first::step])


@apply_style
def draw_error_ratios(comparisons: pd.DataFrame) -> Figure:
    """Draw each comparison's ratio of test errors, with its interval and verdict."""
    table = comparisons.reset_index(drop=True)
    model, baseline = (
        table[name].map(get_model_title).map(truncate_label) for name in ("model", "rival")
    )
    labels = (model + " / " + baseline).map(lambda label: wrap_to_figure_width(label, 0.5))
    if "measure" in table:
        labels += "\n" + table["measure"].map(format_heading)
    height = 0.7 + (0.09 + 0.14 * (labels.str.count("\n").max() + 1)) * len(table)
    x_label = "Ratio of test errors, log scale (below 1, the first model is better)"
    figure, [axes] = create_panels([""], 1, max(height, 1.8), x=x_label)
    draw_verdict_intervals(axes, table, "ratio", _VERDICT_STYLES, null_value=1)
    axes.set_yticks(table.index, labels)
    set_log_axes(axes, x=True)
    low, high = axes.get_xlim()
    if high > LOG_SCALE_RATIO**2 * low:
        # Two or three splits can give intervals of many orders of magnitude, so clip them.
        ratios = table["ratio"]
        axes.set_xlim(
            min(ratios.min(), 1) / LOG_SCALE_RATIO, max(ratios.max(), 1) * LOG_SCALE_RATIO
        )
        set_log_axes(axes, x=True)
    _reduce_ticks(axes, 1)
    add_legend_above(figure, [axes])
    return figure


def _format_tick(value: float, _: int) -> str:
    return f"{value:g}" if value >= 0.01 else f"{value:.0e}".replace("e-0", "e-")


@apply_style
def draw_histograms(study: Study) -> Figure:
    """Draw the distribution of each input and of the target."""
    table = study.data.table
    figure, grid = create_panels(
        [study.data.format_label(name) for name in table], 3, 2, y="Readings"
    )
    for axes, (name, values) in zip(grid, table.items(), strict=True):
        if name in study.data.categories:
            counts = values.value_counts().sort_index()
            axes.bar(set_category_ticks(axes, counts.index), counts, 0.6, color=BLUE)
        else:
            axes.hist(values, bins=15, color=BLUE, edgecolor="white", linewidth=0.5)
            axes.xaxis.set_major_locator(MaxNLocator(4))
        axes.yaxis.set_major_locator(MaxNLocator(5, integer=True))
        axes.grid(False, axis="x")
    return figure


@apply_style
def draw_tuning(study: Study, family: str) -> Figure:
    """Draw every candidate's cross-validated error against each hyperparameter."""
    table = study.tables["tuning"]
    searches = study.tables["searches"].set_index("model")
    candidates = {kernel: table[table["model"] == f"{family}-{kernel}"] for kernel in KERNELS}
    cases = [(kernel, "C") for kernel in KERNELS]
    cases += [("poly", "degree"), ("poly", "scale"), ("rbf", "sigma")]
    cases = [(kernel, setting) for kernel, setting in cases if len(candidates[kernel])]
    y_label = "Cross-validated RMSE"
    figure, grid = create_panels(
        [get_model_title(f"{family}-{kernel}") for kernel, _ in cases],
        columns=3,
        height=2.2,
        y=format_role_label(y_label, study.data.unit) if family == SVR else f"{y_label} of ln",
    )
    for axes, (kernel, setting) in zip(grid, cases, strict=True):
        errors = candidates[kernel]["cross_validated_rmse"]
        plotted = candidates[kernel][errors <= _MAX_TUNING_ERROR_RATIO * errors.min()]
        x, y = plotted[setting], plotted["cross_validated_rmse"]
        draw_points(axes, x, y, color=BLUE, markersize=2.5, alpha=0.5, label="Candidate")
        chosen = searches.loc[[f"{family}-{kernel}"]]
        x, y = chosen[setting], chosen["cross_validated_rmse"]
        draw_points(axes, x, y, label="Chosen", clip_on=False, **BEST_POINT_STYLE)
        axes.set_xlabel(format_log_label(setting, setting != "degree"))
        axes.ticklabel_format(axis="y", useOffset=False)
        if setting == "degree":
            axes.set(xticks=[1, 2, 3], xlim=(0.5, 3.5))
        else:
            axes.set_xscale("log")
            axes.xaxis.set_major_locator(LogLocator(numticks=3 if is_narrow() else 5))
            axes.xaxis.set_major_formatter(FuncFormatter(_format_tick))
            axes.xaxis.set_minor_locator(NullLocator())
    add_legend_above(figure, grid)
    return figure


@apply_style
def draw_site_law(study: Study) -> Figure:
    """Draw the readings against scaled distance, with the law fitted to the training rows."""
    data = study.data
    law = study.results["law"]
    scaled = compute_scaled_distance(
        data.sample.inputs["charge"], data.sample.inputs["distance"], law
    )
    figure, [axes] = create_panels([f"{get_model_title(law)} law"], 1, 3.5)
    subsets = study.tables["predictions"]["set"].str.capitalize()
    entries = draw_readings(axes, scaled, data.measured, data.sample.censoring, subsets)
    ends = [scaled.argmin(), scaled.argmax()]
    constants = study.results["law_constants"]
    label = f"K = {format_number(constants['K'], 4)}, b = {format_number(constants['b'], 4)}"
    [line] = axes.plot(scaled[ends], study.tables["predictions"][law].iloc[ends], color=INK)
    root = "√" if CHARGE_POWER[law] == 1 / 2 else "∛"
    distance, charge = data.units["distance"], data.units["charge"]
    unit = f"{distance}/{root}{charge}" if distance and charge else None
    axes.set_xlabel(format_log_label(format_role_label(f"Scaled distance, R/{root}W", unit)))
    axes.set_ylabel(format_log_label(data.format_label(data.target), data.sample.scale == "log"))
    set_log_axes(axes, x=True, y=data.sample.scale == "log")
    add_legend_below(figure, [*entries, (label, line)])
    return figure
