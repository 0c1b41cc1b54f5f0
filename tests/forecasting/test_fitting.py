import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import blastwise as bw
from blastwise.diagnostics import get_codes
from blastwise.examples import backbreak_records
from tests.forecasting.simulation import fit_metric, simulate_readings


@pytest.mark.parametrize(
    ("file", "options", "rows", "expected"),
    [
        ("osmre-bivdep.csv", {}, 184, {"k": 37.184, "slope": 1.1591, "r2": 0.8328, "s": 0.2405}),
        (
            "istanbul-and-brazil.xlsx",
            {"sheet": "hudaverdi_2012"},
            88,
            {"k": 792.83, "slope": 1.7186, "r2": 0.7749},
        ),
        (
            "istanbul-and-brazil.xlsx",
            {"sheet": "lopes_2018"},
            158,
            {"k": 106.24, "slope": 1.5134, "r2": 0.8541},
        ),
        ("india-log.csv", {"exclude_rows": "929-994"}, 830, {"slope": 0.8565}),
    ],
)
def test_site_laws_match_published_constants(real_data, file, options, rows, expected):
    summary = bw.fit(bw.read_records(real_data / file, **options), model="usbm").to_dict()
    assert summary["rows_used"] == rows
    assert {name: summary["site_law"][name] for name in expected} == pytest.approx(
        expected, rel=2e-4
    )


@pytest.mark.parametrize("model", ["usbm", "site-effects"])
def test_duplicate_rows_do_not_narrow_bound(model):
    once = simulate_readings(0).iloc[::13].drop(columns=["blast", "monitor"])
    planned = {"charge": 60, "distance": 700}
    single, fivefold = (bw.fit(pd.concat([once] * copies), model=model) for copies in (1, 5))
    assert fivefold.predict(planned)["upper"][0] == pytest.approx(
        single.predict(planned)["upper"][0], rel=0.03
    )


def test_default_vibration_fit_imports_neither_numba_nor_sklearn():
    script = (
        "import sys, blastwise as bw, blastwise.examples as examples; "
        "bw.fit(examples.vibration_records(blasts=12)); "
        "sys.exit('numba' in sys.modules or 'sklearn' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0


def test_backbreak_model_improves_on_linear_and_is_nonnegative():
    model = bw.fit(backbreak_records())
    scores = model.comparison.set_index("model")
    assert 0.24 < model.evidence.expected.rmse < 0.7 * scores["rmse"]["linear"]
    assert 0.92 < model.evidence.expected.coverage < 0.98
    line = bw.fit(backbreak_records(), inputs=["burden"], model="linear")
    forecast = line.predict({"burden": [0.3, 4.0, 30.0]})
    assert 0 < forecast["median"][0] < 0.1
    assert forecast["outside_data"].tolist() == [True, False, True]
    assert np.argmin(forecast["upper"] - forecast["median"]) == 1


def test_airblast_is_modelled_as_pressure():
    table = simulate_readings(2).drop(columns="ppv")
    pressure = 3000 * (table["distance"] / table["charge"] ** (1 / 3)) ** -1.2
    model = bw.fit(
        table.assign(**{"Airblast (dBL)": 20 * np.log10(pressure / 20e-6)}), model="airblast"
    )
    assert model.site_law.constants == pytest.approx({"K": 3000, "b": 1.2})
    expected = 20 * np.log10(3000 * 100**-1.2 / 20e-6)
    assert model.predict({"charge": 64, "distance": 400})["median"][0] == pytest.approx(expected)


def test_every_warning_has_code():
    table = simulate_readings(0, blasts=3).assign(Driller="Ann", burden=np.nan)
    table.loc[0, "burden"] = 3.0
    table.loc[1, "ppv"] = np.nan
    evidence = fit_metric(table).evidence
    codes = get_codes(evidence.warnings)
    assert len(codes) == len(evidence.warnings)
    assert {"rejected-input", "relies-on-prior", "rows-set-aside", "unused-columns"} <= set(codes)
