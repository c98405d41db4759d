"""The maximum of the conditional likelihood of matched sets, or its limit where they are separated."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from logit_sql.aggregate.block import Block
from logit_sql.aggregate.local import BlockRows
from logit_sql.aggregate.rows import Coding, Steps, T
from logit_sql.expr.nodes import ONE, ZERO, Array, Expr, Layout, TermBlock
from logit_sql.solve.basis import Basis, find_basis, with_ranges
from logit_sql.solve.likelihood_solver import LikelihoodSolver
from logit_sql.solve.linalg import Cholesky, any_of, diagonal, times
from logit_sql.solve.maximum_likelihood import TOLERANCE
from logit_sql.solve.newton import Stopping
from logit_sql.solve.objective import Objective
from logit_sql.solve.problem import Point, Problem
from logit_sql.solve.separation import MOVED, unit_direction, with_direction
from logit_sql.solve.set_likelihood import SetBatch, SetTerms, set_terms
from logit_sql.solve.solution import Solution

_NO_MARGIN = 1e-12
_ROUNDING = 1e-14  # a difference within sets this small, beside the values themselves, is noise


class Sets(ABC):
    """The matched sets that have both outcomes."""

    n_rows: int
    passes: int

    @abstractmethod
    def each(self, work: Callable[[SetBatch], T], active: Array | None = None) -> Iterator[T]:
        """One pass. It may skip batches that hold none of the `active` groups."""


@dataclass(frozen=True)
class ConditionalLikelihood(Objective):
    sets: Sets
    change: Array | None  # to the working columns
    directions: Sequence[Array] = ()

    def prepared(self, batch: SetBatch) -> SetBatch:
        if self.change is not None:
            x = batch.x.copy()
            for j in np.flatnonzero((np.count_nonzero(self.change[batch.groups], axis=1) > 1).any(axis=0)):
                x[j] = batch.linear(self.change[:, :, j])
            batch = replace(batch, x=x)
        for direction in self.directions:
            batch = batch.at_limit(direction)
        return batch

    def terms(self, batch: SetBatch, theta: Array) -> SetTerms:
        return set_terms(self.prepared(batch), theta)

    def point(self, theta: Array, active: Array, with_offset: bool = True) -> Point:
        def sums(batch: SetBatch) -> tuple[Array, ...]:
            value, scores, information = self.terms(batch if with_offset else replace(batch, offset=None), theta)
            return batch.groups, batch.by_group(value), batch.by_group(scores), information

        point = Point(np.zeros(len(theta)), np.zeros(theta.shape), np.zeros((*theta.shape, theta.shape[1])))
        with np.errstate(all="ignore"):
            for groups, *parts in self.sets.each(sums, active):
                for total, part in zip((point.value, point.gradient, point.hessian), parts):
                    total[groups] += part
        return point

    def evaluate(self, theta: Array, active: Array) -> Steps[Point]:
        return self.point(theta, active)
        yield


def certify(objective: ConditionalLikelihood, basis: Basis, candidate: Array, groups: Array) -> Array:
    """A direction near the candidate that puts no set's event below one of its non-events, or zeros, for each group.

    It is scaled so that each row which it moves gains at least 1.
    """
    candidate = candidate * groups[:, None]
    beyond = replace(objective, directions=[*objective.directions, candidate * (0.5 / MOVED)])
    remaining = beyond.point(np.zeros_like(candidate), groups, with_offset=False)
    direction = unit_direction(basis, remaining.hessian, candidate, groups)
    if not direction.any():
        return direction

    def least_margins(batch: SetBatch) -> tuple[Array, Array]:
        batch = objective.prepared(batch)
        margins = batch.margins(batch.linear(direction))
        least = [margins.min(axis=0), margins.min(axis=0, where=margins > _NO_MARGIN, initial=np.inf)]
        return batch.groups, batch.by_group(np.array(least), np.minimum)

    least = np.full((len(groups), 2), np.inf)
    for at, own in objective.sets.each(least_margins, any_of(direction)):
        least[at] = np.minimum(least[at], own)
    worst, least_gain = least.T
    return direction * ((worst > -_NO_MARGIN) / least_gain)[:, None]


def separating_alone(sets: Sets, suspects: Array) -> Array:
    """(groups, columns): 1 where a suspect is never lower for an event than for its set's others; -1, never higher."""
    columns = np.flatnonzero(suspects.any(axis=0))

    def least_margins(batch: SetBatch) -> tuple[Array, Array]:
        least = [[batch.margins(side * batch.x[j]).min(axis=0) for j in columns] for side in (1, -1)]
        return batch.groups, batch.by_group(np.array(least), np.minimum)

    holds = np.ones((len(suspects), 2, len(columns)), bool)
    for at, least in sets.each(least_margins, any_of(suspects)):
        holds[at] &= least >= 0
    sides = np.zeros(suspects.shape, int)
    sides[:, columns] = holds[:, 0].astype(int) - holds[:, 1]
    return sides * suspects


