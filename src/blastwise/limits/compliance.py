"""The compliance check: resolves the limits, evaluates each reading, and counts the blasts."""

from dataclasses import dataclass, replace

import pandas as pd

from blastwise.diagnostics import OptionHint
from blastwise.errors import RecordsError
from blastwise.files import PathLike
from blastwise.io import read_descriptions, read_records
from blastwise.io.parsers.dates import get_error_field
from blastwise.limits import assumptions
from blastwise.limits.counting import CountedLimit, Tally, get_allowance_statuses, tally_blasts
from blastwise.limits.evaluation import (
    LimitEvaluator,
    downgrade_disputed_passes,
    get_judged_roles,
    select_governing_findings,
)
from blastwise.limits.load import LimitLike, load_limit
from blastwise.limits.measurements import (
    READING_ROLES,
    find_below_trigger_rows,
    find_inconsistent_sums,
    get_outcome_unit,
    has_readings,
    list_reading_roles,
    list_velocity_points,
)
from blastwise.limits.period import Day, Period, build_blast_table, parse_period
from blastwise.limits.resolution import (
    LimitScope,
    ReceptorLimits,
    combine_scope_rows,
    fill_limit_unit,
    find_limit_scopes,
)
from blastwise.limits.result import AppliedCriterion, Compliance
from blastwise.limits.rule import CANNOT_COMPARE, EXCEEDS, PASSES, STATUSES, Criterion, Limit
from blastwise.quantities import AIRBLAST, LIMITED_OUTCOMES, PPV, Outcome
from blastwise.records import Records
from blastwise.records.blasts import Blasts, find_blasts
from blastwise.records.contradictions import Contradiction, find_contradictions
from blastwise.records.table import OVER_RANGE
from blastwise.waveforms.waveform import Waveform

__all__ = ["Compliance", "check"]

_PER_MONITOR_LIMIT = Limit("each monitor's own limit", "Each monitor's own limit")
_DETAIL_ROLES = ["distance", "serial", "monitor_x", "monitor_y", "blast_x", "blast_y"]
_STATUS_NAMES = dict(enumerate(STATUSES))


@dataclass(frozen=True)
class _Assessment:
    """The findings of a check on all the records, and the part of them that is in the period.

    Attributes
    ----------
    scopes, findings
        Each criterion with its rows, and its table of findings.
    labels
        The blast, monitor and date of each judged reading, which is one in the period.
    failing_rows
        The readings that do not pass, in any period.
    blast_table
        As ``build_blast_table`` returns it.
    """

    records: Records
    period: Period
    blasts: Blasts
    contradictions: list[Contradiction]
    evaluator: LimitEvaluator
    scopes: list[LimitScope]
    findings: list[pd.DataFrame]
    labels: pd.DataFrame
    failing_rows: pd.Index
    blast_table: pd.DataFrame

    @property
    def fired_blasts(self) -> pd.DataFrame:
        """The rows of ``blast_table`` that were fired, or that have a failing reading."""
        has_failure = self.blast_table.index.isin(self.blasts.numbers[self.failing_rows])
        return self.blast_table[~self.blast_table["unfired"] | has_failure]


@dataclass(frozen=True)
class _Verdict:
    """The verdict of a check, with the tally and the blast history of each counting rule."""

    status: str
    tallies: dict[str, Tally]
    histories: dict[Criterion, pd.DataFrame]


