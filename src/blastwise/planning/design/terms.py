"""`DesignTerms`: the arguments of a design, resolved against the records."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from blastwise.diagnostics import OptionHint
from blastwise.errors import BlastwiseError
from blastwise.forecasting.columns import slice_columns
from blastwise.forecasting.evidence import MIN_BLASTS
from blastwise.forecasting.model import SiteModel, validate_confidence
from blastwise.forecasting.planned_blast import Amount
from blastwise.io.parsers.cells import YES
from blastwise.planning.charge import ChargeLimit
from blastwise.planning.design.bench import (
    BENCH_ROLES,
    DESIGN_VARIABLES,
    LINEAR_CHARGE,
    PATTERN_UNITS,
    FixedBench,
    PastBlasts,
    Patterns,
    UnitConverter,
    resolve_bench,
)
from blastwise.planning.design.candidates import (
    WallChoices,
    build_wall_choices,
    match_setting_name,
    resolve_fixed_inputs,
    select_model_settings,
)
from blastwise.planning.design.constraints import (
    MAX_TRIAL_STEP,
    NeighbourIndex,
    measure_untested_steps,
)
from blastwise.planning.design.layout import MAX_DECKS
from blastwise.planning.design.options import (
    Bench,
    Costs,
    Floors,
    Prices,
    Rock,
    Trim,
    parse_bounded_option,
    resolve_costs,
)
from blastwise.planning.design.outcomes import FormulaTarget, ModelTarget, OutcomeTarget
from blastwise.planning.design.published import PublishedFormulas
from blastwise.quantities import BLAST_OUTCOMES, QUANTITIES, read_amount, require_unit

MAX_EARLY_BLASTS = 10
"""Until a site has this many blasts, a target that no bound meets still gets a trial."""
MIN_ESTABLISHED_BLASTS = 50
"""From this many blasts on, a model is used unless the calibrated formula is clearly better."""
_DECK_STEP = 0.1
_LOCKABLE_ROLES = {*DESIGN_VARIABLES, *BENCH_ROLES, "holes"}
_MIN_ROCK_DENSITY, _MAX_ROCK_DENSITY = 1.0, 6.0


@dataclass(frozen=True, kw_only=True)
class DesignTerms:
    """The arguments of `design`, and properties that resolve them on first use.

    An outcome without one of the ``models`` takes its published formula. The past ``blasts``
    calibrate the formulas, and give the bench if backbreak has no model.
    """

    blasts: PastBlasts
    max_levels: Mapping[str, Amount | None]
    models: Mapping[str, SiteModel] = field(default_factory=dict)
    bench: Bench = field(default_factory=Bench)
    floors: Floors = field(default_factory=Floors)
    prices: Prices = field(default_factory=Prices)
    rock: Rock = field(default_factory=Rock)
    trim: Trim = field(default_factory=Trim)
    settings: Mapping[str, Any] = field(default_factory=dict)
    vibration: ChargeLimit | None = None
    confidence: float

    @classmethod
    def from_options(cls, **options: Any) -> Self:
        """Return the terms, with the default of each option that is None."""
        return cls(**{name: value for name, value in options.items() if value is not None})

    def __post_init__(self) -> None:
        validate_confidence(self.confidence)
        for role, model in self.models.items():
            if model.target != role and model.target in QUANTITIES:
                raise BlastwiseError(
                    "incompatible-model",
                    t"A model of {role} is needed, and this one forecasts {model.target}. Fit one "
                    t"with {OptionHint('target', role)}.",
                    field="model" if role == "backbreak" else f"{role}_model",
                )

    def is_model_better(self, role: str, model: SiteModel) -> bool:
        """Return whether ``model`` beats the calibrated formula on its own held-out blasts.

        The gain in squared error must exceed its standard error, since few blasts favour either by
        chance. A model also wins if the options set an input that no formula takes.
        """
        if select_model_settings(model, self.model_settings):
            return True
        try:
            blasts = PastBlasts.from_model(model, role)
            formula = self._build_formula_target(role, blasts, self._resolve_bench(blasts))
        except BlastwiseError:
            return False
        if formula.blast_count < MIN_BLASTS:
            return False
        errors = (blasts.table["held_out_median"] - blasts.table[role]).to_numpy()[formula.indices]
        gains = formula.compute_held_out_errors() ** 2 - errors**2
        standard_error = gains.std(ddof=1) / len(gains) ** 0.5
        is_established = len(gains) >= MIN_ESTABLISHED_BLASTS
        return bool(gains.mean() > (-2 * standard_error if is_established else standard_error))

    @property
    def model(self) -> SiteModel | None:
        """The model of backbreak, if there is one."""
        return self.models.get("backbreak")

    @property
    def backbreak(self) -> OutcomeTarget:
        """The forecast and the target of backbreak."""
        return self.targets["backbreak"]

    @cached_property
    def bench_blasts(self) -> PastBlasts:
        """The blasts from which the bench is inferred."""
        return PastBlasts.from_model(self.model) if self.model else self.blasts

    @cached_property
    def converter(self) -> UnitConverter:
        """Converts between SI and the records' units."""
        return self._build_converter(self.bench_blasts.units)

    def _build_converter(self, units: Mapping[str, str | None]) -> UnitConverter:
        return UnitConverter(units, _parse_rock_density(self.bench.rock_density))

    @cached_property
    def model_settings(self) -> Mapping[str, Any]:
        """The settings, with a presplit row as an input of a model that has learned its effect."""
        category = self.model and self.model.categories.get("presplit")
        if self.trim.presplit and category and YES in category.levels:
            return {"presplit": YES, **self.settings}
        return self.settings

    @cached_property
    def wall(self) -> WallChoices:
        """The combinations of rows and presplit to try."""
        return build_wall_choices(self.model, self.model_settings)

    @cached_property
    def locked(self) -> dict[str, float]:
        """The values that the options and settings give, in SI units."""
        locked = {
            role: self.converter.parse_value(role, value, OptionHint("settings", "", role))
            for key, value in self.settings.items()
            if (role := match_setting_name(key, _LOCKABLE_ROLES))
        }
        return locked | _parse_bench_options(self.converter, self.bench)

    @cached_property
    def formulas(self) -> PublishedFormulas:
        """The published formulas, for the percentile of fragment size that the records hold."""
        model = self.models.get("fragmentation")
        table = PastBlasts.from_model(model, "fragmentation").table if model else self.blasts.table
        percentiles = table.reindex(columns=["size_percentile"])["size_percentile"].mode()
        percentile = float(percentiles[0]) if len(percentiles) else 50.0
        return PublishedFormulas.from_options(self.rock, self.converter.length_unit, percentile)

    @cached_property
    def costs(self) -> Costs:
        """The prices, with their defaults."""
        return resolve_costs(self.prices, self.bench.blast_length, is_us=self.converter.is_us)

    def _resolve_bench(self, blasts: PastBlasts) -> FixedBench:
        overrides = {
            role: value for role, value in self.locked.items() if role not in DESIGN_VARIABLES
        }
        return resolve_bench(self._build_converter(blasts.units), blasts, overrides)

    @cached_property
    def fixed_bench(self) -> FixedBench:
        """The bench, hole, explosive and decks that every option shares."""
        _reject_unused_settings(self.settings, list(self.models.values()), self.wall)
        decks = 1 if self.bench.decks is None else self.bench.decks
        if (deck_count := parse_bounded_option("decks", decks, 1, MAX_DECKS)) % 1:
            raise BlastwiseError(
                "invalid-option",
                t"{OptionHint('decks')} must be a whole number; got {decks}.",
                field="decks",
            )
        return replace(self._resolve_bench(self.bench_blasts), decks=int(deck_count))

    @cached_property
    def trial_steps(self) -> dict[str, float]:
        """How far each given value is outside a model's records, if all are near enough to try."""
        bench = self.fixed_bench
        given = {role: self.locked[role] for role in DESIGN_VARIABLES if role in self.locked}
        given |= {role: bench.values[role] for role in BENCH_ROLES if role in self.locked}
        if given.keys() & {"hole_diameter", "explosive_density"}:
            given[LINEAR_CHARGE] = bench.values[LINEAR_CHARGE]
        past = {role: bench.past[role] for role in given if role in bench.past}
        given.setdefault("burden", float(np.nanmedian(bench.past["burden"])))
        values = {role: np.array([value]) for role, value in given.items()}
        steps = {role: step[0] for role, step in measure_untested_steps(past, values).items()}
        steps["decks"] = _DECK_STEP * (bench.decks - 1)
        if max(steps.values()) > MAX_TRIAL_STEP:
            return {}
        return {role: step for role, step in steps.items() if step}

    @cached_property
    def targets(self) -> dict[str, OutcomeTarget]:
        """The forecast and the maximum of each outcome, by role."""
        targets: dict[str, OutcomeTarget] = {}
        for role in BLAST_OUTCOMES:
            if role in self.models:
                targets[role] = self._build_model_target(role, self.models[role])
            elif role in self.blasts.table and self.blasts is not self.bench_blasts:
                bench = self._resolve_bench(self.blasts)
                targets[role] = self._build_formula_target(role, self.blasts, bench)
            else:
                targets[role] = self._build_formula_target(
                    role, self.bench_blasts, self.fixed_bench
                )
        return targets

    def _parse_max_level(self, role: str, unit: str | None) -> float | None:
        if (maximum := self.max_levels.get(role)) is None:
            return None
        if (level := read_amount(maximum, role, unit)) <= 0:
            raise BlastwiseError(
                "invalid-option",
                t"{OptionHint(f'max_{role}')} must be above zero; got {maximum}.",
                field=f"max_{role}",
            )
        return level

    def _build_model_target(self, role: str, model: SiteModel) -> ModelTarget:
        target = ModelTarget(
            role=role,
            unit=model.unit,
            max_level=self._parse_max_level(role, model.unit),
            confidence=self.confidence,
            fixed=resolve_fixed_inputs(model, self.model_settings),
            model=model,
            converter=self._build_converter(model.units),
        )
        if role != "backbreak" or not self.trial_steps:
            return target
        heaviest = np.nanmax(self.fixed_bench.derive_past_patterns()[LINEAR_CHARGE])
        return replace(
            target,
            trial_step=math.hypot(*self.trial_steps.values()),
            charge_ratio=max(self.fixed_bench.values[LINEAR_CHARGE] / heaviest, 1),
        )

    def _build_formula_target(
        self, role: str, blasts: PastBlasts, bench: FixedBench
    ) -> FormulaTarget:
        unit = require_unit(role, blasts.units.get(role, self.converter.length_unit))
        return FormulaTarget(
            role=role,
            unit=unit,
            max_level=self._parse_max_level(role, unit),
            confidence=self.confidence,
            formulas=self.formulas,
            past=bench.derive_past_patterns(),
            levels=blasts.table.reindex(columns=[role])[role].to_numpy(float),
        )

    @property
    def has_practice(self) -> bool:
        """Whether there are enough blasts whose patterns the site chose without this search."""
        own_count = len(self.blasts.table) - self.blasts.issued_count
        return "backbreak" in self.models or own_count >= MIN_BLASTS

    @property
    def is_exploring(self) -> bool:
        """Whether to vary the pattern, since always firing the cheapest would teach too little."""
        return not self.has_practice and 0 < self.backbreak.blast_count < MAX_EARLY_BLASTS

    @cached_property
    def neighbours(self) -> NeighbourIndex:
        """The index of the backbreak model's blasts."""
        return NeighbourIndex(self.models["backbreak"], self.fixed_bench.past)

    @cached_property
    def tested(self) -> Patterns:
        """The patterns whose backbreak was measured."""
        if isinstance(target := self.backbreak, FormulaTarget):
            return slice_columns(target.past, target.indices)
        return self.fixed_bench.past


