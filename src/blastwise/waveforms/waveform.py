"""A waveform, the figures that a seismograph prints for its channels, and its quality flags."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from blastwise.arrays import Floats
from blastwise.diagnostics import Diagnostic
from blastwise.display import Displayable
from blastwise.formatting import format_amount
from blastwise.quantities import AIRBLAST, LIMITED_OUTCOMES, PPV, Outcome
from blastwise.units import convert_units
from blastwise.waveforms import signals
from blastwise.waveforms.signals import HalfCycles

GRAVITY = 9806.65
"""Standard gravity, in mm/s²."""
NOISE_THRESHOLD = 0.5
"""The usual trigger level, in mm/s. A working geophone's offset and noise stay under it."""
MIN_SAMPLES = 20
"""Fewer samples than this are too few to measure or to chart."""


class Trace(NamedTuple):
    """The samples of one channel. ``role`` is a component's role, "ppv" or "airblast"."""

    name: str
    role: str
    unit: str | None
    samples: Floats


class QualityFlag(NamedTuple):
    """A reason that a reading of ``outcomes`` may be wrong. A flagged reading never passes."""

    kind: str
    reason: str
    outcomes: tuple[Outcome, ...] = LIMITED_OUTCOMES

    @property
    def note(self) -> Diagnostic:
        """The flag as a diagnostic, whose code is ``waveform-`` followed by ``kind``."""
        return Diagnostic(f"waveform-{self.kind}", t"Doubtful: {self.reason}.")


@dataclass(frozen=True, eq=False)
class Channel:
    """The measurements of one channel, with NaN for those that cannot be computed.

    ``peak`` and ``offset`` are in ``unit``, ``time`` in s, frequencies in Hz, ``acceleration`` in g
    and ``displacement`` in the unit's length. ``half_cycles`` has those that could govern a
    check. ``vector_half_cycles`` has the vector sum's peaks while this channel is the largest.
    """

    name: str
    role: str
    unit: str | None
    peak: float
    time: float
    frequency: float
    fourier_frequency: float
    acceleration: float
    displacement: float
    offset: float
    clipped: bool
    half_cycles: HalfCycles
    vector_half_cycles: HalfCycles

    @property
    def outcome(self) -> Outcome:
        """The outcome that the channel measures."""
        return AIRBLAST if self.role == AIRBLAST.role else PPV

    @property
    def decibels(self) -> float:
        """A microphone's peak in dB."""
        if self.outcome is AIRBLAST and self.peak > 0 and self.unit:
            return float(convert_units(self.peak, self.unit, "dB"))
        return np.nan


