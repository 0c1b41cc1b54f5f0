"""The roles and the unit of a single header."""

import re
from pathlib import Path

import pytest

from blastwise.io.headers import parse_header
from blastwise.io.keywords import ALIASES
from blastwise.quantities import QUANTITIES, format_role_label


@pytest.mark.parametrize(
    ("header", "role", "unit"),
    [
        ("Qmax [kg]", "charge", "kg"),
        ("Max. instantaneous charge, lbs", "charge", "lb"),
        ("Explosive (kg/delay)", "charge", "kg"),
        ("Explosive (kg/hole)", "charge_per_hole", "kg"),
        ("Total charge (t)", "total_charge", "t"),
        ("chargeperdelay", "charge", None),
        ("Distance from blast face to monitoring station (m)", "distance", "m"),
        ("Distance to house in ft", "distance", "ft"),
        ("DistanceM", "distance", "m"),
        ("Ppv In S", "ppv", "in/s"),
        ("Peak particle velocity (PPV)", "ppv", None),
        ("PPV (T)", "ppv_transverse", None),
        ("TranZCFreq", "frequency_transverse", None),
        ("Vert (Hz)", "frequency_vertical", "Hz"),
        ("Air overpressure dB(L)", "airblast", "dB"),
        ("Mic (Pa)", "airblast", "Pa"),
        ("MIC (kg)", "charge", "kg"),
        ("q (kg/m³)", "powder_factor", "kg/m3"),
        ("Powder factor (t/kg)", "powder_factor", "t/kg"),
        ("SD (m/m3)", "specific_drilling", "m/m3"),
        ("Stemming-to-burden ratio", "stemming_to_burden", None),
        ("No. of holes", "holes", None),
        ("Razão de carga (g/t)", "powder_factor", "g/t"),
        ("Longitud de taladro (m)", "hole_length", "m"),
        ("Limit (dBL)", "airblast_limit", "dB"),
        ("Seismograph northing", "monitor_y", None),
        ("P.P.V. [mm·s⁻¹]", "ppv", "mm/s"),
        ("M.I.C. (kg)", "charge", "kg"),
        ("Lbs/8ms", "charge", "lb"),
        ("Pounds per 8 ms delay", "charge", "lb"),
        ("Tot. charge (kg)", "total_charge", "kg"),
        ("Distance (m/kg^0.5)", "scaled_distance", None),
        ("Distance (')", "distance", "ft"),
        ("Air (dB)", "airblast", "dB"),
        ("PPV criteria (mm/s)", "limit", "mm/s"),
        ("Permit PPV (in/s)", "limit", "in/s"),
        ("VPP admisible (mm/s)", "limit", "mm/s"),
    ],
)
def test_header_gives_likeliest_role_and_unit(header, role, unit):
    match = parse_header(header)
    assert (match.roles[0], match.unit) == (role, unit)


@pytest.mark.parametrize(
    ("header", "role", "unit"),
    [
        ("Mean fragment sizes (cm)", "fragmentation", "cm"),
        ("Final stemming height (m)", "stemming", "m"),
        ("HoleDepths_ft", "hole_length", "ft"),
        ("BURDENS", "burden", None),
        ("Frequencies", "frequency", None),
        ("Distancias (m)", "distance", "m"),
        ("Rock types", "rock_type", None),
        ("Max charges per delay (kg)", "charge", "kg"),
        ("Charge (pounds)", "charge", "lb"),
        ("Specific powder", "powder_factor", None),
        ("Specific explosive consumption (kg/m3)", "powder_factor", "kg/m3"),
        ("Consumo específico (g/t)", "powder_factor", "g/t"),
        ("Overbreak (%)", "backbreak", "%"),
        ("% overbreak", "backbreak", "%"),
        ("overbreak_pct", "backbreak", "%"),
        ("Overbreak (% of design)", "backbreak", "%"),
        ("PPV limit (95%)", "limit", None),
        ("PPV (Sterling)", "ppv", None),
        ("CAD charge (kg)", "charge", "kg"),
    ],
)
def test_header_variant_gives_single_role(header, role, unit):
    match = parse_header(header)
    assert (match.roles, match.unit) == ((role,), unit)


@pytest.mark.parametrize(
    "header",
    [
        *("Monitoring charge ($)", "Charge (R$)", "Charge (€/kg)", "Explosive (£)", "Charge (zł)"),
        *("Charge (AUD)", "Charge USD/kg", "Charge (rupees)", "Airblast monitoring ($)"),
        *("Charges", "Blasts", "Predicted PPVs", "Charge (%)", "Predicted overbreak (%)"),
        *("Explosive (kg/m3)", "Specific weight (kg/m3)", "Fuel consumption (kg/t)"),
    ],
)
def test_currency_plural_or_derived_header_gives_no_role(header):
    assert parse_header(header).roles == ()


@pytest.mark.parametrize("role", QUANTITIES)
def test_role_name_label_and_aliases_round_trip(role):
    quantity = QUANTITIES[role]
    for unit in (None, quantity.metric, quantity.us):
        for name in (role, quantity.label):
            match = parse_header(f"{name} ({unit})" if unit else name)
            assert (match.roles[0], match.unit) == (role, unit)
    assert role in parse_header(format_role_label(role, quantity.metric)).roles
    for alias in ALIASES[role]:
        assert role in parse_header(alias).roles, alias


def test_glossary_matches_quantities_and_aliases():
    manual = (Path(__file__).parents[2] / "docs" / "records.md").read_text(encoding="utf-8")
    rows = re.findall(r"^\| `.*", manual.split("## Glossary")[1], re.MULTILINE)
    assert rows == [
        f"| `{quantity.role}` | {quantity.label} | {quantity.kind} | {quantity.metric or ''} | "
        f"{quantity.us or ''} | {', '.join(ALIASES[quantity.role])} |"
        for quantity in QUANTITIES.values()
    ]
