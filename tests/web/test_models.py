"""Fitting a model and showing it."""

import io

from pypdf import PdfReader

from blastwise.examples import vibration_records

SCRIPT_NAME = "<script>alert(1)</script>"
MATH_NAME = "$x_{$"


def test_names_are_escaped(user):
    records = vibration_records(blasts=8).replace({"School": SCRIPT_NAME, "Church": MATH_NAME})
    sheet_url = user.upload_file(f"{MATH_NAME}<b>.csv", records.to_csv(index=False))
    rows, model = user.get(sheet_url), user.fit_model(sheet_url)
    assert f"{MATH_NAME}<b>.csv" in rows
    for page in (rows, user.get(model), user.submit_form(f"{model}/receptors", {"limit": "5"})):
        assert SCRIPT_NAME in page
        assert MATH_NAME in page
        assert SCRIPT_NAME not in page.html


def test_fit_and_check_choices_are_kept(user, examples):
    sheet_url = user.upload_file("site.csv", examples["vibration"].read_bytes())
    fit_url = sheet_url.replace("read", "fit")
    user.post(f"{fit_url}/keep", {"target": "airblast", "seed": "7"})
    assert (user.get(fit_url)["target"], user.get(fit_url)["seed"]) == ("airblast", "7")
    check_url = user.fit_model(sheet_url, target="ppv") + "/check"
    week = user.attach_file("records", "week.csv", "PVS (mm/s)\n4\n")
    user.post(f"{check_url}/keep", {"records": week})
    assert user.get(check_url)["records"] == week


def test_model_of_site_downloads_with_its_letterhead(user, add_site, workspace, models):
    site = add_site(name="Pit", client="Hill Aggregates")
    key = workspace.add_model(models["backbreak"], "Pit", site=[site.url.split("/")[-1], "", ""])
    content = user.get(f"/models/{key}/files/report.pdf").content
    workspace.remove_entry("models", key)
    assert "Hill Aggregates" in PdfReader(io.BytesIO(content)).pages[0].extract_text()
