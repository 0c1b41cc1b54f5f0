"""``SiteModel.predict``: reading planned blasts as a user gives them, and forecasting each row."""

from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from blastwise.arrays import Floats
from blastwise.diagnostics import OptionHint, format_plain_text
from blastwise.errors import RecordsError
from blastwise.files import PathLike
from blastwise.forecasting.columns import (
    Units,
    as_column,
    convert_column_units,
    get_grid_unit,
    read_category_column,
)
from blastwise.forecasting.planned_blast import MISSPELLING_SIMILARITY, resolve_input_name
from blastwise.io import read_records
from blastwise.models.base import COORDINATES
from blastwise.records import Records, Selection, format_first_problems

if TYPE_CHECKING:
    from blastwise.forecasting.model import SiteModel
    from blastwise.io.holes import HolesLike

type RowsLike = Records | pd.DataFrame | Mapping[str, Any] | PathLike
"""Records, a table, a file, or a mapping of columns or of one row's values."""


def predict_rows(
    model: SiteModel,
    planned: RowsLike,
    confidence: float,
    level: float | None,
    holes: HolesLike | None,
) -> pd.DataFrame:
    """Return the table that ``SiteModel.predict`` describes."""
    if isinstance(planned, Mapping) and _is_single_row(planned) and holes is None:
        return model.forecast(model.parse_row(planned), confidence, level)
    records = as_records(planned)
    _reject_unknown_keys(records, planned if isinstance(planned, Mapping) else (), model.units)
    _reject_unread_columns(records, model.units)
    selection = _select_usable_rows(model, records, has_plans=holes is not None)
    if holes is None:
        columns = extract_columns(records, selection.table, model)
        if model.site_law and "blast" in records.columns:
            # In records without dates, a blast's number gives its position in time.
            columns["blast"] = as_column(records.table.loc[selection.table.index, "blast"])
        result = model.forecast(columns, confidence, level)
    else:
        from blastwise.forecasting.drill_plans import forecast_from_holes

        result = forecast_from_holes(model, records, selection.table, holes, confidence, level)
    result = result.set_axis(selection.table.index)
    if selection.set_aside:
        result = result.reindex(records.raw.index)
        result["outside_data"] = result["outside_data"].ne(False)
        result.loc[[problem.key for problem in selection.set_aside], "note"] = [
            f"not forecast: {format_plain_text(problem.note)}" for problem in selection.set_aside
        ]
    return restore_input_index(planned, result)


def _is_single_row(values: Mapping[str, Any]) -> bool:
    return not any(np.ndim(value) for value in values.values())


def as_records(rows: RowsLike) -> Records:
    """Return ``rows`` as records."""
    if isinstance(rows, Mapping):
        rows = pd.DataFrame([rows] if _is_single_row(rows) else rows)
    return rows if isinstance(rows, Records) else read_records(rows)


def restore_input_index(rows: RowsLike, result: pd.DataFrame) -> pd.DataFrame:
    """Return ``result``, which is indexed by record, with the index that ``rows`` had."""
    if isinstance(rows, pd.DataFrame):
        # The reader numbers a frame's rows as a spreadsheet would, under a header.
        return result.set_axis(rows.index[result.index - 2])
    return result.reset_index(drop=True) if isinstance(rows, Mapping) else result


def _select_usable_rows(model: SiteModel, records: Records, *, has_plans: bool) -> Selection:
    required, inputs = model.required_inputs, model.inputs
    if has_plans:
        # An input that a drill plan supplies may be absent, but must be valid if it is present.
        required = [name for name in required if name in records.columns]
        inputs = [*inputs, "monitor", *COORDINATES]
    optional = [name for name in dict.fromkeys(inputs) if name not in required]
    selection = records.select(required, optional)
    if not len(selection.table):
        problems = format_first_problems(selection.set_aside)
        raise RecordsError(
            "no-usable-rows", t"No planned blast can be forecast: {problems}. Correct the value."
        )
    return selection


def _reject_unknown_keys(records: Records, keys: Iterable[str], units: Units) -> None:
    """Raise at a key of a mapping that is neither a recognised header nor an input."""
    headers = {column.header for column in records.columns.values()}
    for key in keys:
        if key not in headers:
            resolve_input_name(key, units)


def _reject_unread_columns(records: Records, units: Units) -> None:
    """Raise if the table is a drill plan, or has a misspelt header of one of the inputs."""
    for role in ("firing_time", "hole"):
        if role in records.columns and "distance" in units:
            raise RecordsError(
                "unexpected-drill-plan",
                t"{records.source} has {records.columns[role].header!r}, so it is a drill plan. A "
                t"hole's charge is not the charge per delay, since holes may fire together. Give "
                t"each blast's charge per delay; or, if the rows are blasts, add "
                t"{OptionHint('columns', '', role)}.",
                field=role,
            )
    headers = {column.header for column in records.columns.values()}
    unread = {str(header).casefold(): header for header in records.raw if header not in headers}
    for role in units.keys() - records.columns.keys():
        matches = get_close_matches(role, unread, 1, MISSPELLING_SIMILARITY)
        if matches and role.casefold() not in unread:
            header = unread[matches[0]]
            raise RecordsError(
                "misspelt-header",
                t"{header!r} in {records.source} is not read, and looks like {role}. "
                t"Correct the header, or add {OptionHint('columns', header, role)}.",
                field=role,
            )


def extract_columns(
    records: Records, table: pd.DataFrame, model: SiteModel
) -> dict[str, NDArray[Any]]:
    """Return the model's inputs from ``table``, a selection of ``records``, in its units."""
    columns, units = {}, {}
    for name in model.inputs:
        # A model may name an input by its header, if no role existed for it when it was fitted.
        key = None if name in model.categories else records.find(name)
        if not key or key not in table:
            continue
        columns[name] = as_column(table[key])
        units[name] = records.unit(key)
        if name in model.ranges and columns[name].dtype != float:
            columns[name] = _read_numeric_category(records, key, table.index)
    is_computed = "distance" in columns and records.columns["distance"].header not in records.raw
    if is_computed and model.units["distance"]:
        # Coordinates without a unit are in the grid's, which need not be that of the distances.
        units["distance"] = units["distance"] or get_grid_unit(model.units)
    return convert_column_units(columns, units, model.units) | {
        name: read_category_column(records, name)[table.index].to_numpy()
        for name in model.categories
        if records.find(name) or name in records.doubts
    }


def _read_numeric_category(records: Records, role: str, rows: pd.Index) -> Floats:
    """Return the cells of a categorical column as numbers, for a model that was fitted to those."""
    header = records.columns[role].header
    numbers = pd.to_numeric(records.raw.loc[rows, header], errors="coerce").to_numpy(float)
    if np.isnan(numbers).any():
        raise RecordsError(
            "non-numeric-input",
            f"This model takes {header!r} as a number. Write it as its records did, or fit again.",
            field=role,
        )
    return numbers
