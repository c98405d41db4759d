import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import duckdb
import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

ROOT = Path(__file__).parent.parent
STUDENTS = str(ROOT / "examples" / "students.csv")
# An outcome of `generated` for each kind of model.
MODELS = {"logit": "y", "probit": "y", "cloglog": "y", "multinomial": "choice", "ordinal": "grade"}
BINARY = [model for model, outcome in MODELS.items() if outcome == "y"]
AWKWARD_TEXT = ["O'Neil", 'a"; DROP TABLE t; --', "naïve 東京", "back\\slash ${x} %s {0}"]


def missing(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def generated(n=600, seed=0):
    rng = np.random.default_rng(seed)
    x, z, kind = rng.normal(size=n), rng.gamma(4, size=n), rng.integers(0, 3, n)
    eta = 0.8 * x - 0.25 * (z - 4) + np.array([0, 0.6, -0.4])[kind]
    utilities = np.column_stack([0 * x, eta, 0.4 - 0.5 * x]) + rng.gumbel(size=(n, 3))
    return pl.DataFrame(
        {
            "y": (eta + rng.logistic(size=n) > 0.3).astype(int),
            "choice": np.array(["bus", "car", "walk"])[utilities.argmax(axis=1)],
            "grade": 5 * np.digitize(eta + rng.logistic(size=n), [-1, 0.2, 1.5]),
            "x": x,
            "z": z,
            "kind": np.array(["a", "b", "c"])[kind],
            "flag": rng.random(n) < 0.4,
            "region": rng.choice(["east", "north", "west"], n),
            "count": rng.integers(0, 4, n),
            "survey": rng.uniform(0.5, 3, n),
            "household": rng.integers(0, n // 6, n),
        }
    )


def frame(table):
    return table if isinstance(table, pl.DataFrame) else pl.DataFrame(table)


def column(table, name):
    return frame(table)[name].to_numpy()


def row(table, **labels):
    (found,) = (frame(table).filter(**labels) if labels else frame(table)).to_dicts()
    return found


def assert_same(a, b, tolerance=1e-8, ignore=()):
    a, b = (frame(t).drop("passes", "iterations", *ignore, strict=False) for t in (a, b))
    assert_frame_equal(a, b, check_dtypes=False, rel_tol=tolerance, abs_tol=tolerance / 100)


def assert_same_fit(a, b, tolerance=1e-8, ignore=()):
    assert_same(a.coefficients, b.coefficients, tolerance, ignore)
    assert_same(a.statistics, b.statistics, tolerance, ignore)


def codes(fit):
    return set(fit.warnings["code"].to_pylist())


def relation(data):
    """A DuckDB table with the frame's rows, and its Enums as ENUMs."""
    con = duckdb.connect()
    put_duckdb(con, "t", data)
    return con.table("t")


def put_duckdb(con, name, data):
    con.register("incoming", data.to_arrow())
    con.execute(f"CREATE OR REPLACE TABLE {name} AS FROM incoming")
    con.unregister("incoming")
    for label, dtype in data.schema.items():
        if isinstance(dtype, pl.Enum):
            con.execute(f'ALTER TABLE {name} ALTER "{label}" TYPE ENUM({", ".join(map(literal, dtype.categories))})')


def put_postgres(con, name, data):
    from psycopg import sql

    types = {
        "Int64": "int8",
        "Int32": "int4",
        "Float32": "float4",
        "Float64": "float8",
        "String": "text",
        "Boolean": "boolean",
        "Date": "date",
    }
    columns = []
    for label, dtype in data.schema.items():
        kind = types.get(str(dtype), "timestamp")
        if isinstance(dtype, pl.Enum):
            kind = f"{name}_{label}"
            con.execute(f"CREATE TYPE {kind} AS ENUM ({', '.join(map(literal, dtype.categories))})")
        columns.append(f"{sql.Identifier(label).as_string()} {kind}")
    con.execute(f"CREATE TABLE {name} ({', '.join(columns)})")
    with con.cursor().copy(f"COPY {name} FROM STDIN") as copy:
        for values in data.iter_rows():
            copy.write_row(values)


def put_clickhouse(session, name, data):
    """A MergeTree table with the frame's rows in order. Only columns with nulls are Nullable."""
    from logit_sql.expr.dialects import CLICKHOUSE

    def declared(values):
        kind = {"Boolean": "Bool", "Date": "Date32", "Datetime": "DateTime64(6)"}.get(str(values.dtype.base_type()))
        if isinstance(values.dtype, pl.Enum):
            kind = f"Enum({', '.join(map(CLICKHOUSE.text, values.dtype.categories))})"
        kind = kind or values.dtype
        return f"{CLICKHOUSE.identifier(values.name)} {f'Nullable({kind})' if values.has_nulls() else kind}"

    session.query(f"CREATE OR REPLACE TABLE {name} ({', '.join(map(declared, data))}) ENGINE MergeTree ORDER BY ()")
    with tempfile.TemporaryDirectory() as folder:
        data.write_parquet(path := Path(folder, "rows.parquet"))
        session.query(f"INSERT INTO {name} SELECT * FROM file({CLICKHOUSE.text(str(path))})")


def literal(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{literal(k)}: {literal(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(literal, value)) + "]"
    return "'" + value.replace("'", "''") + "'" if isinstance(value, str) else json.dumps(value)


def call(function, *positional, **named):
    return f"{function}({', '.join([*map(literal, positional), *(f'{k} := {literal(v)}' for k, v in named.items())])})"


def command(*args):
    return [sys.executable, "-m", "logit_sql", *map(str, args)]


def run_command(*args, **settings):
    return subprocess.run(command(*args), capture_output=True, text=True, timeout=120, **settings)
