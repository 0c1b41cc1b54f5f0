"""Counting rules: shares and runs of blasts."""

import datetime

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from blastwise import check, load_limit, read_records
from tests.limits.logs import (
    CANNOT_COMPARE,
    EXCEEDS,
    PASSES,
    RUN_RULE,
    SHARE_RULE,
    build_weekly_log,
)


def build_monitor_log(levels, monitors=("School",)):
    """Weekly blasts, each giving the same reading at every monitor."""
    days = pd.date_range("2025-01-06", periods=len(levels), freq="7D").strftime("%Y-%m-%d")
    return pd.DataFrame(
        {"Blast": f"B{number}", "Date": day, "Monitor": monitor, "PPV (mm/s)": level}
        for number, (day, level) in enumerate(zip(days, levels, strict=True))
        for monitor in monitors
    )


def compute_tally(table, limit):
    compliance = check(read_records(table), limit)
    assert compliance.verdict == compliance.counting["ppv"].verdict
    return compliance.counting["ppv"]


@pytest.mark.parametrize(
    ("levels", "verdict", "allowed", "still_allowed"),
    [
        ([1] * 40, "passes", 2, 2),
        ([1] * 39 + [10], "passes", 2, 1),
        ([1] * 38 + [6, 6], "passes", 2, 0),
        ([1] * 37 + [6, 6], "exceeds", 1, 0),
        ([1] * 39 + [10.1], "exceeds", 2, 0),
        ([1] * 39 + [">8"], "cannot_compare", 2, 1),
        ([1] * 40 + [None], "cannot_compare", 2, 1),
        ([1] * 18 + [None, 6], "exceeds", 0, 0),
    ],
)
def test_share_of_blasts(levels, verdict, allowed, still_allowed):
    tally = compute_tally(build_monitor_log(levels), SHARE_RULE)
    assert (tally.verdict, tally.allowed, tally.still_allowed) == (verdict, allowed, still_allowed)


@pytest.mark.parametrize("dropped", [[], ["Blast"], ["Date"]])
def test_blasts_are_counted_instead_of_readings(dropped):
    table = build_monitor_log([1] * 19 + [6], ["School", "Church", "Farm"]).drop(columns=dropped)
    tally = compute_tally(table, SHARE_RULE)
    assert (tally.blasts, tally.exceedances, tally.verdict) == (20, 1, "passes")
    assert tally.words.startswith("PPV: 1 of 20 blasts exceeded the limit.")


def test_ungrouped_blasts_cannot_pass_count():
    table = build_monitor_log([1] * 19 + [6], ["School", "Church"]).drop(columns=["Blast", "Date"])
    assert compute_tally(table, SHARE_RULE).verdict == "cannot_compare"


def test_worst_rolling_period_governs():
    tally = compute_tally(build_monitor_log([1] * 80 + [6] * 3 + [1] * 80), SHARE_RULE)
    assert (tally.worst, tally.allowed, tally.verdict) == (3, 2, "exceeds")
    assert compute_tally(build_monitor_log(([6] + [1] * 39) * 4), SHARE_RULE).verdict == "passes"


@settings(max_examples=15)
@given(st.lists(st.sampled_from([1, 1, 1, 1, 1, 6]), min_size=1, max_size=30), st.integers(0, 99))
def test_run_is_ordered_by_date(levels, seed):
    tally = compute_tally(build_monitor_log(levels).sample(frac=1, random_state=seed), RUN_RULE)
    breached = any(levels[start : start + 10].count(6) > 1 for start in range(len(levels)))
    assert tally.verdict == ("exceeds" if breached else "passes")
    assert tally.still_allowed == (not breached and 6 not in levels[-9:])


def test_airblast_has_separate_tally():
    table = build_monitor_log([6] + [1] * 19).assign(**{"Airblast (dBL)": [100] * 18 + [116, 117]})
    compliance = check(read_records(table), SHARE_RULE)
    assert [tally.verdict for tally in compliance.counting.values()] == ["passes", "exceeds"]
    assert (compliance.exceeds, compliance.verdict) == (3, "exceeds")


