"""Standard SQL. A dialect overrides only what its engine spells otherwise, or can do faster."""

import json
import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from logit_sql.errors import LogitError
from logit_sql.expr.nodes import Expr
from logit_sql.expr.operation import Spelling
from logit_sql.expr.operations import OPERATIONS
from logit_sql.expr.schema import Schema


def without_nul(value: str) -> str:
    if "\0" in value:
        raise LogitError(f"{value!r} holds a NUL character, which SQL cannot. Remove it from the data.")
    return value


class Dialect:
    name = "standard SQL"
    double_type = "DOUBLE PRECISION"
    widest_result = 1_000  # columns
    most_grouping_keys = 30  # in one query's GROUPING SETS; 0 if the engine has none
    row_counter = "row_number() OVER () - 1"  # distinct numbers that run on from row to row, in any order
    falling = "ARRAY(SELECT _v FROM unnest(ARRAY[{0}]) AS _values(_v) ORDER BY _v DESC)"  # some numbers, sorted
    first_index = 1  # of an array
    fence = ""  # a column that keeps a subquery's other columns from being inlined into each of their uses

    @property
    def overrides(self) -> Mapping[str, Spelling]:
        """The operations whose `sql` does not serve."""
        return {}

    def spell(self, op: str, *operands: str) -> str:
        spelling = self.overrides.get(op, OPERATIONS[op].sql)
        if spelling is None:
            raise LogitError(f"This needs the operation {op!r}, which {self.name} lacks. Fetch the rows first.")
        return self.filled(spelling, *operands) if isinstance(spelling, str) else spelling(self, *operands)

    def filled(self, template: str, *operands: str) -> str:
        return template.format(*operands, double=self.double_type, infinity=self._infinity, nan=self._nan)

    @cached_property
    def _infinity(self) -> str:
        return self.double(math.inf)

    @cached_property
    def _nan(self) -> str:
        return self.double(math.nan)

    def apply(self, node: Expr, operands: Sequence[str], schema: Schema | None) -> str:
        """As `spell`, for a dialect whose spelling depends on what the operands are."""
        return self.spell(node.op, *operands)

    def identifier(self, name: str) -> str:
        return '"' + without_nul(name).replace('"', '""') + '"'

    def text(self, value: str) -> str:
        return "'" + without_nul(value).replace("'", "''") + "'"

    def double(self, value: float) -> str:
        if not math.isfinite(value):
            return f"CAST('{json.dumps(value)}' AS {self.double_type})"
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

    def position(self, key: str, levels: Sequence[Any]) -> str:
        """The position of a key among levels, found by trying them in turn."""
        return self.case(key, levels, [str(i) for i in range(len(levels))])

    def text_lookup(self, key: str, levels: Sequence[str]) -> str:
        """As `position`, among many texts. Most engines have a faster way."""
        return self.position(key, levels)

    def integer_lookup(self, key: str, levels: Sequence[int]) -> str:
        """As `position`, among many whole numbers. The key may be a double."""
        return self.position(key, levels)

    def pick(self, index: str, values: list[float]) -> str:
        """values[index], from 0."""
        return self.case(index, range(len(values)), [self.double(value) for value in values])

    def let(self, record: str, fields: Mapping[str, str], body: str) -> str:
        """The body, in which `record.field` stands for a value that is computed once."""
        values = ", ".join(f"{value} AS {name}" for name, value in fields.items())
        return f"(SELECT {body} FROM (SELECT {values}) AS {record})"
