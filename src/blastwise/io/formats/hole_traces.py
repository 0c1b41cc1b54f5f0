"""What the geometry formats of a drill plan share: holes as lines, with their decks as attributes.

No standard of these formats has a field for a charge or a firing time. A written file keeps them
where other programs skip them, as one mapping of role to text for each deck.
"""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise, starmap

import pandas as pd

from blastwise.diagnostics import Diagnostic
from blastwise.errors import RecordsError
from blastwise.formatting import format_name_list
from blastwise.records.drill_plan import POSITION, TOE, Holes, build_deck_headers

type Point = tuple[float, ...]
"""An easting, a northing and an elevation."""

_MIN_STEEPNESS = 0.5
"""The minimum of a hole's fall over its length: it is within 60° of the vertical."""


@dataclass(frozen=True)
class Trace:
    """A line that may be a hole. ``decks`` has each deck's values by role, and their units."""

    name: str
    points: Sequence[Point]
    decks: Sequence[Mapping[str, str]] = ()


@dataclass(frozen=True)
class TraceFile:
    """A file's holes, each from its collar to its toe, and how they were found."""

    holes: Sequence[Trace]
    length_unit: str | None
    notes: Sequence[Diagnostic] = ()

    def build_frame(self) -> pd.DataFrame:
        """Return a row for each deck, under the headers of a written plan."""
        # Rows with one name would be read as the decks of one hole.
        keys = [
            (hole.decks[0].get("blast") if hole.decks else "", hole.name) for hole in self.holes
        ]
        counts, rows = Counter(keys), []
        for number, (hole, key) in enumerate(zip(self.holes, keys, strict=True), start=1):
            name = f"{hole.name} ({number})" if counts[key] > 1 else hole.name
            row = dict(zip(POSITION, hole.points[0], strict=True))
            if len(hole.points) > 1:
                row |= dict(zip(TOE, hole.points[-1], strict=True))
            row_name = {"hole": name if hole.name else str(number)}
            rows += [{**deck, **row_name, **row} for deck in hole.decks or [{}]]
        frame = pd.DataFrame(rows)
        charge_units = set(frame["charge_unit"].dropna()) if "charge_unit" in frame else set()
        if len(charge_units) > 1:
            text = f"The holes' charges are in different units: {', '.join(sorted(charge_units))}."
            raise RecordsError("mixed-units", text, field="holes")
        headers = build_deck_headers(self.length_unit, next(iter(charge_units), None))
        return frame.filter(list(headers)).rename(columns=headers)


def select_holes(traces: Sequence[Trace]) -> tuple[list[Trace], int]:
    """Return the traces that are holes, each from the top down, and the number of the others.

    A hole has decks, or is steep. One that starts at another's toe is that hole's subdrill.
    """
    holes = [
        trace if trace.decks or trace.points[0][2] > trace.points[-1][2] else _reverse_trace(trace)
        for trace in traces
        if trace.decks or _is_steep(trace.points)
    ]
    joined: dict[int, Trace] = {}
    indices_by_toe: dict[Point, int] = {}
    for index, hole in sorted(enumerate(holes), key=lambda item: -item[1].points[0][2]):
        if not hole.decks and hole.points[0] in indices_by_toe:
            index = indices_by_toe.pop(hole.points[0])
            hole = replace(joined[index], points=[*joined[index].points, *hole.points[1:]])
        joined[index], indices_by_toe[hole.points[-1]] = hole, index
    return [joined[index] for index in sorted(joined)], len(traces) - len(holes)


def _reverse_trace(trace: Trace) -> Trace:
    return replace(trace, points=trace.points[::-1])


def _is_steep(points: Sequence[Point]) -> bool:
    # A hole that ends above its grade point turns back, so every segment's height counts.
    height = sum(abs(start[2] - end[2]) for start, end in pairwise(points))
    length = sum(starmap(math.dist, pairwise(points)))
    # A line with a NaN coordinate is kept, so that its fault is reported.
    return points[0][2] != points[-1][2] and not height < _MIN_STEEPNESS * length


def describe_other_lines(count: int) -> list[Diagnostic]:
    """Return a note on the ``count`` lines that `select_holes` left out, if there are any."""
    text = f"Lines that are over 60° from the vertical are not holes, and are not read: {count:,}."
    return [Diagnostic("ignored-linework", text, is_ignored_input=True)] if count else []


def iter_traces(holes: Holes, format_name: str) -> Iterator[Trace]:
    """Yield the holes of a plan to be written, or raise if one has no collar or no toe."""
    decks = holes.written_decks
    points = decks.reindex(columns=[*POSITION, *TOE])
    if names := list(decks["hole"][points.isna().any(axis=1)].unique()):
        raise RecordsError(
            "missing-coordinates",
            f"{format_name} needs the easting, northing and elevation of each collar and toe. In "
            f"{holes.source}, these holes lack some: {format_name_list(names)}.",
            field="output",
        )
    units = {"length_unit": holes.units["hole_x"], "charge_unit": holes.unit}
    values = decks.drop(columns=["hole", "hole_length", *POSITION, *TOE]).assign(**units)
    rows = [
        {str(role): str(value) for role, value in row.items() if pd.notna(value) and value != ""}
        for row in values.to_dict("records")
    ]
    coordinates = points.to_numpy().tolist()
    for (_, name), indices in holes.table.groupby(["blast", "hole"], sort=False).indices.items():
        first = coordinates[indices[0]]
        yield Trace(name, [tuple(first[:3]), tuple(first[3:])], [rows[index] for index in indices])
