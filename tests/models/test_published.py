"""The papers' protocols as models of a fit."""

import numpy as np
import pytest

import blastwise as bw
from blastwise.diagnostics import get_codes
from blastwise.examples import backbreak_records, vibration_records
from blastwise.models import catalogue


@pytest.fixture(autouse=True)
def tiny_budgets(monkeypatch):
    for name in ("PAPER_CANDIDATES", "PAPER_ITERATIONS", "SWARM_ITERATIONS"):
        monkeypatch.setattr(catalogue, name, 1)


@pytest.mark.parametrize("target", ["ppv", "airblast"])
def test_paper_svr_learns_values_as_recorded(target, tmp_path):
    table = bw.read_records(vibration_records(blasts=8)).table
    table = table[table["ppv"] > 0.5][["blast", "charge", "distance", target]]
    unit = {"ppv": "mm/s", "airblast": "dB"}[target]
    records = table.rename(columns={target: f"{target} ({unit})"})
    model = bw.fit(records, model="svr-rbf-paper", n_jobs=1)
    assert "not-paper-protocol" not in get_codes(model.evidence.warnings)
    X = table[model.inputs]
    expected = bw.SVRSearchCV("rbf", 1, n_jobs=1).fit(X, table[target], table["blast"]).predict(X)
    forecast = bw.load(model.save(tmp_path / "model.json")).predict(records)
    floor = table[target].min() / 2
    assert forecast["median"].to_numpy() == pytest.approx(np.maximum(expected, floor), rel=1e-4)


def test_paper_elm_has_the_published_network_and_warns_of_few_rows():
    model = bw.fit(backbreak_records(rows=12), model="elm-lso-paper", n_jobs=1)
    network = model.forecaster.regressor
    assert (network.hidden_weights.shape, network.intercept) == ((7, 60), 0)
    assert "too-many-neurons" in get_codes(model.evidence.warnings)


@pytest.mark.parametrize("name", ["elm-lso", "svr-linear"])
def test_default_protocol_names_the_published_model(name):
    warnings = bw.fit(backbreak_records(rows=8), model=name, n_jobs=1).evidence.warnings
    [note] = [item for item in warnings if get_codes([item]) == ["not-paper-protocol"]]
    assert [hint.value for hint in note.hints] == [f"{name}-paper"]
