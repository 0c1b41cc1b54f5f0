"""A study's trained model: its predictions, its weights, and its conversion to a site model."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from pydantic import TypeAdapter

from blastwise.arrays import Flags, Floats
from blastwise.diagnostics import Diagnostic
from blastwise.display import Displayable, create_presenter
from blastwise.errors import BlastwiseError
from blastwise.files import PathLike
from blastwise.forecasting.columns import read_category_column
from blastwise.forecasting.evidence import MOST_KEPT, Evidence, History, Readings
from blastwise.forecasting.findings import assign_worst_levels
from blastwise.forecasting.model import SiteModel
from blastwise.forecasting.sampling import LAW_INPUTS
from blastwise.forecasting.validation import HeldOutForecasts
from blastwise.io import read_records
from blastwise.models.base import Columns, FrozenModel
from blastwise.models.catalogue import Calibration, fit_linear
from blastwise.models.folds import assign_folds
from blastwise.models.laws import LAWS, Law
from blastwise.models.learners import Learner, train_learner
from blastwise.models.regressors import KernelExpansion, Network, Regressor
from blastwise.models.sample import Sample, from_working
from blastwise.quantities import to_records_unit
from blastwise.studies.data import StudyData
from blastwise.studies.names import (
    BASIC_ELM,
    LOG_SVR,
    RANDOM_ELM,
    ROBUST_ELM,
    ROBUST_RANDOM_ELM,
    get_model_title,
)
from blastwise.studies.tasks import TaskResult
from blastwise.version import __version__

CALIBRATION_FOLD_COUNT = 10
_CATALOGUE_NAMES = {ROBUST_ELM: "elm-lso", RANDOM_ELM: BASIC_ELM, ROBUST_RANDOM_ELM: BASIC_ELM}
"""The catalogue entry, which a model file needs, of the models that have none of their own."""
_FITTED_MODEL_ADAPTER: TypeAdapter[Any] = TypeAdapter(Regressor | Law)


@dataclass(frozen=True, eq=False, repr=False)
class TrainedModel(Displayable):
    """A model of a study, trained on the first split's training rows.

    Attributes
    ----------
    name
        Its name in the study's tables.
    fitted
        Its weights as plain data, or the fitted clone of the user's estimator.
    logarithms
        Whether a regressor takes the logarithms of charge and distance, and predicts a logarithm.
        It is False for a law.
    """

    name: str
    fitted: Any
    data: StudyData
    training: Flags
    seed: int
    logarithms: bool = False

    @classmethod
    def from_fit(
        cls, name: str, fit: TaskResult, data: StudyData, training: Flags, seed: int
    ) -> Self:
        """Return the model of a task's result, where it is JSON unless it is a user's estimator."""
        if not isinstance(fit["model"], dict):
            return cls(name, fit["model"], data, training, seed)
        fitted = _FITTED_MODEL_ADAPTER.validate_python(fit["model"])
        return cls(name, fitted, data, training, seed, logarithms=name.startswith(LOG_SVR))

    @property
    def inputs(self) -> list[str]:
        """The inputs' names, in the order of an array's columns."""
        return list(self.data.columns)

    @property
    def is_exportable(self) -> bool:
        """Whether it can be saved, which a user's estimator cannot."""
        return isinstance(self.fitted, FrozenModel)

    def predict(self, X: pd.DataFrame | ArrayLike) -> Floats:
        """Predict each row, as the study's ``predictions`` table does.

        Parameters
        ----------
        X
            A DataFrame whose columns are named by role or by header; other columns are ignored.
            Or an array whose columns are ``inputs``. Bare numbers are in the records' units.
            A category is given by its name, which must be one that the records hold.

        Returns
        -------
        numpy.ndarray
            One value per row, in the target's unit.
        """
        data = self.data
        columns = self._parse_inputs(X)
        if isinstance(self.fitted, Law):
            return from_working(self.fitted.forecast(columns).centre, data.sample.scale)
        if not self.is_exportable:
            return np.ravel(self.fitted.predict(data.build_frame(columns))).astype(float)
        predicted = self.fitted.predict(data.build_matrix(columns, self.logarithms))
        return from_working(predicted, data.sample.scale) if self.logarithms else predicted

    @property
    def weights(self) -> dict[str, pd.DataFrame]:
        """The tables that ``equation`` names, at full precision."""
        self._require_exportable()
        return _build_weight_tables(self.fitted, self.data)

    @property
    def equation(self) -> str:
        """Instructions for computing a prediction from ``weights``."""
        self._require_exportable()
        return create_presenter(self).format_equation()

    def to_site_model(self) -> SiteModel:
        """Return this model with an upper bound that is calibrated on its test errors.

        Returns
        -------
        SiteModel
            It forecasts, but gives no charge limit. Its median is never below zero.
        """
        self._require_exportable()
        return _build_site_model(self)

    def save(self, folder: PathLike) -> Path:
        """Write ``model.json``, ``equation.txt`` and the weights as CSV.

        Parameters
        ----------
        folder
            The output directory.

        Returns
        -------
        pathlib.Path
            The model file, which ``load`` opens.
        """
        return create_presenter(self).write_files(Path(folder))[-1]

    def _require_exportable(self) -> None:
        if not self.is_exportable:
            raise BlastwiseError(
                "unserializable-model",
                f"{self.name!r} is a scikit-learn regressor, which a model file cannot hold. Its "
                "fitted copy is this model's `fitted`.",
            )

    def _parse_inputs(self, X: Any) -> Columns:
        names, categories = self.inputs, self.data.categories
        if isinstance(X, pd.DataFrame):
            X = self._select_columns(X)
        values = np.asarray(X, object if categories else float)
        if values.ndim != 2 or values.shape[1] != len(names) or not len(values):
            raise BlastwiseError(
                "shape-mismatch",
                f"X must have one row per blast and the columns {', '.join(names)}; got shape "
                f"{values.shape}.",
            )
        columns = {
            name: column if name in categories else column.astype(float)
            for name, column in zip(names, values.T, strict=True)
        }
        self._validate_columns(columns)
        return columns

    def _select_columns(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Return the inputs' columns, directly if they have the study's names or headers."""
        renamed = frame.rename(columns={header: name for name, header in self.data.headers.items()})
        category_columns = renamed.columns.intersection(list(self.data.categories))
        if {*renamed.select_dtypes("number"), *category_columns}.issuperset(self.inputs):
            return renamed[self.inputs]
        return self._read_frame(frame)

    def _validate_columns(self, columns: Columns) -> None:
        for name, category in self.data.categories.items():
            if len(unknown := np.flatnonzero(category.find_level_indices(columns[name]) < 0)):
                raise BlastwiseError(
                    "unknown-category",
                    f"X has {columns[name][unknown[0]]!r} for {name} at position {unknown[0]}, and "
                    f"the records have only {', '.join(category.levels)}. For another, forecast "
                    "with this model's `to_site_model()`, which widens its bound.",
                )
        with np.errstate(divide="ignore", invalid="ignore"):
            matrix = self.data.build_matrix(
                columns, self.logarithms or isinstance(self.fitted, Law)
            )
        if len(non_finite := np.argwhere(~np.isfinite(matrix))):
            row, column = non_finite[0]
            raise BlastwiseError(
                "non-finite-input",
                f"X has no usable {self.data.feature_names[column]} at position {row}. Correct "
                "the value, or leave the row out.",
            )

    def _read_frame(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Return the inputs' columns through the records reader, which converts other units."""
        records = read_records(frame)
        # The reader numbers rows from 2, as under a spreadsheet's header, and skips blank ones.
        rows = np.arange(len(frame)) + 2

        def read_column(name: str) -> Any:
            if name in self.data.categories:
                return read_category_column(records, name).reindex(rows)
            values = records.values(name).reindex(rows).to_numpy()
            return to_records_unit(values, records.unit(name), name, self.data.units[name])

        return pd.DataFrame({name: read_column(name) for name in self.inputs})


def _build_site_model(model: TrainedModel) -> SiteModel:
    """Return ``model`` as a site model.

    It has no site law, so no charge limit can be read from a model that was never checked to be
    monotonic in the charge.
    """
    data = model.data
    sample = _build_model_sample(model)
    training, test = sample.take(model.training), sample.take(~model.training)
    forecaster, held_out = _calibrate_forecaster(model, sample)
    inputs = list(LAW_INPUTS) if isinstance(forecaster, Law) else model.inputs
    catalogue_name = _CATALOGUE_NAMES.get(model.name, model.name.removeprefix("log-"))
    score = held_out.compute_score(catalogue_name)
    warning = Diagnostic(
        "study-model",
        f"This is a study's “{get_model_title(model.name)}”, trained on {len(training):,} rows and "
        f"scored on {len(test):,} others. For planning, fit a model to all the records.",
    )
    return SiteModel(
        target=data.target,
        scale=sample.scale,
        never_negative=sample.never_negative,
        quantity=data.quantity,
        units=data.units,
        inputs=inputs,
        categories=assign_worst_levels(data.categories, forecaster, training),
        ranges={
            name: (values.min(), values.max())
            for name, values in training.inputs.items()
            if name in inputs
        },
        chosen=catalogue_name,
        forecaster=forecaster,
        site_law=None,
        history=History(),
        evidence=Evidence(
            software=f"blastwise {__version__}",
            source=data.source,
            records_hash=data.digest,
            seed=model.seed,
            rows_used=len(training),
            rows_set_aside=data.excluded_row_count,
            blasts=training.group_count,
            monitors=[],
            expected=score,
            comparison=[score],
            checklist=[],
            findings=[],
            notes=[],
            warnings=[warning],
            set_aside=[],
            readings=_build_test_readings(model, test, held_out),
        ),
    )


def _build_model_sample(model: TrainedModel) -> Sample:
    """Return the study's sample, with the target on the scale that ``model`` was fitted on."""
    data = model.data
    if model.logarithms or isinstance(model.fitted, Law):
        return data.sample
    target = data.measured.copy()
    target[model.training] = data.impute_training_target(model.training)
    return replace(data.sample, target=target, scale="linear", reference_law=None)


def _calibrate_forecaster(
    model: TrainedModel, sample: Sample
) -> tuple[Law | Learner, HeldOutForecasts]:
    """Return a forecaster and its test forecasts. Only a law keeps its own prediction interval."""
    training, test = sample.take(model.training), sample.take(~model.training)

    def forecast_test_rows(forecaster: Law | Learner) -> HeldOutForecasts:
        forecast = forecaster.forecast(test.inputs)
        centre = np.maximum(forecast.centre, 0) if sample.never_negative else forecast.centre
        degrees_of_freedom = np.full(len(test), forecast.degrees_of_freedom)
        return HeldOutForecasts(test, centre, forecast.spread, degrees_of_freedom)

    if isinstance(model.fitted, Law):
        return model.fitted, forecast_test_rows(model.fitted)
    # A linear fit supplies the shape of the interval, and the test errors then set its width.
    freedom = max(test.group_count - 1, 2)
    changes = {"regressor": model.fitted, "degrees_of_freedom": freedom, "soft_floor": 0.0}
    learner = train_learner(fit_linear, training, model.seed).model_copy(update=changes)
    folds = assign_folds(test.groups, CALIBRATION_FOLD_COUNT, np.random.default_rng(model.seed))
    held_out, widening = forecast_test_rows(learner).calibrate_bounds(folds, Calibration.HELD_OUT)
    return learner.model_copy(update={"widening": widening}), held_out


def _build_test_readings(model: TrainedModel, test: Sample, held_out: HeldOutForecasts) -> Readings:
    categories = model.data.categories
    table = model.data.table[~model.training].head(MOST_KEPT)
    return Readings(
        rows=table.index.tolist(),
        labels={name: table[name].tolist() for name in categories},
        values={
            str(name): values.to_numpy() for name, values in table.items() if name not in categories
        },
        censoring=test.censoring[:MOST_KEPT].tolist(),
        held_out_median=from_working(held_out.centre[:MOST_KEPT], test.scale),
        held_out_upper=from_working(held_out.upper[:MOST_KEPT], test.scale),
    )


def _build_weight_tables(fitted: Regressor | Law, data: StudyData) -> dict[str, pd.DataFrame]:
    """Return a model's ``scaling``, ``weights`` and ``constants``. A law has only the last."""
    if isinstance(fitted, Law):
        floor = {} if LAWS[fitted.name].logarithmic else {"floor": fitted.floor}
        return {"constants": pd.DataFrame([fitted.constants | floor])}
    names = data.feature_names
    constants = {"intercept": fitted.intercept}
    if isinstance(fitted, Network):
        values = np.column_stack([fitted.hidden_weights.T, fitted.weights])
        weights = pd.DataFrame(values, columns=[*names, "bias", "output_weight"])
    elif isinstance(fitted, KernelExpansion):
        values = np.column_stack([fitted.support.reshape(-1, len(names)), fitted.weights])
        weights = pd.DataFrame(values, columns=[*names, "coefficient"])
        constants |= (
            {"sigma": fitted.rate}
            if fitted.kernel == "rbf"
            else {"scale": fitted.rate, "offset": fitted.offset, "degree": fitted.degree}
        )
    else:
        weights = pd.DataFrame([fitted.weights], columns=names)
    return {
        "scaling": pd.DataFrame(
            {"input": names, "centre": fitted.scaling.centre, "spread": fitted.scaling.scale}
        ),
        "weights": weights,
        "constants": pd.DataFrame([constants]),
    }