@dataclass(frozen=True, eq=False, repr=False)
class Waveform(Displayable):
    """One monitor's recording of one blast, as ``read_waveform`` returns it.

    Attributes
    ----------
    source
        The file's name.
    channels
        Each one's ``name``, ``peak`` (in its ``unit``), ``time`` (s), ``frequency`` and
        ``fourier_frequency`` (Hz), ``acceleration`` (g) and ``displacement`` (mm for mm/s, in for
        in/s). The ground's channels come first, and then any microphone.
    samples, velocities
        The samples as channels by time; and those of the ground's channels alone.
    rate, start, times
        Samples a second, or NaN if that is not known; the first sample's time and every sample's,
        in s from the trigger.
    vector_sum, vector_sum_time
        The largest length of the velocity vector, in ``unit``, and its time.
    details, headers
        The export's header, by its keys in lower case without spaces; and its columns' names.
    header_cells
        The header's values by the columns of a table of readings, such as "Monitor" and "Date".
    doubts, notes
        The quality flags, which prevent a pass; and the diagnostics that do not.

    Examples
    --------
    >>> traces = [Trace(name, "ppv", "mm/s", np.array([0, size, size, 0])) for name, size in
    ...           (("X", 3), ("Y", 4))]
    >>> measure_waveform("test", traces, rate=100)
    <Waveform from test: 4 samples of X, Y; vector sum 5 mm/s>
    """

    source: str
    channels: tuple[Channel, ...]
    samples: Floats
    rate: float
    start: float
    vector_sum: float
    vector_sum_time: float
    details: dict[str, str] = field(default_factory=dict)
    headers: tuple[str, ...] = ()
    header_cells: dict[str, str] = field(default_factory=dict)
    doubts: tuple[QualityFlag, ...] = ()
    notes: tuple[Diagnostic, ...] = ()

    @property
    def ground(self) -> list[Channel]:
        """The channels that measure the ground."""
        return [channel for channel in self.channels if channel.outcome is PPV]

    @property
    def unit(self) -> str | None:
        """The unit of velocity, if it is stated."""
        return next((channel.unit for channel in self.ground), None)

    @property
    def displacement_unit(self) -> str | None:
        """The length in the unit of velocity."""
        return self.unit and self.unit.removesuffix("/s")

    @property
    def velocities(self) -> Floats:
        """The samples of the ground's channels, as channels by time."""
        return self.samples[: len(self.ground)]

    @property
    def times(self) -> Floats:
        """Each sample's time, in s."""
        return self.start + np.arange(self.samples.shape[1]) / self.rate

    def split_half_cycles(self, *, is_vector: bool) -> list[HalfCycles]:
        """Return every half cycle of each ground channel, with its own peak or the vector sum's."""
        magnitudes = _split_vector_sum(self.velocities) if is_vector else np.abs(self.velocities)
        return [
            signals.split_half_cycles(signals.mask_resting_samples(samples, channel.offset), peaks)
            for channel, samples, peaks in zip(
                self.ground, self.velocities, magnitudes, strict=True
            )
        ]

    def without_samples(self) -> Waveform:
        """Return a copy with only the measurements, which take a few kilobytes."""
        return replace(self, samples=np.empty((len(self.channels), 0)))


@dataclass(frozen=True)
class Event:
    """A seismograph's export as one reading.

    ``cells`` has its row of a table of readings, by column. ``delay`` is the time in s from its
    start to its peak. ``waveform`` is without its samples, or None if only the header was read.
    """

    cells: dict[str, str]
    delay: float
    waveform: Waveform | None
    doubts: tuple[QualityFlag, ...]
    notes: tuple[Diagnostic, ...]


def build_events_frame(events: Sequence[tuple[str, Event]]) -> pd.DataFrame:
    """Return a table with a row for each pair of a file name and an event, less empty columns."""
    frame = pd.DataFrame([{"File": name, **event.cells} for name, event in events], dtype=object)
    return frame.loc[:, (frame != "").any()]


def measure_waveform(
    source: str, traces: Sequence[Trace], rate: float, start: float = 0
) -> Waveform:
    """Return the waveform of ``traces``, sampled ``rate`` times a second from ``start`` in s.

    The ground traces must share one unit, and each group of three is one geophone.
    """
    ground = [trace for trace in traces if trace.role != AIRBLAST.role]
    air = [trace for trace in traces if trace.role == AIRBLAST.role]
    samples = np.array([trace.samples for trace in ground + air], float)
    vector_sums = _split_vector_sum(samples[: len(ground)])
    channels = [
        _measure_channel(trace, rate, start, channel_sums)
        for trace, channel_sums in zip(ground, vector_sums, strict=True)
    ]
    channels += [_measure_channel(trace, rate, start, None) for trace in air]
    peak = peak_time = np.nan
    if ground:
        envelope = vector_sums.max(axis=0)
        peak, peak_time = float(envelope.max()), start + int(envelope.argmax()) / rate
    return Waveform(source, tuple(channels), samples, rate, start, peak, peak_time)


def _split_vector_sum(velocities: Floats) -> Floats:
    """Return each geophone's vector sum in its largest channel at each sample, and 0 elsewhere."""
    vector_sums = np.zeros(velocities.shape)
    for index in range(0, len(velocities), 3):
        magnitudes = np.abs(velocities[index : index + 3])
        is_largest = magnitudes == magnitudes.max(axis=0)
        vector_sums[index : index + 3] = np.where(is_largest, np.linalg.norm(magnitudes, axis=0), 0)
    return vector_sums


