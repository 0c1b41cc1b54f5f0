"""The whole check: its errors, its tables, and logs with additional content."""

import csv
import datetime as dt
import json

import pandas as pd
import pytest
import xlsxwriter

from blastwise import check, read_records
from tests.assertions import raises_code
from tests.limits.logs import (
    CANNOT_COMPARE,
    DIN,
    EXCEEDS,
    PASSES,
    PPV,
    SHARE_RULE,
    build_one_blast,
    build_records,
    build_unit_change,
    build_weekly_log,
    get_note,
)

HEADER = ["Blast", "Date", "Monitor", "MIC (kg)", "PVS (mm/s)", "Airblast (dBL)"]
ROWS = [[f"B{day}", f"2026-03-{day}", "School", 30 + day, day / 5, 110] for day in range(13, 18)]
"""Five readings from 2.6 to 3.4 mm/s."""


@pytest.fixture
def read_rows(tmp_path):
    """Return a function that reads rows as a CSV file, or as a workbook with further sheets."""

    def read(rows, sheets=None, **options):
        path = tmp_path / ("log.xlsx" if sheets else "log.csv")
        if sheets:
            with xlsxwriter.Workbook(path) as workbook:
                for name, sheet_rows in {"Log": rows, **sheets}.items():
                    sheet = workbook.add_worksheet(name)
                    for index, row in enumerate(sheet_rows):
                        sheet.write_row(index, 0, row)
        else:
            with path.open("w", newline="", encoding="utf-8") as file:
                csv.writer(file).writerows(rows)
        return read_records(path, **options)

    return read


def get_verdict(records):
    return check(records, "as2187-sensitive").verdict


def add_column(header, cell):
    return [[*HEADER, header], *([*row, cell] for row in ROWS)]


def test_excluded_rows_are_listed_in_note():
    compliance = check(build_records([PPV], [[1], [9], [2]], exclude_rows=3), 5)
    assert (compliance.verdict, compliance.readings.index.tolist()) == (PASSES, [2, 4])
    assert "row 3" in get_note(compliance, "rows-not-judged")


@pytest.mark.parametrize(
    ("header", "limit", "options", "code", "detail"),
    [
        ("PPV", "5mm/s", {}, "missing-unit", 'unit={"ppv": "UNIT"}'),
        (PPV, "120dB", {}, "missing-column", '"airblast": "HEADER"'),
        ("Distance (m)", "osmre", {}, "missing-column", '"ppv": "HEADER"'),
        (PPV, "dgms-historic", {}, "missing-limit-quantity", "limit_quantity"),
        (PPV, "5", {"exclude_rows": 2}, "all-rows-excluded", "exclude_rows"),
    ],
)
def test_invalid_check_raises(header, limit, options, code, detail):
    with raises_code(code) as error:
        check(build_records([header], [[1]], **options), limit)
    assert detail in str(error.value)


def test_instantel_export(real_data):
    event = read_records(real_data / "instantel" / "10m.TXT")
    compliance = check(event, DIN)
    assert compliance.verdict == EXCEEDS
    data = json.loads(json.dumps(compliance.to_dict(), allow_nan=False))
    assert [data["readings"][0][key] for key in ("quantity", "value", "limit")] == [
        "Vertical PPV",
        13.36,
        8.9,
    ]
    assert check(event, "usbm-drywall").verdict == PASSES


def test_brazilian_records(real_data):
    compliance = check(
        read_records(real_data / "istanbul-and-brazil.xlsx", sheet="lopes_2018"), "nbr9653"
    )
    assert (compliance.exceeds, compliance.cannot_compare) == (9, 0)


