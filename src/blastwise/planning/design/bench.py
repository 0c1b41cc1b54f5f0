"""The geometry of past blasts, and the bench, hole and explosive that a design holds fixed.

Everything here is in SI units, which `UnitConverter` converts to and from the records' units.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from blastwise.arrays import Flags, Floats
from blastwise.diagnostics import Diagnostic, OptionHint, join_messages
from blastwise.errors import BlastwiseError, NotEnoughDataError, UnitError
from blastwise.forecasting.model import SiteModel
from blastwise.formatting import format_amount
from blastwise.geometry import SI_UNITS, derive_pattern
from blastwise.quantities import (
    BLAST_OUTCOMES,
    QUANTITIES,
    format_role_label,
    read_amount,
    require_unit,
)
from blastwise.units import FOOT, POUND, UNITS, convert_units

type Patterns = dict[str, NDArray[Any]]
"""Quantities by role, with a value for each past blast or candidate pattern."""

DESIGN_VARIABLES = ("burden", "spacing", "stemming", "subdrill")
BENCH_ROLES = ("bench_height", "hole_diameter", "explosive_density")
LINEAR_CHARGE = "loading_density"
"""The charge per metre of hole, which is all that a powder factor tells of hole and explosive."""
PATTERN_UNITS = {**SI_UNITS, LINEAR_CHARGE: "kg/m", "holes": None, "total_charge": "kg"}
DEFAULT_RATIOS = {"spacing": 1.2, "stemming": 1.0, "subdrill": 0.3}
"""Multiples of the burden, assumed for a length that the records neither hold nor imply."""
RELATIVE_TOLERANCE = 0.1
"""Two values within this fraction of each other describe the same bench, hole or explosive."""
MAX_SUBDRILL_RATIO = 0.6
"""A multiple of the burden. Records that mix benches imply impossibly deep subdrills."""
ANFO_DENSITY = 850.0
"""In kg/m³. It is assumed where the published formulas need an explosive and none is known."""
DECK_STEMMING_DIAMETERS = 12
_LENGTH_ROUNDING = 0.05
_MIN_BULK_DENSITY, _MAX_BULK_DENSITY = 500.0, 1500.0
_FIXED_ROLES = (
    "hole_diameter",
    "bench_height",
    "explosive_density",
    LINEAR_CHARGE,
    "holes_per_delay",
    "holes",
)
_RATIO_ROLES = {"bench_height": "height_to_burden", "hole_diameter": "burden_to_diameter"}
_DERIVED_ROLES = ("powder_factor", "specific_drilling", "charge_per_hole")

_INFERENCE_RULES: tuple[tuple[str, str, Callable[..., Floats]], ...] = (
    ("burden", "spacing spacing_to_burden", np.divide),
    ("burden", "spacing burden_to_spacing", np.multiply),
    ("burden", "hole_diameter burden_to_diameter", np.multiply),
    ("burden", "bench_height height_to_burden", np.divide),
    ("burden", "stemming stemming_to_burden", np.divide),
    ("spacing", "burden spacing_to_burden", np.multiply),
    ("spacing", "burden burden_to_spacing", np.divide),
    ("stemming", "burden stemming_to_burden", np.multiply),
    ("subdrill", "burden subdrill_to_burden", np.multiply),
    ("hole_diameter", "burden burden_to_diameter", np.divide),
    ("bench_height", "burden height_to_burden", np.multiply),
    ("bench_height", "hole_length subdrill", np.subtract),
    (
        "bench_height",
        "hole_length specific_drilling burden spacing",
        lambda length, drilling, burden, spacing: length / (drilling * burden * spacing),
    ),
    ("subdrill", "hole_length bench_height", np.subtract),
    ("hole_length", "bench_height subdrill", np.add),
    ("charge_per_hole", "total_charge holes", np.divide),
    (
        LINEAR_CHARGE,
        "explosive_density hole_diameter",
        lambda density, diameter: density * compute_hole_area(diameter),
    ),
    (
        "charge_per_hole",
        "powder_factor burden spacing bench_height",
        lambda powder, burden, spacing, height: powder * burden * spacing * height,
    ),
    (
        LINEAR_CHARGE,
        "charge_per_hole hole_length stemming",
        lambda charge, length, stemming: charge / (length - stemming),
    ),
    (
        "explosive_density",
        f"{LINEAR_CHARGE} hole_diameter",
        lambda linear_charge, diameter: linear_charge / compute_hole_area(diameter),
    ),
    ("holes_per_delay", "charge charge_per_hole", np.divide),
    ("holes", "total_charge charge_per_hole", np.divide),
)
"""A role, the roles that determine it, and the formula. Earlier rules take precedence."""


def compute_hole_area[Values: (float, Floats)](diameter: Values) -> Values:
    """Return the cross-section of a hole, in m²."""
    return np.pi * diameter**2 / 4


def get_hole_diameter(values: Mapping[str, Any]) -> Any:
    """Return the hole diameter in m, or else the one that holds the linear charge as ANFO."""
    if "hole_diameter" in values:
        return values["hole_diameter"]
    return np.sqrt(values[LINEAR_CHARGE] / ANFO_DENSITY / compute_hole_area(1.0))


def infer_quantities(inputs: Mapping[str, Floats]) -> Patterns:
    """Return ``inputs`` with every quantity that it determines."""
    quantities = dict(inputs)
    while True:
        for role, operands, formula in _INFERENCE_RULES:
            if role not in quantities and set(operands.split()) <= set(quantities):
                with np.errstate(divide="ignore", invalid="ignore"):
                    values = formula(*(quantities[name] for name in operands.split()))
                quantities[role] = np.where(np.isfinite(values), values, np.nan)
                break
        else:
            return quantities


def fill_implied_values(columns: Mapping[str, Floats]) -> Patterns:
    """Return ``columns`` with each NaN filled that the other values of its row determine."""
    filled = pd.DataFrame(dict(columns))
    for _, rows in filled.groupby([filled[role].isna() for role in filled]):
        known = {str(role): values.to_numpy() for role, values in rows.dropna(axis=1).items()}
        for role, values in infer_quantities(known).items():
            if role in filled:
                filled.loc[rows.index, role] = values
    return {role: filled[role].to_numpy() for role in columns}


@dataclass(frozen=True)
class PastBlasts:
    """A ``table`` of fired blasts by role, indexed by row number, in the records' ``units``.

    ``issued_count`` of them were drilled to an issued design.
    """

    table: pd.DataFrame
    units: Mapping[str, str | None]
    source: str
    issued_count: int = 0

    @classmethod
    def from_model(cls, model: SiteModel, role: str = "backbreak") -> Self:
        """Return the blasts that ``model`` was fitted to, with its target under ``role``."""
        readings = model.evidence.readings
        table = readings.to_frame().rename(columns={model.target: role})
        table.index = pd.Index(readings.rows, name="row")
        return cls(table, {**model.units, role: model.unit}, model.evidence.source)


@dataclass(frozen=True)
class UnitConverter:
    """Converts between SI and the records' ``units``. ``rock_density`` is in t/m³."""

    units: Mapping[str, str | None]
    rock_density: float | None = None

    @property
    def is_us(self) -> bool:
        """Whether the records are in feet and pounds."""
        roles = (*DESIGN_VARIABLES, "hole_length", "bench_height", *BLAST_OUTCOMES)
        return next(filter(None, map(self.units.get, roles)), None) in ("ft", "in", "yd")

    @property
    def length_unit(self) -> str:
        """The unit of a length that the records do not hold."""
        return "ft" if self.is_us else "m"

    def get_unit(self, role: str) -> str | None:
        """Return the records' unit of a role, or their system's if they have no such column."""
        if role == LINEAR_CHARGE:
            return "lb/ft" if self.is_us else "kg/m"
        if role not in PATTERN_UNITS:
            return self.units.get(role)
        if PATTERN_UNITS[role] is None:
            return None
        if role in self.units:
            return require_unit(role, self.units[role])
        return QUANTITIES[role].us if self.is_us else QUANTITIES[role].metric

    def to_si[Values: (float, Floats)](self, role: str, values: Values) -> Values:
        """Convert ``values`` from the records' unit."""
        unit, si_unit = self.get_unit(role), PATTERN_UNITS.get(role)
        if unit is None or si_unit is None:
            return values
        if UNITS[unit].dimension == "mass ratio":
            return convert_units(values, unit, "kg/t") * self._require_rock_density(unit)
        return convert_units(values, unit, si_unit)

    def from_si[Values: (float, Floats)](self, role: str, values: Values) -> Values:
        """Convert ``values`` to the records' unit."""
        if role == LINEAR_CHARGE:
            return values * FOOT / POUND if self.is_us else values
        unit, si_unit = self.get_unit(role), PATTERN_UNITS.get(role)
        if unit is None or si_unit is None:
            return values
        if UNITS[unit].dimension == "mass ratio":
            return convert_units(values / self._require_rock_density(unit), "kg/t", unit)
        return convert_units(values, si_unit, unit)

    def format_value(self, role: str, value: float) -> str:
        """Return an SI value as an amount in the records' unit."""
        return format_amount(self.from_si(role, value), self.get_unit(role))

    def parse_value(self, role: str, value: float | str, hint: OptionHint | None = None) -> float:
        """Return an option's value in SI, or raise if no blast could have it."""
        si_value = self.to_si(role, read_amount(value, role, self.get_unit(role)))
        quantity, si_unit = QUANTITIES[role], PATTERN_UNITS[role]
        low, high = quantity.plausible
        if quantity.metric and si_unit:
            low, high = (convert_units(end, quantity.metric, si_unit) for end in (low, high))
        if not low <= si_value <= high:
            low, high = sorted(self.from_si(role, end) for end in (low, high))
            plausible_range = f"{low:.3g} to {high:.3g} {self.get_unit(role) or ''}".strip()
            raise UnitError(
                "implausible-value",
                t"{hint or OptionHint(role)} {value} is not plausible. Give {plausible_range}, or "
                t"add the value's own unit.",
                field=role,
            )
        return float(si_value)

    def _require_rock_density(self, unit: str) -> float:
        if self.rock_density is None:
            raise UnitError(
                "missing-rock-density",
                t"The powder factor is recorded in {unit}, by weight of rock, so it cannot be "
                t"derived from a pattern. Add {OptionHint('rock_density')}, such as 2.6t/m3.",
                field="rock_density",
            )
        return self.rock_density


