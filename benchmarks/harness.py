"""Timing contenders side by side, each in a process of its own."""

import multiprocessing
import re
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

# A contender prepares its input, untimed, and returns the work to time.
Contender = Callable[[], Callable[[], Any]]
_ENOUGH_SECONDS, _MOST_RUNS = 2.5, 200


@dataclass(frozen=True)
class Case:
    name: str
    ours: Contender
    peers: dict[str, Contender]
    target: str = ""
    yardstick: bool = False  # whether the peers are units of work to count in, rather than rivals
    files: Callable[[], Any] | None = None  # writes generated files first, so that no contender's memory counts that
    tolerance: float | None = None  # if given, a peer whose slopes are further than this from ours stops the run


class Line(NamedTuple):
    """A row of a table that has columns of its own."""

    name: str
    write: Callable[[], str]


class NotInstalled(Exception):
    """Raised by a contender, which is then skipped."""


class Answer(NamedTuple):
    """What timed work may return. Slopes are compared between contenders."""

    slopes: Any = None
    note: str = ""
    seconds: float | None = None  # from work that times itself in another program, to leave out loading its input


class Untimed(NamedTuple):
    """An answer that takes some work to pick out of a result, which is no part of the contender's time."""

    answer: Callable[[], Answer]


class Timing(NamedTuple):
    first: float
    best: float
    peak_mb: float
    added_mb: float
    answer: Answer


def answer_of(fit: Any) -> Answer:
    table, statistics = fit.frame("coefficients"), fit.frame("statistics")
    slopes = table.filter(~table["variable"].is_in(["(Intercept)", "y"]))["estimate"]
    return Answer(slopes.to_numpy(), f"{statistics['passes'][0]} passes")


def _memory_mb(field: str) -> float:
    status = Path("/proc/self/status")
    found = re.search(rf"{field}:\s+(\d+)", status.read_text()) if status.exists() else None
    return int(found[1]) / 1000 if found else float("nan")


def _measure(contender: Contender) -> Timing:
    warnings.simplefilter("ignore")
    work, times = contender(), []
    if (peak := Path("/proc/self/clear_refs")).exists():
        peak.write_text("5")  # forget the peak so far
    before = _memory_mb("VmRSS")
    while (
        not times
        or (len(times) < 3 and sum(times) < 20)
        or (sum(times[1:]) < _ENOUGH_SECONDS and len(times) < _MOST_RUNS and times[0] < 20)
    ):
        start = time.perf_counter()
        result = work()
        elapsed = time.perf_counter() - start
        result = result.answer() if isinstance(result, Untimed) else result
        answer = result if isinstance(result, Answer) else Answer()
        times.append(answer.seconds or elapsed)
        del result
    return Timing(times[0], min(times), _memory_mb("VmHWM"), _memory_mb("VmHWM") - before, answer)


def isolated(function: Callable[..., Any], *args: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *args).result()


def seconds(value: float) -> str:
    return f"{1000 * value:.3g} ms" if value < 0.9995 else f"{value:.3g} s"


HEADER = (
    "| work | logit_sql | first call | peak MB (added) | others | result | largest difference | target |\n"
    "|---|---|---|---|---|---|---|---|"
)


def table_row(*cells: str) -> str:
    return "| " + " | ".join(cells) + " |"


def _difference(ours: Timing, peer: Timing) -> float:
    return np.nanmax(np.abs(ours.answer.slopes - np.ravel(peer.answer.slopes)))


def _timed_peers(case: Case, ours: Timing) -> tuple[dict[str, Timing], list[str]]:
    """The timings, and the names of the peers that are not installed."""
    peers, skipped = {}, []
    for name, contender in case.peers.items():
        try:
            peers[name] = peer = isolated(_measure, contender)
        except (NotInstalled, ModuleNotFoundError):
            skipped.append(name)
            continue
        if case.tolerance is not None and not (gap := _difference(ours, peer)) <= case.tolerance:
            raise AssertionError(f"{case.name}: {name} ({seconds(peer.best)}) differs from logit_sql by {gap:.1e}")
    return peers, skipped


def run_case(case: Case) -> str:
    if case.files:
        isolated(case.files)
    ours = isolated(_measure, case.ours)
    peers, skipped = _timed_peers(case, ours)
    others = [
        f"{name} {seconds(t.best)}" + (f" ({t.answer.note})" if t.answer.note else "")
        for name, t in sorted(peers.items(), key=lambda item: item[1].best)
    ]
    others += [f"{name} skipped (not installed)" for name in skipped]
    result, difference = "", ""
    if peers:
        name, fastest = min(peers.items(), key=lambda item: item[1].best)
        ratio = ours.best / fastest.best
        speed = f"{1 / ratio:.1f}× as fast" if ratio <= 1 else f"{ratio:.1f}× as long"
        result = f"{ratio:.2f} × {name}" if case.yardstick else speed
        if ours.answer.slopes is not None and fastest.answer.slopes is not None:
            difference = f"{_difference(ours, fastest):.0e}"
    own = seconds(ours.best) + (f", {ours.answer.note}" if ours.answer.note else "")
    cells = [
        case.name,
        own,
        seconds(ours.first),
        f"{ours.peak_mb:,.0f} ({ours.added_mb:,.0f})",
        ", ".join(others),
        result,
        difference,
    ]
    return table_row(*cells, case.target)
