"""Small dense factorisations, for which a LAPACK call would cost more than the arithmetic.

Matrices are C-contiguous, come from ``allocate_workspace``, and store only the upper triangle. A
*batch* comes from ``allocate_batch``, and holds ``LANES`` matrices with one in each SIMD lane.
"""

import numpy as np

from blastwise.arrays import Floats
from blastwise.compiled.jit import inlined, subroutine
from blastwise.compiled.vectors import (
    BATCH_TILE,
    BLOCK,
    LANES,
    load,
    load_element,
    load_scalar,
    load_tile,
    multiply_add,
    reduce_sum,
    select_greater,
    splat,
    square_root,
    store,
    subtract_product,
)

_CACHE_LINE_DOUBLES = 8


def pad_to_block(size: int) -> int:
    """Return ``size`` rounded up to a multiple of ``BLOCK``."""
    return -(-size // BLOCK) * BLOCK


def allocate_aligned(rows: int, width: int) -> Floats:
    """Return a zero matrix that starts on a cache line."""
    memory = np.zeros(rows * width + _CACHE_LINE_DOUBLES)
    start = -memory.ctypes.data // 8 % _CACHE_LINE_DOUBLES
    return memory[start : start + rows * width].reshape(rows, width)


def allocate_workspace(rows: int, width: int) -> Floats:
    """Return a zero matrix with cache-aligned rows, padded to whole blocks plus one cache line.

    With a power-of-two stride, a column would map to a few cache sets and evict itself.
    """
    return allocate_aligned(rows, pad_to_block(width) + _CACHE_LINE_DOUBLES)


def allocate_batch(rows: int, width: int) -> Floats:
    """Return a batch of zero matrices, with the shape (rows, padded width, ``LANES``)."""
    return allocate_workspace(rows, -(-width // 4) * 4 * LANES).reshape(rows, -1, LANES)


@inlined
def get_layout(matrix: Floats) -> tuple[int, int]:
    """Return the number of doubles in an element of a matrix or a batch, and in a row."""
    element_size = LANES if matrix.ndim == 3 else 1
    return element_size, matrix.shape[1] * element_size


@subroutine
def update_gram_rows(
    out: Floats, top: int, rows: Floats, start: int, stop: int, width: int, sign: float
) -> None:
    """Add ``sign`` RᵀR to rows ``top:top + 4`` of ``out``, where R is ``rows[start:stop]``.

    Both are matrices or both are batches, and their rows have the same length.
    """
    element_size, stride = get_layout(rows)
    tile_size = BATCH_TILE if rows.ndim == 3 else BLOCK
    first = top * element_size
    for column in range(first & -tile_size, width * element_size, tile_size):
        # Zeros of the tile's type, whatever the memory holds.
        a = b = c = d = select_greater(0.0, 0.0, load_tile(out, column), 0.0)
        for row in range(start, stop):
            tile, offset = load_tile(rows, row * stride + column), row * stride + first
            a = multiply_add(load_element(rows, offset), tile, a)
            b = multiply_add(load_element(rows, offset + element_size), tile, b)
            c = multiply_add(load_element(rows, offset + 2 * element_size), tile, c)
            d = multiply_add(load_element(rows, offset + 3 * element_size), tile, d)
        offset = top * stride + column
        store(out, offset, multiply_add(sign, a, load_tile(out, offset)))
        offset += stride
        store(out, offset, multiply_add(sign, b, load_tile(out, offset)))
        offset += stride
        store(out, offset, multiply_add(sign, c, load_tile(out, offset)))
        offset += stride
        store(out, offset, multiply_add(sign, d, load_tile(out, offset)))


@subroutine
def factorise_cholesky(matrix: Floats, size: int, width: int) -> bool:
    """Factorise the leading ``size`` rows in place as RᵀR; return False if not positive definite.

    In a batch, such a matrix has NaN in its factor instead. Columns ``size:width`` are right-hand
    sides b, and are replaced by R⁻ᵀb. Up to three rows after ``size`` are overwritten.
    """
    element_size, stride = get_layout(matrix)
    for top in range(0, size, 4):
        update_gram_rows(matrix, top, matrix, 0, top, width, -1.0)
        # Factorise the 4 × 4 diagonal block in registers: rij is R[i, j], and si is 1/R[i, i].
        offset = top * (stride + element_size)
        s0 = 1.0 / square_root(load_element(matrix, offset))
        r01 = load_element(matrix, offset + element_size) * s0
        r02 = load_element(matrix, offset + 2 * element_size) * s0
        r03 = load_element(matrix, offset + 3 * element_size) * s0
        offset += stride + element_size
        s1 = 1.0 / square_root(subtract_product(load_element(matrix, offset), r01, r01))
        r12 = subtract_product(load_element(matrix, offset + element_size), r01, r02) * s1
        r13 = subtract_product(load_element(matrix, offset + 2 * element_size), r01, r03) * s1
        offset += stride + element_size
        pivot = subtract_product(load_element(matrix, offset), r02, r02)
        s2 = 1.0 / square_root(subtract_product(pivot, r12, r12))
        r23 = subtract_product(load_element(matrix, offset + element_size), r02, r03)
        r23 = subtract_product(r23, r12, r13) * s2
        pivot = subtract_product(load_element(matrix, offset + stride + element_size), r03, r03)
        s3 = 1.0 / square_root(subtract_product(subtract_product(pivot, r13, r13), r23, r23))
        for column in range((top * element_size) & -LANES, width * element_size, LANES):
            offset = top * stride + column
            a = load(matrix, offset) * s0
            b = subtract_product(load(matrix, offset + stride), r01, a) * s1
            c = subtract_product(load(matrix, offset + 2 * stride), r02, a)
            c = subtract_product(c, r12, b) * s2
            d = subtract_product(load(matrix, offset + 3 * stride), r03, a)
            d = subtract_product(subtract_product(d, r13, b), r23, c) * s3
            store(matrix, offset, a)
            store(matrix, offset + stride, b)
            store(matrix, offset + 2 * stride, c)
            store(matrix, offset + 3 * stride, d)
        # A pivot that is not positive makes every later one NaN.
        last = top + 3 if top + 3 < size else size - 1
        if matrix.ndim == 2 and not load_scalar(matrix, last * stride + last) > 0:
            return False
    return True


@subroutine
def solve_transposed(factor: Floats, size: int, values: Floats) -> None:
    """Solve Rᵀx = ``values`` in place, by forward substitution on four rows at a time.

    ``values`` is overwritten up to the next multiple of ``LANES``.
    """
    stride = factor.shape[1]
    for top in range(0, size, 4):
        first = top * stride
        second, third, fourth = first + stride, first + 2 * stride, first + 3 * stride
        # Unlike a division, the reciprocal is off the dependency chain between rows.
        a = load_scalar(values, top) * (1 / load_scalar(factor, first + top))
        b = load_scalar(values, top + 1) - load_scalar(factor, first + top + 1) * a
        b *= 1 / load_scalar(factor, second + top + 1)
        c = load_scalar(values, top + 2) - load_scalar(factor, first + top + 2) * a
        c -= load_scalar(factor, second + top + 2) * b
        c *= 1 / load_scalar(factor, third + top + 2)
        d = load_scalar(values, top + 3) - load_scalar(factor, first + top + 3) * a
        d -= load_scalar(factor, second + top + 3) * b + load_scalar(factor, third + top + 3) * c
        d *= 1 / load_scalar(factor, fourth + top + 3)
        for column in range((top + 4) & -LANES, size, LANES):
            tail = subtract_product(load(values, column), a, load(factor, first + column))
            tail = subtract_product(tail, b, load(factor, second + column))
            tail = subtract_product(tail, c, load(factor, third + column))
            store(values, column, subtract_product(tail, d, load(factor, fourth + column)))
        values[top], values[top + 1], values[top + 2], values[top + 3] = a, b, c, d


@subroutine
def solve_upper(factor: Floats, size: int, values: Floats) -> None:
    """Solve Rx = ``values`` in place, by back substitution on four rows at a time."""
    stride, blocked_size = factor.shape[1], size // 4 * 4
    for row in range(size - 1, blocked_size - 1, -1):
        remainder = values[row]
        for column in range(row + 1, size):
            remainder -= factor[row, column] * values[column]
        values[row] = remainder / factor[row, row]
    for top in range(blocked_size - 4, -1, -4):
        first = top * stride
        second, third, fourth = first + stride, first + 2 * stride, first + 3 * stride
        remainder_end = top + 4 + (size - top - 4) % LANES
        sum_a = sum_b = sum_c = sum_d = splat(0.0)
        for column in range(size - LANES, remainder_end - 1, -LANES):
            solved = load(values, column)
            sum_a = multiply_add(load(factor, first + column), solved, sum_a)
            sum_b = multiply_add(load(factor, second + column), solved, sum_b)
            sum_c = multiply_add(load(factor, third + column), solved, sum_c)
            sum_d = multiply_add(load(factor, fourth + column), solved, sum_d)
        a = load_scalar(values, top) - reduce_sum(sum_a)
        b = load_scalar(values, top + 1) - reduce_sum(sum_b)
        c = load_scalar(values, top + 2) - reduce_sum(sum_c)
        d = load_scalar(values, top + 3) - reduce_sum(sum_d)
        for column in range(remainder_end - 1, top + 3, -1):
            value = load_scalar(values, column)
            a -= load_scalar(factor, first + column) * value
            b -= load_scalar(factor, second + column) * value
            c -= load_scalar(factor, third + column) * value
            d -= load_scalar(factor, fourth + column) * value
        first, second, third, fourth = first + top, second + top, third + top, fourth + top
        d *= 1 / load_scalar(factor, fourth + 3)
        c = (c - load_scalar(factor, third + 3) * d) * (1 / load_scalar(factor, third + 2))
        b -= load_scalar(factor, second + 3) * d + load_scalar(factor, second + 2) * c
        b *= 1 / load_scalar(factor, second + 1)
        a -= load_scalar(factor, first + 3) * d + load_scalar(factor, first + 2) * c
        a -= load_scalar(factor, first + 1) * b
        a *= 1 / load_scalar(factor, first)
        values[top], values[top + 1], values[top + 2], values[top + 3] = a, b, c, d
