import numpy as np
import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks

import blastwise as bw
from blastwise.compiled.threads import set_single_threaded_blas
from blastwise.models import matern_process


@pytest.fixture(autouse=True)
def limit_fitting_cost(monkeypatch):
    """The checks fit up to 200 rows hundreds of times, and need no precise hyperparameters."""
    monkeypatch.setattr(matern_process, "MAX_TUNING_ROWS", 40)
    with set_single_threaded_blas():
        yield


class AnyColumnsLaw(bw.EmpiricalLaw):
    """scikit-learn's checks pass any number of columns of any sign, which no law can take."""

    def _extract_columns(self, inputs):
        positive = np.hypot(inputs, 1)
        return {"charge": positive[:, 0], "distance": positive[:, -1]}


@parametrize_with_checks(
    [
        AnyColumnsLaw(),
        bw.LinearBaseline(),
        bw.GaussianProcess(),
        bw.ELMRegressor(20),
        bw.SwarmELMRegressor(n_hidden=20, population=4, iterations=3),
        bw.SwarmELMRegressor(n_hidden=20, population=4, iterations=3, protocol="paper"),
        bw.KernelSVR(),
        bw.KernelSVR("linear"),
        bw.KernelSVR("poly"),
        bw.SVRSearchCV(candidates=5, cv=2),
    ]
)
def test_scikit_learn_conventions(estimator, check):
    check(estimator)
