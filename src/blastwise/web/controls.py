"""The form control of each library option, and option hints rendered as buttons or links."""

import re
from dataclasses import dataclass
from datetime import date, timedelta

from markupsafe import Markup, escape

from blastwise.diagnostics import Message, OptionHint
from blastwise.models.catalogue import describe_model
from blastwise.quantities import QUANTITIES, format_role_label


@dataclass(frozen=True)
class Control:
    """A text input, or a select whose ``choices`` map each value to its label."""

    label: str
    example: str = ""
    choices: dict[str, str] | None = None


_PPV_QUANTITIES = {"vector": "Vector sum", "component": "Peak component"}
CONTROLS = {
    "sheet": Control("Sheet"),
    "column": Control("Columns"),
    "unit": Control("Unit"),
    "units": Control(
        "Missing units",
        choices={"": "Not stated", "metric": "Metric (m, kg, mm/s)", "us": "US (ft, lb, in/s)"},
    ),
    "quantity": Control("PPV quantity", choices={"": "As the header says", **_PPV_QUANTITIES}),
    "encoding": Control("Text encoding", "cp1252"),
    "decimal": Control(
        "Decimal mark",
        choices={"": "From the file", "point": "Point (1.5)", "comma": "Comma (1,5)"},
    ),
    "date_order": Control(
        "Date order", choices={"": "From the file", "dmy": "Day first", "mdy": "Month first"}
    ),
    "time_zone": Control("Time zone", "Australia/Sydney"),
    "trigger": Control("Trigger level", "0.5 mm/s"),
    "exclude_rows": Control("Rows to exclude", "12-20, 31"),
    "keep_rows": Control("Suspect rows to keep", "12-20, 31"),
    "blast_log": Control("Blast log"),
    "monitors": Control("Monitor list"),
    "window": Control("Largest gap to a blast", "5 min"),
    "target": Control("Outcome to forecast"),
    "input": Control("Inputs"),
    "model": Control("Model"),
    "accept": Control("Accept the changes"),
    "keep_old": Control("Keep both"),
    "holes": Control("Drill plan"),
    "holes_columns": Control("Its columns", "charge=Kg loaded"),
    "holes_unit": Control("Its units", "firing_time=s"),
    "holes_exclude_rows": Control("Its rows to exclude", "12-20, 31"),
    "date": Control("Date", "2025-03-31 13:00"),
    "issue": Control("Blast id", "B052"),
    "blast_id": Control("Blast"),
    "hole_interval": Control("Between holes (ms)", "17,42"),
    "row_interval": Control("Between rows (ms)", "42,109"),
    "signature": Control("Signature hole"),
    "waveform": Control("Waveform"),
    "rate": Control("Samples a second", "1024"),
    "constant": Control("Constant", "charge=50 kg"),
    "start": Control("From", "2025-03-01"),
    "end": Control("To", "2025-03-31"),
    "year_start": Control("The permit’s year starts on", "07-01 for 1 July"),
    "rolling_months": Control("Or a rolling period (months)", "12"),
    "seed": Control("Seed"),
    "distance": Control("Distance"),
    "receptors": Control("Receptors"),
    "limit": Control("Limit"),
    "limit_quantity": Control(
        "The limit is on", choices={"": "As the limit says", **_PPV_QUANTITIES}
    ),
    "frequency": Control("Expected frequency (Hz)"),
    "confidence": Control("Confidence (%)"),
    "bound": Control(
        "Upper line",
        choices={
            "prediction": "Prediction bound",
            "two-se": "Two standard errors (USBM)",
            "normal": "Normal line (UK)",
            "tolerance": "Tolerance bound",
        },
    ),
    "blasts": Control("Blasts in a permit’s period"),
    "airblast_model": Control("Airblast model"),
    "airblast_limit": Control("Airblast limit", "120 dB"),
    "charge": Control("Charge per delay"),
    "radius": Control("Reach from the blast", "800 m"),
    "crs": Control("Grid, for GeoJSON", "EPSG:32756"),
    "max_backbreak": Control("Most backbreak"),
    "bench_height": Control("Bench height", "12 m"),
    "hole_diameter": Control("Hole diameter", "127 mm"),
    "explosive_density": Control("Explosive density", "0.85 g/cm3"),
    "rock_density": Control("Rock density", "2.6 t/m3"),
    "holes_per_delay": Control("Holes per delay"),
    "decks": Control("Decks in a hole"),
    "min_powder_factor": Control("Least powder factor"),
    "min_stemming": Control("Least stemming"),
    "blast_length": Control("Length of a blast along the wall", "50 m"),
    "min_subdrill": Control("Least subdrill"),
    "min_rows": Control("Fewest rows"),
    "presplit_cost": Control("Presplit cost per m² or ft² of wall"),
    "blast_cost": Control("Cost of each blast"),
    "drilling_cost": Control("Drilling cost per m or ft"),
    "explosive_cost": Control("Explosive cost per kg or lb"),
    "vibration_model": Control("Vibration model"),
    "flyrock_model": Control("Flyrock model"),
    "max_flyrock": Control("Most flyrock"),
    "fragmentation_model": Control("Fragment size model"),
    "max_fragmentation": Control("Largest fragment size"),
}

