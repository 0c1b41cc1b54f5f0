"""The steps from the site law to the advised charge, and what changed since an earlier plan.

The site law is y = K (R / W^p)^−b, so its median meets a limit L at the scaled distance
(K / L)^(1/b). Each later step is a factor on that charge. A term that adds δ to ln y has the factor
exp(−δ / (p b)), which is the change of charge that offsets it under the law. The terms are those of
the governing receptor's bound, at the largest charge that this receptor allows alone.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import stdtrit

from blastwise.arrays import Floats
from blastwise.display import Displayable
from blastwise.models.base import BLAST_POSITION
from blastwise.models.laws import CHARGE_POWER, Law
from blastwise.models.learners import list_members
from blastwise.models.sample import to_working
from blastwise.models.site_effects.kernels import COMPONENTS, KERNELS, ComponentSpec
from blastwise.models.site_effects.model import SiteEffects
from blastwise.models.timing import TIMING_INPUTS
from blastwise.planning.acceptance import find_max_charges, is_capped, round_charge_down
from blastwise.planning.charge import ChargeLimit
from blastwise.planning.problem import AppliedLimit
from blastwise.quantities import to_records_unit

_INPUTS_BY_STEP = {"timing": TIMING_INPUTS, "drift": ["date"], "path": BLAST_POSITION}
"""A variance component belongs to the first step that has one of its kernels' inputs."""
_COMPONENT_STEPS = ("ground", "path", "drift", "design", "timing")
_FACTOR_TOLERANCE = 1e-9


@dataclass(frozen=True, repr=False)
class Explanation(Displayable):
    """How a charge limit follows from the site law. Charges are in the problem's unit.

    Attributes
    ----------
    limit
        The charge limit that is explained.
    law_charge
        The charge at which the site law's median meets the governing receptor's limit.
    factors
        The factor of each step that applies, in order. ``law_charge`` times their product is
        ``limit.max_charge``. docs/explanation.md defines the steps.
    planned_charge
        The shot's charge per delay.
    """

    limit: ChargeLimit
    law_charge: float
    factors: dict[str, float]
    planned_charge: float

    @property
    def law(self) -> Law:
        """The site law of the governing outcome."""
        return self.limit.governing.model.require_vibration()

    @property
    def basis(self) -> dict[str, Any]:
        """The inputs of ``law_charge``, as plain data that an issued forecast stores."""
        governing = self.limit.governing
        model = governing.model
        return {
            "outcome": model.outcome.role,
            "law": self.law.name,
            "k": self.law.constants["K"],
            "slope": self.law.constants["b"],
            "readings": model.evidence.rows_used,
            "distance": float(governing.receptors.columns["distance"][0]),
            "distance_unit": governing.problem.units["distance"],
            "allowed": float(governing.levels[0]),
            "unit": model.unit,
            "law_charge": self.law_charge,
        }

    def compute_scaled_distance(self, charges: Floats | float) -> Floats:
        """Return the governing receptor's scaled distance at ``charges``, in the law's units."""
        governing = self.limit.governing
        model_charges = np.multiply(charges, governing.charge_unit_factor)
        distance = governing.forecasts.columns["distance"][0]
        return distance / model_charges ** CHARGE_POWER[self.law.name]


@dataclass(frozen=True)
class PlanChange:
    """A plan's largest charge against that of an issued forecast, in the new plan's units.

    ``factors`` multiply ``previous_charge`` to the new charge. Their keys are "distance", "limit",
    "law" and the explanation's steps. They are empty if either charge is zero, or if the forecast
    has no ``previous_basis``, because it was issued without an explanation.
    """

    blast: str
    issued_at: str
    previous_charge: float
    previous_governed_by: str
    previous_basis: dict[str, Any] | None
    factors: dict[str, float]


def compute_usbm_charge(limit: ChargeLimit) -> float:
    """Return the largest charge whose site-law prediction bound meets each limit at each receptor.

    This is the customary calculation: it has no site effects, joint risk, count, cap or ceiling.
    """
    return float(round_charge_down(min(map(_solve_law_bound, limit.receptor_charges))))


