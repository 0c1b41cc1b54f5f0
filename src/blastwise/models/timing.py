"""Features of a blast's firing times: its superposed amplitude at twelve frequencies.

Deck i arrives at t_i + R_i/c, with the amplitude a_i = w_i^0.7 (R_i/R_nearest)^-1.5. At a frequency
f, the decks are summed under a Gaussian window g of 1.5/f seconds about each arrival: coherently,
|Σ a g e^(2πi f Δt)|², and incoherently, Σ (a g)². The coherent sum has the weight
0.85 exp(-(2π f σ)²), where σ is the detonators' scatter. The feature is half the logarithm of the
largest weighted sum.

The pulse features are the same sums under a window of 0.35/f seconds, at four of the frequencies.
They describe ground that does not ring, where only the decks within a fraction of a period add up.

For one deck it is 0.7 ln w at every frequency. Multiplying every charge by k adds 0.7 ln k.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Literal

import numpy as np
from pydantic import Field, PositiveFloat

from blastwise.arrays import Floats
from blastwise.models.base import Array, FrozenModel
from blastwise.records.delays import build_delay_windows
from blastwise.units import convert_units

if TYPE_CHECKING:
    import pandas as pd

    from blastwise.records.drill_plan import Holes

FREQUENCIES = np.geomspace(6, 50, 12)
"""In Hz."""
WAVE_SPEED = 4.75
"""In m/ms."""
CHARGE_POWER, DISTANCE_POWER = 0.7, 1.5
WINDOW_PERIODS = 1.5
"""The window's standard deviation, in periods."""
PULSE_FREQUENCIES, PULSE_WINDOW_PERIODS = FREQUENCIES[:8:2], 0.35
COHERENCE = 0.85
"""The coherence of two decks' waves if their times are exact."""
DETONATOR_SCATTER = {"electronic": 0.3, "non-electric": 3.0, "": 3.0}
"""The standard deviation of a detonator's time, in ms. One of unknown kind has the larger."""
MIN_DISTANCE = 1.0
"""The least distance from a deck to a receptor, in m."""

TIMING_LEVEL = "firing times"
"""The input that is the features' mean, less that of one deck with the shot's charge per delay."""
TIMING_SHAPE = [f"firing times at {hertz:.0f} Hz" for hertz in FREQUENCIES]
"""The inputs that are each feature less their mean."""
TIMING_PULSE = [f"firing times of a pulse at {hertz:.0f} Hz" for hertz in PULSE_FREQUENCIES]
"""The inputs that are each pulse feature, less that of one deck with the charge per delay."""
TIMING_INPUTS = [TIMING_LEVEL, *TIMING_SHAPE, *TIMING_PULSE]

_WINDOW_RADIUS = 4.0
"""In standard deviations. The window is truncated where it has fallen to 0.03%."""
_STEPS = 8
"""Grid steps per standard deviation."""
_MAX_PAIRWISE_DECKS = 48
_MAX_CELLS = 400_000


@dataclass(frozen=True)
class Shot:
    """The charged decks of one blast.

    ``places`` has their eastings, northings and elevations in m, with NaN where unknown.
    ``times`` and ``scatter`` are in ms. ``charges`` may be in any one unit.
    """

    places: Floats
    charges: Floats
    times: Floats
    scatter: float = DETONATOR_SCATTER[""]

    @classmethod
    def from_holes(cls, holes: Holes) -> Shot:
        """Return the shot of a plan of one blast. Coordinates without a unit are in m."""
        holes.one_blast().require_timed()
        holes.require_placed()
        return cls.from_decks(holes.charged, holes.units["hole_x"] or "m")

    @classmethod
    def from_decks(cls, decks: pd.DataFrame, length_unit: str) -> Shot:
        """Return the shot of some rows of ``Holes.charged``."""
        coordinates = decks[["hole_x", "hole_y", "hole_z"]].to_numpy(float)
        return cls(
            convert_units(coordinates, length_unit, "m"),
            decks["charge_per_hole"].to_numpy(float),
            decks["firing_time"].to_numpy(float),
            max(DETONATOR_SCATTER[kind] for kind in decks["detonator"].unique()),
        )

    def compute_distances(self, receptors: Floats) -> Floats:
        """Return the distance in m from each receptor (a row) to each deck (a column).

        It is horizontal where an elevation is missing.
        """
        east, north, *vertical = (
            receptors[:, axis, None] - self.places[:, axis] for axis in range(receptors.shape[1])
        )
        squares = east**2 + north**2 + sum(np.nan_to_num(offset) ** 2 for offset in vertical)
        return np.maximum(np.sqrt(squares), MIN_DISTANCE)


