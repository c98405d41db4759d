"""Absorbed effects, beside fixest and pyfixest."""

import json
import os
import subprocess
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

import logit_sql
from benchmarks import data
from benchmarks.harness import Answer, Case, NotInstalled, answer_of
from benchmarks.peers import Make, Work
from benchmarks.penalised_peers import PROGRAMS
from benchmarks.targets import plain_scan

# For each peer, the variable that names its interpreter, and its program.
PEERS = {"fixest": ("FIXEST_RSCRIPT", "fixest_logit.R"), "pyfixest": ("PYFIXEST_PYTHON", "pyfixest_logit.py")}
FORMULA = "y ~ x0 + x1 + x2 + x3 + x4"


def panel(n_rows: int, sizes: tuple[int, ...], seed: int = 0) -> pl.DataFrame:
    """Five predictors that are correlated with the first factor's effects."""
    rng, truth = np.random.default_rng([1, seed]), np.random.default_rng(0)
    codes = {f"f{i}": rng.integers(0, size, n_rows) for i, size in enumerate(sizes)}
    effects = [truth.normal(0, 0.6, size)[own] for size, own in zip(sizes, codes.values())]
    numbers = {name: rng.standard_normal(n_rows) + 0.5 * effects[0] for name in data.names(5)}
    eta = sum(effects) + sum(truth.normal(0, 0.4) * x for x in numbers.values()) - 0.5
    return pl.DataFrame({"y": (eta + rng.logistic(size=n_rows) > 0).astype(int), **numbers, **codes})


def panel_parquet(n_rows: int, sizes: tuple[int, ...]) -> str:
    return data.parquet(f"panel_{'_'.join(map(str, sizes))}", n_rows, lambda n, seed: panel(n, sizes, seed))


def ours(make: Make, absorb: tuple[str, ...] = ("f0", "f1")) -> Work:
    source = make()
    return lambda: answer_of(logit_sql.fit(source, FORMULA, absorb=list(absorb)))


def peer(name: str, make: Make) -> Work:
    """The program reads `columns`, which holds doubles a column at a time, times its own fit and prints JSON."""
    variable, program = PEERS[name]
    if not (interpreter := os.environ.get(variable)):
        raise NotInstalled
    folder = tempfile.TemporaryDirectory()
    make().to_numpy().astype(float).T.tofile(Path(folder.name, "columns"))

    def work() -> Answer:
        command = [interpreter, str(PROGRAMS / program), str(Path(folder.name, "columns")), str(os.cpu_count())]
        answer = json.loads(subprocess.run(command, check=True, capture_output=True).stdout.splitlines()[-1])
        return Answer(np.array(answer["slopes"]), "", answer["seconds"])

    return work


def absorbed() -> Iterator[Case]:
    two_way = partial(panel, 2_000_000, (50_000, 120))
    peers = {name: partial(peer, name, two_way) for name in PEERS}
    yield Case("absorbed, 2M × 5 numeric, 50,000 and 120 levels", partial(ours, two_way), peers, "5×", tolerance=1e-5)
    for sizes, target in (((50_000, 120), "1.5 GB"), ((4_999_000, 120), "4 GB")):
        file = partial(panel_parquet, 20_000_000, sizes)
        name = f"absorbed, 20M × 5 Parquet, {sizes[0]:,} and {sizes[1]} levels"
        yield Case(name, partial(ours, file), {"scan": partial(plain_scan, file)}, target, True, file)
