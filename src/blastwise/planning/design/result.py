"""`Designs`, the result of a design search, and the layout of its first option."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from blastwise.diagnostics import Diagnostic, OptionHint
from blastwise.display import Displayable
from blastwise.errors import BlastwiseError
from blastwise.forecasting.model import SiteModel
from blastwise.letterhead import Letterhead
from blastwise.planning.design.constraints import Constraint
from blastwise.planning.design.layout import BUFFER, PRESPLIT, PRODUCTION, RowSpec, build_layout
from blastwise.planning.design.options import Costs
from blastwise.planning.design.outcomes import OutcomeTarget
from blastwise.planning.design.published import PublishedFormulas
from blastwise.records.drill_plan import Holes
from blastwise.records.outline import Outline

if TYPE_CHECKING:
    from blastwise.planning.charge import ChargeLimit
    from blastwise.planning.question import Question


@dataclass(frozen=True)
class FixedInput:
    """An input that every option shares, and the source of its value."""

    name: str
    value: float | str
    unit: str | None
    source: str


@dataclass(frozen=True, repr=False)
class Designs(Displayable):
    """Patterns that meet the target, the cheapest first, in the records' units.

    Attributes
    ----------
    options
        Each pattern's inputs by role, its ``cost``, and its backbreak ``median`` and ``upper``,
        which are NaN with no records. Also its ``x50``, ``x80``, ``oversize_fraction``,
        ``flyrock_range``, ``damage_radius``, and the ``clearance_distance`` for people and the
        ``plant_clearance``. The first is the recommended one.
    size_curves
        A row for each option, with the size that each fraction of its rock passes.
    pattern
        The first option in SI units, with each outcome's median and bound in its own unit.
    rows, row_specs
        The first option's production, buffer and presplit rows: as a table, and for a layout.
    holes, issued
        The first option's drill plan, if there is an outline; and the id that it was issued under.
    vibration
        The charge limit that capped the charge per delay, if there was one.
    outcomes
        How each outcome was forecast: its ``basis``, ``blast_count`` and ``unit``.
    meets_target
        Whether the options' bounds are within the target. If not, they claim no confidence.
    is_exploring
        Whether the option was chosen to teach the most, among those of nearly the least cost.
    untested
        How the first option departs from the records, if it is a trial.
    blocked_by, closest_miss
        If there is no option: the constraint that left no pattern, and the one nearest to it.
    miss_reason
        A sentence on that miss, if the constraint has one.
    nearest
        The recorded blasts that are most like each option, or like the closest miss.
    frontier
        The lowest bound at each cost, whatever the targets.
    allowance
        The margin by which a bound must clear ``max_backbreak``.
    searched
        The number of patterns that were tried.
    tells_apart
        Whether the records show that the pattern changes the backbreak.
    """

    options: pd.DataFrame
    closest_miss: pd.DataFrame | None
    blocked_by: Constraint | None
    nearest: pd.DataFrame
    frontier: pd.DataFrame
    fixed: list[FixedInput]
    requirements: list[str]
    units: dict[str, str | None]
    max_backbreak: float | None
    allowance: float
    confidence: float
    costs: Costs
    searched: int
    notes: list[str]
    warnings: list[str]
    tells_apart: bool
    model: SiteModel | None
    source: str
    outcomes: dict[str, OutcomeTarget]
    formulas: PublishedFormulas
    size_curves: pd.DataFrame
    pattern: dict[str, Any]
    rows: pd.DataFrame
    row_specs: dict[str, RowSpec]
    meets_target: bool
    is_exploring: bool
    untested: list[str]
    miss_reason: str
    vibration: ChargeLimit | None = None
    holes: Holes | None = None
    issued: str | None = None
    letterhead: Letterhead | None = None

    @property
    def feasible(self) -> bool:
        """Whether any pattern meets every constraint."""
        return self.blocked_by is None

    @property
    def best_patterns(self) -> pd.DataFrame:
        """The options, or else the closest miss."""
        return self.options if self.closest_miss is None else self.closest_miss

    def lay_out(
        self,
        outline: Outline,
        build_question: Callable[[Holes], Question] | None = None,
        blast_id: str = "",
    ) -> Designs:
        """Return the designs with the first option's ``holes`` in ``outline``.

        ``build_question`` gives the limits that the holes must meet. If no layout does, the first
        option becomes the closest miss.
        """
        if not self.feasible:
            return self
        length_unit = outline.unit or self.units["x50"] or "m"
        try:
            holes = build_layout(
                outline,
                self.row_specs[PRODUCTION],
                buffer=self.row_specs.get(BUFFER),
                presplit=self.row_specs.get(PRESPLIT),
                length_unit=length_unit,
                charge_unit=self.units["charge_per_hole"] or "kg",
                blast=blast_id,
                build_problem=build_question and (lambda holes: build_question(holes).problem),
            )
        except BlastwiseError as error:
            if error.code != "layout-over-limit":
                raise
            blocker = Constraint("vibration", "", error.diagnostic, lambda _: np.ones(1))
            miss = self.options.iloc[:1]
            return replace(self, options=miss.iloc[:0], closest_miss=miss, blocked_by=blocker)
        warnings = list(self.warnings)
        row_count = holes.details["hole_row"][holes.details["hole_type"] != PRESPLIT].nunique()
        if self.pattern.get("rows", row_count) != row_count and "rows" in self.options:
            text = (
                t"The forecast is for {self.pattern['rows']:g} rows, and the outline holds "
                t"{row_count}. Add {OptionHint('settings', str(row_count), 'rows')}."
            )
            warnings.append(Diagnostic("row-count-differs", text))
        return replace(self, holes=holes, warnings=warnings)
