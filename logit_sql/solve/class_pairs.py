"""A multinomial model's information, factored without being added up.

A far row can tie two classes' coefficients together so tightly that the other rows' share of the sum is lost
to rounding. The information is a sum over pairs of classes, and a QR of their factors loses half as many digits.
"""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from logit_sql.aggregate.aggregates import Gram
from logit_sql.aggregate.rows import Steps, ask
from logit_sql.expr.nodes import Array, Expr
from logit_sql.families.multinomial import Multinomial
from logit_sql.solve.linalg import factor_of
from logit_sql.solve.problem import Problem


def information_factor(problem: Problem, logits: Sequence[Expr], free: Array) -> Steps[Array]:
    """An upper triangular R, where the information is R'R. It is the identity in parameters that are not free."""
    family, slots = problem.family, problem.slots
    p, pairs = Multinomial.shares(logits), list(combinations(range(family.n_classes), 2))
    grams = yield from ask([Gram(p[a] * p[b] * problem.share, problem.layout) for a, b in pairs])
    upper = np.eye(free.shape[1]) * ~free[:, None]
    for (a, b), gram in zip(pairs, grams):
        signs = (family.classes == a) * 1.0 - (family.classes == b)
        factor = factor_of(gram[:, slots[:, None], slots])[:, :, family.columns] * (signs * free)[:, None]
        upper = np.linalg.qr(np.concatenate([upper, factor], axis=1), mode="r")
    return upper
