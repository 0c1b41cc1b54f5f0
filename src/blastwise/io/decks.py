"""Validates the decks of a drill plan, whatever its file format, and builds `Holes`.

A format's reader returns a `DeckTable`. The stages here resolve its positions, firing times, empty
decks and detonators. Each returns its values with the faults and notes that it found.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from operator import attrgetter
from pathlib import Path

import numpy as np
import pandas as pd

from blastwise.arrays import Flags, Floats
from blastwise.diagnostics import Diagnostic, Message, OptionHint, Text
from blastwise.errors import RecordsError
from blastwise.formatting import format_amount, format_name_list
from blastwise.identity import normalize_name
from blastwise.io.parsers.cells import extract_alphanumerics, get_cell_text, is_missing, quote_cell
from blastwise.quantities import QUANTITIES
from blastwise.records.delays import START, UNTIED, propagate_tie_up
from blastwise.records.drill_plan import (
    ELECTRONIC,
    GEOMETRY,
    NON_ELECTRIC,
    POSITION,
    HoleProblem,
    Holes,
)
from blastwise.records.table import Column, Problem
from blastwise.units import convert_units

CHARGE = "charge_per_hole"
_ALL_DECKS = -1
_DETONATOR_PATTERNS = {
    NON_ELECTRIC: r"^ne?$|non?el|noel|naoel|shock|tube|pyro|piro|exel|cord|^electric|^eletric",
    ELECTRONIC: r"^e$|^eds?$|ele[ck]?tron|digi|ikon|unitronic|ebs|davey|edev",
}
_START_LABEL = re.compile(r"0|-1|ip|poi|start.*|init.*|inici.*|lead.*|first|origin|none|root")
"""A parent's name that means the point of initiation."""
_MAX_DECK_OFFSET = 1.5
"""In the plan's unit of length. Rows further apart than this are seldom decks of one hole."""
_MAX_HOLE_OFFSET_M = 2000.0
_MIN_DURATION_MS = 20.0
_MAX_DURATION_MS = 60_000.0
_MAX_INTERVAL_MS = 3000.0


@dataclass(frozen=True)
class DeckTable:
    """The decks of one file as its format's reader returns them, before validation.

    Attributes
    ----------
    values
        One row for each deck, indexed from 0. The text columns, with "" for none, are blast, hole,
        hole_row, parent and detonator. The numeric ones, with NaN for none, are hole_x, hole_y,
        hole_z, charge_per_hole, and in ms firing_time, connector_delay and downhole_delay.
        Any of ``GEOMETRY`` may follow.
    columns
        The header and unit of each role that the file has.
    charge_unit, length_unit
        The units of ``values``, or None if they are not stated.
    raw, row_numbers
        Each deck's cells as written, and its row in the file.
    is_declared_empty, is_malformed
        Masks of the uncharged decks that the file calls empty, and of those in a damaged row.
    confirmed_roles, confirmed_units
        The roles whose column, and whose unit, are certain, such as those that the user named.
    are_delays_absolute
        Whether, in a file with no parents, each connector delay counts from the initiation.
    may_lack_downhole
        Whether the firing times could be surface times, without the downhole delays.
    """

    values: pd.DataFrame
    columns: dict[str, Column]
    charge_unit: str | None
    length_unit: str | None
    raw: pd.DataFrame
    row_numbers: np.ndarray
    is_declared_empty: Flags
    is_malformed: Flags
    source: str
    paths: tuple[Path, ...]
    notes: list[str]
    confirmed_roles: frozenset[str] = frozenset()
    confirmed_units: frozenset[str] = frozenset()
    are_delays_absolute: bool = False
    may_lack_downhole: bool = False

    def __getitem__(self, role: str) -> np.ndarray:
        return self.values[role].to_numpy()

    @property
    def is_charged(self) -> Flags:
        """A mask of the decks that hold explosive."""
        return self[CHARGE] > 0

    def get_header(self, role: str) -> str | None:
        """Return the header of the one column of ``raw`` that has ``role``, if there is one."""
        header = self.columns[role].header if role in self.columns else None
        return header if header in self.raw else None

    def get_cell(self, deck: int, role: str) -> str:
        """Return a cell as it was written, or "" if the file has no such column."""
        header = self.get_header(role)
        return get_cell_text(self.raw[header].iloc[deck]) if header else ""


