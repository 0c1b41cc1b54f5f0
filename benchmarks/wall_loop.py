"""Simulate a pit that starts with no records and drills what ``design`` recommends.

    python benchmarks/wall_loop.py --seeds 3

Each blast takes two calls, ``site.design(issue=...)`` and ``site.add``, which are those of the two
commands. Its backbreak is that of the synthetic backbreak site, whose function ``design`` does not
know, with that site's noise. The true cheapest pattern is the cheapest above the same floors whose
true 95% bound meets the target.
"""

import argparse
import tempfile
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import norm

import blastwise as bw
from blastwise import examples
from blastwise.geometry import derive_pattern

BLAST_COUNT, FIRST_SCORED_BLAST = 30, 10
LENGTHS = ["burden", "spacing", "stemming", "subdrill"]
BENCH = {
    "bench_height": examples.BENCH_HEIGHT,
    "hole_diameter": examples.HOLE_DIAMETER,
    "explosive_density": examples.EXPLOSIVE_DENSITY,
}
MIN_POWDER_FACTOR, MIN_STEMMING = 0.3, 2.54
"""The default floors of a site with no records, for this hole."""


def evaluate_patterns(lengths: pd.DataFrame) -> pd.DataFrame:
    """Return the patterns with their true ``backbreak``, and ``cost`` at the default prices."""
    patterns = pd.DataFrame(derive_pattern(**lengths[LENGTHS], **BENCH))
    return patterns.assign(
        backbreak=examples.compute_true_backbreak(patterns),
        cost=15 * patterns["specific_drilling"] + 1.5 * patterns["powder_factor"],
    )


def find_cheapest_cost(target: float) -> float:
    """Return the least true cost of meeting ``target``, over the usual ranges in 0.1 m steps."""
    tenths = (range(25, 51), range(25, 77), range(18, 67), range(5, 26))
    lengths = pd.DataFrame(np.array(list(product(*tenths))) / 10, columns=LENGTHS)
    for role, low, high in (("spacing", 1, 1.5), ("stemming", 0.7, 1.3), ("subdrill", 0.2, 0.5)):
        lengths = lengths[(lengths[role] / lengths["burden"]).between(low - 1e-9, high + 1e-9)]
    patterns = evaluate_patterns(lengths[lengths["stemming"] >= MIN_STEMMING])
    is_allowed = patterns["powder_factor"] >= MIN_POWDER_FACTOR
    is_allowed &= patterns["backbreak"] + norm.ppf(0.95) * examples.BACKBREAK_NOISE <= target
    return float(patterns["cost"][is_allowed].min())


def simulate_pit(target: float, seed: int) -> pd.DataFrame:
    """Return a row for each blast. If there is no option, the pit repeats its last pattern."""
    random, rows = np.random.default_rng([seed, round(100 * target)]), []
    bench = bw.Bench(bench_height="12m", hole_diameter="127mm", explosive_density="0.85g/cm3")
    with tempfile.TemporaryDirectory() as directory:
        site = bw.Site.create(Path(directory, "pit"))
        for number in range(1, BLAST_COUNT + 1):
            designs = site.design(target, bench=bench, issue=f"B{number}")
            if designs.feasible:
                pattern = evaluate_patterns(designs.options.head(1)).iloc[0]
            measured = pattern["backbreak"] + random.normal(0, examples.BACKBREAK_NOISE)
            record = {f"{role.title()} (m)": pattern[role] for role in LENGTHS}
            record |= {"Blast": f"B{number}", "Backbreak (m)": round(max(measured, 0), 2)}
            record |= {"Bench height (m)": 12, "Hole diameter (mm)": 127}
            site.add(pd.DataFrame([record | {"Explosive density (g/cm3)": 0.85}]))
            rows.append(
                {
                    "target": target,
                    "blast": number,
                    "offered": designs.feasible,
                    "fitted": designs.model is not None,
                    "met": measured <= target,
                    "probability": norm.cdf(target, pattern["backbreak"], examples.BACKBREAK_NOISE),
                    "cost": pattern["cost"],
                }
            )
    return pd.DataFrame(rows)


def main() -> None:
    """Print the results by target, and overall."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--first-seed", type=int, default=100)
    parser.add_argument("--targets", type=float, nargs="+", default=[2.0, 2.5, 3.0, 4.0])
    arguments = parser.parse_args()
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.seeds)
    results = pd.concat(
        simulate_pit(target, seed).assign(seed=seed)
        for target in arguments.targets
        for seed in seeds
    )
    cheapest = {target: find_cheapest_cost(target) for target in arguments.targets}
    results["extra_cost"] = results["cost"] / results["target"].map(cheapest) - 1
    is_scored = results["blast"] >= FIRST_SCORED_BLAST
    scored, columns = results[is_scored], ["offered", "fitted", "met", "probability", "extra_cost"]
    print(scored.groupby("target")[columns].mean().round(3).to_string(), end="\n\n")
    print(f"From blast {FIRST_SCORED_BLAST} on, of {len(scored)} synthetic blasts:")
    print(f"  met the target: {scored['met'].mean():.1%}", end=" ")
    print(f"({scored['probability'].mean():.1%} expected from the true function)")
    worst = scored.groupby(["target", "seed"])["extra_cost"].mean().max()
    print(
        f"  cost over the true cheapest: {scored['extra_cost'].mean():.1%}; worst pit {worst:.1%}"
    )
    print(f"Before that, {results['met'][~is_scored].mean():.1%} met the target.")


if __name__ == "__main__":
    main()