def _solve_law_bound(applied: AppliedLimit) -> float:
    """Return the least charge at which the site law's bound reaches the limit at any receptor.

    With u = p ln W − ln R, the bound is ln K + b u + t √(v + C₀₀ + 2 C₀₁ u + C₁₁ u²), where v is
    the law's variance and C its coefficients' covariance. Equating it to ln L gives a quadratic.
    """
    law = applied.model.require_vibration()
    (intercept, slope), covariance = law.coefficients, law.covariance
    t_squared = stdtrit(law.degrees_of_freedom, applied.problem.confidence) ** 2
    margins = applied.working_levels - intercept
    quadratic = slope**2 - t_squared * covariance[1, 1]
    half_linear = margins * slope + t_squared * covariance[0, 1]
    constant = margins**2 - t_squared * (law.variance + covariance[0, 0])
    discriminant = half_linear**2 - quadratic * constant
    roots = (half_linear - np.sqrt(np.maximum(discriminant, 0))) / quadratic
    # If the slope is uncertain enough, the bound can be over the limit at every charge.
    if (discriminant < -1e-9).any() or (slope * roots > margins + 1e-6).any():
        return 0.0
    charges = (np.exp(roots) * applied.forecasts.columns["distance"]) ** (
        1 / CHARGE_POWER[law.name]
    )
    return float((charges / applied.to_model_charges(1.0)).min())


def explain_charge(limit: ChargeLimit, planned_charge: float) -> Explanation:
    """Return the steps from the site law to ``limit.max_charge``."""
    governing = limit.governing
    law = governing.model.require_vibration()
    (intercept, slope), power = law.coefficients, CHARGE_POWER[law.name]
    scaled_distance = math.exp((intercept - governing.working_levels[0]) / slope)
    model_charge = (governing.forecasts.columns["distance"][0] / scaled_distance) ** (1 / power)
    law_charge = float(model_charge / governing.charge_unit_factor)

    charges = _list_step_charges(limit)
    own_charge = next(iter(charges.values()))
    # Nothing is forecast at a charge of 0, so the terms are then taken at a recorded charge.
    model_charges = governing.to_model_charges(own_charge)
    if not own_charge:
        model_charges = np.clip([model_charge], *governing.model.ranges["charge"])
    terms = _decompose_bound(governing, model_charges)
    factors = {step: math.exp(-term / (power * slope)) for step, term in terms.items()}
    factors["window"] = 1 / float(np.max(governing.charge_fractions))
    charge = law_charge * math.prod(factors.values())
    for step, step_charge in charges.items():
        if charge:
            factors[step], charge = step_charge / charge, step_charge
    return Explanation(limit, law_charge, _drop_unit_factors(factors), planned_charge)


def _drop_unit_factors(factors: Mapping[str, float]) -> dict[str, float]:
    return {
        step: float(factor)
        for step, factor in factors.items()
        if abs(factor - 1) > _FACTOR_TOLERANCE
    }


def _list_step_charges(limit: ChargeLimit) -> dict[str, float]:
    """Return the charge after each step that follows the governing receptor's bound."""
    governing, problem = limit.governing, limit.problem
    listed_charge = own_charge = float(limit.receptors["max_charge"][0])
    is_counted = limit.per_shot_charge is not None
    if is_counted or problem.drill_plan is not None:
        own_charge = float(np.fmax(find_max_charges(governing, per_shot=True)[0], 0))
        own_charge = own_charge or listed_charge
    charges = {_classify_constraint(governing, own_charge): own_charge}
    drill_plan_factor = 1.0
    if problem.drill_plan is not None:
        worst_case_charge = find_max_charges(governing)[0] if is_counted else own_charge
        if worst_case_charge > 0:
            drill_plan_factor = listed_charge / worst_case_charge
        charges["drill_plan"] = own_charge * drill_plan_factor
    if limit.per_shot_charge is None:
        return charges | {"other_receptors": limit.max_charge}
    per_shot_charge = max(limit.per_shot_charge * drill_plan_factor, limit.max_charge)
    return charges | {"other_receptors": per_shot_charge, "count": limit.max_charge}


