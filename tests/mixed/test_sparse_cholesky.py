import numpy as np
import pytest
from support import close

from glmkit.linalg.sparse_cholesky import SparsePattern


def crossed(sizes, rows, seed):
    """Return Z'Z + I for factors of these sizes, and its entries."""
    rng = np.random.default_rng(seed)
    z = np.hstack([np.eye(size)[rng.integers(size, size=rows)] for size in sizes])
    matrix = z.T * rng.random(rows) @ z + np.eye(sum(sizes))
    below, everything = np.nonzero(np.tril(matrix, -1)), np.arange(len(matrix))
    i, j = (np.append(everything, x).astype(np.int32) for x in below)
    return matrix, i, j


@pytest.mark.parametrize(
    ("sizes", "rows"), [((9,), 20), ((40, 7), 60), ((150, 90, 5), 200), ((80, 60, 30), 900)]
)
@pytest.mark.parametrize("setting", ["never", "always"])
def test_factor_agrees_with_dense_algebra(sizes, rows, setting, kernels):
    kernels(setting)
    matrix, i, j = crossed(sizes, rows, 0)
    pattern = SparsePattern.of(len(matrix), i, j, len(matrix), sizes[0])
    factor, inverse = pattern.cholesky(matrix[i, j]), np.linalg.inv(matrix)
    close(factor.log_determinant, np.linalg.slogdet(matrix)[1])
    close(factor.selected_inverse, inverse[i, j], 1e-9, 1e-13)
    close(factor.solve(np.eye(len(matrix))), inverse, 1e-9, 1e-13)
    draws = factor.correlated(np.eye(len(matrix)))
    close(draws.T @ draws, inverse, 1e-9, 1e-13)
    assert pattern.cholesky(matrix[i, j] - 50 * (i == j)) is None


def test_incomplete_factor_solves_exactly_and_differentiates_its_own_determinant():
    matrix, i, j = crossed((80, 60, 30), 900, 1)
    pattern = SparsePattern.of(len(matrix), i, j, len(matrix), 80, exact=False)
    factor, b = pattern.cholesky(matrix[i, j]), np.arange(170.0)
    close(matrix @ factor.solve(b), b, 0, 1e-6)
    change = 1e-6 * np.random.default_rng(2).normal(size=len(i))
    above, below = (pattern.cholesky(matrix[i, j] + s * change).log_determinant for s in (1, -1))
    close((above - below) / 2, factor.selected_inverse * (2 - (i == j)) @ change, 1e-5)
