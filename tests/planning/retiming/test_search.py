import numpy as np
import pandas as pd
import pytest

import blastwise as bw
from tests.planning.helpers import (
    MONITORS,
    compute_true_ppv,
)


def build_question(model, holes, houses):
    return bw.Question(model, "5mm/s", houses, holes=holes)


def compute_governing_ratio(model, holes, houses):
    return build_question(model, holes, houses).plan().receptors["upper"].max() / 5


@pytest.fixture
def signature(tmp_path):
    """A synthetic hole that rings at 25 Hz."""
    time = np.arange(1024) / 1024
    wave = np.sin(50 * np.pi * time) * time * np.exp(-time / 0.04) * 200
    channels = {
        f"{axis} (mm/s)": size * wave for axis, size in (("Tran", 1), ("Vert", 2), ("Long", 1))
    }
    return bw.write_table(pd.DataFrame({"Time (s)": time, **channels}), tmp_path / "hole.csv")


def test_times_are_kept_without_timing_evidence(law, houses, build_drill_plan):
    holes = build_drill_plan(3, 8, 25, 50)
    result = build_question(law, holes, houses).retime()
    assert (result.method, result.changed, result.gain) == ("none", 0, 0)
    assert result.after == result.before
    assert result.before == pytest.approx(compute_governing_ratio(law, holes, houses))
    assert [note.code for note in result.notes[:2]] == ["no-timing-evidence", "shared-windows"]


@pytest.mark.parametrize(("factor", "verdict"), [(1.0, "go"), (1.02, "no-go")])
def test_verdict_includes_joint_risk(law, build_drill_plan, factor, verdict):
    angles = np.arange(8) * np.pi / 4
    houses = pd.DataFrame({"X": 600 * np.cos(angles), "Y": 600 * np.sin(angles)})
    max_charge = build_question(law, build_drill_plan(1, 4), houses).plan().max_charge
    holes = build_drill_plan(1, 4, charge=np.ceil(factor * max_charge))
    result = build_question(law, holes, houses).retime()
    assert result.after < 1
    assert result.to_dict()["verdict"] == verdict


@pytest.mark.parametrize(("hole_span", "row_span"), [((17, 45), (40, 130)), ((15, 30), (50, 90))])
def test_firing_order_and_given_intervals_are_kept(
    law, houses, build_drill_plan, signature, hole_span, row_span
):
    holes = build_drill_plan(3, 6, 40, 80).assign(detonator="electronic")
    result = build_question(law, holes, houses[1:2]).retime(
        signature=signature, hole_interval=hole_span, row_interval=row_span
    )
    old, new = holes["firing_time"].to_numpy(), result.times
    assert result.changed
    assert (new[:, None] < new)[old[:, None] < old].all()
    for axis, (low, high) in enumerate([row_span, hole_span]):
        intervals = np.diff(new.reshape(3, 6), axis=axis)
        assert low <= intervals.min() <= intervals.max() <= high
    assert result.after <= result.before
    assert result.holes.charge_per_delay <= result.original.charge_per_delay


@pytest.mark.parametrize(
    "text",
    [
        "Hole;Note;X;Y;Mass (kg);Time (s)|A;wet;0;0;40,5;0|B;;6;0;40;0,04|C;;12;0;40;0,08",
        "Hole,X,Y,Mass,Surface time,In-hole delay|A,0,0,40.5,0,0|B,6,0,40,25,15|C,12,0,40,80,0",
        "Hole,Note,X,Y,Mass,From,Delay|C,,12,0,40,B,40|A,wet,0,0,40.5,,|B,,6,0,40,A,40",
        "Hole,Note,X,Y,Mass,From,Delay,Time|A,wet,0,0,40.5,A,0,0|B,,6,0,40,A,40,40|C,,12,0,40,B,40,80",
    ],
)
def test_retimed_plan_round_trips_in_original_columns(cli, law, houses, signature, tmp_path, text):
    plan, new = tmp_path / "plan.csv", tmp_path / "new.csv"
    plan.write_text(text.replace("|", "\n"))
    houses_path = bw.write_table(houses[1:2], tmp_path / "houses.csv")
    arguments = (law.save(tmp_path / "model.json"), "--receptors", houses_path, "--limit", "5mm/s")
    options = ("--signature", signature, "--hole-interval", "20")
    result = cli("retime", *arguments, *options, "--holes", plan, "-o", new, "--json")
    assert (result.status, result.answer["changed"]) == (0, 2)
    holes = bw.read_holes(new)
    assert holes.raw.columns.tolist() == bw.read_holes(plan).raw.columns.tolist()
    table = holes.table.sort_values("hole")
    assert table["firing_time"].tolist() == [0, 20, 40]
    assert table["charge_per_hole"].tolist() == [40.5, 40, 40]
    # A tie-up that contradicted the new times would add a note.
    assert set(holes.notes) <= set(bw.read_holes(plan).notes)
    repeated = cli("retime", *arguments, "--holes", new, "--json").answer
    assert (repeated["changed"], repeated["before"]) == (0, pytest.approx(result.answer["after"]))


def test_surface_time_never_becomes_negative(law, houses, signature, tmp_path):
    (plan := tmp_path / "plan.csv").write_text(
        "X,Y,Mass,Surface time,In-hole delay\n0,0,40,0,0\n6,0,40,0,40\n12,0,40,80,0"
    )
    result = build_question(law, plan, houses[1:2]).retime(signature=signature, hole_interval=20)
    assert result.changed == 0


def test_signature_search_avoids_resonant_interval(law, houses, build_drill_plan, signature):
    question = build_question(
        law, build_drill_plan(1, 10, 40).assign(detonator="electronic"), houses[1:2]
    )
    result = question.retime(signature=signature, hole_interval=(10, 45))
    # Holes a whole period apart add up. The house lies square to the row.
    curve = result.trials.set_index("hole_interval")["bound"]
    assert curve.idxmax() in (39, 40, 41)
    assert 10 <= result.comparison["after"]["hole_interval"] <= 30
    assert result.gain > 0.1
    assert result.after == result.before
    assert result.simulated
    assert result.headline.endswith("(simulated)")
    assert result.max_charge == result.max_charge_before
    page = bw.export(result, signature.with_name("times.html")).read_text(encoding="utf-8")
    assert "Simulated peak against the interval" in page


def test_non_electric_trials_use_standard_connector_delays(
    law, houses, build_drill_plan, signature
):
    question = build_question(law, build_drill_plan(1, 10, 42).assign(detonator="nonel"), houses)
    trials = question.retime(signature=signature, hole_interval="17-42").trials
    assert trials["hole_interval"].tolist() == [17, 25, 33, 42]


def test_learned_retiming_avoids_resonance_without_overstating_gain(timing_model, build_row):
    result = bw.Question(timing_model, "10mm/s", MONITORS, holes=build_row(40)).retime(
        hole_interval=(15, 50)
    )
    true = compute_true_ppv(result.to_frame()).max() / compute_true_ppv(build_row(40)).max()
    assert result.method == "learned"
    assert true <= 1 - result.gain < 0.8
    plan = bw.Question(timing_model, "10mm/s", MONITORS, holes=result.to_frame()).plan()
    assert plan.receptors["upper"].max() / 10 == pytest.approx(result.after)
    assert (plan.verdict, plan.max_charge) == (result.verdict, result.max_charge)
