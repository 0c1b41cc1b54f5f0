"""Evaluate ``retime`` on simulated sites, and time large plans.

    python benchmarks/retiming.py --sites 40

Every figure here is simulated. A site's readings are sums of one wave for each hole. Each monitor
rings at its own frequencies, and each hole has its own error in time, size and phase. None of this
uses the package's own timing features or its superposition.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
from common import describe_hardware, print_table
from scipy import fft

import blastwise as bw

RATE = 1000
"""The sample rate, in Hz."""
TIME_SCATTER, SIZE_SCATTER, PHASE_SCATTER = 0.5, 0.25, 0.4
"""The standard deviations of a hole's time (ms), log amplitude and phase (radians)."""
BLAST_SCATTER, READING_SCATTER = 0.15, 0.1
CHARGE_POWER = 0.8
TRUE_DRAWS = 400
LIMIT = "5mm/s"


def build_pattern(rows: int, holes: int, hole_interval: int, row_interval: int) -> pd.DataFrame:
    row, column = np.indices((rows, holes)).reshape(2, -1)
    return pd.DataFrame(
        {
            "hole": np.arange(1, rows * holes + 1),
            "hole_x": 5.0 * column,
            "hole_y": 4.0 * row,
            "firing_time": hole_interval * column + row_interval * row,
            "detonator": "electronic",
        }
    )


