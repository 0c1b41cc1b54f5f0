"""``blastwise inspect``: how records are read, and every problem in them."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from blastwise import io
from blastwise.cli.output import Json, print_result
from blastwise.cli.reading import ReadingOptions
from blastwise.files import reject_input_overwrite
from blastwise.report.records import RecordsPresenter


def command(
    *files: Annotated[Path, Parameter(help="Files or folders of records.", required=True)],
    output: Annotated[
        Path | None,
        Parameter(name=["--output", "-o"], help="Write the cleaned records to a .csv or .xlsx."),
    ] = None,
    reading: ReadingOptions | None = None,
    json: Json = False,
) -> None:
    """Show how records are read, and every problem in them."""
    records = (reading or ReadingOptions()).read(files)
    if output:
        reject_input_overwrite([output], records.paths)
        io.write_table(records.cleaned(), output)
    print_result(RecordsPresenter(records), json=json, written=output)
