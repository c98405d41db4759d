"""A large table is fetched through a second cursor, but only if that gives the very rows that the statement sees."""

import threading
from concurrent.futures import ThreadPoolExecutor

import duckdb
import polars as pl
import pyarrow as pa
import pytest
from helpers import assert_same, generated, put_duckdb

import logit_sql
from logit_sql import execution
from logit_sql.interfaces.duckdb_functions.fetching import fetched
from logit_sql.interfaces.duckdb_functions.inbox import Inbox

ROWS = generated(3_000).select("y", "x", "z", "kind", "flag").with_row_index("id")
FORMULA = "y ~ x + z + kind + flag"
FIT = f"FROM logit('t', '{FORMULA}')"


@pytest.fixture(autouse=True)
def fed(con, executing, monkeypatch):
    """The sizes of the chunks that the statement itself has sent."""
    executing(fetched_from=1_000)
    put_duckdb(con, "t", ROWS)
    sizes, add = [], Inbox.add
    monkeypatch.setattr(Inbox, "add", lambda self, rows: (sizes.append(len(rows)), add(self, rows)))
    return sizes


def expected(con, rows="FROM t"):
    return logit_sql.fit(con.sql(rows).pl(), FORMULA).coefficients


@pytest.mark.parametrize("name", ["t", "T", "main.t", '"memory"."main"."t"'])
@pytest.mark.parametrize("threads", [1, 4])
def test_a_committed_table_is_not_fed(con, fed, name, threads):
    con.execute(f"SET threads = {threads}; BEGIN; CREATE TABLE other AS SELECT 1")
    assert_same(con.sql(f"FROM logit('{name}', '{FORMULA}')").pl(), expected(con))
    assert not fed


@pytest.mark.parametrize(
    "change",
    [
        "INSERT INTO t FROM t LIMIT 1",
        "INSERT INTO t FROM t",
        "DELETE FROM t WHERE id = 7",
        "UPDATE t SET x = nextafter(x, 9) WHERE id = 7",
        "UPDATE t SET x = NULL WHERE id = 7",
        "UPDATE t SET x = z, z = x",
        "UPDATE t SET y = 1 - y WHERE id IN (SELECT min(id) FROM t GROUP BY y)",
        "UPDATE t SET kind = upper(kind)",
        "ALTER TABLE t ALTER kind TYPE ENUM('c', 'b', 'a')",
        "ALTER TABLE t RENAME x TO w; ALTER TABLE t RENAME z TO x; ALTER TABLE t RENAME w TO z",
        "CREATE OR REPLACE TABLE t AS FROM t LIMIT 2000",
        "CREATE TEMP TABLE t AS SELECT * REPLACE (-x AS x) FROM t",
        "CREATE TEMP VIEW t AS SELECT * REPLACE (-x AS x) FROM memory.main.t",
    ],
)
def test_what_only_the_caller_sees_is_fed(con, fed, change):
    con.execute("SET default_collation = 'nocase'; ALTER TABLE t ALTER kind TYPE VARCHAR COLLATE nocase")
    con.execute(f"BEGIN; {change}")
    found = con.sql(FIT).pl()
    assert [(sum(fed),)] == con.execute("SELECT count(*) FROM t").fetchall()
    with execution.using(fetched_from=float("inf")):
        assert_same(found, con.sql(FIT).pl())


def test_a_commit_since_the_transaction_began_is_not_seen(con):
    con.execute("BEGIN")
    before = expected(con)
    con.cursor().execute("UPDATE t SET y = 1 - y WHERE id < 100")
    assert_same(con.sql(FIT).pl(), before)


@pytest.mark.parametrize("columns", ["*", "*, id::BIGINT AS rowid"])
def test_a_cte_of_the_same_name_runs_once(con, columns):
    con.execute("CREATE SEQUENCE calls")
    cte = f"SELECT {columns} FROM main.t WHERE nextval('calls') > 0 AND id < 2000"
    found = con.sql(f"WITH t AS NOT MATERIALIZED ({cte}) {FIT}").pl()
    assert_same(found, expected(con, "FROM t WHERE id < 2000"))
    assert con.execute("SELECT currval('calls')").fetchall()[0][0] <= ROWS.height


def test_a_stream_of_the_same_name_is_read_once(con):
    rows = ROWS.head(2_000).to_arrow()
    con.register("t", pa.RecordBatchReader.from_batches(rows.schema, rows.to_batches()))
    assert_same(con.sql(FIT).pl(), logit_sql.fit(rows, FORMULA).coefficients)


def test_a_prepared_statement_sees_later_changes(con):
    con.execute(f"PREPARE nightly AS {FIT}")
    for change in ("SELECT 1", "DELETE FROM t WHERE id < 100", "BEGIN; UPDATE t SET x = -x"):
        con.execute(change).fetchall()
        assert_same(con.sql("EXECUTE nightly").pl(), expected(con))


def test_a_time_zone_is_the_callers(con):
    con.execute("ALTER TABLE t ADD moment TIMESTAMPTZ; UPDATE t SET moment = to_timestamp(id * 3600)")
    con.execute("SET SESSION TimeZone = 'Asia/Tokyo'")
    query = "FROM logit('{}', 'y ~ x + C(month(moment))')"
    assert_same(con.sql(query.format("t")).pl(), con.sql(query.format("FROM t")).pl())


def test_rows_past_the_budget_and_an_enums_order(con, fed, executing):
    put_duckdb(con, "t", rows := ROWS.cast({"kind": pl.Enum(["c", "a", "b"])}))
    executing(memory=1_000)
    assert_same(con.sql(FIT).pl(), logit_sql.fit(rows, FORMULA).coefficients)
    assert not fed


def test_a_waiting_checkpoint_does_not_block_it(tmp_path, monkeypatch):
    """The checkpoint waits for the statement's transaction, and keeps any other that might write from starting."""
    con = duckdb.connect(tmp_path / "d.duckdb")
    logit_sql.register(con)
    put_duckdb(con, "t", ROWS)
    checkpoint = threading.Thread(target=con.cursor().execute, args=["FORCE CHECKPOINT"], daemon=True)

    def after_checkpoint_began(*arguments):
        checkpoint.start()
        checkpoint.join(0.2)
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(fetched, *arguments).result(30)

    monkeypatch.setattr("logit_sql.interfaces.duckdb_functions.execution.fetched", after_checkpoint_began)
    con.execute(f"CREATE TABLE result AS {FIT}")
    checkpoint.join()
    assert_same(con.table("result").pl(), expected(con))


@pytest.mark.parametrize("name", ["logit_row", "logit_hash", "logit_filler", "logit_foreseen"])
@pytest.mark.parametrize("source", ["t", "FROM t"])
def test_a_column_may_be_named_like_the_functions(con, name, source):
    fit = logit_sql.fit(ROWS.rename({"x": name}), f"y ~ {name}")
    con.execute(f"ALTER TABLE t RENAME x TO {name}")
    con.execute(f"CREATE TABLE model AS FROM logit_fit('{source}', 'y ~ {name}')")
    assert_same(con.sql("FROM logit('model')").pl(), fit.coefficients)
    scored = con.sql(f"FROM logit_predict('model', '{source}')").pl()
    assert_same(scored, fit.predict(con.table("t").pl()))


def test_the_users_macros_do_not_replace_those_of_the_checksum(con, fed):
    con.execute("CREATE MACRO hash(text) AS md5(text); CREATE TEMP MACRO encode(text, key) AS text || key")
    assert_same(con.sql(FIT).pl(), expected(con))
    assert not fed
