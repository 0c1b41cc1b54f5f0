"""Fields that follow from other fields: the peak component, and the distance from coordinates."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from blastwise.arrays import Floats
from blastwise.diagnostics import Diagnostic, Message, OptionHint
from blastwise.quantities import QUANTITIES, format_role_label
from blastwise.records.table import (
    BELOW_TRIGGER,
    COMPONENTS,
    OVER_RANGE,
    Field,
    Table,
    convert_field_values,
)
from blastwise.units import convert_units

_POSITIVE_ROLES = ("charge", "distance", "ppv", "ppv_component")
_SIGNED_ROLES = tuple(f"{end}_{axis}" for end in ("blast", "monitor", "hole") for axis in "xyz")
_PLAN_COORDINATES = ("blast_x", "blast_y", "monitor_x", "monitor_y")
_ELEVATIONS = ("blast_z", "monitor_z")


def reject_impossible(role: str, field: Field) -> None:
    """Empty, in place, the cells of a new ``field`` whose value ``role`` cannot have."""
    if QUANTITIES[role].kind != "outcome":
        field.reject(field.censoring != 0, "is a bound, not a value")
    if role in _SIGNED_ROLES:
        return
    if role in _POSITIVE_ROLES or role.startswith("frequency"):
        is_invalid, rule = field.values <= 0, "must be above zero"
    else:
        is_invalid, rule = field.values < 0, "cannot be negative"
    label = format_role_label(role)
    field.reject(
        is_invalid, [f"{label} {rule}, and is {value:g}" for value in field.values[is_invalid]]
    )


def _copy_first_faults(sources: Sequence[Field], derived: Field) -> None:
    for source in reversed(sources):
        is_faulty = derived.absent & pd.notna(source.faults)
        derived.faults[is_faulty] = source.faults[is_faulty]


def _inherit_ambiguity[T: Table](table: T, role: str, source_roles: Sequence[str]) -> T:
    """Leave ``role`` ambiguous if all its source columns exist and one of them is ambiguous."""
    problems = [table.ambiguities[name] for name in source_roles if name in table.ambiguities]
    if problems and table.fields.keys() | table.ambiguities.keys() >= set(source_roles):
        return replace(table, ambiguities=table.ambiguities | {role: problems[0]})
    return table


def _find_unit_conflict(fields: Sequence[Field]) -> Message | None:
    """Return why ``fields`` have no common unit. One stated unit serves those that state none."""
    units = {field.unit for field in fields}
    if None not in units or len(units) < 3:
        return None
    headers = ", ".join(repr(field.header) for field in fields)
    hint = OptionHint("unit", "UNIT", "ROLE")
    return Message(t"The units of {headers} differ. State each with {hint}.")


def _stack_in_common_unit(fields: Sequence[Field]) -> tuple[Floats, str | None]:
    unit = next((field.unit for field in fields if field.unit), None)
    rows = [convert_field_values(field, unit) if field.unit else field.values for field in fields]
    return np.array(rows), unit


def add_peak_component[T: Table](table: T) -> T:
    """Return ``table`` with the largest of its three components as ``ppv``, if it has all three.

    The three peaks come at different moments, so they give no vector sum.
    """
    if not table.fields.keys() >= set(COMPONENTS):
        return _inherit_ambiguity(table, "ppv", COMPONENTS)
    components = [table.fields[role] for role in COMPONENTS]
    if conflict := _find_unit_conflict(components):
        return table.with_ambiguity("ppv", None, conflict)
    values, unit = _stack_in_common_unit(components)
    censoring = np.array([component.censoring for component in components])
    headers = ", ".join(component.header for component in components)
    peak = Field.of(f"largest of {headers}", unit, np.fmax.reduce(values))
    largest_uncensored = np.fmax.reduce(np.where(censoring == 0, values, np.nan))
    peak.censoring[~(largest_uncensored >= peak.values)] = BELOW_TRIGGER
    peak.censoring[(censoring == OVER_RANGE).any(axis=0)] = OVER_RANGE
    peak.reject((np.isnan(values) & (censoring == 0)).any(axis=0), "a component has no value")
    _copy_first_faults(components, peak)
    reject_impossible("ppv", peak)
    note = Diagnostic("derived-ppv", "PPV is the largest of the three components.")
    return replace(table, ppv_quantity="component").with_field("ppv", peak).with_notes(note)


def compute_distances[T: Table](table: T, unit: str | None = None) -> tuple[Field | None, T]:
    """Return the distances between the blast's and the monitor's coordinates, or None.

    They are slope distances where both elevations are known, and plan distances otherwise, in
    ``unit`` or else that of the coordinates. The second result is ``table`` with a note on the
    method, or with the ambiguity that prevented the calculation.
    """
    if not table.fields.keys() >= set(_PLAN_COORDINATES):
        return None, _inherit_ambiguity(table, "distance", _PLAN_COORDINATES)
    has_elevations = table.fields.keys() >= set(_ELEVATIONS)
    roles = (*_PLAN_COORDINATES, *_ELEVATIONS) if has_elevations else _PLAN_COORDINATES
    coordinates = [table.fields[role] for role in roles]
    if conflict := _find_unit_conflict(coordinates):
        return None, table.with_ambiguity("distance", None, conflict)
    values, coordinate_unit = _stack_in_common_unit(coordinates)
    with np.errstate(over="ignore"):
        plan = np.hypot(values[0] - values[2], values[1] - values[3])
        distances = np.hypot(plan, np.nan_to_num(values[4] - values[5])) if has_elevations else plan
    if np.isfinite(plan).any() and not (np.abs(values[:4]) > 180).any() and np.nanmax(plan) < 1:
        reason = "The coordinates look like degrees. Name them latitude and longitude."
        return None, table.with_ambiguity("distance", coordinates[0].header, reason)
    field = Field.of("distance from coordinates", coordinate_unit, distances)
    field.reject(~np.isfinite(distances), "a coordinate has no value")
    _copy_first_faults(coordinates[:4], field)
    reject_impossible("distance", field)
    if unit:
        converted = convert_units(field.values, coordinate_unit or unit, unit)
        field = replace(field, values=converted, unit=unit)
    method = "with elevations" if has_elevations else "in plan"
    note = Diagnostic("derived-distance", f"Distance is computed from the coordinates, {method}.")
    return field, table.with_notes(note)
