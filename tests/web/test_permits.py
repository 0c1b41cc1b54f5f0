"""Building and deleting permits."""

import pytest

import blastwise as bw
from tests.web.clients import PERMIT_TEMPLATE, get_error_code

COUNTED_PERMIT = {
    **{"title": "Licence 9", "unit": "mm/s", "quantity": "vector", "counting": "percent"},
    **{"percent": "95", "ppv_limit": "5", "ppv_cap": "10", "from": "22:00", "to": "07:00"},
    **{"ppv_night_limit": "1", "ppv_night_cap": "2"},
}


def test_dialog_builds_frequency_bands_and_night_limit(client, tmp_path):
    form = {"title": "Consent", "unit": "mm/s", "quantity": "vector", "ppv_limit": "15"}
    bands = {"ppv_under": ["8", "25"], "ppv_band": ["5", "10"], "airblast_limit": "120"}
    night = {"from": "22:00", "to": "07:00", "airblast_night_limit": "105"}
    assert "Consent.toml" in client.post("/permits", data=form | bands | night).text
    limit = bw.load_limit(next((tmp_path / "workspace").rglob("Consent.toml")))
    assert [limit.ppv.allowed("mm/s", frequency=frequency) for frequency in (4, 12, 40)] == [
        5,
        10,
        15,
    ]
    assert limit.airblast.by_time[0].limit == 105
    response = client.post("/permits", data=form | {"title": "Other", "ppv_limit": ""})
    assert get_error_code(response) == "missing-limit"


def test_deleted_permit_does_not_fall_back_to_older_version(user, workspace):
    check_url = (
        user.upload_file("week.csv", "PVS (mm/s)\n4\n").replace("read", "records") + "/check"
    )
    for level in (1, 9):
        user.send_files("/permits", ("old.toml", PERMIT_TEMPLATE.format(level)))
    assert user.get(check_url).html.count('value="old.toml"') == 1
    assert "1 within the limit" in user.submit_form(check_url, {"rule": "old.toml"})
    user.post(f"/remove/uploads/{next(iter(workspace.list_uploads('permit')))}")
    response = user.submit_form(check_url)
    assert response.codes == ["invalid-limit"]
    assert "old.toml" in response


def test_existing_permit_is_replaced_only_from_its_own_values(user, add_site):
    site = add_site(units="metric")
    url = f"{site.url}/permits"
    user.post(url, COUNTED_PERMIT | {"ppv_under": "8", "ppv_band": "4"})
    original = bw.load_limit(path := site.folder / "Licence-9.toml")
    update = {"title": "licence 9", "airblast_limit": "115"}
    assert user.post(url, update).codes == ["permit-exists"]
    values = dict(user.http.post(f"{url}/values", data=update).json())
    assert user.post(url, values | update).codes == []
    assert bw.load_limit(path).ppv == original.ppv
    assert bw.load_limit(path).airblast.allowed("dB") == 115
    assert user.post(url, values).codes == ["permit-exists"]


def test_permit_with_other_terms_is_not_overwritten(client):
    content = 'title = "Consent"\nrolling_months = 6\n' + PERMIT_TEMPLATE.format(5)
    client.post("/permits", files={"files": ("other.toml", content.encode())})
    response = client.post("/permits", data={"title": "Consent", "airblast_limit": "115"})
    assert get_error_code(response) == "permit-not-editable"


@pytest.mark.parametrize(
    ("field", "text"),
    [
        *((field, "") for field in ("ppv_night_cap", "ppv_night_limit", "from", "percent")),
        *[("ppv_cap", "2"), ("ppv_limit", "five"), ("percent", "9"), ("year_start", "July")],
    ],
)
def test_invalid_dialog_field_is_marked(client, field, text):
    response = client.post("/permits", data=COUNTED_PERMIT | {field: text})
    assert f'data-error-field="{field}"' in response.text
    assert "ppv." not in response.text
