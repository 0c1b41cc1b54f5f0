"""Compares fired blasts with their issued plans: the times, the verdicts and the charges."""

import datetime
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from blastwise.io.parsers.dates import parse_time_zone
from blastwise.quantities import to_records_unit
from blastwise.site.schema import has_time_of_day

CHARGE_TOLERANCE = 1 + 1e-6
"""A charge that equals its limit is not over it after a conversion of units."""
DECISION_COLUMNS = [
    *("blast", "fired_at", "issued_at", "order", "verdict"),
    *("planned_charge", "max_charge", "charge", "unit", "departure", "is_plan_prior"),
]


@dataclass(frozen=True)
class IssuedPlan:
    """A plan's JSON output, with its blast's id and its ISO 8601 time of issue."""

    blast: str
    issued_at: str
    content: Mapping[str, Any]


def compare_firings(
    blasts: pd.DataFrame,
    plans: Mapping[int, Sequence[IssuedPlan]],
    unit: str | None,
    time_zone: str | None,
) -> pd.DataFrame:
    """Return a row for each of ``blasts`` (time, charge, utc_offset) with ``plans``, oldest first.

    ``issued_at`` is that of the latest plan, whose forecasts are reported, and ``order`` says
    whether it was issued "before" or "after" the firing, or "unknown". The other columns are of the
    last plan that was not issued after the firing, if there is one, so that a later revision cannot
    hide a no-go. ``departure`` is "no-go" if the blast was fired against one, "overcharged" if it
    had a go and more than the largest charge, and otherwise "". ``is_plan_prior`` is whether that
    plan is known to precede the firing.
    """
    rows = []
    for number, revisions in plans.items():
        fired_at, charge, offset = (
            blasts.at[number, key] for key in ("time", "charge", "utc_offset")
        )
        zone = parse_time_zone(time_zone) if time_zone else None
        if pd.notna(offset) and not zone:
            zone = datetime.timezone(datetime.timedelta(hours=offset))
        orders = [compare_times(plan.issued_at, fired_at, zone) for plan in revisions]
        pairs = [(plan.content, order) for plan, order in zip(revisions, orders, strict=True)]
        plan, order = ([pair for pair in pairs if pair[1] != "after"] or pairs)[-1]
        factor = to_records_unit(1.0, unit and plan["unit"], "charge", unit)
        planned, max_charge = plan["charge"] * factor, plan["max_charge"] * factor
        departure = _find_departure(plan["verdict"], planned, max_charge, charge)
        latest = revisions[-1]
        rows.append(
            (
                *(latest.blast, fired_at, latest.issued_at, orders[-1], plan["verdict"]),
                *(planned, max_charge, charge, unit or plan["unit"], departure, order == "before"),
            )
        )
    return pd.DataFrame(rows, columns=DECISION_COLUMNS)


def compare_times(issued_at: str, fired_at: pd.Timestamp, zone: datetime.tzinfo | None) -> str:
    """Return "before" or "after" for the issue against the firing, or "unknown".

    ``fired_at`` is a clock time in ``zone``; without one, on the clock that issued the plan.

    >>> compare_times("2026-03-23T01:00:00+00:00", pd.Timestamp("2026-03-23"), None)
    'unknown'
    """
    issued = datetime.datetime.fromisoformat(issued_at)
    issued = (issued.astimezone(zone) if zone else issued).replace(tzinfo=None)
    if pd.isna(fired_at) or (issued.date() == fired_at.date() and not has_time_of_day(fired_at)):
        return "unknown"
    return "before" if issued < fired_at else "after"


def _find_departure(verdict: str, planned: float, max_charge: float, charge: float) -> str:
    """Return the departure. Only a reduced charge, within the largest, complies with a no-go."""
    is_over = charge > max_charge * CHARGE_TOLERANCE
    if verdict == "go":
        return "overcharged" if is_over else ""
    return "" if 0 < charge * CHARGE_TOLERANCE < planned and not is_over else "no-go"
