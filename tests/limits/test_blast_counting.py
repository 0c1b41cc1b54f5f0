"""Only a fired blast earns allowance, and no other row hides an exceedance."""

import io
import random

import pandas as pd
import pytest

from blastwise.cli import run
from blastwise.errors import RecordsError
from blastwise.io import read_records
from blastwise.limits import check

PERMIT = "as2187-sensitive"
"""95% of blasts within 5 mm/s and none over 10: one exceedance needs 20 blasts."""
HEADER = "Blast,Date,Time,Monitor,PPV (mm/s),Status"
NON_BLAST_ROWS = [
    "{month} average,,,,2.1,",
    "Mean for {month} 2026,,,School,2.1,",
    "Promedio mensual,,,,2.1,",
    "Monatsmittel,,,,2.1,",
    "{month} max,,,,2.1,",
    "School average,,,,2.1,",
    ",,,Average,2.1,",
    ",{day},,Monthly average,2.1,",
    "Typical,,,,2.1,",
    "{month} maximum,{day},,,2.1,",
    "{month},,,,,",
    "{month} 2026,,,,,",
    "Q1,,,,,",
    "2026,,,,,",
    "Licence limit (95%),,,,5,",
    "EPL 123 condition L4 limit,,,,10,",
    ",,,Limit,5,",
    "X{number},{day},,School,<0.5,Postponed",
    "X{number},{day},,School,,Cancelled",
    "X{number},{day},,School,0,Not fired",
    ",{day},,Blast cancelled - high wind,,",
    ",{day},08:00,School,0.7,Truck",
    ",{day},13:12,School,0.4,",
]


@pytest.fixture
def check_rows(tmp_path):
    """Return a function that checks the lines of a CSV file."""

    def check_lines(rows, limit=PERMIT, header=HEADER, **options):
        path = tmp_path / "log.csv"
        path.write_text("\n".join([header, *rows]), encoding="utf-8")
        return check(read_records(path, **options), limit)

    return check_lines


def build_rows(levels, templates=()):
    """Return a row for each of ``levels`` over one year, each followed by ``templates``."""
    days = pd.date_range("2026-01-13", "2026-12-13", periods=len(levels))
    return [
        row.format(number=number, day=f"{day:%Y-%m-%d}", month=day.month_name(), level=level)
        for number, (day, level) in enumerate(zip(days, levels, strict=True))
        for row in ("B{number},{day},13:05,School,{level},", *templates)
    ]


@pytest.mark.parametrize("template", NON_BLAST_ROWS)
def test_non_blast_row_earns_no_allowance_and_blocks_no_pass(check_rows, template):
    compliance = check_rows(build_rows([2.1] * 4 + [6.4] + [2.1] * 5, [template]))
    assert (compliance.verdict, compliance.counting["ppv"].blasts) == ("exceeds", 10)
    assert check_rows(build_rows([2.1] * 10, [template])).verdict == "passes"


@pytest.mark.parametrize("seed", range(12))
def test_inserting_non_blast_rows_never_raises_blast_count(check_rows, seed):
    generator = random.Random(seed)
    rows = build_rows([2.1] * 18 + [6.4])
    for template in generator.sample(NON_BLAST_ROWS, 8):
        row = generator.choice(build_rows([2.1] * 19, [template])[1::2])
        rows.insert(generator.randint(1, len(rows)), row)
    compliance = check_rows(rows)
    assert compliance.counting["ppv"].blasts <= 19
    assert (compliance.verdict, compliance.exceeds) == ("exceeds", 1)


@pytest.mark.parametrize("remark", ["postponed from Tuesday", "truck passed earlier", "delayed"])
def test_remark_beside_real_reading_keeps_its_allowance(check_rows, remark):
    compliance = check_rows([row + remark for row in build_rows([2.1] * 19 + [6.4])])
    assert (compliance.verdict, compliance.blasts, compliance.exceeds) == ("passes", 20, 1)


@pytest.mark.parametrize(
    ("limit", "blast_count", "level", "expected"),
    [
        ("5mm/s", 40, 6, "exceeds"),
        (PERMIT, 19, 6, "exceeds"),
        (PERMIT, 40, 6, "cannot_compare"),
        (PERMIT, 40, 11, "exceeds"),
    ],
)
def test_exceedance_on_unfired_row_never_passes(check_rows, limit, blast_count, level, expected):
    rows = [*build_rows([2.1] * blast_count), f",2026-06-01,08:00,School,{level},Truck"]
    compliance = check_rows(rows, limit)
    assert (compliance.verdict, compliance.exceeds) == (expected, 1)
    assert (compliance.by_blast()["status"] == "exceeds").sum() == 1


