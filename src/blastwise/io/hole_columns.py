"""Maps the headers of a drill plan's table to roles, and unpivots decks that are side by side.

In a plan a bare "X", "Time" or "Charge" is the hole's, as it is in no other table. Design tools
also export several candidates for each role, so the patterns of a role are ranked.
"""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from blastwise.diagnostics import Diagnostic, OptionHint, join_messages
from blastwise.errors import RecordsError
from blastwise.io.headers import (
    is_monetary,
    is_unit_compatible,
    match_headers,
    parse_header,
    split_unit,
    strip_unit,
)
from blastwise.io.keywords import SYNONYMS
from blastwise.io.parsers.cells import get_cell_text, is_missing, sample_cells
from blastwise.io.parsers.numbers import is_number
from blastwise.io.roles import is_numeric
from blastwise.io.stages import RawColumn, RawTable
from blastwise.io.table_options import TableOptions
from blastwise.units import find_unit

_ID = "(id|number|n|name|label|code)"
_LOADED = (
    "(measured|loaded|asloaded|charged|ascharged|input|inputt?ed|real|final|carregada|cargada)"
)
_PLANNED = "(planned|plan|design|designed|nominal|target|theoretical|teorica|prevista|diseno)"
_MASS = "(charge|explosives?|weight|mass|load)+"
_PER_HOLE = "(per|hole|deck|total|net)*"
_PART = (
    r"(deck\d+|bottom|base|toe|column|top|fondo|fundo|columna|coluna|anfo|emulsion|booster|primer)"
)
_FIRING = "(firing|fire|initiation|detonating|detonation|detonacao|blast|absolute|cumulative|total)"
_UNIT_MARKER = "_"
"""Ends the spelling of a header that has a unit: "Deck (kg)" is a charge, and "Deck" is not."""
_SURFACE_TIME = "surface(firing|arrival)?time"
_TIME = "(time|timing|delay|tiempo|tempo)+"


def _build_unordered_pattern(main: str, required: str = "", optional: str = "") -> str:
    """Return a pattern for ``main`` with ``required`` and ``optional`` words on either side."""
    around = "|".join(filter(None, (required, optional.removesuffix("*"))))
    lookahead = f"(?=.*{required})" if required else ""
    return f"{lookahead}({around})*{main}({around})*"


def _build_axis_patterns(axis: str) -> tuple[str, ...]:
    optional = "(hole|collar|start|top|boca|location|position|pos|point|coordinate|grid|mga|local)"
    return (
        _build_unordered_pattern(axis, "(measured|drilled|asdrilled|surveyed)", optional),
        _build_unordered_pattern(axis, optional=optional),
        _build_unordered_pattern(axis, _PLANNED, optional),
        _build_unordered_pattern(axis, "(toe|end|bottom)", optional),
    )


