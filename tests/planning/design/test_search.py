import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import norm

import blastwise as bw
from blastwise.diagnostics import get_codes
from blastwise.examples import compute_true_backbreak
from tests.planning.helpers import (
    FOOT,
    KG_PER_METRE,
    LENGTHS,
    POUND,
    ROLES,
    YARD,
    build_backbreak_records,
    fit_example,
    fit_frame,
    get_fixed_inputs,
    simulate_benches,
)


@settings(max_examples=4)
@given(target=st.floats(2.3, 8), min_powder=st.floats(0.2, 0.5), stemming=st.floats(2, 3.2))
def test_options_satisfy_geometry_and_constraints(backbreak_model, target, min_powder, stemming):
    options = bw.design(
        backbreak_model,
        target,
        floors=bw.Floors(min_powder_factor=min_powder, min_stemming=stemming),
    ).options
    assert len(options)
    rock = options["burden"] * options["spacing"] * 12
    assert np.allclose(options["hole_length"], 12 + options["subdrill"])
    assert np.allclose(options["specific_drilling"], options["hole_length"] / rock)
    charge = KG_PER_METRE * (options["hole_length"] - options["stemming"])
    assert np.allclose(options["powder_factor"], charge / rock, rtol=1e-3)
    assert np.allclose(options[LENGTHS], options[LENGTHS].round(1))
    assert (options["upper"] <= target).all()
    assert (options["powder_factor"] >= min_powder - 1e-8).all()
    assert (options["stemming"] >= stemming - 1e-8).all()
    assert not options["outside_data"].any()
    assert (options["cost"].diff().dropna() > 0).all()
    assert (options["upper"].diff().dropna() < 0).all()


def test_cheapest_option_meets_target_under_true_model():
    met = []
    for seed, targets in ((11, (2.5, 3.5)), (12, (3.5, 5)), (13, (2.5, 5))):
        backbreak_model = fit_frame(build_backbreak_records(seed), model="gaussian-process")
        for target in targets:
            cheapest = bw.design(backbreak_model, target).options.iloc[:1]
            met.append(norm.cdf(target, compute_true_backbreak(cheapest)[0], 0.25))
    assert 0.93 <= np.mean(met) < 0.9999


def test_option_costs_and_forecasts_are_reproducible(backbreak_model, designs):
    options = designs.options
    assert len(options) > 1
    assert np.allclose(
        options["cost"], 15 * options["specific_drilling"] + 1.5 * options["powder_factor"]
    )
    assert np.allclose(backbreak_model.predict(designs.to_frame())["upper"], options["upper"])
    past = build_backbreak_records().set_index("blast")["backbreak"]
    assert designs.nearest["backbreak"].tolist() == past[designs.nearest["blast"]].tolist()


def test_us_records_use_half_foot_steps_at_equal_cost(designs):
    frame = build_backbreak_records()
    frame[["burden", "spacing", "hole_length", "stemming", "backbreak"]] /= FOOT
    frame["powder_factor"] *= YARD**3 / POUND
    frame["specific_drilling"] *= YARD**3 / FOOT
    us = bw.design(fit_frame(frame, "us", model="gaussian-process"), "4m")
    assert np.allclose(us.options[LENGTHS] * 2, (us.options[LENGTHS] * 2).round())
    assert get_fixed_inputs(us)["bench_height"].value == pytest.approx(39.4)
    assert get_fixed_inputs(us)["loading_density"].value == pytest.approx(
        KG_PER_METRE * FOOT / POUND, 1e-3
    )
    cost = us.options["cost"].iloc[0] / YARD**3
    assert cost == pytest.approx(designs.options["cost"].iloc[0], rel=0.06)


@pytest.mark.parametrize("by_rock", [0, 1.5])
def test_insensitive_model_gives_one_option_and_warning(by_rock):
    rng, records = np.random.default_rng(1), simulate_benches((10,))
    records["Rock type"] = rng.choice(["granite", "shale"], len(records))
    noise = rng.normal(0, 0.3, len(records))
    records["Backbreak (m)"] = 2 + by_rock * (records["Rock type"] == "shale") + noise
    designs = bw.design(bw.fit(records, model="linear"), 5)
    assert not designs.tells_apart
    assert "pattern-has-no-effect" in get_codes(designs.warnings)
    assert "cannot tell" in designs.headline
    assert "confidence" not in designs.headline
    assert len(designs.options) == 1


def test_command_needs_only_max_backbreak(cli, model_file, designs, tmp_path):
    result = cli("design", model_file, "--max-backbreak", 4, "--json", "-o", tmp_path / "chart.svg")
    assert result.status == 0
    assert {*ROLES.values(), "median", "upper"} <= set(result.answer["options"][0])
    assert result.answer["options"][0]["burden"] == designs.options["burden"].iloc[0]
    assert "Target, 4 m" in (tmp_path / "chart.svg").read_text(encoding="utf-8")
    assert "Bench height: 12 m (inferred)" in cli("design", model_file, "--max-backbreak", 4).out


@pytest.mark.parametrize(
    "options",
    [
        ["--max-backbreak", 0],
        ["--max-backbreak", "3kg"],
        ["--max-backbreak", 4, "--hole-diameter", 0.127],
        ["--max-backbreak", 4, "--drilling-cost", "nan"],
        ["--max-backbreak", 4, "--max-flyrock", 100],
        ["--max-backbreak", 4, "--limit", 5],
        ["--max-backbreak", 4, "--blast", "1,2"],
        ["--max-backbreak", 4, "--set", "gsi=40"],
    ],
)
def test_command_rejects_invalid_option(cli, model_file, options):
    result = cli("design", model_file, *options)
    assert (result.status, result.out) == (2, "")
    assert result.err.startswith("blastwise: ")


def test_command_applies_vibration_model(cli, model_file, tmp_path):
    ppv_model = fit_example("usbm").save(tmp_path / "v.json")
    options = ["--vibration-model", ppv_model, "--distance", 100, "--limit", 5]
    result = cli("design", model_file, "--max-backbreak", 4, *options, "-o", tmp_path / "r.html")
    assert result.status == 1
    assert "a charge per delay of at most" in result.out.splitlines()[0]
    assert "Closest miss" in (tmp_path / "r.html").read_text(encoding="utf-8")