class _ConditionalSolver(LikelihoodSolver):
    objective: ConditionalLikelihood

    def __init__(self, sets: Sets, basis: Basis, tolerance: float) -> None:
        super().__init__(basis, tolerance)
        self.objective = ConditionalLikelihood(sets, basis.change)

    def begin(self, theta: Array, active: Array) -> Steps[Point]:
        point = yield from super().begin(theta, active)
        self.first_value = point.value.copy()
        return point

    def take_to_limit(self, candidate: Array, groups: Array) -> Steps[Array]:
        direction = certify(self.objective, self.basis, candidate, groups)
        self.directions = with_direction(self.directions, direction)
        self.objective = replace(self.objective, directions=self.directions)
        return direction
        yield


@dataclass
class ConditionalSolution(Solution):
    """Its problem's columns are differences within sets, which only `objective` can evaluate."""

    likelihood: ConditionalLikelihood = field(kw_only=True)
    null_log_likelihood: Array = field(kw_only=True)
    # Logits and their plain log-likelihood, by which a later pass can tell that the rows are still the same.
    fingerprint: tuple[list[Expr], Array] | None = field(default=None, kw_only=True)

    @property
    def objective(self) -> ConditionalLikelihood:
        return self.likelihood

    @property
    def last_pass(self) -> tuple[list[Expr], Array]:
        assert self.fingerprint is not None
        return self.fingerprint


def within_columns(size: int) -> list[Expr]:
    return [Expr("within", value=j) for j in range(size)]


def _differences(sets: Sets, problem: Problem) -> tuple[Problem, BlockRows]:
    """Each row's difference from the first of its set, as a plain problem with its rows."""
    family, columns = problem.family, within_columns(len(problem.slots))

    def as_block(batch: SetBatch) -> Block:
        values = dict(zip(columns, batch.x[:, 1:].reshape(len(columns), -1)))
        values[family.outcome] = batch.event[1:].ravel().astype(np.uint32)
        if family.group is not None:
            values[family.group] = np.tile(batch.group.astype(np.uint32), len(batch.event) - 1)
        return Block(values, batch.event[1:].size)

    inputs = (*columns, family.outcome, *([] if family.group is None else [family.group]))
    rows = BlockRows(Coding(inputs, ONE, family.group, len(problem.free), sets.n_rows), lambda: sets.each(as_block))
    rows.stable, rows.input_sums = True, np.zeros(0)  # they were checked when they were read
    layout = Layout(tuple(map(TermBlock, columns)))
    return replace(problem, design_layout=layout, slots=np.arange(len(columns)), offset=ZERO), rows


def _sound_basis(problem: Problem, sizes: Array) -> Steps[Basis]:
    """Columns are also aliased where what is left of them is as small as the rounding of their values' `sizes`."""
    first = basis = yield from find_basis(problem)
    explained = []
    while True:
        free = basis.problem.free
        left = np.sqrt(Cholesky(basis.gram, free).pivots * diagonal(basis.gram))
        parts = sizes if basis.change is None else times(np.abs(basis.change).swapaxes(1, 2), sizes)
        noise = free & (left <= _ROUNDING * parts)
        if not noise.any():
            break
        noise &= noise.cumsum(axis=1) == 1  # later columns may have leant on this one
        if basis.change is not None:
            explained.append((noise[:, None], basis.change))
        basis = yield from find_basis(replace(problem, free=free & ~noise))
    for noise, change in explained:  # what explains a column is kept for the warning
        others = np.eye(free.shape[1]) if basis.change is None else basis.change
        basis = replace(basis, change=np.where(noise, change, others))
    return (yield from with_ranges(replace(basis, aliased=problem.free & ~free, norms=first.norms)))


def conditional_maximum(sets: Sets, problem: Problem, sizes: Array, stopping: Stopping) -> ConditionalSolution:
    """`sizes` is (groups, columns): the norms of the columns before their differences were taken."""
    within, rows = _differences(sets, problem)
    basis = rows.run(_sound_basis(within, sizes))
    solver = _ConditionalSolver(sets, basis, stopping.tolerance or TOLERANCE)
    active = ~any_of(~problem.family.present)
    found = rows.run(solver.maximise(np.zeros(problem.free.shape), active, stopping.max_steps))
    solved = {name: value for name, value in vars(found).items() if name != "cholesky"}
    return ConditionalSolution(**solved, likelihood=solver.objective, null_log_likelihood=solver.first_value)