def check(
    records: Records | pd.DataFrame | PathLike | Waveform,
    limit: LimitLike | None = None,
    *,
    limit_quantity: str | None = None,
    start: Day = None,
    end: Day = None,
    receptor_limits: ReceptorLimits | None = None,
) -> Compliance:
    """Judge readings against a limit or a permit.

    A reading passes or exceeds only where its cells prove it. The check stops if anything that
    could hold a reading or a limit was not read. A row that other cells contradict cannot pass, and
    only a fired blast earns allowance under a counting rule. Under a limit that depends on
    frequency, every half cycle of a waveform is judged.

    Parameters
    ----------
    records
        ``Records``, or a file, a directory, a DataFrame or a waveform for ``read_records``.
    limit
        The common limit, as for ``load_limit``. A reading's own limit replaces it for that
        outcome. It may be left out if every reading has its own.
    limit_quantity
        The quantity that the PPV limit is on: "vector" or "component". The quantity of the records'
        PPV comes from their header, or from ``read_records``.
    start, end
        The first and the last day to judge, as dates or as "2025-03-31". A counting rule still
        counts the earlier blasts of its own period.
    receptor_limits
        A list of own limits for each monitor's name. They hold beside any in the records.

    Returns
    -------
    Compliance

    Examples
    --------
    >>> log = pd.DataFrame({"Monitor": ["Farm", "Church"], "PPV (mm/s)": [3.1, 4.2]})
    >>> check(log, "5mm/s").verdict
    'passes'
    >>> check(log, "5mm/s", receptor_limits={"Church": ["2mm/s"]}).readings["status"].tolist()
    ['passes', 'exceeds']
    """
    period = parse_period(start, end)
    common = None if limit is None else load_limit(limit, quantity=limit_quantity)
    receptor_limits = receptor_limits or {}
    records = records if isinstance(records, Records) else read_records(records)
    if not records.active.any():
        raise RecordsError(
            "all-rows-excluded",
            t"Every row is excluded, so there is nothing to judge. Narrow "
            t"{OptionHint('exclude_rows')}.",
            field="exclude_rows",
        )
    scopes = find_limit_scopes(records, common, receptor_limits, limit_quantity)
    blasts = find_blasts(records)
    _require_parsed(records, [scope.criterion for scope in scopes], period)
    scopes, not_judged = _select_measured_scopes(records, scopes, common)
    assessment = _assess_readings(records, blasts, scopes, period)
    return _build_compliance(assessment, common, receptor_limits, not_judged)


def _require_parsed(records: Records, criteria: list[Criterion], period: Period) -> None:
    """Raise for unparsed cells and exchanged columns that could change the verdict."""
    limited = {criterion.outcome for criterion in criteria}
    # Beside an outcome's readings, a column that was not recognised may be their limit.
    unlimited = [outcome for outcome in LIMITED_OUTCOMES if outcome not in limited]
    records.require_fully_parsed(
        [outcome for outcome in unlimited if not has_readings(records, outcome)]
    )
    has_counting = any(criterion.counting for criterion in criteria)
    has_time_windows = any(criterion.by_time for criterion in criteria)
    is_required = {
        "blast": has_counting,
        "date": any((period.is_bounded, has_counting, has_time_windows)),
        "time": has_time_windows,
    }
    for role in is_required:
        if is_required[role] and (ambiguity := records.doubts.get(role)):
            raise RecordsError(
                "unreadable-column",
                t"Cannot read {role} in {records.source}: {ambiguity.note}",
                field=get_error_field(role, ambiguity),
            )
    judged_roles = set().union(*map(get_judged_roles, criteria))
    for roles, message in records.swap_errors.items():
        if judged_roles.intersection(roles):
            raise RecordsError("missing-measurements", message, field="exclude_rows")


def _select_measured_scopes(
    records: Records, scopes: list[LimitScope], common: Limit | None
) -> tuple[list[LimitScope], list[Outcome]]:
    """Return the scopes to judge, and the outcomes that are skipped for lack of readings.

    Only airblast can be skipped, and only if a PPV limit applies too.
    """
    outcomes = {scope.criterion.outcome for scope in scopes}
    measured = {outcome for outcome in outcomes if has_readings(records, outcome)}
    has_ppv_limit = PPV in outcomes and (common is None or common.ppv is not None)
    skipped = [AIRBLAST] if has_ppv_limit and AIRBLAST in outcomes - measured else []
    selected = [scope for scope in scopes if scope.criterion.outcome not in skipped]
    for scope in selected:
        scope.criterion.require_quantity()
        if scope.criterion.outcome is AIRBLAST or not measured:
            _require_reading_column(records, scope.criterion.outcome)
    if combine_scope_rows(records, selected)[records.active.to_numpy()].all():
        return selected, skipped
    # A row whose only limit is on airblast is judged on it, and cannot be compared.
    _require_reading_column(records, AIRBLAST)
    return scopes, []


def _require_reading_column(records: Records, outcome: Outcome) -> None:
    """Raise the reader's error for a missing column if ``outcome`` has none."""
    if not list_reading_roles(records, outcome):
        records.resolve(outcome.role)


