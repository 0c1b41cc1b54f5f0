"""The empirical attenuation laws: their forms, a fitted law, and the prior of a site's law.

W is the charge per delay and R the distance, in the records' units.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Literal

import numpy as np
from pydantic import Field, PositiveFloat, field_validator
from scipy.special import nctdtrit, ndtri, stdtrit

from blastwise.arrays import Floats
from blastwise.diagnostics import OptionHint
from blastwise.errors import BlastwiseError
from blastwise.models.base import (
    Array,
    Columns,
    Forecast,
    Forecaster,
    compute_quadratic_form,
)
from blastwise.models.categories import add_unseen_variance
from blastwise.quantities import AIRBLAST, PPV, Outcome, get_outcome, require_unit
from blastwise.units import convert_units

UpperLine = Literal["prediction", "two-se", "normal", "tolerance"]
TOLERANCE_CONFIDENCE = 0.95
MIN_SLOPE = 0.5
"""A charge limit needs a slope whose one-sided 95% lower limit is at least this."""
MIN_PRIOR_SLOPE, MAX_PRIOR_SLOPE = 0.8, 3.0
"""The range of a user's slope. A flatter prior could not support a charge limit on its own."""
PRIOR_LEVEL_SD = 0.8
"""Between sites, in ln K. Published values of K are 0.4 to 4.4 times the median one."""
PRIOR_SLOPE_SD = 0.3
"""Between sites. Published slopes lie within about 0.6 of the median one."""


@dataclass(frozen=True)
class LawForm:
    """A law that is linear in its coefficients: in ln amplitude, if it is ``logarithmic``.

    ``regressors`` maps ln W and ln R to the column that each coefficient multiplies, signed so that
    a physical site has no negative coefficient. The intercept comes first and is implied.
    """

    equation: str
    citation: str
    regressors: Callable[[Floats, Floats], dict[str, Floats]]
    logarithmic: bool = True

    def build_design(self, columns: Columns) -> Floats:
        """Return the design matrix."""
        regressors = self.regressors(np.log(columns["charge"]), np.log(columns["distance"]))
        return np.column_stack([np.ones(len(columns["charge"])), *regressors.values()])

    @property
    def symbols(self) -> list[str]:
        """The coefficients' letters, with the intercept first."""
        return ["K" if self.logarithmic else "n", *self.regressors(np.ones(1), np.ones(1))]


LAWS = {
    "usbm": LawForm("K (R/√W)^−b", "Duvall and Petkof, 1959", lambda w, r: {"b": w / 2 - r}),
    "ambraseys-hendron": LawForm(
        "K (R/∛W)^−b", "Ambraseys and Hendron, 1968", lambda w, r: {"b": w / 3 - r}
    ),
    "langefors-kihlstrom": LawForm(
        "K (W/R^1.5)^(b/2)", "Langefors and Kihlström, 1963", lambda w, r: {"b": w / 2 - 0.75 * r}
    ),
    "indian-standard": LawForm(
        "K (W/R^(2/3))^b", "IS 6922:1973, as papers print it", lambda w, r: {"b": w - r * 2 / 3}
    ),
    "general": LawForm("K W^a R^−b", "Davies and others, 1964", lambda w, r: {"a": w, "b": -r}),
    "ghosh-daemen-1": LawForm(
        "K (R/√W)^−b exp(−cR)",
        "Ghosh and Daemen, 1983",
        lambda w, r: {"b": w / 2 - r, "c": -np.exp(r)},
    ),
    "ghosh-daemen-2": LawForm(
        "K (R/∛W)^−b exp(−cR)",
        "Ghosh and Daemen, 1983",
        lambda w, r: {"b": w / 3 - r, "c": -np.exp(r)},
    ),
    "cmri": LawForm(
        "n + K (R/√W)^−1", "Pal Roy, 1991", lambda w, r: {"K": np.exp(w / 2 - r)}, logarithmic=False
    ),
}
LAW_ALIASES = {"sadovsky": "ambraseys-hendron", "airblast": "ambraseys-hendron"}
"""Other names for the cube-root law."""
CHARGE_POWER = {"usbm": 1 / 2, "ambraseys-hendron": 1 / 3}
"""The exponent of the charge in the scaled distance of each reference law."""


def compute_scaled_distance(charge: Floats, distance: Floats, law: str) -> Floats:
    """Return R/√W for the square-root law, and R/∛W for the cube-root law."""
    return distance / charge ** CHARGE_POWER[law]


