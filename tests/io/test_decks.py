"""The validation of a drill plan's decks, and their firing times."""

import pandas as pd
import pytest

from blastwise import read_holes
from tests.assertions import raises_code
from tests.io.drill_plans import TIE_UP, TIMES, get_problem_codes, read_plan


def test_real_tie_up_matches_exported_times(real_data):
    path = real_data / "plans" / "kirra-410.csv"
    times = read_holes(path, columns={"firing_time": ""}).table["firing_time"]
    assert times.tolist() == pd.read_csv(path)["initiationTime"].tolist()


def test_real_times_in_seconds_require_unit(real_data):
    path = real_data / "erzberg" / "holes.txt"
    blast = read_holes(path, units="metric").of_blast(10003)
    assert ("blast-too-short", None) in get_problem_codes(blast.stops)
    with raises_code("invalid-drill-plan"):
        blast.require_timed()
    holes = read_holes(path, unit={"firing_time": "s"}, columns={"hole_x": "sx", "hole_y": "sy"})
    assert (len(holes), len(holes.blasts), holes.stops) == (653, 42, [])
    assert holes.of_blast(10003).table["firing_time"].tolist() == list(range(0, 265, 33))
    assert set(holes.table["detonator"]) == {"electronic", "non-electric"}


def test_decks_of_one_hole_have_own_times(tmp_path):
    holes = read_plan(
        tmp_path, "Hole,X,Y,Mass,Time|A,0,0,30,0|A,0,0,,0|A,0,0,20,25|B,4,0,40,50|,,,45,"
    )
    assert (len(holes), holes.total_charge, holes.charge_per_delay) == (2, 135, 85)
    assert holes.table["hole_x"].tolist() == [0, 0, 0, 4, 4]
    assert not holes.problems


def test_tie_up_with_downhole_delays(tmp_path):
    head = "Hole,From hole,Surface delay,In-hole delay,Charge"
    holes = read_plan(
        tmp_path, f"{head}|C,B,17,500,5|A,,,500,5|B,A,17,500,5|B,A,17,475,5|D,A,42,500,5"
    )
    assert holes.table["firing_time"].tolist() == [534, 500, 517, 492, 542]
    holes.require_timed()


@pytest.mark.parametrize(
    ("text", "times"),
    [
        ("Hole,Charge,Surface time,Downhole delay|A,5,0,500|B,5,25,475", [500, 500]),
        ("Hole,Charge,In-hole delay|A,5,0|B,5,25", [0, 25]),
        ("Hole,Charge,Firing time,Downhole delay|A,5,500,500|B,5,517,475", [500, 517]),
    ],
)
def test_downhole_delays_without_tie_up(tmp_path, text, times):
    holes = read_plan(tmp_path, text)
    assert (holes.table["firing_time"].tolist(), holes.problems) == (times, [])


@pytest.mark.parametrize(
    ("text", "code", "hole", "detail"),
    [
        *((f"{TIMES}C,5,{cell}", "missing-firing-time", "C", "") for cell in ("", "-", "-1", "x")),
        (f"{TIMES}C,,50", "missing-charge", "C", "50 ms"),
        ("Hole,Charge,Time,Status|A,5,0,Loaded|B,5O,25,Abandoned", "invalid-charge", "B", "'5O'"),
        (f"{TIMES}C,5O,50", "invalid-charge", "C", "'5O'"),
        (f"{TIMES}C,-5,50", "invalid-charge", "C", "'-5'"),
        (f"{TIMES}C,5,5,50", "invalid-charge", "C", ""),
        (f"{TIE_UP}C,D,17,5|D,C,17,5", "tie-up-loop", "C", "C, D"),
        (f"{TIE_UP}C,Z,17,5", "missing-firing-time", "C", "'Z'"),
        (f"{TIE_UP}C,,,5", "missing-firing-time", "C", "not tied in"),
        (f"{TIE_UP}C,B,,5", "missing-firing-time", "C", ""),
        (f"{TIE_UP}C,B,34,5|D,C,51,5|E,D,68,5", "cumulative-connector-delays", None, ""),
        ("Hole,Charge,Delay|A,5,0|B,5,0.025|C,5,0.05", "blast-too-short", None, "0.05"),
        ("Hole,Charge,Time (s)|A,5,0|B,5,42|C,5,84", "blast-too-long", None, "84 s"),
        (
            "Hole,Charge,Delay,In-hole delay|A,5,0,500|B,5,25,475",
            "ambiguous-downhole-delays",
            None,
            "connector_delay",
        ),
        ("Hole,Charge|A,5|B,5", "no-firing-times", None, "firing_time"),
        (
            "Hole,X,Y,Charge,Time|A,9000,0,5,0|B,9004,0,5,25|C,908,0,5,50",
            "outlying-hole",
            "C",
            "8,092",
        ),
    ],
)
def test_blocking_problem_is_reported(tmp_path, text, code, hole, detail):
    holes = read_plan(tmp_path, text)
    assert (code, hole) in get_problem_codes(holes.stops)
    with raises_code("invalid-drill-plan") as error:
        holes.require_timed()
    assert detail in str(error.value)
    assert hole is None or f"hole {hole} " in str(error.value)


