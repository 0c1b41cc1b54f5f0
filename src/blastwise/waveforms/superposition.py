"""Signature-hole superposition: a blast as delayed, scaled copies of one hole's waveform.

For a signature s, arrival times t_i and amplitudes a_i, the blast is v(t) = Σ a_i s(t − t_i).

The sum is usually two or more times too high (Blair, 2008). Use it to compare timings, and take
the level from the site's readings.
"""

import math

import numpy as np
from numpy.typing import ArrayLike
from scipy import fft

from blastwise.arrays import Floats

_TAPS = np.arange(-2, 4)
"""The offsets, in samples, of the taps of the fractional-delay filter."""
_LAGRANGE_COEFFICIENTS = np.linalg.inv(np.vander(_TAPS, increasing=True))
"""Lagrange interpolation: row k has each tap's coefficient of the fractional delay's power k."""
_BLOCK_SIZE = 500_000
"""The approximate number of array elements that are processed at once."""


def superpose_signature(
    samples: ArrayLike, rate: float, times: ArrayLike, amplitudes: ArrayLike = 1
) -> Floats:
    """Return the sum of one signature for each hole. Fractional delays are exact.

    Parameters
    ----------
    samples
        The signature, as channels by time, or one channel.
    rate
        Samples a second.
    times
        When each hole's wave arrives, in ms.
    amplitudes
        The factor on each hole's signature.

    Returns
    -------
    numpy.ndarray
        The same channels at the same rate, from the earliest hole to the end of the last.

    Examples
    --------
    >>> superpose_signature([1, -1], 1000, [0, 3], [1, 2]).round(9) + 0
    array([ 1., -1.,  0.,  2., -2.])
    """
    signature = np.asarray(samples, float)
    delays = np.asarray(times, float) * rate / 1000
    delays = delays - delays.min()
    factors = np.broadcast_to(np.asarray(amplitudes, float), delays.shape)
    length = signature.shape[-1] + math.ceil(round(delays.max(), 9))
    # The padding keeps the ripple of a fractional delay from wrapping round.
    fft_length = fft.next_fast_len(length + 64, real=True)
    phase_slopes = -2j * np.pi * fft.rfftfreq(fft_length)
    comb = np.zeros(len(phase_slopes), complex)
    step = max(_BLOCK_SIZE // len(phase_slopes), 1)
    for start in range(0, len(delays), step):
        holes = slice(start, start + step)
        comb += factors[holes] @ np.exp(np.outer(delays[holes], phase_slopes))
    return np.asarray(fft.irfft(fft.rfft(signature, fft_length) * comb, fft_length)[..., :length])


def simulate_peaks(
    samples: ArrayLike,
    rate: float,
    times: ArrayLike,
    amplitudes: ArrayLike,
    time_scatter: ArrayLike,
    amplitude_scatter: float,
    draws: int,
    rng: np.random.Generator,
    *,
    vector: bool = True,
) -> Floats:
    """Return the peak of each Monte Carlo draw of a blast with timing and amplitude errors.

    The cost grows with the draws and the length of the blast, and hardly with the holes. To compare
    timings on the same errors, give each a generator with the same seed.

    Parameters
    ----------
    samples, rate
        The signature, as for ``superpose_signature``. Pass it through ``extract_pulse`` start.
    times
        When each hole's wave arrives, in ms. As draws by holes, it may hold errors of its own, such
        as those that add up along a tie-up.
    amplitudes
        The factor on each hole's signature.
    time_scatter
        The standard deviation of each hole's time, in ms.
    amplitude_scatter
        The coefficient of variation of each factor. The factors are lognormal and keep their mean.
    draws, rng
        The number of draws, and their random number generator.
    vector
        Whether the peak is the vector sum of the channels, or else the largest of them.

    Returns
    -------
    numpy.ndarray
        A peak for each draw, in the signature's unit.

    Examples
    --------
    >>> pulse = np.sin(np.linspace(0, 2 * np.pi, 41))
    >>> peaks = simulate_peaks(pulse, 1000, [0, 40], 1, 0, 0, 2, np.random.default_rng(0))
    >>> peaks.round(3)
    array([1., 1.])
    """
    signature = np.atleast_2d(np.asarray(samples, np.float32))
    planned = np.asarray(times, float)
    time_noise, amplitude_noise = rng.standard_normal((2, draws, planned.shape[-1]))
    log_sigma = math.sqrt(math.log1p(amplitude_scatter**2))
    factors = np.asarray(amplitudes, float) * np.exp(log_sigma * amplitude_noise - log_sigma**2 / 2)
    delays = (planned + np.asarray(time_scatter, float) * time_noise) * rate / 1000
    delays = delays - delays.min(axis=1, keepdims=True)
    length = fft.next_fast_len(signature.shape[1] + int(delays.max()) + len(_TAPS), real=True)
    spectrum = fft.rfft(signature, length)
    peaks = np.empty(draws)
    step = max(_BLOCK_SIZE // (length * len(signature)), 1)
    for start in range(0, draws, step):
        block = slice(start, start + step)
        combs = fft.rfft(_build_impulse_trains(delays[block], factors[block], length))
        squares = np.square(fft.irfft(combs[:, None] * spectrum, length))
        peaks[block] = squares.sum(axis=1).max(axis=1) if vector else squares.max(axis=(1, 2))
    return np.sqrt(peaks)


def _build_impulse_trains(delays: Floats, factors: Floats, length: int) -> Floats:
    """Return an impulse train for each draw. ``delays`` are in samples, and may be fractional."""
    integer_delays = delays.astype(int)
    powers = np.vander((delays - integer_delays).ravel(), len(_TAPS), increasing=True)
    indices = (
        (integer_delays + length * np.arange(len(delays))[:, None]).reshape(-1, 1)
        + _TAPS
        - _TAPS[0]
    )
    weights = powers @ _LAGRANGE_COEFFICIENTS * factors.reshape(-1, 1)
    rows = np.bincount(indices.ravel(), weights.ravel(), length * len(delays))
    return rows.reshape(-1, length).astype(np.float32)


def extract_pulse(samples: ArrayLike, rate: float) -> tuple[Floats, float]:
    """Return the pulse in one hole's record, downsampled to the lowest rate that keeps its peak.

    The offset is removed, since every hole would add it again. So is whatever follows 0.2 s of
    stillness, such as falling rock.

    Parameters
    ----------
    samples, rate
        The record, as channels by time, and its samples a second.

    Returns
    -------
    tuple
        The pulse, as channels by time, and its rate.

    Examples
    --------
    >>> record = np.concatenate([np.zeros(4000), np.sin(np.arange(400) * np.pi / 100), [0] * 4000])
    >>> pulse, rate = extract_pulse(record + 0.25, 4000)
    >>> pulse.shape[1] / rate < 0.2, round(float(abs(pulse).max()), 1)
    (True, 1.0)
    """
    record = np.atleast_2d(np.asarray(samples, float))
    record = record - np.median(record, axis=1, keepdims=True)
    magnitudes = np.linalg.norm(record, axis=0)
    active_indices = np.flatnonzero(magnitudes >= 0.03 * magnitudes.max())
    segments = np.split(active_indices, np.flatnonzero(np.diff(active_indices) > 0.2 * rate) + 1)
    peak_index = magnitudes.argmax()
    margin = round(0.02 * rate)
    segment = next(indices for indices in segments if indices[-1] >= peak_index)
    pulse = record[:, max(segment[0] - margin, 0) : segment[-1] + margin + 1]
    length = 2 * pulse.shape[1]
    spectrum = fft.rfft(pulse, length)
    energy = np.square(np.abs(spectrum)).sum(axis=0).cumsum()
    # Eight samples a cycle at the frequency under which 99% of the energy lies.
    resampled_length = 8 * max(int(np.searchsorted(energy, 0.99 * energy[-1])), 2)
    if resampled_length >= length:
        return pulse, rate
    resampled = fft.irfft(spectrum, resampled_length)[:, : resampled_length // 2]
    return resampled * resampled_length / length, rate * resampled_length / length
