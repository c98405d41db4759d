"""Small factors added up as one, whose levels are their combinations.

A row costs a Gram matrix one scattered addition for each pair of factors, so fewer factors save much of a pass.
Their own sums are margins of the joint ones.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from logit_sql.aggregate.aggregates import Aggregate, Cross, Gram
from logit_sql.aggregate.rows import Coding
from logit_sql.expr.nodes import ONE, Array, Layout, TermBlock, cell, is_code

_MOST_LEVELS = (256, 64, 16)  # of a joint factor, in the order tried. The sums of two must stay in cache
_MOST_CELLS = 1_000_000  # in all the Gram matrices of a pass
_ROWS_A_CELL = 2  # from which the rows repay clearing the cells and taking their margins


class JointLayout:
    """A layout with some factors joined. Each of `members` lists the term blocks that make one of the new layout."""

    def __init__(self, original: Layout, members: list[list[int]]) -> None:
        self._original, self._members = original, members
        self.layout = Layout(tuple(_joined([original.term_blocks[i] for i in own]) for own in members))

    def _columns(self) -> list[tuple[slice, list[slice], list[int]]]:
        """For each new term block: its columns, and its members' columns and sizes."""
        old, new = self._original.starts, self.layout.starts
        return [
            (slice(low, high), [slice(old[i], old[i + 1]) for i in own], [old[i + 1] - old[i] for i in own])
            for own, low, high in zip(self._members, new, new[1:])
        ]

    def coefficients(self, original: Array) -> Array:
        """A combination's coefficient is the sum of its levels'. Columns are the last axis."""
        joint = np.zeros((*original.shape[:-1], self.layout.width))
        with np.errstate(all="ignore"):
            for columns, sources, sizes in self._columns():
                for source, levels in zip(sources, np.indices(sizes)):
                    joint[..., columns] += original[..., source][..., levels.ravel()]
        return joint

    def margins(self, joint: Array) -> Array:
        """The sums of the original columns, from those of the joint ones. Columns are the first axis."""
        original = np.empty((self._original.width, *joint.shape[1:]))
        for columns, targets, sizes in self._columns():
            table = joint[columns].reshape(*sizes, *joint.shape[1:])
            for axis, target in enumerate(targets):
                original[target] = table.sum(axis=tuple(other for other in range(len(sizes)) if other != axis))
        return original


def _joined(term_blocks: list[TermBlock]) -> TermBlock:
    if len(term_blocks) == 1:
        return term_blocks[0]
    codes, sizes = [own.code for own in term_blocks if own.code is not None], [own.size for own in term_blocks]
    return TermBlock(ONE, cell(codes, sizes), math.prod(sizes))


def _joint_layout(layout: Layout, coding: Coding, most_cells: float) -> JointLayout | None:
    """Only the engine's own codes are joined, since a computed one may lie outside its levels."""
    sizes = {
        i: size
        for i, (value, code, size) in enumerate(layout.term_blocks)
        if code is not None and value == ONE and is_code(code) and code in coding.inputs
    }
    for most_levels in _MOST_LEVELS:
        members: list[list[int]] = []
        for i in sorted(sizes, key=sizes.__getitem__, reverse=True):
            roomy = [own for own in members if math.prod(sizes[j] for j in own) * sizes[i] <= most_levels]
            if roomy:
                roomy[0].append(i)
            else:
                members.append([i])
        if len(members) == len(sizes):
            return None
        joint = JointLayout(layout, [[i] for i in range(len(layout.term_blocks)) if i not in sizes] + members)
        if joint.layout.width**2 <= most_cells:
            return joint
    return None


def joint_layouts(aggregates: Sequence[Aggregate], coding: Coding) -> dict[Layout, JointLayout]:
    """For the layouts of a pass's Gram matrices, where joining pays."""
    layouts = [aggregate.layout for aggregate in aggregates if isinstance(aggregate, Gram)]
    if coding.group is not None or not layouts:
        return {}
    most_cells = min(coding.n_rows / _ROWS_A_CELL, _MOST_CELLS) / len(layouts)
    found = {layout: _joint_layout(layout, coding, most_cells) for layout in dict.fromkeys(layouts)}
    return {layout: joint for layout, joint in found.items() if joint}


def over_joint(aggregate: Aggregate, joints: dict[Layout, JointLayout]) -> Aggregate:
    if isinstance(aggregate, Gram | Cross) and aggregate.layout in joints:
        return replace(aggregate, layout=joints[aggregate.layout].layout)
    return aggregate


def original_state(aggregate: Aggregate, state: Any, joints: dict[Layout, JointLayout]) -> Any:
    """The state of an aggregate, from that of `over_joint`."""
    if not isinstance(aggregate, Gram | Cross) or aggregate.layout not in joints:
        return state
    joint = joints[aggregate.layout]
    sums = joint.margins(state[0])
    return (joint.margins(sums.T) if isinstance(aggregate, Gram) else sums)[None]  # A' serves as well as A
