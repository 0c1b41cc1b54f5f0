import numpy as np
import pytest
from scipy.linalg import cholesky, solve_triangular

from blastwise.compiled import matrices
from blastwise.compiled.jit import kernel
from blastwise.compiled.matrices import allocate_workspace


@kernel
def solve_both_triangles(matrix, size, lower_solution, upper_solution):
    is_positive_definite = matrices.factorise_cholesky(matrix, size, size)
    matrices.solve_transposed(matrix, size, lower_solution)
    matrices.solve_upper(matrix, size, upper_solution)
    return is_positive_definite


def factorise_and_solve(matrix, values):
    """Return whether it succeeded, R, R⁻ᵀb and R⁻¹b. NaN fills all that must not be read."""
    size = len(matrix)
    factor, solutions = allocate_workspace(size + 4, size), allocate_workspace(2, size)
    factor[:] = solutions[:] = np.nan
    factor[np.triu_indices(size)], solutions[:, :size] = matrix[np.triu_indices(size)], values
    is_positive_definite = solve_both_triangles(factor, size, *solutions)
    return is_positive_definite, np.triu(factor[:size, :size]), *solutions[:, :size]


@pytest.mark.parametrize("size", [*range(1, 22), 67])
def test_cholesky_factor_and_solutions_match_scipy(size):
    rng = np.random.default_rng(size)
    rows, values = rng.normal(size=(size + 5, size)), rng.normal(size=size)
    expected = cholesky(rows.T @ rows)
    is_positive_definite, factor, lower, upper = factorise_and_solve(rows.T @ rows, values)
    assert is_positive_definite
    assert factor == pytest.approx(expected, rel=1e-9)
    assert lower == pytest.approx(solve_triangular(expected, values, trans="T"), rel=1e-9)
    assert upper == pytest.approx(solve_triangular(expected, values), rel=1e-9)


@pytest.mark.parametrize("pivot", [0, -1])
@pytest.mark.parametrize("index", range(6))
def test_cholesky_fails_at_any_pivot_that_is_not_positive(index, pivot):
    matrix = np.eye(6)
    matrix[index, index] = pivot
    assert not factorise_and_solve(matrix, np.ones(6))[0]
