"""The built-in rules at their breakpoints."""

from math import nan, pi

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from blastwise import load_limit
from blastwise.limits import RunOfBlasts, ShareOfBlasts
from tests.assertions import raises_code

# Hz: mm/s. NaN stands for a frequency that is not known.
CORNERS = {
    "din4150-dwelling": {0.5: 5, 10: 5, 25.6: 8.9, 35: 11.25, 50: 15, 100: 20, 250: 20, nan: 5},
    "din4150-commercial": {1: 20, 10: 20, 30: 30, 50: 40, 100: 50, 250: 50, nan: 20},
    "din4150-sensitive": {1: 3, 10: 3, 50: 8, 75: 9, 100: 10, 250: 10, nan: 3},
    "bs7385-residential": {2: 7.54, 4: 15, 9.5: 17.5, 15: 20, 40: 50, 250: 50, nan: 3.77, 0: 3.77},
    "bs7385-framed": {1: 3.77, 3.99: 15.042, 4: 50, 250: 50, nan: 3.77},
    "dgms-residential": {1: 5, 7.999: 5, 8: 10, 25: 10, 25.001: 15, nan: 5},
    "dgms-industrial": {7.999: 10, 8: 20, 25: 20, 25.001: 25, nan: 10},
    "dgms-historic": {7.999: 2, 8: 5, 25: 5, 25.001: 10, nan: 2},
    "sni7571-class1": {4.99: 2, 5: 3, 19.99: 3, 20: 5},
    "sni7571-class2": {4.99: 3, 5: 5, 20: 7},
    "sni7571-class3": {4.99: 5, 5: 7, 20: 12},
    "sni7571-class4": {4.99: 7, 5: 12, 20: 20},
    "sni7571-class5": {4.99: 12, 5: 24, 20: 40},
    "np2074-sensitive": {10: 1.5, 10.01: 3, 40: 3, 40.01: 6},
    "np2074-ordinary": {10: 3, 40: 6, 40.01: 12},
    "np2074-reinforced": {10: 6, 40: 12, 40.01: 40},
    "nbr9653": {nan: 3.77, 3.6: 13.572, 4: 15, 15: 20, 27.5: 35, 40: 50, 250: 50},
}


@pytest.mark.parametrize("name", CORNERS)
def test_frequency_curves(name):
    rule = load_limit(name, quantity="vector").ppv
    actual = rule.allowed("mm/s", frequency=list(CORNERS[name]))
    assert actual.tolist() == pytest.approx(list(CORNERS[name].values()), abs=5e-4)


@pytest.mark.parametrize(("name", "plateau"), [("usbm-drywall", 0.75), ("usbm-plaster", 0.5)])
def test_ri_8507_matches_formula(name, plateau):
    rule = load_limit(name).ppv
    frequencies = np.geomspace(1, 100, 500)
    formula = np.minimum(
        2 * pi * frequencies * 0.030, np.clip(2 * pi * frequencies * 0.008, plateau, 2)
    )
    np.testing.assert_allclose(rule.allowed("in/s", frequency=frequencies), formula, rtol=1e-9)
    assert rule.allowed("in/s", frequency=[20, 30]).round(3).tolist() == [1.005, 1.508]
    assert round(rule.allowed("in/s"), 3) == 0.188
    assert rule.allowed("mm/s", frequency=50) == 50.8


@pytest.mark.parametrize("frequency", [None, 3.9, [20, nan]])
def test_frequency_below_first_breakpoint_raises(frequency, tmp_path):
    (path := tmp_path / "permit.toml").write_text(
        '[ppv]\nunit = "mm/s"\nquantity = "vector"\nby_frequency = [{ at = 4, limit = 15 }]'
    )
    with raises_code("limit-not-established", "frequency") as error:
        load_limit(path).ppv.allowed("mm/s", frequency=frequency)
    assert "4 Hz" in str(error.value)


def test_osmre_by_distance():
    rule = load_limit("osmre").ppv
    assert (rule.by_distance, rule.by_frequency) == (True, False)
    feet = [1, 300, 300.5, 5000, 5000.5, nan]
    actual = rule.allowed("in/s", distance=feet, distance_unit="ft")
    assert actual.tolist() == [1.25, 1.25, 1, 1, 0.75, 0.75]
    actual = rule.allowed("mm/s", distance=[91.44, 1524, 1525], distance_unit="m")
    assert actual.tolist() == [31.75, 25.4, 19.05]
    with raises_code("missing-unit", "distance"):
        rule.allowed("in/s", distance=100)
    with raises_code("missing-unit", "ppv"):
        rule.allowed(None)


def test_osmre_charge_without_monitoring():
    rule = load_limit("osmre").scaled_distance
    actual = rule.charge("lb", [300, 330, 5000, 6500], "ft")
    assert actual.tolist() == pytest.approx([36, 36, 8264.463, 10000])
    assert rule.charge("kg", 91.44, "m") == pytest.approx(16.329325)
    with raises_code("distance-outside-rule"):
        rule.charge("lb", -300, "ft")


@pytest.mark.parametrize(
    ("name", "counting"),
    [("as2187-sensitive", ShareOfBlasts(95)), ("as2187-queensland", RunOfBlasts(9, 10))],
)
def test_australian_rules_have_counting_and_caps(name, counting):
    limit = load_limit(name)
    assert limit.ppv.counting == limit.airblast.counting == counting
    assert (limit.ppv.allowed("mm/s"), limit.ppv.cap_in("cm/s")) == (5, 1)
    assert limit.airblast.allowed("dB") == 115
    assert limit.airblast.cap_in("Pa") == pytest.approx(20)


def test_share_allowance_is_rounded_down():
    assert [ShareOfBlasts(95).allows(blasts) for blasts in (19, 20, 50, 60)] == [0, 1, 2, 3]
    assert ShareOfBlasts(99.9).allows(1000) == 1


def test_other_airblast_limits():
    names = ("osmre", "nbr9653", "usbm-airblast")
    assert [load_limit(name).airblast.allowed("dB") for name in names] == [133, 134, 133]


def test_dgms_requires_limit_quantity():
    with raises_code("missing-limit-quantity", "limit_quantity"):
        load_limit("dgms-residential").ppv.allowed("mm/s")
    assert load_limit("dgms-residential", quantity="vector").ppv.quantity == "vector"


@given(st.sampled_from(list(CORNERS)), st.floats(1, 500))
def test_unknown_frequency_never_increases_limit(name, frequency):
    rule = load_limit(name, quantity="vector").ppv
    assert rule.allowed("mm/s") <= rule.allowed("mm/s", frequency=frequency)
