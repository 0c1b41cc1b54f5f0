"""Each expected value is a published example, or was worked out independently of this code."""

import numpy as np
import pytest
from scipy.integrate import quad

from blastwise import formulas
from tests.assertions import raises_code


def test_bararp_round_4_size_curve():
    median = formulas.compute_median_size(13, 0.55, 9.24, 62.22)
    uniformity = formulas.compute_uniformity_index(1.8, 2.2, 51, 3.9, 5.2, 0.25)
    exponent = formulas.compute_swebrec_exponent(uniformity, median, 2)
    assert median == pytest.approx(0.448, abs=5e-4)
    assert uniformity == pytest.approx(1.17, abs=5e-3)
    assert exponent == pytest.approx(2.431, abs=1e-3)
    curve = (median, 2, exponent)
    assert formulas.compute_passing_size(0.8, *curve) == pytest.approx(0.8587, abs=1e-4)
    assert formulas.compute_passing_fraction(0.1, *curve) == pytest.approx(0.1560, abs=1e-4)
    assert formulas.compute_passing_fraction([median, 2, 3], *curve).tolist() == [0.5, 1, 1]


def test_mckenzie_2022_example():
    assert formulas.compute_scaled_depth_of_burial(115, 1.2, 2, 8) == pytest.approx(1.06, abs=5e-4)
    assert formulas.compute_flyrock_range(115, 1.2, 2, 8) == pytest.approx(203.0, abs=0.05)


def test_mckenzie_2009_table_is_about_two_percent_lower():
    ranges = formulas.compute_flyrock_range([140, 270], 1.2, [2.5, 4.5], 10)
    assert ranges / 1.02 == pytest.approx([220, 380], abs=5)


@pytest.mark.parametrize(("diameter", "length", "top"), [(89, 5, 0.712), (100, 5, 1), (150, 1, 1)])
def test_burial_counts_only_top_of_charge(diameter, length, top):
    mass = 1000 * np.pi * (diameter / 2000) ** 2 * top
    burial = formulas.compute_scaled_depth_of_burial(diameter, 1, 2, length)
    assert burial == pytest.approx((2 + top / 2) / mass ** (1 / 3))


def test_face_burst_example():
    assert formulas.compute_linear_charge(115, 1.2) == pytest.approx(12.464, abs=5e-4)
    assert formulas.compute_face_burst_range(12.464, 3.6, 27) == pytest.approx(70.66, abs=0.01)


def test_near_field_examples():
    integral = formulas.compute_near_field_ppv(1, 3, [2, 0.5])
    assert integral == pytest.approx([476.3, 2242], rel=3e-4)
    assert integral[1] == pytest.approx(2230, rel=0.01)
    assert formulas.compute_mean_distance_ppv(1, 3, 2) == pytest.approx(471, abs=0.5)
    assert formulas.compute_mean_distance_ppv(1, 3, 0.5) == pytest.approx(1650, rel=0.02)
    assert formulas.compute_critical_ppv(11.7, 5800, 80) == pytest.approx(848, abs=0.5)


@pytest.mark.parametrize("beta", [0.7, 1.0, 1.4, 1.5, 2.1])
@pytest.mark.parametrize("distance", [0.05, 1, 40])
def test_near_field_ppv_equals_quadrature(beta, distance):
    half = quad(lambda z: (distance**2 + z**2) ** (-beta / 1.4), 0, 6)[0]
    ppv = formulas.compute_near_field_ppv(9, 12, distance, beta=beta)
    assert ppv == pytest.approx(700 * (9 * 2 * half) ** 0.7, rel=1e-6)


def test_damage_radius_inverts_published_ppv():
    assert formulas.compute_damage_radius(1, 3, [476.3, 2242]) == pytest.approx([2, 0.5], rel=1e-3)


def test_impossible_argument_is_named():
    with raises_code("implausible-value", "powder_factor"):
        formulas.compute_median_size(7, [0.5, 0], 100, 100)
    with raises_code("implausible-value", "stemming"):
        formulas.compute_flyrock_range(115, 1.2, -1, 8)
    with raises_code("implausible-value"):
        formulas.compute_passing_size(80, 0.4, 2, 2.4)