class Law(Forecaster):
    """A fitted law. Its variances are of ln amplitude.

    Attributes
    ----------
    coefficients, covariance
        The estimates, with ln K first, and their covariance.
    scatter
        The standard error of the regression.
    blast_scatter
        The standard deviation of a random blast effect; zero unless that effect is significant.
        If it is, ``variance``, ``covariance`` and the degrees of freedom allow for it.
    variance
        The variance of a new reading about the true law.
    ground_variance
        The part of the variance of ln K that is each receptor's own, in a law without records.
    floor
        The least amplitude forecast by a law that is fitted to raw values, and can be negative.
    prior_source
        The law that served as the prior, if the records are too few to give a law on their own.
    """

    kind: Literal["law"] = "law"
    name: str
    coefficients: Array
    covariance: Array
    scatter: PositiveFloat
    blast_scatter: float
    variance: PositiveFloat
    ground_variance: float = Field(default=0, ge=0, exclude_if=lambda variance: not variance)
    r2: float
    floor: PositiveFloat
    prior_source: Annotated[str | None, Field(alias="leans_on")] = None

    @field_validator("name")
    @classmethod
    def _validate_name(cls, name: str) -> str:
        if name not in LAWS:
            raise ValueError(f"{name!r} is not a known law")
        return name

    @property
    def form(self) -> LawForm:
        """The law's equation and regressors."""
        return LAWS[self.name]

    def forecast(self, columns: Columns) -> Forecast:
        """Return the predictive distribution, whose variance is ``variance`` + xᵀ Cov(β) x."""
        design = self.form.build_design(columns)
        centre = design @ self.coefficients
        mean_variance = compute_quadratic_form(design, self.covariance)
        if not self.form.logarithmic:
            amplitude = np.maximum(centre, self.floor)
            centre = np.log(amplitude)
            mean_variance = np.log1p(mean_variance / amplitude**2)
        spread = np.sqrt(self.variance + mean_variance)
        forecast = Forecast(centre, spread, math.sqrt(self.variance), self.degrees_of_freedom)
        return add_unseen_variance(forecast, columns)

    def compute_covariances(self, columns: Columns) -> tuple[Floats, Floats]:
        """Return the covariance of the law's estimate, and that of the blast effect and noise."""
        design = self.form.build_design(columns)
        if not self.form.logarithmic:
            design = design / np.maximum(design @ self.coefficients, self.floor)[:, None]
        per_blast = np.full((len(design), len(design)), self.blast_scatter**2)
        np.fill_diagonal(per_blast, self.variance)
        unshared = self.ground_variance * (1 - np.eye(len(design)))
        return design @ self.covariance @ design.T - unshared, per_blast

    def compute_upper_line(self, columns: Columns, bound: UpperLine, confidence: float) -> Floats:
        """Return the logarithm of the upper line ``bound``; docs/methods.md defines each."""
        forecast = self.forecast(columns)
        match bound:
            case "prediction":
                return forecast.quantile(confidence)
            case "two-se":
                return forecast.centre + 2 * self.scatter
            case "normal":
                return forecast.centre + ndtri(confidence) * self.scatter
            case "tolerance":
                root_leverage = np.sqrt(np.maximum(forecast.spread**2 / self.variance - 1, 1e-8))
                factor = root_leverage * nctdtrit(
                    self.degrees_of_freedom, ndtri(confidence) / root_leverage, TOLERANCE_CONFIDENCE
                )
                return forecast.centre + factor * math.sqrt(self.variance)
        raise BlastwiseError(
            "unknown-bound",
            f"There is no bound {bound!r}. Use prediction, two-se, normal or tolerance.",
            field="bound",
        )

    @property
    def monotone(self) -> bool:
        return self.form.logarithmic and bool((self.coefficients[1:] > 0).all())

    @property
    def constants(self) -> dict[str, float]:
        """The coefficients by their letters in the law's equation."""
        values = dict(zip(self.form.symbols, self.coefficients.tolist(), strict=True))
        if self.form.logarithmic:
            values["K"] = math.exp(min(values["K"], 700))
        return values

    @property
    def standard_errors(self) -> dict[str, float]:
        """The coefficients' standard errors. That of a power law's K is of log10 K."""
        deviations = np.sqrt(np.diag(self.covariance)).tolist()
        errors = dict(zip(self.form.symbols, deviations, strict=True))
        if self.form.logarithmic:
            errors["K"] /= math.log(10)
        return errors

    @property
    def log10_scatter(self) -> float:
        """The standard error of the regression in log10, as a spreadsheet gives it."""
        return self.scatter / math.log(10)

    @property
    def slope_lower_limit(self) -> float:
        """The one-sided 95% lower confidence limit of the slope b."""
        margin = stdtrit(self.degrees_of_freedom, 0.95) * self.standard_errors["b"]
        return float(self.constants["b"] - margin)

    @property
    def has_clear_trend(self) -> bool:
        """Whether the slope supports a charge limit. One that is merely significant does not."""
        return self.slope_lower_limit >= MIN_SLOPE


