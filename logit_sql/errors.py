"""Refusals, warnings and the wording they share."""

import inspect
import re
import traceback
import unicodedata
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

_CREDENTIALS = re.compile(
    r"""(?<=://)(?<!abfs://)(?<!abfss://)[^\s'"/]{1,2000}(?=@)  # a URL's user and password; Azure's is a container
    | (?<=\?)[\w.%-]+=[^\s'"]*  # its parameters, which may sign it
    | (?:(?<=password=)|(?<=pwd=)|(?<=token=)|(?<=secret=)|(?<=accountkey=))[^\s'";]+  # in a connection string
    """,
    re.VERBOSE | re.IGNORECASE,
)


def redacted(text: str) -> str:
    """The text without the credentials that a URL or a connection string in it may hold."""
    return _CREDENTIALS.sub("***", text)


class LogitError(ValueError):
    """A refusal. The message names the cause and the remedy."""

    def __init__(self, message: str = "") -> None:
        super().__init__(redacted(message))  # so that any message may quote the source

    def __reduce__(self) -> tuple[type, tuple[str]]:
        # Subclasses take other arguments than their message, which pickling would pass them.
        return LogitError, (str(self),)


class LogitWarning(UserWarning):
    """A problem in the data. Each is also a row of `Fit.warnings`."""


class DatabaseError(LogitError):
    """The database refused a query, or could not be reached."""


class SourceChanged(LogitError):
    def __init__(self) -> None:
        super().__init__(
            "The source gave different rows when it was read again: it is being written to, is random "
            "or can be read only once. Copy it to a table or file first."
        )


class UnexpectedMissing(SourceChanged):
    """A pass met a null, NaN or unknown level in rows that were taken to be complete."""


@contextmanager
def without_credentials() -> Iterator[None]:
    """For reading a source. A traceback shows an error's causes too, and other libraries quote the URL in theirs."""
    try:
        yield
    except Exception as error:
        if redacted(shown := "".join(traceback.format_exception(error, limit=0))) == shown:
            raise
        raise (error if isinstance(error, LogitError) else LogitError(str(error))) from None


def listing(values: Iterable[object], most: int = 8) -> str:
    """Quote the first few values for a message."""
    items = list(values)
    shown = ", ".join(repr(v[:60] if isinstance(v, str) else v) for v in items[:most])
    return shown + (f" and {len(items) - most:,} more" if len(items) > most else "")


def suggestion(name: str, known: Iterable[str]) -> str:
    """A ' Did you mean ...?' sentence, or nothing where no name is near."""
    from difflib import get_close_matches

    by_lower = {k.lower(): k for k in known}
    near = get_close_matches(name.lower()[:100], by_lower, n=3)
    return f" Did you mean {' or '.join(repr(by_lower[n]) for n in near)}?" if near else ""


def plural(count: float, noun: str) -> str:
    return f"{count:,.0f} {noun}{'' if count == 1 else 's'}"


def first_line(error: BaseException) -> str:
    return (str(error).strip().splitlines() or [type(error).__name__])[0]


def printable(text: str, keep: str = "") -> str:
    """Control characters spelled out, so that data cannot drive a terminal."""
    hidden = ("Cc", "Cf", "Cs", "Zl", "Zp")
    return "".join(ascii(c)[1:-1] if c not in keep and unicodedata.category(c) in hidden else c for c in text)


def warn_caller(message: str) -> None:
    """Raise a LogitWarning at the line that called into the package, however deep the call has gone."""
    inside = ("logit_sql", "functools", "contextlib")  # cached properties and context managers add frames
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_globals.get("__name__", "").partition(".")[0] in inside:
        frame, level = frame.f_back, level + 1
    warnings.warn(printable(message), LogitWarning, stacklevel=level)
