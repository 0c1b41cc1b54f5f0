import numpy as np
import pytest
from scipy.optimize import approx_fprime
from sklearn.gaussian_process import GaussianProcessRegressor, kernels

import blastwise as bw
from blastwise.metrics import compute_rmse
from blastwise.models.matern_process import _compute_negative_log_posterior


def test_likelihood_matches_sklearn_and_gradient_matches_finite_differences():
    rng = np.random.default_rng(0)
    X, y, log_parameters = rng.normal(size=(30, 3)), rng.normal(size=30), rng.normal(0, 0.5, 6)
    signal, trend, noise, *lengths = np.exp(log_parameters)
    kernel = signal * kernels.Matern(lengths, nu=2.5) + trend * kernels.DotProduct(1e-9)
    oracle = GaussianProcessRegressor(kernel, alpha=noise, optimizer=None).fit(X, y)
    value, _ = _compute_negative_log_posterior(log_parameters, X, y, log_parameters)
    assert -value - 15 * np.log(2 * np.pi) == pytest.approx(oracle.log_marginal_likelihood_value_)
    numeric = approx_fprime(
        log_parameters,
        lambda point: _compute_negative_log_posterior(point, X, y, 0 * log_parameters)[0],
        1e-7,
    )
    assert _compute_negative_log_posterior(log_parameters, X, y, 0 * log_parameters)[
        1
    ] == pytest.approx(numeric, abs=1e-3)


def test_fit_is_accurate_with_an_irrelevant_input():
    rng = np.random.default_rng(1)
    X = rng.uniform(0, 3, (250, 3))
    truth = np.sin(2 * X[:, 0]) + 2 * X[:, 1]
    model = bw.GaussianProcess().fit(X[:150], truth[:150] + rng.normal(0, 0.1, 150))
    assert compute_rmse(truth[150:], model.predict(X[150:])) < 0.06
