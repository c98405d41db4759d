"""A shortcut for a large table: Python fetches it through a second cursor, which is faster than being fed.

That cursor misses uncommitted changes, later sees others' commits, and knows nothing of a CTE or temporary table with
the same name. So the statement takes a checksum of its own rows, and the fetched ones are kept only if they match it.
"""

import json
from contextlib import suppress
from typing import Any

import duckdb
import numpy as np

from logit_sql import execution
from logit_sql.errors import LogitError
from logit_sql.expr.dialects import DUCKDB
from logit_sql.interfaces.duckdb_functions.calls import FILLER, template
from logit_sql.interfaces.duckdb_functions.inbox import Inbox, batch_rows
from logit_sql.interfaces.duckdb_functions.session import Session, described
from logit_sql.io.files import could_name_table

_HASH = "_logit_sql_hash"
_MODULUS = 2**64
_COLUMNS_A_CORE = 25  # past these, hashing costs more than the calls that it saves, which share one core


def is_large_table(session: Session, source: str) -> bool:
    """Whether the source names a committed table in DuckDB's own storage, with enough rows to gain."""
    if not could_name_table(source):
        return False
    with suppress(duckdb.Error, LookupError, ValueError), session.cursor() as cursor:
        (scan,) = json.loads(cursor.execute(f"EXPLAIN (FORMAT JSON) SELECT rowid FROM {source}").fetchall()[0][1])
        n_rows = int(scan["extra_info"]["Estimated Cardinality"])
        return scan["name"] == "SEQ_SCAN" and n_rows >= execution.current().fetched_from
    return False


def hashed(session: Session, needed: str) -> str | None:
    """The query with a hash of each row. None if it is too wide, or its values depend on the connection."""
    schema = session.schema(f"({needed})")
    if schema is None or len(schema.types) > _COLUMNS_A_CORE * execution.current().cores:
        return None
    if any(found.kind == "other" or "TIME ZONE" in found.name for found in schema.types.values()):
        return None
    texts = [f"name = {DUCKDB.text(name)}" for name, found in schema.types.items() if found.name == "VARCHAR"]
    return template("hashed", needed=needed, is_text=" OR ".join(texts) or "false", filler=FILLER)


def fetched(session: Session, query: str, columns: Any, n_rows: int, total: int) -> Inbox | None:
    """The query's rows, if they have these columns, this number and this total of their hashes."""
    inbox = Inbox()
    with suppress(duckdb.Error, OSError, LogitError), session.cursor() as cursor:
        cursor.execute("BEGIN TRANSACTION READ ONLY")  # any other would wait for a checkpoint that waits for ours
        if cursor.execute(described(f"({query})")).fetchall() != [(columns,)]:
            return None
        with cursor.sql(query).to_arrow_reader(batch_rows(len(columns))) as batches:
            for batch in batches:
                total -= int(np.sum(batch[_HASH].to_numpy(), dtype=np.uint64))
                inbox.add_batch(batch.drop_columns(_HASH))
                if inbox.n_rows > n_rows:
                    break
        if inbox.n_rows == n_rows and total % _MODULUS == 0:
            return inbox
    inbox.close()
    return None
