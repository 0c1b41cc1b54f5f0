"""The key-value header of an Instantel or Vibracord export.

Parses the header, validates it against the samples, and combines the two into one reading.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from blastwise.diagnostics import Diagnostic
from blastwise.formatting import format_amount, format_number
from blastwise.io.findings import find_tested_outcomes, is_test_failure
from blastwise.io.parsers.cells import extract_alphanumerics
from blastwise.io.parsers.dates import read_dates
from blastwise.io.parsers.numbers import parse_censoring_text
from blastwise.quantities import AIRBLAST, PPV
from blastwise.records.table import COMPONENTS, OVER_RANGE
from blastwise.units import UNITS, convert_units, find_unit
from blastwise.waveforms.signals import MIN_FREQUENCY
from blastwise.waveforms.waveform import Channel, Event, QualityFlag, Waveform

AXES = dict(zip(COMPONENTS, ("Tran", "Vert", "Long"), strict=True))
_ENTRY = re.compile(r'[\s#]*"?([A-Za-z][^":,;\t=]*)"?\s*(?::\s*:|:?"?[:,;\t=])\s*"?([^"]*)')
_AMOUNT = re.compile(r"(>?)\s*(-?\d+(?:[.,]\d+)?)\s*([^\s,]*)")
_UNPADDED_FIELD = re.compile(r"(?<=\d:)\d(?!\d)")
"""Minutes or seconds that are written with one digit, as in ``13:5:2``."""
_PEAK_KEYS = ("tranppv", "vertppv", "longppv", "peakvectorsum")
_TEST_KEYS = {
    "Tran test result": ("trantestresults", "transensorcheck"),
    "Vert test result": ("verttestresults", "vertsensorcheck"),
    "Long test result": ("longtestresults", "longsensorcheck"),
    "Mic test result": ("mictestresults", "micltestresults", "micchanneltest", "channeltest"),
    "Sensor check": ("sensorcheck", "selftest"),
}
_KEYS_BY_COLUMN = {
    "Monitor": ("location", "titlestring1", "serialnumber"),
    "Serial number": ("serialnumber",),
    "Calibration date": ("calibration", "dateofcalibration", "calibrationdate", "unitcalibration"),
    "Date": ("eventdate", "datetime", "date"),
    "Time": ("eventtime",),
    "Distance": ("gpsdistance", "distance", "setupdistance"),
    "Tran PPV": ("tranppv",),
    "Vert PPV": ("vertppv",),
    "Long PPV": ("longppv",),
    "Tran frequency": ("tranzcfreq",),
    "Vert frequency": ("vertzcfreq",),
    "Long frequency": ("longzcfreq",),
    "Peak component": (),
    "Frequency": (),
    "Peak vector sum": ("peakvectorsum", "vectorsumcolumn"),
    "Airblast": ("micpspl", "miclpspl", "pspl"),
    **_TEST_KEYS,
    "Trigger level": ("geotriggerlevel",),
    "Airblast trigger level": ("mictriggerlevel",),
}
"""The header keys that may fill each column of a table of readings, in order of preference."""
_PEAK_TOLERANCE = 0.02
"""A header's peak and the samples' may differ by this fraction, besides the header's rounding."""


