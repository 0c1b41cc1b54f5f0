import pytest
from hypothesis import given
from hypothesis import strategies as st

from blastwise.geometry import SI_UNITS, derive_pattern
from blastwise.quantities import QUANTITIES
from blastwise.units import UNITS

PATTERN = {
    "burden": 4,
    "spacing": 5,
    "stemming": 3,
    "subdrill": 1,
    "bench_height": 10,
    "hole_diameter": 0.1,
    "explosive_density": 800,
}


def test_pattern_matches_manual_calculation():
    # An 8 m column of 0.00785398 m² at 800 kg/m³ breaks 200 m³.
    assert derive_pattern(**PATTERN, holes_per_delay=3) == pytest.approx(
        PATTERN
        | {
            "hole_length": 11,
            "specific_drilling": 0.055,
            "charge_per_hole": 50.26548,
            "powder_factor": 0.2513274,
            "charge": 150.79645,
            "spacing_to_burden": 1.25,
            "burden_to_spacing": 0.8,
            "height_to_burden": 2.5,
            "burden_to_diameter": 40,
            "stemming_to_burden": 0.75,
            "subdrill_to_burden": 0.25,
        }
    )


def test_every_role_is_a_design_quantity_with_a_unit_of_its_dimension():
    assert list(derive_pattern(**PATTERN)) == list(SI_UNITS)
    for role, unit in SI_UNITS.items():
        quantity = QUANTITIES[role]
        assert quantity.kind == "design"
        assert unit == quantity.metric or UNITS[unit].dimension == UNITS[quantity.metric].dimension


def test_arguments_broadcast_and_fully_stemmed_hole_has_no_charge():
    pattern = derive_pattern(**PATTERN | {"stemming": [3, 12]})
    assert {values.shape for values in pattern.values()} == {(2,)}
    assert pattern["charge"][1] == 0


@given(st.floats(0.2, 5))
def test_powder_factor_is_scale_invariant(scale):
    scaled = {role: value * scale for role, value in PATTERN.items()} | {"explosive_density": 800}
    assert derive_pattern(**scaled)["powder_factor"] == pytest.approx(0.2513274)
