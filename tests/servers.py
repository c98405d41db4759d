"""Real servers that live for one run of the tests or a benchmark."""

import glob
import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path


def find_initdb():
    return shutil.which("initdb") or max(glob.glob("/usr/lib/postgresql/*/bin/initdb"), default=None)


@contextmanager
def postgres():
    """The URL of a server on a socket in a temporary folder. Only the user `reporter` needs a password."""
    tools, folder = Path(find_initdb()).resolve().parent, Path(tempfile.mkdtemp(prefix="logit_pg"))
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
    try:
        yield f"postgresql://owner@/postgres?host={folder}"
    finally:
        run("pg_ctl", "-m", "immediate", "stop")
        shutil.rmtree(folder)


@contextmanager
def database(url, encoding):
    """The URL of another database on the server."""
    import psycopg

    with psycopg.connect(url, autocommit=True) as con:
        con.execute(f"CREATE DATABASE other ENCODING '{encoding}' TEMPLATE template0")
        try:
            yield url.replace("/postgres?", "/other?")
        finally:
            con.execute("DROP DATABASE other (FORCE)")


def spark(master, **settings):
    """A session on loopback."""
    import pyspark
    from pyspark.sql import SparkSession

    os.environ |= {"PYSPARK_PYTHON": sys.executable, "SPARK_LOCAL_IP": "127.0.0.1", "SPARK_HOME": pyspark.__path__[0]}
    builder = SparkSession.builder.master(master)
    quiet = {"ui.enabled": "false", "ui.showConsoleProgress": "false", "log.level": "ERROR"}
    places = {"driver.host": "127.0.0.1", "sql.warehouse.dir": os.path.join(tempfile.gettempdir(), "logit_spark")}
    for name, value in (quiet | places | {"sql.shuffle.partitions": "2"} | settings).items():
        builder = builder.config(f"spark.{name}", value)
    return builder.getOrCreate()
