import numpy as np
import pandas as pd
import pytest

import blastwise as bw
from blastwise.diagnostics import get_codes
from blastwise.forecasting.sampling import prepare_sample
from blastwise.studies.data import prepare_study_data


def build_blasts(count, seed=0):
    """Return synthetic weekly blasts whose backbreak is independent of their design."""
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "blast": [f"B{number}" for number in range(count)],
            "date": pd.date_range("2025-01-06", periods=count, freq="7D"),
            "burden": rng.uniform(3, 6, count).round(1),
            "spacing": rng.uniform(4, 7, count).round(1),
            "backbreak": rng.uniform(1, 6, count).round(2),
        }
    )


def prepare_table(table):
    return prepare_sample(bw.read_records(table, units="metric"), "backbreak", None)


@pytest.mark.parametrize("dropped", [[], ["blast"], ["date"], ["blast", "date"]])
def test_outcome_on_rows_of_several_days_counts_once(dropped):
    blasts = build_blasts(20)
    table = blasts.loc[blasts.index.repeat(6)].reset_index(drop=True)
    table["date"] += pd.to_timedelta(table.index % 6, "D")
    table["rqd"] = np.random.default_rng(1).uniform(60, 100, 120)
    prepared = prepare_table(table.drop(columns=dropped))
    assert (prepared.sample.group_count, len(prepared.set_aside)) == (20, 100)
    assert prepared.table["backbreak"].tolist() == blasts["backbreak"].tolist()
    np.testing.assert_allclose(
        prepared.table["rqd"], table["rqd"].to_numpy().reshape(20, 6).mean(1)
    )


@pytest.mark.parametrize("dropped", [[], ["blast"]])
def test_outcome_on_each_monitor_row_counts_once(dropped):
    blasts = build_blasts(12).round({"backbreak": 0})
    monitors = pd.DataFrame({"monitor": ["Farm", "School", "Mill"], "distance": [300, 500, 800]})
    table = blasts.merge(monitors, how="cross").drop(columns=dropped)
    prepared = prepare_table(table)
    assert (len(prepared.sample), list(prepared.sample.inputs)) == (12, ["burden", "spacing"])
    assert len(prepare_study_data(table, "backbreak", None).sample) == 12


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("resolution", [0.5, 0.1])
@pytest.mark.parametrize("dropped", [["blast"], ["date"]])
def test_blasts_with_equal_pattern_and_rounded_outcome_stay_separate(seed, resolution, dropped):
    rng = np.random.default_rng(seed)
    table = build_blasts(40).assign(burden=rng.choice([3.0, 3.5, 4.0], 40), spacing=4.5)
    backbreak = table["burden"] + rng.normal(0, 0.2, 40)
    table["backbreak"] = resolution * (backbreak / resolution).round()
    assert prepare_table(table.drop(columns=dropped)).sample.group_count == 40


def build_size_table(header, row_count, size=0.3):
    burden = np.linspace(3, 4, row_count)
    return pd.DataFrame({"Burden (m)": burden, header: size * burden / 3})


@pytest.mark.parametrize(
    ("header", "expected"),
    [
        ("x50_m", 50),
        ("D50 (cm)", 50),
        ("Mean fragment size (m)", 50),
        ("Average P80 (m)", 80),
        ("Fragment size (m)", None),
    ],
)
def test_stored_model_has_size_percentile(tmp_path, header, expected):
    path = bw.fit(build_size_table(header, 4)).save(tmp_path / "model.json")
    assert bw.load(path).evidence.size_percentile == expected


@pytest.mark.parametrize(
    ("header", "code", "row_count", "percentile"),
    [
        ("X50 (m)", "mixed-fragment-sizes", 6, 80),
        ("Fragment size (m)", "unstated-fragment-size", 10, None),
    ],
)
def test_different_sizes_are_not_pooled_silently(tmp_path, header, code, row_count, percentile):
    paths = [tmp_path / "first.csv", tmp_path / "second.csv"]
    build_size_table(header, 4).to_csv(paths[0], index=False)
    build_size_table("P80 (m)", 6, size=0.6).to_csv(paths[1], index=False)
    evidence = bw.fit(bw.read_records(paths)).evidence
    assert code in get_codes(evidence.warnings)
    assert (evidence.rows_used, evidence.size_percentile) == (row_count, percentile)


def test_pattern_model_omits_monitor_position():
    positions = np.random.default_rng(0).uniform(100, 900, (3, 6))
    table = build_size_table("Backbreak (m)", 6)
    table[["Distance (m)", "Monitor easting", "Monitor northing"]] = positions.T
    assert bw.fit(table).inputs == ["burden"]
    assert bw.fit(table, inputs=["burden", "distance"]).inputs == ["burden", "distance"]


def test_gaussian_process_is_kept_when_least_squares_ties():
    rng = np.random.default_rng(0)
    burdens = rng.uniform(2, 5, 60).round(2)
    table = pd.DataFrame({"Burden (m)": burdens, "Backbreak (m)": rng.normal(burdens, 0.2)})
    model = bw.fit(table, model=["linear", "gaussian-process"], n_jobs=1)
    assert model.chosen == "gaussian-process"
