"""The figure of a waveform: its traces, its spectrum, and every half cycle against the limit."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from blastwise.formatting import format_amount, format_number
from blastwise.limits.measurements import VECTOR_SUM_LABEL
from blastwise.limits.result import Compliance
from blastwise.limits.rule import Criterion
from blastwise.quantities import PPV, format_role_label
from blastwise.report.figures.marks import (
    MAX_VECTOR_POINTS,
    LegendEntry,
    add_legend_below,
    set_log_axes,
    truncate_label,
)
from blastwise.report.figures.style import COLOURS, DASHES, INK, MARKERS, MUTED, WIDTH, apply_style
from blastwise.report.figures.tooltips import label_marks
from blastwise.units import convert_units
from blastwise.waveforms.signals import MIN_FREQUENCY, compute_spectrum
from blastwise.waveforms.waveform import MIN_SAMPLES, Waveform

_MAX_TRACE_POINTS = 1500
"""A longer trace is binned, and each bin is drawn from its minimum to its maximum."""
_MAX_FREQUENCY_HZ = 250.0
"""The top of a blasting seismograph's frequency range."""


def has_frequency_charts(waveform: Waveform) -> bool:
    """Return whether the waveform has enough motion and samples for the two frequency charts."""
    has_samples = waveform.samples.shape[1] >= MIN_SAMPLES
    return has_samples and waveform.rate > 4 * MIN_FREQUENCY and waveform.vector_sum > 0


def _find_ppv_criterion(compliance: Compliance | None) -> Criterion | None:
    applied = compliance.applied if compliance else []
    return next((entry.criterion for entry in applied if entry.criterion.outcome is PPV), None)


def is_judged_on_vector_sum(compliance: Compliance | None) -> bool:
    """Return whether the check of a waveform compared its vector sum with the limit."""
    if compliance is None or (criterion := _find_ppv_criterion(compliance)) is None:
        return False
    if criterion.quantity:
        return criterion.quantity == "vector"
    return bool(compliance.readings["quantity"].iloc[0] == VECTOR_SUM_LABEL)


@apply_style
def draw_waveform_figure(waveform: Waveform, compliance: Compliance | None) -> Figure:
    """Draw the traces, and below them the spectrum and the half cycles with the limit."""
    heights = [0.65 * len(waveform.channels) + 0.5]
    if has_frequency_charts(waveform):
        heights.append(2.6)
    figure = Figure(figsize=(WIDTH, sum(heights)))
    rows = figure.add_gridspec(len(heights), 1, height_ratios=heights, hspace=0.05)
    trace_grid = rows[0].subgridspec(len(waveform.channels), 1, hspace=0)
    panels = list(trace_grid.subplots(sharex=True, squeeze=False)[:, 0])
    _draw_traces(panels, waveform)
    entries: list[LegendEntry] = [("Peak", panels[0].lines[-1])]
    if has_frequency_charts(waveform):
        left, right = rows[1].subgridspec(1, 2, width_ratios=(2, 3)).subplots(squeeze=False)[0]
        _draw_spectrum(left, waveform)
        entries += _draw_half_cycles(right, waveform, compliance)
    add_legend_below(figure, entries)
    return figure


