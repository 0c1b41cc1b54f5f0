import numpy as np
import pandas as pd
import pytest

import blastwise as bw
from tests.forecasting.simulation import simulate_readings


def test_bound_widens_for_noisy_recent_blasts():
    low_noise, high_noise = (
        simulate_readings(0, 80, noise=0.2),
        simulate_readings(1, 115, noise=0.55),
    )
    high_noise["blast"] += 80
    records, future = (
        pd.concat([low_noise, high_noise[high_noise["blast"] < 95]]),
        high_noise[high_noise["blast"] >= 95],
    )
    coverage = {}
    for name in ("auto", "usbm"):
        upper = bw.fit(records, model=name).predict(future.drop(columns="ppv"))["upper"]
        coverage[name] = np.mean(future["ppv"] <= upper)
    assert coverage["auto"] > coverage["usbm"] + 0.05


def test_large_sample_tests_part_of_its_readings_at_new_locations():
    table = simulate_readings(0, 400)
    elsewhere = bw.fit(table, model="usbm").evidence.trials[-1]
    assert elsewhere.readings == len(table) / 4
    assert elsewhere.score.rmse_log == pytest.approx(0.3, rel=0.1)


def test_spatial_error_exceeds_temporal_error():
    model = bw.fit(simulate_readings(0, ground=(0.5, -0.5, 0.5, -0.5, 0.5, -0.5), noise=0.2))
    later, elsewhere = model.evidence.trials
    assert (later.name, later.readings, elsewhere.name) == ("next blasts", 90, "new place")
    assert later.score.rmse_log == pytest.approx(0.2, rel=0.2)
    assert min(elsewhere.score.rmse_log, later.law.rmse_log) > 0.45


def test_bound_holds_where_the_loudest_monitors_scatter_more():
    def simulate_scatter(seed):
        table = simulate_readings(seed, 60, noise=0.2)
        extra = np.random.default_rng([seed, 1]).normal(0, 0.4, len(table))
        return table.assign(ppv=table["ppv"] * np.exp(extra * (table["distance"] < 250)))

    future = pd.concat(map(simulate_scatter, range(10, 20))).query("distance < 250")
    models = [bw.fit(simulate_scatter(seed), model="site-effects") for seed in range(3)]
    bounds = [model.predict(future.drop(columns=["ppv", "blast"]))["upper"] for model in models]
    # The pooled scatter is 0.29 and theirs is 0.45, so a pooled bound would hold for 86%.
    assert np.mean(future["ppv"].to_numpy() <= np.array(bounds)) > 0.91
