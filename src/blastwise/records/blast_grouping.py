"""Grouping readings into blasts: by id, by date and time, by position, or by the order of rows.

The functions take ``keys``, a frame with one row for each reading. A code is an integer that equal
values share. An unknown code is -1, and an unknown number NaN.

- ``id`` and ``name``: the code and the text of the blast id.
- ``seconds``: the date and time since 1970. ``clock``: the time of day, in seconds.
- ``utc_offset``: in hours.
- ``monitor``, ``distance``, ``charge``, ``position``: codes. ``design``: one code for the blast's
  position and all its design values.
- ``part``: the index of the file, sheet or block that the row came from.
- ``unfired`` and ``under_unfired``: see ``propagate_labels``.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from blastwise.arrays import Flags, Floats, Integers
from blastwise.diagnostics import Diagnostic, OptionHint

SECONDS_PER_DAY = 86400
MAX_CLOCK_SKEW = 15 * 60
"""The seconds by which the clocks of two monitors may differ."""
SIMULTANEOUS_SECONDS = 2 * 60
"""Two monitors read one blast within these seconds, even if each has its own charge for it."""
RETRIGGER_SECONDS = 30 * 60
"""A monitor's second trigger within these seconds, with no new id or charge, is no new blast."""
RECORD_SECONDS = 30
"""A monitor that triggers again within these seconds is still recording the same blast."""
MIN_RUN_COUNT = 5
"""With fewer runs of rows of one design, the site may always load the same charge."""
MAX_GEOPHONES = 12
"""At such a site, a longer run of rows is taken for many blasts and not for one."""

_BLAST_COLUMN_HINT = OptionHint("columns", "HEADER", "blast")


class Grouping(NamedTuple):
    """The blast code of each row, whether the count of blasts is reliable, and the assumptions."""

    codes: Integers
    is_certain: bool = True
    notes: tuple[Diagnostic, ...] = ()


def factorize_rows(*columns: ArrayLike) -> Integers:
    """Return a code for each distinct row of ``columns``, in order of first appearance."""
    row_codes = np.zeros(len(np.asarray(columns[0])), np.int64)
    for column in columns:
        column_codes, distinct = pd.factorize(np.asarray(column))
        row_codes = pd.factorize(row_codes * (len(distinct) + 1) + column_codes + 1)[0]
    return row_codes


def _count_prior_rows(groups: Integers, locations: Integers) -> Integers:
    """Return the number of earlier rows with each row's group and location; 0 for location -1."""
    pairs = factorize_rows(groups, locations)
    return np.where(locations >= 0, pd.Series(pairs).groupby(pairs).cumcount(), 0)


def _broadcast_any(groups: Integers, flags: Flags) -> Flags:
    """Return, for each row, whether any row of its group is flagged."""
    return (np.bincount(groups, flags) > 0)[groups]


def _has_repeated_location(groups: Integers, locations: Integers) -> Flags:
    """Return, for each row, whether its group has two rows at one location."""
    return _broadcast_any(groups, _count_prior_rows(groups, locations) > 0)


def _find_code_changes(codes: Integers) -> Flags:
    """Return, for each pair of adjacent rows, whether their codes are known and differ."""
    return (codes[1:] != codes[:-1]) & (codes[1:] >= 0) & (codes[:-1] >= 0)


def _label_runs(is_boundary: Flags) -> Integers:
    """Return the index of each row's run, given a flag between each pair of adjacent rows."""
    return np.cumsum(np.append(False, is_boundary))


def _encode_locations(keys: pd.DataFrame) -> Integers:
    """Return a code for each reading's monitor, else its distance, else one shared code."""
    monitors = keys["monitor"].to_numpy()
    return factorize_rows(monitors, np.where(monitors >= 0, -1, keys["distance"]))


