import pandas as pd

from blastwise.examples import PIT_CENTRE
from tests.assertions import raises_code
from tests.site.helpers import PPV


def get_next_plan(site):
    return site.plan(PIT_CENTRE, date="2026-04-01").to_dict()


def create_log(blast, day):
    return pd.DataFrame({"Blast": [blast], "Date": day, "Charge (kg)": 40})


def test_add_then_undo_restores_plan_and_files_exactly(site, weeks):
    site.add(pd.concat(weeks[:4]))
    plan, readings = get_next_plan(site), (site.folder / "readings.csv").read_bytes()
    site.add(weeks[4].assign(**{PPV: 4.5}))
    assert get_next_plan(site)["max_charge"] < plan["max_charge"]
    for path in (site.folder / "models").iterdir():
        path.unlink()
    site.undo()
    assert get_next_plan(site) == plan
    assert (site.folder / "readings.csv").read_bytes() == readings


def test_undo_of_earlier_revision_keeps_later_ones_and_can_be_undone(cli, site, weeks):
    for week in weeks[:3]:
        site.add(week)
    undo = cli("undo", site.folder, "--revision", 3, "--json").answer
    assert site.check().readings["blast"].unique().tolist() == ["B1", "B3"]
    assert cli("undo", site.folder, "--revision", undo["id"]).status == 0
    assert site.check().readings["blast"].unique().tolist() == ["B1", "B2", "B3"]
    revisions = cli("history", site.folder, "--json").answer["revisions"]
    assert [(entry["id"], entry["action"], entry["undone"]) for entry in revisions] == [
        *[(1, "init", False), (2, "add", False), (3, "add", False), (4, "add", False)],
        *[(5, "undo", True), (6, "undo", False)],
    ]
    assert revisions[1]["files"] == ["table.csv"]
    assert "undo (undone)" in cli("history", site.folder).out


def test_successive_undos_step_back_to_the_empty_site(site, weeks):
    site.add(weeks[0])
    site.add(weeks[1])
    assert [site.undo().undoes, site.undo().undoes] == [3, 2]
    assert site.model().evidence.blasts == 0
    for revision, code in (
        (None, "nothing-to-undo"),
        (1, "baseline-revision"),
        (2, "revision-already-undone"),
        (9, "invalid-revision"),
    ):
        with raises_code(code, "revision"):
            site.undo(revision)


def test_undo_keeps_readings_that_a_later_file_repeats(site, weeks):
    first = site.add(weeks[0]).revision
    site.add(pd.concat(weeks[:2]))
    site.undo(first)
    assert len(site.check().readings) == 8


def test_manual_edit_is_revision_and_can_be_undone(site, weeks):
    site.add(weeks[0])
    path = site.folder / "readings.csv"
    pd.read_csv(path).assign(**{PPV: 9}).iloc[::-1].to_csv(path, index=False)
    edit = site.list_revisions()[-1]
    assert (edit.action, edit.files, site.check().exceeds) == ("edit", ["readings.csv"], 4)
    site.undo()
    assert site.check().readings["ppv_value"].tolist() == weeks[0][PPV].tolist()


def test_undo_of_settings_keeps_later_changes_to_other_lines(site):
    site.update_settings({"permit": {"limit": "4mm/s"}})
    site.update_settings({"client": "Acme"})
    site.undo(2)
    assert (site.settings.permit.limit, site.settings.client) == ("5mm/s", "Acme")
    site.update_settings({"client": "Other"})
    with raises_code("undo-conflict"):
        site.undo(3)


def test_cancelled_blast_needs_no_reading_and_stays_cancelled(cli, site, weeks):
    site.add(weeks[0])
    site.add(create_log("B9", "2026-03-20"))
    assert site.check().verdict == "cannot_compare"
    assert cli("cancel", site.folder, "--blast-id", "b9").status == 0
    site.add(create_log("B9", "2026-03-20"))
    assert (site.check().verdict, site.check().blasts) == ("passes", 1)
    for blast, code in (
        ("B9", "blast-already-cancelled"),
        ("B1", "blast-already-fired"),
        ("B7", "cannot-cancel"),
    ):
        with raises_code(code, "blast_id"):
            site.cancel(blast)


def test_postponed_shot_is_cancelled_revised_and_fired(site, weeks):
    site.add(weeks[0])
    site.plan(PIT_CENTRE, 20, "2026-01-23", issue="B2")
    site.cancel("B2")
    assert (site.track_record().waiting, len(site.check().forecasts)) == ([], 0)
    revised = site.plan(PIT_CENTRE, 50, "2026-01-26", issue="B2")
    assert site.track_record().waiting == ["B2"]
    site.add(weeks[1])
    forecasts = pd.DataFrame(site.check().to_dict()["forecasts"]).set_index("receptor")
    assert (
        forecasts["upper"].to_dict() == revised.receptors.set_index("receptor")["upper"].to_dict()
    )
    assert forecasts["measured"].dropna().to_dict() == weeks[1].set_index("Monitor")[PPV].to_dict()
    assert (site.check().blasts, len(list(site.folder.glob("forecasts/*.json")))) == (2, 2)


def test_triggered_reading_overrules_a_cancellation(site, weeks):
    site.plan(PIT_CENTRE, 20, issue="B1")
    site.cancel("B1")
    assert site.add(weeks[0].assign(**{PPV: 6.0})).verdict == "exceeds"
    assert (site.check().blasts, site.model().evidence.rows_used) == (1, 4)


def test_cancelled_blast_that_was_fired_keeps_its_logged_charge(site):
    site.add(pd.DataFrame({"Blast": ["B1"], "Date": "2026-03-02", "Charge per delay (kg)": 60}))
    site.cancel("B1")
    site.add(pd.DataFrame({"Blast": ["B1"], "Monitor": "School", "PVS (mm/s)": 4.5}))
    assert site.load_snapshot().readings.table["charge"].tolist() == [60]
