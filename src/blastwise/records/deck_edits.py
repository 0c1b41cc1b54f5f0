"""Changes to the charge or the firing time of single decks in a drill plan."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import pandas as pd

from blastwise.diagnostics import Diagnostic
from blastwise.errors import BlastwiseError
from blastwise.formatting import format_amount
from blastwise.records.drill_plan import Holes

MISSING_TIME_CODE = "missing-firing-time"

type DeckEdits = Mapping[Any, Mapping[str, float]]
"""The new ``charge_per_hole`` or ``firing_time`` of each deck, by its label in ``Holes.table``."""


def apply_deck_edits(holes: Holes, edits: DeckEdits) -> Holes:
    """Return the plan with ``edits``, and a note that lists them for its reports."""
    if not edits:
        return holes
    table = holes.table.astype({"charge_per_hole": float, "firing_time": float})
    for index, values in edits.items():
        for role, value in values.items():
            table.loc[index, role] = value
    edited = replace(holes, table=table, details=_resize_charges(holes, table))
    untimed_decks = edited.charged[edited.charged["firing_time"].isna()]
    untimed = set(zip(untimed_decks["blast"], untimed_decks["hole"], strict=True))
    problems = [
        problem
        for problem in holes.problems
        if problem.code != MISSING_TIME_CODE or (problem.blast, problem.hole) in untimed
    ]
    entries = []
    for deck in table.loc[list(edits)].itertuples():
        if deck.charge_per_hole > 0 and pd.isna(deck.firing_time):
            text = f"Hole {deck.hole} has a charge, so it needs a firing time."
            raise BlastwiseError(MISSING_TIME_CODE, text)
        entries.append(f"{describe_deck(deck, holes.unit)} at {deck.firing_time:g} ms")
    text = f"These values were entered in place of the plan's own: {'; '.join(entries)}."
    note = Diagnostic("edited-decks", text, is_ignored_input=True)
    return replace(edited, problems=problems, notes=[*holes.notes, note])


def describe_deck(deck: Any, unit: str | None) -> str:
    """Return the blast, the hole and the charge of a row of ``Holes.table``."""
    charge = format_amount(deck.charge_per_hole, unit, exact=True)
    return ", ".join(filter(None, (deck.blast, f"Hole {deck.hole}", charge)))


def _resize_charges(holes: Holes, table: pd.DataFrame) -> pd.DataFrame:
    """Return ``holes.details`` with each charge's length in proportion to its new mass.

    A charge keeps its base. Raise if it would then reach the collar or the deck above it.
    """
    details = holes.details
    if not {"charge_top", "charge_length"} <= set(details):
        return details
    old_charges = holes.table["charge_per_hole"]
    ratios = (table["charge_per_hole"] / old_charges.where(old_charges > 0)).fillna(1)
    bases = details["charge_top"] + details["charge_length"]
    lengths = (details["charge_length"] * ratios).round(3)
    tops = details["charge_top"].where(ratios == 1, (bases - lengths).round(3))
    bases_above = bases.sort_values().groupby([table["blast"], table["hole"]]).shift(fill_value=0)
    if (is_overfilled := (ratios > 1) & (tops <= bases_above.reindex(tops.index))).any():
        deck = next(table[is_overfilled].itertuples())
        text = f"{describe_deck(deck, holes.unit)}: this charge leaves no room for stemming."
        raise BlastwiseError("overfilled-hole", text)
    return details.assign(charge_top=tops, charge_length=lengths)
