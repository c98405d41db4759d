"""What is particular to PostgreSQL and Spark. test_conformance.py covers their numbers."""

import asyncio

import numpy as np
import polars as pl
import psycopg
import pytest
import servers
from helpers import assert_same, assert_same_fit, generated, put_postgres, row
from pyspark import RDD

import logit_sql
from logit_sql import LogitError
from logit_sql.engines.postgres_table import PostgresTable
from logit_sql.engines.spark_rows import _SampleRows
from logit_sql.engines.spark_stores import RddStore
from logit_sql.errors import DatabaseError


@pytest.fixture
def after_each_query(monkeypatch):
    def install(action):
        fetch = PostgresTable.fetch
        monkeypatch.setattr(PostgresTable, "fetch", lambda table, query: action(fetch(table, query)))

    return install


def test_select_rights_are_enough_and_only_sums_come_back(postgres, data, after_each_query):
    put_postgres(postgres, "t", data)
    postgres.execute("CREATE ROLE analyst; GRANT SELECT ON t TO analyst; SET ROLE analyst")
    sizes = []
    after_each_query(lambda result: sizes.append(len(result)) or result)
    fit = logit_sql.fit("t", "y ~ x + kind", con=postgres)
    assert_same_fit(fit, logit_sql.fit(data, "y ~ x + kind"))
    assert max(sizes[:-1]) <= 6 and sizes[-1] <= 20 and "GROUP BY" in fit.statements[1]
    assert [postgres.execute(statement).rowcount for statement in fit.statements] == sizes[: len(fit.statements)]
    assert postgres.info.transaction_status == psycopg.pq.TransactionStatus.IDLE


def test_one_snapshot_serves_the_whole_fit(postgres, postgres_url, data, after_each_query):
    put_postgres(postgres, "t", data)
    after_each_query(lambda result: postgres.execute("UPDATE t SET x = x + z") and result)
    with psycopg.connect(postgres_url) as con:
        assert_same_fit(logit_sql.fit("t", "y ~ x", con=con), logit_sql.fit(data, "y ~ x"))
        con.execute("SELECT 1")  # the caller's own transaction has begun, and it has no snapshot
        with pytest.raises(LogitError, match="different rows"):
            logit_sql.fit("t", "y ~ x", con=con)


def test_the_callers_transaction_is_seen_and_survives(postgres, postgres_url, data):
    put_postgres(postgres, "t", data)
    with psycopg.connect(postgres_url, row_factory=psycopg.rows.dict_row) as con:
        con.execute("INSERT INTO t SELECT * FROM t")
        assert row(logit_sql.fit("SELECT * FROM t WHERE kind LIKE '%';", "y ~ x", con=con).statistics)["n"] == 1200
        for source, subset in (
            ("t", "true); DELETE FROM t; SELECT (1"),
            ("WITH d AS (DELETE FROM t RETURNING *) SELECT * FROM d", None),
            ("tt", None),
        ):
            with pytest.raises(LogitError):
                logit_sql.fit(source, "y ~ x", con=con, subset=subset)
        assert con.execute("DELETE FROM t").rowcount == 1200


def test_a_model_too_wide_for_one_result_row(postgres):
    rows = generated(400)["y", "kind"].hstack(pl.DataFrame(np.random.default_rng(0).normal(size=(400, 60))))
    put_postgres(postgres, "t", rows)
    assert_same_fit(logit_sql.fit("t", "y ~ .", con=postgres, vcov="HC0"), logit_sql.fit(rows, "y ~ .", vcov="HC0"))


def test_large_factors_and_declared_order_and_other_types(postgres):
    rows = (
        generated(6_000)
        .cast({"choice": pl.Enum(["walk", "bus", "car"])})
        .with_columns(a=pl.col("household") % 83, b=pl.col("household") % 79)
    )
    put_postgres(postgres, "t", rows)
    postgres.execute("ALTER TABLE t ALTER count TYPE numeric(6, 2), ALTER kind TYPE char(5), ALTER a TYPE int2")
    formula = "choice ~ count + kind + C(a) + C(b)"
    assert_same_fit(
        logit_sql.fit("t", formula, con=postgres, model="ordinal"), logit_sql.fit(rows, formula, model="ordinal")
    )


