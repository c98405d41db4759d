"""A run's scores, held back and counted before any is published."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from logit_sql.api.scoring import reading_options, scorable
from logit_sql.errors import LogitError, plural
from logit_sql.expr.schema import UNREAD, Schema
from logit_sql.interfaces.jobs.job_file import FitStep
from logit_sql.interfaces.jobs.store import Part, Store
from logit_sql.io.source import Source
from logit_sql.model.model import Model
from logit_sql.model.scoring import keeps_limit, predictions
from logit_sql.model.unscored import reason, unscored_message
from logit_sql.options import FILE_OPTIONS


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
def held_scores(step: FitStep, model: Model, store: Store, table: str) -> Iterator[Scores]:
    scoring = step.scoring
    assert scoring is not None
    reading = reading_options(model, {option: getattr(step.options, option) for option in FILE_OPTIONS})
    wanted = predictions(model, scoring.arguments)
    with scorable(model, Source(scoring.source, store.con, reading), wanted) as source:
        why = source.schema.prefix + "reason"
        scored = source.project(wanted | {why: reason(model, keeps_limit(scoring.arguments))}, keep=True)
    columns = store.names_in(scored)[:-1]
    if scoring.keep is not None:
        predicted = columns[-len(wanted) :]  # by position, since a database may have shortened their names
        schema = Schema(dict.fromkeys(columns, UNREAD))
        try:
            columns = list(dict.fromkeys([*map(schema.resolve, scoring.keep), *predicted]))
        except LogitError as error:
            raise LogitError(f"keep names a column that the source to score lacks. {error}") from None
    with store.held(table, scored, [*columns, why]) as rows:
        counts = sorted(rows.tally(why).items(), key=lambda item: (-item[1], item[0] or ""))
        yield Scores(rows, columns, dict(counts))
