import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import blastwise as bw
from blastwise.diagnostics import get_codes
from blastwise.examples import backbreak_records, vibration_records
from tests.assertions import raises_code
from tests.planning.helpers import (
    fit_example,
    predict_upper,
    simulate_records,
)

CHARGE = "Charge per delay (kg)"
MAX_RECORDED_CHARGE = vibration_records()[CHARGE].max()


@pytest.mark.parametrize("name", ["usbm", "general", "site-effects"])
@given(distance=st.floats(30, 4000), limit=st.floats(0.5, 50), confidence=st.floats(0.5, 0.995))
def test_charge_is_the_last_step_that_meets_the_limit(name, distance, limit, confidence):
    def find_max_charge(distance=distance, limit=limit, confidence=confidence):
        options = {"distance": distance, "limit": limit, "confidence": confidence}
        return bw.charge_limit(fit_example(name), **options).max_charge

    charge = find_max_charge()
    assert charge == round(charge, 1 if charge < 10 else 0)
    if charge:
        assert predict_upper(fit_example(name), charge, distance, confidence) <= limit * (1 + 1e-12)
    over = (
        predict_upper(fit_example(name), charge + (0.1 if charge < 10 else 1), distance, confidence)
        > limit
    )
    assert over or charge == 2 * fit_example(name).evidence.readings.values["charge"].max()
    assert find_max_charge(limit=0.9 * limit) <= charge
    assert find_max_charge(confidence=(1 + confidence) / 2) <= charge
    assert find_max_charge(distance=0.93 * distance) <= charge


def test_fitted_exponent_is_not_trusted_beyond_the_records():
    table = simulate_records(exponent=0.15)
    general, usbm = (bw.fit(table, model=name) for name in ("general", "usbm"))
    far = {"distance": 1000, "limit": 2}
    assert general.forecaster.forecast(
        {"charge": np.array([2e3]), "distance": np.array([1e3])}
    ).quantile(0.95) < np.log(2)
    assert bw.charge_limit(general, **far).max_charge == bw.charge_limit(usbm, **far).max_charge
    # A recorded charge that the model allows stands, even where the site law would not.
    largest = table["charge"].max()
    limit = 1.001 * predict_upper(general, largest, 500)
    assert predict_upper(usbm, largest, 500) > limit
    assert bw.charge_limit(general, distance=500, limit=limit).max_charge == np.floor(largest)
    assert predict_upper(general, 0.1, 500) <= predict_upper(general, table["charge"].min(), 500)


def test_non_monotone_model_answers_only_inside_data():
    table = simulate_records()
    model = bw.fit(table, model="gaussian-process")
    assert bw.charge_limit(model, distance=500, limit=1000).max_charge == np.floor(
        table["charge"].max()
    )
    for options in ({"distance": 5000, "limit": 5}, {"distance": 200, "limit": 0.1}):
        with raises_code("outside-data"):
            bw.charge_limit(model, **options)


def test_other_bounds_keep_monitor_ground_effect():
    options = {"distance": 500, "limit": 5, "settings": {"monitor": "School"}}
    baseline = bw.charge_limit(fit_example("site-effects"), **options).max_charge
    for bound in ("two-se", "normal", "tolerance"):
        assert (
            bw.charge_limit(fit_example("site-effects"), bound=bound, **options).max_charge
            <= baseline
        )


def test_advised_charge_keeps_counting_permit_breach_rate():
    rng, breached, per_shot = np.random.default_rng(0), [], []
    for seed in range(60):
        model = bw.fit(bw.read_records(simulate_records(seed, 30), units="metric"), model="usbm")
        result = bw.charge_limit(model, distance=400, limit="as2187-sensitive")
        for rates, charge in ((breached, result.max_charge), (per_shot, result.per_shot_charge)):
            ppv = 1140 * (400 / charge**0.5) ** -1.6 * np.exp(rng.normal(0, 0.35, (300, 50)))
            rates.append(np.mean(((ppv > 5).sum(axis=1) > 2) | (ppv > 10).any(axis=1)))
    assert 0.01 < np.mean(breached) < 0.08
    assert np.mean(per_shot) > 0.25


def test_joint_risk_lowers_charge_under_counting_permit():
    options = {"model": fit_example("usbm"), "limit": "as2187-sensitive"}
    street = pd.DataFrame({"Name": list("ABCD"), "Distance": 500})
    one = bw.charge_limit(distance=500, **options).max_charge
    assert 0.5 * one < bw.charge_limit(receptors=street, **options).max_charge < one


def test_table_map_and_design_are_capped_at_twice_largest_charge(law):
    table = bw.charge_table(law, "osmre").by_distance
    assert (
        table[["max_charge", "without_monitoring"]].max().tolist() == [2 * MAX_RECORDED_CHARGE] * 2
    )
    far = {"limit": "50mm/s", "cells": 12}
    house = pd.DataFrame({"Name": ["Farm"], "X": [514_000], "Y": [6_249_000]})
    for site_map in (bw.site_map(law, **far), bw.site_map(law, receptors=house, **far)):
        assert site_map.layers["allowed_charge"].values.max() == 2 * MAX_RECORDED_CHARGE
        assert "charge-capped" in get_codes(site_map.notes)
    wall = bw.fit(backbreak_records(), model="linear")
    question = bw.Question(law, "50mm/s", receptor=bw.Receptor(distance="5km"))
    assert (
        question.design(wall, 5, bench=bw.Bench(holes_per_delay=6)).blocked_by.name == "vibration"
    )


def test_outlier_charge_does_not_raise_cap():
    records = vibration_records()
    heavy = records["Blast ID"] == "B007"
    ppv = pd.to_numeric(records["Peak vector sum (mm/s)"], errors="coerce")
    records["Peak vector sum (mm/s)"] = ppv.mask(heavy, ppv * (1000 / records[CHARGE]) ** 0.8)
    records.loc[heavy, CHARGE] = 1000
    law = bw.fit(bw.read_records(records, keep_rows=records.index[heavy] + 2), model="usbm")
    result = bw.charge_limit(law, distance=5000, limit=5)
    assert result.max_charge == 2 * records.loc[~heavy, CHARGE].max()


def test_charge_at_cap_is_flagged(law):
    capped, limited = (bw.charge_limit(law, distance=distance, limit=5) for distance in (5000, 400))
    assert (capped.stepped_up, limited.stepped_up) == (True, False)
