"""ε-SVR and its cross-validated hyperparameter search, as scikit-learn estimators."""

import numbers
import warnings
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import check_cv

from blastwise import swarm
from blastwise.arrays import Floats, Integers
from blastwise.compiled.threads import run_in_threads
from blastwise.errors import BlastwiseError
from blastwise.models.estimator import SerializableRegressor, assign_group_ids, make_rng
from blastwise.models.folds import assign_inner_folds
from blastwise.models.regressors import KernelExpansion, Plane, Scaling
from blastwise.models.svr.dual import COST, DEGREE, EPSILON, OFFSET, RATE
from blastwise.models.svr.solver import CONVERGED_GAP, solve_candidates
from blastwise.progress import Progress, ignore_progress, show_notebook_progress

type Split = tuple[Integers, Integers]
type Candidate = Mapping[str, float]

DEFAULTS = {"C": 1.0, "sigma": 0.1, "degree": 3, "scale": 1.0, "offset": 1.0, "epsilon": 0.1}
TUNED_PARAMETERS = {"linear": ["C"], "rbf": ["sigma", "C"], "poly": ["degree", "scale", "C"]}
FOLDS, REPEATS = 10, 3
MAX_PATH_LENGTH = 500
"""The candidates in one warm-started path. It is fixed, so results do not depend on ``n_jobs``."""
MIN_TASKS, MIN_PATH_LENGTH = 8, 6
"""With few folds, RBF paths are shortened to balance the threads' load. The other kernels lose more
by a cold start than they would gain."""
SWARM_POPULATION = 20
BOUNDARY_FRACTION = 0.03
"""An optimum within this fraction of an end of its range, on a log scale, is at the boundary."""
_SAMPLED_PAIRS = 20_000


class KernelSVR(SerializableRegressor):
    """ε-support vector regression, solved to its optimum at any C.

    It minimises ½‖w‖² + C Σ max(|yᵢ − f(xᵢ)| − ε, 0). The inputs and the target are standardised
    in each fit, as in R's kernlab, and the hyperparameters are in those units.

    Parameters
    ----------
    kernel
        ``"linear"``, x·z; ``"poly"``, (scale x·z + offset)^degree; or ``"rbf"``,
        exp(-sigma |x - z|²).
    C
        The cost of an error beyond ``epsilon``.
    sigma, degree, scale, offset
        The kernel's constants.
    epsilon
        The half-width of the insensitive zone, in standard deviations of the target.

    Attributes
    ----------
    model_
        The ``scaling``, ``weights`` and ``intercept``; unless it is linear, the ``support`` rows.
    dual_coef_
        Every training row's coefficient.
    duality_gap_, converged_
        The relative gap, and whether it is under 1e-5.

    Examples
    --------
    >>> X = np.linspace(0, 3, 40)[:, None]
    >>> y = np.sin(X[:, 0])
    >>> KernelSVR(C=100, sigma=0.5).fit(X, y).predict([[np.pi / 2]]).round(1).tolist()
    [1.0]
    """

    def __init__(
        self,
        kernel: str = "rbf",
        C: float = 1.0,
        sigma: float = 0.1,
        degree: int = 3,
        scale: float = 1.0,
        epsilon: float = 0.1,
        offset: float = 1.0,
    ) -> None:
        self.kernel = kernel
        self.C = C
        self.sigma = sigma
        self.degree = degree
        self.scale = scale
        self.epsilon = epsilon
        self.offset = offset

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Solve the dual problem.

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
        inputs, target = self._validate_training_data(X, y)
        _validate_kernel(self.kernel)
        settings = _build_solver_settings(
            self.kernel, [{name: getattr(self, name) for name in DEFAULTS}]
        )
        scaling, target_scaling = Scaling.standard(inputs), Scaling.standard(target[:, None])
        scaled, scaled_target = scaling.apply(inputs), target_scaling.apply(target)
        cancel_flag = np.zeros(1, dtype=np.int64)
        solve = partial(solve_candidates, scaled, scaled_target, settings, scaled[:0])
        [solution] = run_in_threads(solve, [cancel_flag], 1, cancel=partial(cancel_flag.fill, 1))
        self.dual_coef_, self.duality_gap_ = solution.beta, float(solution.gaps[0])
        self.converged_ = self.duality_gap_ < CONVERGED_GAP
        if not self.converged_:
            message = f"The SVR stopped at a duality gap of {self.duality_gap_:.1e}. Lower C."
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        weights = solution.beta * target_scaling.scale
        intercept = float(target_scaling.centre[0] + target_scaling.scale[0] * solution.intercept)
        if self.kernel == "linear":
            self.model_ = Plane(scaling=scaling, weights=weights @ scaled, intercept=intercept)
        else:
            self.model_ = KernelExpansion(
                kernel="rbf" if self.kernel == "rbf" else "poly",
                rate=settings[0, RATE],
                offset=self.offset,
                degree=int(self.degree),
                scaling=scaling,
                support=scaled[weights != 0],
                weights=weights[weights != 0],
                intercept=intercept,
            )
        return self


