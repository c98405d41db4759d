"""`.logit` on Polars frames."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from typing import Any, Concatenate, Generic, Literal, ParamSpec, TypeVar

import polars as pl

from logit_sql.api import entry
from logit_sql.api.calling import given, suggests_keywords
from logit_sql.api.design_matrix import design_matrix
from logit_sql.api.fit import Fit
from logit_sql.api.typedefs import Data, PredictionKind, Separated, Value
from logit_sql.errors import LogitError
from logit_sql.model.scoring import PREDICT_ARGUMENTS

Frame = TypeVar("Frame", pl.DataFrame, pl.LazyFrame)
Namespace = TypeVar("Namespace")
Rest = ParamSpec("Rest")


def _with_signature_of(
    function: Callable[Concatenate[Data, Rest], Fit],
) -> Callable[[Callable[Concatenate[Namespace, ...], Fit]], Callable[Concatenate[Namespace, Rest], Fit]]:
    """Give a method the function's parameters, less those that name the data, so that options are listed once."""
    signature = inspect.signature(function)
    own = inspect.Parameter("self", inspect.Parameter.POSITIONAL_OR_KEYWORD)
    others = [parameter for name, parameter in signature.parameters.items() if name not in ("data", "con")]

    def decorate(method: Any) -> Any:
        method.__signature__ = signature.replace(parameters=[own, *others])
        return method

    return decorate


@pl.api.register_dataframe_namespace("logit")
@pl.api.register_lazyframe_namespace("logit")
class LogitNamespace(Generic[Frame]):
    """The methods of `frame.logit`. A LazyFrame is streamed, and only the columns used are read."""

    def __init__(self, frame: Frame) -> None:
        self._frame: Frame = frame

    @suggests_keywords
    @_with_signature_of(entry.fit)
    def fit(self, formula: str, **options: Any) -> Fit:
        """Fit a model to this frame.

        Parameters
        ----------
        formula : str
            The outcome and its predictors, as in "result ~ hours + gender".
        **options
            Every option of `logit_sql.fit`.

        Returns
        -------
        Fit
            As from `logit_sql.fit`.

        Examples
        --------
        >>> students = pl.scan_csv("examples/students.csv")
        >>> fit = students.logit.fit("result ~ hours", event="Passed", subset=pl.col("gender") == "Male")
        >>> fit.statistics["n"].to_pylist()
        [189]
        """
        return entry.fit(self._frame, formula, **options)

    @suggests_keywords
    def predict(
        self,
        fit: Fit,
        *,
        kind: PredictionKind | None = None,
        threshold: float | None = None,
        interval: bool = False,
        outcome: Value | None = None,
        name: str | None = None,
        reason: bool = False,
        separated: Separated | None = None,
        base: float | None = None,
        odds: float | None = None,
        double: float | None = None,
    ) -> Frame:
        """Add a fit's predictions to this frame.

        Parameters
        ----------
        fit : Fit
            A fitted, loaded or published model.
        kind, threshold, interval, outcome, name, reason, separated, base, odds, double : optional
            As in `Fit.predict`.

        Returns
        -------
        polars.DataFrame or polars.LazyFrame
            The same kind of frame, with the columns that `Fit.predict` lists.

        Examples
        --------
        >>> students = pl.read_csv("examples/students.csv")
        >>> fit = students.logit.fit("result ~ hours", event="Passed")
        >>> students.select("hours").logit.predict(fit, interval=True).columns
        ['hours', 'probability', 'probability_low', 'probability_high']
        """
        if not isinstance(fit, Fit):
            raise LogitError("predict takes a fit. Read a saved one with logit_sql.load(path).")
        return fit.predict(self._frame, **given(locals(), PREDICT_ARGUMENTS))

    @suggests_keywords
    def design_matrix(
        self,
        formula: str,
        *,
        outcome: bool = False,
        reference: Mapping[str, Value] | None = None,
        subset: str | pl.Expr | None = None,
        missing: Literal["drop", "keep"] = "drop",
        min_level_rows: int | None = None,
    ) -> pl.LazyFrame:
        """The dummy-coded predictors of the rows of this frame that a fit would use.

        Parameters
        ----------
        formula, outcome, reference, subset, missing, min_level_rows
            As in `logit_sql.design_matrix`.

        Returns
        -------
        polars.LazyFrame
            A column for each coefficient, named as its term.

        Examples
        --------
        >>> students = pl.read_csv("examples/students.csv")
        >>> students.logit.design_matrix("result ~ gender", outcome=True).collect().columns
        ['result', '(Intercept)', 'gender[Male]']
        """
        return design_matrix(
            self._frame,
            formula,
            outcome=outcome,
            reference=reference,
            subset=subset,
            missing=missing,
            min_level_rows=min_level_rows,
        )
