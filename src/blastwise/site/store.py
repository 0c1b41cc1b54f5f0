"""Loading a site from its files, and committing revisions to them in a transaction."""

import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from datetime import date, datetime
from functools import partial
from pathlib import Path, PureWindowsPath

from blastwise.errors import BlastwiseError
from blastwise.site import SETTINGS_FILE
from blastwise.site.journal import acquire_lock, commit_files, is_committing, recover_if_interrupted
from blastwise.site.merge import diff_edited_rows
from blastwise.site.migration import build_backup_files, migrate_settings_file, migrate_tables
from blastwise.site.models import prune_models
from blastwise.site.permit import is_permit_file
from blastwise.site.revisions import (
    Action,
    ChangeSet,
    Head,
    Revision,
    TableState,
    get_present_rows,
    mark_undone,
)
from blastwise.site.schema import (
    BLASTS_FILE,
    HOLES_FILE,
    READINGS_FILE,
    TABLE_FILES,
    Header,
    get_date,
)
from blastwise.site.settings import FORMAT_VERSION, Settings, parse_settings, read_settings
from blastwise.site.snapshot import SiteSnapshot
from blastwise.site.tables import StoredTable, format_table, parse_table

REVISIONS_DIRECTORY = "revisions"
_HEAD_FILE = f"{REVISIONS_DIRECTORY}/head.json.gz"
_DECODE_ERRORS = (OSError, EOFError, zlib.error, ValueError, LookupError, TypeError)
_FIXED_HEADERS = {
    READINGS_FILE: (Header.BLAST, Header.DATE, Header.EXCLUDED),
    BLASTS_FILE: (Header.BLAST, Header.DATE, Header.EXCLUDED),
    HOLES_FILE: (Header.BLAST,),
}
_CORE_FILES = (SETTINGS_FILE, *TABLE_FILES)


@dataclass(frozen=True)
class SiteStore:
    """The files of the site in ``directory``."""

    directory: Path

    def load_snapshot(self) -> SiteSnapshot:
        """Load a consistent snapshot without the lock, even while another process is committing."""
        return self._build_snapshot(*self._read_without_lock())

    @contextmanager
    def open_transaction(self, *, read_only: bool = False) -> Iterator[SiteTransaction]:
        """Yield a transaction. Unless it is ``read_only``, the write lock is held meanwhile."""
        with nullcontext() if read_only else acquire_lock(self.directory):
            settings, contents = self._read_without_lock() if read_only else self._read_core_files()
            yield SiteTransaction(self._build_snapshot(settings, contents), contents)

    def _read_core_files(self) -> tuple[Settings, dict[str, bytes]]:
        return read_settings(self.directory), read_files(self.directory, _CORE_FILES)

    def _read_without_lock(self) -> tuple[Settings, dict[str, bytes]]:
        """Retry until two successive reads agree, which shows that no commit came between them."""
        while True:
            recover_if_interrupted(self.directory)
            state = self._read_core_files()
            if not is_committing(self.directory) and state == self._read_core_files():
                return state

    def _build_snapshot(self, settings: Settings, contents: Mapping[str, bytes]) -> SiteSnapshot:
        table_contents = {name: contents.get(name, b"") for name in TABLE_FILES}
        if settings.format < FORMAT_VERSION:
            tables = migrate_tables(self.directory, settings, table_contents)
        else:
            date_order = settings.reading.date_order
            tables = {
                name: parse_table(content, name, date_order, partial(self._list_stored_days, name))
                for name, content in table_contents.items()
            }
        return SiteSnapshot(self.directory, settings, tables)

    def _list_stored_days(self, name: str) -> list[date]:
        rows = _read_head(self.directory).tables.get(name, {}).values()
        return [stored.date() for state in rows if (stored := get_date(state.cells))]


