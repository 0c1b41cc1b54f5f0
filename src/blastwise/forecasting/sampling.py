"""From records to the sample that models are fitted to: the target, the inputs and the blasts."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from blastwise.arrays import Flags, Floats, Integers
from blastwise.diagnostics import Diagnostic, Message, OptionHint, join_messages
from blastwise.errors import NotEnoughDataError, RecordsError
from blastwise.forecasting import blast_outcomes
from blastwise.forecasting.columns import (
    as_column,
    get_column_header,
    is_category,
    read_category_column,
)
from blastwise.forecasting.evidence import SuspectValue
from blastwise.forecasting.screening import Screening, group_corrected_blasts, screen_readings
from blastwise.models.categories import SITE_HEADER, Category, encode_categories
from blastwise.models.folds import group_duplicates
from blastwise.models.sample import Sample, to_working
from blastwise.quantities import (
    AIRBLAST,
    BLAST_OUTCOMES,
    CATEGORY,
    LIMITED_OUTCOMES,
    QUANTITIES,
    get_outcome,
)
from blastwise.records import Problem, Records, Selection, format_first_problems
from blastwise.records.blasts import find_blasts
from blastwise.records.ppv_quantities import PPVLevels, PPVQuantity, compute_ppv_levels
from blastwise.records.table import COMPONENTS

MAX_INPUTS = 100
MAX_LEVELS = 30
MIN_ROWS_PER_LEVEL = 4
"""A category is an input by default only if its levels have this many rows, on average."""
MIN_ROWS_PER_SITE = 2
MIN_FILLED_FRACTION = 0.8
"""A column is an input by default only if it has a value in this fraction of the usable rows."""
LAW_INPUTS = ["charge", "distance"]
DEFAULT_TARGETS = ("ppv", "backbreak", "flyrock", "fragmentation", "airblast")
UNFIRED_REASON = "is marked as cancelled, postponed or not a blast"
_SITE_ROLES = ("monitor", "date")
_ELEVATIONS = ("blast_z", "monitor_z")


@dataclass(frozen=True)
class PreparedSample:
    """A sample with its provenance. ``table`` has its values in the records' units.

    The sample has the ``categories`` as numbers. ``quantity`` is that of a PPV target.
    ``corrected`` has the same readings with the ``suspects`` corrected, if that differs.
    ``is_law_doubtful`` is as in ``Screening``.
    """

    sample: Sample
    target: str
    table: pd.DataFrame
    units: dict[str, str | None]
    set_aside: list[Problem]
    notes: list[str]
    categories: dict[str, Category]
    quantity: PPVQuantity | None = None
    suspects: list[SuspectValue] = field(default_factory=list)
    corrected: PreparedSample | None = None
    is_law_doubtful: bool = False

    @property
    def digest(self) -> str:
        """The SHA-256 of the values used, which is the same however the file was saved."""
        digest = hashlib.sha256()
        columns = {**self.sample.inputs, self.target: self.table[self.target].to_numpy()}
        for name, values in sorted(columns.items()):
            is_text = values.dtype != float
            content = "\n".join(values).encode() if is_text else np.nan_to_num(values).astype("<f8")
            digest.update(name.encode() + bytes(content))
        digest.update(self.sample.censoring.astype("<i1").tobytes())
        digest.update(self.sample.blasts.astype("<i8").tobytes())
        return digest.hexdigest()


def prepare_sample(
    records: Records,
    target: str | None,
    inputs: Sequence[str] | None,
    quantity: PPVQuantity | None = None,
    *,
    site_offsets: bool = True,
) -> PreparedSample:
    """Choose the target and inputs, set unusable rows aside, and resolve suspected errors.

    ``quantity`` is the PPV quantity to fit, as for ``compute_ppv_levels``. It has no effect on any
    other target. With ``site_offsets``, a column of site names is a pattern model's input.

    Raises
    ------
    RecordsError, NotEnoughDataError
        If the records have no strict reading, or no usable row.
    """
    target = records.resolve(target or select_default_target(records))
    levels = _read_target_levels(records, target, quantity)
    notes: list[str] = [levels.note] if levels.note else []
    if inputs is None:
        names, input_notes = _select_default_inputs(records, target, levels, site_offsets)
        notes += input_notes
    else:
        names = _resolve_inputs(records, target, inputs)
    selection, required = _select_rows(records, target, names, levels)
    size_notes: list[Diagnostic] = []
    if target == "fragmentation":
        selection, size_notes = blast_outcomes.select_one_size(records, selection)
    if blast_outcomes.is_blast_outcome(target):
        groups = blast_outcomes.group_repeated_outcomes(records, selection.table[target])
        reading_inputs = blast_outcomes.find_reading_inputs(selection.table, groups)
        if inputs is None and 0 < len(reading_inputs) < len(names):
            remaining = [name for name in names if name not in reading_inputs]
            prepared = prepare_sample(records, target, remaining)
            return replace(prepared, notes=[*notes, *prepared.notes])
        selection = blast_outcomes.merge_groups(records, selection, target, groups)
    screening = Screening(selection.table, selection.table)
    if get_outcome(target).reference_law:
        screening = screen_readings(records, selection.table, target, required, levels)
    excluded = _sort_problems([*selection.set_aside, *screening.set_aside])
    _require_rows(screening.strict, excluded)
    # Screening can empty a coordinate column.
    names = [
        name
        for name in names
        if screening.strict[name].notna().any() or selection.table[name].isna().all()
    ]
    numbers = find_blasts(records).numbers
    prepared = _build_prepared(records, screening.strict, target, names, levels, numbers)
    corrected = None
    if prepared.sample.reference_law and not screening.corrected.equals(screening.strict):
        numbers = group_corrected_blasts(records, screening.corrected["charge"])
        corrected = _build_prepared(records, screening.corrected, target, names, levels, numbers)
    return replace(
        prepared,
        set_aside=excluded,
        notes=[*notes, *size_notes, *screening.notes, *prepared.notes],
        suspects=screening.suspects,
        corrected=corrected,
        is_law_doubtful=screening.is_law_doubtful,
    )


def _read_target_levels(records: Records, target: str, quantity: PPVQuantity | None) -> PPVLevels:
    """Return the target's values and censoring, or raise if it is not numeric."""
    values = records.values(target)
    if target == "ppv":
        return compute_ppv_levels(records, quantity)
    is_component = target in (*COMPONENTS, "ppv_component")
    return PPVLevels(values, records.censoring(target), "component" if is_component else None)