def _find_active_slice(waveform: Waveform) -> slice:
    """Return the samples around the motion, since most of a record may be still."""
    amplitudes = np.abs(waveform.samples - [[channel.offset] for channel in waveform.channels])
    active_indices = np.flatnonzero(
        (amplitudes > 0.1 * amplitudes.max(axis=1, keepdims=True)).any(axis=0)
    )
    if not len(active_indices):
        return slice(None)
    margin = max((active_indices[-1] - active_indices[0]) // 6, 20)
    return slice(max(active_indices[0] - margin, 0), active_indices[-1] + margin)


def _draw_traces(panels: list[Axes], waveform: Waveform) -> None:
    is_timed = waveform.rate > 0
    window = _find_active_slice(waveform)
    x_values = waveform.times if is_timed else np.arange(waveform.samples.shape[1])
    visible_x = x_values[window]
    bin_starts = np.arange(0, len(visible_x), -(-len(visible_x) // _MAX_TRACE_POINTS))
    highest = max((component.peak for component in waveform.ground), default=0)
    for index, (axes, channel) in enumerate(zip(panels, waveform.channels, strict=True)):
        samples = waveform.samples[index]
        is_ground = channel.outcome is PPV
        ends = [ufunc.reduceat(samples[window], bin_starts) for ufunc in (np.minimum, np.maximum)]
        colour = COLOURS[index % len(COLOURS)] if is_ground else MUTED
        axes.plot(visible_x[bin_starts].repeat(2), np.ravel(ends, "F"), color=colour, linewidth=0.7)
        peak_index = np.abs(samples).argmax()
        axes.plot(x_values[peak_index], samples[peak_index], "o", color=INK, markersize=3)
        y_limit = 1.2 * (highest if is_ground else channel.peak) or 1
        axes.set(
            ylim=(-y_limit, y_limit), xlim=(visible_x[0], max(visible_x[-1], visible_x[0] + 1e-3))
        )
        axes.locator_params("y", nbins=3, symmetric=True)
        axes.tick_params(labelsize=7.5)
        name = truncate_label(channel.name)
        if channel.unit:
            name += f"\n({channel.unit})"
        axes.set_ylabel(name, rotation=0, ha="right", va="center", size=8)
    label = "Time (s)" if is_timed else "Sample"
    if is_timed and len(visible_x) < len(x_values):
        start, end = format_number(x_values[0]), format_amount(x_values[-1], "s")
        label += f", of a record from {start} to {end}"
    panels[-1].set_xlabel(label)


def _draw_spectrum(axes: Axes, waveform: Waveform) -> None:
    spectra = [compute_spectrum(velocity, waveform.rate) for velocity in waveform.velocities]
    frequencies = spectra[0][0]
    is_shown = (frequencies >= MIN_FREQUENCY) & (frequencies <= _compute_max_frequency(waveform))
    max_amplitude = max(amplitudes[is_shown].max() for _, amplitudes in spectra) or 1
    for index, (_, amplitudes) in enumerate(spectra):
        axes.plot(
            frequencies[is_shown],
            amplitudes[is_shown] / max_amplitude,
            color=COLOURS[index % len(COLOURS)],
            linestyle=DASHES[index % len(DASHES)],
            linewidth=0.9,
        )
    axes.set(xlabel="Frequency (Hz)", ylabel="Share of the highest", ylim=(0, 1.05))
    axes.set(title="Spectrum", xlim=(MIN_FREQUENCY, _compute_max_frequency(waveform)))
    set_log_axes(axes, x=True)


def _compute_max_frequency(waveform: Waveform) -> float:
    max_frequency = np.nanmax(
        [_MAX_FREQUENCY_HZ, *(1.3 * channel.frequency for channel in waveform.ground)]
    )
    return float(min(max_frequency, waveform.rate / 2))


def _draw_half_cycles(
    axes: Axes, waveform: Waveform, compliance: Compliance | None
) -> list[LegendEntry]:
    is_vector = is_judged_on_vector_sum(compliance)
    max_frequency = _compute_max_frequency(waveform)
    channel_cycles = waveform.split_half_cycles(is_vector=is_vector)
    max_level = max(cycles.peaks.max(initial=0) for cycles in channel_cycles)
    min_level = max_level / 100
    entries: list[LegendEntry] = []
    for index, (channel, cycles) in enumerate(zip(waveform.ground, channel_cycles, strict=True)):
        cycles = cycles[cycles.peaks >= min_level]
        style: dict[str, Any] = {"marker": MARKERS[index % len(MARKERS)], "markeredgewidth": 0}
        style["color"] = COLOURS[index % len(COLOURS)]
        # Faster half cycles are drawn at the chart's edge, and no point is drawn twice.
        frequencies = cycles.compute_frequencies(waveform.rate).clip(MIN_FREQUENCY, max_frequency)
        points = np.unique([frequencies, cycles.peaks], axis=1)
        rasterize = points.shape[1] > MAX_VECTOR_POINTS
        (line,) = axes.plot(*points, ls="", ms=3.5, alpha=0.8, rasterized=rasterize, **style)
        label_marks(line, channel.name)
        handle = Line2D([], [], linestyle=DASHES[index % len(DASHES)], linewidth=0.9, ms=5, **style)
        entries.append((channel.name, handle))
    if compliance and (criterion := _find_ppv_criterion(compliance)):
        frequencies, limits = _compute_limit_line(waveform, compliance, criterion)
        entries.append(("Limit", axes.plot(frequencies, limits, color=INK, zorder=1.8)[0]))
        entries += _mark_judged_points(axes, compliance.half_cycles, max_frequency)
        max_level = np.nanmax([max_level, *limits])
    axes.set(xlabel="Frequency (Hz)", title="Every half cycle")
    axes.set(xlim=(MIN_FREQUENCY / 1.1, 1.1 * max_frequency), ylim=(min_level, 1.5 * max_level))
    quantity = VECTOR_SUM_LABEL if is_vector else "Peak velocity"
    axes.set_ylabel(format_role_label(quantity, waveform.unit))
    set_log_axes(axes, x=True, y=True)
    return entries


def _compute_limit_line(
    waveform: Waveform, compliance: Compliance, criterion: Criterion
) -> tuple[np.ndarray, np.ndarray]:
    """Return frequencies across the chart, and the limit at each in the waveform's unit."""
    bounds = MIN_FREQUENCY, _compute_max_frequency(waveform)
    frequencies = np.union1d(
        np.geomspace(*bounds, 80), np.clip(criterion.curve.breakpoints, *bounds)
    )
    reading = compliance.readings.iloc[0]
    limits = np.full(len(frequencies), reading["ppv_limit"], float)
    if criterion.by_frequency:
        time = None if pd.isna(reading["date"]) else reading["date"]
        limits, _ = criterion.span(compliance.unit, frequency=(frequencies, frequencies), time=time)
    if waveform.unit and compliance.unit:
        limits = convert_units(limits, compliance.unit, waveform.unit)
    return frequencies, limits


def _mark_judged_points(
    axes: Axes, findings: pd.DataFrame, max_frequency: float
) -> list[LegendEntry]:
    if findings.empty:
        return []
    style: dict[str, Any] = {"fillstyle": "none", "color": INK, "markeredgewidth": 0.8}
    frequencies = findings["frequency"].clip(upper=max_frequency)
    (worst,) = axes.plot(frequencies, findings["value"], "o", ms=8, **style)
    (peaks,) = axes.plot(findings["fourier_frequency"], findings["peak"], "x", ms=5, **style)
    return [("Worst half cycle", worst), ("Peak at Fourier", peaks)]
