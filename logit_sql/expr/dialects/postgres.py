"""PostgreSQL's SQL, adjusted to one server's encoding and to one source's extreme values.

PostgreSQL raises an error where other engines give NaN, infinity or zero. A function's domain is always guarded.
The range of a product is guarded only on request, since that is much slower.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from logit_sql.expr.dialects.base import Dialect
from logit_sql.expr.levels import non_ascii_cases
from logit_sql.expr.nodes import Expr
from logit_sql.expr.operation import Spelling
from logit_sql.expr.schema import Schema

_OVERRIDES = {
    # For a constant whole power, the planner reduces this to the last branch.
    "pow": "(CASE WHEN {1} <> floor({1}) AND {0} <= 0 THEN CASE WHEN {0} = 0 AND {1} < 0 THEN {infinity} "
    "WHEN abs({0}) IN (0, {infinity}) THEN power(abs({0}), {1}) ELSE {nan} END "
    "WHEN {1} < 0 AND {0} = 0 THEN power({infinity} * atan2({0}, -1), - {1}) ELSE power({0}, {1}) END)",
    "least": "least({0}, {1})",
    # Where the operand is positive, this computes it once.
    "log": "coalesce(ln(nullif(float8larger({0}, 0), 0)), CASE WHEN {0} = 0 THEN - {infinity} ELSE {0} * {nan} END)",
    "exp": "(CASE WHEN {0} < -745.13 THEN 0 WHEN {0} > 709.7827 THEN {0} * {infinity} ELSE exp({0}) END)",
    "clamped_exp": "exp(float8smaller(float8larger({0}, -700), 709))",
    # Products of these must not underflow either, and the far end must be exactly zero.
    "exp_nonpositive": "(exp(float8larger({0}, -150)) - exp(-150::float8))",
    "is_missing": "coalesce({0} = 'NaN', true)",
    "finite": "nullif(nullif(nullif({0}, 'NaN'), 'Infinity'), '-Infinity')",
    "verbatim": '(CAST({0} AS text) COLLATE "C")',
    "is_text": "(pg_typeof({0}) IN ('text', 'varchar'))",
    # A pattern, since chr(160) is another character in some encodings, and part of one in others.
    "trim": r"regexp_replace({0}, E'^[ \\t\\r\\n\\u00a0]+|[ \\t\\r\\n\\u00a0]+$', '', 'g')",
    "epoch": "(CASE WHEN NOT isfinite({0}) THEN 9000000000000000000 "
    "ELSE CAST(extract(epoch FROM {0}) * 1000000 AS BIGINT) END)",
    "uniform": "((hashtextextended(CAST({0} AS text), 1) & 9007199254740991)::float8 / 9007199254740992::float8)",
}
_PADDING_BYTES = r"([ \\t\\r\\n]|\\u00c2\\u00a0)+"
_BYTEWISE = {"trim": f"regexp_replace({{0}}, E'^{_PADDING_BYTES}|{_PADDING_BYTES}$', '', 'g')"}

# The logarithms of the smallest and largest results that each kind of guard lets through, a little inside the
# true limits, since a logarithm is rounded.
# A score cannot be tried again, so it is always guarded. Its values are kept so far inside a double's range
# that a coefficient cannot carry them out, which leaves the products of a plain model as fast as they were.
_LOG_RANGES = {"all": (-745.13, 709.7827), "scores": (-702, 667)}
_SCORED_INPUT = "(CASE WHEN abs({0}) < 1e-305 THEN 0 WHEN abs({0}) > 1e290 THEN {0} * {infinity} ELSE {0} END)"
_SCORED_EXP = {"exp": "(CASE WHEN {0} < -702 THEN 0 WHEN {0} > 667 THEN {0} * {infinity} ELSE exp({0}) END)"}
# The logarithm of the size of each guarded operation's result, from its operands _a and _b.
_LOG_SIZES = {
    "mul": "ln(abs(_a)) + ln(abs(_b))",
    "div": "ln(abs(_a)) - ln(abs(_b))",
    "quotient": "ln(abs(_a)) - ln(abs(_b))",
    "exact_quotient": "ln(abs(_a)) - ln(abs(_b))",
    # Beyond these bounds the product could itself leave the range, and the verdict is the same.
    "pow": "sign(_b) * least(greatest(abs(_b), 1e-100), 1e100) * ln(abs(_a))",
}


def _is_constant(node: Expr) -> bool:
    return node.op in ("const", "pick", "indicator") or (node.op == "coalesce" and _is_constant(node.args[0]))


@dataclass(frozen=True)
class Postgres(Dialect):
    codec: str = "utf-8"  # what a query's text must fit
    bytewise: bool = False  # whether the server takes each byte of UTF-8 text for a letter
    guards: Literal["none", "scores", "all"] = "none"  # all is much slower, so it waits until a query has failed

    name = "PostgreSQL"
    double_type = "float8"
    widest_result = 1_600
    # It counts as volatile, though the clock is never read. Unlike OFFSET 0, it allows parallel workers.
    fence = ", CASE WHEN false THEN clock_timestamp() END AS {0}"

    @cached_property
    def overrides(self) -> Mapping[str, Spelling]:
        adjusted = (_BYTEWISE if self.bytewise else {}) | (_SCORED_EXP if self.guards == "scores" else {})
        return {**_OVERRIDES, **adjusted, "lower": Postgres._lower}

    def apply(self, node: Expr, operands: Sequence[str], schema: Schema | None) -> str:
        scoring = self.guards == "scores"
        if node.op in _LOG_SIZES and self.guards != "none":
            by_coefficient = node.op in ("mul", "div") and any(map(_is_constant, node.args))
            if not (scoring and by_coefficient):
                return self._within_range(node.op, *operands)
        if self.casts_boolean(node, schema):
            return self.spell(node.op, f"CAST({operands[0]} AS integer)")
        reads_column = node.op == "number" and node.args[0].op == "column"
        if scoring and reads_column and schema and schema.kind(node.args[0].value) == "number":
            return self.filled(_SCORED_INPUT, self.spell("number", *operands))
        return self.spell(node.op, *operands)

    def _within_range(self, op: str, a: str, b: str) -> str:
        """The operation, or zero or infinity where the logarithm of its result is out of range."""
        (least, greatest), log_size = _LOG_RANGES[self.guards], _LOG_SIZES[op]
        result = self.spell(op, "_a", "_b")
        sign = self.spell(op, "sign(_a)", "_b") if op == "pow" else "sign(_a) * sign(_b)"
        # The subquery names each operand once, or nested products would grow exponentially.
        return (
            f"(SELECT CASE WHEN _a = 0 OR _b = 0 OR abs(_a) IN ('Infinity', 'NaN') OR _b = 'NaN' THEN {result}"
            f" WHEN {log_size} < {least} THEN {f'{sign} * 0' if op == 'pow' else 0}"
            f" WHEN {log_size} > {greatest} AND {log_size} < 'Infinity' THEN {sign} * 'Infinity'::float8"
            f" ELSE {result} END FROM (SELECT CAST({a} AS float8) AS _a, CAST({b} AS float8) AS _b OFFSET 0) AS bound)"
        )

    def text(self, value: str) -> str:
        # E'' reads the same whatever standard_conforming_strings is set to.
        quoted = super().text(value)
        return "E" + quoted.replace("\\", "\\\\") if "\\" in value else quoted

    def double(self, value: float) -> str:
        return f"'{json.dumps(value)}'::float8"

    def text_lookup(self, key: str, levels: Sequence[str]) -> str:
        positions = json.dumps({level: i for i, level in enumerate(levels)}, ensure_ascii=False)
        return f"CAST({self.text(positions)}::jsonb ->> {key} AS integer)"

    def integer_lookup(self, key: str, levels: Sequence[int]) -> str:
        return self.text_lookup(f"CAST(trim_scale(CAST({key} AS numeric)) AS text)", [str(level) for level in levels])

    def pick(self, index: str, values: list[float]) -> str:
        return f"('{{{json.dumps(values)[1:-1]}}}'::float8[])[{index} + 1]"

    def let(self, record: str, fields: Mapping[str, str], body: str) -> str:
        values = ", ".join(f"{value} AS {name}" for name, value in fields.items())
        return f"(SELECT {body} FROM (SELECT {values} OFFSET 0) AS {record})"

    def _lower(self, text: str) -> str:
        # Under the C collation, lower() changes only ASCII, in any locale.
        if self.bytewise:
            return self._lower_by_bytes(text)
        pairs = [pair for pair in zip(*non_ascii_cases()) if all(c.encode(self.codec, "ignore") for c in pair)]
        upper, lower = (self.text("".join(pair[side] for pair in pairs)) for side in (0, 1))
        translated = f"translate(lower({text}), {upper}, {lower})"
        if self.codec != "utf-8":
            return translated
        others = f"replace({translated}, {self.text('i' + chr(775))}, 'i')"  # its long table is seldom reached
        return f"(CASE WHEN octet_length({text}) = length({text}) THEN lower({text}) ELSE {others} END)"

    def _lower_by_bytes(self, text: str) -> str:
        cases = dict(zip(*non_ascii_cases())) | {"i\u0307": "i"}
        table = self.text(json.dumps(cases, ensure_ascii=False))
        one_letter, wide = self.text(r"i\u00cc\u0087|.[\u0080-\u00bf]*"), self.text(r"[\u0080-\u00ff]")
        joined = f"string_agg(coalesce({table}::jsonb ->> letter[1], letter[1]), '' ORDER BY place)"
        letters = f"regexp_matches(lower({text}), {one_letter}, 'g') WITH ORDINALITY AS letters(letter, place)"
        return f"(CASE WHEN {text} ~ {wide} THEN (SELECT {joined} FROM {letters}) ELSE lower({text}) END)"
