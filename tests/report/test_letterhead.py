import io

import pandas as pd
import pytest
from matplotlib.image import imsave
from pypdf import PdfReader

import blastwise as bw
from blastwise.report.presenter import create_presenter
from tests.assertions import raises_code

READINGS = pd.DataFrame({"Blast": ["B1"], "Monitor": "Farm", "PPV (mm/s)": 1.0})


@pytest.fixture
def logo(tmp_path):
    imsave(tmp_path / "mark.png", [[0, 1], [1, 0]])
    return tmp_path / "mark.png"


def test_site_letterhead_is_in_pdf_as_text(cli, logo, tmp_path):
    names = {"name": 'Карьер "A"', "client": "<b>Shire</b>", "author": "</style>", "revision": "C"}
    options = [text for key, name in names.items() for text in (f"--{key}", name)]
    options += ["--permit-reference", "EPL-14", "--logo", logo, "--limit", "5mm/s"]
    assert cli("init", tmp_path / "site", *options).status == 0
    logo.unlink()
    site = bw.Site(tmp_path / "site")
    site.add(READINGS)
    first_page = PdfReader(io.BytesIO(create_presenter(site.check()).encode_file(".pdf"))).pages[0]
    text = " ".join(first_page.extract_text().split())
    assert all(
        name in text for name in (*names.values(), "Permit EPL-14 · Revision C", "Page 1 of")
    )
    assert len(first_page.images) == 1


def test_logo_is_validated_and_can_be_undone(logo, tmp_path):
    site = bw.Site.create(tmp_path / "site", limit="5mm/s")
    before = (site.folder / "site.toml").read_text("utf-8")
    assert not any(key in before for key in ("logo", "revision", "permit_reference", "instruments"))
    (tmp_path / "text.png").write_text("Not an image", "utf-8")
    for name in ("text.png", "absent.png"):
        with raises_code("invalid-logo", "logo"):
            site.update_settings({"logo": tmp_path / name})
    site.update_settings({"logo": logo, "revision": 2})
    assert (site.folder / "mark.png").read_bytes() == logo.read_bytes()
    assert (site.settings.logo, site.settings.revision) == ("mark.png", "2")
    site.undo()
    assert (site.folder / "site.toml").read_text("utf-8") == before


def test_report_without_site_uses_letterhead_file(logo, tmp_path, monkeypatch, page):
    monkeypatch.chdir(tmp_path)
    presenter = create_presenter(bw.check(READINGS, "5mm/s"))
    path = tmp_path / "letterhead.toml"
    path.write_text('client = "Shire"\nlogo = "mark.png"', "utf-8")
    report = page(presenter.render_report())
    assert "Client: Shire" in report.text
    assert any(link.startswith("data:image/png") for link in report.links)
    path.write_text('logo = "../mark.png"', "utf-8")
    with raises_code("invalid-settings", "logo"):
        presenter.render_report()


def test_location_plan_needs_coordinates(page):
    located = READINGS.assign(**{"Monitor X (m)": 500, "Monitor Y (m)": 300})
    with_plan, without_plan = (
        page(create_presenter(bw.check(table, "0.5mm/s")).render_report())
        for table in (located, READINGS)
    )
    assert {"Farm", "Easting (m)", "Exceedance"} <= set(with_plan.figures[-1])
    assert "Location plan" not in without_plan.text
