"""The rows that a study uses, and their encoding as a feature matrix."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from blastwise.arrays import Flags, Floats
from blastwise.diagnostics import Diagnostic, OptionHint
from blastwise.errors import NotEnoughDataError, RecordsError
from blastwise.files import PathLike
from blastwise.forecasting.candidates import require_enough_blasts
from blastwise.forecasting.columns import as_column, get_column_header
from blastwise.forecasting.evidence import MIN_BLASTS
from blastwise.forecasting.sampling import (
    describe_unused_columns,
    list_unused_headers,
    prepare_sample,
)
from blastwise.io import read_records
from blastwise.metrics import compute_scores
from blastwise.models.base import Columns
from blastwise.models.categories import Category, encode_categories
from blastwise.models.law_fitting import compute_censored_residuals, impute_censored_target
from blastwise.models.learners import build_learner_inputs
from blastwise.models.sample import Sample, from_working
from blastwise.quantities import format_role_label
from blastwise.records import Records

type RecordsSource = Records | pd.DataFrame | PathLike

_UNSUPPORTED_ROLES = ("monitor", "date")


@dataclass(frozen=True, eq=False)
class StudyData:
    """The rows of the records that have the target and every input.

    Attributes
    ----------
    table
        The inputs and then the target, as recorded, indexed by spreadsheet row number.
    sample
        The same rows for modelling, with ``categories`` encoded as indicator columns.
    row_labels
        The user's label, such as a DataFrame's index, for each row number of the records.
    headers, unused_headers
        The header of each input, and the headers of the columns that are not used.
    """

    sample: Sample
    table: pd.DataFrame
    units: dict[str, str | None]
    source: str
    excluded_row_count: int
    notes: list[str]
    row_labels: pd.Series
    headers: dict[str, str]
    unused_headers: list[str]
    quantity: Any
    categories: dict[str, Category]

    @property
    def target(self) -> str:
        """The target's role or header."""
        return str(self.table.columns[-1])

    @property
    def unit(self) -> str | None:
        """The target's unit."""
        return self.units[self.target]

    @property
    def measured(self) -> Floats:
        """The target in the records' unit; for a censored reading, its bound."""
        return self.table[self.target].to_numpy(float)

    @cached_property
    def columns(self) -> Columns:
        """The inputs as recorded, by role or header."""
        return {str(name): as_column(values) for name, values in self.table.iloc[:, :-1].items()}

    @property
    def encoded_table(self) -> pd.DataFrame:
        """``table`` with indicator columns in place of each category."""
        return pd.DataFrame(self.sample.inputs | {self.target: self.measured}, self.table.index)

    @property
    def matrix(self) -> Floats:
        """The feature matrix of all rows."""
        return self.build_matrix(self.sample.inputs)

    @property
    def feature_names(self) -> list[str]:
        """The names of the columns of ``matrix``."""
        return list(self.sample.inputs)

    @cached_property
    def digest(self) -> str:
        """The SHA-256 of everything that a fit can depend on."""
        sample = self.sample
        digest = hashlib.sha256(repr((list(self.encoded_table), sample.scale)).encode())
        for values in (self.matrix, sample.target, sample.censoring, sample.blasts, sample.groups):
            digest.update(values.astype("<f8").tobytes())
        return digest.hexdigest()

    def build_matrix(self, columns: Columns, logarithms: bool = False) -> Floats:
        """Return the feature matrix of ``columns``, optionally with ln of charge and distance."""
        encoded = encode_categories(columns, self.categories)
        return build_learner_inputs(encoded, list(encoded), vibration=logarithms)

    def build_frame(self, columns: Columns) -> pd.DataFrame:
        """Return the feature matrix of all the inputs as a DataFrame, for a user's estimator."""
        return pd.DataFrame(self.build_matrix(columns), columns=self.feature_names)

    def impute_training_target(self, training: Flags) -> Floats:
        """Return the training rows' target, with censored values imputed from those rows alone."""
        sample = self.sample.take(training)
        imputed = from_working(impute_censored_target(sample), sample.scale)
        return np.where(sample.censoring == 0, self.measured[training], imputed)

    def format_label(self, name: str) -> str:
        """Return a column's display name, with its unit."""
        return format_role_label(name, self.units.get(name))

    def compute_residuals(self, predicted: Floats) -> Floats:
        """Return each row's residual, which is zero if a prediction satisfies a censored bound."""
        return compute_censored_residuals(self.measured, self.sample.censoring, predicted)

    def compute_rmse(self, predicted: Floats, rows: Flags) -> float:
        """Return the RMSE on ``rows``, given a prediction for every row."""
        return float(np.sqrt(np.mean(self.compute_residuals(predicted)[rows] ** 2)))

    def compute_scores(self, predicted: Floats, rows: Flags) -> dict[str, float]:
        """Return the six metrics on ``rows``. R, R² and VAF exclude the censored rows."""
        residuals = self.compute_residuals(predicted)[rows]
        scores = compute_scores(residuals, np.zeros_like(residuals))
        uncensored = rows & (self.sample.censoring == 0)
        if uncensored.any():
            exact_scores = compute_scores(self.measured[uncensored], predicted[uncensored])
        else:
            exact_scores = dict.fromkeys(scores, np.nan)
        return scores | {name: exact_scores[name] for name in ("r", "r2", "vaf")}


