"""Bounds, censoring and charge limits on simulated sites, whose truth is known.

Usage: python benchmarks/simulation.py [SITES]
"""

import sys

import numpy as np
import pandas as pd
from common import SimulatedSite, print_table, read_metric_records
from joblib import Parallel, delayed
from scipy.stats import norm

import blastwise as bw
from blastwise.errors import NotEnoughDataError

SCENARIOS = {
    "blast and monitor effects": {"blast": 0.2, "monitor": 0.25, "noise": 0.25},
    "heavy tails": {"heavy_tails": True},
    "no effects": {},
}


def measure_coverage(scenario: str, blasts: int, seed: int, model: str) -> dict:
    """Fit one site, and forecast new blasts at its monitors and at monitors it never saw."""
    site = SimulatedSite(np.random.default_rng([seed, blasts]), **SCENARIOS[scenario])
    monitors = site.create_monitors(6)
    records = site.simulate_readings(blasts, monitors, 4)
    if seed % 2:
        # Half of the sites keep no coordinates.
        records = records.filter(regex="^(?!.*_[xy]$)")
    fitted = bw.fit(read_metric_records(records), model=model, random_state=seed, n_jobs=1)
    monitored_readings, houses = (
        site.simulate_readings(100, monitors, 4),
        site.simulate_readings(200, site.create_monitors(200, "H"), 2),
    )
    forecast = fitted.predict(monitored_readings)
    law = fitted.site_law.forecast(dict(monitored_readings)).centre
    return {
        "scenario": scenario,
        "blasts": blasts,
        "known monitor": np.mean(monitored_readings["ppv"] <= forecast["upper"]),
        "unseen monitor": np.mean(houses["ppv"] <= fitted.predict(houses)["upper"]),
        "distance only": np.mean(
            houses["ppv"] <= fitted.predict(houses[["charge", "distance"]])["upper"]
        ),
        "RMSE / USBM's": np.sqrt(
            np.mean(np.log(monitored_readings["ppv"] / forecast["median"]) ** 2)
            / np.mean((np.log(monitored_readings["ppv"]) - law) ** 2)
        ),
    }


def estimate_censored_slopes(seed: int) -> dict:
    """Censor the lowest 30% of readings, and return each method's slope over the true one."""
    site = SimulatedSite(np.random.default_rng(seed), blast=0.2, noise=0.35)
    records = site.simulate_readings(40, site.create_monitors(12), 4)[
        ["blast", "charge", "distance", "ppv"]
    ]
    trigger = round(records["ppv"].quantile(0.3), 3)
    is_censored = records["ppv"] < trigger
    censored_records = records.assign(
        ppv=records["ppv"].astype(object).mask(is_censored, f"<{trigger}")
    )
    fitted = bw.fit(read_metric_records(censored_records), model="site-effects", n_jobs=1)
    near, far = records["distance"].quantile([0.1, 0.9])
    medians = fitted.predict({"charge": [60.0, 60.0], "distance": [near, far]})["median"]
    dropped = bw.fit(records[~is_censored], model="usbm", n_jobs=1)
    return {
        "usbm": fitted.site_law.constants["b"] / 1.6,
        "site-effects": np.log(medians[0] / medians[1]) / np.log(far / near) / 1.6,
        "quiet readings dropped": dropped.site_law.constants["b"] / 1.6,
    }


def compute_charge_ratios(seed: int) -> dict:
    """Return the advised over the true charge, inside and far beyond 12 blasts' records."""
    site = SimulatedSite(np.random.default_rng(seed), noise=0.45)
    records = site.simulate_readings(12, site.create_monitors(50), 1)[["charge", "distance", "ppv"]]
    fitted = bw.fit(read_metric_records(records), random_state=seed, n_jobs=1)
    ratios = {}
    for distance in (150, 400, 1500):
        true_charge = (
            distance * (5 / 1140 / np.exp(norm.ppf(0.95) * site.noise)) ** (1 / 1.6)
        ) ** 2
        try:
            charge = bw.charge_limit(fitted, distance=distance, limit=5).max_charge
        except NotEnoughDataError:
            charge = np.nan
        ratios[f"{distance} m"] = charge / true_charge
    return ratios


