"""Which of a layout's term blocks go in the corner of a block arrow, and which in its arms."""

from collections import defaultdict
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from logit_sql.expr.nodes import Array, Expr, Layout

BORDER_CELLS = 12_000_000  # over all groups; a pass and a solve each hold about two copies
COUPLING_CELLS = 2_000_000  # non-zero entries where arms meet
_CHEAP_PRODUCTS = 3e8  # multiplications in a Schur complement that cost less than the iterations they save
_PRODUCTS_PER_ROW = 1_000  # and more with each row, since iterations may be passes
_MOST_SLOPES = 8  # term blocks in one arm, whose blocks grow as the square of this


@dataclass(frozen=True, eq=False)
class Partition:
    """Term blocks, by their number in the layout. Those of one arm have the same codes, as `zip` and `x:zip` do."""

    layout: Layout
    corner: list[int]
    n_bordered: int  # how many of the corner's term blocks have their products with the arms held
    arms: list[list[int]]
    coupled: bool  # whether the products of arms with each other are held

    def part(self, numbers: list[int]) -> Layout:
        return Layout(tuple(self.layout.term_blocks[i] for i in numbers))

    def slots(self, number: int) -> Array:
        return np.arange(self.layout.starts[number], self.layout.starts[number + 1])


def factors(layout: Layout) -> list[list[int]]:
    """The coded term blocks, gathered by their codes, with the widest gathering first."""
    by_code: dict[Expr, list[int]] = defaultdict(list)
    for number, term_block in enumerate(layout.term_blocks):
        if term_block.code is not None:
            by_code[term_block.code].append(number)
    found = [same[low : low + _MOST_SLOPES] for same in by_code.values() for low in range(0, len(same), _MOST_SLOPES)]
    return sorted(found, key=lambda numbers: -len(numbers) * layout.term_blocks[numbers[0]].size)


def partition(layout: Layout, n_predictors: int, n_groups: int, n_rows: int | None) -> Partition:
    """The widest factor is an arm. Others join the corner, narrowest first, while that is cheap."""

    def width(numbers: list[int]) -> int:
        return n_predictors * sum(layout.term_blocks[i].size for i in numbers)

    def affordable(corner: list[int], arms: list[list[int]]) -> bool:
        across, down = width(corner), sum(map(width, arms))
        products = n_groups * across**2 * (down + len(arms) * across)
        fits = n_groups * across * (down + across) <= BORDER_CELLS
        return fits and products <= _CHEAP_PRODUCTS + _PRODUCTS_PER_ROW * (n_rows or 0)

    arms = factors(layout)
    corner = [number for number, term_block in enumerate(layout.term_blocks) if term_block.code is None]
    while len(arms) > 1 and affordable(corner + arms[-1], arms[:-1]):
        corner += arms.pop()

    # The intercept comes first. It is the sum of each factor's columns, so it is bordered whatever that costs.
    room = BORDER_CELLS / (n_groups * sum(map(width, arms)))
    whole = width(corner) <= max(room, n_predictors)
    n_bordered = len(corner) if whole else 1

    cells = 0.0
    for left, right in combinations(arms, 2):
        pairs = n_groups * layout.term_blocks[left[0]].size * layout.term_blocks[right[0]].size
        cells += min(pairs, n_rows or np.inf) * len(left) * len(right) * n_predictors**2
    return Partition(layout, corner, n_bordered, arms, whole and len(arms) > 1 and cells <= COUPLING_CELLS)
