"""The compiled hidden layer of an ELM and its Gram matrix, for one agent or a batch of agents.

An ELM predicts Hβ, where H = g(XW + b). An agent is W, row by row, followed by b, and β is solved
for each agent.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from blastwise.arrays import Floats
from blastwise.compiled.jit import inlined, subroutine
from blastwise.compiled.matrices import get_layout, update_gram_rows
from blastwise.compiled.vectors import (
    BLOCK,
    LANES,
    compute_exp_parts,
    load_block,
    load_scalar,
    maximum,
    minimum,
    multiply_add,
    sine,
    splat,
    store,
)
from blastwise.models.regressors import ACTIVATIONS

SIGMOID, TANH, RELU, ELU, GAUSSIAN = map(
    list(ACTIVATIONS).index, ("sigmoid", "tanh", "relu", "elu", "gaussian")
)
CHUNK_ROWS = 56
"""The rows of H that stay in the CPU's cache between their computation and the Gram update."""
_MAX_EXPONENT = 300.0
"""With this limit, the product of two activations' denominators does not overflow."""


class Layer(NamedTuple):
    """One thread's data and workspaces, which are matrices or batches (see ``compiled.matrices``).

    ``hidden`` is H followed by the columns of ``extra``: a column of ones if there is an intercept,
    then the target y. ``weights`` is W and b, with one column per neuron.
    """

    inputs: Floats
    extra: Floats
    activation: int
    weights: Floats
    hidden: Floats


def build_layer(
    inputs: Floats, extra: Floats, activation: str, rows: int, allocate: Callable[[int], Floats]
) -> Layer:
    """Return a layer whose ``hidden`` has ``rows`` rows. ``allocate`` takes a number of rows."""
    inputs, extra = np.array(inputs, order="C"), np.array(extra, order="C")
    weights = allocate(inputs.shape[1] + 1)
    return Layer(inputs, extra, list(ACTIVATIONS).index(activation), weights, allocate(rows))


@inlined
def _compute_activation_ratio(z: Any, activation: int) -> tuple[Any, Any]:
    """Return the numerator and the denominator of g(z)."""
    if activation == SIGMOID:
        power, numerator, denominator = compute_exp_parts(minimum(0.0 - z, _MAX_EXPONENT))
        return denominator, multiply_add(power, denominator + numerator, denominator)
    if activation == TANH:
        power, numerator, denominator = compute_exp_parts(minimum(z + z, _MAX_EXPONENT))
        scaled_expm1 = multiply_add(power - 1.0, denominator, power * numerator)
        return scaled_expm1, multiply_add(denominator, 2.0, scaled_expm1)
    if activation == ELU:
        power, numerator, denominator = compute_exp_parts(minimum(z, 0.0))
        linear_part = maximum(z, 0.0) + (power - 1.0)
        return multiply_add(linear_part, denominator, power * numerator), denominator
    if activation == GAUSSIAN:
        power, numerator, denominator = compute_exp_parts(0.0 - z * z)
        return power * (denominator + numerator), denominator
    return maximum(z, 0.0) if activation == RELU else sine(z), multiply_add(z, 0.0, 1.0)


@inlined
def _apply_activation(hidden: Floats, start: int, stop: int, shift: int, activation: int) -> None:
    """Apply g in place to the flat range ``start:stop``, and to that range plus ``shift``.

    Division is the slowest step, so the two ranges share one.
    """
    for offset in range(start, stop, BLOCK):
        upper, upper_divisor = _compute_activation_ratio(load_block(hidden, offset), activation)
        z = load_block(hidden, offset + shift)
        lower, lower_divisor = _compute_activation_ratio(z, activation)
        reciprocal = 1.0 / (upper_divisor * lower_divisor)
        store(hidden, offset, upper * lower_divisor * reciprocal)
        store(hidden, offset + shift, lower * upper_divisor * reciprocal)


@subroutine
def unpack_agent(agent: Floats, weights: Floats, lane: int) -> None:
    """Copy an agent into one ``lane`` of ``weights``, with one column per neuron."""
    element_size, stride = get_layout(weights)
    neurons = len(agent) // len(weights)
    for feature in range(len(weights)):
        for neuron in range(neurons):
            weight = load_scalar(agent, feature * neurons + neuron)
            store(weights, feature * stride + neuron * element_size + lane, weight)


@subroutine
def compute_hidden_rows(layer: Layer, neurons: int, start: int, stop: int, first_row: int) -> None:
    """Compute rows ``start:stop`` of ``layer.hidden``, whose row 0 stands for ``first_row``."""
    inputs, extra, activation, weights, hidden = layer
    element_size, stride = get_layout(hidden)
    features, end = inputs.shape[1], neurons * element_size
    for top in range(start, stop, 4):
        # An incomplete group of four repeats its last row.
        second = top + (top + 1 < stop)
        third = second + (second + 1 < stop)
        fourth = third + (third + 1 < stop)
        for column in range(0, end, BLOCK):
            a = b = c = d = load_block(weights, features * stride + column)
            for feature in range(features):
                weight = load_block(weights, feature * stride + column)
                a = multiply_add(load_scalar(inputs, top * features + feature), weight, a)
                b = multiply_add(load_scalar(inputs, second * features + feature), weight, b)
                c = multiply_add(load_scalar(inputs, third * features + feature), weight, c)
                d = multiply_add(load_scalar(inputs, fourth * features + feature), weight, d)
            origin = column - first_row * stride
            store(hidden, origin + top * stride, a)
            store(hidden, origin + second * stride, b)
            store(hidden, origin + third * stride, c)
            store(hidden, origin + fourth * stride, d)
        for row in range(top, fourth + 1, 2):
            offset = (row - first_row) * stride
            _apply_activation(hidden, offset, offset + end, stride * (row < fourth), activation)
    for row in range(start, stop):
        for column in range(extra.shape[1]):
            offset = (row - first_row) * stride + end + column * element_size
            store(hidden, offset, splat(load_scalar(extra, row * extra.shape[1] + column)))


@subroutine
def compute_gram(layer: Layer, neurons: int, start: int, stop: int, gram: Floats) -> None:
    """Set ``gram`` to the Gram matrix of rows ``start:stop`` of ``layer.hidden``.

    A matrix retains those rows. A batch needs only ``CHUNK_ROWS`` rows, and reuses them.
    """
    element_size, stride = get_layout(gram)
    hidden, width = layer.hidden, neurons + layer.extra.shape[1]
    for first in range(start, stop, CHUNK_ROWS):
        last = min(first + CHUNK_ROWS, stop)
        origin = first if hidden.ndim == 3 else 0
        compute_hidden_rows(layer, neurons, first, last, origin)
        for top in range(0, width, 4):
            if first == start:
                for row in range(top, top + 4):
                    for column in range((top * element_size) & -BLOCK, stride, LANES):
                        store(gram, row * stride + column, splat(0.0))
            update_gram_rows(gram, top, hidden, first - origin, last - origin, width, 1.0)
