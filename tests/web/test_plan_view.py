"""The plan view's requests. Expected values come from Python's interface, pyproj or geometry."""

import io
import json

import ezdxf
import numpy as np
import pandas as pd
import pyproj
import pytest

from blastwise.examples import PIT_CENTRE
from tests.web.clients import build_drill_plan, get_error_code
from tests.web.plan_clients import encode_png, get_overlay

SHOT = {"set:blast_x": str(PIT_CENTRE[0]), "set:blast_y": str(PIT_CENTRE[1])}
TO_UTM = pyproj.Transformer.from_crs("EPSG:4326", "EPSG:32756", always_xy=True).transform


def get_scene(user, site):
    return user.http.get(f"{site.url}/view/scene").json()


def post_house(user, site, **fields):
    fields = {"version": get_scene(user, site)["version"]} | fields
    return user.http.post(f"{site.url}/view/house", data=fields)


def post_backdrop(user, site, files):
    parts = [("files", item) for item in files.items()]
    return user.http.post(f"{site.url}/view/backdrop", data={"view": "0,0,100"}, files=parts)


def map_pixel(response, pixel):
    return np.array(response.json()["backdrop"]["transform"]) @ [*pixel, 1]


def test_scene_has_receptors_monitors_and_blasts(user, site):
    scene = get_scene(user, site)
    assert {"name": "Hill house", "point": [512_650, 6_249_000]} in scene["houses"]
    assert (len(scene["monitors"]), len(scene["blasts"])) == (4, 26)
    assert scene["blasts"][0]["lines"][:2] == ["Blast B001", "2026-01-05"]


def test_house_is_added_moved_renamed_and_removed(user, add_site):
    site = add_site(limit="5mm/s", units="us")
    post_house(user, site, name="Farm", point="100,-200")
    post_house(user, site, name="<b>=Barn", point="900,0")
    post_house(user, site, index=0, name="Farm", point="300,400")
    post_house(user, site, index=0, name="Mill")
    distances = site.plan((0, 0)).receptors.set_index("receptor")["distance"]
    assert distances.to_dict() == {"Mill": 500, "<b>=Barn": 900}
    post_house(user, site, index=0, remove="yes")
    assert post_house(user, site, index=0, remove="yes").json()["houses"] == []


def test_house_edit_keeps_other_columns_and_list_unit(user, add_site):
    columns = {"Name": ["Hall"], "X (ft)": 1000, "Y (ft)": 0, "Limit": "3 mm/s", "Phone": "x12"}
    site = add_site(limit="5mm/s", units="metric", receptors=pd.DataFrame(columns))
    assert get_scene(user, site)["houses"][0]["point"] == pytest.approx([304.8, 0])
    post_house(user, site, index=0, name="Hall", point="609.6,0")
    row = pd.read_csv(site.folder / "receptors.csv").iloc[0]
    assert row.filter(regex="^(X|Limit|Phone)").tolist() == [2000, "3 mm/s", "x12"]


@pytest.mark.parametrize(
    ("fields", "code"),
    [
        ({"version": "old", "name": "Barn", "point": "1,2"}, "concurrent-edit"),
        ({"index": 9, "name": "Barn", "point": "1,2"}, "concurrent-edit"),
        ({"name": " school", "point": "1,2"}, "duplicate-receptor-name"),
        ({"name": "Barn", "point": "nan,2"}, "invalid-number"),
        ({"name": "Barn"}, "invalid-number"),
    ],
)
def test_invalid_house_changes_nothing(user, site, fields, code):
    before = get_scene(user, site)
    assert get_error_code(post_house(user, site, **fields)) == code
    assert get_scene(user, site) == before


def test_house_is_saved_in_degrees_at_site_in_degrees(user, add_site):
    houses = pd.DataFrame({"Name": ["Farm"], "Latitude": -33.9012345, "Longitude": 151.1012345})
    site = add_site(limit="5mm/s", receptors=houses)
    farm = get_scene(user, site)["houses"][0]["point"]
    assert farm == pytest.approx(TO_UTM(151.1012345, -33.9012345), abs=0.01)
    post_house(user, site, name="Barn", point="{},{}".format(*TO_UTM(151.11, -33.91)))
    stored = pd.read_csv(site.folder / "receptors.csv")[["Latitude", "Longitude"]].to_numpy()
    assert stored == pytest.approx(np.array([[-33.9012345, 151.1012345], [-33.91, 151.11]]), 1e-9)
    response = user.post(f"{site.url}/plan", {"set:blast_x": "-33.905", "set:blast_y": "151.105"})
    assert get_overlay(response)["position"] == pytest.approx(TO_UTM(151.105, -33.905), abs=0.1)


def test_world_file_places_pixel_centres(user, add_site):
    site = add_site()
    files = {"pit.png": encode_png(), "pit.pgw": b"2\n0.5\n0.25\n-2\n1000\n5000\n"}
    response = post_backdrop(user, site, files)
    assert map_pixel(response, (10.5, 4.5)) == pytest.approx([1021, 4997])
    assert user.http.get(f"{site.url}/view/backdrop").content == files["pit.png"]
    files["pit.pgw"] = b"0.00001\n0\n0\n-0.00001\n151.1\n-33.9\n"
    expected = TO_UTM(151.1 + 100e-5, -33.9 - 50e-5)
    response = post_backdrop(user, site, files)
    assert map_pixel(response, (100.5, 50.5)) == pytest.approx(expected, abs=0.01)
    assert user.http.post(f"{site.url}/view/clear").json()["backdrop"] is None


