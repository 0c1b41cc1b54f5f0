"""The tools of a model and a site. Expected values come from the command line or Python."""

import io
import json
import re

import pandas as pd
import pytest

import blastwise as bw
from blastwise.examples import vibration_records
from blastwise.report.figures import shot_overlay
from blastwise.report.presenter import create_presenter
from tests.web.clients import (
    SHOT_FIELDS,
    build_drill_plan,
)


def test_model_tools_match_command_line(user, cli, examples, tmp_path):
    sheet_url = user.upload_file("site.csv", examples["vibration"].read_bytes())
    saved = user.get(user.fit_model(sheet_url, "site-effects") + "/files/model.json").content
    cli("fit", examples["vibration"], "--model", "site-effects", "-o", tmp_path)
    for part in ("forecaster", "site_law", "ranges"):
        assert json.loads(saved)[part] == json.loads((tmp_path / "model.json").read_bytes())[part]

    model = user.upload_file("model.json", saved)
    values = {"limit": "5", "set:charge": "80", "set:distance": "1000ft", "confidence": "90"}
    form, shot = user.get(f"{model}/plan"), user.submit_form(f"{model}/shot", values)
    blast = [f"{role}={form[f'set:{role}']}" for role in ("blast_x", "blast_y")]
    common = ["--confidence", "0.9", "--json", "--set", *blast]
    limit = cli("charge", tmp_path, "--distance", "1000ft", "--limit", "5", *common).answer
    forecast = cli("predict", tmp_path, *common, "charge=80", "distance=1000ft").answer
    assert shot.get_number("max-charge") == limit["max_charge"]
    for name in ("median", "upper"):
        assert shot.get_number(name) == pytest.approx(forecast["predictions"][0][name], rel=5e-3)
    # At the largest charge, the bound meets the limit's line.
    largest = form.fields | values | {"set:charge": str(limit["max_charge"])}
    marks = user.post(f"{model}/shot", largest).html
    line = float(re.search(r'class="limit" d="\S+ ([\d.]+)H', marks)[1])
    assert float(re.search(r'cy="([\d.]+)"', marks)[1]) == pytest.approx(line, abs=1)

    receptors = tmp_path / "houses.csv"
    receptors.write_text("Name,Distance (ft),Limit (in/s)\nHall,1200,0.1\nBarn,9000,\n")
    loaded = user.send_files("/receptors", (receptors.name, receptors.read_text()))
    response = user.submit_form(f"{model}/receptors", loaded.fields)
    expected = cli("charge", tmp_path, "--receptors", receptors, "--limit", "5", *common).answer
    assert f"Largest charge per delay: {expected['max_charge']:g} kg" in response
    assert re.search(r'(?s)id="extrapolated"(?:(?!</p>).)*Barn', response.html)

    table = cli("charge", tmp_path, "--table", "--limit", "5", *common).answer["table"]
    workbook = user.submit_form(f"{model}/table", action="/files/xlsx").content
    sheet = pd.read_excel(io.BytesIO(workbook), engine="calamine")
    assert sheet.iloc[:, 1].dropna().tolist() == [row["max_charge"] for row in table]


def test_form_units_apply_to_compliance_check(user):
    unitless = vibration_records(blasts=8).filter(regex="Blast ID|Charge|Distance|Peak")
    unitless.columns = ["Blast", "Charge", "Distance", "PVS"]
    model = user.fit_model(user.upload_file("bare.csv", unitless.to_csv(index=False)))
    assert "Missing units: Metric" in user.submit_form(f"{model}/shot", {"limit": "500 mm/s"})
    user.submit_form(f"{model}/shot", {"units": "metric"})
    assert f"{len(unitless)} within the limit" in user.submit_form(f"{model}/check")


def test_design_rejects_vibration_limit_without_model(user, add_model):
    values = {"max_backbreak": "3", "limit": "5 mm/s"}
    response = user.submit_form(add_model("backbreak") + "/design", values)
    assert response.codes == ["missing-vibration-model"]


def test_shot_forecast_reuses_plot_background(client, model_url, monkeypatch):
    client.get(f"{model_url}/shot")
    monkeypatch.delattr(shot_overlay, "_draw_readings_figure")
    response = client.post(f"{model_url}/shot", data=SHOT_FIELDS | {"limit": "5"})
    assert 'id="max-charge"' in response.text


def test_drill_plan_retiming_and_waveform_match_python(user, site, waveform_csv, tmp_path):
    (path := tmp_path / "plan.csv").write_text(build_drill_plan((0, 25, 25, 75)))
    values = {"holes": user.attach_file("holes", path.name, path.read_text())}
    assert site.plan(holes=path).headline in user.submit_form(f"{site.url}/holes", values)
    retimed = site.question(holes=path).retime()
    assert retimed.headline in user.submit_form(f"{site.url}/retime")
    new = user.submit_form(f"{site.url}/retime", action="/files/csv").content
    assert new == bw.export(retimed, tmp_path / "new.csv").read_bytes()

    values = {"waveform": user.attach_file("waveform", "event.csv", waveform_csv)}
    response = user.submit_form(f"{site.url}/waveform", values)
    assert "<svg" in response.html
    assert "Exceeds" not in response
    assert "Exceeds" in user.submit_form(f"{site.url}/waveform", {"receptor": "Church"})


