"""A site's return: the compliance of a period's readings, by receptor, with its track record."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, fields, replace

import pandas as pd

from blastwise.errors import BlastwiseError
from blastwise.forecasting.planned_blast import PlannedBlast
from blastwise.formatting import format_name_list
from blastwise.identity import normalize_name
from blastwise.letterhead import Letterhead
from blastwise.limits import Compliance
from blastwise.limits.period import Day
from blastwise.models.base import MONITOR_POSITION
from blastwise.planning.question import Question
from blastwise.quantities import AIRBLAST, PPV, to_records_unit
from blastwise.records import Column
from blastwise.site.design_log import add_wall_forecasts
from blastwise.site.forecast_log import TrackRecord, compute_track_record
from blastwise.site.instruments import fill_instruments
from blastwise.site.merge import describe_row
from blastwise.site.revisions import ChangeSet, Patch, Revision, TableChange, get_present_rows
from blastwise.site.schema import READINGS_FILE, Header
from blastwise.site.snapshot import SiteSnapshot, is_in_period
from blastwise.site.store import SiteTransaction


@dataclass(frozen=True, eq=False, repr=False)
class Return(Compliance):
    """A ``Compliance`` with a site's receptors and issued forecasts.

    Attributes
    ----------
    receptors
        A row for each listed receptor: its group, its monitor, and that monitor's summary for the
        period. The counts are zero if it had no reading.
    track_record
        The period's readings against the forecasts that were issued.
    forecasts
        Each current forecast for the period, by blast, receptor and outcome: its ``median`` and
        ``upper`` bound, its ``issued_at``, and what was ``measured``, or NaN.
    receptor_positions
        The receptors' names and coordinates, in ``grid_unit``.
    """

    letterhead: Letterhead
    receptors: pd.DataFrame
    track_record: TrackRecord
    forecasts: pd.DataFrame
    receptor_positions: pd.DataFrame
    grid_unit: str | None


def apply_plan_allowances(site: SiteSnapshot, compliance: Compliance) -> Compliance:
    """Return ``compliance`` with the allowances of a plan on its last day, or of an undated one.

    A check alone counts only what the fired blasts have earned, and a plan also counts the blasts
    that the period still expects. A site without a usable model keeps the former. Verdicts do not
    change.
    """
    tallies = dict(compliance.counting)
    for key, criterion in zip(compliance.counting, compliance.counted_blasts, strict=True):
        with suppress(BlastwiseError):
            is_airblast = criterion.outcome is AIRBLAST
            question = Question(
                site.models.get_model(PPV.role),
                airblast_model=site.models.get_model(AIRBLAST.role) if is_airblast else None,
                blast=PlannedBlast(date=compliance.end),
                blasts=site.settings.permit.blasts,
                fired=compliance.counted_blasts,
            )
            if allowance := question.allowance(criterion):
                tallies[key] = replace(
                    tallies[key],
                    still_allowed=max(allowance.left, 0),
                    expected_blasts=allowance.blasts,
                    until=allowance.until and allowance.until.date(),
                )
    return replace(compliance, counting=tallies)


def build_return(site: SiteSnapshot, start: Day, end: Day) -> Return:
    """Return the site's return from the day ``start`` to the day ``end``."""
    compliance = apply_plan_allowances(site, site.check_readings(start, end))
    compliance = fill_instruments(site, compliance)
    monitors = compliance.by_monitor()
    monitors.index = monitors.pop("monitor").map(normalize_name)
    summary = monitors[~monitors.index.duplicated()].reindex(
        site.receptors.table["monitor"].map(normalize_name)
    )
    receptors = site.receptors.table.join(summary.reset_index(drop=True))
    counts = ["readings", "passes", "exceeds", "cannot_compare"]
    receptors[counts] = receptors[counts].fillna(0).astype(int)
    track_record = compute_track_record(site, compliance.readings.index, compliance)
    track_record = add_wall_forecasts(track_record, site, period=(start, end))
    forecasts = track_record.forecasts
    positions, grid_unit = list_receptor_positions(site, compliance.columns)
    return Return(
        **{field.name: getattr(compliance, field.name) for field in fields(Compliance)},
        letterhead=site.letterhead,
        receptors=receptors,
        track_record=track_record,
        forecasts=forecasts[is_in_period(forecasts["date"], start, end)],
        receptor_positions=positions,
        grid_unit=grid_unit,
    )


def list_receptor_positions(
    site: SiteSnapshot, reading_columns: Mapping[str, Column]
) -> tuple[pd.DataFrame, str | None]:
    """Return the receptors' ``monitor`` (name) and coordinates, and the unit of the readings' grid.

    A list in degrees has its own local grid, so it is left out if the readings have coordinates.
    """
    units = [
        reading_columns[role].unit for role in ("monitor_x", "blast_x") if role in reading_columns
    ]
    records = site.receptors.records
    is_located = records is not None and {*MONITOR_POSITION} <= records.columns.keys()
    if records is None or not is_located or (units and "monitor_latitude" in records.columns):
        return pd.DataFrame(), next(iter(units), None)
    listed_unit = records.unit("monitor_x")
    unit = next(iter(units), None) or listed_unit
    positions = to_records_unit(
        records.table[MONITOR_POSITION].to_numpy(float), listed_unit, "monitor_x", unit
    )
    table = pd.DataFrame(positions, columns=MONITOR_POSITION)
    return table.assign(monitor=site.receptors.table["receptor"].to_numpy()), unit


def explain_exceedance(
    transaction: SiteTransaction, row_number: int, cause: str, action: str
) -> Revision:
    """Commit a revision that stores the ``cause`` and the ``action`` of an exceedance, if given."""
    site = transaction.snapshot
    rows = site.check_readings().list_exceedances()["row"].unique().tolist()
    if row_number not in rows:
        raise BlastwiseError(
            "not-an-exceedance",
            f"row must be an exceedance in {READINGS_FILE} "
            f"({format_name_list(list(map(str, rows)), 12) or 'it has none'}); got {row_number!r}.",
            field="row",
        )
    texts = {Header.CAUSE: cause, Header.ACTION: action}
    patch: Patch = {
        header: " ".join(text.split()) for header, text in texts.items() if text.strip()
    }
    if not patch:
        raise BlastwiseError("missing-option", "Give a cause, an action or both.", field="cause")
    stored = list(get_present_rows(transaction.get_table(READINGS_FILE)).items())
    row_id, row = stored[site.tables[READINGS_FILE].row_numbers.index(row_number)]
    changes = ChangeSet({READINGS_FILE: TableChange(edits={row_id: (dict(row), patch)})})
    summary = f"{describe_row(row)}: recorded the {' and '.join(patch).lower()} of the exceedance."
    revision = transaction.add_revision("edit", changes, [READINGS_FILE], summary)
    transaction.commit()
    return revision
