"""The estimates' covariance, as a root R with V = R'R, which keeps its precision on any scale."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from logit_sql.design.observations import counts_kept_whole
from logit_sql.design.spec import Spec
from logit_sql.expr.nodes import ONE, ZERO, Array, Expr, Layout
from logit_sql.solve.likelihood import Estimate
from logit_sql.sums.aggregates import Cross, Gram, Total
from logit_sql.sums.rows import Rows, ask

FEWEST_CLUSTERS, ENOUGH_CLUSTERS = 5, 30
_NO_VARIANCE = 1e-13  # a robust variance this far below the plain one is rounding noise


class Covariance(NamedTuple):
    """Roots in the model's own columns. They are zero for a group that has no covariance."""

    root: Array
    plain_root: Array | None = None  # of the inverse information, where `root` is robust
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


def _meat(estimate: Estimate, rows: Rows, spec: Spec) -> Meat:
    family, layout = estimate.problem.family, estimate.problem.layout
    if not (counts := counts_kept_whole(spec)):
        return meat_of(family.row(estimate.logits).scores, layout, rows, spec)
    events, trials = counts
    miss, hit = (replace(family, outcome=y).row(estimate.logits).scores[0] for y in (ZERO, ONE))
    return meat_of([events * hit + (trials - events) * miss], layout, rows, spec, trials)


def covariance_of(estimate: Estimate, rows: Rows, spec: Spec, n: Array) -> Covariance:
    problem, bread = estimate.problem, estimate.factored.root()
    plain_root = estimate.basis.root_to_model(bread)
    if not spec.options.robust:
        return Covariance(plain_root)
    grams, n_units = _meat(estimate, rows, spec)
    factor = small_sample_factor(spec, n_units, problem.free.sum(axis=1)) * estimate.converged
    meat = problem.gather_matrix(grams) * factor[:, None, None]
    # Each eigenvalue is a ratio of robust to plain variance, times the mean sampling weight.
    ratios, directions = np.linalg.eigh(np.nan_to_num(bread @ meat @ bread.swapaxes(1, 2)))
    noise = _NO_VARIANCE * np.maximum(problem.family.counts.sum(axis=1) / np.maximum(n, 1), ratios[:, -1])[:, None]
    root = np.sqrt(np.where(ratios > noise, ratios, 0))[..., None] * directions.swapaxes(1, 2) @ plain_root
    # Scores cancel inside each cluster where terms tell the clusters apart. That is no variance, not a tiny one.
    root *= ((root**2).sum(axis=1) > noise * (plain_root**2).sum(axis=1))[:, None]
    return Covariance(root, plain_root, n_units if spec.options.cluster or spec.options.trials else None)
