import numpy as np
import pandas as pd
import pytest

import blastwise as bw
from tests.assertions import raises_code
from tests.planning.helpers import (
    FOOT,
    build_backbreak_records,
    fit_example,
    fit_frame,
)


@pytest.mark.parametrize(
    ("options", "blocker"),
    [
        (["--max-backbreak", 1], "max_backbreak"),
        (["--max-backbreak", 4, "--min-powder-factor", 2], "min_powder_factor"),
        (["--max-backbreak", 4, "--min-stemming", 7], "min_stemming"),
        (["--max-backbreak", 4, "--bench-height", 20], "recorded_hole_length"),
    ],
)
def test_infeasible_design_reports_constraint_and_closest_miss(cli, model_file, options, blocker):
    result = cli("design", model_file, *options, "--json")
    assert (result.status, result.answer["options"], result.answer["blocked_by"]) == (
        1,
        [],
        blocker,
    )
    assert result.answer["closest_miss"]["upper"] > 1


def test_vibration_limit_caps_charge_per_delay(backbreak_model, designs):
    ppv_model = fit_example("usbm")
    allowed = bw.charge_limit(ppv_model, distance=470, limit=5)
    assert 80 < allowed.max_charge < designs.options["charge_per_hole"].max()
    capped = bw.design(backbreak_model, 4, vibration=allowed)
    assert len(capped.options)
    assert (capped.options["charge"] <= allowed.max_charge).all()
    assert (
        bw.design(
            backbreak_model, 4, vibration=allowed, bench=bw.Bench(holes_per_delay=2)
        ).blocked_by.name
        == "vibration"
    )
    with raises_code("incompatible-model", "model"):
        bw.design(ppv_model, 4)


def test_flyrock_model_in_other_units_adds_constraint(backbreak_model, designs):
    stemming = build_backbreak_records()["stemming"]
    throw = 400 - 70 * stemming + np.random.default_rng(0).normal(0, 2, len(stemming))
    flyrock = fit_frame(pd.DataFrame({"stemming": stemming / FOOT, "flyrock": throw / FOOT}), "us")
    options = bw.design(backbreak_model, 4, flyrock=(flyrock, "150m")).options
    assert designs.options["stemming"].min() < 250 / 70 < options["stemming"].min()
    assert (options["flyrock_upper"] <= 150 / FOOT).all()


@pytest.mark.parametrize(
    ("options", "untested"),
    [
        ({"bench": bw.Bench(hole_diameter=89)}, "All records are for 102 mm holes; 89 mm is"),
        ({"settings": {"subdrill": 0}}, "0 m is untested"),
    ],
)
def test_step_outside_the_records_is_a_trial_with_a_wider_bound(wall_model, options, untested):
    settings = {"rows": 3, "presplit": "no", "stemming": 2.4}
    usual = bw.design(wall_model, 6, settings=settings).options.iloc[0]
    designs = bw.design(
        wall_model, 6, **options | {"settings": settings | options.get("settings", {})}
    )
    trial = designs.options.iloc[0]
    assert untested in designs.untested[0]
    assert designs.headline.startswith("Trial, untested")
    assert trial["outside_data"]
    assert trial["upper"] - trial["median"] > 1.5 * (usual["upper"] - usual["median"])


def test_large_step_is_blocked_as_untested(wall_model):
    designs = bw.design(
        wall_model, 6, bench=bw.Bench(hole_diameter=200), settings={"stemming": 2.4}
    )
    assert designs.blocked_by.name == "recorded_hole_diameter"
    assert designs.miss_reason == "All records are for 102 mm holes; 200 mm is untested"
