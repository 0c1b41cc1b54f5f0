"""Applies counting rules, such as "95% of blasts a year" and "9 of any 10", to a blast history.

A history is a DataFrame with one row for each blast, in firing order. Its columns are ``day``,
``status`` (against the limit), ``cap`` (the status against the cap), ``judged`` (whether it is in
the period of the check), and ``counted`` and ``unfired`` as in ``Blasts``. A blast that is not
``counted``, or that cannot be compared, uses allowance and earns none.
"""

import datetime
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from blastwise.arrays import Flags, Integers
from blastwise.display import create_presenter
from blastwise.limits.period import Period
from blastwise.limits.rule import (
    CANNOT_COMPARE,
    EXCEEDS,
    PASSES,
    STATUSES,
    CountingRule,
    RunOfBlasts,
    ShareOfBlasts,
)
from blastwise.quantities import Outcome

MIN_PERIOD_FRACTION = 1 / 8
"""Records that span less than this fraction of a permit's period are only a sample of it."""
_ONE_DAY = pd.Timedelta(days=1)


@dataclass(frozen=True)
class ShareOfStatedBlasts(ShareOfBlasts):
    """A `ShareOfBlasts` at a site that states the number of ``blasts`` in each period."""

    blasts: int = 1


@dataclass(frozen=True)
class AllowanceUsage:
    """How much of a counting rule's allowance is used on a given day.

    Attributes
    ----------
    first_day, last_day
        The period, inclusive. A rolling period ends on the given day. None for a run.
    blasts
        The number fired in the period; for a run, the number that the next blast is counted with.
    exceedances
        How many of them exceeded the limit or could not be compared.
    recent
        The status of each of them, oldest first: "passes", "exceeds" or "cannot_compare".
    still_allowed
        How many more may exceed, given the allowance that the compared blasts have earned.
    """

    first_day: datetime.date | None
    last_day: datetime.date | None
    blasts: int
    exceedances: int
    recent: tuple[str, ...]
    still_allowed: int


@dataclass(frozen=True)
class CountedLimit:
    """An outcome and its counting rule. ``name`` is empty for the common limit."""

    outcome: Outcome
    rule: CountingRule
    name: str = ""


@dataclass(frozen=True)
class JudgedWindow:
    """The period or run whose judged exceedances came closest to a breach.

    Attributes
    ----------
    exceedances, earned
        Its blasts over the limit, and the allowance of its compared blasts.
    projected_blasts, projected_allowance
        The blasts and the allowance of the whole period, including its unrecorded days.
    is_latest
        Whether it contains the last blast.
    """

    exceedances: int
    earned: int
    projected_blasts: int
    projected_allowance: int
    is_latest: bool


@dataclass(frozen=True)
class Tally:
    """The blast counts under one counting rule. A blast exceeds if any of its readings does.

    Attributes
    ----------
    blasts, exceedances, cannot_compare
        Counts that include the earlier blasts of the permit's period, even if these are not judged.
    over_cap, verdict
        The judged blasts that are over the cap, and the verdict on the judged blasts.
    worst, allowed
        The exceedances and the allowance in the period or run that came closest to a breach.
    still_allowed
        The remaining allowance of the current period or run: that which its blasts have earned so
        far, or at a site that which its plans use.
    subject, window
        What is counted; and the window of the judged exceedances, or None if there are none.
    since, uncounted
        The first counted day, if it is reported; and the exceedances of uncounted events.
    is_cap_undecided, is_uncertain
        Whether an exceedance cannot be compared with the cap, or cannot be assigned to a blast.
    expected_blasts, until
        The further blasts that ``still_allowed`` assumes, and their last day; or 0 and None.
    """

    blasts: int
    exceedances: int
    cannot_compare: int
    over_cap: int
    worst: int
    allowed: int
    still_allowed: int
    verdict: str
    subject: CountedLimit
    window: JudgedWindow | None = None
    since: datetime.date | None = None
    uncounted: int = 0
    is_cap_undecided: bool = False
    is_uncertain: bool = False
    expected_blasts: int = 0
    until: datetime.date | None = None

    @property
    def words(self) -> str:
        """The explanation of the verdict."""
        return create_presenter(self).headline