def test_override_has_separate_tally():
    table = pd.concat(
        [
            build_weekly_log([1] * 19 + [6]),
            build_weekly_log([6, 6] + [1] * 18).assign(Monitor="Farm"),
        ]
    )
    compliance = check(
        table.reset_index(drop=True), SHARE_RULE, receptor_limits={"Farm": ["as2187-queensland"]}
    )
    counts = {key: (tally.exceedances, tally.verdict) for key, tally in compliance.counting.items()}
    assert counts == {"ppv": (1, PASSES), "ppv: as2187-queensland": (2, EXCEEDS)}


@pytest.mark.parametrize(
    ("levels", "verdict"),
    [
        ([1, 6, 1, 1], CANNOT_COMPARE),
        ([6, 6, 1, 1], CANNOT_COMPARE),
        ([6, 6, 6, 1], EXCEEDS),
        ([1, 11, 1, 1], EXCEEDS),
    ],
)
def test_short_records_are_projected_to_whole_period(levels, verdict):
    # A blast a week is 52 or 53 a year, of which 5% is two.
    assert check(build_weekly_log(levels), SHARE_RULE).verdict == verdict


def test_fixed_year_resets_count_and_is_projected_until_last_day():
    table = build_weekly_log([1] * 50 + [6, 6] + [6] + [1] * 19)  # B52 is the first blast of 2026
    fixed = load_limit(SHARE_RULE, year_start="01-01")
    assert (check(table, SHARE_RULE).verdict, check(table, fixed).verdict) == (EXCEEDS, PASSES)
    early = build_weekly_log([6] + [1] * 14)
    assert check(early, fixed).verdict == CANNOT_COMPARE
    assert check(early, fixed, end="2025-12-31").verdict == EXCEEDS


def test_six_month_rolling_period():
    table = build_weekly_log([1] * 30 + [6, 6] + [1] * 30)
    assert check(table, SHARE_RULE).verdict == PASSES
    assert check(table, load_limit(SHARE_RULE, rolling_months=6)).verdict == EXCEEDS


def test_untriggered_blasts_can_be_excluded_from_count():
    table = build_weekly_log([6] + [1] * 10 + ["<0.5"] * 9)
    assert check(table, SHARE_RULE).verdict == PASSES
    compliance = check(table, load_limit(SHARE_RULE, count_below_trigger=False))
    assert (compliance.verdict, compliance.counting["ppv"].blasts, compliance.blasts) == (
        EXCEEDS,
        11,
        20,
    )


@settings(max_examples=10, deadline=None)
@given(st.lists(st.sampled_from([1, 1, 1, 6, "-"]), min_size=1, max_size=70), st.integers(0, 69))
def test_period_usage_matches_direct_count(levels, week):
    table, limit = build_weekly_log(levels), load_limit(SHARE_RULE, year_start="07-01")
    day = datetime.date(2025, 1, 6) + datetime.timedelta(weeks=week)
    first = datetime.date(day.year - (day.month < 7), 7, 1)
    year = [
        x for x, fired in zip(levels, table["Date"], strict=True) if str(first) <= fired <= str(day)
    ]
    usage = check(table, limit).compute_allowance_usage(limit.ppv, day)
    assert (usage.first_day, usage.last_day) == (first, datetime.date(first.year + 1, 6, 30))
    assert (usage.blasts, usage.exceedances) == (len(year), len(year) - year.count(1))


def test_run_usage_drops_oldest_blast():
    limit = load_limit("as2187-queensland")
    assert check(build_weekly_log([6] + [1] * 8 + [6]), limit).compute_allowance_usage(
        limit.ppv
    ).recent == (PASSES,) * 8 + (EXCEEDS,)
