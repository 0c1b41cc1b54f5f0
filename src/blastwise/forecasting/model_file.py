"""The model file: versioned JSON with a checksum. Opening one never runs code."""

import hashlib
import json
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import ValidationError

from blastwise.errors import ModelFileError
from blastwise.files import PathLike
from blastwise.forecasting.migration import migrate_model
from blastwise.forecasting.model import SiteModel
from blastwise.quantities import CATEGORY
from blastwise.units import UNITS

FORMAT = "blastwise model"
FORMAT_VERSION = 3
MAX_FILE_BYTES = 100 * 2**20
_ENVELOPE_KEYS = ("format", "format_version", "checksum")
_WRONG_FILE_ADVICE = "Give the model.json that fit wrote."


def compute_checksum(content: Any) -> str:
    """Return the SHA-256 of canonical JSON, which line endings and indentation do not change."""
    return hashlib.sha256(json.dumps(content, sort_keys=True, allow_nan=False).encode()).hexdigest()


def serialize_model(model: SiteModel) -> str:
    """Return the text of a model's file."""
    content = model.model_dump(mode="json")
    header = {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "checksum": compute_checksum(content),
    }
    return json.dumps(header | content) + "\n"


def resolve_model_path(path: PathLike) -> Path:
    """Return the model file that ``path`` means. It may be the directory that ``fit`` wrote."""
    return Path(path) / "model.json" if Path(path).is_dir() else Path(path)


def load_model_file(path: PathLike) -> SiteModel:
    """Open a model file, or the directory that holds it.

    Parameters
    ----------
    path
        What ``SiteModel.save`` wrote, in this release or an earlier one.

    Returns
    -------
    SiteModel
        It forecasts exactly as the saved one did. A damaged file raises ``ModelFileError``.

    Examples
    --------
    >>> from tempfile import TemporaryDirectory
    >>> from blastwise.forecasting.published import build_published_model
    >>> with TemporaryDirectory() as directory:
    ...     load_model_file(build_published_model("ppv").save(Path(directory, "m.json"))).label
    'PPV (vector sum)'
    """
    source = resolve_model_path(path)
    content = _verify_envelope(source, _read_json(source))
    try:
        model = SiteModel.model_validate(migrate_model(content))
        _validate_consistency(model)
    except ValidationError as error:
        first = error.errors()[0]
        location = ".".join(map(str, first["loc"]))
        raise _build_error(source, f"it is damaged at {location}: {first['msg']}") from error
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        cause = "it is damaged: its parts do not agree with one another"
        raise _build_error(source, cause) from error
    return model


def _build_error(
    source: Path, cause: str, advice: str = "Restore a copy, or fit again."
) -> ModelFileError:
    message = f"Cannot open the model file {source}: {cause}. {advice}"
    return ModelFileError("invalid-model-file", message, field="model")


def _read_json(source: Path) -> Any:
    try:
        if source.stat().st_size > MAX_FILE_BYTES:
            raise _build_error(source, "it is far larger than any model", _WRONG_FILE_ADVICE)
        return json.loads(source.read_bytes())
    except OSError as error:
        raise _build_error(source, str(error.strerror), _WRONG_FILE_ADVICE) from error
    except (json.JSONDecodeError, UnicodeDecodeError, RecursionError) as error:
        raise _build_error(source, "it is damaged or cut short, or is not JSON") from error


def _verify_envelope(source: Path, document: Any) -> dict[str, Any]:
    """Return the content of ``document`` after checking its format, version and checksum."""
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise _build_error(source, "it is not a blastwise model", _WRONG_FILE_ADVICE)
    version = document.get("format_version")
    if isinstance(version, int) and version > FORMAT_VERSION:
        cause = f"its format version, {version}, is newer than this release's"
        raise _build_error(source, cause, "Upgrade blastwise.")
    content = {key: value for key, value in document.items() if key not in _ENVELOPE_KEYS}
    try:
        checksum = compute_checksum(content)
    except ValueError as error:
        cause = "it is damaged: it holds a number that is not finite"
        raise _build_error(source, cause) from error
    if version not in range(1, FORMAT_VERSION + 1) or document.get("checksum") != checksum:
        raise _build_error(source, "it is damaged: its content does not match its checksum")
    return content


def _validate_consistency(model: SiteModel) -> None:
    """Forecast once, so that an inconsistent file fails on loading and not in a later answer."""
    columns = {name: np.array(model.ranges[name]) for name in model.required_inputs}
    for variant in (model, model.with_timing):
        if not np.isfinite(variant.forecaster.forecast(columns).quantile(0.95)).all():
            raise ValueError("a forecast is not finite")
    if any(category.worst_index >= len(category.levels) for category in model.categories.values()):
        raise ValueError("a category's worst level does not exist")
    if {model.unit, *model.units.values()} - {None, CATEGORY, *UNITS}:
        raise ValueError("a unit is unknown")