@dataclass(frozen=True)
class _Fault:
    """A problem of one deck, whose ``reason`` follows the hole's name, or of ``_ALL_DECKS``."""

    deck: int
    role: str
    code: str
    reason: Text
    stops: bool = True
    is_unloaded: bool = False


@dataclass(frozen=True)
class _Timing:
    """Each deck's firing time in ms, and its hole's parent in the tie-up.

    ``role`` is the column that the times come from. ``causes`` has, by deck, why one has no time.
    """

    role: str
    times: Floats
    parents: np.ndarray | str = ""
    causes: dict[int, str] = field(default_factory=dict)
    faults: list[_Fault] = field(default_factory=list)
    notes: list[Diagnostic] = field(default_factory=list)


def build_holes(decks: DeckTable, default_detonator: str | None) -> Holes:
    """Return the validated plan. ``default_detonator`` is for decks that state no known kind."""
    timing = _resolve_timing(decks)
    is_empty = decks.is_declared_empty
    charges, charge_faults = _resolve_uncharged_decks(
        decks, np.where(is_empty, np.nan, timing.times)
    )
    detonators, detonator_notes = _classify_detonators(decks, default_detonator)
    faults = [
        *_find_excessive_charges(decks),
        *_find_position_faults(decks),
        *timing.faults,
        *charge_faults,
        *_find_duplicate_decks(decks),
    ]
    # Without its time, an empty deck reads back as empty from any table that is written.
    # A hole that feeds others in the tie-up keeps its time, which retiming needs.
    details = decks.values.filter(
        ["hole_row", "parent", "connector_delay", "downhole_delay", *GEOMETRY]
    )
    details = details.assign(parent=timing.parents)
    is_parent = decks.values["hole"].isin(details["parent"])
    table = decks.values[["blast", "hole", *POSITION]].assign(
        charge_per_hole=charges,
        firing_time=np.where(is_empty & ~is_parent, np.nan, timing.times),
        detonator=detonators,
    )
    units = dict.fromkeys(POSITION, decks.length_unit)
    return Holes(
        table=table,
        units=units | {CHARGE: decks.charge_unit, "firing_time": "ms"},
        details=details,
        raw=decks.raw,
        columns=decks.columns,
        problems=[_build_problem(decks, fault) for fault in sorted(faults, key=attrgetter("deck"))],
        notes=[*decks.notes, *timing.notes, *_describe_empty_decks(decks), *detonator_notes],
        source=decks.source,
        paths=decks.paths,
    )


def _build_problem(decks: DeckTable, fault: _Fault) -> HoleProblem:
    header = decks.get_header(fault.role)
    if fault.deck == _ALL_DECKS:
        row_problem = Problem(int(decks.row_numbers[0]), header, Message(fault.reason))
        return HoleProblem(row_problem, None, None, code=fault.code)
    blast, hole = (decks.values.at[fault.deck, role] for role in ("blast", "hole"))
    subject = f"hole {hole}" if "hole" in decks.columns else "the hole"
    reason = Message(t"{subject} {fault.reason}")
    row_problem = Problem(int(decks.row_numbers[fault.deck]), header, reason)
    return HoleProblem(row_problem, blast, hole, fault.stops, fault.is_unloaded, fault.code)


def _list_indices(mask: Flags | pd.Series) -> list[int]:
    return np.flatnonzero(mask).tolist()


# Charges


def _find_excessive_charges(decks: DeckTable) -> Iterator[_Fault]:
    charges, unit = decks[CHARGE], decks.charge_unit
    is_excessive = convert_units(charges, unit or "kg", "kg") > QUANTITIES[CHARGE].plausible[1]
    for deck in _list_indices(is_excessive):
        reason = f"has {format_amount(charges[deck], unit)}, which is more than a hole holds"
        yield _Fault(deck, CHARGE, "excessive-charge", reason, stops=False)


