"""Choosing firing times by superposing a signature hole's waveform for each deck."""

from dataclasses import replace
from itertools import islice

import numpy as np

from blastwise.arrays import Floats, Integers
from blastwise.diagnostics import Diagnostic
from blastwise.errors import BlastwiseError
from blastwise.models.timing import Shot, compute_arrivals
from blastwise.planning.holes import DeckLoad
from blastwise.planning.retiming.candidates import CandidateTimings, Objective, Proposal
from blastwise.quantities import PPV
from blastwise.units import convert_units
from blastwise.waveforms.superposition import extract_pulse, simulate_peaks
from blastwise.waveforms.waveform import Waveform

SIMULATED_GAIN_FRACTION, SIMULATED_GAIN_MARGIN = 0.5, 0.1
"""A simulated fall in ln(PPV) is cut by this factor and then by this margin, as grounds differ."""
AMPLITUDE_SCATTER = 0.25
"""The relative difference in amplitude from one hole's wave to the next."""
_MAX_PULSE_SECONDS = 3.0
_SEARCH_DRAWS, _SHORTLIST_DRAWS, _FINAL_DRAWS = 40, 100, 200
_SEARCH_RECEPTORS, _SHORTLIST_RECEPTORS, _SHORTLIST_SIZE = 3, 6, 5
_MAX_SIMULATED_DECKS, _OVERHEAD_DECKS = 100_000, 250
"""A search's work is its timings × (decks + overhead). A large plan gets fewer timings."""


