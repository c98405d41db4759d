"""What must hold of a large fit beside its numbers: repeatable bits, a fallback, thread limits, stated limits."""

import logging
import os
import subprocess
import sys
import threading

import duckdb
import numpy as np
import polars as pl
import pytest
from helpers import assert_same, assert_same_fit, column, generated, put_duckdb, row
from numpy.testing import assert_allclose

import logit_sql
from logit_sql import LogitError
from logit_sql.aggregate import kernel, kernel_choice

FORMULA = "y ~ x + z + kind"


@pytest.fixture(scope="module")
def rows():
    return generated(300_000)


def python(code, **environment):
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, env=os.environ | environment)
    assert done.returncode == 0, done.stderr
    return done


def test_a_repeated_fit_has_the_same_bits(rows, con):
    medium = rows.head(40_000)
    before = logit_sql.fit(medium, FORMULA).to_json()
    assert len({logit_sql.fit(rows, FORMULA).to_json() for _ in range(4)}) == 1
    assert logit_sql.fit(medium, FORMULA).to_json() == before
    put_duckdb(con, "t", rows)
    for function in ("logit", "logit_cross_validation"):
        assert len({repr(con.execute(f"FROM {function}('t', '{FORMULA}')").fetchall()) for _ in range(3)}) == 1
    in_sql = con.sql(f"FROM logit_cross_validation('t', '{FORMULA}')").pl()
    assert_same(in_sql, logit_sql.fit(rows, FORMULA).cross_validation())


@pytest.mark.parametrize("group_by", [None, "g"])
def test_a_pass_without_a_hessian_leads_to_the_same_fit(without_sample, caplog, group_by):
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, (3, 400_000))
    rows = pl.DataFrame({"y": x.sum(axis=0) > rng.logistic(size=400_000), "g": np.arange(400_000) % 2})
    rows = rows.with_columns(a=x[0], b=x[1], c=x[2])
    with caplog.at_level(logging.DEBUG, "logit_sql.solve"):
        fast = logit_sql.fit(rows, "y ~ a + b + c", group_by=group_by)
    assert "by the forecast Hessian" in caplog.text
    without_sample()
    assert_same(fast.coefficients, logit_sql.fit(rows, "y ~ a + b + c", group_by=group_by).coefficients, 1e-6)


SCRIPT = """
import sys, numpy as np, polars as pl
{}
import logit_sql
from logit_sql import execution
x = np.random.default_rng(0).normal(size=(2, 30_000))
with execution.using(kernel="compiled"):
    print(logit_sql.fit(pl.DataFrame({{"x": x[0], "y": x[0] > x[1]}}), "y ~ x").coefficients["estimate"][1])
"""


@pytest.mark.parametrize("fault", ["off", "missing", "truncated"])
def test_numpy_takes_over_when_the_compiler_fails(fault, tmp_path):
    environment = {"NUMBA_DISABLE_JIT": "1"} if fault == "off" else {"NUMBA_CACHE_DIR": str(tmp_path)}
    healthy = python(SCRIPT.format(""), **(environment if fault == "truncated" else {}))
    for path in tmp_path.rglob("*.nb[ci]"):
        path.write_bytes(path.read_bytes()[:40])
    done = python(SCRIPT.format("sys.modules['numba'] = None" * (fault == "missing")), **environment)
    assert not healthy.stderr and ("use NumPy" in done.stderr) == (fault != "missing")  # some platforms lack it
    assert float(done.stdout) == pytest.approx(float(healthy.stdout), rel=1e-12)


def test_a_kernel_that_disagrees_with_numpy_is_not_used(monkeypatch):
    from logit_sql.aggregate.compiled import kernel as compiled

    loop = compiled._loop
    monkeypatch.setattr(compiled, "_loop", lambda op: loop("sqrt" if op == "log" else op))
    assert kernel_choice.compiled_kernel.__wrapped__() is kernel.Kernel


def test_the_vector_width_follows_numbas_cache_key():
    code = "from logit_sql.aggregate.compiled.simd import WIDTH; print(WIDTH)"
    assert python(code, NUMBA_CPU_NAME="generic").stdout.strip() == "4"


@pytest.mark.parametrize("limit", ["OMP_NUM_THREADS", "relation", "function"])
def test_a_limit_of_one_thread_is_kept(rows, con, monkeypatch, limit):
    put_duckdb(con, "t", rows)
    monkeypatch.setenv(limit, "1") if limit == "OMP_NUM_THREADS" else con.execute("SET threads = 1")
    started, start = [], threading.Thread.start
    monkeypatch.setattr(threading.Thread, "start", lambda thread: (started.append(thread), start(thread)))
    if limit == "function":
        con.execute(f"FROM logit('t', '{FORMULA}')").fetchall()
    else:
        logit_sql.fit(con.table("t") if limit == "relation" else rows, FORMULA)
    assert started == []


def test_polars_limit_on_threads_is_kept():
    code = "from logit_sql import execution; print(execution.current().cores)"
    assert python(code, POLARS_MAX_THREADS="1").stdout.strip() == "1"


