"""Solve with a sparse information matrix, by Schur complements.

No row of the data has two levels of one factor, so the factor's own block is diagonal, and is
eliminated at once. Repeating that leaves the few dense regressors, or the smaller of two crossed
factors. With A = [[D, B], [C, E]] and D diagonal,

    A⁻¹ = diag(D⁻¹, 0) + [−D⁻¹B; I] (E − C D⁻¹ B)⁻¹ [−C D⁻¹, I],

which is a sparse matrix plus one of low rank.
"""

from dataclasses import dataclass

import numpy as np
import scipy.linalg
import scipy.sparse.linalg
from scipy import sparse
from scipy.linalg import lapack

from heckselect.numerics.chunks import row_slices
from heckselect.numerics.mixed import assemble, dense
from heckselect.numerics.types import Booleans, Floats, Integers, Matrix

_LEAST_ELIMINATED = 0.1  # of the variables that are left, for another round to pay
_SMALL = 48
_CHUNK = 2_000_000  # numbers


@dataclass(frozen=True)
class LowRank:
    """sparse + left · right."""

    sparse: sparse.csr_array
    left: Floats
    right: Floats

    __array_ufunc__ = None  # so that `array @ this` comes to `__rmatmul__`

    @property
    def T(self) -> "LowRank":
        return LowRank(self.sparse.T.tocsr(), self.right.T, self.left.T)

    def __matmul__(self, other: "LowRank | Matrix") -> "LowRank | Floats":
        if isinstance(other, np.ndarray):
            return self.sparse @ other + self.left @ (self.right @ other)
        if not isinstance(other, LowRank):
            return LowRank(self.sparse @ other, self.left, self.right @ other)
        left = np.hstack(
            (self.left, self.sparse @ other.left + self.left @ (self.right @ other.left))
        )
        right = np.vstack((self.right @ other.sparse, other.right))
        return LowRank(self.sparse @ other.sparse, left, right)

    def __rmatmul__(self, other: Floats) -> Floats:
        return other @ self.sparse + other @ self.left @ self.right

    def toarray(self) -> Floats:
        whole, entries = self.left @ self.right, self.sparse.tocoo()
        whole[entries.row, entries.col] += entries.data
        return whole


def sandwich(bread: "LowRank | Matrix", filling: "LowRank | Matrix") -> "LowRank | Matrix":
    """bread · filling · bread', for a symmetric filling."""
    if isinstance(filling, LowRank):
        return (filling @ bread.T).T @ bread.T
    return bread @ filling @ bread.T


@dataclass(frozen=True)
class Elimination:
    """A⁻¹ = eliminated + lift · rest⁻¹ · drop. A variable whose pivot is flat stays at zero."""

    eliminated: sparse.csr_array
    lift: Floats
    rest: Floats
    drop: Floats
    flat: Floats  # columns: the directions of the flat pivots
    left: Integers  # the variables of `rest`


def eliminate(matrix: sparse.csr_array, floor: float, slopes: Floats | None = None) -> Elimination:
    """A pivot is flat if it is within `floor` of zero.

    Given the `slopes` of an objective with this information, a pivot is flat only where there is
    no slope either, and the others are made positive, so that a Newton step goes uphill.
    """
    # The dense regressors are never eliminated, and their rows are far quicker as plain arrays.
    size = matrix.shape[0]
    entries = np.maximum(np.diff(matrix.indptr), np.bincount(matrix.indices, minlength=size))
    is_full = entries > max(_SMALL, size / 8)
    core, border = np.flatnonzero(~is_full), np.flatnonzero(is_full)
    of_core, of_border = matrix[core], matrix[border].toarray()
    above, beside = of_core[:, border].toarray(), of_border[:, core]
    inner = _eliminate_by_rounds(of_core[:, core], floor, None if slopes is None else slopes[core])
    solved, n_left = inner.eliminated @ above, len(inner.rest)

    lift, drop = np.zeros((2, size, n_left + len(border)))
    lift[core] = np.hstack((inner.lift, -solved))
    drop[core] = np.vstack((inner.drop, -beside @ inner.eliminated)).T
    lift[border, n_left:] = drop[border, n_left:] = np.eye(len(border))
    rest = np.block(
        [
            [inner.rest, inner.drop @ above],
            [beside @ inner.lift, of_border[:, border] - beside @ solved],
        ]
    )
    flat = np.zeros((size, inner.flat.shape[1]))
    flat[core] = inner.flat
    eliminated = assemble((size, size), [(core, core, inner.eliminated)], is_sparse=True)
    return Elimination(eliminated, lift, rest, drop.T, flat, np.r_[core[inner.left], border])


