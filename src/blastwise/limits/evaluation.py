"""Compares readings with a criterion, and returns a table of findings.

A table of findings is indexed like the records. Its columns are ``status`` and ``reason``; the
governing ``quantity`` with its ``value``, ``unit``, ``censoring``, ``frequency``, ``limit`` and
``ratio``; and ``cap``, the status against the cap. A doubt never removes an exceedance, but it
turns a pass into "cannot compare".
"""

from collections.abc import Mapping, Sequence
from functools import cache, cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from blastwise.arrays import Flags, Floats
from blastwise.diagnostics import Message, OptionHint, join_messages
from blastwise.formatting import format_amount
from blastwise.io.parsers.remarks import find_levels
from blastwise.limits.measurements import (
    READING_ROLES,
    VECTOR_SUM_LABEL,
    Measurement,
    describe_missing_values,
    get_outcome_unit,
    list_measurements,
    list_reading_roles,
    read_interval,
)
from blastwise.limits.resolution import CONVERSION_TOLERANCE, LimitScope
from blastwise.limits.rule import CANNOT_COMPARE, EXCEEDS, PASSES, Criterion
from blastwise.quantities import (
    LIMITED_OUTCOMES,
    PPV,
    QUANTITIES,
    Outcome,
    format_role_label,
    to_records_unit,
)
from blastwise.records import Records
from blastwise.records.contradictions import Contradiction
from blastwise.records.table import convert_level, truncate_text
from blastwise.units import convert_units
from blastwise.waveforms.signals import MIN_FREQUENCY
from blastwise.waveforms.waveform import Channel, Waveform, get_noise_threshold

_PEAK_COLUMNS = ["value", "frequency", "limit", "ratio", "status"]
_FOURIER_COLUMNS = ["peak", "fourier_frequency", "fourier_limit", "fourier_ratio", "fourier_status"]
HALF_CYCLE_REASONS = {
    PASSES: "is within the limit in every half cycle",
    CANNOT_COMPARE: "has a half cycle for which the limit is not established",
    EXCEEDS: "has a half cycle over the limit",
}


def get_judged_roles(criterion: Criterion) -> set[str]:
    """Return the roles whose values decide a reading's status under ``criterion``."""
    roles = set(READING_ROLES[criterion.outcome])
    if criterion.by_distance:
        roles.add("distance")
    return roles


def find_non_local_times(records: Records) -> pd.Series:
    """Return a mask of the rows whose date has a UTC offset, so that its local time is unknown.

    A row without a date takes its blast's, and so is included if any row has an offset.
    """
    table = records.table.reindex(columns=["date", "utc_offset"])
    has_offset = table["utc_offset"].notna()
    return has_offset | (table["date"].isna() & has_offset.any())


def select_governing_findings(findings: pd.DataFrame) -> pd.DataFrame:
    """Return each row's worst finding; among equal statuses, the one with the highest ratio."""
    order = [name for name in ("status", "cap", "ratio") if name in findings]
    ranked = findings.sort_values(order, ascending=False, kind="stable")
    return ranked[~ranked.index.duplicated()].sort_index()


