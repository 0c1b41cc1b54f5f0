"""The constraints on a pattern. Each measures by how much a pattern violates it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from blastwise.arrays import Floats, Integers
from blastwise.diagnostics import Message, OptionHint
from blastwise.errors import BlastwiseError, NotEnoughDataError
from blastwise.forecasting.columns import as_column
from blastwise.forecasting.model import SiteModel
from blastwise.forecasting.planned_blast import Amount
from blastwise.formatting import format_amount, format_number
from blastwise.models.categories import encode_categories
from blastwise.planning.charge import ChargeLimit
from blastwise.planning.design.bench import (
    DESIGN_VARIABLES,
    LINEAR_CHARGE,
    PATTERN_UNITS,
    FixedBench,
    Patterns,
    UnitConverter,
    get_hole_diameter,
)
from blastwise.planning.design.candidates import ROUNDING, get_length_step
from blastwise.planning.design.options import Floors
from blastwise.quantities import format_role_label, read_amount, require_unit
from blastwise.units import convert_units

FLOOR_QUANTILE = 0.05
"""The quantile of past blasts that is the default of a floor."""
NEIGHBOUR_QUANTILE = 0.95
"""The quantile of the distances between neighbouring past blasts that still counts as near."""
MIN_NEIGHBOUR_RADIUS = 0.5
"""In standard deviations: a pattern this close to a past blast is always near it."""
MIN_TRIAL_STEP, MAX_TRIAL_STEP = 0.02, 0.4
"""A smaller step outside the records is rounding, and a model gives no trial of a larger one."""
USUAL_POWDER_FACTOR, USUAL_STEMMING_DIAMETERS = 0.3, 20
"""The floors of a site with no practice of its own, in kg/m³ and in hole diameters."""
_MAX_STEPS = {"burden": 0.12, "spacing": 0.15, "stemming": 0.15, "subdrill": 0.1}
"""The largest change from a past blast: of the log of the burden, and of the others in burdens."""


@dataclass(frozen=True)
class Constraint:
    """A requirement. ``compute_excess`` is above zero for each pattern that violates it.

    ``advice`` says what to change if every pattern does. ``describe_miss`` returns a sentence on
    the closest miss, where that says more than the ``description``.
    """

    name: str
    description: str
    advice: Message
    compute_excess: Callable[[Patterns], Floats]
    describe_miss: Callable[[Patterns], str] = lambda _: ""


def describe_untested(converter: UnitConverter, role: str, value: float, past: Floats) -> str:
    """Return a clause such as ``All records are for 102 mm holes; 89 mm is untested``."""
    ends = (converter.format_value(role, float(end)) for end in (np.nanmin(past), np.nanmax(past)))
    recorded = " to ".join(dict.fromkeys(ends))
    label = "charge per length" if role == LINEAR_CHARGE else format_role_label(role).lower()
    subject = f"are for {recorded} holes" if role == "hole_diameter" else ""
    subject = subject or f"have a {label} of {recorded}"
    return f"All records {subject}; {converter.format_value(role, value)} is untested"


def measure_untested_steps(past: Patterns, patterns: Patterns) -> dict[str, Floats]:
    """Return how far each pattern is outside the recorded range of each role, or else zero.

    A step is the logarithm of a ratio of lengths; that of the subdrill is in burdens.
    """
    steps = {}
    for role in ("hole_diameter", LINEAR_CHARGE, "bench_height", *DESIGN_VARIABLES):
        if role in past and role in patterns and np.isfinite(past[role]).any():
            values = patterns[role]
            nearest = np.clip(values, np.nanmin(past[role]), np.nanmax(past[role]))
            step = np.abs(values - nearest) / patterns["burden"]
            if role != "subdrill":
                step = np.abs(np.log(np.maximum(values, ROUNDING) / np.maximum(nearest, ROUNDING)))
            step = step / 2 if role == LINEAR_CHARGE else step
            steps[role] = np.where(step > MIN_TRIAL_STEP, step, 0)
    if np.any(steps.get("hole_diameter", 0)) and LINEAR_CHARGE in steps:
        steps["hole_diameter"] = np.maximum(steps["hole_diameter"], steps.pop(LINEAR_CHARGE))
    return steps


def build_trial_constraint(neighbours: NeighbourIndex) -> Constraint:
    """Return the constraint that a trial is about as near to a past blast as it can be."""

    def compute_excess(patterns: Patterns) -> Floats:
        distances = neighbours.compute_distances(patterns)
        return distances - distances.min() - neighbours.radius

    return Constraint(
        "near_past_blasts", "a pattern near a past blast", Message(""), compute_excess
    )


def build_step_constraint(past: Patterns, locked: Mapping[str, float]) -> Constraint:
    """Return the constraint that each free length is within one step of a past blast's."""

    def scale_features(patterns: Patterns) -> Floats:
        ratios = {role: patterns[role] / patterns["burden"] for role in DESIGN_VARIABLES}
        ratios["burden"] = np.log(patterns["burden"] / np.sqrt(patterns[LINEAR_CHARGE]))
        return np.column_stack(
            [ratios[role] / (np.inf if role in locked else _MAX_STEPS[role]) for role in ratios]
        )

    def compute_excess(patterns: Patterns) -> Floats:
        distances = KDTree(scale_features(past)).query(scale_features(patterns), p=np.inf)[0]
        return distances - max(1, distances.min())

    return Constraint(
        "near_past_blasts", "a pattern near a past blast", Message(""), compute_excess
    )