@dataclass(frozen=True)
class FixedBench:
    """The fixed ``values`` of the bench, the hole and the explosive, and the ``sources`` of each.

    ``past`` holds the recorded blasts' patterns. ``assumed`` names the lengths that the records
    lack, which keep their default ratio to the burden. A new hole has ``decks`` charges.
    """

    values: dict[str, float]
    sources: dict[str, str]
    past: Patterns
    assumed: list[str]
    notes: list[Diagnostic]
    warnings: list[Diagnostic]
    decks: int = 1

    def derive_patterns(self, variables: Mapping[str, Floats]) -> Patterns:
        """Return every quantity that follows from the design variables on this bench."""
        lengths = {role: variables[role] for role in DESIGN_VARIABLES}
        return _derive_quantities({**self.values, **lengths}, self.decks)

    def derive_past_patterns(self) -> Patterns:
        """Return every quantity of the past patterns, with the fixed values for what they lack."""
        inputs: dict[str, Any] = dict(self.values)
        if "hole_diameter" in self.past:
            ratios = self.past["hole_diameter"] / inputs["hole_diameter"]
            inputs[LINEAR_CHARGE] *= np.nan_to_num(ratios, nan=1) ** 2
        for role in ("hole_diameter", "bench_height", LINEAR_CHARGE):
            if role in self.past:
                inputs[role] = np.where(self.past[role] > 0, self.past[role], inputs[role])
        past = _derive_quantities(inputs | {role: self.past[role] for role in DESIGN_VARIABLES})
        if "charge_per_hole" in self.past:
            # A decked hole holds less than its lengths imply.
            charges = np.fmin(self.past["charge_per_hole"], past["charge_per_hole"])
            fractions = charges / np.maximum(past["charge_per_hole"], 1e-9)
            for role in ("charge_per_hole", "powder_factor", "charge_length"):
                past[role] = past[role] * fractions
        return past


