"""Formatting of numbers, amounts and lists for display."""

import math
from collections.abc import Sequence


def format_number(value: float | None, figures: int = 3) -> str:
    """Return ``value`` to ``figures`` significant figures, without rounding its integer part.

    >>> format_number(0.012345), format_number(4.0), format_number(12345.6), format_number(None)
    ('0.0123', '4', '12,346', '-')
    """
    if value is None or not math.isfinite(value):
        return "-"
    decimals = figures - 1 - math.floor(math.log10(abs(value))) if value else 0
    text = f"{value:,.{min(max(decimals, 0), 12)}f}"
    return text.rstrip("0").rstrip(".") if "." in text else text


def format_amount(value: float | None, unit: str | None, *, exact: bool = False) -> str:
    """Return a number and its unit to three significant figures, or four for decibels.

    An ``exact`` amount, such as a charge that was rounded down, is not rounded again.

    >>> format_amount(0.4567, "kg/m3"), format_amount(115.26, "dB")
    ('0.457 kg/m³', '115.3 dB')
    """
    figures = 4 if unit == "dB" else 3
    number = format_number(value, 10 if exact else figures)
    return f"{number} {unit.replace('3', '³')}" if unit else number


def format_name_list(names: Sequence[str], max_count: int = 5) -> str:
    """Return the first ``max_count`` names, and the count of the others.

    >>> format_name_list("ABCD", 2)
    'A, B and 2 more'
    """
    text = ", ".join(names[:max_count])
    omitted_count = len(names) - max_count
    return f"{text} and {omitted_count} more" if omitted_count > 0 else text


def format_probability(probability: float) -> str:
    """Return a probability as a percentage, which is never rounded to 0% or 100%.

    >>> format_probability(0.0004), format_probability(0.25)
    ('<0.1%', '25.0%')
    """
    if probability < 0.001:
        return "<0.1%"
    if probability > 0.999:
        return ">99.9%"
    return f"{probability:.1%}"
