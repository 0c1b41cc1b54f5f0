"""The driver, with each of its two protocols."""

import inspect

import numpy as np
import pandas as pd
import pytest
from scipy.stats import ks_2samp
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import LinearRegression

import blastwise as bw
from blastwise.diagnostics import get_codes
from blastwise.report.study.outline import build_outline
from blastwise.studies import backbreak, tasks, vibration
from blastwise.studies.resampling import draw_splits
from tests.assertions import raises_code

QUICK_OPTIONS = {"quick": True, "n_jobs": 1}


def make_readings(compute_ppv, rows=60):
    rng = np.random.default_rng(0)
    charge, distance = rng.uniform(20, 200, rows), rng.uniform(50, 500, rows)
    ppv = compute_ppv(charge, distance) * rng.lognormal(0, 0.02, rows)
    return pd.DataFrame({"charge": charge, "distance": distance, "ppv": ppv})


@pytest.mark.parametrize("kind", ["backbreak", "vibration"])
def test_user_estimators_are_included_in_paired_tests(kind, patterns):
    forest = RandomForestRegressor(5)
    options = QUICK_OPTIONS | {"models": {"forest": forest, "OLS": LinearRegression()}}
    if kind == "backbreak":
        frame, baseline = patterns, "elm-lso"
        study = bw.backbreak_study(frame, inputs=["burden", "stemming"], populations=4, **options)
    else:
        frame, baseline = make_readings(lambda w, r: 1140 * (r / np.sqrt(w)) ** -1.6), "usbm"
        study = bw.vibration_study(frame, **options)
    assert not hasattr(forest, "estimators_")
    errors = study.tables["repeats"].pivot(index="split", columns="model", values="rmse")
    pair = study.tables["comparisons"].query("model == 'forest' and rival == @baseline").iloc[0]
    assert pair["ratio"] == pytest.approx(np.sqrt((errors["forest"] / errors[baseline]).prod()))
    findings = [item for item in study.findings if item.code == "user-model-comparison"]
    assert [finding.split()[0] for finding in findings] == ["Forest", "OLS"]
    rows, predictions = study.data.table.to_numpy(), study.tables["predictions"]
    reference = LinearRegression().fit(rows[study.training, :-1], rows[study.training, -1])
    assert predictions["OLS"].to_numpy() == pytest.approx(reference.predict(rows[:, :-1]))
    assert study.models["forest"].predict(frame) == pytest.approx(predictions["forest"])


@pytest.mark.parametrize(
    ("options", "code", "value"),
    [
        ({"models": {"linear": LinearRegression()}}, "invalid-user-estimator", "'linear'"),
        ({"models": {"mine": LinearRegression}}, "invalid-user-estimator", "'mine'"),
        ({"models": [LinearRegression()]}, "invalid-user-estimator", '{"forest":'),
        ({"models": RandomForestRegressor()}, "invalid-user-estimator", '{"forest":'),
        ({"models": {"mine": RandomForestRegressor(-1)}}, "invalid-user-estimator", "n_estimators"),
        ({"populations": {"ant": 5}}, "unknown-optimizer", "'ant'"),
        ({"swarm_constants": {"pso": 2}}, "invalid-option", '{"c1": 1.5}'),
        ({"subject": "elm-ant"}, "invalid-option", "'elm-ant'"),
        ({"only": "svr-rbf"}, "invalid-option", "elm-lso"),
        ({"activation": "step"}, "invalid-option", "'step'"),
    ],
)
def test_invalid_options_raise_before_any_checkpoint(patterns, options, code, value, tmp_path):
    [field] = options
    with raises_code(code, field) as error:
        bw.backbreak_study(patterns, folder=tmp_path, **options)
    assert value in str(error.value)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("function", [bw.backbreak_study, bw.vibration_study])
def test_signature_and_docstring_list_the_shared_options(function):
    parameters = inspect.signature(function).parameters
    assert "options" not in parameters
    for name in ("models", "test_rows", "repeats", "random_state", "n_jobs", "cluster", "folder"):
        assert name in parameters and f"\n{name}\n" in function.__doc__


