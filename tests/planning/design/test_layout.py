"""The layout of a pattern in an outline. Every outline and record here is synthetic."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from matplotlib.path import Path
from scipy.spatial.distance import cdist, pdist

from blastwise import Question, examples, export, fit
from blastwise.diagnostics import get_codes
from blastwise.io import read_outline
from blastwise.planning.design.layout import RowSpec, build_layout
from tests.assertions import raises_code
from tests.planning.helpers import MONITORS

PRODUCTION = RowSpec(
    burden=4, spacing=5, diameter=115, bench_height=10, subdrill=1, stemming=3, charge=70
)
BUFFER = RowSpec(
    burden=2.5, spacing=3, stand_off=1.5, diameter=89, bench_height=10, stemming=3, charge=25
)
PRESPLIT = RowSpec(spacing=1.2, diameter=89, bench_height=10, stemming=1, charge=6)
TRIM_ROWS = {"buffer": BUFFER, "presplit": PRESPLIT}
XY = ["hole_x", "hole_y"]


def build_rectangle(width, depth):
    return read_outline([(0, 0), (width, 0), (width, depth), (0, depth)])


def compute_boundary_distances(points, corners):
    """Return each point's distance to the nearest edge, computed with complex numbers."""
    starts = corners @ [1, 1j]
    edges = np.roll(starts, -1) - starts
    relative = ((points @ [1, 1j])[:, None] - starts) / edges
    return (abs(relative - relative.real.clip(0, 1)) * abs(edges)).min(axis=1)


@pytest.fixture(scope="module")
def model():
    return fit(examples.vibration_records(), model="usbm")


def build_question_factory(model, distance):
    houses = pd.DataFrame(
        {
            "Name": ["Farm", "Barn"],
            "Easting (m)": [-distance, -20],
            "Northing (m)": [0, 2 * distance],
        }
    )
    return lambda holes: Question(model, "5mm/s", receptors=houses, holes=holes)


def test_trim_blast_in_rectangle():
    holes = build_layout(build_rectangle(30, 12), PRODUCTION, **TRIM_ROWS)
    rows = dict(list(holes.written_decks.groupby("hole_row")))
    assert {name: row["hole_y"].unique().tolist() for name, row in rows.items()} == {
        "R1": [4],
        "R2": [8],
        "B": [10.5],
        "PS": [12],
    }
    assert rows["R2"]["hole_x"].tolist() == [2.5, 7.5, 12.5, 17.5, 22.5, 27.5]
    assert rows["B"]["hole_x"].tolist() == list(range(0, 31, 3))
    assert np.diff(rows["PS"]["hole_x"]) == pytest.approx([1.2] * 25)
    assert holes.total_charge == 12 * 70 + 11 * 25 + 26 * 6
    assert rows["R1"].iloc[0][["hole_length", "charge_top", "charge_length"]].tolist() == [11, 3, 8]
    assert holes.charge_per_delay == 70
    assert rows["PS"]["firing_time"].max() + 100 <= rows["R1"]["firing_time"].min()
    assert get_codes(holes.notes) == ["limit-not-checked", "layout-timing", "collar-elevations"]


@pytest.mark.parametrize("seed", range(40))
def test_holes_keep_burden_and_spacing_in_simple_outline(seed):
    random = np.random.default_rng(seed)
    points = random.uniform(0, 70, (random.integers(3, 14), 2))
    # Reversing the path between two crossing edges shortens it, so this ends in a simple polygon.
    for _ in range(100):
        for i, j in zip(*np.triu_indices(len(points), 2), strict=True):
            first, second = points[[i, i + 1]], points[[j, (j + 1) % len(points)]]
            if (j + 1) % len(points) != i and Path(first).intersects_path(Path(second), False):
                points[i + 1 : j + 1] = points[i + 1 : j + 1][::-1]
                break
        else:
            break
    burden, spacing = random.uniform(1.5, 3, 2)
    origin = np.array([478_000, 6_772_000])
    holes = build_layout(
        read_outline(points + origin),
        replace(PRODUCTION, burden=burden, spacing=spacing),
        is_staggered=seed % 2 == 0,
        **(TRIM_ROWS if seed % 3 else {}),
    )
    decks = holes.written_decks
    collars = decks[XY].to_numpy() - origin
    is_inside = Path(points).contains_points(collars)
    assert (is_inside | (compute_boundary_distances(collars, points) < 0.004)).all()
    assert decks["hole"].is_unique
    assert pdist(collars).min() > 1.19

    production = collars[decks["hole_type"] == "production"]
    assert compute_boundary_distances(production, points[:2]).min() > burden - 0.004
    face = (points[1] - points[0]) @ [1, 1j]
    local = (production - points[0]) @ [1, 1j] / face * abs(face)
    rows = (local.imag / burden).round()
    assert local.imag == pytest.approx(rows * burden, abs=0.002)
    for row in np.unique(rows):
        gaps = np.diff(local.real[rows == row])
        assert gaps == pytest.approx((gaps / spacing).round().clip(1) * spacing, abs=0.003)
    # The pattern fills the outline: every point well inside it has a hole within one cell.
    samples = random.uniform(0, 70, (300, 2))
    is_deep = compute_boundary_distances(samples, points) > 4 + np.hypot(burden, spacing)
    samples = samples[is_deep & Path(points).contains_points(samples)]
    assert (cdist(samples, production).min(axis=1) < np.hypot(burden, spacing) / 2 + 0.01).all()


