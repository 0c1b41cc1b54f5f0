"""The whole shot's risk, against SciPy's multivariate distributions and direct simulation."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import blastwise as bw
from blastwise.diagnostics import get_codes
from blastwise.examples import vibration_records
from blastwise.forecasting.published import build_published_model
from blastwise.planning.acceptance import find_largest_acceptable, round_charge_down
from blastwise.planning.shot_risk import ErrorSamples, ShotDistribution
from tests.planning.helpers import simulate_records

PIT = (512400, 6248300)


class ExponentialField:
    """A shared term, and a term whose correlation falls with the difference in distance."""

    def __init__(self, shared):
        self.shared = shared

    def compute_covariances(self, columns):
        gaps = np.abs(np.subtract.outer(columns["distance"], columns["distance"]))
        return np.exp(-gaps / 100), self.shared + (1 - self.shared) * (gaps == 0)


def build_distribution(distances, probabilities, shared, persistent_fraction):
    samples = ErrorSamples(ExponentialField(shared), {"distance": distances})
    fractions = np.full(len(distances), persistent_fraction)
    return ShotDistribution(samples, np.arange(len(distances)), probabilities, fractions)


def build_street(count, radius=620):
    bearings = np.linspace(0, 2, count)
    return pd.DataFrame(
        {
            "Name": [f"House {index}" for index in range(count)],
            "Easting (m)": PIT[0] + radius * np.sin(bearings),
            "Northing (m)": PIT[1] + radius * np.cos(bearings),
        }
    )


@pytest.fixture(scope="module")
def model():
    return bw.fit(vibration_records(), model="site-effects")


@pytest.mark.parametrize(("count", "seed"), [(2, 0), (5, 1), (20, 2), (20, 3), (600, 4)])
def test_probability_matches_direct_simulation(count, seed):
    rng = np.random.default_rng(seed)
    distances = rng.uniform(300, 900, count)
    probabilities = rng.uniform(0, 0.2, count) / count**0.8
    shared, fraction = rng.uniform(0.1, 0.7, 2)
    persistent, per_blast = ExponentialField(shared).compute_covariances({"distance": distances})
    factor = np.linalg.cholesky(fraction * persistent + (1 - fraction) * per_blast)
    errors = rng.standard_normal((30_000, count)) @ factor.T
    expected = (errors > stats.norm.isf(probabilities)).any(axis=1).mean()
    actual = build_distribution(distances, probabilities, shared, fraction).probability
    assert actual == pytest.approx(expected, rel=0.1)


def test_independent_receptors_multiply_and_identical_ones_count_once():
    probabilities = np.full(10, 0.005)
    independent = build_distribution(np.arange(10.0), probabilities, 0, 0)
    assert independent.probability == pytest.approx(1 - 0.995**10, rel=0.08)
    assert independent.compute_persistent_fraction() < 0.05
    identical = build_distribution(np.ones(10), probabilities, 0, 0.4)
    assert identical.probability == pytest.approx(0.005, rel=0.03)
    assert identical.compute_persistent_fraction() == pytest.approx(0.4, abs=0.04)


def test_advised_charge_spends_the_shots_risk(model):
    street = build_street(20)
    question = bw.Question(model, "5mm/s", street, blast=bw.PlannedBlast(position=PIT))
    plan = question.plan()
    assert 0.045 < plan.shot_probability <= 0.05 < plan.receptors["chance"].sum()
    assert plan.max_charge < 0.8 * plan.limit.single_receptor_charge
    assert "joint-risk-reduction" in get_codes(plan.notes)
    blast = bw.PlannedBlast(plan.max_charge + 1, position=PIT)
    heavier = bw.Question(model, "5mm/s", street[::-1], blast=blast).plan()
    assert (heavier.verdict, heavier.max_charge) == ("no-go", plan.max_charge)
    assert heavier.shot_probability > 0.05


def test_drill_plan_and_map_agree_with_the_plan(model):
    street = build_street(8, radius=450)
    expected = bw.charge_limit(model, limit="5mm/s", receptors=street, blast=PIT).max_charge
    hole = pd.DataFrame({"X (m)": [PIT[0]], "Y (m)": [PIT[1]], "Charge (kg)": 30, "Time (ms)": 0})
    assert bw.Question(model, "5mm/s", street, holes=hole).plan().max_charge == pytest.approx(
        expected, abs=1
    )
    site_map = bw.site_map(model, limit="5mm/s", receptors=street, blast=PIT, cells=21, radius=200)
    for row, column in [(10, 10), (0, 0), (20, 20), (3, 17)]:
        position = (site_map.x[column], site_map.y[row])
        planned = bw.charge_limit(model, limit="5mm/s", receptors=street, blast=position)
        mapped = site_map.layers["allowed_charge"].values[row, column]
        assert 0.88 * planned.max_charge - 1 <= mapped <= 1.03 * planned.max_charge


def test_table_holds_for_every_receptor(model):
    street = build_street(5, radius=600).assign(Limit=["2 mm/s", *["5 mm/s"] * 4])
    table = bw.charge_table(model, "5mm/s", receptors=street)
    charge = table.by_distance.set_index("distance")["max_charge"][600]
    planned = bw.charge_limit(model, limit="5mm/s", receptors=street, blast=PIT).max_charge
    assert 0.7 * planned < charge <= 1.05 * planned
    assert "table-for-all-receptors" in get_codes(table.notes)
    assert "table-for-one-receptor" in get_codes(bw.charge_table(model, "5mm/s").notes)


def test_repeated_receptor_counts_once(model):
    charges = [
        bw.charge_limit(model, limit="5mm/s", receptors=street, blast=PIT).max_charge
        for street in (build_street(1), pd.concat([build_street(1)] * 2, ignore_index=True))
    ]
    assert charges[0] == charges[1]


def test_map_keeps_a_listed_distance(model):
    house = build_street(1).assign(**{"Distance (m)": 400})
    options = {"limit": "5mm/s", "receptors": house, "blast": PIT}
    layer = bw.site_map(model, cells=11, radius=100, **options).layers["allowed_charge"]
    assert layer.values[5, 5] == bw.charge_limit(model, **options).max_charge


def test_table_allows_for_a_limit_that_tightens_with_distance():
    law = build_published_model()
    houses = pd.DataFrame({"Name": ["A", "B"], "Distance (m)": [1500, 1530]})
    table = bw.charge_table(law, "osmre", receptors=houses).by_distance.set_index("distance")
    planned = bw.charge_limit(law, limit="osmre", receptors=houses).max_charge
    assert 0.8 * planned < table["max_charge"][1500] <= planned


def test_published_law_keeps_its_prediction_bound_under_another_line():
    result = bw.charge_limit(build_published_model(), limit="5mm/s", distance=400, bound="normal")
    assert 0.04 < result.shot_probability <= 0.05


@pytest.mark.parametrize("bound", ["normal", "two-se"])
def test_go_at_one_receptor_is_within_confidence_under_any_line(bound):
    law = bw.fit(bw.read_records(simulate_records(rows=6), units="metric"), model="usbm")
    house = pd.DataFrame({"Name": ["Farm"], "X (m)": [500], "Y (m)": [0]})
    question = bw.Question(law, "3mm/s", house, bound=bound)
    point = replace(question, blast=bw.PlannedBlast(position=(0, 0)))
    plan, line = point.plan(), point.charge_limit()
    assert plan.verdict == "go"
    assert 0.045 < plan.shot_probability <= 0.05 < line.shot_probability
    assert line.receptors["upper"][0] == pytest.approx(3, rel=0.02)
    assert "line-understates-risk" in get_codes(line.notes)
    hole = pd.DataFrame({"X (m)": [0], "Y (m)": 0, "Charge (kg)": line.max_charge, "Time (ms)": 0})
    assert replace(question, holes=hole).plan().verdict == "no-go"


@pytest.mark.parametrize("threshold", [0.05, 0.35, 7.77, 41.5, 399.9, 900])
@pytest.mark.parametrize("exponent", [0.3, 4, 1e6])
def test_search_finds_largest_acceptable_step(threshold, exponent):
    actual = find_largest_acceptable(lambda value: exponent * np.log(value / threshold), 400)
    assert actual == min(round_charge_down(threshold), 400)
