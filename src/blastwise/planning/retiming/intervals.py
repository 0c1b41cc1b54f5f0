"""The intervals between neighbouring holes, their allowed ranges, and timings built from them.

All times are in ms. A timing is an array with the firing time of each of a plan's decks.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from blastwise.arrays import Flags, Floats, Integers
from blastwise.diagnostics import Diagnostic, OptionHint
from blastwise.errors import BlastwiseError
from blastwise.quantities import read_amount
from blastwise.records.delays import START, TOLERANCE, propagate_tie_up
from blastwise.records.drill_plan import Holes

type Span = tuple[float, float]
type SpanLike = tuple[float | str, float | str] | float | str

INTERVAL_KINDS = ("hole", "row")
MAX_INTERVAL = 2000.0
MAX_RELATIVE_CHANGE = 0.5
"""Without a given or a past range, an interval may change by this fraction of the plan's own."""
CONNECTOR_DELAYS = np.array([9, 17, 25, 33, 42, 50, 65, 67, 75, 100, 109, 125, 150, 176, 200.0])
"""The delays in which non-electric connectors are commonly made."""
_NEIGHBOUR_COUNT = 16
_ADJACENT_RATIO = 1.35
"""Holes are adjacent within this multiple of the nearest one's distance. A diagonal is longer."""
_MIN_KIND_RATIO = 1.3
"""Two groups of intervals that differ by less than this factor are of one kind."""
_MAX_CANDIDATES = {"hole": 48, "row": 8}


