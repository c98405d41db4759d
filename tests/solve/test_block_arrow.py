"""The block arrow, and the penalised quadratic on it, against the same Hessian written out in full."""

import numpy as np
import pytest

from logit_sql import LogitError, execution
from logit_sql.aggregate.block import Block
from logit_sql.aggregate.local import BlockRows
from logit_sql.aggregate.rows import Coding
from logit_sql.expr.nodes import ONE, Layout, TermBlock, column, integer
from logit_sql.solve import block_arrow, block_arrow_partition
from logit_sql.solve.block_arrow import ArrowSystem
from logit_sql.solve.block_arrow_sums import arrow_hessian
from logit_sql.solve.shrinkage.curvature import PenaltyWeights
from logit_sql.solve.shrinkage.large import is_large, large_curvature

X, Z = column("x"), column("z")
ZIP, STATE, SHOP, GROUP = (integer(column(name)) for name in ("zip", "state", "shop", "group"))
NUMERIC = (TermBlock(ONE), TermBlock(X), TermBlock(Z))
LAYOUTS = {
    "one factor": (*NUMERIC, TermBlock(ONE, ZIP, 60)),
    "factor alone": (TermBlock(ONE, ZIP, 60),),
    "nested": (*NUMERIC, TermBlock(ONE, STATE, 12), TermBlock(ONE, ZIP, 60)),
    "slopes": (*NUMERIC, TermBlock(ONE, ZIP, 60), TermBlock(X, ZIP, 60)),
    "crossed": (*NUMERIC, TermBlock(Z, STATE, 12), TermBlock(ONE, SHOP, 55), TermBlock(ONE, ZIP, 60)),
}
# Budgets that make these small layouts take each of the ways that large ones do.
HOLDINGS = {
    "direct": {},
    "sparse": {"_CHEAP_PRODUCTS": 0, "_PRODUCTS_PER_ROW": 0},
    "passes": {"_CHEAP_PRODUCTS": 0, "_PRODUCTS_PER_ROW": 0, "COUPLING_CELLS": 0},
    "no border": {"BORDER_CELLS": 0, "NESTING_CELLS": 0, "_MOST_SLOPES": 1},
}


@pytest.fixture(params=HOLDINGS)
def holding(request, monkeypatch):
    for name, value in HOLDINGS[request.param].items():
        monkeypatch.setattr(block_arrow_partition, name, value)
    return request.param


