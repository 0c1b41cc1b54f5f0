"""A site's pages. Expected values come from the site's directory, through Python."""

import io
import re

import numpy as np
import pandas as pd
from starlette.testclient import TestClient

import blastwise as bw
from blastwise.examples import PIT_CENTRE, simulate_blast_readings
from blastwise.report.presenter import create_presenter
from blastwise.web.app import create_app
from tests.web.clients import (
    BASE_URL,
    build_drill_plan,
)

HOUSES = "Name,Easting (m),Northing (m),Lot\nSchool,512890,6248570,A\nFarmhouse,511960,6248190,B\n"
WEEK = "Blast,Monitor,Charge per delay (kg),Distance (m),PVS (mm/s)\nB4,School,40,560,1.6\n"
COUNTING = {"counting": "percent", "percent": "95", "ppv_cap": "10", "year_start": "01-01"}


def simulate_half_year(number):
    """Return 26 weeks of readings at two monitors. The charge's header is not a known alias."""
    random = np.random.default_rng(number)
    first = pd.Timestamp("2026-01-05 13:00")
    weeks = [
        simulate_blast_readings(
            f"B{week:02}",
            first + pd.Timedelta(weeks=week),
            PIT_CENTRE,
            20 + week % 7,
            random,
            ["Farmhouse", "School"],
        )
        for week in range(26 * number, 26 * number + 26)
    ]
    return (
        pd.concat(weeks)
        .drop(columns="Airblast (dBL)")
        .rename(columns={"Charge per delay (kg)": "Bang"})
    )


def test_year_from_empty_site_to_return(user, workspace):
    site_url = user.post("/sites", {"units": "metric"}).redirect.removesuffix("/settings")
    site = bw.Site(workspace.open_site(site_url.split("/")[-1]).folder)
    permit = {"title": "Licence 7", "unit": "mm/s", "quantity": "vector", "ppv_limit": "5"}
    attached = user.post(f"{site_url}/permits", permit | COUNTING)
    rule = re.search(r'data-attached="([^"]+)"', attached.html)[1]
    values = user.send_files("/receptors", ("houses.csv", HOUSES)).fields
    saved = user.submit_form(f"{site_url}/settings", values | {"name": "Hill", "rule": rule})
    assert "at most 5 mm/s for 95% of blasts in each year from 1 January" in saved
    assert "Lot" in (site.folder / "receptors.csv").read_text("utf-8")

    for number in range(2):
        day = (pd.Timestamp("2026-01-05") + pd.Timedelta(weeks=26 * number)).date()
        values = dict(zip(("set:blast_x", "set:blast_y"), map(str, PIT_CENTRE), strict=True))
        values |= {"set:date": str(day), "issue": f"B{26 * number:02}"}
        max_charge = site.plan(PIT_CENTRE, date=day).max_charge
        assert user.submit_form(f"{site_url}/plan", values).get_number("max-charge") == max_charge
        assert (
            f"at most {max_charge:g} kg".encode()
            in user.post(f"{site_url}/plan/issue", values).content
        )
        sheet_url = user.upload_file(
            f"half-{number}.csv", simulate_half_year(number).to_csv(index=False), site_url
        )
        if number == 0:
            user.set_option(sheet_url, "role:Bang", "charge")
            user.set_option(sheet_url, "unit:Bang", "kg")
        assert user.get(sheet_url)["role:Bang"] == "charge"
        assert "52 added" in user.get(user.post(f"{sheet_url}/add").redirect)

    exceeding_records = simulate_half_year(1)
    exceeding_records.iloc[0, exceeding_records.columns.get_loc("Peak vector sum (mm/s)")] = "6.2"
    sheet_url = user.upload_file("corrected.csv", exceeding_records.to_csv(index=False), site_url)
    assert user.post(f"{sheet_url}/add").codes == ["unconfirmed-changes"]
    added = user.post(f"{sheet_url}/add", {"accept": "true"}).redirect
    assert "1 corrected. Verdict: exceeds" in user.get(added)

    user.get(site_url)
    overview = user.get("/")
    for expected_text in ("Highest PPV B51", "for 3 of 4 readings", "2 blasts may still exceed"):
        assert expected_text in overview
    workbook = user.submit_form(
        f"{site_url}/return", {"start": "2026-12-01"}, "/files/xlsx"
    ).content
    lines = pd.read_excel(io.BytesIO(workbook), engine="calamine")
    assert len(lines) == len(site.check("2026-12-01").readings) == 8
    response = user.submit_form(
        f"{site_url}/complaint", {"at": "", "at_x": "512650", "at_y": "6249000"}
    )
    assert (
        create_presenter(site.estimate("B51", at=(512650, 6249000))).describe_estimates()[0]
        in response
    )