class FiringTree:
    """A plan's timed holes, each linked to its parent in the tie-up or its nearest earlier hole.

    Attributes
    ----------
    times, is_charged, hole_indices
        For each deck: its planned time, whether it is charged, and the index of its hole.
    first_decks, parents, intervals, kinds
        For each hole, in firing order: its earliest deck, its parent's index, its planned delay
        after that parent, and ``"hole"``, ``"row"`` or ``""``. Where the delays fall in two
        groups, the longer ones are taken to lead from row to row.
    group_leaders
        For each hole, the first of the holes that must fire with it, as in a presplit.
    """

    def __init__(self, holes: Holes) -> None:
        table, details = holes.table, holes.details
        timed = table.dropna(subset="firing_time").sort_values("firing_time", kind="stable")
        earliest = timed.drop_duplicates("hole")
        names = pd.Index(earliest["hole"])
        self.times: Floats = table["firing_time"].to_numpy()
        self.is_charged: Flags = (table["charge_per_hole"] > 0).to_numpy()
        self.hole_indices: Integers = names.get_indexer(table["hole"])
        self.first_decks: Integers = earliest.index.to_numpy()
        self.has_tie_up = bool((details["parent"] != "").any())
        first_times = self.times[self.first_decks]
        neighbours, distances = _find_neighbours(earliest[["hole_x", "hole_y"]].to_numpy())
        hole_types = details.reindex(columns=["hole_type"])["hole_type"].iloc[self.first_decks]
        is_presplit = hole_types.astype(str).str.contains("split", case=False).to_numpy(bool)
        self.group_leaders = _find_group_leaders(first_times, neighbours, distances, is_presplit)
        if self.has_tie_up:
            self.parents: Integers = names.get_indexer(details["parent"].iloc[self.first_decks])
            self._downhole_delays = details["downhole_delay"].fillna(0).to_numpy()[self.first_decks]
        else:
            is_leader = self.group_leaders == np.arange(len(names))
            nearest = _find_nearest_earlier(first_times, neighbours)
            self.parents = np.where(is_leader, nearest, self.group_leaders)
            self._downhole_delays = np.zeros(len(names))
        # A plan without a column of times cannot state one before a deck's downhole delay.
        self._min_times = details["downhole_delay"].to_numpy()
        if "firing_time" in holes.columns:
            self._min_times = np.zeros(len(table))
        self.intervals = self.compute_intervals(self.times)
        self.kinds = _classify_intervals(np.where(self.parents == START, 0, self.intervals))

    def compute_surface_times(self, times: Floats) -> Floats:
        """Return the time at which the signal reaches each hole's collar."""
        return times[self.first_decks] - self._downhole_delays

    def compute_intervals(self, times: Floats) -> Floats:
        """Return each hole's delay after its parent, or after the start if it has none."""
        surface = self.compute_surface_times(times)
        return surface - np.where(self.parents == START, surface.min(), surface[self.parents])

    def compute_span(self, kind: str) -> Span | None:
        """Return the shortest and the longest planned interval of a kind, if there is one."""
        intervals = self.intervals[self.kinds == kind].round(2)
        return (float(intervals.min()), float(intervals.max())) if len(intervals) else None

    def compute_median_interval(self, kind: str, times: Floats) -> float:
        """Return the lower median of the intervals of a kind, or NaN if there is none."""
        intervals = np.sort(self.compute_intervals(times)[self.kinds == kind])
        return float(intervals[(len(intervals) - 1) // 2].round(2)) if len(intervals) else np.nan

    def scale_intervals(self, hole_factor: float, row_factor: float) -> Floats:
        """Return the timing, to the nearest ms, with each kind of interval multiplied."""
        hole_part, row_part = self._time_parts
        return (self.times + (hole_factor - 1) * hole_part + (row_factor - 1) * row_part).round()

    def is_allowed(self, times: Floats, spans: Mapping[str, Span]) -> bool:
        """Return whether a timing keeps the order and the groups, and is within ``spans``."""
        first_times = times[self.first_decks]
        if (np.abs(first_times - first_times[self.group_leaders]) > TOLERANCE).any():
            return False
        planned, new = self.times[self.is_charged], times[self.is_charged]
        order = np.lexsort((new, planned.round(2)))
        is_distinct = np.diff(planned[order]) > TOLERANCE
        if not (np.diff(new[order])[is_distinct] > TOLERANCE).all():
            return False
        intervals = self.compute_intervals(times)
        for kind, (low, high) in spans.items():
            new = intervals[self.kinds == kind]
            if ((new < low - 0.01) | (new > high + 0.01)).any():
                return False
        if (times < np.minimum(self._min_times, self.times) - TOLERANCE).any():
            return False
        return bool((intervals >= np.minimum(self.intervals, 0) - 0.01).all())

    def generate_timings(self, spans: Mapping[str, Span], *, connectors: bool) -> Iterator[Floats]:
        """Yield allowed timings with other hole and row intervals.

        With ``connectors``, the intervals come from ``CONNECTOR_DELAYS``.
        """
        row_factors = self._list_scale_factors("row", spans, connectors)
        for hole_factor in self._list_scale_factors("hole", spans, connectors):
            factors = [*row_factors]
            # Where rows overlap in time, only scaling the whole blast keeps the order.
            if "row" in spans and not connectors:
                factors.append(hole_factor)
            for row_factor in dict.fromkeys(factors):
                times = self.scale_intervals(hole_factor, row_factor)
                if self.is_allowed(times, spans):
                    yield times

    @cached_property
    def _time_parts(self) -> tuple[Floats, Floats]:
        """The parts of each deck's time that consist of hole intervals and of row intervals."""
        is_row = self.kinds == "row"
        return (
            self._accumulate_links(np.where(is_row, 0, self.intervals)),
            self._accumulate_links(np.where(is_row, self.intervals, 0)),
        )

    def _accumulate_links(self, values: Floats) -> Floats:
        """Return the sum of the holes' ``values`` along the path from the start to each deck."""
        return propagate_tie_up(self.parents.tolist(), values.tolist())[0][self.hole_indices]

    def _list_scale_factors(self, kind: str, spans: Mapping[str, Span], connectors: bool) -> Floats:
        median = self.compute_median_interval(kind, self.times)
        if np.isnan(median):
            return np.ones(1)
        low, high = spans[kind]
        grid = np.linspace(np.ceil(low), np.floor(high), _MAX_CANDIDATES[kind]).round()
        intervals = np.append(CONNECTOR_DELAYS if connectors else grid, [median, low, high])
        return np.unique(intervals[(low <= intervals) & (intervals <= high)]) / median


def _find_neighbours(coordinates: Floats) -> tuple[Integers, Floats]:
    """Return the indices of each hole's nearest others, and their distances, the nearest first.

    A missing neighbour is the hole itself, at a distance of NaN.
    """
    shape = len(coordinates), _NEIGHBOUR_COUNT - 1
    neighbours, distances = np.indices(shape)[0], np.full(shape, np.nan)
    located = np.flatnonzero(np.isfinite(coordinates).all(axis=1))
    if (count := min(_NEIGHBOUR_COUNT, len(located)) - 1) > 0:
        points = coordinates[located]
        distances[located, :count], indices = KDTree(points).query(points, range(2, count + 2))
        neighbours[located, :count] = located[indices]
    return neighbours, distances


def _find_nearest_earlier(times: Floats, neighbours: Integers) -> Integers:
    """Return the index of each hole's nearest neighbour that fires before it, or ``START``."""
    is_earlier = times[neighbours] < times[:, None] - TOLERANCE
    nearest = neighbours[np.arange(len(times)), is_earlier.argmax(axis=1)]
    return np.where(is_earlier.any(axis=1), nearest, START)


def _find_group_leaders(
    times: Floats, neighbours: Integers, distances: Floats, is_presplit: Flags
) -> Integers:
    """Return the first hole of each hole's group: simultaneous ones that are adjacent or presplit.

    Holes of different rows whose times coincide by chance are not adjacent, and may be separated.
    """
    is_adjacent = distances <= _ADJACENT_RATIO * distances[:, :1]
    is_linked = is_adjacent | (is_presplit[:, None] & is_presplit[neighbours])
    is_linked &= np.abs(times[neighbours] - times[:, None]) <= TOLERANCE
    links = np.nonzero(is_linked)[0], neighbours[is_linked]
    graph = coo_array((np.ones(is_linked.sum()), links), shape=(len(times), len(times)))
    labels = connected_components(graph, directed=False)[1]
    return np.unique(labels, return_index=True)[1][labels]


def _classify_intervals(intervals: Floats) -> np.ndarray:
    """Return each interval's kind, by Otsu's threshold on the logarithms. Zero has no kind."""
    kinds = np.where(intervals > TOLERANCE, "hole", "")
    logs = np.sort(np.log(intervals[intervals > TOLERANCE]))
    if len(logs) > 1:
        lower_counts = np.arange(1, len(logs))
        upper_counts = len(logs) - lower_counts
        lower_sums = logs.cumsum()[:-1]
        differences = (logs.sum() - lower_sums) / upper_counts - lower_sums / lower_counts
        split = int((lower_counts * upper_counts * differences**2).argmax())
        if differences[split] > np.log(_MIN_KIND_RATIO):
            kinds[intervals > np.exp(logs[split : split + 2].mean())] = "row"
    return kinds


def collect_past_spans(past_plans: Iterable[Holes]) -> dict[str, Span]:
    """Return the range of each kind of interval over plans of one blast each."""
    spans: dict[str, Span] = {}
    for plan in past_plans:
        tree = FiringTree(plan)
        for kind in INTERVAL_KINDS:
            if span := tree.compute_span(kind):
                spans[kind] = _merge_spans(span, spans.get(kind, span))
    return spans


def resolve_allowed_spans(
    tree: FiringTree, requested: Mapping[str, SpanLike | None], past: Mapping[str, Span]
) -> tuple[dict[str, Span], list[Diagnostic]]:
    """Return the allowed range of each kind of interval that the plan has, and a note on them.

    A range is the ``requested`` one, or else the ``past`` one, or else one near the plan's own.
    """
    overrides = {
        kind: parse_span(span, kind) for kind, span in requested.items() if span is not None
    }
    spans, descriptions = {}, []
    for kind in INTERVAL_KINDS:
        if (planned := tree.compute_span(kind)) is None:
            continue
        if kind in overrides:
            span, source = overrides[kind], "as given"
            if _merge_spans(span, planned) != span:
                source += ", which the plan's own are not all within"
        elif kind in past:
            span, source = _merge_spans(planned, past[kind]), "as the site has used"
        else:
            low = np.ceil((1 - MAX_RELATIVE_CHANGE) * planned[0])
            high = np.floor((1 + MAX_RELATIVE_CHANGE) * planned[1])
            span, source = _merge_spans((low, high), planned), "near the plan's own"
        spans[kind] = float(span[0]), float(span[1])
        descriptions.append(f"{kind} intervals from {span[0]:g} to {span[1]:g} ms, {source}")
    if not spans:
        return spans, []
    note = Diagnostic(
        "allowed-intervals",
        t"Allowed: {'; '.join(descriptions)}. Change them with {OptionHint('hole_interval')} and "
        t"{OptionHint('row_interval')}.",
    )
    return spans, [note]


def _merge_spans(first: Span, second: Span) -> Span:
    return min(first[0], second[0]), max(first[1], second[1])


def parse_span(value: SpanLike, kind: str) -> Span:
    """Return the shortest and the longest interval that ``value`` gives, in ms.

    >>> parse_span("17-42ms", "hole"), parse_span((9, "0.1s"), "row"), parse_span(25, "hole")
    ((17.0, 42.0), (9.0, 100.0), (25.0, 25.0))
    """
    option = f"{kind}_interval"
    parts = value if isinstance(value, tuple | list) else re.split(r"[,–-]|to", str(value))
    try:
        ends = [read_amount(part, option, "ms") for part in parts]
    except BlastwiseError:
        ends = []
    if not (len(ends) in (1, 2) and 1 <= ends[0] <= ends[-1] <= MAX_INTERVAL):
        raise BlastwiseError(
            "invalid-interval",
            t"Cannot use {value!r}. Give the shortest and the longest interval, from 1 to "
            t"{MAX_INTERVAL:,.0f} ms, as in {OptionHint(option, '17,42')}.",
            field=option,
        )
    return ends[0], ends[-1]
