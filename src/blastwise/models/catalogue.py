"""The catalogue of models, from which come the candidates of a fit and the table in the docs.

Each fitting function imports its estimator on use, so that naming a model loads neither
scikit-learn nor Numba.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import partial

import numpy as np

from blastwise.arrays import Floats, Integers
from blastwise.diagnostics import OptionHint
from blastwise.errors import BlastwiseError
from blastwise.models.base import Forecaster
from blastwise.models.law_fitting import fit_law
from blastwise.models.laws import LAW_ALIASES, LAWS
from blastwise.models.learners import LOG_INPUTS, train_learner
from blastwise.models.published import (
    OPTIMISER_TITLES,
    PAPER_CANDIDATES,
    PAPER_ITERATIONS,
    PAPER_NEURONS,
    PAPER_POPULATIONS,
    RawScaleRegressor,
    compute_prediction_floor,
    resolve_update_rule,
    restore_raw_inputs,
)
from blastwise.models.regressors import Plane, Regressor
from blastwise.models.sample import Sample, from_working

SITE_EFFECTS = "site-effects"
GAUSSIAN_PROCESS = "gaussian-process"
AVERAGE = "average"
PUBLISHED = "published-law"
"""The model of a site that has no records yet."""
PAPER_SUFFIX = "-paper"
"""A model's name with this suffix is the same model under its paper's protocol."""

# The budgets of one fit, which is repeated in every fold.
SVR_CANDIDATES = {"linear": 12, "poly": 40, "rbf": 60}
SVR_FOLDS, SVR_TUNING_ROWS = 5, 400
SWARM_POPULATION, SWARM_ITERATIONS = 20, 99
_NO_ROW_LIMIT = 10**9


class Calibration(StrEnum):
    """The source of a model's predictive spread."""

    FORMULA = "formula"
    """The model's own formula, unchanged."""
    CHECKED = "checked"
    """The model's own formula, scaled if held-out errors contradict it."""
    HELD_OUT = "held-out"
    """Held-out errors alone."""


@dataclass(frozen=True)
class Candidate:
    """A model that can be fitted to a site.

    Attributes
    ----------
    complexity
        Among models whose errors do not differ significantly, the least complex is kept.
    in_auto
        Whether ``auto`` tries it. For PPV and airblast it must also be ``can_be_monotone``.
    min_rows, max_rows
        The fewest rows on which ``auto`` tries it, and the most on which it is trained.
    """

    name: str
    description: str
    fit: Callable[[Sample, int], Forecaster]
    complexity: int
    calibration: Calibration = Calibration.HELD_OUT
    vibration_only: bool = False
    in_auto: bool = True
    can_be_monotone: bool = False
    needs_numba: bool = False
    min_rows: int = 20
    max_rows: int = 1000


def _fit_law(name: str, sample: Sample, random_state: int) -> Forecaster:
    return fit_law(name, sample)


def _fit_site_effects(sample: Sample, random_state: int) -> Forecaster:
    from blastwise.models.site_effects.fitting import SiteFit

    return SiteFit(sample).model


def fit_linear(matrix: Floats, target: Floats, groups: Integers, seed: int) -> Regressor:
    """Fit ordinary least squares."""
    return Plane.fit(matrix, target)


def _fit_gaussian_process(matrix: Floats, target: Floats, groups: Integers, seed: int) -> Regressor:
    from blastwise.models.matern_process import fit_matern_process

    return fit_matern_process(matrix, target, np.random.default_rng(seed))


def _fit_svr(kernel: str, matrix: Floats, target: Floats, groups: Integers, seed: int) -> Regressor:
    from blastwise.models.svr.estimators import KernelSVR, SVRSearchCV

    search = SVRSearchCV(kernel, SVR_CANDIDATES[kernel], SVR_FOLDS, seed, n_jobs=1)
    rows = np.random.default_rng(seed).permutation(len(target))[:SVR_TUNING_ROWS]
    search.fit(matrix[rows], target[rows], groups[rows])
    return KernelSVR(kernel, **search.best_params_).fit(matrix, target).model_


def _fit_elm(matrix: Floats, target: Floats, groups: Integers, seed: int) -> Regressor:
    from blastwise.models.elm.estimators import ELMRegressor

    return ELMRegressor(random_state=seed).fit(matrix, target, groups).model_


def _fit_swarm_elm(
    method: str, matrix: Floats, target: Floats, groups: Integers, seed: int
) -> Regressor:
    from blastwise.models.elm.estimators import SwarmELMRegressor

    estimator = SwarmELMRegressor(
        method,
        population=SWARM_POPULATION,
        iterations=SWARM_ITERATIONS,
        random_state=seed,
        n_jobs=1,
    )
    return estimator.fit(matrix, target, groups).model_


def _fit_paper_svr(
    kernel: str, matrix: Floats, target: Floats, groups: Integers, seed: int
) -> Regressor:
    from blastwise.models.svr.estimators import SVRSearchCV

    search = SVRSearchCV(kernel, PAPER_CANDIDATES, None, seed, n_jobs=1)
    return search.fit(matrix, target, groups).model_


