"""Assigns a role to each column of a table of samples, and converts the columns to traces."""

import re
import unicodedata
from dataclasses import dataclass

import numpy as np
import pandas as pd

from blastwise.arrays import Floats, Integers
from blastwise.diagnostics import Diagnostic, Message, OptionHint
from blastwise.io.formats.samples import SampleTable
from blastwise.io.formats.seismograph import AXES, ExportHeader, parse_amount
from blastwise.io.headers import (
    is_unit_compatible,
    is_vector_sum,
    match_headers,
    parse_header,
    split_unit,
)
from blastwise.io.keywords import tokenize_text
from blastwise.io.parsers.cells import extract_alphanumerics
from blastwise.io.table_options import TableOptions
from blastwise.quantities import AIRBLAST, PPV, QUANTITIES, Outcome, get_outcome
from blastwise.units import UNITS, convert_units, find_unit
from blastwise.waveforms.waveform import MIN_SAMPLES, QualityFlag, Trace

MAX_SAMPLE_INTERVAL = 0.02
"""In s. A seismograph takes hundreds of samples a second, and no log of readings is that fine."""
_BLAST_LOG_ROLES = {"blast", "charge", "charge_per_hole", "hole"}
_TIME = re.compile(r"(elapsed|relative|date)?(time|t[ie]+mpo|zeit|temps|hora).*|t|s|ms|sec(ond)?s?")
_COUNT = re.compile(r"(sample|index|point|muestra|amostra|row)s?(no|number|index)?|n|no|")
_MICROPHONE = re.compile(r"(mic(l|ro\w*)?|air(blast)?|acoustic|sound|(over)?pressure)\d*")
_UNNAMED = re.compile(r"(v|vel|velocity)?[xyz]\d*|(ch|channel|canal|geo|geophone)\d+")
_SUM = re.compile(r"(geosum|sum|resultant|vs)\d*")


@dataclass(frozen=True)
class ColumnRoles:
    """The indices of a table's columns, by what they hold.

    ``ground`` has the role of each ground channel. ``ambiguous`` columns, such as "X", are ground
    channels if the table proves to be a waveform.
    """

    time: int | None
    ground: dict[int, str]
    air: list[int]
    sums: list[int]
    ambiguous: list[int]
    others: list[int]

    @property
    def sample_columns(self) -> list[int]:
        """The columns to parse, with the time first."""
        channels = [*self.ground, *self.air, *self.sums]
        return channels if self.time is None else [self.time, *channels]


def is_channel(header: str, options: TableOptions) -> bool:
    """Return whether ``header`` could name a channel."""
    is_mapped = any(match_headers(name, [header]) for name in options.columns.values() if name)
    return bool(header) and (
        is_mapped or _classify_header(header) not in ("time", "count", "other")
    )


def classify_columns(headers: dict[int, str], options: TableOptions) -> ColumnRoles:
    """Return the role of each column: the one that the user gave it, or else its header's."""
    kinds: dict[int, str] = {}
    for index, header in headers.items():
        mapped = (role for role, name in options.columns.items() if match_headers(name, [header]))
        kind = next(mapped, None) or _classify_header(header, has_time="time" in kinds.values())
        if kind != "count" and not options.match_ignore_patterns([header]):
            kinds[index] = kind

    def select_columns(*selected: str) -> list[int]:
        return [index for index, kind in kinds.items() if kind in selected]

    known = select_columns("time", PPV.role, *AXES, AIRBLAST.role, "sum", "ambiguous")
    return ColumnRoles(
        time=max(select_columns("time"), default=None),
        ground={index: kinds[index] for index in select_columns(PPV.role, *AXES)},
        air=select_columns(AIRBLAST.role),
        sums=select_columns("sum"),
        ambiguous=select_columns("ambiguous"),
        others=[index for index in kinds if index not in known],
    )


def _classify_header(header: str, *, has_time: bool = False) -> str:
    """Return a channel's role, or "time", "sum", "count", "ambiguous" or "other"."""
    parsed, name = parse_header(header), extract_alphanumerics(split_unit(header)[0])
    dimension = UNITS[parsed.unit].dimension if parsed.unit else None
    # A capital "T" is the transverse channel.
    if dimension == "time" or (not dimension and _TIME.fullmatch(name) and header != "T"):
        return "other" if has_time or "delay" in tokenize_text(header) else "time"
    is_microphone = _MICROPHONE.fullmatch(name) or _get_header_outcome(header) is AIRBLAST
    if dimension == AIRBLAST.dimension or (not dimension and is_microphone):
        return AIRBLAST.role
    return (
        _classify_velocity_header(header, name) if dimension in (None, PPV.dimension) else "other"
    )


