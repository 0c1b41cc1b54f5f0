"""Merging rows into a stored table: which are new, repeated, corrected or removed.

`merge_rows` handles an added file, `replace_blast_rows` a drill plan, and `diff_edited_rows` a
table that the user has edited. Each returns operations, and leaves the table unchanged.
"""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Self

from blastwise.diagnostics import Diagnostic
from blastwise.identity import normalize_name
from blastwise.models.base import MONITOR_POSITION
from blastwise.site.revisions import (
    Patch,
    RowState,
    TableChange,
    TableState,
    get_author,
    get_present_rows,
)
from blastwise.site.schema import (
    FINDINGS,
    PEAK_VELOCITIES,
    Cell,
    Header,
    Row,
    get_blast_key,
    get_column,
    get_date,
    get_monitor_key,
    has_measurement,
    has_time_of_day,
    is_fired,
    list_headers,
)
from blastwise.site.tables import format_cell

MAX_CLOCK_DIFFERENCE = timedelta(minutes=2)
"""The maximum difference between a manually entered time and the exported time of one reading."""
METADATA_HEADERS = frozenset(
    {
        Header.SOURCE_FILE,
        Header.SOURCE_ROW,
        Header.WAVEFORM_FILE,
        Header.CONFIRMED,
        Header.EXCLUDED,
        Header.RESOLVED,
        Header.REMARK,
    }
    | {Header.FIRING_STATED, Header.FIRING_DOUBTED}
    | {Header.CALIBRATION, Header.CAUSE, Header.ACTION}
)
"""A change under these headers does not count as a correction."""


@dataclass
class MergeResult:
    """The operations that merge incoming rows into one table, and their classification.

    ``row_ids`` has the id of each incoming row. ``added``, ``corrected``, ``removed`` and
    ``extended`` (restored rows, and repeated rows that gained a measurement) hold ids too. The user
    must accept the ``conflicts``. ``notes`` name earlier exclusions and corrections that apply.
    """

    change: TableChange = field(default_factory=TableChange)
    row_ids: list[str] = field(default_factory=list)
    added: list[str] = field(default_factory=list)
    corrected: list[str] = field(default_factory=list)
    extended: list[str] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)
    repeated_count: int = 0
    conflicts: list[Diagnostic] = field(default_factory=list)
    notes: list[Diagnostic] = field(default_factory=list)

    def record_match(self, match: _RowMatch) -> None:
        """Record an incoming row that repeats or corrects a stored row."""
        existing = match.state.cells
        self.change.deliveries[match.row_id] = match.build_patch()
        self._record_manual_changes(match)
        if not match.differences:
            self.repeated_count += 1
            if has_measurement(match.incoming.keys() - existing.keys() - {*match.stale_headers}):
                self.extended.append(match.row_id)
            return
        self.corrected.append(match.row_id)
        # Firing a planned or cancelled blast may change any of its cells without confirmation.
        if is_fired(existing) or Header.STATUS not in match.differences:
            changes = _describe_changes(existing, match.incoming, match.differences)
            self.conflicts.append(
                Diagnostic("row-corrected", f"{describe_row(existing)}: {changes}.")
            )

    def _record_manual_changes(self, match: _RowMatch) -> None:
        """Keep an exclusion, deletion or correction, unless the row is changed or confirmed."""
        state, incoming = match.state, match.incoming
        is_hidden = state.deleted or Header.EXCLUDED in state.cells
        name = describe_row(state.cells)
        if Header.EXCLUDED in incoming:
            self.change.edits[match.row_id] = ({}, {Header.EXCLUDED: True})
        elif is_hidden and (match.differences or Header.CONFIRMED in incoming):
            self.change.edits[match.row_id] = ({}, {Header.EXCLUDED: None})
            self.change.deletions[match.row_id] = False
            self.extended.append(match.row_id)
            self.notes.append(Diagnostic("row-restored", f"{name} is no longer excluded."))
        elif is_hidden:
            status = "deleted" if state.deleted else "excluded"
            self.notes.append(Diagnostic("row-still-excluded", f"{name} stays {status}."))
        elif headers := _find_differences(incoming, state.cells, match.stale_headers):
            changes = _describe_changes(incoming, state.cells, headers)
            text = f"{name} stays corrected: {changes}. Undo that revision if it is wrong."
            self.notes.append(Diagnostic("row-still-corrected", text))