class LimitEvaluator:
    """Compares the rows of ``records`` with any criterion, and caches what criteria share.

    ``times`` has the readings' dates. No row of ``contradictions`` passes a criterion that depends
    on a contradicted role.
    """

    def __init__(
        self, records: Records, times: pd.Series, contradictions: Sequence[Contradiction] = ()
    ) -> None:
        self._records = records
        self._contradictions = contradictions
        self._hours = _compute_local_hours(records, times)
        self._describe_missing_values = cache(partial(describe_missing_values, records))
        self._list_measurements = cache(partial(list_measurements, records))
        self._evaluate_waveforms = cache(partial(_evaluate_waveforms, records, self._hours))

    def evaluate(
        self, criterion: Criterion, rows: Flags, *, use_fourier: bool = False
    ) -> pd.DataFrame:
        """Return the governing finding of each row in the mask ``rows``.

        With ``use_fourier``, a waveform's peaks are judged at their Fourier frequencies, in place
        of each half cycle at its own.
        """
        findings = self._evaluate_cells(criterion, criterion.quantity, rows)
        if (channels := self.evaluate_half_cycles(criterion, rows)) is not None:
            findings = self._merge_waveform_findings(findings, channels, use_fourier)
        findings["cap"] = PASSES
        doubts = self._describe_doubts(criterion).reindex(findings.index)
        if cap_criterion := criterion.build_cap_criterion():
            caps = self._evaluate_cells(cap_criterion, criterion.quantity, rows)["status"]
            findings["cap"] = caps
            findings.loc[findings["cap"] == EXCEEDS, "reason"] += ", and over the cap"
            findings.loc[doubts.notna() & (findings["cap"] == PASSES), "cap"] = CANNOT_COMPARE

        is_export = findings.index.isin(self._records.exports)
        annotated_rows = findings.index[doubts.notna() & (findings["status"] != PASSES) & is_export]
        findings = _downgrade_passes(findings, doubts.dropna())
        for row in annotated_rows:
            findings.at[row, "reason"] = Message(t"{findings.at[row, 'reason']}. {doubts[row]}")
        return findings

    def evaluate_half_cycles(self, criterion: Criterion, rows: Flags) -> pd.DataFrame | None:
        """Return a finding for each ground channel of the waveforms in the mask ``rows``.

        Returns None if there is none, or if ``criterion`` does not depend on frequency.
        """
        if not (criterion.by_frequency and self._records.exports):
            return None
        channels = self._evaluate_waveforms(criterion)
        channels = channels[channels.index.isin(self._records.table.index[rows])]
        return channels if len(channels) else None

    def find_rows_missing(self, variable: str) -> pd.Series:
        """Return a mask of the rows that lack a "time", a "distance" or any one "frequency"."""
        table = self._records.table
        if variable == "time":
            return pd.Series(np.isnan(self._hours), table.index)
        has_value = table.filter(regex=f"^{variable}").gt(0)
        is_missing = ~has_value.all(axis=1) | ~has_value.any(axis=1)
        if variable == "frequency" and self._records.exports:
            # An export has a frequency for each direction or one for its peak, and never both.
            has_directions = has_value.filter(like="_").sum(axis=1).eq(3)
            is_missing &= ~(table.index.isin(self._records.exports) & has_directions)
            is_missing &= ~table.index.isin(self._complete_waveform_rows)
        return is_missing

    @cached_property
    def _complete_waveform_rows(self) -> list[int]:
        """The rows whose waveform has every direction and no doubt, and so supersedes its cells."""
        return [
            row
            for row, event in self._records.exports.items()
            if event.waveform and event.waveform.rate > 0 and event.waveform.vector_sum > 0
            if len(event.waveform.ground) % 3 == 0
            if not any(PPV in flag.outcomes for flag in event.doubts)
        ]

    def _evaluate_cells(
        self, criterion: Criterion, quantity: str | None, rows: Flags
    ) -> pd.DataFrame:
        unit = criterion.unit
        if list_reading_roles(self._records, criterion.outcome):
            unit = get_outcome_unit(self._records, criterion.outcome)
        tables = [
            self._evaluate_measurement(measurement, criterion, unit, rows)
            for measurement in self._list_measurements(criterion.outcome, quantity)
        ]
        return select_governing_findings(pd.concat(tables))

    def _evaluate_measurement(
        self, measurement: Measurement, criterion: Criterion, unit: str | None, rows: Flags
    ) -> pd.DataFrame:
        records, level, role = self._records, measurement.level, measurement.role
        has_distance = criterion.by_distance and "distance" in records.columns
        lowest, highest = criterion.span(
            unit,
            distance=read_interval(records, "distance").value if has_distance else None,
            distance_unit=records.unit("distance") if has_distance else None,
            frequency=(measurement.frequency.low, measurement.frequency.high),
            time=self._hours,
        )
        exceeds, passes = level.low > highest, level.high <= lowest
        statuses = np.select([exceeds, passes], [EXCEEDS, PASSES], CANNOT_COMPARE)
        reasons = _explain_statuses(
            measurement, criterion, statuses, (lowest, highest), self._describe_missing_values(role)
        )
        limit = np.where(exceeds, highest, lowest)
        # The ratio of two airblast levels is that of their pressures.
        ratio = 10 ** ((level.value - limit) / 20) if unit == "dB" else level.value / limit
        columns = {
            "status": statuses,
            "reason": pd.Series(reasons, records.table.index, object),
            "quantity": measurement.label,
            "value": level.value,
            "unit": unit,
            "frequency": measurement.frequency.value,
            "limit": limit,
            "ratio": ratio,
            "censoring": records.censoring(role) if role in records.columns else 0,
        }
        return pd.DataFrame(columns, records.table.index)[
            rows & (measurement.is_required | exceeds)
        ]

    def _merge_waveform_findings(
        self, cell_findings: pd.DataFrame, channels: pd.DataFrame, use_fourier: bool
    ) -> pd.DataFrame:
        """Replace a row's finding by its waveform's, if that is worse or more conclusive."""
        columns = _FOURIER_COLUMNS if use_fourier else _PEAK_COLUMNS
        channels = channels[["quantity", *columns]].set_axis(["quantity", *_PEAK_COLUMNS], axis=1)
        findings = select_governing_findings(channels)
        findings = findings.assign(
            reason=findings["quantity"] + " " + findings["status"].map(HALF_CYCLE_REASONS),
            unit=get_outcome_unit(self._records, PPV),
            censoring=0,
        )
        cells = cell_findings.loc[findings.index]
        # Within the margin, the peak's own half cycle governs, and the header's figures are shown.
        has_higher_ratio = findings["ratio"] > 1.005 * cells["ratio"]
        is_worse = findings["status"] > cells["status"]
        is_worse |= (findings["status"] == cells["status"]) & has_higher_ratio
        is_undecided = (cells["status"] == CANNOT_COMPARE) | cells["frequency"].isna()
        is_complete = findings.index.isin(self._complete_waveform_rows)
        is_replaced = is_worse | (is_complete & (use_fourier | is_undecided))
        findings = findings.loc[is_replaced, cell_findings.columns]
        return pd.concat([cell_findings.drop(findings.index), findings]).sort_index()

    def _describe_doubts(self, criterion: Criterion) -> pd.Series:
        """Return, by row, why a reading cannot pass ``criterion`` whatever its value."""
        records, outcome = self._records, criterion.outcome
        # An event that was no blast is not expected in the blast log.
        exempt_rows = set(records.table.index[records.unfired]) if records.unmatched else set()
        reasons: dict[int, str] = {
            problem.key: Message(t"The reading is not matched: {problem.reason}")
            for problem in records.unmatched
            if problem.key not in exempt_rows
        }
        for contradiction in self._contradictions:
            if get_judged_roles(criterion).intersection(contradiction.roles):
                reasons |= dict.fromkeys(contradiction.rows, contradiction.note)
        for role in list_reading_roles(records, outcome):
            reasons |= self._describe_invalid_cells(role, outcome)
        reasons |= dict.fromkeys(
            records.table.index[records.failed_sensors(outcome)],
            f"{outcome.name} is from a sensor that failed its test or is noted as faulty",
        )
        for row, event in records.exports.items():
            if flag_reasons := [flag.reason for flag in event.doubts if outcome in flag.outcomes]:
                causes = join_messages("; ", flag_reasons)
                reasons[row] = Message(t"{outcome.name} is in doubt: {causes}")
        return pd.Series(reasons, dtype=object)

    def _describe_invalid_cells(self, role: str, outcome: Outcome) -> dict[int, str]:
        # A row's other cells bound an empty cell, but not an unreadable one, which may be higher.
        records, label = self._records, format_role_label(role)
        reasons: dict[int, str] = {
            row: Message(t"{label} {self._describe_missing_values(role)[row]}")
            for row in records.table.index[records.unreadable(role)]
        }
        if records.unit(role) == "dB":
            rows = records.table.index[records.values(role) < QUANTITIES[role].plausible[0]]
            reasons |= dict.fromkeys(rows, f"{outcome.name} is too low to be in dB")
        return reasons


