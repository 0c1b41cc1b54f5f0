"""Reads a seismograph's export, or a plain table of samples, as a waveform or as one reading.

Every source is converted to text, which then passes through these stages:
text -> ExportHeader + SampleTable + ColumnRoles -> samples -> Waveform with flags -> Event.
"""

import math
import re
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from blastwise.arrays import Floats, Integers
from blastwise.diagnostics import Diagnostic, Message, OptionHint
from blastwise.errors import RecordsError
from blastwise.files import PathLike
from blastwise.formatting import format_amount, format_number
from blastwise.io.formats import channels, seismograph
from blastwise.io.formats.channels import ColumnRoles
from blastwise.io.formats.samples import HEAD_LINES, SampleTable, find_samples, read_file_bytes
from blastwise.io.formats.seismograph import ExportHeader, parse_export_header
from blastwise.io.formats.text import decode_text
from blastwise.io.formats.workbook import is_workbook, load_workbook_grids
from blastwise.io.parsers.cells import get_cell_text
from blastwise.io.stages import Grid
from blastwise.io.table_options import (
    TableOptions,
    parse_choice,
    parse_column_option,
    parse_unit_option,
)
from blastwise.quantities import AIRBLAST, PPV
from blastwise.waveforms.waveform import (
    MIN_SAMPLES,
    Event,
    QualityFlag,
    Waveform,
    describe_limitations,
    find_quality_flags,
    measure_waveform,
)

DECIMALS = {"point": ".", "comma": ",", ".": ".", ",": ","}


class _Export(NamedTuple):
    """A text that has been recognised as a waveform."""

    header: ExportHeader
    table: SampleTable
    roles: ColumnRoles


def read_waveform(
    source: PathLike | pd.DataFrame,
    *,
    rate: float | None = None,
    sheet: str | int | None = None,
    columns: dict[str, str] | None = None,
    units: str | None = None,
    unit: dict[str, str] | None = None,
    encoding: str | None = None,
    decimal: str | None = None,
    ignore: tuple[str, ...] = (),
) -> Waveform:
    """Read the samples of one event, and measure each channel.

    Parameters
    ----------
    source
        An Instantel ASCII or CSV export, a Vibracord CSV, or a table of time and channels: as
        text, a workbook or a DataFrame.
    rate
        Samples a second, for a table that has no times.
    sheet, columns, units, unit, encoding, decimal, ignore
        As for ``read_records``. The roles are "time", "ppv", its three directions and "airblast".

    Returns
    -------
    Waveform
        ``check`` judges it, and ``export`` writes its report.

    Raises
    ------
    RecordsError
        If there is no waveform, or a line of it is damaged.

    Examples
    --------
    >>> time = np.arange(1000) / 1000
    >>> wave = 8 * np.sin(2 * np.pi * 20 * time + 0.06) * np.exp(-5 * time)
    >>> waveform = read_waveform(pd.DataFrame({"Time (s)": time, "Vert (mm/s)": wave}))
    >>> channel = waveform.channels[0]
    >>> channel.name, round(channel.peak, 1), round(channel.fourier_frequency)
    ('Vert', 7.5, 20)
    """
    if rate is not None and not 0 < rate < math.inf:
        raise RecordsError(
            "invalid-option", t"{OptionHint('rate')} must be above zero; got {rate}.", field="rate"
        )
    options = TableOptions(
        parse_column_option(columns),
        parse_unit_option(unit),
        parse_choice("units", units, {"metric": "metric", "us": "us"}),
        encoding=encoding,
        decimal=parse_choice("decimal", decimal, DECIMALS),
        ignore=(ignore,) if isinstance(ignore, str) else ignore,
    )
    name, texts = _load_texts(source, sheet, encoding)
    parsed = (_parse_waveform(text, name, options, rate, is_expected=True) for text in texts)
    waveforms = list(filter(None, parsed))
    if len(waveforms) > 1:
        raise RecordsError(
            "ambiguous-sheet",
            t"{name} has several waveforms. Read one sheet, with {OptionHint('sheet', 'NAME')}.",
            field="sheet",
        )
    if not waveforms:
        line_count = texts[0].rstrip().count("\n") + 1 if texts else 0
        raise RecordsError(
            "no-waveform",
            f"{name} holds no waveform, up to its end at line {line_count:,}. Export the event "
            "with its samples, or give a table with a column of times and one for each channel, "
            "such as 'Time (s)' and 'Vert (mm/s)'.",
        )
    return waveforms[0]