@dataclass(frozen=True)
class _WindowCounts:
    """Counts for each counting window (a period or a run) that ends on or after a judged blast.

    ``first_index`` is the index in the history of the first blast to report. The projected values
    include the blasts that are expected on the window's unrecorded days.
    """

    first_index: int
    exceedances: Integers
    non_passes: Integers
    has_judged_exceedance: Flags
    allowances: Integers
    projected_blasts: Integers
    projected_allowances: Integers

    @property
    def worst_index(self) -> int:
        return int(np.argmax(self.exceedances - self.allowances))

    def find_judged_window(self) -> JudgedWindow | None:
        """Return the latest of the windows with a judged exceedance that are nearest a breach."""
        indices = np.flatnonzero(self.has_judged_exceedance)[::-1]
        if not len(indices):
            return None
        index = indices[np.argmax((self.exceedances - self.projected_allowances)[indices])]
        return JudgedWindow(
            exceedances=int(self.exceedances[index]),
            earned=int(self.allowances[index]),
            projected_blasts=int(self.projected_blasts[index]),
            projected_allowance=int(self.projected_allowances[index]),
            is_latest=bool(index == len(self.exceedances) - 1),
        )


def compute_allowance_usage(
    rule: CountingRule, history: pd.DataFrame, day: datetime.date | str | None = None
) -> AllowanceUsage:
    """Return the allowance that is used up to and including ``day``, by default the last blast's.

    A blast without a date is in every period.

    >>> days = pd.to_datetime(["2025-06-09", "2025-07-09", "2025-08-09"])
    >>> history = pd.DataFrame({"day": days, "status": [EXCEEDS, PASSES, CANNOT_COMPARE]})
    >>> rule = ShareOfBlasts(95, year_start=(7, 1))
    >>> usage = compute_allowance_usage(rule, history.assign(counted=True), "2025-09-01")
    >>> print(usage.first_day, usage.last_day, usage.blasts, usage.exceedances)
    2025-07-01 2026-06-30 2 1
    """
    days = pd.DatetimeIndex(history["day"]).normalize()
    end = days.max() if day is None else pd.Timestamp(day).normalize()
    is_included = ~(days > end)
    first_day = last_day = None
    if isinstance(rule, ShareOfBlasts) and pd.notna(end):
        first, last = _compute_period_bounds(rule, end)
        first_day, last_day = first.date(), last.date()
        is_included &= ~(days < first)
    statuses: Sequence[int] = get_allowance_statuses(history)[is_included].tolist()
    if isinstance(rule, RunOfBlasts):
        # The next blast displaces the oldest one of the run.
        statuses = statuses[1 - rule.of :]
    exceedances = len(statuses) - statuses.count(PASSES)
    allowance = rule.allows(len(statuses) - statuses.count(CANNOT_COMPARE))
    return AllowanceUsage(
        first_day=first_day,
        last_day=last_day,
        blasts=len(statuses),
        exceedances=exceedances,
        recent=tuple(STATUSES[status] for status in statuses),
        still_allowed=max(allowance - exceedances, 0),
    )


def get_allowance_statuses(history: pd.DataFrame) -> pd.Series:
    """Return each blast's status, with "cannot compare" for one that is not ``counted``."""
    return history["status"].where(history["counted"], CANNOT_COMPARE)


