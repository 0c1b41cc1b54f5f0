import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics.pairwise import pairwise_kernels
from sklearn.model_selection import GroupKFold, KFold
from sklearn.svm import SVR

import blastwise as bw
from blastwise.metrics import compute_rmse
from blastwise.models.svr import active_set, kernel_cache
from tests.assertions import raises_code


def make_readings(seed=0, rows=120):
    rng = np.random.default_rng(seed)
    X = np.column_stack([rng.uniform(100, 600, rows), rng.uniform(50, 400, rows)])
    return X, 67 * (X[:, 1] / np.sqrt(X[:, 0])) ** -0.9 * np.exp(rng.normal(0, 0.15, rows))


def standardise_values(values, reference):
    spread = reference.std(axis=0, ddof=1)
    return (values - reference.mean(axis=0)) / np.where(spread > 1e-12, spread, 1)


def predict_with_libsvm(model, X, y, new):
    gamma = model.sigma if model.kernel == "rbf" else model.scale
    settings = {"C": model.C, "epsilon": model.epsilon, "degree": model.degree, "gamma": gamma}
    oracle = SVR(kernel=model.kernel, coef0=model.offset, tol=1e-8, **settings)
    oracle.fit(standardise_values(X, X), standardise_values(y, y))
    return oracle.predict(standardise_values(new, X)) * y.std(ddof=1) + y.mean()


def compute_duality_gap(model, X, y):
    """Return the relative gap, from the dual coefficients and predictions."""
    gamma = model.sigma if model.kernel == "rbf" else model.scale
    settings = {"gamma": gamma, "degree": model.degree, "coef0": model.offset}
    K = pairwise_kernels(
        standardise_values(X, X), metric=model.kernel, filter_params=True, **settings
    )
    beta, target = model.dual_coef_, standardise_values(y, y)
    assert np.abs(beta).max() <= model.C
    assert abs(beta.sum()) <= 1e-9 * model.C
    errors = np.abs(target - standardise_values(model.predict(X), y))
    primal = beta @ K @ beta / 2 + model.C * np.maximum(errors - model.epsilon, 0).sum()
    dual = target @ beta - model.epsilon * np.abs(beta).sum() - beta @ K @ beta / 2
    return (primal - dual) / max(primal, 1e-12)


@pytest.mark.parametrize(
    "settings",
    [
        {"kernel": "linear", "C": 0.18},
        {"kernel": "rbf", "sigma": 0.017, "C": 304.411},
        {"kernel": "poly", "degree": 3, "scale": 0.117, "C": 0.08},
        {"kernel": "rbf", "sigma": 4, "C": 30, "epsilon": 0.02},
        {"kernel": "poly", "degree": 2, "offset": 0.3, "C": 2},
        {"kernel": "rbf", "C": 1e-3},
    ],
)
def test_predictions_match_libsvm(settings):
    (X, y), (new, _) = make_readings(), make_readings(1, 30)
    model = bw.KernelSVR(**settings).fit(X, y)
    assert model.predict(new) == pytest.approx(
        predict_with_libsvm(model, X, y, new), abs=1e-3 * y.std()
    )


@pytest.mark.parametrize("kernel", ["linear", "poly", "rbf"])
@given(
    seed=st.integers(0, 10_000),
    rows=st.one_of(st.just(2), st.integers(3, 160)),
    log_cost=st.floats(-5, 10),
    log_rate=st.floats(-11, 0.7),
    degree=st.integers(1, 3),
    degeneracy=st.sampled_from(["none", "duplicate rows", "repeated inputs", "constant column"]),
)
def test_duality_gap_is_below_tolerance(kernel, seed, rows, log_cost, log_rate, degree, degeneracy):
    X, y = make_readings(seed, rows)
    copies = np.arange(rows) % max(rows // 3, 2)
    if degeneracy in ("duplicate rows", "repeated inputs"):
        X, y = X[copies], y[copies] if degeneracy == "duplicate rows" else y
    if degeneracy == "constant column":
        X[:, 0] = 0.1
    rate = np.exp(log_rate)
    model = bw.KernelSVR(kernel, 2**log_cost, 8 * rate, degree, rate).fit(X, y)
    assert model.converged_
    assert abs(compute_duality_gap(model, X, y)) < 1e-5


@pytest.mark.parametrize("kernel", ["linear", "poly", "rbf"])
def test_warm_started_scores_match_cold_fits(kernel):
    X, y = make_readings(3, 70)
    splits = list(KFold(2, shuffle=True, random_state=0).split(X))
    search = bw.SVRSearchCV(kernel, 30, splits).fit(X, y)
    expected = [
        np.mean(
            [
                compute_rmse(
                    y[test],
                    bw.KernelSVR(kernel, **candidate).fit(X[train], y[train]).predict(X[test]),
                )
                for train, test in splits
            ]
        )
        for candidate in search.cv_results_["params"]
    ]
    assert search.cv_results_["rmse"] == pytest.approx(expected, rel=1e-5)
    best = search.cv_results_["params"].index(search.best_params_)
    assert expected[best] == pytest.approx(min(expected))


def test_warm_start_after_a_large_rise_in_cost_matches_libsvm():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(90, 6)), rng.normal(size=90)
    candidates = [{"C": 5, "sigma": 0.5}, {"C": 500, "sigma": 0.5}]
    search = bw.SVRSearchCV("rbf", candidates, [(np.arange(70), np.arange(70, 90))]).fit(X, y)
    expected = predict_with_libsvm(bw.KernelSVR(**candidates[1]), X[:70], y[:70], X[70:])
    assert search.cv_results_["rmse"][1] == pytest.approx(compute_rmse(y[70:], expected), rel=1e-5)


