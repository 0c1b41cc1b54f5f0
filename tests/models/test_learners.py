import numpy as np
import pandas as pd
import pytest

import blastwise as bw
from blastwise import examples


def test_size_forecast_stays_positive_and_ordered_beyond_records():
    powder_factor = np.linspace(0.3, 0.8, 8)
    table = pd.DataFrame({"powder_factor": powder_factor, "X50 (m)": 0.9 - powder_factor})
    model = bw.fit(table, model="linear")
    medians = model.predict({"powder_factor": [0.5, 0.84, 0.9, 1.5, 4]})["median"]
    assert medians[:2].tolist() == pytest.approx([0.4, 0.06])
    assert (np.diff(medians) < 0).all()
    assert medians.min() > 0


@pytest.mark.parametrize("blast_count", [3, 5])
def test_bound_holds_with_more_inputs_than_blasts(blast_count):
    table = examples.backbreak_records()
    test = bw.read_records(table[100:])
    coverages = []
    for start in range(0, 10 * blast_count, blast_count):
        model = bw.fit(table[start : start + blast_count], n_jobs=1)
        upper = model.predict(test)["upper"].to_numpy()
        coverages.append(np.mean(table["Backbreak (m)"][100:] <= upper))
    assert np.mean(coverages) >= 0.93
