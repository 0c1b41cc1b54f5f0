"""The largest charge per delay: at given receptors, and as a table against distance."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from blastwise.arrays import Flags, Floats
from blastwise.diagnostics import Diagnostic
from blastwise.display import Displayable
from blastwise.forecasting.model import SiteModel
from blastwise.formatting import format_amount, format_name_list
from blastwise.limits import Limit
from blastwise.planning.acceptance import (
    build_cap_notes,
    compute_shot_probability,
    count_pairs,
    find_governing_charges,
    find_joint_charge,
    find_max_charges,
    is_capped,
    reduce_for_joint_risk,
    require_max_charges,
)
from blastwise.planning.problem import AppliedLimit, PlanningProblem
from blastwise.quantities import AIRBLAST, to_records_unit

if TYPE_CHECKING:
    from blastwise.planning.holes import DrillPlanEvaluator

MAX_TABLE_ROWS = 20
_ROUND_MANTISSAS = (
    [1, 1.2, 1.5, 2, 2.5, 3, 3.5, 4, 5, 6, 7, 8, 9],
    [1, 1.5, 2, 3, 4, 5, 7],
    [1, 2, 5],
)
_TWO_DIGIT_MANTISSAS = np.arange(10, 100) / 10


@dataclass(frozen=True, repr=False)
class ChargeLimit(Displayable):
    """The largest charge per delay that meets every limit, in the model's unit of charge.

    Attributes
    ----------
    max_charge
        The charge, rounded down. Zero means that no charge is acceptable.
    per_shot_charge
        Under a permit that counts blasts, the charge that the shot's bound alone would allow.
    single_receptor_charge
        The least charge that one receptor's own bound allows, without the others or any count.
    receptors
        A row for each receptor and limit, with the forecast at ``max_charge``. The first governs.
    governing
        The first row's limit at its one receptor, for forecasts at other charges.
    receptor_charges
        For each applied limit, the charge that each of its receptors allows alone.
    """

    problem: PlanningProblem
    max_charge: float
    per_shot_charge: float | None
    single_receptor_charge: float
    receptors: pd.DataFrame
    notes: list[str]
    governing: AppliedLimit
    receptor_charges: dict[AppliedLimit, Floats]

    @property
    def model(self) -> SiteModel:
        """The main model."""
        return self.problem.model

    @property
    def shot_probability(self) -> float:
        """The probability that ``max_charge`` exceeds any limit at any receptor."""
        return compute_shot_probability(list(self.receptor_charges), self.max_charge)

    @property
    def governed_by(self) -> str:
        """The name of the receptor that allows the least charge."""
        return str(self.receptors["receptor"][0])

    @property
    def governing_limit(self) -> str:
        """The name of that receptor's limit, with its level."""
        name = self.governing.limit.name
        level = format_amount(self.governing.levels[0], self.governing.model.unit)
        return level if name == self.governing.criterion.curve.description else f"{name} ({level})"

    @property
    def outside_data(self) -> bool:
        """Whether the governing forecast is an extrapolation."""
        return bool(self.receptors["outside_data"][0])

    @property
    def stepped_up(self) -> bool:
        """Whether the answer is twice the largest charge fired, though the limits allow more."""
        return is_capped(self.problem, self.max_charge)

    @property
    def limits(self) -> list[Limit]:
        """The distinct limits that were applied."""
        return list(dict.fromkeys(applied.limit for applied in self.receptor_charges))


@dataclass(frozen=True, repr=False)
class ChargeTable(Displayable):
    """The shotfirer's table. Both frames flag the rows that lie outside the data.

    ``by_distance`` has each distance's largest charge, rounded down, and ``by_charge`` has each
    charge's smallest distance, rounded up.
    """

    problem: PlanningProblem
    by_distance: pd.DataFrame
    by_charge: pd.DataFrame
    limit: Limit
    notes: list[str]

    @property
    def model(self) -> SiteModel:
        """The main model."""
        return self.problem.model


