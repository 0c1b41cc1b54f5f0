"""The sliding delay window."""

import numpy as np
import pandas as pd
from hypothesis import given
from hypothesis import strategies as st

from blastwise import read_holes
from blastwise.records.delays import build_delay_windows


@given(
    st.lists(st.tuples(st.integers(0, 240), st.integers(1, 500)), min_size=1, max_size=40),
    st.sampled_from([1, 8, 17]),
)
def test_window_matches_brute_force(decks, window):
    times, charges = np.array(decks, float).T
    times /= 4
    inside = (times[:, None] <= times) & (times < times[:, None] + window)
    sums = inside @ charges
    noisy = times + np.random.default_rng(0).uniform(0, 0.0004, len(times))
    plan = pd.DataFrame({"charge_per_hole": charges, "firing_time": noisy})
    holes = read_holes(plan, window=window)
    assert holes.charge_per_delay == sums.max() == holes.heaviest_window["charge_per_hole"].sum()
    assert holes.window_charges.tolist() == (inside * sums[:, None]).max(axis=0).tolist()
    windows = build_delay_windows(times, window)
    lightest = [charges[windows.get_decks(index)].min() for index in range(len(windows))]
    assert windows.least(charges).tolist() == lightest
