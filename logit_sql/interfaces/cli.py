"""The logit-sql command."""

import argparse
import csv
import io
import os
import sys
import warnings
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import polars as pl

import logit_sql
from logit_sql.api.checks import CHECKS
from logit_sql.api.entry import quiet_fit, warn
from logit_sql.api.scoring import score
from logit_sql.design.factors import to_number
from logit_sql.errors import LogitError, LogitWarning, first_line, printable
from logit_sql.interfaces import output
from logit_sql.interfaces.progress import progress_bar
from logit_sql.model.scoring import PREDICT_ARGUMENTS
from logit_sql.model.storage import STORED_TABLES
from logit_sql.options import FILE_OPTIONS, OPTIONS, Argument, Options
from logit_sql.report.summary import SCALE, summary

_CHECK_ARGUMENTS = {name: argument for check in CHECKS.values() for name, argument in check.arguments.items()}
_INTERRUPTED = 130


def _add_flags(parser: Any, arguments: Mapping[str, Argument]) -> None:
    styles: dict[str, dict[str, Any]] = {
        "flag": {"action": "store_const", "const": True},
        "mapping": {"action": "append", "metavar": "COLUMN=VALUE"},
        "list": {"action": "append", "metavar": "A,B"},
        "names": {"action": "append", "metavar": "A,B"},
        **{kind: {"type": int, "metavar": "N"} for kind in ("whole", "count")},
        **{kind: {"type": float, "metavar": "X"} for kind in ("number", "positive", "fraction", "tolerance", "share")},
    }
    for name, argument in arguments.items():
        style = {"choices": argument.choices} if argument.choices else styles.get(argument.kind, {})
        parser.add_argument("--" + name.replace("_", "-"), help=argument.help, **style)


