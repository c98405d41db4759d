"""Opening the rows that a job scores."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from typing import Any

import polars as pl

from logit_sql.api.scoring import needs_of, reading_options
from logit_sql.design.table import Table
from logit_sql.engines.polars_table import column_type
from logit_sql.errors import LogitError
from logit_sql.estimation.fitting import with_hints
from logit_sql.expr.nodes import Expr
from logit_sql.interfaces.jobs.job_file import FitStep, Scoring
from logit_sql.io.cells import MISSING
from logit_sql.io.files import data_files
from logit_sql.io.needs import Needs
from logit_sql.io.source import Source
from logit_sql.model.model import Model
from logit_sql.model.scoring import check_columns
from logit_sql.options import FILE_OPTIONS


@contextmanager
def opened(
    step: FitStep, model: Model, wanted: Mapping[str, Expr], con: Any, text: Sequence[str], tell: Callable[[str], None]
) -> Iterator[Table]:
    """The source, once its columns are known to suit the model. `text` are columns that earlier runs stored as text."""
    scoring, encoding = step.scoring, step.options.encoding
    assert scoring is not None
    needs, options = _keeping_text(needs_of(model, wanted), text), reading_options(model, _file_options(step, scoring))
    with ExitStack() as cleanup:
        try:
            table = cleanup.enter_context(Source(scoring.source, con, options).open(needs))
        except LogitError as refusal:
            if "encoding" in scoring.file_options or options.encoding == encoding:
                raise
            # Text in another encoding is hardly ever valid UTF-8, and the two files often come from one program.
            try:
                source = Source(scoring.source, con, replace(options, encoding=encoding))
                table = cleanup.enter_context(source.open(needs))
            except LogitError:
                raise refusal from refusal.__cause__
            tell(f"{scoring.source!r} is not UTF-8, so it is read as {encoding}. Set encoding in score.")
        with with_hints(table):
            check_columns(model, list(wanted.values()), table.schema)
        yield table


def _keeping_text(needs: Needs, text: Sequence[str]) -> Needs:
    """Read as numbers, the code 1.10 would be stored as 1.1, and a Stata label as its code."""
    unused = [name for name in text if not needs.as_fitted(name)]
    as_text = replace(column_type(pl.String()), declared=tuple(filter(None, MISSING)))  # NA may be a name
    return replace(needs, fitted={**dict.fromkeys(unused, as_text), **needs.fitted})


def _file_options(step: FitStep, scoring: Scoring) -> dict[str, Any]:
    options = {name: getattr(step.options, name) for name in FILE_OPTIONS}
    if scoring.source != step.source:
        del options["encoding"]
        if options["sheet"] and not _has_sheet(scoring.source, options["sheet"]):
            del options["sheet"]
    return options | scoring.file_options


def _has_sheet(source: str, name: str) -> bool:
    """A source that cannot be read has none, and is refused when it is opened."""
    with suppress(LogitError):
        paths, kind = data_files(source)
        if kind == "xlsx":
            import fastexcel

            with suppress(fastexcel.FastExcelError):
                return any(name in fastexcel.read_excel(path).sheet_names for path in paths)
    return False
