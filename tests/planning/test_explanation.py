import math
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, stats

import blastwise as bw
from blastwise.forecasting.published import build_published_model
from blastwise.models.site_effects.kernels import COMPONENTS
from blastwise.planning.explanation import _classify_component
from blastwise.planning.problem import ChargeCeiling
from blastwise.report.plan import PlanPresenter
from tests.planning.helpers import (
    MAP_RECEPTORS,
    PIT_POSITION,
    compute_true_ppv,
    fit_example,
    fit_frame,
    simulate_records,
)

PIT = bw.PlannedBlast(position=tuple(PIT_POSITION.values()))
RECEPTORS = MAP_RECEPTORS.drop(columns="Limit")


def assert_factors_multiply(plan):
    """Check the product from the printed K and slope, and that rounding hides no other term."""
    explanation = plan.to_dict()["explanation"]
    is_airblast = explanation["outcome"] == "airblast"
    level = 20e-6 * 10 ** (explanation["allowed"] / 20) if is_airblast else explanation["allowed"]
    scaled_distance = (explanation["k"] / level) ** (1 / explanation["slope"])
    law_charge = (explanation["distance"] / scaled_distance) ** (3 if is_airblast else 2)
    factors = {step["step"]: step["factor"] for step in explanation["steps"]}
    assert law_charge * math.prod(factors.values()) == pytest.approx(plan.max_charge)
    for step in explanation["steps"]:
        if step["step"] == "rounding" and step["charge"]:
            step_size = 1 if step["charge"] >= 9.99 else 0.1
            assert 1 - 2 * step_size / step["charge"] < step["factor"] <= 1
    for step in ("scatter", "cap", "ceiling", "other_receptors", "count"):
        assert factors.get(step, 1) <= 1 + 1e-9
    return factors


def test_plain_law_matches_textbook_regression():
    records = simulate_records()
    plan = bw.Question(
        fit_frame(records, model="usbm"), "5mm/s", receptor=bw.Receptor(distance=400)
    ).plan()
    x = np.log(records["distance"] / np.sqrt(records["charge"]))
    line = stats.linregress(x, np.log(records["ppv"]))
    scatter = np.std(np.log(records["ppv"]) - line.slope * x, ddof=2)
    margin = stats.t.ppf(0.95, len(x) - 2) * scatter

    def compute_excess(charge):
        x0 = np.log(400 / np.sqrt(charge))
        leverage = 1 / len(x) + (x0 - x.mean()) ** 2 / ((x - x.mean()) ** 2).sum()
        return line.intercept + line.slope * x0 + margin * np.sqrt(1 + leverage) - np.log(5)

    factors = assert_factors_multiply(plan)
    assert list(factors) == ["scatter", "uncertainty", "rounding"]
    assert factors["scatter"] == pytest.approx(np.exp(2 * margin / line.slope))
    assert plan.usbm_charge == plan.max_charge == int(optimize.brentq(compute_excess, 10, 1000))


@settings(max_examples=8)
@given(
    name=st.sampled_from(["usbm", "site-effects"]),
    level=st.floats(0.3, 30),
    confidence=st.sampled_from([0.5, 0.95, 0.99]),
    bound=st.sampled_from(["prediction", "two-se"]),
)
def test_factors_multiply_to_charge(name, level, confidence, bound):
    question = bw.Question(fit_example(name), level, RECEPTORS, blast=PIT)
    assert_factors_multiply(replace(question, confidence=confidence, bound=bound).plan())


def test_usbm_charge_is_least_single_receptor_charge_of_usbm_model(law, site_model):
    expected = bw.Question(law, "4mm/s", RECEPTORS, blast=PIT).plan()
    plan = bw.Question(site_model, "4mm/s", RECEPTORS, blast=PIT).plan()
    assert plan.usbm_charge == expected.receptors["max_charge"].min() != plan.max_charge


def test_ground_factor_recovers_simulated_amplification():
    records = simulate_records(rows=90).assign(monitor=["Loud", "Average", "Quiet"] * 30)
    records["ppv"] *= np.tile([2, 1, 0.5], 30)
    model = fit_frame(records, model="site-effects")
    for monitor, amplification in (("Loud", 2), ("Quiet", 0.5)):
        plan = bw.Question(model, "5mm/s", receptor=bw.Receptor(monitor, 400)).plan()
        ground = assert_factors_multiply(plan)["ground"]
        assert ground == pytest.approx(amplification ** (-1 / 0.8), rel=0.25)


@pytest.mark.parametrize(
    ("component", "step"),
    [
        ("position", "ground"),
        ("monitor path", "path"),
        ("direction", "path"),
        ("monitor drift", "drift"),
        ("ground timing", "timing"),
        ("pattern", "design"),
    ],
)
def test_component_is_classified_by_kernel_inputs(component, step):
    assert _classify_component(COMPONENTS[component]) == step


def test_count_and_other_receptors_are_separate_factors(site_model):
    plan = bw.Question(site_model, "as2187-sensitive", RECEPTORS, blast=PIT).plan()
    factors = assert_factors_multiply(plan)
    assert factors["count"] == pytest.approx(plan.max_charge / plan.limit.per_shot_charge)
    assert factors["other_receptors"] < 1


def test_published_law_has_no_site_terms():
    question = bw.Question(build_published_model(), "5mm/s", receptor=bw.Receptor(distance=600))
    plan = question.plan()
    assert list(assert_factors_multiply(plan)) == ["scatter", "uncertainty", "rounding"]
    assert plan.explanation.law_charge == pytest.approx(600**2 * (5 / 1140) ** (2 / 1.6))
    assert "<svg" in PlanPresenter(plan).render_report()


def test_governing_airblast_uses_cube_root_law(law):
    question = bw.Question(law, "50mm/s", RECEPTORS, blast=PIT, airblast_limit="115dB")
    plan = replace(question, airblast_model=fit_example("airblast")).plan()
    assert_factors_multiply(plan)
    assert plan.explanation.law.name == "ambraseys-hendron"
    assert plan.usbm_charge == plan.receptors["max_charge"].min()


@pytest.mark.parametrize(
    ("limit", "ceiling", "step"),
    [("500mm/s", None, "cap"), ("5mm/s", 7.0, "ceiling"), ("5mm/s", 0.0, "ceiling")],
)
def test_cap_and_ceiling_are_named(law, limit, ceiling, step):
    ceilings = [] if ceiling is None else [ChargeCeiling(ceiling, "", is_block=not ceiling)]
    plan = bw.Question(law, limit, receptor=bw.Receptor(distance=500), ceilings=ceilings).plan()
    assert list(assert_factors_multiply(plan))[-1] == step
    assert plan.explanation.plot().axes


@pytest.mark.parametrize("limit", ["5mm/s", "as2187-sensitive"])
def test_drill_plan_factors_multiply(distance_law, houses, build_drill_plan, limit):
    holes = build_drill_plan()
    holes.loc[17, "charge_per_hole"] = 41
    assert_factors_multiply(bw.Question(distance_law, limit, houses, holes=holes).plan())


def test_timing_factor_favours_interval_that_cancels(timing_model, build_row):
    house = pd.DataFrame({"Name": ["A"], "Easting (m)": [20], "Northing (m)": [250]})
    plans = sorted(map(build_row, (20, 40)), key=lambda holes: compute_true_ppv(holes)[0])
    quiet, loud = (
        assert_factors_multiply(bw.Question(timing_model, "5mm/s", house, holes=holes).plan())
        for holes in plans
    )
    assert quiet["timing"] > 1 > loud["timing"]
