import re
import zipfile
import zlib
from xml.etree import ElementTree

import pandas as pd
import pytest

from blastwise import export, read_holes, read_records
from tests.assertions import raises_code

POINT = "<IR:PointX>5000</IR:PointX><IR:PointY>{}</IR:PointY><IR:PointZ>{}</IR:PointZ>"
HOLES = "".join(
    f"<Hole><HoleId>{east}</HoleId><HoleName>A</HoleName>"
    f"<StartPoint>{POINT.format(east, 100)}</StartPoint>"
    f"<EndPoint>{POINT.format(east, 90)}</EndPoint><DrillBitDia>115</DrillBitDia></Hole>"
    for east in (1000, 1004)
)
PLAN = (
    '<DRPPlan xmlns:IR="http://www.iredes.org/xml" xmlns="http://www.iredes.org/xml/DrillRig">'
    f"<DrillPlan><NumberOfHoles>2</NumberOfHoles>{HOLES}</DrillPlan></DRPPlan>"
)
SHIFTED_MATRIX = "<TMatrix><Col><x>1</x><y>0</y><z>0</z><w>250</w></Col></TMatrix>"


def test_point_x_is_northing(tmp_path):
    (tmp_path / "plan.xml").write_text(PLAN, "utf-16")
    holes = read_holes(tmp_path / "plan.xml", constant={"charge_per_hole": "50kg"})
    columns = ["hole_x", "hole_y", "hole_length", "hole_diameter"]
    expected = [[1000, 5000, 10, 115], [1004, 5000, 10, 115]]
    assert holes.written_decks[columns].to_numpy().tolist() == expected
    assert (len(holes), holes.total_charge) == (2, 100)


def test_geometry_alone_is_counted_and_stops_forecast(tmp_path, cli):
    (tmp_path / "plan.xml").write_text(PLAN)
    result = cli("holes", tmp_path / "plan.xml", "-o", tmp_path / "plan.csv")
    assert result.status == 3
    holes = read_holes(tmp_path / "plan.csv")
    assert len(holes) == 2
    assert {problem.code for problem in holes.stops} == {"no-charges", "no-firing-times"}


def test_written_plan_is_metric_with_checksum(tmp_path):
    collar = {"X (ft)": [1000], "Y (ft)": 5000, "Z (ft)": 100, "Diameter (in)": 5}
    toe = {"Toe X (ft)": 1000, "Toe Y (ft)": 5000, "Toe Z (ft)": 60}
    content = export(read_holes(pd.DataFrame(collar | toe)), tmp_path / "plan.xml").read_bytes()
    root = ElementTree.fromstring(content)
    assert [float(axis.text) for axis in root.find(".//{*}StartPoint")] == [1524, 304.8, 30.48]
    assert root.findtext(".//{*}DrillBitDia") == "127"
    unsigned = re.sub(rb"(?<=<IR:ChkSum>)\d+", b"", content)
    assert int(root.findtext(".//{*}ChkSum")) == zlib.crc32(unsigned)


@pytest.mark.parametrize(
    ("text", "code"),
    [
        ('<?xml version="1.0"?><kml><Hole/></kml>', "unsupported-file"),
        ('<!DOCTYPE DRPPlan [<!ENTITY a "A">]>' + PLAN.replace(">A<", ">&a;<"), "invalid-xml"),
        (PLAN[:-30], "invalid-xml"),
        (PLAN.replace(">2<", ">3<"), "missing-holes"),
        (PLAN.replace("<DrillPlan>", f"{SHIFTED_MATRIX}<DrillPlan>"), "local-coordinates"),
        ("<DRPPlan/>", "no-holes"),
    ],
)
def test_unusable_xml_is_refused(tmp_path, text, code):
    (tmp_path / "plan.xml").write_text(text)
    with raises_code(code):
        read_holes(tmp_path / "plan.xml")


@pytest.mark.parametrize("read", [read_holes, read_records])
def test_xml_is_never_a_table(tmp_path, read):
    (tmp_path / "plan.txt").write_text(f'<?xml version="1.0"?>\n<!-- A plan -->\n{PLAN}')
    with raises_code("unsupported-file") as error:
        read(tmp_path / "plan.txt")
    assert "<DRPPlan>" in str(error.value)


@pytest.mark.parametrize("name", ["shot.spf", "shot.zip"])
def test_shotplus_file_is_named(tmp_path, name):
    with zipfile.ZipFile(tmp_path / name, "w") as archive:
        archive.writestr("BlisData.Xml", "<BlisData/>")
    with raises_code("unsupported-file") as error:
        read_holes(tmp_path / name)
    assert "SHOTPlus" in str(error.value)


def test_written_elements_follow_order_of_rig_export(tmp_path, real_data):
    def list_paths(element, parent=""):
        path = f"{parent}/{element.tag}"
        children = [] if element.tag.endswith("HoleOptions") else element
        return [path, *(item for child in children for item in list_paths(child, path))]

    source = real_data / "plans" / "iredes-612.xml"
    written = export(read_holes(source), tmp_path / "plan.xml")
    actual, expected = (list_paths(ElementTree.parse(path).getroot()) for path in (written, source))
    assert actual == [path for path in expected if not path.endswith("MwdOn")]
