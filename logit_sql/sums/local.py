"""Rows that this process reads as blocks: from memory, or by scanning the source again."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cache, cached_property
from typing import Any

import numpy as np

from logit_sql.expr.nodes import Array, Expr, const
from logit_sql.sums import passes
from logit_sql.sums.aggregates import Cross, Request
from logit_sql.sums.block import Block, Kernel
from logit_sql.sums.matrix import Matrix
from logit_sql.sums.rows import Coding, Rows, Sampling

CLUSTER_BUDGET = 250e6  # bytes of per-cluster sums held at once
HASHED_CLUSTER = Expr("hashed cluster")
_INFLATION = Expr("inflation")
_RUN = 16  # rows are sampled in short runs, which share cache lines
_WORTH_THINNING = 150_000


def block_rows(coding: Coding) -> int:
    """Rows in a block: enough to hide Python's overhead, few enough to stay in cache."""
    most = int(np.clip(800_000 // (len(coding.inputs) + 4), 2_048, 65_536))
    return min(most, max(passes.SMALL, -(-coding.n_rows // passes.cores())))


@cache
def _uniforms() -> Array:
    return np.random.default_rng(0).random(1 << 16).repeat(_RUN)


class BlockRows(Rows):
    local = True

    def __init__(self, coding: Coding, blocks: list[Block] | Callable[[], Iterable[Block]]) -> None:
        super().__init__(coding)
        self.stable = isinstance(blocks, list)
        self._blocks = blocks
        self._narrowed: tuple[Array, list[Block]] | None = None

    def blocks(self) -> Iterable[Block]:
        return self._blocks if isinstance(self._blocks, list) else self._blocks()

    def _threads(self, n_rows: int) -> int:
        return 1 if n_rows <= passes.SMALL else passes.cores()

    def add_up(self, requests: Sequence[Request]) -> list[list[Any]]:
        blocks = self._blocks_for(requests)
        n_rows = sum(b.n_rows for b in blocks) if isinstance(blocks, list) else self.coding.n_rows
        kind = passes.matrix_type(n_rows, requests, self.coding.group is not None)
        states = passes.partial_sums(blocks, requests, self.coding, kind, self._threads(n_rows))
        return passes.finished(requests, states)

    def _blocks_for(self, requests: Sequence[Request]) -> Iterable[Block]:
        """Leave out finished groups, so that a few slow ones do not cost passes over all rows."""
        group, masks = self.coding.group, [r.active for r in requests if r.active is not None]
        if group is None or not isinstance(self._blocks, list) or len(masks) < len(requests):
            return self.blocks()
        active = np.any(masks, axis=0)
        held, blocks = np.ones_like(active), self._blocks
        if self._narrowed is not None and not (active & ~self._narrowed[0]).any():
            held, blocks = self._narrowed
        if active.sum() < 0.3 * held.sum():
            kept = Block.joined([b.take(np.flatnonzero(active[b.values[group]])) for b in blocks])
            blocks = kept.split(block_rows(self.coding))
            self._narrowed = active, blocks
        return blocks

    @cached_property
    def sample(self) -> "BlockRows | None":
        sampling = self.coding.sampling
        if sampling is None:
            return None

        def draw(_lane: int, number: int, block: Block) -> Block:
            rate = Kernel(block, self.coding).doubles(sampling.rate)
            # Each block, and a sample of a sample, reads the random numbers from another place.
            start = (number + self.coding.n_rows) * 7919 * _RUN % (len(_uniforms()) - block.n_rows)
            rows = np.flatnonzero(_uniforms()[start : start + block.n_rows] < rate)
            drawn = block.take(rows)
            drawn.values[_INFLATION] = drawn.values.get(_INFLATION, 1.0) / rate.take(rows)
            return drawn

        blocks, pieces, size = (
            [],
            [],
            block_rows(replace(self.coding, n_rows=int(self.coding.n_rows * sampling.share))),
        )
        for piece in passes.in_lanes(draw, self.blocks(), passes.cores()):
            pieces.append(piece)
            if sum(p.n_rows for p in pieces) >= 0.9 * size:
                blocks.append(Block.joined(pieces))
                pieces = []
        blocks += [Block.joined(pieces)] if sum(p.n_rows for p in pieces) else []
        self.passes += not self.stable
        n_rows = sum(b.n_rows for b in blocks)
        nested = _INFLATION in self.coding.inputs
        coding = replace(
            self.coding,
            inputs=self.coding.inputs if nested else (*self.coding.inputs, _INFLATION),
            weight=self.coding.weight if nested else self.coding.weight * _INFLATION,
            n_rows=n_rows,
            total_weight=None,
            sampling=Sampling(const(0.1), 0.1) if n_rows >= _WORTH_THINNING else None,
        )
        return BlockRows(coding, blocks) if blocks else None

    def cluster_gram(self, scores: Sequence[Cross]) -> tuple[Array, Array]:
        n_groups, width = self.coding.n_groups, sum(score.layout.width for score in scores)
        keys = self._distinct_cluster_keys()
        owners = (keys >> np.uint64(1) >> np.uint64(63 - self._group_bits)).astype(int)
        gram = np.zeros((n_groups, width, width))
        at_once = max(1, int(CLUSTER_BUDGET / (8 * width)))
        for low in range(0, len(keys), at_once):
            sums = self._cluster_sums(scores, keys[low : low + at_once])
            groups, firsts = np.unique(owners[low : low + at_once], return_index=True)
            for group, parts in zip(groups, zip(*(np.split(part, firsts[1:]) for part in sums))):
                gram[group] += np.block([[a.T @ b for b in parts] for a in parts])
        return gram, np.bincount(owners, minlength=n_groups)

    @property
    def _group_bits(self) -> int:
        return (self.coding.n_groups - 1).bit_length()

    def _cluster_keys(self, block: Block) -> Array:
        """The cluster's hash, under the group's number so that a group's clusters sort together."""
        hashes = block.values[HASHED_CLUSTER]
        if self.coding.group is None or not self._group_bits:
            return hashes
        group = block.values[self.coding.group].astype(np.uint64)
        return group << np.uint64(64 - self._group_bits) | hashes >> np.uint64(self._group_bits)

    def _distinct_cluster_keys(self) -> Array:
        def distinct(keys: Array) -> Array:
            keys = np.sort(keys)
            return keys[np.concatenate([[True], keys[1:] != keys[:-1]])]

        self.passes += 1
        found: list[Array] = []
        for block in self.blocks():
            found.append(distinct(self._cluster_keys(block)))
            if sum(map(len, found[1:])) > max(len(found[0]), 2_000_000):
                found = [distinct(np.concatenate(found))]
        return distinct(np.concatenate(found))

    def _cluster_sums(self, scores: Sequence[Cross], keys: Array) -> list[Array]:
        kind = passes.matrix_type(self.coding.n_rows, [Request(list(scores))], True)

        def prepare(_lane: int, _number: int, block: Block) -> list[tuple[Matrix, Array]]:
            own = self._cluster_keys(block)
            rows = np.flatnonzero((own >= keys[0]) & (own <= keys[-1]))
            rows = rows[np.argsort(own[rows])]  # sorted look-ups and sums stay in cache
            if not len(rows):
                return []
            kernel = Kernel(block.take(rows), self.coding, kind)
            codes = np.searchsorted(keys, own[rows]).astype(np.uint32)
            with np.errstate(all="ignore"):
                matrices = [kernel.matrix(score.layout) for score in scores]
                return [
                    (kind(m.dense + m.coded, codes), kernel.weighted(s.expr))
                    for m, s in zip(matrices, scores)
                ]

        self.passes += 1
        sums = [score.zero(len(keys)) for score in scores]
        for prepared in passes.in_lanes(prepare, self.blocks(), self._threads(self.coding.n_rows)):
            for (matrix, weight), out in zip(prepared, sums):
                matrix.add_cross(out, weight)
        return sums
