import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import minimize
from scipy.stats import multivariate_normal

import blastwise as bw
from blastwise.examples import vibration_records
from blastwise.forecasting.sampling import prepare_sample
from blastwise.models.site_effects import kernels
from blastwise.models.site_effects.fitting import SiteFit
from blastwise.models.site_effects.inference import (
    Batch,
    EPApproximation,
    estimate_variance_components,
    factorise_covariance,
)
from blastwise.models.site_effects.safety import predict_adjusted_effects
from blastwise.models.site_effects.subset import select_training_rows
from tests.forecasting.simulation import simulate_readings


def fit_site_effects(table):
    return SiteFit(prepare_sample(bw.read_records(table), "ppv", None).sample).model


def simulate_pit(seed, blasts=30, monitors=12, path=0.0, ground=0.0):
    """A pit 600 m long ringed by monitors. ``path`` makes each monitor hear one end louder."""
    rng = np.random.default_rng(seed)
    number, monitor_index = np.arange(blasts).repeat(monitors), np.tile(np.arange(monitors), blasts)
    angle = 2 * np.pi * monitor_index / monitors
    radius = 450 + 300 * (monitor_index % 3)
    table = pd.DataFrame({"blast": number + 1, "monitor": [f"M{item}" for item in monitor_index]})
    table["monitor_x"], table["monitor_y"] = radius * np.sin(angle), radius * np.cos(angle)
    table["blast_x"], table["blast_y"] = rng.uniform(-300, 300, blasts)[number], 0.0
    table["charge"] = rng.uniform(30, 150, blasts)[number]
    table["distance"] = np.hypot(table["monitor_x"] - table["blast_x"], table["monitor_y"])
    effects = (path * table["blast_x"] / 300 + ground) * (-1) ** monitor_index
    scatter = np.exp(effects + rng.normal(0, 0.15, len(table)))
    return table.assign(ppv=1140 * (table["distance"] / table["charge"] ** 0.5) ** -1.6 * scatter)


def test_variance_components_match_general_optimiser():
    rng = np.random.default_rng(0)
    blasts = rng.integers(12, size=90)
    target = rng.normal(0, 0.4, 12)[blasts] + rng.normal(0, 0.2, 90)
    design = rng.normal(size=(90, 8))
    target += design @ rng.normal(0, 0.3, 8)
    correlations = np.array([np.eye(90), blasts[:, None] == blasts, design @ design.T])
    sites = EPApproximation.initialize(target, np.zeros(90, dtype=int), 0.0)
    priors = [kernels.GammaPrior(0.3, 2), kernels.GammaPrior(0.1, 1)]
    priors.append(kernels.GammaPrior(0.2, 1))
    batch = Batch(
        np.ones((90, 1)), np.diag_indices(90), np.ones((1, 90)), correlations[1:2], [design], sites
    )
    estimate = estimate_variance_components([batch], priors)

    def compute_negative_log_posterior(logs):
        covariance = 1 + np.tensordot(np.exp(2 * logs), correlations, 1)
        prior = np.array([2, 1, 1]) @ (logs - np.exp(logs) / [0.3, 0.1, 0.2])
        return -multivariate_normal.logpdf(target, cov=covariance) - prior

    assert estimate.deviations == pytest.approx(
        np.exp(minimize(compute_negative_log_posterior, [-1, -1, -1]).x), rel=0.08
    )


def test_held_out_predictions_match_direct_conditioning():
    site = SiteFit(prepare_sample(bw.read_records(simulate_pit(0, 8, 6, 0.3)), "ppv", None).sample)
    covariance = site.factor @ site.factor.T
    values = site.sites.site_means
    blasts = site.sample.blasts
    last = blasts == 5
    by_order = [part[last] for part in site.predict_sequentially()]
    held_out = last | (site.sample.inputs["monitor"] == "M1")
    by_split = site.predict_held_out(held_out, last)
    for seen, moments in ((~held_out, by_split), (blasts < 5, by_order)):
        across = covariance[np.ix_(seen, last)]
        weights = np.linalg.solve(covariance[np.ix_(seen, seen)], across)
        assert moments[0] == pytest.approx(site.prior_centre[last] + values[seen] @ weights)
        assert moments[1] ** 2 == pytest.approx(
            np.diag(covariance)[last] - (weights * across).sum(0)
        )


