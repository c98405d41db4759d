"""How each SQL engine spells the tree's operations. Users' text enters SQL only through this file."""

import json
import math
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from logit_sql.errors import LogitError
from logit_sql.expr.levels import non_ascii_cases

_COMMON = {
    "add": "({0} + {1})",
    "sub": "({0} - {1})",
    "mul": "({0} * {1})",
    "div": "({0} / {1})",
    "pow": "power({0}, {1})",
    "neg": "(- {0})",
    "less": "({0} < {1})",
    "equal": "({0} = {1})",
    "and": "({0} AND {1})",
    "or": "({0} OR {1})",
    "not": "(NOT {0})",
    "abs": "abs({0})",
    "exp": "exp({0})",
    "clamped_exp": "exp({0})",
    "exp_nonpositive": "exp({0})",
    "log": "ln({0})",
    "log1p": "(CASE WHEN 1 + {0} = 1 THEN {0} WHEN {0} > -1 THEN ln(1 + {0}) * {0} / ((1 + {0}) - 1) END)",
    "sqrt": "sqrt({0})",
    "floor": "floor({0})",
    "least": "least({0}, {1})",
    "greatest": "greatest({0}, {1})",
    "where": "(CASE WHEN {0} THEN {1} ELSE {2} END)",
    "integer": "CAST({0} AS BIGINT)",
    "coalesce": "coalesce({0}, {1})",
    "is_null": "({0} IS NULL)",
    "null": "CAST(NULL AS DOUBLE)",
    "indicator": "CAST({0} AS DOUBLE)",
    "number": "CAST({0} AS DOUBLE)",
    "is_missing": "({0} IS NULL OR isnan({0}))",
    "is_finite": "coalesce(abs({0}) <= 1.7976931348623157e308, false)",
}


class Dialect:
    """DuckDB's spelling, which the others adjust."""

    operations: ClassVar[dict[str, str]] = _COMMON | {
        "verbatim": '(CAST({0} AS VARCHAR) COLLATE "binary")',
        "is_text": "(typeof({0}) = 'VARCHAR')",
        "trim": "trim({0}, ' ' || chr(9) || chr(10) || chr(13) || chr(160))",
        "epoch": "(CASE WHEN isinf({0}) THEN 9000000000000000000 ELSE epoch_us({0}) END)",
        "uniform": "(CAST(hash(CAST({0} AS VARCHAR)) >> 11 AS DOUBLE) / 9007199254740992e0)",
        # Not CASE: DuckDB computes a repeated subexpression once only outside of it.
        "finite": "({0} + TRY_CAST({0} * 0e0 AS TINYINT))",
    }
    widest_result = 10_000
    most_grouping_keys = 30
    fence = ""  # a column that keeps a subquery's other columns from being inlined into each of their uses

    def identifier(self, name: str) -> str:
        return '"' + self._without_nul(name).replace('"', '""') + '"'

    def text(self, value: str) -> str:
        return "'" + self._without_nul(value).replace("'", "''") + "'"

    def _without_nul(self, value: str) -> str:
        if "\0" in value:
            raise LogitError(f"{value!r} holds a NUL character, which SQL cannot. Remove it from the data.")
        return value

    def double(self, value: float) -> str:
        if not math.isfinite(value):
            return self.operations["number"].format(self.text(json.dumps(value)))
        # An exponent keeps the literal from being read as DECIMAL.
        written = repr(value) if "e" in repr(value) else f"{value!r}e0"
        return f"({written})" if written.startswith("-") else written

    def level(self, value: Any) -> str:
        if isinstance(value, str):
            return self.text(value)
        return f"({value})" if isinstance(value, int) else self.double(value)

    def case(self, key: str, levels: Sequence[Any], results: Sequence[str]) -> str:
        branches = " ".join(f"WHEN {self.level(level)} THEN {r}" for level, r in zip(levels, results))
        return f"(CASE {key} {branches} END)"

    def lookup(self, key: str, levels: Sequence[str]) -> str:
        """The position of a text key among many levels, without trying them in turn."""
        return f"CAST(enum_code(TRY_CAST({key} AS ENUM({', '.join(map(self.text, levels))}))) AS INTEGER)"

    def whole_as_text(self, key: str) -> str:
        return f"(CASE WHEN {key} = floor({key}) THEN CAST(TRY_CAST({key} AS HUGEINT) AS VARCHAR) END)"

    def pick(self, index: str, values: list[float]) -> str:
        return f"(CAST('{json.dumps(values)}' AS DOUBLE[]))[{index} + 1]"

    def lower(self, text: str) -> str:
        """As `levels.lower_case`."""
        return f"replace(replace(lower({text}), 'i' || chr(775), 'i'), chr(962), chr(963))"

    def let(self, record: str, fields: Mapping[str, str], body: str) -> str:
        """The body, in which `record.field` stands for a value that is computed once."""
        values = ", ".join(f"'{name}': {value}" for name, value in fields.items())
        return f"list_transform([{{{values}}}], lambda {record}: {body})[1]"


