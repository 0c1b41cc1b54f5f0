"""Constants and file operations that the tests of a site share."""

import pandas as pd

from blastwise.diagnostics import get_codes

PPV = "Peak vector sum (mm/s)"
CHARGE = "Charge per delay (kg)"
STRICT_RECEPTORS = pd.DataFrame(
    {
        "Name": ["Farmhouse", "Church"],
        "Easting (m)": [511960, 513130],
        "Northing (m)": [6248190, 6247960],
        "Limit": ["", "0.3 mm/s"],
        "Group": ["farms", ""],
    }
)


def edit_readings(site, transform):
    """Rewrite the site's readings as a user does in a spreadsheet program."""
    path = site.folder / "readings.csv"
    transform(pd.read_csv(path, dtype=str)).to_csv(path, index=False)


def read_directory(directory):
    """Return the content of every file but the lock, by relative path."""
    return {
        path.relative_to(directory): path.read_bytes()
        for path in directory.rglob("*")
        if path.is_file() and path.name != ".lock"
    }


def get_note(notes, code):
    """Return the text of the notes with ``code``, which is empty if there is none."""
    return " ".join(note for note in notes if get_codes([note]) == [code])


def save_table(table, path, **options):
    if path.suffix == ".xlsx":
        table.to_excel(path, index=False)
    else:
        table.to_csv(path, index=False, **options)
    return path


def get_counts(added):
    return added.added, added.repeated, added.corrected, added.removed


def create_reading(blast, monitor, level, **columns):
    day = pd.Timestamp("2026-04-13") + pd.Timedelta(weeks=blast)
    return pd.DataFrame(
        [{"Blast": f"X{blast}", "Date": day, "Monitor": monitor, PPV: level} | columns]
    )


def create_readings(monitor, ppv, blast="B1"):
    return pd.DataFrame(
        {"Blast": blast, "Date": "2026-01-05", "Monitor": monitor, "PPV (mm/s)": ppv}
    )