def _assess_readings(
    records: Records, blasts: Blasts, scopes: list[LimitScope], period: Period
) -> _Assessment:
    scopes = [_drop_empty_unfired_rows(records, scope) for scope in scopes]
    labels = _build_reading_labels(records, blasts)
    contradictions = _select_contradictions(records, blasts, scopes)
    evaluator = LimitEvaluator(records, labels["date"], contradictions)
    findings = [evaluator.evaluate(scope.criterion, scope.rows) for scope in scopes]
    findings = downgrade_disputed_passes(records, scopes, findings)

    statuses = pd.concat(table["status"] for table in findings).groupby(level=0).max()
    failing_rows = statuses.index[statuses != PASSES]
    blast_table = build_blast_table(records, blasts, period, failing_rows)
    labels = labels[labels.index.isin(statuses.index)]
    is_judged = blast_table["judged"].loc[blasts.numbers[labels.index]].to_numpy()
    return _Assessment(
        records=records,
        period=period,
        blasts=blasts,
        contradictions=contradictions,
        evaluator=evaluator,
        scopes=scopes,
        findings=findings,
        labels=labels[is_judged],
        failing_rows=failing_rows,
        blast_table=blast_table,
    )


def _drop_empty_unfired_rows(records: Records, scope: LimitScope) -> LimitScope:
    """Return ``scope`` without the unfired rows that have no level for its outcome."""
    is_empty = records.unfired.to_numpy(bool, copy=True)
    if not is_empty.any():
        return scope
    for role in list_reading_roles(records, scope.criterion.outcome):
        has_level = (records.values(role) > 0) | (records.censoring(role) == OVER_RANGE)
        is_empty &= ~(has_level | records.unreadable(role)).to_numpy()
    return replace(scope, rows=scope.rows & ~is_empty)


def _build_reading_labels(records: Records, blasts: Blasts) -> pd.DataFrame:
    """Return each active reading's blast, monitor and date, filled in from its blast."""
    labels = records.table.reindex(columns=["blast", "monitor", "date"])[records.active]
    names = blasts.numbers.map(blasts.names)
    return labels.assign(
        blast=names.where(names != "", labels["blast"]),
        date=pd.to_datetime(labels["date"]).fillna(blasts.numbers.map(blasts.times)),
    )


def _select_contradictions(
    records: Records, blasts: Blasts, scopes: list[LimitScope]
) -> list[Contradiction]:
    """Return the contradictions that could hide an exceedance in one of ``scopes``.

    Levels that seem too high hide none. Nor does a vector sum under one of its components, which
    is judged by those components.
    """
    judged_roles = set().union(*(get_judged_roles(scope.criterion) for scope in scopes))
    bounded_rows = set(records.table.index[find_inconsistent_sums(records)])
    return [
        contradiction
        for contradiction in find_contradictions(records, blasts)
        if judged_roles.intersection(contradiction.roles)
        and not bounded_rows.issuperset(contradiction.rows)
        and (contradiction.code != "level-step" or contradiction.is_too_low)
    ]


def _compute_verdict(assessment: _Assessment, findings: list[pd.DataFrame]) -> _Verdict:
    """Return the verdict of ``findings``, which has one table for each scope."""
    fired = assessment.fired_blasts
    lacks_reading = (fired["judged"] & ~fired["has_reading"]).any()
    statuses = [CANNOT_COMPARE if lacks_reading else PASSES]
    tallies: dict[str, Tally] = {}
    histories: dict[Criterion, pd.DataFrame] = {}
    for scope, table in zip(assessment.scopes, findings, strict=True):
        criterion = scope.criterion
        if criterion.counting is None:
            statuses += list(
                table.loc[table.index.isin(assessment.labels.index), "status"].unique()
            )
            continue
        history = _build_blast_history(assessment, criterion, table)
        histories[criterion] = history.assign(status=get_allowance_statuses(history))
        key = criterion.role
        while key in tallies:
            key += f": {scope.limit.name}"
        subject = CountedLimit(
            criterion.outcome, criterion.counting, scope.limit.name if scope.is_override else ""
        )
        is_certain = assessment.blasts.certain
        tallies[key] = tally_blasts(subject, history, assessment.period, is_certain=is_certain)
        statuses.append(STATUSES.index(tallies[key].verdict))
    # A period with no reading passes only if the records have blasts before it and after it.
    if assessment.labels.empty and not _encloses_period(fired["day"], assessment.period):
        return _Verdict(STATUSES[CANNOT_COMPARE], tallies, histories)
    return _Verdict(STATUSES[max(statuses)], tallies, histories)


def _encloses_period(days: pd.Series, period: Period) -> bool:
    first_day, last_day = period
    return bool(first_day and last_day and days.min() < first_day and last_day < days.max())


