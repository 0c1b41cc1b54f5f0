"""The baseline estimators: ordinary least squares, and the empirical attenuation laws."""

from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import stdtrit
from sklearn.utils import Tags

from blastwise.arrays import Floats
from blastwise.errors import BlastwiseError
from blastwise.io.headers import parse_header
from blastwise.models.estimator import SerializableRegressor
from blastwise.models.law_fitting import fit_law
from blastwise.models.laws import LAW_ALIASES, LAWS, Law, UpperLine
from blastwise.models.regressors import Plane
from blastwise.models.sample import Sample


class LinearBaseline(SerializableRegressor):
    """Ordinary least squares. Collinear inputs get the minimum-norm coefficients.

    Attributes
    ----------
    model_
        The ``scaling`` that standardises the inputs, their ``weights`` and the ``intercept``.

    Examples
    --------
    >>> LinearBaseline().fit([[1], [2], [3]], [3, 5, 7]).predict([[10]]).round(6).tolist()
    [21.0]
    """

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Solve for the coefficients.

        Parameters
        ----------
        X
            The inputs, with one row per reading, in any units.
        y
            The target of each row.

        Returns
        -------
        self
        """
        self.model_ = Plane.fit(*self._validate_training_data(X, y))
        return self


class EmpiricalLaw(SerializableRegressor):
    """An attenuation law of charge per delay and distance, in any units.

    The default is the USBM law, y = K (R/√W)^−b, with charge W and distance R. A DataFrame's two
    columns are identified by name; an array's are W and then R.

    Parameters
    ----------
    law
        The law's name, as in the catalogue of models.

    Attributes
    ----------
    coefficients_ : dict
        The constants, by the equation's letters.
    intervals_ : dict
        Each constant's 95% confidence interval, in its own unit.
    standard_errors_ : dict
        Each constant's standard error. That of a power law's K is the error of log10 K.

    Examples
    --------
    >>> X = np.array([[25, 100], [100, 100], [100, 400], [64, 640]])
    >>> ppv = 1140 * (X[:, 1] / np.sqrt(X[:, 0])) ** -1.6
    >>> law = EmpiricalLaw("usbm").fit(X, ppv)
    >>> {name: round(value, 6) for name, value in law.coefficients_.items()}
    {'K': 1140.0, 'b': 1.6}
    """

    def __init__(self, law: str = "usbm") -> None:
        self.law = law

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        groups: ArrayLike | None = None,
        censoring: ArrayLike | None = None,
    ) -> Self:
        """Fit to PPV or pressure ``y``, with each row's blast in ``groups``.

        ``censoring`` is -1 where ``y`` is a trigger level that was not reached, +1 where it is a
        range that was exceeded, and 0 where it was measured.
        """
        inputs, target = self._validate_training_data(X, y, min_rows=3)
        name = LAW_ALIASES.get(self.law, self.law)
        if name not in LAWS:
            raise BlastwiseError(
                "unknown-law", f"law must be one of {', '.join(LAWS)}; got {self.law!r}."
            )
        if (target <= 0).any():
            raise BlastwiseError(
                "invalid-input",
                f"An attenuation law needs readings above zero; got {target.min():g}.",
            )
        rows = np.arange(len(target))
        blasts = (
            rows if groups is None else pd.factorize(np.asarray(groups), use_na_sentinel=False)[0]
        )
        bounds = np.zeros_like(rows) if censoring is None else np.asarray(censoring, dtype=int)
        sample = Sample(
            self._extract_columns(inputs),
            np.log(target),
            bounds,
            blasts,
            blasts,
            rows < 0,
            "log",
            "usbm",
        )
        self.model_ = fit_law(name, sample)
        self.coefficients_ = self.model_.constants
        self.standard_errors_ = self.model_.standard_errors
        self.intervals_ = _compute_confidence_intervals(self.model_)
        return self

    def predict(self, X: ArrayLike) -> Floats:
        """Return the median of each row."""
        columns = self._extract_columns(self._validate_inputs(X))
        return np.exp(self.model_.forecast(columns).centre)

    def predict_upper(
        self, X: ArrayLike, confidence: float = 0.95, bound: UpperLine = "prediction"
    ) -> Floats:
        """Return the upper line of kind ``bound``: prediction, two-se, normal or tolerance."""
        columns = self._extract_columns(self._validate_inputs(X))
        return np.exp(self.model_.compute_upper_line(columns, bound, confidence))

    def _extract_columns(self, inputs: Floats) -> dict[str, Floats]:
        if inputs.shape[1] != 2 or (inputs <= 0).any():
            raise BlastwiseError(
                "invalid-input", "X needs two columns above zero: charge per delay, then distance."
            )
        headers = getattr(self, "feature_names_in_", ("", ""))
        first, second = (
            [role for role in ("charge", "distance") if role in parse_header(header).roles]
            for header in headers
        )
        if first and first == second:
            raise BlastwiseError(
                "invalid-input",
                f"Both columns of X are a {first[0]}. Give a charge and a distance.",
            )
        charge, distance = (
            inputs.T[::-1] if first == ["distance"] or second == ["charge"] else inputs.T
        )
        return {"charge": charge, "distance": distance}

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = True
        # It reads two particular columns, so it cannot score well on arbitrary ones.
        tags.regressor_tags.poor_score = True
        return tags


def _compute_confidence_intervals(law: Law) -> dict[str, tuple[float, float]]:
    margins = stdtrit(law.degrees_of_freedom, 0.975) * np.sqrt(np.diag(law.covariance))
    bounds = law.coefficients[:, None] + np.outer(margins, [-1, 1])
    if LAWS[law.name].logarithmic:
        bounds[0] = np.exp(np.minimum(bounds[0], 700))
    return dict(zip(law.constants, map(tuple, bounds.tolist()), strict=True))
