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
from logit_sql.model.export import EXPORT_ARGUMENTS, EXPORT_COLUMNS
from logit_sql.model.saving import STORED_TABLES
from logit_sql.model.schemas import SCHEMAS
from logit_sql.model.scoring import PREDICT_ARGUMENTS
from logit_sql.options import FILE_OPTIONS, OPTIONS, Argument, Options

FILLER = "_logit_sql_filler"  # a column that goes with the rows, so that there is always one


class Function(NamedTuple):
    name: str
    result: str
    positional: tuple[str, ...]  # these are required
    arguments: dict[str, Argument]  # all of them, in order

    @property
    def named(self) -> tuple[str, ...]:
        return tuple(self.arguments)[len(self.positional) :]

    @property
    def exposed(self) -> tuple[str, ...]:
        """The text arguments in whose place `option = value` lands, which DuckDB takes for a comparison."""
        return tuple(name for name, argument in list(self.arguments.items())[:3] if argument.kind == "text")


_ROWS = "a table, view, CTE, SELECT, file, glob or folder"
_MODEL = "a table, view or SELECT with one row from logit_fit, or a .json file"
_FITTING = {
    "source": Argument("text", f"the rows: {_ROWS}; without a formula, a stored model"),
    "formula": Argument("text", "the outcome and its predictors, as in 'y ~ a + b'; logit's options go with it"),
    **OPTIONS,
}
_CHECKING = _FITTING | {"stored": Argument("text", f"in place of a formula, a model to check on the rows: {_MODEL}")}
_STORED = {"stored": Argument("text", f"the model: {_MODEL}")}
_PREDICTING = {
    **_STORED,
    "source": Argument("text", f"the rows: {_ROWS}"),
    **PREDICT_ARGUMENTS,
    **FILE_OPTIONS,
    "levels": Argument("list", "the classes or variables that name the new columns, where the model is not committed"),
}


def _functions() -> list[Function]:
    return [
        *(Function("logit" if t == "coefficients" else f"logit_{t}", t, ("source",), _FITTING) for t in STORED_TABLES),
        *(Function(f"logit_{t}", t, ("source",), _CHECKING | c.arguments) for t, c in CHECKS.items()),
        Function("logit_fit", "fit", ("source",), _FITTING),
        Function("logit_predict", "predict", ("stored", "source"), _PREDICTING),
        Function("logit_to_sql", "to_sql", ("stored",), _STORED | EXPORT_ARGUMENTS),
        Function("logit_help", "help", (), {"name": Argument("text", "one function, to list with all its options")}),
    ]


FUNCTIONS = {function.result: function for function in _functions()}
UNGROUPED_RESULTS = {"fit": {"formula": "text", "model": "text"}, "to_sql": EXPORT_COLUMNS}
CONVERSIONS = {name: getattr(convert, name) for name in convert.__all__}


def result_columns(result: str) -> dict[str, str]:
    return UNGROUPED_RESULTS.get(result) or SCHEMAS[result]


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

    id: int
    result: str
    arguments: dict[str, Any]
    connection: str  # its registration
    settings: dict[str, Any]  # DuckDB's, as the statement was bound
    execution: dict[str, Any]  # the caller's setting, since DuckDB runs Python in threads of its own
    file: str | None = None  # a source that Python reads itself
    scan: str | None = None  # the SELECT that stands for a remote path or a lakehouse table
    copy: str | None = None  # the Parquet copy of a file, which DuckDB reads in its place
    hashed: str | None = None  # the SELECT by which Python may fetch a large table, with each row's hash
    keys: tuple[str, ...] = ()  # the group keys, and for scoring the new columns, that the query expects
    foreseen: str | None = None  # a digest of the model that was read when the statement was bound
    assumed: tuple[str, ...] = ()  # that model's columns, where the source's could not be read then

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def from_json(cls, text: str) -> "Call":
        return cls(**json.loads(text))

    @property
    def reads_rows(self) -> bool:
        return "source" in self.arguments and ("formula" in self.arguments or "stored" in self.arguments)

    @property
    def stored(self) -> str:
        """Without a formula, what holds the model."""
        return self.arguments["stored" if "stored" in self.arguments else "source"]

    @property
    def dry_run(self) -> bool:
        """Whether only the result's columns are wanted, as under dbt's --empty."""
        return self.settings["dry_run"]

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
