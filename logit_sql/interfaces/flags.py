"""Options and arguments as command-line flags."""

import argparse
import csv
from collections.abc import Mapping
from typing import Any

from logit_sql.design.factors import to_number
from logit_sql.errors import LogitError
from logit_sql.options import Argument


def add_flags(parser: Any, arguments: Mapping[str, Argument]) -> None:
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


def given_flags(args: argparse.Namespace, arguments: Mapping[str, Argument]) -> dict[str, Any]:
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
