"""The study of Nguyen (2019), doi:10.1007/s42452-019-0295-9: three SVRs against the site law.

On every split it searches each kernel and fits the site law. Unless it is held to the paper, it
also searches on logarithms and fits every other law.
"""

import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from itertools import chain, combinations, product
from typing import Any

import numpy as np
import pandas as pd
from sklearn.exceptions import ConvergenceWarning

from blastwise.arrays import Flags, Floats
from blastwise.diagnostics import Diagnostic, OptionHint
from blastwise.errors import NotEnoughDataError, RecordsError
from blastwise.forecasting.sampling import LAW_INPUTS
from blastwise.keywords import forward_keywords
from blastwise.models.law_fitting import compute_censored_residuals, fit_law, impute_censored_target
from blastwise.models.laws import LAWS
from blastwise.models.published import PAPER_CANDIDATES, compute_prediction_floor
from blastwise.models.sample import from_working, to_working
from blastwise.models.svr.estimators import SVRSearchCV
from blastwise.progress import Progress
from blastwise.studies.data import RecordsSource, StudyData, prepare_study_data
from blastwise.studies.driver import (
    ComparisonFamily,
    Fits,
    ProtocolOutput,
    Study,
    StudyProtocol,
    Tables,
    get_predictions,
    require_integer,
    require_model,
    run_study,
)
from blastwise.studies.names import (
    BETTER,
    LOG_SVR,
    SVR,
    UNDECIDED,
    USER_FAMILY,
    get_model_title,
    list_kernel_models,
)
from blastwise.studies.resampling import Split
from blastwise.studies.tasks import Task, TaskResult, TaskRunner

MAX_CANDIDATES, MAX_FOLDS = 100_000, 100
SVR_FAMILIES = (SVR, LOG_SVR)


@dataclass(frozen=True)
class Budget:
    """The computational budget. ``folds`` of None is the paper's ten, repeated three times."""

    candidates: int
    folds: int | None
    repeats: int


FULL_BUDGET = Budget(candidates=PAPER_CANDIDATES, folds=None, repeats=10)
QUICK_BUDGET = Budget(candidates=100, folds=5, repeats=5)


@forward_keywords(run_study)
def vibration_study(
    records: RecordsSource,
    target: str | None = None,
    inputs: Sequence[str] | None = None,
    *,
    paper: bool = False,
    only: str | None = None,
    candidates: int | None = None,
    folds: int | None = None,
    quick: bool = False,
    **options: Any,
) -> Study:
    """Run the paper's study on one 85/15 split, then compare its models on many splits.

    Parameters
    ----------
    records
        Records, a file or a DataFrame.
    target, inputs
        Roles or headers. By default PPV, from charge per delay and distance.
    paper
        Run the paper's four models alone: three kernels on values as recorded, and the site law.
        Its split and its search are the defaults in any case.
    only
        Run only this kernel, such as ``"svr-rbf"``, beside the site law. It implies ``paper``.
    candidates
        The number of random candidates per kernel: 1,000, or 100 if ``quick``.
    folds
        The number of validation folds. By default ten, repeated three times; five if ``quick``.
    quick
        Produce the same tables with small budgets.

    Returns
    -------
    Study
        Its ``findings``, ``tables`` and trained ``models``. ``report.study.write_study`` writes it
        to a directory.

    Examples
    --------
    >>> from blastwise.examples import vibration_records
    >>> small = {"candidates": 4, "folds": 2, "repeats": 2}
    >>> study = vibration_study(vibration_records(blasts=12), models=["neighbours"], **small)
    >>> study.tables["comparisons"]["family"].unique().tolist()
    ['law', 'kernels', 'log kernels', 'added models']
    """
    budget = QUICK_BUDGET if quick else FULL_BUDGET
    if candidates is not None:
        candidates = require_integer("candidates", candidates, 1, MAX_CANDIDATES)
        budget = replace(budget, candidates=candidates)
    if folds is not None:
        budget = replace(budget, folds=require_integer("folds", folds, 2, MAX_FOLDS))
    if only := require_model("only", only, list_kernel_models(SVR)):
        budget = replace(budget, repeats=1)
    protocol = VibrationProtocol(quick, paper or bool(only), only, budget)
    return run_study(protocol, records, target, inputs, **options)


