import numpy as np
import pandas as pd
import pytest
from scipy import stats

import blastwise as bw
from blastwise.diagnostics import get_codes
from blastwise.examples import PIT_CENTRE, simulate_blast_readings
from blastwise.limits import RunOfBlasts, ShareOfBlasts
from blastwise.planning.risk import compute_allowance
from blastwise.site.example import MONITORED, build_example_receptors
from tests.assertions import raises_code


def create_history(*over, blasts=10):
    days = pd.date_range("2026-01-05", periods=blasts, freq="7D")
    return pd.DataFrame({"day": days, "status": [2 * (number in over) for number in range(blasts)]})


@pytest.mark.parametrize(
    "terms", [{"distance": 900}, {"settings": {"monitor": "Farmhouse", "distance": 900}}]
)
def test_plan_rejects_single_location(strict_site, terms):
    with raises_code("inapplicable-option", "distance"):
        strict_site.plan(PIT_CENTRE, 100, **terms)


def test_charge_table_and_map_respect_airblast_limit(tmp_path):
    random, houses = np.random.default_rng(2), build_example_receptors().drop(columns="Limit")
    site = bw.Site.create(tmp_path / "a", receptors=houses, limit="50mm/s", airblast_limit="118dB")
    days = pd.date_range("2026-01-19", periods=6, freq="7D")
    site.add(
        pd.concat(
            simulate_blast_readings(f"B{day}", day, PIT_CENTRE, 50, random, MONITORED)
            for day in days
        )
    )
    plan = site.plan(PIT_CENTRE)
    assert (plan.limit.governing_limit, plan.max_charge < 60) == ("118 dB", True)
    table = site.question(listed=False).charge_table().by_distance.set_index("distance")
    expected = site.question(distance=500).charge_limit().max_charge
    assert table["max_charge"][500] == pytest.approx(expected, abs=1)
    assert expected < 60
    mapped = site.question(blast=PIT_CENTRE).site_map(cells=11, radius=100)
    assert mapped.layers["allowed_charge"].values[5, 5] == pytest.approx(plan.max_charge, abs=1)
    around = site.question(listed=False, blast=PIT_CENTRE).site_map(cells=11, radius=500)
    assert around.layers["allowed_charge"].values[5, 0] < 60


@pytest.mark.parametrize("blast", ["-33.9,151.13", "151.13,-33.9", "33°54'S,151.13E"])
def test_blast_position_may_be_in_degrees(cli, tmp_path, blast):
    houses = pd.DataFrame({"Name": ["Farm"], "Latitude": [-33.905], "Longitude": [151.13]})
    site = bw.Site.create(tmp_path / "site", receptors=houses, limit="5mm/s")
    output = cli("plan", site.folder, "--blast", blast, "--json").answer
    # A degree of latitude is 110.92 km here.
    assert output["receptors"][0]["distance"] == pytest.approx(0.005 * 110_920, abs=0.5)


@pytest.mark.parametrize(
    ("rule", "fired", "day", "blasts", "left"),
    [
        (ShareOfBlasts(95, year_start=(1, 1)), create_history(), "2026-07-02", 26, 1),
        (ShareOfBlasts(95, year_start=(1, 1)), create_history(3), "2026-03-16", 40, 1),
        (ShareOfBlasts(95, year_start=(1, 1)), create_history(3, 4), "2027-01-01", 50, 2),
        (ShareOfBlasts(95), create_history(3, 4), "2026-03-16", 44, 0),
        (ShareOfBlasts(95), create_history(3, 4), "2027-02-03", 50, 2),
        (RunOfBlasts(9, 10), create_history(7), "2026-03-16", 7, 0),
        (RunOfBlasts(9, 10), create_history(0), "2026-03-16", 50, 1),
    ],
)
def test_remaining_allowance(rule, fired, day, blasts, left):
    allowance = compute_allowance(rule, 50, 1, fired, [pd.Timestamp(day)])
    assert (allowance.blasts, allowance.left) == (blasts, left)
    assert stats.binom.sf(left, blasts, allowance.max_exceedance_probability) == pytest.approx(
        0.05 * blasts / 50
    )


def test_first_blast_is_judged_by_permit_levels(tmp_path):
    houses = pd.DataFrame({"Name": ["Farm"], "Distance (m)": [500]})
    site = bw.Site.create(tmp_path / "a", receptors=houses, limit="as2187-sensitive")
    plan = site.plan(charge=125)
    airblast = plan.receptors.set_index("outcome").loc["airblast"]
    # The published median at a scaled distance of 100 is 43 Pa, with a deviation of about 0.94.
    expected = stats.t.cdf(np.log(43 / (20e-6 * 10 ** (115 / 20))) / np.hypot(0.8, 0.5), 30)
    assert (plan.verdict, airblast["allowed"]) == ("no-go", 115)
    assert airblast["chance"] == pytest.approx(expected, abs=0.005)
    assert plan.shot_probability >= airblast["chance"]
    assert "startup-advised" in get_codes(plan.notes)


def create_new_site(directory, **options):
    houses = build_example_receptors().drop(columns="Limit")
    return bw.Site.create(
        directory, receptors=houses, limit="as2187-sensitive", airblast_limit="none", **options
    )


def add_forecast_readings(site, plan, day, monitors, factor=1):
    """Add a blast at the plan's charge, whose readings are ``factor`` times its medians."""
    forecasts = plan.receptors.set_index("receptor").loc[monitors]
    readings = {"Date": day, "Monitor": monitors, "Charge (kg)": plan.charge}
    readings |= {"Distance (m)": forecasts["distance"], "PVS (mm/s)": factor * forecasts["median"]}
    site.add(pd.DataFrame(readings))


@pytest.mark.parametrize(
    ("monitors", "is_transferred"), [(["Farmhouse"], True), (["School", "Church"], False)]
)
def test_startup_advice_never_falls_while_readings_match_forecast(
    tmp_path, fitted_site_directory, monitors, is_transferred
):
    site = create_new_site(
        tmp_path / "a", from_site=fitted_site_directory if is_transferred else None
    )
    charges = []
    for day in pd.date_range("2026-01-05", periods=4, freq="7D"):
        plan = site.plan(PIT_CENTRE, date=day)
        assert plan.verdict == "go"
        assert plan.shot_probability <= 0.05
        charges.append(plan.max_charge)
        if len(charges) < 4:
            add_forecast_readings(site, plan, day, monitors)
    assert charges == sorted(charges)
    assert charges[-1] > 1.5 * charges[0]


def test_startup_advice_falls_after_high_reading_within_limit(tmp_path):
    site = create_new_site(tmp_path / "a")
    first = site.plan(PIT_CENTRE, date="2026-01-05")
    factor = 4.5 / first.receptors["median"].max()
    add_forecast_readings(site, first, "2026-01-05", ["Farmhouse", "School"], factor)
    assert site.plan(PIT_CENTRE, date="2026-01-12").max_charge < 0.6 * first.max_charge
