"""Solving with symmetric matrices that may be singular, for all groups at once."""

from contextlib import suppress

import numpy as np

from logit_sql.expr.nodes import Array

_BLOCK = 64  # rows of a triangular matrix that are solved for at once
_LARGE = 600  # columns
_SAFE = 1e-8  # an eigenvalue of a matrix with a unit diagonal that is above every tolerance for a pivot
SINGULAR = 1e-10  # the pivot below which the rows that separation leaves say nothing about a parameter
ROUNDING = 1e-15  # in a sum, relative to its terms, and so in a matrix with a unit diagonal


def times(matrices: Array, vectors: Array) -> Array:
    return (matrices @ vectors[..., None])[..., 0]


def any_of(mask: Array) -> Array:
    """The groups that have a true or non-zero entry."""
    return np.asarray(mask.any(axis=1))


def diagonal(matrices: Array) -> Array:
    """A writable view of each matrix's diagonal."""
    return np.einsum("gii->gi", matrices)


def _large_factor(matrix: Array) -> Array:
    """The transpose is in LAPACK's order, which spares NumPy's slow copies."""
    from scipy.linalg import cholesky

    return cholesky(matrix[0].T, check_finite=False).T[None]


def _many_and_small(free: Array) -> bool:
    """Whether working across all the matrices at once beats LAPACK on each."""
    return len(free) >= 100 and free.shape[1] <= 20


def _many_factors(matrices: Array) -> Array:
    """A column of all the factors at a time."""
    lower = matrices.transpose(1, 2, 0).copy()
    with np.errstate(all="ignore"):  # a singular matrix shows in its pivots
        for j in range(len(lower)):
            column = lower[j:, j]
            column -= np.einsum("ikg,kg->ig", lower[j:, :j], lower[j, :j])
            column /= np.sqrt(column[0])
            lower[:j, j] = 0
    return lower.transpose(2, 0, 1)


def _forward(lower: Array, columns: Array) -> Array:
    """Forward substitution by blocks. NumPy has no triangular solver, and would factor the whole matrix again."""
    found = np.empty((len(lower), *columns.shape[-2:]))
    for start in range(0, lower.shape[1], _BLOCK):
        own = slice(start, start + _BLOCK)
        rest = columns[..., own, :] - lower[:, own, :start] @ found[:, :start]
        found[:, own] = np.linalg.solve(lower[:, own, own], rest)
    return found


def _backward(lower: Array, columns: Array) -> Array:
    """The same with the transpose, which is lower triangular when read from its end."""
    return _forward(np.ascontiguousarray(lower.mT[:, ::-1, ::-1]), columns[:, ::-1])[:, ::-1]