def _require_numeric(records: Records, names: Iterable[str]) -> None:
    """Raise at the first of ``names`` whose column cannot be read as numbers."""
    for name in names:
        records.values(name)


def _has_law(target: str, names: Sequence[str]) -> bool:
    """Return whether a scaled-distance law relates ``target`` to the inputs ``names``."""
    return get_outcome(target).reference_law is not None and set(LAW_INPUTS) <= set(names)


def _sort_problems(problems: Iterable[Problem]) -> list[Problem]:
    return sorted(problems, key=lambda problem: problem.row)


def _require_rows(table: pd.DataFrame, excluded: list[Problem]) -> None:
    if not len(table):
        raise NotEnoughDataError(
            "no-usable-rows", t"No row can be used.{describe_excluded_rows(excluded)}"
        )


def _select_rows(
    records: Records, target: str, names: Sequence[str], levels: PPVLevels
) -> tuple[Selection, list[str]]:
    """Return the rows that have the target and the required inputs, and those inputs' names."""
    has_law = _has_law(target, names)
    categories = {
        name: read_category_column(records, name) for name in names if is_category(records, name)
    }
    amounts = [name for name in names if name not in categories]
    if not has_law:
        _require_numeric(records, amounts)
    required = LAW_INPUTS if has_law else amounts
    require_readings_parsed(records, target, names)
    is_amplitude = get_outcome(target).reference_law is not None
    selection = select_usable_readings(
        records, target, required, amounts, is_amplitude, levels=levels
    )
    for name, values in categories.items():
        selection = _add_category_column(records, selection, name, values, is_required=not has_law)
    _require_rows(selection.table, selection.set_aside)
    return selection, required


