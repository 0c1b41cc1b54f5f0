"""Round trips of a drill plan through each written format."""

import pandas as pd
import pytest

from blastwise import export, read_holes
from blastwise.io import read_outline
from blastwise.planning.design.layout import RowSpec, build_layout
from tests.assertions import raises_code

ROW = RowSpec(burden=3.3, spacing=4, diameter=115, bench_height=10, stemming=3, charge=61, decks=2)
PRESPLIT = RowSpec(spacing=1.2, diameter=89, bench_height=10, stemming=1, charge=6)
CORNERS = [
    (478_100.5, 6_772_000.25),
    (478_112, 6_772_003),
    (478_110, 6_772_013),
    (478_098, 6_772_010),
]


def assert_decks_equal(actual, expected):
    assert (actual.units, actual.problems) == (expected.units, [])
    pd.testing.assert_frame_equal(
        actual.written_decks, expected.written_decks, check_dtype=False, check_exact=True
    )


@pytest.mark.parametrize("suffix", [".csv", ".xml", ".dxf"])
@pytest.mark.parametrize(("length", "charge"), [("m", "kg"), ("ft", "lb")])
def test_layout_reads_back_equal(tmp_path, suffix, length, charge):
    options = {"length_unit": length, "charge_unit": charge, "blast": "B7"}
    if length == "m":
        holes = build_layout(read_outline(CORNERS), ROW, presplit=PRESPLIT, **options)
    else:
        holes = build_layout(read_outline([(3 * x, 3 * y) for x, y in CORNERS]), ROW, **options)
    assert_decks_equal(read_holes(export(holes, tmp_path / f"plan{suffix}")), holes)


@pytest.mark.parametrize("suffix", [".xml", ".dxf"])
def test_names_and_inclined_holes_read_back_equal(tmp_path, suffix):
    names = ["007", '<a b="c">&amp;', "Ñ井 %%d ^J \\U+0041", "x" * 300]
    columns = {"X (m)": [0, 4, 8, 12], "Y (m)": 7, "Z (m)": 50, "Charge (kg)": 40}
    toes = {"Toe X (m)": [1, 5, 9, 30], "Toe Y (m)": 9, "Toe Z (m)": 41}
    holes = read_holes(pd.DataFrame({"Hole": names, "Time": [0, 25, 50, 75]} | columns | toes))
    assert_decks_equal(read_holes(export(holes, tmp_path / f"plan{suffix}")), holes)


@pytest.mark.parametrize("suffix", [".xml", ".dxf"])
def test_plan_without_toes_is_not_written(tmp_path, suffix):
    holes = read_holes(pd.DataFrame({"X (m)": [0, 4], "Y (m)": 1, "Charge": 5, "Time": [0, 25]}))
    with raises_code("missing-coordinates"):
        export(holes, tmp_path / f"plan{suffix}")
    assert not list(tmp_path.iterdir())


def test_report_has_driller_and_shotfirer_sheets(tmp_path):
    holes = build_layout(read_outline([(0, 0, 90), (4, 0, 90), (4, 4, 90), (0, 4, 90)]), ROW)
    page = export(holes, tmp_path / "plan.html").read_text("utf-8")
    rows = [
        [cell.partition("<")[0].strip() for cell in line.split('">')[1:]]
        for line in page.splitlines()
        if line.startswith('<tr><td class="whole">')
    ]
    assert rows == [
        ["R1-1", "production", "2", "3.3", "90", "115", "10", ""],
        ["R1-1", "3.0", "2.8", "30.5", "0", ""],
        ["R1-1", "7.2", "2.8", "30.5", "17", ""],
    ]


@pytest.mark.parametrize(
    ("name", "hole_count", "first_collar"),
    [
        ("iredes-612.xml", 612, [478449.24, 6772629.65, 358.7]),
        ("holes-324.dxf", 324, [478770.582, 6772638.596, 358.074]),
        ("surpac.str", 324, [478770.582, 6772638.596, 358.074]),
    ],
)
def test_real_geometry_files(cli, real_data, tmp_path, name, hole_count, first_collar):
    result = cli("holes", real_data / "plans" / name, "--json", "-o", tmp_path / "plan.csv")
    assert (result.status, result.answer["holes"]) == (3, hole_count)
    assert pd.read_csv(tmp_path / "plan.csv").iloc[0, 1:4].tolist() == first_collar
