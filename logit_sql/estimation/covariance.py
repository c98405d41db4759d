"""The estimates' covariance, as a factor R with V = R'R, which keeps its precision on any scale."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from logit_sql.aggregate.aggregates import Cross, Gram, Total
from logit_sql.aggregate.rows import Rows, ask
from logit_sql.design.observations import counts_kept_whole
from logit_sql.design.spec import Spec
from logit_sql.expr.nodes import ONE, ZERO, Array, Expr, Layout
from logit_sql.solve.solution import Solution

FEWEST_CLUSTERS, ENOUGH_CLUSTERS = 5, 30
_NO_VARIANCE = 1e-13  # a robust variance this far below the plain one is rounding noise
MOST_UNSEEN = 0.1  # the share of a plain variance that may lie in directions where no unit's score varies


class Covariance(NamedTuple):
    """Factors in the model's own columns. They are zero for a group that has no covariance."""

    factor: Array
    lacking: Array  # (groups, parameters): those whose robust variance the units cannot estimate
    plain_factor: Array | None = None  # of the inverse information, where `factor` is robust
    n_units: Array | None = None  # the clusters or rows of counts, where those are what is independent


class Meat(NamedTuple):
    """The middle of a sandwich: products of scores, summed over the independent units."""

    grams: dict[tuple[int, int], Array]  # for each pair a <= b of scores
    n_units: Array


def meat_of(scores: Sequence[Expr], layout: Layout, rows: Rows, spec: Spec, unit_size: Expr = ONE) -> Meat:
    """Without clusters, `scores` are those of a unit, which holds `unit_size` observations."""
    pairs, width = [(a, b) for b in range(len(scores)) for a in range(b + 1)], layout.width
    if spec.options.cluster:
        gram, n_units = rows.cluster_gram([Cross(score, layout) for score in scores])
        grams = [gram[:, a * width : (a + 1) * width, b * width : (b + 1) * width] for a, b in pairs]
    else:
        # A count repeats a row, so it enters once; a sampling weight scales the row's score, so twice.
        wanted = [Gram(scores[a] * scores[b] * spec.sampling_weight / unit_size, layout) for a, b in pairs]
        n_units, *grams = rows.run(ask([Total(1 / (spec.sampling_weight * unit_size)), *wanted]))
    return Meat(dict(zip(pairs, grams)), np.rint(n_units))


def small_sample_factor(spec: Spec, n_units: Array, n_parameters: Array) -> Array:
    lost = {"HC0": 0, "HC1": n_parameters, None: 1}[spec.options.vcov]
    return np.divide(n_units, n_units - lost, out=np.zeros(len(n_units)), where=n_units > lost)


def _meat(solution: Solution, rows: Rows, spec: Spec) -> Meat:
    if solution.unit_scores:
        gram, n_units = solution.unit_scores()
        return Meat({(0, 0): gram}, n_units)
    family, layout = solution.problem.family, solution.problem.layout
    if not (counts := counts_kept_whole(spec)):
        return meat_of(family.row(solution.logits).scores, layout, rows, spec)
    events, trials = counts
    miss, hit = (replace(family, outcome=y).row(solution.logits).scores[0] for y in (ZERO, ONE))
    return meat_of([events * hit + (trials - events) * miss], layout, rows, spec, trials)


def covariance_of(solution: Solution, rows: Rows, spec: Spec, n: Array) -> Covariance:
    problem, bread = solution.problem, solution.cholesky.inverse_factor()
    plain_factor = solution.basis.factor_to_model(bread)
    if not spec.options.robust:
        return Covariance(plain_factor, np.zeros(problem.free.shape, bool))
    grams, n_units = _meat(solution, rows, spec)
    correction = small_sample_factor(spec, n_units, problem.free.sum(axis=1)) * solution.converged
    meat = problem.gather_matrix(grams) * correction[:, None, None]
    # Each eigenvalue is a ratio of robust to plain variance, times the mean sampling weight.
    ratios, directions = np.linalg.eigh(np.nan_to_num(bread @ meat @ bread.swapaxes(1, 2)))
    noise = _NO_VARIANCE * np.maximum(problem.family.counts.sum(axis=1) / np.maximum(n, 1), ratios[:, -1])[:, None]
    seen, by_direction = ratios > noise, directions.swapaxes(1, 2) @ plain_factor
    factor, plain_variance = np.sqrt(ratios * seen)[..., None] * by_direction, (plain_factor**2).sum(axis=1)
    # Scores cancel inside each cluster where terms tell the clusters apart. That is no variance, not a tiny one.
    factor *= ((factor**2).sum(axis=1) > noise * plain_variance)[:, None]
    lacking = ~factor.any(axis=1)
    if not (spec.options.cluster or spec.options.trials or solution.unit_scores):
        return Covariance(factor, lacking, plain_factor)
    # Other terms lend such a term a little variance. Having fewer units than parameters hides directions harmlessly.
    unseen = (by_direction**2 * ~seen[..., None]).sum(axis=1) > MOST_UNSEEN * plain_variance
    lacking |= unseen & (seen.sum(axis=1) < n_units - 1)[:, None]
    return Covariance(factor, lacking, plain_factor, n_units)
