"""A site's added files and issued forecasts."""

import shutil
from pathlib import Path

import blastwise as bw
from blastwise.examples import PIT_CENTRE
from blastwise.site.archive import build_forecast_frame
from tests.assertions import raises_code
from tests.site.helpers import create_reading, save_table


def test_removed_file_keeps_its_copy_and_names_its_exceedance(site, tmp_path):
    for blast, name, level in ((1, "right.csv", 2), (2, "wrong.csv", 9)):
        site.add(save_table(create_reading(blast, "School", level), tmp_path / name))
    assert "This removes 1 exceedance" in site.remove_file("wrong.csv").summary
    files = {file.name: file for file in site.list_added_files()}
    assert {name: (file.is_active, file.row_count) for name, file in files.items()} == {
        "right.csv": (True, 1),
        "wrong.csv": (False, 0),
    }
    stored = site.folder / files["wrong.csv"].path
    assert stored.read_bytes() == (tmp_path / "wrong.csv").read_bytes()
    with raises_code("unknown-file"):
        site.remove_file("wrong.csv")


def test_file_from_before_history_is_removed(tmp_path):
    site = bw.Site(shutil.copytree(Path(__file__).parent / "saved/format-1", tmp_path / "site"))
    (file,) = site.list_added_files()
    assert (file.revision, file.row_count) == (None, 4)
    revision = site.remove_file(file.path)
    assert site.list_rows().empty
    assert not site.list_added_files()[0].is_active
    assert revision.summary.startswith("Took out synthetic-log.csv")


def test_replaced_forecast_is_listed_without_measurement(site):
    for charge in (5, 10):
        plan = site.plan(PIT_CENTRE, charge, issue="X1")
    site.add(create_reading(1, "School", 0.2))
    rows = build_forecast_frame(site.load_snapshot()).query("receptor == 'School'")
    assert rows["is_current"].tolist() == [True, False]
    assert rows["measured"].fillna(0).tolist() == [0.2, 0]
    assert rows["upper"].iloc[0] == plan.receptors.set_index("receptor")["upper"]["School"]