def _compute_local_hours(records: Records, times: pd.Series) -> Floats:
    """Return each row's local time in hours after midnight, or NaN if it is unknown."""
    time_of_day = (times - times.dt.normalize()).reindex(records.table.index)
    # A date without a time is stored as its midnight.
    has_time = time_of_day > pd.Timedelta(0)
    time_of_day = time_of_day.where(has_time, records.table.get("time", pd.NaT))
    return (time_of_day.dt.total_seconds() / 3600).mask(find_non_local_times(records)).to_numpy()


def _explain_statuses(
    measurement: Measurement,
    criterion: Criterion,
    statuses: np.ndarray,
    limit_range: tuple[Floats, Floats],
    missing_reasons: pd.Series,
) -> list[str]:
    """Return the reason for each row's status: the first explanation whose condition holds."""
    level, (lowest, highest) = measurement.level, limit_range
    exceeds, passes = statuses == EXCEEDS, statuses == PASSES
    axis = "distance" if criterion.by_distance else "frequency"
    if criterion.by_time:
        axis = f"{axis} or time" if criterion.by_distance or criterion.by_frequency else "time"
    is_assumed = measurement.frequency.high < criterion.curve.assumed_under
    is_lower_bound = np.isinf(level.high) & (level.low <= level.value)
    explanations = (
        (exceeds & (lowest == highest), "is over the limit"),
        (exceeds, f"is over the limit at any {axis} that it may have"),
        (passes & ~level.has_value, "has no value, but the row's PPV is within its limit"),
        (passes & (lowest == highest), "is within the limit"),
        (passes, f"is within the limit at any {axis} that it may have"),
        (~level.has_value, missing_reasons.to_numpy()),
        (measurement.is_inconsistent, "is under one of its components, and may be over the limit"),
        (bool(measurement.caveat) & (is_lower_bound | (level.value > highest)), measurement.caveat),
        (np.isinf(level.high), "is over the instrument's range, which ends under the limit"),
        (np.isnan(lowest) | is_assumed, f"has no {axis} at which the limit is established"),
        (level.value > highest, "is below a trigger level that is over the limit"),
        (True, f"may be over the limit, depending on a {axis} that was not recorded"),
    )
    reasons = np.full(len(statuses), None, object)
    for mask, explanation in reversed(explanations):
        # Only an array of objects keeps the option hints of a Message.
        choice = np.array([explanation], object) if isinstance(explanation, str) else explanation
        reasons = np.where(mask, choice, reasons)
    messages = {reason: Message(t"{measurement.label} {reason}") for reason in set(reasons)}
    return [messages[reason] for reason in reasons]


