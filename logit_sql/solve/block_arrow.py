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
from typing import Any, NamedTuple

import numpy as np

from logit_sql import execution
from logit_sql.aggregate.passes import in_lanes
from logit_sql.aggregate.rows import T
from logit_sql.expr.nodes import Array
from logit_sql.solve.linalg import Cholesky, diagonal

Products = Generator[Array, Array, T]  # yields a vector, and is sent the matrix times it

_MOST_ITERATIONS, _MOST_EXACT_ITERATIONS = 500, 20_000
_NESTED_SHARE = 0.8
_CACHED_CELLS, _WORTH_THREADS = 200_000, 2_000_000


class Unsolved(Exception):
    """Conjugate gradients did not reach their tolerance."""


class Arm(NamedTuple):
    """L levels of K parameters each, which meet the corner's first B parameters."""

    places: Array  # (L, K): where the parameters are in a vector
    blocks: Array  # (L, K, K)
    border: Array  # (L, K, B)


@dataclass(frozen=True, eq=False)
class BlockArrow:
    """A positive semi-definite matrix, or as much of it as is worth holding."""

    places: Array  # where the corner's parameters are in a vector
    corner: Array
    arms: list[Arm]
    couplings: Any = None  # sparse: entries where an arm's rows meet a later arm's columns, for some levels or all
    all_coupled: bool = False

    @property
    def n_bordered(self) -> int:
        return self.arms[0].border.shape[2]

    @property
    def is_whole(self) -> bool:
        """Whether every entry is held, so that a product needs no rows."""
        return self.n_bordered == len(self.places) and (len(self.arms) == 1 or self.all_coupled)

    @cached_property
    def diagonal(self) -> Array:
        result = np.empty(len(self.places) + sum(arm.places.size for arm in self.arms))
        result[self.places] = self.corner.diagonal()
        for arm in self.arms:
            result[arm.places] = diagonal(arm.blocks)
        return result

    def times(self, vector: Array) -> Products[Array]:
        if not self.is_whole:
            return (yield vector)
        result, head = np.empty(len(vector)), vector[self.places]
        top = self.corner @ head
        for arm in self.arms:
            part, border = vector[arm.places], arm.border.reshape(arm.places.size, len(head))
            top += part.ravel() @ border
            result[arm.places] = _each_times(arm.blocks, part) + (border @ head).reshape(part.shape)
        result[self.places] = top
        return result if self.couplings is None else result + self._both_couplings @ vector

    @cached_property
    def _both_couplings(self) -> Any:
        return self.couplings + self.couplings.T

    @cached_property
    def nestings(self) -> list[tuple[int, Array, Any]]:
        """Each arm that nearly explains parameters of later ones: its number, those parameters, and their couplings."""
        if self.couplings is None:
            return []
        squares, found = self.couplings.power(2), []
        for number, arm in enumerate(self.arms[:-1]):
            inverses, sizes = np.zeros(len(self.diagonal)), self.diagonal[arm.places]
            inverses[arm.places] = 1 / np.where(sizes > 1e-300, sizes, np.inf)
            parents = np.flatnonzero(inverses @ squares > _NESTED_SHARE * self.diagonal)
            if len(parents):
                found.append((number, parents, self.couplings[:, parents]))
        return found


class _EliminatedArm:
    """The inverse of the arrow that one arm makes with the corner."""

    def __init__(self, arm: Arm, corner: Array, columns: Array, added: Array, free: Array) -> None:
        """`corner` has its added diagonal already, and only the free `columns` of the border."""
        places, blocks, border = arm
        used = free[places].any(axis=1)
        if used.mean() < 0.8:  # worth the copy
            places, blocks, border = places[used], blocks[used], border[used]
        if len(columns) < border.shape[2]:
            border = border[:, :, columns] if places.shape[1] == 1 else border.take(columns, axis=2)  # keeps its order
        self.places = places
        if places.shape[1] == 1:
            sizes = blocks[:, 0] + added[places]
            self.roots = (free[places] / np.sqrt(np.where(sizes > 0, sizes, np.inf)))[:, :, None]
        else:
            blocks = blocks.copy()
            diagonal(blocks)[:] += added[places]
            self.roots = Cholesky(blocks, free[places]).inverse_factor()
        self.border = border.reshape(places.size, len(columns))
        self.schur_root = _inverse_factor(corner - _whitened_gram(self.roots, border))

    def solve(self, head: Array, vector: Array) -> tuple[Array, Array]:
        part = vector[self.places]
        top = self.schur_root.T @ (self.schur_root @ (head - self._within(part).ravel() @ self.border))
        part -= (self.border @ top).reshape(part.shape)
        return top, self._within(part)

    def _within(self, part: Array) -> Array:
        """Each level's own solution. An explicit inverse would lose digits where a block is nearly singular."""
        return _each_times(self.roots.swapaxes(1, 2), _each_times(self.roots, part))


