"""Editing and excluding rows. Most sites here have no charges, so that no model is fitted."""

import pandas as pd
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import blastwise as bw
from blastwise.diagnostics import get_codes
from blastwise.examples import PIT_CENTRE
from blastwise.site.editing import parse_cell
from blastwise.site.rows import REASON_HEADER, get_row
from blastwise.site.schema import READINGS_FILE
from blastwise.site.tables import format_table, parse_table
from tests.assertions import raises_code
from tests.site.helpers import CHARGE, PPV, create_reading, get_note, read_directory

WEEK = pd.concat(
    [
        create_reading(1, "School", 2.5),
        create_reading(1, "Village", 4),
        create_reading(2, "School", 9),
    ]
)
EXCEEDANCE_ROW = 4


@pytest.fixture
def week_site(site):
    site.add(WEEK)
    return site


def test_edit_is_one_revision_that_survives_same_file_and_is_undone(week_site):
    site = week_site
    revision = site.edit_row(2, {"ppv": "0.1 in/s"}, reason="Typed wrongly").revision
    assert site.list_rows()[PPV].tolist() == [2.54, 4, 9]
    assert "was 2.5, now 2.54 (reason: Typed wrongly)" in revision.summary
    assert site.list_revisions()[-1] == revision
    assert get_codes(site.add(WEEK).notes)[0] == "row-still-corrected"
    assert site.list_rows()[PPV].tolist() == [2.54, 4, 9]
    site.undo(revision.id)
    assert site.list_rows()[PPV].tolist() == [2.5, 4, 9]
    assert REASON_HEADER not in site.list_rows()


def test_invalid_edit_changes_nothing(week_site):
    expected = read_directory(week_site.folder)
    for cells, code in [
        ({PPV: "loud"}, "unreadable-cell"),
        ({PPV: "1,500"}, "unreadable-cell"),
        ({PPV: "3 kg"}, "unreadable-cell"),
        ({"date": "03/04/2026"}, "unreadable-cell"),
        ({"confirmed": "perhaps"}, "unreadable-cell"),
        ({PPV: -1}, "impossible-value"),
        ({"charge": 0}, "impossible-value"),
        ({"distance": "<300"}, "impossible-value"),
        ({"Resolved": True}, "unknown-column"),
        ({"Amended exceedance": None}, "unknown-column"),
        ({"Peak vector sum (in/s)": 1}, "unknown-column"),
        ({PPV: 2.5}, "no-change"),
    ]:
        with raises_code(code):
            week_site.edit_row(2, cells)
    with raises_code("unknown-row"):
        week_site.edit_row(5, {PPV: 1})
    with raises_code("missing-reason"):
        week_site.exclude_row(2, " ")
    assert read_directory(week_site.folder) == expected


def test_stale_version_is_refused_only_for_its_own_row(week_site):
    first, second = (get_row(week_site.load_snapshot(), "readings", row).version for row in (2, 3))
    week_site.edit_row(2, {PPV: 3}, version=first)
    with raises_code("concurrent-edit"):
        week_site.exclude_row(2, "Kicked", version=first)
    notes = week_site.edit_row(3, {PPV: 6}, version=second).notes
    assert "6 mm/s against 5 mm/s" in get_note(notes, "new-exceedance")


def test_change_to_exceedance_needs_reason_and_acceptance(week_site):
    with raises_code("missing-reason"):
        week_site.edit_row(EXCEEDANCE_ROW, {PPV: 0.9}, accept=True)
    for cells in ({PPV: 0.9}, {PPV: None}, {"monitor": "Church"}, {"blast": "X1"}):
        with raises_code("unconfirmed-exceedance"):
            week_site.edit_row(EXCEEDANCE_ROW, cells, reason="Misread")
    week_site.edit_row(EXCEEDANCE_ROW, {"date": "2020-01-01"}, reason="Misread", accept=True)
    note = get_note(week_site.check("2026-04-01", "2026-04-30").notes, "amended-exceedances")
    assert "X2, 2026-04-27, School (PPV 9 mm/s against 5 mm/s)" in note
    assert "Misread" in note


def test_excluded_exceedance_is_reported_until_undone(week_site):
    site = week_site
    assert site.plan(PIT_CENTRE, 1).verdict == "no-go"
    with raises_code("unconfirmed-exceedance"):
        site.exclude_row(EXCEEDANCE_ROW, "A truck")
    revision = site.exclude_row(EXCEEDANCE_ROW, "A truck", accept=True).revision
    plan = site.plan(PIT_CENTRE, 1)
    assert (plan.verdict, site.check().exceeds) == ("go", 0)
    assert "A truck" in get_note(plan.notes, "amended-exceedances")
    assert not get_note(site.check("2026-04-01", "2026-04-21").notes, "amended-exceedances")

    assert "new-exceedance" in get_codes(site.include_row(EXCEEDANCE_ROW).notes)
    assert site.plan(PIT_CENTRE, 1).verdict == "no-go"
    assert "This removes 1 exceedance: (Blast X2" in site.undo().summary
    site.undo(revision.id)
    assert "amended-exceedances" not in get_codes(site.check().notes)


def test_new_level_of_resolved_exceedance_blocks_again(week_site):
    week_site.resolve_exceedance(EXCEEDANCE_ROW)
    result = week_site.edit_row(EXCEEDANCE_ROW, {PPV: 19}, reason="Misread", accept=True)
    assert "unresolved-exceedance" in get_codes(result.notes)


def test_completing_exceedance_needs_no_acceptance_and_log_edit_does(site):
    site.add(create_reading(2, "School", 9))
    site.edit_row(2, {"remark": "Felt"})
    site.add(pd.DataFrame({"Blast": ["X2"], "Date": "2026-04-27", CHARGE: 40}))
    with raises_code("unconfirmed-exceedance"):
        site.edit_row(2, {"charge": 100}, table="blasts", reason="Recounted")
    with raises_code("unconfirmed-exceedance"):
        site.exclude_row(2, "Another pit's", table="blasts")


def test_blast_edit_reaches_its_readings(week_site):
    week_site.edit_row(2, {"charge": 30, "blast": "Y1"}, table="blasts")
    readings = week_site.list_rows()
    assert readings["Blast"].tolist() == ["Y1", "Y1", "X2"]
    assert readings[CHARGE].fillna(0).tolist() == [30, 30, 0]
    assert week_site.list_rows("blasts")["Verdict"].tolist() == ["passes", "exceeds"]
    with raises_code("blast-not-logged"):
        week_site.exclude_row(2, "Not ours", table="blasts")
    assert "charges-differ" in get_codes(week_site.edit_row(2, {"charge": 300}).notes)


@given(st.text())
@example("=1+1")
@example("'-5")
@example("NA")
def test_text_is_stored_as_parsed(text):
    """A difference would be recorded as an edit by hand."""
    if (cell := parse_cell(REASON_HEADER, text)) is not None:
        row = {"Blast": "B1", REASON_HEADER: cell}
        assert parse_table(format_table([row]), READINGS_FILE, None).rows == [row]


def test_site_without_records_has_empty_tables(tmp_path):
    site = bw.Site.create(tmp_path / "site")
    assert site.list_rows().empty
    assert site.list_rows("blasts").empty
    with raises_code("unknown-table"):
        site.list_rows("holes")