def read_event(text: str, name: str, options: TableOptions) -> Event | None:
    """Return the reading in an export's text, or None if the text is not an export.

    If the samples are damaged but the header has peaks, the header alone is a flagged reading.
    """
    header = parse_export_header(text)
    try:
        waveform = _parse_waveform(text, name, options, None, is_expected=False)
    except RecordsError as error:
        if not header.has_peaks:
            raise
        return _build_damaged_event(header, str(error).rstrip("."))
    if waveform:
        return build_waveform_event(waveform)
    if not header.has_peaks:
        return None
    lines = text.rstrip().split("\n")
    if lines[-1].count('"') % 2:
        header = parse_export_header("\n".join(lines[:-1]))
        return _build_damaged_event(header, f"the export is cut off in line {len(lines)}")
    note = Diagnostic("header-only", "No samples were found in it, so only its header is read.")
    notes = [*header.describe_calibration_age(), note]
    return seismograph.build_event(header, None, header.find_failed_tests(), notes)


def read_sheet_event(grid: Grid, name: str, options: TableOptions) -> Event | None:
    """Return the reading in a sheet of samples, or None if the sheet holds something else."""
    if not _detect_export(_format_grid_text(grid, HEAD_LINES), name, options, is_expected=False):
        return None
    return read_event(_format_grid_text(grid), name, options)


def read_frame_event(frame: pd.DataFrame, options: TableOptions) -> Event | None:
    """Return the reading in a DataFrame of samples, or None if it holds something else."""
    preview = _format_frame_text(frame.head(2 * MIN_SAMPLES))
    if not _detect_export(preview, "DataFrame", options, is_expected=False):
        return None
    return read_event(_format_frame_text(frame), "DataFrame", options)


def build_waveform_event(waveform: Waveform) -> Event:
    """Return a waveform as one reading."""
    header = ExportHeader(waveform.details)
    event = seismograph.build_event(header, waveform, waveform.doubts, waveform.notes)
    return replace(event, waveform=None) if _is_stub(waveform, header) else event


def normalize_line_endings(content: bytes) -> bytes:
    """Replace the doubled line endings of some exports, so that line numbers match an editor's."""
    if first_ending := re.search(rb"[\r\n]+", content[:5000]):
        for doubled in (b"\r\r\n", b"\n\r"):
            if first_ending[0].startswith(doubled):
                return content.replace(doubled, b"\n")
    return content


def _build_damaged_event(header: ExportHeader, reason: str) -> Event:
    flags = [QualityFlag("damaged", reason), *header.find_failed_tests()]
    return seismograph.build_event(header, None, flags, header.describe_calibration_age())


def _is_stub(waveform: Waveform, header: ExportHeader) -> bool:
    """Return whether a header with peaks is followed by too few samples to check them against."""
    return waveform.samples.shape[1] < MIN_SAMPLES and header.has_peaks


def _load_texts(
    source: PathLike | pd.DataFrame, sheet: str | int | None, encoding: str | None
) -> tuple[str, list[str]]:
    """Return the source's name, and its text; for a workbook, one text for each sheet."""
    if isinstance(source, pd.DataFrame):
        return "DataFrame", [_format_frame_text(source)]
    name, content = Path(source).name, read_file_bytes(Path(source))
    if is_workbook(content):
        return name, list(map(_format_grid_text, load_workbook_grids(content, name, sheet)))
    return name, [decode_text(normalize_line_endings(content), name, encoding)[0]]


def _format_grid_text(grid: Grid, max_rows: int | None = None) -> str:
    rows = ("\t".join(map(get_cell_text, row)).replace('"', "") for row in grid.cells[:max_rows])
    return "\n".join(rows) + "\n"


def _format_frame_text(frame: pd.DataFrame) -> str:
    # A named index is the samples' time.
    return frame.to_csv(sep="\t", index=bool(frame.index.name), lineterminator="\n")


def _detect_export(
    text: str, name: str, options: TableOptions, *, is_expected: bool
) -> _Export | None:
    """Return the parts of a text whose rows are samples, or None if they may be readings.

    ``is_expected`` means that the user asked for a waveform, so that less evidence is needed.
    """
    table = find_samples(text, name, partial(channels.is_channel, options=options), options.decimal)
    if table is None:
        return None
    header_lines = text.split("\n", table.header_line)[: table.header_line - 1]
    header = parse_export_header("\n".join(header_lines))
    roles = channels.classify_columns(table.headers, options)
    if "histogram" in header.get_entry("eventtype").lower():
        return None
    is_expected = is_expected or header.sample_rate > 0
    if not (header.has_peaks or channels.is_sample_table(table, roles, is_expected=is_expected)):
        return None
    ground = roles.ground | dict.fromkeys(roles.ambiguous, PPV.role)
    roles = replace(roles, ground=dict(sorted(ground.items())))
    return _Export(header, table, roles) if roles.ground or roles.air else None


