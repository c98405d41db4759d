"""A block-arrow Hessian from one pass, and products with what it leaves out from further ones.

With E linear predictors and W columns in the layout, parameter e * W + w is column w's coefficient in predictor e.
"""

from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from logit_sql.aggregate.aggregates import Cross, Gram
from logit_sql.aggregate.passes import one_blas_thread
from logit_sql.aggregate.rows import Steps, T, ask, together
from logit_sql.expr.nodes import Array, Expr, Layout, TermBlock, cell, linear, total
from logit_sql.solve.block_arrow import Arm, BlockArrow, Products
from logit_sql.solve.block_arrow_meetings import Meetings, all_meetings, nested_meetings
from logit_sql.solve.block_arrow_partition import partition

Curvatures = dict[tuple[int, int], Expr]  # for each pair a <= b of linear predictors


@dataclass(frozen=True, eq=False)
class ArrowHessian:
    """The sum over rows of curvature * x x', for each group and pair of linear predictors."""

    layout: Layout
    curvatures: Curvatures
    group: Expr | None
    matrices: list[BlockArrow]

    def times(self, vectors: Array, active: Array) -> Steps[Array]:
        """One pass. The vectors are (G, E, W)."""
        moves = [linear(self.layout, vectors[:, e], self.group) for e in range(vectors.shape[1])]
        changes = [
            total(self.curvatures[min(a, b), max(a, b)] * move for b, move in enumerate(moves))
            for a in range(len(moves))
        ]
        return np.stack((yield from ask([Cross(change, self.layout) for change in changes], active)), axis=1)

    def run(self, solvers: dict[int, Products[T]]) -> Steps[dict[int, T]]:
        """Run a solver for each of some groups. One pass serves the products that they all wait for."""
        results: dict[int, T] = {}
        products: dict[int, Any] = dict.fromkeys(solvers)
        while True:
            wanted = {}
            with one_blas_thread():  # the products are many and small, and idle threads spin between them
                for group, found in products.items():
                    try:
                        wanted[group] = solvers[group].send(found)
                    except StopIteration as stop:
                        results[group] = stop.value
            if not wanted:
                return results
            vectors = np.zeros((len(self.matrices), len(self.matrices[0].diagonal)))
            active = np.zeros(len(vectors), bool)
            for group, vector in wanted.items():
                vectors[group], active[group] = vector, True
            sums = yield from self.times(vectors.reshape(len(vectors), -1, self.layout.width), active)
            products = {group: sums[group].ravel() for group in wanted}


def arrow_hessian(
    layout: Layout, curvatures: Curvatures, group: Expr | None, n_groups: int, n_rows: int | None = None
) -> Steps[ArrowHessian]:
    """One pass. The layout must have a factor. Knowing the rows, more of a sparse Hessian can be held."""
    sums = _Sums(layout, curvatures, n_groups, n_rows)
    parts = sums.parts
    corner, (couplings, complete), *arms = yield from together(
        [sums.corner(), sums.couplings(), *map(sums.arm, parts.arms)]
    )
    places = sums.places(np.concatenate([np.zeros(0, int), *map(parts.slots, parts.corner)])).ravel()
    own_arms = [[Arm(at, blocks[g], border[g]) for at, blocks, border in arms] for g in range(n_groups)]
    matrices = [BlockArrow(places, corner[g], own_arms[g], couplings[g], complete) for g in range(n_groups)]
    return ArrowHessian(layout, curvatures, group, matrices)


