import pandas as pd

from tests.assertions import raises_code
from tests.site.helpers import edit_readings


def test_damaged_head_loses_no_record(site, weeks):
    site.add(weeks[0])
    (site.folder / "revisions" / "head.json.gz").write_bytes(b"damaged")
    assert site.add(pd.concat(weeks[:2])).added == 4
    assert [entry.action for entry in site.list_revisions()] == ["import", "add"]
    site.undo()
    assert len(site.check().readings) == 4


def test_manual_edits_are_kept_and_refitted(site, weeks):
    site.add(pd.concat(weeks[:2]))
    path = site.folder / "readings.csv"
    table = pd.read_csv(path).assign(Remark="wet ground").drop(0)
    table.to_csv(path, index=False, sep=";")
    assert site.model().evidence.rows_used == 7
    site.add(weeks[2])
    assert pd.read_csv(path)["Remark"].count() == 7


def test_edit_during_a_command_is_not_overwritten(site, weeks):
    site.add(weeks[0])
    path = site.folder / "readings.csv"
    edited = pd.read_csv(path).assign(Weather="wet").to_csv(index=False)
    with raises_code("concurrent-edit"):
        site.add(weeks[1], progress=lambda *_: path.write_text(edited))
    assert path.read_text() == edited


def test_table_with_only_header_is_empty(site, weeks):
    site.add(weeks[0])
    edit_readings(site, lambda table: table[:0])
    assert (site.model().evidence.blasts, site.add(weeks[1]).added) == (0, 4)