@dataclass(frozen=True)
class ExportHeader:
    """The entries of a header, by their keys in lower case with only letters and digits."""

    entries: dict[str, str]

    def get_entry(self, *keys: str) -> str:
        """Return the value of the first of ``keys`` that is present, or ""."""
        return next((self.entries[key] for key in keys if key in self.entries), "")

    @cached_property
    def cells(self) -> dict[str, str]:
        """The values by the columns of a table of readings, with "" for none."""
        cells = {column: self.get_entry(*keys) for column, keys in _KEYS_BY_COLUMN.items()}
        for column in ("Date", "Time"):
            cells[column] = _UNPADDED_FIELD.sub(r"0\g<0>", cells[column])
        cells["Calibration date"] = cells["Calibration date"].partition(" by")[0]
        return cells

    @property
    def has_peaks(self) -> bool:
        """Whether the header is a reading by itself, as Instantel's is."""
        event_keys = {"eventtype", "eventdate", "eventtime", "serialnumber"}
        return bool(self.entries.keys() & _PEAK_KEYS and self.entries.keys() & event_keys)

    @property
    def sample_rate(self) -> float:
        """The rate in Hz, written such as ``1024 sps``, ``1,024`` or ``2 kHz``; or NaN."""
        text = self.get_entry("samplerate", "samplingrate", "samplingfrequency", "samplefrequency")
        rate, _ = parse_amount(re.sub(r"^(\d\d?)[,. ](\d{3})\b(?! ?kHz)", r"\1\2", text))
        if not rate > 0:
            return np.nan
        return 1000 * rate if "khz" in text.lower() else rate

    def get_duration(self, *keys: str) -> float:
        """Return, in s, the first value of ``keys`` that has a unit of time; or NaN."""
        for value, unit in (parse_amount(self.get_entry(key)) for key in keys):
            if unit in ("s", "ms"):
                return convert_units(value, unit, "s")
        return np.nan

    def find_failed_tests(self) -> list[QualityFlag]:
        """Return a flag for each self-test that the header reports as failed."""
        flags = []
        for column in _TEST_KEYS:
            result = self.cells[column]
            if is_test_failure(result) and (outcomes := find_tested_outcomes(column, result)):
                reason = f"a sensor failed its test ({column}: {result})"
                flags.append(QualityFlag("self-test", reason, outcomes))
        return flags

    def describe_calibration_age(self) -> list[Diagnostic]:
        """Return a note if the calibration is over a year old, in either order of day and month."""
        if not (calibration := self.cells["Calibration date"]):
            return []
        dates = read_dates(np.array([calibration, self.cells["Date"]], object), "", None)
        orders = (dates.parsed.values, dates.month_first)
        days = [order.astype("datetime64[D]") for order in orders if order is not None]
        if not all(event - calibrated > np.timedelta64(366, "D") for calibrated, event in days):
            return []
        text = f"The last calibration, on {calibration}, was over a year before the reading."
        return [Diagnostic("old-calibration", text)]


def parse_export_header(text: str) -> ExportHeader:
    """Return the entries at the top of an export, with a decimal point in every number."""
    entries: dict[str, str] = {}
    for line in text[:30_000].split("\n")[:400]:
        if match := _ENTRY.match(line):
            entries.setdefault(extract_alphanumerics(match[1]), match[2].strip(" ,;\t"))
    entries |= _split_compound_entries(entries)
    entries = {key: re.sub(r" at [-\d.,]+ sec.*", "", value) for key, value in entries.items()}
    # The instrument writes asterisks for a value that it could not compute.
    entries = {
        key: value for key, value in entries.items() if value and not value.startswith(("*", "N/A"))
    }
    # The exporting computer chooses the decimal mark, so it differs from file to file.
    if any("," in entries.get(key, "") for key in _PEAK_KEYS):
        for key in entries.keys() - {*_KEYS_BY_COLUMN["Monitor"], *_KEYS_BY_COLUMN["Date"]}:
            entries[key] = re.sub(r"(?<=\d),(?=\d)", ".", entries[key])
    return ExportHeader(entries)


def _split_compound_entries(entries: dict[str, str]) -> dict[str, str]:
    """Return the plain form of the entries that hold a code word or more than one value."""
    over_range = f">{entries['georange']}" if entries.get("georange") else "over range"
    changes = {
        key: over_range
        for key in entries.keys() & _PEAK_KEYS
        if parse_censoring_text(entries[key].split(" ")[0]) == OVER_RANGE
    }
    # The serial number may be followed by the model, and a peak by its time.
    changes["serialnumber"] = entries.get("serialnumber", "").split(" ")[0]
    if time := re.search(r" at (.*)", (entries | changes).get("peakvectorsum", "")):
        changes["peakvectorsumtime"] = entries.get("peakvectorsumtime", time[1])
    # The charge beside this distance is often a placeholder, and is never read.
    if distance := re.search(r"\(\s*([\d.,]+ ?(?:m|ft))\b", entries.get("scaleddistance", "")):
        changes["setupdistance"] = distance[1]
    changes["eventtime"] = re.sub(r"(\d:\d\d:\d\d)(:\d+)+", r"\1", entries.get("eventtime", ""))
    changes["datetime"] = entries.get("datetime", "").replace(" / ", " ")
    return changes


