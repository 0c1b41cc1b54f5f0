import subprocess
import sys

import numpy as np
import pytest

import blastwise as bw
from blastwise import examples
from blastwise.diagnostics import get_codes
from tests.assertions import raises_code
from tests.forecasting.simulation import VIBRATION_MODELS, fit_metric, simulate_readings


@pytest.mark.parametrize(
    ("change", "code", "detail"),
    [
        (lambda table: table["ppv"] / 25.4, "level-contradicts-prior", "lower"),
        (lambda table: table["ppv"] * 25.4, "level-contradicts-prior", "higher"),
        (lambda table: 3 + table.index / 100, "slope-contradicts-prior", "slope"),
        (lambda table: table["distance"] / 100, "slope-contradicts-prior", "slope"),
    ],
)
def test_contradicted_prior_gives_no_charge(tmp_path, change, code, detail):
    table = simulate_readings(0, blasts=2, noise=0.2)
    fitted = fit_metric(table.assign(ppv=change(table)))
    assert fitted.evidence.contradiction.code == code
    model = bw.load(fitted.save(tmp_path / "model.json"))
    with raises_code("contradictory-records") as error:
        bw.charge_limit(model, distance=400, limit=5)
    assert detail in str(error.value)


def test_flat_real_site_gives_no_charge(real_data):
    columns = {"charge": "/delay", "distance": "( mtr )"}
    model = bw.fit(bw.read_records(real_data / "indonesia.csv", columns=columns, units="metric"))
    with raises_code("no-attenuation-trend"):
        model.require_trend()


def test_few_fixed_monitors_require_site_effects():
    table = simulate_readings(0).query("monitor in ('Farm', 'Mill')")
    model, law = bw.fit(table, model=VIBRATION_MODELS), bw.fit(table, model="usbm")
    house = {"charge": 80, "distance": 400}
    assert model.chosen == "site-effects"
    assert "few-fixed-monitors" in get_codes(model.evidence.warnings)
    assert model.predict(house)["upper"][0] > law.predict(house)["upper"][0]


def test_fit_without_units_needs_five_blasts():
    with raises_code("too-few-blasts") as error:
        bw.fit(simulate_readings(0, blasts=4))
    assert 'units="metric"' in str(error.value)
    five = simulate_readings(0, blasts=5).iloc[::7]
    assert np.isfinite(bw.fit(five).predict({"charge": 50, "distance": 300})["upper"][0])


def test_three_blasts_are_enough_for_pattern_model():
    table = examples.backbreak_records()
    assert bw.fit(table[:3]).chosen == "gaussian-process"
    with raises_code("too-few-blasts"):
        bw.fit(table[:2])


def test_small_pattern_fit_imports_neither_numba_nor_sklearn():
    script = (
        "import sys, blastwise, blastwise.examples as examples;"
        "model = blastwise.fit(examples.backbreak_records()[:49]);"
        "print(model.chosen, {'numba', 'sklearn'} & set(sys.modules))"
    )
    output = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert output.split() == ["gaussian-process", "set()"]