def propagate_labels(keys: pd.DataFrame) -> pd.DataFrame:
    """Return ``keys`` with the id and date on a blast's first row copied to its other rows.

    An ``unfired`` row does not split the blast around it. It passes its id and date only to rows
    directly under it that have neither. Those get ``under_unfired``, since they may belong to it or
    to the blast above it.
    """
    is_unfired = keys["unfired"].to_numpy()
    if not is_unfired.any():
        return _fill_labels_forward(keys)
    is_labelled = ((keys["id"] >= 0) | keys["seconds"].notna()).to_numpy()
    label_indices = np.maximum.accumulate(np.where(is_labelled, np.arange(len(keys)), 0))
    under_unfired = ~is_labelled & is_unfired[label_indices] & is_labelled[label_indices]
    fired_keys = _fill_labels_forward(keys[~is_unfired & ~under_unfired])
    keys = keys.assign(under_unfired=under_unfired)
    for name in ("id", "name", "seconds", "clock", "utc_offset"):
        values = keys[name].to_numpy()
        keys[name] = np.where(under_unfired, values[label_indices], values)
    return pd.concat([fired_keys, keys[is_unfired | under_unfired]]).sort_index()


class _Row(NamedTuple):
    id: int
    seconds: float
    clock: float
    monitor: int
    charge: int
    part: int
    is_dated: bool


def _fill_labels_forward(keys: pd.DataFrame) -> pd.DataFrame:
    has_id, is_dated = keys["id"].to_numpy() >= 0, keys["seconds"].notna().to_numpy()
    is_labelled = has_id if has_id.any() else is_dated
    if not is_labelled.any() or (is_labelled.all() and is_dated.all() == is_dated.any()):
        return keys
    # Ids are sparse if at least half of them have a row without an id under them.
    has_sparse_ids = has_id.any() and 2 * (has_id[:-1] & ~has_id[1:]).sum() >= has_id.sum()
    head_indices = _find_head_indices(keys.assign(is_dated=is_dated), has_sparse_ids)
    heads = keys.iloc[head_indices].set_axis(keys.index)
    return keys.assign(
        id=heads["id"],
        name=heads["name"],
        seconds=keys["seconds"].fillna(heads["seconds"]),
        utc_offset=keys["utc_offset"].where(is_dated, heads["utc_offset"]),
        clock=keys["clock"].where(is_dated, heads["clock"].fillna(keys["clock"])),
        charge=keys["charge"].where(keys["charge"] >= 0, heads["charge"]),
    )


def _find_head_indices(keys: pd.DataFrame, has_sparse_ids: bool) -> list[int]:
    """Return, for each row, the index of the labelled row that it continues, or its own index."""
    rows = map(_Row._make, zip(*(keys[name].tolist() for name in _Row._fields), strict=True))
    head_indices: list[int] = []
    head: _Row | None = None
    monitors: set[int] = set()
    for index, row in enumerate(rows):
        if (
            head
            and _is_same_firing(row, head, monitors)
            and _can_inherit(row, head, has_sparse_ids)
        ):
            head_indices.append(head_indices[-1])
        else:
            head_indices.append(index)
            head = row if row.id >= 0 or row.is_dated else None
            monitors = set()
        if row.monitor >= 0:
            monitors.add(row.monitor)
    return head_indices


def _is_same_firing(row: _Row, head: _Row, monitors: set[int]) -> bool:
    """Return whether ``row`` may be of the blast of ``head``, which ``monitors`` have read."""
    if row.id not in (-1, head.id) or row.part != head.part:
        return False
    is_other_day = row.seconds // SECONDS_PER_DAY != head.seconds // SECONDS_PER_DAY
    if is_other_day and abs(row.seconds - head.seconds) > MAX_CLOCK_SKEW:
        return False
    interval = abs(row.clock - head.clock)
    if row.monitor in monitors:
        return interval < RETRIGGER_SECONDS and row.charge in (-1, head.charge)
    return not MAX_CLOCK_SKEW < interval < SECONDS_PER_DAY - MAX_CLOCK_SKEW


def _can_inherit(row: _Row, head: _Row, has_sparse_ids: bool) -> bool:
    """Return whether there is enough evidence to give ``row`` the id and date of ``head``."""
    if row.id >= 0:
        return True
    if row.is_dated and head.id < 0:
        return False
    is_charge_consistent = row.charge < 0 or head.charge in (-1, row.charge)
    if has_sparse_ids:
        return is_charge_consistent or (row.monitor >= 0 and not row.is_dated)
    # Where most rows have their own id, a blank one is no evidence without a monitor or a charge.
    return is_charge_consistent and (row.monitor >= 0 or row.charge >= 0)