_CONTROL_NAMES = {"columns": "column", "inputs": "input", "random_state": "seed"}
"""The controls whose name differs from the library's keyword."""
_ONE_CLICK_OPTIONS = {
    *("units", "quantity", "decimal", "date_order", "limit_quantity", "columns", "unit"),
    *("ignore", "sheet", "exclude_rows", "keep_rows", "model", "target"),
    *("holes_columns", "holes_unit", "holes_exclude_rows"),
}
"""The options whose hints give the value to apply. Other hints give only an example value."""
_EXAMPLE_ROWS = "12-20,31"
_FILE_TITLES = {
    "site.toml": "Settings",
    "receptors.csv": "Receptors",
    "monitors.csv": "Monitors",
    "readings.csv": "Readings",
    "blasts.csv": "Blast log",
    "holes.csv": "Drill plans",
}


def _resolve_control(hint: OptionHint) -> tuple[str, str]:
    """Return the name of the control that sets a hint's option, and the hint's label."""
    name = _CONTROL_NAMES.get(hint.option, hint.option)
    value = hint.literal_value
    role_label = format_role_label(hint.role)
    if name in ("column", "holes_columns") and hint.role:
        if not hint.value:
            return name, f"“No {role_label}”"
        column = f"“{value}”" if value else "a column"
        return name, f"the role {role_label} to {column}"
    if name in ("unit", "holes_unit") and hint.role in QUANTITIES:
        return name, f"the unit of {role_label} ({value})" if value else f"the unit of {role_label}"
    if name == "settings" and hint.role:
        return hint.role, role_label
    if name == "blast":
        return "blast_x", "the blast’s easting and northing"
    control = CONTROLS.get(name) or Control(name.replace("_", " ").capitalize())
    if not value:
        return name, f"“{control.label}”"
    choices = control.choices or {}
    return name, f"“{control.label}: {choices.get(value, value)}”"


def _can_apply_hint(hint: OptionHint) -> bool:
    """Return whether a hint is complete, so that one click can apply it."""
    if hint.option in ("accept", "keep_old"):
        return True
    is_role_removal = hint.option == "columns" and not hint.value
    has_value = hint.literal_value not in ("", _EXAMPLE_ROWS)
    return hint.option in _ONE_CLICK_OPTIONS and (has_value or is_role_removal)


def _render_hint(hint: OptionHint) -> Markup:
    name, label = _resolve_control(hint)
    if not _can_apply_hint(hint):
        return Markup('<a class="to-field" href="#{}">{}</a>').format(name, label)
    button = Markup(
        '<button type="button" class="hint" data-option="{}" data-role="{}" value="{}">{}</button>'
    )
    return button.format(name, hint.role, hint.value, label)


def render_message(message: Message) -> Markup:
    """Return a message as HTML. Each hint is a button that applies it or a link to its control.

    >>> print(render_message(Message(t"<b>: add {OptionHint('trigger', 'LEVEL')}.")))
    &lt;b&gt;: add <a class="to-field" href="#trigger">“Trigger level”</a>.
    """
    return Markup(message.render_text(_render_hint, lambda text: escape(rename_tables(text))))


def rename_tables(text: str) -> str:
    """Refer to a site's rows by the table on the Data screen, where they can be edited.

    An error in the file's own syntax still names the file, since only the file can be corrected.
    """
    return re.sub(
        r"(?:(?<= of )|(?<=Excluded in )|(?<=Confirmed in ))the site's (readings|blasts)\.csv",
        r"the \1 (under Data)",
        text,
    )


def format_file_title(path: str) -> str:
    """Return what a file of a site holds, in place of its name. Other files keep their names.

    >>> [format_file_title(path) for path in ("site.toml", "Licence 7.toml", "forecasts/b.json")]
    ['Settings', 'Licence 7', 'Issued forecast']
    """
    if path.startswith("forecasts/"):
        return "Issued forecast"
    return _FILE_TITLES.get(path) or path.removesuffix(".toml")


def format_model_title(summary: str) -> str:
    """Return a stored model's summary with the model's description in place of its id.

    >>> format_model_title("Backbreak by linear")
    'Backbreak: Least squares on the inputs'
    """
    outcome, _, model_id = summary.rpartition(" by ")
    try:
        return f"{outcome}: {describe_model(model_id)}"
    except KeyError:
        return summary


def list_periods(today: date) -> dict[str, tuple[date | str, date | str]]:
    """Return the first and the last day of each period that has a shortcut, by label.

    >>> print(*list_periods(date(2024, 3, 31))["Last month"])
    2024-02-01 2024-02-29
    >>> print(*list_periods(date(2024, 3, 31))["Last quarter"])
    2023-10-01 2023-12-31
    """
    month_end = today.replace(day=1) - timedelta(days=1)
    quarter_end = date(today.year, today.month - (today.month - 1) % 3, 1) - timedelta(days=1)
    return {
        "Last month": (month_end.replace(day=1), month_end),
        "This month": (today.replace(day=1), today),
        "Last quarter": (date(quarter_end.year, quarter_end.month - 2, 1), quarter_end),
        "Last year": (date(today.year - 1, 1, 1), date(today.year - 1, 12, 31)),
        "This year": (date(today.year, 1, 1), today),
        "All records": ("", ""),
    }
