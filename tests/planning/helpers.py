"""Synthetic records and cached models that the planning and report tests share."""

from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

import blastwise as bw
from blastwise import examples

FOOT, POUND, YARD = 0.3048, 0.45359237, 0.9144
PIT_POSITION = {"blast_x": 512_400, "blast_y": 6_248_300}
DISTANCE_HEADERS = ["Charge per delay (kg)", "Distance (m)", "Peak vector sum (mm/s)"]
MAP_RECEPTORS = pd.DataFrame(
    {
        "Name": ["School", "Farmhouse", "Church", "New house"],
        "Easting (m)": [512_890, 511_960, 513_130, 512_500],
        "Northing (m)": [6_248_570, 6_248_190, 6_247_960, 6_247_750],
        "Limit": ["5mm/s", "osmre", "3mm/s", "10mm/s"],
    }
)
MONITORS = pd.DataFrame(
    {"monitor": ["A", "B", "C"], "monitor_x": [20.0, 0, 40], "monitor_y": [250.0, -420, 800]}
)
KG_PER_METRE = 850 * np.pi * 0.127**2 / 4
ROLES = {header: role for role, header in examples.BACKBREAK_HEADERS.items()}
LENGTHS = ["burden", "spacing", "stemming", "subdrill"]
WALL = Path(__file__).parents[1] / "cases" / "wall.csv"


@cache
def fit_example(name):
    """Return a model of the example's vibration records. Only "airblast" is not one of PPV."""
    target = "airblast" if name == "airblast" else "ppv"
    return bw.fit(examples.vibration_records(), target, model=name, n_jobs=1)


@cache
def fit_distance_law():
    """Return the USBM law of the example's records without their coordinates."""
    return bw.fit(examples.vibration_records()[DISTANCE_HEADERS], model="usbm", n_jobs=1)


def simulate_records(seed=0, rows=60, slope=1.6, exponent=0.8, **headers):
    """Return readings from a power law, with ``headers`` renaming the columns."""
    rng = np.random.default_rng(seed)
    charge, distance = rng.uniform(40, 160, rows), np.exp(rng.uniform(4.5, 7, rows))
    ppv = 1140 * charge**exponent * distance**-slope * np.exp(rng.normal(0, 0.35, rows))
    return pd.DataFrame({"charge": charge, "distance": distance, "ppv": ppv}).rename(
        columns=headers
    )


def predict_upper(model, charge, distance, confidence=0.95):
    return model.predict({"charge": charge, "distance": distance}, confidence)["upper"][0]


def build_position(x, y):
    return {"blast_x": x, "blast_y": y}


def compute_true_ppv(plan, positions=MONITORS):
    """Return the PPV in a ground that rings at 25 Hz, so that holes 40 ms apart add up."""
    offsets = (
        positions[[f"monitor_{axis}"]].to_numpy() - plan[f"hole_{axis}"].to_numpy() for axis in "xy"
    )
    distances = np.hypot(*offsets)
    travel_times = (distances - distances.min(axis=1)[:, None]) / 4500
    arrivals = plan["firing_time"].to_numpy() / 1000 + travel_times
    elapsed = np.maximum(np.arange(0, 1.2, 0.001) - arrivals[:, :, None], 0)
    waves = np.sin(50 * np.pi * elapsed) * elapsed * np.exp(-elapsed / 0.04)
    amplitudes = 5e4 * plan["charge_per_hole"].to_numpy() ** 0.8 * distances**-1.6
    return np.abs((amplitudes[:, :, None] * waves).sum(axis=1)).max(axis=1)


def build_backbreak_records(seed=0):
    records = examples.backbreak_records(seed)
    return records.rename(columns=ROLES | {"Blast ID": "blast", "Backbreak (m)": "backbreak"})


def fit_frame(frame, units="metric", unit=None, model="linear", **options):
    return bw.fit(bw.read_records(frame, units=units, unit=unit), model=model, n_jobs=1, **options)


def get_fixed_inputs(designs):
    return {item.name: item for item in designs.fixed}


def simulate_benches(heights, seed=0, count=80):
    """Return records with 1 m of subdrill, and 0.7 m of backbreak per m of burden."""
    rng = np.random.default_rng(seed)
    height, burden = rng.choice(heights, count), rng.uniform(2.6, 4, count).round(1)
    spacing, stemming = (
        np.round(burden * rng.uniform(*ends, count), 1) for ends in ((1.1, 1.3), (0.7, 1.1))
    )
    rock = burden * spacing * height
    return pd.DataFrame(
        {
            "Burden (m)": burden,
            "Spacing (m)": spacing,
            "Stemming (m)": stemming,
            "Hole length (m)": height + 1.0,
            "Bench height (m)": height,
            "Subdrill (m)": 1.0,
            "Specific drilling (m/m3)": ((height + 1) / rock).round(4),
            "Powder factor (kg/m3)": (7 * (height + 1 - stemming) / rock).round(3),
            "Backbreak (m)": (0.7 * burden + rng.normal(0, 0.15, count)).round(2),
        }
    )
