"""The report and the figures of a check."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import blastwise as bw
from blastwise.limits import load_builtin_limits
from blastwise.report.compliance import CompliancePresenter
from blastwise.report.figures.compliance import draw_frequency_figure, draw_timeline_figure
from blastwise.site.review import review


def render_report(compliance, model_review=None):
    return CompliancePresenter(compliance, model_review).render_report()


def check_columns(limit, **columns):
    headers = {"ppv": "Peak component (mm/s)", "frequency": "Frequency (Hz)"}
    return bw.check(bw.read_records(pd.DataFrame(columns).rename(columns=headers)), limit)


def test_report_with_review_preserves_names(records, law_model, page, odd_names):
    report = page(render_report(bw.check(records, "osmre"), review(law_model, records)))
    frequency, timeline, errors, _ = report.figures
    assert {"Frequency (Hz)", "Lowest limit by distance"} <= set(frequency)
    assert "Date" in timeline
    assert odd_names <= set(errors)
    assert all(phrase in report.text for phrase in (*odd_names, "Edition: 1983", "Signature"))


def test_figures_show_limit_and_ratios(drawn):
    compliance = check_columns("din4150-dwelling", ppv=[4.5, 22.5], frequency=[8, 35])
    assert np.interp(
        [3, 35, 100], *drawn(draw_frequency_figure(compliance), "Limit")
    ) == pytest.approx([5, 11.25, 20])
    timeline = draw_timeline_figure(compliance)
    assert np.ravel(drawn(timeline, "Passes")) == pytest.approx([2, 90])
    assert np.ravel(drawn(timeline, "Exceeds")) == pytest.approx([3, 200])


def test_every_builtin_rule_can_be_drawn(records):
    for name, limit in load_builtin_limits().items():
        if limit.ppv:
            figure = draw_frequency_figure(bw.check(records, name, limit_quantity="vector"))
            assert np.nanmax(figure.axes[0].lines[-1].get_ydata()) > 0


def test_omitted_points_are_counted(page):
    report = page(render_report(check_columns("5mm/s", ppv=["N/T", "-"], Monitor=["A", "B"])))
    (timeline,) = report.figures
    assert "Not drawn: 2 without a value or a limit" in timeline
    assert "Cannot compare with 5 mm/s: two inconclusive readings" in report.text


@given(st.floats(1e-6, 1))
def test_exceedance_is_first_and_not_rounded_to_limit(excess):
    presenter = CompliancePresenter(check_columns("5mm/s", ppv=[5.0, 5 + excess]))
    first, second = presenter.build_reading_rows(2)
    assert (first["Status"], second["Status"]) == ("Exceeds", "Passes")
    assert float(first["Value"].removesuffix(" mm/s")) > 5


def test_report_lists_overrides_and_blasts(page):
    log = {"Blast": ["B1", "B2"], "Date": ["2025-03-14", "2025-03-21"], "Time": "12:00"}
    readings = {"Date": "2025-03-14", "Time": "12:00", "Monitor": ["Church", "Farm"]}
    readings |= {"PPV (mm/s)": [4.2, "<0.5"], "Airblast (dBL)": [118, 101]}
    records = bw.read_records(
        pd.DataFrame(readings), blast_log=pd.DataFrame(log | {"MIC (kg)": [50, 90]})
    )
    compliance = bw.check(records, "as2187-sensitive", receptor_limits={"Church": ["2mm/s"]})
    text = page(render_report(compliance)).text
    assert all(
        phrase in text for phrase in ("At Church:", "<0.5", "No reading", "2025-03-21 12:00")
    )
    assert "Row" not in text
    empty = bw.check(records, "5mm/s", start="2025-03-15", end="2025-03-16")
    assert "No blast is recorded in this period" in page(render_report(empty)).text