class NeighbourIndex:
    """Finds past blasts near a pattern, in standard deviations of the model's pattern inputs."""

    def __init__(self, model: SiteModel, past: Patterns) -> None:
        self._model = model
        self._roles = [
            role
            for role in model.inputs
            if role in PATTERN_UNITS and np.ptp(past[role]) > ROUNDING * np.abs(past[role]).max()
        ]
        if not self._roles:
            raise NotEnoughDataError(
                "constant-inputs",
                "Every recorded blast has the same pattern, so these records cannot tell what "
                "another would do. Add blasts with other burdens, spacings or stemmings.",
                field="model",
            )
        self._scales = np.array([past[role].std() for role in self._roles])
        self._past_features = self._scale_features(past)
        # Repeats of one pattern would make every other seem far away.
        self._tree = KDTree(np.unique(self._past_features, axis=0))
        distances = self._tree.query(self._tree.data, k=[2])[0]
        self.radius = max(float(np.quantile(distances, NEIGHBOUR_QUANTILE)), MIN_NEIGHBOUR_RADIUS)

    def compute_distances(self, patterns: Patterns) -> Floats:
        """Return the distance from each pattern to the nearest past blast."""
        return self._tree.query(self._scale_features(patterns))[0]

    def find_nearest(self, patterns: Patterns, count: int) -> Integers:
        """Return the indices of each pattern's ``count`` nearest past blasts, nearest first.

        The number of rows and the categories count here too.
        """
        model, readings = self._model, self._model.evidence.readings.to_frame()
        names = [name for name in model.inputs if name == "rows" or name in model.categories]
        recorded = {name: as_column(readings[name]) for name in names}
        recorded = encode_categories(recorded, model.categories)
        encoded = encode_categories({name: patterns[name] for name in names}, model.categories)
        past, queries = [self._past_features], [self._scale_features(patterns)]
        for name, values in encoded.items():
            scale = recorded[name].std() or 1.0
            past.append(recorded[name] / scale)
            queries.append(np.nan_to_num(values, nan=0.5) / scale)
        ranks = list(range(1, count + 1))
        return KDTree(np.column_stack(past)).query(np.column_stack(queries), k=ranks)[1]

    def _scale_features(self, patterns: Patterns) -> Floats:
        return np.column_stack([patterns[role] for role in self._roles]) / self._scales


def build_range_constraints(
    model: SiteModel, converter: UnitConverter, past: Patterns, neighbours: NeighbourIndex
) -> list[Constraint]:
    """Return constraints that keep each input in its recorded range, and near a past blast."""
    advice = Message(
        t"These records cannot tell what such a blast would do. Check "
        t"{OptionHint('bench_height')}, {OptionHint('hole_diameter')}, "
        t"{OptionHint('explosive_density')} and {OptionHint('settings')} against them."
    )

    def build_range_constraint(role: str) -> Constraint:
        low, high = past[role].min(), past[role].max()
        return Constraint(
            f"recorded_{role}",
            f"a {format_role_label(role).lower()} that the records hold",
            advice,
            lambda patterns: np.maximum(low - patterns[role], patterns[role] - high),
            lambda miss: describe_untested(converter, role, miss[role][0], past[role]),
        )

    proximity = Constraint(
        "near_past_blasts",
        "a pattern near a past blast",
        advice,
        lambda patterns: neighbours.compute_distances(patterns) - neighbours.radius,
    )
    roles = [role for role in model.inputs if role in PATTERN_UNITS]
    return [*map(build_range_constraint, roles), proximity]