def _fit_paper_elm(
    method: str, matrix: Floats, target: Floats, groups: Integers, seed: int
) -> Regressor:
    from blastwise.models.elm.estimators import SwarmELMRegressor

    rule, population = resolve_update_rule(method, "printed"), PAPER_POPULATIONS[method]
    elm = SwarmELMRegressor(rule, PAPER_NEURONS, population, PAPER_ITERATIONS, "paper", seed, 1)
    return elm.fit(matrix, target, groups).model_


def _train_on_raw_values(
    fit_regressor: Callable[..., Regressor], sample: Sample, random_state: int
) -> Forecaster:
    """Train a learner whose regressor takes and predicts values as recorded, as in the papers."""
    if sample.scale == "linear":
        return train_learner(fit_regressor, sample, random_state)
    layout = train_learner(fit_linear, sample, random_state)
    is_logarithm = [layout.vibration and name in LOG_INPUTS for name in layout.names]

    def fit_raw(matrix: Floats, target: Floats, groups: Integers, seed: int) -> RawScaleRegressor:
        inputs = restore_raw_inputs(matrix, is_logarithm)
        return RawScaleRegressor(
            regressor=fit_regressor(inputs, from_working(target, sample.scale), groups, seed),
            is_logarithm=is_logarithm,
            scale=sample.scale,
            floor=compute_prediction_floor(target, sample.scale),
        )

    return train_learner(fit_raw, sample, random_state)


_CANDIDATES = [
    *(
        Candidate(
            name,
            f"{form.equation} ({form.citation})",
            partial(_fit_law, name),
            complexity=len(form.symbols),
            calibration=Calibration.FORMULA,
            vibration_only=True,
            can_be_monotone=form.logarithmic,
            min_rows=0,
            max_rows=_NO_ROW_LIMIT,
        )
        for name, form in LAWS.items()
    ),
    Candidate(
        SITE_EFFECTS,
        "The scaled-distance law, with what the records show of the site",
        _fit_site_effects,
        complexity=3,
        calibration=Calibration.CHECKED,
        vibration_only=True,
        can_be_monotone=True,
        min_rows=0,
        max_rows=_NO_ROW_LIMIT,
    ),
    Candidate(
        "linear",
        "Least squares on the inputs",
        partial(train_learner, fit_linear),
        complexity=1,
        min_rows=0,
        max_rows=100_000,
    ),
    Candidate(
        GAUSSIAN_PROCESS,
        "Gaussian process with a linear trend",
        partial(train_learner, _fit_gaussian_process),
        complexity=5,
        max_rows=1500,
    ),
    *(
        Candidate(
            f"svr-{kernel}",
            f"Support vector regression, {label} kernel",
            partial(train_learner, partial(_fit_svr, kernel)),
            complexity,
            needs_numba=True,
        )
        for kernel, label, complexity in (
            ("linear", "linear", 4),
            ("poly", "polynomial", 5),
            ("rbf", "RBF", 5),
        )
    ),
    Candidate(
        "elm",
        "Extreme learning machine with ridge output weights",
        partial(train_learner, _fit_elm),
        complexity=5,
        needs_numba=True,
        max_rows=20_000,
    ),
    *(
        Candidate(
            f"elm-{method}",
            f"Extreme learning machine tuned by {title}",
            partial(train_learner, partial(_fit_swarm_elm, method)),
            complexity=6,
            in_auto=method == "lso",
            needs_numba=True,
        )
        for method, title in OPTIMISER_TITLES.items()
    ),
]
_PAPER_FITTERS = {
    **{f"svr-{kernel}": partial(_fit_paper_svr, kernel) for kernel in SVR_CANDIDATES},
    **{f"elm-{method}": partial(_fit_paper_elm, method) for method in OPTIMISER_TITLES},
}
_CANDIDATES += [
    replace(
        candidate,
        name=candidate.name + PAPER_SUFFIX,
        description=f"{candidate.description}, as published",
        fit=partial(_train_on_raw_values, _PAPER_FITTERS[candidate.name]),
        in_auto=False,
    )
    for candidate in _CANDIDATES
    if candidate.name in _PAPER_FITTERS
]
CATALOGUE = {candidate.name: candidate for candidate in _CANDIDATES}


def find_candidate(name: str) -> Candidate:
    """Return the model with this name or alias, in any letter case."""
    key = name.strip().lower().replace("_", "-").replace("ö", "o")
    key = LAW_ALIASES.get(key, key)
    if key not in CATALOGUE:
        raise BlastwiseError(
            "unknown-model",
            t"There is no model named {name!r}. Use {OptionHint('model')} with auto, "
            t"{', '.join(CATALOGUE)}.",
            field="model",
        )
    return CATALOGUE[key]


def describe_model(name: str) -> str:
    """Return the one-line description of a model."""
    others = {AVERAGE: "The average of the best models", PUBLISHED: "A law given in advance"}
    return others.get(name) or CATALOGUE[name].description
