"""Moving a default reference level that separation would leave without a finite value.

Every other level is compared with the reference, so such a level would take the whole factor with it.
"""

from dataclasses import replace

import numpy as np

from logit_sql.aggregate.aggregates import Cross
from logit_sql.aggregate.rows import Rows, ask
from logit_sql.design.design import Design
from logit_sql.expr.nodes import ONE, Array, Layout, TermBlock, indicator
from logit_sql.families import Family, Ordinal
from logit_sql.solve.linalg import any_of
from logit_sql.solve.solution import Solution


def with_sound_references(design: Design, found: Solution, rows: Rows) -> Design | None:
    """The design with each such reference moved to the first level that has the outcomes; None if there is none."""
    family, separated = found.problem.family, any_of(found.separated)
    contrasted = {choice.variable for column in design.columns for choice in column.choices if choice.contrast}
    open_ones = {v: f for v, f in design.factors.items() if v in contrasted and design.spec.reference(v) is None}
    if not open_ones or not separated.any():
        return None
    layout = Layout(tuple(TermBlock(ONE, factor.code, len(factor.levels)) for factor in open_ones.values()))
    wanted = [Cross(indicator(family.outcome.equals(k)), layout) for k in range(family.n_classes)]
    sound = _has_finite_effect(family, np.stack(rows.run(ask(wanted, separated)), axis=2) > 0)
    moved = {}
    for (variable, factor), usable in zip(open_ones.items(), np.hsplit(sound, layout.starts[1:-1])):
        references = design.references[variable]
        move = separated & ~usable[np.arange(len(usable)), references] & any_of(usable)
        if move.any():
            references = np.where(move, usable.argmax(axis=1), references)
            moved[variable] = replace(factor, group_references=tuple(references.tolist()))
    return replace(design, factors=design.factors | moved) if moved else None


def _has_finite_effect(family: Family, has_class: Array) -> Array:
    """(groups, levels), from (groups, levels, classes)."""
    if not isinstance(family, Ordinal):
        return (has_class | ~family.present[:, None]).all(axis=2)
    classes = np.arange(family.n_classes)
    lowest, highest = family.present.argmax(axis=1), family.n_cuts - family.present[:, ::-1].argmax(axis=1)
    above, below = classes > lowest[:, None], classes < highest[:, None]
    return (has_class & above[:, None]).any(axis=2) & (has_class & below[:, None]).any(axis=2)
