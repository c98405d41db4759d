"""Choosing the event and reference levels, and refusing levels that are likely to be mistakes."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from logit_sql import limits
from logit_sql.design.factors import Factor, Key, loosely, spelled, to_number
from logit_sql.design.spec import Spec
from logit_sql.errors import LogitError, listing
from logit_sql.formula.terms import Variable
from logit_sql.options import Options

_MANY = 20
_EVENT_WORDS = ("yes", "y", "true")
_PLACEHOLDER = re.compile(r"\W*|#.*[!?]|\\N|\.[a-z]|(?i:<?na>?|#?n/a|<?null>?|nan)")
_MISSING_REMEDY = "If those mean missing, list them in null_values (in a table, make them null)"


class NotBinary(LogitError):
    def __init__(self, problem: str, alternatives: Sequence[str] = ()) -> None:
        self._problem = problem
        super().__init__(
            f"{problem} Columns with two values: {listing(alternatives, 20)}." if alternatives else problem
        )

    def suggesting(self, alternatives: Sequence[str]) -> "NotBinary":
        return NotBinary(self._problem, alternatives) if alternatives else self


class TooManyLevels(LogitError):
    def __init__(self, key: Key, levels: Sequence[Any], options: Options, n_groups: int = 1, most: int = 0) -> None:
        self.key, self.names = key, [key.name(level) for level in levels[: limits.LEVELS + 1]]
        remedy, most = "merge its rare levels", most or options.most_levels
        if len(levels) <= most:
            size = f"{len(levels):,} levels, which is too many to fit in each of {n_groups:,} groups"
            remedy += ", fit fewer groups at a time, or number its levels afresh in each group"
        else:
            size = f"{len(levels):,} distinct values or more; the limit is {most:,} levels"
            if most < limits.PENALISED_LEVELS:
                remedy = f"pool its rare levels with min_level_rows{_or_penalty(options)}"
                remedy += f". The limit is then {limits.PENALISED_LEVELS:,}"
                remedy += (
                    ". To adjust for it without its coefficients, use absorb or a random intercept"
                    * options.kind.binary
                )
        misread = _misread_numbers(key, levels) if most < limits.ABSORBED_LEVELS else None
        super().__init__(
            misread
            or f"{key.label!r} has {size}. If it identifies rows, leave it out or give it as cluster; "
            f"otherwise {remedy}."
        )


def _or_penalty(options: Options) -> str:
    return ", or shrink them with penalty='ridge'" if options.allows_penalty else ""


def _is_number(level: str) -> bool:
    return any(map(str.isdigit, level)) and to_number(re.sub(r"[,\s%$€£]", "", level)) is not None


def _misread_numbers(key: Key, levels: Sequence[Any], odd_cell: str | None = None) -> str | None:
    """`odd_cell` is what made a file's column text; it may be in a row that is not used, such as one of units."""
    if key.kind != "text" or key.declared:
        return None
    if len(levels) > limits.LEVELS:  # some from all over will show what they are, with both ends, where words sort
        levels = list(dict.fromkeys([*levels[:20], *levels[:: len(levels) // 500], *levels[-20:]]))
    levels = [level for level in levels if level is not None]
    odd = [level for level in levels if not _is_number(level)]
    n_numbers = len(levels) - len(odd)
    if not odd and odd_cell is not None and odd_cell not in levels:
        odd, placeholders = [odd_cell], [odd_cell]
    else:
        placeholders = list(filter(_PLACEHOLDER.fullmatch, odd))
    # A value with a digit, such as 3+ or <5, shows that the numbers are categories too.
    words = [level for level in odd if level not in placeholders and not any(map(str.isdigit, level))]
    nearly_all = len(levels) > _MANY and len(odd) <= 0.1 * len(levels)
    only_words = odd and len(placeholders) + len(words) == len(odd) and n_numbers >= max(3 if words else 2, len(words))
    if not nearly_all and not only_words:
        return None
    if odd:
        culprits = f"except {listing(odd, 5)}. {_MISSING_REMEDY}, or else correct or remove them"
    else:
        culprits = f"such as {listing(levels[:3])}. Store it as numbers, in one unit"
    return f"{key.label!r} is text, but its values are numbers, {culprits}; or write C({key.label}) if they are codes."


def near_duplicates(variable: Variable, key: Key, levels: Sequence[Any]) -> str | None:
    """A message, if two levels are likely to be one."""
    if key.kind != "text" or variable.role == "categorical":
        return None
    joined = "\0".join(levels)
    if joined.isascii() and len(set(joined.lower().split("\0"))) == len(levels):  # much faster than the loop
        return None
    seen: dict[str, str] = {}
    for level in levels:
        if (twin := seen.setdefault(loosely(level), level)) == level:
            continue
        if twin.lower() != level.lower():
            return (
                f"{key.label!r} has the levels {twin!a} and {level!a}, which spell the same text with other "
                f"characters. Use one spelling, or write C({variable.source}) to keep them apart."
            )
        return (
            f"{key.label!r} has the levels {twin!r} and {level!r}, which differ only by case. "
            f"Write lower({variable.source}) to merge them, or C({variable.source}) to keep them apart."
        )
    return None


def like_identifier(variable: Variable, levels: Sequence[Any], n: float) -> str | None:
    """The start of a message, if most rows have a level of their own."""
    if variable.role == "categorical" or (len(levels) <= max(_MANY, 0.9 * n) and len(levels) <= max(100, 0.5 * n)):
        return None
    return (
        f"{variable.label!r} has {len(levels):,} distinct values in {n:,.0f} rows, such as {listing(levels[:3])}, "
        "so it looks like an identifier."
    )


def refuse_misread(spec: Spec, variable: Variable, levels: Sequence[Any]) -> None:
    is_computed = spec.keys[variable].kind == "number" and not spec.keys[variable].bins
    if (
        is_computed
        and "integer" in map(spec.schema.kind, variable.columns)
        and any(abs(v or 0) >= 2**53 for v in levels)
    ):
        raise LogitError(
            f"{variable.label!r} is computed in doubles, which merge whole numbers past 9e15. Store the column as "
            "text, or compute the levels in the source."
        )
    if variable.role != "categorical":
        odd_cell = spec.schema[variable.columns[0]].odd_cell
        if message := _misread_numbers(spec.keys[variable], levels, odd_cell):
            raise LogitError(message)


def predictor(spec: Spec, variable: Variable, levels: Sequence[Any], n: float) -> Factor:
    """A penalty makes doubtful levels harmless, so that they are only warned of."""
    options = spec.options
    factor = Factor(spec.keys[variable], tuple(levels), keeps_gaps=options.missing == "keep")
    if not options.penalty:
        if message := like_identifier(variable, factor.values, n):
            raise LogitError(
                f"{message} Leave it out, pool its rare levels with min_level_rows{_or_penalty(options)}; or write "
                f"C({variable.source}) to fit it anyway."
            )
        if message := near_duplicates(variable, factor.key, factor.values):
            raise LogitError(message)
    return _with_reference(factor, _labelled(spec, variable, spec.reference(variable)))


def _labelled(spec: Spec, variable: Variable, value: Any) -> Any:
    """An option may name a value label by its code."""
    if value is None or variable.expr.op != "column":
        return value
    found = spec.schema[variable.expr.value]
    labels = {} if spelled(value) in found.declared else dict(zip(found.codes, found.declared))
    return labels.get(spelled(value), value)


def _with_reference(factor: Factor, reference: object) -> Factor:
    return factor if reference is None else replace(factor, reference=factor.position(reference, "reference"))


def outcome(spec: Spec, levels: Sequence[Any]) -> Factor:
    """The classes in the model's order. A binary outcome's event comes last."""
    options, variable = spec.options, spec.formula.outcome
    factor = Factor(spec.outcome, tuple(levels))
    if message := near_duplicates(variable, factor.key, levels):
        raise LogitError(message)
    if options.trials and len(levels) < 2:
        raise LogitError(
            f"{variable.label!r} counts {'only' if levels[0] else 'no'} events, so there is nothing to fit."
        )
    if len(levels) < 2 or len(levels) > (2 if options.kind.binary else limits.CLASSES):
        raise wrong_class_count(spec, factor.names)
    if options.kind.binary:
        if options.event is None:
            event = _default_event(factor, _labelled(spec, variable, 0), _labelled(spec, variable, 1))
        else:
            event = factor.position(_labelled(spec, variable, options.event), "event")
        return replace(factor, levels=(levels[1 - event], levels[event]))
    if variable.role != "categorical" and not options.levels:
        _refuse_placeholders(factor)
    if options.kind.equation_per_class:
        return _with_reference(factor, _labelled(spec, variable, spec.reference(variable)))
    has_order = factor.key.kind != "text" or (bool(factor.key.declared) and spec.schema[variable.columns[0]].ordered)
    return _in_ordinal_order(factor, [_labelled(spec, variable, value) for value in options.levels], has_order)


def _refuse_placeholders(classes: Factor) -> None:
    placeholders = [name for name in classes.names if name in (".", "?", "\\N", "<NA>")]  # + and - may be grades
    if placeholders and not classes.key.declared:
        label = classes.key.label
        raise LogitError(f"{_with_placeholders(label, placeholders)} Write C({label}) to fit them as classes.")
    if message := _misread_numbers(classes.key, classes.levels):
        raise LogitError(message)


def _with_placeholders(label: str, placeholders: Sequence[str]) -> str:
    return f"The outcome {label!r} holds {listing(placeholders)} among its values. {_MISSING_REMEDY}."


def wrong_class_count(spec: Spec, names: Sequence[str]) -> LogitError:
    label, binary = spec.outcome.label, spec.options.kind.binary
    count = f"{len(names):,}" if len(names) <= limits.LEVELS else f"more than {limits.LEVELS:,}"
    odd = [name for name in names if not _is_number(name)]
    # Beside 0 and 1, any word is a stray; beside yes and no, only a sign such as ? is.
    strays = odd if len(names) - len(odd) == 2 and not any(c.isdigit() for c in "".join(odd)) else []
    strays = strays or list(filter(_PLACEHOLDER.fullmatch, odd))
    if binary and strays and len(names) - len(strays) == 2:
        return LogitError(_with_placeholders(label, strays))
    if binary and len(names) > 2 and spec.outcome.kind == "number" and all(0 <= float(name) <= 1 for name in names):
        total = spec.options.weights or "n"
        return LogitError(
            f"The outcome {label!r} holds proportions, such as {listing(names[1:4])}. Give the count of events as the "
            f"outcome and what it is out of as trials, as in 'events ~ x' with trials={total!r}"
            + (" in place of weights." if spec.options.weights else ".")
        )
    if len(names) == 1:
        message = f"The outcome {label!r} has only the value {names[0]!r} in the rows used, and a model needs two."
    elif binary:
        message = (
            f"The outcome {label!r} has {count} values ({listing(names)}), and a {spec.options.model} model "
            "needs two. Use model='multinomial' or model='ordinal', or trials if it counts events."
        )
    else:
        message = f"The outcome {label!r} has {count} values; the limit is {limits.CLASSES}. Merge some."
    return NotBinary(message) if binary else LogitError(message)


def _default_event(factor: Factor, zero: Any, one: Any) -> int:
    """`zero` and `one` are the value labels of those codes, where they have any."""
    if set(factor.names) == {zero, one}:
        return factor.names.index(one)
    names = [loosely(name) for name in factor.names]
    if set(names) in ({"0", "1"}, {"-1", "1"}):
        return names.index("1")
    events = [i for i, name in enumerate(names) if name in _EVENT_WORDS]
    if len(events) == 1:
        return events[0]
    raise LogitError(
        f"The outcome {factor.key.label!r} has the values {factor.names[0]!r} and {factor.names[1]!r}. "
        f"Say which is the event, such as event={factor.names[1]!r}."
    )


def _in_ordinal_order(factor: Factor, given: Sequence[Any], has_order: bool) -> Factor:
    if not given:
        if not has_order:
            raise LogitError(
                f"The outcome {factor.key.label!r} is text or an unordered category, so its order is unknown. "
                f"Give levels from low to high; its values are {listing(factor.names, limits.CLASSES)}."
            )
        return factor
    order = []
    for value in given:
        try:
            order.append(factor.position(value, "levels"))
        except LogitError:
            continue  # A class with no rows has no threshold; the fit warns of it.
    if sorted(order) != list(range(len(factor.levels))):
        lacking = [name for i, name in enumerate(factor.names) if i not in order]
        fault = f"lacks {listing(lacking)}" if lacking else "names a value twice"
        raise LogitError(f"The option levels {fault}. List each value of {factor.key.label!r} once, low to high.")
    return replace(factor, levels=tuple(factor.levels[i] for i in order))
