"""The candidate patterns, the choices of rows and presplit, and a model's inputs for each."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from blastwise.arrays import Floats
from blastwise.diagnostics import OptionHint
from blastwise.errors import BlastwiseError
from blastwise.forecasting.columns import slice_columns
from blastwise.forecasting.model import SiteModel
from blastwise.forecasting.planned_blast import (
    build_constant_columns,
    parse_inputs,
    resolve_input_name,
)
from blastwise.io.headers import parse_header
from blastwise.planning.design.bench import (
    DEFAULT_RATIOS,
    DESIGN_VARIABLES,
    MAX_SUBDRILL_RATIO,
    PATTERN_UNITS,
    FixedBench,
    Patterns,
    UnitConverter,
    get_hole_diameter,
)
from blastwise.units import FOOT

type FixedInputs = dict[str, tuple[Any, str]]
"""The value of each input that is held fixed, and a phrase that names its source."""

WALL_ROLES = ("rows", "presplit")
DEFAULT_ROWS = 3.0
"""The rows that share a presplit's cost, if the records do not count them."""
MAX_ROW_COUNTS = 8
MAX_PATTERNS = 120_000
"""Beyond this the steps are widened, the subdrill's and the stemming's first."""
USUAL_RATIOS = {"spacing": (1.0, 1.5), "stemming": (0.7, 1.3), "subdrill": (0.2, 0.5)}
"""The usual range of each length, in burdens. They are rules of thumb."""
ROUNDING = 1e-9
_MAX_COMBINATIONS, _MAX_STEPS = 1_000_000, 1000
_COARSENING_WEIGHTS = {"burden": 1, "spacing": 2, "stemming": 3, "subdrill": 4}


def get_length_step(converter: UnitConverter) -> float:
    """Return the drillable step of a length, in m: 0.1 m, or 0.5 ft for US records."""
    return 0.5 * FOOT if converter.is_us else 0.1


def generate_candidates(
    bench: FixedBench, span: Patterns, step: float, locked: Mapping[str, float], max_count: float
) -> tuple[Patterns, dict[str, float]]:
    """Return every pattern within the lengths and ratios of ``span``, and each length's step."""
    axes = {}
    for role in DESIGN_VARIABLES:
        if role in locked:
            axes[role] = np.array([locked[role]])
        elif role not in bench.assumed:
            axes[role] = _build_axis(span[role], step)
    strides = dict.fromkeys(axes, 1)
    while True:
        strided = {role: values[:: strides[role]] for role, values in axes.items()}
        if np.prod(list(map(len, strided.values())), dtype=float) <= _MAX_COMBINATIONS:
            variables = _combine_axes(strided, span, locked, step)
            if len(variables["burden"]) <= max_count:
                break
        weights = {role: (len(strided[role]) - 1) * _COARSENING_WEIGHTS[role] for role in axes}
        strides[max(weights, key=weights.__getitem__)] += 1
    patterns = bench.derive_patterns(variables)
    is_charged = patterns["charge_per_hole"] > 0
    if not is_charged.any():
        raise BlastwiseError(
            "stemming-fills-hole",
            t"The stemming leaves no room for {bench.decks} deck(s) of charge in the hole. Check "
            t"{OptionHint('bench_height')} and any {OptionHint('settings')} stemming.",
            field="bench_height",
        )
    steps = {role: strides[role] * step for role in axes if len(axes[role]) > 1}
    return slice_columns(patterns, is_charged), steps


def get_reference_burden(bench: FixedBench) -> float:
    """Return the burden of a first blast: 27 hole diameters, or half the bench if that is less."""
    return min(27 * float(get_hole_diameter(bench.values)), bench.values["bench_height"] / 2)


def build_usual_span(bench: FixedBench, locked: Mapping[str, float]) -> Patterns:
    """Return the past patterns, and the two that bound the usual lengths and ratios."""
    reference = get_reference_burden(bench)
    widest = min(40 * get_hole_diameter(bench.values), bench.values["bench_height"] / 2)
    burdens = np.array([0.75 * reference, widest])
    if "burden" in locked:
        burdens[:] = locked["burden"]
    usual = {role: burdens * ratios for role, ratios in USUAL_RATIOS.items()} | {"burden": burdens}
    return {role: np.concatenate([usual[role], bench.past[role]]) for role in DESIGN_VARIABLES}


def _build_axis(lengths: Floats, step: float) -> Floats:
    """Return the whole steps within the range of ``lengths``, or their median if there is none."""
    # abs turns -0.0 into 0.0, which is printed without a sign.
    lengths = np.abs(np.maximum(lengths[np.isfinite(lengths)], 0))
    low, high = np.ceil(lengths.min() / step - 1e-6), np.floor(lengths.max() / step + 1e-6)
    if low > high:
        return np.array([np.median(lengths)])
    # A typing error in one record must not exhaust the memory.
    return np.arange(int(low), int(min(high, low + _MAX_STEPS)) + 1) * step


def _combine_axes(
    axes: Patterns, past: Patterns, locked: Mapping[str, float], step: float
) -> Patterns:
    """Return the combinations of ``axes`` whose ratios to the burden are in the recorded range."""
    mesh = np.meshgrid(*axes.values(), indexing="ij")
    variables = {role: values.ravel() for role, values in zip(axes, mesh, strict=True)}
    for role, default_ratio in DEFAULT_RATIOS.items():
        burdens = variables["burden"]
        if role not in variables:
            variables[role] = np.round(default_ratio * burdens / step) * step
        elif role not in locked:
            ratios = past[role] / past["burden"]
            low, high = float(np.nanmin(ratios)), float(np.nanmax(ratios))
            if role == "subdrill":
                high = min(high, max(MAX_SUBDRILL_RATIO, float(np.nanmedian(ratios))))
            excess = np.maximum(low * burdens - variables[role], variables[role] - high * burdens)
            # With a locked burden no step may fit, and then the nearest is taken.
            variables = slice_columns(variables, excess <= max(excess.min(), 0) + ROUNDING)
    return variables


