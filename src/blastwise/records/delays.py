"""Firing-time arithmetic: sliding delay windows, and the propagation of a tie-up."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from blastwise.arrays import Floats, Integers

DELAY_WINDOW = 8.0
"""Charges that fire less than this many ms apart count as one."""
TOLERANCE = 0.005
"""The tolerance, in ms, of a firing time. Exports hold times such as 543.0003 for 543."""
START, UNTIED = -1, -2
"""Sentinels for a parent's index: the hole starts the tie-up, or is not connected to it."""

_ROOT_TIMES = {START: 0.0, UNTIED: np.nan}


@dataclass(frozen=True)
class Windows:
    """The windows that no other window contains, in firing order.

    Window ``k`` holds the decks ``order[starts[k]:ends[k]]``.
    """

    order: Integers
    starts: Integers
    ends: Integers

    def __len__(self) -> int:
        return len(self.starts)

    def get_decks(self, window: int) -> Integers:
        """Return the indices of the decks that fire in one window."""
        return self.order[self.starts[window] : self.ends[window]]

    def sums(self, values: Floats) -> Floats:
        """Return each window's sum of a value of the decks, such as their charge."""
        cumulative = np.concatenate([[0.0], np.cumsum(values[self.order])])
        return (cumulative[self.ends] - cumulative[self.starts]).round(7)

    def least(self, values: Floats) -> Floats:
        """Return each window's minimum of a value of the decks, such as their distance."""
        return _compute_range_minima(values[self.order], self.starts, self.ends)

    def compute_deck_minima(self, values: Floats) -> Floats:
        """Return each deck's minimum of a value of the windows in which it fires."""
        indices = np.arange(len(self.order))
        first = np.searchsorted(self.ends, indices, "right")
        minima = np.empty(len(indices))
        minima[self.order] = _compute_range_minima(
            values, first, np.searchsorted(self.starts, indices, "right")
        )
        return minima


def _compute_range_minima(values: Floats, starts: Integers, ends: Integers) -> Floats:
    edges = np.column_stack([starts, ends]).ravel()
    return np.minimum.reduceat(np.append(values, np.inf), edges)[::2]


def build_delay_windows(times: Floats, window: float = DELAY_WINDOW) -> Windows:
    """Return the maximal half-open windows of length ``window`` over ``times``, all in ms.

    >>> windows = build_delay_windows(np.array([0.0, 7.0, 8.0, 30.0]))
    >>> windows.sums(np.array([10.0, 20.0, 40.0, 5.0])).tolist()
    [30.0, 60.0, 5.0]
    """
    order = np.argsort(times, kind="stable")
    ends = np.searchsorted(times[order], times[order] + window - TOLERANCE)
    starts = np.flatnonzero(np.diff(ends, prepend=0) > 0)
    return Windows(order, starts, ends[starts])


def propagate_tie_up(
    parents: Sequence[int], delays: Sequence[float]
) -> tuple[Floats, list[list[int]]]:
    """Return each hole's cumulative connector delay, and the indices of the holes of each loop.

    The time is NaN downstream of a loop, of an untied hole or of a missing delay.

    >>> times, loops = propagate_tie_up([START, 0, 1, 4, 3], [0, 17, 42, 17, 17])
    >>> times.tolist(), loops
    ([0.0, 17.0, 59.0, nan, nan], [[3, 4]])
    """
    times = np.full(len(parents), np.nan)
    loops = []
    reached_from = [-1] * len(parents)
    for first in range(len(parents)):
        path, hole = [], first
        while hole >= 0 and reached_from[hole] < 0:
            reached_from[hole] = first
            path.append(hole)
            hole = parents[hole]
        if hole >= 0 and reached_from[hole] == first:
            loops.append(path[path.index(hole) :])
        time = times[hole] if hole >= 0 else _ROOT_TIMES[hole]
        for index in reversed(path):
            times[index] = time = time + delays[index]
    return times, loops