def test_reason_lists_both_exceedances():
    compliance = check(build_one_blast(ppv=[6, 1], air=[131, 100]), SHARE_RULE)
    first = json.loads(json.dumps(compliance.to_dict(), allow_nan=False))["readings"][0]
    keys = [f"{role}_{key}" for role in ("ppv", "airblast") for key in ("value", "limit", "status")]
    assert [first[key] for key in keys] == [6, 5, EXCEEDS, 131, 115, EXCEEDS]
    assert first["reason"] == "PPV is over the limit; Airblast is over the limit, and over the cap"
    assert compliance.to_frame().loc[2, [PPV, "Airblast (dB)", "Airblast limit (dB)"]].tolist() == [
        6,
        131,
        115,
    ]


def test_unmeasured_airblast_limit_is_in_headline():
    assert "Airblast was not judged" in check(build_one_blast(ppv=[1, 1]), SHARE_RULE).headline


def test_unrecognised_column_raises():
    with raises_code("unparsed-content") as error:
        check(build_one_blast(ppv=[1, 1], **{"Zorb (dBL)": [100, 131]}), SHARE_RULE)
    assert "Zorb" in str(error.value)


def test_exchanged_columns_raise_for_limit_by_distance():
    table = build_unit_change(1, 0).astype({"Distance (m)": float})
    table["MIC (kg)"] = [20.0 + index % 5 for index in range(40)]
    columns = ["MIC (kg)", "Distance (m)"]
    table.loc[30:35, columns] = table.loc[30:35, columns[::-1]].to_numpy()
    assert check(table, "10mm/s").verdict == PASSES
    with raises_code("missing-measurements", "exclude_rows"):
        check(table, "osmre")


def test_logged_blast_without_reading_cannot_compare():
    log = (
        build_weekly_log([0, 0])
        .drop(columns=[PPV, "Monitor"])
        .assign(Time="12:00", **{"MIC (kg)": [50, 90]})
    )
    records = read_records(
        build_weekly_log([1]).assign(Time="12:00").drop(columns="Blast"), blast_log=log
    )
    compliance = check(records, SHARE_RULE)
    assert (compliance.verdict, compliance.blasts, compliance.counting["ppv"].cannot_compare) == (
        CANNOT_COMPARE,
        2,
        1,
    )
    assert compliance.by_blast()[["blast", "charge", "status"]].to_numpy().tolist() == [
        ["B0", 50, PASSES],
        ["B1", 90, CANNOT_COMPARE],
    ]
    assert compliance.to_frame()["status"].tolist() == [PASSES, CANNOT_COMPARE]
    assert check(records, "5mm/s").verdict == CANNOT_COMPARE
    assert check(records, "5mm/s", end="2025-01-10").verdict == PASSES


def test_wide_log_keeps_row_numbers(tmp_path):
    (path := tmp_path / "wide.csv").write_text(
        "Blast,Church PPV (mm/s),Farm PPV (mm/s)\nB1,1,2\nB2,lost,9\nB3,1,1\n"
    )
    listed = pd.DataFrame({"Name": ["Church"], "Distance (m)": [400]})
    table = check(read_records(path, monitors=listed), 5).to_frame()
    assert table["row"].tolist() == [2, 2, 3, 3, 4, 4]
    assert table["status"].tolist() == [
        PASSES,
        CANNOT_COMPARE,
        CANNOT_COMPARE,
        EXCEEDS,
        PASSES,
        CANNOT_COMPARE,
    ]
    assert "'lost' is not a number" in table["reason"].iloc[2]


@pytest.mark.parametrize(
    ("header", "cell", "expected"),
    [
        ("Air pressure (kPa)", 101.3, "passes"),
        ("Speed limit (km/h)", 40, "passes"),
        ("Toe OK?", "No", "passes"),
        ("Comments", "Rig faulty", "passes"),
        ("Comments", "Exceeded planned tonnage", "passes"),
        ("Comments", "Drone battery dead", "passes"),
        ("Comments", "Monitor moved 5 m to a new pad", "passes"),
        ("Comments", "Vertical channel dead", "cannot_compare"),
        ("Comments", "Geophone upside down", "cannot_compare"),
        ("Comments", "Cable cut", "cannot_compare"),
        ("Comments", "Geophone wasn't secured", "cannot_compare"),
        ("Comments", "Supera el límite", "cannot_compare"),
    ],
)
def test_extra_column(read_rows, header, cell, expected):
    assert get_verdict(read_rows(add_column(header, cell))) == expected