def _downgrade_passes(findings: pd.DataFrame, reasons: pd.Series) -> pd.DataFrame:
    """Return a copy in which the passes that have one of ``reasons``, by row, cannot compare."""
    is_blocked = findings.index.isin(reasons.index) & (findings["status"] == PASSES)
    return findings.assign(
        status=findings["status"].mask(is_blocked, CANNOT_COMPARE),
        reason=findings["reason"].astype(object).mask(is_blocked, reasons.reindex(findings.index)),
    )


# Waveforms. A peak can pass where a lower, slower half cycle does not, so each one is judged.


def _evaluate_waveforms(records: Records, hours: Floats, criterion: Criterion) -> pd.DataFrame:
    """Return each ground channel's worst half cycle, and its peak at the Fourier frequency.

    A vector sum is judged at the frequency of the channel that is largest at that moment.
    """
    unit = get_outcome_unit(records, PPV)
    is_vector = (criterion.quantity or records.ppv_quantity) == "vector"
    hours_by_row = dict(zip(records.table.index, hours, strict=True))
    rows, findings = [], []
    for row, event in records.exports.items():
        if not event.waveform or np.isnan(event.waveform.rate):
            continue
        for channel in event.waveform.ground:
            if finding := _evaluate_channel(
                channel, event.waveform, criterion, unit, hours_by_row[row], is_vector
            ):
                rows.append(row)
                findings.append(finding)
    columns = ["channel", "quantity", *_PEAK_COLUMNS, "time", "peak", "fourier_frequency"]
    table = pd.DataFrame(findings, pd.Index(rows, int), columns)
    frequencies = table["fourier_frequency"].to_numpy(float)
    row_hours = np.array([hours_by_row[row] for row in rows])
    fourier = _evaluate_peaks(
        table["peak"].to_numpy(float), (frequencies, frequencies), row_hours, criterion, unit
    )
    return table.assign(
        **{f"fourier_{name}": fourier[name] for name in ("limit", "ratio", "status")}
    )