def parse_amount(text: str) -> tuple[float, str | None]:
    """Return the number at the start of ``text``, or NaN, and its unit."""
    match = _AMOUNT.match(text)
    return (float(match[2].replace(",", ".")), find_unit(match[3])) if match else (np.nan, None)


class _SamplePeak(NamedTuple):
    value: float
    unit: str | None
    is_clipped: bool

    def convert_to(self, unit: str | None) -> float:
        return convert_units(self.value, self.unit, unit) if self.unit and unit else self.value


def _group_channels(waveform: Waveform, header: ExportHeader) -> dict[str, list[Channel]]:
    """Return the channels whose highest peak belongs in each column of a table of readings."""
    ground, groups = waveform.ground, {}
    if header.has_peaks or (len(ground) > 2 and all(channel.role in AXES for channel in ground)):
        for role, axis in AXES.items():
            groups[f"{axis} PPV"] = [channel for channel in ground if channel.role == role]
    # A sum column beside fewer than three channels includes absent ones, which may be the largest.
    lacks_channels = len(ground) < 3 and "vectorsumcolumn" in header.entries
    if not (header.has_peaks or lacks_channels):
        groups["Peak component"] = ground
    air = [channel for channel in waveform.channels if channel.outcome is AIRBLAST and channel.peak]
    if air and air[0].unit:
        groups["Airblast"] = air
    return groups


def _measure_peaks(waveform: Waveform, header: ExportHeader) -> dict[str, _SamplePeak]:
    peaks = {
        column: _SamplePeak(
            max(channel.peak for channel in channels),
            channels[0].unit,
            any(channel.clipped for channel in channels),
        )
        for column, channels in _group_channels(waveform, header).items()
        if channels
    }
    if len(waveform.ground) > 2:
        is_clipped = any(channel.clipped for channel in waveform.ground)
        peaks["Peak vector sum"] = _SamplePeak(waveform.vector_sum, waveform.unit, is_clipped)
    return peaks


def _compute_peak_excess(stated_peak: str, peak: _SamplePeak) -> float:
    """Return the samples' peak minus the stated one, or 0 if they agree or are not comparable."""
    match = _AMOUNT.match(stated_peak)
    if not match or match[1]:
        return 0
    level, unit = parse_amount(stated_peak)
    unit = unit or peak.unit
    if unit and peak.unit and UNITS[unit].dimension != UNITS[peak.unit].dimension:
        return 0
    last_digit = 10.0 ** -len(re.sub(r"^[^.,]*.?", "", match[2]))
    tolerance = 1 if unit == "dB" else max(_PEAK_TOLERANCE * level, last_digit)
    if unit and UNITS[unit].dimension == PPV.dimension:
        # Samples are often printed with fewer decimals than their peak.
        tolerance = max(tolerance, convert_units(0.03, "mm/s", unit))
    excess = peak.convert_to(unit) - level
    return 0 if abs(excess) <= tolerance else float(excess)


def mark_clipped_channels(waveform: Waveform, header: ExportHeader) -> Waveform:
    """Mark as clipped the channels that reach the geophone's range, or that the header says did."""
    full_scale, unit = parse_amount(header.get_entry("georange"))
    if unit and waveform.unit and UNITS[unit].dimension == PPV.dimension:
        full_scale = convert_units(full_scale, unit, waveform.unit)
    channels = []
    for channel in waveform.channels:
        stated_peak = header.cells.get(f"{AXES.get(channel.role)} PPV", "")
        is_over_range = stated_peak.startswith((">", "over")) or channel.peak >= 0.995 * full_scale
        is_clipped = channel.outcome is PPV and is_over_range
        channels.append(replace(channel, clipped=True) if is_clipped else channel)
    return replace(waveform, channels=tuple(channels))


