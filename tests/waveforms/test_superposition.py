"""The exact results of adding delayed copies of a signature."""

import numpy as np
import pytest

from blastwise.waveforms.superposition import extract_pulse, simulate_peaks, superpose_signature

RATE = 1024
TIME = np.arange(512) / RATE
ENVELOPE = np.exp(-(((TIME - 0.25) / 0.04) ** 2))
SIGNATURE = np.array(
    [size * ENVELOPE * np.sin(2 * np.pi * f * TIME) for size, f in ((3, 20), (4, 31))]
)


def test_single_hole_returns_signature():
    np.testing.assert_allclose(superpose_signature(SIGNATURE, RATE, [17.3]), SIGNATURE, atol=1e-12)


def test_simultaneous_holes_scale_signature():
    np.testing.assert_allclose(
        superpose_signature(SIGNATURE, RATE, [5] * 7), 7 * SIGNATURE, atol=1e-12
    )


def test_half_period_delay_cancels_sine():
    sine = np.sin(2 * np.pi * 25 * np.arange(1000) / 1000)
    assert abs(superpose_signature(sine, 1000, [0, 20])[20:1000]).max() < 1e-12


@pytest.mark.parametrize(("holes", "delay"), [(5, 17), (12, 8.37)])
def test_equal_delays_have_comb_spectrum(holes, delay):
    blast = superpose_signature(SIGNATURE[0], RATE, delay * np.arange(holes))
    f = np.fft.rfftfreq(4096, 1 / RATE)[20:160]
    gain = abs(np.fft.rfft(blast, 4096)[20:160] / np.fft.rfft(SIGNATURE[0], 4096)[20:160])
    comb = abs(np.sin(holes * np.pi * f * delay / 1000) / np.sin(np.pi * f * delay / 1000))
    np.testing.assert_allclose(gain, comb, atol=1e-6)


def test_timing_scatter_attenuates_coherent_sum():
    f, sigma, holes = 25, 6, 4000
    time = np.arange(2048) / RATE
    tone = np.exp(-(((time - 1) / 0.3) ** 2)) * np.cos(2 * np.pi * f * time)
    rng = np.random.default_rng(0)
    peaks = simulate_peaks(tone, RATE, np.zeros(holes), 1 / holes, sigma, 0.25, 20, rng)
    assert peaks.mean() == pytest.approx(np.exp(-2 * (np.pi * f * sigma / 1000) ** 2), rel=0.01)


@pytest.mark.parametrize("seed", range(4))
def test_draws_without_scatter_match_exact_sum(seed):
    rng = np.random.default_rng(seed)
    times, sizes = rng.uniform(-50, 900, 60), rng.uniform(0.5, 2, 60)
    exact = superpose_signature(SIGNATURE, RATE, times, sizes)
    for vector, peak in ((True, np.linalg.norm(exact, axis=0).max()), (False, abs(exact).max())):
        peaks = simulate_peaks(SIGNATURE, RATE, times, sizes, 0, 0, 2, rng, vector=vector)
        np.testing.assert_allclose(peaks, peak, rtol=1e-4)


def test_amplitude_scatter_has_requested_moments():
    peaks = simulate_peaks([0, 1, 0], RATE, [0], 2, 0, 0.25, 20_000, np.random.default_rng(1))
    assert (peaks.mean(), peaks.std()) == pytest.approx((2, 0.5), rel=0.02)


def test_pulse_excludes_offset_and_later_motion():
    record = np.pad(SIGNATURE, ((0, 0), (500, 3000))) + 0.25
    record[0, 3000] += 2
    pulse, rate = extract_pulse(record, RATE)
    assert pulse.shape[1] / rate < 0.25 and rate < RATE
    np.testing.assert_allclose(abs(pulse).max(axis=1), abs(SIGNATURE).max(axis=1), rtol=0.05)
