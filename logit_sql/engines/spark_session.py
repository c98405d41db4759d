"""Running queries in a Spark session, classic or Connect, with no view, setting or other state left in it."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

from pyspark.errors import PySparkException

from logit_sql.errors import DatabaseError, LogitError, first_line

SOURCE = "logit_source_8f1c27d4"  # what a query calls the frame
_DOLLAR_BRACE = "logit_dollar_brace_8f1c27d4"  # stands for ${ in a column's name
_QUOTED = re.compile(
    r"""`[^`]*` | \br'[^']*' | \br"[^"]*" | '(?:[^'\\]|\\.)*' | "(?:[^"\\]|\\.)*" | --[^\n]* | /\*.*?\*/""",
    re.VERBOSE | re.IGNORECASE | re.DOTALL,
)
_LOST = re.compile(
    r"StatusCode\.UNAVAILABLE|RETRIES_EXCEEDED|NO_ACTIVE_SESSION|INVALID_HANDLE\.SESSION_|on closed channel"
)
_PYTHON_ERROR = re.compile(r"Traceback \(most recent call last\):\n(?: .*\n)+(\S.*)")
_AMBIGUOUS = re.compile(r"\[AMBIGUOUS_REFERENCE\] Reference `(.*?)` is ambiguous")
_RETRIES, _LONGEST_WAIT = 6, 4_000  # 12 seconds in all; the wait is in milliseconds


class SessionLost(DatabaseError):
    pass


def _client(session: Any) -> Any:
    """That of Spark Connect; a classic session has none."""
    return session.client if ".connect." in type(session).__module__ else None


def _is_lost(client: Any, error: Exception) -> bool:
    return client is not None and bool(isinstance(error, SessionLost) or client.is_closed or _LOST.search(str(error)))


@contextmanager
def _impatient(client: Any, retries: int) -> Iterator[None]:
    """By default, Connect calls a dead server for ten minutes. A policy that the user chose is left alone."""
    from pyspark.sql.connect.client.retries import DefaultPolicy

    policies, brief = client.get_retry_policies(), DefaultPolicy(max_retries=_RETRIES, max_backoff=_LONGEST_WAIT)
    found = [(type(policy), vars(policy)) for policy in policies]
    if found not in ([(DefaultPolicy, vars(known))] for known in (DefaultPolicy(), brief)):
        yield
        return
    client.set_retry_policies([DefaultPolicy(max_retries=retries, max_backoff=_LONGEST_WAIT)])
    try:
        yield
    except Exception as error:
        if _is_lost(client, error):
            policies = [brief]  # PySpark calls the server again as Python exits
        raise
    finally:
        client.set_retry_policies(policies)


@contextmanager
def running(session: Any, retry: bool = True) -> Iterator[None]:
    client = _client(session)
    try:
        with nullcontext() if client is None else _impatient(client, _RETRIES if retry else 0):
            yield
    except Exception as error:
        is_lost = _is_lost(client, error)
        # Each kind of session has only its own transport installed.
        in_transport = type(error).__module__.startswith(("py4j", "grpc"))
        if isinstance(error, LogitError) or not (
            is_lost or in_transport or isinstance(error, PySparkException | ConnectionError)
        ):
            raise
        if is_lost:
            raise SessionLost(
                f"Spark: the session at {client.host} has ended, or its server does not answer. "
                "Start a new session, and make the frame again in it."
            ) from None
        if client is not None and client.token and client.token in str(error):
            raise DatabaseError(f"Spark: {_cause(error).replace(client.token, '***')}") from None
        raise DatabaseError(f"Spark: {_cause(error)}") from error


def _cause(error: Exception) -> str:
    """Java wraps a task's failure several times. Spark's own errors start with their name in brackets."""
    if in_python := _PYTHON_ERROR.findall(str(error)):
        absent = "No module named 'logit_sql" in in_python[-1]
        return f"an executor raised {in_python[-1]}" + ". Install the same logit_sql on the executors." * absent
    if "Queries with streaming sources" in str(error):
        return "a streaming frame can be scored, but not fitted or checked. Read it with spark.read."
    if repeated := _AMBIGUOUS.search(str(error)):
        return f"the frame has several columns named {repeated[1]!r}, as after a join. Drop or rename all but one."
    java = getattr(error, "java_exception", None)
    messages: list[str] = []
    while java is not None:
        messages += (java.getMessage() or "").strip().splitlines()[:1]
        java = java.getCause()
    named = [message for message in messages if message.startswith("[")]
    of_grpc = re.findall(r'^\s*details = "(.*?)"?$', str(error), re.MULTILINE)
    return (named or messages or of_grpc or [first_line(error)])[-1]


def _without_variables(piece: re.Match[str]) -> str:
    text = piece[0]
    if text.startswith("`"):
        return text.replace("${", _DOLLAR_BRACE)
    if text.startswith(("--", "/*")):
        return text.replace("${", "$ {")
    quote = text[-1]
    return text.replace("${", f"${quote} {text.partition(quote)[0]}{quote}{{")  # adjoining strings are one


def _renamed(frame: Any, old: str, new: str) -> Any:
    names = frame.columns
    return frame.toDF(*(name.replace(old, new) for name in names)) if any(old in name for name in names) else frame


def select(frame: Any, query: str) -> Any:
    """The result of a query on the frame, which it calls SOURCE.

    Connect parses a query again whenever its result is used, so the result must not depend on a view or a setting.
    Spark would replace ${...}, even within quotes, with a setting or an environment variable.
    """
    query = _QUOTED.sub(_without_variables, query) if "${" in query else query
    # A classic session makes a view and drops it, which uncaches its plan. So that is not the user's own frame.
    source = _renamed(frame, "${", _DOLLAR_BRACE).selectExpr("*", "1 AS logit_marker_8f1c27d4")
    template = query.replace("{", "{{").replace("}", "}}").replace(SOURCE, "{source}")
    result = frame.sparkSession.sql(template, source=source)
    return _renamed(result, _DOLLAR_BRACE, "${") if _DOLLAR_BRACE in query else result
