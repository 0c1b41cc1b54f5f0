"""The diagnostics of a check: what it assumed, and what it left out."""

from collections import defaultdict

import pandas as pd

from blastwise.arrays import Flags
from blastwise.diagnostics import Diagnostic, OptionHint, add_prefix, select_ignored_input_notes
from blastwise.formatting import format_name_list
from blastwise.identity import normalize_name
from blastwise.io.parsers.remarks import LEVEL
from blastwise.limits.evaluation import LimitEvaluator, find_non_local_times
from blastwise.limits.measurements import (
    find_inconsistent_sums,
    format_row_numbers,
    get_outcome_unit,
)
from blastwise.limits.period import Period, find_misdated_rows
from blastwise.limits.resolution import LimitScope, ReceptorLimits, fill_limit_unit
from blastwise.limits.result import AppliedCriterion
from blastwise.limits.rule import (
    EXCEEDS,
    LOWEST_FREQUENCY,
    QUANTITY_LABELS,
    STATUSES,
    Limit,
    format_count,
)
from blastwise.quantities import PPV, Outcome
from blastwise.records import Records
from blastwise.records.table import truncate_text

_MAX_EXPORT_NOTES = 30
_MAX_DISPLAYED_TEXTS = 20
_MAX_RANKED_TEXTS = 2000
_VERDICT_PHRASES = {
    "passes": "pass",
    "exceeds": "exceed the limit",
    "cannot_compare": "be inconclusive",
}


def describe_limits(
    records: Records,
    evaluator: LimitEvaluator,
    applied_criteria: list[AppliedCriterion],
    common: Limit | None,
    not_judged: list[Outcome],
) -> list[Diagnostic]:
    """Return the notes on how each criterion was applied, and on those that were not."""
    notes = []
    for outcome in not_judged:
        name = outcome.name.lower()
        text = f"The {name} limit was not judged: the records have no {name}."
        notes.append(Diagnostic("outcome-not-judged", text))
    for applied in applied_criteria:
        if applied.criterion.outcome is PPV:
            notes += _describe_ppv_quantity(records, applied.criterion.quantity)
        notes += _describe_missing_variables(evaluator, applied)
        if applied.is_override and common:
            notes += _describe_higher_override(records, evaluator, applied, common)
    return list(dict.fromkeys(notes))


def _describe_ppv_quantity(records: Records, limit_quantity: str | None) -> list[Diagnostic]:
    if limit_quantity is None and records.ppv_quantity:
        quantity = f"the {QUANTITY_LABELS[records.ppv_quantity]}, as in the records"
        if "ppv_component" in records.columns and records.table["ppv"].isna().any():
            quantity = "each row's vector sum, or else to its peak component"
        text = (
            t"The limit is applied to {quantity}. To state the limit's own quantity, add "
            t"{OptionHint('limit_quantity')}."
        )
        return [Diagnostic("limit-quantity-assumed", text)]
    if limit_quantity == "component" and "ppv" in records.columns and not records.ppv_quantity:
        text = (
            t"Where a row has no components, its PPV is assumed to be the peak component. If it "
            t"is a vector sum, add {OptionHint('quantity', 'vector')}."
        )
        return [Diagnostic("reading-quantity-assumed", text)]
    return []


def _describe_missing_variables(
    evaluator: LimitEvaluator, applied: AppliedCriterion
) -> list[Diagnostic]:
    criterion = applied.criterion
    variables = (
        ("frequency", criterion.by_frequency, f"at every frequency from {LOWEST_FREQUENCY:g} Hz"),
        ("distance", criterion.by_distance, "at every distance"),
        ("time", criterion.by_time, "at every time of day"),
    )
    return [
        Diagnostic(
            f"reading-without-{variable}",
            f"A reading with no {variable} passes only if it would pass {extent}.",
        )
        for variable, is_used, extent in variables
        if is_used and evaluator.find_rows_missing(variable)[applied.rows].any()
    ]