@dataclass(frozen=True)
class WallChoices:
    """The combinations of rows and presplit to try, one per row, and those that are ``fixed``."""

    table: pd.DataFrame
    fixed: FixedInputs

    def combine_with_patterns(self, patterns: Patterns) -> Patterns:
        """Return the Cartesian product of ``patterns`` and the choices."""
        count = len(patterns["burden"])
        product = slice_columns(patterns, np.tile(np.arange(count), len(self.table)))
        for role, column in self.table.items():
            values = column.to_numpy(float if role == "rows" else object)
            product[str(role)] = np.repeat(values, count)
        return product


def build_wall_choices(model: SiteModel | None, settings: Mapping[str, Any]) -> WallChoices:
    """Return the combinations of rows and presplit that were fired, where the model takes them."""
    if model is None:
        return WallChoices(pd.DataFrame(index=[0]), {})
    roles = [
        role for role in WALL_ROLES if role in model.inputs and role in ("rows", *model.categories)
    ]
    if not roles:
        return WallChoices(pd.DataFrame(index=[0]), {})
    overrides = _parse_wall_settings(model, settings, {*roles, "rows"})
    table = model.evidence.readings.to_frame()[roles]
    if "rows" in table:
        table = table.assign(rows=np.maximum(table["rows"].round(), 1))
        counts = np.unique(table["rows"])
        indices = np.linspace(0, len(counts) - 1, MAX_ROW_COUNTS).round().astype(int)
        table = table[table["rows"].isin([*counts[indices], overrides.get("rows")])]
    else:
        table = table.assign(rows=DEFAULT_ROWS)
    for role, value in overrides.items():
        matching = table[table[role] == value]
        table = (matching if len(matching) else table).assign(**{role: value})
    table = table.drop_duplicates().sort_values(list(table))
    sources = {"rows": "assumed"} | dict.fromkeys(roles, "the only one recorded")
    sources |= dict.fromkeys(overrides, "given")
    fixed = {
        role: (table[role].tolist()[0], sources[role])
        for role in table
        if table[role].nunique() == 1
    }
    return WallChoices(table, fixed)


def _parse_wall_settings(
    model: SiteModel, settings: Mapping[str, Any], roles: Collection[str]
) -> dict[str, Any]:
    raw_values = {
        role: value for key, value in settings.items() if (role := match_setting_name(key, roles))
    }
    values = parse_inputs(raw_values, {"rows": None, **model.units})
    row_count = values.get("rows", 1)
    if row_count < 1 or row_count % 1:
        raise BlastwiseError(
            "missing-inputs",
            t"{OptionHint('settings', '', 'rows')} takes a whole number, 1 or more; got "
            t"{row_count:g}.",
            field="rows",
        )
    if presplit := values.pop("presplit", None):
        values["presplit"] = model.categories["presplit"].resolve_level(presplit)
    return values


def match_setting_name(key: str, roles: Collection[str]) -> str | None:
    """Return the one of ``roles`` that a typed key means, as a role's name or as a header."""
    folded = key.strip().casefold()
    header = parse_header(key)
    header_roles = () if header.unit or header.weak else header.roles[:1]
    spellings = (folded, folded.replace("-", "_"), *header_roles)
    return next((role for role in spellings if role in roles), None)


def select_model_settings(model: SiteModel, settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings that name one of the model's inputs that no pattern determines."""
    selected = {}
    for key, value in settings.items():
        with suppress(BlastwiseError):
            if resolve_input_name(key, model.units) in _list_free_inputs(model):
                selected[key] = value
    return selected


def resolve_fixed_inputs(model: SiteModel, settings: Mapping[str, Any]) -> FixedInputs:
    """Return each input that no pattern determines, such as RQD or the rock type."""
    overrides = parse_inputs(select_model_settings(model, settings), model.units)
    fixed: FixedInputs = {}
    for name in _list_free_inputs(model):
        category = model.categories.get(name)
        if category and overrides.get(name):
            fixed[name] = category.resolve_level(overrides[name]), "given"
        elif category:
            source = "the worst recorded" if len(category.levels) > 1 else "the only one recorded"
            fixed[name] = category.levels[category.worst_index], source
        elif name in overrides:
            fixed[name] = overrides[name], "given"
        else:
            median = float(np.median(model.evidence.readings.values[name]))
            fixed[name] = median, "typical of the records"
    return fixed


def _list_free_inputs(model: SiteModel) -> list[str]:
    names = dict.fromkeys([*model.inputs, *model.categories])
    return [name for name in names if name not in PATTERN_UNITS]


def build_model_inputs(
    model: SiteModel, converter: UnitConverter, patterns: Patterns, fixed: FixedInputs
) -> Patterns:
    """Return a model's inputs for each pattern, in the model's own units."""
    columns = {}
    for name in dict.fromkeys([*model.inputs, *model.categories]):
        if name in WALL_ROLES and name in patterns:
            columns[name] = patterns[name]
        elif name in fixed:
            columns |= build_constant_columns({name: fixed[name][0]}, len(patterns["burden"]))
        elif name in patterns:
            columns[name] = np.round(converter.from_si(name, patterns[name]), 10)
        else:
            hint = OptionHint("hole_diameter")
            if name in ("holes", "total_charge"):
                hint = OptionHint("settings", "VALUE", "holes")
            raise BlastwiseError(
                "missing-inputs",
                t"The {model.target} model takes {name}, which the backbreak records do not give. "
                t"Add {hint}.",
                field=hint.role or hint.option,
            )
    return columns