def prepare_study_data(
    source: RecordsSource,
    target: str | None,
    inputs: Sequence[str] | None,
    default_target: str | None = None,
) -> StudyData:
    """Select the columns as ``fit`` does, and return the rows that have all of them."""
    records = source if isinstance(source, Records) else read_records(source)
    if target is None and default_target in records.columns:
        target = default_target
    prepared = prepare_sample(records, target, inputs, site_offsets=False)
    require_enough_blasts(prepared)
    if inputs is not None and prepared.units.keys() & _UNSUPPORTED_ROLES:
        raise RecordsError(
            "unsupported-input",
            t"A study's inputs must be numbers or categories. Remove the monitor and the date from "
            t"{OptionHint('inputs')}.",
            field="inputs",
        )
    names = [name for name in prepared.units if name not in (*_UNSUPPORTED_ROLES, prepared.target)]
    table = prepared.table[[*names, prepared.target]]
    table = table.mask(table == "")
    is_complete = table.notna().all(axis=1).to_numpy()
    sample = prepared.sample.take(is_complete)
    _require_enough_complete_blasts(table, sample)
    table = table[is_complete]
    _require_varying_input(table[names])

    # Levels are listed again, since some may occur only in incomplete rows.
    columns = {name: as_column(table[name]) for name in names}
    categories = {name: Category.from_values(name, columns[name]) for name in prepared.categories}
    excluded_row_count = len(prepared.set_aside) + int((~is_complete).sum())
    unused_headers = list_unused_headers(records, list(table))
    return StudyData(
        sample=replace(sample, inputs=encode_categories(columns, categories)),
        table=table,
        units={name: prepared.units[name] for name in table},
        source=records.origin,
        excluded_row_count=excluded_row_count,
        notes=[*prepared.notes, *_build_exclusion_notes(excluded_row_count, unused_headers)],
        row_labels=_build_row_labels(source, records),
        headers={name: get_column_header(records, name) for name in names},
        unused_headers=unused_headers,
        quantity=prepared.quantity,
        categories=categories,
    )


def _require_enough_complete_blasts(table: pd.DataFrame, complete: Sample) -> None:
    if complete.take(complete.censoring == 0).group_count < MIN_BLASTS:
        incomplete_columns = ", ".join(table.columns[table.isna().any()])
        raise NotEnoughDataError(
            "too-few-blasts",
            t"Fewer than {MIN_BLASTS} blasts have every input. Use {OptionHint('inputs')} to "
            t"leave out {incomplete_columns}.",
            field="inputs",
        )


def _require_varying_input(inputs: pd.DataFrame) -> None:
    if (inputs.nunique() == 1).all():
        names = ", ".join(inputs)
        raise NotEnoughDataError(
            "constant-inputs",
            t"Every input is constant ({names}), so no model can be fitted. Select others with "
            t"{OptionHint('inputs')}.",
            field="inputs",
        )


def _build_exclusion_notes(row_count: int, unused_headers: list[str]) -> list[str]:
    notes: list[str] = []
    if row_count:
        text = (
            f"{row_count:,} rows were set aside for a missing, faulty or repeated value. "
            "Inspect the records to see each one."
        )
        notes.append(Diagnostic("excluded-rows", text))
    if unused_headers:
        notes.append(describe_unused_columns(unused_headers))
    return notes


def _build_row_labels(source: RecordsSource, records: Records) -> pd.Series:
    row_numbers = records.raw.index
    if isinstance(source, pd.DataFrame):
        # The reader numbers a DataFrame's rows from 2, as under a spreadsheet's header.
        return pd.Series(source.index.to_flat_index()[row_numbers - 2], row_numbers)
    return pd.Series(row_numbers, row_numbers)
