"""Indicator (one-hot) encoding of categorical inputs, such as the rock type."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated, Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pydantic import Field, NonNegativeFloat, NonNegativeInt

from blastwise.arrays import Floats, Integers
from blastwise.io.parsers.cells import NO, YES, normalize_category, parse_yes_no
from blastwise.models.base import Columns, Forecast, FrozenModel, count_rows

UNSEEN_PREFIX, MISSING_PREFIX = "unseen ", "unstated "
"""With an input's name, the columns that flag the rows whose level is unseen or missing."""
UNSEEN_VARIANCE = "variance of unseen categories"
UNSEEN_LEVEL, MISSING_LEVEL = -1, -2
SITE_HEADER = re.compile(r"(?i)(site|mine|quarry|pit)([ _](name|id|code))?")
"""A site has no role, since in vibration records the same header may be a monitor's location."""


class Category(FrozenModel):
    """A categorical input, with the ``levels`` that occur in the records.

    A row with none of them is forecast as the level at ``worst_index``. If it has another level,
    ``unseen_spread`` is added in quadrature to its spread, on the working scale. With
    ``unseen_is_average``, that other level is forecast as the average of the recorded ones.
    """

    name: str
    levels: tuple[str, ...] = Field(min_length=1)
    worst_index: Annotated[NonNegativeInt, Field(alias="worst")] = 0
    unseen_spread: NonNegativeFloat = 0.0
    unseen_is_average: bool = False

    @classmethod
    def from_values(cls, name: str, values: NDArray[Any]) -> Category:
        """Return the category of a column. The order of its rows does not affect the levels."""
        return cls(name=name, levels=tuple(sorted(set(values) - {""}, key=normalize_category)))

    @property
    def indicators(self) -> dict[str, int]:
        """The index of the level that each indicator column marks. Two levels need one column."""
        first_index = 0 if len(self.levels) > 2 else 1
        return {
            f"{self.name}={level}": index
            for index, level in enumerate(self.levels)
            if index >= first_index
        }

    def find_level_indices(self, values: NDArray[Any]) -> Integers:
        """Return each row's index in ``levels``, or ``UNSEEN_LEVEL`` or ``MISSING_LEVEL``."""
        index_by_key = {normalize_category(level): index for index, level in enumerate(self.levels)}
        index_by_key[""] = MISSING_LEVEL
        boolean_indices = {
            level: index for index, level in enumerate(self.levels) if level in (YES, NO)
        }
        codes, distinct = pd.factorize(values)
        level_indices = [
            index_by_key.get(
                normalize_category(value),
                boolean_indices.get(parse_yes_no(value) or "", UNSEEN_LEVEL),
            )
            for value in distinct
        ]
        return np.array([*level_indices, MISSING_LEVEL])[codes]

    def resolve_level(self, name: str) -> str:
        """Return the level that ``name`` means, or ``name`` itself if it was never recorded."""
        index = self.find_level_indices(np.array([name], object))[0]
        return self.levels[index] if index >= 0 else name

    def encode_levels(self, level_indices: Integers) -> dict[str, Floats]:
        """Return the indicator columns, with NaN in a row that has no level."""
        return {
            name: np.where(level_indices < 0, np.nan, level_indices == index)
            for name, index in self.indicators.items()
        }


type Categories = Mapping[str, Category]


def encode_categories(columns: Columns, categories: Categories) -> dict[str, NDArray[Any]]:
    """Return ``columns`` with each category replaced by its indicators.

    >>> wall = {"burden": np.array([3.0, 3.5]), "presplit": np.array(["no", "yes"], object)}
    >>> encode_categories(wall, {"presplit": Category.from_values("presplit", wall["presplit"])})
    {'burden': array([3. , 3.5]), 'presplit=yes': array([0., 1.])}
    """
    encoded: dict[str, NDArray[Any]] = {}
    for name, values in columns.items():
        if category := categories.get(name):
            encoded |= category.encode_levels(category.find_level_indices(values))
        else:
            encoded[name] = values
    return encoded


def decode_column_names(names: list[str], categories: Categories) -> list[str]:
    """Return the inputs from which the encoded columns ``names`` come."""
    input_by_column = {
        column: name for name, category in categories.items() for column in category.indicators
    }
    return list(dict.fromkeys(input_by_column.get(name, name) for name in names))


def encode_planned_categories(
    columns: Columns, categories: Categories, model_inputs: list[str]
) -> Columns:
    """Return ``columns`` with indicators, and with flags for unseen and missing levels.

    By default a row with either is encoded as the worst level, because the average would put the
    bound too low for that one. A missing level is flagged only among ``model_inputs``.
    """
    if not categories:
        return columns
    row_count = count_rows(columns)
    encoded = dict(columns)
    variance = np.zeros(row_count)
    for name, category in categories.items():
        if name not in columns and category.indicators.keys() <= columns.keys():
            continue
        indices = category.find_level_indices(columns.get(name, np.full(row_count, "", object)))
        is_unseen = indices == UNSEEN_LEVEL
        encoded |= category.encode_levels(np.where(indices < 0, category.worst_index, indices))
        if category.unseen_is_average:
            for column in category.indicators:
                encoded[column][is_unseen] = 1 / len(category.levels)
        encoded[UNSEEN_PREFIX + name] = is_unseen
        encoded[MISSING_PREFIX + name] = (indices == MISSING_LEVEL) & (name in model_inputs)
        variance[is_unseen] += category.unseen_spread**2
    return encoded | {UNSEEN_VARIANCE: variance}


def add_unseen_variance(forecast: Forecast, columns: Columns) -> Forecast:
    """Return ``forecast`` with a wider spread in the rows whose level was never recorded."""
    if UNSEEN_VARIANCE not in columns:
        return forecast
    return replace(forecast, spread=np.sqrt(forecast.spread**2 + columns[UNSEEN_VARIANCE]))
