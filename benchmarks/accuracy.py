"""Held-out accuracy on real records, with the whole fit inside each fold.

Usage: python benchmarks/accuracy.py [PART...]
The parts are vibration, timing, charge, few_monitors, no_timing, first, size, svr, patterns and
elm.
"""

import sys
import time
from dataclasses import replace

import numpy as np
import pandas as pd
import splits
from common import (
    DATA,
    SimulatedSite,
    get_peak_megabytes,
    load_pattern_sites,
    load_vibration_sites,
    print_table,
    read_metric_records,
)
from joblib import Parallel, delayed
from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestRegressor

import blastwise as bw
from blastwise.errors import NotEnoughDataError
from blastwise.forecasting.columns import as_column, slice_columns
from blastwise.forecasting.drill_plans import merge_drill_plans
from blastwise.forecasting.forecasts import Forecasts
from blastwise.forecasting.published import build_published_model
from blastwise.forecasting.sampling import prepare_sample
from blastwise.metrics import compute_pinball_loss, compute_rmse
from blastwise.models.folds import assign_folds
from blastwise.planning.shot_risk import ErrorSamples, ShotDistribution
from blastwise.records.drill_plan import Holes

SEEDS = range(3)
RECEPTOR_COUNTS = (1, 5, 10)
MARGINAL_DRAWS, JOINT_DRAWS = 1000, 100
"""The sets of receptors that are drawn for each blast. A joint bound is slower to compute."""
ERZBERG_CHARGE_EXPONENT = 0.74
ERZBERG = DATA / "erzberg" / "readings.csv"


def cross_validate(forecast, records: bw.Records) -> list[tuple[pd.Series, pd.DataFrame]]:
    """Return the target and its out-of-fold forecasts for each seed, with ten folds by blast."""
    prepared = prepare_sample(records, None, None)
    table, results = splits.Site.from_records(records, prepared.target).table, []
    for seed in SEEDS:
        # This stream is independent of the one that assigns the fit's inner folds.
        folds = assign_folds(prepared.sample.groups, 10, np.random.default_rng([seed, 1]))
        parts = Parallel(n_jobs=-1)(
            delayed(forecast)(table[folds != fold], table[folds == fold], prepared.target, seed)
            for fold in range(10)
        )
        results.append((table[prepared.target], pd.concat(parts).loc[table.index]))
    return results


def create_forecaster(model):
    def forecast_fold(train, test, target, seed):
        fitted = bw.fit(train, target, model=model, random_state=seed, n_jobs=1)
        return fitted.predict(test.drop(columns=target))

    return forecast_fold


def predict_paper_svr(train, test, target, seed):
    """The vibration paper's RBF search, on raw charge and distance."""
    names = ["charge", "distance"]
    search = bw.SVRSearchCV("rbf", 100 if len(train) > 500 else 1000, random_state=seed, n_jobs=1)
    search.fit(train[names], train[target], train.get("blast"))
    # It can predict a negative PPV, which has no logarithm.
    median = np.maximum(search.predict(test[names]), train[target].min())
    return pd.DataFrame({"median": median}, test.index)


def predict_random_forest(train, test, target, seed):
    inputs = pd.get_dummies(
        pd.concat([train, test]).drop(columns=[target, "blast"], errors="ignore")
    )
    model = RandomForestRegressor(random_state=seed).fit(inputs.loc[train.index], train[target])
    return pd.DataFrame({"median": model.predict(inputs.loc[test.index])}, test.index)


def compute_scores(results, scale=lambda values: values) -> dict[str, float]:
    rows = []
    for measured, forecast in results:
        rows.append({"rmse": compute_rmse(scale(measured), scale(forecast["median"]))})
        if "upper" in forecast:
            rows[-1]["coverage"] = np.mean(measured <= forecast["upper"])
            rows[-1]["pinball"] = compute_pinball_loss(
                scale(measured), scale(forecast["upper"]), 0.95
            )
    return pd.DataFrame(rows).mean().to_dict()


