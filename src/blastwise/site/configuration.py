"""Creating a site, and changing its settings, receptors and permits.

A configuration is validated in a temporary directory before any of the site's files is written.
"""

import re
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from blastwise.diagnostics import OptionHint
from blastwise.errors import BlastwiseError, NotEnoughDataError
from blastwise.files import PathLike
from blastwise.forecasting.published import build_transfer_prior
from blastwise.io import encode_table, read_records
from blastwise.io.parsers.dates import parse_time_zone
from blastwise.limits import load_limit
from blastwise.planning.receptors import validate_receptor_list
from blastwise.quantities import LIMITED_OUTCOMES, PPV
from blastwise.records import Records
from blastwise.site import SETTINGS_FILE
from blastwise.site.journal import acquire_lock, commit_files, recover_if_interrupted
from blastwise.site.logo import encode_logo, read_logo
from blastwise.site.permit import is_permit_file
from blastwise.site.revisions import ChangeSet
from blastwise.site.schema import TABLE_FILES, get_header
from blastwise.site.settings import (
    PermitSettings,
    ReadingSettings,
    Settings,
    parse_settings,
    read_settings,
    read_with_defaults,
    validate_settings,
)
from blastwise.site.snapshot import SiteSnapshot
from blastwise.site.store import (
    SiteStore,
    SiteTransaction,
    create_history,
    is_base_name,
    list_permit_files,
    read_files,
)
from blastwise.site.tables import StoredTable

RECEPTORS_FILE = "receptors.csv"
_LIMIT_HEADERS = [get_header(name) for name in ("limit", "vector_limit", "airblast_limit")]


@dataclass
class _Documents:
    """The user's files that the site will hold, by their names there."""

    contents: dict[str, bytes] = field(default_factory=dict)

    def copy_file(self, source: PathLike, name: str | None = None) -> str:
        name = name or Path(source).name
        try:
            content = Path(source).read_bytes()
        except OSError as error:
            raise BlastwiseError(
                "read-failed", f"Cannot open {source}: {error.strerror}. Check the name."
            ) from error
        if name.lower() == SETTINGS_FILE or self.contents.setdefault(name, content) != content:
            raise BlastwiseError(
                "duplicate-file-name",
                f"The site would have two files named {name}. Rename {source}.",
            )
        return name

    def copy_if_permit(self, spec: Any) -> Any:
        return self.copy_file(spec) if is_permit_file(spec) else spec


def create_site(
    directory: Path,
    general: Mapping[str, Any],
    receptors: PathLike | pd.DataFrame | None,
    law: Sequence[float] | str | None,
    groups: Mapping[str, Any],
    options: Mapping[str, Any],
    from_site: PathLike | None = None,
) -> None:
    """Write a new site atomically. ``general`` has the letterhead's keys and the time zone."""
    _require_no_site(directory)
    documents = _Documents()
    content: dict[str, Any] = {
        **general,
        **_split_options(options, documents),
        "law": law.split(",") if isinstance(law, str) else law,
        "priors": {} if from_site is None else _read_priors(Path(from_site)),
        "groups": {name: documents.copy_if_permit(spec) for name, spec in groups.items()},
    }
    content["logo"] = _copy_logo(general.get("logo"), directory, documents.contents)
    if isinstance(receptors, pd.DataFrame):
        content["receptors"] = RECEPTORS_FILE
        documents.contents[RECEPTORS_FILE] = encode_table(receptors, "csv")
    elif receptors is not None:
        content["receptors"] = documents.copy_file(receptors, f"receptors{Path(receptors).suffix}")
    settings = validate_settings(content, "Among the site's options")
    list_directory = Path() if isinstance(receptors, pd.DataFrame) else Path(receptors or "").parent
    _copy_listed_permits(settings, list_directory, documents)
    with _open_temporary_site(settings, documents.contents) as site:
        _validate_site(site)
    # The settings file marks the directory as a site, so it is written last.
    _write_new_site(
        directory, documents.contents | {SETTINGS_FILE: settings.format_text().encode()}
    )


