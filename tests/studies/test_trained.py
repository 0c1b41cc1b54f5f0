import textwrap

import numpy as np
import pandas as pd
import pytest

import blastwise as bw
from blastwise.models.regressors import ACTIVATIONS
from blastwise.report.study.equation import ACTIVATION_FORMULAS
from tests.assertions import raises_code


def evaluate_equation_file(directory, rows):
    """Run the indented lines of equation.txt in plain NumPy, on the numbers in the CSV files."""
    text = (directory / "equation.txt").read_text("utf-8")
    steps = textwrap.dedent("\n".join(line for line in text.splitlines() if line.startswith(" ")))
    scaling, weights, constants = (
        pd.read_csv(directory / f"{name}.csv") for name in ("scaling", "weights", "constants")
    )
    names = {name: cells.to_numpy() for name, cells in (*scaling.items(), *weights.items())}
    names |= vars(np) | constants.iloc[0].to_dict() | {"W": weights[scaling["input"]].to_numpy()}
    inputs = rows[scaling["input"]].to_numpy()
    for x in np.log(inputs) if "natural logarithm" in text else inputs:
        exec(steps, actual := names | {"x": x})
        yield actual["y"]


def check_exports(study, records, directory):
    for name, model in study.models.items():
        expected = study.tables["predictions"][name].to_numpy()
        assert model.predict(records) == pytest.approx(expected, rel=1e-9)
        opened = bw.load(model.save(directory / name))
        forecast = opened.predict(records)
        assert forecast["median"].to_numpy() == pytest.approx(np.maximum(expected, 0), rel=1e-9)
        assert (forecast["upper"] > forecast["median"]).all()
        if "weights" in model.weights:
            rebuilt = list(evaluate_equation_file(directory / name, study.data.table))
            assert rebuilt == pytest.approx(expected, rel=1e-8)


def test_network_files_reproduce_predictions(small_study, patterns, tmp_path):
    assert list(small_study.models) == list(small_study.tables["predictions"].columns[4:])
    check_exports(small_study, patterns, tmp_path)


@pytest.mark.parametrize("target", ["ppv", "airblast"])
def test_svr_and_law_files_reproduce_predictions(readings, target, tmp_path):
    study = bw.vibration_study(readings, target, quick=True, repeats=1)
    check_exports(study, readings, tmp_path)
    [(k, b)] = pd.read_csv(tmp_path / "usbm" / "constants.csv").to_numpy()
    law = k * (readings["Distance (m)"] / np.sqrt(readings["Charge per delay (kg)"])) ** -b
    law = 20 * np.log10(law / 2e-5) if target == "airblast" else law
    assert study.tables["predictions"]["usbm"].to_numpy() == pytest.approx(law)
    with raises_code("incompatible-model"):
        bw.charge_limit(bw.load(tmp_path / "log-svr-rbf"), distance=300, limit=120)


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_activation_formula_matches_implementation(activation):
    a = np.linspace(-4, 4, 17)
    written = eval(ACTIVATION_FORMULAS[activation], vars(np) | {"a": a})
    assert written == pytest.approx(ACTIVATIONS[activation](a))


def test_upper_bound_is_calibrated_on_test_errors(patterns):
    options = {"neurons": 42, "populations": 3, "only": "elm-pso", "quick": True}
    study = bw.backbreak_study(patterns, inputs=["burden", "spacing", "stemming"], **options)
    test = patterns[~study.training]
    forecast = study.models["elm-pso"].to_site_model().predict(test)
    errors = forecast["median"] - test["Backbreak (m)"]
    assert (forecast["upper"] - forecast["median"]).mean() > np.sqrt((errors**2).mean()) > 1


def test_predict_takes_arrays_roles_headers_and_other_units(small_study, patterns):
    model, table = small_study.models["elm-lso"], small_study.data.table
    feet = patterns.rename(columns={"Burden (m)": "Burden (ft)"})
    feet["Burden (ft)"] /= 0.3048
    for X in (table[model.inputs].to_numpy(), table.iloc[:, ::-1], feet):
        assert model.predict(X) == pytest.approx(model.predict(patterns))
    assert "<img" in model._repr_html_()
    for X, code, value in (
        ([[1, 2]], "shape-mismatch", "burden, spacing"),
        (table.assign(spacing=np.nan), "non-finite-input", "spacing at position 0"),
    ):
        with raises_code(code) as error:
            model.predict(X)
        assert value in str(error.value)
    with pytest.raises(bw.BlastwiseError, check=lambda error: error.field == "stemming"):
        model.predict(patterns.drop(columns="Stemming (m)"))
