"""``SiteModel``: the result of a fit, and the entry point of its forecasts."""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pydantic import Field

from blastwise.arrays import Floats
from blastwise.diagnostics import OptionHint, join_messages
from blastwise.display import Displayable
from blastwise.errors import BlastwiseError, NotEnoughDataError
from blastwise.files import PathLike, write_atomically
from blastwise.forecasting.columns import (
    fill_units,
    get_grid_unit,
    slice_columns,
)
from blastwise.forecasting.evidence import STEP_UP_FACTOR, Evidence, History, Timing
from blastwise.forecasting.forecasts import Forecasts
from blastwise.forecasting.planned_blast import (
    build_constant_columns,
    parse_inputs,
    reject_unused_inputs,
)
from blastwise.forecasting.prediction import RowsLike, extract_columns, predict_rows
from blastwise.models.base import COORDINATES, Columns, FrozenModel, count_rows, stack_columns
from blastwise.models.categories import Category, encode_planned_categories
from blastwise.models.laws import MIN_SLOPE, Law, UpperLine
from blastwise.models.learners import AnyForecaster
from blastwise.models.timing import TIMING_LEVEL
from blastwise.quantities import (
    Outcome,
    Scale,
    format_role_label,
    get_outcome,
    read_amount,
    to_records_unit,
)
from blastwise.records import Records

if TYPE_CHECKING:
    from blastwise.forecasting.estimation import RecordedBlasts
    from blastwise.io.holes import HolesLike

CHUNK_ROWS = 20_000
DISTANCE_TOLERANCE = 0.01
"""The relative error that rounding may leave in a row's distance."""
_QUANTITY_LABELS = {"vector": "vector sum", "component": "peak component"}


def validate_confidence(confidence: float) -> None:
    """Raise unless ``confidence`` gives an upper bound."""
    if not 0.5 <= confidence < 1:
        raise BlastwiseError(
            "invalid-option",
            t"{OptionHint('confidence')} must be at least 0.5 and under 1, such as 0.95; got "
            t"{confidence:g}.",
            field="confidence",
        )


class CorrectedFit(FrozenModel):
    """The model and the site law of the readings with their suspected errors corrected."""

    forecaster: AnyForecaster
    site_law: Law


