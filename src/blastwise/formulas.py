"""Published formulas for fragment size, flyrock and damage, as pure functions on arrays.

Arguments broadcast together. Lengths are in m, except hole diameters, which are in mm. A value that
no blast can have raises a ``BlastwiseError``; one outside a formula's valid range is computed.
"""

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import hyp2f1

from blastwise.arrays import Floats
from blastwise.errors import BlastwiseError

PLANT_CLEARANCE_FACTOR, PEOPLE_CLEARANCE_FACTOR = 2.0, 4.0
"""The clearance distances of Richards and Moore, as multiples of the flyrock range."""
_MIN_RADIUS, _MAX_RADIUS, _BISECTION_COUNT = 1e-3, 1e3, 40


def _parse_arrays(*, allow_zero: bool = False, **arguments: ArrayLike) -> list[Floats]:
    """Return the arguments as arrays, or raise at a negative or zero value. NaN is passed on."""
    arrays = [np.asarray(values, dtype=float) for values in arguments.values()]
    for name, values in zip(arguments, arrays, strict=True):
        if (invalid := values[values < 0 if allow_zero else values <= 0]).size:
            requirement = "zero or more" if allow_zero else "above zero"
            raise BlastwiseError(
                "implausible-value", f"{name} must be {requirement}; got {invalid[0]:g}.", name
            )
    return arrays


def compute_linear_charge(charge_diameter: ArrayLike, explosive_density: ArrayLike) -> Floats:
    """Return the charge per length, ρ π d² / 4 in kg/m, from d in mm and ρ in g/cm³."""
    diameter, density = _parse_arrays(
        charge_diameter=charge_diameter, explosive_density=explosive_density
    )
    return density * np.pi * diameter**2 / 4000


def compute_median_size(
    rock_factor: ArrayLike,
    powder_factor: ArrayLike,
    charge_per_hole: ArrayLike,
    relative_weight_strength: ArrayLike,
) -> Floats:
    """Return the median fragment size of the Kuz-Ram model, in m.

    x50 = 0.01 A K^−0.8 Q^(1/6) (115 / RWS)^(19/30), with the powder factor K in kg/m³, Q in kg, and
    RWS 100 for ANFO. It is valid for bench blasts with a rock factor A from 0.8 to 22. Cunningham
    (2005) prints the exponent 19/20, but only 19/30 gives the example of Ouchterlony (2005).

    >>> print(compute_median_size(13, 0.55, 9.24, 62.22).round(3))
    0.448
    """
    rock, powder, charge, strength = _parse_arrays(
        rock_factor=rock_factor,
        powder_factor=powder_factor,
        charge_per_hole=charge_per_hole,
        relative_weight_strength=relative_weight_strength,
    )
    return 0.01 * rock * powder**-0.8 * charge ** (1 / 6) * (115 / strength) ** (19 / 30)


def compute_uniformity_index(
    burden: ArrayLike,
    spacing: ArrayLike,
    hole_diameter: ArrayLike,
    charge_length: ArrayLike,
    bench_height: ArrayLike,
    drilling_deviation: ArrayLike = 0.0,
    bottom_charge_fraction: ArrayLike = 1.0,
) -> Floats:
    """Return the uniformity index of Cunningham (1987). It is usually from 0.7 to 2.

    n = (2.2 − 14 B/d) √((1 + S/B) / 2) (1 − W/B) (|BCL − CCL| / L + 0.1)^0.1 L/H, with d in mm and
    the drilling deviation W in m. L is the charge length above the floor, of which the bottom
    charge BCL is ``bottom_charge_fraction`` and the column charge CCL is the rest.
    """
    burden, spacing, diameter, length, height = _parse_arrays(
        burden=burden,
        spacing=spacing,
        hole_diameter=hole_diameter,
        charge_length=charge_length,
        bench_height=bench_height,
    )
    deviation, fraction = _parse_arrays(
        drilling_deviation=drilling_deviation,
        bottom_charge_fraction=bottom_charge_fraction,
        allow_zero=True,
    )
    layout = (2.2 - 14 * burden / diameter) * np.sqrt((1 + spacing / burden) / 2)
    loading = (np.abs(2 * fraction - 1) + 0.1) ** 0.1 * length / height
    return layout * (1 - deviation / burden) * loading


