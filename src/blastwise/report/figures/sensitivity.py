"""What drives a model's forecasts: its additive terms, or else PAWN sensitivity."""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from blastwise.arrays import Floats
from blastwise.forecasting.columns import as_column, slice_columns
from blastwise.forecasting.model import SiteModel
from blastwise.models.base import Columns, Forecaster
from blastwise.models.categories import encode_categories
from blastwise.models.learners import list_members
from blastwise.models.site_effects.kernels import COMPONENTS, FIRING_ORDER
from blastwise.models.site_effects.model import SiteEffects
from blastwise.quantities import format_role_label
from blastwise.report.figures.marks import add_legend_below, truncate_label
from blastwise.report.figures.style import BLUE, FAINT, INK, MUTED, VERMILION, WIDTH, apply_style

MAX_PAWN_ROWS = 1500
MAX_BARS = 25
SCATTER_LABEL = "Scatter that no term forecasts"
_TERM_LABELS = {
    "distance": "Distance",
    "charge": "Charge per delay",
    "bends": "Bends in the law",
    **{name: spec.label for name, spec in COMPONENTS.items()},
}
_DECIBELS_PER_NEPER = 20 / np.log(10)


def draw_sensitivity_figure(model: SiteModel, *, is_additive: bool) -> Figure:
    """Draw the terms' contributions if the model is a sum of terms, and else the PAWN scores."""
    if is_additive:
        return draw_contributions_figure(model)
    return draw_pawn_figure(compute_model_sensitivity(model))


def compute_term_contributions(model: SiteModel) -> pd.Series:
    """Return each term's standard deviation over the readings, in ln amplitude, largest first.

    The last entry is the scatter of one shot.
    """
    readings = model.evidence.readings
    table = readings.to_frame()
    columns = {name: as_column(table[name]) for name in model.inputs}
    columns = encode_categories(columns, model.categories)
    columns[FIRING_ORDER] = np.array(readings.blasts, dtype=float)
    members = list_members(model.forecaster)
    totals: dict[str, Floats] = defaultdict(lambda: np.zeros(len(table)))
    for member in members:
        for name, values in _compute_terms(member, columns).items():
            totals[_TERM_LABELS[name]] += values / len(members)
    deviations = pd.DataFrame(totals).std(ddof=0).sort_values(ascending=False, kind="stable")
    deviations[SCATTER_LABEL] = model.forecaster.forecast(slice_columns(columns, [0])).shot_spread
    return deviations


def _compute_terms(forecaster: Forecaster, columns: Columns) -> dict[str, Floats]:
    """Return the additive terms. For a law, each input is varied with the other at its median."""
    if isinstance(forecaster, SiteEffects):
        return forecaster.compute_contributions(columns)
    medians = {
        name: np.full(len(columns[name]), np.median(columns[name]))
        for name in ("distance", "charge")
    }
    return {name: forecaster.forecast(medians | {name: columns[name]}).centre for name in medians}


@apply_style
def draw_contributions_figure(model: SiteModel) -> Figure:
    """Draw each term's typical effect on a reading, as a factor or in decibels."""
    sizes = compute_term_contributions(model)
    figure = Figure(figsize=(WIDTH, 0.8 + 0.27 * len(sizes)))
    axes = figure.add_subplot()
    positions = np.arange(len(sizes))
    colours = [FAINT if name == SCATTER_LABEL else BLUE for name in sizes.index]
    bars = axes.barh(positions, sizes, 0.6, color=colours, edgecolor=MUTED, lw=0.5)
    if model.scale == "decibel":
        labels = [f"{_DECIBELS_PER_NEPER * size:.1f} dB" for size in sizes]
    else:
        labels = [f"× {np.exp(size):.2f}" for size in sizes]
    axes.bar_label(bars, labels, padding=4, color=INK)
    axes.set_yticks(positions, sizes.index, color=INK)
    axes.set(xlim=(0, 1.15 * sizes.max()), ylim=(len(sizes) - 0.5, -0.5), xticks=[])
    axes.set_xlabel("Typical effect on a reading, up or down")
    axes.grid(False)
    return figure


def compute_model_sensitivity(model: SiteModel) -> pd.DataFrame:
    """Return the PAWN score of each input for the model's median over the recorded blasts."""
    # PAWN belongs to the studies, which a vibration fit need not load.
    from blastwise.studies.pawn import pawn

    readings = model.evidence.readings.to_frame()
    readings = readings.sample(min(len(readings), MAX_PAWN_ROWS), random_state=0)
    columns = {name: as_column(readings[name]) for name in model.inputs}
    median = model.forecast(columns)["median"].to_numpy()
    inputs = readings[[name for name in model.inputs if name != "monitor"]]
    inputs = inputs.mask(inputs == "")
    complete = inputs.notna().all()
    # An input with gaps is scored on the rows that have it, so that the others keep every row.
    parts = [pawn(inputs.loc[:, complete], median)]
    for name in inputs.columns[~complete]:
        if (present := inputs[name].notna().to_numpy()).sum() > 1:
            parts.append(pawn(inputs.loc[present, [name]], median[present]))
    return pd.concat(parts)


@apply_style
def draw_pawn_figure(
    table: pd.DataFrame, labels: Mapping[str, str] | None = None, width: float = WIDTH
) -> Figure:
    """Draw the result of ``blastwise.pawn``, highest first. ``labels`` renames inputs."""
    top = table.sort_values("score", ascending=False, kind="stable").head(MAX_BARS)
    figure = Figure(figsize=(width, 1.0 + 0.27 * len(top) + (0.4 if width < 0.7 * WIDTH else 0)))
    axes = figure.add_subplot()
    positions = np.arange(len(top))
    significant = (top["score"] > top["noise_floor"]).to_numpy()
    entries: dict[str, object] = {}
    for label, rows, colour, edge in (
        ("PAWN score", significant, BLUE, BLUE),
        ("Score within the noise", ~significant, FAINT, MUTED),
    ):
        if rows.any():
            entries[label] = axes.barh(
                positions[rows], top["score"][rows], 0.6, color=colour, edgecolor=edge, lw=0.5
            )
    entries["95% interval"] = axes.hlines(positions, top["low"], top["high"], color=INK, lw=1.2)
    (entries["Noise floor"],) = axes.plot(
        top["noise_floor"], positions, "D", color=VERMILION, markeredgecolor="white", markersize=6
    )
    for position, score in enumerate(top["score"]):
        axes.text(1.02, position, f"{score:.2f}", va="center", color=INK)
    names = [(labels or {}).get(name) or format_role_label(str(name)) for name in top.index]
    axes.set_yticks(positions, [truncate_label(name) for name in names], color=INK)
    axes.set(xlim=(0, 1), ylim=(len(top) - 0.5, -0.5), xlabel="PAWN score (0 is no influence)")
    axes.grid(False, axis="y")
    if len(table) > len(top):
        axes.set_title(f"The highest {len(top)} of {len(table)} inputs")
    add_legend_below(figure, entries.items())
    return figure
