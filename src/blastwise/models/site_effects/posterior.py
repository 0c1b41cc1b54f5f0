"""The posterior of the random effects, in the form that a model file stores.

With the training readings X, their covariance K and α = K⁻¹(y − m), the posterior mean of a
persistent component is exact:

    E f_c(x) = σ_c² k_c(x, X) α.

The posterior covariance would need K⁻¹, which is too large to store. It is kept at inducing points
Z, a subset of X. With k_p = Σ_c σ_c² k_c and L Lᵀ = k_p(Z, Z), the features of x are

    φ(x) = L⁻¹ k_p(Z, x),

and Cov(f(x), f(x′)) = k_p(x, x′) + φ(x)ᵀ C φ(x′). C is negative semidefinite, and is a block of
``SiteEffects.covariance``. What the inducing points do not explain keeps its prior variance.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pydantic import Field

from blastwise.arrays import Floats
from blastwise.models.base import Array, Columns, FrozenModel, NullableArray
from blastwise.models.site_effects.kernels import (
    FIRING_ORDER,
    KernelCache,
    PointsByKernel,
    StoredKernel,
    VarianceComponent,
    compute_prior_variance,
    iter_row_chunks,
    select_rows,
)

type Weighting = Callable[[VarianceComponent, KernelCache], Floats | float]
"""The weight, from 0 to 1, of the training readings' evidence on a component at each row.

