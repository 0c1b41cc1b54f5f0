"""PAWN sensitivity from given data (Pianosi and Wagener, 2018, doi:10.1016/j.envsoft.2018.07.019).

SALib's version cuts an input at its quantiles and drops its top value, which is wrong for the
repeated values of blast records. This one uses intervals of equal width and keeps every row. It
merges small intervals, because their distance from the whole output is large for any input.
"""

from bisect import insort
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from numbers import Integral

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from blastwise.arrays import Floats, Integers
from blastwise.errors import BlastwiseError, NotEnoughDataError
from blastwise.io.parsers.cells import read_categories
from blastwise.io.parsers.numbers import is_text_column

STATISTICS: dict[str, Callable[..., Floats]] = {
    "max": np.nanmax,
    "mean": np.nanmean,
    "median": np.nanmedian,
}
MIN_INTERVAL_ROWS = 10
_CELLS_PER_BATCH = 500_000


def pawn(
    X: pd.DataFrame | ArrayLike,
    y: ArrayLike,
    intervals: int = 10,
    *,
    statistic: str = "max",
    least_rows: int | None = None,
    resamples: int = 200,
    random_state: int | None = 0,
) -> pd.DataFrame:
    """Score how much each column of ``X`` moves the distribution of ``y``, from 0 to 1.

    An input's range is cut into intervals. In each, the Kolmogorov-Smirnov distance is taken
    between ``y`` there and all of ``y``. An input that is only correlated with a cause scores
    high too; the backbreak study's ``importance`` table tells the two apart.

    Parameters
    ----------
    X
        The inputs, with one row per blast, in any units. A column of text is a category: each
        level is an interval, and the rarest are merged until they have enough rows.
    y
        The output of each row, measured or forecast.
    intervals
        The number of intervals of equal width.
    statistic
        How the intervals' distances become one score: ``"max"``, ``"mean"`` or ``"median"``.
    least_rows
        The minimum rows per interval: by default 10, or a quarter of the rows if that is less.
        If an interval has fewer, the cuts are made again without that many rows at each end of the
        range, and intervals that are still too small are merged. 1 keeps the first cuts.
    resamples
        The number of bootstrap resamples, and of permutations.
    random_state
        Their seed.

    Returns
    -------
    pandas.DataFrame
        One row per input. ``noise_floor`` is the 95th percentile of its score under permutation:
        a ``score`` at or below that shows nothing. ``low`` and ``high`` span 95% of bootstrap
        resamples, shifted so that their median is the score, because repeated rows inflate it.

    Examples
    --------
    >>> switch = [0, 0, 0, 0, 0, 1] * 10
    >>> pawn(pd.DataFrame({"switch": switch}), switch)["score"].round(3).to_dict()
    {'switch': 0.833}
    """
    _validate_parameters(statistic, intervals, resamples, least_rows)
    names, inputs, output, categorical = _parse_and_sort_inputs(X, y)
    row_count = len(output)
    min_rows = min(least_rows or min(MIN_INTERVAL_ROWS, max(row_count // 4, 2)), row_count)
    scorer = _Scorer(
        partitions=[
            _partition_by_category(column, min_rows)
            if is_category
            else _partition_by_interval(column, intervals, min_rows)
            for column, is_category in zip(inputs.T, categorical, strict=True)
        ],
        left_ranks=np.searchsorted(output, output),
        right_ranks=np.searchsorted(output, output, "right"),
        statistic=STATISTICS[statistic],
    )

    rng = np.random.default_rng(random_state)
    resampled, shuffled = [], []
    batch_size = max(1, _CELLS_PER_BATCH // row_count)
    for start in range(0, resamples, batch_size):
        size = min(batch_size, resamples - start)
        counts = rng.multinomial(row_count, np.full(row_count, 1 / row_count), size)
        resampled.append(scorer.score_resamples(counts.astype(float)))
        permutations = rng.permuted(np.tile(np.arange(row_count), (size, 1)), axis=1)
        shuffled.append(scorer.score_permutations(permutations))

    score = np.ravel(scorer.score_resamples(np.ones((1, row_count))))
    low, middle, high = np.quantile(np.hstack(resampled), [0.025, 0.5, 0.975], axis=1)
    return pd.DataFrame(
        {
            "score": score,
            "low": np.maximum(score - (middle - low), 0),
            "high": np.minimum(score + (high - middle), 1),
            "noise_floor": np.quantile(np.hstack(shuffled), 0.95, axis=1),
        },
        index=names.rename("input"),
    )


@dataclass(frozen=True)
class _Scorer:
    """Computes every input's score for a batch of resamples. Rows are sorted by output.

    ``partitions`` has each input's intervals as row indices. ``left_ranks`` counts the outputs
    below each row's, and ``right_ranks`` those at or below it.
    """

    partitions: list[list[Integers]]
    left_ranks: Integers
    right_ranks: Integers
    statistic: Callable[..., Floats]

    def score_resamples(self, weights: Floats) -> list[Floats]:
        """Score bootstrap resamples, each given as a count for every row."""
        cdf = np.pad(weights.cumsum(axis=1), ((0, 0), (1, 0))) / weights.shape[1]
        before, after = cdf[:, self.left_ranks], cdf[:, self.right_ranks]

        def compute_distance(rows: Integers) -> Floats:
            return _compute_ks_distance(weights[:, rows], before[:, rows], after[:, rows])

        return [
            self.statistic([compute_distance(rows) for rows in partition], axis=0)
            for partition in self.partitions
        ]

    def score_permutations(self, permutations: Integers) -> list[Floats]:
        """Score the null hypothesis: intervals of the same sizes, filled with random rows."""
        row_count = permutations.shape[1]

        def compute_distance(start: int, stop: int) -> Floats:
            rows = np.sort(permutations[:, start:stop], axis=1)
            before, after = self.left_ranks[rows] / row_count, self.right_ranks[rows] / row_count
            return _compute_ks_distance(np.ones((1, stop - start)), before, after)

        all_edges = (np.cumsum([0, *map(len, partition)]) for partition in self.partitions)
        return [
            self.statistic([compute_distance(*span) for span in pairwise(edges)], axis=0)
            for edges in all_edges
        ]


def _validate_parameters(
    statistic: str, intervals: int, resamples: int, min_rows: int | None
) -> None:
    if statistic not in STATISTICS:
        message = f"statistic must be one of {', '.join(STATISTICS)}; got {statistic!r}."
        raise BlastwiseError("invalid-parameter", message, field="statistic")
    counts = [("intervals", intervals, 2), ("resamples", resamples, 2)]
    if min_rows is not None:
        counts.append(("least_rows", min_rows, 1))
    for name, value, minimum in counts:
        if not isinstance(value, Integral) or value < minimum:
            message = f"{name} must be a whole number of at least {minimum}; got {value!r}."
            raise BlastwiseError("invalid-parameter", message, field=name)


def _parse_and_sort_inputs(
    X: pd.DataFrame | ArrayLike, y: ArrayLike
) -> tuple[pd.Index, Floats, Floats, list[bool]]:
    """Return the names, the inputs and the output sorted by output, and the category flags."""
    try:
        table = pd.DataFrame(X)
        categorical = [is_text_column(column.to_numpy(object)) for _, column in table.items()]
        inputs = np.empty(table.shape)
        output = np.asarray(y, dtype=float).ravel()
        for index, (_, column) in enumerate(table.items()):
            if categorical[index]:
                codes = pd.factorize(read_categories(column.to_numpy(object)), sort=True)[0]
                inputs[:, index] = np.where(codes < 0, np.nan, codes)
            else:
                inputs[:, index] = column.to_numpy(float)
    except (TypeError, ValueError) as error:
        raise BlastwiseError(
            "invalid-input", f"PAWN needs a table of numbers or categories: {error}."
        ) from error
    if len(inputs) != len(output):
        raise BlastwiseError(
            "length-mismatch", f"X has {len(inputs)} rows and y {len(output)}. They must be equal."
        )
    if len(output) < 2 or table.columns.empty:
        raise NotEnoughDataError("too-few-rows", "PAWN needs at least one input and two rows.")
    for name, values in (("y", output), *zip(table.columns, inputs.T, strict=True)):
        if not np.isfinite(values).all():
            raise BlastwiseError(
                "non-finite-input",
                f"{name!r} has a missing or infinite value. Leave those rows out.",
            )
    order = np.argsort(output, kind="stable")
    return table.columns, inputs[order], output[order], categorical


def _partition_by_category(codes: Floats, min_rows: int) -> list[Integers]:
    """Return the sorted rows of each level. Levels are unordered, so the rarest are merged."""
    order = np.argsort(codes, kind="stable")
    parts = sorted(np.split(order, np.flatnonzero(np.diff(codes[order])) + 1), key=len)
    while len(parts[0]) < min_rows:
        insort(parts, np.union1d(parts.pop(0), parts.pop(0)), key=len)
    return parts


def _partition_by_interval(values: Floats, intervals: int, min_rows: int) -> list[Integers]:
    """Return the sorted rows of each interval, merging small ones with a neighbour."""
    ordered = np.sort(values)
    parts = _split_equal_width(values, ordered[0], ordered[-1], intervals)
    low, high = ordered[min_rows - 1], ordered[-min_rows]
    if min(map(len, parts)) < min_rows and low < high:
        # One outlier would otherwise put all the other values in a single interval.
        parts = _split_equal_width(values, low, high, intervals)
    while min(sizes := [len(part) for part in parts]) < min_rows:
        smallest = sizes.index(min(sizes))
        neighbours = [index for index in (smallest - 1, smallest + 1) if 0 <= index < len(parts)]
        first = min(smallest, min(neighbours, key=sizes.__getitem__))
        parts[first : first + 2] = [np.union1d(parts[first], parts[first + 1])]
    return parts


def _split_equal_width(values: Floats, low: float, high: float, intervals: int) -> list[Integers]:
    """Return the rows of each non-empty interval. The first and the last are unbounded."""
    position = (values - low) / (high - low or 1) * intervals
    # The tolerance keeps a value on an edge in the same interval whatever unit it is in.
    labels = np.clip(np.floor(position + 1e-9), 0, intervals - 1)
    order = np.argsort(labels, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(labels[order])) + 1)


def _compute_ks_distance(weights: Floats, before: Floats, after: Floats) -> Floats:
    """Return each resample's Kolmogorov-Smirnov distance for one interval, or NaN if it is empty.

    The columns are the interval's rows in order of output. ``before`` and ``after`` are the whole
    output's distribution function on each side of them. The supremum is attained at one of
    these rows, so no others are visited.
    """
    running = weights.cumsum(axis=1)
    total = np.where(running[:, -1:] > 0, running[:, -1:], np.nan)
    return np.maximum(running / total - after, before - (running - weights) / total).max(axis=1)