def _find_duplicate_decks(decks: DeckTable) -> Iterator[_Fault]:
    if "hole" in decks.columns or "hole_x" in decks.columns:
        for deck in _list_indices(decks.raw.astype(str).duplicated() & decks.is_charged):
            reason = "is given again, and counts twice"
            yield _Fault(deck, "hole", "duplicate-deck", reason, stops=False)


def _describe_empty_decks(decks: DeckTable) -> list[Diagnostic]:
    if not decks.is_declared_empty.any():
        return []
    names = format_name_list(list(dict.fromkeys(decks["hole"][decks.is_declared_empty])))
    return [Diagnostic("declared-empty", f"Holes with a deck that is declared empty: {names}.")]


def _resolve_uncharged_decks(decks: DeckTable, times: Floats) -> tuple[Floats, list[_Fault]]:
    """Return the charges, with 0 for each missing one that stops no forecast, and the faults."""
    charges = np.where(decks.is_declared_empty, 0, decks[CHARGE])
    if decks.is_charged.all():
        return charges, []
    if CHARGE not in decks.columns:
        reason = (
            t"no column of charges was found. Add {OptionHint('columns', 'HEADER', CHARGE)} or, if "
            t"the holes are all alike, {OptionHint('constant', 'VALUE', CHARGE)}"
        )
        return charges, [_Fault(_ALL_DECKS, CHARGE, "no-charges", reason)]
    holes = list(zip(decks["blast"], decks["hole"], strict=True))
    charged_times = defaultdict(set)
    for deck in _list_indices(decks.is_charged):
        charged_times[holes[deck]].add(times[deck])
    faults = []
    for deck in _list_indices(~decks.is_charged):
        fault = _find_unusable_charge(decks, deck) if np.isnan(charges[deck]) else None
        fault = fault or _find_missing_charge(
            deck, charges[deck], times[deck], charged_times[holes[deck]]
        )
        if fault:
            faults.append(fault)
        if not (fault and fault.stops):
            charges[deck] = 0
    return charges, faults


def _find_unusable_charge(decks: DeckTable, deck: int) -> _Fault | None:
    """Return the fault of a deck whose charge is unknown for another cause than an empty cell."""
    if not is_missing(cell := decks.get_cell(deck, CHARGE)):
        reason = f"has {quote_cell(cell)}, which is not a usable charge"
        return _Fault(deck, CHARGE, "invalid-charge", reason)
    if decks.get_header(CHARGE) is None or decks.is_malformed[deck]:
        return _Fault(deck, CHARGE, "invalid-charge", "has no usable charge")
    return None


def _find_missing_charge(
    deck: int, charge: float, time: float, charged_times: set[float]
) -> _Fault | None:
    """Return any fault of a deck whose ``charge`` is 0 or NaN. ``charged_times`` are its hole's.

    A timed deck is unloaded, unless it is inert: a deck of a charged hole, whose time is 0 or that
    of a charged deck. A missing charge in a timed hole with no charged deck stops every forecast.
    """
    if charged_times and (time in charged_times or not time > 0):
        return None
    if np.isnan(time):
        reason = "has no charge and no time, and is taken as empty"
        fault = _Fault(deck, CHARGE, "assumed-empty", reason, stops=False)
        return fault if np.isnan(charge) else None
    reason = (
        f"has no charge but fires at {format_amount(time, 'ms', exact=True)}. Give its charge, or "
        "write 'empty' as the charge if it holds none"
    )
    if np.isnan(charge) and not charged_times:
        return _Fault(deck, CHARGE, "missing-charge", reason)
    return _Fault(deck, CHARGE, "unloaded-deck", reason, stops=False, is_unloaded=True)


# Positions