_HEADER_PATTERNS: dict[str, tuple[str, ...]] = {
    "blast": (f"{_ID}?blast{_ID}?", f"(pattern|entity|round|malla|plano){_ID}?"),
    "parent": (
        f"(from|parent|previous|prev|upstream|tiedto|tiedfrom|tiefrom|connectedto|connectedfrom|"
        f"firedby|firedfrom|initiatedby|source)(hole)?{_ID}?",
    ),
    "hole": (
        *(f"{_ID}?(drill)?hole{name}" for name in ("id", "(number|n)?", "(name|label|code)")),
        "id|number|n|pointid|bh(id)?",
        "name|label",
    ),
    "hole_row": (f"(hole)?row{_ID}?",),
    # Seismic surveys call a source's position sx, sy and selev.
    "hole_x": _build_axis_patterns("(s?x|easting|east|m?e)+"),
    "hole_y": _build_axis_patterns("(s?y|northing|north|m?n)+"),
    "hole_z": _build_axis_patterns("(s?z|elevation|s?elev|rl)+"),
    # The reader puts a monitor's degrees on the grid, and a hole's go the same way.
    "monitor_latitude": _build_axis_patterns("latitude(dd|deg|degrees|wgs84)?"),
    "monitor_longitude": _build_axis_patterns("(longitude|long|longitud)(dd|deg|degrees|wgs84)?"),
    "charge_per_hole": (
        _build_unordered_pattern(_MASS, _LOADED, _PER_HOLE),
        _build_unordered_pattern(_MASS, "(hole|deck)", "per"),
        _build_unordered_pattern(_MASS, optional=_PER_HOLE),
        _build_unordered_pattern(_MASS, _PLANNED, _PER_HOLE),
        f"q|w|cph|({_LOADED}|{_PLANNED}|{_PER_HOLE}){_UNIT_MARKER}",
    ),
    "downhole_delay": (
        _build_unordered_pattern(
            _TIME, "(inhole|downhole|downthehole|dth|downline)", "(detonator|det)"
        ),
    ),
    "connector_delay": (
        _build_unordered_pattern(
            "(timing)?delay", "(connector|surface|tie|tieup|relay|trunkline|link)"
        ),
        f"(surface)?connector|{_SURFACE_TIME}",
    ),
    "firing_time": (
        _build_unordered_pattern(_TIME, _FIRING, f"(hole|deck|{_PLANNED})"),
        _build_unordered_pattern(
            "(time|tiempo|tempo)", optional=f"(hole|deck|det|detonator|{_PLANNED})"
        ),
        _build_unordered_pattern(
            _TIME, optional=f"(hole|deck|det|detonator|programmed|{_PLANNED})"
        ),
        f"t|{_UNIT_MARKER}",
    ),
    "detonator": (
        "(detonator|detonador|det|initiation|initiator|espoleta)(type|kind|system|tipo)?",
        "detonators",
    ),
}
"""Each role's patterns by rank, the best first. They match a header's concatenated words."""
HOLE_ROLES = tuple(_HEADER_PATTERNS)
_TOE_RANK = 3
_GEOMETRY_PATTERNS = {
    **{f"toe_{axis}": _HEADER_PATTERNS[f"hole_{axis}"][_TOE_RANK] for axis in "xyz"},
    "hole_type": "holetype",
    "hole_diameter": "(hole|bit)?diameter",
    "charge_top": "depthtocharge",
    "charge_length": "chargelength",
}
_DEGREES = ("monitor_latitude", "monitor_longitude")
_LOADED_RANK, _PLANNED_RANK = 0, 3
"""The ranks of a loaded charge and of a planned one."""
_GENERIC_DELAY_RANK = 2
"""The rank of a bare "Delay" as a firing time."""
_DECK_LABEL = re.compile(
    r"(?<![\d.])[1-9](?![\d.])|(?<![a-z])(?:top|upper|middle|mid|lower|bottom)(?![a-z])",
    re.IGNORECASE,
)
_UNIT_IN_NAME = re.compile(r"(in)?(milliseconds|ms|seconds|kg|lbs?)$")


type _Ranks = dict[str, int]
"""The rank of each header that could have one role."""


@dataclass(frozen=True)
class HoleColumns:
    """The columns of a drill plan.

    Attributes
    ----------
    headers
        The header of each role.
    planned_charge
        The column that gives the charge of a hole that is not loaded yet.
    partial_charges
        The columns whose sum is the charge, if no column has the total.
    geometry
        The header of each optional column of ``Holes.details``.
    confirmed_roles, are_delays_absolute, may_lack_downhole
        As in ``DeckTable``.
    """

    headers: dict[str, str]
    planned_charge: str | None
    partial_charges: list[str]
    geometry: dict[str, str]
    confirmed_roles: frozenset[str]
    are_delays_absolute: bool
    may_lack_downhole: bool
    notes: list[Diagnostic]


def _list_spellings(header: str) -> set[str]:
    """Return a header's words concatenated, with and without its unit and synonyms."""
    header = unicodedata.normalize("NFKC", header[:200])
    if is_monetary(header):
        return set()
    header = re.sub(r"(?:^| )@[A-Z]+$", "", header).replace("#", " number ").replace("/", " per ")
    spellings = set()
    header = re.sub(r"(?i)^(kgs?|lbs?)[\s_]+(?=\w)", "charge ", header)
    for name in (split_unit(header)[0], strip_unit(header)):
        name = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name.replace("°", "o"))
        tokens = re.findall(r"[a-z]+|\d+", unicodedata.normalize("NFKD", _normalize_text(name)))
        tokens = [word for word in tokens if word not in ("of", "de", "da", "do", "del")]
        for variant in (tokens, [SYNONYMS.get(word, word) for word in tokens]):
            spellings |= {"".join(variant), _UNIT_IN_NAME.sub("", "".join(variant))}
    # The patterns backtrack, and no real header is longer.
    return {spelling for spelling in spellings if len(spelling) <= 48}


