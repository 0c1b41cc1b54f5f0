import io

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

import blastwise as bw
from blastwise.examples import vibration_records
from blastwise.forecasting.published import build_published_model
from blastwise.report.figures.fit import draw_errors_figure, draw_law_figure
from blastwise.report.figures.sensitivity import (
    compute_model_sensitivity,
    compute_term_contributions,
    draw_pawn_figure,
)
from blastwise.report.fit import build_held_out_readings, fit_report


def simulate_power_law(rows, seed=0):
    random = np.random.default_rng(seed)
    charge, distance = random.uniform(20, 200, rows), random.uniform(100, 900, rows)
    ppv = 800 * (distance / np.sqrt(charge)) ** -1.5 * random.lognormal(0, 0.3, rows)
    return pd.DataFrame({"Charge (kg)": charge, "Distance (m)": distance, "PPV (mm/s)": ppv})


def test_reloaded_model_gives_same_report_with_escaped_names(site_model, page, odd_names, tmp_path):
    html = fit_report(site_model)
    assert fit_report(bw.load(site_model.save(tmp_path / "model.json"))) == html
    report = page(html)
    main, _, errors, _ = report.figures
    assert odd_names | {"Below trigger", "Scaled distance R/√W (m/√kg)"} <= set(main)
    # Once in the legend, and once beside the monitor's box.
    assert all(errors.count(name) == 2 for name in odd_names)
    assert "<script>alert(1)</script> reads" in report.text
    for expected_text in (
        site_model.evidence.records_hash,
        bw.__version__,
        "Signature",
        "The next blasts",
    ):
        assert expected_text in report.text


def test_report_shows_published_constants_and_upper_lines(real_data, page):
    model = bw.fit(real_data / "osmre-bivdep.csv", model="usbm", n_jobs=1)
    charge = bw.charge_limit(model, distance="1000ft", limit="osmre")
    text = page(fit_report(model, charge)).text
    for expected_text in ("K 37.184", "b 1.1591", "s = 0.2405", "2·s 112.57", "Edition: 1983"):
        assert expected_text in text
    assert text.index("Largest charge per delay: 400 lb") < text.index("Checklist")


def test_drawn_bound_matches_statsmodels(drawn):
    table = simulate_power_law(40)
    figure = draw_law_figure(bw.fit(table, model="usbm", n_jobs=1))
    scaled, upper = drawn(figure, f"95% bound at {table['Charge (kg)'].median():.3g} kg")
    x = np.log(table["Distance (m)"] / np.sqrt(table["Charge (kg)"])).to_numpy()
    fitted = sm.OLS(np.log(table["PPV (mm/s)"]), sm.add_constant(x)).fit()
    interval = fitted.get_prediction(sm.add_constant(np.log(scaled))).conf_int(obs=True, alpha=0.1)
    assert upper == pytest.approx(np.exp(interval[:, 1]))


def test_report_lists_excluded_rows_and_leads_with_flat_trend(page):
    table = simulate_power_law(90).assign(**{"PPV (mm/s)": np.linspace(2, 3, 90)})
    table.loc[::3, "Distance (m)"] = np.nan
    text = page(fit_report(bw.fit(table, model="usbm", n_jobs=1))).text
    assert "rows " + ", ".join(map(str, range(2, 92, 3))) + " 30 " in text
    assert text.index("cannot support a charge limit") < text.index("Forecasts are from")


def test_figures_use_target_labels_and_units(airblast_model, backbreak_model, page):
    airblast, backbreak = page(fit_report(airblast_model)), page(fit_report(backbreak_model))
    assert {"Airblast (dB)", "Scaled distance R/∛W (m/∛kg)"} <= set(airblast.figures[0])
    assert {"Measured (m)", "Predicted median (m)"} <= set(backbreak.figures[0])
    assert "Site law" not in backbreak.text


def test_non_monotone_model_is_marked(records, page):
    text = page(fit_report(bw.fit(records, model="linear", n_jobs=1))).text
    assert "linear †" in text
    assert "usbm †" not in text


def test_large_sample_gives_small_report():
    model = bw.fit(vibration_records(blasts=1100), model="usbm", n_jobs=1)
    html = fit_report(model)
    assert len(html) < 1_200_000
    assert "rows, the highest among them" in html


def test_term_contributions_match_true_law():
    table = simulate_power_law(300)
    expected = [
        1.5 * np.log(table["Distance (m)"]).std(),
        0.75 * np.log(table["Charge (kg)"]).std(),
    ]
    for name in ("usbm", "site-effects"):
        sizes = compute_term_contributions(bw.fit(table, model=name))
        assert list(sizes.index[:2]) == ["Distance", "Charge per delay"]
        assert sizes.iloc[[0, 1, -1]].tolist() == pytest.approx([*expected, 0.3], rel=0.12)


def test_report_names_prior_law(page):
    unfired = page(fit_report(build_published_model("ppv"))).text
    assert "forecast by the published law of AS 2187.2" in unfired
    first = page(fit_report(bw.fit(simulate_power_law(1)))).text
    assert "leans on the published law of AS 2187.2" in first
    assert "least squares" not in first


def test_sensitivity_separates_relevant_input():
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.uniform(3, 5, (200, 2)), columns=["Burden (m)", "Stemming (m)"])
    table["Backbreak (m)"] = table["Burden (m)"] + random.normal(0, 0.1, 200)
    scores = compute_model_sensitivity(bw.fit(table, model="linear", n_jobs=1))
    assert (scores["score"] > scores["noise_floor"]).to_dict() == {
        "burden": True,
        "stemming": False,
    }
    axes = draw_pawn_figure(scores.iloc[::-1], {"stemming": "$x_{$"}).axes[0]
    assert [label.get_text() for label in axes.get_yticklabels()] == ["Burden", "$x_{$"]


def test_errors_figure_saves_as_png(law_model):
    stream = io.BytesIO()
    draw_errors_figure(law_model, build_held_out_readings(law_model)).savefig(stream, format="png")
    assert stream.getvalue().startswith(b"\x89PNG")
