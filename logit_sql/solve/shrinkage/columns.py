"""The scale on which each column is penalised, and working columns whose sums lose no precision."""

from dataclasses import dataclass

import numpy as np

from logit_sql import limits
from logit_sql.aggregate.aggregates import Cross, Total
from logit_sql.aggregate.rows import Steps, ask, together
from logit_sql.expr.nodes import ONE, ZERO, Array, Expr, Layout, TermBlock, pick, pick_by_group
from logit_sql.solve.basis import CERTAIN, OutOfRange, Ranges, ranges_of
from logit_sql.solve.problem import Problem

_FAR_FROM_ZERO = 30  # standard deviations, from which a column's mean costs its sums too many digits


@dataclass(frozen=True, eq=False)
class Columns:
    """The arrays are (groups, columns of the layout), unless they say otherwise."""

    layout: Layout  # the design's, less the centres
    centre: Array
    scale: Array  # the standard deviation, or 1 for a column of 0 and 1
    used: Array  # the others have no coefficient
    extent: Array  # (groups, term blocks): the largest magnitude in any row
    ranges: Ranges
    intercept: int | None  # its place in the layout
    mean_offset: Array  # (groups,)

    def reach(self, step: Array, theta: Array) -> Array:
        """A bound on the change that a step makes to any row's linear predictors."""
        starts = self.layout.starts
        with np.errstate(all="ignore"):
            moves = np.abs(step) * np.minimum(self.extent.repeat(np.diff(starts), 1)[:, None], CERTAIN / np.abs(theta))
        return np.maximum.reduceat(moves, starts[:-1], axis=2).sum(axis=2).max(axis=1)

    def uncentred(self, theta: Array) -> Array:
        """Coefficients of the working columns as those of the design's own."""
        theta = theta.copy()
        if self.intercept is not None:
            theta[:, :, self.intercept] -= (theta * self.centre[:, None]).sum(axis=2)
        return theta


def _sums(blocks: list[TermBlock], share: Expr, *values: list[Expr]) -> Steps[list[Array]]:
    """The sums of each list of values, where each value takes the place of its term block's own."""
    layouts = [Layout(tuple(block._replace(value=x) for block, x in zip(blocks, xs))) for xs in values]
    return (yield from ask([Cross(share, layout) for layout in layouts]))


def _exact_moments(problem: Problem, index: int, mean: Array, n: Array) -> Steps[tuple[Array, Array]]:
    """A term block's means and variances, from deviations about means that are nearly right."""
    block, group = problem.design_layout.term_blocks[index], problem.family.group
    deviation = block.value - (pick_by_group(group, block.code, mean) if block.code else pick(group, mean[:, 0]))
    inside, first, second = yield from _sums([block], problem.share, [ONE], [deviation], [deviation * deviation])
    outside = np.where(n - inside > 1e-12 * n, n - inside, 0)  # the rows of other levels, where the column is zero
    shift = (first - outside * mean) / n
    return mean + shift, (second + outside * mean**2) / n - shift**2


def measured(problem: Problem) -> Steps[Columns]:
    """One pass, and another if some column lies far from zero."""
    layout, family, share = problem.design_layout, problem.family, problem.share
    blocks, starts = list(layout.term_blocks), layout.starts
    values = [block.value for block in blocks]
    others = [ZERO if x == ONE else abs(x * x - x) for x in values]  # zero only at 0 and 1
    ranges, (first, second, n_others), (weight, offset) = yield from together(
        [
            ranges_of([x for x in dict.fromkeys(values) if x != ONE]),
            _sums(blocks, share, values, [x * x for x in values], others),
            ask([Total(share), Total(share * problem.offset)]),
        ]
    )
    n = np.maximum(weight, 1e-300)[:, None]
    ends = np.array([ranges.get(x, np.ones((2, len(n)))) for x in values]).transpose(1, 2, 0)
    ends = np.where(ends[0] <= ends[1], ends, 0)  # a group may have no rows
    _refuse_out_of_range(problem, np.abs(ends).max(axis=0))
    mean, zero_one = first / n, n_others == 0
    variance = second / n - mean**2
    far = ~zero_one & (mean**2 > _FAR_FROM_ZERO**2 * variance)
    again = np.flatnonzero(np.logical_or.reduceat(far.any(axis=0), starts[:-1])).tolist()
    spans = [slice(starts[i], starts[i + 1]) for i in again]
    exact = yield from together([_exact_moments(problem, i, mean[:, span], n) for i, span in zip(again, spans)])
    centre = np.zeros(mean.shape)
    for i, span, moments in zip(again, spans, exact):
        mean[:, span], variance[:, span] = moments
        if family.intercept and blocks[i].code is None:
            centre[:, span] = mean[:, span]
            blocks[i] = TermBlock(values[i] - pick(family.group, mean[:, span.start]))
            ends[:, :, i] -= mean[:, span.start]
    intercept = int(problem.slots[0]) if family.intercept else None
    # Beside an intercept, a column of ones is as constant as any other.
    used = np.where(zero_one, (mean > 0) & ((mean < 1 - 1e-14) | (intercept is None)), variance > 1e-30 * mean**2)
    if intercept is not None:
        used[:, intercept] = True
    scale = np.sqrt(np.where(zero_one | ~used, 1, variance))
    working = Layout(tuple(blocks)) if centre.any() else layout
    return Columns(working, centre, scale, used, np.abs(ends).max(axis=0), ranges, intercept, offset / n[:, 0])


def _refuse_out_of_range(problem: Problem, extent: Array) -> None:
    extreme = ((extent > limits.MAGNITUDE) | ((extent > 0) & (extent < 1 / limits.MAGNITUDE))).any(axis=0)
    if extreme.any():
        blocks = np.searchsorted(problem.design_layout.starts, problem.slots, "right") - 1
        raise OutOfRange(int(np.take(extreme, blocks).argmax()))
