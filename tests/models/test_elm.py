from contextlib import closing
from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit
from sklearn.linear_model import Ridge
from sklearn.model_selection import PredefinedSplit, cross_val_predict

import blastwise as bw
from blastwise.examples import backbreak_records
from blastwise.metrics import compute_rmse
from blastwise.models.elm.fitness import TrainingFitness
from blastwise.models.elm.held_out import HeldOutFitness
from blastwise.models.regressors import ACTIVATIONS
from tests.assertions import raises_code


def make_problem(seed, rows, features):
    rng = np.random.default_rng(seed)
    inputs = rng.uniform(-1, 1, (rows, features))
    return rng, inputs, 3 + np.sin(inputs.sum(axis=1)) + rng.normal(0, 0.1, rows)


def compute_svd_rmse(inputs, target, agent, activation=expit):
    layer = agent.reshape(inputs.shape[1] + 1, -1)
    left, singular, _ = np.linalg.svd(activation(inputs @ layer[:-1] + layer[-1]), False)
    left = left[:, singular > 1e-10 * singular[0]]
    return compute_rmse(target, left @ (left.T @ target))


@pytest.mark.parametrize("duplicates", [False, True])
@pytest.mark.parametrize("size", [1, 0.3, 0.1, 0.05, 0.02, 0.01, 1e-3, 1e-5, 1e-9, 0])
def test_training_fitness_matches_svd(size, duplicates):
    rng, inputs, target = make_problem(0, 164, 6)
    if duplicates:
        inputs[45:] = inputs[rng.integers(45, size=119)]
    agents = size * rng.uniform(-1, 1, (10, 420))
    expected = [compute_svd_rmse(inputs, target, agent) for agent in agents]
    assert TrainingFitness(inputs, target, 60)(agents) == pytest.approx(expected, rel=1e-6)


@given(
    seed=st.integers(0, 1000),
    rows=st.integers(2, 200),
    features=st.integers(1, 9),
    neurons=st.integers(1, 70),
    exponent=st.floats(-4, 0),
    activation=st.sampled_from(list(ACTIVATIONS)),
)
def test_training_fitness_matches_svd_for_any_shape(
    seed, rows, features, neurons, exponent, activation
):
    rng, inputs, target = make_problem(seed, rows, features)
    agents = 10**exponent * rng.uniform(-1, 1, (3, (features + 1) * neurons))
    expected = [
        compute_svd_rmse(inputs, target, agent, ACTIVATIONS[activation]) for agent in agents
    ]
    scores = TrainingFitness(inputs, target, neurons, activation)(agents)
    assert scores == pytest.approx(expected, rel=1e-6, abs=1e-7)


@pytest.mark.parametrize("activation", list(ACTIVATIONS))
@pytest.mark.parametrize("features", [1, 3, 6])
@pytest.mark.parametrize("clipped", [1, 0.8, 0.3])
def test_training_fitness_matches_svd_with_duplicate_neurons(activation, features, clipped):
    rng, inputs, target = make_problem(3, 120, features)
    layers = rng.uniform(-1, 1, (8, features + 1, 30))
    agents = np.where(rng.random((8, 1, 30)) < clipped, np.sign(layers), layers).reshape(8, -1)
    agents[0] = 1
    expected = [
        compute_svd_rmse(inputs, target, agent, ACTIVATIONS[activation]) for agent in agents
    ]
    scores = TrainingFitness(inputs, target, 30, activation)(agents)
    assert scores == pytest.approx(expected, rel=1e-6)


@given(seed=st.integers(0, 1000), exponent=st.floats(-3, 0), ceiling_ratio=st.floats(0.7, 1.3))
def test_score_is_a_lower_bound_only_above_the_ceiling(seed, exponent, ceiling_ratio):
    rng, inputs, target = make_problem(seed, 164, 6)
    agents = 10**exponent * rng.uniform(-1, 1, (4, 420))
    expected = np.array([compute_svd_rmse(inputs, target, agent) for agent in agents])
    scores = TrainingFitness(inputs, target, 60)(agents, ceiling_ratio * expected)
    assert (scores >= min(ceiling_ratio, 1) * expected * (1 - 1e-6)).all()
    assert (scores <= expected * (1 + 1e-6)).all()


@pytest.mark.parametrize("method", bw.swarm.PAPER_METHODS)
def test_ceilings_do_not_change_a_run(method):
    _, inputs, target = make_problem(2, 120, 5)
    make_fitness, upper = partial(TrainingFitness, inputs, target, 50), np.ones(300)
    exact, bounded = (
        bw.swarm.minimize(make_fitness(), -upper, upper, method, 15, 30, ceilings=ceilings)
        for ceilings in (False, True)
    )
    assert bounded.history.tolist() == exact.history.tolist()
    assert bounded.x.tolist() == exact.x.tolist()


