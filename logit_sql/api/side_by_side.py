"""Several fits in one table."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Literal, Unpack, overload

import polars as pl
import pyarrow as pa

from logit_sql.api.calling import given, suggests_keywords
from logit_sql.api.fit import Fit
from logit_sql.api.methods.publishing import NAMING, Printing, TableKeywords
from logit_sql.api.typedefs import Connection, Data, FilePath
from logit_sql.errors import LogitError
from logit_sql.options import Argument
from logit_sql.postestimation.labels import Labels, known_names, refuse_unknown
from logit_sql.report.publication import ModelTable


def _refuse_unlike(fits: Mapping[str, Fit]) -> None:
    named = isinstance(fits, Mapping) and all(
        name and isinstance(name, str) and isinstance(fit, Fit) for name, fit in fits.items()
    )
    if not named or not fits:
        raise LogitError("publication_table takes a mapping from names to fits, such as {'Model 1': a, 'Model 2': b}.")
    if len({fit.model.options.group_by for fit in fits.values()}) > 1:
        raise LogitError("The models differ in group_by, so their rows cannot be lined up. Give each its own table.")


@overload
def publication_table(
    fits: Mapping[str, Fit],
    format: Literal["arrow"] = "arrow",
    *,
    data: Data | Mapping[str, Data] | None = None,
    **keywords: Unpack[TableKeywords],
) -> pa.Table: ...
@overload
def publication_table(
    fits: Mapping[str, Fit],
    format: Literal["markdown", "html", "latex"],
    *,
    data: Data | Mapping[str, Data] | None = None,
    **keywords: Unpack[TableKeywords],
) -> str: ...
@overload
def publication_table(
    fits: Mapping[str, Fit],
    format: Literal["docx"],
    *,
    data: Data | Mapping[str, Data] | None = None,
    **keywords: Unpack[TableKeywords],
) -> bytes: ...
@suggests_keywords
def publication_table(
    fits: Mapping[str, Fit],
    format: Literal["arrow", "markdown", "html", "latex", "docx"] = "arrow",
    *,
    path: FilePath | None = None,
    labels: Mapping[str, str] | None = None,
    units: Mapping[str, str] | None = None,
    per: Mapping[str, float] | None = None,
    test: Literal["likelihood_ratio", "wald"] | None = None,
    digits: int | None = None,
    caption: str | None = None,
    show: Sequence[str] | None = None,
    data: Data | Mapping[str, Data] | None = None,
    con: Connection | None = None,
) -> pa.Table | str | bytes:
    """The odds ratios of several models side by side. They may differ in their terms, rows and options.

    Parameters
    ----------
    fits : mapping
        Each model's heading, and its fit.
    format, path, labels, units, per, test, digits, caption
        As in `Fit.publication_table`. A name need be in only one of the models.
    show : list of str, optional
        Which of "counts", "crude" and "p_values" are printed. By default, the counts and p-values.
    data, con : optional
        The rows that were fitted, if the models were loaded: one source for all, or a mapping from heading to source.

    Returns
    -------
    pyarrow.Table, str or bytes
        The rows of each fit's `publication_table`, after a column `model`.

    Examples
    --------
    >>> small = logit_sql.fit("examples/students.csv", "result ~ hours", event="Passed")
    >>> large = logit_sql.fit("examples/students.csv", "result ~ hours + gender", event="Passed")
    >>> logit_sql.publication_table({"Model 1": small, "Model 2": large}, path="models.tex")["model"].to_pylist()
    ['Model 1', 'Model 2', 'Model 2', 'Model 2']
    """
    printing, naming = Printing(locals(), ("counts", "p_values")), given(locals(), NAMING)
    _refuse_unlike(fits)
    known = {name: known_names(fit.model) for name, fit in fits.items()}
    for option, values in naming.items():
        Argument("mapping", "").checked(option, values)
        refuse_unknown(option, values, {key for own in known.values() for key in own[option]})
    sources = data if isinstance(data, Mapping) and data and data.keys() <= fits.keys() else dict.fromkeys(fits, data)
    tables = []
    for name, fit in fits.items():
        own = {
            option: {k: v for k, v in values.items() if k in known[name][option]} for option, values in naming.items()
        }
        source = sources.get(name)
        try:
            frame = fit.frame("publication_table", source, None if source is None else con, test=test, **own)
        except LogitError as error:
            raise LogitError(f"{name}: {error}") from error
        tables.append(ModelTable(name, Labels(fit.model, **own), frame, test))
    # A key named model gives way, as one named like any other result column does.
    frames = [
        table.frame.rename({"model": "model_key"}, strict=False).select(pl.lit(table.name).alias("model"), pl.all())
        for table in tables
    ]
    return printing.result(pl.concat(frames, how="vertical_relaxed"), tables)
