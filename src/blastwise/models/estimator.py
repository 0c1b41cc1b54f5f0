"""The base class of the scikit-learn estimators, whose fitted model is plain data."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from blastwise.arrays import Floats, Integers
from blastwise.display import create_presenter
from blastwise.errors import BlastwiseError
from blastwise.models.folds import group_duplicates

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_PLOTTED_ROWS = 2000
"""The maximum number of training rows that an estimator retains for ``plot``."""


class SerializableRegressor(RegressorMixin, BaseEstimator):
    """A regressor that predicts with ``model_``, which a model file can store."""

    model_: Any

    def predict(self, X: ArrayLike) -> Floats:
        """Predict each row.

        Parameters
        ----------
        X
            The columns that the model was fitted to, in the same units.

        Returns
        -------
        numpy.ndarray
            One value per row, in the target's unit.
        """
        inputs = self._validate_inputs(X)
        return self.model_.predict(inputs)

    def plot(self) -> Figure:
        """Draw predicted against measured on the training rows, and the search if there was one.

        Returns
        -------
        matplotlib.figure.Figure
        """
        check_is_fitted(self, "model_")
        return create_presenter(self).draw_figure()

    def predict_training_sample(self) -> tuple[Floats, Floats, str]:
        """Return the retained training rows' targets and predictions, and the target's name."""
        inputs, target, name = self._training_sample
        columns = getattr(self, "feature_names_in_", None)
        rows = inputs if columns is None else pd.DataFrame(inputs, columns=columns)
        return target, self.predict(rows), name

    def _repr_mimebundle_(self, **options: Any) -> dict[str, str]:
        if not hasattr(self, "model_"):
            return super()._repr_mimebundle_(**options)
        return {
            "text/plain": repr(self),
            "text/html": create_presenter(self).render_notebook_view(),
        }

    def _validate_inputs(self, X: ArrayLike) -> Floats:
        check_is_fitted(self)
        return validate_data(self, X, reset=False, dtype=np.float64)

    def _validate_training_data(
        self, X: ArrayLike, y: ArrayLike, min_rows: int = 1
    ) -> tuple[Floats, Floats]:
        inputs, target = validate_data(
            self, X, y, y_numeric=True, dtype=np.float64, ensure_min_samples=min_rows
        )
        target = np.asarray(target, dtype=float)
        subsample = slice(None, None, -(-len(target) // MAX_PLOTTED_ROWS))
        self._training_sample = (
            inputs[subsample].copy(),
            target[subsample].copy(),
            str(getattr(y, "name", "") or ""),
        )
        return inputs, target


def assign_group_ids(inputs: Floats, target: Floats, groups: ArrayLike | None) -> Integers:
    """Return a group id per row, shared by the rows of a blast and by duplicate rows."""
    blasts = np.arange(len(target)) if groups is None else np.asarray(groups)
    if blasts.shape != target.shape:
        raise BlastwiseError(
            "length-mismatch",
            f"groups must have shape {target.shape}, one label per row; got {blasts.shape}.",
        )
    return group_duplicates(blasts, np.column_stack([inputs, target]))


def make_rng(random_state: Any) -> np.random.Generator:
    """Return a generator, given a seed in any form that scikit-learn or NumPy accepts."""
    if isinstance(random_state, np.random.RandomState):
        random_state = random_state.randint(2**31)
    return np.random.default_rng(random_state)