def test_check_shows_and_exports_model_review(user, add_model):
    user.upload_file("week.csv", vibration_records(1, 2).to_csv(index=False))
    url = add_model("vibration") + "/check"
    assert "<h2>Predicted against measured" not in user.submit_form(url, {"limit": "5"}).html
    report = user.submit_form(url, action="/files/html").content
    assert "<h2>Predicted against measured" in user.submit_form(url, {"review": "yes"}).html
    assert len(user.submit_form(url, action="/files/html").content) > len(report)


def test_map_shows_figure_and_rejects_unknown_download(user, add_model):
    url = add_model("vibration") + "/map"
    assert "<svg" in user.submit_form(url, {"limit": "5", "crs": "EPSG:32756"}).html
    assert user.submit_form(url, action="/files/html").codes == ["entry-not-found"]


def test_past_date_is_not_restored_and_is_flagged(user, site):
    url = f"{site.url}/plan"
    assert "backdated-plan" in user.submit_form(url, {"set:date": "2024-01-15"}).codes
    assert user.get(url)["set:date"] == ""
    assert user.submit_form(url, {"set:date": "2099-01-15"}).codes == []
    assert user.get(url)["set:date"] == "2099-01-15"


def test_missing_firing_times_can_be_entered(user, site, tmp_path):
    url = f"{site.url}/holes"
    values = {"holes": user.attach_file("holes", "plan.csv", build_drill_plan((0, 25, "-", "-")))}
    first, second = user.submit_form(url, values).fields
    assert user.submit_form(url, {first: "26", second: ""}).codes == ["invalid-drill-plan"]
    assert f'field="{second}"' in user.submit_form(url, {first: "26", second: "-5"}).html
    (path := tmp_path / "timed.csv").write_text(build_drill_plan((0, 25, 26, 27)))
    response = user.submit_form(url, {first: "26", second: "27"})
    assert site.plan(holes=path).headline in response
    assert "Hole H3, 35 kg at 27 ms" in response


def test_design_option_with_category_opens_in_forecast(user, workspace, examples):
    records = bw.read_records(examples["backbreak"]).raw
    records["Presplit"] = ["Y" if index % 2 else "N" for index in range(len(records))]
    model = bw.fit(records, model="linear")
    url = f"/models/{workspace.add_model(model, 'wall')}"
    redirect = user.submit_form(f"{url}/design", {"max_backbreak": "5"}, "/option/1").redirect
    assert user.get(redirect)["set:presplit"] in model.categories["presplit"].levels
    assert user.submit_form(redirect).get_number("upper") <= 5


def test_waveform_is_judged_on_site_quantity_or_chosen_rule(user, add_site, waveform_csv):
    # The waveform's peak component is 4 mm/s, and its vector sum 4.24 mm/s.
    site = add_site(limit="4.1mm/s")
    reading = {"Blast": ["B1"], "Charge (kg)": 20, "Distance (m)": 300}
    site.add(pd.DataFrame(reading | {"Peak component (mm/s)": 2}))
    url = f"{site.url}/waveform"
    values = {"waveform": user.attach_file("waveform", "event.csv", waveform_csv)}
    assert "Exceeds" not in user.submit_form(url, values)
    assert "Exceeds" in user.submit_form(url, {"rule": "din4150-sensitive"})


@pytest.mark.parametrize(("distance", "is_outside"), [("36", True), ("500", False), ("17km", True)])
def test_complaint_by_distance_flags_extrapolation(user, site, distance, is_outside):
    values = {"at": "", "distance": distance, "house": "Rose Cottage"}
    response = user.submit_form(f"{site.url}/complaint", values)
    assert "at Rose Cottage is estimated" in response
    assert set(response.codes) == ({"extrapolated-estimate"} if is_outside else set())


def test_map_has_contour_at_planned_charge(models):
    site_map = bw.site_map(models["vibration"], charge=60, limit="5mm/s", cells=20)
    assert 60 in create_presenter(site_map).to_dict()["layers"]["allowed_charge"]["levels"]


def test_drill_plan_workbook_has_receptors_and_names_omitted_charge(user, site):
    values = {"holes": user.attach_file("holes", "plan.csv", build_drill_plan((0, 25, 50, 75)))}
    response = user.submit_form(
        f"{site.url}/holes", values | {"exclude_rows": "4-5"}, "/files/xlsx"
    )
    sheets = pd.read_excel(io.BytesIO(response.content), None, engine="calamine")
    assert "70 kg" in sheets["Holes"]["Note"][0]
    assert set(sheets["Receptors"].iloc[:, 0]) == set(
        site.load_snapshot().receptors.table["receptor"]
    )
