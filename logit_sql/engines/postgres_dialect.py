"""PostgreSQL's dialect, adjusted to one server's encoding and to one source's extreme values."""

import json
from dataclasses import dataclass
from functools import cached_property

from logit_sql.expr.dialects import Postgres
from logit_sql.expr.levels import non_ascii_cases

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


_PLAIN = Postgres.operations
# These give zero or infinity, as other engines do, where the plain ones raise an error.
_GUARDED = {
    "mul": _guarded(_PLAIN["mul"], "ln(abs(_a)) + ln(abs(_b))", "sign(_a) * sign(_b)"),
    "div": _guarded(_PLAIN["div"], "ln(abs(_a)) - ln(abs(_b))", "sign(_a) * sign(_b)"),
    "pow": _guarded(_PLAIN["pow"], "_b * ln(abs(_a))", _PLAIN["pow"].format("sign(_a)", "_b")),
}
_PADDING_BYTES = r"([ \\t\\r\\n]|\\u00c2\\u00a0)+"
_BYTEWISE = {"trim": f"regexp_replace({{0}}, E'^{_PADDING_BYTES}|{_PADDING_BYTES}$', '', 'g')"}


@dataclass(frozen=True)
class ServerDialect(Postgres):
    codec: str = "utf-8"  # what a query's text must fit
    bytewise: bool = False  # whether the server takes each byte of UTF-8 text for a letter
    guarded: bool = False  # much slower, so it is set only once a query has failed

    @cached_property
    def operations(self) -> dict[str, str]:  # type: ignore[override]
        return _PLAIN | (_BYTEWISE if self.bytewise else {}) | (_GUARDED if self.guarded else {})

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