def _measure_channel(
    trace: Trace, rate: float, start: float, vector_sums: Floats | None
) -> Channel:
    """Measure one trace. ``vector_sums`` is None for a microphone."""
    samples = trace.samples
    cycles = signals.split_half_cycles(samples)
    peak_index = int(np.abs(samples).argmax())
    has_peak = (cycles.starts <= peak_index) & (peak_index < cycles.starts + cycles.lengths)
    peak_frequencies = cycles[cycles.is_complete & has_peak].compute_frequencies(rate)
    offset = signals.estimate_offset(samples)
    motion = signals.mask_resting_samples(samples, offset)
    half_cycles = vector_half_cycles = signals.split_half_cycles(motion).select_highest()
    acceleration = displacement = np.nan
    if vector_sums is not None:
        vector_half_cycles = signals.split_half_cycles(motion, vector_sums).select_highest()
        # The integral over a half cycle is the peak-to-peak displacement.
        displacement = signals.compute_max_swing(samples, cycles) / rate / 2
        if trace.unit:
            max_change = float(np.abs(np.diff(samples)).max(initial=0))
            acceleration = convert_units(max_change, trace.unit, "mm/s") * rate / GRAVITY
    return Channel(
        trace.name,
        trace.role,
        trace.unit,
        peak=abs(float(samples[peak_index])),
        time=start + peak_index / rate,
        frequency=next(iter(peak_frequencies.tolist()), np.nan),
        fourier_frequency=signals.compute_fourier_frequency(samples, rate),
        acceleration=acceleration,
        displacement=displacement,
        offset=offset,
        clipped=signals.is_clipped(samples, cycles),
        half_cycles=half_cycles,
        vector_half_cycles=vector_half_cycles,
    )


def get_noise_threshold(unit: str | None) -> float:
    """Return ``NOISE_THRESHOLD`` in ``unit``, or 0 if the unit is unknown."""
    return convert_units(NOISE_THRESHOLD, "mm/s", unit) if unit else 0


def find_quality_flags(waveform: Waveform) -> list[QualityFlag]:
    """Return the flags for clipping, a large offset, and a record that ends during the motion."""
    flags = []
    for channel in waveform.channels:
        if channel.clipped:
            peak = format_amount(channel.peak, channel.unit)
            reason = f"{channel.name} is clipped at {peak}, so its true peak is higher"
            flags.append(QualityFlag("clipped", reason, (channel.outcome,)))
    unit = waveform.unit
    threshold = get_noise_threshold(unit)
    max_offset_fraction = 0.02 if unit else 0.25
    for channel in waveform.ground:
        if abs(channel.offset) > max(threshold, max_offset_fraction * channel.peak):
            reason = f"{channel.name} has a large offset, {format_amount(channel.offset, unit)}"
            flags.append(QualityFlag("offset", reason, (PPV,)))
    if waveform.ground:
        offsets = [[channel.offset] for channel in waveform.ground]
        motion = np.abs(waveform.velocities - offsets).max(axis=0)
        # A tenth of a second contains a peak of any wave from 5 Hz up.
        tail_length = max(int(np.fmin(0.1 * waveform.rate, 0.1 * len(motion))), 1)
        if (tail_peak := motion[-tail_length:].max()) > max(0.2 * motion.max(), threshold / 2):
            level = format_amount(tail_peak, unit)
            reason = f"the record is cut off while the ground still moves, at {level}"
            flags.append(QualityFlag("cut-off", reason, (PPV,)))
    return flags


def describe_limitations(waveform: Waveform) -> list[Diagnostic]:
    """Return notes on missing directions, dead channels and small offsets. None blocks a pass."""
    notes = []
    if direction_count := len(waveform.ground) % 3:
        verb = "was" if direction_count == 1 else "were"
        text = (
            f"Only {direction_count} of a geophone's three directions {verb} recorded, so the true "
            "peak and vector sum may be higher."
        )
        notes.append(Diagnostic("missing-directions", text))
    for channel in waveform.ground:
        threshold = get_noise_threshold(channel.unit)
        if not channel.peak:
            text = f"{channel.name} is zero throughout. Its sensor may be dead."
            notes.append(Diagnostic("zero-channel", text))
        elif max(0.1 * channel.peak, threshold / 5) < abs(channel.offset) <= threshold:
            text = f"{channel.name} has an offset of over a tenth of its peak."
            notes.append(Diagnostic("channel-offset", text))
    return notes
