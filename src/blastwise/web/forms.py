"""Converts the text of a form's fields to the library's arguments."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from blastwise.errors import BlastwiseError
from blastwise.forecasting.model import SiteModel
from blastwise.io.holes import read_holes
from blastwise.limits import load_builtin_limits
from blastwise.planning.question import Question, parse_question
from blastwise.progress import Progress, ignore_progress
from blastwise.quantities import PPV, QUANTITIES, read_amount, split_amount
from blastwise.records import Records
from blastwise.records.drill_plan import Holes
from blastwise.site.api import Site
from blastwise.site.snapshot import SiteSnapshot
from blastwise.web.controls import CONTROLS
from blastwise.web.receptors import ReceptorGrid, read_receptor_cells
from blastwise.web.workspace import Workspace


def parse_pairs(text: str | None) -> dict[str, str]:
    """Parse ``role=value`` pairs that are separated by semicolons.

    >>> parse_pairs("charge=50 kg; burden = 3")
    {'charge': '50 kg', 'burden': '3'}
    """
    pairs = (pair.partition("=") for pair in (text or "").split(";") if pair.strip())
    return {role.strip(): value.strip() for role, _, value in pairs}


def parse_field_amount(text: str, field: str, label: str, unit: str | None) -> float:
    """Return a required, non-negative amount in ``unit``. An error marks ``field``."""
    if not text.strip():
        raise BlastwiseError("missing-value", f"Give the {label}.", field=field)
    try:
        value = read_amount(text, label, unit)
    except BlastwiseError as error:
        raise BlastwiseError(error.code, error.diagnostic, field=field) from error
    if value < 0:
        message = f"The {label} must not be negative; got {text}."
        raise BlastwiseError("invalid-number", message, field=field)
    return value


def drop_empty_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """Return the options whose value is not empty."""
    return {name: value for name, value in options.items() if value}


@cache
def list_rules() -> dict[str, str]:
    """Return the label of each built-in rule by name, sorted by label."""
    labels = {
        name: f"{limit.source}: {limit.title}" for name, limit in load_builtin_limits().items()
    }
    return dict(sorted(labels.items(), key=lambda item: item[1]))


def resolve_limit_text(text: str, permits: Mapping[str, Path], field: str) -> str | Path:
    """Return ``text`` if it is an amount or a rule, or the path of the permit that it names.

    Anything else raises, so that the library never opens a path that came from a request.
    """
    if text.lower() in list_rules():
        return text
    for name, path in permits.items():
        if name.casefold() == text.casefold():
            return path
    try:
        split_amount(text, "limit")
    except BlastwiseError as error:
        raise BlastwiseError(
            "invalid-limit",
            f"{text!r} is not a limit. Give a value such as 5 mm/s, a rule's name such as "
            "din4150-dwelling, or the name of a permit that you have added on this page.",
            field=field,
        ) from error
    return text


def get_model_state_name(model: SiteModel) -> str:
    """Return the name of the state that the tools of all models with this target share."""
    return f"plan-{model.target}" if model.target in QUANTITIES else "plan-other"


@dataclass
class Form:
    """The text of a form's fields, by name."""

    values: dict[str, str]

    def get_text(self, name: str) -> str | None:
        """Return a field's text, or None if it is empty."""
        return self.values.get(name, "").strip() or None

    def require_text(self, name: str, code: str, message: str) -> str:
        """Return a field's text, or raise an error with ``code`` and ``message`` if it is empty."""
        if (text := self.get_text(name)) is None:
            raise BlastwiseError(code, message, field=name)
        return text

    def get_number(self, name: str) -> float | None:
        """Return a field's number, which must have no unit, or None if the field is empty."""
        if (text := self.get_text(name)) is None:
            return None
        value, unit = split_amount(text.removesuffix("%"), name)
        if unit:
            raise BlastwiseError(
                "invalid-number", f"Give a number without a unit; got {text!r}.", field=name
            )
        return value

    def get_prefixed_values(self, prefix: str) -> dict[str, str]:
        """Return the non-empty fields whose name starts with ``prefix``, without the prefix."""
        return {
            name.removeprefix(prefix): text
            for name in self.values
            if name.startswith(prefix) and (text := self.get_text(name))
        }

    @property
    def confidence(self) -> float:
        """The confidence as a fraction. The form has it as a percentage."""
        percent = self.get_number("confidence")
        if percent is None or not 50 <= percent < 100:
            raise BlastwiseError(
                "invalid-number", "Give a percentage from 50 to under 100.", field="confidence"
            )
        return percent / 100


