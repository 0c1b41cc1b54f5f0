"""The least-squares residual of an ill-conditioned matrix, as a truncated SVD defines it.

Four of the six optimisers drift to small weights, where the neurons are nearly collinear and the
normal equations fail. Only the residual is needed, so no singular vector is formed: Householder
reflections reduce the matrix to bidiagonal form, and implicit QR steps run only until each
singular value is known to be above or below the cut-off.
"""

import numpy as np

from blastwise.arrays import Floats
from blastwise.compiled.jit import inlined, subroutine
from blastwise.compiled.vectors import (
    BLOCK,
    LANES,
    load,
    load_block,
    load_scalar,
    multiply_add,
    reduce_sum,
    splat,
    store,
)

RANK_TOLERANCE = 1e-10
"""The cut-off: singular values below this fraction of the largest count as zero."""
_NEGLIGIBLE = 1e-18
WORKSPACE_VECTOR_COUNT = 8
"""The rows of ``vectors``, each as long as the height plus the width of the matrix."""


@subroutine
def _make_reflector(vector: Floats, start: int, stop: int) -> tuple[float, float]:
    """Overwrite x = ``vector[start:stop]`` with its Householder vector v; return τ and α.

    They satisfy (I − τvvᵀ)x = αe₁.
    """
    square = 0.0
    subvector = vector[start:stop]
    for index in range(len(subvector)):
        square += subvector[index] * subvector[index]
    if square < 1e-280:
        return 0.0, 0.0
    value = -np.copysign(np.sqrt(square), vector[start])
    vector[start] -= value
    return -1 / (value * vector[start]), value


