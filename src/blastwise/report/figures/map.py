"""The figure of a site map."""

import textwrap
from typing import Any

import numpy as np
from matplotlib import colormaps, ticker
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.contour import ContourSet
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from blastwise.formatting import format_amount, format_number
from blastwise.planning.maps import Layer, SiteMap
from blastwise.quantities import format_role_label
from blastwise.report.figures.style import INK, MUTED, VERMILION, WIDTH, apply_style
from blastwise.report.map import describe_extrapolation, replace_unprintable

MAX_LABELS = 25
_MAX_NAME_LENGTH = 28
_HATCH, _HATCH_COLOUR = "//", "#8f99a6"
_MAX_HATCHED_FRACTION = 0.4
_CHARGE_COLOUR, _ALLOWED_COLOUR = "#a0287a", "#cdebd6"
_NO_DATA_COLOUR = "#c4c8ce"
_MARKS: dict[str, dict[str, Any]] = {
    "blast": {"label": "Past blast", "marker": ".", "color": MUTED, "markersize": 3},
    "monitor": {"label": "Monitor", "marker": "^", "color": INK, "mfc": "white", "markersize": 6},
    "receptor": {"label": "Receptor", "marker": "s", "color": INK, "markersize": 4.5},
}
_MAX_FULL_SIZE_MARKERS = 100
_STAR: dict[str, Any] = {"marker": "*", "color": INK, "mfc": "gold", "markersize": 11, "mew": 0.7}


@apply_style
def draw_map_figure(site_map: SiteMap, headline: str, footer_text: str) -> Figure:
    """Draw the median and the bound, below the allowed charge if a limit was given."""
    has_charge_layer = "allowed_charge" in site_map.layers
    width, heights = (WIDTH, [6.0, 3.7]) if has_charge_layer else (1.4 * WIDTH, [5.2])
    lines = textwrap.wrap(replace_unprintable(footer_text), int(18 * width), break_on_hyphens=False)
    heights.append(0.45 + 0.13 * len(lines))
    figure = Figure(figsize=(width, sum(heights)))
    *panels, footer = figure.subfigures(len(heights), height_ratios=heights, squeeze=False)[:, 0]
    heading: dict[str, Any] = {"x": 0.01, "ha": "left", "size": 10.5, "weight": "bold"}
    if has_charge_layer:
        layer = site_map.layers["allowed_charge"]
        panels[0].suptitle(format_role_label(layer.title, layer.unit), **heading)
        _draw_layer(panels[0].subplots(), site_map, "allowed_charge", large=True)
    panels[-1].suptitle(headline, **heading)
    for axes, name in zip(panels[-1].subplots(1, 2, sharey=True), ("median", "upper"), strict=True):
        layer = site_map.layers[name]
        _draw_layer(axes, site_map, name, large=not has_charge_layer)
        axes.set_title(format_role_label(layer.title, layer.unit), weight="normal")
        axes.label_outer()
    footer.legend(
        handles=_build_legend_handles(site_map),
        loc="upper center",
        ncols=7,
        columnspacing=1,
        handletextpad=0.4,
    )
    footer.text(0.01, 0.04, "\n".join(lines), color=MUTED, size=7.5, va="bottom")
    return figure


def _draw_layer(axes: Axes, site_map: SiteMap, name: str, *, large: bool) -> None:
    layer, x, y = site_map.layers[name], site_map.x, site_map.y
    if layer.levels:
        # Darker is worse: more vibration, or less charge.
        shades = np.linspace(0.02, 0.55, len(layer.levels) + 1)
        scheme, shades = ("Blues", shades[::-1]) if name == "allowed_charge" else ("YlOrBr", shades)
        axes.contourf(
            x,
            y,
            _compute_clipped_log(layer.values),
            [-100, *_compute_clipped_log(layer.levels) - 1e-9, 100],
            colors=colormaps[scheme](shades),
        )
    if name == "allowed_charge" and (layer.values >= site_map.charge).any():
        levels = [_compute_clipped_log(site_map.charge) - 1e-9, 100]
        axes.contourf(x, y, _compute_clipped_log(layer.values), levels, colors=[_ALLOWED_COLOUR])
    _mark_extrapolation(axes, site_map, name)
    axes.set(xlim=(x[0], x[-1]), ylim=(y[0], y[-1]), aspect="equal")
    _draw_contour_lines(axes, site_map, name)
    for kind, points in site_map.points.groupby("kind"):
        # A town's houses must not hide the contours.
        scale = np.clip((_MAX_FULL_SIZE_MARKERS / len(points)) ** 0.5, 0.3, 1)
        if not large:
            scale *= 0.7
        style = _MARKS[kind] | {"markersize": scale * _MARKS[kind]["markersize"]}
        axes.plot(points["x"], points["y"], ls="", zorder=4, **style)
    axes.plot(*site_map.blast, ls="", zorder=4, **_STAR)
    axes.grid(False)
    axes.set_facecolor(_NO_DATA_COLOUR)
    axes.spines[:].set_visible(True)
    axes.ticklabel_format(style="plain", useOffset=False)
    axes.tick_params(labelsize=8 if large else 7)
    axes.tick_params("y", labelrotation=90)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(ticker.MaxNLocator(6 if large else 4, steps=[1, 2, 2.5, 5, 10]))
    for label in axes.get_yticklabels():
        label.set_verticalalignment("center")
    if large:
        names = ("Easting", "Northing") if site_map.located else ("East of blast", "North of blast")
        axes.set(
            xlabel=format_role_label(names[0], site_map.unit),
            ylabel=format_role_label(names[1], site_map.unit),
        )
        _draw_point_labels(axes, site_map)