def _compute_log_size_ratio(median_size: ArrayLike, max_size: ArrayLike) -> Floats:
    median, maximum = _parse_arrays(median_size=median_size, max_size=max_size)
    return _parse_arrays(log_of_max_size_over_median_size=np.log(maximum / median))[0]


def compute_swebrec_exponent(
    uniformity_index: ArrayLike, median_size: ArrayLike, max_size: ArrayLike
) -> Floats:
    """Return b = 2 ln 2 · n · ln(xmax / x50), of Ouchterlony (2005). It needs x50 < xmax.

    ``max_size`` is the least of the in-situ block size, the burden and the spacing.
    """
    [uniformity] = _parse_arrays(uniformity_index=uniformity_index)
    return 2 * np.log(2) * uniformity * _compute_log_size_ratio(median_size, max_size)


def compute_passing_fraction(
    size: ArrayLike, median_size: ArrayLike, max_size: ArrayLike, exponent: ArrayLike
) -> Floats:
    """Return the fraction of the rock that is under ``size``, by the Swebrec function.

    P(x) = 1 / (1 + (ln(xmax / x) / ln(xmax / x50))^b), and 1 from xmax up (Ouchterlony, 2005).
    """
    size, maximum, exponent = _parse_arrays(size=size, max_size=max_size, exponent=exponent)
    ratio = np.maximum(np.log(maximum / size), 0) / _compute_log_size_ratio(median_size, maximum)
    return 1 / (1 + ratio**exponent)


def compute_passing_size(
    fraction: ArrayLike, median_size: ArrayLike, max_size: ArrayLike, exponent: ArrayLike
) -> Floats:
    """Return the size that ``fraction`` of the rock passes: the inverse of the Swebrec function.

    x = xmax exp(−ln(xmax / x50) (1/P − 1)^(1/b)), for P above 0 and up to 1.
    """
    fraction, maximum, exponent = _parse_arrays(
        fraction=fraction, max_size=max_size, exponent=exponent
    )
    [retained] = _parse_arrays(one_minus_fraction=1 - fraction, allow_zero=True)
    ratio = (retained / fraction) ** (1 / exponent)
    return maximum * np.exp(-_compute_log_size_ratio(median_size, maximum) * ratio)


def compute_scaled_depth_of_burial(
    hole_diameter: ArrayLike,
    explosive_density: ArrayLike,
    stemming: ArrayLike,
    charge_length: ArrayLike,
) -> Floats:
    """Return the scaled depth of burial of McKenzie (2022), in m/kg^(1/3).

    SDoB = (T + m d / 2000) / W^(1/3), with d in mm. W is the mass in the top m diameters of the
    charge; m is the charge's length in diameters, at most 10 from 100 mm up and 8 below.
    """
    diameter, length = _parse_arrays(hole_diameter=hole_diameter, charge_length=charge_length)
    [stemming] = _parse_arrays(stemming=stemming, allow_zero=True)
    top_length = np.minimum(length, np.where(diameter >= 100, 10, 8) * diameter / 1000)
    top_charge = top_length * compute_linear_charge(diameter, explosive_density)
    return (stemming + top_length / 2) / np.cbrt(top_charge)


def compute_flyrock_range(
    hole_diameter: ArrayLike,
    explosive_density: ArrayLike,
    stemming: ArrayLike,
    charge_length: ArrayLike,
) -> Floats:
    """Return the greatest range of flyrock from a hole's collar, in m (McKenzie, 2022).

    Range = 9.74 SDoB^−2.167 d^(2/3), with d in mm and the density in g/cm³. It is valid for a
    stemmed, fully coupled charge on level ground, and has no safety factor: McKenzie asks for at
    least 1.5. It does not cover the free face; see `compute_face_burst_range`.

    >>> print(compute_flyrock_range(115, 1.2, 2, 8).round(1))
    203.0
    """
    burial = compute_scaled_depth_of_burial(
        hole_diameter, explosive_density, stemming, charge_length
    )
    return 9.74 * burial**-2.167 * np.asarray(hole_diameter, dtype=float) ** (2 / 3)


