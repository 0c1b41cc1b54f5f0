"""The workspace directory, which stores everything that the page knows.

An entry is a directory ``KIND/KEY`` with an ``entry.json``, which is written last:

- ``uploads``: files from the user, each with one of the ``UPLOAD_ROLES``.
- ``readings``: a `ReadConfig`, keyed by a hash of its content.
- ``models``: a fitted model, with the upload and the configuration that it was fitted from.
- ``sites``: a site's directory.

Uploads, configurations and models are immutable. Mutable state, such as the last values of a form,
is stored apart from them in ``last-used/KEY/NAME.json``, so a URL only needs to name an entry.
"""

import hashlib
import json
import os
import re
import shutil
import threading
import uuid
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import datetime
from functools import cache, lru_cache
from pathlib import Path, PurePosixPath
from typing import Any, BinaryIO, NamedTuple

from blastwise.diagnostics import OptionHint
from blastwise.errors import BlastwiseError
from blastwise.files import write_atomically
from blastwise.forecasting.model import SiteModel
from blastwise.forecasting.model_file import load_model_file, serialize_model
from blastwise.records import Records
from blastwise.site.api import Site
from blastwise.site.configuration import reject_record_limit_paths
from blastwise.site.settings import get_common_defaults, read_with_defaults
from blastwise.site.snapshot import SiteSnapshot

type NamedStream = tuple[str, BinaryIO]
type Entry = dict[str, Any]
type DirectoryState = tuple[tuple[str, int, int, int], ...]

UPLOAD_ROLES = {
    "records": "Records",
    "list": "Log or list",
    "permit": "Permit",
    "holes": "Drill plan",
    "waveform": "Waveform",
}
OPENED_SITE_KEY = "0" * 16
"""The key of the site that was named at startup, whose directory may be outside the workspace."""
JOIN_OPTIONS = ("blast_log", "monitors")
"""The reading options whose value is the key of another upload."""
_INVALID_CHARACTERS = re.compile(r'[\x00-\x1f<>:"/\\|?*]')
_WINDOWS_DEVICE_NAME = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)\s*(\.|$)", re.IGNORECASE)


class EntryNotFoundError(BlastwiseError):
    """A URL names an entry that the workspace does not hold."""

    def __init__(
        self,
        code: str = "entry-not-found",
        text: str = "This is no longer in the workspace. Choose or add another.",
        field: str | None = None,
    ) -> None:
        super().__init__(code, text, field)


class Correction(NamedTuple):
    """The role and unit that the user chose for a column, and the role that the reader gave it."""

    header: str
    original_role: str
    role: str
    unit: str


@dataclass(frozen=True)
class ReadConfig:
    """An upload's key and the options of ``read_records``, which include the ``corrections``."""

    upload: str
    options: dict[str, Any] = field(default_factory=dict)
    corrections: list[Correction] = field(default_factory=list)


@dataclass(frozen=True)
class Sheet:
    """One worksheet of an upload, or the whole upload, with its latest configuration.

    ``key`` stays the same when the options change, so URLs and form state use it.
    """

    key: str
    config_key: str
    config: ReadConfig


def sanitize_file_name(name: str) -> str:
    """Return ``name`` as one path component that is valid on every operating system.

    >>> sanitize_file_name("../a<b>.csv"), sanitize_file_name("NUL.txt")
    ('_a_b_.csv', '_NUL.txt')
    """
    path = PurePosixPath(_INVALID_CHARACTERS.sub("_", name).strip(". ") or "file")
    stem = path.stem.encode(errors="replace")[:100].decode(errors="ignore")
    if _WINDOWS_DEVICE_NAME.match(stem):
        stem = f"_{stem}"
    return stem + path.suffix[:10]


