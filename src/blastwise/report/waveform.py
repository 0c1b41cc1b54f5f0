"""The presenter of a waveform, with its verdict if it has a limit."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import pandas as pd

from blastwise.diagnostics import Message, get_codes
from blastwise.formatting import format_amount, format_number
from blastwise.limits import Compliance, LimitLike, check
from blastwise.quantities import LIMITED_OUTCOMES, PPV, format_role_label
from blastwise.report.compliance import (
    STATUS_LABELS,
    CompliancePresenter,
    TextRow,
    build_text_table,
)
from blastwise.report.presenter import (
    IMAGE_SUFFIXES,
    REPORT_SUFFIXES,
    TABLE_SUFFIXES,
    Presenter,
    TextBlock,
    TextTable,
)
from blastwise.waveforms.waveform import MIN_SAMPLES, Channel, Waveform

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_WAVEFORM_KEYS = ("vector_sum", "vector_sum_time", "unit", "displacement_unit", "rate")
_CHANNEL_KEYS = (
    *("name", "unit", "peak", "time", "frequency", "fourier_frequency"),
    *("acceleration", "displacement", "decibels", "offset", "clipped"),
)


class WaveformPresenter(Presenter[Waveform]):
    """Presents a `Waveform`. ``limit`` is a limit to check it against, or its finished check."""

    suffixes = REPORT_SUFFIXES + TABLE_SUFFIXES + IMAGE_SUFFIXES

    def __init__(self, result: Waveform, limit: LimitLike | Compliance | None = None) -> None:
        super().__init__(result)
        if not (limit is None or isinstance(limit, Compliance)):
            limit = check(result, limit)
        self.compliance: Any = limit

    @property
    def headline(self) -> str:
        return self.build_summary()[0]

    def format_repr(self) -> str:
        waveform = self.result
        names = ", ".join(channel.name for channel in waveform.channels)
        vector_sum = f"{waveform.vector_sum:.4g} {waveform.unit or ''}".strip()
        samples = f"{waveform.samples.shape[1]:,} samples"
        return f"<Waveform from {waveform.source}: {samples} of {names}; vector sum {vector_sum}>"

    def build_text(self) -> list[TextBlock]:
        blocks: list[TextBlock] = [*self.build_summary()]
        if self.compliance:
            blocks += CompliancePresenter(self.compliance).describe_limits()
        for table in self.build_tables().values():
            blocks += ["", table]
        return [*blocks, "", *self.list_notes()]

    def to_dict(self) -> dict[str, Any]:
        waveform = self.result
        channels = [_select_attributes(channel, _CHANNEL_KEYS) for channel in waveform.channels]
        data = {
            "channels": channels,
            **_select_attributes(waveform, _WAVEFORM_KEYS),
            "samples": waveform.samples.shape[1],
            "doubts": [{"kind": flag.kind, "reason": flag.reason} for flag in waveform.doubts],
            "notes": list(waveform.notes),
            "verdict": None,
        }
        if self.compliance:
            judged = CompliancePresenter(self.compliance).to_dict()
            data |= {key: judged[key] for key in ("verdict", "fourier_verdict", "limit", "notes")}
            data["reason"] = judged["readings"][0]["reason"]
            findings = {finding["channel"]: finding for finding in judged["half_cycles"]}
            for channel in channels:
                channel["worst_half_cycle"] = findings.get(channel["name"])
        return data

    def to_frame(self) -> pd.DataFrame:
        """Return a row for each channel, and one for the vector sum."""
        waveform = self.result
        rows = [_select_attributes(channel, _CHANNEL_KEYS) for channel in waveform.channels]
        vector_sum = {
            "name": "Vector sum",
            "unit": waveform.unit,
            "peak": waveform.vector_sum,
            "time": waveform.vector_sum_time,
            "doubts": "; ".join(flag.reason for flag in waveform.doubts) or None,
        }
        headers = {
            "name": "channel",
            "time": "time (s)",
            "frequency": "frequency (Hz)",
            "fourier_frequency": "Fourier frequency (Hz)",
            "acceleration": "acceleration (g)",
            "displacement": format_role_label("displacement", waveform.displacement_unit),
            "decibels": "airblast (dB)",
        }
        return pd.DataFrame([*rows, vector_sum]).dropna(axis=1, how="all").rename(columns=headers)

    def draw_figure(self) -> Figure:
        from blastwise.report.figures.waveform import draw_waveform_figure

        return draw_waveform_figure(self.result, self.compliance)

    def render_report(self) -> str:
        from blastwise.report.figures.waveform import has_frequency_charts, is_judged_on_vector_sum

        return self.render_template(
            "waveform.html",
            compliance=self.compliance,
            has_charts=has_frequency_charts(self.result),
            is_vector=is_judged_on_vector_sum(self.compliance),
        )

    def build_summary(self) -> list[str]:
        """Return the verdict, or else the peak; then its reasons, and the quality flags."""
        waveform, lines = self.result, []
        if self.compliance:
            lines.append(CompliancePresenter(self.compliance).describe_verdict())
        if waveform.ground:
            label, sample_count = "Peak vector sum", waveform.samples.shape[1]
            if sample_count < MIN_SAMPLES:
                label += f" of only {sample_count} samples"
            lines.append(f"{label}: {_format_level(waveform.vector_sum, waveform.unit)}.")
        if self.compliance:
            lines += self._describe_findings()
        lines += [flag.note for flag in waveform.doubts]
        return lines or [f"Peak airblast: {format_amount(waveform.channels[0].decibels, 'dB')}."]

    def list_notes(self) -> list[str]:
        """Return the notes of the check and of the waveform, less the flags in the summary."""
        if not self.compliance:
            return list(self.result.notes)
        # The check repeats the waveform's own diagnostics, after its file name.
        own_codes = {
            *get_codes(self.result.notes),
            *(flag.note.code for flag in self.result.doubts),
        }
        notes = [note for note in self.compliance.notes if own_codes.isdisjoint(get_codes([note]))]
        return [*notes, *self.result.notes]

    def list_event_facts(self) -> list[str]:
        """Return what is known of the file, the monitor, the time, the distance and the rate."""
        waveform = self.result
        monitor, serial, date, time, distance = (
            waveform.header_cells.get(column, "")
            for column in ("Monitor", "Serial number", "Date", "Time", "Distance")
        )
        calibration = waveform.header_cells.get("Calibration date", "")
        facts = (
            waveform.source,
            monitor if monitor != serial else "",
            serial and f"instrument {serial}",
            calibration and f"calibrated {calibration}",
            f"{date} {time}".strip(),
            distance and f"at {distance}",
            f"{format_number(waveform.rate, 5)} samples a second" if waveform.rate > 0 else "",
        )
        return list(filter(None, facts))

    def build_tables(self) -> dict[str, TextTable]:
        """Return the table of channels and any table of worst half cycles, by their titles."""
        tables = {"Channels": list(map(self._build_channel_row, self.result.channels))}
        if self.compliance and len(self.compliance.half_cycles):
            findings = self.compliance.half_cycles.itertuples()
            tables["Against the limit"] = list(map(self._build_half_cycle_row, findings))
        return {title: build_text_table(rows) for title, rows in tables.items()}

    def _describe_findings(self) -> list[str]:
        """Return the reason and figures for each outcome, unless a quality flag explains it."""
        flagged = {outcome for flag in self.result.doubts for outcome in flag.outcomes}
        outcomes = [outcome for outcome in LIMITED_OUTCOMES if outcome not in flagged]
        lines: list[str] = []
        for row in CompliancePresenter(self.compliance).build_reading_rows(1, outcomes):
            if figures := row["Value"]:
                if row["Frequency"]:
                    figures += f" at {row['Frequency']}"
                if row["Limit"]:
                    figures += f", against {row['Limit']}"
                lines.append(Message(t"{row['Reason']} ({figures})."))
        return lines

    def _build_channel_row(self, channel: Channel) -> TextRow:
        peak = _format_level(channel.peak, channel.unit)
        if channel.outcome is not PPV and channel.unit:
            peak += f" ({format_amount(channel.decibels, 'dB')})"
        length_unit = self.result.displacement_unit
        displacement = _format_fixed(channel.displacement, 3 if length_unit == "mm" else 5)
        return {
            "Channel": channel.name,
            "Peak": f">{peak}" if channel.clipped else peak,
            "Time (s)": _format_fixed(channel.time, 3),
            "Frequency (Hz)": _format_fixed(channel.frequency, 1),
            "Fourier (Hz)": _format_fixed(channel.fourier_frequency, 1),
            "Acceleration (g)": _format_fixed(channel.acceleration, 3),
            format_role_label("Displacement", length_unit): displacement,
        }

    def _build_half_cycle_row(self, finding: Any) -> TextRow:
        unit, frequency = self.compliance.unit, format_number(finding.frequency)
        return {
            "Channel": finding.channel,
            "Worst half cycle": f"{format_amount(finding.value, unit)} at {frequency} Hz",
            "Limit": format_amount(finding.limit, unit),
            "Ratio to limit": _format_fixed(finding.ratio, 2),
            "Status": STATUS_LABELS[finding.status],
            "Fourier ratio": _format_fixed(finding.fourier_ratio, 2),
            "Fourier status": STATUS_LABELS[finding.fourier_status],
        }


def _select_attributes(source: object, names: Sequence[str]) -> dict[str, Any]:
    """Return attributes by name, with None in place of NaN."""
    values = {name: getattr(source, name) for name in names}
    return {name: None if pd.isna(value) else value for name, value in values.items()}


def _format_level(value: float, unit: str | None) -> str:
    return f"{format_number(value, 4)} {unit or ''}".strip()


def _format_fixed(value: float, decimals: int) -> str:
    return "" if math.isnan(value) else f"{value:,.{decimals}f}"
