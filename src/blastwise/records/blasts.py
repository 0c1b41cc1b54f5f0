"""The blasts of some records: their rows, their firing order, and which earn allowance.

Every fit, count and review takes its blasts from ``find_blasts``. A counting rule allows a fraction
of the blasts to exceed a level, so a spurious blast could excuse a real exceedance. A group of rows
therefore earns allowance only if something shows it to be a separate, fired blast.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from blastwise.arrays import Integers
from blastwise.diagnostics import Diagnostic
from blastwise.identity import normalize_name
from blastwise.quantities import BLAST_ROLES
from blastwise.records.blast_grouping import (
    SECONDS_PER_DAY,
    Grouping,
    factorize_rows,
    find_primary_triggers,
    group_readings,
    has_per_reading_ids,
    parse_id_numbers,
    propagate_labels,
)
from blastwise.records.readings import Records
from blastwise.records.table import MAX_UTC_OFFSET, MIN_UTC_OFFSET, format_rows

_MIN_REFERENCE_FRACTION = 0.25
"""If this fraction of blasts has an id, a charge or a time, a blast without it is ambiguous."""
_MIN_SEPARATION_SECONDS = 2 * 3600
"""A later event within these seconds needs its own id or charge to earn allowance."""
_READING_ROLES = ("distance", "monitor", "serial", "ppv", "airblast")


@dataclass(frozen=True, eq=False)
class Blasts:
    """The result of ``find_blasts``.

    Attributes
    ----------
    numbers
        The blast of each row that is not excluded, by row. Blasts count from 0 in firing order.
    times
        Each blast's date and time, by blast number; NaT where it is not known.
    names
        The user's id of each blast, by blast number; empty where it has none.
    unfired
        By blast number, True for a group of ``Records.unfired`` rows. It holds no other row.
    counted
        By blast number, True for a blast that earns allowance under a counting rule. False if it
        is ``unfired``, or if it may be another blast's repeated reading or no blast at all.
    certain
        False if no column reliably distinguishes the blasts, so that their count may be wrong.
    guessed
        True if no row has an id, a date or a position, so that only the rows' order was used.
    notes
        The assumptions that were made.
    """

    numbers: pd.Series
    times: pd.Series
    names: pd.Series
    unfired: pd.Series
    counted: pd.Series
    certain: bool
    guessed: bool
    notes: list[Diagnostic]

    def __len__(self) -> int:
        return len(self.times)

    def renumber_rows(self, rows: pd.Index) -> Integers:
        """Return the blast of each of ``rows``, numbered consecutively from 0 in firing order."""
        return np.unique(self.numbers.loc[rows].to_numpy(), return_inverse=True)[1]


def find_blasts(records: Records) -> Blasts:
    """Return the blast of each row, with the blasts in firing order.

    An id takes precedence, unless the dates or the monitors show that it was reused. Then come the
    date and time, the blast's position, and last the order of the rows. A monitor's second trigger
    belongs to the blast of its first. Unfired rows are grouped separately from the others.

    Parameters
    ----------
    records
        The result of ``read_records``. Excluded rows belong to no blast.

    Returns
    -------
    Blasts

    Examples
    --------
    >>> from blastwise.io import read_records
    >>> log = {"Shot": [1, None, 1], "Date": ["2025-03-14", None, "2025-03-13"]}
    >>> records = read_records(pd.DataFrame({**log, "Monitor": ["School", "Farm", "School"]}))
    >>> find_blasts(records).numbers.tolist()
    [1, 1, 0]
    """
    if records.cached_blasts is None:
        records.cached_blasts = _build_blasts(records)
    return records.cached_blasts


def _build_blasts(records: Records) -> Blasts:
    is_active = records.active.to_numpy()
    row_numbers = records.row_numbers.to_numpy()[is_active]
    has_readings = any(role in records.columns for role in _READING_ROLES)
    keys, notes = _resolve_keys(records, has_readings)

    primary_indices = _find_primary_indices(records, keys) if has_readings else np.arange(len(keys))
    is_primary = primary_indices == np.arange(len(keys))
    if not is_primary.all():
        rows = format_rows(np.unique(row_numbers[~is_primary]))
        text = f"A monitor's second trigger belongs to the blast of its first: {rows}."
        notes.append(Diagnostic("second-trigger", text))
    grouping = _group_rows(keys, primary_indices, has_readings)
    notes += grouping.notes

    summary = _summarize_blasts(keys[is_primary], grouping.codes[is_primary])
    order = _compute_firing_order(summary[["seconds", "name"]])
    summary = summary.iloc[order].reset_index(drop=True)
    numbers = np.argsort(order)[grouping.codes]
    if 0 < summary["seconds"].count() < len(summary):
        text = "Blasts without a date are taken to be in the order of their ids or rows."
        notes.append(Diagnostic("undated-blasts", text))

    is_ambiguous = _find_ambiguous_blasts(summary) & has_readings & ~summary["unfired"]
    if is_ambiguous.any():
        rows = format_rows(np.unique(row_numbers[is_ambiguous.to_numpy()[numbers]]))
        text = (
            f"No allowance is earned by {rows}, which may be no separate blast. A blast id with a "
            "date settles it."
        )
        notes.append(Diagnostic("ambiguous-blast", text))
    has_key = (keys["id"] >= 0) | keys["seconds"].notna() | (keys["position"] >= 0)
    return Blasts(
        numbers=pd.Series(numbers, records.table.index[is_active], name="blast"),
        times=pd.to_datetime(summary["seconds"], unit="s").rename("time"),
        names=summary["name"],
        unfired=summary["unfired"],
        counted=~(summary["unfired"] | is_ambiguous),
        certain=grouping.is_certain,
        guessed=has_readings and not (has_key & ~keys["unfired"]).any(),
        notes=notes,
    )


def _resolve_keys(records: Records, has_readings: bool) -> tuple[pd.DataFrame, list[Diagnostic]]:
    """Return the active rows' keys, with implied labels filled in and event numbers removed."""
    keys = _build_keys(records)
    is_active = records.active.to_numpy()
    if records.rows_are_self_contained:
        return keys[is_active].reset_index(drop=True), []
    # An excluded row may hold the id or the date of the rows under it.
    keys = propagate_labels(keys)[is_active].reset_index(drop=True)
    if has_readings and has_per_reading_ids(keys[~keys["unfired"]], records.event_numbers):
        header = records.columns["blast"].header
        text = f"{header!r} numbers each instrument's events, so it names no blast."
        return keys.assign(id=-1, name=""), [Diagnostic("event-numbers", text)]
    return keys, []


