"""The values that the user enters for single decks: missing firing times, and edits on the plan."""

import hashlib
from typing import Any, NamedTuple

from pydantic import BaseModel, ValidationError

from blastwise.errors import BlastwiseError
from blastwise.records.deck_edits import MISSING_TIME_CODE, apply_deck_edits, describe_deck
from blastwise.records.drill_plan import Holes
from blastwise.web.forms import ToolForm, parse_field_amount

TIME_PREFIX = "time:"
MAX_TIME_FIELDS = 50
"""A plan with more untimed decks than this gets no fields: its file needs correcting."""


class TimeField(NamedTuple):
    """The field for one deck, whose ``deck_index`` is its label in ``Holes.table``."""

    deck_index: Any
    label: str


class _EditsField(BaseModel):
    """The plan view's edits: the text of a charge and of a time, by the deck's row index."""

    layout: str
    decks: dict[int, tuple[str, str]]


def list_time_fields(upload: str | None, holes: Holes) -> dict[str, TimeField]:
    """Return a field for each charged deck without a time, by name.

    A name includes the ``upload`` key, so that a saved time never applies to another file.
    """
    untimed = {(stop.blast, stop.hole) for stop in holes.stops if stop.code == MISSING_TIME_CODE}
    fields = {}
    for deck in holes.charged[holes.charged["firing_time"].isna()].itertuples():
        if (deck.blast, deck.hole) in untimed:
            name = f"{TIME_PREFIX}{upload}:{deck.blast}:{deck.hole}:{deck.Index}"
            fields[name] = TimeField(deck.Index, describe_deck(deck, holes.unit))
    return fields if len(fields) <= MAX_TIME_FIELDS else {}


def apply_entered_times(form: ToolForm) -> Holes:
    """Return the form's blast with the entered times. An empty field stops a forecast."""
    edits = {
        field.deck_index: {"firing_time": parse_field_amount(text, name, "firing time", "ms")}
        for name, field in list_time_fields(form.get_text("holes"), form.holes).items()
        if (text := form.get_text(name))
    }
    return apply_deck_edits(form.holes, edits).one_blast(form.get_text("blast_id"))


def compute_layout_key(holes: Holes) -> str:
    """Return a hash of the holes and their charges, so that edits never apply to another plan."""
    columns = ["blast", "hole", "hole_x", "hole_y", "charge_per_hole"]
    return hashlib.sha256(holes.table[columns].to_csv().encode()).hexdigest()[:16]


def apply_plan_edits(form: ToolForm, field: str, holes: Holes) -> Holes:
    """Return ``holes`` with the edits in ``field``, if they were made to this layout."""
    if (text := form.get_text(field)) is None:
        return holes
    try:
        entered = _EditsField.model_validate_json(text)
    except ValidationError as error:
        raise BlastwiseError("malformed-request", "Undo the edits of the holes.") from error
    if entered.layout != compute_layout_key(holes):
        return holes
    edits: dict[Any, dict[str, float]] = {}
    for row_index, (charge, time) in entered.decks.items():
        if row_index not in range(len(holes.table)):
            raise BlastwiseError("malformed-request", f"The plan has no deck {row_index}.")
        hole = f"of hole {holes.table['hole'].iloc[row_index]}"
        values = {
            "charge_per_hole": parse_field_amount(charge, field, f"charge {hole}", holes.unit)
        }
        if time.strip():
            values["firing_time"] = parse_field_amount(time, field, f"firing time {hole}", "ms")
        edits[holes.table.index[row_index]] = values
    return apply_deck_edits(holes, edits)
