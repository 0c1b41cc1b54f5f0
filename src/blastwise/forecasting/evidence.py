"""What a model file keeps beside the forecaster: scores, checks, readings, history and timing."""

import math
from dataclasses import asdict
from typing import Annotated, Any, Literal

import numpy as np
import pandas as pd
from pydantic import Field, PlainSerializer, PlainValidator, TypeAdapter

from blastwise.arrays import Integers
from blastwise.diagnostics import Message, OptionHint, join_messages
from blastwise.forecasting.columns import fill_nan
from blastwise.models.base import (
    BLAST_POSITION,
    COORDINATES,
    MONITOR_POSITION,
    Array,
    Columns,
    FrozenModel,
    NullableArray,
)
from blastwise.models.site_effects.model import SiteEffects
from blastwise.models.timing import TimingInputs

CONFIDENCE = 0.95
"""The level at which bounds are calibrated and their coverage is scored."""
FOLD_COUNT = 10
MIN_BLASTS = 5
"""Fewer blasts can neither give a law without a prior nor test a model."""
MOST_KEPT = 5000
"""The maximum number of readings, and of suspect values, in a model file."""
STEP_UP_FACTOR = 2
"""No advised charge is more than this multiple of the largest one fired."""
MIN_RATE_SPAN_DAYS = 14
SKILL_CHECK = "Skill"
"""The name of the check that a model is more accurate than the mean."""
SUSPECT_KINDS = {
    "tenfold": "a value ten times too large or too small",
    "charges-differ": "a charge that differs from the rest of its blast",
    "total-charge": "the blast's total charge, given as the charge per delay",
    "sum-under-component": "a vector sum under one of its components",
    "off-grid": "a position far off the site's grid",
    "distance-denied": "a distance that disagrees with the coordinates",
    "level-step": "a step in level, as from a change of unit",
}
"""The description of each ``SuspectValue.kind``."""

type ValidationScheme = Literal["next blasts", "new place"]


def _parse_note(stored: Any) -> str:
    if isinstance(stored, str):
        return stored
    return join_messages("", TypeAdapter(list[str | OptionHint]).validate_python(stored))


def _serialize_note(note: str) -> Any:
    message = Message(note)
    if not message.hints:
        return str(note)
    return [part if isinstance(part, str) else asdict(part) for part in message.parts]


StoredNote = Annotated[str, PlainValidator(_parse_note), PlainSerializer(_serialize_note)]
"""A note, stored as its text or as a list of text and hints. Its code is not stored."""


class Score(FrozenModel):
    """Held-out RMSE, in the records' unit and of the natural logarithm, and the bound's coverage.

    A vibration model is ``eligible`` to be chosen only if it is monotone by construction.
    """

    model: str
    rmse: float
    rmse_log: float | None
    coverage: float
    eligible: bool = True

    @property
    def error(self) -> float:
        """The RMSE on the working scale, by which models are ranked."""
        return self.rmse if self.rmse_log is None else self.rmse_log


class ValidationScore(FrozenModel):
    """The scores of the chosen model and of the site law in a temporal or spatial validation."""

    name: ValidationScheme
    readings: int
    score: Score
    law: Score | None


class Check(FrozenModel):
    """One item of the checklist. ``name`` identifies it, in JSON too.

    The check of skill has ``error_ratio``: the model's held-out error over that of the mean.
    """

    name: str
    passed: bool
    detail: str
    error_ratio: float | None = Field(default=None, exclude_if=lambda ratio: ratio is None)


class Readings(FrozenModel):
    """The readings used, with the median and 95% bound of the fit that held each one out.

    ``blasts`` numbers each reading's blast in firing order; a study's model has None. If only some
    readings are stored, the blasts from ``whole_from`` on are complete.
    """

    rows: list[int]
    labels: dict[str, list[str]]
    values: dict[str, NullableArray]
    censoring: list[int]
    held_out_median: Array
    held_out_upper: Array
    blasts: list[int] | None = None
    whole_from: int = 0

    def to_frame(self) -> pd.DataFrame:
        """Return one row for each reading, indexed from zero. Dates are days since 1970."""
        return pd.DataFrame(
            {
                **self.labels,
                **self.values,
                "censoring": self.censoring,
                "held_out_median": self.held_out_median,
                "held_out_upper": self.held_out_upper,
            },
            index=pd.RangeIndex(len(self.rows)),
        )


class ExcludedRow(FrozenModel):
    """A row that was not used, and why."""

    row: int
    column: str | None
    reason: StoredNote
    sheet: str | None


class SuspectValue(FrozenModel):
    """A cell that is suspected to be wrong.

    ``kind`` is a key of ``SUSPECT_KINDS``. ``used`` is the value in the strict fit, and is None if
    that fit does not use the cell.
    """

    row: int
    sheet: str | None
    column: str
    role: str
    kind: str
    recorded: float | None
    used: float | None


