"""What PostgreSQL's catalog says of a source, through any driver."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from logit_sql.engines.sql_table import is_query
from logit_sql.errors import DatabaseError, suggestion
from logit_sql.expr.dialects import POSTGRES
from logit_sql.expr.schema import UNREAD, ColumnType, Schema

Run = Callable[[str], Sequence[Sequence[Any]]]  # from a query to its rows

_PART = r'\s*("([^"]|"")+"|[^\s".][^\s.]*)\s*'
_NAME = re.compile(rf"{_PART}(\.{_PART}){{0,2}}")  # to_regclass raises an error for anything else
_KINDS = {
    **dict.fromkeys(("int2", "int4", "int8"), "integer"),
    **dict.fromkeys(("float4", "float8", "numeric"), "number"),
    **dict.fromkeys(("text", "varchar", "bpchar", "name", "citext", "uuid"), "text"),
    **dict.fromkeys(("timestamp", "timestamptz"), "timestamp"),
    "bool": "boolean",
    "date": "date",
}
_TYPES = """
SELECT t.oid::int8, t.typname::text,
       ARRAY(SELECT enumlabel::text FROM pg_enum WHERE enumtypid = t.oid ORDER BY enumsortorder)
FROM pg_type AS t WHERE t.oid = ANY(ARRAY[{}]::oid[])
"""
_RELATION = """
SELECT c.oid::regclass::text, c.relname::text, c.relkind IN ('r', 'm', 'p'), greatest(c.reltuples, 0)::int8,
       array_agg(attname::text ORDER BY attnum) FILTER (WHERE has_column_privilege(c.oid, attnum, 'SELECT')),
       array_agg(attname::text) FILTER (WHERE NOT has_column_privilege(c.oid, attnum, 'SELECT'))
FROM pg_class AS c LEFT JOIN pg_attribute ON attrelid = c.oid AND attnum > 0 AND NOT attisdropped
WHERE c.oid = to_regclass({}) GROUP BY c.oid, c.relname, c.relkind, c.reltuples
"""


@dataclass(frozen=True)
class _GrantedSchema(Schema):
    """The columns that the role may read."""

    withheld: tuple[str, ...] = ()

    def not_found(self, name: str) -> str:
        if Schema(dict.fromkeys(self.withheld, UNREAD)).find(name):
            return f"This role may not read the column {name!r}. Ask for SELECT on it, or leave it out."
        return super().not_found(name)


class Relation(NamedTuple):
    halves: tuple[str, str]  # what follows FROM, split after the table's name
    is_table: bool = False
    rough_size: int = 0  # as of the last VACUUM or ANALYZE
    withheld: tuple[str, ...] = ()

    @property
    def base(self) -> str:
        return "".join(self.halves)

    def schema(self, run: Run, type_ids: Sequence[tuple[str, int]]) -> Schema:
        """From each column's name and the oid of its type."""
        types = {
            oid: ColumnType("text" if labels else _KINDS.get(name, "other"), name, tuple(labels))
            for oid, name, labels in run(_TYPES.format(", ".join(str(oid) for _, oid in type_ids)))
        }
        return _GrantedSchema({name: types[oid] for name, oid in type_ids}, self.withheld)


def find_relation(run: Run, source: str) -> Relation:
    if is_query(source):
        return Relation((f"(\n{source.strip().rstrip(';')}\n) AS t", ""))
    is_name = _NAME.fullmatch(source)
    found = run(_RELATION.format(POSTGRES.text(source))) if is_name else []
    if not found:
        visible = "SELECT oid::regclass::text FROM pg_class WHERE relkind IN ('r', 'm', 'p', 'v', 'f')"
        hint = suggestion(source, [row[0] for row in run(visible)])
        if not is_name:
            raise DatabaseError(
                f"{source!r} is neither a table's name in PostgreSQL nor a SELECT. A name with spaces goes in "
                f"double quotes, and a join or a condition inside a SELECT.{hint}"
            )
        raise DatabaseError(f"There is no table {source!r} in PostgreSQL.{hint}")
    full_name, own_name, is_table, size, granted, withheld = found[0]
    if not granted or not withheld:
        return Relation((full_name, ""), is_table, size)
    # SELECT * asks for the right to every column, even where the query around it uses only some.
    listed = ", ".join(map(POSTGRES.identifier, granted))
    halves = f"(SELECT {listed} FROM {full_name}", f") AS {POSTGRES.identifier(own_name)}"
    return Relation(halves, is_table, size, tuple(withheld))
