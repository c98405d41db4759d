"""The estimates' covariance, as a root R with V = R'R, which keeps its precision on any scale."""

import numpy as np

from logit_sql.errors import LogitError
from logit_sql.expr.nodes import Array, Expr
from logit_sql.options import Options
from logit_sql.solve.likelihood import Estimate
from logit_sql.solve.linalg import root_of
from logit_sql.sums.aggregates import Cross, Gram
from logit_sql.sums.rows import Rows, ask


def working_root(estimate: Estimate, rows: Rows, options: Options, sampling_weight: Expr, n: Array) -> Array:
    """In the estimate's working columns. It is zero for a group that has no covariance."""
    root = estimate.factored.root()
    if not options.robust:
        return root
    problem = estimate.problem
    scores, width = problem.family.row(estimate.logits).scores, problem.layout.width
    pairs = [(a, b) for b in range(len(scores)) for a in range(b + 1)]
    if options.cluster:
        gram, n_clusters = rows.cluster_gram([Cross(score, problem.layout) for score in scores])
        if n_clusters.max() < 2:
            raise LogitError(f"The cluster column {options.cluster!r} has one value, and at least two are needed.")
        grams = [gram[:, a * width : (a + 1) * width, b * width : (b + 1) * width] for a, b in pairs]
        units, lost = n_clusters, np.ones(len(n))
    else:
        # A count repeats a row, so it enters once; a sampling weight scales the row's score, so twice.
        grams = rows.run(ask([Gram(scores[a] * scores[b] * sampling_weight, problem.layout) for a, b in pairs]))
        units, lost = n, {"HC0": 0, "HC1": problem.free.sum(axis=1), None: 1}[options.vcov] + np.zeros(len(n))
    correction = np.divide(units, units - lost, out=np.zeros(len(n)), where=units > lost)
    meat = problem.gather_matrix(dict(zip(pairs, grams))) * (correction * estimate.converged)[:, None, None]
    return root_of(np.nan_to_num(root @ meat @ root.swapaxes(1, 2))) @ root
