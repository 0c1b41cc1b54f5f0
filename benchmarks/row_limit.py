"""What the site-effects model loses by conditioning on a subset of a long synthetic record.

Usage: python benchmarks/row_limit.py [SITES] [ROW_LIMIT ...]

Each site has 6,000 readings, so that a limit of 6,000 gives the fit of all of them.
"""

import sys
from unittest.mock import patch

import numpy as np
import pandas as pd
from common import SimulatedSite, print_table, read_metric_records

from blastwise.forecasting.sampling import prepare_sample
from blastwise.models.site_effects import subset
from blastwise.models.site_effects.fitting import SiteFit

BLASTS, FIXED_MONITORS, HOUSES, PATH_SD = 1188, 7, 20, 0.2
RECORD_STYLES = {
    "names": lambda table: table,
    "positions only": lambda table: table.drop(columns="monitor"),
    "one portable": lambda table: table.replace({"monitor": {r"H\d+": "Portable"}}, regex=True),
}
"""How the records identify a house that was monitored three times, in the first years."""


def simulate_site(seed: int) -> tuple[pd.DataFrame, dict[str, pd.DataFrame]]:
    """Return the records, and new readings by test. The pit advances 600 m to the east."""
    rng = np.random.default_rng(seed)
    site = SimulatedSite(rng, blast=0.2, monitor=0.35, noise=0.22)
    monitors, houses = site.create_monitors(FIXED_MONITORS), site.create_monitors(HOUSES, "H")
    names = [*monitors["monitor"], *houses["monitor"]]
    phases = dict(zip(names, rng.uniform(0, 2 * np.pi, len(names)), strict=True))

    def move_blasts(table: pd.DataFrame, progress: pd.Series | float) -> pd.DataFrame:
        """Shift the blasts east, and add a path effect that differs between the monitors."""
        east = table["blast_x"] + 600 * progress - 300
        distance = np.hypot(table["monitor_x"] - east, table["monitor_y"] - table["blast_y"])
        path = PATH_SD * 2**0.5 * np.sin(east / 100 + table["monitor"].map(phases))
        ppv = table["ppv"] * (distance / table["distance"]) ** -1.6 * np.exp(path)
        return table.assign(blast_x=east, distance=distance, ppv=ppv)

    log = site.simulate_readings(BLASTS, pd.concat([monitors, houses]), len(names))
    log = move_blasts(log, log["blast"] / BLASTS)
    is_fixed = log["monitor"].str.startswith("M")
    early_house_readings = log[~is_fixed & (log["blast"] < BLASTS // 4)]
    records = pd.concat(
        [
            log[is_fixed].groupby("blast").sample(5, random_state=rng),
            early_house_readings.groupby("monitor").sample(3, random_state=rng),
        ]
    )
    loud_houses = houses.nlargest(HOUSES // 4, "ground")
    tests = {
        "next blasts": move_blasts(site.simulate_readings(400, monitors, 5), 1),
        "return to the first bench": move_blasts(site.simulate_readings(400, monitors, 5), 0),
        "houses": move_blasts(site.simulate_readings(400, houses, 5), 1),
        "loudest quarter of houses": move_blasts(site.simulate_readings(400, loud_houses, 5), 1),
    }
    return records.sort_values("blast", kind="stable", ignore_index=True), tests


def score_site(seed: int, style: str, row_limit: int) -> list[dict]:
    """Return the RMSE of ln PPV and the coverage of the 95% bound, for each test."""
    records, tests = simulate_site(seed)
    sample = prepare_sample(read_metric_records(RECORD_STYLES[style](records)), "ppv", None).sample
    with patch.multiple(subset, MIN_ROW_LIMIT=row_limit, MAX_ROWS=row_limit):
        model = SiteFit(sample).model
    scores = []
    for test, table in tests.items():
        inputs = RECORD_STYLES[style](table).drop(columns="blast")
        forecast = model.forecast({name: values.to_numpy() for name, values in inputs.items()})
        levels = np.log(table["ppv"])
        scores.append(
            {
                "test": test,
                "style": style,
                "rows": row_limit,
                "RMSE": np.sqrt(np.mean((levels - forecast.centre) ** 2)),
                "coverage": np.mean(levels <= forecast.quantile(0.95)),
            }
        )
    return scores


if __name__ == "__main__":
    site_count, *row_limits = map(int, sys.argv[1:] or [4])
    results = pd.DataFrame(
        score
        for seed in range(site_count)
        for style in RECORD_STYLES
        for row_limit in row_limits or (subset.MIN_ROW_LIMIT, subset.MAX_ROWS, 6000)
        for score in score_site(seed, style, row_limit)
    )
    means = results.groupby(["test", "style", "rows"]).mean().unstack()
    print_table(f"Means of {site_count} synthetic sites, by row limit", means)
