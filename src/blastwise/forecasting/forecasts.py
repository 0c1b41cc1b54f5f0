"""A site model's median, bound and flags for rows of inputs. Every interface reads them here.

Two conservative rules are applied on top of the forecaster:

- If the model has a ``corrected`` fit, the higher of the two forecasts is used.
- A fitted charge exponent is not extrapolated on its own. Outside the recorded charges the worse of
  the model and the site law is used, but no charge below them is worse than the smallest one.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, reduce
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import stdtrit

from blastwise.arrays import Flags, Floats
from blastwise.forecasting.evidence import CONFIDENCE
from blastwise.models.base import BLAST_POSITION, MONITOR_POSITION, Columns, Forecast, count_rows
from blastwise.models.categories import MISSING_PREFIX, UNSEEN_PREFIX
from blastwise.models.laws import Law, UpperLine, compute_scaled_distance
from blastwise.models.sample import from_working, to_working

if TYPE_CHECKING:
    from blastwise.forecasting.model import CorrectedFit, SiteModel

type Statistic = Callable[[Forecast], Floats]
"""A function of a forecast that is worse when larger, such as a bound or a probability."""

_RANGE_TOLERANCE = 1e-9
"""Relative. A recorded value that went through a unit conversion is still inside the range."""
_INPUT_LABELS = {
    "monitor": "a known monitor",
    **dict.fromkeys(MONITOR_POSITION, "the receptor's position"),
    **dict.fromkeys(BLAST_POSITION, "the blast's position"),
}


def compute_envelope(forecast: Forecast, other: Forecast) -> Forecast:
    """Return the distribution with the higher median and the higher 95% bound of two forecasts.

    It keeps the degrees of freedom and the ``shot_spread`` of ``forecast``.
    """
    centre = np.maximum(forecast.centre, other.centre)
    upper = np.maximum(forecast.quantile(CONFIDENCE), other.quantile(CONFIDENCE))
    spread = (upper - centre) / stdtrit(forecast.degrees_of_freedom, CONFIDENCE)
    return replace(forecast, centre=centre, spread=spread)


class Forecasts:
    """A model's forecasts for fixed rows, which are fast to evaluate at many charges.

    Each method takes the rows' charges, or None for a model without a site law.
    """

    def __init__(self, model: SiteModel, columns: Columns) -> None:
        self.model = model
        self.columns = model.complete_columns(columns)
        self._fits: list[SiteModel | CorrectedFit] = [model]
        if model.corrected:
            self._fits.append(model.corrected)
        self._responses = [
            fit.forecaster.build_charge_response(self.columns) for fit in self._fits if fit.site_law
        ]

    def compute_distribution(self, charge: Floats | None) -> Forecast:
        """Return the predictive distribution on the working scale, without the site law's bound."""
        if self._responses and charge is not None:
            return reduce(compute_envelope, (response(charge) for response in self._responses))
        return self._fixed_distribution

    @cached_property
    def _fixed_distribution(self) -> Forecast:
        forecasts = (fit.forecaster.forecast(self.columns) for fit in self._fits)
        forecast = reduce(compute_envelope, forecasts)
        floor = 0 if self.model.never_negative else -np.inf
        return replace(forecast, centre=np.maximum(forecast.centre, floor))

    def compute_statistic(self, charge: Floats | None, statistic: Statistic) -> Floats:
        """Return ``statistic`` of each row's forecast."""
        return self._guard_extrapolation(
            charge, lambda charges: statistic(self.compute_distribution(charges)), statistic
        )

    def compute_upper(self, charge: Floats | None, confidence: float, line: UpperLine) -> Floats:
        """Return the upper bound on the working scale.

        Every ``line`` but the default is defined by a law. A law ignores a loud monitor, so for
        another model its own prediction bound is used where that is higher. So is a published
        law's, since those lines leave out how far the site may differ from it.
        """

        def compute_quantile(forecast: Forecast) -> Floats:
            return forecast.quantile(confidence)

        def compute_line(charges: Floats | None) -> Floats:
            columns = self._replace_charge(charges)
            laws = [self._get_law(fit) for fit in self._fits]
            bounds = [law.compute_upper_line(columns, line, confidence) for law in laws]
            is_fitted_law = all(isinstance(fit.forecaster, Law) for fit in self._fits)
            if not (is_fitted_law and self.model.evidence.rows_used):
                bounds.append(compute_quantile(self.compute_distribution(charges)))
            return np.max(bounds, axis=0)

        if line == "prediction":
            return self.compute_statistic(charge, compute_quantile)
        return self._guard_extrapolation(charge, compute_line, compute_quantile)

    def summarize(
        self, charge: Floats | None, confidence: float, line: UpperLine, level: Floats | None = None
    ) -> dict[str, NDArray[Any]]:
        """Return each row's ``median`` and ``upper`` in the records' unit, and its flags.

        The flags are ``outside_data`` and ``note``. With a ``level``, ``chance`` is the probability
        of exceeding it.
        """
        scale, evidence = self.model.scale, self.model.evidence
        upper = self.compute_upper(charge, confidence, line)
        median = np.minimum(self.compute_distribution(charge).centre, upper)
        summary = {"median": from_working(median, scale), "upper": from_working(upper, scale)}
        if level is not None:
            working_level = to_working(level, scale)
            summary["chance"] = self.compute_statistic(
                charge, lambda forecast: forecast.compute_exceedance_probability(working_level)
            )
        notes = _format_row_notes(len(upper), self._find_out_of_range(charge), self._find_missing())
        if not evidence.rows_used:
            notes[:] = f"from {evidence.source}, since the site has no records"
        return {**summary, "outside_data": self.is_outside_data(charge), "note": notes}

    def is_outside_data(self, charge: Floats | None) -> Flags:
        """Return whether any input of a row, or its scaled distance, is outside the records."""
        has_no_records = np.full(count_rows(self.columns), not self.model.evidence.rows_used)
        return np.logical_or.reduce([has_no_records, *self._find_out_of_range(charge).values()])

    def _get_law(self, fit: SiteModel | CorrectedFit) -> Law:
        if isinstance(fit.forecaster, Law):
            return fit.forecaster
        return fit.site_law or self.model.require_vibration()

    def _replace_charge(self, charge: Floats | None) -> dict[str, NDArray[Any]]:
        return dict(self.columns) if charge is None else {**self.columns, "charge": charge}

    def _guard_extrapolation(
        self,
        charge: Floats | None,
        evaluate: Callable[[Floats | None], Floats],
        law_statistic: Statistic,
    ) -> Floats:
        """Return ``evaluate(charge)`` under the module's rule for unrecorded charges."""
        values = evaluate(charge)
        laws = [fit.site_law for fit in self._fits if fit.site_law]
        if not laws or charge is None:
            return values
        min_charge, max_charge = self.model.ranges["charge"]
        is_below = charge < min_charge
        is_outside = is_below | (charge > max_charge)
        if is_outside.any():
            columns = self._replace_charge(charge)
            law_values = np.max([law_statistic(law.forecast(columns)) for law in laws], axis=0)
            values = np.where(is_outside, np.maximum(values, law_values), values)
        if is_below.any():
            ceiling = evaluate(np.full(len(charge), min_charge))
            values = np.where(is_below, np.minimum(values, ceiling), values)
        return values

    def _find_out_of_range(self, charge: Floats | None) -> dict[str, Flags]:
        """Return, for each input, the rows outside its recorded range or levels."""
        columns = self._replace_charge(charge)
        if law := self.model.site_law:
            scaled = compute_scaled_distance(columns["charge"], columns["distance"], law.name)
            columns["scaled_distance"] = scaled
        flags = _select_category_flags(columns, UNSEEN_PREFIX, "never recorded")
        for name, (low, high) in self.model.ranges.items():
            if name in columns:
                is_below = columns[name] < low - _RANGE_TOLERANCE * abs(low)
                flags[name] = is_below | (columns[name] > high + _RANGE_TOLERANCE * abs(high))
        return flags

    def _find_missing(self) -> dict[str, Flags]:
        """Return, for each optional input, the rows that lack it. An unknown monitor is missing."""
        columns = self.columns
        flags = {}
        for name in self.model.optional_inputs:
            if name not in columns:
                flags[name] = np.ones(count_rows(columns), dtype=bool)
            elif name == "monitor":
                codes, monitors = pd.factorize(columns[name])
                keys = {monitor.casefold() for monitor in self.model.evidence.monitors}
                is_unknown = np.array([monitor.casefold() not in keys for monitor in monitors])
                flags[name] = is_unknown[codes]
            else:
                flags[name] = np.isnan(columns[name])
        return flags | _select_category_flags(
            columns, MISSING_PREFIX, "taken as the worst recorded"
        )


def _select_category_flags(columns: Columns, prefix: str, description: str) -> dict[str, Flags]:
    return {
        f"{name.removeprefix(prefix)} ({description})": rows
        for name, rows in columns.items()
        if name.startswith(prefix) and rows.dtype == bool
    }


def _format_row_notes(
    row_count: int, out_of_range: dict[str, Flags], missing: dict[str, Flags]
) -> NDArray[Any]:
    """Return each row's note. Each distinct combination of flags is formatted once."""
    causes = {"outside the data in": out_of_range, "bound widened for lack of": missing}
    combinations = np.zeros(row_count, dtype=np.int64)
    for rows in (*out_of_range.values(), *missing.values()):
        if rows.any():
            combinations = pd.factorize(2 * combinations + rows)[0]
    notes = []
    for row in np.unique(combinations, return_index=True)[1]:
        clauses = []
        for cause, flags in causes.items():
            labels = [_INPUT_LABELS.get(name, name) for name, rows in flags.items() if rows[row]]
            if labels:
                clauses.append(f"{cause} {', '.join(dict.fromkeys(labels))}".replace("_", " "))
        notes.append("; ".join(clauses))
    return np.array(notes, dtype=object)[combinations]
