"""The flags of every command that reads records, generated from the library's reading options."""

from collections.abc import Sequence
from dataclasses import Field, fields, make_dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Group, Parameter

from blastwise import io
from blastwise.cli.output import print_warnings
from blastwise.diagnostics import select_ignored_input_notes
from blastwise.errors import RecordsError

if TYPE_CHECKING:
    from blastwise.records import Records

_GROUP = Group("Reading the records", sort_key=10)
_FLAG_NAMES = {"columns": "column"}
"""The flags that are not named after their option."""
_EXTRA_HELP = {"window": "For a drill plan, its delay window (8ms)."}
_OPTIONS_BY_FLAG = {
    _FLAG_NAMES.get(option.name, option.name): option
    for option in fields(io.ReadingOptions)
    if option.metadata["syntax"]
}


def parse_pairs(option: str, form: str, entries: Sequence[str]) -> dict[str, str]:
    """Return the ``NAME=VALUE`` entries of the flag ``option``, whose syntax is ``form``."""
    values: dict[str, str] = {}
    for entry in entries:
        name, separator, value = entry.partition("=")
        if not separator or values.setdefault(name.strip(), value) != value:
            raise RecordsError(
                "invalid-option",
                f"Cannot use --{option} {entry!r}. Write --{option} {form}, once for a role.",
                field=option,
            )
    return values


def _declare_flag(name: str, option: Field[Any]) -> tuple[str, Any, Any]:
    """Return the name, the annotation and the default of an option's flag."""
    syntax = option.metadata["syntax"]
    sentences = [option.metadata["summary"], _EXTRA_HELP.get(name)]
    value_type: Any = Path | None if syntax == "FILE" else str | None
    default = None
    if option.metadata["is_repeatable"]:
        sentences.append("Repeatable.")
        value_type = tuple[str, ...]
        default = ()
    parameter = Parameter(
        metavar=syntax,
        help=" ".join(filter(None, sentences)),
        negative="",
        show_default=False,
        group=_GROUP,
        # A time zone may be an offset such as -05:00.
        allow_leading_hyphen=syntax == "ZONE",
    )
    return name, Annotated[value_type, parameter], default


_ReadingFlags: Any = make_dataclass(
    "_ReadingFlags",
    [_declare_flag(name, option) for name, option in _OPTIONS_BY_FLAG.items()],
    frozen=True,
    kw_only=True,
)


@Parameter(name="*")
class ReadingOptions(_ReadingFlags):
    """How to read the records."""

    def keywords(self) -> dict[str, Any]:
        """Return the flags that were given, as keywords of ``read_records``."""
        keywords = {}
        for name, option in _OPTIONS_BY_FLAG.items():
            value = getattr(self, name)
            syntax = option.metadata["syntax"]
            if "=" in syntax:
                value = parse_pairs(name, syntax, value)
            elif syntax == "ROWS":
                value = ",".join(value)
            if value:
                keywords[option.name] = value
        return keywords

    def read(self, paths: Path | str | Sequence[Path | str]) -> Records:
        """Read files or directories with these options."""
        return io.read_records(paths, **self.keywords())

    def read_and_warn(self, paths: Path | Sequence[Path]) -> Records:
        """Read rows that each need an answer, and warn of the rows and columns that are skipped."""
        records = self.read(paths)
        print_warnings(select_ignored_input_notes(records.notes))
        return records
