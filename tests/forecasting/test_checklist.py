from types import SimpleNamespace

import numpy as np
import pytest

import blastwise as bw
from blastwise.diagnostics import get_codes
from blastwise.examples import backbreak_records
from blastwise.forecasting.checklist import _check_coverage, check_issued_forecasts
from blastwise.forecasting.evidence import Score, ValidationScore
from blastwise.report.fit import SiteModelPresenter
from tests.forecasting.simulation import simulate_readings


def test_skill_check_fails_on_shuffled_target():
    table = backbreak_records()
    shuffled = table.copy()
    shuffled["Backbreak (m)"] = np.random.default_rng(0).permutation(table["Backbreak (m)"])
    real, empty = (bw.fit(item, model="linear") for item in (table, shuffled))
    assert (empty.evidence.lacks_skill, real.evidence.lacks_skill) == (True, False)
    assert "check-failed" in get_codes(empty.evidence.warnings)
    for model in (real, empty):
        assert ("skill" in SiteModelPresenter(model).describe_error()) == (model is empty)
        assert ("skill" in "".join(model.evidence.warnings)) == (model is empty)


def test_checks_report_outlier_row_and_biased_monitor():
    table = simulate_readings(3, ground=(0, 0, 0.8, 0, 0, 0))
    table.loc[40, "ppv"] *= 60
    evidence = bw.fit(table, model="usbm").evidence
    failed = {check.name: check.detail for check in evidence.checklist if not check.passed}
    assert "42" in failed["Influential rows"]
    assert "School reads above" in failed["Residuals by monitor"]
    assert evidence.rows_used == len(table)
    assert all(
        check.passed for check in bw.fit(simulate_readings(3), model="usbm").evidence.checklist
    )


@pytest.mark.parametrize(
    ("held_count", "confidence", "passed"),
    [(95, 0.95, True), (93, 0.95, True), (90, 0.95, False), (90, 0.9, True), (96, 0.99, False)],
)
def test_issued_forecasts_are_checked_against_their_confidence(held_count, confidence, passed):
    held = (np.arange(100) < held_count).astype(float)
    assert check_issued_forecasts(held, confidence, blast_count=25).passed is passed


@pytest.mark.parametrize(("readings", "passed"), [(100, False), (9, True)])
def test_low_coverage_at_new_place_fails_if_significant(readings, passed):
    score = Score(model="usbm", rmse=1, rmse_log=0.3, coverage=0.95)
    low = score.model_copy(update={"coverage": 0.89})
    trial = ValidationScore(name="new place", readings=readings, score=low, law=None)
    assert _check_coverage(SimpleNamespace(expected=score, trials=[trial]), 30).passed is passed
