"""Sums over joined factors against the plain sums."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from logit_sql.aggregate import passes
from logit_sql.aggregate.aggregates import Cross, Gram, Range, Request, Total
from logit_sql.aggregate.block import Block
from logit_sql.aggregate.joint_factors import joint_layouts
from logit_sql.aggregate.kernel import Kernel
from logit_sql.aggregate.rows import Coding
from logit_sql.expr.nodes import ONE, Expr, Layout, TermBlock, linear, squares

compiled = pytest.importorskip("logit_sql.aggregate.compiled.kernel")
X, N_ROWS = Expr("argument"), 3_000


def factors(sizes):
    return [TermBlock(ONE, Expr("code", value=i), size) for i, size in enumerate(sizes)]


def coding_of(term_blocks, n_rows):
    return Coding((X, *(own.code for own in term_blocks)), n_rows=n_rows)


@pytest.mark.parametrize("sizes", [(2, 3), (1, 4), (6, 40, 180), (2, 7, 3, 5, 12, 2, 4)])
@pytest.mark.parametrize("intercept", [True, False])
def test_joined_factors_give_the_same_sums(sizes, intercept):
    rng, coded = np.random.default_rng(len(sizes)), factors(sizes)
    values = {X: rng.normal(size=N_ROWS)} | {code: rng.integers(0, size, N_ROWS, np.uint32) for _, code, size in coded}
    slope = coded[0]._replace(value=X)
    layout = Layout((*[TermBlock(ONE)] * intercept, coded[0], TermBlock(X), slope, *coded[1:]))
    eta = linear(layout, rng.normal(size=(1, layout.width)), None)
    leverage = squares(layout, rng.normal(size=(1, 3, layout.width)), None)
    requests = [Request([Gram(eta, layout), Total(leverage)]), Request([Range(eta), Cross(eta, layout, True)])]
    coding, blocks = coding_of(coded, 10**7), Block(values, N_ROWS).split(1_100)
    assert layout in joint_layouts(requests[0].aggregates, coding)
    found, expected = (
        passes.finished(requests, passes.partial_sums(blocks, requests, coding, kind, 2))
        for kind in (compiled.CompiledKernel, Kernel)
    )
    for a, b in zip([*found[0], *found[1]], [*expected[0], *expected[1]], strict=True):
        assert_allclose(a, b, rtol=1e-11, atol=1e-9)


@pytest.mark.parametrize(
    ("sizes", "n_rows", "joined"),
    [
        ((2, 3, 40), 10**6, [240]),
        ((2, 3, 40), 10**4, [40, 6]),
        ((2, 3, 40), 10**3, None),
        ((20, 30), 10**9, None),
        ((2, 3, 5_000), 10**9, None),
    ],
)
def test_joined_sums_stay_small_beside_the_rows(sizes, n_rows, joined):
    layout = Layout(tuple(factors(sizes)))
    joint = joint_layouts([Gram(ONE, layout)], coding_of(layout.term_blocks, n_rows)).get(layout)
    assert (joint and [own.size for own in joint.layout.term_blocks]) == joined
