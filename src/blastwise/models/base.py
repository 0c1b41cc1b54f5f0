"""The base classes of fitted models, their predictive distribution, and array helpers.

A fitted model is plain data: forecasting needs neither scikit-learn nor Numba.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, PlainSerializer, PlainValidator, PositiveFloat
from scipy.special import stdtr, stdtrit

from blastwise.arrays import Floats

type Columns = Mapping[str, NDArray[Any]]
"""Inputs by name, in the records' units. A date is in days since 1970. A missing number is NaN,
and a missing label is ""."""

BLAST_POSITION = ["blast_x", "blast_y"]
MONITOR_POSITION = ["monitor_x", "monitor_y"]
COORDINATES = [*BLAST_POSITION, *MONITOR_POSITION]


def _validate_finite_array(values: Any) -> Floats:
    array = np.ascontiguousarray(values, dtype=float)
    if not np.isfinite(array).all():
        raise ValueError("holds a number that is not finite")
    return array


Array = Annotated[
    Floats, PlainValidator(_validate_finite_array), PlainSerializer(np.ndarray.tolist)
]
NullableArray = Annotated[
    Floats,
    PlainValidator(lambda values: np.array(values, dtype=float)),
    PlainSerializer(lambda values: np.where(np.isnan(values), None, values).tolist()),
]
"""An array whose missing values are NaN in memory and null in a file."""


class FrozenModel(BaseModel):
    """Validated, immutable data that round-trips through JSON. An alias is a stored key."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        defer_build=True,
        validate_by_name=True,
        serialize_by_alias=True,
    )

    def __eq__(self, other: object) -> bool:
        # Pydantic's own comparison cannot compare arrays.
        return isinstance(other, FrozenModel) and self.model_dump() == other.model_dump()


@dataclass(frozen=True)
class Forecast:
    """Each row's predictive distribution on the working scale: ``centre`` + ``spread`` × t.

    t has Student's distribution. ``shot_spread`` is the aleatoric part of ``spread``, which is
    independent between blasts. The rest is epistemic, and is the same error at every blast.
    """

    centre: Floats
    spread: Floats
    shot_spread: float
    degrees_of_freedom: float

    @property
    def persistent_fractions(self) -> Floats:
        """The epistemic fraction of each row's variance."""
        return np.maximum(1 - (self.shot_spread / self.spread) ** 2, 0)

    def quantile(self, confidence: float) -> Floats:
        """Return the value that the reading stays under with probability ``confidence``."""
        return self.centre + stdtrit(self.degrees_of_freedom, confidence) * self.spread

    def compute_exceedance_probability(self, level: Floats | float) -> Floats:
        """Return the probability that the reading exceeds ``level``."""
        return stdtr(self.degrees_of_freedom, (self.centre - level) / self.spread)


type ChargeResponse = Callable[[Floats], Forecast]
"""The forecast of fixed rows as a function of each row's charge."""


class Forecaster(FrozenModel):
    """A fitted model that gives a predictive distribution."""

    degrees_of_freedom: PositiveFloat

    def forecast(self, columns: Columns) -> Forecast:
        """Return the distribution of one reading of a new blast for each row."""
        raise NotImplementedError

    def build_charge_response(self, columns: Columns) -> ChargeResponse:
        """Return the forecast as a function of the charge alone, for solving a charge limit."""
        return lambda charge: self.forecast({**columns, "charge": charge})

    def compute_covariances(self, columns: Columns) -> tuple[Floats, Floats]:
        """Return the persistent and the per-blast covariance matrix of rows of one blast.

        By default the rows are independent, which overstates the risk that any of them exceeds.
        """
        forecast = self.forecast(columns)
        per_blast = np.broadcast_to(forecast.shot_spread**2, forecast.spread.shape)
        return np.diag(np.maximum(forecast.spread**2 - per_blast, 0)), np.diag(per_blast)

    @property
    def monotone(self) -> bool:
        """Whether the median rises with charge and falls with distance everywhere."""
        return False

    @property
    def optional_inputs(self) -> list[str]:
        """The inputs that may be omitted, at the cost of a wider bound."""
        return []

    @property
    def monitors(self) -> tuple[str, ...]:
        """The names of the monitors that have an effect of their own."""
        return ()


def count_rows(columns: Columns) -> int:
    """Return the number of rows."""
    return len(next(iter(columns.values())))


def stack_columns(columns: Columns, names: list[str]) -> Floats:
    """Return the columns ``names`` as a matrix, with NaN for one that is absent."""
    matrix = np.full((count_rows(columns), len(names)), np.nan)
    for index, name in enumerate(names):
        if name in columns:
            matrix[:, index] = columns[name]
    return matrix


def compute_quadratic_form(rows: Floats, matrix: Floats) -> Floats:
    """Return xᵀ M x for each row x."""
    return np.einsum("ij,ij->i", rows @ matrix, rows)


def compute_squared_distances(rows: Floats, others: Floats) -> Floats:
    """Return the squared Euclidean distances between two sets of centred points."""
    squares = rows @ (-2 * others.T)
    squares += (rows**2).sum(axis=1)[:, None]
    squares += (others**2).sum(axis=1)
    return np.maximum(squares, 0, out=squares)
