"""What every public call shares: how its keywords are read."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from functools import wraps
from typing import Any, TypeVar, cast

from logit_sql.options import Argument, checked_arguments

Function = TypeVar("Function", bound=Callable[..., object])


def suggests_keywords(function: Function) -> Function:
    """Refuse an unknown keyword with a LogitError that names the nearest, where Python would raise a TypeError."""
    names = [name for name in inspect.signature(function).parameters if name != "self"]
    known = dict.fromkeys(names, Argument("value", ""))

    @wraps(function)
    def checked(*positional: object, **keywords: object) -> object:
        checked_arguments(dict.fromkeys(keywords), known)  # only the names: the function checks the values
        return function(*positional, **keywords)

    return cast(Function, checked)


def given(arguments: Mapping[str, Any], names: Iterable[str]) -> dict[str, Any]:
    """The named arguments that are not None. Passing `locals()` saves writing a long signature out again."""
    return {name: arguments[name] for name in names if arguments[name] is not None}
