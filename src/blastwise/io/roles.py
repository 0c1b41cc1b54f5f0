"""Assigning each role to a column, from the headers, the cells and the neighbouring columns.

The user's ``columns`` option comes first. Each other column is narrowed to one candidate role,
rules about groups of columns then revise the candidates, and each role takes its best candidate.
A role that stays ambiguous is left unread, and stops only a step that needs it.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from blastwise.arrays import Floats
from blastwise.diagnostics import Diagnostic, Message, OptionHint, join_messages
from blastwise.errors import RecordsError
from blastwise.io.headers import (
    PARSED,
    PPV_TOKENS,
    HeaderMatch,
    Roles,
    format_column_letter,
    is_monetary,
    is_unit_compatible,
    is_vector_sum,
    match_headers,
    strip_unit,
)
from blastwise.io.keywords import get_terms, normalize_text, tokenize_text
from blastwise.io.parsers.cells import get_cell_text, is_missing, sample_cells
from blastwise.io.parsers.dates import read_dates
from blastwise.io.parsers.numbers import DecimalMarks, is_number, parse_censoring_text, read_numbers
from blastwise.io.stages import RawColumn
from blastwise.quantities import LIMITED_OUTCOMES, QUANTITIES
from blastwise.records.table import COMPONENTS, Cells
from blastwise.units import convert_units

type _Candidates = list[tuple[str, RawColumn]]
"""The one role that each column may hold, in column order."""

LIMITS = tuple(outcome.limit_role for outcome in LIMITED_OUTCOMES)
RULE = re.compile(
    r"(?<![a-z])(din|bs|as(?![ -]?20[0-4])|nbr|sni|np|ri|une|sn)[ -]?\d{4}|osmre|usbm|dgms|\.toml$",
    re.IGNORECASE,
)
"""Text in the form of a standard's name or a permit file's name."""

_PERMIT_ID_HEADER = r"(?i)(blast\w* )?(permit|licen[cs]e|consent)\W*(no|nr|number|id)?\W*"
_LIMIT_CELL = r"\d\d?([.,]\d+)?|[\d.,]+ ?(mm|in|ip|dB).*"
_REPEATABLE_ROLES = ("sensor_check", "firing_time", "hole", "detonator")
"""Roles of which a table may have several columns without making its readings ambiguous."""
_COMPONENT_BY_AXIS = {"x": "longitudinal", "y": "transverse", "z": "vertical"}
_FREQUENCY_TOKENS = {"frequency", "f", "zc", "peak"}
_MICROPHONE_TOKENS = {"mic", "micl", "microphone", "pspl"}
_PATTERN_ROLES = {"burden", "spacing", "hole_length", "stemming", "bench_height", "powder_factor"}
_PATTERN_TABLE_ROLES = _PATTERN_ROLES | {"backbreak", "flyrock", "fragmentation"}


@dataclass(frozen=True)
class RoleAssignment:
    """The result of ``assign_roles``.

    Attributes
    ----------
    sources
        The column of each role that has one.
    ambiguities
        For each role that is left unread, a header that may hold it and the reason.
    notes
        The columns that were passed over, and why.
    explicit_roles
        The roles whose column was found by the name that the user gave.
    """

    sources: dict[str, RawColumn]
    ambiguities: dict[str, tuple[str, Diagnostic]]
    notes: list[Diagnostic]
    explicit_roles: set[str]


def assign_roles(
    sources: list[RawColumn], columns: Mapping[str, str], marks: DecimalMarks
) -> RoleAssignment:
    """Return the column of each role.

    ``columns`` has the user's own header for a role, or "" to leave the role unread. A header that
    is not among ``sources`` is left for the caller to report.
    """
    explicit_sources = _find_explicit_sources(sources, columns)
    explicit_roles = set(explicit_sources)
    closed_roles = explicit_roles | {role for role, name in columns.items() if not name.strip()}
    unassigned = _select_unassigned(sources, explicit_sources.values())
    _assign_longitude_roles(unassigned)

    resolver = _RoleResolver(unassigned, explicit_roles, marks)
    candidates, ambiguities, notes = _find_candidates(resolver)
    if "date" not in explicit_roles:
        candidates = _reassign_timestamps(candidates)
    candidates, microphone_notes = _drop_microphone_frequencies(_reassign_axes(candidates))
    candidates = _prefer_vector_sums(_reassign_frequencies(candidates))
    open_candidates = [(role, source) for role, source in candidates if role not in closed_roles]
    chosen, ties, choice_notes = _choose_sources(open_candidates)

    ambiguities = {
        role: ambiguity
        for role, ambiguity in (ambiguities | ties).items()
        if role not in chosen and role not in closed_roles
    }
    notes += microphone_notes + choice_notes
    return RoleAssignment(explicit_sources | chosen, ambiguities, notes, explicit_roles)


def is_numeric(role: str) -> bool:
    """Return whether the cells of ``role`` are numbers. A limit may also be a rule's name."""
    quantity = QUANTITIES[role]
    return quantity.kind not in ("label", "time") and not quantity.category and role not in LIMITS


