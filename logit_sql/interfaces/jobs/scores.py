"""A run's scores, held back and counted before any is published."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from logit_sql.api.fit import Fit
from logit_sql.errors import LogitError, plural
from logit_sql.expr.schema import UNREAD, Schema
from logit_sql.interfaces.jobs.job_file import FitStep
from logit_sql.interfaces.jobs.store import Part, Store
from logit_sql.options import FILE_OPTIONS
from logit_sql.results.scoring import predictions


class Scores(NamedTuple):
    rows: Part
    columns: list[str]  # those to publish
    n_scored: int
    n_unscored: int

    @property
    def n_rows(self) -> int:
        return self.n_scored + self.n_unscored

    @property
    def summary(self) -> str:
        if not self.n_rows:
            return "the source to score has no rows"
        share = self.n_unscored / self.n_rows
        return f"{self.n_unscored:,} of {plural(self.n_rows, 'row')} ({share:.1%}) got no score"


@contextmanager
def held_scores(step: FitStep, fit: Fit, store: Store, table: str) -> Iterator[Scores]:
    scoring = step.scoring
    assert scoring is not None
    file_options = {option: getattr(step.options, option) for option in FILE_OPTIONS}
    scored = fit.predict(scoring.source, con=store.con, **scoring.arguments, **file_options)
    columns = store.names_in(scored)
    # By position, since a database may have shortened their names.
    predicted = columns[-len(predictions(fit.model, scoring.arguments)) :]
    if scoring.keep is not None:
        schema = Schema(dict.fromkeys(columns, UNREAD))
        try:
            columns = list(dict.fromkeys([*map(schema.resolve, scoring.keep), *predicted]))
        except LogitError as error:
            raise LogitError(f"keep names a column that the source to score lacks. {error}") from None
    with store.held(table, scored, columns) as rows:
        n_scored = rows.count(predicted[0])
        yield Scores(rows, columns, n_scored, rows.count() - n_scored)
