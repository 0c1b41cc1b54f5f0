"""Conversion of records to the columns that fitted models take: arrays in the model's units."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from blastwise.diagnostics import OptionHint
from blastwise.errors import UnitError
from blastwise.io.parsers.cells import read_categories
from blastwise.io.parsers.numbers import is_text_column
from blastwise.io.table_options import parse_unit_option
from blastwise.models.base import Columns
from blastwise.quantities import QUANTITIES, to_records_unit
from blastwise.records import Records

type Units = Mapping[str, str | None]
"""The unit of each role or header; None where it is not stated."""


def as_column(values: pd.Series) -> NDArray[Any]:
    """Return ``values`` as an array, with dates as days since 1970 and "" for a missing label."""
    if pd.api.types.is_datetime64_any_dtype(values):
        return ((values - pd.Timestamp(0)) / pd.Timedelta(days=1)).to_numpy(float)
    if pd.api.types.is_float_dtype(values):
        return values.to_numpy(float)
    return values.fillna("").to_numpy(object)


def slice_columns(columns: Columns, rows: Any) -> dict[str, NDArray[Any]]:
    """Return ``rows`` of every column."""
    return {name: values[rows] for name, values in columns.items()}


def fill_nan(values: NDArray[Any], default: NDArray[Any] | float) -> NDArray[Any]:
    """Return ``values`` with ``default`` in place of NaN."""
    return np.where(np.isnan(values), default, values)


def convert_column_units(
    columns: Columns, source_units: Units, target_units: Units
) -> dict[str, NDArray[Any]]:
    """Return the columns that are in ``target_units``, converted. One with no unit is unchanged."""
    return {
        name: to_records_unit(values, source_units.get(name), name, target_units[name])
        for name, values in columns.items()
        if name in target_units
    }


def get_grid_unit(units: Units) -> str | None:
    """Return the unit of the mine's coordinates."""
    return units.get("monitor_x") or units.get("blast_x") or units.get("distance")


def fill_units(
    units: Units, system: str | None, role_units: Mapping[str, str]
) -> dict[str, str | None]:
    """Return ``units`` with each missing one taken from ``role_units``, or else from ``system``."""
    system = (system or "").strip().lower()
    if system not in ("", "metric", "us"):
        raise UnitError(
            "invalid-option",
            t"{OptionHint('units')} is metric or us; got {system!r}.",
            field="units",
        )
    by_name = {name.casefold(): unit for name, unit in parse_unit_option(role_units).items()}
    return {
        name: unit or by_name.get(name.casefold()) or getattr(QUANTITIES.get(name), system, None)
        for name, unit in units.items()
    }


def get_column_header(records: Records, name: str) -> str:
    """Return the user's header for a role, or ``name`` itself for a column without a role."""
    return records.columns[name].header if name in records.columns else name


def is_category(records: Records, name: str) -> bool:
    """Return whether the column with this role or header is categorical."""
    if quantity := QUANTITIES.get(name):
        return quantity.category or (quantity.kind == "label" and name not in ("monitor", "blast"))
    return is_text_column(records.raw[name].to_numpy())


def read_category_column(records: Records, name: str) -> pd.Series:
    """Return a categorical column's level in each row, with "" for an empty cell."""
    name = records.resolve(name)
    if name in records.columns and records.table[name].dtype != float:
        values = records.table[name].to_numpy(object)
    else:
        values = read_categories(records.raw[get_column_header(records, name)].to_numpy(object))
    return pd.Series(np.where(pd.isna(values), "", values), records.raw.index, object)