def is_permit_id_column(source: RawColumn) -> bool:
    """Return whether a column such as "Permit" holds permit numbers, and not their limits."""
    if not re.fullmatch(_PERMIT_ID_HEADER, source.title):
        return False
    texts = map(get_cell_text, sample_cells(source.cells))
    return not any(RULE.search(text) or re.fullmatch(_LIMIT_CELL, text) for text in texts)


def find_source(role: str, name: str, sources: list[RawColumn]) -> RawColumn | None:
    """Return the column that the user names by header, letter (``@C``) or number (``@3``).

    Raises
    ------
    RecordsError
        If ``name`` matches several columns.
    """
    headers = match_headers(name, [source.header for source in sources])
    matches = [source for source in sources if source.header in headers] or [
        source
        for source in sources
        if name.upper() in (f"@{format_column_letter(source.position)}", f"@{source.position + 1}")
        or normalize_text(name) in map(normalize_text, source.lines)
    ]
    if len(matches) > 1:
        raise RecordsError("ambiguous-column", _describe_tie(role, matches), field=role)
    return matches[0] if matches else None


def _find_explicit_sources(
    sources: list[RawColumn], columns: Mapping[str, str]
) -> dict[str, RawColumn]:
    return {
        role: source
        for role, name in columns.items()
        if name.strip() and (source := find_source(role, name.strip(), sources))
    }


def _select_unassigned(sources: list[RawColumn], assigned: Iterable[RawColumn]) -> list[RawColumn]:
    """Return the columns not in ``assigned``; of a cleaned export, only its parsed columns."""
    assigned_positions = {source.position for source in assigned}
    unassigned = [source for source in sources if source.position not in assigned_positions]
    return [source for source in unassigned if source.header.startswith(PARSED)] or unassigned


def _assign_longitude_roles(sources: list[RawColumn]) -> None:
    """Beside a latitude, make "Long" (a component) and "Longitud" (a length) its longitude.

    This replaces the column's ``meaning``, so that no later stage reports it as unread vibration.
    """
    latitudes = [
        (role.replace("latitude", "longitude"), source.meaning.words - {"latitude"})
        for source in sources
        for role in source.meaning.roles
        if role.endswith("_latitude")
    ]
    for longitude_role, qualifiers in latitudes:
        for source in sources:
            tokens = frozenset(tokenize_text(strip_unit(source.header)))
            is_longitude = tokens in (qualifiers | {"longitudinal"}, qualifiers | {"length"})
            if is_longitude and not source.meaning.unit:
                source.meaning = HeaderMatch((longitude_role,), words=tokens)


def _get_symbol(source: RawColumn) -> str:
    """Return a header's words as one key: "d" for "D (m)", and "x" for "X coordinate"."""
    return " ".join(sorted(source.meaning.words - {"max", "coordinate"}))


