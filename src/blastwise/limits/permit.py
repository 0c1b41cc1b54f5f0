"""The strict schema of the TOML files in which built-in rules and users' permits are written."""

import datetime
import re
import tomllib
import unicodedata
from collections.abc import Mapping
from dataclasses import replace
from itertools import combinations, pairwise
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    model_validator,
)

from blastwise.errors import BlastwiseError
from blastwise.limits.rule import (
    CountingRule,
    Criterion,
    Curve,
    Limit,
    RunOfBlasts,
    ScaledDistanceRule,
    ShareOfBlasts,
    TimeWindow,
    build_constant_curve,
    build_linear_curve,
    build_step_curve,
    extend_with_displacement,
)
from blastwise.quantities import AIRBLAST, PPV, Outcome
from blastwise.units import UNITS, find_unit

type _NonNegative = Annotated[float, Field(ge=0, lt=1e9)]
type _Positive = Annotated[float, Field(gt=0, lt=1e9)]

_CASE_INSENSITIVE = BeforeValidator(lambda value: str(value).lower().strip(" ."))
_MESSAGES_BY_ERROR_TYPE = {
    "missing": "is missing: add it",
    "model_type": "must be a table",
    "string_type": "must be text in quotes",
    "int_type": "must be a whole number, without quotes",
    "bool_type": "must be true or false, without quotes",
    "float_type": "must be a number, without quotes or a unit",
}


class _SchemaError(ValueError):
    """An invalid value. ``key`` is its path from the table being validated, or "" for the table."""

    def __init__(self, key: str, reason: str) -> None:
        super().__init__(reason)
        self.key = key


def _build_unit_validator(dimension: str) -> AfterValidator:
    def normalize_unit(text: str) -> str | None:
        names = [unit.name for unit in UNITS.values() if unit.dimension == dimension]
        if find_unit(text) not in names:
            raise _SchemaError("", f"must be one of: {', '.join(map(repr, names))}")
        return find_unit(text)

    return AfterValidator(normalize_unit)


def _parse_clock_time(value: Any) -> datetime.time:
    match = re.fullmatch(r"([01]?\d|2[0-3]|24(?=[:.]00))[:.]([0-5]\d)(:00)?", str(value).strip())
    if not match:
        raise _SchemaError("", 'must be a time on the 24-hour clock, such as "22:00"')
    return datetime.time(int(match[1]) % 24, int(match[2]))


def _parse_month_day(text: str) -> tuple[int, int]:
    try:
        day = datetime.datetime.strptime(f"2001-{text.strip()}", "%Y-%m-%d")
    except ValueError:
        reason = 'must be the month and then the day, such as "07-01" for 1 July'
        raise _SchemaError("", reason) from None
    return day.month, day.day


