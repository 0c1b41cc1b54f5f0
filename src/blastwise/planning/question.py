"""The public interface of planning: `Question`, and its answers as plain functions."""

import datetime
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from blastwise.diagnostics import OptionHint
from blastwise.errors import BlastwiseError
from blastwise.files import PathLike
from blastwise.forecasting.columns import Units, get_grid_unit
from blastwise.forecasting.model import SiteModel, validate_confidence
from blastwise.forecasting.planned_blast import (
    Amount,
    PlannedBlast,
    Position,
    Receptor,
    read_date,
    reject_unused_inputs,
    split_inputs,
)
from blastwise.keywords import forward_keywords
from blastwise.letterhead import Letterhead
from blastwise.limits import Criterion, Limit, LimitLike, load_limit
from blastwise.limits.resolution import LimitSet, fill_limit_unit
from blastwise.models.laws import UpperLine
from blastwise.planning.charge import (
    ChargeLimit,
    ChargeTable,
    build_charge_table,
    find_charge_limit,
)
from blastwise.planning.plan import Plan, build_plan
from blastwise.planning.problem import ChargeCeiling, PlanningProblem, Receptors
from blastwise.planning.receptors import (
    ReceptorList,
    locate_listed_receptors,
    locate_single_receptor,
    project_blast_position,
)
from blastwise.planning.risk import MAX_BLASTS, Allowance
from blastwise.progress import Progress, ignore_progress
from blastwise.quantities import AIRBLAST, LIMITED_OUTCOMES, PPV, Outcome, read_amount

# Maps, designs, retiming and drill plans are imported on use, so that a plain plan starts fast.
if TYPE_CHECKING:
    from blastwise.io.holes import HolesLike
    from blastwise.planning.design import Bench, Designs, Floors, Prices
    from blastwise.planning.maps import SiteMap
    from blastwise.planning.retiming.intervals import SpanLike
    from blastwise.planning.retiming.search import Retiming
    from blastwise.records.drill_plan import Holes
    from blastwise.waveforms.waveform import Waveform

_SITE_FIELDS = ("own_limits", "fired", "letterhead", "past_holes", "ceilings", "site_notes")


