"""The fitted site-effects model: its parametric mean, random effects and predictive variance."""

from dataclasses import replace
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import ConfigDict, Field, NonNegativeFloat, PositiveFloat
from scipy.special import stdtrit

from blastwise.arrays import Floats
from blastwise.models.base import (
    Array,
    ChargeResponse,
    Columns,
    Forecast,
    Forecaster,
    FrozenModel,
    compute_quadratic_form,
    stack_columns,
)
from blastwise.models.categories import add_unseen_variance
from blastwise.models.site_effects.kernels import PATTERN_MATRIX
from blastwise.models.site_effects.posterior import EffectPrediction, Posterior
from blastwise.models.site_effects.safety import (
    compute_low_charge_correction,
    predict_adjusted_effects,
)

_CHARGE, _DISTANCE, _FIRST_PATTERN = 1, 2, 3
"""Indices in ``SiteEffects.coefficients``, after the intercept."""
_MARGIN_CONFIDENCE = 0.95


class Bend(FrozenModel):
    """A piecewise-linear departure from the power law, which is constant beyond its knots.

    It is a function of ``charge_weight`` ln W + ``distance_weight`` ln R.
    """

    charge_weight: float
    distance_weight: float
    knots: Array
    values: Array

    def evaluate(self, log_charge: Floats | float, log_distance: Floats) -> Floats:
        """Return the departure in ln amplitude."""
        argument = self.charge_weight * log_charge + self.distance_weight * log_distance
        return np.interp(argument, self.knots, self.values)


class Pattern(FrozenModel):
    """The standardisation of the drill pattern's inputs, which are all that have no kernel.

    ``charge_slopes`` are the standardised inputs' regression slopes on ln W, and ``covariance`` is
    their covariance. Both serve to marginalise over a missing input.
    """

    names: list[str]
    is_logarithmic: Annotated[list[bool], Field(alias="logged")]
    centre: Array
    scale: Array
    low: Array
    high: Array
    charge_slopes: Array
    covariance: Array

    def standardise_inputs(self, columns: Columns) -> Floats:
        """Return the inputs clipped to the recorded range and standardised; NaN if missing."""
        values = np.clip(stack_columns(columns, self.names), self.low, self.high)
        values[:, self.is_logarithmic] = np.log(values[:, self.is_logarithmic])
        return (values - self.centre) / self.scale


