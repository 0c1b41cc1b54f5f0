"""The design search: filter every drillable pattern, then select a few on the Pareto frontier."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from blastwise.diagnostics import Diagnostic, OptionHint
from blastwise.errors import BlastwiseError
from blastwise.forecasting.columns import slice_columns
from blastwise.forecasting.evidence import MIN_BLASTS
from blastwise.forecasting.model import SiteModel
from blastwise.forecasting.planned_blast import Amount
from blastwise.io.parsers.cells import NO
from blastwise.planning.charge import ChargeLimit
from blastwise.planning.design.bench import PastBlasts, Patterns, UnitConverter
from blastwise.planning.design.candidates import (
    MAX_PATTERNS,
    build_usual_span,
    generate_candidates,
    get_length_step,
)
from blastwise.planning.design.constraints import (
    Constraint,
    build_charge_constraint,
    build_floor_constraints,
    build_range_constraints,
    build_row_constraints,
    build_step_constraint,
    build_trial_constraint,
)
from blastwise.planning.design.layout import RowSpec
from blastwise.planning.design.options import Bench, Floors, Prices, Rock, Trim
from blastwise.planning.design.result import Designs
from blastwise.planning.design.selection import (
    build_frontier_table,
    filter_patterns,
    select_options,
)
from blastwise.planning.design.tables import (
    build_nearest_table,
    build_options_table,
    collect_units,
    list_fixed_inputs,
    list_untested,
)
from blastwise.planning.design.terms import DesignTerms
from blastwise.planning.design.trim import build_row_table, design_rows


def design(
    model: SiteModel,
    max_backbreak: Amount,
    *,
    bench: Bench | None = None,
    floors: Floors | None = None,
    prices: Prices | None = None,
    rock: Rock | None = None,
    trim: Trim | None = None,
    settings: Mapping[str, Any] | None = None,
    vibration: ChargeLimit | None = None,
    flyrock: tuple[SiteModel | None, Amount | None] = (None, None),
    fragmentation: tuple[SiteModel | None, Amount | None] = (None, None),
    confidence: float = 0.95,
) -> Designs:
    """Find drillable patterns whose backbreak bound meets a target, the cheapest first.

    A bare number is in the records' units, and text such as ``"40ft"`` is converted.

    Parameters
    ----------
    model, max_backbreak
        A model of backbreak, and the maximum of its bound.
    bench, floors, prices
        What is fixed; the minimum powder factor, stemming, subdrill and rows; and the costs.
    rock, trim
        The constants of the published formulas; and the buffer and presplit rows.
    settings
        Inputs that no pattern determines, such as RQD or the rock type; or values to lock, such
        as the burden, the ``rows`` or the ``presplit``.
    vibration
        A result of ``charge_limit``, which caps the charge per delay.
    flyrock, fragmentation
        A model of that outcome, and the maximum of its bound.
    confidence
        The probability that a new blast stays under each bound.

    Returns
    -------
    Designs
        The options in the records' units. What was inferred from the records is in ``fixed``.

    Examples
    --------
    >>> from blastwise import examples, fit
    >>> model = fit(examples.backbreak_records(), model="linear")
    >>> design(model, "5m", floors=Floors(min_stemming="3m")).feasible
    True
    """
    requested = {
        "backbreak": (model, max_backbreak),
        "flyrock": flyrock,
        "fragmentation": fragmentation,
    }
    for role, (outcome_model, maximum) in requested.items():
        if (outcome_model is None) != (maximum is None):
            raise BlastwiseError(
                "incomplete-options",
                t"Give {OptionHint(f'{role}_model')} and {OptionHint(f'max_{role}')} together.",
                field=f"max_{role}",
            )
    terms = DesignTerms.from_options(
        blasts=PastBlasts.from_model(model),
        models={role: pair[0] for role, pair in requested.items() if pair[0]},
        max_levels={role: pair[1] for role, pair in requested.items()},
        bench=bench,
        floors=floors,
        prices=prices,
        rock=rock,
        trim=trim,
        settings=settings,
        vibration=vibration,
        confidence=confidence,
    )
    return find_designs(terms)


def find_designs(terms: DesignTerms) -> Designs:
    """Return the options, or the closest miss."""
    backbreak, bench, wall, model = terms.backbreak, terms.fixed_bench, terms.wall, terms.model
    span = bench.past if model else build_usual_span(bench, terms.locked)
    max_count = MAX_PATTERNS * min(4 / len(wall.table), 1) if model else MAX_PATTERNS / 2
    step = get_length_step(terms.converter)
    patterns, steps = generate_candidates(bench, span, step, terms.locked, max_count)
    searched_count = len(patterns["burden"]) * len(wall.table)

    floors = build_floor_constraints(
        terms.converter, bench, terms.floors, terms.locked, has_practice=terms.has_practice
    )
    ranges = _list_range_constraints(terms)
    # A range that only ranks the patterns must not remove all those that are above the floors.
    is_strict = bool(model) and not terms.trial_steps
    patterns, blocker = filter_patterns(patterns, ranges + floors if is_strict else floors + ranges)
    rows = build_row_constraints(model, terms.floors.min_rows)
    patterns, blocker = filter_patterns(wall.combine_with_patterns(patterns), rows, blocker)
    forecast = backbreak.forecast(patterns)
    patterns |= {f"backbreak_{name}": values for name, values in forecast.items()}
    patterns["cost"] = terms.costs.compute_pattern_costs(patterns)
    # The chart shows the whole trade-off, on both sides of the target.
    frontier = build_frontier_table(patterns)
    limits = _build_limit_constraints(terms)
    selected, blocker, meets_target = select_options(terms, patterns, limits, blocker)

    forecasts = {role: target.forecast(selected) for role, target in terms.targets.items()}
    table, size_curves = build_options_table(terms, selected, forecasts)
    pattern, row_specs = _design_first_option(terms, selected, forecasts)
    return Designs(
        options=table.iloc[:0] if blocker else table,
        closest_miss=table if blocker else None,
        blocked_by=blocker,
        miss_reason=blocker.describe_miss(selected) if blocker else "",
        nearest=build_nearest_table(terms, selected),
        frontier=frontier,
        fixed=list_fixed_inputs(terms, has_charge="charge" in table),
        requirements=[constraint.description for constraint in (*limits, *floors, *rows)],
        units=collect_units(terms, table),
        max_backbreak=backbreak.max_level,
        allowance=backbreak.margin,
        confidence=terms.confidence,
        costs=terms.costs,
        searched=searched_count,
        notes=[
            _build_search_note(terms.converter, steps, searched_count, backbreak.margin),
            *bench.notes,
        ],
        warnings=_build_warnings(terms),
        tells_apart=backbreak.is_pattern_sensitive(),
        model=model,
        source=terms.bench_blasts.source,
        outcomes=terms.targets,
        formulas=terms.formulas,
        size_curves=size_curves,
        rows=build_row_table(row_specs, terms.formulas.critical_ppv, terms.converter),
        pattern=pattern,
        row_specs=row_specs,
        vibration=terms.vibration,
        meets_target=meets_target,
        is_exploring=terms.is_exploring,
        untested=list_untested(terms, slice_columns(selected, [0])),
    )


def _list_range_constraints(terms: DesignTerms) -> list[Constraint]:
    if not (model := terms.model):
        has_records = terms.backbreak.blast_count
        return [build_step_constraint(terms.tested, terms.locked)] if has_records else []
    if terms.trial_steps:
        return [build_trial_constraint(terms.neighbours)]
    return build_range_constraints(model, terms.converter, terms.fixed_bench.past, terms.neighbours)


def _build_limit_constraints(terms: DesignTerms) -> list[Constraint]:
    backbreak = terms.backbreak
    limits = [
        target.build_constraint(target.max_level)
        for target in terms.targets.values()
        if target.max_level is not None and (target is not backbreak or target.blast_count)
    ]
    if terms.vibration:
        limits.append(build_charge_constraint(terms.vibration))
    return limits


def _design_first_option(
    terms: DesignTerms, patterns: Patterns, forecasts: Mapping[str, Patterns]
) -> tuple[dict[str, Any], dict[str, RowSpec]]:
    """Return the first pattern with its forecasts, and its rows."""
    pattern = {role: values[0] for role, values in patterns.items()}
    for role, columns in forecasts.items():
        pattern |= {f"{role}_{name}": columns[name][0] for name in ("median", "upper")}
    trim = replace(terms.trim, presplit=terms.trim.presplit or pattern.get("presplit", NO) != NO)
    return pattern, design_rows(pattern, terms.fixed_bench.decks, trim, terms.converter)


def _build_search_note(
    converter: UnitConverter, steps: Mapping[str, float], searched_count: int, margin: float
) -> Diagnostic:
    sizes = {role: converter.format_value(role, step) for role, step in steps.items()}
    step_list = ", ".join(f"{size} of {role}" for role, size in sizes.items())
    if len(distinct_sizes := set(sizes.values())) == 1:
        step_list = distinct_sizes.pop()
    step_clause = f", in steps of {step_list}" if sizes else ""
    text = f"{searched_count:,} patterns were tried{step_clause}."
    if margin:
        text += (
            " The cheapest of so many tends to be one that the model forecasts too low, so its "
            "bound must stay a margin under the target."
        )
    return Diagnostic("search-margin", text)


def _build_warnings(terms: DesignTerms) -> list[str]:
    insensitivity_warnings = [
        Diagnostic(
            "pattern-has-no-effect",
            f"On held-out blasts the {role} forecast gains little or nothing from the pattern, so "
            "these records cannot tell one pattern from another.",
        )
        for role, target in terms.targets.items()
        if target.max_level is not None and target.blast_count >= MIN_BLASTS
        if not target.is_pattern_sensitive()
    ]
    vibration_notes = terms.vibration.notes if terms.vibration else []
    return [*terms.fixed_bench.warnings, *vibration_notes, *insensitivity_warnings]
