"""A matrix with its dummies written out gives the products of one that keeps codes."""

import numpy as np
import pytest

from logit_sql.aggregate.matrix import Column, Matrix
from logit_sql.aggregate.whole_matrix import WholeMatrix


@pytest.mark.parametrize("odd", [1.0, np.nan, np.inf])
def test_a_number_that_is_not_finite_stays_with_its_level(odd):
    rng = np.random.default_rng(0)
    codes = np.arange(30, dtype=np.uint32) % 3
    columns = [Column(0, rng.random(30), codes), Column(3, rng.random(30), None)]
    weight, coefficients = rng.random(30), rng.random((1, 4))
    weight[4] = coefficients[0, 1] = odd

    def products(matrix):
        cross, gram = np.zeros((1, 4)), np.zeros((1, 4, 4))
        matrix.add_cross(cross, weight)
        matrix.add_gram(gram, weight)
        return matrix.dot(coefficients), cross, gram + gram.mT

    with np.errstate(all="ignore"):
        for found, expected in zip(products(WholeMatrix(columns, 4)), products(Matrix(columns, None))):
            np.testing.assert_allclose(found, expected, rtol=1e-13)
