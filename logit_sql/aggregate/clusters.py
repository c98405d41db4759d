"""Sums within clusters, of which there may be too many to hold at once: a pass serves a range of them."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

import numpy as np

from logit_sql import execution
from logit_sql.aggregate import passes
from logit_sql.aggregate.aggregates import Cross, Request
from logit_sql.aggregate.block import Block
from logit_sql.aggregate.kernel_choice import KernelChoice
from logit_sql.aggregate.plan import Plan
from logit_sql.aggregate.rows import Coding
from logit_sql.expr.nodes import ONE, Array, Expr

HASHED_CLUSTER = Expr("hashed cluster")
_CLUSTER = Expr("code", value="cluster")
_SPREAD = np.uint64(0x9E3779B97F4A7C15)  # 2^64 over the golden ratio, whose multiples lie far apart


def cluster_gram(scan: Callable[[], Iterable[Block]], coding: Coding, scores: Sequence[Cross]) -> tuple[Array, Array]:
    width, keys = sum(score.layout.width for score in scores), _distinct_keys(scan(), coding)
    gram, n_clusters = np.zeros((coding.n_groups, width, width)), np.zeros(coding.n_groups)

    def add(part: Array) -> None:
        sums = _cluster_sums(scan(), coding, scores, part)
        owners = _groups(part, coding)
        firsts = np.flatnonzero(np.concatenate([[True], owners[1:] != owners[:-1]]))
        for group, own in zip(owners[firsts], zip(*(np.split(values, firsts[1:]) for values in sums))):
            gram[group] += np.block([[a.T @ b for b in own] for a in own])
            n_clusters[group] += len(own[0])

    n_parts = int(8 * width * len(keys) / execution.current().cluster_memory) + 1
    for part in np.array_split(keys, min(len(keys), n_parts)):
        add(part)
    return gram, n_clusters


def cluster_counts(blocks: Iterable[Block], coding: Coding) -> Array:
    groups = _groups(_distinct_keys(blocks, coding), coding)
    return np.bincount(groups.view(np.int64), minlength=coding.n_groups).astype(float)


def _groups(keys: Array, coding: Coding) -> Array:
    return keys >> np.uint64(1) >> np.uint64(63 - _group_bits(coding))


def _hashes(block: Block, coding: Coding) -> Array:
    """Of the cluster and its stratum, or of whichever the coding has."""
    if coding.stratum is None:
        return block.values[HASHED_CLUSTER]
    strata = block.values[coding.stratum].astype(np.uint64) * _SPREAD
    return strata if coding.cluster is None else strata + block.values[HASHED_CLUSTER]


def _group_bits(coding: Coding) -> int:
    return (coding.n_groups - 1).bit_length()


def _keys(block: Block, coding: Coding) -> Array:
    """The cluster's hash, under the group's number so that a group's clusters sort together."""
    hashes, bits = _hashes(block, coding), np.uint64(_group_bits(coding))
    if coding.group is None or not bits:
        return hashes
    return block.values[coding.group].astype(np.uint64) << (np.uint64(64) - bits) | hashes >> bits


def _distinct_keys(blocks: Iterable[Block], coding: Coding) -> Array:
    def distinct(parts: list[Array]) -> Array:
        keys = np.concatenate(parts)
        parts.clear()
        keys.sort()
        return keys[np.concatenate([[True], keys[1:] != keys[:-1]])]

    found: list[Array] = []
    for block in blocks:
        found.append(distinct([_keys(block, coding)]))
        if sum(map(len, found[1:])) > max(len(found[0]) / 2, 2_000_000):
            found = [distinct(found)]
    return distinct(found)


def _cluster_sums(blocks: Iterable[Block], coding: Coding, scores: Sequence[Cross], keys: Array) -> list[Array]:
    """Each row's scores are worked out by its group, and then added up with its cluster as the group."""
    kind = KernelChoice(replace(coding, group=_CLUSTER)).choose(coding.n_rows, [Request(list(scores))])
    weighted = [Cross(score.expr * coding.weight, score.layout) for score in scores]
    parts = [part for score in weighted for part in (score.expr, *(s.value for s in score.layout.term_blocks))]
    computed = [part for part in dict.fromkeys(parts) if part not in coding.inputs and part != ONE]
    first = kind(Plan(coding, outputs=computed))
    second = kind(Plan(Coding((*coding.inputs, *computed, _CLUSTER), ONE, _CLUSTER, n_rows=coding.n_rows), weighted))

    def prepare(_lane: int, block: Block) -> Block:
        own = _keys(block, coding)
        rows = np.flatnonzero((own >= keys[0]) & (own <= keys[-1]))
        block = block if len(rows) == block.n_rows else block.take(rows)
        order, codes = np.argsort(own[rows]), np.empty(len(rows), np.uint32)
        codes[order] = np.searchsorted(keys, own[rows][order])  # sorted look-ups stay in cache
        return Block(block.values | dict(zip(computed, first.run(block))) | {_CLUSTER: codes}, len(rows))

    sums = [score.zero(len(keys)) for score in scores]
    for block in passes.in_lanes(prepare, blocks, execution.current().threads_for(coding.n_rows)):
        second.run(block, sums)
    return sums