@pytest.mark.parametrize("limit", ["5mm/s", PERMIT])
@pytest.mark.parametrize(("level", "expected"), [("", "cannot_compare"), ("0.7", "passes")])
def test_log_with_only_unfired_rows(check_rows, limit, level, expected):
    compliance = check_rows([f"B1,2026-01-13,13:05,School,{level},Cancelled"], limit)
    assert (compliance.verdict, compliance.to_dict()["blasts"]) == (expected, 0)


@pytest.mark.parametrize("label", ["Limit", "Licence limit (95%)", "Límite", "Max allowed"])
def test_reading_over_stricter_limit_row_does_not_pass(check_rows, label):
    rows = [*build_rows([2.1, 3.5]), f"{label},,,,3,"]
    try:
        verdict = check_rows(rows, "5mm/s").verdict
    except RecordsError as error:
        verdict = error.field
    assert verdict in ("exceeds", "cannot_compare", "ignore")


@pytest.mark.parametrize(
    ("header", "rows"),
    [
        (HEADER, ["B1,2026-01-13,,School,2,", "Limit shot,2026-01-20,,School,7,"]),
        (HEADER, ["B1,2026-01-13,,School,2,", "Limit shot 2,,,School,7,"]),
        (HEADER, ["B1,2026-01-13,,A,2,", ",,,Límite,7,", "B2,2026-01-20,,A,2,", ",,,Límite,3,"]),
        (HEADER, ["B1,2026-01-13,,School,2,", ",,,Site limit,7,", "B2,2026-01-20,,School,2,"]),
        (HEADER, ["B1,2026-01-13,,School,2,", "", "Exceedance,,,School,7,"]),
        (HEADER, ["B1,2026-01-13,,School,2,", "Limit exceeded 2,,,School,7,"]),
        ("Monitor,PPV (mm/s)", ["School,2", "Permit boundary,7", "Farm,2"]),
    ],
)
def test_name_with_label_keyword_does_not_hide_exceedance(check_rows, header, rows):
    assert check_rows(rows, "5mm/s", header).verdict == "exceeds"


def test_counts_under_log_are_not_readings(check_rows):
    footer = ["", "Average,,,,2.1", "Number of blasts,10", "Exceedances,,,,0", "Signed,J Smith"]
    compliance = check_rows([*build_rows([2.1] * 10), *footer])
    assert (compliance.verdict, compliance.blasts) == ("passes", 10)


def test_blast_id_like_period_still_needs_reading(check_rows):
    rows = ["Q1,2026-01-13,,School,2,", "Q2,,,,,", "Q3,2026-01-27,,School,2,"]
    assert check_rows(rows).verdict == "cannot_compare"


@pytest.mark.parametrize(
    ("header", "templates"),
    [
        ("Date,Monitor,PPV (mm/s)", ["{day},A,{level}", "{day},B,1", "{day},A,0.4"]),
        ("Date,Time,A PPV (mm/s),B PPV (mm/s)", ["{day},13:05,{level},1", "{day},13:12,0.4,"]),
        ("Date,Monitor,PPV (mm/s)", ["{day}T19:05+10:00,A,{level}", "{day}T09:05Z,B,1"]),
        (
            "Date,Monitor,PPV (mm/s)",
            ["{day} 19:05,A,{level}", "{day}T09:05Z,B,1", "{day}T09:05Z,C,1"],
        ),
    ],
)
def test_ambiguous_count_takes_smaller_value(check_rows, header, templates):
    rows = [
        template.format(day=f"2026-{month:02}-13", level=6.4 if month == 5 else 2.1)
        for month in range(1, 11)
        for template in templates
    ]
    compliance = check_rows(rows, header=header)
    assert (compliance.verdict, compliance.counting["ppv"].blasts) == ("exceeds", 10)


