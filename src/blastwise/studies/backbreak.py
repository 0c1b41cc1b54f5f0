"""The study of Li and others (2022), doi:10.1007/s11053-022-10082-3: ELMs tuned by six swarms.

On the first split it selects the neuron count, each optimiser's population and the best hybrid,
using training rows only. It then refits every model on the other splits.
"""

import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import combinations, product
from typing import Any

import numpy as np
import pandas as pd

from blastwise.arrays import Flags, Floats
from blastwise.diagnostics import OptionHint
from blastwise.errors import BlastwiseError
from blastwise.keywords import forward_keywords
from blastwise.metrics import compute_ranking_scores, compute_rmse
from blastwise.models.baselines import LinearBaseline
from blastwise.models.elm.estimators import ELMRegressor, SwarmELMRegressor
from blastwise.models.folds import assign_inner_folds
from blastwise.models.published import (
    PAPER_ITERATIONS,
    PAPER_NEURONS,
    PAPER_POPULATIONS,
    check_neuron_count,
    resolve_update_rule,
)
from blastwise.models.regressors import ACTIVATIONS, Activation
from blastwise.progress import Progress
from blastwise.studies.data import RecordsSource, StudyData, prepare_study_data
from blastwise.studies.driver import (
    ComparisonFamily,
    Fits,
    ProtocolOutput,
    Study,
    StudyProtocol,
    Tables,
    build_scores_table,
    get_predictions,
    pivot_by_split,
    require_choice,
    require_integer,
    require_model,
    run_study,
)
from blastwise.studies.importance import build_importance_tables
from blastwise.studies.names import (
    BASIC_ELM,
    HYBRIDS,
    LINEAR,
    PAPER_HYBRID,
    RANDOM_ELM,
    ROBUST_ELM,
    ROBUST_RANDOM_ELM,
    UNDECIDED,
    USER_FAMILY,
)
from blastwise.studies.pawn import STATISTICS, pawn
from blastwise.studies.resampling import Split, run_friedman_test
from blastwise.studies.tasks import Task, TaskResult, TaskRunner
from blastwise.swarm import PAPER_METHODS, constants_of
from blastwise.swarm.rules import MIN_POPULATION

type PopulationSizes = int | Iterable[int]
type PopulationSweep = dict[tuple[str, int], TaskResult]
"""The first split's fits, by hybrid and population."""

NEURON_COUNTS = range(10, 151, 10)
NEURON_FOLD_COUNT = 5
DEFAULT_POPULATIONS = (30, 40, 50, 60, 70, 80)
MAX_POPULATION, MAX_NEURONS, MAX_ITERATIONS = 1000, 1000, 100_000
CONVERGENCE_FRACTION = 0.99


@dataclass(frozen=True)
class Budget:
    """The computational budget. ``population`` is that of the robust ELM and its control.

    ``neuron_draws`` is the number of repetitions of the cross-validation that selects neurons.
    """

    iterations: int
    population: int
    repeats: int
    folds: int
    neuron_draws: int


FULL_BUDGET = Budget(
    iterations=PAPER_ITERATIONS, population=50, repeats=10, folds=5, neuron_draws=3
)
QUICK_BUDGET = Budget(iterations=40, population=30, repeats=5, folds=3, neuron_draws=1)


