"""Issued designs, and their forecasts compared with the outcomes that were then measured."""

import hashlib
import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

import numpy as np
import pandas as pd
from pydantic_core import to_json

from blastwise.diagnostics import Diagnostic
from blastwise.display import Displayable
from blastwise.files import sanitize_file_stem
from blastwise.formatting import format_name_list
from blastwise.geometry import SI_UNITS
from blastwise.identity import normalize_name
from blastwise.letterhead import Letterhead
from blastwise.limits.period import Day
from blastwise.quantities import BLAST_OUTCOMES, to_records_unit
from blastwise.site.forecast_log import FORECASTS_DIRECTORY, TrackRecord
from blastwise.site.schema import BLASTS_FILE, CANCELLED, Header, get_blast_key
from blastwise.site.snapshot import SiteSnapshot, is_in_period
from blastwise.site.store import SiteTransaction, format_timestamp
from blastwise.version import __version__

DESIGNS_DIRECTORY = f"{FORECASTS_DIRECTORY}/designs"
_FORMAT_FIELDS = {"format": "blastwise design", "format_version": 1}

type IssuedDesign = dict[str, Any]
"""A design's file. ``pattern`` is in SI units, and ``forecasts`` has a row for each outcome."""


@dataclass(frozen=True, eq=False, repr=False)
class WallReturn(Displayable):
    """The check of a site that has blast outcomes, and no vibration or airblast readings.

    ``outcomes`` has a row for each outcome that was measured in the period, in the columns of
    ``TrackRecord.readings``. Its ``median`` and ``upper`` are NaN if no design was issued. The
    ``verdict`` is never a pass, since no reading was compared with a limit.
    """

    letterhead: Letterhead
    outcomes: pd.DataFrame
    track_record: TrackRecord
    start: Day
    end: Day
    verdict: str = "cannot_compare"

    @property
    def forecasts(self) -> pd.DataFrame:
        """Each current forecast for the period, as in a `Return`."""
        return self.track_record.forecasts


def build_wall_return(site: SiteSnapshot, start: Day, end: Day) -> WallReturn | None:
    """Return the check of a site with only blast outcomes or issued designs, or else None."""
    if site.readings is not None:
        return None
    record = add_wall_forecasts(TrackRecord(), site, period=(start, end))
    designs, blasts = read_designs(site)[0], list_fired_blasts(site)
    rows = [
        {"blast": blast.get("blast"), "date": blast.get("date"), "outcome": role}
        | {"unit": site.blasts.unit(role), "measured": blast[role]}
        | {"censoring": blast[f"{role}_censoring"]}
        for blast in blasts.to_dict("records")
        for role in BLAST_OUTCOMES
        if site.blasts and blast["key"] not in designs and pd.notna(blast.get(role))
    ]
    if not (rows or designs):
        return None
    others = pd.DataFrame(rows, columns=record.readings.columns).fillna({"blast": ""})
    outcomes = _append_rows(others[is_in_period(others["date"], start, end)], record.readings)
    return WallReturn(site.letterhead, outcomes, record, start, end)


def _append_rows(first: pd.DataFrame, second: pd.DataFrame) -> pd.DataFrame:
    tables = [table for table in (first, second) if len(table)]
    return pd.concat(tables, ignore_index=True) if tables else first


def encode_design(
    transaction: SiteTransaction, blast_id: str, fields: Mapping[str, Any]
) -> tuple[str, bytes]:
    """Return the name and the checksummed content of the next revision's design file."""
    revision = transaction.next_revision_id
    header = {
        "blast": blast_id,
        "revision": revision,
        "issued_at": format_timestamp(datetime.now()),
        "author": transaction.snapshot.settings.author,
        "software": f"blastwise {__version__}",
    }
    encoded = to_json(
        {**_FORMAT_FIELDS, **header, **fields},
        inf_nan_mode="null",
        fallback=lambda value: value.tolist(),
    )
    content = json.loads(encoded)
    name = f"{DESIGNS_DIRECTORY}/blast-{sanitize_file_stem(blast_id.casefold())}-r{revision}.json"
    return name, json.dumps(content | {"checksum": _compute_checksum(content)}, indent=1).encode()


def _compute_checksum(content: IssuedDesign) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def read_designs(site: SiteSnapshot) -> tuple[dict[str, IssuedDesign], list[Diagnostic]]:
    """Return the latest intact design by blast key, oldest first, and a note on each other file."""
    designs, notes = [], []
    for path in sorted((site.directory / DESIGNS_DIRECTORY).glob("*.json")):
        try:
            content = json.loads(path.read_bytes())
            is_intact = content.pop("checksum") == _compute_checksum(content)
        except OSError, ValueError, LookupError, TypeError, AttributeError:
            is_intact = False
        if is_intact:
            designs.append(content)
        else:
            text = f"{path.name} was changed or damaged after it was issued, and is left out."
            notes.append(Diagnostic("damaged-forecast", text))
    designs.sort(key=lambda design: design["revision"])
    return {normalize_name(design["blast"]): design for design in designs}, notes


