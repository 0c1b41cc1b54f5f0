"""The headings and the number formats of a study's tables."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from blastwise.formatting import format_number
from blastwise.quantities import format_role_label
from blastwise.studies.names import SOURCE_SEPARATOR, get_model_title

_HEADINGS = {
    "rmse": "RMSE",
    "rmse_log": "RMSE of ln",
    "mae": "MAE",
    "sse": "SSE",
    "r": "R",
    "r2": "R²",
    "vaf": "VAF (%)",
    "sd": "SD",
    "training_rmse": "Training RMSE",
    "test_rmse": "Test RMSE",
    "cross_validated_rmse": "Cross-validated RMSE",
    "low": "95% from",
    "high": "to",
    "flat_from": "99% of the fall by iteration",
    "importance": "R² lost",
    "rival": "Against",
    "wins": "Splits won",
    "p": "p",
    "p_holm": "p (Holm)",
    **{letter: letter for letter in "abcn"},
}
_MIN_P_VALUE = 0.001
_ERROR_COLUMNS = (
    "rmse",
    "mae",
    "training_rmse",
    "test_rmse",
    "cross_validated_rmse",
    "typical",
    "worst",
)
_DECIMALS: dict[object, int | None] = {
    **dict.fromkeys((*_ERROR_COLUMNS, "sse", "seconds", "measured"), None),
    **dict.fromkeys(("r", "r2", "ratio", "low", "high", "importance"), 3),
    "vaf": 1,
}
"""The columns with a uniform number of decimals. For None, ``choose_decimals`` sets it."""


@dataclass(frozen=True, eq=False)
class TableSpec:
    """A table of the report. ``unit`` is that of its error columns."""

    table: pd.DataFrame
    caption: str
    is_collapsed: bool = False
    unit: str | None = None

    @property
    def columns(self) -> list[tuple[str, bool]]:
        """Each column's heading, and whether it holds numbers."""
        return [
            (
                format_role_label(
                    format_heading(str(name)), self.unit if name in _ERROR_COLUMNS else None
                ),
                cells.dtype.kind in "fi",
            )
            for name, cells in self.table.items()
        ]

    @property
    def rows(self) -> list[tuple[str, ...]]:
        """The cells as text."""
        columns = (map(_select_formatter(cells), cells) for _, cells in self.table.items())
        return list(zip(*columns, strict=True))


def format_heading(name: str) -> str:
    """Return a column's display name."""
    return _HEADINGS.get(name, name[0].upper() + name[1:].replace("_", " "))


def _select_formatter(cells: pd.Series) -> Callable[[Any], str]:
    match cells.name:
        case "model" | "rival":
            return get_model_title
        case "input" | "follows_from":
            return lambda cell: ", ".join(map(format_role_label, cell.split(SOURCE_SEPARATOR)))
        case "measure":
            return format_heading
        case "p" | "p_holm":
            return format_p_value
        case name if name in _DECIMALS:
            decimals = _DECIMALS[name] or choose_decimals(cells)
            return lambda cell: f"{cell:z,.{decimals}f}" if np.isfinite(cell) else "-"
        case name if cells.dtype.kind == "f":
            return lambda cell: format_number(cell, 4 if name == "K" else 3)
        case _:
            return str


def choose_decimals(values: pd.Series) -> int:
    """Return the number of decimals that gives the median three significant figures.

    >>> choose_decimals(pd.Series([0.3, 0.251, 12.0]))
    3
    """
    typical = values.abs().median()
    return int(np.clip(2 - np.floor(np.log10(typical)), 0, 8)) if 0 < typical < np.inf else 3


def format_p_value(p: float) -> str:
    """Return a p-value with two significant figures, or "<0.001"."""
    return f"<{_MIN_P_VALUE}" if p < _MIN_P_VALUE else format_number(p, 2)