@dataclass
class SimulatedGround:
    """A synthetic site: its monitors, and the wave that one hole makes at each."""

    rng: np.random.Generator
    count: int = 5

    def __post_init__(self) -> None:
        rng, count = self.rng, self.count
        distance, bearing = rng.uniform(250, 800, count), rng.uniform(0, 2 * np.pi, count)
        self.positions = distance[:, None] * np.column_stack([np.sin(bearing), np.cos(bearing)])
        self.speed, self.levels = rng.uniform(3, 5.5), rng.lognormal(0, 0.25, count)
        frequencies = np.exp(rng.uniform(np.log(12), np.log(40))) * rng.lognormal(
            0, 0.2, (count, 2, 1)
        )
        seconds = np.arange(RATE // 2) / RATE
        cycles = frequencies * seconds
        waves = cycles * np.exp(-cycles / rng.uniform(0.5, 1.2) + 2j * np.pi * cycles)
        waves = waves[:, 0] + 0.5 * waves[:, 1]
        self.waves = waves / np.abs(waves).max(axis=1, keepdims=True)

    @property
    def monitors(self) -> pd.DataFrame:
        names = [f"M{number}" for number in range(self.count)]
        return pd.DataFrame(self.positions, columns=["monitor_x", "monitor_y"]).assign(
            monitor=names
        )

    def simulate_peaks(
        self, plan: pd.DataFrame, draws: int, rng: np.random.Generator
    ) -> np.ndarray:
        """Return the PPV in mm/s, with a row per monitor and a column per random draw."""
        distances = np.linalg.norm(
            self.positions[:, None] - plan[["hole_x", "hole_y"]].to_numpy(), axis=2
        )
        shape = draws, len(plan)
        times = plan["firing_time"].to_numpy() + rng.normal(0, TIME_SCATTER, shape)
        sizes = plan["charge_per_hole"].to_numpy() ** CHARGE_POWER * rng.lognormal(
            0, SIZE_SCATTER, shape
        )
        peaks = np.empty((self.count, draws))
        for monitor, lengths in enumerate(distances):
            arrivals = (times + lengths / self.speed) * RATE / 1000
            cells, fraction = np.divmod(arrivals - arrivals.min(), 1)
            waves = sizes * lengths**-1.6 * np.exp(1j * rng.normal(0, PHASE_SCATTER, shape))
            impulses = np.zeros(
                (draws, fft.next_fast_len(int(cells.max()) + RATE // 2 + 2)), complex
            )
            for step, weight in enumerate((1 - fraction, fraction)):
                np.add.at(
                    impulses, (np.arange(draws)[:, None], cells.astype(int) + step), weight * waves
                )
            waveform = fft.ifft(fft.fft(impulses) * fft.fft(self.waves[monitor], impulses.shape[1]))
            peaks[monitor] = 800 * self.levels[monitor] * np.abs(waveform.imag).max(axis=1)
        scatter = rng.lognormal(0, BLAST_SCATTER, draws) * rng.lognormal(
            0, READING_SCATTER, peaks.shape
        )
        return peaks * scatter

    def simulate_true_peaks(self, plan: pd.DataFrame) -> np.ndarray:
        """Return `simulate_peaks` with random numbers that are common to all timings."""
        return self.simulate_peaks(plan, TRUE_DRAWS, np.random.default_rng(0))

    def randomize_plan(self, plan: pd.DataFrame) -> pd.DataFrame:
        """Return a pattern with a random rotation, position and charges."""
        rng = self.rng
        rotated = (plan["hole_x"] + 1j * plan["hole_y"]).to_numpy() * np.exp(
            2j * np.pi * rng.random()
        )
        x, y = rng.uniform(-80, 80, 2)
        charges = np.exp(rng.uniform(np.log(30), np.log(120))) * rng.uniform(0.9, 1.1, len(plan))
        return plan.assign(
            hole_x=x + rotated.real, hole_y=y + rotated.imag, charge_per_hole=charges.round()
        )

    def draw_typical_plan(self) -> pd.DataFrame:
        """One or two rows, the second after the first."""
        rows, holes, interval = (
            int(self.rng.integers(*bounds)) for bounds in ((1, 3), (6, 15), (9, 61))
        )
        return self.randomize_plan(build_pattern(rows, holes, interval, holes * interval + 20))

    def draw_overlapping_plan(self) -> pd.DataFrame:
        """Three rows that overlap in time, so that holes share windows."""
        interval = int(self.rng.integers(17, 43))
        return self.randomize_plan(
            build_pattern(3, 8, interval, 2 * interval + int(self.rng.integers(0, 4)))
        )

    def simulate_history(self, blasts: int) -> tuple[pd.DataFrame, pd.DataFrame]:
        """The readings of some blasts, and their plans."""
        plans = [self.draw_typical_plan().assign(blast=f"B{number}") for number in range(blasts)]
        readings = [
            self.monitors.assign(
                blast=plan["blast"][0],
                blast_x=plan["hole_x"].mean(),
                blast_y=plan["hole_y"].mean(),
                charge=plan["charge_per_hole"].max(),
                ppv=self.simulate_peaks(plan, 1, self.rng)[:, 0],
            )
            for plan in plans
        ]
        return pd.concat(readings, ignore_index=True), pd.concat(plans, ignore_index=True)

    def build_signature(self, monitor: str) -> pd.DataFrame:
        wave = np.pad(self.waves[int(monitor[1:])].imag, (50, 500))
        return pd.DataFrame({"Time (s)": np.arange(len(wave)) / RATE, "Vert (mm/s)": 5 * wave})


def pack_holes(plan: pd.DataFrame, interval: float) -> pd.DataFrame:
    """Return ``plan`` with each hole delayed until it fires ``interval`` ms after the last."""
    times = plan["firing_time"].sort_values(kind="stable")
    steps = interval * np.arange(len(times))
    return plan.assign(firing_time=(times - steps).cummax() + steps)


def measure_true_risk(ground: SimulatedGround, question: bw.Question) -> float:
    """Return the true risk of the whole shot, with every charge scaled to the largest go.

    The limit is the true 95th percentile, so that the scale stays near 1.
    """
    peaks = ground.simulate_true_peaks(question.holes).max(axis=0)
    limit = np.quantile(peaks, 0.95).round(2)
    plan = replace(question, limit=f"{limit}mm/s").plan()
    return float((peaks * (plan.max_charge / plan.charge) ** CHARGE_POWER > limit).mean())


def evaluate_retiming(
    ground: SimulatedGround, question: bw.Question, signature: bw.Waveform | None
) -> dict:
    """Return the stated and the true gain, and whether ``plan`` repeats the stated figures."""
    result = question.retime(signature=signature)
    retimed = replace(question, holes=result.to_frame())
    plan = retimed.plan()
    bound_fall, true_gain, risk = 1 - result.after / result.before, 0.0, np.nan
    if result.changed:
        before, after = (
            np.quantile(ground.simulate_true_peaks(item.holes), 0.95, axis=1).max()
            for item in (question, retimed)
        )
        true_gain = 1 - after / before
    if bound_fall > 0.01:
        risk = measure_true_risk(ground, retimed)
    plan_ratio = (plan.receptors["upper"] / plan.receptors["allowed"]).max()
    return {
        "retimed": result.changed > 0,
        "stated gain": result.gain,
        "true gain": true_gain,
        "reached": true_gain >= result.gain,
        "reached if retimed": float(true_gain >= result.gain) if result.changed else np.nan,
        "made worse": true_gain < 0,
        "bound's fall": bound_fall,
        "that reached": true_gain >= bound_fall - 1e-9,
        "risk of a new go": risk,
        "plan agrees": np.isclose(plan_ratio, result.after)
        and (plan.verdict, plan.max_charge) == (result.verdict, result.max_charge),
    }


def evaluate_site(seed: int, blasts: int, with_timings: bool) -> tuple[dict, dict]:
    """Return one site's `evaluate_retiming` for each method, and its risk for each timing."""
    ground = SimulatedGround(np.random.default_rng(seed))
    readings, plans = ground.simulate_history(blasts)
    records, past = bw.read_records(readings, units="metric"), bw.read_holes(plans, units="metric")
    typical, crowded = ground.draw_typical_plan(), ground.draw_overlapping_plan()
    untimed = bw.Question(bw.fit(records, model="site-effects"), LIMIT, ground.monitors)
    timed_model = bw.fit(records, model="site-effects", holes=past)
    timed = replace(untimed, model=timed_model, past_holes=lambda: past)
    retimings = {}
    for name, plan in (("", typical), (", crowded", crowded)):
        question = replace(untimed, holes=plan, past_holes=lambda: past)
        signature = bw.read_waveform(ground.build_signature(question.plan().governed_by))
        retimings[f"past plans{name}"] = evaluate_retiming(ground, replace(timed, holes=plan), None)
        retimings[f"signature hole{name}"] = evaluate_retiming(ground, question, signature)
    if not with_timings:
        return retimings, {}
    timings = {"as recorded": typical, "sharing windows": crowded} | {
        f"packed {interval} ms apart": pack_holes(crowded, interval) for interval in (8, 12, 17)
    }
    risks = {
        (site, name): measure_true_risk(ground, replace(question, holes=plan))
        for site, question in (("no past plans", untimed), ("past plans", timed))
        for name, plan in timings.items()
    }
    return retimings, risks


def print_summaries(site_count: int, blasts: int, first_seed: int, with_timings: bool) -> None:
    seeds = range(first_seed, first_seed + site_count)
    retimings, risks = zip(
        *(evaluate_site(seed, blasts, with_timings) for seed in seeds), strict=True
    )
    sites = f"{site_count} synthetic sites of {blasts} blasts"
    table = pd.concat(pd.DataFrame(site).T for site in retimings).astype(float)
    groups = pd.concat([table, table.rename(lambda _: "all")]).groupby(level=0)
    means = groups.mean().assign(**{"new goes": groups["risk of a new go"].count()})
    print_table(f"SIMULATED: means over {sites}", means)
    if with_timings:
        title = f"SIMULATED: true risk of the largest go, at {sites}"
        print_table(title, pd.DataFrame(risks).agg(["mean", "median", "max"]).T)


def measure_command(*arguments: object) -> tuple[float, float, float]:
    """Return a command's wall time and CPU time in seconds, and its peak memory in MB."""
    start, command = time.perf_counter(), [sys.executable, "-m", "blastwise", *map(str, arguments)]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert os.waitstatus_to_exitcode(status) in (0, 1), command
    return time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def time_commands(directory: Path) -> pd.DataFrame:
    """Return the cost of whole commands, with 20 receptors."""
    ground = SimulatedGround(np.random.default_rng(0), 20)
    readings, plans = ground.simulate_history(40)
    records, past = bw.read_records(readings, units="metric"), bw.read_holes(plans, units="metric")
    untimed_model = bw.fit(records, model="site-effects").save(directory / "plain.json")
    timed = bw.fit(records, model="site-effects", holes=past).save(directory / "timed.json")
    receptors = bw.write_table(ground.monitors, directory / "receptors.csv")
    signature = bw.write_table(ground.build_signature("M0"), directory / "signature.csv")
    costs = {}
    for rows, holes in ((25, 25), (50, 100)):
        plan = build_pattern(rows, holes, 17, 42).assign(charge_per_hole=50)
        plan[["hole_x", "hole_y"]] -= plan[["hole_x", "hole_y"]].mean()
        flags = ["--holes", bw.write_table(plan, directory / "plan.csv"), "--receptors", receptors]
        for name, arguments in {
            "plan": ["plan", untimed_model],
            "plan, past plans": ["plan", timed],
            "retime, past plans": ["retime", timed],
            "retime, signature hole": ["retime", untimed_model, "--signature", signature],
        }.items():
            costs[len(plan), name] = measure_command(*arguments, *flags, "--limit", LIMIT, "--json")
    return pd.DataFrame(costs, ["seconds", "processor seconds", "MB"]).T


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sites", type=int, default=40, help="0 to skip them")
    parser.add_argument("--blasts", type=int, default=40, help="in each site's records")
    parser.add_argument("--first", type=int, default=0, help="the first site's seed")
    parser.add_argument("--no-packing", action="store_true", help="skip closely timed holes")
    parser.add_argument("--no-times", action="store_true")
    options = parser.parse_args()
    if options.sites:
        print_summaries(options.sites, options.blasts, options.first, not options.no_packing)
    if not options.no_times:
        with tempfile.TemporaryDirectory() as temporary_directory:
            print_table(f"Times on {describe_hardware()}", time_commands(Path(temporary_directory)))
