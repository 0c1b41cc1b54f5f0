"""The fit behind ``GaussianProcess``. It needs no scikit-learn, so a site's refit starts fast."""

import numpy as np
from scipy.linalg import cho_factor, cho_solve, lapack
from scipy.optimize import minimize

from blastwise.arrays import Floats
from blastwise.models.base import compute_squared_distances
from blastwise.models.regressors import KernelExpansion, Scaling, compute_matern

MAX_TUNING_ROWS = 300
"""The hyperparameters are estimated on at most this many rows; the posterior uses all rows."""
_PRIOR_LOG_SD = 1.2


def fit_matern_process(inputs: Floats, target: Floats, rng: np.random.Generator) -> KernelExpansion:
    """Return the posterior mean under the covariance that ``GaussianProcess`` states."""
    scaling, target_scaling = Scaling.standard(inputs), Scaling.standard(target[:, None])
    scaled, scaled_target = scaling.apply(inputs), target_scaling.apply(target)
    # Duplicate rows would drive the noise variance to zero.
    distinct = np.unique(np.column_stack([scaled, scaled_target]), axis=0)
    tuning = rng.permutation(distinct)[:MAX_TUNING_ROWS]
    features = scaled.shape[1]
    prior_mean = np.log([0.7, 0.1 / features, 0.1, *[1.5 * np.sqrt(features)] * features])
    optimum = minimize(
        _compute_negative_log_posterior,
        prior_mean,
        args=(tuning[:, :-1], tuning[:, -1], prior_mean),
        jac=True,
        method="L-BFGS-B",
        bounds=[(centre - 8, centre + 6) for centre in prior_mean],
        options={"maxiter": 30, "ftol": 1e-5},
    ).x
    signal, trend, noise, *length_scales = np.exp(optimum)
    support = scaled / length_scales
    covariance = signal * compute_matern(compute_squared_distances(support, support))
    covariance += trend * scaled @ scaled.T + noise * np.eye(len(scaled))
    weights = cho_solve(cho_factor(covariance), scaled_target) * target_scaling.scale
    return KernelExpansion(
        kernel="matern",
        scaling=Scaling(centre=scaling.centre, scale=scaling.scale * length_scales),
        support=support,
        weights=signal * weights,
        trend=trend * (weights @ scaled) * length_scales,
        intercept=float(target_scaling.centre[0]),
    )


def _compute_negative_log_posterior(
    log_parameters: Floats, scaled: Floats, target: Floats, prior_mean: Floats
) -> tuple[float, Floats]:
    """Return the negative log posterior, up to a constant, and its gradient.

    ``log_parameters`` is ln of (signal, trend, noise, ℓ₁, ℓ₂, ...). The negative log marginal
    likelihood is ½ yᵀK⁻¹y + ½ ln|K|, and its gradient in K is ½ (K⁻¹ − ααᵀ), with α = K⁻¹y.
    """
    signal, trend, noise, *length_scales = np.exp(log_parameters)
    points = scaled / length_scales
    squares = compute_squared_distances(points, points)
    correlation = compute_matern(squares)
    linear_term = 1 + np.sqrt(5 * squares)
    # The derivative of the correlation with respect to r².
    derivative = -5 / 6 * correlation * linear_term / (linear_term + 5 / 3 * squares)
    products = scaled @ scaled.T
    covariance = signal * correlation + trend * products + noise * np.eye(len(target))
    factor, _ = cho_factor(covariance, lower=True, check_finite=False)
    inverse = np.tril(lapack.dpotri(factor, lower=True)[0])
    inverse += np.tril(inverse, -1).T
    weights = inverse @ target
    covariance_gradient = (inverse - np.outer(weights, weights)) / 2
    distance_gradient = signal * covariance_gradient * derivative
    gradient = [
        signal * np.vdot(covariance_gradient, correlation),
        trend * np.vdot(covariance_gradient, products),
        noise * np.trace(covariance_gradient),
        *(
            4 * (points * (distance_gradient @ points)).sum(axis=0)
            - 4 * distance_gradient.sum(axis=1) @ points**2
        ),
    ]
    z_scores = (log_parameters - prior_mean) / _PRIOR_LOG_SD
    value = target @ weights / 2 + np.log(np.diag(factor)).sum() + z_scores @ z_scores / 2
    return value, np.array(gradient) + z_scores / _PRIOR_LOG_SD
