"""A validated drill plan: one row for each deck, its problems, and its charge per delay."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from blastwise.arrays import Floats
from blastwise.diagnostics import Diagnostic, OptionHint, Text, add_prefix, join_messages
from blastwise.display import Displayable
from blastwise.errors import RecordsError
from blastwise.formatting import format_name_list
from blastwise.identity import normalize_name
from blastwise.quantities import format_role_label, to_records_unit
from blastwise.records.delays import DELAY_WINDOW, build_delay_windows
from blastwise.records.outline import Outline
from blastwise.records.table import Column, Problem
from blastwise.units import convert_units

POSITION = ["hole_x", "hole_y", "hole_z"]
MEASURED = [*POSITION, "charge_per_hole"]
ELECTRONIC, NON_ELECTRIC = "electronic", "non-electric"
TOE = ["toe_x", "toe_y", "toe_z"]
GEOMETRY_LENGTHS = [*TOE, "charge_top", "charge_length"]
GEOMETRY = ["hole_type", "hole_diameter", *GEOMETRY_LENGTHS]
"""The optional columns of ``Holes.details``, which no forecast uses."""
_LABELS = {
    "hole_type": "Hole type",
    "toe_x": "Toe easting",
    "toe_y": "Toe northing",
    "toe_z": "Toe elevation",
    "charge_top": "Depth to charge",
    "charge_length": "Charge length",
}


def build_deck_headers(length_unit: str | None, charge_unit: str | None) -> dict[str, str]:
    """Return the header of each column of a written plan, in order."""
    units = {
        **dict.fromkeys(["blast", "hole"]),
        **dict.fromkeys(POSITION, length_unit),
        "charge_per_hole": charge_unit,
        "firing_time": "ms",
        **dict.fromkeys(["detonator", "hole_row", "hole_type"]),
        "hole_diameter": "in" if length_unit == "ft" else "mm",
        **dict.fromkeys(["hole_length", *GEOMETRY_LENGTHS], length_unit),
    }
    return {role: format_role_label(_LABELS.get(role, role), unit) for role, unit in units.items()}


@dataclass(frozen=True)
class HoleProblem:
    """A problem in a plan. It ``stops`` a forecast of its ``blast``, or of all if that is None.

    ``is_unloaded`` marks a timed deck with no charge, which stops only a blast that is to be fired.
    """

    row_problem: Problem
    blast: str | None
    hole: str | None
    stops: bool = True
    is_unloaded: bool = False
    code: str = "incomplete-deck"

    @property
    def note(self) -> Diagnostic:
        """The row, the column and the reason."""
        return Diagnostic(self.code, self.row_problem.note)

    def __str__(self) -> str:
        return str(self.note)


@dataclass(frozen=True, eq=False, repr=False)
class Holes(Displayable):
    """The holes of one blast or of several, as `read_holes` returns them.

    Attributes
    ----------
    table : pandas.DataFrame
        A row for each deck: ``blast`` ("" if the plan names none), ``hole``, ``hole_x``,
        ``hole_y``, ``hole_z``, ``charge_per_hole``, ``firing_time`` in ms, and ``detonator``
        ("electronic", "non-electric", or "" if it is not known). A missing number is NaN.
    units : dict
        The unit of each numeric column, or None where the plan does not state it.
    problems : list
        Everything wrong or suspect, each with its row and its hole.
    notes : list of str
        How the plan was read.
    window : float
        The delay window, in ms.
    raw, columns
        The user's own cells, row for row with ``table``, and the header of each role.
    details : pandas.DataFrame
        Each deck's ``hole_row``, ``parent``, ``connector_delay`` and ``downhole_delay``. Where the
        plan has them, also ``hole_type``, ``hole_diameter`` in mm, and in the unit of ``hole_x``
        ``toe_x``, ``toe_y``, ``toe_z``, ``charge_top`` (below the collar) and ``charge_length``.
    outline : Outline or None
        The outline in which the holes were laid out.

    Examples
    --------
    >>> from blastwise import read_holes
    >>> plan = pd.DataFrame({"Hole": [1, 2, 3], "Charge (kg)": 50, "Time (ms)": [0, 25, 30]})
    >>> holes = read_holes(plan)
    >>> holes.charge_per_delay, holes.heaviest_window["hole"].tolist()
    (100.0, ['2', '3'])
    """

    table: pd.DataFrame
    units: dict[str, str | None]
    details: pd.DataFrame
    raw: pd.DataFrame
    columns: dict[str, Column]
    problems: list[HoleProblem] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    source: str = ""
    paths: tuple[Path, ...] = ()
    window: float = DELAY_WINDOW
    outline: Outline | None = None

    @staticmethod
    def from_decks(
        decks: pd.DataFrame, length_unit: str | None, charge_unit: str, source: str
    ) -> Holes:
        """Return a computed plan. ``decks`` has the columns of ``table`` and the geometry."""
        decks = decks.reset_index(drop=True)
        units: dict[str, str | None] = dict.fromkeys(POSITION, length_unit)
        units |= {"charge_per_hole": charge_unit, "firing_time": "ms"}
        tie_up = {"parent": "", "connector_delay": np.nan, "downhole_delay": np.nan}
        details = decks[["hole_row", *GEOMETRY]].assign(**tie_up)
        headers = build_deck_headers(length_unit, charge_unit)
        columns = {role: Column(headers[role], units.get(role)) for role in ("hole", *units)}
        table = decks[["blast", "hole", *units, "detonator"]]
        holes = Holes(table, units, details, table, columns, source=source)
        return replace(holes, raw=holes.written_decks.rename(columns=headers))

    @cached_property
    def written_decks(self) -> pd.DataFrame:
        """The columns of `build_deck_headers` that have a value, by role and in its units."""
        decks = self.table.join(self.details.reindex(columns=["hole_row", *GEOMETRY]))
        offsets = decks[TOE].to_numpy(float) - decks[POSITION].to_numpy(float)
        decks["hole_length"] = np.linalg.norm(offsets, axis=1).round(3)
        if self.units["hole_x"] == "ft":
            decks["hole_diameter"] = convert_units(decks["hole_diameter"], "mm", "in").round(6)
        decks = decks[list(build_deck_headers(None, None))]
        return decks.loc[:, (decks.notna() & decks.ne("")).any()]

    def __len__(self) -> int:
        return len(self.table[["blast", "hole"]].drop_duplicates())

    @cached_property
    def blasts(self) -> list[str]:
        """The blasts' names, in the plan's order."""
        return list(self.table["blast"].unique())

    @property
    def unit(self) -> str | None:
        """The unit of charge."""
        return self.units["charge_per_hole"]

    def has_blast(self, name: object) -> bool:
        """Return whether the plan has this blast, ignoring case and spaces."""
        return normalize_name(name) in map(normalize_name, self.blasts)

    def of_blast(self, name: object) -> Holes:
        """Return the holes of one blast, with its own problems."""
        matches = [blast for blast in self.blasts if normalize_name(blast) == normalize_name(name)]
        if not matches:
            available = format_name_list(list(map(repr, filter(None, self.blasts)))) or "not named"
            raise RecordsError(
                "unknown-blast",
                f"{self.source} has no holes of blast {str(name)!r}. Its blasts are {available}.",
                field="holes",
            )
        return self._select_blasts(matches)

    def _select_blasts(self, blasts: list[str]) -> Holes:
        mask = self.table["blast"].isin(blasts)
        frames = {
            name: getattr(self, name)[mask].reset_index(drop=True)
            for name in ("table", "details", "raw")
        }
        problems = [problem for problem in self.problems if problem.blast in (None, *blasts)]
        return replace(self, **frames, problems=problems)

    def one_blast(self, name: object = None) -> Holes:
        """Return the plan's only blast, or the one named among several."""
        if len(self.blasts) > 1 and name is None:
            raise RecordsError(
                "ambiguous-blast",
                t"{self.source} holds {len(self.blasts)} blasts: {format_name_list(self.blasts)}. "
                t"Choose one with {OptionHint('blast_id', self.blasts[0])}. If they are fired as "
                t"one, add {OptionHint('columns', '', 'blast')}.",
                field="blast_id",
            )
        return self if name is None or self.blasts == [""] else self.of_blast(name)

    def named(self, name: str) -> Holes:
        """Return this plan of one blast with the blast renamed, such as to its readings' id."""
        table = self.one_blast().table.assign(blast=name)
        problems = [replace(problem, blast=name) for problem in self.problems]
        return replace(self, table=table, problems=problems)

    def in_units(self, charge: str | None, length: str | None) -> Holes:
        """Return the plan in these units. A column with no stated unit is taken to be in them."""
        units = self.units | dict.fromkeys(POSITION, length) | {"charge_per_hole": charge}
        converted = {}
        for name in MEASURED:
            role = "distance" if name in POSITION else "charge"
            values = self.table[name].to_numpy()
            converted[name] = to_records_unit(values, self.units[name], role, units[name])
        geometry = {
            name: to_records_unit(values.to_numpy(), self.units["hole_x"], "distance", length)
            for name, values in self.details.filter(GEOMETRY_LENGTHS).items()
        }
        return replace(
            self,
            table=self.table.assign(**converted),
            details=self.details.assign(**geometry),
            units=units,
            outline=self.outline and self.outline.convert_unit(length),
        )

    @staticmethod
    def concat(plans: Iterable[Holes], *, replacing: bool = False) -> Holes:
        """Return several plans as one, in the first units that any of them states.

        A plan that names no blast takes the name of its file. A blast may be in only one of
        them, unless the later is ``replacing`` the earlier.
        """
        inputs = list(plans)
        if len(inputs) == 1:
            return inputs[0]
        charge, length = (
            next(filter(None, (plan.units[role] for plan in inputs)), None)
            for role in ("charge_per_hole", "hole_x")
        )
        parts = [plan.in_units(charge, length) for plan in _separate_blasts(inputs, replacing)]
        frames = {
            name: pd.concat([getattr(part, name) for part in parts], ignore_index=True)
            for name in ("table", "details", "raw")
        }
        return replace(
            parts[0],
            **frames,
            problems=[problem for plan in parts for problem in _qualify_problems(plan)],
            notes=[add_prefix(f"{plan.source}: ", note) for plan in parts for note in plan.notes],
            source=format_name_list([plan.source for plan in parts], 3),
            paths=tuple(path for plan in parts for path in plan.paths),
        )

    @property
    def charged(self) -> pd.DataFrame:
        """The rows of ``table`` that hold explosive."""
        return self.table[self.table["charge_per_hole"] > 0]

    @property
    def untimed(self) -> list[str]:
        """The charged holes that have a deck with no firing time."""
        decks = self.charged[self.charged["firing_time"].isna()]
        return list(decks.drop_duplicates(["blast", "hole"])["hole"])

    @property
    def stops(self) -> list[HoleProblem]:
        """The problems that stop a forecast."""
        return [problem for problem in self.problems if problem.stops]

    @property
    def unloaded_decks(self) -> list[HoleProblem]:
        """The problem of each timed deck that has no charge and is not declared empty."""
        return [problem for problem in self.problems if problem.is_unloaded]

    def _build_problem_error(self, problems: list[HoleProblem]) -> RecordsError:
        """Return the error that quotes the first four ``problems``, and names the other holes."""
        sentences: list[Text] = [t"In {problem.note}." for problem in problems[:4]]
        if others := list(dict.fromkeys(problem.hole for problem in problems[4:] if problem.hole)):
            sentences.append(f"So too for holes {format_name_list(others, 20)}.")
        details = join_messages(" ", sentences)
        return RecordsError(
            "invalid-drill-plan",
            t"There is no forecast from {self.source} until it is corrected. {details}",
            field="holes",
        )

    def require_loaded(self) -> None:
        """Raise ``RecordsError`` if there are ``unloaded_decks``. Call it for a planned blast.

        Before firing, 0 may mean "not loaded yet", which understates the charge per delay. In the
        record of a fired blast, 0 is the strict reading, so a fit accepts it.
        """
        if self.unloaded_decks:
            raise self._build_problem_error(self.unloaded_decks)

    def require_timed(self) -> None:
        """Raise ``RecordsError`` unless there is a charge, and no problem stops a forecast."""
        if self.stops:
            raise self._build_problem_error(self.stops)
        if self.charged.empty:
            raise RecordsError(
                "no-charged-holes", f"No hole in {self.source} has a charge.", field="holes"
            )

    def require_placed(self) -> None:
        """Raise ``RecordsError`` unless every charged hole has coordinates."""
        if absent := [role for role in POSITION[:2] if role not in self.columns]:
            hints = (OptionHint("columns", "HEADER", role) for role in absent)
            raise RecordsError(
                "missing-coordinates",
                t"A forecast needs each hole's coordinates, and none were found in {self.source}. "
                t"Add {join_messages(' ', hints)}.",
                field=absent[0],
            )
        unlocated = self.charged[self.charged[POSITION[:2]].isna().any(axis=1)]["hole"].unique()
        if len(unlocated):
            raise RecordsError(
                "missing-coordinates",
                f"In {self.source}, these charged holes have no usable coordinates: "
                f"{format_name_list(list(unlocated), 20)}. Correct them: no hole is left out.",
                field="holes",
            )

    @property
    def total_charge(self) -> float:
        """The charge of all the holes, timed or not."""
        return round(float(self.table["charge_per_hole"].sum()), 7)

    @property
    def timed_charge(self) -> float:
        """The charge of the decks that have a firing time."""
        return round(float(self.table.dropna(subset="firing_time")["charge_per_hole"].sum()), 7)

    @cached_property
    def window_charges(self) -> Floats:
        """For each deck, the charge of the heaviest window that it fires in; NaN if in none."""
        charges = np.full(len(self.table), np.nan)
        for _, decks in self.charged.dropna(subset="firing_time").groupby("blast", sort=False):
            windows = build_delay_windows(decks["firing_time"].to_numpy(), self.window)
            sums = windows.sums(decks["charge_per_hole"].to_numpy())
            charges[decks.index] = -windows.compute_deck_minima(-sums)
        return charges

    @property
    def charge_per_delay(self) -> float:
        """The largest charge that fires within one window, in any blast, among the timed holes."""
        return float(np.fmax.reduce(self.window_charges, initial=np.nan))

    @property
    def heaviest_window(self) -> pd.DataFrame:
        """The decks that make the charge per delay, in firing order; the first, if several do."""
        decks = self.table[self.window_charges == self.charge_per_delay]
        if decks.empty:
            return decks
        decks = decks[decks["blast"] == decks["blast"].iloc[0]]
        windows = build_delay_windows(decks["firing_time"].to_numpy(), self.window)
        sums = windows.sums(decks["charge_per_hole"].to_numpy())
        return decks.iloc[windows.get_decks(int(sums.argmax()))]

    def by_blast(self) -> pd.DataFrame:
        """Return each blast's holes, total_charge, charge_per_delay and duration (ms)."""
        decks = self.table.assign(window=self.window_charges)
        decks["firing_time"] = self.charged["firing_time"]
        groups = decks.groupby("blast", sort=False)
        columns = {
            "holes": groups["hole"].nunique(),
            "total_charge": groups["charge_per_hole"].sum().round(7),
            "charge_per_delay": groups["window"].max(),
            "duration": groups["firing_time"].max() - groups["firing_time"].min(),
        }
        return pd.DataFrame(columns).reset_index()


