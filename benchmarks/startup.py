"""Synthetic new quarries, which start without records and fire what the plan allows every week.

Usage: python startup.py [--quarries 20] [--blasts 8] [--monitors 4] [--readings random] [--verbose]

Each has four houses under as2187-sensitive, and its own laws of PPV and airblast, drawn as real
sites differ. The houses are as far away as makes 40 kg right for a year of 50 blasts under the true
laws. Both models are fitted again after every blast. With ``--readings median`` every reading is
its forecast's median, and with ``quiet`` it is the lower of that and a random one. The true risk
then has no meaning, and is not printed. Advice under ``--smallest-charge`` is counted as a refusal,
and that charge is then fired as a trial, as a start-up programme's first.
"""

import argparse
from dataclasses import dataclass

import numpy as np
import pandas as pd
from common import compute_true_shot_risk
from scipy.optimize import brentq
from scipy.special import bdtr

import blastwise as bw
from blastwise.forecasting.published import build_published_model
from blastwise.limits.rule import EXCEEDS, PASSES
from blastwise.planning.plan import replace_charge

NAMES = np.array(["North", "East", "South", "West"])
PERMIT = bw.load_limit("as2187-sensitive", quantity="vector")
TRUE_CHARGE, YEAR_BLASTS = 40, 50
BLAST_SD, NOISE_SD, GROUND_SD = 0.2, 0.25, 0.25
HEADERS = {"ppv": "PVS (mm/s)", "airblast": "Airblast (dBL)"}
# The arrays below have a row for PPV and one for airblast, in ln mm/s and ln Pa.
REFERENCE_PRESSURE = 20e-6
LEVELS = np.log([5, REFERENCE_PRESSURE * 10 ** (115 / 20)])
CAPS = np.log([10, REFERENCE_PRESSURE * 10 ** (120 / 20)])
CHARGE_POWERS, PIVOTS = np.array([[1 / 2], [1 / 3]]), np.array([[30], [100]])


