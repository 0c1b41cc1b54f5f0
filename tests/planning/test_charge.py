import pandas as pd
import pytest

import blastwise as bw
from tests.planning.helpers import (
    PIT_POSITION,
    fit_example,
    predict_upper,
    simulate_records,
)


@pytest.mark.parametrize(
    ("bound", "pounds"), [("prediction", 400), ("two-se", 288), ("normal", 405), ("tolerance", 333)]
)
def test_charges_match_published_osmre_values(real_data, bound, pounds):
    model = bw.fit(real_data / "osmre-bivdep.csv", model="usbm")
    result = bw.charge_limit(model, distance="1000ft", limit="1in/s", bound=bound)
    assert (result.max_charge, result.outside_data) == (pounds, False)
    far = bw.charge_limit(model, distance="1066.8m", limit="25.4mm/s", bound=bound)
    assert far.outside_data
    assert "OUTSIDE THE DATA" in far.headline


@pytest.mark.parametrize("name", ["usbm", "site-effects"])
def test_metric_and_us_records_agree(name):
    table = simulate_records()
    us = table / [0.45359237, 0.3048, 25.4]
    kilograms, pounds = (
        bw.charge_limit(
            bw.fit(bw.read_records(records, units=units), model=name),
            distance="400m",
            limit="usbm-drywall",
        ).max_charge
        for records, units in ((table, "metric"), (us, "us"))
    )
    assert pounds * 0.45359237 == pytest.approx(kilograms, abs=1)


def test_receptor_list_is_governed_by_its_strictest_limit():
    receptors = pd.DataFrame(
        {
            "Name": ["Barn", "House", "Clinic"],
            "Easting": [512_700, 512_400, 511_600],
            "Northing": [6_248_700, 6_249_000, 6_248_300],
            "Limit (in/s)": [2, None, 0.05],
        }
    )
    options = {"receptors": receptors, "limit": 5, "settings": PIT_POSITION}
    result = bw.charge_limit(fit_example("usbm"), **options)
    alone = bw.charge_limit(fit_example("usbm"), distance=800, limit=1.27)
    assert (result.governed_by, result.max_charge) == ("Clinic", alone.max_charge)
    table = result.receptors.set_index("receptor")
    assert table["distance"].to_dict() == {"Clinic": 800, "House": 700, "Barn": 500}
    assert (table["upper"] <= table["allowed"]).all()
    both = bw.charge_limit(
        fit_example("usbm"),
        **options,
        airblast_model=fit_example("airblast"),
        airblast_limit="112dB",
    )
    airblast_only = bw.charge_limit(fit_example("airblast"), distance=500, limit=112)
    assert (both.governed_by, both.max_charge) == ("Barn", airblast_only.max_charge)


def test_joint_risk_note_gives_unreduced_charge(law):
    street = pd.DataFrame({"Name": list("ABCD"), "Distance": 500})
    result = bw.charge_limit(law, receptors=street, limit="as2187-sensitive")
    alone = result.receptors["max_charge"].min()
    (note,) = (note for note in result.notes if note.code == "joint-risk-reduction")
    assert f" {alone:g} kg" in note


def test_table_and_inverse_agree_with_charge_limit():
    model = fit_example("site-effects")
    table = bw.charge_table(model, 5)
    for row in table.by_distance.itertuples():
        result = bw.charge_limit(model, distance=row.distance, limit=5)
        assert (row.max_charge, row.outside_data) == (result.max_charge, result.outside_data)
    assert len(table.by_charge) > 5
    for row in table.by_charge.itertuples():
        assert predict_upper(model, row.charge, row.min_distance) <= 5
        assert predict_upper(model, row.charge, 0.88 * row.min_distance) > 5