def test_path_effect_is_recovered():
    table = simulate_pit(1, 40, path=0.5)
    model, new = bw.fit(table[table["blast"] <= 30]), table[table["blast"] > 30]
    errors = np.log(new["ppv"] / model.predict(new.drop(columns="ppv"))["median"])
    # The noise is 0.15, and a model blind to the path would add 0.5 / √3 to it.
    assert errors.std() < 0.2


def test_monitor_effect_applies_without_blast_position():
    model = bw.fit(simulate_pit(2, ground=0.4), model="site-effects")
    medians = model.predict({"charge": [80, 80], "distance": [450, 450], "monitor": ["M0", "M3"]})
    assert medians["median"][0] / medians["median"][1] == pytest.approx(np.exp(0.8), rel=0.15)


@pytest.mark.parametrize(
    ("seen", "min_ratio", "max_ratio"), [(1, 0.93, 1.1), (2, 0.8, 1), (12, 0.2, 0.55)]
)
def test_negative_ground_effect_shrinks_with_few_readings(seen, min_ratio, max_ratio):
    table = simulate_pit(3, ground=0.25)
    lone = table[table["monitor"] == "M0"][-seen:].assign(monitor="Lone", monitor_y=-2000.0)
    lone["distance"] = np.hypot(lone["blast_x"], 2000)
    lone["ppv"] = 0.4 * 1140 * (lone["distance"] / lone["charge"] ** 0.5) ** -1.6
    model = bw.fit(pd.concat([table, lone]), model="site-effects")
    locations = {"monitor": ["Lone", "Other"], "monitor_x": [0, 0], "monitor_y": [-2000, 2000]}
    upper = model.predict(pd.DataFrame(locations).assign(charge=80, blast_x=0, blast_y=0))["upper"]
    assert min_ratio < upper[0] / upper[1] < max_ratio


def test_quiet_reading_lowers_its_monitors_median_but_not_its_bound():
    table = simulate_readings(0, ground=(0.5, -0.5, 0.5, -0.5, 0.5, -0.5), noise=0.1)
    quiet = table[-1:].assign(monitor="Lone", distance=400.0, charge=80.0)
    quiet["ppv"] = 0.5 * 1140 * (400 / 80**0.5) ** -1.6
    model = fit_site_effects(pd.concat([table, quiet]))
    columns = {"monitor": np.array(["Lone", "A house"], dtype=object)}
    columns |= {"charge": np.full(2, 80.0), "distance": np.full(2, 400.0)}
    forecast = model.forecast(columns)
    # The ground's variance is 25 times the noise's, so the reading has nearly all the weight.
    assert np.exp(forecast.centre[0]) == pytest.approx(quiet["ppv"].item(), rel=0.1)
    assert forecast.quantile(0.95)[0] == pytest.approx(forecast.quantile(0.95)[1])
    assert sum(model.compute_covariances(columns)).diagonal() == pytest.approx(forecast.spread**2)


def test_batches_that_share_blasts_count_them_once(monkeypatch):
    # With little noise, each batch of two monitors measures the same twelve blast effects.
    table = simulate_readings(0, blasts=12, blast=1.5, noise=0.02)
    unbatched = fit_site_effects(table)
    monkeypatch.setattr("blastwise.models.site_effects.fitting.BATCH_ROWS", 24)
    batched = fit_site_effects(table)
    assert batched.blast_variance == pytest.approx(unbatched.blast_variance, rel=0.1)


