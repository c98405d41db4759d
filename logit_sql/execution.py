"""How the work is done: the one setting that may change a fit's time and memory, and never its answer."""

import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any, Literal

import polars as pl


def machine_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@dataclass(frozen=True)
class Execution:
    threads: int | None = None  # at most; the machine and the environment may allow fewer
    kernel: Literal["auto", "numpy", "compiled"] = "auto"
    memory: float = 300e6  # bytes of rows that are kept between passes
    disk: float = 2e9  # bytes of scores that are kept between passes in a temporary file
    small_rows: int = 10_000  # up to here, rows are not worth a thread
    probe_rows: int = 16_384  # a table with fewer is fetched whole
    fetched_from: float = 500_000  # rows from which the SQL functions fetch a committed table, and are not fed it
    sample_from: float = 150_000  # rows below which starting from a sample saves no time
    sample_rows: int = 400_000  # the most in that sample
    anchors_from: float = 50_000  # observations from which the folds of a penalty's path share their Hessians
    wide_terms: int = 100  # from here, a Hessian costs as much as dozens of gradients
    merge_equal_rows: bool = True  # where a table looks discrete
    file_chunk: int = 4_000_000  # characters of a text file, or cells of a Stata, SPSS or SAS file, read at once
    cluster_memory: float = 100e6  # bytes of per-cluster sums held at once
    ranked_rows: int = 200_000  # past these, a ROC curve is binned and reports its error bound
    literal_levels: int = 5_000  # past these, levels and their coefficients are a table to join
    rank_bins: int = 65_536
    progress: Callable[[int, int], None] | None = None  # given the rows done and the rows in all, during a pass

    @property
    def cores(self) -> int:
        openmp = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
        limits = (machine_cores(), pl.thread_pool_size(), self.threads, int(openmp) if openmp.isdecimal() else None)
        return min(limit for limit in limits if limit)

    def threads_for(self, n_rows: int) -> int:
        return 1 if n_rows <= self.small_rows else self.cores


_DEFAULT = Execution()
_current: ContextVar[Execution] = ContextVar("execution", default=_DEFAULT)


def current() -> Execution:
    return _current.get()


@contextmanager
def using(**changes: Any) -> Iterator[None]:
    """Change the setting for this thread. Work that is handed to other threads must carry it along."""
    token = _current.set(replace(current(), **changes))
    try:
        yield
    finally:
        _current.reset(token)


def at_most(threads: int | None) -> AbstractContextManager[None]:
    """Keep within an engine's own limit on threads too."""
    return using(threads=min(filter(None, (threads, current().threads)), default=None))
