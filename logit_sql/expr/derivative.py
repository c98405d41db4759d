"""Derivatives of a formula's arithmetic, by the chain rule."""

from collections.abc import Container

from logit_sql.expr.nodes import ONE, ZERO, Expr, total, where
from logit_sql.expr.operations import OPERATIONS
from logit_sql.expr.piecewise import slope_of


def derivative(expr: Expr, variable: Expr, held: Container[Expr] = ()) -> Expr:
    """The `held` parts are constants, whatever they are made from."""
    if expr == variable:
        return ONE
    if expr in held or (expr.op in OPERATIONS and OPERATIONS[expr.op].opaque):
        return ZERO
    if expr.op == "where":
        then, otherwise = (derivative(arg, variable, held) for arg in expr.args[1:])
        return ZERO if then == otherwise == ZERO else where(expr.args[0], then, otherwise)
    inner = [derivative(arg, variable, held) for arg in expr.args]
    if all(rate == ZERO for rate in inner):
        return ZERO
    if expr.op == "piecewise":
        return slope_of(expr) * inner[0]
    partials = OPERATIONS[expr.op].partials
    assert partials, f"{expr.op} declares no partial derivatives"
    return total(partial * rate for partial, rate in zip(partials(expr, *expr.args), inner) if rate != ZERO)