def _find_position_faults(decks: DeckTable) -> Iterator[_Fault]:
    if not decks.columns.keys() >= {"hole_x", "hole_y"}:
        return
    points, unit = decks.values[["hole_x", "hole_y"]], decks.length_unit
    centres = points.groupby(decks["blast"]).transform("median")
    offsets = np.hypot(*(points - centres).to_numpy().T)
    for deck in _list_indices(decks.is_charged & np.isnan(offsets)):
        reason = "has no usable coordinates"
        yield _Fault(deck, "hole_x", "hole-without-coordinates", reason, stops=False)
    if 0 < np.fmax.reduce(offsets) < 0.02 and points.abs().max(axis=None) <= 180:
        reason = "the coordinates look like degrees. Name them latitude and longitude"
        yield _Fault(_ALL_DECKS, "hole_x", "coordinates-in-degrees", reason)
    max_offset = convert_units(_MAX_HOLE_OFFSET_M, "m", unit or "m")
    for deck in _list_indices(decks.is_charged & (offsets > max_offset)):
        reason = f"lies {format_amount(offsets[deck], unit)} from the others. Check its coordinates"
        yield _Fault(deck, "hole_x", "outlying-hole", reason)
    collars = points.groupby([decks["blast"], decks["hole"]]).transform("first")
    for deck in _list_indices(np.hypot(*(points - collars).to_numpy().T) > _MAX_DECK_OFFSET):
        reason = "is also given at another place. The rows are taken as its decks"
        yield _Fault(deck, "hole", "inconsistent-hole-position", reason, stops=False)


# Firing times


def _resolve_timing(decks: DeckTable) -> _Timing:
    """Return the stated firing times or the tie-up's, with a fault for each untimed charge."""
    if decks.columns.keys() >= {"parent", "connector_delay"}:
        timing = _choose_tie_up_or_stated_times(decks)
    elif "firing_time" in decks.columns:
        faults = list(_find_downhole_ambiguity(decks))
        timing = _Timing("firing_time", decks["firing_time"], faults=faults)
    elif decks.are_delays_absolute:
        timing = _add_surface_and_downhole_times(decks)
    else:
        reason = (
            t"no column of firing times was found, and no tie-up. Add "
            t"{OptionHint('columns', 'HEADER', 'firing_time')}, or "
            t"{OptionHint('columns', 'HEADER', 'parent')} and "
            t"{OptionHint('columns', 'HEADER', 'connector_delay')}"
        )
        fault = _Fault(_ALL_DECKS, "firing_time", "no-firing-times", reason)
        return _Timing("firing_time", decks["firing_time"], faults=[fault])
    faults = [
        *timing.faults,
        *_find_untimed_decks(decks, timing),
        *_find_implausible_duration(decks, timing),
    ]
    return replace(timing, faults=faults)


def _choose_tie_up_or_stated_times(decks: DeckTable) -> _Timing:
    tie_up, stated = _compute_tie_up_timing(decks), decks["firing_time"]
    if not (stated > 0).any():
        note = Diagnostic("times-from-tie-up", "The firing times follow from the tie-up.")
        return replace(tie_up, notes=[note])
    notes = []
    if pd.Series(stated - tie_up.times).groupby(decks["blast"]).std().max() > 1:
        text = "The tie-up gives other times than the plan states. The stated times are used."
        notes.append(Diagnostic("tie-up-mismatch", text))
    return replace(tie_up, role="firing_time", times=stated, causes={}, notes=notes)


def _add_surface_and_downhole_times(decks: DeckTable) -> _Timing:
    times, downhole = decks["connector_delay"], decks["downhole_delay"]
    if "downhole_delay" in decks.columns:
        times = times + downhole
    causes = dict.fromkeys(_list_indices(np.isnan(downhole)), "a delay is missing")
    return _Timing("connector_delay", times, causes=causes)


def _find_downhole_ambiguity(decks: DeckTable) -> Iterator[_Fault]:
    # Equal downhole delays shift every time alike, so only differing ones matter.
    if decks.may_lack_downhole and len(np.unique(decks["downhole_delay"][decks.is_charged])) > 1:
        header = decks.columns["firing_time"].header
        reason = (
            t"the times may or may not include the downhole delays. If they do, add "
            t"{OptionHint('columns', header, 'firing_time')}; if not, add "
            t"{OptionHint('columns', header, 'connector_delay')}"
        )
        yield _Fault(_ALL_DECKS, "firing_time", "ambiguous-downhole-delays", reason)


