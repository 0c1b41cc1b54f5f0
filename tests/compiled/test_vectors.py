import numpy as np
from numba import njit

from blastwise.compiled.vectors import BLOCK, compute_exp_parts, load_block, multiply_add, store


def test_exp_matches_numpy_to_argument_rounding():
    @njit
    def apply_exp(values):
        for offset in range(0, len(values), BLOCK):
            power, numerator, denominator = compute_exp_parts(load_block(values, offset))
            store(values, offset, multiply_add(power, numerator / denominator, power))

    x = np.concatenate([np.linspace(-2, 2, 4096), np.linspace(-700, 700, 4096)])
    actual = x.copy()
    apply_exp(actual)
    assert (np.abs(actual / np.exp(x) - 1) < 2.3e-16 * (2 + np.abs(x))).all()
