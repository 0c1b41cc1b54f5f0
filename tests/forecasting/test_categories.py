"""Categories, on synthetic records whose true effects are stated here."""

import json

import numpy as np
import pandas as pd
import pytest

import blastwise as bw
from blastwise.io.headers import parse_header
from tests.assertions import raises_code

ROCKS = {"Granite": 0.0, "Limestone": 0.5, "Shale": 1.2}


def simulate_backbreak(count=90, seed=0):
    """Backbreak is 0.6 m a m of burden, plus the rock's own, less 0.8 m with a presplit."""
    random = np.random.default_rng(seed)
    burden, rock = random.uniform(2.5, 4, count).round(1), random.choice(list(ROCKS), count)
    presplit = random.random(count) < 0.5
    backbreak = 0.6 * burden + [ROCKS[item] for item in rock] - 0.8 * presplit
    return pd.DataFrame(
        {
            "Burden (m)": burden,
            "Rock type": rock,
            "Presplit": np.where(presplit, "Y", "N"),
            "Backbreak (m)": (backbreak + random.normal(0, 0.1, count)).round(2),
        }
    )


def simulate_vibration(count=120, seed=0):
    """One blast in four is in shale, which doubles the PPV."""
    random = np.random.default_rng(seed)
    charge, distance = random.uniform(20, 200, count), random.uniform(150, 900, count)
    shale = random.random(count) < 0.25
    ppv = 900 * (distance / charge**0.5) ** -1.6 * np.exp(random.normal(0, 0.15, count))
    return pd.DataFrame(
        {
            "Blast": [f"B{number}" for number in range(count)],
            "Charge (kg)": charge,
            "Distance (m)": distance,
            "Lithology": np.where(shale, "shale", "granite"),
            "PPV (mm/s)": ppv * (1 + shale),
        }
    )


@pytest.fixture(scope="module")
def model():
    return bw.fit(simulate_backbreak(), model="linear")


@pytest.fixture(scope="module")
def vibration():
    return bw.fit(simulate_vibration())


@pytest.mark.parametrize(
    ("role", "headers"),
    {
        "rows": ["No. of rows", "Rows", "Number of row", "Nº de filas", "n_rows", "NumRows"],
        "presplit": ["Pre-split", "Presplit?", "Pre split (Y/N)", "Precorte", "Pré-corte"],
        "rock_type": ["Rock Type", "rock_type", "Tipo de roca", "Litología", "RockType"],
        "rqd": ["RQD", "RQD (%)", "RQD %", "rqd_pct"],
        "gsi": ["GSI", "Geological Strength Index"],
        "strength": ["UCS (MPa)", "UCS (psi)", "Rock strength, MPa", "Compressive strength"],
    }.items(),
)
def test_rock_and_wall_headers_match_their_roles(role, headers):
    assert {header: parse_header(header).roles for header in headers} == dict.fromkeys(
        headers, (role,)
    )


@pytest.mark.parametrize(
    "header",
    ["Row", "No.", "Row no.", "Holes per row", "Presplit spacing (m)", "Explosive strength"],
)
def test_similar_headers_do_not_match(header):
    assert not {"rows", "presplit", "strength", "spacing"} & set(parse_header(header).roles)


@pytest.mark.parametrize(
    ("yes", "no"),
    [
        (["yes", "YES ", "y"], ["No", "n", "none"]),
        (["Sí", "SI", "Sim"], ["no", "Não", "NAO"]),
        ([True], [False]),
        ([1], [0]),
        (["Oui", "ja", "Да"], ["non", "Nein", "нет"]),
        (["Pre-split"], ["no presplit"]),
        (["x", "✓"], ["", "-"]),
    ],
)
def test_presplit_spellings_give_equal_models(model, yes, no):
    records = simulate_backbreak()
    spellings = [yes if item == "Y" else no for item in records["Presplit"]]
    records["Presplit"] = [item[row % len(item)] for row, item in enumerate(spellings)]
    records.loc[45:, "Rock type"] = records["Rock type"].str.upper() + " "
    assert bw.fit(records, model="linear").forecaster == model.forecaster


def test_fit_recovers_level_effects(model):
    assert model.inputs == ["burden", "presplit", "rock_type"]
    planned = {
        "burden": 3,
        "Rock type": ["granite", "SHALE", "Shale"],
        "presplit": ["n", "no", "Sí"],
    }
    forecast = model.predict(planned)
    assert forecast["median"].tolist() == pytest.approx([1.8, 3.0, 2.2], abs=0.08)
    assert not forecast["outside_data"].any()
    single_row = model.predict({"burden": 3, "rock_type": "shale", "presplit": True})
    assert single_row["upper"][0] == pytest.approx(forecast["upper"][2])
    assert "“Shale” is 1.2 m more than for “Granite”" in model.evidence.findings[-1]


def test_unseen_level_is_flagged_and_widens_bound(model):
    forecast = model.predict({"burden": 3, "rock_type": [*ROCKS, "Basalt", ""], "presplit": "no"})
    assert forecast["outside_data"].tolist() == [False, False, False, True, False]
    assert forecast["note"][3] == "outside the data in rock type (never recorded)"
    assert forecast["upper"][3] > forecast["upper"][:3].max() + 0.3
    assert forecast["upper"][4] == forecast["upper"][:3].max()
    assert "worst recorded" in forecast["note"][4]


def test_constant_category_flags_unseen_level():
    model = bw.fit(simulate_backbreak().assign(**{"Rock type": "Granite"}), model="linear")
    forecast = model.predict({"burden": 3, "rock_type": ["granite", "shale", ""], "presplit": "no"})
    assert forecast["outside_data"].tolist() == [False, True, False]
    assert forecast["upper"][1] > forecast["upper"][0] == forecast["upper"][2]


