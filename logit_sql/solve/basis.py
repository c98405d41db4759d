"""Finding aliased columns, and columns to work in whose sums of squares lose no precision.

Sums of products square a design's condition number, so epoch seconds or a cubic in the year would lose
half the digits or all. A column that earlier ones nearly explain is replaced, row by row, by what they
leave unexplained. If that residual is rounding noise, the column is aliased. Most fits need no change.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from logit_sql import limits
from logit_sql.aggregate.aggregates import Cross, Gram, Range
from logit_sql.aggregate.rows import Steps, ask
from logit_sql.errors import LogitError
from logit_sql.expr.nodes import ONE, Array, Expr, TermBlock, linear
from logit_sql.solve.linalg import Cholesky, diagonal, times
from logit_sql.solve.problem import Problem

_WEAK = 1e-6  # 1 - R^2 below which a column is replaced
ALIASED = 1e-11  # a residual's size, relative to its column, below which it is noise
_CANCELLED = 1e-12  # and relative to its parts, whose rounding then leaves it four digits
_MOST_ROUNDS = 12
_LARGE_FACTOR = 100  # levels
CERTAIN = 1e6  # a term's share of a linear predictor beyond which only its relative change matters

Ranges = dict[Expr, tuple[Array, Array]]  # the least and greatest of each value, in each group


class OutOfRange(LogitError):
    def __init__(self, column: int) -> None:
        self.column = column


@dataclass(frozen=True, eq=False)
class Basis:
    problem: Problem  # in the working columns, with aliased parameters no longer free
    change: Array | None  # (groups, columns, columns): working columns = design columns @ change
    aliased: Array  # (groups, columns)
    gram: Array  # of the working columns
    outcome_sums: Array  # (groups, columns): the sums of the working columns times the class number
    norms: Array  # (groups, columns): of the design's own columns
    scale: Array  # (groups, parameters): the size of a working column's typical non-zero value
    ranges: Ranges | None = None  # of each term block's value, in each group, over all rows

    @cached_property
    def lift(self) -> Array | None:
        """The matrix that takes working parameters to the model's."""
        if self.change is None:
            return None
        family = self.problem.family
        return self.change[:, family.columns[:, None], family.columns] * family.column_sharing()

    @cached_property
    def cancellation(self) -> Array:
        """(groups, parameters): how many times larger than a working column are the parts that it is computed from."""
        if self.change is None:
            return np.ones(self.scale.shape)
        parts, own = times(np.abs(self.change).mT, self.norms), np.sqrt(diagonal(self.gram))
        by_column = np.divide(parts, own, out=np.ones(own.shape), where=(own > 0) & ~self.aliased)
        return by_column[:, self.problem.family.columns]

    def to_model(self, theta: Array) -> Array:
        return theta if self.lift is None else times(self.lift, theta)

    def to_working(self, theta: Array) -> Array:
        return theta if self.lift is None else np.linalg.solve(self.lift, theta[..., None])[..., 0]

    def carried(self, theta: Array, origin: "Basis") -> Array:
        """Another basis's parameters in this one."""
        return self.to_working(origin.to_model(theta)) * self.problem.free

    def size(self, step: Array) -> Array:
        """Roughly the largest change that a step makes to one term in a typical row."""
        return np.multiply(np.abs(step), self.scale, order="F").max(axis=1, initial=0)

    @cached_property
    def _term_blocks(self) -> Array:
        """The term block that each parameter multiplies."""
        problem = self.problem
        return np.searchsorted(problem.design_layout.starts, problem.slots[problem.family.columns], "right") - 1

    @cached_property
    def large_factor(self) -> Array | None:
        """The parameters of the widest term block, if it is wide."""
        widths = [term_block.size for term_block in self.problem.design_layout.term_blocks]
        return self._term_blocks == np.argmax(widths) if max(widths) > _LARGE_FACTOR else None

    @cached_property
    def _by_term_block(self) -> tuple[Array, Array]:
        order, counts = self._term_blocks.argsort(kind="stable"), np.bincount(self._term_blocks)
        return order, (counts.cumsum() - counts)[counts > 0]

    @cached_property
    def extent(self) -> Array:
        """(groups, parameters): the largest magnitude that a parameter multiplies in any row."""
        assert self.ranges is not None
        extents = np.ones((len(self.problem.design_layout.term_blocks), len(self.scale)))
        for own, term_block in zip(extents, self.problem.design_layout.term_blocks):
            if term_block.value != ONE:
                low, high = self.ranges[term_block.value]
                own[:] = np.maximum(np.maximum(-low, high), 0)
        return np.ascontiguousarray(extents[self._term_blocks].T)

    def reach(self, step: Array, theta: Array) -> Array:
        """A bound on the change that a step makes to any row's linear predictor."""
        order, starts = self._by_term_block  # a row has only one column of each
        with np.errstate(all="ignore"):
            moves = (np.abs(step) * np.minimum(self.extent, CERTAIN / np.abs(theta))).T
        return (moves if len(starts) == len(order) else np.maximum.reduceat(moves[order], starts)).sum(axis=0)

    def factor_to_model(self, factor: Array) -> Array:
        return factor if self.lift is None else factor @ self.lift.swapaxes(1, 2)

    def selecting(self, parameters: Array) -> Array:
        """(groups, chosen, parameters): rows that read the model's parameters off working ones."""
        if self.lift is not None:
            return self.lift[:, parameters]
        rows = np.zeros((len(self.scale), len(parameters), self.scale.shape[1]))
        rows[:, np.arange(len(parameters)), parameters] = 1
        return rows