def test_image_without_world_file_must_be_scaled(user, add_site):
    site = add_site()
    url = f"{site.url}/view/align"
    response = post_backdrop(user, site, {"pit.png": encode_png()})
    assert get_error_code(post_house(user, site, name="A", point="1,2")) == "unscaled-backdrop"

    def format_sources(response):
        return "{},{},{},{}".format(*map_pixel(response, (0, 0)), *map_pixel(response, (30, 40)))

    fields = {"sources": format_sources(response), "distance": "0"}
    assert get_error_code(user.http.post(url, data=fields)) == "coincident-points"
    response = user.http.post(url, data=fields | {"distance": "1000ft"})
    offset = map_pixel(response, (30, 40)) - map_pixel(response, (0, 0))
    assert offset == pytest.approx([0.6 * 304.8, -0.8 * 304.8])
    assert post_house(user, site, name="A", point="1,2").json()["houses"]
    # Turned a quarter turn anticlockwise, at 1 m a pixel.
    fields = {"sources": format_sources(response), "targets": "500,600,540,630"}
    assert map_pixel(user.http.post(url, data=fields), (10, 0)) == pytest.approx([500, 610])


def test_dxf_backdrop_has_blocks_and_converts_units(user, add_site):
    site, drawing, stream = add_site(units="metric"), ezdxf.new(units=2), io.StringIO()
    drawing.blocks.new("shed").add_line((0, 0), (10, 0))
    drawing.modelspace().add_blockref("shed", (1000, 2000))
    drawing.modelspace().add_circle((0, 0), 50)
    drawing.write(stream)
    response = post_backdrop(user, site, {"pit.dxf": stream.getvalue().encode()})
    line, circle = user.http.get(f"{site.url}/view/backdrop").json()
    assert map_pixel(response, line[1]) == pytest.approx([1010 * 0.3048, 2000 * 0.3048])
    assert np.hypot(*np.transpose(circle)) == pytest.approx(50, abs=0.1)


@pytest.mark.parametrize(
    ("files", "code"),
    [
        ({"pit.png": encode_png()[:60]}, "invalid-backdrop"),
        ({"pit.pdf": b"%PDF-1.7"}, "invalid-backdrop"),
        ({"pit.pgw": b"1 0 0 -1 0 0"}, "invalid-backdrop"),
        ({"pit.png": encode_png(), "pit.pgw": b"0 0 0 0 5 5"}, "invalid-backdrop"),
        ({"pit.png": encode_png(), "pit.pgw": b"1 0 0"}, "invalid-backdrop"),
        ({"pit.dxf": b"0\nSECTION\n2"}, "invalid-dxf"),
    ],
)
def test_invalid_backdrop_keeps_existing_one(user, add_site, files, code):
    site = add_site()
    before = post_backdrop(user, site, {"old.png": encode_png()}).json()
    assert get_error_code(post_backdrop(user, site, files)) == code
    assert get_scene(user, site) == before


def test_area_agrees_with_planner(user, add_site):
    houses = pd.DataFrame({"Name": ["A", "B"], "Easting (m)": [600, 0], "Northing (m)": [0, 900]})
    site = add_site(limit="5mm/s", receptors=houses)
    fields = {"set:blast_x": "0", "set:blast_y": "0", "set:charge": "20"}
    area = json.loads(user.post(f"{site.url}/view/area", fields).content)
    for row, column in [(32, 32), (20, 40), (45, 25)]:
        position = np.add(area["origin"], area["step"] * np.array([column, row]))
        expected = site.plan(tuple(position)).max_charge
        assert area["charges"][row][column] == pytest.approx(expected, rel=0.1)


def test_overlay_has_verdict_inputs_and_clearance(user, site):
    fields = SHOT | {"set:charge": "90", "clearance": "1000ft"}
    overlay = get_overlay(user.post(f"{site.url}/plan", fields))
    expected = site.plan(PIT_CENTRE, 90)
    assert (overlay["verdict"], overlay["headline"]) == ("no-go", expected.headline)
    assert (overlay["inputs"], overlay["clearance"]) == (fields, 304.8)
    assert overlay["receptors"][expected.governed_by]["isOver"]
    assert not overlay["receptors"]["Village"]["isOver"]


def test_hole_edit_changes_verdict_of_its_own_plan_only(user, site, tmp_path):
    url = f"{site.url}/holes"
    fields = {"holes": user.attach_file("holes", "plan.csv", build_drill_plan((0, 25, 50)))}
    overlay = get_overlay(user.post(url, fields))
    assert overlay["verdict"] == "go"
    edits = json.dumps({"layout": overlay["layout"], "decks": {"2": ["35", "26"]}})
    (path := tmp_path / "edited.csv").write_text(build_drill_plan((0, 25, 26)))
    edited = get_overlay(user.post(url, fields | {"edits": edits}))
    assert (edited["verdict"], edited["headline"]) == ("no-go", site.plan(holes=path).headline)
    assert user.post(url, fields | {"edits": edits.replace('"35"', '"-1"')}).codes == [
        "invalid-number"
    ]
    assert user.post(url, fields | {"edits": edits.replace('"2"', '"7"')}).codes == [
        "malformed-request"
    ]
    other = {"holes": user.attach_file("holes", "next.csv", build_drill_plan((0, 25, 50, 75)))}
    assert get_overlay(user.post(url, other | {"edits": edits}))["verdict"] == "go"