def test_unconfirmed_monitor_causes_no_local_minimum(real_data):
    table = bw.read_records(real_data / "istanbul-and-brazil.xlsx", sheet="lopes_2018").table
    table = table.filter(regex="^(blast|monitor|charge|distance|ppv$)")
    lone = table["monitor"] == "19_1"
    location = table[lone].drop(columns=["ppv", "monitor", "blast"])
    without, with_it = (
        bw.fit(item, model="site-effects").predict(location)["upper"].item()
        for item in (table[~lone], table)
    )
    # That monitor's only reading is a third of what its neighbours suggest.
    assert with_it > 0.8 * without


def test_drift_uses_blast_numbers_without_dates():
    table = simulate_pit(4, 40, 4)
    table["ppv"] *= np.exp(table["blast"] / 40)
    model = bw.fit(table[table["blast"] != 3], model="site-effects")
    planned = pd.DataFrame({"blast": [3, 41, 2], "charge": 80, "distance": 600})
    skipped, future, reused = model.predict(planned)["median"]
    assert future > 1.8 * skipped
    assert reused == pytest.approx(future)


def test_row_limit_retains_latest_readings_of_each_monitor(monkeypatch):
    monkeypatch.setattr("blastwise.models.site_effects.subset.MAX_ROWS", 120)
    table = simulate_pit(5, ground=0.4).query("monitor != 'M0' or blast <= 10")
    model = bw.fit(table, model="site-effects")
    assert len(model.forecaster.posterior.alpha) == 120
    assert "M0" in model.evidence.monitors
    assert model.evidence.expected.rmse_log < 0.25


@pytest.mark.parametrize("name", [None, "Portable"])
def test_row_limit_retains_loud_house_that_has_no_name_of_its_own(monkeypatch, name):
    monkeypatch.setattr("blastwise.models.site_effects.subset.MAX_ROWS", 120)
    table = simulate_pit(7, 60, 4)
    is_house = table["monitor"].eq("M0") & table["blast"].le(4)
    table.loc[is_house, "monitor_y"] *= -1
    table.loc[is_house, "ppv"] *= 2.5
    table["monitor"] = table["monitor"].replace("M0", name)
    model = fit_site_effects(table if name else table.drop(columns="monitor"))
    house = {column: values.to_numpy() for column, values in table[is_house].items()}
    house.pop("blast")
    assert (model.forecast(house).quantile(0.95) > np.log(house["ppv"])).mean() >= 0.75


def test_row_limit_retains_latest_blasts_and_old_sources_and_charges(monkeypatch):
    monkeypatch.setattr("blastwise.models.site_effects.subset.MAX_ROWS", 120)
    table = simulate_pit(8, 100, 4).assign(blast_x=0.0)
    table.loc[table["blast"] == 1, "blast_x"] = 400
    table.loc[table["blast"] == 2, "charge"] = 400
    table = table.drop(columns="distance")
    sample = prepare_sample(bw.read_records(table, keep_rows="2-9"), "ppv", None).sample
    counts = np.bincount(sample.blasts[select_training_rows(sample)])
    assert counts.sum() == 120
    assert counts[[0, 1, *range(-10, 0)]].tolist() == [4] * 12


@pytest.mark.parametrize(("monitor_count", "expected"), [(2, 100), (4, 120), (8, 150)])
def test_row_limit_grows_with_location_count(monkeypatch, monitor_count, expected):
    for name, value in {"MIN_ROW_LIMIT": 100, "ROWS_PER_LOCATION": 30, "MAX_ROWS": 150}.items():
        monkeypatch.setattr(f"blastwise.models.site_effects.subset.{name}", value)
    sample = prepare_sample(bw.read_records(simulate_pit(9, 60, monitor_count)), "ppv", None).sample
    assert len(select_training_rows(sample)) == expected


@pytest.mark.parametrize("row_count", [1, 64, 65, 201])
def test_factorisation_matches_general_inverse(row_count):
    root = np.random.default_rng(0).normal(size=(row_count, 20))
    expected = root @ root.T + np.eye(row_count)
    factor, precision = factorise_covariance(root @ root.T, np.ones(row_count))
    np.testing.assert_allclose(factor, np.linalg.cholesky(expected), atol=1e-10)
    np.testing.assert_allclose(precision, np.linalg.inv(expected), atol=1e-10)


