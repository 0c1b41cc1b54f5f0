import pandas as pd
import pytest

import blastwise as bw
from blastwise.diagnostics import get_codes
from blastwise.examples import PIT_CENTRE
from tests.assertions import raises_code
from tests.site.helpers import create_readings, edit_readings, get_counts, get_note, save_table

PPV = "PPV (mm/s)"


@pytest.fixture
def log():
    """Six weekly blasts at two monitors, without charges, so that nothing is fitted."""
    days = pd.date_range("2026-01-13", periods=6, freq="7D").strftime("%Y-%m-%d")
    rows = [
        (f"B{n}", day, monitor) for n, day in enumerate(days) for monitor in ("School", "Village")
    ]
    table = pd.DataFrame(rows, columns=["Blast", "Date", "Monitor"])
    return table.assign(**{PPV: 1 + table.index / 10})


@pytest.fixture
def add_workbook(site, tmp_path):
    def add_table(table, name="export.csv", **options):
        table.to_csv(tmp_path / name, index=False)
        return site.add(tmp_path / name, **options)

    return add_table


def get_values(site):
    return sorted(site.check().readings["ppv_value"])


def test_reused_file_name_and_blast_ids_remove_nothing(site, weeks, tmp_path):
    for week in weeks[:3]:
        assert get_counts(
            site.add(save_table(week.assign(**{"Blast ID": 1}), tmp_path / "week.csv"))
        ) == (
            4,
            0,
            0,
            0,
        )
    assert site.check().blasts == 3


@pytest.mark.parametrize("dropped_columns", [[], ["Date"]])
@pytest.mark.parametrize("first_row", [4, 5])
def test_rolling_export_removes_nothing_before_its_range(
    site, log, add_workbook, first_row, dropped_columns
):
    log = log.drop(columns=dropped_columns)
    add_workbook(log[:8])
    log.loc[6, PPV] = 2.5
    result = add_workbook(log[first_row:], accept=True)
    assert (result.added, result.corrected, result.removed) == (4, 1, 0)
    assert get_values(site) == sorted(log[PPV])


def test_older_copy_of_a_workbook_removes_nothing_after_its_range(site, log, add_workbook):
    add_workbook(log)
    assert add_workbook(log[:8], accept=True).removed == 0
    assert add_workbook(log.drop([0, 6]), accept=True).removed == 2


def test_excluded_row_stays_excluded_until_it_is_corrected(site, log, add_workbook):
    log.loc[1, PPV] = 55
    assert add_workbook(log[:4], exclude_rows="3").verdict == "passes"
    result = add_workbook(log[:8])
    assert (result.added, result.verdict, site.check().verdict) == (4, "passes", "passes")
    assert "Village" in get_note(result.notes, "row-still-excluded")
    log.loc[1, PPV] = 5.5
    assert add_workbook(log, accept=True).verdict == "exceeds"


def test_stored_row_can_be_excluded_and_confirmed_by_a_later_add(site, log, add_workbook):
    add_workbook(log)
    add_workbook(log, exclude_rows="2-3")
    assert len(get_values(site)) == 10
    add_workbook(log, keep_rows="3")
    assert len(get_values(site)) == 11


@pytest.mark.parametrize("name", ["export.csv", "renamed.csv"])
def test_manual_corrections_survive_uncorrected_workbook(site, log, add_workbook, name):
    log.loc[2, "Monitor"] = "Skool"
    log["Distance (m)"] = [None, *[500] * 11]
    add_workbook(log[:8])

    def correct_rows(table):
        table.loc[0, "Distance (m)"], table.loc[1, PPV] = "480", "3.3"
        table.loc[2, "Monitor"] = "School"
        return table.drop(3)

    edit_readings(site, correct_rows)
    result = add_workbook(log, name)
    assert (result.added, result.repeated, result.corrected) == (4, 8, 0)
    table = site.load_snapshot().readings.table
    assert (table["distance"].iloc[0], table["ppv"].iloc[1], len(table)) == (480, 3.3, 11)
    assert set(table["monitor"]) == {"School", "Village"}


