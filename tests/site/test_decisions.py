import datetime

import numpy as np
import pandas as pd
import pytest

from blastwise.examples import PIT_CENTRE
from blastwise.report.presenter import create_presenter
from blastwise.site.decisions import IssuedPlan, compare_firings, compare_times
from tests.site.helpers import CHARGE, create_reading

BRISBANE = datetime.timezone(datetime.timedelta(hours=10))


@pytest.mark.parametrize(
    ("fired_at", "zone", "expected"),
    [
        ("2026-03-23 13:00", None, "before"),
        ("2026-03-23 13:00", BRISBANE, "after"),
        ("2026-03-23", None, "unknown"),
        ("2026-03-22", None, "after"),
        ("2026-03-24", None, "before"),
        (None, None, "unknown"),
    ],
)
def test_issue_time_is_compared_in_site_time_zone(fired_at, zone, expected):
    assert compare_times("2026-03-23T04:00:00+00:00", pd.Timestamp(fired_at), zone) == expected


@pytest.mark.parametrize(
    ("revisions", "charge", "expected"),
    [
        ([(1, "no-go", 80, 50)], 80, ("before", "no-go")),
        ([(1, "no-go", 80, 50)], np.nan, ("before", "no-go")),
        ([(1, "no-go", 80, 50)], 50, ("before", "")),
        ([(1, "no-go", 40, 50)], 40, ("before", "no-go")),
        ([(1, "go", 40, 50)], 60, ("before", "overcharged")),
        ([(1, "no-go", 80, 50), (2, "go", 80, 90)], 80, ("before", "")),
        ([(1, "no-go", 80, 50), (9, "go", 80, 90)], 80, ("after", "no-go")),
    ],
)
def test_departure_is_from_last_plan_before_firing(revisions, charge, expected):
    blasts = pd.DataFrame({"time": [pd.Timestamp("2026-03-05")], "charge": charge})
    plans = [
        IssuedPlan(
            "B1",
            f"2026-03-0{day}T09:00:00+00:00",
            {"verdict": verdict, "charge": planned, "max_charge": largest, "unit": "kg"},
        )
        for day, verdict, planned, largest in revisions
    ]
    decision = compare_firings(blasts.assign(utc_offset=np.nan), {0: plans}, "kg", None).iloc[0]
    assert (decision["order"], decision["departure"]) == expected


def test_return_reports_no_go_and_late_forecast(site):
    tomorrow = pd.Timestamp.now().normalize() + pd.Timedelta(days=1)
    site.plan(PIT_CENTRE, "1kg", issue="X1")
    for blast in ("X2", "X3"):
        assert site.plan(PIT_CENTRE, "900kg", issue=blast).verdict == "no-go"
    late = create_reading(1, "School", 1.0, **{CHARGE: 1})
    site.add(pd.concat([late, create_reading(2, "School", 2.0, Date=tomorrow, **{CHARGE: 900})]))
    site.add(pd.DataFrame([{"Blast": "X3", "Date": tomorrow + pd.Timedelta(days=3), CHARGE: 900}]))
    html = create_presenter(site.check()).render_report()
    assert "2 of 3 planned blasts. Issued or revised after the firing: X1." in html
    assert all(f"Blast {blast} was fired against a no-go (900 kg" in html for blast in ("X2", "X3"))
    assert site.check(end="2026-04-30").track_record.decisions["blast"].tolist() == ["X1"]