class Postgres(Dialect):
    # PostgreSQL raises where others give NaN, infinity or zero, so each domain is guarded.
    operations: ClassVar[dict[str, str]] = _COMMON | {
        "div": "({0} / nullif({1}, 0))",
        "pow": "(CASE WHEN {0} > 0 OR {0} = 0 AND {1} >= 0 OR {0} < 0 AND {1} = floor({1}) THEN power({0}, {1}) END)",
        "exp": "(CASE WHEN {0} < -745 THEN 0 WHEN {0} > 709.78 THEN {0} * 'Infinity' ELSE exp({0}) END)",
        "clamped_exp": "exp(float8smaller(float8larger({0}, -700), 709))",
        # Products of these must not underflow either, and the far end must be exactly zero.
        "exp_nonpositive": "(exp(float8larger({0}, -150)) - exp(-150::float8))",
        "log": "ln(nullif(float8larger({0}, 0), 0))",
        "sqrt": "(CASE WHEN {0} >= 0 THEN sqrt({0}) END)",
        "null": "CAST(NULL AS float8)",
        "indicator": "CAST(CAST({0} AS integer) AS float8)",
        "number": "CAST({0} AS float8)",
        "verbatim": '(CAST({0} AS text) COLLATE "C")',
        "is_text": "(pg_typeof({0}) IN ('text', 'varchar'))",
        # A pattern, since chr(160) is another character in some encodings, and part of one in others.
        "trim": r"regexp_replace({0}, E'^[ \\t\\r\\n\\u00a0]+|[ \\t\\r\\n\\u00a0]+$', '', 'g')",
        "epoch": "(CASE WHEN NOT isfinite({0}) THEN 9000000000000000000 "
        "ELSE CAST(extract(epoch FROM {0}) * 1000000 AS BIGINT) END)",
        "uniform": "((hashtextextended(CAST({0} AS text), 1) & 9007199254740991)::float8 / 9007199254740992::float8)",
        "is_missing": "coalesce({0} = 'NaN', true)",
        "is_finite": "coalesce(abs({0}) < 'Infinity', false)",
        "finite": "nullif(nullif(nullif({0}, 'NaN'), 'Infinity'), '-Infinity')",
    }
    widest_result = 1_600
    fence = ", clock_timestamp() AS {0}"  # volatile, yet it allows parallel workers, unlike OFFSET 0

    def text(self, value: str) -> str:
        # E'' reads the same whatever standard_conforming_strings is set to.
        quoted = super().text(value)
        return "E" + quoted.replace("\\", "\\\\") if "\\" in value else quoted

    def double(self, value: float) -> str:
        return f"'{json.dumps(value)}'::float8"

    def lookup(self, key: str, levels: Sequence[str]) -> str:
        positions = json.dumps({level: i for i, level in enumerate(levels)}, ensure_ascii=False)
        return f"CAST({self.text(positions)}::jsonb ->> {key} AS integer)"

    def whole_as_text(self, key: str) -> str:
        return f"CAST(trim_scale(CAST({key} AS numeric)) AS text)"

    def pick(self, index: str, values: list[float]) -> str:
        return f"('{{{json.dumps(values)[1:-1]}}}'::float8[])[{index} + 1]"

    def lower(self, text: str) -> str:
        # Under the C collation, lower() changes only ASCII, in any locale. The long table is seldom reached.
        upper, lower = map(self.text, non_ascii_cases())
        others = f"replace(translate(lower({text}), {upper}, {lower}), {self.text('i' + chr(775))}, 'i')"
        return f"(CASE WHEN octet_length({text}) = length({text}) THEN lower({text}) ELSE {others} END)"

    def let(self, record: str, fields: Mapping[str, str], body: str) -> str:
        values = ", ".join(f"{value} AS {name}" for name, value in fields.items())
        return f"(SELECT {body} FROM (SELECT {values} OFFSET 0) AS {record})"


class Spark(Dialect):
    operations: ClassVar[dict[str, str]] = _COMMON | {
        "div": "try_divide({0}, {1})",
        "floor": "CAST(floor({0}) AS DOUBLE)",
        "verbatim": "collate(CAST({0} AS STRING), 'UTF8_BINARY')",
        "is_text": "startswith(typeof({0}), 'string')",
        "trim": "btrim({0}, ' \\t\\n\\r\\u00a0')",
        # Only a zoned timestamp is an instant; casting between the two kinds would apply the session's zone.
        "epoch": "(CASE WHEN typeof({0}) = 'timestamp' THEN unix_micros(CAST({0} AS TIMESTAMP)) "
        "ELSE timestampdiff(MICROSECOND, TIMESTAMP_NTZ '1970-01-01', CAST({0} AS TIMESTAMP_NTZ)) END)",
        "uniform": "(CAST(shiftrightunsigned(xxhash64({0}), 11) AS DOUBLE) / 9007199254740992e0)",
        "finite": "nanvl({0} + {0} * 0e0, NULL)",
    }

    def identifier(self, name: str) -> str:
        return "`" + self._without_nul(name).replace("`", "``") + "`"

    def text(self, value: str) -> str:
        # Spark substitutes ${...} before it parses, so a dollar sign is written as an escape.
        escaped = value.replace("\\", "\\\\").replace("'", "\\'").replace("$", "\\u0024")
        return f"'{escaped}'"

    def lookup(self, key: str, levels: Sequence[str]) -> str:
        positions = self.text(json.dumps({level: i for i, level in enumerate(levels)}))
        return f"try_element_at(from_json({positions}, 'map<string,int>'), {key})"

    def whole_as_text(self, key: str) -> str:
        return f"(CASE WHEN {key} = floor({key}) THEN CAST(TRY_CAST({key} AS BIGINT) AS STRING) END)"

    def pick(self, index: str, values: list[float]) -> str:
        return f"get(from_json('{json.dumps(values)}', 'array<double>'), CAST({index} AS INT))"

    def lower(self, text: str) -> str:
        return f"replace(replace(lower({text}), 'i\\u0307', 'i'), '\\u03c2', '\\u03c3')"

    def let(self, record: str, fields: Mapping[str, str], body: str) -> str:
        values = ", ".join(f"'{name}', {value}" for name, value in fields.items())
        return f"transform(array(named_struct({values})), {record} -> {body})[0]"


DUCKDB, POSTGRES, SPARK = Dialect(), Postgres(), Spark()
