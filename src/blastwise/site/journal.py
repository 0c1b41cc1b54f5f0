"""Atomic changes to several files of a site, with a write lock and a rollback journal.

The journal holds a copy of each file that is about to be replaced. It is complete before the first
replacement, and renaming it to the inactive name is the commit point. A journal that outlives its
process is rolled back by the next one.
"""

import hashlib
import json
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from blastwise.errors import BlastwiseError
from blastwise.files import TEMPORARY_PATTERN, write_atomically

LOCK_TIMEOUT_SECONDS = 120
_LOCK_FILE = ".lock"
_JOURNAL = ".journal"
_INACTIVE_JOURNAL = ".journal-inactive"
_MANIFEST = "manifest.json"


@contextmanager
def acquire_lock(directory: Path, timeout: float = LOCK_TIMEOUT_SECONDS) -> Iterator[None]:
    """Hold the site's write lock, after cleaning up any interrupted change.

    The operating system releases the lock when its process exits, so a crash never leaves it held.
    """
    from filelock import FileLock, Timeout

    lock = FileLock(directory / _LOCK_FILE, timeout=timeout)
    try:
        try:
            lock.acquire()
            _revert_journal(directory)
        except OSError as error:
            is_busy = isinstance(error, Timeout)
            cause = "another program is changing it" if is_busy else error.strerror
            raise BlastwiseError(
                "site-locked", f"Cannot change {directory}: {cause}.", field="site"
            ) from error
        yield
    finally:
        lock.release()


def is_committing(directory: Path) -> bool:
    """Return whether a change is in progress or interrupted, so files may be inconsistent."""
    return (directory / _JOURNAL).exists()


def recover_if_interrupted(directory: Path) -> None:
    """Wait for a change that is in progress, or clean up after one that was interrupted."""
    if is_committing(directory):
        with acquire_lock(directory):
            return
    if _list_temporary_paths(directory):
        # Temporary files are harmless, so a reader neither waits nor needs write access.
        with suppress(BlastwiseError), acquire_lock(directory, timeout=0):
            return


def commit_files(directory: Path, files: Mapping[str, bytes | None]) -> None:
    """Write all of ``files`` or none, by path relative to ``directory``. None deletes a file.

    The caller holds the lock.
    """
    inactive = directory / _INACTIVE_JOURNAL
    try:
        # Rollback identifies a replaced file by its content, so unchanged files are left out.
        files = {
            name: content
            for name, content in files.items()
            if content != _read_if_present(directory / name)
        }
        manifest = {}
        for index, (name, content) in enumerate(files.items()):
            existing = _read_if_present(directory / name)
            if existing is not None:
                write_atomically(inactive / str(index), existing)
            manifest[name] = _compute_digest(content)
        write_atomically(inactive / _MANIFEST, json.dumps(manifest))
        inactive.rename(directory / _JOURNAL)
        for name, content in files.items():
            _replace_file(directory / name, content)
        (directory / _JOURNAL).rename(inactive)
    except OSError as error:
        raise BlastwiseError(
            "write-failed",
            f"Cannot write {error.filename or directory}: {error.strerror}. The site is unchanged.",
            field="site",
        ) from error
    finally:
        # If this fails too, the journal stays, and the next command rolls it back.
        with suppress(OSError):
            _revert_journal(directory)


def _revert_journal(directory: Path) -> None:
    journal = directory / _JOURNAL
    if journal.exists():
        manifest = json.loads((journal / _MANIFEST).read_bytes())
        for index, (name, new_digest) in enumerate(manifest.items()):
            # The manifest of an untrusted site must not name files outside its directory.
            if ".." not in Path(name).parts and not Path(name).anchor:
                _restore_file(directory, Path(name), journal / str(index), new_digest)
        journal.rename(directory / _INACTIVE_JOURNAL)
    for path in _list_temporary_paths(directory):
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)


def _restore_file(directory: Path, name: Path, backup: Path, new_digest: str | None) -> None:
    """Roll one file back, unless it was never replaced or the user has edited it since."""
    path = directory / name
    target = path.resolve()
    for temporary_path in target.parent.glob(TEMPORARY_PATTERN):
        temporary_path.unlink()
    if _compute_digest(_read_if_present(path)) == new_digest:
        if backup.exists():
            with suppress(FileNotFoundError):
                shutil.copymode(target, backup)
            # A move needs no free space, so a full disk can be rolled back too.
            shutil.move(backup, target, shutil.copyfile)
        else:
            path.unlink(missing_ok=True)
    for parent in name.parents[:-1]:
        with suppress(OSError):
            (directory / parent).rmdir()


def _list_temporary_paths(directory: Path) -> list[Path]:
    patterns = (_INACTIVE_JOURNAL, TEMPORARY_PATTERN, f"*/{TEMPORARY_PATTERN}")
    paths = (path for pattern in patterns for path in directory.glob(pattern))
    return [path for path in paths if path.parent.name != _INACTIVE_JOURNAL]


def _replace_file(path: Path, content: bytes | None) -> None:
    if content is None:
        path.unlink(missing_ok=True)
    else:
        write_atomically(path, content)


def _read_if_present(path: Path) -> bytes | None:
    return path.read_bytes() if path.exists() else None


def _compute_digest(content: bytes | None) -> str | None:
    return None if content is None else hashlib.sha256(content).hexdigest()
