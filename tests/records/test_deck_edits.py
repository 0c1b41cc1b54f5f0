"""Edits of single decks."""

from dataclasses import replace

import pandas as pd
import pytest

import blastwise as bw
from blastwise.records.deck_edits import apply_deck_edits
from tests.assertions import raises_code


@pytest.fixture(scope="module")
def holes():
    """One hole with decks at 7 to 10 m and 2 to 5 m, and one empty hole."""
    plan = {"Hole": ["A", "A", "B"], "Charge (kg)": [30, 30, 0], "Time (ms)": [0, 25, None]}
    holes = bw.read_holes(pd.DataFrame(plan))
    return replace(holes, details=holes.details.assign(charge_top=[7, 2, 0], charge_length=3.0))


def test_charge_keeps_its_base_and_its_mass_per_length(holes):
    edited = apply_deck_edits(holes, {0: {"charge_per_hole": 40, "firing_time": 20}})
    assert edited.details["charge_top"].tolist() == [6, 2, 0]
    assert edited.details["charge_length"].tolist() == [4, 3, 3]
    assert (edited.charge_per_delay, holes.charge_per_delay) == (70, 30)


@pytest.mark.parametrize(
    ("index", "code"), [(0, "overfilled-hole"), (1, "overfilled-hole"), (2, "missing-firing-time")]
)
def test_impossible_edit_is_rejected(holes, index, code):
    with raises_code(code):
        apply_deck_edits(holes, {index: {"charge_per_hole": 50}})
