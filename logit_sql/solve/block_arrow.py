"""Solving with a Hessian in which large factors make the diagonal blocks of an arrow.

A row has one level of a factor, so no two of its levels meet in the Hessian. With the other columns first:

    | corner  border' |
    | border  blocks  |    one small block for each level

Eliminating the blocks leaves the Schur complement of the corner, so a solve takes time and memory linear in the
levels. Each further large factor is another arm from the same corner. Arms meet each other, so their separate solves
only precondition conjugate gradients. Everything here is for one group.
"""

from collections.abc import Generator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np

from logit_sql.expr.nodes import Array
from logit_sql.solve.linalg import Cholesky, diagonal

T = TypeVar("T")
Products = Generator[Array, Array, T]  # yields a vector, and is sent the matrix times it

_MOST_ITERATIONS = 500


class Arm(NamedTuple):
    """L levels of K parameters each, which meet the corner's first B parameters."""

    index: Array  # (L, K): where the parameters are in a vector
    blocks: Array  # (L, K, K)
    border: Array  # (L, K, B)


@dataclass(frozen=True, eq=False)
class BlockArrow:
    """A positive semi-definite matrix, or as much of it as is worth holding."""

    index: Array  # where the corner's parameters are in a vector
    corner: Array
    arms: list[Arm]
    couplings: Any = None  # a sparse matrix of the entries where arms meet, if they are held

    @property
    def n_bordered(self) -> int:
        return self.arms[0].border.shape[2]

    @property
    def is_whole(self) -> bool:
        """Whether every entry is held, so that a product needs no rows."""
        return self.n_bordered == len(self.index) and (len(self.arms) == 1 or self.couplings is not None)

    @cached_property
    def diagonal(self) -> Array:
        result = np.empty(len(self.index) + sum(arm.index.size for arm in self.arms))
        result[self.index] = self.corner.diagonal()
        for arm in self.arms:
            result[arm.index] = diagonal(arm.blocks)
        return result

    def times(self, vector: Array) -> Products[Array]:
        if not self.is_whole:
            return (yield vector)
        result, head = np.empty(len(vector)), vector[self.index]
        top = self.corner @ head
        for arm in self.arms:
            part, border = vector[arm.index], arm.border.reshape(arm.index.size, len(head))
            top += part.ravel() @ border
            result[arm.index] = _each_times(arm.blocks, part) + (border @ head).reshape(part.shape)
        result[self.index] = top
        return result if self.couplings is None else result + self.couplings @ vector


class _EliminatedArm:
    """The inverse of the arrow that one arm makes with the corner."""

    def __init__(self, arm: Arm, corner: Array, columns: Array, added: Array, free: Array) -> None:
        """`corner` has its added diagonal already, and only the free `columns` of the border."""
        index, blocks, border = arm
        used = free[index].any(axis=1)
        if used.mean() < 0.8:  # worth the copy
            index, blocks, border = index[used], blocks[used], border[used]
        if len(columns) < border.shape[2]:
            border = border[:, :, columns]
        self.index = index
        if index.shape[1] == 1:
            sizes = blocks[:, 0] + added[index]
            self.roots = (free[index] / np.sqrt(np.where(sizes > 0, sizes, np.inf)))[:, :, None]
            whitened = self.roots * border
        else:
            blocks = blocks.copy()
            diagonal(blocks)[:] += added[index]
            self.roots = Cholesky(blocks, free[index]).inverse_factor()
            whitened = self.roots @ border
        self.whitened = whitened.reshape(index.size, len(columns))
        self.schur_root = _inverse_factor(corner - self.whitened.T @ self.whitened)

    def solve(self, head: Array, vector: Array) -> tuple[Array, Array]:
        part = _each_times(self.roots, vector[self.index]).ravel()
        top = self.schur_root.T @ (self.schur_root @ (head - part @ self.whitened))
        part -= self.whitened @ top
        return top, _each_times(self.roots.swapaxes(1, 2), part.reshape(self.index.shape))


class ArrowSystem:
    """Equations in the `free` parameters, whose matrix is a block arrow plus the diagonal `added`."""

    def __init__(self, matrix: BlockArrow, added: Array, free: Array) -> None:
        self.matrix, self.added, self.free = matrix, added, free
        self.is_direct = len(matrix.arms) == 1 and matrix.is_whole
        columns = np.flatnonzero(free[matrix.index])
        self._index = matrix.index[columns]
        corner = matrix.corner[columns[:, None], columns] + np.diag(added[self._index])
        n = self._n_bordered = int(np.searchsorted(columns, matrix.n_bordered))
        self._arms = [_EliminatedArm(arm, corner[:n, :n], columns[:n], added, free) for arm in matrix.arms]
        if not self.is_direct:
            self._corner_root = _inverse_factor(corner)

    def precondition(self, vector: Array) -> Array:
        """The corner's own solution, plus what each arm alone would add to it. With one whole arm, it is exact."""
        result, head, n = np.zeros(len(vector)), vector[self._index], self._n_bordered
        top = np.zeros(len(head))
        for arm in self._arms:
            found, result[arm.index] = arm.solve(head[:n], vector)
            top[:n] += found
        if not self.is_direct:
            # The factor is triangular, so its leading part belongs to the bordered columns.
            whitened = self._corner_root @ head
            whitened[:n] *= 1 - len(self._arms)
            top += whitened @ self._corner_root
        result[self._index] = top
        return result

    def solve(self, vector: Array, tolerance: float) -> Products[Array]:
        """The solution, which is zero outside `free`.

        Conjugate gradients (Nocedal and Wright, algorithm 5.3) end when the preconditioned residual has shrunk by
        `tolerance`. Wherever they end, the result lowers the quadratic that the solution minimises.
        """
        residual = vector * self.free
        direction = self.precondition(residual)
        if self.is_direct:
            return direction
        solution, size = np.zeros(len(vector)), residual @ direction
        target = tolerance**2 * size
        for _ in range(_MOST_ITERATIONS):
            if not size > max(target, 0):
                break
            product = ((yield from self.matrix.times(direction)) + self.added * direction) * self.free
            curvature = direction @ product
            if not curvature > 0:
                break
            solution += size / curvature * direction
            residual -= size / curvature * product
            preconditioned, previous = self.precondition(residual), size
            size = residual @ preconditioned
            direction = preconditioned + size / previous * direction
        return solution


def _each_times(matrices: Array, vectors: Array) -> Array:
    return matrices[:, 0] * vectors if vectors.shape[1] == 1 else np.einsum("lij,lj->li", matrices, vectors)


def _inverse_factor(matrix: Array) -> Array:
    """Lower triangular R such that the inverse is R'R."""
    return Cholesky(matrix[None], np.ones((1, len(matrix)), bool)).inverse_factor()[0]