def _classify_velocity_header(header: str, name: str) -> str:
    if is_vector_sum(tokenize_text(header)) or _SUM.fullmatch(name):
        return "sum"
    parsed = parse_header(header)
    axis = next((role for role in parsed.roles if role in AXES), None)
    is_velocity = _get_header_outcome(header) is PPV and "(" not in header
    if parsed.unit or is_velocity or (axis and len(name) == 1):
        return axis or PPV.role
    if _UNNAMED.fullmatch(name):
        return "ambiguous"
    return "count" if _COUNT.fullmatch(name) else "other"


def _get_header_outcome(header: str) -> Outcome | None:
    roles = parse_header(header).roles
    return get_outcome(roles[0]) if roles else None


def is_sample_table(table: SampleTable, roles: ColumnRoles, *, is_expected: bool) -> bool:
    """Return whether the rows are samples rather than a log's readings.

    Samples are milliseconds apart, or oscillate about zero. Less evidence is needed if a waveform
    ``is_expected``.
    """
    for index in roles.others:
        if _BLAST_LOG_ROLES.intersection(parse_header(table.headers[index]).roles[:1]):
            return False
    if table.text[:20_000].strip().count("\n") + 1 < (2 if is_expected else MIN_SAMPLES):
        return False
    is_timed = _has_sample_times(table, roles, is_expected)
    if is_timed and (roles.ground or (roles.air and not roles.others) or is_expected):
        return True
    columns = list(roles.ground)
    # Columns named X, Y and Z may be coordinates, which have signs too.
    if is_timed and not roles.others:
        columns += roles.ambiguous
    return any(_is_oscillating(table, column, bool(roles.others)) for column in columns)


def _has_sample_times(table: SampleTable, roles: ColumnRoles, is_expected: bool) -> bool:
    if roles.time is None:
        return False
    values = table.preview_column(roles.time, MIN_SAMPLES)
    values = values[np.isfinite(values)]
    if len(values) < 2 or (seconds := convert_to_seconds(table, roles.time, values)) is None:
        return False
    # Without a unit, the times of a log could be mistaken for milliseconds.
    is_unit_known = (
        (is_expected and not roles.others)
        or table.match_clock_time(roles.time)
        or np.array_equal(seconds, values)
        or parse_header(table.headers[roles.time]).unit
    )
    return bool(is_unit_known and 0 <= np.median(np.diff(seconds)) <= MAX_SAMPLE_INTERVAL)


def _is_oscillating(table: SampleTable, column: int, has_other_columns: bool) -> bool:
    values = np.nan_to_num(table.preview_column(column, 500 if has_other_columns else 8000))
    # A log may have signed peaks, but their lag-1 autocorrelation is low.
    centred = values - values.mean()
    is_autocorrelated = centred[1:] @ centred[:-1] > 0.8 * centred @ centred
    is_often_negative = np.mean(values < 0) > 0.1 and not has_other_columns
    return len(pd.unique(values[values < 0])) > 2 and bool(is_autocorrelated or is_often_negative)


def describe_unread_columns(
    table: SampleTable, roles: ColumnRoles
) -> tuple[list[QualityFlag], list[Diagnostic]]:
    """Return a flag for each other column that could be a channel, and a note for the rest."""
    flags, notes = [], []
    for column in roles.others:
        header = table.headers[column]
        is_recognized = parse_header(header).unit or parse_header(header).roles or "(" in header
        is_numeric = not np.isnan(table.preview_column(column, MIN_SAMPLES)).all()
        if is_numeric and not is_recognized and not table.match_clock_time(column):
            reason = Message(
                t"column {header!r} is not read, and could be a channel; write its unit in its "
                t"header, or add {OptionHint('ignore', header)}"
            )
            flags.append(QualityFlag("unread", reason))
        else:
            text = f"Column {header!r} is not a channel, and is not read."
            notes.append(Diagnostic("non-channel-column", text))
    return flags, notes


def convert_to_seconds(table: SampleTable, column: int, values: Floats) -> Floats | None:
    """Return a column of times in s, or None if it is not one.

    A column with no unit is in s if its step is at most ``MAX_SAMPLE_INTERVAL``, or else in ms.
    """
    unit = "s" if table.match_clock_time(column) else parse_header(table.headers[column]).unit
    step = (values[-1] - values[0]) / max(len(values) - 1, 1)
    if unit not in ("s", "ms"):
        # Steps of one are as likely to be sample numbers.
        if step == 1:
            return None
        unit = "s" if step <= MAX_SAMPLE_INTERVAL else "ms"
    return convert_units(values, unit, "s") if step > 0 else None


