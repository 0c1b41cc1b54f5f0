"""What the benchmarks share: the real records, simulated sites, peers and printing."""

import json
import os
import platform
import resource
import subprocess
import timeit
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from joblib import cpu_count
from scipy.special import ndtr

import blastwise as bw

ROOT = Path(__file__).parents[1]
DATA = Path(os.environ.get("BLASTWISE_DATA", ROOT.parent / "shared" / "data")).resolve()
NORMAL_NODES, NORMAL_WEIGHTS = np.polynomial.hermite_e.hermegauss(40)


def load_vibration_sites() -> dict[str, bw.Records]:
    """Return the records of the three real vibration sites."""
    workbook = DATA / "istanbul-and-brazil.xlsx"
    return {
        "Istanbul": bw.read_records(workbook, sheet="hudaverdi_2012"),
        "Brazil": bw.read_records(workbook, sheet="lopes_2018"),
        "India": bw.read_records(DATA / "india-log.csv", exclude_rows="929-994"),
    }


def load_pattern_sites() -> dict[str, bw.Records]:
    """Return three data sets whose inputs are a blast pattern and whose target is one outcome."""
    return {
        "backbreak (synthetic)": bw.read_records(ROOT / "examples" / "backbreak.csv"),
        "flyrock": bw.read_records(DATA / "flyrock.csv"),
        "fragmentation": bw.read_records(DATA / "fragmentation.csv"),
    }


@dataclass
class SimulatedSite:
    """PPV = 1140 (R/√W)^-1.6, with scatter in ln PPV by blast, by monitor and by reading."""

    rng: np.random.Generator
    blast: float = 0.0
    monitor: float = 0.0
    noise: float = 0.35
    heavy_tails: bool = False

    def create_monitors(self, count: int, prefix: str = "M") -> pd.DataFrame:
        """Return monitors around the pit, each with its own ground effect."""
        distance = np.exp(self.rng.uniform(np.log(150), np.log(1000), count))
        bearing = self.rng.uniform(0, 2 * np.pi, count)
        return pd.DataFrame(
            {
                "monitor": [f"{prefix}{number}" for number in range(count)],
                "monitor_x": distance * np.sin(bearing),
                "monitor_y": distance * np.cos(bearing),
                "ground": self.rng.normal(0, self.monitor, count),
            }
        )

    def simulate_readings(
        self, blasts: int, monitors: pd.DataFrame, per_blast: int
    ) -> pd.DataFrame:
        """Return the readings of random blasts, each at ``per_blast`` of the monitors."""
        rng, blast = self.rng, np.arange(blasts).repeat(per_blast)
        monitor_indices = rng.random((blasts, len(monitors))).argsort(axis=1)[:, :per_blast]
        table = monitors.iloc[monitor_indices.ravel()].reset_index(drop=True)
        table["blast"] = blast
        table["blast_x"], table["blast_y"] = rng.uniform(-90, 90, (2, blasts))[:, blast]
        table["charge"] = np.exp(rng.uniform(np.log(20), np.log(200), blasts))[blast]
        table["distance"] = np.hypot(
            table["monitor_x"] - table["blast_x"], table["monitor_y"] - table["blast_y"]
        )
        noise = (
            rng.standard_t(3, len(blast)) / 3**0.5
            if self.heavy_tails
            else rng.normal(size=len(blast))
        )
        scatter = (
            table.pop("ground") + rng.normal(0, self.blast, blasts)[blast] + self.noise * noise
        )
        table["ppv"] = 1140 * (table["distance"] / table["charge"] ** 0.5) ** -1.6 * np.exp(scatter)
        return table


def read_metric_records(table: pd.DataFrame) -> bw.Records:
    """Return records with units, so that a fit uses the published prior, as most users' do."""
    return bw.read_records(table, units="metric")


def print_table(title: str, table: pd.DataFrame | pd.Series) -> None:
    """Print a table under a title."""
    print(f"\n{title}\n{table.to_string(float_format='{:.4g}'.format)}", flush=True)


def describe_hardware() -> str:
    """Return the core count, the platform and the Python version."""
    system = f"{platform.system()} {platform.machine()}"
    return f"{cpu_count()} cores, {system}, Python {platform.python_version()}"


def run_peer(script: str, *arguments: object, **environment: str) -> dict:
    """Run a peer's script in its own environment (`make peers`), and read the JSON it prints."""
    python = os.environ.get("BLASTWISE_PEERS", ROOT / ".venv-peers" / "bin" / "python")
    program = "Rscript" if script.endswith(".R") else python
    command = [program, ROOT / "benchmarks" / "peers" / script, *map(str, arguments)]
    process = subprocess.run(
        command, env=os.environ | environment, stdout=subprocess.PIPE, check=True
    )
    return json.loads(process.stdout.splitlines()[-1])


def measure_seconds(function: Callable[[], object], repeats: int = 1) -> float:
    """Return the median wall time of ``function``."""
    return float(np.median(timeit.repeat(function, number=1, repeat=repeats)))


def get_peak_megabytes() -> float:
    """Return this process's peak resident memory, on Linux."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def compute_true_shot_risk(margins: np.ndarray, blast_sd: float, noise_sd: float) -> float:
    """Return the probability that any receptor's error exceeds its margin in ln PPV."""
    passes = ndtr((margins[:, None] - blast_sd * NORMAL_NODES) / noise_sd).prod(axis=0)
    return float(1 - np.average(passes, weights=NORMAL_WEIGHTS))
