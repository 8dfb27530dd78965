"""Products of matrices that have few rows and very many columns.

BLAS multiplies small matrices without repacking them, three times as fast, so long products
are cut into a batch of short ones. NumPy also holds the interpreter's lock through a lone `@`
with a small result, but not through a batch or through `dot`.
"""

from collections.abc import Sequence

import numpy as np

from heckselect.types import Floats

_SMALL_PRODUCT = 500_000  # multiplications
_SHORTEST = 512


def cross(left: Floats, right: Floats) -> Floats:
    """left · right'."""
    if not (length := _piece_length(len(left) * len(right), left.shape[1])):
        return left.dot(right.T)
    (a, a_rest), (b, b_rest) = _pieces(left, length), _pieces(right, length)
    return (a @ b.transpose(0, 2, 1)).sum(axis=0) + a_rest @ b_rest.T


def scaled_cross(
    scaled: Sequence[tuple[Floats, Floats | float]],
    vectors: Sequence[Floats] | Floats,
    right: Floats,
) -> Floats:
    """A · diag(w) · right' for each (A, w), stacked on v · right' for each v."""
    left = np.empty((sum([len(matrix) for matrix, _ in scaled]) + len(vectors), right.shape[1]))
    start = 0
    for matrix, weights in scaled:
        np.multiply(matrix, weights, out=left[start : (start := start + len(matrix))])
    for position, vector in enumerate(vectors, start):
        left[position] = vector
    return cross(left, right)


def transform(matrix: Floats, columns: Floats, out: Floats) -> None:
    """Write matrix · columns into `out`, which may be `columns` itself."""
    if not (length := _piece_length(matrix.size, columns.shape[1])):
        np.matmul(matrix, columns, out=out)
        return
    for source, target in zip(_pieces(columns, length), _pieces(out, length), strict=True):
        np.matmul(matrix, source, out=target)


def _piece_length(per_column: int, n_columns: int) -> int:
    """0 where the product is small already, or too wide to be made so."""
    length = _SMALL_PRODUCT // max(per_column, 200)
    return length if _SHORTEST <= length < n_columns // 2 else 0


def _pieces(matrix: Floats, length: int) -> tuple[Floats, Floats]:
    end = matrix.shape[1] // length * length
    batch = matrix[:, :end].reshape(len(matrix), end // length, length)
    return batch.transpose(1, 0, 2), matrix[:, end:]
