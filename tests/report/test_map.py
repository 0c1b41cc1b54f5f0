import json
import sys
from xml.etree import ElementTree

import ezdxf
import geojson
import numpy as np
import pytest
from matplotlib.contour import ContourSet

import blastwise as bw
from blastwise.report.export import render_file_content
from tests.assertions import raises_code
from tests.planning.helpers import (
    MAP_RECEPTORS,
    build_position,
    fit_distance_law,
    fit_example,
)


def get_blast_coordinates(content):
    features = json.loads(content)["features"]
    (blast,) = (item for item in features if item["properties"]["layer"] == "planned_blast")
    return blast["geometry"]["coordinates"]


@pytest.fixture(scope="module")
def model():
    return fit_example("site-effects")


@pytest.fixture(scope="module")
def model_file(model, tmp_path_factory):
    return model.save(tmp_path_factory.mktemp("map") / "model.json")


@pytest.fixture(scope="module")
def site_map(model):
    return bw.site_map(model, receptors=MAP_RECEPTORS, cells=120)


def test_dxf_round_trips_in_mine_grid(site_map, tmp_path):
    (tmp_path / "map.dxf").write_bytes(render_file_content(site_map, "map.dxf"))
    drawing = ezdxf.readfile(tmp_path / "map.dxf")
    assert not drawing.audit().has_errors
    assert drawing.units == ezdxf.units.M
    space = drawing.modelspace()
    assert space.query('POINT[layer=="RECEPTOR"]')[0].dxf.location == (512_890, 6_248_570, 0)
    rings = [line for line in space.query('LWPOLYLINE[layer=="MEDIAN"]') if line.closed]
    assert np.mean(rings[-1].get_points("xy"), axis=0) == pytest.approx(site_map.blast, abs=15)


def test_geojson_is_valid_and_at_site_location(site_map):
    collection = geojson.loads(render_file_content(site_map, "map.geojson", crs="EPSG:32756"))
    assert collection.is_valid
    # Zone 56's meridian is 153° E, and 3,751.7 km south of the equator is 33.9° S.
    assert np.allclose(list(geojson.utils.coords(collection)), (153.134, -33.906), atol=0.015)
    flags = {item.properties.get("outside_data") for item in collection.features}
    assert {True, False} <= flags


@pytest.mark.parametrize(
    ("crs", "position", "expected"),
    [
        # Each grid's false origin, from its definition.
        ("EPSG:32631", (500_000, 0), (3, 0)),
        ("EPSG:2193", (1_600_000, 5_500_000), (173, -40.65)),  # lists the northing first
        ("EPSG:2263", (300_000, 0), (-74, 40.1667)),  # in US survey feet
    ],
)
def test_geojson_handles_axis_order_and_units(crs, position, expected):
    result = bw.site_map(fit_distance_law(), settings=build_position(*position), cells=20)
    assert get_blast_coordinates(
        render_file_content(result, "map.geojson", crs=crs)
    ) == pytest.approx(expected, abs=0.005)


@pytest.mark.parametrize(
    ("crs", "code"),
    [
        (None, "missing-crs"),
        ("EPSG:4326", "unprojected-crs"),
        ("no such grid", "unknown-crs"),
        ("EPSG:27700", "outside-crs"),
    ],
)
def test_missing_or_invalid_crs_is_rejected(site_map, crs, code):
    with raises_code(code, "crs"):
        render_file_content(site_map, "map.geojson", crs=crs)


def test_names_are_escaped_in_dxf_and_svg(model, tmp_path):
    names = ["%%d %<\\AcVar Login>%", "a\n0\nEOF\x07^J", "\\U+0041 <script>$x_{$", "Trường học"]
    result = bw.site_map(model, receptors=MAP_RECEPTORS.assign(Name=names), cells=20)
    (tmp_path / "map.dxf").write_bytes(render_file_content(result, "map.dxf"))
    texts = ezdxf.readfile(tmp_path / "map.dxf").modelspace().query('TEXT[layer=="RECEPTOR_NAMES"]')
    labels = ["".join(ezdxf.decode_dxf_unicode(text.plain_text()).split()) for text in texts]
    assert labels == ["".join(name.replace("\x07", "").split()) for name in names]
    picture = ElementTree.fromstring(render_file_content(result, "map.svg"))
    assert names[2] in "".join(picture.itertext())
    assert not [element for element in picture.iter() if element.tag.endswith("script")]


def test_command_writes_every_format(cli, model_file, tmp_path):
    paths = [tmp_path / f"map.{suffix}" for suffix in ("svg", "png", "dxf", "geojson")]
    outputs = [argument for path in paths for argument in ("-o", path)]
    options = ["--limit", 5, "--cells", 30, "--crs", "EPSG:32756", "--json"]
    result = cli("map", model_file, *options, *outputs)
    assert (result.status, list(result.answer["layers"])) == (
        0,
        ["median", "upper", "allowed_charge"],
    )
    assert "Limit, 5 mm/s" in paths[0].read_text(encoding="utf-8")
    assert paths[1].read_bytes().startswith(b"\x89PNG")
    assert paths[2].read_text(encoding="utf-8").endswith("EOF\n")
    assert geojson.loads(paths[3].read_text(encoding="utf-8")).is_valid


def test_missing_extra_writes_no_file(cli, model_file, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyproj", None)
    outputs = ["-o", tmp_path / "a.svg", "-o", tmp_path / "a.geojson"]
    result = cli("map", model_file, "--cells", 20, "--crs", "EPSG:32756", *outputs)
    assert (result.status, result.codes) == (2, ["missing-dependency"])
    assert ".[maps]" in result.err
    assert not list(tmp_path.iterdir())


def test_map_that_is_outside_the_data_has_a_caption_in_place_of_hatching(model):
    high = model.ranges["charge"][1]
    figure = bw.site_map(model, charge=2 * high, cells=20).plot()
    assert not any(any(item.hatches) for item in figure.findobj(ContourSet))
    assert any(f"to {high:g} kg" in text.get_text() for text in figure.axes[0].texts)
    figure = bw.site_map(model, charge=high / 2, cells=20, radius=600).plot()
    assert not any("records have" in text.get_text() for text in figure.axes[0].texts)
