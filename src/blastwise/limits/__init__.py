"""Limits as data, their resolution for a site or a log, and the compliance check."""

from typing import TYPE_CHECKING, Any

from blastwise.limits.load import LimitLike, load_builtin_limits, load_limit
from blastwise.limits.rule import Criterion, Limit, RunOfBlasts, ScaledDistanceRule, ShareOfBlasts

if TYPE_CHECKING:
    from blastwise.limits.compliance import Compliance, check

__all__ = [
    "Compliance",
    "Criterion",
    "Limit",
    "LimitLike",
    "RunOfBlasts",
    "ScaledDistanceRule",
    "ShareOfBlasts",
    "check",
    "load_builtin_limits",
    "load_limit",
]


def __getattr__(name: str) -> Any:
    # Imported on first use, so that loading a limit does not import pandas.
    if name in ("Compliance", "check"):
        from blastwise.limits import compliance

        return getattr(compliance, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
