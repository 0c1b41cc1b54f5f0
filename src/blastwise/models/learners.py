"""General-purpose regressors as forecasters, and the average of several forecasters."""

from collections.abc import Callable
from typing import Annotated, Literal

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveFloat

from blastwise.arrays import Floats, Integers
from blastwise.models.base import (
    Array,
    ChargeResponse,
    Columns,
    Forecast,
    Forecaster,
    compute_quadratic_form,
    stack_columns,
)
from blastwise.models.categories import add_unseen_variance
from blastwise.models.law_fitting import MIN_SCATTER, impute_censored_target
from blastwise.models.laws import Law
from blastwise.models.published import RawScaleRegressor
from blastwise.models.regressors import Regressor, Scaling
from blastwise.models.sample import Sample
from blastwise.models.site_effects.model import SiteEffects

LOG_INPUTS = ("charge", "distance")
"""A vibration learner takes the logarithms of these inputs. Its other inputs are optional."""
SCATTER_PRIOR_BLASTS = 2
"""The weight, in blasts, of the prior that a pattern's inputs explain none of the variance."""

type AnyRegressor = Regressor | RawScaleRegressor
type RegressorFitter = Callable[[Floats, Floats, Integers, int], AnyRegressor]
"""Fits a regressor to a matrix, a target, the rows' groups and a random seed."""


class Learner(Forecaster):
    """A regressor with a heuristic predictive variance.

    For standardised inputs x, which lie a distance e outside the recorded range ``low`` to
    ``high``, the variance is ``widening``² times

        scatter² (1 + xᵀ leverage x) + extrapolation_scatter² ‖e‖² + Σ missing_variance.

    The sum is over the missing inputs, which take their ``medians``. ``leverage`` is the inverse of
    the ridge-regularised Gram matrix, and ``widening`` is calibrated on held-out errors.

    A prediction m under a positive ``soft_floor`` f becomes f² / (2f − m), which is smooth,
    increasing and positive, as a size must be.
    """

    kind: Literal["learner"] = "learner"
    names: list[str]
    vibration: bool
    regressor: Annotated[Regressor | RawScaleRegressor, Field(discriminator="kind")]
    medians: Annotated[Array, Field(alias="typical")]
    missing_variance: Array
    scaling: Scaling
    low: Array
    high: Array
    leverage: Array
    scatter: PositiveFloat
    extrapolation_scatter: Annotated[PositiveFloat, Field(alias="beyond_scatter")]
    widening: PositiveFloat = 1.0
    soft_floor: NonNegativeFloat = 0.0

    def forecast(self, columns: Columns) -> Forecast:
        matrix = build_learner_inputs(columns, self.names, self.vibration)
        is_missing = np.isnan(matrix)
        matrix = np.where(is_missing, self.medians, matrix)
        standardised = self.scaling.apply(matrix)
        excess = standardised - np.clip(standardised, self.low, self.high)
        variance = self.scatter**2 * (1 + compute_quadratic_form(standardised, self.leverage))
        variance += self.extrapolation_scatter**2 * (excess**2).sum(axis=1)
        variance += is_missing @ self.missing_variance
        centre = self.regressor.predict(matrix)
        if floor := self.soft_floor:
            centre = np.maximum(centre, floor**2 / (2 * floor - np.minimum(centre, floor)))
        forecast = Forecast(
            centre,
            self.widening * np.sqrt(variance),
            self.widening * self.scatter,
            self.degrees_of_freedom,
        )
        return add_unseen_variance(forecast, columns)

    @property
    def optional_inputs(self) -> list[str]:
        return [name for name in self.names if self.vibration and name not in LOG_INPUTS]


class Average(Forecaster):
    """An ensemble, whose median and spread are the means of its members'."""

    kind: Literal["average"] = "average"
    names: list[str]
    members: list[Annotated[Law | SiteEffects | Learner, Field(discriminator="kind")]] = Field(
        min_length=1
    )
    widening: PositiveFloat = 1.0

    def forecast(self, columns: Columns) -> Forecast:
        return self._combine_forecasts([member.forecast(columns) for member in self.members])

    def build_charge_response(self, columns: Columns) -> ChargeResponse:
        responses = [member.build_charge_response(columns) for member in self.members]
        return lambda charge: self._combine_forecasts([response(charge) for response in responses])

    def compute_covariances(self, columns: Columns) -> tuple[Floats, Floats]:
        matrices = [member.compute_covariances(columns) for member in self.members]
        persistent, per_blast = np.mean(matrices, axis=0)
        return persistent, per_blast

    def _combine_forecasts(self, forecasts: list[Forecast]) -> Forecast:
        return Forecast(
            np.mean([forecast.centre for forecast in forecasts], axis=0),
            self.widening * np.mean([forecast.spread for forecast in forecasts], axis=0),
            self.widening * float(np.mean([forecast.shot_spread for forecast in forecasts])),
            self.degrees_of_freedom,
        )

    @property
    def monotone(self) -> bool:
        return all(member.monotone for member in self.members)

    @property
    def optional_inputs(self) -> list[str]:
        names = (name for member in self.members for name in member.optional_inputs)
        return list(dict.fromkeys(names))

    @property
    def monitors(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for member in self.members for name in member.monitors))


