"""A block's design matrix and its products, in NumPy. Factors stay codes, unless dummies are cheaper."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from logit_sql.expr.nodes import Array

_MANY_COLUMNS, _MOST_LEVELS, _DUMMY_CELLS = 8, 32, 4_000_000


class Column(NamedTuple):
    """A term block's numbers in one block."""

    start: int
    value: Array
    code: Array | None

    @property
    def position(self) -> Array | int:
        return self.start if self.code is None else self.code + np.int64(self.start)


class Matrix:
    def __init__(self, columns: list[Column], group: Array | None) -> None:
        self.dense = [c for c in columns if c.code is None]
        self.coded = [c for c in columns if c.code is not None]
        self.group = group
        self.n_rows = len(columns[0].value)

    @cached_property
    def stacked(self) -> Array:
        return np.array([c.value for c in self.dense]).reshape(len(self.dense), self.n_rows)

    @cached_property
    def dense_at(self) -> Array:
        return np.array([c.start for c in self.dense], dtype=int)

    @cached_property
    def _small_as_dummies(self) -> tuple["Matrix | None", list[Column], list[Column]]:
        """The dense columns with the small factors' dummies; the columns that those stand for; and the other factors.

        Among many columns, one product of matrices is faster than scattering each pair.
        """
        n_columns = len(self.dense) + len(self.coded)
        if n_columns < _MANY_COLUMNS or not self.n_rows:
            return None, self.dense, self.coded
        dummies: list[Column] = []
        small, others = [], []
        for column in self.coded:
            assert column.code is not None
            n_levels = int(column.code.max()) + 1
            if n_levels <= min(n_columns, _MOST_LEVELS) and (len(dummies) + n_levels) * self.n_rows <= _DUMMY_CELLS:
                dummies += [Column(column.start + k, column.value * (column.code == k), None) for k in range(n_levels)]
                small.append(column)
            else:
                others.append(column)
        return Matrix(self.dense + dummies, None) if small else None, self.dense + small, others

    def _scattered(self) -> list[Column]:
        """The columns whose products land in a different place for each row."""
        return self.coded if self.group is None else self.dense + self.coded

    def _flat(self, column: Column, width: int) -> Array | int:
        return column.position if self.group is None else self.group * np.int64(width) + column.position

    def dot(self, coefficients: Array) -> Array:
        result = coefficients[0, self.dense_at] @ self.stacked if self.group is None else np.zeros(self.n_rows)
        for column in self._scattered():
            result += coefficients.take(self._flat(column, coefficients.shape[1])) * column.value
        return result

    def squares(self, root: Array) -> Array:
        if self.group is None and not self.coded:
            products = root[0][:, self.dense_at] @ self.stacked
            return np.einsum("ij,ij->j", products, products)
        result = np.zeros(self.n_rows)
        for row in root.swapaxes(0, 1):
            result += self.dot(np.ascontiguousarray(row)) ** 2
        return result

    def add_cross(self, out: Array, weight: Array, magnitudes: bool = False) -> None:
        entries = np.abs if magnitudes else np.asarray
        if self.group is None:
            out[0, self.dense_at] += entries(self.stacked) @ weight
        for column in self._scattered():
            np.add.at(out.ravel(), self._flat(column, out.shape[1]), weight * entries(column.value))

    def add_gram(self, out: Array, weight: Array) -> None:
        """Add A, where the Gram matrix is A + A'."""
        width, flat = out.shape[1], out.ravel()
        partners: list[Column] = []
        scattered = self._scattered()
        if self.group is None:
            dense, partners, scattered = self._small_as_dummies
            (dense or self).add_dense_gram(out, weight)
        for column in scattered:
            row, weighted = self._flat(column, width) * width, weight * column.value
            np.add.at(flat, row + column.position, 0.5 * weighted * column.value)
            for other in partners:
                np.add.at(flat, row + other.position, weighted * other.value)
            partners = [*partners, column]

    def add_dense_gram(self, out: Array, weight: Array) -> None:
        if len(self.dense) > 32 and weight.min() >= 0:
            scaled = self.stacked * np.sqrt(weight)
            product = scaled @ scaled.T  # BLAS does half the work for a matrix times itself
        else:
            product = (self.stacked * weight) @ self.stacked.T
        out[0, self.dense_at[:, None], self.dense_at] += 0.5 * product
