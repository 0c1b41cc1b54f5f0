"""Issuing forecasts before their blasts are fired, and comparing them with the readings."""

import hashlib
import json
import re
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pydantic_core import to_json

from blastwise.diagnostics import Diagnostic, format_plain_text
from blastwise.display import create_presenter
from blastwise.errors import BlastwiseError
from blastwise.files import sanitize_file_stem
from blastwise.forecasting.evidence import Check
from blastwise.forecasting.model import SiteModel
from blastwise.forecasting.model_file import serialize_model
from blastwise.identity import normalize_name
from blastwise.limits import Compliance
from blastwise.limits.rule import STATUSES
from blastwise.planning.plan import Plan
from blastwise.quantities import (
    LIMITED_OUTCOMES,
    PPV,
    Outcome,
    to_records_unit,
)
from blastwise.records import Records
from blastwise.records.blasts import find_blasts
from blastwise.site.decisions import (
    CHARGE_TOLERANCE,
    DECISION_COLUMNS,
    IssuedPlan,
    compare_firings,
)
from blastwise.site.migration import migrate_forecast
from blastwise.site.permit import get_monitor_keys
from blastwise.site.revisions import ChangeSet, Patch, TableChange, get_present_rows
from blastwise.site.schema import BLASTS_FILE, CANCELLED, PLANNED, Header, Row, get_blast_key
from blastwise.site.snapshot import SiteSnapshot
from blastwise.site.store import SiteTransaction, format_timestamp
from blastwise.version import __version__

FORECASTS_DIRECTORY = "forecasts"
_FORMAT_FIELDS = {"format": "blastwise forecast", "format_version": 1}
_COLUMNS = [
    *("blast", "date", "receptor", "outcome", "unit", "planned_charge", "charge"),
    *("median", "upper", "confidence", "measured", "censoring", "held", "issued_at"),
]
_SHOT_COLUMNS = ["blast", "charge", "max_charge", "usbm_charge", "status"]
_MEASUREMENT_TYPES = {
    "number": int,
    "key": str,
    "outcome": str,
    "unit": str,
    "charge": float,
    "row": int,
    "measured": float,
    "censoring": float,
}
_UNFIRED_BLAST_NUMBER = -1


@dataclass(frozen=True, eq=False)
class IssuedForecast:
    """A forecast's file. ``blasts_before`` is how many blasts the site had when it was issued."""

    blast: str
    issued_at: str
    revision: int
    day: pd.Timestamp
    blasts_before: int
    plan: dict[str, Any]
    monitors: dict[str, str]

    def list_rows(self) -> list[dict[str, Any]]:
        """Return a row for each receptor and outcome, with the ``key`` of its monitor."""
        shared = {
            "blast": self.blast,
            "issued_at": self.issued_at,
            "date": self.day,
            "planned_charge": self.plan["charge"],
            "confidence": self.plan["confidence"],
        }
        # A receptor under several limits has one forecast.
        rows = {(row["receptor"], row["outcome"]): row for row in self.plan["receptors"]}
        return [
            row
            | shared
            | {"key": normalize_name(self.monitors[row["receptor"]] or row["receptor"])}
            for row in rows.values()
        ]


@dataclass(frozen=True)
class ForecastMatches:
    """The latest forecast of each blast: ``fired`` by blast number, and those still ``waiting``.

    ``revisions`` has all the forecasts of each fired blast, oldest first.
    """

    fired: dict[int, IssuedForecast]
    waiting: list[IssuedForecast]
    notes: list[Diagnostic]
    revisions: dict[int, list[IssuedForecast]]


