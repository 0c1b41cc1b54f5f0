import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import blastwise as bw
from tests.assertions import raises_code
from tests.planning.helpers import (
    PIT_POSITION,
    fit_example,
    predict_upper,
    simulate_records,
)

LIMIT_HEADERS = [
    "Limit (mm/s)",
    "Max allowed (mm/s)",
    "Límite (mm/s)",
    "Consent level mm/s",
    "Zorblat (mm/s)",
    "PPV (mm/s)",
    "Threshold",
    "Not to exceed",
]


@pytest.mark.parametrize(
    ("columns", "code", "detail"),
    [
        ({"Distance": [300, "near"], "Limit": [5, 5]}, "unreadable-cell", "row 3"),
        ({"Distance": [300, 0], "Limit": [5, 5]}, "unreadable-cell", "row 3"),
        ({"Distance": [300, 400], "Limit": [5, None]}, "missing-limit", "B "),
        ({"Distance": [300, 400], "Limit": [5, "din9999"]}, "invalid-row-limit", " B"),
        (
            {"Distance": [300, 400], "Limit": [5, 5], "Airblast limit": [None, 120]},
            "missing-airblast-model",
            "airblast_model",
        ),
        (
            {"Distance": [300, 400], "Limit": [5, 5], "Frequency": [20, "3-5"]},
            "unreadable-cell",
            "row 3",
        ),
        (
            {"Distance": [300, 400], "Limit": [5, 5], "Frequency": [20, "<4"]},
            "unreadable-cell",
            "row 3",
        ),
        ({"Distance": [300, 400], "Max PPV (mm/s)": [2, 2]}, "unread-limit-column", "Max PPV"),
        ({"X": [1, 2], "Y": [3, 4], "Limit": [5, 5]}, "missing-position", "blast=(X, Y)"),
    ],
)
def test_unusable_receptor_or_limit_is_rejected(law, columns, code, detail):
    with raises_code(code) as error:
        bw.charge_limit(law, receptors=pd.DataFrame({"Name": ["A", "B"], **columns}))
    assert detail in str(error.value)


def test_pvs_header_sets_limit_quantity():
    model = bw.fit(
        bw.read_records(simulate_records(), quantity="component", units="metric"), model="usbm"
    )
    house = pd.DataFrame({"Name": ["House"], "Distance": [500], "PVS limit (mm/s)": [5]})
    with raises_code("quantity-mismatch"):
        bw.charge_limit(model, receptors=house)


def test_unreadable_coordinate_does_not_fall_back_to_monitor():
    school = {"Name": ["School"], "Northing": [6_248_900], "Limit": [5]}
    with raises_code("unreadable-cell") as error:
        receptors = pd.DataFrame(school | {"Easting": ["#REF!"]})
        bw.charge_limit(fit_example("usbm"), receptors=receptors, settings=PIT_POSITION)
    assert "#REF!" in str(error.value)


def test_grid_in_metres_with_distances_in_feet():
    table = simulate_records(distance="Distance (ft)").assign(
        **{"Blast X (m)": 0.0, "Blast Y (m)": 0.0}
    )
    receptors = pd.DataFrame({"Name": ["House"], "X": [0], "Y": [304.8]})
    options = {"receptors": receptors, "limit": 5, "settings": {"blast_x": 0, "blast_y": 0}}
    model = bw.fit(table.assign(blast=range(60)), model="usbm")
    assert bw.charge_limit(model, **options).receptors["distance"][0] == pytest.approx(1000)
    inputs = {"charge": 80, "monitor_x": 0, "monitor_y": 304.8, **options["settings"]}
    assert model.predict(inputs)["upper"][0] == pytest.approx(predict_upper(model, 80, 1000))


@given(
    layout=st.sampled_from(["one", "stacked", "beside", "sheets"]),
    header=st.sampled_from(LIMIT_HEADERS),
    by_limit=st.booleans(),
    index=st.integers(0, 5),
)
def test_strictest_receptor_governs_in_any_layout(
    law, tmp_path_factory, layout, header, by_limit, index
):
    rows = [[f"House {'ABCDEF'[row]}", 600 + 40 * row, 5] for row in range(6)]
    rows[index][1:] = [600, 1] if by_limit else [220, 5]
    expected = bw.charge_limit(law, distance=rows[index][1], limit=rows[index][2]).max_charge
    first, second = ([["Name", "Distance (m)", header], *part] for part in (rows[:3], rows[3:]))
    sheets = {
        "one": [first + second[1:]],
        "stacked": [[["Houses", None, None], *first, [None] * 3, ["Farms", None, None], *second]],
        "beside": [[[*left, None, *right] for left, right in zip(first, second, strict=True)]],
        "sheets": [first, second],
    }[layout]
    path = tmp_path_factory.mktemp("receptors") / "list.xlsx"
    with pd.ExcelWriter(path, engine="xlsxwriter") as book:
        for name, cells in zip(("North", "South"), sheets, strict=False):
            pd.DataFrame(cells).to_excel(book, sheet_name=name, header=False, index=False)
    try:
        assert bw.charge_limit(law, receptors=path, limit=5).max_charge == expected
    except bw.BlastwiseError as error:
        assert header in str(error)
        assert header != "Limit (mm/s)"


@pytest.mark.parametrize(
    ("last_line", "code"),
    [
        ("Church (limit 0.5 mm/s),600", "limit-in-name"),
        ("Church 110 dB,600", "limit-in-name"),
        ("\nNote: new house at 150 m", "unparsed-content"),
    ],
)
def test_limit_in_name_or_receptor_in_note_is_rejected(law, tmp_path, last_line, code):
    path = tmp_path / "houses.csv"
    path.write_text(f"Name,Distance (m)\nFarm,900\nShop,800\n{last_line}\n")
    with raises_code(code):
        bw.charge_limit(law, limit="5mm/s", receptors=path)


def test_owner_column_supplies_missing_names(law):
    houses = pd.DataFrame({"Owner": ["Smith", "Jones"], "Distance (m)": [900, 300]})
    assert bw.charge_limit(law, limit="5mm/s", receptors=houses).governed_by == "Jones"


@pytest.mark.parametrize("longitude", [149.99, 149.999])
def test_degrees_are_projected_to_blast_utm_zone(distance_law, longitude):
    from pyproj import Transformer

    # Zones 55 and 56 meet at 150 degrees east.
    project = Transformer.from_crs(4326, 32755).transform
    blast, (x, y) = project(-33, longitude), project(-33, longitude + 0.004)
    degrees = pd.DataFrame({"Name": ["A"], "Latitude": [-33], "Longitude": [longitude + 0.004]})
    grid = pd.DataFrame({"Name": ["A"], "Easting (m)": [x], "Northing (m)": [y]})
    charges = {
        bw.charge_limit(distance_law, limit="5mm/s", receptors=receptors, blast=blast).max_charge
        for receptors in (degrees, grid)
    }
    assert len(charges) == 1
    for position in ((-33, longitude), (longitude, -33)):
        result = bw.charge_limit(distance_law, limit="5mm/s", receptors=degrees, blast=position)
        assert result.receptors["distance"][0] == pytest.approx(
            np.hypot(x - blast[0], y - blast[1]), abs=0.5
        )


def test_blank_distance_error_names_row(law):
    names = [next(iter(law.history.monitors)), "Shop"]
    houses = pd.DataFrame({"Name": names, "Distance (m)": [None, 300]})
    with raises_code("missing-distance") as error:
        bw.charge_limit(law, limit="5mm/s", receptors=houses)
    assert "row 2 " in str(error.value)
