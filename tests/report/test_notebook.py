import base64
import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import blastwise as bw
from blastwise.site.review import review


@pytest.mark.parametrize("kind", ["model", "charge", "table", "check", "review", "design", "map"])
def test_view_styles_are_scoped(kind, records, law_model, backbreak_model, page):
    result, expected_text = {
        "model": lambda: (law_model, "Site law"),
        "charge": lambda: (bw.charge_limit(law_model, distance=400, limit=5), "Governed by"),
        "table": lambda: (bw.charge_table(law_model, 5), "Least distance"),
        "check": lambda: (bw.check(records, "5mm/s"), "Exceeds 5 mm/s"),
        "review": lambda: (review(law_model, records), "<script>alert(1)</script>"),
        "design": lambda: (bw.design(backbreak_model, max_backbreak=5), "Held fixed"),
        "map": lambda: (bw.site_map(law_model, charge=60), "SiteMap"),
    }[kind]()
    html = result._repr_html_()
    view = page(html)
    assert expected_text in view.text
    (image_url,) = view.links
    assert b"<svg" in base64.b64decode(image_url.partition(",")[2])
    (rules,) = re.findall(r"<style>(.*?)</style>", html, re.DOTALL)
    selector_lists = re.findall(r"([^{}]+)\{", re.sub(r"/\*.*?\*/", "", rules))
    selectors = [
        selector.strip()
        for selector_list in selector_lists
        for selector in selector_list.split(",")
    ]
    assert all(selector.startswith((".blastwise-view", "@media")) for selector in selectors)


def test_site_results_and_waveform_have_views_and_plots(tmp_path, page):
    houses = pd.DataFrame({"Name": ["<b>Farm"], "Easting (m)": [600], "Northing (m)": [0]})
    site = bw.Site.create(tmp_path / "site", receptors=houses, limit="5mm/s")
    blast = {"Blast": "B1", "Blast easting (m)": 0, "Blast northing (m)": 0, "Charge (kg)": 20}
    site.add(pd.DataFrame(blast | {"Monitor": ["Gate"], "Distance (m)": 300, "PPV (mm/s)": 2.0}))
    time = np.arange(2048) / 1024
    trace = np.sin(2 * np.pi * 20 * time) * (abs(time - 1) < 0.25)
    samples = pd.DataFrame({"Time (s)": time, "Vert (mm/s)": trace})
    holes = pd.DataFrame({"X (m)": [0, 4, 8], "Y (m)": 0, "Charge (kg)": 5, "Time": [0, 25, 25]})
    for result, expected_text in (
        (bw.read_holes(holes), "10 kg"),
        (site.plan(holes=holes), "<b>Farm"),
        (site.question(holes=holes).retime(), "governing bound"),
        (site.plan((0, 0), 5), "<b>Farm"),
        (site.estimate("B1", at="<b>Farm"), "at <b>Farm is estimated"),
        (site.check(), "Passes"),
        (bw.read_waveform(samples), "Waveform"),
    ):
        assert expected_text in page(result._repr_html_()).text
        assert result.plot().axes


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("estimator", "panels"),
    [
        (bw.EmpiricalLaw(), 1),
        (bw.LinearBaseline(), 1),
        (bw.SwarmELMRegressor(n_hidden=5, population=5, iterations=3, protocol="paper"), 2),
        (bw.SVRSearchCV(candidates=5, cv=3), 2),
    ],
)
def test_fitted_estimator_plots_predictions(estimator, panels):
    X = pd.DataFrame(np.random.default_rng(0).uniform(1, 9, (20, 2)), columns=["a", "b"])
    y = (X["a"] / X["b"]).rename("ppv")
    assert "<img" not in estimator._repr_mimebundle_()["text/html"]
    figure = estimator.fit(X, y).plot()
    assert len(figure.axes) == panels
    assert figure.axes[0].lines[-1].get_xydata() == pytest.approx(np.c_[y, estimator.predict(X)])
    assert "<img" in estimator._repr_mimebundle_()["text/html"]


def test_plot_needs_no_pyplot_and_leaves_rcparams_unchanged(law_model, tmp_path):
    script = (
        "import sys, blastwise, matplotlib;"
        "picture = blastwise.load(sys.argv[1]).plot()._repr_png_();"
        "print(picture[1:4], 'matplotlib.pyplot' in sys.modules, matplotlib.rcParams['axes.grid'])"
    )
    command = [sys.executable, "-c", script, law_model.save(tmp_path / "model.json")]
    assert subprocess.check_output(command, text=True).strip() == "b'PNG' False False"
