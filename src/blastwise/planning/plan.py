"""The verdict on one blast, with its largest charge and each receptor's forecast."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import pandas as pd

from blastwise.display import Displayable
from blastwise.forecasting.planned_blast import Amount
from blastwise.planning.acceptance import compute_shot_probability
from blastwise.planning.charge import ChargeLimit, build_receptor_table, find_charge_limit
from blastwise.planning.explanation import (
    Explanation,
    PlanChange,
    compare_plans,
    compute_usbm_charge,
    explain_charge,
)
from blastwise.planning.problem import PlanningProblem


@dataclass(frozen=True, repr=False)
class Plan(Displayable):
    """The answer for one planned blast, in the records' units.

    Attributes
    ----------
    limit
        The charge limit that the verdict rests on.
    charge
        The planned charge per delay, or the largest allowed if none was given.
    receptors
        A row for each receptor and outcome: the ``median``, the ``upper`` bound and the ``chance``
        of exceeding the ``allowed`` level at this charge. The one that allows least comes first.
    issued
        The blast's id, if this forecast was stored in a site.
    decks
        With a drill plan, a row for each deck: its ``charge``, its ``allowed_charge`` and any
        ``advice``. The blast is a go with every deck at its allowed charge.
    last_issued
        At a site, the JSON output of the latest issued plan, with its ``issued_at``.
    """

    problem: PlanningProblem
    limit: ChargeLimit
    charge: float
    receptors: pd.DataFrame
    issued: str | None = None
    decks: pd.DataFrame | None = None
    last_issued: Mapping[str, Any] | None = None

    @property
    def verdict(self) -> Literal["go", "no-go"]:
        """Whether the charge is within the largest allowed."""
        return "go" if 0 < self.charge <= self.max_charge else "no-go"

    @property
    def max_charge(self) -> float:
        """The largest charge per delay, rounded down."""
        return self.limit.max_charge

    @property
    def shot_probability(self) -> float:
        """The probability that ``charge`` exceeds any limit at any receptor."""
        return compute_shot_probability(list(self.limit.receptor_charges), self.charge)

    @cached_property
    def explanation(self) -> Explanation:
        """The steps from the site law to ``max_charge``."""
        return explain_charge(self.limit, self.charge)

    @property
    def usbm_charge(self) -> float:
        """The largest charge by the site law's prediction bound alone, for comparison."""
        return compute_usbm_charge(self.limit)

    @property
    def change(self) -> PlanChange | None:
        """How ``max_charge`` differs from that of the site's latest issued plan, if it has one."""
        return compare_plans(self.explanation, self.last_issued) if self.last_issued else None

    @property
    def governed_by(self) -> str:
        """The name of the receptor that allows the least charge."""
        return self.limit.governed_by

    @property
    def notes(self) -> list[str]:
        """What was assumed, and what remains of a counting permit's allowance."""
        return self.limit.notes

    @property
    def holes(self) -> pd.DataFrame | None:
        """The rows of ``decks``, summed for each hole."""
        if self.decks is None:
            return None
        sums = self.decks.groupby("hole", sort=False)[["charge", "allowed_charge"]].sum().round(7)
        advice = self.overcharged_decks.groupby("hole")["advice"].agg("; ".join)
        return sums.assign(advice=advice).fillna({"advice": ""}).reset_index()

    @property
    def overcharged_decks(self) -> pd.DataFrame:
        """The decks that are over their allowed charge, the furthest over first."""
        if self.decks is None:
            return pd.DataFrame(columns=["hole", "advice"])
        decks = self.decks[self.decks["advice"] != ""]
        allowed_fractions = decks["allowed_charge"] / decks["charge"]
        return decks.loc[allowed_fractions.sort_values(kind="stable").index]


def build_plan(problem: PlanningProblem) -> Plan:
    """Return the verdict on the problem's blast."""
    if problem.drill_plan is None:
        limit = find_charge_limit(problem)
        charge = problem.blast.to_inputs(problem.units).get("charge", limit.max_charge)
        return _forecast_charge(problem, limit, charge)
    from blastwise.planning.holes import DrillPlanEvaluator, build_deck_table, build_plan_notes

    evaluator = DrillPlanEvaluator(problem)
    limit = find_charge_limit(problem, evaluator)
    limit = replace(
        limit,
        max_charge=evaluator.find_max_charge(evaluator.planned),
        notes=build_plan_notes(evaluator) + limit.notes,
    )
    plan = _forecast_charge(problem, limit, evaluator.planned.charge_per_delay)
    return replace(plan, decks=build_deck_table(evaluator))


def replace_charge(plan: Plan, charge: Amount) -> Plan:
    """Return a plan that has no drill plan at another charge, without repeating the search.

    >>> from blastwise import PlannedBlast, Question, Receptor, examples, fit
    >>> model = fit(examples.vibration_records(), model="usbm")
    >>> question = Question(model, "as2187-sensitive", receptor=Receptor(distance=500))
    >>> expected = replace(question, blast=PlannedBlast("300lb")).plan()
    >>> replace_charge(question.plan(), "300lb").to_dict() == expected.to_dict()
    True
    """
    problem = replace(plan.problem, blast=replace(plan.problem.blast, charge=charge))
    planned_charge = problem.blast.to_inputs(problem.units)["charge"]
    return replace(
        _forecast_charge(problem, plan.limit, planned_charge), last_issued=plan.last_issued
    )


def _forecast_charge(problem: PlanningProblem, limit: ChargeLimit, charge: float) -> Plan:
    receptors = build_receptor_table(limit.receptor_charges, charge)
    return Plan(problem, limit, charge, receptors.reset_index(drop=True))
