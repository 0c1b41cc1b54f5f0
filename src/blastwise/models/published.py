"""The two papers' settings, and the adapter that fits a regressor to values as recorded.

The sources are Li and others (2022), doi:10.1007/s11053-022-10082-3, for the ELMs, and Nguyen
(2019), doi:10.1007/s42452-019-0295-9, for the SVRs.
"""

from typing import Literal

import numpy as np

from blastwise.arrays import Floats
from blastwise.diagnostics import Diagnostic
from blastwise.models.base import FrozenModel
from blastwise.models.regressors import Regressor
from blastwise.models.sample import from_working, to_working
from blastwise.quantities import Scale

OPTIMISER_TITLES = {
    "pso": "particle swarm optimisation",
    "foa": "fruit fly optimisation",
    "woa": "whale optimisation",
    "lso": "lion swarm optimisation",
    "soa": "seagull optimisation",
    "ssa": "sparrow search",
}
PAPER_POPULATIONS = {"pso": 60, "foa": 50, "woa": 50, "lso": 50, "soa": 70, "ssa": 40}
PAPER_NEURONS, PAPER_ITERATIONS, PAPER_TRAINING_ROWS = 60, 500, 164
PAPER_CANDIDATES = 1000
MIN_ROWS_PER_NEURON = 2


def resolve_update_rule(optimiser: str, seagull: str) -> str:
    """Return the method of ``swarm.minimize``, for the ``"usual"`` or ``"printed"`` SOA rule."""
    return "soa-printed" if (optimiser, seagull) == ("soa", "printed") else optimiser


def check_neuron_count(neurons: int, row_count: int) -> list[Diagnostic]:
    """Return a warning if an ELM without a ridge has too few training rows for its size."""
    if row_count >= MIN_ROWS_PER_NEURON * neurons:
        return []
    extent = "exactly" if neurons >= row_count else "closely"
    text = (
        f"{neurons} neurons can fit {row_count:,} training rows {extent}, noise included, so the "
        f"forecasts of other blasts may be far off. The paper had {PAPER_TRAINING_ROWS} training "
        f"rows for its {PAPER_NEURONS} neurons."
    )
    return [Diagnostic("too-many-neurons", text)]


def compute_prediction_floor(working_target: Floats, scale: Scale) -> float:
    """Return half the smallest amplitude, in the records' unit. An SVR can predict less than 0."""
    return float(from_working(working_target.min() - np.log(2), scale))


class RawScaleRegressor(FrozenModel):
    """A regressor of values as recorded, behind a vibration learner's logarithms.

    ``is_logarithm`` marks the input columns to exponentiate. Predictions are at least ``floor``, in
    the records' unit, and are returned on the working scale.
    """

    kind: Literal["raw-scale"] = "raw-scale"
    regressor: Regressor
    is_logarithm: list[bool]
    scale: Scale
    floor: float

    def predict(self, inputs: Floats) -> Floats:
        """Predict each row."""
        predicted = self.regressor.predict(restore_raw_inputs(inputs, self.is_logarithm))
        return to_working(np.maximum(predicted, self.floor), self.scale)


def restore_raw_inputs(inputs: Floats, is_logarithm: list[bool]) -> Floats:
    """Return a copy of ``inputs`` with the marked columns exponentiated."""
    return np.exp(inputs, out=inputs.copy(), where=np.array(is_logarithm))
