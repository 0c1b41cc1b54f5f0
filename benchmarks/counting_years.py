"""Synthetic quarries with a year of records, which then fire what the plan allows for a year.

Usage: python counting_years.py [--years 200] [--blasts 50] [--new-site | --known-law]

Each has four monitored houses under as2187-sensitive, its own law, and its own ground at each
house. To save time the model is fitted again only every 17 blasts; a site fits after every one.
The count of exceedances is always up to date. The true law's charge is the one that, used for every
blast, would breach the permit in 5% of years. A refused blast is not fired, and counts as 0 kg.

With ``--new-site`` there are no earlier records, and the model is fitted more often at first. With
``--known-law`` only the counting rule is simulated: each blast exceeds with exactly the probability
that the rule allows, so 20,000 years take a second.
"""

import argparse
from dataclasses import dataclass

import numpy as np
import pandas as pd
from common import compute_true_shot_risk
from scipy.optimize import brentq
from scipy.special import bdtr, bdtri

import blastwise as bw
from blastwise.forecasting.published import build_published_model
from blastwise.limits.rule import EXCEEDS, PASSES
from blastwise.planning.acceptance import find_joint_charge
from blastwise.planning.risk import compute_replanning_gain

NAMES = ["North", "East", "South", "West"]
PERMIT = bw.load_limit("as2187-sensitive", quantity="vector")
LEVEL, CAP = 5, 10
BLAST_SD, NOISE_SD = 0.2, 0.25
REFIT_INTERVAL = 17
NEW_SITE_REFITS = (1, 2, 3, 4, 5, 6, 8, 10, 13, 17, 21, 28, 38)


