"""The model of a site that has no records yet, from a published law or another site's."""

import hashlib
from collections.abc import Sequence

import numpy as np

from blastwise.diagnostics import Diagnostic, OptionHint
from blastwise.errors import BlastwiseError, UnitError
from blastwise.forecasting.columns import fill_units
from blastwise.forecasting.evidence import Evidence, History, Readings
from blastwise.forecasting.model import SiteModel
from blastwise.models.catalogue import PUBLISHED
from blastwise.models.laws import (
    MAX_PRIOR_SLOPE,
    MIN_PRIOR_SLOPE,
    PRIOR_LEVEL_SD,
    PRIOR_SLOPE_SD,
    PUBLISHED_PRIORS,
    Law,
    Prior,
    build_prior,
    compute_scaled_distance,
)
from blastwise.models.site_effects.kernels import COMPONENTS, NOISE_PRIOR, PRIOR_TOTAL_SD
from blastwise.quantities import LIMITED_OUTCOMES, PPV, Outcome, get_outcome
from blastwise.units import convert_units
from blastwise.version import __version__

DEGREES_OF_FREEDOM = 30
"""The scatter is estimated from other sites, which makes the tails a little heavier."""
_PUBLISHED_TOTAL_SD = np.hypot(PRIOR_LEVEL_SD, PRIOR_TOTAL_SD)
CHARGE_RANGE, DISTANCE_RANGE = (5.0, 500.0), (50.0, 2000.0)
"""In kg and m: what tables and figures span, in place of recorded ranges."""
TRANSFER_LEVEL_SD, TRANSFER_SLOPE_SD = 0.6, 0.2
"""The assumed difference between two pits in similar rock, in ln amplitude and in slope."""
VECTOR_RATIO = 3**0.25
"""A vector sum is from 1 to √3 times the peak component. This is their geometric mean."""


def build_published_model(
    outcome: Outcome | str = PPV,
    *,
    units: str = "metric",
    law: Sequence[float] | Prior | None = None,
) -> SiteModel:
    """Return a model for a site with no records: a published law, with a cautious bound.

    The bound allows for how much sites differ, so for PPV it is about five times the median.
    Every forecast is flagged as outside the data. ``blastwise.fit`` starts from the same law.

    Parameters
    ----------
    outcome
        ``"ppv"`` or ``"airblast"``.
    units
        ``"metric"`` for kg, m and mm/s, or ``"us"`` for lb, ft and in/s. Airblast is in dB.
    law
        Your own ``(K, slope)`` in those units, in place of the published one. It is the median
        K (R/√W)^−slope for PPV, and K (R/∛W)^−slope in pascals for airblast.

    Returns
    -------
    SiteModel
        It saves, opens, reports and gives a charge as a fitted one does. The published PPV is a
        vector sum; the quantity of your own law is not stated.

    Examples
    --------
    >>> model = build_published_model("ppv")
    >>> model.predict({"charge": "11.3kg", "distance": "100m"})[["median", "upper"]].round()
       median  upper
    0     5.0   25.0
    """
    outcome = get_outcome(outcome.strip().lower()) if isinstance(outcome, str) else outcome
    if outcome not in LIMITED_OUTCOMES:
        raise BlastwiseError(
            "no-published-law",
            f"There is no published law of {outcome.role}, only of ppv and airblast.",
            field="target",
        )
    target = outcome.role
    role_units = fill_units(dict.fromkeys(("charge", "distance", target)), units, {})
    prior = build_prior(target, role_units, law)
    if prior is None:
        raise UnitError("invalid-option", t"{OptionHint('units')} is metric or us.", field="units")
    forecaster = _build_prior_law(outcome.reference_law or "usbm", prior)
    charge = convert_units(np.array(CHARGE_RANGE), "kg", role_units["charge"] or "kg")
    distance = convert_units(np.array(DISTANCE_RANGE), "m", role_units["distance"] or "m")
    ranges = {"charge": charge, "distance": distance}
    ranges["scaled_distance"] = compute_scaled_distance(charge[::-1], distance, forecaster.name)
    return SiteModel(
        target=target,
        scale=outcome.scale(role_units[target]),
        never_negative=False,
        quantity="vector" if outcome is PPV and isinstance(law, Prior | None) else None,
        units=role_units,
        inputs=["charge", "distance"],
        ranges={role: (low, high) for role, (low, high) in ranges.items()},
        chosen=PUBLISHED,
        forecaster=forecaster,
        site_law=forecaster,
        history=History(),
        evidence=_build_empty_evidence(target, prior),
    )