def test_component_added_to_tables_is_fitted(monkeypatch):
    monkeypatch.setitem(
        kernels.KERNELS,
        "tone",
        [kernels.KernelSpec(kernels.Kernel, ["tone"], kernels.CovarianceFunction.LINEAR)],
    )
    monkeypatch.setitem(
        kernels.COMPONENTS,
        "tone",
        kernels.ComponentSpec(("monitor", "tone"), kernels.GammaPrior(0.1), ""),
    )
    table = simulate_readings(0, noise=0.1).assign(tone=np.random.default_rng(1).normal(size=180))
    table["ppv"] *= np.exp(0.4 * table["tone"] * (table["monitor"] == "Farm"))
    model = bw.fit(table, inputs=["charge", "distance", "monitor", "tone"], model="site-effects")
    planned = {"monitor": ["Farm", "Farm", "Mill", "Mill"], "tone": [-1, 1, -1, 1]}
    medians = model.predict(pd.DataFrame(planned).assign(charge=80, distance=400))["median"]
    assert np.diff(np.log(medians))[::2] == pytest.approx([0.8, 0], abs=0.12)


def test_monitor_effect_is_recovered_and_unknown_monitor_widens_bound():
    model = bw.fit(
        simulate_readings(0, 60, ground=(0, 0, np.log(1.8), 0, 0, 0)), model="site-effects"
    )
    planned = pd.DataFrame(
        {"charge": 80, "distance": 350, "monitor": ["SCHOOL", "Farm", "A house"]}
    )
    forecast = model.predict(planned)
    assert forecast["median"][0] / forecast["median"][1] == pytest.approx(1.8, rel=0.12)
    width = forecast["upper"] / forecast["median"]
    assert width[2] > 1.05 * width[:2].max()
    assert forecast["note"].tolist() == ["", "", "bound widened for lack of a known monitor"]
    assert model.evidence.findings[0].startswith("School reads 1.")


@settings(max_examples=25)
@given(
    seed=st.integers(0, 1000),
    waves=st.floats(0, 3),
    tilt=st.floats(-2, 2),
    omits_burden=st.booleans(),
)
def test_median_is_monotone_for_any_records(seed, waves, tilt, omits_burden):
    table = simulate_readings(seed, blasts=15, noise=0.1)
    rng = np.random.default_rng(seed)
    table["burden"] = table["charge"] ** 0.3 * rng.uniform(0.8, 1.2, len(table))
    bend = waves * (np.sin(4 * np.log(table["distance"])) + np.sin(5 * np.log(table["charge"])))
    table["ppv"] *= np.exp(bend) * (table["distance"] / table["burden"] ** 3) ** tilt
    model = fit_site_effects(table)
    charge, distance = np.meshgrid(np.geomspace(1, 5e3, 50), np.geomspace(5, 3e4, 50))
    columns = {"charge": charge.ravel(), "distance": distance.ravel()}
    if not omits_burden:
        columns["burden"] = np.full(charge.size, 4.0)
    centre = model.forecast(columns).centre.reshape(charge.shape)
    assert (np.diff(centre, axis=1) > 0).all()
    assert (np.diff(centre, axis=0) < 0).all()
    # Far from the records it is a power law: a straight line in the logarithms.
    assert np.diff(centre[-4:, 0], 2) == pytest.approx(0, abs=1e-9)


def test_error_matches_power_law_without_effects():
    errors = []
    for seed in range(30):
        model, new = fit_site_effects(simulate_readings(seed, 10)), simulate_readings(1000 + seed)
        centre = model.forecast({name: values.to_numpy() for name, values in new.items()}).centre
        errors.append(np.log(new["ppv"]) - centre)
    assert np.std(errors) < 1.04 * 0.3