def find_charge_limit(
    problem: PlanningProblem,
    evaluator: DrillPlanEvaluator | None = None,
    *,
    follows_line: bool = False,
) -> ChargeLimit:
    """Return the largest charge per delay. ``evaluator`` saves building one for a drill plan.

    With ``follows_line``, one limit at one receptor gets the charge of the chosen line, as in a
    published calculation, even if its risk is too high for a go. No verdict may rest on that.
    """
    problem.require_airblast_inputs()
    if problem.drill_plan is None:
        receptor_charges = {limit: require_max_charges(limit) for limit in problem.applied_limits}
    else:
        from blastwise.planning.holes import DrillPlanEvaluator

        receptor_charges = (evaluator or DrillPlanEvaluator(problem)).find_receptor_charges()
    limits = list(receptor_charges)
    separate_charge = min(float(charges.min()) for charges in receptor_charges.values())
    charge = reduce_for_joint_risk(limits, separate_charge)
    notes = [*problem.build_notes(limits), *_build_unlimited_notes(problem)]
    if follows_line and problem.bound != "prediction" and count_pairs(limits) == 1:
        if charge < separate_charge:
            notes.append(
                _build_line_note(format_amount(charge, problem.units["charge"], exact=True))
            )
        charge = separate_charge

    single_receptor_charge, per_shot_charge = separate_charge, None
    if not problem.blocked_receptors and any(limit.breach_model for limit in limits):
        single_receptor_charge = min(
            float(np.nanmin(find_max_charges(limit, per_shot=True))) for limit in limits
        )
        per_shot_charge = reduce_for_joint_risk(limits, single_receptor_charge, per_shot=True)
    notes += _build_risk_notes(problem, separate_charge, charge, per_shot_charge)
    notes += build_cap_notes(problem, charge)

    table = build_receptor_table(receptor_charges, charge)
    if problem.blocked_receptors:
        # Nothing is forecast at a charge of 0, so no forecast ranks the rows or extrapolates.
        table = table.sort_index().sort_values("max_charge", kind="stable")
        table = table.assign(outside_data=False, note="")
    limit_index, row = table.index[0]
    table = table.reset_index(drop=True)
    notes = [*_list_ceiling_reasons(problem, table), *notes, *_build_extrapolation_notes(table)]
    governing = limits[limit_index].select_rows([row])
    return ChargeLimit(
        problem,
        charge,
        per_shot_charge,
        single_receptor_charge,
        table,
        notes,
        governing,
        receptor_charges,
    )


def build_receptor_table(
    receptor_charges: dict[AppliedLimit, Floats], charge: float
) -> pd.DataFrame:
    """Return each receptor's forecast at ``charge``, the one that allows least first.

    The index is the pair of the limit's position and the receptor's row within it.
    """
    frames = [
        pd.DataFrame(
            {
                "receptor": applied.receptors.names,
                "distance": applied.receptors.columns["distance"],
                "outcome": applied.model.outcome.role,
                "quantity": applied.model.label,
                "limit": applied.limit.name,
                "allowed": applied.levels,
                "unit": applied.model.unit or "",
                "max_charge": max_charges,
                **applied.summarize_forecasts(charge),
            }
        )
        for applied, max_charges in receptor_charges.items()
    ]
    table = pd.concat(frames, keys=range(len(frames)))
    return table.sort_values(["max_charge", "chance"], ascending=[True, False])


def _build_unlimited_notes(problem: PlanningProblem) -> list[Diagnostic]:
    return [
        Diagnostic("receptor-without-limit", f"{name} has no limit on {outcome.role}.")
        for outcome in problem.models
        for name, limits in zip(problem.receptors.names, problem.limit_sets[outcome], strict=True)
        if not limits
    ]


def _build_line_note(planned_charge: str) -> Diagnostic:
    return Diagnostic(
        "line-understates-risk",
        "This bound ignores the uncertainty of the fitted law, so it can be exceeded more often "
        f"than the confidence implies. A plan allows at most {planned_charge}.",
    )