def _copy_logo(logo: PathLike | None, directory: Path, files: dict[str, Any]) -> str:
    """Validate a logo, add it to ``files`` and return its name in the site ``directory``.

    ``logo`` is a key of ``files``, a path, or the name of a file that the site has.
    """
    if not logo:
        return ""
    path = Path(logo)
    content = files.get(str(logo)) or read_logo(
        path if path.exists() or path.name != str(logo) else directory / path
    )
    encode_logo(path.name, content)
    files[path.name] = content
    return path.name


def _read_priors(directory: Path) -> dict[str, dict[str, Any]]:
    """Return a prior for each outcome of the site in ``directory``, or the one it started from."""
    read_settings(directory)
    site = SiteStore(directory).load_snapshot()
    # The other site is only read: a model that must be fitted is not cached there.
    site.models.pending_files = {}
    priors = site.settings.model_dump().get("priors", {})
    for outcome in filter(site.has_readings, LIMITED_OUTCOMES):
        try:
            model = site.models.get_model(outcome.role)
            if model.evidence.blasts:
                source = f"the law of {site.letterhead.site}"
                priors[outcome.role] = asdict(build_transfer_prior(model, source))
        except NotEnoughDataError:
            continue
    if not priors:
        raise NotEnoughDataError(
            "no-records",
            t"{directory} has no readings that support a law of PPV or airblast. Leave out "
            t"{OptionHint('from_site')} to start from the published laws.",
            field="from_site",
        )
    return priors


def _require_no_site(directory: Path) -> None:
    if directory.is_dir():
        recover_if_interrupted(directory)
    if directory.is_file() or any(
        (directory / name).exists() for name in (SETTINGS_FILE, *TABLE_FILES)
    ):
        raise BlastwiseError(
            "site-exists",
            f"{directory} exists already. Choose another name; to change a site, edit its "
            f"{SETTINGS_FILE}.",
            field="site",
        )


def _split_options(options: Mapping[str, Any], documents: _Documents) -> dict[str, dict[str, Any]]:
    """Return the ``permit`` and ``reading`` tables of the settings."""
    set_options = {name: value for name, value in options.items() if value or value == 0}
    tables = {"permit": PermitSettings.model_fields, "reading": ReadingSettings.model_fields}
    if unknown := sorted(set_options.keys() - tables["permit"].keys() - tables["reading"].keys()):
        raise BlastwiseError(
            "inapplicable-option",
            t"A site cannot remember {OptionHint(unknown[0])}. Give it with the file that it is "
            t"for.",
            field=unknown[0],
        )
    for name in set_options.keys() & {"limit", "airblast_limit"}:
        set_options[name] = documents.copy_if_permit(set_options[name])
    for name in set_options.keys() & {"units", "quantity", "limit_quantity"}:
        set_options[name] = str(set_options[name]).strip().lower()
    if monitors := set_options.get("monitors"):
        set_options["monitors"] = documents.copy_file(monitors, f"monitors{Path(monitors).suffix}")
    if isinstance(set_options.get("ignore"), str):
        set_options["ignore"] = [set_options["ignore"]]
    return {
        table: {name: set_options[name] for name in names if name in set_options}
        for table, names in tables.items()
    }


def _copy_listed_permits(settings: Settings, list_directory: Path, documents: _Documents) -> None:
    """Copy the permit files that the list of receptors names, from beside the list."""
    with _open_temporary_site(settings, documents.contents) as site:
        if (records := site.receptors.records) is None:
            return
    for name in filter(is_permit_file, map(str, _list_limit_cells(records))):
        if Path(name).name != name:
            raise BlastwiseError(
                "permit-not-found",
                f"The receptors name the permit {name}. Put it beside the list, and give only its "
                "name.",
                field="receptors",
            )
        documents.copy_file(list_directory / name)