def test_censored_readings_leave_slope_unbiased():
    slopes = []
    for seed in range(25):
        table = simulate_readings(seed, blast=0.2, noise=0.4).drop(columns="monitor")
        trigger = round(table["ppv"].quantile(0.3), 3)
        table["ppv"] = table["ppv"].astype(object).mask(table["ppv"] < trigger, f"<{trigger}")
        ends = {"charge": np.full(2, 80.0), "distance": np.array([150.0, 1100.0])}
        slopes.append(
            -np.diff(fit_site_effects(table).forecast(ends).centre)[0] / np.log(1100 / 150)
        )
    assert np.mean(slopes) == pytest.approx(1.6, rel=0.02)


def test_positive_drift_persists_for_future_blasts():
    table = vibration_records().rename(columns={"Peak vector sum (mm/s)": "ppv"})
    table = table[pd.to_numeric(table["ppv"], errors="coerce").notna()].astype({"ppv": float})
    table["ppv"] *= np.linspace(1, 4, len(table))
    model = bw.fit(table, model="site-effects")
    planned = {"charge": 80, "distance": 400}
    first, latest, undated = (
        model.predict(planned | extra)["median"][0]
        for extra in ({"date": table["Date"].iloc[0]}, {"date": table["Date"].iloc[-1]}, {})
    )
    assert latest > 2 * first
    assert undated == pytest.approx(latest, rel=0.02)
    assert model.predict(planned | {"date": "2030-01-01"})["median"][0] == pytest.approx(
        undated, rel=0.02
    )
    assert any("drifts with time" in line for line in model.evidence.findings)


def test_real_site_error_is_lower_than_laws(real_data):
    records = bw.read_records(real_data / "istanbul-and-brazil.xlsx", sheet="lopes_2018")
    errors = bw.fit(records, model="site-effects").comparison.set_index("model")["rmse_log"]
    assert errors["site-effects"] < 0.7 * errors["usbm"]


def test_charge_exponent_has_floor_below_recorded_charges():
    table = simulate_readings(0, noise=0.15)
    table["ppv"] *= (table["charge"] / 100) ** -0.75
    smallest = table["charge"].min()
    model = bw.fit(table, model="site-effects")
    medians = model.predict({"charge": [smallest, smallest / 4], "distance": [400, 400]})["median"]
    assert medians[1] / medians[0] == pytest.approx(4 ** (-0.75 * 0.8), rel=0.1)


@pytest.fixture(scope="module")
def pit_model():
    return fit_site_effects(simulate_pit(6, blasts=10, ground=0.3))


def build_receptor_columns(monitors, eastings, northings):
    columns = {
        "monitor": np.array(monitors, object),
        "monitor_x": np.array(eastings, float),
        "monitor_y": np.array(northings, float),
    }
    columns["distance"] = np.hypot(columns["monitor_x"], columns["monitor_y"])
    constants = {"charge": 80.0, "blast_x": 0.0, "blast_y": 0.0}
    return columns | {name: np.full(len(monitors), value) for name, value in constants.items()}


def test_joint_covariance_agrees_with_marginal_forecasts(pit_model):
    columns = build_receptor_columns(["M0", "", "", ""], [0, 600, 605, -600], [450, 0, 0, 0])
    covariance = sum(pit_model.compute_covariances(columns))
    assert np.diag(covariance) == pytest.approx(pit_model.forecast(columns).spread ** 2)
    assert np.linalg.eigvalsh(covariance).min() > 0
    assert covariance[1, 2] > covariance[1, 3] > 0


def test_safety_adjustments_never_lower_posterior_means(pit_model):
    posterior = pit_model.posterior
    columns = build_receptor_columns([""] * 40, np.linspace(-3000, 3000, 40), [700] * 40)
    points = posterior.locate_rows(columns, posterior.training_coordinates)
    exact = sum(posterior.predict_effects(points, 40).means.values())
    adjusted = sum(predict_adjusted_effects(posterior, columns).means.values())
    assert (adjusted >= exact).all()
    assert (adjusted > exact).any()