def test_degrees_under_x_and_y_are_problem(tmp_path):
    plan = "Hole,X,Y,Kg,Time (ms)\n1,147.3,-31.25,50,0\n2,147.30004,-31.25,50,25\n"
    assert read_plan(tmp_path, plan).stops[0].code == "coordinates-in-degrees"


def test_empty_hole_needs_no_time(tmp_path):
    holes = read_plan(tmp_path, f"{TIMES}C,0,-|D,,")
    holes.require_timed()
    holes.require_loaded()
    assert (len(holes), holes.untimed) == (4, [])


@pytest.mark.parametrize(
    ("text", "hole", "time"),
    [
        (f"{TIMES}C,0,50", "C", 50),
        (f"{TIMES}C,0.0,0", "C", 0),
        (f"{TIMES}B,0,50", "B", 50),
        (f"{TIMES}B,,50", "B", 50),
        (f"{TIE_UP}C,B,17,0", "C", 34),
        ("Hole,Base charge,Column charge,Time|A,1,5,0|B,,,25", "B", 25),
        ("Hole,Charge,Time,Status|A,5,0,Loaded|B,0,25,Empty", "B", 25),
        ("Hole,Deck 1 (kg),Delay 1,Deck 2 (kg),Delay 2|A,5,0,0,25|B,5,50,0,0", "A", 25),
    ],
)
def test_unloaded_deck_stops_only_planned_blast(tmp_path, text, hole, time):
    holes = read_plan(tmp_path, text)
    holes.require_timed()
    assert "NOT TO BE RELIED ON" in holes.headline
    assert get_problem_codes(holes.unloaded_decks) == [("unloaded-deck", hole)]
    with raises_code("invalid-drill-plan") as error:
        holes.require_loaded()
    assert f"hole {hole} " in str(error.value) and f" {time} ms" in str(error.value)


@pytest.mark.parametrize(
    "text",
    [
        "Hole,Charge,Time|A,5,0|B,7,25|C,Empty,25",
        "Hole,Planned charge,Loaded charge,Time|A,9,5,0|B,9,7,25|C,9,empty,25",
        "Hole,Base charge,Column charge,Time|A,1,4,0|B,7,empty,25|C,empty,,25",
        "Hole,Charge,Time,Comment|A,5,0,|B,7,25,abandoned|C,0,25,Abandoned",
        "Hole,Charge,Time,Hole type|A,5,0,Production|B,7,25,Production|C,,25,Relief hole",
    ],
)
def test_timed_hole_declared_empty_does_not_stop(tmp_path, text):
    holes = read_plan(tmp_path, text)
    assert (holes.table["charge_per_hole"].tolist(), holes.problems) == ([5, 7, 0], [])
    assert holes.notes[-1].code == "declared-empty" and holes.notes[-1].endswith(": C.")
    assert read_holes(holes.to_frame()).problems == []


def test_inert_deck_does_not_stop(tmp_path):
    holes = read_plan(tmp_path, "Hole,Charge,Time|A,5,25|A,0,25|A,0,0|A,0,|B,7,50")
    assert (holes.total_charge, holes.problems) == (12, [])


def test_empty_hole_propagates_tie_up(tmp_path):
    holes = read_plan(tmp_path, f"{TIE_UP}C,B,17,empty|D,C,17,5")
    assert (holes.table["firing_time"].tolist(), holes.problems) == ([0, 17, 34, 51], [])
