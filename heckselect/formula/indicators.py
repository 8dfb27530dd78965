"""Treatment coding for a factor with many levels, kept as codes so that its columns stay sparse."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np
import patsy
from scipy import sparse

from heckselect.numerics.types import Floats, Integers

# With fewer, dense products are quicker than sparse ones.
LEAST_LEVELS = 100
_NO_COLUMN = -1


@dataclass(frozen=True)
class Indicators:
    """A contrast in which each level has a column of its own, unless it is the base."""

    columns: Integers  # of each level

    def __len__(self) -> int:
        return int(self.columns.max()) + 1

    def on_rows(self, codes: Integers) -> sparse.csc_array:
        columns = self.columns[codes]
        has_entry = columns != _NO_COLUMN
        entries = (
            np.ones(np.count_nonzero(has_entry)),
            columns[has_entry],
            np.r_[0, has_entry.cumsum()],
        )
        return sparse.csc_array(entries, (len(self), len(codes)))


class CodedContrast(patsy.ContrastMatrix):
    """What patsy needs to name the columns. Its matrix is never read, and takes no memory."""

    def __init__(self, levels: Sequence[Hashable], base: int | None) -> None:
        columns = np.arange(len(levels))
        if base is not None:
            columns[base:] -= 1
            columns[base] = _NO_COLUMN
        prefix = "" if base is None else "T."
        labels = [v if isinstance(v, str) else repr(v) for i, v in enumerate(levels) if i != base]
        matrix = np.broadcast_to(0.0, (len(levels), len(labels)))
        super().__init__(matrix, [f"[{prefix}{label}]" for label in labels])
        self.indicators = Indicators(columns)


@dataclass(frozen=True)
class SparseTreatment:
    """Takes the place of `patsy.Treatment`."""

    reference: Hashable

    def code_with_intercept(self, levels: Sequence[Hashable]) -> CodedContrast:
        return CodedContrast(levels, None)

    def code_without_intercept(self, levels: Sequence[Hashable]) -> CodedContrast:
        if self.reference in levels:
            return CodedContrast(levels, levels.index(self.reference))
        # As in patsy, a number that is no level is a position.
        return CodedContrast(levels, range(len(levels))[self.reference or 0])  # type: ignore[call-overload]


def is_sparse_factor(n_levels: int, contrast: object) -> bool:
    is_treatment = (
        contrast is None or contrast is patsy.Treatment or type(contrast) is patsy.Treatment
    )
    return is_treatment and n_levels >= LEAST_LEVELS


def row_products(sources: Sequence[sparse.csc_array | Floats]) -> sparse.csc_array:
    """On each row of the data, every product of one column from each. The first varies fastest."""
    product = sparse.csc_array(sources[0])
    for source in map(sparse.csc_array, sources[1:]):
        own, other = product.shape[0], source.shape[0]
        repeated = product[np.tile(np.arange(own), other)]
        product = (repeated * source[np.arange(other).repeat(own)]).tocsc()
    return product
