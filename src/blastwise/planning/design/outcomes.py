"""The forecast of each outcome of a pattern: by a fitted model, or by a published formula."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy.special import ndtr, ndtri

from blastwise.arrays import Floats
from blastwise.diagnostics import Message, OptionHint
from blastwise.forecasting.columns import as_column, slice_columns
from blastwise.forecasting.evidence import MIN_BLASTS, SKILL_CHECK
from blastwise.forecasting.model import SiteModel
from blastwise.forecasting.planned_blast import build_constant_columns
from blastwise.formatting import format_amount
from blastwise.planning.design.bench import PATTERN_UNITS, Patterns, UnitConverter
from blastwise.planning.design.candidates import WALL_ROLES, FixedInputs, build_model_inputs
from blastwise.planning.design.constraints import Constraint
from blastwise.planning.design.published import (
    MAX_CALIBRATION_BLASTS,
    Calibration,
    PublishedFormulas,
)
from blastwise.quantities import format_role_label
from blastwise.units import convert_units

PUBLISHED, CALIBRATED, FITTED = "published", "calibrated", "fitted"
MIN_EFFECT_RATIO = 1.5
"""Patterns are distinguishable only if their forecasts vary by this many times the fit's error."""
MAX_ERROR_RATIO = 0.9
"""A forecast has skill if its held-out error is under this fraction of the outcome's scatter."""
DOUBLING_STEP = 0.2
"""A trial this far outside the records has twice the model's distance from median to bound."""
_OFFSETS = {"backbreak": 0.5, "flyrock": 1.0, "fragmentation": 0.001}
"""In m, added before the logarithm. Backbreak may be zero, and is often noted to 0.5 m."""


@dataclass(frozen=True, kw_only=True)
class OutcomeTarget(ABC):
    """One outcome's forecast in ``unit``, the ``max_level`` of its bound, and ``fixed`` inputs."""

    role: str
    unit: str | None
    max_level: float | None
    confidence: float
    fixed: FixedInputs = field(default_factory=dict)

    @property
    @abstractmethod
    def basis(self) -> str:
        """`PUBLISHED`, `CALIBRATED` or `FITTED`."""

    @property
    @abstractmethod
    def blast_count(self) -> int:
        """The number of recorded blasts that the forecast rests on."""

    @property
    @abstractmethod
    def rmse(self) -> float:
        """The typical error of the median."""

    @property
    def margin(self) -> float:
        """The distance by which a bound must clear ``max_level``."""
        return 0.0

    @abstractmethod
    def is_pattern_sensitive(self) -> bool:
        """Return whether held-out blasts show that the pattern changes the outcome."""

    @abstractmethod
    def forecast(self, patterns: Patterns) -> Patterns:
        """Return each pattern's ``median`` and ``upper`` bound, and any ``note`` or ``chance``."""

    def build_constraint(self, max_level: float) -> Constraint:
        """Return the constraint that the bound clears ``max_level`` by the `margin`."""
        key, option = f"{self.role}_upper", f"max_{self.role}"

        def compute_excess(patterns: Patterns) -> Floats:
            if key in patterns:
                return patterns[key] + self.margin - max_level
            statistic = "median" if self.basis == PUBLISHED else "upper"
            return self.forecast(patterns)[statistic] + self.margin - max_level

        label = format_role_label(self.role).lower()
        subject = f"a published {label}" if self.basis == PUBLISHED else f"a {label} bound"
        description = f"{subject} within {format_amount(max_level, self.unit)}"
        if self.margin:
            description += f", with a margin of {format_amount(self.margin, self.unit)}"
        advice = Message(
            t"Raise {OptionHint(option)}, or record more blasts with gentler patterns."
        )
        return Constraint(option, description, advice, compute_excess)


