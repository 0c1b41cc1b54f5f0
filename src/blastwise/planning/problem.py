"""The resolved input of every solver: models, located receptors, limits and allowances."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from blastwise.arrays import Flags, Floats, Integers
from blastwise.diagnostics import Diagnostic, OptionHint
from blastwise.errors import BlastwiseError
from blastwise.forecasting.columns import Units, convert_column_units, slice_columns
from blastwise.forecasting.forecasts import Forecasts
from blastwise.forecasting.model import SiteModel
from blastwise.forecasting.planned_blast import PlannedBlast, Receptor, build_constant_columns
from blastwise.formatting import format_amount
from blastwise.letterhead import Letterhead
from blastwise.limits import Criterion, Limit
from blastwise.limits.resolution import LimitSet
from blastwise.models.base import BLAST_POSITION, MONITOR_POSITION, Columns, stack_columns
from blastwise.models.laws import CHARGE_POWER, UpperLine
from blastwise.models.sample import to_working
from blastwise.planning.risk import (
    MAX_BLASTS,
    MAX_BREACH_RISK,
    STARTUP_BLASTS,
    Allowance,
    BreachRiskModel,
    compute_allowance,
    compute_replanning_gain,
)
from blastwise.planning.shot_risk import ErrorSamples
from blastwise.quantities import AIRBLAST, LIMITED_OUTCOMES, Outcome, to_records_unit
from blastwise.records.table import COMPONENTS

if TYPE_CHECKING:
    from blastwise.records.drill_plan import Holes

type Rows = Integers | list[int]

DEFAULT_BLASTS_PER_YEAR = 50
MIN_DISTANCE = 1e-3


@dataclass(frozen=True)
class ChargeCeiling:
    """An upper bound on a receptor's charge that overrides the model, with its reason.

    ``is_block`` marks a ceiling of zero that an unresolved exceedance causes.
    """

    charge: float
    reason: str
    is_block: bool = False


@dataclass(frozen=True)
class Receptors:
    """Located receptors, one per row.

    ``columns`` has the model's inputs other than the charge, in the problem's units.
    ``frequencies`` are in Hz, or NaN. ``listed_limits`` has the limits that the receptor list
    itself states, and ``charge_ceilings`` the charge of each `ChargeCeiling`. A selection keeps
    its ``source_rows`` among the problem's receptors.
    """

    names: NDArray[Any]
    columns: dict[str, NDArray[Any]]
    frequencies: Floats
    listed_limits: dict[Outcome, list[Limit | None]] = field(default_factory=dict)
    notes: Sequence[Diagnostic] = ()
    charge_ceilings: Floats | float = np.inf
    source_rows: Integers | None = None

    def __len__(self) -> int:
        return len(self.names)

    @property
    def indices(self) -> Integers:
        """Each row's index among the problem's receptors."""
        return np.arange(len(self)) if self.source_rows is None else self.source_rows

    @property
    def monitors(self) -> NDArray[Any]:
        """The name of the monitor at each receptor, or an empty string."""
        return self.columns.get("monitor", np.full(len(self), ""))

    @property
    def coordinates(self) -> Floats:
        """Each receptor's easting and northing, or NaN."""
        return stack_columns(self.columns, MONITOR_POSITION)

    def select_rows(self, rows: Rows) -> Receptors:
        """Return the receptors at ``rows``, which may repeat, without their listed limits."""
        return Receptors(
            self.names[rows],
            slice_columns(self.columns, rows),
            self.frequencies[rows],
            charge_ceilings=_select_values(self.charge_ceilings, rows),
            source_rows=self.indices[rows],
        )


def _select_values(values: Floats | float, rows: Rows) -> Floats | float:
    return values[rows] if isinstance(values, np.ndarray) else values