@dataclass(frozen=True, eq=False)
class Question:
    """The receptors to protect, their limits, the models and the confidence.

    Each method returns one kind of answer. A bare number is in the records' unit, and text such as
    ``"300m"`` is converted.

    Parameters
    ----------
    model
        A model of PPV or airblast.
    limit, airblast_limit
        A value, a rule's name or a permit file, for the receptors without their own.
    receptors
        A file, records or a DataFrame of receptors.
    receptor
        One receptor, in place of a list.
    blast
        What is known of the blast: its position, date and pattern.
    airblast_model
        A model of airblast, whose limits are then met too.
    limit_quantity
        ``"vector"`` or ``"component"``, where the limit does not say.
    frequency
        The expected frequency in Hz, for the receptors without their own.
    confidence
        The probability that a new blast stays under the bound.
    bound
        The upper line: ``"prediction"``, ``"two-se"``, ``"normal"`` or ``"tolerance"``.
    blasts
        The number of blasts in a counting permit's period. By default, the records' own rate.
    holes, blast_id
        The blast's drill plan, in place of its position and charge: a file, a DataFrame or what
        `read_holes` returns. ``blast_id`` selects one blast where the plan holds several.
    own_limits, ceilings, fired, site_notes, letterhead, past_holes
        Set by a site: each receptor's limits and charge ceiling, the day and status of the blasts
        that each counting rule has counted, notes on its records, the names for its reports, and
        a function that loads its past drill plans.

    Examples
    --------
    >>> from blastwise import Receptor, examples, fit
    >>> model = fit(examples.vibration_records(), model="usbm")
    >>> question = Question(model, "5mm/s", receptor=Receptor(distance="500m"))
    >>> question.charge_limit().governing_limit
    '5 mm/s'
    """

    model: SiteModel
    limit: LimitLike | None = None
    receptors: ReceptorList | None = None
    receptor: Receptor = field(default_factory=Receptor)
    blast: PlannedBlast = field(default_factory=PlannedBlast)
    airblast_model: SiteModel | None = None
    airblast_limit: LimitLike | None = None
    limit_quantity: str | None = None
    frequency: Amount | None = None
    confidence: float = 0.95
    bound: UpperLine = "prediction"
    blasts: int | None = None
    own_limits: Mapping[Outcome, list[LimitSet]] | None = None
    fired: Mapping[Criterion, pd.DataFrame] | None = None
    letterhead: Letterhead | None = None
    holes: HolesLike | None = None
    blast_id: str | None = None
    past_holes: Callable[[], Holes | None] | None = None
    ceilings: Sequence[ChargeCeiling | None] = ()
    site_notes: Sequence[str] = ()

    def __post_init__(self) -> None:
        validate_confidence(self.confidence)
        self.model.require_vibration()
        if self.blasts is not None and not 1 <= self.blasts <= MAX_BLASTS:
            raise BlastwiseError(
                "invalid-option",
                t"{OptionHint('blasts')} must be from 1 to {MAX_BLASTS:,}; got {self.blasts}.",
                field="blasts",
            )
        if self.airblast_model and list(self.models) != [PPV, AIRBLAST]:
            raise BlastwiseError(
                "incompatible-model",
                t"Give the vibration model first, and for {OptionHint('airblast_model')} one "
                t"fitted with {OptionHint('target', AIRBLAST.role)}.",
                field="airblast_model",
            )
        if self.holes is not None and (self.blast.charge, self.blast.position) != (None, None):
            raise BlastwiseError(
                "conflicting-options",
                t"A drill plan has its own position and charges. Give either "
                t"{OptionHint('holes')}, or {OptionHint('blast', 'X,Y')} and "
                t"{OptionHint('charge')}.",
                field="holes",
            )
        if self.receptors is not None and self.blast.position:
            projected = project_blast_position(self.receptors, self.blast.position)
            object.__setattr__(self, "blast", replace(self.blast, position=projected))
        inputs = self.blast.to_inputs(self.units) | self.receptor.to_inputs(self.units)
        reject_unused_inputs(inputs, self.model.target, self.model.evidence.monitors)

    def charge_limit(self) -> ChargeLimit:
        """Return the largest charge per delay that meets every limit at every receptor."""
        self._reject_charge_input()
        return find_charge_limit(self.problem, follows_line=True)

    def charge_table(self) -> ChargeTable:
        """Return the largest charge against distance, for all the receptors, and its inverse."""
        self._reject_charge_input()
        if self.receptor.distance is not None:
            raise BlastwiseError(
                "inapplicable-option", "A table is for every distance, so it takes no distance."
            )
        if self.receptors is None:
            self._problem_without_receptors.require_main_limit()
        question = replace(self, ceilings=self._blocks)
        problem = question._locate_receptors(self.model.ranges["distance"][1])
        return build_charge_table(replace(problem, is_replanned=False))

    def plan(self) -> Plan:
        """Return the verdict on the blast at its charge, or at the largest if it has none."""
        return build_plan(self.problem)

    def retime(
        self,
        *,
        hole_interval: SpanLike | None = None,
        row_interval: SpanLike | None = None,
        signature: Waveform | PathLike | None = None,
        random_state: int = 0,
        progress: Progress = ignore_progress,
    ) -> Retiming:
        """Return the firing times with the lowest governing bound, in the same firing order.

        Without a learned timing model or a signature hole, the times are kept.

        Parameters
        ----------
        hole_interval, row_interval
            The shortest and the longest that are allowed, in ms, such as ``(17, 42)``. By default
            those that the site has used, or else those near the plan's own.
        signature
            The waveform of a single hole, or its file. It chooses the times by simulation.
        random_state
            The seed of that simulation.
        progress
            Called with the stage, the steps finished and the steps in all.

        Returns
        -------
        Retiming

        Examples
        --------
        >>> from blastwise import examples, fit
        >>> model = fit(examples.vibration_records(), model="usbm")
        >>> plan = pd.DataFrame({"X": [0, 4, 8], "Y": 0, "Charge": 50, "Time": [0, 25, 25]})
        >>> house = Receptor(position=(400, 0))
        >>> Question(model, "5mm/s", receptor=house, holes=plan).retime().method
        'none'
        """
        from blastwise.planning.retiming.search import find_retiming

        # A missing drill plan is reported first, since the receptors cannot be located without it.
        self._problem_without_receptors.require_drill_plan()
        if isinstance(signature, str | os.PathLike):
            from blastwise.io.waveform import read_waveform

            signature = read_waveform(signature)
        intervals = {"hole": hole_interval, "row": row_interval}
        return find_retiming(self.problem, intervals, signature, random_state, progress)

    def site_map(self, *, cells: int = 200, radius: Amount | None = None) -> SiteMap:
        """Return a map of the forecast and of the allowed charge. See ``blastwise.site_map``."""
        from blastwise.planning.maps import build_site_map, fill_from_latest_blast

        if self.receptor != Receptor():
            raise BlastwiseError(
                "inapplicable-option",
                "A map covers every place, so it takes no distance or monitor.",
            )
        has_list = self.receptors is not None
        blast, notes = fill_from_latest_blast(self.blast, self.model, needs_position=has_list)
        question = replace(self, blast=blast, ceilings=self._blocks)
        problem = question.problem if has_list else question._problem_without_receptors
        return build_site_map(problem, cells, radius, notes)

    def design(
        self,
        model: SiteModel,
        max_backbreak: Amount,
        *,
        bench: Bench | None = None,
        floors: Floors | None = None,
        prices: Prices | None = None,
        settings: Mapping[str, Any] | None = None,
        flyrock: tuple[SiteModel | None, Amount | None] = (None, None),
        fragmentation: tuple[SiteModel | None, Amount | None] = (None, None),
    ) -> Designs:
        """Return patterns that also keep to `charge_limit`. See ``blastwise.design``."""
        from blastwise.planning.design import design

        return design(
            model,
            max_backbreak,
            bench=bench,
            floors=floors,
            prices=prices,
            settings=settings,
            vibration=self.charge_limit(),
            flyrock=flyrock,
            fragmentation=fragmentation,
            confidence=self.confidence,
        )

    def allowance(self, criterion: Criterion) -> Allowance | None:
        """Return what remains of a criterion's count, or None if it counts no blasts."""
        return self._problem_without_receptors.get_allowance(criterion)

    @cached_property
    def models(self) -> dict[Outcome, SiteModel]:
        """The model of each outcome that is assessed."""
        return {model.outcome: model for model in (self.model, self.airblast_model) if model}

    @cached_property
    def units(self) -> Units:
        """The units of the inputs and the answers: the main model's, where it has the input."""
        return _merge_units(self.model, self.airblast_model)

    @cached_property
    def common_limits(self) -> dict[Outcome, Limit]:
        """Each outcome's limit at a receptor without its own."""
        limits: dict[Outcome, Limit] = {}
        for limit, outcome in (
            (self._main_limit, self.model.outcome),
            (self._load_limit(self.airblast_limit, AIRBLAST), AIRBLAST),
        ):
            # A rule that is given for airblast does not limit vibration.
            covered = LIMITED_OUTCOMES if outcome is PPV else [outcome]
            limits |= {other: limit for other in covered if limit and limit.get_criterion(other)}
        return limits

    @cached_property
    def problem(self) -> PlanningProblem:
        """The question resolved for the solvers, with its receptors located."""
        return self._locate_receptors(np.nan)

    @property
    def _blocks(self) -> list[ChargeCeiling | None]:
        """The ceilings that hold wherever the blast is. The others are for one position."""
        return [ceiling if ceiling and ceiling.is_block else None for ceiling in self.ceilings]

    def _locate_receptors(self, default_distance: float) -> PlanningProblem:
        """Return the problem, with ``default_distance`` for a receptor whose own is unknown."""
        problem = self._problem_without_receptors
        if self.receptors is None:
            receptors = locate_single_receptor(problem, default_distance)
        elif self.receptor == Receptor():
            receptors = locate_listed_receptors(
                problem, self.receptors, self.limit_quantity, default_distance
            )
        else:
            raise BlastwiseError(
                "conflicting-options",
                t"Give either {OptionHint('distance')} or {OptionHint('receptors')}. A list has "
                t"each receptor's name and place.",
                field="distance",
            )
        if any(self.ceilings):
            charges = [ceiling.charge if ceiling else np.inf for ceiling in self.ceilings]
            receptors = replace(receptors, charge_ceilings=np.array(charges))
        return replace(
            problem,
            receptors=receptors,
            has_receptor_list=self.receptors is not None,
            limit_sets={
                outcome: self._resolve_limit_sets(outcome, receptors)
                for outcome in LIMITED_OUTCOMES
            },
            ceilings=self.ceilings,
        )

    @cached_property
    def _problem_without_receptors(self) -> PlanningProblem:
        return PlanningProblem(
            models=self.models,
            units=self.units,
            blast=self.blast,
            receptor=self.receptor,
            drill_plan=self._read_drill_plan(),
            time=None if self.blast.date is None else read_date(self.blast.date),
            frequency=self._read_frequency(),
            confidence=self.confidence,
            bound=self.bound,
            main_limit=self._main_limit,
            common_limits=self.common_limits,
            has_airblast_limit=bool(self.airblast_limit),
            blast_count_override=self.blasts,
            fired=self.fired,
            is_replanned=self.fired is not None,
            site_notes=self.site_notes,
            letterhead=self.letterhead,
            load_past_holes=self.past_holes,
        )

    @cached_property
    def _main_limit(self) -> Limit | None:
        return self._load_limit(self.limit, self.model.outcome)

    def _load_limit(self, source: LimitLike | None, outcome: Outcome) -> Limit | None:
        """Return a limit in which a bare number has the unit of its outcome's model."""
        if source is None:
            return None
        units = {model.outcome.role: model.units[model.target] for model in self.models.values()}
        limit = load_limit(source, quantity=self.limit_quantity, outcome=outcome)
        return fill_limit_unit(limit, units)

    def _resolve_limit_sets(self, outcome: Outcome, receptors: Receptors) -> list[LimitSet]:
        """Return each receptor's own limits on ``outcome``, or else the common one."""
        if self.own_limits:
            limit_sets = self.own_limits[outcome]
        else:
            listed = receptors.listed_limits.get(outcome) or [None] * len(receptors)
            limit_sets = [(limit,) if limit else () for limit in listed]
        common = (self.common_limits[outcome],) if outcome in self.common_limits else ()
        return [limits or common for limits in limit_sets]

    def _read_drill_plan(self) -> Holes | None:
        if self.holes is None:
            return None
        from blastwise.io.holes import as_holes

        holes = as_holes(self.holes).one_blast(self.blast_id)
        holes.require_timed()
        holes.require_loaded()
        holes.require_placed()
        return holes.in_units(self.units["charge"], get_grid_unit(self.units))

    def _read_frequency(self) -> float:
        if self.frequency is None:
            return np.nan
        frequency = read_amount(self.frequency, "frequency", "Hz")
        if frequency <= 0:
            raise BlastwiseError(
                "invalid-option",
                f"The frequency must be above zero; got {frequency:g} Hz.",
                field="frequency",
            )
        return frequency

    def _reject_charge_input(self) -> None:
        if self.blast.charge is not None:
            raise BlastwiseError(
                "unused-charge",
                "The charge is the answer here, so a given one would not be used. Leave it out, or "
                "ask for a forecast of that charge.",
                field="charge",
            )


