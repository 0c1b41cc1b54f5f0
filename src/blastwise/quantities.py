"""The table of quantities, and the parsing of amounts such as ``300m``.

A role is the key of a quantity, such as ``"charge"``: it says what a column of records means.
"""

import math
import re
import unicodedata
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from blastwise.diagnostics import OptionHint
from blastwise.errors import UnitError
from blastwise.units import UNITS, convert_units, find_unit

if TYPE_CHECKING:
    from blastwise.arrays import Floats

type Kind = Literal["label", "time", "design", "position", "outcome", "derived", "setting"]
"""Design and position columns are inputs by default; the other kinds never are."""

type Scale = Literal["linear", "log", "decibel"]


@dataclass(frozen=True)
class Outcome:
    """A quantity to forecast. One that attenuates with distance has a ``reference_law``.

    ``role`` is also the name of its table in a permit, and ``limit_role`` is the role of a
    receptor's limit on it. Its law forecasts the ``amplitude``, in a unit of ``dimension``.
    ``usual_limit`` is an example value for messages and forms.
    """

    role: str
    name: str
    reference_law: str | None = None
    amplitude: str = ""
    dimension: str = ""
    limit_role: str = ""
    usual_limit: str = ""

    def scale(self, unit: str | None) -> Scale:
        """Return the scale on which the outcome is modelled and plotted, given its ``unit``."""
        if not self.reference_law:
            return "linear"
        return "decibel" if unit == "dB" else "log"


PPV = Outcome("ppv", "PPV", "usbm", "PPV", "velocity", "limit", "5 mm/s")
AIRBLAST = Outcome(
    "airblast", "Airblast", "ambraseys-hendron", "pressure", "pressure", "airblast_limit", "120 dB"
)
LIMITED_OUTCOMES = (PPV, AIRBLAST)
"""The outcomes that a permit limits."""


@dataclass(frozen=True)
class Quantity:
    """The definition of a role.

    ``metric`` and ``us`` are its units in each system; ``plausible`` is its metric range.
    The cells of a ``category`` are names, not amounts. The headers that name each role are in
    ``io/data/headers.toml``.
    """

    role: str
    label: str
    kind: Kind
    metric: str | None = None
    us: str | None = None
    plausible: tuple[float, float] = (-math.inf, math.inf)
    outcome: Outcome | None = None
    category: bool = False


CATEGORY = "category"
"""The marker that a model stores as the unit of a categorical input."""

_LENGTH = ("m", "ft")
_MASS = ("kg", "lb")
_VELOCITY = ("mm/s", "in/s")
_HERTZ = ("Hz", "Hz")
_NUMBER = (None, None)
_PPV = (0.005, 2000.0)
_FREQUENCY = (0.5, 1000.0)

