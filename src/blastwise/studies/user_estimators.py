"""The user's scikit-learn estimators, fitted on a study's splits.

They are arbitrary objects, so they run locally and are never checkpointed.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.ensemble import ExtraTreesRegressor, GradientBoostingRegressor, RandomForestRegressor
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.validation import has_fit_parameter

from blastwise.compiled.threads import run_in_threads
from blastwise.diagnostics import OptionHint
from blastwise.errors import BlastwiseError
from blastwise.models.gaussian_process import GaussianProcess
from blastwise.progress import Progress
from blastwise.studies.data import StudyData
from blastwise.studies.names import is_reserved_name
from blastwise.studies.resampling import Split
from blastwise.studies.tasks import TaskResult

type UserModels = Mapping[str, Any] | Iterable[str] | None
ESTIMATOR_FACTORIES: dict[str, Callable[[], Any]] = {
    "forest": RandomForestRegressor,
    "extra-trees": ExtraTreesRegressor,
    "boosting": GradientBoostingRegressor,
    "neighbours": lambda: make_pipeline(StandardScaler(), KNeighborsRegressor()),
    "gaussian-process": GaussianProcess,
}
"""The estimators that can be requested by name, with default hyperparameters."""


def resolve_user_estimators(models: UserModels) -> dict[str, Any]:
    """Return an unfitted clone of each estimator, by its name in the study's tables."""
    if models is None:
        return {}
    if not isinstance(models, Mapping):
        # An ensemble estimator is iterable too.
        is_list = isinstance(models, Iterable) and not isinstance(models, str)
        names = list(models) if is_list and not hasattr(models, "fit") else [models]
        if not all(isinstance(name, str) for name in names):
            cause = 'give each regressor a name: {"forest": RandomForestRegressor()}.'
            raise _build_models_error(cause)
        models = {str(name).strip().lower(): name for name in names}
    return {name: _resolve_estimator(name, model) for name, model in models.items()}


def fit_user_estimators(
    estimators: Mapping[str, Any],
    data: StudyData,
    splits: Sequence[Split],
    n_jobs: int,
    progress: Progress,
) -> list[dict[str, TaskResult]]:
    """Return each split's results by name. Only the first split's keep the fitted ``model``."""
    inputs = data.build_frame(data.sample.inputs)

    def fit_estimator(task: tuple[int, str]) -> TaskResult:
        index, name = task
        training = splits[index].training
        model = _clone_with_seed(estimators[name], splits[index].seed)
        groups = data.sample.groups[training]
        fit_params = {"groups": groups} if has_fit_parameter(model, "groups") else {}
        target = data.impute_training_target(training)
        try:
            model.fit(
                inputs[training],
                pd.Series(target, inputs.index[training], name=data.target),
                **fit_params,
            )
            predicted = np.asarray(model.predict(inputs), float).reshape(len(inputs))
        except (ValueError, TypeError) as error:
            raise _build_models_error(f"{name!r} failed on split {index + 1}: {error}") from error
        if not np.isfinite(predicted).all():
            raise _build_models_error(f"{name!r} predicts non-finite values on split {index + 1}.")
        return {"predicted": predicted, "model": model if index == 0 else None}

    tasks = list(product(range(len(splits)), estimators))
    on_progress = partial(progress, "Fitting the added models")
    results = dict(
        zip(tasks, run_in_threads(fit_estimator, tasks, n_jobs, on_progress), strict=True)
    )
    return [{name: results[index, name] for name in estimators} for index in range(len(splits))]


def _resolve_estimator(name: object, model: Any) -> Any:
    if not isinstance(name, str) or not name.strip() or is_reserved_name(name):
        raise _build_models_error(f"{name!r} cannot be a model's name: it is empty or reserved.")
    if isinstance(model, str):
        factory = ESTIMATOR_FACTORIES.get(model.strip().lower())
        if factory is None:
            raise _build_models_error(f"{model!r} is not one of {', '.join(ESTIMATOR_FACTORIES)}.")
        return factory()
    methods = ("fit", "predict", "get_params")
    if isinstance(model, type) or not all(hasattr(model, method) for method in methods):
        raise _build_models_error(f"{name!r} is not a regressor, such as RandomForestRegressor().")
    return clone(model)


def _clone_with_seed(estimator: Any, seed: int) -> Any:
    """Return a clone in which every ``random_state`` that was None, at any depth, is ``seed``."""
    unseeded = [
        key
        for key, value in estimator.get_params().items()
        if key.rpartition("__")[2] == "random_state" and value is None
    ]
    model = clone(estimator)
    model.set_params(**dict.fromkeys(unseeded, seed))
    return model


def _build_models_error(cause: str) -> BlastwiseError:
    text = t"In {OptionHint('models')}, {cause}"
    return BlastwiseError("invalid-user-estimator", text, field="models")
