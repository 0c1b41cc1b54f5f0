"""The assignment of roles to the columns of a table."""

import pandas as pd
import pytest

from blastwise.diagnostics import OptionHint, get_codes
from blastwise.io import read_records
from tests.assertions import raises_code
from tests.io.csv_files import read_csv_text


def read_roles(headers, **options):
    """Return the role of each header, in a table of three rows."""
    frame = pd.DataFrame([[value] * len(headers) for value in (300, 410, 520)], columns=headers)
    records = read_records(frame, **options)
    roles_by_header = {column.header: role for role, column in records.columns.items()}
    return [roles_by_header.get(header) for header in records.raw.columns]


@pytest.mark.parametrize(
    "header",
    [
        *("Predicted PPV (mm/s)", "PPV (predicted)", "log PPV", "No.", "id", "group"),
        *("Joint spacing (m)", "Charge length (m)", "Holes per delay", "Vertical distance (m)"),
        *("Noise dB(A)", "Vert acceleration (g)", "Wind velocity (m/s)", "X1", "B/H", "VOD (m/s)"),
        *("Velocidad del viento (m/s)", "Velocidad de detonación (m/s)", "Sonic velocity (m/s)"),
        *("Design PPV (mm/s)", "VPP teórica (mm/s)", "Air pressure (mbar)", "Bench level (m)"),
        *("Carga de fondo (kg)", "Charge per row (kg)", "Charge (kg/m)", "Booster charge (g)"),
        *("Distance between rows (m)", "Throw distance (m)", "Banco"),
    ],
)
def test_similar_header_of_other_quantity_gets_no_role(header):
    assert read_roles([header]) == [None]


@pytest.mark.parametrize(
    ("headers", "roles"),
    [
        ("MIC D PPV", "charge distance ppv"),
        ("W R V", "charge distance ppv"),
        ("MIC R PPV Mic", "charge distance ppv airblast"),
        ("Q D SD PPV", "charge distance scaled_distance ppv"),
        (
            "B S HL ST PF SD BB",
            "burden spacing hole_length stemming powder_factor specific_drilling backbreak",
        ),
        ("B S D L T BB", "burden spacing hole_diameter hole_length stemming backbreak"),
        ("R T V L", "distance ppv_transverse ppv_vertical ppv_longitudinal"),
        ("Dist R T V", "distance ppv_longitudinal ppv_transverse ppv_vertical"),
        ("Name X Y", "monitor monitor_x monitor_y"),
        ("Name E N", "monitor monitor_x monitor_y"),
        ("Lat Long X", "monitor_latitude monitor_longitude None"),
        ("PPV PVS", "ppv_component ppv"),
        (
            "Tran Freq Vert Freq",
            "ppv_transverse frequency_transverse ppv_vertical frequency_vertical",
        ),
    ],
)
def test_ambiguous_header_is_resolved_by_other_columns(headers, roles):
    assert list(map(str, read_roles(headers.split()))) == roles.split()


def test_axes_are_components_only_if_all_three_exist():
    assert read_roles([f"PPV {axis} (mm/s)" for axis in "XYZ"]) == [
        "ppv_longitudinal",
        "ppv_transverse",
        "ppv_vertical",
    ]
    assert read_roles(["Y PPV (mm/s)"]) == ["ppv"]


@pytest.mark.parametrize("header", ["Max charge/8ms (kg)", "Charge fired per delay (kg)"])
def test_charge_per_delay_ties_with_plain_charge(header):
    records = read_csv_text(f"Charge (kg),{header}\n5000,100\n")
    assert records.doubts["charge"].reason.code == "ambiguous-column"
    with raises_code("missing-column", "charge"):
        records.select(["charge"])


def test_second_ppv_column_ties_with_first():
    records = read_csv_text("PPV (mm/s),PPV school (mm/s)\n1,30\n")
    assert records.doubts["ppv"].reason.code == "ambiguous-column"
    with raises_code("missing-column", "ppv"):
        records.select(["ppv"])


def test_ambiguous_role_raises_only_if_required():
    text = "Mic,Distance,PPV\n110,300,2\n120,200,5\n"
    records = read_csv_text(text)
    assert records.select(["distance"], optional=["airblast"]).table.shape == (2, 1)
    assert records.doubts["charge"].reason.code == "ambiguous-role"
    assert any("'Mic'" in note for note in records.notes)
    with raises_code("missing-column", "charge") as error:
        records.select(["charge"])
    assert error.value.diagnostic.hints == [
        OptionHint("columns", "Mic", role) for role in ("charge", "airblast")
    ]
    assert read_csv_text(text, columns={"charge": "mic"}).values("charge").tolist() == [110, 120]


def test_repeated_header_is_selected_by_letter_or_number():
    text = "Distance,PPV,PPV\n100,1,2\n"
    with raises_code("missing-column", "ppv") as error:
        read_csv_text(text).resolve("ppv")
    assert error.value.diagnostic.hints == [
        OptionHint("columns", header, "ppv") for header in ("PPV @B", "PPV @C")
    ]
    for name in ("PPV @C", "@c", "@3"):
        assert read_csv_text(text, columns={"ppv": name}).values("ppv").tolist() == [2]


def test_missing_role_error_lists_headers_and_hints():
    records = read_csv_text("Load,Range,PPV\n1,2,3\n")
    with raises_code("missing-column", "charge") as error:
        records.select(["charge", "distance", "ppv"])
    assert "'Load', 'Range', 'PPV' (ppv)" in str(error.value)
    assert error.value.diagnostic.hints == [
        OptionHint("columns", "HEADER", role) for role in ("charge", "distance")
    ]


def test_empty_column_option_removes_role():
    records = read_csv_text("distance,PPV\n1,2\n", columns={"distance": ""})
    with raises_code("missing-column", "distance") as error:
        records.resolve("distance")
    assert error.value.diagnostic.hints == [OptionHint("columns", "HEADER", "distance")]


def test_currency_column_is_not_charge_candidate():
    records = read_csv_text("MIC (kg),Monitoring charge,PPV\n50,$250,2\n60,$250,3\n")
    assert records.columns["charge"].header == "MIC (kg)"
    assert "currency-column" in get_codes(records.notes)


def test_backbreak_length_takes_precedence_over_percentage():
    records = read_csv_text("Burden,Overbreak (%),Backbreak (m)\n3,12,1.5\n4,14,2.5\n")
    assert records.columns["backbreak"].unit == "m"


@pytest.mark.parametrize(
    ("header", "sign", "unit"),
    [("Overbreak (%)", "", None), ("Overbreak", "", {"backbreak": "%"}), ("Overbreak", "%", None)],
)
def test_overbreak_is_read_in_percent(header, sign, unit):
    records = read_csv_text(f"Burden (m),{header}\n3,9.5{sign}\n4,45{sign}\n", unit=unit)
    assert records.table["backbreak"].tolist() == [9.5, 45]
    assert (records.columns["backbreak"].unit, records.problems) == ("%", [])