def estimate_sample_rate(table: SampleTable, seconds: Floats, lines: Integers) -> float:
    """Return the rate in Hz, by least squares, since the times may be rounded. Raises for a gap."""
    steps = np.diff(seconds)
    max_step = np.quantile(steps, 0.98, method="lower") + 0.6 * steps.clip(0).mean()
    if len(invalid := np.flatnonzero((steps < 0) | (steps > max_step))):
        fault = "goes back in time" if steps[invalid[0]] < 0 else "comes after a gap in time"
        raise table.build_line_error(lines[invalid[0] + 1], fault)
    centred_indices = np.arange(len(seconds)) - (len(seconds) - 1) / 2
    rate = float(centred_indices @ centred_indices / (centred_indices @ (seconds - seconds[0])))
    return float(round(rate)) if abs(round(rate) - rate) < 3e-4 * rate else rate


def build_traces(
    table: SampleTable,
    roles: ColumnRoles,
    values: dict[int, Floats],
    export_header: ExportHeader,
    options: TableOptions,
) -> tuple[list[Trace], list[Trace]]:
    """Return the traces of the channels, and those of any vector-sum columns.

    All velocities are converted to the first unit that any of them has.
    """
    velocity_roles = roles.ground | dict.fromkeys(roles.sums, PPV.role)
    units = {
        column: _resolve_unit(table.headers[column], role, export_header, options)
        for column, role in velocity_roles.items()
    }
    unit = next(filter(None, units.values()), None)
    velocities = []
    for column, role in velocity_roles.items():
        samples, source_unit = values[column], units[column]
        if source_unit and unit:
            samples = convert_units(samples, source_unit, unit)
        velocities.append(Trace(_get_channel_name(table.headers[column]), role, unit, samples))
    pressures = [
        _build_air_trace(table.headers[column], values[column], export_header, options)
        for column in roles.air
    ]
    return velocities[: len(roles.ground)] + pressures, velocities[len(roles.ground) :]


def _build_air_trace(
    header: str, samples: Floats, export_header: ExportHeader, options: TableOptions
) -> Trace:
    """Return a microphone's samples as pressures, in the unit that reproduces the stated peak."""
    unit = _resolve_unit(header, AIRBLAST.role, export_header, options)
    peak = float(np.abs(samples).max())
    stated_peak, stated_unit = parse_amount(export_header.cells["Airblast"])
    if peak and stated_unit and UNITS[stated_unit].dimension == AIRBLAST.dimension:
        decibels = convert_units(stated_peak, stated_unit, "dB")
        for candidate in filter(None, (unit, "Pa", "psi", "dB", "mbar", "kPa")):
            if abs(convert_units(peak, candidate, "dB") - decibels) <= 1:
                unit = candidate
                break
    name = _get_channel_name(header)
    if unit != "dB":
        return Trace(name, AIRBLAST.role, unit, samples)
    # No microphone reads under 20 dB, so smaller numbers are pressures in an unknown unit.
    if (np.abs(samples[samples != 0]) < 20).any():
        return Trace(name, AIRBLAST.role, None, samples)
    # A level in decibels carries the sign of its pressure.
    pressures = np.sign(samples) * convert_units(np.abs(samples), "dB", "Pa")
    return Trace(name, AIRBLAST.role, "Pa", pressures)


def _resolve_unit(
    header: str, role: str, export_header: ExportHeader, options: TableOptions
) -> str | None:
    """Return the user's unit for the column or its role, else the file's, else the system's."""
    outcome = get_outcome(role)
    file_units = [parse_header(header).unit]
    file_units += map(find_unit, re.split(r"\band\b|,", export_header.get_entry("units", "unit")))
    if outcome is PPV:
        cells = export_header.cells
        file_units += [
            parse_amount(cells[name])[1] for name in cells if name.endswith(("PPV", "sum"))
        ]
    units: list[str | None] = [
        unit
        for name, unit in options.unit.items()
        if name not in (role, outcome.role) and match_headers(name, [header])
    ]
    option_role = role if role in options.unit else outcome.role
    units.append(options.resolve_column_unit(option_role, _select_unit(role, file_units)))
    if options.units and outcome is PPV:
        units.append(getattr(QUANTITIES[role], options.units))
    return _select_unit(role, units)


def _select_unit(role: str, units: list[str | None]) -> str | None:
    return next((unit for unit in units if unit and is_unit_compatible(role, unit)), None)


def _get_channel_name(header: str) -> str:
    return split_unit(unicodedata.normalize("NFKC", header))[0].replace("()", "").strip() or header