def propose_by_signature(candidates: CandidateTimings, waveform: Waveform, seed: int) -> Proposal:
    """Return the timing with the lowest simulated PPV, and the part of its gain that is stated."""
    simulator = _SignatureSimulator(candidates, waveform)
    planned_log_ratio = candidates.planned_log_ratio
    # A receptor at under a third of the governing bound cannot come to govern.
    receptor_count = int((simulator.log_ratios > simulator.log_ratios.max() - np.log(3)).sum())

    # Rank all the timings with few draws, and drop those that a plan would assess as worse.
    coarse = simulator.build_objective(min(receptor_count, _SEARCH_RECEPTORS), _SEARCH_DRAWS, seed)
    deck_count = len(candidates.evaluator.planned.times)
    max_count = max(_MAX_SIMULATED_DECKS // (deck_count + _OVERHEAD_DECKS), 8)
    ranked, trials = candidates.rank_timings(coarse, max_count)
    allowed = (
        times for times in ranked if candidates.compute_log_ratio(times) <= planned_log_ratio
    )

    # Choose among the best few with more draws and receptors.
    fine = simulator.build_objective(
        min(receptor_count, _SHORTLIST_RECEPTORS), _SHORTLIST_DRAWS, seed + 1
    )
    best = min(islice(allowed, _SHORTLIST_SIZE), key=fine, default=candidates.tree.times)

    # Measure the gain with new draws, since the winner owes part of its lead to the earlier ones.
    final = simulator.build_objective(receptor_count, _FINAL_DRAWS, seed + 2)
    log_gain = SIMULATED_GAIN_FRACTION * (planned_log_ratio - final(best)) - SIMULATED_GAIN_MARGIN
    return Proposal("signature", best, log_gain, simulator.build_notes(), trials)


class _SignatureSimulator:
    """Simulates how a timing changes the PPV, by superposing one hole's waveform for each deck.

    ``log_ratios`` is ln(bound / limit) with the planned timing, at each receptor of a PPV limit.
    """

    def __init__(self, candidates: CandidateTimings, waveform: Waveform) -> None:
        evaluator, problem = candidates.evaluator, candidates.evaluator.problem
        self._build_load = candidates.build_load
        vibration = [item for item in evaluator.evaluators if item.limit.model.outcome is PPV]
        if not vibration:
            raise BlastwiseError(
                "incompatible-model", "A signature hole needs a model of PPV.", field="signature"
            )
        self._other_evaluators = [item for item in evaluator.evaluators if item not in vibration]
        self._problem = problem
        self._waveform = waveform
        self._pulse, self._rate = _extract_signature_pulse(waveform)
        self._shot = Shot.from_holes(evaluator.holes)
        self._planned = evaluator.planned
        distances = np.vstack([item.distances for item in vibration])
        self._distances = convert_units(distances, problem.units["distance"] or "m", "m")
        self.log_ratios = np.concatenate(
            [item.compute_log_ratios(evaluator.planned) for item in vibration]
        )

    def build_objective(self, receptor_count: int, draws: int, seed: int) -> Objective:
        """Return a function that gives a timing's governing ln(bound / limit).

        Only the ``receptor_count`` receptors nearest their limits are simulated.
        """
        rows = np.argsort(-self.log_ratios)[:receptor_count]
        planned_peaks = self._simulate_log_peaks(self._planned, rows, draws, seed)

        def compute_log_ratio(times: Floats) -> float:
            load = self._build_load(times)
            peaks = self._simulate_log_peaks(load, rows, draws, seed)
            others = (item.compute_log_ratios(load).max() for item in self._other_evaluators)
            return float(max([(self.log_ratios[rows] + peaks - planned_peaks).max(), *others]))

        return compute_log_ratio

    def build_notes(self) -> list[Diagnostic]:
        """Return the waveform's quality flags, and what the simulation assumes."""
        source = self._waveform.source
        notes = [
            Diagnostic("signature-quality", f"{source} is in doubt: {flag.reason}")
            for flag in self._waveform.doubts
        ]
        text = (
            f"The times are chosen by simulation: the waveform of {source} is added up for each "
            f"hole, with {self._shot.scatter:g} ms of scatter in time and {AMPLITUDE_SCATTER:.0%} "
            "in size. It stands for the ground at every receptor, so under half of its gain is "
            "stated. Neither the bound nor the charge rests on that gain. Monitor the first blast."
        )
        return [*notes, Diagnostic("simulated-gain", text)]

    def _simulate_log_peaks(self, load: DeckLoad, rows: Integers, draws: int, seed: int) -> Floats:
        """Return the logarithm of the peak's upper quantile at the receptors of ``rows``.

        One seed gives every timing the same random errors.
        """
        shot = replace(self._shot, times=load.times)
        arrivals, amplitudes = compute_arrivals(shot, self._distances[rows])
        peaks = [
            simulate_peaks(
                self._pulse,
                self._rate,
                receptor_arrivals,
                receptor_amplitudes,
                shot.scatter,
                AMPLITUDE_SCATTER,
                draws,
                np.random.default_rng(seed),
                vector=self._problem.model.quantity != "component",
            )
            for receptor_arrivals, receptor_amplitudes in zip(arrivals, amplitudes, strict=True)
        ]
        return np.log(np.quantile(peaks, self._problem.confidence, axis=1))


def _extract_signature_pulse(waveform: Waveform) -> tuple[Floats, float]:
    """Return a single hole's pulse and its sample rate, or raise if the waveform is not one."""
    samples = waveform.velocities
    if not (waveform.rate > 0 and samples.size and np.ptp(samples, axis=1).any()):
        raise BlastwiseError(
            "untimed-signature",
            f"{waveform.source} has no timed samples of the ground's motion, so it cannot serve as "
            "a signature hole. Export the whole waveform.",
            field="signature",
        )
    pulse, rate = extract_pulse(samples, waveform.rate)
    if (seconds := pulse.shape[1] / rate) > _MAX_PULSE_SECONDS:
        raise BlastwiseError(
            "signature-too-long",
            f"In {waveform.source} the ground moves for {seconds:.1f} s, which is too long for one "
            "hole. Give the record of a single hole, well above the background.",
            field="signature",
        )
    return pulse, rate
