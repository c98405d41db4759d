import shutil

import duckdb
import pytest
import servers
from helpers import generated, missing
from hypothesis import settings

import logit_sql
from logit_sql.design import observations
from logit_sql.engines import shrink, streaming
from logit_sql.sums import passes

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def data():
    return generated()


@pytest.fixture
def con():
    with duckdb.connect() as connection:
        logit_sql.register(connection)
        yield connection


@pytest.fixture
def streamed(monkeypatch):
    """Small tables take the paths of large ones: they stay in their engine and are scanned on each pass."""
    monkeypatch.setattr(shrink, "PROBE_ROWS", 64)
    monkeypatch.setattr(streaming, "MEMORY_BUDGET", 1_000)


@pytest.fixture
def compiled(monkeypatch):
    monkeypatch.setattr(passes, "SMALL", 50)
    monkeypatch.setattr(passes, "_WORTH_COMPILING", 0)


@pytest.fixture
def without_sample(monkeypatch):
    """Call it to make later fits start from the null model."""
    return lambda: monkeypatch.setattr(observations, "SAMPLE_FROM", float("inf"))


@pytest.fixture(scope="session")
def postgres_url():
    if servers.find_initdb() is None:
        missing("PostgreSQL is not installed")
    with servers.postgres() as url:
        yield url


@pytest.fixture
def postgres(postgres_url):
    import psycopg

    with psycopg.connect(postgres_url, autocommit=True) as connection:
        connection.execute("DROP SCHEMA public CASCADE; CREATE SCHEMA public; GRANT USAGE ON SCHEMA public TO public")
        yield connection


@pytest.fixture(scope="session")
def spark():
    """Two executors in processes of their own, so that whatever they need must really travel."""
    if shutil.which("java") is None:
        missing("Java is not installed")
    session = servers.spark("local-cluster[2,1,1024]")
    yield session
    session.stop()