@dataclass(frozen=True)
class _RowMatch:
    """An incoming row and the stored row of the same record.

    Under ``stale_headers`` the incoming row repeats a value that was since corrected. Under
    ``differences`` it contradicts the stored row with a new value.
    """

    row_id: str
    state: RowState
    incoming: Row
    stale_headers: list[str]
    differences: list[str]

    @classmethod
    def from_rows(cls, row_id: str, state: RowState, incoming: Row, headers: list[str]) -> Self:
        """Compare the two rows under ``headers``."""
        author = get_author(incoming)
        stale = [
            header for header in headers if state.is_stale(header, incoming.get(header), author)
        ]
        current = (header for header in headers if header not in stale)
        return cls(
            row_id, state, incoming, stale, _find_differences(state.cells, incoming, current)
        )

    def build_patch(self) -> Patch:
        """Return the cells to store: a name keeps its spelling, and a date its time of day."""
        existing, incoming = self.state.cells, self.incoming
        patch: Patch = {header: incoming.get(header) for header in [*incoming, *self.differences]}
        for header in incoming.keys() & (existing.keys() - {*self.differences}):
            may_gain_time = header == Header.DATE and not has_time_of_day(get_date(existing))
            if _is_equivalent(header, existing[header], incoming[header]) and not may_gain_time:
                patch[header] = existing[header]
        if Header.RESOLVED in existing and has_measurement(self.differences):
            patch[Header.RESOLVED] = None
        return patch


def merge_rows(table: TableState, incoming: list[Row], *, keep_old: bool = False) -> MergeResult:
    """Return the change that adds ``incoming``. With ``keep_old``, every stored row is kept."""
    matches = _match_rows(table, incoming, exact_only=keep_old)
    superseded_files = set() if keep_old else _find_superseded_files(table, incoming, matches)
    result = MergeResult(removed=_find_removed_rows(table, incoming, matches, superseded_files))
    result.conflicts = [
        Diagnostic("row-removed", f"{describe_row(table[row_id].cells)}: no longer in the file.")
        for row_id in result.removed
    ]
    # A monitor's position may have come from the list of receptors, so an empty one is no deletion.
    file_headers = [
        header
        for header in list_headers(incoming)
        if get_column(header).name not in MONITOR_POSITION
    ]
    used_ids = {row_id for row_id, state in table.items() if state.delivered}
    ids_by_content: dict[object, str] = {}
    for index, row in enumerate(incoming):
        content = _get_content(row)
        if index in matches:
            row_id = matches[index]
            headers = _list_compared_headers(
                table[row_id].cells, row, file_headers, superseded_files
            )
            result.record_match(_RowMatch.from_rows(row_id, table[row_id], row, headers))
        elif content in ids_by_content and _is_fully_identified(row):
            row_id = ids_by_content[content]
            result.repeated_count += 1
        else:
            row_id = create_row_id(row, used_ids)
            used_ids.add(row_id)
            result.change.deliveries[row_id] = dict(row)
            result.added.append(row_id)
        if Header.EXCLUDED not in row:
            ids_by_content[content] = row_id
        result.row_ids.append(row_id)
    # Removing a new row's id first discards the edits of an earlier row whose file was undone.
    result.change.removals = result.removed + result.added
    return result


def replace_blast_rows(table: TableState, incoming: list[Row]) -> MergeResult:
    """Return the change in which ``incoming`` replaces all the stored rows of its blasts."""
    existing = _group_by_blast(get_present_rows(table).values())
    result = MergeResult()
    for key, rows in _group_by_blast(incoming).items():
        contents = Counter(map(_get_content, rows))
        if key in existing and contents != Counter(map(_get_content, existing[key])):
            text = (
                f"Blast {rows[0][Header.BLAST]}: its drill plan is not the one that the site has."
            )
            result.conflicts.append(Diagnostic("drill-plan-replaced", text))
        for index, row in enumerate(rows):
            result.change.deliveries[f"{key}/{index}"] = dict(row)
        result.change.replaced_blasts.append(key)
    return result


