"""Derivatives of a formula's arithmetic, by the chain rule."""

from collections.abc import Container
from functools import cache

from logit_sql.expr.nodes import ONE, ZERO, Expr, total, where
from logit_sql.expr.operations import OPERATIONS
from logit_sql.expr.piecewise import slope_of


def derivative(expr: Expr, variable: Expr, held: Container[Expr] = ()) -> Expr:
    """The `held` parts are constants, whatever they are made from."""

    @cache  # a polynomial mentions its parts many times over
    def rate_of(node: Expr) -> Expr:
        if node == variable:
            return ONE
        if node in held or (node.op in OPERATIONS and OPERATIONS[node.op].opaque):
            return ZERO
        if node.op == "where":
            then, otherwise = (rate_of(arg) for arg in node.args[1:])
            return ZERO if then == otherwise == ZERO else where(node.args[0], then, otherwise)
        inner = [rate_of(arg) for arg in node.args]
        if all(rate == ZERO for rate in inner):
            return ZERO
        if node.op == "piecewise":
            return slope_of(node) * inner[0]
        partials = OPERATIONS[node.op].partials
        assert partials, f"{node.op} declares no partial derivatives"
        return total(partial * rate for partial, rate in zip(partials(node, *node.args), inner) if rate != ZERO)

    return rate_of(expr)
