"""The search for the firing times with the lowest governing bound, and its result.

`CandidateTimings` lists the allowed timings. One method proposes the best of them: a signature
hole if there is one, or else a learned timing model. `find_retiming` then assesses the proposal as
a plan would.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Literal

import numpy as np
import pandas as pd

from blastwise.arrays import Floats
from blastwise.diagnostics import Diagnostic, OptionHint
from blastwise.display import Displayable
from blastwise.planning.holes import CLEAR_INTERVAL, DrillPlanEvaluator, build_plan_notes
from blastwise.planning.problem import PlanningProblem
from blastwise.planning.retiming.candidates import CandidateTimings, Method, Proposal
from blastwise.planning.retiming.intervals import FiringTree, SpanLike
from blastwise.planning.retiming.plan_update import apply_times
from blastwise.progress import Progress
from blastwise.quantities import Outcome
from blastwise.records.delays import TOLERANCE
from blastwise.records.drill_plan import ELECTRONIC, Holes

if TYPE_CHECKING:
    from blastwise.waveforms.waveform import Waveform

MIN_GAIN = 0.01
"""The smallest reliable fall in ln(vibration) that is worth changing a plan for."""
_Z_SCORE_90 = 1.28
_MAX_EVALUATED_PAIRS = 3_000_000
"""A search's work is its timings × receptors × decks. A large plan gets fewer timings."""
_NO_EVIDENCE_NOTE = Diagnostic(
    "no-timing-evidence",
    t"The records show no effect of timing, so no new times are proposed. Add past drill plans, "
    t"or {OptionHint('signature')}. If any charges fire under {CLEAR_INTERVAL:g} ms apart, "
    t"separating them may lower the forecast.",
)


@dataclass(frozen=True, eq=False, repr=False)
class Retiming(Displayable):
    """New firing times in the same order, and what they gain.

    Attributes
    ----------
    times
        Each deck's new time in ms, row for row with the plan's table.
    before, after
        The governing bound over its limit, as `Question.plan` gives it for the plan's times and
        for the new. For airblast it is a ratio of pressures.
    gain
        The fraction by which the vibration falls, at 9 sites in 10. It is not ``1 - after /
        before``: each bound has its own error, and the search favours timings with lucky ones.
    method
        A search with a timing model ``"learned"`` from the site's readings, a simulation with a
        ``"signature"`` hole, or ``"none"`` if there is neither. The times are then kept.
    governed_by, governing_outcome
        The receptor and the outcome that govern the original plan.
    max_charge_before, max_charge
        The largest charge per delay, before and after. No charge rests on a simulated gain.
    trials
        Each timing that was tried: its ``hole_interval`` and ``row_interval`` in ms, and the
        ``bound`` over the limit that the search gave it.
    """

    problem: PlanningProblem
    tree: FiringTree
    times: Floats
    before: float
    after: float
    gain: float
    method: Method
    governed_by: str
    governing_outcome: Outcome
    max_charge_before: float
    max_charge: float
    trials: pd.DataFrame
    notes: list[str]

    @property
    def original(self) -> Holes:
        """The plan with its original times."""
        return self.problem.require_drill_plan()

    @cached_property
    def holes(self) -> Holes:
        """The plan with its new times. Its ``raw`` table has the file's own columns and units."""
        return apply_times(self.original, self.tree, self.times)

    @cached_property
    def moved_decks(self) -> pd.DataFrame:
        """The decks whose time changes: ``hole``, ``firing_time`` and ``new_time``."""
        table = self.original.table.assign(new_time=self.times)
        return table[(table["new_time"] - table["firing_time"]).abs() > TOLERANCE]

    @property
    def changed(self) -> int:
        """The number of holes that get another time."""
        return self.moved_decks["hole"].nunique()

    @property
    def verdict(self) -> Literal["go", "no-go"]:
        """The `Plan.verdict` of the plan with its new times."""
        return "go" if self.holes.charge_per_delay <= self.max_charge else "no-go"

    @property
    def simulated(self) -> bool:
        """Whether the times come from a simulation, and not from the site's readings."""
        return self.method == "signature"

    @property
    def comparison(self) -> pd.DataFrame:
        """The charges per delay, the median intervals and the duration, before and after."""

        def summarize_plan(plan: Holes, max_charge: float) -> dict[str, float]:
            times = plan.table["firing_time"].to_numpy()
            return {
                "charge_per_delay": plan.charge_per_delay,
                "max_charge": max_charge,
                "hole_interval": self.tree.compute_median_interval("hole", times),
                "row_interval": self.tree.compute_median_interval("row", times),
                "duration": round(float(np.ptp(plan.charged["firing_time"])), 2),
            }

        before = summarize_plan(self.original, self.max_charge_before)
        after = summarize_plan(self.holes, self.max_charge)
        return pd.DataFrame({"before": before, "after": after}).dropna()


