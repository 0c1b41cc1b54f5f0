"""The Data screens and the overview's chart, through HTTP."""

import html
import json
import re

import pandas as pd
import pytest

import blastwise as bw
from blastwise.examples import PIT_CENTRE
from blastwise.site.example import WALL_BENCH
from blastwise.web.chart import build_charts
from tests.web.clients import get_error_code

LEVEL_FIELD = "cell:Peak vector sum (mm/s)"


def list_column(page, header):
    """Return the texts of a table's column."""
    rows = [
        [
            html.unescape(re.sub(r"<[^>]*>", "", cell))
            for cell in re.findall(r"(?s)<t[dh]\b.*?</t[dh]>", row)
        ]
        for row in re.findall(r"(?s)<tr\b.*?</tr>", page.html)
    ]
    return [row[rows[0].index(header)] for row in rows[1:]]


def find_url(page, pattern):
    return html.unescape(re.search(rf'="(/[^"]*{pattern}[^"]*)"', page.html)[1])


def test_table_is_searched_sorted_and_paged(user, add_site):
    site = add_site(limit="100mm/s")
    levels = {"Blast": [f"B{number}" for number in range(1, 121)], "PVS (mm/s)": range(1, 121)}
    site.add(pd.DataFrame(levels | {"Monitor": ["Farm", "<b>Hall"] * 60}))

    def list_blasts(query):
        return list_column(user.get(f"{site.url}/data/readings?{query}"), "Blast")

    assert list_blasts("") == [f"B{number}" for number in range(120, 70, -1)]
    assert list_blasts("sort=Blast&page=99") == [f"B{number}" for number in range(101, 121)]
    assert list_blasts("sort=Peak+vector+sum+(mm/s)")[8:11] == ["B9", "B10", "B11"]
    assert list_blasts("search=EXCEEDS+<b>hall&sort=Blast&order=descending") == [
        f"B{number}" for number in range(120, 100, -2)
    ]
    assert list_blasts("search=(&sort=None") == []
    assert "<b>" not in user.get(f"{site.url}/data/readings").html


def test_row_is_edited_once_from_two_tabs_and_exceedance_stays_visible(user, unfitted_site):
    site, url = unfitted_site, f"{unfitted_site.url}/data/readings/3"
    fields = user.get(url).fields | {LEVEL_FIELD: "0.9", "search": "school"}
    assert user.post(f"{url}/edit", fields).codes == ["missing-reason"]
    fields["reason"] = "<i>Misread"
    assert 'data-option="accept"' in user.post(f"{url}/edit", fields).html
    table = user.get(user.post(f"{url}/edit", fields | {"accept": "true"}).redirect)
    assert list_column(table, "Verdict") == ["Passes"]
    assert "<i>" not in table.html
    assert user.post(f"{url}/exclude", fields).codes == ["concurrent-edit"]
    assert "amended-exceedances" in user.get(site.url).codes

    user.post(find_url(table, "undo"))
    assert site.check().exceeds == 1
    assert "amended-exceedances" not in user.get(site.url).codes


def test_file_is_downloaded_and_taken_out(user, unfitted_site):
    files = user.get(f"{unfitted_site.url}/data/files")
    assert list_column(files, "Exceedances") == ["1"]
    original = user.get(find_url(files, "original")).content
    assert original == next(unfitted_site.folder.glob("records/*/week.csv")).read_bytes()
    path = find_url(files, "remove").partition("path=")[2]
    files = user.get(user.post(f"{unfitted_site.url}/data/files/remove", {"path": path}).redirect)
    assert list_column(files, "State") == ["Taken out"]
    assert "This removes 1 exceedance" in files
    for name in ("original", "issued"):
        response = user.http.get(f"{unfitted_site.url}/data/{name}?path=site.toml")
        assert get_error_code(response) == "entry-not-found"


def test_forecasts_stand_beside_measurements_and_download_as_issued(user, add_site):
    site = add_site(receptors=pd.DataFrame({"Name": ["Farm"], "Distance (m)": 500}), limit="5mm/s")
    url = f"{site.url}/data/forecasts"
    assert "None yet" in user.get(url)
    plan = site.plan(PIT_CENTRE, 10, issue="B1")
    assert list_column(user.get(url), "Result") == ["Not measured"]
    site.design("9m", issue="W1", **WALL_BENCH)
    site.add(pd.DataFrame({"Blast": ["B1"], "Monitor": "Farm", "PPV (mm/s)": 40}))
    site.add(pd.DataFrame({"Blast": ["W1"], "Backbreak (m)": 0.1}))

    for search, expected in (
        ("b1 ppv", ("40 mm/s", "Over the bound")),
        ("backbreak", ("0.1 m", "No bound was issued")),
    ):
        page = user.get(f"{url}?search={search}")
        assert (*list_column(page, "Measured"), *list_column(page, "Result")) == expected
        report = user.get(find_url(page, "issued")).content.decode()
        assert f">{list_column(page, 'Median')[0]}<" in report
    record = user.get(find_url(user.get(f"{url}?search=b1"), "format=json")).content
    assert json.loads(record)["plan"]["max_charge"] == plan.max_charge


def test_chart_places_readings_against_limit():
    days = pd.to_datetime(["2026-01-01", "2026-01-02", "2026-01-05"])
    readings = {"Blast": ["A", "B", "C"], "Date": days, "PPV (mm/s)": [0.5, 5, 50]}
    (chart,) = build_charts(bw.check(pd.DataFrame(readings), "5mm/s"))
    assert chart.marks["x"].tolist() == pytest.approx([6, 28, 94])
    assert chart.marks["y"].tolist() == pytest.approx([94, 50, 6])
    assert chart.limit_lines == [(50, "5")]


def test_dense_chart_keeps_every_exceedance():
    levels = [1 + index % 7 / 1000 if index % 40 else 6 for index in range(1000)]
    readings = {"Blast": [f"B{index}" for index in range(1000)], "PPV (mm/s)": levels}
    (chart,) = build_charts(bw.check(pd.DataFrame(readings), "5mm/s"))
    assert chart.marks["status"].eq("exceeds").sum() == 25
    assert len(chart.marks) == 1000 - chart.merged_count < 300