def _parse_rock_density(value: Amount | None) -> float | None:
    if value is None:
        return None
    density = read_amount(value, "rock_density", "g/cm3")
    if not _MIN_ROCK_DENSITY <= density <= _MAX_ROCK_DENSITY:
        raise BlastwiseError(
            "implausible-value",
            t"{OptionHint('rock_density', str(value))} is not plausible. Give one such as 2.6t/m3 "
            t"or 165lb/ft3.",
            field="rock_density",
        )
    return density


def _parse_bench_options(converter: UnitConverter, bench: Bench) -> dict[str, float]:
    values = {
        role: converter.parse_value(role, value)
        for role in BENCH_ROLES
        if (value := getattr(bench, role)) is not None
    }
    if bench.holes_per_delay is None:
        return values
    if not 0 < bench.holes_per_delay < math.inf:
        raise BlastwiseError(
            "invalid-option",
            t"{OptionHint('holes_per_delay')} must be above zero; got {bench.holes_per_delay}.",
            field="holes_per_delay",
        )
    return values | {"holes_per_delay": bench.holes_per_delay}


def _reject_unused_settings(
    settings: Mapping[str, Any], models: Sequence[SiteModel], wall: WallChoices
) -> None:
    used_keys = {key for model in models for key in select_model_settings(model, settings)}
    for key in settings:
        if key not in used_keys and not match_setting_name(key, {*_LOCKABLE_ROLES, *wall.fixed}):
            is_derived = match_setting_name(key, PATTERN_UNITS)
            cause = "follows from the pattern" if is_derived else "is not an input"
            fixed_names = [name for model in models for name in resolve_fixed_inputs(model, {})]
            names = ", ".join(dict.fromkeys([*DESIGN_VARIABLES, *fixed_names]))
            raise BlastwiseError(
                "invalid-setting",
                t"{key!r} {cause}, so it cannot be set. {OptionHint('settings')} takes {names}.",
                field=key,
            )