def test_backbreak_selection_is_independent_of_test_targets(patterns):
    options = QUICK_OPTIONS | {"repeats": 1, "populations": [5, 8]}
    options["inputs"] = ["burden", "stemming"]
    study = bw.backbreak_study(bw.read_records(patterns), **options)
    patterns.loc[~study.training, "Backbreak (m)"] += 3
    changed = bw.backbreak_study(bw.read_records(patterns), **options)
    for choice in ("neurons", "populations", "best_hybrid"):
        assert changed.results[choice] == study.results[choice]
    forecasts = [item.tables["predictions"].drop(columns="measured") for item in (study, changed)]
    pd.testing.assert_frame_equal(*forecasts)
    assert not changed.tables["scores"].equals(study.tables["scores"])
    assert get_codes(study.findings)[:2] == ["first-split", "single-split"]


def test_backbreak_tables_are_consistent_and_linear_model_is_ols(patterns):
    inputs = ["burden", "stemming"]
    study = bw.backbreak_study(patterns, inputs=inputs, populations=[4, 9], **QUICK_OPTIONS)
    repeats = study.tables["repeats"].set_index(["split", "model"])
    scores = study.tables["scores"].query("set == 'test'").set_index("model")
    assert repeats.loc[1, "rmse"].to_dict() == scores["rmse"].to_dict()
    spent, chosen = repeats.loc[2, "evaluations"], study.results["populations"]
    assert {model: spent[model] / (5 + 1) for model in chosen} == chosen
    assert spent["elm-random"] == spent[list(chosen)].max()
    sizes = repeats.loc[2, ["neurons", "evaluations"]]
    assert sizes.loc["elm-robust"].equals(sizes.loc["elm-robust-random"])
    design = np.column_stack([np.ones(60), patterns[["Burden (m)", "Stemming (m)"]]])
    target, training = patterns.iloc[:, -1].to_numpy(), study.training
    expected = design @ np.linalg.lstsq(design[training], target[training])[0]
    assert study.tables["predictions"]["linear"].to_numpy() == pytest.approx(expected)
    # Six scores, each sharing out 1 + 2 + ... + 6 points.
    assert study.tables["ranking"].groupby("set")["total"].sum().tolist() == [126, 126]


def test_backbreak_paper_defaults_and_overrides_reach_the_tasks(patterns, monkeypatch):
    monkeypatch.setattr(backbreak, "DEFAULT_POPULATIONS", (4, 40, 50, 60, 70))
    ran, compute = {}, tasks.Task.compute_result

    def record_task(task, *rest):
        if task.settings.get("protocol") == "paper":
            ran[task.settings["optimizer"]] = task.settings
        return compute(task, *rest)

    monkeypatch.setattr(tasks.Task, "compute_result", record_task)
    extra = {
        "activation": "tanh",
        "iterations": 1,
        "swarm_constants": {"PSO": {"c1": 1.5}},
        "repeats": 1,
    }
    study = bw.backbreak_study(patterns, inputs=["burden"], paper=True, **extra, **QUICK_OPTIONS)
    populations = {"pso": 60, "foa": 50, "woa": 50, "lso": 50, "soa-printed": 70, "ssa": 40}
    assert {name: item["population"] for name, item in ran.items()} == populations | {"random": 70}
    assert (ran["pso"]["constants"]["c1"], ran["pso"]["constants"]["c2"]) == (1.5, 2)
    for name in ("elm", "elm-lso"):
        network = study.models[name].fitted
        assert (len(network.weights), network.activation) == (60, "tanh")
    assert study.tables["populations"]["population"].tolist() == [4, 40, 50, 60, 70] * 6
    assert study.results["subject"] == "elm-lso"
    assert study.tables["hybrids"]["evaluations"].tolist() == [120, 100, 100, 100, 140, 80]
    warning = study.warnings[-1]
    assert warning.code == "too-many-neurons" and "60" in warning and "42" in warning


def test_published_elm_lso_equals_the_estimator(patterns):
    study = bw.backbreak_study(patterns, paper=True, only="LSO", iterations=2, **QUICK_OPTIONS)
    assert list(study.models) == ["elm-lso", "elm", "linear"] and study.settings["repeats"] == 1
    [split], _ = draw_splits(study.data, 70, 1, 1, 0)
    X, y = study.data.matrix, study.data.measured
    elm = bw.SwarmELMRegressor("lso", 60, 50, 2, "paper", split.seed, 1)
    expected = elm.fit(X[split.training], y[split.training]).predict(X)
    assert study.tables["predictions"]["elm-lso"].to_numpy() == pytest.approx(expected)


