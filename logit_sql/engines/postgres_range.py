"""Arithmetic that gives zero or infinity, as other engines do, where PostgreSQL's raises an error."""

from typing import ClassVar

from logit_sql.expr.dialects import Postgres

# The logarithms of the least and the greatest double, rounded inwards.
_LEAST, _GREATEST = -744.4, 709.78


def _guarded(plain: str, log_size: str, sign: str) -> str:
    """The operation `plain`, unless the logarithm of its result is out of range. The others speak of _a and _b."""
    result = plain.format("_a", "_b")
    # The subquery names each operand once, or nested products would grow exponentially.
    return (
        f"(SELECT CASE WHEN _a = 0 OR _b = 0 THEN {result} WHEN {log_size} < {_LEAST} THEN 0"
        f" WHEN {log_size} > {_GREATEST} AND {log_size} < 'Infinity' THEN {sign} * 'Infinity'::float8"
        f" ELSE {result} END FROM (SELECT CAST({{0}} AS float8) AS _a, CAST({{1}} AS float8) AS _b OFFSET 0) AS bound)"
    )


class GuardedPostgres(Postgres):
    """Much slower than the plain dialect, so it is used only once a query has failed."""

    operations: ClassVar[dict[str, str]] = Postgres.operations | {
        "mul": _guarded(Postgres.operations["mul"], "ln(abs(_a)) + ln(abs(_b))", "sign(_a) * sign(_b)"),
        "div": _guarded(Postgres.operations["div"], "ln(abs(_a)) - ln(abs(_b))", "sign(_a) * sign(_b)"),
        "pow": _guarded(
            Postgres.operations["pow"], "_b * ln(abs(_a))", Postgres.operations["pow"].format("sign(_a)", "_b")
        ),
    }