class SVRSearchCV(SerializableRegressor):
    """Choose an SVR's hyperparameters by the lowest mean fold RMSE, and refit.

    Parameters
    ----------
    kernel
        ``"linear"``, ``"poly"`` or ``"rbf"``.
    candidates
        A count, drawn from caret's random ranges, or a list of dicts of ``KernelSVR``'s settings.
    cv
        A number of folds, a splitter or a list of (train, test) rows; by default, ten folds three
        times over. Folds made here keep blasts and duplicate rows whole.
    random_state
        The seed of the candidates and the folds.
    n_jobs
        The number of cores to use; -1 is all of them.
    optimizer
        A method of ``swarm.minimize``, such as ``"pso"``, to choose the candidates.

    Attributes
    ----------
    best_params_, best_rmse_, best_estimator_
        The chosen settings, their mean fold RMSE in the target's unit, and the refitted SVR.
    at_edge_
        The settings whose optimum is at the boundary of the searched range.
    cv_results_
        ``params``, ``rmse``, ``rmse_sd`` and ``converged``, in the candidates' order.

    Examples
    --------
    >>> X = np.linspace(0, 3, 40)[:, None]
    >>> y = np.sin(X[:, 0])
    >>> search = SVRSearchCV(candidates=[{"C": 0.01}, {"C": 100}], cv=4).fit(X, y)
    >>> search.best_params_
    {'C': 100}
    """

    def __init__(
        self,
        kernel: str = "rbf",
        candidates: int | Sequence[Candidate] = 1000,
        cv: Any = None,
        random_state: Any = 0,
        n_jobs: int | None = -1,
        optimizer: str | None = None,
    ) -> None:
        self.kernel = kernel
        self.candidates = candidates
        self.cv = cv
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.optimizer = optimizer

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        groups: ArrayLike | None = None,
        progress: Progress = show_notebook_progress,
    ) -> Self:
        """Score the candidates, and refit the best one to all rows.

        Parameters
        ----------
        X
            The inputs, with one row per reading, in any units.
        y
            The target of each row.
        groups
            The blast of each row. Validation folds keep a blast's rows together.
        progress
            Called with the stage, the steps done and their total. By default a notebook shows a
            bar.

        Returns
        -------
        self
        """
        inputs, target = self._validate_training_data(X, y, min_rows=2)
        _validate_kernel(self.kernel)
        rng = make_rng(self.random_state)
        splits = self._build_splits(inputs, target, groups, rng)
        candidates, (errors, gaps) = self._search_candidates(inputs, target, splits, rng, progress)
        converged = (gaps < CONVERGED_GAP).all(axis=0)
        if not converged.all():
            message = f"{(~converged).sum()} candidates did not converge; see cv_results_."
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        self.cv_results_ = {
            "params": [dict(candidate) for candidate in candidates],
            "rmse": errors.mean(axis=0),
            "rmse_sd": errors.std(axis=0),
            "converged": converged,
        }
        # Above some C the solution is constant. Break those ties by C, not by rounding error.
        means = np.nan_to_num(errors.mean(axis=0), nan=np.inf)
        tied = np.flatnonzero(means <= means.min() * (1 + 1e-9)).tolist()
        self.best_index_ = min(tied, key=lambda index: candidates[index].get("C", DEFAULTS["C"]))
        self.best_params_: dict[str, Any] = dict(candidates[self.best_index_])
        self.best_rmse_ = float(errors[:, self.best_index_].mean())
        self.at_edge_ = _find_boundary_settings(self.kernel, candidates, self.best_params_)
        self.best_estimator_ = KernelSVR(self.kernel, **self.best_params_).fit(inputs, target)
        self.model_ = self.best_estimator_.model_
        return self

    def _search_candidates(
        self,
        inputs: Floats,
        target: Floats,
        splits: list[Split],
        rng: np.random.Generator,
        progress: Progress,
    ) -> tuple[list[Candidate], Floats]:
        """Return the candidates that were evaluated, and their ``_score_candidates`` array."""
        score_candidates = partial(self._score_candidates, inputs, target, splits)
        if not isinstance(self.candidates, numbers.Integral | int):
            candidates = list(self.candidates)
            return candidates, score_candidates(candidates, progress)
        count = int(self.candidates)
        ranges = _compute_search_ranges(self.kernel, Scaling.standard(inputs).apply(inputs), rng)
        if self.optimizer is None:
            candidates = _decode_candidates(rng.random((count, len(ranges))), ranges)
            return candidates, score_candidates(candidates, progress)

        candidates, scores = [], []

        def score_population(positions: Floats) -> Floats:
            population = _decode_candidates(positions, ranges)
            candidates.extend(population)
            scores.append(score_candidates(population, ignore_progress))
            return scores[-1][0].mean(axis=0)

        swarm.minimize(
            score_population,
            np.zeros(len(ranges)),
            np.ones(len(ranges)),
            method=self.optimizer,
            population=min(SWARM_POPULATION, count),
            iterations=count,
            max_evaluations=count,
            random_state=int(rng.integers(2**31)),
            progress=progress,
        )
        return candidates, np.concatenate(scores, axis=2)

    def _build_splits(
        self, inputs: Floats, target: Floats, groups: ArrayLike | None, rng: np.random.Generator
    ) -> list[Split]:
        if self.cv is not None and not isinstance(self.cv, numbers.Integral):
            return list(check_cv(self.cv).split(inputs, target, groups))
        group_ids = assign_group_ids(inputs, target, groups)
        folds, repeats = (FOLDS, REPEATS) if self.cv is None else (check_cv(self.cv).n_splits, 1)
        assignments = [assign_inner_folds(group_ids, folds, rng) for _ in range(repeats)]
        return [
            (np.flatnonzero(fold_ids != fold), np.flatnonzero(fold_ids == fold))
            for fold_ids in assignments
            for fold in range(fold_ids.max() + 1)
        ]

    def _score_candidates(
        self,
        inputs: Floats,
        target: Floats,
        splits: list[Split],
        candidates: Sequence[Candidate],
        progress: Progress,
    ) -> Floats:
        """Return the RMSEs and the duality gaps, as an array of shape (2, splits, candidates)."""
        settings = _build_solver_settings(self.kernel, candidates)
        count = -(-len(settings) // MAX_PATH_LENGTH)
        if self.kernel == "rbf":
            count = max(count, min(-(-MIN_TASKS // len(splits)), len(settings) // MIN_PATH_LENGTH))
        paths = np.array_split(_sort_for_warm_start(settings), count)
        results = np.empty((2, len(splits), len(settings)))
        cancel_flag = np.zeros(1, dtype=np.int64)

        def score_path(task: tuple[int, Integers]) -> None:
            split, path = task
            train, test = splits[split]
            scaling = Scaling.standard(inputs[train])
            target_scaling = Scaling.standard(target[train, None])
            scaled, scaled_target = scaling.apply(inputs), target_scaling.apply(target)
            solved = solve_candidates(
                scaled[train], scaled_target[train], settings[path], scaled[test], cancel_flag
            )
            errors = np.sqrt(((solved.predictions - scaled_target[test]) ** 2).mean(axis=1))
            results[:, split, path] = errors * target_scaling.scale, solved.gaps

        # Later paths have narrower kernels and take longer, so they are scheduled first.
        tasks = [(split, path) for path in paths[::-1] for split in range(len(splits))]
        on_progress = partial(progress, f"Searching the {self.kernel} SVR")
        run_in_threads(score_path, tasks, self.n_jobs, on_progress, partial(cancel_flag.fill, 1))
        return results


def _find_boundary_settings(kernel: str, candidates: list[Candidate], best: Candidate) -> list[str]:
    boundary_names = []
    for name in TUNED_PARAMETERS[kernel]:
        values = np.log([candidate.get(name, DEFAULTS[name]) for candidate in candidates])
        chosen = np.log(best.get(name, DEFAULTS[name]))
        margin = min(chosen - values.min(), values.max() - chosen)
        if name != "degree" and margin < BOUNDARY_FRACTION * np.ptp(values):
            boundary_names.append(name)
    return boundary_names


def _validate_kernel(kernel: str) -> None:
    if kernel not in TUNED_PARAMETERS:
        raise BlastwiseError(
            "unknown-kernel",
            f"kernel must be one of {', '.join(TUNED_PARAMETERS)}; got {kernel!r}.",
        )


def _compute_search_ranges(
    kernel: str, scaled: Floats, rng: np.random.Generator
) -> dict[str, Floats]:
    """Return caret's range for each tuned hyperparameter.

    ln sigma spans [a − 0.75(b − a), b + 0.75(b − a)], where a and b are minus the logarithms of the
    90% and 10% quantiles of the squared distances between rows.
    """
    first, second = rng.integers(len(scaled), size=(2, _SAMPLED_PAIRS))
    squares = ((scaled[first] - scaled[second]) ** 2).sum(axis=1)
    squares = squares[squares > 0]
    low, high = -np.log(np.quantile(squares, [0.9, 0.1])) if len(squares) else (0.0, 0.0)
    margin = max(0.75 * (high - low), 0.1)
    ranges = {
        "C": [2.0**-5, 2.0**10],
        "sigma": np.exp([low - margin, high + margin]),
        "degree": [1, 3],
        "scale": [1e-5, 2.0],
    }
    return {name: np.array(ranges[name]) for name in TUNED_PARAMETERS[kernel]}


def _decode_candidates(positions: Floats, ranges: Mapping[str, Floats]) -> list[Candidate]:
    """Map points of the unit cube to candidates: degree uniformly, the others log-uniformly."""
    columns = [
        np.minimum(low + position * (high - low + 1), high).astype(int)
        if name == "degree"
        else low * (high / low) ** position
        for (name, (low, high)), position in zip(ranges.items(), positions.T, strict=True)
    ]
    rows = zip(*(column.tolist() for column in columns), strict=True)
    return [dict(zip(ranges, row, strict=True)) for row in rows]


def _build_solver_settings(kernel: str, candidates: Sequence[Candidate]) -> Floats:
    """Validate candidates, and return the solver's ``settings`` row for each."""
    unknown = {name for candidate in candidates for name in candidate} - set(DEFAULTS)
    if unknown or not candidates:
        raise BlastwiseError(
            "invalid-parameter",
            f"candidates must be dicts of {', '.join(DEFAULTS)}; got {sorted(unknown) or 'none'}.",
        )
    values = {
        name: np.array([candidate.get(name, default) for candidate in candidates], dtype=float)
        for name, default in DEFAULTS.items()
    }
    for name, column in values.items():
        _validate_hyperparameter(name, column)
    settings = np.zeros((len(candidates), 5))
    settings[:, COST], settings[:, EPSILON] = values["C"], values["epsilon"]
    if kernel == "rbf":
        settings[:, RATE] = values["sigma"]
    elif kernel == "poly":
        settings[:, DEGREE], settings[:, RATE] = values["degree"], values["scale"]
        settings[:, OFFSET] = values["offset"]
    else:
        # The linear kernel is the polynomial kernel of degree 1 with no offset.
        settings[:, DEGREE] = settings[:, RATE] = 1
    return settings


def _validate_hyperparameter(name: str, values: Floats) -> None:
    if name in ("offset", "epsilon"):
        requirement, is_valid = "finite and non-negative", values >= 0
    elif name == "degree":
        requirement, is_valid = "a positive integer", (values > 0) & (values == values.round())
    else:
        requirement, is_valid = "finite and positive", values > 0
    invalid = values[~(is_valid & np.isfinite(values))]
    if len(invalid):
        raise BlastwiseError(
            "invalid-parameter", f"{name} must be {requirement}; got {invalid[0]:g}."
        )


def _sort_for_warm_start(settings: Floats) -> Integers:
    """Return an order in which neighbours are similar: serpentine in C, in strips of rate."""
    rate, cost = np.log(settings[:, RATE]), np.log(settings[:, COST])
    families = np.unique(settings[:, DEGREE], return_inverse=True)[1]
    strips = np.sqrt(len(settings) / (families.max() + 1))
    strip = ((rate - rate.min()) / max(np.ptp(rate), 1e-9) * strips).astype(int)
    strip = np.where(families % 2, -strip, strip)
    return np.lexsort((np.where(strip % 2, -cost, cost), strip, families))