@dataclass
class ToolForm(Form):
    """A tool's form. ``key`` names its subject, whose ``kind`` is sites, models or records."""

    workspace: Workspace
    kind: str
    key: str
    progress: Progress = ignore_progress

    @cached_property
    def site(self) -> Site:
        """The subject, if it is a site."""
        return self.workspace.open_site(self.key)

    @cached_property
    def snapshot(self) -> SiteSnapshot:
        """The site's records, limits and models."""
        return self.site.load_snapshot()

    @cached_property
    def model(self) -> SiteModel:
        """The site's PPV model, or the model that is the subject."""
        if self.kind == "sites":
            return self.snapshot.models.get_model(PPV.role, self.progress)
        return self._load_model(self.key)

    @cached_property
    def holes(self) -> Holes:
        """The selected drill plan, as its file has it."""
        return read_holes(
            self.get_upload_paths("holes"),
            constant=parse_pairs(self.get_text("constant")),
            **self.get_reading_options("exclude_rows"),
        )

    def load_selected_model(self, name: str) -> SiteModel | None:
        """Return the model that the field ``name`` selects, if any."""
        key = self.get_text(name)
        return self._load_model(key) if key else None

    def _load_model(self, key: str) -> SiteModel:
        """Return a stored model, with the units and the PPV quantity that the form adds."""
        model = self.workspace.load_model(key)
        units, quantity = self.get_text("units"), self.get_text("quantity")
        unit = {role: text for role in model.units if (text := self.get_text(f"unit:{role}"))}
        if units or quantity or unit:
            return model.stating(units=units, unit=unit, quantity=quantity)
        return model

    @property
    def settings(self) -> dict[str, str]:
        """The planned blast's inputs by role."""
        return self.get_prefixed_values("set:")

    def resolve_limit(self, text: str, field: str) -> str:
        """Return an amount, a rule's name or the path of one of the workspace's permits."""
        permits = self.workspace.list_permits() if text.lower().endswith(".toml") else {}
        return str(resolve_limit_text(text, permits, field))

    @property
    def limit(self) -> str | None:
        """The selected rule or permit, or else the amount that was entered."""
        if rule := self.get_text("rule"):
            return self.resolve_limit(rule, "rule")
        if (text := self.get_text("limit")) is None:
            return None
        unit = self.model.unit if self.kind == "models" and self.model.site_law else None
        # The field's label shows the model's unit, and the readings to check may have another.
        if unit and re.fullmatch(r"[\d.]+", text):
            text = f"{text} {unit}"
        return self.resolve_limit(text, "limit")

    def require_limit(self) -> str:
        """Return the limit, or raise if the form has none."""
        if (limit := self.limit) is None:
            raise BlastwiseError(
                "missing-limit", "Give your limit, or choose a rule or a permit.", field="limit"
            )
        return limit

    def read_receptors(self) -> Records:
        """Return the receptors of the form's grid."""
        grid = ReceptorGrid.from_json(self.get_text("table"))
        return read_receptor_cells(
            grid.to_frame(lambda text: self.resolve_limit(text, "receptors"))
        )

    def get_upload_paths(self, name: str) -> list[Path]:
        """Return the paths of the upload that the field ``name`` selects."""
        key = self.require_text(name, "missing-file", "Choose a file, or add one.")
        return self.workspace.get_upload_paths(key)

    def get_reading_options(self, *extra_names: str) -> dict[str, Any]:
        """Return the form's options for reading an attached file, over the site's defaults."""
        names = {"units", "decimal", "encoding"}
        defaults = self.snapshot.settings.reading.model_dump(include=names)
        options = {
            **{name: self.get_text(name) for name in ("units", "sheet", *extra_names)},
            "columns": parse_pairs(self.get_text("column")),
            "unit": parse_pairs(self.get_text("unit")),
        }
        return drop_empty_options(defaults) | drop_empty_options(options)

    def build_question(self, model: SiteModel | None = None, **overrides: Any) -> Question:
        """Return the form's question for its site, for its model, or for another ``model``."""
        if self.kind == "sites":
            site_options: dict[str, Any] = {"settings": self.settings} | overrides
            return self.site.question(**site_options)
        bound = self.get_text("bound") or "prediction"
        if bound not in (CONTROLS["bound"].choices or {}):
            raise BlastwiseError("invalid-choice", "Choose one of the lines.", field="bound")
        options: dict[str, Any] = {}
        if (blast_count := self.get_number("blasts")) is not None:
            if not blast_count.is_integer():
                raise BlastwiseError(
                    "invalid-number",
                    f"Give a whole number of blasts; got {blast_count:g}.",
                    field="blasts",
                )
            options["blasts"] = int(blast_count)
        options |= {
            "limit": self.limit,
            "settings": self.settings,
            "limit_quantity": self.get_text("limit_quantity"),
            "frequency": self.get_text("frequency"),
            "confidence": self.confidence,
            "bound": bound,
        }
        return parse_question(model or self.model, **options | overrides)