def _build_keys(records: Records) -> pd.DataFrame:
    """Return every row's keys, as ``blast_grouping`` defines them, and its firing ``evidence``."""
    table = records.table
    seconds = clock = np.full(len(table), np.nan)
    if "date" in table:
        seconds = (table["date"] - pd.Timestamp(0)).dt.total_seconds().to_numpy()
    if "time" in table:
        clock = table["time"].dt.total_seconds().to_numpy()
    position = _encode_roles(table, "blast_x", "blast_y")
    design_columns = [table[role] for role in table if role in BLAST_ROLES]
    return pd.DataFrame(
        {
            "id": _encode_blast_ids(table),
            "name": table["blast"].fillna("").to_numpy() if "blast" in table else "",
            "seconds": seconds,
            "clock": np.where(seconds % SECONDS_PER_DAY > 0, seconds % SECONDS_PER_DAY, clock),
            "utc_offset": table["utc_offset"].to_numpy() if "utc_offset" in table else np.nan,
            "monitor": _encode_monitors(table),
            "distance": _encode_roles(table, "distance"),
            "charge": _encode_roles(table, "charge") if "charge" in table else position,
            "position": position,
            "design": factorize_rows(position, *design_columns),
            "part": records.parts.to_numpy(),
            "unfired": records.unfired.to_numpy(bool),
            "under_unfired": False,
            "evidence": records.firing_evidence.to_numpy(),
        }
    )


def _encode_roles(table: pd.DataFrame, *roles: str) -> Integers:
    """Return a code for each row's values of ``roles``, or -1 if it lacks any."""
    if not set(roles) <= set(table):
        return np.full(len(table), -1)
    is_complete = table[list(roles)].notna().all(axis=1)
    return np.where(is_complete, factorize_rows(*(table[role] for role in roles)), -1)


def _encode_blast_ids(table: pd.DataFrame) -> Integers:
    if "blast" not in table:
        return np.full(len(table), -1)
    normalized_names = {name: normalize_name(name) for name in table["blast"].dropna().unique()}
    return pd.factorize(table["blast"].map(normalized_names))[0]


