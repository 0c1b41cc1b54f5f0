"""The reading options after validation, and the record of which of them matched the input."""

import datetime as dt
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from blastwise.diagnostics import Diagnostic, Message, OptionHint
from blastwise.errors import RecordsError, UnitError
from blastwise.io.headers import is_unit_compatible, match_headers
from blastwise.io.keywords import normalize_text
from blastwise.io.options import ReadingOptions, Rows
from blastwise.io.parsers.dates import parse_time_zone
from blastwise.quantities import QUANTITIES, split_amount
from blastwise.records.table import Spans
from blastwise.units import find_unit

_DECIMAL_MARKS = {"point": ".", "comma": ",", ".": ".", ",": ","}
_SECONDS_PER_UNIT = {"s": 1, "sec": 1, "": 60, "m": 60, "min": 60, "h": 3600}


@dataclass(frozen=True)
class TableOptions:
    """The validated options that determine how one table is read. See `ReadingOptions`."""

    columns: Mapping[str, str] = field(default_factory=dict)
    unit: Mapping[str, str] = field(default_factory=dict)
    units: str | None = None
    quantity: str | None = None
    encoding: str | None = None
    decimal: str | None = None
    date_order: str | None = None
    trigger: float | str | None = None
    keep_rows: Spans = ()
    ignore: tuple[str, ...] = ()
    time_zone: dt.tzinfo | None = None
    data_only: bool = False
    fallback_unit_roles: frozenset[str] = frozenset()
    """The roles whose ``unit`` applies only to the columns that state none."""

    def resolve_column_unit(self, role: str, stated_unit: str | None) -> str | None:
        """Return the unit of a column of ``role`` whose header has ``stated_unit``."""
        if stated_unit and role in self.fallback_unit_roles:
            return stated_unit
        return self.unit.get(role, stated_unit)

    def get_system_unit(self, role: str) -> str | None:
        """Return the unit of ``role`` in the system ``units``, or None if that is not set."""
        return getattr(QUANTITIES[role], self.units) if self.units else None

    def list_header_units(self, header: str) -> list[tuple[str, str]]:
        """Return the (key, unit) entries of ``unit`` whose key names the column ``header``."""
        return [(key, unit) for key, unit in self.unit.items() if match_headers(key, [header])]

    def match_ignore_patterns(self, names: Iterable[str]) -> frozenset[str]:
        """Return the entries of ``ignore`` that match one of the file or sheet ``names``."""
        names = list(map(normalize_text, names))
        return frozenset(
            pattern
            for pattern in self.ignore
            for name in names
            if name == normalize_text(pattern)
            or fnmatchcase(name, normalize_text(pattern).replace("\\", "/").rstrip("/"))
        )


@dataclass(frozen=True)
class OptionUsage:
    """What the options matched in a part of the input. ``|`` combines the parts.

    An option that matched nothing anywhere is refused, since it is probably misspelt.
    """

    ignore_patterns: frozenset[str] = frozenset()
    """The entries of ``ignore`` that named a file, a sheet or a column."""
    mapped_roles: frozenset[str] = frozenset()
    """The roles in ``columns`` whose column was found."""
    stated_units: frozenset[tuple[str, str | None]] = frozenset()
    """The (role, unit in the header) of the columns that a role's ``unit`` could apply to."""

    def __or__(self, other: OptionUsage) -> OptionUsage:
        return OptionUsage(
            self.ignore_patterns | other.ignore_patterns,
            self.mapped_roles | other.mapped_roles,
            self.stated_units | other.stated_units,
        )

    def with_stated_unit(self, role: str, unit: str | None) -> OptionUsage:
        """Return a copy that records one more column of ``role``, whose header has ``unit``."""
        return self | OptionUsage(stated_units=frozenset([(role, unit)]))

    def find_mixed_unit_roles(self) -> set[str]:
        """Return the roles whose columns state different units."""
        unit_counts = Counter(role for role, _ in self.stated_units)
        return {role for role, count in unit_counts.items() if count > 1}


def describe_ignored(subject: str) -> Diagnostic:
    """Return the note that ``ignore`` set ``subject`` aside."""
    text = t"{subject} is set aside by {OptionHint('ignore')}."
    return Diagnostic("ignored-by-option", text, is_ignored_input=True)


