"""A site's wall design tool. Expected values come from Python's interface."""

import io
import json

import pandas as pd
import pytest

import blastwise as bw
from blastwise.planning.design import Rock, Trim
from blastwise.report.presenter import create_presenter
from tests.web.plan_clients import get_overlay

CORNERS = [[0, 0], [20, 0], [20, -10], [0, -10]]
BENCH = {"bench_height": "8m", "hole_diameter": "89mm"}
FIELDS = BENCH | {"outline": json.dumps(CORNERS)}


@pytest.fixture
def new_site(add_site):
    houses = pd.DataFrame({"Name": ["Farm"], "Easting (m)": 900, "Northing (m)": 0})
    return add_site(limit="5mm/s", receptors=houses)


def test_site_without_records_designs_and_exports(user, new_site):
    url = f"{new_site.url}/wall"
    options = {"trim": Trim(presplit=True, stand_off="1.5m"), "rock": Rock(rock_factor=10)}
    expected = new_site.design(outline=CORNERS, **BENCH, **options)
    values = FIELDS | {"trim": "presplit", "stand_off": "1.5m", "rock_factor": "10"}
    response = user.submit_form(url, values)
    assert expected.headline in response
    assert f"{expected.options['x50'].iloc[0]:.3g}" in response
    overlay = get_overlay(response)
    assert [deck[0] for deck in overlay["decks"]] == expected.holes.table["hole"].tolist()
    assert overlay["clearance"] == pytest.approx(expected.options["clearance_distance"].iloc[0])
    content = user.submit_form(url, action="/files/csv").content
    assert content == create_presenter(expected).encode_file(".csv")
    assert b"<DRPPlan" in user.submit_form(url, action="/files/xml").content


def test_edited_hole_reaches_verdict_download_and_issued_forecast(user, new_site, tmp_path):
    url = f"{new_site.url}/wall"
    overlay = get_overlay(user.post(url, FIELDS))
    assert overlay["verdict"] == "go"
    charges = [deck[3] for deck in overlay["decks"]]

    def build_fields(decks):
        return FIELDS | {"wall_edits": json.dumps({"layout": overlay["layout"], "decks": decks})}

    assert user.post(url, build_fields({0: ["500", "0"]})).codes == ["overfilled-hole"]
    fields = build_fields({index: [str(charge), "0"] for index, charge in enumerate(charges)})
    assert get_overlay(user.post(url, fields))["verdict"] == "no-go"
    holes = pd.read_csv(io.BytesIO(user.post(f"{url}/files/csv", fields).content))
    assert bw.read_holes(holes).charge_per_delay == pytest.approx(sum(charges))

    report = user.post(f"{url}/issue", fields | {"issue": "W1"}).content.decode()
    assert "No-go" in report
    assert "within every limit" not in report
    assert new_site.track_record().waiting == ["W1"]
    assert new_site.plan((0, 0)).last_issued["charge"] == pytest.approx(sum(charges))
    shot = get_overlay(user.post(f"{new_site.url}/plan", {"set:blast_x": 0, "set:blast_y": 0}))
    assert shot["clearance"] == pytest.approx(overlay["clearance"], abs=1)


def test_site_without_limit_gets_holes_and_no_verdict(user, add_site):
    overlay = get_overlay(user.post(f"{add_site().url}/wall", FIELDS))
    assert overlay["decks"]
    assert "verdict" not in overlay


@pytest.mark.parametrize("outline", ["[[0,0],[9,9],[9,0],[0,9]]", "[[0,0],[1]]", "{}", "x"])
def test_invalid_outline_is_rejected(user, new_site, outline):
    assert user.post(f"{new_site.url}/wall", BENCH | {"outline": outline}).codes == [
        "invalid-outline"
    ]
