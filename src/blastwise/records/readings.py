"""`Records`, the typed table by role, and the selection of the rows that a calculation can use."""

import hashlib
import unicodedata
from collections.abc import Callable, Iterable, Mapping
from copy import copy
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np
import pandas as pd

from blastwise.arrays import Flags
from blastwise.diagnostics import Diagnostic, Message, OptionHint, format_plain_text, join_messages
from blastwise.errors import RecordsError
from blastwise.quantities import LIMITED_OUTCOMES, QUANTITIES, Outcome
from blastwise.records.findings import ColumnLookup, Findings, LoggedExceedance, StoredFindings
from blastwise.records.problems import (
    EXCLUDED_REASON,
    ColumnSwap,
    describe_column_swaps,
    describe_missing_value,
    describe_unparsed_regions,
    find_column_swaps,
    list_problems,
)
from blastwise.records.table import (
    BELOW_TRIGGER,
    Cells,
    Column,
    Field,
    Problem,
    Spans,
    Table,
    mask_rows_in_spans,
)

if TYPE_CHECKING:
    from blastwise.records.blasts import Blasts
    from blastwise.records.contradictions import Contradiction
    from blastwise.waveforms.waveform import Event

PARSED_PREFIX = "parsed "
PROBLEMS_HEADER = "problems found"
"""The headers that `Records.cleaned` adds, by which the reader recognises a cleaned file."""

_MAX_QUOTED_REGIONS = 5
_PPV_LABELS = {"vector": "ppv vector sum", "component": "ppv component", None: "ppv"}


@dataclass(frozen=True)
class Selection:
    """The rows that can be used, and one problem for each row that cannot."""

    table: pd.DataFrame
    set_aside: list[Problem]


