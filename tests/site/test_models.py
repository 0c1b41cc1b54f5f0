import numpy as np
import pandas as pd

import blastwise as bw
from blastwise.examples import PIT_CENTRE, simulate_blast_readings
from blastwise.site.example import MONITORED


def test_weekly_forecasts_match_a_fresh_fit_and_undo_restores_them(site):
    rng = np.random.default_rng(2)
    weeks = [
        simulate_blast_readings(
            f"B{number}",
            day,
            PIT_CENTRE + rng.uniform(-90, 90, 2),
            rng.uniform(20, 40),
            rng,
            MONITORED,
        ).drop(columns="Airblast (dBL)")
        for number, day in enumerate(pd.date_range("2026-01-05", periods=20, freq="7D"))
    ]
    planned = {"charge": [30, 30], "distance": [450, 700], "monitor": ["School", "A house"]}

    def compute_forecasts(model):
        return model.predict(planned)[["median", "upper"]].to_numpy()

    forecasts, skipped_counts = [], []
    for readings in [pd.concat(weeks[:14]), *weeks[14:]]:
        site.add(readings)
        weekly, fresh = site.model(), bw.fit(site.load_snapshot().readings)
        forecasts.append(compute_forecasts(weekly))
        skipped_counts.append(len(fresh.comparison) - len(weekly.comparison))
        np.testing.assert_allclose(forecasts[-1], compute_forecasts(fresh), rtol=1e-9)
    assert max(skipped_counts) > 0

    for path in (site.folder / "models").iterdir():
        path.unlink()
    for expected in forecasts[-2:-4:-1]:
        site.undo()
        np.testing.assert_array_equal(compute_forecasts(site.model()), expected)
