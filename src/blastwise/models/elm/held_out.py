"""The objective of the ELM's robust protocol: the cross-validated RMSE of a ridge regression.

Every agent takes the same steps, so ``LANES`` agents are scored at once, with one in each SIMD
lane. The factorisations of small matrices then waste no lanes on their triangles.
"""

from functools import partial
from typing import Any

import numpy as np

from blastwise.arrays import Floats, Integers
from blastwise.compiled.jit import kernel, subroutine
from blastwise.compiled.matrices import allocate_batch, factorise_cholesky, get_layout
from blastwise.compiled.vectors import LANES, load, multiply_add, splat, store
from blastwise.models.elm.hidden_layer import (
    CHUNK_ROWS,
    Layer,
    build_layer,
    compute_gram,
    unpack_agent,
)


class HeldOutFitness:
    """The cross-validated RMSE with β = (HᵀH + λI)⁻¹Hᵀy and an unpenalised intercept."""

    def __init__(
        self,
        inputs: Floats,
        target: Floats,
        folds: Integers,
        neurons: int,
        activation: str = "sigmoid",
    ) -> None:
        order, fold_sizes = np.argsort(folds, kind="stable"), np.bincount(folds)
        extra = np.column_stack([np.ones(len(target)), target[order] - target.mean()])
        allocate = partial(allocate_batch, width=neurons + 2)
        gram_count, gram_rows = len(fold_sizes) + 1, -(-(neurons + 2) // 4) * 4
        self.row_count = len(target)
        self.arguments = (
            build_layer(inputs[order], extra, activation, max(CHUNK_ROWS, gram_rows), allocate),
            np.append(0, np.cumsum(fold_sizes[fold_sizes > 0])).astype(np.int64),
            allocate(gram_count * gram_rows).reshape(gram_count, gram_rows, -1, LANES),
            allocate(1),
        )

    def __call__(self, agents: Floats, ridge: Floats | float) -> Floats:
        agents = np.ascontiguousarray(agents, dtype=float)
        ridges, errors = np.ones((2, len(agents) + LANES))
        ridges[: len(agents)] = ridge
        _compute_held_out_errors(agents, ridges, errors, *self.arguments)
        errors = errors[: len(agents)]
        # NaN means that a fold's system was not positive definite.
        return np.sqrt(np.where(np.isnan(errors), np.inf, np.maximum(errors, 0) / self.row_count))


@subroutine
def _compute_fold_error(factor: Floats, gram: Floats, size: int, solution: Floats) -> Any:
    """Return wᵀ ``gram`` w for w = (x, −1), where x solves Rx = column ``size`` of ``factor``."""
    stride, end = get_layout(factor)[1], size * LANES
    store(solution, end, splat(-1.0))
    error = load(gram, size * stride + end)
    for row in range(size - 1, -1, -1):
        start, diagonal = row * stride, row * LANES
        remainder = off_diagonal = splat(0.0)
        # The newest unknown comes last, so that consecutive rows overlap in the pipeline.
        for column in range(end, diagonal, -LANES):
            value = load(solution, column)
            remainder = multiply_add(load(factor, start + column), value, remainder)
            off_diagonal = multiply_add(load(gram, start + column), value, off_diagonal)
        value = remainder * (-1.0 / load(factor, start + diagonal))
        store(solution, diagonal, value)
        error = error + value * (load(gram, start + diagonal) * value + off_diagonal * 2.0)
    return error


@kernel
def _compute_held_out_errors(
    agents: Floats,
    ridges: Floats,
    errors: Floats,
    layer: Layer,
    fold_edges: Integers,
    grams: Floats,
    solution: Floats,
) -> None:
    """Set ``errors`` to each agent's cross-validated SSE. It and ``ridges`` are padded by a vector.

    Fold k is rows ``fold_edges[k]:fold_edges[k + 1]``, with Gram matrix Gₖ. Its fit solves the
    ridge system from ΣG − Gₖ, and its SSE is wᵀGₖw for w = (β, intercept, −1), so each row is
    visited once.
    """
    folds, neurons = len(fold_edges) - 1, agents.shape[1] // len(layer.weights)
    size, stride = neurons + 1, get_layout(layer.weights)[1]
    # The workspaces barely fit in the L2 cache, so `hidden` is reused.
    total_gram, system = grams[folds], layer.hidden
    for first in range(0, len(agents), LANES):
        for lane in range(min(LANES, len(agents) - first)):
            unpack_agent(agents[first + lane], layer.weights, lane)
        for fold in range(folds):
            gram = grams[fold]
            compute_gram(layer, neurons, fold_edges[fold], fold_edges[fold + 1], gram)
            for row in range(size):
                for offset in range(row * (stride + LANES), (row + 1) * stride, LANES):
                    values = load(gram, offset)
                    store(total_gram, offset, values + load(total_gram, offset) if fold else values)
        error = splat(0.0)
        for fold in range(folds):
            gram = grams[fold]
            for row in range(size):
                diagonal = row * (stride + LANES)
                for offset in range(diagonal, (row + 1) * stride, LANES):
                    store(system, offset, load(total_gram, offset) - load(gram, offset))
                if row < neurons:
                    store(system, diagonal, load(system, diagonal) + load(ridges, first))
            factorise_cholesky(system, size, size + 1)
            error = error + _compute_fold_error(system, gram, size, solution)
        store(errors, first, error)