@forward_keywords(run_study)
def backbreak_study(
    records: RecordsSource,
    target: str | None = None,
    inputs: Sequence[str] | None = None,
    *,
    paper: bool = False,
    subject: str | None = None,
    only: str | None = None,
    neurons: int | None = None,
    activation: str = "sigmoid",
    iterations: int | None = None,
    populations: PopulationSizes | Mapping[str, PopulationSizes] | None = None,
    seagull: str | None = None,
    swarm_constants: Mapping[str, Mapping[str, float]] | None = None,
    pawn_statistic: str = "max",
    quick: bool = False,
    **options: Any,
) -> Study:
    """Run the paper's study on one 70/30 split, then compare its models on many splits.

    Parameters
    ----------
    records
        Records, a file or a DataFrame.
    target, inputs
        Roles or headers. By default backbreak, from the recognised design columns.
    paper
        Default to the paper's settings: 60 neurons, its population for each optimiser, the seagull
        rule as printed, ELM-LSO as the subject, and PAWN on ten plain intervals. The sweeps of
        neurons and populations are still run and drawn.
    subject
        The hybrid of the network, ratio and PAWN figures, such as ``"elm-lso"``. By default it is
        the one with the lowest cross-validated error.
    only
        Run only this hybrid, beside the plain ELM and the linear model. With ``paper`` it runs
        at its published population alone.
    neurons
        The size of the basic ELM and the hybrids. By default it is cross-validated on each split.
    activation
        ``"sigmoid"``, ``"tanh"``, ``"relu"``, ``"elu"``, ``"gaussian"`` or ``"sine"``.
    iterations
        The iterations of each search: 500, or 40 if ``quick``.
    populations
        The sizes to sweep, for all the optimisers or for each: ``[30, 50]``, ``{"pso": 60}``. By
        default, 30 to 80 by tens.
    seagull
        The rule of SOA: ``"usual"`` or ``"printed"``.
    swarm_constants
        Overrides of the optimisers' constants, such as ``{"pso": {"c1": 1.5}}``.
        ``swarm.constants_of`` lists them.
    pawn_statistic
        ``"max"``, ``"mean"`` or ``"median"``.
    quick
        Produce the same tables with small budgets.

    Returns
    -------
    Study
        Its ``findings``, ``tables`` and trained ``models``. ``report.study.write_study`` writes it
        to a directory.

    Examples
    --------
    >>> from blastwise.examples import backbreak_records
    >>> small = {"neurons": 5, "iterations": 2, "populations": 4, "repeats": 1, "quick": True}
    >>> study = backbreak_study(backbreak_records(rows=30), inputs=["burden", "stemming"], **small)
    >>> study.models["elm-lso"].predict([[3.5, 3.0], [4.5, 4.0]]).shape
    (2,)
    """
    budget = QUICK_BUDGET if quick else FULL_BUDGET
    if iterations is not None:
        iterations = require_integer("iterations", iterations, 1, MAX_ITERATIONS)
        budget = replace(budget, iterations=iterations)
    if neurons is not None:
        neurons = require_integer("neurons", neurons, 1, MAX_NEURONS)
    elif paper:
        neurons = PAPER_NEURONS
    default_seagull = "printed" if paper else "usual"
    seagull = require_choice("seagull", seagull or default_seagull, ("usual", "printed"))
    only = require_model("only", only, HYBRIDS)
    subject = require_model("subject", subject, [only] if only else HYBRIDS)
    if only:
        budget = replace(budget, repeats=1)
    swept_sizes, fixed_sizes = _resolve_populations(populations, paper, only)
    protocol = BackbreakProtocol(
        quick=quick,
        paper=paper,
        only=only,
        subject=subject or only or (PAPER_HYBRID if paper else None),
        budget=budget,
        neurons=neurons,
        activation=require_choice("activation", activation, ACTIVATIONS),
        populations=swept_sizes,
        fixed_populations=fixed_sizes,
        seagull=seagull,
        constants=_resolve_constants(swarm_constants or {}, seagull),
        pawn_statistic=require_choice("pawn_statistic", pawn_statistic, STATISTICS),
    )
    return run_study(protocol, records, target, inputs, **options)