class _RoleResolver:
    """Narrows the roles of a header, such as "D" or "MIC", from its cells and the other columns."""

    def __init__(self, sources: list[RawColumn], explicit_roles: set[str], marks: DecimalMarks):
        self.sources = sources
        self.marks = marks
        self.symbols = {_get_symbol(source) for source in sources}
        role_lists = [source.meaning.roles for source in sources]
        self.certain_roles = explicit_roles | {roles[0] for roles in role_lists if len(roles) == 1}
        self.possible_roles = explicit_roles.union(*role_lists)
        self.has_pattern = bool(self.certain_roles & _PATTERN_ROLES)
        self.has_components = self.possible_roles.issuperset(COMPONENTS)

    def resolve_roles(self, source: RawColumn) -> Roles:
        """Return a column's role: none if it has none, and several if it is ambiguous."""
        if not source.meaning.roles:
            return ()
        for rule in (
            self._resolve_by_cell_unit,
            self._resolve_limit,
            self._resolve_barometric_pressure,
            self._resolve_coordinate,
            self._resolve_pattern_symbol,
            self._resolve_time,
            self._resolve_abbreviation,
        ):
            # A rule returns None for a column that it does not apply to.
            if (roles := rule(source)) is not None:
                return roles
        return source.meaning.roles[:1]

    def _sample_numbers(self, source: RawColumn) -> Floats:
        values = read_numbers(sample_cells(source.cells), "", self.marks).parsed.values
        return values[np.isfinite(values)]

    def _resolve_by_cell_unit(self, source: RawColumn) -> Roles | None:
        if len(source.meaning.roles) == 1:
            return None
        units = read_numbers(sample_cells(source.cells, 20), "", self.marks).units
        unit = units[0][0] if units else None
        roles = tuple(role for role in source.meaning.roles if is_unit_compatible(role, unit))
        return roles if len(roles) == 1 else None

    def _resolve_limit(self, source: RawColumn) -> Roles | None:
        roles = source.meaning.roles
        if is_permit_id_column(source) or (roles[0] in LIMITS and "(%)" in source.title):
            return ()
        if roles != LIMITS or not len(values := self._sample_numbers(source)):
            return None
        # No permit allows a PPV of 100 mm/s, so such values are decibels.
        return ("airblast_limit",) if ((values >= 100) & (values <= 150)).all() else ("limit",)

    def _resolve_barometric_pressure(self, source: RawColumn) -> Roles | None:
        """Reject an airblast column whose values are all atmospheric, which no airblast reaches."""
        unit = source.meaning.unit
        if source.meaning.roles != ("airblast",) or unit not in ("Pa", "kPa", "psi", "mbar"):
            return None
        kilopascals = convert_units(self._sample_numbers(source), unit, "kPa")
        is_atmospheric = (kilopascals > 50) & (kilopascals < 110)
        return () if len(kilopascals) and is_atmospheric.all() else None

    def _resolve_coordinate(self, source: RawColumn) -> Roles | None:
        """Accept "X", "E" or "RL" as a monitor's coordinate only if both horizontal axes exist."""
        roles, symbol = source.meaning.roles, _get_symbol(source)
        is_compass_axis = symbol in ("e", "n") and "monitor" in roles[-1]
        if symbol not in ("x", "y", "z", "elevation", "rl") and not is_compass_axis:
            return None
        has_both_axes = self.possible_roles >= {"monitor_x", "monitor_y"}
        if has_both_axes and (symbol != "e" or "n" in self.symbols):
            return roles[-1:]
        return roles[:-1] if self.has_pattern else ()

    def _resolve_pattern_symbol(self, source: RawColumn) -> Roles | None:
        """Accept a unitless "B", "S" or "H" only beside another column of a drill pattern."""
        symbol = _get_symbol(source)
        if source.meaning.unit or symbol not in ("bench", "b", "s", "h", "j", "u", "e"):
            return None
        # Without a unit, "Bench" is the bench's name or its level.
        if symbol == "bench" or len(self.possible_roles & _PATTERN_TABLE_ROLES) < 2:
            return ()
        return source.meaning.roles[:1]

    def _resolve_time(self, source: RawColumn) -> Roles | None:
        """Distinguish a blast log's time of day from a drill plan's firing time."""
        match = source.meaning
        has_date = "date" in self.possible_roles
        if match.roles == ("firing_time",) and not match.unit and "time" in match.words:
            may_be_delay = not has_date or "hole" in self.possible_roles
        elif match.roles == ("time",):
            may_be_delay = not has_date and "hole" in self.certain_roles
        else:
            return None
        return ("firing_time",) if may_be_delay and len(self._sample_numbers(source)) else ("time",)

    def _resolve_abbreviation(self, source: RawColumn) -> Roles | None:
        if len(source.meaning.roles) == 1:
            return None
        match _get_symbol(source):
            case "mic":
                return self._resolve_mic(source)
            case "sd":
                return self._resolve_sd(source)
            case "d":
                return self._resolve_d(source)
            case "v" | "t" | "l" | "r":
                return self._resolve_component_letter(source)
        return None

    def _resolve_mic(self, source: RawColumn) -> Roles:
        """Distinguish the maximum instantaneous charge (MIC) from the microphone (Mic)."""
        spelling = strip_unit(source.header).strip()
        is_repeated = sum(other.meaning.words == {"mic"} for other in self.sources) > 1
        if is_repeated or "charge" in self.certain_roles:
            # A plain "Charge" may be the total, so "MIC" beside it is a second candidate for it.
            is_charge = spelling == "MIC" and (is_repeated or not self.has_components)
            return ("charge",) if is_charge else ("airblast",)
        if "airblast" in self.certain_roles:
            return ("charge",)
        values = self._sample_numbers(source)
        may_be_decibels = ((values > 80) & (values < 150)).all()
        if spelling == "Mic" or (self.has_components and (may_be_decibels or spelling != "MIC")):
            return ("charge", "airblast")
        return ("charge",)

    def _resolve_sd(self, source: RawColumn) -> Roles:
        """Distinguish scaled distance from specific drilling."""
        if source.meaning.unit:
            return source.meaning.roles[:1]
        if source.meaning.unparsed_text or not self.has_pattern:
            return ("scaled_distance",)
        if not {"distance", "ppv"} & self.certain_roles:
            return ("specific_drilling",)
        # Specific drilling is well under 2 m/m³, and a scaled distance of 2 is inside the blast.
        values = self._sample_numbers(source)
        is_drilling = len(values) > 0 and np.median(values) < 2
        return ("specific_drilling",) if is_drilling else ("scaled_distance",)

    def _resolve_d(self, source: RawColumn) -> Roles:
        """Distinguish distance from hole diameter."""
        if source.meaning.unit in ("mm", "cm", "in"):
            return ("hole_diameter",)
        has_distance = "distance" in self.certain_roles or "r" in self.symbols
        needs_distance = self.possible_roles & {"ppv", "airblast"} and not has_distance
        return ("hole_diameter",) if self.has_pattern and not needs_distance else ("distance",)

    def _resolve_component_letter(self, source: RawColumn) -> Roles:
        """Distinguish the components V, T, L and R from velocity, stemming, length and distance."""
        roles = source.meaning.roles
        components = tuple(role for role in roles if role in COMPONENTS)
        other_roles = tuple(
            role for role in roles if role not in COMPONENTS and "frequency" not in role
        )
        if components and (not other_roles or self._is_component(source, components)):
            return components
        return other_roles[:1] if _get_symbol(source) in ("v", "r") or self.has_pattern else ()

    def _is_component(self, source: RawColumn, components: Roles) -> bool:
        if not self.has_components or self.certain_roles.intersection(components):
            return False
        if _get_symbol(source) == "r":
            has_longitudinal = "l" in self.symbols or "ppv_longitudinal" in self.certain_roles
            has_distance = "d" in self.symbols or "distance" in self.certain_roles
            if has_longitudinal or not has_distance:
                return False
        if not self.has_pattern or "ppv" in self.certain_roles:
            return True
        # Beside a burden, V, T and L are components only if they are adjacent.
        positions = [
            other.position
            for other in self.sources
            if set(other.meaning.roles) & set(COMPONENTS) and other.meaning.words != {"r"}
        ]
        return max(positions) - min(positions) < 3


