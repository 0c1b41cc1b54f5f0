"""Finding the files to read, and loading each as grids or as one seismograph event."""

import os
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field, replace
from functools import reduce
from operator import or_
from pathlib import Path

from blastwise.diagnostics import Diagnostic, Message, OptionHint
from blastwise.errors import RecordsError
from blastwise.files import PathLike
from blastwise.io.formats.samples import read_file_bytes
from blastwise.io.formats.text import decode_text, parse_text_grid
from blastwise.io.formats.workbook import is_workbook, load_workbook_grids
from blastwise.io.parsers.remarks import find_level_outcomes
from blastwise.io.stages import Grid, count_header_roles
from blastwise.io.table_options import OptionUsage, TableOptions, describe_ignored
from blastwise.io.waveform import normalize_line_endings, read_event, read_sheet_event
from blastwise.records.table import UnparsedRegion
from blastwise.waveforms.waveform import Event

TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", ".xlsm", ".xls", ".ods")
SKIPPED_SUFFIXES = (
    *(".jpg", ".jpeg", ".png", ".gif", ".bmp", ".tif", ".tiff", ".heic", ".svg", ".mp4", ".mov"),
    *(".md", ".rst", ".toml", ".ini", ".db", ".lnk", ".url", ".py", ".dxf", ".dwg", ".license"),
)
"""The suffixes of the files in a directory that are skipped without stopping a check."""

_PLAN_FORMATS = {".dxf": "a DXF drawing", ".str": "a Surpac string file"}
_XML_ROOT = re.compile(r"\s*(?=<\?xml|<!|<[A-Za-z][^<>]*>\s*<)(?:<[?!][^>]*>\s*)*<?([\w:.-]*)")
_MAX_PROSE_BYTES = 100_000
_DATA_LINE = re.compile(r"(^|[,;|\t ])[<>]?\d[\d.,]*\s*($|[;|\t])")


