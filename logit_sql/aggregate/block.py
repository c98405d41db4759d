"""A block of coded rows."""

from collections.abc import Callable, Sequence

import numpy as np

from logit_sql.aggregate.matrix import Matrix
from logit_sql.expr.nodes import Array, Expr, Layout

SET_KEYS = (Expr("set key", value=0), Expr("set key", value=1))  # an integer itself, or 128 bits of hash

Copy = Callable[[Sequence[Array], Array, Sequence[Array]], None]


def copy_rows(sources: Sequence[Array], rows: Array, targets: Sequence[Array]) -> None:
    for source, target in zip(sources, targets):
        source.take(rows, out=target, mode="clip")


class Block:
    """The engine's inputs for some rows: doubles, and unsigned 32-bit codes. The arrays are never replaced."""

    def __init__(self, values: dict[Expr, Array], n_rows: int) -> None:
        self.values, self.n_rows = values, n_rows
        self.matrices: dict[Layout, Matrix] = {}

    def empty(self, n_rows: int) -> "Block":
        """Room for the same inputs. It is one allocation, since large ones come in fewer and cheaper pages."""
        space = np.empty((len(self.values), n_rows))
        return Block({e: row.view(a.dtype)[:n_rows] for row, (e, a) in zip(space, self.values.items())}, n_rows)

    def take(self, rows: Array, copy: Copy = copy_rows) -> "Block":
        taken = self.empty(len(rows))
        copy(list(self.values.values()), rows, list(taken.values.values()))
        return taken

    def split(self, most_rows: int) -> list["Block"]:
        if 0 < self.n_rows <= most_rows:
            return [self]
        n_parts = -(-self.n_rows // most_rows)
        size = min(-(-self.n_rows // max(n_parts, 1) // 8) * 8 + 8, most_rows)
        return [
            Block({e: a[low : low + size] for e, a in self.values.items()}, min(size, self.n_rows - low))
            for low in range(0, self.n_rows, size)
        ]

    @staticmethod
    def joined(blocks: Sequence["Block"]) -> "Block":
        if len(blocks) == 1:
            return blocks[0]
        values = {expr: np.concatenate([b.values[expr] for b in blocks]) for expr in blocks[0].values}
        return Block(values, sum(b.n_rows for b in blocks))

    @staticmethod
    def sorted_by(blocks: Sequence["Block"], code: Expr, n_codes: int) -> "Block":
        """All the rows, in order of a code. Rows with the same code keep their order."""
        whole = Block.joined(blocks)
        codes = whole.values[code].astype(np.min_scalar_type(n_codes))  # up to 16 bits sort by radix
        return whole.take(np.argsort(codes, kind="stable"))