@dataclass(eq=False, repr=False)
class Records:
    """A table of records, as ``read_records`` returns it.

    Attributes
    ----------
    table : pandas.DataFrame
        The values by role, each in its column's unit. It is indexed by row number, unless a row
        holds several readings: ``row_numbers`` always has the spreadsheet's.
    raw : pandas.DataFrame
        The user's own cells, with the same index.
    columns : dict
        The header and the unit of each role that was found.
    doubts : dict
        For each role that was left unread because the file is ambiguous, the problem.
    unmatched : list
        The problem of each reading that belongs to no logged blast or listed monitor.
    notes : list of str
        How the records were read, and what was skipped.
    ppv_quantity : {"vector", "component", None}
        What the PPV is, if the records state it.
    utm_zone : str or None
        The grid, such as ``"55S"``, if the coordinates came from latitude and longitude.
    source, sheet, paths
        The files' names for a report, the sheet if only one was read, and the files.

    Examples
    --------
    >>> from blastwise import read_records
    >>> log = pd.DataFrame({"Shot": [7], "School PPV (mm/s)": [2.1], "Farm PPV (mm/s)": [4.0]})
    >>> records = read_records(log)
    >>> records.table[["blast", "monitor", "ppv"]].values.tolist()
    [['7', 'School', 2.1], ['7', 'Farm', 4.0]]
    >>> records.unit("ppv"), records.row_numbers.tolist()
    ('mm/s', [2, 2])
    """

    parsed: Table
    findings: Findings
    lookup: ColumnLookup
    source: str
    _: KW_ONLY
    sheet: str | None = None
    paths: tuple[Path, ...] = ()
    excluded_rows: Spans = ()
    confirmed_rows: Spans = ()
    """The suspect rows that the user confirmed with ``keep_rows``."""
    unmatched: list[Problem] = field(default_factory=list)
    blast_log: Records | None = None
    log_roles: set[str] = field(default_factory=set)
    """The roles that came from the joined blast log alone."""
    logged_without_reading: pd.DataFrame = field(default_factory=pd.DataFrame)
    """The blast log's blasts that no reading joined, by role and by the log's row number."""
    metadata: pd.DataFrame = field(default_factory=pd.DataFrame)
    """The further columns that a site stores beside each row."""
    cached_blasts: Blasts | None = field(default=None, init=False)
    """The result of ``find_blasts``, once it has been computed."""
    cached_contradictions: list[Contradiction] | None = field(default=None, init=False)
    """The same for ``find_contradictions``."""

    def __post_init__(self) -> None:
        fields = self.parsed.fields
        self.raw = self.parsed.raw
        self.columns = {role: Column(fields[role].header, fields[role].unit) for role in fields}
        self.doubts = self.parsed.ambiguities
        self.ppv_quantity = self.parsed.ppv_quantity if "ppv" in fields else None
        self.utm_zone = self.parsed.utm_zone
        self.notes = self.parsed.notes + [
            Diagnostic("ambiguous-role", t"{role} is left unread: {problem.reason}")
            for role, problem in self.doubts.items()
        ]
        self._is_active = ~mask_rows_in_spans(self.parsed.row_numbers, self.excluded_rows)

    @classmethod
    def from_stored(
        cls,
        parsed: Table,
        metadata: pd.DataFrame,
        lookup: ColumnLookup,
        path: Path,
        *,
        unmatched: Iterable[Problem] = (),
        logged_without_reading: pd.DataFrame | None = None,
    ) -> Records:
        """Return the records of a site's file, whose findings are stored beside each row.

        ``metadata`` has the columns of `StoredFindings`, and the flags ``excluded`` and
        ``confirmed``.
        """
        if logged_without_reading is None:
            logged_without_reading = pd.DataFrame()
        return Records(
            parsed,
            StoredFindings(metadata),
            lookup,
            path.name,
            paths=(path,),
            excluded_rows=_convert_mask_to_spans(metadata["excluded"]),
            confirmed_rows=_convert_mask_to_spans(metadata["confirmed"]),
            unmatched=list(unmatched),
            logged_without_reading=logged_without_reading,
            metadata=metadata,
        )

    def __len__(self) -> int:
        return len(self.raw)

    def __repr__(self) -> str:
        return f"<Records from {self.source}: {len(self)} rows of {', '.join(self.columns)}>"

    @property
    def origin(self) -> str:
        """The file and its sheet, for a report."""
        return ", sheet ".join(filter(None, (self.source, self.sheet)))

    @cached_property
    def table(self) -> pd.DataFrame:
        """The values by role, with NaN for a cell that is missing, invalid or impossible."""
        values = {role: column.values for role, column in self.parsed.fields.items()}
        return pd.DataFrame(values, self.raw.index)

    @property
    def active(self) -> pd.Series:
        """False for the rows that the user excluded."""
        return pd.Series(self._is_active, self.raw.index, copy=True)

    @property
    def row_numbers(self) -> pd.Series:
        """The spreadsheet's row number of each reading, as ``exclude_rows`` takes it.

        It differs from the index where one row holds several readings.
        """
        return pd.Series(self.parsed.row_numbers, self.raw.index, name="row", copy=True)

    @property
    def exports(self) -> dict[int, Event]:
        """The readings that are seismograph exports, by row, with their flags and waveforms."""
        return self.parsed.events

    @cached_property
    def digest(self) -> str:
        """A SHA-256 hash of everything in the records that a fit depends on."""
        columns = {f"{role} censoring": self.censoring(role) for role in self.columns}
        columns |= {
            "part": self.parts,
            "excluded": ~self.active,
            "confirmed": mask_rows_in_spans(self.parsed.row_numbers, self.confirmed_rows),
            "unfired": self.unfired,
        }
        for outcome in LIMITED_OUTCOMES:
            columns[f"{outcome.role} fault"] = self.failed_sensors(outcome)
        row_hashes = pd.util.hash_pandas_object(self.table.assign(**columns)).to_numpy()
        description = repr((self.columns, self.ppv_quantity)).encode()
        return hashlib.sha256(description + row_hashes.tobytes()).hexdigest()

    def include_all_rows(self) -> Records:
        """Return these records with no row excluded."""
        return self if self._is_active.all() else replace(self, excluded_rows=())

    def attach_exports(self, events: Mapping[int, Event]) -> Self:
        """Return a copy in which the rows that are keys of ``events`` have their exports."""
        # A shallow copy keeps the cached table and blasts, which the exports do not change.
        records = copy(self)
        records.parsed = replace(self.parsed, events=dict(events))
        return records

    # Findings: what the source states about each row besides its values.

    @property
    def rows_are_self_contained(self) -> bool:
        """Whether each row has its own blast id and date, so that row order implies neither."""
        return isinstance(self.findings, StoredFindings)

    @property
    def parts(self) -> pd.Series:
        """For each row, the number from 0 of the table (file, sheet or block) that it came from."""
        return self.findings.get_part_numbers()

    @property
    def source_rows(self) -> pd.Series:
        """For each reading, a key that the readings from one spreadsheet row share."""
        return self.findings.get_source_row_keys()

    @cached_property
    def unfired(self) -> pd.Series:
        """True for the rows that state that no blast was fired. They earn no allowance."""
        return self.findings.get_unfired_mask()

    @cached_property
    def firing_evidence(self) -> pd.Series:
        """For each row, 1 if its text calls it a fired blast, -1 if it casts doubt, and else 0."""
        return self.findings.get_firing_evidence()

    @cached_property
    def remarks(self) -> pd.Series:
        """Each row's own remark, or "" if it has none."""
        return self.findings.get_remarks()

    @cached_property
    def alternative_dates(self) -> pd.Series:
        """For each row, another day that its date may mean, or NaT."""
        return self.findings.get_alternative_dates()

    @property
    def event_numbers(self) -> bool:
        """Whether the blast column holds an instrument's own event numbers, not blast ids."""
        return self.findings.has_event_numbers()

    def failed_sensors(self, outcome: Outcome) -> pd.Series:
        """Return a mask of the readings whose sensor failed its test or has a warning keyword.

        ``outcome`` is ``PPV`` for the geophone, or ``AIRBLAST`` for the microphone.
        """
        return self.findings.get_sensor_failures(outcome)

    def logged_exceedances(self) -> list[LoggedExceedance]:
        """Return the rows that the log itself calls an exceedance, by header and by outcomes."""
        return self.findings.get_logged_exceedances()

    def get_explicit_limits(self, outcome: Outcome) -> pd.Series:
        """Return each reading's lowest explicit limit, such as a title's "Church: limit 2 mm/s".

        It is in the unit of the readings of ``outcome``, and NaN where there is none.
        """
        return self.findings.get_limits(outcome, self.excluded_rows, is_explicit=True)

    def get_suspected_limits(self, outcome: Outcome) -> pd.Series:
        """Return each reading's lowest level that a text may give as a limit.

        It is in the unit of the readings of ``outcome``, and NaN where there is none. It is 0 where
        a text gives a high reading that the table lacks, which blocks a pass under any limit.
        """
        return self.findings.get_limits(outcome, self.excluded_rows, is_explicit=False)

    @property
    def annotations(self) -> list[str]:
        """The titles, notes and other sheets' texts that are not set aside, as "location: text"."""
        locations: dict[str, str] = {}
        for annotation in self.parsed.annotations:
            if annotation.text and not annotation.is_excluded(self.excluded_rows):
                locations.setdefault(annotation.text, annotation.location)
        return [f"{location}: {text}" for text, location in locations.items()]

    def get_export_faults(self, outcome: Outcome) -> dict[int, str]:
        """Return why each flagged seismograph export cannot be trusted on ``outcome``, by row.

        A clipped export that is read as over range is not listed, since its lower bound is valid.
        """
        reasons_by_row: dict[int, str] = {}
        censoring = self.censoring(outcome.role) if outcome.role in self.columns else {}
        for row, event in self.exports.items():
            is_over_range = censoring.get(row, 0) > 0
            if reasons := [
                flag.reason
                for flag in event.doubts
                if outcome in flag.outcomes and not (flag.kind == "clipped" and is_over_range)
            ]:
                reasons_by_row[row] = join_messages("; ", reasons)
        return reasons_by_row

    # Columns, by role or by header.

    def find(self, name: str) -> str | None:
        """Return what ``resolve`` returns, or None if no single column is called ``name``."""
        role = _normalize_role(name)
        if role in self.columns:
            return role
        headers = self.lookup.match_headers(name.strip())
        if role in self.doubts or len(headers) != 1:
            return None
        header = headers[0]
        if roles := [key for key, column in self.columns.items() if column.header == header]:
            # A role's own name must not resolve to a column that was given another role.
            return None if name in QUANTITIES else roles[0]
        is_ambiguous = any(problem.column == header for problem in self.doubts.values())
        if is_ambiguous and isinstance(self.lookup.parse_column(header), Problem):
            return None
        return None if header in QUANTITIES else header

    def resolve(self, name: str) -> str:
        """Return the role of the column that a role or a header names, or else its header."""
        if (resolved := self.find(name)) is None:
            raise self._build_missing_column_error([name])
        return resolved

    def _build_missing_column_error(self, names: list[str]) -> RecordsError:
        problems = {
            _normalize_role(problem.column or ""): problem
            for problem in reversed(self.doubts.values())
        } | self.doubts
        causes: list[str] = []
        hints = []
        for name in names:
            role = _normalize_role(name)
            if role in problems:
                causes.append(Message(t"Cannot read {name}: {problems[role].note}"))
            elif role in QUANTITIES:
                causes.append(f"No column for {role} was found.")
                hints.append(OptionHint("columns", "HEADER", role))
            else:
                causes.append(f"No single column is named {name!r}; give its header in full.")
        suffixes = {column.header: f" ({role})" for role, column in self.columns.items()}
        headers = ", ".join(repr(header) + suffixes.get(header, "") for header in self.raw.columns)
        text = t"{join_messages(' ', causes)} The columns of {self.source} are {headers}."
        if hints:
            text += t" Add {join_messages(' ', hints)}."
        ambiguity = self.doubts.get(_normalize_role(names[0]))
        is_date_order = ambiguity and ambiguity.has_hint("date_order")
        return RecordsError(
            "missing-column", text, field="date_order" if is_date_order else names[0]
        )

    def _find_field(self, resolved_name: str) -> Field | Problem:
        return self.parsed.fields.get(resolved_name) or self.lookup.parse_column(resolved_name)

    def _get_field(self, name: str) -> Field:
        name = self.resolve(name)
        column = self._find_field(name)
        if isinstance(column, Problem):
            raise RecordsError(
                "unreadable-column", t"Cannot read {name}: {column.note}", field=name
            )
        return column

    def unit(self, name: str) -> str | None:
        """Return the standard name of a column's unit, or None if it is not stated."""
        return self._get_field(name).unit

    def values(self, name: str) -> pd.Series:
        """Return a column's numbers, whether or not it has a role."""
        column = self._get_field(name)
        role = self.resolve(name)
        if column.values.dtype != float:
            raise RecordsError(
                "non-numeric-column",
                t"{column.header!r} is read as {role}, not as numbers. Choose another column, or "
                t"add {OptionHint('columns', '', role)} to take its role away.",
                field=name,
            )
        return pd.Series(column.values, self.raw.index, name=role, copy=True)

    def censoring(self, role: str) -> pd.Series:
        """Return -1 where the true value is below the trigger, +1 where over range, else 0."""
        return pd.Series(self._get_field(role).censoring, self.raw.index, name=role, copy=True)

    def unreadable(self, role: str) -> pd.Series:
        """Return a mask of the cells of ``role`` that hold a non-zero digit but have a fault."""
        column = self.parsed.fields[role]
        mask = np.zeros(len(self), bool)
        if column.header in self.raw:
            indices = np.flatnonzero(pd.notna(column.faults))
            texts = self.raw[column.header].iloc[indices].map(str).astype(str)
            mask[indices] = texts.str.contains("[1-9]")
        return pd.Series(mask, self.raw.index)

    def list_headers(self, role: str) -> list[str]:
        """Return every header of ``role``: each stacked table and each monitor may have its own."""
        header = self.columns[role].header
        headers = dict.fromkeys([header, *self.parsed.own_headers.get(header, ())])
        return list(filter(None, headers))

    def format_range(self, role: str, format_value: Callable[[float], str]) -> str:
        """Return the range of a role's values as text. ``format_value`` formats numbers."""
        values = self.table[role].dropna()
        if values.empty:
            return "none"
        if values.dtype.kind == "f":
            return f"{format_value(values.min())} to {format_value(values.max())}"
        if values.dtype.kind == "M":
            return f"{values.min():%Y-%m-%d} to {values.max():%Y-%m-%d}"
        return f"{format_value(values.nunique())} different"

    # Problems, and the rows that are free of them.

    def problem(self, row: int, column: str | None, reason: str) -> Problem:
        """Return a problem at the index label ``row``, by the user's sheet, row and header."""
        return self.parsed.create_problem(row, column, reason)

    @cached_property
    def problems(self) -> list[Problem]:
        """Everything invalid or suspect, by row. Only some of them make ``select`` drop a row."""
        return list_problems(self.parsed, self._is_active, self.unmatched, self._swaps)

    @cached_property
    def _swaps(self) -> list[ColumnSwap]:
        is_confirmed = mask_rows_in_spans(self.parsed.row_numbers, self.confirmed_rows)
        return find_column_swaps(self.parsed, self._is_active & ~is_confirmed)

    @cached_property
    def swap_errors(self) -> dict[tuple[str, str], str]:
        """For each pair of roles that is swapped over a run of rows, why ``select`` refuses it."""
        return describe_column_swaps(self.parsed, self._swaps)

    def unaccounted(self, ignoring: Iterable[Outcome | str] = ()) -> list[Diagnostic]:
        """Return a diagnostic for each thing that makes ``require_fully_parsed`` raise."""
        outcomes = []
        headers = []
        for name in ignoring:
            if isinstance(name, str):
                headers += self.lookup.match_headers(name)
            else:
                outcomes.append(name)
        return describe_unparsed_regions(
            self.parsed, self.source, self.excluded_rows, outcomes, headers
        )

    def require_fully_parsed(self, ignoring: Iterable[Outcome | str] = ()) -> None:
        """Raise unless all that could hold a reading, a receptor or a limit is read or set aside.

        Parameters
        ----------
        ignoring
            Outcomes that do not matter to the caller, and headers of columns that it uses itself.

        Raises
        ------
        RecordsError
            Naming each file, sheet, row or column, and how to read it or set it aside.

        Examples
        --------
        >>> from blastwise import read_records
        >>> from blastwise.quantities import AIRBLAST
        >>> records = read_records(pd.DataFrame({"PPV (mm/s)": [2.0], "OP (dBL)": [131]}))
        >>> records.require_fully_parsed(ignoring=[AIRBLAST])
        >>> print(records.unaccounted()[0][:69])
        In DataFrame, column 'OP (dBL)' is not read, and could hold readings.
        """
        if diagnostics := self.unaccounted(ignoring):
            text = t"{join_messages(' ', diagnostics[:_MAX_QUOTED_REGIONS])}"
            if omitted := diagnostics[_MAX_QUOTED_REGIONS:]:
                text += t" There are {len(omitted)} more."
            raise RecordsError("unparsed-content", text, field="ignore")

    def select(
        self, needed: Iterable[str], optional: Iterable[str] = (), positive: Iterable[str] = ()
    ) -> Selection:
        """Return the rows whose ``needed`` cells are all usable, and a problem for each other row.

        A reading below a known trigger level, or over range, is usable: see ``censoring``.
        ``positive`` names the columns that must exceed zero.
        """
        needed = list(needed)
        if missing := [name for name in needed if self.find(name) is None]:
            raise self._build_missing_column_error(missing)
        required = {self.resolve(name): self._get_field(name) for name in needed}
        fields = dict(required)
        for name in filter(None, map(self.find, optional)):
            if isinstance(column := self._find_field(name), Field):
                fields[name] = column
        for roles, diagnostic in self.swap_errors.items():
            if fields.keys() & roles:
                raise RecordsError("swapped-columns", diagnostic, field="exclude_rows")
        values = {name: column.values for name, column in fields.items()}
        for name in values.keys() & map(self.find, positive):
            if values[name].dtype == float:
                values[name] = np.where(values[name] > 0, values[name], np.nan)
        is_usable, set_aside = self._find_usable_rows(required, values)
        table = pd.DataFrame(
            {name: cells[is_usable] for name, cells in values.items()},
            self.raw.index[is_usable],
            copy=False,
        )
        return Selection(table, sorted(set_aside, key=lambda problem: problem.row))

    def _find_usable_rows(
        self, required: Mapping[str, Field], values: Mapping[str, Cells]
    ) -> tuple[Flags, list[Problem]]:
        """Return a mask of the rows with every required value, and the others' first problem."""
        labels = self.raw.index.to_numpy()
        malformed_rows = self.parsed.malformed_rows
        is_malformed = np.isin(labels, list(malformed_rows))
        problems = [self.problem(row, None, EXCLUDED_REASON) for row in labels[~self._is_active]]
        for row in labels[self._is_active & is_malformed]:
            problems.append(self.problem(row, None, malformed_rows[row]))
        is_usable = self._is_active & ~is_malformed
        for name, column in required.items():
            is_absent = column.absent
            is_dropped = is_usable & pd.isna(values[name])
            is_usable &= ~is_dropped
            for index in np.flatnonzero(is_dropped).tolist():
                if is_absent[index]:
                    reason = describe_missing_value(column, index, name)
                else:
                    reason = f"must be above zero, and is {column.values[index]:g}"
                problems.append(self.problem(labels[index], column.header, reason))
        return is_usable, problems

    def cleaned(self) -> pd.DataFrame:
        """Return the user's columns, then the parsed values and each row's problems."""
        added: dict[str, object] = {}
        for role, column in self.parsed.fields.items():
            label = _PPV_LABELS[self.ppv_quantity] if role == "ppv" else role
            unit_suffix = f" ({column.unit})" if column.unit else ""
            added[PARSED_PREFIX + label + unit_suffix] = _format_cleaned_cells(role, column)
        reasons: dict[int, list[str]] = {}
        for problem in self.problems:
            parts = (problem.column, format_plain_text(problem.reason))
            reasons.setdefault(problem.key, []).append(": ".join(filter(None, parts)))
        added[PROBLEMS_HEADER] = ["; ".join(reasons.get(row, ())) for row in self.raw.index]
        if self.parsed.sheet_rows is not None:
            added["spreadsheet row"] = self.parsed.sheet_rows
        original = self.raw.drop(columns=list(added), errors="ignore")
        return pd.concat([original, pd.DataFrame(added, self.raw.index)], axis=1)


def _normalize_role(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def _convert_mask_to_spans(mask: pd.Series) -> Spans:
    return tuple((row, row) for row in mask.index[mask].tolist())


def _format_cleaned_cells(role: str, column: Field) -> Cells:
    """Return the values in a form that the reader parses back, with bounds such as ``<0.5``."""
    if role == "time":
        return (pd.Series(column.values) + pd.Timestamp(0)).dt.strftime("%H:%M:%S").to_numpy()
    if not column.censoring.any():
        return column.values
    cells = column.values.astype(object)
    for index in np.flatnonzero(column.censoring):
        is_below = column.censoring[index] == BELOW_TRIGGER
        sign, label = ("<", "no trigger") if is_below else (">", "over range")
        cells[index] = label if np.isnan(cells[index]) else f"{sign}{cells[index]}"
    return cells
