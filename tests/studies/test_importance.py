import numpy as np
import pandas as pd
import pytest
from statsmodels.regression.linear_model import OLS

from blastwise import pawn
from blastwise.progress import ignore_progress
from blastwise.studies.data import prepare_study_data
from blastwise.studies.importance import build_importance_tables
from blastwise.studies.tasks import open_runner


def compute_importance(frame):
    data = prepare_study_data(frame, "result", list(frame.columns.drop("result")))
    with open_runner(data, None, 1, None, ignore_progress) as runner:
        tables = build_importance_tables(runner, 3, 0)
    return tables["importance"].set_index("input"), tables["effects"].set_index("input")


def test_correlated_non_causal_input_has_near_zero_importance():
    cause, independent, other, noise = np.random.default_rng(0).normal(size=(4, 150))
    frame = pd.DataFrame({"cause": cause, "decoy": 0.8 * cause + 0.6 * independent, "other": other})
    frame["result"] = 2 * cause + other + 0.3 * noise
    assert pawn(frame[["decoy"]], frame["result"]).eval("score > noise_floor").all()
    actual, effects = compute_importance(frame)
    # The truth is a straight line, so least squares gives nearly the answer.
    inputs, result = frame.drop(columns="result").assign(constant=1), frame["result"]
    expected = {
        name: OLS(result, inputs).fit().rsquared
        - OLS(result, inputs.drop(columns=name)).fit().rsquared
        for name in ("cause", "other", "decoy")
    }
    assert actual["importance"].to_dict() == pytest.approx(expected, rel=0.2, abs=0.003)
    assert abs(actual.loc["decoy", "importance"]) < 0.003
    assert actual["verdict"].tolist() == ["matters", "matters", "not shown to matter"]
    slopes = {name: np.polyfit(*effects.loc[name].to_numpy().T[:2], 1)[0] for name in expected}
    assert slopes == pytest.approx({"cause": 2, "other": 1, "decoy": 0}, abs=0.1)


@pytest.mark.parametrize("order", [["cause", "twin"], ["twin", "cause"]])
def test_near_duplicate_is_marked_derived_from_the_causal_input(order):
    cause, independent, noise = np.random.default_rng(1).normal(size=(3, 90))
    frame = pd.DataFrame({"cause": cause, "twin": cause + 0.07 * independent})[order]
    actual, _ = compute_importance(frame.assign(steady=3.0, result=cause + 0.1 * noise))
    assert actual.loc["twin", "follows_from"] == "cause"
    assert actual.loc["cause", "importance"] > 0.9 > 0.01 > actual.loc["twin", "importance"]
    assert actual.loc["steady", ["importance", "verdict"]].tolist() == [0, "never varies"]


def test_derived_inputs_list_their_sources(small_study):
    sources = small_study.tables["importance"].set_index("input")["follows_from"]
    assert sources[sources != ""].to_dict() == {
        "powder_factor": "burden; spacing; hole_length; stemming",
        "specific_drilling": "burden; spacing; hole_length",
    }
    [finding] = [item for item in small_study.findings if item.code == "derived-inputs"]
    assert "Burden, Spacing and Hole length" in finding and finding in repr(small_study)