def _find_untimed_decks(decks: DeckTable, timing: _Timing) -> Iterator[_Fault]:
    for deck in _list_indices(decks.is_charged & np.isnan(timing.times)):
        cell = decks.get_cell(deck, timing.role)
        default = f"it has {quote_cell(cell)}" if cell else "its cell is empty"
        reason = f"is charged and has no firing time: {timing.causes.get(deck, default)}"
        yield _Fault(deck, timing.role, "missing-firing-time", reason)


def _find_implausible_duration(decks: DeckTable, timing: _Timing) -> Iterator[_Fault]:
    """Yield a fault if the times suggest another unit than the one in which they were read."""
    role = timing.role
    is_timed = decks.is_charged & np.isfinite(timing.times)
    groups = pd.Series(timing.times[is_timed]).groupby(decks["blast"][is_timed])
    times_by_blast = [np.unique(times.round(3)) for _, times in groups]
    intervals = np.concatenate([[], *map(np.diff, times_by_blast)])
    if role in decks.confirmed_units or not len(intervals):
        return
    duration, interval = max(map(np.ptp, times_by_blast)), float(np.median(intervals))
    states_ms = re.search(r"(?<![a-z])ms|milli", decks.columns[role].header, re.IGNORECASE)
    advice = t"Add {OptionHint('unit', 's', role)} or {OptionHint('unit', 'ms', role)}"
    if duration < _MIN_DURATION_MS and (interval < 0.5 or (interval <= 1 and not states_ms)):
        cause = f"the times may be in seconds, since the whole blast lasts only {duration:g}"
        yield _Fault(_ALL_DECKS, role, "blast-too-short", t"{cause}. {advice}")
    elif duration > _MAX_DURATION_MS or interval > _MAX_INTERVAL_MS:
        cause = f"the blast would last {duration / 1000:,.0f} s. Check the times and their unit"
        yield _Fault(_ALL_DECKS, role, "blast-too-long", t"{cause}. {advice}")


def _compute_tie_up_timing(decks: DeckTable) -> _Timing:
    """Return each deck's time as the connector delays up to its hole, plus its downhole delay."""
    keys = list(zip(decks["blast"], map(normalize_name, decks["hole"]), strict=True))
    # A hole is represented by the index of its first deck.
    hole_indices = {key: deck for deck, key in reversed(list(enumerate(keys)))}
    first_decks = np.array([hole_indices[key] for key in keys])
    parents, causes = _link_parents(decks, hole_indices, first_decks)
    isolated = _find_isolated_holes(decks, parents, list(hole_indices.values()))
    delays = decks["connector_delay"].copy()
    for hole in hole_indices.values():
        if hole in isolated:
            parents[hole], causes[hole] = UNTIED, "it is not tied in"
        elif parents[hole] == START and is_missing(decks.get_cell(hole, "connector_delay")):
            delays[hole] = 0

    surface_times, loops = propagate_tie_up(parents, delays.tolist())
    for deck in _list_indices(np.isnan(surface_times) & np.isfinite(delays)):
        causes.setdefault(deck, "the tie-up does not reach it from the start")
    times = surface_times[first_decks]
    if "downhole_delay" in decks.columns:
        lacks_downhole = np.isfinite(times) & np.isnan(decks["downhole_delay"])
        causes |= dict.fromkeys(_list_indices(lacks_downhole), "it has no downhole delay")
        times = times + decks["downhole_delay"]
    inherited = {deck: causes[hole] for deck, hole in enumerate(first_decks) if hole in causes}
    return _Timing(
        role="connector_delay",
        times=times,
        parents=np.append(decks["hole"], "")[np.maximum(parents, -1)][first_decks],
        causes=inherited | causes,
        faults=[*_describe_loops(decks, loops), *_find_cumulative_delays(decks, parents, delays)],
    )


