import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import blastwise as bw
from blastwise.errors import UnitError
from blastwise.forecasting.published import build_published_model
from tests.assertions import raises_code
from tests.forecasting.simulation import fit_metric, simulate_readings

HOUSE = {"charge": 40, "distance": 400}


def compute_bound_ratio(model):
    forecast = model.predict(HOUSE).iloc[0]
    return forecast["upper"] / forecast["median"]


def test_published_law_matches_standard(tmp_path):
    model = bw.load(build_published_model("ppv").save(tmp_path / "model.json"))
    forecast = model.predict({"charge": 11.3, "distance": 100}).iloc[0]
    assert forecast["median"] == pytest.approx(5, rel=0.01)
    # The bound is no lower than the law of a heavily confined blast, whose K is 5,000.
    assert 5000 < 1140 * forecast["upper"] / forecast["median"] < 6500
    assert forecast["outside_data"]
    assert "AS 2187.2" in forecast["note"]
    charge = bw.charge_limit(model, distance=400, limit="5 mm/s").max_charge
    assert 4.7 < model.predict({"charge": charge, "distance": 400})["upper"][0] <= 5


@pytest.mark.parametrize(("outcome", "factor"), [("ppv", 25.4), ("airblast", 1)])
def test_published_law_is_unit_invariant(outcome, factor):
    planned = {"charge": "40kg", "distance": "400m"}
    metric, imperial = (
        build_published_model(outcome, units=units).predict(planned)[["median", "upper"]].to_numpy()
        for units in ("metric", "us")
    )
    assert metric == pytest.approx(factor * imperial)


def test_user_law_replaces_published_prior():
    custom = build_published_model("ppv", law=(300, -1.4))
    assert custom.predict({"charge": 1, "distance": 30})["median"][0] == pytest.approx(
        300 / 30**1.4
    )
    one = simulate_readings(0)[:1]
    assert (
        fit_metric(one, law=(300, 1.6)).predict(HOUSE)["median"][0]
        < fit_metric(one).predict(HOUSE)["median"][0]
    )
    for law in ((0, 1.6), (300, 0.1), (300,), "300"):
        with raises_code("invalid-prior-law", "law"):
            fit_metric(one, law=law)
    with pytest.raises(UnitError):
        bw.fit(one, law=(300, 1.6))
    with raises_code("unused-prior-law", "law"):
        fit_metric(simulate_readings(0), model="usbm", law=(300, 1.6))


def test_bound_narrows_with_more_blasts():
    table = simulate_readings(0, blast=0.15)
    models = [build_published_model("ppv"), *(fit_metric(table[:rows]) for rows in (1, 6, 24, 180))]
    assert (np.diff([compute_bound_ratio(model) for model in models]) < 0).all()
    assert bw.charge_limit(models[1], distance=2000, limit=5).max_charge == int(
        2 * table["charge"][0]
    )
    with raises_code("too-few-blasts"):
        fit_metric(table[:24], model="usbm")


def test_single_scaled_distance_uses_prior_slope():
    table = (
        simulate_readings(0, 12).query("monitor == 'School'").assign(charge=50.0, distance=330.0)
    )
    model = fit_metric(table)
    assert model.site_law.prior_source
    assert model.site_law.constants["b"] == pytest.approx(1.6, abs=0.15)
    assert bw.charge_limit(model, distance=330, limit=10).max_charge > 10


def test_censored_readings_alone_lower_forecast():
    shot = {"blast": 1, "charge": 40, "distance": [300, 500], "ppv": "<0.5"}
    median = fit_metric(pd.DataFrame(shot)).predict(HOUSE)["median"][0]
    assert median < 0.5 * build_published_model("ppv").predict(HOUSE)["median"][0]


@settings(max_examples=20)
@given(
    seed=st.integers(0, 1000), rows=st.integers(1, 40), target=st.sampled_from(["ppv", "airblast"])
)
def test_bound_is_monotone_for_first_blasts(seed, rows, target):
    table = simulate_readings(seed, blast=0.3)[:rows]
    if target == "airblast":
        pressure = 8 * table.pop("ppv") / table["charge"] ** 0.3
        table = table.assign(airblast=20 * np.log10(5 * pressure / 20e-6))
    charge, distance = np.meshgrid(np.geomspace(1, 2e3, 25), np.geomspace(20, 5e3, 25))
    forecast = fit_metric(table).forecast({"charge": charge.ravel(), "distance": distance.ravel()})
    upper = forecast["upper"].to_numpy().reshape(charge.shape)
    assert (np.diff(upper, axis=1) >= 0).all()
    assert (np.diff(upper, axis=0) < 0).all()
