import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import blastwise as bw
from blastwise.diagnostics import get_codes
from blastwise.report.export import render_file_content
from tests.assertions import raises_code

HOUSES = pd.DataFrame(
    {"Name": ["<b>Farm", "Barn", "School"], "X (m)": [300, 305, -340], "Y (m)": [0, 20, 0]}
)
BLAST = {"blast": (0, 0), "date": "2026-03-02"}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    directory = tmp_path_factory.mktemp("startup") / "site"
    return bw.Site.create(directory, receptors=HOUSES, limit="5mm/s")


@pytest.fixture(scope="module")
def programme(site):
    return site.plan_startup(20, charge=40, monitor_count=2, **BLAST)


def build_readings(hold_levels, charge, factor=1.0):
    table = HOUSES.merge(hold_levels, left_on="Name", right_on="receptor")
    columns = {"Monitor": table["Name"], "PVS (mm/s)": factor * table["level"]}
    columns |= {f"Monitor {axis} (m)": table[f"{axis} (m)"] for axis in "XY"}
    columns |= {"Blast X (m)": 0, "Blast Y (m)": 0, "Charge (kg)": charge}
    return pd.DataFrame(columns | {"Blast": "T1", "Date": BLAST["date"]})


@pytest.mark.parametrize(("factor", "verdict"), [(1, "go"), (1.15, "no-go")])
def test_hold_levels_are_highest_readings_that_allow_next_trial(
    site, programme, tmp_path, factor, verdict
):
    assert programme.trials["charge"].tolist() == [20, 40]
    assert site.load_snapshot().readings is None
    copy = bw.Site(shutil.copytree(site.folder, tmp_path / "site"))
    copy.add(build_readings(programme.hold_levels.query("trial == 1"), 20, factor))
    plan = copy.plan((0, 0), 40, date="2026-03-09")
    assert plan.verdict == verdict
    if verdict == "go":
        expected = programme.trials["shot_probability"][1]
        assert plan.shot_probability == pytest.approx(expected, rel=0.02)


def test_first_trial_and_reach_probability_match_simulated_sites(programme):
    rng, count = np.random.default_rng(0), 200_000
    scaled_distances = np.hypot(HOUSES["X (m)"], HOUSES["Y (m)"]).to_numpy() / 20**0.5
    levels = np.log(1140 * 30**-1.6) + rng.normal(0, np.hypot(0.8, 0.25), (count, 1))
    levels = levels + rng.normal(0, np.hypot(0.35, 0.25), (count, 3))
    ppv = np.exp(levels - rng.normal(1.6, 0.3, (count, 1)) * np.log(scaled_distances / 30))
    holds = programme.hold_levels.query("trial == 1").set_index("receptor")["level"]
    is_reached = ~(ppv > holds.reindex(HOUSES["Name"]).to_numpy()).any(axis=1)
    assert programme.trials["reach_probability"][1] == pytest.approx(is_reached.mean(), abs=0.04)
    expected = (ppv > 5).any(axis=1).mean()
    assert programme.trials["shot_probability"][0] == pytest.approx(expected, rel=0.15)


def test_go_distance_is_where_first_trial_becomes_go(site, programme):
    assert programme.plan.verdict == "no-go"
    for factor, verdict in ((1.001, "go"), (0.9, "no-go")):
        scale = 1 + (factor * programme.go_distance - 300) / np.hypot(
            HOUSES["X (m)"], HOUSES["Y (m)"]
        )
        moved = HOUSES.assign(**{name: HOUSES[name] * scale for name in ("X (m)", "Y (m)")})
        assert site.plan((0, 0), 20, receptors=moved).verdict == verdict


def test_monitors_skip_close_neighbours(programme):
    assert programme.monitors["receptor"].tolist() == ["<b>Farm", "School"]


def test_first_trial_uses_allowed_charge_if_higher(site):
    max_charge = site.plan((0, 0)).max_charge
    result = site.plan_startup("1lb", charge=max_charge, monitor_count=9, **BLAST)
    assert (result.plan.verdict, result.go_distance, len(result.monitors)) == ("go", None, 3)
    assert result.trials["charge"].tolist() == [max_charge]


@pytest.mark.parametrize(
    ("smallest", "count", "field"),
    [(0, 4, "smallest_charge"), (30, 4, "smallest_charge"), (5, 0, "monitor_count")],
)
def test_invalid_options(site, smallest, count, field):
    with raises_code("invalid-option", field):
        site.plan_startup(smallest, charge=20, monitor_count=count, **BLAST)


def test_report_escapes_names_and_allows_no_hold_levels(programme):
    unreachable = replace(programme, hold_levels=programme.hold_levels[:0])
    for page in (render_file_content(programme, "a.html").decode(), unreachable._repr_html_()):
        assert "&lt;b&gt;Farm" in page
        assert "<b>Farm" not in page


def test_command_states_plans_risk_with_airblast(cli, tmp_path):
    site = bw.Site.create(tmp_path / "site", receptors=HOUSES, limit="as2187-sensitive")
    options = ("--blast", "0,0", "--smallest-charge", "5", "--charge", "5", "--json")
    answer = cli("startup", site.folder, *options).answer
    assert answer["verdict"] == "no-go"
    assert answer["trials"][0]["shot_probability"] == site.plan((0, 0), 5).shot_probability > 0.5
    assert 0.3 < answer["trials"][0]["cap_probability"] < answer["trials"][0]["shot_probability"]
    assert {row["outcome"] for row in answer["hold_levels"]} == {"ppv", "airblast"}
    assert "startup-advised" in get_codes(site.plan((0, 0)).notes)