def tally_blasts(
    subject: CountedLimit, history: pd.DataFrame, period: Period, *, is_certain: bool
) -> Tally:
    """Return the counts and the verdict of ``history`` under the rule of ``subject``.

    ``is_certain`` is False if the readings could not be grouped into blasts, so that no exceedance
    can be shown to be within the allowance.
    """
    rule = subject.rule
    if period.last_day is not None:
        history = history[~(history["day"] > period.last_day) | history["judged"]]
    usage = compute_allowance_usage(rule, history, period.last_day)
    if not history["judged"].any():
        return _tally_unjudged_blasts(subject, usage)

    windows = _count_windows(rule, history, period)
    is_unverifiable = not is_certain and windows.has_judged_exceedance.any()
    judged, reported = history[history["judged"]], history.iloc[windows.first_index :]
    status = max(_judge_counts(windows, judged), CANNOT_COMPARE if is_unverifiable else PASSES)
    shows_start = bool(period.first_day and history["day"].notna().all())
    return Tally(
        blasts=int(reported["counted"].sum()),
        exceedances=int(reported["status"].eq(EXCEEDS).sum()),
        cannot_compare=int(reported["status"].eq(CANNOT_COMPARE).sum()),
        over_cap=int(judged["cap"].eq(EXCEEDS).sum()),
        worst=int(windows.exceedances[windows.worst_index]),
        allowed=int(windows.allowances[windows.worst_index]),
        still_allowed=0 if status == EXCEEDS else usage.still_allowed,
        verdict=STATUSES[status],
        subject=subject,
        window=windows.find_judged_window(),
        since=reported["day"].iloc[0].date() if shows_start else None,
        uncounted=int((reported["status"].eq(EXCEEDS) & ~reported["counted"]).sum()),
        is_cap_undecided=bool(
            (judged["status"].eq(EXCEEDS) & judged["cap"].eq(CANNOT_COMPARE)).any()
        ),
        is_uncertain=bool(is_unverifiable),
    )


def _tally_unjudged_blasts(subject: CountedLimit, usage: AllowanceUsage) -> Tally:
    """Return the tally of a period with no blast, which reports the earlier ones and passes."""
    uncompared = usage.recent.count(STATUSES[CANNOT_COMPARE])
    return Tally(
        blasts=usage.blasts,
        exceedances=usage.exceedances - uncompared,
        cannot_compare=uncompared,
        over_cap=0,
        worst=usage.exceedances - uncompared,
        allowed=subject.rule.allows(usage.blasts - uncompared),
        still_allowed=usage.still_allowed,
        verdict=STATUSES[PASSES],
        subject=subject,
    )


def _judge_counts(windows: _WindowCounts, judged: pd.DataFrame) -> int:
    """Return the status of the ``judged`` blasts under the counting rule and the cap."""
    is_breached = windows.exceedances > windows.projected_allowances
    may_be_breached = windows.non_passes > windows.allowances
    # The allowance is for blasts only, so an exceedance on an unfired row does not pass.
    is_undecided = (judged["status"] == CANNOT_COMPARE) | judged["unfired"]
    status = PASSES
    if (windows.has_judged_exceedance & is_breached).any():
        status = EXCEEDS
    elif (windows.has_judged_exceedance & may_be_breached).any() or is_undecided.any():
        status = CANNOT_COMPARE
    return max(status, int(judged["cap"].max()))


def _count_windows(rule: CountingRule, history: pd.DataFrame, period: Period) -> _WindowCounts:
    statuses = history["status"]
    first_judged = int(np.argmax(history["judged"]))
    starts, ends = _find_counting_windows(rule, history["day"])
    starts, ends = starts[ends > first_judged], ends[ends > first_judged]

    def count_per_window(mask: pd.Series) -> Integers:
        cumulative = np.append(0, mask.cumsum())
        return cumulative[ends] - cumulative[starts]

    compared = count_per_window((statuses != CANNOT_COMPARE) & history["counted"])
    projected = _project_blast_counts(rule, history, starts, compared, period)
    return _WindowCounts(
        first_index=min(first_judged, starts[-1]),
        exceedances=count_per_window(statuses == EXCEEDS),
        non_passes=count_per_window(statuses != PASSES),
        has_judged_exceedance=count_per_window((statuses == EXCEEDS) & history["judged"]) > 0,
        allowances=_compute_allowances(rule, compared),
        projected_blasts=projected,
        projected_allowances=_compute_allowances(rule, projected),
    )


