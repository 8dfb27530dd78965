"""Gradients that are mostly zero, as under a factor with many levels."""

import numpy as np
from scipy import sparse

from heckselect.numerics.chunks import row_slices
from heckselect.numerics.mixed import DesignMatrix, Mixed, assemble
from heckselect.numerics.types import Floats

_COMMON = 0.05  # a column with entries on this share of the rows is quicker as a dense one
_CHUNK = 2_000_000  # numbers


def as_sparse(design: DesignMatrix) -> sparse.csr_array:
    if not isinstance(design, Mixed):
        return sparse.csr_array(design)
    pieces = [(places, slice(None), part) for places, part in design.parts]
    return assemble(design.shape, pieces, is_sparse=True)


def sparse_quadratic_forms(rows: sparse.csr_array, matrix: Floats) -> Floats:
    """r' · matrix · r for each row r, reading only the entries of `matrix` that r needs."""
    n_rows = rows.shape[0]
    is_common = np.bincount(rows.indices, minlength=len(matrix)) > _COMMON * n_rows
    common, rare = rows[:, is_common].toarray(), rows[:, ~is_common]
    beside = matrix[:, is_common]
    forms = np.vecdot(common @ beside[is_common] + 2 * (rare @ beside[~is_common]), common)
    # The rare entries of each row, padded with zeros to one width.
    counts = np.diff(rare.indptr)
    is_entry = np.arange(counts.max(initial=1)) < counts[:, None]
    values, columns = np.zeros(is_entry.shape), np.zeros(is_entry.shape, dtype=np.intp)
    values[is_entry], columns[is_entry] = rare.data, np.flatnonzero(~is_common)[rare.indices]
    for own in row_slices(n_rows, 1 + _CHUNK // is_entry.shape[1] ** 2):
        entries = matrix[columns[own, :, None], columns[own, None, :]]
        forms[own] += np.einsum("ni,nij,nj->n", values[own], entries, values[own])
    return forms