@dataclass(frozen=True, eq=False, kw_only=True)
class PlanningProblem:
    """A `Question` with its files read, its units converted and its receptors located.

    Attributes
    ----------
    models, units
        The model of each assessed outcome, the main one first, and the units of every answer.
    blast, receptor, drill_plan
        What was stated of the blast and of a single receptor, and the holes in ``units``.
    time, frequency
        When the blast fires, and the expected frequency in Hz or NaN.
    confidence, bound
        The probability and the kind of the upper bound.
    main_limit, common_limits, has_airblast_limit
        The limit that was given for the main model; each outcome's limit at a receptor without its
        own; and whether a limit was given for airblast alone.
    receptors, has_receptor_list, limit_sets, ceilings
        The receptors, and each one's limits and charge ceiling. A charge table, and a map without
        a list, have no receptors.
    blast_count_override, fired
        The blasts in a counting permit's period, if given, and those that each rule has counted.
    is_replanned
        Whether every later blast will be planned from the count at that time, as at a site. A
        charge table is used unchanged for many blasts.
    site_notes, letterhead, load_past_holes
        What a site adds: notes on its records, the names for a report, and its past drill plans.
    """

    models: Mapping[Outcome, SiteModel]
    units: Units
    blast: PlannedBlast
    receptor: Receptor
    drill_plan: Holes | None
    time: pd.Timestamp | None
    frequency: float
    confidence: float
    bound: UpperLine
    main_limit: Limit | None
    common_limits: Mapping[Outcome, Limit]
    has_airblast_limit: bool
    receptors: Receptors = field(default_factory=lambda: Receptors(np.zeros(0), {}, np.zeros(0)))
    has_receptor_list: bool = False
    limit_sets: Mapping[Outcome, list[LimitSet]] = field(default_factory=dict)
    ceilings: Sequence[ChargeCeiling | None] = ()
    blast_count_override: int | None = None
    fired: Mapping[Criterion, pd.DataFrame] | None = None
    is_replanned: bool = False
    site_notes: Sequence[str] = ()
    letterhead: Letterhead | None = None
    load_past_holes: Callable[[], Holes | None] | None = None

    @property
    def model(self) -> SiteModel:
        """The main model."""
        return next(iter(self.models.values()))

    @cached_property
    def blast_inputs(self) -> dict[str, Any]:
        """The blast's inputs by role, other than its charge. A drill plan gives the position."""
        inputs = replace(self.blast, charge=None).to_inputs(self.units)
        if self.drill_plan is not None:
            centroid = self.drill_plan.charged[["hole_x", "hole_y"]].mean().round(2)
            inputs |= dict(zip(BLAST_POSITION, centroid, strict=True))
        return inputs

    @cached_property
    def charge_cap(self) -> float:
        """The largest charge that the records support, however far away the receptors are."""
        caps = [
            to_records_unit(
                model.most_charge, model.units["charge"], "charge", self.units["charge"]
            )
            for model in self.models.values()
        ]
        return max(filter(np.isfinite, caps), default=np.inf)

    @property
    def max_breach_risk(self) -> float:
        """The accepted probability of breaching a counting permit."""
        return min(MAX_BREACH_RISK, 1 - self.confidence)

    @property
    def period_blasts(self) -> int:
        """The number of blasts that a counting permit's period is taken to have."""
        if self.blast_count_override:
            return self.blast_count_override
        rate = self.model.history.blasts_a_year
        return min(max(round(rate), 1), MAX_BLASTS) if rate else DEFAULT_BLASTS_PER_YEAR

    @property
    def blocked_receptors(self) -> list[str]:
        """The names of the receptors at which an unresolved exceedance blocks every charge."""
        pairs = zip(self.receptors.names, self.ceilings, strict=False)
        return [name for name, ceiling in pairs if ceiling and ceiling.is_block]

    @cached_property
    def applied_limits(self) -> list[AppliedLimit]:
        """Each limit, with its model and the receptors that share it."""
        rows_by_limit: dict[tuple[Outcome, Limit], list[int]] = defaultdict(list)
        for row, name in enumerate(self.receptors.names):
            limits = {outcome: sets[row] for outcome, sets in self.limit_sets.items() if sets[row]}
            if not limits:
                raise BlastwiseError(
                    "missing-limit",
                    t"{name} has no limit. Add {OptionHint('limit')}, or a Limit column.",
                    field="limit",
                )
            if limits.keys().isdisjoint(self.models):
                raise _build_outcome_error(self.model, next(iter(limits.values()))[0])
            for outcome in self.models:
                for limit in limits.get(outcome, ()):
                    rows_by_limit[outcome, limit].append(row)
        return [
            AppliedLimit(self, self.models[outcome], limit, self.receptors.select_rows(rows))
            for (outcome, limit), rows in rows_by_limit.items()
        ]

    @cached_property
    def error_samples(self) -> dict[Outcome, ErrorSamples]:
        """Each outcome's draws of the joint forecast error at the receptors."""
        samples = {}
        for outcome, model in self.models.items():
            columns = convert_column_units(self.receptors.columns, self.units, model.units)
            charges = np.full(len(self.receptors), np.sqrt(np.prod(model.ranges["charge"])))
            columns = {**model.complete_columns(columns), "charge": charges}
            samples[outcome] = ErrorSamples(model.forecaster, columns)
        return samples

    def apply_common_limits(self, columns: Columns) -> list[AppliedLimit]:
        """Return each model's common limit, at unnamed receptors with these inputs."""
        limits = {self.model.outcome: self.require_main_limit(), **self.common_limits}
        self.require_airblast_inputs(is_airblast_limited=AIRBLAST in limits)
        receptors = self.build_unnamed_receptors(columns)
        return [
            AppliedLimit(self, model, limits[outcome], receptors)
            for outcome, model in self.models.items()
        ]

    def build_unnamed_receptors(self, columns: Columns) -> Receptors:
        """Return receptors that stand for the rows of a table or the nodes of a map."""
        count = len(columns["distance"])
        inputs = build_constant_columns(
            self.blast_inputs | self.receptor.to_inputs(self.units), count
        )
        return Receptors(np.full(count, ""), inputs | dict(columns), np.full(count, self.frequency))

    def compute_distances(self, columns: Columns) -> Floats:
        """Return the distance from each row's blast to its receptor, kept above zero."""
        return np.maximum(self.model.compute_distances(columns), MIN_DISTANCE)

    def require_main_limit(self) -> Limit:
        """Return ``main_limit``, or raise if there is none."""
        if self.main_limit is None:
            raise BlastwiseError(
                "missing-limit", t"There is no limit. Add {OptionHint('limit')}.", field="limit"
            )
        return self.main_limit

    def require_drill_plan(self) -> Holes:
        """Return ``drill_plan``, or raise if there is none."""
        if self.drill_plan is None:
            raise BlastwiseError(
                "missing-drill-plan",
                t"This needs a drill plan. Add {OptionHint('holes')}.",
                field="holes",
            )
        return self.drill_plan

    def require_airblast_inputs(self, *, is_airblast_limited: bool = False) -> None:
        """Raise if a limit on airblast alone has no model, or a second model has no limit.

        ``is_airblast_limited`` says that there is an airblast limit outside ``limit_sets``.
        """
        listed = self.receptors.listed_limits.get(AIRBLAST, [])
        needs_model = self.has_airblast_limit or any(limit and not limit.ppv for limit in listed)
        if needs_model and AIRBLAST not in self.models:
            raise BlastwiseError(
                "missing-airblast-model",
                t"There is an airblast limit. Add {OptionHint('airblast_model')} with a model "
                t"fitted with {OptionHint('target', AIRBLAST.role)}.",
                field="airblast_model",
            )
        has_limit = is_airblast_limited or any(self.limit_sets.get(AIRBLAST, ()))
        if len(self.models) > 1 and not has_limit:
            raise BlastwiseError(
                "missing-airblast-limit",
                t"There is no airblast limit. Add {OptionHint('airblast_limit')}.",
                field="airblast_limit",
            )

    def get_allowance(self, criterion: Criterion) -> Allowance | None:
        """Return what remains of a criterion's count, or None if it counts no blasts."""
        if criterion not in self._allowances:
            self._allowances[criterion] = self._compute_allowance(criterion)
        return self._allowances[criterion]

    @cached_property
    def _allowances(self) -> dict[Criterion, Allowance | None]:
        return {}

    def _compute_allowance(self, criterion: Criterion) -> Allowance | None:
        if (rule := criterion.counting) is None:
            return None
        months = 12 if self.blast_count_override else getattr(rule, "months", 12)
        blasts = max(round(self.period_blasts * months / 12), 1)
        is_below_trigger = np.array(self.models[criterion.outcome].evidence.readings.censoring) < 0
        counted_fraction = 1.0
        if len(is_below_trigger) and not rule.count_below_trigger:
            counted_fraction = 1 - is_below_trigger.mean()
        fired = None
        days = [self.time or pd.Timestamp.now()]
        if self.fired is not None:
            none_fired = pd.DataFrame({"day": pd.to_datetime([]), "status": []})
            fired = self.fired.get(criterion, none_fired)
            # An undated blast may be today's, or may directly follow the last recorded one.
            if self.time is None:
                days += fired["day"].dropna().tail(1).tolist()
        days = [day.normalize() for day in days]
        return compute_allowance(rule, blasts, counted_fraction, fired, days)

    def build_notes(self, limits: list[AppliedLimit]) -> list[str]:
        """Return notes on what an answer under ``limits`` assumes and what it does not assess."""
        notes = [*self.receptors.notes, *chain.from_iterable(map(_build_limit_notes, limits))]
        for outcome in LIMITED_OUTCOMES:
            if outcome in self.models:
                continue
            listed = self.limit_sets[outcome] if self.has_receptor_list else []
            notes += [
                Diagnostic(
                    "outcome-not-assessed",
                    f"{outcome.name} is not assessed against {limit.label}: there is no model.",
                )
                for limit in (self.common_limits.get(outcome), *chain.from_iterable(listed))
                if limit
            ]
        return list(dict.fromkeys([*notes, *self.site_notes]))