def resolve_bench(
    converter: UnitConverter, blasts: PastBlasts, overrides: Mapping[str, float]
) -> FixedBench:
    """Return the bench with ``overrides``, and the rest inferred from the past ``blasts``."""
    if blasts.table.empty:
        return _build_first_bench(converter, overrides)
    recorded = {
        role: converter.to_si(role, blasts.table[role].to_numpy(float, copy=True))
        for role in PATTERN_UNITS
        if role in blasts.table
    }
    past, assumed = _infer_past_patterns(recorded, len(blasts.table), overrides)
    values, typical = _choose_fixed_values(converter, recorded, past, overrides)
    sources = {
        role: "typical of the records" if role in recorded else "inferred" for role in values
    }
    values |= overrides
    sources |= dict.fromkeys(overrides, "given")
    if "holes_per_delay" not in values:
        values["holes_per_delay"], sources["holes_per_delay"] = 1.0, "assumed"
    notes = _build_assumption_notes(values, assumed)
    for role, (value, source) in _infer_explosive_value(converter, values).items():
        values[role], sources[role] = value, source
    warnings = _check_recorded_geometry(recorded, past, values | typical)
    if "hole_length" in recorded and recorded.keys().isdisjoint({"bench_height", "subdrill"}):
        # Rounding in the records scatters the implied height, and would swamp the subdrill.
        past["subdrill"] = _infer_subdrills(past, typical["bench_height"])
        past["bench_height"] = past["hole_length"] - past["subdrill"]
    return FixedBench(values, sources, past, assumed, notes, warnings)