def _given(args: argparse.Namespace, arguments: Mapping[str, Argument]) -> dict[str, Any]:
    def split(text: str) -> list[str]:
        return next(csv.reader([text.replace("\n", " ")], skipinitialspace=True))

    given = {name: getattr(args, name) for name in arguments if getattr(args, name) is not None}
    for name, items in given.items():
        if name == "terms":  # their names may hold commas and equals signs, so each has a flag of its own
            if arguments[name].kind == "mapping":
                if any("=" not in item for item in items):
                    raise LogitError("In a contrast, --terms takes TERM=WEIGHT, as in --terms 'race[3]=1'.")
                given[name] = {term: to_number(weight) for term, _, weight in (item.rpartition("=") for item in items)}
        elif arguments[name].kind in ("list", "names"):
            given[name] = [value for item in items for value in split(item)]
        elif arguments[name].kind == "mapping":
            if any("=" not in item for item in items):
                raise LogitError(f"--{name} takes COLUMN=VALUE, as in --{name} gender=Male.")
            convert: Any = {"at": split, "per": lambda text: to_number(text) or text}.get(name, str)
            given[name] = {column: convert(value) for column, _, value in (item.partition("=") for item in items)}
    return given


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="logit-sql", description="Logistic regression where the data lives.")
    parser.add_argument("--version", action="version", version=f"logit_sql {logit_sql.__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(run: Any, name: str, help: str) -> argparse.ArgumentParser:
        own = commands.add_parser(name, help=help, description=help, allow_abbrev=False)
        own.set_defaults(run=run)
        return own

    fit = command(_fit, "fit", "Fit a model to a file.")
    fit.add_argument("file", help="a file, glob or folder; with --database, a table or SELECT")
    fit.add_argument("formula", help="such as 'y ~ a + b'")
    _add_flags(fit.add_argument_group("the model"), OPTIONS)
    shown = fit.add_argument_group("the output")
    shown.add_argument("--format", choices=output.FORMATS, default="table")
    shown.add_argument("--scale", choices=SCALE.choices, default=SCALE.choices[0], help=SCALE.help)
    shown.add_argument(
        "--table", choices=[*STORED_TABLES, *CHECKS], metavar="NAME", help="print this result: %(choices)s"
    )
    shown.add_argument("--save", metavar="MODEL", help="save the model as JSON")
    shown.add_argument("--report", metavar="HTML", help="write a report")
    checks = fit.add_argument_group("with --table")
    checks.add_argument("--data", metavar="FILE", help="held-out rows")
    _add_flags(checks, _CHECK_ARGUMENTS)

    predict = command(_predict, "predict", "Score a file with a saved model.")
    predict.add_argument("saved", metavar="model", help="a file from fit --save")
    predict.add_argument("file")
    predict.add_argument("--output", metavar="FILE", help="where to write; without it, CSV is printed")
    _add_flags(predict, {**PREDICT_ARGUMENTS, **FILE_OPTIONS})

    sql = command(_sql, "sql", "Run DuckDB SQL with the logit functions loaded.")
    sql.add_argument("query", help="SQL, or a .sql file")
    sql.add_argument("--format", choices=output.FORMATS, default="table")
    for own in (fit, sql):
        own.add_argument("--database", metavar="FILE", help="a DuckDB database")

    run = command(_run, "run", "Run a job file.")
    run.add_argument("job", help="a TOML file")
    run.add_argument("--check", action="store_true", help="validate the file and stop")
    run.add_argument("--run-id", help="names the run; one that has already been recorded is not repeated")
    run.add_argument("--log-format", choices=("text", "json"), default="text")
    return parser


def _connect(path: str | None, read_only: bool) -> Any:
    import duckdb

    from logit_sql.engines.duckdb_table import running

    with running():
        return duckdb.connect(path or ":memory:", read_only=read_only)


def _refuse_overwriting(outputs: Sequence[str | None], inputs: Sequence[str | None]) -> None:
    seen = {os.path.realpath(path) for path in inputs if path}
    for path in filter(None, outputs):
        if os.path.realpath(path) in seen:
            raise LogitError(f"Writing {path!r} would replace another file of this command. Choose another name.")
        seen.add(os.path.realpath(path))


def _fit(args: argparse.Namespace) -> None:
    own = CHECKS[args.table].arguments if args.table in CHECKS else {}
    options, arguments = Options.parse(_given(args, OPTIONS)), _given(args, _CHECK_ARGUMENTS | own)
    if (arguments or args.data) and args.table not in CHECKS:
        raise LogitError(
            f"--{next(iter(arguments), 'data').replace('_', '-')} needs --table, such as --table classification."
        )
    _refuse_overwriting([args.save, args.report], [args.file, args.database, args.data])
    with ExitStack() as cleanup:
        con = cleanup.enter_context(_connect(args.database, read_only=True)) if args.database else None
        cleanup.enter_context(progress_bar())
        fit = quiet_fit(args.file, args.formula, con, options)
        frame = fit.frame(args.table or "coefficients", args.data, con if args.data else None, **arguments)
        if args.save:
            fit.save(args.save)
        if args.report:
            fit.report(args.report)
    if args.format == "table" and not args.table:
        print(summary(fit.model, args.scale, with_warnings=False), fit.interpret(), sep="\n\n")
        return
    warn(fit.model)
    whole = args.format == "json" and not args.table
    print(output.as_json(fit.model.tables) if whole else output.as_text(frame, args.format, sys.stdout.isatty()))


def _predict(args: argparse.Namespace) -> None:
    _refuse_overwriting([args.output], [args.saved, args.file])
    arguments = _given(args, {**PREDICT_ARGUMENTS, **FILE_OPTIONS})
    result = score(logit_sql.load(args.saved).model, args.file, None, arguments, count=True)
    if not result.counts:
        raise LogitError(f"{args.file!r} has no rows to score.")
    if result.message and None not in result.counts:
        raise LogitError(f"{result.message} Check that the file's columns mean what they did in the fit.")
    if result.message:
        _show_warning(f"{result.message} --reason marks each row.")
    scored = result.rows
    if args.output:
        output.write_file(scored, args.output)
        return
    for number, batch in enumerate(scored.collect_batches()):
        text = output.as_text(batch, "csv", sys.stdout.isatty())
        print(text.removeprefix(output.as_text(batch.clear(), "csv", sys.stdout.isatty()) + "\n") if number else text)


def _sql(args: argparse.Namespace) -> None:
    from logit_sql.engines.duckdb_table import frame_of, running

    script = args.query
    if script.lower().endswith(".sql") and (os.path.isfile(script) or " " not in script):
        try:
            script = Path(script).read_text("utf-8-sig")
        except (OSError, UnicodeError) as error:
            raise LogitError(f"{args.query!r} could not be read as UTF-8 text: {first_line(error)}") from error
    read_only = bool(args.database) and os.path.exists(args.database) and not os.access(args.database, os.W_OK)
    with _connect(args.database, read_only) as con, running():
        logit_sql.register(con)
        gap = ""
        for statement in con.extract_statements(script):
            if (result := con.sql(statement)) is not None:
                print(gap + output.as_text(frame_of(result), args.format, sys.stdout.isatty()))
                gap = "\n"


def _run(args: argparse.Namespace) -> int:
    from logit_sql.interfaces.jobs import run_job

    return run_job(Path(args.job), args.run_id, args.check, args.log_format == "json")


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    print(f"Warning: {printable(str(message))}", file=sys.stderr)


def main(argv: Sequence[str] | None = None) -> int:
    args = _parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A terminal shows text in its own encoding; a file or pipe always gets UTF-8.
        sys.stdout.reconfigure(encoding=None if sys.stdout.isatty() else "utf-8", errors="backslashreplace")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("always", LogitWarning)
            warnings.showwarning = _show_warning
            status = args.run(args) or 0
        sys.stdout.flush()
        return status
    except (LogitError, pl.exceptions.PolarsError) as error:
        print("Error:", printable(str(error), keep="\n"), file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return _INTERRUPTED
    except BrokenPipeError:  # the reader, such as head, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