def _encode_monitors(table: pd.DataFrame) -> Integers:
    """Return a code for each row's monitor name, else its serial number, else its position."""
    codes = np.full(len(table), -1)
    for roles in (["monitor"], ["serial"], ["monitor_x", "monitor_y"]):
        role_codes = _encode_roles(table, *roles)
        codes = np.where((codes < 0) & (role_codes >= 0), codes.max() + 1 + role_codes, codes)
    return codes


def _find_primary_indices(records: Records, keys: pd.DataFrame) -> Integers:
    """Return ``find_primary_triggers`` of ``keys``. An unfired row is always its own primary."""
    keys = keys.assign(clock=keys["clock"].mask(keys["unfired"]))
    # An instrument gives a second trigger a new event number.
    if not records.rows_are_self_contained and records.event_numbers:
        keys = keys.assign(id=-1)
    return find_primary_triggers(keys)


def _group_rows(keys: pd.DataFrame, primary_indices: Integers, has_readings: bool) -> Grouping:
    """Group the fired and the unfired rows separately. Later triggers follow their primaries."""
    is_unfired = keys["unfired"].to_numpy()
    is_fired_primary = (primary_indices == np.arange(len(keys))) & ~is_unfired
    grouping = group_readings(keys[is_fired_primary], has_readings)
    codes = np.zeros(len(keys), np.int64)
    codes[is_fired_primary] = grouping.codes
    if is_unfired.any():
        codes[is_unfired] = group_readings(keys[is_unfired], has_readings).codes
    return grouping._replace(codes=factorize_rows(is_unfired, codes[primary_indices]))


def _summarize_blasts(keys: pd.DataFrame, codes: Integers) -> pd.DataFrame:
    """Return one row of keys for each blast. A code is -1 if none of its rows has it."""
    return keys.groupby(codes).agg(
        seconds=("seconds", "min"),
        name=("name", "first"),
        row_count=("id", "size"),
        id=("id", "max"),
        clock=("clock", "min"),
        monitor=("monitor", "max"),
        distance=("distance", "max"),
        charge=("charge", "max"),
        utc_offset=("utc_offset", "max"),
        unfired=("unfired", "max"),
        under_unfired=("under_unfired", "min"),
        min_evidence=("evidence", "min"),
        max_evidence=("evidence", "max"),
    )


def _compute_firing_order(blasts: pd.DataFrame) -> Integers:
    """Return the indices that sort ``blasts`` by time, then by the number in the id, then by row.

    An undated blast takes the time of the blast before it. Ids that restart cannot order those.
    """
    times = blasts["seconds"]
    id_numbers = parse_id_numbers(blasts["name"])
    order = np.arange(len(blasts))
    if id_numbers is not None and not blasts.duplicated().any():
        has_restarts = len(np.unique(id_numbers)) < len(id_numbers)
        if not (has_restarts and times.isna().any()):
            order = np.argsort(id_numbers, kind="stable")
    return order[np.argsort(times.iloc[order].ffill().bfill().to_numpy(), kind="stable")]


def _find_ambiguous_blasts(summary: pd.DataFrame) -> pd.Series:
    """Return a mask of the blasts, in firing order, that nothing shows to be separate blasts."""
    has_negative_evidence = (summary["min_evidence"] < 0) & (summary["max_evidence"] < 1)
    is_ambiguous = has_negative_evidence | summary["under_unfired"] | _find_statistic_rows(summary)
    fired = summary[~summary["unfired"]]
    for rule in (
        _find_untimed_retriggers,
        _find_incomplete_blasts,
        _find_repeated_blasts,
        _find_offset_duplicates,
    ):
        is_ambiguous |= rule(fired).reindex(summary.index, fill_value=False)
    return is_ambiguous


def _has_regular_id(summary: pd.DataFrame, is_reference: pd.Series) -> pd.Series:
    """Return a mask of the blasts whose id differs from a reference's only in its numbers."""
    shapes = summary["name"].astype(str).str.casefold().str.replace(r"\d+", "9", regex=True)
    return (summary["id"] >= 0) & shapes.isin(shapes[is_reference])