def _find_candidates(
    resolver: _RoleResolver,
) -> tuple[_Candidates, dict[str, tuple[str, Diagnostic]], list[Diagnostic]]:
    """Return the candidates, the roles of ambiguous headers, and notes on rejected columns."""
    candidates: _Candidates = []
    ambiguities: dict[str, tuple[str, Diagnostic]] = {}
    notes = []
    for source in resolver.sources:
        roles = resolver.resolve_roles(source)
        if len(roles) > 1:
            hints = _join_hints((role, source) for role in roles)
            text = t"{source.header!r} could be {' or '.join(roles)}. Add {hints}."
            ambiguities |= dict.fromkeys(roles, (source.header, Diagnostic("ambiguous-role", text)))
        elif roles and (note := _check_numeric_cells(roles[0], source)):
            notes.append(note)
        elif roles:
            candidates.append((roles[0], source))
    return candidates, ambiguities, notes


def _check_numeric_cells(role: str, source: RawColumn) -> Diagnostic | None:
    """Return a note if ``role`` needs measurements and the column holds only words or money."""
    if not is_numeric(role):
        return None
    texts = [get_cell_text(cell) for cell in sample_cells(source.cells, 50)]
    digit_texts = [text for text in texts if re.search(r"\d", text)]
    has_values = digit_texts or any(is_number(text) or parse_censoring_text(text) for text in texts)
    if not has_values and not all(map(is_missing, texts)) and len(source.cells) > 2:
        note = f"{source.header!r} holds no numbers, so it is not {role}."
        return Diagnostic("text-column", note)
    if digit_texts and not source.meaning.unit and all(map(is_monetary, digit_texts)):
        return Diagnostic("currency-column", f"{source.header!r} holds money, so it is not {role}.")
    return None


