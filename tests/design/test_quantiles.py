"""Quantiles are exact, in few passes of bounded size, whatever the data."""

import duckdb
import numpy as np
import polars as pl
import pytest

from logit_sql import execution
from logit_sql.aggregate.aggregates import Tallied
from logit_sql.aggregate.rows import Coding, together
from logit_sql.design.quantiles import quantiles
from logit_sql.engines.duckdb_table import DuckDBTable
from logit_sql.engines.polars_table import PolarsTable
from logit_sql.engines.postgres_table import open_table
from logit_sql.expr.nodes import ONE, column, integer, number

N = 12_000
PROBABILITIES = np.array([0, 0.05, 1 / 3, 0.5, 0.9, 0.95, 1])
SHAPES = {
    "normal": lambda rng: rng.normal(size=N),
    "sorted": lambda rng: np.sort(rng.lognormal(0, 3, N)),
    "mostly zeros": lambda rng: np.where(rng.random(N) < 0.9, 0, rng.normal(size=N)),
    "sentinels": lambda rng: np.where(rng.random(N) < 0.01, 1e12, rng.normal(size=N)),
    "few values": lambda rng: rng.integers(0, 4, N).astype(float),
    "constant": lambda rng: np.full(N, 2.5),
    "every magnitude": lambda rng: rng.choice([-1, 1], N) * 10 ** rng.uniform(-300, 140, N),
    "neighbouring doubles": lambda rng: 1e9 + rng.integers(0, 50, N) * np.spacing(1e9),
}
X, W, KEPT, GROUP = number("x"), number("w"), number("kept"), integer(column("g"))


def generated(shape, n_groups):
    rng = np.random.default_rng(1)
    group = rng.integers(0, max(n_groups - 1, 1), N)  # the last of several groups is empty
    return pl.DataFrame(
        {"x": SHAPES[shape](rng), "w": rng.integers(0, 4, N), "kept": rng.integers(0, 5, N), "g": group}
    )


def type_7(values):
    if not len(values):
        return np.full(len(PROBABILITIES), np.nan)
    values, place = np.sort(values), 1 + (len(values) - 1) * PROBABILITIES
    low, high, share = values[np.floor(place).astype(int) - 1], values[np.ceil(place).astype(int) - 1], place % 1
    return np.where(low == high, low, (1 - share) * low + share * high)


def check(table, frame, n_groups, plain):
    coding = Coding((X, W, KEPT, GROUP), ONE if plain else W, GROUP if n_groups > 1 else None, n_groups, N)
    rows, sizes = table.rows(coding), [0]
    add_up = rows.add_up

    def watched(requests):
        results = add_up(requests)
        sizes.extend(len(r.key) for result in results for r in result if isinstance(r, Tallied))
        return results

    rows.add_up = watched
    found = rows.run(quantiles(X, PROBABILITIES, rows, None if plain else KEPT > 0)).values
    frame = frame.with_columns(w=1) if plain else frame.filter(pl.col("kept") > 0)
    parts = [frame.filter(g=g) for g in range(n_groups)]
    np.testing.assert_array_equal(found, [type_7(np.repeat(p["x"].to_numpy(), p["w"].to_numpy())) for p in parts])
    return rows.passes, max(sizes)


@pytest.mark.parametrize("plain", [True, False])
@pytest.mark.parametrize("n_groups", [1, 4, 300])
@pytest.mark.parametrize("shape", SHAPES)
def test_quantiles_are_exact_in_few_small_passes(shape, n_groups, plain):
    frame = generated(shape, n_groups)
    with execution.using(ranked_rows=500):
        passes, largest = check(PolarsTable.of(frame), frame, n_groups, plain)
    assert passes <= (11 if shape == "every magnitude" else 5)
    assert largest <= max(500, 32 * 10 * n_groups)


@pytest.mark.parametrize("n_groups", [1, 4])
def test_small_data_takes_one_pass(n_groups):
    frame = generated("mostly zeros", n_groups)
    with execution.using(small_rows=N):
        assert check(PolarsTable.of(frame), frame, n_groups, False)[0] == 1


@pytest.mark.parametrize("shape", ["sentinels", "mostly zeros", "every magnitude"])
def test_in_the_compiled_kernel_and_in_a_database(shape):
    frame = generated(shape, 3)
    with execution.using(ranked_rows=500, kernel="compiled"):
        check(PolarsTable.of(frame), frame, 3, False)
        check(DuckDBTable.of(duckdb.connect().from_arrow(frame.to_arrow()), pushdown=True), frame, 3, False)


@pytest.mark.parametrize("shape", ["sentinels", "every magnitude"])
def test_in_postgres(shape, postgres):
    frame = generated(shape, 3)
    arrays = [f"'{{{str(s.to_list())[1:-1]}}}'::{'float8' if s.name == 'x' else 'int'}[]" for s in frame]
    query = f"SELECT * FROM unnest({', '.join(arrays)}) AS u(x, w, kept, g)"
    with open_table(postgres, query) as table, execution.using(ranked_rows=500):
        check(table, frame, 3, False)


def test_columns_share_their_passes():
    rows = PolarsTable.of(generated("normal", 1)).rows(Coding((X, W), n_rows=N))
    first, second = rows.run(together([quantiles(x, np.array([0.5]), rows) for x in (X, -X)]))
    assert first.values == -second.values
    assert rows.passes == 3


@pytest.mark.parametrize("n", [50, N])
def test_neighbours_are_values_of_rows(executing, n):
    executing(small_rows=100)
    rows = PolarsTable.of(pl.DataFrame({"x": [0.0, 1.0] * (n // 2)})).rows(Coding((X,), n_rows=n // 2 * 2))
    found = rows.run(quantiles(X, np.array([0, 0.5, 1]), rows))
    assert found.values.tolist() == [[0, 0.5, 1]] and set(found.neighbours) == {0, 1}