class _Sums:
    """Within the corner or a level's block, the linear predictor varies fastest."""

    def __init__(self, layout: Layout, curvatures: Curvatures, n_groups: int, n_rows: int | None) -> None:
        self.layout, self.curvatures, self.n_groups, self.n_rows = layout, curvatures, n_groups, n_rows
        self.n_predictors = 1 + max(b for _, b in curvatures)
        self.parts = partition(layout, self.n_predictors, n_groups, n_rows)

    def places(self, slots: Array) -> Array:
        return slots[..., None] + self.layout.width * np.arange(self.n_predictors)

    def corner(self) -> Steps[Array]:
        narrow, n = self.parts.part(self.parts.corner), self.n_predictors
        corner = np.empty((self.n_groups, narrow.width * n, narrow.width * n))
        if narrow.width:
            grams = yield from ask([Gram(curvature, narrow) for curvature in self.curvatures.values()])
            for (a, b), gram in zip(self.curvatures, grams):
                corner[:, a::n, b::n] = corner[:, b::n, a::n] = gram
        return corner

    def arm(self, numbers: list[int]) -> Steps[tuple[Array, Array, Array]]:
        """The arm's places, and each group's blocks and border."""
        own, n = self.parts.part(numbers).term_blocks, self.n_predictors
        bordered = self.parts.part(self.parts.corner[: self.parts.n_bordered]).term_blocks
        by_level = Layout((*own, *(_crossed(term_block, own[0]) for term_block in bordered)))
        asked = list(product(self.curvatures, range(len(own))))
        crosses = yield from ask([Cross(self.curvatures[pair] * own[j].value, by_level) for pair, j in asked])

        n_levels, size = own[0].size, len(own) * n
        tables = [cross.reshape(self.n_groups, -1, n_levels).swapaxes(1, 2) for cross in crosses]
        if size == 1:  # no copy is needed
            rows = tables[0][:, :, None]
        else:
            rows = np.empty((self.n_groups, n_levels, size, tables[0].shape[2] * n))
            for ((a, b), j), table in zip(asked, tables):
                rows[:, :, j * n + b, a::n] = rows[:, :, j * n + a, b::n] = table
        places = self.places(np.column_stack([self.parts.slots(number) for number in numbers]))
        return places.reshape(n_levels, size), rows[..., :size], rows[..., size:]

    def couplings(self) -> Steps[tuple[list[Any], bool]]:
        """Each group's sparse matrix of entries where arms meet, and whether those are all of them."""
        pairs = self.parts.pairs
        if not pairs:
            return [None] * self.n_groups, False
        from scipy.sparse import csr_array

        found = yield from together([self._meetings(*pair) for pair in pairs])
        entries = []
        for (first, second), met in zip(pairs, found):
            rows = self.places(self.layout.starts[first] + met.left)
            columns = self.places(self.layout.starts[second] + met.right)
            for i, pair in enumerate(self.curvatures):
                entries += [(met.group, rows[:, a], columns[:, b], met.sums[:, i]) for a, b in {pair, pair[::-1]}]
        groups, rows, columns, values = map(np.concatenate, zip(*entries))
        size = self.n_predictors * self.layout.width
        stacked = csr_array((values, (groups * size + rows, columns)), shape=(self.n_groups * size, size))
        matrices = [stacked[g * size : (g + 1) * size] for g in range(self.n_groups)]
        return matrices, self.parts.all_pairs and all(met.complete for met in found)

    def _meetings(self, first: int, second: int) -> Steps[Meetings]:
        left, right = self.layout.term_blocks[first], self.layout.term_blocks[second]
        values = [curvature * left.value * right.value for curvature in self.curvatures.values()]
        if self.parts.coupled:
            return all_meetings(left, right, values, self.n_groups, self.n_rows)
        trace = total(self.curvatures[e, e] for e in range(self.n_predictors))
        return nested_meetings(left, right, values, trace)


def _crossed(term_block: TermBlock, factor: TermBlock) -> TermBlock:
    """The term block within each level of a factor, whose levels vary fastest."""
    assert factor.code is not None
    if term_block.code is None:
        return TermBlock(term_block.value, factor.code, factor.size)
    codes = cell([term_block.code, factor.code], [term_block.size, factor.size])
    return TermBlock(term_block.value, codes, term_block.size * factor.size)
