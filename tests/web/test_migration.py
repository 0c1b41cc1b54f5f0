"""Workspaces of earlier releases."""

import re
import shutil
from pathlib import Path

from blastwise.web.migration import migrate_workspace, replace_legacy_flags
from blastwise.web.workspace import Workspace


def test_workspace_of_release_0_1_0_opens(user):
    files = user.get("/files")
    assert "licence.toml" in files
    assert "monitors.csv" in files
    sheet_url = re.search(r'href="(/read/\w+)">synthetic-quarry.csv', files.html)[1]
    form = user.get(sheet_url)
    assert [form[name] for name in ("role:Bang", "unit:Bang", "exclude_rows")] == [
        "charge",
        "kg",
        "2-3",
    ]
    form = user.get(sheet_url.replace("read", "fit"))
    assert form["model"] == "usbm"
    model = re.search(r'href="(/models/\w+)">PPV \(vector sum\): ', form.html)[1]
    form = user.get(f"{model}/receptors")
    assert "Out of date" not in form
    assert (form["rule"], form["confidence"]) == ("licence.toml", "90")
    # These are the results of release 0.1.0.
    response = user.submit_form(f"{model}/receptors")
    assert "Largest charge per delay: 26 kg" in response
    assert "Governed by Hall, limit 2.54 mm/s" in response
    assert re.search(r"(?s)>Barn(?:(?!</tr>).)*licence", response.html)


def test_workspace_of_release_0_2_0_opens(user, workspace, request):
    released = Path(__file__).parent / "workspace-0.2.0"
    shutil.copytree(released, workspace.root, dirs_exist_ok=True)
    for entry in released.glob("*/*"):
        request.addfinalizer(
            lambda entry=entry: workspace.remove_entry(entry.parent.name, entry.name)
        )
    site_url = f"/sites/{next(released.glob('sites/*')).name}"
    user.submit_form(f"{site_url}/plan")  # Refits the cached model.
    # The form's last values. 0.2.0 took the receptors one at a time, and gave 138 kg.
    plan = user.submit_form(f"{site_url}/plan")
    assert "138 kg" in plan
    assert 110 < plan.get_number("max-charge") <= 138
    assert user.get(f"{site_url}/settings")["rule"].endswith("Licence-7.toml")
    for table, expected_text in (("readings", "18 of 18 rows"), ("files", "synthetic.csv In use")):
        assert expected_text in user.get(f"{site_url}/data/{table}")
    sheet_url = user.upload_file(
        "again.csv", next(released.rglob("0/synthetic.csv")).read_text(), site_url
    )
    assert user.get(sheet_url)["role:Bang"] == "charge"
    assert "18 already in the site" in user.get(user.post(f"{sheet_url}/add").redirect)
    assert "again.csv" in user.get(f"{site_url}/history")


def test_migration_is_idempotent_and_retains_later_edits(tmp_path):
    shutil.copytree(Path(__file__).parent / "workspace-0.1.0", tmp_path, dirs_exist_ok=True)
    workspace = Workspace(tmp_path)
    migrate_workspace(workspace)
    (entry,) = workspace.list_entries("models").values()
    assert entry["form"]["model"] == "usbm"
    sheet = workspace.load_sheet(entry["reading"])
    workspace.merge_state(sheet.key, "plan-ppv", {"confidence": "99", "table": "", "rule": ""}, 1)
    workspace.set_latest_config(sheet.key)

    def read_files():
        return {path: path.read_bytes() for path in tmp_path.rglob("*.json")}

    expected = read_files()
    migrate_workspace(workspace)
    assert read_files() == expected


def test_damaged_entry_does_not_stop_migration(tmp_path):
    shutil.copytree(Path(__file__).parent / "workspace-0.1.0", tmp_path, dirs_exist_ok=True)
    next(tmp_path.glob("models/*/model.json")).write_text("{")
    workspace = Workspace(tmp_path)
    migrate_workspace(workspace)
    (upload,) = workspace.list_uploads("records")
    assert workspace.load_sheet(workspace.make_sheet_key(upload)).config.options["exclude_rows"]


def test_flag_in_old_model_note_becomes_control_label():
    assert replace_legacy_flags("Add --keep-rows 4.") == "Add “Suspect rows to keep” 4."
