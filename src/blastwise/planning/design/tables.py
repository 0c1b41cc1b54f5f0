"""The tables that describe the selected patterns, in the records' units."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from blastwise import formulas
from blastwise.arrays import Floats
from blastwise.forecasting.columns import slice_columns
from blastwise.planning.design.bench import BENCH_ROLES, DESIGN_VARIABLES, PATTERN_UNITS, Patterns
from blastwise.planning.design.constraints import describe_untested, measure_untested_steps
from blastwise.planning.design.outcomes import FormulaTarget, ModelTarget
from blastwise.planning.design.published import CURVE_FRACTIONS
from blastwise.planning.design.result import FixedInput
from blastwise.planning.design.terms import DesignTerms
from blastwise.quantities import require_unit
from blastwise.units import convert_units

NEAREST_BLAST_COUNT = 3
FORMULA_LENGTHS = (
    *("x50", "x80", "flyrock_range", "clearance_distance", "plant_clearance", "damage_radius"),
)
_OUTPUT_ROLES = (
    *DESIGN_VARIABLES,
    *("hole_length", "powder_factor", "specific_drilling", "charge_per_hole"),
)


def _collect_notes(
    terms: DesignTerms, patterns: Patterns, forecasts: Mapping[str, Patterns]
) -> dict[str, Any]:
    """Return each option's ``outside_data`` flag and its ``note``."""
    count = len(patterns["cost"])
    untested = (list_untested(terms, slice_columns(patterns, [row])) for row in range(count))
    notes: dict[str, Any] = {"trial": list(map(". ".join, untested))}
    outside = np.array(list(map(bool, notes["trial"])))
    for role, forecast in forecasts.items():
        outside |= forecast.get("outside_data", False)
        notes[role] = forecast.get("note", [""] * count)
    if terms.vibration and terms.vibration.outside_data:
        outside[:] = True
        notes["vibration"] = ["outside the data"] * count
    texts = [
        "; ".join(f"{role}: {cells[row]}" for role, cells in notes.items() if cells[row])
        for row in range(count)
    ]
    return {"outside_data": outside, "note": texts}