def _is_empty(cells: Cells) -> bool:
    return not any(map(get_cell_text, cells))


def _select_sources(candidates: _Candidates, *roles: str) -> list[RawColumn]:
    return [source for role, source in candidates if role in roles]


def _reassign_roles(candidates: _Candidates, new_roles: Mapping[int, str | None]) -> _Candidates:
    """Return ``candidates`` with the ``new_roles``, by column position. None drops a column."""
    return [
        (new_role, source)
        for role, source in candidates
        if (new_role := new_roles.get(source.position, role))
    ]


def _reassign_timestamps(candidates: _Candidates) -> _Candidates:
    """Without a date column, take a "Time" column whose cells have dates for the date."""
    if _select_sources(candidates, "date"):
        return candidates
    new_roles = {
        source.position: "date"
        for source in _select_sources(candidates, "time")
        if not read_dates(sample_cells(source.cells, 20), "", "dmy").parsed.absent.all()
    }
    return _reassign_roles(candidates, new_roles)


def _reassign_axes(candidates: _Candidates) -> _Candidates:
    """Take X, Y and Z for the components if all three exist. Alone, Y may mean a response."""
    new_roles: dict[int, str] = {}
    for role in ("ppv", "frequency"):
        sources = _select_sources(candidates, role)
        positions_by_role = {
            f"{role}_{component}": [
                source.position for source in sources if axis in source.meaning.words
            ]
            for axis, component in _COMPONENT_BY_AXIS.items()
        }
        if all(len(positions) == 1 for positions in positions_by_role.values()):
            new_roles |= {position: name for name, [position] in positions_by_role.items()}
    return _reassign_roles(candidates, new_roles)


def _drop_microphone_frequencies(candidates: _Candidates) -> tuple[_Candidates, list[Diagnostic]]:
    """Drop, with a note, a plain "Freq" that follows the airblast column and belongs to it.

    It belongs to the ground if a component follows it, or if it is the table's only frequency and
    the airblast header does not name a microphone.
    """
    has_several = sum("frequency" in role for role, _ in candidates) > 1
    positions = {
        source.position + 1
        for source in _select_sources(candidates, "airblast")
        if has_several or source.meaning.words & _MICROPHONE_TOKENS
    }
    positions -= {source.position - 1 for source in _select_sources(candidates, *COMPONENTS)}
    new_roles: dict[int, None] = {}
    notes = []
    for source in _select_sources(candidates, "frequency"):
        if source.position in positions and source.meaning.words <= _FREQUENCY_TOKENS:
            new_roles[source.position] = None
            hint = OptionHint("columns", source.header, "frequency")
            text = (
                t"{source.header!r} is taken for the microphone's. If it is the ground's, add "
                t"{hint}."
            )
            notes.append(Diagnostic("unread-column", text, is_ignored_input=True))
    return _reassign_roles(candidates, new_roles), notes


