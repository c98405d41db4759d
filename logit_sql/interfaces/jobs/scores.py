"""A run's scores, held back and counted before any is published."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import polars as pl

from logit_sql.api.fit import Fit
from logit_sql.engines.polars_table import reading
from logit_sql.errors import LogitError, plural
from logit_sql.expr.schema import UNREAD, Schema
from logit_sql.expr.to_polars import named
from logit_sql.interfaces.jobs.job_file import FitStep
from logit_sql.interfaces.jobs.migration import MODEL_RUN
from logit_sql.interfaces.jobs.score_source import opened
from logit_sql.interfaces.jobs.store import Part, Store
from logit_sql.model.model import Model
from logit_sql.model.scoring import check_columns, keeps_limit, predictions
from logit_sql.model.unscored import reason, unscored_message


class Scores(NamedTuple):
    rows: Part
    columns: list[str]  # those to publish
    counts: dict[str | None, int]  # by the reason for having no score, commonest first; None counts the scored

    @property
    def n_rows(self) -> int:
        return sum(self.counts.values())

    @property
    def n_scored(self) -> int:
        return self.counts.get(None, 0)

    @property
    def n_unscored(self) -> int:
        return self.n_rows - self.n_scored

    @property
    def summary(self) -> str:
        if not self.n_rows:
            return "The source to score has no rows."
        return unscored_message(self.counts) or f"Scored {plural(self.n_rows, 'row')}, leaving none out."


@contextmanager
def held_scores(step: FitStep, model: Model, store: Store, table: str, tell: Callable[[str], None]) -> Iterator[Scores]:
    scoring = step.scoring
    assert scoring is not None
    wanted = predictions(model, scoring.arguments)
    with ExitStack() as cleanup:
        with opened(step, model, wanted, store.con, _stored_as_text(store, table), tell) as source:
            kept = _kept(source.schema, scoring.keep, wanted)
            check_columns(model, [], Schema(dict.fromkeys(kept, UNREAD)), wanted)
            # A new column goes by another name until the source's column of its name has been left behind.
            aliases = {
                name: f"{source.schema.prefix}new_{i}" for i, name in enumerate(wanted) if source.schema.find(name)
            }
            why = source.schema.prefix + "reason"
            new = {aliases.get(name, name): expr for name, expr in wanted.items()}
            scored = source.project(new | {why: reason(model, keeps_limit(scoring.arguments))}, keep=True)
        names = store.names_in(scored)[:-1]  # taken by position, since a database may have shortened them
        columns = names if scoring.keep is None else [*kept, *names[-len(wanted) :]]
        if MODEL_RUN in map(str.lower, columns):
            raise LogitError(f"{table} has its own column {MODEL_RUN!r}. Rename yours or leave it out.")
        with _blaming_the_source(scoring.source, scored, [*columns, why]):
            rows = cleanup.enter_context(store.held(table, scored, [*columns, why]))
        for name, alias in aliases.items():
            rows.rename(alias, name)
            columns[columns.index(alias)] = name
        counts = sorted(rows.tally(why).items(), key=lambda item: (-item[1], item[0] or ""))
        yield Scores(rows, columns, dict(counts))


def stability_of_source(step: FitStep, fit: Fit, con: Any) -> pl.DataFrame:
    """The rows to score against those that the model was fitted to. They are opened as they are for scoring."""
    with opened(step, fit.model, predictions(fit.model, {}), con, (), lambda already_told: None) as source:
        return fit.frame("stability", source)


def _stored_as_text(store: Store, table: str) -> list[str]:
    return [name for part in store.parts(table)[:1] for name, found in part.types.items() if found.family == "text"]


def _kept(source: Schema, keep: Sequence[str] | None, new: Collection[str]) -> list[str]:
    """The source's columns to publish. `keep` may also name new columns, which are published anyway."""
    if keep is None:
        return list(source.types)
    added = Schema(dict.fromkeys(new, UNREAD))
    try:
        return list(dict.fromkeys(source.resolve(name) for name in keep if source.find(name) or not added.find(name)))
    except LogitError as error:
        raise LogitError(f"keep names a column that the source to score lacks. {error}") from None


@contextmanager
def _blaming_the_source(name: str, scored: Any, columns: Sequence[str]) -> Iterator[None]:
    """A file is read as its scores are written, so after a failure only reading it alone shows which was at fault."""
    try:
        yield
    except (Exception, pl.exceptions.PanicException):
        if isinstance(scored, pl.LazyFrame):
            with reading(f"{name!r} could not be read"):
                for _ in scored.select(map(named, columns)).collect_batches():
                    pass
        raise