@subroutine
def _apply_column_reflector(
    matrix: Floats, pivot: int, rows: int, width: int, vector: Floats
) -> float:
    """Zero column ``pivot`` below the diagonal, and return the reflector's τ.

    ``rows`` must be a multiple of four.
    """
    stride = matrix.shape[1]
    top = pivot // 4 * 4
    vector[top:pivot] = 0
    for row in range(pivot, rows):
        vector[row] = load_scalar(matrix, row * stride + pivot)
    tau, value = _make_reflector(vector, pivot, rows)
    for column in range((pivot + 1) // LANES * LANES, width, LANES):
        a = b = c = d = splat(0.0)
        for row in range(top, rows, 4):
            offset = row * stride + column
            a = multiply_add(load_scalar(vector, row), load(matrix, offset), a)
            b = multiply_add(load_scalar(vector, row + 1), load(matrix, offset + stride), b)
            c = multiply_add(load_scalar(vector, row + 2), load(matrix, offset + 2 * stride), c)
            d = multiply_add(load_scalar(vector, row + 3), load(matrix, offset + 3 * stride), d)
        change = ((a + b) + (c + d)) * -tau
        for row in range(pivot, rows):
            offset = row * stride + column
            values = load(matrix, offset)
            store(matrix, offset, multiply_add(load_scalar(vector, row), change, values))
    matrix[pivot, pivot] = value
    return tau


@subroutine
def factorise_qr(matrix: Floats, width: int, vectors: Floats) -> None:
    """Overwrite the upper triangle of ``matrix`` with R of its Householder QR factorisation.

    Reflectors are applied to the trailing columns in blocks of four. ``coupling`` holds each
    reflector's −τ on its diagonal, and the reflectors' inner products below it.
    """
    rows, stride = matrix.shape
    vector_stride, coupling = vectors.shape[1], vectors[4:]
    for top in range(0, width, 4):
        trailing = (top // LANES + 1) * LANES
        for index in range(min(4, width - top)):
            pivot, vector = top + index, vectors[index]
            coupling[index, index] = -_apply_column_reflector(
                matrix, pivot, rows, min(trailing, width), vector
            )
            for other in range(index):
                reflector, other_reflector = vector[top:rows], vectors[other, top:rows]
                product = 0.0
                for row in range(len(reflector)):
                    product += reflector[row] * other_reflector[row]
                coupling[index, other] = product
        for column in range(trailing, width, BLOCK):
            a = b = c = d = load_block(matrix, top * stride + column) * 0.0
            for row in range(top, rows):
                values = load_block(matrix, row * stride + column)
                a = multiply_add(load_scalar(vectors, row), values, a)
                b = multiply_add(load_scalar(vectors, vector_stride + row), values, b)
                c = multiply_add(load_scalar(vectors, 2 * vector_stride + row), values, c)
                d = multiply_add(load_scalar(vectors, 3 * vector_stride + row), values, d)
            # Correct each product for the updates of the earlier reflectors in the block.
            a = a * coupling[0, 0]
            b = (b + a * coupling[1, 0]) * coupling[1, 1]
            c = (c + a * coupling[2, 0] + b * coupling[2, 1]) * coupling[2, 2]
            d = d + a * coupling[3, 0] + b * coupling[3, 1] + c * coupling[3, 2]
            d = d * coupling[3, 3]
            for row in range(top, rows):
                values = load_block(matrix, row * stride + column)
                values = multiply_add(load_scalar(vectors, row), a, values)
                values = multiply_add(load_scalar(vectors, vector_stride + row), b, values)
                values = multiply_add(load_scalar(vectors, 2 * vector_stride + row), c, values)
                values = multiply_add(load_scalar(vectors, 3 * vector_stride + row), d, values)
                store(matrix, row * stride + column, values)


@subroutine
def _apply_row_reflector(matrix: Floats, pivot: int, size: int, vector: Floats) -> float:
    """Zero row ``pivot`` beyond the superdiagonal, and return the superdiagonal element."""
    stride = matrix.shape[1]
    first = (pivot + 1) // LANES * LANES
    vector[first : size + LANES] = 0
    for column in range(pivot + 1, size):
        vector[column] = matrix[pivot, column]
    tau, value = _make_reflector(vector, pivot + 1, size)
    for row in range(pivot + 1, size):
        product = splat(0.0)
        for column in range(first, size, LANES):
            product = multiply_add(
                load(matrix, row * stride + column), load(vector, column), product
            )
        change = -tau * reduce_sum(product)
        for column in range(first, size, LANES):
            offset = row * stride + column
            store(matrix, offset, multiply_add(change, load(vector, column), load(matrix, offset)))
    return value


@subroutine
def _estimate_spectral_norm(diagonal: Floats, upper: Floats, vector: Floats) -> float:
    """Return the largest singular value of an upper bidiagonal matrix, by power iteration."""
    size = len(diagonal)
    vector[size] = 0
    for index in range(size):
        vector[index] = abs(diagonal[index]) + abs(upper[index])
    square = 0.0
    for _ in range(2000):
        previous, length, carry = square, 0.0, 0.0
        for index in range(size):
            image = abs(diagonal[index]) * vector[index] + abs(upper[index]) * vector[index + 1]
            vector[index] = abs(diagonal[index]) * image + carry
            carry = abs(upper[index]) * image
            length += vector[index] ** 2
        square = np.sqrt(length)
        if abs(square - previous) <= 1e-9 * square:
            break
        for index in range(size):
            vector[index] /= square
    return np.sqrt(square)


@subroutine
def _count_small_singular_values(diagonal: Floats, upper: Floats, low: int, high: int) -> int:
    """Count the singular values below the cut-off in rows ``low`` to ``high``, inclusive.

    This is the number of negative pivots in the stationary qd transform.
    """
    count, shift = 0, -(RANK_TOLERANCE**2)
    for index in range(low, high + 1):
        pivot = diagonal[index] ** 2 + shift
        count += pivot < 0
        shift = shift * upper[index] ** 2 / pivot - RANK_TOLERANCE**2
    return count


@subroutine
def _apply_golub_kahan_step(
    diagonal: Floats, upper: Floats, target: Floats, low: int, high: int
) -> None:
    """Apply one shifted Golub-Kahan SVD step to a block, and its left rotations to ``target``."""
    a, b, c = abs(diagonal[high - 1]), abs(upper[high - 1]), abs(diagonal[high])
    shift = 2 * a * c / (np.sqrt((a + c) ** 2 + b * b) + np.sqrt((a - c) ** 2 + b * b))
    lead, bulge = diagonal[low] ** 2 - shift**2, diagonal[low] * upper[low]
    for index in range(low, high):
        length = np.sqrt(lead * lead + bulge * bulge)
        cosine, sine = (lead / length, bulge / length) if length > 0 else (1.0, 0.0)
        if index > low:
            upper[index - 1] = length
        lead = cosine * diagonal[index] + sine * upper[index]
        superdiagonal = cosine * upper[index] - sine * diagonal[index]
        bulge, below = sine * diagonal[index + 1], cosine * diagonal[index + 1]
        length = np.sqrt(lead * lead + bulge * bulge)
        cosine, sine = (lead / length, bulge / length) if length > 0 else (1.0, 0.0)
        diagonal[index] = length
        lead = cosine * superdiagonal + sine * below
        diagonal[index + 1] = cosine * below - sine * superdiagonal
        bulge = sine * upper[index + 1]
        upper[index + 1] *= cosine
        first, second = target[index], target[index + 1]
        target[index] = cosine * first + sine * second
        target[index + 1] = cosine * second - sine * first
    upper[high - 1] = lead


@inlined
def _deflate_block(diagonal: Floats, upper: Floats, high: int) -> int:
    """Return the first row of the unreduced block that ends at ``high``, and split it off."""
    low = high
    while low > 0 and abs(upper[low - 1]) > 10 * _NEGLIGIBLE + 1e-9 * min(
        abs(diagonal[low - 1]), abs(diagonal[low])
    ):
        low -= 1
    if low > 0:
        upper[low - 1] = 0
    return low


@subroutine
def compute_truncation_error(triangle: Floats, size: int, vectors: Floats) -> float:
    """Return Σ (uᵢᵀb)² over the singular values below the cut-off, or NaN without convergence.

    The leading ``size`` columns of ``triangle`` are the QR factor R, with left singular vectors
    uᵢ, and column ``size`` is b. ``triangle`` is overwritten.
    """
    rows = (size + 3) // 4 * 4
    for row in range(rows):
        triangle[row, : row if row < size else size + 1] = 0
    vector, diagonal, upper, target = vectors[0], vectors[1][:size], vectors[2], vectors[3]
    upper[size - 1] = 0
    for pivot in range(size):
        _apply_column_reflector(triangle, pivot, rows, size + 1, vector)
        diagonal[pivot], target[pivot] = triangle[pivot, pivot], triangle[pivot, size]
        if pivot < size - 1:
            upper[pivot] = _apply_row_reflector(triangle, pivot, size, vector)
    norm = max(_estimate_spectral_norm(diagonal, upper, vector), 1e-300)
    for index in range(size):
        # A diagonal element of exactly zero would stop the bulge chase.
        value = diagonal[index] / norm
        diagonal[index] = value if abs(value) > _NEGLIGIBLE else _NEGLIGIBLE
        upper[index] /= norm

    truncation_error, high = 0.0, size - 1
    for _ in range(40 * size):
        low = _deflate_block(diagonal, upper, high)
        small_count = _count_small_singular_values(diagonal, upper, low, high)
        if 0 < small_count <= high - low:
            _apply_golub_kahan_step(diagonal, upper, target, low, high)
            continue
        for index in range(low, low + small_count):
            truncation_error += target[index] ** 2
        if low == 0:
            return truncation_error
        high = low - 1
    return np.nan
