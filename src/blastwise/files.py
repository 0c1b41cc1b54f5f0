"""File utilities: atomic writes, which a crash or a full disk cannot leave half done."""

import os
import re
import shutil
import uuid
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from blastwise.diagnostics import OptionHint
from blastwise.errors import BlastwiseError

type PathLike = str | os.PathLike[str]
TEMPORARY_PATTERN = f".{'[0-9a-f]' * 32}.part"
"""Matches the temporary files that a killed write leaves behind."""


def detect_text_encoding(content: bytes) -> str | None:
    """Return the encoding of ``content``, or None if it is not text."""
    from chardet import detect

    # Mostly numeric text has few distinguishing bytes, so the candidates are restricted.
    candidates = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252", "mac-roman"]
    return detect(content, max_bytes=len(content) + 1, include_encodings=candidates)["encoding"]


def write_atomically(path: PathLike, content: str | bytes) -> Path:
    """Write a file atomically, and return its path. Text is encoded as UTF-8."""
    write_files_atomically({Path(path): content})
    return Path(path)


def write_files_atomically(files: Mapping[Path, str | bytes]) -> None:
    """Replace all these files, or leave them all as they were if a write fails.

    A replaced file keeps its mode, and a symbolic link keeps pointing to the replaced file.
    """
    targets = {path: path.resolve() for path in files}
    temporary_paths = {path: targets[path].with_name(f".{uuid.uuid4().hex}.part") for path in files}
    backups = {path: temporary.with_suffix(".old") for path, temporary in temporary_paths.items()}
    replaced_paths = []
    try:
        for path, content in files.items():
            _write_replacement(temporary_paths[path], content, path)
            if len(files) > 1 and path.exists():
                shutil.copy2(path, backups[path])
        for path, temporary_path in temporary_paths.items():
            temporary_path.replace(targets[path])
            replaced_paths.append(path)
    except OSError as error:
        # A replacement can fail after others succeeded: Windows cannot replace an open file.
        for replaced_path in replaced_paths:
            if backups[replaced_path].exists():
                backups[replaced_path].replace(targets[replaced_path])
            else:
                targets[replaced_path].unlink()
        raise BlastwiseError(
            "write-failed",
            f"Cannot write {path}: {error.strerror}. Any earlier file is unchanged. Close it if "
            "it is open in another program, or free some space, and check that you may write "
            "there.",
            field="output",
        ) from error
    finally:
        for cleanup_path in (*temporary_paths.values(), *backups.values()):
            with suppress(OSError):
                cleanup_path.unlink()


def _write_replacement(temporary_path: Path, content: str | bytes, original_path: Path) -> None:
    """Write ``content`` to disk in a new file, with the mode of the file that it will replace."""
    temporary_path.parent.mkdir(parents=True, exist_ok=True)
    with temporary_path.open("xb") as stream:
        if original_path.exists():
            shutil.copymode(original_path, temporary_path)
        stream.write(content.encode() if isinstance(content, str) else content)
        stream.flush()
        os.fsync(stream.fileno())


def sanitize_file_stem(name: str) -> str:
    """Return ``name`` as a part of a file name that is valid on every operating system."""
    return re.sub(r"[^\w-]+", "-", name).strip("-")[:60]


def reject_input_overwrite(outputs: Iterable[PathLike], inputs: Iterable[PathLike | None]) -> None:
    """Raise if one of ``outputs`` is the same file as one of ``inputs``."""
    sources = [Path(source) for source in inputs if source is not None and Path(source).exists()]
    for output in map(Path, outputs):
        if output.exists() and any(output.samefile(source) for source in sources):
            raise BlastwiseError(
                "output-overwrites-input",
                t"{output} is an input of this command and would be overwritten. Choose another "
                t"name with {OptionHint('output')}.",
                field="output",
            )
