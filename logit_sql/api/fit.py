"""The result of a fit."""

import os
import warnings
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import polars as pl
import pyarrow as pa

from logit_sql.api.scoring import polars_expression, scorable, score
from logit_sql.errors import LogitError, LogitWarning, SourceChanged, listing
from logit_sql.estimation.fitting import fit_table
from logit_sql.estimation.record import Estimation
from logit_sql.expr.nodes import Expr, fold
from logit_sql.expr.to_sql import SCORING_DIALECTS, to_one_sql
from logit_sql.io.needs import Needs
from logit_sql.io.source import Source, library
from logit_sql.model import storage
from logit_sql.model.model import Model
from logit_sql.model.scoring import predictions
from logit_sql.options import Argument, checked_arguments
from logit_sql.postestimation.model_data import CHANGED, NEEDS_DATA, ModelData
from logit_sql.report.summary import summary
from logit_sql.report.wording import printable

if TYPE_CHECKING:
    from logit_sql.report.plots import Plot

At = Mapping[str, Any] | None


def to_arrow(frame: pl.DataFrame) -> pa.Table:
    return frame.to_arrow(compat_level=pl.CompatLevel.oldest())


class Fit:
    """A fitted model. Results are Arrow tables, with any group keys first."""

    def __init__(self, model: Model, estimation: Estimation | None = None, source: Source | None = None) -> None:
        self.model, self._estimation, self._source = model, estimation, source
        self.statements = list(source.statements) if source else []
        """The aggregate queries that the fit ran in a database, in order."""

    @cached_property
    def coefficients(self) -> pa.Table:
        return to_arrow(self.model.tables["coefficients"])

    @cached_property
    def statistics(self) -> pa.Table:
        return to_arrow(self.model.tables["statistics"])

    @cached_property
    def warnings(self) -> pa.Table:
        return to_arrow(self.model.tables["warnings"])

    def summary(self, scale: str = "odds_ratios") -> str:
        """The fit as text, showing "odds_ratios" or "coefficients"."""
        return summary(self.model, scale)

    __str__ = __repr__ = summary

    def predict(self, data: Any, *, con: Any = None, **arguments: Any) -> Any:
        """The data with a `probability` column, as the same kind of object; lazy where the data is.

        The arguments are kind ("probability", "log_odds", "class" or "residuals"), threshold, interval, outcome,
        name, reason and separated. Where the data is in memory, rows that score null raise a warning.
        """
        scored = score(self.model, data, con, arguments)
        if scored.message:
            warnings.warn(printable(f"{scored.message} reason=True marks each row."), LogitWarning, stacklevel=2)
        return scored.rows

    def _with_columns(self, source: Source, columns: dict[str, Expr], subset: Any = None) -> Any:
        with scorable(self.model, source, columns, subset) as table:
            return table.project(columns, keep=True)

    def expr(self, **arguments: Any) -> pl.Expr:
        """The prediction as a Polars expression; a struct where there are several columns."""
        columns = predictions(self.model, arguments)
        name = next(iter(columns)) if len(columns) == 1 else arguments.get("name", "probability")
        return polars_expression(self.model, columns).alias(name)

    def to_sql(self, dialect: str = "duckdb", **arguments: Any) -> str:
        """The prediction as one scalar SQL expression, which needs no Python to run."""
        Argument("text", "", tuple(SCORING_DIALECTS)).checked("dialect", dialect)
        columns = predictions(self.model, arguments)
        if len(columns) > 1:
            raise LogitError(
                f"One expression gives one column, and this asks for {listing(columns)}. "
                "Name a class with outcome=, or use predict()."
            )
        return to_one_sql(next(iter(columns.values())), SCORING_DIALECTS[dialect], self.model.assumed_schema)

    @contextmanager
    def analysis(self, data: Any = None, con: Any = None, other_rows: bool = False) -> Iterator[ModelData]:
        """The model with its own rows, or with `data`, which must be the same rows unless `other_rows`."""
        from logit_sql.postestimation.nested import same_rows

        model, estimation, source = self.model, self._estimation, self._source
        if data is not None:
            pushdown = model.options.pushdown and (con is not None or library(data) == "duckdb")
            source, estimation = Source(data, con, replace(model.options, pushdown=pushdown)), None
        if data is not None and source and not other_rows and model.signature is not None:
            with source.open(Needs.of(model.spec.formula.expanded, model.options)) as table:
                refitted, estimation = fit_table(table, model.spec.formula.expanded, model.options)
            if not same_rows(model, refitted):
                raise LogitError(
                    f"This needs the rows that the model was fitted to, and data= holds others "
                    f"({refitted.class_weights.sum():,.0f} against {model.class_weights.sum():,.0f}). "
                    "Pass those rows, or fit the model again."
                )
            model = refitted
        with ExitStack() as cleanup:
            try:
                yield ModelData(model, estimation, source, cleanup)
            except SourceChanged:
                if data is None:
                    raise LogitError(CHANGED) from None
                raise

    def frame(self, name: str, data: Any = None, con: Any = None, **arguments: Any) -> pl.DataFrame:
        """Any result by name, as a Polars frame."""
        from logit_sql.api.checks import CHECKS

        Argument("text", "", (*self.model.tables, *CHECKS)).checked("table", name)
        if name in self.model.tables:
            checked_arguments(arguments, {})
            return self.model.tables[name]
        arguments = checked_arguments(arguments, CHECKS[name].arguments)
        with self.analysis(data, con, CHECKS[name].other_rows) as analysis:
            return CHECKS[name].compute(analysis, **arguments)

    def table(self, name: str, data: Any = None, con: Any = None, **arguments: Any) -> pa.Table:
        """Any result by name. Each method below takes `data` and `con` too: see docs/checks.md."""
        return to_arrow(self.frame(name, data, con, **arguments))

    def term_tests(self, test: str | None = None, **source: Any) -> pa.Table:
        """A test for each formula term: "likelihood_ratio", or "wald" as robust errors need. Both are type II."""
        return self.table("term_tests", test=test, **source)

    def omnibus_tests(self, **source: Any) -> pa.Table:
        """The likelihood-ratio, Wald and score tests of the whole model."""
        return self.table("omnibus_tests", **source)

    def marginal_effects(self, at: At = None, **source: Any) -> pa.Table:
        """The average slope of each numeric column, and the average change for each level."""
        return self.table("marginal_effects", at=at, **source)

    def adjusted_probabilities(self, at: At = None, **source: Any) -> pa.Table:
        """The average probability with some predictors set, as in at={"age": [30, 40]}."""
        return self.table("adjusted_probabilities", at=at, **source)

    def risk_contrasts(self, at: At = None, **source: Any) -> pa.Table:
        """Adjusted risk differences and ratios: of each level, or of the values in `at` against the first."""
        return self.table("risk_contrasts", at=at, **source)

    def odds_ratios(self, variable: str | None = None, per: At = None, at: At = None, **source: Any) -> pa.Table:
        """Odds ratios per chosen unit, as in per={"age": 10}, and within interactions."""
        return self.table("odds_ratios", variable=variable, per=per, at=at, **source)

    def effective_level(
        self, variable: str | None = None, probability: float = 0.5, at: At = None, **source: Any
    ) -> pa.Table:
        """The value of a predictor at which the probability is reached."""
        return self.table("effective_level", variable=variable, probability=probability, at=at, **source)

    def hosmer_lemeshow(self, bins: int = 10, **source: Any) -> pa.Table:
        """Hosmer and Lemeshow's test of calibration."""
        return self.table("hosmer_lemeshow", bins=bins, **source)

    def calibration(self, bins: int = 10, **source: Any) -> pa.Table:
        """Predicted beside observed rates, by quantile of the prediction."""
        return self.table("calibration", bins=bins, **source)

    def roc(self, points: int = 1000, **source: Any) -> pa.Table:
        """True and false positive rates at each threshold."""
        return self.table("roc", points=points, **source)

    def classification(self, threshold: float | None = None, **source: Any) -> pa.Table:
        """The confusion matrix, accuracy beside its baseline, AUC and losses. The threshold defaults to 0.5."""
        return self.table("classification", threshold=threshold, **source)

    def best_threshold(self, false_positive_cost: float = 1, false_negative_cost: float = 1, **source: Any) -> pa.Table:
        """The threshold with the least total cost."""
        return self.table(
            "best_threshold", false_positive_cost=false_positive_cost, false_negative_cost=false_negative_cost, **source
        )

    def cross_validation(self, folds: int = 5, **source: Any) -> pa.Table:
        """Losses and accuracy on held-out folds, beside those on the rows fitted."""
        return self.table("cross_validation", folds=folds, **source)

    def collinearity(self, **source: Any) -> pa.Table:
        """Each term's generalised variance inflation factor."""
        return self.table("collinearity", **source)

    def correlations(self, **source: Any) -> pa.Table:
        """Correlations between the columns of different terms; 0.90 and above is flagged."""
        return self.table("correlations", **source)

    def outliers(self, **source: Any) -> pa.Table:
        """For each numeric predictor, the values more than 3.29 standard deviations from its mean."""
        return self.table("outliers", **source)

    def linearity(self, **source: Any) -> pa.Table:
        """Box and Tidwell's test that each numeric predictor is linear in the log-odds."""
        return self.table("linearity", **source)

    def proportional_odds(self, **source: Any) -> pa.Table:
        """Brant's test of an ordinal model, overall and by term."""
        return self.table("proportional_odds", **source)

    def sample_size(self, **source: Any) -> pa.Table:
        """The rows that ten events for each parameter call for, beside the rows used."""
        return self.table("sample_size", **source)

    def residuals(self, data: Any = None, *, con: Any = None, name: str | None = None) -> Any:
        """The rows with residuals, leverage and Cook's distance; lazy where the data is.

        For the fit's own rows there is also `max_abs_z`, the most extreme standardised predictor.
        `name` replaces `probability`, and starts the names of the other new columns.
        """
        from logit_sql.postestimation.assumptions import standardised

        columns = predictions(self.model, {"kind": "residuals", "name": name})
        if data is not None or self._source is None:
            if data is None:
                raise LogitError(NEEDS_DATA)
            return self._with_columns(Source(data, con, replace(self.model.options, pushdown=False)), columns)
        with self.analysis() as analysis:
            scores = [abs(z) for z in standardised(analysis)[0].values()]
        if scores:
            columns[f"{name}_max_abs_z" if name else "max_abs_z"] = self.model.guarded(fold("greatest", scores))
        return self._with_columns(self._source, columns, self.model.options.subset)

    def publication_table(self, format: str = "arrow", **source: Any) -> Any:
        """Counts and crude and adjusted odds ratios, as "arrow", "markdown" or "html"."""
        from logit_sql.report import publication

        Argument("text", "", ("arrow", "markdown", "html")).checked("format", format)
        frame = self.frame("publication_table", **source)
        return to_arrow(frame) if format == "arrow" else getattr(publication, f"as_{format}")(self.model, frame)

    def interpret(self) -> str:
        """What the fit says, in plain language."""
        from logit_sql.report.interpretation import interpretation

        with self.analysis() as analysis:
            return interpretation(self.model, analysis)

    def plot(self, kind: str = "forest", path: str | os.PathLike[str] | None = None, **arguments: Any) -> "Plot":
        """A "forest", "curve", "roc", "calibration" or "thresholds" plot, saved too if `path` is given."""
        from logit_sql.report.plots import draw

        with self.analysis(arguments.pop("data", None), arguments.pop("con", None), other_rows=True) as analysis:
            plot = draw(analysis, kind, **arguments)
        if path is not None:
            plot.save(path)
        return plot

    def report(self, path: str | os.PathLike[str], data: Any = None, *, con: Any = None) -> None:
        """Write one HTML file that needs no network."""
        from logit_sql.report.report import report

        with self.analysis(data, con) as analysis:
            page = report(analysis)
        with storage.replacing(path) as draft:
            draft.write_text(page, "utf-8")

    def _repr_html_(self) -> str:
        from logit_sql.report.report import notebook_view

        return notebook_view(self.model)

    def to_json(self) -> str:
        return storage.to_json(self.model)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model as JSON. An existing file is replaced only once the new one is whole."""
        storage.save(self.model, path)
