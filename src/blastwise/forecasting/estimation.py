"""``SiteModel.estimate``: the level of a recorded blast at any location, given its own readings.

The blast's residuals r at its monitors inform its per-blast random effects, whose covariance is B.
With the kriging weights w = B_mm⁻¹ B_mq, the estimate at a location q is the model's median plus
wᵀr. Its variance is B_qq − wᵀB_mq, plus that of the model's own error at q less wᵀ that at the
monitors.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import stdtr, stdtrit

from blastwise.arrays import Floats, Integers
from blastwise.compiled.threads import set_single_threaded_blas
from blastwise.diagnostics import OptionHint
from blastwise.errors import BlastwiseError, NotEnoughDataError, RecordsError
from blastwise.forecasting.columns import (
    as_column,
    convert_column_units,
    fill_nan,
    get_grid_unit,
    slice_columns,
)
from blastwise.forecasting.drill_plans import merge_drill_plans
from blastwise.forecasting.planned_blast import build_constant_columns, reject_unused_inputs
from blastwise.forecasting.prediction import RowsLike, as_records, restore_input_index
from blastwise.io.holes import HolesLike, as_holes
from blastwise.models.base import (
    BLAST_POSITION,
    MONITOR_POSITION,
    Columns,
    count_rows,
    stack_columns,
)
from blastwise.models.categories import encode_categories
from blastwise.models.learners import list_members
from blastwise.models.sample import Sample, from_working, to_working
from blastwise.models.site_effects.fitting import SiteFit
from blastwise.models.site_effects.inference import EPApproximation
from blastwise.models.site_effects.kernels import FIRING_ORDER
from blastwise.models.site_effects.model import SiteEffects
from blastwise.models.timing import TIMING_INPUTS, TIMING_LEVEL
from blastwise.records import format_first_problems
from blastwise.records.drill_plan import Holes

if TYPE_CHECKING:
    from blastwise.forecasting.model import SiteModel

SAME_LOCATION_TOLERANCE, MOVED_MONITOR_TOLERANCE = 0.005, 0.1
"""As fractions of the distance from the blast: the separation within which a location is a
monitor's, and that beyond which a monitor of the same name stood elsewhere."""
CHUNK_ROWS = 500
EP_ITERATIONS = 10
_LOCATION_COLUMNS = ["monitor", *MONITOR_POSITION, "distance"]


@dataclass(frozen=True)
class RecordedBlasts:
    """A model's stored readings, and the site effects that correlate the locations of a blast.

    ``levels`` is the target in the records' unit.
    """

    sample: Sample
    blast_ids: NDArray[Any]
    levels: Floats
    effects: SiteEffects

    @classmethod
    def from_model(cls, model: SiteModel) -> RecordedBlasts:
        """Return a model's blasts. If it has no posterior, as with a law, one is fitted to them."""
        law, readings = model.require_vibration(), model.evidence.readings
        if not readings.rows:
            raise NotEnoughDataError(
                "no-recorded-blast",
                "This site has no recorded blast to estimate. Forecast a planned one instead.",
            )
        table = readings.to_frame()
        columns = {name: as_column(table[name]) for name in (*readings.labels, *readings.values)}
        ids = columns.pop("blast", np.full(len(table), "", dtype=object))
        levels = columns.pop(model.target)
        blasts = np.array(readings.blasts)
        content = np.column_stack([blasts, levels, columns["distance"]])
        sample = Sample(
            inputs=encode_categories(columns, model.categories),
            target=to_working(levels, model.scale),
            censoring=np.array(readings.censoring),
            blasts=blasts,
            groups=blasts,
            repeated=pd.DataFrame(content).duplicated().to_numpy(),
            scale=model.scale,
            reference_law=law.name,
            blast_ids=ids,
        )
        for member in list_members(model.forecaster):
            if isinstance(member, SiteEffects) and member.posterior.components:
                return cls(sample, ids, levels, member)
        with set_single_threaded_blas():
            return cls(sample, ids, levels, SiteFit(sample).model)


def estimate_levels(
    model: SiteModel,
    recorded: RecordedBlasts,
    rows: RowsLike,
    confidence: float,
    holes: HolesLike | None,
) -> pd.DataFrame:
    """Return the table that ``SiteModel.estimate`` describes."""
    if not 0 < confidence < 1:
        raise BlastwiseError(
            "invalid-option",
            t"{OptionHint('confidence')} must lie between 0 and 1, such as 0.9; got "
            t"{confidence:g}.",
            field="confidence",
        )
    index, columns = _read_locations(model, rows)
    plans = None if holes is None else as_holes(holes)
    keys = pd.DataFrame({name: columns.pop(name) for name in ("blast", "date")})
    estimates = np.empty((3, len(index)))
    with set_single_threaded_blas():
        for (name, date), indices in keys.groupby(["blast", "date"], dropna=False).indices.items():
            blast = _find_blast(model, recorded, name, date)
            locations = slice_columns(columns, indices)
            estimates[:, indices] = _estimate_blast(
                model, recorded, blast, locations, confidence, plans
            )
    return restore_input_index(rows, pd.DataFrame(estimates.T, index, ["median", "lower", "upper"]))