@dataclass(frozen=True)
class BackbreakProtocol(StudyProtocol):
    """The validated settings. The mappings are by optimiser, such as ``"pso"``.

    ``populations`` are swept. An optimiser keeps its size in ``fixed_populations``, if it has one.
    """

    kind = "backbreak"
    training_percent = 70

    quick: bool
    paper: bool
    only: str | None
    subject: str | None
    budget: Budget
    neurons: int | None
    activation: str
    populations: dict[str, list[int]]
    fixed_populations: dict[str, int]
    seagull: str
    constants: dict[str, dict[str, float]]
    pawn_statistic: str

    @property
    def hybrids(self) -> list[str]:
        """The hybrids to run."""
        return [self.only] if self.only else list(HYBRIDS)

    @property
    def settings(self) -> dict[str, Any]:
        settings = asdict(self)
        if len({tuple(sizes) for sizes in self.populations.values()}) == 1:
            settings["populations"] = self.populations["pso"]
        return settings.pop("budget") | settings

    def prepare_data(
        self, records: RecordsSource, target: str | None, inputs: Sequence[str] | None
    ) -> StudyData:
        return prepare_study_data(records, target, inputs, default_target="backbreak")

    def fit_models(self, runner: TaskRunner, splits: list[Split]) -> ProtocolOutput:
        data, first = runner.data, splits[0]
        basic_fits = self._select_neurons(runner, splits)
        neurons = int(basic_fits[0]["neurons"])

        sweep = self._sweep_populations(runner, first, neurons)
        sweep_table = _build_sweep_table(sweep, self.budget.iterations, self.fixed_populations)
        hybrids = sweep_table[sweep_table["chosen"]].drop(columns="chosen").reset_index(drop=True)
        populations = dict(zip(hybrids["model"], hybrids["population"].tolist(), strict=True))
        hybrid_fits = {model: sweep[model, size] for model, size in populations.items()}
        if (best_hybrid := self.only) is None:
            errors = self._compute_validation_errors(runner, first, neurons, populations)
            hybrids["cross_validated_rmse"] = errors
            best_hybrid = list(populations)[np.argmin(errors)]
        subject = self.subject or best_hybrid

        fits = self._fit_splits(runner, splits, basic_fits, hybrid_fits)
        correlations = data.encoded_table.rename(columns=data.format_label).corr()
        tables = {
            "correlations": correlations.reset_index(names="column", allow_duplicates=True),
            "neurons": _build_neurons_table(basic_fits[0]),
            "populations": sweep_table,
            "convergence": _build_convergence_table(sweep),
            "hybrids": hybrids,
            "pawn": self._compute_sensitivity(data, hybrid_fits[subject], first),
        }
        if not self.only:
            scores = build_scores_table(data, first.training, hybrid_fits)
            tables["ranking"] = _build_ranking_table(scores)
            tables |= build_importance_tables(runner, self.budget.folds, first.seed)
        results = {
            "neurons": neurons,
            "populations": populations,
            "best_hybrid": best_hybrid,
            "subject": subject,
            "flat_from": dict(zip(hybrids["model"], hybrids["flat_from"].tolist(), strict=True)),
        }
        warnings = check_neuron_count(neurons, int(first.training.sum()))
        return ProtocolOutput(fits, tables, results, warnings)

    def score_fit(self, data: StudyData, fit: TaskResult, training: Flags) -> dict[str, float]:
        sizes = {name: fit.get(name, 0) for name in ("neurons", "population", "evaluations")}
        return sizes | data.compute_scores(get_predictions(fit), ~training)

    def list_comparisons(
        self, data: StudyData, user_models: list[str]
    ) -> dict[str, ComparisonFamily]:
        families = {
            "optimisers": combinations(HYBRIDS, 2),
            "random search": product(HYBRIDS, [RANDOM_ELM]),
            "plain ELM": product(HYBRIDS, [BASIC_ELM]),
            "robust protocol": product(HYBRIDS, [ROBUST_ELM]),
            "robust control": [(ROBUST_ELM, ROBUST_RANDOM_ELM)],
            "linear model": product([*HYBRIDS, ROBUST_ELM], [LINEAR]),
            USER_FAMILY: [
                *product(user_models, [*HYBRIDS, ROBUST_ELM, LINEAR]),
                *combinations(user_models, 2),
            ],
        }
        models = {*self._list_models(), *user_models}
        return {
            name: ComparisonFamily([pair for pair in pairs if models.issuperset(pair)])
            for name, pairs in families.items()
        }

    def summarise_comparisons(self, tables: Tables) -> dict[str, Any]:
        if self.only:
            return {}
        statistic, p_value = run_friedman_test(pivot_by_split(tables["repeats"])[list(HYBRIDS)])
        verdicts = tables["comparisons"].query("family == 'optimisers'")["verdict"]
        return {
            "friedman": {"statistic": statistic, "p": p_value},
            "optimisers_differ": bool((verdicts != UNDECIDED).any()),
        }

    def _list_models(self) -> list[str]:
        if self.only:
            return [self.only, BASIC_ELM, LINEAR]
        return [*HYBRIDS, RANDOM_ELM, BASIC_ELM, ROBUST_ELM, ROBUST_RANDOM_ELM, LINEAR]

    def _compute_sensitivity(self, data: StudyData, fit: TaskResult, split: Split) -> pd.DataFrame:
        """Return the PAWN scores of a fit's predictions. They are empty if its test R² is negative.

        The scores of such a model would describe its errors, and not the site.
        """
        predicted = get_predictions(fit)
        table = pawn(
            data.table.iloc[:, :-1],
            predicted,
            statistic=self.pawn_statistic,
            least_rows=1 if self.paper else None,
            random_state=split.seed,
        ).reset_index()
        return table.head(0) if data.compute_scores(predicted, ~split.training)["r2"] < 0 else table

    def _build_swarm_task(
        self, model: str, split: Split, neurons: int, population: int, keep_model: bool = False
    ) -> Task:
        optimiser = model.rpartition("-")[2]
        settings = {
            "optimizer": resolve_update_rule(optimiser, self.seagull),
            "constants": self.constants.get(optimiser, {}),
            "protocol": "paper",
            "activation": self.activation,
            "neurons": neurons,
            "population": population,
            "iterations": self.budget.iterations,
            "seed": split.seed,
        }
        default = SwarmELMRegressor()
        if model in (ROBUST_ELM, ROBUST_RANDOM_ELM):
            settings |= {"protocol": default.protocol, "neurons": default.n_hidden}
        if model == ROBUST_ELM:
            settings["optimizer"] = default.optimizer
        return Task(fit_swarm_elm, split.training, settings, keep_model)

    def _select_neurons(self, runner: TaskRunner, splits: list[Split]) -> list[TaskResult]:
        """Return the basic ELM's fit on each split.

        Each split selects its own size, because one split's training rows are another's test
        rows. If the user fixed the size, only the first split is swept, for the report's figure.
        """
        fixed_sizes = [] if self.neurons is None else [self.neurons]
        all_sizes = sorted({*NEURON_COUNTS, *fixed_sizes})
        tasks = {}
        for index, split in enumerate(splits):
            settings = {
                "neurons": self.neurons,
                "sizes": fixed_sizes if fixed_sizes and index > 0 else all_sizes,
                "activation": self.activation,
                "draws": self.budget.neuron_draws,
                "seed": split.seed,
            }
            tasks[index] = Task(run_neuron_sweep, split.training, settings, keep_model=index == 0)
        return list(runner.run_tasks("Choosing the neurons", tasks).values())

    def _sweep_populations(self, runner: TaskRunner, split: Split, neurons: int) -> PopulationSweep:
        tasks = {
            (model, size): self._build_swarm_task(model, split, neurons, size, keep_model=True)
            for model in self.hybrids
            for size in self.populations[model.removeprefix("elm-")]
        }
        return runner.run_tasks("Sweeping the populations", tasks)

    def _compute_validation_errors(
        self, runner: TaskRunner, split: Split, neurons: int, populations: Mapping[str, int]
    ) -> list[float]:
        """Return each hybrid's cross-validated RMSE within the training rows."""
        data, training = runner.data, split.training
        rng = np.random.default_rng(split.seed)
        folds = np.full(len(training), -1)
        folds[training] = assign_inner_folds(data.sample.groups[training], self.budget.folds, rng)
        tasks = {
            (model, fold): self._build_swarm_task(
                model, Split(training & (folds != fold), split.seed), neurons, population
            )
            for model, population in populations.items()
            for fold in range(folds.max() + 1)
        }
        held_out = {model: np.zeros(len(folds)) for model in populations}
        for (model, fold), fit in runner.run_tasks("Choosing the best hybrid", tasks).items():
            held_out[model][folds == fold] = get_predictions(fit)[folds == fold]
        return [data.compute_rmse(predicted, training) for predicted in held_out.values()]

    def _fit_splits(
        self,
        runner: TaskRunner,
        splits: list[Split],
        basic_fits: list[TaskResult],
        hybrid_fits: Fits,
    ) -> list[Fits]:
        """Return every model's fit on every split, reusing the first split's ``hybrid_fits``."""
        hybrid_populations = {model: fit["population"] for model, fit in hybrid_fits.items()}
        control_populations = {
            # Random search gets at least as many evaluations as every hybrid.
            RANDOM_ELM: max(hybrid_populations.values()),
            ROBUST_ELM: self.budget.population,
            ROBUST_RANDOM_ELM: self.budget.population,
        }
        models, tasks = self._list_models(), {}
        for index, split in enumerate(splits):
            is_first = index == 0
            neurons = basic_fits[index]["neurons"]
            populations = (
                control_populations if is_first else hybrid_populations | control_populations
            )
            for model, size in populations.items():
                tasks[index, model] = self._build_swarm_task(model, split, neurons, size, is_first)
            tasks[index, LINEAR] = Task(fit_linear, split.training, {}, is_first)
        tasks = {(index, model): task for (index, model), task in tasks.items() if model in models}
        fits = runner.run_tasks("Repeating over splits", tasks)
        fits |= {(0, model): fit for model, fit in hybrid_fits.items()}
        fits |= {(index, BASIC_ELM): fit for index, fit in enumerate(basic_fits)}
        return [{model: fits[index, model] for model in models} for index in range(len(splits))]