@pytest.mark.parametrize(("status", "expected"), [("Cancelled", "passes"), ("", "cannot_compare")])
def test_cancelled_logged_blast_needs_no_reading(check_rows, status, expected):
    text = f"Blast,MIC (kg),Status\nB0,40,Postponed\nB0,40,Fired\nB1,40,Fired\nB2,40,{status}"
    log = pd.read_csv(io.StringIO(text))
    assert check_rows(build_rows([2, 2]), blast_log=log).verdict == expected


@pytest.mark.parametrize(("level", "expected"), [(12.5, "exceeds"), (2, "cannot_compare")])
def test_reading_on_another_date_than_its_logged_blast_is_judged(check_rows, level, expected):
    log = pd.DataFrame({"Blast": ["B15"], "Date": ["2026-05-04"], "MIC (kg)": [40]})
    compliance = check_rows([f"B15,2026-05-08,,School,{level},"], "5mm/s", blast_log=log)
    assert (compliance.verdict, compliance.readings["value"].tolist()) == (expected, [level])


@pytest.mark.parametrize(("name", "expected"), [("Øëîëà", True), ("Farm", False)])
def test_unmatched_non_ascii_monitor_names_encoding_option(name, expected):
    monitors = pd.DataFrame({"Monitor": ["School"], "Distance (m)": [300]})
    records = read_records(pd.DataFrame({"Monitor": [name], "PPV (mm/s)": [2]}), monitors=monitors)
    assert ("encoding" in records.unmatched[0].reason) == expected


@pytest.mark.parametrize(
    ("header", "fired", "other"),
    [
        ("Status", "Fired", "Отменён"),
        ("Status", "Fired", ""),
        ("Event type", "Blast", "Other"),
        ("Ereignis", "Sprengung", "Verkehr"),
        ("Activity", "Blasting", "Crushing"),
        ("Blast?", "Y", "N"),
        ("Fired", "x", ""),
        ("Comments", "", "Garbage truck hit the kerb"),
        ("Comments", "", "Rained off"),
        ("Comments", "", "Postponed, fired on the 20th"),
    ],
)
def test_row_without_evidence_of_firing_earns_no_allowance(check_rows, header, fired, other):
    rows = [
        row
        for month in range(1, 11)
        for row in (
            f"2026-{month:02}-13,13:05,School,{6.4 if month == 5 else 2.1},{fired}",
            f"2026-{month:02}-16,10:00,School,0.6,{other}",
        )
    ]
    compliance = check_rows(rows, header=f"Date,Time,Monitor,PPV (mm/s),{header}")
    assert (compliance.verdict, compliance.counting["ppv"].blasts) == ("exceeds", 10)


@pytest.mark.parametrize(
    "template",
    [
        "B{number},{day},16:00,School,0.4,",
        "B{number}a,{day},13:06,School,0.4,",
        ",{day},18:00,School,0.4,",
        "Gemiddelde {month},{day},,School,2.1,",
    ],
)
def test_repeated_or_incomplete_row_earns_no_allowance(check_rows, template):
    compliance = check_rows(build_rows([2.1] * 9 + [6.4], [template]))
    assert (compliance.verdict, compliance.counting["ppv"].blasts) == ("exceeds", 10)


@pytest.mark.parametrize("remark", ["Good fragmentation", "Sensor check OK", ""])
def test_charged_blast_with_ordinary_remark_keeps_its_allowance(check_rows, remark):
    rows = [
        f"{row}{remark if index % 2 else 'Fired OK'},{40 + index}"
        for index, row in enumerate(build_rows([2.1] * 19 + [6.4]))
    ]
    header = "Blast,Date,Time,Monitor,PPV (mm/s),Comments,MIC (kg)"
    assert check_rows(rows, header=header).verdict == "passes"


def test_site_withholds_allowance_for_stored_remark(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = build_rows([2.1] * 9 + [6.4], ["X{number},{day},20:00,School,<0.5,Roadworks"])
    header = "Blast,Date,Time,Monitor,Peak component (mm/s),Comments"
    (tmp_path / "log.csv").write_text("\n".join([header, *rows]), encoding="utf-8")
    (tmp_path / "houses.csv").write_text("Name,Distance (m)\nSchool,400\n", encoding="utf-8")
    assert run(["init", "site", "--receptors", "houses.csv", "--limit", PERMIT]) == 0
    run(["add", "site", "log.csv"])
    assert run(["check", "site"]) == 1
