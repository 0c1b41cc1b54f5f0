"""Uploaded files and sites."""

import re

from tests.web.clients import (
    build_grid_fields,
    get_error_code,
)


def upload_site(client, directory, replacement=("", "")):
    files = [
        (
            "files",
            (
                path.relative_to(directory.parent).as_posix(),
                path.read_bytes().replace(*map(str.encode, replacement)),
            ),
        )
        for path in directory.rglob("*.*")
        if path.is_file()
    ]
    return client.post("/upload", files=files)


def test_uploaded_file_cannot_name_external_path(client, example_site, external_permit, tmp_path):
    log = f"Monitor,PPV (mm/s),Limit\nFarm,3,{external_permit.as_posix()}\n"
    key = client.post("/upload", files={"files": ("log.csv", log)}).headers["HX-Redirect"][6:]
    checked = client.post(f"/records/{key}/check", data={"records": key, "limit": "5mm/s"})
    assert get_error_code(checked) == "invalid-limit"
    for old, new, code in [
        ("as2187-sensitive", external_permit.as_posix(), "invalid-limit"),
        ("as2187-sensitive", "../../../../outside.toml", "invalid-limit"),
        ("3 mm/s", external_permit.as_posix(), "invalid-limit"),
        ("receptors.csv", example_site["list of receptors"].as_posix(), "missing-site-file"),
    ]:
        assert get_error_code(upload_site(client, example_site["site"], (old, new))) == code
    assert not any((tmp_path / "workspace" / "sites").iterdir())

    site = upload_site(client, example_site["site"]).headers["HX-Redirect"]
    assert "B026" in client.get("/").text
    version = re.search(r'name="version" value="([\w.]+)"', client.get(f"{site}/settings").text)[1]
    receptors = build_grid_fields(Name=["Barn"], Distance=["300"], Limit=[str(external_permit)])
    for form in (
        {"rule": str(external_permit)},
        {"airblast_limit": str(external_permit)},
        receptors,
    ):
        assert (
            get_error_code(client.post(f"{site}/settings", data=form | {"version": version}))
            == "invalid-limit"
        )


def test_blast_log_dropped_with_readings_is_joined(user, workspace):
    readings = "Blast,Monitor,Distance (m),PPV (mm/s)\nB1,Farm,300,2\nB2,Farm,320,3\n"
    log = "Blast,Charge per delay (kg)\nB1,40\nB2,55\n"
    url = user.send_files("/upload", ("log.csv", log), ("readings.csv", readings)).redirect
    records = workspace.load_records(workspace.load_sheet(url.split("/")[-1]).config_key)
    assert records.table[["charge", "ppv"]].to_numpy().tolist() == [[40, 2], [55, 3]]


def test_cleaned_records_keep_their_exclusions(user):
    url = user.upload_file("week.csv", "Week 3\nBlast,PPV (mm/s)\nB1,2\nB2,90\nB3,3\n")
    user.set_option(url, "exclude_rows", "4")
    cleaned_url = user.upload_file("cleaned.xlsx", user.get(f"{url}/cleaned.xlsx").content)
    assert user.get(cleaned_url)["exclude_rows"] == "3"