def _write_new_site(directory: Path, documents: dict[str, bytes]) -> None:
    for name, existing in read_files(directory, list(documents)).items():
        if existing != documents[name]:
            raise BlastwiseError(
                "output-exists",
                f"{directory / name} exists already. Move it, or choose another folder.",
                field="site",
            )
    with suppress(OSError):
        # If this fails, taking the lock reports why.
        directory.mkdir(parents=True)
    with acquire_lock(directory):
        commit_files(directory, create_history(documents) | documents)


def update_settings(
    transaction: SiteTransaction, updates: Mapping[str, Any], permits: Mapping[str, bytes | None]
) -> None:
    """Commit ``updates`` and ``permits`` as one revision, if they change any file."""
    existing = transaction.snapshot.settings
    files = dict(permits)
    receptors = updates.get("receptors")
    for name in files:
        if not is_base_name(name) or name.lower() in (SETTINGS_FILE, *TABLE_FILES):
            raise BlastwiseError(
                "invalid-file-name",
                f"A site cannot keep a file as {name}. Rename it.",
                field="limit",
            )
    content = existing.model_dump() | dict(updates)
    content["permit"] = existing.permit.model_dump() | dict(updates.get("permit", {}))
    if "logo" in updates:
        content["logo"] = _copy_logo(updates["logo"], transaction.directory, files)
    if isinstance(receptors, pd.DataFrame):
        files[RECEPTORS_FILE] = _encode_receptors(receptors, existing.reading)
        content["receptors"] = RECEPTORS_FILE
    if (settings := validate_settings(content, "Among the site's settings")) != existing:
        files[SETTINGS_FILE] = settings.format_text().encode()
    receptor_count = validate_documents(transaction, files)
    if isinstance(receptors, pd.DataFrame) and receptor_count != len(receptors):
        raise BlastwiseError(
            "ambiguous-receptor-name",
            "A receptor's name reads as a heading or a total, so it would be left out. Give it a "
            "fuller name.",
            field="receptors",
        )
    pairs = {name: (transaction.get_document(name), after) for name, after in files.items()}
    if documents := {name: pair for name, pair in pairs.items() if pair[0] != pair[1]}:
        summary = f"Changed {', '.join(sorted(documents))}."
        transaction.add_revision(
            "settings", ChangeSet(documents=documents), sorted(documents), summary
        )
        transaction.commit()


def validate_documents(transaction: SiteTransaction, files: Mapping[str, bytes | None]) -> int:
    """Raise unless the site could plan after writing ``files``. Return its receptor count."""
    content = files.get(SETTINGS_FILE) or transaction.get_document(SETTINGS_FILE) or b""
    settings = parse_settings(content, transaction.directory / SETTINGS_FILE)
    names = [path.name for path in list_permit_files(transaction.directory)]
    if settings.receptors and is_base_name(settings.receptors):
        names.append(settings.receptors)
    elif settings.receptors:
        # A list outside the site is read from its absolute path.
        path = (transaction.directory / settings.receptors).resolve()
        settings = settings.model_copy(update={"receptors": str(path)})
    documents = {name: transaction.get_document(name) for name in names} | dict(files)
    with _open_temporary_site(settings, documents) as site:
        _validate_site(site)
        return len(site.receptors)


@contextmanager
def _open_temporary_site(
    settings: Settings, documents: Mapping[str, bytes | None]
) -> Iterator[SiteSnapshot]:
    """Yield a site without records in a temporary directory, which is stripped from errors."""
    with tempfile.TemporaryDirectory() as directory:
        for name, content in documents.items():
            if content is not None and is_base_name(name):
                Path(directory, name).write_bytes(content)
        try:
            yield SiteSnapshot(
                Path(directory), settings, dict.fromkeys(TABLE_FILES, StoredTable([], []))
            )
        except BlastwiseError as error:
            prefix = re.escape(directory) + "."
            message = error.diagnostic.replace_parts(
                lambda part: re.sub(prefix, "", part) if isinstance(part, str) else part
            )
            raise type(error)(error.code, message, error.field) from error