def _resolve_populations(
    populations: PopulationSizes | Mapping[str, PopulationSizes] | None,
    paper: bool,
    only: str | None,
) -> tuple[dict[str, list[int]], dict[str, int]]:
    """Return the sorted sizes to sweep, and the paper's sizes that apply, by optimiser."""
    if populations is not None and not isinstance(populations, Mapping):
        return dict.fromkeys(PAPER_METHODS, _parse_population_sizes(populations)), {}
    requested = _normalise_optimiser_keys("populations", populations or {})
    published = PAPER_POPULATIONS if paper else {}
    fixed = {name: size for name, size in published.items() if name not in requested}
    sizes = dict.fromkeys(PAPER_METHODS, DEFAULT_POPULATIONS) | (fixed if only else {}) | requested
    return {name: _parse_population_sizes(value) for name, value in sizes.items()}, fixed


def _resolve_constants(
    overrides: Mapping[str, Mapping[str, float]], seagull: str
) -> dict[str, dict[str, float]]:
    """Return every constant of every optimiser."""
    overrides = _normalise_optimiser_keys("swarm_constants", overrides)
    if not all(isinstance(constants, Mapping) for constants in overrides.values()):
        raise BlastwiseError(
            "invalid-option",
            t'{OptionHint("swarm_constants")} must have the form {{"pso": {{"c1": 1.5}}}}.',
            field="swarm_constants",
        )
    return {
        method: constants_of(resolve_update_rule(method, seagull), overrides.get(method))
        for method in PAPER_METHODS
    }


