"""The SVR search beside scikit-learn's and caret's, on the same candidates and folds.

The peers are timed on the first of the randomly drawn candidates, and scaled up. caret needs
Debian's r-cran-caret, r-cran-kernlab, r-cran-doparallel and r-cran-jsonlite.
"""

import argparse
import json
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from common import describe_hardware, get_peak_megabytes, measure_seconds, print_table, run_peer
from sklearn.model_selection import RepeatedKFold

import blastwise as bw

KERNELS = ("linear", "poly", "rbf")
CASES = {
    # Rows, inputs, candidates, those that the peers run, folds and repeats, and the RBF's target.
    "small": (157, 2, 1000, 100, (10, 3), 200),
    "logarithms": (157, 2, 1000, 100, (10, 3), 150),
    "large": (1500, 8, 12, 12, (3, 1), 50),
}


def simulate_data(rows: int, features: int) -> tuple[np.ndarray, np.ndarray]:
    """Return inputs and PPV: charge and distance in the paper's ranges, and weak extra inputs."""
    rng = np.random.default_rng(rows)
    charge, distance = rng.uniform(100, 623, rows), rng.uniform(48, 218, rows)
    others = rng.normal(size=(rows, features - 2))
    scatter = rng.normal(0, 0.15, rows) + 0.05 * others.sum(axis=1)
    ppv = 67 * (distance / np.sqrt(charge)) ** -0.585 * np.exp(scatter)
    return np.column_stack([charge, distance, others]), ppv


def compare_with_peers(kernels, case: str, with_caret: bool, task_path: Path) -> None:
    rows, features, candidates, sampled, folds, target_ratio = CASES[case]
    inputs, target = simulate_data(rows, features)
    if case == "logarithms":
        inputs, target = np.log(inputs), np.log(target)
    splits = list(
        RepeatedKFold(n_splits=folds[0], n_repeats=folds[1], random_state=0).split(inputs)
    )
    results, differences = {}, []
    for kernel in kernels:
        bw.SVRSearchCV(kernel, 2, 2).fit(inputs[:20], target[:20])
        search = bw.SVRSearchCV(kernel, candidates, splits)
        results[kernel] = {"blastwise": measure_seconds(partial(search.fit, inputs, target), 3)}
        assert search.cv_results_["converged"].all()
        task_data = {
            "kernel": kernel,
            "inputs": inputs.tolist(),
            "target": target.tolist(),
            "tests": [test.tolist() for _, test in splits],
            "candidates": search.cv_results_["params"][:sampled],
        }
        task_path.write_text(json.dumps(task_data))
        peer = run_peer("scikit_learn_search.py", task_path)
        results[kernel]["scikit-learn"] = peer["seconds"] * candidates / sampled
        differences += list(np.abs(peer["rmse"] / search.cv_results_["rmse"][:sampled] - 1))
        if with_caret:
            elapsed_seconds = run_peer("caret_search.R", task_path, OPENBLAS_NUM_THREADS="1")[
                "seconds"
            ]
            results[kernel]["caret"] = elapsed_seconds * candidates / sampled
    times = pd.DataFrame(results).T
    if len(kernels) > 1:
        times.loc["together"] = times.sum()
    for peer in times.columns[1:]:
        times[f"times faster than {peer}"] = times[peer] / times["blastwise"]
    title = f"{case}, {rows} rows, {features} inputs, {candidates} candidates, {len(splits)} folds"
    print_table(f"Seconds: {title} (peers on {sampled} candidates)", times)
    if "rbf" in kernels:
        ratio = times.loc["rbf", "times faster than scikit-learn"]
        print(f"RBF over scikit-learn: {ratio:.0f}; the target is {target_ratio}")
    print(f"Median difference from scikit-learn's RMSE: {np.median(differences):.1e}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kernels", choices=KERNELS, nargs="+", default=["rbf"])
    parser.add_argument("--cases", choices=CASES, nargs="+", default=CASES)
    parser.add_argument("--caret", action="store_true", help="also time caret")
    options = parser.parse_args()
    print(describe_hardware())
    with tempfile.TemporaryDirectory() as temporary_directory:
        task_path = Path(temporary_directory) / "task.json"
        for case in options.cases:
            compare_with_peers(options.kernels, case, options.caret, task_path)
    print(f"\nPeak memory: {get_peak_megabytes():.0f} MB")
