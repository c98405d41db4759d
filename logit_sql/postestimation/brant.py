"""Brant's test of an ordinal model's proportional odds."""

from dataclasses import replace
from itertools import combinations_with_replacement
from typing import Any

import numpy as np
import polars as pl

from logit_sql.aggregate.aggregates import Gram
from logit_sql.aggregate.rows import ask, together
from logit_sql.design.design import term_label
from logit_sql.estimation.covariance import meat_of, small_sample_factor
from logit_sql.estimation.distributions import ratio, stacked
from logit_sql.estimation.wald import joint_test
from logit_sql.expr.nodes import Array, indicator
from logit_sql.families.binary import Binary
from logit_sql.families.links.logit import Logistic
from logit_sql.model.schemas import grid_frame
from logit_sql.postestimation.assumptions import SIGNIFICANT
from logit_sql.postestimation.model_data import ModelData
from logit_sql.solve.basis import find_basis
from logit_sql.solve.linalg import factor_of
from logit_sql.solve.maximum_likelihood import Solution, maximum_likelihood
from logit_sql.solve.problem import Problem


def _score_products(analysis: ModelData, fits: list[Solution], problem: Problem) -> dict[tuple[int, int], Array]:
    """The covariance of the scores of each pair of cuts: Brant's formula, or a sandwich where errors are robust."""
    spec = analysis.model.spec
    if spec.options.robust:
        scores = [fit.problem.family.row(fit.logits).scores[0] for fit in fits]
        grams, n_units = meat_of(scores, problem.layout, analysis.rows, spec)
        factor = small_sample_factor(spec, n_units, problem.free.sum(axis=1))
        return {pair: gram * factor[:, None, None] for pair, gram in grams.items()}
    pairs = list(combinations_with_replacement(range(len(fits)), 2))
    wanted = [
        Gram(Logistic.at(fits[j].logits[0]).tail * Logistic.at(-fits[m].logits[0]).tail, problem.layout)
        for j, m in pairs
    ]
    return dict(zip(pairs, analysis.run(ask(wanted))))


def proportional_odds(analysis: ModelData) -> pl.DataFrame:
    """Brant's test: whether a separate logit at each cut has the same slopes."""
    analysis.model.options.require("ordered", "proportional_odds")
    model, whole = analysis.model, analysis.estimation.problem
    n_groups, n_cuts, size = len(model.groups), model.family.n_classes - 1, len(model.design.columns)
    has_cut = model.family.estimable()[:, :n_cuts] & model.fitted[:, None]

    def binary(j: int) -> Binary:
        counts = np.column_stack([part.sum(axis=1) for part in np.hsplit(model.class_weights, [j + 1])])
        return Binary(indicator(model.outcome.code > j), model.groups.code, counts, 0, size, True, model.family.link)

    basis = analysis.run(
        find_basis(replace(whole, family=binary(0), free=model.design.in_group & model.fitted[:, None]))
    )

    def share(problem: Problem) -> Array:
        """Each cut starts from its own null model."""
        return np.nan_to_num(ratio(problem.family.counts[:, 1:], problem.family.counts.sum(axis=1, keepdims=True)))

    problems = [
        replace(basis.problem, family=binary(j), free=basis.problem.free & has_cut[:, [j]]) for j in range(n_cuts)
    ]
    fits = analysis.run(
        together(
            [
                maximum_likelihood(
                    p, analysis.rows, basis=replace(basis, problem=p, outcome_sums=basis.gram[:, 0] * share(p))
                )
                for p in problems
            ]
        )
    )
    breads = [
        basis.factor_to_model(factor).swapaxes(1, 2) @ factor
        for factor in (fit.cholesky.inverse_factor() for fit in fits)
    ]
    covariance = np.zeros((n_groups, n_cuts, size, n_cuts, size))
    for (j, m), gram in _score_products(analysis, fits, basis.problem).items():
        covariance[:, j, :, m] = breads[j] @ basis.problem.gather_matrix({(0, 0): gram}) @ breads[m].swapaxes(1, 2)
        covariance[:, m, :, j] = covariance[:, j, :, m].swapaxes(1, 2)
    first = np.eye(n_cuts)[has_cut.argmax(axis=1)]
    against_first = np.eye(n_cuts) - first[:, None]
    differences = against_first @ np.stack([basis.to_model(fit.theta) for fit in fits], axis=1)
    covariance = np.einsum("gaj,gjpmq,gbm->gapbq", against_first, covariance, against_first, optimize=True)
    usable = (has_cut & (first == 0))[:, :, None] & basis.problem.free[:, None]
    doubtful = np.any(
        [(fit.separated | ~fit.converged[:, None]) & has_cut[:, [j]] for j, fit in enumerate(fits)], axis=0
    )

    def test(columns: Array) -> dict[str, Array]:
        used = usable[:, :, columns] & ~doubtful[:, columns].any(axis=1)[:, None, None]
        used = used.reshape(n_groups, -1)
        part = covariance[:, :, columns][..., columns].reshape(n_groups, used.shape[1], used.shape[1])
        factor = factor_of(np.where(used[:, :, None] & used[:, None], part, 0))
        return joint_test(model, differences[:, :, columns].reshape(n_groups, -1), factor, used)

    tests = {"(Overall)": np.arange(1, size)} | {
        term_label(t): model.family.columns[at] for t, at in model.of_term.items()
    }
    columns: dict[str, Any] = stacked([test(at) for at in tests.values()]) | {"variable": list(tests)}
    columns["flagged"] = columns["p_value"] < SIGNIFICANT
    return grid_frame("proportional_odds", model.groups, np.ones((n_groups, len(tests)), bool), columns)