class _Table(BaseModel):
    model_config = ConfigDict(strict=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _reject_unknown_keys(cls, content: Any) -> Any:
        keys = [field.alias or name for name, field in cls.model_fields.items()]
        if isinstance(content, dict) and (unknown := [key for key in content if key not in keys]):
            raise _SchemaError(unknown[0], f"is not a key. The keys here are: {', '.join(keys)}")
        return content


class _CurveRow(_Table):
    """A point (``at``) or a band (``under`` or ``up_to``) of a curve."""

    at: _NonNegative | None = None
    under: _Positive | None = None
    up_to: _Positive | None = None
    limit: _NonNegative

    def validate_position(self, key: str, *, is_point: bool, is_last: bool) -> None:
        position_keys = sorted(self.model_fields_set - {"limit"})
        if not self.limit and self.at != 0:
            raise _SchemaError(key, "needs a value above zero")
        if is_point:
            if position_keys != ["at"]:
                invalid_key = max(position_keys, default="at")
                raise _SchemaError(f"{key}.{invalid_key}", "is invalid: each point needs only at")
        elif is_last:
            if position_keys:
                raise _SchemaError(key, "is the last band, which has no end: give only its value")
        elif position_keys not in (["under"], ["up_to"]):
            raise _SchemaError(key, "needs exactly one of: under, up_to")


class _FactorRow(_CurveRow):
    limit: _NonNegative = Field(alias="factor")


def _build_curve(rows: list[Any], key: str, unit: str | None, axis_unit: str) -> Curve:
    has_points = bool(rows) and rows[0].at is not None
    if not has_points and len(rows) < 2:
        raise _SchemaError(key, "must be a list of points, or of two or more bands")
    for number, row in enumerate(rows, start=1):
        row.validate_position(f"{key}[{number}]", is_point=has_points, is_last=number == len(rows))
    values = [row.limit for row in rows]
    if has_points:
        curve = build_linear_curve([row.at for row in rows], values, unit, axis_unit)
    else:
        edges = [(row.up_to or row.under, bool(row.up_to)) for row in rows[:-1]]
        curve = build_step_curve(edges, values, unit, axis_unit)
    if any(first >= second for first, second in pairwise(curve.breakpoints)):
        raise _SchemaError(key, f"must be in rising order of {axis_unit}, with none repeated")
    return curve


class _CountingTable(_Table):
    percent: float | None = None
    within: _Positive = 0
    of: _Positive = 0

    def build_rule(self) -> CountingRule:
        if self.percent is None:
            if self.within % 1 or self.of % 1 or not 0 < self.within < self.of:
                raise _SchemaError("counting", "needs whole numbers, as in { within = 9, of = 10 }")
            return RunOfBlasts(int(self.within), int(self.of))
        if self.within or self.of:
            raise _SchemaError("counting.of", "and within do not go with percent")
        # 0.95 written for 95 would allow almost every blast to exceed the limit.
        if not 50 <= self.percent < 100:
            reason = f"must be from 50 to under 100; got {self.percent:g}"
            raise _SchemaError("counting.percent", reason)
        return ShareOfBlasts(self.percent)


class _TimeWindowRow(_Table):
    start: Annotated[datetime.time, BeforeValidator(_parse_clock_time)] = Field(alias="from")
    end: Annotated[datetime.time, BeforeValidator(_parse_clock_time)] = Field(alias="to")
    limit: _Positive
    cap: _Positive | None = None

    def build_window(self, key: str, *, has_counting: bool) -> TimeWindow:
        if self.start == self.end:
            raise _SchemaError(key, "must end at another time than it starts")
        # The day's cap must not be taken for the night's.
        if has_counting and not self.cap:
            raise _SchemaError(key, "needs a cap. If no blast may exceed, give the limit again")
        if self.cap and not has_counting:
            raise _SchemaError(f"{key}.cap", "goes only with counting")
        if self.cap and self.cap < self.limit:
            raise _SchemaError(f"{key}.cap", "must not be lower than its limit")
        return TimeWindow(self.start, self.end, self.limit, self.cap)


def _apply_time_windows(criterion: Criterion, rows: list[_TimeWindowRow], key: str) -> Criterion:
    windows = tuple(
        row.build_window(f"{key}[{number}]", has_counting=bool(criterion.counting))
        for number, row in enumerate(rows, start=1)
    )
    hours = np.arange(24 * 60) / 60
    for first, second in combinations(windows, 2):
        if (first.contains(hours) & second.contains(hours)).any():
            raise _SchemaError(key, "has hours that overlap: give each time one limit")
    return replace(criterion, by_time=windows)


class _CountingOptions(_Table):
    """The top-level keys that modify the counting rule of every criterion."""

    year_start: Annotated[str, AfterValidator(_parse_month_day)] | None = None
    rolling_months: Annotated[int, Field(ge=1, le=120)] | None = None
    count_below_trigger: bool | None = None

    def apply_to(self, limit: Limit) -> Limit:
        if self.year_start and self.rolling_months:
            raise _SchemaError("year_start", "and rolling_months are two kinds of period: give one")
        for criterion in (limit.ppv, limit.airblast):
            if criterion and criterion.counting:
                rule = self._amend_rule(criterion.counting)
                limit = limit.with_criterion(replace(criterion, counting=rule))
        return limit

    def _amend_rule(self, rule: CountingRule) -> CountingRule:
        if isinstance(rule, ShareOfBlasts) and (self.year_start or self.rolling_months):
            year_start: Any = self.year_start
            rule = replace(rule, year_start=year_start, months=self.rolling_months or 12)
        if self.count_below_trigger is None:
            return rule
        return replace(rule, count_below_trigger=self.count_below_trigger)


class _Amendments(_CountingOptions):
    """The keywords with which ``load_limit`` modifies a limit."""

    by_time: dict[Literal["ppv", "airblast"], list[_TimeWindowRow]] = Field(default_factory=dict)

    def apply_to(self, limit: Limit) -> Limit:
        for role, rows in self.by_time.items():
            key = f"by_time.{role}"
            if (criterion := getattr(limit, role)) is None:
                raise _SchemaError(key, "has no limit to change")
            limit = limit.with_criterion(_apply_time_windows(criterion, rows, key))
        return super().apply_to(limit)


class _AirblastTable(_Table):
    outcome: ClassVar[Outcome] = AIRBLAST
    curve_keys: ClassVar[tuple[str, ...]] = ("limit", "by_distance")

    unit: Annotated[str, _build_unit_validator(AIRBLAST.dimension)]
    limit: _Positive | None = None
    by_distance: list[_CurveRow] | None = None
    distance_unit: Annotated[str, _build_unit_validator("length")] | None = None
    counting: _CountingTable | None = None
    cap: _Positive | None = None
    by_time: list[_TimeWindowRow] = Field(default_factory=list, max_length=24)

    def build_criterion(self) -> Criterion:
        curve = self._build_limit_curve()
        if self.cap and not self.counting:
            raise _SchemaError("cap", "goes only with counting: without it no blast may exceed")
        if self.cap and self.cap < max(curve.values):
            raise _SchemaError("cap", "must not be lower than the limit")
        criterion = Criterion(
            self.outcome.role,
            self.unit,
            curve,
            distance_unit=self.distance_unit,
            counting=self.counting.build_rule() if self.counting else None,
            cap=self.cap,
        )
        return _apply_time_windows(criterion, self.by_time, "by_time")

    def _build_limit_curve(self) -> Curve:
        keys = list(self.model_fields_set.intersection(self.curve_keys))
        if len(keys) != 1:
            raise _SchemaError("", f"needs exactly one of: {', '.join(self.curve_keys)}")
        if (self.by_distance is None) != (self.distance_unit is None):
            raise _SchemaError("distance_unit", "and by_distance go together: give both or neither")
        if self.limit:
            return build_constant_curve(self.limit, self.unit)
        return _build_curve(getattr(self, keys[0]), keys[0], self.unit, self.distance_unit or "Hz")


class _PpvTable(_AirblastTable):
    outcome: ClassVar[Outcome] = PPV
    curve_keys: ClassVar[tuple[str, ...]] = ("limit", "by_distance", "by_frequency")

    unit: Annotated[str, _build_unit_validator(PPV.dimension)]
    quantity: Annotated[Literal["vector", "component", "choose"], _CASE_INSENSITIVE]
    by_frequency: list[_CurveRow] | None = None
    displacement_mm: _Positive | None = None
    displacement_assumed: bool = False

    def build_criterion(self) -> Criterion:
        criterion = super().build_criterion()
        curve = criterion.curve
        if self.displacement_mm:
            if not (self.by_frequency and curve.breakpoints[0] > 0):
                reason = "needs by_frequency points that start above 0 Hz"
                raise _SchemaError("displacement_mm", reason)
            curve = extend_with_displacement(
                curve, self.displacement_mm, self.unit, is_assumed=self.displacement_assumed
            )
        return replace(
            criterion,
            curve=curve,
            by_frequency=self.by_frequency is not None,
            quantity=None if self.quantity == "choose" else self.quantity,
            needs_quantity=self.quantity == "choose",
        )


class _ScaledDistanceTable(_Table):
    distance_unit: Annotated[str, _build_unit_validator("length")]
    charge_unit: Annotated[str, _build_unit_validator("mass")]
    by_distance: list[_FactorRow]

    def build_rule(self) -> ScaledDistanceRule:
        factors = _build_curve(self.by_distance, "by_distance", None, self.distance_unit)
        return ScaledDistanceRule(factors, self.distance_unit, self.charge_unit)


class _Permit(_CountingOptions):
    title: str = ""
    source: str = ""
    edition: str = ""
    note: str = ""
    confirmed: Annotated[Literal["primary", "secondary"], _CASE_INSENSITIVE] | None = None
    ppv: Annotated[_PpvTable, AfterValidator(_PpvTable.build_criterion)] | None = None
    airblast: Annotated[_AirblastTable, AfterValidator(_AirblastTable.build_criterion)] | None = (
        None
    )
    scaled_distance: (
        Annotated[_ScaledDistanceTable, AfterValidator(_ScaledDistanceTable.build_rule)] | None
    ) = None

    def build_limit(self, name: str) -> Limit:
        if not (self.ppv or self.airblast):
            raise _SchemaError("", "a permit needs a [ppv] or an [airblast] table")
        attributes = {
            key: value for key, value in self if value and key not in _CountingOptions.model_fields
        }
        return self.apply_to(Limit(name, **{"title": name, **attributes}))


def parse_permit(text: str, name: str, file_name: str) -> Limit:
    """Return the limit called ``name`` that a permit's text states. Errors cite ``file_name``."""
    try:
        # A word processor leaves no-break spaces and other line ends, which TOML forbids.
        content = tomllib.loads("\n".join(unicodedata.normalize("NFKC", text).splitlines()))
    except (ValueError, RecursionError) as error:
        raise BlastwiseError(
            "invalid-toml",
            f"{file_name} is not valid TOML: {error}. Start from a shipped rule's file.",
            field="limit",
        ) from error
    try:
        return _Permit.model_validate(content).build_limit(name)
    except (ValidationError, _SchemaError) as error:
        raise _build_permit_error(f"In {file_name}", error) from error


def amend_limit(limit: Limit, amendments: Mapping[str, Any]) -> Limit:
    """Return ``limit`` with a counting period and time windows, given as a permit's keys."""
    try:
        return _Amendments.model_validate(dict(amendments)).apply_to(limit)
    except (ValidationError, _SchemaError) as error:
        raise _build_permit_error(f"For {limit.name}", error) from error


def _build_permit_error(context: str, error: ValidationError | _SchemaError) -> BlastwiseError:
    if isinstance(error, ValidationError):
        error = _convert_validation_error(error)
    message = f"{error.key} {error}".strip()
    return BlastwiseError("invalid-permit", f"{context}, {message}.", field="limit")


def _convert_validation_error(error: ValidationError) -> _SchemaError:
    """Return pydantic's first error, with a full key path such as ``ppv.by_time[1].cap``."""
    first = error.errors()[0]
    path = "".join(f"[{key + 1}]" if isinstance(key, int) else f".{key}" for key in first["loc"])
    if isinstance(cause := first.get("ctx", {}).get("error"), _SchemaError):
        return _SchemaError(f"{path}.{cause.key}".strip("."), str(cause))
    default = first["msg"].replace("Input should", "must")
    reason = _MESSAGES_BY_ERROR_TYPE.get(first["type"], default)
    if first["type"] == "missing" and first["loc"][-1] == "quantity":
        reason += ', as "vector" or "component"'
    return _SchemaError(path.lstrip("."), reason)
