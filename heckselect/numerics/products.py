"""Products of matrices that have few rows and very many columns.

BLAS multiplies small matrices without repacking them, three times as fast, so long products
are cut into a batch of short ones. NumPy also holds the interpreter's lock through a lone `@`
with a small result, but not through a batch or through `dot`.
"""

from collections.abc import Sequence

import numpy as np

from heckselect.numerics.types import Floats

_SMALL_PRODUCT = 500_000  # multiplications
_SHORTEST = 512
_PANEL = 48
_WIDE = 24  # from this many rows, using symmetry saves more than making one product does


def cross(left: Floats, right: Floats) -> Floats:
    """left · right'."""
    if left.shape[1] <= 2 * _SHORTEST:  # `dot` would copy a slice first
        return left @ right.T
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
    if len(right) >= _WIDE:
        parts = [_symmetric(a, w) if a is right else (a * w) @ right.T for a, w in scaled]
        return np.vstack([*parts, np.asarray(vectors) @ right.T])
    left = np.empty((sum([len(matrix) for matrix, _ in scaled]) + len(vectors), right.shape[1]))
    start = 0
    for matrix, weights in scaled:
        np.multiply(matrix, weights, out=left[start : (start := start + len(matrix))])
    for position, vector in enumerate(vectors, start):
        left[position] = vector
    return cross(left, right)


def transform(matrix: Floats, columns: Floats, out: Floats) -> None:
    """Write lower-triangular matrix · columns into `out`, which may be `columns` itself."""
    if len(matrix) > _PANEL:  # from the bottom up, skipping the zeros
        for end in range(len(matrix), 0, -_PANEL):
            rows = slice(max(end - _PANEL, 0), end)
            out[rows] = matrix[rows, :end] @ columns[:end]
        return
    if not (length := _piece_length(matrix.size, columns.shape[1])):
        np.matmul(matrix, columns, out=out)
        return
    for source, target in zip(_pieces(columns, length), _pieces(out, length), strict=True):
        np.matmul(matrix, source, out=target)


def _symmetric(matrix: Floats, weights: Floats | float) -> Floats:
    """A · diag(w) · A', in half the operations unless w has both signs."""
    if np.min(weights, initial=0) < 0 < np.max(weights, initial=0):
        return (matrix * weights) @ matrix.T
    scaled = matrix * np.sqrt(np.abs(weights))
    return np.sign(np.sum(weights)) * scaled.dot(scaled.T)


def _piece_length(per_column: int, n_columns: int) -> int:
    """0 where the product is small already, or too wide to be made so."""
    length = _SMALL_PRODUCT // max(per_column, 200)
    return length if _SHORTEST <= length < n_columns // 2 else 0


def _pieces(matrix: Floats, length: int) -> tuple[Floats, Floats]:
    end = matrix.shape[1] // length * length
    batch = matrix[:, :end].reshape(len(matrix), end // length, length)
    return batch.transpose(1, 0, 2), matrix[:, end:]
