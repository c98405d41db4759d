"""Everything that a user can call, found by looking, so that a new function or method is held to the same rules."""

import inspect
from functools import cached_property

import logit_sql
from logit_sql.interfaces.polars_namespace import LogitNamespace


def _methods(cls, prefix):
    for name in dir(cls):
        member = inspect.getattr_static(cls, name)
        if isinstance(member, property):
            member = member.fget
        elif isinstance(member, cached_property):
            member = member.func
        if not name.startswith("_"):
            yield f"{prefix}.{name}", member


def _functions(module):
    return {name: found for name in module.__all__ if inspect.isfunction(found := getattr(module, name))}


PUBLIC = {
    **_functions(logit_sql),
    **_functions(logit_sql.convert),
    **dict(_methods(logit_sql.Fit, "Fit")),
    **dict(_methods(LogitNamespace, "logit")),
}


def parameters(function):
    return {name: found for name, found in inspect.signature(function).parameters.items() if name != "self"}