@dataclass(frozen=True, repr=False)
class TrackRecord:
    """Issued forecasts against what was then measured.

    Attributes
    ----------
    readings
        A row for each reading that had a forecast: the ``median`` and ``upper`` bound that were
        issued, what was ``measured``, and ``held``. That is 1 if the bound held, 0 if it did not,
        and NaN if a reading below trigger or over range is inconclusive.
    forecasts
        The same columns for every current forecast, with NaN where nothing was measured.
    waiting
        The blasts that have a forecast and no reading yet.
    notes
        Any forecast that could not be used.
    shots
        A row for each fired blast whose forecast has a ``usbm_charge``: that, the plan's
        ``max_charge``, the ``charge`` fired, and the worst ``status`` of its readings.
    decisions
        A row for each fired blast that had a plan; see `compare_firings`.
    """

    readings: pd.DataFrame = field(default_factory=lambda: pd.DataFrame(columns=_COLUMNS))
    forecasts: pd.DataFrame = field(default_factory=lambda: pd.DataFrame(columns=_COLUMNS))
    waiting: list[str] = field(default_factory=list)
    notes: list[Diagnostic] = field(default_factory=list)
    shots: pd.DataFrame = field(default_factory=lambda: pd.DataFrame(columns=_SHOT_COLUMNS))
    decisions: pd.DataFrame = field(default_factory=lambda: pd.DataFrame(columns=DECISION_COLUMNS))

    def count_stopped_shots(self) -> dict[str, dict[str, int]]:
        """Return, by status, the count of ``shots`` and of those over each largest charge."""
        return {
            str(status): {
                "blasts": len(shots),
                "plan": int((shots["charge"] > shots["max_charge"] * CHARGE_TOLERANCE).sum()),
                "usbm": int((shots["charge"] > shots["usbm_charge"] * CHARGE_TOLERANCE).sum()),
            }
            for status, shots in self.shots.groupby("status")
        }

    def check_coverage(self) -> dict[str, Check]:
        """Return, for each outcome with a conclusive reading, whether its bound held enough."""
        from blastwise.forecasting.checklist import check_issued_forecasts

        return {
            str(role): check_issued_forecasts(
                rows["held"].to_numpy(),
                float(rows["confidence"].mean()),
                len(rows.drop_duplicates(["blast", "date"])),
            )
            for role, rows in self.readings.dropna(subset="held").groupby("outcome")
        }

    @property
    def share_held(self) -> float | None:
        """The fraction of the conclusive readings that were under their bound."""
        return float(self.readings["held"].mean()) if self.readings["held"].count() else None

    @property
    def statement(self) -> str:
        """How often the bound held, as a sentence for each outcome."""
        return create_presenter(self).headline

    def __repr__(self) -> str:
        return f"<{self.statement}>"

    def to_dict(self) -> dict[str, Any]:
        """Return the record as plain data, with the keys of the JSON output."""
        readings = self.readings.assign(date=self.readings["date"].astype(str))
        return {
            "share_held": self.share_held,
            "statement": self.statement,
            "waiting": self.waiting,
            "readings": readings.to_dict("records"),
            "notes": self.notes,
            "shots": self.shots.to_dict("records"),
            "decisions": self.decisions.astype({"fired_at": str}).to_dict("records"),
            "stopped": self.count_stopped_shots(),
        }


def issue_forecast(
    transaction: SiteTransaction,
    plan: Plan,
    blast_id: str,
    documents: dict[str, bytes] | None = None,
) -> Plan:
    """Commit ``plan``, with its inputs and models, as the forecast for ``blast_id``.

    An earlier forecast's file is kept, and a cancelled blast becomes planned again.
    ``documents`` are further new files of the same revision.
    """
    if not (blast_id := blast_id.strip()):
        raise BlastwiseError(
            "missing-blast-id", "Give the blast's id to issue its forecast.", field="issue"
        )
    key = normalize_name(blast_id)
    blasts = _list_fired_blasts(transaction.snapshot)
    planned_day = plan.problem.time.normalize() if plan.problem.time else pd.NaT
    if (blasts["key"].eq(key) & ~(blasts["day"] < planned_day)).any():
        raise BlastwiseError(
            "blast-already-fired",
            f"Blast {blast_id} has readings already, so this would be no forecast. If its id is "
            "being used again, give the date.",
            field="issue",
        )
    plan = replace(plan, issued=blast_id)
    model_digests = {}
    for outcome, model in plan.problem.models.items():
        text = serialize_model(model)
        model_digests[outcome.role] = digest = _compute_digest(text)
        transaction.attachments[f"{FORECASTS_DIRECTORY}/models/{digest[:16]}.json"] = text.encode()
    content = _encode_forecast(transaction, plan, len(blasts), model_digests)
    stem = sanitize_file_stem(blast_id.casefold())
    name = f"{FORECASTS_DIRECTORY}/blast-{stem}-r{transaction.next_revision_id}.json"
    reinstated: dict[str, tuple[Row, Patch]] = {
        row_id: (dict(row), {Header.STATUS: PLANNED})
        for row_id, row in get_present_rows(transaction.get_table(BLASTS_FILE)).items()
        if get_blast_key(row) == key and row.get(Header.STATUS) == CANCELLED
    }
    changes = ChangeSet({BLASTS_FILE: TableChange(edits=reinstated)}, {name: (None, content)})
    changes.documents |= {path: (None, data) for path, data in (documents or {}).items()}
    files = list(changes.documents)
    transaction.add_revision("issue", changes, files, f"Blast {blast_id}. {plan.headline}.")
    transaction.commit()
    return plan