def sanitize_relative_path(name: str) -> str:
    """Return ``name`` as a relative path that cannot leave its parent directory.

    >>> sanitize_relative_path("../week 1/a.csv"), sanitize_relative_path("/c:/.hidden")
    ('file/week 1/a.csv', 'c_/hidden')
    """
    return "/".join(map(sanitize_file_name, name.strip("/").split("/")[-8:]))


def format_creation_time(entry: Entry) -> str:
    """Return the time at which an entry was created, to the minute."""
    return entry["made"][:16].replace("T", " ")


class _CachedSite(Site):
    """A site whose snapshot is loaded again only when one of its files has changed."""

    def load_snapshot(self) -> SiteSnapshot:
        return _load_snapshot(self.folder, _get_directory_state(self.folder))


def _get_directory_state(directory: Path) -> DirectoryState:
    with os.scandir(directory) as entries:
        stats = {
            entry.name: entry.stat()
            for entry in entries
            if entry.is_file() and not entry.name.startswith(".")
        }
    return tuple(
        sorted((name, stat.st_mtime_ns, stat.st_size, stat.st_ino) for name, stat in stats.items())
    )


@lru_cache(maxsize=8)
def _load_snapshot(directory: Path, cache_key: DirectoryState) -> SiteSnapshot:
    return Site(directory).load_snapshot()