def _evaluate_channel(
    channel: Channel,
    waveform: Waveform,
    criterion: Criterion,
    unit: str | None,
    hours: float,
    is_vector: bool,
) -> dict[str, Any] | None:
    """Return the finding on a channel's worst half cycle, or None if the channel is all zero."""
    cycles = channel.vector_half_cycles if is_vector else channel.half_cycles
    if not cycles.peaks.any():
        return None
    scale = convert_units(1.0, waveform.unit, unit) if waveform.unit and unit else 1
    peaks = np.round(cycles.peaks * scale, 12)
    frequencies = np.maximum(cycles.compute_frequencies(waveform.rate), MIN_FREQUENCY)
    # A half cycle that runs past an end of the record may be slower than it seems.
    bounds = np.where(cycles.is_complete, frequencies, MIN_FREQUENCY), frequencies
    findings = _evaluate_peaks(peaks, bounds, hours, criterion, unit)
    worst = np.lexsort((np.nan_to_num(findings["ratio"]), findings["status"]))[-1]
    return {
        "channel": channel.name,
        "quantity": _format_channel_label(channel, waveform, is_vector),
        **{name: values[worst] for name, values in findings.items()},
        "time": waveform.start + cycles.starts[worst] / waveform.rate,
        "peak": peaks.max(),
        "fourier_frequency": channel.fourier_frequency,
    }


def _evaluate_peaks(
    peaks: Floats,
    frequency_bounds: tuple[Floats, Floats],
    hours: Floats | float,
    criterion: Criterion,
    unit: str | None,
) -> dict[str, np.ndarray]:
    lowest, highest = criterion.span(unit, frequency=frequency_bounds, time=hours)
    exceeds = peaks > highest
    # Noise has every frequency, even those at which a limit is not established.
    passes = peaks <= np.where(np.isnan(lowest), get_noise_threshold(unit), lowest)
    limit = np.where(exceeds, highest, lowest)
    return {
        "value": peaks,
        "frequency": frequency_bounds[1],
        "limit": limit,
        "ratio": peaks / limit,
        "status": np.select([exceeds, passes], [EXCEEDS, PASSES], CANNOT_COMPARE),
    }


def _format_channel_label(channel: Channel, waveform: Waveform, is_vector: bool) -> str:
    if is_vector:
        return f"{VECTOR_SUM_LABEL} (mostly {channel.name})"
    is_unique = [other.role for other in waveform.ground].count(channel.role) == 1
    return QUANTITIES[channel.role].label if is_unique and channel.role != "ppv" else channel.name


# The verdicts and limits that a log states in words


def downgrade_disputed_passes(
    records: Records, scopes: list[LimitScope], findings: list[pd.DataFrame]
) -> list[pd.DataFrame]:
    """Return the ``findings`` of ``scopes`` without the passes that the log's own text disputes."""
    outcomes = [scope.criterion.outcome for scope in scopes]
    findings = list(findings)
    for header, disputed_outcomes, rows in records.logged_exceedances():
        indices = [index for index, outcome in enumerate(outcomes) if outcome in disputed_outcomes]
        unexplained = _find_unexplained_rows(records, rows, [findings[index] for index in indices])
        reason = Message(
            t"Column {header!r} calls it an exceedance, so a stricter limit may apply. Give that "
            t"limit, or add {OptionHint('ignore', header)}"
        )
        reasons = pd.Series(dict.fromkeys(unexplained, reason), dtype=object)
        for index in indices:
            findings[index] = _downgrade_passes(findings[index], reasons)
    for outcome in LIMITED_OUTCOMES:
        findings = _apply_suspected_limits(records, outcome, outcomes, findings)
    return findings


