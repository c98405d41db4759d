"""Predictions as expressions, which any engine can run without Python."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from logit_sql import limits
from logit_sql.design.factors import to_number
from logit_sql.design.spec import NotNumeric
from logit_sql.errors import LogitError, listing
from logit_sql.expr.dialects import Dialect
from logit_sql.expr.dialects.guards import requires_text
from logit_sql.expr.levels import ISO_DATE, truth_positions
from logit_sql.expr.nodes import (
    NULL,
    ZERO,
    Expr,
    columns_in,
    integer,
    is_null,
    number,
    pick,
    sqrt,
    walk,
    where,
)
from logit_sql.expr.schema import NUMERIC, Schema
from logit_sql.expr.to_sql import to_one_sql
from logit_sql.families.base import FAR, predicted_class
from logit_sql.formula.inputs import texts_compared
from logit_sql.model.contributions import N_REASONS, contributions, reasons, variable_names
from logit_sql.model.influence import influence, variance
from logit_sql.model.intervals import critical_values
from logit_sql.model.level_scores import LEVEL_STATUS, level_status, predictors_at_limit
from logit_sql.model.levels_table import LevelsTable
from logit_sql.model.model import Model
from logit_sql.model.points import SCALE_ARGUMENTS, points
from logit_sql.model.precision import precision_guards, refuse_lost_precision
from logit_sql.model.scope import refuse_structure
from logit_sql.model.unscored import reason
from logit_sql.options import Argument, Options, checked_arguments

_DEFAULT_NAMES = {
    "probability": "probability",
    "log_odds": "log_odds",
    "class": "predicted",
    "residuals": "probability",
    "contributions": "contribution",
    "reasons": "reason",
    "points": "points",
}
EXPLAINING = ("contributions", "reasons")  # the kinds that take the linear predictor apart
PREDICT_ARGUMENTS = {
    "kind": Argument("text", "what to predict", tuple(_DEFAULT_NAMES)),
    "threshold": Argument("share", "with kind 'class', the probability above which the event is predicted"),
    "interval": Argument("flag", "add a confidence interval"),
    "outcome": Argument("value", "of a multinomial or ordinal model's classes, the only one wanted"),
    "name": Argument("text", "the name of the new column"),
    "reason": Argument("flag", "add a column that says why a row scores null"),
    "separated": Argument("text", "what a row that separation predicts perfectly scores", ("null", "limit")),
    **SCALE_ARGUMENTS,
}
_RESIDUALS = ["residual", "pearson_residual", "deviance_residual", "leverage", "cooks_distance"]
_INTEGER = re.compile("0|-?[1-9][0-9]*")
_MOMENT = re.compile(r"[0-9]{1,4}([-/. ])[0-9]{1,2}\1[0-9]{1,4}(?:[ T].*)?|[0-9]{1,2}:[0-9]{2}\b.*")


def output_names(arguments: Mapping[str, Any], classes: list[str] | None = None, random: bool = False) -> list[str]:
    """The new columns. `classes` are those of a multinomial or ordinal model, or what the contributions are of."""
    kind = arguments.get("kind", "probability")
    name = arguments.get("name", _DEFAULT_NAMES[kind])
    names = [f"{name}_{c}" for c in classes] if classes and kind != "class" and "outcome" not in arguments else [name]
    if kind == "reasons":
        names = [f"{name}_{i + 1}" for i in range(N_REASONS)]
    elif kind == "contributions" and classes:
        names = [f"{name}_{variable}" for variable in _distinct(classes, ["reason"] * ("name" in arguments))]
    endings = ("", "_low", "_high") if arguments.get("interval") else ("",)
    others = [*(_RESIDUALS if kind == "residuals" else ()), *[LEVEL_STATUS] * random]
    others += ["reason"] if arguments.get("reason") else []
    prefix = f"{name}_" if "name" in arguments else ""
    return [*(n + ending for n in names for ending in endings), *(prefix + other for other in others)]


def _distinct(names: list[str], taken: list[str]) -> list[str]:
    """The last keeps its name. An earlier one that a database would take for another gets the ending _variable."""
    seen, found = set(taken), []
    for name in reversed(names):
        while name.lower() in seen:
            name += "_variable"
        seen.add(name.lower())
        found.append(name)
    return found[::-1]


def keeps_limit(arguments: Mapping[str, Any]) -> bool:
    """Residuals describe the fitted rows, which the limit does fit."""
    return (arguments.get("separated") or ("limit" if arguments.get("kind") == "residuals" else "null")) == "limit"


def predictions(model: Model, given: Mapping[str, Any], with_level_status: bool = True) -> dict[str, Expr]:
    arguments = checked_request(model.options, given)
    kind, binary = arguments.get("kind", "probability"), model.options.kind.binary
    if kind == "residuals" or arguments.get("interval"):
        refuse_structure(model, "residuals" if kind == "residuals" else "interval")
    if model.covariance_factor is None and (kind == "residuals" or arguments.get("interval")):
        lacking = "a fit with a penalty" if model.options.penalty else "a published model"
        raise LogitError(f"Intervals and residuals need a covariance matrix, which {lacking} lacks.")
    separating = [model.predictors(direction) for direction in model.separating_directions]
    predictors = predictors_at_limit(model) if keeps_limit(arguments) else model.guarded_predictors
    probabilities = model.family.probabilities(predictors, separating, ZERO)
    if kind in EXPLAINING:
        results = (contributions if kind == "contributions" else reasons)(model, arguments)
    elif kind == "points":
        results = [points(model, arguments)]
    elif kind == "residuals":
        results = [model.guarded(result) for result in (probabilities[1], *influence(model, separating))]
    elif kind == "class":
        chosen = predicted_class(probabilities, arguments.get("threshold"))
        results = [
            Expr("label", integer(where(is_null(predictors[0]), NULL, chosen)), value=tuple(model.outcome.names))
        ]
    else:
        wanted = [1] if binary else list(range(len(probabilities)))
        wanted = [model.outcome.position(arguments["outcome"], "outcome")] if "outcome" in arguments else wanted
        results = [probabilities[k] for k in wanted]
        if kind == "log_odds" or arguments.get("interval"):
            results = _on_link_scale(model, predictors[0], separating, kind, arguments.get("interval", False))
        if model.separating_directions or not model.family.present.all():
            results = [where(is_null(predictors[0]), NULL, result) for result in results]
    if random := with_level_status and model.spec.structure == "random":
        results.append(level_status(model))
    if model.at_limit is not None and not keeps_limit(arguments):
        results = [_null_where(model.at_limit, result) for result in results]
    if arguments.get("reason"):
        results.append(reason(model, keeps_limit(arguments)))
    return dict(zip(output_names(arguments, column_endings(model, arguments), random), results))


def column_endings(model: Model, arguments: Mapping[str, Any]) -> list[str] | None:
    """What `output_names` needs to know of the model."""
    if arguments.get("kind") == "contributions":
        return variable_names(model)
    return None if model.options.kind.binary else model.outcome.names


def _null_where(condition: Expr, result: Expr) -> Expr:
    if result.op == "label":
        return Expr("label", integer(where(condition, NULL, result.args[0])), value=result.value)
    return where(condition, NULL, result)


def _within_sets(arguments: dict[str, Any]) -> dict[str, Any]:
    kind = arguments.get("kind", "log_odds")
    asked = {f"kind={kind!r}": kind not in ("log_odds", *EXPLAINING), "interval": arguments.get("interval")}
    asked["separated='limit'"] = keeps_limit(arguments)
    if refused := next((name for name, is_asked in asked.items() if is_asked), None):
        raise LogitError(
            f"{refused} does not apply to a fit with matched, whose rows have no probabilities of their own. Use "
            "kind='log_odds': the difference between two rows of a set is the log of their odds ratio."
        )
    return arguments | {"kind": kind}


def checked_request(options: Options, given: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments of a prediction, once they are known to suit the kind of model."""
    arguments = checked_arguments(given, PREDICT_ARGUMENTS)
    if options.matched:
        arguments = _within_sets(arguments)
    kind = arguments.get("kind", "probability")
    if "threshold" in arguments and kind != "class":
        raise LogitError("threshold applies only to kind='class'.")
    if kind != "points" and (scale := [name for name in SCALE_ARGUMENTS if name in arguments]):
        raise LogitError(f"{scale[0]} applies only to kind='points'.")
    if kind in (*EXPLAINING, "points") and (arguments.get("interval") or keeps_limit(arguments)):
        raise LogitError(f"interval and separated='limit' do not apply to kind={kind!r}.")
    if kind == "points":
        options.require("log_odds", "kind='points'", "Points are a scale of the odds of one event.")
    if kind in EXPLAINING and not options.kind.binary and "outcome" not in arguments:
        raise LogitError(f"With model={options.model!r}, kind={kind!r} explains one class. Name it with outcome.")
    if kind in ("class", "residuals") and (arguments.get("interval") or "outcome" in arguments):
        raise LogitError(f"interval and outcome do not apply to kind={kind!r}.")
    if "outcome" in arguments and options.kind.binary:
        raise LogitError(f"outcome does not apply to a {options.model} model, which predicts its event.")
    if "threshold" in arguments:
        options.require("binary", "threshold")
    if kind in ("log_odds", "residuals"):
        options.require("log_odds" if kind == "log_odds" else "binary", f"kind={kind!r}", "Use kind='probability'.")
    if arguments.get("interval"):
        options.require("binary", "interval", "Use adjusted_probabilities() for intervals.")
    return arguments


