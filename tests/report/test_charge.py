import os
import re
import shutil

import numpy as np
import pandas as pd
import pytest

import blastwise as bw
from blastwise.report.export import render_file_content
from tests.planning.helpers import (
    fit_example,
)


def render_report(result):
    return render_file_content(result, "report.html").decode()


def test_plotted_bound_meets_limit_at_max_charge(law_model, drawn):
    result = bw.charge_limit(law_model, distance=400, limit=5)
    charges, upper = drawn(result.plot(), "Upper bound")
    assert np.interp(5, upper, charges) == pytest.approx(result.max_charge + 0.5, abs=0.6)
    forecast = law_model.predict({"charge": charges, "distance": np.full(len(charges), 400)})
    assert upper == pytest.approx(forecast["upper"].to_numpy())


def test_report_escapes_receptor_names(site_model, airblast_model, page, odd_names):
    receptors = pd.DataFrame({"Name": sorted(odd_names), "Distance (m)": [300, 700, 5000]})
    result = bw.charge_limit(
        site_model,
        receptors=receptors,
        limit="din4150-dwelling",
        airblast_model=airblast_model,
        airblast_limit="112dB",
    )
    report = page(render_report(result))
    assert "$x_{$" in report.figures[0]
    for expected in (*odd_names, result.headline, "Edition: 1999", "* Outside the data"):
        assert expected in report.text
    assert "Airblast against charge, at the receptor that governs" in report.text


def test_zero_charge_report_has_no_forecast(law_model, page):
    text = page(render_report(bw.charge_limit(law_model, distance=2, limit=0.01))).text
    assert "No charge meets the limits" in text
    assert "0.01 mm/s - - - 0 kg" in text


def test_table_shows_each_row_and_flags_extrapolation(law_model, page, drawn):
    table = bw.charge_table(law_model, "5mm/s")
    text = page(render_report(table)).text
    for first, second, outside in (*table.by_distance.to_numpy(), *table.by_charge.to_numpy()):
        flag = "* " if outside else ""
        assert f" {first:,g} {flag}{second:,g} " in text
    _, charges = drawn(table.plot(), "Largest charge per delay")
    assert list(charges) == list(table.by_distance["max_charge"])


def test_empty_inverse_table_is_reported(law_model, page):
    assert "gives no answer" in page(render_report(bw.charge_table(law_model, 1e-7))).text


def test_longest_table_prints_on_one_sheet(law_model):
    chromium = shutil.which("chromium")
    if not chromium:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium is not installed")
    from playwright.sync_api import sync_playwright

    table = bw.charge_table(law_model, "osmre")
    table.by_distance.index = range(len(table.by_distance))
    for row in range(len(table.by_distance), 20):
        table.by_distance.loc[row] = table.by_distance.loc[0]
    table.notes.extend(["A permit's long condition, which takes a whole line of the sheet."] * 4)
    with sync_playwright() as playwright:
        tab = playwright.chromium.launch(executable_path=chromium).new_page()
        tab.set_content(render_report(table))
        for paper in ("A4", "Letter"):
            assert len(re.findall(rb"/Type /Page\b", tab.pdf(format=paper))) == 1


def test_report_states_assumptions_and_bound():
    model = fit_example("site-effects")
    blast = bw.PlannedBlast(position=(512_400, 6_248_300), date="2026-02-03")
    table = bw.charge_table(model, 5, blast=blast, frequency=20, settings={"monitor": "School"})
    page = render_file_content(table, "table.html").decode()
    for text in ("512400, 6248300", "2026-02-03", "20 Hz", "at monitor School", "kg, m, mm/s"):
        assert text in page
    readings = model.evidence.readings.values
    typical = {name: np.median(readings[name]) for name in ("charge", "distance")}
    assert (
        f">{model.predict(typical)['upper'][0]:.3g} mm/s<"
        in render_file_content(model, "a.html").decode()
    )
