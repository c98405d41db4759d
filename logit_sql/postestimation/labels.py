"""What a paper calls a model's variables and levels, and the steps that its odds ratios are for."""

import re
from collections.abc import Collection, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from logit_sql.design.design import DesignColumn, term_label
from logit_sql.design.factors import OTHER, spelled
from logit_sql.design.learned import transform_name
from logit_sql.errors import LogitError, listing, suggestion
from logit_sql.expr.nodes import Array
from logit_sql.formula.inputs import kind_of
from logit_sql.formula.terms import Term, Variable
from logit_sql.model.model import Model
from logit_sql.options import Argument
from logit_sql.postestimation.predictors import indicator_groups, indicator_levels

GAP_LEVELS = ("present", "missing")
_ANSWERS = {"false": "No", "true": "Yes"}
_GAP_ENDING = "[(missing)]"
Given = Mapping[str, Any] | None


def argument_name(variable: Variable) -> str:
    """x, of ns(x, 4) or scale(x)."""
    if not variable.transform:
        return variable.label
    if variable.expr.op in ("column", "number"):
        return variable.columns[0]
    inside, depth = variable.label.partition("(")[2], 0
    for end, character in enumerate(inside):
        depth += (character in "([") - (character in ")]")
        if depth < 0 or (depth == 0 and character == ","):
            return inside[:end]
    return variable.label


def visible(level: str) -> str:
    return level if level.strip() else "(blank)"


def step_levels(model: Model, variable: Variable, group: int | None = None) -> tuple[str, str] | None:
    """The two levels of a 0/1 variable, as a table names them."""
    return GAP_LEVELS if variable.role == "gap" else indicator_levels(model, variable, group)


def _keys(variable: Variable) -> list[str]:
    """The names that a user may know it by: race, as well as C(race)."""
    if variable.role == "categorical" and variable.expr.op == "column":
        return [variable.label, variable.columns[0]]
    return [variable.label, argument_name(variable)]


def _variables(model: Model) -> list[Variable]:
    return list(dict.fromkeys(variable for term in model.of_term for variable in term))


def known_names(model: Model) -> dict[str, set[str]]:
    """The keys that each of labels, units and per may have."""
    variables, options, outcome = _variables(model), model.options, model.outcome
    names = {key for variable in variables for key in _keys(variable)}
    labels = {*names, *map(term_label, model.of_term), *model.spec.formula.columns, outcome.key.label}
    labels |= set(options.required_columns)
    labels |= {f"{outcome.key.label}[{name}]" for name in outcome.names}
    for key, values in zip(model.groups.keys, zip(*model.groups.values)):
        labels |= {key.label, *(f"{key.label}[{key.name(value)}]" for value in set(values))}
    for variable in variables:
        factor = model.design.factors.get(variable)
        stepping = int(indicator_groups(model, variable).argmax())
        levels = factor.names if factor else step_levels(model, variable, stepping) or ()
        labels |= {f"{key}[{level}]" for key in _keys(variable) for level in levels}
    straight = [v for v in variables if v in model.spec.numeric and not v.transform and not step_levels(model, v)]
    return {"labels": labels, "units": names, "per": {variable.label for variable in straight}}


def refuse_unknown(option: str, given: Given, known: Collection[str]) -> None:
    for name in given or ():
        if name not in known:
            what = "a numeric term with one slope" if option == "per" else "in the model"
            hint = suggestion(str(name), known) or f" It takes {listing(sorted(known)) or 'none here'}."
            raise LogitError(f"The option {option} names {name!r}, which is not {what}.{hint}")


