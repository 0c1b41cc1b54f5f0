"""A site's settings file, ``site.toml``, and reading input files with the defaults in it.

Reading options in the settings are only defaults: one that does not fit a file is dropped, and
never causes the file to be rejected.
"""

import datetime
import operator
import re
import tomllib
from collections.abc import Container, Mapping, Sized
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, ValidationError, field_validator

from blastwise.diagnostics import Message
from blastwise.errors import BlastwiseError
from blastwise.files import detect_text_encoding
from blastwise.io import read_records
from blastwise.io.keywords import normalize_text
from blastwise.letterhead import LETTERHEAD_FILE, Letterhead
from blastwise.records import Records
from blastwise.site import SETTINGS_FILE

FORMAT_VERSION = 2
NO_LIMIT = "none"
"""The ``airblast_limit`` that removes the airblast criterion from the permit."""
_FILE_HEADER = """\
# The settings of a blastwise site. You may edit this file.
# The manual's page on sites lists every key.
"""
_MAPPING_OPTIONS = ("columns", "unit", "constant")
_LOCALE_OPTIONS = ("decimal", "date_order")
"""If a file contradicts one of these, the reader leaves cells unparsed and raises no error."""

_OptionalText = Annotated[str, Field(coerce_numbers_to_str=True, exclude_if=operator.not_)]
"""A key that is not written while it is empty, so that earlier releases can open the site."""


class _SettingsTable(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)


class PermitSettings(_SettingsTable):
    """The common limits, how blasts are counted, and the confidence of a plan's bound."""

    limit: str | PositiveFloat | None = None
    airblast_limit: str | PositiveFloat | None = None
    limit_quantity: Literal["vector", "component"] | None = None
    year_start: str | None = None
    rolling_months: int | None = None
    count_below_trigger: bool | None = None
    blasts: Annotated[int, Field(ge=1)] | None = None
    frequency: PositiveFloat | None = None
    confidence: Annotated[float, Field(ge=0.5, lt=1)] = 0.95


class ReadingSettings(_SettingsTable):
    """The default options of ``read_records`` for every file."""

    units: Literal["metric", "us"] | None = None
    quantity: Literal["vector", "component"] | None = None
    sheet: str | int | None = None
    columns: dict[str, str] = {}
    unit: dict[str, str] = {}
    constant: dict[str, str | float] = {}
    ignore: list[str] = []
    encoding: str | None = None
    decimal: str | None = None
    date_order: str | None = None
    trigger: str | float | None = None
    monitors: str | None = None
    window: str | float | None = None


class Layout(_SettingsTable):
    """The default options of ``read_records`` for files with exactly these ``headers``."""

    headers: list[str]
    units: Literal["metric", "us"] | None = None
    quantity: Literal["vector", "component"] | None = None
    columns: dict[str, str] = {}
    unit: dict[str, str] = {}
    ignore: list[str] = []
    encoding: str | None = None
    decimal: str | None = None
    date_order: str | None = None
    time_zone: str | None = None
    trigger: str | float | None = None
    window: str | float | None = None


class PriorSettings(_SettingsTable):
    """The fields of a `Prior` from another site, in kg, m, and mm/s of vector sum or Pa."""

    model_config = ConfigDict(allow_inf_nan=False)

    source: str
    k: PositiveFloat
    slope: PositiveFloat
    pivot: PositiveFloat
    level_sd: PositiveFloat
    slope_sd: PositiveFloat


class InstrumentSettings(_SettingsTable):
    """One calibration of an instrument, and the ``monitor`` at which it stands."""

    serial: Annotated[str, Field(min_length=1, coerce_numbers_to_str=True)]
    monitor: _OptionalText = ""
    calibration_date: datetime.date | None = None


class LetterheadSettings(_SettingsTable):
    """The keys of a letterhead, in ``site.toml`` and in ``letterhead.toml``."""

    name: str = ""
    client: str = ""
    author: str = ""
    revision: _OptionalText = ""
    permit_reference: _OptionalText = ""
    logo: _OptionalText = ""

    @field_validator("logo")
    @classmethod
    def _require_image_name(cls, name: str) -> str:
        if name and not re.fullmatch(r"[^/\\:]+\.(png|jpe?g|svg)", name, re.IGNORECASE):
            raise ValueError(f"expected a .png, .jpg or .svg name with no directory; got {name!r}")
        return name

    def build_letterhead(self, directory: Path, default_name: str = "") -> Letterhead:
        """Return the letterhead, whose logo is in ``directory``."""
        return Letterhead(
            site=self.name or default_name,
            logo=directory / self.logo if self.logo else None,
            **self.model_dump(include={"client", "author", "revision", "permit_reference"}),
        )


