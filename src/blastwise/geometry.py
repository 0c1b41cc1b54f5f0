"""The geometry of a bench blast's drill pattern, in SI units."""

import numpy as np
from numpy.typing import ArrayLike

from blastwise.arrays import Floats

SI_UNITS: dict[str, str | None] = {
    "burden": "m",
    "spacing": "m",
    "stemming": "m",
    "subdrill": "m",
    "bench_height": "m",
    "hole_diameter": "m",
    "explosive_density": "kg/m3",
    "hole_length": "m",
    "specific_drilling": "m/m3",
    "charge_per_hole": "kg",
    "powder_factor": "kg/m3",
    "charge": "kg",
    "spacing_to_burden": None,
    "burden_to_spacing": None,
    "height_to_burden": None,
    "burden_to_diameter": None,
    "stemming_to_burden": None,
    "subdrill_to_burden": None,
}
"""The unit of each role that ``derive_pattern`` returns. Ratios have none."""


def derive_pattern(
    *,
    burden: ArrayLike,
    spacing: ArrayLike,
    stemming: ArrayLike,
    subdrill: ArrayLike,
    bench_height: ArrayLike,
    hole_diameter: ArrayLike,
    explosive_density: ArrayLike,
    holes_per_delay: ArrayLike = 1,
) -> dict[str, Floats]:
    """Return every design quantity of a pattern of vertical holes, keyed by role.

    Lengths are in m, the hole diameter too, and the density is in kg/m³. The arguments broadcast
    together. A hole that is stemmed to the bottom holds no charge.

    With burden B, spacing S, bench height H, subdrill J, stemming T, diameter d and density ρ, a
    hole has length L = H + J and charge Q = ρ (π d² / 4) (L − T). The powder factor is
    Q / (B S H), and the specific drilling is L / (B S H).

    >>> pattern = derive_pattern(burden=4, spacing=5, stemming=3, subdrill=1, bench_height=10,
    ...                          hole_diameter=0.1, explosive_density=800)
    >>> print(pattern["specific_drilling"], pattern["powder_factor"].round(3))
    0.055 0.251
    """
    dimensions = (
        burden,
        spacing,
        stemming,
        subdrill,
        bench_height,
        hole_diameter,
        explosive_density,
    )
    burden, spacing, stemming, subdrill, height, diameter, density, holes = np.broadcast_arrays(
        *(np.asarray(values, dtype=float) for values in (*dimensions, holes_per_delay))
    )
    hole_length = height + subdrill
    volume_per_hole = burden * spacing * height
    charge_per_hole = density * np.pi * diameter**2 / 4 * np.maximum(hole_length - stemming, 0)
    return {
        "burden": burden,
        "spacing": spacing,
        "stemming": stemming,
        "subdrill": subdrill,
        "bench_height": height,
        "hole_diameter": diameter,
        "explosive_density": density,
        "hole_length": hole_length,
        "specific_drilling": hole_length / volume_per_hole,
        "charge_per_hole": charge_per_hole,
        "powder_factor": charge_per_hole / volume_per_hole,
        "charge": charge_per_hole * holes,
        "spacing_to_burden": spacing / burden,
        "burden_to_spacing": burden / spacing,
        "height_to_burden": height / burden,
        "burden_to_diameter": burden / diameter,
        "stemming_to_burden": stemming / burden,
        "subdrill_to_burden": subdrill / burden,
    }
