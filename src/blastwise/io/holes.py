"""Reads drill plans: lists the files, passes each to its format's reader, and joins the results.

To add a geometry format, write a module that returns a `TraceFile`, and list it in ``_READERS``.
Validation, the tie-up and units are shared by all formats, in `blastwise.io.decks`.
"""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import pandas as pd

from blastwise.diagnostics import OptionHint
from blastwise.errors import RecordsError
from blastwise.files import PathLike
from blastwise.io.decks import CHARGE, DeckTable, build_holes
from blastwise.io.drill_table import read_drill_table
from blastwise.io.hole_columns import HOLE_ROLES
from blastwise.io.reader import read_records
from blastwise.io.sources import find_files
from blastwise.io.table_options import TableOptions, parse_column_option
from blastwise.keywords import forward_keywords
from blastwise.quantities import read_amount
from blastwise.records.delays import DELAY_WINDOW, TOLERANCE
from blastwise.records.drill_plan import Holes

type HolesLike = Holes | PathLike | Iterable[PathLike] | pd.DataFrame

_READERS = {
    ".xml": "iredes:read_iredes",
    ".dxf": "dxf:read_dxf_holes",
    ".str": "surpac:read_surpac",
}
"""The reader of each geometry format, which is imported on use. Any other file is a table."""
_READING_OPTIONS = ("blast_log", "monitors", "trigger", "quantity")


@forward_keywords(read_records, exclude=_READING_OPTIONS)
def read_holes(source: HolesLike, *, window: float | str = DELAY_WINDOW, **options: Any) -> Holes:
    """Read a drill plan: each hole's position, charge and firing time.

    Rows with one hole are its decks. A loaded charge is taken before a planned one. Where there
    are no firing times, they follow from each hole's parent and its connector's delay.
    ``constant`` may give the ``charge_per_hole`` or the ``detonator`` of every hole.

    Parameters
    ----------
    source
        A file, a directory of tables, several of either, or a DataFrame, which may be keyed by
        role. A file is a table, IREDES ``.xml``, ``.dxf``, or Surpac strings in a ``.str``.
    window
        Charges that fire less than this far apart count as one: in ms, or text such as ``"8ms"``.

    Returns
    -------
    Holes
        The decks, the charge per delay, and every problem. A charged hole with no time is kept
        and named, and stops a forecast. A timed hole with a charge of 0 stops the plan of a new
        blast, unless its charge is written as ``empty``.

    Raises
    ------
    RecordsError
        If the source cannot be read, or is a table with neither charges nor toes.

    Examples
    --------
    >>> plan = {"Hole": ["A1", "A2", "B1"], "From": ["", "A1", "A1"], "Delay (ms)": [0, 17, 23]}
    >>> holes = read_holes(pd.DataFrame(plan), constant={"charge_per_hole": "40kg"})
    >>> holes.table["firing_time"].tolist(), holes.charge_per_delay
    ([0.0, 17.0, 23.0], 80.0)
    """
    window_ms = read_amount(window, "window", "ms")
    if not window_ms > 2 * TOLERANCE:
        raise RecordsError(
            "invalid-option",
            t"{OptionHint('window')} must be above zero, such as 8ms; got {window}.",
            field="window",
        )
    if isinstance(source, Holes):
        return replace(source, window=window_ms)
    options = normalize_options(options)
    detonator = options["constant"].pop("detonator", None)
    if isinstance(source, pd.DataFrame):
        holes = build_holes(read_drill_table(source, options), detonator)
    else:
        holes = _read_files(source, options, detonator)
    return replace(holes, window=window_ms)


def as_holes(source: HolesLike) -> Holes:
    """Return ``source`` if it is a plan already, or else read it."""
    return source if isinstance(source, Holes) else read_holes(source)


def normalize_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """Return keywords of `read_holes` as `read_drill_table` takes them."""
    for name in _READING_OPTIONS:
        if options.get(name) is not None:
            raise RecordsError(
                "inapplicable-option",
                t"{OptionHint(name)} is for readings, not for a drill plan.",
                field=name,
            )
    ignore = options.get("ignore") or ()
    return {
        **options,
        "columns": _select_hole_roles(parse_column_option(options.get("columns"))),
        "unit": _select_hole_roles(options.get("unit")),
        "constant": _select_hole_roles(options.get("constant")),
        "ignore": (ignore,) if isinstance(ignore, str) else tuple(ignore),
    }


def _select_hole_roles(values_by_role: Mapping[str, Any] | None) -> dict[str, Any]:
    """Return the entries for a drill plan's roles. In a plan, "charge" can only be a hole's."""
    values = {role.strip().lower(): value for role, value in (values_by_role or {}).items()}
    if "charge" in values:
        values.setdefault(CHARGE, values["charge"])
    return {role: value for role, value in values.items() if role in HOLE_ROLES}


def _read_files(
    source: PathLike | Iterable[PathLike], options: dict[str, Any], detonator: str | None
) -> Holes:
    listing = TableOptions(ignore=options["ignore"])
    files = find_files(source, listing)
    if len(files.names) > 1 and (options.get("exclude_rows") or options.get("keep_rows")):
        raise RecordsError(
            "ambiguous-rows",
            "Rows can be named in only one drill plan at a time.",
            field="exclude_rows",
        )
    # The names that matched no file are those of sheets or columns.
    unmatched = [name for name in listing.ignore if name not in files.usage.ignore_patterns]
    options = options | {"ignore": unmatched}
    holes = Holes.concat(build_holes(_read_decks(path, options), detonator) for path in files.names)
    return replace(holes, notes=holes.notes + files.notes)


def _read_decks(path: Path, options: Mapping[str, Any]) -> DeckTable:
    if not (reader := _READERS.get(path.suffix.lower())):
        return read_drill_table(path, options)
    traces = resolve_name(f"blastwise.io.formats.{reader}")(path)
    if not traces.holes:
        text = (
            f"No hole was found in {path.name}. A hole is a line from its collar down to its toe."
        )
        raise RecordsError("no-holes", " ".join([text, *traces.notes]), field="holes")
    # The file's numbers have decimal points, whatever the user's tables have.
    options = {**options, "decimal": ".", "sheet": None}
    decks = read_drill_table(traces.build_frame(), options, requires_charge=False)
    return replace(decks, source=path.name, paths=(path,), notes=[*traces.notes, *decks.notes])
