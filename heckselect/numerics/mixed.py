"""Designs that hold a factor with many levels: its columns sparse, beside the dense ones.

As everywhere, a design is stored transposed, with one column per row of the data. The functions
here take such a design or a plain array, so that an estimator is written once for both.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse

from heckselect.numerics import products
from heckselect.numerics.types import Floats, Integers, Matrix, Positions


@dataclass(frozen=True)
class Mixed:
    """Two parts of one design, and the places of each part's regressors among all of them."""

    sparse: sparse.csc_array
    dense: Floats
    sparse_places: Integers
    dense_places: Integers

    __array_ufunc__ = None  # so that `coefficients @ design` comes to `__rmatmul__`

    def __len__(self) -> int:
        return len(self.sparse_places) + len(self.dense_places)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), self.dense.shape[1]

    @property
    def parts(self) -> tuple[tuple[Integers, Matrix], ...]:
        return (self.sparse_places, self.sparse), (self.dense_places, self.dense)

    def __rmatmul__(self, coefficients: Floats) -> Floats:
        of_sparse, of_dense = (coefficients[..., places] @ part for places, part in self.parts)
        return of_sparse + of_dense

    def __matmul__(self, values: Floats) -> Floats:
        product = np.empty((len(self), *values.shape[1:]))
        for places, part in self.parts:
            product[places] = part @ values
        return product

    def __mul__(self, by_row: Floats) -> "Mixed":
        own = self.sparse
        data = own.data * by_row.repeat(np.diff(own.indptr))
        scaled = sparse.csc_array((data, own.indices, own.indptr), own.shape)
        return replace(self, sparse=scaled, dense=self.dense * by_row)

    def keeping(self, regressors: Integers) -> "Mixed":
        """Only these regressors, which are in ascending order."""
        in_sparse, in_dense = (np.isin(places, regressors) for places, _ in self.parts)
        places = self.sparse_places[in_sparse], self.dense_places[in_dense]
        return Mixed(
            self.sparse[in_sparse], self.dense[in_dense], *map(regressors.searchsorted, places)
        )

    def sum(self, axis: int) -> Floats:
        return np.ones(len(self)) @ self if axis == 0 else self @ np.ones(self.shape[1])

    def toarray(self) -> Floats:
        whole = np.empty(self.shape)
        whole[self.sparse_places], whole[self.dense_places] = self.sparse.toarray(), self.dense
        return whole


DesignMatrix: TypeAlias = Floats | Mixed
Piece: TypeAlias = tuple[Positions, Positions, Matrix]  # rows, columns, and what stands there


def take_rows(design: Any, rows: Positions) -> Any:
    """A design, or any values by row, on some of the rows."""
    if isinstance(design, Mixed):
        return replace(design, sparse=design.sparse[:, rows], dense=take_rows(design.dense, rows))
    return design[..., rows] if isinstance(rows, slice) else design.take(rows, axis=-1)


def concatenate(designs: Sequence[Any]) -> Any:
    """The rows of the data in several designs, one after another."""
    if not isinstance(designs[0], Mixed):
        return np.concatenate(designs, axis=-1)
    joined = sparse.hstack([design.sparse for design in designs], format="csc")
    return replace(designs[0], sparse=joined, dense=np.hstack([d.dense for d in designs]))


def append_regressor(design: DesignMatrix, values: Floats) -> DesignMatrix:
    """The design with one more regressor."""
    if not isinstance(design, Mixed):
        return np.vstack((design, values))
    places = np.append(design.dense_places, len(design))
    return replace(design, dense=np.vstack((design.dense, values)), dense_places=places)


def cross(left: DesignMatrix, right: DesignMatrix) -> Matrix:
    """left · right'. It is sparse if both designs are mixed."""
    if not isinstance(right, Mixed):
        return left @ right.T if isinstance(left, Mixed) else products.cross(left, right)
    if not isinstance(left, Mixed):
        return (right @ left.T).T
    pieces = [(left.dense_places, right.dense_places, products.cross(left.dense, right.dense))]
    pieces.append((left.sparse_places, right.sparse_places, left.sparse @ right.sparse.T))
    pieces.append((left.sparse_places, right.dense_places, left.sparse @ right.dense.T))
    pieces.append((left.dense_places, right.sparse_places, (right.sparse @ left.dense.T).T))
    return assemble((len(left), len(right)), pieces, is_sparse=True)


