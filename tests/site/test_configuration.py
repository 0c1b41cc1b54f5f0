import shutil

import numpy as np
import pandas as pd
import pytest

import blastwise as bw
from blastwise.site.configuration import reject_limit_paths
from tests.assertions import raises_code
from tests.site.helpers import read_directory

HOUSES = pd.DataFrame({"Name": ["Farm", "School"], "Distance (m)": [600, 400]})
PERMIT = b'[ppv]\nunit = "mm/s"\nquantity = "vector"\nlimit = 3\n'


@pytest.fixture
def distance_site(tmp_path):
    return bw.Site.create(tmp_path / "quarry", receptors=HOUSES, limit="5mm/s")


def test_update_takes_effect_and_can_be_undone(distance_site):
    before = (distance_site.folder / "receptors.csv").read_bytes()
    distance_site.update_settings(
        {"permit": {"limit": "own.toml"}, "receptors": HOUSES[1:]}, {"own.toml": PERMIT}
    )
    distance_site.update_settings({"receptors": HOUSES[:1]})
    assert distance_site.plan().receptors[["receptor", "allowed"]].to_numpy().tolist() == [
        ["Farm", 3]
    ]
    distance_site.undo()
    distance_site.undo()
    assert (distance_site.folder / "receptors.csv").read_bytes() == before
    assert distance_site.plan().receptors["allowed"].tolist() == [5, 5]


@pytest.mark.parametrize(
    ("settings", "files"),
    [
        ({"permit": {"limit": "absent.toml"}}, {}),
        ({"permit": {"confidence": 2}}, {}),
        ({"permit": {"year_start": "31-12"}}, {}),
        ({"permit": {"limit": "own.toml"}}, {"own.toml": b"not a permit"}),
        ({"receptors": HOUSES.assign(Limit=["3 mm/s", "loud"])}, {}),
        ({}, {"site.toml": PERMIT}),
        ({}, {"../own.toml": PERMIT}),
    ],
)
def test_invalid_update_changes_no_file(distance_site, settings, files):
    before = read_directory(distance_site.folder)
    with pytest.raises(bw.BlastwiseError):
        distance_site.update_settings(settings, files)
    assert read_directory(distance_site.folder) == before


def test_only_unused_permit_can_be_deleted(distance_site):
    distance_site.update_settings(
        {"permit": {"limit": "own.toml"}}, {"own.toml": PERMIT, "old.toml": PERMIT}
    )
    distance_site.update_settings({}, {"old.toml": None})
    with pytest.raises(bw.BlastwiseError):
        distance_site.update_settings({}, {"own.toml": None})
    assert {path.name for path in distance_site.folder.glob("*.toml")} == {"own.toml", "site.toml"}


@pytest.mark.parametrize(
    "text", ["../a.toml", "C:a.toml", "b\\a.toml", "/b/a", "a.txt", "1/a.toml"]
)
def test_limit_paths_are_rejected(text):
    reject_limit_paths(["5.5 mm/s", ".5 in/s", "osmre", "Licence 7.toml", None, 4.0], "the list")
    with raises_code("invalid-limit"):
        reject_limit_paths([text], "the list")


def test_receptors_are_written_with_site_encoding_and_decimal_mark(tmp_path):
    distance_site = bw.Site.create(
        tmp_path / "quarry", limit="5mm/s", decimal="comma", encoding="cp1251"
    )
    distance_site.update_settings(
        {"receptors": pd.DataFrame({"Name": ["Школа"], "Distance (m)": ["412.125"]})}
    )
    assert distance_site.plan().receptors[["receptor", "distance"]].to_numpy().tolist() == [
        ["Школа", 412.125]
    ]


@pytest.mark.parametrize(
    "options",
    [
        {"limit": "din9999"},
        {"limit": "dgms-historic"},
        {"limit": "as2187-sensitive", "year_start": "31-12"},
        {"receptors": pd.DataFrame({"Name": ["A"], "Distance (m)": ["near"]})},
        {"receptors": pd.DataFrame({"Name": ["A"], "Distance (m)": [9]}), "groups": {"Hosues": 5}},
        {"law": "1140"},
        {"exclude_rows": "3"},
    ],
)
def test_invalid_configuration_creates_no_site(tmp_path, options):
    with pytest.raises(bw.BlastwiseError):
        bw.Site.create(tmp_path / "site", **options)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("source_units", "units"), [("metric", "us"), ("us", "metric")])
def test_from_site_transfers_laws_across_units(tmp_path, source_units, units):
    rng = np.random.default_rng(3)
    charge, distance = rng.uniform(20, 80, 8), np.geomspace(100, 900, 8)
    ppv = 400 * (distance / charge**0.5) ** -1.4 * rng.lognormal(0, 0.05, 8)
    airblast = 20 * np.log10(2000 * (distance / charge ** (1 / 3)) ** -1.1 / 20e-6)
    columns = {"Charge (kg)": charge, "Distance (m)": distance, "PVS (mm/s)": ppv}
    if source_units == "us":
        columns = {"Charge (lb)": charge / 0.45359237, "Distance (ft)": distance / 0.3048}
        columns["PVS (in/s)"] = ppv / 25.4
    other = bw.Site.create(tmp_path / "other", limit="500mm/s")
    other.add(
        pd.DataFrame(
            columns
            | {"Date": pd.date_range("2026-01-05", periods=8), "Monitor": list("ABCDEFGH")}
            | {"Airblast (dB)": airblast + rng.normal(0, 0.4, 8)}
        )
    )
    site = bw.Site.create(tmp_path / "new", limit="5mm/s", units=units, from_site=other.folder)
    shutil.rmtree(other.folder)
    blast, unit_factor = {"charge": "64kg", "distance": "320m"}, 25.4 if units == "us" else 1
    forecast = site.model().predict(blast).iloc[0]
    assert forecast["median"] * unit_factor == pytest.approx(400 * 40**-1.4, rel=0.06)
    # The published law's bound is five times its median, and that of the other site under twice.
    assert 3 < forecast["upper"] / forecast["median"] < 4.5
    expected = 20 * np.log10(2000 * 80**-1.1 / 20e-6)
    assert site.model("airblast").predict(blast)["median"][0] == pytest.approx(expected, abs=0.6)

    reading = {"Date": "2026-03-02", "Monitor": "Z", "Charge (kg)": 64, "Distance (m)": 320}
    site.add(pd.DataFrame([reading | {"PVS (mm/s)": 2.3, "Airblast (dB)": expected}]))
    assert site.model().site_law.constants["b"] == pytest.approx(1.4, abs=0.06)
    assert site.model("airblast").site_law.prior_source == "the law of other"


def test_from_site_requires_site_with_readings(tmp_path, site):
    for other, code in ((site.folder, "no-records"), (tmp_path / "absent", "not-a-site")):
        with raises_code(code):
            bw.Site.create(tmp_path / "new", from_site=other)
    assert not (tmp_path / "new").exists()