class Evidence(FrozenModel):
    """The provenance and the validation of a site model.

    Attributes
    ----------
    expected
        The chosen model's held-out score, corrected for selection bias; None without records.
    trials
        Its scores for the next blasts and at a new location, where the records allow these.
    contradiction
        How the records contradict the prior law. If this is set, there is no charge limit.
    findings
        What the model learned, in sentences.
    notes, warnings
        How the file was read; and what needs the user's attention.
    about_plans
        The warnings that concern drill plans.
    set_aside, suspects
        Every row that the fit did not use, and the cells that it treated as possible errors.
    refits_site_effects
        Whether cross-validation re-estimated the variance components in each fold. It is set only
        by ``migration``, and is not stored.
    """

    software: str
    source: str
    records_hash: str
    seed: int
    rows_used: int
    rows_set_aside: int
    blasts: int
    monitors: list[str]
    expected: Score | None
    trials: list[ValidationScore] = Field(default_factory=list)
    contradiction: StoredNote | None = None
    comparison: list[Score]
    checklist: list[Check]
    findings: list[str]
    notes: list[StoredNote]
    warnings: list[StoredNote]
    about_plans: list[StoredNote] = Field(default_factory=list)
    set_aside: list[ExcludedRow]
    suspects: list[SuspectValue] = Field(default_factory=list, exclude_if=lambda items: not items)
    readings: Readings
    refits_site_effects: bool = Field(default=False, exclude=True)

    @property
    def rmse(self) -> float:
        """The expected error in the records' unit. It is infinite without records."""
        return self.expected.rmse if self.expected else math.inf

    @property
    def lacks_skill(self) -> bool:
        """Whether the model failed to be clearly more accurate than the mean."""
        return any(check.name == SKILL_CHECK and not check.passed for check in self.checklist)

    @property
    def size_percentile(self) -> float | None:
        """50 for readings of X50, 80 for P80, and so on; None unless all of them state it."""
        percentiles = self.readings.values.get("size_percentile")
        return None if percentiles is None or np.isnan(percentiles).any() else float(percentiles[0])


class Timing(FrozenModel):
    """Site effects with timing components, and their gain on held-out blasts.

    Attributes
    ----------
    inputs
        Encodes a drill plan as those components' inputs, and as the records' kind of charge.
    blasts
        The number of recorded blasts that had a usable plan.
    error, error_without
        The held-out RMSE of ln PPV for those blasts, with the components and without them. Both
        are None if the blasts were too few to test.
    supported_share
        The fraction of a forecast change from timing that held-out blasts confirm with 95%
        confidence. A stated gain is multiplied by it.
    forecaster
        None unless the components lowered the held-out error.
    expected, trials
        Its scores, as ``Evidence`` has them for the model without timing.
    """

    inputs: TimingInputs
    blasts: int
    error: float | None = None
    error_without: float | None = None
    supported_share: float = Field(default=0, ge=0, le=1)
    forecaster: SiteEffects | None = None
    expected: Score | None = None
    trials: list[ValidationScore] = Field(default_factory=list)


class History(FrozenModel):
    """What planning needs to know of the fired blasts.

    ``monitors`` has the position of each named monitor that was not moved. ``largest_charge``
    ignores a single outlying blast. ``blasts_a_year`` is None if the dates do not determine it.
    """

    monitors: dict[str, tuple[float, float]] = Field(default_factory=dict)
    last_charge: float | None = None
    last_position: tuple[float, float] | None = None
    largest_charge: float | None = None
    blasts_a_year: float | None = None

    def fill_monitor_positions(self, columns: Columns) -> Columns:
        """Return ``columns`` with the recorded position of each named monitor that lacks one."""
        if "monitor" not in columns or not self.monitors:
            return columns
        positions = {name.casefold(): position for name, position in self.monitors.items()}
        codes, names = pd.factorize(columns["monitor"])
        distinct = np.array([positions.get(name.casefold(), (np.nan, np.nan)) for name in names])
        return dict(columns) | {
            name: fill_nan(columns.get(name, recorded), recorded)
            for name, recorded in zip(MONITOR_POSITION, distinct[codes].T, strict=True)
        }


def build_history(readings: pd.DataFrame, blasts: Integers) -> History:
    """Return the history of ``readings``, whose ``blasts`` are numbered in firing order.

    The columns are roles, with dates as days and "" for a missing name.
    """
    table = readings.reindex(columns=["monitor", "date", "charge", "distance", *COORDINATES])
    fired = table.groupby(blasts).agg(
        {"date": "min", "charge": "max", **dict.fromkeys(BLAST_POSITION, "mean")}
    )
    charges, positions = fired["charge"].dropna(), fired[BLAST_POSITION].dropna()
    by_monitor = table[table["monitor"] != ""].groupby("monitor")[MONITOR_POSITION]
    tolerance = 0.05 * table["distance"].fillna(0).median()
    is_fixed = (by_monitor.max() - by_monitor.min() <= tolerance).all(axis=1)
    return History(
        monitors={str(name): tuple(xy) for name, xy in by_monitor.median()[is_fixed].iterrows()},
        last_charge=charges.iloc[-1] if len(charges) else None,
        last_position=tuple(positions.iloc[-1]) if len(positions) else None,
        largest_charge=_select_largest_charge(charges.nlargest(3).tolist()),
        blasts_a_year=_compute_annual_rate(fired["date"]),
    )


def _select_largest_charge(top_charges: list[float]) -> float | None:
    """Return the largest, unless it is over a step up above the next: it may be a typing error."""
    if len(top_charges) == 3 and top_charges[0] > STEP_UP_FACTOR * top_charges[1]:
        return top_charges[1]
    return top_charges[0] if top_charges else None


def _compute_annual_rate(days: pd.Series) -> float | None:
    span = days.max() - days.min()
    if days.count() > 2 and span >= MIN_RATE_SPAN_DAYS:
        return 365.25 * (days.count() - 1) / span
    return None