def _on_link_scale(model: Model, eta: Expr, separating: list[list[Expr]], kind: str, interval: bool) -> list[Expr]:
    family, etas = model.family, [eta]
    if interval and model.covariance_factor is not None:
        margin = pick(model.groups.code, critical_values(model)) * sqrt(variance(model, model.covariance_factor))
        etas += [eta - margin, eta + margin]
    logits = [family.logits([value], separating, ZERO)[0] for value in etas]
    if kind == "probability":
        results = [family.link.probability(logit) for logit in logits]
    else:
        has_limits = separating or eta != model.guarded_predictors[0]
        results = [where(abs(z) < FAR, z, z * float("inf")) if has_limits else z for z in logits]
    # A row that is predicted perfectly has no interval.
    return results[:1] + [where(abs(logits[0]) < FAR, r, NULL) if separating else r for r in results[1:]]


def _known_levels(model: Model, name: str) -> Sequence[str]:
    """The column's levels, and the texts that the formula compares it with."""
    spec = model.spec
    used = [*spec.numeric.values(), *(factor.key.expr for factor in model.design.factors.values()), spec.offset]
    spellings = [own for own in columns_in(used) if spec.schema.find(own) == spec.schema.resolve(name)]
    compared = [text for own in spellings for text in texts_compared(used, own)]
    return (*model.column_types[spec.schema.resolve(name)].declared, *compared)