def changed(problem: Problem, change: Array | None, free_columns: Array) -> Problem:
    """The problem with each changed column computed as a linear predictor of its own."""
    if change is None:
        return problem
    columns = np.flatnonzero(((np.count_nonzero(change, axis=1) > 1) & free_columns).any(axis=0))
    layout, slots = problem.design_layout, problem.slots.copy()
    coefficients = np.zeros((len(columns), len(change), layout.width))
    coefficients[:, :, slots] = change[:, :, columns].transpose(2, 0, 1)
    slots[columns] = layout.width + np.arange(len(columns))
    term_blocks = [TermBlock(linear(layout, c, problem.family.group)) for c in coefficients]
    return replace(problem, design_layout=layout.extended(term_blocks), slots=slots)


def ranges_of(values: Sequence[Expr]) -> Steps[Ranges]:
    """The least and greatest of each value, in each group."""
    if not values:
        return {}
    found = yield from ask([Range(value) for value in values])
    return {value: (ends[:, 0], -ends[:, 1]) for value, ends in zip(values, found)}


def with_ranges(basis: Basis) -> Steps[Basis]:
    if basis.ranges is not None:
        return basis
    values = dict.fromkeys(
        term_block.value for term_block in basis.problem.design_layout.term_blocks if term_block.value != ONE
    )
    basis = replace(basis, ranges=(yield from ranges_of(list(values))))
    if (extreme := (basis.extent > limits.MAGNITUDE).any(axis=0)).any():
        raise OutOfRange(int(basis.problem.family.columns[extreme.argmax()]))
    return basis


def _moments(problem: Problem, active: Array | None) -> Steps[list[Array]]:
    layout, slots, share = problem.design_layout, problem.slots, problem.share
    wanted = [Gram(share, layout), Cross(share, layout, magnitudes=True), Cross(share * problem.family.outcome, layout)]
    gram, sizes, outcome_sums = yield from ask(wanted, active)
    return [gram[:, slots[:, None], slots], sizes[:, slots], outcome_sums[:, slots]]


def _refuse_out_of_range(squares: Array, sizes: Array) -> None:
    with np.errstate(all="ignore"):
        typical = squares / sizes
    extreme = (sizes != 0) & ~((typical < limits.MAGNITUDE) & (typical > 1 / limits.MAGNITUDE))
    if extreme.any():
        raise OutOfRange(int(extreme.any(axis=0).argmax()))


def _free_columns(problem: Problem) -> Array:
    free = np.zeros((len(problem.free), problem.family.n_columns), bool)
    np.logical_or.at(free.T, problem.family.columns, problem.free.T)
    return free