def _separate_blasts(plans: list[Holes], replacing: bool) -> list[Holes]:
    """Return ``plans`` with every blast named, and in only the last plan that has it."""
    parts: list[Holes] = []
    sources_by_blast: dict[str, str] = {}
    for plan in reversed(plans):
        plan = plan.named(Path(plan.source).stem) if plan.blasts == [""] else plan
        duplicates = [name for name in plan.blasts if normalize_name(name) in sources_by_blast]
        if duplicates and not replacing:
            other_source = sources_by_blast[normalize_name(duplicates[0])]
            raise RecordsError(
                "duplicate-blast",
                f"Blast {duplicates[0]!r} is in both {plan.source} and {other_source}. "
                "Keep all its holes in one file.",
                field="holes",
            )
        sources_by_blast |= dict.fromkeys(map(normalize_name, plan.blasts), plan.source)
        parts.insert(
            0, plan._select_blasts([name for name in plan.blasts if name not in duplicates])
        )
    return parts


def _qualify_problems(plan: Holes) -> list[HoleProblem]:
    """Return a plan's problems with its file name, and each whole-file one once for every blast."""
    return [
        replace(problem, blast=blast, row_problem=replace(problem.row_problem, sheet=plan.source))
        for problem in plan.problems
        for blast in (plan.blasts if problem.blast is None else [problem.blast])
    ]