def _encode_forecast(
    transaction: SiteTransaction, plan: Plan, blast_count: int, model_digests: dict[str, str]
) -> bytes:
    """Return a forecast's file: the plan's JSON output, its inputs and a checksum of both."""
    question = plan.problem
    fields = _FORMAT_FIELDS | {
        "blast": plan.issued,
        "revision": transaction.next_revision_id,
        "issued_at": format_timestamp(datetime.now()),
        "author": transaction.snapshot.settings.author,
        "software": f"blastwise {__version__}",
        "date": question.time and question.time.isoformat(),
        "blasts_before": blast_count,
        "models": model_digests,
        "inputs": {
            "blast": question.blast,
            "bound": question.bound,
            "blasts": question.period_blasts,
            "monitors": dict(
                zip(question.receptors.names, question.receptors.monitors, strict=True)
            ),
        },
        "plan": plan.to_dict() | {"notes": list(map(format_plain_text, plan.notes))},
    }
    content = json.loads(
        to_json(fields, inf_nan_mode="null", fallback=lambda value: value.tolist())
    )
    checksum = _compute_digest(json.dumps(content, sort_keys=True))
    return json.dumps(content | {"checksum": checksum}, indent=1).encode()


def _compute_digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def _read_forecast(path: Path) -> IssuedForecast | None:
    """Return None if the file is unreadable or fails its checksum."""
    try:
        content = json.loads(path.read_bytes())
        if content.pop("checksum") != _compute_digest(json.dumps(content, sort_keys=True)):
            return None
    except OSError, ValueError, LookupError, TypeError, AttributeError:
        return None
    content = migrate_forecast(content)
    return IssuedForecast(
        blast=content["blast"],
        issued_at=content["issued_at"],
        revision=content["revision"],
        day=pd.Timestamp(content["date"]).normalize() if content["date"] else pd.NaT,
        blasts_before=content["blasts_before"],
        plan=content["plan"],
        monitors=content["inputs"]["monitors"],
    )


def _read_forecasts(directory: Path) -> tuple[list[IssuedForecast], list[Diagnostic]]:
    """Return the intact forecasts in the order of their issue, and a note on each other file."""
    forecasts, notes = [], []
    for path in sorted((directory / FORECASTS_DIRECTORY).glob("*.json")):
        if forecast := _read_forecast(path):
            forecasts.append(forecast)
        else:
            text = f"{path.name} was changed or damaged after it was issued, and is left out."
            notes.append(Diagnostic("damaged-forecast", text))
    return sorted(forecasts, key=lambda forecast: forecast.revision), notes


def read_last_plan(directory: Path) -> dict[str, Any] | None:
    """Return the JSON output of the latest intact forecast's plan, with its ``issued_at``.

    Only that file is read. A format 1 file has no revision in its name, and is older than the rest.
    """
    paths_by_revision: dict[int, list[Path]] = {}
    for path in (directory / FORECASTS_DIRECTORY).glob("*.json"):
        match = re.search(r"-r(\d+)$", path.stem)
        paths_by_revision.setdefault(int(match[1]) if match else 0, []).append(path)
    for _, paths in sorted(paths_by_revision.items(), reverse=True):
        if forecasts := list(filter(None, map(_read_forecast, paths))):
            latest = max(forecasts, key=lambda forecast: forecast.issued_at)
            return latest.plan | {"issued": latest.blast, "issued_at": latest.issued_at}
    return None


def _list_fired_blasts(site: SiteSnapshot) -> pd.DataFrame:
    """Return the ``key`` (normalized id) and ``day`` of each monitored blast, by blast number."""
    if site.readings is None:
        return pd.DataFrame({"key": pd.Series(dtype=object), "day": pd.to_datetime([])})
    blasts = find_blasts(site.readings)
    table = pd.DataFrame(
        {"key": blasts.names.map(normalize_name), "day": blasts.times.dt.normalize()}
    )
    return table[table.index.isin(blasts.numbers[~site.readings.unfired])]


