"""Bringing the tables of an earlier release up to this one, inside the transaction of the run that meets them.

Version 2 added the tables `candidates`, `gates` and `promotions`, and columns to the others. A release that only adds
tables and columns needs nothing here but a higher version: a table is made when it first gets rows, and a stored one
gains whichever of the release's columns it lacks.
"""

from collections.abc import Collection, Iterator
from itertools import takewhile

from logit_sql.errors import LogitError
from logit_sql.interfaces.jobs.columns import spelled_in
from logit_sql.interfaces.jobs.store import Part, Stamp, Store
from logit_sql.model.schemas import SCHEMAS, key_names

FORMAT_VERSION = 2
MODEL_RUN = "model_run_id"  # the column that names the run whose model was used

# Columns that each table has had in every version, which tell it from someone else's table of the same name.
SIGNATURES = {
    "coefficients": ("term", "estimate"),
    "statistics": ("model", "log_likelihood"),
    "warnings": ("code", "message"),
    "model": ("formula", "model"),
    "candidates": ("formula", "model"),
    "promotions": ("previous_run_id", "cause"),
    "gates": ("gate", "passed"),
    "scores": (),
    "runs": ("failures", "format_version"),
}


def refuse_newer(store: Store, name: str) -> None:
    version = store.read(f"{name}_runs", "format_version") or FORMAT_VERSION
    if version > FORMAT_VERSION:
        raise LogitError(f"The tables of {name} were written by a newer release. Upgrade logit_sql.")


def migrate(part: Part, kind: str, rows: Part, own: Collection[str]) -> list[str]:
    """Prepare a stored part for the rows, and say what changed beyond new columns.

    `own` are the rows' columns that come from this release, whatever the job.
    """
    changes = list(_move_keys_aside(part, kind)) if kind in SCHEMAS else []
    for column in own:
        if spelled_in(part, column) is not None:
            continue
        if (kind, column) == ("scores", MODEL_RUN):
            part.add_copy(column, "run_id")  # in version 1, a run scored only with its own model
        else:
            part.add(column, rows.types[column])
    return changes


def _move_keys_aside(part: Part, kind: str) -> Iterator[str]:
    """A group key whose name a new result column has taken gets the name that results now give it."""
    first_result = SIGNATURES[kind][0]
    leading = takewhile(lambda column: column.lower() != first_result, part.types)
    keys = [column for column in leading if column.lower() not in Stamp._fields]
    for key, name in reversed(list(zip(keys, key_names(keys, kind)))):
        if key != name:
            part.rename(key, name)
            yield f"the group key {key!r} is now called {name!r}"
