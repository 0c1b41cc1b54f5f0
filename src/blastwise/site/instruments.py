"""Completes the readings' serial numbers and calibration dates from a site's settings."""

import datetime
from dataclasses import replace
from typing import Any

import pandas as pd

from blastwise.identity import normalize_name
from blastwise.limits import Compliance
from blastwise.site.settings import InstrumentSettings
from blastwise.site.snapshot import SiteSnapshot


def fill_instruments(site: SiteSnapshot, compliance: Compliance) -> Compliance:
    """Return ``compliance`` with each missing serial and calibration taken from the site.

    A reading's own values take precedence, then ``[[instruments]]``, then the receptors' serials.
    """
    entries = list(site.settings.instruments)
    if (listed := site.receptors.records) and "serial" in listed.columns:
        pairs = zip(listed.table["serial"], site.receptors.table["monitor"], strict=True)
        listed_monitors = {normalize_name(entry.monitor) for entry in entries}
        entries += [
            InstrumentSettings(serial=serial, monitor=monitor)
            for serial, monitor in pairs
            if pd.notna(serial) and normalize_name(monitor) not in listed_monitors
        ]
    if not entries:
        return compliance
    details = compliance.reading_details.astype({"serial": object}).fillna({"serial": ""})
    readings = compliance.readings.astype({"monitor": object}).fillna({"monitor": ""})
    days = readings["date"].fillna(pd.Timestamp.max).dt.date
    details["serial"] = [
        serial or _find_serial(entries, monitor, day)
        for serial, monitor, day in zip(details["serial"], readings["monitor"], days, strict=True)
    ]
    details["calibration"] = [
        text or _find_calibration(entries, serial, day)
        for text, serial, day in zip(details["calibration"], details["serial"], days, strict=True)
    ]
    return replace(compliance, reading_details=details)


def _find_serial(entries: list[InstrumentSettings], monitor: Any, day: datetime.date) -> str:
    """Return the monitor's only serial, or else the one that was last calibrated by ``day``."""
    key = normalize_name(monitor)
    candidates = [entry for entry in entries if key and normalize_name(entry.monitor) == key]
    if len({entry.serial for entry in candidates}) == 1:
        return candidates[0].serial
    latest = _select_latest(candidates, day)
    return latest.serial if latest else ""


def _find_calibration(entries: list[InstrumentSettings], serial: Any, day: datetime.date) -> str:
    """Return the instrument's last calibration date up to ``day``, or ""."""
    key = normalize_name(serial)
    latest = _select_latest(
        [entry for entry in entries if normalize_name(entry.serial) == key], day
    )
    return str(latest.calibration_date) if latest else ""


def _select_latest(
    entries: list[InstrumentSettings], day: datetime.date
) -> InstrumentSettings | None:
    by_date = {entry.calibration_date: entry for entry in entries if entry.calibration_date}
    dates = [date for date in by_date if date <= day]
    return by_date[max(dates)] if dates else None
