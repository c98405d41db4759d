"""The quadratic model of a fit with large factors, whose Hessian is a block arrow."""

import numpy as np

from logit_sql import limits
from logit_sql.aggregate.rows import Steps
from logit_sql.expr.nodes import Array, Expr, Layout
from logit_sql.solve.block_arrow_partition import n_levels, partition
from logit_sql.solve.block_arrow_sums import ArrowHessian, Curvatures, arrow_hessian
from logit_sql.solve.shrinkage.curvature import Curvature, PenaltyWeights
from logit_sql.solve.shrinkage.large_active_set import ActiveSetSolver

_FEW_PARAMETERS, _FEW_LEVELS = 300, 100  # up to here, a dense solve takes less time than the arrow's bookkeeping
_FEW_ARMS = 8
_MANY_PARAMETERS = 1_500  # from here, a dense solve takes longer than iterations over many small factors


def is_large(layout: Layout, n_predictors: int, n_groups: int) -> bool:
    """Whether a block arrow is cheaper than a dense Hessian: there are many columns, and most are in a few factors."""
    size = n_predictors * layout.width
    if n_groups * size**2 > limits.HESSIAN_CELLS:
        return n_levels(layout) > 0
    if size <= _FEW_PARAMETERS or n_levels(layout) <= max(layout.width / 2, _FEW_LEVELS):
        return False
    parts = partition(layout, n_predictors, n_groups, None)
    in_few_arms = len(parts.arms) <= _FEW_ARMS and parts.part(parts.corner).width < layout.width / 2
    return in_few_arms or size > _MANY_PARAMETERS


class LargeCurvature(Curvature):
    def __init__(self, hessian: ArrowHessian) -> None:
        self._hessian = hessian
        self._solvers = [ActiveSetSolver(matrix) for matrix in hessian.matrices]

    def minimiser(self, theta: Array, gradient: Array, penalty: PenaltyWeights, active: Array) -> Steps[Array]:
        arrays = [np.broadcast_to(array, theta.shape) for array in (theta, gradient, *penalty)]
        groups = np.flatnonzero(active).tolist()
        solvers = {g: self._solvers[g].minimiser(*(a[g].ravel() for a in arrays)) for g in groups}
        result = theta.copy()
        for group, found in (yield from self._hessian.run(solvers)).items():
            result[group] = found.reshape(theta.shape[1:])
        return result


def large_curvature(
    layout: Layout, curvatures: Curvatures, group: Expr | None, n_groups: int, n_rows: int | None = None
) -> Steps[Curvature]:
    """One pass. With `n_rows`, the stored rows, a small table's whole Hessian is held and saves further passes."""
    return LargeCurvature((yield from arrow_hessian(layout, curvatures, group, n_groups, n_rows)))
