"""The steps that every study shares, and its result.

The driver draws the splits, has a protocol fit its models on each, adds the user's estimators,
and tabulates the scores and the paired tests.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd

from blastwise.arrays import Flags, Floats
from blastwise.diagnostics import Diagnostic, OptionHint
from blastwise.display import Displayable, create_presenter
from blastwise.errors import BlastwiseError
from blastwise.files import PathLike
from blastwise.progress import Progress, show_notebook_progress
from blastwise.studies.data import RecordsSource, StudyData
from blastwise.studies.resampling import (
    CorrectedTTest,
    Split,
    TestRows,
    add_holm_verdicts,
    draw_splits,
    serialize_test_rows,
)
from blastwise.studies.tasks import TaskResult, TaskRunner, open_runner
from blastwise.studies.trained import TrainedModel
from blastwise.studies.user_estimators import (
    UserModels,
    fit_user_estimators,
    resolve_user_estimators,
)

type Tables = dict[str, pd.DataFrame]
type Fits = dict[str, TaskResult]
"""One split's results by model name. Each has ``predicted``, with a value for every row."""

MAX_REPEATS = 1000
MIN_RECOMMENDED_BLASTS = 30


@dataclass(frozen=True, eq=False, repr=False)
class Study(Displayable):
    """The result of ``backbreak_study`` or ``vibration_study``.

    Attributes
    ----------
    kind
        ``"backbreak"`` or ``"vibration"``.
    training
        The first split's training mask, over the rows of ``data.table``.
    settings
        The settings that the study ran with.
    results
        Its conclusions as values. ``findings`` has them as sentences.
    tables
        Every number, as DataFrames by the name of their CSV file.
    warnings
        The limitations of the results.
    models
        The models that were trained on the first split, by name.
    """

    kind: str
    data: StudyData
    training: Flags
    settings: dict[str, Any]
    results: dict[str, Any]
    tables: Tables
    warnings: list[str]
    models: dict[str, TrainedModel]

    @property
    def findings(self) -> list[Diagnostic]:
        """The conclusions as sentences, the main one first."""
        return create_presenter(self).findings


class ComparisonFamily(NamedTuple):
    """(model, baseline) pairs that share one Holm correction, and the measures to test them on."""

    pairs: Sequence[tuple[str, str]]
    measures: Sequence[str] = ("rmse",)


@dataclass(frozen=True)
class ProtocolOutput:
    """The fits of a protocol's models on each split, and its own tables, results and warnings."""

    fits: list[Fits]
    tables: Tables
    results: dict[str, Any]
    warnings: list[Diagnostic]


class StudyProtocol(ABC):
    """One paper's method: its data, its split, its models and the comparisons between them."""

    kind: ClassVar[str]
    training_percent: ClassVar[int]
    stratum_count: ClassVar[int] = 1
    measures: ClassVar[tuple[str, ...]] = ("rmse",)
    """The keys of ``score_fit`` by which models are compared."""
    alias_models: ClassVar[tuple[str, ...]] = ()
    """The models that are another model on each split, and so have no first-split tables."""
    quick: bool

    @property
    @abstractmethod
    def settings(self) -> dict[str, Any]:
        """The settings to record, including the default number of ``repeats``."""

    @abstractmethod
    def prepare_data(
        self, records: RecordsSource, target: str | None, inputs: Sequence[str] | None
    ) -> StudyData:
        """Return the study's rows, with the protocol's default target and inputs."""

    @abstractmethod
    def fit_models(self, runner: TaskRunner, splits: list[Split]) -> ProtocolOutput:
        """Select and fit the models on the training rows of every split."""

    @abstractmethod
    def score_fit(self, data: StudyData, fit: TaskResult, training: Flags) -> dict[str, float]:
        """Return one fit's columns of the ``repeats`` table."""

    @abstractmethod
    def list_comparisons(
        self, data: StudyData, user_models: list[str]
    ) -> dict[str, ComparisonFamily]:
        """Return the families of paired tests, by name."""

    @abstractmethod
    def summarise_comparisons(self, tables: Tables) -> dict[str, Any]:
        """Return the results that follow from the ``repeats`` and ``comparisons`` tables."""


