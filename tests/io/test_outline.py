import ezdxf
import pytest

from blastwise.io import read_outline
from tests.assertions import raises_code

CORNERS = [[1000, 5000], [1040, 5000], [1040, 5012], [1000, 5012]]


def write_drawing(path, layers, **options):
    drawing = ezdxf.new(**options)
    drawing.modelspace().add_lwpolyline([(0, 0), (9, 9), (9, 0)])
    for offset, layer in enumerate(layers):
        corners = [(x + offset, y) for x, y in CORNERS]
        drawing.modelspace().add_lwpolyline(corners, close=True, dxfattribs={"layer": layer})
    drawing.saveas(path)
    return path


def test_table_with_northing_first_and_repeated_corner(tmp_path):
    rows = [f"{y},{x}" for x, y in [*CORNERS, CORNERS[0]]]
    (tmp_path / "block.csv").write_text("\n".join(["Northing (ft),Easting (ft)", *rows]))
    outline = read_outline(tmp_path / "block.csv")
    assert (outline.corners[:, :2].tolist(), outline.unit) == (CORNERS, "ft")


@pytest.mark.parametrize(("code", "unit"), [(6, "m"), (2, "ft"), (4, None), (0, None)])
def test_closed_polyline(tmp_path, code, unit):
    outline = read_outline(write_drawing(tmp_path / "block.DXF", ["0"], units=code))
    assert (outline.corners[:, :2].tolist(), outline.unit) == (CORNERS, unit)


def test_layer_selects_among_polylines(tmp_path):
    assert read_outline(write_drawing(tmp_path / "a.dxf", ["0", "Outline"])).corners[0, 0] == 1001
    with raises_code("invalid-outline"):
        read_outline(write_drawing(tmp_path / "b.dxf", ["0", "Crest"]))


@pytest.mark.parametrize(
    "text",
    [
        "X,Y|0,0|10,10|10,0|0,12",
        "X,Y|0,0|10,0|10,10|5,0|0,10",
        "X,Y|0,0|10,0",
        "X,Y|0,0|10,1|20,2",
        "X,Y|0,0|10,0|10,abc|10,10|0,10",
        "Width,Height|0,0|10,0|10,10",
    ],
)
def test_invalid_outline_is_refused(tmp_path, text):
    (tmp_path / "block.csv").write_text(text.replace("|", "\n"))
    with raises_code("invalid-outline", "outline"):
        read_outline(tmp_path / "block.csv")


@pytest.mark.parametrize("free_face", [0, 5])
def test_free_face_must_be_an_edge(free_face):
    with raises_code("invalid-option", "free_face"):
        read_outline(CORNERS, free_face)