@dataclass(frozen=True)
class Prior:
    """The prior of a site's law, amplitude = ``k`` (scaled distance)^−``slope``.

    The slope, and ln amplitude at the scaled distance ``pivot``, are independent normal variables
    with the standard deviations ``slope_sd`` and ``level_sd``. The pivot is where sites are usually
    monitored. ``source`` names the law in messages.
    """

    source: str
    k: float
    slope: float
    pivot: float
    level_sd: float = PRIOR_LEVEL_SD
    slope_sd: float = PRIOR_SLOPE_SD

    def compute_log_median(self, log_scaled_distance: Floats | float) -> Floats:
        """Return the logarithm of the median amplitude."""
        return math.log(self.k) - self.slope * np.asarray(log_scaled_distance)

    @property
    def coefficient_transform(self) -> Floats:
        """The matrix that maps (ln amplitude at the pivot, slope) to (ln K, slope)."""
        return np.array([[1, np.log(self.pivot)], [0, 1]])


PUBLISHED_PRIORS: dict[Outcome, tuple[str, Prior]] = {
    # For a free face in average rock. It is a vector sum, so it is conservative for a component.
    PPV: ("mm/s", Prior("the published law of AS 2187.2", k=1140, slope=1.6, pivot=30)),
    # RI 8485's four kinds of mine average 43 Pa at the pivot, with a slope of 0.96; the standard's
    # slope is 1.45. This law has that level, and the slope midway.
    AIRBLAST: (
        "Pa",
        Prior("the published laws of USBM RI 8485 and AS 2187.2", k=10_800, slope=1.2, pivot=100),
    ),
}
"""Each outcome's amplitude unit, and its law in metres and kilograms."""


def build_prior(
    target: str, units: Mapping[str, str | None], law: Sequence[float] | str | Prior | None = None
) -> Prior | None:
    """Return the published law converted to ``units``, or the user's ``law``, ``(K, slope)``.

    There is no published prior unless all units are stated. A law of decibels gives pascals.
    A `Prior` replaces the published law, and has that law's units.

    >>> prior = build_prior("ppv", {"ppv": "in/s", "distance": "ft", "charge": "lb"})
    >>> round(prior.k), prior.slope
    (160, 1.6)
    """
    outcome = get_outcome(target)
    roles = (target, "distance", "charge")
    if law is None and not all(units[role] for role in roles):
        return None
    amplitude, length, mass = (require_unit(role, units[role]) for role in roles)
    unit, published = PUBLISHED_PRIORS[outcome]
    if isinstance(law, Prior):
        published, law = law, None
    power = CHARGE_POWER[outcome.reference_law or "usbm"]
    unit_factor = convert_units(1.0, "m", length) / convert_units(1.0, "kg", mass) ** power
    pivot = published.pivot * unit_factor
    if law is None:
        k = convert_units(published.k, unit, "Pa" if amplitude == "dB" else amplitude)
        return replace(published, k=k * unit_factor**published.slope, pivot=pivot)
    k, slope = _parse_law_constants(law)
    return Prior("the law that you gave", k, slope, pivot, slope_sd=min(PRIOR_SLOPE_SD, slope / 5))


def _parse_law_constants(law: Sequence[float] | str) -> tuple[float, float]:
    try:
        k, slope = map(float, law.split(",") if isinstance(law, str) else law)
    except TypeError, ValueError:
        k = slope = math.nan
    # The exponent is printed with either sign, and can only mean a fall with distance.
    if not (0 < k < math.inf and MIN_PRIOR_SLOPE <= abs(slope) <= MAX_PRIOR_SLOPE):
        raise BlastwiseError(
            "invalid-prior-law",
            t"{OptionHint('law')} takes two numbers: K, above zero, and the slope, from "
            t"{MIN_PRIOR_SLOPE:g} to {MAX_PRIOR_SLOPE:g}, such as 1140 and 1.6; got {law!r}.",
            field="law",
        )
    return k, abs(slope)
