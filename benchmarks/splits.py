"""Train/test splits of a site's records, one for each way in which a vibration model is used."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.cluster.hierarchy import fcluster, linkage

import blastwise as bw
from blastwise.forecasting.sampling import prepare_sample
from blastwise.models.folds import assign_folds
from blastwise.records.blasts import find_blasts

LOCATION_RADIUS_METRES = 60
"""Monitors within this many metres of one another are one location."""
type Split = tuple[np.ndarray, np.ndarray]


@dataclass
class Site:
    """A site's usable rows by role, in kg, m and mm/s, with its blasts numbered in firing order."""

    table: pd.DataFrame
    blasts: np.ndarray
    groups: np.ndarray
    groups_by_name: bool = False
    """Whether each named monitor is a location of its own, however close it is to another."""

    @classmethod
    def from_records(cls, records: bw.Records, target: str = "ppv") -> Site:
        prepared = prepare_sample(records, target, None)
        # Forecasts are scored against the recorded values, including the suspect ones.
        table = prepared.table.assign(**{target: records.values(target)})
        blast_index = find_blasts(records)
        names = blast_index.names.to_numpy()[blast_index.numbers[table.index]]
        table = table.assign(blast=names) if all(names) else table
        return cls(table, prepared.sample.blasts, prepared.sample.groups)

    def select_rows(self, rows: np.ndarray) -> Site:
        return Site(self.table[rows], self.blasts[rows], self.groups[rows])

    def group_locations(self) -> np.ndarray | None:
        if "monitor_x" not in self.table:
            return None
        if self.groups_by_name:
            return pd.factorize(self.table["monitor"])[0]
        positions, position_indices = np.unique(
            self.table[["monitor_x", "monitor_y"]], axis=0, return_inverse=True
        )
        return fcluster(linkage(positions), LOCATION_RADIUS_METRES, "distance")[position_indices]


def split_ten_folds(site: Site, rng: np.random.Generator) -> Iterator[Split]:
    folds = assign_folds(site.groups, 10, rng)
    for fold in range(folds.max() + 1):
        yield folds != fold, folds == fold


def split_next_blasts(site: Site, rng: np.random.Generator) -> Iterator[Split]:
    """Yield expanding windows from blast 20, or the middle one, in steps of a tenth."""
    count = site.blasts.max() + 1
    step = max(count // 10, 1)
    for first in range(min(20, count // 2), count, step):
        yield site.blasts < first, (site.blasts >= first) & (site.blasts < first + step)


def split_new_locations(site: Site, rng: np.random.Generator) -> Iterator[Split]:
    """Hold out locations and blasts together: 4 by 4 groups, or 4 by 2 under 20 blasts."""
    if (locations := site.group_locations()) is None:
        return
    locations = assign_folds(locations, 4, rng)
    blasts = assign_folds(site.groups, 4 if site.blasts.max() >= 20 else 2, rng)
    for location, blast in np.unique(np.column_stack([locations, blasts]), axis=0):
        yield (
            (locations != location) & (blasts != blast),
            (locations == location) & (blasts == blast),
        )


def split_same_blast(site: Site, rng: np.random.Generator) -> Iterator[Split]:
    """Hold out locations only, so that other monitors' readings of each blast are known."""
    if (locations := site.group_locations()) is None:
        return
    locations = assign_folds(locations, 4, rng)
    for location in range(4):
        yield locations != location, locations == location


def split_first_blasts(site: Site, count: int, starts: int = 30) -> Iterator[Split]:
    """Train on ``count`` consecutive blasts and test on the next 20, from many start points."""
    total = site.blasts.max() + 1
    for start in np.unique(np.linspace(0, max(total - 30, 4), starts).astype(int)):
        age = site.blasts - start
        if (is_test := (age >= count) & (age < count + 20)).any():
            yield (age >= 0) & (age < count), is_test
