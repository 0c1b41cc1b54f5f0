"""Permits that count blasts, such as "95% of blasts within 5 mm/s, and none over 10 mm/s".

`Allowance` is what remains of such a count, and `BreachRiskModel` the probability of breaching it.
A site that designs every shot exactly to a 95% bound breaches such a permit in many years.
"""

from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
import pandas as pd
from scipy.special import bdtr, bdtrc, bdtri, chdtri, log_ndtr, ndtri, stdtr, stdtrit

from blastwise.arrays import Floats
from blastwise.display import create_presenter
from blastwise.limits import RunOfBlasts, ShareOfBlasts
from blastwise.limits.rule import CANNOT_COMPARE, PASSES
from blastwise.models.base import Forecast

type CountingRule = ShareOfBlasts | RunOfBlasts

MAX_BREACH_RISK = 0.05
MAX_BLASTS = 100_000
STARTUP_BLASTS = 20
"""A site is starting up until it has recorded this many blasts, or a whole period's."""
_DRAWS, _LATTICE_STEP = 610, 377
"""A Fibonacci lattice, which covers two dimensions far more evenly than random draws."""
_TABULATED_RATIOS = np.array([0, 0.1, 0.2, 0.35, 0.5, 0.75, 1, 1.5, 2.5, 5])
_NEGLIGIBLE_PROBABILITY = 1e-12


@dataclass(frozen=True)
class Allowance:
    """Of the next ``blasts``, ``left`` may exceed the limit; ``used`` have in the same period.

    These blasts get only their ``risk_fraction`` of the period's breach risk, since planning every
    week with the whole risk would spend it several times. ``until`` is the period's last day.
    """

    blasts: int
    left: int
    used: int = 0
    risk_fraction: float = 1.0
    until: pd.Timestamp | None = None

    @property
    def max_exceedance_probability(self) -> float:
        """The exceedance probability that each blast may have if the site law is known exactly."""
        if self.left >= self.blasts:
            return 1.0
        pass_probability = 1 - MAX_BREACH_RISK * self.risk_fraction
        return float(bdtri(max(self.left, 0), self.blasts, pass_probability))

    @property
    def has_unused_warning(self) -> bool:
        """Whether no blast of the period has exceeded, and the first to do so is no breach."""
        return not self.used and self.left > 0

    def describe(self) -> str:
        """Return the used and the remaining exceedances as sentences."""
        return create_presenter(self).headline


def compute_allowance(
    rule: CountingRule,
    period_blasts: int,
    counted_fraction: float,
    fired: pd.DataFrame | None,
    days: list[pd.Timestamp],
) -> Allowance:
    """Return the strictest allowance among the periods that contain a blast on any of ``days``.

    The rule counts ``counted_fraction`` of a period's blasts. ``fired`` has the day and the status
    of each counted blast so far, in order. One that could not be compared counts as an exceedance,
    and earns no allowance.
    """
    full_allowance = Allowance(period_blasts, rule.allows(int(period_blasts * counted_fraction)))
    if fired is None:
        return full_allowance
    allowances = []
    for day in days:
        earlier = fired[~(fired["day"] > day)]
        dates, statuses = earlier["day"].to_numpy(), earlier["status"].to_numpy()
        if isinstance(rule, RunOfBlasts):
            allowances += [full_allowance, *_list_run_allowances(rule, period_blasts, statuses)]
            continue
        for start in _list_period_starts(rule, earlier, day):
            in_period = statuses[~(dates < start.to_datetime64())]
            allowances.append(
                _compute_period_allowance(
                    rule, period_blasts, counted_fraction, in_period, start, day
                )
            )
    return min(allowances, key=lambda item: (item.max_exceedance_probability, item.left))


def _list_run_allowances(
    rule: RunOfBlasts, period_blasts: int, statuses: np.ndarray
) -> list[Allowance]:
    """Return the allowance of each run of blasts that begins at a recent exceedance."""
    exceeded = statuses[1 - rule.of :] != PASSES
    allowances = []
    for first in np.flatnonzero(exceeded).tolist():
        remaining = rule.of - len(exceeded) + first
        used = int(exceeded[first:].sum())
        risk_fraction = min(remaining / period_blasts, 1)
        allowances.append(Allowance(remaining, rule.allows(0) - used, used, risk_fraction))
    return allowances


