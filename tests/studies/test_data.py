import numpy as np
import pandas as pd

from blastwise import read_records
from blastwise.studies.data import prepare_study_data
from tests.assertions import raises_code


def test_duplicate_rows_count_once(patterns):
    twice = pd.concat([patterns, patterns]).drop(columns="Blast ID")
    data = prepare_study_data(read_records(twice), None, None)
    assert len(data.sample.target) == len(patterns)


def test_unused_columns_are_listed(patterns):
    data = prepare_study_data(patterns.assign(Crew="A"), None, ["burden", "spacing", "stemming"])
    assert data.unused_headers == [
        "Hole length (m)",
        "Powder factor (kg/m3)",
        "Specific drilling (m/m3)",
        "Crew",
    ]
    assert all(repr(header) in data.notes[-1] for header in data.unused_headers)


def test_constant_inputs_raise(patterns):
    with raises_code("constant-inputs"):
        prepare_study_data(patterns.assign(**{"Burden (m)": 4.0}), None, ["burden"])


def test_censored_residual_is_zero_when_bound_is_satisfied():
    ppv = ["<2", "<2", *range(3, 9)]
    frame = pd.DataFrame({"charge": range(10, 18), "distance": range(100, 108), "ppv": ppv})
    data = prepare_study_data(read_records(frame), None, None)
    actual = data.compute_scores(np.array([0.5, 4, 3, 4, 5, 6, 7, 8]), np.ones(8, bool))
    assert (actual["sse"], actual["mae"], actual["r2"]) == (4, 2 / 8, 1)
