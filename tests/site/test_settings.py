import pandas as pd
import pytest

import blastwise as bw
from tests.assertions import raises_code

LOG = pd.DataFrame(
    {
        "Blast": ["B1", "B2"],
        "Date": ["2026-03-02", "2026-03-09"],
        "Monitor": "Café",
        "Distance (m)": [410.5, 380.25],
        "Charge (kg)": [40, 45],
        "PPV (mm/s)": [1.5, 6.25],
    }
)


@pytest.mark.parametrize(
    "defaults",
    [
        {"ignore": ["Notes"]},
        {"sheet": "Log"},
        {"columns": {"charge": "Bang"}},
        {"constant": {"charge": "99 kg"}},
        {"unit": {"ppv": "in/s"}},
        {"units": "us"},
        {"decimal": ","},
        {"encoding": "cp1252"},
        {"date_order": "dmy"},
    ],
    ids=lambda defaults: next(iter(defaults)),
)
def test_inapplicable_default_is_ignored(tmp_path, defaults):
    site = bw.Site.create(tmp_path / "site", limit="5mm/s", **defaults)
    LOG.to_csv(tmp_path / "log.csv", index=False)
    result = site.add(tmp_path / "log.csv")
    assert result.readings.sort_index()["status"].tolist() == ["passes", "exceeds"]
    assert set(result.readings["monitor"]) == {"Café"}
    assert result.readings.sort_index()["date"].tolist() == pd.to_datetime(LOG["Date"]).tolist()
    charges = site.load_snapshot().readings.table["charge"]
    assert charges.iloc[0] / charges.iloc[1] == pytest.approx(40 / 45)


def test_contradicted_date_order_is_ignored(tmp_path):
    site = bw.Site.create(tmp_path / "site", limit="5mm/s", date_order="mdy")
    result = site.add(LOG.assign(Date=["02/03/2026", "16/03/2026"]))
    assert result.readings["date"].dt.month.tolist() == [3, 3]


def test_invalid_settings_and_existing_site_are_rejected(site):
    with raises_code("site-exists"):
        bw.Site.create(site.folder)
    settings = site.folder / "site.toml"
    text = settings.read_text(encoding="utf-8")
    for edit, code, field in (
        ("limt =", "invalid-settings", "limt"),
        ("format = 9", "newer-format", "site"),
        ("limit = = ", "invalid-toml", "site"),
    ):
        settings.write_text(
            text.replace("format = 2" if "format" in edit else "limit =", edit), encoding="utf-8"
        )
        with raises_code(code, field):
            site.plan(blast=(512_400, 6_248_300))
