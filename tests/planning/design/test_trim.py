import pytest

import blastwise as bw
from blastwise.planning.design.bench import UnitConverter
from blastwise.planning.design.trim import build_row_table, design_rows

PATTERN = {
    **{"burden": 4, "spacing": 5, "stemming": 3, "subdrill": 1, "bench_height": 10},
    **{"hole_diameter": 0.125, "loading_density": 10, "charge_per_hole": 80, "powder_factor": 0.4},
}
METRIC = UnitConverter({})


def test_trim_rows_are_decoupled_and_lower_the_wall_damage():
    rows = design_rows(PATTERN, 1, bw.Trim(presplit=True, stand_off="1.5m"), METRIC)
    table = build_row_table(rows, 1000, METRIC)
    assert table["stand_off"].tolist() == [1.5 + 2.4, 1.5, 0]
    assert table["spacing"].tolist() == [5, 2.5, 1.5]
    assert table["hole_length"].tolist() == [11, 10, 10]
    assert table["charge_per_hole"].tolist() == pytest.approx([80, 0.4 * 2.4 * 2.5 * 10, 7.5])
    assert table["charge_diameter"]["buffer"] == pytest.approx(125 * (24 / 70) ** 0.5)
    plain = build_row_table(design_rows(PATTERN, 1, bw.Trim(), METRIC), 1000, METRIC)
    assert table["wall_damage"].max() < plain["wall_damage"].max() / 2


def test_narrow_buffer_hole_is_not_overfilled():
    rows = design_rows(PATTERN, 1, bw.Trim(buffer=True, trim_diameter="50mm"), METRIC)
    assert rows["buffer"].charge == pytest.approx(7 * 10 * (50 / 125) ** 2)
