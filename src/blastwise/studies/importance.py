"""The importance and the effect of each input, valid when the inputs are correlated.

Importance is the held-out R² that a model loses when it is refitted without the input (leave one
covariate out; Lei and others, 2018). The effect is the accumulated local effect (Apley and Zhu,
2020), which perturbs each row only within its decile. Both use a Gaussian process, because an
ELM's error varies more with its seed than with a weak input.
"""

from collections.abc import Callable, Mapping, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from blastwise.arrays import Flags, Floats, Integers
from blastwise.models.base import Columns
from blastwise.models.categories import Category
from blastwise.models.folds import assign_folds
from blastwise.models.gaussian_process import GaussianProcess
from blastwise.progress import Progress
from blastwise.studies.data import StudyData
from blastwise.studies.names import (
    CONSTANT,
    DERIVED,
    NOT_SIGNIFICANT,
    SIGNIFICANT,
    SOURCE_SEPARATOR,
)
from blastwise.studies.tasks import Task, TaskResult, TaskRunner

MIN_LOSS = 0.005
"""The smallest significant loss. The priors depend on the input count, which alone causes some."""
DERIVED_THRESHOLD = 0.01
"""An input is derived if the others leave less than this fraction of its variance unexplained."""
ALE_BIN_COUNT = 10
MAX_TRAINING_ROWS = 1000
_CALCULATED_ROLES = ("powder_factor", "specific_drilling", "total_charge", "charge_per_hole")
"""The roles that, like the ratios, are usually calculated from other columns."""


class Loss(NamedTuple):
    """The held-out R² that is lost without an input, with its 95% confidence interval."""

    mean: float
    low: float
    high: float


def build_importance_tables(
    runner: TaskRunner, fold_count: int, seed: int
) -> dict[str, pd.DataFrame]:
    """Return the ``importance`` of every input, and the ``effects`` of the independent ones.

    Among inputs that determine one another, dropping any one loses nothing. So the derived inputs
    are removed first, and the others are scored without them.
    """
    data = runner.data
    folds = assign_folds(data.sample.groups, fold_count, np.random.default_rng(seed))
    varying = [name for name, values in data.columns.items() if len(pd.unique(values)) > 1]
    derived = _find_derived_inputs(runner, varying, folds, seed)
    independent = [name for name in varying if name not in derived]
    losses, fold_effects = _compute_drop_column_losses(
        runner, independent, independent, folds, seed
    )

    rows: list[tuple[str, float, float, float, str, str]] = []
    for name, loss in losses.items():
        is_significant = loss.low > 0 and loss.mean > MIN_LOSS
        rows.append((name, *loss, SIGNIFICANT if is_significant else NOT_SIGNIFICANT, ""))
    rows += [(name, 0, 0, 0, CONSTANT, "") for name in data.columns if name not in varying]
    for name, loss in derived.items():
        sources = _find_source_inputs(data, name, independent, folds)
        rows.append((name, *loss, DERIVED, SOURCE_SEPARATOR.join(sources)))
    columns = ["input", "importance", "low", "high", "verdict", "follows_from"]
    importance = pd.DataFrame(rows, columns=columns).sort_values("importance", ascending=False)
    return {
        "importance": importance.reset_index(drop=True),
        "effects": _build_effects_table(data, independent, fold_effects),
    }


def _find_derived_inputs(
    runner: TaskRunner, names: list[str], folds: Integers, seed: int
) -> dict[str, Loss]:
    """Return the inputs to remove so that none of the rest is derived, with the loss of each."""
    data = runner.data

    def is_derived(name: str, sources: Sequence[str]) -> bool:
        return _compute_unexplained_fraction(data, name, sources, folds) < DERIVED_THRESHOLD

    candidates = [name for name in names if is_derived(name, names)]
    if not candidates:
        return {}
    losses, _ = _compute_drop_column_losses(runner, names, candidates, folds, seed)

    def get_retention_priority(name: str) -> tuple[bool, bool, float]:
        # Categories go last: a strength that is looked up by rock type derives from the type.
        is_calculated = name in _CALCULATED_ROLES or "_to_" in name
        return name in data.categories, not is_calculated, losses[name].mean

    retained = list(names)
    for name in sorted(candidates, key=get_retention_priority):
        if is_derived(name, retained):
            retained.remove(name)
    return {name: losses[name] for name in names if name not in retained}


def _find_source_inputs(
    data: StudyData, name: str, inputs: list[str], folds: Integers
) -> list[str]:
    """Return a minimal subset of ``inputs`` that determines ``name``, by backward elimination."""
    tolerance = 1.5 * _compute_unexplained_fraction(data, name, inputs, folds) + 1e-6
    sources = inputs
    for candidate in inputs:
        remaining = [source for source in sources if source != candidate]
        if _compute_unexplained_fraction(data, name, remaining, folds) < tolerance:
            sources = remaining
    return sources


def _compute_unexplained_fraction(
    data: StudyData, name: str, sources: Sequence[str], folds: Integers
) -> float:
    """Return the fraction of an input's variance that the other ``sources`` do not explain."""
    others = {source: data.columns[source] for source in sources if source != name}
    if not others:
        return 1
    predictors = data.build_matrix(others)
    features = data.build_matrix({name: data.columns[name]})
    return max(_compute_residual_fraction(values, predictors, folds) for values in features.T)


def _build_effects_table(
    data: StudyData, names: list[str], fold_effects: list[dict[str, list[float]]]
) -> pd.DataFrame:
    rows = []
    for name in names:
        curves = np.array([effects[name] for effects in fold_effects])
        summary = curves.mean(axis=0), curves.min(axis=0), curves.max(axis=0)
        category = data.categories.get(name)
        grid = category.levels if category else _compute_quantile_edges(data.columns[name])
        rows += [(name, *row) for row in zip(grid, *summary, strict=True)]
    return pd.DataFrame(rows, columns=["input", "value", "effect", "lowest", "highest"])