def match_forecasts(site: SiteSnapshot) -> ForecastMatches:
    """Match each forecast to its blast. One for a cancelled blast is neither fired nor waiting."""
    forecasts, notes = _read_forecasts(site.directory)
    blasts = _list_fired_blasts(site)
    numbers = blasts.index.to_numpy()
    keys = blasts["key"].to_numpy()
    days = blasts["day"]
    cancelled = {
        get_blast_key(row)
        for row in site.tables[BLASTS_FILE].rows
        if row.get(Header.STATUS) == CANCELLED and Header.EXCLUDED not in row
    }
    revisions: dict[int, list[IssuedForecast]] = {}
    waiting = {}
    for forecast in forecasts:
        key = normalize_name(forecast.blast)
        is_earlier_use = (np.arange(len(blasts)) < forecast.blasts_before) & (days < forecast.day)
        candidates = numbers[(keys == key) & ~is_earlier_use]
        same_day = numbers[(keys == "") & (days == forecast.day)]
        if len(candidates):
            revisions.setdefault(int(candidates[0]), []).append(forecast)
        elif key in cancelled:
            continue
        elif len(same_day) == 1:
            revisions.setdefault(int(same_day[0]), []).append(forecast)
        else:
            waiting[key] = forecast
    fired = {number: issued[-1] for number, issued in revisions.items()}
    matched = {normalize_name(issued.blast): issued.revision for issued in fired.values()}
    pending = [issued for key, issued in waiting.items() if issued.revision > matched.get(key, -1)]
    return ForecastMatches(fired, pending, notes, revisions)


def compute_track_record(
    site: SiteSnapshot, rows: pd.Index | None = None, compliance: Compliance | None = None
) -> TrackRecord:
    """Compare the issued forecasts with all the readings, or with those in ``rows``.

    ``compliance`` is a check that covers those readings; by default, the site's own.
    """
    matches = match_forecasts(site)
    record = _compare_readings(site, matches, rows)
    fired = {number: item for number, item in matches.fired.items() if "usbm_charge" in item.plan}
    if not (matches.fired or matches.waiting) or site.readings is None:
        return record
    if (compliance := compliance or site.compliance) is None:
        return record
    return replace(
        record,
        shots=_list_shots(site.readings, fired, compliance, rows),
        decisions=_list_decisions(site, matches, compliance, rows),
    )


def _list_decisions(
    site: SiteSnapshot, matches: ForecastMatches, compliance: Compliance, rows: pd.Index | None
) -> pd.DataFrame:
    """Return `TrackRecord.decisions`, which include the logged blasts that have no reading."""
    assert site.readings is not None
    blasts = compliance.blast_table[~compliance.blast_table["unfired"]]
    numbers = find_blasts(site.readings).numbers
    if rows is not None:
        blasts = blasts[blasts.index.isin(numbers.reindex(rows)) | ~blasts["has_reading"]]
    waiting = {normalize_name(forecast.blast): [forecast] for forecast in matches.waiting}
    plans = {
        number: [IssuedPlan(item.blast, item.issued_at, item.plan) for item in forecasts]
        for number, name, has_reading in blasts[["blast", "has_reading"]].itertuples()
        if (
            forecasts := matches.revisions.get(number)
            if has_reading
            else waiting.get(normalize_name(name))
        )
    }
    offsets = site.readings.table.reindex(columns=["utc_offset"])["utc_offset"]
    return compare_firings(
        blasts.assign(utc_offset=offsets.groupby(numbers).first()),
        plans,
        compliance.units["charge"],
        site.settings.time_zone,
    )


def add_track_record_check(site: SiteSnapshot, model: SiteModel) -> SiteModel:
    """Return ``model`` with the coverage of the site's issued forecasts on its checklist."""
    record = _compare_readings(site, match_forecasts(site), None)
    if record.readings.empty or not (check := record.check_coverage().get(model.outcome.role)):
        return model
    evidence = model.evidence.model_copy(update={"checklist": [*model.evidence.checklist, check]})
    return model.model_copy(update={"evidence": evidence})


def describe_issued_coverage(site: SiteSnapshot) -> list[Diagnostic]:
    """Return a note on how often the issued bounds held; none without a conclusive reading."""
    record = _compare_readings(site, match_forecasts(site), None)
    if record.readings.empty or record.share_held is None:
        return []
    return [Diagnostic("issued-coverage", f"Earlier plans at this site. {record.statement}")]


