"""Reading from end to end. Each way of saving one synthetic table gives the same numbers."""

import numpy as np
import pandas as pd
import pytest
from pyproj import Geod, Transformer

import blastwise as bw
from blastwise.io import read_records
from tests.assertions import raises_code
from tests.io.helpers import save_workbook

ROLES = ["charge", "distance", "ppv"]
VALUES = [[1250.5, 300, 12.5], [80, 1450, 0.75], [410, 95.5, 41.2], [60, 520, 1.9]]
HEADERS = ["Charge (kg)", "Distance (m)", "PPV (mm/s)"]
HEADER_LINE = ",".join(HEADERS) + "\n"
BODY = "1250.5,300,12.5\n80,1450,0.75\n410,95.5,41.2\n60,520,1.9\n"
CLEAN = HEADER_LINE + BODY
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")
TEXT_VARIANTS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "decimal commas": SEMICOLONS,
    "thousands points": SEMICOLONS.replace("1250", "1.250").replace("1450", "1.450"),
    "thousands spaces": SEMICOLONS.replace("1250", "1\u00a0250").replace("1450", "1 450"),
    "thousands commas": CLEAN.replace("1250.5", '"1,250.5"').replace("1450", '"1,450"'),
    "sep line": "sep=;\n" + SEMICOLONS,
    "old Mac line ends": CLEAN.replace("\n", "\r"),
    "title": "Synthetic quarry, north face\n\n" + CLEAN,
    "title right above": "Distance and charge log,,\n" + CLEAN,
    "comments": "# synthetic; charge, distance, ppv\n" + HEADER_LINE + "# checked\n" + BODY,
    "commented header": "# " + CLEAN,
    "export details": "Site:,North\nDate:,2024-01-05\nCharge:,100\n" + CLEAN,
    "two header rows": "Max charge,Distance,Peak particle\nper delay (kg),(m),velocity (mm/s)\n"
    + BODY,
    "three header rows": "Inputs,,Output\nCharge,Distance,PPV\nkg,m,mm/s\n" + BODY,
    "line break in a header": '"Charge\n(kg)","Distance\n(m)","PPV\n(mm/s)"\n' + BODY,
    "units above": "kg,m,mm/s\nCharge,Distance,PPV\n" + BODY,
    "units twice": HEADER_LINE + "kg,m,-\n" + BODY,
    "units below": "Charge,Distance,PPV\n" + BODY + "( Kg ),[m],mm/sec\n",
    "units in cells": "Charge,Distance,PPV\n"
    + "".join(f"{q} kg,{d}m,{v} mm/s\n" for q, d, v in VALUES),
    "another unit in a cell": CLEAN.replace("1450", "1.45 km"),
    "capitals and spaces": CLEAN.upper().replace(",", " ,\u00a0"),
    "full width": CLEAN.replace("(", "（").replace(")", "）").replace("410", "４１０"),
    "empty rows and columns": "\n" + CLEAN.replace("\n", ",\n\n").replace(",", ",,") + ",,\n",
    "repeated header": CLEAN.replace("410", HEADER_LINE + "410"),
    "total": CLEAN + "Total,2365.5,56.35\n",
    "bare total": CLEAN + "1800.5,2365.5,56.35\n",
    "bare statistics": CLEAN + "\n60,95.5,0.75\n450.1,591.4,14.09\n",
    "labelled statistics": "Blast,"
    + HEADER_LINE
    + "".join(f"B{n},{line}\n" for n, line in enumerate(BODY.split()))
    + "Max,1250.5,1450,41.2\nStd. dev.,557,598,19\nPrepared by the site office\n",
    "reordered and extra": "PPV (mm/s),Weather,Distance (m),Charge (kg)\n"
    + "".join(f"{v},dry,{d},{q}\n" for q, d, v in VALUES),
    "two languages": HEADER_LINE + "Carga,Distancia,VPP\n" + BODY,
    "Spanish": "Carga máxima por retardo (kg),Distancia (m),VPP (mm/s)\n" + BODY,
    "Portuguese": "Carga por espera (kg),Distância (m),Velocidade de partícula (mm/s)\n" + BODY,
}


def test_role_unit_is_fallback_when_stated_units_differ(write, read):
    bare, inches = (
        write("Distance,PPV\n9,2\n", "a.csv"),
        write("Distance,PPV (in/s)\n9,1\n", "b.csv"),
    )

    def read_ppv_values(source, **options):
        records = bw.read_records(source, **{"unit": {"ppv": "mm/s"}} | options)
        assert records.unit("ppv") == "mm/s"
        return records.table["ppv"].tolist()

    assert read_ppv_values([bare, inches]) == [2, 25.4]
    assert read_ppv_values(write("Date,Farm PPV (in/s),Shop PPV\n2025-03-01,1,2\n")) == [25.4, 2]
    # Where the columns agree, or one is named, the user can only mean that the header is wrong.
    assert read_ppv_values(inches) == [1]
    assert read_ppv_values([bare, inches], unit={"ppv": "mm/s", "PPV (in/s)": "mm/s"}) == [2, 1]
    assert bw.read_records(inches, unit={"ppv": "mm/s"}, overrule_units=False).unit("ppv") == "in/s"


