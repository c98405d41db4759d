"""Spark Connect, against a real server: as it comes, forbidding what serverless compute forbids, and failing."""

import traceback
from contextlib import closing

import polars as pl
import pytest
import spark_connect
from helpers import assert_same, assert_same_fit
from pyspark.errors import PySparkException
from pyspark.sql.connect.client.retries import DefaultPolicy

import logit_sql
from logit_sql import LogitError
from logit_sql.engines import spark_session
from logit_sql.engines.spark_rows import SparkRows

pytestmark = pytest.mark.filterwarnings("ignore:.RETRIES_EXCEEDED")


@pytest.fixture(scope="module")
def port(spark):
    with spark_connect.server(spark) as port:
        yield port


@pytest.fixture(scope="module")
def connect(port):
    with spark_connect.session(port) as session:
        yield session


@pytest.fixture
def gateway(port):
    with closing(spark_connect.Gateway(port)) as gateway, spark_connect.session(gateway.port) as gateway.session:
        yield gateway


@pytest.fixture
def serverless(gateway):
    gateway.refusal = spark_connect.serverless
    return gateway


@pytest.fixture
def path(data, tmp_path):
    data.write_parquet(tmp_path / "rows.parquet")
    return str(tmp_path / "rows.parquet")


@pytest.fixture
def after_first_pass(monkeypatch):
    def install(action):
        add_up = SparkRows.add_up

        def once(rows, requests):
            monkeypatch.setattr(SparkRows, "add_up", add_up)
            sums = add_up(rows, requests)
            action()
            return sums

        monkeypatch.setattr(SparkRows, "add_up", once)

    return install


def test_spark_connect_fits_checks_and_scores(connect, spark, data):
    frame, formula = connect.createDataFrame(data.to_arrow()).coalesce(1), "y ~ x + log(z) + kind"
    options, n_cached = {"cluster": "household", "subset": "x > -2"}, spark._jsc.getPersistentRDDs().size()
    fit, local = logit_sql.fit(frame, formula, **options), logit_sql.fit(data, formula, **options)
    assert_same_fit(fit, local)
    for name in ("marginal_effects", "classification"):
        assert_same(fit.table(name), local.table(name))
    scored = fit.predict(frame, interval=True)
    assert type(scored) is type(frame) and not connect.catalog.listTables()
    assert_same(scored.toArrow(), local.predict(data, interval=True))
    assert spark._jsc.getPersistentRDDs().size() <= n_cached
    assert spark.range(3).count() == 3


def test_spark_without_caching_or_settings(serverless, data, tmp_path):
    name = "${env:HOME}"
    kind = pl.col("kind").replace({"a": name, "b": "${env:PATH}"})
    rows = data.select("choice", pl.col("x").alias(name), kind=kind)
    rows.write_parquet(tmp_path / "rows.parquet")
    frame, formula = serverless.session.read.parquet(str(tmp_path)), f"choice ~ `{name}` + kind"
    with pytest.raises(PySparkException, match="NOT_SUPPORTED_WITH_SERVERLESS"):
        frame.cache()
    serverless.refused.clear()
    subset = """kind <> '${env:PATH}' /* it's ${x} */ AND r"${env:HOME}" = concat('$', '{env:HOME}')"""
    fit = logit_sql.fit(frame, formula, model="multinomial", subset=subset)
    local = logit_sql.fit(rows.filter(pl.col("kind") != "${env:PATH}"), formula, model="multinomial")
    assert any("PERSIST" in message for message in serverless.refused)
    assert_same_fit(fit, local)
    assert_same(fit.classification(), local.classification())
    assert_same(fit.predict(frame).toArrow(), fit.predict(rows))


def test_spark_without_caching_finds_a_change(serverless, data, tmp_path, after_first_pass):
    data["y", "x"].write_csv(file := tmp_path / "rows.csv")
    frame = serverless.session.read.csv(str(file), "y int, x double", header=True)
    after_first_pass(lambda: file.write_text(file.read_text().replace("7", "8")))
    with pytest.raises(LogitError, match="different rows"):
        logit_sql.fit(frame, "y ~ x")


@pytest.mark.parametrize(("may_cache", "gap"), [(True, None), (True, float("nan")), (False, None)])
def test_spark_connect_drops_rows_with_gaps(gateway, data, tmp_path, executing, may_cache, gap):
    rows = data.select("y", x=pl.when(pl.col("household") > 30).then("x").otherwise(gap))
    rows.write_parquet(tmp_path / "rows.parquet")
    if not may_cache:
        gateway.refusal = spark_connect.serverless
    executing(sample_from=100)
    fit = logit_sql.fit(gateway.session.read.parquet(str(tmp_path)), "y ~ x")
    assert_same_fit(fit, logit_sql.fit(rows, "y ~ x"), 1e-6)


def refusal(frame, words):
    with pytest.raises(LogitError, match=words) as caught:
        logit_sql.fit(frame, "y ~ x")
    assert spark_connect.TOKEN not in "".join(traceback.format_exception(caught.value))


def test_spark_connect_errors_name_their_cause(gateway, path):
    frame = gateway.session.read.parquet(path)
    refusal(frame.where("raise_error('no such row') IS NULL"), "Spark: .*no such row")
    refusal(gateway.session.table("absent"), "Spark: .*absent")
    refusal(frame.join(frame.select("y", "x"), "y"), "several columns named 'x'")
    refusal(gateway.session.readStream.format("rate").load().selectExpr("value y", "value x"), "streaming frame can")
    gateway.session.udf.register("broken", lambda x: 1 / 0, "double")
    refusal(frame.selectExpr("y", "broken(x) AS x"), "an executor raised ZeroDivisionError")
    refusal(gateway.session, "Pass a Spark DataFrame")
    gateway.refusal = lambda method, request: f"The token {spark_connect.TOKEN} has expired."
    refusal(frame, r"Spark: The token \*\*\* has expired")
    gateway.refusal = lambda method, request: None
    gateway.session.stop()
    refusal(frame, "has ended")


def test_a_spark_server_that_goes_away(gateway, path, after_first_pass, monkeypatch):
    monkeypatch.setattr(spark_session, "_LONGEST_WAIT", 50)
    frame, client = gateway.session.read.parquet(path), gateway.session.client
    usual = client.get_retry_policies()
    with spark_session.running(gateway.session):
        assert client.get_retry_policies() != usual
    assert client.get_retry_policies() == usual
    after_first_pass(gateway.close)
    refusal(frame, "localhost has ended, or its server does not answer")
    client.set_retry_policies(usual)
    refusal(frame, "does not answer")
    assert client.get_retry_policies()[0].max_retries < usual[0].max_retries
    client.set_retry_policies(chosen := [DefaultPolicy(max_retries=1)])
    with spark_session.running(gateway.session):
        assert client.get_retry_policies() == chosen
