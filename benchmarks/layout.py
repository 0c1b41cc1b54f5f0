"""Time `design` with an outline at a synthetic site, and the writing of its plan.

Usage: python benchmarks/layout.py
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from common import describe_hardware, print_table

import blastwise as bw
from blastwise.examples import PIT_CENTRE
from blastwise.site.example import build_example_receptors, simulate_wall_blasts, write_example_site

BURDEN, SPACING = 2.5, 3.2
CASES = [(25, 20, "quarry"), (100, 50, "pit")]
"""Holes in a row, rows, and the site. 5,000 holes are too heavy for the example quarry's limits."""


def measure_case(directory: Path, columns: int, rows: int, site_name: str) -> dict:
    """Return the seconds of the whole command and of each file, and the verdict on the CSV."""
    corners = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)]) / 2
    corners = corners * (SPACING * columns, BURDEN * rows + 0.1) + PIT_CENTRE
    outline, plan = directory / "outline.csv", directory / "plan.csv"
    pd.DataFrame(corners, columns=["Easting (m)", "Northing (m)"]).to_csv(outline, index=False)
    site = bw.Site(directory / site_name)
    command = [sys.executable, "-m", "blastwise", "design", site.folder, "--max-backbreak", "2m"]
    command += ["--set", f"burden={BURDEN}", "--set", f"spacing={SPACING}"]
    start = time.perf_counter()
    subprocess.run([*command, "--outline", outline, "-o", plan], check=True, capture_output=True)
    result = {"design": time.perf_counter() - start}
    holes = bw.read_holes(plan)
    for suffix in ("xml", "dxf"):
        start = time.perf_counter()
        bw.export(holes, directory / f"plan.{suffix}")
        result[suffix] = time.perf_counter() - start
    return {"holes": len(holes), **result, "verdict": site.plan(holes=holes).verdict}


if __name__ == "__main__":
    print(describe_hardware())
    with tempfile.TemporaryDirectory() as name:
        write_example_site(name)
        houses = build_example_receptors()
        houses["Easting (m)"] += 3000
        bw.Site.create(Path(name, "pit"), receptors=houses, limit="5mm/s").add(
            simulate_wall_blasts()
        )
        results = [measure_case(Path(name), *case) for case in CASES]
    print_table("Wall-clock seconds", pd.DataFrame(results))
