"""An exceedance never raises the charge that a plan allows at its receptor."""

import shutil

import numpy as np
import pandas as pd
import pytest

import blastwise as bw
from blastwise.diagnostics import get_codes
from blastwise.examples import PIT_CENTRE
from tests.site.helpers import CHARGE, PPV, create_reading, edit_readings


def get_allowed_charges(site, **terms):
    plan = site.plan(PIT_CENTRE, date="2026-09-01", **terms)
    return plan.receptors.groupby("receptor")["max_charge"].min()


@pytest.mark.parametrize(("seed", "blast_count"), [(0, 3), (3, 2)])
def test_exceedance_never_raises_charge_at_its_receptor(site, weeks, seed, blast_count):
    """Far beyond the recorded charges, an exceedance can be quieter than its forecast."""
    random = np.random.default_rng(seed)
    site.add(pd.concat(weeks[: 1 + seed]))
    monitor = random.choice(["School", "Farmhouse", "Hill house"])
    before = get_allowed_charges(site)[monitor]
    for blast in range(blast_count):
        columns = {
            CHARGE: round(random.uniform(100, 900)),
            "Distance (m)": random.uniform(100, 600),
        }
        level = random.uniform(5.01, 6)
        assert site.add(create_reading(blast, monitor, level, **columns)).verdict == "exceeds"
        after = get_allowed_charges(site)[monitor]
        assert after <= before
        before = after


def test_ceiling_is_lifted_after_receptor_passes(fitted_site):
    before = get_allowed_charges(fitted_site)["Village"]
    fitted_site.add(create_reading(0, "Village", 5.1, **{CHARGE: 130, "Distance (m)": 400}))
    assert get_allowed_charges(fitted_site)["Village"] == before
    fitted_site.add(create_reading(1, "Village", 0.9, **{CHARGE: 130, "Distance (m)": 1100}))
    assert get_allowed_charges(fitted_site)["Village"] > before


@pytest.mark.parametrize(
    "columns",
    [{"Distance (m)": 560}, {CHARGE: 60, "Distance (m)": 560, "Sensor check": "Failed"}],
)
def test_rejected_exceedance_blocks_go(site, weeks, columns, tmp_path):
    site.add(pd.concat(weeks[:3]))
    result = site.add(create_reading(0, "School", 11, **columns))
    assert "unresolved-exceedance" in get_codes(result.notes)
    plan = site.plan(PIT_CENTRE, 1)
    assert (plan.verdict, plan.governed_by, plan.max_charge) == ("no-go", "School", 0)
    assert "exceedance at School" in plan.headline
    assert (get_allowed_charges(site).drop("School") > 10).all()
    holes = pd.DataFrame({"X": [512_400], "Y": 6_248_300, "Charge (kg)": 1, "Time (ms)": 0})
    assert site.plan(holes=holes).verdict == "no-go"
    assert site.question(blast=PIT_CENTRE).charge_limit().max_charge == 0
    resolved = bw.Site(shutil.copytree(site.folder, tmp_path / "resolved"))
    path = resolved.folder / "readings.csv"
    pd.read_csv(path).assign(Resolved="yes").to_csv(path, index=False)
    assert (resolved.plan(PIT_CENTRE, 1).verdict, resolved.check().exceeds) == ("go", 1)


def test_blast_log_resolves_block_and_lowers_charge(fitted_site):
    before = get_allowed_charges(fitted_site)["School"]
    fitted_site.add(create_reading(0, "School", 11, **{"Distance (m)": 560}))
    fitted_site.add(pd.DataFrame({"Blast": ["X0"], CHARGE: 60}))
    assert 0 < get_allowed_charges(fitted_site)["School"] < before


def test_rejected_exceedance_at_unlisted_monitor_blocks_unmonitored_receptors(site):
    site.add(pd.concat([create_reading(0, "Schol", 11), create_reading(0, "Village", 0.4)]))
    allowed = get_allowed_charges(site)
    assert (allowed["School"], allowed["Village"] > 0) == (0, True)


def test_reading_over_curve_minimum_blocks_go(tmp_path):
    houses = pd.DataFrame({"Name": ["Farm"], "Distance (m)": [600]})
    site = bw.Site.create(tmp_path / "site", receptors=houses, limit="din4150-dwelling")
    assert site.add(create_reading(0, "Farm", 12)).verdict == "cannot_compare"
    assert site.plan(charge=1).verdict == "no-go"


@pytest.mark.parametrize(
    ("count", "monitor", "charge", "distance"),
    [(4, "School", 600, 559), (1, "School", 60, 55.9), (2, "Scool", 60, 559)],
)
def test_mistyped_exceedance_blocks_go_until_confirmed(
    fitted_site, count, monitor, charge, distance
):
    columns = {CHARGE: charge, "Distance (m)": distance}
    fitted_site.add(pd.concat(create_reading(n, monitor, 12 + n, **columns) for n in range(count)))
    assert get_allowed_charges(fitted_site)["School"] == 0
    edit_readings(fitted_site, lambda table: table.assign(Confirmed="yes"))
    assert get_allowed_charges(fitted_site)["School"] > 0


def test_corrected_monitor_name_restores_plan(fitted_site):
    fitted_site.add(create_reading(0, "School", 12, **{CHARGE: 60, "Distance (m)": 559}))
    expected = get_allowed_charges(fitted_site)
    fitted_site.undo()
    fitted_site.add(create_reading(0, "Scool", 12, **{CHARGE: 60, "Distance (m)": 559}))
    edit_readings(fitted_site, lambda table: table.replace("Scool", "School"))
    assert get_allowed_charges(fitted_site).equals(expected)


@pytest.mark.parametrize("change", ["second trigger", "earlier blast", "sorted"])
def test_only_later_blast_lifts_ceiling(fitted_site, change):
    before = get_allowed_charges(fitted_site)["Village"]
    reading = create_reading(0, "Village", 5.1, **{CHARGE: 130, "Distance (m)": 400})
    fitted_site.add(reading.assign(Time="12:00"))
    if change == "second trigger":
        fitted_site.add(reading.assign(Time="12:07", **{PPV: 0.3}))
    elif change == "earlier blast":
        fitted_site.add(create_reading(-20, "Village", 0.6, **{CHARGE: 40, "Distance (m)": 930}))
    else:
        edit_readings(fitted_site, lambda table: table[::-1])
    assert get_allowed_charges(fitted_site)["Village"] <= before


def test_reported_exceedance_without_level_blocks_go(fitted_site):
    reported = create_reading(0, "School", None, Compliant="No")
    fitted_site.add(pd.concat([reported, create_reading(0, "Church", 1.0, Compliant="Yes")]))
    assert get_allowed_charges(fitted_site)["School"] == 0