def test_file_reverts_only_its_previous_correction(site, log, add_workbook):
    corrected = log.assign(**{PPV: [7.0, *log[PPV][1:]]})
    add_workbook(log)
    add_workbook(corrected, accept=True)
    assert add_workbook(log, accept=True).corrected == 1
    add_workbook(corrected[:1].assign(**{PPV: 8.0}), "correction.csv", accept=True)
    assert add_workbook(log).corrected == 0
    assert max(get_values(site)) == 8


def test_emptied_table_accepts_same_file_again(site, log, add_workbook):
    add_workbook(log)
    edit_readings(site, lambda table: table[:0])
    assert add_workbook(log).added == 12


def test_measurement_added_to_a_stored_row_is_judged(tmp_path, log):
    site = bw.Site.create(tmp_path / "site", limit="5mm/s", airblast_limit="120dB")
    site.add(log[:2])
    assert site.add(log[:2].assign(**{"Airblast (dB)": [110, 125]})).verdict == "exceeds"


def test_conflict_error_reports_exceedance(log, add_workbook):
    add_workbook(log[:4])
    log.loc[[0, 5], PPV] = [1.05, 9]
    with raises_code("unconfirmed-changes") as error:
        add_workbook(log)
    assert "1 exceed" in str(error.value)


@pytest.mark.parametrize(
    "select",
    [
        lambda log: pd.concat([log[1:], log[-1:].assign(Monitor="Gate")]),
        lambda log: log[log["Monitor"] == "School"],
        lambda log: pd.concat([log[:1], log[-2:]]),
        lambda log: pd.concat(
            [log[-8:], log[-1:].assign(**{"Blast ID": "X", "Date": "2020-01-01"})]
        ),
    ],
    ids=["rolled by one row", "one monitor", "one old row", "mistyped year"],
)
def test_extract_of_an_export_removes_nothing(site, weeks, tmp_path, select):
    log = pd.concat(weeks, ignore_index=True).astype({"Date": str})
    for table in (log, select(log)):
        table.to_csv(tmp_path / "export.csv", index=False)
        assert site.add(tmp_path / "export.csv", accept=True).removed == 0


def test_second_trigger_is_not_a_correction(site):
    for time, level in (("12:00:05", 7.9), ("12:01:30", 0.4)):
        row = {"Date": f"2026-03-02 {time}", "Monitor": "School", "PVS (mm/s)": level}
        assert site.add(pd.DataFrame([row])).added == 1
    assert (site.check().exceeds, site.check().blasts) == (1, 1)


def test_duplicate_rows_and_renamed_monitors_add_no_readings(strict_site):
    week = create_readings(["Church", "Farmhouse"], [0.4, 0.9])
    assert strict_site.add(pd.concat([week, week])).added == 2
    assert get_codes(strict_site.add(week).notes)[0] == "repeated-exceedances"
    with raises_code("unconfirmed-changes") as error:
        strict_site.add(create_readings(["St Marys", "Farmhouse"], [0.4, 0.9]))
    assert "Monitor was Church, now St Marys" in str(error.value)


def test_blast_id_matches_without_leading_zeros(site, weeks):
    week = weeks[0].assign(**{"Blast ID": "007", "Date": "2026-01-19"})
    site.plan(PIT_CENTRE, 20, issue="007")
    site.add(week)
    edit_readings(site, lambda table: table.assign(Blast="7"))
    again = site.add(week)
    assert (again.added, again.repeated, len(site.track_record().readings)) == (0, 4, 4)
    assert site.estimate("007", at="School").blast == "7"
    with raises_code("unconfirmed-changes") as error:
        site.add(week.assign(**{"Blast ID": "B7"}))
    assert "Blast was 7, now B7" in str(error.value)
