import numpy as np
import pandas as pd
import pytest

import blastwise as bw
from blastwise.diagnostics import get_codes
from blastwise.forecasting.sampling import prepare_sample
from blastwise.records.blasts import find_blasts
from blastwise.report.fit import fit_report
from tests.assertions import raises_code
from tests.forecasting.simulation import simulate_readings

LAW_COLUMNS = ["charge", "distance", "ppv"]
DISTANCES = (200, 500, 1600)


def fit_table(table, model="auto", **options):
    return bw.fit(bw.read_records(table, units="metric", **options), model=model, n_jobs=1)


def compute_charges(model):
    limits = [bw.charge_limit(model, distance=distance, limit=5) for distance in DISTANCES]
    return np.array([limit.max_charge for limit in limits])


def scale_cells(table, rows, column, factor):
    changed = table.copy()
    changed.loc[rows, column] *= factor
    return changed


@pytest.mark.parametrize(
    ("blast_count", "model", "has_ids"),
    [(2, "auto", True), (6, "auto", False), (14, "auto", True), (14, "usbm", False)],
)
def test_tenfold_error_raises_no_charge_by_a_quarter(blast_count, model, has_ids):
    table = simulate_readings(blast_count, blasts=blast_count, blast=0.15)
    table = table if has_ids else table[LAW_COLUMNS]
    max_charges = 1.25 * compute_charges(fit_table(table, model))
    rng = np.random.default_rng(blast_count)
    for column in LAW_COLUMNS:
        for factor in (10, 0.1):
            row = rng.choice([table[column].idxmin(), table[column].idxmax(), rng.integers(12)])
            charges = compute_charges(fit_table(scale_cells(table, row, column, factor), model))
            assert (charges <= max_charges).all(), (column, factor, row)


def test_law_reversed_by_suspect_falls_back_to_site_effects():
    distances = np.linspace(450, 600, 12)
    levels = 1140 * (distances / 60**0.5) ** -1.6 * np.resize([1.03, 0.97], 12)
    table = pd.DataFrame({"blast": range(12), "charge": 60.0, "distance": distances, "ppv": levels})
    model = fit_table(scale_cells(table, table["ppv"].idxmax(), "distance", 10), "usbm")
    assert (model.chosen, model.evidence.rows_used) == ("site-effects", 12)
    assert "law-reversed-by-suspect" in get_codes(model.evidence.warnings)
    assert (compute_charges(model) <= 1.25 * compute_charges(fit_table(table, "usbm"))).all()


def test_corrected_charge_rejoins_blast_without_id():
    table = scale_cells(simulate_readings(8, blasts=10)[LAW_COLUMNS], 14, "charge", 10)
    assert prepare_sample(bw.read_records(table), None, None).corrected.sample.group_count == 10


def test_low_suspect_is_listed_and_never_raises_charge(tmp_path):
    table = scale_cells(simulate_readings(0, blasts=8), 20, "ppv", 0.1)
    model, confirmed = fit_table(table), fit_table(table, keep_rows=[22])
    [suspect] = model.evidence.suspects
    assert (suspect.row, suspect.role, suspect.recorded) == (22, "ppv", table.loc[20, "ppv"])
    assert any(
        note.code == "suspect-value" and "row 22" in note for note in model.evidence.warnings
    )
    assert "Suspected errors" in fit_report(model)
    assert (confirmed.evidence.suspects, confirmed.corrected) == ([], None)
    assert (compute_charges(model) <= compute_charges(confirmed)).all()
    reopened = bw.load(model.save(tmp_path / "model.json"))
    assert reopened == model
    assert compute_charges(reopened).tolist() == compute_charges(model).tolist()


def test_suspect_blast_charge_does_not_raise_step_up_cap():
    table = simulate_readings(1, blasts=8)
    is_lightest = table["charge"] == table["charge"].min()
    table.loc[is_lightest, "ppv"] *= (30 / table["charge"].min()) ** 0.8
    table.loc[is_lightest, "charge"] = 30
    model = fit_table(scale_cells(table, is_lightest, "charge", 10))
    assert model.most_charge == 2 * table["charge"].max()


