"""Levels that other factors make redundant: counting them, and choosing among the effects that fit equally well."""

from collections.abc import Iterable
from itertools import combinations

import numpy as np

from logit_sql.aggregate.aggregates import Range
from logit_sql.aggregate.block import Block
from logit_sql.aggregate.rows import Steps, ask
from logit_sql.expr.nodes import ONE, Array
from logit_sql.solve.absorbed.levels import RIDGE, Levels

# For each pair of factors, the connected set of each level: (groups, the first's levels and then the second's).
Sets = dict[tuple[int, int], Array]
_PROBES, _MOST_PROBE_CELLS = 3, 20_000_000


def connected_sets(levels: Levels, blocks: Iterable[Block]) -> Sets:
    """Two levels are connected if a row has both. One reading of the rows, in memory that only the levels need."""
    factors = levels.layout.term_blocks
    widths = {(a, b): factors[a].size + factors[b].size for a, b in combinations(range(len(factors)), 2)}
    labels = {pair: np.arange(levels.n_groups * width, dtype=np.int32) for pair, width in widths.items()}
    for block in blocks if widths else ():
        for (a, b), width in widths.items():
            first, second = (block.values[factors[i].code or ONE].view(np.int32) for i in (a, b))
            start = 0 if levels.group is None else block.values[levels.group].view(np.int32) * width
            left, right = labels[a, b].take(first + start), labels[a, b].take(second + (start + factors[a].size))
            if len(apart := np.flatnonzero(left != right)):
                labels[a, b] = _joined(labels[a, b], left[apart], right[apart])
    return {pair: own.reshape(levels.n_groups, -1) for pair, own in labels.items()}


def _joined(labels: Array, left: Array, right: Array) -> Array:
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    graph = coo_array((np.ones(len(left)), (left, right)), shape=(int(labels.max()) + 1,) * 2)
    return connected_components(graph, directed=False)[1][labels]


def _sets_of(levels: Levels, sets: Sets, own: int, other: int) -> Array:
    """The set of each level of one factor, in its pair with another."""
    size = levels.layout.term_blocks[own].size
    return sets[own, other][:, :size] if own < other else sets[other, own][:, -size:]


def divided_sets(levels: Levels, sets: Sets, present: Array, own: int) -> dict[int, Array]:
    """One factor's sets with each other factor with which it forms more than one. NaN for a level without rows."""
    found, has = {}, present[:, levels.of_factor(own)]
    for other in set(range(levels.n_factors)) - {own}:
        labels = _sets_of(levels, sets, own, other)
        if (np.where(has, labels, np.inf).min(axis=1) < np.where(has, labels, -1).max(axis=1)).any():
            found[other] = np.where(has, labels, np.nan)
    return found


def n_effects(levels: Levels, sets: Sets, present: Array) -> Steps[tuple[Array, Array | None]]:
    """The rank of the dummies, and an idle change of the effects if there is one that no pair of factors shows.

    A pair of factors loses one from the rank for each of its connected sets.
    """
    free = present.copy()
    order = np.argsort([-block.size for block in levels.layout.term_blocks], kind="stable").tolist()
    for position, own in enumerate(order[1:], 1):
        has = present[:, levels.of_factor(own)]
        choices = np.zeros((position, *has.shape), bool)  # one level in each set, for each larger factor
        for firsts, other in zip(choices, order):
            _, at = np.unique(_sets_of(levels, sets, own, other)[has], return_index=True)
            firsts.ravel()[np.flatnonzero(has)[at]] = True
        free[:, levels.of_factor(own)] &= ~choices[choices.sum(axis=2).argmax(axis=0), np.arange(len(has))]
    if levels.n_factors <= 2:
        return free.sum(axis=1), None
    n_hidden, idle = yield from _hidden(levels, free)
    return free.sum(axis=1) - n_hidden, (yield from _beyond_noise(levels, idle, n_hidden > 0))


def _beyond_noise(levels: Levels, idle: Array, groups: Array) -> Steps[Array | None]:
    """Scaled so that it moves no fitted row by as much as 1, and almost any row that breaks the redundancy by more."""
    if not groups.any():
        return None
    (ends,) = yield from ask([Range(levels.value(idle))])
    noise = np.maximum(-100 * ends.min(axis=1), 1e-9 * np.abs(idle).max(axis=1))
    return idle * np.divide(1, noise, out=np.zeros(len(noise)), where=groups)[:, None]


def _hidden(levels: Levels, free: Array) -> Steps[tuple[Array, Array]]:
    """Redundancies that no pair shows, as that of age, year and cohort: the part of random effects that no row sees."""
    equations = yield from levels.equations(ONE)
    equations.restrict(free, RIDGE, np.ones(len(free), bool))
    roots, random = np.sqrt(np.where(free, equations.diagonal, 1)), np.random.default_rng(0)
    unseen: list[Array] = []
    while True:
        probes = [random.standard_normal(free.shape) * free / roots for _ in range(max(len(unseen), _PROBES))]
        seen = yield from equations.solve_each((yield from levels.sums(list(map(levels.value, probes)))), 1e-10)
        unseen += [(probe - own) * roots for probe, own in zip(probes, seen)]
        count = np.linalg.matrix_rank(np.stack(unseen, axis=2), 1e-2)
        if count.max() < len(unseen) - 1 or 2 * len(unseen) * free.size > _MOST_PROBE_CELLS:
            return np.asarray(count), unseen[0] / roots


def normalised(levels: Levels, sets: Sets, effects: Array, weights: Array) -> Array:
    """Each factor's effects average zero in each set that it forms with an earlier factor, which takes up the rest."""
    effects = effects.copy()
    for earlier, later in sorted(sets, key=lambda pair: pair[::-1], reverse=True):
        own, others = _sets_of(levels, sets, later, earlier), _sets_of(levels, sets, earlier, later)
        at, n_sets = levels.of_factor(later), int(sets[earlier, later].max()) + 1
        sums, sizes = (np.bincount(own.ravel(), v[:, at].ravel(), n_sets) for v in (effects * weights, weights))
        means = sums / np.where(sizes > 0, sizes, 1)
        effects[:, at] -= means[own]
        effects[:, levels.of_factor(earlier)] += means[others]
    return effects
