"""Evaluate ``design`` on the synthetic backbreak site, whose true function is known.

    python benchmarks/design_simulation.py --seeds 40 --model gaussian-process

Each seed is a new set of records. A blast on a recommended pattern is the true backbreak plus the
site's normal noise, so the probability of meeting the target is computed, not sampled.
"""

import argparse
from itertools import product

import numpy as np
import pandas as pd
from scipy.stats import norm

import blastwise as bw
from blastwise import examples
from blastwise.geometry import derive_pattern

TARGETS = (2.0, 2.25, 2.5, 3.0, 3.5, 4.0, 5.0, 6.0)
CONFIDENCE = 0.95
FEASIBILITY_MARGIN = 0.5
"""A target is comfortably feasible if some pattern's true bound clears it by this much, in m."""
MIN_POWDER_FACTOR, MIN_STEMMING = 0.3, 2.5
DRILLING_COST, EXPLOSIVE_COST = 15.0, 1.5


def enumerate_patterns() -> pd.DataFrame:
    """Return every pattern of the site's generator above the floors, with its true bound."""
    tenths = (range(30, 49), range(30, 68), range(21, 59), range(6, 23))
    burden, spacing, stemming, subdrill = np.array(list(product(*tenths))).T / 10
    patterns = pd.DataFrame(
        derive_pattern(
            burden=burden,
            spacing=spacing,
            stemming=stemming,
            subdrill=subdrill,
            bench_height=examples.BENCH_HEIGHT,
            hole_diameter=examples.HOLE_DIAMETER,
            explosive_density=examples.EXPLOSIVE_DENSITY,
        )
    )
    allowed = (patterns["powder_factor"] >= MIN_POWDER_FACTOR) & (stemming >= MIN_STEMMING)
    for length, low, high in ((spacing, 1, 1.4), (stemming, 0.7, 1.2), (subdrill, 0.2, 0.45)):
        allowed &= (length >= (low * burden).round(1)) & (length <= (high * burden).round(1))
    patterns = patterns[allowed]
    return patterns.assign(
        bound=examples.compute_true_backbreak(patterns)
        + norm.ppf(CONFIDENCE) * examples.BACKBREAK_NOISE,
        cost=DRILLING_COST * patterns["specific_drilling"]
        + EXPLOSIVE_COST * patterns["powder_factor"],
    )


def run_trials(seeds: range, model_name: str, rows: int) -> pd.DataFrame:
    """Return one row for each set of records and target."""
    truth, results = enumerate_patterns(), []
    for seed in seeds:
        model = bw.fit(examples.backbreak_records(seed, rows), model=model_name, n_jobs=1)
        for target in TARGETS:
            options = bw.design(
                model,
                target,
                floors=bw.Floors(min_powder_factor=MIN_POWDER_FACTOR, min_stemming=MIN_STEMMING),
                prices=bw.Prices(drilling_cost=DRILLING_COST, explosive_cost=EXPLOSIVE_COST),
                confidence=CONFIDENCE,
            ).options
            result = {
                "target": target,
                "comfortable": truth["bound"].min() + FEASIBILITY_MARGIN <= target,
                "offered": len(options) > 0,
            }
            if len(options):
                success_probabilities = norm.cdf(
                    target, examples.compute_true_backbreak(options), examples.BACKBREAK_NOISE
                )
                cheapest = truth["cost"][truth["bound"] <= target].min()
                extra = options["cost"].iloc[0] / cheapest - 1
                result |= {
                    "met": success_probabilities.mean(),
                    "met_cheapest": success_probabilities[0],
                    "extra_cost": extra,
                }
            results.append(result)
    return pd.DataFrame(results)


def main() -> None:
    """Print the results by target, and overall."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=40)
    parser.add_argument("--first-seed", type=int, default=100)
    parser.add_argument("--model", default="gaussian-process")
    parser.add_argument("--rows", type=int, default=234)
    arguments = parser.parse_args()
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.seeds)
    results = run_trials(seeds, arguments.model, arguments.rows)
    print(results.groupby("target").mean().round(3).to_string(), end="\n\n")
    print(f"Blasts that meet the target, all options: {results['met'].mean():.1%}")
    print(f"The same, cheapest option only: {results['met_cheapest'].mean():.1%}")
    extra = results["extra_cost"]
    print(f"Cost over the true cheapest: mean {extra.mean():.1%}, worst {extra.max():.1%}")
    offered = results["offered"][results["comfortable"]].mean()
    print(f"Comfortably feasible targets that get an option: {offered:.1%}")


if __name__ == "__main__":
    main()
