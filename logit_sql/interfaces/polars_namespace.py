"""`.logit` on Polars frames."""

from typing import Any

import polars as pl

from logit_sql.api import entry
from logit_sql.api.fit import Fit
from logit_sql.errors import LogitError
from logit_sql.options import Options


@pl.api.register_dataframe_namespace("logit")
@pl.api.register_lazyframe_namespace("logit")
class LogitNamespace:
    def __init__(self, frame: pl.DataFrame | pl.LazyFrame) -> None:
        self._frame = frame

    def fit(self, formula: str, **options: Any) -> Fit:
        """Fit a model to this frame; see `logit_sql.fit`."""
        result = entry.quiet_fit(self._frame, formula, None, Options.parse(options))
        entry.warn(result.model)
        return result

    def predict(self, fit: Fit, **arguments: Any) -> Any:
        """This frame with predictions added; see `Fit.predict`."""
        if not isinstance(fit, Fit):
            raise LogitError("predict takes a fit. Read a saved one with logit_sql.load(path).")
        return fit.predict(self._frame, **arguments)

    def design_matrix(self, formula: str, **options: Any) -> pl.LazyFrame:
        return entry.design_matrix(self._frame, formula, **options)
