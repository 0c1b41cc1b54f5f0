"""Limits as data: curves, counting rules, the criterion on one outcome, and a whole limit."""

import calendar
import datetime
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from blastwise.arrays import Flags, Floats
from blastwise.diagnostics import OptionHint
from blastwise.errors import BlastwiseError
from blastwise.quantities import Outcome, get_outcome, require_unit, to_records_unit
from blastwise.units import convert_units

type PpvQuantity = Literal["vector", "component"]
type TimeOfDay = datetime.time | datetime.datetime | ArrayLike | None
"""A clock time, or hours after midnight. None and NaN mean an unknown time."""

STATUSES = ("passes", "cannot_compare", "exceeds")
"""From best to worst. Internally a status is its index here, so the worst is the maximum."""
PASSES, CANNOT_COMPARE, EXCEEDS = range(3)

QUANTITY_LABELS = {"vector": "vector sum", "component": "peak component"}
CONFIRMATIONS = {
    "primary": "taken from the rule's own text",
    "secondary": "taken from a published summary of the rule, not from its own text",
}
LOWEST_FREQUENCY = 1.0
"""The lower bound, in Hz, of an unknown frequency."""


def format_count(count: int, noun: str) -> str:
    """Return a count with its noun, such as "1 blast" or "2 blasts"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _format_value(value: float, unit: str | None) -> str:
    return f"{round(value, 3) if value >= 0.1 else value:,g} {unit or ''}".rstrip()


@dataclass(frozen=True)
class Curve:
    """A piecewise linear function of frequency or distance.

    It is constant after the last breakpoint, and undefined ("not established") before the first.
    Below ``assumed_under`` the rule states no values, and the curve has its strictest reading.
    """

    breakpoints: tuple[float, ...]
    values: tuple[float, ...]
    description: str
    assumed_under: float = 0.0

    def evaluate(self, coordinates: ArrayLike) -> Floats:
        """Return the value at each coordinate, or NaN where the curve is undefined."""
        return np.interp(np.asarray(coordinates, float), self.breakpoints, self.values, left=np.nan)

    def compute_range(self, start: Floats, end: Floats) -> tuple[Floats, Floats]:
        """Return the minimum and the maximum on each interval from ``start`` to ``end``.

        If part of an interval is undefined, its minimum is NaN. If part is undefined or assumed,
        its maximum is that of the whole curve.
        """
        first, last = self.evaluate(start), self.evaluate(end)
        lowest, highest = np.minimum(first, last), np.maximum(first, last)
        for coordinate, value in zip(self.breakpoints, self.values, strict=True):
            corner = np.where((start <= coordinate) & (coordinate <= end), value, first)
            lowest, highest = np.minimum(lowest, corner), np.maximum(highest, corner)
        is_unknown = np.isnan(highest) | (start < self.assumed_under)
        return lowest, np.where(is_unknown, max(self.values), highest)


def build_constant_curve(value: float, unit: str | None) -> Curve:
    """Return the curve that has ``value`` everywhere."""
    return Curve((0.0,), (value,), _format_value(value, unit))


def _describe_points(
    breakpoints: Sequence[float], values: Sequence[float], unit: str | None, axis_unit: str
) -> str:
    if len(breakpoints) == 1:
        return _format_value(values[0], unit)
    points = ", ".join(
        f"{_format_value(value, unit)} at {_format_value(coordinate, axis_unit)}"
        for coordinate, value in zip(breakpoints, values, strict=True)
    )
    return f"{points}, interpolated linearly and constant above that"


def build_linear_curve(
    breakpoints: Sequence[float], values: Sequence[float], unit: str | None, axis_unit: str
) -> Curve:
    """Return the curve that interpolates ``values`` between increasing ``breakpoints``."""
    description = _describe_points(breakpoints, values, unit, axis_unit)
    if breakpoints[0] > 0:
        description += f"; not established under {_format_value(breakpoints[0], axis_unit)}"
    return Curve(tuple(breakpoints), tuple(values), description)


def build_step_curve(
    edges: Sequence[tuple[float, bool]], values: Sequence[float], unit: str | None, axis_unit: str
) -> Curve:
    """Return a step function with one band for each of ``values``.

    ``edges`` has the upper edge of each band but the last, and whether the band includes it.
    """
    breakpoints, levels, phrases = [0.0], [values[0]], []
    for (edge, is_inclusive), value, next_value in zip(edges, values, values[1:], strict=False):
        last = edge if is_inclusive else math.nextafter(edge, 0)
        breakpoints += [last, math.nextafter(last, math.inf)]
        levels += [value, next_value]
        relation = "up to" if is_inclusive else "under"
        phrases.append(f"{_format_value(value, unit)} {relation} {_format_value(edge, axis_unit)}")
    phrases.append(f"{_format_value(values[-1], unit)} beyond")
    return Curve(tuple(breakpoints), tuple(levels), ", ".join(phrases))


def extend_with_displacement(
    curve: Curve, displacement_mm: float, unit: str, *, is_assumed: bool
) -> Curve:
    """Extend a linear velocity curve below its first frequency, at constant displacement.

    A sine of frequency f and displacement d has the velocity v = 2π f d. The extension is capped at
    the curve's first value.
    """
    first_frequency = curve.breakpoints[0]
    slope = convert_units(2 * math.pi * displacement_mm, "mm/s", unit)
    end = min(curve.values[0] / slope, math.nextafter(first_frequency, 0))
    displacement = f"{_format_value(displacement_mm, 'mm')} of displacement"
    if is_assumed:
        description = f"{curve.description}, where {displacement} is assumed"
    else:
        points = _describe_points(curve.breakpoints, curve.values, unit, "Hz")
        description = f"{points}; {displacement} under {_format_value(first_frequency, 'Hz')}"
    return Curve(
        breakpoints=(0.0, end, *curve.breakpoints),
        values=(0.0, float(slope * end), *curve.values),
        description=description,
        assumed_under=first_frequency if is_assumed else 0.0,
    )


@dataclass(frozen=True)
class ShareOfBlasts:
    """The limit holds for at least ``percent`` of the blasts in a period.

    The period is any ``months`` in a row, or the year that begins on ``year_start`` (month, day).
    If ``count_below_trigger`` is False, blasts that triggered no monitor are not counted.
    """

    percent: float
    months: int = 12
    year_start: tuple[int, int] | None = None
    count_below_trigger: bool = True

    def allows(self, blast_count: int) -> int:
        """Return how many of ``blast_count`` blasts may exceed the limit, rounded down."""
        return math.floor(round(blast_count * (100 - self.percent) / 100, 9))

    def describe(self) -> str:
        """Return the rule as a phrase."""
        period = "a year" if self.months == 12 else f"in any {format_count(self.months, 'month')}"
        if self.year_start:
            month, day = self.year_start
            period = f"in each year from {day} {calendar.month_name[month]}"
        return f"{self.percent:g}% of blasts {period}{_describe_trigger_exclusion(self)}"


@dataclass(frozen=True)
class RunOfBlasts:
    """The limit holds for at least ``within`` of any ``of`` consecutive blasts."""

    within: int
    of: int
    count_below_trigger: bool = True

    def allows(self, blast_count: int) -> int:
        """Return how many blasts of a run may exceed the limit, even if the run is incomplete."""
        return self.of - self.within

    def describe(self) -> str:
        """Return the rule as a phrase."""
        exclusion = _describe_trigger_exclusion(self)
        return f"{self.within} of any {self.of} consecutive blasts{exclusion}"


type CountingRule = ShareOfBlasts | RunOfBlasts


def _describe_trigger_exclusion(rule: CountingRule) -> str:
    return "" if rule.count_below_trigger else " (not counting blasts below the trigger level)"


@dataclass(frozen=True)
class TimeWindow:
    """A half-open interval of the day, which may span midnight, with its own limit and cap."""

    start: datetime.time
    end: datetime.time
    limit: float
    cap: float | None = None

    def contains(self, hours: Floats) -> Flags:
        """Return a mask of the times, in hours after midnight, that lie in the window."""
        start, end = _to_decimal_hours(self.start), _to_decimal_hours(self.end)
        is_after, is_before = hours >= start, hours < end
        return is_after & is_before if start < end else is_after | is_before

    def describe(self, unit: str | None) -> str:
        """Return the window and its limit as a phrase."""
        limit = _format_value(self.limit, unit)
        cap = "" if self.cap is None else f" and never over {_format_value(self.cap, unit)}"
        return f"from {self.start:%H:%M} to {self.end:%H:%M}, at most {limit}{cap}"


@dataclass(frozen=True)
class Criterion:
    """A limit on one outcome.

    Attributes
    ----------
    role
        "ppv" or "airblast".
    unit
        The unit of ``curve`` and ``cap``. None for a bare number, which is in the records' unit.
    curve
        The limit: by frequency if ``by_frequency``, by distance if ``distance_unit`` is set, or
        else constant.
    quantity, needs_quantity
        The PPV quantity that is limited, or None; and whether the user has to choose it.
    counting, cap
        The rule that lets some blasts exceed the limit, and the level that none may exceed.
    by_time
        The parts of the day in which another limit and cap apply.
    """

    role: str
    unit: str | None
    curve: Curve
    by_frequency: bool = False
    distance_unit: str | None = None
    quantity: PpvQuantity | None = None
    needs_quantity: bool = False
    counting: CountingRule | None = None
    cap: float | None = None
    by_time: tuple[TimeWindow, ...] = ()

    @property
    def outcome(self) -> Outcome:
        """The outcome that is limited."""
        return get_outcome(self.role)

    @property
    def by_distance(self) -> bool:
        """Whether the limit depends on the distance from the blast."""
        return self.distance_unit is not None

    def allowed(
        self,
        unit: str | None,
        *,
        distance: ArrayLike | None = None,
        distance_unit: str | None = None,
        frequency: ArrayLike | None = None,
        time: TimeOfDay = None,
    ) -> Floats:
        """Return the limit in ``unit``, broadcast over ``distance``, ``frequency`` and ``time``.

        An unknown value (None or NaN) gives the strictest limit: at any frequency from 1 Hz up, at
        any distance, or at any time of day.
        """
        lowest, _ = self.span(
            unit,
            distance=distance,
            distance_unit=distance_unit,
            frequency=(frequency, frequency),
            time=time,
        )
        if np.isnan(lowest).any():
            option = "distance" if self.by_distance else "frequency"
            minimum = _format_value(self.curve.breakpoints[0], self.distance_unit or "Hz")
            raise BlastwiseError(
                "limit-not-established",
                t"This limit is not established under {minimum}. Give a {option} of at least that "
                t"with {OptionHint(option)}, or use your permit's own limit.",
                field=option,
            )
        return lowest

    def span(
        self,
        unit: str | None,
        *,
        distance: ArrayLike | None = None,
        distance_unit: str | None = None,
        frequency: tuple[ArrayLike | None, ArrayLike | None] = (None, None),
        time: TimeOfDay = None,
    ) -> tuple[Floats, Floats]:
        """Return the lowest and the highest limit that may apply, in ``unit``.

        ``frequency`` has a lower and an upper bound in Hz. The lowest limit is NaN where the rule
        may not be established.
        """
        self.require_quantity()
        distances, start, end = np.broadcast_arrays(
            *map(_mask_non_positive, (distance, *frequency))
        )
        min_coordinate = LOWEST_FREQUENCY
        if self.distance_unit:
            start = end = _convert_distances(distances, distance_unit, self.distance_unit)
            min_coordinate = 0.0
        end = np.where(np.isnan(end), np.inf, end)
        start = np.where(np.isnan(start), np.minimum(min_coordinate, end), start)
        lowest, highest = self.curve.compute_range(start, end)

        hours = _to_decimal_hours(time)
        for window in self.by_time:
            is_inside, is_unknown = window.contains(hours), np.isnan(hours)
            lowest = np.where(is_unknown, np.minimum(lowest, window.limit), lowest)
            highest = np.where(is_unknown, np.maximum(highest, window.limit), highest)
            lowest = np.where(is_inside, window.limit, lowest)
            highest = np.where(is_inside, window.limit, highest)
        return self._convert_levels(lowest, unit), self._convert_levels(highest, unit)

    def cap_in(self, unit: str | None, *, time: TimeOfDay = None) -> float | None:
        """Return the cap in ``unit`` at ``time``, or the day's strictest; None if there is none."""
        criterion = self.build_cap_criterion()
        cap = float(criterion.allowed(unit, time=time)) if criterion else math.inf
        return cap if cap < math.inf else None

    def build_cap_criterion(self) -> Criterion | None:
        """Return the criterion whose limits are this one's caps, or None if it has no cap."""
        if self.cap is None and not any(window.cap for window in self.by_time):
            return None
        curve = build_constant_curve(self.cap or math.inf, self.unit)
        by_time = tuple(replace(window, limit=window.cap or math.inf) for window in self.by_time)
        return Criterion(self.role, self.unit, curve, by_time=by_time)

    def require_quantity(self) -> None:
        """Raise ``BlastwiseError`` if the user still has to choose the PPV quantity."""
        if self.needs_quantity:
            raise BlastwiseError(
                "missing-limit-quantity",
                t"It is not established whether this limit is on the peak component or the vector "
                t"sum. Add {OptionHint('limit_quantity', 'component')} or "
                t"{OptionHint('limit_quantity', 'vector')}.",
                field="limit_quantity",
            )

    def describe(self) -> str:
        """Return the criterion as a sentence, without its full stop."""
        subject = self.outcome.name
        if self.quantity:
            subject += f" ({QUANTITY_LABELS[self.quantity]})"
        elif self.needs_quantity:
            subject += " (you choose the quantity)"
        description = f"{subject} at most {self.curve.description}"
        if self.counting:
            description += f" for {self.counting.describe()}"
        if self.cap is not None:
            description += f", and never over {_format_value(self.cap, self.unit)}"
        return "; ".join([description, *(window.describe(self.unit) for window in self.by_time)])

    def _convert_levels(self, levels: Floats, unit: str | None) -> Floats:
        # Without rounding 0.75 in/s is 19.049999... mm/s, which a reading of 19.05 would exceed.
        return np.round(to_records_unit(levels, self.unit, self.role, unit), 12)