def _build_blast_history(
    assessment: _Assessment, criterion: Criterion, findings: pd.DataFrame
) -> pd.DataFrame:
    """Return the history, as ``limits.counting`` defines it, of the blasts under ``criterion``."""
    blast_numbers = assessment.blasts.numbers.loc[findings.index]
    worst = findings[["status", "cap"]].groupby(blast_numbers).max()
    if criterion.counting and not criterion.counting.count_below_trigger:
        is_below = find_below_trigger_rows(assessment.records, criterion.outcome)[findings.index]
        is_untriggered = is_below & (findings["status"] == PASSES)
        worst = worst[~is_untriggered.groupby(blast_numbers).all()]
    fired = assessment.fired_blasts
    fired = fired[fired.index.isin(worst.index) | ~fired["has_reading"]]
    worst = worst.reindex(fired.index, fill_value=CANNOT_COMPARE)
    history = fired[["day", "judged", "counted", "unfired"]].join(worst)
    return history[history["counted"] | (history["status"] != PASSES)]


def _build_compliance(
    assessment: _Assessment,
    common: Limit | None,
    receptor_limits: ReceptorLimits,
    not_judged: list[Outcome],
) -> Compliance:
    records, evaluator, period = assessment.records, assessment.evaluator, assessment.period
    rows = assessment.labels.index
    verdict = _compute_verdict(assessment, assessment.findings)
    applied_criteria = _list_applied_criteria(assessment)
    notes: list[str] = [
        *assumptions.describe_limits(records, evaluator, applied_criteria, common, not_judged),
        *assumptions.describe_records(records, rows, receptor_limits),
    ]
    half_cycles = _build_half_cycle_table(assessment)
    fourier_verdict = None
    if len(half_cycles):
        fourier_findings = [
            evaluator.evaluate(scope.criterion, scope.rows, use_fourier=True)
            for scope in assessment.scopes
        ]
        fourier_findings = downgrade_disputed_passes(records, assessment.scopes, fourier_findings)
        fourier_verdict = _compute_verdict(assessment, fourier_findings).status
        notes.append(
            assumptions.describe_fourier_verdict(
                records, half_cycles, verdict.status, fourier_verdict, len(rows)
            )
        )
    notes += _describe_blasts(assessment, has_counting=bool(verdict.tallies))

    units = _get_units(records)
    readings = _build_reading_table(assessment)
    details = records.table.reindex(index=rows, columns=_DETAIL_ROLES).assign(
        **read_descriptions(records).loc[rows],
        blast_number=assessment.blasts.numbers.loc[rows],
        row=records.row_numbers.loc[rows],
        ppv_quantity=readings.pop("ppv_quantity"),
    )
    points = _build_chart_points(records, half_cycles)
    return Compliance(
        limit=fill_limit_unit(common or _PER_MONITOR_LIMIT, units),
        source=records.origin,
        verdict=verdict.status,
        fourier_verdict=fourier_verdict,
        readings=readings,
        half_cycles=half_cycles,
        points=readings[[*assessment.labels.columns, "status"]].join(points, how="inner"),
        counting=verdict.tallies,
        notes=notes,
        applied=[_fill_applied_unit(applied, units) for applied in applied_criteria],
        units=units,
        columns=records.columns,
        not_judged=not_judged,
        start=period.first_day and period.first_day.date(),
        end=period.last_day and period.last_day.date(),
        blast_table=assessment.fired_blasts[assessment.fired_blasts["judged"]],
        reading_details=details,
        counted_blasts=verdict.histories,
    )


def _describe_blasts(assessment: _Assessment, *, has_counting: bool) -> list[str]:
    records, period, rows = assessment.records, assessment.period, assessment.labels.index
    notes = assumptions.describe_exports(records, rows)
    notes += assumptions.describe_period(
        records, assessment.blast_table, period, assessment.failing_rows
    )
    if has_counting or period.is_bounded:
        notes += assessment.blasts.notes
    for contradiction in assessment.contradictions:
        if rows.isin(contradiction.rows).any():
            notes.append(contradiction.note)
    notes += assumptions.describe_unfired_rows(records)
    notes += assumptions.describe_utc_offsets(records, assessment.scopes, period)
    return notes


def _get_units(records: Records) -> dict[str, str | None]:
    units = {outcome.role: get_outcome_unit(records, outcome) for outcome in LIMITED_OUTCOMES}
    for role in ("charge", "distance"):
        units[role] = records.unit(role) if role in records.columns else None
    return units


def _list_applied_criteria(assessment: _Assessment) -> list[AppliedCriterion]:
    """Return the criteria that apply to a judged reading."""
    labels, applied = assessment.labels, []
    for scope, findings in zip(assessment.scopes, assessment.findings, strict=True):
        if len(rows := labels.index.intersection(findings.index)):
            monitors = labels.loc[rows, "monitor"].dropna().unique().tolist()
            applied.append(
                AppliedCriterion(scope.limit, scope.criterion, rows, monitors, scope.is_override)
            )
    return applied