def find_embedded_units(headers: Mapping[str, str]) -> dict[str, str]:
    """Return, by role, the units within a header's name, as in "Kg explosive" or "MASSLBS"."""
    units = {}
    for role, header in headers.items():
        match = re.search(r"^(kg|lb)|(kg|lb|milliseconds|seconds)s?$", _normalize_text(header))
        unit = find_unit(match[1] or match[2]) if match else None
        if (
            unit
            and is_numeric(role)
            and is_unit_compatible(role, unit)
            and not parse_header(header).unit
        ):
            units[role] = unit
    return units


def _normalize_text(text: str) -> str:
    return re.sub(r"[\u0300-\u036f]", "", unicodedata.normalize("NFKD", text)).casefold()


def _rank_header(role: str, header: str) -> int | None:
    """Return the index of the first pattern of ``role`` that matches ``header``, if any does."""
    unit = parse_header(header).unit or split_unit(header)[1]
    spellings = _list_spellings(header)
    # "Hole S" and "Start E" end in no unit, but "Time (m)" is no firing time.
    if is_numeric(role) and not is_unit_compatible(role, unit):
        return None
    if unit and not re.search(r"[^\W\d_a-z]", _normalize_text(strip_unit(header))):
        spellings |= {spelling + _UNIT_MARKER for spelling in spellings}
    if unit and not is_numeric(role):
        return None
    for rank, pattern in enumerate(_HEADER_PATTERNS[role]):
        if any(re.fullmatch(pattern, spelling) for spelling in spellings):
            return rank
    return None


def _has_data(role: str, cells: pd.Series) -> bool:
    """Return whether a column is in use. Design tools fill unused ones with blanks, 0 or -1."""
    texts = [get_cell_text(cell) for cell in sample_cells(pd.unique(cells.to_numpy()), 50)]
    if is_numeric(role) and role not in _DEGREES:
        return any(
            is_number(text) and re.search("[1-9]", text.removeprefix("-1")) for text in texts
        )
    return not all(map(is_missing, texts))


def choose_columns(raw: pd.DataFrame, overrides: Mapping[str, str]) -> HoleColumns:
    """Return the columns of a table. ``overrides`` has the user's own choices, with "" for none."""
    available = [str(header) for header in raw.columns]
    for name in filter(None, overrides.values()):
        available = [header for header in available if header not in match_headers(name, available)]
    ranks = _rank_headers(available, [role for role in HOLE_ROLES if role not in overrides])
    headers, notes = _assign_roles(raw, available, ranks, overrides)
    unused = [header for header in available if header not in headers.values()]

    surface, downhole = headers.get("connector_delay", ""), headers.get("downhole_delay", "")
    if downhole and not surface and not {"firing_time", "parent"} & headers.keys():
        # An electronic detonator's own delay is its firing time.
        headers["firing_time"] = headers.pop("downhole_delay")
    time_rank = ranks.get("firing_time", {}).get(headers.get("firing_time", ""))
    # If the user named the charge's column, no other is a part of the charge.
    candidates = [] if "charge_per_hole" in overrides else unused
    total = headers.get("charge_per_hole")
    partial_charges, charge_notes = _choose_partial_charges(raw, candidates, total)
    return HoleColumns(
        headers=headers,
        planned_charge=_choose_planned_charge(raw, ranks.get("charge_per_hole", {}), headers),
        partial_charges=partial_charges,
        geometry=_find_geometry_columns(unused),
        confirmed_roles=frozenset(overrides),
        are_delays_absolute=_is_surface_time(surface) or bool(overrides.get("connector_delay")),
        # Only the best-ranked header, such as "Firing time", is sure to include the downhole delay.
        may_lack_downhole=bool(downhole and time_rank),
        notes=notes + charge_notes,
    )


def _find_geometry_columns(headers: list[str]) -> dict[str, str]:
    return {
        role: header
        for header in reversed(headers)
        for spelling in _list_spellings(header)
        for role, pattern in _GEOMETRY_PATTERNS.items()
        if re.fullmatch(pattern, spelling)
    }


