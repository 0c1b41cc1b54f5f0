"""Grouped cross-validation folds, which keep a blast's rows and duplicate rows together."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from blastwise.arrays import Floats, Integers


def group_duplicates(blasts: NDArray[Any], rows: Floats) -> Integers:
    """Return a group id per row: the connected components of "same blast or identical row"."""
    blast_codes = pd.factorize(blasts, use_na_sentinel=False)[0]
    row_codes = pd.factorize(pd.util.hash_pandas_object(pd.DataFrame(rows), index=False))[0]
    size = blast_codes.max() + row_codes.max() + 2
    adjacency = coo_array(
        (np.ones(len(blast_codes)), (blast_codes, blast_codes.max() + 1 + row_codes)),
        shape=(size, size),
    )
    return connected_components(adjacency, directed=False)[1][blast_codes].astype(np.int64)


def assign_folds(groups: Integers, folds: int, rng: np.random.Generator) -> Integers:
    """Return a random fold per row, constant within a group. There are at most ``folds``."""
    unique, inverse = np.unique(groups, return_inverse=True)
    return (rng.permutation(len(unique)) % folds)[inverse]


def assign_inner_folds(groups: Integers, folds: int, rng: np.random.Generator) -> Integers:
    """Return folds for tuning: as ``assign_folds``, but by row if there is only one group."""
    return assign_folds(groups if np.ptp(groups) else np.arange(len(groups)), folds, rng)
