"""The kernels of the site-effects model, and the variance components that are built from them.

To add a component, add it to ``COMPONENTS``, and add a kernel to ``KERNELS`` if it varies over new
inputs. Those may be any numeric columns of the sample. They must not depend on the size of the
charge, because a charge limit evaluates the components once and then varies the charge.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from enum import Enum, StrEnum, auto
from typing import Annotated, Any, Self

import numpy as np
import pandas as pd
from pydantic import BeforeValidator, Field, NonNegativeFloat, PositiveFloat
from scipy.sparse import csr_array

from blastwise.arrays import Floats, Integers
from blastwise.models.base import (
    BLAST_POSITION,
    COORDINATES,
    MONITOR_POSITION,
    Array,
    Columns,
    FrozenModel,
    count_rows,
    stack_columns,
)
from blastwise.models.timing import TIMING_LEVEL, TIMING_PULSE, TIMING_SHAPE

FIRING_ORDER = "firing order"
"""The column that stands for time in records without dates: the blasts, counted from zero."""
PATTERN_MATRIX = "standardised pattern"
"""The two-dimensional column that holds the standardised pattern inputs."""
MAX_REFERENCE_POINTS = 60
FUTURE_TIME_OFFSET = 0.2
"""A blast without a date comes this fraction of the length scale after the latest one."""
CHUNK_CELLS = 400_000
"""Kernel matrices are evaluated in chunks of this size, which fit in the processor's cache."""


@dataclass(frozen=True)
class Points:
    """Rows in a kernel's scaled input space: row i is ``distinct[index[i]]``. NaN is missing.

    A site has far fewer monitors and blasts than readings, so kernels are evaluated on the
    distinct points alone.
    """

    distinct: Floats
    index: Integers

    @classmethod
    def from_rows(cls, rows: Floats) -> Points:
        """Return ``rows`` with their duplicates factored out."""
        # A projection on irrational weights is a unique key, and is much faster than sorting rows.
        keys = rows @ np.exp(np.arange(rows.shape[1]) / rows.shape[1])
        _, first_indices, index = np.unique(keys, return_index=True, return_inverse=True)
        return cls(rows[first_indices], index)

    def take(self, rows: Integers | slice) -> Points:
        """Return the points of ``rows``."""
        used, index = np.unique(self.index[rows], return_inverse=True)
        return Points(self.distinct[used], index)


type PointsByKernel = Mapping[str, Points]
"""The same rows in each kernel's input space."""


def select_rows(points: PointsByKernel, rows: Integers | slice) -> PointsByKernel:
    """Return ``rows`` in every kernel's input space."""
    return {name: kernel_points.take(rows) for name, kernel_points in points.items()}


