import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from statsmodels.stats.multitest import multipletests

from blastwise.diagnostics import get_codes
from blastwise.models.sample import Sample
from blastwise.studies.data import prepare_study_data
from blastwise.studies.resampling import (
    CorrectedTTest,
    add_holm_verdicts,
    draw_splits,
    draw_training_mask,
    run_friedman_test,
)
from tests.assertions import raises_code


def make_sample(groups, seed=0):
    groups = np.asarray(groups)
    target = np.random.default_rng(seed).normal(size=len(groups))
    return Sample({}, target, np.zeros_like(groups), groups, groups, groups < 0, "linear", None)


@pytest.mark.parametrize(
    ("rows", "percent", "strata", "published"), [(234, 70, 1, 164), (181, 85, 4, 157)]
)
def test_split_sizes_match_the_papers(rows, percent, strata, published):
    training = draw_training_mask(
        make_sample(range(rows)), percent, strata, np.random.default_rng(0)
    )
    assert training.sum() == published


@pytest.mark.parametrize(("blasts", "expected"), [(10, 2), (27, 4), (50, 7), (88, 12), (400, 60)])
def test_small_site_keeps_its_share_of_test_blasts(blasts, expected):
    sample = make_sample(range(blasts))
    is_test = ~draw_training_mask(sample, 85, 4, np.random.default_rng(0))
    assert is_test.sum() == expected
    # The split is stratified, so the loud half has half of the test blasts.
    assert abs(2 * (sample.target[is_test] > np.median(sample.target)).sum() - expected) <= 1


def test_each_quartile_gives_six_test_rows():
    sample = make_sample(range(181))
    training = draw_training_mask(sample, 85, 4, np.random.default_rng(1))
    assert np.bincount(pd.qcut(sample.target, 4, labels=False)[~training]).tolist() == [6] * 4


@given(
    st.lists(st.integers(1, 6), min_size=5, max_size=60),
    st.sampled_from([(70, 1), (85, 4)]),
    st.integers(0, 99),
)
def test_groups_are_disjoint_and_both_subsets_are_non_empty(sizes, protocol, seed):
    groups = np.repeat(np.arange(len(sizes)), sizes)
    training = draw_training_mask(make_sample(groups, seed), *protocol, np.random.default_rng(seed))
    assert not set(groups[training]) & set(groups[~training])
    assert len(set(groups[training])) > len(set(groups[~training])) >= 2


@pytest.mark.parametrize(("blasts", "requested", "possible"), [(10, 100, 100), (5, 25, 10)])
def test_splits_are_distinct(patterns, blasts, requested, possible):
    """Two of five blasts can be chosen in ten ways."""
    data = prepare_study_data(patterns.head(blasts), None, None)
    splits, notes = draw_splits(data, 70, 1, requested, 0)
    assert len({split.training.tobytes() for split in splits}) == len(splits) == possible
    assert get_codes(notes) == (["too-few-splits"] if possible < requested else [])


@pytest.mark.parametrize("fraction", [1 / 3, "0.34", "34%", np.float32(0.34)])
def test_fraction_sets_test_size_of_every_split(patterns, fraction):
    splits, _ = draw_splits(prepare_study_data(patterns, None, None), 85, 4, 3, 0, fraction)
    assert [(~split.training).sum() for split in splits] == [20] * 3


def test_test_row_formats_are_equivalent(patterns, tmp_path):
    patterns.index = patterns.index[::-1] * 10
    patterns.to_csv(tmp_path / "a.csv", index=False)
    last = np.arange(60) >= 47
    for records, rows in (
        (patterns, patterns.index[last]),
        (patterns, last),
        (patterns, "49-60, 61"),
        (tmp_path / "a.csv", range(49, 62)),
    ):
        splits, notes = draw_splits(prepare_study_data(records, None, None), 85, 4, 3, 0, rows)
        assert (splits[0].training == ~last).all() and not notes
        assert [(~split.training).sum() for split in splits] == [13] * 3


def test_partial_blast_is_expanded_to_all_its_rows(readings):
    firsts = readings.drop_duplicates("Blast ID").index[:2]
    [split], [note] = draw_splits(prepare_study_data(readings, None, None), 85, 4, 1, 0, firsts)
    assert (~split.training == readings["Blast ID"].isin(["B001", "B002"])).all()
    assert note.code == "expanded-test-rows"


@pytest.mark.parametrize(
    ("rows", "code", "value"),
    [
        (20, "invalid-test-rows", "got 20"),
        (0.0, "invalid-test-rows", "got 0.0"),
        (0.99, "invalid-test-rows", "1 blasts to train"),
        ([], "invalid-test-rows", "0 to test"),
        ([3, 60], "invalid-test-rows", "row 60"),
        ("50-70", "invalid-test-rows", "row 70"),
        ("the last", "invalid-rows", "'the last'"),
        ([True, False], "invalid-test-rows", "2 Boolean"),
    ],
)
def test_invalid_test_rows_raise(patterns, rows, code, value):
    with raises_code(code) as error:
        draw_splits(prepare_study_data(patterns, None, None), 70, 1, 2, 0, rows)
    assert value in str(error.value)


def test_corrected_t_test_matches_scipy_with_inflated_variance():
    values = np.random.default_rng(0).normal(0.3, 1, 10)
    corrected = stats.ttest_1samp(values, 0).statistic / np.sqrt(1 + 10 * 30 / 70)
    mean, low, high, p = CorrectedTTest(70, 30).estimate_mean(values)
    assert p == pytest.approx(2 * stats.t.sf(abs(corrected), 9))
    assert (high - low) / 2 == pytest.approx(2.262157 * abs(mean / corrected))


def test_correction_controls_type_one_error():
    """Each row favours one model by chance, and the splits of one data set share that luck."""
    rng = np.random.default_rng(0)
    corrected, naive = [], []
    for row_effects in rng.normal(size=(200, 100)):
        differences = np.array([rng.permutation(row_effects)[:30].mean() for _ in range(10)])
        corrected.append(CorrectedTTest(70, 30).estimate_mean(differences).p_value < 0.05)
        naive.append(abs(differences.mean()) > 2.262 * stats.sem(differences))
    assert np.mean(corrected) < 0.1 < 0.25 < np.mean(naive)


@settings(max_examples=5)
@given(st.lists(st.floats(0, 1), min_size=1, max_size=15))
def test_holm_matches_statsmodels(p):
    judged = add_holm_verdicts(pd.DataFrame({"p": p, "ratio": 0.5}))
    expected = multipletests(p, method="holm")[1]
    assert judged["p_holm"].to_numpy() == pytest.approx(expected)


def test_verdicts_follow_error_ratio():
    noise = np.random.default_rng(0).lognormal(0, 0.05, (10, 3))
    errors = pd.DataFrame(noise * [1, 2, 2], columns=["a", "b", "c"]).assign(d=lambda t: t["c"])
    pairs = [("a", "b"), ("b", "a"), ("b", "c"), ("c", "d")]
    judged = add_holm_verdicts(CorrectedTTest(70, 30).compare_pairs(errors, pairs))
    assert judged["verdict"].tolist() == ["better", "worse", "cannot tell", "cannot tell"]
    assert judged["ratio"].to_numpy() == pytest.approx([0.5, 2, 1, 1], rel=0.06)


def test_friedman_statistic_for_constant_ranking():
    errors = pd.DataFrame(np.tile([1.0, 2, 3], (4, 1)))
    assert run_friedman_test(errors) == pytest.approx((8, np.exp(-4)))