def _read_locations(model: SiteModel, rows: RowsLike) -> tuple[pd.Index, dict[str, NDArray[Any]]]:
    """Return the rows' index, and their blast, date and location columns in the model's units."""
    records = as_records(rows)
    names = [name for name in ("blast", "date", *_LOCATION_COLUMNS) if name in records.columns]
    selection = records.select([], names)
    table = selection.table
    if selection.set_aside or not len(table):
        problems = format_first_problems(selection.set_aside)
        raise RecordsError("unusable-row", t"A row cannot be estimated: {problems}.")
    if "distance" in names and records.columns["distance"].header not in records.raw:
        # The reader computed it. It is computed again from the recorded blast's position.
        names.remove("distance")
    columns = {name: as_column(table[name]) for name in names}
    grid_units = dict.fromkeys(MONITOR_POSITION, get_grid_unit(model.units))
    units = {"distance": model.units["distance"], **grid_units}
    columns |= convert_column_units(columns, {name: records.unit(name) for name in names}, units)
    defaults = dict.fromkeys(("date", *_LOCATION_COLUMNS), np.nan) | {"blast": "", "monitor": ""}
    return table.index, build_constant_columns(defaults, len(table)) | columns


def _match_blasts(recorded: RecordedBlasts, name: str, date: float) -> tuple[Integers, str]:
    """Return the blasts that match an id, a date or both, and a description of the criteria."""
    times = stack_columns(recorded.sample.inputs, ["date"])[:, 0]
    rows = np.ones(len(times), bool)
    criteria = []
    if name:
        criteria.append(f"named {name!r}")
        rows = np.char.lower(recorded.blast_ids.astype(str)) == name.lower()
    if not np.isnan(date) and not (name and np.isnan(times[rows]).all()):
        criteria.append(f"on {np.datetime64(int(np.floor(date)), 'D')}")
        rows &= np.floor(times) == np.floor(date)
        matches_time = rows & np.isclose(times, date, rtol=0, atol=1e-3)
        if date % 1 and matches_time.any():
            rows = matches_time
    return np.unique(recorded.sample.blasts[rows]), " ".join(criteria)


def _find_blast(model: SiteModel, recorded: RecordedBlasts, name: str, date: float) -> int:
    """Return the number of the one blast with this id and date, of which one may be missing."""
    if not name and np.isnan(date):
        raise RecordsError(
            "missing-blast-id", "Each row must name a recorded blast, by id or date.", field="blast"
        )
    matches, criteria = _match_blasts(recorded, name, date)
    if len(matches) > 1:
        next_detail = "date" if np.isnan(date) else "time"
        raise RecordsError(
            "ambiguous-blast",
            f"{len(matches)} recorded blasts are {criteria}. "
            f"Give its {next_detail if name else 'id'} too.",
            field="blast",
        )
    first_complete = model.evidence.readings.whole_from
    if len(matches) and matches[0] >= first_complete:
        return int(matches[0])
    if first_complete:
        raise NotEnoughDataError(
            "blast-not-retained",
            t"The model keeps only its latest readings, and no blast {criteria} is among them. For "
            t"an earlier blast, fit the records of its period alone, with "
            t"{OptionHint('exclude_rows')}.",
            field="blast",
        )
    raise RecordsError(
        "unknown-blast",
        f"No blast {criteria} has a reading of {model.target} in the model's records. Check it, or "
        "add that blast's readings and fit again.",
        field="blast",
    )


