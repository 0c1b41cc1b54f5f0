"""Timing learned from synthetic sites, whose readings are peaks of added-up damped sines."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import blastwise as bw
from blastwise.forecasting.timing_fit import estimate_supported_fraction
from blastwise.report.fit import fit_report
from tests.assertions import raises_code

MONITORS = {
    "Farm": (400, 50, 12),
    "Mill": (-100, 550, 18),
    "School": (-650, -80, 14),
    "Gate": (60, -300, 22),
}
"""Easting and northing in m, and the frequency in Hz at which the ground rings."""
CLOCK = np.arange(0, 1.8, 0.002)


def simulate_site(seed, blasts=30, timing_acts=True):
    """Readings and drill plans, keyed by role, in metric units."""
    rng, readings, plans = np.random.default_rng(seed), [], []
    for number in range(blasts):
        (x, y), charge = rng.uniform(-80, 80, 2), rng.uniform(30, 120)
        blast, shared = f"B{number + 1}", rng.normal(0, 0.08)
        xs, times = x + 4.0 * np.arange(-4, 5), rng.uniform(12, 90) * np.arange(9)
        plan = {"hole": range(9), "hole_x": xs, "hole_y": y, "charge_per_hole": charge}
        plans.append(pd.DataFrame(plan).assign(firing_time=times, blast=blast))
        for monitor, (east, north, hertz) in MONITORS.items():
            distances = np.hypot(xs - east, y - north)
            age = np.maximum(CLOCK - (times + distances / 4.5)[:, None] / 1000, 0) * hertz
            peak = np.abs((np.sin(2 * np.pi * age) * np.exp(-age / 2)).sum(axis=0)).max()
            level = 900 * (distances[4] / charge**0.5) ** -1.5 * (peak if timing_acts else 1)
            ppv = level * np.exp(shared + rng.normal(0, 0.12))
            readings.append((blast, monitor, x, y, east, north, charge, distances[4], ppv))
    roles = "blast monitor blast_x blast_y monitor_x monitor_y charge distance ppv".split()  # noqa: SIM905
    return pd.DataFrame(readings, columns=roles), pd.concat(plans).assign(detonator="electronic")


def fit_with_plans(readings, plans=None, **options):
    holes = None if plans is None else bw.read_holes(plans, units="metric")
    return bw.fit(bw.read_records(readings, units="metric"), holes=holes, n_jobs=1, **options)


@pytest.fixture(scope="module")
def model():
    return fit_with_plans(*simulate_site(0))


@pytest.fixture(scope="module")
def planned():
    readings, plans = simulate_site(1)
    renamed = (
        item.assign(blast="New " + item["blast"].str[1:] + "-1") for item in (readings, plans)
    )
    readings, plans = renamed
    return readings.drop(columns="ppv"), plans.reset_index(drop=True), readings["ppv"]


def compute_error(forecast, measured):
    return np.sqrt(np.mean(np.log(forecast["median"] / measured) ** 2))


def test_timing_lowers_error_and_preserves_coverage(model, planned):
    rows, plans, measured = planned
    timed, untimed = model.predict(rows, holes=plans), model.predict(rows)
    assert model.uses_holes
    assert 0.5 < model.timing.supported_share <= 1
    assert compute_error(timed, measured) < 0.75 * compute_error(untimed, measured)
    assert min(np.mean(measured <= item["upper"]) for item in (timed, untimed)) > 0.88
    assert (timed["upper"] / timed["median"]).mean() < (untimed["upper"] / untimed["median"]).mean()


def test_forecast_without_holes_ignores_timing(model, planned):
    untimed, rows = fit_with_plans(simulate_site(0)[0], model="site-effects"), planned[0]
    pd.testing.assert_frame_equal(model.predict(rows), untimed.predict(rows))
    query = {"blast": "B3", "monitor_x": 300, "monitor_y": 300}
    pd.testing.assert_frame_equal(model.estimate(query), untimed.estimate(query))


def test_timing_without_effect_is_not_used(planned):
    readings, plans = simulate_site(0, timing_acts=False)
    model, (rows, new_plans, _) = fit_with_plans(readings, plans), planned
    assert not model.uses_holes
    assert model.timing.supported_share == 0
    assert "no clear gain" in model.evidence.findings[-1]
    pd.testing.assert_frame_equal(
        model.predict(rows, holes=new_plans), fit_with_plans(readings).predict(rows)
    )


def test_shuffled_plans_are_not_used():
    assert not fit_with_plans(
        simulate_site(0)[0],
        simulate_site(0)[1].assign(firing_time=simulate_site(5)[1]["firing_time"]),
    ).uses_holes


@settings(max_examples=15)
@given(
    seed=st.integers(0, 999),
    factors=st.lists(st.floats(0.05, 8), min_size=2, max_size=2).map(sorted),
    row_charge=st.sampled_from([None, 60, "scaled"]),
)
def test_bound_is_monotone_in_hole_charges(model, seed, factors, row_charge):
    rng = np.random.default_rng(seed)
    plan = pd.DataFrame(rng.uniform(-40, 40, (12, 2)), columns=["hole_x", "hole_y"])
    plan["firing_time"], charges = rng.uniform(0, 400, 12), rng.uniform(20, 90, 12)
    rows, bounds = pd.DataFrame({"monitor": list(MONITORS)}), []
    for factor in factors:
        charge = (
            {"charge": 60 * factor if row_charge == "scaled" else row_charge} if row_charge else {}
        )
        holes = plan.assign(charge_per_hole=factor * charges)
        bounds.append(model.predict(rows.assign(**charge), holes=holes)["upper"])
    assert (bounds[1] >= bounds[0] * (1 - 1e-9)).all()


def test_simultaneous_holes_are_one_charge_outside_data(model, planned):
    rows, plans, _ = planned
    together = model.predict(rows[:4], holes=plans[:9].assign(firing_time=0.0))
    as_a_point = model.predict(rows[:4].assign(charge=9 * rows["charge"]))
    assert together["outside_data"].all()
    assert (together["upper"] >= 0.8 * as_a_point["upper"]).all()


def test_forecast_is_invariant_to_plan_units(model, planned):
    rows, plans, _ = planned
    feet = plans.assign(
        hole_x=plans["hole_x"] / 0.3048,
        hole_y=plans["hole_y"] / 0.3048,
        charge_per_hole=plans["charge_per_hole"] / 0.45359237,
    )
    forecast = model.predict(rows, holes=bw.read_holes(feet, units="us"))
    assert forecast["upper"].tolist() == pytest.approx(
        model.predict(rows, holes=plans)["upper"], 1e-4
    )


def test_row_without_plan_or_position_gets_note(model, planned):
    rows, plans, _ = planned
    forecast = model.predict(rows[:8], holes=plans[:9])
    assert forecast["note"][4:].str.startswith("no drill plan for this blast").all()
    assert forecast["upper"][4:].tolist() == pytest.approx(model.predict(rows[4:8])["upper"])
    house = model.predict({"blast": "New 1-1", "distance": "500m"}, holes=plans)
    assert house["note"][0].startswith("timing not used")


def test_untimed_hole_raises_in_forecast_and_warns_in_fit(model, planned):
    rows, plans, _ = planned
    with raises_code("invalid-drill-plan"):
        model.predict(rows, holes=plans.assign(firing_time=plans["firing_time"].drop(3)))
    readings, plans = simulate_site(0, blasts=4)
    plans.iloc[3, plans.columns.get_loc("firing_time")] = np.nan
    model = fit_with_plans(readings, plans)
    assert (model.timing.blasts, model.evidence.blasts) == (3, 4)
    assert any(
        note.code == "drill-plans-skipped" and "1 of 4" in note for note in model.evidence.warnings
    )


def test_unmatched_blast_ids_raise(model, planned):
    readings, plans = simulate_site(0, blasts=3)
    with raises_code("unusable-drill-plans") as error:
        fit_with_plans(readings, planned[1])
    # The error must survive the transfer from a worker process.
    restored = pickle.loads(pickle.dumps(error.value))
    assert (str(restored), restored.cause) == (str(error.value), error.value.cause)
    with raises_code("unmatched-drill-plans"):
        model.predict(planned[0], holes=plans)


def test_single_blast_matches_unnamed_plan():
    readings, plans = simulate_site(0, blasts=1)
    model = fit_with_plans(readings, plans.drop(columns="blast"))
    assert (model.timing.blasts, model.uses_holes) == (1, False)
    forecast = model.predict({"monitor": "Farm"}, holes=plans).iloc[0]
    assert forecast["median"] < forecast["upper"] > readings["ppv"][0]


def test_blasts_without_plans_stay_in_fit():
    readings, plans = simulate_site(0, blasts=40)
    model = fit_with_plans(readings, plans[-9 * 25 :])
    assert (model.uses_holes, model.timing.blasts, model.evidence.blasts) == (True, 25, 40)


def test_timing_is_learned_without_coordinates(planned):
    position_columns = ["blast_x", "blast_y", "monitor_x", "monitor_y"]
    (readings, plans), (rows, new_plans, measured) = simulate_site(0), planned
    model, rows = (
        fit_with_plans(readings.drop(columns=position_columns), plans),
        rows.drop(columns=position_columns),
    )
    assert compute_error(model.predict(rows, holes=new_plans), measured) < 0.8 * compute_error(
        model.predict(rows), measured
    )


def test_timing_round_trips_through_model_file(model, planned, tmp_path):
    rows, plans, _ = planned
    opened = bw.load(model.save(tmp_path / "model.json"))
    pd.testing.assert_frame_equal(
        opened.predict(rows, holes=plans), model.predict(rows, holes=plans)
    )
    assert json.loads(json.dumps(opened.to_dict()))["timing"]["used"]


def test_report_shows_timing_gain(model):
    page = fit_report(model)
    assert f"{model.timing.error:.3f} with firing times" in page
    assert f"a factor of {np.exp(model.timing.expected.rmse_log):.2f}" in page


def test_fit_and_predict_commands_accept_holes(tmp_path, cli):
    readings, plans = simulate_site(0, blasts=3)
    files = [str(tmp_path / name) for name in ("readings.csv", "plans.csv", "planned.csv", "out")]
    readings.to_csv(files[0], index=False)
    plans.rename(columns={"hole_x": "sx"}).to_csv(files[1], index=False)
    readings[["blast", "monitor", "distance"]].to_csv(files[2], index=False)
    options = ["--holes", files[1], "--column", "hole_x=sx", "--units", "metric", "--json"]
    assert cli("fit", files[0], "-o", files[3], *options).answer["timing"]["blasts"] == 3
    answer = cli("predict", files[3], files[2], *options).answer
    medians = [item["median"] for item in answer["predictions"]]
    assert medians == pytest.approx(bw.load(files[3]).predict(readings)["median"].tolist())


def test_censoring_does_not_change_timing_decision():
    for timing_acts in (True, False):
        readings, plans = simulate_site(2, timing_acts=timing_acts)
        trigger = round(readings["ppv"].quantile(0.25), 2)
        cells = readings["ppv"].astype(str).mask(readings["ppv"] < trigger, f"<{trigger}")
        assert fit_with_plans(readings.assign(ppv=cells), plans).uses_holes == timing_acts


def test_supported_fraction_is_lower_limit_of_slope():
    rng, blasts = np.random.default_rng(0), np.arange(4000)
    changes = rng.normal(size=4000)
    errors = 0.6 * changes + rng.normal(size=4000)
    slope = errors @ changes / (changes @ changes)
    assert estimate_supported_fraction(errors, changes, blasts) == pytest.approx(
        slope - 1.645 / 4000**0.5, 5e-3
    )
    assert estimate_supported_fraction(-errors, changes, blasts) == 0


def test_site_refits_when_plans_are_added(tmp_path):
    (readings, plans), quarry = (
        simulate_site(0),
        bw.Site.create(tmp_path / "quarry", units="metric"),
    )
    quarry.add(readings)
    assert not quarry.model().uses_holes
    quarry.add(readings, holes=plans)
    assert quarry.model().uses_holes