def _describe_higher_override(
    records: Records, evaluator: LimitEvaluator, applied: AppliedCriterion, common: Limit
) -> list[Diagnostic]:
    """Return a note on the readings that exceed the common limit but not their override."""
    criterion = applied.criterion
    if (common_criterion := common.get_criterion(criterion.outcome)) is None:
        return []
    rows = records.table.index.isin(applied.rows)
    is_exempt = evaluator.evaluate(criterion, rows)["status"] != EXCEEDS
    is_exempt &= evaluator.evaluate(common_criterion, rows)["status"] == EXCEEDS
    if not is_exempt.any():
        return []
    units = {criterion.role: get_outcome_unit(records, criterion.outcome)}
    text = (
        f"Over the common limit ({fill_limit_unit(common, units).title}), but judged against a "
        f"higher limit of their own ({fill_limit_unit(applied.limit, units).title}): "
        f"{format_row_numbers(records, is_exempt.index[is_exempt])}."
    )
    return [Diagnostic("override-above-common-limit", text)]


def describe_records(
    records: Records, judged_rows: pd.Index, receptor_limits: ReceptorLimits
) -> list[Diagnostic]:
    """Return the notes on unmatched names, on corrected and ignored input, and on free text."""
    is_judged = records.table.index.isin(judged_rows)
    notes = _describe_unmatched_names(records, receptor_limits)
    if (is_inconsistent := find_inconsistent_sums(records) & is_judged).any():
        text = (
            f"In {format_row_numbers(records, is_inconsistent)}, the vector sum is under one of "
            "its components, which is impossible. The largest sum that the components allow is "
            "shown instead."
        )
        notes.append(Diagnostic("inconsistent-vector-sum", text))
    notes += select_ignored_input_notes(records.notes)
    if not records.active.all():
        rows, hint = format_row_numbers(records, ~records.active), OptionHint("exclude_rows")
        notes.append(Diagnostic("rows-not-judged", t"Not judged, because of {hint}: {rows}."))
    return list(dict.fromkeys(notes + _quote_texts(records, is_judged)))


def _describe_unmatched_names(records: Records, receptors: ReceptorLimits) -> list[Diagnostic]:
    """Return notes on receptors without readings, and on names that may be wrongly decoded."""
    monitors = records.table.get("monitor", pd.Series())
    keys = {name: normalize_name(name) for name in monitors.dropna().unique()}
    monitor_keys, receptor_keys = set(keys.values()), set(map(normalize_name, receptors))
    names = [name for name in receptors if normalize_name(name) not in monitor_keys]
    notes = []
    if names:
        text = f"No reading is from these receptors: {', '.join(names)}."
        notes.append(Diagnostic("receptors-without-readings", text))
        names += [name for name, key in keys.items() if key not in receptor_keys]
    names += monitors.reindex([problem.key for problem in records.unmatched]).dropna().tolist()
    if non_ascii := [name for name in dict.fromkeys(names) if not name.isascii()]:
        advice = t"If a name looks wrong, read its file with {OptionHint('encoding', 'NAME')}."
        message = t"Unmatched names with special letters: {format_name_list(non_ascii)}. {advice}"
        notes.append(Diagnostic("unmatched-non-ascii-names", message))
    return notes


def _quote_texts(records: Records, is_judged: Flags) -> list[Diagnostic]:
    """Return a note for each annotation, and for each distinct remark of a judged row."""
    notes = [
        Diagnostic("quoted-annotation", f"Text in {truncate_text(text)}")
        for text in _select_displayed_texts(records.annotations)
    ]
    notes += _describe_omitted(len(records.annotations) - _MAX_DISPLAYED_TEXTS, "text")
    codes, remarks = pd.factorize(records.remarks.where(is_judged & (records.remarks != "")))
    for text in _select_displayed_texts(remarks.tolist()):
        rows = format_row_numbers(records, codes == remarks.get_loc(text))
        notes.append(Diagnostic("quoted-remark", f"Remark in {rows}: {truncate_text(text)}"))
    return notes + _describe_omitted(len(remarks) - _MAX_DISPLAYED_TEXTS, "remark")


def _select_displayed_texts(texts: list[str]) -> list[str]:
    """Return ``texts``; or, if there are too many, the first few, preferring those with a level."""
    if len(texts) <= _MAX_DISPLAYED_TEXTS:
        return texts
    ranked = sorted(texts[:_MAX_RANKED_TEXTS], key=lambda text: not LEVEL.search(text[:2000]))
    return ranked[:_MAX_DISPLAYED_TEXTS]