def _estimate_blast(
    model: SiteModel,
    recorded: RecordedBlasts,
    blast: int,
    locations: Columns,
    confidence: float,
    holes: Holes | None,
) -> Floats:
    """Return the median, lower and upper value at each location, in the records' unit."""
    rows = np.flatnonzero(recorded.sample.blasts == blast)
    sample = recorded.sample.take(rows)
    defaults = build_constant_columns({"monitor": "", FIRING_ORDER: blast}, len(rows))
    readings: Columns = defaults | sample.inputs
    blast_inputs = pd.DataFrame(readings).drop(columns=_LOCATION_COLUMNS, errors="ignore").median()
    query: Columns = model.history.fill_monitor_positions(
        build_constant_columns(blast_inputs.to_dict(), count_rows(locations)) | dict(locations)
    )
    matches = _find_matching_readings(model, sample.target, readings, query)
    is_measured = matches >= 0
    distances = np.where(is_measured, readings["distance"][matches], model.compute_distances(query))
    query = {**query, "distance": fill_nan(query["distance"], distances)}
    _require_distances(model, recorded.effects, query)

    effects, blast_id = recorded.effects, recorded.blast_ids[rows[0]]
    if model.timing and model.timing.forecaster and holes and holes.has_blast(blast_id):
        timed = [_add_timing_inputs(model, table, blast_id, holes) for table in (readings, query)]
        if not any(np.isnan(table[TIMING_LEVEL]).any() for table in timed):
            effects = model.timing.forecaster
            readings, query = timed
    chunks = (slice(start, start + CHUNK_ROWS) for start in range(0, len(matches), CHUNK_ROWS))
    centre, spread = np.hstack(
        [_krige(effects, sample, readings, slice_columns(query, chunk)) for chunk in chunks]
    )
    freedom = effects.degrees_of_freedom
    half_width = stdtrit(freedom, (1 + confidence) / 2) * spread
    interval = np.array([centre, centre - half_width, centre + half_width])

    # At a monitor the estimate is its reading, or the distribution truncated at a censored one.
    level, side = recorded.levels[rows][matches], sample.censoring[matches]
    tail = np.maximum(stdtr(freedom, side * (centre - sample.target[matches]) / spread), 1e-12)
    median, far_end = (
        from_working(centre - side * spread * stdtrit(freedom, fraction * tail), model.scale)
        for fraction in (0.5, 1 - confidence)
    )
    truncated = np.clip(
        [median, np.where(side < 0, far_end, level), np.where(side > 0, far_end, level)],
        np.where(side >= 0, level, -np.inf),
        np.where(side <= 0, level, np.inf),
    )
    return np.where(is_measured, truncated, from_working(interval, model.scale))


def _require_distances(model: SiteModel, effects: SiteEffects, query: Columns) -> None:
    has_distance = query["distance"] > 0
    if has_distance.all():
        return
    name = query["monitor"][has_distance.argmin()]
    reject_unused_inputs({"monitor": name}, model.target, list(effects.monitors))
    location = repr(name) if name else "a place"
    raise RecordsError(
        "missing-distance",
        f"The distance from that blast to {location} is not known. Give the place's distance, or "
        "its coordinates if the records have the blast's.",
        field="distance",
    )


def _find_matching_readings(
    model: SiteModel, levels: Floats, readings: Columns, query: Columns
) -> Integers:
    """Return the index of the highest of ``readings`` that was taken at each location, or -1."""
    names, reading_names = (
        np.char.lower(table["monitor"].astype(str)) for table in (query, readings)
    )
    pairs = {}
    for first, second in zip(BLAST_POSITION, MONITOR_POSITION, strict=True):
        pairs[first] = np.repeat(stack_columns(query, [second]), len(levels))
        pairs[second] = np.tile(stack_columns(readings, [second])[:, 0], len(names))
    separation = model.compute_distances(pairs).reshape(len(names), -1) / readings["distance"]
    has_same_name = (names[:, None] == reading_names) & (reading_names != "")
    log_distance_ratio = np.abs(np.log(query["distance"][:, None] / readings["distance"]))
    is_moved = fill_nan(separation, log_distance_ratio) > MOVED_MONITOR_TOLERANCE
    is_other_monitor = has_same_name.any(axis=1, keepdims=True) & ~has_same_name
    is_coincident = (separation <= SAME_LOCATION_TOLERANCE) & ~is_other_monitor
    is_match = (has_same_name & ~is_moved) | is_coincident
    return np.where(is_match.any(axis=1), np.where(is_match, levels, -np.inf).argmax(axis=1), -1)


def _add_timing_inputs(model: SiteModel, columns: Columns, blast_id: str, holes: Holes) -> Columns:
    """Return ``columns`` with the timing inputs of the blast's plan, which are NaN off its grid."""
    labelled = {**columns, "blast": np.full(count_rows(columns), blast_id, object)}
    merged, _ = merge_drill_plans(model, labelled, holes)
    return {**columns, **{name: merged[name] for name in TIMING_INPUTS}}


def _krige(effects: SiteEffects, sample: Sample, readings: Columns, query: Columns) -> Floats:
    """Return the centre and spread at ``query``, given the ``readings`` of one blast."""
    count = len(sample)
    missing = np.full(count, np.nan)
    joint = {name: np.append(readings.get(name, missing), query[name]) for name in query}
    centre = effects.forecast(joint).centre
    persistent, per_blast = effects.compute_covariances(joint)
    covariance, cross_covariance = per_blast[:count, :count], per_blast[:count, count:]
    sites = EPApproximation.initialize(sample.target - centre[:count], sample.censoring, 0.0)
    if sample.censoring.any():
        for _ in range(EP_ITERATIONS):
            precision = np.linalg.inv(covariance + np.diag(sites.site_variances))
            sites = sites.update_sites(precision)[0]
    weights = np.linalg.solve(covariance + np.diag(sites.site_variances), cross_covariance)
    variance = np.diag(per_blast)[count:] - (weights * cross_covariance).sum(axis=0)
    contrast = np.vstack([-weights, np.eye(weights.shape[1])])
    variance += np.maximum((contrast * (persistent @ contrast)).sum(axis=0), 0)
    spread = effects.widening * np.sqrt(variance)
    return np.array([centre[count:] + sites.site_means @ weights, spread])
