import pandas as pd
import pytest

import blastwise as bw
from tests.assertions import raises_code
from tests.site.helpers import PPV, save_table

LOG_HEADER = "Blast,Date,Monitor,Charge (kg),Distance (m),PPV (mm/s),Airblast (dB)"


def test_units_are_converted_and_defaults_applied(tmp_path, weeks):
    site = bw.Site.create(
        tmp_path / "site", limit="5mm/s", columns={"charge": "Load"}, units="metric"
    )
    site.add(weeks[0].rename(columns={"Charge per delay (kg)": "Load"}))
    shot = {"Blast": "X", "Date": "2026-03-20", "Monitor": "School", "Charge (lb)": 100}
    assert (
        site.add(pd.DataFrame([shot | {"Distance (ft)": 1000, "PVS (in/s)": 0.2}])).verdict
        == "exceeds"
    )
    last = site.load_snapshot().readings.table.iloc[-1]
    assert last[["charge", "distance", "ppv"]].tolist() == pytest.approx([45.359237, 304.8, 5.08])


def test_faulty_and_unparsed_readings_cannot_pass_after_storage(site, weeks):
    week = weeks[0].astype({PPV: object}).assign(**{"Sensor check": ["Failed", "", "", ""]})
    week.loc[1, PPV] = "see printout"
    assert site.add(week).verdict == "cannot_compare"
    site.add(weeks[1])
    assert site.check().readings["status"].tolist()[:3] == ["cannot_compare"] * 2 + ["passes"]


def test_file_name_is_not_parsed_as_limit(site, weeks, tmp_path):
    assert site.add(save_table(weeks[0], tmp_path / "USBM log DIN 4150.csv")).verdict == "passes"


def test_limit_in_title_is_stored(site, weeks, tmp_path):
    table = weeks[0].assign(**{PPV: 2.5}).to_csv(index=False)
    (tmp_path / "week.csv").write_text(f"Limit: 2 mm/s\n{table}", encoding="utf-8")
    assert site.add(tmp_path / "week.csv").verdict == "exceeds"
    assert site.check().exceeds == 4


def test_components_and_vector_sums_are_all_used(site, weeks):
    site.add(pd.concat(weeks[:5]).rename(columns={PPV: "Peak component (mm/s)"}))
    site.add(weeks[5])
    assert site.model().evidence.rows_used == 24
    assert len(bw.review(site.model(), site.load_snapshot().readings).readings) == 24
    for blast, name in (("B1", "PPV (peak component)"), ("B6", "PPV (vector sum)")):
        recorded = weeks[int(blast[1]) - 1].set_index("Monitor")[PPV]["School"]
        estimate = site.estimate(blast, at="School").estimates.iloc[0]
        assert (estimate["name"], estimate["upper"]) == (name, float(recorded))


def test_warning_keyword_in_stored_remark_blocks_pass(site, weeks):
    site.add(weeks[0])
    path = site.folder / "readings.csv"
    pd.read_csv(path).assign(Remark=["geophone was loose", "sunny", "", ""]).to_csv(
        path, index=False
    )
    assert site.check().cannot_compare == 1


def test_events_of_other_type_add_no_allowance(tmp_path):
    site = bw.Site.create(tmp_path / "site", limit="as2187-sensitive", airblast_limit="none")
    events = {
        "Date": pd.date_range("2026-01-05 12:00", periods=20, freq="3D"),
        "Monitor": "School",
        "Peak component (mm/s)": [6.4] + 19 * [1.2],
        "Event type": 10 * ["Blast", "Other"],
    }
    site.add(pd.DataFrame(events))
    assert site.check().verdict == "exceeds"


@pytest.mark.parametrize(
    ("header", "logged_verdict", "verdict"),
    [
        ("Compliant", "No", "cannot_compare"),
        ("PPV exceeded", "Yes", "cannot_compare"),
        ("Airblast exceeded", "Yes", "cannot_compare"),
        ("Compliant", "Yes", "passes"),
    ],
)
def test_logged_verdict_is_stored(tmp_path, header, logged_verdict, verdict):
    log = tmp_path / "log.csv"
    log.write_text(f"{LOG_HEADER},{header}\nB1,2026-03-14,Farm,40,400,3.1,110,{logged_verdict}\n")
    site = bw.Site.create(tmp_path / "pit", limit="5mm/s", airblast_limit="120dB")
    assert (site.add(log).verdict, site.check().verdict) == (verdict, verdict)
    assert site.add(log).repeated == 1


def test_size_percentile_survives_storage(site):
    for number, header in enumerate(["X50 (m)", "P80 (m)", "P80 (m)", "P80 (m)"], start=1):
        blast = {"Blast": f"W{number}", "Date": f"2026-03-2{number}", "Burden (m)": 3 + number / 10}
        vibration = {"Monitor": "School", "Charge (kg)": 40, "Distance (m)": 400, PPV: 1.5}
        site.add(pd.DataFrame([blast | vibration | {header: number / 10}]))
    evidence = bw.fit(site.load_snapshot().readings, "fragmentation", ["burden"]).evidence
    assert (evidence.size_percentile, evidence.rows_used) == (80, 3)


def test_unitless_coordinates_take_unit_of_distances_that_match(tmp_path):
    site = bw.Site.create(tmp_path / "site", limit="5mm/s")
    readings = {"Blast": ["B1", "B2"], "Distance (m)": [300, None], "PPV (mm/s)": 2}
    readings |= {"Blast X": 1000, "Blast Y": 1000, "Monitor Y": 1000}
    # 300 m is 984 ft.
    with raises_code("incompatible-unit"):
        site.add(pd.DataFrame(readings | {"Monitor X": 1984}))
    site.add(pd.DataFrame(readings | {"Monitor X": [1302, 1400]}))
    assert site.load_snapshot().readings.table["distance"].tolist() == [300, 400]