AnyForecaster = Annotated[Law | SiteEffects | Learner | Average, Field(discriminator="kind")]
"""The closed set of forecasters that a model file may hold."""


def list_members(forecaster: Forecaster) -> list[Forecaster]:
    """Return the members of an average, or else the forecaster itself."""
    return list(forecaster.members) if isinstance(forecaster, Average) else [forecaster]


def build_learner_inputs(columns: Columns, names: list[str], vibration: bool) -> Floats:
    """Return a regressor's input matrix, with NaN for a missing value."""
    matrix = stack_columns(columns, names)
    for index, name in enumerate(names):
        if vibration and name in LOG_INPUTS:
            matrix[:, index] = np.log(matrix[:, index])
    return matrix


def train_learner(fit_regressor: RegressorFitter, sample: Sample, random_state: int) -> Learner:
    """Fit a regressor and its predictive variance. All scaling and tuning use ``sample`` alone."""
    is_vibration = sample.reference_law is not None
    names = [
        name
        for name, values in sample.inputs.items()
        if name not in ("monitor", "date") and not np.isnan(values).all()
    ]
    matrix = build_learner_inputs(sample.inputs, names, is_vibration)
    medians = np.nanmedian(matrix, axis=0)
    matrix = np.where(np.isnan(matrix), medians, matrix)
    target = impute_censored_target(sample)
    regressor = fit_regressor(matrix, target, sample.groups, random_state)

    scaling = Scaling.standard(matrix)
    standardised = scaling.apply(matrix)
    missing_variance: Floats = np.zeros(len(names))
    freedom: float = sample.group_count - 1
    if is_vibration:
        leverage, residuals = _fit_ridge(standardised, target, penalty=0.1)
        scatter = float(residuals.std())
        missing_variance = _estimate_missing_variance(regressor, matrix, medians)
    else:
        # A pattern may have more inputs than blasts, and then least squares leaves no residuals.
        leverage, residuals = _fit_ridge(standardised, target, penalty=len(names))
        residual_freedom = len(target) - 1 - compute_quadratic_form(standardised, leverage).sum()
        squares = residuals @ residuals + SCATTER_PRIOR_BLASTS * target.var(ddof=1)
        scatter = float(np.sqrt(squares / (residual_freedom + SCATTER_PRIOR_BLASTS)))
        # The held-out errors that calibrate the spread share training rows, so each counts half.
        freedom = sample.group_count / 2
    return Learner(
        degrees_of_freedom=max(freedom, 2),
        names=names,
        vibration=is_vibration,
        regressor=regressor,
        medians=medians,
        missing_variance=missing_variance,
        scaling=scaling,
        low=standardised.min(axis=0),
        high=standardised.max(axis=0),
        leverage=leverage,
        scatter=max(scatter, 0.05 * float(target.std()), MIN_SCATTER),
        extrapolation_scatter=max(float(target.std()) / 2, MIN_SCATTER),
        soft_floor=float(target.min()) / 2 if sample.never_negative else 0,
    )


def _fit_ridge(standardised: Floats, target: Floats, penalty: float) -> tuple[Floats, Floats]:
    """Return (XᵀX + penalty I)⁻¹ and the residuals of ridge regression with an intercept."""
    inverse = np.linalg.inv(standardised.T @ standardised + penalty * np.eye(standardised.shape[1]))
    return inverse, target - target.mean() - standardised @ (inverse @ (standardised.T @ target))


def _estimate_missing_variance(regressor: AnyRegressor, matrix: Floats, medians: Floats) -> Floats:
    """Return the mean squared change in the predictions when each input takes its median."""
    rows = matrix[:: len(matrix) // 60 + 1]
    baseline = regressor.predict(rows)
    changes = [
        regressor.predict(np.where(mask, medians, rows)) - baseline
        for mask in np.eye(len(medians), dtype=bool)
    ]
    return np.array([np.mean(change**2) for change in changes])