def test_actual_charge_is_preferred_to_planned(read_rows):
    assert read_rows(add_column("Planned MIC (kg)", 60)).columns["charge"].header == "MIC (kg)"


def test_test_blast_with_charge_is_fired(read_rows):
    assert not read_rows(add_column("Type", "Test")).unfired.any()


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        (["Limit of detection 0.1 mm/s"], "passes"),
        (["The limit of human perception is about 0.3 mm/s"], "passes"),
        (["Readings above 2 mm/s must be reported to the manager"], "passes"),
        (["Monitors must be set to trigger at 0.5 mm/s"], "passes"),
        (["Crusher noise limit 55 dB"], "passes"),
        (["North pit"], "passes"),
        (["End of report"], "passes"),
        (["Not to exceed", "", "", "", 10, 120], "passes"),
        (["Instrument range", "", "", "", 254, 148], "passes"),
        (["PPV must be in the range 0-2 mm/s"], "cannot_compare"),
        (["Not to exceed", "", "", "", 3, 120], "cannot_compare"),
        (["B18"], "cannot_compare"),
        (["North ramp", "", "School"], "cannot_compare"),
        (["Alarm", "", "", "", 3, 125], "exceeds"),
    ],
)
def test_last_row(read_rows, row, expected):
    assert get_verdict(read_rows([HEADER, *ROWS, row])) == expected


@pytest.mark.parametrize(
    ("name", "rows", "expected"),
    [
        ("Specs", [["Model", "Max PPV (mm/s)"], ["Micromate", 254]], "passes"),
        (
            "Calibration",
            [["Instrument", "Reference (mm/s)", "Measured (mm/s)"], ["BE1", 25, 25.1]],
            "passes",
        ),
        ("Limits", [["Receiver", "PPV limit (mm/s)"], ["School", 5]], "passes"),
        ("Limits", [["Receiver", "PPV limit (mm/s)"], ["School", 3]], "cannot_compare"),
    ],
)
def test_extra_sheet(read_rows, name, rows, expected):
    assert get_verdict(read_rows([HEADER, *ROWS], {name: rows})) == expected


@pytest.mark.parametrize(
    ("dates", "options", "expected_count"),
    [
        (["03/02/2026", "03/09/2026", "03/11/2026"], {}, 1),
        (["03/02/2026", "03/09/2026", "03/11/2026"], {"date_order": "dmy"}, 0),
        (["2026-03-02", "2025-03-09", "2026-03-16"], {}, 1),
        (["2026-03-02", "2026-09-03", "2026-03-16"], {}, 1),
        (["2026-03-02", "2026-09-03", "2026-10-16"], {}, 0),
    ],
)
def test_exceedance_is_judged_in_period_of_alternative_date(
    read_rows, dates, options, expected_count
):
    rows = [["Date", "PPV (mm/s)"], *zip(dates, [1, 7.5, 1], strict=True)]
    records = read_rows(rows, **options)
    assert check(records, "5mm/s", start="2026-03-01", end="2026-03-31").exceeds == expected_count


def test_title_states_utc_offset(read_rows):
    rows = [["All times are UTC"], ["Date", "Time", "PPV (mm/s)"], ["2026-03-14", "13:05", 3]]
    records = read_rows(rows, time_zone="+10:00")
    assert records.table["date"].tolist() == [dt.datetime(2026, 3, 14, 23, 5)]


def test_meridiem_column_sets_hour(read_rows):
    times = [("11:05", "PM"), ("12:05", "AM"), ("12:05", "PM"), ("11:05", "AM")]
    rows = [["Date", "Time", "AM/PM", "PPV (mm/s)"], *(["2026-03-14", *time, 3] for time in times)]
    assert read_rows(rows).table["date"].dt.hour.tolist() == [23, 0, 12, 11]