def build_transfer_prior(model: SiteModel, source: str) -> Prior:
    """Return a fitted model's site law as another pit's prior, in the published law's units.

    The pivot is the middle of the recorded scaled distances. The level's variance there is the
    law's own, plus any scatter beyond the usual, plus the difference between pits. The effects of
    monitors, paths and time belong to the recorded pit, and are dropped.
    """
    model.require_trend()
    law, metric = model.require_vibration(), PUBLISHED_PRIORS[model.outcome][1]
    # The published law in both unit systems gives the conversion between them.
    local = build_prior(model.target, model.units)
    if local is None:
        raise UnitError("missing-unit", f"The units of {source} are not stated.", field="from_site")
    local_pivot = np.sqrt(np.prod(model.ranges["scaled_distance"]))
    pivot = local_pivot * metric.pivot / local.pivot
    forecast = law.forecast({"charge": np.ones(1), "distance": np.array([local_pivot])})
    level = forecast.centre[0] - local.compute_log_median(np.log(local_pivot))
    level += metric.compute_log_median(np.log(pivot))
    if model.outcome is PPV and model.quantity != "vector":
        level += np.log(VECTOR_RATIO)
    level_variance = forecast.spread[0] ** 2 - min(law.variance, PRIOR_TOTAL_SD**2)
    slope = float(np.clip(law.constants["b"], MIN_PRIOR_SLOPE, MAX_PRIOR_SLOPE))
    slope_sd = np.hypot(TRANSFER_SLOPE_SD, law.standard_errors["b"])
    return Prior(
        source,
        k=float(np.exp(level) * pivot**slope),
        slope=slope,
        pivot=float(pivot),
        level_sd=float(np.sqrt(level_variance + TRANSFER_LEVEL_SD**2)),
        # A wider slope could not support a charge limit before the first reading.
        slope_sd=float(min(slope_sd, PRIOR_SLOPE_SD, slope / 5)),
    )


def _build_prior_law(name: str, prior: Prior) -> Law:
    """Return the prior predictive distribution as a law.

    Only the noise and the per-blast effects vary between blasts. The rest of a reading's variance
    is its ground's, which is persistent, so it joins the uncertainty of the level.
    """
    blast_variance = sum(spec.prior.mean**2 for spec in COMPONENTS.values() if spec.per_blast)
    shot_variance = NOISE_PRIOR.mean**2 + blast_variance
    ground_variance = PRIOR_TOTAL_SD**2 - shot_variance
    level_variance = prior.level_sd**2 + ground_variance
    # Satterthwaite: the scatter's uncertainty weighs more in a total that is smaller than usual.
    total_ratio = min(np.hypot(prior.level_sd, PRIOR_TOTAL_SD) / _PUBLISHED_TOTAL_SD, 1)
    transform = prior.coefficient_transform
    return Law(
        name=name,
        coefficients=np.array([np.log(prior.k), prior.slope]),
        covariance=transform @ np.diag([level_variance, prior.slope_sd**2]) @ transform.T,
        scatter=PRIOR_TOTAL_SD,
        blast_scatter=blast_variance**0.5,
        variance=shot_variance,
        ground_variance=ground_variance,
        degrees_of_freedom=DEGREES_OF_FREEDOM * total_ratio**4,
        r2=0,
        floor=1e-9,
        prior_source=prior.source,
    )


def _build_empty_evidence(target: str, prior: Prior) -> Evidence:
    warning = Diagnostic(
        "published-law",
        f"This site has no records, so the forecast is {prior.source}, with a bound that allows "
        "for how much sites differ. Monitor every blast, and step up by trial.",
    )
    empty = np.empty(0)
    return Evidence(
        software=f"blastwise {__version__}",
        source=prior.source,
        records_hash=hashlib.sha256().hexdigest(),
        seed=0,
        rows_used=0,
        rows_set_aside=0,
        blasts=0,
        monitors=[],
        expected=None,
        comparison=[],
        checklist=[],
        findings=[],
        notes=[],
        warnings=[warning],
        set_aside=[],
        readings=Readings(
            rows=[],
            labels={},
            values=dict.fromkeys(("charge", "distance", target), empty),
            censoring=[],
            held_out_median=empty,
            held_out_upper=empty,
            blasts=[],
        ),
    )
