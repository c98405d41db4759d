"""The functions' signatures, which derive from the options and checks, and a call's arguments."""

import json
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path
from string import Template
from typing import Any, NamedTuple

import logit_sql
from logit_sql import convert
from logit_sql.api.checks import CHECKS
from logit_sql.design.survey import is_survey
from logit_sql.model.schemas import SCHEMAS
from logit_sql.model.scoring import PREDICT_ARGUMENTS
from logit_sql.model.storage import STORED_TABLES
from logit_sql.options import FILE_OPTIONS, OPTIONS, Options


class Function(NamedTuple):
    name: str
    result: str
    positional: tuple[str, ...]
    named: tuple[str, ...]


def _functions() -> list[Function]:
    fitting = ("formula", *OPTIONS)
    return [
        *(Function("logit" if t == "coefficients" else f"logit_{t}", t, ("source",), fitting) for t in STORED_TABLES),
        *(Function(f"logit_{t}", t, ("source",), (*fitting, "stored", *c.arguments)) for t, c in CHECKS.items()),
        Function("logit_fit", "fit", ("source",), fitting),
        Function("logit_predict", "predict", ("stored", "source"), (*PREDICT_ARGUMENTS, *FILE_OPTIONS, "levels")),
    ]


FUNCTIONS = {function.result: function for function in _functions()}
CONVERSIONS = {name: getattr(convert, name) for name in convert.__all__}


def result_columns(result: str) -> dict[str, str]:
    return {"formula": "text", "model": "text"} if result == "fit" else SCHEMAS[result]


@cache
def _template(name: str) -> Template:
    # A wheel carries the folder inside the package; a checkout has it beside.
    package = Path(logit_sql.__file__).parent
    root = package if (package / "sql").is_dir() else package.parent
    lines = (root / "sql" / "functions" / f"{name}.sql").read_text("utf-8").splitlines()
    return Template("\n".join(line for line in lines if not line.startswith("--")))


def template(name: str, /, **values: str) -> str:
    return _template(name).substitute(values)


@dataclass(frozen=True)
class Call:
    """One use of a function. It is written into the query as JSON, so that running it needs nothing kept."""

    id: str
    result: str
    arguments: dict[str, Any]
    connection: str  # its registration
    settings: dict[str, Any]  # DuckDB's, as the statement was bound
    execution: dict[str, Any]  # the caller's setting, since DuckDB runs Python in threads of its own
    file: str | None = None  # a source that Python reads itself
    copy: str | None = None  # the Parquet copy of a file, which DuckDB reads in its place
    keys: tuple[str, ...] = ()  # the group keys, and for scoring the new columns, that the query expects
    foreseen: str | None = None  # a digest of the model that was read when the statement was bound

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def from_json(cls, text: str) -> "Call":
        return cls(**json.loads(text))

    @property
    def marks_domain(self) -> bool:
        """A survey's design takes in every row, so the statement sends them all and marks those in the subset."""
        return self.options.subset is not None and is_survey(self.options)

    def only(self, names: Any) -> dict[str, Any]:
        return {name: value for name, value in self.arguments.items() if name in names}

    def only_options(self, names: Any) -> Options:
        return Options.parse(self.only(names))

    @property
    def options(self) -> Options:
        return self.only_options(OPTIONS)

    @property
    def by(self) -> tuple[str, ...]:
        """What the result has a row for, beside the groups."""
        return CHECKS["performance"].arguments["by"].checked("by", self.arguments.get("by", ()))

    @property
    def in_order(self) -> bool:
        """Whether the result depends on the order of the rows, as folds do."""
        return self.result == "cross_validation"
