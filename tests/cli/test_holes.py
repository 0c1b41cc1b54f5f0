"""The ``holes`` command, and drill plans in other commands."""

import pandas as pd
import pytest

from blastwise import read_holes
from tests.io.drill_plans import read_plan


@pytest.mark.parametrize(
    ("name", "count", "untimed", "timed_charge", "per_delay", "status"),
    [
        ("as-loaded-81", 81, 4, 6298.5, 272.9, 3),
        ("blastlogic-404", 404, 0, 135590, 4263, 0),
        ("blastlogic-presplit-54", 54, 0, 567, 567, 0),
        ("kirra-410", 410, 0, 41321, 542, 0),
    ],
)
def test_real_plans(cli, real_data, name, count, untimed, timed_charge, per_delay, status):
    result = cli("holes", real_data / "plans" / f"{name}.csv", "--json")
    actual = [
        result.answer[key] for key in ("holes", "untimed", "timed_charge", "charge_per_delay")
    ]
    assert actual == pytest.approx([count, untimed, timed_charge, per_delay])
    assert (result.status, len(result.answer["problems"])) == (status, untimed)
    assert result.answer["columns"].keys() >= {"hole", "hole_x", "hole_y", "hole_z"}


def test_window_option_and_output_files(cli, tmp_path):
    holes = read_plan(tmp_path, "Hole,X,Y,Charge (kg),Time|<b>,0,0,50,0|B,4,0,60,8|C,8,0,70,20")
    plan = tmp_path / "plan.csv"
    assert cli("holes", plan, "--json").answer["charge_per_delay"] == 70
    assert cli("holes", plan, "--window", "9ms", "--json").answer["charge_per_delay"] == 110
    assert cli("holes", plan, "-o", plan).status == 2
    for name in ("out.xlsx", "out.html"):
        result = cli("holes", plan, "--window", "9", "-o", tmp_path / name)
        assert "Charge per delay: 110 kg in 9 ms" in result.out
    pd.testing.assert_frame_equal(read_holes(tmp_path / "out.xlsx").table, holes.table)
    assert "<b>" not in (tmp_path / "out.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("rows", ["A,0,0|B,0,25", "A,0,-|B,0,-", "A,empty,0|B,0,"])
def test_status_is_3_if_no_hole_is_charged(cli, tmp_path, rows):
    path = tmp_path / "plan.csv"
    path.write_text(f"Hole,Charge (kg),Time (ms)|{rows}".replace("|", "\n"))
    result = cli("holes", path)
    assert result.status == 3
    assert "no hole has a charge" in result.out


@pytest.mark.parametrize("command", ["plan", "retime"])
def test_unloaded_deck_stops_planning_commands(cli, tmp_path, command):
    houses, plan = tmp_path / "houses.csv", tmp_path / "plan.csv"
    houses.write_text("Name,Easting (m),Northing (m)\nFarm,-900,0\n")
    plan.write_text("Hole,X (m),Y (m),Charge (kg),Time (ms)\nA,0,0,5,0\nB,4,0,0,25\nC,8,0,0,25\n")
    cli("init", tmp_path / "site", "--receptors", houses, "--limit", "5mm/s")
    result = cli(command, tmp_path / "site", "--holes", plan)
    assert result.status == 2
    assert result.codes == ["invalid-drill-plan"] and "hole B " in result.err
    assert cli("holes", plan).status == 3


def test_shotfirers_table_with_zero_allowed_charge_reads_back(cli, tmp_path):
    houses, plan, table = (tmp_path / f"{name}.csv" for name in ("houses", "plan", "table"))
    houses.write_text("Name,Easting (m),Northing (m)\nFarm,-10,0\n")
    plan.write_text(
        "Hole,X (m),Y (m),Charge (kg),Time (ms)\nA,0,0,30,0\nB,900,0,5,25\nC,904,0,empty,50\n"
    )
    cli("init", tmp_path / "site", "--receptors", houses, "--limit", "5mm/s")
    assert cli("plan", tmp_path / "site", "--holes", plan, "-o", table).status == 1
    assert read_holes(table).problems == []
    allowed = read_holes(table, columns={"charge": "Allowed charge"})
    assert (allowed.charged["hole"].tolist(), allowed.problems) == (["B"], [])