@pytest.mark.parametrize("paper", [True, False])
def test_only_the_paper_protocol_keeps_ten_plain_pawn_intervals(patterns, paper):
    options = {"only": "elm-pso", "neurons": 8, "populations": 4, "repeats": 2}
    study = bw.backbreak_study(patterns, paper=paper, **options, **QUICK_OPTIONS)
    predicted = study.tables["predictions"]["elm-pso"].to_numpy()
    intervals = pd.cut(study.data.columns["powder_factor"], 10, labels=False)
    expected = max(
        ks_2samp(predicted[intervals == index], predicted).statistic for index in set(intervals)
    )
    score = study.tables["pawn"].set_index("input")["score"]["powder_factor"]
    assert (score == pytest.approx(expected)) == paper
    codes = get_codes([*study.findings, *study.warnings])
    assert {"sensitivity", "linear-comparison"} <= set(codes) and "too-many-neurons" not in codes


def test_overfitted_paper_network_warns_and_has_no_pawn_scores(real_data):
    options = {"paper": True, "only": "elm-lso", "iterations": 2, "n_jobs": 1}
    study = bw.backbreak_study(real_data / "fragmentation.csv", "x50_m", **options)
    warning = study.warnings[-1]
    assert warning.code == "too-many-neurons" and "60 neurons" in warning and "68" in warning
    assert study.tables["pawn"].empty and study.findings[-1].code == "sensitivity-withheld"
    assert "pawn" not in [figure.name for figure in build_outline(study).figures]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"paper": True}, ["svr-linear", "svr-poly", "svr-rbf", "usbm"]),
        ({"only": "rbf", "repeats": 2}, ["svr-rbf", "usbm"]),
    ],
)
def test_vibration_paper_and_only_select_the_models(vibration_site, options, expected):
    study = bw.vibration_study(vibration_site, **options, **QUICK_OPTIONS)
    assert list(study.models) == expected
    assert study.results["log_svr_beats_law"] is None
    assert "USBM" in study.findings[0] and "law-ranking" not in get_codes(study.findings)
    assert "tuning-log-svr" not in [figure.name for figure in build_outline(study).figures]


@pytest.mark.parametrize(
    ("compute_ppv", "beats", "code"),
    [
        (lambda w, r: 1140 * (r / np.sqrt(w)) ** -1.6, False, "worse-than-law"),
        (lambda w, r: 60 - 0.1 * r - 0.02 * w, True, "better-than-law"),
    ],
)
def test_vibration_verdict_matches_the_generating_model(monkeypatch, compute_ppv, beats, code):
    monkeypatch.setattr(vibration, "QUICK_BUDGET", vibration.Budget(15, 3, 6))
    study = bw.vibration_study(make_readings(compute_ppv, 120), paper=True, **QUICK_OPTIONS)
    assert study.results["svr_beats_law"] is beats
    assert study.findings[0].code == code and "USBM" in study.findings[0]
    kernels = study.tables["comparisons"].query("family == 'kernels'")
    assert len(kernels) == 3
    if not beats:
        # No straight line follows a power law.
        assert study.results["kernels_differ"]
        assert kernels.set_index(["model", "rival"])["verdict"]["svr-linear", "svr-rbf"] == "worse"


def test_vibration_law_is_fitted_to_training_rows(real_data):
    records = bw.read_records(real_data / "istanbul-and-brazil.xlsx", sheet="hudaverdi_2012")
    study = bw.vibration_study(records, only="svr-rbf", **QUICK_OPTIONS)
    rows = study.data.table[study.training]
    scaled = rows["distance"] / np.sqrt(rows["charge"])
    slope, intercept = np.polyfit(np.log(scaled), np.log(rows["ppv"]), 1)
    assert study.results["law_constants"] == pytest.approx({"K": np.exp(intercept), "b": -slope})


def test_vibration_omits_laws_unidentifiable_with_constant_charge():
    frame = make_readings(lambda w, r: 5e4 * r**-1.6).assign(charge=50.0)
    study = bw.vibration_study(bw.read_records(frame), **QUICK_OPTIONS)
    assert "general" not in set(study.tables["repeats"]["model"])
    warning = next(item for item in study.warnings if get_codes([item]) == ["omitted-laws"])
    assert "General" in warning
