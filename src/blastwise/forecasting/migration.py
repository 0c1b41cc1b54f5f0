"""Load-time migration of model files of formats 1 and 2, which releases 0.1.0 and 0.2.0 wrote.

A field that format 3 added has a default that gives the earlier forecasts.

Format 1 has no history and no blast numbers, and its site effects are weighted sums of kernels and
not a posterior. A model of format 1 that is saved again keeps those effects, so each step tests the
content and not the format version.
"""

from typing import Any, Literal

import numpy as np
import pandas as pd
from pydantic import Field, NonNegativeFloat, PositiveFloat, field_serializer

from blastwise.arrays import Flags, Floats, Integers
from blastwise.forecasting.evidence import Readings, build_history
from blastwise.models.base import (
    BLAST_POSITION,
    COORDINATES,
    MONITOR_POSITION,
    Array,
    Columns,
    FrozenModel,
    compute_squared_distances,
    count_rows,
    stack_columns,
)
from blastwise.models.site_effects.model import SiteEffects
from blastwise.models.site_effects.posterior import EffectPrediction, Posterior
from blastwise.models.timing import TIMING_INPUTS

_EFFECT_INPUTS = {
    "monitor": ["monitor"],
    "position": MONITOR_POSITION,
    "source": BLAST_POSITION,
    "direction": COORDINATES,
    "drift": ["date"],
    "pattern": [],
}


def migrate_model(content: dict[str, Any]) -> dict[str, Any]:
    """Return the content of a model file in the form that ``SiteModel`` validates."""
    migrated = content | {"forecaster": _migrate_forecaster(content["forecaster"])}
    if timing := content.get("timing"):
        migrated["timing"] = timing | {"inputs": _pad_timing_ranges(timing["inputs"])}
    evidence = content["evidence"]
    if evidence["readings"].get("blasts") is not None:
        return migrated
    table = Readings.model_validate(evidence["readings"]).to_frame()
    keys = table.reindex(columns=["blast", "date", "charge"])
    if "history" not in content:
        by_date = keys.sort_values("date", kind="stable", na_position="first")
        migrated["history"] = build_history(table.loc[by_date.index], _infer_blasts(by_date))
    if content["site_law"]:
        # Format 1 stored a sample of too many readings, so no blast of those is complete.
        is_sampled = len(table) < evidence["rows_used"]
        blasts = {
            "blasts": _infer_blasts(keys).tolist(),
            "whole_from": len(table) if is_sampled else 0,
        }
        readings = evidence["readings"] | blasts
        migrated["evidence"] = evidence | {"readings": readings, "refits_site_effects": True}
    return migrated


def _pad_timing_ranges(stored: dict[str, Any]) -> dict[str, Any]:
    """Return timing inputs with the range 0 to 0 for each later input, which no kernel reads."""
    padding = [0.0] * (len(TIMING_INPUTS) - len(stored["low"]))
    return stored | {key: stored[key] + padding for key in ("low", "high") if stored[key]}


def _infer_blasts(keys: pd.DataFrame) -> Integers:
    """Return blast numbers in order of appearance: by id and day, or else by day and charge."""
    ids = keys["blast"].fillna("")
    columns = [ids, np.floor(keys["date"]), keys["charge"].mask(ids != "")]
    return keys.groupby(columns, sort=False, dropna=False).ngroup().to_numpy()


def _migrate_forecaster(stored: Any) -> Any:
    if stored["kind"] == "average":
        return stored | {"members": [_migrate_forecaster(member) for member in stored["members"]]}
    if stored["kind"] == "site-effects" and stored.get("terms") is None:
        empty = Posterior(
            kernels={},
            components=[],
            training_coordinates={},
            alpha=np.empty(0),
            inducing_points=[],
        )
        return Format1SiteEffects.model_validate(stored | {"terms": empty})
    return stored


class Format1Effect(FrozenModel):
    """A random effect whose mean is a weighted sum of its correlations with ``anchors``.

    Far from every anchor, or without its input, it has mean zero and its whole ``variance``. A
    drift is at least ``unknown_shift`` for future blasts. ``support`` is not used in forecasts.
    """

    name: Literal["monitor", "position", "source", "direction", "drift", "pattern"]
    levels: tuple[str, ...] = ()
    anchors: Array
    centre: Array
    length: PositiveFloat = 1.0
    variance: NonNegativeFloat = 0.0
    support: float = 0.0
    unknown_shift: float = 0.0

    def compute_correlations(self, columns: Columns, pattern: Floats) -> Floats:
        """Return each row's correlation with each anchor."""
        if self.name == "monitor":
            monitors = columns.get("monitor", np.full(count_rows(columns), ""))
            names, inverse = np.unique(monitors.astype(str), return_inverse=True)
            keys = [level.casefold() for level in self.levels]
            matches = [[name.casefold() == key for key in keys] for name in names]
            return np.array(matches, dtype=float)[inverse]
        points = pattern
        if self.name != "pattern":
            points = stack_columns(columns, _EFFECT_INPUTS[self.name])
        if self.name == "direction":
            offsets = points[:, 2:] - points[:, :2]
            points = offsets / np.maximum(np.hypot(*offsets.T), 1e-9)[:, None]
        scaled = np.nan_to_num((points - self.centre) / self.length)
        squares = compute_squared_distances(scaled, self.anchors)
        is_smooth = self.name in ("direction", "pattern")
        correlations = np.exp(-squares / 2 if is_smooth else -np.sqrt(squares))
        correlations[np.isnan(points.sum(axis=1))] = 0
        return correlations

    def is_future(self, columns: Columns) -> Flags:
        """Return whether each row of a drift is undated or later than the last anchor."""
        dates = stack_columns(columns, ["date"])[:, 0]
        return np.isnan(dates) | (dates > self.centre + self.length * self.anchors.max())


class Format1SiteEffects(SiteEffects):
    """Site effects with an empty posterior. The anchors' weights follow the coefficients."""

    effects: list[Format1Effect] = Field(default_factory=list)

    @field_serializer("posterior")
    def _serialize_posterior(self, posterior: Posterior) -> None:
        return None

    @property
    def monitors(self) -> tuple[str, ...]:
        return tuple(level for effect in self.effects for level in effect.levels)

    @property
    def optional_inputs(self) -> list[str]:
        names = [name for effect in self.effects for name in _EFFECT_INPUTS[effect.name]]
        return list(dict.fromkeys([*names, *self.pattern.names]))

    def predict_effects(self, columns: Columns, pattern: Floats) -> EffectPrediction:
        sizes = [3 + len(self.pattern.names), *(len(effect.anchors) for effect in self.effects)]
        if sum(sizes) != len(self.coefficients):
            raise ValueError("the weights do not match the effects")
        means: dict[str, Floats] = {}
        features: list[Floats] = [np.empty((len(pattern), 0))]
        weight_blocks = np.split(self.coefficients, np.cumsum(sizes))[1:-1]
        for effect, weights in zip(self.effects, weight_blocks, strict=True):
            correlations = effect.compute_correlations(columns, pattern)
            mean = correlations @ weights
            if effect.unknown_shift:
                held = np.maximum(mean, effect.unknown_shift)
                mean = np.where(effect.is_future(columns), held, mean)
            means[effect.name] = mean
            features.append(correlations)
        variance = np.full(len(pattern), sum(effect.variance for effect in self.effects))
        return EffectPrediction(means, {}, variance, np.hstack(features))
