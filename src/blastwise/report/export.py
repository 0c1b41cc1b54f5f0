"""Writes a result's files. Every interface exports here, so all of them write the same files."""

from pathlib import Path
from typing import Any

from blastwise.diagnostics import OptionHint
from blastwise.errors import BlastwiseError
from blastwise.files import PathLike, write_atomically
from blastwise.letterhead import Letterhead
from blastwise.report.presenter import Presenter, create_presenter


def _is_directory(path: PathLike) -> bool:
    return Path(path).is_dir() or not Path(path).suffix


def require_format(presenter_class: type[Presenter[Any]], path: PathLike) -> str:
    """Return the suffix of the file that ``path`` asks for, or raise if the presenter has none.

    A command calls this before its work, so that a wrong name is refused at once.
    """
    suffix = ".html" if _is_directory(path) else Path(path).suffix.lower()
    if suffix not in presenter_class.suffixes:
        raise BlastwiseError(
            "unsupported-format",
            t"Cannot write {path}. The name after {OptionHint('output')} must end in one of "
            t"{', '.join(presenter_class.suffixes)}.",
            field="output",
        )
    return suffix


def render_file_content(result: Any, path: PathLike, **options: Any) -> bytes:
    """Return the content of a result's file, in the format of the suffix of ``path``."""
    presenter = create_presenter(result, **options)
    return presenter.encode_file(require_format(type(presenter), path))


def export(
    result: Any,
    output: PathLike,
    *,
    crs: str | int | None = None,
    review: Any = None,
    limit: Any = None,
    letterhead: Letterhead | None = None,
) -> Path:
    """Write a result as a report, a table, a picture or a drawing, whole or not at all.

    Parameters
    ----------
    result
        A model, a drill plan, a waveform, or any answer: a charge, a plan, a check, a map.
    output
        The file. Its name ends in .html, .pdf, .csv, .xlsx, .svg, .png, .dxf, .xml or .geojson.
        If it is a directory, the report is written there under a name from its subject.
    crs
        For a map's GeoJSON, the mine's grid, such as ``"EPSG:32756"``.
    review
        For a check, a model's review of the same readings.
    limit
        For a waveform, the limit to judge it by.
    letterhead
        Such as ``site.load_snapshot().letterhead``. By default, that of the result's site, or else
        that of ``letterhead.toml`` in the working directory.

    Returns
    -------
    Path
        The file that was written.

    Examples
    --------
    >>> import tempfile
    >>> from blastwise import charge_table, examples, fit
    >>> table = charge_table(fit(examples.vibration_records(), model="usbm"), "5mm/s")
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     export(table, Path(directory, "shotfirer.xlsx")).name
    'shotfirer.xlsx'
    """
    arguments = {"crs": crs, "review": review, "limit": limit, "letterhead": letterhead}
    options = {name: value for name, value in arguments.items() if value is not None}
    content = render_file_content(result, output, **options)
    if _is_directory(output):
        output = Path(output) / create_presenter(result, **options).build_file_name()
    return write_atomically(output, content)
