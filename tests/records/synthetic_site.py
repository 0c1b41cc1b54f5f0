"""Synthetic records for the consistency checks."""

import numpy as np
import pandas as pd

from blastwise.io import read_records
from blastwise.records.contradictions import find_contradictions

LAW_ROLES = ["charge", "distance", "ppv"]


def simulate_site(seed=0, blast_count=30):
    """Return weekly blasts, each read by five monitors. Index 0 is row 2 of the records."""
    random = np.random.default_rng(seed)
    blast, monitor = np.divmod(np.arange(5 * blast_count), 5)
    blast_point = (
        random.uniform(-90, 90, blast_count) + 1j * random.uniform(-90, 90, blast_count)
    )[blast]
    monitor_point = (np.array([250, 350, 500, 750, 1000]) * np.exp(1j * np.arange(5)))[monitor]
    charge = np.round(np.exp(random.uniform(np.log(20), np.log(180), blast_count)))[blast]
    error = random.normal(0, 0.2, blast_count)[blast] + random.normal(0, 0.25, len(blast))
    return pd.DataFrame(
        {
            "blast": blast + 1,
            "date": np.datetime64("2025-01-06") + np.timedelta64(7, "D") * blast,
            "monitor": [f"M{index}" for index in monitor],
            "blast_x": 512_400 + blast_point.real,
            "blast_y": 6_248_300 + blast_point.imag,
            "monitor_x": 512_400 + monitor_point.real,
            "monitor_y": 6_248_300 + monitor_point.imag,
            "charge": charge,
            "distance": abs(monitor_point - blast_point),
            "ppv": 1140 * (abs(monitor_point - blast_point) / charge**0.5) ** -1.6 * np.exp(error),
        }
    )


def scale_cells(table, rows, column, factor):
    changed = table.copy()
    changed.loc[rows, column] *= factor
    return changed


def find_conflicts(table, **options):
    """Return the code, the first role and the rows of each contradiction."""
    records = read_records(table, units="metric", **options)
    return [(item.code, item.roles[0], list(item.rows)) for item in find_contradictions(records)]
