"""The extreme learning machine (ELM), random or tuned by a swarm, as scikit-learn estimators."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from blastwise import swarm
from blastwise.arrays import Floats, Integers
from blastwise.compiled.threads import (
    CancellationToken,
    resolve_thread_count,
    run_in_threads,
    set_single_threaded_blas,
)
from blastwise.errors import BlastwiseError
from blastwise.models.elm.fitness import TrainingFitness, solve_output_weights
from blastwise.models.elm.held_out import HeldOutFitness
from blastwise.models.estimator import SerializableRegressor, assign_group_ids, make_rng
from blastwise.models.folds import assign_inner_folds
from blastwise.models.regressors import (
    ACTIVATIONS,
    Activation,
    Network,
    Scaling,
    compute_hidden_layer,
)
from blastwise.progress import Progress, show_notebook_progress

FOLD_COUNT = 5
RIDGES = np.geomspace(1e-6, 1e2, 17)
MAX_MEMBERS = 10
"""The number of short swarm runs whose networks the robust protocol averages."""
_PILOT_AGENT_COUNT = 4


class _BaseELM(SerializableRegressor):
    n_hidden: int
    activation: Activation
    protocol: str

    def _prepare_training_data(self, X: ArrayLike, y: ArrayLike) -> tuple[Scaling, Floats, Floats]:
        """Validate the parameters, and return the scaling, the scaled inputs and the target."""
        inputs, target = self._validate_training_data(X, y, min_rows=2)
        for name, choices in (("activation", ACTIVATIONS), ("protocol", ("robust", "paper"))):
            if (value := getattr(self, name)) not in choices:
                message = f"{name} must be one of {', '.join(choices)}; got {value!r}."
                raise BlastwiseError("invalid-parameter", message, field=name)
        if self.n_hidden < 1:
            message = f"n_hidden must be at least 1; got {self.n_hidden}."
            raise BlastwiseError("invalid-parameter", message, field="n_hidden")
        scaling = Scaling.fit_symmetric(inputs)
        return scaling, scaling.apply(inputs), target

    def _count_hidden_weights(self) -> int:
        return (self.n_features_in_ + 1) * self.n_hidden

    def _build_paper_network(
        self, scaling: Scaling, scaled: Floats, target: Floats, agent: Floats
    ) -> Network:
        """Return the network with β = H⁺y and no intercept."""
        layer = agent.reshape(-1, self.n_hidden)
        with set_single_threaded_blas():
            weights = solve_output_weights(
                compute_hidden_layer(scaled, layer, self.activation), target
            )
        return Network(
            scaling=scaling,
            activation=self.activation,
            hidden_weights=layer,
            weights=weights,
            intercept=0.0,
        )

    def _build_ridge_network(
        self,
        scaling: Scaling,
        scaled: Floats,
        target: Floats,
        members: Sequence[tuple[Floats, float]],
    ) -> Network:
        """Return the mean of ridge ELMs, given as (agent, λ) pairs, as one wider network."""
        layers = [agent.reshape(-1, self.n_hidden) for agent, _ in members]
        outputs = []
        intercept = target.mean()
        for layer, (_, ridge) in zip(layers, members, strict=True):
            hidden = compute_hidden_layer(scaled, layer, self.activation)
            centred = hidden - hidden.mean(axis=0)
            gram = centred.T @ centred + ridge * np.eye(self.n_hidden)
            outputs.append(
                np.linalg.solve(gram, centred.T @ (target - target.mean())) / len(layers)
            )
            intercept -= float(hidden.mean(axis=0) @ outputs[-1])
        return Network(
            scaling=scaling,
            activation=self.activation,
            hidden_weights=np.hstack(layers),
            weights=np.concatenate(outputs),
            intercept=float(intercept),
        )


def _select_ridge(fitness: HeldOutFitness, agents: Floats) -> float:
    """Return the λ among ``RIDGES`` with the lowest mean cross-validated RMSE over ``agents``."""
    scores = fitness(np.repeat(agents, len(RIDGES), axis=0), np.tile(RIDGES, len(agents)))
    return float(RIDGES[scores.reshape(len(agents), -1).mean(axis=0).argmin()])


class ELMRegressor(_BaseELM):
    """An ELM with one random hidden layer (Huang, Zhu and Siew, 2006).

    It predicts g(XW + b)β. X is scaled to [-1, 1], W and b are uniform on that range, and β is a
    least-squares solution.

    Parameters
    ----------
    n_hidden
        The number of neurons.
    random_state
        The seed of the hidden weights.
    activation
        ``"sigmoid"``, ``"tanh"``, ``"relu"``, ``"elu"``, ``"gaussian"`` or ``"sine"``.
    protocol
        ``"robust"`` solves with a cross-validated ridge; ``"paper"`` with the pseudo-inverse and
        no intercept.

    Attributes
    ----------
    model_
        The network: its ``scaling``, ``hidden_weights`` (W, with b as the last row), output
        ``weights`` and ``intercept``.

    Examples
    --------
    >>> X = np.linspace(0, 3, 40)[:, None]
    >>> y = np.sin(X[:, 0])
    >>> ELMRegressor(10, protocol="paper").fit(X, y).predict([[np.pi / 2]]).round(2).tolist()
    [1.0]
    """

    def __init__(
        self,
        n_hidden: int = 60,
        random_state: Any = 0,
        activation: Activation = "sigmoid",
        protocol: str = "robust",
    ) -> None:
        self.n_hidden = n_hidden
        self.random_state = random_state
        self.activation = activation
        self.protocol = protocol

    def fit(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Draw the hidden layer, and solve for the output weights.

        Parameters
        ----------
        X
            The inputs, with one row per reading, in any units.
        y
            The target of each row.
        groups
            The blast of each row. Validation folds keep a blast's rows together.

        Returns
        -------
        self
        """
        scaling, scaled, target = self._prepare_training_data(X, y)
        rng = make_rng(self.random_state)
        agent = rng.uniform(-1, 1, self._count_hidden_weights())
        if self.protocol == "paper":
            self.model_ = self._build_paper_network(scaling, scaled, target, agent)
            return self
        folds = assign_inner_folds(assign_group_ids(scaled, target, groups), FOLD_COUNT, rng)
        fitness = HeldOutFitness(scaled, target, folds, self.n_hidden, self.activation)
        members = [(agent, _select_ridge(fitness, agent[None]))]
        self.model_ = self._build_ridge_network(scaling, scaled, target, members)
        return self


