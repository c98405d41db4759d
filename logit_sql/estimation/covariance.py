"""The estimates' covariance, as a factor R with V = R'R, which keeps its precision on any scale."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from logit_sql.aggregate.aggregates import Cross, Gram, Total
from logit_sql.aggregate.rows import Rows, ask
from logit_sql.design.observations import counts_kept_whole
from logit_sql.design.spec import Spec
from logit_sql.expr.nodes import ONE, ZERO, Array, Expr, Layout, pick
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
    n_units: Array  # those that have rows here


def _pairs(n_scores: int) -> list[tuple[int, int]]:
    return [(a, b) for b in range(n_scores) for a in range(b + 1)]


def _of_clusters(scores: Sequence[Expr], layout: Layout, rows: Rows, of_strata: bool = False) -> Meat:
    gram, count = rows.cluster_gram([Cross(score, layout) for score in scores], of_strata)
    blocks = gram.reshape(len(gram), len(scores), layout.width, len(scores), layout.width)
    return Meat({(a, b): blocks[:, a, :, b] for a, b in _pairs(len(scores))}, np.rint(count))


def _of_units(scores: Sequence[Expr], layout: Layout, rows: Rows, spec: Spec, unit_size: Expr) -> Meat:
    if spec.options.cluster:
        return _of_clusters(scores, layout, rows)
    # A count repeats a row, so it enters once; a sampling weight scales the row's score, so twice.
    pairs = _pairs(len(scores))
    wanted = [Gram(scores[a] * scores[b] * spec.sampling_weight / unit_size, layout) for a, b in pairs]
    n_units, *grams = rows.run(ask([Total(1 / (spec.sampling_weight * unit_size)), *wanted]))
    return Meat(dict(zip(pairs, grams)), np.rint(n_units))


def meat_of(scores: Sequence[Expr], layout: Layout, rows: Rows, spec: Spec, unit_size: Expr = ONE) -> Meat:
    """Without clusters, `scores` are those of a unit, which holds `unit_size` observations."""
    if spec.survey is None or spec.survey.code is None:
        return _of_units(scores, layout, rows, spec, unit_size)
    # A stratum of n units with scores s adds n / (n - 1) * sum(s s') - sum(s) sum(s)' / (n - 1).
    # Units outside the domain have s = 0, so they enter through n alone.
    stratum, n = spec.survey.code, spec.survey.n_units
    of_unit, of_stratum = pick(stratum, np.sqrt(n / (n - 1))), pick(stratum, np.sqrt(1 / (n - 1)))
    units = _of_units([score * of_unit for score in scores], layout, rows, spec, unit_size)
    strata = _of_clusters([score * of_stratum / unit_size for score in scores], layout, rows, of_strata=True)
    return Meat({pair: gram - strata.grams[pair] for pair, gram in units.grams.items()}, units.n_units)


def small_sample_factor(spec: Spec, n_units: Array, n_parameters: Array) -> Array:
    if spec.survey and spec.survey.code is not None:
        return np.ones(len(n_units))  # each stratum has its own, which is in the meat
    if spec.survey:
        n_units = np.full(len(n_units), spec.survey.n_units.sum())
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
    correction = small_sample_factor(spec, n_units, solution.n_parameters) * solution.converged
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
    n_strata = len(spec.survey.n_units) if spec.survey else 1
    lacking |= unseen & (seen.sum(axis=1) < n_units - n_strata)[:, None]
    return Covariance(factor, lacking, plain_factor, n_units)