def build_floor_constraints(
    converter: UnitConverter,
    bench: FixedBench,
    floors: Floors,
    locked: Mapping[str, float],
    *,
    has_practice: bool,
) -> list[Constraint]:
    """Return the floors on the powder factor, the stemming and the subdrill.

    A default is the `FLOOR_QUANTILE` of the past blasts. Unless the site ``has_practice`` of its
    own, it is the usual floor where that is lower.
    """
    past = bench.past

    def compute_default(values: Floats, usual: float) -> float:
        quantile = float(np.nanquantile(values, FLOOR_QUANTILE)) if len(values) else usual
        return quantile if has_practice else min(quantile, usual)

    def parse_floor(role: str, value: Amount) -> float:
        return converter.parse_value(role, value, OptionHint(f"min_{role}"))

    if floors.min_powder_factor is not None:
        min_powder = parse_floor("powder_factor", floors.min_powder_factor)
    else:
        derived = past if "powder_factor" in past else bench.derive_past_patterns()
        min_powder = compute_default(derived["powder_factor"], USUAL_POWDER_FACTOR)
    amount = converter.format_value("powder_factor", min_powder)
    constraints = [
        _build_floor("powder_factor", f"a powder factor no lighter than {amount}", min_powder)
    ]

    if floors.min_stemming is not None:
        min_stemming = parse_floor("stemming", floors.min_stemming)
        amount = converter.format_value("stemming", min_stemming)
        constraints.append(_build_floor("stemming", f"stemming of at least {amount}", min_stemming))
    else:
        # An assumed stemming is rounded to a step, which must not count against it.
        ratio = 0.7
        if "stemming" not in bench.assumed:
            ratio = compute_default(past["stemming"] / past["burden"], ratio)
        description = f"stemming of at least {format_number(ratio, 2)} × burden"
        constraints.append(_build_floor("stemming", description, burden_ratio=ratio))
        if not has_practice and "stemming" not in bench.assumed:
            usual = USUAL_STEMMING_DIAMETERS * get_hole_diameter(bench.values)
            min_stemming = compute_default(past["stemming"], usual)
            description = f"stemming of at least {converter.format_value('stemming', min_stemming)}"
            constraints.append(_build_floor("stemming", description, min_stemming))

    if floors.min_subdrill is not None:
        min_subdrill = parse_floor("subdrill", floors.min_subdrill)
    elif "subdrill" in locked or not has_practice:
        min_subdrill = 0
    else:
        min_subdrill = _compute_default_subdrill(bench, get_length_step(converter))
    if min_subdrill > ROUNDING:
        amount = converter.format_value("subdrill", min_subdrill)
        constraints.append(_build_floor("subdrill", f"subdrill of at least {amount}", min_subdrill))
    return constraints


def _compute_default_subdrill(bench: FixedBench, step: float) -> float:
    if "subdrill" in bench.assumed:
        return 0.0
    subdrills = bench.past["subdrill"]
    minimum = float(np.nanquantile(subdrills, FLOOR_QUANTILE))
    # The deepest step that is searched may lie just under the deepest subdrill.
    deepest_step = np.floor(np.nanmax(subdrills) / step + 1e-6) * step
    return min(minimum, deepest_step) if deepest_step >= np.nanmin(subdrills) - 1e-6 else minimum


def build_row_constraints(model: SiteModel | None, min_rows: Amount | None) -> list[Constraint]:
    """Return the floor on the number of rows, if one is given."""
    if min_rows is None:
        return []
    if model is None or "rows" not in model.inputs:
        raise BlastwiseError(
            "unused-input",
            t"The forecast does not take the number of rows. Leave out {OptionHint('min_rows')}.",
            field="min_rows",
        )
    minimum = read_amount(min_rows, "min_rows", None)
    return [_build_floor("rows", f"at least {format_number(minimum)} rows", minimum)]


def _build_floor(
    role: str, description: str, minimum: float = 0.0, burden_ratio: float = 0.0
) -> Constraint:
    """Return the constraint ``role >= minimum + burden_ratio * burden``."""
    option = f"min_{role}"
    return Constraint(
        option,
        description,
        Message(t"Lower {OptionHint(option)}."),
        lambda patterns: minimum + burden_ratio * patterns["burden"] - patterns[role],
    )


def build_charge_constraint(vibration: ChargeLimit) -> Constraint:
    """Return the cap on the charge per delay that the vibration limits set."""
    unit = require_unit("charge", vibration.model.units["charge"])
    max_charge = convert_units(vibration.max_charge, unit, "kg")
    level = format_amount(vibration.governing.levels[0], vibration.governing.model.unit)
    return Constraint(
        "vibration",
        f"a charge per delay of at most {format_amount(vibration.max_charge, unit, exact=True)}, "
        f"for the limit of {level} at {vibration.governed_by}",
        Message(t"Fire fewer holes on a delay, or add {OptionHint('decks')}."),
        lambda patterns: patterns["charge"] - max_charge,
    )