@pytest.mark.parametrize("is_staggered", [False, True])
def test_each_hole_fires_after_those_in_front(is_staggered):
    outline = build_rectangle(60, 28)
    decks = build_layout(outline, PRODUCTION, buffer=BUFFER, is_staggered=is_staggered).table
    x, y, times = decks[[*XY, "firing_time"]].to_numpy().T
    is_in_front = (y < y[:, None]) & (abs(x - x[:, None]) <= 5)
    assert (times[:, None] - times)[is_in_front].min() >= 17
    assert np.diff(np.sort(times)).min() == 17


def test_free_face_selects_edge():
    outline = read_outline([(0, 0), (20, 0), (20, 10), (0, 10)], free_face=2)
    holes = build_layout(outline, PRODUCTION)
    assert holes.table["hole_x"].unique().tolist() == [16, 12, 8, 4, 0]


def test_collars_follow_corner_elevations():
    outline = read_outline([(0, 0, 100), (20, 0, 102), (20, 8, 102), (0, 8, 100)])
    decks = build_layout(outline, PRODUCTION).written_decks
    assert decks["hole_z"].tolist() == pytest.approx((100 + decks["hole_x"] / 10).tolist())
    assert decks["toe_z"].tolist() == pytest.approx((decks["hole_z"] - 11).tolist())


def test_us_units():
    row = RowSpec(
        burden=3.048,
        spacing=3.6576,
        diameter=127,
        bench_height=12.192,
        stemming=3.048,
        charge=90.72,
    )
    holes = build_layout(build_rectangle(48, 20), row, length_unit="ft", charge_unit="lb")
    first = holes.to_frame().iloc[0]
    headers = ["Hole easting (ft)", "Hole northing (ft)", "Hole length (ft)", "Hole diameter (in)"]
    assert first[[*headers, "Charge per hole (lb)"]].tolist() == [6, 10, 40, 5, 200]
    assert len(holes) == 8


def test_decks_share_charge_and_fire_top_first():
    holes = build_layout(build_rectangle(5, 4), replace(PRODUCTION, decks=2))
    columns = ["charge_top", "charge_length", "charge_per_hole", "firing_time"]
    # 12 diameters of stemming, 1.4 m, divide the column of 8 m.
    assert holes.written_decks[columns].to_numpy().tolist() == [[3, 3.3, 35, 0], [7.7, 3.3, 35, 17]]


def test_production_row_stands_off_from_presplit():
    holes = build_layout(build_rectangle(20, 12), PRODUCTION, presplit=PRESPLIT)
    assert holes.written_decks.query("hole_type == 'production'")["hole_y"].max() == 8


def test_uneven_depth_is_reported():
    assert "uneven-back-row" in get_codes(build_layout(build_rectangle(20, 11), PRODUCTION).notes)


def test_only_holes_over_limit_are_decked_and_csv_is_go(model, tmp_path):
    build_question = build_question_factory(model, 350)
    outline = build_rectangle(150, 12)
    unchecked = build_layout(outline, PRODUCTION, **TRIM_ROWS)
    assert build_question(unchecked).plan().verdict == "no-go"

    holes = build_layout(
        outline, PRODUCTION, **TRIM_ROWS, build_problem=lambda holes: build_question(holes).problem
    )
    assert build_question(export(holes, tmp_path / "plan.csv")).plan().verdict == "go"
    deck_counts = holes.table["hole"].value_counts()
    assert deck_counts["R1-1"] > deck_counts["R1-30"] == 1
    assert "holes-decked" in get_codes(holes.notes)
    assert holes.total_charge < unchecked.total_charge


def test_pattern_over_limit_is_refused(model):
    build_question = build_question_factory(model, 60)
    with raises_code("layout-over-limit") as error:
        build_layout(
            build_rectangle(20, 8),
            PRODUCTION,
            build_problem=lambda holes: build_question(holes).problem,
        )
    assert "at Farm" in str(error.value)


def test_large_blast_fits_detonator_range():
    holes = build_layout(build_rectangle(500, 200), PRODUCTION)
    assert len(holes) == 5000
    assert holes.table["firing_time"].max() <= 20_000


@pytest.mark.parametrize(
    ("size", "changes", "code"),
    [
        ((40_000, 12_000), {}, "too-many-holes"),
        ((0.001, 1e8), {}, "too-many-holes"),
        ((10_000, 4), {}, "too-many-holes"),
        ((20, 3), {}, "outline-too-small"),
        ((20, 8), {"stemming": 11}, "invalid-row"),
        ((20, 8), {"burden": 0}, "invalid-row"),
        ((20, 8), {"charge": np.nan}, "invalid-row"),
        ((20, 8), {"decks": 1.5}, "invalid-row"),
    ],
)
def test_impossible_layout_is_refused(size, changes, code):
    with raises_code(code):
        build_layout(build_rectangle(*size), replace(PRODUCTION, **changes))


def test_layout_is_go_with_timing_model(timing_model, tmp_path):
    def build_question(holes):
        return Question(timing_model, "10mm/s", MONITORS, holes=holes)

    holes = build_layout(
        build_rectangle(30, 12),
        PRODUCTION,
        **TRIM_ROWS,
        build_problem=lambda holes: build_question(holes).problem,
    )
    assert build_question(export(holes, tmp_path / "plan.csv")).plan().verdict == "go"
