"""Fit, save, load and score at each stated limit."""

import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

import logit_sql
from benchmarks import data
from benchmarks.harness import Answer, Case, seconds
from benchmarks.peers import Work
from logit_sql import limits as stated


def whole_life(make: Callable[[], pl.DataFrame], formula: str = "y ~ .", **options: Any) -> Work:
    frame, folder = make(), tempfile.TemporaryDirectory()

    def work() -> Answer:
        path = Path(folder.name, "model.json")
        clock = [time.perf_counter()]

        def timed(result: Any) -> Any:
            clock.append(time.perf_counter())
            return result

        timed(timed(logit_sql.fit(frame, formula, **options)).save(path))
        timed(timed(logit_sql.load(path)).predict(frame))
        stages = [f"{stage} {seconds(t)}" for stage, t in zip(("fit", "save", "load", "score"), np.diff(clock))]
        return Answer(note=f"saved in {path.stat().st_size / 1e6:.3g} MB ({', '.join(stages)})")

    return work


def groups_with_a_factor(n_groups: int, n_levels: int) -> pl.DataFrame:
    return data.generate(n_groups * 4 * n_levels, 0, (n_levels,)).with_columns(g=pl.int_range(pl.len()) % n_groups)


def limits() -> Iterator[Case]:
    levels, cells = stated.LEVELS - 3, stated.HESSIAN_CELLS
    few, many = stated.COEFFICIENTS // stated.GROUPS - 1, int(np.sqrt(cells / 10_000)) - 1
    factor = partial(data.generate, 500_000, 2, (levels,))
    cases: dict[str, tuple[Callable[[], pl.DataFrame], dict[str, Any]]] = {
        f"a factor of {levels:,} levels": (factor, {}),
        "the same, with robust errors": (factor, {"vcov": "HC1"}),
        f"ridge, a factor of {stated.PENALISED_LEVELS:,} levels, 5M rows": (
            partial(data.skewed, 5_000_000, 2, (stated.PENALISED_LEVELS,)),
            {"penalty": "ridge", "strength": 2e-6},
        ),
        "the same, cross-validated": (
            partial(data.skewed, 5_000_000, 2, (stated.PENALISED_LEVELS,)),
            {"penalty": "ridge"},
        ),
        f"{stated.PARAMETERS - 1:,} numeric columns, 20,000 rows": (
            partial(data.generate, 20_000, stated.PARAMETERS - 1),
            {},
        ),
        f"{stated.CLASSES} classes × 100 columns": (
            partial(data.generate, 30_000, 99, (), "multinomial", stated.CLASSES),
            {"model": "multinomial"},
        ),
        f"{stated.GROUPS:,} groups × {few} columns": (partial(data.grouped, stated.GROUPS, 12, few), {"group_by": "g"}),
        "160,000 groups × 11 columns": (partial(data.grouped, 160_000, 60, 11), {"group_by": "g"}),
        f"10,000 groups × {many} columns": (partial(data.grouped, 10_000, 200, many), {"group_by": "g"}),
        f"10,000 groups × {many} levels": (partial(groups_with_a_factor, 10_000, many), {"group_by": "g"}),
    }
    for name, (make, options) in cases.items():
        yield Case(name, partial(whole_life, make, **options), {}, "4 GB")