def test_a_sample_start_on_the_server(postgres):
    rows = generated(160_000)["y", "x", "z", "kind"].sort("x")
    put_postgres(postgres, "t", rows)
    fit = logit_sql.fit("t", "y ~ x + z + kind", con=postgres)
    assert_same_fit(fit, logit_sql.fit(rows, "y ~ x + z + kind"), 1e-7, ["p_value"])
    assert any("TABLESAMPLE" in statement for statement in fit.statements) and row(fit.statistics)["passes"] <= 4


@pytest.mark.parametrize(
    "options", [{}, {"event": 0, "vcov": "HC1", "subset": "x > -1"}, {"firth": True, "ci": "wald"}]
)
def test_the_first_pass_counts_the_outcome(postgres, executing, options):
    rows = generated(20_000)["y", "x", "z"]
    put_postgres(postgres, "t", rows[:9_000])
    postgres.execute("ANALYZE t")
    with postgres.cursor().copy("COPY t FROM STDIN (FORMAT csv)") as copy:  # which the statistics do not know of
        copy.write(rows[9_000:].write_csv(include_header=False))
    executing(sample_from=1_000)
    fit = logit_sql.fit("t", "y ~ x + z", con=postgres, **options)
    assert sum("TABLESAMPLE" not in query for query in fit.statements) == row(fit.statistics)["passes"] + 1
    expected = logit_sql.fit(rows, "y ~ x + z", **options)
    assert_same_fit(fit, expected, 1e-7, ["p_value"])
    assert_same(fit.stability(rows), expected.stability(rows))


@pytest.mark.parametrize("analysed", [True, False])
@pytest.mark.parametrize("change", ["x = NULL", "x = 'NaN'", "y = NULL", "kind = NULL", "y = 2", "x = 'Infinity'"])
def test_what_the_first_rows_and_the_sample_lack_is_still_found(postgres, executing, change, analysed):
    put_postgres(postgres, "t", generated(6_000)["y", "x", "kind"].with_row_index("id").cast({"id": pl.Int64}))
    postgres.execute(f"UPDATE t SET {change} WHERE id = 7" + "; ANALYZE t" * analysed)
    executing(sample_from=1_000, probe_rows=100)
    formula = "y ~ x + kind" if "kind" in change else "y ~ x"
    if words := {"y = 2": "'0', '1', '2'", "x = 'Infinity'": "infinite in 1 row"}.get(change):
        with pytest.raises(LogitError, match=words):
            logit_sql.fit("t", formula, con=postgres)
    else:
        fit = logit_sql.fit("t", formula, con=postgres)
        assert row(fit.statistics)["n"] == 5_999
        assert_same_fit(fit, logit_sql.fit("SELECT * FROM t", formula, con=postgres), 1e-6)


def test_rights_to_some_columns_are_enough(postgres):
    rows = generated(160_000)["y", "x", "z", "kind"]
    put_postgres(postgres, "t", rows)
    postgres.execute("CREATE ROLE clerk; GRANT SELECT (y, x, kind) ON t TO clerk; SET ROLE clerk")
    fit = logit_sql.fit("t", "y ~ x + kind", con=postgres, subset="t.x < 9")
    assert_same_fit(fit, logit_sql.fit(rows, "y ~ x + kind"), 1e-7, ["p_value"])
    assert any("TABLESAMPLE" in statement for statement in fit.statements)
    scored = postgres.execute(fit.predict("t", con=postgres) + " LIMIT 1")
    assert [column.name for column in scored.description] == ["y", "x", "kind", "probability"]
    with pytest.raises(LogitError, match="may not read the column 'z'"):
        logit_sql.fit("t", "y ~ z", con=postgres)