def _respelled_as(kind: str, levels: Sequence[str]) -> list[str]:
    """The levels that a column of integers or dates would hold in another spelling, which matches no level."""
    if kind == "integer":
        return [v for v in levels if not _INTEGER.fullmatch(v) and (n := to_number(v)) is not None and n.is_integer()]
    others = [level for level in levels if not re.fullmatch(ISO_DATE, level)]
    return others if len(others) == len(levels) else list(filter(_MOMENT.fullmatch, others))


def _needs_text(level: str) -> bool:
    """Whether a database that loads the level from a file may give it a type, and then spell it otherwise."""
    if level[:1].isalpha():  # as most of a million levels do; inf and nan have no digits
        return False
    if re.fullmatch(rf"{ISO_DATE}|(?:{ISO_DATE} )?[0-9]{{2}}:[0-9]{{2}}:[0-9]{{2}}|{_INTEGER.pattern}", level):
        return False
    return bool(_MOMENT.fullmatch(level)) or (to_number(level) is not None and any(map(str.isdigit, level)))


def _refuse_too_many_levels(model: Model, expr: Expr, has_table: bool) -> None:
    used = {node for node in walk([expr]) if node.op == "code"}
    for factor in model.factors:
        if len(factor.values) > limits.SQL_LEVELS and not used.isdisjoint(walk([factor.key.code(factor.values)])):
            remedy = (
                "levels_table serves only text or whole numbers, in terms with no other factor or spline. Use predict()"
                if has_table
                else "Load level_effects() into a table and name it with levels_table=, or use predict()"
            )
            raise LogitError(
                f"{factor.key.label!r} has {len(factor.values):,} levels, and an expression may hold at most "
                f"{limits.SQL_LEVELS:,}. {remedy}."
            )