def _build_prepared(
    records: Records,
    table: pd.DataFrame,
    target: str,
    names: Sequence[str],
    levels: PPVLevels,
    numbers: pd.Series,
) -> PreparedSample:
    """Encode ``table`` as a sample, with the blast ``numbers``. No row is listed as set aside."""
    outcome = get_outcome(target)
    has_law = _has_law(target, names)
    table = table.drop(columns=table.columns.difference([*names, target, "size_percentile"]))
    columns = {name: as_column(table[name]) for name in names}
    categories = {
        name: _build_category(name, columns[name]) for name in names if is_category(records, name)
    }
    units = {
        name: CATEGORY if name in categories else records.unit(name) for name in (*names, target)
    }
    columns = encode_categories(columns, categories)
    if not columns:
        raise NotEnoughDataError(
            "constant-inputs",
            t"No input varies ({', '.join(names)}), so nothing can be learned. Name others with "
            t"{OptionHint('inputs')}.",
            field="inputs",
        )
    measured = table[target].to_numpy(float)
    censoring = levels.censoring.loc[table.index].to_numpy(np.int64)
    blast_numbers = numbers[table.index].to_numpy()
    compared = [columns[name] for name in (LAW_INPUTS if has_law else columns)]
    content, repeated = _find_duplicates(
        records, target, [*compared, measured], censoring, blast_numbers
    )
    scale = outcome.scale(units[target])
    firing_order = np.unique(blast_numbers, return_inverse=True)[1]
    sample = Sample(
        inputs=columns,
        target=to_working(measured, scale),
        censoring=censoring,
        blasts=firing_order,
        groups=group_duplicates(firing_order, content),
        blasts_guessed=has_law and find_blasts(records).guessed,
        repeated=repeated,
        scale=scale,
        reference_law=outcome.reference_law if has_law else None,
    )
    notes = list(_describe_sample(records, target, table.index[repeated]))
    return PreparedSample(sample, target, table, units, [], notes, categories, levels.quantity)


def _find_duplicates(
    records: Records, target: str, columns: list[Floats], censoring: Integers, numbers: Integers
) -> tuple[Floats, Flags]:
    """Return a matrix in which duplicate readings have equal rows, and which rows are copies.

    Equal values are not duplicates if they are censored, or are the outcomes of distinct blasts.
    """
    blasts = find_blasts(records)
    has_id = (blasts.names.to_numpy() != "")[numbers]
    identities = np.where(censoring != 0, np.arange(len(numbers)), -1)
    if blast_outcomes.is_blast_outcome(target):
        is_identified = has_id | blasts.times.notna().to_numpy()[numbers]
        identities = np.where(is_identified, len(numbers) + numbers, identities)
    content = np.column_stack([*columns, identities])
    with_ids = pd.DataFrame(content).assign(blast=np.where(has_id, numbers, -1))
    return content, with_ids.duplicated().to_numpy()


def _describe_sample(records: Records, target: str, repeated_rows: pd.Index) -> Iterator[str]:
    if get_outcome(target) is AIRBLAST and records.unit(target) is None:
        hint = OptionHint("unit", "dB", "airblast")
        yield Diagnostic(
            "airblast-without-unit",
            t"Airblast has no unit and is taken for a pressure. Add {hint} if not.",
        )
    yield from find_blasts(records).notes
    if len(repeated_rows):
        yield Diagnostic(
            "duplicate-rows",
            f"{len(repeated_rows):,} rows repeat an earlier row, the first being row "
            f"{records.row_numbers[repeated_rows[0]]}. They are kept, but are not counted as "
            "further blasts.",
        )


def list_unused_headers(records: Records, used: Sequence[str]) -> list[str]:
    """Return the headers of the columns that are not ``used`` and do not name the blast."""
    used_headers = {
        get_column_header(records, name) for name in (*used, "blast", "size_percentile")
    }
    for role in records.columns.keys() & set(used):
        used_headers.update(records.list_headers(role))
    return [header for header in records.raw.columns if header not in used_headers]


def describe_unused_columns(headers: Sequence[str]) -> Diagnostic:
    """Return the note on the columns that a fit or a study does not use."""
    names = ", ".join(map(repr, headers))
    return Diagnostic(
        "unused-columns",
        t"These columns are not inputs: {names}. To use one, of numbers or of text, name all the "
        t"inputs with {OptionHint('inputs')}.",
    )


