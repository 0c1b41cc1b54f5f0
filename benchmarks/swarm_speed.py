"""Swarm training beside IntelELM: 6 inputs, 60 sigmoid neurons and a population of 50.

Every swarm is compared with IntelELM's PSO, whose time is nearly all the fitness. Its FOA spends
most of its time elsewhere, which would exaggerate the speed-up, and it has no lion swarm.
"""

import argparse
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from common import describe_hardware, get_peak_megabytes, measure_seconds, print_table, run_peer

import blastwise as bw
from blastwise.examples import backbreak_records
from blastwise.models.regressors import Scaling

TARGET_RATIOS = {"paper": 50, "robust": 40}


def simulate_data(rows: int) -> tuple[np.ndarray, np.ndarray]:
    table = backbreak_records(seed=rows, rows=rows).to_numpy()[:, 1:].astype(float)
    return Scaling.fit_symmetric(table[:, :-1]).apply(table[:, :-1]), table[:, -1]


def time_evaluations(rows: int, iterations: int, repeats: int, **settings) -> pd.Series:
    """Return each swarm's microseconds per evaluation, and their mean."""
    inputs, target = simulate_data(rows)
    times = {}
    for optimizer in bw.swarm.PAPER_METHODS:
        bw.SwarmELMRegressor(optimizer, iterations=1, **settings).fit(inputs, target)
        model = bw.SwarmELMRegressor(optimizer, iterations=iterations, **settings)
        elapsed_seconds = measure_seconds(partial(model.fit, inputs, target), repeats)
        times[optimizer] = 1e6 * elapsed_seconds / model.n_evaluations_
    return pd.Series(times | {"all six": np.mean(list(times.values()))})


def compare_with_peer(rows: int, iterations: int, peer_iterations: int, repeats: int) -> None:
    inputs, target = simulate_data(rows)
    with tempfile.TemporaryDirectory() as temporary_directory:
        data = Path(temporary_directory) / "data.npz"
        np.savez(data, inputs=inputs, target=target)
        peer_result = run_peer(
            "intelelm_fit.py", data, peer_iterations, OPENBLAS_NUM_THREADS="1", TQDM_DISABLE="1"
        )
    peer = 1e6 * peer_result["seconds"] / peer_result["evaluations"]
    times = pd.DataFrame()
    for protocol in TARGET_RATIOS:
        times[protocol] = time_evaluations(rows, iterations, repeats, protocol=protocol)
        times[f"{protocol}: times faster"] = peer / times[protocol]
    title = f"{rows} rows, {iterations} iterations; IntelELM's PSO takes {peer:.0f}"
    print_table(f"Microseconds an evaluation: {title}", times)
    for protocol, target_ratio in TARGET_RATIOS.items():
        ratios = peer / times[protocol]
        print(
            f"{protocol}: {ratios['all six']:.0f} for all six, and {ratios.min():.0f} for the "
            f"slowest ({ratios.idxmin().upper()}); the target is {target_ratio}"
        )


def time_under_cpu_contention(repeats: int) -> None:
    measure = partial(time_evaluations, 164, 500, repeats, protocol="paper")
    times = pd.DataFrame({"one core": measure(n_jobs=1), "all cores": measure()})
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy_process:
        try:
            times["all cores, one busy"] = measure()
        finally:
            busy_process.kill()
    print_table("Microseconds an evaluation: 164 rows, 500 iterations, the paper's protocol", times)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", choices=["small", "large", "busy"], nargs="+", default=["small"])
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    print(describe_hardware())
    if "small" in options.cases:
        compare_with_peer(164, 500, 100, options.repeats)
    if "large" in options.cases:
        compare_with_peer(5000, 40, 8, options.repeats)
    if "busy" in options.cases:
        time_under_cpu_contention(options.repeats)
    print(f"\nPeak memory: {get_peak_megabytes():.0f} MB")
