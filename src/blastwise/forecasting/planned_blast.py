"""A planned blast and a receptor, and the parsing of inputs that a user gives by name."""

import datetime as dt
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from difflib import get_close_matches
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from blastwise.diagnostics import OptionHint
from blastwise.errors import BlastwiseError
from blastwise.forecasting.columns import Units, get_grid_unit
from blastwise.io.headers import parse_header
from blastwise.io.parsers.cells import get_cell_text, is_missing, parse_yes_no
from blastwise.io.parsers.dates import read_dates
from blastwise.models.base import BLAST_POSITION, COORDINATES, MONITOR_POSITION
from blastwise.quantities import CATEGORY, QUANTITIES, read_amount

type Amount = float | str
"""A number in the records' unit, or text with a unit of its own, such as ``"300m"``."""
type Position = tuple[Amount, Amount]

MISSPELLING_SIMILARITY = 0.8
"""The ``difflib`` ratio from which one name is taken for a misspelling of another."""


@dataclass(frozen=True)
class PlannedBlast:
    """What is known of a blast before it is fired. An omitted input widens the bound.

    Parameters
    ----------
    charge
        The charge per delay, in the records' unit or with its own, such as ``"80kg"``.
    position
        Easting and northing on the mine's grid.
    date
        The day of firing, with its time if that is known.
    pattern
        The other inputs by role or header, such as ``{"burden": "3.5m"}``.
    categories
        The categorical inputs, such as ``{"rock_type": "shale", "presplit": "yes"}``.

    Examples
    --------
    >>> PlannedBlast("100lb", (5200, 8300)).to_inputs({"charge": "kg", "distance": "m"})
    {'charge': 45.359237, 'blast_x': 5200.0, 'blast_y': 8300.0}
    """

    charge: Amount | None = None
    position: Position | None = None
    date: dt.date | str | None = None
    pattern: Mapping[str, Amount] = field(default_factory=dict)
    categories: Mapping[str, str] = field(default_factory=dict)

    def to_inputs(self, units: Units) -> dict[str, Any]:
        """Return the values by role, in ``units``. A date is in days since 1970."""
        position = dict(zip(BLAST_POSITION, self.position or (), strict=False))
        values = {"charge": self.charge, **position, "date": self.date, **self.pattern}
        return parse_inputs({**values, **self.categories}, units)


@dataclass(frozen=True)
class Receptor:
    """One receptor: the ``monitor`` that stands at it, its ``distance`` and its ``position``."""

    monitor: str | None = None
    distance: Amount | None = None
    position: Position | None = None

    def to_inputs(self, units: Units) -> dict[str, Any]:
        """Return the values by role, in ``units``."""
        position = dict(zip(MONITOR_POSITION, self.position or (), strict=False))
        return parse_inputs({"monitor": self.monitor, "distance": self.distance, **position}, units)


def split_inputs(inputs: Mapping[str, Any], units: Units) -> tuple[PlannedBlast, Receptor]:
    """Return the blast and the receptor that some named inputs describe."""
    values = {resolve_input_name(key, units): value for key, value in inputs.items()}

    def pop_position(names: list[str], hint: OptionHint) -> Any:
        pair = tuple(values.pop(name) for name in names if name in values)
        if len(pair) == 1:
            raise BlastwiseError(
                "incomplete-position", t"Give both coordinates, with {hint}.", field=hint.option
            )
        return pair or None

    receptor = Receptor(
        monitor=values.pop("monitor", None),
        distance=values.pop("distance", None),
        position=pop_position(MONITOR_POSITION, OptionHint("settings")),
    )
    position = pop_position(BLAST_POSITION, OptionHint("blast", "X,Y"))
    charge = values.pop("charge", None)
    date = values.pop("date", None)
    categories = {name: value for name, value in values.items() if units.get(name) == CATEGORY}
    pattern = {name: value for name, value in values.items() if name not in categories}
    return PlannedBlast(charge, position, date, pattern, categories), receptor