def compare_methods(title, sites, methods, baseline, scale=lambda values: values) -> None:
    table = pd.DataFrame(
        {
            (site, method): compute_scores(cross_validate(forecast, records), scale)
            for site, records in sites.items()
            for method, forecast in methods.items()
        }
    ).T
    print_table(title, table)
    errors = table["rmse"].unstack()
    ratios = errors.div(errors[baseline], axis=0)
    ratios.loc["geometric mean"] = np.exp(np.log(ratios).mean())
    print_table(f"RMSE over {baseline}'s", ratios)
    print_table(
        "Coverage, with the sites weighted equally", table["coverage"].unstack().mean().dropna()
    )


def load_real_sites() -> dict[str, splits.Site]:
    records = load_vibration_sites() | {"Erzberg": bw.read_records(ERZBERG)}
    return {name: splits.Site.from_records(site_records) for name, site_records in records.items()}


def predict_boosting(train: pd.DataFrame, test: pd.DataFrame) -> np.ndarray:
    """scikit-learn's gradient boosting of ln PPV, on scaled distance and every numeric input."""

    def build_features(table):
        numbers = table.select_dtypes(float).drop(columns="ppv")
        return numbers.assign(scaled=table["distance"] / table["charge"] ** 0.5)

    model = HistGradientBoostingRegressor(random_state=0).fit(
        build_features(train), np.log(train["ppv"])
    )
    return model.predict(build_features(test))


def forecast_split(
    site: splits.Site, split: splits.Split, seed: int, is_after_blast: bool
) -> pd.DataFrame:
    """Return the logarithms of the test readings, and of each method's median and 95% bound."""
    train, test = (site.table[rows] for rows in split)
    records, test_inputs = read_metric_records(train), test.drop(columns="ppv")
    results = pd.DataFrame({"measured": np.log(test["ppv"])})
    for name in ("auto", "usbm"):
        model = bw.fit(records, model=name, random_state=seed, n_jobs=1)
        # The upper end of a 90% range is a one-sided 95% bound.
        prediction = (
            model.estimate(test_inputs, 0.9)
            if is_after_blast and name == "auto"
            else model.predict(test_inputs)
        )
        results[name], results[f"{name} upper"] = (
            np.log(prediction["median"]),
            np.log(prediction["upper"]),
        )
    return results.assign(boosting=predict_boosting(train, test))


def evaluate_vibration() -> None:
    """Print the accuracy at each real site for each kind of split."""
    rows = {}
    tests = (
        splits.split_ten_folds,
        splits.split_next_blasts,
        splits.split_new_locations,
        splits.split_same_blast,
    )
    sites = load_real_sites()
    sites["Erzberg"] = replace(sites["Erzberg"], groups_by_name=True)
    for name, site in sites.items():
        for test in tests:
            # Each seed assigns the folds anew. The largest site is slow, and takes fewer.
            seeds = SEEDS[:2] if name == "Erzberg" else SEEDS
            seeds = SEEDS[:1] if test is splits.split_next_blasts else seeds
            parts = Parallel(n_jobs=-1)(
                delayed(forecast_split)(site, split, seed, test is splits.split_same_blast)
                for seed in seeds
                for split in test(site, np.random.default_rng([seed, 1]))
            )
            if not parts:
                continue
            results = pd.concat(parts)
            row = {
                method: compute_rmse(results["measured"], results[method])
                for method in ("auto", "usbm", "boosting")
            }
            row |= {f"over {method}": row["auto"] / row[method] for method in ("usbm", "boosting")}
            row["bound held"] = np.mean(results["measured"] <= results["auto upper"])
            for method in ("auto", "usbm"):
                row[f"pinball {method}"] = compute_pinball_loss(
                    results["measured"], results[f"{method} upper"], 0.95
                )
            rows[test.__name__, name] = row
    table = pd.DataFrame(rows).T.sort_index(level=0, sort_remaining=False)
    print_table("Vibration: RMSE of ln PPV", table)
    small_site_ratios = table.loc["split_ten_folds", "over usbm"].drop("Erzberg")
    summary = {
        "ten folds without Erzberg, geometric mean": np.exp(np.log(small_site_ratios).mean())
    }
    print_table("Together", pd.concat([pd.Series(summary), table.filter(like="pinball").mean()]))


def load_erzberg_holes() -> Holes:
    columns = {"hole_x": "sx", "hole_y": "sy", "hole_z": "selev"}
    path = ERZBERG.with_name("holes.txt")
    return bw.read_holes(path, columns=columns, unit={"firing_time": "s"}, units="metric")


