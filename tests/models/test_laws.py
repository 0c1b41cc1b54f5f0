import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, stats

import blastwise as bw
from blastwise.models.law_fitting import compute_truncated_moments
from tests.assertions import raises_code


def simulate_site(seed=0, rows=40, noise=0.4):
    rng = np.random.default_rng(seed)
    charge, distance = rng.uniform(20, 300, rows), rng.uniform(60, 900, rows)
    ppv = 1140 * (distance / np.sqrt(charge)) ** -1.6 * np.exp(rng.normal(0, noise, rows))
    return np.column_stack([charge, distance]), ppv


@pytest.mark.parametrize(
    ("law", "formula", "constants"),
    [
        ("usbm", lambda W, R: 900 * (R / W**0.5) ** -1.5, {"K": 900, "b": 1.5}),
        ("ambraseys-hendron", lambda W, R: 900 * (R / W ** (1 / 3)) ** -1.5, {"K": 900, "b": 1.5}),
        ("sadovsky", lambda W, R: 200 * (W ** (1 / 3) / R) ** 1.7, {"K": 200, "b": 1.7}),
        ("langefors-kihlstrom", lambda W, R: 400 * (W / R**1.5) ** 0.9, {"K": 400, "b": 1.8}),
        ("indian-standard", lambda W, R: 3 * (W / R ** (2 / 3)) ** 1.2, {"K": 3, "b": 1.2}),
        ("general", lambda W, R: 700 * W**0.6 * R**-1.4, {"K": 700, "a": 0.6, "b": 1.4}),
        (
            "ghosh-daemen-1",
            lambda W, R: 500 * (R / W**0.5) ** -1.2 * np.exp(-0.001 * R),
            {"K": 500, "b": 1.2, "c": 0.001},
        ),
        (
            "ghosh-daemen-2",
            lambda W, R: 500 * (R / W ** (1 / 3)) ** -1.2 * np.exp(-0.002 * R),
            {"K": 500, "b": 1.2, "c": 0.002},
        ),
        ("cmri", lambda W, R: 0.8 + 150 * W**0.5 / R, {"n": 0.8, "K": 150}),
    ],
)
def test_law_recovers_its_constants(law, formula, constants):
    X, _ = simulate_site()
    fitted = bw.EmpiricalLaw(law).fit(X, formula(*X.T))
    assert fitted.coefficients_ == pytest.approx(constants, rel=1e-8)
    assert fitted.predict([[50.0, 300.0]]) == pytest.approx(formula(50, 300))


@given(seed=st.integers(0, 1000), rows=st.integers(5, 80), confidence=st.floats(0.6, 0.999))
def test_bound_and_errors_match_statsmodels(seed, rows, confidence):
    X, ppv = simulate_site(seed, rows)
    new, _ = simulate_site(seed + 1, 7)
    design = lambda X: sm.add_constant(np.log10(X[:, 1] / np.sqrt(X[:, 0])))  # noqa: E731
    oracle = sm.OLS(np.log10(ppv), design(X)).fit()
    upper = oracle.get_prediction(design(new)).conf_int(obs=True, alpha=2 * (1 - confidence))[:, 1]
    law = bw.EmpiricalLaw().fit(X, ppv)
    assert law.predict_upper(new, confidence) == pytest.approx(10**upper, rel=1e-7)
    assert list(law.standard_errors_.values()) == pytest.approx(oracle.bse)
    assert law.model_.r2 == pytest.approx(oracle.rsquared)
    scatter = np.sqrt(oracle.scale)
    ratio = lambda bound: np.log10(law.predict_upper(new, 0.95, bound) / law.predict(new))  # noqa: E731
    assert ratio("two-se") == pytest.approx(2 * scatter)
    assert ratio("normal") == pytest.approx(1.644854 * scatter)