class Case:
    """Generated rows with skewed levels, some of them empty, and their Hessian and gradient in full."""

    def __init__(self, name, n_predictors, n_groups, seed=0, n=300):
        rng = np.random.default_rng(seed)
        zips = np.minimum(rng.zipf(1.2, n) - 1, rng.integers(0, 60, n))
        codes = {ZIP: zips, STATE: zips // 5, SHOP: rng.integers(0, 55, n), GROUP: rng.integers(0, n_groups, n)}
        values = {code: array.astype(np.uint32) for code, array in codes.items()}
        values |= {X: rng.normal(size=n), Z: 3 + rng.normal(size=n)}
        chances = rng.dirichlet(np.full(max(n_predictors, 2), 2), n)
        residuals = (rng.multinomial(1, chances) - chances)[:, :n_predictors]
        chances = chances[:, :n_predictors]
        weights = chances[:, :, None] * (np.eye(n_predictors) - chances[:, None])
        self.curvatures = {(a, b): column(f"c{a}{b}") for b in range(n_predictors) for a in range(b + 1)}
        values |= {expr: weights[:, a, b].copy() for (a, b), expr in self.curvatures.items()}

        self.layout, self.n_groups = Layout(LAYOUTS[name]), n_groups
        group = GROUP if n_groups > 1 else None
        self.rows = BlockRows(Coding(tuple(values), ONE, group, n_groups, n), [Block(values, n)])
        self.arguments = (self.layout, self.curvatures, group, n_groups, n)
        design = np.zeros((n, self.layout.width))
        for term_block, start in zip(self.layout.term_blocks, self.layout.starts):
            design[np.arange(n), start + codes.get(term_block.code, 0)] = values.get(term_block.value, 1)
        own = [design * (codes[GROUP] == g)[:, None] for g in range(n_groups)]
        pairs = range(n_predictors)
        self.hessian = np.array([np.block([[x.T * weights[:, a, b] @ x for b in pairs] for a in pairs]) for x in own])
        self.gradient = np.array([residuals.T @ x for x in own])


@pytest.mark.parametrize("name", LAYOUTS)
@pytest.mark.parametrize(("n_predictors", "n_groups"), [(1, 1), (3, 2)])
def test_solves_equal_dense_ones(name, n_predictors, n_groups, holding):
    case, rng = Case(name, n_predictors, n_groups), np.random.default_rng(1)
    hessian = case.rows.run(arrow_hessian(*case.arguments))
    assert case.rows.passes == 1
    size = case.hessian.shape[1]
    added, vector = rng.uniform(0.01, 1, size), rng.normal(size=size)
    for free in (np.ones(size, bool), rng.random(size) < 0.3, np.zeros(size, bool)):
        solvers = {g: ArrowSystem(m, added, free).solve(vector, 1e-11) for g, m in enumerate(hessian.matrices)}
        for g, found in case.rows.run(hessian.run(solvers)).items():
            expected = np.zeros(size)
            expected[free] = np.linalg.solve((case.hessian[g] + np.diag(added))[free][:, free], vector[free])
            np.testing.assert_allclose(found, expected, atol=1e-7)
    if holding in ("direct", "sparse"):
        assert case.rows.passes == 1


@pytest.mark.parametrize("n_predictors", [1, 3])
@pytest.mark.parametrize("holding", ["sparse", "passes"], indirect=True)
def test_a_nested_factor_needs_no_passes_and_few_iterations(n_predictors, holding, monkeypatch):
    case = Case("nested", n_predictors, 1)
    hessian = case.rows.run(arrow_hessian(*case.arguments))
    (matrix,), vector = hessian.matrices, case.gradient.ravel()
    added = np.geomspace(1e-6, 1e-2, len(vector))
    monkeypatch.setattr(block_arrow, "_MOST_ITERATIONS", 25)
    (found,) = case.rows.run(hessian.run({0: ArrowSystem(matrix, added, added > 0).solve(vector, 1e-10)})).values()
    np.testing.assert_allclose(found, np.linalg.solve(case.hessian[0] + np.diag(added), vector), atol=1e-3)
    assert case.rows.passes == 1


def test_the_compiled_kernel_gives_the_same_arrow(holding):
    case = Case("crossed", 2, 2)
    vector = np.random.default_rng(0).normal(size=case.hessian.shape[1])
    with execution.using(kernel="compiled", small_rows=10):
        hessian = case.rows.run(arrow_hessian(*case.arguments))
        products = case.rows.run(hessian.run({g: m.times(vector) for g, m in enumerate(hessian.matrices)}))
    np.testing.assert_allclose([products[0], products[1]], case.hessian @ vector, atol=1e-10)


@pytest.mark.parametrize("name", ["nested", "slopes", "crossed"])
@pytest.mark.parametrize(("n_predictors", "n_groups"), [(1, 2), (3, 1)])
@pytest.mark.parametrize(("l1", "l2"), [(0, 1e-4), (0.3, 0.3), (0.5, 0), (0.02, 0)])
def test_the_minimiser_meets_the_conditions_for_an_optimum(name, n_predictors, n_groups, l1, l2, holding):
    case = Case(name, n_predictors, n_groups)
    curvature = case.rows.run(large_curvature(*case.arguments))
    penalised = np.ones(case.gradient.shape)
    penalised[:, :, 0] = 0
    free = np.ones(penalised.shape, bool)
    free[:, :, 5] = False
    penalty = PenaltyWeights(l1 * penalised, l2 * penalised, free)
    b, gradient = np.zeros(free.shape), case.gradient
    for _ in range(3 if holding == "direct" else 6):  # a step that gains much leaves the last digits to the next step
        b = case.rows.run(curvature.minimiser(b, gradient, penalty, np.ones(n_groups, bool)))
        gradient = case.gradient - (case.hessian @ b.reshape(n_groups, -1, 1)).reshape(b.shape)
    downhill = gradient - penalty.l2 * b
    excess = np.where(b == 0, np.abs(downhill) - penalty.l1, np.abs(downhill - penalty.l1 * np.sign(b)))
    assert excess[free].max() < 1e-7
    assert not b[~free].any()


def test_inactive_groups_stay_where_they_are():
    case = Case("nested", 1, 2)
    curvature = case.rows.run(large_curvature(*case.arguments))
    theta = np.ones(case.gradient.shape)
    penalty = PenaltyWeights(0 * theta, theta, theta > 0)
    b = case.rows.run(curvature.minimiser(theta, case.gradient, penalty, np.array([False, True])))
    assert (b[0] == 1).all() and (b[1] != 1).all()


@pytest.mark.parametrize(
    ("n_numeric", "n_levels", "n_groups", "expected"),
    [(5, 100, 1, False), (5, 600, 1, True), (900, 200, 1, False), (6000, 0, 1, False), (5, 100, 5000, True)],
)
def test_the_arrow_is_chosen_where_most_columns_are_levels(n_numeric, n_levels, n_groups, expected):
    term_blocks = [TermBlock(X)] * n_numeric + [TermBlock(ONE, ZIP, n_levels)] * (n_levels > 0)
    assert is_large(Layout(tuple(term_blocks)), 1, n_groups) == expected


@pytest.mark.parametrize(("n_factors", "expected"), [(40, False), (400, True)])
def test_many_small_factors_stay_dense_while_that_is_cheap(n_factors, expected):
    layout = Layout(tuple(TermBlock(ONE, integer(column(f"f{i}")), 10) for i in range(n_factors)))
    assert is_large(layout, 1, 1) == expected


def test_too_many_classes_for_the_levels_are_refused_before_any_pass():
    curvatures = {(a, b): ONE for b in range(50) for a in range(b + 1)}
    with pytest.raises(LogitError, match=r"50 classes.*limit is 10,000 levels"):
        next(arrow_hessian(Layout((TermBlock(ONE, ZIP, 20_000),)), curvatures, None, 1))