class Cholesky:
    """A Cholesky factorisation that leaves out each column which earlier ones explain.

    The matrix is scaled to a unit diagonal, so a pivot is 1 - R^2 whatever the columns' units.
    """

    def __init__(
        self, matrix: Array, free: Array, tolerance: Array | float = 1e-13, sparse: Array | None = None
    ) -> None:
        """`sparse` marks columns that share few rows, such as a large factor's."""
        self._sparse = sparse
        if _many_and_small(free):  # with the groups side by side in memory, NumPy's inner loops are long
            matrix, free = np.asfortranarray(matrix), np.asfortranarray(free)
        sizes = diagonal(matrix)
        usable = free & (sizes > 1e-300)
        self.scale = usable / np.sqrt(np.where(usable, sizes, 1))
        usable_matrix = matrix if usable.all() else np.where(usable[:, :, None] & usable[:, None], matrix, 0)
        self.unit = usable_matrix * self.scale[:, :, None]
        self.unit *= self.scale[:, None]
        diagonal(self.unit)[:] = 1
        tolerance = np.reshape(tolerance, (-1, 1))
        factor = (
            _large_factor if self._one_and_large else _many_factors if _many_and_small(free) else np.linalg.cholesky
        )
        try:
            self.lower = factor(self.unit)
            self.pivots = diagonal(self.lower) ** 2
        except np.linalg.LinAlgError:
            self.pivots = np.zeros(sizes.shape)
        self.kept = usable
        # Where an exact zero is expected, it must be told from rounding that an earlier small pivot has magnified.
        rounding = ROUNDING * (tolerance == SINGULAR)
        if not (self.pivots > tolerance).all() or (rounding.any() and self._may_be_rounding(rounding)):
            self._factor_with_omissions(tolerance[:, 0], rounding[:, 0])
        self.pivots = self.pivots * usable

    def _may_be_rounding(self, rounding: Array) -> bool:
        least_earlier = np.minimum.accumulate(self.pivots, axis=1)[:, :-1]
        return bool((self.pivots[:, 1:] * least_earlier <= 10 * rounding).any())

    def _factor_with_omissions(self, tolerance: Array, rounding: Array) -> None:
        lower = np.zeros_like(self.unit)
        kept, least = np.zeros_like(self.kept), np.ones(len(lower))
        for j in range(lower.shape[1]):
            rest = self.unit[:, j:, j] - times(lower[:, j:, :j], lower[:, j, :j])
            self.pivots[:, j] = rest[:, 0]
            strong = rest[:, 0] > tolerance
            if (doubtful := strong & (rest[:, 0] * least <= 10 * rounding)).any():
                earlier = lower[doubtful, :j, :j] + np.eye(j) * ~kept[doubtful, None, :j]
                slopes = np.linalg.solve(earlier.mT, lower[doubtful, j, :j, None])
                strong[doubtful] = rest[doubtful, 0] > ROUNDING * (slopes**2).sum(axis=(1, 2))
            kept[:, j], least = strong, np.where(strong, np.minimum(least, rest[:, 0]), least)
            lower[:, j:, j] = rest * (strong / np.sqrt(np.where(strong, rest[:, 0], 1)))[:, None]
        self.kept = self.kept & kept
        self._projections, self._full_scale = lower * ~self.kept[:, :, None], self.scale
        self.scale = self.scale * self.kept
        self.lower = lower * self.kept[:, :, None]
        diagonal(self.lower)[~self.kept] = 1
        self.unit *= self.kept[:, :, None] & self.kept[:, None]
        diagonal(self.unit)[:] = 1

    def refine(self, upper: Array, groups: Array) -> None:
        """Take some groups' factors from a more exact factor of the same matrix."""
        self._sparse = None
        lower = upper.swapaxes(1, 2) * np.where(self.kept, self.scale, 1)[:, :, None]
        self.lower[groups] = (lower * np.sign(diagonal(lower))[:, None])[groups]

    @property
    def _one_and_large(self) -> bool:
        """Whether SciPy's triangular routines repay their import and their own BLAS threads."""
        return len(self.unit) == 1 and self.unit.shape[1] > _LARGE

    def solve(self, vectors: Array) -> Array:
        """The solution that is zero in the columns left out."""
        if not _many_and_small(self.kept):
            return self.solve_many(vectors[..., None])[..., 0]
        lower, x = np.ascontiguousarray(self.lower.transpose(1, 2, 0)), (self.scale * vectors).T.copy()
        for j in range(len(x)):
            x[j] /= lower[j, j]
            x[j + 1 :] -= lower[j + 1 :, j] * x[j]
        for j in reversed(range(len(x))):
            x[j] /= lower[j, j]
            x[:j] -= lower[j, :j] * x[j]
        return self.scale * x.T

    def solve_many(self, columns: Array) -> Array:
        scale = self.scale[..., None]
        if self._one_and_large:
            from scipy.linalg import cho_solve

            return scale * cho_solve((self.lower[0].T, False), (scale * columns)[0], check_finite=False)
        if self.kept.shape[1] <= 3 * _BLOCK:
            with suppress(np.linalg.LinAlgError):  # elimination can meet a zero where the factor's pivot is rounding
                return scale * np.linalg.solve(self.unit, scale * columns)
        return scale * _backward(self.lower, _forward(self.lower, scale * columns))

    def inverse_factor(self) -> Array:
        """R such that the inverse is R'R."""
        if self._sparse is not None:
            # With the sparse columns first, most of R is exactly zero, so it is small to save and quick to score by.
            order = np.argsort(~self._sparse, kind="stable")
            reordered = Cholesky(self.unit[:, order[:, None], order], self.kept[:, order], 0)
            if (reordered.kept == self.kept[:, order]).all():
                return reordered.inverse_factor()[:, :, np.argsort(order)] * self.scale[:, None]
        if self._one_and_large:
            from scipy.linalg.lapack import dtrtri

            return dtrtri(self.lower[0].T)[0].T * self.scale[:, None]
        if not _many_and_small(self.kept):
            return np.linalg.inv(self.lower) * self.scale[:, None]
        inverse = np.eye(self.kept.shape[1])[:, :, None] * self.scale.T
        for j, column in enumerate(self.lower.transpose(2, 1, 0).copy()):
            inverse[j] /= column[j]
            inverse[j + 1 :] -= column[j + 1 :, None] * inverse[j]
        return inverse.transpose(2, 0, 1).copy()

    def log_determinant(self) -> Array:
        return 2 * np.log(np.divide(diagonal(self.lower), self.scale, np.ones(self.kept.shape), where=self.kept)).sum(1)

    def residuals(self, columns: Array) -> Array:
        """(groups, size, columns): each left-out column minus its regression on the earlier kept ones."""
        result = np.zeros((*self.kept.shape, len(columns)))
        if hasattr(self, "_projections"):
            fitted = np.linalg.solve(self.lower.swapaxes(1, 2), self._projections[:, columns].swapaxes(1, 2))
            own_scale = self._full_scale[:, None, columns]
            np.divide(-fitted * self.scale[..., None], own_scale, out=result, where=own_scale > 0)
        result[:, columns, np.arange(len(columns))] = 1
        return result


