"""What is declared about an elementwise operation."""

import math
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import polars as pl

from logit_sql.expr.nodes import Expr

Kind = Literal["number", "truth", "text", "time"]
# A template with {0}, {1}, ... for the operands, {double} for the type, and {infinity} and {nan};
# or a function of the dialect and the operands.
Spelling = str | Callable[..., str]


@dataclass(frozen=True, kw_only=True)
class Operation:
    meaning: str
    takes: tuple[Kind, ...] = ("number",)
    domain: Callable[..., bool] | None = None  # of operands that are not null; outside it, engines may differ or fail
    negligible: float = 0.0  # an engine's result may be off by this much
    huge: float = math.inf  # results above this are all as good as infinity
    same_in_all_engines: bool = True

    # A function, or "module:name" for one that is slow to import. None if only engines compute the operation.
    numpy: Callable[..., Any] | str | None = None
    instruction: str | None = None  # of the compiled kernel; without one, `numpy` must be a ufunc, whose loop it calls
    polars: Callable[..., pl.Expr] | None = None  # without it, Polars calls `numpy` on each batch
    sql: Spelling | None  # None where standard SQL has no way to say it, so that each dialect must

    partials: Callable[..., list[Expr]] | None = None  # from the result and the operands, the derivative in each
    opaque: bool = False  # whether its derivative is zero: it is a step, or an input that effects set as a whole
    in_formulas: bool = False  # as a function of this name, which needs `partials`

    @cached_property
    def numpy_function(self) -> Any:
        return pkgutil.resolve_name(self.numpy) if isinstance(self.numpy, str) else self.numpy
