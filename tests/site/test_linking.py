from datetime import datetime, timedelta
from pathlib import Path

import pandas as pd
import pytest

import blastwise as bw
from blastwise.diagnostics import get_codes
from blastwise.examples import backbreak_records
from blastwise.site.linking import join_readings_to_log
from blastwise.site.schema import CANCELLED, Header, is_fired
from tests.site.helpers import PPV


def test_log_joins_readings_in_either_order(site, weeks):
    all_rows = pd.concat(weeks[:3])
    log = all_rows.filter(regex="^Blast|Date|Charge").drop_duplicates()
    readings = all_rows[["Date", "Monitor", PPV]].iloc[:8]
    assert get_codes(site.add(readings.iloc[:4]).notes)[0] == "readings-without-inputs"
    assert site.add(log).logged == 3
    site.add(readings.iloc[4:])
    stored = site.load_snapshot().readings.table
    assert stored["charge"].tolist() == all_rows["Charge per delay (kg)"][:8].tolist()
    assert stored["distance"].tolist() == pytest.approx(
        all_rows["Distance (m)"][:8].tolist(), abs=0.06
    )
    period = site.check()
    assert (period.verdict, period.without_reading["blast"].tolist()) == ("cannot_compare", ["B3"])


@pytest.mark.parametrize(
    ("time_zone", "expected"),
    [("Australia/Brisbane", "exceeds"), ("Europe/London", "passes"), (None, "cannot_compare")],
)
def test_utc_offset_is_converted_to_site_time_zone(tmp_path, time_zone, expected):
    cases = Path(__file__).parents[1] / "cases"
    site = bw.Site.create(tmp_path / "site", limit=cases / "night.toml", time_zone=time_zone)
    assert site.add(cases / "utc-suffix.csv").verdict == expected


def test_readings_and_log_are_joined_in_one_add(strict_site, tmp_path):
    export, log = tmp_path / "export.csv", tmp_path / "log.csv"
    export.write_text(
        "Date,Monitor,PPV (mm/s)\n2026-01-05 13:01,Church,0.2\n2026-01-05 13:01,Farmhouse,0.8\n"
    )
    log.write_text(
        "Blast,Date,Charge (kg),Blast X (m),Blast Y (m)\nB1,2026-01-05 13:00,20,512400,6248300\n"
    )
    added = strict_site.add([export, log])
    assert (added.added, added.logged, added.verdict) == (2, 1, "passes")
    assert strict_site.check().blasts == 1
    assert strict_site.model().evidence.rows_used == 2
    assert strict_site.add(export).repeated == 2


def test_logged_blast_needs_reading_only_with_date_or_charge(site, weeks):
    site.add(weeks[0])
    site.add(backbreak_records(0, 6).assign(**{"Blast ID": list("UVWXYZ")}))
    assert site.check().verdict == "passes"
    site.add(pd.DataFrame({"Blast": ["007"], "Date": "2026-01-26", "Charge (kg)": 45}))
    assert (site.check().verdict, site.check().blasts) == ("cannot_compare", 2)
    later = weeks[1].drop(columns=["Charge per delay (kg)", "Date"]).assign(**{"Blast ID": 7})
    assert (site.add(later).verdict, site.check().verdict) == ("passes", "passes")
    assert site.model().history.last_charge == 45


@pytest.mark.parametrize(("blast_id", "is_overruled"), [("B7", True), ("Event 312", False)])
def test_only_its_own_id_overrules_a_cancelled_blast(blast_id, is_overruled):
    time = datetime(2026, 3, 2, 13)
    log = [{Header.BLAST: "B7", Header.DATE: time, Header.STATUS: CANCELLED}]
    reading = {Header.BLAST: blast_id, Header.DATE: time, "PPV (mm/s)": 2.0}
    (joined,) = join_readings_to_log([reading], log, timedelta(minutes=5)).readings
    assert is_fired(joined) == is_overruled