class Labels:
    def __init__(self, model: Model, labels: Given = None, units: Given = None, per: Given = None) -> None:
        self.model = model
        if labels or units or per:
            known = known_names(model)
            for option, given in (("labels", labels), ("units", units), ("per", per)):
                refuse_unknown(option, given, known[option])
        text = Argument("text", "")
        self._labels: dict[str, str] = {k: text.checked(f"labels[{k!r}]", v) for k, v in (labels or {}).items()}
        self._units: dict[str, str] = {k: text.checked(f"units[{k!r}]", v) for k, v in (units or {}).items()}
        self._per = {name: Argument.positive(per=size)[0] for name, size in (per or {}).items()}

    def column(self, name: str) -> str:
        return self._labels.get(name, name)

    def value(self, name: str, value: str) -> str:
        """Of the outcome or a group's key."""
        return self._labels.get(f"{name}[{value}]", value)

    def name(self, variable: Variable) -> str:
        if found := _first(self._labels, _keys(variable)):
            return found
        if variable.role == "gap":
            return f"{self.column(variable.label.removesuffix(_GAP_ENDING))}, missing values"
        text = _keys(variable)[-1]
        if variable.expr.op == "column":
            return text
        text = re.sub(r"^I\((.*)\)$", r"\1", text)
        text = re.sub(r"^(\w+)\^([23])$", lambda found: found[1] + "²³"[int(found[2]) - 2], text)
        words = r"'[^']*'|`([^`]*)`|([^\W²³]+)"
        return re.sub(words, lambda m: self.column(n) if (n := m[1] or m[2]) in variable.columns else m[0], text)

    def step(self, term: Term) -> Array:
        """For each group, how many units of the term its odds ratio is for."""
        sizes = [np.where(indicator_groups(self.model, v), 1.0, self._per.get(v.label, 1.0)) for v in term]
        return np.asarray(np.prod(sizes, axis=0))

    def _with_unit(self, variable: Variable) -> str:
        unit, size = _first(self._units, _keys(variable)), self._per.get(variable.label)
        if transform_name(variable) == "scale":
            unit = "per SD"
        elif size is not None:
            unit = f"per {size:,.12g} {unit or ('unit' if size == 1 else 'units')}"
        return self.name(variable) + (f" ({unit})" if unit else "")

    def term(self, term: Term) -> str:
        whole = self._labels.get(term_label(term)) if len(term) > 1 else None
        return whole or " \N{MULTIPLICATION SIGN} ".join(map(self._with_unit, term))

    def step_level(self, variable: Variable, level: str) -> str:
        usual = _ANSWERS.get(level, level.capitalize())
        if variable.role != "gap" and kind_of(variable.expr) == "boolean":
            usual = {"0": "No", "1": "Yes"}.get(level, usual)
        return self._given_level(variable, level) or usual

    def _given_level(self, variable: Variable, level: str) -> str | None:
        return _first(self._labels, [f"{key}[{level}]" for key in _keys(variable)])

    def level(self, variable: Variable, position: int) -> str:
        factor = self.model.design.factors[variable]
        value, cuts = factor.levels[position], factor.key.cuts
        if found := self._given_level(variable, factor.names[position]):
            return found
        if value is None or value is OTHER:
            return "Missing" if value is None else "Other"
        if not cuts:
            name = visible(factor.names[position])
            return _ANSWERS[name] if _ANSWERS.keys() >= set(factor.names[: len(factor.values)]) else name
        if value == len(cuts):
            return f">{cuts[-1]:.10g}"
        return f">{cuts[int(value) - 1]:.10g} to {cuts[int(value)]:.10g}" if value else f"≤{cuts[0]:.10g}"

    def cell(self, column: DesignColumn, *first: str) -> Array:
        """For each group, the levels that a column is for, with the upper one of each 0/1 variable."""
        chosen, names = {c.variable: c.level for c in column.choices}, np.full(len(self.model.groups), "", object)
        parts: list[Array | str] = [f", {text}" for text in first]
        for variable in column.term:
            stepping = indicator_groups(self.model, variable)
            if variable in chosen:
                parts.append(f", {self.level(variable, chosen[variable])}")
            elif levels := step_levels(self.model, variable, int(stepping.argmax())):
                parts.append(np.where(stepping, f", {self.step_level(variable, levels[1])}", "").astype(object))
        return np.array([name[2:] or None for name in sum(parts, names)], object)

    def stretch(self, ends: Mapping[Variable, tuple[float, float]]) -> list[str]:
        """The values between which a curve is read."""
        named = len(ends) > 1
        return [f"{self.name(v)} " * named + f"{spelled(b)} vs {spelled(a)}" for v, (a, b) in ends.items()]

    @cached_property
    def _by_key(self) -> dict[str, Variable]:
        return {key: variable for variable in _variables(self.model) for key in _keys(variable)}

    def condition(self, text: str) -> str:
        """Such as "race = 1", with the labels that were given."""
        for found in re.finditer(" = ", text):
            name, value = text[: found.start()], text[found.end() :]
            if variable := self._by_key.get(name):
                level = self._given_level(variable, value) or visible(value)
                return f"{_first(self._labels, _keys(variable)) or name} = {level}"
        return text


def _first(given: Mapping[str, str], keys: list[str]) -> str | None:
    return next((given[key] for key in keys if key in given), None)
