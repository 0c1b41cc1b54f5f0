"""The result of a compliance check."""

import datetime
from dataclasses import dataclass

import pandas as pd

from blastwise.display import Displayable
from blastwise.limits.counting import AllowanceUsage, Tally, compute_allowance_usage
from blastwise.limits.rule import STATUSES, Criterion, Limit
from blastwise.quantities import LIMITED_OUTCOMES, Outcome
from blastwise.records import Column


@dataclass(frozen=True)
class AppliedCriterion:
    """A criterion of ``limit``, with the judged rows and the monitors to which it was applied."""

    limit: Limit
    criterion: Criterion
    rows: pd.Index
    monitors: list[str]
    is_override: bool


@dataclass(frozen=True, eq=False, repr=False)
class Compliance(Displayable):
    """The result of ``check``. A status or a verdict is "passes", "exceeds" or "cannot_compare".

    Attributes
    ----------
    verdict
        For the whole check. It passes despite exceedances if a counting rule allows them.
    fourier_verdict
        The verdict with each waveform's peaks at their Fourier frequencies. None unless a waveform
        is under a limit that depends on frequency.
    passes, exceeds, cannot_compare
        How many readings have each status.
    limit, applied
        The common limit, and each criterion that was applied with its rows.
    readings
        One row for each reading: blast, monitor, date, status, reason, rank (1 is the worst) and
        over_cap; the governing quantity with its value, unit, frequency (Hz), limit and ratio; and
        ppv_value, ppv_frequency, ppv_limit, ppv_status, ppv_reason and ppv_censoring, with the
        same for airblast.
    half_cycles
        One row for each channel of such a waveform: channel and quantity; its worst half
        cycle's value, frequency (Hz), limit, ratio, status and time (s); and its peak, with
        fourier_frequency, fourier_limit, fourier_ratio and fourier_status.
    points
        One row for each component: blast, monitor, date, the reading's status, quantity, velocity
        (in ``unit``), frequency (Hz) and censoring.
    unit, units
        The unit of velocity; and those of "ppv", "airblast", "charge" and "distance".
    counting
        A ``Tally`` for "ppv" and for "airblast" where the limit counts blasts. A further limit
        that counts has a key such as "ppv: licence".
    counted_blasts
        For each criterion that counts, the day and status of every blast that it counts.
    blasts, without_reading
        How many blasts the period had, and the logged ones that have no reading.
    start, end
        The period that was asked for, inclusive, or None.
    not_judged
        The outcomes that have a limit but no readings.
    source, columns
        The records by name, and where each role was read from.
    blast_table, reading_details
        The judged blasts, as ``build_blast_table`` returns them; and each reading's distance,
        coordinates, serial, calibration, cause, action, blast_number, spreadsheet row and
        ppv_quantity (the label of its governing velocity).
    notes
        What was assumed or left out, then the records' titles, notes and remarks.

    Examples
    --------
    >>> from blastwise import check
    >>> log = {"Blast": "B1", "Monitor": ["Farm", "Church"], "PPV (mm/s)": [3.1, 6.2]}
    >>> compliance = check(pd.DataFrame(log), "5mm/s")
    >>> compliance.verdict, compliance.exceeds, compliance.blasts
    ('exceeds', 1, 1)
    >>> compliance.by_monitor()[["monitor", "ppv_highest"]].to_numpy().tolist()
    [['Church', 6.2], ['Farm', 3.1]]
    """

    limit: Limit
    source: str
    verdict: str
    fourier_verdict: str | None
    readings: pd.DataFrame
    half_cycles: pd.DataFrame
    points: pd.DataFrame
    counting: dict[str, Tally]
    notes: list[str]
    applied: list[AppliedCriterion]
    units: dict[str, str | None]
    columns: dict[str, Column]
    not_judged: list[Outcome]
    start: datetime.date | None
    end: datetime.date | None
    blast_table: pd.DataFrame
    reading_details: pd.DataFrame
    counted_blasts: dict[Criterion, pd.DataFrame]

    @property
    def unit(self) -> str | None:
        """The unit in which velocities are compared."""
        return self.units["ppv"]

    @property
    def passes(self) -> int:
        """The number of readings that are proven to be within the limit."""
        return int(self.readings["status"].eq("passes").sum())

    @property
    def exceeds(self) -> int:
        """The number of readings that are proven to be over the limit."""
        return int(self.readings["status"].eq("exceeds").sum())

    @property
    def cannot_compare(self) -> int:
        """The number of readings that prove neither."""
        return int(self.readings["status"].eq("cannot_compare").sum())

    @property
    def blasts(self) -> int:
        """The number of blasts in the period, with or without a reading."""
        return int(self.blast_table["counted"].sum())

    @property
    def without_reading(self) -> pd.DataFrame:
        """The logged blasts of the period that have no reading: blast, time and charge."""
        blasts = self.blast_table[~self.blast_table["has_reading"]]
        return blasts[["blast", "time", "charge"]].reset_index(drop=True)

    @property
    def row_numbers(self) -> pd.Series:
        """The spreadsheet's row number of each reading. One row may hold several readings."""
        return self.reading_details["row"]

    @property
    def outcomes(self) -> list[Outcome]:
        """The outcomes that were judged, or that have a value."""
        return [
            outcome
            for outcome in LIMITED_OUTCOMES
            if self.readings[[f"{outcome.role}_value", f"{outcome.role}_status"]].count().any()
        ]

    def compute_allowance_usage(
        self, criterion: Criterion, day: datetime.date | str | None = None
    ) -> AllowanceUsage | None:
        """Return the allowance that all the records up to and including ``day`` have used.

        ``day`` defaults to that of the last blast. Returns None if ``criterion``, such as
        ``limit.ppv``, has no counting rule or applies to no reading.
        """
        history = self.counted_blasts.get(criterion)
        if history is None or criterion.counting is None:
            return None
        return compute_allowance_usage(criterion.counting, history, day)

    def by_blast(self) -> pd.DataFrame:
        """Return every blast in firing order, with one row for each of its readings.

        Returns
        -------
        pandas.DataFrame
            number (from 1), blast, time, charge, row, monitor, distance, each outcome's value,
            limit, status and censoring, and the reading's status; in ``units``. A blast with no
            reading has one row, with no row number.
        """
        reading_columns = self.readings.filter(
            regex="^(monitor|status|.*_(value|limit|status|censoring))$"
        )
        blasts = self.blast_table[["blast", "time", "charge"]]
        table = self.reading_details.join(reading_columns)
        table = blasts.assign(number=range(1, len(blasts) + 1)).merge(
            table, how="left", left_index=True, right_on="blast_number"
        )
        table = table.fillna({"status": "cannot_compare"}).astype({"row": "Int64"})
        leading = ["number", "blast", "time", "charge", "row", "monitor", "distance"]
        rest = [name for name in reading_columns if name not in ("monitor", "status")]
        return table[[*leading, *rest, "status"]].reset_index(drop=True)

    def list_exceedances(self) -> pd.DataFrame:
        """Return a row for each outcome of a reading that is over its limit, in firing order.

        The columns are row, blast_number, blast, date, monitor, outcome, value, censoring, limit,
        unit, cause and action.
        """
        tables = []
        for role in (outcome.role for outcome in LIMITED_OUTCOMES):
            readings = self.readings[self.readings[f"{role}_status"] == "exceeds"]
            table = self.reading_details.loc[readings.index, ["row", "blast_number"]]
            table = table.join(readings[["blast", "date", "monitor"]]).assign(
                outcome=role,
                **{name: readings[f"{role}_{name}"] for name in ("value", "censoring", "limit")},
                unit=self.units[role],
            )
            tables.append(table.join(self.reading_details[["cause", "action"]]))
        exceedances = pd.concat(tables).rename_axis(None)
        return exceedances.sort_values(["blast_number", "row"], kind="stable")

    def list_instruments(self) -> pd.DataFrame:
        """Return a row for each monitor, serial and calibration, with its readings' dates.

        The columns are monitor, serial, calibration, readings, first and last. Unknown text is "".
        """
        table = self.readings[["monitor"]].join(self.reading_details[["serial", "calibration"]])
        keys = [column.astype(object).fillna("").astype(str) for _, column in table.items()]
        dates = self.readings["date"].groupby(keys)
        return dates.agg(readings="size", first="min", last="max").reset_index()

    def by_monitor(self) -> pd.DataFrame:
        """Return a summary for each monitor, the one with the worst reading first.

        Returns
        -------
        pandas.DataFrame
            monitor, readings, how many have each status, and for each outcome the highest value
            with its censoring, the lowest limit and how many readings exceed; in ``units``.
        """
        readings = self.readings.sort_values("rank")
        if len(self.half_cycles):
            # The half cycle that governs may be lower than the peak.
            peaks = self.half_cycles["peak"].groupby(level=0).max().reindex(readings.index)
            readings["ppv_value"] = readings["ppv_value"].clip(lower=peaks.fillna(0))
        names = readings["monitor"].astype(object).fillna("")
        table = readings.groupby(names, sort=False).size().to_frame("readings")
        for status in STATUSES:
            table[status] = readings["status"].eq(status).groupby(names).sum()
        for role in (outcome.role for outcome in LIMITED_OUTCOMES):
            value, censoring = f"{role}_value", f"{role}_censoring"
            ranked = readings.sort_values([value, censoring], ascending=False)
            highest = ranked.groupby(names).first()
            table[f"{role}_highest"], table[censoring] = highest[value], highest[censoring]
            table[f"{role}_limit"] = readings[f"{role}_limit"].groupby(names).min()
            table[f"{role}_exceeds"] = readings[f"{role}_status"].eq("exceeds").groupby(names).sum()
        return table.rename_axis("monitor").reset_index()