class SiteEffects(Forecaster):
    """The Gaussian process that the package's docstring defines, conditioned on a site's readings.

    Let u(x) be 1, ln W and ln R less ``centre``, the standardised pattern, and the features φ(x) of
    the ``posterior``. A reading of a new blast has

        median    u(x)ᵀ coefficients + bends + Σ_c E f_c(x)      (φ has no coefficients)
        variance  u(x)ᵀ covariance u(x) + k_p(x, x) + blast_variance + noise_variance

    after the adjustments in ``safety``. The spread is ``widening`` times the root of that variance,
    plus the amount that raises the 95% bound by the row's safety margin.

    Attributes
    ----------
    charge_variance
        The variance of ln W in the records.
    blast_variance
        The sum of the per-blast variance components.
    low_charge_limits
        The smallest recorded ln W, and the least charge exponent below it.
    effects
        Empty, except in the subclass that ``forecasting.migration`` loads from format 1.
    """

    model_config = ConfigDict(polymorphic_serialization=True)

    kind: Literal["site-effects"] = "site-effects"
    centre: Array
    charge_variance: NonNegativeFloat
    bends: list[Bend]
    pattern: Pattern
    effects: list[Any] = Field(default_factory=list, max_length=0)
    posterior: Annotated[Posterior, Field(alias="terms")]
    coefficients: Annotated[Array, Field(alias="weights")]
    covariance: Array
    noise_variance: PositiveFloat
    blast_variance: NonNegativeFloat
    widening: PositiveFloat = 1.0
    low_charge_limits: Annotated[tuple[float, float] | None, Field(alias="lighter")] = None

    @property
    def charge_exponent(self) -> float:
        """The exponent of W in the power law."""
        return self.coefficients[_CHARGE]

    @property
    def distance_exponent(self) -> float:
        """The exponent of R in the power law, which is negative."""
        return self.coefficients[_DISTANCE]

    @property
    def pattern_coefficients(self) -> Floats:
        """The change in ln amplitude per standard deviation of each pattern input."""
        return self.coefficients[_FIRST_PATTERN : _FIRST_PATTERN + len(self.pattern.names)]

    @property
    def monitors(self) -> tuple[str, ...]:
        return tuple(name for kernel in self.posterior.kernels.values() for name in kernel.levels)

    @property
    def monotone(self) -> bool:
        """Always true, because fitting constrains every slope."""
        return True

    @property
    def optional_inputs(self) -> list[str]:
        return list(dict.fromkeys([*self.posterior.inputs, *self.pattern.names]))

    def forecast(self, columns: Columns) -> Forecast:
        return self.build_charge_response(columns)(columns["charge"])

    def build_charge_response(self, columns: Columns) -> ChargeResponse:
        """Return the forecast as a function of the charge; the kernels are evaluated only once."""
        log_distance = np.log(columns["distance"])
        pattern = self.pattern.standardise_inputs(columns)
        effects = self.predict_effects(columns, pattern)
        basis = self._build_basis(self.centre[0], log_distance, pattern, effects)
        linear_count = _FIRST_PATTERN + pattern.shape[1]
        base_centre = basis[:, :linear_count] @ self.coefficients[:linear_count]
        base_centre += sum(effects.means.values())
        charge_bends = [bend for bend in self.bends if bend.charge_weight]
        base_centre += sum(
            bend.evaluate(0, log_distance) for bend in self.bends if not bend.charge_weight
        )
        extra_exponent, pattern_variance = self._estimate_missing_pattern_effect(pattern)
        exponent = self.charge_exponent + extra_exponent

        # The variance is quadratic in the offset of ln W from its centre.
        shot_variance = self.noise_variance + self.blast_variance
        constant = compute_quadratic_form(basis, self.covariance) + effects.prior_variance
        constant += shot_variance + pattern_variance
        linear = 2 * basis @ self.covariance[_CHARGE]
        quadratic = self.covariance[_CHARGE, _CHARGE]
        shot_spread = self.widening * shot_variance**0.5
        margin_spread = self._compute_margin_spread(effects)

        def forecast_at_charge(charge: Floats) -> Forecast:
            log_charge = np.log(charge)
            offset = log_charge - self.centre[0]
            centre = base_centre + exponent * offset
            if limits := self.low_charge_limits:
                centre += compute_low_charge_correction(log_charge, exponent, *limits)
                # Below the records, the site law's bound carries the uncertainty of the exponent.
                offset = np.maximum(offset, limits[0] - self.centre[0])
            for bend in charge_bends:
                centre += bend.evaluate(log_charge, log_distance)
            variance = constant + offset * (linear + offset * quadratic)
            spread = self.widening * np.sqrt(np.maximum(variance, self.noise_variance))
            forecast = Forecast(centre, spread, shot_spread, self.degrees_of_freedom)
            forecast = add_unseen_variance(forecast, columns)
            return replace(forecast, spread=forecast.spread + margin_spread)

        return forecast_at_charge

    def predict_effects(self, columns: Columns, pattern: Floats) -> EffectPrediction:
        """Return the adjusted persistent effects, given the rows' standardised ``pattern``."""
        return predict_adjusted_effects(self.posterior, {**columns, PATTERN_MATRIX: pattern})

    def compute_covariances(self, columns: Columns) -> tuple[Floats, Floats]:
        """Return the persistent and the per-blast covariance matrix of rows of one blast.

        The first is the posterior covariance of the law and the persistent effects, and the second
        includes the noise. Their sum is the joint predictive covariance, before ``widening`` and
        the allowances for a missing pattern input and an unseen category.
        """
        posterior = self.posterior
        pattern = self.pattern.standardise_inputs(columns)
        effects = self.predict_effects(columns, pattern)
        log_charge, log_distance = np.log(columns["charge"]), np.log(columns["distance"])
        basis = self._build_basis(log_charge, log_distance, pattern, effects)
        points = posterior.locate_rows({**columns, PATTERN_MATRIX: pattern}, posterior.kernels)
        persistent = posterior.compute_prior_covariance(posterior.persistent_components, points)
        per_blast = posterior.compute_prior_covariance(posterior.per_blast_components, points)
        persistent += basis @ self.covariance @ basis.T
        per_blast += self.noise_variance * np.eye(len(pattern))
        # A margin's variance is persistent, and independent between rows.
        deviations = np.sqrt(np.maximum(persistent.diagonal() + per_blast.diagonal(), 0))
        margin_spread = self._compute_margin_spread(effects) / self.widening
        return persistent + np.diag(margin_spread * (2 * deviations + margin_spread)), per_blast

    def _compute_margin_spread(self, effects: EffectPrediction) -> Floats | float:
        return effects.margins / stdtrit(self.degrees_of_freedom, _MARGIN_CONFIDENCE)

    def compute_contributions(self, columns: Columns) -> dict[str, Floats]:
        """Return each additive part of the rows' ln median, up to a constant."""
        pattern = self.pattern.standardise_inputs(columns)
        log_charge, log_distance = np.log(columns["charge"]), np.log(columns["distance"])
        parts: dict[str, Floats] = {
            "distance": self.distance_exponent * log_distance,
            "charge": self.charge_exponent * log_charge,
        }
        if self.bends:
            departures = [bend.evaluate(log_charge, log_distance) for bend in self.bends]
            parts["bends"] = np.sum(departures, axis=0)
        parts |= self.predict_effects(columns, pattern).means
        if self.pattern.names:
            linear_part = np.nan_to_num(pattern) @ self.pattern_coefficients
            parts["pattern"] = parts.get("pattern", 0) + linear_part
        return parts

    def _build_basis(
        self,
        log_charge: Floats | float,
        log_distance: Floats,
        pattern: Floats,
        effects: EffectPrediction,
    ) -> Floats:
        """Return the rows u(x)."""
        ones = np.ones_like(log_distance)
        law = [ones, ones * (log_charge - self.centre[0]), log_distance - self.centre[1]]
        return np.column_stack([*law, np.nan_to_num(pattern), effects.features])

    def _estimate_missing_pattern_effect(self, pattern: Floats) -> tuple[Floats, Floats]:
        """Return what the missing pattern inputs add to the charge exponent and to the variance.

        A missing input is expected to grow with the charge as it did in the records. Only a rise
        in the exponent is counted, which keeps the model monotone.
        """
        coefficients = np.isnan(pattern) * self.pattern_coefficients
        exponent = np.maximum(coefficients @ self.pattern.charge_slopes, 0)
        if not self.pattern.names:
            return exponent, np.zeros(len(pattern))
        variance = compute_quadratic_form(coefficients, self.pattern.covariance)
        return exponent, np.maximum(variance - exponent**2 * self.charge_variance, 0)
