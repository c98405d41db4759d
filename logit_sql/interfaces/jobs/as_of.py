"""The date of a run, which sources read as $as_of."""

import re
from collections.abc import Callable
from dataclasses import replace
from datetime import date

from logit_sql.engines.sql_table import is_query
from logit_sql.interfaces.jobs.job_file import BadJobFile, FitStep

_NAME = "$as_of"
# SQL is read piece by piece, so that the name is not found inside a string, a quoted or longer name, or a comment.
_PIECES = re.compile(
    r"""e'(?:[^'\\]|\\.|'')*' | '[^']*' | "[^"]*" | --[^\n]* | /\*.*?\*/ | (\$\w*\$).*?\1 | [\w$]+""",
    re.VERBOSE | re.IGNORECASE | re.DOTALL,
)


def parse_date(text: str) -> date:
    try:
        if re.fullmatch(r"\d{4}-\d\d-\d\d", text):
            return date.fromisoformat(text)
    except ValueError:
        pass
    raise BadJobFile(f"--as-of takes a date such as 2027-01-31, not {text!r}.")


def _in_sql(sql: str, value: str) -> str:
    return _PIECES.sub(lambda piece: value if piece[0].lower() == _NAME else piece[0], sql)


def _uses_date(text: str, is_sql: bool) -> bool:
    return _in_sql(text, "") != text if is_sql else _NAME in text


def check_date_given(step: FitStep, as_of: date | None, score_only: bool, tell: Callable[[str], None]) -> None:
    """Only the sources that this run reads are looked at."""
    sources = [step.scoring and step.scoring.source, *(() if score_only else (step.source, step.holdout))]
    texts = {source: is_query(source) for source in sources if source}
    if step.options.subset and not score_only:
        texts[step.options.subset] = True
    for text, is_sql in texts.items():
        if not _uses_date(text, is_sql):
            if re.search(r"'[^'\s]*\$as_of", text):
                tell(f"Inside quotes, $as_of is plain text. For the run's date, write it without them in {text!r}.")
        elif as_of is None:
            raise BadJobFile(f"The fit {step.name} uses $as_of in {text!r}. Give the run a date with --as-of.")


def dated(step: FitStep, as_of: date, variable: Callable[[date], str]) -> FitStep:
    """The step with the date in its sources. `variable` binds a date in the database, and gives SQL that reads it."""

    def source(text: str) -> str:
        if not _uses_date(text, is_query(text)):
            return text
        return _in_sql(text, variable(as_of)) if is_query(text) else text.replace(_NAME, as_of.isoformat())

    # A subset is saved with the model, where no variable would last, so it gets a literal made from the parsed date.
    subset = step.options.subset and _in_sql(step.options.subset, f"CAST('{as_of.isoformat()}' AS DATE)")
    return replace(
        step,
        source=source(step.source),
        holdout=step.holdout and source(step.holdout),
        scoring=step.scoring and replace(step.scoring, source=source(step.scoring.source)),
        options=replace(step.options, subset=subset),
    )
