"""PostgreSQL's dialect, adjusted to one server's encoding and to one source's extreme values."""

import json
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from logit_sql.expr.dialects import Postgres
from logit_sql.expr.levels import non_ascii_cases

_PLAIN = Postgres.operations


def _guarded(plain: str, log_size: str, sign: str, least: float, greatest: float) -> str:
    """The operation `plain`, unless the logarithm of its result is out of range. The others speak of _a and _b."""
    result = plain.format("_a", "_b")
    # The subquery names each operand once, or nested products would grow exponentially.
    return (
        f"(SELECT CASE WHEN _a = 0 OR _b = 0 THEN {result} WHEN {log_size} < {least} THEN 0"
        f" WHEN {log_size} > {greatest} AND {log_size} < 'Infinity' THEN {sign} * 'Infinity'::float8"
        f" ELSE {result} END FROM (SELECT CAST({{0}} AS float8) AS _a, CAST({{1}} AS float8) AS _b OFFSET 0) AS bound)"
    )


def _within(*log_range: float) -> dict[str, str]:
    """Operations that give zero or infinity, as other engines do, where the plain ones raise an error."""
    return {
        "mul": _guarded(_PLAIN["mul"], "ln(abs(_a)) + ln(abs(_b))", "sign(_a) * sign(_b)", *log_range),
        "div": _guarded(_PLAIN["div"], "ln(abs(_a)) - ln(abs(_b))", "sign(_a) * sign(_b)", *log_range),
        "pow": _guarded(_PLAIN["pow"], "_b * ln(abs(_a))", _PLAIN["pow"].format("sign(_a)", "_b"), *log_range),
    }


# A score cannot be tried again, so it is always guarded. Its values are kept so far inside a double's range
# that a coefficient cannot carry them out, which leaves the products of a plain model as fast as they were.
_FOR_SCORES = _within(-702, 667) | {
    "input": "(CASE WHEN abs({0}) < 1e-305 THEN 0 WHEN abs({0}) > 1e290 THEN {0} * 'Infinity' ELSE {0} END)",
    "exp": "(CASE WHEN {0} < -702 THEN 0 WHEN {0} > 667 THEN {0} * 'Infinity' ELSE exp({0}) END)",
    "mul_by_constant": _PLAIN["mul"],
    "div_by_constant": _PLAIN["div"],
}
_GUARDS = {"none": {}, "scores": _FOR_SCORES, "all": _within(-744.4, 709.78)}
_PADDING_BYTES = r"([ \\t\\r\\n]|\\u00c2\\u00a0)+"
_BYTEWISE = {"trim": f"regexp_replace({{0}}, E'^{_PADDING_BYTES}|{_PADDING_BYTES}$', '', 'g')"}


@dataclass(frozen=True)
class ServerDialect(Postgres):
    codec: str = "utf-8"  # what a query's text must fit
    bytewise: bool = False  # whether the server takes each byte of UTF-8 text for a letter
    guards: Literal["none", "scores", "all"] = "none"  # all is much slower, so it waits until a query has failed

    @cached_property
    def operations(self) -> dict[str, str]:  # type: ignore[override]
        return _PLAIN | (_BYTEWISE if self.bytewise else {}) | _GUARDS[self.guards]

    def lower(self, text: str) -> str:
        if self.bytewise:
            return self._lower_by_bytes(text)
        if self.codec == "utf-8":
            return super().lower(text)
        pairs = [pair for pair in zip(*non_ascii_cases()) if all(c.encode(self.codec, "ignore") for c in pair)]
        upper, lower = (self.text("".join(pair[side] for pair in pairs)) for side in (0, 1))
        return f"translate(lower({text}), {upper}, {lower})"

    def _lower_by_bytes(self, text: str) -> str:
        cases = dict(zip(*non_ascii_cases())) | {"i\u0307": "i"}
        table = self.text(json.dumps(cases, ensure_ascii=False))
        one_letter, wide = self.text(r"i\u00cc\u0087|.[\u0080-\u00bf]*"), self.text(r"[\u0080-\u00ff]")
        joined = f"string_agg(coalesce({table}::jsonb ->> letter[1], letter[1]), '' ORDER BY place)"
        letters = f"regexp_matches(lower({text}), {one_letter}, 'g') WITH ORDINALITY AS letters(letter, place)"
        return f"(CASE WHEN {text} ~ {wide} THEN (SELECT {joined} FROM {letters}) ELSE lower({text}) END)"