def scoring_sql(model: Model, expr: Expr, dialect: Dialect, levels_table: str | None = None) -> str:
    """Its table is not known yet, so the SQL itself refuses a column that could only score null."""
    table = None if levels_table is None else LevelsTable(model, levels_table, dialect)
    written = table.reading(expr) if table else expr
    _refuse_too_many_levels(model, written, table is not None)
    sql = table.sql(written) if table else to_one_sql(written, dialect, model.assumed_schema)
    guards = [*(table.guards() if table else ()), *precision_guards(model, columns_in([expr]), dialect)]
    for name in map(model.spec.schema.resolve, columns_in([expr])):
        if (level := next(filter(_needs_text, _known_levels(model, name)), None)) is not None:
            message = f"The column {name!r} held text such as {level!r} in the fit. Load it as text."
            guards.append(requires_text(dialect, name, message))
        if dialect.name == "SQLite" and model.spec.schema.kind(name) in ("date", "timestamp"):
            # A number there could be days or seconds, and from any origin.
            guards.append(requires_text(dialect, name, f"The column {name!r} must hold dates as ISO text."))
    if (size := len(sql.encode())) > dialect.longest_query:
        raise LogitError(
            f"The expression has {size:,} bytes, and {dialect.name} takes {dialect.longest_query:,} in a "
            "query. Load level_effects() into a table and name it with levels_table=, or use predict()."
        )
    return f"(CASE WHEN {' AND '.join(guards)} THEN {sql} END)" if guards else sql


def check_columns(model: Model, exprs: Sequence[Expr], schema: Schema, new_names: Iterable[str] = ()) -> None:
    """Refuse data whose columns cannot mean what they meant in the fit, or would be overwritten."""
    for name in columns_in(exprs):
        found, fitted = schema[name], model.spec.schema.kind(name)
        kinds = [NUMERIC, ("date", "timestamp"), ("text",)]
        fitted_as = next((group for group in kinds if fitted in group), ())
        if fitted is None or found.kind in fitted_as or found.name.strip('"').lower() in ("null", "void"):
            continue
        if fitted == "text" and found.kind in ("integer", "date"):
            if respelled := _respelled_as(found.kind, _known_levels(model, name)):
                raise LogitError(
                    f"The column {name!r} has the type {found.name}, but held text such as {respelled[0]!r} when the "
                    "model was fitted. Load it as text, spelled as it was then."
                )
            continue
        if (fitted, found.kind) == ("text", "boolean") and truth_positions(_known_levels(model, name)):
            continue
        if (fitted, found.kind) == ("boolean", "text"):
            continue  # Yes and No, as DuckDB would load them
        if number(name) in walk(exprs):
            raise NotNumeric(name, schema)
        raise LogitError(
            f"The column {name!r} has the type {found.name}, but held {fitted} values when the model was fitted. "
            "Cast it to that type first."
        )
    refuse_lost_precision(model, columns_in(exprs), schema)
    if taken := [name for name in new_names if schema.find(name)]:
        raise LogitError(f"The data already has a column {listing(taken)}. Choose another name with name=.")
