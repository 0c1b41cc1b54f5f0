"""A receptor's limit applies however a question or a reading names the receptor."""

import pandas as pd
import pytest

import blastwise as bw
from blastwise.examples import PIT_CENTRE
from tests.site.helpers import STRICT_RECEPTORS, create_reading, create_readings, get_note


def get_limits(plan):
    return dict(zip(plan.receptors["receptor"], plan.receptors["allowed"], strict=True))


def test_monitor_without_limit_uses_receptor_limits(tmp_path):
    receptors = pd.DataFrame({"Name": ["School"], "Distance (m)": 500, "Limit": "5 mm/s"})
    site = bw.Site.create(tmp_path / "site", receptors=receptors)
    result = site.add(pd.concat([create_reading(0, "Fence", 2), create_reading(0, "School", 9)]))
    assert result.readings["status"].tolist() == ["exceeds", "passes"]
    assert "Fence" in get_note(site.check().notes, "monitors-without-limit")


def test_receptor_limit_applies_in_every_question(strict_site):
    expected = {"Farmhouse": 1, "Church": 0.3}
    assert get_limits(strict_site.plan(PIT_CENTRE)) == expected
    assert get_limits(strict_site.plan(PIT_CENTRE, receptors=STRICT_RECEPTORS)) == expected
    assert (
        get_limits(
            strict_site.plan(
                PIT_CENTRE, receptors=STRICT_RECEPTORS.drop(columns=["Limit", "Group"])
            )
        )
        == expected
    )
    one = strict_site.question(distance=800, settings={"monitor": "church"}).charge_limit()
    assert one.receptors["allowed"].tolist() == [0.3]


def test_site_without_receptors_uses_reading_limits(tmp_path, weeks):
    site = bw.Site.create(tmp_path / "site", limit="5mm/s")
    log = pd.concat(weeks[:3])
    site.add(log.assign(Limit=log["Monitor"].map({"Church": "2 mm/s"})))
    assert get_limits(site.plan(PIT_CENTRE))["Church"] == 2


@pytest.mark.parametrize(
    ("monitors", "levels", "verdict"),
    [
        (["St Marys Church"], [0.5], "cannot_compare"),
        ([""], [0.5], "cannot_compare"),
        (["Gate"], [0.2], "passes"),
        (["Gate"], [6], "exceeds"),
        (["Gate", "Church", "Farmhouse"], [2, 0.2, 0.9], "passes"),
    ],
)
def test_unlisted_monitor_is_checked_against_stricter_receptors(
    strict_site, monitors, levels, verdict
):
    assert (
        strict_site.add(create_readings(monitors, levels)).verdict
        == strict_site.check().verdict
        == verdict
    )


def test_shared_monitor_uses_every_receptor_limit(tmp_path):
    houses = STRICT_RECEPTORS.assign(Monitor="M1", Limit=["", "20 mm/s"])
    site = bw.Site.create(tmp_path / "site", receptors=houses, limit="5mm/s")
    assert site.add(create_readings(["M1"], [10])).verdict == "exceeds"


@pytest.mark.parametrize(("over", "verdict"), [(2, "cannot_compare"), (3, "exceeds")])
@pytest.mark.parametrize("period", [{"year_start": "01-01"}, {}])
def test_configured_blast_count_sets_allowance(tmp_path, period, over, verdict):
    site = bw.Site.create(tmp_path / "site", limit="as2187-sensitive", blasts=50, **period)
    log = {"Blast": range(6), "Date": pd.date_range("2026-01-13", periods=6), "Monitor": "Farm"}
    site.add(pd.DataFrame(log | {"Peak component (mm/s)": [2] * (6 - over) + [6] * over}))
    # 5% of 50 blasts is two.
    assert site.check().verdict == verdict


def test_group_limits_and_assigned_monitor(tmp_path, weeks):
    houses = pd.DataFrame(
        {
            "Receptor": ["Vicarage", "Barn"],
            "Monitor": ["School", None],
            "Distance (m)": [560, 300],
            "Group": ["Old", "Sheds"],
        }
    )
    site = bw.Site.create(
        tmp_path / "site",
        receptors=houses,
        limit="5mm/s",
        groups={"old": "0.6mm/s", "sheds": "50mm/s"},
    )
    assert site.add(weeks[0]).readings.query("status == 'exceeds'")["monitor"].tolist() == [
        "School"
    ]
    assert site.plan().receptors.set_index("receptor")["allowed"].to_dict() == {
        "Vicarage": 0.6,
        "Barn": 50,
    }