def _is_hatched(layer: Layer) -> bool:
    return 0 < float(layer.outside.mean()) <= _MAX_HATCHED_FRACTION


def _mark_extrapolation(axes: Axes, site_map: SiteMap, name: str) -> None:
    """Hatch what is outside the data; if that is most of the map, outline the rest and say so."""
    layer = site_map.layers[name]
    if _is_hatched(layer):
        hatched = axes.contourf(
            site_map.x, site_map.y, layer.outside, [0.5, 1.5], colors="none", hatches=[_HATCH]
        )
        hatched.set(edgecolor=_HATCH_COLOUR, linewidth=0.5, hatch_linewidth=0.35)
    elif layer.outside.any():
        for line in site_map.compute_data_boundary(name):
            axes.plot(*line.T, color=INK, linewidth=1.1, linestyle=(0, (1, 1.5)))
        axes.text(
            0.015,
            0.015,
            describe_extrapolation(site_map, name),
            transform=axes.transAxes,
            va="bottom",
            size=7.5,
            zorder=5,
            bbox={"boxstyle": "square,pad=0.25", "fc": "white", "ec": VERMILION, "lw": 0.7},
        ).set_in_layout(False)


def _compute_clipped_log(values: Any) -> Any:
    return np.log(np.maximum(values, 1e-12))


def _draw_contour_lines(axes: Axes, site_map: SiteMap, name: str) -> None:
    for level, lines in site_map.compute_contours(name).items():
        is_limit = (name, level) == ("upper", site_map.limit_level)
        colour, width = (VERMILION, 1.8) if is_limit else (INK, 0.7)
        if (name, level) == ("allowed_charge", site_map.charge):
            colour, width = _CHARGE_COLOUR, 1.8
        drawn = ContourSet(axes, [level], [lines], colors=colour, linewidths=width)
        drawn.clabel(fmt=lambda value: format_number(value, 4), fontsize=7.5, inline_spacing=3)


def _truncate_name(text: str) -> str:
    return replace_unprintable(
        text if len(text) <= _MAX_NAME_LENGTH else text[: _MAX_NAME_LENGTH - 1] + "…"
    )


def _draw_point_labels(axes: Axes, site_map: SiteMap) -> None:
    points, problem = site_map.points, site_map.problem
    labelled = points[(points["kind"] != "blast") & (points["name"] != "")]
    labelled = labelled.drop_duplicates(["x", "y"], keep="last")
    labelled = labelled.drop_duplicates("name", keep="last")
    if len(labelled) > MAX_LABELS:
        labelled = labelled[labelled["kind"] == "receptor"]
    if len(labelled) > MAX_LABELS:
        return
    limits_differ = points["limit"][points["kind"] == "receptor"].nunique() > 1
    middle = site_map.x.mean()
    for point in labelled.itertuples():
        side = 1 if point.x < middle + 0.25 * np.ptp(site_map.x) else -1
        # A monitor often stands beside its receptor, so their names go opposite ways.
        above = point.kind == "receptor"
        text = _truncate_name(point.name)
        if point.limit and limits_differ:
            limits = [item for item in problem.applied_limits if item.model is problem.model]
            levels = [item.levels[item.receptors.names == point.name] for item in limits]
            text += f"\n{format_amount(np.concatenate(levels).min(), problem.model.unit)}"
        axes.annotate(
            text,
            (point.x, point.y),
            xytext=(6 * side, 4 if above else -4),
            va="bottom" if above else "top",
            textcoords="offset points",
            ha="left" if side > 0 else "right",
            size=8,
            bbox={"boxstyle": "round,pad=0.15", "fc": "white", "ec": "none", "alpha": 0.8},
        ).set_in_layout(False)


def _build_legend_handles(site_map: SiteMap) -> list[Artist]:
    handles: list[Artist] = [Line2D([], [], ls="", label="This blast", **_STAR)]
    handles += [Line2D([], [], ls="", **_MARKS[kind]) for kind in site_map.points["kind"].unique()]
    if site_map.limit_level is not None:
        level = format_amount(site_map.limit_level, site_map.model.unit)
        handles.append(Line2D([], [], color=VERMILION, lw=1.8, label=f"Limit, {level}"))
    if "allowed_charge" in site_map.layers:
        charge = format_amount(site_map.charge, site_map.model.units["charge"], exact=True)
        label = f"{charge} allowed"
        handles.append(Patch(fc=_ALLOWED_COLOUR, ec=_CHARGE_COLOUR, lw=1.2, label=label))
    if any(map(_is_hatched, site_map.layers.values())):
        handles.append(
            Patch(fc="white", ec=_HATCH_COLOUR, hatch=_HATCH * 2, lw=0.5, label="Outside the data")
        )
    if any(np.isnan(layer.values).any() for layer in site_map.layers.values()):
        handles.append(Patch(fc=_NO_DATA_COLOUR, label="No answer"))
    return handles
