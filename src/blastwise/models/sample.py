"""The training sample, and the working scale on which its target is modelled."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from blastwise.arrays import Flags, Floats, Integers
from blastwise.models.laws import Prior, compute_scaled_distance
from blastwise.quantities import Scale
from blastwise.units import convert_units


def to_working(values: Floats, scale: Scale) -> Floats:
    """Convert recorded values to the working scale. Decibels become ln(pressure in Pa)."""
    if scale == "linear":
        return values
    return np.log(convert_units(values, "dB", "Pa") if scale == "decibel" else values)


def from_working(values: Floats, scale: Scale) -> Floats:
    """Convert values on the working scale to the records' unit."""
    if scale == "linear":
        return values
    amplitude = np.exp(np.clip(values, -700, 700))
    return convert_units(amplitude, "Pa", "dB") if scale == "decibel" else amplitude


@dataclass(frozen=True)
class Sample:
    """Readings with their inputs.

    Attributes
    ----------
    target
        The readings, on the working scale.
    censoring
        -1 for an upper bound (below trigger), +1 for a lower bound (over range), otherwise 0.
    blasts
        Each reading's blast, numbered in firing order.
    groups
        The unit of cross-validation: a blast, joined with any blast that duplicates a row of it.
    repeated
        True for the later copies of a reading, which are not independent evidence.
    reference_law
        The name of the site law; None unless the target is vibration or airblast.
    blasts_guessed
        Whether ``blasts`` was inferred without ids or dates.
    prior
        The prior distribution of the site law.
    blast_ids
        Each reading's blast as the records name it.
    """

    inputs: dict[str, NDArray[Any]]
    target: Floats
    censoring: Integers
    blasts: Integers
    groups: Integers
    repeated: Flags
    scale: Scale
    reference_law: str | None
    blasts_guessed: bool = False
    prior: Prior | None = None
    blast_ids: NDArray[Any] | None = None

    def __len__(self) -> int:
        return len(self.target)

    @property
    def group_count(self) -> int:
        """The number of independent blasts."""
        return len(np.unique(self.groups))

    @property
    def never_negative(self) -> bool:
        """Whether the target is a size, such as backbreak, whose forecasts are clipped at zero."""
        return self.scale == "linear" and bool(self.target.min() >= 0)

    @property
    def law_name(self) -> str:
        """The ``reference_law`` of a sample of vibration or airblast."""
        return self.reference_law or "usbm"

    @property
    def scaled_distances(self) -> Floats:
        """Each reading's scaled distance under the reference law."""
        charge, distance = self.inputs["charge"], self.inputs["distance"]
        return compute_scaled_distance(charge, distance, self.law_name)

    def take(self, rows: Flags | Integers) -> Sample:
        """Return the sample of ``rows``."""
        return replace(
            self,
            inputs={name: values[rows] for name, values in self.inputs.items()},
            target=self.target[rows],
            censoring=self.censoring[rows],
            blasts=self.blasts[rows],
            groups=self.groups[rows],
            repeated=self.repeated[rows],
            blast_ids=None if self.blast_ids is None else self.blast_ids[rows],
        )

    def sample_rows(self, max_rows: int, random_state: int) -> Sample:
        """Return at most ``max_rows`` random rows, in their original order."""
        if len(self) <= max_rows:
            return self
        permutation = np.random.default_rng(random_state).permutation(len(self))
        return self.take(np.sort(permutation[:max_rows]))
