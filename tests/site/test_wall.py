import json

import numpy as np
import pandas as pd
import pytest

import blastwise as bw
from blastwise import formulas
from blastwise.diagnostics import get_codes
from blastwise.site.example import simulate_wall_blasts
from tests.assertions import raises_code

BENCH = {"bench_height": "8.4m", "hole_diameter": "89mm", "explosive_density": "0.85g/cm3"}
# Locked lengths keep the search small.
LOCKED = {"stemming": 2, "subdrill": 0.6}
CORNERS = pd.DataFrame({"Easting (m)": [0, 20, 20, 0], "Northing (m)": [0, 0, 9, 9]})


@pytest.fixture
def pit(tmp_path):
    return bw.Site.create(tmp_path / "pit")


def design(site, target=None, **options):
    return site.design(target, **{"settings": LOCKED, **BENCH, **options})


def add_outcomes(site, blast, **cells):
    headers = {f"{name} (m)": value for name, value in cells.items()}
    return site.add(pd.DataFrame([{"Blast": blast, **headers}]))


def test_site_without_records_ranks_by_damage_radius_and_claims_nothing(pit):
    designs = pit.design("0.1m", **BENCH)
    options, first = designs.options, designs.options.iloc[0]
    assert len(options) > 1
    assert options["damage_radius"].is_monotonic_increasing
    assert options["upper"].isna().all()
    assert not designs.meets_target
    assert "confidence" not in designs.headline
    assert f"{first['burden']:g} m burden" in designs.headline
    length = first["hole_length"] - first["stemming"]
    charge = 850 * np.pi * 0.0445**2 * length
    powder_factor = charge / (first["burden"] * first["spacing"] * 8.4)
    assert first["x50"] == pytest.approx(
        formulas.compute_median_size(7, powder_factor, charge, 100)
    )
    collar_range = formulas.compute_flyrock_range(89, 0.85, first["stemming"], length)
    assert first["clearance_distance"] >= 4 * collar_range - 1e-6
    ppv = formulas.compute_near_field_ppv(charge / length, length, first["damage_radius"])
    assert ppv == pytest.approx(1000)


@pytest.mark.parametrize(
    ("options", "code"),
    [
        ({"bench_height": None}, "missing-bench"),
        ({"settings": {"stemming": 12}}, "stemming-fills-hole"),
        ({"decks": 1.5}, "invalid-option"),
        ({"rock": bw.Rock(rock_factor=30)}, "invalid-option"),
        ({"trim": bw.Trim(trim_diameter=76)}, "incomplete-options"),
        ({"outline": CORNERS, "blast": (0, 0)}, "conflicting-options"),
        ({"issue": " "}, "missing-blast-id"),
    ],
)
def test_impossible_request_is_rejected(pit, options, code):
    with raises_code(code):
        design(pit, **options)


def test_us_site_gets_the_same_formulas_in_feet(pit):
    settings = {"burden": "8ft", "spacing": "10ft", "stemming": "7ft", "subdrill": "2ft"}
    metric, us = (design(pit, settings=settings, units=name).options for name in ("metric", "us"))
    lengths = ["burden", "x80", "flyrock_range", "damage_radius"]
    assert np.allclose(us[lengths] * 0.3048, metric[lengths])


def test_issued_design_completes_its_record_and_is_scored(pit):
    first = design(pit, "2m", issue="W1").options.iloc[0]
    assert pit.track_record().waiting == ["W1"]
    add_outcomes(pit, "w1", Backbreak=0.4, Flyrock=first["flyrock_range"] + 1)
    # The bench, the first pattern and the target all come from the issued design.
    second = pit.design(issue="W2", settings=LOCKED)
    assert second.nearest["burden"].tolist() == pytest.approx([first["burden"]])
    assert second.max_backbreak == 2
    upper = second.options["upper"].iloc[0]
    result = add_outcomes(pit, "W2", Backbreak=round(upper + 0.1, 2))
    assert result.against_forecast.readings[["upper", "held"]].to_numpy().tolist() == [[upper, 0]]
    held = pit.track_record().readings.set_index(["blast", "outcome"])["held"]
    assert np.isnan(held["W1", "backbreak"])
    with raises_code("blast-already-fired"):
        design(pit, issue="W2")


def test_issued_design_can_be_undone_cancelled_and_not_edited(pit):
    design(pit, issue="W1")
    pit.undo()
    assert pit.track_record().forecasts.empty
    design(pit, issue="W1")
    pit.cancel("W1")
    assert pit.track_record().waiting == []
    design(pit, issue="W1")
    assert pit.track_record().waiting == ["W1"]
    for path in (pit.folder / "forecasts" / "designs").iterdir():
        path.write_text(json.dumps(json.loads(path.read_text()) | {"confidence": 0.5}))
    record = pit.track_record()
    assert (record.waiting, set(get_codes(record.notes))) == ([], {"damaged-forecast"})