def _add_category_column(
    records: Records, selection: Selection, name: str, values: pd.Series, *, is_required: bool
) -> Selection:
    """Add a category's column. If it ``is_required``, a row without it is set aside."""
    table = selection.table.copy()
    table[name] = values[table.index]
    is_blank = (table[name] == "") & is_required
    header = get_column_header(records, name)
    problems = [records.problem(row, header, "has no value") for row in table.index[is_blank]]
    return Selection(table[~is_blank], _sort_problems([*selection.set_aside, *problems]))


def _build_category(name: str, values: NDArray[Any]) -> Category:
    count = len(set(values) - {""})
    if not 0 < count <= MAX_LEVELS:
        raise RecordsError(
            "too-many-categories",
            t"{name!r} is read as a category, which needs 1 to {MAX_LEVELS} different names, and "
            t"it has {count:,}. Group its values, or take it out of {OptionHint('inputs')}.",
            field="inputs",
        )
    return Category.from_values(name, values)


def select_default_target(records: Records) -> str:
    """Return the default target: the PPV, or else the only outcome in the records."""
    roles = [role for role in DEFAULT_TARGETS if role in records.columns or role in records.doubts]
    if roles and (roles[0] == "ppv" or len(roles) == 1):
        return roles[0]
    if roles:
        hints = join_messages(" or ", (OptionHint("target", role) for role in roles))
        raise RecordsError(
            "ambiguous-target",
            t"These records have several outcomes. Add {hints}.",
            field="target",
        )
    headers = ", ".join(map(repr, records.raw.columns))
    raise RecordsError(
        "missing-target",
        t"No column for ppv, backbreak or another outcome was found. The columns of "
        t"{records.source} are {headers}. Add {OptionHint('columns', 'HEADER', 'ppv')}, or "
        t"{OptionHint('target', 'HEADER')}.",
        field="target",
    )


def _select_default_inputs(
    records: Records, target: str, levels: PPVLevels, site_offsets: bool
) -> tuple[list[str], list[str]]:
    """Return the default inputs, and a note on each recognised column that is not one of them."""
    is_amplitude = get_outcome(target).reference_law is not None
    names = list(LAW_INPUTS) if is_amplitude else []
    usable = records.select(names, [target]).table.index
    usable = usable[levels.values[usable].notna() & ~records.unfired[usable]]
    notes: list[str] = []
    is_pattern_outcome = target in BLAST_OUTCOMES
    exclude = [*names, target, *(blast_outcomes.READING_INPUTS if is_pattern_outcome else ())]
    for role in _list_default_roles(is_amplitude, exclude):
        if role in records.doubts:
            if not is_amplitude:
                # Without a law every input matters, so an ambiguous column is an error.
                records.resolve(role)
            cause = records.doubts[role].reason
            notes.append(Diagnostic("ambiguous-input", t"{role} is not an input: {cause}"))
        if role not in records.columns:
            continue
        if reason := _find_rejection_reason(role, records.table.loc[usable, role]):
            text = f"{records.columns[role].header!r} is not an input: {reason}."
            notes.append(Diagnostic("rejected-input", text))
        else:
            names.append(role)
    if not names:
        headers = ", ".join(map(repr, records.raw.columns))
        raise RecordsError(
            "missing-inputs",
            t"No design column, such as burden or charge, was recognised among {headers}. Name "
            t"each input with {OptionHint('inputs', 'HEADER')}.",
            field="inputs",
        )
    if is_pattern_outcome and site_offsets:
        names += _list_site_columns(records, usable)
    return names, notes