@pytest.mark.parametrize("factor", [5, 10, 25])
def test_loud_blasts_stay_in_fit_and_lower_charge(factor):
    table = simulate_readings(2, blasts=18)
    before = fit_table(table[table["blast"] < 14])
    after = fit_table(scale_cells(table, table["blast"] >= 14, "ppv", factor))
    assert set(range(86, 110)) <= set(after.evidence.readings.rows)
    assert compute_charges(after)[0] < compute_charges(before)[0] / 2


@pytest.mark.parametrize("first_row", [18, 60, 96])
def test_change_to_inches_raises_no_charge(first_row):
    table = simulate_readings(3, blasts=20)
    model = fit_table(scale_cells(table, table.index >= first_row, "ppv", 1 / 25.4))
    assert (compute_charges(model) <= 1.25 * compute_charges(fit_table(table))).all()
    evidence = model.evidence
    rows = [*evidence.readings.rows, *(problem.row for problem in evidence.set_aside)]
    assert sorted(rows) == list(range(2, 122))


def test_exchanged_columns_still_raise():
    table = (
        simulate_readings(4, blasts=60)
        .query("monitor in ('Church', 'Mill')")
        .reset_index(drop=True)
    )
    table.loc[50:60, ["distance", "ppv"]] = table.loc[50:60, ["ppv", "distance"]].to_numpy(
        copy=True
    )
    with raises_code("swapped-columns", "exclude_rows"):
        fit_table(table)


def test_successive_fits_of_real_sites_use_every_blast(real_data):
    workbook = real_data / "istanbul-and-brazil.xlsx"
    for sheet in ("hudaverdi_2012", "lopes_2018"):
        blast_numbers = find_blasts(bw.read_records(workbook, sheet=sheet)).numbers
        for blast_count in range(1, 10):
            later_rows = blast_numbers.index[blast_numbers >= blast_count].tolist()
            records = bw.read_records(workbook, sheet=sheet, exclude_rows=later_rows)
            assert prepare_sample(records, None, None).sample.group_count == blast_count


def test_corrections_create_no_trend_in_flat_records(real_data):
    columns = {"distance": "( mtr )", "charge": "/delay"}
    model = fit_table(real_data / "indonesia.csv", columns=columns)
    assert model.evidence.rows_used == 128
    with raises_code("no-attenuation-trend"):
        compute_charges(model)


def test_unfired_rows_are_set_aside_with_reason():
    table = simulate_readings(5, blasts=6).assign(Remarks="")
    table.loc[[3, 4], "Remarks"] = ["Cancelled", "Postponed"]
    table.loc[4, "ppv"] = np.nan
    set_aside = fit_table(table, "usbm").evidence.set_aside
    assert [problem.row for problem in set_aside] == [5, 6]
    assert all("cancelled, postponed" in problem.reason for problem in set_aside)


@pytest.mark.parametrize("as_sheets", [False, True])
def test_row_set_aside_in_second_table_has_its_number(tmp_path, as_sheets):
    table = simulate_readings(6, blasts=6)
    table.loc[20, "ppv"] = np.nan
    parts = {"jan": table[:18], "feb": table[18:]}
    source = [tmp_path / f"{name}.csv" for name in parts]
    for path, part in zip(source, parts.values(), strict=True):
        part.to_csv(path, index=False)
    if as_sheets:
        with pd.ExcelWriter(source := tmp_path / "log.xlsx") as writer:
            for name, part in parts.items():
                part.to_excel(writer, sheet_name=name, index=False)
    [problem] = fit_table(source, "usbm").evidence.set_aside
    # The first table ends on row 19, and the blank is on row 4 of the second.
    assert (problem.row, problem.sheet[:3]) == (23, "feb")