@dataclass
class Quarry:
    """Four houses, each with its ln amplitudes at the pivots' scaled distances."""

    houses: np.ndarray
    levels: np.ndarray
    slopes: np.ndarray

    def compute_medians(self, charge: float) -> np.ndarray:
        """Return the true median ln amplitudes."""
        scaled = np.hypot(*self.houses.T) / charge**CHARGE_POWERS
        return self.levels - self.slopes * np.log(scaled / PIVOTS)

    def compute_risks(self, charge: float, levels: np.ndarray) -> np.ndarray:
        """Return each outcome's true probability that any house exceeds its level."""
        margins = levels[:, None] - self.compute_medians(charge)
        return np.array([compute_true_shot_risk(row, BLAST_SD, NOISE_SD) for row in margins])

    def compute_year_risk(self, charge: float) -> float:
        """Return the true probability that a year of blasts at ``charge`` breaches the permit."""
        over_level, over_cap = self.compute_risks(charge, LEVELS), self.compute_risks(charge, CAPS)
        counted = np.clip((over_level - over_cap) / np.maximum(1 - over_cap, 1e-12), 0, 1)
        within_count = bdtr(YEAR_BLASTS // 20, YEAR_BLASTS, counted)
        return float(1 - np.prod((1 - over_cap) ** YEAR_BLASTS * within_count))


def create_quarry(rng: np.random.Generator) -> Quarry:
    """Return a quarry whose levels are from 0.3 to 3.3 times those of the published laws."""
    bearings = np.pi / 2 * np.arange(4) + rng.uniform(0, 1, 4)
    houses = np.sort(rng.uniform(1, 2, 4))[:, None] * np.c_[np.sin(bearings), np.cos(bearings)]
    levels = np.log([[1140 * 30**-1.6], [43]]) + rng.uniform(-1.2, 1.2, (2, 1))
    levels = levels + rng.normal(0, GROUND_SD, (2, 4))
    slopes = np.array([[1.6], [1.2]]) + rng.uniform(-0.3, 0.3, (2, 1))

    def compute_excess_risk(scale: float) -> float:
        return Quarry(houses * scale, levels, slopes).compute_year_risk(TRUE_CHARGE) - 0.05

    return Quarry(houses * brentq(compute_excess_risk, 10, 1e5), levels, slopes)


def simulate_startup(
    seed: int, blasts: int, monitors: int, mode: str, smallest_charge: float
) -> pd.DataFrame:
    """Return each blast's advice, its stated and true risks, and how its readings compare."""
    rng = np.random.default_rng(seed)
    quarry = create_quarry(rng)
    east, north = quarry.houses.T
    receptors = bw.read_records(pd.DataFrame({"Name": NAMES, "X (m)": east, "Y (m)": north}))
    models = [build_published_model(target) for target in HEADERS]
    days = pd.date_range("2026-01-05", periods=blasts, freq="7D")
    readings, rows, statuses = [], [], np.empty((2, 0), int)
    for index, day in enumerate(days):
        if readings:
            records = bw.read_records(pd.concat(readings, ignore_index=True))
            models = [bw.fit(records, target, n_jobs=1) for target in HEADERS]
        fired = {
            criterion: pd.DataFrame({"day": days[:index], "status": status})
            for criterion, status in zip((PERMIT.ppv, PERMIT.airblast), statuses, strict=True)
        }
        blast = bw.PlannedBlast(position=(0, 0), date=day)
        terms = {"airblast_model": models[1], "blasts": YEAR_BLASTS, "fired": fired}
        plan = bw.Question(models[0], PERMIT, receptors, blast=blast, **terms).plan()
        charge = max(plan.max_charge, smallest_charge)
        plan = replace_charge(plan, charge)
        forecasts = plan.receptors.set_index(["outcome", "receptor"])
        medians, bounds = (
            forecasts[name].unstack().loc[list(HEADERS), NAMES].to_numpy()
            for name in ("median", "upper")
        )
        errors = rng.normal(0, BLAST_SD, (2, 1)) + rng.normal(0, NOISE_SD, (2, 4))
        ppv, pressure = np.exp(quarry.compute_medians(charge) + errors)
        values = np.array([ppv, 20 * np.log10(pressure / REFERENCE_PRESSURE)])
        values = {"random": values, "median": medians, "quiet": np.minimum(values, medians)}[mode]
        table = {"Date": day, "Monitor": NAMES, "Charge (kg)": charge}
        table |= {"Blast X (m)": 0, "Blast Y (m)": 0, "Monitor X (m)": east, "Monitor Y (m)": north}
        table |= dict(zip(HEADERS.values(), values, strict=True))
        readings.append(pd.DataFrame(table).head(monitors))
        peaks = values[:, :monitors].max(axis=1)
        statuses = np.c_[statuses, np.where(peaks > [5, 115], EXCEEDS, PASSES)]
        rows.append(
            {
                "quarry": seed,
                "blast": index + 1,
                "charge": plan.max_charge,
                "refused": plan.verdict != "go",
                "has_exceeded": (statuses == EXCEEDS).any(),
                "stated": plan.shot_probability,
                "true": 1 - np.prod(1 - quarry.compute_risks(charge, LEVELS)),
                "true_cap": 1 - np.prod(1 - quarry.compute_risks(charge, CAPS)),
                "within_median": (values <= medians)[:, :monitors].all(),
                "within_bound": (values <= bounds)[:, :monitors].all(),
            }
        )
    return pd.DataFrame(rows)


def print_summary(shots: pd.DataFrame, is_random: bool) -> None:
    """Print the advice and the risks of each blast, and how often the advice fell."""
    columns = {"median kg": ("charge", "median"), "least kg": ("charge", "min")}
    columns["refusals"] = ("refused", "sum")
    columns["stated risk"] = ("stated", "mean")
    if is_random:
        columns |= {"true risk": ("true", "mean"), "worst true risk": ("true", "max")}
        columns["true risk to a cap"] = ("true_cap", "mean")
    print(shots.groupby("blast").agg(**columns).round(3).to_string())
    ratios = (shots.groupby("quarry")["charge"].shift(-1) / shots["charge"]).dropna()
    for label, selected in (
        ("none over its forecast median", shots["within_median"]),
        ("some over the median, none over the bound", shots.eval("within_bound & ~within_median")),
        ("none over the bound, and no exceedance yet", shots.eval("within_bound & ~has_exceeded")),
        ("some over the bound", ~shots["within_bound"]),
    ):
        if len(steps := ratios[selected]):
            print(
                f"After readings with {label}: the advice fell {(steps < 1).sum()} times in "
                f"{len(steps)}; the least ratio is {steps.min():.2f}."
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--quarries", type=int, default=20)
    parser.add_argument("--blasts", type=int, default=8)
    parser.add_argument("--monitors", type=int, default=4, help="at the nearest houses")
    parser.add_argument("--readings", choices=["random", "median", "quiet"], default="random")
    parser.add_argument("--smallest-charge", type=float, default=0.1, help="in kg")
    parser.add_argument("--verbose", action="store_true", help="print each quarry's advice")
    options = parser.parse_args()
    shots = pd.concat(
        [
            simulate_startup(
                seed, options.blasts, options.monitors, options.readings, options.smallest_charge
            )
            for seed in range(options.quarries)
        ],
        ignore_index=True,
    )
    if options.verbose:
        print(shots.pivot(index="quarry", columns="blast", values="charge").to_string())
    print_summary(shots, options.readings == "random")