def _list_site_columns(records: Records, rows: pd.Index) -> list[str]:
    """Return the columns without a role that name a site in all ``rows``, and several sites."""
    headers = []
    for header in list_unused_headers(records, list(records.columns)):
        if SITE_HEADER.fullmatch(header) and is_category(records, header):
            sites = read_category_column(records, header)[rows]
            max_count = min(len(sites) // MIN_ROWS_PER_SITE, MAX_LEVELS)
            if (sites != "").all() and 1 < sites.nunique() <= max_count:
                headers.append(header)
    return headers


def _list_default_roles(is_amplitude: bool, exclude: list[str]) -> list[str]:
    """Return the design and position roles, and for an amplitude also the monitor and the date."""
    return [
        role
        for role, quantity in QUANTITIES.items()
        if role not in (*exclude, *_ELEVATIONS)
        and (quantity.kind in ("design", "position") or (is_amplitude and role in _SITE_ROLES))
    ]


def _find_rejection_reason(role: str, values: pd.Series) -> str | None:
    """Return why a column with these ``values`` in the usable rows is not a default input."""
    level_count = values.nunique() if QUANTITIES[role].category else 1
    if level_count > MAX_LEVELS:
        return f"it has more than {MAX_LEVELS} different values"
    if level_count > max(len(values) // MIN_ROWS_PER_LEVEL, 1):
        return f"{len(values):,} rows are too few for its {level_count:,} different values"
    filled_fraction = values.notna().mean() if len(values) else 1
    if filled_fraction >= MIN_FILLED_FRACTION or (role in _SITE_ROLES and filled_fraction):
        return None
    return f"only {filled_fraction:.0%} of the rows have it"


def _resolve_inputs(records: Records, target: str, inputs: Sequence[str]) -> list[str]:
    requested = [inputs] if isinstance(inputs, str) else inputs
    names = list(dict.fromkeys(map(records.resolve, requested)))
    if target in names:
        raise RecordsError(
            "target-as-input",
            t"{target} is the target; take it out of {OptionHint('inputs')}.",
            field="inputs",
        )
    if not 0 < len(names) <= MAX_INPUTS:
        raise RecordsError(
            "invalid-option",
            t"Name between 1 and {MAX_INPUTS} columns with {OptionHint('inputs')}; got "
            t"{len(names)}.",
            field="inputs",
        )
    other_names = [name for name in names if name not in _SITE_ROLES]
    _require_numeric(records, (name for name in other_names if not is_category(records, name)))
    return names


def select_usable_readings(
    records: Records,
    target: str,
    required: Sequence[str],
    optional: Sequence[str],
    positive: bool,
    *,
    levels: PPVLevels | None = None,
) -> Selection:
    """Select the usable rows, less unfired blasts, failed sensors and doubtful exports.

    A clipped export stays if it is read as over range, since its lower bound is valid. With
    ``levels``, the target takes their values, so a row may have either PPV quantity.
    """
    selection = records.select([*required, target], optional, [target] if positive else [])
    if levels is not None and target == "ppv":
        table = records.select(required, optional).table
        table = table.assign(**{target: levels.values[table.index]}).dropna(subset=target)
        excluded = [problem for problem in selection.set_aside if problem.key not in table.index]
        selection = Selection(table, excluded)
    if get_outcome(target) in LIMITED_OUTCOMES:
        failed = records.table.index[records.failed_sensors(get_outcome(target))]
        reasons = records.get_export_faults(get_outcome(target))
        reasons |= dict.fromkeys(failed, "its sensor failed its test or is noted as faulty")
        selection = _exclude_rows(records, selection, records.columns[target].header, reasons)
    unfired = dict.fromkeys(records.table.index[records.unfired & records.active], UNFIRED_REASON)
    excluded = [
        records.problem(problem.key, None, UNFIRED_REASON) if problem.key in unfired else problem
        for problem in selection.set_aside
    ]
    return _exclude_rows(records, Selection(selection.table, excluded), None, unfired)


def _exclude_rows(
    records: Records, selection: Selection, header: str | None, reasons: dict[int, str]
) -> Selection:
    """Return ``selection`` with the rows in ``reasons`` moved to its ``set_aside``."""
    is_affected = selection.table.index.isin(reasons)
    problems = [
        records.problem(row, header, reasons[row]) for row in selection.table.index[is_affected]
    ]
    excluded = _sort_problems([*selection.set_aside, *problems])
    return Selection(selection.table[~is_affected], excluded)


def require_readings_parsed(records: Records, target: str, inputs: Sequence[str]) -> None:
    """For PPV or airblast, raise if an unparsed part of the file could hold its readings."""
    outcome = get_outcome(target)
    if outcome in LIMITED_OUTCOMES:
        others = [other for other in LIMITED_OUTCOMES if other is not outcome]
        records.require_fully_parsed([*others, *inputs])


def describe_excluded_rows(excluded: list[Problem]) -> str:
    """Return a sentence on the excluded rows, to append to an error message."""
    if not excluded:
        return ""
    return Message(
        t" {len(excluded)} rows were set aside, such as {format_first_problems(excluded)}."
    )
