"""The NumPy design matrix against one that is written out."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from logit_sql.aggregate.matrix import Column, Matrix


@pytest.mark.parametrize("n_dense", [0, 2, 40])
def test_the_gram_matrix_with_small_and_large_factors(n_dense):
    rng, n_rows = np.random.default_rng(0), 300
    columns = [Column(i, rng.normal(size=n_rows), None) for i in range(n_dense)]
    written = [column.value[:, None] for column in columns]
    for size in (2, 50, 3, 1, 7, 40, 4, 5):
        value, code = rng.normal(size=n_rows), rng.integers(0, size, n_rows, np.uint32)
        columns.append(Column(sum(part.shape[1] for part in written), value, code))
        written.append(value[:, None] * np.eye(size)[code])
    x, matrix = np.hstack(written), Matrix(columns, None)
    for weight in (rng.random(n_rows), rng.normal(size=n_rows)):
        half = np.zeros((1, x.shape[1], x.shape[1]))
        matrix.add_gram(half, weight)
        assert_allclose(half[0] + half[0].T, x.T * weight @ x, atol=1e-11)