@pytest.mark.parametrize("encoding", ["SQL_ASCII", "LATIN1"])
def test_databases_in_other_encodings(postgres_url, data, encoding):
    # Enough levels that they are looked up, not tried in turn.
    rows = data.select("y", âge="x", kind=pl.format("é{}", pl.col("household") % 14))
    local = logit_sql.fit(rows, "y ~ âge + kind")
    with servers.database(postgres_url, encoding) as url:
        with psycopg.connect(url, client_encoding="UTF8") as con:
            put_postgres(con, "t", rows)
        with psycopg.connect(url) as con:
            assert_same_fit(logit_sql.fit("t", "y ~ âge + kind", con=con), local)
            query = local.predict("t", con=con)
            assert con.info.parameter_status("client_encoding") == encoding
            if encoding == "LATIN1":
                with pytest.raises(LogitError, match="LATIN1, cannot hold the text '東京'"):
                    logit_sql.fit("t", "y ~ âge", con=con, subset="kind <> '東京'")
        with psycopg.connect(url, client_encoding="UTF8") as con:
            assert [found[-1] for found in con.execute(query)] == pytest.approx(local.predict(rows)["probability"])
            if encoding == "SQL_ASCII":
                con.execute("UPDATE t SET kind = convert_from('\\xe9', 'SQL_ASCII')")
                with pytest.raises(LogitError, match="client_encoding=LATIN1"):
                    logit_sql.fit("t", "y ~ kind", con=con)


@pytest.mark.parametrize("encoding", ["SQL_ASCII", "LATIN1"])
@pytest.mark.parametrize("client", [None, "UTF8"])
def test_levels_are_the_same_in_other_encodings(postgres_url, data, encoding, client):
    # In UTF-8, the last byte of à is that of a no-break space.
    spellings = pl.Series(["Voilà", "VOILÀ\u00a0", " Été", "Plain"])
    rows = data.select("y", kind=spellings.gather(data["count"]))
    with servers.database(postgres_url, encoding) as url:
        with psycopg.connect(url, client_encoding="UTF8") as con:
            put_postgres(con, "t", rows)
        with psycopg.connect(url, client_encoding=client) as con:
            for formula in ("y ~ C(kind)", "y ~ lower(kind)"):
                assert_same_fit(logit_sql.fit("t", formula, con=con), logit_sql.fit(rows, formula))


def test_long_class_names_stay_apart(postgres, data):
    rows = data.select("x", choice="é" * 30 + pl.col("choice"))
    put_postgres(postgres, "t", rows)
    fit = logit_sql.fit("t", "choice ~ x", model="multinomial", con=postgres)
    postgres.execute(f"CREATE TABLE scores AS {fit.predict('t', con=postgres)}")
    found = [values[2:] for values in postgres.execute("TABLE scores")]
    np.testing.assert_allclose(found, fit.predict(rows)[:, 2:].to_numpy())


def test_what_is_not_a_usable_connection_is_refused(postgres, postgres_url):
    def refused(con, words):
        with pytest.raises(LogitError, match=words):
            logit_sql.fit("t", "y ~ x", con=con)

    async def asynchronously():
        async with await psycopg.AsyncConnection.connect(postgres_url) as con:
            refused(con, "asynchronous")
            refused(con.cursor(), "asynchronous")

    asyncio.run(asynchronously())
    refused(postgres.cursor(), r"its \.connection")
    with postgres.pipeline():
        refused(postgres, "busy")
    with psycopg.connect(postgres_url) as con:
        with pytest.raises(psycopg.DataError):
            con.execute("SELECT 1 / 0")
        refused(con, "rollback")
    refused(con, "closed")


@pytest.mark.parametrize("tiny", [1e-200, -5e-324])
@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ x * z + kind + flag", {}),
        ("y ~ x + I(x^2) + I(x * x / z)", {"model": "probit"}),
        ("y ~ x + z", {"cluster": "household"}),
        ("choice ~ x + z", {"model": "multinomial"}),
        ("grade ~ x + z", {"model": "ordinal"}),
    ],
)
def test_products_that_underflow(postgres, data, tiny, formula, options):
    rows = data.with_columns(x=pl.when(pl.col("household") == 3).then(tiny).otherwise("x"))
    put_postgres(postgres, "t", rows)
    fit, local = logit_sql.fit("t", formula, con=postgres, **options), logit_sql.fit(rows, formula, **options)
    assert_same_fit(fit, local)
    assert_same(fit.collinearity(), local.collinearity())