class SiteModel(Displayable, FrozenModel):
    """A fitted model of one outcome at one site. ``blastwise.fit`` makes it.

    It is immutable, plain data. ``save`` writes it, and ``blastwise.load`` opens it again.

    Attributes
    ----------
    target
        The role or header that is forecast.
    units
        The unit of the target and of each input; None where the records state none.
    quantity
        What a PPV measures: ``"vector"``, ``"component"``, or None if that is not stated.
    inputs, ranges
        The columns that the chosen model uses, and the least and greatest recorded value of each.
    categories
        The inputs that are categorical, such as the rock type, each with its recorded ``levels``.
    left_out
        The headers of the records' columns that were not offered to the models.
    chosen, forecaster
        The name of the model that was kept, and that model.
    site_law
        The square-root law for PPV and the cube-root law for airblast; None for other outcomes.
        It is the least-squares fit, unless its ``prior_source`` names a prior.
    corrected
        A second fit, with the suspected errors corrected, and without a few rows of the other
        PPV quantity; None if there are neither. Each forecast is the higher of the two fits'.
    history
        The monitors' positions, and the latest and the largest blast.
    timing
        The model with firing times, and its gain; None if no drill plans were given.
    evidence
        The comparison, the checklist, the warnings and the readings.

    Examples
    --------
    >>> from blastwise import examples, fit
    >>> model = fit(examples.vibration_records(), model="usbm")
    >>> model.label, model.unit, model.required_inputs
    ('PPV (vector sum)', 'mm/s', ['charge', 'distance'])
    """

    target: str
    scale: Scale
    never_negative: bool
    quantity: Literal["vector", "component"] | None
    units: dict[str, str | None]
    inputs: list[str]
    ranges: dict[str, tuple[float, float]]
    chosen: str
    forecaster: AnyForecaster
    site_law: Law | None
    history: History
    evidence: Evidence
    categories: dict[str, Category] = Field(default_factory=dict)
    left_out: list[str] = Field(default_factory=list)
    timing: Timing | None = None
    corrected: CorrectedFit | None = Field(default=None, exclude_if=lambda fit: fit is None)

    __str__ = Displayable.__repr__

    @property
    def outcome(self) -> Outcome:
        """The outcome that the target measures."""
        return get_outcome(self.target)

    @property
    def unit(self) -> str | None:
        """The target's unit, if the records state it."""
        return self.units[self.target]

    @property
    def label(self) -> str:
        """The target's display name, which for PPV includes its quantity."""
        if self.target != "ppv":
            return format_role_label(self.target)
        return f"PPV ({_QUANTITY_LABELS.get(self.quantity or '', 'quantity not stated')})"

    @property
    def optional_inputs(self) -> list[str]:
        """The inputs that may be omitted, at the cost of a wider bound."""
        corrected = self.corrected.forecaster.optional_inputs if self.corrected else []
        return list(dict.fromkeys([*self.forecaster.optional_inputs, *corrected]))

    @property
    def required_inputs(self) -> list[str]:
        """The inputs without which there is no forecast. A category is never one of them."""
        optional = [*self.optional_inputs, *self.categories]
        return [name for name in self.inputs if name not in optional]

    @property
    def most_charge(self) -> float:
        """The step-up cap on advised charges, in the records' unit; infinite without records."""
        return STEP_UP_FACTOR * (self.history.largest_charge or np.inf)

    @property
    def uses_holes(self) -> bool:
        """Whether it has timing components, which are kept only if they lowered the error."""
        return self.timing is not None and self.timing.forecaster is not None

    @property
    def with_timing(self) -> SiteModel:
        """The model with its timing components, or this one if it has none.

        Its rows take the columns of ``timing.inputs.build_columns``, and the charge of
        ``timing.inputs.compute_charge``. Scale a gain from timing by ``timing.supported_share``.
        """
        if self.timing is None or self.timing.forecaster is None:
            return self
        inputs = self.timing.inputs
        ranges = self.ranges | {TIMING_LEVEL: (inputs.low[0], inputs.high[0])}
        return self.model_copy(update={"forecaster": self.timing.forecaster, "ranges": ranges})

    @property
    def comparison(self) -> pd.DataFrame:
        """The candidates' held-out scores, best first."""
        return pd.DataFrame([score.model_dump() for score in self.evidence.comparison])

    def predict(
        self,
        planned: RowsLike,
        confidence: float = 0.95,
        limit: float | str | None = None,
        *,
        holes: HolesLike | None = None,
    ) -> pd.DataFrame:
        """Forecast planned blasts.

        Parameters
        ----------
        planned
            Records, a file, a DataFrame, or a dict of inputs such as ``{"charge": "80kg"}``.
        confidence
            The chance that a new blast stays under the bound.
        limit
            A level, in the records' unit or with its own.
        holes
            Drill plans, whose ``blast`` the rows name. A plan gives its rows their timing, and any
            position or distance that they lack. Its charge counts if theirs is less, or is absent.

        Returns
        -------
        DataFrame
            ``median`` and ``upper`` (the one-sided bound for a new blast) in the records' unit,
            ``outside_data`` and a ``note``; with a ``limit``, the ``chance`` of exceeding it. A row
            with a bad cell gets NaN, and its note names the cell.

        Examples
        --------
        >>> from blastwise import examples, fit
        >>> model = fit(examples.vibration_records(), model="usbm")
        >>> list(model.predict({"charge": "80kg", "distance": "450m"}))
        ['median', 'upper', 'outside_data', 'note']
        """
        level = None if limit is None else read_amount(limit, self.target, self.unit)
        return predict_rows(self, planned, confidence, level, holes)

    def estimate(
        self, rows: RowsLike, confidence: float = 0.9, *, holes: HolesLike | None = None
    ) -> pd.DataFrame:
        """Estimate what recorded blasts did at some places, using those blasts' own readings.

        Parameters
        ----------
        rows
            Records, a file, a DataFrame or a dict. Each row names a recorded ``blast``, with its
            ``date`` if the id was used more than once, or by its ``date`` alone. Its place is a
            ``monitor``, or ``monitor_x`` and ``monitor_y``, or a ``distance``.
        confidence
            The chance that the true value lies between ``lower`` and ``upper``.
        holes
            The blasts' drill plans. Their firing times count if the model has learned from timing.

        Returns
        -------
        DataFrame
            ``median``, ``lower`` and ``upper`` in the records' unit. At a monitor that measured
            the blast all three are its reading. One below trigger or over range is one end of the
            range.

        Examples
        --------
        >>> from blastwise import fit
        >>> shot = {"Blast": "B1", "Monitor": ["Gate", "Farm"], "Charge (kg)": 40}
        >>> model = fit(pd.DataFrame(shot | {"Distance (m)": [200, 500], "PPV (mm/s)": [4.1, 1.0]}))
        >>> model.estimate({"blast": "B1", "monitor": "Farm"})
           median  lower  upper
        0     1.0    1.0    1.0
        >>> house = model.estimate({"blast": "B1", "distance": "300m"}).iloc[0]
        >>> print(house["lower"] < 2.2 < house["upper"])
        True
        """
        from blastwise.forecasting.estimation import estimate_levels

        return estimate_levels(self, self._recorded_blasts, rows, confidence, holes)

    @cached_property
    def _recorded_blasts(self) -> RecordedBlasts:
        from blastwise.forecasting.estimation import RecordedBlasts

        return RecordedBlasts.from_model(self)

    def parse_row(self, inputs: Mapping[str, Any]) -> dict[str, NDArray[Any]]:
        """Return one blast's named inputs as columns, or raise if a required one is missing."""
        values = parse_inputs(inputs, self.units)
        reject_unused_inputs(values, self.target, self.evidence.monitors)
        columns = build_constant_columns(values, 1)
        if self.site_law and columns:
            columns = self.fill_distances(columns)
        if absent := [name for name in self.required_inputs if np.isnan(columns.get(name, np.nan))]:
            hints = join_messages(" ", (OptionHint("settings", "VALUE", name) for name in absent))
            raise BlastwiseError(
                "missing-inputs", t"This model needs more inputs. Add {hints}.", field=min(absent)
            )
        return columns

    def extract_columns(self, records: Records, table: pd.DataFrame) -> dict[str, NDArray[Any]]:
        """Return the model's inputs from ``table``, a selection of ``records``, in its units."""
        return extract_columns(records, table, self)

    def forecast(
        self,
        columns: Columns,
        confidence: float = 0.95,
        level: float | Floats | None = None,
        line: UpperLine = "prediction",
    ) -> pd.DataFrame:
        """Return the table of ``predict`` for validated arrays in the model's units."""
        validate_confidence(confidence)
        if level is not None and self.scale == "log" and np.any(np.less_equal(level, 0)):
            raise BlastwiseError("invalid-limit", "The limit must be above zero.", field="limit")
        row_count = count_rows(columns)
        levels = None if level is None else np.broadcast_to(np.float64(level), row_count)
        chunks = []
        for start in range(0, row_count, CHUNK_ROWS):
            rows = slice(start, start + CHUNK_ROWS)
            forecasts = Forecasts(self, slice_columns(columns, rows))
            charge = columns["charge"][rows] if self.site_law else None
            chunk_levels = None if levels is None else levels[rows]
            chunks.append(forecasts.summarize(charge, confidence, line, chunk_levels))
        results = {name: np.concatenate([chunk[name] for chunk in chunks]) for name in chunks[0]}
        return pd.DataFrame(results, copy=False)

    def require_vibration(self) -> Law:
        """Return the site law, or raise if the model has none."""
        if self.site_law:
            return self.site_law
        message = (
            f"This model forecasts {self.target}. A charge limit needs a model of ppv or airblast "
            "that has charge and distance among its inputs."
        )
        if self.outcome.reference_law and {"charge", "distance"} <= set(self.inputs):
            message += " A study's model gives none: fit one to all the records."
        raise BlastwiseError("incompatible-model", message, field="model")

    def require_trend(self) -> None:
        """Raise unless the records support a charge limit."""
        if self.evidence.contradiction:
            raise NotEnoughDataError(
                "contradictory-records",
                t"These records cannot support a charge limit. {self.evidence.contradiction}",
                field="model",
            )
        law = self.require_vibration()
        if not law.has_clear_trend:
            slope = f"{law.constants['b']:.2f} ± {law.standard_errors['b']:.2f}"
            raise NotEnoughDataError(
                "no-attenuation-trend",
                f"These records cannot support a charge limit: they show no clear trend of "
                f"{self.outcome.role} with scaled distance. The slope is {slope}, and its 95% "
                f"lower limit must be at least {MIN_SLOPE}. Record more blasts, with monitors both "
                "near and far.",
                field="model",
            )

    def compute_distances(self, columns: Columns) -> Floats:
        """Return each row's distance from its coordinates, in the model's unit of distance."""
        blast_x, blast_y, x, y = stack_columns(columns, COORDINATES).T
        distances = np.hypot(x - blast_x, y - blast_y)
        if unit := self.units["distance"]:
            return to_records_unit(distances, get_grid_unit(self.units), "distance", unit)
        return distances

    def fill_distances(self, columns: Columns) -> dict[str, NDArray[Any]]:
        """Return ``complete_columns`` with the nearer of each row's given and computed distance.

        The given one may be from an earlier blast.
        """
        columns = self.complete_columns(columns)
        provided = stack_columns(columns, ["distance"])[:, 0]
        computed = self.compute_distances(columns)
        use_computed = np.isnan(provided) | (computed < (1 - DISTANCE_TOLERANCE) * provided)
        return {**columns, "distance": np.where(use_computed, computed, provided)}

    def complete_columns(self, columns: Columns) -> Columns:
        """Return ``columns`` with categories encoded and known monitors' positions filled in."""
        encoded = encode_planned_categories(columns, self.categories, self.inputs)
        return self.history.fill_monitor_positions(encoded)

    def stating(
        self,
        *,
        units: str | None = None,
        unit: Mapping[str, str] | None = None,
        quantity: str | None = None,
    ) -> SiteModel:
        """Return a copy with the units, or the PPV's quantity, that the records did not state."""
        if quantity not in (None, "vector", "component"):
            raise BlastwiseError(
                "invalid-option",
                t"{OptionHint('quantity')} is vector or component; got {quantity!r}.",
                field="quantity",
            )
        filled_units = fill_units(self.units, units, unit or {})
        return self.model_copy(
            update={"units": filled_units, "quantity": self.quantity or quantity}
        )

    def save(self, path: PathLike) -> Path:
        """Write the model file atomically, and return its path."""
        from blastwise.forecasting.model_file import serialize_model

        return write_atomically(path, serialize_model(self))
