"""Reading options and column corrections."""

import io

import pandas as pd

from blastwise.examples import vibration_records

UNMAPPED_RECORDS = vibration_records(blasts=8).rename(columns={"Charge per delay (kg)": "Bang"})


def test_fit_uses_latest_corrections(user):
    sheet_url = user.upload_file("odd.csv", UNMAPPED_RECORDS.to_csv(index=False))
    page = user.get(sheet_url)
    assert page.codes == ["missing-column"]
    assert "the role Charge per delay to a column" in page
    assert "No problems" not in page
    page = user.set_option(sheet_url, "role:Bang", "charge")
    assert page.codes == ["missing-unit"]
    assert "for: Charge" in page
    user.set_option(sheet_url, "unit:Bang", "lb")
    user.set_option(sheet_url, "exclude_rows", "2-5")
    older = user.fit_model(sheet_url)
    page = user.get(older)
    assert f"{len(UNMAPPED_RECORDS) - 4} readings" in page
    assert "W in lb" in page

    user.set_option(sheet_url, "unit:Bang", "kg")
    user.fit_model(sheet_url, target="airblast")
    page = user.get(older)
    assert "Out of date" in page
    assert f'href="{sheet_url}"' in page.html
    assert user.set_option(sheet_url, "exclude_rows", "2-6")["unit:Bang"] == "kg"
    assert user.get(user.post(f"{older}/again").redirect)["target"] == "ppv"


def test_options_and_models_are_per_sheet(user):
    workbook = io.BytesIO()
    with pd.ExcelWriter(workbook, engine="xlsxwriter") as writer:
        UNMAPPED_RECORDS.to_excel(writer, sheet_name="North", index=False)
        vibration_records(1, 9).to_excel(writer, sheet_name="South", index=False)
    north = user.set_option(
        user.upload_file("mines.xlsx", workbook.getvalue()), "sheet", "North"
    ).redirect
    user.set_option(north, "role:Bang", "charge")
    user.set_option(north, "exclude_rows", "2-4")
    model = user.fit_model(north)
    south = user.set_option(north, "sheet", "South").redirect
    assert user.get(south)["exclude_rows"] == ""
    user.set_option(south, "exclude_rows", "7")
    page = user.get(model)
    assert "Out of date" not in page
    assert f'href="{north}"' in page.html
    assert user.set_option(north, "exclude_rows", "2")["role:Bang"] == "charge"
    user.set_option(north, "sheet", "South")
    assert "sheet North" in user.get(user.post(f"{model}/again").redirect)


def test_correction_applies_to_stacked_and_joined_files(user):
    sheet_url = user.send_files(
        "/upload",
        ("a.csv", "Blast,Distance (m),PPV (mm/s)\nB1,300,4\n"),
        ("b.csv", "Blast,Far,PPV (mm/s)\nB2,1000,2\n"),
    ).redirect
    user.set_option(sheet_url, "role:Far", "distance")
    response = user.set_option(sheet_url, "unit:Far", "ft")
    assert response.codes == ["conflicting-units"]
    assert "'Distance (m)'" in response
    user.set_option(sheet_url, "units", "us")
    log = user.attach_file("list", "log.csv", "Blast,Bang,Far\nB1,100,1\nB2,200,2\n")
    for name, value in (("blast_log", log), ("role:Bang", "charge"), ("unit:Bang", "kg")):
        user.set_option(sheet_url, name, value)
    page = user.get(sheet_url)
    for header, role, unit in (("Distance (m)", "distance", "m"), ("Bang", "charge", "kg")):
        assert (page[f"role:{header}"], page[f"unit:{header}"]) == (role, unit)
    assert page["role:Far"] == "distance"
    assert "300 to 304.8" in page

    response = user.post(f"/remove/uploads/{log}")
    assert response.codes == ["upload-in-use"]
    assert "a.csv" in response
    user.set_option(sheet_url, "role:Bang", "")
    user.set_option(sheet_url, "blast_log", "")
    assert log not in user.get(user.post(f"/remove/uploads/{log}").redirect).html


def test_unreadable_file_shows_error(user):
    sheet_url = user.upload_file("empty.csv", "Charge,Distance,PPV\n")
    page = user.get(sheet_url)
    assert page.codes == ["no-data-rows"]
    assert "empty.csv" in page
    response = user.send_files("/upload", ("model.json", "{}"))
    assert response.codes == ["invalid-model-file"]
    # The file is named without its path in the workspace.
    assert " model.json" in response


def test_contradiction_is_shown(user):
    rows = "".join(
        f"B1,{name},{charge},2\n" for name, charge in zip("ABC", (168, 1680, 168), strict=True)
    )
    page = user.get(user.upload_file("log.csv", "Blast,Monitor,MIC (kg),PPV (mm/s)\n" + rows))
    assert "charges-differ" in page.codes


def test_several_outcomes_link_to_their_fits(user):
    content = "Burden (m),Backbreak (m),Flyrock (m)\n3,2,50\n4,3,60\n"
    url = user.upload_file("wall.csv", content)
    link = url.replace("read", "fit") + "?target=flyrock"
    assert f'href="{link}"' in user.get(url).html
    assert user.get(link)["target"] == "flyrock"


def test_reassigned_distance_column_is_reported_missing(user):
    url = user.upload_file("log.csv", "Charge (kg),Distance (m),PPV (mm/s)\n40,300,2\n50,350,3\n")
    assert "missing-column" in user.set_option(url, "role:Distance (m)", "burden").codes
    assert user.get(url)["role:Distance (m)"] == "burden"
