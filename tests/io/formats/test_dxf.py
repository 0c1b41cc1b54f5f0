import ezdxf
import pytest

from blastwise import export, read_holes
from blastwise.diagnostics import get_codes
from blastwise.io import read_outline
from blastwise.planning.design.layout import RowSpec, build_layout
from tests.assertions import raises_code

LINE = "0|SECTION|2|ENTITIES|0|LINE|10|1000|20|5000|30|100|11|1000|21|5000|31|90|0|ENDSEC|0|EOF|"


def test_holes_among_text_and_linework(tmp_path):
    drawing = ezdxf.new()
    space = drawing.modelspace()
    space.add_polyline3d([(0, 50, 100), (0, 50, 90), (0, 50, 89)])
    space.add_line((4, 50, 88), (4, 50, 100))
    space.add_line((8, 50, 90), (8, 50, 87))
    space.add_line((8, 50, 100), (8, 50, 90))
    space.add_line((0, 46, 100), (20, 46, 101))
    space.add_text("Crest")
    drawing.saveas(tmp_path / "plan.dxf")
    holes = read_holes(tmp_path / "plan.dxf")
    decks = holes.written_decks[["hole_x", "hole_y", "hole_z", "hole_length"]]
    assert decks.to_numpy().tolist() == [[0, 50, 100, 11], [4, 50, 100, 12], [8, 50, 100, 13]]
    assert get_codes(holes.notes) == ["ignored-linework", "ignored-entities"]


def test_flat_drawing_gives_collars(tmp_path):
    drawing = ezdxf.new()
    for x, radius in [(3, 0.1), (3, 0.5), (7, 0.1)]:
        drawing.modelspace().add_circle((x, 50), radius)
    drawing.saveas(tmp_path / "plan.dxf")
    assert read_holes(tmp_path / "plan.dxf").table["hole_x"].tolist() == [3, 7]


@pytest.mark.parametrize("separator", [" \n", "\t \r\n", "\r"])
def test_padding_of_lines_is_ignored(tmp_path, separator):
    (tmp_path / "plan.dxf").write_bytes(LINE.replace("|", separator).encode("utf-8-sig"))
    assert read_holes(tmp_path / "plan.dxf").table["hole_x"].tolist() == [1000]


@pytest.mark.parametrize(("version", "encoding"), [("R2000", "asc"), ("R2018", "bin")])
def test_code_page_and_binary_encoding_are_read(tmp_path, version, encoding):
    drawing = ezdxf.new(version)
    drawing.appids.add("MAPTEK_VULCAN")
    line = drawing.modelspace().add_line((0, 0, 100), (0, 0, 90))
    line.set_xdata("MAPTEK_VULCAN", [(1000, "VulcanName=Peña")])
    drawing.saveas(tmp_path / "plan.dxf", fmt=encoding)
    assert read_holes(tmp_path / "plan.dxf").table["hole"].tolist() == ["Peña"]


def test_drawing_without_header_states_no_unit(tmp_path):
    (tmp_path / "plan.dxf").write_text(LINE.replace("|", "\n"))
    assert read_holes(tmp_path / "plan.dxf").units["hole_x"] is None
    assert read_holes(tmp_path / "plan.dxf", units="us").units["hole_x"] == "ft"


@pytest.mark.parametrize("text", ["", "Hole,X|1,2", LINE[:50], LINE.replace("5000", "north")])
def test_damaged_drawing_is_refused(tmp_path, text):
    (tmp_path / "plan.dxf").write_text(text.replace("|", "\n"))
    with raises_code("invalid-dxf"):
        read_holes(tmp_path / "plan.dxf")


def test_written_drawing_passes_audit_and_has_outline(tmp_path):
    corners = [[0, 0], [10, 0], [10, 4], [0, 4]]
    row = RowSpec(burden=4, spacing=5, diameter=115, bench_height=10, stemming=3, charge=60)
    path = export(build_layout(read_outline(corners), row), tmp_path / "plan.dxf")
    drawing = ezdxf.readfile(path)
    assert not drawing.audit().has_errors
    lines = drawing.modelspace().query('LINE[layer=="PRODUCTION"]')
    assert [line.dxf.end.xyz for line in lines] == [(2.5, 4, -10), (7.5, 4, -10)]
    assert read_outline(path).corners[:, :2].tolist() == corners
