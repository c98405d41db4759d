"""Derivatives of a formula's arithmetic, by the chain rule."""

from logit_sql.expr.nodes import ONE, ZERO, Expr, total
from logit_sql.expr.operations import OPERATIONS


def derivative(expr: Expr, variable: Expr) -> Expr:
    if expr == variable:
        return ONE
    if expr.op in OPERATIONS and OPERATIONS[expr.op].opaque:
        return ZERO
    inner = [derivative(arg, variable) for arg in expr.args]
    if all(rate == ZERO for rate in inner):
        return ZERO
    partials = OPERATIONS[expr.op].partials
    assert partials, f"{expr.op} declares no partial derivatives"
    return total(partial * rate for partial, rate in zip(partials(expr, *expr.args), inner) if rate != ZERO)