def _normalise_optimiser_keys(option: str, mapping: Mapping[str, Any]) -> dict[str, Any]:
    normalised = {
        str(name).strip().lower().removeprefix("elm-"): value for name, value in mapping.items()
    }
    if unknown := normalised.keys() - set(PAPER_METHODS):
        raise BlastwiseError(
            "unknown-optimizer",
            t"{OptionHint(option)} names {min(unknown)!r}, but the optimisers are "
            t"{', '.join(PAPER_METHODS)}.",
            field=option,
        )
    return normalised


def _parse_population_sizes(populations: PopulationSizes) -> list[int]:
    listed = populations if isinstance(populations, Iterable) else [populations]
    sizes = {
        require_integer("populations", size, MIN_POPULATION, MAX_POPULATION) for size in listed
    }
    if not sizes:
        raise BlastwiseError(
            "invalid-option",
            t"Give {OptionHint('populations')} at least one size.",
            field="populations",
        )
    return sorted(sizes)


# The tasks. Each is fitted to the training rows alone, and predicts every row.


def run_neuron_sweep(
    data: StudyData,
    training: Flags,
    progress: Progress,
    *,
    neurons: int | None,
    sizes: list[int],
    activation: Activation,
    draws: int,
    seed: int,
) -> TaskResult:
    """Cross-validate the basic ELM at each of ``sizes``; select ``neurons``, or else the best."""
    inputs = data.matrix[training]
    target = data.impute_training_target(training)
    rng = np.random.default_rng(seed)
    fold_draws = [
        assign_inner_folds(data.sample.groups[training], NEURON_FOLD_COUNT, rng)
        for _ in range(draws)
    ]
    errors, elms = [], []
    for index, size in enumerate(sizes):
        held_out = np.empty((draws, len(target)))
        for forecast, folds in zip(held_out, fold_draws, strict=True):
            for fold in np.unique(folds):
                elm = ELMRegressor(size, int(rng.integers(2**31)), activation, "paper")
                elm.fit(inputs[folds != fold], target[folds != fold])
                forecast[folds == fold] = elm.predict(inputs[folds == fold])
        errors.append(np.mean([compute_rmse(target, forecast) for forecast in held_out]))
        elms.append(ELMRegressor(size, seed, activation, "paper").fit(inputs, target))
        progress("Choosing the neurons", index + 1, len(sizes))
    predictions = [elm.predict(data.matrix) for elm in elms]
    best = int(np.argmin(errors)) if neurons is None else sizes.index(neurons)
    return {
        "neurons": sizes[best],
        "sizes": sizes,
        "model": elms[best].model_,
        "predicted": predictions[best],
        "cross_validated_rmse": errors,
        "training_rmse": [data.compute_rmse(values, training) for values in predictions],
        "test_rmse": [data.compute_rmse(values, ~training) for values in predictions],
    }