def build_options_table(
    terms: DesignTerms, patterns: Patterns, forecasts: Mapping[str, Patterns]
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the options, and their size curves."""
    count, targets = len(patterns["cost"]), terms.targets
    has_charge = terms.vibration or any("charge" in m.inputs for m in terms.models.values())
    roles = [*_OUTPUT_ROLES, "charge"] if has_charge else _OUTPUT_ROLES
    columns: dict[str, Any] = {
        role: np.round(terms.converter.from_si(role, patterns[role]), 10) for role in roles
    }
    if isinstance(backbreak := targets["backbreak"], ModelTarget):
        columns |= backbreak.build_inputs(patterns)
    columns |= {"decks": terms.fixed_bench.decks, "cost": patterns["cost"]}
    for role, forecast in forecasts.items():
        prefix = "" if role == "backbreak" else f"{role}_"
        if role == "backbreak" or targets[role].blast_count:
            columns |= {f"{prefix}{name}": forecast[name] for name in ("median", "upper")}
    if "chance" in forecasts["backbreak"]:
        columns["chance"] = forecasts["backbreak"]["chance"]
    formula_columns, curves = _apply_formulas(terms, patterns, forecasts)
    columns |= formula_columns | _collect_notes(terms, patterns, forecasts)
    index = pd.RangeIndex(1, count + 1, name="option")
    return pd.DataFrame(columns, index), pd.DataFrame(curves, index, CURVE_FRACTIONS)


def _apply_formulas(
    terms: DesignTerms, patterns: Patterns, forecasts: Mapping[str, Patterns]
) -> tuple[Patterns, Floats]:
    """Return the formulas' columns and size curves, at the level of each outcome's forecast."""
    unit = terms.converter.length_unit

    def get_metres(role: str, statistic: str) -> Floats:
        source_unit = require_unit(role, terms.targets[role].unit)
        return np.maximum(convert_units(forecasts[role][statistic], source_unit, "m"), 1e-3)

    sizes = None
    if terms.targets["fragmentation"].blast_count:
        sizes = get_metres("fragmentation", "median")
    curve = terms.formulas.fit_size_curve(patterns, sizes)
    # Records of short throws never lower a clearance: the formula is for the rare long one.
    published_range = terms.formulas.compute_outcome("flyrock", patterns)
    longest_range = np.fmax(published_range, get_metres("flyrock", "upper"))
    lengths = (
        curve[0],
        formulas.compute_passing_size(0.8, *curve),
        get_metres("flyrock", "median"),
        formulas.PEOPLE_CLEARANCE_FACTOR * longest_range,
        formulas.PLANT_CLEARANCE_FACTOR * longest_range,
        terms.formulas.compute_outcome("backbreak", patterns),
    )
    columns = {
        name: convert_units(values, "m", unit)
        for name, values in zip(FORMULA_LENGTHS, lengths, strict=True)
    }
    passing = formulas.compute_passing_fraction(terms.formulas.oversize, *curve)
    curves = formulas.compute_passing_size(np.array(CURVE_FRACTIONS)[:, None], *curve).T
    return columns | {"oversize_fraction": 1 - passing}, convert_units(curves, "m", unit)


def list_untested(terms: DesignTerms, pattern: Patterns) -> list[str]:
    """Return a clause on each way in which one pattern is outside the backbreak records."""
    steps = measure_untested_steps(terms.tested, pattern)
    roles = [role for role in steps if steps[role][0]]
    has_model = "backbreak" in terms.models
    clauses = [
        describe_untested(terms.converter, role, pattern[role][0], terms.tested[role])
        for role in roles
        if not has_model or role in terms.trial_steps
    ]
    if has_model and "decks" in terms.trial_steps:
        clauses.append(f"The model was not fitted to holes with {terms.fixed_bench.decks} decks")
    return clauses


def build_nearest_table(terms: DesignTerms, patterns: Patterns) -> pd.DataFrame:
    """Return the recorded blasts that are most like each of ``patterns``."""
    target, table = terms.backbreak, terms.bench_blasts.table
    if isinstance(target, ModelTarget):
        names = target.model.inputs
        inputs = target.build_inputs(patterns) | patterns
        indices = terms.neighbours.find_nearest(inputs, min(NEAREST_BLAST_COUNT, len(table)))
    else:
        assert isinstance(target, FormulaTarget)
        names = [role for role in DESIGN_VARIABLES if role in table]
        names += [role for role in BENCH_ROLES if role in table and table[role].nunique() > 1]
        distances = sum(
            (patterns[role][:, None] - terms.tested[role]) ** 2 for role in DESIGN_VARIABLES
        )
        indices = target.indices[np.argsort(distances, axis=1)[:, :NEAREST_BLAST_COUNT]]
    table = table.filter(["blast", *names, "backbreak"]).iloc[indices.ravel()].reset_index()
    table.insert(0, "option", np.repeat(np.arange(len(indices)) + 1, indices.shape[1]))
    return table


def collect_units(terms: DesignTerms, table: pd.DataFrame) -> dict[str, str | None]:
    """Return the unit of each column of the options' ``table``, and of each outcome."""
    converter = terms.converter
    roles = [role for role in table if role in PATTERN_UNITS or role in converter.units]
    units = {role: converter.get_unit(role) for role in (*roles, *BENCH_ROLES)}
    units |= dict.fromkeys(FORMULA_LENGTHS, converter.length_unit)
    return units | {role: target.unit for role, target in terms.targets.items()}


def list_fixed_inputs(terms: DesignTerms, *, has_charge: bool) -> list[FixedInput]:
    """Return the inputs that every option shares, in the records' units."""
    converter, bench, wall, inputs = terms.converter, terms.fixed_bench, terms.wall, []
    for role, si_value in {**bench.values, **terms.locked}.items():
        if has_charge or role != "holes_per_delay":
            value = round(float(converter.from_si(role, si_value)), 10)
            source = bench.sources.get(role, "given")
            inputs.append(FixedInput(role, value, converter.get_unit(role), source))
    for role, model in terms.models.items():
        for name, (value, source) in terms.targets[role].fixed.items():
            if name not in wall.table:
                unit = None if isinstance(value, str) else model.units[name]
                inputs.append(FixedInput(name, value, unit, source))
    inputs += [
        FixedInput(role, value, None, source) for role, (value, source) in wall.fixed.items()
    ]
    return list(dict.fromkeys(inputs))