The cache holds the kernels between those rows and the training readings.
"""


@dataclass(frozen=True)
class EffectPrediction:
    """The persistent random effects at some rows.

    ``means`` and ``weights`` are by component. ``prior_variance`` is k_p(x, x), and ``features`` is
    φ(x), to which each component contributes in proportion to its weight. ``margins`` raise the 95%
    bound and not the median.
    """

    means: dict[str, Floats]
    weights: dict[str, Floats]
    prior_variance: Floats
    features: Floats
    margins: Floats | float = 0.0


class Posterior(FrozenModel):
    """The fitted kernels and variance components, and the training readings' α.

    Attributes
    ----------
    training_coordinates
        X, in the input space of each kernel that a persistent component uses.
    alpha
        K⁻¹(y − m), with one value for each training reading.
    inducing_points
        The indices of Z in X.
    unconfirmed_offsets
        Data for the safety step: see ``safety.compute_unconfirmed_offsets``.
    blast_numbers
        Rows of the number in a blast's id and its firing order, if the numbers increase with it.
    has_monitor_margins
        False in a file of format 2, whose safety step raises the median at a known monitor too.
    """

    kernels: Annotated[dict[str, StoredKernel], Field(alias="spaces")]
    components: Annotated[list[VarianceComponent], Field(alias="terms")]
    training_coordinates: Annotated[dict[str, NullableArray], Field(alias="recorded")]
    alpha: Annotated[Array, Field(alias="weights")]
    inducing_points: Annotated[list[int], Field(alias="anchors")]
    unconfirmed_offsets: Annotated[Array | None, Field(alias="unconfirmed")] = None
    blast_numbers: Annotated[Array | None, Field(alias="numbered")] = None
    has_monitor_margins: bool = False

    @property
    def persistent_components(self) -> list[VarianceComponent]:
        """The components that carry over from blast to blast."""
        return [component for component in self.components if not component.per_blast]

    @property
    def per_blast_components(self) -> list[VarianceComponent]:
        """The components that are independent between blasts."""
        return [component for component in self.components if component.per_blast]

    @property
    def inputs(self) -> list[str]:
        """The columns of the records that the persistent components use."""
        names = [name for key in self.training_coordinates for name in self.kernels[key].inputs]
        return [name for name in names if name != FIRING_ORDER]

    @cached_property
    def training_points(self) -> PointsByKernel:
        """X, scaled."""
        return {
            name: self.kernels[name].scale_coordinates(coordinates)
            for name, coordinates in self.training_coordinates.items()
        }

    @cached_property
    def _scaled_inducing_points(self) -> PointsByKernel:
        return select_rows(self.training_points, np.array(self.inducing_points, dtype=np.int64))

    @cached_property
    def _whitening(self) -> Floats:
        """L⁻ᵀ."""
        points = self._scaled_inducing_points
        covariance = self.compute_prior_covariance(self.persistent_components, points)
        return np.linalg.inv(np.linalg.cholesky(covariance)).T

    def locate_rows(self, columns: Columns, kernel_names: Iterable[str]) -> PointsByKernel:
        """Return the rows' scaled points for each of ``kernel_names``."""
        if self.blast_numbers is not None and "blast" in columns and FIRING_ORDER not in columns:
            order = _interpolate_firing_order(columns["blast"], self.blast_numbers)
            columns = {**columns, FIRING_ORDER: order}
        kernels = {name: self.kernels[name] for name in kernel_names}
        return {
            name: kernel.scale_coordinates(kernel.extract_coordinates(columns))
            for name, kernel in kernels.items()
        }

    def compute_prior_covariance(
        self, components: list[VarianceComponent], points: PointsByKernel
    ) -> Floats:
        """Return the prior covariance matrix of the sum of ``components`` within one blast."""
        row_count = len(next(iter(points.values())).index)
        cache = KernelCache(self.kernels, points, points)
        covariance = np.zeros((row_count, row_count))
        for component in components:
            covariance += component.variance * cache.compute_product(component.kernels)
        np.fill_diagonal(covariance, compute_prior_variance(components, self.kernels, points))
        return covariance

    def predict_effects(
        self, points: PointsByKernel, row_count: int, weighting: Weighting | None = None
    ) -> EffectPrediction:
        """Return the persistent effects at ``points``. Without ``weighting`` every weight is 1."""
        components = self.persistent_components
        means: dict[str, Floats] = {item.name: np.zeros(row_count) for item in components}
        weights: dict[str, Floats] = {item.name: np.ones(row_count) for item in components}
        variance = np.zeros(row_count)
        features = np.zeros((row_count, len(self.inducing_points)))
        if not components:
            return EffectPrediction(means, weights, variance, features)
        distinct_counts = [len(item.distinct) for item in self.training_points.values()]
        for rows in iter_row_chunks(row_count, max(len(self.inducing_points), *distinct_counts)):
            chunk = select_rows(points, rows)
            to_training = KernelCache(self.kernels, chunk, self.training_points)
            to_inducing = KernelCache(self.kernels, chunk, self._scaled_inducing_points)
            variance[rows] = compute_prior_variance(components, self.kernels, chunk)
            for component in components:
                name, kernels = component.name, component.kernels
                if not all(to_training.get_distinct_matrix(kernel).any() for kernel in kernels):
                    continue
                mean = component.variance * to_training.apply_product(kernels, self.alpha)
                means[name][rows] = mean
                if weighting:
                    weights[name][rows] = weighting(component, to_training)
                scales = component.variance * weights[name][rows]
                features[rows] += scales[:, None] * to_inducing.compute_product(kernels)
        return EffectPrediction(means, weights, variance, features @ self._whitening)


def parse_blast_numbers(ids: NDArray[Any]) -> Floats:
    """Return the number in each id, such as 17 or B-017; NaN if it has none or several."""
    codes, names = pd.factorize(ids)
    digits = pd.Series(names, dtype=str).str.extract(r"^\D*([0-9]+)(?:\.0)?\D*$")[0]
    return np.append(digits.to_numpy(float, na_value=np.nan), np.nan)[codes]


def _interpolate_firing_order(ids: NDArray[Any], blast_numbers: Floats) -> Floats:
    """Return the firing order of a number that the records skip, or that just precedes them.

    Any other id, including one that is reused, is a future blast's and gives NaN.
    """
    recorded, order = blast_numbers.T
    numbers = parse_blast_numbers(ids)
    interpolated = np.interp(
        numbers, [recorded[0] - 2, *recorded], [order[0] - 2, *order], left=np.nan, right=np.nan
    )
    return np.where(np.isin(numbers, recorded), np.nan, interpolated)
