import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import blastwise as bw
from blastwise import examples
from blastwise.planning.holes import DeckLoad
from tests.assertions import raises_code
from tests.planning.helpers import (
    MONITORS,
    compute_true_ppv,
)


def build_plan(model, holes, houses, limit="5mm/s", **options):
    return bw.Question(model, limit, houses, holes=holes, **options).plan()


def build_question(model, holes, limit="10mm/s", receptors=MONITORS):
    return bw.Question(model, limit, receptors, holes=holes)


def test_worst_window_at_nearest_hole_sets_bound(law, houses, build_drill_plan):
    rng = np.random.default_rng(0)
    holes = build_drill_plan(4, 9, 30, 62, charge=rng.integers(20, 60, 36).astype(float))
    actual = build_plan(law, holes, houses).receptors.set_index("receptor")["upper"]
    for name, x, y in houses.to_numpy():
        distances, times = np.hypot(holes["hole_x"] - x, holes["hole_y"] - y), holes["firing_time"]
        windows = [(start <= times) & (times < start + 8) for start in times]
        rows = [
            (holes["charge_per_hole"][window].sum(), distances[window].min()) for window in windows
        ]
        bounds = law.predict(pd.DataFrame(rows, columns=["charge", "distance"]))["upper"]
        assert actual[name] == pytest.approx(bounds.max())


@pytest.mark.parametrize("limit", ["5mm/s", "as2187-sensitive", "osmre"])
def test_single_hole_matches_point_blast(law, houses, build_drill_plan, limit):
    point = bw.Question(law, limit, houses, blast=bw.PlannedBlast(40, (0, 0))).plan()
    plan = build_plan(law, build_drill_plan(1, 1), houses, limit)
    assert (plan.verdict, plan.governed_by) == (point.verdict, point.governed_by)
    assert plan.max_charge == pytest.approx(point.max_charge, abs=1)
    assert plan.receptors["upper"].tolist() == pytest.approx(point.receptors["upper"].tolist())


@pytest.mark.parametrize(
    ("seed", "limit"),
    list(enumerate(["0.4mm/s", "5mm/s", "as2187-sensitive", "50mm/s", "5mm/s"])),
)
def test_allowed_charges_pass_and_bound_rises_with_charge(
    law, houses, build_drill_plan, seed, limit
):
    rng = np.random.default_rng(seed)
    charges = rng.uniform(3, 20 if seed % 2 else 200, 18).round(2)
    holes = build_drill_plan(hole_interval=rng.integers(0, 26), charge=charges)
    holes["hole"] = holes["hole"].mask(rng.random(18) < 0.2, "decked")
    plan = build_plan(law, holes, houses, limit)
    allowed = plan.decks["allowed_charge"]
    assert (plan.verdict == "go") == (allowed >= charges).all() == plan.overcharged_decks.empty
    assert (plan.verdict == "go") == (plan.charge <= plan.max_charge)
    for loaded in (allowed, np.minimum(allowed, charges)):
        cells = loaded.astype(object).mask(loaded == 0, "empty")
        assert build_plan(law, holes.assign(charge_per_hole=cells), houses, limit).verdict == "go"
    assert bw.read_holes(holes.assign(charge_per_hole=allowed)).charge_per_delay <= law.most_charge
    heavier = build_plan(law, holes.assign(charge_per_hole=1.3 * charges), houses, limit)
    bounds = [item.receptors.set_index("receptor")["upper"] for item in (plan, heavier)]
    assert (bounds[1] - bounds[0] >= 0).all()


def test_only_overcharged_holes_get_advice(law, houses, build_drill_plan):
    holes = build_drill_plan(1, 6, hole_interval=25, charge=[20, 20, 150, 20, 60, 60])
    holes.loc[5, "firing_time"] = 103
    plan = build_plan(law, holes, houses)
    position = holes.loc[2, ["hole_x", "hole_y"]].tolist()
    max_charge = bw.charge_limit(law, limit="5mm/s", receptors=houses, blast=position).max_charge
    assert 60 < max_charge < 120
    advice = plan.holes.set_index("hole")["advice"]
    assert advice[advice != ""].index.tolist() == ["1-3", "1-5", "1-6"]
    assert plan.decks["allowed_charge"][2] == pytest.approx(max_charge, abs=2)
    assert "or fire it as 2 decks" in advice["1-3"]
    assert advice["1-5"].endswith("or fire it 17 ms from any other charge")


