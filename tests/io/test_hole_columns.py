"""The roles of a drill plan's columns."""

import numpy as np
import pytest

import blastwise as bw
from tests.assertions import raises_code
from tests.io.drill_plans import read_plan
from tests.waveforms.exports import (
    write_file,
)


@pytest.mark.parametrize(
    "headers",
    [
        "hole,hole_x,hole_y,charge_per_hole,firing_time",
        "Hole ID,Easting (m),Northing (m),Charge (kg),Delay (ms)",
        "HOLEID,COLLARX,COLLARY,EXPLOSIVEMASS,FIRINGTIME",
        "No.,E,N,Q (kg),t (ms)",
        "Hole #,x_m,y_m,charge_kg,time_ms",
        "Taladro,Este,Norte,Carga (kg),Retardo (ms)",
        "Furo,Coord. X,Coord. Y,Carga real (kg),Tempo (ms)",
        "ID,Collar East,Collar North,kg/hole,Nominal time",
        "Hole name,X collar,Y collar,Explosive weight [kg],Det time",
    ],
)
def test_headers(tmp_path, headers):
    holes = read_plan(tmp_path, f"{headers}|1,10,-20,50,0|2,14,-20,60,25|3,18,-20,70,30")
    assert holes.table.iloc[2, [1, 2, 3, 5, 6]].tolist() == ["3", 18, -20, 70, 30]
    assert (holes.charge_per_delay, holes.problems) == (130, [])


def test_loaded_charge_is_preferred_to_planned(tmp_path):
    holes = read_plan(
        tmp_path, "Hole,Design charge (lb),Loaded charge (kg),Time|1,100,50,0|2,100,,25|3,100,0,50"
    )
    assert holes.table["charge_per_hole"].tolist() == pytest.approx([50, 45.359237, 45.359237])


def test_partial_charges_are_summed(tmp_path):
    holes = read_plan(
        tmp_path, "Hole,Bottom charge (kg),Column charge (kg),Time|1,10,50,0|2,12,,25"
    )
    assert holes.table["charge_per_hole"].tolist() == [60, 12]


def test_ambiguous_charge_columns_raise(tmp_path):
    with raises_code("ambiguous-column", "charge_per_hole"):
        read_plan(tmp_path, "Hole,Mass,Charge,Time|1,10,50,0|2,12,40,25")


def test_embedded_units(tmp_path):
    holes = read_plan(tmp_path, "HOLE,MASSLBS,DELAYSECONDS|A,5,0|B,5,0.025", units="metric")
    assert (holes.unit, holes.table["firing_time"].tolist(), holes.stops) == ("lb", [0, 25], [])
    assert read_plan(tmp_path, "Pozo,Kg explosivo,Tiempo|A,5,0", units="us").unit == "kg"


def test_deck_number_is_not_charge(tmp_path):
    with raises_code("missing-column", "charge_per_hole"):
        read_plan(tmp_path, "Hole,Deck,Time|A,1,0|A,2,25")


@pytest.mark.parametrize("header", ["Charge ($)", "Explosive (EUR)", "@W"])
def test_cost_or_unnamed_column_is_not_the_charge(tmp_path, header):
    with raises_code("missing-column", "charge_per_hole"):
        read_plan(tmp_path, f"Hole,{header},Time|A,50,0|B,60,25")


@pytest.mark.parametrize(
    ("header", "first", "second"),
    [
        ("Latitude,Longitude", "0,3", "0.0001,3"),
        ("Collar Lat,Collar Long", "0°N,3°E", "0°0'0.36N,3°E"),
    ],
)
def test_degrees_are_projected(tmp_path, header, first, second):
    holes = bw.read_holes(
        write_file(
            tmp_path, f"Hole,{header},Kg,Time (ms)\n1,{first},50,0\n2,{second},50,25\n", "plan.csv"
        )
    )
    holes.require_placed()
    # A degree of latitude is 110,574 m at the equator, and the zone's scale is 0.9996.
    expected = [[500_000, 0], [500_000, 11.0574 * 0.9996]]
    np.testing.assert_allclose(holes.table[["hole_x", "hole_y"]], expected, atol=1e-3, rtol=0)
    assert holes.units["hole_x"] == "m"


@pytest.mark.parametrize(
    "header",
    [
        "Deck 1 (kg),Deck 1 time (ms),Deck 2 (kg),Deck 2 time (ms)",
        "Charge1 (kg),Delay1 (ms),Charge2 (kg),Delay2 (ms)",
        "Top deck charge (kg),Top delay (ms),Bottom deck charge (kg),Bottom delay (ms)",
    ],
)
def test_decks_side_by_side(tmp_path, header):
    holes = bw.read_holes(
        write_file(tmp_path, f"Hole,{header}\nA,30,0,40,25\nB,35,27,45,60\nC,50,90,,\n", "plan.csv")
    )
    assert holes.table["hole"].tolist() == list("AABBC")
    assert (holes.charge_per_delay, holes.total_charge, holes.problems) == (40 + 35, 200, [])
    (problem,) = bw.read_holes(
        write_file(tmp_path, f"Hole,{header}\nA,30,0,40,25\nB,35,50,45,\n", "plan.csv")
    ).stops
    assert (problem.row_problem.row, problem.hole) == (3, "B")