@dataclass(frozen=True, kw_only=True)
class ModelTarget(OutcomeTarget):
    """A forecast by a fitted ``model``.

    A trial lies ``trial_step`` outside the records. It is forecast at the nearest recorded inputs,
    with no credit for the step, times the ``charge_ratio`` of a heavier charge per length.
    """

    model: SiteModel
    converter: UnitConverter
    trial_step: float = 0.0
    charge_ratio: float = 1.0

    @property
    def basis(self) -> str:
        return FITTED

    @property
    def blast_count(self) -> int:
        return self.model.evidence.blasts

    @property
    def rmse(self) -> float:
        return self.model.evidence.rmse

    @property
    def margin(self) -> float:
        """Among thousands of patterns, the cheapest that passes is one that is forecast too low.

        A fit of p inputs to n blasts errs by about RMSE × √((p + 1) / n).
        """
        extra_indicators = sum(
            len(category.levels) - 2
            for category in self.model.categories.values()
            if category.indicators
        )
        input_count = len(self.model.inputs) + extra_indicators
        return self.rmse * ((input_count + 1) / self.blast_count) ** 0.5

    def is_pattern_sensitive(self) -> bool:
        model, evidence = self.model, self.model.evidence
        readings = evidence.readings.to_frame()
        has_no_skill = any(
            check.name == SKILL_CHECK and not check.passed for check in evidence.checklist
        )
        if has_no_skill or self.rmse >= MAX_ERROR_RATIO * readings[model.target].std(ddof=0):
            return False
        ground = {name: value for name, (value, _) in self.fixed.items() if name not in WALL_ROLES}
        past = {name: as_column(readings[name]) for name in model.inputs}
        medians = model.forecast(past | build_constant_columns(ground, len(readings)))["median"]
        return bool(medians.std() > MIN_EFFECT_RATIO * self.margin)

    def build_inputs(self, patterns: Patterns) -> Patterns:
        """Return the model's inputs for each pattern."""
        return build_model_inputs(self.model, self.converter, patterns, self.fixed)

    def forecast(self, patterns: Patterns) -> Patterns:
        inputs = self.build_inputs(patterns)
        if self.trial_step:
            for role in inputs.keys() & PATTERN_UNITS.keys():
                inputs[role] = np.clip(inputs[role], *self.model.ranges[role])
        table = self.model.forecast(inputs, self.confidence)
        forecast = {str(name): values.to_numpy() for name, values in table.items()}
        if self.trial_step:
            median, widening = forecast["median"], 1 + self.trial_step / DOUBLING_STEP
            upper = median + widening * (forecast["upper"] - median)
            forecast |= {"median": self.charge_ratio * median, "upper": self.charge_ratio * upper}
        return forecast


@dataclass(frozen=True)
class _WorkingScale:
    """The scale ``gain`` × ln(level + ``shift``). ``formula_factor`` is measured over published."""

    shift: float
    gain: float
    formula_factor: float

    def transform(self, levels: Floats | float) -> Floats:
        return self.gain * np.log(np.asarray(levels) + self.shift)

    def invert(self, values: Floats) -> Floats:
        return np.maximum(np.exp(values / self.gain) - self.shift, 0)


@dataclass(frozen=True, kw_only=True)
class FormulaTarget(OutcomeTarget):
    """A forecast by a published formula, calibrated to the ``levels`` of the ``past`` patterns.

    Without a measured level there is no bound, and no forecast of backbreak at all.
    """

    formulas: PublishedFormulas
    past: Patterns
    levels: Floats

    @cached_property
    def indices(self) -> np.ndarray:
        """The indices of the past blasts that calibrate the formula."""
        lengths = self.past["charge_length"]
        return np.flatnonzero((self.levels >= 0) & (lengths > 0))[-MAX_CALIBRATION_BLASTS:]

    @cached_property
    def _scale(self) -> _WorkingScale:
        offset = convert_units(_OFFSETS[self.role], "m", self.unit or "m")
        mean = float(self.levels[self.indices].mean())
        # The error of measuring a crest does not shrink with the backbreak, as a ratio would.
        shift = offset + mean if self.role == "backbreak" else offset
        published = self._compute_published(slice_columns(self.past, self.indices))
        return _WorkingScale(
            shift, (mean + shift) / (mean + offset), mean / float(published.mean())
        )

    @cached_property
    def _calibration(self) -> Calibration:
        past, scale = slice_columns(self.past, self.indices), self._scale
        baseline = scale.transform(scale.formula_factor * self._compute_published(past))
        return Calibration(past, scale.transform(self.levels[self.indices]) - baseline)

    @property
    def basis(self) -> str:
        return CALIBRATED if self.blast_count else PUBLISHED

    @property
    def blast_count(self) -> int:
        return len(self.indices)

    @property
    def rmse(self) -> float:
        shifted_mean = float(self.levels[self.indices].mean()) + self._scale.shift
        return self._calibration.noise / self._scale.gain * shifted_mean

    def compute_held_out_errors(self) -> Floats:
        """Return the error of each calibrating blast's median, when that blast is left out."""
        levels, residuals = self.levels[self.indices], self._calibration.held_out_residuals
        return self._scale.invert(self._scale.transform(levels) - residuals) - levels

    def is_pattern_sensitive(self) -> bool:
        if self.blast_count < MIN_BLASTS:
            return False
        error = np.sqrt(np.mean(self.compute_held_out_errors() ** 2))
        return bool(error < MAX_ERROR_RATIO * self.levels[self.indices].std())

    def forecast(self, patterns: Patterns) -> Patterns:
        published = self._compute_published(patterns)
        if not self.blast_count:
            unknown = np.full(len(published), np.nan)
            return {"median": unknown if self.role == "backbreak" else published, "upper": unknown}
        scale = self._scale
        mean, deviation = self._calibration.predict(patterns)
        mean += scale.transform(scale.formula_factor * published)
        forecast = {
            "median": scale.invert(mean),
            "upper": scale.invert(mean + ndtri(self.confidence) * deviation),
            "deviation": deviation,
        }
        if self.max_level is not None:
            forecast["chance"] = ndtr((mean - scale.transform(self.max_level)) / deviation)
        return forecast

    def _compute_published(self, patterns: Patterns) -> Floats:
        metres = self.formulas.compute_outcome(self.role, patterns)
        return convert_units(metres, "m", self.unit or "m")