def _fill_applied_unit(applied: AppliedCriterion, units: dict[str, str | None]) -> AppliedCriterion:
    """Give a bare limit the records' unit, so that every output shows it."""
    limit = fill_limit_unit(applied.limit, units)
    criterion = limit.get_criterion(applied.criterion.outcome) or applied.criterion
    return replace(applied, limit=limit, criterion=criterion)


def _build_half_cycle_table(assessment: _Assessment) -> pd.DataFrame:
    """Return the finding on each channel of the judged waveforms, under its strictest limit."""
    tables = [
        assessment.evaluator.evaluate_half_cycles(scope.criterion, scope.rows)
        for scope in assessment.scopes
    ]
    if all(table is None for table in tables):
        return pd.DataFrame()
    table = pd.concat(tables)
    table = table[table.index.isin(assessment.labels.index)].rename_axis("key").reset_index()
    ranked = table.sort_values(["status", "ratio"], ascending=False, kind="stable")
    table = ranked.drop_duplicates(["key", "channel"]).sort_index().set_index("key")
    for name in ("status", "fourier_status"):
        table[name] = table[name].map(_STATUS_NAMES)
    return table.rename_axis(None)


def _build_chart_points(records: Records, half_cycles: pd.DataFrame) -> pd.DataFrame:
    """Return the peaks, and each half cycle that is nearer its limit than its channel's peak."""
    points = list_velocity_points(records)
    if half_cycles.empty:
        return points
    below_peak = half_cycles[half_cycles["value"] < half_cycles["peak"]]
    below_peak = below_peak.assign(
        quantity="Worst half cycle", velocity=below_peak["value"], censoring=0
    )
    return pd.concat([points, below_peak[points.columns]]).sort_index(kind="stable")


def _build_reading_table(assessment: _Assessment) -> pd.DataFrame:
    """Return each judged reading's governing finding, its finding on each outcome, and its rank."""
    findings = pd.concat(assessment.findings)
    governing = select_governing_findings(findings)
    readings = assessment.labels.join(governing.drop(columns=["cap", "censoring"]))
    readings["over_cap"] = governing["cap"].eq(EXCEEDS).loc[readings.index]
    for outcome in LIMITED_OUTCOMES:
        readings = readings.join(_build_outcome_columns(assessment, outcome))

    # The reason names every exceedance of a reading, not only the governing one.
    reasons = findings.loc[findings["status"] == EXCEEDS, "reason"]
    reasons = reasons[reasons.index.duplicated(keep=False) & reasons.index.isin(readings.index)]
    reasons = reasons.groupby(level=0).agg("; ".join)
    readings.loc[reasons.index, "reason"] = reasons

    ranked = readings.sort_values(["status", "over_cap", "ratio"], ascending=False, kind="stable")
    readings["rank"] = pd.Series(range(1, len(readings) + 1), ranked.index, int)
    for name in ("status", *(f"{outcome.role}_status" for outcome in LIMITED_OUTCOMES)):
        readings[name] = readings[name].map(_STATUS_NAMES)
    return readings


def _build_outcome_columns(assessment: _Assessment, outcome: Outcome) -> pd.DataFrame:
    """Return each reading's governing finding on ``outcome``, with the role as a column prefix."""
    records = assessment.records
    tables = [
        table
        for scope, table in zip(assessment.scopes, assessment.findings, strict=True)
        if scope.criterion.outcome is outcome
    ]
    table = select_governing_findings(pd.concat(tables or [assessment.findings[0].iloc[:0]]))
    columns = ["value", "limit", "status", "censoring", "reason"]
    if outcome is PPV:
        columns += ["frequency", "quantity"]
    table = table[columns].reindex(assessment.labels.index)
    # A row with no limit on this outcome still shows its overall level.
    role = next((role for role in READING_ROLES[outcome][:2] if role in records.columns), None)
    if role and records.unit(role) == get_outcome_unit(records, outcome):
        has_no_limit = table["status"].isna()
        table["value"] = table["value"].mask(has_no_limit, records.values(role))
        table["censoring"] = table["censoring"].mask(has_no_limit, records.censoring(role))
    table["censoring"] = table["censoring"].fillna(0).astype(int)
    return table.add_prefix(f"{outcome.role}_")
