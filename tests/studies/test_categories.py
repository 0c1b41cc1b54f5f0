"""Categorical inputs in both studies, on synthetic records."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression

import blastwise as bw
from blastwise.report.figures import backbreak_study as backbreak_figures
from blastwise.report.figures import study as study_figures
from tests.assertions import raises_code

ROCKS = {"Granite": 0.0, "Limestone": 0.5, "Shale": 1.2}


@pytest.fixture(scope="module")
def study():
    rng = np.random.default_rng(0)
    burden, rock = rng.uniform(2.5, 4, 60), rng.choice(list(ROCKS), 60)
    records = pd.DataFrame(
        {
            "Burden (m)": burden,
            "Rock type": rock,
            "Presplit": rng.choice(["Sí", "no"], 60),
            "Driller": rng.choice(["A", "B"], 60),
            "Backbreak (m)": 0.6 * burden + [*map(ROCKS.get, rock)] + rng.normal(0, 0.05, 60),
        }
    )
    options = {"neurons": 8, "iterations": 3, "populations": 4, "repeats": 2, "quick": True}
    return bw.backbreak_study(records, models={"own": LinearRegression()}, n_jobs=1, **options)


def test_category_has_one_importance_and_an_effect_per_level(study):
    assert study.to_dict()["inputs"] == ["burden", "presplit", "rock_type"]
    assert study.to_dict()["left_out"] == ["Driller"]
    verdicts = study.tables["importance"].set_index("input")["verdict"]
    assert (verdicts["rock_type"], verdicts["presplit"]) == ("matters", "not shown to matter")
    effects = study.tables["effects"].query("input == 'rock_type'").set_index("value")["effect"]
    assert (effects - effects["Granite"]).to_dict() == pytest.approx(ROCKS, abs=0.08)
    assert study.tables["pawn"].set_index("input")["score"].idxmin() == "presplit"
    for draw in (backbreak_figures.draw_box_plots, backbreak_figures.draw_effects):
        labels = {text.get_text() for axes in draw(study).axes for text in axes.get_xticklabels()}
        assert labels >= set(ROCKS)


def test_trained_models_accept_level_names(study, tmp_path):
    planned = pd.DataFrame({"B (m)": 3, "Lithology": ["shale", "GRANITE"], "Pre-split": "N"})
    for name in ("linear", "own"):
        assert study.models[name].predict(planned) == pytest.approx([3.0, 1.8], abs=0.08)
    linear, unseen = study.models["linear"], planned.assign(Lithology="basalt")
    assert "1 if Rock type is “Shale”, or else 0" in linear.equation
    with raises_code("unknown-category") as error:
        linear.predict(unseen)
    assert "'basalt'" in str(error.value) and "rock_type" in str(error.value)
    opened = bw.load(linear.save(tmp_path))
    assert opened.predict(planned)["median"].tolist() == pytest.approx(linear.predict(planned))
    assert opened.predict(unseen)["outside_data"].all()


def test_vibration_study_accepts_a_text_column(readings):
    readings["Pit"] = np.where(pd.factorize(readings.iloc[:, 0])[0] % 2, "East", "West")
    inputs = ["charge", "distance", "Pit"]
    study = bw.vibration_study(readings, inputs=inputs, only="svr-rbf", quick=True, n_jobs=1)
    assert study.data.feature_names == ["charge", "distance", "Pit=West"]
    ticks = study_figures.draw_histograms(study).axes[2].get_xticklabels()
    assert [item.get_text() for item in ticks] == ["East", "West"]
