import numpy as np
import pandas as pd
import pytest

import blastwise as bw
from blastwise.diagnostics import get_codes
from blastwise.forecasting import fitting
from blastwise.report.export import render_file_content
from blastwise.report.presenter import create_presenter
from blastwise.site import complaint
from tests.assertions import raises_code
from tests.site.helpers import PPV, create_reading


def get_permit_relations(estimate):
    permit = estimate.comparisons.query("kind == 'permit'")
    return dict(zip(permit["level"], permit["stands"], strict=True))


def test_measured_level_is_reported_when_model_rejects_it(site, weeks):
    loan = {"Blast ID": "B2", "Date": weeks[1]["Date"][0], "Monitor": "Hill house", PPV: 12}
    site.add(pd.concat([*weeks[:2], pd.DataFrame([loan, loan | {"Blast ID": "B3"}])]))
    for blast in ("B2", "B3"):
        measured = site.estimate(blast, at="Hill house")
        assert (measured.estimates["median"][0], get_permit_relations(measured)) == (
            12,
            {5: "over"},
        )
    nearby = site.estimate("B2", at=(512_700, 6_249_050))
    assert get_permit_relations(nearby) == {5: "across"}
    assert get_codes(nearby.notes) == ["reading-not-used"]
    assert "Hill house" in nearby.notes[0]
    with raises_code("blast-without-readings"):
        site.estimate("B3", at="School")
    assert "12 mm/s" in render_file_content(measured, "a.html").decode()


def test_censored_reading_gives_a_bound(site, weeks):
    levels = weeks[1].assign(**{PPV: ["2", ">4", "<0.5", "<0.5"]})
    site.add(pd.concat([weeks[0], levels]))
    over, under = (site.estimate("B2", at=name) for name in ("School", "Church"))
    assert "over 4 mm/s" in over.headline
    assert "under 0.5 mm/s" in under.headline
    assert (get_permit_relations(over), get_permit_relations(under)) == (
        {5: "across"},
        {3: "under"},
    )
    assert 4 == over.estimates["lower"][0] < over.estimates["median"][0]
    assert 0.5 == under.estimates["upper"][0] > under.estimates["median"][0]


def test_location_uses_limits_of_its_receptor_or_monitor(tmp_path, weeks):
    houses = pd.DataFrame(
        {
            "Receptor": ["Vicarage", "Barn", "Barn"],
            "Monitor": ["School", None, None],
            "Easting (m)": [512_900, 512_000, 513_000],
            "Northing (m)": [6_248_600, 6_247_000, 6_247_000],
            "Limit": ["0.6mm/s", "2mm/s", "50mm/s"],
        }
    )
    site = bw.Site.create(tmp_path / "site", receptors=houses, limit="5mm/s")
    site.add(weeks[0].assign(Limit=["0.7mm/s", None, None, None]))
    for location, level in {
        "School": 0.6,
        "Farmhouse": 0.7,
        "Church": 5,
        "512001,6247000": 2,
    }.items():
        assert list(get_permit_relations(site.estimate("B1", at=location))) == [level]
    with raises_code("ambiguous-receptor"):
        site.estimate("B1", at="Barn")


def test_blast_older_than_stored_readings_uses_period_model(site, weeks, monkeypatch):
    days = pd.date_range("2026-01-05", periods=18, freq="7D")
    log = pd.concat(
        weeks[number % 6].assign(**{"Blast ID": f"B{number}", "Date": day})
        for number, day in enumerate(days)
    )
    monkeypatch.setattr(fitting, "MOST_KEPT", 50)
    monkeypatch.setattr(complaint, "NEIGHBOURING_READINGS", 24)
    site.add(log)
    house = {"blast": "B0", "monitor_x": 512_650, "monitor_y": 6_249_000}
    expected = bw.fit(log[:24]).estimate(house).to_numpy()
    actual = site.estimate("B0", at="Hill house").estimates[["median", "lower", "upper"]]
    np.testing.assert_allclose(actual, expected, rtol=1e-6)


def test_estimate_uses_readings_of_that_blast(fitted_site, weeks):
    school = fitted_site.estimate("b3", at="school").estimates.iloc[0]
    assert school[["lower", "median", "upper"]].tolist() == [weeks[2][PPV][1]] * 3
    by_name, by_position = (
        fitted_site.estimate("B3", at="Hill house"),
        fitted_site.estimate(date="2026-02-02", at=(512_650, 6_249_000)),
    )
    assert by_name.distance == pytest.approx(np.hypot(250, 700))
    assert by_name.estimates["median"][0] == pytest.approx(by_position.estimates["median"][0])
    assert by_name.comparisons["stands"].tolist() == ["under"] * 3
    for blast, location, code, detail in (
        ("B9", "School", "unknown-blast", "B6"),
        ("B3", "Hil house", "unknown-receptor", "Hill house"),
        ("B3", (6_249_000, 512_650), "implausible-position", "6249000"),
    ):
        with raises_code(code) as error:
            fitted_site.estimate(blast, at=location)
        assert detail in str(error.value)


@pytest.mark.parametrize(
    ("level", "verb", "has_caveat"),
    [(1, "was under", False), (4.5, "was under", True), (20, "may have reached", False)],
)
def test_damage_levels_without_frequency_are_a_range(site, level, verb, has_caveat):
    # BS 7385-2 gives houses 15 mm/s at 4 Hz and 50 mm/s from 40 Hz; at 1 Hz it is 3.77 mm/s.
    site.add(create_reading(1, "School", level))
    sentences = create_presenter(site.estimate("X1", at="School")).describe_comparisons("damage")
    assert sentences[1].startswith(f"PPV {verb} 15 to 50 mm/s")
    assert sentences[2].startswith("The frequency is unknown")
    assert ("Below 4 Hz" in sentences[2], "3.77" in " ".join(sentences)) == (has_caveat, False)