def _validate_site(site: SiteSnapshot) -> None:
    """Load every part of the configuration, so that it fails now and not in the next command."""
    settings = site.settings
    if site.receptors.records:
        validate_receptor_list(site.receptors.records)
    reading_options = settings.reading.model_dump(
        include={"decimal", "date_order", "trigger", "window"}, exclude_none=True
    )
    if reading_options:
        read_records(pd.DataFrame({"PPV": [1.0]}), **reading_options)
    if settings.time_zone:
        parse_time_zone(settings.time_zone)
    for criterion in site.limits.list_criteria(PPV):
        criterion.require_quantity()
    if settings.permit.year_start:
        load_limit("as2187-sensitive", year_start=settings.permit.year_start)
    site.models.get_model(PPV.role)


def _encode_receptors(table: pd.DataFrame, reading: ReadingSettings) -> bytes:
    """Return the list in the site's decimal mark and encoding, with which it will be read."""
    if reading.decimal in ("comma", ","):
        table = (
            table.astype(str)
            .mask(table.isna(), "")
            .replace(r"^(-?\d*)\.(\d)", r"\1,\2", regex=True)
        )
    content = encode_table(table, "csv")
    if reading.encoding is None:
        return content
    try:
        return content.decode("utf-8-sig").encode(reading.encoding)
    except UnicodeEncodeError as error:
        raise BlastwiseError(
            "unencodable-name",
            f"The site's files are in {reading.encoding}, which has no "
            f"{error.object[error.start]!r}. Spell the name without it.",
            field="receptors",
        ) from error


def validate_untrusted_site(directory: Path) -> None:
    """Raise if a site names any file outside its directory."""
    settings = read_settings(directory)
    for name in filter(None, (settings.receptors, settings.reading.monitors, settings.logo)):
        if not (is_base_name(name) and (directory / name).is_file()):
            raise BlastwiseError(
                "missing-site-file",
                f"{SETTINGS_FILE} names {name}, which did not come with it. Give the site's whole "
                "folder, with that file in it.",
            )
    limits = (settings.permit.limit, settings.permit.airblast_limit, *settings.groups.values())
    reject_limit_paths(limits, SETTINGS_FILE)
    snapshot = SiteStore(directory).load_snapshot()
    reject_record_limit_paths(snapshot.receptors.records)
    for name, table in snapshot.tables.items():
        reject_limit_paths(
            {row.get(header) for row in table.rows for header in _LIMIT_HEADERS}, name
        )
    if settings.reading.monitors:
        reject_record_limit_paths(read_with_defaults(directory / settings.reading.monitors, {}, {}))


def reject_record_limit_paths(records: Records | None) -> None:
    """Raise if a limit in ``records`` is a path to another directory."""
    if records is not None:
        reject_limit_paths(_list_limit_cells(records), records.source)


def reject_limit_paths(limits: Iterable[Any], source: str) -> None:
    """Raise if any of ``limits`` is a path outside the directory of the file ``source``."""
    for text in (str(limit).strip() for limit in limits if pd.notna(limit)):
        if is_permit_file(text):
            is_local = is_base_name(text)
        else:
            is_local = bool(re.match(r"[-+]?\.?\d", text)) or not re.search(r"[./\\:]", text)
        if not is_local:
            raise BlastwiseError(
                "invalid-limit",
                f"In {source}, {text!r} is not a limit. Give a value such as 5 mm/s, a rule's "
                "name, or a permit's name without its folder.",
                field="receptors",
            )


def _list_limit_cells(records: Records) -> list[Any]:
    cells = records.table.filter([outcome.limit_role for outcome in LIMITED_OUTCOMES])
    return list(pd.unique(cells.to_numpy(object).ravel()))
