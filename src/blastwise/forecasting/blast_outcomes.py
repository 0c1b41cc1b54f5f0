"""Outcomes of a whole blast, such as backbreak: repeated rows, and percentiles of fragment size."""

import re
import unicodedata

import numpy as np
import pandas as pd
from scipy.special import bdtrc

from blastwise.arrays import Integers
from blastwise.diagnostics import Diagnostic
from blastwise.forecasting.columns import get_column_header
from blastwise.identity import normalize_name
from blastwise.quantities import BLAST_OUTCOMES, BLAST_ROLES, QUANTITIES
from blastwise.records import Records, Selection
from blastwise.records.blasts import find_blasts

READING_INPUTS = ("distance", "monitor_x", "monitor_y")
SIGNIFICANCE_LEVEL = 1e-3
MIN_REPEAT_FRACTION = 0.5
RELATIVE_SCATTER = 0.1
"""The least relative scatter of an outcome between separate blasts of one pattern."""
_RESOLUTIONS = (10, 5, 1, 0.5, 0.25, 0.1, 0.05, 0.01, 0.001)
_SIZE_PERCENTILE = re.compile(r"(?i)(?<![a-z])[xdpk][ _-]?([1-9]\d)(?!\d)|(?<![\d.])([1-9]\d) ?%")
_CENTRAL_SIZE = re.compile(r"(?i)(?<![a-z])(mean|median[ao]?|average|avg|m[eé]di[ao])(?![a-z])")


def is_blast_outcome(target: str) -> bool:
    """Return whether ``target`` describes a whole blast. A column without a role may do so."""
    return target in BLAST_OUTCOMES or target not in QUANTITIES


def parse_size_percentile(header: str) -> float:
    """Return the percentage of rock that passes the fragment size in ``header``, or NaN.

    The literature's "mean fragment size" is the median, X50.

    >>> [parse_size_percentile(text) for text in ("P80 (in)", "Mean size", "Fragment size (m)")]
    [80.0, 50.0, nan]
    """
    if match := _SIZE_PERCENTILE.search(unicodedata.normalize("NFKC", header)):
        return float(match[1] or match[2])
    return 50.0 if _CENTRAL_SIZE.search(header) else np.nan


def format_size_name(percentile: float) -> str:
    """Return ``X50`` for the median size, and a name such as ``P80`` for any other."""
    return "X50" if percentile == 50 else f"P{percentile:g}"


def read_size_percentiles(records: Records) -> pd.Series:
    """Return the percentile of each row's fragment size: from its own column, or else its header.

    Stacked files keep their own headers. A row without a size, or that states none, has NaN.
    """
    header = records.columns["fragmentation"].header
    headers = pd.Series(records.parsed.own_headers.get(header, header), records.raw.index)
    percentiles = headers.fillna(header).map(parse_size_percentile)
    if "size_percentile" in records.columns:
        percentiles = records.table["size_percentile"].fillna(percentiles)
    return percentiles.where(records.table["fragmentation"].notna())


def select_one_size(records: Records, selection: Selection) -> tuple[Selection, list[Diagnostic]]:
    """Set aside the fragment sizes of all but the most frequent percentile, and add its column.

    Sizes that state no percentile are kept. If others state one, a note says that they are pooled.
    """
    percentiles = read_size_percentiles(records)[selection.table.index]
    if percentiles.isna().all():
        return selection, []
    percentile = percentiles.mode()[0]
    name, header = format_size_name(percentile), get_column_header(records, "fragmentation")
    others = percentiles[percentiles.notna() & (percentiles != percentile)]
    problems = [
        records.problem(row, header, f"is {format_size_name(other)}, and the model is of {name}")
        for row, other in zip(others.index, others, strict=True)
    ]
    notes = []
    if problems:
        text = (
            f"The records mix fragment sizes. The {len(problems):,} rows that are not {name} are "
            "set aside; fit them separately."
        )
        notes.append(Diagnostic("mixed-fragment-sizes", text))
    if unstated_count := percentiles.isna().sum():
        text = (
            f"{unstated_count:,} rows do not say which fragment size they hold, and are pooled "
            f"with {name}. Name it in their header, or in a column 'Size percentile'."
        )
        notes.append(Diagnostic("unstated-fragment-size", text))
    table = selection.table.assign(size_percentile=percentiles).drop(others.index)
    excluded = sorted([*selection.set_aside, *problems], key=lambda problem: problem.row)
    return Selection(table, excluded), notes


