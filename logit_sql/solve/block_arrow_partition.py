"""Which of a layout's term blocks go in the corner of a block arrow, and which in its arms."""

from collections import defaultdict
from dataclasses import dataclass
from itertools import combinations, islice, product

import numpy as np

from logit_sql import limits
from logit_sql.errors import LogitError
from logit_sql.expr.nodes import Array, Expr, Layout

BORDER_CELLS = 12_000_000  # over all groups; a pass and a solve each hold about two copies
COUPLING_CELLS = 2_000_000  # non-zero entries where arms meet
NESTING_CELLS = 10_000_000  # sums that look for levels nested in other levels
_CHEAP_PRODUCTS = 3e8  # multiplications in a Schur complement that cost less than the iterations they save
_PRODUCTS_PER_ROW = 1_000  # and more with each row, since iterations may be passes
_MOST_PAIRS = 70  # of term blocks; past these, products by passes cost less than holding where they meet
_MOST_SLOPES = 8  # term blocks in one arm, whose blocks grow as the square of this


@dataclass(frozen=True, eq=False)
class Partition:
    """Term blocks, by their number in the layout. Those of one arm have the same codes, as `zip` and `x:zip` do."""

    layout: Layout
    corner: list[int]
    n_bordered: int  # how many of the corner's term blocks have their products with the arms held
    arms: list[list[int]]
    pairs: list[tuple[int, int]]  # term blocks of an earlier and a later arm, whose products are sought
    all_pairs: bool
    coupled: bool  # whether they are sought for every level, or only for those that are nested

    def part(self, numbers: list[int]) -> Layout:
        return Layout(tuple(self.layout.term_blocks[i] for i in numbers))

    def slots(self, number: int) -> Array:
        return np.arange(self.layout.starts[number], self.layout.starts[number + 1])


def n_levels(layout: Layout) -> int:
    return sum(term_block.size for term_block in layout.term_blocks if term_block.code is not None)


def _factors(layout: Layout, most: int) -> list[list[int]]:
    """The coded term blocks, gathered by their codes into lists of at `most` so many, the widest first."""
    by_code: dict[Expr, list[int]] = defaultdict(list)
    for number, term_block in enumerate(layout.term_blocks):
        if term_block.code is not None:
            by_code[term_block.code].append(number)
    found = [same[low : low + most] for same in by_code.values() for low in range(0, len(same), most)]
    return sorted(found, key=lambda numbers: -len(numbers) * layout.term_blocks[numbers[0]].size)


def partition(layout: Layout, n_predictors: int, n_groups: int, n_rows: int | None) -> Partition:
    """The widest factor is an arm. Others join the corner, narrowest first, while that is cheap."""

    def width(numbers: list[int]) -> int:
        return n_predictors * sum(layout.term_blocks[i].size for i in numbers)

    def affordable(corner: list[int], arms: list[list[int]]) -> bool:
        across, down = width(corner), sum(map(width, arms))
        products = n_groups * across**2 * (down + 10 * len(arms) * across)  # inverting is slow for its size
        fits = n_groups * across * (down + across) <= BORDER_CELLS
        return fits and products <= _CHEAP_PRODUCTS + _PRODUCTS_PER_ROW * (n_rows or 0)

    block_cells = n_groups * n_levels(layout) * n_predictors**2
    if block_cells > limits.HESSIAN_CELLS:
        in_groups = f" in each of {n_groups:,} groups" if n_groups > 1 else ""
        raise LogitError(
            f"The model has {n_levels(layout):,} levels{in_groups}, and each needs a sum for every pair of its "
            f"{n_predictors} classes. With these classes the limit is {limits.HESSIAN_CELLS // n_predictors**2:,} "
            "levels in all. Merge classes, or merge levels, as min_level_rows does."
        )
    arms = _factors(layout, min(limits.HESSIAN_CELLS // block_cells, _MOST_SLOPES))
    corner = [number for number, term_block in enumerate(layout.term_blocks) if term_block.code is None]
    while len(arms) > 1 and affordable(corner + arms[-1], arms[:-1]):
        corner += arms.pop()

    # The intercept comes first. It is the sum of each factor's columns, so it is bordered whatever that costs.
    room = BORDER_CELLS / (n_groups * sum(map(width, arms)))
    whole = width(corner) <= max(room, n_predictors)
    n_bordered = len(corner) if whole else 1

    every_pair = (pair for left, right in combinations(arms, 2) for pair in product(left, right))
    pairs, all_pairs = list(islice(every_pair, _MOST_PAIRS)), next(every_pair, None) is None
    sizes = np.array([[layout.term_blocks[i].size for i in pair] for pair in pairs], float).reshape(-1, 2)
    most_entries = n_predictors**2 * np.minimum(n_groups * sizes.prod(axis=1), n_rows or np.inf).sum()
    if whole and all_pairs and most_entries <= COUPLING_CELLS:
        return Partition(layout, corner, n_bordered, arms, pairs, all_pairs=True, coupled=True)
    n_held = int(np.searchsorted(np.cumsum(n_groups * sizes[:, 0] * (n_predictors**2 + 3)), NESTING_CELLS))
    all_pairs &= n_held == len(pairs)
    return Partition(layout, corner, n_bordered, arms, pairs[:n_held], all_pairs, coupled=False)
