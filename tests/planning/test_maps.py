import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import blastwise as bw
from blastwise import examples
from blastwise.diagnostics import get_codes
from tests.assertions import raises_code
from tests.planning.helpers import (
    DISTANCE_HEADERS,
    MAP_RECEPTORS,
    build_position,
)


@pytest.fixture(scope="module")
def site_map(site_model):
    return bw.site_map(site_model, receptors=MAP_RECEPTORS, cells=120)


def test_charge_and_position_default_to_latest_blast(site_map):
    last = examples.vibration_records().iloc[-1]
    assert site_map.blast == (last["Blast easting (m)"], last["Blast northing (m)"])
    assert site_map.charge == last["Charge per delay (kg)"]
    assert {"latest-charge-assumed", "latest-position-assumed"} <= set(get_codes(site_map.notes))
    assert site_map.points["kind"].value_counts().to_dict() == {
        "blast": 50,
        "monitor": 7,
        "receptor": 4,
    }


@settings(max_examples=8)
@given(row=st.integers(0, 119), column=st.integers(0, 119))
def test_nodes_agree_with_predict_and_charge_limit(site_model, site_map, row, column):
    x, y = site_map.x[column], site_map.y[row]
    limit = bw.charge_limit(site_model, receptors=MAP_RECEPTORS, settings=build_position(x, y))
    layer = site_map.layers["allowed_charge"]
    assert layer.values[row, column] == pytest.approx(limit.max_charge, rel=0.05, abs=1)
    if limit.max_charge == limit.single_receptor_charge:
        assert layer.outside[row, column] == limit.outside_data
    position = build_position(*site_map.blast) | {
        "monitor_x": x,
        "monitor_y": y,
        "charge": site_map.charge,
    }
    forecast = site_model.predict(position).iloc[0]
    for name in ("median", "upper"):
        assert site_map.layers[name].values[row, column] == pytest.approx(forecast[name], rel=1e-3)
    assert site_map.layers["upper"].outside[row, column] == forecast["outside_data"]


def test_block_pruning_equals_minimum_over_receptors(distance_law, monkeypatch):
    monkeypatch.setattr("blastwise.planning.maps.has_joint_risk", lambda limits: False)
    rng = np.random.default_rng(0)
    houses = pd.DataFrame(
        {
            "Name": [f"House {number}" for number in range(12)],
            "Easting (m)": rng.uniform(-900, 900, 12),
            "Northing (m)": rng.uniform(-900, 900, 12),
            "Limit": rng.choice(["2mm/s", "5mm/s", "osmre"], 12),
        }
    )

    def map_allowed_charges(receptors):
        result = bw.site_map(
            distance_law, receptors=receptors, settings=build_position(0, 0), radius=1000, cells=110
        )
        return result.layers["allowed_charge"].values

    alone = [map_allowed_charges(houses.iloc[[row]]) for row in range(12)]
    assert np.array_equal(map_allowed_charges(houses), np.min(alone, axis=0))


def test_counting_permit_map_agrees_with_charge_limit(site_model):
    options = {"receptors": MAP_RECEPTORS.drop(columns="Limit"), "limit": "as2187-sensitive"}
    result = bw.site_map(site_model, cells=40, **options)
    values = result.layers["allowed_charge"].values
    for row, column in [(20, 19), (18, 20), (14, 14), (15, 27), (22, 17), (38, 2)]:
        position = build_position(result.x[column], result.y[row])
        exact = bw.charge_limit(site_model, settings=position, **options).max_charge
        assert 0.85 * exact <= values[row, column] <= 1.02 * exact


def test_law_contours_are_circles_of_expected_radius(distance_law):
    result = bw.site_map(
        distance_law, charge=100, limit=5, settings=build_position(1000, -2000), cells=101
    )
    site = distance_law.to_dict()["site_law"]
    (circle,) = result.compute_contours("median")[5]
    radius = np.sqrt(100) * (site["k"] / 5) ** (1 / site["slope"])
    assert np.hypot(*(circle - (1000, -2000)).T) == pytest.approx(radius, rel=0.01)
    distance = result.x[70] - 1000
    allowed = bw.charge_limit(distance_law, distance=distance, limit=5).max_charge
    assert result.layers["allowed_charge"].values[50, 70] == allowed
    assert result.layers["upper"].outside[50, [50, 70, 100]].tolist() == [True, False, True]


def test_receptors_use_grid_unit_not_distance_unit():
    records = examples.vibration_records()[
        [*DISTANCE_HEADERS, "Blast easting (m)", "Blast northing (m)"]
    ]
    feet = records.assign(**{"Distance (ft)": records[DISTANCE_HEADERS[1]] / 0.3048}).drop(
        columns=DISTANCE_HEADERS[1]
    )
    metric, mixed = (
        bw.site_map(bw.fit(item, model="usbm", n_jobs=1), receptors=MAP_RECEPTORS, cells=20)
        for item in (records, feet)
    )
    assert np.allclose(*(item.layers["allowed_charge"].values for item in (metric, mixed)), atol=1)


@pytest.mark.parametrize(
    ("options", "code", "field"),
    [
        ({"cells": 10**6}, "invalid-option", "cells"),
        ({"charge": 0}, "invalid-input", "charge"),
        ({"radius": -5}, "invalid-option", "radius"),
        ({"settings": {"blast_x": 5}}, "incomplete-position", "blast"),
        ({"settings": {"distance": 5}}, "inapplicable-option", None),
        ({"receptors": MAP_RECEPTORS.drop(columns="Limit")}, "missing-limit", "limit"),
        (
            {"receptors": pd.DataFrame({"Name": ["Barn"], "Distance": [90]}), "limit": 5},
            "missing-coordinates",
            "receptors",
        ),
    ],
)
def test_invalid_map_option_is_rejected(site_model, options, code, field):
    with raises_code(code, field):
        bw.site_map(site_model, **options)
