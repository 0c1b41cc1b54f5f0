import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import blastwise as bw
from blastwise.models.folds import assign_folds, group_duplicates
from tests.forecasting.simulation import VIBRATION_MODELS, simulate_readings


@given(st.lists(st.tuples(st.integers(0, 15), st.integers(0, 40)), min_size=2, max_size=60))
def test_blasts_and_duplicates_stay_in_one_fold(rows):
    blasts, values = np.array(rows).T
    folds = assign_folds(
        group_duplicates(blasts, values[:, None] / 1.0), 5, np.random.default_rng(0)
    )
    table = pd.DataFrame({"blast": blasts, "value": values, "fold": folds})
    assert table.groupby("blast")["fold"].nunique().max() == 1
    assert table.groupby("value")["fold"].nunique().max() == 1


def test_duplicate_rows_do_not_lower_error():
    rng = np.random.default_rng(0)
    noise = pd.DataFrame(rng.uniform(2, 5, (40, 3)), columns=["burden", "spacing", "backbreak"])
    model = bw.fit(pd.concat([noise] * 3), model="svr-rbf")
    assert model.evidence.blasts == 40
    assert model.evidence.expected.rmse > 0.9 * noise["backbreak"].std()


def test_auto_selects_true_law():
    chosen = [bw.fit(simulate_readings(seed), model=VIBRATION_MODELS).chosen for seed in range(8)]
    assert chosen.count("usbm") >= 6


def test_compare_all_scores_every_model_but_selects_monotone():
    table = simulate_readings(1, blasts=12)
    # A hump in distance, which only a model that is not monotone can follow.
    table["ppv"] *= np.exp(2.5 * np.exp(-(((table["distance"] - 500) / 120) ** 2)))
    model = bw.fit(table, compare="all")
    scores = model.comparison.set_index("model")
    assert {"usbm", "cmri", "svr-rbf", "elm-lso", "gaussian-process", "linear"} <= set(scores.index)
    assert scores["rmse_log"].idxmin() != model.chosen
    distances = np.geomspace(10, 10_000, 200)
    medians = model.predict({"charge": np.full(200, 80.0), "distance": distances})["median"]
    assert (np.diff(medians) < 0).all()
    assert model.evidence.expected.rmse_log >= scores["rmse_log"][model.chosen]
    default = bw.fit(table, n_jobs=1)
    assert default.forecaster == model.forecaster
    assert set(default.comparison["model"]) <= {*VIBRATION_MODELS, "average"} - {"cmri"}


def test_candidate_that_cannot_fit_is_omitted():
    table = simulate_readings(4, blasts=10)
    table["ppv"] *= (50 / table["charge"]) ** 0.8
    model = bw.fit(table.assign(charge=50.0), model=VIBRATION_MODELS)
    assert model.site_law.constants["b"] == pytest.approx(1.6, abs=0.15)
    assert any(
        note.code == "candidate-not-fitted" and "general" in note
        for note in model.evidence.warnings
    )


def test_auto_rejects_law_that_absorbs_the_ground_of_few_monitors():
    table = simulate_readings(3, blasts=10, ground=(0.5, 0, 0, 0, 0, 0))
    table = table[table["monitor"] != "Tower"]
    model = bw.fit(table)
    assert model.chosen == "site-effects"
    assert "law-lacks-ground" in [note.code for note in model.evidence.warnings]
    assert bw.fit(table, model="usbm").chosen == "usbm"