def _build_risk_notes(
    problem: PlanningProblem, separate_charge: float, charge: float, per_shot_charge: float | None
) -> list[Diagnostic]:
    unit = problem.units["charge"]
    notes = []
    if charge < separate_charge:
        text = (
            "The governing receptor alone would allow "
            f"{format_amount(separate_charge, unit, exact=True)}. The charge is lower because the "
            "blast must meet every limit at every receptor together."
        )
        notes.append(Diagnostic("joint-risk-reduction", text))
    if per_shot_charge is not None and per_shot_charge > charge:
        amount = format_amount(per_shot_charge, unit, exact=True)
        text = f"Ignoring the permit's count of exceedances, the largest charge would be {amount}."
        notes.append(Diagnostic("per-shot-charge", text))
    return notes


def _list_ceiling_reasons(problem: PlanningProblem, table: pd.DataFrame) -> list[str]:
    """Return the reason of each ceiling that sets its receptor's charge."""
    if not any(problem.ceilings):
        return []
    max_charges = table.groupby("receptor")["max_charge"].min()
    reasons = (
        ceiling.reason
        for name, ceiling in zip(problem.receptors.names, problem.ceilings, strict=False)
        if ceiling and max_charges.get(name, 0) >= ceiling.charge
    )
    return list(dict.fromkeys(reasons))


def _build_extrapolation_notes(table: pd.DataFrame) -> list[Diagnostic]:
    notes = []
    if note := table["note"][0]:
        text = f"Forecast at {table['receptor'][0]}: {note}."
        notes.append(Diagnostic("governing-forecast", text))
    others = table["receptor"][1:][table["outside_data"][1:]].unique()
    if len(others):
        text = f"The forecasts for {format_name_list(others)} lie outside the data."
        notes.append(Diagnostic("receptors-outside-data", text))
    return notes


def build_charge_table(problem: PlanningProblem) -> ChargeTable:
    """Return the largest charge at round distances, and the inverse.

    A row holds for the whole shot even if all the problem's receptors are at its distance.
    """
    problem.require_airblast_inputs()
    model, limits = problem.model, problem.applied_limits
    limit = problem.main_limit or limits[0].limit
    distances = _choose_round_numbers(*model.ranges["distance"])
    charges, outside = _find_distance_charges(limits, distances)
    table = pd.DataFrame({"distance": distances, "max_charge": charges, "outside_data": outside})
    if any(applied.breach_model for applied in limits):
        table["per_shot_charge"] = _find_distance_charges(limits, distances, per_shot=True)[0]
    if rule := limit.scaled_distance:
        rule_charges = rule.charge(model.units["charge"], distances, model.units["distance"])
        table["without_monitoring"] = np.floor(np.minimum(rule_charges, problem.charge_cap))
    for applied in limits:
        if applied.model is not model and applied.limit is problem.common_limits.get(AIRBLAST):
            note = " ".join(dict.fromkeys((limit.note, applied.limit.note))).strip()
            origin = None if applied.limit.name == limit.name else applied.limit
            limit = replace(limit, airblast=applied.criterion, airblast_origin=origin, note=note)
    notes = [
        *_build_scope_notes(problem, float(np.median(distances))),
        *problem.build_notes(limits),
        *build_cap_notes(problem, charges),
    ]
    if count_pairs(limits) == 1:
        # One limit is solved for all distances at once, so its inverse can have finer steps.
        low, high = model.ranges["distance"]
        distances = _build_decade_series(_TWO_DIGIT_MANTISSAS, low / 10, high * 10)
        charges, _ = _find_distance_charges(limits, distances)
        if problem.bound in ("normal", "two-se"):
            notes.append(_build_line_note("the charge of the prediction bound"))
    inverse = _build_inverse_table(limits[0], distances, charges)
    return ChargeTable(problem, table.dropna(), inverse, limit, notes)


def _place_receptors(limit: AppliedLimit, distances: Floats) -> AppliedLimit:
    """Return ``limit`` with all its receptors at the first distance, then at the second, and on."""
    count = len(limit.receptors)
    rows = np.tile(np.arange(count), len(distances))
    return limit.select_rows(rows, {"distance": np.repeat(distances, count)})


