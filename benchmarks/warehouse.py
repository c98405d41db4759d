"""PostgreSQL and Spark. Each contender starts a server of its own, as the tests do."""

import atexit
import io
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from typing import Any

import polars as pl

import logit_sql
from benchmarks import data, ours, peers
from benchmarks.harness import Answer, Case, answer_of
from benchmarks.peers import Work
from tests import servers

SPARK_FILE = partial(data.dense_parquet, 5_000_000)


def _loaded(n_rows: int) -> tuple[Any, str]:
    import psycopg

    stack, frame = ExitStack(), data.generate(n_rows, 10)
    atexit.register(stack.close)
    con = psycopg.connect(stack.enter_context(servers.postgres()), autocommit=True)
    con.execute(f"CREATE TABLE t (y int, {', '.join(f'{name} float8' for name in frame.columns[1:])})")
    with con.cursor().copy("COPY t FROM STDIN (FORMAT csv)") as copy:
        copy.write(frame.write_csv(include_header=False))
    con.execute("VACUUM ANALYZE t")
    return con, data.formula(frame)


def pushed_down(n_rows: int) -> Work:
    con, formula = _loaded(n_rows)

    def rows_read() -> int:
        con.execute("SELECT pg_stat_force_next_flush()")
        return con.execute("SELECT seq_tup_read FROM pg_stat_user_tables").fetchone()[0]

    before, fit = rows_read(), logit_sql.fit("t", formula, con=con)
    scans, whole = (rows_read() - before) / n_rows, sum("TABLESAMPLE" not in s for s in fit.statements)
    results = [con.execute(statement, binary=True).pgresult for statement in fit.statements]
    returned = sum(len(r.get_value(i, j) or b"") for r in results for i in range(r.ntuples) for j in range(r.nfields))
    note = f"{whole} full scans, {scans:.2f} with samples, {returned:,} bytes back"
    return lambda: Answer(answer_of(logit_sql.fit("t", formula, con=con)).slopes, note)


def fetch_and_glum(n_rows: int) -> Work:
    con, _ = _loaded(n_rows)

    def work() -> Answer:
        buffer = io.BytesIO()
        with con.cursor().copy("COPY t TO STDOUT (FORMAT csv, HEADER)") as copy:
            for chunk in copy:
                buffer.write(chunk)
        frame = pl.read_csv(buffer.getvalue())
        return Answer(
            peers.glum_fit(frame.drop("y").to_numpy(), frame["y"].to_numpy()).slopes, f"{buffer.tell():,} bytes back"
        )

    return work


def on_spark(with_mllib: bool, assembled_before: bool = False) -> Work:
    frame = servers.spark("local[*]", **{"driver.memory": "6g"}).read.parquet(SPARK_FILE()).cache()
    frame.count()
    if not with_mllib:
        return ours.fit(lambda: frame, ours.formula_of(SPARK_FILE()))
    from pyspark.ml.feature import VectorAssembler
    from pyspark.ml.regression import GeneralizedLinearRegression

    assembled = VectorAssembler(inputCols=frame.columns[1:], outputCol="features").transform(frame)
    assembled = assembled.select("y", "features")
    if assembled_before:
        assembled.cache().count()

    def work() -> Answer:
        model = GeneralizedLinearRegression(family="binomial", labelCol="y").fit(assembled)
        repr(model.summary)  # errors, p-values, deviances and AIC are computed on demand
        return Answer(model.coefficients.toArray())

    return work


def warehouse() -> Iterator[Case]:
    yield Case(
        "PostgreSQL, 2M × 10",
        partial(pushed_down, 2_000_000),
        {"fetch + glum": partial(fetch_and_glum, 2_000_000)},
        "4 full scans",
    )
    yield Case("PostgreSQL, 500,000 × 10", partial(pushed_down, 500_000), {}, "as many bytes")
    yield Case("Spark, 5M × 20", partial(on_spark, False), {"MLlib": partial(on_spark, True)}, "2×", files=SPARK_FILE)
    head_start = {"MLlib, its vectors assembled and cached beforehand": partial(on_spark, True, True)}
    yield Case("the same", partial(on_spark, False), head_start, files=SPARK_FILE)
