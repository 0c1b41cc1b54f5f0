import numpy as np
import pint
import pytest
from hypothesis import given
from hypothesis import strategies as st

from blastwise.quantities import QUANTITIES, read_amount
from blastwise.units import UNITS, convert_units, find_unit
from tests.assertions import raises_code

REGISTRY = pint.UnitRegistry()
LINEAR_UNITS = [name for name in UNITS if name != "dB"]


def to_pint_quantity(value, name):
    quantity = REGISTRY.Quantity(value, name.replace("3", "**3"))
    return 1 / quantity if UNITS[name].inverted else quantity


@pytest.mark.parametrize("source", LINEAR_UNITS)
def test_conversions_match_pint(source):
    for target in (
        name for name in LINEAR_UNITS if UNITS[name].dimension == UNITS[source].dimension
    ):
        ratio = to_pint_quantity(convert_units(2.5, source, target), target) / to_pint_quantity(
            2.5, source
        )
        assert ratio.to("dimensionless").magnitude == pytest.approx(1, rel=1e-9)


def test_decibels_convert_to_pressure():
    np.testing.assert_allclose(convert_units(np.array([0.0, 120.0]), "dB", "Pa"), [20e-6, 20])
    assert convert_units(0.2, "kPa", "dB") == pytest.approx(140)


@given(st.floats(0.01, 200), st.sampled_from(list(UNITS)), st.data())
def test_conversion_round_trip(value, source, data):
    compatible_units = [name for name in UNITS if UNITS[name].dimension == UNITS[source].dimension]
    target = data.draw(st.sampled_from(compatible_units))
    assert convert_units(convert_units(value, source, target), target, source) == pytest.approx(
        value
    )


def test_every_spelling_names_one_unit():
    for unit in UNITS.values():
        for spelling in (unit.name, *unit.spellings.split()):
            assert find_unit(spelling) == unit.name


def test_role_units_share_dimension():
    for quantity in QUANTITIES.values():
        if quantity.metric or quantity.us:
            assert UNITS[quantity.metric].dimension == UNITS[quantity.us].dimension


@pytest.mark.parametrize(
    ("amount", "unit", "code"),
    [
        ("5kg", "m", "incompatible-unit"),
        ("5ft", None, "missing-unit"),
        ("1,5", "m", "invalid-amount"),
    ],
)
def test_invalid_amount_is_rejected(amount, unit, code):
    with raises_code(code, field="distance"):
        read_amount(amount, "distance", unit)