def _list_period_starts(
    rule: ShareOfBlasts, fired: pd.DataFrame, day: pd.Timestamp
) -> list[pd.Timestamp]:
    """Return a fixed year's start, or ``day`` and each exceedance for a rolling period."""
    if rule.year_start:
        year = day.year if (day.month, day.day) >= rule.year_start else day.year - 1
        return [pd.Timestamp(year, *rule.year_start)]
    exceedance_days = fired.loc[fired["status"] != PASSES, "day"].dropna()
    earliest = day - pd.DateOffset(months=rule.months)
    return [day, *exceedance_days[exceedance_days > earliest].unique()]


def _compute_period_allowance(
    rule: ShareOfBlasts,
    period_blasts: int,
    counted_fraction: float,
    statuses: np.ndarray,
    start: pd.Timestamp,
    day: pd.Timestamp,
) -> Allowance:
    end = start + pd.DateOffset(months=rule.months)
    used = int((statuses != PASSES).sum())
    compared = int((statuses != CANNOT_COMPARE).sum())
    remaining = max(int(np.ceil(period_blasts * ((end - day) / (end - start)))), 1)
    # A period that runs ahead of the usual rate earns allowance only for the blasts it has fired.
    expected = min(
        compared + int(remaining * counted_fraction),
        max(int(period_blasts * counted_fraction), compared + 1),
    )
    last_day = end - pd.Timedelta(days=1)
    left = rule.allows(expected) - used
    return Allowance(remaining, left, used, remaining / period_blasts, last_day)


@dataclass(frozen=True)
class BreachRiskModel:
    """The probability of breaching a counting rule within the next ``blasts``.

    Blast i reads ``median + ratio * z + scale * e_i`` at a receptor, on the model's working scale
    and in estimated standard deviations of one shot. The persistent error ``z`` and the true
    scatter ``scale`` are drawn once for the period, and ``e_i`` for each blast. ``z`` and ``e_i``
    are standard normal, and ``degrees_of_freedom / scale**2`` is chi-squared.

    ``cap_margin`` is the distance from the limit up to the level that no blast may exceed.
    ``allowed_exceedances`` replaces the rule's own count. These blasts may take ``risk_fraction``
    of the accepted risk, and the risk to the count is divided by ``replanning_gain``.
    A site that is starting up has ``recorded_blasts`` of its ``startup_blasts``.
    """

    rule: CountingRule
    blasts: int
    cap_margin: float
    degrees_of_freedom: float
    allowed_exceedances: int | None = None
    risk_fraction: float = 1.0
    replanning_gain: float = 1.0
    recorded_blasts: int = 0
    startup_blasts: int = 0

    def compute_breach_risk(self, margin: float, ratio: float, cap_margin: float) -> float:
        """Return the probability of a breach.

        ``margin`` runs from the median up to the limit, and ``cap_margin`` on up to the cap.
        """
        if self.recorded_blasts < self.startup_blasts:
            return self._compute_startup_risk(margin, ratio, cap_margin)
        scale, errors = _sample_persistent_errors(self.degrees_of_freedom)
        net_margins = margin / scale - ratio * errors
        log_under_cap = log_ndtr(net_margins + cap_margin / scale)
        exceedance = np.clip(-np.expm1(log_ndtr(net_margins) - log_under_cap), 0, 1)
        within_count = 1 - (1 - self._compute_pass_probability(exceedance)) / self.replanning_gain
        return float(1 - np.mean(np.exp(self.blasts * log_under_cap) * within_count))

    def _compute_startup_risk(self, margin: float, ratio: float, cap_margin: float) -> float:
        """Return the probability of a breach at a site that will refit after every blast.

        Blasts that are each planned to one exceedance probability, from all earlier readings,
        exceed independently, however uncertain the model is. So the period's blasts keep this
        blast's probability, and with n of N start-up blasts recorded only n/N of the uncertainty
        persists: of the persistent variance, and of 1 / ``degrees_of_freedom``. This blast's own
        risk to the cap, which its wide spread raises, is added with the weight 1 − n/N.
        """
        progress = self.recorded_blasts / self.startup_blasts
        freedom = self.degrees_of_freedom / max(progress, 1e-3)
        scores = np.array([margin, margin + cap_margin]) / np.hypot(1, ratio)
        probability, cap_probability = stdtr(self.degrees_of_freedom, -scores)
        final_ratio = ratio * progress**0.5
        final_score = -stdtrit(freedom, max(probability, _NEGLIGIBLE_PROBABILITY))
        risk = replace(self, degrees_of_freedom=freedom, startup_blasts=0).compute_breach_risk(
            final_score * np.hypot(1, final_ratio), final_ratio, cap_margin
        )
        return float(risk + (1 - risk) * (1 - progress) * cap_probability)

    def compute_shot_breach_risk(
        self, probability: float, cap_probability: float, persistent_fraction: float
    ) -> float:
        """Return the probability of a breach where a blast exceeds if any receptor does.

        The receptors act as one, which has the whole shot's probabilities of exceeding the limit
        and the cap, and the ``persistent_fraction`` of its worst margin.
        """
        ratio = float(compute_persistent_ratios(persistent_fraction))
        tails = np.clip([probability, cap_probability], _NEGLIGIBLE_PROBABILITY, 1 - 1e-9)
        margin, to_cap = -stdtrit(self.degrees_of_freedom, tails) * np.hypot(1, ratio)
        cap_margin = max(to_cap - margin, 0) if cap_probability else np.inf
        return self.compute_breach_risk(margin, ratio, cap_margin)

    def compute_min_limits(self, forecast: Forecast, max_risk: float) -> Floats:
        """Return the lowest limit that each receptor alone keeps with at most ``max_risk``."""
        ratios = compute_persistent_ratios(forecast.persistent_fractions)
        first, last = np.searchsorted(_TABULATED_RATIOS, [ratios.min(), ratios.max()])
        knots = _TABULATED_RATIOS[max(first - 1, 0) : last + 1]
        table = [_find_margin(self, knot, max_risk * self.risk_fraction) for knot in knots]
        margins = np.interp(ratios, knots, table)
        extrapolation = np.maximum(ratios / _TABULATED_RATIOS[-1], 1)
        return forecast.centre + forecast.shot_spread * margins * extrapolation

    def _compute_pass_probability(self, exceedance: Floats) -> Floats:
        """Return the probability of keeping the count, given each blast's ``exceedance``."""
        if self.allowed_exceedances is None:
            allowed = self.rule.allows(self.blasts)
        else:
            allowed = max(self.allowed_exceedances, 0)
        if isinstance(self.rule, ShareOfBlasts) or self.risk_fraction < 1:
            return bdtr(min(allowed, self.blasts), self.blasts, exceedance)
        # A union bound: a run is breached at an exceedance whose predecessors used the allowance.
        previous = min(self.rule.of, self.blasts) - 1
        exhausted = bdtrc(min(allowed - 1, previous), previous, exceedance) if allowed else 1.0
        return np.maximum(1 - self.blasts * exceedance * exhausted, 0)