def _build_first_bench(converter: UnitConverter, overrides: Mapping[str, float]) -> FixedBench:
    """Return the bench of a site that has no recorded pattern."""
    if missing := [role for role in ("bench_height", "hole_diameter") if role not in overrides]:
        raise NotEnoughDataError(
            "missing-bench",
            t"The site has no recorded pattern to take the bench from. Add "
            t"{join_messages(' and ', map(OptionHint, missing))}.",
            field=missing[0],
        )
    defaults = {"explosive_density": ANFO_DENSITY, "holes_per_delay": 1.0}
    values = defaults | dict(overrides)
    sources = dict.fromkeys(defaults, "assumed") | dict.fromkeys(overrides, "given")
    for role, (value, source) in _infer_explosive_value(converter, values).items():
        values[role], sources[role] = value, source
    warnings = []
    if "explosive_density" not in overrides:
        text = (
            t"The explosive is taken to be ANFO. A denser one puts more charge in each hole: give "
            t"{OptionHint('explosive_density')}."
        )
        warnings.append(Diagnostic("explosive-assumed", text))
    past = {role: np.empty(0) for role in DESIGN_VARIABLES}
    return FixedBench(values, sources, past, [], [], warnings)


def list_derived_inputs(model: SiteModel) -> list[str]:
    """Return the model's inputs that a pattern determines, if its records imply their bench."""
    try:
        resolve_bench(UnitConverter(model.units), PastBlasts.from_model(model), {})
    except BlastwiseError:
        return []
    if "burden" not in model.inputs:
        return []
    return [role for role in _DERIVED_ROLES if role in model.inputs]


