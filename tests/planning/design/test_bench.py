import numpy as np
import pandas as pd
import pytest

import blastwise as bw
from tests.assertions import raises_code
from tests.planning.helpers import (
    KG_PER_METRE,
    build_backbreak_records,
    fit_frame,
    get_fixed_inputs,
    simulate_benches,
)


def test_bench_height_and_linear_charge_are_inferred_without_diameter(designs):
    fixed = get_fixed_inputs(designs)
    assert (fixed["bench_height"].value, fixed["bench_height"].source) == (12, "inferred")
    assert fixed["loading_density"].value == pytest.approx(KG_PER_METRE, rel=1e-3)
    assert not {"hole_diameter", "explosive_density"} & set(fixed)
    assert not designs.warnings


def test_given_diameter_implies_density_or_is_rejected(backbreak_model):
    density = get_fixed_inputs(bw.design(backbreak_model, 4, bench=bw.Bench(hole_diameter="5in")))[
        "explosive_density"
    ]
    assert density.value == pytest.approx(0.85, rel=1e-3)
    assert density.source.startswith("implied")
    with raises_code("implausible-density", "explosive_density"):
        bw.design(backbreak_model, 4, bench=bw.Bench(hole_diameter=250))


def test_recorded_density_implies_diameter():
    model = fit_frame(build_backbreak_records().assign(explosive_density=0.85))
    diameter = get_fixed_inputs(bw.design(model, 4))["hole_diameter"]
    assert diameter.value == pytest.approx(127, rel=1e-2)


def test_explosive_density_changes_powder_factor(backbreak_model):
    best = bw.design(
        backbreak_model, 4, bench=bw.Bench(hole_diameter=127, explosive_density=0.9)
    ).options.iloc[0]
    charge = 900 * np.pi * 0.127**2 / 4 * (best["hole_length"] - best["stemming"])
    assert best["powder_factor"] == pytest.approx(charge / (best["burden"] * best["spacing"] * 12))


def test_ratio_inputs_require_diameter_and_are_derived():
    past = build_backbreak_records()
    frame = past[["powder_factor", "backbreak"]].assign(
        **{
            "S/B": past["spacing"] / past["burden"],
            "T/B": past["stemming"] / past["burden"],
            "H/B": 12 / past["burden"],
            "B/D": past["burden"] / 0.127,
        }
    )
    backbreak_model = fit_frame(frame)
    with raises_code("conflicting-bench", "hole_diameter"):
        bw.design(backbreak_model, 5)
    designs = bw.design(backbreak_model, 5, bench=bw.Bench(hole_diameter=127))
    options = designs.options
    assert len(options)
    assert np.allclose(options["spacing_to_burden"], options["spacing"] / options["burden"])
    assert np.allclose(options["burden_to_diameter"], options["burden"] / 0.127)
    assert np.allclose(options["height_to_burden"], 12 / options["burden"])
    assert [note.hints[0].role for note in designs.notes if note.code == "length-assumed"] == [
        "subdrill"
    ]


def test_underivable_bench_error_names_option():
    with raises_code("missing-unit") as error:
        bw.design(fit_frame(build_backbreak_records(), None), 4)
    assert 'units="metric"' in str(error.value)
    no_drilling = fit_frame(build_backbreak_records().drop(columns="specific_drilling"))
    with raises_code("missing-bench-height", "bench_height"):
        bw.design(no_drilling, 4)
    assert bw.design(no_drilling, 4, bench=bw.Bench(bench_height=12)).feasible
    with raises_code("missing-linear-charge") as error:
        bw.design(fit_frame(build_backbreak_records().drop(columns="powder_factor")), 4)
    options = [hint.option for hint in error.value.diagnostic.hints]
    assert options == ["hole_diameter", "explosive_density"]


def test_powder_factor_by_weight_requires_rock_density():
    frame = build_backbreak_records().assign(powder_factor=lambda past: past["powder_factor"] / 2.5)
    backbreak_model = fit_frame(frame, unit={"powder_factor": "kg/t"})
    with raises_code("missing-rock-density", "rock_density"):
        bw.design(backbreak_model, 4)
    best = bw.design(backbreak_model, 4, bench=bw.Bench(rock_density="2.5t/m3")).options.iloc[0]
    charge = KG_PER_METRE * (best["hole_length"] - best["stemming"])
    tonnes = 2.5 * best["burden"] * best["spacing"] * 12
    assert best["powder_factor"] == pytest.approx(charge / tonnes, rel=1e-3)


def test_inconsistent_geometry_gives_warning():
    frame = build_backbreak_records()
    frame["powder_factor"] = np.random.default_rng(0).permutation(frame["powder_factor"])
    assert bw.design(fit_frame(frame), 5).warnings[0].code == "inconsistent-geometry"


def test_locked_bench_height_selects_its_linear_charge():
    low, high = build_backbreak_records(1), build_backbreak_records(2)
    rock = high["burden"] * high["spacing"] * 18
    high["hole_length"] += 6
    high["specific_drilling"] = high["hole_length"] / rock
    high["powder_factor"] = 20 * (high["hole_length"] - high["stemming"]) / rock
    backbreak_model = fit_frame(pd.concat([low, high], ignore_index=True).drop(columns="blast"))
    designs = bw.design(backbreak_model, 5, bench=bw.Bench(bench_height=18))
    assert get_fixed_inputs(designs)["loading_density"].value == pytest.approx(20)
    assert "50%" in designs.warnings[0]


@pytest.mark.parametrize("heights", [(8, 10, 12, 15), (9.5, 10, 10.5, 11), (10, 15)])
@pytest.mark.parametrize(
    "unrecorded",
    [
        [],
        ["Subdrill (m)"],
        ["Subdrill (m)", "Bench height (m)"],
    ],
)
def test_mixed_benches_keep_true_subdrill(heights, unrecorded):
    wall_model = bw.fit(simulate_benches(heights).drop(columns=unrecorded), model="linear")
    options = bw.design(wall_model, 3).options
    assert len(options)
    assert options["subdrill"].tolist() == pytest.approx([1] * len(options), abs=0.05)


def test_given_height_does_not_inflate_subdrill():
    records = simulate_benches((8, 12, 15)).filter(regex="Burden|Spacing|Stemming|Hole|Powder|Back")
    designs = bw.design(bw.fit(records, model="linear"), 3, bench=bw.Bench(bench_height=12))
    assert set(designs.options["subdrill"]) == {1}
