import io
import socket

import pandas as pd
import pytest
from pypdf import PdfReader

import blastwise as bw
from blastwise.report.html import render_template
from blastwise.report.pdf import render_pdf
from blastwise.report.presenter import create_presenter


def extract_text(content):
    return " ".join(
        " ".join(page.extract_text() for page in PdfReader(io.BytesIO(content)).pages).split()
    )


def test_report_has_selectable_text_and_keeps_names_as_text(records, tmp_path):
    model = bw.fit(records, model="usbm")
    result = bw.charge_limit(model, limit="5mm/s", distance=500)
    assert result.headline in extract_text(bw.export(result, tmp_path / "a.pdf").read_bytes())
    path = bw.export(bw.check(records, "5mm/s"), tmp_path / "check.pdf")
    assert "<script>alert(1)</script>" in extract_text(path.read_bytes()).replace(" ", "")


def test_renderer_opens_no_file_and_no_connection(tmp_path):
    stylesheet = tmp_path / "hide.css"
    stylesheet.write_text("p { display: none }", encoding="utf-8")
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        html = (
            f'<link rel="stylesheet" href="{stylesheet.as_uri()}"><p>Visible</p>'
            f'<img src="http://127.0.0.1:{server.getsockname()[1]}/logo.png">'
        )
        assert extract_text(render_pdf(html)) == "Visible"
        with pytest.raises(BlockingIOError):
            server.accept()


def test_wide_table_keeps_its_last_column_on_the_page():
    cells = "".join(f"<td class='numeric'>Column-{index}</td>" for index in range(20))
    html = f"<main class='report'><div style='overflow-x: auto'><table><tr>{cells}</tr></table>"
    page = PdfReader(
        io.BytesIO(render_pdf(f"<style>{render_template('report.css')}</style>{html}"))
    )
    assert "Column-19" in page.pages[0].extract_text()


def test_long_blast_has_its_id_on_every_row():
    monitors = [f"M{index}" for index in range(600)]
    table = pd.DataFrame({"Blast": "B77", "Monitor": monitors, "PPV (mm/s)": 1.0})
    text = extract_text(create_presenter(bw.check(table, "5mm/s")).encode_file(".pdf"))
    assert all(f"B77 {monitor} " in text for monitor in monitors)