@pytest.mark.parametrize("threads", [2, 5])
def test_score_is_independent_of_thread_and_agent_order(threads):
    rng, inputs, target = make_problem(4, 100, 4)
    agents = np.clip(10 ** rng.uniform(-3, 2, (60, 1)) * rng.uniform(-1, 1, (60, 160)), -1, 1)
    sequential = [TrainingFitness(inputs, target, 32)(agent[None])[0] for agent in agents]
    with closing(TrainingFitness(inputs, target, 32, threads=threads)) as fitness:
        for count in (60, 1, 7, 60):
            assert fitness(agents[:count]).tolist() == sequential[:count]


@settings(max_examples=25)
@given(
    seed=st.integers(0, 1000),
    rows=st.sampled_from([7, 90, 300]),
    neurons=st.integers(1, 70),
    count=st.integers(1, 19),
    activation=st.sampled_from(list(ACTIVATIONS)),
)
def test_held_out_fitness_matches_sklearn_ridge_cv(seed, rows, neurons, count, activation):
    rng, inputs, target = make_problem(seed, rows, 4)
    folds = rng.permutation(rows) % 3
    layers, ridges = rng.uniform(-1, 1, (count, 5, neurons)), rng.choice([1e-4, 0.1, 5], count)
    fitness = HeldOutFitness(inputs, target, folds, neurons, activation)
    scores = fitness(layers.reshape(count, -1), ridges)
    index = rng.integers(count)
    hidden = ACTIVATIONS[activation](inputs @ layers[index, :-1] + layers[index, -1])
    expected = cross_val_predict(Ridge(ridges[index]), hidden, target, cv=PredefinedSplit(folds))
    assert scores[index] == pytest.approx(compute_rmse(target, expected), rel=1e-6)
    assert fitness(layers[::-1].reshape(count, -1), ridges[::-1]).tolist() == scores[::-1].tolist()


def test_indefinite_system_scores_infinity_for_its_agent_alone():
    rng, inputs, target = make_problem(0, 40, 2)
    fitness, agents = HeldOutFitness(inputs, target, np.arange(40) % 5, 6), rng.random((3, 18))
    first, _, third = fitness(agents, 0.1)
    assert fitness(agents, np.array([0.1, -100, 0.1])).tolist() == [first, np.inf, third]


def test_lower_bound_is_not_reused_as_the_score_of_a_repeated_agent():
    rng, inputs, target = make_problem(0, 164, 6)
    agents = 1e-4 * rng.uniform(-1, 1, (1, 420))
    expected = compute_svd_rmse(inputs, target, agents[0])
    fitness = TrainingFitness(inputs, target, 60)
    assert fitness(agents, np.zeros(1))[0] < 0.99 * expected
    assert [fitness(agents)[0], fitness(agents)[0]] == pytest.approx([expected] * 2, rel=1e-6)


@pytest.mark.parametrize("optimizer", bw.swarm.PAPER_METHODS)
def test_paper_protocol_rmse_equals_final_fitness(optimizer):
    _, inputs, target = make_problem(1, 100, 3)
    options = {"n_hidden": 12, "population": 10, "iterations": 15, "protocol": "paper"}
    model = bw.SwarmELMRegressor(optimizer, **options).fit(inputs, target)
    assert compute_rmse(target, model.predict(inputs)) == pytest.approx(
        model.history_[-1], rel=1e-5
    )
    assert model.n_evaluations_ == 10 * 16


@pytest.mark.parametrize("protocol", ["paper", "robust"])
def test_fit_is_independent_of_n_jobs_and_respects_max_evaluations(protocol):
    _, inputs, target = make_problem(2, 80, 3)
    serial, parallel = (
        bw.SwarmELMRegressor(population=9, protocol=protocol, n_jobs=jobs, max_evaluations=400).fit(
            inputs, target
        )
        for jobs in (1, -1)
    )
    assert np.array_equal(serial.predict(inputs), parallel.predict(inputs))
    assert 300 < serial.n_evaluations_ <= 400
    assert (np.diff(serial.history_) <= 0).all()


def test_robust_protocol_has_lower_test_error_than_paper_protocol():
    table = backbreak_records(seed=5).to_numpy()[:, 1:].astype(float)
    train, test = table[:164], table[164:]
    swarm = {"population": 20, "iterations": 60}
    robust, paper, linear = (
        compute_rmse(test[:, -1], model.fit(train[:, :-1], train[:, -1]).predict(test[:, :-1]))
        for model in (
            bw.SwarmELMRegressor(**swarm),
            bw.SwarmELMRegressor(protocol="paper", **swarm),
            bw.LinearBaseline(),
        )
    )
    assert robust < 0.85 * min(paper, linear)


@pytest.mark.parametrize("setting", ["protocol", "activation", "optimizer"])
def test_unknown_parameter_value_raises(setting):
    _, inputs, target = make_problem(0, 20, 2)
    with raises_code("unknown-optimizer" if setting == "optimizer" else "invalid-parameter"):
        bw.SwarmELMRegressor(**{setting: "nonsense"}).fit(inputs, target)