def _describe_omitted(count: int, noun: str) -> list[Diagnostic]:
    if count <= 0:
        return []
    amount = format_count(count, f"further {noun}")
    return [Diagnostic("notes-omitted", f"Not shown: {amount}.")]


def describe_fourier_verdict(
    records: Records, half_cycles: pd.DataFrame, verdict: str, fourier_verdict: str, row_count: int
) -> Diagnostic:
    """Return the note that compares the verdict with the one at the Fourier frequencies."""
    code, comparison = "fourier-verdict-agrees", "is the same"
    if fourier_verdict != verdict:
        code = "fourier-verdict-differs"
        comparison = f"differs: the check would {_VERDICT_PHRASES[fourier_verdict]}"
    text = f"Every half cycle is judged. At the Fourier frequency the verdict {comparison}."
    worst = half_cycles[["status", "fourier_status"]].map(STATUSES.index).groupby(level=0).max()
    differing_rows = worst.index[worst["status"] != worst["fourier_status"]]
    if len(differing_rows) and row_count > 1:
        file_names = records.raw["File"][differing_rows].tolist()
        text += f" The two methods differ on {format_name_list(file_names)}."
    return Diagnostic(code, text)


def describe_exports(records: Records, judged_rows: pd.Index) -> list[str]:
    """Return the quality flags and notes of the judged exports, each after its files' names."""
    files_by_doubt: dict[str, list[str]] = defaultdict(list)
    files_by_note: dict[str, list[str]] = defaultdict(list)
    for row, event in records.exports.items():
        if row in judged_rows:
            for flag in event.doubts:
                files_by_doubt[flag.note].append(records.raw["File"][row])
            for note in event.notes:
                files_by_note[note].append(records.raw["File"][row])
    displayed = [*files_by_doubt.items(), *list(files_by_note.items())[:_MAX_EXPORT_NOTES]]
    return [
        *(add_prefix(f"{format_name_list(names)}: ", note) for note, names in displayed),
        *_describe_omitted(len(files_by_note) - _MAX_EXPORT_NOTES, "export note"),
    ]


def describe_period(
    records: Records, blast_table: pd.DataFrame, period: Period, failing_rows: pd.Index
) -> list[Diagnostic]:
    """Return the notes on which blasts of ``blast_table`` were judged."""
    notes, times = [], blast_table["time"]
    if period.is_bounded and times.isna().any():
        blasts = format_count(int(times.isna().sum()), "blast")
        text = f"Undated, and so included in every period: {blasts}."
        notes.append(Diagnostic("undated-blasts", text))
    if not blast_table["judged"].any():
        text = f"The records run from {times.min():%Y-%m-%d} to {times.max():%Y-%m-%d}."
        notes.append(Diagnostic("no-blast-in-period", text))
    if len(rows := find_misdated_rows(records, period, failing_rows)):
        text = (
            "Included in this period, since the day and month may be swapped or the year mistyped: "
            f"{format_row_numbers(records, rows)}."
        )
        notes.append(Diagnostic("judged-by-alternative-date", text))
    return notes


def describe_unfired_rows(records: Records) -> list[Diagnostic]:
    """Return a note that lists the unfired rows, if there are any."""
    if not (is_unfired := records.unfired & records.active).any():
        return []
    text = (
        "Not counted as blasts, because of their status or remark: "
        f"{format_row_numbers(records, is_unfired)}. Any level in them is still judged."
    )
    return [Diagnostic("unfired-rows", text)]


def describe_utc_offsets(
    records: Records, scopes: list[LimitScope], period: Period
) -> list[Diagnostic]:
    """Return a note for each way in which an unknown local time made the check stricter."""
    is_non_local = (find_non_local_times(records) & records.active).to_numpy()
    effects = []
    if any(scope.criterion.by_time and (scope.rows & is_non_local).any() for scope in scopes):
        effects.append("they pass only within the strictest limit of the day")
    if period.is_bounded and is_non_local.any():
        effects.append("any that does not pass is included if its local date may be in the period")
    return [
        Diagnostic(
            "unknown-local-time",
            t"Some readings state a UTC offset and the site's time zone is unknown, so {effect}. "
            t"Add {OptionHint('time_zone')}.",
        )
        for effect in effects
    ]