def run_study(
    protocol: StudyProtocol,
    records: RecordsSource,
    target: str | None,
    inputs: Sequence[str] | None,
    *,
    models: UserModels = None,
    test_rows: TestRows = None,
    repeats: int | None = None,
    random_state: int = 0,
    n_jobs: int = -1,
    cluster: str | None = None,
    folder: PathLike | None = None,
    progress: Progress = show_notebook_progress,
) -> Study:
    """Run ``protocol`` on repeated splits of ``records``.

    Parameters
    ----------
    models
        More models to compare on the same splits: scikit-learn regressors by name, or a list from
        ``"forest"``, ``"extra-trees"``, ``"boosting"``, ``"neighbours"`` and
        ``"gaussian-process"``. They are fitted to the values as recorded.
    test_rows
        The fraction of the blasts to test on, or the first split's test rows: a DataFrame's index
        labels, a file's row numbers (a list, or text such as ``"166-235"``), or a Boolean mask.
        The other splits hold out as many blasts.
    repeats
        The number of distinct splits: 10, or 5 if ``quick``, or 1 with ``only``.
    random_state
        The same seed gives the same study on any number of cores.
    n_jobs
        The number of cores to use; -1 is all of them.
    cluster
        The address of a Dask scheduler, to use in place of this computer.
    folder
        The directory in which to checkpoint each fit, so that a later call resumes.
    progress
        Called with the stage, the steps done and their total. By default a notebook shows a bar.
    """
    estimators = resolve_user_estimators(models)
    seed = require_integer("random_state", random_state, 0, 2**63)
    repeats = protocol.settings["repeats"] if repeats is None else repeats
    repeats = require_integer("repeats", repeats, 1, MAX_REPEATS)
    data = protocol.prepare_data(records, target, inputs)
    splits, split_notes = draw_splits(
        data, protocol.training_percent, protocol.stratum_count, repeats, seed, test_rows
    )
    with open_runner(data, folder, n_jobs, cluster, progress) as runner:
        # These come first, so that a faulty estimator fails before the long fits.
        user_fits = fit_user_estimators(estimators, data, splits, n_jobs, progress)
        output = protocol.fit_models(runner, splits)
    fits = [built_in | user for built_in, user in zip(output.fits, user_fits, strict=True)]

    training = splits[0].training
    training_count = data.sample.take(training).group_count
    t_test = CorrectedTTest(training_count, data.sample.group_count - training_count)
    first_fits = {name: fit for name, fit in fits[0].items() if name not in protocol.alias_models}
    tables = _build_first_split_tables(data, training, first_fits) | output.tables
    tables["repeats"] = pd.DataFrame(
        {"split": index + 1, "model": name, **protocol.score_fit(data, fit, split.training)}
        for index, split in enumerate(splits)
        for name, fit in fits[index].items()
    )
    errors = {measure: pivot_by_split(tables["repeats"], measure) for measure in protocol.measures}
    families = protocol.list_comparisons(data, list(estimators))
    tables |= _build_significance_tables(t_test, errors, families)
    shared_settings = {
        "repeats": len(splits),
        "training_blasts": t_test.training_count,
        "test_blasts": t_test.test_count,
        "test_rows": serialize_test_rows(data, splits[0], test_rows),
        "models": {name: " ".join(repr(model).split()) for name, model in estimators.items()},
        "quick": protocol.quick,
        "seed": random_state,
    }
    return Study(
        kind=protocol.kind,
        data=data,
        training=training,
        settings=protocol.settings | shared_settings,
        results=output.results | protocol.summarise_comparisons(tables),
        tables=tables,
        warnings=[
            *data.notes,
            *_build_warnings(data, protocol.quick),
            *split_notes,
            *output.warnings,
        ],
        models={
            name: TrainedModel.from_fit(name, fit, data, training, random_state)
            for name, fit in first_fits.items()
        },
    )


def require_integer(option: str, value: object, minimum: int, maximum: int) -> int:
    """Return ``value`` as an int, or raise unless it is an integer within the inclusive range."""
    if not isinstance(value, Integral) or not minimum <= int(value) <= maximum:
        raise BlastwiseError(
            "invalid-option",
            t"{OptionHint(option)} must be a whole number from {minimum} to {maximum:,}; got "
            t"{value!r}.",
            field=option,
        )
    return int(value)


def require_choice(option: str, value: str, choices: Iterable[str]) -> str:
    """Return ``value``, or raise unless it is one of ``choices``."""
    if value not in choices:
        names = ", ".join(choices)
        text = t"{OptionHint(option)} must be one of {names}; got {value!r}."
        raise BlastwiseError("invalid-option", text, field=option)
    return value


