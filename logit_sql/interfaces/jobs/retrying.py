"""Which failures may pass by themselves. Any other is taken to be permanent, so that a scheduler does not repeat it."""

import errno
import os
import re

from logit_sql.errors import LogitError
from logit_sql.io.registry import library

# DuckDB's words on POSIX and on Windows.
FILE_IS_LOCKED = re.compile("Could not set lock on file|being used by another process|File is already open in")

_SHORTAGES = "ENOSPC EDQUOT EIO EAGAIN EBUSY ESTALE ETIMEDOUT EMFILE ENFILE ENOMEM"
_SYSTEM_MESSAGES = [os.strerror(getattr(errno, name)) for name in _SHORTAGES.split()]
# A lost connection, a deadlock, a shortage, a shutdown or timeout, an I/O error, a lock and a busy object.
_SQL_STATES = ("08", "40", "53", "57", "25P03", "25P04", "58030", "55P03", "55006")
# A failure to connect has no SQL state, so a server's refusal is known only by its words.
_TURNED_AWAY = re.compile(
    "authentication failed|no password supplied|pg_hba.conf|does not exist|permission denied"
    "|not permitted to log in|invalid .*value|certificate|does not support SSL"
)


def worth_a_retry(error: BaseException | None) -> bool:
    """Judged by the error of the engine or the system that lies behind ours."""
    while isinstance(error, LogitError):
        error = error.__cause__ or error.__context__
    if error is None:
        return False
    if library(error) == "psycopg":
        return _postgres_may_recover(error)
    if library(error) == "duckdb" and _duckdb_may_recover(error):
        return True
    # Polars and DuckDB pass on the system's message without its number.
    is_shortage = any(message in str(error) for message in _SYSTEM_MESSAGES)
    return is_shortage or isinstance(error, TimeoutError | ConnectionError | MemoryError)


def _postgres_may_recover(error: BaseException) -> bool:
    from psycopg import OperationalError

    if state := getattr(error, "sqlstate", None):
        return state.startswith(_SQL_STATES)
    return isinstance(error, OperationalError) and not _TURNED_AWAY.search(str(error))


def _duckdb_may_recover(error: BaseException) -> bool:
    import duckdb

    if isinstance(error, duckdb.HTTPException):
        return error.status_code in (408, 429) or error.status_code >= 500
    if isinstance(error, duckdb.IOException):
        return bool(FILE_IS_LOCKED.search(str(error)))
    return isinstance(error, duckdb.OutOfMemoryException)
