"""Signal processing for one channel. Like an instrument, it leaves the offset in the samples."""

from dataclasses import dataclass

import numpy as np

from blastwise.arrays import Flags, Floats, Integers

MIN_FREQUENCY = 1.0
"""The lowest frequency, in Hz, that a geophone records. Slower half cycles are judged at it."""


@dataclass(frozen=True)
class HalfCycles:
    """The runs of samples between zero crossings: each one's peak, start index and length.

    One that touches an end of the record is not complete, and may be longer than ``lengths`` says.
    """

    peaks: Floats
    starts: Integers
    lengths: Integers
    is_complete: Flags

    def __getitem__(self, selector: Flags | Integers) -> HalfCycles:
        return HalfCycles(*(array[selector] for array in vars(self).values()))

    def compute_frequencies(self, rate: float) -> Floats:
        """Return the zero-crossing frequencies in Hz: rate / (2 × length in samples)."""
        return rate / (2 * self.lengths)

    def select_highest(self) -> HalfCycles:
        """Return the highest half cycle of each length. No other can govern under any limit."""
        groups = 2 * self.lengths + self.is_complete
        maxima = np.zeros(groups.max(initial=0) + 1)
        np.maximum.at(maxima, groups, self.peaks)
        indices = np.flatnonzero(self.peaks == maxima[groups])
        return self[indices[np.unique(groups[indices], return_index=True)[1]]]


def _find_sign_runs(samples: Floats) -> tuple[Integers, Integers]:
    """Return the start index and the sign of each run of one sign, including runs of zeros."""
    signs = (samples > 0).view(np.int8) - (samples < 0).view(np.int8)
    starts = np.append(0, np.flatnonzero(signs[1:] != signs[:-1]) + 1)
    return starts, signs[starts]


def split_half_cycles(samples: Floats, magnitudes: Floats | None = None) -> HalfCycles:
    """Split a channel at its zero crossings. The peaks are of ``magnitudes``, if given.

    >>> cycles = split_half_cycles(np.array([0, 1, 3, -2, -5, -1, 0, 4]))
    >>> cycles.peaks.tolist(), cycles.lengths.tolist(), cycles.is_complete.tolist()
    ([3, 5, 4], [2, 3, 1], [True, True, False])
    """
    starts, signs = _find_sign_runs(samples)
    ends = np.append(starts[1:], len(samples))
    peaks = np.maximum.reduceat(np.abs(samples) if magnitudes is None else magnitudes, starts)
    is_complete = (starts > 0) & (ends < len(samples))
    return HalfCycles(peaks, starts, ends - starts, is_complete)[np.flatnonzero(signs)]


def mask_resting_samples(samples: Floats, offset: float) -> Floats:
    """Return ``samples`` with zeros where the channel rests at its ``offset``.

    A channel that rests above zero never crosses it, so the quiet time before the blast would count
    as part of the first half cycle. A sample rests if it is within 2% of its half cycle's height of
    the offset. A half cycle is masked only if over a third of its samples rest.

    >>> mask_resting_samples(np.array([0.2, 0.2, 0.2, 3, 5, 2, -4, -1]), 0.2).tolist()
    [0.0, 0.0, 0.0, 3.0, 5.0, 2.0, -4.0, -1.0]
    """
    starts, signs = _find_sign_runs(samples)
    magnitudes = np.abs(samples)
    lengths = np.diff(starts, append=len(samples))
    peaks = np.maximum.reduceat(magnitudes, starts)
    base = (offset * signs).clip(0)
    is_resting = magnitudes < np.minimum(base + 0.02 * (peaks - base), peaks).repeat(lengths)
    is_split = 3 * np.add.reduceat(is_resting, starts, dtype=int) > lengths
    return np.where(is_resting & is_split.repeat(lengths), 0, samples)


def compute_max_swing(samples: Floats, cycles: HalfCycles) -> float:
    """Return the largest absolute sum of a complete half cycle, or NaN if there is none."""
    # Only zeros lie between one half cycle and the next.
    swings = np.abs(np.add.reduceat(samples, cycles.starts))[cycles.is_complete]
    return float(swings.max()) if len(swings) else np.nan


def compute_spectrum(samples: Floats, rate: float) -> tuple[Floats, Floats]:
    """Return the frequencies in Hz, and the Fourier amplitudes in the samples' unit × s."""
    from scipy import fft

    # A short record is zero-padded to a resolution of 0.25 Hz.
    length = fft.next_fast_len(max(len(samples), min(int(4 * rate), 1 << 18)), real=True)
    amplitudes = np.abs(fft.rfft(samples - samples.mean(), length)) / rate
    return fft.rfftfreq(length, 1 / rate), amplitudes


def compute_fourier_frequency(samples: Floats, rate: float) -> float:
    """Return the frequency in Hz of the spectrum's maximum, or NaN for a constant channel."""
    if np.isnan(rate) or samples.min() == samples.max():
        return np.nan
    frequencies, amplitudes = compute_spectrum(samples, rate)
    return float(frequencies[np.argmax(amplitudes * (frequencies >= MIN_FREQUENCY))])


def is_clipped(samples: Floats, cycles: HalfCycles) -> bool:
    """Return whether the peak is flat for longer than the quantisation of a sine explains."""
    magnitudes = np.abs(samples)
    peak = magnitudes.max()
    if np.count_nonzero(magnitudes == peak) < 3:
        return False
    plateaus = split_half_cycles(np.where(magnitudes == peak, samples, 0))
    plateaus = plateaus[plateaus.is_complete & (plateaus.lengths > 2)]
    if not len(plateaus.peaks):
        return False
    resolution = np.diff(np.unique(samples)).min()
    cycle_lengths = cycles.lengths[np.searchsorted(cycles.starts, plateaus.starts, "right") - 1]
    # How far a half sine would fall within the flat top, and how far the samples fall beside it.
    expected_drop = peak * (1 - np.cos(np.pi * (plateaus.lengths - 1) / (2 * cycle_lengths)))
    edge_drop = peak - np.minimum(
        magnitudes[plateaus.starts - 1], magnitudes[plateaus.starts + plateaus.lengths]
    )
    is_sharp = (edge_drop > 5 * resolution) | (plateaus.lengths > 7)
    return bool(((expected_drop > 5 * resolution) & is_sharp).any())


def estimate_offset(samples: Floats) -> float:
    """Return the DC offset: the smaller of the mean and the median, since it shifts both."""
    median = np.sort(samples)[len(samples) // 2]
    return min(float(samples.mean()), float(median), key=abs)