def derive_pattern_inputs(
    model: SiteModel, inputs: Mapping[str, float | str]
) -> tuple[dict[str, float], list[str]]:
    """Return the `list_derived_inputs` in the records' units, and any warning of mixed benches.

    They follow from ``inputs``, on the bench of the records.

    >>> from blastwise import examples, fit
    >>> model = fit(examples.backbreak_records(), model="linear")
    >>> narrow, _ = derive_pattern_inputs(model, {"burden": 3, "spacing": 3, "stemming": 3})
    >>> wide, _ = derive_pattern_inputs(model, {"burden": 3, "spacing": 6, "stemming": 3})
    >>> round(narrow["powder_factor"] / wide["powder_factor"], 6)
    2.0
    """
    converter, roles = UnitConverter(model.units), list_derived_inputs(model)
    si_inputs = {
        role: converter.parse_value(role, value)
        for role, value in inputs.items()
        if role in PATTERN_UNITS and role not in roles
    }
    overrides = {role: si_inputs[role] for role in BENCH_ROLES if role in si_inputs}
    bench = resolve_bench(converter, PastBlasts.from_model(model), overrides)
    dimensions = {"bench_height": bench.values["bench_height"]} | si_inputs
    variables = infer_quantities({role: np.array([value]) for role, value in dimensions.items()})
    medians = {role: np.nanmedian(bench.past[role], keepdims=True) for role in DESIGN_VARIABLES}
    pattern = bench.derive_patterns(medians | variables)
    values = {role: float(converter.from_si(role, pattern[role])[0]) for role in roles}
    return values, [*bench.warnings]


def _derive_quantities(inputs: Mapping[str, Floats | float], decks: int = 1) -> Patterns:
    # Any diameter gives the same charge, with the density that keeps the linear charge.
    diameter = inputs.get("hole_diameter", 1.0)
    patterns = derive_pattern(
        **{role: inputs[role] for role in (*DESIGN_VARIABLES, "bench_height")},
        hole_diameter=diameter,
        explosive_density=inputs[LINEAR_CHARGE] / compute_hole_area(np.asarray(diameter)),
        holes_per_delay=inputs["holes_per_delay"],
    )
    column_length = patterns["hole_length"] - patterns["stemming"]
    deck_stemming = np.ceil(DECK_STEMMING_DIAMETERS * get_hole_diameter(inputs) * 10 - 1e-9) / 10
    patterns["charge_length"] = np.maximum(column_length - (decks - 1) * deck_stemming, 0)
    patterns[LINEAR_CHARGE] = np.broadcast_to(inputs[LINEAR_CHARGE], column_length.shape)
    if decks > 1:
        # A deck is no shorter than the stemming between two.
        patterns["charge_length"] *= patterns["charge_length"] >= decks * deck_stemming
        fraction = patterns["charge_length"] / np.maximum(column_length, 1e-9)
        for role, divisor in (("charge_per_hole", 1), ("powder_factor", 1), ("charge", decks)):
            patterns[role] = patterns[role] * fraction / divisor
    if "hole_diameter" not in inputs:
        for role in ("hole_diameter", "explosive_density", "burden_to_diameter"):
            del patterns[role]
    if "holes" in inputs:
        patterns["holes"] = np.full(patterns["burden"].shape, inputs["holes"])
        patterns["total_charge"] = patterns["holes"] * patterns["charge_per_hole"]
    return patterns