def _list_shots(
    records: Records,
    fired: dict[int, IssuedForecast],
    compliance: Compliance,
    rows: pd.Index | None,
) -> pd.DataFrame:
    """Return `TrackRecord.shots`, in the records' unit. An unrecorded charge is the planned one."""
    numbers = find_blasts(records).numbers
    statuses = compliance.readings["status"].map(STATUSES.index).groupby(numbers).max()
    if rows is not None:
        statuses = statuses[statuses.index.isin(numbers.reindex(rows))]
    charges = records.table.reindex(columns=["charge"])["charge"].groupby(numbers).max()
    unit = compliance.units["charge"]
    shots = []
    for number in sorted(fired.keys() & set(statuses.index)):
        plan = fired[number].plan
        factor = to_records_unit(1.0, unit and plan["unit"], "charge", unit)
        planned, max_charge, usbm_charge = (plan[name] * factor for name in _SHOT_COLUMNS[1:4])
        charge = charges[number] if charges[number] > 0 else planned
        shots.append(
            (fired[number].blast, charge, max_charge, usbm_charge, STATUSES[statuses[number]])
        )
    return pd.DataFrame(shots, columns=_SHOT_COLUMNS)


def _compare_readings(
    site: SiteSnapshot, matches: ForecastMatches, rows: pd.Index | None
) -> TrackRecord:
    waiting = [forecast.blast for forecast in matches.waiting]
    expected = [
        row | {"number": number}
        for number, forecast in [
            *sorted(matches.fired.items()),
            *((_UNFIRED_BLAST_NUMBER, forecast) for forecast in matches.waiting),
        ]
        for row in forecast.list_rows()
    ]
    if not expected:
        return TrackRecord(notes=matches.notes)
    forecasts = pd.DataFrame(expected)
    if site.readings is not None:
        fired_days = forecasts["number"].map(_list_fired_blasts(site)["day"])
        forecasts["date"] = pd.to_datetime(fired_days).fillna(pd.to_datetime(forecasts["date"]))
        measurements = pd.concat(
            _list_measurements(
                site.readings,
                outcome,
                set(forecasts["unit"][forecasts["outcome"] == outcome.role]),
                rows,
            )
            for outcome in LIMITED_OUTCOMES
        )
        forecasts = forecasts.merge(
            measurements, how="left", on=["number", "key", "outcome", "unit"]
        )
        forecasts = forecasts.sort_values(
            ["date", "number", "outcome", "row"], ascending=[True, True, False, True]
        )
    forecasts = forecasts.reindex(columns=_COLUMNS)
    is_under = forecasts["measured"] <= forecasts["upper"]
    censoring = forecasts["censoring"]
    is_conclusive = forecasts["measured"].notna() & (censoring.eq(0) | is_under.eq(censoring < 0))
    forecasts["held"] = is_under.astype(float).where(is_conclusive)
    readings = forecasts.dropna(subset="measured").astype({"censoring": int})
    return TrackRecord(readings.reset_index(drop=True), forecasts, waiting, matches.notes)


def _list_measurements(
    records: Records, outcome: Outcome, units: set[str], rows: pd.Index | None
) -> pd.DataFrame:
    """Return the readings of ``outcome`` in each of ``units``, by blast number and monitor key.

    A forecast that was issued before any records may be in other units than the records.
    """
    tables = [pd.DataFrame(columns=list(_MEASUREMENT_TYPES)).astype(_MEASUREMENT_TYPES)]
    if outcome.role not in records.columns:
        return tables[0]
    levels = records.values(outcome.role)
    censoring = records.censoring(outcome.role)
    if outcome is PPV and "ppv_component" in records.columns:
        censoring = censoring.mask(levels.isna(), records.censoring("ppv_component"))
        levels = levels.fillna(records.values("ppv_component"))
    table = records.table.reindex(columns=["charge"]).assign(
        number=find_blasts(records).numbers,
        key=get_monitor_keys(records),
        outcome=outcome.role,
        row=records.row_numbers,
        measured=levels.mask(records.failed_sensors(outcome) | records.unfired),
        censoring=censoring,
    )
    table = table.loc[table.index if rows is None else rows].dropna(subset=["number", "measured"])
    for unit in units:
        measured = to_records_unit(
            table["measured"], records.unit(outcome.role), outcome.role, unit
        )
        tables.append(table.assign(measured=measured, unit=unit))
    return pd.concat(tables)