@dataclass(frozen=True)
class FileListing:
    """The files to read, each with its display name, and an account of the others."""

    names: dict[Path, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    unparsed: list[UnparsedRegion] = field(default_factory=list)
    usage: OptionUsage = field(default_factory=OptionUsage)

    def __or__(self, other: FileListing) -> FileListing:
        return FileListing(
            self.names | other.names,
            self.notes + other.notes,
            self.unparsed + other.unparsed,
            self.usage | other.usage,
        )


def _is_prose(path: Path) -> bool:
    """Return whether ``path`` is a licence or the like, with few numbers and no level."""
    if path.suffix.lower() not in ("", ".txt") or path.stat().st_size > _MAX_PROSE_BYTES:
        return False
    content = read_file_bytes(path)
    text = content.replace(b"\0", b"").decode("latin-1")
    lines = text.splitlines()
    number_count = len(re.findall(r"\d+", text))
    data_line_count = sum(bool(_DATA_LINE.search(line)) for line in lines)
    if 4 * number_count > len(text.split()) or 2 * data_line_count > len(lines):
        return False
    has_header = any(count_header_roles(re.split(r"[,;|\t]|  +", line)) > 1 for line in lines[:50])
    return not (has_header or is_workbook(content) or any(map(find_level_outcomes, lines)))


def _raise_error(error: OSError) -> None:
    raise error


def _walk_directory(directory: Path, excluded: Collection[Path]) -> dict[Path, str]:
    """Return the relative name of each visible file, and of each link to a directory."""
    names = {}
    for parent, subdirectories, files in os.walk(directory, onerror=_raise_error):
        links = [name for name in subdirectories if Path(parent, name).is_symlink()]
        subdirectories[:] = sorted(
            name for name in subdirectories if not name.startswith((".", "__MACOSX"))
        )
        for name in sorted(files + links):
            path = Path(parent, name)
            if not name.startswith((".", "~$")) and path.resolve() not in excluded:
                names[path] = path.relative_to(directory).as_posix()
    return names


def _list_aliases(relative_name: str) -> list[str]:
    """Return what ``ignore`` may call a file: its own or a parent's relative path or name."""
    path = Path(relative_name)
    return [alias for part in (path, *path.parents[:-1]) for alias in (part.as_posix(), part.name)]


def _describe_unknown_files(
    unknown: dict[Path, str], tables: Iterable[Path]
) -> list[UnparsedRegion]:
    # An instrument's binary file, or its printed report, is often beside the export of it.
    exported = {path.with_suffix("") for path in tables}
    return [
        UnparsedRegion(
            "unparsed-file",
            Message(
                t"the file {name} is not read, and could hold records. Save it as CSV or xlsx, or "
                t"add {OptionHint('ignore', name)} to leave it out."
            ),
        )
        for path, name in unknown.items()
        if not exported & {path, path.with_suffix("")}
    ]


def _list_directory(
    directory: Path, excluded: Collection[Path], options: TableOptions
) -> FileListing:
    tables = {}
    unknown = {}
    skipped = []
    notes: list[str] = []
    usage = OptionUsage()
    for path, name in _walk_directory(directory, excluded).items():
        if patterns := options.match_ignore_patterns(_list_aliases(name)):
            notes.append(describe_ignored(name))
            usage |= OptionUsage(patterns)
        elif path.suffix.lower() in SKIPPED_SUFFIXES or (path.is_file() and _is_prose(path)):
            skipped.append(name)
        elif path.suffix.lower() in TABLE_SUFFIXES and path.is_file():
            tables[path] = name
        else:
            unknown[path] = name
    if not tables:
        suffixes = ", ".join(TABLE_SUFFIXES)
        raise RecordsError(
            "empty-directory", f"The folder {directory} has no {suffixes} file to read."
        )
    if skipped := [*skipped, *unknown.values()]:
        text = f"Not read, of other kinds ({len(skipped)}): {', '.join(skipped[:20])}."
        notes.append(Diagnostic("ignored-files", text, is_ignored_input=True))
    return FileListing(tables, notes, _describe_unknown_files(unknown, tables), usage)


def _list_path(
    path: Path, excluded: Collection[Path], options: TableOptions, *, can_be_ignored: bool
) -> FileListing:
    try:
        if path.resolve().is_dir():
            return _list_directory(path, excluded, options)
    except RecordsError:
        raise
    except (OSError, ValueError) as error:
        text = f"Cannot open {path}: {error}. Check the name."
        raise RecordsError("read-failed", text) from error
    if can_be_ignored and (patterns := options.match_ignore_patterns([path.name, path.as_posix()])):
        return FileListing(notes=[describe_ignored(path.name)], usage=OptionUsage(patterns))
    return FileListing({path: path.name})


def _deduplicate_files(names: dict[Path, str]) -> dict[Path, str]:
    """Return each real file once. Files with the same name are called by their whole paths."""
    paths: dict[str, Path] = {}
    for path in names:
        paths.setdefault(os.path.realpath(path), path)
    counts = Counter(names[path] for path in paths.values())
    return {
        path: names[path] if counts[names[path]] == 1 else path.as_posix()
        for path in paths.values()
    }


def find_files(
    source: PathLike | Iterable[PathLike], options: TableOptions, excluded: Iterable[Path] = ()
) -> FileListing:
    """Return the files in ``source``, and those in its directories at any depth.

    The ``excluded`` files are left out of directories.
    """
    paths = [source] if isinstance(source, str | os.PathLike) else list(source)
    if not all(isinstance(path, str | os.PathLike) for path in paths):
        raise RecordsError(
            "unsupported-source",
            f"Cannot read records from this {type(source).__name__}. Give files or a DataFrame.",
        )
    excluded = {path.resolve() for path in excluded}
    listings = (
        _list_path(Path(path), excluded, options, can_be_ignored=len(paths) > 1) for path in paths
    )
    listing = reduce(or_, listings, FileListing())
    if not listing.names:
        raise RecordsError("no-files", "No file was given. Name a file or a folder of records.")
    return replace(listing, names=_deduplicate_files(listing.names))


@dataclass(frozen=True)
class _TracedOptions(TableOptions):
    """Options that append what they match to ``trace``."""

    trace: list[OptionUsage] = field(default_factory=list)

    def resolve_column_unit(self, role: str, stated_unit: str | None) -> str | None:
        self.trace.append(OptionUsage().with_stated_unit(role, stated_unit))
        return super().resolve_column_unit(role, stated_unit)

    def match_ignore_patterns(self, names: Iterable[str]) -> frozenset[str]:
        patterns = super().match_ignore_patterns(names)
        self.trace.append(OptionUsage(patterns))
        return patterns


def trace_option_usage[T](
    read: Callable[[TableOptions], T], options: TableOptions
) -> tuple[T, OptionUsage]:
    """Return ``read(options)`` and what the options matched, which no waveform reader returns."""
    traced = _TracedOptions(**vars(options))
    result = read(traced)
    return result, reduce(or_, traced.trace, OptionUsage())


def _load_text(content: bytes, name: str, options: TableOptions) -> list[Grid] | Event:
    normalized = normalize_line_endings(content)
    text, encoding = decode_text(normalized, name, options.encoding)
    if root := _XML_ROOT.match(text[:10_000]):
        raise RecordsError(
            "unsupported-file",
            f"{name} is XML{root[1] and f' of the kind <{root[1]}>'}, not a table. Save it as CSV "
            "or xlsx. An IREDES drill plan is read as holes, from a name that ends in .xml.",
        )
    if event := read_event(text, name, options):
        return event
    if normalized is not content:
        # A table's rows are numbered as a spreadsheet shows them, including the empty ones.
        text, _ = decode_text(content, name, encoding)
    grid = parse_text_grid(text, name)
    if text.isascii() or encoding.lower().startswith("utf") or options.encoding:
        return [grid]
    hint = OptionHint("encoding")
    note = Diagnostic(
        "detected-encoding", t"The text is read as {encoding}; {hint} chooses another."
    )
    return [replace(grid, notes=[*grid.notes, note])]


def _load_workbook(
    content: bytes, name: str, options: TableOptions, sheet: str | int | None
) -> list[Grid] | Event:
    grids = load_workbook_grids(content, name, sheet)
    for grid in grids:
        if event := read_sheet_event(grid, name, options):
            if sum(other.cells.size > 0 for other in grids) == 1:
                return event
            raise RecordsError(
                "waveform-sheet",
                t"Sheet {grid.sheet!r} of {name} holds a waveform, which is one reading. Read one "
                t"sheet, with {OptionHint('sheet', 'NAME')}.",
                field="sheet",
            )
    return grids


def load_file(
    path: Path, options: TableOptions, sheet: str | int | None = None
) -> list[Grid] | Event:
    """Return the event in a seismograph export, or else a grid for each sheet of the file."""
    content, suffix = read_file_bytes(path), path.suffix.lower()
    if suffix == ".spf" or (content.startswith(b"PK") and b"BlisData.Xml" in content):
        raise RecordsError(
            "unsupported-file",
            f"{path.name} is a SHOTPlus design, which is not read. In SHOTPlus, export its holes "
            "with their charges and firing times as CSV.",
        )
    if suffix in _PLAN_FORMATS:
        text = f"{path.name} is {_PLAN_FORMATS[suffix]}, not a table. It is read only as holes."
        raise RecordsError("unsupported-file", text)
    if is_workbook(content):
        return _load_workbook(content, path.name, options, sheet)
    return _load_text(content, path.name, options)
