"""A site's revisions, and the state of its rows that results from replaying them.

A revision records operations on rows by id, not the resulting table. To undo one, the others are
replayed, so a reading that two files contain stays until both are undone.

A *delivery* is a row as an added file states it, and an *edit* is a change by the user. The field
names of the classes here are the keys of the stored files, and must not change.
"""

import gzip
import json
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import PurePosixPath
from typing import Any, Literal

from blastwise.identity import normalize_name
from blastwise.site.schema import Cell, CensoredValue, Header, Row

type Action = Literal[
    "init", "import", "add", "issue", "cancel", "resolve", "settings", "edit", "undo"
]
type Patch = dict[str, Cell | None]
"""New cells by header. None empties a cell."""
USER = ""
"""The author of a manual change. Any other author is the name of an added file."""


@dataclass(frozen=True)
class Revision:
    """One change to a site.

    Attributes
    ----------
    id
        Its number, from 1.
    time
        When it was made, in ISO 8601 with the computer's UTC offset.
    action
        ``"init"``, ``"import"`` (of a site that had no history), ``"add"``, ``"issue"``,
        ``"cancel"``, ``"resolve"``, ``"settings"``, ``"edit"`` (of rows, or by hand) or
        ``"undo"``.
    files
        The names of the files that were added or changed.
    summary
        What changed, on one line.
    undoes
        For an undo, the id of the revision that it reverted.
    undone
        Whether a later revision reverted this one.
    """

    id: int
    time: str
    action: Action
    files: list[str]
    summary: str
    undoes: int | None = None
    undone: bool = False

    @property
    def local_time(self) -> str:
        """The time to the minute, on the clock of the computer that made the change."""
        return f"{datetime.fromisoformat(self.time):%Y-%m-%d %H:%M}"

    @property
    def is_baseline(self) -> bool:
        """Whether the history starts here, so that there is no earlier state to return to."""
        return self.action in ("init", "import")


def mark_undone(revisions: list[Revision]) -> list[Revision]:
    """Set each revision's ``undone``. An undo that was itself undone has no effect."""
    undone_ids: set[int | None] = set()
    for revision in reversed(revisions):
        if revision.id not in undone_ids:
            undone_ids.add(revision.undoes)
    return [replace(revision, undone=revision.id in undone_ids) for revision in revisions]


@dataclass
class RowState:
    """A stored row, with the history that protects its corrections from older files.

    ``delivered`` is False while only later edits of the row are active. ``deleted`` rows were
    removed by hand, and stay here so that the next copy of their file does not restore them.
    ``superseded`` lists each replaced value as (header, value, author), where the author is the
    name of the correcting file, or `USER`.
    """

    cells: Row = field(default_factory=dict)
    delivered: bool = False
    deleted: bool = False
    superseded: list[tuple[str, Cell | None, str]] = field(default_factory=list)

    @property
    def is_present(self) -> bool:
        """Whether the row is in the site's file."""
        return self.delivered and not self.deleted

    def is_stale(self, header: str, cell: Cell | None, author: str) -> bool:
        """Return whether a file repeats a value that the user, or another file, has corrected."""
        return self.cells.get(header) != cell and any(
            entry[:2] == (header, cell) and entry[2] != author for entry in self.superseded
        )

    def apply_patch(self, patch: Patch, author: str) -> None:
        """Change the row's cells. A file cannot bring back a value that is stale."""
        for header, cell in patch.items():
            existing = self.cells.get(header)
            if existing == cell or (author != USER and self.is_stale(header, cell, author)):
                continue
            if (existing is not None or author == USER) and header not in (
                Header.SOURCE_FILE,
                Header.SOURCE_ROW,
            ):
                self.superseded.append((header, existing, author))
            if cell is None:
                del self.cells[header]
            else:
                self.cells[header] = cell


type TableState = dict[str, RowState]
"""The rows of one table by id, in the order of its file."""


