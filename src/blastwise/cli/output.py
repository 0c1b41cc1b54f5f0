"""Printing: answers to standard output, progress and warnings to standard error."""

import json
import shutil
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from itertools import zip_longest
from pathlib import Path
from textwrap import wrap
from typing import Annotated, Any

from cyclopts import Parameter

from blastwise.cli.flags import format_diagnostics
from blastwise.cli.terminal import transliterate_for_stdout
from blastwise.progress import Progress
from blastwise.report.presenter import Presenter, TextBlock, TextTable

_PAGE_WIDTH, _MIN_COLUMN_WIDTH, _COLUMN_SEPARATOR = 120, 10, "   "
Json = Annotated[bool, Parameter(name="--json", negative="", help="Print one JSON object.")]
Seed = Annotated[int, Parameter(help="The same seed gives the same answer.")]
Jobs = Annotated[int, Parameter(help="How many cores to use; -1 is all of them.")]
TableFile = Annotated[
    Path | None, Parameter(name=["--output", "-o"], help="Also write a .csv or .xlsx file.")
]


def print_json(answer: Mapping[str, Any]) -> None:
    """Print one JSON object, with null for a number that is not finite."""
    from pydantic_core import to_json

    encoded = to_json(
        format_diagnostics(answer), inf_nan_mode="null", fallback=lambda value: value.tolist()
    )
    # Escaped to ASCII, the answer survives any console's code page.
    print(json.dumps(json.loads(encoded)))


def print_table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a table, wrapping its widest columns to fit the terminal.

    Rich's tables would take an eighth of a plan's whole time.
    """
    from rich.cells import cell_len

    cells = [
        [transliterate_for_stdout(str(format_diagnostics(cell))) for cell in row]
        for row in (headers, *rows)
    ]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    max_width = shutil.get_terminal_size().columns if sys.stdout.isatty() else _PAGE_WIDTH
    while (
        sum(widths) + len(_COLUMN_SEPARATOR) * (len(widths) - 1) > max_width
        and max(widths) > _MIN_COLUMN_WIDTH
    ):
        widths[widths.index(max(widths))] = min(max(widths) - 1, max_width)
    for row_index, row in enumerate(cells):
        wrapped = (wrap(cell, max(width, 1)) for cell, width in zip(row, widths, strict=True))
        for line in zip_longest(*wrapped, fillvalue=""):
            padded = (
                part + " " * (width - cell_len(part))
                for part, width in zip(line, widths, strict=True)
            )
            print(_COLUMN_SEPARATOR.join(padded).rstrip())
        if not row_index:
            print("─" * (sum(widths) + len(_COLUMN_SEPARATOR) * (len(widths) - 1)))


def print_lines(*lines: str) -> None:
    """Print lines, any of which may be a note."""
    for line in lines:
        print(format_diagnostics(line))


def print_text(blocks: Iterable[TextBlock]) -> None:
    """Print a presenter's lines and tables."""
    for block in blocks:
        if isinstance(block, TextTable):
            print_table(block.headers, block.rows)
        else:
            print_lines(block)


def print_result(presenter: Presenter[Any], *, json: bool, written: Path | None = None) -> None:
    """Print a result as JSON, or as text followed by the path of any file that was written."""
    if json:
        print_json(presenter.to_dict())
        return
    print_text(presenter.build_text())
    if written:
        print(f"Written: {written}")


def print_warnings(messages: Iterable[str]) -> None:
    """Print warnings."""
    for message in messages:
        print(f"Warning: {format_diagnostics(message)}", file=sys.stderr)


@contextmanager
def show_progress() -> Iterator[Progress]:
    """Give a progress callback: a bar on a terminal, otherwise a line for each stage."""
    if not sys.stderr.isatty():
        print_stage = cache(lambda stage: print(f"{stage} ...", file=sys.stderr, flush=True))
        yield lambda stage, done, total: print_stage(stage)
        return
    from rich import progress
    from rich.console import Console

    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeElapsedColumn(),
    )
    with progress.Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("Starting", total=None)

        def update_bar(stage: str, done: int, total: int) -> None:
            bar.update(task, description=stage, completed=done, total=total)

        yield update_bar