def test_drill_plan_units_are_converted(law, houses, build_drill_plan):
    holes = build_drill_plan()
    us = holes.assign(charge_per_hole=40 / 0.45359237, hole_x=holes["hole_x"] / 0.3048)
    us = bw.read_holes(us.assign(hole_y=holes["hole_y"] / 0.3048), units="us")
    actual, expected = (build_plan(law, item, houses).receptors["upper"] for item in (us, holes))
    assert actual.tolist() == pytest.approx(expected.tolist())


def test_airblast_and_listed_limits_apply_to_holes(law, houses, build_drill_plan):
    air = bw.fit(examples.vibration_records(), target="airblast", model="ambraseys-hendron")
    holes, options = build_drill_plan(charge=10), {"airblast_model": air, "airblast_limit": "100dB"}
    assert build_plan(law, holes, houses).verdict == "go"
    plan = build_plan(law, holes, houses, **options)
    assert (plan.verdict, plan.receptors["outcome"][0]) == ("no-go", "airblast")
    plan = build_plan(law, holes, houses.assign(Limit=["", "", "0.3mm/s"]))
    assert (plan.verdict, plan.governed_by) == ("no-go", "Far")


def test_listed_distance_applies_to_every_hole(law, build_drill_plan):
    plan = build_plan(
        law, build_drill_plan(1), pd.DataFrame({"Name": ["Farm"], "Distance (m)": [300]})
    )
    expected = law.predict({"charge": 40, "distance": 300})["upper"][0]
    assert plan.receptors["upper"][0] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("change", "code", "detail"),
    [
        ({"firing_time": [0, np.nan, 50]}, "invalid-drill-plan", "1-2"),
        ({"hole_x": [0, np.nan, 12]}, "missing-coordinates", "1-2"),
        ({"hole_x": 5e5}, "implausible-position", "West"),
        ({"blast": ["A", "A", "B"]}, "ambiguous-blast", "2 blasts"),
        ({"charge_per_hole": 0}, "no-charged-holes", ""),
    ],
)
def test_invalid_drill_plan_is_rejected(law, houses, build_drill_plan, change, code, detail):
    with raises_code(code) as error:
        build_plan(law, build_drill_plan(1, 3).assign(**change), houses)
    assert detail in str(error.value)


@settings(max_examples=30)
@given(st.lists(st.tuples(st.floats(1, 500), st.integers(0, 120)), min_size=1, max_size=30))
def test_energy_charges_match_pairwise_sum(decks):
    charges, times = np.array(decks).T
    weights = np.maximum(1 - np.abs(times[:, None] - times) / 17, 0)
    expected = (weights @ charges**1.4) ** (1 / 1.4)
    assert DeckLoad(charges, times, 8).energy_charges == pytest.approx(expected)


@pytest.mark.parametrize(("interval", "factor"), [(8, 1.743), (12, 1.392), (17, 1), (42, 1)])
def test_closely_timed_holes_are_forecast_at_effective_charge(
    law, build_drill_plan, interval, factor
):
    house = pd.DataFrame({"Name": ["Farm"], "Distance (m)": [600]})
    plan = build_plan(law, build_drill_plan(1, 9, interval), house)
    expected = law.predict({"charge": 40 * factor, "distance": 600})["upper"][0]
    assert plan.charge == 40
    assert plan.receptors["upper"][0] == pytest.approx(expected, rel=1e-3)
    assert ("crowded-timing" in [note.code for note in plan.notes]) == (factor > 1)


