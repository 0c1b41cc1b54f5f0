"""Checks of a period within the records."""

import datetime

import pytest

from blastwise import check
from tests.assertions import raises_code
from tests.limits.logs import (
    CANNOT_COMPARE,
    PASSES,
    SHARE_RULE,
    build_weekly_log,
)


def test_period_is_counted_with_earlier_blasts():
    table = build_weekly_log([6] + [1] * 20 + [6] + [1] * 30)  # 6 January and 2 June
    june = check(table, SHARE_RULE, start="2025-06-02", end=datetime.date(2025, 6, 30))
    count = june.counting["ppv"]
    assert (june.blasts, june.exceeds, count.blasts, count.exceedances) == (5, 1, 26, 2)
    assert june.verdict == CANNOT_COMPARE
    july = check(table, SHARE_RULE, start="2025-07-01", end="2025-07-31")
    assert july.verdict == PASSES and "Earlier blasts" in july.headline
    assert check(table, SHARE_RULE, start="2025-07-01", end="2025-07-03").verdict == PASSES
    assert check(table, SHARE_RULE, start="2052-07-01").verdict == CANNOT_COMPARE


@pytest.mark.parametrize(
    ("dates", "code"),
    [
        ({"start": "01/02/2025"}, "invalid-date"),
        ({"start": "2025-03-01", "end": "2025-02-01"}, "invalid-period"),
    ],
)
def test_invalid_period_raises(dates, code):
    with raises_code(code, "start"):
        check(build_weekly_log([1]), 5, **dates)