class Workspace:
    """Reads and writes the entries and the state under ``root``. It is safe to use from threads."""

    def __init__(self, root: Path, opened_site: Path | None = None) -> None:
        self.root = root.resolve()
        self.opened_site = opened_site and opened_site.resolve()
        try:
            self.root.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise BlastwiseError(
                "workspace-unusable",
                t"Cannot use {root} as the workspace: {error.strerror}. Name a writable "
                t"directory with {OptionHint('workspace')}.",
            ) from error
        # Windows cannot replace a file while another thread reads it.
        self._lock = threading.RLock()
        self._load_cached_records = lru_cache(maxsize=4)(self._read_records)
        self.load_model = lru_cache(maxsize=8)(self._read_model)
        self._state_timestamps: dict[tuple[str, str], float] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return _get_shared_workspace, (self.root, self.opened_site)

    # Entries

    def get_directory(self, kind: str, key: str) -> Path:
        """Return an entry's directory. ``key`` comes from a URL, so it is validated."""
        if not re.fullmatch(r"[0-9a-f]{16}", key):
            raise EntryNotFoundError
        return self.root / kind / key

    def _read_json(self, path: Path) -> Any:
        with self._lock:
            try:
                return json.loads(path.read_bytes())
            except OSError, ValueError:
                return None

    def _write_json(self, path: Path, content: Any) -> None:
        with self._lock:
            write_atomically(path, json.dumps(content))

    def load_entry(self, kind: str, key: str) -> Any:
        """Return the content of an ``entry.json``, or raise `EntryNotFoundError`."""
        if (content := self._read_json(self.get_directory(kind, key) / "entry.json")) is None:
            raise EntryNotFoundError
        return content

    def save_entry(self, kind: str, key: str, entry: Entry) -> None:
        """Write an ``entry.json``."""
        self._write_json(self.get_directory(kind, key) / "entry.json", entry)

    def list_entries(self, kind: str) -> dict[str, Entry]:
        """Return the uploads, the models or the sites by key, newest first."""
        entries = [
            (path.parent.name, entry)
            for path in self.root.glob(f"{kind}/*/entry.json")
            if (entry := self._read_json(path))
        ]
        return dict(sorted(entries, key=lambda item: item[1]["made"], reverse=True))

    @contextmanager
    def _create_entry(self, kind: str, metadata: Entry) -> Iterator[Path]:
        """Yield a new entry's directory. The entry is listed only if the block succeeds."""
        directory = self.get_directory(kind, uuid.uuid4().hex[:16])
        try:
            yield directory
            self.save_entry(kind, directory.name, metadata | {"made": datetime.now().isoformat()})
        except Exception:
            shutil.rmtree(directory, ignore_errors=True)
            raise

    def remove_entry(self, kind: str, key: str) -> None:
        """Delete an entry and its files."""
        with self._lock:
            shutil.rmtree(self.get_directory(kind, key), ignore_errors=True)
        self._load_cached_records.cache_clear()
        self.load_model.cache_clear()

    # State

    def load_state(self, key: str, name: str) -> Any:
        """Return the state that was saved under ``name`` for an entry, or None."""
        return self._read_json(self.get_directory("last-used", key) / f"{name}.json")

    def save_state(self, key: str, name: str, content: Any) -> None:
        """Save ``content`` under ``name`` for an entry."""
        if content != self.load_state(key, name):
            self._write_json(self.get_directory("last-used", key) / f"{name}.json", content)

    def merge_state(self, key: str, name: str, values: dict[str, str], timestamp: float) -> None:
        """Merge a form's values into its state, unless a request with a later timestamp did."""
        with self._lock:
            if timestamp >= self._state_timestamps.get((key, name), 0):
                self._state_timestamps[key, name] = timestamp
                self.save_state(key, name, (self.load_state(key, name) or {}) | values)

    # Uploads

    def add_upload(self, files: Sequence[NamedStream], role: str, **metadata: Any) -> str:
        """Store files, whose names may be relative paths, as one upload. Return its key."""
        names = [sanitize_relative_path(name) for name, _ in files]
        if any("/" in name for name in names):
            # The reader gets the directory, so that it reports every file that it skips.
            stored_paths = [f"0/{name}" for name in names]
            source_paths = ["0"]
            top_level_names = dict.fromkeys(name.split("/")[0] for name in names)
            title = ", ".join(list(top_level_names)[:3])
        else:
            # Seismographs give many exports the same name, so each file gets a directory.
            stored_paths = source_paths = [f"{index}/{name}" for index, name in enumerate(names)]
            title = files[0][0] + (f" and {len(files) - 1} more" if len(files) > 1 else "")
        if len({path.casefold() for path in stored_paths}) < len(stored_paths):
            raise BlastwiseError(
                "duplicate-file-name", "Two of these files have the same name. Rename one."
            )
        metadata |= {"name": title, "role": role, "paths": source_paths}
        with self._create_entry("uploads", metadata) as directory:
            for path, (_, stream) in zip(stored_paths, files, strict=True):
                write_atomically(directory / path, stream.read())
        return directory.name

    @contextmanager
    def create_temporary_upload(self, file: NamedStream) -> Iterator[Path]:
        """Yield the path of an uploaded file, which is deleted afterwards."""
        key = self.add_upload([file], "list")
        try:
            yield self.get_upload_paths(key)[0]
        finally:
            self.remove_entry("uploads", key)

    def copy_upload(self, key: str, **metadata: Any) -> str:
        """Copy an upload, with other ``metadata``. Return the new key."""
        source = self.get_directory("uploads", key)
        with self._create_entry("uploads", self.load_entry("uploads", key) | metadata) as directory:
            for path in filter(Path.is_file, source.glob("*/**/*")):
                write_atomically(directory / path.relative_to(source), path.read_bytes())
        return directory.name

    def list_uploads(self, role: str) -> dict[str, Entry]:
        """Return the uploads of one role by key, newest first."""
        uploads = self.list_entries("uploads")
        return {key: entry for key, entry in uploads.items() if entry["role"] == role}

    def list_upload_names(self, role: str) -> dict[str, str]:
        """Return the names of the uploads of one role. A duplicate name gets its creation time."""
        uploads = self.list_uploads(role)
        name_counts = Counter(entry["name"] for entry in uploads.values())
        names = {}
        for key, entry in uploads.items():
            is_duplicate = name_counts[entry["name"]] > 1
            suffix = f" ({format_creation_time(entry)})" if is_duplicate else ""
            names[key] = entry["name"] + suffix
        return names

    def get_upload_paths(self, key: str) -> list[Path]:
        """Return the files or the directory that a reader gets for an upload."""
        directory = self.get_directory("uploads", key)
        return [directory / path for path in self.load_entry("uploads", key)["paths"]]

    def find_upload_site(self, key: str) -> str | None:
        """Return the key of the site that an upload is to be added to, if that site exists."""
        site_key = self.load_entry("uploads", key).get("site")
        return site_key if site_key in self.get_site_directories() else None

    def list_permits(self) -> dict[str, Path]:
        """Return the permit files by name. The newest of each name wins, ignoring case."""
        newest: dict[str, Path] = {}
        for key in self.list_uploads("permit"):
            path = self.get_upload_paths(key)[0]
            newest.setdefault(path.name.casefold(), path)
        return {path.name: path for path in newest.values()}

    # Read configurations and sheets

    def load_config(self, key: str) -> ReadConfig:
        """Return the configuration with this key."""
        entry = self.load_entry("readings", key)
        corrections = [Correction(*values) for values in entry.get("corrections", [])]
        return ReadConfig(entry["upload"], entry["options"], corrections)

    def save_config(self, config: ReadConfig) -> str:
        """Store a configuration and return its key. Equal configurations have equal keys."""
        entry: Entry = {"upload": config.upload, "options": config.options}
        if config.corrections:
            entry["corrections"] = config.corrections
        key = hashlib.sha256(json.dumps(entry, sort_keys=True).encode()).hexdigest()[:16]
        if self._read_json(self.get_directory("readings", key) / "entry.json") is None:
            self.save_entry("readings", key, entry)
        return key

    def make_sheet_key(self, upload: str, sheet_name: str | None = None) -> str:
        """Return a sheet's key, which is that of its configuration with no other option."""
        return self.save_config(ReadConfig(upload, {"sheet": sheet_name} if sheet_name else {}))

    def get_sheet_key(self, config_key: str) -> str:
        """Return the key of the sheet that a configuration reads."""
        config = self.load_config(config_key)
        return self.make_sheet_key(config.upload, config.options.get("sheet"))

    def load_sheet(self, config_key: str) -> Sheet:
        """Return the sheet that a configuration reads, with the sheet's latest configuration."""
        sheet_key = self.get_sheet_key(config_key)
        latest_key = self.load_state(sheet_key, "reading") or sheet_key
        return Sheet(sheet_key, latest_key, self.load_config(latest_key))

    def set_latest_config(self, config_key: str) -> None:
        """Make a configuration the latest of its sheet and of its upload."""
        self.save_state(self.get_sheet_key(config_key), "reading", config_key)
        self.save_state(self.load_config(config_key).upload, "reading", config_key)

    def get_latest_config_key(self, upload: str) -> str:
        """Return the key of the configuration that an upload was last read with."""
        return self.load_state(upload, "reading") or self.make_sheet_key(upload)

    def build_read_arguments(self, config_key: str) -> dict[str, Any]:
        """Return the keyword arguments of ``read_records`` for a configuration."""
        config = self.load_config(config_key)
        joined_paths = {
            name: self.get_upload_paths(config.options[name])[0]
            for name in JOIN_OPTIONS
            if name in config.options
        }
        return config.options | joined_paths | {"source": self.get_upload_paths(config.upload)}

    def load_records(self, config_key: str) -> Records:
        """Return a configuration's records. An upload for a site gets the site's defaults."""
        defaults = {}
        if site_key := self.find_upload_site(self.load_config(config_key).upload):
            site = self.open_site(site_key)
            defaults = get_common_defaults(site.folder, site.settings)
        return self._load_cached_records(config_key, json.dumps(defaults))

    def _read_records(self, config_key: str, defaults_json: str) -> Records:
        arguments = self.build_read_arguments(config_key)
        records = read_with_defaults(arguments.pop("source"), json.loads(defaults_json), arguments)
        reject_record_limit_paths(records)
        return records

    # Models

    def _read_model(self, key: str) -> SiteModel:
        if not (directory := self.get_directory("models", key)).joinpath("entry.json").exists():
            raise EntryNotFoundError
        return load_model_file(directory / "model.json")

    def add_model(self, model: SiteModel, name: str, **metadata: Any) -> str:
        """Store a model and return its key.

        ``metadata`` gives its origin: either ``upload``, ``reading`` (the configuration's key) and
        ``form``, or ``site``, which is the site's key, the target and the fingerprint of the fit.
        """
        summary = f"{model.label} by {model.chosen}"
        entry = {"name": name, "summary": summary, "upload": None, "reading": None} | metadata
        with self._create_entry("models", entry) as directory:
            write_atomically(directory / "model.json", serialize_model(model))
        return directory.name

    def has_records(self, model_entry: Entry) -> bool:
        """Return whether the upload that a model was fitted to still exists."""
        upload = model_entry["upload"]
        return bool(upload) and self.get_directory("uploads", upload).is_dir()

    def is_out_of_date(self, model_entry: Entry) -> bool:
        """Return whether a model's site or reading options have changed since the fit."""
        if origin := model_entry.get("site"):
            site_key, target, fingerprint = origin
            with suppress(BlastwiseError):
                return (
                    self.load_snapshot(site_key).models.compute_fingerprint(target) != fingerprint
                )
        if not self.has_records(model_entry):
            return False
        config_key = model_entry["reading"]
        return self.load_sheet(config_key).config.options != self.load_config(config_key).options

    # Sites

    def get_site_directories(self) -> dict[str, Path]:
        """Return each site's directory by key."""
        directories = {OPENED_SITE_KEY: self.opened_site} if self.opened_site else {}
        for key in self.list_entries("sites"):
            directories[key] = self.get_directory("sites", key) / "site"
        return directories

    def list_site_names(self) -> dict[str, str]:
        """Return the name of each site that can be loaded, by key."""
        names = {}
        for key in self.get_site_directories():
            with suppress(BlastwiseError):
                names[key] = self.load_snapshot(key).letterhead.site
        return names

    def open_site(self, key: str) -> Site:
        """Return the site with this key."""
        if key == OPENED_SITE_KEY and self.opened_site:
            return _CachedSite(self.opened_site)
        self.require_site(key)
        return _CachedSite(self.get_directory("sites", key) / "site")

    def require_site(self, key: str) -> None:
        """Raise `EntryNotFoundError` if no site has this key."""
        is_opened_site = key == OPENED_SITE_KEY and self.opened_site
        if not (is_opened_site or (self.get_directory("sites", key) / "entry.json").exists()):
            raise EntryNotFoundError

    @contextmanager
    def create_site_entry(self) -> Iterator[tuple[str, Path]]:
        """Yield a new key and the directory to create its site in. An error deletes both."""
        with self._create_entry("sites", {}) as directory:
            directory.mkdir(parents=True)
            yield directory.name, directory / "site"

    def get_site_state(self, key: str) -> DirectoryState:
        """Return a value that changes when any program changes one of a site's files."""
        return _get_directory_state(self.open_site(key).folder)

    def load_snapshot(self, key: str) -> SiteSnapshot:
        """Return a site's records, limits and models."""
        return self.open_site(key).load_snapshot()

    def load_unsaved_settings(self, site_key: str) -> Mapping[str, str]:
        """Return the values of a site's settings form if they differ from those last saved."""
        values = self.load_state(site_key, "draft") or {}
        saved_values = self.load_state(site_key, "saved") or {}
        return {} if values | {"version": ""} == saved_values | {"version": ""} else values


@cache
def _get_shared_workspace(root: Path, opened_site: Path | None) -> Workspace:
    """Return one instance per process, so that a worker's caches outlive a task."""
    return Workspace(root, opened_site)