def _eliminate_by_rounds(
    matrix: sparse.csr_array, floor: float, slopes: Floats | None
) -> Elimination:
    size = matrix.shape[0]
    eliminated, flat = sparse.csr_array((size, size)), [np.zeros((size, 0))]
    lift = drop = sparse.eye_array(size, format="csr")
    left = np.arange(size)
    while matrix.shape[0] > _SMALL:
        is_lone = _unconnected(matrix)
        if is_lone.mean() < _LEAST_ELIMINATED:
            break
        pivots = matrix.diagonal()[is_lone]
        is_flat = np.abs(pivots) <= floor
        lift_lone, drop_lone = lift[:, is_lone], drop[is_lone]
        if slopes is not None:
            is_flat &= np.abs(drop_lone @ slopes) <= 10 * floor
            pivots = np.maximum(np.abs(pivots), floor)
        inverse = sparse.diags_array(np.where(is_flat, 0, 1 / np.where(is_flat, 1, pivots)))
        others = matrix[~is_lone]
        above, beside = inverse @ matrix[is_lone][:, ~is_lone], others[:, is_lone]
        eliminated += lift_lone @ inverse @ drop_lone
        flat.append(lift_lone[:, is_flat].toarray())
        lift = lift[:, ~is_lone] - lift_lone @ above
        drop = drop[~is_lone] - beside @ inverse @ drop_lone
        matrix, left = others[:, ~is_lone] - beside @ above, left[~is_lone]
    return Elimination(
        eliminated, lift.toarray(), matrix.toarray(), drop.toarray(), np.hstack(flat), left
    )


def _unconnected(matrix: sparse.csr_array) -> Booleans:
    """Variables of which no two share an entry: each has fewer than any of its neighbours."""
    size = matrix.shape[0]
    pattern = sparse.csr_array(
        (np.ones(matrix.nnz, bool), matrix.indices, matrix.indptr), matrix.shape
    )
    pattern = (pattern + pattern.T + sparse.eye_array(size, dtype=bool)).tocsr()
    ranks = np.diff(pattern.indptr).astype(np.int64) * size + np.arange(size)
    return np.minimum.reduceat(ranks[pattern.indices], pattern.indptr[:-1]) == ranks


def inverse(
    matrix: Matrix, free: Matrix | None = None, flat: Floats | None = None, *, floor: float = 0.0
) -> "LowRank | Floats":
    """N (N'AN)⁻¹ N', where N spans the `free` columns without the `flat` ones. NaN if singular.

    A sparse matrix has no inverse along any pivot within `floor` of zero either.
    """
    if free is not None:
        own = None if flat is None else free.T @ flat
        found = inverse(free.T @ matrix @ free, None, own, floor=floor)
        return (found.T @ free.T).T @ free.T
    if sparse.issparse(matrix):
        parts = eliminate(matrix.tocsr(), floor)
        if flat is not None:  # only those that the pivots have not accounted for
            axes, sizes, _ = np.linalg.svd(flat[parts.left], full_matrices=False)
            flat = axes[:, sizes > 1e-4]
        rest = inverse(parts.rest, None, flat)
        return LowRank(parts.eliminated, parts.lift @ rest, parts.drop)
    if flat is not None and flat.size:
        return inverse(matrix, scipy.linalg.null_space(flat.T))
    if not matrix.size:
        return matrix
    *_, solution, failed = lapack.dgesv(matrix, np.eye(len(matrix)))
    return np.full_like(matrix, np.nan) if failed else solution


def generalised_inverse(gram: Matrix, floor: float) -> "LowRank | Floats":
    """Of a positive semi-definite matrix. It is zero along the `null_directions`."""
    return inverse(gram, flat=null_directions(gram, floor), floor=floor)


def null_directions(gram: Matrix, floor: float) -> Floats | None:
    """Those along which a positive semi-definite matrix is within `floor` of zero."""
    if sparse.issparse(gram):
        parts = eliminate(gram.tocsr(), floor)
        return flat_directions(parts, null_directions(parts.rest, floor))
    if not gram.size or lapack.dpotrf(gram - floor * np.eye(len(gram)))[1] == 0:
        return None
    variances, axes = np.linalg.eigh(gram)
    return axes[:, variances <= floor] if variances[0] <= floor else None


def flat_directions(parts: Elimination, of_rest: Floats | None) -> Floats | None:
    """The flat pivots' directions and those of the rest, as columns of length 1."""
    flat = parts.flat if of_rest is None else np.hstack((parts.flat, parts.lift @ of_rest))
    return flat / np.linalg.norm(flat, axis=0) if flat.size else None


def solve(matrix: Matrix, targets: Floats) -> Floats:
    if sparse.issparse(matrix):
        return scipy.sparse.linalg.splu(matrix.tocsc()).solve(targets)
    return np.linalg.solve(matrix, targets)


def quadratic_forms(rows: Matrix, matrix: LowRank | Floats) -> Floats:
    """r' · matrix · r for each row r, without holding all their products at once."""
    if isinstance(matrix, LowRank):
        of_sparse = ((rows @ matrix.sparse) * rows).sum(axis=1)
        return of_sparse + np.vecdot(rows @ matrix.left, rows @ matrix.right.T)
    chunks = (rows[own] for own in row_slices(rows.shape[0], _CHUNK // max(len(matrix), 1)))
    return np.concatenate([np.vecdot(chunk @ matrix, dense(chunk)) for chunk in chunks])
