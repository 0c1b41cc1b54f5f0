"""A synthetic site with half a year of records and a wall, and the week that comes next."""

from pathlib import Path

import numpy as np
import pandas as pd

from blastwise.examples import (
    BACKBREAK_NOISE,
    MONITORS,
    PIT_CENTRE,
    compute_true_backbreak,
    simulate_blast_readings,
    write_synthetic_tables,
)
from blastwise.files import PathLike
from blastwise.geometry import derive_pattern
from blastwise.quantities import QUANTITIES, format_role_label
from blastwise.site import is_site
from blastwise.site.api import Site

WEEKS = 26
NEXT_CHARGE = 40
FIRST_BLAST = pd.Timestamp("2026-01-05 13:00")
MONITORED = ["Farmhouse", "School", "Church", "Village"]
WALL_BLASTS = 9
WALL_SCALE = 0.7
"""The wall is the synthetic backbreak site at this scale: an 8.4 m bench with 89 mm holes."""
WALL_BENCH = {"bench_height": 8.4, "hole_diameter": 89.0, "explosive_density": 0.85}
NEXT_WALL_PATTERN = {"burden": 2.6, "spacing": 3.4, "stemming": 2.0, "subdrill": 0.6}
NEXT_WALL_CORNERS = [(-17, -40), (17, -40), (17, -50.4), (-17, -50.4)]
"""In m east and north of the pit's centre. The free face is to the north."""


def build_example_receptors() -> pd.DataFrame:
    """Return five receptors. The hill house has no monitor, and the church a separate limit."""
    positions = {name: MONITORS[name][:2] for name in MONITORED} | {
        "Hill house": (512_650, 6_249_000)
    }
    table = pd.DataFrame(positions.values(), columns=["Easting (m)", "Northing (m)"]).astype(int)
    table.insert(0, "Name", list(positions))
    return table.assign(Limit=np.where(table["Name"] == "Church", "3 mm/s", ""))


def simulate_wall_blasts() -> pd.DataFrame:
    """Return the pattern and the backbreak of each wall blast, and then of the next one."""
    random = np.random.default_rng(1)
    burdens = random.uniform(2.2, 2.9, WALL_BLASTS)
    ratios = {"burden": (1, 1), "spacing": (1.1, 1.4), "stemming": (0.7, 1), "subdrill": (0.2, 0.3)}
    table = pd.DataFrame(
        {role: burdens * random.uniform(*span, WALL_BLASTS) for role, span in ratios.items()}
    ).round(1)
    table.loc[WALL_BLASTS] = NEXT_WALL_PATTERN
    lengths = {role: table[role].to_numpy() / WALL_SCALE for role in ratios}
    full_scale = derive_pattern(
        **lengths,
        bench_height=WALL_BENCH["bench_height"] / WALL_SCALE,
        hole_diameter=WALL_BENCH["hole_diameter"] / 1000 / WALL_SCALE,
        explosive_density=WALL_BENCH["explosive_density"] * 1000,
    )
    backbreak = compute_true_backbreak(full_scale) + random.normal(0, BACKBREAK_NOISE, len(table))
    table = table.assign(**WALL_BENCH, backbreak=(WALL_SCALE * backbreak).round(1))
    table = table.rename(columns=lambda role: format_role_label(role, QUANTITIES[role].metric))
    table.insert(0, "Blast ID", [f"W{number + 1:03}" for number in table.index])
    return table


def write_example_site(directory: PathLike) -> dict[str, Path]:
    """Write the site ``quarry``, its receptors, next week and next wall blast.

    An existing site is kept.
    """
    random = np.random.default_rng(0)
    output_directory = Path(directory)
    weeks = []
    for week in range(WEEKS + 1):
        position = np.round(PIT_CENTRE + random.uniform(-90, 90, 2))
        charge = round(random.uniform(20, 60)) if week < WEEKS else NEXT_CHARGE
        if week == WEEKS:
            # The manual plans this blast at these coordinates.
            position = np.round(PIT_CENTRE)
        day = FIRST_BLAST + pd.Timedelta(weeks=week)
        weeks.append(
            simulate_blast_readings(f"B{week + 1:03}", day, position, charge, random, MONITORED)
        )
    paths = {
        "list of receptors": output_directory / "houses.csv",
        "week": output_directory / f"week-{WEEKS + 1}.csv",
        "outline": output_directory / "block.csv",
        "wall blast": output_directory / f"wall-{WALL_BLASTS + 1}.csv",
        "site": output_directory / "quarry",
    }
    wall = simulate_wall_blasts()
    corners = np.add(PIT_CENTRE, NEXT_WALL_CORNERS)
    write_synthetic_tables(
        {
            paths["list of receptors"]: build_example_receptors(),
            paths["week"]: weeks.pop(),
            paths["outline"]: pd.DataFrame(corners, columns=["Easting (m)", "Northing (m)"]),
            paths["wall blast"]: wall.tail(1),
        }
    )
    if not is_site(paths["site"]):
        site = Site.create(
            paths["site"],
            receptors=paths["list of receptors"],
            limit="as2187-sensitive",
            airblast_limit="125dB",
            year_start="01-01",
            name="Synthetic quarry",
        )
        site.add(wall.head(WALL_BLASTS))
        site.add(pd.concat(weeks))
    return paths
