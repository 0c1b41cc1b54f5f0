"""Synthetic readings and fitting helpers that the tests of forecasting share."""

import numpy as np
import pandas as pd

import blastwise as bw
from blastwise.models.catalogue import CATALOGUE

VIBRATION_MODELS = [name for name, candidate in CATALOGUE.items() if candidate.vibration_only]
MONITORS = np.array(["Gate", "Farm", "School", "Church", "Mill", "Tower"])
DISTANCES = np.array([150, 220, 330, 480, 700, 950])


def simulate_readings(seed, blasts=30, blast=0.0, ground=(0.0,) * 6, noise=0.3):
    """Return readings of 1140 (R/√W)^-1.6 at six monitors.

    In ln PPV, ``blast`` and ``noise`` are standard deviations and ``ground`` the monitors' effects.
    """
    rng = np.random.default_rng(seed)
    monitors = np.tile(np.arange(6), blasts)
    numbers = np.arange(blasts).repeat(6)
    charge = rng.uniform(20, 200, blasts)[numbers]
    distance = DISTANCES[monitors] * rng.uniform(0.6, 1.5, len(monitors))
    errors = rng.normal(0, blast, blasts)[numbers] + rng.normal(0, noise, len(monitors))
    ppv = 1140 * (distance / charge**0.5) ** -1.6 * np.exp(errors + np.array(ground)[monitors])
    table = pd.DataFrame({"blast": numbers, "monitor": MONITORS[monitors]})
    return table.assign(charge=charge, distance=distance, ppv=ppv)


def fit_metric(table, **options):
    """Fit ``table`` in metric units, so that the published prior applies."""
    return bw.fit(bw.read_records(table, units="metric"), **options)