@pytest.mark.parametrize("gap", [None, np.nan])
def test_a_late_gap_in_a_group_that_is_not_fitted_is_counted(rows, gap):
    last = pl.int_range(pl.len()) == pl.len() - 1
    rows = rows.select(
        g=pl.when(last).then(0).otherwise(pl.col("household") % 10), y="y", x=pl.when(last).then(gap).otherwise("x")
    )
    fit = logit_sql.fit(rows.with_columns(y=pl.col("y") * (pl.col("g") > 7)), "y ~ x", group_by=["g"])
    assert column(fit.statistics, "n_dropped").tolist() == [1] + [0] * 9
    assert_same_fit(logit_sql.from_json(fit.to_json()), fit)


@pytest.mark.parametrize("outcome", [0, 1])
def test_refits_and_firth_do_not_trust_a_sample_that_lacks_a_far_row(rows, without_sample, outcome):
    rows = pl.concat([rows["y", "x", "z"].head(160_000), pl.DataFrame({"y": [outcome], "x": [999_999.0], "z": [4.0]})])

    def results():
        firth = logit_sql.fit(rows, "y ~ x + z", firth=True, ci="wald")
        return logit_sql.fit(rows, "y ~ x + z").term_tests(), firth.coefficients

    fast = results()
    without_sample()
    for found, exact in zip(fast, results()):
        assert_same(found, exact, 1e-6, ignore=["p_value"])


@pytest.mark.parametrize("n", [300, 200_000])
@pytest.mark.parametrize("value", [1e150, np.finfo(float).max])
def test_a_value_too_large_to_square_is_named(rows, n, value):
    rows = rows.head(n).with_columns(z=pl.when(pl.int_range(n) % 149 == 100).then(value).otherwise("z"))
    with pytest.raises(LogitError, match=r"'z' are beyond 1e\+140"):
        logit_sql.fit(rows, FORMULA)


def test_counts_past_what_a_double_holds_are_refused(data):
    with pytest.raises(LogitError, match=r"add up to 6e\+19.*sampling_weights"):
        logit_sql.fit(data.with_columns(w=10**17), FORMULA, weights="w")
    assert row(logit_sql.fit(data.with_columns(w=10**12), FORMULA, weights="w").statistics)["n"] == 600 * 10**12


def test_too_many_groups_for_the_width_are_refused_with_the_limit():
    wide = pl.DataFrame(np.ones((20_000, 60))).with_columns(y=pl.int_range(20_000) % 2, g=pl.int_range(20_000) // 2)
    with pytest.raises(LogitError, match=r"61 columns in each of 10,000 groups.*limit is 6,718 groups"):
        logit_sql.fit(wide, "y ~ .", group_by=["g"])


def test_a_large_factor_saves_small_and_scores_with_intervals(rows):
    rows = rows.head(60_000).with_columns(shop=pl.format("s{}", pl.col("household") % 600))
    fit = logit_sql.fit(rows, "y ~ x + shop")
    text = fit.to_json()
    assert len(text) < 300_000
    design = logit_sql.design_matrix(rows, "y ~ x + shop").collect().to_numpy()
    scored = logit_sql.from_json(text).predict(rows, kind="log_odds", interval=True)
    p = 1 / (1 + np.exp(-scored["log_odds"].to_numpy()))
    covariance = np.linalg.inv((design.T * p * (1 - p)) @ design)
    assert_allclose(column(fit.coefficients, "std_error"), np.sqrt(np.diag(covariance)), rtol=1e-7)
    margins = 1.959963984540054 * np.sqrt(((design[:500] @ covariance) * design[:500]).sum(axis=1))
    assert_allclose((scored["log_odds_high"] - scored["log_odds"])[:500], margins, rtol=1e-7)


def test_many_groups_are_packed_and_come_back_whole(rows):
    fit = logit_sql.fit(rows.with_columns(g=pl.col("household") % 4_000), "y ~ x + z", group_by=["g", "flag"])
    loaded = logit_sql.from_json(fit.to_json())
    assert '"arrow":' in fit.to_json() and loaded.to_json() == fit.to_json()
    assert all(getattr(loaded, name).equals(getattr(fit, name)) for name in ("coefficients", "statistics", "warnings"))
    assert loaded.predict(new := rows.head(999).with_columns(g="household")).equals(fit.predict(new))


def test_ctrl_c_while_rows_arrive_exits_130():
    code = """
import os, signal, sys
from logit_sql.interfaces import cli
from logit_sql.interfaces.duckdb_functions.inbox import Inbox
add = Inbox.add
Inbox.add = lambda inbox, rows: (signal.raise_signal(signal.SIGINT), add(inbox, rows))
print(cli.main(["sql", "SET threads = 1; FROM logit('SELECT range % 2 AS y, range AS x FROM range(99999)', 'y ~ x')"]))
"""
    done = python(code)
    assert (done.stdout.split()[-1], done.stderr.strip()) == ("130", "Interrupted.")


def test_a_full_temporary_folder_is_named_in_sql():
    resource = pytest.importorskip("resource")
    rows = "SELECT range % 2 AS y, sin(range) AS x, cos(range) AS z FROM range(27000000)"
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    with duckdb.connect() as con:
        logit_sql.register(con)
        resource.setrlimit(resource.RLIMIT_FSIZE, (1_000_000, before[1]))
        try:
            with pytest.raises(duckdb.Error, match=r"^Invalid Input Error: The rows could not be written.*Set TMPDIR"):
                con.execute(f"FROM logit('{rows}', 'y ~ x + z')").fetchall()
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, before)