class SiteTransaction:
    """Revisions in memory, which `commit` writes atomically. Without a commit, nothing changes.

    Manual edits since the last revision are recorded first, as a separate revision. ``snapshot`` is
    the site after the latest revision. ``attachments`` are further files to write, by relative
    path, which no undo reverts. A *document* is a versioned file that is not a table.
    """

    def __init__(self, snapshot: SiteSnapshot, contents: dict[str, bytes]) -> None:
        self.directory = snapshot.directory
        self.snapshot = snapshot
        self.attachments: dict[str, bytes] = {}
        self._loaded_contents = contents
        self._files: dict[str, bytes | None] = {}
        self._change_sets: dict[int, ChangeSet] = {}
        self._head = _read_head(self.directory)
        self._record_manual_edits()
        if snapshot.settings.format < FORMAT_VERSION:
            self.attachments |= build_backup_files(contents)
            self._files[SETTINGS_FILE] = migrate_settings_file(contents[SETTINGS_FILE])
            self._rebuild_snapshot(TABLE_FILES)

    @property
    def revisions(self) -> list[Revision]:
        """Every revision, oldest first."""
        return mark_undone(self._head.revisions)

    @property
    def next_revision_id(self) -> int:
        """The id of the next revision. No file of an earlier history is overwritten."""
        revision_id = self._head.revisions[-1].id + 1 if self._head.revisions else 1
        while (self.directory / _get_revision_file(revision_id)).exists():
            revision_id += 1
        return revision_id

    def get_table(self, name: str) -> TableState:
        """Return the state of a table's rows, by file name."""
        return self._head.tables.setdefault(name, {})

    def get_document(self, name: str) -> bytes | None:
        """Return a document's content after the commit, or None if it will not exist."""
        if name in self._files:
            return self._files[name]
        return read_files(self.directory, [name]).get(name)

    def get_change_set(self, revision_id: int) -> ChangeSet:
        """Return the operations of a revision."""
        if revision_id in self._change_sets:
            return self._change_sets[revision_id]
        name = _get_revision_file(revision_id)
        try:
            return ChangeSet.from_bytes((self.directory / name).read_bytes())
        except _DECODE_ERRORS as error:
            raise BlastwiseError(
                "damaged-history",
                f"The site's {name} is missing or damaged, so its history cannot be replayed. "
                "Restore that file, or correct the site's tables by hand.",
                field="revision",
            ) from error

    def add_revision(
        self,
        action: Action,
        changes: ChangeSet,
        files: list[str],
        summary: str,
        undoes: int | None = None,
    ) -> Revision:
        """Apply ``changes`` as a new revision, which also reverts the revision ``undoes``."""
        revision = self._append_revision(action, changes, files, summary, datetime.now(), undoes)
        changed_tables = [name for name, change in changes.tables.items() if change]
        for name in changed_tables:
            changes.tables[name].apply_to(self.get_table(name))
        if undoes is not None:
            replayed = self._replay_tables()
            self._head.tables |= replayed
            changed_tables += replayed
        for name, (_, content) in changes.documents.items():
            self._files[name] = content
        self._rebuild_snapshot(changed_tables)
        return revision

    def extend_summary(self, text: str) -> Revision:
        """Append ``text`` to the summary of the revision that was just added, and return that."""
        revision = self._head.revisions[-1]
        self._head.revisions[-1] = replace(revision, summary=f"{revision.summary} {text}")
        return self._head.revisions[-1]

    def commit(self) -> None:
        """Write every revision of the transaction, or none."""
        if read_files(self.directory, _CORE_FILES) != self._loaded_contents:
            raise BlastwiseError(
                "concurrent-edit",
                "The site's files were edited while this command ran, so it changed nothing. Run "
                "it again.",
                field="site",
            )
        history = {
            _get_revision_file(revision_id): changes.to_bytes()
            for revision_id, changes in self._change_sets.items()
        }
        history[_HEAD_FILE] = self._head.to_bytes()
        commit_files(self.directory, {**self.attachments, **history, **self._files})
        prune_models(self.directory)

    def _replay_tables(self) -> dict[str, TableState]:
        """Return the tables whose state differs when only the active revisions are applied."""
        tables: dict[str, TableState] = {name: {} for name in TABLE_FILES}
        for revision in self.revisions:
            if not revision.undone:
                for name, change in self.get_change_set(revision.id).tables.items():
                    change.apply_to(tables[name])
        return {
            name: table
            for name, table in tables.items()
            if list(table.items()) != list(self.get_table(name).items())
        }

    def _rebuild_snapshot(self, changed_tables: Iterable[str]) -> None:
        tables = dict(self.snapshot.tables)
        for name in changed_tables:
            rows = [dict(row) for row in get_present_rows(self.get_table(name)).values()]
            tables[name] = StoredTable.from_rows(rows)
            self._files[name] = format_table(rows, _FIXED_HEADERS[name]) if rows else None
        settings = self.snapshot.settings
        if content := self._files.get(SETTINGS_FILE):
            settings = parse_settings(content, self.directory / SETTINGS_FILE)
        self.snapshot = self.snapshot.replace_contents(settings, tables)
        self._head.documents = self._read_documents()

    def _read_documents(self) -> dict[str, bytes]:
        """Return the settings, the lists that they name, and the permits."""
        settings = self.snapshot.settings
        names = {path.name for path in list_permit_files(self.directory)}
        names |= {name for name in self._files if is_permit_file(name)}
        names |= {SETTINGS_FILE, settings.receptors or "", settings.reading.monitors or ""}
        documents = {name: self.get_document(name) for name in sorted(filter(is_base_name, names))}
        return {name: content for name, content in documents.items() if content is not None}

    def _record_manual_edits(self) -> None:
        changes = ChangeSet()
        for name, table in self.snapshot.tables.items():
            if change := diff_edited_rows(self.get_table(name), table.rows):
                changes.tables[name] = change
                change.apply_to(self.get_table(name))
        before, after = self._head.documents, self._read_documents()
        for name in before.keys() | after.keys():
            # A list that the settings no longer name is absent from `after`, but is not deleted.
            if before.get(name) != (content := self.get_document(name)):
                changes.documents[name] = (before.get(name), content)
        self._head.documents = after
        if not changes:
            return
        files = sorted([*changes.tables, *changes.documents])
        paths = [self.directory / name for name in files]
        modified = max((path.stat().st_mtime for path in paths if path.exists()), default=None)
        time = datetime.fromtimestamp(modified) if modified else datetime.now()
        if self._head.revisions:
            self._append_revision("edit", changes, files, _describe_edits(changes), time)
        else:
            self._append_revision("import", changes, files, "The site as it was found.", time)

    def _append_revision(
        self,
        action: Action,
        changes: ChangeSet,
        files: list[str],
        summary: str,
        time: datetime,
        undoes: int | None = None,
    ) -> Revision:
        revision = Revision(
            self.next_revision_id, format_timestamp(time), action, files, summary, undoes
        )
        self._head.revisions.append(revision)
        self._change_sets[revision.id] = changes
        return revision