def iter_row_chunks(row_count: int, column_count: int) -> Iterator[slice]:
    """Yield slices of rows whose kernel matrix has about ``CHUNK_CELLS`` entries."""
    step = max(CHUNK_CELLS // max(column_count, 1), 1)
    return (slice(start, min(start + step, row_count)) for start in range(0, row_count, step))


class CovarianceFunction(StrEnum):
    """k(u, v) for scaled points at a Euclidean distance d. The values are the stored names."""

    CATEGORICAL = "same"
    """1 if u = v, and otherwise 0."""
    EXPONENTIAL = "rough"
    """exp(−d). It suits ground and time, which change abruptly."""
    SQUARED_EXPONENTIAL = "smooth"
    """exp(−d²/2)."""
    LINEAR = "linear"
    """uᵀv."""

    def evaluate(self, left: Floats, right: Floats) -> Floats:
        """Return the matrix of k between two lists of scaled points."""
        if self is CovarianceFunction.LINEAR:
            return left @ right.T
        if self is CovarianceFunction.CATEGORICAL:
            return (left == right.T).astype(float)
        squares = np.zeros((len(left), len(right)))
        for left_column, right_column in zip(left.T, right.T, strict=True):
            squares += np.subtract.outer(left_column, right_column) ** 2
        return np.exp(-np.sqrt(squares) if self is CovarianceFunction.EXPONENTIAL else -squares / 2)


class LengthUnit(Enum):
    """The unit in which a `KernelSpec` gives its length scale."""

    INPUT = auto()
    MEDIAN_DISTANCE = auto()
    """The median distance from blast to monitor."""
    INPUT_SD = auto()
    """The root of the inputs' total variance."""


@dataclass(frozen=True)
class KernelSpec:
    """A kernel before it is fitted. Its length scale is fixed by this rule, and not optimised."""

    kernel_type: type[Kernel]
    inputs: list[str]
    function: CovarianceFunction
    length_scale: float = 1.0
    length_unit: LengthUnit = LengthUnit.INPUT
    min_length_scale: float = 1e-9


class Kernel(FrozenModel):
    """A covariance ``function`` of the points (``inputs`` − ``centre``) / ``length_scale``.

    A row with a missing input is marginalised over the ``reference_points``. If there are none, it
    is uncorrelated with every other row. Subclasses map inputs to points in other ways; they share
    these fields, of which ``levels`` and ``origin`` each serve one subclass.
    """

    name: str
    inputs: list[str]
    function: Annotated[CovarianceFunction, Field(alias="form")]
    centre: Array
    length_scale: Annotated[PositiveFloat, Field(alias="length")] = 1.0
    reference_points: Annotated[Array | None, Field(alias="usual")] = None
    levels: tuple[str, ...] = ()
    origin: Array | None = None

    @classmethod
    def fit(cls, name: str, spec: KernelSpec, columns: Columns) -> Self | None:
        """Return the kernel scaled to ``columns``, or None if no row has all its inputs."""
        kernel = cls(name=name, inputs=spec.inputs, function=spec.function, centre=np.zeros(1))
        coordinates = kernel.extract_coordinates(columns)
        coordinates = coordinates[~np.isnan(coordinates).any(axis=1)]
        if not coordinates.size:
            return None
        unit_length = {
            LengthUnit.INPUT: 1.0,
            LengthUnit.MEDIAN_DISTANCE: float(np.median(columns["distance"])),
            LengthUnit.INPUT_SD: float(np.sqrt(coordinates.var(axis=0).sum())),
        }[spec.length_unit]
        length_scale = max(spec.length_scale * unit_length, spec.min_length_scale)
        kernel = kernel.model_copy(
            update={"centre": coordinates.mean(axis=0), "length_scale": length_scale}
        )
        return kernel.model_copy(update=kernel._fit_imputation(coordinates, columns))

    def _fit_imputation(self, coordinates: Floats, columns: Columns) -> dict[str, Floats]:
        """Return the fields that stand in for a missing input."""
        return {}

    def extract_coordinates(self, columns: Columns) -> Floats:
        """Return each row's point before scaling."""
        return stack_columns(columns, self.inputs)

    def scale_coordinates(self, coordinates: Floats) -> Points:
        """Return the points on which the covariance function is evaluated."""
        return Points.from_rows((coordinates - self.centre) / self.length_scale)

    def compute_matrix(self, left: Floats, right: Floats) -> Floats:
        """Return the kernel matrix between two lists of scaled points."""
        evaluate = self.function.evaluate
        matrix = evaluate(left, right)
        missing_rows, missing_columns = np.isnan(left.sum(axis=1)), np.isnan(right.sum(axis=1))
        matrix[missing_rows] = 0
        matrix[:, missing_columns] = 0
        if self.reference_points is not None and (missing_rows.any() or missing_columns.any()):
            reference = (self.reference_points - self.centre) / self.length_scale
            matrix[missing_rows] = evaluate(reference, right).mean(axis=0)
            matrix[:, missing_columns] = evaluate(left, reference).mean(axis=1)[:, None]
            matrix[np.ix_(missing_rows, missing_columns)] = evaluate(reference, reference).mean()
        return matrix

    def compute_diagonal(self, points: Points) -> Floats:
        """Return k(u, u) for each row. A row with a missing input keeps its prior variance."""
        if self.function is not CovarianceFunction.LINEAR:
            return np.ones(len(points.index))
        squares = np.nan_to_num(points.distinct**2, nan=1 / points.distinct.shape[1])
        return squares.sum(axis=1)[points.index]


class CategoricalKernel(Kernel):
    """A kernel on the ``levels`` of a column of names, which match in any letter case."""

    @classmethod
    def fit(cls, name: str, spec: KernelSpec, columns: Columns) -> Self | None:
        names = np.unique(columns[spec.inputs[0]].astype(str))
        levels = tuple({level.casefold(): str(level) for level in names if level}.values())
        if not levels:
            return None
        return cls(
            name=name, inputs=spec.inputs, function=spec.function, centre=np.zeros(1), levels=levels
        )

    def extract_coordinates(self, columns: Columns) -> Floats:
        codes, names = pd.factorize(columns.get(self.inputs[0], np.full(count_rows(columns), "")))
        indices = {level.casefold(): index for index, level in enumerate(self.levels)}
        return np.array([indices.get(name.casefold(), np.nan) for name in names])[codes, None]


class SourceKernel(Kernel):
    """A kernel on the blast's position. An unknown one is marginalised over the recorded ones."""

    def _fit_imputation(self, coordinates: Floats, columns: Columns) -> dict[str, Floats]:
        count = len(coordinates)
        indices = np.linspace(0, count - 1, min(count, MAX_REFERENCE_POINTS)).round().astype(int)
        return {"reference_points": coordinates[indices]}


class BearingKernel(Kernel):
    """A periodic kernel on the bearing from the blast to the monitor, rounded to a degree.

    A blast of unknown position is at ``origin``, the mean of the recorded positions.
    """

    def _fit_imputation(self, coordinates: Floats, columns: Columns) -> dict[str, Floats]:
        return {"origin": np.nanmean(stack_columns(columns, BLAST_POSITION), axis=0)}

    def extract_coordinates(self, columns: Columns) -> Floats:
        blast = stack_columns(columns, BLAST_POSITION)
        if self.origin is not None:
            blast = np.where(np.isnan(blast), self.origin, blast)
        east, north = (stack_columns(columns, MONITOR_POSITION) - blast).T
        return np.degrees(np.arctan2(east, north)).round()[:, None]

    def scale_coordinates(self, coordinates: Floats) -> Points:
        angles = np.radians(coordinates)
        return Points.from_rows(np.hstack([np.sin(angles), np.cos(angles)]) / self.length_scale)


class LogarithmicKernel(Kernel):
    """A kernel on the logarithms of its inputs."""

    def extract_coordinates(self, columns: Columns) -> Floats:
        return np.log(super().extract_coordinates(columns))


class TimeKernel(Kernel):
    """A kernel on the date or the firing order. A blast with neither is a future one."""

    def _fit_imputation(self, coordinates: Floats, columns: Columns) -> dict[str, Floats]:
        future = coordinates.max() + FUTURE_TIME_OFFSET * self.length_scale
        return {"reference_points": np.array([[future]])}


class PatternKernel(Kernel):
    """A kernel on all the standardised pattern inputs."""

    def extract_coordinates(self, columns: Columns) -> Floats:
        return columns[PATTERN_MATRIX]


_EXPONENTIAL = CovarianceFunction.EXPONENTIAL
_SQUARED_EXPONENTIAL = CovarianceFunction.SQUARED_EXPONENTIAL
_LINEAR = CovarianceFunction.LINEAR
MONITOR = "monitor"
"""The key of the kernel on a monitor's identity, and of the component with that kernel alone."""
POSITION = "position"
"""The same for a monitor's position."""
KERNELS = {
    MONITOR: [
        KernelSpec(CategoricalKernel, ["monitor"], CovarianceFunction.CATEGORICAL),
        KernelSpec(Kernel, MONITOR_POSITION, _EXPONENTIAL, 0.02, LengthUnit.MEDIAN_DISTANCE),
    ],
    POSITION: [
        KernelSpec(Kernel, MONITOR_POSITION, _EXPONENTIAL, 1 / 3, LengthUnit.MEDIAN_DISTANCE)
    ],
    "source": [
        KernelSpec(SourceKernel, BLAST_POSITION, _EXPONENTIAL, 1 / 3, LengthUnit.MEDIAN_DISTANCE)
    ],
    # The length scale is a chord of the unit circle, of about 50 degrees.
    "bearing": [KernelSpec(BearingKernel, COORDINATES, _SQUARED_EXPONENTIAL, 0.9)],
    "distance": [KernelSpec(LogarithmicKernel, ["distance"], _SQUARED_EXPONENTIAL)],
    "time": [
        KernelSpec(TimeKernel, ["date"], _EXPONENTIAL, 1, LengthUnit.INPUT_SD, 60),
        KernelSpec(TimeKernel, [FIRING_ORDER], _EXPONENTIAL, 1, LengthUnit.INPUT_SD, 10),
    ],
    "pattern": [KernelSpec(PatternKernel, [], _SQUARED_EXPONENTIAL, 1, LengthUnit.INPUT_SD)],
    "timing level": [KernelSpec(Kernel, [TIMING_LEVEL], _LINEAR, 1, LengthUnit.INPUT_SD, 0.05)],
    "timing shape": [KernelSpec(Kernel, TIMING_SHAPE, _LINEAR, 1, LengthUnit.INPUT_SD, 0.1)],
    "timing pulse": [KernelSpec(Kernel, TIMING_PULSE, _LINEAR, 1, LengthUnit.INPUT_SD, 0.1)],
}
"""The alternatives for each kernel. The first one whose inputs the records have is used."""


def _restore_kernel_type(stored: Any) -> Any:
    """Return a stored kernel as an instance of its class, which the file does not name."""
    if isinstance(stored, dict):
        for spec in KERNELS.get(stored.get("name", ""), []):
            if spec.function == stored.get("form"):
                return spec.kernel_type.model_validate(stored)
    return stored


StoredKernel = Annotated[Kernel, BeforeValidator(_restore_kernel_type)]
type Kernels = Mapping[str, Kernel]


class VarianceComponent(FrozenModel):
    """A random effect whose covariance is ``variance`` times the product of its ``kernels``.

    A ``per_blast`` component is independent between blasts; the others are persistent. An
    ``is_ground`` component is a property of the location in its first kernel, and the safety step
    limits how far it can lower a forecast.
    """

    name: str
    kernels: Annotated[tuple[str, ...], Field(alias="spaces", max_length=2)]
    variance: NonNegativeFloat
    per_blast: Annotated[bool, Field(alias="fresh")] = False
    is_ground: Annotated[bool, Field(alias="ground")] = False

    @property
    def is_blast_level(self) -> bool:
        """Whether the effect is about equal at all the monitors of one blast."""
        return not (self.is_ground or (self.per_blast and self.kernels))


@dataclass(frozen=True)
class GammaPrior:
    """A gamma prior on a standard deviation of ln amplitude.

    With a ``shape`` under 1 the density is highest at zero, so a component that the records do not
    show shrinks to almost nothing.
    """

    mean: float
    shape: float = 0.5


@dataclass(frozen=True)
class ComponentSpec:
    """A `VarianceComponent` before it is fitted, with its prior and its label in reports."""

    kernels: tuple[str, ...]
    prior: GammaPrior
    label: str
    per_blast: bool = False
    is_ground: bool = False


NOISE_PRIOR = GammaPrior(0.25, 2)
PRIOR_TOTAL_SD = 0.5
"""The prior standard deviation of ln amplitude about a site's law: about 0.22 in log10."""
_WEAK_PRIOR, _WEAKER_PRIOR = GammaPrior(0.1), GammaPrior(0.07)
COMPONENTS = {
    MONITOR: ComponentSpec(
        (MONITOR,), GammaPrior(0.25, 1), "The monitor’s own ground", is_ground=True
    ),
    POSITION: ComponentSpec(
        (POSITION,), GammaPrior(0.15), "The ground around the monitor", is_ground=True
    ),
    "direction": ComponentSpec(
        ("bearing",), _WEAK_PRIOR, "Direction from the blast", is_ground=True
    ),
    "source": ComponentSpec(("source",), _WEAK_PRIOR, "Where the blast is"),
    "monitor path": ComponentSpec((MONITOR, "source"), _WEAK_PRIOR, "The path", is_ground=True),
    "path": ComponentSpec((POSITION, "source"), _WEAK_PRIOR, "The path", is_ground=True),
    "drift": ComponentSpec(("time",), _WEAKER_PRIOR, "Drift with time"),
    "monitor drift": ComponentSpec(
        (MONITOR, "time"), _WEAKER_PRIOR, "Drift with time", is_ground=True
    ),
    "pattern": ComponentSpec(("pattern",), _WEAK_PRIOR, "The drill pattern"),
    "timing level": ComponentSpec(("timing level",), GammaPrior(0.15), "Firing times"),
    "timing shape": ComponentSpec(("timing shape",), _WEAK_PRIOR, "Firing times"),
    "timing pulse": ComponentSpec(("timing pulse",), _WEAK_PRIOR, "Firing times"),
    "monitor timing": ComponentSpec(
        (MONITOR, "timing shape"), _WEAK_PRIOR, "Firing times", is_ground=True
    ),
    "ground timing": ComponentSpec(
        (POSITION, "timing shape"), _WEAK_PRIOR, "Firing times", is_ground=True
    ),
    "blast": ComponentSpec((), GammaPrior(0.2, 1), "The blast as a whole", per_blast=True),
    "blast direction": ComponentSpec(
        ("bearing",), _WEAK_PRIOR, "The blast’s direction", per_blast=True
    ),
    "blast position": ComponentSpec(
        (POSITION,), _WEAKER_PRIOR, "The blast’s direction", per_blast=True
    ),
    "blast distance": ComponentSpec(
        ("distance",), _WEAKER_PRIOR, "The blast as a whole", per_blast=True
    ),
}


def fit_kernels(columns: Columns) -> dict[str, Kernel]:
    """Return the kernels whose inputs are among ``columns``."""
    kernels = {}
    for name, specs in KERNELS.items():
        for spec in specs:
            has_inputs = set(spec.inputs) <= set(columns)
            if has_inputs and (kernel := spec.kernel_type.fit(name, spec, columns)):
                kernels[name] = kernel
                break
    return kernels


def build_components(kernels: Kernels) -> list[VarianceComponent]:
    """Return the components that ``kernels`` allow, each with its prior's mean as its size."""
    return [
        VarianceComponent(
            name=name,
            kernels=spec.kernels,
            variance=spec.prior.mean**2,
            per_blast=spec.per_blast,
            is_ground=spec.is_ground,
        )
        for name, spec in COMPONENTS.items()
        if set(spec.kernels) <= set(kernels)
    ]


def compute_product_diagonal(
    names: tuple[str, ...], kernels: Kernels, points: PointsByKernel
) -> Floats | float:
    """Return k(x, x) at each row for the product of the kernels ``names``."""
    diagonal: Floats | float = 1.0
    for name in names:
        diagonal = diagonal * kernels[name].compute_diagonal(points[name])
    return diagonal


def compute_prior_variance(
    components: list[VarianceComponent], kernels: Kernels, points: PointsByKernel
) -> Floats | float:
    """Return Σ σ_c² k_c(x, x) at each row."""
    return sum(
        component.variance * compute_product_diagonal(component.kernels, kernels, points)
        for component in components
    )


class KernelCache:
    """The kernel matrices between two sets of rows, each of which is evaluated once."""

    def __init__(self, kernels: Kernels, left: PointsByKernel, right: PointsByKernel) -> None:
        self.kernels = kernels
        self.left, self.right = left, right
        self._distinct_matrices: dict[str, Floats] = {}
        self._row_matrices: dict[str, Floats] = {}

    def get_distinct_matrix(self, name: str) -> Floats:
        """Return one kernel's matrix between the distinct points."""
        if name not in self._distinct_matrices:
            left, right = self.left[name].distinct, self.right[name].distinct
            self._distinct_matrices[name] = self.kernels[name].compute_matrix(left, right)
        return self._distinct_matrices[name]

    def _get_row_matrix(self, name: str) -> Floats:
        if name not in self._row_matrices:
            columns = self.get_distinct_matrix(name).take(self.right[name].index, axis=1)
            self._row_matrices[name] = columns.take(self.left[name].index, axis=0)
        return self._row_matrices[name]

    def compute_product(self, names: tuple[str, ...]) -> Floats | float:
        """Return the elementwise product of the kernels ``names`` between the rows."""
        if len(names) == 2:
            return self._get_row_matrix(names[0]) * self._get_row_matrix(names[1])
        return self._get_row_matrix(names[0]) if names else 1.0

    def compute_pairs(self, names: tuple[str, ...], pairs: tuple[Integers, Integers]) -> Floats:
        """Return ``compute_product(names)[pairs]``, without forming the matrix of all rows."""
        values = np.ones(len(pairs[0]))
        for name in names:
            indices = self.left[name].index[pairs[0]], self.right[name].index[pairs[1]]
            values *= self.get_distinct_matrix(name)[indices]
        return values

    def apply_product(self, names: tuple[str, ...], vector: Floats) -> Floats:
        """Return ``compute_product(names) @ vector``, without forming the matrix of all rows."""
        # The last sum runs over the kernel with fewer distinct points.
        first, *others = sorted(names, key=lambda name: -len(self.right[name].distinct))
        left_index, right_points = self.left[first].index, self.right[first]
        if not others:
            sums = np.bincount(right_points.index, vector, len(right_points.distinct))
            return (self.get_distinct_matrix(first) @ sums)[left_index]
        (second,) = others
        table = csr_array((vector, (self.right[second].index, right_points.index)))
        first_factor = (table @ self.get_distinct_matrix(first).T).T[left_index]
        second_factor = self.get_distinct_matrix(second)[self.left[second].index]
        return np.einsum("ij,ij->i", first_factor, second_factor)
