"""A site's settings form."""

import pandas as pd


def test_concurrent_edit_saves_nothing(user, site):
    settings = f"{site.url}/settings"
    stale = user.get(settings).fields
    user.submit_form(settings, {"author": "Me"})
    assert user.post(settings, stale | {"client": "Shire"}).codes == ["concurrent-edit"]
    assert (site.settings.author, site.settings.client) == ("Me", "")


def test_changed_fields_are_saved_and_bare_limits_get_units(user, add_site):
    site = add_site(units="metric", limit="5mm/s")
    permit = 'title = "Consent"\n[ppv]\nunit = "mm/s"\nquantity = "vector"\nlimit = 6\n'
    user.send_files("/permits", ("consent-9.toml", permit))
    values = {"limit": "4", "airblast_limit": "115", "confidence": "90", "frequency": "12"}
    assert user.submit_form(f"{site.url}/settings", values).codes == []
    saved = site.settings.permit
    assert (saved.limit, saved.airblast_limit) == ("4 mm/s", "115 dB")
    assert (saved.confidence, saved.frequency) == (0.9, 12)

    user.submit_form(f"{site.url}/settings", {"rule": "consent-9.toml"})
    assert site.settings.permit.limit == "consent-9.toml"
    assert (site.folder / "consent-9.toml").read_text("utf-8") == permit


def test_stale_draft_does_not_revert_edit_from_other_tab(user, site):
    settings = f"{site.url}/settings"
    stale = user.get(settings).fields
    user.submit_form(settings, {"airblast_limit": "110", "author": "Me"})
    user.post(f"{settings}/keep", stale | {"client": "Shire", "author": "You"})
    assert user.get(settings).codes == ["concurrent-edit"]
    user.submit_form(settings)
    saved = site.settings
    assert (saved.permit.airblast_limit, saved.author, saved.client) == ("110 dB", "Me", "Shire")
    assert user.get(settings).codes == []


def test_renamed_receptor_keeps_its_monitor(user, site):
    settings = f"{site.url}/settings"
    expected = site.check().readings
    cells = user.get(settings).fields["cell"]
    cells[cells.index("Church")] = "St Mary"
    assert user.submit_form(settings, {"cell": cells}).codes == []
    table = site.load_snapshot().receptors.table.set_index("receptor")
    assert table["monitor"][["St Mary", "Hill house"]].tolist() == ["Church", "Hill house"]
    pd.testing.assert_frame_equal(site.check().readings, expected)


def test_letterhead_is_saved_and_logo_can_be_removed(user, site):
    user.submit_form(f"{site.url}/settings", {"revision": "B", "permit_reference": "EPL 14"})
    user.send_files(f"{site.url}/logo", ("mark.svg", "<svg ></svg>"))
    saved = site.settings
    assert (saved.revision, saved.permit_reference, saved.logo) == ("B", "EPL 14", "mark.svg")
    user.post(f"{site.url}/logo", {})
    assert site.settings.logo == ""