def _compute_allowances(rule: CountingRule, blast_counts: Integers) -> Integers:
    counts, inverse = np.unique(blast_counts, return_inverse=True)
    return np.array([rule.allows(int(count)) for count in counts])[inverse]


def _compute_period_bounds(
    rule: ShareOfBlasts, day: pd.Timestamp
) -> tuple[pd.Timestamp, pd.Timestamp]:
    """Return the fixed year that contains ``day``, or the rolling period that ends on it."""
    if rule.year_start is None:
        return day - pd.DateOffset(months=rule.months) + _ONE_DAY, day
    year = day.year - 1 if (day.month, day.day) < rule.year_start else day.year
    first_day = pd.Timestamp(year, *rule.year_start)
    return first_day, first_day + pd.DateOffset(years=1) - _ONE_DAY


def _find_counting_windows(rule: CountingRule, days: pd.Series) -> tuple[Integers, Integers]:
    """Return the start and the exclusive end index of each counting window, in order."""
    if isinstance(rule, RunOfBlasts):
        ends = np.arange(min(rule.of, len(days)), len(days) + 1)
        return np.maximum(ends - rule.of, 0), ends
    if days.isna().all():
        return np.array([0]), np.array([len(days)])
    if rule.year_start:
        month, day = rule.year_start
        years = days.dt.year - (days.dt.month * 100 + days.dt.day < month * 100 + day)
        starts = np.unique(years, return_index=True)[1]
        return starts, np.append(starts[1:], len(days))
    # The first whole period, then the one that ends on each later blast's day.
    length = pd.DateOffset(months=rule.months)
    later_days = days[days >= days.iloc[0] + length]
    starts = np.append(0, days.searchsorted(later_days - length, "right"))
    return starts, np.append(len(days) - len(later_days), days.searchsorted(later_days, "right"))


def _project_blast_counts(
    rule: CountingRule, history: pd.DataFrame, starts: Integers, compared: Integers, period: Period
) -> Integers:
    """Return each window's ``compared`` blasts plus those expected on its unrecorded days.

    The rate is that of the history. If the site states its number of blasts, that sets the rate and
    is also the upper bound.
    """
    days = history["day"]
    stated_count = rule.blasts if isinstance(rule, ShareOfStatedBlasts) else 0
    if isinstance(rule, RunOfBlasts) or days.nunique() < (1 if stated_count else 2):
        return compared
    period_days = rule.months * 365.25 / 12
    recorded_days = (days.iloc[-1] - days.iloc[0]).days
    is_sample = recorded_days < MIN_PERIOD_FRACTION * period_days
    # Records count as a whole rolling period, unless they are short or only some dates are judged.
    # A fixed year is incomplete until its last day.
    if not (is_sample or rule.year_start or period.first_day):
        return compared
    unrecorded_days = np.zeros(len(starts))
    for index, start in enumerate(starts.tolist()):
        if rule.year_start or start == 0:
            unrecorded_days[index] = _count_unrecorded_days(rule, days, start, period, is_sample)
    if stated_count:
        remaining = np.ceil(unrecorded_days * stated_count / period_days).astype(int)
        return np.clip(stated_count, compared, compared + remaining)
    interval_count = max(int(history["counted"].sum()) - 1, 0)
    return compared + (unrecorded_days * interval_count // recorded_days).astype(int)


def _count_unrecorded_days(
    rule: ShareOfBlasts, days: pd.Series, start: int, period: Period, is_sample: bool
) -> int:
    """Return a window's days after the records, and also before them if they are a sample."""
    earliest = days.iloc[0]
    if rule.year_start:
        first_day, last_day = _compute_period_bounds(rule, days.iloc[start])
    else:
        first_day, last_day = earliest, earliest + pd.DateOffset(months=rule.months) - _ONE_DAY
    days_after = (last_day - (period.last_day or days.iloc[-1])).days
    days_before = (earliest - first_day).days if is_sample else 0
    return max(days_after, 0) + max(days_before, 0)
