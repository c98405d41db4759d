"""The compiled kernel's vector loops against NumPy, at every length of run and width of panel."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from logit_sql.aggregate.aggregates import Cross, Gram, Least, Range, Total
from logit_sql.aggregate.block import Block
from logit_sql.aggregate.kernel import Kernel
from logit_sql.aggregate.plan import Plan
from logit_sql.aggregate.rows import Coding
from logit_sql.expr.nodes import ONE, Expr, Layout, TermBlock, linear

compiled = pytest.importorskip("logit_sql.aggregate.compiled.kernel")


@pytest.mark.parametrize("n_groups", [1, 5, 60, 900])
@pytest.mark.parametrize("levels", [(), (3,), (9, 20)])
@pytest.mark.parametrize(("n_columns", "n_rows"), [(0, 2_500), (3, 1), (3, 2_500), (8, 7), (8, 2_500), (13, 1_025)])
def test_sums_over_two_blocks_agree(n_columns, n_rows, levels, n_groups):
    assert_kernels_agree(n_columns, n_rows, levels, n_groups)


@pytest.mark.parametrize(
    ("n_columns", "n_rows", "levels", "n_groups"),
    [(160, 1, (), 1), (191, 1_153, (), 1), (192, 300, (3,), 1), (174, 1_100, (), 3)],
)
def test_sums_of_many_columns_agree(n_columns, n_rows, levels, n_groups):
    assert n_columns + 1 > compiled.WIDE
    assert_kernels_agree(n_columns, n_rows, levels, n_groups)


def assert_kernels_agree(n_columns, n_rows, levels, n_groups):
    rng = np.random.default_rng(n_columns)
    weight, *columns = (Expr("argument", value=i) for i in range(n_columns + 1))
    codes, group = [Expr("code", value=size) for size in levels], Expr("code") if n_groups > 1 else None
    values = {x: rng.normal(size=n_rows) for x in (weight, *columns)}
    values |= {code: rng.integers(0, code.value, n_rows, np.uint32) for code in codes}
    if group is not None:
        values[group] = np.sort(rng.integers(0, n_groups, n_rows, np.uint32))
    layout = Layout((TermBlock(ONE), *map(TermBlock, columns), *map(TermBlock, (ONE, weight), codes, levels)))
    eta = linear(layout, rng.normal(size=(n_groups, layout.width)), group)
    wanted = [Total(eta), Least(eta), Range(eta), Cross(eta, layout), Cross(eta, layout, magnitudes=True)]
    wanted += [Gram(eta, layout), Gram(weight, layout)]

    def sums(kind):
        kernel = kind(Plan(Coding(tuple(values), group=group, n_groups=n_groups), wanted))
        states = [aggregate.zero(n_groups) for aggregate in wanted]
        for _ in range(2):
            kernel.add(Block(values, n_rows), states)
        return [aggregate.finish(state) for aggregate, state in zip(wanted, states)]

    for found, expected in zip(sums(compiled.CompiledKernel), sums(Kernel)):
        assert_allclose(found, expected, rtol=1e-11, atol=1e-9)


@pytest.mark.parametrize("rows", [[], [99, 0, 0, 41]])
def test_copied_rows_keep_every_bit(rows):
    bits = np.random.default_rng(0).integers(0, 2**64, 200, np.uint64)
    bits[0] = 0x7FF0_0000_0000_0001  # a signalling NaN, as a hashed key may be
    columns = [bits[:100], bits.view(float)[::2], bits.view(np.uint32)[:100]]
    block = Block({Expr("argument", value=i): column for i, column in enumerate(columns)}, 100)
    taken = block.take(np.array(rows, int), compiled.CompiledKernel.copy_rows)
    assert [found.tobytes() for found in taken.values.values()] == [column[rows].tobytes() for column in columns]


@pytest.mark.parametrize("n_codes", [1, 300, 70_000])
@pytest.mark.parametrize("most_rows", [7, 400, 5_000])
def test_both_kernels_sort_rows_stably(n_codes, most_rows):
    rng, code, x, other = np.random.default_rng(0), Expr("code"), Expr("argument"), Expr("code", value=1)
    values = {code: rng.integers(0, n_codes, 999, np.uint32), x: rng.normal(size=999)}
    values[other] = np.arange(999, dtype=np.uint32)
    order = sorted(range(999), key=values[code].__getitem__)
    for kind in (Kernel, compiled.CompiledKernel):
        found = kind.sorted_by(Block(values, 999).split(most_rows), code, n_codes)
        assert all(np.array_equal(found.values[expr], own[order]) for expr, own in values.items())


@pytest.mark.parametrize("n_groups", [3, 40, 900])
@pytest.mark.parametrize("share", [0.1, 0.5, 0.9])
def test_active_groups_keep_their_sums_when_others_are_skipped(n_groups, share):
    rng, group, x = np.random.default_rng(n_groups), Expr("code"), Expr("argument")
    block = Block({group: np.sort(rng.integers(0, n_groups, 5_000, np.uint32)), x: rng.normal(size=5_000)}, 5_000)
    layout, active = Layout((TermBlock(ONE), TermBlock(x))), rng.random(n_groups) < share
    wanted, coding = [Total(x), Range(x), Cross(x, layout), Gram(x, layout)], Coding((group, x), ONE, group, n_groups)
    found, expected = ([aggregate.zero(n_groups) for aggregate in wanted] for _ in range(2))
    compiled.CompiledKernel(Plan(coding, wanted, active=active)).add(block, found)
    Kernel(Plan(coding, wanted)).add(block, expected)
    for aggregate, a, b in zip(wanted, found, expected):
        assert_allclose(aggregate.finish(a)[active], aggregate.finish(b)[active], atol=1e-10)
    assert n_groups != 40 or not found[0][~active].all()


def test_blocks_may_hold_their_inputs_in_any_order():
    x, z = (Expr("argument", value=i) for i in range(2))
    kernel, state = compiled.CompiledKernel(Plan(Coding((x, z)), [Total(x - z)])), np.zeros(1)
    blocks = [Block({x: np.full(9, 3.0), z: np.ones(9)}, 9), Block({z: np.ones(5), x: np.full(5, 11.0)}, 5)]
    for block in 2 * blocks:
        kernel.add(block, [state])
    assert state[0] == 2 * (9 * 2 + 5 * 10)
