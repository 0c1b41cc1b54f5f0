"""Simulated records of two sites whose true laws are known, for examples and tests."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from blastwise.arrays import Floats, Integers
from blastwise.errors import BlastwiseError
from blastwise.files import PathLike, write_atomically
from blastwise.geometry import derive_pattern
from blastwise.units import convert_units

SITE_K = 1250.0
SITE_SLOPE = 1.6
"""The median vector sum is SITE_K (R/√W)^-SITE_SLOPE in m, kg and mm/s, before monitor effects."""
BLAST_SCATTER = 0.08
READING_SCATTER = 0.10
"""Standard deviations of log10 PPV: the per-blast effect, and the per-reading noise."""
TRIGGER = 0.5
"""The seismographs' trigger level, in mm/s."""
AIRBLAST_K = 3000.0
AIRBLAST_SLOPE = 1.2
"""The median overpressure is AIRBLAST_K (R/∛W)^-AIRBLAST_SLOPE in m, kg and Pa."""
PIT_CENTRE = (512_400.0, 6_248_300.0)
MONITORS = {
    "Crusher": (512_470.0, 6_248_080.0, 0.95),
    "North fence": (512_330.0, 6_248_600.0, 0.8),
    "Farmhouse": (511_960.0, 6_248_190.0, 1.05),
    "School": (512_890.0, 6_248_570.0, 1.6),
    "Water tower": (512_060.0, 6_247_770.0, 0.75),
    "Church": (513_130.0, 6_247_960.0, 1.1),
    "Village": (511_790.0, 6_249_000.0, 0.95),
}
"""Each monitor's easting and northing in m, and the factor by which its ground scales the law."""

BENCH_HEIGHT = 12.0
HOLE_DIAMETER = 0.127
EXPLOSIVE_DENSITY = 850.0
"""The backbreak site's bench height and hole diameter in m, and its explosive in kg/m³."""
BACKBREAK_NOISE = 0.25
"""The standard deviation of the noise in recorded backbreak, in m."""
BACKBREAK_HEADERS = {
    "burden": "Burden (m)",
    "spacing": "Spacing (m)",
    "hole_length": "Hole length (m)",
    "stemming": "Stemming (m)",
    "powder_factor": "Powder factor (kg/m3)",
    "specific_drilling": "Specific drilling (m/m3)",
}

_SYNTHETIC_NOTICE = "# Synthetic records made by blastwise. They describe no real site.\n"


def vibration_records(seed: int = 0, blasts: int = 50) -> pd.DataFrame:
    """Simulate weekly blasts that advance across a pit, each read by four to six monitors."""
    rng = np.random.default_rng(seed)
    blast_x = np.round(PIT_CENTRE[0] + np.linspace(-170, 170, blasts) + rng.normal(0, 25, blasts))
    blast_y = np.round(PIT_CENTRE[1] + rng.uniform(-110, 110, blasts))
    charges = np.round(20 * 10 ** rng.random(blasts))
    days = 7 * np.arange(blasts) + rng.integers(0, 5, blasts)

    monitor_ranks = rng.permuted(np.tile(np.arange(len(MONITORS)), (blasts, 1)), axis=1)
    blast_index, monitor_index = np.nonzero(monitor_ranks < rng.integers(4, 7, (blasts, 1)))
    blast_columns = {
        "Blast ID": np.array([f"B{number + 1:03}" for number in range(blasts)]),
        "Date": (np.datetime64("2025-01-06") + days.astype("timedelta64[D]")).astype(str),
    }
    return _simulate_readings(
        blast_columns, blast_x, blast_y, charges, blast_index, monitor_index, rng
    )


def simulate_blast_readings(
    name: str,
    time: pd.Timestamp,
    position: ArrayLike,
    charge: float,
    rng: np.random.Generator,
    monitors: list[str],
) -> pd.DataFrame:
    """Return the readings of one blast at some of the ``MONITORS``, in m and kg."""
    monitor_index = np.array([list(MONITORS).index(monitor_name) for monitor_name in monitors])
    blast_columns = {"Blast ID": np.array([name]), "Date": np.array([f"{time:%Y-%m-%d %H:%M}"])}
    x, y = np.reshape(position, (2, 1))
    return _simulate_readings(
        blast_columns, x, y, np.array([charge]), np.zeros_like(monitor_index), monitor_index, rng
    )