def test_products_that_overflow(postgres, data):
    rows = data.with_columns(x=pl.when(pl.col("household") == 3).then(1e200).otherwise("x"))
    put_postgres(postgres, "t", rows)
    for source, con in ((rows, None), ("t", postgres)):
        with pytest.raises(LogitError, match=r"values of 'x' .* Rescale"):
            logit_sql.fit(source, "y ~ x", con=con)
    ordinary = logit_sql.fit("t", "y ~ z", con=postgres)
    assert not any("ln(abs(" in statement for statement in ordinary.statements)


def test_spark_leaves_users_text_alone(spark, data):
    name = "${env:HOME}"
    rows = data.select("y", pl.col("x").alias(name), kind=pl.col("kind").replace({"a": name, "b": "${env:PATH}"}))
    frame, formula = spark.createDataFrame(rows.to_arrow()), f"y ~ `{name}` + kind"
    fit = logit_sql.fit(frame, formula, subset="kind <> '${env:PATH}'")
    assert_same_fit(fit, logit_sql.fit(rows.filter(pl.col("kind") != "${env:PATH}"), formula))
    assert_same(fit.predict(frame).toArrow(), fit.predict(rows))
    assert spark.conf.get("spark.sql.variable.substitute") == "true"


def test_spark_errors_name_their_cause(spark, data, tmp_path):
    data.write_parquet(path := tmp_path / "rows.parquet")
    frame = spark.read.parquet(str(path))
    with pytest.raises(LogitError, match="no such row"):
        logit_sql.fit(frame.where("raise_error('no such row') IS NULL"), "y ~ x")
    path.write_bytes(b"damaged")
    with pytest.raises(LogitError, match=r"Spark: .*rows\.parquet"):
        logit_sql.fit(frame, "y ~ x")
    path.unlink()
    with pytest.raises(LogitError, match=r"Spark: .*rows\.parquet.*not exist"):
        logit_sql.fit(frame, "y ~ x")
    with pytest.raises(LogitError, match="Pass a Spark DataFrame"):
        logit_sql.fit(spark, "y ~ x")
    assert not spark.catalog.listTables()


def test_spark_collects_no_rows_and_leaves_nothing(spark, monkeypatch):
    rows = generated(20_000)
    frame = spark.createDataFrame(rows.to_arrow()).repartition(3).cache()
    kind, sizes = type(frame), []

    def measured(method):
        return lambda self: sizes.append(len(found := method(self))) or found

    for owner, name in ((kind, "collect"), (kind, "toArrow"), (RDD, "collect")):
        monkeypatch.setattr(owner, name, measured(getattr(owner, name)))
    fit = logit_sql.fit(frame, "y ~ x + kind")
    assert max(sizes) <= 6
    assert_same_fit(fit, logit_sql.fit(rows, "y ~ x + kind"))
    assert isinstance(fit.predict(frame), kind) and frame.storageLevel.useMemory and not spark.catalog.listTables()


@pytest.mark.parametrize(
    "options", [{}, {"weights": "count", "model": "probit"}, {"penalty": "lasso", "strength": 0.01}]
)
def test_spark_starts_from_a_sample_that_stays_there(spark, executing, monkeypatch, options):
    rows, formula, coding_of_samples = generated(24_000), "y ~ x + z", []
    frame, local = spark.createDataFrame(rows.to_arrow()).coalesce(2), logit_sql.fit(rows, formula, **options)
    make = _SampleRows.__init__
    monkeypatch.setattr(_SampleRows, "__init__", lambda *args: coding_of_samples.append(args[2]) or make(*args))
    executing(sample_from=1_000)
    fit = logit_sql.fit(frame, formula, **options)
    assert coding_of_samples
    assert_same_fit(fit, local, 1e-6)
    assert fit.frame("stability", rows)["psi"].max() < 0.01