def resolve_input_name(key: str, units: Units) -> str:
    """Return the role or header that ``key`` means, or raise if it is no input."""
    names_by_key = {name.casefold(): name for name in (*QUANTITIES, *units)}
    folded_key = key.strip().casefold()
    for spelling in (folded_key, re.sub("[- ]", "_", folded_key)):
        if spelling in names_by_key:
            return names_by_key[spelling]
    # The records' own header, such as "UCS (MPa)", is accepted unless its unit is not the model's.
    header = parse_header(key)
    role = header.roles[0] if len(header.roles) == 1 else None
    if role and role in units and header.unit in (None, units[role]):
        return role
    raise BlastwiseError(
        "unknown-input",
        f"{key!r} is not an input. The model's records have {', '.join(units)}.",
        field=key,
    )


def parse_inputs(raw_values: Mapping[str, Any], units: Units) -> dict[str, Any]:
    """Return named inputs under a model's names and in its ``units``. None is an omitted input."""
    values: dict[str, Any] = {}
    for key, value in raw_values.items():
        name = resolve_input_name(key, units)
        if value is None:
            continue
        if name == "monitor":
            values[name] = str(value).strip()
        elif units.get(name) == CATEGORY:
            text = get_cell_text(value)
            values[name] = text if parse_yes_no(text) or not is_missing(text) else ""
        elif name == "date":
            values[name] = (read_date(value) - pd.Timestamp(0)) / pd.Timedelta(days=1)
        elif name in COORDINATES:
            values[name] = read_amount(value, name, units.get(name) or get_grid_unit(units))
        elif name in units:
            values[name] = _validate_amount(name, read_amount(value, name, units[name]))
        elif QUANTITIES[name].kind != "label":
            raise BlastwiseError(
                "unused-input",
                f"The model was fitted without {name}, so it cannot allow for it. Leave it out. "
                f"Its records have {', '.join(units)}.",
                field=name,
            )
    return values


def build_constant_columns(values: Mapping[str, Any], count: int) -> dict[str, NDArray[Any]]:
    """Return columns of ``count`` rows that all have ``values``."""
    return {
        name: np.full(count, value, dtype=object if isinstance(value, str) else float)
        for name, value in values.items()
    }


def read_date(date: dt.date | str, option: str = "date") -> pd.Timestamp:
    """Return one date, or raise if it is invalid or its day and month are ambiguous."""
    dates = read_dates(np.array([date], dtype=object), option, None)
    if dates.parsed.absent[0] or dates.month_first is not None:
        raise BlastwiseError(
            "invalid-date",
            f"Cannot tell which day {str(date)!r} is. Write it year first, as in 2025-03-31.",
            field=option,
        )
    return pd.Timestamp(dates.parsed.values[0])


def _validate_amount(name: str, value: float) -> float:
    if name in ("charge", "distance") and value <= 0:
        raise BlastwiseError(
            "invalid-input", f"The {name} must be above zero; got {value:g}.", field=name
        )
    if value < 0 and name in QUANTITIES and QUANTITIES[name].kind == "design":
        label = QUANTITIES[name].label
        raise BlastwiseError(
            "invalid-input", f"{label} cannot be negative; got {value:g}.", field=name
        )
    return value


def reject_unused_inputs(values: Mapping[str, Any], target: str, monitors: list[str]) -> None:
    """Raise if ``values`` has the target, or a misspelling of one of ``monitors``.

    A misspelt monitor would otherwise be forecast as average ground.
    """
    if target in values:
        raise BlastwiseError(
            "target-as-input",
            f"{target} is what is forecast, not an input. Leave it out.",
            field=target,
        )
    key = values.get("monitor", "").casefold()
    names_by_key = {name.casefold(): name for name in monitors}
    if key in names_by_key:
        return
    for match in get_close_matches(key, names_by_key, cutoff=MISSPELLING_SIMILARITY):
        # "House 2" and "Farm B" are not misspellings of "House 1" and "Farm A".
        if _extract_identifiers(match) == _extract_identifiers(key):
            raise BlastwiseError(
                "unknown-monitor",
                f"No monitor is named {values['monitor']!r}. If you mean {names_by_key[match]!r}, "
                "correct it; for ground that was never monitored, leave the name out.",
                field="monitor",
            )


def _extract_identifiers(name: str) -> list[str]:
    return re.findall(r"\d+|\b\w\b|north|south|east|west", name)