@dataclass(frozen=True)
class VibrationProtocol(StudyProtocol):
    """The validated settings."""

    kind = "vibration"
    training_percent = 85
    stratum_count = 4
    measures = ("rmse", "rmse_log")
    alias_models = SVR_FAMILIES

    quick: bool
    paper: bool
    only: str | None
    budget: Budget

    @property
    def settings(self) -> dict[str, Any]:
        return asdict(self.budget) | {"paper": self.paper, "only": self.only}

    @property
    def contenders(self) -> dict[str, list[str]]:
        """The models to test against the law, each with the searches that it is the best of."""
        if self.only:
            return {self.only: [self.only]}
        return {name: list_kernel_models(name) for name in ([SVR] if self.paper else SVR_FAMILIES)}

    def prepare_data(
        self, records: RecordsSource, target: str | None, inputs: Sequence[str] | None
    ) -> StudyData:
        data = prepare_study_data(
            records, target or "ppv", LAW_INPUTS if inputs is None else inputs
        )
        if data.sample.reference_law is None:
            raise RecordsError(
                "incompatible-target",
                t"The vibration study needs PPV or airblast as {OptionHint('target')}, and charge "
                t"and distance among any {OptionHint('inputs')}. For other columns use the "
                t"backbreak study.",
                field="target",
            )
        return data

    def fit_models(self, runner: TaskRunner, splits: list[Split]) -> ProtocolOutput:
        reference_law = str(runner.data.sample.reference_law)
        requested_laws = [reference_law] if self.paper else list(LAWS)
        tasks = {
            index: Task(fit_laws, split.training, {"laws": requested_laws})
            for index, split in enumerate(splits)
        }
        law_fits = list(runner.run_tasks("Fitting the laws", tasks).values())
        laws = [name for name in requested_laws if all(name in fits for fits in law_fits)]
        svr_fits = self._search_kernels(runner, splits)
        fits = [
            {
                name: searches[_select_best_search(searches, models)]
                for name, models in self.contenders.items()
            }
            | searches
            | {name: split_laws[name] for name in laws}
            for searches, split_laws in zip(svr_fits, law_fits, strict=True)
        ]
        tables = _build_search_tables(svr_fits[0])
        tables["laws"] = pd.DataFrame(
            {"model": name, "equation": LAWS[name].equation, **fits[0][name]["constants"]}
            for name in laws
        )
        results = {
            "law": reference_law,
            "law_constants": fits[0][reference_law]["constants"],
            "best_svr": _select_best_search(svr_fits[0], self.contenders[self.only or SVR]),
        }
        omitted_laws = [name for name in requested_laws if name not in laws]
        return ProtocolOutput(fits, tables, results, _build_warnings(svr_fits, omitted_laws))

    def score_fit(self, data: StudyData, fit: TaskResult, training: Flags) -> dict[str, float]:
        predicted = get_predictions(fit)
        log_rmse = _compute_log_rmse(data, predicted, training)
        return data.compute_scores(predicted, ~training) | {"rmse_log": log_rmse}

    def list_comparisons(
        self, data: StudyData, user_models: list[str]
    ) -> dict[str, ComparisonFamily]:
        law = str(data.sample.reference_law)
        contenders = self.contenders
        user_pairs = [*product(user_models, [law, *contenders]), *combinations(user_models, 2)]
        raw_pairs, log_pairs = (
            list(combinations(contenders.get(family, []), 2)) for family in SVR_FAMILIES
        )
        return {
            "law": ComparisonFamily([(name, law) for name in contenders], self.measures),
            # Kernels are compared on the scale that they were tuned on.
            "kernels": ComparisonFamily(raw_pairs, ["rmse"]),
            "log kernels": ComparisonFamily(log_pairs, ["rmse_log"]),
            USER_FAMILY: ComparisonFamily(user_pairs, self.measures),
        }

    def summarise_comparisons(self, tables: Tables) -> dict[str, Any]:
        comparisons = tables["comparisons"]
        kernel_verdicts = comparisons.query("family == 'kernels'")["verdict"]
        verdicts = comparisons.query("family == 'law'").groupby("model")["verdict"].agg(set)
        beats_law = {name: values - {UNDECIDED} == {BETTER} for name, values in verdicts.items()}
        return {
            "kernels_differ": bool((kernel_verdicts != UNDECIDED).any()),
            "svr_beats_law": beats_law[self.only or SVR],
            "log_svr_beats_law": beats_law.get(LOG_SVR),
        }

    def _search_kernels(self, runner: TaskRunner, splits: list[Split]) -> list[Fits]:
        tasks = {}
        models = chain.from_iterable(self.contenders.values())
        for (index, split), model in product(enumerate(splits), models):
            family, _, kernel = model.rpartition("-")
            settings = {
                "kernel": kernel,
                "logarithms": family == LOG_SVR,
                "candidates": self.budget.candidates,
                "folds": self.budget.folds,
                "seed": split.seed,
            }
            task = Task(run_svr_search, split.training, settings, keep_model=index == 0)
            tasks[index, model] = task
        fits: list[Fits] = [{} for _ in splits]
        for (index, model), fit in runner.run_tasks("Searching the SVRs", tasks).items():
            fits[index][model] = fit
        return fits