def test_text_column_is_input_only_on_request():
    records = simulate_backbreak().rename(columns={"Rock type": "Sector"})
    without = bw.fit(records, model="linear")
    assert without.to_dict()["left_out"] == ["Sector"]
    [warning] = [note for note in without.evidence.warnings if note.code == "unused-columns"]
    assert "'Sector'" in warning
    records.loc[0, "Sector"] = ""
    with_sector = bw.fit(records, inputs=["burden", "presplit", "Sector"], model="linear")
    assert with_sector.evidence.rmse < 0.13 < without.evidence.rmse
    assert [item.column for item in with_sector.evidence.set_aside] == ["Sector"]
    single_row = with_sector.predict({"burden": 3, "presplit": "n", "sector": "shale"})["median"][0]
    assert single_row == pytest.approx(3.0, abs=0.08)
    assert with_sector.predict(records)["median"][1:].corr(records["Backbreak (m)"][1:]) > 0.98


def test_category_with_too_many_levels_is_rejected():
    records = simulate_backbreak().assign(**{"Rock type": [f"R{row}" for row in range(90)]})
    assert "rock_type" not in bw.fit(records, model="linear").inputs
    with raises_code("too-many-categories", "inputs") as error:
        bw.fit(records, inputs=["burden", "rock_type"])
    assert "90" in str(error.value)


def test_categories_round_trip_through_model_file(model, tmp_path):
    planned = {"burden": 3, "rock_type": ["Shale", "Basalt"], "presplit": "yes"}
    opened = bw.load(model.save(tmp_path / "model.json"))
    pd.testing.assert_frame_equal(opened.predict(planned), model.predict(planned))


def test_input_stored_by_header_still_forecasts():
    records = (
        simulate_backbreak().filter(like="(m)").assign(**{"UCS (MPa)": np.linspace(40, 120, 90)})
    )
    model = bw.fit(records, model="linear")
    text = json.dumps(model.model_dump(mode="json")).replace('"strength"', '"UCS (MPa)"')
    earlier = type(model).model_validate(json.loads(text))
    for planned in (records, {"burden": 3, "UCS (MPa)": 80}):
        pd.testing.assert_frame_equal(earlier.predict(planned), model.predict(planned))


def test_category_stored_as_number_still_forecasts():
    records = simulate_backbreak().drop(columns="Rock type").replace({"Y": "1", "N": "0"})
    renamed = records.rename(columns={"Presplit": "Cut"})
    model = bw.fit(renamed, inputs=["burden", "Cut"], model="linear")
    text = json.dumps(model.model_dump(mode="json")).replace('"Cut"', '"Presplit"')
    earlier = type(model).model_validate(json.loads(text))
    pd.testing.assert_frame_equal(earlier.predict(records), model.predict(renamed))


def test_vibration_with_category_is_monotone_in_charge(vibration):
    charges = np.geomspace(5, 400, 30)
    forecast = {
        rock: vibration.predict({"charge": charges, "distance": 400, "rock_type": rock})
        for rock in ("granite", "shale", "basalt")
    }
    assert forecast["shale"]["median"][15] / forecast["granite"]["median"][15] == pytest.approx(
        2, 0.12
    )
    assert all(item["upper"].is_monotonic_increasing for item in forecast.values())
    assert forecast["basalt"]["outside_data"].all()
    assert forecast["basalt"]["upper"][15] > 1.2 * forecast["shale"]["upper"][15]


def test_missing_level_gives_charge_of_worst_level(vibration):
    def compute_limit(**settings):
        return bw.charge_limit(vibration, limit="2mm/s", distance=500, settings=settings)

    unnamed, shale = compute_limit(), compute_limit(rock_type="Shale")
    assert (
        unnamed.max_charge == shale.max_charge < compute_limit(rock_type="granite").max_charge / 1.8
    )
    truth = 2 * 900 * (500 / unnamed.max_charge**0.5) ** -1.6
    assert truth * np.exp(1.3 * 0.15) < 2
    assert shale.to_dict()["assumptions"]["Rock type"] == "Shale"
    houses = pd.DataFrame({"Name": ["Farm"], "Distance (m)": 500, "Geology": "granite"})
    assert (
        bw.charge_limit(vibration, limit="2mm/s", receptors=houses).max_charge == shale.max_charge
    )


def test_estimate_uses_recorded_level(vibration):
    blast = simulate_vibration().query("Lithology == 'granite'").iloc[0]
    further = {"blast": blast["Blast"], "distance": 1.2 * blast["Distance (m)"]}
    forecast = vibration.estimate(further)["median"][0]
    assert forecast == pytest.approx(blast["PPV (mm/s)"] * 1.2**-1.6, rel=0.3)


@pytest.mark.parametrize(
    ("header", "name", "unseen_median"), [("Site", "Site", 3), ("Geotech domain", "domain", 4)]
)
def test_site_or_domain_gets_offset(tmp_path, header, name, unseen_median):
    rng = np.random.default_rng(0)
    burden, offsets = rng.uniform(3, 5, 24), np.tile([-1, 0, 1], 8)
    table = {
        "Burden (m)": burden,
        header: np.tile(["A", "B", "C"], 8),
        "Backbreak (m)": 1 + 0.5 * burden + offsets + rng.normal(0, 0.05, 24),
    }
    model = bw.load(bw.fit(pd.DataFrame(table)).save(tmp_path / "model.json"))
    forecast = model.predict({"burden": 4, header: ["A", "B", "C", "D"]})
    assert name in model.inputs
    assert forecast["median"].tolist() == pytest.approx([2, 3, 4, unseen_median], abs=0.15)
    assert forecast["upper"][3] > forecast["upper"][2] + 0.5
    assert forecast["outside_data"].tolist() == [False, False, False, True]