def _with_residuals(change: Array | None, cholesky: Cholesky, weak: Array) -> Array:
    """The change of columns, with each weak one replaced by what the earlier ones leave unexplained."""
    change = np.tile(np.eye(weak.shape[1]), (len(weak), 1, 1)) if change is None else change.copy()
    columns = np.flatnonzero(weak.any(axis=0))
    replaced = change @ cholesky.residuals(columns)
    change[:, :, columns] = np.where(weak[:, None, columns], replaced, change[:, :, columns])
    return change


def _in_same_rows(problem: Problem) -> Array:
    """(columns, columns): whether two belong to the same level of the same factors, or both to none."""
    layout, firsts = problem.design_layout, dict[Expr | None, int]()
    cells = [
        firsts.setdefault(term_block.code, start) + np.arange(term_block.size)
        for term_block, start in zip(layout.term_blocks, layout.starts)
    ]
    cell = np.concatenate(cells)[problem.slots]
    return np.asarray(cell[:, None] == cell)


def _with_own_residuals(
    problem: Problem, change: Array | None, gram: Array, cholesky: Cholesky, weak: Array, free: Array
) -> Array:
    """Where a level's own columns nearly explain one, no others are used, so that it stays zero outside the level.

    Otherwise, if the level were separated, rounding noise in the other rows would seem to determine its coefficient.
    """
    plain = _with_residuals(change, cholesky, weak)
    if not (weak & free).any() or (same := _in_same_rows(problem)).all():
        return plain
    within = Cholesky(gram * same, free, _WEAK)
    own = weak & free & ~within.kept
    return np.where(own[:, None], _with_residuals(change, within, own), plain)


def _basis(problem: Problem, change: Array | None, free: Array, moments: list[Array], norms: Array) -> Basis:
    (gram, sizes, outcome_sums), columns = moments, problem.family.columns
    scale = np.divide(diagonal(gram), sizes, out=np.zeros(sizes.shape), where=free & (sizes > 0))
    working = replace(changed(problem, change, free), free=problem.free & free[:, columns])
    return Basis(working, change, _free_columns(problem) & ~free, gram, outcome_sums, norms, scale[:, columns])


def find_basis(problem: Problem, sources: Array | None = None) -> Steps[Basis]:
    """Where the columns are themselves residuals, `sources` has the norms of what they were computed from."""
    free = _free_columns(problem)
    change = None
    gram, sizes, _ = moments = yield from _moments(problem, None)
    _refuse_out_of_range(diagonal(gram), sizes)
    norms = np.sqrt(diagonal(gram))
    sources = norms if sources is None else sources
    for round_ in range(1, _MOST_ROUNDS + 1):
        cholesky = Cholesky(gram, free, _WEAK)
        parts = sources if change is None else times(np.abs(change).swapaxes(1, 2), sources)
        residual = np.sqrt(np.maximum(cholesky.pivots, 1e-13) * diagonal(gram))
        # Sums of dummies are exact counts, so their pivots need no second look.
        exact = problem.categorical & (cholesky.pivots < ALIASED) & (round_ == 1)
        weak = free & ~cholesky.kept
        noise = np.maximum(ALIASED * sources, _CANCELLED * parts)
        free &= ~((residual <= noise) | exact | (weak & (round_ == _MOST_ROUNDS)))
        if weak.any():
            change = _with_own_residuals(problem, change, gram, cholesky, weak, free)
        unsettled = (weak & free).any(axis=1)
        if not unsettled.any():
            break
        for old, new in zip(moments, (yield from _moments(changed(problem, change, free), unsettled))):
            old[unsettled] = new[unsettled]
    return _basis(problem, change, free, moments, norms)


def reconditioned(basis: Basis, problem: Problem, weight: Expr, groups: Array) -> Steps[Basis]:
    """The basis, changed further in some groups so that its columns are distinct under these weights too."""
    working, free = basis.problem, _free_columns(basis.problem)
    (gram,) = yield from ask([Gram(weight * working.share, working.design_layout)], groups)
    gram = gram[:, working.slots[:, None], working.slots]
    wanted = free & groups[:, None] & (diagonal(gram) > 1e-200)
    cholesky = Cholesky(gram, wanted, _WEAK)
    if not (weak := wanted & ~cholesky.kept).any():
        return basis
    change = _with_residuals(basis.change, cholesky, weak)
    return _basis(problem, change, free, (yield from _moments(changed(problem, change, free), None)), basis.norms)
