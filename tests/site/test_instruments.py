import pandas as pd

import blastwise as bw
from blastwise.site.settings import get_layout_defaults
from tests.site.helpers import create_reading

COLUMNS = ["monitor", "serial", "calibration"]


def test_settings_give_calibration_in_force_and_readings_take_precedence(site):
    site.update_settings(
        {
            "instruments": [
                {"serial": 101, "monitor": "School", "calibration_date": "2025-05-01"},
                {"serial": 101, "calibration_date": "2026-04-25"},
                {"serial": "B7", "monitor": "Village", "calibration_date": "2026-12-01"},
            ]
        }
    )
    own = {"Serial number": "C3", "Date of calibration": "03/04/2025"}
    readings = [(1, "School", {}), (2, "School", {}), (2, "Village", {}), (3, "School", own)]
    site.add(
        pd.concat(create_reading(blast, name, 1.0, **cells) for blast, name, cells in readings)
    )
    assert site.check().list_instruments()[COLUMNS].to_numpy().tolist() == [
        ["School", "101", "2025-05-01"],
        ["School", "101", "2026-04-25"],
        ["School", "C3", "03/04/2025"],
        ["Village", "B7", ""],
    ]


def test_seismograph_export_gives_serial_and_calibration(site, tmp_path):
    entries = {
        "Event Type": "Full Waveform",
        "Serial Number": "UM1",
        "Event Date": "March 23, 2026",
        "Calibration": "December 20, 2025 by Instantel",
        "Location": "School",
        "Peak Vector Sum": "1.2 mm/s",
    }
    path = tmp_path / "event.txt"
    path.write_text("".join(f'"{key} : {text}"\n' for key, text in entries.items()), "utf-8")
    # A layout that was stored before exports had a calibration date still applies.
    headers = [
        name for name in bw.read_records(path).raw if name not in ("Calibration date", "File")
    ]
    site.update_settings({"layouts": [{"headers": headers, "date_order": "mdy"}]})
    assert get_layout_defaults(site.folder, site.settings, path, None) == {"date_order": "mdy"}
    site.add(path)
    for compliance in (site.check(), bw.check(path, "5mm/s")):
        assert compliance.list_instruments()[COLUMNS].to_numpy().tolist() == [
            ["School", "UM1", "December 20, 2025"]
        ]