def _classify_constraint(governing: AppliedLimit, charge: float) -> str:
    """Return the step that keeps one receptor's ``charge`` under that at which its bound binds."""
    if charge >= np.min(governing.receptors.charge_ceilings):
        return "ceiling"
    if is_capped(governing.problem, charge):
        return "cap"
    # The bound can jump to the site law's just above the largest recorded charge.
    model = governing.model
    max_recorded = model.ranges["charge"][1] / governing.to_model_charges(1.0)[0]
    is_at_jump = (
        charge == round_charge_down(max_recorded) and model.chosen != model.require_vibration().name
    )
    return "data_range" if is_at_jump or not model.forecaster.monotone else "rounding"


def _decompose_bound(governing: AppliedLimit, charges: Floats) -> dict[str, float]:
    """Return the terms that sum to ln(bound / site law's median) at one receptor."""
    forecasts, problem, model = governing.forecasts, governing.problem, governing.model
    columns = {**forecasts.columns, "charge": charges}
    terms = dict.fromkeys(_COMPONENT_STEPS, 0.0)
    members = list_members(model.forecaster)
    for member in members:
        if isinstance(member, SiteEffects):
            for name, values in member.compute_contributions(columns).items():
                if name in COMPONENTS:
                    terms[_classify_component(COMPONENTS[name])] += values[0] / len(members)
    forecast = forecasts.compute_distribution(charges)
    law_median = model.require_vibration().forecast(columns).centre[0]
    terms["model"] = forecast.centre[0] - law_median - sum(terms.values())
    upper = forecasts.compute_upper(charges, problem.confidence, problem.bound)[0]
    if problem.bound != "prediction":
        return terms | {"scatter": upper - forecast.centre[0]}
    quantile = stdtrit(forecast.degrees_of_freedom, problem.confidence)
    scatter = quantile * float(np.max(forecast.shot_spread))
    return terms | {
        "scatter": scatter,
        "uncertainty": quantile * forecast.spread[0] - scatter,
        "extrapolation": upper - forecast.quantile(problem.confidence)[0],
    }


def _classify_component(component: ComponentSpec) -> str:
    specs = (spec for kernel in component.kernels for spec in KERNELS[kernel])
    inputs = {name for spec in specs for name in spec.inputs}
    for step, step_inputs in _INPUTS_BY_STEP.items():
        if not inputs.isdisjoint(step_inputs):
            return step
    return "ground" if component.is_ground else "design"


def compare_plans(explanation: Explanation, issued: Mapping[str, Any]) -> PlanChange:
    """Return the change from ``issued``: a plan's JSON output, with its ``issued_at``."""
    limit = explanation.limit
    unit = limit.problem.units["charge"]
    unit_factor = to_records_unit(1.0, unit and issued["unit"], "charge", unit)
    previous = issued.get("explanation")
    factors: dict[str, float] = {}
    if previous and issued["max_charge"] and limit.max_charge:
        factors = _compare_law_inputs(explanation, previous)
        law_ratio = explanation.law_charge / (previous["law_charge"] * unit_factor)
        factors["law"] = law_ratio / math.prod(factors.values())
        factors |= explanation.factors
        for step in previous["steps"]:
            factors[step["step"]] = factors.get(step["step"], 1) / step["factor"]
    return PlanChange(
        blast=issued["issued"],
        issued_at=issued["issued_at"],
        previous_charge=issued["max_charge"] * unit_factor,
        previous_governed_by=issued["governed_by"],
        previous_basis=previous and {name: previous[name] for name in explanation.basis},
        factors=_drop_unit_factors(factors),
    )


def _compare_law_inputs(explanation: Explanation, previous: Mapping[str, Any]) -> dict[str, float]:
    """Return the factors on the law's charge from the change of distance and of limit."""
    basis, power = explanation.basis, CHARGE_POWER[explanation.law.name]
    role, distance_unit = basis["outcome"], basis["distance_unit"]
    if previous["outcome"] != role:
        return {}
    distance = to_records_unit(
        previous["distance"], distance_unit and previous["distance_unit"], "distance", distance_unit
    )
    allowed = to_records_unit(
        previous["allowed"], basis["unit"] and previous["unit"], role, basis["unit"]
    )
    levels = to_working(
        np.array([allowed, basis["allowed"]]), explanation.limit.governing.model.scale
    )
    return {
        "distance": (basis["distance"] / distance) ** (1 / power),
        "limit": math.exp((levels[1] - levels[0]) / (power * basis["slope"])),
    }
