"""Effect curves: the partial dependence of a pattern model's median on each input."""

from dataclasses import dataclass

import numpy as np

from blastwise.arrays import Floats
from blastwise.forecasting.columns import as_column
from blastwise.forecasting.forecasts import Forecasts
from blastwise.forecasting.model import SiteModel
from blastwise.models.sample import from_working

MAX_ROWS = 100
GRID_SIZE = 9


@dataclass(frozen=True)
class EffectCurve:
    """The mean of the recorded blasts' ``medians`` when input ``name`` takes each of ``values``.

    ``values`` has a category's levels, or else spans the input's recorded range.
    """

    name: str
    values: Floats | tuple[str, ...]
    medians: Floats

    @property
    def span(self) -> float:
        """The difference between the highest and the lowest of ``medians``."""
        return float(np.ptp(self.medians))


def compute_effect_curves(model: SiteModel) -> list[EffectCurve]:
    """Return the curve of each input that varied, with the largest effect first.

    A model with a site law has none, since its terms describe it.
    """
    if model.site_law:
        return []
    readings = model.evidence.readings.to_frame()
    readings = readings.sample(min(len(readings), MAX_ROWS), random_state=0)
    recorded = {name: as_column(readings[name]) for name in model.inputs}
    grids: dict[str, Floats | tuple[str, ...]] = {
        name: np.linspace(low, high, GRID_SIZE)
        for name, (low, high) in model.ranges.items()
        if low < high and name in recorded
    }
    grids |= {name: item.levels for name, item in model.categories.items() if item.indicators}
    curves = []
    for name, values in grids.items():
        columns = {key: np.tile(column, len(values)) for key, column in recorded.items()}
        columns[name] = np.repeat(values, len(readings))
        centres = Forecasts(model, columns).compute_distribution(None).centre
        medians = from_working(centres, model.scale).reshape(len(values), -1).mean(axis=1)
        curves.append(EffectCurve(name, values, medians))
    return sorted(curves, key=lambda curve: -curve.span)
