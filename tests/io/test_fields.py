import pandas as pd
import pytest

from blastwise.io import read_records
from tests.assertions import raises_code


def test_name_column_outranks_structure_column(read):
    assert read("Name,Structure,Distance\nSmith,House,9\n").table["monitor"].tolist() == ["Smith"]


@pytest.mark.parametrize(
    "header",
    [
        "Mesafe (m);Şarj (kg);Parçacık hızı (mm/sn)",
        "Entfernung [m];Lademenge je Zündzeitstufe [kg];Schwinggeschwindigkeit [mm/s]",
        "Distance (m);Charge unitaire (kg);Vitesse particulaire (mm/s)",
        "Distanza (m);Carica per ritardo (kg);Velocità (mm/s)",
        "Jarak (m);Isian per delay (kg);PPV (mm/detik)",
        "Расстояние, м;Масса заряда, кг;Скорость, мм/с",
        "爆心距(m);最大单响药量(kg);振速(mm/s)",
        "Dist (m);MIC (kg);Geo Peak (mm/s)",
        "Dist (m);MIC (kg);Ground Vibration Result (mm/s)",
    ],
)
def test_headers_in_other_languages_are_mapped(read, header):
    records = read(f"{header}\n300;50;12,4\n")
    amounts = {role: (records.table[role].item(), records.unit(role)) for role in records.columns}
    assert amounts == {"distance": (300, "m"), "charge": (50, "kg"), "ppv": (12.4, "mm/s")}


@pytest.mark.parametrize(
    "header",
    [
        *("Charge totale (kg)", "Delik başına şarj (kg)", "Overall charge (kg)"),
        *("Abstand Bohrlöcher (m)", "Tahmini PPV (mm/s)", "Target PPV (mm/s)"),
    ],
)
def test_header_that_only_mentions_quantity_is_unmapped(read, header):
    assert not read(f"Blast,{header}\nA,4\n").columns.keys() & {"charge", "distance", "ppv"}


def test_blank_continuation_rows_are_filled(read):
    merged = read("Blast,Charge,Distance\nA,50,100\n,,200\nB,70,100\n,,300\n").table
    assert merged["charge"].tolist() == [50, 50, 70, 70]
    assert merged["blast"].tolist() == ["A", "A", "B", "B"]
    incomplete = read("Blast,Charge,Distance\nA,50,100\nA,50,200\nB,70,100\nB,,300\n").table
    assert incomplete["charge"].isna().tolist() == [False, False, False, True]


@pytest.mark.parametrize(
    ("header", "role"),
    [
        ("Max allowed", "limit"),
        ("Compliance limit (mm/s)", "limit"),
        ("Límite Normativo [mm/s]", "limit"),
        ("Noise limit (dB)", "airblast_limit"),
        ("Limite de pressão acústica (dBL)", "airblast_limit"),
        ("ACÚSTICA (dBL)", "airblast"),
        ("RESULT. (mm/s)", "ppv"),
        ("Transvers PPV (mm/s)", "ppv_transverse"),
        ("Delay (ms)", "firing_time"),
        ("Charge/delay (kg)", "charge"),
        ("Hole ID", "hole"),
        ("Holes", "holes"),
    ],
)
def test_header_is_mapped_to_role(header, role):
    assert list(read_records(pd.DataFrame({header: [2]})).columns) == [role]


def test_constant_option_fills_missing_input(read):
    records = read("Distance (m),PPV (mm/s)\n100,2\n200,1\n", constant={"charge": "50 lb"})
    assert (records.table["charge"].tolist(), records.unit("charge")) == ([50, 50], "lb")
    with raises_code("constant-conflicts-with-column") as raised:
        read("MIC (kg),PPV\n3,1\n", constant={"charge": 50})
    raised.match("'MIC")
    with raises_code("invalid-input"):
        read("PPV\n1\n", constant={"charge": "50m"})