def test_timing_of_recorded_blasts_is_not_penalised(law, houses, build_drill_plan):
    packed, separated = build_drill_plan(1, 9, 9), build_drill_plan(1, 9, 25)
    past = bw.read_holes(pd.concat(packed.assign(blast=name) for name in "AB"), units="metric")
    expected = build_plan(law, separated, houses).max_charge
    assert build_plan(law, packed, houses).max_charge < 0.7 * expected
    assert build_plan(law, packed, houses, past_holes=lambda: past).max_charge == expected


def test_timing_model_plan_matches_predict_and_varies_with_interval(timing_model, build_row):
    timing = timing_model.timing.model_copy(update={"supported_share": 1})
    timing_model = timing_model.model_copy(update={"timing": timing})
    plans = [build_question(timing_model, build_row(interval)).plan() for interval in (22, 40)]
    expected = timing_model.predict(MONITORS, holes=build_row(22))["upper"]
    actual = plans[0].receptors.sort_values("receptor")["upper"]
    assert actual.tolist() == pytest.approx(expected.tolist())
    assert plans[1].receptors["upper"].max() > 1.5 * actual.max()
    assert plans[1].max_charge < plans[0].max_charge


@pytest.mark.parametrize(
    ("limit", "interval"), [("3mm/s", 0), ("12mm/s", 22), ("3mm/s", 40), ("as2187-sensitive", 22)]
)
def test_timing_model_allowed_charges_pass_and_scale_uniformly(
    timing_model, build_row, limit, interval
):
    charges = np.random.default_rng(interval).integers(15, 50, 10).astype(float)
    plan = build_question(timing_model, build_row(interval, charges), limit).plan()
    allowed = plan.decks["allowed_charge"].to_numpy()
    assert build_question(timing_model, build_row(interval, allowed), limit).plan().verdict == "go"
    if plan.verdict == "go":
        assert allowed == pytest.approx(charges * (allowed / charges).max(), abs=1.01)
    else:
        assert (allowed <= charges).all()
        assert len(plan.overcharged_decks)
    heavier = build_question(timing_model, build_row(interval, 1.2 * charges), limit).plan()
    bounds = [item.receptors.set_index("receptor")["upper"] for item in (plan, heavier)]
    assert (bounds[1] - bounds[0] > 0).all()


def test_windows_assess_receptors_outside_timing_model(timing_model, build_row):
    without_coordinates = pd.DataFrame({"Name": ["Farm"], "Distance (m)": [400]})
    untimed = timing_model.model_copy(update={"timing": None})
    for holes, receptors in ((build_row(22), without_coordinates), (build_row(0), MONITORS)):
        timed, windows = (
            build_question(item, holes, receptors=receptors).plan()
            for item in (timing_model, untimed)
        )
        assert timed.max_charge <= windows.max_charge


def test_unsupported_timing_gain_adds_no_charge(timing_model, build_row):
    timing = timing_model.timing.model_copy(update={"supported_share": 1e-9})
    unsupported, untimed = (
        timing_model.model_copy(update={"timing": item}) for item in (timing, None)
    )
    max_charges = [
        build_question(item, build_row(22), "5mm/s").plan().max_charge
        for item in (unsupported, untimed, timing_model)
    ]
    assert max_charges[0] == pytest.approx(max_charges[1], rel=0.1)
    assert max_charges[0] < max_charges[2]


def test_estimate_uses_recorded_firing_times(timing_model, timed_blasts):
    plans, house = timed_blasts[0], pd.DataFrame({"monitor_x": [30.0], "monitor_y": [560.0]})
    queries = pd.concat([house.assign(blast=plan["blast"][0]) for plan in plans], ignore_index=True)
    truth = pd.Series([compute_true_ppv(plan, house)[0] for plan in plans])
    without, timed = (
        timing_model.estimate(queries, holes=item) for item in (None, pd.concat(plans))
    )
    assert truth.between(timed["lower"], timed["upper"]).mean() >= 0.9
    errors = [np.log(item["median"] / truth).std() for item in (without, timed)]
    assert errors[1] < errors[0]