def test_explicit_candidates_by_blast_match_libsvm():
    X, y = make_readings(4, 60)
    blasts = np.arange(60) // 5
    candidates = [{"C": 2, "sigma": 0.5}, {"C": 0.1, "sigma": 2, "epsilon": 0.3}]
    search = bw.SVRSearchCV("rbf", candidates, GroupKFold(3)).fit(X, y, blasts)
    expected = [
        np.mean(
            [
                compute_rmse(
                    y[test],
                    predict_with_libsvm(bw.KernelSVR(**candidate), X[train], y[train], X[test]),
                )
                for train, test in GroupKFold(3).split(X, y, blasts)
            ]
        )
        for candidate in candidates
    ]
    assert search.cv_results_["rmse"] == pytest.approx(expected, rel=1e-4)


def test_duplicate_rows_do_not_leak_across_folds():
    rng = np.random.default_rng(0)
    X, noise = np.tile(rng.normal(size=(40, 3)), (3, 1)), np.tile(rng.normal(size=40), 3)
    search = bw.SVRSearchCV("rbf", [{"C": 100, "sigma": 20}]).fit(X, noise)
    assert search.best_rmse_ > 0.7 * noise.std()


@pytest.mark.parametrize("optimizer", [None, "pso", "ssa"])
def test_search_evaluates_candidate_count_for_any_n_jobs(optimizer):
    X, y = make_readings(5, 50)
    serial, parallel = (
        bw.SVRSearchCV("poly", 60, 3, n_jobs=jobs, optimizer=optimizer).fit(X, y)
        for jobs in (1, -1)
    )
    assert len(serial.cv_results_["rmse"]) == 60
    assert np.array_equal(serial.cv_results_["rmse"], parallel.cv_results_["rmse"])
    assert {candidate["degree"] for candidate in serial.cv_results_["params"]} <= {1, 2, 3}
    assert all(2**-5 <= candidate["C"] <= 2**10 for candidate in serial.cv_results_["params"])


def test_boundary_optimum_is_reported():
    X, y = make_readings()
    weak = [{"C": cost} for cost in np.geomspace(1e-5, 1e-3, 5)]
    assert bw.SVRSearchCV("linear", weak, 3).fit(X, y).at_edge_ == ["C"]
    wide = [{"C": 10, "sigma": sigma} for sigma in (1e-6, 0.2, 1e4)]
    assert bw.SVRSearchCV("rbf", wide, 3).fit(X, y).at_edge_ == []


def test_cache_eviction_and_smo_fallback_give_the_same_predictions(monkeypatch):
    X, y = make_readings(6, 200)
    expected = bw.KernelSVR(C=3, sigma=6).fit(X, y).predict(X)
    monkeypatch.setattr(kernel_cache, "CACHE_BYTES", 20_000)
    monkeypatch.setattr(active_set, "MAX_FREE_ROWS", 8)
    assert bw.KernelSVR(C=3, sigma=6).fit(X, y).predict(X) == pytest.approx(expected, rel=1e-3)


def test_memory_is_subquadratic_in_rows():
    X, y = make_readings(7, 12_000)
    bw.KernelSVR().fit(X[:9], y[:9])
    tracemalloc.start()
    model = bw.KernelSVR().fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert model.converged_
    assert peak < 8 * 12_000**2 / 5


def test_unconverged_fit_warns():
    X, y = make_readings()
    with pytest.warns(ConvergenceWarning):
        assert not bw.KernelSVR("poly", C=1e16, scale=50, degree=5).fit(X, y).converged_


def test_interruption_stops_the_search():
    def raise_interrupt(stage, done, total):
        reported_steps.append(done)
        raise KeyboardInterrupt

    reported_steps = []
    with pytest.raises(KeyboardInterrupt):
        bw.SVRSearchCV().fit(*make_readings(), progress=raise_interrupt)
    assert reported_steps == [1]


@pytest.mark.parametrize(
    "settings", [{"C": 0}, {"sigma": -1}, {"degree": 1.5}, {"epsilon": np.nan}, {"kernel": "cubic"}]
)
def test_invalid_hyperparameter_raises(settings):
    with raises_code("unknown-kernel" if "kernel" in settings else "invalid-parameter"):
        bw.KernelSVR(**settings).fit(*make_readings())
