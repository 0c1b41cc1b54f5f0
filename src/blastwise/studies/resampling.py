"""Repeated train/test splits, and the significance tests for errors that are measured on them.

The splits share rows, so their errors are correlated and the usual variance s²/J of a mean over J
splits is far too small. Nadeau and Bengio (2003, doi:10.1023/A:1024068626366) correct it to
(1/J + test size/training size) s². Errors are compared as logarithms, so that an outlying split
does not dominate, and differences are ratios.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from fractions import Fraction
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from blastwise.arrays import Flags, Floats, Integers
from blastwise.diagnostics import Diagnostic, OptionHint
from blastwise.errors import BlastwiseError
from blastwise.io.table_options import parse_row_spans
from blastwise.models.sample import Sample
from blastwise.records.table import format_rows, mask_rows_in_spans
from blastwise.studies.data import StudyData
from blastwise.studies.names import (
    BETTER,
    SIGNIFICANCE_LEVEL,
    UNDECIDED,
    WORSE,
)

type TestRows = float | str | Iterable[Any] | None
MIN_TRAINING_BLASTS, MIN_TEST_BLASTS = 3, 2
MIN_TEST_SIZE_RATIO = 0.85
"""The least ratio of actual to nominal test blasts. The vibration paper's is 24/27.15."""
_MIN_ERROR = 1e-12


@dataclass(frozen=True, eq=False)
class Split:
    """The training mask of one split, and the seed of the models that are fitted on it."""

    training: Flags
    seed: int


def draw_splits(
    data: StudyData, percent: int, strata: int, repeats: int, seed: int, test_rows: TestRows = None
) -> tuple[list[Split], list[Diagnostic]]:
    """Return up to ``repeats`` distinct splits with ``percent`` of blasts for training, and notes.

    A larger ``repeats`` does not change the earlier splits, so their checkpoints stay valid. If
    ``test_rows`` lists rows, they are the first split, and the others hold out as many blasts.
    """
    rng = np.random.default_rng(seed)
    sample = data.sample
    training_percent = Fraction(percent)
    splits: dict[bytes, Split] = {}
    notes: list[Diagnostic] = []

    def add_split(training: Flags) -> None:
        _require_split_sizes(sample, training)
        splits.setdefault(training.tobytes(), Split(training, int(rng.integers(2**31))))

    if test_rows is not None:
        # Rounding within each stratum could move the test size far from the requested one.
        strata = 1
        if (fraction := _parse_test_fraction(test_rows)) is not None:
            training_percent = 100 * (1 - fraction)
        else:
            training, notes = _build_user_training_mask(data, test_rows)
            add_split(training)
            training_percent = Fraction(100 * sample.take(training).group_count, sample.group_count)
    max_split_count = math.prod(
        math.comb(len(blasts), test_count)
        for blasts, test_count in _build_strata(sample, training_percent, strata)
    )
    while len(splits) < min(repeats, max_split_count):
        add_split(draw_training_mask(sample, training_percent, strata, rng))
    if max_split_count < repeats:
        text = (
            f"These {sample.group_count} blasts can be split in only {max_split_count} different "
            f"ways, so the study has {max_split_count} splits, not {repeats}."
        )
        notes.append(Diagnostic("too-few-splits", text))
    return list(splits.values()), notes


def serialize_test_rows(data: StudyData, first: Split, test_rows: TestRows) -> float | str | None:
    """Return ``test_rows`` for JSON: None, a fraction, or row numbers such as "2-40,55"."""
    if test_rows is None:
        return None
    if (fraction := _parse_test_fraction(test_rows)) is not None:
        return float(fraction)
    rows = data.table.index[~first.training]
    return format_rows(rows, most=len(rows)).removeprefix("rows ").replace(" ", "")


def draw_training_mask(
    sample: Sample, percent: int | Fraction, strata: int, rng: np.random.Generator
) -> Flags:
    """Return a random training mask that keeps each blast and duplicate rows on one side.

    As in R's caret, blasts are stratified by mean target, and the training count is rounded up in
    each stratum. With few blasts that rounding would shrink the test set, to 4 of 50 at 85%. Then
    there are as many strata as nominal test blasts, and each gives one.
    """
    held_out = [
        rng.permutation(blasts)[:count] for blasts, count in _build_strata(sample, percent, strata)
    ]
    return ~np.isin(sample.groups, np.concatenate(held_out))