def _merge_units(model: SiteModel, airblast_model: SiteModel | None) -> Units:
    return (airblast_model.units if airblast_model else {}) | model.units


@forward_keywords(Question, exclude=["receptor", *_SITE_FIELDS])
def parse_question(
    model: SiteModel,
    *,
    distance: Amount | None = None,
    charge: Amount | None = None,
    date: datetime.date | str | None = None,
    blast: PlannedBlast | Position | None = None,
    settings: Mapping[str, Any] | None = None,
    **options: Any,
) -> Question:
    """Return the `Question` that flat options describe.

    Parameters
    ----------
    distance
        The distance to one receptor, in the records' unit or with its own.
    charge
        The charge per delay, in the records' unit or with its own.
    date
        The day of firing, with its time if the permit's limits change through the day.
    blast
        The blast's easting and northing, or a `PlannedBlast`.
    settings
        Further inputs by role, such as ``{"monitor": "School"}``.
    """
    units = _merge_units(model, options.get("airblast_model"))
    planned, receptor = split_inputs(settings or {}, units)
    if isinstance(blast, PlannedBlast):
        planned = blast
    elif blast is not None:
        planned = replace(planned, position=blast)
    if charge is not None:
        planned = replace(planned, charge=charge)
    if date is not None:
        planned = replace(planned, date=date)
    if distance is not None:
        receptor = replace(receptor, distance=distance)
    return Question(model, receptor=receptor, blast=planned, **options)


