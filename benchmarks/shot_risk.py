"""The true risk of a shot at the advised charge, on synthetic sites with many houses.

Usage: python shot_risk.py [--sites 40]

Each site has 40 blasts at 12 monitors. Its houses are unmonitored, and all about 600 m from the
blast. The ground is independent from place to place, or has a correlation length of 250 m.
"""

import argparse

import numpy as np
import pandas as pd
from common import SimulatedSite, compute_true_shot_risk, print_table, read_metric_records
from scipy.spatial.distance import cdist

import blastwise as bw

HOUSE_COUNTS = (1, 5, 20, 2000)
LEVEL = 5.0
BLAST_SD, GROUND_SD, NOISE_SD = 0.2, 0.25, 0.25


def simulate_site(seed: int, correlation_length: float) -> list[dict]:
    """Return the advised charge and its true risk, for each number of houses."""
    rng = np.random.default_rng(seed)
    site = SimulatedSite(rng, blast=BLAST_SD, noise=NOISE_SD)
    monitors = site.create_monitors(12)
    distances = rng.uniform(570, 630, max(HOUSE_COUNTS))
    bearings = rng.uniform(0, 2 * np.pi, len(distances))
    houses = pd.DataFrame(
        {"X (m)": distances * np.sin(bearings), "Y (m)": distances * np.cos(bearings)}
    )
    points = np.vstack([monitors[["monitor_x", "monitor_y"]], houses])
    ground = GROUND_SD * rng.standard_normal(len(points))
    if correlation_length:
        ground = np.linalg.cholesky(np.exp(-cdist(points, points) / correlation_length)) @ ground
    monitors["ground"], house_ground = ground[: len(monitors)], ground[len(monitors) :]
    model = bw.fit(read_metric_records(site.simulate_readings(40, monitors, 5)), n_jobs=1)
    results = []
    # Several groups of each size average out the luck of their ground.
    groups = [
        group for count in HOUSE_COUNTS for group in np.arange(len(houses)).reshape(-1, count)[:8]
    ]
    for group in groups:
        charge = bw.charge_limit(
            model, limit=LEVEL, receptors=houses.iloc[group], blast=(0, 0)
        ).max_charge
        medians = np.log(1140 * (distances[group] / np.sqrt(charge)) ** -1.6) + house_ground[group]
        risk = compute_true_shot_risk(np.log(LEVEL) - medians, BLAST_SD, NOISE_SD)
        ground_kind = "correlated" if correlation_length else "independent"
        results.append(
            {"ground": ground_kind, "houses": len(group), "charge": charge, "true risk": risk}
        )
    return results


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--sites", type=int, default=40)
    seeds = range(parser.parse_args().sites)
    rows = [row for length in (0, 250) for seed in seeds for row in simulate_site(seed, length)]
    print_table("The mean over the sites", pd.DataFrame(rows).groupby(["ground", "houses"]).mean())
