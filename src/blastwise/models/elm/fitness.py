"""The objective of the ELM's paper protocol: the training RMSE of each agent in a population."""

from functools import partial
from queue import SimpleQueue
from threading import Thread
from typing import Any

import numpy as np

from blastwise.arrays import Floats, Integers
from blastwise.compiled.jit import inlined, kernel, subroutine
from blastwise.compiled.matrices import (
    allocate_aligned,
    allocate_workspace,
    factorise_cholesky,
    pad_to_block,
    solve_transposed,
)
from blastwise.compiled.vectors import (
    BLOCK,
    LANES,
    load_block,
    load_scalar,
    maximum,
    multiply_add,
    splat,
    store,
    subtract_product,
)
from blastwise.metrics import compute_rmse
from blastwise.models.elm.hidden_layer import (
    ELU,
    RELU,
    SIGMOID,
    Layer,
    build_layer,
    compute_gram,
    compute_hidden_rows,
    unpack_agent,
)
from blastwise.models.elm.truncated_svd import (
    RANK_TOLERANCE,
    WORKSPACE_VECTOR_COUNT,
    compute_truncation_error,
    factorise_qr,
)
from blastwise.models.regressors import compute_hidden_layer

_MACHINE_EPSILON = float(np.finfo(float).eps)
_MAX_CLUSTER_RADIUS = 0.01
"""Neurons whose weights differ by less span little more than the linear functions."""


type _Workspace = tuple[Layer, Floats, Floats, Floats, Floats]
"""One thread's ``layer``, ``gram``, ``vectors``, ``probes`` and ``solved``."""


