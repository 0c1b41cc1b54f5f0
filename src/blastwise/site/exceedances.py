"""The constraints that a site's exceedances put on its next plan, beyond those of its models.

An exceedance that no model uses blocks a go at its receptor. One that a model does use must not
raise the receptor's charge, so the charge is capped at that of an earlier state: a *checkpoint*.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from difflib import get_close_matches

import numpy as np
import pandas as pd

from blastwise.diagnostics import Diagnostic
from blastwise.forecasting.model import SiteModel
from blastwise.identity import normalize_name
from blastwise.records import Records
from blastwise.records.blasts import find_blasts
from blastwise.records.table import format_rows
from blastwise.site.permit import get_listed_keys, get_monitor_keys
from blastwise.site.schema import READINGS_FILE, Header
from blastwise.site.snapshot import SiteSnapshot

MAX_INPUT_RATIO = 3
"""An exceedance is implausible at this multiple of the largest charge that passed, or at this
fraction of its monitor's minimum distance."""
MIN_REFERENCE_BLASTS = 5
"""The number of passing blasts that the test for implausible inputs needs."""
MAX_CHECKPOINTS = 4
"""The number of a monitor's latest consecutive exceedances that each get a checkpoint."""
MIN_NAME_SIMILARITY = 0.75


@dataclass(frozen=True)
class UnusedExceedances:
    """Exceedances that do not inform their receptor's forecast, by row of the site's readings.

    ``by_monitor`` is keyed by normalized name, and also has a row under each listed name of which
    its monitor may be a misspelling. ``unassigned`` pairs each unused row at an unlisted monitor
    with the monitors that read its blast; it may belong to any other.
    """

    by_monitor: dict[str, list[int]]
    unassigned: list[tuple[int, set[str]]]

    @property
    def rows(self) -> list[int]:
        """All the rows."""
        return sorted({row for rows in self.by_monitor.values() for row in rows})

    def get_blocking_rows(self, monitor: str) -> list[int]:
        """Return the rows that block a go at the receptor that ``monitor`` serves."""
        key = normalize_name(monitor)
        possible = [row for row, monitored in self.unassigned if key not in monitored]
        return sorted({*self.by_monitor.get(key, []), *possible})


def find_unused_exceedances(site: SiteSnapshot) -> UnusedExceedances:
    """Return the unresolved exceedances that a model rejects, or that a typing error may hide."""
    if site.readings is None or not site.exceedances:
        return UnusedExceedances({}, [])
    table = _build_reading_table(site, site.readings)
    unused_rows = _select_implausible_rows(table)
    for outcome, rows in site.exceedances.items():
        unused_rows = unused_rows.union(
            _select_rejected_rows(site.models.get_model(outcome.role), rows)
        )
    groups = unused_rows.groupby(table["key"][unused_rows])
    by_monitor = {key: rows.tolist() for key, rows in groups.items()}
    listed_keys = get_listed_keys(site.limits) or set(
        site.monitors.dropna()["monitor"].map(normalize_name)
    )
    unlisted = table[table["is_exceedance"] & ~table["key"].isin(listed_keys)]
    keys = table["key"].to_numpy()
    blast_numbers = table["blast"].to_numpy()
    unassigned = []
    for name, rows in unlisted.groupby("key").groups.items():
        similar_keys = _find_similar_names(str(name), listed_keys)
        for row in rows if similar_keys else rows.intersection(unused_rows):
            monitored = set(keys[blast_numbers == table["blast"][row]])
            if row in unused_rows:
                unassigned.append((row, monitored))
            if not table["is_confirmed"][row]:
                for key in similar_keys - monitored:
                    by_monitor.setdefault(key, []).append(row)
    return UnusedExceedances(by_monitor, unassigned)


def describe_block(rows: list[int]) -> Diagnostic:
    """Return why the exceedances in ``rows`` block a go, and how to resolve them."""
    return Diagnostic(
        "unresolved-exceedance",
        f"The forecast cannot learn from the exceedance in {format_rows(rows)} of the site's "
        f"{READINGS_FILE}, so it blocks a go. Give or correct its charge, distance and monitor's "
        f"name, or write “yes” under {Header.CONFIRMED} if they are right. If its cause is "
        f"known and will not recur, write “yes” under {Header.RESOLVED}, or mark it on the "
        "History screen.",
    )


