"""The rows of the SVR's kernel matrix K, computed on demand and cached."""

from typing import NamedTuple

import numpy as np

from blastwise.arrays import Floats, Integers
from blastwise.compiled.jit import subroutine
from blastwise.compiled.matrices import allocate_aligned, pad_to_block
from blastwise.compiled.vectors import (
    BLOCK,
    compute_exp_parts,
    load_block,
    load_scalar,
    multiply_add,
    store,
)
from blastwise.models.svr.dual import DEGREE, DIAGONAL, EPSILON, OFFSET, RATE, RESIDUAL

CACHE_BYTES = 96 * 2**20
"""The maximum size of one thread's kernel cache."""


class KernelCache(NamedTuple):
    """A direct-mapped cache: ``values[i]`` holds row ``cached_rows[i]`` of K under ``settings``.

    ``points`` and ``values`` have one column per training row, then one per row to predict.
    """

    points: Floats
    settings: Floats
    values: Floats
    cached_rows: Integers


def allocate_kernel_cache(inputs: Floats, extra_inputs: Floats) -> KernelCache:
    """Return an empty cache for the training ``inputs``, and the ``extra_inputs`` to predict."""
    point_count = len(inputs) + len(extra_inputs)
    width = pad_to_block(point_count)
    points = allocate_aligned(inputs.shape[1], width)
    points[:, :point_count] = np.vstack([inputs, extra_inputs]).T
    slot_count = min(len(inputs), max(CACHE_BYTES // (8 * width), 2))
    # The spare row is scratch space, and lets a vector load start at any column of the others.
    values = allocate_aligned(slot_count + 1, width)
    settings = np.full(EPSILON + 1, -1.0)
    return KernelCache(points, settings, values, np.full(slot_count, -1, dtype=np.int64))


@subroutine
def apply_settings(cache: KernelCache, state: Floats, settings: Floats) -> None:
    """Adopt a candidate. If its kernel differs, empty the cache and recompute K's diagonal."""
    points, current, _, cached_rows = cache
    is_new_kernel = False
    for index in range(len(settings)):
        is_new_kernel |= (index <= OFFSET) & (settings[index] != current[index])
        current[index] = settings[index]
    if not is_new_kernel:
        return
    for slot in range(len(cached_rows)):
        cached_rows[slot] = -1
    for column in range(0, state.shape[1], BLOCK):
        square = load_block(points, column) * 0.0
        for index in range(column, points.size, points.shape[1]):
            square = multiply_add(load_block(points, index), load_block(points, index), square)
        value = multiply_add(square, 0.0, 1.0)
        for _ in range(int(settings[DEGREE])):
            value = value * multiply_add(square, settings[RATE], settings[OFFSET])
        store(state, DIAGONAL * state.shape[1] + column, value)


@subroutine
def _compute_kernel_row(cache: KernelCache, row: int, start: int) -> None:
    points, settings, values, _ = cache
    width = points.shape[1]
    degree, rate = int(settings[DEGREE]), settings[RATE]
    if degree:
        for column in range(0, width, BLOCK):
            value = load_block(points, column) * load_scalar(points, row)
            for index in range(width, points.size, width):
                value = multiply_add(
                    load_scalar(points, index + row), load_block(points, index + column), value
                )
            base = value = multiply_add(value, rate, load_scalar(settings, OFFSET))
            for _ in range(degree - 1):
                value = value * base
            store(values, start + column, value)
        return
    # Two short loops pipeline better than one long one. The scratch row stays in the L1 cache.
    scratch = values.size - width
    for column in range(0, width, BLOCK):
        difference = load_block(points, column) - load_scalar(points, row)
        square = difference * difference
        for index in range(width, points.size, width):
            difference = load_block(points, index + column) - load_scalar(points, index + row)
            square = multiply_add(difference, difference, square)
        store(values, scratch + column, square * -rate)
    # Division is the slowest step, so two blocks share one.
    for first in range(0, width, 2 * BLOCK):
        second = first + BLOCK * (first + BLOCK < width)
        power, numerator, divisor = compute_exp_parts(load_block(values, scratch + first))
        power2, numerator2, divisor2 = compute_exp_parts(load_block(values, scratch + second))
        reciprocal = 1.0 / (divisor * divisor2)
        store(values, start + first, multiply_add(power, numerator * divisor2 * reciprocal, power))
        value = multiply_add(power2, numerator2 * divisor * reciprocal, power2)
        store(values, start + second, value)


@subroutine
def get_kernel_row(cache: KernelCache, row: int) -> int:
    """Return the flat offset of a row of K in ``cache.values``, computing the row on a miss."""
    cached_rows = cache.cached_rows
    slot = row if row < len(cached_rows) else row % len(cached_rows)
    start = slot * cache.values.shape[1]
    if cached_rows[slot] != row:
        cached_rows[slot] = row
        _compute_kernel_row(cache, row, start)
    return start


@subroutine
def update_residuals(state: Floats, cache: KernelCache, row: int, amount: float) -> None:
    """Subtract ``amount`` times a row of K from the residuals."""
    width, start = state.shape[1], get_kernel_row(cache, row)
    for column in range(0, width, BLOCK):
        offset, values = RESIDUAL * width + column, load_block(cache.values, start + column)
        store(state, offset, multiply_add(-amount, values, load_block(state, offset)))