def _is_surface_time(header: str) -> bool:
    return any(re.fullmatch(_SURFACE_TIME, spelling) for spelling in _list_spellings(header))


def _rank_headers(headers: list[str], roles: list[str]) -> dict[str, _Ranks]:
    ranks = {
        role: {
            header: rank for header in headers if (rank := _rank_header(role, header)) is not None
        }
        for role in roles
    }
    # "N" is the northing beside "E", and the hole's number beside another northing.
    if any("e" in _list_spellings(header) for header in ranks.get("hole_x", ())):
        ranks.get("hole", {}).pop("N", None)
    elif len(ranks.get("hole_y", ())) > 1:
        ranks["hole_y"].pop("N", None)
    # A collar's elevation may be 0 in every row, and the toe's must not replace it.
    if min((elevations := ranks.get("hole_z", {})).values(), default=_TOE_RANK) < _TOE_RANK:
        ranks["hole_z"] = {name: rank for name, rank in elevations.items() if rank < _TOE_RANK}
    return ranks


def _assign_roles(
    raw: pd.DataFrame, available: list[str], ranks: dict[str, _Ranks], overrides: Mapping[str, str]
) -> tuple[dict[str, str], list[Diagnostic]]:
    """Give each role in turn its best column among those that are left."""
    headers, notes = dict(overrides), []
    has_latitude = ranks.get("monitor_latitude") or overrides.get("monitor_latitude")
    for role, candidates in ranks.items():
        if role in _DEGREES and (headers.get("hole_x") or not has_latitude):
            continue
        if role == "connector_delay" and headers.get("parent") and not candidates:
            # In a tie-up, a bare "Delay" is the connector's.
            candidates = dict.fromkeys(filter(_is_generic_delay, available), 0)
        unused = {name: rank for name, rank in candidates.items() if name not in headers.values()}
        if not (ordered := _order_candidates(raw, role, unused)):
            continue
        headers[role], *others = ordered
        if others and role in ("charge_per_hole", "firing_time"):
            text = f"{headers[role]!r} is read as {role}, not {' or '.join(map(repr, others))}."
            notes.append(Diagnostic("preferred-column", text))
    return headers, notes


def _is_generic_delay(header: str) -> bool:
    return _rank_header("firing_time", header) == _GENERIC_DELAY_RANK


def _order_candidates(raw: pd.DataFrame, role: str, ranks: _Ranks) -> list[str]:
    """Return the columns that have data, the best first. Raises if two different ones tie."""
    filled = [header for header in ranks if _has_data(role, raw[header])]
    if not filled and is_numeric(role):
        # A presplit's times may all be zero.
        numeric = [header for header in ranks if any(map(is_number, raw[header]))]
        return sorted(numeric, key=ranks.__getitem__)[:1]
    filled.sort(key=ranks.__getitem__)
    best = [header for header in filled if ranks[header] == ranks[filled[0]]]
    if is_numeric(role) and any(not raw[best[0]].equals(raw[other]) for other in best[1:]):
        hints = join_messages(" or ", (OptionHint("columns", header, role) for header in best))
        raise RecordsError(
            "ambiguous-column",
            t"{' and '.join(map(repr, best))} could each be {role}. Add {hints}. If they are a "
            t"hole's decks, give each deck a row of its own.",
            field=role,
        )
    return filled


def _choose_planned_charge(raw: pd.DataFrame, ranks: _Ranks, headers: dict[str, str]) -> str | None:
    """Return the column to fall back on where the chosen column of loaded charges is empty."""
    if ranks.get(headers.get("charge_per_hole", "")) != _LOADED_RANK:
        return None
    for header, rank in ranks.items():
        is_candidate = _LOADED_RANK < rank <= _PLANNED_RANK and header not in headers.values()
        if is_candidate and _has_data("charge_per_hole", raw[header]):
            return header
    return None