def _reassign_frequencies(candidates: _Candidates) -> _Candidates:
    """Give each repeated "Freq" to the adjacent component, on the side where most have one."""
    positions = [source.position for source in _select_sources(candidates, "frequency")]
    if len(positions) < 2:
        return candidates
    components = {source.position: role for role, source in candidates if role in COMPONENTS}
    left, right = (
        {
            position: components[position + offset].replace("ppv", "frequency")
            for position in positions
            if position + offset in components
        }
        for offset in (-1, 1)
    )
    return _reassign_roles(candidates, max(left, right, key=len))


def _prefer_vector_sums(candidates: _Candidates) -> _Candidates:
    """Beside a vector sum, take any other PPV for the peak component, unless that has a column."""
    sources = _select_sources(candidates, "ppv")
    peak_role = None if _select_sources(candidates, "ppv_component") else "ppv_component"
    new_roles: dict[int, str | None] = {}
    for source in sources:
        if not is_vector_sum(source.meaning.words):
            new_roles[source.position] = peak_role
        elif _is_empty(source.cells):
            new_roles[source.position] = None
    has_vector_sum = len(new_roles) < len(sources)
    return _reassign_roles(candidates, new_roles) if has_vector_sum else candidates


def _choose_sources(
    candidates: _Candidates,
) -> tuple[dict[str, RawColumn], dict[str, tuple[str, Diagnostic]], list[Diagnostic]]:
    """Return each role's best column, the roles with a tie, and notes on the other columns."""
    sources_by_role = defaultdict(list)
    for role, source in candidates:
        sources_by_role[role].append(source)
    chosen, ties, notes = {}, {}, []
    for role, sources in sources_by_role.items():
        best = _select_best_sources(role, sources) if len(sources) > 1 else sources
        if len(best) > 1 and QUANTITIES[role].kind != "derived" and role not in _REPEATABLE_ROLES:
            ties[role] = (best[0].header, _describe_tie(role, best))
            continue
        chosen[role] = best[0]
        if other_headers := [repr(source.header) for source in sources if source is not best[0]]:
            note = f"{best[0].header!r} is read as {role}, not {' or '.join(other_headers)}."
            notes.append(Diagnostic("column-preferred", note, is_ignored_input=True))
    return chosen, ties, notes


def _select_best_sources(role: str, sources: list[RawColumn]) -> list[RawColumn]:
    """Prefer filled columns, then specific headers, then actual values, then a plain "Name"."""
    best = [source for source in sources if not _is_empty(source.cells)] or sources[:1]
    best = [source for source in best if _is_specific(role, source.meaning)] or best
    if QUANTITIES[role].kind == "design":
        best = _drop_planned(best)
    # Beside a name, "Structure" or "Location" only describes the receptor.
    return [source for source in best if source.meaning.words == {"name"}] or best


def _is_specific(role: str, match: HeaderMatch) -> bool:
    # "PPV school" is a fuzzy match, but holds readings as certainly as "PPV" does.
    return not match.weak or (role == "ppv" and bool(match.words & PPV_TOKENS))


def _drop_planned(sources: list[RawColumn]) -> list[RawColumn]:
    """Return ``sources`` without planned values, if one column of actual values is complete."""
    actual = [
        source for source in sources if get_terms("planned").isdisjoint(tokenize_text(source.title))
    ]
    is_complete = len(actual) == 1 and all(map(get_cell_text, sample_cells(actual[0].cells)))
    return actual if is_complete else sources


def _describe_tie(role: str, sources: list[RawColumn]) -> Diagnostic:
    headers = " and ".join(repr(source.header) for source in sources)
    hints = _join_hints((role, source) for source in sources)
    return Diagnostic("ambiguous-column", t"{headers} could each be {role}. Add {hints}.")


def _join_hints(choices: Iterable[tuple[str, RawColumn]]) -> Message:
    hints = (OptionHint("columns", source.header, role) for role, source in choices)
    return join_messages(" or ", hints)
