"""The one declaration of the reading options.

The keywords and the documentation of ``read_records``, and the command line's flags, are all built
from it. It imports no numerical library, so that printing a command's help stays fast.
"""

# Each default is a dataclass field, which Ruff cannot tell.
# ruff: noqa: RUF009
import textwrap
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any

from blastwise.files import PathLike

if TYPE_CHECKING:
    import pandas as pd

type Rows = str | int | Iterable[int] | None

DEFAULT_WINDOW = "5min"


def _declare_option(
    syntax: str | None,
    summary: str,
    details: str = "",
    *,
    default: object = None,
    is_repeatable: bool = False,
) -> Any:
    """Return the dataclass field of an option.

    ``syntax`` is how its value is written as text, or None if only Python can set it. ``summary``
    suits every interface, and ``details`` are for Python's documentation.
    """
    metadata = {
        "syntax": syntax,
        "summary": summary,
        "details": details,
        "is_repeatable": is_repeatable,
    }
    return field(default=default, metadata=metadata)


def _document_options[T](options_class: type[T]) -> type[T]:
    """Append a NumPy-style Parameters section to the docstring, from the fields' metadata."""
    lines = [options_class.__doc__ or "", "", "Parameters", "----------"]
    for option in fields(options_class):  # type: ignore[arg-type]
        description = "{summary} {details}".format_map(option.metadata)
        lines += [option.name, textwrap.indent(textwrap.fill(description, 92), "    ")]
    options_class.__doc__ = "\n".join(lines)
    return options_class


@_document_options
@dataclass(frozen=True, kw_only=True)
class ReadingOptions:
    """What a user can state about a source of records, before validation."""

    sheet: str | int | None = _declare_option(
        "NAME", "The workbook's sheet, by name or number.", "Numbers start at 1."
    )
    columns: Mapping[str, str] | None = _declare_option(
        "ROLE=HEADER",
        "A role's column: its header, @C for column C, or empty for none.",
        '``"@3"`` is the third column too.',
        is_repeatable=True,
    )
    unit: Mapping[str, str] | None = _declare_option(
        "ROLE=UNIT",
        "A column's unit, such as mm/s for ppv.",
        "The key is a role or a header. A role's unit replaces one that the file states only if "
        "all the role's columns state the same.",
        is_repeatable=True,
    )
    units: str | None = _declare_option(
        "metric|us", "The units that the file leaves out.", '``"metric"`` or ``"us"``.'
    )
    quantity: str | None = _declare_option(
        "vector|component", "What a bare PPV column measures.", '``"vector"`` or ``"component"``.'
    )
    encoding: str | None = _declare_option("NAME", "The text's encoding, such as cp1252.")
    exclude_rows: Rows = _declare_option(
        "ROWS", "Rows to set aside, such as 12-20,31.", "Text or numbers.", is_repeatable=True
    )
    ignore: str | Iterable[str] | None = _declare_option(
        "NAME",
        "A column, sheet or file to set aside.",
        'It may be a subfolder, or a pattern such as ``"*.pdf"``.',
        is_repeatable=True,
    )
    constant: Mapping[str, float | str] | None = _declare_option(
        "ROLE=VALUE",
        "A value for every row, such as 50kg for charge.",
        "No column may give the same input.",
        is_repeatable=True,
    )
    keep_rows: Rows = _declare_option(
        "ROWS", "Suspect rows to use as they are.", "Text or numbers.", is_repeatable=True
    )
    decimal: str | None = _declare_option(
        "point|comma", "The decimal mark.", '``"point"`` or ``"comma"``.'
    )
    date_order: str | None = _declare_option(
        "dmy|mdy",
        "Day or month first.",
        '``"dmy"`` or ``"mdy"``. If a cell disproves it, the dates are left unread.',
    )
    time_zone: str | None = _declare_option(
        "ZONE",
        "The site's time zone, such as Australia/Brisbane or +10:00.",
        "Times that state a UTC offset become its clock times. Without it they get the role "
        "``utc_offset``.",
    )
    trigger: float | str | None = _declare_option(
        "LEVEL",
        "The level of readings such as N/T, as in 0.5mm/s.",
        "A bare number is in the PPV's unit.",
    )
    blast_log: PathLike | pd.DataFrame | None = _declare_option(
        "FILE", "Blasts to join by id or by time."
    )
    monitors: PathLike | pd.DataFrame | None = _declare_option(
        "FILE", "Monitors to join to readings by serial number or name."
    )
    window: float | str = _declare_option(
        "TIME",
        f"The largest gap between a reading and its blast ({DEFAULT_WINDOW}).",
        'In minutes, or with a unit as in ``"90s"``.',
        default=DEFAULT_WINDOW,
    )
    overrule_units: bool = _declare_option(
        None,
        "False if a role's ``unit`` never replaces a stated one, as when it serves many files.",
        default=True,
    )
    data_only: bool = _declare_option(
        None,
        "True for a table that a program wrote: no row is taken for a total or another statistic.",
        default=False,
    )