@dataclass
class Quarry:
    """Four houses, each with the ln PPV that it has at a scaled distance of 30."""

    rng: np.random.Generator
    houses: np.ndarray
    levels: np.ndarray
    slope: float

    def compute_medians(self, position: np.ndarray, charge: float) -> np.ndarray:
        """Return the true median ln PPV at each house."""
        distances = np.hypot(*(self.houses - position).T)
        return self.levels - self.slope * np.log(distances / np.sqrt(charge) / 30)

    def find_true_charge(self, position: np.ndarray, blasts: int) -> float:
        """Return the charge at which a year of such blasts has a 5% risk of a breach."""

        def compute_excess_risk(log_charge: float) -> float:
            medians = self.compute_medians(position, np.exp(log_charge))
            over_level, over_cap = (
                compute_true_shot_risk(np.log(level) - medians, BLAST_SD, NOISE_SD)
                for level in (LEVEL, CAP)
            )
            counted = np.clip((over_level - over_cap) / max(1 - over_cap, 1e-12), 0, 1)
            return 0.95 - (1 - over_cap) ** blasts * bdtr(blasts // 20, blasts, counted)

        return float(np.exp(brentq(compute_excess_risk, -5, 10, xtol=1e-3)))

    def fire_blast(self, day: pd.Timestamp, position: np.ndarray, charge: float) -> pd.DataFrame:
        """Return a blast's readings."""
        errors = self.rng.normal(0, BLAST_SD) + self.rng.normal(0, NOISE_SD, len(NAMES))
        return pd.DataFrame(
            {
                "Date": day,
                "Monitor": NAMES,
                "Charge (kg)": charge,
                "Blast X (m)": position[0],
                "Blast Y (m)": position[1],
                "Monitor X (m)": self.houses[:, 0],
                "Monitor Y (m)": self.houses[:, 1],
                "PVS (mm/s)": np.exp(self.compute_medians(position, charge) + errors),
            }
        )


def simulate_year(seed: int, blasts: int, is_new_site: bool) -> dict[str, float]:
    """Return whether the planned year breaches, and its mean charge over the true law's."""
    rng = np.random.default_rng([seed, blasts])
    bearings = np.pi / 2 * np.arange(4) + rng.uniform(0, 1, 4)
    houses = rng.uniform(300, 900, (4, 1)) * np.column_stack([np.sin(bearings), np.cos(bearings)])
    # The site's level runs from 0.4 to 4 times the published law's.
    level = np.log(1140 * 30**-1.6) + rng.uniform(*np.log([0.4, 4]))
    quarry = Quarry(rng, houses, level + rng.normal(0, 0.25, 4), rng.uniform(1.3, 1.9))
    receptors = bw.read_records(
        pd.DataFrame({"Name": NAMES, "X (m)": houses[:, 0], "Y (m)": houses[:, 1]})
    )
    days = pd.Timestamp("2025-01-03") + pd.to_timedelta(np.arange(2 * blasts) * 365 // blasts, "D")
    history_count = 0 if is_new_site else blasts
    refits = NEW_SITE_REFITS if is_new_site else range(blasts, 2 * blasts, REFIT_INTERVAL)
    days, model = days[: history_count + blasts], build_published_model()
    readings, charges, peaks = [], [], np.full(len(days), np.nan)
    for index, day in enumerate(days):
        position = rng.uniform(-100, 100, 2)
        true_charge = quarry.find_true_charge(position, blasts)
        if index < history_count:
            charge = true_charge * rng.uniform(0.5, 1.1)
        else:
            if index in refits and readings:
                model = bw.fit(pd.concat(readings, ignore_index=True), n_jobs=1)
            statuses = np.where(peaks > LEVEL, EXCEEDS, PASSES)
            counted = pd.DataFrame({"day": days, "status": statuses})
            fired = {PERMIT.ppv: counted[~np.isnan(peaks)]}
            blast = bw.PlannedBlast(position=tuple(position), date=day)
            question = bw.Question(
                model, PERMIT, receptors, blast=blast, blasts=blasts, fired=fired
            )
            # This is the charge of `Question.plan`, without its tables and notes.
            charge = find_joint_charge(question.problem.applied_limits)
            charges.append(charge / true_charge)
        if charge:
            readings.append(quarry.fire_blast(day, position, charge))
            peaks[index] = readings[-1]["PVS (mm/s)"].max()
    counts = pd.Series(peaks > LEVEL).rolling(blasts, min_periods=1).sum().to_numpy()
    is_over_count, is_over_cap = counts > blasts // 20, (peaks[history_count:] > CAP).any()
    is_breach = (is_over_count & (peaks > LEVEL))[history_count:]
    return {
        "breach": is_over_count[-1] or is_over_cap,
        "rolling breach": is_breach.any() or is_over_cap,
        "charge": np.mean(charges),
        "refusals": charges.count(0),
    }


def simulate_known_law(years: int, blasts: int) -> float:
    """Return the fraction of third years in which some rolling period has too many exceedances."""
    allowed, remaining = blasts // 20, np.arange(1, blasts + 1)
    # The highest exceedance probability, by the exceedances left and the blasts remaining.
    probabilities = np.full((allowed + 1, blasts + 1), 0.05)
    for left in range(allowed + 1):
        gain = compute_replanning_gain(PERMIT.ppv.counting, left, allowed - left, False)
        risks = np.minimum(0.05 * gain * remaining[left:] / blasts, 0.999)
        probabilities[left, left + 1 :] = np.minimum(bdtri(left, remaining[left:], 1 - risks), 0.05)
    rng = np.random.default_rng(0)
    ages = np.full((allowed + 1, years), blasts)  # Of the latest exceedances, in blasts.
    lefts = np.maximum(allowed - 1 - np.arange(allowed + 1), 0)[:, None]
    is_breached = np.zeros(years, dtype=bool)
    for index in range(3 * blasts):
        ages = np.minimum(ages + 1, blasts)
        probability = np.minimum(
            probabilities[lefts, blasts - ages].min(axis=0), probabilities[-1, -1]
        )
        exceeds = rng.random(years) < probability
        ages = np.where(exceeds, np.vstack([np.zeros(years, int), ages[:-1]]), ages)
        if index >= 2 * blasts:
            is_breached |= exceeds & (ages[-1] < blasts)
    return float(is_breached.mean())


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--years", type=int, default=200)
    parser.add_argument("--blasts", type=int, nargs="+", default=[50])
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--new-site", action="store_true")
    mode.add_argument("--known-law", action="store_true")
    options = parser.parse_args()
    for count in options.blasts:
        if options.known_law:
            fraction = simulate_known_law(options.years, count)
            print(f"{count} blasts a year: {fraction:.1%} of years breach some rolling period.")
            continue
        years = pd.DataFrame(
            [simulate_year(seed, count, options.new_site) for seed in range(options.years)]
        )
        print(
            f"{count} blasts a year: {years['breach'].sum()} of {options.years} years breach, and "
            f"{years['rolling breach'].sum()} breach some rolling period. The mean charge is "
            f"{years['charge'].mean():.3f} of the true law's. {years['refusals'].sum()} blasts "
            "were refused.",
            flush=True,
        )