class TrainingFitness:
    """The paper's objective: the training RMSE with β = H⁺y.

    ``threads`` threads score each population, including the caller's; ``close`` joins the others.
    An agent whose RMSE exceeds its ceiling may be given a lower bound that also exceeds it.
    The best agent so far is not solved again: sparrow search proposes it repeatedly.
    """

    def __init__(
        self,
        inputs: Floats,
        target: Floats,
        neurons: int,
        activation: str = "sigmoid",
        threads: int = 1,
    ) -> None:
        self.inputs, self.target, self.activation = inputs, target, activation
        width = neurons + 1
        rows = -(-max(len(inputs), width) // 4) * 4
        probes = np.random.default_rng(0).standard_normal((neurons, BLOCK))
        allocate = partial(allocate_workspace, width=width)
        self.workspace, *worker_workspaces = (
            (
                build_layer(inputs, target[:, None], activation, rows, allocate),
                allocate(pad_to_block(width)),
                allocate_workspace(WORKSPACE_VECTOR_COUNT, rows + width),
                probes.copy(),
                allocate_aligned(width, BLOCK),
            )
            for _ in range(threads)
        )
        self.best = np.full((inputs.shape[1] + 1) * neurons, np.nan), np.inf
        self.jobs: SimpleQueue[tuple[Any, ...] | None] = SimpleQueue()
        self.workers = [
            Thread(target=self._run_worker, args=[workspace], daemon=True)
            for workspace in worker_workspaces
        ]
        for worker in self.workers:
            worker.start()

    def _run_worker(self, workspace: _Workspace) -> None:
        while job := self.jobs.get():
            _compute_training_errors(*job, False, workspace)

    def close(self) -> None:
        """Stop and join the worker threads."""
        for _ in self.workers:
            self.jobs.put(None)
        for worker in self.workers:
            worker.join()

    def __call__(self, agents: Floats, ceilings: Floats | None = None) -> Floats:
        agents = np.ascontiguousarray(agents, dtype=float)
        count = len(agents)
        ceilings = np.full(count, np.inf) if ceilings is None else ceilings
        shared_scores = np.full(count, -1.0)
        threads = len(self.workers) + 1
        job = agents, ceilings, self.best, shared_scores, np.zeros(count, np.int64)
        for thread in range(1, threads):
            self.jobs.put((*job, count * thread // threads))
        _compute_training_errors(*job, 0, True, self.workspace)
        # A slow worker may still write to shared_scores.
        scores = shared_scores.copy()
        # NaN means that the compiled SVD did not converge, so use LAPACK.
        for agent_index in np.flatnonzero(np.isnan(scores)):
            layer = agents[agent_index].reshape(self.inputs.shape[1] + 1, -1)
            hidden = compute_hidden_layer(self.inputs, layer, self.activation)
            scores[agent_index] = compute_rmse(
                self.target, hidden @ solve_output_weights(hidden, self.target)
            )
        best_index = scores.argmin()
        # Only a score under its ceiling is exact.
        if scores[best_index] < min(ceilings[best_index], self.best[1]):
            self.best = agents[best_index].copy(), float(scores[best_index])
        return scores


def solve_output_weights(hidden: Floats, target: Floats) -> Floats:
    """Return β = H⁺y, with the same rank tolerance as the compiled objective."""
    return np.linalg.lstsq(hidden, target, rcond=RANK_TOLERANCE)[0]


@inlined
def _find_duplicate_neuron(
    weights: Floats, neuron: int, rank: int, keys: Floats, key: float
) -> tuple[bool, bool]:
    """Return whether any of the first ``rank`` neurons equals ``neuron``, or its negative."""
    match_count = 0
    for other in range(rank):
        match_count += load_scalar(keys, other) == key
    has_copy = has_negative = False
    if not match_count:
        return has_copy, has_negative
    for other in range(rank):
        if keys[other] == key:
            is_copy = is_negative = True
            for feature in range(len(weights)):
                is_copy &= weights[feature, neuron] == weights[feature, other]
                is_negative &= weights[feature, neuron] == -weights[feature, other]
            has_copy |= is_copy
            has_negative |= is_negative
    return has_copy, has_negative


@subroutine
def _drop_duplicate_neurons(weights: Floats, neurons: int, activation: int, keys: Floats) -> int:
    """Move the neurons that are not redundant to the front of ``weights``, and count them.

    Clipping puts many neurons on the same corner of the bounds, or on opposite corners. Opposite
    sigmoids sum to one, so only the first such pair extends the column space. ``keys`` receives a
    sign-invariant hash of each retained neuron.
    """
    useful_pairs = neurons if activation in (RELU, ELU) else int(activation == SIGMOID)
    rank: Any = np.int64(0)
    for neuron in range(neurons):
        key = 0.0
        for feature in range(len(weights)):
            key = 1.7 * key + weights[feature, neuron]
        key = abs(key)
        has_copy, has_negative = _find_duplicate_neuron(weights, neuron, rank, keys, key)
        if has_copy or (has_negative and not useful_pairs):
            continue
        useful_pairs -= has_negative
        if rank < neuron:
            for feature in range(len(weights)):
                weights[feature, rank] = weights[feature, neuron]
        keys[rank] = key
        rank += 1
    return rank


@subroutine
def _are_neurons_clustered(weights: Floats, neurons: int) -> bool:
    """Return whether all neurons are so like the first that the normal equations would fail."""
    for neuron in range(1, neurons):
        for feature in range(len(weights)):
            if abs(weights[feature, neuron] - weights[feature, 0]) > _MAX_CLUSTER_RADIUS:
                return False
    return neurons > 2 * len(weights)


@subroutine
def _solve_and_probe(factor: Floats, size: int, probes: Floats, solved: Floats) -> float:
    """Solve Rx = column ``size`` into ``solved[:, 0]``, and return an estimate of ‖R⁻¹‖²_F.

    The estimate is Hutchinson's: the mean of ‖R⁻¹z‖² over the Gaussian columns z of ``probes``,
    which occupy the other SIMD lanes and so cost nothing. ``solved[size, 0]`` receives ‖x‖².
    """
    stride = factor.shape[1]
    for row in range(size):
        probes[row, 0] = factor[row, size]
    squares = load_block(probes, 0) * 0.0
    for row in range(size - 1, -1, -1):
        even = load_block(probes, row * BLOCK)
        odd = even * 0.0
        start, column = row * stride, size - 1
        while column > row + 1:
            values = load_block(solved, column * BLOCK)
            even = subtract_product(even, load_scalar(factor, start + column), values)
            values = load_block(solved, (column - 1) * BLOCK)
            odd = subtract_product(odd, load_scalar(factor, start + column - 1), values)
            column -= 2
        if column > row:
            values = load_block(solved, column * BLOCK)
            even = subtract_product(even, load_scalar(factor, start + column), values)
        values = (odd + even) * (1 / load_scalar(factor, start + row))
        store(solved, row * BLOCK, values)
        squares = multiply_add(values, values, squares)
    store(solved, size * BLOCK, squares)
    square = 0.0
    for lane in range(1, BLOCK):
        square += solved[size, lane]
    return square / (BLOCK - 1)


@subroutine
def _compute_refined_error(
    hidden: Floats, rows: int, factor: Floats, size: int, solved: Floats, vectors: Floats
) -> float:
    """Return ‖r‖² − ‖R⁻ᵀHᵀr‖² for r = y − Hβ: the SSE after one step of iterative refinement.

    Return NaN if the correction is too large to be reliable.
    """
    output_weights, gradient = vectors[0], vectors[1]
    for neuron in range(size):
        output_weights[neuron], gradient[neuron] = solved[neuron, 0], 0.0
    error = 0.0
    for row in range(rows):
        hidden_row = hidden[row]
        residual = hidden_row[size]
        for neuron in range(size):
            residual -= hidden_row[neuron] * output_weights[neuron]
        for neuron in range(size):
            gradient[neuron] += residual * hidden_row[neuron]
        error += residual * residual
    solve_transposed(factor, size, gradient)
    correction = 0.0
    for neuron in range(size):
        correction += gradient[neuron] ** 2
    return error - correction if correction < 1e-5 * error else np.nan


@subroutine
def _solve_normal_equations(workspace: _Workspace, rank: int, ceiling: float) -> float:
    """Return the SSE, a lower bound above ``ceiling``, or NaN if neither is reliable."""
    layer, gram, vectors, probes, solved = workspace
    rows = len(layer.inputs)
    compute_gram(layer, rank, 0, rows, gram)
    error = target_square = gram[rank, rank]
    max_diagonal = 0.0
    for neuron in range(rank):
        max_diagonal = maximum(max_diagonal, gram[neuron, neuron])
    if not factorise_cholesky(gram, rank, rank + 1):
        return np.nan
    # The relative rounding error of the smallest eigenvalue.
    eigenvalue_error = (
        _MACHINE_EPSILON * max_diagonal * _solve_and_probe(gram, rank, probes, solved)
    )
    for neuron in range(rank):
        error -= gram[neuron, rank] ** 2
    error_bound = _MACHINE_EPSILON * (max_diagonal * solved[rank, 0] + target_square)
    if eigenvalue_error < 5e-3 and error_bound <= 2e-8 * error:
        return error
    if eigenvalue_error < 0.1 and error - 30 * error_bound > ceiling:
        return error - 30 * error_bound
    if eigenvalue_error < 5e-3:
        return _compute_refined_error(layer.hidden, rows, gram, rank, solved, vectors)
    return np.nan


@subroutine
def _compute_training_error(agent: Floats, ceiling: float, workspace: _Workspace) -> float:
    """Return the SSE with β = H⁺y, or a lower bound on it that exceeds ``ceiling``.

    It uses the cheapest of four methods whose error estimate is acceptable: the normal equations,
    those with iterative refinement, a QR factorisation, or the truncated SVD.
    """
    layer, _, vectors, probes, solved = workspace
    weights, hidden = layer.weights, layer.hidden
    rows, neurons = len(layer.inputs), len(agent) // len(weights)
    unpack_agent(agent, weights, 0)
    rank = _drop_duplicate_neurons(weights, neurons, layer.activation, vectors[0])
    is_clustered = _are_neurons_clustered(weights, rank)
    if not is_clustered:
        error = _solve_normal_equations(workspace, rank, ceiling)
        if not np.isnan(error):
            return error
    if is_clustered or rank < neurons:
        # Restore the duplicate neurons: they change the singular values near the cut-off.
        unpack_agent(agent, weights, 0)
        compute_hidden_rows(layer, neurons, 0, rows, 0)
    for offset in range(rows * hidden.shape[1], hidden.size, LANES):
        store(hidden, offset, splat(0.0))
    factorise_qr(hidden, neurons + 1, vectors)
    error = hidden[neurons, neurons] ** 2
    # Truncation can only increase the error.
    if error > ceiling:
        return error
    square = 0.0
    for row in range(neurons):
        for column in range(row, neurons):
            square += hidden[row, column] ** 2
    if square * _solve_and_probe(hidden, neurons, probes, solved) < 0.01 / RANK_TOLERANCE**2:
        return error
    return error + compute_truncation_error(hidden, neurons, vectors)


@subroutine
def _are_equal(first: Floats, second: Floats) -> bool:
    index = 0
    while index < len(first) and first[index] == second[index]:
        index += 1
    return index == len(first)


@kernel
def _compute_training_errors(
    agents: Floats,
    ceilings: Floats,
    best: tuple[Floats, float],
    scores: Floats,
    claimed: Integers,
    first: int,
    is_main_thread: bool,
    workspace: _Workspace,
) -> None:
    """Replace each negative score by its agent's training RMSE, cycling from index ``first``.

    Threads run this concurrently without a lock: two that claim the same agent write the same
    value. The main thread then recomputes unfinished agents, so it never waits for a worker.
    """
    count, rows = len(agents), len(workspace[0].inputs)
    best_agent, best_score = best
    for step in range(2 * count if is_main_thread else count):
        agent = (first + step) % count
        if scores[agent] < 0 and (step >= count or not claimed[agent]):
            claimed[agent] = 1
            if _are_equal(agents[agent], best_agent):
                scores[agent] = best_score
                continue
            # The margin exceeds every method's error, so a near tie is computed exactly.
            ceiling = rows * ceilings[agent] ** 2 * (1 + 1e-5)
            scores[agent] = np.sqrt(
                _compute_training_error(agents[agent], ceiling, workspace) / rows
            )
