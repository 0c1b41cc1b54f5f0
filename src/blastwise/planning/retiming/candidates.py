"""The timings that a drill plan may take, and their ranking by an objective."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from blastwise.arrays import Floats
from blastwise.diagnostics import Diagnostic
from blastwise.planning.holes import DeckLoad, DrillPlanEvaluator
from blastwise.planning.retiming.intervals import (
    INTERVAL_KINDS,
    FiringTree,
    SpanLike,
    collect_past_spans,
    resolve_allowed_spans,
)
from blastwise.progress import Progress
from blastwise.records.drill_plan import NON_ELECTRIC

type Method = Literal["none", "learned", "signature"]
type Objective = Callable[[Floats], float]
"""A function from a timing to ln(bound / limit) at the governing receptor."""
type Trial = tuple[float, ...]
"""A timing's median hole and row intervals, and its bound over the limit."""


@dataclass(frozen=True)
class Proposal:
    """One method's best timing, with the fall in ln(vibration) that may be stated for it."""

    method: Method
    times: Floats
    log_gain: float
    notes: Sequence[Diagnostic]
    trials: Sequence[Trial] = ()


class CandidateTimings:
    """The timings that keep a drill plan's firing order, with intervals in the allowed ranges."""

    def __init__(
        self,
        evaluator: DrillPlanEvaluator,
        intervals: Mapping[str, SpanLike | None],
        progress: Progress,
    ) -> None:
        self.evaluator, self._progress = evaluator, progress
        self.tree = FiringTree(evaluator.holes)
        past_spans = collect_past_spans(evaluator.past_plans)
        self._spans, self.span_notes = resolve_allowed_spans(self.tree, intervals, past_spans)
        self.planned_log_ratio = evaluator.compute_log_ratio(evaluator.planned)

    def build_load(self, times: Floats) -> DeckLoad:
        """Return the planned charges with another timing."""
        load = replace(self.evaluator.planned, times=times[self.tree.is_charged], site_crowding=1)
        return self.evaluator.adjust_for_site(load)

    def compute_log_ratio(self, times: Floats) -> float:
        """Return ln(bound / limit) at the governing receptor, as a plan with ``times`` has it."""
        return self.evaluator.compute_log_ratio(self.build_load(times))

    def rank_timings(
        self, objective: Objective, max_count: int
    ) -> tuple[list[Floats], list[Trial]]:
        """Return up to ``max_count`` evenly chosen timings, best first, and their trials.

        No timing raises the charge per delay, which a permit may limit too.
        """
        planned_charge = self.evaluator.planned.charge_per_delay
        has_connectors = NON_ELECTRIC in set(self.evaluator.decks["detonator"])
        timings = [
            times
            for times in self.tree.generate_timings(self._spans, connectors=has_connectors)
            if self.build_load(times).charge_per_delay <= planned_charge
        ]
        timings = timings[:: max(math.ceil(len(timings) / max_count), 1)]
        scores, trials = [], []
        for times in timings:
            scores.append(objective(times))
            intervals = (self.tree.compute_median_interval(kind, times) for kind in INTERVAL_KINDS)
            trials.append((*intervals, math.exp(scores[-1])))
            self._progress("Trying timings", len(scores), len(timings))
        return [timings[index] for index in np.argsort(scores, kind="stable")], trials
