"""Units of measure: their spellings and conversions."""

import math
import re
import unicodedata
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from blastwise.errors import UnitError

if TYPE_CHECKING:
    from blastwise.arrays import Floats

FOOT = 0.3048
POUND = 0.45359237
CUBIC_YARD = 0.9144**3
REFERENCE_PRESSURE = 20e-6
"""The sound pressure at 0 dB, in Pa."""


@dataclass(frozen=True)
class Unit:
    """A unit, whose ``size`` is in the first unit of its ``dimension`` in ``UNITS``.

    ``spellings`` lists its aliases, separated by spaces. An ``inverted`` unit measures the
    reciprocal, as m³/kg does for kg/m³. Decibels are 20 log10(p / 20 µPa), and have no size.
    """

    name: str
    dimension: str
    size: float
    spellings: str = ""
    inverted: bool = False


UNITS = {
    unit.name: unit
    for unit in (
        Unit("m", "length", 1.0, "meter meters metre metres metro metros mtr mtrs mts м"),
        Unit("mm", "length", 1e-3, "millimeter millimeters millimetre millimetres"),
        Unit("cm", "length", 1e-2),
        Unit("km", "length", 1e3),
        Unit("ft", "length", FOOT, "feet foot pies '"),
        Unit("in", "length", 0.0254, "inch inches pulg pol"),
        Unit("yd", "length", 0.9144, "yard yards yds"),
        Unit("kg", "mass", 1.0, "kgs kilo kilos kilogram kilograms кг"),
        Unit("g", "mass", 1e-3),
        Unit("t", "mass", 1e3, "tonne tonnes"),
        Unit("lb", "mass", POUND, "lbs pound pounds"),
        Unit(
            "mm/s",
            "velocity",
            1.0,
            "mm/sec mm/seg mm/second mm/sek mm/sn mm/detik mm/dt мм/с mmps mms mms-1",
        ),
        Unit("um/s", "velocity", 1e-3, "μm/s μm/sec μms-1 ums-1"),
        Unit("cm/s", "velocity", 10.0, "cm/sec cm/seg cm/second cm/sek cm/sn см/с cms-1"),
        Unit("m/s", "velocity", 1e3, "m/sec m/seg ms-1"),
        Unit(
            "in/s",
            "velocity",
            25.4,
            "ips ins ins-1 in/sec inch/s inch/sec inches/s inches/sec "
            "in/second inch/second inches/second",
        ),
        Unit("ms", "time", 1.0, "msec millisecond milliseconds"),
        Unit("s", "time", 1e3, "sec secs seconds"),
        Unit("Hz", "frequency", 1.0, "hertz cps гц"),
        Unit("Pa", "pressure", 1.0, "pascal pascals pa(l)"),
        Unit("kPa", "pressure", 1e3),
        Unit("mbar", "pressure", 100.0, "mb"),
        Unit("psi", "pressure", POUND * 9.80665 / 0.0254**2, "psi(l)"),
        Unit("dB", "pressure", math.nan, "dbl db(l) dbz db(z) dblin db(lin) дб"),
        Unit("kg/m3", "density", 1.0, "kgm3 kgm-3 kg/cum kg/bcm"),
        Unit("g/m3", "density", 1e-3),
        Unit("g/cm3", "density", 1e3, "g/cc t/m3"),
        Unit("lb/yd3", "density", POUND / CUBIC_YARD, "lb/cy lbs/yd3 lbs/cy lb/bcy"),
        Unit("lb/ft3", "density", POUND / FOOT**3),
        Unit("m3/kg", "density", 1.0, inverted=True),
        Unit("yd3/lb", "density", POUND / CUBIC_YARD, inverted=True),
        Unit("kg/t", "mass ratio", 1.0, "kg/tonne kg/ton"),
        Unit("g/t", "mass ratio", 1e-3, "g/tonne g/ton"),
        Unit("lb/ton", "mass ratio", 0.5, "lbs/ton"),
        Unit("t/kg", "mass ratio", 1.0, "tonne/kg ton/kg", inverted=True),
        Unit("ton/lb", "mass ratio", 0.5, "tons/lb", inverted=True),
        Unit("m/m3", "drilling", 1.0),
        Unit("ft/yd3", "drilling", FOOT / CUBIC_YARD, "ft/cy"),
        Unit("m3", "volume", 1.0, "cum bcm"),
        Unit("yd3", "volume", CUBIC_YARD, "cy bcy"),
        Unit("GPa", "modulus", 1.0),
        Unit("MPa", "modulus", 1e-3),
        Unit("%", "percentage", 1.0),
    )
}
_BY_SPELLING = {
    spelling: unit.name
    for unit in UNITS.values()
    for spelling in (unit.name.lower(), *unit.spellings.split())
}


def find_unit(text: str) -> str | None:
    """Return the standard name of the unit that ``text`` spells, or None.

    >>> find_unit("Kg / m³"), find_unit("in_s"), find_unit("furlong")
    ('kg/m3', 'in/s', None)
    """
    if text.strip() == "S":
        # A capital S means spacing or south, not seconds.
        return None
    normalized = unicodedata.normalize("NFKC", text).lower().strip()
    normalized = re.sub(r"_per_| per |_", "/", normalized)
    return _BY_SPELLING.get(re.sub(r"[\s^.·⋅∙•*]", "", normalized.replace("−", "-")))


def convert_units[Values: (float, Floats)](values: Values, source: str, target: str) -> Values:
    """Convert between two standard unit names of one dimension.

    >>> convert_units(1.0, "in/s", "mm/s")
    25.4
    """
    if source == target:
        return values
    source_unit, target_unit = UNITS[source], UNITS[target]
    if source_unit.dimension != target_unit.dimension:
        raise UnitError(
            "incompatible-unit",
            f"{source} cannot be converted to {target}. Give the value in {target}.",
        )
    # Imported here, because the help text imports this module and must not wait for NumPy.
    import numpy as np

    base: Any
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        if source == "dB":
            base = REFERENCE_PRESSURE * np.power(10.0, values / 20)
        elif source_unit.inverted:
            base = np.divide(source_unit.size, values)
        else:
            base = values * source_unit.size
        if target == "dB":
            return 20 * np.log10(base / REFERENCE_PRESSURE)
        if target_unit.inverted:
            return np.divide(target_unit.size, base)
        return base / target_unit.size