def fit_swarm_elm(
    data: StudyData,
    training: Flags,
    progress: Progress,
    *,
    optimizer: str,
    neurons: int,
    population: int,
    iterations: int,
    protocol: str,
    activation: Activation,
    constants: dict[str, float],
    seed: int,
) -> TaskResult:
    """Fit one swarm-tuned ELM. ``seconds`` is this thread's CPU time."""
    arguments = (
        data.matrix[training],
        data.impute_training_target(training),
        data.sample.groups[training],
    )
    elm = SwarmELMRegressor(
        optimizer, neurons, population, 0, protocol, seed, 1, activation, constants=constants
    )
    # A run of zero iterations loads the kernels, which would otherwise be timed.
    elm.fit(*arguments).set_params(iterations=iterations)
    start_time = time.thread_time()
    elm.fit(*arguments, progress=progress)
    return {
        "seconds": time.thread_time() - start_time,
        "evaluations": elm.n_evaluations_,
        "neurons": len(elm.model_.weights),
        "population": population,
        "model": elm.model_,
        "history": elm.history_,
        "predicted": elm.predict(data.matrix),
    }


def fit_linear(data: StudyData, training: Flags, progress: Progress) -> TaskResult:
    """Fit ordinary least squares."""
    estimator = LinearBaseline().fit(data.matrix[training], data.impute_training_target(training))
    return {"predicted": estimator.predict(data.matrix), "model": estimator.model_}


def find_convergence_iteration(history: Floats) -> int:
    """Return the first iteration by which ``history`` has made 99% of its total decrease.

    >>> find_convergence_iteration(np.array([11, 6, 1.5, 1.05, 1.0, 1.0]))
    3
    >>> find_convergence_iteration(np.array([0.08, 0.08 - 1e-12]))  # only rounding
    0
    """
    history = history.round(9)
    return int(np.argmax(history[0] - history >= CONVERGENCE_FRACTION * (history[0] - history[-1])))


def _build_sweep_table(
    sweep: PopulationSweep, iterations: int, fixed_populations: Mapping[str, int]
) -> pd.DataFrame:
    """Return a row per fit. ``chosen`` marks a fixed population, or the lowest training error."""
    table = pd.DataFrame(
        {
            "model": model,
            "population": size,
            "evaluations": fit["evaluations"],
            "training_rmse": fit["history"][-1],
            "flat_from": find_convergence_iteration(np.array(fit["history"], float)),
            "seconds": fit["seconds"],
            "seconds_per_iteration": fit["seconds"] / iterations,
        }
        for (model, size), fit in sweep.items()
    )
    is_lowest = table.index.isin(table.groupby("model")["training_rmse"].idxmin())
    fixed_sizes = table["model"].str.removeprefix("elm-").map(dict(fixed_populations))
    return table.assign(
        chosen=(table["population"] == fixed_sizes).mask(fixed_sizes.isna(), is_lowest)
    )


def _build_convergence_table(sweep: PopulationSweep) -> pd.DataFrame:
    rows = [
        (model, size, iteration, fitness)
        for (model, size), fit in sweep.items()
        for iteration, fitness in enumerate(fit["history"])
    ]
    return pd.DataFrame(rows, columns=["model", "population", "iteration", "training_rmse"])


def _build_neurons_table(sweep: TaskResult) -> pd.DataFrame:
    curves = {name: sweep[name] for name in ("cross_validated_rmse", "training_rmse", "test_rmse")}
    return pd.DataFrame({"neurons": sweep["sizes"], **curves})


def _build_ranking_table(scores: pd.DataFrame) -> pd.DataFrame:
    subsets = scores.set_index(["set", "model"]).groupby("set", sort=False)
    return pd.concat([compute_ranking_scores(subset) for _, subset in subsets]).reset_index()