def compute_face_burst_range(
    linear_charge: ArrayLike, burden: ArrayLike, k: ArrayLike = 27.0
) -> Floats:
    """Return the range of flyrock from the free face, in m (Richards and Moore).

    Range = (k² / g) (√q / B)^2.6, with q in kg/m. ``k`` is from 13.5 in soft rock to 27 in hard.
    It is valid for the least burden that the front row really has.
    """
    charge, burden, k = _parse_arrays(linear_charge=linear_charge, burden=burden, k=k)
    return k**2 / 9.80665 * (np.sqrt(charge) / burden) ** 2.6


def compute_near_field_ppv(
    linear_charge: ArrayLike,
    charge_length: ArrayLike,
    distance: ArrayLike,
    k: ArrayLike = 700,
    alpha: ArrayLike = 0.7,
    beta: ArrayLike = 1.5,
) -> Floats:
    """Return the Holmberg-Persson PPV opposite the middle of a charge, in mm/s.

    PPV = K (q ∫ dz / (r² + z²)^p)^α along the charge, with p = β / 2α and q in kg/m. The integral
    is L r^−2p ₂F₁(1/2, p; 3/2; −(L / 2r)²). Decks that touch are one charge. The default constants
    are for hard rock, and the formula is meant for distances of up to a few charge lengths.

    >>> print(compute_near_field_ppv(1, 3, 2).round(1))
    476.3
    """
    charge, length, distance = _parse_arrays(
        linear_charge=linear_charge, charge_length=charge_length, distance=distance
    )
    k, alpha, beta = _parse_arrays(k=k, alpha=alpha, beta=beta)
    power = beta / (2 * alpha)
    mean_kernel = hyp2f1(0.5, power, 1.5, -((length / (2 * distance)) ** 2))
    return k * (charge * length * mean_kernel / distance ** (2 * power)) ** alpha


def compute_mean_distance_ppv(
    linear_charge: ArrayLike,
    charge_length: ArrayLike,
    distance: ArrayLike,
    k: ArrayLike = 700,
    alpha: ArrayLike = 0.7,
    beta: ArrayLike = 1.5,
) -> Floats:
    """Return the PPV opposite the middle of a charge, in mm/s, by the mean distance R to it.

    PPV = K (q L)^α / R^β. Iverson, Kerkering and Hustrulid (2008) use it in place of the
    Holmberg-Persson integral, which they hold unsound, over the same range of distances.
    """
    charge, length, distance = _parse_arrays(
        linear_charge=linear_charge, charge_length=charge_length, distance=distance
    )
    k, alpha, beta = _parse_arrays(k=k, alpha=alpha, beta=beta)
    ratio = length / (2 * distance)
    mean_distance = distance * (np.hypot(1, ratio) + np.arcsinh(ratio) / ratio) / 2
    return k * (charge * length) ** alpha / mean_distance**beta


def compute_critical_ppv(
    tensile_strength: ArrayLike, p_wave_speed: ArrayLike, youngs_modulus: ArrayLike
) -> Floats:
    """Return the PPV at which elastic rock cracks, σ c / E, in mm/s from MPa, m/s and GPa.

    This is the damage criterion of the Holmberg-Persson model. Hard rock has 700 to 1,000 mm/s.
    """
    strength, speed, modulus = _parse_arrays(
        tensile_strength=tensile_strength, p_wave_speed=p_wave_speed, youngs_modulus=youngs_modulus
    )
    return strength * speed / modulus


def compute_damage_radius(
    linear_charge: ArrayLike,
    charge_length: ArrayLike,
    critical_ppv: ArrayLike = 1000,
    k: ArrayLike = 700,
    alpha: ArrayLike = 0.7,
    beta: ArrayLike = 1.5,
) -> Floats:
    """Return the distance, in m, at which `compute_near_field_ppv` equals ``critical_ppv``.

    It is found by bisection, from 1 mm to 1 km. A damage radius is not backbreak: it ranks designs,
    and gives backbreak only after a site's measurements have calibrated it.
    """
    [level] = _parse_arrays(critical_ppv=critical_ppv)
    radius = np.asarray(np.sqrt(_MIN_RADIUS * _MAX_RADIUS))
    log_step = np.log(_MAX_RADIUS / _MIN_RADIUS) / 2
    for _ in range(_BISECTION_COUNT):
        log_step /= 2
        ppv = compute_near_field_ppv(linear_charge, charge_length, radius, k, alpha, beta)
        radius = radius * np.exp(np.sign(ppv - level) * log_step)
    return radius