def test_records_calibrate_levels_but_never_lower_the_clearance(pit):
    settings = LOCKED | {"burden": 2.5, "spacing": 3}
    published = design(pit, settings=settings).options.iloc[0]
    blasts = pd.DataFrame({"Blast": list("ABCD"), "P80 (m)": 0.9, "Flyrock (m)": 10.0})
    pattern = {f"{role.title()} (m)": length for role, length in settings.items()}
    pit.add(blasts.assign(**pattern))
    calibrated = design(pit, settings=settings).options.iloc[0]
    assert calibrated[["x80", "flyrock_range"]].tolist() == pytest.approx([0.9, 10], rel=0.01)
    assert calibrated["clearance_distance"] == published["clearance_distance"]


def test_few_blasts_meet_a_target_that_all_of_them_met(pit):
    blasts = simulate_wall_blasts().head(9)
    pit.add(blasts)
    designs = design(pit, blasts["Backbreak (m)"].max())
    assert designs.meets_target
    assert (designs.options["upper"] <= blasts["Backbreak (m)"].max()).all()
    with raises_code("missing-target"):
        design(pit)


def test_limit_adds_decks_and_written_plan_is_a_go(cli, tmp_path):
    houses = pd.DataFrame({"Name": ["Farm"], "Easting (m)": [450], "Northing (m)": [0]})
    site = bw.Site.create(tmp_path / "pit", receptors=houses, limit="5mm/s")
    outline, plan = tmp_path / "block.csv", tmp_path / "plan.csv"
    CORNERS.to_csv(outline, index=False)
    options = ["--bench-height", 8.4, "--hole-diameter", 89, "--set", "stemming=2", "subdrill=0.6"]
    options += ["--outline", outline, "--presplit", "--issue", "W1", "-o", plan, "--json"]
    result = cli("design", site.folder, *options)
    first = result.answer["options"][0]
    assert (result.status, first["decks"]) == (0, 2)
    assert first["charge_per_hole"] == pytest.approx(850 * np.pi * 0.0445**2 * (9 - 2 - 1.1))
    assert [row["row"] for row in result.answer["rows"]] == ["production", "buffer", "presplit"]
    assert site.plan(holes=plan).verdict == "go"
    assert {"ppv", "backbreak"} <= set(site.track_record().forecasts["outcome"])
    site.undo()
    assert site.track_record().forecasts.empty


def test_return_shows_backbreak_beside_vibration(fitted_site):
    design(fitted_site, issue="<W1>", date="2026-02-20")
    add_outcomes(fitted_site, "<W1>", Backbreak=1.25)
    result = fitted_site.check()
    assert result.forecasts.set_index("outcome")["measured"]["backbreak"] == 1.25
    assert fitted_site.check(end="2026-02-01").forecasts.empty
    page = bw.export(result, fitted_site.folder.parent / "return.html").read_text(encoding="utf-8")
    assert '&lt;W1&gt;</td><td class="whole">Backbreak' in page


def test_check_without_readings_gives_wall_record_and_no_pass(pit, cli):
    with raises_code("no-records"):
        pit.check()
    pit.add(simulate_wall_blasts().head(3).assign(Date=["2026-01-05", "2026-02-05", "2026-03-05"]))
    upper = design(pit, "2m", issue="<b>W4").options["upper"].iloc[0]
    add_outcomes(pit, "<b>W4", Backbreak=0.7)
    result = cli("check", pit.folder, "--from", "2026-02-01", "--json", "-o", pit.folder / "w.html")
    assert (result.status, result.answer["verdict"]) == (3, "cannot_compare")
    assert result.answer["not_judged"] == ["ppv", "airblast"]
    outcomes = [(row["blast"], row["upper"]) for row in result.answer["outcomes"]]
    assert outcomes == [("W002", None), ("W003", None), ("<b>W4", upper)]
    assert "&lt;b&gt;W4" in (pit.folder / "w.html").read_text("utf-8")


@pytest.mark.parametrize(("cell", "held"), [(">9", 0), (">0.1", None), ("<0.1", 1), ("<9", None)])
def test_bounded_outcome_calibrates_and_is_scored_where_conclusive(pit, cell, held):
    pit.add(simulate_wall_blasts().head(3))
    design(pit, "2m", issue="W4")
    (score,) = add_outcomes(pit, "W4", Backbreak=cell).against_forecast.readings["held"]
    assert np.isnan(score) if held is None else score == held
    assert design(pit).outcomes["backbreak"].blast_count == 4


def test_unreadable_outcome_is_reported(pit):
    design(pit, "2m", issue="W1")
    result = add_outcomes(pit, "W1", Backbreak="1-1.5")
    assert get_codes(result.against_forecast.notes) == ["unread-blast-cells"]
    assert "unread-blast-cells" in get_codes(design(pit).warnings)
