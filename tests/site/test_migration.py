"""The sites in saved/ and migration/ were written by a release, and are never regenerated."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

import blastwise as bw
from blastwise.diagnostics import get_codes

RELEASED_SITE = Path(__file__).parent / "migration" / "format-1"
SAVED = Path(__file__).parent / "saved"


@pytest.fixture
def site(tmp_path):
    return bw.Site(shutil.copytree(RELEASED_SITE, tmp_path / "site"))


def assert_released_results(site):
    recorded = pd.read_csv(RELEASED_SITE / "readings.csv")
    assert (
        site.check().readings["ppv_value"].tolist() == recorded["Peak vector sum (mm/s)"].tolist()
    )
    assert site.plan((512400, 6248300), date="2026-07-01").max_charge == 140
    assert site.track_record().readings["upper"].round(3).tolist() == [1.23, 0.894, 1.318]
    assert site.model().evidence.rows_used == 27
    assert site.model("backbreak").evidence.blasts == 8
    assert site.load_snapshot().holes.blasts == ["B009"]


def test_reading_a_format_1_site_changes_no_table(site):
    assert_released_results(site)
    for path in RELEASED_SITE.glob("*.*"):
        assert (site.folder / path.name).read_bytes() == path.read_bytes()


def test_first_change_migrates_the_site_and_keeps_a_backup(site):
    assert site.add(next(site.folder.rglob("week.csv"))).repeated == 3
    assert site.settings.format == 2
    assert_released_results(site)
    assert pd.read_csv(site.folder / "readings.csv")["Filed by"].dropna().tolist() == ["Office"]
    for name in ("readings.csv", "blasts.csv", "holes.csv", "site.toml"):
        backup = site.folder / "earlier" / "format-1" / name
        assert backup.read_bytes() == (RELEASED_SITE / name).read_bytes()


def test_undo_after_migration_keeps_the_released_records(site, weeks):
    site.add(weeks[-1].assign(**{"Blast ID": "B100"}))
    site.undo()
    assert_released_results(site)


def test_format_1_site_opens_completely(tmp_path):
    saved = SAVED / "format-1"
    site = bw.Site(shutil.copytree(saved, tmp_path / "site"))
    original = pd.read_csv(next(saved.glob("records/*/*.csv")))
    readings = site.check().readings
    assert readings["ppv_value"].tolist() == original["PPV (mm/s)"].tolist()
    assert readings["ppv_limit"].tolist() == [5, 3, 5, 3]
    assert (site.settings.name, site.settings.author) == ("Synthetic quarry", "The engineer")

    forecast = json.loads(next(saved.glob("forecasts/*.json")).read_text(encoding="utf-8"))
    record = site.track_record()
    issued = {row["receptor"]: row["upper"] for row in forecast["plan"]["receptors"]}
    assert dict(zip(record.readings["receptor"], record.readings["upper"], strict=True)) == issued
    assert not record.notes
    assert bw.load(next(saved.glob("forecasts/models/*.json"))).target == "ppv"
    assert site.add(next(saved.glob("records/*/*.csv"))).repeated == len(original)
    assert site.plan((0, 0), 1).verdict == "go"


def test_format_2_site_opens_completely(tmp_path):
    site = bw.Site(shutil.copytree(SAVED / "format-2", tmp_path / "site"))
    readings = site.check().readings
    assert readings["ppv_value"].tolist() == [0.5, 1.1, 0.7, 1.3]
    assert readings["ppv_censoring"].tolist() == [-1, 0, 0, 0]
    assert readings["ppv_limit"].tolist() == [5, 3, 5, 3]
    assert (site.check().verdict, site.settings.client) == ("passes", "Acme")
    assert site.load_snapshot().holes.of_blast("B2").table["firing_time"].tolist() == [0, 25]
    assert site.track_record().readings["upper"].round(3).tolist() == [1.745, 3.053]
    assert bw.load(next(site.folder.glob("forecasts/models/*.json"))).target == "ppv"
    assert site.plan((0, 0), date="2026-04-01").max_charge == 26
    assert [revision.action for revision in site.list_revisions()] == [
        *("init", "add", "issue", "add", "edit", "add", "cancel", "add", "undo", "settings")
    ]


def test_format_2_history_keeps_manual_edits_and_can_be_replayed(tmp_path):
    site = bw.Site(shutil.copytree(SAVED / "format-2", tmp_path / "site"))
    for name, code in (("week-1.csv", "row-still-excluded"), ("week-2.csv", "row-still-corrected")):
        result = site.add(next(site.folder.rglob(name)), dry_run=True)
        assert (result.added, result.corrected, get_codes(result.notes)[0]) == (0, 0, code)
    # These are the manual edit, and the undo of a wrong file.
    site.undo(5)
    site.undo(9)
    assert site.check().readings["ppv_value"].tolist() == [0.5, 1.1, 4.2, 0.7, 13, 0.9]
