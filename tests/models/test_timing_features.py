import numpy as np
import pytest

from blastwise.models.timing import (
    FREQUENCIES,
    TIMING_PULSE,
    Shot,
    TimingInputs,
    compute_log_amplitudes,
)

POSITIONS = np.array([[400.0, 30.0], [-90.0, 250.0]])


def build_random_shot(count, seed=0, scatter=0.3):
    rng = np.random.default_rng(seed)
    coordinates = np.column_stack([rng.uniform(0, 60, (count, 2)), np.full(count, np.nan)])
    times = 23.0 * np.arange(count) + rng.uniform(0, 9, count)
    return Shot(coordinates, rng.uniform(20, 200, count), times, scatter)


def compute_reference_features(shot, position):
    distances = np.hypot(*(shot.places[:, :2] - position).T)
    seconds = shot.times / 1000 + distances / 4750
    amplitudes = shot.charges**0.7 * (distances / distances.min()) ** -1.5
    for hertz in FREQUENCIES:
        lags = seconds[:, None] - seconds
        weighted = amplitudes * np.exp(-0.5 * (lags * hertz / 1.5) ** 2)
        in_phase = np.abs((weighted * np.exp(2j * np.pi * hertz * lags)).sum(axis=1)) ** 2
        weight = 0.85 * np.exp(-((2 * np.pi * hertz * shot.scatter / 1000) ** 2))
        yield np.log((weight * in_phase + (1 - weight) * (weighted**2).sum(axis=1)).max()) / 2


@pytest.mark.parametrize(("count", "scatter", "error"), [(12, 3, 1e-9), (200, 0.3, 3e-3)])
def test_features_match_reference_implementation(count, scatter, error):
    shot = build_random_shot(count, scatter=scatter)
    shot.times[count // 2 :] += 30_000
    expected = [list(compute_reference_features(shot, position)) for position in POSITIONS]
    assert compute_log_amplitudes(shot, POSITIONS) == pytest.approx(np.array(expected), abs=error)


@pytest.mark.parametrize("count", [10, 100])
def test_features_scale_with_charge_at_every_frequency(count):
    shot = build_random_shot(count)
    heavier = Shot(shot.places, 2 * shot.charges, shot.times + 500, shot.scatter)
    rise = compute_log_amplitudes(heavier, POSITIONS) - compute_log_amplitudes(shot, POSITIONS)
    assert rise == pytest.approx(0.7 * np.log(2))


def test_uniform_row_peaks_at_interval_frequency():
    times = np.arange(20) * 1000 / FREQUENCIES[7]
    features = compute_log_amplitudes(Shot(np.zeros((20, 3)), np.ones(20), times, 0.3), POSITIONS)
    assert features.argmax(axis=1).tolist() == [7, 7]


@pytest.mark.parametrize(("interval", "amplitude"), [(0, (0.85 * 4 + 0.15 * 2) ** 0.5), (2000, 1)])
def test_pulse_inputs_of_simultaneous_and_separate_decks(interval, amplitude):
    shot = Shot(np.zeros((2, 3)), np.full(2, 50.0), np.array([0.0, interval]), 0)
    inputs = TimingInputs(charge_definition="deck", window=8, uses_positions=True)
    columns = inputs.build_columns(shot, POSITIONS)
    assert np.exp([columns[name] for name in TIMING_PULSE]) == pytest.approx(amplitude)


def test_pulses_do_not_resonate_with_decks_a_period_apart():
    shot = Shot(np.zeros((20, 3)), np.ones(20), np.arange(20) * 1000 / FREQUENCIES[0], 0)
    inputs = TimingInputs(charge_definition="deck", window=8, uses_positions=True)
    # Each neighbour has the weight exp(-0.5 / 0.35²) = 0.017.
    assert np.exp(inputs.build_columns(shot, POSITIONS)[TIMING_PULSE[0]]) == pytest.approx(
        (0.85 * 1.034**2 + 0.15) ** 0.5, abs=1e-3
    )