def _build_strata(
    sample: Sample, percent: int | Fraction, strata: int
) -> list[tuple[Integers, int]]:
    """Return each stratum's blasts, and the number of them to hold out."""
    group_ids, group_indices, sizes = np.unique(
        sample.groups, return_inverse=True, return_counts=True
    )
    order = group_ids[np.argsort(np.bincount(group_indices, sample.target) / sizes, kind="stable")]
    nominal_count = len(order) * Fraction(100 - percent, 100)
    test_count = max(int(nominal_count), MIN_TEST_BLASTS)
    if strata == 1:
        return [(np.sort(order), test_count)]
    parts = np.array_split(order, strata)
    counts = [len(part) * (100 - percent) // 100 for part in parts]
    if sum(counts) < MIN_TEST_SIZE_RATIO * nominal_count:
        parts, counts = np.array_split(order, test_count), [1] * test_count
    return [(np.sort(part), count) for part, count in zip(parts, counts, strict=True)]


def _build_test_rows_error(cause: str) -> BlastwiseError:
    text = t"{OptionHint('test_rows')} {cause}"
    return BlastwiseError("invalid-test-rows", text, field="test_rows")


def _parse_test_fraction(test_rows: TestRows) -> Fraction | None:
    """Return the fraction of blasts to hold out, or None if ``test_rows`` is not a number."""
    if not isinstance(test_rows, Real | str):
        return None
    text = str(test_rows).strip()
    try:
        value = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        return None
    if not 0.001 <= value <= 0.999:
        raise _build_test_rows_error(
            f"must be a fraction between 0 and 1, such as 0.2, or several rows; got {text}."
        )
    # Recover the exact ratio: the float nearest 1/3 would hold out 19 of 60 blasts, not 20.
    return Fraction(value).limit_denominator(10**6)


def _build_user_training_mask(data: StudyData, test_rows: Any) -> tuple[Flags, list[Diagnostic]]:
    """Return the mask of the blasts that have none of ``test_rows``, and notes."""
    requested = _parse_test_row_mask(data, test_rows)
    usable = requested[data.row_labels.index.get_indexer(data.table.index)]
    test = np.isin(data.sample.groups, data.sample.groups[usable])
    hint = OptionHint("test_rows")
    notes = []
    if excluded_count := requested.sum() - usable.sum():
        notes.append(
            Diagnostic("excluded-test-rows", t"{excluded_count:,} of {hint} are set aside.")
        )
    if added_count := test.sum() - usable.sum():
        text = (
            t"{hint} names only a part of some blasts. Their other {added_count:,} rows are test "
            t"rows too, because a model that had trained on them would look better than it is."
        )
        notes.append(Diagnostic("expanded-test-rows", text))
    return ~test, notes


def _parse_test_row_mask(data: StudyData, test_rows: Any) -> Flags:
    """Return a mask of ``test_rows`` over all the rows of the records."""
    if isinstance(test_rows, str):
        numbers, spans = data.row_labels.index.to_numpy(), parse_row_spans(test_rows, "test_rows")
        for first, last in spans:
            if first < numbers[0] or last > numbers[-1]:
                raise _build_test_rows_error(
                    f"names row {first if first < numbers[0] else last}, but the records are in "
                    f"rows {numbers[0]}-{numbers[-1]}. Use the spreadsheet's row numbers."
                )
        return mask_rows_in_spans(numbers, spans)
    requested = pd.Index(list(test_rows), tupleize_cols=False)
    if requested.dtype == bool:
        if len(requested) != len(data.row_labels):
            raise _build_test_rows_error(
                f"has {len(requested)} Boolean values for {len(data.row_labels)} rows."
            )
        return requested.to_numpy()
    if len(unknown := requested[~requested.isin(data.row_labels)]):
        raise _build_test_rows_error(
            f"names row {unknown[0]}, but the records' rows run from {data.row_labels.iloc[0]} to "
            f"{data.row_labels.iloc[-1]}. Use a DataFrame's index, or a file's row numbers."
        )
    return data.row_labels.isin(requested).to_numpy()


def _require_split_sizes(sample: Sample, training: Flags) -> None:
    train_count = sample.take(training).group_count
    if train_count < MIN_TRAINING_BLASTS or sample.group_count - train_count < MIN_TEST_BLASTS:
        raise _build_test_rows_error(
            f"leaves {train_count} blasts to train on and {sample.group_count - train_count} to "
            f"test on. A study needs at least {MIN_TRAINING_BLASTS} and {MIN_TEST_BLASTS}."
        )


class MeanEstimate(NamedTuple):
    """A mean with its 95% confidence interval, and the two-sided p-value of a mean of zero."""

    mean: float
    low: float
    high: float
    p_value: float


@dataclass(frozen=True)
class CorrectedTTest:
    """The corrected resampled t test, for splits with these numbers of independent blasts.

    Its ``errors`` arguments have one row per split and one column per model.
    """

    training_count: int
    test_count: int

    def estimate_mean(self, values: Floats) -> MeanEstimate:
        """Estimate the mean of one value per split. One split gives no interval."""
        mean = float(values.mean())
        split_count = len(values)
        if split_count < 2:
            return MeanEstimate(mean, np.nan, np.nan, np.nan)
        variance = (1 / split_count + self.test_count / self.training_count) * values.var(ddof=1)
        standard_error = max(np.sqrt(variance), _MIN_ERROR)
        # The number of blasts limits the degrees of freedom, however many splits are drawn.
        distribution = stats.t(min(split_count, self.training_count + self.test_count) - 1)
        margin = distribution.isf(SIGNIFICANCE_LEVEL / 2) * standard_error
        p_value = float(2 * distribution.sf(abs(mean) / standard_error))
        return MeanEstimate(mean, mean - margin, mean + margin, p_value)

    def summarise_errors(self, errors: pd.DataFrame) -> pd.DataFrame:
        """Return each model's geometric mean error with its interval, median and maximum."""
        rows = []
        for model, column in errors.items():
            *logs, _ = self.estimate_mean(_compute_log_errors(column))
            rows.append((model, *np.exp(logs), column.median(), column.max()))
        return pd.DataFrame(rows, columns=["model", "typical", "low", "high", "median", "worst"])

    def compare_pairs(self, errors: pd.DataFrame, pairs: Iterable[tuple[str, str]]) -> pd.DataFrame:
        """Return each pair's error ratio with its interval, and its uncorrected p-value."""
        rows = []
        for model, baseline in pairs:
            differences = _compute_log_errors(errors[model]) - _compute_log_errors(errors[baseline])
            *logs, p_value = self.estimate_mean(differences)
            rows.append((model, baseline, *np.exp(logs), int((differences < 0).sum()), p_value))
        return pd.DataFrame(rows, columns=["model", "rival", "ratio", "low", "high", "wins", "p"])


def add_holm_verdicts(comparisons: pd.DataFrame) -> pd.DataFrame:
    """Return one family of comparisons with Holm-adjusted p-values and verdicts."""
    p = comparisons["p"].to_numpy()
    order = np.argsort(p, kind="stable")
    holm = np.empty(len(p))
    holm[order] = np.minimum(np.maximum.accumulate(p[order] * np.arange(len(p), 0, -1)), 1)
    direction = np.where(comparisons["ratio"] < 1, BETTER, WORSE)
    verdict = np.where(holm < SIGNIFICANCE_LEVEL, direction, UNDECIDED)
    return comparisons.assign(p_holm=holm, verdict=verdict)


def run_friedman_test(errors: pd.DataFrame) -> tuple[float, float]:
    """Return Friedman's χ² and p-value, which is too small since it assumes independent splits."""
    if len(errors) < 2 or (errors.nunique(axis=1) == 1).all():
        return np.nan, np.nan
    result = stats.friedmanchisquare(*errors.to_numpy().T)
    return float(result.statistic), float(result.pvalue)


def _compute_log_errors(errors: pd.Series) -> Floats:
    return np.log(np.maximum(errors.to_numpy(float), _MIN_ERROR))
