"""The receptor grid."""

import pandas as pd
import pytest

import blastwise as bw
from blastwise.forecasting.model_file import serialize_model
from blastwise.planning.receptors import get_receptor_names
from blastwise.web.receptors import ReceptorGrid, read_receptor_cells
from tests.web.clients import build_grid_fields


@pytest.mark.parametrize("name", ["Total", "m", "Distance", "# shed", "Note"])
def test_receptor_with_header_like_name_is_retained(client, model_url, name):
    form = build_grid_fields(Name=["Hall", name], Distance=["400", "150"]) | {"limit": "5"}
    assert f"Governed by <strong>{name}<" in client.post(f"{model_url}/receptors", data=form).text
    form = build_grid_fields(Name=["Hall", name], Distance=["400", ""]) | {"limit": "5"}
    assert 'data-error-field="receptors"' in client.post(f"{model_url}/receptors", data=form).text


def test_coordinates_are_converted_to_grid_unit(client, examples):
    records = bw.read_records(examples["vibration"]).table
    records = records[["blast", "blast_x", "blast_y", "charge", "distance", "ppv"]]
    units = {"blast_x": "m", "blast_y": "m", "distance": "ft"}
    model = bw.fit(bw.read_records(records, unit=units), model="usbm")
    response = client.post(
        "/upload", files={"files": ("model.json", serialize_model(model).encode())}
    )
    form = build_grid_fields(**{"Easting (m)": ["0"], "Northing (m)": ["1000ft"]})
    form |= {"set:blast_x": "0", "set:blast_y": "0", "limit": "5"}
    assert "1,000 ft" in client.post(response.headers["HX-Redirect"] + "/receptors", data=form).text


@pytest.mark.parametrize(("text", "code"), [("far", "invalid-amount"), ("-5", "invalid-number")])
def test_invalid_distance_error_names_receptor(client, model_url, text, code):
    form = build_grid_fields(**{"Name": ["Hall", "Barn"], "Distance (m)": ["400", text]})
    response = client.post(f"{model_url}/receptors", data=form | {"limit": "5"})
    assert response.headers["X-Error-Code"] == code
    assert "Barn" in response.text
    assert text in response.text


def test_ambiguous_comma_marks_its_own_cell(client, model_url):
    def submit_distances(*distances):
        form = build_grid_fields(**{"Name": ["Hall", "Barn"], "Distance (m)": distances})
        return client.post(f"{model_url}/receptors", data=form | {"limit": "5"}).text

    assert 'data-error-field="cell-3">Barn' in submit_distances("350", "1,500")
    assert submit_distances("350,5", "1,500.0") == submit_distances("350.5", "1500")


@pytest.mark.parametrize(
    "headers", [["Name"], ["Monitor"], ["Receptor"], ["Description"], ["Name", "Monitor"]]
)
def test_grid_has_name_and_monitor_columns(headers):
    names = {header: ["Hall", "Barn"] for header in headers}
    records = bw.read_records(pd.DataFrame(names | {"Distance (m)": [300, 400]}))
    grid = ReceptorGrid.from_records(records, ["hall"])
    name_index = next(i for i, header in enumerate(grid.headers) if header != "Monitor")
    grid.rows[0][name_index] = "Town hall"
    names, monitors = get_receptor_names(read_receptor_cells(grid.to_frame(str)))
    assert (list(names), list(monitors)) == (["Town hall", "Barn"], ["Hall", "Barn"])