def require_model(option: str, name: str | None, models: Sequence[str]) -> str | None:
    """Return the one of ``models`` that ``name`` gives, in any case and with or without a family.

    >>> require_model("only", "LSO", ["elm-pso", "elm-lso"])
    'elm-lso'
    """
    if name is None:
        return None
    key = str(name).strip().lower()
    short_names = {model.partition("-")[2]: model for model in models}
    return require_choice(option, short_names.get(key, key), models)


def get_predictions(fit: TaskResult) -> Floats:
    """Return a fit's predictions as an array, with NaN for JSON's null."""
    return np.array(fit["predicted"], float)


def build_scores_table(data: StudyData, training: Flags, fits: Fits) -> pd.DataFrame:
    """Return each model's six metrics on the training rows, and then on the test rows."""
    return pd.DataFrame(
        {"set": subset, "model": name, **data.compute_scores(get_predictions(fit), rows)}
        for subset, rows in (("training", training), ("test", ~training))
        for name, fit in fits.items()
    )


def pivot_by_split(repeats: pd.DataFrame, measure: str = "rmse") -> pd.DataFrame:
    """Return one measure of the ``repeats`` table, with a row per split and a column per model."""
    return repeats.pivot(index="split", columns="model", values=measure)[repeats["model"].unique()]


def _build_first_split_tables(data: StudyData, training: Flags, fits: Fits) -> Tables:
    summary = data.encoded_table.describe().T.drop(columns="count")
    summary.columns = ["mean", "sd", "minimum", "quartile_1", "median", "quartile_3", "maximum"]
    predictions = {
        "row": data.row_labels.loc[data.table.index].to_numpy(),
        "set": np.where(training, "training", "test"),
        "bound": np.array(["below", "", "above"])[data.sample.censoring + 1],
        "measured": data.measured,
        **{name: get_predictions(fit) for name, fit in fits.items()},
    }
    return {
        "summary": summary.rename(index=data.format_label).reset_index(names="column"),
        "scores": build_scores_table(data, training, fits),
        "predictions": pd.DataFrame(predictions),
    }


def _build_significance_tables(
    t_test: CorrectedTTest, errors: Tables, families: Mapping[str, ComparisonFamily]
) -> Tables:
    """Return the ``intervals`` and ``comparisons`` tables, given the errors by measure."""

    def compare_family(family: ComparisonFamily) -> pd.DataFrame:
        tests = {name: t_test.compare_pairs(errors[name], family.pairs) for name in family.measures}
        return add_holm_verdicts(_stack_tables("measure", tests))

    intervals = {measure: t_test.summarise_errors(table) for measure, table in errors.items()}
    comparisons = _stack_tables(
        "family",
        {name: compare_family(family) for name, family in families.items() if family.pairs},
    )
    if len(errors) == 1:
        comparisons = comparisons.drop(columns="measure")
    return {"intervals": _stack_tables("measure", intervals), "comparisons": comparisons}


def _stack_tables(key_column: str, tables: Tables) -> pd.DataFrame:
    """Concatenate tables, with their keys in a new first column."""
    return pd.concat(tables, names=[key_column]).reset_index(key_column).reset_index(drop=True)


def _build_warnings(data: StudyData, quick: bool) -> list[Diagnostic]:
    sample = data.sample
    warnings = []
    if quick:
        hint = OptionHint("quick")
        advice = t"This is a quick run on small budgets. Leave {hint} out before citing it."
        warnings.append(Diagnostic("quick-run", advice))
    if sample.group_count < MIN_RECOMMENDED_BLASTS:
        text = (
            f"These records hold only {sample.group_count} independent blasts, so each test "
            "rests on very few and only large differences can be shown."
        )
        warnings.append(Diagnostic("few-blasts", text))
    if censored_count := np.count_nonzero(sample.censoring):
        imputation = (
            "each takes its expected value under the site law of the training rows"
            if sample.reference_law
            else "each is taken at its bound"
        )
        text = (
            f"{censored_count:,} readings are only bounds (below trigger or over range). To train "
            f"a learned model, {imputation}. In RMSE, MAE and SSE a bound counts only by how far "
            "the forecast is on its wrong side; R, R² and VAF leave bounds out."
        )
        warnings.append(Diagnostic("censored-readings", text))
    return warnings