def compute_replanning_gain(rule: CountingRule, left: int, used: int, is_starting: bool) -> float:
    """Return how far a constant charge's risk to the count overstates that of a re-planned one.

    A site that plans every blast from its count lowers the charge after each exceedance, so each
    one that is ``left`` is a warning before a breach, and adds 3. It adds half of that at a site
    that ``is_starting``. Each of the first two that are ``used`` adds 1, since few periods get that
    far. With these weights under 5% of years breach any rolling period, which
    ``benchmarks/counting_years.py`` checks. A cap gives no warning, and has no gain.
    """
    if isinstance(rule, RunOfBlasts):
        return 1.0
    return 1 + (1.5 if is_starting else 3) * max(left, 0) + min(used, used + left, 2)


def compute_persistent_ratios(persistent_fractions: Floats | float) -> Floats:
    """Return the standard deviation of the error that all blasts share, over that of one shot."""
    return np.sqrt(persistent_fractions / (1 - persistent_fractions))


@lru_cache(maxsize=16)
def _sample_persistent_errors(degrees_of_freedom: float) -> tuple[Floats, Floats]:
    """Return draws of the true scatter over the estimated one, and of the persistent error."""
    draws = np.arange(_DRAWS)
    scale = np.sqrt(degrees_of_freedom / chdtri(degrees_of_freedom, (draws + 0.5) / _DRAWS))
    return scale, ndtri((draws * _LATTICE_STEP % _DRAWS + 0.5) / _DRAWS)


@lru_cache(maxsize=640)
def _find_margin(model: BreachRiskModel, ratio: float, max_risk: float) -> float:
    """Return the margin that one receptor needs at a persistent ``ratio``, by bisection."""

    def is_too_risky(margin: float) -> bool:
        return model.compute_breach_risk(margin, ratio, model.cap_margin) > max_risk

    low, high = 0.0, 4.0
    while high < 1e3 and is_too_risky(high):
        low, high = high, 2 * high
    for _ in range(10):
        middle = (low + high) / 2
        low, high = (middle, high) if is_too_risky(middle) else (low, middle)
    return high