def solved(
    matrices: Array, vectors: Array, free: Array, sparse: Array | None, tolerance: Array | float = 1e-13
) -> Array:
    """As `Cholesky.solve`. If no two `sparse` columns share a row, eliminating them leaves little to factor."""
    found = None
    if sparse is not None and len(free) == 1 and sparse.sum() > _LARGE:
        found = _by_elimination(matrices[0], vectors[0], free[0], sparse)
    return Cholesky(matrices, free, tolerance).solve(vectors) if found is None else found[None]


def _by_elimination(matrix: Array, vector: Array, free: Array, sparse: Array) -> Array | None:
    """None unless the sparse columns' block is diagonal, and the matrix so far from singular that none is left out."""
    sizes = matrix.diagonal()
    usable = free & (sizes > 1e-300)
    levels, others = np.flatnonzero(usable & sparse), np.flatnonzero(usable & ~sparse)
    if not len(others) or any(np.count_nonzero(matrix[level, levels]) > 1 for level in levels):
        return None
    scale = usable / np.sqrt(np.where(usable, sizes, 1))
    rows, vector = matrix[others] * scale[others, None] * scale, vector * scale
    border = rows[:, levels]
    schur = rows[:, others] - border @ border.T
    if not np.isfinite(schur).all() or np.linalg.eigvalsh(schur)[0] < _SAFE * len(others):
        return None
    solution = np.zeros(len(vector))
    solution[others] = np.linalg.solve(schur, vector[others] - border @ vector[levels])
    solution[levels] = vector[levels] - solution[others] @ border
    return solution * scale


def factor_of(covariance: Array) -> Array:
    """R such that R'R is the given matrix, which may be singular."""
    scale = np.sqrt(np.maximum(diagonal(covariance), 0))
    safe = np.where(scale > 0, scale, 1)
    values, vectors = np.linalg.eigh(covariance / safe[:, :, None] / safe[:, None])
    return np.sqrt(np.maximum(values, 0))[..., None] * vectors.swapaxes(1, 2) * scale[:, None]
