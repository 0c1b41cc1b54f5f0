from datetime import datetime

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import blastwise as bw
from blastwise.site.schema import COLUMNS, CensoredValue, get_column, get_header
from blastwise.site.tables import format_table, parse_table
from tests.assertions import raises_code
from tests.site.helpers import edit_readings

LOG = pd.DataFrame(
    {
        "Blast": ["B1", "B2"],
        "Date": ["2026-03-02", "2026-03-09"],
        "Monitor": "Café",
        "Distance (m)": [410.5, 380.25],
        "Charge (kg)": [40, 45],
        "PPV (mm/s)": [1.5, 6.25],
    }
)
numbers = st.floats(1e-4, 1e7).map(lambda value: float(f"{value:.10g}"))
texts = st.text("ab1 ,;\"'=-@é", min_size=1, max_size=8).map(
    lambda text: " ".join(f"{text}x".split())
)
rows = st.fixed_dictionaries(
    {"Blast": texts.filter(lambda text: text[0] != "'")},
    optional={
        "Date": st.datetimes(datetime(1990, 1, 1), datetime(2090, 1, 1)).map(
            lambda value: value.replace(microsecond=0)
        ),
        "Status": st.sampled_from(["fired", "planned", "cancelled"]),
        "Distance (ft)": numbers,
        "Peak vector sum (mm/s)": numbers
        | st.builds(CensoredValue, st.sampled_from([-1, 1]), st.none() | numbers)
        | st.sampled_from(["see printout", "? 90"]),
        "Excluded": st.just(True),
    },
)


@pytest.mark.parametrize("date_order", [None, "dmy"])
def test_table_saved_month_first_keeps_its_dates(tmp_path, date_order):
    site = bw.Site.create(tmp_path / "site", limit="5mm/s", date_order=date_order)
    site.add(LOG)
    path = site.folder / "readings.csv"
    pd.read_csv(path).assign(Date=["3/2/2026", "3/9/2026"]).to_csv(path, index=False)
    assert site.check("2026-03-01", "2026-03-31").exceeds == 1


@given(st.lists(rows, min_size=1, max_size=6))
def test_rows_survive_format_and_parse_round_trip(expected):
    assert parse_table(format_table(expected), "readings.csv", None).rows == expected


def test_every_header_maps_to_its_column():
    for name, column in COLUMNS.items():
        unit = "kg/m3" if column.cell_type == "number" else None
        assert (get_column(get_header(name, unit)).name, get_column(column.header).unit) == (
            name,
            None,
        )


@pytest.mark.parametrize(
    "text",
    [
        "Blast;Date;PPV (mm/s)\n7;21.03.2026 13:05;2,5\n",
        "Readings\n\nblast\tdate\tppv [mm/sec]\n\n7\t3/21/2026 1:05 PM\t2.5\n\t\t\n",
    ],
)
def test_file_saved_by_a_spreadsheet_gives_the_same_rows(text):
    assert parse_table(text.encode("utf-16"), "readings.csv", None).rows == [
        {"Blast": "7", "Date": datetime(2026, 3, 21, 13, 5), "PPV (mm/s)": 2.5}
    ]


@pytest.mark.parametrize(
    ("text", "code", "detail"),
    [
        ("Blast,PPV (mm/s),Church (mm/s)\n1,2,12\n", "nonstandard-header", "Church"),
        ("Blast,PPV (mm/s),MIC (kg)\n1,2,50\n", "nonstandard-header", "Charge per delay"),
        ("Blast,PPV (mm/s)\n1,2\n2,12,5\n", "extra-cell", "row 3"),
        ("Blast,PPV (mm/s),Excluded\n1,2,maybe\n", "unreadable-cell", "yes, no or empty"),
        ("Blast,Status\n1,done?\n", "unreadable-cell", "fired, planned, cancelled"),
        ("Blast,PPV (mm/s),ppv (mm/s)\n1,2,3\n", "duplicate-header", "PPV"),
        ("1,2026-03-21,2.5\n", "missing-header", "readings.csv"),
    ],
)
def test_ambiguous_edit_is_rejected(text, code, detail):
    with raises_code(code) as error:
        parse_table(text.encode(), "readings.csv", None)
    assert detail in str(error.value)


def test_ambiguous_stored_dates_require_date_order(site, weeks):
    site.add(pd.concat([weeks[0].assign(Date="2026-01-05"), weeks[1].assign(Date="2026-01-12")]))
    edit_readings(site, lambda table: table.assign(Date=["1/6/2026"] * 4 + ["1/11/2026"] * 4))
    for operation in (site.check, lambda: site.add(weeks[2])):
        with raises_code("ambiguous-date-order"):
            operation()
    settings = site.folder / "site.toml"
    settings.write_text(settings.read_text() + 'date_order = "mdy"\n')
    assert site.check("2026-01-01", "2026-01-31").blasts == 2