def randomize_firing_times(holes: Holes) -> Holes:
    """Return the holes with uniformly random firing times within each blast's duration."""
    times = holes.table.groupby("blast")["firing_time"]
    duration = times.transform("max") - times.transform("min")
    drawn = duration * np.random.default_rng(0).uniform(size=len(duration))
    return replace(holes, table=holes.table.assign(firing_time=drawn))


def forecast_with_holes(
    train: pd.DataFrame, test: pd.DataFrame, holes: Holes
) -> tuple[bw.SiteModel, pd.DataFrame]:
    """Return a model, and what `forecast_split` does for it with and without the test plans."""
    records, test_inputs = read_metric_records(train), test.drop(columns="ppv")
    start_time = time.process_time()
    model = bw.fit(records, holes=holes, n_jobs=1)
    results = pd.DataFrame(
        {"measured": np.log(test["ppv"]), "seconds": time.process_time() - start_time}
    )
    predictions = {
        "holes": model.predict(test_inputs, holes=holes),
        "no holes": model.predict(test_inputs),
        "usbm": bw.fit(records, model="usbm", n_jobs=1).predict(test_inputs),
    }
    for name, prediction in predictions.items():
        results[name], results[f"{name} upper"] = (
            np.log(prediction["median"]),
            np.log(prediction["upper"]),
        )
    return model, results.assign(used=model.uses_holes)


def compute_timing_scores(parts: list[pd.DataFrame]) -> dict[str, float]:
    results = pd.concat(parts)
    row = {
        method: compute_rmse(results["measured"], results[method])
        for method in ("holes", "no holes", "usbm")
    }
    row |= {f"over {method}": row["holes"] / row[method] for method in ("usbm", "no holes")}
    for method in ("holes", "no holes"):
        row[f"held, {method}"] = np.mean(results["measured"] <= results[f"{method} upper"])
        row[f"width, {method}"] = np.exp((results[f"{method} upper"] - results[method]).mean())
    row["timing kept"] = np.mean([part["used"].iloc[0] for part in parts])
    return row | {"longest fit, s": results["seconds"].max()}


def evaluate_timing() -> None:
    """Erzberg with its drill plans, and with plans whose firing times are random."""
    site, holes, rows = load_real_sites()["Erzberg"], load_erzberg_holes(), {}
    for title, test, plans in (
        ("ten folds", splits.split_ten_folds, holes),
        ("next blasts", splits.split_next_blasts, holes),
        ("random times, ten folds", splits.split_ten_folds, randomize_firing_times(holes)),
    ):
        fits = Parallel(n_jobs=-1)(
            delayed(forecast_with_holes)(site.table[train], site.table[test_inputs], plans)
            for train, test_inputs in test(site, np.random.default_rng([0, 1]))
        )
        rows[title] = compute_timing_scores([results for _, results in fits])
    print_table("Erzberg from holes: RMSE of ln PPV", pd.DataFrame(rows))


def draw_receptors(blasts: pd.Series, receptor_count: int, draw_count: int) -> np.ndarray:
    """Return ``draw_count`` rows for each blast, each with the indices of random readings of it."""
    rng = np.random.default_rng([receptor_count, int(blasts.index[0])])
    return np.vstack(
        [
            rng.permuted(np.tile(rows, (draw_count, 1)), axis=1)[:, :receptor_count]
            for rows in blasts.groupby(blasts).indices.values()
        ]
    )


def compute_equal_risk_bound(results: pd.DataFrame, method: str, receptors: np.ndarray) -> float:
    """Return the mean of the highest ln bound, shifted until it holds for 95% of the shots."""
    measured, upper = (
        results[name].to_numpy()[receptors].max(axis=1) for name in ("measured", f"{method} upper")
    )
    return upper.mean() + np.quantile(measured - upper, 0.95)


