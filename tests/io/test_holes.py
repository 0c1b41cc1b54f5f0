"""Drill plans of several blasts, files and sheets."""

import pandas as pd
import pytest

from blastwise import read_holes
from blastwise.records.drill_plan import Holes
from tests.assertions import raises_code
from tests.io.drill_plans import get_problem_codes, read_plan


def test_blasts_are_validated_separately(tmp_path):
    holes = read_plan(tmp_path, "Shot,Hole,Charge,Time|7,1,50,0|,2,60,25|8,1,70,0|,2,80,")
    assert (len(holes), holes.charge_per_delay, holes.blasts) == (4, 70, ["7", "8"])
    holes.of_blast(7).require_timed()
    assert get_problem_codes(holes.of_blast("8").stops) == [("missing-firing-time", "2")]
    with raises_code("invalid-drill-plan"):
        holes.of_blast("8").require_timed()
    with raises_code("ambiguous-blast"):
        holes.one_blast()


def test_files_are_joined_in_one_unit_and_name_their_blasts(tmp_path):
    first = read_plan(tmp_path, "Hole,Charge (kg),Time (ms)|1,50,0|2,50,25", "north.csv")
    read_plan(tmp_path, "ID,Mass (lb),Delay (s)|1,200,0|2,100,0.025", "south.csv")
    holes = read_holes(tmp_path)
    assert holes.blasts == ["north", "south"]
    assert holes.charge_per_delay == pytest.approx(90.718474)
    with raises_code("duplicate-blast") as error:
        Holes.concat([holes, first])
    assert "'north'" in str(error.value)
    assert len(Holes.concat([holes, first], replacing=True)) == 4


def test_each_sheet_is_one_blast(tmp_path):
    plan = pd.DataFrame({"Hole": [1, 2], "Charge (kg)": [50, 60], "Time (ms)": [0, 25]})
    with pd.ExcelWriter(tmp_path / "plans.xlsx", engine="xlsxwriter") as book:
        for name in ("B1", "B2"):
            plan.to_excel(book, sheet_name=name, index=False)
    holes = read_holes(tmp_path / "plans.xlsx")
    assert (holes.blasts, holes.charge_per_delay) == (["B1", "B2"], 60)
