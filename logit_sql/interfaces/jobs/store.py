"""Where runs are recorded. Each store publishes a run whole or not at all, one run at a time."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager
from datetime import datetime
from typing import Any, NamedTuple

from logit_sql.errors import LogitError, listing


class Stamp(NamedTuple):
    """The columns that every recorded row starts with."""

    run_id: str
    run_time: datetime
    accepted: bool


class Store(ABC):
    con: Any = None

    @abstractmethod
    def transaction(self, names: Sequence[str], run_id: str) -> AbstractContextManager[None]:
        """Waits for any other run that is recording these fits."""

    @abstractmethod
    def read(self, table: str, column: str, run_id: str | None = None) -> Any:
        """One value, from the given run or else the latest; None if there is none."""

    @abstractmethod
    def append(self, table: str, stamp: Stamp, rows: Any, columns: Sequence[str] | None = None) -> None:
        """`rows` is a Polars frame, or what `predict` gives on this store's connection."""

    def name_current(self, name: str) -> None:  # noqa: B027
        """Give the current model a name that does not change between runs."""

    def close(self) -> None:
        if self.con is not None:
            self.con.close()


def refuse_clashes(table: str, columns: Sequence[str]) -> None:
    if taken := [name for name in columns if name.lower() in Stamp._fields]:
        raise LogitError(
            f"{table} cannot hold the column {listing(taken)}, which marks runs. Rename it or leave it out."
        )
