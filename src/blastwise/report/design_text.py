"""The sentences of a design: its decision, the evidence for each forecast, and its assumptions."""

from blastwise.diagnostics import Message
from blastwise.formatting import format_amount, format_number
from blastwise.limits.rule import format_count
from blastwise.planning.design.bench import DESIGN_VARIABLES
from blastwise.planning.design.candidates import WALL_ROLES
from blastwise.planning.design.outcomes import ModelTarget, OutcomeTarget
from blastwise.planning.design.result import Designs
from blastwise.units import convert_units

_FORMULA_NAMES = {
    "backbreak": "the Holmberg-Persson damage radius",
    "flyrock": "the greater of McKenzie's collar range and Richards and Moore's face burst",
    "fragmentation": "Kuz-Ram with a Swebrec curve",
}
_NO_EFFECT = "These records cannot tell one pattern's backbreak from another's. "


def describe_decision(designs: Designs) -> str:
    """Return the first option and why it was chosen, or why there is none."""
    has_records = designs.outcomes["backbreak"].blast_count > 0
    if blocker := designs.blocked_by:
        caveat = _NO_EFFECT if has_records and not designs.tells_apart else ""
        reason = designs.miss_reason or (blocker.description and f"None has {blocker.description}")
        reason = f"{reason}. " if reason else ""
        return Message(t"{caveat}No pattern is feasible. {reason}{blocker.advice}")
    if not has_records:
        return (
            f"Start with {_describe_pattern(designs)}. With no backbreak records, the options are "
            "ranked by damage radius, and none is known to meet a target."
        )
    status = "Recommended" if designs.meets_target else "Trial"
    if designs.untested:
        status = "Trial, untested"
    return f"{status}: {_describe_pattern(designs)}. {_describe_reason(designs)}"


def _describe_pattern(designs: Designs) -> str:
    option, units = designs.options.iloc[0], designs.units
    parts = [f"{format_amount(option[role], units[role])} {role}" for role in DESIGN_VARIABLES]
    if option["decks"] > 1:
        parts.append(f"{option['decks']} decks")
    if "rows" in option:
        parts.append(format_count(int(option["rows"]), "row"))
    parts += [f"a {kind} row" for kind in designs.rows.index[1:]]
    return f"{', '.join(parts[:-1])} and {parts[-1]}"


def _describe_reason(designs: Designs) -> str:
    """Return how the first option's backbreak stands against the target."""
    option, unit = designs.options.iloc[0], designs.outcomes["backbreak"].unit
    target = format_amount(designs.max_backbreak, unit)
    if not designs.meets_target:
        risk = f"a bound of {format_amount(option['upper'], unit)}"
        if designs.allowance:
            risk += f", which does not leave a margin of {format_amount(designs.allowance, unit)}"
        if "chance" in option:
            risk += f", and a {option['chance']:.0%} chance of exceeding the target"
        return f"No pattern is known yet to keep backbreak within {target}. This one has {risk}."
    is_extrapolated = option["outside_data"] and not designs.untested
    flag = " (OUTSIDE THE DATA: an extrapolation)" if is_extrapolated else ""
    claim = f"keeps backbreak within {target} at {100 * designs.confidence:g}% confidence{flag}"
    if designs.is_exploring:
        return (
            f"It {claim}, and of the cheaper patterns that do, it will add the most to these few "
            "records."
        )
    if not designs.tells_apart:
        return (
            f"{_NO_EFFECT}It is only the cheapest whose bound is within {target}{flag}, and is not "
            "known to be gentler than any other."
        )
    return f"It is the cheapest that {claim}."


def describe_evidence(outcome: OutcomeTarget) -> str:
    """Return how an outcome was forecast, from how many blasts, and with what error."""
    blasts = format_count(outcome.blast_count, "blast")
    if isinstance(outcome, ModelTarget):
        error = format_amount(outcome.rmse, outcome.unit)
        return f"a model fitted to {blasts}, with an RMSE of {error} on held-out blasts"
    calibration = f"calibrated to {blasts}" if outcome.blast_count else "not calibrated"
    return f"published formula, {_FORMULA_NAMES[outcome.role]}, {calibration}"


def list_assumptions(designs: Designs) -> list[str]:
    """Return sentences on the formulas' constants, the trim rows, the prices and the search."""
    constants, unit = designs.formulas, designs.units["x50"] or "m"
    oversize = format_amount(convert_units(constants.oversize, "m", unit), unit)
    sentences = [
        f"The formulas take a rock factor of {constants.rock_factor:g}, a weight strength of "
        f"{constants.weight_strength:g}, oversize from {oversize}, a flyrock constant of "
        f"{constants.flyrock_constant:g} and damage from {constants.critical_ppv:,g} mm/s. A "
        "damage radius is not backbreak. Clearance is four times the longest range for people "
        "and twice for plant, and does not replace the mine's own rules."
    ]
    if len(designs.rows) > 1:
        sentences.append(
            "The trim rows follow rules of thumb. The backbreak forecast gives them no credit "
            "beyond what the records show."
        )
    return [*sentences, _describe_costs(designs), *designs.notes]


def get_volume_unit(designs: Designs) -> str:
    """Return the volume of rock that a pattern's cost is for."""
    return "yd³" if designs.costs.is_us else "m³"


def _describe_costs(designs: Designs) -> str:
    costs, inputs = designs.costs, designs.best_patterns.columns
    length, mass = ("ft", "lb") if costs.is_us else ("m", "kg")
    prices = [
        f"{format_number(costs.drilling)} per {length} drilled",
        f"{format_number(costs.explosive)} per {mass} of explosive",
    ]
    if "presplit" in inputs:
        prices.append(f"{format_number(costs.presplit)} per {length}² of presplit wall")
    if any(role in inputs for role in WALL_ROLES):
        blast_length = format_amount(costs.blast_length, length)
        prices.append(f"{format_number(costs.blast)} for each blast, {blast_length} long")
    *others, last = prices
    return f"Cost is per {get_volume_unit(designs)} of rock, at {', '.join(others)} and {last}."
