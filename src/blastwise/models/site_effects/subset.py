"""The readings on which the process is conditioned, when a site has too many for all of them.

The choice depends on the inputs alone and never on the level, so it does not bias the fit.
"""

import numpy as np
import pandas as pd

from blastwise.arrays import Integers
from blastwise.models.base import BLAST_POSITION, MONITOR_POSITION, Columns, stack_columns
from blastwise.models.sample import Sample

MAX_ROWS = 4000
"""Exact conditioning takes time in proportion to the cube of the row count."""
MIN_ROW_LIMIT, ROWS_PER_LOCATION = 1800, 50
"""A site with few locations has few effects to estimate, so fewer rows give the same forecasts."""
LOCATION_CELL_FRACTION, SOURCE_CELL_FRACTION = 0.07, 1 / 3
"""The sides of the grid cells of monitors and of blasts, as fractions of the median distance."""


def select_training_rows(sample: Sample) -> Integers:
    """Return a limited number of rows in firing order, without duplicates, which imply zero noise.

    Each stratification of `_build_stratifications` ranks the rows: first the latest of every
    stratum, then the second latest, and so on. A row's priority is its best rank. So the subset has
    the latest blasts, and also a house, a part of the pit or a size of charge from long ago.
    """
    rows = np.flatnonzero(~sample.repeated)
    rows = rows[np.argsort(sample.blasts[rows], kind="stable")]
    if len(rows) <= min(MIN_ROW_LIMIT, MAX_ROWS):
        return rows
    latest_first = rows[::-1]
    stratifications = _build_stratifications(sample.take(latest_first).inputs)
    location_count = len(stratifications[0].drop_duplicates())
    row_limit = min(max(MIN_ROW_LIMIT, ROWS_PER_LOCATION * location_count), MAX_ROWS)
    ranks = [np.arange(len(rows))]
    for keys in stratifications:
        later_counts = keys.groupby(list(keys), dropna=False).cumcount().to_numpy()
        ranks.append(np.argsort(np.argsort(later_counts, kind="stable")))
    selected = np.argsort(np.min(ranks, axis=0), kind="stable")[:row_limit]
    return latest_first[np.sort(selected)][::-1]


def _build_stratifications(inputs: Columns) -> list[pd.DataFrame]:
    """Return each row's key by location, by location and source, and by doubling of the charge."""
    distance = np.median(inputs["distance"])
    monitor_cells = stack_columns(inputs, MONITOR_POSITION) // (LOCATION_CELL_FRACTION * distance)
    source_cells = stack_columns(inputs, BLAST_POSITION) // (SOURCE_CELL_FRACTION * distance)
    # One named instrument may have stood at several houses, so a location has a position too.
    locations = pd.DataFrame(monitor_cells).assign(monitor=inputs.get("monitor", ""))
    paths = locations.assign(source_x=source_cells[:, 0], source_y=source_cells[:, 1])
    return [locations, paths, pd.DataFrame(np.log2(inputs["charge"]) // 1)]