def _choose_partial_charges(
    raw: pd.DataFrame, unused: list[str], total: str | None
) -> tuple[list[str], list[Diagnostic]]:
    """Return the columns to sum as the charge, which are none if there is a ``total`` column."""
    parts = [name for name in unused if _is_partial_charge(name) and _has_data("charge", raw[name])]
    if parts and total:
        text = f"{total!r} is read as the whole charge, without {' or '.join(map(repr, parts))}."
        return [], [Diagnostic("deck-columns-summed", text, is_ignored_input=True)]
    if len(parts) < 2:
        return parts, []
    text = f"A hole's charge is the sum of {' and '.join(map(repr, parts))}."
    return parts, [Diagnostic("partial-charges-summed", text)]


def _is_partial_charge(header: str) -> bool:
    unit = split_unit(header)[1]
    mass = f"({_MASS})?" if unit else _MASS
    pattern = _build_unordered_pattern(mass, rf"({_PART}|\d)", "(per|hole|deck)")
    is_match = any(re.fullmatch(pattern, spelling) for spelling in _list_spellings(header))
    return is_match and is_unit_compatible("charge_per_hole", unit)


def find_deck_columns(titles: list[str]) -> dict[str, list[int]]:
    """Return the indices of side-by-side charges and times, deck by deck, under a header for each.

    The result is empty unless every deck has exactly one charge and one time.

    >>> find_deck_columns(["Hole", "Charge 1 (kg)", "Delay 1", "Charge 2 (kg)", "Delay 2"])
    {'Deck charge (kg)': [1, 3], 'Delay': [2, 4]}
    """
    # A stem is a title without its deck's label.
    indices: dict[str, dict[str, int]] = defaultdict(dict)
    for index, title in enumerate(titles):
        if len(labels := _DECK_LABEL.findall(title)) == 1:
            stem = " ".join(_DECK_LABEL.sub(" ", title).replace("_", " ").split())
            indices[stem.lower()][labels[0].lower()] = index
    stems = [stem for stem in indices if len(indices[stem]) > 1]
    charge = _find_only_match(stems, "charge_per_hole")
    time = _find_only_match(stems, "firing_time", "downhole_delay")
    if charge is None or time is None or indices[charge].keys() != indices[time].keys():
        return {}
    decks = list(indices[charge])
    # A top and a bottom charge that are not called decks may be one column with two primers.
    if not decks[0].isdigit() and "deck" not in charge + time:
        return {}
    charge_header = f"Deck charge ({unit})" if (unit := split_unit(charge)[1]) else "Deck charge"
    return {
        charge_header: [indices[charge][deck] for deck in decks],
        time.capitalize(): [indices[time][deck] for deck in decks],
    }


def _find_only_match(headers: list[str], *roles: str) -> str | None:
    matches = [
        header
        for header in headers
        if any(_rank_header(role, header) is not None for role in roles)
    ]
    return matches[0] if len(matches) == 1 else None


def unpivot_decks(layout: RawTable, options: TableOptions) -> RawTable | None:
    """Return ``layout`` with a row for each deck, or None if its decks are not side by side."""
    # Only a drill plan is read with the role "ppv" disabled.
    if options.columns.get("ppv") != "" or not len(layout.rows):
        return None
    sources = layout.columns
    if not (deck_columns := find_deck_columns([source.title for source in sources])):
        return None
    stacked, others = [], sources
    for header, indices in deck_columns.items():
        decks = [sources[index] for index in indices]
        cells = np.column_stack([deck.cells.astype(object) for deck in decks]).ravel()
        titles = np.tile(np.array([deck.title for deck in decks], object), len(layout.rows))
        stacked.append(
            RawColumn(header, decks[0].position, parse_header(header), cells, own=titles)
        )
        others = [source for source in others if source not in decks]
    deck_count = len(decks)
    repeated = replace(layout, columns=others).repeat_rows(deck_count)
    texts = pd.DataFrame({source.header: source.cells for source in stacked}).map(get_cell_text)
    is_empty = (texts.map(is_missing) | (texts == "0")).all(axis=1)
    is_used = ~is_empty.to_numpy(bool).reshape(-1, deck_count)
    # A hole with no deck keeps one row.
    is_used[~is_used.any(axis=1), 0] = True
    text = f"Each row holds up to {deck_count} decks, each with its own time."
    notes = [*layout.notes, Diagnostic("decks-unpivoted", text)]
    unpivoted = replace(repeated, columns=[*repeated.columns, *stacked], notes=notes)
    return unpivoted.take_rows(np.flatnonzero(is_used))
