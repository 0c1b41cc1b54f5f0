from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import blastwise as bw
from blastwise.limits import RunOfBlasts, ShareOfBlasts
from blastwise.limits.rule import EXCEEDS, PASSES
from blastwise.planning.risk import BreachRiskModel


def test_breach_risk_of_known_site_is_binomial():
    margin, expected = stats.norm.ppf(0.95), stats.binom.sf(2, 50, 0.05)
    model = BreachRiskModel(ShareOfBlasts(95), 50, np.inf, 1e9)
    assert model.compute_breach_risk(margin, 0, np.inf) == pytest.approx(expected, rel=1e-3)
    assert model.compute_shot_breach_risk(0.05, 0, 0) == pytest.approx(expected, rel=1e-3)
    capped = BreachRiskModel(ShareOfBlasts(1), 50, 1.0, 1e9)
    assert capped.compute_shot_breach_risk(0.05, 0.004, 0) == pytest.approx(1 - 0.996**50, rel=1e-3)
    exceeding = np.random.default_rng(0).random((40_000, 50)) < 0.01
    runs = np.lib.stride_tricks.sliding_window_view(exceeding, 10, axis=1).sum(axis=2)
    run = BreachRiskModel(RunOfBlasts(9, 10), 50, np.inf, 1e9).compute_breach_risk(
        stats.norm.ppf(0.99), 0, np.inf
    )
    assert 1 <= run / (runs > 1).any(axis=1).mean() < 1.3


def test_startup_risk_joins_ordinary_rule():
    ordinary = BreachRiskModel(ShareOfBlasts(95), 50, 1.7, 11)
    risks = [
        replace(ordinary, recorded_blasts=count, startup_blasts=20).compute_breach_risk(3.6, 1, 1.7)
        for count in (1, 19, 20, 40)
    ]
    assert risks[0] < 0.8 * risks[1]
    assert risks[1] == pytest.approx(risks[2], rel=0.06)
    assert risks[2] == risks[3] == ordinary.compute_breach_risk(3.6, 1, 1.7)


@pytest.mark.parametrize("ratio", [0.5, 3])
def test_startup_exceedances_are_binomial_without_records(ratio):
    model = BreachRiskModel(ShareOfBlasts(95), 50, np.inf, 30, startup_blasts=20)
    margin = stats.t.isf(0.02, 30) * np.hypot(1, ratio)
    expected = stats.binom.sf(2, 50, 0.02)
    assert model.compute_breach_risk(margin, ratio, np.inf) == pytest.approx(expected, rel=0.01)


def test_new_site_may_repeat_passing_blast_within_confidence():
    table = pd.DataFrame({"Blast": ["A", "B", "C"], "Charge (kg)": 30, "Distance (m)": 400})
    model = bw.fit(table.assign(**{"PVS (mm/s)": [2.2, 2.35, 2.5]}))
    permit = bw.load_limit("as2187-sensitive", quantity="vector")

    def plan_blast(distance, last_status, blasts=50):
        days = pd.date_range("2026-01-05", periods=3, freq="7D")
        fired = {permit.ppv: pd.DataFrame({"day": days, "status": [PASSES, PASSES, last_status]})}
        blast, receptor = bw.PlannedBlast(date="2026-01-26"), bw.Receptor(distance=distance)
        return bw.Question(
            model, permit, receptor=receptor, blast=blast, fired=fired, blasts=blasts
        ).plan()

    repeated = plan_blast(400, PASSES)
    assert (repeated.max_charge, repeated.shot_probability <= 0.05) == (30, True)
    assert plan_blast(200, PASSES).max_charge == pytest.approx(30 / 4, abs=0.1)
    assert plan_blast(400, EXCEEDS).max_charge < 30
    assert plan_blast(400, PASSES, blasts=19).max_charge < 30
