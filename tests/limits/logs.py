"""Builders of small monitoring logs, and assertions on their statuses."""

import pandas as pd

from blastwise import check, read_records
from blastwise.diagnostics import get_codes

AIRBLAST_HEADER, LIMIT_HEADER = "Airblast (dBL)", "PPV limit (mm/s)"
PASSES, CANNOT_COMPARE, EXCEEDS = "passes", "cannot_compare", "exceeds"
DIN = "din4150-dwelling"
SHARE_RULE, RUN_RULE = "as2187-sensitive", "as2187-queensland"
PPV, VECTOR_SUM, FREQUENCY = "PPV (mm/s)", "Peak vector sum (mm/s)", "Frequency (Hz)"
COMPONENTS = ["Tran PPV (mm/s)", "Vert PPV (mm/s)", "Long PPV (mm/s)"]
COMPONENT_FREQUENCIES = ["Tran freq (Hz)", "Vert freq (Hz)", "Long freq (Hz)"]


def build_records(headers, rows, **options):
    table = pd.DataFrame(rows, columns=headers)
    table.insert(0, "Blast", [f"B{number}" for number in range(len(table))])
    return read_records(table, **options)


def assert_statuses(limit, headers, cases, quantity=None, **options):
    """Each case is a row's cells and then the status that it must get."""
    compliance = check(
        build_records(headers, [case[:-1] for case in cases], **options),
        limit,
        limit_quantity=quantity,
    )
    assert compliance.readings["status"].tolist() == [case[-1] for case in cases]
    return compliance


def build_one_blast(**columns):
    table = pd.DataFrame({"Blast": "B1", "Monitor": ["Church", "Shed"], **columns})
    return table.rename(columns={"ppv": PPV, "air": AIRBLAST_HEADER, "own": LIMIT_HEADER})


def build_weekly_log(levels, first="2025-01-06"):
    days = pd.date_range(first, periods=len(levels), freq="7D").strftime("%Y-%m-%d")
    names = [f"B{number}" for number in range(len(levels))]
    return pd.DataFrame({"Blast": names, "Date": days, "Monitor": "School", PPV: levels})


def get_statuses(compliance):
    return compliance.readings["status"].tolist()


def build_unit_change(factor, first_row):
    """Return 40 readings on one site law, with those from ``first_row`` on times ``factor``."""
    table = pd.DataFrame({"Blast": range(40), "MIC (kg)": 50.0})
    table["Distance (m)"] = [200 + 50 * (index % 7) for index in range(40)]
    table[PPV] = 1140 * (table["Distance (m)"] / 50**0.5) ** -1.6
    table.loc[first_row:, PPV] *= factor
    return table


def get_note(compliance, code):
    """Return the one note that has ``code``."""
    (note,) = (note for note in compliance.notes if get_codes([note]) == [code])
    return note
