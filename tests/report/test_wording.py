"""The sentences that an engineer expects of each report."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import blastwise as bw
from blastwise.forecasting.checklist import check_issued_forecasts
from blastwise.report.figures.location import draw_location_figure
from blastwise.report.presenter import SiteLayout, create_presenter

QUEENSLAND = "the limit “Queensland, sensitive site”"


def check_weeks(levels, rule="as2187-sensitive", **options):
    """Check a weekly blast from 5 January for each airblast level."""
    days = pd.date_range("2026-01-05", periods=len(levels), freq="7D")
    table = pd.DataFrame({"Date": days, "Peak component (mm/s)": 1.0, "Airblast (dB)": levels})
    return bw.check(table.assign(Blast=table.index + 1), bw.load_limit(rule, **options))


def test_undecided_count_leads_with_exceedance_and_allowance():
    # 5% of 52 weekly blasts is 2, and 12 blasts have earned none.
    compliance = check_weeks([110] * 11 + [116.2], year_start="01-01")
    assert compliance.verdict == "cannot_compare"
    assert compliance.headline == (
        "One airblast exceedance, 116.2 dB on 23 March. 1 of about 2 permitted this year"
    )
    assert "is not yet established" in create_presenter(compliance).describe_counts()


@pytest.mark.parametrize(
    ("levels", "expected"),
    [
        (
            [116, *[110] * 9],
            f"Passes {QUEENSLAND}. One airblast exceedance, 116 dB on 5 January. "
            "1 of 1 permitted in 10 consecutive blasts",
        ),
        (
            [116, 118, *[110] * 8],
            f"Exceeds {QUEENSLAND}. Two airblast exceedances, the worst 118 dB on 12 January. "
            "2 blasts over the limit, with 1 permitted in 10 consecutive blasts",
        ),
        (
            [121, 110],
            f"Exceeds {QUEENSLAND}. One airblast exceedance, 121 dB on 5 January. "
            "1 blast over the cap, which none may exceed",
        ),
        ([110, np.nan], f"Cannot compare with {QUEENSLAND}: one inconclusive reading"),
    ],
)
def test_headline_has_verdict_and_its_reason(levels, expected):
    assert check_weeks(levels, "as2187-queensland").headline == expected


def test_scatter_names_its_outcome(site_model):
    findings = site_model.evidence.findings
    assert any(re.fullmatch(r"Blast-to-blast PPV scatter: \d+%\.", line) for line in findings)


def test_bound_is_named_by_its_constants():
    random = np.random.default_rng(0)
    distances, charges = random.uniform(100, 900, 40), random.uniform(20, 90, 40)
    levels = 706 * (distances / charges**0.5) ** -1.79 * np.exp(random.normal(0, 1e-4, 40))
    table = pd.DataFrame({"Distance (m)": distances, "Charge (kg)": charges, "PPV (mm/s)": levels})
    charge = bw.charge_limit(bw.fit(table, model="usbm"), distance=400, limit="1mm/s")
    assert charge.to_dict()["bound"] == "95% upper bound, from K = 706 and b = 1.79"


def test_model_id_and_hash_are_only_in_appendix(site_model, page):
    charge = bw.charge_limit(site_model, distance=400, limit=5)
    for result in (site_model, charge):
        body, _, appendix = page(create_presenter(result).render_report()).text.partition(
            "Appendix"
        )
        for identifier in ("site-effects", site_model.evidence.records_hash):
            assert (identifier in body, identifier in appendix) == (False, True)


def test_issued_coverage_of_90_percent_fails_checklist(law_model):
    check = check_issued_forecasts(np.array([1.0] * 36 + [0.0] * 4), 0.95, 10)
    passed = [item for item in law_model.evidence.checklist if item.passed]
    evidence = law_model.evidence.model_copy(update={"checklist": [*passed, check]})
    presenter = create_presenter(law_model.model_copy(update={"evidence": evidence}))
    assert presenter.describe_checklist().endswith(
        f"{len(passed)} of {len(passed) + 1} checks passed. To review: issued forecasts."
    )


def test_airblast_answer_names_its_outcome_and_law(law_model, airblast_model, page):
    charge = bw.charge_limit(
        law_model, distance=400, limit="50mm/s", airblast_model=airblast_model, airblast_limit=115
    )
    text = page(create_presenter(charge).render_report()).text
    assert "limit 115 dB (Airblast)" in text
    assert "for airblast, from K = " in text
    assert "Site law: Airblast" in text


def test_separate_airblast_limit_is_not_attributed_to_ppv_standard(records, page):
    origin = bw.load_limit("150dB")
    limit = replace(bw.load_limit("as2187-sensitive"), airblast=origin.airblast)
    compliance = bw.check(records, replace(limit, airblast_origin=origin))
    text = page(create_presenter(compliance).render_report()).text
    assert "Source of the PPV limit: AS 2187.2" in text
    assert "The airblast limit is set separately. As given" in text


@pytest.mark.parametrize(("rule", "expected"), [("5mm/s", True), ("as2187-sensitive", False)])
def test_evidence_says_when_airblast_has_no_limit(rule, expected):
    evidence = create_presenter(check_weeks([110, 112], rule)).describe_evidence()
    assert ("no limit was applied" in evidence) == expected


def test_allowance_names_its_permit_year():
    tally = check_weeks([110, 112], year_start="01-01").counting["ppv"]
    tally = replace(tally, expected_blasts=51, until=pd.Timestamp("2031-12-31").date())
    assert "the permit year ending 2031-12-31" in tally.words


def test_location_plan_labels_adjacent_receptors():
    names = ["Cottages at the north end", "Hill house", "School"]
    points = pd.DataFrame({"monitor": names, "monitor_x": [0, 200, 0], "monitor_y": [900, 900, 0]})
    (axes,) = draw_location_figure(SiteLayout(points, "m")).axes
    assert set(names) <= {text.get_text() for text in axes.texts}