@dataclass(frozen=True, eq=False)
class AppliedLimit:
    """One limit at some receptors, with the model that forecasts its outcome.

    Charges are in the problem's unit, and levels in the model's. With a drill plan, each receptor
    is forecast at its ``charge_fractions`` of the blast's charge per delay.
    """

    problem: PlanningProblem
    model: SiteModel
    limit: Limit
    receptors: Receptors
    charge_fractions: Floats | float = 1.0

    def __post_init__(self) -> None:
        self.model.require_trend()
        _require_comparable_quantity(self.model, self.criterion)

    def select_rows(self, rows: Rows, columns: Columns | None = None) -> AppliedLimit:
        """Return the limit at ``rows`` of its receptors, with ``columns`` replacing inputs."""
        receptors = self.receptors.select_rows(rows)
        if columns:
            receptors = replace(receptors, columns={**receptors.columns, **columns})
        fractions = _select_values(self.charge_fractions, rows)
        return replace(self, receptors=receptors, charge_fractions=fractions)

    @cached_property
    def criterion(self) -> Criterion:
        """The part of the limit that applies to the model's outcome."""
        criterion = self.limit.get_criterion(self.model.outcome)
        if criterion is None:
            raise _build_outcome_error(self.model, self.limit)
        return criterion

    @cached_property
    def forecasts(self) -> Forecasts:
        """The model's forecasts at the receptors, as functions of the charge."""
        inputs = self.receptors.columns
        columns = convert_column_units(inputs, self.problem.units, self.model.units)
        return Forecasts(self.model, columns)

    @cached_property
    def levels(self) -> Floats:
        """The limit's level at each receptor."""
        return self.criterion.allowed(
            self.model.unit,
            distance=self.receptors.columns["distance"],
            distance_unit=self.problem.units["distance"],
            frequency=self.receptors.frequencies,
            time=self.problem.time,
        )

    @cached_property
    def working_levels(self) -> Floats:
        """The `levels` on the model's working scale."""
        return to_working(self.levels, self.model.scale)

    @cached_property
    def working_cap(self) -> float:
        """The level that no blast may exceed under a counting rule, on the working scale."""
        cap = self.criterion.cap_in(self.model.unit, time=self.problem.time)
        return np.inf if cap is None else float(to_working(np.array(cap), self.model.scale))

    @cached_property
    def charge_unit_factor(self) -> float:
        """The factor from the problem's unit of charge to the model's."""
        problem_unit, model_unit = self.problem.units["charge"], self.model.units["charge"]
        return to_records_unit(1.0, problem_unit, "charge", model_unit)

    @cached_property
    def breach_model(self) -> BreachRiskModel | None:
        """The risk model of the criterion's counting rule, if it has one."""
        rule, allowance = self.criterion.counting, self.problem.get_allowance(self.criterion)
        if rule is None or allowance is None:
            return None
        forecast = self.forecasts.compute_distribution(self.to_model_charges(1.0))
        cap_margin = max(self.working_cap - self.working_levels.max(), 0)
        breach_model = BreachRiskModel(
            rule,
            allowance.blasts,
            round(float(cap_margin / np.max(forecast.shot_spread)), 6),
            self.model.forecaster.degrees_of_freedom,
            allowance.left,
            allowance.risk_fraction,
        )
        if not self.problem.is_replanned:
            return breach_model
        recorded = self.model.evidence.blasts
        startup = min(STARTUP_BLASTS, self.problem.period_blasts)
        gain = compute_replanning_gain(rule, allowance.left, allowance.used, recorded < startup)
        return replace(
            breach_model, replanning_gain=gain, recorded_blasts=recorded, startup_blasts=startup
        )

    def is_repeat(self, charges: Floats | float) -> Flags:
        """Return whether the blast only repeats a new site's latest one, at each receptor.

        A repeat has no more charge, and no smaller scaled distance than that blast's nearest
        reading. Its own risk is tested but its count is not, so passing readings do not lower it.
        """
        return self.to_model_charges(charges) <= self._max_repeat_charges * (1 + 1e-9)

    @cached_property
    def _max_repeat_charges(self) -> Floats | float:
        """In the model's unit. Zero after start-up, after an exceedance, or if none is allowed."""
        model, allowance = self.breach_model, self.problem.get_allowance(self.criterion)
        readings = self.model.evidence.readings
        is_starting = model and model.recorded_blasts < model.startup_blasts
        if not (is_starting and readings.blasts and allowance and allowance.has_unused_warning):
            return 0.0
        is_latest = np.equal(readings.blasts, max(readings.blasts))
        charge, distance = (
            readings.values[role][is_latest].min() for role in ("charge", "distance")
        )
        ratios = np.minimum(self.forecasts.columns["distance"] / distance, 1)
        return charge * ratios ** (1 / CHARGE_POWER[self.model.require_vibration().name])

    def to_model_charges(self, charges: Floats | float) -> Floats:
        """Return the charge that each receptor is forecast at, in the model's unit."""
        positive = np.maximum(charges * self.charge_fractions, 1e-9)
        return np.full(len(self.receptors), positive * self.charge_unit_factor)

    def is_outside_data(self, charges: Floats) -> Flags:
        """Return whether each receptor's forecast at its charge is an extrapolation."""
        return self.forecasts.is_outside_data(self.to_model_charges(charges))

    def summarize_forecasts(self, charges: Floats | float) -> dict[str, NDArray[Any]]:
        """Return the columns ``median``, ``upper``, ``chance``, ``outside_data`` and ``note``."""
        return self.forecasts.summarize(
            self.to_model_charges(charges), self.problem.confidence, self.problem.bound, self.levels
        )


