"""Finding the columns that the levels explain, and working columns that keep what they leave."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from logit_sql.aggregate.aggregates import Total
from logit_sql.aggregate.rows import Steps, ask, together
from logit_sql.expr.nodes import Array, Expr, Layout, TermBlock, indicator
from logit_sql.solve.absorbed.levels import Levels, Projector
from logit_sql.solve.basis import ALIASED, Basis, find_basis
from logit_sql.solve.linalg import Cholesky, diagonal
from logit_sql.solve.problem import Problem

_DISTINCT = 1e-4  # 1 - R^2 on the levels and earlier columns, above which a column serves as it is
_ROUGH, _FINE, _REFINEMENTS = 1e-5, 1e-8, 2


@dataclass(frozen=True, eq=False)
class Within:
    basis: Basis
    removed: list[Array]  # the level effects taken out of each design column, if any were

    def to_model(self, theta: Array, effects: Array) -> tuple[Array, Array]:
        theta = self.basis.to_model(theta)
        return theta, effects - sum(own * theta[:, [j]] for j, own in enumerate(self.removed))


def written_out(problem: Problem) -> list[Expr]:
    """Each column as a number, dummies and all."""
    layout, columns = problem.design_layout, []
    for slot in problem.slots.tolist():
        number = int(np.searchsorted(layout.starts, slot, "right")) - 1
        value, code, _ = layout.term_blocks[number]
        columns.append(value if code is None else value * indicator(code.equals(slot - layout.starts[number])))
    return columns


def with_columns(problem: Problem, columns: Sequence[Expr]) -> Problem:
    layout, n = Layout(tuple(map(TermBlock, columns))), len(columns)
    return replace(problem, design_layout=layout, slots=np.arange(n), categorical=np.zeros(n, bool))


def _are_distinct(basis: Basis, sums: list[Array], effects: list[Array]) -> bool:
    explained = np.array([[np.einsum("gl,gl->g", a, b) for a in sums] for b in effects]).transpose(2, 0, 1)
    left, free = basis.gram - explained, basis.problem.free
    unexplained = Cholesky(left, free).pivots * diagonal(left)
    return bool((unexplained > _DISTINCT * diagonal(basis.gram))[free].all())


def within_levels(problem: Problem, levels: Levels) -> Steps[Within]:
    projector, columns = Projector(levels, problem.share), written_out(problem)
    plain, sums = yield from together([find_basis(problem), projector.sums(columns)])
    effects = yield from projector.solve(sums, _ROUGH)
    if plain.change is None and _are_distinct(plain, sums, effects):
        return Within(plain, [])
    del sums
    for _ in range(_REFINEMENTS):
        corrections = yield from projector.effects(projector.residuals(columns, effects), _FINE)
        for own, correction in zip(effects, corrections):
            own += correction
    residuals = projector.residuals(columns, effects)
    squares = np.column_stack((yield from ask([Total(x * x * problem.share) for x in residuals])))
    varies = np.sqrt(squares) > ALIASED * plain.norms
    basis = yield from find_basis(replace(with_columns(problem, residuals), free=problem.free & varies), plain.norms)
    return Within(replace(basis, aliased=problem.free & ~basis.problem.free), effects)