QUANTITIES = {
    quantity.role: quantity
    for quantity in (
        Quantity("blast", "Blast", "label"),
        Quantity("monitor", "Monitor", "label"),
        Quantity("serial", "Serial number", "label"),
        Quantity("hole", "Hole", "label"),
        Quantity("hole_row", "Hole row", "label"),
        Quantity("parent", "Parent hole", "label"),
        Quantity("detonator", "Detonator", "label"),
        Quantity("sensor_check", "Sensor check", "label"),
        Quantity("date", "Date", "time"),
        Quantity("time", "Time of day", "time"),
        Quantity("utc_offset", "UTC offset", "setting"),
        Quantity("charge", "Charge per delay", "design", *_MASS, (0.01, 20000)),
        Quantity("distance", "Distance", "position", *_LENGTH, (1, 20000)),
        Quantity("ppv", "PPV", "outcome", *_VELOCITY, _PPV, outcome=PPV),
        Quantity("ppv_component", "Peak component", "outcome", *_VELOCITY, _PPV, outcome=PPV),
        Quantity("ppv_transverse", "Transverse PPV", "outcome", *_VELOCITY, _PPV, outcome=PPV),
        Quantity("ppv_vertical", "Vertical PPV", "outcome", *_VELOCITY, _PPV, outcome=PPV),
        Quantity("ppv_longitudinal", "Longitudinal PPV", "outcome", *_VELOCITY, _PPV, outcome=PPV),
        Quantity("frequency", "Frequency", "outcome", *_HERTZ, _FREQUENCY),
        Quantity("frequency_transverse", "Transverse frequency", "outcome", *_HERTZ, _FREQUENCY),
        Quantity("frequency_vertical", "Vertical frequency", "outcome", *_HERTZ, _FREQUENCY),
        Quantity(
            "frequency_longitudinal", "Longitudinal frequency", "outcome", *_HERTZ, _FREQUENCY
        ),
        Quantity("airblast", "Airblast", "outcome", "dB", "dB", (60, 180), outcome=AIRBLAST),
        Quantity("backbreak", "Backbreak", "outcome", *_LENGTH, (0, 30)),
        Quantity("flyrock", "Flyrock", "outcome", *_LENGTH, (0, 2000)),
        Quantity("fragmentation", "Fragment size", "outcome", *_LENGTH, (0.001, 5)),
        Quantity("size_percentile", "Size percentile", "outcome", *_NUMBER, (1, 100)),
        Quantity("burden", "Burden", "design", *_LENGTH, (0.3, 15)),
        Quantity("spacing", "Spacing", "design", *_LENGTH, (0.3, 20)),
        Quantity("hole_length", "Hole length", "design", *_LENGTH, (0.5, 80)),
        Quantity("stemming", "Stemming", "design", *_LENGTH, (0, 15)),
        Quantity("subdrill", "Subdrill", "design", *_LENGTH, (0, 5)),
        Quantity("bench_height", "Bench height", "design", *_LENGTH, (0.5, 80)),
        Quantity("hole_diameter", "Hole diameter", "design", "mm", "in", (20, 450)),
        Quantity("powder_factor", "Powder factor", "design", "kg/m3", "lb/yd3", (0.03, 5)),
        Quantity("specific_drilling", "Specific drilling", "design", "m/m3", "ft/yd3", (0.003, 5)),
        Quantity("explosive_density", "Explosive density", "design", "g/cm3", "g/cm3", (0.2, 1.8)),
        Quantity("holes", "Number of holes", "design", *_NUMBER, (1, 5000)),
        Quantity("charge_per_hole", "Charge per hole", "design", *_MASS, (0.01, 10000)),
        Quantity("total_charge", "Total charge", "design", *_MASS, (0.01, 5e6)),
        Quantity("spacing_to_burden", "Spacing / burden", "design", *_NUMBER, (0.3, 4)),
        Quantity("burden_to_spacing", "Burden / spacing", "design", *_NUMBER, (0.25, 3)),
        Quantity("height_to_burden", "Bench height / burden", "design", *_NUMBER, (0.5, 20)),
        Quantity("burden_to_diameter", "Burden / diameter", "design", *_NUMBER, (8, 80)),
        Quantity("stemming_to_burden", "Stemming / burden", "design", *_NUMBER, (0, 6)),
        Quantity("subdrill_to_burden", "Subdrill / burden", "design", *_NUMBER, (0, 1.5)),
        Quantity("block_size", "In-situ block size", "design", *_LENGTH, (0.005, 10)),
        Quantity("youngs_modulus", "Young's modulus", "design", "GPa", "GPa", (0.1, 200)),
        Quantity("rows", "Number of rows", "design", *_NUMBER, (1, 100)),
        Quantity("presplit", "Presplit", "design", category=True),
        Quantity("rock_type", "Rock type", "design", category=True),
        Quantity("domain", "Rock domain", "design", category=True),
        Quantity("rqd", "RQD", "design", *_NUMBER, (0, 100)),
        Quantity("gsi", "GSI", "design", *_NUMBER, (0, 100)),
        Quantity("strength", "Rock strength", "design", "MPa", "MPa"),
        Quantity("blast_x", "Blast easting", "position", *_LENGTH),
        Quantity("blast_y", "Blast northing", "position", *_LENGTH),
        Quantity("blast_z", "Blast elevation", "position", *_LENGTH),
        Quantity("monitor_x", "Monitor easting", "position", *_LENGTH),
        Quantity("monitor_y", "Monitor northing", "position", *_LENGTH),
        Quantity("monitor_z", "Monitor elevation", "position", *_LENGTH),
        Quantity("blast_latitude", "Blast latitude", "setting"),
        Quantity("blast_longitude", "Blast longitude", "setting"),
        Quantity("monitor_latitude", "Monitor latitude", "setting"),
        Quantity("monitor_longitude", "Monitor longitude", "setting"),
        Quantity("scaled_distance", "Scaled distance", "derived"),
        Quantity("firing_time", "Firing time", "setting", "ms", "ms"),
        Quantity("connector_delay", "Connector delay", "setting", "ms", "ms"),
        Quantity("downhole_delay", "Downhole delay", "setting", "ms", "ms"),
        Quantity("hole_x", "Hole easting", "setting", *_LENGTH),
        Quantity("hole_y", "Hole northing", "setting", *_LENGTH),
        Quantity("hole_z", "Hole elevation", "setting", *_LENGTH),
        Quantity("trigger", "Trigger level", "setting", *_VELOCITY, (0.01, 50)),
        Quantity("airblast_trigger", "Airblast trigger level", "setting", "dB", "dB", (60, 180)),
        Quantity("limit", "Vibration limit", "setting", *_VELOCITY),
        Quantity("airblast_limit", "Airblast limit", "setting", "dB", "dB"),
    )
}