def estimate_breach_rate(seed: int) -> float:
    """Return the fraction of 50-blast years that breach as2187-sensitive at the advised charge."""
    site = SimulatedSite(np.random.default_rng(seed), **SCENARIOS["blast and monitor effects"])
    records = site.simulate_readings(30, site.create_monitors(6), 4)
    fitted = bw.fit(read_metric_records(records), n_jobs=1)
    try:
        charge = bw.charge_limit(fitted, distance=500, limit="as2187-sensitive").max_charge
    except NotEnoughDataError:
        return np.nan
    scatter = site.rng.normal(0, site.monitor, (400, 1))
    scatter = scatter + site.rng.normal(0, np.hypot(site.blast, site.noise), (400, 50))
    ppv = 1140 * (500 / charge**0.5) ** -1.6 * np.exp(scatter)
    return np.mean(((ppv > 5).sum(axis=1) > 2) | (ppv > 10).any(axis=1))


def compute_airblast_charges(seed: int) -> dict:
    """Return the charge for 115 dB at an unmonitored house, where the true maximum is 20 kg.

    The weather makes whole blasts loud or quiet, and the quarry has fired 40 to 80 kg.
    """
    site = SimulatedSite(np.random.default_rng(seed), blast=0.4, monitor=0.15, noise=0.25)
    records = site.simulate_readings(25, site.create_monitors(4), 3)
    scatter = records.pop("ppv") / 1140 * (records["distance"] / records["charge"] ** 0.5) ** 1.6
    records["charge"] = 40 * (records["charge"] / 20) ** np.log10(2)
    spread = norm.ppf(0.95) * np.linalg.norm([site.blast, site.monitor, site.noise])
    relative = records["distance"] / 500 / (records["charge"] / 20) ** (1 / 3)
    records["airblast"] = 115 + 20 * np.log10(relative**-1.45 * scatter / np.exp(spread))
    charges = {}
    for model in ("auto", "site-effects", "ambraseys-hendron"):
        fitted = bw.fit(read_metric_records(records), model=model, n_jobs=1)
        try:
            charges[model] = bw.charge_limit(fitted, distance=500, limit="115 dB").max_charge
        except NotEnoughDataError:
            charges[model] = np.nan
    return charges


def main(sites: int) -> None:
    parallel = Parallel(n_jobs=-1)
    for title, model, count in (
        ("site-effects", "site-effects", sites),
        ("auto", "auto", sites // 4),
    ):
        cases = [
            (name, blasts, seed)
            for name in SCENARIOS
            for blasts in (10, 30, 100)
            for seed in range(count)
        ]
        table = pd.DataFrame(parallel(delayed(measure_coverage)(*case, model) for case in cases))
        print_table(
            f"{title}: 95% bound's coverage, {count} sites each",
            table.groupby(["scenario", "blasts"]).mean(),
        )
    slopes = pd.DataFrame(
        parallel(delayed(estimate_censored_slopes)(seed) for seed in range(sites))
    )
    print_table(f"Slope over the truth with 30% below trigger, {sites} sites", slopes.mean())
    ratios = pd.DataFrame(
        parallel(delayed(compute_charge_ratios)(seed) for seed in range(5 * sites))
    )
    summary = {
        "median": ratios.median(),
        "over twice": (ratios > 2).mean(),
        "refused": ratios.isna().mean(),
    }
    print_table(
        f"Default charge over the true limit, {5 * sites} sites of 12 blasts", pd.DataFrame(summary)
    )
    years = pd.Series(parallel(delayed(estimate_breach_rate)(seed) for seed in range(sites)))
    print_table(f"Years that breach as2187-sensitive, {sites} sites", years.agg(["mean", "median"]))
    charges = pd.DataFrame(
        parallel(delayed(compute_airblast_charges)(seed) for seed in range(sites))
    )
    print_table(
        f"Airblast: kg advised where 20 is right, {sites} sites", charges.quantile([0.1, 0.5, 0.9])
    )


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 200)