def list_fired_blasts(site: SiteSnapshot) -> pd.DataFrame:
    """Return the fired blasts by role, each with the ``key`` of its id.

    An outcome that is only a bound, such as ``>3``, takes that value, since leaving it out would
    hide the worst blasts. Its column ``{role}_censoring`` is then 1, or -1 for an upper bound.
    """
    if (records := site.blasts) is None:
        return pd.DataFrame({"key": pd.Series(dtype=object)})
    table = records.table.copy()
    for role in records.columns.keys() & {*BLAST_OUTCOMES}:
        table[f"{role}_censoring"] = records.censoring(role)
    table = table[records.active & ~records.unfired]
    ids = table.reindex(columns=["blast"])["blast"]
    return table.assign(key=ids.map(normalize_name, na_action="ignore").fillna(""))


def describe_unread_cells(
    site: SiteSnapshot, keys: Collection[str] | None = None
) -> list[Diagnostic]:
    """Return a warning if an outcome or a length of the blasts ``keys`` is not a number."""
    if (records := site.blasts) is None:
        return []
    blasts = list_fired_blasts(site)
    rows = blasts.index if keys is None else blasts.index[blasts["key"].isin(list(keys))]
    cells = [
        f"{column.header} in row {row}"
        for role, column in records.columns.items()
        if role in BLAST_OUTCOMES or role in SI_UNITS
        for row in rows[records.unreadable(role)[rows]]
    ]
    text = (
        f"These cells of {BLASTS_FILE} are not usable numbers, and are taken as empty: "
        f"{format_name_list(cells)}. Correct them."
    )
    return [Diagnostic("unread-blast-cells", text, is_ignored_input=True)] if cells else []


def add_wall_forecasts(
    record: TrackRecord,
    site: SiteSnapshot,
    keys: Collection[str] | None = None,
    period: tuple[Day, Day] = (None, None),
) -> TrackRecord:
    """Return ``record`` with the designs' forecasts in ``period``, for the blasts ``keys``."""
    designs, notes = read_designs(site)
    notes += describe_unread_cells(site, keys)
    if not designs:
        return replace(record, notes=[*record.notes, *notes])
    blasts = list_fired_blasts(site)
    cancelled = {
        get_blast_key(row)
        for row in site.tables[BLASTS_FILE].rows
        if row.get(Header.STATUS) == CANCELLED and Header.EXCLUDED not in row
    } - set(blasts["key"])
    rows = [
        row
        for key, design in designs.items()
        if key not in cancelled and (keys is None or key in keys)
        for row in _compare_design(site, design, blasts[blasts["key"] == key])
    ]
    forecasts = pd.DataFrame(rows, columns=record.forecasts.columns)
    forecasts = forecasts[is_in_period(forecasts["date"], *period)]
    measured = forecasts.dropna(subset="measured")
    waiting = [name for name in forecasts["blast"] if name not in set(measured["blast"])]
    return replace(
        record,
        readings=_append_rows(record.readings, measured),
        forecasts=_append_rows(record.forecasts, forecasts),
        waiting=list(dict.fromkeys([*record.waiting, *waiting])),
        notes=[*record.notes, *notes],
    )


def _compare_design(
    site: SiteSnapshot, design: IssuedDesign, blasts: pd.DataFrame
) -> list[dict[str, Any]]:
    """Return a track record's row for each outcome. The worst of ``blasts`` is the measured one."""
    table = blasts.reindex(columns=["date", "size_percentile", *BLAST_OUTCOMES])
    dates = pd.to_datetime(pd.Series([*table["date"].dropna(), design["date"]])).dt.normalize()
    rows = []
    for forecast in design["forecasts"]:
        role, measured = forecast["outcome"], float(table[forecast["outcome"]].max())
        median, upper = np.array([forecast["median"], forecast["upper"]], float)
        if site.blasts and not np.isnan(measured):
            measured = to_records_unit(measured, site.blasts.unit(role), role, forecast["unit"])
        censoring = (
            0 if np.isnan(measured) else blasts.at[table[role].idxmax(), f"{role}_censoring"]
        )
        percentile = table["size_percentile"].max()
        if role == "fragmentation" and abs(percentile - design["size_percentile"]) > 0:
            # The bound was for another percentile, so only the size curve can be compared.
            curve = design["size_curve"]
            median, upper = np.interp(percentile / 100, curve["passing"], curve["size"]), np.nan
        is_held = measured < upper or (measured == upper and censoring <= 0)
        is_conclusive = measured + upper >= 0 and censoring in (0, -1 if is_held else 1)
        rows.append(
            forecast
            | {name: design[name] for name in ("blast", "issued_at", "confidence")}
            | {"date": dates[0], "receptor": "", "median": median, "upper": upper}
            | {"measured": measured, "censoring": censoring}
            | {"held": float(is_held) if is_conclusive else np.nan}
        )
    return rows