def find_checkpoints(site: SiteSnapshot) -> dict[frozenset[int], set[str]]:
    """Return the states of the site before each monitor's latest consecutive exceedances.

    An exceedance can raise a model's charge limit, for example at a record charge.
    So until a monitor passes a later blast, its charge is capped at what these states allow.

    Returns
    -------
    dict
        The normalized monitor names of each state, keyed by the rows that the state omits.
    """
    if site.readings is None or not site.exceedances:
        return {}
    table = _build_reading_table(site, site.readings)
    exceedances = table[table["is_exceedance"] & table["key"].ne("")]
    if listed_keys := get_listed_keys(site.limits):
        exceedances = exceedances[exceedances["key"].isin(listed_keys)]
    passes = table[table["status"].eq("passes")]
    candidates = pd.concat([exceedances.assign(passed=-1), passes.assign(passed=passes["blast"])])
    last_passed = candidates.sort_index(ascending=False).groupby("key")["passed"].cummax()
    is_trailing = exceedances["blast"] >= last_passed[exceedances.index]
    trailing = exceedances.loc[is_trailing, ["blast", "file", "key"]]
    checkpoints: dict[frozenset[int], set[str]] = {}
    # Rows are in order of arrival and blasts in firing order, and both orders get checkpoints.
    for ordered in (trailing, trailing.sort_values("blast", kind="stable")):
        for row, blast, file, key in ordered.groupby("key").tail(MAX_CHECKPOINTS).itertuples():
            is_arrival = table["blast"].eq(blast) & table["file"].eq(file)
            is_newer = table["blast"].ge(blast) | table.index.isin(trailing.index)
            omitted_rows = table.index[is_arrival | (is_newer & (table.index > row))]
            checkpoints.setdefault(frozenset(omitted_rows), set()).add(key)
    return checkpoints


def _build_reading_table(site: SiteSnapshot, readings: Records) -> pd.DataFrame:
    """Return each reading's inputs, blast number, source file, monitor key and status."""
    assert site.compliance is not None
    table = readings.table.reindex(columns=["charge", "distance"])
    return table.assign(
        blast=find_blasts(readings).numbers,
        file=readings.parts,
        key=get_monitor_keys(readings),
        status=site.compliance.readings["status"],
        is_exceedance=table.index.isin(np.concatenate(list(site.exceedances.values()))),
        is_confirmed=readings.metadata["confirmed"],
    )


def _select_rejected_rows(model: SiteModel, rows: pd.Index) -> pd.Index:
    if not model.evidence.rows_used:
        return rows
    return rows[rows.isin([problem.row for problem in model.evidence.set_aside])]


def _select_implausible_rows(table: pd.DataFrame) -> pd.Index:
    """Return the unconfirmed exceedances whose charge or distance is probably mistyped.

    With a tenfold charge or a tenth of the distance, an exceedance is an ordinary reading to the
    fit. The reference is the readings that passed, so several such rows cannot mask each other.
    """
    candidates = table[table["is_exceedance"] & ~table["is_confirmed"]]
    passing = table[
        table["status"].notna() & table["status"].ne("exceeds") & ~table["is_exceedance"]
    ]
    if passing.dropna(subset=["charge", "distance"])["blast"].nunique() < MIN_REFERENCE_BLASTS:
        return table.index[:0]
    min_distances = candidates["key"].map(passing.groupby("key")["distance"].min())
    is_too_large = candidates["charge"] > MAX_INPUT_RATIO * passing["charge"].max()
    is_too_near = MAX_INPUT_RATIO * candidates["distance"] < min_distances
    return candidates.index[is_too_large | is_too_near]


def _find_similar_names(key: str, candidates: Iterable[str]) -> set[str]:
    """Return the normalized names of which ``key`` may be a misspelling. Their digits are equal."""
    digits = [*filter(str.isdigit, key)]
    names = [name for name in candidates if [*filter(str.isdigit, name)] == digits]
    return set(get_close_matches(key, names, cutoff=MIN_NAME_SIMILARITY))
