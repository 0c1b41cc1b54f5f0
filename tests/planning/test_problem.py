import pandas as pd
import pytest

import blastwise as bw
from blastwise.diagnostics import get_codes
from blastwise.examples import vibration_records
from tests.assertions import raises_code
from tests.planning.helpers import (
    fit_example,
    simulate_records,
)


def test_model_without_clear_trend_is_rejected():
    model = bw.fit(simulate_records(rows=300, slope=0.3, exponent=0.15), model="usbm")
    assert model.site_law.slope_lower_limit > 0.2
    with raises_code("no-attenuation-trend"):
        bw.charge_limit(model, distance=300, limit=5)


def test_unstated_units_and_quantity_are_rejected():
    unstated = bw.fit(simulate_records(), model="usbm")
    with raises_code("missing-unit") as error:
        bw.charge_limit(unstated, distance="300m", limit=5)
    assert 'units="metric"' in str(error.value)
    vector_limit = {"distance": 300, "limit": 5, "limit_quantity": "vector"}
    with raises_code("quantity-mismatch") as error:
        bw.charge_limit(unstated, **vector_limit)
    assert [hint.option for hint in error.value.diagnostic.hints] == ["quantity"]
    explicit = unstated.stating(units="metric", quantity="vector")
    assert bw.charge_limit(explicit, **vector_limit).max_charge > 0
    component = bw.fit(bw.read_records(simulate_records(), quantity="component"), model="usbm")
    with raises_code("quantity-mismatch") as error:
        bw.charge_limit(component.stating(quantity="vector"), **vector_limit)
    assert [hint.option for hint in error.value.diagnostic.hints] == ["columns"]


@pytest.mark.parametrize(
    ("limit", "frequency", "value"),
    [
        ("bs7385-residential", None, 3.77),
        ("usbm-drywall", None, 4.788),
        ("din4150-dwelling", 35, 11.25),
    ],
)
def test_level_depends_on_frequency(limit, frequency, value):
    result = bw.charge_limit(fit_example("usbm"), distance=500, limit=limit, frequency=frequency)
    assert result.receptors["allowed"][0] == pytest.approx(value, rel=1e-3)
    assert ("frequency-assumed" in get_codes(result.notes)) == (frequency is None)


def test_listed_ppv_limit_keeps_common_airblast_limit():
    options = {"limit": "as2187-sensitive", "airblast_model": fit_example("airblast")}
    house = pd.DataFrame({"Name": ["House"], "Distance": [500], "Limit": ["5mm/s"]})
    baseline = bw.charge_limit(fit_example("usbm"), receptors=house, **options)
    assert (
        baseline.max_charge
        == bw.charge_limit(fit_example("usbm"), distance=500, **options).max_charge
    )
    assert "115 dB" in baseline.governing_limit


def test_period_blasts_default_to_recorded_rate():
    records = vibration_records(blasts=30)
    days = records["Blast ID"].str[1:].astype(int) * 20
    records["Date"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(days, "D")
    fitted = bw.fit(records, model="usbm")
    default, explicit, fifty = (
        bw.charge_limit(fitted, distance=400, limit="as2187-sensitive", blasts=blasts).max_charge
        for blasts in (None, round(365.25 / 20), 50)
    )
    assert default == explicit < fifty
