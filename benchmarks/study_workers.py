"""Time the backbreak study on one and on two local Dask workers, and on as many threads.

Each worker is a process with one thread. A quick study first loads its kernels, and is not timed.
The records are synthetic. The times exclude the report, which is drawn on the client alone.
"""

import argparse
from functools import partial

import pandas as pd
from common import ROOT, describe_hardware, measure_seconds, print_table
from distributed import LocalCluster

import blastwise as bw

WORKER_COUNTS = (1, 2)


def main() -> None:
    """Print each configuration's time, its speed-up, and whether its results are identical."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--iterations", type=int, default=100, help="500 is the paper's")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--rows", type=int, default=234, help="at most 234")
    arguments = parser.parse_args()
    table = pd.read_csv(ROOT / "examples" / "backbreak.csv", comment="#").head(arguments.rows)
    run_study = partial(bw.backbreak_study, bw.read_records(table), paper=True)
    results = []

    def time_study(**options: object) -> float:
        run_study(quick=True, iterations=1, repeats=1, populations=4, **options)
        budget = {"iterations": arguments.iterations, "repeats": arguments.repeats}
        return measure_seconds(lambda: results.append(run_study(**budget, **options).to_dict()))

    seconds = {}
    for count in WORKER_COUNTS:
        seconds["threads", count] = time_study(n_jobs=count)
        with LocalCluster(
            n_workers=count, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
        ) as cluster:
            seconds["Dask workers", count] = time_study(cluster=cluster.scheduler_address)
    times = pd.Series(seconds).sort_index().to_frame("seconds")
    times["speed-up"] = times.groupby(level=0)["seconds"].transform("first") / times["seconds"]
    print_table(f"{vars(arguments)}; {describe_hardware()}", times)
    print("Identical results:", len({repr(result) for result in results}) == 1)


if __name__ == "__main__":
    main()
