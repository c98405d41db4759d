"""The three places where a job can record its runs, for the tests of jobs."""

import subprocess
import sys

import duckdb
import polars as pl
import pytest
from helpers import AWKWARD_TEXT, generated, put_duckdb, put_postgres

from logit_sql.interfaces.cli import main

TABLES = ("coefficients", "statistics", "warnings", "model", "scores", "runs", "gates", "promotions")
ROWS = generated().with_columns(
    x=pl.when(pl.col("household") > 1).then("x"), kind=pl.Series(AWKWARD_TEXT).gather(generated()["count"])
)
FIT = '[[fit]]\nname = "churn"\nsource = "{source}"\nformula = "y ~ x + kind"\nscore = {{}}\n'


class Warehouse:
    """A place to run jobs, and an independent reader of what they recorded."""

    def __init__(self, kind, folder, postgres=None):
        self.kind, self.folder, self.postgres, self.job = kind, folder, postgres, folder / "job.toml"

    def load(self, rows, name="customers"):
        if self.kind == "postgres":
            self.postgres.execute(f"DROP TABLE IF EXISTS {name}")
            put_postgres(self.postgres, name, rows)
        elif self.kind == "files":
            rows.write_parquet(self.folder / f"{name}.parquet")
        else:
            with duckdb.connect(self.folder / "w.duckdb") as con:
                put_duckdb(con, name, rows)

    def source(self, name):
        return name + ".parquet" * (self.kind == "files")

    def write(self, more="", score="", name="churn", formula="y ~ x + kind"):
        top = {"postgres": 'database_env = "WAREHOUSE"', "files": 'output = "out"', "duckdb": 'database = "w.duckdb"'}
        fit = FIT.format(source=self.source("customers")).replace("churn", name).replace("y ~ x + kind", formula)
        self.job.write_text(f"{top[self.kind]}\n" + fit.replace("{}", f"{{{score}}}") + more)

    def score(self, rows, more="", score="", **fit):
        """Make the job score these rows."""
        self.load(rows, "active")
        self.write(more, ", ".join(filter(None, [f'source = "{self.source("active")}"', score])), **fit)

    def execute(self, script):
        if self.kind == "postgres":
            cursor = self.postgres.execute(script)
            return cursor.description and cursor.fetchall()
        with duckdb.connect(self.folder / "w.duckdb") as con:
            return con.execute(script).fetchall()

    def run(self, run_id, *flags):
        return main(["run", str(self.job), "--run-id", run_id, *flags])

    def promote(self, run_id, name="churn"):
        return main(["promote", str(self.job), name, run_id])

    def current(self):
        """The run of the current model, found as the manual of format 1 says."""
        models = self.read("model")
        latest = None if models is None else models.sort("run_time")["run_id"][-1]
        assert self.kind == "files" or latest is None or self.read("current")["run_id"].to_list() == [latest]
        return latest

    def read(self, table, fit="churn"):
        name = f"{fit}_{table}"
        if self.kind == "files":
            paths = list((self.folder / "out").rglob(f"{name}.parquet"))
            return pl.read_parquet(paths).sort("run_time", maintain_order=True) if paths else None
        if self.kind == "duckdb":
            with duckdb.connect(self.folder / "w.duckdb") as con:
                return con.table(name).pl() if (name,) in con.execute("SHOW TABLES").fetchall() else None
        if self.postgres.execute("SELECT to_regclass(%s)", [name]).fetchone() == (None,):
            return None
        cursor = self.postgres.execute(f"SELECT * FROM {name}")
        return pl.DataFrame(
            cursor.fetchall(), [c.name for c in cursor.description], orient="row", infer_schema_length=None
        )

    def runs(self):
        """For each table, how many rows each run has."""
        found = {table: self.read(table) for table in TABLES}
        return {
            table: {} if rows is None else dict(rows["run_id"].value_counts().rows()) for table, rows in found.items()
        }


PAUSE_AFTER_WRITING = """
import sys, time
from logit_sql.interfaces import cli
from logit_sql.interfaces.jobs import folder_store, sql_store
for store in (sql_store.SqlStore, folder_store.FolderStore):
    def insert(self, table, *args, write=store.insert):
        write(self, table, *args)
        if table.endswith(sys.argv[1]):
            print("paused", flush=True)
            sys.stdin.readline()
    store.insert = insert
sys.exit(cli.main(sys.argv[2:]))
"""


def paused(warehouse, table, *words, command="run"):
    """A process that has written the table, and waits for a line before it goes on."""
    arguments = [sys.executable, "-c", PAUSE_AFTER_WRITING, f"churn_{table}", command, warehouse.job, *words]
    process = subprocess.Popen(arguments, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    assert process.stdout.readline() == "paused\n"
    return process


def whole(*run_ids):
    return {table: dict.fromkeys(run_ids, size) for table, size in zip(TABLES, (5, 1, 1, 1, 600, 1, 2, 1))}


def only(*kinds):
    return pytest.mark.parametrize("warehouse", kinds, indirect=True)


@pytest.fixture(params=["duckdb", "postgres", "files"])
def warehouse(request, tmp_path, monkeypatch):
    postgres = request.getfixturevalue("postgres") if request.param == "postgres" else None
    if postgres:
        monkeypatch.setenv("WAREHOUSE", request.getfixturevalue("postgres_url"))
    place = Warehouse(request.param, tmp_path, postgres)
    place.load(ROWS)
    place.write()
    return place