class Settings(LetterheadSettings):
    """The content of ``site.toml``. Paths are relative, so that the site can be moved."""

    format: int = FORMAT_VERSION
    receptors: str | None = None
    time_zone: str | None = None
    law: tuple[PositiveFloat, PositiveFloat] | None = None
    priors: dict[Literal["ppv", "airblast"], PriorSettings] = Field(
        default_factory=dict, exclude_if=lambda priors: not priors
    )
    permit: PermitSettings = Field(default_factory=PermitSettings)
    groups: dict[str, str | PositiveFloat] = {}
    reading: ReadingSettings = Field(default_factory=ReadingSettings)
    layouts: list[Layout] = []
    instruments: list[InstrumentSettings] = Field(default=[], exclude_if=operator.not_)

    def format_text(self) -> str:
        """Return the content of ``site.toml``."""
        import tomli_w

        content = self.model_dump(exclude_none=True, exclude={"layouts"})
        content |= self.model_dump(include={"layouts"}, exclude_defaults=True)
        content["reading"] = self.reading.model_dump(exclude_defaults=True)
        return _FILE_HEADER + tomli_w.dumps(content)


def validate_settings(content: dict[str, Any], location: str) -> Settings:
    """Return ``content`` as settings. ``location`` is the start of any error message."""
    return _validate_table(Settings, content, location)


def _validate_table[Table: _SettingsTable](
    table_class: type[Table], content: dict[str, Any], location: str
) -> Table:
    try:
        return table_class.model_validate(content)
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(map(str, first["loc"][: 3 if "instruments" in first["loc"] else 2]))
        cause = "there is no such key" if first["type"] == "extra_forbidden" else first["msg"]
        raise BlastwiseError(
            "invalid-settings", f"{location}, correct {key}: {cause}.", field=key.rpartition(".")[2]
        ) from error


def read_settings(directory: Path) -> Settings:
    """Read the settings of the site in ``directory``."""
    try:
        content = (directory / SETTINGS_FILE).read_bytes()
    except OSError as error:
        raise BlastwiseError(
            "not-a-site",
            f"{directory} is not a site: its {SETTINGS_FILE} cannot be opened ({error.strerror}). "
            "Check the name, or create the site first.",
            field="site",
        ) from error
    return parse_settings(content, directory / SETTINGS_FILE)


def read_default_letterhead() -> Letterhead:
    """Return the letterhead of ``letterhead.toml`` in the working directory, or an empty one."""
    path = Path(LETTERHEAD_FILE)
    keys = _parse_toml(path.read_bytes(), path) if path.is_file() else {}
    return _validate_table(LetterheadSettings, keys, f"In {path}").build_letterhead(path.parent)