def _link_parents(
    decks: DeckTable, hole_indices: dict[tuple[str, str], int], first_decks: np.ndarray
) -> tuple[list[int], dict[int, str]]:
    """Return each deck's parent as an index, ``START`` or ``UNTIED``; and why any is untied."""
    parents, causes = [], {}
    for deck, (blast, label) in enumerate(zip(decks["blast"], decks["parent"], strict=True)):
        # Some tools write the blast's name before the hole's.
        name = normalize_name(label.rpartition(":::")[2])
        parent = hole_indices.get((blast, name), START if _START_LABEL.fullmatch(name) else UNTIED)
        if not name or parent == first_decks[deck]:
            parent = START
        elif parent == UNTIED:
            causes[deck] = f"its parent, {quote_cell(label)}, is not in the plan"
        parents.append(parent)
    return parents, causes


def _find_isolated_holes(decks: DeckTable, parents: list[int], holes: list[int]) -> set[int]:
    """Return the holes with no parent, child or delay, in a blast whose other holes are tied."""
    blasts, labels, delays = decks["blast"], decks["parent"], decks["connector_delay"]
    feeding_holes = {parents[hole] for hole in holes if parents[hole] >= 0}
    tied_blasts = {blasts[hole] for hole in feeding_holes}
    return {
        hole
        for hole in holes
        if parents[hole] == START and hole not in feeding_holes and blasts[hole] in tied_blasts
        if not (delays[hole] > 0 or _START_LABEL.fullmatch(normalize_name(labels[hole])))
    }


def _describe_loops(decks: DeckTable, loops: list[list[int]]) -> Iterator[_Fault]:
    for loop in loops:
        names = format_name_list(list(decks["hole"][loop]), 12)
        yield _Fault(loop[0], "parent", "tie-up-loop", f"is in a loop of the tie-up: {names}")


def _find_cumulative_delays(
    decks: DeckTable, parents: list[int], delays: Floats
) -> Iterator[_Fault]:
    """Yield a fault if the connector delays look like firing times, which must not be summed."""
    role = "connector_delay"
    links = [(deck, parent) for deck, parent in enumerate(parents) if parent >= 0]
    is_increasing = len(links) > 3 and all(delays[deck] > delays[parent] for deck, parent in links)
    has_chain = any(parents[parent] >= 0 for _, parent in links)
    if is_increasing and has_chain and role not in decks.confirmed_roles:
        header = decks.columns[role].header
        reason = (
            t"the delays grow from hole to hole, as firing times do. Add "
            t"{OptionHint('columns', header, 'firing_time')} or "
            t"{OptionHint('columns', header, role)}"
        )
        yield _Fault(_ALL_DECKS, role, "cumulative-connector-delays", reason)


# Detonators


def classify_detonator(text: str) -> str:
    """Return "electronic", "non-electric" for a pyrotechnic delay, or "" if the kind is unknown.

    >>> [classify_detonator(text) for text in ("E", "Non-electronic", "Nonel 500", "15 m")]
    ['electronic', 'non-electric', 'non-electric', '']
    """
    name = extract_alphanumerics(str(text))
    matches = (kind for kind, pattern in _DETONATOR_PATTERNS.items() if re.search(pattern, name))
    return next(matches, "")


def _classify_detonators(
    decks: DeckTable, default_detonator: str | None
) -> tuple[np.ndarray, list[Diagnostic]]:
    default = "" if default_detonator is None else classify_detonator(default_detonator)
    if default_detonator is not None and not default:
        raise RecordsError(
            "invalid-option",
            f"A detonator is {ELECTRONIC} or {NON_ELECTRIC}, not {default_detonator!r}.",
            field="constant",
        )
    codes, labels = pd.factorize(decks["detonator"])
    kinds = {label: classify_detonator(label) or default for label in labels}
    notes = []
    if unknown := [quote_cell(label) for label, kind in kinds.items() if label and not kind]:
        text = (
            t"The kind of detonator is not known for {format_name_list(unknown, 3)}. If it is "
            t"electronic, add {OptionHint('constant', ELECTRONIC, 'detonator')}."
        )
        notes.append(Diagnostic("unknown-detonator", text))
    return np.array(list(kinds.values()), object)[codes], notes