def group_repeated_outcomes(records: Records, outcomes: pd.Series) -> Integers:
    """Return a group number for each row; the rows of one group repeat one measurement.

    Rows with an equal outcome are one group if they belong to one blast, or share an id, a date and
    a pattern. Rows on different dates, or without dates, are one group only if those of one id or
    pattern agree far more often than rounding explains. Different ids are never one group.
    """
    table = records.table.loc[outcomes.index]
    blasts = find_blasts(records)
    numbers = blasts.numbers[outcomes.index]
    names = blasts.names.map(normalize_name)[numbers].set_axis(outcomes.index)
    times = blasts.times[numbers].set_axis(outcomes.index)
    has_id = names != ""
    patterns = _factorize_patterns(table, outcomes)
    keys = _factorize_rows(names, patterns.mask(has_id, -1))
    is_merged = pd.Series(False, outcomes.index)
    match_probability = float((outcomes.value_counts(normalize=True) ** 2).sum())
    for rows, probability in (
        (has_id, match_probability),
        (
            ~has_id & (patterns >= 0),
            max(match_probability, _estimate_rounding_probability(outcomes)),
        ),
    ):
        is_merged |= rows & _has_significant_repeats(
            outcomes[rows], keys[rows], times[rows], probability
        )
    is_dated = ~has_id & times.notna() & (patterns >= 0)
    by_date = _factorize_rows(keys, times, table.get("time", times))
    scopes = np.select([is_merged, is_dated], [0, 1], 2)
    groups = pd.Series(np.choose(scopes, [keys, by_date, numbers]), outcomes.index)
    return _factorize_rows(pd.Series(scopes, outcomes.index), groups, outcomes).to_numpy()


def find_reading_inputs(table: pd.DataFrame, groups: Integers) -> list[str]:
    """Return the position columns that vary within a group, and so describe its monitors."""
    counts = table.filter(READING_INPUTS).groupby(groups).nunique()
    return [str(name) for name, count in counts.items() if count.max() > 1]


def merge_groups(
    records: Records, selection: Selection, target: str, groups: Integers
) -> Selection:
    """Return the first row of each group, and set the other rows aside.

    A numeric input takes the group's mean, and a category its first value.
    """
    table = selection.table.copy()
    first_rows = table.index.to_series().groupby(groups).transform("first")
    for name in table.select_dtypes(float).columns.difference([target]):
        by_group = table[name].groupby(groups)
        table[name] = table[name].mask(
            by_group.transform("nunique") > 1, by_group.transform("mean")
        )
    is_repeat = first_rows != table.index
    header = get_column_header(records, target)
    reason = "repeats the outcome of its blast, which counts once"
    repeats = [records.problem(row, header, reason) for row in table.index[is_repeat]]
    excluded = sorted([*selection.set_aside, *repeats], key=lambda problem: problem.row)
    return Selection(table[~is_repeat], excluded)


def _factorize_rows(*columns: pd.Series) -> pd.Series:
    """Return a number for each distinct row of ``columns``. Missing values are equal."""
    return columns[0].groupby(list(columns), sort=False, dropna=False).ngroup()


def _factorize_patterns(table: pd.DataFrame, outcomes: pd.Series) -> pd.Series:
    """Return a number for each distinct design, or -1 in every row if the design is unknown.

    A design column with over twice as many values as the outcome may vary from hole to hole, and is
    ignored. If most columns are so, the rows are separate blasts with a rounded outcome.
    """
    design = [table[role] for role in table if role in BLAST_ROLES]
    constant = [column for column in design if column.nunique() <= 2 * outcomes.nunique()]
    if not constant or 2 * len(constant) < len(design):
        return pd.Series(-1, table.index)
    return _factorize_rows(*constant)


def _estimate_rounding_probability(outcomes: pd.Series) -> float:
    """Return the probability that rounding gives two blasts of one pattern the same outcome."""
    differences = np.diff(np.unique(outcomes))
    resolution = differences.min() if len(differences) else 1.0
    for candidate in _RESOLUTIONS:
        steps = outcomes / candidate
        if np.allclose(steps, steps.round(), rtol=0, atol=1e-6):
            resolution = candidate
            break
    return float(resolution / max(RELATIVE_SCATTER * outcomes.abs().median(), resolution))


def _has_significant_repeats(
    outcomes: pd.Series, keys: pd.Series, times: pd.Series, probability: float
) -> bool:
    """Return whether successive rows of one key agree more often than ``probability`` explains."""
    rows = pd.DataFrame({"key": keys, "time": times, "outcome": outcomes})
    if outcomes.is_monotonic_increasing or outcomes.is_monotonic_decreasing:
        # Sorting by the outcome makes equal values adjacent.
        rows = rows.sample(frac=1, random_state=0)
    rows = rows.sort_values(["key", "time"], kind="stable")
    agreements = (rows["outcome"].diff() == 0)[rows["key"].diff() == 0]
    if agreements.empty or agreements.mean() < MIN_REPEAT_FRACTION:
        return False
    return bool(bdtrc(agreements.sum() - 1, len(agreements), probability) < SIGNIFICANCE_LEVEL)
