"""Fitted regressors of a numeric matrix. Each holds its own scaling, and needs only NumPy."""

from collections.abc import Callable
from typing import Annotated, Literal

import numpy as np
from pydantic import Field, PositiveFloat, PositiveInt
from scipy.special import expit

from blastwise.arrays import Floats
from blastwise.models.base import Array, FrozenModel, compute_squared_distances

Activation = Literal["sigmoid", "tanh", "relu", "elu", "gaussian", "sine"]
ACTIVATIONS: dict[str, Callable[[Floats], Floats]] = {
    "sigmoid": expit,
    "tanh": np.tanh,
    "relu": lambda z: np.maximum(z, 0),
    "elu": lambda z: np.maximum(z, 0) + np.expm1(np.minimum(z, 0)),
    "gaussian": lambda z: np.exp(-z * z),
    "sine": np.sin,
}
KernelName = Literal["linear", "poly", "rbf", "matern"]
CHUNK_CELLS = 30_000
"""Predictions are made in chunks of this many neuron or kernel values, which stay in the cache."""


class Scaling(FrozenModel):
    """The affine map of each column to (value − centre) / scale."""

    centre: Array
    scale: Array

    @classmethod
    def standard(cls, values: Floats) -> Scaling:
        """Return the map to mean 0 and standard deviation 1, with n − 1 as in R's ``scale``."""
        spread = values.std(axis=0, ddof=1 if len(values) > 1 else 0)
        return cls._from_moments(values.mean(axis=0), spread)

    @classmethod
    def fit_symmetric(cls, values: Floats) -> Scaling:
        """Return the map to the range [−1, 1]."""
        low, high = values.min(axis=0), values.max(axis=0)
        return cls._from_moments((low + high) / 2, (high - low) / 2)

    @classmethod
    def _from_moments(cls, centre: Floats, scale: Floats) -> Scaling:
        # A constant column's spread is rounding noise, which must not be amplified.
        return cls(centre=centre, scale=np.where(scale > 1e-13 * np.abs(centre), scale, 1.0))

    def apply(self, values: Floats) -> Floats:
        """Return the scaled values."""
        return np.ascontiguousarray((values - self.centre) / self.scale)


class _Regressor(FrozenModel):
    scaling: Scaling
    weights: Array
    intercept: float

    def compute_basis(self, scaled: Floats) -> Floats:
        """Return the columns that ``weights`` multiply."""
        return scaled

    def predict(self, inputs: Floats) -> Floats:
        """Predict each row."""
        step = max(1, CHUNK_CELLS // max(len(self.weights), 1))
        parts = [
            self.compute_basis(self.scaling.apply(inputs[start : start + step])) @ self.weights
            for start in range(0, len(inputs), step)
        ]
        return np.concatenate(parts) + self.intercept


class Plane(_Regressor):
    """A linear model."""

    kind: Literal["plane"] = "plane"

    @classmethod
    def fit(cls, inputs: Floats, target: Floats) -> Plane:
        """Return the least-squares fit. Collinear inputs get the minimum-norm coefficients."""
        scaling = Scaling.standard(inputs)
        weights = np.linalg.lstsq(scaling.apply(inputs), target - target.mean(), rcond=1e-9)[0]
        return cls(scaling=scaling, weights=weights, intercept=float(target.mean()))


class Network(_Regressor):
    """One hidden layer. The last row of ``hidden_weights`` is the biases."""

    kind: Literal["network"] = "network"
    activation: Activation
    hidden_weights: Array

    def compute_basis(self, scaled: Floats) -> Floats:
        """Return the neurons' outputs."""
        return compute_hidden_layer(scaled, self.hidden_weights, self.activation)


def compute_hidden_layer(scaled: Floats, hidden_weights: Floats, activation: str) -> Floats:
    """Return H = g(XW + b)."""
    return ACTIVATIONS[activation](scaled @ hidden_weights[:-1] + hidden_weights[-1])


class KernelExpansion(_Regressor):
    """A weighted sum of kernels on support rows, in kernlab's conventions.

    ``rate`` is sigma for the RBF kernel and the scale for the polynomial one. ``trend`` holds the
    slopes of a linear term, if there is one.
    """

    kind: Literal["kernel"] = "kernel"
    kernel: KernelName
    rate: PositiveFloat = 1.0
    offset: float = 1.0
    degree: PositiveInt = 1
    support: Array
    trend: Array | None = None

    def compute_basis(self, scaled: Floats) -> Floats:
        """Return the kernel between each row and each support row."""
        support = self.support.reshape(len(self.weights), scaled.shape[1])
        if self.kernel == "linear":
            return scaled @ support.T
        if self.kernel == "poly":
            return (self.rate * scaled @ support.T + self.offset) ** self.degree
        squares = compute_squared_distances(scaled, support)
        return np.exp(-self.rate * squares) if self.kernel == "rbf" else compute_matern(squares)

    def predict(self, inputs: Floats) -> Floats:
        """Predict each row."""
        kernel_part = super().predict(inputs)
        if self.trend is None:
            return kernel_part
        return kernel_part + self.scaling.apply(inputs) @ self.trend


def compute_matern(squares: Floats) -> Floats:
    """Return the Matérn 5/2 correlation, (1 + √5 d + 5d²/3) exp(−√5 d), at ``squares`` = d²."""
    root = np.sqrt(5 * squares)
    return (1 + root + 5 / 3 * squares) * np.exp(-root)


Regressor = Annotated[Plane | Network | KernelExpansion, Field(discriminator="kind")]