def test_tolerance_line_matches_tabulated_factor():
    # With 20 degrees of freedom and 22 readings; the tables' 95/95 factor for n = 21 is 2.371.
    X, ppv = simulate_site(rows=22)
    law = bw.EmpiricalLaw().fit(X, ppv)
    centre = np.exp(np.log(X).mean(axis=0, keepdims=True))
    factor = np.log(law.predict_upper(centre, bound="tolerance") / law.predict(centre))
    expected = stats.nct.ppf(0.95, 20, stats.norm.ppf(0.95) * 22**0.5) / 22**0.5
    assert factor / law.model_.scatter == pytest.approx(expected)
    assert expected == pytest.approx(2.371, abs=0.01)


def test_censored_fit_maximises_likelihood():
    X, ppv = simulate_site(rows=120)
    low, high = np.quantile(ppv, [0.3, 0.95])
    censoring = (ppv > high).astype(int) - (ppv < low)
    level = np.log(np.clip(ppv, low, high))
    x = np.log(X[:, 1] / np.sqrt(X[:, 0]))

    def compute_negative_log_likelihood(parameters):
        reading = stats.norm(parameters[0] - parameters[1] * x, np.exp(parameters[2]))
        terms = [reading.logcdf(level), reading.logpdf(level), reading.logsf(level)]
        return -np.choose(censoring + 1, terms).sum()

    best = optimize.minimize(compute_negative_log_likelihood, [7, 1.5, -1]).x
    law = bw.EmpiricalLaw().fit(X, np.exp(level), censoring=censoring)
    assert law.coefficients_ == pytest.approx({"K": np.exp(best[0]), "b": best[1]}, rel=1e-4)


@given(level=st.floats(-6, 6), side=st.sampled_from([-1, 1]))
def test_truncated_moments_match_scipy(level, side):
    truncated = stats.truncnorm(*((level, np.inf) if side > 0 else (-np.inf, level)))
    mean, variance = compute_truncated_moments(
        np.array([level]), np.array([side]), np.zeros(1), 1.0
    )
    assert (mean[0], variance[0]) == pytest.approx((truncated.mean(), truncated.var()), abs=1e-6)


def test_bound_allows_for_random_blast_effect():
    by_blast, by_reading = [], []
    for seed in range(300):
        rng = np.random.default_rng(seed)
        X, ppv = simulate_site(seed, 80, noise=0.15)
        blasts = np.arange(80) // 16
        ppv = ppv * np.exp(rng.normal(0, 0.5, 5))[blasts]
        truth = stats.norm(np.log(1140 * 30.0**-1.6), np.hypot(0.15, 0.5))
        for covers, groups in ((by_blast, blasts), (by_reading, None)):
            upper = bw.EmpiricalLaw().fit(X, ppv, groups).predict_upper([[100.0, 300.0]])
            covers.append(truth.cdf(np.log(upper[0])))
    assert np.mean(by_reading) < 0.9
    assert 0.935 < np.mean(by_blast) < 0.97


@pytest.mark.parametrize("distance", [0.0, -5.0])
def test_nonpositive_distance_raises(distance):
    X, ppv = simulate_site()
    X[3, 1] = distance
    with raises_code("invalid-input"):
        bw.EmpiricalLaw().fit(X, ppv)


def test_estimator_uses_column_names_and_gives_intervals():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"Dist. (m)": rng.uniform(80, 900, 40), "MIC": rng.uniform(20, 200, 40)})
    scaled = np.log(table["Dist. (m)"] / table["MIC"] ** 0.5)
    ppv = 1140 * np.exp(-1.6 * scaled + rng.normal(0, 0.3, 40))
    law = bw.EmpiricalLaw().fit(table, ppv)
    oracle = sm.OLS(np.log(ppv), sm.add_constant(-scaled)).fit().conf_int().to_numpy()
    assert law.intervals_["K"] == pytest.approx(np.exp(oracle[0]))
    assert law.intervals_["b"] == pytest.approx(oracle[1])