def _parse_waveform(
    text: str, name: str, options: TableOptions, rate: float | None, *, is_expected: bool
) -> Waveform | None:
    if (export := _detect_export(text, name, options, is_expected=is_expected)) is None:
        return None
    header, table, roles = export
    # A microphone that was not fitted leaves its column empty.
    roles = replace(roles, air=[column for column in roles.air if not table.is_empty(column)])
    if not (roles.ground or roles.air):
        return None
    values, lines = table.read_columns(roles.sample_columns)
    seconds = None
    if roles.time is not None:
        seconds = channels.convert_to_seconds(table, roles.time, values[roles.time])
        if seconds is not None and (clock := table.match_clock_time(roles.time)):
            seconds = seconds - seconds[0]
            if clock[1]:
                header = ExportHeader({"date": f"{clock[1]} {clock[2]}"} | header.entries)
    rate, rate_flags = _resolve_rate(table, seconds, lines, rate or header.sample_rate)
    start = _resolve_start(header, seconds)

    traces, sum_traces = channels.build_traces(table, roles, values, header, options)
    if sum_traces:
        peak = max(np.abs(trace.samples).max() for trace in sum_traces)
        stated_sum = f"{peak:.10g} {sum_traces[0].unit or ''}".strip()
        header = ExportHeader(header.entries | {"vectorsumcolumn": stated_sum})
    column_flags, column_notes = channels.describe_unread_columns(table, roles)
    truncation_flags = _find_truncation(header, lines, rate, start)
    waveform = replace(
        measure_waveform(name, traces, rate, start),
        details=header.entries,
        headers=tuple(table.headers.values()),
        header_cells=header.cells,
        doubts=(*rate_flags, *truncation_flags, *header.find_failed_tests(), *column_flags),
        notes=tuple(column_notes),
    )
    return _validate_waveform(waveform, header, last_line=lines[-1])


def _resolve_rate(
    table: SampleTable, seconds: Floats | None, lines: Integers, stated_rate: float
) -> tuple[float, list[QualityFlag]]:
    """Return the sample rate, and a flag if the times contradict ``stated_rate`` (or NaN)."""
    if seconds is None:
        return stated_rate, []
    rate = channels.estimate_sample_rate(table, seconds, lines)
    if abs(rate / stated_rate - 1) > 0.01:
        reason = (
            f"the stated rate of {stated_rate:g} samples a second disagrees with the times of the "
            f"samples, which give {format_number(rate, 4)}"
        )
        return rate, [QualityFlag("header", reason)]
    return (stated_rate if stated_rate > 0 else rate), []


def _resolve_start(header: ExportHeader, seconds: Floats | None) -> float:
    """Return the first sample's time in s from the trigger."""
    if (pretrigger := abs(header.get_duration("pretriggerlength", "pretrigger"))) >= 0:
        return -pretrigger
    # A time of an hour or more is a clock's, and is not counted from the trigger.
    return float(seconds[0]) if seconds is not None and abs(seconds[0]) < 3600 else 0.0


def _find_truncation(
    header: ExportHeader, lines: Integers, rate: float, start: float
) -> list[QualityFlag]:
    stated_duration, duration = header.get_duration("recordtime", "time"), len(lines) / rate
    # Instantel's "Record Time" excludes the pre-trigger, and Vibracord's "Time" includes it.
    expected = stated_duration - start if "recordtime" in header.entries else stated_duration
    if not (duration < 0.99 * expected - 0.02 and abs(duration - stated_duration) > 0.001):
        return []
    reason = (
        f"the export is truncated, or has lost lines: it ends at line {lines[-1]}, after "
        f"{format_amount(duration, 's')} of the {format_amount(expected, 's')} that its header "
        "states"
    )
    return [QualityFlag("truncated", reason)]


def _validate_waveform(waveform: Waveform, header: ExportHeader, last_line: int) -> Waveform:
    """Return ``waveform`` with the flags and notes of its samples, and of their header."""
    flags, notes = list(waveform.doubts), list(waveform.notes)
    if _is_stub(waveform, header):
        text = (
            f"The samples end at line {last_line}, after only {waveform.samples.shape[1]}. They "
            "cannot be compared with the header, which alone is judged."
        )
        notes.append(Diagnostic("too-few-samples", text))
    else:
        waveform = seismograph.mark_clipped_channels(waveform, header)
        flags += find_quality_flags(waveform)
        flags += seismograph.find_peak_mismatches(waveform, header)
        notes += describe_limitations(waveform)
        notes += seismograph.describe_frequency_mismatches(waveform, header)
    for channel in waveform.channels:
        lacks_unit = channel.outcome is AIRBLAST and channel.peak and not channel.unit
        if lacks_unit and not header.cells["Airblast"]:
            hint = OptionHint("unit", "Pa", AIRBLAST.role)
            reason = Message(t"{channel.name} has no unit; add {hint}")
            flags.append(QualityFlag("unread", reason, (AIRBLAST,)))
    if np.isnan(waveform.rate):
        text = "The sample rate is not stated, so times and frequencies are not known."
        notes.append(Diagnostic("missing-sample-rate", text))
    notes += header.describe_calibration_age()
    return replace(waveform, doubts=tuple(flags), notes=tuple(notes))