def _find_unexplained_rows(records: Records, rows: Flags, findings: list[pd.DataFrame]) -> pd.Index:
    """Return those of the mask ``rows`` in whose spreadsheet row every reading passes."""
    # In a wide log, one verdict cell covers all the readings of its row.
    source_rows = records.source_rows
    failing = [source_rows[table.index[table["status"] != PASSES]] for table in findings]
    return source_rows.index[rows & ~source_rows.isin(pd.concat([source_rows[:0], *failing]))]


def _apply_suspected_limits(
    records: Records, outcome: Outcome, outcomes: list[Outcome], findings: list[pd.DataFrame]
) -> list[pd.DataFrame]:
    """Downgrade the readings over a suspected limit that is stricter than the limit in force.

    ``outcomes`` has the outcome of each of ``findings``. A row with no limit on ``outcome`` is
    downgraded in its other findings.
    """
    levels = records.get_suspected_limits(outcome).dropna()
    if levels.empty or not list_reading_roles(records, outcome):
        return findings
    limits = [
        table["limit"].astype(float)
        for table, table_outcome in zip(findings, outcomes, strict=True)
        if table_outcome is outcome
    ]
    in_force = pd.concat([levels[:0], *limits]).groupby(level=0).min()
    in_force = in_force.reindex(levels.index).fillna(np.inf)
    thresholds = levels * CONVERSION_TOLERANCE
    is_exceeded = (_compute_peaks(records, outcome)[levels.index] > thresholds) & (
        thresholds < in_force
    )
    # A level of 0 marks a text that gives a higher reading than the table.
    reasons = _describe_suspected_limits(records, outcome, levels[is_exceeded | (levels == 0)])
    downgraded = []
    for table, table_outcome in zip(findings, outcomes, strict=True):
        is_affected = np.isinf(in_force[reasons.index]) | (table_outcome is outcome)
        table = _downgrade_passes(table, reasons[is_affected])
        # A counting rule's allowance is for its own limit, and does not cover a stricter one.
        is_blocked = table.index.isin(reasons.index[is_affected]) & (table["cap"] == PASSES)
        downgraded.append(table.assign(cap=table["cap"].mask(is_blocked, CANNOT_COMPARE)))
    return downgraded


def _compute_peaks(records: Records, outcome: Outcome) -> pd.Series:
    unit = get_outcome_unit(records, outcome)
    values = [
        to_records_unit(records.values(role).to_numpy(), records.unit(role), role, unit)
        for role in list_reading_roles(records, outcome)
    ]
    return pd.Series(np.fmax.reduce(values), records.table.index)


def _describe_suspected_limits(records: Records, outcome: Outcome, levels: pd.Series) -> pd.Series:
    """Return, by row, the reason that each of ``levels`` blocks a pass, quoting its text."""
    unit = get_outcome_unit(records, outcome)
    texts = _map_levels_to_texts(records, outcome) if len(levels) else {}
    advice = t"Put it in the table, or add {OptionHint('exclude_rows')} or {OptionHint('ignore')}"
    reasons = {}
    for level in levels.unique().tolist():
        if level:
            amount = format_amount(level, unit)
            cause = f"{outcome.name} is over {amount}, which a text may give as a limit"
        else:
            cause = f"A text gives a higher {outcome.name} reading than the table"
        if text := texts.get(round(level, 6)):
            cause += f" ({truncate_text(text)})"
        reasons[level] = Message(t"{cause}. {advice}")
    return pd.Series([reasons[level] for level in levels], levels.index, object)


def _map_levels_to_texts(records: Records, outcome: Outcome) -> Mapping[float, str]:
    """Return the text that states each level. Key 0 has the text with the highest reading."""
    unit = get_outcome_unit(records, outcome)
    texts, highest = {}, 0.0
    for text in reversed([*records.annotations, *records.remarks.unique()]):
        for level in find_levels(text):
            if level.outcome is outcome and level.kind not in ("setting", "other"):
                value = round(convert_level(level.value, level.unit, unit), 6)
                texts[value] = text
                if level.kind in ("measured", "unlabelled") and value > highest:
                    texts[0.0], highest = text, value
    return texts
