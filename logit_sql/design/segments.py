"""The columns or expressions, such as month(d), by which a check reports its rows."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from logit_sql.design.factors import Key
from logit_sql.design.spec import NotNumeric, Spec
from logit_sql.errors import LogitError
from logit_sql.expr.nodes import columns_in, walk
from logit_sql.expr.schema import NUMERIC, Schema
from logit_sql.formula.inputs import kind_of
from logit_sql.formula.parser import parse
from logit_sql.formula.terms import Formula, Variable
from logit_sql.options import Options

_NO_OUTCOME = "`(by)`"  # the parser wants one


def _expression(text: str, schema: Schema | None) -> Formula | None:
    """None for text that can only be a column's name."""
    if "(" not in text or (schema and schema.find(text)):
        return None
    prefix = f"{_NO_OUTCOME} ~ "
    try:
        return parse(prefix + text, (), schema)
    except LogitError as error:
        message, pointed, rest = str(error).partition(f"\n  {prefix}")
        if not pointed:
            raise
        excerpt, _, caret = rest.partition("\n")
        raise LogitError(f"{message}\n  {excerpt}\n{caret[len(prefix) :]}") from None


def segments_beside(by: Sequence[str], group_keys: Sequence[str]) -> list[str]:
    """Each once, and none that the model is grouped by already."""
    grouped = {name.casefold() for name in group_keys}
    return [text for text in dict.fromkeys(by) if text.casefold() not in grouped]


def expression_kind(text: str) -> str | None:
    """The kind of an expression's values. None for a column, whose kind only its source knows."""
    with suppress(LogitError):
        if (formula := _expression(text, None)) and formula.predictors:
            variable = formula.predictors[0]
            return "text" if variable.transform or variable.expr.op == "column" else kind_of(variable.expr)
    return None


def segment_formula(by: Sequence[str]) -> str:
    """A formula that reads whatever `by` may need, before the source's columns are known."""
    terms = [f"C({Variable.of_column(text).source})" for text in by if text.strip()]
    for text in by:
        with suppress(LogitError):
            terms += [text] if _expression(text, None) else []
    return f"{_NO_OUTCOME} ~ {' + '.join(terms) or 1}"


def segment_key(text: str, schema: Schema, option: str = "by") -> Key:
    if "(" not in text:
        schema.resolve(text)
    formula = _expression(text, schema) or parse(f"{_NO_OUTCOME} ~ {Variable.of_column(text).source}")
    variable = formula.predictors[0] if len(formula.predictors) == 1 and not formula.offsets else None
    if variable is None or (variable.transform and variable.transform.name != "cut"):
        raise LogitError(
            f"{option} takes columns or expressions, each like month(d) or cut(x, [20, 25]), not {text!r}."
        )
    for name in variable.columns:
        if schema[name].kind == "other":
            raise LogitError(
                f"The column {name!r} has the type {schema[name].name}, which {option} cannot use. Cast it."
            )
    as_factor = replace(variable, role="categorical")
    key = Spec(replace(formula, terms=((as_factor,),)), Options(), schema).keys[as_factor]
    for name in columns_in(node for node in walk([key.expr]) if node.op == "number"):
        if schema[name].kind not in NUMERIC:
            raise NotNumeric(name, schema)
    return replace(key, label=text)