def has_per_reading_ids(keys: pd.DataFrame, is_event_number: bool) -> bool:
    """Return whether the ids differ between the monitors that read one blast.

    With ``is_event_number``, the header suggests so, and one such blast is enough.
    """
    keys = keys[keys["id"] >= 0]
    dated = keys[keys["seconds"].notna() & (keys["clock"].notna() | is_event_number)]
    if keys["monitor"].nunique() < 2:
        return False
    if dated.empty:
        return is_event_number and not keys["id"].duplicated().any()
    firings = _group_by_date(dated).codes
    monitors_per_id = dated["monitor"].groupby(factorize_rows(firings, dated["id"])).nunique()
    if (monitors_per_id > 1).mean() > 0.5:
        return False
    counts = dated.groupby(firings)[["monitor", "id"]].nunique()
    has_several_ids = counts["id"][counts["monitor"] > 1] > 1
    if is_event_number:
        return bool(has_several_ids.any())
    # A user's own ids are rejected only if most blasts show the disagreement.
    return bool(2 * len(has_several_ids) > len(counts) and has_several_ids.mean() > 0.5)


def find_primary_triggers(keys: pd.DataFrame) -> Integers:
    """Return, for each reading, the index of the reading whose blast it belongs to.

    One monitor's triggers within ``RETRIGGER_SECONDS`` are one blast, unless their ``id`` or their
    ``charge`` differ. The primary trigger is the first with an id, else with a charge, else the
    first. A reading without a time of day is its own primary trigger.
    """
    primary_indices = np.arange(len(keys))
    timed = np.flatnonzero(keys["clock"].notna() & keys["seconds"].notna())
    seconds, locations = keys["seconds"].to_numpy()[timed], _encode_locations(keys)[timed]
    order = np.lexsort((seconds, locations))
    indices, seconds, locations = timed[order], seconds[order], locations[order]
    is_boundary = (np.diff(locations) != 0) | (np.diff(seconds) >= RETRIGGER_SECONDS)
    if is_boundary.all():
        return primary_indices
    runs = _label_runs(is_boundary)
    ids, charges = keys["id"].to_numpy()[indices], keys["charge"].to_numpy()[indices]
    for codes in (ids, charges):
        filled_codes = pd.Series(codes).where(codes >= 0).groupby(runs).ffill().fillna(-1)
        is_boundary |= _find_code_changes(filled_codes.to_numpy(np.int64))
    runs = _label_runs(is_boundary)
    elapsed = seconds - seconds[np.searchsorted(runs, runs)]
    groups = factorize_rows(runs, elapsed // RETRIGGER_SECONDS)
    ranking = np.lexsort((charges < 0, ids < 0, groups))
    primary_indices[indices] = indices[ranking[np.searchsorted(groups, groups)]]
    return primary_indices


def group_readings(keys: pd.DataFrame, has_readings: bool) -> Grouping:
    """Group each row by the first that it has of an id, a date and a position, else by row order.

    Unless the table ``has_readings``, it has one row for each blast, and only ids group its rows.
    """
    methods = (_group_by_id, _group_by_date, _group_by_position, _group_by_runs)
    has_key = [keys["id"] >= 0, keys["seconds"].notna(), keys["position"] >= 0]
    method_indices = np.select(has_key, [0, 1, 2], 3)
    codes = np.arange(len(keys))
    is_certain = True
    notes: tuple[Diagnostic, ...] = ()
    for index, method in enumerate(methods if has_readings else methods[:1]):
        if (is_selected := method_indices == index).any():
            grouping = method(keys[is_selected])
            codes[is_selected] = grouping.codes
            is_certain &= grouping.is_certain
            notes += grouping.notes
    return Grouping(factorize_rows(method_indices, codes), is_certain, notes)


def _group_by_id(keys: pd.DataFrame) -> Grouping:
    """Group rows by id, and split an id that was reused for another blast."""
    ids = keys["id"].to_numpy()
    if not keys["id"].duplicated().any():
        return Grouping(factorize_rows(ids))
    seconds = keys["seconds"].groupby(ids).ffill().groupby(ids).bfill()
    is_dated = seconds.notna().to_numpy()
    uses = np.zeros(len(keys), np.int64)
    if is_dated.any():
        uses[is_dated] = _split_reused_ids_by_date(keys.assign(seconds=seconds)[is_dated])
    if not is_dated.all():
        uses[~is_dated] = _split_reused_ids_by_order(keys[~is_dated])
    codes = factorize_rows(ids, uses)
    if codes.max() + 1 == len(np.unique(ids)):
        return Grouping(codes)
    is_reused = pd.Series(codes).groupby(ids).transform("nunique").to_numpy() > 1
    note = Diagnostic(
        "reused-blast-id",
        f"Some ids, such as {keys['name'][is_reused].iloc[0]!r}, are used for more than one blast. "
        "The dates, monitors and charges tell those blasts apart.",
    )
    return Grouping(codes, notes=(note,))


def _split_reused_ids_by_date(keys: pd.DataFrame) -> Integers:
    """Return a code for each use of an id. Another day is another use, except across midnight."""
    order = np.lexsort((keys["seconds"], keys["id"]))
    keys = keys.iloc[order]
    ids, seconds, monitors = (keys[name].to_numpy() for name in ("id", "seconds", "monitor"))
    is_timed = keys["clock"].notna().to_numpy()
    is_same_id = ids[1:] == ids[:-1]
    day_steps = np.diff(seconds // SECONDS_PER_DAY)
    is_reused = is_same_id & (day_steps > 0) & (np.diff(seconds) > MAX_CLOCK_SKEW)
    if 2 * is_reused.sum() < len(np.unique(ids)):
        # Where ids are seldom reused, untimed readings on consecutive days are a midnight blast
        # if each is at another monitor.
        is_repeated = _broadcast_any(ids, (_count_prior_rows(ids, monitors) > 0) | (monitors < 0))
        has_new_charge = _find_code_changes(keys["charge"].to_numpy())
        has_times = is_timed[1:] & is_timed[:-1]
        is_reused &= (day_steps > 1) | is_repeated[1:] | has_times | has_new_charge
    uses = _label_runs(is_reused | ~is_same_id)
    # One monitor's two readings, at two times of one day, are of two firings.
    needs_split = _has_repeated_location(uses, monitors) & ~_broadcast_any(uses, ~is_timed)
    firings = np.zeros(len(keys), np.int64)
    if needs_split.any():
        firings[needs_split] = _group_by_time(
            keys[needs_split].assign(charge=-1), uses[needs_split]
        )
    return factorize_rows(uses, firings)[np.argsort(order)]


def _split_reused_ids_by_order(keys: pd.DataFrame) -> Integers:
    """Return a code for each use of an id in undated rows.

    The rows form segments: the runs of one id if the numbering restarts, and otherwise the parts.
    An id is reused if one monitor has it in two segments that share no charge.
    """
    ids, parts, monitors = (keys[name].to_numpy() for name in ("id", "part", "monitor"))
    is_boundary = (ids[1:] != ids[:-1]) | (parts[1:] != parts[:-1])
    if is_boundary.sum() + 1 == len(np.unique(ids)):
        return np.zeros(len(keys), np.int64)
    # Rows that are sorted by another column also leave an id in many runs.
    has_restarts = _is_restarting_sequence(keys["name"][np.append(True, is_boundary)])
    segments = _label_runs(is_boundary) if has_restarts else parts
    id_segments, id_monitors = factorize_rows(ids, segments), factorize_rows(ids, monitors)
    charges = keys["charge"].groupby(id_segments).transform("first").to_numpy()
    labels = pd.Series(np.where(charges >= 0, charges, -1 - segments))
    is_reused = _broadcast_any(ids, labels.groupby(id_monitors).rank(method="dense").to_numpy() > 1)
    # If reuse is common, every id with several labels is taken to be reused.
    has_several_labels = labels.groupby(ids).transform("nunique").to_numpy() > 1
    if 3 * is_reused.sum() > has_several_labels.sum():
        is_reused |= has_several_labels
    # Without a charge, a monitor's nth segment with an id is the nth use of that id.
    ranks = pd.Series(segments).groupby(id_monitors).rank(method="dense")
    occurrences = ranks.groupby(id_segments).transform("max").to_numpy(np.int64)
    return np.where(is_reused, np.where((charges < 0) & (monitors >= 0), -occurrences, labels), 0)


def _is_restarting_sequence(names: pd.Series) -> bool:
    """Return whether over three quarters of the ids add 1 to the last, or return to the lowest."""
    numbers = parse_id_numbers(names)
    if numbers is None:
        return False
    return bool(np.mean((np.diff(numbers) == 1) | (numbers[1:] == numbers.min())) > 0.75)


def parse_id_numbers(names: pd.Series) -> Floats | None:
    """Return the numbers in ids such as 7 or B007, or None if the ids differ in anything else."""
    prefixes = [name.rstrip("0123456789") for name in names.tolist()]
    digits = [name[len(prefix) :] for name, prefix in zip(names.tolist(), prefixes, strict=True)]
    if len({prefix.casefold().strip(" -_#.") for prefix in set(prefixes)}) != 1 or not all(digits):
        return None
    return np.array(digits, float)


def _group_by_date(keys: pd.DataFrame) -> Grouping:
    """Group dated readings: by time on a day when all have one, and otherwise by day."""
    days = factorize_rows(keys["seconds"] // SECONDS_PER_DAY)
    is_timed = ~_broadcast_any(days, keys["clock"].isna().to_numpy())
    codes = daily_codes = _group_by_day(keys)
    criterion = "share a date and a charge" if (keys["charge"] >= 0).any() else "share a date"
    if is_timed.any():
        codes = daily_codes.copy()
        codes[is_timed] = _group_by_time(keys[is_timed], np.zeros(is_timed.sum(), np.int64))
        codes = factorize_rows(is_timed, codes)
        criterion = f"took them within {MAX_CLOCK_SKEW // 60} minutes"
    notes: tuple[Diagnostic, ...] = ()
    if codes.max() + 1 < len(keys):
        text = f"Readings without a blast id are one blast where different monitors {criterion}."
        notes = (Diagnostic("grouped-by-date", text),)
    if (keys["monitor"] < 0).any() or codes.max() + 1 < 0.9 * len(keys):
        return Grouping(codes, notes=notes)

    # Nearly every reading is its own blast, which is implausible if the monitors share days.
    max_blast_count = 0.6 * len(keys)
    if daily_codes.max() + 1 <= max_blast_count:
        note = Diagnostic(
            "clocks-disagree",
            "The monitors do not agree on the time, so their clocks are taken to be wrong. "
            "Readings of one day at different monitors are one blast.",
        )
        return Grouping(daily_codes, notes=(*notes, note))
    if _group_by_day(keys.assign(charge=-1)).max() + 1 <= max_blast_count:
        note = Diagnostic(
            "charge-per-monitor",
            t"One day's monitors give different charges, so each reading is taken for a blast. If "
            t"that is wrong, add a blast id, or {_BLAST_COLUMN_HINT}.",
        )
        return Grouping(codes, is_certain=False, notes=(*notes, note))
    return Grouping(codes, notes=notes)


def _group_by_day(keys: pd.DataFrame) -> Integers:
    """Group by day and charge. A monitor's second reading of such a group is a second blast."""
    days = (keys["seconds"] // SECONDS_PER_DAY).to_numpy()
    charges = keys["charge"].where(keys["charge"] >= 0).groupby(days).ffill().groupby(days).bfill()
    groups = factorize_rows(days, charges)
    return factorize_rows(groups, _count_prior_rows(groups, _encode_locations(keys)))


def _group_by_time(keys: pd.DataFrame, partitions: Integers) -> Integers:
    """Group readings that are close in time, and have the same code in ``partitions``."""
    charges = keys["charge"].to_numpy()
    # Without a monitor's name, only the charge shows that two readings belong together.
    partitions = factorize_rows(partitions, np.where(keys["monitor"] >= 0, -1, charges))
    order = np.lexsort((keys["seconds"], partitions))
    seconds, charges = keys["seconds"].to_numpy()[order], charges[order]
    locations = _encode_locations(keys)[order]
    intervals = np.diff(seconds)
    is_boundary = (np.diff(partitions[order]) != 0) | (intervals > MAX_CLOCK_SKEW)
    clusters = _label_runs(is_boundary)
    # A cluster with one reading per monitor is one blast, unless both charges and times differ.
    shots = _label_runs(_find_code_changes(charges) & (intervals > SIMULTANEOUS_SECONDS))
    has_repeats = _has_repeated_location(clusters, locations)
    starts = np.flatnonzero(np.append(True, is_boundary))
    for start, end in zip(starts, [*starts[1:], len(order)], strict=True):
        if has_repeats[start]:
            rows = slice(start, end)
            shots[rows] = _assign_shots(seconds[rows], locations[rows], charges[rows])
    return factorize_rows(clusters, shots)[np.argsort(order)]


def _assign_shots(seconds: Floats, locations: Integers, charges: Integers) -> Integers:
    """Divide a cluster's readings among the shots of the monitor that recorded the most."""
    events_by_location: dict[int, list[list[int]]] = {}
    for row, location in enumerate(locations.tolist()):
        events = events_by_location.setdefault(location, [])
        first_row = events[-1][0] if events else row
        is_recording = seconds[row] - seconds[first_row] <= RECORD_SECONDS
        if events and is_recording and charges[row] == charges[first_row]:
            events[-1].append(row)
        else:
            events.append([row])
    shot_times = seconds[[rows[0] for rows in max(events_by_location.values(), key=len)]]
    midpoints = (shot_times[1:] + shot_times[:-1]) / 2
    shots = np.zeros(len(seconds), np.int64)
    for events in events_by_location.values():
        shot = -1
        for index, rows in enumerate(events):
            # Take the nearest shot in time, but leave one for each of the monitor's later events.
            nearest_shot = int(midpoints.searchsorted(seconds[rows[0]]))
            shot = min(max(nearest_shot, shot + 1), len(shot_times) - len(events) + index)
            shots[rows] = shot
    return shots


def _group_by_position(keys: pd.DataFrame) -> Grouping:
    """Group by the blast's position and charge. A monitor's second reading is a second blast."""
    groups = factorize_rows(keys["position"], keys["charge"])
    return Grouping(factorize_rows(groups, _count_prior_rows(groups, keys["monitor"].to_numpy())))


def _group_by_runs(keys: pd.DataFrame) -> Grouping:
    """Group adjacent rows of one design, at different monitors or distances."""
    designs, monitors, distances, charges = (
        keys[name].to_numpy() for name in ("design", "monitor", "distance", "charge")
    )
    is_other_time = np.abs(np.diff(keys["clock"])) > MAX_CLOCK_SKEW
    runs = _label_runs((designs[1:] != designs[:-1]) | is_other_time)
    run_count = runs[-1] + 1
    is_separate = (distances < 0) | (charges < 0)
    if run_count < MIN_RUN_COUNT:
        is_long_run = (np.bincount(runs) > MAX_GEOPHONES)[runs]
        is_separate |= is_long_run | _has_repeated_location(runs, distances)
    separate_indices = np.where(is_separate & (monitors < 0), np.arange(len(keys)), -1)
    codes = factorize_rows(runs, _count_prior_rows(runs, monitors), separate_indices)

    is_merged = bool(codes.max() + 1 < len(keys))
    has_several_monitors = len(np.unique(monitors)) > 1
    has_shared_designs = run_count < 0.9 * len(keys) and (distances >= 0).any()
    is_certain = not (is_merged or has_several_monitors)
    if not (has_several_monitors or has_shared_designs):
        return Grouping(codes, is_certain)
    subject = "neighbouring rows of one design are" if is_merged else "each row is"
    note = Diagnostic(
        "grouped-by-row-order",
        t"No column tells the blasts apart, so {subject} taken for one blast. If that is wrong, "
        t"add a blast id or a date, or {_BLAST_COLUMN_HINT}.",
    )
    return Grouping(codes, is_certain, (note,))