def diff_edited_rows(table: TableState, edited: list[Row]) -> TableChange:
    """Return the change that turns ``table`` into the rows of a file that the user edited."""
    existing = get_present_rows(table)
    if list(existing.values()) == edited:
        return TableChange()
    if not edited:
        # Emptying a table resets it. Deletions would stop its files from being added again.
        return TableChange(removals=list(table))
    current = {row_id: RowState(cells, delivered=True) for row_id, cells in existing.items()}
    matches = _match_rows(current, edited, exact_only=False)
    change = TableChange()
    used_ids = set(table)
    row_ids = []
    for index, row in enumerate(edited):
        row_id = matches.get(index) or create_row_id(row, used_ids)
        used_ids.add(row_id)
        row_ids.append(row_id)
        if row_id not in existing:
            change.deliveries[row_id] = dict(row)
        elif row != (cells := existing[row_id]):
            headers = [name for name in cells | row if cells.get(name) != row.get(name)]
            change.edits[row_id] = (dict(cells), {name: row.get(name) for name in headers})
    change.deletions = dict.fromkeys(existing.keys() - {*row_ids}, True)
    remaining_ids = [row_id for row_id in existing if row_id not in change.deletions]
    if row_ids != [*remaining_ids, *change.deliveries]:
        change.order = row_ids
    return change


def create_row_id(row: Row, used_ids: Container[str]) -> str:
    """Return an id outside ``used_ids``: a hash of the row's identifying cells, and a counter.

    The id is deterministic, so a reading that is added, undone, added again and restored is still
    one row.
    """
    identity = (
        {Header.BLAST, Header.DATE, Header.MONITOR, Header.SERIAL}
        if row.keys() & {Header.BLAST, Header.DATE}
        else row.keys()
    )
    cells = sorted((header, cell) for header, cell in _get_content(row) if header in identity)
    text = repr([(header, normalize_name(format_cell(cell))) for header, cell in cells])
    digest = hashlib.sha256(text.encode()).hexdigest()[:12]
    copy_number = 0
    while f"{digest}-{copy_number}" in used_ids:
        copy_number += 1
    return f"{digest}-{copy_number}"


def describe_row(row: Row) -> str:
    """Return a row's label in messages: its blast, date and monitor, or else its first values."""
    label = ", ".join(
        format_cell(row[header])
        for header in (Header.BLAST, Header.DATE, Header.MONITOR)
        if header in row
    )
    if label:
        return f"Blast {label}" if Header.BLAST in row else label
    values = [
        f"{header} {format_cell(cell)}" for header, cell in row.items() if header != Header.STATUS
    ]
    return f"The row with {', '.join(values[:3])}"


def _describe_changes(before: Row, after: Row, headers: list[str]) -> str:
    return "; ".join(
        f"{header} was {format_cell(before[header])}, now {format_cell(after.get(header, 'empty'))}"
        for header in headers
    )


def _is_fully_identified(row: Row) -> bool:
    """Return whether an equal row must be a duplicate, and cannot be another reading."""
    return has_time_of_day(get_date(row)) or row.keys() >= {Header.BLAST, Header.MONITOR}


def _group_by_blast(rows: Iterable[Row]) -> dict[str, list[Row]]:
    groups: dict[str, list[Row]] = {}
    for row in rows:
        groups.setdefault(get_blast_key(row), []).append(row)
    return groups


def _list_compared_headers(
    existing: Row, incoming: Row, file_headers: list[str], superseded_files: set[object]
) -> list[str]:
    """Include empty cells only for a new version of the same file, in which they are deletions."""
    if existing.get(Header.SOURCE_FILE) not in superseded_files:
        return list(incoming)
    findings = [header for header in existing if get_column(header).name in FINDINGS]
    return list(dict.fromkeys([*incoming, *file_headers, *findings]))


def _find_superseded_files(
    table: TableState, incoming: list[Row], matches: dict[int, str]
) -> set[object]:
    """Return the stored files of which ``incoming`` is a new version.

    Such a file has the same name, or over half of its rows are matched.
    """
    row_counts = Counter(state.cells.get(Header.SOURCE_FILE) for state in table.values())
    match_counts = Counter(
        table[row_id].cells.get(Header.SOURCE_FILE) for row_id in matches.values()
    )
    authors = {get_author(row) for row in incoming}
    return {
        source
        for source, match_count in match_counts.items()
        if source and row_counts[source] > 1
        if 2 * match_count > row_counts[source]
        or get_author({Header.SOURCE_FILE: source}) in authors
    }