class TimingInputs(FrozenModel):
    """The encoding of a shot as ``TIMING_INPUTS``, which are invariant to scaling its charges.

    Attributes
    ----------
    charge_definition
        What the records' charge is: that of the heaviest ``window`` (in ms), or of the largest
        deck. It is None if the records agree with neither.
    uses_positions
        False if the records lack the monitors' positions. Waves then arrive at their firing times.
    low, high
        The recorded range of each input.
    """

    charge_definition: Annotated[Literal["window", "deck"] | None, Field(alias="charge_is")]
    window: PositiveFloat
    uses_positions: Annotated[bool, Field(alias="placed")]
    low: Array = Field(default_factory=lambda: np.empty(0))
    high: Array = Field(default_factory=lambda: np.empty(0))

    def compute_charge(self, shot: Shot) -> float:
        """Return the charge that the records would list for ``shot``, in the shot's own unit."""
        if self.charge_definition == "deck":
            return float(shot.charges.max())
        return float(build_delay_windows(shot.times, self.window).sums(shot.charges).max())

    def build_columns(self, shot: Shot, receptors: Floats) -> dict[str, Floats]:
        """Return the inputs at each receptor, which is a row of easting and northing in m.

        They are NaN where a position is needed and unknown. They are clipped to the recorded range,
        except that the level has no upper limit: a timing may be worse than all recorded ones.
        """
        if self.uses_positions:
            is_located = np.isfinite(receptors).all(axis=1) & np.isfinite(shot.places[:, :2]).all()
            distances = shot.compute_distances(receptors[is_located])
        else:
            is_located = np.ones(len(receptors), bool)
            distances = np.ones((1, len(shot.times)))
        inputs = np.full((len(TIMING_INPUTS), len(receptors)), np.nan)
        if is_located.any():
            arrivals = compute_arrivals(shot, distances)
            features = compute_timing_features(*arrivals, shot.scatter).T
            pulses = compute_timing_features(
                *arrivals, shot.scatter, PULSE_FREQUENCIES, PULSE_WINDOW_PERIODS
            ).T
            mean = features.mean(axis=0)
            one_deck = CHARGE_POWER * np.log(self.compute_charge(shot))
            inputs[:, is_located] = np.vstack([mean - one_deck, features - mean, pulses - one_deck])
        if self.low.size:
            inputs = np.clip(inputs, self.low[:, None], np.append(np.inf, self.high[1:])[:, None])
        return dict(zip(TIMING_INPUTS, inputs, strict=True))


def compute_arrivals(shot: Shot, distances: Floats) -> tuple[Floats, Floats]:
    """Return each deck's arrival time in ms and its amplitude, from `Shot.compute_distances`."""
    attenuation = (distances / distances.min(axis=1, keepdims=True)) ** -DISTANCE_POWER
    return shot.times + distances / WAVE_SPEED, shot.charges**CHARGE_POWER * attenuation


def compute_log_amplitudes(
    shot: Shot, receptors: Floats, *, coherence: float = COHERENCE
) -> Floats:
    """Return the features: a row for each receptor, and a column for each of ``FREQUENCIES``.

    ``receptors`` has rows of easting, northing and optionally elevation, in m. With a
    ``coherence`` of zero no deck cancels or reinforces another.

    >>> one = Shot(np.zeros((1, 3)), np.array([100.0]), np.zeros(1))
    >>> np.allclose(compute_log_amplitudes(one, np.array([[300.0, 0.0]])), 0.7 * np.log(100))
    True
    """
    arrivals = compute_arrivals(shot, shot.compute_distances(np.atleast_2d(receptors)))
    return compute_timing_features(*arrivals, shot.scatter, coherence=coherence)


