import pandas as pd
import pytest

import blastwise as bw
from tests.forecasting.simulation import simulate_readings


def test_invalid_row_keeps_index_and_gets_note():
    model = bw.fit(simulate_readings(0), model="usbm")
    planned = pd.DataFrame({"charge": [50, 50, 50], "distance": [300, 0, 400]}, index=list("abc"))
    forecast = model.predict(planned, limit=5)
    assert forecast.index.tolist() == list("abc")
    assert forecast["median"].isna().tolist() == [False, True, False]
    assert "distance" in forecast["note"]["b"]
    at_bound = model.predict(planned[:1], limit=forecast["upper"]["a"])
    assert at_bound["chance"]["a"] == pytest.approx(0.05)
