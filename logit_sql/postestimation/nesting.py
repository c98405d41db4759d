"""Whether one model can fit whatever a term of another can."""

import numpy as np

from logit_sql.design.learned import as_number, transform_name
from logit_sql.formula.terms import Term, Variable
from logit_sql.model.model import Model


def _breaks(model: Model, variable: Variable) -> list[np.ndarray]:
    """Each group's knots or cuts."""
    learned = model.spec.learned
    if learned and variable in learned.constants:
        return list(learned.constants[variable]) if variable in learned.splines else learned.cuts(variable)
    return [np.array(variable.transform.points if variable.transform else ())] * len(model.groups)


def _degree(variable: Variable) -> int | None:
    """Of a number that is a polynomial in its argument."""
    if variable.role == "categorical" or transform_name(variable) in ("ns", "cut", "qcut"):
        return None
    return max(variable.transform.size, 1) if variable.transform else 1


def _covers(large: Model, outer: Variable, small: Model, inner: Variable) -> bool:
    """Whether one variable, with a constant, can take every shape that another can."""
    if as_number(outer.expr) != as_number(inner.expr) or "gap" in (outer.role, inner.role):
        return False
    names = transform_name(outer), transform_name(inner)
    if outer in large.design.factors and not outer.transform:  # pooled levels fit fewer shapes
        pools = large.design.factors[outer].other is not None
        no_finer = (small.options.min_level_rows or 0) >= (large.options.min_level_rows or 0)
        return not pools or (inner in small.design.factors and not inner.transform and no_finer)
    if names == ("ns", "ns") or set(names) <= {"cut", "qcut"}:
        pairs = zip(_breaks(small, inner), _breaks(large, outer))
        return all(np.isclose(own[:, None], more, 1e-12, 0).any(axis=1).all() for own, more in pairs)
    most = 1 if names[0] == "ns" else _degree(outer) or 0
    return inner not in small.design.factors and (_degree(inner) or np.inf) <= most


def spans(large: Model, small: Model, term: Term) -> bool:
    available = {frozenset(own) for own in large.design.terms}

    def stands_in(outer: Variable, inner: Variable, whole: frozenset[Variable]) -> bool:
        if outer == inner:
            return (
                outer.transform is not None or outer not in large.design.factors or _covers(large, outer, small, inner)
            )
        # A basis leaves out the constant, so the term without it must supply that.
        has_constant = whole - {outer} in available or (len(whole) == 1 and outer in large.design.factors)
        return has_constant and _covers(large, outer, small, inner)

    return any(
        all(any(stands_in(outer, inner, whole) for outer in whole) for inner in term)
        and all(any(stands_in(outer, inner, whole) for inner in term) for outer in whole)
        for whole in available
        if len(whole) == len(term)
    )
