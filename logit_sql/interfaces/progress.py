"""A progress bar for long fits."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from logit_sql import execution

_PATIENCE = 1.0  # seconds before a bar is worth showing


class _Bar:
    def __init__(self) -> None:
        self.display: Any = None
        self._pass, self._done = 0, float("inf")

    def start(self) -> None:
        from rich.console import Console
        from rich.progress import Progress

        display = Progress(console=Console(stderr=True), transient=True)
        self._task = display.add_task("Reading", total=None)
        display.start()
        self.display = display

    def update(self, done: int, total: int) -> None:
        self._pass, self._done = self._pass + (done <= self._done), done
        if self.display:
            self.display.update(self._task, description=f"Pass {self._pass}", completed=done, total=total)


@contextmanager
def progress_bar() -> Iterator[None]:
    if not sys.stderr.isatty():
        yield
        return
    bar = _Bar()
    timer = threading.Timer(_PATIENCE, bar.start)
    timer.start()
    try:
        with execution.using(progress=bar.update):
            yield
    finally:
        timer.cancel()
        timer.join()
        if bar.display:
            bar.display.stop()