def _find_removed_rows(
    table: TableState, incoming: list[Row], matches: dict[int, str], superseded_files: set[object]
) -> list[str]:
    """Return the ids of the rows that the new version of their file covers, and no longer has.

    A file that would remove more rows than it repeats is an extract, and removes none.
    """
    earlier_rows = {
        row_id: row
        for row_id, row in get_present_rows(table).items()
        if row.get(Header.SOURCE_FILE) in superseded_files
    }
    matched_ids = earlier_rows.keys() & matches.values()
    if not matched_ids:
        return []
    has_new_rows = len(matches) < len(incoming)
    covered_ids = _iter_covered_ids(earlier_rows, matched_ids, incoming, has_new_rows)
    removed_ids = [row_id for row_id in covered_ids if row_id not in matched_ids]
    return removed_ids if len(removed_ids) <= len(matched_ids) else []


def _iter_covered_ids(
    earlier_rows: dict[str, Row], matched_ids: set[str], incoming: list[Row], has_new_rows: bool
) -> Iterator[str]:
    """Yield the ids of the ``earlier_rows`` within the monitors and the period of ``incoming``.

    The period runs from the earliest matched row to the last incoming date. A rolling export may
    begin in the middle of a day, so on that day, and without dates, only the rows between two
    matched ones are covered.
    """
    dates = {row_id: get_date(row) for row_id, row in earlier_rows.items()}
    first_day = min(filter(None, map(dates.get, matched_ids)), default=datetime.max).date()
    last_day = max(filter(None, map(get_date, incoming)), default=datetime.min).date()
    is_rolling = has_new_rows or any(date.date() < first_day for date in dates.values() if date)
    monitors = set(map(get_monitor_key, incoming))
    matched_indices = [index for index, row_id in enumerate(dates) if row_id in matched_ids]
    for index, (row_id, date) in enumerate(dates.items()):
        if date and not (is_rolling and date.date() == first_day):
            is_in_period = first_day <= date.date() <= last_day
        else:
            is_in_period = matched_indices[0] < index < matched_indices[-1]
        if is_in_period and get_monitor_key(earlier_rows[row_id]) in monitors:
            yield row_id


def _match_rows(table: TableState, incoming: list[Row], *, exact_only: bool) -> dict[int, str]:
    """Return the id of the stored row for each index of ``incoming`` that has one.

    Equal rows are matched first, then the closest rows that share an identity. A corrected row is
    also matched by its original values. With ``exact_only``, matched rows contradict no cell.
    """
    versions = {row_id: _list_versions(state) for row_id, state in table.items() if state.delivered}
    # Candidates are taken from the end: present rows before deleted ones, and the earliest first.
    row_ids = sorted(versions, key=lambda row_id: table[row_id].deleted)[::-1]
    ids_by_content = _index_by_content({row_id: versions[row_id] for row_id in row_ids}, incoming)
    matches: dict[int, str] = {}
    for index, row in enumerate(incoming):
        candidates = ids_by_content.get(_get_content(row), [])
        while candidates and index not in matches:
            if versions.pop(row_id := candidates.pop(), None):
                matches[index] = row_id
    unmatched = {index: row for index, row in enumerate(incoming) if index not in matches}
    for difference_count, index, row_id in sorted(_iter_near_matches(versions, unmatched)):
        if index not in matches and row_id in versions and not (exact_only and difference_count):
            matches[index] = row_id
            del versions[row_id]
    return matches


def _index_by_content(
    versions: dict[str, list[Row]], incoming: list[Row]
) -> dict[object, list[str]]:
    """Return the row ids by content, for the versions with an incoming row's blast id and date."""
    incoming_keys = {(row.get(Header.BLAST), row.get(Header.DATE)) for row in incoming}
    ids_by_content: dict[object, list[str]] = defaultdict(list)
    for row_id, rows in versions.items():
        for row in rows:
            if (row.get(Header.BLAST), row.get(Header.DATE)) in incoming_keys:
                ids_by_content[_get_content(row)].append(row_id)
    return ids_by_content