def create_history(documents: Mapping[str, bytes]) -> dict[str, bytes]:
    """Return the history files of a new site that consists of ``documents``."""
    timestamp = format_timestamp(datetime.now())
    revision = Revision(1, timestamp, "init", sorted(documents), "The site was created.")
    head = Head([revision], {}, dict(documents))
    return {_get_revision_file(1): ChangeSet().to_bytes(), _HEAD_FILE: head.to_bytes()}


def read_files(directory: Path, names: Iterable[str]) -> dict[str, bytes]:
    """Return the content of each of the files ``names`` that exists."""
    contents = {}
    for name in names:
        try:
            contents[name] = (directory / name).read_bytes()
        except FileNotFoundError:
            continue
        except OSError as error:
            raise BlastwiseError(
                "read-failed", f"Cannot read {directory / name}: {error.strerror}.", field="site"
            ) from error
    return contents


def list_permit_files(directory: Path) -> list[Path]:
    """Return the permits in a site's directory, whether they are in use or not."""
    paths = (path for path in sorted(directory.iterdir()) if path.suffix.lower() == ".toml")
    return [path for path in paths if path.name != SETTINGS_FILE]


def is_base_name(name: str) -> bool:
    """Return whether ``name`` is a file name without a directory or a drive, on any system."""
    return name not in ("", "..") and PureWindowsPath(name).name == name and ":" not in name


def _read_head(directory: Path) -> Head:
    """Return an empty head if the file is missing or damaged: the tables hold every record."""
    try:
        return Head.from_bytes((directory / _HEAD_FILE).read_bytes())
    except _DECODE_ERRORS:
        return Head()


def _get_revision_file(revision_id: int) -> str:
    return f"{REVISIONS_DIRECTORY}/{revision_id:06}.json.gz"


def _describe_edits(changes: ChangeSet) -> str:
    counts = {
        "changed": sum(len(change.edits) for change in changes.tables.values()),
        "added": sum(len(change.deliveries) for change in changes.tables.values()),
        "deleted": sum(
            len(change.deletions) + len(change.removals) for change in changes.tables.values()
        ),
    }
    rows = ", ".join(f"{count:,} {verb}" for verb, count in counts.items() if count)
    return f"Edited by hand. Rows: {rows}." if rows else "Edited by hand."


def format_timestamp(time: datetime) -> str:
    """Return a local time in ISO 8601, to the second and with the computer's UTC offset."""
    return time.astimezone().isoformat(timespec="seconds")