def _build_limit_notes(applied: AppliedLimit) -> list[Diagnostic]:
    problem, name = applied.problem, applied.limit.label
    notes = []
    lacks_frequency = np.isnan(applied.receptors.frequencies)
    if applied.criterion.by_frequency and lacks_frequency.any():
        lowest = format_amount(applied.levels[lacks_frequency][0], applied.model.unit)
        notes.append(
            Diagnostic(
                "frequency-assumed",
                t"Without a frequency, {name} is taken at its lowest value from 1 Hz up, "
                t"{lowest}. Add {OptionHint('frequency')} if you know it.",
            )
        )
    if (allowance := problem.get_allowance(applied.criterion)) is None:
        return notes
    rate = t"{problem.blast_count_override} blasts in its period."
    if not problem.blast_count_override:
        source = "as in the records" if problem.model.history.blasts_a_year else "which is assumed"
        hint = OptionHint("blasts")
        rate = t"{problem.period_blasts} blasts a year, {source}. Change that with {hint}."
    notes.append(
        Diagnostic(
            "counting-permit",
            t"The permit allows a limited number of exceedances. The largest charge keeps the "
            t"chance of breaching it to {problem.max_breach_risk:.0%} or less, with {rate}",
        )
    )
    if problem.fired is not None:
        text = f"{applied.model.outcome.name}: {allowance.describe()}"
        notes.append(Diagnostic("remaining-allowance", text))
    return notes


