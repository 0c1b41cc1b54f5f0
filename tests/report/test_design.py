from dataclasses import replace

import blastwise as bw
from blastwise.diagnostics import Diagnostic, get_codes
from blastwise.report.design import DesignsPresenter
from blastwise.report.export import render_file_content
from blastwise.site.example import simulate_wall_blasts
from tests.planning.helpers import (
    build_backbreak_records,
    fit_frame,
)


def test_report_escapes_blast_names():
    frame = build_backbreak_records().assign(blast=lambda past: "<script>" + past["blast"])
    page = render_file_content(bw.design(fit_frame(frame), 5), "design.html").decode()
    assert "&lt;script&gt;P" in page
    assert "<script>" not in page


def test_first_page_has_evidence_and_sheets_name_their_blast(tmp_path):
    site = bw.Site.create(tmp_path / "pit")
    site.add(simulate_wall_blasts().head(4))
    designs = site.design(
        "3m",
        outline=[(0, 0), (12, 0), (12, 8), (0, 8)],
        trim=bw.Trim(presplit=True),
        hole_diameter="76mm",
        settings={"stemming": 2, "subdrill": 0.6},
        issue="Уступ <7>",
    )
    summary, _, sheets = render_file_content(designs, "a.html").decode().partition("Designed by")
    assert "All records are for 89 mm holes; 76 mm is untested." in summary
    assert "calibrated to 4 blasts" in summary
    assert "Loading and firing sheet of blast Уступ &lt;7&gt;" in sheets
    assert "The presplit charges are decoupled" in sheets


def test_pdf_with_translucent_margin_is_not_rasterised():
    designs = bw.design(fit_frame(build_backbreak_records()), 5)
    assert designs.allowance > 0
    assert b"/Subtype /Image" not in render_file_content(designs, "design.pdf")


def test_informative_charge_notes_are_not_warnings(law_model):
    charge = bw.charge_limit(law_model, distance=400, limit="as2187-sensitive")
    warnings = [*charge.notes, Diagnostic("explosive-assumed", "The explosive is ANFO.")]
    designs = bw.design(fit_frame(build_backbreak_records()), 5)
    presenter = DesignsPresenter(replace(designs, vibration=charge, warnings=warnings))
    warning_codes = get_codes(presenter.list_warnings())
    assert "explosive-assumed" in warning_codes
    assert "counting-permit" not in warning_codes
    assert "counting-permit" in get_codes(presenter.list_remarks())