def _infer_past_patterns(
    recorded: Patterns, count: int, overrides: Mapping[str, float]
) -> tuple[Patterns, list[str]]:
    """Return the past patterns, and the lengths that were assumed for them.

    An override or a default ratio fills in only what the records lack.
    """
    past = infer_quantities(recorded)
    for role, implied_role in (("hole_diameter", "burden"), ("bench_height", "bench_height")):
        if implied_role not in past and role in overrides:
            past = infer_quantities(past | {role: np.full(count, overrides[role])})
    if "burden" not in past and "burden_to_diameter" in past:
        raise NotEnoughDataError(
            "conflicting-bench",
            t"The records give the burden only as a ratio. Add {OptionHint('hole_diameter')}.",
            field="hole_diameter",
        )
    if "burden" not in past:
        raise NotEnoughDataError(
            "conflicting-bench",
            t"The records do not give the burden, so no pattern can be laid out. Fit the model "
            t"with it, naming its column with {OptionHint('columns', 'HEADER', 'burden')} if need "
            t"be.",
            field="model",
        )
    if "bench_height" not in past:
        raise NotEnoughDataError(
            "missing-bench-height",
            t"The records neither give nor imply the bench height, so the powder factor of a "
            t"pattern cannot be derived. Add {OptionHint('bench_height')}.",
            field="bench_height",
        )
    assumed = {
        role: ratio * past["burden"] for role, ratio in DEFAULT_RATIOS.items() if role not in past
    }
    return infer_quantities(past | assumed), list(assumed)


def _choose_fixed_values(
    converter: UnitConverter, recorded: Patterns, past: Patterns, overrides: Mapping[str, float]
) -> tuple[dict[str, float], dict[str, float]]:
    """Return each fixed role's chosen value, and its typical value among the matching blasts.

    A site may have two rigs or benches, so each choice narrows the blasts for the next one.
    """
    is_matching = np.ones(len(past["burden"]), dtype=bool)
    values, typical = {}, {}

    def compute_typical_value(role: str) -> float:
        """Return a median that some blast had, without false precision if it is inferred."""
        matching = past[role][is_matching]
        median = float(np.quantile(matching[matching > 0], 0.5, method="lower"))
        if role in recorded or role == LINEAR_CHARGE:
            return median
        if role in ("holes", "holes_per_delay"):
            # Under one hole per delay, the holes are decked.
            return float(round(median) if median > 0.8 else round(median, 2))
        return converter.to_si(role, float(f"{converter.from_si(role, median):.3g}"))

    for role in _FIXED_ROLES:
        if role not in past or not (past[role][is_matching] > 0).any():
            continue
        values[role] = overrides.get(role, compute_typical_value(role))
        if (narrowed := is_matching & _is_close(past[role], values[role])).any():
            is_matching = narrowed
        typical[role] = compute_typical_value(role)
    return values, typical


def _is_close(values: Floats, reference: Floats | float) -> Flags:
    return np.abs(values - reference) <= RELATIVE_TOLERANCE * np.abs(reference)


def _infer_explosive_value(
    converter: UnitConverter, values: Mapping[str, float]
) -> dict[str, tuple[float, str]]:
    """Return the one of diameter, density and linear charge that the others imply, if any."""
    diameter, density = values.get("hole_diameter"), values.get("explosive_density")
    if diameter and density:
        return {LINEAR_CHARGE: (density * compute_hole_area(diameter), "from hole and explosive")}
    if LINEAR_CHARGE not in values:
        missing = [role for role in ("hole_diameter", "explosive_density") if role not in values]
        hints = join_messages(" and ", map(OptionHint, missing))
        raise NotEnoughDataError(
            "missing-linear-charge",
            t"The records do not tell how much explosive a hole takes, so the powder factor "
            t"cannot be derived. Add {hints}.",
            field=missing[0],
        )
    if diameter:
        role = "explosive_density"
        value = density = values[LINEAR_CHARGE] / compute_hole_area(diameter)
    elif density:
        role = "hole_diameter"
        value = float(np.sqrt(values[LINEAR_CHARGE] / compute_hole_area(1.0) / density))
    else:
        return {}
    if not _MIN_BULK_DENSITY <= density <= _MAX_BULK_DENSITY:
        amount = converter.format_value("explosive_density", density)
        raise BlastwiseError(
            "implausible-density",
            t"With the records' charge per length of hole, the explosive would have a density of "
            t"{amount}, which is not usual. Give both {OptionHint('hole_diameter')} and "
            t"{OptionHint('explosive_density')}.",
            field=role,
        )
    return {role: (value, "implied, if past blasts used what you gave")}