def _list_versions(state: RowState) -> list[Row]:
    """Return the row's current cells and, if it was corrected, its original cells."""
    if not state.superseded:
        return [state.cells]
    original = state.cells | {header: cell for header, cell, _ in reversed(state.superseded)}
    return [state.cells, {header: cell for header, cell in original.items() if cell is not None}]


def _iter_near_matches(
    versions: dict[str, list[Row]], incoming: dict[int, Row]
) -> Iterator[tuple[int, int, str]]:
    """Yield (number of differences, incoming index, row id) for rows that may be one record."""
    blast_keys = {key for row in incoming.values() for key in _get_blast_keys(row)}
    ids_by_key = defaultdict(set)
    for row_id, rows in versions.items():
        for row in rows:
            if not blast_keys.isdisjoint(_get_blast_keys(row)):
                for key in _get_search_keys(row):
                    ids_by_key[key].add(row_id)
    for index, row in incoming.items():
        for row_id in set().union(*(ids_by_key[key] for key in _get_search_keys(row))):
            for existing in versions[row_id]:
                differences = _find_differences(existing, row, row)
                if _is_same_record(existing, row, set(differences) - {Header.STATUS}):
                    yield len(differences), index, row_id


def _get_blast_keys(row: Row) -> list[object]:
    date = get_date(row)
    return [key for key in (get_blast_key(row), date and date.date()) if key]


def _get_monitor_keys(row: Row) -> set[str]:
    return {
        normalize_name(row[header]) for header in (Header.MONITOR, Header.SERIAL) if header in row
    } or {""}


def _get_peaks(row: Row) -> set[tuple[str, Cell]]:
    return {
        (header, cell)
        for header, cell in row.items()
        if isinstance(cell, float) and get_column(header).name in PEAK_VELOCITIES
    }


def _get_search_keys(row: Row) -> list[tuple[object, object]]:
    # A renamed monitor's reading is found by its level.
    monitor_keys = (*_get_monitor_keys(row), *_get_peaks(row))
    return [(monitor, blast) for monitor in monitor_keys for blast in _get_blast_keys(row)]


def _is_same_record(existing: Row, incoming: Row, differences: set[str]) -> bool:
    """Return whether two rows with a common search key describe one reading or blast."""
    if _get_monitor_keys(existing).isdisjoint(_get_monitor_keys(incoming)):
        return differences == {Header.MONITOR}
    shared = existing.keys() & incoming.keys()
    has_same_peak = not _get_peaks(existing).isdisjoint(_get_peaks(incoming))
    has_other_distance = any(get_column(header).name == "distance" for header in differences)
    if has_other_distance and not has_same_peak and not shared & {Header.MONITOR, Header.SERIAL}:
        return False
    if Header.BLAST in differences:
        # Two ids on one day are two blasts, unless the times or all the other cells are equal.
        has_times = has_time_of_day(get_date(existing)) and has_time_of_day(get_date(incoming))
        is_copy = has_same_peak and differences == {Header.BLAST}
        return Header.DATE in shared - differences and (has_times or is_copy)
    # An id may be used again on another day, and a monitor may read twice in a day.
    return Header.DATE not in differences or (Header.BLAST in shared and has_same_peak)


def _get_content(row: Row) -> frozenset[tuple[str, Cell]]:
    """Return the row's cells without its metadata, in a hashable form."""
    return frozenset(item for item in row.items() if item[0] not in METADATA_HEADERS)


def _find_differences(existing: Row, incoming: Row, headers: Iterable[str]) -> list[str]:
    """Return the ``headers`` under which ``incoming`` contradicts a cell of ``existing``."""
    return [
        header
        for header in headers
        if header in existing and header not in METADATA_HEADERS
        if not _is_equivalent(header, existing[header], incoming.get(header))
    ]


def _is_equivalent(header: str, first: Cell | None, second: Cell | None) -> bool:
    """Return whether two cells are equal, ignoring spelling and small clock differences."""
    if first == second or first is None or second is None:
        return first == second
    if isinstance(first, datetime) and isinstance(second, datetime):
        if first.second and second.second:
            # Both are from an instrument's clock, so they are two triggers.
            return False
        if has_time_of_day(first) and has_time_of_day(second):
            return abs(first - second) <= MAX_CLOCK_DIFFERENCE
        return first.date() == second.date()
    is_name = get_column(header).cell_type == "name"
    return is_name and normalize_name(first) == normalize_name(second)