def parse_table_options(options: ReadingOptions) -> TableOptions:
    """Return the options that apply to each table, or raise ``BlastwiseError`` for a bad one."""

    def parse_keyword(option: str, *keywords: str) -> str | None:
        return parse_choice(option, getattr(options, option), {word: word for word in keywords})

    if options.trigger is not None and split_amount(options.trigger, "trigger")[0] <= 0:
        raise RecordsError(
            "invalid-option",
            t"{OptionHint('trigger')} must be above zero; got {options.trigger}.",
            field="trigger",
        )
    patterns = [options.ignore] if isinstance(options.ignore, str) else options.ignore or ()
    return TableOptions(
        columns=parse_column_option(options.columns),
        unit=parse_unit_option(options.unit),
        units=parse_keyword("units", "metric", "us"),
        quantity=parse_keyword("quantity", "vector", "component"),
        encoding=options.encoding,
        decimal=parse_choice("decimal", options.decimal, _DECIMAL_MARKS),
        date_order=parse_keyword("date_order", "dmy", "mdy"),
        trigger=options.trigger,
        keep_rows=parse_row_spans(options.keep_rows, "keep_rows"),
        ignore=tuple(filter(None, map(str.strip, patterns))),
        time_zone=None if options.time_zone is None else parse_time_zone(options.time_zone),
        data_only=options.data_only,
        fallback_unit_roles=frozenset(() if options.overrule_units else QUANTITIES),
    )


def parse_choice(option: str, value: str | None, choices: Mapping[str, str]) -> str | None:
    """Return what ``choices`` maps ``value`` to, ignoring case, or None if ``value`` is None."""
    if value is None:
        return None
    if (keyword := str(value).strip().lower()) not in choices:
        keywords = " or ".join(choice for choice in choices if choice[0].isalpha())
        raise RecordsError(
            "invalid-option", t"{OptionHint(option)} takes {keywords}, not {value!r}.", field=option
        )
    return choices[keyword]


def parse_column_option(columns: Mapping[str, str] | None) -> dict[str, str]:
    """Return ``columns`` keyed by lower-case role. An unknown role is an error."""
    headers = {role.strip().lower(): str(header or "") for role, header in (columns or {}).items()}
    if unknown_roles := [role for role in headers if role not in QUANTITIES]:
        raise RecordsError(
            "unknown-role",
            t"{OptionHint('columns')} names an unknown role, {unknown_roles[0]!r}. The roles are "
            t"{', '.join(QUANTITIES)}.",
            field="column",
        )
    return headers


def parse_unit_option(units: Mapping[str, str] | None) -> dict[str, str]:
    """Return the standard name of each unit, keyed by lower-case role or header."""
    standard_units = {}
    for name, spelling in (units or {}).items():
        key, unit = name.strip().lower(), find_unit(spelling)
        if unit is None or (key in QUANTITIES and not is_unit_compatible(key, unit)):
            advice = "It has no unit."
            if example := QUANTITIES[key].metric if key in QUANTITIES else "m":
                advice = Message(t"Use one such as {OptionHint('unit', example, name)}.")
            raise UnitError(
                "incompatible-unit", t"{spelling!r} is not a unit of {name}. {advice}", field="unit"
            )
        standard_units[key] = unit
    return standard_units


def parse_row_spans(rows: Rows, option: str) -> Spans:
    """Return the first and the last row of each range in ``rows``, the value of ``option``.

    >>> parse_row_spans("929-994, 1000", "exclude_rows")
    ((929, 994), (1000, 1000))
    """
    if rows is None:
        return ()
    if isinstance(rows, Iterable) and not isinstance(rows, str):
        rows = ",".join(map(str, rows))
    spans = []
    for part in filter(str.strip, str(rows).split(",")):
        match = re.fullmatch(r"\s*(\d{1,9})\s*(?:[-–]\s*(\d{1,9})\s*)?", part)
        if not match or not 0 < int(match[1]) <= int(match[2] or match[1]):
            raise RecordsError(
                "invalid-rows",
                t"Cannot read {part.strip()!r} as rows. Write them as "
                t"{OptionHint(option, '12-20,31')}.",
                field=option,
            )
        spans.append((int(match[1]), int(match[2] or match[1])))
    return tuple(spans)


def parse_window_seconds(window: float | str) -> float:
    """Return ``window`` in seconds. It is in minutes, or a number followed by s, min or h."""
    match = re.fullmatch(r"(\d{1,6}(?:\.\d+)?)\s*([a-z]*)", str(window).strip().lower())
    if not match or match[2] not in _SECONDS_PER_UNIT:
        raise RecordsError(
            "invalid-option",
            t"Cannot read the window {window!r}. Write it as {OptionHint('window', '90s')}, 5min "
            t"or 1h.",
            field="window",
        )
    return float(match[1]) * _SECONDS_PER_UNIT[match[2]]
