from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import blastwise as bw
from blastwise.forecasting import fitting
from blastwise.forecasting.published import build_published_model
from tests.assertions import raises_code
from tests.forecasting.simulation import simulate_readings


@pytest.mark.parametrize("name", ["site-effects", "usbm"])
def test_readings_of_blast_reduce_estimate_error(tmp_path, name):
    table = simulate_readings(0, blasts=60, blast=0.5, noise=0.15)
    house = table["monitor"] == "School"
    model = bw.load(bw.fit(table[~house], model=name).save(tmp_path / "model.json"))
    estimate = model.estimate(table.loc[house, ["blast", "distance"]])
    truth = table.loc[house, "ppv"]
    assert list(estimate) == ["median", "lower", "upper"]
    # Without the blast's readings the error would be 0.52.
    assert np.log(truth / estimate["median"]).std() < 0.2
    assert 0.8 <= truth.between(estimate["lower"], estimate["upper"]).mean() < 1
    at_monitors = model.estimate(table.loc[~house, ["blast", "monitor"]])
    assert at_monitors.eq(table.loc[~house, "ppv"], axis=0).all(axis=None)


@pytest.fixture(scope="module")
def model():
    shots = {
        "Blast": ["A", "A", "A", "A", "B", "B"],
        "Date": ["2025-03-03"] * 2 + ["2026-03-02"] * 2 + ["2026-04-01"] * 2,
        "Monitor": ["Gate", "Farm"] * 3,
        "Charge (kg)": [40, 40, 60, 60, 20, 20],
        "Blast X (m)": 0,
        "Blast Y (m)": 0,
        "Monitor X (m)": [200, 0] * 3,
        "Monitor Y (m)": [0, 600] * 3,
        "Airblast (dB)": [124, 113, 127, 115, 120, "<108"],
    }
    return bw.fit(pd.DataFrame(shots))


def test_location_is_name_coordinates_or_distance(model):
    def estimate_median(**row):
        return model.estimate({"blast": "a", "date": "2026-03-02", **row})["median"][0]

    assert estimate_median(monitor="GATE") == estimate_median(monitor_x=200, monitor_y=0) == 127
    assert 115 < estimate_median(monitor_x=0, monitor_y=-350) < 127
    assert estimate_median(distance="1000ft") == pytest.approx(estimate_median(distance=304.8))
    assert model.estimate({"date": "2025-03-03", "monitor": "Gate"})["upper"][0] == 124


def test_censored_reading_bounds_interval(model):
    estimate = model.estimate({"blast": "B", "monitor": "Farm"}).iloc[0]
    assert estimate["lower"] < estimate["median"] <= estimate["upper"] == 108


@pytest.mark.parametrize(
    ("row", "code", "detail"),
    [
        ({"blast": "A", "monitor": "Gate"}, "ambiguous-blast", "date"),
        ({"blast": "C", "monitor": "Gate"}, "unknown-blast", "'C'"),
        ({"blast": "B", "date": "2026-04-02", "monitor": "Gate"}, "unknown-blast", "2026-04-02"),
        ({"blast": "B", "monitor": "Church"}, "missing-distance", "'Church'"),
        ({"monitor": "Gate", "distance": 200}, "missing-blast-id", "id or date"),
    ],
)
def test_unresolved_blast_or_location_raises(model, row, code, detail):
    with raises_code(code) as error:
        model.estimate(row)
    assert detail in str(error.value)


def test_blast_without_stored_readings_raises(monkeypatch):
    monkeypatch.setattr(fitting, "MOST_KEPT", 100)
    table = simulate_readings(0)
    model = bw.fit(table, model="usbm")
    assert model.estimate(table[-1:])["median"].item() == table["ppv"].iloc[-1]
    with raises_code("blast-not-retained"):
        model.estimate(table[:1])
    with raises_code("no-recorded-blast"):
        build_published_model("ppv").estimate(table[:1])


def test_format_1_model_estimates():
    model = bw.load(Path(__file__).parent / "saved" / "format-1" / "site-effects.json")
    first = model.evidence.readings.to_frame().query("censoring == 0").iloc[0]
    estimate = model.estimate({"blast": first["blast"], "monitor": first["monitor"]})
    assert estimate["median"][0] == first["ppv"]


def test_estimate_uses_units_added_after_first_estimate():
    model = bw.fit(simulate_readings(0, blasts=6), model="usbm")
    expected = model.estimate({"blast": 1, "distance": 304.8})
    estimate = model.stating(units="metric").estimate({"blast": 1, "distance": "1000ft"})
    pd.testing.assert_frame_equal(estimate, expected)