def _find_distance_charges(
    limits: list[AppliedLimit], distances: Floats, *, per_shot: bool = False
) -> tuple[Floats, Flags]:
    """Return the largest charge with every receptor at each distance, and ``outside_data``."""
    first_receptors = [_place_receptors(limit.select_rows([0]), distances) for limit in limits]
    if count_pairs(limits) == 1:
        return find_governing_charges(first_receptors, per_shot=per_shot)
    # A receptor may be farther than the nearest one, and a limit may tighten with distance.
    solved = np.union1d(distances, np.concatenate(list(map(_list_limit_steps, limits))))
    solved = solved[solved >= distances.min()]
    placements = (
        [_place_receptors(limit, distance) for limit in limits] for distance in solved[:, None]
    )
    charges = np.array([find_joint_charge(placed, per_shot=per_shot) for placed in placements])
    charges = np.minimum(charges, np.fmin.accumulate(charges[::-1])[::-1])
    charges = charges[np.searchsorted(solved, distances)]
    outside = [limit.is_outside_data(charges) for limit in first_receptors]
    return charges, np.any(outside, axis=0)


def _list_limit_steps(limit: AppliedLimit) -> Floats:
    """Return the distances just beyond those at which a limit's curve changes."""
    criterion = limit.criterion
    if not criterion.distance_unit:
        return np.zeros(0)
    distances = np.array(criterion.curve.breakpoints) * (1 + 1e-6)
    unit = limit.problem.units["distance"]
    return to_records_unit(distances, criterion.distance_unit, "distance", unit)


def _build_scope_notes(problem: PlanningProblem, distance: float) -> list[str]:
    """Return notes on whom the table is for. The strictest receptor is found at ``distance``."""
    if not problem.has_receptor_list:
        monitor = problem.receptor.monitor
        text = f"The table is for one receptor{f', at {monitor}' if monitor else ''}."
        return [Diagnostic("table-for-one-receptor", text)]
    limits = [_place_receptors(limit, np.array([distance])) for limit in problem.applied_limits]
    table = build_receptor_table({limit: find_max_charges(limit) for limit in limits}, 0)
    strictest = table.iloc[0]
    level = format_amount(strictest.allowed, strictest.unit)
    text = (
        f"The table holds for all {len(problem.receptors):,} receptors together, each with its own "
        f"limit and ground, at the distance of the nearest. The strictest is {strictest.receptor} "
        f"({level}). A plan for the blast's position usually allows more."
    )
    return _list_ceiling_reasons(problem, table) or [Diagnostic("table-for-all-receptors", text)]


def _build_inverse_table(
    limit: AppliedLimit, distances: Floats, max_charges: Floats
) -> pd.DataFrame:
    """Return the smallest of ``distances`` that allows each of some round charges."""
    has_charge = ~np.isnan(max_charges)
    # A limit may tighten with distance, so a charge must be allowed from its distance outwards.
    suffix_minima = np.minimum.accumulate(max_charges[has_charge][::-1])[::-1]
    min_recorded, max_recorded = limit.problem.model.ranges["charge"]
    charges = _choose_round_numbers(min_recorded / 4, max_recorded)
    charges = charges[charges <= suffix_minima.max(initial=0)]
    distances = distances[has_charge][np.searchsorted(suffix_minima, charges)]
    outside = np.zeros(0, dtype=bool)
    if len(charges):
        outside = _place_receptors(limit.select_rows([0]), distances).is_outside_data(charges)
    table = pd.DataFrame({"charge": charges, "min_distance": distances, "outside_data": outside})
    return table.drop_duplicates("min_distance", keep="last", ignore_index=True)


def _build_decade_series(mantissas: Floats | Sequence[float], low: float, high: float) -> Floats:
    """Return every mantissa times a power of ten that lies from ``low`` to ``high``."""
    decades = 10.0 ** np.arange(np.floor(np.log10(low)), np.floor(np.log10(high)) + 1)
    values = np.outer(decades, mantissas).ravel().round(9)
    return values[(values >= low) & (values <= high)]


def _choose_round_numbers(low: float, high: float) -> Floats:
    """Return the densest series of round numbers that covers a range and fits on one page."""
    for mantissas in _ROUND_MANTISSAS:
        values = _build_decade_series(mantissas, low / 1.25, high * 1.25)
        if len(values) <= MAX_TABLE_ROWS:
            break
    return values
