"""``blastwise holes``: a drill plan's charge per delay, and the holes that make it."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from blastwise.cli.output import Json, print_result
from blastwise.cli.reading import ReadingOptions, parse_pairs
from blastwise.files import reject_input_overwrite
from blastwise.report.export import export, require_format

if TYPE_CHECKING:
    from blastwise.records.drill_plan import Holes

EXIT_INDETERMINATE = 3
BlastId = Annotated[
    str | None, Parameter(metavar="ID", help="Which blast, where the drill plan holds several.")
]


def read_plan(
    paths: Path | list[Path], reading: ReadingOptions | None, *, alone: bool = False
) -> Holes:
    """Read a drill plan. Options such as ``sheet`` apply only if it is read ``alone``."""
    from blastwise.io.holes import read_holes
    from blastwise.records.delays import DELAY_WINDOW

    options = reading or ReadingOptions()
    file_options = {
        "sheet": options.sheet,
        "exclude_rows": ",".join(options.exclude_rows),
        "keep_rows": ",".join(options.keep_rows),
        "ignore": options.ignore,
        "blast_log": options.blast_log,
        "monitors": options.monitors,
    }
    return read_holes(
        paths,
        window=options.window or DELAY_WINDOW,
        columns=parse_pairs("column", "ROLE=HEADER", options.column),
        unit=parse_pairs("unit", "ROLE=UNIT", options.unit),
        constant=parse_pairs("constant", "ROLE=VALUE", options.constant),
        units=options.units,
        encoding=options.encoding,
        decimal=options.decimal,
        **(file_options if alone else {}),
    )


def drop_drill_plan_options(reading: ReadingOptions | None) -> ReadingOptions:
    """Return the options without those that only a drill plan can use."""
    from blastwise.io.hole_columns import HOLE_ROLES

    def drop_roles(entries: tuple[str, ...]) -> tuple[str, ...]:
        roles = (*HOLE_ROLES, "charge")
        return tuple(
            entry for entry in entries if entry.partition("=")[0].strip().lower() not in roles
        )

    options = reading or ReadingOptions()
    return replace(
        options,
        column=drop_roles(options.column),
        constant=drop_roles(options.constant),
        window=None,
    )


def command(
    *files: Annotated[
        Path, Parameter(help="A table, IREDES .xml, .dxf or Surpac .str.", required=True)
    ],
    output: Annotated[
        Path | None,
        Parameter(
            name=["--output", "-o"],
            help="Also write an .html, .pdf, .csv, .xlsx, .svg, .png, .xml or .dxf.",
        ),
    ] = None,
    json: Json = False,
    reading: ReadingOptions | None = None,
) -> int:
    """Read a drill plan: its charge per delay, and the holes that make it.

    Here --window is the delay window: 8ms unless given.
    """
    from blastwise.report.holes import HolesPresenter

    if output:
        require_format(HolesPresenter, output)
    holes = read_plan(list(files), reading, alone=True)
    if output:
        reject_input_overwrite([output], holes.paths)
        output = export(holes, output)
    print_result(HolesPresenter(holes), json=json, written=output)
    return EXIT_INDETERMINATE if holes.stops or holes.unloaded_decks or holes.charged.empty else 0