def _find_statistic_rows(summary: pd.DataFrame) -> pd.Series:
    """Return a mask of a dated log's undated rows that may be statistics with an unknown label."""
    is_dated = summary["seconds"].notna()
    is_empty = ~is_dated & (summary[["charge", "monitor", "distance"]] < 0).all(axis=1)
    if not (is_empty.any() and (is_dated & ~summary["unfired"]).any()):
        return pd.Series(False, summary.index)
    return is_empty & ~_has_regular_id(summary, is_dated)


def _find_untimed_retriggers(summary: pd.DataFrame) -> pd.Series:
    """Return a mask of a day's later blasts that are one reading with no time, id or charge."""
    days = summary["seconds"] // SECONDS_PER_DAY
    is_single_reading = summary["clock"].isna() & (summary["row_count"] == 1)
    is_unidentified = (summary["id"] < 0) & (summary["charge"] < 0)
    return days.duplicated() & days.notna() & is_single_reading & is_unidentified


def _find_incomplete_blasts(summary: pd.DataFrame) -> pd.Series:
    """Return a mask of the blasts without a charge that lack what the log's other blasts have.

    That is an id, a charge or a time of day. An id of the same form as the others' makes up for it.
    """
    has_id, has_charge = summary["id"] >= 0, summary["charge"] >= 0
    is_candidate = ~has_charge & (summary["max_evidence"] < 1)
    is_timed = summary["clock"].notna()
    # A dated reading at a monitor that has timed readings is regular, though it lacks its time.
    is_regular_monitor = summary["monitor"].isin(summary["monitor"][is_timed])
    is_timed |= ~has_id & summary["seconds"].notna() & is_regular_monitor
    is_incomplete = pd.Series(False, summary.index)
    for has_value in (has_id, has_charge, is_timed):
        if has_value.mean() >= _MIN_REFERENCE_FRACTION and (is_candidate & ~has_value).any():
            is_incomplete |= ~has_value & ~_has_regular_id(summary, has_value)
    return is_incomplete & is_candidate


def _find_repeated_blasts(summary: pd.DataFrame) -> pd.Series:
    """Return a mask of the blasts that may be a later trigger of the blast before them.

    They have no charge of their own. They share its day and its id, perhaps with a suffix as in
    "B7a", or have no id and follow within ``_MIN_SEPARATION_SECONDS``.
    """
    previous = summary.shift()
    has_new_charge = (summary["charge"] >= 0) & (summary["charge"] != previous["charge"])
    is_same_day = summary["seconds"] // SECONDS_PER_DAY == previous["seconds"] // SECONDS_PER_DAY
    is_candidate = is_same_day & ~has_new_charge
    # If only one of the two has a time, the interval may be short.
    is_soon = ~(summary["clock"] - previous["clock"] >= _MIN_SEPARATION_SECONDS)
    is_soon &= summary["clock"].notna() | previous["clock"].notna()
    is_repeated = is_candidate & is_soon
    has_id = is_candidate & (summary["id"] >= 0)
    name_pairs = zip(summary["name"][has_id], previous["name"][has_id], strict=True)
    is_repeated[has_id] = np.array([_has_common_stem(*pair) for pair in name_pairs], bool)
    return is_repeated


def _has_common_stem(first: str, second: str) -> bool:
    """Return whether two ids are equal, or one is the other with a suffix that is not a digit."""
    stem, longer = sorted((first.casefold(), second.casefold()), key=len)
    return bool(stem) and longer.startswith(stem) and not longer[len(stem) :][:1].isdigit()


def _find_offset_duplicates(summary: pd.DataFrame) -> pd.Series:
    """Return a mask of the blasts with a UTC offset that may be a blast logged in local time."""
    has_offset = summary["utc_offset"].notna()
    local = summary[~has_offset & summary["seconds"].notna()]
    if not has_offset.any() or local.empty:
        return pd.Series(False, summary.index)
    # One sorted key serves both conditions: the same id or none, and a time in the possible range.
    id_stride = 1e10
    local_keys = np.sort(local["id"] * id_stride + local["seconds"])
    utc_keys = summary["id"] * id_stride + summary["seconds"] - summary["utc_offset"] * 3600
    first = np.searchsorted(local_keys, utc_keys + MIN_UTC_OFFSET * 3600)
    last = np.searchsorted(local_keys, utc_keys + MAX_UTC_OFFSET * 3600, "right")
    return has_offset & (last > first)