def _parse_toml(content: bytes, path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(
            content.decode(detect_text_encoding(content) or "utf-8").lstrip("\ufeff")
        )
    except ValueError as error:
        raise BlastwiseError(
            "invalid-toml", f"{path} is not valid TOML: {error}. Correct it.", field="site"
        ) from error


def parse_settings(content: bytes, path: Path) -> Settings:
    """Parse the ``content`` of a settings file. ``path`` names it in error messages."""
    keys = _parse_toml(content, path)
    if isinstance(version := keys.get("format"), int) and version > FORMAT_VERSION:
        raise BlastwiseError(
            "newer-format",
            f"{path.parent} has format {version}, which is newer than this release's. Upgrade "
            "blastwise.",
            field="site",
        )
    return validate_settings(keys, f"In {path}")


def get_common_defaults(directory: Path, settings: Settings) -> dict[str, Any]:
    """Return the site's default keywords of ``read_records`` for every file."""
    options = settings.reading.model_dump() | {"time_zone": settings.time_zone}
    return options | {"monitors": options["monitors"] and str(directory / options["monitors"])}


def get_layout_defaults(
    directory: Path, settings: Settings, source: Any, sheet: str | int | None
) -> dict[str, Any]:
    """Return the options of the ``[[layouts]]`` entry that has this file's headers, if any."""
    headers = read_headers(directory, settings, source, sheet) if settings.layouts else []
    # Earlier releases stored the layout of a seismograph export without its calibration date.
    candidates = (headers, [header for header in headers if header != "Calibration date"])
    matches = (item for names in candidates for item in settings.layouts if item.headers == names)
    layout = next(matches, None)
    return layout.model_dump(exclude={"headers"}, exclude_defaults=True) if layout else {}


def add_layout_defaults(
    settings: Settings, headers: list[str], options: Mapping[str, Any]
) -> Settings:
    """Return ``settings`` in which files with ``headers`` are read with ``options``.

    Options that concern one file alone, such as rows to exclude, are not stored.
    """
    reusable = {name: options[name] for name in options.keys() & Layout.model_fields.keys()}
    # A column of a joined list is not one of this layout's.
    reusable["columns"] = {
        role: header
        for role, header in options.get("columns", {}).items()
        if header in ("", *headers)
    }
    layouts = [layout for layout in settings.layouts if layout.headers != headers]
    if headers and (reusable := merge_options({}, reusable)):
        layouts.append(Layout(headers=headers, **reusable))
    return settings.model_copy(update={"layouts": layouts})


def read_headers(
    directory: Path, settings: Settings, source: Any, sheet: str | int | None
) -> list[str]:
    """Return the headers that identify a file's layout; none if the common defaults fail."""
    try:
        records = read_with_defaults(
            source, get_common_defaults(directory, settings), {"sheet": sheet}
        )
    except BlastwiseError:
        return []
    # Several files that are read together gain this column.
    return [header for header in records.raw.columns if header != "File"]


def read_with_defaults(
    source: Any, defaults: Mapping[str, Any], options: Mapping[str, Any]
) -> Records:
    """Read ``source`` with ``options``, and with each of the ``defaults`` that fits it."""
    options = _drop_empty(options)
    defaults = {
        name: value
        for name, value in defaults.items()
        if value and (name not in options or name in (*_MAPPING_OPTIONS, "ignore"))
    }
    if encoding := defaults.pop("encoding", None):
        # A single-byte encoding decodes anything, so apply it only if detection is uncertain.
        try:
            records = read_with_defaults(source, defaults, options)
            if not has_hint(records.notes, "encoding"):
                return records
        except BlastwiseError:
            pass
        defaults["encoding"] = encoding
    records = _read_dropping_defaults(source, defaults, options)
    for name in defaults.keys() & _LOCALE_OPTIONS:
        if unread_count := _count_unread_cells(records):
            others = {key: value for key, value in defaults.items() if key != name}
            alternative = _read_dropping_defaults(source, others, options)
            if _count_unread_cells(alternative) < unread_count:
                records, defaults = alternative, others
    return records


def has_hint(notes: list[str], option: str) -> bool:
    """Return whether any of ``notes`` has a hint for ``option``, as a guessed value does."""
    return any(hint.option == option for note in notes for hint in Message(note).hints)


def merge_options(defaults: Mapping[str, Any], options: Mapping[str, Any]) -> dict[str, Any]:
    """Combine two sets of reading options entry by entry. ``options`` take precedence."""
    merged = {**defaults, **options}
    for name in _MAPPING_OPTIONS:
        merged[name] = {**defaults.get(name, {}), **options.get(name, {})}
    ignored = options.get("ignore", [])
    merged["ignore"] = [
        *defaults.get("ignore", []),
        *([ignored] if isinstance(ignored, str) else ignored),
    ]
    return _drop_empty(merged)


def _read_dropping_defaults(
    source: Any, defaults: dict[str, Any], options: dict[str, Any]
) -> Records:
    """Read, and read again without each default that the reader rejects."""
    while True:
        try:
            merged = merge_options(defaults, options)
            return read_records(source, overrule_units="unit" in options, **merged)
        except BlastwiseError as error:
            if (remaining := _drop_rejected_default(defaults, error)) == defaults:
                raise
            defaults = remaining


def _drop_rejected_default(defaults: dict[str, Any], error: BlastwiseError) -> dict[str, Any]:
    """Return ``defaults`` without the option, or the entry of an option, that caused ``error``."""
    if error.field in defaults.get("columns", {}):
        name = "columns"
        rejected = {error.field}
    else:
        name = error.field or ""
        hints = (hint for hint in error.diagnostic.hints if hint.option == name)
        rejected = {normalize_text(hint.role or hint.value) for hint in hints}
    remaining = dict(defaults)
    entries = remaining.pop(name, None)
    if isinstance(entries, dict):
        remaining[name] = {
            key: entries[key] for key in entries if normalize_text(key) not in rejected
        }
    elif isinstance(entries, list):
        remaining[name] = [entry for entry in entries if normalize_text(entry) not in rejected]
    return remaining


def _drop_empty(options: Mapping[str, Any]) -> dict[str, Any]:
    """Return the options that are set. Truthiness would drop 0, and fail on a DataFrame."""
    return {
        name: value
        for name, value in options.items()
        if value is not None and (not isinstance(value, Sized) or len(value))
    }


def _count_unread_cells(records: Records) -> int:
    unreadable = sum(int(records.unreadable(role).sum()) for role in records.columns)
    return unreadable + len(records) * len(records.doubts)


def require_unambiguous_roles(records: Records, roles: Container[str]) -> None:
    """Raise the reader's error for the first of ``roles`` whose column it could not decide."""
    for role in records.doubts:
        if role in roles:
            records.resolve(role)