def find_retiming(
    problem: PlanningProblem,
    intervals: Mapping[str, SpanLike | None],
    signature: Waveform | None,
    seed: int,
    progress: Progress,
) -> Retiming:
    """Return the best allowed timing of the drill plan, or its own if the gain is negligible."""
    problem.require_airblast_inputs()
    evaluator = DrillPlanEvaluator(problem)
    candidates = CandidateTimings(evaluator, intervals, progress)
    proposal = _propose_timing(candidates, signature, seed)
    max_charge = max_charge_before = evaluator.find_max_charge(evaluator.planned)
    if is_changed := proposal.log_gain > MIN_GAIN:
        max_charge = evaluator.find_max_charge(candidates.build_load(proposal.times))
    else:
        proposal = replace(proposal, times=candidates.tree.times, log_gain=0)

    log_ratios = [item.compute_log_ratios(evaluator.planned) for item in evaluator.evaluators]
    index = int(np.argmax([ratios.max() for ratios in log_ratios]))
    governing = evaluator.evaluators[index].limit
    return Retiming(
        problem=problem,
        tree=candidates.tree,
        times=proposal.times,
        before=float(np.exp(candidates.planned_log_ratio)),
        after=float(np.exp(candidates.compute_log_ratio(proposal.times))),
        gain=float(1 - np.exp(-proposal.log_gain)),
        method=proposal.method,
        governed_by=str(governing.receptors.names[log_ratios[index].argmax()]),
        governing_outcome=governing.model.outcome,
        max_charge_before=max_charge_before,
        max_charge=max_charge,
        trials=pd.DataFrame(proposal.trials, columns=["hole_interval", "row_interval", "bound"]),
        notes=[
            *proposal.notes,
            *(candidates.span_notes if proposal.method != "none" else ()),
            *_build_cautions(candidates, proposal.times, is_changed=is_changed),
            *build_plan_notes(evaluator),
            *problem.build_notes(problem.applied_limits),
        ],
    )


def _propose_timing(
    candidates: CandidateTimings, signature: Waveform | None, seed: int
) -> Proposal:
    if signature is not None:
        from blastwise.planning.retiming.signature import propose_by_signature

        return propose_by_signature(candidates, signature, seed)
    if candidates.evaluator.timing_evaluators:
        return _propose_by_timing_model(candidates)
    return Proposal("none", candidates.tree.times, 0, [_NO_EVIDENCE_NOTE])


def _propose_by_timing_model(candidates: CandidateTimings) -> Proposal:
    """Return the timing with the lowest bound, and the part of the bound's fall that is stated."""
    evaluator = candidates.evaluator
    pair_count = sum(item.distances.size for item in evaluator.evaluators)
    max_count = max(_MAX_EVALUATED_PAIRS // pair_count, 16)
    ranked, trials = candidates.rank_timings(candidates.compute_log_ratio, max_count)
    best = ranked[0] if ranked else candidates.tree.times
    bound_fall = candidates.planned_log_ratio - candidates.compute_log_ratio(best)

    # The model overstates the gain of separating holes, so none of that part is stated.
    new_charge = candidates.build_load(best).charge_per_delay
    separation_gain = np.log(evaluator.planned.charge_per_delay / new_charge)

    # For one blast, the timing effect that the model misses is taken to be as large as the one it
    # found, though at most its whole held-out error.
    timing = evaluator.timing_evaluators[0].timing
    error, error_without = timing.error or 0.0, timing.error_without or 0.0
    explained_sd = np.sqrt(max(error_without**2 - error**2, 0))
    margin = min(_Z_SCORE_90 * explained_sd, error)
    note = Diagnostic(
        "learned-timing-gain",
        f"The search uses what {timing.blasts:,} past drill plans have shown of timing. The "
        f"stated gain is the bound's fall less a margin of {-np.expm1(-margin):.0%} for the "
        "model's error, and less any part that comes from a lower charge per delay.",
    )
    return Proposal("learned", best, bound_fall - separation_gain - margin, [note], trials)


def _build_cautions(
    candidates: CandidateTimings, times: Floats, *, is_changed: bool
) -> list[Diagnostic]:
    """Return what the engineer should know before using ``times``."""
    load = candidates.build_load(times)
    cautions = {}
    if shared_count := int((load.window_charges > load.charges + 1e-6).sum()):
        cautions["shared-windows"] = (
            f"{shared_count:,} of the {len(load.charges):,} charges still share a delay window."
        )
    if is_changed and set(candidates.evaluator.decks["detonator"]) != {ELECTRONIC}:
        cautions["detonators-not-electronic"] = (
            "The plan does not say that its detonators are electronic. Check that the new "
            "times can be made with those that you have."
        )
    if is_changed:
        cautions["breakage-not-assessed"] = (
            "Timing also breaks and moves the rock, which is not assessed here."
        )
    return [Diagnostic(code, text) for code, text in cautions.items()]