class _NestedDirections:
    """Raising a county and lowering its postcodes moves no row. No arm alone sees how flat that direction is."""

    def __init__(self, arm: _EliminatedArm, parents: Array, couplings: Any, sizes: Array, free: Array) -> None:
        """`sizes` is the system's diagonal."""
        from scipy.sparse import csr_array

        rows, columns = np.broadcast_arrays(arm.places[:, :, None], arm.places[:, None])
        roots = csr_array((arm.roots.ravel(), (rows.ravel(), columns.ravel())), shape=(len(sizes), len(sizes)))
        whitened = roots @ couplings
        self._parents, self._children = parents, roots.T @ whitened
        self._transposed = self._children.T
        own = sizes[parents]
        left = np.maximum(own - whitened.power(2).sum(axis=0), 1e-12 * own)
        self._extra = free[parents] * (1 / left - 1 / own)  # beyond what the parents' own arm allows them

    def add_solution(self, vector: Array, result: Array) -> None:
        amounts = self._extra * (vector[self._parents] - self._transposed @ vector)
        result[self._parents] += amounts
        result -= self._children @ amounts


class ArrowSystem:
    """Equations in the `free` parameters, whose matrix is a block arrow plus the diagonal `added`."""

    def __init__(self, matrix: BlockArrow, added: Array, free: Array) -> None:
        self.matrix, self.added, self.free = matrix, added, free
        self.is_direct = len(matrix.arms) == 1 and matrix.is_whole
        columns = np.flatnonzero(free[matrix.places])
        self._places = matrix.places[columns]
        corner = matrix.corner[columns[:, None], columns] + np.diag(added[self._places])
        n = self._n_bordered = int(np.searchsorted(columns, matrix.n_bordered))
        self._arms = [_EliminatedArm(arm, corner[:n, :n], columns[:n], added, free) for arm in matrix.arms]
        if not self.is_direct:
            self._corner_root = _inverse_factor(corner)
        self._nested = [
            _NestedDirections(self._arms[number], parents, couplings, matrix.diagonal + added, free)
            for number, parents, couplings in matrix.nestings
        ]

    def precondition(self, vector: Array) -> Array:
        """The corner's own solution, plus what each arm alone would add to it. With one whole arm, it is exact."""
        result, head, n = np.zeros(len(vector)), vector[self._places], self._n_bordered
        top = np.zeros(len(head))
        for arm in self._arms:
            found, result[arm.places] = arm.solve(head[:n], vector)
            top[:n] += found
        if not self.is_direct:
            # The factor is triangular, so its leading part belongs to the bordered columns.
            whitened = self._corner_root @ head
            whitened[:n] *= 1 - len(self._arms)
            top += whitened @ self._corner_root
        result[self._places] = top
        for directions in self._nested:
            directions.add_solution(vector, result)
        return result

    def solve(self, vector: Array, tolerance: float, exact: bool = False) -> Products[Array]:
        """The solution, which is zero outside `free`.

        Conjugate gradients (Nocedal and Wright, algorithm 5.3) end when the preconditioned residual has shrunk by
        `tolerance`. Wherever they end, the result lowers the quadratic that the solution minimises. If it must be
        `exact`, they go on much longer, and it is an error to end short.
        """
        residual = vector * self.free
        direction = self.precondition(residual)
        if self.is_direct:
            return direction
        solution, size = np.zeros(len(vector)), residual @ direction
        target = tolerance**2 * size
        for _ in range(_MOST_EXACT_ITERATIONS if exact else _MOST_ITERATIONS):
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
        else:
            if exact:
                raise Unsolved
        return solution


def _whitened_gram(roots: Array, border: Array) -> Array:
    """W'W, where W is each level's root times its border. It is taken in pieces that stay in cache."""
    n_levels, size, width = border.shape
    step = max(_CACHED_CELLS // max(size * width, 1), width)

    def of_piece(_lane: int, low: int) -> Array:
        own, rows = roots[low : low + step], border[low : low + step]
        whitened = (own * rows if size == 1 else own @ rows).reshape(len(rows) * size, width)
        return whitened.T @ whitened

    lanes = execution.current().cores if border.size > _WORTH_THREADS else 1
    return sum(in_lanes(of_piece, range(0, n_levels, step), lanes), np.zeros((width, width)))


def _each_times(matrices: Array, vectors: Array) -> Array:
    return matrices[:, 0] * vectors if vectors.shape[1] == 1 else np.einsum("lij,lj->li", matrices, vectors)


def _inverse_factor(matrix: Array) -> Array:
    """Lower triangular R such that the inverse is R'R."""
    return Cholesky(matrix[None], np.ones((1, len(matrix)), bool)).inverse_factor()[0]