@dataclass
class TableChange:
    """The operations of one revision on one table, in the order in which they are applied.

    ``replaced_blasts`` drops all the rows of some blasts, and ``removals`` some rows, as a file
    does. ``deliveries`` create or update rows. ``edits`` hold each row's cells before a user's
    change and the patch, and ``deletions`` the rows that the user deleted or (False) restored.
    ``order`` lists the row ids after the user has sorted the file.
    """

    replaced_blasts: list[str] = field(default_factory=list)
    removals: list[str] = field(default_factory=list)
    deliveries: dict[str, Patch] = field(default_factory=dict)
    edits: dict[str, tuple[Row, Patch]] = field(default_factory=dict)
    deletions: dict[str, bool] = field(default_factory=dict)
    order: list[str] = field(default_factory=list)

    def __bool__(self) -> bool:
        return any(vars(self).values())

    def apply_to(self, table: TableState) -> None:
        """Change ``table`` in place."""
        removals = self.removals
        if replaced := set(self.replaced_blasts):
            removals = removals + [
                row_id
                for row_id, state in table.items()
                if normalize_name(state.cells.get(Header.BLAST, "")) in replaced
            ]
        for row_id in removals:
            table.pop(row_id, None)
        for row_id, patch in self.deliveries.items():
            state = table.setdefault(row_id, RowState())
            state.apply_patch(patch, get_author(patch))
            state.delivered = True
        for row_id, (previous_cells, patch) in self.edits.items():
            table.setdefault(row_id, RowState(dict(previous_cells))).apply_patch(patch, USER)
        for row_id, deleted in self.deletions.items():
            table.setdefault(row_id, RowState()).deleted = deleted
        for row_id in self.order:
            if row_id in table:
                table[row_id] = table.pop(row_id)


def get_author(patch: Patch | Row) -> str:
    """Return the name of the file that a row came from, or `USER`."""
    return PurePosixPath(str(patch.get(Header.SOURCE_FILE) or USER)).name.casefold()


def get_present_rows(table: TableState) -> dict[str, Row]:
    """Return the cells of the rows that are in the site's file, by id."""
    return {row_id: state.cells for row_id, state in table.items() if state.is_present}


@dataclass
class ChangeSet:
    """One revision's operations by table file, and other files' (before, after) content."""

    tables: dict[str, TableChange] = field(default_factory=dict)
    documents: dict[str, tuple[bytes | None, bytes | None]] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return any(self.tables.values()) or bool(self.documents)

    def to_bytes(self) -> bytes:
        """Return the content of the revision's file."""
        return _encode_json_gzip(vars(self))

    @classmethod
    def from_bytes(cls, content: bytes) -> ChangeSet:
        """Read a revision's file."""
        fields = _decode_json_gzip(content)
        tables = {name: TableChange(**change) for name, change in fields["tables"].items()}
        return cls(tables, fields["documents"])


@dataclass
class Head:
    """The state after the latest revision. Edits by hand are found by comparison with it."""

    revisions: list[Revision] = field(default_factory=list)
    tables: dict[str, TableState] = field(default_factory=dict)
    documents: dict[str, bytes] = field(default_factory=dict)

    def to_bytes(self) -> bytes:
        """Return the content of the head's file."""
        return _encode_json_gzip(vars(self))

    @classmethod
    def from_bytes(cls, content: bytes) -> Head:
        """Read the head's file."""
        fields = _decode_json_gzip(content)
        tables = {
            name: {
                row_id: RowState(**state | {"superseded": list(map(tuple, state["superseded"]))})
                for row_id, state in table.items()
            }
            for name, table in fields["tables"].items()
        }
        return cls(
            [Revision(**entry) for entry in fields["revisions"]], tables, fields["documents"]
        )


def _encode_json_gzip(content: dict[str, Any]) -> bytes:
    def encode_value(value: Any) -> Any:
        match value:
            case datetime():
                return {"$date": value.isoformat()}
            case bytes():
                return {"$bytes": value.decode("latin-1")}
            case CensoredValue():
                return {"$censored": [value.side, value.level]}
        return vars(value)

    text = json.dumps(content, default=encode_value, separators=(",", ":"))
    return gzip.compress(text.encode(), compresslevel=1, mtime=0)


def _decode_json_gzip(content: bytes) -> dict[str, Any]:
    def decode_object(fields: dict[str, Any]) -> Any:
        if len(fields) == 1:
            match fields:
                case {"$date": text}:
                    return datetime.fromisoformat(text)
                case {"$bytes": text}:
                    return text.encode("latin-1")
                case {"$censored": [side, level]}:
                    return CensoredValue(side, level)
        return fields

    return json.loads(gzip.decompress(content), object_hook=decode_object)