class SwarmELMRegressor(_BaseELM):
    """An ELM whose input weights and biases a swarm chooses (Li and others, 2022).

    Parameters
    ----------
    optimizer
        A method of ``swarm.minimize``, such as ``"lso"``, ``"pso"`` or ``"random"``.
    n_hidden
        The neurons that one swarm tunes. The robust protocol's network has up to ten times as many.
    population, iterations
        The number of agents, and of iterations.
    protocol
        ``"paper"`` minimises training RMSE with the pseudo-inverse, as published, and overfits.
        ``"robust"`` minimises cross-validated RMSE with ridge output weights. A swarm overfits
        that too, so the iterations are shared between ten short swarms, each on its own folds,
        and their networks are averaged.
    random_state
        The same seed gives the same network on any number of cores.
    n_jobs
        The number of cores to use; -1 is all of them.
    activation
        ``"sigmoid"``, ``"tanh"``, ``"relu"``, ``"elu"``, ``"gaussian"`` or ``"sine"``.
    max_evaluations
        The maximum number of networks to score.
    constants
        Overrides of the optimiser's constants, which ``swarm.constants_of`` lists.

    Attributes
    ----------
    model_
        The network: its ``scaling``, ``hidden_weights`` (W, with b as the last row), output
        ``weights`` and ``intercept``.
    n_evaluations_
        The number of networks that were scored.
    history_
        The best fitness so far, in the target's unit, at the start and after each iteration.

    Examples
    --------
    >>> X = np.linspace(0, 3, 40)[:, None]
    >>> y = np.sin(X[:, 0])
    >>> hybrid = SwarmELMRegressor("pso", 8, population=6, iterations=4, protocol="paper").fit(X, y)
    >>> hybrid.n_evaluations_, hybrid.predict([[np.pi / 2]]).round(2).tolist()
    (30, [1.0])
    """

    def __init__(
        self,
        optimizer: str = "lso",
        n_hidden: int = 60,
        population: int = 50,
        iterations: int = 500,
        protocol: str = "robust",
        random_state: Any = 0,
        n_jobs: int | None = -1,
        activation: Activation = "sigmoid",
        max_evaluations: int | None = None,
        constants: Mapping[str, float] | None = None,
    ) -> None:
        self.optimizer = optimizer
        self.n_hidden = n_hidden
        self.population = population
        self.iterations = iterations
        self.protocol = protocol
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.activation = activation
        self.max_evaluations = max_evaluations
        self.constants = constants

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        groups: ArrayLike | None = None,
        progress: Progress = show_notebook_progress,
    ) -> Self:
        """Optimise the hidden layer, and solve for the output weights.

        Parameters
        ----------
        X
            The inputs, with one row per reading, in any units.
        y
            The target of each row.
        groups
            The blast of each row. Validation folds keep a blast's rows together.
        progress
            Called with the stage, the steps done and their total. By default a notebook shows a
            bar.

        Returns
        -------
        self
        """
        scaling, scaled, target = self._prepare_training_data(X, y)
        rng = make_rng(self.random_state)
        if self.protocol == "robust":
            group_ids = assign_group_ids(scaled, target, groups)
            members = self._train_members(scaled, target, group_ids, rng, progress)
            results = [result for result, _ in members]
            agents = [(result.x, ridge) for result, ridge in members]
            self.model_ = self._build_ridge_network(scaling, scaled, target, agents)
        else:
            threads = resolve_thread_count(self.n_jobs)
            fitness = TrainingFitness(scaled, target, self.n_hidden, self.activation, threads)
            with closing(fitness):
                result = self._minimize_fitness(
                    fitness, self.iterations, self.max_evaluations, rng, progress
                )
            results = [result]
            self.model_ = self._build_paper_network(scaling, scaled, target, result.x)
        self.n_evaluations_ = sum(result.nfev for result in results)
        self.history_ = np.minimum.accumulate(np.concatenate([run.history for run in results]))
        return self

    def _minimize_fitness(
        self,
        fitness: Callable[..., Floats],
        iterations: int,
        max_evaluations: int | None,
        rng: np.random.Generator,
        progress: Progress,
    ) -> swarm.SwarmResult:
        upper = np.ones(self._count_hidden_weights())
        return swarm.minimize(
            fitness,
            -upper,
            upper,
            method=self.optimizer,
            population=self.population,
            iterations=iterations,
            max_evaluations=max_evaluations,
            constants=self.constants,
            ceilings=self.protocol == "paper",
            random_state=int(rng.integers(2**31)),
            progress=progress,
        )

    def _train_members(
        self,
        scaled: Floats,
        target: Floats,
        groups: Integers,
        rng: np.random.Generator,
        progress: Progress,
    ) -> list[tuple[swarm.SwarmResult, float]]:
        """Divide the budget among short swarm runs, and return each run's result and λ."""
        # The initial population is a generation too.
        generations = self.iterations + 1
        if self.max_evaluations is not None:
            generations = min(generations, self.max_evaluations // self.population)
        member_count = max(1, min(MAX_MEMBERS, generations // 2))
        max_evaluations = self.max_evaluations and self.max_evaluations // member_count
        batches = np.array_split(np.arange(self.iterations + 1), member_count)
        member_rngs = rng.spawn(member_count)
        token = CancellationToken()

        def train_member(index: int) -> tuple[swarm.SwarmResult, float]:
            member_rng = member_rngs[index]
            folds = assign_inner_folds(groups, FOLD_COUNT, member_rng)
            fitness = HeldOutFitness(scaled, target, folds, self.n_hidden, self.activation)
            pilots = member_rng.uniform(-1, 1, (_PILOT_AGENT_COUNT, self._count_hidden_weights()))
            ridge = _select_ridge(fitness, pilots)
            objective = partial(fitness, ridge=ridge)
            iterations = len(batches[index]) - 1
            result = self._minimize_fitness(
                objective, iterations, max_evaluations, member_rng, token.raise_if_set
            )
            return result, ridge

        on_progress = partial(progress, "Training the swarm ELM")
        return run_in_threads(
            train_member, range(member_count), self.n_jobs, on_progress, token.set
        )
