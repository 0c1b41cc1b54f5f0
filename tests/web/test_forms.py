"""Parsing and validating form fields."""

import pytest

from tests.web.clients import SHOT_FIELDS, build_grid_fields, get_error_code


def test_limit_field_rejects_path(client, model_url, external_permit):
    for tool, form in [
        ("shot", SHOT_FIELDS | {"limit": str(external_permit)}),
        ("shot", SHOT_FIELDS | {"rule": str(external_permit)}),
        ("receptors", build_grid_fields(Distance=["300"], Limit=[str(external_permit)])),
        (
            "receptors",
            build_grid_fields(Distance=["300"], **{"Airblast limit": [str(external_permit)]}),
        ),
    ]:
        assert get_error_code(client.post(f"{model_url}/{tool}", data=form)) == "invalid-limit"
    client.post("/permits", files={"files": (external_permit.name, external_permit.read_bytes())})
    response = client.post(
        f"{model_url}/receptors",
        data=build_grid_fields(Distance=["300"], Limit=[external_permit.name]),
    )
    assert "at most 6 mm/s" in response.text


@pytest.mark.parametrize("name", ["set:charge", "set:distance", "limit", "confidence", "blasts"])
def test_invalid_text_error_names_its_field(client, model_url, name):
    for text in ("-1", "0", "nan", "1e999", "much", "5 Hz"):
        response = client.post(f"{model_url}/shot", data=SHOT_FIELDS | {"limit": "5", name: text})
        assert f'data-error-field="{name.removeprefix("set:")}"' in response.text, text


def test_out_of_order_save_is_ignored(client, model_url):
    for timestamp, limit in (("2000", "55"), ("1000", "5")):
        client.post(f"{model_url}/shot/keep", data={"limit": limit, "timestamp": timestamp})
    assert 'name="limit" value="55"' in client.get(f"{model_url}/table").text
