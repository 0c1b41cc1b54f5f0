import pandas as pd
import pytest

import blastwise as bw
from blastwise.diagnostics import OptionHint, get_codes
from blastwise.examples import PIT_CENTRE
from tests.assertions import raises_code
from tests.site.helpers import PPV, get_counts, get_note, read_directory, save_table


def test_dry_run_reports_changes_and_writes_nothing(cli, site, weeks, tmp_path):
    log = pd.concat(weeks[:2], ignore_index=True)
    site.add(log[:4])
    before = read_directory(site.folder)
    log.loc[1, PPV] = 7.5
    log.to_csv(tmp_path / "log.csv", index=False)
    result = cli("add", site.folder, tmp_path / "log.csv", "--dry-run", "--json")
    assert [result.answer[key] for key in ("added", "corrected", "verdict")] == [4, 1, "exceeds"]
    assert (result.status, len(result.answer["changes"])) == (1, 1)
    assert read_directory(site.folder) == before


def test_growing_workbook_adds_new_rows_and_is_archived(site, weeks, tmp_path):
    book = tmp_path / "log.xlsx"
    assert get_counts(site.add(save_table(pd.concat(weeks[:2]), book))) == (8, 0, 0, 0)
    first = book.read_bytes()
    assert get_counts(site.add(save_table(pd.concat(weeks[:3]), book))) == (4, 8, 0, 0)
    again = site.add(save_table(weeks[1], tmp_path / "week.csv", sep=";", decimal=","))
    assert (get_counts(again), again.verdict) == ((0, 4, 0, 0), None)
    assert {path.read_bytes() for path in site.folder.rglob("log.xlsx")} == {
        first,
        book.read_bytes(),
    }
    assert site.model().evidence.rows_used == 12


def test_corrections_and_removals_require_accept(site, weeks, tmp_path):
    log = pd.concat(weeks[:3], ignore_index=True)
    site.add(save_table(log, tmp_path / "log.csv"))
    before, old_value = read_directory(site.folder), log.loc[1, PPV]
    log.loc[1, PPV] = 5.5
    save_table(log.drop(6), tmp_path / "log.csv")
    with raises_code("unconfirmed-changes", "accept") as error:
        site.add(tmp_path / "log.csv")
    assert f"Blast B1, 2026-01-19 13:00:00, School: {PPV} was {old_value:g}, now 5.5." in str(
        error.value
    )
    assert "Blast B2, 2026-01-26 13:00:00, Church" in str(error.value)
    assert OptionHint("accept", "True") in error.value.diagnostic.hints
    assert read_directory(site.folder) == before
    added = site.add(tmp_path / "log.csv", accept=True)
    assert (get_counts(added), added.verdict) == ((0, 10, 1, 1), "exceeds")
    assert get_codes(added.changes) == ["row-removed", "row-corrected"]
    assert (site.check().exceeds, len(site.check().readings)) == (1, 11)


@pytest.mark.parametrize(
    ("corrupt", "cause"),
    [
        (lambda week: week.assign(**{"Geo 2 (mm/s)": 9.0}), "Geo 2"),
        (lambda week: week.assign(Date="03/04/2026"), "date_order"),
        (lambda week: week.rename(columns={PPV: "Peak vector sum"}), "unit"),
    ],
)
def test_rejected_file_changes_nothing(site, weeks, tmp_path, corrupt, cause):
    site.add(weeks[0])
    before = read_directory(site.folder)
    with pytest.raises(bw.BlastwiseError, match=cause):
        site.add(save_table(corrupt(weeks[1]), tmp_path / "week.csv"))
    assert read_directory(site.folder) == before


def test_drill_plans_are_stored_by_blast(site, weeks):
    plan = pd.DataFrame(
        {"Hole": [1, 2], "X (m)": [512400, 512404], "Y (m)": 6248300, "Charge (kg)": 45}
    )
    site.add(weeks[0], holes=plan.assign(**{"Time (ms)": [0, 25]}))
    site.add(weeks[1])
    assert site.load_snapshot().holes.of_blast("B1").table["firing_time"].tolist() == [0, 25]
    retimed = plan.assign(**{"Time (ms)": [0, 42]})
    with raises_code("unconfirmed-changes"):
        site.add(weeks[0], holes=retimed)
    assert get_codes(site.add(weeks[0], holes=retimed, dry_run=True).changes) == [
        "drill-plan-replaced"
    ]


def test_joined_log_is_stored_with_its_unmonitored_blasts(site):
    readings = pd.DataFrame({"Blast": ["B1"], "Monitor": "School", "Distance (m)": 500, PPV: 2.0})
    log = pd.DataFrame({"Blast": ["B1", "B2"], "Charge per delay (kg)": [40, 60]})
    result = site.add(readings, blast_log=log)
    assert (result.added, result.logged) == (1, 2)
    assert site.load_snapshot().readings.table["charge"].tolist() == [40]
    assert site.check().verdict == "cannot_compare"


def test_excluded_row_is_stored_but_not_counted_as_added(site, weeks):
    result = site.add(weeks[0], exclude_rows=[3])
    assert (result.added, result.excluded, len(site.check().readings)) == (3, 1, 3)


def test_suspected_error_is_listed_and_raises_no_charge(site, weeks):
    site.add(pd.concat(weeks[:5]))
    site.add(weeks[5])
    expected = site.plan(PIT_CENTRE).max_charge
    site.undo()
    mistyped = weeks[5].copy()
    mistyped.iloc[0, mistyped.columns.get_loc("Charge per delay (kg)")] *= 10
    result = site.add(mistyped)
    plan = site.plan(PIT_CENTRE)
    assert plan.max_charge <= 1.05 * expected
    for notes in (result.notes, plan.notes):
        assert "row 22" in get_note(notes, "suspect-site-value")


def test_drill_plan_with_unstored_headers_is_not_a_blast_log(site):
    holes = {
        "ID": [1, 2],
        "Easting": 512_400,
        "Northing": [6_248_300, 6_248_304],
        "Charge (kg)": 30,
    }
    with raises_code("unexpected-drill-plan", "holes"):
        site.add(pd.DataFrame(holes))


def test_unusable_drill_plan_is_reported(site, weeks):
    plan = pd.DataFrame({"Hole": [1, 2], "X": [512_400, 512_404], "Y": 6_248_300})
    plan = plan.assign(**{"Charge (kg)": 20, "Time (ms)": [0, 25]})
    assert "'B9'" in get_note(
        site.add(weeks[0], holes=plan.assign(Blast="B9")).notes, "unused-drill-plan"
    )
    assert "No drill plan can be used" in " ".join(site.plan(holes=plan).notes)
    notes = site.add(weeks[1], holes=plan).notes
    assert "B9" in get_note(notes, "drill-plan-without-reading")
    assert "too few" in get_note(notes, "timing-finding")
    with raises_code("unexpected-drill-plan"):
        site.add(plan)
    assert site.retime(plan.assign(**{"Time (ms)": 0})).changed == 0