@forward_keywords(parse_question, exclude=["charge"])
def charge_limit(model: SiteModel, **options: Any) -> ChargeLimit:
    """Find the largest charge per delay, at one distance or over a list of receptors.

    Parameters
    ----------
    model
        A model of PPV or airblast.

    Returns
    -------
    ChargeLimit
        The charge in the records' unit, rounded down, and each receptor's forecast at it.

    Examples
    --------
    >>> from blastwise import examples, fit
    >>> model = fit(examples.vibration_records(), model="usbm")
    >>> answer = charge_limit(model, distance="500m", limit="5mm/s")
    >>> print(answer.receptors["upper"][0] <= 5, answer.outside_data)
    True False
    """
    return parse_question(model, **options).charge_limit()


@forward_keywords(parse_question, exclude=["charge", "distance", "receptors"])
def charge_table(model: SiteModel, limit: LimitLike, **options: Any) -> ChargeTable:
    """Tabulate the largest charge per delay against distance, and its inverse.

    Parameters
    ----------
    model
        A model of PPV or airblast.
    limit
        A value such as ``"5mm/s"``, a rule's name or a permit file.

    Returns
    -------
    ChargeTable
        Charges rounded down and distances rounded up, in the records' units.

    Examples
    --------
    >>> from blastwise import examples, fit
    >>> table = charge_table(fit(examples.vibration_records(), model="usbm"), "5mm/s")
    >>> list(table.by_distance)
    ['distance', 'max_charge', 'outside_data']
    """
    return parse_question(model, limit=limit, **options).charge_table()


@forward_keywords(parse_question, exclude=["distance", "holes", "blast_id"])
def site_map(
    model: SiteModel, *, cells: int = 200, radius: Amount | None = None, **options: Any
) -> SiteMap:
    """Map a blast's median and bound, and the charge that the limits allow.

    With ``receptors`` the map gives, for a blast at each node, the largest charge that meets every
    receptor's limit. With ``limit`` alone it gives what a receptor at each node would allow. The
    charge and the position are the latest recorded blast's unless they are given.

    Parameters
    ----------
    model
        A model of PPV or airblast.
    cells
        The number of nodes along each side.
    radius
        How far to map from the blast, in the grid's unit or with its own. By default, the site.

    Returns
    -------
    SiteMap
        The layers ``median``, ``upper`` and, with a limit, ``allowed_charge``.

    Examples
    --------
    >>> from blastwise import examples, fit
    >>> model = fit(examples.vibration_records(), model="usbm")
    >>> site_map(model, charge="80kg", cells=20).layers["upper"].values.shape
    (20, 20)
    """
    return parse_question(model, **options).site_map(cells=cells, radius=radius)
