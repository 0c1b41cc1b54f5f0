"""The problems of a table: invalid cells, swapped columns, duplicates and implausible values."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pandas as pd

from blastwise.arrays import Flags, Floats, Integers
from blastwise.diagnostics import Diagnostic, Message, OptionHint
from blastwise.quantities import QUANTITIES, Outcome
from blastwise.records.table import (
    BELOW_TRIGGER,
    OVER_RANGE,
    Field,
    Problem,
    Spans,
    Table,
    UnparsedRegion,
    convert_field_values,
    get_limited_outcome,
    mask_rows_in_spans,
)

EXCLUDED_REASON = Message(t"excluded by {OptionHint('exclude_rows')}")

_MIN_SWAP_LENGTH = 3
"""A shorter run of swapped rows is reported, but stops nothing."""
_MIN_LOG_SPREAD = 0.05
_MAD_TO_STANDARD_DEVIATION = 1.4826
_SWAP_SAMPLE_SIZE = 2000


@dataclass(frozen=True)
class ColumnSwap:
    """A run of rows in which the values of two roles seem to be swapped."""

    roles: tuple[str, str]
    indices: Integers


def _find_swapped_runs(first: Floats, second: Floats, is_active: Flags) -> Iterator[Integers]:
    """Yield the runs of rows that are outliers in both columns, and typical once swapped.

    Of two distinguishable columns one is usually the larger, so the candidates are the rows in
    which it is the smaller. The other rows give the median and a robust spread, in log10.
    """
    is_valid = is_active & (first > 0) & (second > 0)
    is_larger = (first > second)[is_valid]
    is_inverted = is_larger != (2 * is_larger.sum() > len(is_larger))
    if not is_inverted.any() or (~is_inverted).sum() < 5:
        return
    valid_indices = np.flatnonzero(is_valid)
    sample = valid_indices[~is_inverted]
    sample = sample[:: max(len(sample) // _SWAP_SAMPLE_SIZE, 1)]
    typical = np.log10([first[sample], second[sample]])
    median = np.median(typical, axis=1, keepdims=True)
    deviation = np.median(np.abs(typical - median), axis=1, keepdims=True)
    spread = np.maximum(_MAD_TO_STANDARD_DEVIATION * deviation, _MIN_LOG_SPREAD)
    if abs(median[0, 0] - median[1, 0]) < 2 * spread.max():
        return
    inverted = np.flatnonzero(is_inverted)
    candidates = valid_indices[inverted]
    starts = np.flatnonzero(np.diff(inverted, prepend=-2) > 1)
    lengths = np.diff(starts, append=len(inverted))
    logs = np.log10([first[candidates], second[candidates]])
    means = np.add.reduceat(logs, starts, axis=1) / lengths
    swapped_means = means[::-1]
    z_scores = np.abs(means - median) / spread
    swapped_z_scores = np.abs(swapped_means - median) / spread
    low, high = typical.min(axis=1, keepdims=True), typical.max(axis=1, keepdims=True)
    excess = np.maximum(low - means, means - high)
    is_swapped = (
        (z_scores.min(axis=0) > 2)
        & (z_scores.max(axis=0) > 3)
        & (excess.min(axis=0) > 0)
        & (excess.max(axis=0) > np.log10(2))
        & ((swapped_z_scores < 2) | ((swapped_means >= low) & (swapped_means <= high))).all(axis=0)
    )
    for start, length in zip(starts[is_swapped], lengths[is_swapped], strict=True):
        yield candidates[start : start + length]


def find_column_swaps(table: Table, is_active: Flags) -> list[ColumnSwap]:
    """Return the swapped runs among the active rows, for every pair of bounded quantities."""
    values = {
        role: field.values
        for role, field in table.fields.items()
        if QUANTITIES[role].plausible[1] < np.inf
        and QUANTITIES[role].kind != "setting"
        and field.header in table.raw.columns
    }
    return [
        ColumnSwap((first, second), run)
        for first, second in combinations(values, 2)
        for run in _find_swapped_runs(values[first], values[second], is_active)
    ]


def describe_column_swaps(table: Table, swaps: list[ColumnSwap]) -> dict[tuple[str, str], str]:
    """Return a diagnostic for each pair of roles that is swapped over a long run of rows."""
    runs_by_roles = defaultdict(list)
    for swap in swaps:
        if len(swap.indices) >= _MIN_SWAP_LENGTH:
            runs_by_roles[swap.roles].append(table.row_numbers[swap.indices])
    diagnostics: dict[tuple[str, str], str] = {}
    for roles, runs in runs_by_roles.items():
        spans = ",".join(f"{rows[0]}-{rows[-1]}" for rows in runs)
        row_count = sum(map(len, runs))
        first, second = (table.fields[role].header for role in roles)
        diagnostics[roles] = Diagnostic(
            "swapped-columns",
            t"In rows {spans}, {first!r} and {second!r} seem to be exchanged: {row_count} rows lie "
            t"far outside the rest, and fall inside once the two are swapped. Correct the file, or "
            t"add {OptionHint('exclude_rows', spans)} to leave them out, or "
            t"{OptionHint('keep_rows', spans)} to use them as they are.",
        )
    return diagnostics


def _select_duplicate_key(roles: Collection[str]) -> tuple[list[str], str]:
    """Return the roles that are equal in duplicate rows, and their description."""
    if set(roles) >= {"charge", "distance", "ppv"}:
        return ["charge", "distance", "ppv"], "charge, distance and PPV"
    inputs = [role for role in roles if QUANTITIES[role].kind in ("design", "position")]
    if not inputs and "time" in roles:
        # Readings with no inputs are duplicates only if they share a time and a monitor.
        inputs = [role for role in roles if role in ("date", "monitor")]
    outcomes = [role for role in roles if QUANTITIES[role].kind == "outcome"]
    return inputs + outcomes if inputs and outcomes else [], "values"


def _find_duplicate_rows(table: Table, is_active: Flags) -> Iterator[Problem]:
    roles, description = _select_duplicate_key(table.fields)
    if not roles:
        return
    is_complete = is_active & ~np.any([table.fields[role].absent for role in roles], axis=0)
    frame = pd.DataFrame({role: table.fields[role].values for role in roles}, table.raw.index)
    frame = frame[is_complete]
    duplicates = frame[frame.duplicated(keep=False)].reset_index()
    first_labels = duplicates.groupby(roles)["row"].transform("first")
    for label, first_label in zip(duplicates["row"], first_labels, strict=True):
        if label != first_label:
            first_row = table.create_problem(first_label, None, "").row
            reason = f"is a duplicate: it repeats the {description} of row {first_row}"
            yield table.create_problem(label, None, reason)


def _find_implausible_values(table: Table, is_active: Flags) -> Iterator[Problem]:
    """Yield the values outside the usual range of their quantity, where the unit is known."""
    for role, field in table.fields.items():
        quantity = QUANTITIES[role]
        low, high = quantity.plausible
        if high == np.inf or (values := convert_field_values(field, quantity.metric)) is None:
            continue
        usual_range = f"{low:g} to {high:g} {quantity.metric or ''}".strip()
        for index in np.flatnonzero(is_active & ((values < low) | (values > high))):
            amount = f"{field.values[index]:g} {field.unit or ''}".strip()
            reason = f"{amount} is implausible: the usual range is {usual_range}"
            yield table.create_problem(table.raw.index[index], field.header, reason)


def describe_missing_value(field: Field, index: int, role: str) -> str:
    """Return why the cell of ``field`` at ``index`` has no value."""
    if field.censoring[index] == OVER_RANGE:
        return "is over a range that is not stated; write it as >LEVEL"
    if field.censoring[index] != BELOW_TRIGGER:
        return field.faults[index] or "has no value"
    reason = "is below a trigger level that is not stated"
    if role.startswith("ppv"):
        return Message(t"{reason}; add {OptionHint('trigger', 'LEVEL')}")
    return f"{reason}; write it as <LEVEL"


def _get_required_mask(table: Table, role: str) -> Flags:
    """Return a mask of the rows in which an empty cell of ``role`` is a problem."""
    quantity = QUANTITIES[role]
    is_measurement = quantity.kind in ("design", "position", "outcome") and not quantity.category
    is_required = np.full(len(table.raw), is_measurement)
    if role.startswith("frequency") and (ppv := table.fields.get("ppv")):
        # A seismograph that did not trigger reports no frequency.
        is_required &= ppv.censoring != BELOW_TRIGGER
    if role.startswith(("frequency", "ppv_")):
        # Exports of different makers have different columns.
        is_required &= ~table.raw.index.isin(list(table.events))
    return is_required


def _find_invalid_cells(
    table: Table, is_active: Flags, unmatched: list[Problem]
) -> Iterator[Problem]:
    reported = {(problem.key, problem.reason) for problem in unmatched}
    labels = table.raw.index.to_numpy()
    is_checked = is_active & ~np.isin(labels, list(table.malformed_rows))
    for role, field in table.fields.items():
        is_invalid = field.absent & (_get_required_mask(table, role) | pd.notna(field.faults))
        for index in np.flatnonzero(is_invalid & is_checked).tolist():
            reason = describe_missing_value(field, index, role)
            if (labels[index], reason) not in reported:
                yield table.create_problem(labels[index], field.header, reason)


def list_problems(
    table: Table, is_active: Flags, unmatched: list[Problem], swaps: list[ColumnSwap]
) -> list[Problem]:
    """Return every invalid or suspect cell and row, in row order."""
    labels = table.raw.index.to_numpy()
    row_reasons = [
        *table.malformed_rows.items(),
        *((label, EXCLUDED_REASON) for label in labels[~is_active]),
    ]
    problems = [*dict.fromkeys(table.ambiguities.values()), *unmatched]
    problems += [table.create_problem(label, None, reason) for label, reason in row_reasons]
    for swap in swaps:
        first, second = (table.fields[role].header for role in swap.roles)
        reason = Message(
            t"seems to be exchanged with {second!r}; see {OptionHint('exclude_rows')} and "
            t"{OptionHint('keep_rows')}"
        )
        problems += [table.create_problem(label, first, reason) for label in labels[swap.indices]]
    for label, event in table.events.items():
        problems += [table.create_problem(label, None, flag.reason) for flag in event.doubts]
    problems += _find_invalid_cells(table, is_active, unmatched)
    problems += _find_implausible_values(table, is_active)
    problems += _find_duplicate_rows(table, is_active)
    return sorted(problems, key=lambda problem: problem.row)


def describe_unparsed_regions(
    table: Table,
    source: str,
    excluded_rows: Spans,
    ignored_outcomes: Collection[Outcome],
    ignored_headers: Collection[str],
) -> list[Diagnostic]:
    """Return a diagnostic for each unparsed region or ambiguous role that is not set aside."""
    regions = table.unparsed + [
        UnparsedRegion("ambiguous-role", problem.note, (outcome,))
        for role, problem in table.ambiguities.items()
        if (outcome := get_limited_outcome(role))
    ]
    diagnostics = []
    for region in regions:
        if region.column in ignored_headers or set(region.outcomes) <= set(ignored_outcomes):
            continue
        text = t"In {source}, {region.reason}"
        if region.rows:
            rows = np.array(region.rows, int)
            remaining_rows = ",".join(map(str, rows[~mask_rows_in_spans(rows, excluded_rows)]))
            if not remaining_rows:
                continue
            text += t" To leave it out, add {OptionHint('exclude_rows', remaining_rows)}."
        diagnostics.append(Diagnostic(region.code, text))
    return list(dict.fromkeys(diagnostics))