ROCK_ROLES = ("rock_type", "domain", "rqd", "gsi", "strength")
BLAST_OUTCOMES = ("backbreak", "flyrock", "fragmentation")
BLAST_ROLES = {role for role, quantity in QUANTITIES.items() if quantity.kind == "design"} - {
    *ROCK_ROLES
}
"""The roles that always describe a blast. A rock property can describe a monitor's ground."""

_AMOUNT = re.compile(r"([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)\s*(.*)", re.DOTALL)


def format_role_label(name: str, unit: str | None = None) -> str:
    """Return the label of a role, such as ``Distance (m)``. Any other name is its own label.

    >>> format_role_label("rock_type", CATEGORY), format_role_label("rock_type=shale")
    ('Rock type', 'Rock type: shale')
    """
    role, _, level = name.partition("=")
    label = name
    if role in QUANTITIES:
        label = f"{QUANTITIES[role].label}: {level}" if level else QUANTITIES[role].label
    return f"{label} ({unit.replace('3', '³')})" if unit and unit != CATEGORY else label


def get_outcome(name: str) -> Outcome:
    """Return the outcome that a role or an unmapped column measures.

    >>> get_outcome("ppv_vertical").reference_law, get_outcome("backbreak").scale("m")
    ('usbm', 'linear')
    """
    outcome = QUANTITIES[name].outcome if name in QUANTITIES else None
    return outcome or Outcome(name, format_role_label(name))


def to_records_unit[Values: (float, Floats)](
    values: Values, unit: str | None, role: str, records_unit: str | None
) -> Values:
    """Return ``values`` in the records' unit. If ``unit`` is None, they are already in it."""
    if unit is None:
        return values
    return convert_units(values, unit, require_unit(role, records_unit))


def require_unit(role: str, unit: str | None) -> str:
    """Return ``unit``, or raise if it is None, because a missing unit is never guessed."""
    if unit is None:
        raise UnitError(
            "missing-unit",
            t"The records do not state a unit for {role}, and this step needs one. Add "
            t"{OptionHint('units', 'metric')}, {OptionHint('units', 'us')} or "
            t"{OptionHint('unit', 'UNIT', role)}.",
            field=role,
        )
    return unit


def split_amount(amount: float | str, role: str) -> tuple[float, str | None]:
    """Return the finite number and the unit, if any, of an amount such as ``300m``."""
    match = _AMOUNT.fullmatch(unicodedata.normalize("NFKC", str(amount)).strip())
    unit = find_unit(match[2]) if match else None
    if not match or (match[2] and not unit) or not math.isfinite(float(match[1])):
        default_unit = (QUANTITIES[role].metric if role in QUANTITIES else None) or ""
        raise UnitError(
            "invalid-amount",
            f"Cannot read {role} {str(amount)!r}. Give a number with a decimal point and no "
            f"thousands mark, and a unit if you like, such as 12.5{default_unit}.",
            field=role,
        )
    return float(match[1]), unit


def read_amount(amount: float | str, role: str, records_unit: str | None) -> float:
    """Return an amount in the records' unit, which is also the unit of a bare number.

    >>> read_amount("1000ft", "distance", "m")
    304.8
    """
    value, unit = split_amount(amount, role)
    if unit and records_unit and UNITS[unit].dimension != UNITS[records_unit].dimension:
        raise UnitError(
            "incompatible-unit", f"{unit} is not a unit of {role}. Use {records_unit}.", field=role
        )
    return float(to_records_unit(value, unit, role, records_unit))