def assert_expected_values(records):
    np.testing.assert_allclose(records.table[ROLES], VALUES)
    assert [records.unit(role) for role in ROLES] == ["kg", "m", "mm/s"]
    assert records.problems == []


@pytest.mark.parametrize("variant", TEXT_VARIANTS)
def test_text_variants_give_same_values(read, variant):
    assert_expected_values(read(TEXT_VARIANTS[variant]))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "cp1252", "mac_roman"])
def test_encodings_give_same_values(write, encoding):
    text = TEXT_VARIANTS["Portuguese"].replace("\n", "\r" if encoding == "mac_roman" else "\r\n")
    assert_expected_values(read_records(write(text, encoding=encoding)))


def test_table_on_later_sheet_is_selected(tmp_path):
    sheets = {"Notes": [["Item", "Value"], ["Year", 2024]], "Empty": [], "Log": [HEADERS, *VALUES]}
    records = read_records(save_workbook(tmp_path / "a.xlsx", sheets))
    assert_expected_values(records)
    assert (records.source, records.sheet) == ("a.xlsx", "Log")


def test_sheets_of_different_kinds_require_sheet_option(tmp_path):
    sheets = {
        "North": [[*HEADERS[:2], "Flyrock"], [1, 2, "x"], [4, 5, 6]],
        "South": [HEADERS, *VALUES],
    }
    path = save_workbook(tmp_path / "a.xlsx", sheets)
    with raises_code("ambiguous-sheet") as raised:
        read_records(path)
    raised.match('sheet="North" or sheet="South"')
    with raises_code("unknown-sheet") as raised:
        read_records(path, sheet="West")
    raised.match("'North', 'South'")
    assert_expected_values(read_records(path, sheet="south"))
    assert str(read_records(path, sheet=1).problems[0]).startswith("North, row 2, column 'Flyrock")


def test_overlong_row_is_rejected_and_second_header_is_read(read):
    records = read(
        HEADER_LINE + "50,300,2,5\n60,200,4\nCharge (lb),Distance (ft),PPV (in/s)\n9,9,9\n"
    )
    selection = records.select(ROLES)
    assert selection.table.index.tolist() == [3, 5]
    assert [problem.row for problem in selection.set_aside] == [2]
    assert selection.table["ppv"].tolist() == pytest.approx([4, 9 * 25.4])


@pytest.mark.parametrize(
    ("text", "code", "pattern"),
    [
        ("", "empty-file", "synthetic.csv"),
        (HEADER_LINE, "no-data-rows", "synthetic.csv"),
        (BODY, "missing-header", "synthetic.csv"),
        (HEADER_LINE + '1,"2,3\n4,5,6\n', "malformed-csv", "row 2 "),
        (HEADER_LINE + '1,"2,3\n4,5,6\n7,8",9\n', "unclosed-quote", "row 2 "),
        ("PK\x03\x04 cut short", "damaged-workbook", "synthetic.csv"),
    ],
)
def test_invalid_file_is_refused(read, text, code, pattern):
    with raises_code(code) as raised:
        read(text)
    raised.match(pattern)


def test_unknown_ignore_pattern_is_refused(read):
    with raises_code("unknown-ignored-name") as raised:
        read("PPV (mm/s)\n1\n", ignore="Zed")
    raised.match("Zed")


@pytest.mark.parametrize(
    ("latitude", "longitude", "zone", "code"),
    [(-31.2, 147.3, "55S", 32755), (47.52, 14.91, "33N", 32633), (-9.67, -36.73, "24S", 32724)],
)
def test_projected_coordinates_match_pyproj(latitude, longitude, zone, code):
    blast = {"Shot Lat": [latitude + 0.004], "Shot Long": [longitude - 0.003]}
    records = read_records(pd.DataFrame({"Latitude": [latitude], "Longitude": [longitude]} | blast))
    row = records.table.iloc[0]
    expected = Transformer.from_crs(4326, code).transform(latitude, longitude)
    assert (row["monitor_x"], row["monitor_y"]) == pytest.approx(expected, abs=0.005)
    geodesic_distance = Geod(ellps="WGS84").inv(
        longitude, latitude, longitude - 0.003, latitude + 0.004
    )[2]
    assert (row["distance"], records.utm_zone) == (pytest.approx(geodesic_distance, rel=1e-3), zone)


@pytest.mark.parametrize("header", ["Time (s)", "Sample"])
def test_waveform_is_one_reading(read, header):
    time = np.arange(200) / 1000
    wave = np.sin(2 * np.pi * 25 * time)
    axes = {"Tran (mm/s)": 2 * wave, "Vert (mm/s)": -6 * wave, "Long (mm/s)": 3 * wave}
    frame = pd.DataFrame({header: time, **axes, "Mic (Pa)": 20 * wave}).round(4)
    table = read(frame.to_csv(index=False)).table
    assert table[["ppv_component", "ppv", "airblast"]].to_numpy().tolist() == [[6, 7, 120]]