def compute_timing_features(
    times: Floats,
    amplitudes: Floats,
    scatter: float,
    frequencies: Floats = FREQUENCIES,
    window_periods: float = WINDOW_PERIODS,
    *,
    coherence: float = COHERENCE,
) -> Floats:
    """Return the features of rows of `compute_arrivals`, in time linear in the deck count."""
    deck_count = times.shape[1]
    times = _clip_long_intervals(times)
    if deck_count <= _MAX_PAIRWISE_DECKS:
        sum_windows = _sum_pairwise
        cells_per_row = deck_count**2
    else:
        sum_windows = _sum_on_grid
        max_cycles = times.max(initial=0) * frequencies[-1] / 1000
        cells_per_row = deck_count + max_cycles * _STEPS / window_periods
    chunk_size = max(int(_MAX_CELLS / cells_per_row), 1)
    peaks = np.empty((len(times), len(frequencies)))
    for start in range(0, len(times), chunk_size):
        rows = slice(start, start + chunk_size)
        for column, hertz in enumerate(frequencies):
            cycles = times[rows] * (hertz / 1000)
            waves = amplitudes[rows] * np.exp(2j * np.pi * cycles)
            in_phase, energy = sum_windows(cycles / window_periods, waves, amplitudes[rows] ** 2)
            weight = coherence * np.exp(-((2 * np.pi * hertz * scatter / 1000) ** 2))
            peaks[rows, column] = (weight * in_phase + (1 - weight) * energy).max(axis=1)
    return np.log(peaks) / 2


def _clip_long_intervals(times: Floats) -> Floats:
    """Return times that start at zero, with each interval that no window spans shortened."""
    max_interval = 2 * _WINDOW_RADIUS * WINDOW_PERIODS * 1000 / FREQUENCIES[0]
    times = times - times.min(axis=1, keepdims=True)
    if times.max(initial=0) < 4 * max_interval:
        return times
    order = np.argsort(times, axis=1)
    intervals = np.diff(np.take_along_axis(times, order, axis=1), axis=1, prepend=0)
    np.put_along_axis(times, order, np.minimum(intervals, max_interval).cumsum(axis=1), axis=1)
    return times


def _sum_pairwise(times: Floats, waves: np.ndarray, energies: Floats) -> tuple[Floats, Floats]:
    """Return both sums about each arrival. ``times`` are in the window's standard deviations."""
    window = np.exp(-0.5 * (times[:, :, None] - times[:, None, :]) ** 2)
    parts = window @ np.stack([waves.real, waves.imag], axis=2)
    return (parts**2).sum(axis=2), (window**2 @ energies[:, :, None])[:, :, 0]


def _sum_on_grid(times: Floats, waves: np.ndarray, energies: Floats) -> tuple[Floats, Floats]:
    """Return the same sums to about 0.3%, by linear binning, convolution and interpolation."""
    radius = int(_WINDOW_RADIUS * _STEPS)
    # The rows are concatenated, with enough padding that no window reaches the next row.
    width = int(times.max() * _STEPS) + radius + 2
    cells, fractions = np.divmod(times * _STEPS, 1)
    cells = (cells.astype(np.int64) + width * np.arange(len(times))[:, None]).ravel() + radius
    fractions = fractions.ravel()
    size = width * len(times) + 2 * radius

    def convolve_values(values: Floats, variance: float) -> Floats:
        values = values.ravel()
        grid = np.bincount(cells, values * (1 - fractions), size)
        grid += np.bincount(cells + 1, values * fractions, size)
        # Binning and interpolation together add a variance of 1/3 of a squared step.
        narrower = variance - 1 / 3
        window = np.exp(-0.5 * np.arange(-radius, radius + 1) ** 2 / narrower)
        grid = np.convolve(grid, window * np.sqrt(variance / narrower), "same")
        return (grid[cells] * (1 - fractions) + grid[cells + 1] * fractions).reshape(times.shape)

    real, imaginary = (convolve_values(part, _STEPS**2) for part in (waves.real, waves.imag))
    return real**2 + imaginary**2, convolve_values(energies, _STEPS**2 / 2)