def test_site_named_at_startup_follows_file_edits(tmp_path):
    site = bw.Site.create(tmp_path / "pit", limit="5mm/s", name="Old name")
    client = TestClient(create_app(tmp_path / "workspace", 8765, site.folder), BASE_URL)
    assert "Old name" in client.get("/").text
    settings = site.folder / "site.toml"
    settings.write_text(settings.read_text().replace("Old name", "A newer name"))
    assert "A newer name" in client.get("/").text
    assert "Delete" not in client.get("/files").text


def test_sheet_is_read_with_site_defaults(user, add_site):
    key = add_site(units="us", limit="5mm/s").url.removeprefix("/sites/")
    unassigned_url = user.upload_file("week.csv", "Blast,Monitor,PVS\nB1,Farm,0.5\n")
    assert user.get(unassigned_url)["unit:PVS"] == ""
    sheet_url = user.post(f"{unassigned_url}/for/{key}").redirect
    assert user.get(sheet_url)["unit:PVS"] == "in/s"
    assert "Verdict: exceeds" in user.get(user.post(f"{sheet_url}/add").redirect)


def test_outdated_model_and_verdict_are_not_shown_as_current(user, small_site):
    old = user.post(f"{small_site.url}/models/ppv").redirect
    assert "Out of date" not in user.get(old)
    assert "do not use the site’s receptors" in user.get(f"{old}/plan")
    sheet_url = user.upload_file("week.csv", WEEK, small_site.url)
    user.set_option(
        sheet_url,
        "holes",
        user.attach_file("holes", "plan.csv", build_drill_plan((0, 0.03, 0.06), "")),
    )
    # The hint must set the drill plan's unit, not that of the readings on the same page.
    assert 'data-option="holes_unit"' in user.post(f"{sheet_url}/add").html
    user.set_option(sheet_url, "holes_unit", "firing_time=s")
    added = user.post(f"{sheet_url}/add").redirect
    assert "Verdict: passes" in user.get(added)
    assert list(small_site.load_snapshot().holes.table["firing_time"]) == [0, 30, 60]

    assert "Out of date" in user.get(old)
    user.submit_form(f"{small_site.url}/settings", {"rule": "", "limit": "1"})
    assert "passes" not in user.get(added)


def test_command_line_uses_corrections_from_page(user, add_site, cli, tmp_path):
    site = add_site(units="metric", limit="5mm/s")
    week = "Blast,Monitor,{}\n{},Farm,{}\n"

    def add_reading(*cells):
        (tmp_path / "week.csv").write_text(week.format(*cells))
        return cli("add", site.folder, tmp_path / "week.csv", "--json").answer["verdict"]

    sheet_url = user.upload_file("week.csv", week.format("PVS", "B1", 0.5), site.url)
    user.set_option(sheet_url, "unit:PVS", "in/s")
    user.post(f"{sheet_url}/add")
    # 0.4 in/s is 10.2 mm/s. A file with other headers is not touched by the correction.
    assert add_reading("PVS", "B2", 0.4) == "exceeds"
    assert add_reading("PVS (mm/s)", "B3", 0.4) == "passes"

    sheet_url = user.upload_file("week.csv", week.format("PVS", "B1", 0.5), site.url)
    assert user.get(sheet_url)["unit:PVS"] == "in/s"
    user.set_option(sheet_url, "unit:PVS", "cm/s")
    assert user.post(f"{sheet_url}/add").codes == ["unconfirmed-changes"]
    assert [layout.unit for layout in site.settings.layouts] == [{"ppv": "in/s"}]


def test_drill_plan_as_readings_is_rejected(user, small_site):
    sheet_url = user.upload_file("plan.csv", build_drill_plan((0, 25, 50, 75)), small_site.url)
    assert user.post(f"{sheet_url}/add").codes == ["unexpected-drill-plan"]
    assert small_site.check().blasts == 3


def test_history_resolves_exceedance_and_undoes_that(user, unfitted_site):
    site = unfitted_site
    assert "Row 3: Blast B2, 2026-03-09, School" in user.get(f"{site.url}/history")
    assert user.post(f"{site.url}/resolve/2").codes == ["not-an-exceedance"]
    assert "Row 3" not in user.get(user.post(f"{site.url}/resolve/3").redirect)
    assert (site.plan(charge=1, distance=900).verdict, site.check().exceeds) == ("go", 1)
    user.post(f"{site.url}/undo/{site.list_revisions()[-1].id}")
    assert site.plan(charge=1, distance=900).verdict == "no-go"
