"""The figures of a fitted estimator and of a swarm's run."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullLocator

from blastwise.arrays import Floats
from blastwise.models.estimator import SerializableRegressor
from blastwise.quantities import format_role_label
from blastwise.report.figures.marks import truncate_label
from blastwise.report.figures.panels import (
    BEST_POINT_STYLE,
    LOG_SCALE_RATIO,
    create_panels,
    draw_parity_plot,
    draw_points,
    format_log_label,
)
from blastwise.report.figures.style import BLUE, apply_style
from blastwise.swarm import SwarmResult

_FIT_TITLE = "Training rows (not a test)"


@apply_style
def draw_estimator_figure(estimator: SerializableRegressor) -> Figure:
    """Draw predicted against measured on the training rows, and any search's errors."""
    if hasattr(estimator, "history_") or hasattr(estimator, "cv_results_"):
        figure, [axes, search_axes] = create_panels([_FIT_TITLE, "The search"], 2, 3.0)
        _draw_search(search_axes, estimator)
    else:
        figure, [axes] = create_panels([_FIT_TITLE], 1, 3.0)
        figure.set_figwidth(4.2)
    measured, predicted, name = estimator.predict_training_sample()
    draw_parity_plot(axes, measured, predicted, float(measured.mean()), "One row")
    label = truncate_label(format_role_label(name or "Target"))
    axes.set(xlabel=f"{label}, measured", ylabel=f"{label}, predicted")
    axes.legend(loc="upper left")
    return figure


def _draw_search(axes: Axes, estimator: SerializableRegressor) -> None:
    if hasattr(estimator, "history_"):
        axes.plot(estimator.history_, color=BLUE, drawstyle="steps-post", label="Best so far")
        axes.set_xlabel("Iteration")
        axes.legend(loc="upper right")
        _configure_y_axis(axes, estimator.history_, "Best RMSE so far")
        return
    errors, best = estimator.cv_results_["rmse"], estimator.best_index_
    draw_points(axes, np.arange(len(errors)) + 1, errors, color=BLUE, label="Candidate")
    draw_points(axes, [best + 1], [errors[best]], label="Chosen", **BEST_POINT_STYLE)
    axes.set_xlabel("Candidates, in the order drawn")
    axes.legend(loc="upper right", frameon=True)
    _configure_y_axis(axes, errors, "Cross-validated RMSE")


@apply_style
def draw_swarm_figure(result: SwarmResult) -> Figure:
    """Draw the best score against the number of evaluations."""
    figure, [axes] = create_panels([""], 1, 2.6)
    axes.plot(
        result.evaluations, result.history, color=BLUE, drawstyle="steps-post", label="Best so far"
    )
    axes.set_xlabel("Evaluations")
    axes.legend(loc="upper right")
    _configure_y_axis(axes, result.history, "Best score so far")
    return figure


def _configure_y_axis(axes: Axes, values: Floats, label: str) -> None:
    values = values[np.isfinite(values)]
    if len(values) and 0 < LOG_SCALE_RATIO * values.min() < values.max():
        axes.set_yscale("log")
        # A swarm's score can fall by many orders of magnitude, too many for fixed notation.
        axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
        axes.yaxis.set_minor_locator(NullLocator())
        label = format_log_label(label)
    axes.set_ylabel(label)