# The tasks. Each is fitted to the training rows alone, and predicts every row.


def run_svr_search(
    data: StudyData,
    training: Flags,
    progress: Progress,
    *,
    kernel: str,
    logarithms: bool,
    candidates: int,
    folds: int | None,
    seed: int,
) -> TaskResult:
    """Search one kernel's hyperparameters, on raw values or on logarithms."""
    sample = data.sample
    inputs = data.build_matrix(sample.inputs, logarithms)
    target = (
        impute_censored_target(sample.take(training))
        if logarithms
        else data.impute_training_target(training)
    )
    search = SVRSearchCV(kernel, candidates, folds, seed, n_jobs=1)
    # The study reports a count instead. warnings.catch_warnings is not thread-safe.
    warnings.filterwarnings("ignore", category=ConvergenceWarning, module=__name__)
    search.fit(inputs[training], target, sample.groups[training], progress)
    predicted = search.predict(inputs)
    return {
        "model": search.model_,
        "best": search.best_params_,
        "cross_validated_rmse": search.best_rmse_,
        "at_edge": search.at_edge_,
        "candidates": search.cv_results_,
        "predicted": from_working(predicted, sample.scale) if logarithms else predicted,
    }


def fit_laws(
    data: StudyData, training: Flags, progress: Progress, *, laws: list[str]
) -> TaskResult:
    """Fit those of ``laws`` that the rows support. Raise if the reference law is not one."""
    sample = data.sample.take(training)
    fitted = {str(sample.reference_law): fit_law(str(sample.reference_law), sample)}
    for name in set(laws) - fitted.keys():
        with suppress(NotEnoughDataError):
            fitted[name] = fit_law(name, sample)
    return {
        name: {
            "model": fitted[name],
            "constants": fitted[name].constants,
            "predicted": from_working(
                fitted[name].forecast(data.sample.inputs).centre, sample.scale
            ),
        }
        for name in laws
        if name in fitted
    }


def _select_best_search(searches: Fits, models: list[str]) -> str:
    return min(models, key=lambda name: searches[name]["cross_validated_rmse"])


def _compute_log_rmse(data: StudyData, predicted: Floats, training: Flags) -> float:
    """Return the test RMSE of ln amplitude.

    An SVR can predict a negative value, so predictions are at least half the training minimum.
    """
    sample = data.sample
    floor = compute_prediction_floor(sample.target[training], sample.scale)
    log_predicted = to_working(np.maximum(predicted, floor), sample.scale)
    residuals = compute_censored_residuals(sample.target, sample.censoring, log_predicted)
    return float(np.sqrt(np.mean(residuals[~training] ** 2)))


def _build_search_tables(searches: Fits) -> Tables:
    """Return ``searches``, with each model's best candidate, and ``tuning``, with all."""
    columns = ["model", "C", "sigma", "degree", "scale", "cross_validated_rmse"]
    best = [
        {"model": model, **search["best"], "at_edge": ", ".join(search["at_edge"])}
        | {"cross_validated_rmse": search["cross_validated_rmse"]}
        for model, search in searches.items()
    ]
    candidates = [
        pd.DataFrame(search["candidates"]["params"]).assign(
            model=model,
            cross_validated_rmse=np.array(search["candidates"]["rmse"], float),
            converged=search["candidates"]["converged"],
        )
        for model, search in searches.items()
    ]
    return {
        "searches": pd.DataFrame(best).reindex(columns=[*columns, "at_edge"]),
        "tuning": pd.concat(candidates, ignore_index=True).reindex(columns=[*columns, "converged"]),
    }


def _build_warnings(svr_fits: list[Fits], omitted_laws: list[str]) -> list[Diagnostic]:
    diagnostics = []
    if omitted := ", ".join(map(get_model_title, omitted_laws)):
        text = f"Left out, because charge and distance vary too little to fit: {omitted}."
        diagnostics.append(Diagnostic("omitted-laws", text))
    converged = np.concatenate(
        [fit["candidates"]["converged"] for fits in svr_fits for fit in fits.values()]
    )
    if failure_count := np.count_nonzero(~converged):
        text = (
            f"{failure_count:,} of {len(converged):,} SVR candidates did not converge on some "
            "fold, and were scored where the solver stopped."
        )
        diagnostics.append(Diagnostic("unconverged-candidates", text))
    return diagnostics