def check_shot_bounds(model: bw.SiteModel, columns: dict, test: pd.DataFrame) -> pd.DataFrame:
    """Return, for random receptors, whether all read under the level with a shot risk of 5%.

    The risk falls as the common level rises, so the highest reading is under that level exactly if
    the risk at that reading is at least 5%.
    """
    measured, blasts = np.log(test["ppv"].to_numpy()), test["blast"]
    forecast = Forecasts(model, columns).compute_distribution(columns["charge"])
    held = {count: [] for count in RECEPTOR_COUNTS}
    for blast_rows in blasts.groupby(blasts).indices.values():
        samples = ErrorSamples(model.forecaster, slice_columns(columns, blast_rows))
        for count in RECEPTOR_COUNTS:
            for indices in draw_receptors(blasts.iloc[blast_rows], count, JOINT_DRAWS):
                rows = blast_rows[indices]
                probabilities = forecast.compute_exceedance_probability(measured[rows].max())[rows]
                fractions = forecast.persistent_fractions[rows]
                shot = ShotDistribution(samples, indices, probabilities, fractions)
                held[count].append(shot.compute_probability() >= 0.05)
    return pd.DataFrame(held)


def forecast_shots(
    train: pd.DataFrame, test: pd.DataFrame, holes: Holes
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the readings' forecasts, and `check_shot_bounds` with and without the holes."""
    model, results = forecast_with_holes(train, test, holes)
    records = read_metric_records(test.drop(columns="ppv"))
    columns = model.extract_columns(records, records.table) | {"blast": as_column(test["blast"])}
    timed_columns, _ = merge_drill_plans(model, columns, holes)
    held = {
        "holes": check_shot_bounds(model.with_timing, timed_columns, test),
        "no holes": check_shot_bounds(model, columns, test),
    }
    return results.assign(blast=test["blast"]), pd.concat(held, axis=1)


def reverse_blast_order(site: splits.Site, holes: Holes) -> tuple[splits.Site, Holes]:
    """Return the site and its holes with the blasts renumbered from the last to the first."""

    def renumber_blasts(table: pd.DataFrame) -> pd.DataFrame:
        return table.assign(blast=(99_999 - table["blast"].astype(int)).astype(str))

    records = read_metric_records(renumber_blasts(site.table)[::-1])
    return splits.Site.from_records(records), replace(holes, table=renumber_blasts(holes.table))


def evaluate_charge() -> None:
    """Print the charge at equal risk, and the coverage of the shot's bound, at Erzberg.

    Random monitors of each next blast are receptors with one limit. Each model's highest bound is
    shifted until it holds for 95% of those shots. The ratio of two models' geometric mean bounds,
    to the power 1/0.74, is the ratio of their charges. Reversing the blasts' order tests other
    blasts, and shows how much of a gain is chance.
    """
    recorded = load_real_sites()["Erzberg"], load_erzberg_holes()
    orders = {"next blasts": recorded, "reversed order": reverse_blast_order(*recorded)}
    for title, (site, holes) in orders.items():
        parts = Parallel(n_jobs=-1)(
            delayed(forecast_shots)(site.table[train], site.table[test], holes)
            for train, test in splits.split_next_blasts(site, np.random.default_rng(0))
        )
        forecasts, held = zip(*parts, strict=True)
        results, coverage, rows = pd.concat(forecasts), pd.concat(held).mean(), {}
        for count in RECEPTOR_COUNTS:
            receptors = draw_receptors(results["blast"], count, MARGINAL_DRAWS)
            law_bound = compute_equal_risk_bound(results, "usbm", receptors)
            for method in ("holes", "no holes"):
                gain = law_bound - compute_equal_risk_bound(results, method, receptors)
                rows[method, count] = {
                    "charge over usbm's": np.exp(gain / ERZBERG_CHARGE_EXPONENT),
                    "shot's bound held": coverage[method, count],
                }
        print_table(f"Erzberg, {title}, by receptors", pd.DataFrame(rows).T.sort_index())
        print_table("RMSE of ln PPV", pd.Series(compute_timing_scores(forecasts)))


def score_new_locations(seed: int, ground_sd: float) -> dict[str, float]:
    """Fit 12 simulated blasts at five monitors, and score the forecasts at 200 other locations."""
    site = SimulatedSite(np.random.default_rng(seed), 0.15, ground_sd, 0.25)
    train = site.simulate_readings(12, site.create_monitors(5), 3)
    test = site.simulate_readings(300, site.create_monitors(200, "N"), 1)
    model = bw.fit(read_metric_records(train), n_jobs=1)
    prediction = model.predict(test.drop(columns=["ppv", "blast"]))
    return {
        "rmse": compute_rmse(np.log(test["ppv"]), np.log(prediction["median"])),
        "bound held": np.mean(test["ppv"] <= prediction["upper"]),
        "site effects kept": model.chosen == "site-effects",
    }


def evaluate_few_monitors() -> None:
    """Print the accuracy of ``auto`` at a new location of 50 small simulated sites."""
    rows = {
        f"ground SD {ground_sd}": pd.DataFrame(
            Parallel(n_jobs=-1)(delayed(score_new_locations)(seed, ground_sd) for seed in range(50))
        ).mean()
        for ground_sd in (0, 0.3)
    }
    print_table("Simulated, five monitors, at a new location", pd.DataFrame(rows).T)


def simulate_without_timing_effect(seed: int) -> pd.DataFrame:
    """Train on 40 blasts whose PPV does not depend on timing, and forecast 40 more."""
    rng, readings, plans = np.random.default_rng(seed), [], []
    monitors, ground = rng.uniform(-700, 700, (5, 2)), rng.normal(0, 0.25, 5)
    for blast in range(80):
        (x, y), count, charge = rng.uniform(-80, 80, 2), rng.integers(8, 30), rng.uniform(30, 120)
        plan = {"hole_x": x + 4 * (np.arange(count) - count / 2), "hole_y": y, "blast": blast}
        times = rng.uniform(9, 70) * np.arange(count)
        plans.append(pd.DataFrame(plan).assign(firing_time=times, charge_per_hole=charge))
        table = pd.DataFrame(monitors, columns=["monitor_x", "monitor_y"]).assign(
            monitor=list("ABCDE"), blast=blast, blast_x=x, blast_y=y, charge=charge
        )
        table["distance"] = np.hypot(*(monitors - (x, y)).T)
        scatter = ground + rng.normal(0, 0.15) + rng.normal(0, 0.25, 5)
        law = 1140 * (table["distance"] / charge**0.5) ** -1.6
        readings.append(table.assign(ppv=law * np.exp(scatter)))
    table = pd.concat(readings, ignore_index=True)
    holes = bw.read_holes(pd.concat(plans), units="metric", constant={"detonator": "electronic"})
    return forecast_with_holes(table[:200], table[200:], holes)[1]


def evaluate_without_timing_effect() -> None:
    """Print the accuracy lost by using drill plans where timing has no effect."""
    parts = Parallel(n_jobs=-1)(delayed(simulate_without_timing_effect)(seed) for seed in range(50))
    worst = max(compute_timing_scores([part])["over no holes"] for part in parts)
    print_table(
        "Simulated, no timing effect",
        pd.Series(compute_timing_scores(parts) | {"worst site": worst}),
    )


def forecast_first_blasts(
    site: splits.Site, split: splits.Split, model: str
) -> pd.DataFrame | None:
    train, test = (site.table[rows] for rows in split)
    try:
        fitted = (
            bw.fit(read_metric_records(train), model=model, n_jobs=1)
            if len(train)
            else build_published_model("ppv")
        )
    except NotEnoughDataError:
        return None
    results = fitted.predict(test.drop(columns="ppv"))
    return results.assign(measured=test["ppv"], refused=bool(fitted.evidence.contradiction))


def evaluate_first_blasts() -> None:
    """A new site's first blasts, against least squares after ten."""
    sites, rows = load_real_sites(), {}
    # A quarry has a few monitors, not a research array.
    monitors = sites["Erzberg"].table["monitor"]
    frequent_monitors = sorted(monitors.value_counts().loc[lambda counts: counts >= 40].index)
    sampled_monitors = np.random.default_rng(0).choice(frequent_monitors, 7, replace=False)
    sites["Erzberg"] = sites["Erzberg"].select_rows(monitors.isin(sampled_monitors).to_numpy())
    for name, site in sites.items():
        for model, count in (*(("auto", count) for count in (0, 1, 2, 3, 5, 10)), ("usbm", 10)):
            parts = Parallel(n_jobs=-1)(
                delayed(forecast_first_blasts)(site, split, model)
                for split in splits.split_first_blasts(site, count)
            )
            if parts := [part for part in parts if part is not None]:
                results = pd.concat(parts)
                rows[name, f"{model} {count}"] = {
                    "rmse": compute_rmse(np.log(results["measured"]), np.log(results["median"])),
                    "bound held": np.mean(results["measured"] <= results["upper"]),
                    "no charge": results["refused"].mean(),
                }
    table = pd.DataFrame(rows).T
    for column in table:
        print_table(f"First blasts: {column}", table[column].unstack(sort=False))
    errors = table["rmse"].unstack()
    ratios = (errors["auto 2"] / errors["usbm 10"]).dropna()
    ratios["geometric mean"] = np.exp(np.log(ratios).mean())
    print_table("Two blasts, over least squares after ten", ratios)


def measure_fit_cost() -> None:
    """The time and memory of fitting Erzberg, and ten times its blasts."""
    table, rng, rows = load_real_sites()["Erzberg"].table, np.random.default_rng(0), {}
    for copies in (1, 10):
        larger = pd.concat(
            table.assign(
                blast=table["blast"].astype(int) + 100_000 * copy,
                ppv=table["ppv"] * rng.lognormal(0, 0.1 * bool(copy), len(table)),
            )
            for copy in range(copies)
        )
        records = bw.read_records(larger, units="metric")
        start_time, start_cpu_time = time.perf_counter(), time.process_time()
        bw.fit(records)
        rows[len(larger)] = {
            "seconds": time.perf_counter() - start_time,
            "processor seconds": time.process_time() - start_cpu_time,
            "peak MB": get_peak_megabytes(),
        }
    print_table("Fitting Erzberg, by rows", pd.DataFrame(rows).T)


def evaluate_paper_svr() -> None:
    methods = {"usbm": create_forecaster("usbm"), "paper SVR": predict_paper_svr}
    compare_methods("The paper's SVR, in ln PPV", load_vibration_sites(), methods, "usbm", np.log)


def evaluate_pattern_models() -> None:
    methods = {
        "auto": create_forecaster("auto"),
        "linear": create_forecaster("linear"),
        "random forest": predict_random_forest,
    }
    compare_methods(
        "Pattern to outcome, in the target's unit", load_pattern_sites(), methods, "linear"
    )


def evaluate_elm() -> None:
    """The default swarm ELM against the paper's protocol and a line, over ten 70/30 splits."""
    rows = {}
    for site, records in (
        load_pattern_sites() | {"Istanbul": load_vibration_sites()["Istanbul"]}
    ).items():
        prepared = prepare_sample(records, None, None)
        inputs = np.column_stack(list(prepared.sample.inputs.values()))
        target, errors = prepared.table[prepared.target].to_numpy(), []
        for seed in range(10):
            test = assign_folds(prepared.sample.groups, 10, np.random.default_rng(seed)) < 3
            models = (
                bw.SwarmELMRegressor(random_state=seed),
                bw.SwarmELMRegressor(protocol="paper", random_state=seed),
                bw.LinearBaseline(),
            )
            fitted = [model.fit(inputs[~test], target[~test]) for model in models]
            errors.append(
                [compute_rmse(target[test], model.predict(inputs[test])) for model in fitted]
            )
        robust, paper, linear = np.array(errors).T
        rows[site] = {
            "robust": np.median(robust),
            "over paper": np.median(robust) / np.median(paper),
            "over linear": np.median(robust) / np.median(linear),
            "worst split over linear": (robust / linear).max(),
        }
    print_table("Swarm ELM: median RMSE", pd.DataFrame(rows).T)


PARTS = {
    "size": measure_fit_cost,
    "vibration": evaluate_vibration,
    "timing": evaluate_timing,
    "charge": evaluate_charge,
    "few_monitors": evaluate_few_monitors,
    "no_timing": evaluate_without_timing_effect,
    "first": evaluate_first_blasts,
    "svr": evaluate_paper_svr,
    "patterns": evaluate_pattern_models,
    "elm": evaluate_elm,
}


if __name__ == "__main__":
    for name, run_part in PARTS.items():
        if name in sys.argv[1:] or not sys.argv[1:]:
            run_part()
