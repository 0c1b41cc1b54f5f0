"""The strict reading of records that contain suspected errors.

Screening returns two versions of the readings. The strict one keeps every level that was measured,
and takes the lower charge or the larger distance where the records contradict each other. The
corrected one has the most probable value in each suspect cell. A model is fitted to each, and a
forecast is the higher of the two, so a suspect value counts only where it lowers the charge.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from blastwise.diagnostics import Diagnostic
from blastwise.forecasting.anomalies import Observations, TenfoldError, find_tenfold_errors
from blastwise.forecasting.evidence import MIN_BLASTS, SUSPECT_KINDS, SuspectValue
from blastwise.models.laws import CHARGE_POWER
from blastwise.quantities import get_outcome
from blastwise.records import Problem, Records
from blastwise.records.blasts import find_blasts
from blastwise.records.contradictions import (
    Contradiction,
    describe_cells,
    get_confirmed_mask,
    select_contradictions,
)
from blastwise.records.ppv_quantities import PPVLevels, PPVQuantity, compute_ppv_levels

MAX_OMITTED_FRACTION = 2 / 3
"""Suspiciously quiet rows stay in the strict fit if they are over this share of the readings."""
MIN_READINGS_TO_OMIT = 30
"""With fewer readings, omitting one outlier can itself raise the charge by over a quarter."""
MAX_ISOLATED_ERROR_COUNT = 2
"""More tenfold errors than this suggest that the readings follow no law."""
MAX_CONVERTED_COUNT, MAX_CONVERTED_FRACTION = 5, 0.1
"""Up to this count or share, rows of the other PPV quantity count only where they are stricter."""


@dataclass(frozen=True)
class Screening:
    """The ``strict`` and ``corrected`` versions of a table, and an account of the differences.

    Both have the index and columns of the screened table, less the rows that they cannot use.
    ``set_aside`` has a problem for each row that ``strict`` lacks. ``is_law_doubtful`` is true if
    so many readings depart from the law that correcting them could create a false trend.
    """

    strict: pd.DataFrame
    corrected: pd.DataFrame
    set_aside: list[Problem] = field(default_factory=list)
    suspects: list[SuspectValue] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    is_law_doubtful: bool = False


def screen_readings(
    records: Records,
    table: pd.DataFrame,
    target: str,
    required: Sequence[str],
    levels: PPVLevels,
) -> Screening:
    """Resolve the contradictions and tenfold errors among the usable readings in ``table``.

    A row is set aside if it has no strict value for a ``required`` column. ``levels`` describes
    the ``target`` column.

    Raises
    ------
    RecordsError
        If a contradiction has no strict reading.
    """
    contradictions = select_contradictions(records, table.columns)
    strict, corrected = (
        _replace_values(records, table, replacements, levels.quantity)
        for replacements in (
            [contradiction.strict_values for contradiction in contradictions],
            [contradiction.corrected_values for contradiction in contradictions],
        )
    )
    screening = Screening(strict, corrected.dropna(subset=list(required)))
    for contradiction in contradictions:
        screening = _apply_contradiction(screening, records, contradiction, required)
    law = get_outcome(target).reference_law
    if law and {"charge", "distance"} <= set(required):
        rows = screening.corrected.index
        observations = Observations(
            screening.corrected[["charge", "distance", target]],
            levels.censoring[rows].to_numpy(),
            find_blasts(records).renumber_rows(rows),
            get_confirmed_mask(records, rows),
            get_outcome(target).scale(records.unit(target)),
            CHARGE_POWER[law],
        )
        errors = find_tenfold_errors(observations)
        screening = replace(screening, is_law_doubtful=len(errors) > MAX_ISOLATED_ERROR_COUNT)
        for error in errors:
            screening = _apply_tenfold_error(screening, records, error)
        screening = _drop_few_converted_rows(screening, records, levels)
    return screening


def group_corrected_blasts(records: Records, charges: pd.Series) -> pd.Series:
    """Return the blast number of each row of ``charges``, which are the corrected charges.

    Blasts without an id are told apart by their charge, so a wrong charge splits one. A corrected
    row joins the blast of an adjacent row with the same charge and date.
    """
    blasts = find_blasts(records)
    numbers = blasts.numbers[charges.index].to_numpy(copy=True)
    has_id = blasts.names.to_numpy()[numbers] != ""
    dates = pd.factorize(blasts.times.dt.normalize())[0][numbers]
    values = charges.to_numpy()
    for index in np.flatnonzero(~has_id & (charges != records.table["charge"][charges.index])):
        for adjacent in {max(index - 1, 0), min(index + 1, len(values) - 1)}:
            has_same_charge = np.isclose(values[adjacent], values[index]) and not has_id[adjacent]
            if has_same_charge and dates[adjacent] == dates[index]:
                first, second = sorted(numbers[[index, adjacent]])
                numbers[numbers == second] = first
    return pd.Series(numbers, charges.index)


def _drop_few_converted_rows(
    screening: Screening, records: Records, levels: PPVLevels
) -> Screening:
    """Drop a few rows of the other PPV quantity from ``corrected``, so they raise no charge."""
    rows = screening.corrected.index
    is_converted = rows.isin(levels.converted_rows)
    measured_rows = rows[~is_converted & (levels.censoring[rows] == 0)]
    is_few = is_converted.sum() <= max(MAX_CONVERTED_COUNT, MAX_CONVERTED_FRACTION * len(rows))
    if is_few and find_blasts(records).numbers[measured_rows].nunique() > MIN_BLASTS:
        return replace(screening, corrected=screening.corrected[~is_converted])
    return screening


def _replace_values(
    records: Records,
    table: pd.DataFrame,
    replacements: Iterable[pd.DataFrame],
    quantity: PPVQuantity | None,
) -> pd.DataFrame:
    """Return a copy of ``table`` with the cells of ``replacements``; a NaN is never overwritten."""
    values = records.table.copy()
    result = table.copy()
    replaced_roles = set[str]()
    for replacement in replacements:
        for role, column in replacement.items():
            values.loc[column.index, str(role)] = column.where(values[role].notna())
            replaced_roles.add(str(role))
    for role in replaced_roles.intersection(table.columns):
        result[role] = values[role]
    if "ppv" in table and replaced_roles:
        result["ppv"] = compute_ppv_levels(records, quantity, values).values
    return result


def _apply_contradiction(
    screening: Screening, records: Records, contradiction: Contradiction, required: Sequence[str]
) -> Screening:
    rows = screening.strict.index.intersection(contradiction.rows)
    if rows.empty:
        return screening
    if contradiction.is_too_low and _can_omit(screening, records, rows):
        omitted_rows = rows
        resolution = "These readings are set aside."
    else:
        omitted_rows = rows[screening.strict.loc[rows, list(required)].isna().any(axis=1)]
        resolution = contradiction.resolution
    note = Diagnostic("suspect-value", t"{contradiction.note} {resolution}")
    role = contradiction.roles[0]
    return _add_suspects(screening, records, role, rows, contradiction.code, omitted_rows, note)


def _apply_tenfold_error(screening: Screening, records: Records, error: TenfoldError) -> Screening:
    corrected = screening.corrected.copy()
    recorded = corrected.loc[error.rows[0], error.role]
    corrected.loc[error.rows, error.role] *= error.factor
    screening = replace(screening, corrected=corrected)
    rows = screening.strict.index.intersection(error.rows)
    if rows.empty or (screening.strict.loc[rows, error.role] != recorded).all():
        # A contradiction has already resolved and listed the cell.
        return screening
    distorts_slope = error.is_quiet and error.is_out_of_range and not screening.is_law_doubtful
    is_large = len(screening.strict) >= MIN_READINGS_TO_OMIT
    if distorts_slope and is_large and _can_omit(screening, records, rows):
        omitted_rows = rows
        resolution = "It is set aside."
    else:
        omitted_rows = rows[:0]
        resolution = "It is used only where it lowers the charge."
    size = "large" if error.factor < 1 else "small"
    side = "below" if error.is_quiet else "above"
    description = (
        f"says {recorded:g}, which may be ten times too {size}: the reading is far {side} the law "
        f"of the others. {resolution}"
    )
    text = describe_cells(records, error.role, rows.tolist(), description)
    note = Diagnostic("suspect-value", text)
    return _add_suspects(screening, records, error.role, rows, "tenfold", omitted_rows, note)


def _can_omit(screening: Screening, records: Records, rows: pd.Index) -> bool:
    """Return whether enough readings and blasts remain for a fit without ``rows``."""
    blast_count = find_blasts(records).numbers[screening.strict.index.difference(rows)].nunique()
    return blast_count >= MIN_BLASTS and len(rows) <= MAX_OMITTED_FRACTION * len(screening.strict)


def _add_suspects(
    screening: Screening,
    records: Records,
    role: str,
    rows: pd.Index,
    kind: str,
    omitted_rows: pd.Index,
    note: Diagnostic,
) -> Screening:
    """List the cells of ``role`` in ``rows`` as suspect, and set ``omitted_rows`` aside."""
    header = records.columns[role].header
    recorded = records.table.loc[rows, role]
    used = screening.strict.loc[rows, role] if role in screening.strict else recorded
    excluded, suspects = list(screening.set_aside), list(screening.suspects)
    for row, recorded_value, used_value in zip(
        rows, recorded, used.mask(rows.isin(omitted_rows)), strict=True
    ):
        problem = records.problem(row, header, f"is suspect: {SUSPECT_KINDS[kind]}")
        if row in omitted_rows:
            excluded.append(problem)
        suspects.append(
            SuspectValue(
                row=problem.row,
                sheet=problem.sheet,
                column=problem.column or header,
                role=role,
                kind=kind,
                recorded=None if pd.isna(recorded_value) else recorded_value,
                used=None if pd.isna(used_value) else used_value,
            )
        )
    return replace(
        screening,
        strict=screening.strict.drop(omitted_rows),
        set_aside=excluded,
        suspects=suspects,
        notes=[*screening.notes, note],
    )
