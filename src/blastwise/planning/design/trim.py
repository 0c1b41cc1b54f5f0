"""The rows of a trim blast: production, buffer and presplit, by rules of thumb."""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from blastwise import formulas
from blastwise.diagnostics import OptionHint
from blastwise.errors import BlastwiseError
from blastwise.planning.design.bench import LINEAR_CHARGE, UnitConverter, get_hole_diameter
from blastwise.planning.design.candidates import get_length_step
from blastwise.planning.design.layout import BUFFER, PRESPLIT, PRODUCTION, RowSpec
from blastwise.planning.design.options import PRESPLIT_CHARGE, Trim, parse_bounded_option

BUFFER_BURDEN, BUFFER_SPACING, BUFFER_STAND_OFF = 0.6, 0.5, 0.4
"""Fractions of the production burden, spacing and burden."""
PRESPLIT_SPACING, PRESPLIT_COLLAR = 12, 10
"""In hole diameters."""
ROW_UNITS = {
    **dict.fromkeys(("burden", "spacing"), "burden"),
    **{role: role for role in ("hole_diameter", "hole_length", "stemming", "charge_per_hole")},
    "charge_diameter": "hole_diameter",
    **dict.fromkeys(("stand_off", "damage_radius", "wall_damage"), "burden"),
}
"""The role whose unit each column of `build_row_table` has."""


def design_rows(
    pattern: Mapping[str, float], decks: int, trim: Trim, converter: UnitConverter
) -> dict[str, RowSpec]:
    """Return the rows of one pattern, from the free face to the wall.

    A buffer hole keeps the pattern's powder factor over its smaller share of rock, unless that
    overfills it. A presplit hole has `PRESPLIT_CHARGE` for each m² of wall.
    """
    step = get_length_step(converter)

    def round_length(length: float) -> float:
        return round(max(round(length / step), 1) * step, 6)

    diameter, height = float(get_hole_diameter(pattern)), pattern["bench_height"]
    production = RowSpec(
        burden=pattern["burden"],
        spacing=pattern["spacing"],
        diameter=round(1000 * diameter, 6),
        bench_height=height,
        subdrill=pattern["subdrill"],
        stemming=pattern["stemming"],
        charge=pattern["charge_per_hole"],
        decks=decks,
    )
    stand_off = None
    if trim.stand_off is not None:
        high = converter.from_si("burden", 15.0)
        unit = converter.get_unit("burden")
        stand_off = parse_bounded_option("stand_off", trim.stand_off, high / 50, high, unit)
        stand_off = converter.to_si("burden", stand_off)
    if not (trim.buffer or trim.presplit):
        if trim.trim_diameter is not None:
            raise BlastwiseError(
                "incomplete-options",
                t"{OptionHint('trim_diameter')} needs {OptionHint('buffer', 'True')} or "
                t"{OptionHint('presplit', 'True')}.",
                field="trim_diameter",
            )
        return {PRODUCTION: replace(production, stand_off=stand_off or 0.0)}

    trim_diameter = diameter
    if trim.trim_diameter is not None:
        hint = OptionHint("trim_diameter")
        trim_diameter = converter.parse_value("hole_diameter", trim.trim_diameter, hint)
    burden = round_length(BUFFER_BURDEN * production.burden)
    spacing = round_length(BUFFER_SPACING * production.spacing)
    buffer = replace(
        production,
        burden=burden,
        spacing=spacing,
        diameter=round(1000 * trim_diameter, 6),
        subdrill=0.0,
        stemming=min(production.stemming, round_length(height / 2)),
        stand_off=stand_off or round_length(BUFFER_STAND_OFF * production.burden),
        decks=1,
    )
    capacity = pattern[LINEAR_CHARGE] * (trim_diameter / diameter) ** 2
    charge = pattern["powder_factor"] * burden * spacing * height
    buffer = replace(buffer, charge=min(charge, capacity * buffer.compute_deck_length(1)))
    buffer_decks = min(math.ceil(buffer.charge / production.charge * decks), decks)
    rows = {
        PRODUCTION: replace(production, stand_off=buffer.stand_off + burden),
        BUFFER: replace(buffer, decks=buffer_decks),
    }
    if trim.presplit:
        spacing = round_length(PRESPLIT_SPACING * trim_diameter)
        rows[PRESPLIT] = RowSpec(
            spacing=spacing,
            diameter=buffer.diameter,
            bench_height=height,
            stemming=round_length(min(PRESPLIT_COLLAR * trim_diameter, height / 2)),
            charge=PRESPLIT_CHARGE * spacing * height,
        )
    return rows


def build_row_table(
    rows: Mapping[str, RowSpec], critical_ppv: float, converter: UnitConverter
) -> pd.DataFrame:
    """Return each row's design in the records' units, indexed by its kind.

    ``charge_diameter`` holds the row's charge at the production explosive's density; it is under
    the hole's if the charge is decoupled. ``wall_damage`` is the damage radius less the stand-off.
    """
    specs = pd.DataFrame(map(vars, rows.values()), pd.Index(list(rows), name="row"))
    lengths = np.array(
        [spec.decks * spec.compute_deck_length(spec.decks) for spec in rows.values()]
    )
    linear_charges = specs["charge"] / lengths
    radii = formulas.compute_damage_radius(linear_charges, lengths, critical_ppv)
    table = specs.assign(
        burden=specs["burden"].where(specs["burden"] > 0),
        hole_diameter=specs["diameter"] / 1000,
        hole_length=specs["bench_height"] + specs["subdrill"],
        charge_per_hole=specs["charge"],
        charge_diameter=rows[PRODUCTION].diameter
        / 1000
        * np.sqrt(linear_charges / linear_charges[PRODUCTION]),
        damage_radius=radii,
        wall_damage=np.maximum(radii - specs["stand_off"], 0),
    )
    columns = {name: converter.from_si(role, table[name]) for name, role in ROW_UNITS.items()}
    return pd.DataFrame(columns).round(6).assign(decks=specs["decks"])
