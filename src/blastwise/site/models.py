"""A site's models: fitted when its records change, and cached in files."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from blastwise.errors import BlastwiseError, ModelFileError, NotEnoughDataError
from blastwise.forecasting import model_file
from blastwise.forecasting.model import SiteModel
from blastwise.models.laws import Prior
from blastwise.progress import Progress, ignore_progress
from blastwise.quantities import LIMITED_OUTCOMES, PPV, get_outcome
from blastwise.records import Records
from blastwise.site.schema import HOLES_FILE
from blastwise.site.tables import rewrite_hints
from blastwise.version import __version__

if TYPE_CHECKING:
    from blastwise.site.snapshot import SiteSnapshot

MODELS_DIRECTORY = "models"
MAX_CACHED_MODELS = 16
"""Earlier models are kept, because an undo and a plan after an exceedance need them."""


class ModelCache:
    """The models of one snapshot. A file's name holds a fingerprint of the fit's inputs.

    While ``pending_files`` is a dict, new model files are collected in it by relative path instead
    of being written, so that a transaction can commit them.
    """

    def __init__(self, site: SiteSnapshot) -> None:
        self._site = site
        self._models: dict[str, SiteModel] = {}
        self.pending_files: dict[str, bytes] | None = None

    def get_model(self, target: str, progress: Progress = ignore_progress) -> SiteModel:
        """Return the model of ``target``. PPV and airblast default to a published law."""
        if target not in self._models:
            path = self.get_path(target)
            try:
                self._models[target] = model_file.load_model_file(path)
            except ModelFileError:
                with _rewrite_error_hints():
                    self._models[target] = self._fit_model(target, progress)
                self._save_model(self._models[target], path)
        return self._models[target]

    def get_path(self, target: str) -> Path:
        """Return the cache file of the model of ``target`` for the current records."""
        name = f"{target}-{self.compute_fingerprint(target)}.json"
        return self._site.directory / MODELS_DIRECTORY / name

    def compute_fingerprint(self, target: str) -> str:
        """Return a hash of everything that the fit of ``target`` depends on."""
        site = self._site
        records = self._get_records(target)
        inputs: list[object] = [__version__, records and records.digest]
        if get_outcome(target) in LIMITED_OUTCOMES:
            inputs += [site.unit_system, site.settings.reading.quantity]
        if target == PPV.role:
            holes = [sorted(row.items()) for row in site.tables[HOLES_FILE].rows]
            inputs += [site.settings.law, holes, self._get_quantity_option()]
        if isinstance(prior := self.get_starting_law(target), Prior):
            inputs.append(prior)
        return hashlib.sha256(repr(inputs).encode()).hexdigest()[:16]

    def get_starting_law(self, target: str) -> tuple[float, float] | Prior | None:
        """Return the user's own law or else another site's, if either replaces the published."""
        settings = self._site.settings
        if target == PPV.role and settings.law:
            return settings.law
        priors = {str(role): Prior(**dict(prior)) for role, prior in settings.priors.items()}
        return priors.get(target)

    def _get_records(self, target: str) -> Records | None:
        is_limited = get_outcome(target) in LIMITED_OUTCOMES
        return self._site.readings if is_limited else self._site.blasts

    def _get_quantity_option(self) -> dict[str, Any]:
        """Select the vector sum if a limit is on it, even if most rows have only a component."""
        readings = self._site.readings
        if readings and readings.ppv_quantity == "vector" and readings.table["ppv"].isna().any():
            criteria = self._site.limits.list_criteria(PPV)
            if any(criterion.quantity == "vector" for criterion in criteria):
                return {"quantity": "vector"}
        return {}

    def _fit_model(self, target: str, progress: Progress) -> SiteModel:
        from blastwise.forecasting.fitting import FitSettings, fit_records
        from blastwise.forecasting.published import build_published_model
        from blastwise.forecasting.timing_fit import UnusablePlansError

        site = self._site
        outcome = get_outcome(target)
        records = self._get_records(target)
        if outcome not in LIMITED_OUTCOMES:
            if records is None or target not in records.columns:
                raise NotEnoughDataError(
                    "no-records", f"The site has no records of {target}. Add some.", field="model"
                )
            return fit_records(records, target, FitSettings(progress=progress))
        law: Any = self.get_starting_law(target)
        if records is None or not _has_usable_reading(records, target):
            model = build_published_model(outcome, units=site.unit_system, law=law)
            quantity = site.settings.reading.quantity
            return model.stating(quantity=quantity) if outcome is PPV else model
        settings = FitSettings(law=law, compare="minimal", progress=progress)
        if outcome is not PPV:
            return fit_records(records, target, settings)
        options = self._get_quantity_option()
        try:
            return fit_records(records, target, replace(settings, holes=site.holes), **options)
        except UnusablePlansError as error:
            # A site may hold plans only of blasts whose readings are still to come.
            model = fit_records(records, target, settings, **options)
            evidence = model.evidence.model_copy(update={"about_plans": [error.cause]})
            return model.model_copy(update={"evidence": evidence})

    def _save_model(self, model: SiteModel, path: Path) -> None:
        if self.pending_files is not None:
            content = model_file.serialize_model(model).encode()
            self.pending_files[f"{MODELS_DIRECTORY}/{path.name}"] = content
            return
        # The cache is optional, so a site on a read-only disk still works.
        with suppress(BlastwiseError):
            model.save(path)


def prune_models(directory: Path) -> None:
    """Delete all but the most recently written model files of the site in ``directory``."""
    with suppress(OSError):
        paths = (directory / MODELS_DIRECTORY).glob("*.json")
        for path in sorted(paths, key=lambda path: path.stat().st_mtime_ns)[:-MAX_CACHED_MODELS]:
            path.unlink()


def _has_usable_reading(records: Records, target: str) -> bool:
    has_inputs = records.table.reindex(columns=["charge", "distance"]).notna().all(axis=1)
    has_level = records.table.reindex(columns=[target, f"{target}_component"]).notna().any(axis=1)
    is_valid = records.active & ~records.unfired & ~records.failed_sensors(get_outcome(target))
    return bool((has_inputs & has_level & is_valid).any())


@contextmanager
def _rewrite_error_hints() -> Iterator[None]:
    """Apply `rewrite_hints` to an error about the site's stored rows."""
    try:
        yield
    except BlastwiseError as error:
        raise type(error)(error.code, rewrite_hints(error.diagnostic), field=error.field) from error
