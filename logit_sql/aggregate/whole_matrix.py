"""The design matrix of a few rows, dummies and all, where each call to NumPy costs more than its arithmetic."""

import math

import numpy as np

from logit_sql.aggregate.matrix import Column, Matrix
from logit_sql.expr.nodes import Array

_MOST_CELLS, _WIDEST = 40_000, 32


class WholeMatrix(Matrix):
    """Of one group. A dummy's zeros would spread a number that is not finite, so `Matrix` then does the work."""

    def __init__(self, columns: list[Column], width: int) -> None:
        super().__init__(columns, None)
        self._whole = np.zeros((width, self.n_rows))
        for column in self.dense:
            self._whole[column.start] = column.value
        for column in self.coded:
            self._whole[column.start :][column.code, np.arange(self.n_rows)] = column.value

    @staticmethod
    def suits(n_rows: int, width: int) -> bool:
        return 0 < n_rows * width <= _MOST_CELLS and width <= _WIDEST

    def dot(self, coefficients: Array) -> Array:
        result = coefficients[0] @ self._whole
        return result if math.isfinite(result[0]) else super().dot(coefficients)

    def add_cross(self, out: Array, weight: Array, magnitudes: bool = False) -> None:
        sums = (np.abs(self._whole) if magnitudes else self._whole) @ weight
        if math.isfinite(sums[0]):
            out[0] += sums
        else:
            super().add_cross(out, weight, magnitudes)

    def add_gram(self, out: Array, weight: Array) -> None:
        product = (self._whole * weight) @ self._whole.T
        if math.isfinite(product[0, 0]):
            out[0] += 0.5 * product
        else:
            super().add_gram(out, weight)