def _simulate_readings(
    blast_columns: Mapping[str, np.ndarray],
    blast_x: Floats,
    blast_y: Floats,
    charges: Floats,
    blast_index: Integers,
    monitor_index: Integers,
    rng: np.random.Generator,
) -> pd.DataFrame:
    """Return one reading per element of the two index arrays. Other arrays have one per blast."""
    names = np.array(list(MONITORS))
    charge = charges[blast_index]
    monitor_x, monitor_y, ground_factors = np.array(list(MONITORS.values())).T
    distance = np.hypot(
        blast_x[blast_index] - monitor_x[monitor_index],
        blast_y[blast_index] - monitor_y[monitor_index],
    )

    def draw_scatter(blast_sd: float, reading_sd: float) -> Floats:
        blast_effects = rng.normal(0, blast_sd, len(charges))
        return blast_effects[blast_index] + rng.normal(0, reading_sd, len(blast_index))

    ppv = SITE_K * (distance / np.sqrt(charge)) ** -SITE_SLOPE * ground_factors[monitor_index]
    ppv = np.round(ppv * 10 ** draw_scatter(BLAST_SCATTER, READING_SCATTER), 2)
    # The ground absorbs high frequencies first.
    frequency = 28 * (distance / 300) ** -0.55 * 10 ** draw_scatter(0.05, 0.09)
    pressure = AIRBLAST_K * (distance / np.cbrt(charge)) ** -AIRBLAST_SLOPE
    airblast = convert_units(pressure, "Pa", "dB") + draw_scatter(2.0, 1.8)
    is_triggered = ppv >= TRIGGER
    return pd.DataFrame(
        {
            **{header: values[blast_index] for header, values in blast_columns.items()},
            "Monitor": names[monitor_index],
            "Blast easting (m)": blast_x[blast_index].astype(int),
            "Blast northing (m)": blast_y[blast_index].astype(int),
            "Monitor easting (m)": monitor_x[monitor_index].astype(int),
            "Monitor northing (m)": monitor_y[monitor_index].astype(int),
            "Charge per delay (kg)": charge if (charge % 1).any() else charge.astype(int),
            "Distance (m)": distance.round(1),
            "Peak vector sum (mm/s)": np.where(is_triggered, ppv.astype(object), f"<{TRIGGER}"),
            # A seismograph that did not trigger has no waveform to take a frequency from.
            "Frequency (Hz)": np.where(is_triggered, frequency.round(1), np.nan),
            "Airblast (dBL)": airblast.round(1),
        }
    )


def compute_true_backbreak(pattern: pd.DataFrame | Mapping[str, ArrayLike]) -> Floats:
    """Return the synthetic site's noise-free backbreak in m, from inputs by role in SI units.

    The formula is invented. Gas that cannot move the burden or vent past the stemming goes into
    the wall, so backbreak climbs steeply once a wide pattern is also heavily stemmed.
    """
    burden, spacing, hole_length, stemming, powder_factor = (
        np.asarray(pattern[role], dtype=float)
        for role in ("burden", "spacing", "hole_length", "stemming", "powder_factor")
    )
    confinement = 3.2 * (burden - 4.0) + 1.1 * (spacing - 4.8) + 1.9 * (stemming - 3.8)
    confinement_effect = 1 / (1 + np.exp(-confinement))
    underloading_effect = np.exp(-(powder_factor - 0.25) / 0.12)
    subdrill = hole_length - BENCH_HEIGHT
    return (
        1.0
        + 0.45 * (burden - 3)
        + 0.35 * subdrill
        + 4.0 * confinement_effect
        + 1.1 * underloading_effect
    )


def backbreak_records(seed: int = 0, rows: int = 234) -> pd.DataFrame:
    """Simulate production blasts on one bench, with patterns laid out to 0.1 m."""
    rng = np.random.default_rng(seed)
    noise = rng.normal(0, BACKBREAK_NOISE, rows)
    burden = rng.integers(30, 49, rows) / 10
    pattern = derive_pattern(
        burden=burden,
        spacing=np.round(burden * rng.uniform(1.0, 1.4, rows), 1),
        stemming=np.round(burden * rng.uniform(0.7, 1.2, rows), 1),
        subdrill=np.round(burden * rng.uniform(0.2, 0.45, rows), 1),
        bench_height=BENCH_HEIGHT,
        hole_diameter=HOLE_DIAMETER,
        explosive_density=EXPLOSIVE_DENSITY,
    )
    backbreak = compute_true_backbreak(pattern) + noise
    return pd.DataFrame(
        {
            "Blast ID": [f"P{number + 1:03}" for number in range(rows)],
            **{header: pattern[role].round(5) for role, header in BACKBREAK_HEADERS.items()},
            "Backbreak (m)": backbreak.round(2),
        }
    )


def write_examples(directory: PathLike) -> dict[str, Path]:
    """Write ``vibration.csv`` and ``backbreak.csv``, and return their paths by name."""
    paths = {name: Path(directory) / f"{name}.csv" for name in ("vibration", "backbreak")}
    write_synthetic_tables(
        {paths["vibration"]: vibration_records(), paths["backbreak"]: backbreak_records()}
    )
    return paths


def write_synthetic_tables(tables: Mapping[Path, pd.DataFrame]) -> None:
    """Write CSV files labelled as synthetic. Write none if one exists with other content."""
    texts = {
        path: _SYNTHETIC_NOTICE + table.to_csv(index=False, lineterminator="\n")
        for path, table in tables.items()
    }
    for path, text in texts.items():
        if not _can_write_text(path, text):
            raise BlastwiseError(
                "output-exists",
                f"{path} already exists and is not the example, so nothing was written. "
                "Move it, or name another directory.",
                field="directory",
            )
    for path, text in texts.items():
        write_atomically(path, text)


def _can_write_text(path: Path, text: str) -> bool:
    try:
        return not path.exists() or path.read_text(encoding="utf-8", errors="replace") == text
    except OSError:
        return False