def _build_outcome_error(model: SiteModel, limit: Limit) -> BlastwiseError:
    return BlastwiseError(
        "limit-outcome-mismatch",
        t"{limit.name} sets no limit on {model.outcome.role}, which this model forecasts. "
        t"Give {OptionHint('limit')} for that, or use a model of the other outcome.",
        field="limit",
    )


def _require_comparable_quantity(model: SiteModel, criterion: Criterion) -> None:
    """Raise if the model forecasts a smaller quantity than the one that is limited."""
    if model.target in COMPONENTS:
        raise BlastwiseError(
            "single-axis-model",
            t"This model forecasts one axis, {model.target}, and a limit is on the largest "
            t"component or the vector sum. Fit with {OptionHint('target', 'ppv')}.",
            field="model",
        )
    if criterion.quantity != "vector" or model.quantity == "vector":
        return
    if model.quantity:
        hint = OptionHint("columns", "HEADER", "ppv")
        cause = t"peak components, which are smaller. Fit it, with {hint}"
    else:
        hint = OptionHint("quantity", "vector")
        cause = t"a PPV that is not stated to be one. If it is, add {hint}"
    raise BlastwiseError(
        "quantity-mismatch",
        t"This limit is on the vector sum, and the model was fitted to {cause}.",
        field="quantity",
    )