def find_peak_mismatches(waveform: Waveform, header: ExportHeader) -> list[QualityFlag]:
    """Return a flag for each peak that the header states and the samples contradict."""
    flags = []
    for column, peak in _measure_peaks(waveform, header).items():
        stated_peak = header.cells[column]
        excess = _compute_peak_excess(stated_peak, peak)
        # A header states the first geophone's peaks, which a second geophone may exceed.
        if not excess or (excess > 0 and len(waveform.ground) > 3):
            continue
        unit = parse_amount(stated_peak)[1] or peak.unit
        reason = (
            f"the header disagrees with the samples: its {column} is {stated_peak}, and theirs is "
            f"{format_amount(peak.convert_to(unit), unit)}"
        )
        flags.append(QualityFlag("header", reason, (AIRBLAST if column == "Airblast" else PPV,)))
    return flags


def describe_frequency_mismatches(waveform: Waveform, header: ExportHeader) -> list[Diagnostic]:
    """Return a note for each stated frequency that no half cycle as high as the peak has."""
    notes = []
    for channel in waveform.ground[:3]:
        stated = header.cells.get(f"{AXES.get(channel.role)} frequency", "")
        highest = channel.half_cycles[channel.half_cycles.peaks >= 0.98 * channel.peak]
        frequencies = np.append(highest.compute_frequencies(waveform.rate), channel.frequency)
        ratios = frequencies / (parse_amount(stated)[0] or np.nan)
        if stated[:1].isdigit() and (np.abs(np.log(ratios)) > 0.25).all():
            text = (
                f"The header disagrees with the samples on the frequency of {channel.name}: "
                f"{stated} against {format_number(channel.frequency)} Hz."
            )
            notes.append(Diagnostic("header-frequency-mismatch", text))
    return notes


def build_event(
    header: ExportHeader,
    waveform: Waveform | None,
    flags: Sequence[QualityFlag],
    notes: Sequence[Diagnostic],
) -> Event:
    """Return an export as one reading. The header's peaks stand, unless the samples' are higher."""
    levels = {axis: parse_amount(header.cells[f"{axis} PPV"])[0] for axis in AXES.values()}
    largest_axis = max(levels, key=lambda axis: np.nan_to_num(levels[axis])).lower()
    delay = header.get_duration("peakvectorsumtime", f"{largest_axis}timeofpeak")
    if waveform is None:
        return Event(dict(header.cells), delay, None, tuple(flags), tuple(notes))
    return Event(
        cells=_merge_sample_peaks(header, waveform),
        delay=waveform.vector_sum_time if np.isnan(delay) else delay,
        waveform=waveform.without_samples(),
        doubts=tuple(flags),
        notes=tuple(notes),
    )


def _merge_sample_peaks(header: ExportHeader, waveform: Waveform) -> dict[str, str]:
    """Return the header's cells, with the samples' peak and frequency where that peak is higher."""
    cells, groups = dict(header.cells), _group_channels(waveform, header)
    for column, peak in _measure_peaks(waveform, header).items():
        if not cells[column] or _compute_peak_excess(cells[column], peak) > 0:
            unit = "dB" if column == "Airblast" else peak.unit
            value = peak.convert_to(unit) if column == "Airblast" else peak.value
            cells[column] = f"{value:.10g} {unit or ''}".strip()
            if column.endswith(" PPV"):
                frequency = _format_peak_frequency(groups[column], waveform.rate)
                cells[column.replace("PPV", "frequency")] = frequency
            elif column == "Peak component" and not cells["Vert PPV"]:
                cells["Frequency"] = _format_peak_frequency(waveform.ground, waveform.rate)
        if peak.is_clipped and cells[column][0].isdigit():
            cells[column] = f">{cells[column]}"
    return cells


def _format_peak_frequency(channels: Sequence[Channel], rate: float) -> str:
    """Return the frequency of the highest half cycle as a cell, or "" if it is incomplete."""
    cycles = max(channels, key=lambda channel: channel.peak).half_cycles
    if not len(cycles.peaks):
        return ""
    index = cycles.peaks.argmax()
    frequency = cycles.compute_frequencies(rate)[index]
    is_valid = cycles.is_complete[index] and frequency >= MIN_FREQUENCY
    return f"{frequency:.15g} Hz" if is_valid else ""
