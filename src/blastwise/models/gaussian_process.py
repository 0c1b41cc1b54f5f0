"""Gaussian process regression with a Matérn kernel and a linear trend."""

from typing import Any, Self

from numpy.typing import ArrayLike

from blastwise.models.estimator import SerializableRegressor, make_rng
from blastwise.models.matern_process import fit_matern_process


class GaussianProcess(SerializableRegressor):
    """Gaussian process regression with a Matérn 5/2 kernel, a linear trend and noise.

    On standardised data, the covariance is

        k(x, z) = signal (1 + √5 r + 5r²/3) exp(−√5 r) + trend x·z + noise δ(x, z)

    where r² = Σ ((xᵢ − zᵢ)/ℓᵢ)², with one length scale ℓᵢ per input. The hyperparameters are MAP
    estimates under weak log-normal priors, which prevent interpolation of a few dozen blasts.
    scikit-learn's implementation has no such priors.

    Parameters
    ----------
    random_state
        Chooses the 300 rows that set the hyperparameters, if there are more.

    Attributes
    ----------
    model_
        The ``scaling``, the ``support`` rows, their ``weights``, the ``trend`` and ``intercept``.

    Examples
    --------
    >>> import numpy as np
    >>> X = np.linspace(0, 3, 40)[:, None]
    >>> y = np.sin(X[:, 0])
    >>> GaussianProcess().fit(X, y).predict([[np.pi / 2]]).round(2).tolist()
    [1.0]
    """

    def __init__(self, random_state: Any = 0) -> None:
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Estimate the hyperparameters, and compute the posterior mean.

        Parameters
        ----------
        X
            The inputs, with one row per reading, in any units.
        y
            The target of each row.

        Returns
        -------
        self
        """
        inputs, target = self._validate_training_data(X, y)
        self.model_ = fit_matern_process(inputs, target, make_rng(self.random_state))
        return self