def _build_assumption_notes(values: Mapping[str, float], assumed: list[str]) -> list[Diagnostic]:
    notes = []
    if not (values.get("hole_diameter") or values.get("explosive_density")):
        notes.append(
            Diagnostic(
                "same-explosive-assumed",
                t"The records imply the charge per length of hole, but not the hole diameter or "
                t"the explosive's density separately. The options assume the same hole and "
                t"explosive as before; to change them, add {OptionHint('hole_diameter')} and "
                t"{OptionHint('explosive_density')}.",
            )
        )
    return notes + [
        Diagnostic(
            "length-assumed",
            t"The records do not give the {role}, so it is taken as {DEFAULT_RATIOS[role]:g} × "
            t"burden. Change it with {OptionHint('settings', 'VALUE', role)}.",
        )
        for role in assumed
    ]


def _infer_subdrills(past: Patterns, bench_height: float) -> Floats:
    """Return the past subdrills, from the hole lengths and the implied bench heights."""
    lengths, implied = past["hole_length"], past["subdrill"]
    is_on_bench = _is_close(past["bench_height"], bench_height)
    if not is_on_bench.any():
        is_on_bench = np.isfinite(implied)
    # On one bench, subdrill rises with hole length at a slope of 1. Under 0.5, the benches differ.
    deviations = lengths[is_on_bench] - lengths[is_on_bench].mean()
    if deviations @ implied[is_on_bench] < 0.5 * deviations @ deviations - 1e-9:
        return np.full(len(lengths), max(np.nanmedian(implied[is_on_bench]), 0))
    subdrills = lengths - bench_height
    is_plausible = is_on_bench & (subdrills > -_LENGTH_ROUNDING)
    is_plausible &= subdrills <= MAX_SUBDRILL_RATIO * past["burden"]
    if not is_plausible.any():
        return np.maximum(np.where(is_on_bench, subdrills, implied), 0)
    return np.maximum(np.where(is_plausible, subdrills, np.median(subdrills[is_plausible])), 0)


def _check_recorded_geometry(
    recorded: Patterns, past: Patterns, typical: Mapping[str, float]
) -> list[Diagnostic]:
    """Return a warning if past blasts, derived as a design would be, contradict their records."""
    per_blast = {role: past[role] for role in DESIGN_VARIABLES} | recorded
    for role in _FIXED_ROLES:
        if role in past and (role in recorded or _RATIO_ROLES.get(role) in recorded):
            per_blast[role] = past[role]
    inputs: dict[str, Floats | float] = {**typical, **per_blast}
    if "hole_length" in recorded and "subdrill" not in recorded:
        inputs["subdrill"] = recorded["hole_length"] - inputs["bench_height"]
    if "hole_diameter" in per_blast:
        area = compute_hole_area(per_blast["hole_diameter"])
        inputs[LINEAR_CHARGE] = inputs["explosive_density"] * area
    derived = _derive_quantities(inputs)
    mismatch_rates = {
        role: np.mean(~_is_close(derived[role], values))
        for role, values in recorded.items()
        if role in derived
    }
    role, rate = max(mismatch_rates.items(), key=lambda item: item[1], default=("", 0))
    if rate <= RELATIVE_TOLERANCE:
        return []
    label = format_role_label(role).lower()
    warning = Diagnostic(
        "inconsistent-geometry",
        t"The records do not obey one bench's geometry: in {rate:.0%} of them the {label} is more "
        t"than {RELATIVE_TOLERANCE:.0%} from what the pattern gives. They may mix benches, holes "
        t"or explosives; check the fixed values, and lock yours with "
        t"{OptionHint('bench_height')}, {OptionHint('hole_diameter')} and "
        t"{OptionHint('explosive_density')}.",
    )
    return [warning]
