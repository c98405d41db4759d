import glob
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import duckdb
import pytest
from hypothesis import settings

import logit_sql
from helpers import generated, missing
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
    """A server of our own, on a socket in a temporary folder. Only the user `reporter` needs a password."""
    found = shutil.which("initdb") or max(glob.glob("/usr/lib/postgresql/*/bin/initdb"), default=None)
    if found is None:
        missing("PostgreSQL is not installed")
    tools, folder = Path(found).resolve().parent, Path(tempfile.mkdtemp(prefix="logit_pg"))
    user = "nobody" if os.geteuid() == 0 else None  # the server refuses to run as root
    if user:
        shutil.chown(folder, user)

    def run(tool, *args):
        subprocess.run(
            [tools / tool, "-D", folder / "data", *args], check=True, user=user, cwd=folder, capture_output=True
        )

    run("initdb", "-U", "owner", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync")
    (folder / "data" / "pg_hba.conf").write_text("local all reporter scram-sha-256\nlocal all all trust\n")
    run("pg_ctl", "-o", f"-k {folder} -c listen_addresses='' -c fsync=off", "-l", folder / "log", "-w", "start")
    yield f"postgresql://owner@/postgres?host={folder}"
    run("pg_ctl", "-m", "immediate", "stop")
    shutil.rmtree(folder)


@pytest.fixture
def postgres(postgres_url):
    import psycopg

    with psycopg.connect(postgres_url, autocommit=True) as connection:
        connection.execute("DROP SCHEMA public CASCADE; CREATE SCHEMA public; GRANT USAGE ON SCHEMA public TO public")
        yield connection


@pytest.fixture(scope="session")
def spark(tmp_path_factory):
    """Two executors in processes of their own, so that whatever they need must really travel."""
    if shutil.which("java") is None:
        missing("Java is not installed")
    import pyspark

    os.environ |= {"PYSPARK_PYTHON": sys.executable, "SPARK_LOCAL_IP": "127.0.0.1", "SPARK_HOME": pyspark.__path__[0]}
    folder = tmp_path_factory.mktemp("spark")
    builder = pyspark.sql.SparkSession.builder.master("local-cluster[2,1,1024]")
    chosen = {"ui.enabled": "false", "ui.showConsoleProgress": "false", "sql.shuffle.partitions": "2"}
    for name, value in (chosen | {"driver.host": "127.0.0.1", "sql.warehouse.dir": str(folder)}).items():
        builder = builder.config(f"spark.{name}", value)
    session = builder.getOrCreate()
    yield session
    session.stop()
