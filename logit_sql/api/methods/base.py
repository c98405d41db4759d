"""What a fit holds, and how any result is computed from it."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import polars as pl
import pyarrow as pa

from logit_sql.api.typedefs import Connection, Data
from logit_sql.errors import LogitError, SourceChanged
from logit_sql.estimation.fitting import fit_table
from logit_sql.estimation.record import Estimation
from logit_sql.io.needs import Needs
from logit_sql.io.source import Source
from logit_sql.model.model import Model
from logit_sql.model.scope import refuse_structure
from logit_sql.options import Argument, checked_arguments
from logit_sql.postestimation.model_data import CHANGED, ModelData


def to_arrow(frame: pl.DataFrame) -> pa.Table:
    # As one struct, since Polars would wake its threads to convert the columns.
    return pa.Table.from_struct_array(frame.to_struct().to_arrow(compat_level=pl.CompatLevel.oldest()))


class FitBase:
    def __init__(self, model: Model, estimation: Estimation | None = None, source: Source | None = None) -> None:
        self.model, self._estimation, self._source = model, estimation, source
        self._statements = list(source.statements) if source else []  # now, since a check opens the source again

    def table(
        self, name: str, data: Data | None = None, con: Connection | None = None, **arguments: object
    ) -> pa.Table:
        """Any result by name, for code that chooses it at run time.

        Parameters
        ----------
        name : str
            "coefficients", "statistics", "warnings", or the name of a check.
        data, con : optional
            Rows for a check, as its own method takes them.
        **arguments
            The check's own arguments.

        Returns
        -------
        pyarrow.Table
            The columns that the property or method of that name lists.

        Examples
        --------
        >>> fit = logit_sql.fit("examples/students.csv", "result ~ hours + gender", event="Passed")
        >>> fit.table("calibration", bins=4).num_rows
        4
        """
        return to_arrow(self.frame(name, data, con, **arguments))

    def frame(
        self, name: str, data: Data | None = None, con: Connection | None = None, **arguments: object
    ) -> pl.DataFrame:
        """Any result by name, as a Polars frame.

        Parameters
        ----------
        name, data, con, **arguments
            As in `table`.

        Returns
        -------
        polars.DataFrame
            The columns that the property or method of that name lists.

        Examples
        --------
        >>> fit = logit_sql.fit("examples/students.csv", "result ~ hours + gender", event="Passed")
        >>> fit.frame("coefficients").filter(pl.col("odds_ratio") > 1)["term"].to_list()
        ['hours']
        """
        from logit_sql.api.checks import CHECKS

        Argument("text", "", (*self.model.tables, *CHECKS)).checked("table", name)
        if name in self.model.tables:
            checked_arguments(arguments, {})
            return self.model.tables[name]
        arguments = checked_arguments(arguments, CHECKS[name].arguments)
        refuse_structure(self.model, name, CHECKS[name].structures)
        with self._analysis(data, con, CHECKS[name].other_rows) as analysis:
            return CHECKS[name].compute(analysis, **arguments)

    @contextmanager
    def _analysis(
        self, data: Data | None = None, con: Connection | None = None, other_rows: bool = False
    ) -> Iterator[ModelData]:
        """Internal: the model with its own rows, or with `data`, which must be the same rows unless `other_rows`."""
        from logit_sql.postestimation.comparison import same_rows

        model, estimation, source = self.model, self._estimation, self._source
        if data is not None:
            source, estimation = Source(data, con, model.options, inherited=True), None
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