def failed_tasks(spark):
    spark._jsc.sc().listenerBus().waitUntilEmpty()
    executors = spark._jsc.sc().statusStore().executorList(True)
    return sum(executors.apply(i).failedTasks() for i in range(executors.size()))


@pytest.mark.parametrize("batch_rows", [700, 0])  # batches without a limit are left to the store that Connect uses
def test_spark_meets_a_gap_without_a_failed_task(spark, executing, request, batch_rows):
    rows = generated(6_000).select("y", "kind", x=pl.when(pl.int_range(pl.len()) != 2_000).then("x"))
    frame, setting = spark.createDataFrame(rows.to_arrow()).coalesce(2), "spark.sql.execution.arrow.maxRecordsPerBatch"
    request.addfinalizer(lambda: spark.conf.unset(setting))
    spark.conf.set(setting, batch_rows)
    executing(sample_from=1_000)
    before = failed_tasks(spark), spark._jsc.getPersistentRDDs().size()
    assert_same_fit(logit_sql.fit(frame, "y ~ x + kind"), logit_sql.fit(rows, "y ~ x + kind"), 1e-6)
    assert failed_tasks(spark) == before[0] and spark._jsc.getPersistentRDDs().size() <= before[1]


def test_spark_codes_lost_rows_again_under_the_sessions_settings(spark, data, monkeypatch, request):
    # Executors read this setting as they run, and by default refuse a map with a repeated key.
    request.addfinalizer(lambda: spark.conf.unset("spark.sql.mapKeyDedupPolicy"))
    spark.conf.set("spark.sql.mapKeyDedupPolicy", "LAST_WIN")
    frame = spark.createDataFrame(data.to_arrow()).repartition(2)
    frame = frame.selectExpr("y", "transform_keys(map(0, z, 1, x), (k, v) -> 0)[0] AS x")
    run, stores = RddStore.run, []

    def after_a_loss(store, *args):
        stores.append(store)
        store._rows.unpersist(blocking=True)
        return run(store, *args)

    monkeypatch.setattr(RddStore, "run", after_a_loss)
    assert_same_fit(logit_sql.fit(frame, "y ~ x"), logit_sql.fit(data, "y ~ x"))
    assert stores and spark.sparkContext.getLocalProperty("spark.sql.mapKeyDedupPolicy") is None


def test_spark_falls_back_on_a_cached_frame_unless_it_is_cancelled(spark, data, monkeypatch):
    def refused(*args):
        raise DatabaseError(f"Spark: {causes.pop()}")

    frame, causes = spark.createDataFrame(data.to_arrow()).coalesce(1), ["Job 3 cancelled", "Method is not whitelisted"]
    monkeypatch.setattr(RddStore, "__init__", refused)
    assert_same_fit(logit_sql.fit(frame, "y ~ x"), logit_sql.fit(data, "y ~ x"))
    with pytest.raises(LogitError, match="cancelled"):
        logit_sql.fit(frame, "y ~ x")


def test_spark_names_a_column_that_its_sample_finds_too_large(spark, executing):
    executing(sample_from=1_000)
    frame = spark.createDataFrame(generated(8_000).select("y", x=pl.col("x") * 1e200).to_arrow())
    with pytest.raises(LogitError, match="'x' are beyond"):
        logit_sql.fit(frame, "y ~ x")


def test_a_source_that_is_no_name_and_no_select(postgres, data):
    put_postgres(postgres, "t", data)
    postgres.execute('CREATE TABLE "my rows" AS SELECT * FROM t')
    for source in ("t WHERE x > 0", "a.b.c.d", '"t', "t."):
        with pytest.raises(LogitError, match="neither a table's name in PostgreSQL nor a SELECT"):
            logit_sql.fit(source, "y ~ x", con=postgres)
    with pytest.raises(LogitError, match=r'double quotes.*"my rows"'):
        logit_sql.fit("my rows", "y ~ x", con=postgres)
    assert_same_fit(logit_sql.fit('"my rows"', "y ~ x", con=postgres), logit_sql.fit(" T ", "y ~ x", con=postgres))
