"""Describes what a forecast rests on, by its constants and its records and not by a model's id."""

from blastwise.forecasting.evidence import MIN_BLASTS
from blastwise.forecasting.model import SiteModel
from blastwise.formatting import format_number
from blastwise.limits.rule import format_count
from blastwise.models.laws import Law


def describe_constants(law: Law) -> str:
    """Return a phrase such as ``K = 706 and b = 1.79``."""
    *others, last = (f"{name} = {format_number(value)}" for name, value in law.constants.items())
    return f"{', '.join(others)} and {last}"


def describe_method(model: SiteModel) -> str:
    """Return a noun phrase for what gives the model's forecasts."""
    forecaster = model.forecaster
    if isinstance(forecaster, Law):
        is_site_law = model.site_law and forecaster.name == model.site_law.name
        equation = "" if is_site_law else f" in {forecaster.form.equation}"
        return describe_constants(forecaster) + equation
    if model.site_law and forecaster.kind == "site-effects":
        return f"{describe_constants(model.site_law)}, adjusted for site effects"
    return f"a regression on {format_count(len(model.inputs), 'input')}"


def describe_evidence(model: SiteModel) -> str:
    """Return the records behind a model, and how its bound did on blasts that it had not seen."""
    evidence = model.evidence
    if not evidence.blasts:
        return f"{model.label}: {evidence.source}; this site has no readings of it yet."
    readings = format_count(evidence.rows_used, "reading")
    text = f"{model.label}: {readings} of {format_count(evidence.blasts, 'blast')}"
    if evidence.expected is None or evidence.blasts < MIN_BLASTS:
        return f"{text}, too few to test the bound."
    coverage = evidence.expected.coverage
    return f"{text}; the 95% bound held for {coverage:.0%} of readings left out of the fit."
