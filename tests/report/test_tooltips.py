from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import blastwise as bw
from blastwise.report.figures.style import encode_figure
from blastwise.report.figures.tooltips import MAX_TOOLTIPS, label_marks


def parse_tooltips(figure):
    root = ElementTree.fromstring(encode_figure(figure))
    circles = root.findall("{*}g[@class='tooltips']/{*}circle")
    return root, {circle[0].text: (circle.get("cx"), circle.get("cy")) for circle in circles[::-1]}


def test_tooltip_is_over_its_mark_and_escaped():
    figure = Figure(layout="constrained")
    axes = figure.add_subplot(xlabel="Distance (m)", ylabel="PPV", xscale="log", xlim=(1, 500))
    (line,) = axes.plot([20, 300, 900], [4.5, 1.25, 2], "o", gid="marks")
    label_marks(line, ["</svg> & \x01", "Farm", "Outside the axes"])
    root, tooltips = parse_tooltips(figure)
    assert list(tooltips) == [
        "</svg> &  \nDistance (m): 20\nPPV: 4.5",
        "Farm\nDistance (m): 300\nPPV: 1.25",
    ]
    marks = [(use.get("x"), use.get("y")) for use in root.iterfind(".//{*}g[@id='marks']//{*}use")]
    expected = np.array(marks[:2], float)
    assert np.array(list(tooltips.values()), float) == pytest.approx(expected, abs=0.51)


def test_bar_tooltip_names_its_category():
    figure = Figure()
    figure.add_subplot(xlabel="RMSE").barh(["ELM", "SVR"], [0.4, 0.25])
    assert list(parse_tooltips(figure)[1]) == ["RMSE: 0.4\nELM", "RMSE: 0.25\nSVR"]


def test_dense_rasterised_points_share_tooltips():
    figure = Figure()
    figure.add_subplot().plot(*np.random.default_rng(0).random((2, 20_000)), ",", rasterized=True)
    assert MAX_TOOLTIPS / 3 < len(parse_tooltips(figure)[1]) <= MAX_TOOLTIPS


def test_hole_tooltip_lists_its_decks():
    plan = {"Hole": ["A", "A", "B"], "X (m)": [0, 0, 4], "Y (m)": 0, "Charge (kg)": [20, 15, 30]}
    holes = bw.read_holes(pd.DataFrame(plan | {"Firing time (ms)": [0, 25, 50]}))
    expected = "Hole A\n20 kg at 0 ms\n15 kg at 25 ms\nEasting (m): 0\nNorthing (m): 0"
    assert expected in parse_tooltips(holes.plot())[1]
