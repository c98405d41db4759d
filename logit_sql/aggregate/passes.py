"""One pass over blocks, on all cores."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import cache, reduce
from itertools import pairwise
from typing import Any

import numpy as np

from logit_sql import execution
from logit_sql.aggregate.aggregates import Gram, Request
from logit_sql.aggregate.block import Block, Copy
from logit_sql.aggregate.joint_factors import joint_layouts, original_state, over_joint
from logit_sql.aggregate.kernel import Kernel
from logit_sql.aggregate.plan import Plan
from logit_sql.aggregate.rows import Coding
from logit_sql.expr.nodes import Array, Expr

_STATE_BUDGET = 400e6  # bytes of partial sums, across threads
_WORTH_PARTING, _PARTED_ROWS = 20, 32_768  # Gram matrices in a pass; rows that are parted while in cache


@cache
def _blas() -> Any:
    from threadpoolctl import ThreadpoolController

    # Freeing one large array raises glibc's threshold for handing memory back to the system,
    # which otherwise costs page faults for every block's temporaries.
    np.empty(4 << 20, np.uint8)
    return ThreadpoolController().select(user_api="blas")


_blas_lock = threading.Lock()
_blas_users: list[Any] = []


def _let_go_of_blas() -> None:
    """Newer threadpoolctl ignores every thread but the first to set OpenBLAS's limit, until that one lets go.

    A SQL function fits on whichever of DuckDB's threads is free, so the next fit may well be on another.
    """
    for library in _blas().lib_controllers:
        if hasattr(library, "clear_controlling_thread"):
            library.clear_controlling_thread()


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """BLAS's idle threads spin on the cores that the lanes need. The last user restores the setting."""
    with _blas_lock:
        _blas_users.append(_blas_users[0] if _blas_users else _blas().limit(limits=1))
        _let_go_of_blas()
    try:
        yield
    finally:
        with _blas_lock:
            limiter = _blas_users.pop()
            if not _blas_users:
                limiter.restore_original_limits()
                _let_go_of_blas()


def one_blas_thread_if_limited() -> AbstractContextManager[None]:
    """Left alone, BLAS would take every core for a wide model."""
    return one_blas_thread() if execution.current().cores < execution.machine_cores() else nullcontext()


@contextmanager
def _lanes(count: int) -> Iterator[list[ThreadPoolExecutor]]:
    with ExitStack() as stack:
        lanes = [ThreadPoolExecutor(1) for _ in range(count)]
        for lane in lanes:
            stack.callback(lane.shutdown, cancel_futures=True)
        yield lanes


def in_lanes(work: Callable[[int, Any], Any], blocks: Iterable[Any], count: int, ahead: int = 0) -> Iterator[Any]:
    """work(lane, block) for each block, in order. A block's lane is fixed, so sums are repeatable.

    `ahead` more blocks than lanes may be under way, so that no lane waits for another.
    """
    if count == 1:
        yield from (work(0, block) for block in blocks)
        return
    pending: deque[Future[Any]] = deque()
    with _lanes(count) as lanes:
        for number, block in enumerate(blocks):
            pending.append(lanes[number % count].submit(work, number % count, block))
            if len(pending) > count + ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def gathered(blocks: Sequence[Block], rows: Sequence[Array], copy: Copy, lanes: int) -> Block:
    """Some rows of each block, copied straight into one."""
    ends = np.cumsum([len(own) for own in rows]).tolist()
    result = blocks[0].empty(ends[-1])

    def fill(_lane: int, i: int) -> None:
        targets = [values[ends[i] - len(rows[i]) : ends[i]] for values in result.values.values()]
        copy([blocks[i].values[expr] for expr in result.values], rows[i], targets)

    deque(in_lanes(fill, range(len(blocks)), lanes, len(blocks)), maxlen=0)
    return result


def parted(block: Block, number: Kernel) -> Iterator[Block]:
    """The rows with each value of a small whole number. Kernels skip the products of rows that have no weight."""
    numbers = number.run(block)[0].astype(np.uint8)
    in_order = block.take(np.argsort(numbers, kind="stable"))
    for low, high in pairwise([0, *np.cumsum(np.bincount(numbers)).tolist()]):
        if high > low:
            yield Block({expr: values[low:high] for expr, values in in_order.values.items()}, high - low)


def active_groups(requests: Sequence[Request], coding: Coding) -> Array | None:
    """The groups whose sums will be read, or None for all."""
    masks = [request.active for request in requests if request.active is not None]
    return None if coding.group is None or len(masks) < len(requests) else np.any(masks, axis=0)


def partial_sums(
    blocks: Iterable[Block],
    requests: Sequence[Request],
    coding: Coding,
    kind: type[Kernel],
    threads: int,
    arranged_by: Expr | None = None,
) -> list[list[Any]]:
    """Unfinished states, which merge with those of other rows."""
    asked = [aggregate for request in requests for aggregate in request.aggregates]
    joints = {} if kind is Kernel else joint_layouts(asked, coding)
    aggregates = [over_joint(aggregate, joints) for aggregate in asked]

    def zeros() -> list[Any]:
        return [aggregate.zero(coding.n_groups) for aggregate in aggregates]

    states = [zeros()]
    if threads > 1:
        size = sum(getattr(state, "nbytes", 0) for state in states[0])
        states += [zeros() for _ in range(min(threads, max(2, int(_STATE_BUDGET / (size + 1)))) - 1)]

    kernel = kind(Plan(coding, aggregates, active=active_groups(requests, coding), joints=joints))
    n_grams = sum(isinstance(aggregate, Gram) for aggregate in kernel.plan.aggregates)
    number = kind(Plan(coding, outputs=[arranged_by])) if arranged_by and n_grams >= _WORTH_PARTING else None

    def work(lane: int, block: Block) -> int:
        for piece in block.split(_PARTED_ROWS) if number else [block]:
            for part in parted(piece, number) if number else [piece]:
                kernel.add(part, states[lane])
        return block.n_rows

    report, done = execution.current().progress if coding.total_weight else None, 0
    for n_rows in in_lanes(work, blocks, len(states), len(blocks) if isinstance(blocks, list) else 0):
        done += n_rows
        if report:
            report(done, coding.n_rows)
    with np.errstate(all="ignore"):
        totals = (original_state(a, reduce(a.merge, own), joints) for a, *own in zip(asked, *states))
        return [[next(totals) for _ in request.aggregates] for request in requests]


def merged(requests: Sequence[Request], a: list[list[Any]], b: list[list[Any]]) -> list[list[Any]]:
    with np.errstate(all="ignore"):
        return [[agg.merge(x, y) for agg, x, y in zip(r.aggregates, xs, ys)] for r, xs, ys in zip(requests, a, b)]


def finished(requests: Sequence[Request], states: list[list[Any]]) -> list[list[Any]]:
    with np.errstate(all="ignore"):
        return [[a.finish(state) for a, state in zip(r.aggregates, group)] for r, group in zip(requests, states)]
