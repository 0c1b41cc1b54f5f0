"""Read-only queries of a site's snapshot: its recent blasts, allowances and pending work."""

from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from blastwise.errors import BlastwiseError
from blastwise.limits.rule import Limit
from blastwise.planning.risk import Allowance
from blastwise.quantities import LIMITED_OUTCOMES
from blastwise.records.blasts import find_blasts
from blastwise.site.exceedances import find_unused_exceedances
from blastwise.site.merge import describe_row
from blastwise.site.planning import build_question
from blastwise.site.schema import BLAST_OUTCOMES, READINGS_FILE
from blastwise.site.snapshot import SiteSnapshot

_STATUSES_WORST_FIRST = ("exceeds", "cannot_compare", "passes")


@dataclass(frozen=True)
class BlastSummary:
    """One blast's compliance. Rows are those of ``Compliance.by_blast``, without empty cells.

    ``highest_rows`` has the row of each outcome's highest reading, by role. ``status`` is the
    worst status of the blast's readings, or None if it has no reading.
    """

    first_row: dict[str, Any]
    highest_rows: dict[str, dict[str, Any]]
    status: str | None


def list_recent_blasts(site: SiteSnapshot, max_count: int) -> list[BlastSummary]:
    """Return the latest blasts, newest first. A site without a limit has none."""
    if site.compliance is None:
        return []
    table = site.compliance.by_blast()
    is_recent = table["number"] > table["number"].max() - max_count
    # The snapshot's compliance ignores waveforms, so these rows are checked as a return does.
    recent_rows = table.loc[is_recent, "row"].dropna().astype(int)
    table = site.check_readings(rows=recent_rows).by_blast()[is_recent]
    summaries = []
    for _, rows in table.iloc[::-1].groupby("number", sort=False):
        statuses = set(rows["status"].dropna())
        worst = next((status for status in _STATUSES_WORST_FIRST if status in statuses), None)
        highest_rows = {
            outcome.role: rows.loc[values.idxmax()].dropna().to_dict()
            for outcome in site.compliance.outcomes
            if (values := rows[f"{outcome.role}_value"]).count()
        }
        summaries.append(BlastSummary(rows.iloc[0].dropna().to_dict(), highest_rows, worst))
    return summaries


def list_recorded_blasts(site: SiteSnapshot) -> list[tuple[str, str]]:
    """Return the time and the id of each blast that has either, newest first, as text."""
    if site.readings is None:
        return []
    blasts = find_blasts(site.readings)
    times = blasts.times.dt.strftime("%Y-%m-%d %H:%M").fillna("").str.removesuffix(" 00:00")
    return [pair for pair in zip(times, blasts.names, strict=True) if any(pair)][::-1]


def find_latest_blast_time(site: SiteSnapshot) -> pd.Timestamp | None:
    """Return the time of the latest blast that has a reading, or None if none has a date."""
    times = find_blasts(site.readings).times.dropna() if site.readings else []
    return max(times, default=None)


def list_monitor_names(site: SiteSnapshot) -> list[str]:
    """Return the name of each monitor that has a reading."""
    if site.readings is None or "monitor" not in site.readings.columns:
        return []
    return list(site.readings.table["monitor"].dropna().unique())


def list_allowances(site: SiteSnapshot) -> list[tuple[str, Allowance]]:
    """Return the label and today's allowance of each limit that has a counting rule."""
    labels = {
        criterion: f"{outcome.name} under {limit.name}"
        for outcome in LIMITED_OUTCOMES
        for limit in reversed(site.limits.list_limits(outcome))
        if (criterion := limit.get_criterion(outcome)) and criterion.counting
    }
    if not labels:
        return []
    question = build_question(site, listed=bool(site.receptors))
    return [
        (label, allowance)
        for criterion, label in labels.items()
        if criterion.outcome in question.models and (allowance := question.allowance(criterion))
    ]


def list_recorded_outcomes(site: SiteSnapshot) -> list[str]:
    """Return the roles of the outcomes that the site has records of, and so can model."""
    blast_roles = [role for role in BLAST_OUTCOMES if site.blasts and role in site.blasts.columns]
    return _list_measured_roles(site) + blast_roles


def list_unfitted_outcomes(site: SiteSnapshot) -> list[str]:
    """Return the roles of the limited outcomes that have readings and no current model file."""
    return [role for role in _list_measured_roles(site) if not site.models.get_path(role).exists()]


def _list_measured_roles(site: SiteSnapshot) -> list[str]:
    return [outcome.role for outcome in LIMITED_OUTCOMES if site.has_readings(outcome)]


def describe_blocking_exceedances(site: SiteSnapshot) -> dict[int, str]:
    """Return a description of each exceedance that blocks a go, by row number."""
    table = site.tables[READINGS_FILE]
    rows = dict(zip(table.row_numbers, table.rows, strict=True))
    return {number: describe_row(rows[number]) for number in find_unused_exceedances(site).rows}


def resolve_receptor_limit(site: SiteSnapshot, name: str) -> Limit | None:
    """Return the common limit, with each criterion that the receptor has replacing its own."""
    receptor = next((receptor for receptor in site.limits.receptors if receptor.name == name), None)
    if receptor is None:
        raise BlastwiseError(
            "unknown-receptor", f"{name} is no longer a receptor.", field="receptor"
        )
    limit = site.permit.common
    title = f"the limits at {name}"
    for outcome, receptor_limit in receptor.own_limits.items():
        if criterion := receptor_limit.get_criterion(outcome):
            limit = replace(limit or receptor_limit, name=title, title=title).with_criterion(
                criterion
            )
    return limit
