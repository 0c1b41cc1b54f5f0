"""The plot of a planned shot over a model's readings, which is redrawn at every keystroke.

Matplotlib draws the readings once, as the background. A forecast only computes the SVG coordinates
of an overlay.
"""

from dataclasses import dataclass

import numpy as np
from markupsafe import Markup
from matplotlib.figure import Figure
from matplotlib.transforms import Affine2D, Transform
from numpy.typing import ArrayLike

from blastwise.arrays import Floats
from blastwise.forecasting.columns import Columns, slice_columns
from blastwise.forecasting.model import SiteModel
from blastwise.models.laws import compute_scaled_distance
from blastwise.planning.question import Question
from blastwise.report.figures.marks import draw_readings, set_log_axes
from blastwise.report.figures.style import WIDTH, apply_style
from blastwise.report.fit import format_scaled_distance_label, format_target_label
from blastwise.report.html import render_inline_svg

_POINTS_PER_INCH = 72
_HEIGHT_INCHES = 3.2
_CURVE_POINT_COUNT = 30


@dataclass(frozen=True)
class PlotBackground:
    """The readings as SVG. ``axes_box`` is the left, top, right and bottom in its coordinates."""

    svg: Markup
    size: tuple[float, float]
    axes_box: tuple[float, float, float, float]
    scaled_distance_range: tuple[float, float]
    transform: Transform

    def to_svg_coordinates(self, scaled_distances: ArrayLike, values: ArrayLike) -> Floats:
        """Return one row of x and y for each data point."""
        return self.transform.transform(np.column_stack([scaled_distances, values])).round(1)


@dataclass(frozen=True)
class ShotOverlay:
    """A shot's forecast, which is one row of ``SiteModel.forecast``, and its SVG coordinates.

    The curves are the forecast for the shot's charge across the plot. ``shot_point`` is the upper
    bound at the shot's distance.
    """

    background: PlotBackground
    charge: float
    distance: float
    forecast: dict[str, float | str]
    shot_point: Floats
    median_curve: Floats
    upper_curve: Floats
    limit_y: float | None


@apply_style
def _draw_readings_figure(model: SiteModel) -> Figure:
    law = model.require_vibration()
    readings = model.evidence.readings.to_frame()
    figure = Figure(figsize=(WIDTH, _HEIGHT_INCHES), dpi=_POINTS_PER_INCH)
    axes = figure.add_subplot(
        xlabel=format_scaled_distance_label(model), ylabel=format_target_label(model)
    )
    scaled_distances = compute_scaled_distance(readings["charge"], readings["distance"], law.name)
    levels, censoring = readings[model.target], readings["censoring"]
    draw_readings(axes, scaled_distances, levels, censoring, size=3.2, readings=readings)
    for line in axes.lines:
        line.set_alpha(0.4)
    # A planned shot often lies slightly outside the range of the records.
    axes.margins(0.14)
    set_log_axes(axes, x=True, y=model.scale == "log")
    # The layout is frozen, so that the transform matches the SVG that is rendered later.
    figure.draw_without_rendering()
    figure.set_layout_engine("none")
    return figure


def draw_background(model: SiteModel) -> PlotBackground:
    """Draw a model's readings against scaled distance."""
    figure = _draw_readings_figure(model)
    (axes,) = figure.axes
    width, height = figure.bbox.size
    left, bottom, right, top = axes.bbox.extents
    return PlotBackground(
        svg=render_inline_svg(figure),
        size=(width, height),
        axes_box=(left, height - top, right, height - bottom),
        scaled_distance_range=axes.get_xlim(),
        transform=axes.transData + Affine2D().scale(1, -1).translate(0, height),
    )


def compute_overlay(
    background: PlotBackground,
    model: SiteModel,
    inputs: Columns,
    question: Question,
    limit: float | None,
) -> ShotOverlay:
    """Forecast the shot in the one row of ``inputs``, with the bound of ``question``."""
    # One forecast serves both: row 0 is the shot, and the other rows are the points of the curves.
    columns = slice_columns(inputs, [0] * (1 + _CURVE_POINT_COUNT))
    charge, distance = float(columns["charge"][0]), float(columns["distance"][0])
    law = model.require_vibration()
    shot_x = float(compute_scaled_distance(columns["charge"], columns["distance"], law.name)[0])
    x = np.append(shot_x, np.geomspace(*background.scaled_distance_range, _CURVE_POINT_COUNT))
    columns["distance"] = distance * (x / shot_x)
    rows = model.forecast(columns, question.confidence, limit, question.bound)
    upper_points = background.to_svg_coordinates(x, rows["upper"])
    return ShotOverlay(
        background,
        charge,
        distance,
        forecast=rows.iloc[0].to_dict(),
        shot_point=upper_points[0],
        median_curve=background.to_svg_coordinates(x, rows["median"])[1:],
        upper_curve=upper_points[1:],
        limit_y=None if limit is None else background.to_svg_coordinates([shot_x], [limit])[0, 1],
    )