@dataclass(frozen=True)
class ScaledDistanceRule:
    """The charge per delay that is allowed without monitoring: W = (D / factor)².

    D is in ``distance_unit``, W is in ``charge_unit``, and ``factors`` is a function of D.
    """

    factors: Curve
    distance_unit: str
    charge_unit: str

    def charge(self, unit: str | None, distance: ArrayLike, distance_unit: str | None) -> Floats:
        """Return the largest charge per delay in ``unit``, unrounded."""
        distances = _convert_distances(
            _mask_non_positive(distance), distance_unit, self.distance_unit
        )
        charges = (distances / self.factors.evaluate(distances)) ** 2
        if not np.isfinite(charges).all():
            raise BlastwiseError(
                "distance-outside-rule",
                "The scaled-distance rule needs a distance above zero that its table covers.",
                field="distance",
            )
        return to_records_unit(charges, self.charge_unit, "charge", unit)

    def describe(self) -> str:
        """Return the rule as a sentence, without its full stop."""
        return (
            f"Without monitoring, at most (distance in {self.distance_unit} / factor)² "
            f"{self.charge_unit} per delay, where the factor is {self.factors.description}"
        )


@dataclass(frozen=True)
class Limit:
    """A rule, a permit or a single value, as ``load_limit`` returns it.

    Attributes
    ----------
    name, title
        Its name as an option, and in a report.
    source, edition, note
        The standard that it comes from, and the conditions on its use.
    confirmed
        "primary" if its values are from the rule's own text, "secondary" if not, or empty.
    ppv, airblast
        The ``Criterion`` on each outcome, or None.
    scaled_distance
        The charge allowed without monitoring, or None.
    airblast_origin
        The other limit that ``airblast`` was taken from, or None. ``source`` does not cover it.

    Examples
    --------
    >>> from blastwise import load_limit
    >>> limit = load_limit("osmre")
    >>> print(limit.ppv.allowed("in/s", distance=250, distance_unit="ft"))
    1.25
    >>> limit.airblast.describe()
    'Airblast at most 133 dB'
    """

    name: str
    title: str
    source: str = ""
    edition: str = ""
    confirmed: str = ""
    note: str = ""
    ppv: Criterion | None = None
    airblast: Criterion | None = None
    scaled_distance: ScaledDistanceRule | None = None
    airblast_origin: Limit | None = field(default=None, compare=False)

    @property
    def label(self) -> str:
        """Its name within a sentence: a rule's quoted title, or else its value or file name."""
        return self.name if self.title == self.name else f"the limit “{self.title}”"

    def get_criterion(self, outcome: Outcome) -> Criterion | None:
        """Return the criterion on ``outcome``, or None."""
        return getattr(self, outcome.role, None)

    def with_criterion(self, criterion: Criterion) -> Limit:
        """Return a copy in which ``criterion`` replaces the one on the same outcome."""
        changes: dict[str, Any] = {criterion.role: criterion}
        return replace(self, **changes)

    def isolate_criterion(self, criterion: Criterion) -> Limit:
        """Return a copy that has ``criterion`` and no other."""
        empty = replace(self, ppv=None, airblast=None, scaled_distance=None)
        return empty.with_criterion(criterion)

    def describe(self) -> str:
        """Return a sentence for each of its criteria."""
        parts = (self.ppv, self.airblast, self.scaled_distance)
        return " ".join(f"{part.describe()}." for part in parts if part)

    def to_dict(self) -> dict[str, str | None]:
        """Return the limit's provenance and description as plain data."""
        return {
            "name": self.name,
            "title": self.title,
            "source": self.source,
            "edition": self.edition,
            "confirmed": self.confirmed,
            "quantity": self.ppv.quantity if self.ppv else None,
            "description": self.describe(),
            "note": self.note,
        }


def _to_decimal_hours(time: TimeOfDay) -> Floats:
    if isinstance(time, datetime.datetime):
        # A date without a time is stored as its midnight.
        time = None if time.time() == datetime.time() else time.time()
    if isinstance(time, datetime.time):
        time = (time.hour * 3600 + time.minute * 60 + time.second) / 3600
    return np.asarray(np.nan if time is None else time, dtype=float)


def _mask_non_positive(values: ArrayLike | None) -> Floats:
    """Replace None and values up to 0 with NaN: instruments write an unknown frequency as 0 Hz."""
    numbers = np.asarray(np.nan if values is None else values, dtype=float)
    return np.where(numbers > 0, numbers, np.nan)


def _convert_distances(distances: Floats, unit: str | None, rule_unit: str) -> Floats:
    if np.isnan(distances).all():
        return distances
    # Rounded so that 91.44 m falls in the same band as 300 ft.
    return np.round(convert_units(distances, require_unit("distance", unit), rule_unit), 9)