def weighted_cross(
    left: DesignMatrix,
    weights: Floats | None,
    vectors: Sequence[Floats] | Floats,
    right: DesignMatrix,
) -> tuple[Matrix, Floats]:
    """left · diag(weights) · right', and each of the vectors times right'."""
    if isinstance(left, Mixed) or isinstance(right, Mixed):
        scaled = left if weights is None else left * weights
        return cross(scaled, right), cross(np.asarray(vectors), right)
    sums = products.scaled_cross([(left, 1.0 if weights is None else weights)], vectors, right)
    return sums[: len(left)], sums[len(left) :]


def squared_lengths(design: DesignMatrix) -> Floats:
    """The sum of squares on each row of the data."""
    parts = [part for _, part in design.parts] if isinstance(design, Mixed) else [design]
    return np.sum([(part * part).sum(axis=0) for part in parts], axis=0)


def sums_of_squares(design: DesignMatrix) -> Floats:
    """Of each regressor."""
    return (
        cross(design, design).diagonal() if isinstance(design, Mixed) else np.vecdot(design, design)
    )


def stack_scaled(
    size: int, n_rows: int, scaled: Sequence[tuple[slice, DesignMatrix | None, Floats]]
) -> DesignMatrix:
    """A (size, n_rows) design: at each slice, a design (None is a constant) times values by row.

    A design with fewer rows than that covers the first ones.
    """
    is_dense, sparse_parts = np.full(size, True), []
    for places, design, values in scaled:
        if isinstance(design, Mixed):
            is_dense[places.start + design.sparse_places] = False
            sparse_parts.append((design * values).sparse)
            sparse_parts[-1].resize(len(design.sparse_places), n_rows)
    dense, ends = np.zeros((np.count_nonzero(is_dense), n_rows)), np.r_[0, is_dense.cumsum()]
    for places, design, values in scaled:
        own = design.dense if isinstance(design, Mixed) else 1.0 if design is None else design
        np.multiply(own, values, out=dense[ends[places.start] : ends[places.stop], : len(values)])
    if not sparse_parts:
        return dense
    stacked = sparse.vstack(sparse_parts, format="csc")
    return Mixed(stacked, dense, np.flatnonzero(~is_dense), np.flatnonzero(is_dense))


def assemble(shape: tuple[int, int], pieces: Iterable[Piece], *, is_sparse: bool) -> Matrix:
    """A matrix that is the sum of its pieces, each in its place."""
    if not is_sparse:
        whole = np.zeros(shape)
        for rows, columns, piece in pieces:
            if not isinstance(rows, slice) and not isinstance(columns, slice):
                rows = rows[:, None]
            whole[rows, columns] += piece if isinstance(piece, np.ndarray) else dense(piece)
        return whole
    all_rows, all_columns = (np.arange(size, dtype=np.int32) for size in shape)
    entries = [(np.zeros(0), all_rows[:0], all_columns[:0])]
    for rows, columns, piece in pieces:
        own_rows, own_columns = all_rows[rows], all_columns[columns]
        if sparse.issparse(piece):
            own = piece.tocoo()
            entries.append((own.data, own_rows[own.row], own_columns[own.col]))
        else:
            values = np.broadcast_to(piece, (len(own_rows), len(own_columns))).ravel()
            entries.append(
                (values, own_rows.repeat(len(own_columns)), np.tile(own_columns, len(own_rows)))
            )
    values, *coordinates = map(np.concatenate, zip(*entries, strict=True))
    return sparse.csr_array((values, tuple(coordinates)), shape)


def diagonal_matrix(values: Floats, *, is_sparse: bool) -> Matrix:
    return sparse.diags_array(values, format="csr") if is_sparse else np.diag(values)


def dense(matrix: Any) -> Floats:
    """Any kind of matrix as a plain array."""
    return matrix.toarray() if hasattr(matrix, "toarray") else matrix
