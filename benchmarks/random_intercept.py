"""A random intercept."""

import json
import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks import data, ours
from benchmarks.harness import Answer, Case, NotInstalled
from benchmarks.peers import Make, Work
from benchmarks.penalised_peers import PROGRAMS
from benchmarks.targets import plain_scan

GPBOOST_PYTHON = "GPBOOST_PYTHON"  # the variable that names an interpreter with gpboost
NAMES = data.names(5)
FORMULA = f"y ~ {' + '.join(NAMES)} + (1 | site)"
AGREEMENT = 2e-3  # the peers use Laplace's approximation


def sites(n_levels: int, n_rows: int, seed: int = 0) -> pl.DataFrame:
    """Rows fall on the levels at random. A level's effect is the same under every seed."""
    rng, effects = np.random.default_rng([seed, 1]), np.random.default_rng(99).normal(0, 0.7, n_levels)
    site, x = rng.integers(0, n_levels, n_rows), rng.standard_normal((len(NAMES), n_rows))
    y = np.array([0.5, -0.4, 0.3, -0.2, 0]) @ x + effects[site] - 0.5 + rng.logistic(size=n_rows) > 0
    return pl.DataFrame({"y": y.astype(int), "site": site, **dict(zip(NAMES, x))})


def sites_file(n_levels: int, n_rows: int) -> str:
    return data.parquet(f"random_{n_levels}", n_rows, partial(sites, n_levels))


def _program(command: list[str], make: Make) -> Work:
    """The program is given a CSV file. It times its own fit, and prints the answer as JSON."""
    folder = tempfile.TemporaryDirectory()
    make().write_csv(Path(folder.name, "rows.csv"))

    def work() -> Answer:
        printed = subprocess.run([*command, Path(folder.name, "rows.csv")], check=True, stdout=subprocess.PIPE).stdout
        answer = json.loads(printed.splitlines()[-1])
        return Answer(answer["slopes"], seconds=answer["seconds"])

    return work


def gpboost(make: Make) -> Work:
    if not (python := os.environ.get(GPBOOST_PYTHON)):
        raise NotInstalled
    return _program([python, str(PROGRAMS / "gpboost_intercept.py")], make)


def glmer(make: Make) -> Work:
    probe = ["Rscript", "-e", "library(lme4); library(jsonlite)"]
    if not shutil.which("Rscript") or subprocess.run(probe, capture_output=True).returncode:
        raise NotInstalled
    return _program(["Rscript", str(PROGRAMS / "glmer.R")], make)


def random() -> Iterator[Case]:
    make = partial(sites, 3_000, 300_000)
    peers = {"GPBoost": partial(gpboost, make), "glmer": partial(glmer, make)}
    name, target = "random intercept, 300,000 × 5, 3,000 levels", "2× GPBoost, 100× glmer"
    yield Case(name, partial(ours.fit, make, FORMULA), peers, target, tolerance=AGREEMENT)

    for n_levels in (200_000, 4_000_000):
        path = partial(sites_file, n_levels, 20_000_000)
        name, scan = f"random intercept, 20M × 5 Parquet, {n_levels:,} levels", {"scan": partial(plain_scan, path)}
        yield Case(name, partial(ours.fit, path, FORMULA), scan, "1.5 GB", True, path)