def refit_on_inputs(
    data: StudyData,
    training: Flags,
    progress: Progress,
    *,
    inputs: list[str],
    effects: bool,
    seed: int,
) -> TaskResult:
    """Fit a Gaussian process to some inputs, and predict the held-out rows."""
    target = data.impute_training_target(training)
    if not inputs:
        return {"held_out": np.full((~training).sum(), target.mean()), "effects": {}}
    columns = {name: data.columns[name] for name in inputs}
    matrix = data.build_matrix(columns)
    subset = np.random.default_rng(seed).permutation(len(target))[:MAX_TRAINING_ROWS]
    model = GaussianProcess(seed).fit(matrix[training][subset], target[subset]).model_

    def predict(perturbed: Columns) -> Floats:
        return model.predict(data.build_matrix(perturbed))

    def compute_effect(name: str) -> Floats:
        if name in data.categories:
            return compute_category_effect(predict, columns, data.categories[name])
        return compute_accumulated_effect(predict, columns, name)

    curves = {name: compute_effect(name) for name in inputs} if effects else {}
    return {"held_out": model.predict(matrix[~training]), "effects": curves}


def compute_accumulated_effect(
    predict: Callable[[Mapping[str, Floats]], Floats], columns: Mapping[str, Floats], name: str
) -> Floats:
    """Return an input's accumulated local effect at its deciles, centred on the rows' mean.

    >>> x = np.array([0.0, 1.0, 2.0])
    >>> inputs = {"x": x, "twin": x}
    >>> compute_accumulated_effect(lambda c: 3 * c["x"] + c["twin"], inputs, "x").tolist()
    [-3.0, 0.0, 3.0]
    """
    values = columns[name]
    edges = _compute_quantile_edges(values)
    bins = np.maximum(np.searchsorted(edges, values) - 1, 0)
    below, above = (predict({**columns, name: edges[bins + side]}) for side in (0, 1))
    curve = np.append(0, np.cumsum(np.bincount(bins, above - below) / np.bincount(bins)))
    return curve - np.interp(values, edges, curve).mean()


def compute_category_effect(
    predict: Callable[[Columns], Floats], columns: Columns, category: Category
) -> Floats:
    """Return the change in the mean prediction when every row is set to each level."""
    values = columns[category.name]
    means = np.array(
        [
            predict({**columns, category.name: np.full(len(values), level, object)}).mean()
            for level in category.levels
        ]
    )
    return means - means[category.find_level_indices(values)].mean()


def _compute_quantile_edges(values: Floats) -> Floats:
    return np.unique(
        np.quantile(values, np.linspace(0, 1, ALE_BIN_COUNT + 1), method="inverted_cdf")
    )


def _compute_drop_column_losses(
    runner: TaskRunner, inputs: list[str], dropped_inputs: list[str], folds: Integers, seed: int
) -> tuple[dict[str, Loss], list[dict[str, list[float]]]]:
    """Return the loss of each dropped input, and the full model's effects in each fold."""
    data = runner.data
    fold_ids = range(folds.max() + 1)
    tasks = {
        (dropped, fold): Task(
            refit_on_inputs,
            folds != fold,
            {
                "inputs": [name for name in inputs if name != dropped],
                "effects": dropped is None,
                "seed": seed,
            },
        )
        for dropped, fold in product([None, *dropped_inputs], fold_ids)
    }
    fits = runner.run_tasks("Refitting without each input", tasks)
    _, blasts, sizes = np.unique(data.sample.groups, return_inverse=True, return_counts=True)

    def compute_errors(dropped: str | None) -> Floats:
        """Return each blast's held-out MSE, as a fraction of the target's variance."""
        predicted = np.empty(len(folds))
        for fold in fold_ids:
            predicted[folds == fold] = fits[dropped, fold]["held_out"]
        residuals = data.compute_residuals(predicted)
        return np.bincount(blasts, residuals**2) / sizes / data.measured.var()

    losses = {}
    for name in dropped_inputs:
        increases = compute_errors(name) - compute_errors(None)
        half_width = (
            stdtrit(len(increases) - 1, 0.975) * increases.std(ddof=1) / np.sqrt(len(increases))
        )
        mean_loss = float(increases.mean())
        losses[name] = Loss(mean_loss, mean_loss - half_width, mean_loss + half_width)
    return losses, [fits[None, fold]["effects"] for fold in fold_ids]


def _compute_residual_fraction(values: Floats, others: Floats, folds: Integers) -> float:
    """Return the lowest held-out MSE/variance among linear and log-linear regressions."""
    log_values, log_others = (
        np.log(np.where((array > 0).all(0), array, 1)) for array in (values, others)
    )
    regressions = [(values, others)]
    if np.ptp(log_values):
        regressions += [(log_values, log_others), (log_values, np.hstack([log_others, others]))]
    fractions = []
    for target, columns in regressions:
        centred = columns - columns.mean(axis=0)
        design = np.column_stack([np.ones(len(target)), centred / (centred.std(axis=0) + 1e-12)])
        squared_error = 0.0
        for fold in range(folds.max() + 1):
            is_held_out = folds == fold
            weights = np.linalg.lstsq(design[~is_held_out], target[~is_held_out], rcond=1e-9)[0]
            squared_error += np.sum((design[is_held_out] @ weights - target[is_held_out]) ** 2)
        fractions.append(squared_error / len(target) / target.var())
    return float(min(fractions))
